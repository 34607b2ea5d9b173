//! A pipeline's registration: what an installation knows about the pipeline apart from its commits. No commit can
//! change it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::arn::Arn;
use crate::forge::PullRequest;
use crate::source::{Source, SourceSpec, facts};

pub const DEFAULT_FILE: &str = "towpath.yml";
/// The name of the source that holds the pipeline file.
pub const PRIMARY_SOURCE: &str = "source";
/// The name of the trigger that releases the primary source's branch or object. Every pipeline has it.
pub const PUSH_TRIGGER: &str = "push";

/// Returns the trigger of anything that was stored without one.
pub(crate) fn push_trigger() -> String {
    PUSH_TRIGGER.to_owned()
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub pipeline: String,
    #[serde(flatten)]
    pub sources: NamedSources,
    /// The pipeline file's path in the primary source. Every other path is relative to that source's root.
    pub file: String,
    #[serde(flatten)]
    pub triggers: Triggers,
    /// The IAM principals that may start, cancel and approve.
    #[serde(default)]
    pub operators: Vec<String>,
    pub protection: Option<Protection>,
    /// The e-mail addresses that are notified when a run fails, is blocked, recovers or finishes.
    #[serde(default)]
    pub notify: Vec<String>,
    /// The IAM principals that may read status, logs, outputs and history, beside operators and approvers.
    #[serde(default)]
    pub readers: Vec<String>,
    /// The ARNs of the IAM Identity Center roles whose session names identify people.
    #[serde(default)]
    pub sso_roles: Vec<String>,
    /// The addresses of the repositories, besides the source itself, that the source's credentials may be sent to. An
    /// address may end in `*`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub repositories: Vec<String>,
}

/// A pipeline's sources. The primary one is stored as `source`, which is where every format has it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedSources {
    /// The source named [`PRIMARY_SOURCE`].
    #[serde(rename = "source")]
    pub primary: SourceSpec,
    /// The further sources that the pipeline file named when it was registered. The pipeline's role may read them, and
    /// their events wake the pipeline. Which sources a run takes is read from the file.
    #[serde(rename = "sources", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub others: BTreeMap<String, SourceSpec>,
}

/// The triggers that may start a pipeline's runs. The fields of `push` are stored at the top of the registration, which
/// is where every format has them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Triggers {
    /// The trigger named [`PUSH_TRIGGER`]. Its role also reads the sources.
    #[serde(flatten)]
    pub push: Trigger,
    #[serde(rename = "triggers", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub others: BTreeMap<String, Trigger>,
    /// What the runs of pull requests may reach, whatever their trigger is called.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_requests: Option<Trigger>,
}

impl Triggers {
    pub fn get(&self, name: &str) -> Option<&Trigger> {
        if name == PUSH_TRIGGER { Some(&self.push) } else { self.others.get(name) }
    }
}

/// What the runs of one trigger may reach.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trigger {
    /// The ARN of the role that their steps assume first. A laptop has none.
    pub role: Option<String>,
    /// The roles that this role may assume. It is `None` if `register` did not create the role, or did so before it
    /// recorded this.
    pub granted_roles: Option<GrantedRoles>,
}

impl Registration {
    /// Creates a registration that has no role and names no people.
    pub fn new(pipeline: impl Into<String>, source: SourceSpec, file: impl Into<String>) -> Registration {
        Registration {
            pipeline: pipeline.into(),
            sources: NamedSources { primary: source, others: BTreeMap::new() },
            file: file.into(),
            triggers: Triggers::default(),
            operators: Vec::new(),
            protection: None,
            notify: Vec::new(),
            readers: Vec::new(),
            sso_roles: Vec::new(),
            repositories: Vec::new(),
        }
    }

    /// Returns the installation's account, which is the account of the pipeline's role. A laptop has `None`.
    pub fn account(&self) -> Option<&str> {
        Arn::role(self.triggers.push.role.as_deref()?).map(|(account, _)| account)
    }

    /// Returns whether the pipeline runs on a laptop, in its own repository or following a git host. An installation
    /// always gives a role.
    pub fn is_on_laptop(&self) -> bool {
        let source = &self.sources.primary;
        source.is_local() || (self.triggers.push.role.is_none() && source.settings().provider.has_secrets)
    }

    pub fn primary_source(&self) -> Source {
        Source { pipeline_file: self.file.clone(), ..self.source(PRIMARY_SOURCE, &self.sources.primary) }
    }

    /// Returns every source, the primary one first.
    pub fn all_sources(&self) -> impl Iterator<Item = Source> {
        let others = self.sources.others.iter().map(|(name, spec)| self.source(name, spec));
        std::iter::once(self.primary_source()).chain(others)
    }

    /// Returns a source as the engine's port takes it. A further source need not be in the registration.
    pub fn source(&self, name: &str, spec: &SourceSpec) -> Source {
        Source {
            pipeline: self.pipeline.clone(),
            name: name.to_owned(),
            spec: spec.clone(),
            role: self.triggers.push.role.clone(),
            pipeline_file: String::new(),
            registered: self.sources.primary.clone(),
            repositories: self.repositories.clone(),
            pull_request: None,
        }
    }
}

