//! Draws the plan as text. All lanes of a stage have the same steps, so each stage is drawn once.

use std::collections::{BTreeMap, BTreeSet};

use towpath_core::plan::{ArtifactInput, Concurrency, LaneIx, Plan, Stage, StageIx};
use towpath_core::text::{counted, some_of, wrap};

use super::{clock, days, input_id};
use crate::output::one_line;

const MOST_NAMES: usize = 12;
const WIDTH: usize = 100;

pub fn draw(plan: &Plan, all: bool) -> String {
    let mut lines = vec![format!("{}: {}", plan.name, super::size(plan))];
    for stage in &plan.stages {
        lines.extend([String::new(), heading(plan, stage)]);
        lines.extend(rules(stage));
        lines.extend(environments(plan, stage, all));
        lines.extend(steps(plan, stage));
    }
    if let Some(teardown) = &plan.teardown {
        for stage in &teardown.stages {
            lines.extend([String::new(), format!("teardown of {}", stage.name)]);
            lines.extend(steps(teardown, stage));
        }
    }
    lines.join("\n") + "\n"
}

fn heading(plan: &Plan, stage: &Stage) -> String {
    let mut needs: Vec<String> = stage.needs.iter().map(|&need| plan.stages[need].name.clone()).collect();
    needs.extend(lane_needs(plan, stage));
    let order = if needs.is_empty() { "starts at once".to_owned() } else { format!("after {}", needs.join(", ")) };
    let notes = [
        Some(order),
        stage.max_parallel.map(|lanes| format!("{lanes} at a time")),
        (stage.tolerate > 0).then(|| format!("tolerates {}", counted(stage.tolerate, "failed lane"))),
        stage.fail_fast.then(|| "fails fast".to_owned()),
        (stage.concurrency == Concurrency::Queue).then(|| "runs queue up".to_owned()),
        (stage.concurrency == Concurrency::Parallel).then(|| "runs overlap".to_owned()),
    ];
    format!("{}  ({})", stage.name, Vec::from_iter(notes.into_iter().flatten()).join("; "))
}

fn rules(stage: &Stage) -> impl Iterator<Item = String> {
    let paths = stage.paths.as_deref().map(|paths| match paths {
        [] => "paths: none, so only when its steps, their files or their inputs change".to_owned(),
        paths => format!("paths: {}", some_of(paths, MOST_NAMES)),
    });
    let window = stage.window.as_ref().map(|window| {
        let (days, [from, to]) = (days(window), [window.from, window.to].map(clock));
        let days = if days.len() == 7 { "every day".to_owned() } else { days.join(", ") };
        format!("window: {days} from {from} to {to}, {}", window.zone)
    });
    let on_failure = stage.rolls_back.then(|| "on-failure: rollback".to_owned());
    [paths, window, on_failure].into_iter().flatten().map(|rule| format!("  {}", one_line(&rule)))
}

/// Describes the individual lanes that a stage needs. A lane that all of the stage's lanes need is listed by id, and
/// the others are summarized by stage.
fn lane_needs(plan: &Plan, stage: &Stage) -> Vec<String> {
    let mut needed_by: BTreeMap<LaneIx, Vec<LaneIx>> = BTreeMap::new();
    for lane in stage.lanes.clone() {
        plan.lanes[lane].needs.iter().for_each(|&need| needed_by.entry(need).or_default().push(lane));
    }
    let mut shared = Vec::new();
    let mut varying: BTreeMap<StageIx, bool> = BTreeMap::new();
    for (need, lanes) in needed_by {
        let need = &plan.lanes[need];
        if lanes.len() == stage.lanes.len() {
            shared.push(need.id.clone());
        } else {
            let is_own = lanes.iter().all(|&lane| plan.lanes[lane].environment == need.environment);
            *varying.entry(need.stage).or_insert(true) &= is_own;
        }
    }
    let varying = varying.into_iter().map(|(need, is_own)| {
        format!("{} in {} environment", plan.stages[need].name, if is_own { "the same" } else { "a matching" })
    });
    shared.into_iter().chain(varying).collect()
}

fn environments(plan: &Plan, stage: &Stage, all: bool) -> Vec<String> {
    let mut names: Vec<&str> = stage.lanes.clone().filter_map(|lane| Some(&*plan.environment_of(lane)?.name)).collect();
    if names.is_empty() {
        return Vec::new();
    }
    let heading = format!("  in {}: ", counted(names.len(), "environment"));
    if !all && names.len() > MOST_NAMES {
        names.splice(MOST_NAMES - 2..names.len() - 1, ["..."]);
    }
    wrap(&names.join(", "), WIDTH, &heading, "    ")
}

fn steps(plan: &Plan, stage: &Stage) -> Vec<String> {
    let lanes = &plan.lanes[stage.lanes.clone()];
    let steps = &plan.steps[lanes[0].steps.clone()];
    let prefix = if lanes.len() > 1 { format!("{}.*", stage.name) } else { lanes[0].id.clone() };
    let name_width = steps.iter().map(|step| step.name.len()).max().unwrap_or(0);
    let kind_width = steps.iter().map(|step| step.kind.len()).max().unwrap_or(0);
    let lines = steps.iter().enumerate().map(|(position, step)| {
        let needs: Vec<&str> = step.needs.iter().map(|&need| &*plan.steps[need].name).collect();
        let twins = || lanes.iter().map(|lane| &plan.steps[lane.steps.start + position]);
        let inputs = (0..step.input.len()).map(|index| shared_input(plan, twins().map(|step| &step.input[index])));
        let has_inputs = twins().any(|step| step.input != [ArtifactInput::Source]);
        let notes = [
            (!needs.is_empty()).then(|| format!("after {}", needs.join(", "))),
            (needs.is_empty() && position > 0).then(|| "starts with the stage".to_owned()),
            has_inputs.then(|| format!("input {}", Vec::from_iter(inputs).join(" + "))),
            step.condition.is_some().then(|| "conditional".to_owned()),
            step.self_update.then(|| "self-update".to_owned()),
        ];
        let notes = Vec::from_iter(notes.into_iter().flatten()).join("; ");
        format!("  - {prefix}.{:name_width$}  {:kind_width$}  {notes}", step.name, step.kind).trim_end().to_owned()
    });
    lines.collect()
}

/// Describes one input of a step across all lanes, with `*` for an environment that differs between them.
fn shared_input<'a>(plan: &Plan, inputs: impl Iterator<Item = &'a ArtifactInput>) -> String {
    let mut ids: BTreeSet<String> = inputs.map(|input| input_id(plan, input)).collect();
    if ids.len() > 1 {
        let starred = |id: String| match id.split('.').collect::<Vec<_>>()[..] {
            [stage, _, step] => format!("{stage}.*.{step}"),
            _ => id,
        };
        ids = ids.into_iter().map(starred).collect();
    }
    Vec::from_iter(ids).join(" or ")
}
