//! The records of one run, except those of its steps. Apart from [`RunSignal`] and [`ApprovalNotification`], they are
//! written only in a commit that also writes the [`RunRecord`].

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Composition, IndexSet, OpenedAccounts, RemovedRelease, Replacing, RunOptions, RunSpec, Work, is_default};
use crate::approval::Vote;
use crate::plan::StageIx;
use crate::state::{RunState, StepState, WaitReason};
use crate::task::RunId;
use crate::time::Timestamp;

/// The main record of a run: what it releases, its state, and the work that its coordinator has left to do.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunRecord {
    pub run: RunId,
    #[serde(flatten)]
    pub spec: RunSpec,
    /// A random value that goes into tokens, so that runs with the same number on two laptops never share a build.
    pub nonce: String,
    /// The digest of the plan, or `None` if the pipeline file was invalid.
    pub plan: Option<String>,
    pub auto_approve: bool,
    pub started: Timestamp,
    pub state: RunState,
    pub since: Timestamp,
    pub message: String,
    /// How often a self-update has restarted the run, which is also the current pass. Records of an earlier pass read
    /// as new.
    pub restarts: u32,
    /// Whether the self-update step has ended for good, so that no second pass can follow.
    pub updated: bool,
    /// The lanes that stay locked for a possible second pass.
    pub held: IndexSet,
    pub cancel: Option<CancelMode>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub cancelled_by: Option<String>,
    /// The people whose approval has let a step continue.
    pub approvers: BTreeSet<String>,
    /// The protected accounts that the run may enter. It is `None` in a run stored before format 3.
    pub opened: Option<OpenedAccounts>,
    #[serde(rename = "tally")]
    pub counts: StepCounts,
    pub child_steps: usize,
    pub stages_ended: usize,
    pub ending: Ending,
    /// The remaining work of the transitions so far. It is a stack, so the last item is done first.
    pub todo: Vec<Work>,
    pub lease: Option<Lease>,
    /// How many commits have changed this record.
    pub serial: u64,
    #[serde(rename = "course", default, skip_serializing_if = "is_default")]
    pub options: RunOptions,
    /// Whether the audit trail covers the run. It does not cover a run stored in format 1, so retention keeps such a
    /// run.
    #[serde(default)]
    pub is_audited: bool,
    /// The runs whose source or artifacts this run uses. Retention keeps them as long as it keeps this run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub borrowed: BTreeSet<u64>,
    /// The rollback runs that `on-failure` has created for this run.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollbacks: Vec<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub paused: Paused,
    /// How many times the run has been retried.
    #[serde(default, skip_serializing_if = "is_default")]
    pub retries: u32,
    /// Whether a retry has recounted the lanes. All the lanes of a stage may then have ended before its needs have.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recounted: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
    /// The lanes that are running or queued. It is maintained only if some lane of the plan tests another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub active: IndexSet,
    /// The lanes at which newer runs wait for this run's tests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaited: IndexSet,
    /// Whether the run sets a commit status on the source's host.
    #[serde(default, skip_serializing_if = "is_default")]
    pub reports: bool,
}

/// The lanes that wait for a window or for the end of a freeze.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Paused {
    pub lanes: IndexSet,
    /// When the earliest of those windows opens.
    pub until: Option<Timestamp>,
    /// The serial of the freezes record at the time when the lanes were paused.
    pub freezes: u64,
}

/// How many steps are in each active state, as the coordinator last counted them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StepCounts {
    pub running: usize,
    pub waiting: usize,
    pub error: usize,
    /// The steps that keep a lane from being yielded to a newer run.
    pub busy: usize,
}

/// The facts from which the run's final state is derived.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ending {
    pub cancelled: bool,
    pub failed: bool,
    pub superseded: bool,
    pub tolerated: bool,
    /// Whether any step has succeeded.
    pub worked: bool,
    /// Why a stage did not get the whole release, although nothing failed there.
    #[serde(skip_serializing_if = "is_default")]
    pub incomplete: Option<String>,
    /// Whether `incomplete` has a cause other than a lack of AWS.
    #[serde(skip_serializing_if = "is_default")]
    pub held_back: bool,
    pub first_failure: Option<String>,
}

/// A coordinator's lease on a run. It only reduces write conflicts. Conditional writes guarantee correctness.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub holder: u64,
    pub until: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CancelMode {
    /// Starts nothing more, and lets running steps finish.
    Drain,
    /// Stops running steps, and waits until they have stopped.
    Stop,
    /// Asks running steps to stop, and does not wait.
    Abandon,
}

