//! Every verb of the API: its request type, and its row in the `verbs!` table. A verb's handler is the `handle` method
//! of its request. A short handler is in this file, and a longer one is under `handlers`. `CONTRIBUTING.md` says how to
//! add a verb.

use std::collections::BTreeMap;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use towpath_core::decide::create;
use towpath_core::decide::votes::Voter;
use towpath_core::record::{InventoryEntry, PullRequestRecord, Scope};
use towpath_core::task::RunId;
use towpath_core::time::Timestamp;

use super::paging::{PackedPage, StatusPage};
use super::request::{Access, Context, Request};
use super::wire::{decode, encode, not_understood};
use super::*;

/// Implements [`Request`] for each row, and defines the function that dispatches a request from the wire by its name.
/// A row reads `RequestType("wire name") -> ResponseType { settings }`, and [`Request`] documents each setting.
macro_rules! verbs {
    ($($verb:ident($name:literal) -> $response:ty {
        read_only: $read_only:literal, pipeline: $pipeline:expr
        $(, access: $access:ident)? $(, complete_commands: $complete_commands:literal)?
    })*) => {
        $(#[async_trait]
        impl Request for $verb {
            type Response = $response;
            const NAME: &str = $name;
            const READ_ONLY: bool = $read_only;
            $(const ACCESS: Access = Access::$access;)?
            $(const COMPLETE_COMMANDS: bool = $complete_commands;)?

            fn pipeline(&self) -> &str {
                let pipeline_of: fn(&$verb) -> &str = $pipeline;
                pipeline_of(self)
            }

            async fn call_handler(&self, cx: &Context) -> Result<$response, ApiError> {
                self.handle(cx).await
            }
        })*

        pub(super) async fn dispatch(cx: &Context, name: &str, fields: Value) -> Result<String, ApiError> {
            match name {
                $($name => encode(&cx.execute(decode::<$verb>(fields)?).await?),)*
                _ => Err(not_understood(format!("unknown verb `{name}`"))),
            }
        }
    };
}

verbs! {
    ListPipelines("pipelines") -> Vec<PipelineSummary> { read_only: true, pipeline: |_| "", access: PerItem }
    ListRuns("runs") -> Vec<RunSummary> { read_only: true, pipeline: |it| &it.pipeline }
    FindRuns("find_runs") -> RunsPage { read_only: true, pipeline: |it| &it.pipeline }
    // A status may have 10,000 steps and is read many times a second, so the handler completes only its messages.
    GetStatus("status") -> StatusPage { read_only: true, pipeline: |it| &it.pipeline, complete_commands: false }
    GetLogs("logs") -> StepLog { read_only: true, pipeline: |it| &it.run.pipeline, complete_commands: false }
    GetHistory("history") -> HistoryPage { read_only: true, pipeline: |it| &it.run.pipeline }
    GetOverview("whereabouts") -> PipelineOverview { read_only: true, pipeline: |it| &it.pipeline }
    GetInventory("inventory") -> Vec<InventoryEntry> { read_only: true, pipeline: |it| &it.pipeline }
    GetChanges("changes") -> Changes { read_only: true, pipeline: |it| &it.run.pipeline, complete_commands: false }
    GetApprovals("approvals") -> PackedPage {
        read_only: true, pipeline: |it| &it.run.pipeline, complete_commands: false
    }
    DecideShown("decide_shown") -> Vec<Decided> { read_only: false, pipeline: |it| &it.run.pipeline, access: PerItem }
    Decide("decide") -> Vec<Decided> { read_only: false, pipeline: |it| &it.run.pipeline, access: PerItem }
    CancelRun("cancel") -> () { read_only: false, pipeline: |it| &it.run.pipeline }
    StartRun("start_with") -> u64 { read_only: false, pipeline: |it| &it.pipeline }
    RetryRun("retry") -> Retried { read_only: false, pipeline: |it| &it.run.pipeline }
    PreviewRollback("preview_rollback") -> RollbackPreview { read_only: true, pipeline: |it| &it.pipeline }
    RollBack("rollback") -> RolledBack { read_only: false, pipeline: |it| &it.pipeline }
    FreezeLanes("freeze") -> Freeze { read_only: false, pipeline: |it| &it.pipeline }
    UnfreezeLanes("unfreeze") -> UnfreezeResult { read_only: false, pipeline: |it| &it.pipeline }
    ListPullRequests("pull_requests") -> Vec<PullRequestRecord> { read_only: true, pipeline: |it| &it.pipeline }
    AllowCommit("allow") -> () { read_only: false, pipeline: |it| &it.pipeline }
    TearDown("teardown") -> TeardownProgress { read_only: false, pipeline: |it| &it.pipeline }
    GetAudit("audit") -> AuditPage { read_only: true, pipeline: |it| &it.pipeline }
    ResumeRuns("resume") -> Vec<u64> { read_only: false, pipeline: |it| &it.pipeline }
}

