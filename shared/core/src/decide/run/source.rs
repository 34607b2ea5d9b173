//! Applies the result of polling a pipeline's source: a new run, no change, or an outage.

use super::create::{self, NewRun};
use crate::decide::{Transaction, journal, refs};
use crate::record::{Cursor, Fetching, FollowedRef, ReviewedFile, RunSpec, SourceOutage, keys};
use crate::registration::{PUSH_TRIGGER, short_revision};
use crate::source::{Settings, Source};
use crate::task::{Fault, FaultKind};
use crate::text::shorten;
use crate::time::{Span, Timestamp};
use crate::wake::Wake;

/// Subscribers are notified of a transient fault once it has lasted this long.
const NOTIFY_AFTER: Span = Span::minutes(15);
const FIRST_RETRY: Span = Span::seconds(2);
/// After an outage of this length no more retries are scheduled, because the sweep polls often enough.
const LAST_RETRY: Span = Span::minutes(3);
/// The pause for a host that limits requests without saying for how long. GitHub's documentation asks for a minute.
const MIN_PAUSE: Span = Span::minutes(1);
/// Caps the pause, so that one absurd response cannot stop a pipeline for good. GitHub's limits last an hour.
const MAX_PAUSE: Span = Span::hours(2);
/// No Lambda function runs this long, so a fetch that began earlier has died.
const LONGEST_FETCH: Span = Span::minutes(16);
/// One or two fetches may die by chance, so only more than this are reported.
const MAX_DEAD_FETCHES: u32 = 2;

/// Returns how far a trigger has followed a ref. The registered branch's cursor falls back to the pipeline's record,
/// where earlier releases stored it.
pub fn cursor(tx: &mut Transaction, followed: FollowedRef) -> Cursor {
    match tx.peek(&keys::cursor(followed)) {
        Some(cursor) => cursor,
        // A cursor that is not loaded yet usually exists, so the fallback is not loaded along with it.
        None if tx.has_unloaded_reads() || followed != FollowedRef::branch(followed.pipeline) => Cursor::default(),
        None => tx.peek(&keys::pipeline(followed.pipeline)).unwrap_or_default().old_cursor,
    }
}

/// Writes the cursor if `change` changes it, which also removes it from where earlier releases stored it.
fn change_cursor(tx: &mut Transaction, followed: FollowedRef, change: impl FnOnce(&mut Cursor)) {
    let (before, id) = (cursor(tx, followed), keys::pipeline(followed.pipeline));
    let mut after = before.clone();
    change(&mut after);
    if after == before {
        return;
    }
    tx.put(&keys::cursor(followed), &after);
    if let Some(mut pipeline) = tx.peek(&id).filter(|_| followed == FollowedRef::branch(followed.pipeline)) {
        pipeline.old_cursor = Cursor::default();
        tx.put(&id, &pipeline);
    }
}

/// Returns whether the source's host has asked not to be called yet.
pub fn is_paused(cursor: &Cursor, now: Timestamp) -> bool {
    cursor.source_outage.and_then(|outage| outage.retry_at).is_some_and(|at| now < at)
}

pub(crate) fn end_pause(tx: &mut Transaction, followed: FollowedRef) {
    change_cursor(tx, followed, |cursor| cursor.source_outage.iter_mut().for_each(|outage| outage.retry_at = None));
}

/// Records that a fetch is about to begin. A process that runs out of memory or time during a fetch cannot report that,
/// so a later fetch reports that the earlier ones never finished.
pub fn begin_fetch(tx: &mut Transaction, followed: FollowedRef, revision: &str) {
    let (id, now) = (keys::fetching(followed), tx.now);
    let first = Fetching { revision: revision.to_owned(), since: now, tries: 0 };
    let earlier = tx.peek(&id).filter(|it| it.revision == revision).unwrap_or(first);
    tx.put(&id, &Fetching { tries: earlier.tries.saturating_add(1), ..earlier.clone() });
    if earlier.tries <= MAX_DEAD_FETCHES || now < earlier.since + LONGEST_FETCH {
        return;
    }
    let cursor = cursor(tx, followed);
    if cursor.source_error.is_none() && cursor.pushed.as_deref() != Some(revision) {
        let message = format!(
            "no try to fetch {} has ended since {}; it may need more memory or time than the source function has, \
             so remove its largest files, and see that function's log",
            short_revision(revision),
            earlier.since
        );
        note_unreadable(tx, followed, &Fault::needs_repair(message), None);
    }
}

/// A new head of the registered branch, or of a further source.
pub struct Push {
    pub revision: String,
    /// The archive's digest, if the same content may have been released under another revision.
    pub digest: Option<String>,
    pub reviewed: Option<ReviewedFile>,
    /// It is `None` if no stage runs for `push`.
    pub run: Option<NewRun>,
}

/// Creates the run for a new head, unless its archive has the same digest as the previous head's and no further source
/// has changed.
pub fn push(tx: &mut Transaction, followed: FollowedRef, push: &Push) {
    let before = cursor(tx, followed);
    let is_repeat =
        push.digest.is_some() && (&push.digest, &push.reviewed) == (&before.pushed_digest, &before.reviewed);
    if let Some(run) = push.run.as_ref().filter(|run| !is_repeat && revisions(&run.spec) != before.started_by_hand) {
        create::create(tx, run);
    }
    let (pushed, pushed_digest, reviewed) = (Some(push.revision.clone()), push.digest.clone(), push.reviewed.clone());
    change_cursor(tx, followed, |cursor| *cursor = Cursor { pushed, pushed_digest, reviewed, ..Cursor::default() });
}