/// A stored request for a run's coordinator to cancel the run, or to recheck a step, a lane or a stage's slots.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunSignal {
    Cancel { mode: CancelMode, by: String },
    Step(String),
    Lane(String),
    Slots(String),
}

/// The outcome of a lane or a stage. When several apply, the one that is declared later wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Passed,
    /// Skipped because its own environment failed upstream, where the failure may be tolerated.
    Excused,
    /// Steps were skipped for lack of AWS, here or upstream.
    NeedsAws,
    /// A false `if` or an earlier rollback kept steps from running, here or upstream.
    Incomplete,
    Superseded,
    /// Skipped because of a failure that nothing tolerates.
    Blocked,
    Failed,
    /// Failed in a way that is never tolerated.
    Vetoed,
    Cancelled,
}

/// The combined result of the needs of a lane or a stage that have ended so far.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Upstream {
    pub ended: usize,
    pub worst: Outcome,
    /// The name of the need that `worst` came from. If steps were skipped there, it is a sentence that says which and
    /// why.
    #[serde(rename = "culprit")]
    pub cause: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub provenance: Provenance,
}

/// A summary of all the lanes upstream of a lane, direct or not. Each lane adds itself and passes the summary on, so
/// that no lane has to read the records of all the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    /// The newest run in which an upstream lane ran and was not skipped.
    pub ran: u64,
    /// The newest run in which an upstream lane deployed an artifact, or anything that another lane tests.
    pub deployed: u64,
    /// The sum of the lanes' content digests. A sum does not depend on the order in which the lanes end.
    pub content: u64,
    /// The sum of the lanes' [outlines](Composition::outline).
    pub outline: u64,
    /// Whether an upstream lane that builds under the revision's name was skipped as unchanged.
    pub skipped_build: bool,
}

impl Provenance {
    pub fn merge(&mut self, other: Provenance) {
        self.ran = self.ran.max(other.ran);
        self.deployed = self.deployed.max(other.deployed);
        self.content = self.content.wrapping_add(other.content);
        self.outline = self.outline.wrapping_add(other.outline);
        self.skipped_build |= other.skipped_build;
    }
}

/// The progress of one run in one lane.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LaneProgress {
    pub pass: u32,
    pub upstream: Upstream,
    /// The stages whose `tolerate` must cover the failures that excuse this lane.
    pub blamed: BTreeSet<StageIx>,
    /// Whether the run has locked the lane, or has started a step in a lane that needs no lock.
    pub begun: bool,
    /// The steps whose needs are met and that wait only for the lane.
    pub queued: IndexSet,
    pub wait: Option<Wait>,
    pub busy: usize,
    pub open_approvals: usize,
    /// The state and message for the steps that have not started, once the lane is closed.
    pub closing: Option<(StepState, String)>,
    pub steps_ended: usize,
    /// Whether a step was skipped for lack of AWS, so that the lane did not get the release.
    pub lacked_aws: bool,
    pub outcome: Outcome,
    pub ended: bool,
    /// The lane's fingerprint. It is set when the lane opens, if its stage has `paths`.
    pub fingerprint: Option<String>,
    /// Whether a step was skipped or waived, in which case the lane's success gets no fingerprint.
    pub cut_short: bool,
    /// The run whose success the lane still holds, if the lane was skipped as `Unchanged`.
    pub current_from: Option<u64>,
    pub approvers: BTreeSet<String>,
    /// Whether the lane's failed steps have been retried.
    pub retried: bool,
    /// Whether the lane had begun before a retry reset it.
    pub touched: bool,
    /// The ended steps that a retry has kept, and that have yet to be reported to their dependents again.
    pub kept: IndexSet,
    /// The digest of everything that the lane takes in this run. It is set when the lane opens.
    #[serde(skip_serializing_if = "is_default")]
    pub content: Option<String>,
    #[serde(rename = "makeup", skip_serializing_if = "is_default")]
    pub composition: Option<Composition>,
    #[serde(skip_serializing_if = "is_default")]
    pub skips: Skips,
    /// The run that had left the lane unfinished when this run locked it.
    #[serde(skip_serializing_if = "is_default")]
    pub after_failure: Option<u64>,
    /// Whether only plan steps have started, which are the steps that find out whether there is anything to do.
    #[serde(skip_serializing_if = "is_default")]
    pub only_planned: bool,
    /// The removed release that this run would bring back, and the approvals that have warned of it.
    #[serde(skip_serializing_if = "is_default")]
    pub warned: Option<(RemovedRelease, IndexSet)>,
    /// Whether the lane has begun and has lent its `max-parallel` slot to a rollback or a hotfix.
    #[serde(skip_serializing_if = "is_default")]
    pub lent_slot: bool,
    /// The ids of the steps whose own approval has been granted, and that wait to get that slot back.
    #[serde(skip_serializing_if = "is_default")]
    pub resuming: BTreeSet<String>,
    /// In a rollback, a sentence that names what the undone runs deployed and no step of this run replaces.
    #[serde(skip_serializing_if = "is_default")]
    pub left_behind: Option<String>,
    /// Whether the run has unlocked the lane midway for a run of another series. `begun` is then false again, and
    /// `touched` and `lent_slot` are true.
    #[serde(skip_serializing_if = "is_default")]
    pub lent_lock: bool,
    /// In a lane that had to begin again after it lent its lock, the time until which it does not lend the lock again.
    #[serde(skip_serializing_if = "is_default")]
    pub keeps_lock_until: Option<Timestamp>,
    #[serde(skip_serializing_if = "is_default")]
    pub replacing: Replacing,
}

