//! Asks for commit statuses and comments to be brought up to date. [`super::sending`] has the rules for sending them.

use super::Transaction;
use crate::record::{PendingReport, PullRequestRecord, ReportSubject, RunRecord, keys};
use crate::report::phase;
use crate::state::Cause;
use crate::wake::Wake;

/// Asks for the pull request's comment to be refreshed, if the pipeline's host takes comments.
pub fn pull_request_changed(tx: &mut Transaction, pipeline: &str, number: u64) {
    if number != PullRequestRecord::WORKING_TREE && takes_reports(tx, pipeline) {
        ask(tx, pipeline, ReportSubject::PullRequest(number));
    }
}

/// Returns whether a new run reports to the host. A rollback or a teardown says nothing about its commit, and a working
/// tree may differ from the commit that the host has.
pub(super) fn should_report(tx: &mut Transaction, record: &RunRecord) -> bool {
    let undoes = record.options.rollback.is_some() || record.spec.trigger.cause == Cause::Teardown;
    !undoes && !record.spec.archive().is_working_tree() && takes_reports(tx, &record.run.pipeline)
}

/// Asks for the run's commit status to be refreshed, and the comment of its pull request.
pub(super) fn run_changed(tx: &mut Transaction, record: &RunRecord) {
    if record.reports {
        let comment = record.spec.scope.pull_request().map(ReportSubject::PullRequest);
        for subject in comment.into_iter().chain([ReportSubject::Run(record.run.number)]) {
            ask(tx, &record.run.pipeline, subject);
        }
    }
}

/// Reports a change that people on the host would see. The end of a step is not one, because hosts limit writes. A
/// transition that takes several commits is reported once, at its end.
pub(super) fn run_advanced(tx: &mut Transaction, before: &RunRecord, record: &RunRecord) {
    let shown = |it: &RunRecord| (phase(it.state), it.stages_ended);
    if record.todo.is_empty() && (!before.todo.is_empty() || shown(before) != shown(record)) {
        run_changed(tx, record);
    }
}

fn takes_reports(tx: &mut Transaction, pipeline: &str) -> bool {
    tx.peek(&keys::registration(pipeline)).is_some_and(|it| it.sources.primary.takes_reports())
}

fn ask(tx: &mut Transaction, pipeline: &str, subject: ReportSubject) {
    tx.overwrite(&keys::report(pipeline, subject), Some(&PendingReport { subject, taken_by: None, failure: None }));
    tx.wake(Wake::Report { pipeline: pipeline.to_owned() }, tx.now);
}
