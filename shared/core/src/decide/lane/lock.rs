//! The lane lock, which decides which of a scope's runs may deploy to a lane.
//!
//! Each run decides only for itself, from the lane's shared record. When its decision may change another run's, it
//! signals that run.

use crate::decide::context::RunContext;
use crate::plan::{Concurrency, LaneIx};
use crate::record::{LaneContents, LaneRecord, RunSignal};
use crate::registration::short_revision;
use crate::state::{SkipReason, StepState};

impl RunContext<'_, '_> {
    pub(crate) fn concurrency(&self, lane: LaneIx) -> Concurrency {
        self.plan.stage_of(lane).concurrency
    }

    pub(crate) fn lane_signal(&self, lane: LaneIx) -> RunSignal {
        RunSignal::Lane(self.plan.lanes[lane].id.clone())
    }

    /// Returns whether approving this run in the lane supersedes older runs. The approval of a rollback does not, nor
    /// does that of a hotfix which does not deploy the lane.
    pub(crate) fn competes(&self, lane: LaneIx) -> bool {
        self.concurrency(lane) == Concurrency::Latest
            && !self.is_rollback()
            && self.record.options.covers(&self.plan, lane)
    }

    /// Locks the lane, takes its slot and returns true. Otherwise the run is queued, or the lane is closed for it.
    /// `deploys` is false if the only step that wants the lock is an approval that waits to learn whether the lane is
    /// unchanged.
    pub(crate) fn try_lock(&mut self, lane: LaneIx, deploys: bool) -> bool {
        let locked = self.concurrency(lane) != Concurrency::Parallel;
        if !self.lane(lane).replacing.asked.is_empty() {
            return false;
        }
        if self.close_if_need_undone(lane) || (locked && !self.may_lock(lane, deploys)) || self.lacks_build(lane) {
            return false;
        }
        if let Some(hold) = self.hold(lane) {
            self.pause_before_lock(lane, hold);
            return false;
        }
        if !self.may_replace(lane) {
            return false;
        }
        if let Some(wait) = self.take_slot(lane) {
            self.change_lane(lane, |progress| progress.wait = Some(wait));
            if locked {
                self.join_queue(lane);
            }
            return false;
        }
        let me = self.number();
        self.signal_tester(lane);
        self.note_deployment(lane);
        match self.rollback_to() {
            _ if !locked => {
                self.note_unlocked_change(lane);
                self.load_unlocked_failure(lane);
            }
            Some(to) => {
                self.lock(lane);
                self.note_left_behind(lane, to);
                self.change_shared_lane(lane, |record| record.begin_rollback(me, to));
                self.note_changed_files(lane);
            }
            None => {
                self.begin_release(lane);
                self.lock(lane);
                if self.concurrency(lane) == Concurrency::Latest {
                    self.gain_precedence(self.plan.lanes[lane].stage);
                }
            }
        }
        self.change_lane(lane, |progress| {
            (progress.begun, progress.lent_lock, progress.lent_slot) = (true, false, false)
        });
        self.start_queue(lane);
        true
    }

    /// Records in the lane's shared record what this run is about to deploy.
    fn begin_release(&mut self, lane: LaneIx) {
        let (unfinished, has_planner) = (self.shared_lane(lane).unfinished(), self.has_planner(lane));
        // A self-update restarts the run in the middle of its lane, which is not a failure.
        let failure = unfinished.filter(|&run| run != self.number());
        let progress = self.change_lane(lane, |progress| {
            // A retry continues from the state that its own run recorded.
            if !progress.touched {
                (progress.after_failure, progress.only_planned) = (failure, has_planner && unfinished.is_none());
            }
            progress.clone()
        });
        let contents = LaneContents {
            run: self.number(),
            expected_fingerprint: progress.fingerprint,
            content: progress.content,
            composition: progress.composition,
            revision: Some(self.record.spec.revision().to_owned()),
            only_planned: progress.only_planned,
            turn: self.take_turn(lane),
            ..LaneContents::default()
        };
        self.change_shared_lane(lane, |record| record.begin(contents));
    }

