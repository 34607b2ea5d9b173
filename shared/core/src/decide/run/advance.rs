//! The run's coordinator. It processes the run's signals, does the work that follows from them, and updates the run
//! record.

use crate::decide::context::RunContext;
use crate::decide::teardown;
use crate::decide::{Transaction, journal, report};
use crate::record::audit::{AuditAction, AuditEntry};
use crate::record::{
    CancelMode, Ending, HistoryEntry, IndexSet, Key, LaneWork, Lease, RunRecord, RunSignal, Work, keys,
};
use crate::state::{RunState, StepState};
use crate::task::RunId;
use crate::time::{Span, Timestamp};

/// Limits a decision whose work items touch no record.
const MAX_WORK_ITEMS: usize = 20_000;
/// With more running steps than this, a step's result is left to the coordinator as a signal.
const MAX_RUNNING_FOR_INLINE: usize = 64;

/// The inputs to one call of [`advance_run`], which makes one commit.
pub struct Round<'a> {
    /// The keys of the run's signals. They must be listed before any other record is read.
    pub signals: &'a [Key],
    /// Whether the listing was truncated.
    pub more_signals: bool,
    /// A random id for this coordinator, which names it in a lease.
    pub coordinator: u64,
    /// How long to lease the run if work remains. It is zero when this coordinator is about to stop.
    pub lease: Span,
    /// Whether other processes may be advancing this run too.
    pub has_concurrent_processes: bool,
    /// The step kinds that this process starts itself. Their attempts are claimed in the commit that begins them.
    pub claimed_early: &'a [String],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdvanceOutcome {
    /// The run has no work left for now.
    Done,
    /// The caller must list the signals and advance the run again.
    More,
    /// Another coordinator holds the lease. It lists the signals again after it releases the lease.
    Leased { until: Timestamp },
}

/// Processes as many of the run's work items and signals as fit in one commit.
pub fn advance_run(tx: &mut Transaction, run: &RunId, round: &Round) -> AdvanceOutcome {
    let Some(run) = RunContext::open(tx, run) else { return AdvanceOutcome::Done };
    let mut run = RunContext { claimed_early: round.claimed_early, ..run };
    let before = run.record.clone();
    let now = run.tx.now;
    let lease = (round.lease > Span::ZERO).then(|| Lease { holder: round.coordinator, until: now + round.lease });
    // Several results have arrived together, so other coordinators are probably active. Taking the lease first makes a
    // conflict cheap, because that commit holds only the run record.
    let is_contended = round.has_concurrent_processes && round.signals.len() > 1 && lease.is_some();
    match before.lease {
        Some(Lease { holder, .. }) if holder == round.coordinator => {}
        Some(Lease { until, .. }) if until > now => return AdvanceOutcome::Leased { until },
        _ if is_contended => {
            run.tx.put(&keys::run(&before.run), &RunRecord { lease, ..run.record });
            return AdvanceOutcome::More;
        }
        _ => {}
    }
    run.unpause_if_due();
    let mut signal = round.signals.iter();
    let mut more = true;
    for _ in 0..MAX_WORK_ITEMS {
        if !run.tx.has_room() {
            break;
        } else if let Some(work) = run.record.todo.pop() {
            run.work(work);
        } else if let Some(key) = signal.next() {
            run.process_signal(key);
        } else if !run.release_tested_lanes() {
            more = round.more_signals;
            break;
        }
    }
    run.record.lease = lease.filter(|_| more || is_contended);
    run.finish_round(&before);
    if more || before.lease.is_some() { AdvanceOutcome::More } else { AdvanceOutcome::Done }
}

/// Processes a result that this same transaction has just written, so that one commit ends a step and begins the next.
/// When many steps are running, their commits would conflict on the run record, so the result is left to the
/// coordinator.
pub fn advance_inline(tx: &mut Transaction, run: &RunId, step: &str, claimed_early: &[String]) -> AdvanceOutcome {
    let is_contended = |record: RunRecord| record.counts.running > MAX_RUNNING_FOR_INLINE || record.lease.is_some();
    if tx.peek(&keys::run(run)).is_none_or(is_contended) {
        return AdvanceOutcome::More;
    }
    let signal = [keys::cancel(run).key, keys::signal(run, &RunSignal::Step(step.to_owned())).key];
    let round = Round {
        signals: &signal,
        more_signals: false,
        coordinator: 0,
        lease: Span::ZERO,
        has_concurrent_processes: false,
        claimed_early,
    };
    advance_run(tx, run, &round)
}