/// Lists the pipelines that the caller may read.
#[derive(Serialize, Deserialize)]
pub struct ListPipelines {}

/// Lists one page of a pipeline's runs, newest first. [`super::Api::runs`] reads as many pages as needed.
#[derive(Serialize, Deserialize)]
pub struct ListRuns {
    pub pipeline: String,
    pub before: Option<u64>,
    pub limit: usize,
}

/// Searches one page of a pipeline's runs for those of a trigger or a pull request. [`super::Api::find_runs`] reads as
/// many pages as needed.
#[derive(Serialize, Deserialize)]
pub struct FindRuns {
    pub pipeline: String,
    pub filter: RunFilter,
    pub before: Option<u64>,
    pub limit: usize,
}

/// Returns one page of a run's status. [`super::Api::status`] reads all the pages.
#[derive(Serialize, Deserialize)]
pub struct GetStatus {
    pub pipeline: String,
    /// The run's number, or `None` for the newest run that is not a pull request's, if there is one.
    pub run: Option<u64>,
    /// The last step of the previous page. An index would not do, because child steps can appear between pages.
    pub after: Option<String>,
}

/// Returns one page of a step's log.
#[derive(Serialize, Deserialize)]
pub struct GetLogs {
    pub run: RunId,
    pub step: String,
    pub cursor: Option<String>,
}

/// Returns one page of a run's state changes.
#[derive(Serialize, Deserialize)]
pub struct GetHistory {
    pub run: RunId,
    pub cursor: Option<String>,
}

impl GetHistory {
    async fn handle(&self, cx: &Context) -> Result<HistoryPage, ApiError> {
        cx.engine.run_record(&self.run).await?;
        Ok(cx.engine.history(&self.run, self.cursor.as_deref()).await?)
    }
}

/// Returns the revision that each lane holds.
#[derive(Serialize, Deserialize)]
pub struct GetOverview {
    pub pipeline: String,
}

impl GetOverview {
    async fn handle(&self, cx: &Context) -> Result<PipelineOverview, ApiError> {
        cx.engine.pipeline_record(&self.pipeline).await?;
        Ok(cx.engine.overview(&self.pipeline).await?)
    }
}

/// Lists the resources that a lane has deployed to, in the order in which it first did.
#[derive(Serialize, Deserialize)]
pub struct GetInventory {
    pub pipeline: String,
    pub scope: Scope,
    pub lane: String,
}

impl GetInventory {
    async fn handle(&self, cx: &Context) -> Result<Vec<InventoryEntry>, ApiError> {
        cx.engine.pipeline_record(&self.pipeline).await?;
        Ok(cx.engine.inventory(&self.pipeline, &self.scope, &self.lane).await?)
    }
}

/// Lists the commits that `run` has and the run numbered `since` lacks. It asks the source, so it may be slow.
#[derive(Serialize, Deserialize)]
pub struct GetChanges {
    pub run: RunId,
    pub since: u64,
}

/// Returns what waits for the caller in a stage, as a link would show it. [`super::Api::approvals`] unpacks the page.
#[derive(Serialize, Deserialize)]
pub struct GetApprovals {
    pub run: RunId,
    pub stage: String,
}

impl GetApprovals {
    async fn handle(&self, cx: &Context) -> Result<PackedPage, ApiError> {
        let (record, voter) = (cx.engine.run_record(&self.run).await?, Voter::Caller(cx.caller.clone()));
        Ok(PackedPage::new(cx.engine.approval_page(record, &self.stage, &voter).await?, cx.is_remote))
    }
}

/// Votes on what [`GetApprovals`] showed, and on nothing that has arrived or changed since.
#[derive(Serialize, Deserialize)]
pub struct DecideShown {
    pub run: RunId,
    pub stage: String,
    pub ballot: LinkBallot,
}

