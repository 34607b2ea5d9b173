//! Unlocking a lane: recording what it now holds, writing the audit entry, and signalling the runs that wait for it.

use std::collections::BTreeSet;

use crate::decide::context::RunContext;
use crate::decide::journal;
use crate::plan::{Concurrency, LaneIx};
use crate::record::audit::{AuditAction, AuditEntry};
use crate::record::{LaneProgress, LaneSuccess, Outcome, Turn, Work, keys};

impl RunContext<'_, '_> {
    /// Records the result of a lane whose steps have all ended, and unlocks it or rolls it back.
    pub(crate) fn finish_lane(&mut self, lane: LaneIx, progress: &LaneProgress) {
        self.record.paused.lanes.remove(lane);
        if progress.begun || progress.lent_lock || (progress.touched && progress.outcome == Outcome::Passed) {
            self.audit_lane(lane, progress);
        }
        if self.must_roll_back(lane, progress) {
            return self.push(Work::RollBack { lane });
        }
        // A lane that an `if` cut short still holds what its other steps deployed, but that does not clear a failure.
        let is_cut_short = progress.outcome == Outcome::Incomplete
            && progress.closing.is_none()
            && !(progress.lacked_aws || progress.after_failure.is_some() || self.is_rollback());
        // Every step of the restored run has succeeded, so the next rollback must go further back.
        let is_restored = progress.outcome == Outcome::Incomplete
            && progress.left_behind.is_some()
            && !(progress.closing.is_some() || progress.lacked_aws || progress.skips.holds_back.is_some());
        if self.concurrency(lane) == Concurrency::Parallel {
            self.note_unlocked_failure(lane, progress);
        } else if progress.outcome == Outcome::Passed || is_cut_short || is_restored {
            self.note_success(lane, progress);
        }
        self.free_lane(lane);
    }

    fn note_success(&mut self, lane: LaneIx, progress: &LaneProgress) {
        let (me, only_asks) = (self.number(), self.plan.has_only_approvals(lane));
        let has_run = progress.begun || progress.touched;
        let rollback = self.rollback_to();
        let (series, begun) = (self.series(), self.shared_lane(lane).contents().filter(|it| it.run == me));
        let mine = LaneSuccess {
            turn: begun.map_or(Turn { series: series.clone(), number: 0 }, |contents| contents.turn),
            run: me,
            revision: self.record.spec.revision().to_owned(),
            at: Some(self.tx.now),
            fingerprint: progress.fingerprint.clone().filter(|_| !progress.cut_short),
            content: progress.content.clone(),
            composition: progress.composition.clone(),
            definition: self.definition(lane),
            skipped: progress.skips.steps.clone(),
            skips_again: progress.skips.is_lasting,
            was_idle: progress.only_planned && !progress.skips.steps.is_empty() && self.plan.has_evident_plan(lane),
        };
        let is_newer = |last: &LaneSuccess| last.run > me && last.turn.series == series;
        self.change_shared_lane(lane, |record| match (rollback, record.last_success.clone()) {
            (Some(to), Some(last)) if progress.begun && last.run == to => {
                let skipped = &last.skipped & &mine.skipped;
                let was_idle = last.was_idle && !skipped.is_empty();
                record.succeed(LaneSuccess { at: mine.at, was_idle, skipped, ..last })
            }
            (None, _) if has_run && record.last_run() == me && !record.is_last_run_undone() => {
                record.left_behind.clear();
                record.succeed(mine)
            }
            (None, last)
                if only_asks && record.marks(&series).approved == me && !last.as_ref().is_some_and(is_newer) =>
            {
                record.last_success = Some(mine);
            }
            _ => {}
        });
    }

    /// Frees the lane's slot. It also unlocks the lane, unless a second pass after a self-update may need the lane.
    pub(crate) fn free_lane(&mut self, lane: LaneIx) {
        self.free_slot(lane);
        if self.concurrency(lane) == Concurrency::Parallel {
            // A later pipeline file may have made the lane a queue, in which case newer runs wait for this one.
            let record = self.shared_lane(lane);
            let (me, waiting) = (self.number(), record.within(&self.series(), &record.waiting));
            return self.signal_runs(waiting.range(me..).next().copied(), self.lane_signal(lane));
        }
        if self.shared_lane(lane).holder == Some(self.number()) && self.may_restart() {
            self.record.held.insert(lane);
        } else {
            self.release_lane(lane);
        }
    }

