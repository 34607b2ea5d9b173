//! The API that the command line and the pages call. Each verb is one type that implements [`Request`], and
//! [`Api::call`] sends it to the engine in this process or to an installation. Either way, the engine authorizes it.
//!
//! This folder may use the rest of the engine. It holds the wire format and its client, but no HTTP code.

mod client;
pub mod doctor;
mod handlers;
mod link;
mod overview;
mod paging;
mod request;
mod requests;
mod server;
mod verbs;
mod wire;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
pub use towpath_core::approval::{Caller, Verdict};
use towpath_core::decide::Refusal;
pub use towpath_core::decide::freezes::{FreezeSelector, UnfreezeResult};
pub use towpath_core::decide::retry::{Retried, RetryRequest};
pub use towpath_core::decide::rollback::{Expected, RollbackPreview, RollbackRun, RolledBack};
pub use towpath_core::record::audit::{AuditAction, AuditEntry};
pub use towpath_core::record::{CancelMode, Freeze, Override, RunFilter};
use towpath_core::registration::Registration;
use towpath_core::state::ErrorReason;
pub use towpath_core::status::{RunSummary, Status};
use towpath_core::task::FaultKind;

pub use self::client::{Api, Transport};
pub use self::link::{LinkBallot, LinkLane, LinkPage, LinkState, Links, Origin};
pub use self::overview::{AuditPage, AuditQuery, Changes, HistoryPage, LaneOverview, PipelineOverview, RunsPage};
pub use self::request::Request;
pub use self::requests::{FreezeRequest, RollbackRequest, StartRequest, UnfreezeRequest};
pub use self::verbs::*;
pub use self::wire::PATH;
use crate::EngineError;
pub use crate::approvals::ShownFile;
pub use crate::ports::LogPage;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PipelineSummary {
    pub pipeline: String,
    pub registration: Option<Registration>,
    /// The newest run's number, which is 0 before the first run.
    pub last_run: u64,
    /// The newest run that is not a pull request's, or 0.
    #[serde(default)]
    pub last_release: u64,
    pub active_runs: Vec<u64>,
    /// Why the source could not be read at the last try.
    pub source_error: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepLog {
    pub page: LogPage,
    /// Whether the step had ended before the page was read.
    pub ended: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ballot {
    /// The step, lane or stage to vote on. `None` means every approval that waits, if they are all in one stage.
    pub target: Option<String>,
    pub verdict: Verdict,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decided {
    pub step: String,
    /// How many more approvals the step waits for.
    pub missing: usize,
    /// The protected accounts that the decision opened to the run.
    pub opened: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "error", content = "message", rename_all = "snake_case")]
pub enum ApiError {
    /// The pipeline, run, step or link does not exist.
    #[error("{0}")]
    NotFound(String),
    /// The caller is not authorized for the request.
    #[error("{0}")]
    Forbidden(String),
    /// The request is not valid in the current state. Nothing was changed.
    #[error("{0}")]
    Refused(String),
    /// The request failed, and may succeed later.
    #[error("{0}")]
    Unavailable(String),
}

impl From<Refusal> for ApiError {
    fn from(refusal: Refusal) -> ApiError {
        match refusal {
            Refusal::NotFound(message) => ApiError::NotFound(message),
            Refusal::Forbidden(message) => ApiError::Forbidden(message),
            Refusal::TooLate(message) => ApiError::Refused(message),
        }
    }
}

impl From<EngineError> for ApiError {
    fn from(error: EngineError) -> ApiError {
        match error {
            EngineError::Port(fault) if fault.kind == FaultKind::Error(ErrorReason::MissingResource) => {
                ApiError::NotFound(fault.message)
            }
            EngineError::Refused(why) => ApiError::Refused(why),
            error => ApiError::Unavailable(error.to_string()),
        }
    }
}
