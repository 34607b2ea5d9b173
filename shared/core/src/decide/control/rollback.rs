//! Rollbacks, by an operator or by `on-failure`. Each is a new run of some of the lanes of an earlier run's plan.
//!
//! An operator's rollback comes with a freeze, so it applies to the default scope. An automatic one stays in the scope
//! of the run that failed.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use crate::decide::context::RunContext;
use crate::decide::create::{self, NewRun, clean_reason, display_name, may_operate};
use crate::decide::{Refusal, Transaction, freezes};
use crate::plan::LaneIx;
use crate::record::{
    Freeze, IndexSet, LaneProgress, LaneRecord, LaneSuccess, Outcome, Rollback, RunOptions, RunRecord, RunSpec,
    RunTrigger, Scope, Series, UndoneRuns, digest, keys,
};
use crate::state::{Cause, SkipReason, StepState};
use crate::task::RunId;
use crate::text::some_of;

/// Limits the runs of one request, because a single commit creates them all.
const MAX_RUNS: usize = 15;
/// Limits the remembered rollbacks. A run that is still active after this many more has long been superseded.
const MAX_UNDONE: usize = 100;
const MAX_REASONS_LISTED: usize = 5;
const MAX_WARNINGS: usize = 20;

pub struct Request<'a> {
    /// The freeze that comes with the rollback. Its `lane` names what to roll back.
    pub freeze: freezes::Request<'a>,
    /// The ids of the lanes within that target that have a record.
    pub lanes: &'a [String],
    pub to: Option<u64>,
    /// If this is set, the request is refused unless the lanes are still as a [`RollbackPreview`] found them.
    pub expected: Option<Expected>,
}

/// The state of the lanes as a person saw it before asking for the rollback.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expected {
    /// The newest run that has deployed to any of the lanes.
    pub has: u64,
    /// The newest rollback that has frozen the lanes, or 0.
    pub frozen_by: u64,
}

/// What a rollback request would do.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RollbackPreview {
    /// The lanes that would be rolled back, grouped by the run that they would return to.
    pub targets: BTreeMap<u64, Vec<String>>,
    /// One sentence for each lane of the stage that would stay as it is, which says why.
    pub left: Vec<String>,
    pub found: Expected,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RolledBack {
    /// One new run for each earlier run that lanes return to.
    pub runs: Vec<RollbackRun>,
    /// One sentence for each lane of the stage that stays as it is, which says why.
    pub left: Vec<String>,
    pub freeze: Freeze,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RollbackRun {
    pub run: u64,
    pub to: u64,
    pub revision: String,
    pub lanes: Vec<String>,
}

/// A run to restore, with the lanes of its plan that return to it.
struct Target {
    record: RunRecord,
    rollback: Rollback,
}

fn unchanged(why: String) -> Refusal {
    Refusal::TooLate(format!("{why}; nothing was changed"))
}

/// Returns the freeze of the newest rollback of exactly the same lanes.
fn last_freeze(tx: &mut Transaction, request: &freezes::Request) -> Option<Freeze> {
    let freezes = tx.peek(&keys::freezes(request.pipeline)).unwrap_or_default().list;
    freezes.into_iter().rfind(|freeze| freeze.lane.as_deref() == request.lane && freeze.rollback.is_some())
}

/// Returns what the request would do, without changing anything.
pub fn preview(tx: &mut Transaction, request: &Request) -> Result<RollbackPreview, Refusal> {
    let pipeline = request.freeze.pipeline;
    if let Some(number) = request.to {
        let run = RunId { pipeline: pipeline.into(), number };
        if !tx.peek(&keys::run(&run)).ok_or_else(|| create::missing_run(tx, &run))?.spec.scope.is_default() {
            return Err(unchanged(format!("{run} has lanes of its own, so these lanes cannot go back to it")));
        }
    }
    // A stage can have more lanes than a commit can have conditions, so each is checked again when the rollback locks
    // it.
    let records: Vec<_> = request.lanes.iter().map(|id| tx.peek(&keys::lane(pipeline, &Scope::DEFAULT, id))).collect();
    let has = newest_run(records.iter().flatten());
    let found = Expected { has, frozen_by: last_freeze(tx, &request.freeze).and_then(|it| it.rollback).unwrap_or(0) };
    if request.expected.is_some_and(|expected| expected.has != has || expected.frozen_by < found.frozen_by) {
        return Err(unchanged(format!("{} has changed since it was shown", request.freeze.lane.unwrap_or(pipeline))));
    }
    let (mut targets, mut left) = (BTreeMap::<u64, Vec<String>>::new(), Vec::new());
    for (id, record) in request.lanes.iter().zip(records) {
        match choose(tx, request, id, &record.unwrap_or_default(), has) {
            Ok(to) => targets.entry(to).or_default().push(id.clone()),
            Err(why) => left.push(why),
        }
    }
    if targets.is_empty() {
        let more = (left.len() > MAX_REASONS_LISTED)
            .then(|| format!("{} more lanes cannot go back", left.len() - MAX_REASONS_LISTED));
        return Err(unchanged(left.into_iter().take(MAX_REASONS_LISTED).chain(more).collect::<Vec<_>>().join("; ")));
    } else if targets.len() > MAX_RUNS {
        let runs = targets.len();
        return Err(unchanged(format!("its lanes would go back to {runs} different runs, so name single lanes")));
    }
    Ok(RollbackPreview { targets, left, found })
}

/// Returns the newest run that the lanes hold, of the series that has had the last turn in them, or 0.
fn newest_run<'a>(records: impl Iterator<Item = &'a LaneRecord>) -> u64 {
    let contents = Vec::from_iter(records.filter_map(LaneRecord::contents));
    let series = contents.iter().map(|it| &it.turn).max_by_key(|turn| turn.number).map(|turn| &turn.series);
    contents.iter().filter(|it| Some(&it.turn.series) == series).map(|it| it.run).max().unwrap_or(0)
}