    /// Removes this run from the lane's shared record: its lock, its place in the queue and its pending approvals.
    pub(crate) fn release_lane(&mut self, lane: LaneIx) {
        let me = self.number();
        self.change_shared_lane(lane, |record| {
            record.awaiting_approval.remove(&me);
            record.rollbacks_awaiting_approval.remove(&me);
        });
        self.unlock(lane);
    }

    /// Unlocks the lane or leaves the lane queue, and signals the runs that may be next.
    pub(crate) fn unlock(&mut self, lane: LaneIx) {
        let (me, series) = (self.number(), self.series());
        self.record.held.remove(lane);
        let (record, was_ahead) = self.change_shared_lane(lane, |record| {
            let was_ahead = record.holder.take_if(|holder| *holder == me).is_some()
                || record.urgent.contains(&me)
                || me >= record.marks(&series).highest_run;
            for queue in [&mut record.waiting, &mut record.urgent, &mut record.paused] {
                queue.remove(&me);
            }
            (record.clone(), was_ahead)
        });
        let (waiting, other_series) = (&record.within(&series, &record.waiting), record.waiting_outside(&series));
        // If a newer run has overtaken this one, only the next run in a queue can be waiting for it. Signalling all the
        // others would make clearing a long queue take quadratic time.
        let next: Vec<u64> = if was_ahead && self.concurrency(lane) != Concurrency::Queue {
            waiting.iter().copied().collect()
        } else {
            waiting.first().into_iter().chain(waiting.range(me..).next()).copied().collect()
        };
        // A paused run may now be superseded, or may have nothing left to change.
        let paused = record.paused.iter().filter(|_| self.lane(lane).begun).copied().collect::<Vec<_>>();
        self.signal_runs(
            next.into_iter().chain(record.urgent).chain(paused).chain(other_series),
            self.lane_signal(lane),
        );
    }

    /// Returns the accounts that the lane deployed to. For a `cdk` step, only the app's stacks name those accounts.
    fn accounts_reached(&mut self, lane: LaneIx) -> BTreeSet<String> {
        let plan = self.plan.clone();
        let mut accounts = plan.accounts_of([lane]);
        let names_none = accounts.is_empty();
        for step in plan.lanes[lane].steps.clone().filter(|&step| plan.steps[step].descriptor().has_child_steps) {
            let children = self.children_of(step);
            accounts.extend(children.iter().flat_map(|children| &children.steps).filter_map(|it| it.account.clone()));
        }
        // An audit entry without accounts implies the installation's own, so an entry that lists any must list that one
        // too.
        if names_none && !accounts.is_empty() {
            accounts.extend(self.registration().as_ref().and_then(|it| it.account()).map(str::to_owned));
        }
        accounts
    }

    pub(crate) fn audit_lane(&mut self, lane: LaneIx, progress: &LaneProgress) {
        let result = match progress.outcome {
            Outcome::NeedsAws | Outcome::Incomplete => "incomplete",
            Outcome::Passed => "succeeded",
            Outcome::Superseded => "superseded",
            Outcome::Cancelled => "cancelled",
            Outcome::Excused | Outcome::Blocked | Outcome::Failed | Outcome::Vetoed => "failed",
        };
        let accounts = self.accounts_reached(lane);
        let id = &self.plan.lanes[lane].id;
        // An automatic rollback asks nobody, and relies on the approval that this lane had in the restored run.
        let restored = self.rollback_to().filter(|_| self.record.auto_approve).map(|to| self.other_run(to));
        let restored = restored.and_then(|run| self.tx.peek(&keys::lane_progress(&run, id)));
        let own = restored.as_ref().map_or(&progress.approvers, |restored| &restored.approvers);
        let approvers = if own.is_empty() { &self.record.approvers } else { own };
        let entry = AuditEntry {
            target: Some(id.clone()),
            accounts,
            region: self.plan.environment_of(lane).and_then(|environment| environment.region.clone()),
            result: Some(result.to_owned()),
            approvers: approvers.clone(),
            ..AuditEntry::of(&self.record, AuditAction::Deployed, self.tx.now)
        };
        journal::audit(self.tx, &self.record, &format!("2#{id}"), entry);
    }
}
