//! The API's types for a pipeline's overview, a run's history and the audit trail.

use serde::{Deserialize, Serialize};
use towpath_core::record::audit::AuditEntry;
use towpath_core::record::{Freeze, History, LaneRecord, RunFilter};
use towpath_core::registration::Commit;
use towpath_core::time::Timestamp;

/// The revision that each lane of a pipeline holds.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PipelineOverview {
    /// The lanes of the newest readable pipeline file in its order, followed by any other lanes that a run has entered.
    /// A `parallel` lane keeps no record, and is left out.
    pub lanes: Vec<LaneOverview>,
    /// The newest run of the branch's head, which the lanes are compared with, followed by the other runs that lanes
    /// last deployed, newest first.
    pub runs: Vec<super::RunSummary>,
    pub freezes: Vec<Freeze>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LaneOverview {
    pub stage: String,
    pub environment: Option<String>,
    pub record: LaneRecord,
}

/// The commits that one run has and an older run lacks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Changes {
    /// The commits, newest first.
    pub commits: Vec<Commit>,
    /// False if the list was truncated, or if the source could not list commits and these are only the commits that got
    /// runs.
    pub complete: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunsPage {
    /// The runs that match, newest first. The list may be empty although more pages follow.
    pub runs: Vec<super::RunSummary>,
    /// The `before` of the next page, if there may be one.
    pub before: Option<u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HistoryPage {
    /// The history records, oldest first.
    pub records: Vec<History>,
    /// The position of the next page, if there may be one.
    pub cursor: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AuditQuery {
    pub since: Option<Timestamp>,
    /// The exclusive upper bound on the entries' time.
    pub until: Option<Timestamp>,
    pub account: Option<String>,
    #[serde(skip_serializing_if = "RunFilter::is_empty")]
    pub runs: RunFilter,
    pub newest_first: bool,
    pub cursor: Option<String>,
}

impl AuditQuery {
    /// Parses an account id, with or without the dashes that AWS's console shows. A typo is rejected, because it would
    /// otherwise look like an account where nothing happened.
    pub fn parse_account(text: &str) -> Result<String, String> {
        let digits = text.trim().replace('-', "");
        let is_id = digits.len() == 12 && digits.bytes().all(|byte| byte.is_ascii_digit());
        if is_id { Ok(digits) } else { Err("an account is an id of 12 digits".to_owned()) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AuditPage {
    /// The entries that match the query. The list may be empty although more pages follow.
    pub entries: Vec<AuditEntry>,
    /// The position of the next page, if there may be one.
    pub cursor: Option<String>,
}