/// The roles that the pipeline's role may assume, as the accounts for each role name. A name may end in `*`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct GrantedRoles(pub BTreeMap<String, BTreeSet<String>>);

impl GrantedRoles {
    pub fn add(&mut self, arn: &str) {
        if let Some((account, name)) = Arn::role(arn) {
            self.0.entry(name.to_owned()).or_default().insert(account.to_owned());
        }
    }

    pub fn includes(&self, arn: &str) -> bool {
        let Some((account, name)) = Arn::role(arn) else { return false };
        let is_named = |known: &str| known.strip_suffix('*').map_or(known == name, |start| name.starts_with(start));
        self.0.iter().any(|(known, accounts)| is_named(known) && accounts.contains(account))
    }
}

/// Accounts that a run may enter only after one of `approvers` has approved it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Protection {
    pub accounts: BTreeSet<String>,
    pub approvers: Vec<String>,
}

/// A revision of the source. For a zip in S3, only `revision` is set.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    pub revision: String,
    pub subject: String,
    /// The author's e-mail address.
    pub author: String,
    /// What else the source says of the revision, by the keys in [`crate::source::facts`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub facts: BTreeMap<String, String>,
}

impl Commit {
    /// Describes a git commit. `times` are the author's and the committer's, in seconds since the epoch.
    pub fn of_git(revision: &str, message: &str, author: &str, times: [Option<i64>; 2]) -> Commit {
        let subject = message.trim_start().lines().next().unwrap_or_default().trim_end().to_owned();
        Commit {
            revision: revision.to_owned(),
            subject,
            author: author.to_owned(),
            facts: facts::of_commit(message, times),
        }
    }

    /// Returns the commit as a list shows it.
    pub fn without_facts(self) -> Commit {
        Commit { facts: BTreeMap::new(), ..self }
    }

    /// Returns the pull request that a ref at this commit stands for. `branch` is one that points at the commit too.
    pub fn into_pull_request(self, number: u64, branch: Option<&str>, base: &str) -> PullRequest {
        let Commit { revision: head, subject: title, author, .. } = self;
        let branch = branch.map_or_else(|| format!("pull/{number}"), str::to_owned);
        PullRequest { number, head, branch, base: base.to_owned(), title, author, ..PullRequest::default() }
    }
}

/// Returns the first eight characters of a revision.
pub fn short_revision(revision: &str) -> &str {
    let revision = revision.strip_prefix("sha256:").unwrap_or(revision);
    revision.char_indices().nth(8).map_or(revision, |(end, _)| &revision[..end])
}

/// The suffix of the revision of a working tree that has uncommitted changes.
pub const DIRTY: &str = "-dirty";

/// Like [`short_revision`], but keeps the [`DIRTY`] suffix.
pub fn marked_revision(revision: &str) -> String {
    format!("{}{}", short_revision(revision), if revision.ends_with(DIRTY) { DIRTY } else { "" })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_registration_of_one_source_and_one_role_keeps_its_stored_form() {
        let stored = json!({
            "pipeline": "shop", "source": {"type": "s3", "bucket": "b", "key": "k.zip"}, "file": "ci.yml",
            "role": "arn:aws:iam::111111111111:role/p", "granted_roles": {"env": ["222222222222"]},
            "operators": [], "protection": null, "notify": [], "readers": [], "sso_roles": [],
        });
        let registration: Registration = serde_json::from_value(stored.clone()).unwrap();
        assert_eq!(json!(registration), stored);
        assert_eq!(Vec::from_iter(registration.all_sources().map(|source| source.name)), [PRIMARY_SOURCE]);
        assert_eq!(registration.triggers.get(PUSH_TRIGGER).unwrap().role.as_deref(), stored["role"].as_str());
        assert_eq!(registration.account(), Some("111111111111"));
    }

    #[test]
    fn each_trigger_has_its_own_role_and_only_the_primary_source_holds_the_file() {
        let source = |key: &str| json!({"type": "s3", "bucket": "b", "key": key});
        let stored = json!({
            "pipeline": "shop", "source": source("a"), "sources": {"config": source("b")}, "file": "ci.yml",
            "role": "push-role", "triggers": {"review": {"role": "review-role"}},
        });
        let registration: Registration = serde_json::from_value(stored).unwrap();
        let role = |name| registration.triggers.get(name).and_then(|trigger| trigger.role.as_deref());
        assert_eq!(["push", "review", "nightly"].map(role), [Some("push-role"), Some("review-role"), None]);
        let sources = registration.all_sources().map(|it| format!("{} {} {}", it.name, it.spec, it.pipeline_file));
        assert_eq!(Vec::from_iter(sources), ["source s3://b/a ci.yml", "config s3://b/b "]);
    }
}
