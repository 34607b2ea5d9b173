//! Finalizes a change to a step: updates the counts, the history and the audit trail, and schedules what follows.

use std::collections::BTreeSet;

use crate::approval::Vote;
use crate::decide::context::RunContext;
use crate::decide::journal;
use crate::decide::step::outcome::outcome_of;
use crate::record::audit::{AuditAction, AuditEntry};
use crate::record::{ApprovalRequest, HistoryEntry, Outcome, StepCounts, StepRecord, StepSummary, Work};
use crate::state::{SkipReason, StepState, WaitReason};
use crate::text::shorten;

/// Limits the approvers that are named, to keep the run record small.
const MAX_APPROVERS: usize = 50;

impl RunContext<'_, '_> {
    /// Stores a step, and updates everything that counts it. It is safe to call if nothing has changed.
    pub(crate) fn finalize_step(&mut self, mut step: StepRecord) {
        self.void_if_stale(&mut step);
        let (was, is) = (step.counted, step.summary());
        step.counted = is;
        self.put_step(&step);
        if was == is {
            return;
        }
        let lane = self.lane_of(step.at);
        self.update_counts(&step, was);
        self.record_change(&step, was);
        self.apply_removal_answer(&step);
        // On a laptop, the timer that the vote set lives in the voter's process, which may have exited.
        if was.approved < is.approved && !was.busy {
            self.set_timer(&step);
        }
        if is.busy && (!was.busy || was.approved < is.approved) {
            self.resume_after_approval(&step);
        }
        let has_stopped = was.state == StepState::Running && self.record.counts.running == 0;
        if (has_stopped || (was.busy && !is.busy && self.record.counts.busy == 0)) && !self.record.held.is_empty() {
            // This runs after all other work, because the run is idle only if nothing that follows starts a step.
            self.record.todo.insert(0, Work::YieldHeld { next: 0 });
        }
        let may_be_idle = !is.busy && (was.busy || is.state.has_ended()) && self.closing(lane).is_none();
        if may_be_idle {
            self.defer(Work::Yield { lane });
        }
        if is.state.has_ended() && !was.state.has_ended() {
            self.step_ended(&step);
        } else if is.parent && !was.parent {
            self.adopt_children(step);
        }
    }

    fn update_counts(&mut self, step: &StepRecord, was: StepSummary) {
        let is = step.counted;
        let moved = |count: usize, test: fn(StepSummary) -> bool| {
            (count + usize::from(test(is))).saturating_sub(usize::from(test(was)))
        };
        let StepCounts { running, waiting, error, busy } = self.record.counts;
        self.record.counts = StepCounts {
            running: moved(running, |summary| !summary.parent && summary.state == StepState::Running),
            waiting: moved(waiting, |summary| matches!(summary.state, StepState::Waiting(_))),
            error: moved(error, |summary| matches!(summary.state, StepState::Error(_))),
            busy: moved(busy, |summary| summary.busy),
        };
        let is_approval = self.plan.steps[step.at.step].is_approval();
        self.change_lane(self.lane_of(step.at), |progress| {
            progress.busy = moved(progress.busy, |summary| summary.busy);
            if is_approval {
                let is_open = |summary: StepSummary| summary.state != StepState::Pending && !summary.state.has_ended();
                progress.open_approvals = moved(progress.open_approvals, is_open);
            }
        });
    }

    fn record_change(&mut self, step: &StepRecord, was: StepSummary) {
        self.share_opened_accounts(step);
        let approved = step.counted.approved > was.approved;
        if let Some(request) = &step.approval
            && (approved || (!request.passed && step.state.has_ended() && !was.state.has_ended()))
        {
            self.audit_approval(step, request);
            self.record_votes(step, request);
        }
        let is_unblocked = matches!(step.state, StepState::Running | StepState::Succeeded | StepState::Waiting(_));
        if is_unblocked && matches!(was.state, StepState::Error(_)) {
            self.recovered |= step.state != StepState::Waiting(WaitReason::Stopping);
        }
        if step.state != was.state {
            let StepRecord { id, state, attempt, message, .. } = step.clone();
            self.history.push(HistoryEntry::Step { id, state, attempt, message });
        }
    }