impl RunContext<'_, '_> {
    fn work(&mut self, work: Work) {
        match work {
            Work::Begin { next } => self.begin(next),
            Work::Cancel { next } => self.cancel_lanes(next),
            Work::AfterStage { stage, next } => self.after_stage(stage, next),
            Work::OpenStage { stage, next } => self.open_stage(stage, next),
            Work::HaltStage { stage, next } => self.halt_stage(stage, next),
            Work::AfterLane { lane, next } => self.after_lane(lane, next),
            Work::OpenLane { lane, next } => self.open_lane(lane, next),
            Work::CloseLane { lane, next } => self.close_steps(lane, next),
            Work::StartQueued { lane } => self.start_queued(lane),
            Work::AfterStep { at, next } => self.after_step(at, next),
            Work::OpenChildren { step, next } => self.open_children(step, next),
            Work::CloseChildren { step, next } => self.close_children(step, next),
            Work::FillSlots { stage } => self.fill_slots(stage),
            Work::Yield { lane } => self.yield_if_idle(lane),
            Work::YieldHeld { next } => self.yield_held(next),
            Work::ReleaseHeld => self.unlock_held_lanes(),
            Work::Signal { runs, signal } => self.signal_next_run(runs, signal),
            Work::EachLane { lanes, what } => self.each_lane(lanes, what),
            Work::BeginApprovals { steps } => self.begin_approvals(steps),
            Work::RollBack { lane } => self.roll_back_failure(lane),
            Work::Retry { steps } => self.begin_retry(steps),
            Work::Recount(walk) => self.recount_lane(walk),
            Work::ResetSteps { lane, next, retried } => self.reset_steps(lane, next, retried),
            Work::ResetChildren { step, plan, next } => self.reset_children(step, plan, next),
            Work::RestartStep { step, child } => self.restart_step(step, child),
            Work::Replay { lane } => self.replay(lane),
            Work::RestartIfDue => self.restart_if_due(),
        }
    }

    fn each_lane(&mut self, mut lanes: IndexSet, what: LaneWork) {
        let Some(lane) = lanes.pop_first() else { return };
        self.push(Work::EachLane { lanes, what });
        match what {
            LaneWork::Recheck => self.recheck_lane(lane),
            LaneWork::Open => self.open_lane(lane, self.plan.lanes[lane].steps.start),
            LaneWork::ReportAgain => self.after_lane(lane, 0),
            LaneWork::ReportTurnedOff => self.report_to_dependent(lane, 0),
            LaneWork::SignalQueue => self.signal_queue(lane),
            LaneWork::LendSlot => self.lend_slot(lane),
            LaneWork::AskToRemove => self.ask_to_remove(lane),
            LaneWork::Restart => self.restart_lane(lane),
            LaneWork::HaltIfFailing => self.halt_if_failing(self.plan.lanes[lane].stage),
            LaneWork::FinishStage => self.finish_stage(self.plan.lanes[lane].stage),
        }
    }

    fn process_signal(&mut self, key: &Key) {
        let id = keys::Id::<RunSignal>::new(&key.partition, &key.sort);
        let Some(signal) = self.tx.peek(&id) else { return };
        self.tx.delete(&id);
        // This applies even to a run that has ended, because the sender may have begun to wait for its tests just
        // before.
        if let RunSignal::Lane(id) = &signal {
            self.plan.lane_named(id).into_iter().for_each(|lane| self.recheck_target(lane));
        }
        match signal {
            _ if self.record.state.has_ended() => {}
            RunSignal::Cancel { mode, by } => self.cancel(mode, &by),
            RunSignal::Step(id) => self.stored_step(&id).into_iter().for_each(|step| self.finalize_step(step)),
            RunSignal::Lane(id) => self.plan.lane_named(&id).into_iter().for_each(|lane| self.recheck_lane(lane)),
            RunSignal::Slots(name) => {
                let stage = self.plan.stages.iter().position(|stage| stage.name == name);
                self.record.todo.extend(stage.map(|stage| Work::FillSlots { stage }));
            }
        }
    }

