//! `towpath doctor`: checks that the resources which the pipeline file names exist and can be used.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;
#[cfg(feature = "aws")]
use towpath_aws::doctor::title;
use towpath_core::definition::Definition;
use towpath_core::plan::{EnvValue, Step};
use towpath_core::spec::buildspec;
use towpath_core::state::ErrorReason;
use towpath_core::text::counted;
use towpath_engine::api::doctor::{Check, KNOWN_TO_A_RUN, Outcome, PARAMETER, Resource, SECRET};
use towpath_local::Home;
use towpath_local::steps::values::Values;

use crate::Global;
use crate::error::CliError;
use crate::output::{self, one_line, out, say};
use crate::pipeline_file::{self, is_switched_off};
use crate::project::Project;

#[derive(clap::Args)]
pub struct Args {
    /// Check what `run --aws` would use, with your own credentials
    #[arg(long)]
    aws: bool,
}

pub async fn execute(global: &Global, args: Args) -> Result<(), CliError> {
    if args.aws && global.stack.is_some() {
        return Err(CliError::usage("--aws checks as you, and --stack as the pipeline's roles; give one of the two"));
    }
    let project = Project::locate(global)?;
    let definition = pipeline_file::load(&project)?.definition;
    let mut checks = if args.aws || global.stack.is_some() {
        on_aws(global, &project, &definition).await?
    } else {
        say!("checking this machine's parameters and secrets; for what is on AWS, add --stack NAME or --aws");
        on_this_machine(&project, &definition, |_| true)
    };
    checks.sort_by_key(|check| check.result);
    report(global, &checks);
    // Checks that AWS did not answer count as failures, so that a script does not continue unchecked.
    let is_bad = |check: &Check| check.result == Outcome::Fault || check.reason == Some(ErrorReason::Unreachable);
    if checks.iter().any(is_bad) { Err(CliError::failed_quietly()) } else { Ok(()) }
}

#[cfg(feature = "aws")]
async fn on_aws(global: &Global, project: &Project, definition: &Definition) -> Result<Vec<Check>, CliError> {
    let mut checks = crate::aws::doctor::examine(global, project, definition).await?;
    checks.extend(on_this_machine(project, definition, |step| {
        global.stack.is_none() && !pipeline_file::goes_to_aws(step)
    }));
    Ok(checks)
}

#[cfg(not(feature = "aws"))]
async fn on_aws(global: &Global, _: &Project, _: &Definition) -> Result<Vec<Check>, CliError> {
    Err(CliError::needs_aws(if global.stack.is_some() { "--stack" } else { "--aws" }))
}

#[cfg(not(feature = "aws"))]
fn title(kind: &str) -> &str {
    kind
}

fn on_this_machine(project: &Project, definition: &Definition, picks: impl Fn(&Step) -> bool) -> Vec<Check> {
    let mut wanted = BTreeMap::<(&str, String), Vec<String>>::new();
    // The manual plan has every step of `push`. A pull request's runs get no secrets on a laptop.
    let others = definition.trigger_plans.values().filter(|plan| plan.expires.is_none());
    let plans = others.chain([definition.manual_plan.as_ref().unwrap_or(&definition.plan)]);
    for step in plans.flat_map(|plan| &plan.steps).filter(|step| !is_switched_off(step) && picks(step)) {
        for value in variables(project, step).into_values() {
            let key = match value {
                EnvValue::Text(_) => continue,
                EnvValue::Parameter(name) => (PARAMETER, name),
                EnvValue::Secret(name) => (SECRET, name),
            };
            wanted.entry(key).or_default().push(step.id.clone());
        }
    }
    let home = Home::locate(&project.file);
    let values = Values::Home(home.path().to_owned());
    let checks = wanted.into_iter().map(|((kind, name), mut steps)| {
        let mut seen = BTreeSet::new();
        steps.retain(|step| seen.insert(step.clone()));
        let fix = format!("write its value to its file under {}", home.path().join(format!("{kind}s")).display());
        check_value(&values, &Resource { kind: kind.to_owned(), name, fix, steps })
    });
    checks.collect()
}

fn check_value(values: &Values, resource: &Resource) -> Check {
    let (check, name) = (Check::of(resource), resource.name.clone());
    if name.contains('*') {
        return check.unchecked(KNOWN_TO_A_RUN);
    }
    let value = if resource.kind == SECRET { EnvValue::Secret(name) } else { EnvValue::Parameter(name) };
    match values.resolve(&value) {
        Ok(_) => check.passed(),
        Err(fault) => check.stopped_by(fault, &resource.fix),
    }
}

/// Returns the step's `env`, merged over the `env` of its buildspec if that is in the working tree.
fn variables(project: &Project, step: &Step) -> BTreeMap<String, EnvValue> {
    let of_buildspec = || {
        let path = step.descriptor().buildspec(&step.settings.fixed)?;
        let bytes = pipeline_file::read(&project.root.join(path)).ok()?;
        Some(buildspec::parse(&bytes).ok()?.0.env)
    };
    let mut variables = of_buildspec().unwrap_or_default();
    for (name, value) in &step.env {
        variables.insert(name.clone(), value.map(|template| template.render(&|_| "*".to_owned())));
    }
    variables
}

fn report(global: &Global, checks: &[Check]) {
    let count = |result| checks.iter().filter(|check| check.result == result).count();
    let (faults, unchecked, ok) = (count(Outcome::Fault), count(Outcome::Unchecked), count(Outcome::Ok));
    if global.json {
        return output::json(&json!({"counts": {"fault": faults, "unchecked": unchecked, "ok": ok}, "checks": checks}));
    }
    for check in checks.iter().filter(|check| check.result != Outcome::Ok) {
        let word = if check.result == Outcome::Fault { "fault" } else { "unchecked" };
        let location: Vec<_> = [&check.account, &check.region].into_iter().flatten().map(String::as_str).collect();
        let location = if location.is_empty() { String::new() } else { format!(" in {}", location.join("/")) };
        out!("{word:<10} {}", one_line(&format!("{} {}{location}", title(&check.kind), check.name)));
        out!("{:<10} {}", "", one_line(&check.message));
    }
    out!("{}, {unchecked} unchecked, {ok} ok", counted(faults, "fault"));
}
