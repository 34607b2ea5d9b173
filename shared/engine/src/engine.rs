//! The [`Engine`] type, and its entry points for wake-ups and service events.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};

use towpath_core::decide::poll;
use towpath_core::plan::{Children, Graph, Step};
use towpath_core::record::Unreadable;
use towpath_core::source::SourceSpec;
use towpath_core::task::{Fault, RunId};
use towpath_core::time::Timestamp;
use tracing::Instrument;

use crate::claims::Claims;
use crate::hints::CommandHints;
use crate::plan_cache::PlanCache;
use crate::ports::{Ports, StoreError, Timer, Wake};

type FindRepository = dyn Fn() -> Option<SourceSpec> + Send + Sync;

/// Applies the core's rules through a set of ports. Clones are cheap, and share their caches and locks.
#[derive(Clone)]
pub struct Engine {
    pub(crate) ports: Arc<Ports>,
    pub(crate) plans: Arc<PlanCache<Graph>>,
    pub(crate) children: Arc<PlanCache<Children>>,
    /// The runs that this process is advancing, each with whether more signals have arrived meanwhile.
    pub(crate) advancing: Arc<Mutex<HashMap<RunId, bool>>>,
    pub(crate) claims: Arc<Claims>,
    pub(crate) hints: CommandHints,
    /// See [`Engine::set_working_repository`].
    pub(crate) working_repository: Arc<OnceLock<Box<FindRepository>>>,
}

#[derive(Debug, thiserror::Error)]
pub enum EngineError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Port(#[from] Fault),
    /// A record was stored by a newer towpath, or is damaged.
    #[error("{0}")]
    Unreadable(String),
    /// What a person asked for cannot be done, and nothing was changed.
    #[error("{0}")]
    Refused(String),
}

/// A result whose error is an [`EngineError`], unless it names another type.
pub(crate) type Result<T, E = EngineError> = std::result::Result<T, E>;

impl From<Unreadable> for EngineError {
    fn from(error: Unreadable) -> EngineError {
        EngineError::Unreadable(error.to_string())
    }
}

impl Engine {
    pub fn new(ports: Ports) -> Engine {
        let ports = Ports { drivers: crate::sealing::with_sealing(ports.drivers, &ports.blobs), ..ports };
        let claims = Arc::new(Claims::new(&ports.drivers));
        let hints = CommandHints::new(ports.store.clone());
        Engine {
            ports: Arc::new(Ports { notifier: hints.notifier(ports.notifier.clone()), ..ports }),
            plans: PlanCache::shared(),
            children: PlanCache::shared(),
            advancing: Arc::default(),
            claims,
            hints,
            working_repository: Arc::default(),
        }
    }

    pub fn ports(&self) -> &Ports {
        &self.ports
    }

    /// Says how to find the repository in which to compare commits if a pipeline has no registered source, as after
    /// `towpath run`. Only the first call counts.
    pub fn set_working_repository(&self, find: impl Fn() -> Option<SourceSpec> + Send + Sync + 'static) {
        self.working_repository.get_or_init(|| Box::new(find));
    }

    pub fn hints(&self) -> &CommandHints {
        &self.hints
    }

    pub(crate) fn runs_remotely(&self, step: &Step) -> bool {
        self.ports.drivers.get(&step.kind).is_some_and(|driver| driver.runs_remotely(step))
    }

    pub(crate) fn now(&self) -> Timestamp {
        self.ports.host.now()
    }

    /// Handles one wake-up. After an error, the caller must deliver the same wake-up again later.
    pub async fn handle(&self, wake: Wake) -> Result<()> {
        match &wake {
            Wake::Run { run } => {
                let span = tracing::info_span!("run", pipeline = run.pipeline, run = run.number);
                self.advance_run(run, true).instrument(span).await
            }
            Wake::Step { run, step, due } => {
                let span = tracing::info_span!("step", pipeline = run.pipeline, run = run.number, step);
                self.poll_step(run, step, *due).instrument(span).await
            }
            Wake::Report { pipeline } => {
                self.send_reports(pipeline).instrument(tracing::info_span!("report", pipeline)).await
            }
            Wake::Compare { run } => {
                let span = tracing::info_span!("compare", pipeline = run.pipeline, run = run.number);
                self.compare(run).instrument(span).await
            }
            Wake::Source { pipeline } => {
                self.follow_source(pipeline).instrument(tracing::info_span!("source", pipeline)).await
            }
            Wake::Teardown { pipeline, pull_request } => {
                let span = tracing::info_span!("teardown", pipeline, pull_request);
                self.wake_teardown(pipeline, *pull_request).instrument(span).await;
                Ok(())
            }
        }
    }

    /// Wakes the step whose operation a service has reported a change in. Returns false if no step has that operation.
    pub async fn operation_changed(&self, operation: &str) -> Result<bool> {
        let Some(wake) = self.session().apply(|tx| poll::wake_for_event(tx, operation)).await? else {
            return Ok(false);
        };
        if let Wake::Step { run, step, .. } = &wake {
            tracing::info!(pipeline = run.pipeline, run = run.number, step, operation, "an event names this step");
        }
        self.wake_now([wake]).await?;
        Ok(true)
    }

    pub(crate) async fn wake_now(&self, wakes: impl IntoIterator<Item = Wake>) -> Result<()> {
        let at = self.now();
        self.set_timers(wakes.into_iter().map(|wake| Timer { wake, at }).collect()).await
    }

    /// Sets timers, and retries once, because a timer lost here is not replaced until the next sweep.
    pub(crate) async fn set_timers(&self, timers: Vec<Timer>) -> Result<()> {
        if timers.is_empty() || self.ports.timers.set(timers.clone()).await.is_ok() {
            return Ok(());
        }
        Ok(self.ports.timers.set(timers).await?)
    }
}

/// Runs blocking file work on Tokio's blocking pool, or inline if there is no runtime, as in the simulation.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> Result<T, Fault> + Send + 'static) -> Result<T, Fault> {
    match tokio::runtime::Handle::try_current() {
        Ok(runtime) => runtime.spawn_blocking(work).await.map_err(|error| Fault::unreachable(error.to_string()))?,
        Err(_) => work(),
    }
}
