//! Turns a pipeline file into a plan, or reports every error in the file.
//!
//! Each stage is read once (`environments`, `stages`, `steps`, `settings`), then expanded for each of its environments
//! (`expand`, `scope`), and finally the order of all steps is checked (`order`). Every pass continues after an error,
//! and does not report the consequences of an earlier one.
//!
//! This module depends on `yaml`, `kinds` and `plan`. It knows nothing about runs.

mod environments;
mod expand;
mod expression;
mod faults;
mod keys;
mod needs;
mod order;
mod placeholder;
mod rollout;
mod scope;
mod settings;
mod source;
mod stages;
mod steps;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;

use self::environments::Environments;
use self::faults::Faults;
pub use self::source::{SOURCE_EXCLUDE, source_exclude};
use self::stages::StageSpec;
pub use self::values::{NAME_LENGTH, is_name};
use crate::diagnostic::{Checked, Diagnostic, Position};
pub use crate::kinds::FileKind;
use crate::plan::{Plan, StepIx};
use crate::trigger::Triggering;
use crate::yaml::{self, Node};

/// A valid pipeline file: its plan, and what `towpath check` compares with the source.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definition {
    /// The plan of the `push` trigger. It has no stages if none runs for that trigger.
    pub plan: Plan,
    pub triggering: Triggering,
    /// The plan of each trigger in `triggering`.
    pub trigger_plans: BTreeMap<String, Plan>,
    /// The files that steps name, in the order of the steps. A path that only a run can fill in is left out.
    pub files: Vec<NamedFile>,
    /// Whether the file has `imported-from`. Such a file may not have been committed to its source yet.
    pub is_imported: bool,
    /// The patterns under `paths`, without those that exclude.
    pub patterns: Vec<(String, Position)>,
}

/// A file that a step will read from its input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NamedFile {
    pub kind: FileKind,
    /// The path from the root of the step's input, separated by `/` and without `.` parts.
    pub path: String,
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

/// Returns the plan that `request` asks for. `bytes` is the pipeline file of the run's own commit.
pub fn plan_for(bytes: &[u8], request: &PlanRequest) -> Checked<RunPlan> {
    let (mut definition, warnings) = parse(bytes)?;
    let plan = definition.trigger_plans.remove(request.trigger).unwrap_or(definition.plan);
    Ok((RunPlan { plan, triggering: definition.triggering }, warnings))
}

pub fn parse(bytes: &[u8]) -> Checked<Definition> {
    let text = yaml::decode(bytes).map_err(|fault| vec![fault])?;
    let document = yaml::parse(bytes).map_err(|fault| vec![fault])?;
    let root = &document.root;
    let mut faults = Faults::new(&text);
    refuse_other_files(root).map_err(|fault| vec![fault])?;
    document.losses().into_iter().chain(yaml::lookalikes(root)).for_each(|found| faults.add(found));
    values::refuse_tags(root, &mut faults);
    keys::check(root, &keys::FILE, &mut faults);
    keys::required(root, "version", "the file", "add `version: 1`", &mut faults);

    let name = keys::required(root, "name", "the file", "name the pipeline, as in `name: shop`", &mut faults);
    let name = name.and_then(|node| values::name(node, "pipeline", &mut faults)).unwrap_or_default();
    let mut environments = Environments::read(root.get("environments"), &mut faults);
    let stages: Vec<StageSpec> = stages::read(root, &mut environments, &mut faults);
    if !faults.has_errors() {
        environments.warn_of_unused(&mut faults);
    }
    let plan = Plan { name, environments: environments.list, refuses_mistakes: true, ..Plan::default() };
    let definition = expand::plan(plan, &stages, &mut faults);
    source::exclusions(root, &mut faults);
    source::refuse_unintended_publishing(&stages, &mut faults);
    let origin = root.get("imported-from").and_then(|node| values::text(node, "imported-from", &mut faults));
    let patterns = if faults.has_errors() { Vec::new() } else { rollout::included(root, &mut faults) };
    faults.finish(Definition { is_imported: origin.is_some(), patterns, ..definition })
}

/// Refuses a file that is not a pipeline file of this version with one error, because a list of its unknown keys would
/// not help.
fn refuse_other_files(root: &Node) -> Result<(), Diagnostic> {
    let start = "a pipeline file has `version`, `name` and `stages`; `towpath init` writes one";
    if root.is_null() {
        return Err(Diagnostic::error(Position::START, "the file is empty", start));
    }
    if root.map().is_none() {
        let cause = format!("the file holds {}, not a mapping", root.describe());
        return Err(Diagnostic::error(root.position, cause, start));
    }
    let marks = [("phases", "a buildspec"), ("hooks", "an appspec"), ("Resources", "a template or an appspec")];
    if let (None, Some((_, what))) = (root.get("stages"), marks.iter().find(|(key, _)| root.get(key).is_some())) {
        return Err(Diagnostic::error(root.position, format!("this looks like {what}, not a pipeline file"), start));
    }
    match root.get("version") {
        Some(version) if !matches!(version.text(), Some("1" | "1.0")) => {
            let cause = format!("this towpath reads version 1, not {}", values::show(version));
            Err(Diagnostic::error(version.position, cause, "write `version: 1`, or upgrade towpath"))
        }
        _ => Ok(()),
    }
}
