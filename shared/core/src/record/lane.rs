//! The record that all runs share for a lane: its lock, its queue, and what has been deployed to it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Composition, Marks, RemovedRelease, Series, Turn, is_default};
use crate::text::some_of;
use crate::time::Timestamp;

/// How many successes before the last one a lane keeps as rollback targets.
pub const EARLIER_SUCCESSES: usize = 10;
/// How many rolled-back contents a lane remembers. The limit keeps its record small.
const MAX_REMOVED: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LaneRecord {
    /// The run that holds the lane lock.
    pub holder: Option<u64>,
    /// This field and the next two are the [`Marks`] of the default series. Read them through [`LaneRecord::marks`].
    #[serde(rename = "mark")]
    pub highest_run: u64,
    pub undone: u64,
    pub approved: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) other_marks: BTreeMap<Series, Marks>,
    /// The series of the run that locked the lane last, not counting rollbacks.
    #[serde(skip_serializing_if = "is_default")]
    pub last_series: Series,
    /// Read this through [`LaneRecord::series_of`].
    #[serde(skip_serializing_if = "is_default")]
    pub(super) series: BTreeMap<u64, Series>,
    /// The lane queue: the runs with a step that waits for the lock.
    pub waiting: BTreeSet<u64>,
    /// The waiting runs that go first: rollbacks, and hotfixes that override a freeze or a window.
    pub urgent: BTreeSet<u64>,
    /// The runs that would be in the queue if a freeze or a window did not hold them. A holder never yields to them.
    pub paused: BTreeSet<u64>,
    /// The runs that have reached an approval in this lane.
    #[serde(rename = "asking")]
    pub awaiting_approval: BTreeSet<u64>,
    /// The rollbacks that have reached an approval here. Any run that locks the lane may make them pointless.
    #[serde(rename = "asking_back")]
    pub rollbacks_awaiting_approval: BTreeSet<u64>,
    pub last_success: Option<LaneSuccess>,
    /// The successes before the last, oldest first. It has one for each content, and none that was rolled back.
    pub earlier: Vec<LaneSuccess>,
    /// The releases that rollbacks have removed from the lane, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub removed: Vec<RemovedRelease>,
    /// The ids of the steps whose deployments no rollback could replace, each with its run. The next release clears
    /// them.
    #[serde(skip_serializing_if = "is_default")]
    pub left_behind: BTreeMap<String, u64>,
    /// The run that last failed after its plan step, in a `parallel` lane. Such a lane stores nothing else.
    #[serde(skip_serializing_if = "is_default")]
    pub failed_unlocked: Option<u64>,
    /// Read this through [`LaneRecord::contents`], which also handles format 1.
    #[serde(rename = "present")]
    last_begun: Option<LaneContents>,
}

/// One run's success in a lane.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LaneSuccess {
    pub run: u64,
    pub revision: String,
    pub at: Option<Timestamp>,
    /// The lane's fingerprint. It is set only if the stage had `paths` and every step ran and succeeded.
    pub fingerprint: Option<String>,
    /// Read this through [`LaneSuccess::content`], which also handles formats 1 and 2.
    #[serde(skip_serializing_if = "is_default")]
    pub content: Option<String>,
    #[serde(rename = "makeup", skip_serializing_if = "is_default")]
    pub composition: Option<Composition>,
    /// The digest of the lane's own files and steps. It is set only if the revision's name ties the lane to other
    /// lanes.
    #[serde(skip_serializing_if = "is_default")]
    pub definition: Option<String>,
    /// The names of the steps that a false `if` skipped.
    #[serde(skip_serializing_if = "is_default")]
    pub skipped: BTreeSet<String>,
    /// Whether a rollback to this run would skip those steps too.
    #[serde(skip_serializing_if = "is_default")]
    pub skips_again: bool,
    /// Whether the lane's plan step found no work, so that the lane still holds what the previous success deployed.
    #[serde(skip_serializing_if = "is_default")]
    pub was_idle: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub turn: Turn,
}

