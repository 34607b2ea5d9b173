//! Writes a run's history and audit entries, and creates the events and notices that report on it.

use super::Transaction;
use crate::hint::SCOPE;
use crate::notice::{Event, Message};
use crate::record::audit::AuditEntry;
use crate::record::{Delivery, History, HistoryEntry, RunRecord, describe_origin, keys};
use crate::registration::short_revision;
use crate::state::{Cause, RunState};
use crate::text::{shorten, some_of};

/// Limits each message, so that the history of one commit always fits in one record.
const MESSAGE_CHARS: usize = 300;

/// Stores the history entries of this commit, and emits an event for each change of state.
pub(super) fn write_history(tx: &mut Transaction, record: &RunRecord, mut entries: Vec<HistoryEntry>) {
    if entries.is_empty() {
        return;
    }
    for (index, entry) in entries.iter_mut().enumerate() {
        let (step, state, reason, message) = match entry {
            HistoryEntry::Run { state, message } => (None, state.to_string(), None, message),
            HistoryEntry::Step { id, state, message, .. } => {
                (Some(id.clone()), state.name().to_owned(), state.reason(), message)
            }
            HistoryEntry::Votes { .. } => continue,
        };
        tx.effects.events.push(Event {
            id: format!("{}/{}/{}/{index}", record.run.pipeline, record.run.number, record.serial),
            pipeline: record.run.pipeline.clone(),
            run: record.run.number,
            revision: record.spec.revision().to_owned(),
            trigger: record.spec.trigger.name.clone(),
            reference: record.spec.trigger.reference.clone(),
            pull_request: record.spec.scope.pull_request(),
            step,
            state,
            reason,
            message: message.clone(),
            time: tx.now,
        });
        *message = shorten(message, MESSAGE_CHARS);
    }
    tx.overwrite(&keys::history(&record.run, record.serial), Some(&History { time: tx.now, entries }));
}

/// Stores an audit entry under its own time. `what` distinguishes its record from the others of this commit, and orders
/// it among them.
pub(super) fn audit(tx: &mut Transaction, record: &RunRecord, what: &str, entry: AuditEntry) {
    let unique = format!("{:010}#{:010}#{what}", record.run.number, record.serial);
    tx.overwrite(&keys::audit(&record.run.pipeline, entry.time, &unique), Some(&vec![entry]));
}

pub(super) fn notify_ended(tx: &mut Transaction, record: &RunRecord) {
    let rollbacks: Vec<_> = record.rollbacks.iter().map(u64::to_string).collect();
    let rollbacks = (!rollbacks.is_empty()).then(|| format!("Rolled back by run {}.", some_of(&rollbacks, 20)));
    let details: Vec<_> =
        [record.message.clone()].into_iter().chain(rollbacks).chain(record.warnings.clone()).collect();
    notify(tx, record, &record.state.to_string().replace('_', " "), details.join("\n").trim());
}

/// Returns whether the pipeline's subscribers hear of the run. A pull request's runs concern its author, who has the
/// comment. A teardown that has not worked concerns them, because its previews go on costing money.
pub(super) fn concerns_subscribers(record: &RunRecord) -> bool {
    let has_failed = matches!(record.state, RunState::Failed | RunState::PartiallySucceeded);
    let is_stuck = has_failed || (!record.state.has_ended() && record.counts.error > 0);
    record.spec.scope.pull_request().is_none() || (record.spec.trigger.cause == Cause::Teardown && is_stuck)
}

/// Sends a notice about a run. `news` completes the sentence "run 7 …".
pub(super) fn notify(tx: &mut Transaction, record: &RunRecord, news: &str, detail: &str) {
    if !concerns_subscribers(record) {
        return;
    }
    let (pipeline, number) = (&record.run.pipeline, record.run.number);
    let paragraphs =
        [format!("{}: {news}.", describe(record)), detail.to_owned(), format!("See: towpath status {number}{SCOPE}")];
    let paragraphs: Vec<_> = paragraphs.into_iter().filter(|paragraph| !paragraph.is_empty()).collect();
    let id = format!("{pipeline}/{number}/{}", record.serial);
    send(tx, Message::notice(id, pipeline, number, subject(record, news), paragraphs.join("\n\n")));
}

pub(super) fn notify_source_unreadable(tx: &mut Transaction, pipeline: &str, stopped: &str, error: &str) {
    let (id, subject) = (format!("source/{}", tx.now.0), format!("{pipeline}: the source cannot be read"));
    let text = format!("In {pipeline}, {stopped} until this is repaired:\n\n{error}");
    notify_pipeline(tx, pipeline, &id, &subject, text);
}

/// Sends a notice about the pipeline that belongs to no run.
pub(super) fn notify_pipeline(tx: &mut Transaction, pipeline: &str, id: &str, subject: &str, text: String) {
    send(tx, Message::notice(format!("{pipeline}/{id}"), pipeline, 0, shorten(subject, 97), text));
}

/// Stores the message in the outbox, and has the engine send it after the commit.
pub(super) fn send(tx: &mut Transaction, message: Message) {
    let delivery = Delivery::of_notice(message, None);
    tx.overwrite(&keys::outbox(&delivery), Some(&delivery));
    tx.effects.deliveries.push(delivery);
}

/// Names the pipeline, run, revision and commit, so that a message cannot be mistaken for another run's.
pub(super) fn describe(record: &RunRecord) -> String {
    let commit = record.spec.commit();
    let subject = if commit.subject.is_empty() { String::new() } else { format!(", \"{}\"", commit.subject) };
    let back = record.options.rollback.as_ref().map(|it| format!("a rollback to run {}: ", it.to)).unwrap_or_default();
    let origin = origin(record).map(|origin| format!("{origin}: ")).unwrap_or_default();
    format!("{} ({back}{origin}{}{subject})", record.run, short_revision(&commit.revision))
}

fn origin(record: &RunRecord) -> Option<String> {
    let (trigger, pull_request) = (&record.spec.trigger, record.spec.scope.pull_request());
    let name = if trigger.cause == Cause::Teardown { "teardown" } else { &trigger.name };
    describe_origin(name, trigger.reference.as_deref(), pull_request)
}

pub(super) fn subject(record: &RunRecord, summary: &str) -> String {
    const MOST_BYTES: usize = 99;
    let commit = record.spec.commit();
    let subject = if commit.subject.is_empty() { String::new() } else { format!(" - {}", commit.subject) };
    // The origin follows the summary, so that a long ref cannot push that out.
    let origin = origin(record).map(|origin| format!(" [{origin}]")).unwrap_or_default();
    let line = format!("{} ({}): {summary}{origin}{subject}", record.run, short_revision(&commit.revision));
    if line.len() <= MOST_BYTES {
        return line;
    }
    format!("{}...", &line[..line.floor_char_boundary(MOST_BYTES - 3)])
}
