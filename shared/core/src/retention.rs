//! Decides which old runs are removed, and records how far their removal has come.
//!
//! A run counts as removed once one commit has deleted its run record. Its files and other records are deleted
//! afterwards, and the pipeline's [`Ledger`] lists the run until they are gone. The audit trail is never deleted.
//!
//! [`Ledger`]: crate::record::Ledger

use std::collections::{BTreeMap, BTreeSet};
use std::str::FromStr;

use crate::decide::Transaction;
use crate::record::{LaneRecord, PipelineRecord, PullRequestRecord, RunRecord, StepRecord, keys};
use crate::task::{RunId, pipeline_prefix, pull_requests_prefix};
use crate::text::shorten;
use crate::time::{Span, Timestamp};

const DAY: Span = Span::days(1);
const LONGEST: Span = Span::days(36_500);
/// The time allowed for creating a run. A source or a plan is stored before the record that names it, and must survive
/// until then.
const TIME_TO_MAKE_A_RUN: Span = Span::hours(1);

/// The name that stands for a pipeline in the ledger of the plans, which all pipelines share.
pub const ALL_PLANS: &str = "#plans";

/// How long a run is kept after it has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retention {
    For(Span),
    ForEver,
}

impl Default for Retention {
    fn default() -> Retention {
        Retention::For(Span::days(90))
    }
}

impl Retention {
    /// Converts the number of days that the CloudFormation templates use, in which 0 means for ever.
    pub fn of_days(days: u32) -> Retention {
        if days == 0 { Retention::ForEver } else { Retention::For(Span::days(days.into())) }
    }

    /// Reverses [`Retention::of_days`]. Returns `None` unless the retention is a whole number of days.
    pub fn days(self) -> Option<u32> {
        match self {
            Retention::ForEver => Some(0),
            Retention::For(span) => u32::try_from(span.0 / DAY.0).ok().filter(|_| span.0.is_multiple_of(DAY.0)),
        }
    }
}

/// Parses `forever`, a span such as `30d` or `12h`, or a bare number of days.
impl FromStr for Retention {
    type Err = String;

    fn from_str(text: &str) -> Result<Retention, String> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("forever") {
            return Ok(Retention::ForEver);
        }
        let span = text.parse().or_else(|_| format!("{text}d").parse::<Span>()).ok();
        let shown = shorten(text, 40);
        let error =
            || format!("`{shown}` is no retention; write `forever`, or a time such as `30d`, up to `{LONGEST}`");
        span.filter(|&span| span > Span::ZERO && span <= LONGEST).map(Retention::For).ok_or_else(error)
    }
}

/// Collects every stored run of a pipeline, and works out which runs and files are no longer needed.
pub struct RunScan {
    keep: Span,
    now: Timestamp,
    /// The runs that are kept whatever their age. The runs that they have borrowed from are kept too.
    pinned: BTreeSet<u64>,
    borrowed: BTreeSet<u64>,
    /// Each run's number, the keys of its sources, and whether it is old and not pinned.
    runs: Vec<(u64, Vec<String>, bool)>,
    /// The pull request of each run that has one.
    pull_requests: BTreeMap<u64, u64>,
    /// The key of the copy of the pipeline file at the branch's head, which triggers are read from.
    pub reviewed_file: Option<String>,
}

impl RunScan {
    /// Starts a scan. `lanes` must hold the lanes of every scope. They must be read after `pipeline` and before the run
    /// records, so that a run which borrows from a lane meanwhile shows in one of the two.
    pub fn new(keep: Span, now: Timestamp, pipeline: &PipelineRecord, lanes: &[LaneRecord]) -> RunScan {
        let in_use = lanes.iter().flat_map(LaneRecord::runs_in_use);
        let newest = [pipeline.last_run, pipeline.default_scope().last_run];
        let pinned = in_use.chain(pipeline.active.iter().copied()).chain(newest).collect();
        RunScan {
            keep,
            now,
            pinned,
            borrowed: BTreeSet::new(),
            runs: Vec::new(),
            pull_requests: BTreeMap::new(),
            reviewed_file: None,
        }
    }

    /// Keeps the runs that a pull request's teardown will need. Call this before [`RunScan::add`].
    pub fn keep_for_teardown(&mut self, record: &PullRequestRecord) {
        let of_teardown = record.teardown.iter().flat_map(|teardown| [teardown.run, teardown.failed_run]).flatten();
        self.pinned.extend(record.runs.iter().copied().chain(of_teardown));
    }

