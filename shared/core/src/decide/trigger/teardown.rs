//! Removes a pull request's previews: stops its runs, starts teardown runs until nothing is left, and then forgets its
//! lanes. The engine calls [`advance`] and does what that returns, until it returns [`Next::Wait`].

use std::collections::HashMap;

use super::pull_requests::{FETCH_TIME, active_runs, store};
pub use super::teardown_plan::{Deployed, TeardownRun, next_run};
use crate::decide::create::{self, NewRun};
use crate::decide::{Transaction, report};
use crate::plan::Plan;
use crate::record::keys::{self, Id};
use crate::record::{CancelMode, Key, LaneProgress, Outcome, PullRequestRecord, RemovalCause, RunRecord, Teardown};
use crate::task::RunId;
use crate::time::{Span, Timestamp};
use crate::wake::Wake;

const FIRST_RETRY: Span = Span::minutes(5);
const LAST_RETRY: Span = Span::days(1);
/// Each cancellation is one write, so only this many are made in one commit. The end of each run causes another.
const CANCELLED_AT_ONCE: usize = 50;

/// What the engine must do next. Each action takes the record, and changes nothing if the record has changed since.
#[derive(Clone, Debug, PartialEq)]
pub enum Next {
    /// There is nothing to do until the run, if there is one, has ended.
    Wait(Option<u64>),
    /// A teardown run has ended, and [`count`] must count its lanes.
    Count(PullRequestRecord, u64),
    /// Either [`begin`] the run that [`next_run`] returns, or else remove the scope's records and [`finish`].
    Plan(PullRequestRecord),
    /// The pull request needs a new run. Remove the scope's lanes and stages but not its inventory, and [`abandon`].
    Abandon(PullRequestRecord),
}

/// Returns whether [`advance`] may have something to do. The poll asks this of every record, in case a wake-up was lost.
pub fn is_due(record: &PullRequestRecord, now: Timestamp) -> bool {
    match &record.teardown {
        Some(teardown) => record.wants_runs() || teardown.retry_at.is_none_or(|at| at <= now),
        None => record.expires.is_some_and(|at| at <= now),
    }
}

pub fn advance(tx: &mut Transaction, pipeline: &str, number: u64) -> Next {
    let now = tx.now;
    let Some(mut record) = tx.peek(&keys::pull_request(pipeline, number)).filter(|it| is_due(it, now)) else {
        return Next::Wait(None);
    };
    if record.teardown.is_none() {
        record.teardown = Some(Teardown { cause: RemovalCause::Expired, ..Teardown::default() });
        record.forget_due_runs();
        store(tx, pipeline, &mut record);
    }
    let Teardown { cause, run, .. } = record.teardown.clone().unwrap_or_default();
    let active = active_runs(tx, pipeline, &record);
    let by = match cause {
        RemovalCause::Closed => format!("the close of pull request {number}"),
        RemovalCause::Expired => format!("the expiry of the previews of pull request {number}"),
        RemovalCause::Requested => format!("the teardown of pull request {number}"),
    };
    active.iter().take(CANCELLED_AT_ONCE).for_each(|run| create::signal_cancel(tx, run, CancelMode::Stop, by.clone()));
    let is_active = |run: u64| tx.peek(&keys::pipeline(pipeline)).is_some_and(|it| it.active.contains(&run));
    match (active.first(), run) {
        (Some(active), _) => Next::Wait(Some(active.number)),
        (None, Some(run)) if Some(run).is_some_and(is_active) => Next::Wait(Some(run)),
        (None, Some(run)) => Next::Count(record, run),
        (None, None) if record.wants_runs() => Next::Abandon(record),
        (None, None) => Next::Plan(record),
    }
}

/// Returns the record if it is still as it was seen, and makes the commit depend on that.
fn unchanged(tx: &mut Transaction, pipeline: &str, seen: &PullRequestRecord) -> Option<PullRequestRecord> {
    tx.get(&keys::pull_request(pipeline, seen.pull.number)).filter(|record| record.serial == seen.serial)
}