/// Returns the rollback that an identical request has already made, as when a form is submitted twice.
fn repeated(tx: &mut Transaction, request: &Request) -> Option<RolledBack> {
    let (expected, freeze) = (request.expected?, last_freeze(tx, &request.freeze)?);
    let number = freeze.rollback.filter(|&run| run > expected.frozen_by)?;
    let id = RunId { pipeline: request.freeze.pipeline.into(), number };
    let RunContext { record: run_record, plan, .. } = RunContext::open(tx, &id)?;
    let is_same = |it: &Rollback| it.undoes == expected.has && request.to.is_none_or(|to| to == it.to);
    let rollback = run_record.options.rollback.filter(is_same)?;
    let lanes = rollback.lanes.iter().map(|lane| plan.lanes[lane].id.clone()).collect();
    let run = RollbackRun { run: number, to: rollback.to, revision: run_record.spec.revision().to_owned(), lanes };
    Some(RolledBack { runs: vec![run], left: Vec::new(), freeze })
}

/// Creates the rollback runs, and freezes their lanes in the same commit.
pub fn roll_back(tx: &mut Transaction, request: &Request) -> Result<RolledBack, Refusal> {
    let freezes::Request { pipeline, caller, reason, .. } = request.freeze;
    may_operate(tx, pipeline, caller)?;
    if let Some(rolled_back) = repeated(tx, request) {
        return Ok(rolled_back);
    }
    freezes::check_room(tx, &request.freeze)?;
    let RollbackPreview { targets, left, found: Expected { has: undoes, .. } } = preview(tx, request)?;
    let found = targets.iter().map(|(&to, lanes)| target(tx, RunId { pipeline: pipeline.into(), number: to }, lanes));
    let found: Vec<_> = found.collect::<Vec<_>>().into_iter().collect::<Result<_, _>>().map_err(unchanged)?;
    let moved = targets.iter().flat_map(|(&to, lanes)| lanes.iter().map(move |id| (to, id)));
    let moved: Vec<_> =
        moved.filter_map(|(to, id)| Some((to, tx.peek(&keys::lane(pipeline, &Scope::DEFAULT, id))?))).collect();
    let turn = moved.iter().filter_map(|(_, record)| Some(record.contents()?.turn.number)).max().unwrap_or(0);
    let mut runs = Vec::new();
    for (Target { record, rollback }, (to, lanes)) in found.into_iter().zip(targets) {
        let new =
            new_run(&record, Rollback { undoes, turn, ..rollback }, Some(display_name(caller)), clean_reason(reason));
        let run = create::create(tx, &new).number;
        runs.push(RollbackRun { run, to, revision: record.spec.revision().to_owned(), lanes });
    }
    if let Some(stage) = request.freeze.lane.filter(|name| !name.contains('.')) {
        let undone_by = runs.first().map_or(0, |first| first.run);
        tx.update(&keys::stage(pipeline, &Scope::DEFAULT, stage), |it| (it.undone, it.undone_by) = (undoes, undone_by));
    }
    let rollback = runs.first().map_or(0, |first| first.run);
    for (series, runs) in undone_runs(&moved) {
        let lane = request.freeze.lane.unwrap_or_default().to_owned();
        tx.update(&keys::freezes(pipeline), |record| {
            record.undone.push(UndoneRuns { lane, series, runs, rollback });
            record.undone.drain(..record.undone.len().saturating_sub(MAX_UNDONE));
        });
    }
    let freeze = freezes::add_freeze(tx, &request.freeze, runs.first().map(|first| first.run));
    Ok(RolledBack { runs, left, freeze })
}

