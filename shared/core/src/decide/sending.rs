//! The rules for sending a pipeline's reports to its git host.
//!
//! A sender takes a request, renders the report from what is stored by then, and calls the host. It deletes the request
//! only if no newer one has replaced it, so the last state always arrives.

use std::collections::BTreeMap;

use super::Transaction;
use crate::forge::CommitStatus;
use crate::record::keys::{self, Id};
use crate::record::{DeliveryFailure, Lease, PendingReport, Posted, ReportSubject, Reporter, RunRecord};
use crate::task::{Fault, FaultKind, RunId};
use crate::text::shorten;
use crate::time::{Span, Timestamp};
use crate::wake::Wake;

/// No Lambda function runs this long, so the holder of an expired lease can no longer call the host.
const LEASE: Span = Span::minutes(16);
const KEPT_FOR: Span = Span::days(7);
/// The least and the most time between two tries of a report that did not reach the host.
const UNREACHED_BACKOFF: (Span, Span) = (Span::seconds(5), Span::minutes(15));
/// The same for a report that the host refused. Refusals count against the host's limits, and may never end.
const REFUSED_BACKOFF: (Span, Span) = (Span::minutes(1), Span::hours(6));
/// The longest pause of all reports for a host that seems to be down. It is short, because one report may be the cause.
const OUTAGE_PAUSE: Span = Span::minutes(1);
/// The pause for a host that limits requests without saying for how long, and the longest that a host can ask for.
const LIMIT_PAUSE: (Span, Span) = (Span::minutes(1), Span::hours(2));

/// Returns the subjects that may be sent now. Those that have failed least come first, so that a report which always
/// fails blocks no other.
pub fn due(pending: &[PendingReport], reporter: &Reporter, now: Timestamp) -> Vec<ReportSubject> {
    let mut due: Vec<_> = pending.iter().filter(|report| due_at(report, reporter) <= now).collect();
    due.sort_by_key(|report| report.failure.as_ref().map(|failure| (failure.attempts, failure.next)));
    due.into_iter().map(|report| report.subject).collect()
}

/// Returns the earliest time at which a report may be sent.
pub fn next_due(pending: &[PendingReport], reporter: &Reporter) -> Option<Timestamp> {
    pending.iter().map(|report| due_at(report, reporter)).min()
}

fn due_at(report: &PendingReport, reporter: &Reporter) -> Timestamp {
    report.failure.iter().chain(&reporter.outage).map(|failure| failure.next).max().unwrap_or_default()
}

/// Returns the warning that `status` shows if reports wait because of a failure.
pub fn warning(pending: &[PendingReport], reporter: &Reporter) -> Option<String> {
    let failures: Vec<_> = pending.iter().filter_map(|it| reporter.outage.as_ref().or(it.failure.as_ref())).collect();
    let since = failures.iter().map(|failure| failure.since).min()?;
    let error = &failures.iter().max_by_key(|failure| failure.since)?.error;
    let count =
        if failures.len() == 1 { "1 report has".to_owned() } else { format!("{} reports have", failures.len()) };
    Some(format!("{count} not reached the git host (since {since}; each is tried for {KEPT_FOR}): {error}"))
}

/// One pass over a pipeline's pending reports.
pub struct Sender<'a> {
    pub pipeline: &'a str,
    /// A random id, which names this sender in the lease and in the requests that it takes.
    pub id: u64,
    /// Whether no other sender can be alive, so that a lease is that of a process which has died.
    pub is_alone: bool,
}

