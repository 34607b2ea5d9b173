//! The handle through which the command line and the pages call the API, in this process or on an installation.

use std::sync::Arc;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use towpath_core::task::RunId;

use super::doctor::{self, Check, DoctorRequest};
use super::paging::{RUNS_PAGE, StatusPage};
use super::request::{Context, Request};
use super::wire::{PATH, encode};
use super::{ApiError, Caller, FindRuns, GetApprovals, GetStatus, LinkPage, ListRuns, RunFilter, RunSummary, Status};
use crate::Engine;

/// Carries requests to an installation, and authenticates the caller.
#[async_trait]
pub trait Transport: Send + Sync {
    /// POSTs JSON to `path`, and returns the body of a successful response. It may send the request more than once only
    /// if it is `repeatable`, because a second `start` would create a second run.
    async fn post(&self, path: &str, body: Vec<u8>, repeatable: bool) -> Result<Vec<u8>, ApiError>;
}

/// Makes requests as one [`Caller`]. Clones are cheap.
#[derive(Clone)]
pub enum Api {
    /// Calls an engine in this process, without encoding anything. [`Engine::api`] makes one.
    Local(Context),
    Remote(Arc<dyn Transport>),
}

impl Engine {
    pub fn api(&self, caller: Caller) -> Api {
        Api::Local(Context { engine: self.clone(), caller, is_remote: false })
    }
}

impl Api {
    pub async fn call<R: Request>(&self, request: R) -> Result<R::Response, ApiError> {
        match self {
            Api::Local(cx) => cx.execute(request).await,
            Api::Remote(transport) => {
                let mut body = serde_json::json!(request);
                body["verb"] = R::NAME.into();
                post(&**transport, PATH, body.to_string(), R::READ_ONLY).await
            }
        }
    }

    /// Returns at most `limit` runs with numbers below `before`, newest first.
    pub async fn runs(&self, pipeline: &str, before: Option<u64>, limit: usize) -> Result<Vec<RunSummary>, ApiError> {
        let mut runs: Vec<RunSummary> = Vec::new();
        loop {
            let before = runs.last().map(|last| last.run).or(before);
            let page = self.call(ListRuns { pipeline: pipeline.into(), before, limit: limit - runs.len() }).await?;
            let is_last = page.len() < RUNS_PAGE;
            runs.extend(page);
            if is_last || runs.len() >= limit {
                return Ok(runs);
            }
        }
    }

    /// Works like [`Api::runs`], but returns only the runs that the filter admits.
    pub async fn find_runs(
        &self,
        pipeline: &str,
        filter: &RunFilter,
        mut before: Option<u64>,
        limit: usize,
    ) -> Result<Vec<RunSummary>, ApiError> {
        if filter.is_empty() {
            return self.runs(pipeline, before, limit).await;
        }
        let mut runs = Vec::new();
        loop {
            let request =
                FindRuns { pipeline: pipeline.into(), filter: filter.clone(), before, limit: limit - runs.len() };
            let page = self.call(request).await?;
            runs.extend(page.runs);
            before = page.before;
            if before.is_none() || runs.len() >= limit {
                return Ok(runs);
            }
        }
    }

    /// Returns the whole status of a run, or of the newest run.
    pub async fn status(&self, pipeline: &str, run: Option<u64>) -> Result<Status, ApiError> {
        let page = |run, after| self.call(GetStatus { pipeline: pipeline.into(), run, after });
        let StatusPage { mut status, mut more } = page(run, None).await?;
        while more {
            let next = page(Some(status.summary.run), status.steps.last().map(|step| step.id.clone())).await?;
            status.steps.extend(next.status.steps);
            more = next.more;
        }
        Ok(status)
    }

    /// Returns what waits for the caller in a stage, as a link would show it.
    pub async fn approvals(&self, run: &RunId, stage: &str) -> Result<LinkPage, ApiError> {
        let packed = self.call(GetApprovals { run: run.clone(), stage: stage.into() }).await?;
        packed.unpack().ok_or_else(|| ApiError::Unavailable("part of what this approval shows is missing".to_owned()))
    }
}

impl DoctorRequest {
    /// Asks an installation to check each resource with the pipeline's roles.
    pub async fn send(&self, transport: &dyn Transport) -> Result<Vec<Check>, ApiError> {
        post(transport, doctor::PATH, encode(self)?, true).await
    }
}

async fn post<T: DeserializeOwned>(
    via: &dyn Transport,
    path: &str,
    body: String,
    repeatable: bool,
) -> Result<T, ApiError> {
    serde_json::from_slice(&via.post(path, body.into(), repeatable).await?).map_err(|error| {
        ApiError::Refused(format!("this towpath cannot read the installation's reply ({error}); upgrade it"))
    })
}
