//! Test lanes. They pass only if the lanes that they test, their targets, hold the same run's release throughout.
//!
//! A newer run waits for tests that are running or about to run, so that some run always gets past them. That wait only
//! keeps releases moving. Correctness comes from the check at the end of each test, which no race can bypass.

use crate::decide::context::RunContext;
use crate::plan::{LaneIx, Purpose};
use crate::record::{
    IndexSet, LaneContents, LaneProgress, LaneRecord, LaneWork, Outcome, Series, StepRecord, Wait, Work,
};
use crate::state::{SkipReason, StepState, WaitReason};

const SUPERSEDED: StepState = StepState::Skipped(SkipReason::Superseded);

impl LaneProgress {
    /// Returns whether the lane will make progress without waiting for a person, a freeze or a window.
    pub(crate) fn is_active(&self) -> bool {
        let is_held_up =
            |wait: &Wait| wait.is_held_up || matches!(wait.reason, WaitReason::Window | WaitReason::Frozen);
        !self.ended && self.wait.as_ref().map_or(self.busy > 0, |wait| !is_held_up(wait))
    }
}

impl LaneRecord {
    /// Describes how the lane has changed since `run` deployed to it, if it has. Once this returns `Some`, it always
    /// will.
    fn change_since(&self, run: u64, series: &Series) -> Option<String> {
        let marks = self.marks(series);
        let is_later = |contents: &LaneContents| match contents.turn.series == *series {
            true => contents.run > run,
            false => marks.highest_run >= run,
        };
        match self.contents().filter(is_later) {
            _ if marks.undone >= run => Some("which has been rolled back since".to_owned()),
            contents => Some(format!("where run {} has deployed since", contents?.run)),
        }
    }

    /// Returns whether the lane's last run has finished with it: that run neither holds the lock nor waits for it
    /// again.
    fn is_released_by_last_run(&self) -> bool {
        let last = self.last_run();
        self.holder != Some(last) && !(self.waiting.contains(&last) || self.paused.contains(&last))
    }
}

impl RunContext<'_, '_> {
    /// Returns the state and message for the lane's tests if they would test a release other than this run's.
    pub(crate) fn why_tests_are_stale(&mut self, lane: LaneIx) -> Option<(StepState, String)> {
        let (me, series, plan) = (self.number(), self.series(), self.plan.clone());
        if self.is_rollback() || !self.record.options.covers(&plan, lane) {
            return None;
        }
        let targets = plan.purposes.targets[lane].iter();
        // All targets are read before any is checked, so that one round trip loads them all.
        let changed: Vec<_> =
            targets.filter_map(|it| Some((it, self.peek_lane(it).change_since(me, &series)?))).collect();
        let lost = changed.into_iter().find_map(|(target, change)| {
            let LaneProgress { outcome, begun, touched, current_from, .. } = self.lane(target);
            let had_it = outcome == Outcome::Passed && (begun || touched || current_from.is_some());
            had_it.then(|| format!("{} follows {}, {change}", plan.lanes[lane].id, plan.lanes[target].id))
        });
        if lost.is_some() || self.record.options.only.is_none() || plan.purposes.of_lane[lane] != Purpose::Tests {
            return lost.map(|why| (SUPERSEDED, why));
        }
        let left_out = plan.purposes.targets[lane].iter().filter(|&target| !self.record.options.covers(&plan, target));
        let lacking: Vec<_> = Vec::from_iter(left_out).into_iter().filter(|&it| !self.holds_revision(it)).collect();
        let (id, target) = (&plan.lanes[lane].id, &plan.lanes[*lacking.first()?].id);
        let why = format!("{id} tests {target}, which does not hold this revision; name that in `--only` too");
        Some((StepState::Skipped(SkipReason::UpstreamSkipped), why))
    }

    /// Returns whether another run has deployed this run's revision to the lane, or has found the lane unchanged for
    /// it.
    fn holds_revision(&mut self, lane: LaneIx) -> bool {
        let record = self.peek_lane(lane);
        let last = Some(record.last_run()).filter(|_| !record.is_last_run_undone()).and_then(|run| self.peek_run(run));
        let last = last.map(|run_record| run_record.spec.revision().to_owned());
        let mut revisions = last.iter().chain(record.last_success.as_ref().map(|success| &success.revision));
        record.contents().is_some_and(|contents| contents.is_complete)
            && revisions.any(|it| *it == self.record.spec.revision())
    }

    /// Closes an open lane whose remaining tests could not count, and returns whether it did. Tests that have ended
    /// keep their results.
    pub(crate) fn has_lost_target(&mut self, lane: LaneIx) -> bool {
        let plan = self.plan.clone();
        if plan.purposes.targets[lane].is_empty() || self.lane(lane).upstream.ended < self.needs_of(lane) {
            return false;
        }
        let mut tests = plan.lanes[lane].steps.clone().filter(|&step| !plan.steps[step].is_approval()).rev();
        let has_tests_left = tests.any(|step| !self.step(step).counted.state.has_ended());
        let Some((state, why)) = has_tests_left.then(|| self.why_tests_are_stale(lane)).flatten() else { return false };
        if self.lane(lane).begun || !self.close_if_need_undone(lane) {
            self.close_lane(lane, state, why);
        }
        true
    }