impl LaneSuccess {
    /// Returns the digest of everything that the lane took. Formats 1 and 2 have at most a fingerprint, which is the
    /// same digest.
    pub fn content(&self) -> Option<&String> {
        self.content.as_ref().or(self.fingerprint.as_ref())
    }

    /// Returns whether the success has this content. An unknown content equals no other.
    pub fn has(&self, content: Option<&String>) -> bool {
        content.is_some() && self.content() == content
    }

    fn is_removed_by(&self, removed: &RemovedRelease) -> bool {
        removed.matches(self.content(), self.composition.as_ref())
    }
}

/// What is deployed in the lane now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LaneContents {
    /// The run that last began to deploy. During a rollback, and after a failed one, it is still the run being undone.
    pub run: u64,
    /// Whether the lane holds its last success, and nothing has touched the lane since.
    #[serde(rename = "whole")]
    pub is_complete: bool,
    /// The fingerprint that the lane will have if its holder succeeds. It is set only while the lane is incomplete.
    #[serde(rename = "coming")]
    pub expected_fingerprint: Option<String>,
    /// The content that the lane will have if its holder succeeds. It is set only while the lane is incomplete.
    #[serde(skip_serializing_if = "is_default")]
    pub content: Option<String>,
    /// The composition of `content`.
    #[serde(rename = "makeup", skip_serializing_if = "is_default")]
    pub composition: Option<Composition>,
    /// The revision of `run`. It is set only while the lane is incomplete.
    #[serde(skip_serializing_if = "is_default")]
    pub revision: Option<String>,
    /// Whether only plan steps have run since the lane was last complete.
    #[serde(skip_serializing_if = "is_default")]
    pub only_planned: bool,
    /// The rollback that has begun here and has not succeeded.
    #[serde(skip_serializing_if = "is_default")]
    pub rollback: Option<u64>,
    /// The turn of `run`.
    #[serde(skip_serializing_if = "is_default")]
    pub turn: Turn,
}

impl LaneRecord {
    /// Returns the newer run of the series that has locked the lane or been approved in it, which supersedes the
    /// approvals of `run`.
    pub fn superseding_run(&self, run: u64, series: &Series) -> Option<u64> {
        let marks = self.marks(series);
        Some(marks.highest_run.max(marks.approved)).filter(|&newest| newest > run && self.holder != Some(run))
    }

    /// Returns what is deployed in the lane, or `None` if no run has ever begun it.
    pub fn contents(&self) -> Option<LaneContents> {
        // Format 1 stored only the highest run, so the contents are derived from that.
        let is_complete =
            self.last_success.as_ref().is_some_and(|last| last.run == self.highest_run) && self.holder.is_none();
        let derived = LaneContents { run: self.highest_run, is_complete, ..LaneContents::default() };
        self.last_begun.clone().or((self.highest_run > 0).then_some(derived))
    }

    /// Returns the lane's successes, newest first.
    pub fn successes(&self) -> impl Iterator<Item = &LaneSuccess> {
        self.last_success.iter().chain(self.earlier.iter().rev())
    }

    /// Returns the successes from before `run` deployed, newest first. `run` is the lane's last run, or has succeeded.
    pub fn successes_before(&self, run: u64) -> impl Iterator<Item = &LaneSuccess> {
        self.successes().skip(self.successes().position(|success| success.run == run).map_or(0, |at| at + 1))
    }

    /// Returns the runs that have deployed since the success of run `to`, each with its series, newest first.
    pub fn runs_since(&self, to: u64) -> impl Iterator<Item = (u64, Series)> {
        let successes = self.successes().map(|success| (success.run, success.turn.series.clone()));
        let contents = self.contents().map(|contents| (contents.run, contents.turn.series));
        contents.into_iter().chain(successes).take_while(move |(run, _)| *run != to)
    }