impl DecideShown {
    async fn handle(&self, cx: &Context) -> Result<Vec<Decided>, ApiError> {
        cx.engine.cast_in_stage(&self.run, &self.stage, &Voter::Caller(cx.caller.clone()), &self.ballot).await
    }
}

/// Approves or rejects what waits, and returns the steps that the vote counted for.
#[derive(Serialize, Deserialize)]
pub struct Decide {
    pub run: RunId,
    pub ballot: Ballot,
}

/// Cancels a run that has not ended.
#[derive(Serialize, Deserialize)]
pub struct CancelRun {
    pub run: RunId,
    pub mode: CancelMode,
}

impl CancelRun {
    async fn handle(&self, cx: &Context) -> Result<(), ApiError> {
        Ok(cx.engine.request_session().apply(|tx| create::cancel(tx, &self.run, self.mode, &cx.caller)).await??)
    }
}

/// Releases a revision by hand, and returns the new run's number.
#[derive(Serialize, Deserialize)]
pub struct StartRun {
    pub pipeline: String,
    pub request: StartRequest,
}

/// Runs failed steps again, with the steps that they blocked. See [`RetryRequest`] for the fields.
#[derive(Serialize, Deserialize)]
pub struct RetryRun {
    pub run: RunId,
    pub target: Option<String>,
    pub shown: Option<BTreeMap<String, Timestamp>>,
}

/// Returns the run that [`RollBack`] would take each lane back to.
#[derive(Serialize, Deserialize)]
pub struct PreviewRollback {
    pub pipeline: String,
    pub request: RollbackRequest,
}

/// Creates the runs that take lanes back to an earlier success, and freezes those lanes.
#[derive(Serialize, Deserialize)]
pub struct RollBack {
    pub pipeline: String,
    pub request: RollbackRequest,
}

/// Keeps runs out of a stage, a lane or the whole pipeline.
#[derive(Serialize, Deserialize)]
pub struct FreezeLanes {
    pub pipeline: String,
    pub request: FreezeRequest,
}

/// Lifts freezes.
#[derive(Serialize, Deserialize)]
pub struct UnfreezeLanes {
    pub pipeline: String,
    pub request: UnfreezeRequest,
}

/// Lists one page of the pull requests that are open or have previews left, by number. An empty page is the last.
#[derive(Serialize, Deserialize)]
pub struct ListPullRequests {
    pub pipeline: String,
    pub after: Option<u64>,
}

/// Lets one commit of a fork's pull request run.
#[derive(Serialize, Deserialize)]
pub struct AllowCommit {
    pub pipeline: String,
    pub pull_request: u64,
    pub revision: String,
}

/// Removes a pull request's previews now, or tries a failed teardown again.
#[derive(Serialize, Deserialize)]
pub struct TearDown {
    pub pipeline: String,
    pub pull_request: u64,
    /// Whether to give up on the `teardown` steps, and only delete what the inventory holds.
    pub skip_steps: bool,
    /// Whether to only go on with a teardown that is under way.
    pub only_continue: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TeardownProgress {
    /// This run must end first. It is a teardown run, or one that is being cancelled.
    WaitsFor(u64),
    /// This teardown run failed, and the next try is not due yet.
    Failed(Option<u64>),
    Done,
}

/// Returns one page of the audit trail: who started, approved, overrode, froze and deployed what.
#[derive(Serialize, Deserialize)]
pub struct GetAudit {
    pub pipeline: String,
    pub query: AuditQuery,
}

impl GetAudit {
    async fn handle(&self, cx: &Context) -> Result<AuditPage, ApiError> {
        cx.engine.pipeline_record(&self.pipeline).await?;
        Ok(cx.engine.audit(&self.pipeline, &self.query).await?)
    }
}

/// Wakes every run that has not ended, and returns their numbers.
#[derive(Serialize, Deserialize)]
pub struct ResumeRuns {
    pub pipeline: String,
}

impl ResumeRuns {
    async fn handle(&self, cx: &Context) -> Result<Vec<u64>, ApiError> {
        let active = cx.engine.pipeline_record(&self.pipeline).await?.active;
        for &number in &active {
            cx.engine.resume_run(&RunId { pipeline: self.pipeline.clone(), number }).await?;
        }
        Ok(active.into_iter().collect())
    }
}
