//! Runs of different series take turns in a lane. They never supersede each other, and their numbers order nothing but
//! the wait for a free lane.

use crate::decide::context::RunContext;
use crate::plan::{Concurrency, LaneIx};
use crate::record::{LaneRecord, Turn};

impl RunContext<'_, '_> {
    /// Makes the runs of all series keep the records that they need to share lanes, if this run is the first to need
    /// them.
    pub(crate) fn announce_series(&mut self) {
        if let Some(id) = self.freezes_key().filter(|_| !self.series().is_default()) {
            self.tx.update(&id, |freezes| freezes.has_several_series = true);
        }
    }

    /// Counts the turn that this run begins in the lane.
    pub(crate) fn take_turn(&mut self, lane: LaneIx) -> Turn {
        if !self.has_several_series() {
            return Turn::default();
        }
        let number = self.change_shared_stage(self.plan.lanes[lane].stage, |record| {
            record.turns += 1;
            record.turns
        });
        Turn { series: self.series(), number }
    }

    /// Returns a waiting run of another series, if the free lane goes to that series first. The series with the oldest
    /// waiting run goes first, so no series waits for ever. A run that has begun the stage goes before that, or two runs
    /// could each deploy over what the other is about to test.
    pub(crate) fn other_series_ahead(&mut self, lane: LaneIx, record: &LaneRecord) -> Option<u64> {
        let (me, series) = (self.number(), self.series());
        if record.waiting_outside(&series).is_empty() {
            return None;
        }
        let intact = self.shared_stage(self.plan.lanes[lane].stage).intact;
        let mut runs = Vec::from_iter(record.waiting.iter().copied().chain([me]));
        runs.sort_by_key(|run| (!intact.contains(run), *run));
        let first = runs.into_iter().find(|&run| run == me || !self.waits_within_series(run, lane))?;
        (first != me && record.series_of(first) != series).then_some(first)
    }

    /// Returns whether a run in a queue waits for an older run of its own series. That one may be held up anywhere, which
    /// must not hold up the other series.
    fn waits_within_series(&mut self, run: u64, lane: LaneIx) -> bool {
        self.test_other_run(run, lane, |other, lane| {
            other.concurrency(lane) == Concurrency::Queue && other.older_run_that_can_reach(lane).is_some()
        })
    }

    /// Returns whether a wait for this lane may be a wait for the tests of another series. Those tests may in turn wait
    /// for a lane that this run is about to test, so one of the two must not count on its tests.
    pub(crate) fn may_wait_for_other_tests(&self, record: &LaneRecord) -> bool {
        record.holder.is_none_or(|holder| holder == self.number()) && record.last_series != self.series()
    }
}
