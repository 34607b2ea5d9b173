//! Lending a lane's lock. A holder that only waits for people lets a run of another series have the lane, and keeps its
//! approvals open. If that run deploys, the lender's earlier steps no longer count, so its lane begins again.

use crate::decide::context::RunContext;
use crate::plan::{Concurrency, LaneIx, StepIx};
use crate::record::{IndexSet, LaneProgress, LaneRecord, LaneWork, Outcome, StepRecord, Work};
use crate::time::Span;

/// How long a lane that has begun again keeps its lock while it waits. Otherwise a busy series could take the lane each
/// time that people are asked, and no approval would ever count.
const KEPT_AFTER_RESTART: Span = Span::hours(1);

impl RunContext<'_, '_> {
    /// Unlocks an idle lane that a run of another series waits for, and returns whether it did. In a queue only an
    /// urgent run gets past the holder.
    pub(crate) fn lend_lock(&mut self, lane: LaneIx) -> bool {
        if self.concurrency(lane) == Concurrency::Parallel {
            return false;
        }
        let (me, record, progress) = (self.number(), self.shared_lane(lane), self.lane(lane));
        let others = record.waiting_outside(&self.series());
        let is_urgent = !others.is_disjoint(&record.urgent);
        let is_wanted = is_urgent || (self.concurrency(lane) == Concurrency::Latest && !others.is_empty());
        if record.holder != Some(me) || !is_wanted || (progress.begun && !self.only_waits(lane, &progress)) {
            return false;
        }
        if let Some(until) = progress.keeps_lock_until.filter(|&until| !is_urgent && self.tx.now < until) {
            self.recheck_at(lane, Some(until));
            return false;
        }
        if progress.begun {
            self.change_lane(lane, |progress| {
                (progress.begun, progress.touched, progress.lent_lock, progress.lent_slot) = (false, true, true, true);
            });
            // A newer run of this series signals the runs in this set when it supersedes them.
            self.change_shared_lane(lane, |record| record.awaiting_approval.insert(me));
            self.free_slot(lane);
        }
        self.unlock(lane);
        true
    }

    /// Returns whether the run has lent the lane's lock, and nothing has used the lane since.
    pub(crate) fn may_take_lock_back(&mut self, lane: LaneIx, progress: &LaneProgress) -> bool {
        progress.lent_lock && {
            let record = self.shared_lane(lane);
            record.holder.is_none() && record.last_run() == self.number() && !record.is_last_run_undone()
        }
    }

    /// Schedules the restart of a lane in which another run has deployed since this run lent the lock, and returns
    /// whether it did.
    pub(crate) fn restart_if_overtaken(&mut self, lane: LaneIx, record: &LaneRecord) -> bool {
        let is_overtaken = self.lane(lane).lent_lock && record.last_run() != self.number();
        if is_overtaken {
            // The step that wants the lock has yet to be stored, so the restart follows all other work.
            self.defer(Work::EachLane { lanes: IndexSet::from_iter([lane]), what: LaneWork::Restart });
        }
        is_overtaken
    }

    pub(crate) fn restart_lane(&mut self, lane: LaneIx) {
        let progress = self.lane(lane);
        if !progress.lent_lock || progress.ended || self.closing(lane).is_some() {
            return;
        }
        self.audit_lane(lane, &LaneProgress { outcome: Outcome::Incomplete, ..progress });
        self.free_slot(lane);
        self.release_lane(lane);
        let keeps_lock_until = Some(self.tx.now + KEPT_AFTER_RESTART);
        self.change_lane(lane, |progress| {
            let LaneProgress { pass, upstream, blamed, busy, open_approvals, replacing, .. } = std::mem::take(progress);
            let new = LaneProgress { keeps_lock_until, ..LaneProgress::default() };
            *progress = LaneProgress { pass, upstream, blamed, busy, open_approvals, replacing, ..new };
        });
        let first = self.plan.lanes[lane].steps.start;
        self.push(Work::OpenLane { lane, next: first });
        self.push(Work::RestartStep { step: first, child: 0 });
    }

    /// Resets the step's child number `child`, or the step itself after its last child.
    pub(crate) fn restart_step(&mut self, step: StepIx, child: usize) {
        let children = self.children_of(step);
        let record = match children.as_ref().filter(|children| child < children.steps.len()) {
            Some(children) => {
                self.push(Work::RestartStep { step, child: child + 1 });
                self.child(step, children, child)
            }
            None => {
                self.record.child_steps = self.record.child_steps.saturating_sub(child);
                let has_next = step + 1 < self.plan.lanes[self.plan.steps[step].lane].steps.end;
                self.record.todo.extend(has_next.then_some(Work::RestartStep { step: step + 1, child: 0 }));
                self.step(step)
            }
        };
        let (counted, since) = (record.counted, self.tx.now);
        let message = "another run has deployed here in between, so the lane begins again".to_owned();
        self.finalize_step(StepRecord { counted, since, message, ..record.reset() });
    }
}