pub fn begin(tx: &mut Transaction, seen: &PullRequestRecord, new: &NewRun) {
    let Some(mut record) = unchanged(tx, &new.pipeline, seen) else { return };
    let teardown = record.teardown.get_or_insert_default();
    (teardown.run, teardown.retry_at, teardown.requested_by) = (Some(create::create(tx, new).number), None, None);
    store(tx, &new.pipeline, &mut record);
}

/// Counts the lanes that a teardown run has passed, and backs off if it failed. `ended` is the run with its plan and
/// the progress of its lanes, unless retention has removed it.
pub fn count(
    tx: &mut Transaction,
    pipeline: &str,
    seen: &PullRequestRecord,
    ended: Option<(&RunRecord, &Plan, &HashMap<String, LaneProgress>)>,
) {
    let (Some(mut record), now) = (unchanged(tx, pipeline, seen), tx.now) else { return };
    let teardown = record.teardown.get_or_insert_default();
    let (number, done_before) = (teardown.run.take(), teardown.done.len());
    let mut has_failed = false;
    if let Some((run, plan, progress)) = ended {
        // A lane that a false `if` upstream held back has not had its turn, so the next run takes it.
        let has_passed =
            |it: &LaneProgress| it.ended && it.outcome <= Outcome::Incomplete && it.upstream.worst == Outcome::Passed;
        let covered = plan.lanes.iter().enumerate().filter(|&(lane, _)| run.options.covers(plan, lane));
        let passed = covered.filter(|(_, lane)| progress.get(&lane.id).is_some_and(has_passed));
        teardown.done.extend(passed.map(|(_, lane)| lane.id.clone()));
        has_failed = run.ending.failed || run.ending.cancelled || run.ending.tolerated;
    }
    if has_failed || teardown.done.len() == done_before {
        let pause = Span(FIRST_RETRY.0 << teardown.failures.min(16)).min(LAST_RETRY);
        (teardown.failures, teardown.failed_run) = (teardown.failures + 1, number);
        teardown.retry_at = Some(now + pause).filter(|_| teardown.requested_by.is_none());
    }
    store(tx, pipeline, &mut record);
}

/// Deletes some of the scope's records. Returns false, and deletes nothing, if the teardown has moved on.
pub fn remove(tx: &mut Transaction, pipeline: &str, seen: &PullRequestRecord, records: &[Key]) -> bool {
    let is_current = unchanged(tx, pipeline, seen).is_some();
    for key in records.iter().filter(|_| is_current) {
        tx.overwrite::<()>(&Id::new(&key.partition, &key.sort), None);
    }
    is_current
}

/// Ends a teardown that has left nothing. The record of a closed pull request goes too.
pub fn finish(tx: &mut Transaction, pipeline: &str, seen: &PullRequestRecord) {
    let Some(mut record) = unchanged(tx, pipeline, seen) else { return };
    let number = record.pull.number;
    if !record.is_open || number == PullRequestRecord::WORKING_TREE {
        tx.delete(&keys::pull_request(pipeline, number));
        return report::pull_request_changed(tx, pipeline, number);
    }
    let removed = record.teardown.take().map(|teardown| teardown.cause);
    store(tx, pipeline, &mut PullRequestRecord { removed, expires: None, runs: Default::default(), ..record });
}

/// Ends a teardown early, so that the pull request's new head can run. The next teardown removes what this one left.
pub fn abandon(tx: &mut Transaction, pipeline: &str, seen: &PullRequestRecord) {
    let Some(record) = unchanged(tx, pipeline, seen) else { return };
    let expires = record.expires.map(|at| at.max(tx.now + FETCH_TIME));
    store(tx, pipeline, &mut PullRequestRecord { teardown: None, expires, ..record });
    tx.wake(Wake::Source { pipeline: pipeline.to_owned() }, tx.now);
}

/// Has the teardown go on, if one waits for this run to end.
pub(crate) fn note_run_ended(tx: &mut Transaction, run: &RunRecord) {
    let RunId { pipeline, .. } = &run.run;
    if let Some(pull_request) = run.spec.scope.pull_request() {
        tx.wake(Wake::Teardown { pipeline: pipeline.clone(), pull_request }, tx.now);
    }
}