    fn cancel(&mut self, mode: CancelMode, by: &str) {
        if self.record.cancel < Some(mode) {
            (self.record.cancel, self.record.cancelled_by) = (Some(mode), Some(by.to_owned()));
            self.record.message = format!("cancelled by {by}");
            self.push(Work::Cancel { next: 0 });
            let covered = (0..self.plan.lanes.len()).filter(|&lane| self.record.options.covers(&self.plan, lane));
            let accounts = self.plan.accounts_of(covered);
            let entry = AuditEntry::of(&self.record, AuditAction::Cancelled, self.tx.now);
            let entry = AuditEntry { by: Some(by.to_owned()), accounts, reason: None, ..entry };
            journal::audit(self.tx, &self.record, "0", entry);
        }
    }

    /// Queues a signal for each of the other runs. Each is sent by its own work item, so any number of them fit.
    pub(crate) fn signal_runs(&mut self, runs: impl IntoIterator<Item = u64>, signal: RunSignal) {
        let mut runs: Vec<u64> = runs.into_iter().filter(|&run| run != self.number()).collect();
        runs.sort_unstable();
        runs.dedup();
        if !runs.is_empty() {
            self.push(Work::Signal { runs, signal });
        }
    }

    fn signal_next_run(&mut self, mut runs: Vec<u64>, signal: RunSignal) {
        if let Some(run) = runs.pop() {
            self.tx.send_signal(&self.other_run(run), &signal);
            self.signal_runs(runs, signal);
        }
    }

    /// Updates the run's state, and writes the run record, history and notices if anything has changed.
    fn finish_round(&mut self, before: &RunRecord) {
        if !before.state.has_ended() && self.record.todo.is_empty() {
            self.update_state();
        }
        let is_idle = self.record == *before && !self.tx.has_changes();
        self.wake_at_opening(before.paused.until, is_idle);
        if is_idle {
            return;
        }
        self.record.serial += 1;
        self.notify(before);
        report::run_advanced(self.tx, before, &self.record);
        self.tx.put(&keys::run(&self.record.run), &self.record);
        journal::write_history(self.tx, &self.record, std::mem::take(&mut self.history));
    }

    fn update_state(&mut self) {
        let counts = self.record.counts;
        let stages = if self.is_rollback() { 1 } else { self.plan.stages.len() };
        let state = if self.record.stages_ended == stages {
            self.end()
        } else {
            RunState::in_progress(counts.running, counts.waiting, counts.error)
        };
        if state != self.record.state {
            (self.record.state, self.record.since) = (state, self.tx.now);
            self.history.push(HistoryEntry::Run { state, message: self.record.message.clone() });
        }
    }

    /// Removes the run from the pipeline's active runs, and returns its final state.
    fn end(&mut self) -> RunState {
        let me = self.number();
        self.tx.update(&keys::pipeline(&self.record.run.pipeline), |pipeline| _ = pipeline.active.remove(&me));
        teardown::note_run_ended(self.tx, &self.record);
        let state = match self.record.ending {
            Ending { cancelled: true, .. } => return RunState::Cancelled,
            Ending { failed: true, .. } => RunState::Failed,
            Ending { superseded: true, .. } => RunState::Superseded,
            Ending { incomplete: Some(_), .. } => RunState::Incomplete,
            Ending { tolerated: true, .. } => RunState::PartiallySucceeded,
            Ending { worked: true, .. } => RunState::Succeeded,
            _ => RunState::Skipped,
        };
        let Ending { incomplete, first_failure, .. } = self.record.ending.clone();
        self.record.message =
            incomplete.filter(|_| state == RunState::Incomplete).or(first_failure).unwrap_or_default();
        state
    }

    fn notify(&mut self, before: &RunRecord) {
        if self.record.state.has_ended() {
            if !before.state.has_ended() {
                journal::notify_ended(self.tx, &self.record);
            }
            return;
        }
        let changed_steps = self.history.iter().filter_map(|entry| match entry {
            HistoryEntry::Step { id, state, message, .. } => Some((id, *state, message)),
            _ => None,
        });
        match (before.counts.error, self.record.counts.error) {
            (0, 1..) => {
                let errors = changed_steps.filter(|(_, state, _)| matches!(state, StepState::Error(_)));
                let lines: Vec<_> = errors.take(5).map(|(id, state, why)| format!("{id}: {state}: {why}")).collect();
                journal::notify(self.tx, &self.record, "blocked by an error", &lines.join("\n"));
            }
            (1.., 0) if self.recovered => journal::notify(self.tx, &self.record, "recovered", ""),
            _ => {}
        }
    }
}