    /// Turns a step's success into a skip if a target of its lane has changed. It is called just before the result is
    /// counted.
    pub(crate) fn void_if_stale(&mut self, step: &mut StepRecord) {
        let has_passed = step.state == StepState::Succeeded && step.counted.state != step.state && step.attempt > 0;
        let lane = self.lane_of(step.at);
        if has_passed
            && step.at.child.is_none()
            && !self.plan.steps[step.at.step].is_approval()
            && let Some((state, why)) = self.why_tests_are_stale(lane)
        {
            step.set_state(state, format!("it ran, but does not count: {why}"), self.tx.now);
            self.close_lane(lane, state, why);
        }
    }

    /// Returns whether this run is testing `target` or is about to. `on_their_way` holds the active lanes and their
    /// dependents.
    fn is_testing(&self, target: LaneIx, on_their_way: &IndexSet) -> bool {
        let is_coming = |tester| on_their_way.contains(tester) && self.record.options.covers(&self.plan, tester);
        !self.record.active.contains(target) && self.plan.purposes.testers[target].iter().any(is_coming)
    }

    /// Queues this run and returns true if an older run is testing the lane that this run would otherwise lock.
    pub(crate) fn waits_for_tests(&mut self, lane: LaneIx, record: &LaneRecord) -> bool {
        let (me, older) = (self.number(), record.last_run());
        let is_intact = !record.is_last_run_undone() && record.contents().is_some_and(|contents| contents.is_complete);
        let holds_other_release = older != me && is_intact && record.is_released_by_last_run();
        if !self.may_be_tested(lane, record)
            || !holds_other_release
            || self.is_urgent(lane)
            || self.hold(lane).is_some()
            || !self.is_under_way(older)
        {
            return false;
        }
        let is_testing = self.test_other_run(older, lane, |older, lane| {
            // If the older run is in the middle of a transition, its tests may be about to begin.
            let is_unsettled = !older.record.todo.is_empty() && !older.plan.purposes.testers[lane].is_empty();
            is_unsettled || older.is_testing(lane, &older.plan.lanes_after(&older.record.active))
        });
        if !is_testing {
            return false;
        }
        // An approval may have locked the lane for this run. Keeping the lock would make a rollback wait for the tests
        // too.
        if record.holder == Some(me) {
            self.unlock(lane);
        }
        self.free_slot(lane);
        self.join_queue(lane);
        let message = format!("{} is testing what it deployed to {}", self.name_run(older), self.plan.lanes[lane].id);
        let is_held_up = self.may_wait_for_other_tests(record);
        let wait = Wait { is_held_up, ..Wait::new(WaitReason::Turn, Some(older), message) };
        self.change_lane(lane, |progress| progress.wait = Some(wait));
        self.signal_runs([older], self.lane_signal(lane));
        true
    }

    /// Returns whether the lane's last run may have tests of it. Another series may have stages that this run lacks.
    fn may_be_tested(&self, lane: LaneIx, record: &LaneRecord) -> bool {
        !self.plan.purposes.testers[lane].is_empty() || record.last_series != self.series()
    }

    fn is_under_way(&mut self, run: u64) -> bool {
        self.peek_run(run).is_some_and(|run_record| !run_record.state.has_ended())
    }

    /// Signals the run that last deployed a lane which this run is about to change, so that nobody is asked to approve
    /// tests that could not count.
    pub(crate) fn signal_tester(&mut self, lane: LaneIx) {
        let record = self.peek_lane(lane);
        if self.may_be_tested(lane, &record) {
            let older = Some(record.last_run()).filter(|&run| run > 0 && self.is_under_way(run));
            self.signal_runs(older, self.lane_signal(lane));
        }
    }

    /// Handles a signal about a tested lane. Another run may be waiting for this run's tests of the lane, or may have
    /// changed the lane.
    pub(crate) fn recheck_target(&mut self, lane: LaneIx) {
        let (me, testers) = (self.number(), self.plan.purposes.testers[lane].clone());
        if testers.is_empty() || self.is_rollback() {
            return;
        }
        let record = self.peek_lane(lane);
        if record.change_since(me, &self.series()).is_none() {
            if record.last_run() == me && record.is_released_by_last_run() && !record.waiting.is_empty() {
                self.record.awaited.insert(lane);
            }
        } else if !self.record.state.has_ended() {
            self.push(Work::EachLane { lanes: testers, what: LaneWork::Recheck });
        }
    }

    /// Schedules signals for the runs that wait for tests which have ended or are held up, and returns whether there
    /// are any. It is called when the run has no other work.
    pub(crate) fn release_tested_lanes(&mut self) -> bool {
        if self.record.awaited.is_empty() {
            return false;
        }
        let on_their_way = self.plan.lanes_after(&self.record.active);
        let lanes: IndexSet =
            self.record.awaited.iter().filter(|&lane| !self.is_testing(lane, &on_their_way)).collect();
        lanes.iter().for_each(|lane| _ = self.record.awaited.remove(lane));
        let has_any = !lanes.is_empty();
        self.record.todo.extend(has_any.then_some(Work::EachLane { lanes, what: LaneWork::SignalQueue }));
        has_any
    }

    pub(crate) fn signal_queue(&mut self, lane: LaneIx) {
        let waiting = self.peek_lane(lane).waiting;
        self.signal_runs(waiting, self.lane_signal(lane));
    }
}
