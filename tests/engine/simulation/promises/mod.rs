//! Checks the promises against what the services and the people saw. Status is never evidence for itself: it is a claim
//! that the other evidence must support.

macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err(format!($($message)*));
        }
    };
}

mod contents;
mod endings;
mod failures;
mod holds;
mod lanes;
mod options;
mod order;
mod passed;
mod progress;
mod pull_requests;
mod records;
mod report;
mod rollbacks;
mod series;
mod signals;
mod starts;
mod status;
mod tested;

use std::collections::BTreeMap;

use towpath_core::time::{Span, Timestamp};
use towpath_engine::api::{CancelMode, RunSummary, Status};
use towpath_engine::ports::Item;
use towpath_tests::world::fakes::State;
use towpath_tests::world::service::End;

pub use self::endings::nothing_is_left_held;
pub use self::records::{every_change_has_its_event, every_deployed_stack_is_in_the_inventory};
pub use self::signals::no_signal_is_lost;
use super::people::release_operations;
use super::pipelines::{Kind, Lane, Pipeline};
use super::trace::Trace;

/// The most that two clocks disagree.
const SKEW: Span = Span::minutes(1);
/// How far status may lag when no faults are injected. It allows for a timer that the sweep considers merely late, and
/// for clock skew.
const LAG: Span = Span::seconds(170);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    DuringFaults,
    /// No faults have been injected for a while.
    AtRest,
    AtTheEnd,
}

type CheckResult = Result<(), String>;

/// An operation as the service saw it.
#[derive(Clone, Copy)]
struct Op<'a> {
    run: u64,
    id: &'a str,
    lane: Lane,
    task: &'a towpath_core::task::Task,
    started: Timestamp,
    ended: Timestamp,
    end: End,
    /// The number of restarts that the service was told of. The checks of promise 6 verify it.
    pass: u32,
}

impl Op<'_> {
    fn runs_at(&self, at: Timestamp) -> bool {
        self.started <= at && at < self.ended
    }

    fn succeeded_by(&self, at: Timestamp) -> bool {
        self.end == End::Success && self.ended <= at
    }
}

/// What the engine says and stores at one instant.
pub struct Seen<'a> {
    pub runs: &'a [Status],
    pub listed: &'a [RunSummary],
    /// The stored records, if the pipeline has triggers.
    pub records: &'a [Item],
}

/// Everything that the checks may use: the model, the fakes' state, the people's requests and the status of each run.
pub struct Evidence<'a> {
    moment: Moment,
    now: Timestamp,
    pipeline_versions: &'a BTreeMap<String, Pipeline>,
    protected: bool,
    state: &'a State,
    trace: &'a Trace,
    all_runs: &'a [Status],
    /// The runs that share the pipeline's lanes, which are all but those of pull requests.
    runs: Vec<&'a Status>,
    listed: &'a [RunSummary],
    records: &'a [Item],
    lane_restarts: BTreeMap<(u64, String), usize>,
    /// Every operation of `runs`, in the order of their starts.
    ops: Vec<Op<'a>>,
    /// For each run, the time when its self-update first changed something.
    updated: BTreeMap<u64, Timestamp>,
}

