//! Runs the engine in one process on a home, and does the work that the queue and the scheduled sweep do on AWS.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::sync::Notify;
use towpath_core::record::keys;
use towpath_core::task::{Fault, RunId};
use towpath_engine::api::{ApiError, Caller, CancelMode, CancelRun, ListPipelines, PipelineSummary};
use towpath_engine::ports::{Blobs, Drivers, Host, Ports, Query, Sources, Store, Wake};
use towpath_engine::{Engine, EngineError};

use crate::notifier::FileNotifier;
use crate::scheduler::Scheduler;
use crate::source::{LocalSources, Scratch};
use crate::steps::{Steps, files};
use crate::{FolderBlobs, Home, LocalHost, SqliteStore};

const POLL: Duration = Duration::from_millis(100);
const ABANDONED_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const SWEEP: Duration = Duration::from_secs(60);
/// How long to wait for a run's lease to expire. This is longer than any lease that a dead process can have left.
const LEASE_TIMEOUT: Duration = Duration::from_secs(3);

/// The engine with its local adapters, and the background work that drives the runs of this process.
pub struct LocalRuntime {
    pub engine: Engine,
    pub host: Arc<LocalHost>,
    pub home: Home,
    store: Arc<SqliteStore>,
    scheduler: Arc<Scheduler>,
    steps: Steps,
    run_ended: Arc<Notify>,
}

impl LocalRuntime {
    /// Opens the home's store and builds the engine. No run is driven until [`LocalRuntime::work`] is awaited.
    ///
    /// `drivers` receives this machine's step drivers, which run at most `jobs` steps at once, and returns the drivers
    /// to use. `remote_sources` returns the port for the sources that are not on this machine.
    pub fn open(
        home: Home,
        jobs: usize,
        drivers: impl FnOnce(Drivers, Arc<dyn Blobs>) -> Drivers,
        remote_sources: impl FnOnce(Arc<dyn Blobs>) -> Arc<dyn Sources>,
    ) -> Result<LocalRuntime, Fault> {
        home.make_private();
        let store = Arc::new(SqliteStore::open(&home.database())?);
        let host = Arc::new(LocalHost::new(&home));
        let scheduler = Arc::new(Scheduler::new(host.clone()));
        let blobs = Arc::new(FolderBlobs::new(home.blobs()));
        let steps = Steps::new(home.path(), blobs.clone(), scheduler.clone(), jobs);
        let run_ended = Arc::new(Notify::new());
        let notifier = FileNotifier { file: home.notifications(), host: host.clone(), run_ended: run_ended.clone() };
        let engine = Engine::new(Ports {
            store: store.clone(),
            timers: scheduler.clone(),
            notifier: Arc::new(notifier),
            sources: Arc::new(LocalSources {
                home: home.clone(),
                blobs: blobs.clone(),
                remote: remote_sources(blobs.clone()),
            }),
            host: host.clone(),
            drivers: drivers(steps.drivers(), blobs.clone()),
            blobs,
        });
        Ok(LocalRuntime { engine, host, home, store, scheduler, steps, run_ended })
    }

    /// Drives the runs that this process owns. Returns only after a permanent failure.
    pub async fn work(&self) -> EngineError {
        let engine = self.engine.clone();
        let handle = move |wake| {
            let engine = engine.clone();
            async move { engine.handle(wake).await }
        };
        tokio::select! {
            error = self.scheduler.clone().drive(handle) => error,
            never = self.watch_store() => match never {},
            never = self.retention_loop() => match never {},
        }
    }

    /// Ends the processes of running steps. Call this after [`LocalRuntime::work`] has stopped. The process that
    /// resumes the runs repeats the interrupted steps.
    pub async fn end_children(&self) {
        self.steps.shut_down().await;
    }

    /// Removes the folders that steps worked in, which can take minutes.
    pub async fn remove_folders(&self) {
        self.steps.remove_folders().await;
    }

    /// Removes one batch of the data that has outlived the home's retention.
    pub async fn apply_retention(&self) -> Result<(), EngineError> {
        let home = self.home.clone();
        files::blocking(move || Scratch::clear_abandoned(&home)).await;
        self.engine.apply_retention(self.home.retention()?).await.map(drop)
    }

    pub fn wake(&self, wake: Wake) {
        self.scheduler.wake(wake);
    }

