//! Picking up what lost wake-ups, lost events and dead processes have left.

use std::collections::BTreeSet;

use towpath_core::decide::sweep;
use towpath_core::record::{PipelineRecord, StepRecord, keys};
use towpath_core::task::RunId;
use towpath_core::time::Timestamp;

use crate::ports::{Action, Expect, Message, Timer, Transaction, Wake, Write};
use crate::{Engine, EngineError};

impl Engine {
    /// Wakes whatever is overdue in any run, and the source of every registered pipeline. One run
    /// that cannot be read keeps no other waiting.
    pub async fn sweep(&self) -> Result<(), EngineError> {
        let sources = self.registrations().await?.into_iter().map(|source| Wake::Source { pipeline: source.pipeline });
        let mut result = self.wake_now(sources).await;
        for (pipeline, record) in self.list::<PipelineRecord>(keys::PIPELINES, "").await? {
            for number in record.active {
                result = result.and(self.wake_run(&RunId { pipeline: pipeline.clone(), number }, sweep::overdue).await);
            }
        }
        result.and(self.send_outbox().await)
    }

    /// Sends the notices that were committed and then left unsent, as by a process that died.
    pub async fn send_outbox(&self) -> Result<(), EngineError> {
        let mut result = Ok(());
        for (_, notice) in self.list(keys::OUTBOX, "").await? {
            result = result.and(self.deliver(&notice).await);
        }
        result
    }

    /// Wakes all that one run has under way, as after taking it over from a process that died.
    pub async fn revive(&self, run: &RunId) -> Result<(), EngineError> {
        self.wake_run(run, sweep::all).await
    }

    async fn wake_run(
        &self,
        run: &RunId,
        choose: fn(&RunId, &[StepRecord], Timestamp) -> Vec<Timer>,
    ) -> Result<(), EngineError> {
        let lanes = self.lanes(run).await?;
        self.session().apply(|draft| sweep::waits_in_vain(draft, run, &lanes)).await?;
        let mut timers = vec![Timer { wake: Wake::Run { run: run.clone() }, at: self.now() }];
        timers.extend(choose(run, &self.steps(run, "").await?, self.now()));
        self.set_timers(timers).await
    }

    /// The runs that steps of this run are `waiting: Turn` or `Capacity` for.
    pub async fn runs_ahead(&self, run: &RunId) -> Result<Vec<RunId>, EngineError> {
        let ahead: BTreeSet<u64> = self.lanes(run).await?.into_values().filter_map(|lane| lane.wait?.ahead).collect();
        Ok(ahead.into_iter().map(|number| RunId { pipeline: run.pipeline.clone(), number }).collect())
    }

    /// Sends a notice to all who follow its pipeline, and takes it out of the outbox.
    pub(crate) async fn deliver(&self, notice: &Message) -> Result<(), EngineError> {
        let followers = self.get(&keys::registration(&notice.pipeline)).await?.map(|it| it.notify).unwrap_or_default();
        for to in [None].into_iter().chain(followers.into_iter().map(Some)) {
            match self.ports.notifier.send(&Message { to, ..notice.clone() }).await {
                // Trying for ever would send the others a copy at every sweep.
                Err(fault) if fault.needs_a_person() => tracing::warn!(%fault, "a notice was dropped"),
                other => other?,
            }
        }
        let writes =
            vec![Write { key: keys::outbox(&notice.id).key, expect: Expect::Anything, action: Action::Delete }];
        Ok(self.ports.store.commit(&Transaction { stamp: self.stamp(), writes }).await?)
    }
}
