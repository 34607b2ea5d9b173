//! The states and reasons that status shows. The sets are closed: scripts match on them.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::json;

/// Why a step waits. Waiting is expected, and needs no repair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum WaitReason {
    Approval,
    Turn,
    Capacity,
    Busy,
    Window,
    Frozen,
    Backoff,
    Stopping,
    Comparing,
}

/// Why a step is blocked. The step continues once someone has repaired the cause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorReason {
    MissingResource,
    AccessDenied,
    NeedsRepair,
    Unreachable,
    Interrupted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SkipReason {
    Unchanged,
    UpstreamFailed,
    Superseded,
    NeedsAws,
    Halted,
    NotSelected,
    ConditionFalse,
    RolledBack,
    UpstreamSkipped,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum FailReason {
    CommandFailed,
    DeployFailed,
    Rejected,
    Expired,
    TimedOut,
    Alarm,
    GaveUp,
}

impl FailReason {
    /// Returns whether a person or an alarm refused the release. Neither `retries` nor `tolerate` may override that.
    pub fn is_veto(self) -> bool {
        matches!(self, FailReason::Rejected | FailReason::Expired | FailReason::Alarm)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", content = "reason", rename_all = "snake_case")]
pub enum StepState {
    #[default]
    Pending,
    Running,
    Waiting(WaitReason),
    Error(ErrorReason),
    Succeeded,
    Failed(FailReason),
    Skipped(SkipReason),
    Cancelled,
}

impl StepState {
    pub fn has_ended(self) -> bool {
        matches!(self, StepState::Succeeded | StepState::Failed(_) | StepState::Skipped(_) | StepState::Cancelled)
    }

    /// Returns a rank for sorting, which is lower for states that a reader needs to see first.
    pub fn urgency(self) -> u8 {
        match self {
            StepState::Failed(_) => 0,
            StepState::Error(_) => 1,
            StepState::Running => 2,
            StepState::Waiting(_) => 3,
            StepState::Cancelled => 4,
            StepState::Pending => 5,
            StepState::Succeeded => 6,
            StepState::Skipped(_) => 7,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            StepState::Pending => "pending",
            StepState::Running => "running",
            StepState::Waiting(_) => "waiting",
            StepState::Error(_) => "error",
            StepState::Succeeded => "succeeded",
            StepState::Failed(_) => "failed",
            StepState::Skipped(_) => "skipped",
            StepState::Cancelled => "cancelled",
        }
    }

    pub fn reason(self) -> Option<String> {
        match self {
            StepState::Waiting(reason) => Some(format!("{reason:?}")),
            StepState::Error(reason) => Some(format!("{reason:?}")),
            StepState::Failed(reason) => Some(format!("{reason:?}")),
            StepState::Skipped(reason) => Some(format!("{reason:?}")),
            StepState::Pending | StepState::Running | StepState::Succeeded | StepState::Cancelled => None,
        }
    }
}

/// Formats the state as `running` or `waiting: Approval`.
impl fmt::Display for StepState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.reason() {
            Some(reason) => f.pad(&format!("{}: {reason}", self.name())),
            None => f.pad(self.name()),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunState {
    #[default]
    Running,
    PartiallyRunning,
    Waiting,
    Error,
    Succeeded,
    PartiallySucceeded,
    Incomplete,
    Failed,
    Cancelled,
    Superseded,
    Skipped,
}

impl RunState {
    /// Returns the state of a run that has not ended, from the counts of its steps' states. If no step is in progress,
    /// the engine is about to start one.
    pub fn in_progress(running: usize, waiting: usize, error: usize) -> RunState {
        match (running, waiting, error) {
            (_, 0, 0) => RunState::Running,
            (1.., _, _) => RunState::PartiallyRunning,
            (0, _, 1..) => RunState::Error,
            (0, _, 0) => RunState::Waiting,
        }
    }

    pub fn has_ended(self) -> bool {
        !matches!(self, RunState::Running | RunState::PartiallyRunning | RunState::Waiting | RunState::Error)
    }

    /// Returns whether the run ended with all its work done, apart from the failures that `tolerate` allows.
    pub fn worked(self) -> bool {
        matches!(self, RunState::Succeeded | RunState::PartiallySucceeded | RunState::Skipped)
    }
}

impl fmt::Display for RunState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_stored_name(self, f)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    #[default]
    Push,
    Manual,
    Rollback,
    PullRequest,
    Tag,
    Schedule,
    /// The run removes the previews of a pull request.
    Teardown,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_stored_name(self, f)
    }
}

/// Writes the name under which a variant without fields is stored, so that people and scripts see the same name.
pub(crate) fn write_stored_name(variant: &impl Serialize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.pad(json!(variant).as_str().unwrap_or_default())
}
