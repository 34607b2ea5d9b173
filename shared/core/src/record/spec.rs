//! What a run releases, what started it, and which runs it shares lanes with.

use std::collections::BTreeMap;
use std::iter::once;

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::plan::Part;
use crate::registration::{Commit, PRIMARY_SOURCE, PUSH_TRIGGER, push_trigger};
use crate::source::facts;
use crate::state::Cause;
use crate::task::Artifact;

/// Keeps the keys that contain a scope's name within the store's limit.
const SCOPE_CHARS: usize = 64;

/// A lock domain within a pipeline. Each scope has its own lane and stage records, so runs of different scopes never
/// wait for, supersede or reuse each other. Two scopes must therefore not deploy to the same resources.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Scope(String);

impl Scope {
    /// The scope of the pipeline's releases. Freezes, manual rollbacks and the overview apply only to it.
    pub const DEFAULT: Scope = Scope(String::new());

    pub fn of_pull_request(number: u64) -> Scope {
        Scope(format!("pr-{number}"))
    }

    /// Returns the number of the pull request that the scope belongs to. Runs of such a scope are not trusted.
    pub fn pull_request(&self) -> Option<u64> {
        self.0.strip_prefix("pr-")?.parse().ok()
    }

    pub fn is_default(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the scope's part of a key: `@NAME`, or nothing for the default scope.
    pub fn key_suffix(&self) -> String {
        if self.is_default() { String::new() } else { format!("@{}", self.0) }
    }
}

/// The empty name gives the default scope. No name may contain a key's separator, or two scopes could share a key.
impl TryFrom<String> for Scope {
    type Error = String;

    fn try_from(name: String) -> Result<Scope, String> {
        if name.len() <= SCOPE_CHARS && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            return Ok(Scope(name));
        }
        Err(format!("a scope's name has at most {SCOPE_CHARS} letters, digits, `-` and `_`"))
    }
}

/// Everything that is fixed about a run when it is created, apart from its plan and options.
///
/// Its fields are stored flat in the run record, and each default is left out. A record from before this type existed
/// therefore reads as a run of the `push` trigger in the default scope, with one source and no inputs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunSpec {
    #[serde(default, skip_serializing_if = "is_default")]
    pub scope: Scope,
    #[serde(flatten)]
    pub trigger: RunTrigger,
    #[serde(flatten)]
    pub sources: PinnedSources,
    /// The values of the run's inputs, by name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inputs: BTreeMap<String, String>,
}

/// What started a run. Its default names no trigger, so such a run would have no role.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunTrigger {
    /// The name of the trigger, which selects the run's role in the registration.
    #[serde(rename = "trigger", default = "push_trigger", skip_serializing_if = "is_push_trigger")]
    pub name: String,
    /// The short name of the branch or tag that the run is for. It is `None` for an object, and in an old record.
    #[serde(rename = "ref", default, skip_serializing_if = "is_default")]
    pub reference: Option<String>,
    pub cause: Cause,
    /// The person who asked for the run, if one did.
    pub starter: Option<String>,
}

fn is_push_trigger(name: &str) -> bool {
    name == PUSH_TRIGGER
}

/// The revision of each source that a run uses from start to end, including in its retries and rollbacks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PinnedSources {
    /// The source that holds the pipeline file. Its revision is the one that people are shown.
    #[serde(flatten)]
    pub primary: PinnedSource,
    /// The other sources, by their names in the pipeline file.
    #[serde(rename = "other_sources", default, skip_serializing_if = "is_default")]
    pub others: BTreeMap<String, PinnedSource>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PinnedSource {
    pub commit: Commit,
    #[serde(rename = "source")]
    pub archive: Artifact,
}

impl RunSpec {
    /// Returns the spec of a run of the `push` trigger in the default scope, with one source and no inputs.
    pub fn new(commit: Commit, archive: Artifact, cause: Cause, starter: Option<String>) -> RunSpec {
        RunSpec {
            scope: Scope::DEFAULT,
            trigger: RunTrigger { name: push_trigger(), reference: None, cause, starter },
            sources: PinnedSources { primary: PinnedSource { commit, archive }, others: BTreeMap::new() },
            inputs: BTreeMap::new(),
        }
    }

    /// Returns the commit of the primary source.
    pub fn commit(&self) -> &Commit {
        &self.sources.primary.commit
    }

    /// Returns the revision of the primary source.
    pub fn revision(&self) -> &str {
        &self.commit().revision
    }

    /// Returns the archive of the primary source.
    pub fn archive(&self) -> &Artifact {
        &self.sources.primary.archive
    }

    /// Returns the archives of all the run's sources.
    pub fn archives(&self) -> impl Iterator<Item = &Artifact> {
        once(&self.sources.primary).chain(self.sources.others.values()).map(|source| &source.archive)
    }

    /// Returns whether a push to the registered branch started the run, so that its pipeline file has been reviewed.
    pub fn is_branch_push(&self) -> bool {
        self.trigger.cause == Cause::Push && is_push_trigger(&self.trigger.name) && self.scope.is_default()
    }

    /// Returns the pinned source with this name in the pipeline file.
    pub fn source(&self, name: &str) -> Option<&PinnedSource> {
        if name == PRIMARY_SOURCE { Some(&self.sources.primary) } else { self.sources.others.get(name) }
    }

    /// Returns the text of a part that the spec alone decides, and `None` for the run's number and for an output. A
    /// value that the run lacks is the empty text.
    pub fn fill(&self, part: &Part) -> Option<String> {
        let value = match part {
            Part::Run | Part::Output { .. } => return None,
            Part::Text(text) => Some(text.clone()),
            Part::Revision => Some(self.revision().to_owned()),
            Part::Trigger => Some(self.trigger.name.clone()),
            Part::Ref => self.trigger.reference.clone(),
            Part::PullRequest => self.scope.pull_request().map(|number| number.to_string()),
            Part::Input(name) => self.inputs.get(name).cloned(),
            Part::Source { name, key } => {
                self.source(name).and_then(|PinnedSource { commit, .. }| match key.as_str() {
                    facts::REVISION => Some(commit.revision.clone()),
                    facts::SUBJECT => Some(commit.subject.clone()),
                    facts::AUTHOR => Some(commit.author.clone()),
                    key => commit.facts.get(key).cloned(),
                })
            }
        };
        Some(value.unwrap_or_default())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_fields_of_an_old_run_record_read_as_the_default_scope_with_one_source() {
        let commit = Commit { revision: "abc".into(), ..Commit::default() };
        let stored = json!({"commit": commit, "cause": "push", "starter": null, "source": {"key": "a.zip"}});
        let mut spec = RunSpec::new(commit, Artifact { key: "a.zip".into() }, Cause::Push, None);
        assert_eq!(serde_json::from_value::<RunSpec>(stored.clone()).unwrap(), spec);
        assert_eq!(json!(spec), stored);

        spec.scope = Scope::try_from("pr-7".to_owned()).unwrap();
        (spec.trigger.name, spec.trigger.reference) = ("review".into(), Some("refs/pull/7/head".into()));
        spec.sources.others.insert("config".into(), spec.sources.primary.clone());
        spec.inputs.insert("size".into(), "large".into());
        assert_eq!(serde_json::from_value::<RunSpec>(json!(spec)).unwrap(), spec);
    }

    #[test]
    fn a_scope_whose_keys_could_be_those_of_another_is_refused() {
        for name in ["a#b", "a@b", &"a".repeat(SCOPE_CHARS + 1)] {
            assert!(serde_json::from_value::<Scope>(json!(name)).is_err(), "{name}");
        }
    }
}
