//! The stored records and their keys. This module holds data and the methods that need only that data. It may not
//! depend on the rules in [`crate::decide`].
//!
//! Every record is JSON inside an envelope that carries [`FORMAT`]. A new field needs a default, so that records from
//! earlier releases still open.

mod approval;
pub mod audit;
mod composition;
mod cursor;
mod environment;
mod freezes;
mod inventory;
pub mod keys;
mod lane;
mod ledger;
mod options;
mod origin;
mod outbox;
mod pipeline;
mod pull_request;
mod report;
mod run;
mod series;
mod spec;
mod step;
mod work;

use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use self::approval::{ApprovalCause, ApprovalRequest};
pub use self::composition::{Composition, RemovedRelease};
pub use self::cursor::{Cursor, Fetching, FollowedRef, RefIndex, RefShard, ReviewedFile, ScheduleCursor, SourceOutage};
pub use self::environment::{Comparison, Deployment, EnvironmentRecord, Replacing, environment_name};
pub use self::freezes::{Freeze, Freezes, UndoneRuns, is_within};
pub use self::inventory::InventoryEntry;
pub use self::lane::{EARLIER_SUCCESSES, LaneContents, LaneRecord, LaneSuccess};
pub use self::ledger::Ledger;
pub use self::options::{Override, Rollback, RunOptions};
pub use self::origin::{RunFilter, describe_origin};
pub use self::outbox::{Delivery, DeliveryFailure, Destination, Payload, due_deliveries, undelivered_warning};
pub use self::pipeline::{LaneNames, Link, Operation, PipelineRecord, ScopeRecord, StageRecord};
pub use self::pull_request::{PullRequestRecord, RemovalCause, Teardown};
pub use self::report::{PendingReport, Posted, ReportSubject, Reporter};
pub use self::run::{
    ApprovalNotification, CancelMode, Ending, History, HistoryEntry, LaneProgress, Lease, Outcome, Paused, Provenance,
    RunRecord, RunSignal, Skips, StageProgress, StepCounts, Upstream, Wait,
};
pub use self::series::{Marks, Series, Turn};
pub use self::spec::{PinnedSource, PinnedSources, RunSpec, RunTrigger, Scope};
pub use self::step::{
    Attempt, ChildProgress, Closing, OpenedAccounts, Phase, RefusedAttempts, StepPosition, StepRecord, StepSummary,
};
pub use self::work::{LaneWork, Recount, Work};
pub use crate::hash::digest;
pub use crate::index_set::IndexSet;

/// The version of the stored format. It rises when a release stores something that the previous release would misread.
pub const FORMAT: u32 = 3;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key {
    pub partition: String,
    pub sort: String,
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.partition, self.sort)
    }
}

/// Identifies one commit, and therefore the version of each record that the commit wrote. Any `u64` may occur.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Version(pub u64);

/// A record as the store returns it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    pub key: Key,
    /// The version of the commit that last wrote the record.
    pub version: Version,
    /// The record as JSON. The store does not interpret it.
    pub body: String,
}

/// One conditional write within a commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub key: Key,
    pub expect: Expect,
    pub action: Action,
}

/// The condition of a write. If it does not hold, the whole commit fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Expect {
    Anything,
    Absent,
    Version(Version),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    Put(String),
    Delete,
    /// Writes nothing, but makes the commit depend on the condition.
    Check,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("{what} was stored by a newer towpath (format {format}; this one reads up to {FORMAT}); upgrade towpath")]
    Newer { what: String, format: u32 },
    #[error("{what} is damaged ({cause}); restore the state from a backup")]
    Damaged { what: String, cause: String },
}

#[derive(Serialize, Deserialize)]
struct Envelope<T> {
    format: u32,
    record: T,
}

pub fn encode<T: Serialize>(record: &T) -> String {
    serde_json::to_string(&Envelope { format: FORMAT, record }).expect("records have string keys only")
}

/// Encodes a blob that is named by its digest and that only `owner` may use. Retention deletes a blob some time after
/// finding it unused, so a new run must never produce the digest of an old blob.
pub fn encode_for<T: Serialize>(owner: &str, record: &T) -> String {
    #[derive(Serialize)]
    struct Owned<'a, T> {
        format: u32,
        owner: &'a str,
        record: &'a T,
    }
    serde_json::to_string(&Owned { format: FORMAT, owner, record }).expect("records have string keys only")
}

/// Decodes a record. `what` names it in the error. A record of a newer format is refused even if it would parse.
pub fn decode<T: DeserializeOwned>(what: impl fmt::Display, body: &[u8]) -> Result<T, Unreadable> {
    let newer = |format| Unreadable::Newer { what: what.to_string(), format };
    match serde_json::from_slice::<Envelope<T>>(body) {
        Ok(Envelope { format, .. }) if format > FORMAT => Err(newer(format)),
        Ok(envelope) => Ok(envelope.record),
        Err(error) => match serde_json::from_slice::<Envelope<serde::de::IgnoredAny>>(body) {
            Ok(Envelope { format, .. }) if format > FORMAT => Err(newer(format)),
            _ => Err(Unreadable::Damaged { what: what.to_string(), cause: error.to_string() }),
        },
    }
}

/// Lets serde omit a field that has its default value. This matters because DynamoDB charges by the kilobyte.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_a_newer_format_is_refused_whether_or_not_it_would_parse() {
        let format = FORMAT + 1;
        for record in ["7", r#"{"new":true}"#] {
            let body = format!(r#"{{"format":{format},"record":{record}}}"#);
            assert_eq!(decode::<u32>("it", body.as_bytes()), Err(Unreadable::Newer { what: "it".into(), format }));
        }
        assert_eq!(decode::<u32>("it", encode(&7).as_bytes()), Ok(7));
        assert!(matches!(decode::<u32>("it", b"{\"format\":1,"), Err(Unreadable::Damaged { .. })));
    }
}
