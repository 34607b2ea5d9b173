//! Series of runs, and the place that each series has reached in a lane.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{LaneRecord, RunRecord, is_default};
use crate::registration::PUSH_TRIGGER;

/// How many series besides the default one a lane remembers. Each branch of a `branch` trigger adds one.
const MAX_SERIES: usize = 50;

/// The runs of one trigger, or of one branch of a `branch` trigger. A lane takes the runs of one series in order, and
/// only they supersede each other. The default series has the runs of `push`, or all the runs of a pull request.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Series(String);

impl Series {
    pub fn is_default(&self) -> bool {
        self.0.is_empty()
    }
}

/// Formats the series as `release` or `hotfix (hotfix/a)`.
impl fmt::Display for Series {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.split_once(':') {
            Some((trigger, branch)) => write!(f, "{trigger} ({branch})"),
            None => f.write_str(if self.is_default() { PUSH_TRIGGER } else { &self.0 }),
        }
    }
}

impl RunRecord {
    pub fn series(&self) -> Series {
        let trigger = &self.spec.trigger;
        match trigger.reference.as_ref().filter(|_| self.options.is_for_branch) {
            _ if trigger.name == PUSH_TRIGGER || !self.spec.scope.is_default() => Series::default(),
            Some(branch) => Series(format!("{}:{branch}", trigger.name)),
            None => Series(trigger.name.clone()),
        }
    }
}

/// How far the runs of one series have come in a lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Marks {
    /// The highest run that has locked the lane, not counting rollbacks. No lower run may enter.
    pub highest_run: u64,
    /// The highest run at the time of the last rollback. That run may not deploy here again either.
    pub undone: u64,
    /// The highest run that was approved here. It supersedes the pending approvals of lower runs.
    pub approved: u64,
}

/// Says when a run began to deploy to a lane, relative to the runs of other series. Run numbers do not tell that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Turn {
    #[serde(skip_serializing_if = "is_default")]
    pub series: Series,
    /// The stage's count of turns. It is 0 until the pipeline has had a run of a second series.
    pub number: u64,
}

impl LaneRecord {
    pub fn marks(&self, series: &Series) -> Marks {
        match series.is_default() {
            true => Marks { highest_run: self.highest_run, undone: self.undone, approved: self.approved },
            false => self.other_marks.get(series).copied().unwrap_or_default(),
        }
    }

    /// Returns every series that has marks here, with its marks.
    pub fn all_marks(&self) -> impl Iterator<Item = (Series, Marks)> {
        let others = self.other_marks.iter().map(|(series, marks)| (series.clone(), *marks));
        others.chain([(Series::default(), self.marks(&Series::default()))])
    }

    pub fn change_marks(&mut self, series: &Series, change: impl FnOnce(&mut Marks)) {
        let mut marks = self.marks(series);
        change(&mut marks);
        if series.is_default() {
            (self.highest_run, self.undone, self.approved) = (marks.highest_run, marks.undone, marks.approved);
            return;
        }
        self.other_marks.insert(series.clone(), marks);
        if self.other_marks.len() > MAX_SERIES {
            let others = self.other_marks.iter().filter(|(other, _)| ![series, &self.last_series].contains(other));
            let oldest = others.min_by_key(|(_, it)| it.highest_run.max(it.approved)).map(|(it, _)| it.clone());
            self.other_marks.retain(|other, _| Some(other) != oldest.as_ref());
        }
    }

    /// Returns the run that locked the lane last, not counting rollbacks, or 0.
    pub fn last_run(&self) -> u64 {
        self.marks(&self.last_series).highest_run
    }

    /// Returns whether a rollback has come after the lane's last run, or no run has locked the lane.
    pub fn is_last_run_undone(&self) -> bool {
        self.marks(&self.last_series).undone >= self.last_run()
    }

    /// Records that no run which has locked the lane may deploy here again.
    pub fn undo_runs(&mut self) {
        self.undone = self.highest_run;
        self.other_marks.values_mut().for_each(|marks| marks.undone = marks.highest_run);
    }

    /// Returns the series of a run that holds the lane, waits for it, or has reached an approval in it.
    pub fn series_of(&self, run: u64) -> Series {
        self.series.get(&run).cloned().unwrap_or_default()
    }

    /// Keeps [`LaneRecord::series_of`] true after a run of this series has changed the record.
    pub fn note_series(&mut self, run: u64, series: Series) {
        self.series.extend((!series.is_default()).then_some((run, series)));
        let queues = [&self.waiting, &self.paused, &self.awaiting_approval];
        self.series.retain(|run, _| self.holder == Some(*run) || queues.iter().any(|queue| queue.contains(run)));
    }

    /// Returns those of the runs that belong to the series.
    pub fn within(&self, series: &Series, runs: &BTreeSet<u64>) -> BTreeSet<u64> {
        runs.iter().copied().filter(|&run| self.series_of(run) == *series).collect()
    }

    /// Returns the waiting runs of all other series.
    pub fn waiting_outside(&self, series: &Series) -> BTreeSet<u64> {
        self.waiting.iter().copied().filter(|&run| self.series_of(run) != *series).collect()
    }

    /// Returns the newest run whose approval in the lane has not been superseded.
    pub fn awaited_approval(&self) -> Option<u64> {
        self.awaiting_approval.iter().copied().rfind(|&run| {
            let marks = self.marks(&self.series_of(run));
            run > marks.approved.max(marks.highest_run)
        })
    }
}
