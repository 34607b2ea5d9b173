//! The lane queue: which run is ahead of this one, and how this run joins and leaves the queue.

use super::holds::Hold;
use crate::decide::context::RunContext;
use crate::plan::{Concurrency, LaneIx, StageIx};
use crate::record::{LaneRecord, Outcome, StageProgress, Wait, keys};
use crate::state::WaitReason;
use crate::time::Span;

/// How soon a paused run checks again on the newer run that it has let go first.
const RECHECK: Span = Span::minutes(1);

impl RunContext<'_, '_> {
    /// Adds this run to the lane queue. Returns whether the lane is unlocked.
    pub(crate) fn join_queue(&mut self, lane: LaneIx) -> bool {
        let (me, urgent) = (self.number(), self.is_urgent(lane));
        self.change_shared_lane(lane, |record| {
            record.paused.remove(&me);
            record.waiting.insert(me);
            record.urgent.extend(urgent.then_some(me));
            record.holder.is_none()
        })
    }

    /// Takes this run out of the lane queue, and unlocks the lane if it holds the lock. Its pending approvals stay
    /// recorded.
    pub(crate) fn leave_queue(&mut self, lane: LaneIx) {
        let (me, record) = (self.number(), self.shared_lane(lane));
        if record.holder == Some(me) || record.waiting.contains(&me) || record.paused.contains(&me) {
            self.unlock(lane);
        }
    }

    /// Pauses a lane that has not begun. If an approval locked the lane for this run, the lock is released.
    pub(crate) fn pause_before_lock(&mut self, lane: LaneIx, hold: Hold) {
        self.pause(lane, hold);
        self.free_slot(lane);
        if self.concurrency(lane) == Concurrency::Parallel {
            return;
        }
        self.forgo_precedence(self.plan.lanes[lane].stage);
        let me = self.number();
        let record = self.shared_lane(lane);
        if !self.record.held.contains(lane) && (record.holder == Some(me) || !record.paused.contains(&me)) {
            self.leave_queue(lane);
        }
        self.change_shared_lane(lane, |record| record.paused.insert(me));
    }

    /// Returns the run that this one must wait for in the lane, if there is one.
    pub(crate) fn run_ahead(&mut self, lane: LaneIx, record: &LaneRecord) -> Option<u64> {
        let me = self.number();
        if record.holder == Some(me) {
            return None;
        } else if record.urgent.contains(&me) || self.is_urgent(lane) {
            return record.holder.or(record.urgent.range(..me).next().copied());
        } else if let Some(&urgent) = record.urgent.first() {
            return record.holder.or(Some(urgent));
        } else if self.concurrency(lane) == Concurrency::Queue {
            let ahead = self.older_run_that_can_reach(lane).or(record.holder);
            return ahead.or_else(|| self.other_series_ahead(lane, record));
        }
        record.holder.or_else(|| self.other_series_ahead(lane, record)).or_else(|| {
            // Paused runs count too. Otherwise the first run to wake when a window opens would go before a newer one.
            let series = self.series();
            let mut other_runs = record.within(&series, &(&record.waiting | &record.paused));
            other_runs.insert(me);
            other_runs.retain(|&run| run >= record.marks(&series).highest_run);
            if other_runs.len() == 1 {
                return None;
            }
            let stage = self.shared_stage(self.plan.lanes[lane].stage);
            let mut precedence = stage.precedence.or(stage.intact.first().copied());
            // While another series has precedence, this one still needs a run that gets through the whole stage.
            if stage.turns > 0 && precedence.and_then(|run| self.peek_run(run)).is_some_and(|it| it.series() != series)
            {
                precedence = stage.intact.intersection(&other_runs).next().copied();
            }
            let precedence = precedence.filter(|run| other_runs.contains(run));
            let first =
                precedence.or_else(|| other_runs.into_iter().rev().find(|&run| run == me || !self.queues(run, lane)));
            first.filter(|&first| first != me)
        })
    }

    /// Applies `test` to another run and its lane of the same name. Returns false if that run or lane does not exist,
    /// or if the run has another scope.
    pub(crate) fn test_other_run(
        &mut self,
        run: u64,
        lane: LaneIx,
        test: impl FnOnce(&mut RunContext, LaneIx) -> bool,
    ) -> bool {
        let other = self.other_run(run);
        let Some(mut other) = RunContext::open(self.tx, &other) else { return false };
        let lane = other.plan.lane_named(&self.plan.lanes[lane].id);
        other.record.spec.scope == self.record.spec.scope && lane.is_some_and(|lane| test(&mut other, lane))
    }

    /// Returns whether another run's pipeline file makes it wait for older runs in this lane. Waiting for such a run
    /// would deadlock.
    fn queues(&mut self, run: u64, lane: LaneIx) -> bool {
        self.test_other_run(run, lane, |other, lane| other.concurrency(lane) == Concurrency::Queue)
    }