fn revisions(spec: &RunSpec) -> Vec<String> {
    let sources = [&spec.sources.primary].into_iter().chain(spec.sources.others.values());
    sources.map(|source| source.commit.revision.clone()).collect()
}

/// Lets a whole run that a person starts count as the run of its ref, if no poll has seen that yet. The poll's run would
/// come later, and would replace the person's inputs with the defaults.
pub fn note_manual_start(tx: &mut Transaction, new: &NewRun) {
    let (spec, followed) = (&new.spec, FollowedRef::branch(&new.pipeline));
    if new.plan.is_err() || new.options.only.is_some() || !spec.scope.is_default() {
        return;
    }
    if spec.trigger.name != PUSH_TRIGGER {
        return refs::note_manual_start(tx, &new.pipeline, spec);
    }
    if !spec.inputs.is_empty()
        && !new.options.is_off_head
        && cursor(tx, followed).pushed.as_deref() != Some(spec.revision())
    {
        change_cursor(tx, followed, |cursor| cursor.started_by_hand = revisions(spec));
    }
}

/// Records that the source is readable but lacks the registered branch or object. That is normal before the first push,
/// so it appears in `status` and sends no notice.
pub fn note_missing_head(tx: &mut Transaction, followed: FollowedRef, source: &Source) {
    let Settings { location, branch, .. } = source.spec.settings();
    let head = branch.map_or(location.clone(), |branch| format!("the branch {branch} of {location}"));
    // `serve` reports a missing branch itself, and no other command on a laptop follows a branch.
    let missing_head = (!source.spec.is_local()).then_some(head);
    note_readable(tx, followed, missing_head);
}

/// Ends an outage. `missing_head` describes the branch or object, if the source lacks it.
pub fn note_readable(tx: &mut Transaction, followed: FollowedRef, missing_head: Option<String>) {
    change_cursor(tx, followed, |it| (it.source_error, it.source_outage, it.missing_head) = (None, None, missing_head));
}

/// Records why the source cannot be read, notifies subscribers once, and schedules the next try. `asked` is the time at
/// which the source's host said to try again, if it gave one.
pub fn note_unreadable(tx: &mut Transaction, followed: FollowedRef, fault: &Fault, asked: Option<Timestamp>) {
    let (pipeline, now, cursor) = (followed.pipeline, tx.now, cursor(tx, followed));
    let begun = SourceOutage { since: now, notified: cursor.source_error.is_some(), retry_at: None };
    let mut outage = cursor.source_outage.unwrap_or(begun);
    let (error, lasted) = (shorten(&fault.message, 2_000), now - outage.since);
    if !outage.notified && (fault.needs_a_person() || lasted >= NOTIFY_AFTER) {
        journal::notify_source_unreadable(tx, pipeline, what_is_stopped(&cursor, followed), &error);
        outage.notified = true;
    }
    outage.retry_at = matches!(fault.kind, FaultKind::Waiting(_))
        .then(|| asked.filter(|&at| at > now).map_or(now + MIN_PAUSE, |at| at.min(now + MAX_PAUSE)));
    let soon = (!fault.needs_a_person() && lasted < LAST_RETRY).then(|| now + lasted.max(FIRST_RETRY));
    if let Some(at) = outage.retry_at.or(soon) {
        tx.wake(Wake::Source { pipeline: pipeline.to_owned() }, at);
    }
    change_cursor(tx, followed, |cursor| (cursor.source_error, cursor.source_outage) = (Some(error), Some(outage)));
}

fn what_is_stopped(cursor: &Cursor, followed: FollowedRef) -> &'static str {
    match &cursor.reviewed {
        _ if followed == FollowedRef::pull_requests(followed.pipeline) => "pull requests may start no run",
        _ if followed.trigger != PUSH_TRIGGER => "tags, other branches and schedules may start no run",
        Some(reviewed) if !reviewed.triggering.triggers.is_empty() => "pushes start no run, and other triggers may not",
        _ => "pushes start no run",
    }
}

/// Returns the warnings about the source that `status` shows.
pub fn warnings(tx: &mut Transaction, pipeline: &str) -> Vec<String> {
    let branch = FollowedRef::branch(pipeline);
    let of_branch = cursor(tx, branch);
    let others = [FollowedRef::other_triggers(pipeline), FollowedRef::pull_requests(pipeline)];
    let others = others.into_iter().filter(|_| of_branch.reviewed.is_some());
    let of_others = others.filter_map(|followed| warning(&cursor(tx, followed), followed));
    warning(&of_branch, branch).into_iter().chain(of_others).collect()
}

fn warning(cursor: &Cursor, followed: FollowedRef) -> Option<String> {
    let Some(error) = &cursor.source_error else {
        return cursor.missing_head.as_ref().map(|head| format!("nothing is released until {head} exists"));
    };
    let when = match cursor.source_outage {
        Some(SourceOutage { since, retry_at: Some(at), .. }) => format!(" (since {since}; the next try is at {at})"),
        Some(SourceOutage { since, .. }) => format!(" (since {since})"),
        None => String::new(),
    };
    Some(format!("{}, as the source cannot be read{when}: {error}", what_is_stopped(cursor, followed)))
}
