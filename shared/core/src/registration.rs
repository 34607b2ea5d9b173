//! What an installation knows of a pipeline apart from its commits. No commit can change it.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Registration {
    pub pipeline: String,
    pub source: SourceSpec,
    /// The pipeline file's path in the source. Every other path is relative to the source's root.
    pub file: String,
    /// The ARN of the role that steps start from.
    #[serde(default)]
    pub role: Option<String>,
    /// The IAM principals that may start, cancel and approve.
    #[serde(default)]
    pub operators: Vec<String>,
    #[serde(default)]
    pub protection: Option<Protection>,
    /// The e-mail addresses that hear when a run fails, is blocked, recovers or finishes.
    #[serde(default)]
    pub notify: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum SourceSpec {
    /// A repository on this machine; the pipeline's source is `folder` within it.
    Git {
        repository: String,
        branch: String,
        folder: String,
    },
    CodeCommit {
        repository: String,
        branch: String,
    },
    S3 {
        bucket: String,
        key: String,
    },
    /// The secrets are named here, never held.
    GitHub {
        repository: String,
        branch: String,
        token_secret: Option<String>,
        webhook_secret: Option<String>,
    },
}

/// Accounts that a run may enter only after one of `approvers` has approved it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Protection {
    pub accounts: BTreeSet<String>,
    pub approvers: Vec<String>,
}

/// A revision of the source. A zip in S3 has an id and nothing else.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Commit {
    pub revision: String,
    pub subject: String,
    /// An e-mail address.
    pub author: String,
}

/// A revision as people quote it.
pub fn short_revision(revision: &str) -> &str {
    revision.char_indices().nth(8).map_or(revision, |(end, _)| &revision[..end])
}

/// Ends the revision of a working tree that has uncommitted changes.
pub const DIRTY: &str = "-dirty";

/// As [`short_revision`], with that mark kept.
pub fn marked_revision(revision: &str) -> String {
    format!("{}{}", short_revision(revision), if revision.ends_with(DIRTY) { DIRTY } else { "" })
}