    /// Returns whether a queued run reports that it waits for a run that is no longer at the lane. That happens if its
    /// own pipeline file does not make the lane a queue.
    pub(crate) fn waits_for_absent_run(&mut self, run: u64, lane: LaneIx, record: &LaneRecord) -> bool {
        let progress = self.tx.peek(&keys::lane_progress(&self.other_run(run), &self.plan.lanes[lane].id));
        let ahead = progress.and_then(|progress| progress.wait?.ahead);
        ahead.is_some_and(|ahead| record.holder != Some(ahead) && !record.waiting.contains(&ahead))
    }

    /// Returns the nearest older run of this series that has yet to finish the lane. That run signals the next in the
    /// queue when it does.
    pub(crate) fn older_run_that_can_reach(&mut self, lane: LaneIx) -> Option<u64> {
        let (id, series) = (self.plan.lanes[lane].id.clone(), self.series());
        let active = self.tx.peek(&keys::pipeline(&self.record.run.pipeline)).unwrap_or_default().active;
        let nearest = active.range(..self.number()).rev().copied().find(|&older| {
            self.test_other_run(older, lane, |older, lane| {
                older.series() == series && older.record.options.covers(&older.plan, lane) && !older.lane(lane).ended
            })
        })?;
        // If that run finishes the lane before this one has joined the queue, it signals nobody, so this commit must
        // conflict.
        self.tx.get(&keys::lane_progress(&self.other_run(nearest), &id));
        Some(nearest)
    }

    pub(crate) fn wait_for_lock(&mut self, lane: LaneIx, ahead: u64, record: &LaneRecord) {
        let message = format!("{} is ahead in {}", self.name_run(ahead), self.plan.lanes[lane].id);
        let (me, is_held_up) = (self.number(), self.may_wait_for_other_tests(record));
        let wait = Wait { is_held_up, ..Wait::new(WaitReason::Turn, Some(ahead), message) };
        // When a hold ends, all the runs that it paused wake at once, and the newest is about to supersede the others.
        // The others do not write the lane's record, so that their commits do not conflict with that of the newest.
        if record.holder.is_none() && ahead > me && [me, ahead].iter().all(|run| record.paused.contains(run)) {
            return self.pause(lane, Hold { wait, until: Some(self.tx.now + RECHECK) });
        }
        let (is_free, wait) = (self.join_queue(lane), Some(wait));
        let before = self.change_lane(lane, |progress| std::mem::replace(&mut progress.wait, wait.clone()));
        // The run ahead may have to yield, or may not know yet that it is first in the queue.
        let is_latest = self.concurrency(lane) == Concurrency::Latest;
        let other_series = record.waiting_outside(&self.series());
        let is_other_series =
            other_series.contains(&ahead) || (record.holder == Some(ahead) && record.series_of(ahead) != self.series());
        if (is_free || before != wait) && (is_latest || is_other_series || self.is_urgent(lane)) {
            self.signal_runs([ahead], self.lane_signal(lane));
        } else if is_free && before != wait {
            // This run now waits within its own series, and the other series may have been waiting for it.
            self.signal_runs(other_series, self.lane_signal(lane));
        }
    }

    /// Gives this run precedence in all the stage's lanes, unless another run has it. If the newest run always went
    /// first, each run could lose one lane of a wide stage to the next, and none would finish the stage. Only one run
    /// has precedence, because a slow lane would otherwise have to deploy every commit in turn.
    pub(crate) fn gain_precedence(&mut self, stage: StageIx) {
        if self.plan.stages[stage].lanes.len() == 1 {
            return;
        }
        let me = self.number();
        let first_lane = self.change_stage(stage, |progress| {
            !std::mem::replace(&mut progress.begun, true) && progress.outcome != Outcome::Superseded
        });
        if first_lane {
            self.change_shared_stage(stage, |record| {
                record.precedence = record.precedence.or(record.intact.first().copied()).or(Some(me));
                record.intact.insert(me);
            });
        }
    }

    /// Passes precedence to the newest run that can still complete the whole stage.
    pub(crate) fn lose_precedence(&mut self, stage: StageIx, progress: &StageProgress) {
        if progress.begun {
            let me = self.number();
            self.change_shared_stage(stage, |record| {
                if record.intact.remove(&me) && record.precedence.is_none_or(|run| run == me) {
                    record.precedence = record.intact.last().copied();
                }
            });
        }
    }

    /// Gives up precedence while the run is paused. When a freeze or a window ends, the newest run should proceed, not
    /// an older one that may contain the fault.
    fn forgo_precedence(&mut self, stage: StageIx) {
        if self.plan.stages[stage].lanes.len() > 1 {
            let progress = self.stage(stage);
            self.lose_precedence(stage, &progress);
            // A run gains precedence only with the first lane that it begins, so this keeps it from gaining it later.
            self.change_stage(stage, |progress| progress.begun = true);
        }
    }
}
