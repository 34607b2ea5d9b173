//! Counts which faults, actions and outcomes really occurred. A check proves nothing about a case that never did.

use std::collections::BTreeMap;
use std::fmt;

/// The cases that must each occur at least once over the usual seeds.
const EXPECTED: &[&str] = &[
    "a crash after a blob",
    "a crash after a commit",
    "a crash after a message",
    "a crash after a start",
    "a crash after a timer",
    "a crash between calls",
    "a lost reply to a blob",
    "a lost reply to a commit",
    "a lost reply to a message",
    "a lost reply to a start",
    "a lost reply to a timer",
    "a failed call",
    "a throttled call",
    "a stalled driver",
    "a race lost at a commit",
    "a read that showed half of a commit",
    "a wake-up lost",
    "a wake-up doubled",
    "a wake-up delayed",
    "a wake-up overtaken",
    "an event lost",
    "a storm with every event lost",
    "a turn on a clock over 10s off",
    "someone pushes",
    "someone pushes while a run is under way",
    "someone pushes an old commit",
    "someone pushes a revert",
    "someone edits the pipeline",
    "someone pushes a tag",
    "someone pushes a hotfix",
    "someone merges a hotfix",
    "someone opens a pull request",
    "someone updates a pull request",
    "someone closes a pull request",
    "someone reopens a pull request",
    "a run for a tag",
    "a run for a schedule",
    "a run for a pull_request",
    "a run for a teardown",
    "an operation after a newer run of another trigger",
    "an operation that removes another trigger's commits",
    "a lane that began again after another trigger's turn",
    "a rollback to another trigger's release",
    "a closed pull request that had runs",
    "a pull request's operation that was stopped",
    "a pull request's operation in a stage that pushes have too",
    "someone starts a run",
    "someone starts some lanes only",
    "someone overrides",
    "someone retries",
    "someone rolls back",
    "someone rolls back to a named run",
    "someone freezes",
    "someone unfreezes",
    "an operation repeated by a retry",
    "an operation of a rollback by hand",
    "an operation of an automatic rollback",
    "an operation of an override in a held lane",
    "an operation on a reused artifact",
    "a step skipped by its paths",
    "an operation after a lane that a var turned off",
    "an operation after a lane whose plan was empty",
    "an operation after an optional step that was skipped",
    "an empty plan after a failure",
    "a run that came back with removed content",
    "removed content released by an override",
    "a run that deployed a quick lane and lost the slow one",
    "a run that waits for an older run's tests",
    "a test whose target another run changed",
    "a status at rest: waiting: Frozen",
    "a status at rest: waiting: Window",
    "a step: skipped: NotSelected",
    "someone approves by link",
    "someone approves by command",
    "someone rejects",
    "someone cancels: Drain",
    "someone cancels: Stop",
    "someone cancels: Abandon",
    "a stale page is refused",
    "a stranger is refused",
    "a restart",
    "an operation claimed early, as on a laptop",
    "a second attempt",
    "an operation in a protected account",
    "an operation that destroys data",
    "a rollback that asks to destroy data",
    "a status at rest: running",
    "a status at rest: waiting: Approval",
    "a status at rest: waiting: Turn",
    "a status at rest: waiting: Capacity",
    "a status at rest: error: MissingResource",
    "a step: failed: CommandFailed",
    "a step: failed: Expired",
    "a step: failed: GaveUp",
    "a step: failed: Rejected",
    "a step: failed: TimedOut",
    "a step: skipped: ConditionFalse",
    "a step: skipped: Halted",
    "a step: skipped: NeedsAws",
    "a step: skipped: RolledBack",
    "a step: skipped: Superseded",
    "a step: skipped: Unchanged",
    "a step: skipped: UpstreamFailed",
    "a step: skipped: UpstreamSkipped",
    "a run: cancelled",
    "a run: failed",
    "a run: incomplete",
    "a run: partially_succeeded",
    "a run: succeeded",
    "a run: superseded",
];

#[derive(Default)]
pub struct Coverage(BTreeMap<String, usize>);

impl Coverage {
    pub fn add(&mut self, what: impl fmt::Display, count: usize) {
        if count > 0 {
            *self.0.entry(what.to_string()).or_default() += count;
        }
    }

    pub fn merge(&mut self, other: Coverage) {
        other.0.into_iter().for_each(|(what, count)| self.add(what, count));
    }

    pub fn has(&self, what: &str) -> bool {
        self.0.contains_key(what)
    }

    pub fn missing(&self) -> Vec<&'static str> {
        EXPECTED.iter().copied().filter(|what| !self.has(what)).collect()
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(f, "{count:>10}  {what}"))
    }
}
