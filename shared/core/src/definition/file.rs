//! Reads a whole pipeline file, before any trigger's stages are chosen and expanded.

use std::collections::{BTreeMap, BTreeSet};

use super::environments::Environments;
use super::faults::Faults;
use super::stages::{self, StageSpec};
use super::{inputs, keys, source, sources, triggers, values};
use crate::diagnostic::{Diagnostic, Position};
use crate::plan::{Environment, Input};
use crate::trigger::{TriggerRule, Triggering};
use crate::yaml::{self, Document, Node};

#[derive(Clone)]
pub(super) struct File {
    pub name: String,
    pub triggering: Triggering,
    /// The names under `sources`, including those whose settings have an error.
    pub source_names: BTreeSet<String>,
    pub inputs: BTreeMap<String, Input>,
    pub environments: Vec<Environment>,
    pub stages: Vec<StageSpec>,
    /// Whether it is known which stages each trigger has. After an error, all stages are checked as one plan instead.
    pub has_valid_triggers: bool,
    pub is_imported: bool,
    pub root: Node,
}

impl File {
    pub fn read(document: &Document, faults: &mut Faults) -> File {
        let root = &document.root;
        document.losses().into_iter().chain(yaml::lookalikes(root)).for_each(|found| faults.add(found));
        values::refuse_tags(root, faults);
        keys::check(root, &keys::FILE, faults);
        keys::required(root, "version", "the file", "add `version: 1`", faults);

        let name = keys::required(root, "name", "the file", "name the pipeline, as in `name: shop`", faults);
        let name = name.and_then(|node| values::name(node, "pipeline", faults)).unwrap_or_default();
        let mut environments = Environments::read(root.get("environments"), faults);
        let mut stages = stages::read(root, &mut environments, faults);
        let triggers = triggers::read(root.get("triggers"), &mut stages, faults);
        let sources = sources::read(root.get("sources"), faults);
        let inputs = inputs::read(root.get("inputs"), faults);
        if !faults.has_errors() {
            environments.warn_of_unused(faults);
        }
        let origin = root.get("imported-from").and_then(|node| values::text(node, "imported-from", faults));
        File {
            name,
            has_valid_triggers: triggers.is_some(),
            source_names: sources.keys().cloned().collect(),
            triggering: Triggering {
                triggers: triggers.unwrap_or_default(),
                sources: sources.into_iter().filter_map(|(name, spec)| Some((name, spec?))).collect(),
            },
            inputs,
            environments: environments.list,
            stages,
            is_imported: origin.is_some(),
            root: root.clone(),
        }
    }

    /// Checks what belongs to the source as a whole, and so is the same for every trigger.
    pub fn check_source(&self, faults: &mut Faults) {
        source::exclusions(&self.root, faults);
        source::refuse_unintended_publishing(&self.stages, faults);
    }

    pub fn is_for_pull_requests(&self, trigger: &str) -> bool {
        matches!(self.triggering.triggers.get(trigger), Some(TriggerRule::PullRequest { .. }))
    }

    /// Returns the position of a top-level key, or the file's start if it is absent.
    pub fn position_of(&self, key: &str) -> Position {
        self.root.entry(key).map_or(Position::START, |entry| entry.position)
    }

    /// Returns the approximate size of what each plan copies from the file, apart from its steps.
    pub fn shared_bytes(&self) -> usize {
        let paths = self.stages.iter().flat_map(|stage| stage.policy.paths.iter().flatten());
        let vars = self.environments.iter().flat_map(|it| it.vars.iter().flat_map(|(name, value)| [name, value]));
        paths.chain(vars).map(|text| text.len() + 4).sum()
    }
}

/// Refuses a file that is not a pipeline file of this version with one error, because a list of its unknown keys would
/// not help.
pub(super) fn refuse_other_files(root: &Node) -> Result<(), Diagnostic> {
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
