//! Turns a pipeline file into a plan, or reports every error in the file.
//!
//! The file is read once (`file`, `triggers`, `inputs`, `sources`, `environments`, `stages`, `steps`, `settings`). For
//! each trigger, its stages are chosen (`selection`) and expanded for their environments (`expand`, `scope`), and the
//! order of their steps is checked (`order`). Then the plans are compared (`plans`, `guards`), and those of pull requests
//! are held to their rules (`previews`, `preview_names`). Every pass continues after an error, and does not report the
//! consequences of an earlier one.
//!
//! `reviewed` and `unmerged` make the plan of a commit under the rules of the registered branch's file.
//!
//! This module depends on `yaml`, `kinds` and `plan`. It knows nothing about runs.

mod environments;
mod expand;
mod expression;
mod faults;
mod file;
mod guards;
mod inputs;
mod keys;
mod needs;
mod order;
mod placeholder;
mod plans;
mod preview_names;
mod previews;
mod reach;
mod reviewed;
mod rollout;
mod scope;
mod selection;
mod settings;
mod source;
mod sources;
mod stages;
mod steps;
#[cfg(test)]
mod tests;
mod triggers;
mod unmerged;
mod values;

use std::collections::BTreeMap;

pub use self::reviewed::plan_for;
pub use self::source::{SOURCE_EXCLUDE, source_exclude};
pub use self::values::{NAME_LENGTH, is_name};
use crate::diagnostic::{Checked, Position};
pub use crate::kinds::FileKind;
use crate::plan::{Plan, StepIx};
use crate::registration::PUSH_TRIGGER;
use crate::trigger::Triggering;

/// A valid pipeline file: its plan, and what `towpath check` compares with the source.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definition {
    /// The plan of the `push` trigger. It has no stages if none runs for that trigger.
    pub plan: Plan,
    pub triggering: Triggering,
    /// The plan of each trigger in `triggering`.
    pub trigger_plans: BTreeMap<String, Plan>,
    /// The plan of `push` with every stage that has `triggers: []`, if there is such a stage.
    pub manual_plan: Option<Plan>,
    /// The files that steps name, in the order of the plans and their steps. A path that only a run can fill in is left out.
    pub files: Vec<NamedFile>,
    /// Whether the file has `imported-from`. Such a file may not have been committed to its source yet.
    pub is_imported: bool,
    /// The patterns under `paths`, without those that exclude.
    pub patterns: Vec<(String, Position)>,
}

impl Definition {
    /// Returns the plan of a trigger, which may be `push`.
    pub fn plan_of(&self, trigger: &str) -> Result<&Plan, String> {
        let plan = if trigger == PUSH_TRIGGER { Some(&self.plan) } else { self.trigger_plans.get(trigger) };
        plan.ok_or_else(|| {
            let (cause, advice) = triggers::unknown(trigger, self.trigger_plans.keys());
            format!("{cause}; {advice}")
        })
    }

    /// Returns every plan: that of `push`, those of the other triggers, and the manual one. A plan's teardown follows it.
    pub fn plans(&self) -> impl Iterator<Item = &Plan> {
        let plans = [&self.plan].into_iter().chain(self.trigger_plans.values()).chain(&self.manual_plan);
        plans.flat_map(|plan| [plan].into_iter().chain(plan.teardown.as_deref()))
    }
}

/// A file that a step will read from its input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedFile {
    pub kind: FileKind,
    /// The path from the root of the step's input, separated by `/` and without `.` parts.
    pub path: String,
    /// The place of the step's plan in [`Definition::plans`].
    pub plan: usize,
    pub step: StepIx,
    pub position: Position,
    /// Whether the path is a default that the pipeline file does not state.
    pub implied: bool,
    /// Whether the step's only input is the source.
    pub in_source: bool,
}

/// Says which plan of a pipeline file a run needs.
#[derive(Clone, Copy, Debug)]
pub struct PlanRequest<'a> {
    pub trigger: &'a str,
    /// The pipeline file at the head of the registered branch, if the run's own file comes from another commit.
    pub reviewed: Option<&'a [u8]>,
    /// Whether the registered branch contains the run's commit.
    pub is_merged: bool,
    /// The stages and lanes that `--only` names. A stage with `triggers: []` is in the plan only if it is named.
    pub only: &'a [String],
}

/// The plan of one run, with the rules that it was made under.
#[derive(Clone, Debug, PartialEq)]
pub struct RunPlan {
    /// It has no stages if none runs for the trigger.
    pub plan: Plan,
    pub triggering: Triggering,
}

pub fn parse(bytes: &[u8]) -> Checked<Definition> {
    let (plans, warnings) = plans::of_file(bytes)?;
    Ok((plans.into_definition(), warnings))
}
