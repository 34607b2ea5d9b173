//! Starts a step when its needs have ended, or ends it without starting it.

use super::outcome::state_of_dependent;
use super::resolve::NotStarted;
use crate::decide::Claim;
use crate::decide::context::RunContext;
use crate::plan::LaneIx;
use crate::record::{CancelMode, Closing, LaneProgress, Override, Phase, RunRecord, StepPosition, StepRecord, Work};
use crate::state::{SkipReason, StepState, WaitReason};
use crate::time::Span;

const EARLY_CLAIM: Span = Span::minutes(1);
const DONE_BEFORE: &str = "it succeeded before the retry";

impl RunContext<'_, '_> {
    /// Starts, queues or skips a pending step whose needs all allow it to run.
    pub(crate) fn begin_step(&mut self, mut step: StepRecord) {
        if step.state != StepState::Pending {
            return;
        }
        let lane = self.lane_of(step.at);
        if let Some((state, message)) = self.closing(lane) {
            return self.end_step(step, state, message);
        }
        if step.done_before {
            return self.end_step(step, StepState::Succeeded, DONE_BEFORE);
        } else if step.at.child.is_some() {
            return self.start_step(step);
        }
        if let Err(NotStarted { state, message }) = self.check_startable(step.at.step) {
            if state == StepState::Skipped(SkipReason::ConditionFalse) {
                self.note_false_condition(step.at.step, &message);
            }
            return self.end_step(step, state, message);
        }
        if let Some((state, message)) = self.has_lost_target(lane).then(|| self.closing(lane)).flatten() {
            return self.end_step(step, state, message);
        }
        let plan = self.plan.clone();
        let (planned, progress) = (&plan.steps[step.at.step], self.lane(lane));
        if planned.is_bake() && self.record.options.bypasses(Override::Bake) {
            return self.skip_bake(step);
        } else if planned.is_approval() && !self.may_be_unchanged(lane) {
            self.warn_of_removal(step.at.step);
            return self.begin_approval(step);
        }
        let may_start = if progress.begun {
            let follows_approval = plan.follows_approval(step.at.step);
            !(follows_approval || progress.lent_slot || (progress.retried && step.attempt > 0))
                || self.resume_lane(lane)
        } else {
            self.try_lock(lane, !planned.is_approval() || self.queues_to_deploy(&progress))
        };
        if let Some((state, message)) = self.closing(lane) {
            return self.end_step(step, state, message);
        } else if planned.is_approval() && !(self.lane(lane).wait.is_some() && self.may_be_unchanged(lane)) {
            return self.begin_approval(step);
        } else if may_start {
            return self.start_step(step);
        }
        let wait = self.change_lane(lane, |progress| {
            progress.queued.insert(step.at.step);
            progress.wait.clone()
        });
        let (reason, message) = wait.map_or((WaitReason::Turn, String::new()), |wait| (wait.reason, wait.message));
        step.set_state(StepState::Waiting(reason), message, self.tx.now);
        self.finalize_step(step);
    }

    /// Skips a bake that the run overrides. The step counts as a success, so that its dependents run.
    fn skip_bake(&mut self, step: StepRecord) {
        self.change_lane(self.lane_of(step.at), |progress| progress.cut_short = true);
        let RunRecord { spec, options, .. } = &self.record;
        let message = match (&options.rollback, &spec.trigger.starter, &options.reason) {
            (None, Some(by), Some(reason)) => format!("{by} overrode the bake: {reason}"),
            _ => "a rollback does not bake".to_owned(),
        };
        self.end_step(step, StepState::Succeeded, message);
    }

    /// Returns the state and message for the lane's unstarted steps, if the lane is closed or the run is cancelled.
    pub(crate) fn closing(&mut self, lane: LaneIx) -> Option<(StepState, String)> {
        let cancelled = self.record.cancel.map(|_| (StepState::Cancelled, self.record.message.clone()));
        self.lane(lane).closing.or(cancelled)
    }

    pub(crate) fn start_step(&mut self, mut step: StepRecord) {
        let now = self.tx.now;
        self.note_start(step.at.step);
        step.begin_attempt("", now);
        if step.at.child.is_none() && self.claimed_early.contains(&self.plan.steps[step.at.step].kind) {
            step.set_phase(Phase::Claimed { at: now, deadline: now + EARLY_CLAIM });
            let claim = Claim { run: self.record.run.clone(), step: step.id.clone(), attempt: step.attempt };
            self.tx.effects.claims.push(claim);
        }
        self.set_timer(&step);
        self.finalize_step(step);
    }

