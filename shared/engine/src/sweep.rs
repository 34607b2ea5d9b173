//! The periodic sweep, which recovers from lost wake-ups, lost events and dead processes.

use std::collections::BTreeSet;

use towpath_core::decide::{environments, sweep};
use towpath_core::record::{PipelineRecord, StepRecord, keys};
use towpath_core::task::RunId;
use towpath_core::time::{Span, Timestamp};

use crate::ports::{Timer, Wake};
use crate::{Engine, Result};

/// The time budget for the runs. The outbox has its own, and most of the function's time is left to retention.
const BUDGET: Span = Span::minutes(2);

impl Engine {
    /// Wakes the source and the reports of every registered pipeline and everything overdue in any run, and sends what is in the
    /// outbox. An unreadable record is reported, and does not stop the rest.
    pub async fn sweep(&self) -> Result<()> {
        self.sweep_with(true).await
    }

    /// Sweeps for a caller that wakes the sources at a pace of its own.
    pub async fn sweep_without_sources(&self) -> Result<()> {
        self.sweep_with(false).await
    }

    async fn sweep_with(&self, reads_sources: bool) -> Result<()> {
        let sources = self.wake_sources(reads_sources).await;
        let runs = self.wake_overdue_runs().await;
        sources.and(runs).and(self.send_outbox().await)
    }

    async fn wake_sources(&self, reads_sources: bool) -> Result<()> {
        let registrations = self.registrations().await?;
        let sources = Vec::from_iter(registrations.iter().map(|it| Wake::Source { pipeline: it.pipeline.clone() }));
        let mut result = if reads_sources { self.wake_now(sources).await } else { Ok(()) };
        for registration in &registrations {
            if registration.sources.primary.takes_reports() {
                let woken = async { self.wake_now(self.wake_for_reports(&registration.pipeline).await?).await };
                result = result.and(woken.await);
            }
        }
        result
    }

    async fn wake_overdue_runs(&self) -> Result<()> {
        let (mut runs, mut readable) = (Vec::new(), Ok(()));
        for (pipeline, record) in self.list_each::<PipelineRecord>(keys::PIPELINES, "").await? {
            let run = |number| RunId { pipeline: pipeline.clone(), number };
            match record {
                Ok(record) => runs.extend(record.active.into_iter().map(run)),
                Err(error) => readable = Err(error),
            }
        }
        self.wake_from_cursor(runs).await.and(readable)
    }

    /// Wakes runs in order until the time budget is spent, starting at the run that the last sweep did not reach. Every
    /// run is therefore visited eventually.
    async fn wake_from_cursor(&self, mut runs: Vec<RunId>) -> Result<()> {
        if runs.is_empty() {
            return Ok(());
        }
        let (id, deadline) = (keys::sweep_cursor(), self.now() + BUDGET);
        let cursor = self.get(&id).await?.unwrap_or_default();
        let key = |run: &RunId| format!("{}#{:020}", run.pipeline, run.number);
        runs.sort_by_cached_key(|run| (key(run) < cursor, key(run)));
        let mut result = Ok(());
        for run in runs {
            if self.now() >= deadline {
                tracing::warn!(next = %run, "the sweep ran out of time, and the next one goes on from here");
                return result.and(self.session().apply(|tx| tx.put(&id, &key(&run))).await);
            }
            result = result.and(self.wake_run(&run, sweep::overdue_timers).await);
        }
        result
    }

    /// Wakes everything that a run has in progress, for example after taking the run over from a dead process.
    pub async fn resume_run(&self, run: &RunId) -> Result<()> {
        self.wake_run(run, sweep::all_timers).await
    }

    async fn wake_run(&self, run: &RunId, choose: fn(&RunId, &[StepRecord], Timestamp) -> Vec<Timer>) -> Result<()> {
        let lanes = self.lanes(run).await?;
        self.session().apply(|tx| sweep::recheck_stale_waits(tx, run, &lanes)).await?;
        let steps = self.steps(run, "").await?;
        self.session().apply(|tx| sweep::resend_lost_signals(tx, run, &steps)).await?;
        let mut timers = vec![Timer { wake: Wake::Run { run: run.clone() }, at: self.now() }];
        if !environments::comparing(&lanes).is_empty() {
            timers.push(Timer { wake: Wake::Compare { run: run.clone() }, at: self.now() });
        }
        timers.extend(choose(run, &steps, self.now()));
        self.set_timers(timers).await
    }

    /// Returns the runs that this run's steps wait for, as `waiting: Turn` or `waiting: Capacity`.
    pub async fn runs_ahead(&self, run: &RunId) -> Result<Vec<RunId>> {
        let ahead: BTreeSet<u64> = self.lanes(run).await?.into_values().filter_map(|lane| lane.wait?.ahead).collect();
        Ok(ahead.into_iter().map(|number| RunId { pipeline: run.pipeline.clone(), number }).collect())
    }
}
