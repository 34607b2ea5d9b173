//! Reads `source-exclude`, and refuses steps that would publish the whole source by accident.

use super::faults::Faults;
use super::stages::StageSpec;
use super::{expression, values};
use crate::kinds;
use crate::text::some_of;
use crate::yaml::{self, Node, quote};

pub const SOURCE_EXCLUDE: &str = "source-exclude";
const MOST_EXCLUSIONS: usize = 500;

/// Returns the valid patterns under `source-exclude`. They are needed to fetch the source, before the file is fully
/// validated.
pub fn source_exclude(bytes: &[u8]) -> Vec<String> {
    yaml::parse(bytes).map(|document| exclusions(&document.root, &mut Faults::new(""))).unwrap_or_default()
}

pub(super) fn exclusions(root: &Node, faults: &mut Faults) -> Vec<String> {
    let items = root.get(SOURCE_EXCLUDE).map(Node::items).unwrap_or_default();
    if let Some(item) = items.get(MOST_EXCLUSIONS) {
        let cause = format!("`{SOURCE_EXCLUDE}` is past the limit of {MOST_EXCLUSIONS} globs");
        faults.error(item.position, cause, "name folders, or use wider globs");
    }
    items.iter().take(MOST_EXCLUSIONS).filter_map(|item| exclusion(item, faults)).collect()
}

/// Reads one pattern, and removes a leading `./` and the slashes at either end.
fn exclusion(node: &Node, faults: &mut Faults) -> Option<String> {
    let written = values::text(node, SOURCE_EXCLUDE, faults)?.trim();
    let parts: Vec<_> = written.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let (why, advice) = if written.starts_with('!') {
        ("begins with `!`", "list only what to leave out")
    } else if written.contains(expression::OPEN) {
        ("holds an expression", "write the path itself: every environment gets the same source")
    } else if parts.is_empty() || parts.contains(&"..") {
        ("is no part of the source", "write a glob from the root of the source, without `..`")
    } else {
        let pattern = parts.join("/");
        return values::glob(&pattern, node.position, faults).map(|_| pattern);
    };
    faults.refuse(node.position, format!("{} {why}", quote(written)), advice)
}

/// Refuses a step that publishes its input, such as `s3`, if it has neither `input` nor `root`. It would publish the
/// whole repository, and with `prune` delete the existing site.
pub(super) fn refuse_unintended_publishing(stages: &[StageSpec], faults: &mut Faults) {
    let mut artifacts = Vec::new();
    for (stage, step) in stages.iter().flat_map(|stage| {
        let teardown = stage.teardown.iter().flat_map(|steps| &steps.list);
        stage.steps.list.iter().chain(teardown).map(move |step| (stage, step))
    }) {
        let Some(kind) = step.kind.filter(|kind| kind.name != kinds::PLACEHOLDER) else { continue };
        let says_what = step.node.get("input").is_some() || step.settings.texts.contains_key("/root");
        if kind.publishes_input && !says_what && step.placeholder.is_none() {
            let from_source = "a folder of the source as `root`, or `input: source` for all of it";
            let advice = match some_of(&artifacts, 5) {
                names if names.is_empty() => format!("give it {from_source}"),
                names => format!("give it an artifact as `input` ({names}), {from_source}"),
            };
            let name = kind.name;
            let cause =
                format!("this `{name}` step has neither `input` nor `root`, so it would publish the whole repository");
            faults.error(step.position_of(""), cause, advice);
        }
        artifacts.extend((kind.artifact)(&step.node, None).is_ok().then(|| format!("`{}.{}`", stage.name, step.name)));
    }
}