    /// Starts the queued steps of a lane that has begun and has nothing left to wait for.
    pub(crate) fn start_queue(&mut self, lane: LaneIx) {
        self.record.paused.lanes.remove(lane);
        let (is_empty, resuming) = self.change_lane(lane, |progress| {
            progress.wait = None;
            (progress.queued.is_empty(), std::mem::take(&mut progress.resuming))
        });
        resuming.into_iter().for_each(|step| self.poll_now(step));
        self.record.todo.extend((!is_empty).then_some(Work::StartQueued { lane }));
    }

    pub(crate) fn queues_to_deploy(&self, progress: &LaneProgress) -> bool {
        !progress.resuming.is_empty() || progress.queued.iter().any(|step| !self.plan.steps[step].is_approval())
    }

    pub(crate) fn start_queued(&mut self, lane: LaneIx) {
        let Some(step) = self.change_lane(lane, |progress| progress.queued.pop_first()) else { return };
        self.push(Work::StartQueued { lane });
        let step = self.step(step);
        if !step.state.has_ended() {
            self.start_step(step);
        }
    }

    pub(crate) fn end_step(&mut self, mut step: StepRecord, state: StepState, message: impl Into<String>) {
        if state == StepState::Skipped(SkipReason::Unchanged) {
            self.reuse(&mut step);
        }
        // A child that succeeded before the retry is deployed, whatever has happened to its lane since.
        let (state, message) =
            if step.done_before { (StepState::Succeeded, DONE_BEFORE.to_owned()) } else { (state, message.into()) };
        step.set_state(state, message, self.tx.now);
        self.finalize_step(step);
    }

    /// Ends a step of a lane that is closing. A step that is under way is stopped or drained instead.
    pub(crate) fn close_step(&mut self, mut step: StepRecord) {
        let Some((state, message)) = self.closing(self.lane_of(step.at)) else { return };
        let now = self.tx.now;
        if step.state.has_ended() {
            return;
        } else if step.children.is_some() {
            return self.push(Work::CloseChildren { step: step.at.step, next: 0 });
        }
        // An approval that is only building its page is not worth waiting for.
        let working = step.state == StepState::Running && !self.plan.steps[step.at.step].is_approval();
        let Some(live) = step.live.as_mut().filter(|live| working || live.has_operation()) else {
            return self.end_step(step, state, message);
        };
        // Only a cancel interrupts a running step.
        let mode = self.record.cancel.unwrap_or(CancelMode::Drain);
        live.closing = Some(Closing { mode, state, message });
        if mode >= CancelMode::Stop {
            // A poll that is already due may be in progress. Its timer is kept, and it sees this change when it
            // reports.
            live.due = live.due.min(now);
            step.set_state(StepState::Waiting(WaitReason::Stopping), self.record.message.clone(), now);
            self.set_timer(&step);
        }
        self.finalize_step(step);
    }

    /// Reports a step that has ended to its dependent step number `next`.
    pub(crate) fn after_step(&mut self, at: StepPosition, next: usize) {
        let Some((ended, mut later, needs)) = self.dependent(at, next) else { return };
        if later.state != StepState::Pending {
            return;
        }
        let is_optional = ended.state == StepState::Skipped(SkipReason::ConditionFalse)
            && self.lane(self.lane_of(at)).skips.optional.contains(at.step);
        if let Some(state) = state_of_dependent(ended.state).filter(|_| !is_optional) {
            let closing = self.closing(self.lane_of(at)).filter(|(closing, _)| *closing == state);
            let message = closing.map_or_else(|| format!("it needs {} ({})", ended.id, ended.state), |(_, why)| why);
            return self.end_step(later, state, message);
        }
        later.needs_met += 1;
        if later.needs_met >= needs {
            self.begin_step(later);
        } else {
            self.put_step(&later);
        }
    }

    /// Returns the step at `at`, its dependent number `next`, and how many needs that dependent has.
    fn dependent(&mut self, at: StepPosition, next: usize) -> Option<(StepRecord, StepRecord, usize)> {
        let plan = self.plan.clone();
        let children = at.child.map(|child| Some((child, self.children_of(at.step)?)));
        let after = match &children {
            Some(children) => children.as_ref().and_then(|(child, children)| children.after.get(*child))?,
            None => &plan.after_step[at.step],
        };
        let later = *after.get(next)?;
        if next + 1 < after.len() {
            self.push(Work::AfterStep { at, next: next + 1 });
        }
        Some(match children.clone().flatten() {
            Some((child, children)) => {
                let needs = children.steps[later].needs.len();
                (self.child(at.step, &children, child), self.child(at.step, &children, later), needs)
            }
            None => (self.step(at.step), self.step(later), plan.steps[later].needs.len()),
        })
    }
}
