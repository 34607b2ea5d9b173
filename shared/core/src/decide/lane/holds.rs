//! Holds: the freezes and closed windows that keep a lane from beginning, or from continuing after an approval.

use crate::decide::context::RunContext;
use crate::plan::{Concurrency, LaneIx};
use crate::record::{Freeze, Freezes, LaneWork, Override, Wait, Work};
use crate::state::WaitReason;
use crate::time::{Span, Timestamp};
use crate::wake::Wake;

/// The longest delay that an SQS queue allows. If a window opens later than this, a sweep wakes the run before then.
const MAX_TIMER_DELAY: Span = Span::minutes(15);

pub(crate) struct Hold {
    pub wait: Wait,
    /// When the window opens, or `None` for a freeze.
    pub until: Option<Timestamp>,
}

impl Hold {
    fn overridden_by(&self) -> Override {
        if self.until.is_some() { Override::Window } else { Override::Freeze }
    }
}

impl RunContext<'_, '_> {
    /// Returns the holds that are in force on the lane, including those that this run overrides.
    fn holds(&mut self, lane: LaneIx) -> Vec<Hold> {
        let freezes = self.freezes_key().and_then(|id| self.tx.get(&id)).unwrap_or_default();
        let hold = |reason, message, until| Hold { wait: Wait::new(reason, None, message), until };
        let frozen = freezes.covering(&self.plan.lanes[lane].id).map(Freeze::describe);
        let frozen =
            frozen.or_else(|| self.may_be_renamed(lane, &freezes)).map(|why| hold(WaitReason::Frozen, why, None));
        let stage = self.plan.stage_of(lane);
        let closed = stage.window.as_ref().and_then(|window| {
            let opens = window.closed_until(self.tx.now)?;
            let message = format!("the window of {} opens on {}", stage.name, window.wall_time(opens));
            Some(hold(WaitReason::Window, message, Some(opens)))
        });
        frozen.into_iter().chain(closed).collect()
    }

    /// Returns a reason to hold a new lane while a frozen stage or lane is missing from the pipeline file. Otherwise
    /// renaming a lane would lift its freeze.
    fn may_be_renamed(&mut self, lane: LaneIx, freezes: &Freezes) -> Option<String> {
        let is_known =
            |name: &str| self.plan.lane_named(name).is_some() || self.plan.stages.iter().any(|it| it.name == name);
        let mut own = freezes.list.iter().filter(|freeze| freeze.was_known_to(&self.record.spec.trigger.name));
        let stray = own.find(|freeze| !freeze.lane.as_deref().is_none_or(is_known))?;
        let is_new = self.concurrency(lane) != Concurrency::Parallel && self.peek_lane(lane).last_run() == 0;
        let id = &self.plan.lanes[lane].id;
        is_new.then(|| format!("{id} is new, and may be a frozen lane under another name: {}", stray.describe()))
    }

    /// Returns the first hold on the lane that this run does not override.
    pub(crate) fn hold(&mut self, lane: LaneIx) -> Option<Hold> {
        self.holds(lane).into_iter().find(|hold| !self.record.options.bypasses(hold.overridden_by()))
    }

    /// Returns whether this run goes to the front of the lane queue. A rollback does, and so does a hotfix that
    /// overrides every hold, which must not wait behind the runs that those holds have paused.
    pub(crate) fn is_urgent(&mut self, lane: LaneIx) -> bool {
        let options = &self.record.options;
        options.rollback.is_some()
            || (!options.overrides.is_empty() && !self.holds(lane).is_empty() && self.hold(lane).is_none())
    }

    pub(crate) fn pause(&mut self, lane: LaneIx, hold: Hold) {
        self.recheck_at(lane, hold.until);
        self.change_lane(lane, |progress| progress.wait = Some(hold.wait));
    }

    /// Has the lane rechecked at that time, and when the freezes change.
    pub(crate) fn recheck_at(&mut self, lane: LaneIx, until: Option<Timestamp>) {
        let serial = self.freezes_serial();
        let paused = &mut self.record.paused;
        paused.lanes.insert(lane);
        paused.until = paused.until.into_iter().chain(until).min();
        paused.freezes = serial;
    }

    /// Starts the paused steps of a lane that has begun, and returns true. Returns false if the lane must wait for a
    /// hold or a slot.
    pub(crate) fn resume_lane(&mut self, lane: LaneIx) -> bool {
        if self.lane(lane).lent_lock {
            return self.try_lock(lane, true);
        }
        let lacks_slot = self.lane(lane).lent_slot;
        if let Some(hold) = self.hold(lane) {
            self.pause(lane, hold);
            if lacks_slot {
                self.free_slot(lane);
                // These steps report their own reason for waiting, so they are polled again.
                self.lane(lane).resuming.into_iter().for_each(|step| self.poll_now(step));
            }
            return false;
        } else if lacks_slot {
            let wait = self.take_slot(lane);
            let has_slot = wait.is_none();
            self.change_lane(lane, |progress| (progress.wait, progress.lent_slot) = (wait, !has_slot));
            if !has_slot {
                return false;
            }
        }
        self.start_queue(lane);
        true
    }

    /// Rechecks the paused lanes if a window has opened or the freezes have changed. This needs no signal, so one
    /// commit can lift a freeze for any number of runs.
    pub(crate) fn unpause_if_due(&mut self) {
        if self.record.paused.lanes.is_empty() {
            return;
        }
        let has_opened = self.record.paused.until.is_some_and(|until| until <= self.tx.now);
        if self.freezes_serial() != self.record.paused.freezes || has_opened {
            let lanes = std::mem::take(&mut self.record.paused).lanes;
            self.record.todo.insert(0, Work::EachLane { lanes, what: LaneWork::Recheck });
        }
    }

    /// Sets the timer for the opening of the next window. `set_before` is the opening time before this commit. Not
    /// every wake-up sets the timer again, because timers that fire early would then multiply.
    pub(crate) fn wake_at_opening(&mut self, set_before: Option<Timestamp>, is_idle: bool) {
        let Some(until) = self.record.paused.until.filter(|_| !self.record.paused.lanes.is_empty()) else { return };
        if set_before != Some(until) || (is_idle && until - self.tx.now <= MAX_TIMER_DELAY) {
            self.tx.wake(Wake::Run { run: self.record.run.clone() }, until);
        }
    }

    fn freezes_serial(&mut self) -> u64 {
        self.freezes_key().and_then(|id| self.tx.peek(&id)).map_or(0, |freezes| freezes.serial)
    }
}
