//! `towpath graph`: draws the plan as text, Mermaid or JSON. It reads only local files.

mod assembly;
mod mermaid;
mod text;

use std::path::PathBuf;

use clap::ValueEnum;
use serde_json::{Value, json};
use towpath_core::plan::window::DAYS;
use towpath_core::plan::{ArtifactInput, Plan, Window};
use towpath_core::registration::PUSH_TRIGGER;
use towpath_core::text::counted;

use crate::Global;
use crate::error::CliError;
use crate::output;
use crate::pipeline_file;
use crate::project::Project;

#[derive(clap::Args)]
pub struct Args {
    /// How to draw the plan
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,

    /// Draw the plan of this trigger
    #[arg(long, value_name = "NAME", default_value = PUSH_TRIGGER, conflicts_with = "assembly")]
    trigger: String,

    /// Show every environment of a wide stage, not one for all
    #[arg(long)]
    all: bool,

    /// Draw the stacks of this CDK cloud assembly (such as cdk.out) instead
    #[arg(long, value_name = "DIR")]
    assembly: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    Mermaid,
    Json,
}

pub async fn execute(global: &Global, args: Args) -> Result<(), CliError> {
    let format = if global.json { Format::Json } else { args.format };
    if let Some(folder) = args.assembly {
        return assembly::draw(&global.path(folder), format);
    }
    let definition = pipeline_file::load_definition(&Project::locate(global)?)?;
    let plan = definition.plan_of(&args.trigger).map_err(CliError::usage)?;
    match format {
        Format::Text => output::write_stdout(&text::draw(plan, args.all)),
        Format::Mermaid => output::write_stdout(&mermaid::draw(plan, args.all)),
        Format::Json => output::json(&to_json(plan)),
    }
    Ok(())
}

pub fn size(plan: &Plan) -> String {
    let counts = [(plan.stages.len(), "stage"), (plan.lanes.len(), "lane"), (plan.steps.len(), "step")];
    counts.map(|(count, noun)| counted(count, noun)).join(", ")
}

/// Returns an input's id as the pipeline file would write it in full.
fn input_id(plan: &Plan, input: &ArtifactInput) -> String {
    match input {
        ArtifactInput::Source => "source".to_owned(),
        ArtifactInput::OtherSource(name) => format!("source:{name}"),
        ArtifactInput::Step { step, secondary: None } => plan.steps[*step].id.clone(),
        ArtifactInput::Step { step, secondary: Some(name) } => format!("{}:{name}", plan.steps[*step].id),
    }
}

fn days(window: &Window) -> Vec<&'static str> {
    DAYS.iter().zip(window.days).filter(|(_, is_open)| *is_open).map(|(day, _)| &day[..3]).collect()
}

fn clock(minutes: u16) -> String {
    format!("{:02}:{:02}", minutes / 60, minutes % 60)
}

fn to_json(plan: &Plan) -> Value {
    let environments =
        plan.environments.iter().map(|it| json!({"name": it.name, "account": it.account, "region": it.region}));
    let stages = plan.stages.iter().map(|stage| {
        json!({
            "name": stage.name,
            "needs": Vec::from_iter(stage.needs.iter().map(|&need| &plan.stages[need].name)),
            "concurrency": stage.concurrency,
            "max_parallel": stage.max_parallel,
            "tolerate": stage.tolerate,
            "fail_fast": stage.fail_fast,
            "paths": stage.paths,
            "window": stage.window.as_ref().map(|window| {
                json!({"days": days(window), "from": clock(window.from), "to": clock(window.to), "zone": window.zone})
            }),
            "on_failure": stage.rolls_back.then_some("rollback"),
        })
    });
    let lanes = plan.lanes.iter().enumerate().map(|(index, lane)| {
        json!({
            "id": lane.id,
            "stage": plan.stage_of(index).name,
            "environment": plan.environment_of(index).map(|environment| &environment.name),
            "needs": Vec::from_iter(lane.needs.iter().map(|&need| &plan.lanes[need].id)),
        })
    });
    let steps = plan.steps.iter().map(|step| {
        json!({
            "id": step.id,
            "lane": plan.lanes[step.lane].id,
            "kind": step.kind,
            "needs": Vec::from_iter(step.needs.iter().map(|&need| &plan.steps[need].id)),
            "input": Vec::from_iter(step.input.iter().map(|input| input_id(plan, input))),
        })
    });
    json!({
        "pipeline": plan.name,
        "environments": Value::from_iter(environments),
        "stages": Value::from_iter(stages),
        "lanes": Value::from_iter(lanes),
        "steps": Value::from_iter(steps),
    })
}
