//! Gives the commands that run on this machine with `--aws` the credentials of their environment's account.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use towpath_aws::steps::LocalSession;
use towpath_core::plan::Environment;
use towpath_core::state::WaitReason;
use towpath_core::task::{AdvanceMode, Fault, Progress, Report, Task};
use towpath_engine::ports::{LogPage, StepDriver};

use super::LazyChain;
use super::credentials::Endpoint;

/// Wraps the local driver of a kind that runs commands.
pub struct WithSessions {
    pub driver: Arc<dyn StepDriver>,
    pub chain: LazyChain,
    /// The credential endpoints, keyed by the token of the attempt whose commands use them.
    pub endpoints: Mutex<HashMap<String, Endpoint>>,
}

impl WithSessions {
    fn endpoints(&self) -> MutexGuard<'_, HashMap<String, Endpoint>> {
        self.endpoints.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the task with the variables that point its commands at its environment's account and region.
    async fn with_session(&self, task: &Task) -> Result<Task, Fault> {
        let LocalSession { region, role } = LocalSession::open(self.chain.get().await, task).await?;
        let regions = ["AWS_REGION", "AWS_DEFAULT_REGION"].map(|name| (name.to_owned(), region.clone()));
        let mut task = Task { aws_session: BTreeMap::from(regions), ..task.clone() };
        if let Some(role) = role {
            task.secrets.extend(role.secrets().await);
            let endpoint = Endpoint::start(role).await?;
            // If the attempt has already started, its commands use the existing endpoint, so that one is kept.
            task.aws_session.extend(self.endpoints().entry(task.token.clone()).or_insert(endpoint).variables.clone());
        }
        Ok(task)
    }

    /// Closes the attempt's endpoint once its commands have ended.
    fn close_if_ended(&self, task: &Task, report: Report) -> Report {
        if !matches!(report.progress, Progress::Running | Progress::Waiting(_) | Progress::NotFound) {
            self.endpoints().remove(&task.token);
        }
        report
    }
}

#[async_trait]
impl StepDriver for WithSessions {
    async fn prepare(&self, task: &Task) -> Result<Report, Fault> {
        self.driver.prepare(task).await
    }

    async fn advance(&self, task: &Task, next: AdvanceMode) -> Result<Report, Fault> {
        let names_an_account = task.environment.as_ref().is_some_and(Environment::names_an_account);
        if !matches!(next, AdvanceMode::Start { .. }) || !names_an_account || task.pull_request.is_some() {
            return self.driver.advance(task, next).await.map(|report| self.close_if_ended(task, report));
        }
        // A failure here happens before the commands start. Reporting it as unreachable would imply that they may have
        // started.
        let not_started = |fault: Fault| match fault.needs_a_person() {
            true => fault,
            false => Fault::waiting(WaitReason::Backoff, fault.message),
        };
        let task = &self.with_session(task).await.map_err(not_started)?;
        let started = self.driver.advance(task, next).await.inspect_err(|_| drop(self.endpoints().remove(&task.token)));
        started.map(|report| self.close_if_ended(task, report))
    }

    async fn cancel(&self, task: &Task) -> Result<Report, Fault> {
        self.driver.cancel(task).await.map(|report| self.close_if_ended(task, report))
    }

    async fn logs(&self, task: &Task, cursor: Option<&str>) -> Result<LogPage, Fault> {
        self.driver.logs(task, cursor).await
    }
}
