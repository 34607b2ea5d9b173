//! Who did what, as `history --json` prints it. Kept for ever, and fields are only ever added.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::record::{Head, Override};
use crate::state::Cause;
use crate::time::{Timestamp, rfc3339};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Deed {
    #[default]
    Started,
    Approved,
    Rejected,
    /// A run has been through a lane, well or badly.
    Deployed,
    Retried,
    Cancelled,
    Froze,
    Unfroze,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AuditEntry {
    #[serde(with = "rfc3339")]
    pub time: Timestamp,
    pub action: Deed,
    /// For a push and what it deploys: the commit's author, as the commit claims.
    pub by: Option<String>,
    pub run: Option<u64>,
    pub cause: Option<Cause>,
    pub revision: Option<String>,
    pub subject: Option<String>,
    /// The step, lane or stage; for a start, what `--only` named. None for the whole.
    pub target: Option<String>,
    /// The accounts that the pipeline file gives for what this concerns.
    pub accounts: BTreeSet<String>,
    pub region: Option<String>,
    /// Of a lane: `succeeded`, `failed`, `cancelled`, `superseded`, or `incomplete` if steps needed AWS.
    pub result: Option<String>,
    /// Of a lane: its own approvers, or if it has none, those of the run before it ended.
    pub approvers: BTreeSet<String>,
    pub overrides: BTreeSet<Override>,
    pub rollback_to: Option<u64>,
    /// Also a vote's comment.
    pub reason: Option<String>,
}

impl AuditEntry {
    /// With all that the head says of the run.
    pub(crate) fn of(head: &Head, action: Deed, time: Timestamp) -> AuditEntry {
        let author = Some(head.commit.author.clone()).filter(|author| head.cause == Cause::Push && !author.is_empty());
        AuditEntry {
            time,
            action,
            by: head.starter.clone().or(author),
            run: Some(head.run.number),
            cause: Some(head.cause),
            revision: Some(head.commit.revision.clone()),
            subject: Some(head.commit.subject.clone()),
            overrides: head.course.overrides.clone(),
            rollback_to: head.course.rollback.as_ref().map(|rollback| rollback.to),
            reason: head.course.reason.clone(),
            ..AuditEntry::default()
        }
    }
}