    /// Returns the runs that a skip or a rollback of the lane can refer to. Retention must keep them.
    pub fn runs_in_use(&self) -> impl Iterator<Item = u64> {
        self.successes().map(|success| success.run)
    }

    /// Returns the last success, if the lane still holds exactly that success and it has this fingerprint.
    pub fn holds(&self, fingerprint: &str) -> Option<&LaneSuccess> {
        let is_complete = self.last_begun.as_ref().is_some_and(|contents| contents.is_complete);
        self.last_success.as_ref().filter(|last| is_complete && last.fingerprint.as_deref() == Some(fingerprint))
    }

    /// Returns whether the lane will have this fingerprint if its holder succeeds.
    pub fn is_getting(&self, fingerprint: &str) -> bool {
        self.holder.is_some()
            && self.last_begun.as_ref().is_some_and(|it| it.expected_fingerprint.as_deref() == Some(fingerprint))
    }

    /// Returns the run that may have left a partial release in the lane.
    pub fn unfinished(&self) -> Option<u64> {
        self.contents().filter(|contents| !contents.is_complete && !contents.only_planned).map(|contents| contents.run)
    }

    /// Returns the run whose deployment a rollback would undo, with its content if that is known.
    pub fn to_undo(&self) -> Option<(u64, Option<String>)> {
        let contents = self.contents()?;
        let deployed = self.successes().find(|success| !success.was_idle).or(self.last_success.as_ref());
        Some(match deployed.filter(|_| contents.is_complete) {
            Some(success) => (success.run, success.content().cloned()),
            // After a failed rollback, the stored content is that of the rollback's target, which must stay a target.
            None => (contents.run, contents.content.filter(|_| contents.rollback.is_none())),
        })
    }

    /// Returns the successes that a rollback can restore, best first. After a success, these are the ones with
    /// different content. After a failure, those with the same content follow, since deploying it again repairs the
    /// lane.
    pub fn rollback_targets(&self) -> Vec<&LaneSuccess> {
        let Some((undone, content)) = self.to_undo() else { return Vec::new() };
        let earlier = self.successes_before(undone).filter(|success| self.removal_of(success).is_none());
        let (same, mut other): (Vec<_>, Vec<_>) = earlier.partition(|success| success.has(content.as_ref()));
        // A release that has the same sources or deploys the same things probably has the same fault, so it sorts last.
        let own = self.successes().find(|success| success.run == undone).map(|success| success.composition.clone());
        let composition =
            own.unwrap_or_else(|| self.contents().filter(|contents| contents.rollback.is_none())?.composition);
        other.sort_by_key(|success| Composition::is_alike(success.composition.as_ref(), composition.as_ref()));
        other.extend(same.into_iter().filter(|_| self.contents().is_some_and(|contents| !contents.is_complete)));
        other
    }

    /// Returns the best of the [`LaneRecord::rollback_targets`].
    pub fn success_before(&self) -> Option<&LaneSuccess> {
        self.rollback_targets().first().copied()
    }

    /// Lists the steps that a rollback left deployed, as in `prod.api of run 2`.
    pub fn describe_left_behind(&self) -> Option<String> {
        let steps: Vec<_> = self.left_behind.iter().map(|(id, run)| format!("{id} of run {run}")).collect();
        (!steps.is_empty()).then(|| some_of(&steps, steps.len()))
    }

    pub fn removal_of(&self, success: &LaneSuccess) -> Option<&RemovedRelease> {
        self.removed.iter().find(|removed| success.is_removed_by(removed))
    }

    /// Records that a run begins to deploy. A second pass discards the success of its first pass, since it may still
    /// fail.
    pub fn begin(&mut self, contents: LaneContents) {
        if self.last_success.as_ref().is_some_and(|last| last.run == contents.run) {
            self.last_success = self.earlier.pop();
        }
        self.earlier.retain(|earlier| earlier.run != contents.run);
        self.last_begun = Some(contents);
    }

    /// Records that the lane's holder has started a step that may change what is deployed.
    pub fn go_past_plan(&mut self) {
        self.last_begun.iter_mut().for_each(|contents| contents.only_planned = false);
    }

