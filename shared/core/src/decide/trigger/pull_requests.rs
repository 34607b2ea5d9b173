//! Follows a pull request from its opening to its close, and decides which of its heads get runs.

use std::collections::BTreeSet;

use crate::approval::Caller;
use crate::decide::create::{self, NewRun, display_name, may_operate};
use crate::decide::{Refusal, Transaction, report};
use crate::forge::PullRequest;
use crate::hint::SCOPE;
use crate::record::audit::{AuditAction, AuditEntry};
use crate::record::{CancelMode, PullRequestRecord, RemovalCause, RunRecord, Teardown, keys};
use crate::registration::short_revision;
use crate::source::SourceSpec;
use crate::state::Cause;
use crate::task::RunId;
use crate::text::{one_line, shorten};
use crate::time::Span;
use crate::trigger::{PullRequestEvents, TriggerRule, Triggering};
use crate::wake::Wake;

/// How long previews last if the plan does not say, as that of an invalid pipeline file does not.
const DEFAULT_EXPIRY: Span = Span::days(14);
/// Previews do not expire this soon after a new head was seen. That head's run then sets the real expiry.
pub(super) const FETCH_TIME: Span = Span::hours(1);
/// The least that `allow` takes of a commit's id. A fork's author could make a second commit with a shorter start.
const REVISION_CHARS: usize = 12;

type BaseMatcher = Box<dyn Fn(&str) -> bool + Send + Sync>;

/// The triggers of pull requests, with their patterns compiled.
pub struct PullRequestTriggers {
    triggers: Vec<(String, PullRequestEvents, BaseMatcher)>,
    /// See [`PullRequestRecord::source`].
    source: String,
    /// Whether an operator may allow a fork's code to run on this machine.
    may_run_forks: bool,
}

impl PullRequestTriggers {
    pub fn new(triggering: &Triggering, source: &SourceSpec, may_run_forks: bool) -> PullRequestTriggers {
        let triggers = triggering.triggers.iter().filter_map(|(name, rule)| match rule {
            TriggerRule::PullRequest { into, events } => Some((name.clone(), *events, Box::new(into.matcher()) as _)),
            _ => None,
        });
        PullRequestTriggers { triggers: triggers.collect(), source: source.to_string(), may_run_forks }
    }

    pub fn is_empty(&self) -> bool {
        self.triggers.is_empty()
    }

    /// Returns whether the record is of the source that is followed now. Another source knows nothing of that pull
    /// request, so its silence is no close. `serve` on another branch must not delete every preview.
    pub fn is_from_here(&self, record: &PullRequestRecord) -> bool {
        record.is_from(&self.source)
    }

    /// Returns the triggers that follow the branch that the pull request goes into.
    pub fn matching<'a>(&'a self, pull: &'a PullRequest) -> impl Iterator<Item = (&'a str, PullRequestEvents)> {
        let matching = self.triggers.iter().filter(|(_, _, matches)| matches(&pull.base));
        matching.map(|(name, events, _)| (name.as_str(), *events))
    }

    /// Returns what the record becomes, given what the host says. `pull` is `None` if it is not open. One that no
    /// trigger follows counts as closed.
    pub fn observed(
        &self,
        before: Option<&PullRequestRecord>,
        pull: Option<&PullRequest>,
    ) -> Option<PullRequestRecord> {
        let Some(pull) = pull.filter(|pull| self.matching(pull).next().is_some()) else {
            let mut record = before?.clone();
            if !self.is_from_here(&record) {
                return Some(record);
            }
            (record.is_open, record.awaiting, record.due) = (false, None, BTreeSet::new());
            record.teardown.get_or_insert_default().cause = RemovalCause::Closed;
            return Some(record);
        };
        let mut record = before.cloned().unwrap_or_default();
        let (is_opened, is_updated) = (!record.is_open, record.is_open && record.pull.head != pull.head);
        let due = self.matching(pull).filter(|(name, events)| {
            (is_opened && events.opened) || (is_updated && events.updated) || record.due.contains(*name)
        });
        record.due = due.map(|(name, _)| name.to_owned()).collect();
        let is_allowed = !pull.is_fork || record.allowed.as_ref().is_some_and(|(head, _)| *head == pull.head);
        record.awaiting = (!is_allowed).then(|| pull.head.clone());
        record.is_refused = pull.is_fork && !self.may_run_forks;
        record.source.clone_from(&self.source);
        let title = shorten(&one_line(&pull.title), 200);
        Some(PullRequestRecord { pull: PullRequest { title, ..pull.clone() }, is_open: true, ..record })
    }
}