/// The effects of false `if`s on one lane in one run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Skips {
    /// The names of the first few skipped steps whose work a rollback would have to undo.
    pub steps: BTreeSet<String>,
    /// The skipped steps whose dependents still run.
    pub optional: IndexSet,
    /// Whether a false `if` reads nothing from its own lane, so that it would be false again in a rollback to this run.
    pub is_lasting: bool,
    /// Why the lane holds back its dependents.
    pub holds_back: Option<String>,
    /// Why the lane holds back its dependents unless another lane of its stage passes.
    pub turned_off: Option<String>,
}

/// Why a lane's queued steps wait.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    pub reason: WaitReason,
    pub ahead: Option<u64>,
    pub message: String,
    /// Whether the wait may be long, or may depend on this run's own tests. No other run then waits for those tests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_held_up: bool,
}

impl Wait {
    pub fn new(reason: WaitReason, ahead: Option<u64>, message: String) -> Wait {
        Wait { reason, ahead, message, is_held_up: false }
    }
}

/// The progress of one run in one stage.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StageProgress {
    pub pass: u32,
    pub upstream: Upstream,
    /// The environments that a tolerated failure, here or upstream, has taken out of the run.
    pub lost: IndexSet,
    pub blamed: BTreeSet<StageIx>,
    pub begun: bool,
    pub halted: bool,
    /// The lanes that wait only for a slot.
    pub slot_queue: IndexSet,
    pub lanes_ended: usize,
    pub failures: usize,
    pub excused: usize,
    /// How many lanes that the run covers have passed with no step turned off by a var.
    pub passed: usize,
    /// How many lanes `--only` left out, wholly or in part.
    #[serde(skip_serializing_if = "is_default")]
    pub left_out: usize,
    /// The lanes that passed with a step turned off by a var.
    #[serde(skip_serializing_if = "is_default")]
    pub turned_off: IndexSet,
    /// How many lanes were skipped because a rollback had removed this content from them.
    #[serde(skip_serializing_if = "is_default")]
    pub rolled_back: usize,
    /// Which steps of the stage's lanes were skipped and why, if that holds back the stage's dependents.
    #[serde(skip_serializing_if = "is_default")]
    pub why_incomplete: Option<String>,
    /// The provenance of the stage's lanes and of everything upstream of them.
    #[serde(skip_serializing_if = "is_default")]
    pub provenance: Provenance,
    /// The worst outcome of its lanes, ignoring failures that may be tolerated. Once the stage has finished, its
    /// verdict.
    pub outcome: Outcome,
    pub finished: bool,
}

/// The last notification to one approver about one stage.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ApprovalNotification {
    /// The step that the message was about. While that step waits under `round`, the message covers later lanes too.
    pub step: String,
    pub round: u32,
    pub sent: Timestamp,
    /// Set while a process is sending a message. After this time, that process is assumed to have crashed.
    pub sending_until: Option<Timestamp>,
    /// The last reminder covers every lane whose own reminder falls due before this time.
    pub reminded_until: Timestamp,
    /// The [hazards](super::ApprovalRequest::risk_digest) that the messages have named.
    #[serde(skip_serializing_if = "is_default")]
    pub hazards: BTreeSet<String>,
}

/// The changes that one commit made to a run. It is never rewritten.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct History {
    pub time: Timestamp,
    pub entries: Vec<HistoryEntry>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HistoryEntry {
    Run { state: RunState, message: String },
    Step { id: String, state: StepState, attempt: u32, message: String },
    Votes { id: String, votes: Vec<Vote> },
}
