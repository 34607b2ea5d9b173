//! The triggers of a pipeline file, and the sources that it follows. This module depends on `source` and `time`.

mod schedule;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use self::schedule::Schedule;
use crate::glob;
use crate::source::SourceSpec;

/// What starts runs besides a push to the registered branch. It is always read from the head of that branch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Triggering {
    /// The triggers by name, without `push`.
    pub triggers: BTreeMap<String, TriggerRule>,
    /// The further sources by name.
    pub sources: BTreeMap<String, SourceSpec>,
}

impl Triggering {
    pub fn is_empty(&self) -> bool {
        self.triggers.is_empty() && self.sources.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TriggerRule {
    PullRequest { into: RefPatterns, events: PullRequestEvents },
    Tag(RefPatterns),
    Branch(RefPatterns),
    Schedule(Schedule),
}

/// The moments at which a pull request gets a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PullRequestEvents {
    /// It was opened or reopened.
    pub opened: bool,
    /// It got a new head.
    pub updated: bool,
}

/// Globs of the short names of branches or tags, in which `*` also matches `/`. A name matches if some glob includes it
/// and no glob that begins with `!` excludes it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RefPatterns(pub Vec<String>);

impl RefPatterns {
    /// Compiles the globs once, because a repository may have many thousands of refs.
    pub fn matcher(&self) -> impl Fn(&str) -> bool + use<> {
        let compile = |pattern: &String| {
            let (is_excluded, glob) = pattern.strip_prefix('!').map_or((false, pattern.as_str()), |rest| (true, rest));
            Some((is_excluded, glob::for_names(glob).ok()?.compile_matcher()))
        };
        let globs: Vec<_> = self.0.iter().filter_map(compile).collect();
        move |name| {
            let any = |excluded: bool| globs.iter().any(|(it, glob)| *it == excluded && glob.is_match(name));
            any(false) && !any(true)
        }
    }
}
