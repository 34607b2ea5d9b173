//! The record that holds all the freezes of one pipeline.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use serde::{Deserialize, Serialize};

use super::{Series, is_default};
use crate::hint::SCOPE;
use crate::registration::PUSH_TRIGGER;
use crate::time::{Timestamp, rfc3339};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Freezes {
    /// A counter that rises with every change, which tells a paused run to check again.
    pub serial: u64,
    pub list: Vec<Freeze>,
    /// The newest manual rollbacks, which are kept after their freezes are lifted. They are stored here because every
    /// lane reads this record before it begins.
    pub undone: Vec<UndoneRuns>,
    /// Whether a run of a series other than the default has begun. It is stored here for the same reason, so that a
    /// pipeline with only the `push` trigger reads and writes nothing for the sake of other triggers.
    #[serde(skip_serializing_if = "is_default")]
    pub has_several_series: bool,
}

/// The range of one series' runs whose release to a stage or a lane a person has rolled back.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UndoneRuns {
    pub lane: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub series: Series,
    pub runs: RangeInclusive<u64>,
    pub rollback: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Freeze {
    /// The freeze's number within its pipeline. It is 0 in formats 1 and 2, which kept one freeze for each lane.
    #[serde(default)]
    pub id: u64,
    /// The name of a stage or a lane, or `None` for the whole pipeline.
    pub lane: Option<String>,
    pub by: String,
    pub reason: Option<String>,
    #[serde(with = "rfc3339")]
    pub since: Timestamp,
    /// The number of the rollback run that made the freeze, if one did.
    pub rollback: Option<u64>,
    /// The triggers whose runs had the stage or the lane when it was frozen. It is empty if only `push` had it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub triggers: BTreeSet<String>,
}

/// Returns whether the stage, lane or step `id` is `outer` or a part of it.
pub fn is_within(id: &str, outer: &str) -> bool {
    id.strip_prefix(outer).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}

impl Freeze {
    /// Returns whether the trigger's runs had the stage or the lane when it was frozen.
    pub fn was_known_to(&self, trigger: &str) -> bool {
        self.triggers.contains(trigger) || (self.triggers.is_empty() && trigger == PUSH_TRIGGER)
    }

    pub fn covers(&self, lane: &str) -> bool {
        self.lane.as_deref().is_none_or(|frozen| is_within(lane, frozen))
    }

    /// Says who froze what, when and why, and then gives the command that lifts the freeze.
    pub fn describe(&self) -> String {
        let what = self.lane.as_deref().unwrap_or("the whole pipeline");
        let how = self.rollback.map(|run| format!(" with a rollback (run {run})")).unwrap_or_default();
        let why = self.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let (by, since, arguments) = (&self.by, self.since, self.unfreeze_arguments());
        format!("{by} froze {what}{how} at {since}{why}; `towpath {arguments}{SCOPE}` lifts that")
    }

    /// Returns the arguments of the command that lifts this freeze. They name its id, so they never lift a later
    /// freeze.
    pub fn unfreeze_arguments(&self) -> String {
        let lane = self.lane.as_ref().map(|lane| format!(" {lane}")).unwrap_or_default();
        format!("unfreeze{lane} --id {}", self.id)
    }
}

impl Freezes {
    /// Returns the first freeze that covers the lane.
    pub fn covering(&self, lane: &str) -> Option<&Freeze> {
        self.list.iter().find(|freeze| freeze.covers(lane))
    }
}