/// Stores a changed record, and has the pull request's comment refreshed.
pub(super) fn store(tx: &mut Transaction, pipeline: &str, record: &mut PullRequestRecord) {
    // The serial follows the clock, so that a record which is deleted and made again never repeats one.
    record.serial = (record.serial + 1).max(tx.now.0.unsigned_abs());
    tx.put(&keys::pull_request(pipeline, record.pull.number), record);
    report::pull_request_changed(tx, pipeline, record.pull.number);
}

/// Returns the pull request's runs that have not ended, apart from a teardown.
pub(super) fn active_runs(tx: &mut Transaction, pipeline: &str, record: &PullRequestRecord) -> Vec<RunId> {
    let active = tx.peek(&keys::pipeline(pipeline)).unwrap_or_default().active;
    record.runs.intersection(&active).map(|&number| RunId { pipeline: pipeline.to_owned(), number }).collect()
}

/// Stores what the host says of a pull request, and returns the record. Returns `Err` if the record has changed since
/// its serial was `seen`, because the host's answer may then be older than the record.
pub fn observe(
    tx: &mut Transaction,
    pipeline: &str,
    triggers: &PullRequestTriggers,
    (number, seen): (u64, Option<u64>),
    pull: Option<&PullRequest>,
) -> Result<Option<PullRequestRecord>, Outdated> {
    let before = tx.peek(&keys::pull_request(pipeline, number));
    if before.as_ref().map(|record| record.serial) != seen {
        return Err(Outdated);
    }
    let Some(mut record) = triggers.observed(before.as_ref(), pull).filter(|it| Some(it) != before.as_ref()) else {
        return Ok(before);
    };
    if before.is_some_and(|before| before.pull.head != record.pull.head) {
        record.expires = record.expires.map(|at| at.max(tx.now + FETCH_TIME));
        let by = format!("the newer commit {}", short_revision(&record.pull.head));
        for run in active_runs(tx, pipeline, &record) {
            // A trigger that ignores updates gets no new run, so its run goes on.
            if tx.peek(&keys::run(&run)).is_some_and(|it| record.due.contains(&it.spec.trigger.name)) {
                create::signal_cancel(tx, &run, CancelMode::Stop, by.clone());
            }
        }
    }
    if record.teardown.is_some() {
        tx.wake(Wake::Teardown { pipeline: pipeline.to_owned(), pull_request: number }, tx.now);
    }
    store(tx, pipeline, &mut record);
    Ok(Some(record))
}

/// A record changed while the host was asked, so the host must be asked again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outdated;

/// Creates the runs that were due in `seen`, unless the pull request has moved on or another process has created them.
pub fn start(tx: &mut Transaction, pipeline: &str, seen: &PullRequestRecord, runs: &[NewRun]) {
    let is_current = |it: &PullRequestRecord| {
        it.wants_runs() && it.teardown.is_none() && (&it.pull.head, &it.due) == (&seen.pull.head, &seen.due)
    };
    let Some(mut record) = tx.peek(&keys::pull_request(pipeline, seen.pull.number)).filter(is_current) else { return };
    record.due.clear();
    store(tx, pipeline, &mut record);
    runs.iter().for_each(|run| drop(create::create(tx, run)));
}

/// Refuses to let a run of the pull request start or go on, if it could deploy a commit that is no longer wanted, or
/// something that no teardown would remove.
pub fn check_may_run(tx: &mut Transaction, pipeline: &str, number: u64, revision: &str) -> Result<(), Refusal> {
    let why = match tx.get(&keys::pull_request(pipeline, number)) {
        Some(record) if record.teardown.is_some() => {
            format!("is being torn down; `towpath pull-requests{SCOPE}` shows how far that is")
        }
        _ if number == PullRequestRecord::WORKING_TREE => return Ok(()),
        Some(record) if record.is_open && record.pull.head != revision => {
            format!("has a newer commit, {}", short_revision(&record.pull.head))
        }
        Some(record) if record.is_refused => FORK_REFUSED.to_owned(),
        Some(PullRequestRecord { awaiting: Some(head), .. }) => {
            format!("comes from a fork; read it, and then run `towpath allow {number} --revision {head}{SCOPE}`")
        }
        Some(record) if record.is_open => return Ok(()),
        _ => "is not open, or goes into a branch that no trigger follows".to_owned(),
    };
    Err(Refusal::TooLate(format!("pull request {number} {why}")))
}

const FORK_REFUSED: &str = "comes from a fork, and its commands would run as you on this machine; \
    to try it, read it and push it to a branch of the repository";