    /// Records a success, and trims the earlier successes to their limit.
    pub fn succeed(&mut self, released: LaneSuccess) {
        let (run, turn) = (released.run, released.turn.clone());
        let begun = self.last_begun.replace(LaneContents { run, turn, is_complete: true, ..LaneContents::default() });
        let is_release = begun.is_none_or(|begun| begun.rollback.is_none());
        self.removed.retain(|removed| !released.is_removed_by(removed));
        // A later release has either changed those files or been requested by a person, so the files are no longer
        // evidence. A rehearsal proves nothing about what ran on AWS, nor the reverse.
        let elsewhere = released.composition.as_ref().is_some_and(|composition| composition.elsewhere);
        let settled = self.removed.iter_mut().filter(|it| is_release && it.composition.elsewhere == elsewhere);
        settled.for_each(|removed| removed.changed.clear());
        if let Some(last) = self.last_success.take().filter(|last| last.run != released.run) {
            let repeats = |older: &LaneSuccess| older.has(last.content()) && last.skipped.is_subset(&older.skipped);
            self.earlier.retain(|older| !repeats(older));
            self.earlier.push(last);
        }
        // An earlier success with the new content is kept but not counted, because a second pass may discard the new
        // one.
        let counts = |success: &&LaneSuccess| !success.has(released.content());
        while self.earlier.iter().filter(counts).count() > EARLIER_SUCCESSES {
            let at = self.least_useful(&released);
            self.earlier.remove(at);
        }
        self.last_success = Some(released);
    }

    /// Returns the index of the earlier success to discard first. Runs that deployed nothing new must not displace
    /// those that did.
    fn least_useful(&self, newest: &LaneSuccess) -> usize {
        let next = self.earlier.iter().skip(1).chain([newest]);
        let is_repeated = |(success, next): (&LaneSuccess, &LaneSuccess)| {
            Composition::is_alike(success.composition.as_ref(), next.composition.as_ref())
                && next.skipped.is_subset(&success.skipped)
        };
        let idle = self.earlier.iter().position(|success| success.was_idle);
        let last_whole = self.earlier.iter().rposition(|success| success.skipped.is_empty());
        idle.or(self.earlier.iter().zip(next).position(is_repeated)).unwrap_or(usize::from(last_whole == Some(0)))
    }

    /// Records that a rollback begins. It discards every success after run `to` and remembers their contents as
    /// removed, so that none counts as good again even if the rollback fails.
    pub fn begin_rollback(&mut self, rollback: u64, to: u64) {
        let contents = self.contents().unwrap_or_default();
        let success = self.successes().find(|success| success.run == contents.run);
        let revision = contents.revision.or(success.map(|success| success.revision.clone()));
        let mut undone =
            vec![(contents.run, contents.content.filter(|_| contents.rollback.is_none()), contents.composition)];
        while let Some(last) = self.last_success.clone().filter(|last| last.run != to) {
            undone.push((last.run, last.content().cloned(), last.composition));
            self.last_success = self.earlier.pop();
        }
        let target = self.last_success.clone().unwrap_or_default();
        for (run, content, composition) in undone.into_iter().rev() {
            let Some(content) = content.filter(|content| !target.has(Some(content))) else { continue };
            self.removed.retain(|removed| removed.content != content);
            let removed = RemovedRelease { content, run, rollback, ..RemovedRelease::default() };
            self.removed.push(removed.with_composition(composition.as_ref(), target.composition.as_ref()));
        }
        self.removed.drain(..self.removed.len().saturating_sub(MAX_REMOVED));
        self.undo_runs();
        self.last_begun = Some(LaneContents {
            run: contents.run,
            content: target.content().cloned(),
            composition: target.composition,
            expected_fingerprint: target.fingerprint,
            revision,
            rollback: Some(rollback),
            turn: contents.turn,
            ..LaneContents::default()
        });
    }
}
