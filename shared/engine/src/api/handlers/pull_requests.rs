//! Handles the requests about pull requests: listing them, allowing a fork's commit, and removing previews.

use towpath_core::decide::pull_requests;
use towpath_core::record::{PullRequestRecord, keys};

use crate::api::request::Context;
use crate::api::{AllowCommit, ApiError, ListPullRequests, TearDown, TeardownProgress};

/// Keeps a response far below the limit of the API.
const PAGE: usize = 500;

impl ListPullRequests {
    pub(in crate::api) async fn handle(&self, cx: &Context) -> Result<Vec<PullRequestRecord>, ApiError> {
        cx.engine.pipeline_record(&self.pipeline).await?;
        let records = cx.engine.pull_request_records(&self.pipeline).await?.into_values();
        Ok(records.filter(|record| Some(record.pull.number) > self.after).take(PAGE).collect())
    }
}

impl AllowCommit {
    pub(in crate::api) async fn handle(&self, cx: &Context) -> Result<(), ApiError> {
        let AllowCommit { pipeline, pull_request, revision } = self;
        let mut session = cx.engine.request_session();
        Ok(session.apply(|tx| pull_requests::allow(tx, pipeline, *pull_request, revision, &cx.caller)).await??)
    }
}

impl TearDown {
    pub(in crate::api) async fn handle(&self, cx: &Context) -> Result<TeardownProgress, ApiError> {
        let &TearDown { ref pipeline, pull_request: number, skip_steps, only_continue } = self;
        cx.engine.pipeline_record(pipeline).await?;
        let mut session = cx.engine.request_session();
        let rule = |tx: &mut towpath_core::decide::Transaction| {
            pull_requests::request_teardown(tx, pipeline, number, skip_steps, &cx.caller)
        };
        if !only_continue && !session.apply(rule).await?? {
            return Err(ApiError::NotFound(format!("pull request {number} of {pipeline} has no previews to remove")));
        }
        let run = cx.engine.advance_teardown(pipeline, number).await?;
        match (run, cx.engine.get(&keys::pull_request(pipeline, number)).await?) {
            (Some(run), _) => Ok(TeardownProgress::WaitsFor(run)),
            (None, Some(PullRequestRecord { teardown: Some(left), .. })) => {
                Ok(TeardownProgress::Failed(left.failed_run))
            }
            (None, Some(record)) if !record.runs.is_empty() => Err(ApiError::Refused(format!(
                "pull request {number} has a new commit, so its previews are deployed again"
            ))),
            (None, _) => Ok(TeardownProgress::Done),
        }
    }
}
