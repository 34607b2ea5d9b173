//! The slots of `max-parallel`, which are counted across runs. The oldest run that wants a slot gets it, because newer
//! runs could otherwise keep it from ever finishing the stage. Only a rollback or a hotfix goes before it.

use crate::decide::context::RunContext;
use crate::plan::{LaneIx, StageIx, StepIx};
use crate::record::{
    IndexSet, LaneProgress, LaneWork, Override, Phase, RunSignal, StageRecord, StepRecord, Wait, Work,
};
use crate::state::{StepState, WaitReason};
use crate::wake::Wake;

impl StepRecord {
    /// Returns whether the coordinator still counts this step as waiting, although its own approval has been granted.
    fn is_counted_as_idle(&self) -> bool {
        self.counted.approved < self.rounds
            || matches!(self.counted.state, StepState::Waiting(WaitReason::Window | WaitReason::Frozen))
    }

    /// Returns whether the step will start nothing until the coordinator lets it.
    fn is_idle(&self) -> bool {
        let is_approved = self.granted_approval().is_some() && self.phase() == Some(Phase::Preparing);
        self.state == StepState::Pending
            || self.counted.state.has_ended()
            || self.pending_approval().is_some()
            || (is_approved && self.is_counted_as_idle())
    }
}

impl RunContext<'_, '_> {
    /// Takes a slot if the lane needs one. If none is available, queues the lane and returns the reason to wait.
    pub(crate) fn take_slot(&mut self, lane: LaneIx) -> Option<Wait> {
        let stage = self.plan.lanes[lane].stage;
        let max_parallel = self.plan.stages[stage].max_parallel?;
        let me = self.number();
        let slot = (me, self.plan.lanes[lane].id.clone());
        // Lanes get slots in the order of the pipeline file.
        let is_next = self.stage(stage).slot_queue.next(0).is_none_or(|first| first >= lane);
        let (urgent, mut holders) = (self.goes_first_for_slots(), Vec::new());
        let ahead = self.change_shared_stage(stage, |record| {
            if record.slots.contains(&slot) || (is_next && has_slot_for(record, me, urgent, max_parallel)) {
                record.slots.insert(slot);
                return None;
            }
            record.waiting.insert(me);
            if urgent && record.urgent.insert(me) {
                holders.extend(record.slots.iter().map(|&(run, _)| run));
            }
            let other_holder = record.slots.iter().map(|&(run, _)| run).find(|&run| run != me);
            Some(ahead_of(record, me, urgent).or(other_holder))
        });
        let Some(ahead) = ahead else {
            self.leave_slot_queue(lane);
            return None;
        };
        self.change_stage(stage, |progress| progress.slot_queue.insert(lane));
        // Each holder that has nothing running lends its slot when it gets this signal.
        self.signal_runs(holders, RunSignal::Slots(self.plan.stages[stage].name.clone()));
        let rival = ahead.map(|run| format!(", and run {run} is ahead")).unwrap_or_default();
        let name = &self.plan.stages[stage].name;
        let message = format!("{name} runs {max_parallel} lane(s) at a time, counted across runs{rival}");
        Some(Wait::new(WaitReason::Capacity, ahead, message))
    }

    fn goes_first_for_slots(&self) -> bool {
        self.record.options.bypasses(Override::Freeze) || self.record.options.bypasses(Override::Window)
    }

    /// Gives up the slot of an idle lane if a rollback or a hotfix needs one. A lane that waits midway for a hold or an
    /// approval must not delay those. It takes a slot again before it continues.
    pub(crate) fn lend_slot(&mut self, lane: LaneIx) {
        let (plan, progress) = (self.plan.clone(), self.lane(lane));
        let has_slot = plan.stage_of(lane).max_parallel.is_some() && progress.begun && !progress.lent_slot;
        if !has_slot || progress.ended || progress.closing.is_some() {
            return;
        }
        let urgent = self.shared_stage(plan.lanes[lane].stage).urgent;
        if urgent.iter().all(|&run| run == self.number()) {
            return;
        }
        if self.only_waits(lane, &progress) {
            self.change_lane(lane, |progress| progress.lent_slot = true);
            self.free_slot(lane);
        }
    }

    /// Returns whether no step of the lane will start anything until the coordinator lets it.
    pub(crate) fn only_waits(&mut self, lane: LaneIx, progress: &LaneProgress) -> bool {
        let plan = self.plan.clone();
        let others = plan.lanes[lane].steps.clone().filter(|&step| !progress.queued.contains(step));
        let others = others.filter(|&step| progress.busy == 0 && !plan.steps[step].is_approval());
        let steps: Vec<_> = others.flat_map(|step| self.working_steps(step)).collect();
        progress.busy == 0 && steps.iter().all(StepRecord::is_idle)
    }

    /// Returns the step, or its children while they are doing its work.
    fn working_steps(&mut self, step: StepIx) -> Vec<StepRecord> {
        let record = self.step(step);
        match (record.counted.parent && !record.state.has_ended()).then(|| self.children_of(step)).flatten() {
            Some(children) => (0..children.steps.len()).map(|child| self.child(step, &children, child)).collect(),
            None => vec![record],
        }
    }

