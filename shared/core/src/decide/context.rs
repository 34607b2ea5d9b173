//! The view of one run within a transaction: its record, its plan, and access to its other records by plan index.

use std::sync::Arc;

use super::Transaction;
use crate::hint::{SCOPE, shell_word};
use crate::plan::{Children, Graph, LaneIx, StageIx, StepIx};
use crate::record::{
    Freezes, HistoryEntry, LaneProgress, LaneRecord, Override, RunRecord, Series, StageProgress, StageRecord,
    StepPosition, StepRecord, Work, keys,
};
use crate::registration::{DIRTY, PUSH_TRIGGER};
use crate::task::RunId;
use crate::wake::Wake;

/// One run, opened in a transaction. Most rules are methods of this type, spread over the folders of `decide`.
pub(crate) struct RunContext<'d, 'a> {
    pub tx: &'d mut Transaction<'a>,
    pub record: RunRecord,
    pub plan: Arc<Graph>,
    pub history: Vec<HistoryEntry>,
    /// Whether a step has recovered from an error in this transaction.
    pub recovered: bool,
    /// See [`super::advance::Round::claimed_early`].
    pub claimed_early: &'d [String],
}

impl<'d, 'a> RunContext<'d, 'a> {
    /// Opens the run. Returns `None` if the run does not exist or has no plan.
    pub fn open(tx: &'d mut Transaction<'a>, run: &RunId) -> Option<RunContext<'d, 'a>> {
        let record = tx.peek(&keys::run(run))?;
        let plan = tx.plan(record.plan.as_ref()?)?;
        Some(RunContext { tx, record, plan, history: Vec::new(), recovered: false, claimed_early: &[] })
    }

    pub fn number(&self) -> u64 {
        self.record.run.number
    }

    pub fn series(&self) -> Series {
        self.record.series()
    }

    /// Returns whether runs of several series may use the scope's lanes, and makes the commit depend on that.
    pub fn has_several_series(&mut self) -> bool {
        self.freezes_key().and_then(|id| self.tx.get(&id)).is_some_and(|freezes| freezes.has_several_series)
    }

    /// Returns the id of another run of the same pipeline.
    pub fn other_run(&self, number: u64) -> RunId {
        RunId { pipeline: self.record.run.pipeline.clone(), number }
    }

    /// Returns the record of another run of the same pipeline, without making the commit depend on it.
    pub fn peek_run(&mut self, number: u64) -> Option<RunRecord> {
        self.tx.peek(&keys::run(&self.other_run(number)))
    }

    /// Schedules a work item to follow all other work, unless it is already scheduled.
    pub fn defer(&mut self, work: Work) {
        if !self.record.todo.contains(&work) {
            self.record.todo.insert(0, work);
        }
    }

    /// Schedules a work item. The last one pushed is done first.
    pub fn push(&mut self, work: Work) {
        self.record.todo.push(work);
    }

    /// Returns the first lane at or after `from` that is part of the run.
    pub fn next_lane(&self, from: LaneIx) -> Option<LaneIx> {
        match &self.record.options.rollback {
            Some(rollback) => rollback.lanes.next(from),
            None => (from < self.plan.lanes.len()).then_some(from),
        }
    }

    pub fn rollback_to(&self) -> Option<u64> {
        self.record.options.rollback.as_ref().map(|rollback| rollback.to)
    }

    pub fn is_rollback(&self) -> bool {
        self.record.options.rollback.is_some()
    }

    pub fn lane_of(&self, at: StepPosition) -> LaneIx {
        self.plan.steps[at.step].lane
    }

    pub fn stored_step(&mut self, id: &str) -> Option<StepRecord> {
        Some(self.tx.peek(&keys::step(&self.record.run, id))?.in_pass(self.record.restarts))
    }

    pub fn step(&mut self, step: StepIx) -> StepRecord {
        self.step_or_pending(self.plan.steps[step].id.clone(), step.into())
    }

    pub fn child(&mut self, parent: StepIx, children: &Children, child: usize) -> StepRecord {
        let id = format!("{}.{}", self.plan.steps[parent].id, children.steps[child].name);
        self.step_or_pending(id, StepPosition { step: parent, child: Some(child) })
    }

    fn step_or_pending(&mut self, id: String, at: StepPosition) -> StepRecord {
        let pending = StepRecord { pass: self.record.restarts, since: self.record.started, ..StepRecord::default() };
        let record = self.stored_step(&id).unwrap_or(pending);
        // A second pass may put a child of the same name at another index, so the stored position is replaced.
        StepRecord { id, at, ..record }
    }

    pub fn children_of(&mut self, parent: StepIx) -> Option<Arc<Children>> {
        let progress = self.step(parent).children?;
        self.tx.children(&progress.plan)
    }