    pub fn add(&mut self, record: &RunRecord) {
        let is_expired = has_aged(record, self.keep, self.now) && !self.pinned.contains(&record.run.number);
        // A run that is kept only because another borrows from it does not keep further runs. Otherwise two stages that
        // change alternately would chain every run to the first.
        if !is_expired {
            self.borrowed.extend(record.borrowed.iter().copied());
        }
        self.pull_requests.extend(record.spec.scope.pull_request().map(|number| (record.run.number, number)));
        self.runs.push((record.run.number, record.spec.archives().map(|it| it.key.clone()).collect(), is_expired));
    }

    /// Returns the runs to remove, oldest first.
    pub fn expired(&self) -> Vec<u64> {
        let expired = self.runs.iter().filter(|(number, _, is_expired)| *is_expired && !self.borrowed.contains(number));
        expired.map(|(number, ..)| *number).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Returns a test of whether a file in one of the [`shared_folders`], written at the given time, can be deleted
    /// once the expired runs are removed.
    pub fn is_unused(&self) -> impl Fn(&str, Timestamp) -> bool {
        let kept = self.runs.iter().filter(|(number, _, is_expired)| !is_expired || self.borrowed.contains(number));
        let numbers: BTreeSet<u64> = kept.clone().map(|(number, ..)| *number).collect();
        let pull_requests: BTreeSet<u64> =
            numbers.iter().filter_map(|run| self.pull_requests.get(run)).copied().collect();
        let sources: BTreeSet<&str> =
            kept.flat_map(|(_, sources, _)| sources).chain(&self.reviewed_file).map(|key| stem(key)).collect();
        move |key: &str, written: Timestamp| {
            let is_among = |kept: &BTreeSet<u64>, number: &str| number.parse().is_ok_and(|it| kept.contains(&it));
            let is_used = match key.split('/').collect::<Vec<_>>()[..] {
                ["pull-requests", _, _, "runs", run, ..] => is_among(&numbers, run),
                ["pull-requests", _, pull_request, "keys", ..] => is_among(&pull_requests, pull_request),
                _ => sources.contains(stem(key)),
            };
            !is_used && is_stale(written, self.keep, self.now)
        }
    }
}

/// Collects every stored run of every pipeline, and works out which plans none of them needs.
pub struct PlanScan {
    keep: Span,
    now: Timestamp,
    used: BTreeSet<String>,
}

impl PlanScan {
    pub const FOLDER: &str = "plans/";

    pub fn new(keep: Span, now: Timestamp) -> PlanScan {
        PlanScan { keep, now, used: BTreeSet::new() }
    }

    /// Adds a run, and returns whether its steps must be added too. The child plans of a young run are too recent to be
    /// deleted anyway.
    pub fn add(&mut self, record: &RunRecord) -> bool {
        self.used.extend(record.plan.as_deref().map(keys::plan_blob));
        record.started + self.keep <= self.now + TIME_TO_MAKE_A_RUN
    }

    pub fn add_steps(&mut self, steps: &[StepRecord]) {
        self.used.extend(steps.iter().filter_map(|step| Some(keys::plan_blob(&step.children.as_ref()?.plan))));
    }

