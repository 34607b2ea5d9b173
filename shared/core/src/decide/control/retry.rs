//! Validates a request to retry a run's failed steps, and reopens the run. [`super::recount`] does the rest.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::approval::Caller;
use crate::decide::context::RunContext;
use crate::decide::create::{display_name, may_operate, missing_run};
use crate::decide::pull_requests;
use crate::decide::report;
use crate::decide::{Refusal, Transaction, journal};
use crate::plan::{Concurrency, LaneIx};
use crate::record::audit::{AuditAction, AuditEntry};
use crate::record::{HistoryEntry, IndexSet, LaneRecord, Override, StepRecord, Work, is_within, keys};
use crate::state::{RunState, SkipReason, StepState};
use crate::task::RunId;
use crate::text::some_of;
use crate::time::Timestamp;
use crate::wake::Wake;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RetryRequest {
    /// The name of a step, a lane or a stage. `None` selects every step that has failed.
    pub target: Option<String>,
    /// The failures that a person was shown, as the time at which each step failed. If this is set, no other failure is
    /// retried.
    pub shown: Option<BTreeMap<String, Timestamp>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retried {
    pub steps: Vec<String>,
    /// One sentence for each lane that stays failed, which says why.
    pub left: Vec<String>,
}

/// Retries the failed steps that the request selects. `steps` must hold every step record of the run.
pub fn retry(
    tx: &mut Transaction,
    id: &RunId,
    steps: &[StepRecord],
    request: &RetryRequest,
    caller: &Caller,
) -> Result<Retried, Refusal> {
    let target = request.target.as_deref();
    may_operate(tx, &id.pipeline, caller)?;
    tx.peek(&keys::run(id)).ok_or_else(|| missing_run(tx, id))?;
    let never_began = || Refusal::TooLate(format!("{id} could not start; repair the pipeline file and release again"));
    let mut run = RunContext::open(tx, id).ok_or_else(never_began)?;
    pull_requests::check_may_retry(run.tx, &run.record)?;
    let start = run.start_command(None);
    if run.record.cancel.is_some() {
        return Err(Refusal::TooLate(format!("{id} was cancelled; `{start}` releases its commit again")));
    }
    let lenders = run.record.borrowed.clone().into_iter();
    let gone: Vec<_> = lenders.filter(|&lender| run.peek_run(lender).is_none()).collect();
    if let Some(lender) = gone.first() {
        let why = format!("{id} reused what run {lender} made, which has been removed; `{start}` builds it again");
        return Err(Refusal::TooLate(why));
    }
    let (mut chosen, mut retried) = (IndexSet::default(), Retried::default());
    let failed = match &request.shown {
        Some(shown) => run.shown_failures(steps, target, shown, &mut retried.left)?,
        None => run.failed_steps(steps, target)?,
    };
    let is_rolled_back = failed.iter().any(|step| run.is_rolled_back(run.lane_of(step.at)));
    for step in failed {
        match run.obstacle(run.lane_of(step.at)) {
            Some(why) => retried.left.extend((retried.left.last() != Some(&why)).then_some(why)),
            None => {
                chosen.insert(step.at.step);
                retried.steps.push(step.id.clone());
            }
        }
    }
    if chosen.is_empty() {
        let why = some_of(&retried.left, 5);
        let start = run.start_command(is_rolled_back.then_some(Override::Rollback));
        return Err(Refusal::TooLate(format!("{why}; `{start}` releases this commit as a new run")));
    }
    run.reopen(chosen, target, caller, &retried.steps);
    Ok(retried)
}

impl RunContext<'_, '_> {
    /// Returns the failed steps that `target` selects. Children are left out, because a child's failure also fails its
    /// parent.
    fn failed_steps<'s>(&self, steps: &'s [StepRecord], target: Option<&str>) -> Result<Vec<&'s StepRecord>, Refusal> {
        let is_failed = |step: &&StepRecord| {
            step.pass == self.record.restarts
                && step.at.child.is_none()
                && matches!(step.counted.state, StepState::Failed(_))
        };
        let is_meant = |id: &str| target.is_none_or(|target| is_within(id, target) || is_within(target, id));
        let (meant, others): (Vec<_>, Vec<_>) = steps.iter().filter(is_failed).partition(|step| is_meant(&step.id));
        let (run, others) = (&self.record.run, others.iter().map(|step| &step.id).collect::<Vec<_>>());
        let others = if others.is_empty() { String::new() } else { format!("; failed: {}", some_of(&others, 8)) };
        match target {
            _ if !meant.is_empty() => Ok(meant),
            Some(target) if !self.plan.steps.iter().any(|step| is_meant(&step.id)) => {
                Err(Refusal::NotFound(format!("{run} has no step, lane or stage {target}{others}")))
            }
            Some(target) => Err(Refusal::TooLate(format!("{target} has not failed in {run}{others}"))),
            None => Err(Refusal::TooLate(format!("no step has failed in {run} ({})", self.record.state))),
        }
    }

    /// Returns the failures that are still as they were shown. Adds a sentence to `left` for each lane that has changed
    /// since.
    fn shown_failures<'s>(
        &self,
        steps: &'s [StepRecord],
        target: Option<&str>,
        shown: &BTreeMap<String, Timestamp>,
        left: &mut Vec<String>,
    ) -> Result<Vec<&'s StepRecord>, Refusal> {
        // A step stays failed until the coordinator has begun its retry, so a retry that is queued must be checked for.
        let is_queued = |step: &StepRecord| {
            self.record.todo.iter().any(|work| matches!(work, Work::Retry { steps } if steps.contains(step.at.step)))
        };
        let failed = self.failed_steps(steps, target).unwrap_or_default().into_iter().filter(|step| !is_queued(step));
        let (same, newer): (Vec<_>, Vec<_>) = failed.partition(|step| shown.get(&step.id) == Some(&step.since));
        let lane_of = |step: usize| self.plan.lanes[self.plan.steps[step].lane].id.as_str();
        let lanes = |steps: &[&StepRecord]| BTreeSet::from_iter(steps.iter().map(|step| lane_of(step.at.step)));
        let meant = shown.keys().filter(|id| target.is_none_or(|target| is_within(id, target)));
        let asked: BTreeSet<_> = meant.filter_map(|id| self.plan.step_named(id)).map(lane_of).collect();
        let (retried, unseen) = (&asked - &lanes(&same), &lanes(&newer) - &asked);
        left.extend(retried.iter().map(|lane| format!("{lane} has been retried since that page was shown")));
        left.extend(unseen.iter().map(|lane| format!("{lane} has failed since that page was shown")));
        match (same.is_empty(), left.is_empty()) {
            (false, _) => Ok(same),
            (true, false) => Err(Refusal::TooLate(some_of(left, 8))),
            (true, true) => Err(Refusal::TooLate(format!("no failure of {} was named", self.record.run))),
        }
    }

    fn is_rolled_back(&mut self, lane: LaneIx) -> bool {
        let (stage, record) = (self.peek_stage_of(lane), self.peek_lane(lane));
        stage.undone == self.number() || record.marks(&self.series()).undone >= self.number()
    }

    /// Returns why the lane cannot be retried, if it cannot. This only avoids a pointless retry: the rules check again
    /// when the run locks the lane.
    fn obstacle(&mut self, lane: LaneIx) -> Option<String> {
        if let Some((StepState::Skipped(SkipReason::Superseded), why)) = self.lane(lane).closing {
            return Some(why);
        } else if let Some((_, why)) = self.why_tests_are_stale(lane) {
            return Some(why);
        }
        let is_locked = self.concurrency(lane) != Concurrency::Parallel;
        let record = Some(self.peek_lane(lane)).filter(|record| is_locked && *record != LaneRecord::default())?;
        self.why_barred(lane, &record)
    }

    fn reopen(&mut self, steps: IndexSet, target: Option<&str>, caller: &Caller, ids: &[String]) {
        let (now, by, run) = (self.tx.now, display_name(caller), self.record.run.clone());
        if self.record.state.has_ended() {
            self.tx.update(&keys::pipeline(&run.pipeline), |pipeline| _ = pipeline.active.insert(run.number));
            self.tx.effects.acquire.push(run.clone());
            (self.record.state, self.record.since, self.record.message) = (RunState::Running, now, String::new());
        }
        let accounts = self.plan.accounts_of(steps.iter().map(|step| self.plan.steps[step].lane));
        // The retry runs after all other work, so that every earlier transition is complete by then.
        self.record.todo.insert(0, Work::Retry { steps });
        self.record.retries += 1;
        self.record.serial += 1;
        self.tx.put(&keys::run(&run), &self.record);
        let message = format!("{by} retries {}", some_of(ids, 5));
        journal::write_history(self.tx, &self.record, vec![HistoryEntry::Run { state: self.record.state, message }]);
        report::run_changed(self.tx, &self.record);
        let entry = AuditEntry::of(&self.record, AuditAction::Retried, now);
        let entry = AuditEntry { by: Some(by), target: target.map(str::to_owned), accounts, reason: None, ..entry };
        journal::audit(self.tx, &self.record, "retry", entry);
        self.tx.wake(Wake::Run { run }, now);
    }
}
