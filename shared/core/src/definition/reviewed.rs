//! Makes the plan of one run. The file at the head of the registered branch has been reviewed, and its rules hold for
//! every other commit.

use std::collections::BTreeSet;
use std::mem::discriminant;

use super::faults::Faults;
use super::file::File;
use super::plans::{self, Expansion, Plans};
use super::previews::{self, Granted};
use super::{PlanRequest, RunPlan, reach, triggers, unmerged};
use crate::diagnostic::{Checked, Diagnostic, Position, Severity};
use crate::plan::{Environment, Plan};
use crate::registration::PUSH_TRIGGER;
use crate::yaml::quote;

const AFTER_MERGE: &str = "the change takes effect after the merge";

/// Returns the plan that `request` asks for. `bytes` is the pipeline file of the run's own commit.
pub fn plan_for(bytes: &[u8], request: &PlanRequest) -> Checked<RunPlan> {
    let (mut own, warnings) = plans::of_file(bytes)?;
    let reviewed = match request.reviewed.filter(|reviewed| *reviewed != bytes).map(plans::of_file) {
        Some(Ok((reviewed, _))) => Some(reviewed),
        // A merged commit was reviewed itself, and releasing one is a way out of a head whose file is broken.
        Some(Err(_)) if request.is_merged && request.trigger == PUSH_TRIGGER => None,
        Some(Err(found)) => return Err(vec![broken(&found)]),
        None => None,
    };
    let (rules, trigger) = (reviewed.as_ref().unwrap_or(&own), request.trigger);
    let (mut triggering, is_pull_request) = (rules.file.triggering.clone(), rules.file.is_for_pull_requests(trigger));
    if rules.of(trigger).is_none() {
        let (cause, advice) = triggers::unknown(trigger, triggering.triggers.keys());
        return Err(vec![Diagnostic::error(own.file.position_of("triggers"), cause, advice)]);
    }
    let mut faults = Faults::new("");
    warnings.into_iter().for_each(|warning| faults.add(warning));
    let plan = match &reviewed {
        None => match manual_stages(&own, request, &mut faults) {
            asked if asked.is_empty() => {
                own.automatic.iter_mut().find(|it| it.trigger == trigger).map(|it| std::mem::take(&mut it.plan))
            }
            asked => Some(Expansion::new(&own.file, trigger, &|stage| asked.contains(stage), &mut faults).plan),
        },
        Some(reviewed) if reviewed.file.is_for_pull_requests(trigger) => {
            Some(of_pull_request(&own, reviewed, request, &mut faults))
        }
        Some(reviewed) if request.is_merged && has_same_kind(&own.file, &reviewed.file, trigger) => {
            let (asked, file) = (manual_stages(&own, request, &mut faults), with_triggering(&own.file, &reviewed.file));
            Some(Expansion::new(&file, trigger, &|stage| asked.contains(stage), &mut faults).plan)
        }
        Some(reviewed) => {
            let asked = manual_stages(reviewed, request, &mut faults);
            Some(unmerged::plan(&own.file, &reviewed.file, request, &|stage| asked.contains(stage), &mut faults))
        }
    };
    let plan = plan.unwrap_or_default();
    // A pull request can read every source that is archived for it, so it gets only those that its plan was checked for.
    if is_pull_request {
        let read = reach::sources_of(&plan);
        triggering.sources.retain(|name, _| read.contains(name.as_str()));
    }
    faults.finish(RunPlan { plan, triggering })
}

/// Returns one error for the faults of the reviewed file, whose positions mean nothing in the run's own file.
fn broken(found: &[Diagnostic]) -> Diagnostic {
    let first = found.iter().find(|fault| fault.severity == Severity::Error);
    let first = first.map(|fault| format!(" on line {}: {}", fault.position.line, fault.cause)).unwrap_or_default();
    let cause = format!("the pipeline file of the registered branch has an error{first}");
    Diagnostic::error(Position::START, cause, "correct that file, whose rules this run follows")
}