    pub fn is_unused(&self, key: &str, written: Timestamp) -> bool {
        is_stale(written, self.keep, self.now) && !self.used.contains(key)
    }
}

/// Returns whether a blob is old enough to delete. A blob is written just before the run that names it, so its age
/// protects runs that the scan missed.
fn is_stale(written: Timestamp, keep: Span, now: Timestamp) -> bool {
    written + keep.max(TIME_TO_MAKE_A_RUN) <= now
}

/// Returns a key without its extensions, because files that differ only in those belong together. No name in a key
/// holds a dot.
fn stem(key: &str) -> &str {
    key.split_once('.').map_or(key, |(stem, _)| stem)
}

fn has_aged(record: &RunRecord, keep: Span, now: Timestamp) -> bool {
    record.is_audited && record.state.has_ended() && record.todo.is_empty() && record.since + keep <= now
}

/// Returns the blob prefixes that hold the files of this run alone.
pub fn own_folders(run: &RunId) -> [String; 2] {
    [
        format!("{}runs/{}/", pipeline_prefix(&run.pipeline), run.number),
        format!("approvals/{}/{}/", run.pipeline, run.number),
    ]
}

/// Returns the blob prefixes that hold files which several runs, or none, may use. All files of pull requests count,
/// because only a run's record says which pull request it was for, and that record is deleted first.
pub fn shared_folders(pipeline: &str) -> [String; 4] {
    let [sources, images, reviewed] =
        ["sources", "images", "reviewed"].map(|folder| format!("{}{folder}/", pipeline_prefix(pipeline)));
    [sources, images, reviewed, pull_requests_prefix(pipeline)]
}

/// Removes the runs that a scan found expired. Returns false and changes nothing if a run has begun or ended since the
/// scan read `scanned`, because that run may need them.
pub fn remove(tx: &mut Transaction, pipeline: &str, scanned: &PipelineRecord, numbers: &[u64], keep: Span) -> bool {
    let run_records: Vec<_> =
        numbers.iter().map(|&number| keys::run(&RunId { pipeline: pipeline.to_owned(), number })).collect();
    let now = tx.now;
    let revived = run_records.iter().filter_map(|id| tx.peek(id)).filter(|record| !has_aged(record, keep, now)).count();
    if tx.get(&keys::pipeline(pipeline)).as_ref() != Some(scanned) || revived > 0 {
        return false;
    }
    run_records.iter().for_each(|id| tx.delete(id));
    tx.update(&keys::retention(pipeline), |ledger| {
        numbers.iter().for_each(|&number| ledger.removed.insert(number as usize));
        ledger.clearing.extend(numbers);
    });
    true
}

pub fn record_cleared(tx: &mut Transaction, run: &RunId) {
    tx.update(&keys::retention(&run.pipeline), |ledger| ledger.clearing.retain(|&number| number != run.number));
}

pub fn record_applied(tx: &mut Transaction, pipeline: &str) {
    let now = tx.now;
    tx.update(&keys::retention(pipeline), |ledger| ledger.last_applied = Some(now));
}

/// Describes the removed runs between two neighbours in a list of runs. After the last run in the list, `older` is 0.
pub fn gap(newer: u64, older: u64) -> Option<String> {
    match newer.saturating_sub(older) {
        0 | 1 => None,
        2 => Some(format!("run {} was removed after the retention period", older + 1)),
        _ => Some(format!("runs {} to {} were removed after the retention period", older + 1, newer - 1)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pull_requests_files_and_key_stay_while_its_teardown_needs_their_run() {
        let (keep, now) = (Span::days(1), Timestamp(0) + Span::days(9));
        let mut scan = RunScan::new(keep, now, &PipelineRecord::default(), &[]);
        scan.keep_for_teardown(&PullRequestRecord { runs: [2].into(), ..PullRequestRecord::default() });
        for (run, pull_request) in [(1, 7), (2, 7), (3, 8)] {
            let source = format!("pull-requests/shop/{pull_request}/sources/{run}.zip");
            scan.runs.push((run, vec![source], !scan.pinned.contains(&run)));
            scan.pull_requests.insert(run, pull_request);
        }
        assert_eq!(scan.expired(), [1, 3]);
        let is_unused = |key: &str, written| scan.is_unused()(&format!("pull-requests/shop/{key}"), written);
        for key in ["7/runs/2/tp-0/a.zip", "7/sources/2.zip", "7/keys/1"] {
            assert!(!is_unused(key, Timestamp(0)), "{key}");
        }
        for key in ["7/runs/1/tp-0/a.zip", "7/sources/1.zip", "7/images/a.zip", "8/runs/3/tp-0/a.zip", "8/keys/1"] {
            assert!(is_unused(key, Timestamp(0)) && !is_unused(key, now), "{key}");
        }
    }

    #[test]
    fn a_retention_reads_as_people_write_it_and_zero_is_not_guessed_at() {
        for (text, days) in [("30", Some(30)), (" 30d\r\n", Some(30)), ("Forever", Some(0)), ("36h", None)] {
            assert_eq!(text.parse().map(Retention::days), Ok(days), "{text}");
        }
        for bad in ["", "0", "0d", "-1", "never", "1.5", "36501"] {
            assert!(bad.parse::<Retention>().is_err(), "{bad}");
        }
    }
}
