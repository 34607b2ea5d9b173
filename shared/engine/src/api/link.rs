//! The approval page and the votes cast on it. The public function can reach only this part of the API.

use std::collections::BTreeSet;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use towpath_core::approval::{Verdict, Vote};
use towpath_core::record::Override;
use towpath_core::registration::Commit;
use towpath_core::task::{ChangeSet, RunId};
use towpath_core::time::Timestamp;

use super::{ApiError, Decided, ShownFile};

/// Serves approval links, which have the form `<links url>/approve/<token>`. An unknown token gives `NotFound`.
#[async_trait]
pub trait Links: Send + Sync {
    /// Returns the link's approval page. This must change nothing, because e-mail scanners open links.
    async fn show(&self, token: &str) -> Result<LinkPage, ApiError>;

    /// Casts the approver's vote. Returns `Refused` if none of the ballot's lanes still waits for this approver as the
    /// page showed it.
    async fn decide(&self, token: &str, ballot: &LinkBallot) -> Result<Vec<Decided>, ApiError>;
}

/// The content of the approval page for one stage of a run and one approver.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LinkPage {
    pub run: RunId,
    pub commit: Commit,
    /// What the run is for, in words, unless that is the registered branch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trigger: Option<String>,
    pub stage: String,
    pub approver: String,
    pub state: LinkState,
    /// The lanes that wait for this approver. The list is empty unless the state is `Open`.
    pub lanes: Vec<LinkLane>,
    pub origin: Origin,
}

/// Who started a run and why. Every field is empty for a run that a push started.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origin {
    pub starter: Option<String>,
    pub reason: Option<String>,
    /// The run that this run restores, if this run is a rollback.
    pub rollback_to: Option<u64>,
    pub overrides: BTreeSet<Override>,
    /// Whether the run was started for a revision other than the branch's head. This is known even for a source without
    /// history.
    pub is_off_head: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LinkState {
    Open,
    /// This approver has already voted on every lane that waits.
    Used,
    Expired,
    Superseded,
    /// An update of a guarded CodePipeline cancelled the approval.
    Outdated,
    /// Other approvers decided, or the run was cancelled or has ended.
    Closed,
}

/// One lane's pending approval, as the approval page shows it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LinkLane {
    pub lane: String,
    pub step: String,
    /// Identifies this approval request together with everything shown for it. The form sends the ticket back, so a
    /// vote applies only to what the page showed.
    pub ticket: String,
    pub message: Option<String>,
    pub expires: Timestamp,
    pub quorum: usize,
    pub votes: Vec<Vote>,
    /// The revision that was last deployed to the lane.
    pub current_revision: Option<String>,
    /// The commits that this run adds to `current_revision`, newest first.
    pub commits: Vec<Commit>,
    /// Whether the run adds more commits than `commits` lists.
    pub more_commits: bool,
    /// The commits that the lane has and this run lacks, newest first.
    pub removed: Vec<Commit>,
    pub more_removed: bool,
    /// The protected accounts that this approver opens to the run by approving the lane.
    pub opens: BTreeSet<String>,
    pub file: Option<ShownFile>,
    pub change_sets: Vec<ChangeSet>,
}

/// A vote that is submitted from an approval page.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LinkBallot {
    pub verdict: Verdict,
    pub comment: Option<String>,
    /// The tickets of the lanes that the approver ticked.
    pub tickets: Vec<String>,
}
