//! The options that make a run differ from executing every lane of its plan once.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{IndexSet, is_default};
use crate::plan::{LaneIx, Plan, StageIx};
use crate::state::write_stored_name;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunOptions {
    /// Whether every lane runs, so that none is skipped as unchanged.
    pub all: bool,
    /// The steps to run, if `--only` was given. The others are `skipped: NotSelected`.
    pub only: Option<IndexSet>,
    pub overrides: BTreeSet<Override>,
    pub reason: Option<String>,
    pub rollback: Option<Rollback>,
    /// Whether a person named a revision that was not the branch's head.
    #[serde(skip_serializing_if = "is_default")]
    pub is_off_head: bool,
    /// The stages that run despite their `paths`, because a later stage needs their build of this revision.
    #[serde(skip_serializing_if = "is_default")]
    pub rebuilt: IndexSet,
    /// A run number. A lane that no run has locked since that run may have had another name in between, under which its
    /// target changed.
    #[serde(skip_serializing_if = "is_default")]
    pub renamed_since: u64,
    /// Whether the run is of a `branch` trigger, each of whose branches is a [series](super::Series) of its own.
    #[serde(skip_serializing_if = "is_default")]
    pub is_for_branch: bool,
    /// Whether the run is of a pull request from a fork. The run's last status may outlive the pull request's record.
    #[serde(skip_serializing_if = "is_default")]
    pub is_for_fork: bool,
}

/// A check that a hotfix may bypass.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Override {
    Freeze,
    Window,
    Bake,
    /// Content that a rollback removed may be released again.
    Rollback,
    /// A lane that a false `if` cut short counts as passed.
    If,
    /// The commit need not be on the watched branch.
    Branch,
    /// `--only` may leave out a build even though the revision has not been built.
    Build,
}

impl fmt::Display for Override {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_stored_name(self, f)
    }
}

/// Makes a run a rollback. The run has the plan and the sources of run `to`, and consists only of `lanes`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rollback {
    pub to: u64,
    /// The newest run that had deployed to those lanes. The rollback skips a lane that has since received a newer run.
    pub undoes: u64,
    /// The number of the last [turn](super::Turn) that any run had had in those lanes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub turn: u64,
    pub stage: StageIx,
    pub lanes: IndexSet,
    /// Whether `on-failure` created the rollback.
    pub automatic: bool,
}

impl RunOptions {
    /// Returns whether the run bypasses the check. A rollback bypasses all of them.
    pub fn bypasses(&self, what: Override) -> bool {
        self.rollback.is_some() || self.overrides.contains(&what)
    }

    /// Returns whether every step of the lane is part of the run.
    pub fn covers(&self, plan: &Plan, lane: LaneIx) -> bool {
        self.has_lane(lane) && self.only.as_ref().is_none_or(|steps| steps.contains_all(&plan.lanes[lane].steps))
    }

    /// Returns whether the lane exists in the run. Only a rollback lacks lanes of its plan.
    pub fn has_lane(&self, lane: LaneIx) -> bool {
        self.rollback.as_ref().is_none_or(|rollback| rollback.lanes.contains(lane))
    }

    /// Lists the overrides for a message, as in `freeze, bake`.
    pub fn overridden(&self) -> String {
        self.overrides.iter().map(Override::to_string).collect::<Vec<_>>().join(", ")
    }
}
