//! The records that the runs of one pipeline share, and those that lead from a link or an event to a run.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Cursor, is_default};
use crate::task::RunId;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PipelineRecord {
    /// The highest run number in use. All scopes take their numbers from this one counter.
    pub last_run: u64,
    /// The runs of all scopes that have not ended.
    pub active: BTreeSet<u64>,
    /// The newest run of the default scope. It is stored only while the pipeline's last run has another scope.
    #[serde(skip_serializing_if = "is_default")]
    last_default_run: Option<u64>,
    /// The lane names of the default scope.
    #[serde(flatten)]
    pub lanes: LaneNames,
    /// The registered branch's cursor, as earlier releases stored it. It is cleared when that cursor next changes.
    #[serde(flatten)]
    pub old_cursor: Cursor,
}

/// What the runs of one scope share, apart from their lanes and stages. The default scope's is stored within the
/// [`PipelineRecord`]. Read either through [`crate::decide::create::scope_record`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ScopeRecord {
    /// The newest run of the scope, or 0.
    pub last_run: u64,
    #[serde(flatten)]
    pub lanes: LaneNames,
}

impl PipelineRecord {
    pub fn default_scope(&self) -> ScopeRecord {
        ScopeRecord { last_run: self.last_default_run.unwrap_or(self.last_run), lanes: self.lanes.clone() }
    }

    /// Counts a new run, and stores what the default scope's record is with that run.
    pub(crate) fn add_run(&mut self, number: u64, default_scope: ScopeRecord) {
        self.last_default_run = Some(default_scope.last_run).filter(|&last| last != number);
        (self.last_run, self.lanes) = (number, default_scope.lanes);
    }
}

/// Tracks when the set of a scope's lanes has changed, because a lane may then have been renamed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LaneNames {
    /// The digest of the lane names in the newest release.
    lane_names: Option<String>,
    /// The last two runs in which the lane names changed, the older one first.
    lane_changes: [u64; 2],
}

fn digest_of_names<'a>(ids: impl Iterator<Item = &'a str>) -> String {
    super::digest(Vec::from_iter(BTreeSet::from_iter(ids)).join(" "))[..16].to_owned()
}

impl LaneNames {
    /// Records the lane names of the new run `number`. Returns the run since which a lane may have left the pipeline
    /// file and come back. That takes two changes, so it is the run of the change before the last.
    pub fn note<'a>(&mut self, number: u64, ids: impl Iterator<Item = &'a str>) -> u64 {
        let names = digest_of_names(ids);
        if self.lane_names.replace(names.clone()).is_some_and(|earlier| earlier != names) {
            self.lane_changes = [self.lane_changes[1], number];
        }
        self.renamed_since()
    }

    /// Returns whether these are the lane names of the newest release.
    pub fn are<'a>(&self, ids: impl Iterator<Item = &'a str>) -> bool {
        self.lane_names == Some(digest_of_names(ids))
    }

    pub fn renamed_since(&self) -> u64 {
        self.lane_changes[0]
    }

    /// Makes the runs from `next_run` on treat every lane as one that left the pipeline file and came back.
    pub fn note_absence(&mut self, next_run: u64) {
        self.lane_changes = [next_run; 2];
    }
}

/// The record that all runs of one scope share for a stage.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StageRecord {
    /// The `max-parallel` slots in use, each as a run and a lane id.
    pub slots: BTreeSet<(u64, String)>,
    /// The runs with a lane that waits only for a slot.
    #[serde(rename = "wanting")]
    pub waiting: BTreeSet<u64>,
    /// The waiting runs that go first: rollbacks and hotfixes.
    pub urgent: BTreeSet<u64>,
    /// The runs that have begun the stage and have not been superseded in any of its lanes.
    pub intact: BTreeSet<u64>,
    /// The intact run that goes before newer runs in the stage's lanes.
    pub precedence: Option<u64>,
    /// The run that the last rollback of the whole stage undid. It may begin no more of the stage's lanes.
    pub undone: u64,
    /// The number of that rollback's run.
    pub undone_by: u64,
    /// How many [turns](super::Turn) runs have had in the stage's lanes.
    #[serde(skip_serializing_if = "is_default")]
    pub turns: u64,
}

/// An approval link, which lets one approver vote on one stage of one run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub run: RunId,
    pub stage: String,
    /// The approver, or `None` for an approval that names no approvers.
    pub approver: Option<String>,
}

/// The step that started an operation. An event from a service names only the operation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    pub run: RunId,
    pub step: String,
}