    /// Completes once a run that this process drives has ended since the previous call.
    pub async fn run_ended(&self) {
        self.run_ended.notified().await;
    }

    /// Takes over a run whose process has exited. Returns false if another process owns the run.
    pub async fn adopt(&self, run: &RunId) -> Result<bool, EngineError> {
        if !self.host.acquire_run(run)? {
            return Ok(false);
        }
        self.revive(run).await.inspect_err(|_| self.host.release_run(run))?;
        Ok(true)
    }

    /// Processes the run's signals, and then wakes its steps. The signals come first, because an interrupted step must
    /// not start again if one of them cancels the run.
    async fn revive(&self, run: &RunId) -> Result<(), EngineError> {
        let (partition, prefix) = (keys::run_partition(run), keys::SIGNAL.to_owned());
        let signals = Query { partition, prefix, after: None, descending: false, limit: 1 };
        let began = Instant::now();
        loop {
            self.engine.handle(Wake::Run { run: run.clone() }).await?;
            if self.store.list(&signals).await?.is_empty() || began.elapsed() > LEASE_TIMEOUT {
                return self.engine.resume_run(run).await;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Releases a run that has nothing left to do. Returns false if the run still has work, or has not been stored yet.
    pub async fn release_if_done(&self, run: &RunId) -> Result<bool, ApiError> {
        let pipeline = self.pipeline(&run.pipeline).await?;
        let has_ended = pipeline.is_some_and(|p| run.number <= p.last_run && !p.active_runs.contains(&run.number));
        Ok(has_ended && self.scheduler.release_if_idle(run))
    }

    pub async fn pipeline(&self, name: &str) -> Result<Option<PipelineSummary>, ApiError> {
        let pipelines = self.engine.api(Caller::Local("towpath".into())).call(ListPipelines {}).await?;
        Ok(pipelines.into_iter().find(|summary| summary.pipeline == name))
    }

    /// Watches the store for changes by other processes, cancels abandoned runs that block ours, and sweeps. A failure
    /// is only logged, because a lasting one also fails the handling of a wake-up.
    async fn watch_store(&self) -> Infallible {
        let mut seen = None;
        let (mut checked, mut swept) = (Instant::now(), Instant::now());
        loop {
            // Polling is the only way in which this process learns that another one has approved, cancelled or unlocked
            // a lane.
            let version = self.store.others_version().await.ok();
            if version.is_none() || version != seen {
                seen = version;
                self.host.owned_runs().into_iter().for_each(|run| self.wake(Wake::Run { run }));
            }
            if checked.elapsed() >= ABANDONED_CHECK_INTERVAL {
                for run in self.host.owned_runs() {
                    log_failure(self.cancel_abandoned_blockers(&run).await);
                }
                checked = Instant::now();
            }
            if swept.elapsed() >= SWEEP {
                // Only `serve` follows a source, and it has its own interval for that.
                log_failure(self.engine.sweep_without_sources().await);
                swept = Instant::now();
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn retention_loop(&self) -> Infallible {
        loop {
            tokio::time::sleep(SWEEP).await;
            log_failure(self.apply_retention().await);
        }
    }

    /// Cancels the runs that `run` waits for, if their processes have died.
    async fn cancel_abandoned_blockers(&self, run: &RunId) -> Result<(), ApiError> {
        let active = self.pipeline(&run.pipeline).await?.map(|summary| summary.active_runs).unwrap_or_default();
        // This cheap check comes first, because `runs_ahead` reads every lane and is rarely needed.
        if active.into_iter().all(|number| self.host.has_owner(&RunId { number, ..run.clone() })) {
            return Ok(());
        }
        let api = self.engine.api(Caller::Local(format!("run {}, as its process had died", run.number)));
        for ahead in self.engine.runs_ahead(run).await? {
            if self.host.has_owner(&ahead) || !self.host.acquire_run(&ahead).map_err(EngineError::from)? {
                continue;
            }
            let taken_over = match api.call(CancelRun { run: ahead.clone(), mode: CancelMode::Stop }).await {
                Ok(()) => self.revive(&ahead).await.map_err(ApiError::from),
                refused => refused,
            };
            log_failure(taken_over.inspect_err(|_| self.host.release_run(&ahead)));
        }
        Ok(())
    }
}

fn log_failure(result: Result<(), impl std::fmt::Display>) {
    if let Err(error) = result {
        tracing::warn!(%error, "a periodic look failed");
    }
}
