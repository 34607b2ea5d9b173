//! The keys that each mapping of the pipeline file may have, and the checks for unknown and missing keys.

use super::faults::Faults;
use super::values;
use crate::yaml::{self, Entry, Node, quote};

pub(super) struct Keys<'a> {
    /// The mapping's name, which completes "unknown key `x` in ...".
    pub within: &'a str,
    pub known: &'a [&'a str],
}

pub(super) const FILE: Keys = Keys {
    within: "the file",
    known: &[
        "version",
        "name",
        "triggers",
        "inputs",
        "sources",
        "environments",
        "runner",
        "paths",
        "source-exclude",
        "stages",
        "imported-from",
    ],
};
pub(super) const ENVIRONMENT: Keys =
    Keys { within: "an environment", known: &["account", "region", "regions", "role", "vars", "preview"] };
pub(super) const STAGE: Keys = Keys {
    within: "a stage",
    known: &[
        "steps",
        "needs",
        "each",
        "max-parallel",
        "tolerate",
        "fail-fast",
        "concurrency",
        "paths",
        "window",
        "on-failure",
        "tests",
        "triggers",
        "url",
        "teardown",
        "expires",
    ],
};
/// The keys of a step, apart from the key that names its kind.
pub(super) const STEP: Keys = Keys {
    within: "a step",
    known: &[
        "name",
        "needs",
        "input",
        "env",
        "if",
        "optional",
        "timeout",
        "retries",
        "artifacts",
        "runner",
        "self-update",
        "destroy",
        "resources",
    ],
};

/// The words that other tools use for towpath's keys.
const SYNONYMS: [(&str, &[&str]); 11] = [
    ("needs", &["depends-on", "depends", "after", "requires"]),
    ("run", &["script", "command", "commands", "shell"]),
    ("each", &["matrix", "environment", "environments", "for-each"]),
    ("stages", &["jobs", "steps"]),
    ("steps", &["actions", "jobs"]),
    ("vars", &["env", "variables"]),
    ("env", &["vars", "variables", "environment"]),
    ("if", &["when", "condition"]),
    ("triggers", &["on"]),
    ("schedule", &["cron"]),
    ("group", &["deployment-group"]),
];

/// Reports a node that is not a mapping of known keys. A null node counts as an empty mapping.
pub(super) fn check(node: &Node, keys: &Keys, faults: &mut Faults) {
    check_with(node, keys, &|_| None, faults);
}

/// Like [`check`]. `misplaced` returns the advice for a key that belongs one level further in or out.
pub(super) fn check_with(node: &Node, keys: &Keys, misplaced: &dyn Fn(&str) -> Option<String>, faults: &mut Faults) {
    for Entry { key, position, .. } in values::entries(node, keys.within, faults) {
        let holds_anchors = keys.within == FILE.within && key.starts_with("x-");
        if keys.known.contains(&&**key) || holds_anchors || !faults.is_new(*position, "key") {
            continue;
        }
        let mut fault = yaml::unknown_key(key, *position, keys.within, keys.known);
        let synonym = || meant(key, keys.known).map(|known| format!("did you mean `{known}`?"));
        let unspaced = || key.split_once(':').map(|_| "put a space after the colon".to_owned());
        fault.suggestion = misplaced(key).or_else(unspaced).or_else(synonym).unwrap_or(fault.suggestion);
        faults.add(fault);
    }
}

/// Returns the known key that `key` is a typo or a synonym of.
pub(super) fn meant<'a>(key: &str, known: &[&'a str]) -> Option<&'a str> {
    let is_synonym = |known: &&str| {
        let words = SYNONYMS.iter().filter(|(ours, _)| ours == known).flat_map(|(_, words)| words.iter().copied());
        yaml::closest(key, words).is_some()
    };
    yaml::closest(key, known.iter().copied()).or_else(|| known.iter().copied().find(is_synonym))
}

/// Returns the value of `key`, and reports its absence. A misspelt key, or a node that is not a mapping, is not
/// reported again after [`check`].
pub(super) fn required<'n>(
    node: &'n Node,
    key: &str,
    within: &str,
    advice: &str,
    faults: &mut Faults,
) -> Option<&'n Node> {
    let found = node.get(key);
    let is_misspelt = |entry: &Entry| faults.has_errors() && meant(&entry.key, &[key]).is_some();
    if found.is_none() && node.map().map_or(node.is_null(), |entries| !entries.iter().any(is_misspelt)) {
        faults.error(node.position, format!("{within} has no {}", quote(key)), advice);
    }
    found
}