/// Refuses to retry a pull request's run that is not current.
pub(crate) fn check_may_retry(tx: &mut Transaction, run: &RunRecord) -> Result<(), Refusal> {
    let (Some(number), id) = (run.spec.scope.pull_request(), &run.run) else { return Ok(()) };
    if run.spec.trigger.cause == Cause::Teardown {
        return Err(Refusal::TooLate(format!("{id} is a teardown; `towpath teardown {number}{SCOPE}` tries it again")));
    }
    check_may_run(tx, &id.pipeline, number, run.spec.revision())?;
    if tx.peek(&keys::pull_request(&id.pipeline, number)).is_some_and(|record| record.runs.contains(&id.number)) {
        return Ok(());
    }
    let start = format!("towpath start --trigger {} --pull-request {number}{SCOPE}", run.spec.trigger.name);
    Err(Refusal::TooLate(format!("what {id} deployed has been torn down; `{start}` deploys it again")))
}

/// Counts a new run in its pull request's record, so that a teardown finds what it deploys.
pub(crate) fn note_run(tx: &mut Transaction, run: &RunRecord) {
    let number = run.spec.scope.pull_request().filter(|_| run.spec.trigger.cause != Cause::Teardown);
    let (Some(number), pipeline) = (number, &run.run.pipeline) else { return };
    let mut record = tx.peek(&keys::pull_request(pipeline, number)).unwrap_or_else(|| {
        let (head, title) = (run.spec.revision().to_owned(), run.spec.commit().subject.clone());
        let pull = PullRequest { number, head, title, ..PullRequest::default() };
        PullRequestRecord { pull, is_open: true, ..PullRequestRecord::default() }
    });
    let plan = run.plan.as_ref().and_then(|digest| tx.plan(digest));
    record.runs.extend(plan.as_ref().map(|_| run.run.number));
    if run.options.rollback.is_none() {
        record.expires = Some(tx.now + plan.and_then(|plan| plan.expires).unwrap_or(DEFAULT_EXPIRY));
        record.due.remove(&run.spec.trigger.name);
        record.latest.insert(run.spec.trigger.name.clone(), run.run.number);
        record.removed = None;
    }
    store(tx, pipeline, &mut record);
}

/// Lets one commit of a fork's pull request run.
pub fn allow(tx: &mut Transaction, pipeline: &str, number: u64, revision: &str, by: &Caller) -> Result<(), Refusal> {
    may_operate(tx, pipeline, by)?;
    let unknown = || Refusal::NotFound(format!("{pipeline} follows no open pull request {number}"));
    let mut record = tx.peek(&keys::pull_request(pipeline, number)).filter(|it| it.is_open).ok_or_else(unknown)?;
    let head = record.pull.head.clone();
    let why = if record.is_refused {
        FORK_REFUSED.to_owned()
    } else if record.awaiting.is_none() {
        "does not wait to be allowed".to_owned()
    } else if revision.len() < REVISION_CHARS {
        format!("needs at least {REVISION_CHARS} characters of the id of the commit that you have read")
    } else if !head.starts_with(&revision.to_ascii_lowercase()) {
        format!("is now at {head}, which is not the commit that you named; read that one first")
    } else {
        let entry = AuditEntry {
            time: tx.now,
            action: AuditAction::Approved,
            by: Some(display_name(by)),
            cause: Some(Cause::PullRequest),
            pull_request: Some(number),
            revision: Some(head.clone()),
            target: Some(format!("pull request {number}, from a fork")),
            ..AuditEntry::default()
        };
        tx.overwrite(&keys::audit(pipeline, tx.now, &format!("allowed#{number}")), Some(&vec![entry]));
        (record.awaiting, record.allowed) = (None, Some((head, display_name(by))));
        store(tx, pipeline, &mut record);
        tx.wake(Wake::Source { pipeline: pipeline.to_owned() }, tx.now);
        return Ok(());
    };
    Err(Refusal::TooLate(format!("pull request {number} {why}; nothing was changed")))
}

/// Makes a teardown due at once. Returns false if the pull request has nothing left to remove.
pub fn request_teardown(
    tx: &mut Transaction,
    pipeline: &str,
    number: u64,
    skips_steps: bool,
    by: &Caller,
) -> Result<bool, Refusal> {
    may_operate(tx, pipeline, by)?;
    let record = tx.peek(&keys::pull_request(pipeline, number));
    let Some(mut record) = record.filter(|record| record.teardown.is_some() || !record.runs.is_empty()) else {
        return Ok(false);
    };
    let teardown = record.teardown.get_or_insert(Teardown { cause: RemovalCause::Requested, ..Teardown::default() });
    teardown.skips_steps |= skips_steps;
    (teardown.retry_at, teardown.requested_by) = (None, Some(display_name(by)));
    record.forget_due_runs();
    store(tx, pipeline, &mut record);
    Ok(true)
}