    /// Returns whether the lane may have lent its slot or its lock while the step waited for its own approval.
    fn may_have_lent_slot(&mut self, step: &StepRecord) -> bool {
        !self.plan.steps[step.at.step].is_approval()
            && step.granted_approval().is_some()
            && step.phase() == Some(Phase::Preparing)
            && (self.plan.stage_of(self.lane_of(step.at)).max_parallel.is_some() || self.has_several_series())
    }

    /// Returns whether a step whose own approval has been granted must still wait for a slot. Only the coordinator
    /// lends and takes slots, so the step first waits for the coordinator to see that it is no longer idle.
    pub(crate) fn awaits_slot(&mut self, step: &StepRecord) -> bool {
        self.may_have_lent_slot(step) && (step.is_counted_as_idle() || self.lane(self.lane_of(step.at)).lent_slot)
    }

    /// The coordinator's side of [`RunContext::awaits_slot`]: takes a slot again for a step that is no longer idle, and
    /// polls the step.
    pub(crate) fn resume_after_approval(&mut self, step: &StepRecord) {
        if !self.may_have_lent_slot(step) {
            return;
        }
        let lane = self.lane_of(step.at);
        if self.lane(lane).lent_slot && self.closing(lane).is_none() {
            self.change_lane(lane, |progress| progress.resuming.insert(step.id.clone()));
            self.resume_lane(lane);
        }
        self.poll_now(step.id.clone());
    }

    /// Polls the step now. If the commit has room, the step's stored timer is moved too, so that the sweep can recover
    /// a lost wake-up.
    pub(crate) fn poll_now(&mut self, id: String) {
        let now = self.tx.now;
        let Some(mut step) = self.tx.has_room().then(|| self.stored_step(&id)).flatten() else {
            return self.tx.wake(Wake::Step { run: self.record.run.clone(), step: id, due: None }, now);
        };
        step.live.iter_mut().for_each(|live| live.due = live.due.min(now));
        self.put_step(&step);
        self.set_timer(&step);
    }

    pub(crate) fn free_slot(&mut self, lane: LaneIx) {
        let stage = self.plan.lanes[lane].stage;
        if self.plan.stages[stage].max_parallel.is_some() {
            let slot = (self.number(), self.plan.lanes[lane].id.clone());
            if self.change_shared_stage(stage, |record| record.slots.remove(&slot)) {
                // Slots are filled after all other work, so that a failure halts the stage before its slot goes to
                // another lane.
                self.defer(Work::FillSlots { stage });
            }
            self.leave_slot_queue(lane);
        }
    }

    /// Transfers this run's slot for the lane, if it has one, to another run.
    pub(crate) fn transfer_slot(&mut self, lane: LaneIx, run: u64) {
        let (me, id) = (self.number(), self.plan.lanes[lane].id.clone());
        self.change_shared_stage(self.plan.lanes[lane].stage, |record| {
            if record.slots.remove(&(me, id.clone())) {
                record.slots.insert((run, id));
            }
        });
    }

    fn leave_slot_queue(&mut self, lane: LaneIx) {
        let stage = self.plan.lanes[lane].stage;
        if self.change_stage(stage, |progress| progress.slot_queue.remove(lane)) {
            self.defer(Work::FillSlots { stage });
        }
    }

    /// Gives a free slot to this run's next lane, or signals the run that is first in the queue for one.
    pub(crate) fn fill_slots(&mut self, stage: StageIx) {
        let Some(max_parallel) = self.plan.stages[stage].max_parallel else { return };
        let me = self.number();
        let next = self.stage(stage).slot_queue.next(0);
        let record = self.change_shared_stage(stage, |record| {
            if next.is_none() {
                record.waiting.remove(&me);
                record.urgent.remove(&me);
            }
            record.clone()
        });
        if record.urgent.iter().any(|&run| run != me) {
            let mine = record.slots.iter().filter(|(run, _)| *run == me);
            let lanes: IndexSet = mine.filter_map(|(_, id)| self.plan.lane_named(id)).collect();
            self.push(Work::EachLane { lanes, what: LaneWork::LendSlot });
        }
        match next {
            Some(lane) if has_slot_for(&record, me, self.goes_first_for_slots(), max_parallel) => {
                // A lane that is not loaded yet would appear to want no slot, and so would every other lane in the
                // queue.
                if self.lane(lane).queued.is_empty() && self.tx.has_unloaded_reads() {
                    return;
                }
                self.leave_slot_queue(lane);
                self.recheck_lane(lane);
            }
            // Another run's plan may allow more lanes than this run's, so that run decides for itself.
            _ => {
                let first = record.urgent.first().or(record.waiting.first()).copied();
                self.signal_runs(first, RunSignal::Slots(self.plan.stages[stage].name.clone()));
            }
        }
    }
}

fn ahead_of(record: &StageRecord, run: u64, urgent: bool) -> Option<u64> {
    if urgent {
        return record.urgent.range(..run).next().copied();
    }
    record.urgent.first().or(record.waiting.range(..run).next()).copied()
}

fn has_slot_for(record: &StageRecord, run: u64, urgent: bool, max_parallel: usize) -> bool {
    record.slots.len() < max_parallel && ahead_of(record, run, urgent).is_none()
}