/// Returns the stages with `triggers: []` that `--only` names, with the stages that those need.
fn manual_stages(plans: &Plans, request: &PlanRequest, faults: &mut Faults) -> BTreeSet<String> {
    let Some(Expansion { plan, .. }) = &plans.manual else { return BTreeSet::new() };
    let is_named = |stage: &str| request.only.iter().any(|name| name.split('.').next() == Some(stage));
    let named: Vec<_> = plans.file.stages.iter().filter(|stage| stage.is_manual() && is_named(&stage.name)).collect();
    if let Some(stage) = named.first().filter(|_| request.trigger != PUSH_TRIGGER) {
        let cause =
            format!("stage {} has `triggers: []`, so it runs only under the trigger `push`", quote(&stage.name));
        faults.error(stage.position_of("triggers"), cause, "leave out `--trigger`");
        return BTreeSet::new();
    }
    let lanes = named.iter().flat_map(|stage| plan.lanes_named(&stage.name).unwrap_or_default());
    let mut stages: BTreeSet<usize> = lanes.map(|lane| plan.lanes[lane].stage).collect();
    // A stage enters with all its lanes, and those may need more than the lanes that were needed themselves.
    loop {
        let lanes = stages.iter().flat_map(|&stage| plan.stages[stage].lanes.clone()).collect();
        let wider: BTreeSet<usize> = plan.lanes_before(lanes).iter().map(|lane| plan.lanes[lane].stage).collect();
        if wider == stages {
            return stages.into_iter().map(|stage| plan.stages[stage].name.clone()).collect();
        }
        stages = wider;
    }
}

/// Returns whether both files declare the trigger as the same kind, or it is `push`.
fn has_same_kind(own: &File, reviewed: &File, trigger: &str) -> bool {
    let kind = |file: &File| file.triggering.triggers.get(trigger).map(discriminant);
    kind(own) == kind(reviewed)
}

fn with_triggering(own: &File, reviewed: &File) -> File {
    File { triggering: reviewed.triggering.clone(), source_names: reviewed.source_names.clone(), ..own.clone() }
}

fn of_pull_request(own: &Plans, reviewed: &Plans, request: &PlanRequest, faults: &mut Faults) -> Plan {
    manual_stages(own, request, faults);
    let (mut file, trigger) = (with_triggering(&own.file, &reviewed.file), request.trigger);
    if !has_same_kind(&own.file, &reviewed.file, trigger) {
        let listed = reviewed.file.stages.iter().filter(|stage| stage.runs_for(trigger));
        let listed: BTreeSet<_> = listed.map(|stage| &stage.name).collect();
        for stage in &mut file.stages {
            stage.triggers = Vec::from_iter(listed.contains(&stage.name).then(|| trigger.to_owned()));
        }
    }
    for environment in &mut file.environments {
        match reviewed.file.environments.iter().find(|it| it.preview && it.name == environment.name) {
            Some(rule) => *environment = Environment { vars: std::mem::take(&mut environment.vars), ..rule.clone() },
            None => environment.preview = false,
        }
    }
    let (written, ruled) = (&own.file.triggering, &file.triggering);
    let changes = [
        ("triggers", written.triggers != ruled.triggers),
        ("sources", written.sources != ruled.sources),
        ("environments", own.file.environments != file.environments),
    ];
    for (key, _) in changes.into_iter().filter(|(_, is_changed)| *is_changed) {
        let cause = format!("a pull request runs with the `{key}` of the registered branch, which differ from these");
        faults.warning(file.position_of(key), cause, AFTER_MERGE);
    }

    let mut expansion = Expansion::new(&file, trigger, &|_| false, faults);
    let longest = reviewed.of_pull_requests().filter_map(|it| it.plan.expires).max();
    if let Some(longest) = longest.filter(|&longest| expansion.plan.expires > Some(longest)) {
        let stage = expansion.stages.iter().find(|stage| stage.expires.is_some());
        let position = stage.map_or(file.position_of("stages"), |stage| stage.position_of("expires"));
        let cause = format!("these previews expire after {longest}, the longest that the registered branch allows");
        faults.warning(position, cause, AFTER_MERGE);
        expansion.plan.expires = Some(longest);
    }
    if !faults.has_errors() {
        let (mut names, mut granted) = (reviewed.names(), Granted::default());
        expansion.parts().for_each(|(plan, _)| names.add(plan));
        reviewed.of_pull_requests().flat_map(Expansion::parts).for_each(|(plan, stages)| granted.add(plan, stages));
        for (plan, stages) in expansion.parts() {
            previews::check(plan, stages, &names, faults);
            granted.check(plan, stages, faults);
        }
    }
    expansion.plan
}