impl<'a> Evidence<'a> {
    pub fn new(
        moment: Moment,
        pipeline_versions: &'a BTreeMap<String, Pipeline>,
        protected: bool,
        state: &'a State,
        trace: &'a Trace,
        Seen { runs: all_runs, listed, records }: Seen<'a>,
    ) -> Evidence<'a> {
        let (mut ops, mut updated) = (Vec::new(), BTreeMap::new());
        for operation in release_operations(state) {
            let (task, (ended, end)) = (&operation.task, operation.end.unwrap());
            let (run, (_, lane, step)) = (task.run.number, pipeline_versions[&task.revision].locate(&task.step));
            let pass = task.restarts;
            if step.kind == (Kind::SelfUpdate { changes: true }) && end == End::Success && task.rollback_to.is_none() {
                updated.entry(run).or_insert(ended);
            }
            ops.push(Op { run, id: &task.step, lane, task, started: operation.started, ended, end, pass });
        }
        let runs = all_runs.iter().filter(|it| it.summary.pull_request.is_none()).collect();
        let (now, lane_restarts) = (state.now, series::lane_restarts(records));
        Evidence {
            moment,
            now,
            pipeline_versions,
            protected,
            state,
            trace,
            all_runs,
            runs,
            listed,
            records,
            lane_restarts,
            ops,
            updated,
        }
    }

    /// Returns the number of each broken promise, with a description of the violation.
    pub fn check(&self) -> Vec<(u8, String)> {
        let mut results = vec![(8, self.status_is_true()), (7, self.a_run_says_what_it_waits_for())];
        if self.moment == Moment::AtTheEnd {
            results.extend([
                (1, self.nothing_starts_before_its_needs()),
                (1, self.an_empty_plan_does_not_pass_for_a_failed_release()),
                (1, self.tests_pass_only_their_own_runs_release()),
                (1, self.no_protected_account_is_entered_unapproved()),
                (1, self.no_data_is_destroyed_unapproved()),
                (1, self.strangers_do_nothing()),
                (1, self.a_step_works_in_its_own_runs_artifact()),
                (1, self.nothing_begins_in_a_held_lane()),
                (2, self.a_push_makes_at_most_one_run()),
                (2, self.a_start_makes_one_run()),
                (2, self.each_ref_makes_one_run()),
                (2, self.each_pull_request_head_makes_one_run()),
                (3, self.an_attempt_starts_once()),
                (3, self.notices_arrive_under_a_stable_id()),
                (4, self.a_lane_holds_one_run_and_never_goes_back()),
                (4, self.a_lane_is_not_shared_midway()),
                (4, self.no_commit_is_removed_unapproved()),
                (4, self.a_pull_request_keeps_to_its_own_lanes()),
                (4, self.a_rollback_was_called_for()),
                (4, self.a_rollback_restores_a_success()),
                (4, self.an_unchanged_lane_holds_that_content()),
                (4, self.what_was_rolled_back_stays_out()),
                (4, self.a_queue_keeps_its_order()),
                (4, self.slots_are_never_overdrawn()),
                (5, self.only_a_cause_stops_a_step()),
                (5, self.only_a_cause_stops_an_operation()),
                (5, self.a_failure_is_rolled_back_if_its_stage_says_so()),
                (6, self.a_run_restarts_at_most_once()),
                (7, self.every_run_ends()),
                (7, self.a_closed_pull_request_leaves_nothing()),
            ]);
        }
        let when = |violation| format!("{violation} (seen at {})", report::clock(self.now));
        results.into_iter().filter_map(|(promise, result)| Some((promise, when(result.err()?)))).collect()
    }

    fn status(&self, run: u64) -> &'a Status {
        &self.all_runs[run as usize - 1]
    }

    fn numbers(&self) -> impl Iterator<Item = u64> {
        self.runs.iter().map(|status| status.summary.run)
    }

    fn pipeline(&self, run: u64) -> &'a Pipeline {
        &self.pipeline_versions[&self.status(run).summary.revision]
    }

    fn ops_of(&self, run: u64, id: &str) -> impl DoubleEndedIterator<Item = &Op<'a>> + Clone {
        self.ops.iter().filter(move |op| op.run == run && op.id == id)
    }

    /// Returns whether, by `at`, someone had asked to cancel the run without waiting for its operations.
    fn abandoned_by(&self, run: u64, at: Timestamp) -> bool {
        self.trace.cancelled(run, CancelMode::Abandon).is_some_and(|asked| asked <= at)
    }

    /// Returns whether an outage affected this step or approver at any time after `since`.
    fn had_outage(&self, with: &str, since: Timestamp) -> bool {
        self.trace.outages.iter().any(|outage| outage.with == with && outage.repaired >= since)
    }
}

fn before(at: Timestamp, span: Span) -> Timestamp {
    Timestamp(at.0 - span.0 as i64)
}