/// Returns the runs of each series that have passed through the lanes with something other than the run that each lane
/// returns to.
fn undone_runs(lanes: &[(u64, LaneRecord)]) -> BTreeMap<Series, RangeInclusive<u64>> {
    let mut undone = BTreeMap::new();
    for (to, record) in lanes {
        for (first, series) in record.runs_since(*to) {
            let last = record.marks(&series).highest_run;
            let runs = undone.entry(series).or_insert(first..=last);
            *runs = first.min(*runs.start())..=last.max(*runs.end());
        }
    }
    undone
}

/// Returns the run that one lane returns to, or the reason why the lane stays as it is.
fn choose(tx: &mut Transaction, request: &Request, id: &str, record: &LaneRecord, newest: u64) -> Result<u64, String> {
    let contents = record.contents().ok_or_else(|| format!("nothing has been deployed to {id}"))?;
    let Some(to) = request.to else {
        // If a release reached only part of a stage, the lanes that it did not reach must not be rolled back.
        if contents.run != newest {
            let runs = [contents.run, newest].map(|number| RunId { pipeline: request.freeze.pipeline.into(), number });
            let [own, undone] = runs.map(|run| tx.peek(&keys::run(&run)).map(|it| it.spec.revision().to_owned()));
            let alike =
                if own == undone { ", though that is the same commit, so name the lane or give `--to`" } else { "" };
            return Err(format!("{id} has run {}, not run {newest}{alike}", contents.run));
        }
        return first_that_undoes(tx, request.freeze.pipeline, id, record, record.rollback_targets());
    };
    let run = RunId { pipeline: request.freeze.pipeline.into(), number: to };
    let progress = tx.peek(&keys::lane_progress(&run, id)).unwrap_or_default();
    let to = progress.current_from.unwrap_or(to);
    // A lane keeps only the newest of the runs that gave it the same content, so a match by content counts too.
    let content = progress.content.filter(|_| progress.ended && progress.outcome == Outcome::Passed);
    let success = record.successes().find(|success| success.run == to);
    let success = success.or_else(|| record.successes().find(|success| success.has(content.as_ref())));
    let there = record.last_success.as_ref().filter(|_| contents.is_complete);
    match success.filter(|success| record.removal_of(success).is_none()) {
        Some(_) if contents.is_complete && contents.run == to => {
            let how =
                if to == run.number { String::new() } else { format!(", which run {} left unchanged", run.number) };
            return Err(format!("{id} already has run {to}{how}"));
        }
        Some(success) if there.is_some_and(|it| it.has(success.content()) && it.skipped == success.skipped) => {
            return Err(format!("{id} already has the content of run {to}, from run {}", contents.run));
        }
        Some(success) => return Ok(success.run),
        None => {}
    }
    let others: Vec<_> = record.rollback_targets().iter().map(|success| success.run.to_string()).collect();
    let choice = if others.is_empty() { "no run".to_owned() } else { format!("run {}", others.join(", ")) };
    Err(format!(
        "run {to} did not succeed in {id}, was rolled back there, or is too far back (it can go back to {choice})"
    ))
}