    /// Returns the command that releases this run's commit as a new run, for use in a message.
    pub fn start_command(&self, past: Option<Override>) -> String {
        let RunRecord { spec, options, .. } = &self.record;
        // A working tree with uncommitted changes has no commit to name.
        let revision = Some(spec.revision()).filter(|revision| !revision.ends_with(DIRTY));
        let revision = revision.map(|revision| format!(" --revision {}", shell_word(revision))).unwrap_or_default();
        let overrides = past.iter().chain(options.overrides.get(&Override::Branch)).map(Override::to_string);
        let overrides = overrides.collect::<Vec<_>>().join(",");
        let overrides = if overrides.is_empty() { overrides } else { format!(" --override {overrides} --reason TEXT") };
        let origin = match spec.scope.pull_request() {
            Some(number) => format!(" --trigger {} --pull-request {number}", shell_word(&spec.trigger.name)),
            None if spec.trigger.name == PUSH_TRIGGER => revision,
            None => format!(" --trigger {}{revision}", shell_word(&spec.trigger.name)),
        };
        let is_given = |(name, value): &(&String, &String)| {
            self.plan.inputs.get(*name).is_none_or(|input| input.default.as_ref() != Some(*value))
        };
        let input = |(name, value)| format!(" --input {}", shell_word(&format!("{name}={value}")));
        let inputs: String = spec.inputs.iter().filter(is_given).map(input).collect();
        format!("towpath start{origin}{inputs}{overrides}{SCOPE}")
    }

    pub fn put_step(&mut self, step: &StepRecord) {
        self.tx.put(&keys::step(&self.record.run, &step.id), step);
    }

    /// Sets the timer of a step that has an attempt under way.
    pub fn set_timer(&mut self, step: &StepRecord) {
        if let Some(live) = &step.live {
            let wake = Wake::Step { run: self.record.run.clone(), step: step.id.clone(), due: Some(live.due) };
            self.tx.wake(wake, live.due);
        }
    }

    pub fn lane(&mut self, lane: LaneIx) -> LaneProgress {
        let pass = self.record.restarts;
        let stored = self.tx.peek(&keys::lane_progress(&self.record.run, &self.plan.lanes[lane].id));
        stored.filter(|progress| progress.pass == pass).unwrap_or(LaneProgress { pass, ..LaneProgress::default() })
    }

    pub fn change_lane<T>(&mut self, lane: LaneIx, change: impl FnOnce(&mut LaneProgress) -> T) -> T {
        let before = self.lane(lane);
        let id = keys::lane_progress(&self.record.run, &self.plan.lanes[lane].id);
        let (answer, is_active) = self.change(&id, before, |progress| (change(progress), progress.is_active()));
        if is_active && self.plan.purposes.has_tests {
            self.record.active.insert(lane);
        } else {
            self.record.active.remove(lane);
        }
        answer
    }

    pub fn stage(&mut self, stage: StageIx) -> StageProgress {
        let pass = self.record.restarts;
        let stored = self.tx.peek(&keys::stage_progress(&self.record.run, &self.plan.stages[stage].name));
        stored.filter(|progress| progress.pass == pass).unwrap_or(StageProgress { pass, ..StageProgress::default() })
    }

    pub fn change_stage<T>(&mut self, stage: StageIx, change: impl FnOnce(&mut StageProgress) -> T) -> T {
        let before = self.stage(stage);
        let id = keys::stage_progress(&self.record.run, &self.plan.stages[stage].name);
        self.change(&id, before, change)
    }

    fn lane_key(&self, lane: LaneIx) -> keys::Id<LaneRecord> {
        keys::lane(&self.record.run.pipeline, &self.record.spec.scope, &self.plan.lanes[lane].id)
    }

    fn stage_key(&self, stage: StageIx) -> keys::Id<StageRecord> {
        keys::stage(&self.record.run.pipeline, &self.record.spec.scope, &self.plan.stages[stage].name)
    }

    /// Returns the key of the pipeline's freezes, unless the run has a scope that they do not cover.
    pub fn freezes_key(&self) -> Option<keys::Id<Freezes>> {
        self.record.spec.scope.is_default().then(|| keys::freezes(&self.record.run.pipeline))
    }

    /// Returns the lane's shared record, without making the commit depend on it.
    pub fn peek_lane(&mut self, lane: LaneIx) -> LaneRecord {
        self.tx.peek(&self.lane_key(lane)).unwrap_or_default()
    }

    /// Returns the shared record of the lane's stage, without making the commit depend on it.
    pub fn peek_stage_of(&mut self, lane: LaneIx) -> StageRecord {
        self.tx.peek(&self.stage_key(self.plan.lanes[lane].stage)).unwrap_or_default()
    }

    /// Returns the record that all runs of the scope share for the lane, and makes the commit depend on it.
    pub fn shared_lane(&mut self, lane: LaneIx) -> LaneRecord {
        self.tx.get(&self.lane_key(lane)).unwrap_or_default()
    }

    pub fn change_shared_lane<T>(&mut self, lane: LaneIx, change: impl FnOnce(&mut LaneRecord) -> T) -> T {
        let before = self.shared_lane(lane);
        let (id, me, series) = (self.lane_key(lane), self.number(), self.series());
        self.change(&id, before, |record| {
            let answer = change(record);
            record.note_series(me, series);
            answer
        })
    }

    pub fn shared_stage(&mut self, stage: StageIx) -> StageRecord {
        self.tx.get(&self.stage_key(stage)).unwrap_or_default()
    }

    pub fn change_shared_stage<T>(&mut self, stage: StageIx, change: impl FnOnce(&mut StageRecord) -> T) -> T {
        let before = self.shared_stage(stage);
        let id = self.stage_key(stage);
        self.change(&id, before, change)
    }

    fn change<R, T>(&mut self, id: &keys::Id<R>, before: R, change: impl FnOnce(&mut R) -> T) -> T
    where
        R: Clone + PartialEq + serde::Serialize,
    {
        let mut record = before.clone();
        let answer = change(&mut record);
        if record != before {
            self.tx.put(id, &record);
        }
        answer
    }
}
