//! The rules for the plan of a pull request, whose author is not trusted.

use std::collections::HashSet;

use super::faults::Faults;
use super::preview_names::Names;
use super::reach::{self, Named};
use super::stages::StageSpec;
use super::steps::StepSpec;
use crate::kinds::{self, Use, Work};
use crate::plan::{Plan, Step};
use crate::yaml::quote;

const OTHER_STAGE: &str = "move the step to a stage that lists no `pull-request` trigger";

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
    }
}

/// What the reviewed file's plans for pull requests name, each with the name of the environment that it is used in.
#[derive(Default)]
pub(super) struct Granted(HashSet<(Option<String>, Named)>);

fn environment_name(plan: &Plan, step: &Step) -> Option<String> {
    plan.environment_of(step.lane).map(|environment| environment.name.clone())
}

impl Granted {
    pub fn add(&mut self, plan: &Plan, stages: &[StageSpec]) {
        for (step, spec) in reach::steps(plan, stages) {
            self.0.extend(reach::of(plan, step, spec).into_iter().map(|(it, _)| (environment_name(plan, step), it)));
        }
    }

    /// Refuses whatever a pull request's own plan names besides.
    pub fn check(&self, plan: &Plan, stages: &[StageSpec], faults: &mut Faults) {
        for (step, spec) in reach::steps(plan, stages) {
            for (named, position) in reach::of(plan, step, spec) {
                let used = (environment_name(plan, step), named);
                if self.0.contains(&used) || !faults.is_new(position, "granted") {
                    continue;
                }
                let place = used.0.map(|name| format!(" in environment {}", quote(&name))).unwrap_or_default();
                let cause =
                    format!("the registered branch's file does not give pull requests {}{place}", used.1.shown());
                faults.error(position, cause, "remove it; a pull request can use it once that change has been merged");
            }
        }
    }
}