/// Returns the first of the successes that ran every step that must be undone. Failing that, returns the first that
/// skipped such a step only because the lane's plan step found no work, since the rollback plans again and may find
/// some.
fn first_that_undoes(
    tx: &mut Transaction,
    pipeline: &str,
    id: &str,
    record: &LaneRecord,
    successes: Vec<&LaneSuccess>,
) -> Result<u64, String> {
    let undone = RunId { pipeline: pipeline.into(), number: record.to_undo().map_or(0, |(run, _)| run) };
    let (mut judged, mut other_sort) = (Vec::new(), None);
    for success in successes {
        // A rehearsal on a laptop is not a target for a run on AWS, nor the reverse.
        if only_one_is_rehearsal(tx, [&undone, &RunId { number: success.run, ..undone.clone() }]) {
            other_sort = other_sort.or(Some(success.run));
            continue;
        }
        let steps = success.skipped.iter().map(|name| tx.peek(&keys::step(&undone, &format!("{id}.{name}"))));
        let ran: Vec<_> = steps.flatten().filter(|step| step.attempt > 0).map(|step| step.id).collect();
        if ran.is_empty() {
            return Ok(success.run);
        }
        judged.push((success, ran));
    }
    let number = undone.number;
    if let Some(other) = other_sort.filter(|_| judged.is_empty()) {
        return Err(format!(
            "{id} last had run {number}, and of that run and run {other} before it only one had `--aws`, so name the run \
             to go back to with `--to`"
        ));
    }
    match (judged.iter().find(|(success, _)| !success.skips_again), judged.first()) {
        (Some((success, _)), _) => Ok(success.run),
        (None, Some((_, ran))) => Err(format!(
            "{id} has no success before run {number} in which {} ran, as an `if` was false",
            some_of(ran, 3)
        )),
        (None, None) if record.successes_before(number).next().is_some() => {
            Err(format!("{id} has no success before run {number} whose content differs from that run's"))
        }
        (None, None) => Err(format!("{id} has no success before run {number} to go back to")),
    }
}

/// Returns whether one of the runs is known to be a rehearsal and the other is known not to be.
fn only_one_is_rehearsal(tx: &mut Transaction, runs: [&RunId; 2]) -> bool {
    let [one, other] = runs.map(|run| RunContext::open(tx, run)?.plan.is_rehearsal());
    one.zip(other).is_some_and(|(one, other)| one != other)
}

/// Loads the run to restore. Fails unless everything that the lanes used in that run still exists.
fn target(tx: &mut Transaction, to: RunId, ids: &[String]) -> Result<Target, String> {
    let gone = |what: &str| format!("{} cannot go back to run {}, as {what} is gone", some_of(ids, 3), to.number);
    let mut run = RunContext::open(tx, &to).ok_or_else(|| gone("that run"))?;
    let plan = run.plan.clone();
    let lanes: IndexSet =
        ids.iter().map(|id| plan.lane_named(id)).collect::<Option<_>>().ok_or_else(|| gone("its lane"))?;
    let first = lanes.next(0).ok_or_else(|| gone("its lane"))?;
    if plan.has_only_approvals(first) {
        return Err(format!("{} only asks for approval, so there is nothing to roll back", plan.stage_of(first).name));
    }
    let missing: Vec<_> = lanes.iter().flat_map(|lane| run.missing_inputs(lane)).collect();
    if let Some(what) = missing.first() {
        return Err(gone(what));
    }
    let stage = plan.lanes[first].stage;
    let rollback = Rollback { to: to.number, undoes: 0, turn: 0, stage, lanes, automatic: false };
    Ok(Target { record: run.record, rollback })
}

fn new_run(to: &RunRecord, rollback: Rollback, starter: Option<String>, reason: Option<String>) -> NewRun {
    let trigger = RunTrigger { cause: Cause::Rollback, starter, ..to.spec.trigger.clone() };
    let is_for_branch = to.options.is_for_branch;
    NewRun {
        pipeline: to.run.pipeline.clone(),
        spec: RunSpec { trigger, ..to.spec.clone() },
        // Tokens also include the run's number, so the nonce only has to differ between laptops.
        nonce: digest(&to.nonce)[..32].to_owned(),
        plan: to.plan.clone().ok_or_else(String::new),
        warnings: Vec::new(),
        auto_approve: rollback.automatic,
        options: RunOptions { all: true, reason, rollback: Some(rollback), is_for_branch, ..RunOptions::default() },
        only: Vec::new(),
    }
}

