//! Self-update. A run restarts at most once, and keeps the lane locks of its first pass for the second.

use crate::decide::context::RunContext;
use crate::plan::LaneIx;
use crate::record::{Ending, HistoryEntry, StepCounts, StepRecord, Work};
use crate::state::StepState;
use crate::text::some_of;

impl RunContext<'_, '_> {
    /// Returns whether the run may still restart, in which case a lane that ends now may be needed again.
    pub(crate) fn may_restart(&self) -> bool {
        self.plan.self_update.is_some() && !self.record.updated && self.record.restarts == 0
    }

    /// Handles the end of the self-update step. Returns whether the run begins a second pass, now or later.
    pub(crate) fn restart_after(&mut self, step: &StepRecord) -> bool {
        let lane = self.lane_of(step.at);
        if !(self.may_restart() && step.state == StepState::Succeeded && step.changed) || self.closing(lane).is_some() {
            self.record.updated = true;
            self.push(Work::ReleaseHeld);
            return false;
        }
        // A retry may be running a tolerated upstream failure again. Restarting now would lose track of its operation.
        if self.record.counts != StepCounts::default() {
            return true;
        }
        if self.concurrency(lane) != crate::plan::Concurrency::Parallel {
            self.record.held.insert(lane);
        }
        // Records of an earlier pass read as new, so raising the pass number resets them all at once.
        self.record.restarts += 1;
        self.record.active = Default::default();
        (self.record.stages_ended, self.record.child_steps, self.record.ending) = (0, 0, Ending::default());
        self.record.todo.retain(|work| matches!(work, Work::Signal { .. } | Work::FillSlots { .. }));
        self.push(Work::Begin { next: 0 });
        let message = format!("{} changed what the pipeline stands on, so the run restarts, once", step.id);
        self.history.push(HistoryEntry::Run { state: self.record.state, message });
        true
    }

    /// Continues from a self-update whose restart had to wait for other steps.
    pub(crate) fn restart_if_due(&mut self) {
        let Some(update) = self.plan.self_update.filter(|_| self.may_restart()) else { return };
        let update = self.step(update);
        if update.counted.state == StepState::Succeeded {
            self.step_ended(&update);
        }
    }

    /// Adds a warning to a self-update step that is about to end, if it changed something again in the second pass.
    pub(crate) fn note_drift(&self, step: &mut StepRecord) {
        let is_update = self.plan.self_update == Some(step.at.step) && step.at.child.is_none();
        if !is_update || self.record.restarts == 0 || !step.changed {
            return;
        }
        let what = match step.drift.as_slice() {
            [] => "Something that it deploys differs on every pass".to_owned(),
            paths => format!("These differ between the two passes: {}", some_of(paths, 12)),
        };
        step.warn(format!(
            "it changed something again after the restart. That was applied, and the run went on without a second \
             restart. {what}. Make them the same for one commit, and the restart goes away"
        ));
    }

    pub(crate) fn unlock_held_lanes(&mut self) {
        let Some(lane) = self.record.held.pop_first() else { return };
        self.push(Work::ReleaseHeld);
        // A lane that is still running unlocks itself when it ends.
        if self.lane(lane).ended {
            self.release_lane(lane);
        }
    }

    pub(crate) fn yield_held(&mut self, next: LaneIx) {
        let Some(lane) = self.record.held.next(next).filter(|_| self.record.counts.running == 0) else { return };
        self.push(Work::YieldHeld { next: lane + 1 });
        self.yield_held_lane(lane);
    }

    /// Unlocks a lane that was kept for the second pass, if a newer run waits for it and this run has nothing running.
    /// A run of another series gets the lane even while this run waits for a turn, or each could wait for the other.
    pub(crate) fn yield_held_lane(&mut self, lane: LaneIx) {
        let progress = self.lane(lane);
        let in_use = progress.begun && !progress.ended;
        if in_use || self.record.counts.running > 0 {
            return;
        }
        let is_others_turn = !self.shared_lane(lane).waiting_outside(&self.series()).is_empty();
        if is_others_turn || (self.record.counts.busy == 0 && self.newer_run_waiting(lane).is_some()) {
            self.release_lane(lane);
        }
    }
}
