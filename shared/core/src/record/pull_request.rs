//! What towpath knows of one pull request, from when it is first seen until its previews are gone.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::forge::PullRequest;
use crate::time::Timestamp;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PullRequestRecord {
    /// The pull request as the host last described it.
    pub pull: PullRequest,
    /// The registered source and branch under which it was last seen open. It is empty for a working tree.
    pub source: String,
    pub is_open: bool,
    /// Rises with every change, so that a process can tell that what it read earlier is out of date.
    pub serial: u64,
    /// The triggers that have yet to start a run for the head.
    pub due: BTreeSet<String>,
    /// Whether this is a fork on a machine that runs no fork's code, so that no operator can allow it.
    pub is_refused: bool,
    /// The head of a fork that waits until an operator allows it.
    pub awaiting: Option<String>,
    /// The commit that an operator last allowed, and who did.
    pub allowed: Option<(String, String)>,
    /// The newest run of each trigger.
    pub latest: BTreeMap<String, u64>,
    /// The runs since the last complete teardown, which may have deployed something.
    pub runs: BTreeSet<u64>,
    /// When the previews expire, unless there is another push.
    pub expires: Option<Timestamp>,
    /// The removal of the previews, from when it is due until it has succeeded.
    pub teardown: Option<Teardown>,
    /// Why the previews were last removed, if there has been no run since.
    pub removed: Option<RemovalCause>,
}

impl PullRequestRecord {
    /// The number under which `towpath run` tries a trigger of pull requests on a working tree. No host uses it.
    pub const WORKING_TREE: u64 = 0;

    /// Returns whether this is a pull request of `source`. Another source may have an unrelated one of the same number.
    pub fn is_from(&self, source: &str) -> bool {
        self.source.is_empty() || self.source == source
    }

    /// Returns whether the head should get its runs as soon as no teardown is in the way.
    pub fn wants_runs(&self) -> bool {
        self.is_open && self.awaiting.is_none() && !self.due.is_empty()
    }

    /// Drops the runs that are about to start, which would undo a teardown. A fork's head can still be allowed.
    pub fn forget_due_runs(&mut self) {
        if self.wants_runs() {
            self.due.clear();
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RemovalCause {
    #[default]
    Closed,
    Expired,
    /// An operator ran `towpath teardown`.
    Requested,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Teardown {
    pub cause: RemovalCause,
    /// The teardown run that is under way, or whose result has not been counted yet.
    pub run: Option<u64>,
    /// The last teardown run that failed.
    pub failed_run: Option<u64>,
    pub failures: u32,
    /// When the next teardown run may begin, after a failure.
    pub retry_at: Option<Timestamp>,
    /// The lanes of teardown runs that have passed.
    pub done: BTreeSet<String>,
    /// The operator who asked for the next teardown run.
    pub requested_by: Option<String>,
    /// Whether an operator has given up on the `teardown` steps.
    pub skips_steps: bool,
}
