//! The rules for the plan of a pull request, whose author is not trusted.

use std::collections::HashSet;

use super::faults::Faults;
use super::preview_names::Names;
use super::reach::{self, Named};
use super::stages::StageSpec;
use super::steps::StepSpec;
use crate::diagnostic::Position;
use crate::kinds::{self, Use, Work};
use crate::plan::{LaneIx, Part, Plan, Step, Template};
use crate::yaml::quote;

const OTHER_STAGE: &str = "move the step to a stage that lists no `pull-request` trigger";
/// CloudFormation may cut a longer stack name short when it names a bucket after the stack.
const LONGEST_STACK_NAME: usize = 24;
/// The digits that a pull request's number is taken to have.
const NUMBER_LENGTH: usize = 4;

/// Checks the rules that need no other file. `names` holds what the file, and the reviewed file, deploy to.
pub(super) fn check(plan: &Plan, stages: &[StageSpec], names: &Names, faults: &mut Faults) {
    for (index, lane) in plan.lanes.iter().enumerate() {
        let position = stages[lane.stage].position_of("each");
        if let Some(environment) = plan.environment_of(index).filter(|environment| !environment.preview)
            && faults.is_new(position, "preview")
        {
            let cause = format!("a pull request cannot enter environment {}", quote(&environment.name));
            let advice = "use one that has `preview: true` on the registered branch, or remove the stage's `pull-request` trigger";
            faults.error(position, cause, advice);
        }
    }
    for (step, spec) in reach::steps(plan, stages) {
        check_step(plan, step, spec, names, faults);
    }
}

fn check_step(plan: &Plan, step: &Step, spec: &StepSpec, names: &Names, faults: &mut Faults) {
    if let Some(position) = spec.self_update {
        return faults.error(position, "a pull request cannot run a self-update", OTHER_STAGE);
    } else if spec.is(kinds::CODEPIPELINE) {
        let cause = "a pull request cannot start a CodePipeline, which deploys with roles of its own";
        return faults.error(spec.position_of(""), cause, OTHER_STAGE);
    } else if step.descriptor().work != Work::Deploys || spec.is(kinds::PLACEHOLDER) {
        return;
    }
    let Some(environment) = plan.environment_of(step.lane) else {
        let cause = format!("a pull request can run a step of kind `{}` only in a preview environment", step.kind);
        let advice = "give the stage `each` with an environment that has `preview: true`";
        return faults.error(spec.position_of(""), cause, advice);
    };
    for (pointer, (text, _)) in spec.settings.texts.iter().filter(|(_, (_, usage))| matches!(usage, Use::Account)) {
        let account = reach::written(plan, &reach::setting(step, pointer));
        if environment.account.as_ref() != Some(&account) {
            let cause = format!("a pull request cannot deploy to account {account}, which is not its environment's");
            faults.error(text.position, cause, "remove it, and give that account a preview environment of its own");
        }
    }
    // A lane in another environment has been refused, and a second error about its names would mislead.
    if environment.preview {
        names.check(plan, step, spec, faults);
        warn_of_long_stack_name(step, spec, faults);
    }
}

/// A teardown may empty only the buckets whose names begin with the whole name of their stack.
fn warn_of_long_stack_name(step: &Step, spec: &StepSpec, faults: &mut Faults) {
    let length = |part: &Part| match part {
        Part::Text(text) => text.len(),
        Part::PullRequest => NUMBER_LENGTH,
        _ => LONGEST_STACK_NAME,
    };
    let longest: usize = reach::setting(step, "/stack").0.iter().map(length).sum();
    if spec.is(kinds::CLOUDFORMATION) && longest > LONGEST_STACK_NAME {
        let cause = format!(
            "this stack's name can be longer than {LONGEST_STACK_NAME} characters, so CloudFormation may cut it short \
             in the name of a bucket, which a teardown then cannot empty"
        );
        faults.warning(spec.position_of("stack"), cause, "shorten the name, if the stack has a bucket");
    }
}

/// What the reviewed file's plans for pull requests name, each with the name of the environment that it is used in.
#[derive(Default)]
pub(super) struct Granted(HashSet<(Option<String>, Named)>);

fn environment_name(plan: &Plan, lane: LaneIx) -> Option<String> {
    plan.environment_of(lane).map(|environment| environment.name.clone())
}

/// Returns all that a plan for pull requests needs to be given, in the form in which [`Granted`] holds it.
fn uses(plan: &Plan, stages: &[StageSpec]) -> Vec<((Option<String>, Named), Position)> {
    let mut found = Vec::new();
    for (step, spec) in reach::steps(plan, stages) {
        let mut named = reach::of(plan, step, spec);
        // A teardown lists a prefix before anything is written to it, and could never delete one that its role lacks.
        if spec.is(kinds::S3) {
            let prefix = reach::setting(step, "/prefix").0.into_iter().take_while(|part| *part != Part::PullRequest);
            let prefix = reach::written(plan, &Template(prefix.collect()));
            let bucket = reach::written(plan, &reach::setting(step, "/bucket"));
            let place = format!("{bucket}/{}", prefix.trim_start_matches('/'));
            named.push((Named::new(kinds::S3, place), spec.position_of("prefix")));
        }
        found.extend(named.into_iter().map(|(it, position)| ((environment_name(plan, step.lane), it), position)));
    }
    for (index, lane) in plan.lanes.iter().enumerate() {
        for source in lane.url.iter().flat_map(reach::sources_in) {
            let used = (environment_name(plan, index), Named::new("source", source));
            found.push((used, stages[lane.stage].position_of("url")));
        }
    }
    found
}

impl Granted {
    pub fn add(&mut self, plan: &Plan, stages: &[StageSpec]) {
        self.0.extend(uses(plan, stages).into_iter().map(|(used, _)| used));
    }

    /// Refuses whatever a pull request's own plan names besides.
    pub fn check(&self, plan: &Plan, stages: &[StageSpec], faults: &mut Faults) {
        for (used, position) in uses(plan, stages) {
            if self.0.contains(&used) || !faults.is_new(position, "granted") {
                continue;
            }
            let place = used.0.map(|name| format!(" in environment {}", quote(&name))).unwrap_or_default();
            let cause = format!("the registered branch's file does not give pull requests {}{place}", used.1.shown());
            faults.error(position, cause, "remove it; a pull request can use it once that change has been merged");
        }
    }
}