impl Sender<'_> {
    /// Takes the lease and the request. Returns false if another sender is at work, if the request is not due, or if the
    /// host must not be called yet.
    pub fn take(&self, tx: &mut Transaction, subject: ReportSubject) -> bool {
        let (id, now) = (keys::report(self.pipeline, subject), tx.now);
        let (reporter, report) = (tx.peek(&keys::reporter(self.pipeline)).unwrap_or_default(), tx.peek(&id));
        let is_leased = reporter.lease.is_some_and(|lease| lease.holder != self.id && now < lease.until);
        let Some(report) = report.filter(|it| due_at(it, &reporter) <= now && (self.is_alone || !is_leased)) else {
            return false;
        };
        let lease = Some(Lease { holder: self.id, until: now + LEASE });
        tx.put(&keys::reporter(self.pipeline), &Reporter { lease, ..reporter });
        tx.put(&id, &PendingReport { taken_by: Some(self.id), ..report });
        true
    }

    /// Records that the host is about to get the run's status. Returns false if the host shows that text already, or
    /// shows a newer run of the same commit.
    pub fn begin_status(&self, tx: &mut Transaction, record: &RunRecord, status: &CommitStatus, digest: &str) -> bool {
        let (id, trigger) = (keys::posted_status(self.pipeline, status), &record.spec.trigger.name);
        let shown = tx.peek(&id).unwrap_or_default().runs.get(trigger).copied();
        // Retention must not remove the run meanwhile, or nothing would ever delete the records below.
        if shown > Some(record.run.number) || tx.get(&keys::run(&record.run)).is_none() {
            return false;
        }
        // The record goes when retention removes the newest run that it has shown.
        let partition = &id.key.partition;
        if let Some(number) = shown.filter(|&number| number != record.run.number) {
            tx.delete(&keys::owned(&RunId { number, ..record.run.clone() }, partition));
        }
        tx.put(&keys::owned(&record.run, partition), &vec![partition.clone()]);
        self.begin(tx, &id, &BTreeMap::from([(trigger.clone(), record.run.number)]), digest)
    }

    /// Works like [`Sender::begin`] for a comment in `source`, and forgets one that is in another source.
    pub fn begin_comment(
        &self,
        tx: &mut Transaction,
        id: &Id<Posted>,
        source: &str,
        runs: &BTreeMap<String, u64>,
        digest: &str,
    ) -> bool {
        if tx.peek(id).is_none_or(|posted| posted.source != source) {
            tx.put(id, &Posted { source: source.to_owned(), ..Posted::default() });
        }
        self.begin(tx, id, runs, digest)
    }

    /// Records that the host is about to get a text. Returns false if it shows that text already.
    pub fn begin(&self, tx: &mut Transaction, id: &Id<Posted>, runs: &BTreeMap<String, u64>, digest: &str) -> bool {
        let posted = tx.peek(id).unwrap_or_default();
        let is_news = posted.digest.as_deref() != Some(digest);
        if is_news {
            // A call whose reply is lost may still have had its effect, so the old digest no longer counts.
            tx.put(id, &Posted { runs: runs.clone(), digest: None, ..posted });
        }
        is_news
    }

    /// Records that the host has accepted a text, which also ends an outage.
    pub fn confirm(&self, tx: &mut Transaction, id: &Id<Posted>, digest: &str, comment_id: Option<&str>) {
        if let Some(posted) = tx.peek(id) {
            let comment_id = comment_id.map(str::to_owned).or(posted.id);
            tx.put(id, &Posted { digest: Some(digest.to_owned()), id: comment_id, ..posted });
        }
        tx.update(&keys::reporter(self.pipeline), |reporter| reporter.outage = None);
    }

    /// Deletes the request, unless a newer one has replaced it.
    pub fn finish(&self, tx: &mut Transaction, subject: ReportSubject) {
        let id = keys::report(self.pipeline, subject);
        if tx.peek(&id).is_some_and(|report| report.taken_by == Some(self.id)) {
            tx.delete(&id);
        }
    }

    /// Records a failed try. `asked` is the time at which the host said to try again, if it gave one. Returns whether
    /// the report has been given up.
    pub fn fail(&self, tx: &mut Transaction, subject: ReportSubject, fault: &Fault, asked: Option<Timestamp>) -> bool {
        let (id, now) = (keys::report(self.pipeline, subject), tx.now);
        let failed = |earlier: Option<DeliveryFailure>, (least, most): (Span, Span)| {
            let (attempts, since) = earlier.map_or((0, now), |it| (it.attempts, it.since));
            let next = now + Span((now - since).0 / 2).clamp(least, most);
            DeliveryFailure { attempts: attempts.saturating_add(1), since, next, error: shorten(&fault.message, 500) }
        };
        let is_limited = matches!(fault.kind, FaultKind::Waiting(_));
        let pause = if is_limited {
            let pause = asked.filter(|&at| at > now).map_or(LIMIT_PAUSE.0, |at| (at - now).min(LIMIT_PAUSE.1));
            Some((pause, pause))
        } else {
            (!fault.needs_a_person()).then_some((UNREACHED_BACKOFF.0, OUTAGE_PAUSE))
        };
        tx.update(&keys::reporter(self.pipeline), |it| it.outage = pause.map(|pause| failed(it.outage.take(), pause)));
        let Some(report) = tx.peek(&id) else { return false };
        let backoff = if fault.needs_a_person() { REFUSED_BACKOFF } else { UNREACHED_BACKOFF };
        let failure = failed(report.failure, pause.filter(|_| is_limited).unwrap_or(backoff));
        let is_expired = failure.since + KEPT_FOR <= now;
        match is_expired {
            true => tx.delete(&id),
            false => tx.put(&id, &PendingReport { subject, taken_by: None, failure: Some(failure) }),
        }
        is_expired
    }

    /// Releases the lease, and returns whether this sender held it. The holder must then list the requests again,
    /// because a sender that found the lease taken has left them to it.
    pub fn release(&self, tx: &mut Transaction) -> bool {
        let id = keys::reporter(self.pipeline);
        let held = tx.peek(&id).filter(|reporter| reporter.lease.is_some_and(|lease| lease.holder == self.id));
        held.map(|reporter| tx.put(&id, &Reporter { lease: None, ..reporter })).is_some()
    }

    pub fn wake(&self) -> Wake {
        Wake::Report { pipeline: self.pipeline.to_owned() }
    }
}