    fn record_votes(&mut self, step: &StepRecord, request: &ApprovalRequest) {
        if request.votes.is_empty() {
            return;
        }
        // Comments stay on the step's record, because those of a hundred lanes would not fit in one history record.
        let votes = request.votes.iter().cloned().map(|vote| Vote { comment: None, ..vote });
        self.history.push(HistoryEntry::Votes { id: step.id.clone(), votes: votes.collect() });
        if request.passed {
            let add = |approvers: &mut BTreeSet<String>| {
                if approvers.len() < MAX_APPROVERS {
                    approvers.extend(request.votes.iter().map(|vote| vote.by.clone()));
                }
            };
            add(&mut self.record.approvers);
            self.change_lane(self.lane_of(step.at), |progress| add(&mut progress.approvers));
            self.close_older_approvals(self.lane_of(step.at));
        }
    }

    /// Audits an approval request that has been decided. One that was granted without a vote is recorded too, with the
    /// reason why nobody was asked.
    fn audit_approval(&mut self, step: &StepRecord, request: &ApprovalRequest) {
        // A vote is normally audited when it is cast. This catches the votes that were stored before format 3.
        self.audit_votes(step, &BTreeSet::new());
        if request.passed && request.votes.is_empty() {
            let entry = AuditEntry {
                by: None,
                reason: Some(step.message.clone()),
                target: Some(step.id.clone()),
                accounts: self.plan.accounts_of([self.lane_of(step.at)]),
                ..AuditEntry::of(&self.record, AuditAction::Approved, self.tx.now)
            };
            journal::audit(self.tx, &self.record, &format!("1#{}", step.ticket()), entry);
        }
    }

    pub(crate) fn note_failure(&mut self, step: &StepRecord) {
        if let StepState::Failed(_) = step.state {
            let line = format!("{} {}: {}", step.id, step.state, step.message);
            self.record.ending.first_failure.get_or_insert_with(|| shorten(&line, 400));
        }
    }

    /// Returns whether the step is an approval or a placeholder that has failed. Such a failure is never tolerated,
    /// because the run would then pass without it.
    pub(crate) fn is_unapproved(&self, step: &StepRecord) -> bool {
        matches!(step.state, StepState::Failed(_)) && self.plan.steps[step.at.step].is_mandatory()
    }

    /// Counts a step that has ended in its parent or its lane, and schedules its dependents.
    pub(crate) fn step_ended(&mut self, step: &StepRecord) {
        self.note_failure(step);
        if self.record.recounted && self.may_restart() && self.plan.self_update != Some(step.at.step) {
            self.defer(Work::RestartIfDue);
        }
        if step.at.child.is_some() {
            self.push(Work::AfterStep { at: step.at, next: 0 });
            return self.child_ended(step);
        }
        if self.plan.self_update == Some(step.at.step) && self.restart_after(step) {
            return;
        }
        self.record.ending.worked |= step.state == StepState::Succeeded;
        let lane = self.lane_of(step.at);
        let size = self.plan.lanes[lane].steps.len();
        if step.state == StepState::Skipped(SkipReason::ConditionFalse) {
            self.note_skipped(step);
        }
        let unapproved = self.is_unapproved(step);
        let lane_ended = self.change_lane(lane, |progress| {
            let excused = progress.upstream.worst == Outcome::Excused;
            let outcome = if unapproved { Outcome::Vetoed } else { outcome_of(step.state, excused) };
            progress.outcome = progress.outcome.max(outcome);
            progress.queued.remove(step.at.step);
            progress.lacked_aws |= step.state == StepState::Skipped(SkipReason::NeedsAws);
            progress.cut_short |=
                matches!(step.state, StepState::Skipped(SkipReason::ConditionFalse | SkipReason::NotSelected));
            progress.steps_ended += 1;
            progress.steps_ended == size
        });
        if lane_ended {
            self.end_lane(lane);
        } else {
            self.push(Work::AfterStep { at: step.at, next: 0 });
        }
    }
}
