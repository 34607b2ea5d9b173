//! How far each trigger has followed each ref of a source.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::forge::PULLS;
use crate::registration::{PRIMARY_SOURCE, PUSH_TRIGGER};
use crate::time::Timestamp;
use crate::trigger::{Schedule, Triggering};

/// One ref of one source, as one trigger follows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FollowedRef<'a> {
    pub pipeline: &'a str,
    pub trigger: &'a str,
    pub source: &'a str,
    /// The name of the ref, or `None` for the registered branch or object.
    pub reference: Option<&'a str>,
}

impl FollowedRef<'_> {
    /// Returns the registered branch of the primary source, which the `push` trigger follows.
    pub fn branch(pipeline: &str) -> FollowedRef<'_> {
        FollowedRef { pipeline, trigger: PUSH_TRIGGER, source: PRIMARY_SOURCE, reference: None }
    }

    /// Returns what the triggers of tags, branches and schedules follow together. Its cursor only says why that cannot be read.
    pub fn other_triggers(pipeline: &str) -> FollowedRef<'_> {
        FollowedRef { trigger: "", ..FollowedRef::branch(pipeline) }
    }

    /// Returns what the triggers of pull requests follow. They alone need the host's API, whose faults and rate limit
    /// must not delay the others.
    pub fn pull_requests(pipeline: &str) -> FollowedRef<'_> {
        FollowedRef { reference: Some(PULLS), ..FollowedRef::other_triggers(pipeline) }
    }
}

/// The last head of a [`FollowedRef`] that was handled, and why no newer one can be read. Read it through
/// [`crate::decide::source::cursor`], which also handles earlier formats.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cursor {
    /// The revision of the last head that was handled.
    #[serde(skip_serializing_if = "is_default")]
    pub pushed: Option<String>,
    /// The digest of that head's archive, for a source where the same bytes can arrive again under another revision.
    #[serde(skip_serializing_if = "is_default")]
    pub pushed_digest: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub source_error: Option<String>,
    /// The details of `source_error`. They are missing if an earlier release stored the error.
    #[serde(skip_serializing_if = "is_default")]
    pub source_outage: Option<SourceOutage>,
    /// A description of the branch or object that did not exist at the last poll.
    #[serde(skip_serializing_if = "is_default")]
    pub missing_head: Option<String>,
    /// It is `None` until a pipeline file at the branch's head first has triggers or further sources.
    #[serde(skip_serializing_if = "is_default")]
    pub reviewed: Option<ReviewedFile>,
    /// The revisions of all sources of a run that a person started with inputs before the head had been handled.
    #[serde(skip_serializing_if = "is_default")]
    pub started_by_hand: Vec<String>,
}

/// The last valid pipeline file at the head of the registered branch. It sets the rules for commits that have not been
/// merged.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReviewedFile {
    /// The key of the blob that holds the file.
    pub blob: String,
    pub triggering: Triggering,
    /// The last head of each further source that was handled. It is empty for a source that had none.
    pub heads: BTreeMap<String, String>,
}

/// Describes the branches and tags that have been seen. They are stored in [`RefShard`]s, and every commit that changes
/// one of those also changes this record.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RefIndex {
    pub serial: u64,
    /// The location of the repository that the refs are from.
    pub repository: String,
    /// The prefixes of the refs that are followed.
    pub prefixes: Vec<String>,
    /// The digest of the last listing that held nothing new. An idle poll finds it equal, and reads no shard.
    pub digest: String,
    /// For each trigger, the ref and the revision that a person started before a poll had seen them.
    #[serde(skip_serializing_if = "is_default")]
    pub started_by_hand: BTreeMap<String, (String, String)>,
}

/// A part of the refs that have been seen, by a digest of the ref's name. A branch has the start of its revision. A tag
/// has the empty text, because it never starts a second run.
pub type RefShard = BTreeMap<String, String>;

/// How far one schedule has been followed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScheduleCursor {
    pub schedule: Schedule,
    /// When the schedule last started a run, or else when it was first seen.
    pub handled: Timestamp,
    /// The time for which a timer has been set.
    pub timer: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceOutage {
    pub since: Timestamp,
    /// Whether the subscribers have been notified.
    pub notified: bool,
    /// The time before which the source's host has asked not to be called.
    pub retry_at: Option<Timestamp>,
}

/// The last head that a process began to fetch, and how often that was tried.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fetching {
    pub revision: String,
    pub since: Timestamp,
    pub tries: u32,
}
