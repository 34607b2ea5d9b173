//! Carries out a retry. It resets the failed steps and everything that they blocked, counts the other lanes again, and
//! lets the usual rules decide what may start.
//!
//! No signal is processed until all of that is done, so steps that are under way are not affected.

use crate::decide::context::RunContext;
use crate::decide::step::outcome::outcome_of;
use crate::plan::{LaneIx, StepIx};
use crate::record::{
    Ending, HistoryEntry, IndexSet, LaneProgress, LaneWork, Outcome, Recount, StageProgress, StepRecord, StepSummary,
    Work,
};
use crate::state::{SkipReason, StepState};

fn was_blocked_by_failure(state: StepState) -> bool {
    matches!(state, StepState::Skipped(SkipReason::UpstreamFailed | SkipReason::Halted))
}

fn is_retried(step: &StepRecord, retried: &IndexSet) -> bool {
    matches!(step.counted.state, StepState::Failed(_)) && retried.contains(step.at.step)
}

impl RunContext<'_, '_> {
    pub(crate) fn begin_retry(&mut self, retried: IndexSet) {
        let record = &mut self.record;
        (record.recounted, record.stages_ended) = (true, 0);
        record.ending = Ending { worked: record.ending.worked, ..Ending::default() };

        self.push(Work::Recount(Recount { retried, ..Recount::default() }));
    }

    /// Resets the next lane if the retry affects it, and otherwise counts it as it is.
    pub(crate) fn recount_lane(&mut self, mut walk: Recount) {
        let Some(lane) = self.next_lane(walk.next) else { return self.resume_after_recount(walk) };
        let (stage, steps) = (self.plan.lanes[lane].stage, self.plan.lanes[lane].steps.clone());
        if self.next_lane(self.plan.stages[stage].lanes.start) == Some(lane) {
            self.change_stage(stage, |progress| {
                let StageProgress { pass, begun, slot_queue, .. } = std::mem::take(progress);
                *progress = StageProgress { pass, begun, slot_queue, ..StageProgress::default() };
            });
        }
        let (progress, needs) = (self.lane(lane), self.needs_of(lane));
        let retried: IndexSet = steps.clone().filter(|&step| walk.retried.contains(step)).collect();
        let is_retried = retried.iter().any(|step| is_retried(&self.step(step), &retried))
            && progress.closing.as_ref().is_none_or(|(state, _)| was_blocked_by_failure(*state));
        let was_blocked = progress.ended && matches!(progress.outcome, Outcome::Excused | Outcome::Blocked);
        if was_blocked || (!progress.ended && progress.closing.is_none() && progress.upstream.ended < needs) {
            self.change_lane(lane, |progress| (progress.upstream, progress.blamed) = Default::default());
        }
        walk.next = lane + 1;
        if !(is_retried || was_blocked) {
            self.keep_lane(lane, &progress, &mut walk);
            return self.push(Work::Recount(walk));
        }
        let about_it = format!("{} ", self.plan.lanes[lane].id);
        self.record.warnings.retain(|warning| !warning.starts_with(&about_it));
        self.change_lane(lane, |progress| {
            if std::mem::take(&mut progress.ended) {
                progress.touched |= std::mem::take(&mut progress.begun);
            }
            (progress.closing, progress.outcome, progress.steps_ended) = (None, Outcome::Passed, 0);
            (progress.retried, progress.kept) = (is_retried, IndexSet::default());
        });
        if self.lane(lane).upstream.ended >= needs {
            walk.ready.insert(lane);
        }
        self.push(Work::Recount(walk));
        self.push(Work::ResetSteps { lane, next: steps.start, retried });
    }

    fn keep_lane(&mut self, lane: LaneIx, progress: &LaneProgress, walk: &mut Recount) {
        if progress.ended {
            walk.kept.insert(lane);
            self.add_lane_to_stage(lane, progress);
        }
        if self.record.ending.first_failure.is_none() && matches!(progress.outcome, Outcome::Failed | Outcome::Vetoed) {
            for step in self.plan.lanes[lane].steps.clone() {
                let step = self.step(step);
                self.note_failure(&step);
            }
        }
    }

    pub(crate) fn reset_steps(&mut self, lane: LaneIx, next: StepIx, retried: IndexSet) {
        let step = self.step(next);
        let resets = is_retried(&step, &retried) || was_blocked_by_failure(step.counted.state);
        if next + 1 < self.plan.lanes[lane].steps.end {
            self.push(Work::ResetSteps { lane, next: next + 1, retried });
        }
        if resets {
            if let Some(progress) = &step.children {
                self.record.child_steps = self.record.child_steps.saturating_sub(progress.size);
                self.push(Work::ResetChildren { step: next, plan: progress.plan.clone(), next: 0 });
            }
            self.record.updated &= self.plan.self_update != Some(next) || self.record.options.rollback.is_some();
            let step = StepRecord { since: self.tx.now, ..step.reset() };
            let (id, state, attempt) = (step.id.clone(), step.state, step.attempt);
            self.history.push(HistoryEntry::Step { id, state, attempt, message: "the run is retried".into() });
            self.put_step(&step);
        } else if step.counted.state.has_ended() {
            self.note_failure(&step);
            let outcome = if self.is_unapproved(&step) { Outcome::Vetoed } else { outcome_of(step.state, false) };
            self.change_lane(lane, |progress| {
                (progress.steps_ended, progress.outcome) = (progress.steps_ended + 1, progress.outcome.max(outcome));
                progress.kept.insert(next);
            });
        } else if step.state == StepState::Pending && step.needs_met > 0 {
            self.put_step(&StepRecord { needs_met: 0, ..step });
        }
    }

    pub(crate) fn reset_children(&mut self, step: StepIx, plan: String, next: usize) {
        let Some(children) = self.tx.children(&plan).filter(|children| next < children.steps.len()) else { return };
        self.push(Work::ResetChildren { step, plan, next: next + 1 });
        let child = self.child(step, &children, next);
        self.put_step(&if child.state == StepState::Succeeded {
            let counted = StepSummary { approved: child.counted.approved, ..StepSummary::default() };
            StepRecord { state: StepState::Pending, done_before: true, needs_met: 0, began: None, counted, ..child }
        } else {
            child.reset()
        });
    }

    /// Schedules the work that follows the recount. Stages are halted first, so that no lane begins in a stage that
    /// still has more failures than it tolerates.
    fn resume_after_recount(&mut self, walk: Recount) {
        let stages = self.plan.stages.iter().map(|stage| &stage.lanes);
        let stages: IndexSet =
            stages.filter_map(|lanes| self.next_lane(lanes.start).filter(|lane| lanes.contains(lane))).collect();
        self.push(Work::EachLane { lanes: walk.ready, what: LaneWork::Open });
        self.push(Work::EachLane { lanes: stages.clone(), what: LaneWork::FinishStage });
        self.push(Work::EachLane { lanes: walk.kept, what: LaneWork::ReportAgain });
        self.push(Work::EachLane { lanes: stages, what: LaneWork::HaltIfFailing });
    }

    /// Reports the end of the next step that the retry has kept to that step's dependents again.
    pub(crate) fn replay(&mut self, lane: LaneIx) {
        if let Some(step) = self.change_lane(lane, |progress| progress.kept.pop_first()) {
            self.push(Work::Replay { lane });
            self.push(Work::AfterStep { at: step.into(), next: 0 });
        }
    }
}