    /// Returns whether this run may lock the lane now. If not, the run has been queued or paused, or the lane has been
    /// closed or skipped, or an approval goes first.
    fn may_lock(&mut self, lane: LaneIx, deploys: bool) -> bool {
        let (me, record) = (self.number(), self.shared_lane(lane));
        if self.close_if_barred(lane)
            || self.restart_if_overtaken(lane, &record)
            || (deploys && self.close_if_removed(lane))
        {
            return false;
        }
        let (unchanged, ahead) = (self.unchanged_since(lane), self.run_ahead(lane, &record));
        // Skipping takes no time, so under `latest` the run need not queue for it, and no older run can get in first.
        let is_free =
            record.holder.is_none() && record.urgent.is_empty() && self.concurrency(lane) == Concurrency::Latest;
        if let Some(last) = unchanged.filter(|_| ahead.is_none() || is_free) {
            self.lock(lane);
            self.skip_unchanged(lane, &last);
            return false;
        }
        let is_undecided = ahead.is_some() && self.may_be_unchanged(lane);
        if !is_undecided {
            self.begin_queued_approvals(lane);
        }
        match ahead {
            _ if !deploys && !is_undecided => {
                self.change_lane(lane, |progress| progress.wait = None);
                if record.holder != Some(me) {
                    self.leave_queue(lane);
                }
            }
            Some(ahead) => match self.hold(lane) {
                Some(hold) => self.pause_before_lock(lane, hold),
                None => self.wait_for_lock(lane, ahead, &record),
            },
            None => return !self.waits_for_tests(lane, &record),
        }
        false
    }

    /// Closes the lane if this run may never enter it again, and returns whether it did.
    fn close_if_barred(&mut self, lane: LaneIx) -> bool {
        let record = self.shared_lane(lane);
        let Some(why) = self.why_barred(lane, &record) else { return false };
        self.close_lane(lane, StepState::Skipped(SkipReason::Superseded), why);
        true
    }

    /// Returns the reason why this run may never enter the lane again, if there is one.
    pub(crate) fn why_barred(&mut self, lane: LaneIx, record: &LaneRecord) -> Option<String> {
        let me = self.number();
        // `peek` is enough, because the commit depends on the freeze that came with the stage's rollback.
        let is_stage_undone = self.peek_stage_of(lane).undone == me;
        let (marks, progress) = (record.marks(&self.series()), self.lane(lane));
        let newer = match &self.record.options.rollback {
            Some(rollback) => rollback.superseding_run(record),
            None if marks.highest_run > me && record.holder != Some(me) => Some(marks.highest_run),
            None if marks.undone >= me || is_stage_undone => {
                let what = if is_stage_undone { &self.plan.stage_of(lane).name } else { &self.plan.lanes[lane].id };
                return Some(format!("{what} has been rolled back since"));
            }
            // A retry repeats only the failed steps, which would mix its release with that of the other series.
            None if (progress.begun || progress.touched) && !progress.lent_lock && marks.highest_run == me => {
                Some(record.last_run()).filter(|&last| last != me)
            }
            None => None,
        };
        Some(self.superseded_by(lane, newer?))
    }

    /// Makes this run the lane's holder, and signals the runs that this affects.
    fn lock(&mut self, lane: LaneIx) {
        let (me, series, marks) = (self.number(), self.series(), !self.is_rollback());
        let supersedes = marks && self.concurrency(lane) == Concurrency::Latest;
        let other_runs = self.change_shared_lane(lane, |record| {
            record.holder = Some(me);
            if marks {
                record.change_marks(&series, |marks| marks.highest_run = me);
                record.last_series = series.clone();
            }
            for queue in [&mut record.waiting, &mut record.urgent, &mut record.paused] {
                queue.remove(&me);
            }
            let other_runs = record.clone();
            // Superseded runs are removed here. Otherwise each would remove itself, and all would conflict on this
            // record.
            for queue in [&mut record.waiting, &mut record.paused, &mut record.awaiting_approval] {
                let is_superseded = |run: u64| supersedes && run < me && other_runs.series_of(run) == series;
                queue.retain(|&run| !is_superseded(run) || other_runs.urgent.contains(&run));
            }
            other_runs
        });
        let older_paused = other_runs.paused.range(..me).filter(|_| marks);
        let (waiting, older_awaiting) = (other_runs.waiting.iter(), other_runs.awaiting_approval.range(..me));
        let affected: Vec<u64> = match self.concurrency(lane) {
            Concurrency::Latest => waiting.chain(older_awaiting).chain(older_paused).copied().collect(),
            // In a queue, only a hotfix or a rollback finds older runs still waiting.
            _ => {
                let hears = |&run: &u64| {
                    run < me || other_runs.series_of(run) != series || self.waits_for_absent_run(run, lane, &other_runs)
                };
                waiting.copied().filter(hears).chain(older_paused.copied()).collect()
            }
        };
        self.signal_runs(affected.into_iter().chain(other_runs.rollbacks_awaiting_approval), self.lane_signal(lane));
    }