impl RunContext<'_, '_> {
    /// Describes each input that the lane's steps took from outside the lane and that no longer exists.
    fn missing_inputs(&mut self, lane: LaneIx) -> Vec<String> {
        let (plan, me) = (self.plan.clone(), self.number());
        let mut missing = Vec::new();
        for step in plan.lanes[lane].steps.clone() {
            // Only a step that an `if` skipped is exempt. In any other state, it may belong to a second pass that never
            // reached it and that replaced the results of the first.
            let record = self.step_of_run(me, step);
            // Formats 1 and 2 stored a step that an `if` skipped as `Unchanged`.
            let is_skipped =
                matches!(record.state, StepState::Skipped(SkipReason::ConditionFalse | SkipReason::Unchanged));
            if is_skipped && record.current_from.is_none() {
                continue;
            } else if plan.is_kept_in_rollback(step) {
                let is_gone = record.artifacts().any(|artifact| !self.tx.blob_exists(&artifact.key));
                missing.extend((is_gone || !record.has_results()).then(|| format!("what {} made", record.id)));
            }
            let step = &plan.steps[step];
            if step.reads_any_source() && self.record.spec.archives().any(|it| !self.tx.blob_exists(&it.key)) {
                missing.push("its source".to_owned());
            }
            for feeder in step.producers().filter(|&feeder| plan.steps[feeder].lane != lane) {
                let record = self.step_of_run(me, feeder);
                let mut used = record.artifacts().filter(|_| step.works_in(feeder));
                if !record.has_results() || used.any(|artifact| !self.tx.blob_exists(&artifact.key)) {
                    missing.push(format!("what {} made", record.id));
                }
            }
        }
        missing
    }

    pub(crate) fn warn(&mut self, warning: String) {
        if self.record.warnings.len() < MAX_WARNINGS {
            self.record.warnings.push(warning);
        }
    }

    pub(crate) fn must_roll_back(&mut self, lane: LaneIx, progress: &LaneProgress) -> bool {
        let has_failed = matches!(progress.outcome, Outcome::Failed | Outcome::Vetoed);
        let is_wanted = has_failed && self.plan.stage_of(lane).rolls_back && !self.is_rollback();
        let has_lane = progress.begun || (is_wanted && self.may_take_lock_back(lane, progress));
        if is_wanted && progress.lent_lock && !has_lane {
            let id = &self.plan.lanes[lane].id;
            self.warn(format!("{id} failed and was not rolled back: another run has taken the lane since"));
        }
        is_wanted && has_lane
    }

    /// Creates the automatic rollback of a failed lane that this run still holds. The lane lock and the slot pass
    /// directly to the rollback, so that no other run can take them in between.
    pub(crate) fn roll_back_failure(&mut self, lane: LaneIx) {
        let (me, id) = (self.number(), self.plan.lanes[lane].id.clone());
        // The newest success is a target even if its content is the same, since the failure may have left the lane
        // partly deployed.
        let record = self.shared_lane(lane);
        let mut successes = record.rollback_targets();
        successes.sort_by_key(|success| record.successes().position(|other| other.run == success.run));
        let earlier = first_that_undoes(self.tx, &self.record.run.pipeline, &id, &record, successes);
        let earlier = earlier.map(|run| self.other_run(run));
        let Target { record: run_record, rollback } =
            match earlier.and_then(|to| target(self.tx, to, std::slice::from_ref(&id))) {
                Ok(target) => target,
                Err(why) => {
                    self.warn(format!("{id} failed and was not rolled back: {why}"));
                    return self.free_lane(lane);
                }
            };
        let needs_slot =
            run_record.plan.as_ref().and_then(|plan| self.tx.plan(plan)?.stages[rollback.stage].max_parallel);
        let turn = record.contents().map_or(0, |contents| contents.turn.number);
        let rollback = Rollback { undoes: me, turn, automatic: true, ..rollback };
        let new = new_run(&run_record, rollback, None, Some(format!("run {me} failed in {id}")));
        let number = create::create(self.tx, &new).number;
        self.record.rollbacks.push(number);
        if needs_slot.is_some() {
            self.transfer_slot(lane, number);
        }
        self.change_shared_lane(lane, |record| {
            record.holder = Some(number);
            record.undo_runs();
            record.note_series(number, run_record.series());
        });
        self.free_lane(lane);
    }
}

impl Rollback {
    /// Returns the run that has deployed to the lane since the rollback was created, or that has made the rollback
    /// pointless. The lane's highest run is not used, because a run that was skipped as unchanged has left the fault in
    /// place.
    pub(crate) fn superseding_run(&self, record: &LaneRecord) -> Option<u64> {
        let contents = record.contents()?;
        let is_there = contents.is_complete && contents.run == self.to;
        let is_later = match (contents.turn.number, self.turn) {
            (0, 0) => contents.run > self.undoes,
            (turn, seen) => turn > seen && contents.run != self.undoes,
        };
        let is_stale = is_later || is_there || !record.successes().any(|it| it.run == self.to);
        is_stale.then_some(contents.run)
    }
}