    /// Records that a run without a lock has changed the lane's contents, in case a later pipeline file locks the lane
    /// again.
    fn note_unlocked_change(&mut self, lane: LaneIx) {
        let me = self.number();
        if self.peek_lane(lane).contents().is_some_and(|contents| contents.is_complete) {
            let contents = LaneContents { run: me, turn: self.take_turn(lane), ..LaneContents::default() };
            self.change_shared_lane(lane, |record| record.begin(contents));
        }
    }

    pub(crate) fn name_run(&mut self, number: u64) -> String {
        match self.peek_run(number) {
            Some(record) => format!("run {number} ({})", short_revision(record.spec.revision())),
            None => format!("run {number}"),
        }
    }

    fn superseded_by(&mut self, lane: LaneIx, newer: u64) -> String {
        format!("{} took its place in {}", self.name_run(newer), self.plan.lanes[lane].id)
    }

    pub(crate) fn supersede(&mut self, lane: LaneIx, newer: u64) {
        let message = self.superseded_by(lane, newer);
        self.close_lane(lane, StepState::Skipped(SkipReason::Superseded), message);
    }

    /// Rechecks what this run may do in the lane, after another run has changed the lane's shared record.
    pub(crate) fn recheck_lane(&mut self, lane: LaneIx) {
        let progress = self.lane(lane);
        if self.record.held.contains(lane) && (progress.ended || !progress.begun) {
            self.yield_held_lane(lane);
        }
        if progress.ended || progress.closing.is_some() || self.has_lost_target(lane) {
            return;
        }
        if (progress.open_approvals > 0 || !progress.replacing.asked.is_empty())
            && let Some(newer) = self.superseding_run(lane)
        {
            return self.supersede(lane, newer);
        }
        if progress.lent_lock && self.close_if_barred(lane) {
            return;
        }
        if (progress.queued.is_empty() && progress.resuming.is_empty()) || (progress.begun && !self.resume_lane(lane)) {
            self.yield_if_idle(lane);
        } else if !progress.begun {
            self.try_lock(lane, self.queues_to_deploy(&progress));
        }
    }

    /// Returns the newer run that supersedes this run's approvals in the lane, if there is one.
    pub(crate) fn superseding_run(&mut self, lane: LaneIx) -> Option<u64> {
        let me = self.number();
        if let Some(rollback) = self.record.options.rollback.clone() {
            return rollback.superseding_run(&self.shared_lane(lane));
        }
        self.competes(lane).then(|| self.shared_lane(lane).superseding_run(me, &self.series()))?
    }

    pub(crate) fn close_older_approvals(&mut self, lane: LaneIx) {
        if self.competes(lane) {
            let awaiting = self.shared_lane(lane).awaiting_approval;
            self.signal_runs(awaiting.range(..self.number()).copied(), self.lane_signal(lane));
        }
    }

    /// Yields the lane to a newer run if this run has nothing running in it, so that a forgotten approval blocks
    /// nobody.
    pub(crate) fn yield_if_idle(&mut self, lane: LaneIx) {
        let progress = self.lane(lane);
        let is_busy = progress.busy > 0 && !progress.lent_slot;
        if progress.ended || is_busy || progress.closing.is_some() || progress.upstream.ended < self.needs_of(lane) {
            return;
        }
        match self.newer_run_waiting(lane) {
            Some(newer) => self.supersede(lane, newer),
            None if self.lend_lock(lane) => {}
            None => self.lend_slot(lane),
        }
    }

    /// Returns the run that supersedes this one in a lane that it holds: a newer one of its series, or a rollback. A fix
    /// that waits behind a rollback counts even if its number is lower.
    pub(crate) fn newer_run_waiting(&mut self, lane: LaneIx) -> Option<u64> {
        let me = self.number();
        let record = (self.concurrency(lane) != Concurrency::Parallel).then(|| self.shared_lane(lane))?;
        let queue = if self.concurrency(lane) == Concurrency::Latest { &record.waiting } else { &record.urgent };
        let series = self.series();
        let is_newer = |&run: &u64| match run {
            _ if run == me || self.is_rollback() => run != me,
            _ if record.series_of(run) == series => run > me,
            _ => record.urgent.contains(&run) && self.peek_run(run).is_some_and(|it| it.options.rollback.is_some()),
        };
        queue.iter().copied().filter(|_| record.holder == Some(me)).rfind(is_newer)
    }
}
