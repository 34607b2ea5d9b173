//! Checks the runs of pull requests: each has lanes of its own, and leaves nothing behind when it closes.

use towpath_core::record::{EnvironmentRecord, LaneRecord, PullRequestRecord, decode, keys};
use towpath_core::state::{Cause, StepState};
use towpath_engine::api::Status;
use towpath_tests::world::service::{End, Operation};

use super::{CheckResult, Evidence};
use crate::simulation::coverage::Coverage;
use crate::simulation::pipelines::{Concurrency, PREVIEW_ENVIRONMENT};

fn lane_of(operation: &Operation) -> &str {
    operation.task.step.rsplit_once('.').unwrap().0
}

impl Evidence<'_> {
    fn runs_of_pull_request(&self, number: u64) -> impl DoubleEndedIterator<Item = &Status> + Clone {
        self.all_runs.iter().filter(move |it| it.summary.pull_request == Some(number))
    }

    fn preview_operations(&self) -> impl Iterator<Item = &Operation> + Clone {
        self.state.service.operations.iter().filter(|it| it.task.pull_request.is_some())
    }

    /// A head gets a run each time that its pull request is opened with it, and at no other time.
    pub(super) fn each_pull_request_head_makes_one_run(&self) -> CheckResult {
        for number in
            self.all_runs.iter().filter_map(|it| it.summary.pull_request).chain(self.state.pulls.keys().copied())
        {
            let runs = self.runs_of_pull_request(number).filter(|it| it.summary.cause == Cause::PullRequest);
            let mut heads = self.trace.pull_request_heads.iter().filter(|(of, _)| *of == number);
            for run in runs.clone().map(|it| &it.summary) {
                require!(heads.any(|(_, head)| *head == run.revision), "run {} repeats a head of #{number}", run.run);
            }
            let last = runs.clone().next_back().map(|it| &it.summary.revision);
            let is_served = self.state.pulls.get(&number).is_none_or(|pull| last == Some(&pull.head));
            require!(is_served, "the head of pull request {number} got no run");
        }
        Ok(())
    }

    pub(super) fn a_pull_request_keeps_to_its_own_lanes(&self) -> CheckResult {
        for (at, later) in self.preview_operations().enumerate() {
            let (task, run) = (&later.task, later.task.run.number);
            let environment = task.environment.as_ref().map(|it| it.name.as_str());
            require!(environment.is_none_or(|it| it == PREVIEW_ENVIRONMENT), "run {run} entered {environment:?}");
            let is_parallel = |it: &Operation| {
                lane_of(it) == "s0" && self.pipeline(it.task.run.number).stages[0].concurrency == Concurrency::Parallel
            };
            for earlier in self.preview_operations().take(at).filter(|it| it.task.pull_request == task.pull_request) {
                let other = earlier.task.run.number;
                // A teardown must overlap with nothing of its pull request, whatever the lane.
                let tears_down = [run, other].iter().any(|&it| self.status(it).summary.cause == Cause::Teardown);
                let excludes =
                    tears_down || (lane_of(earlier) == lane_of(later) && !is_parallel(earlier) && !is_parallel(later));
                let let_go = [run, other].iter().any(|&it| self.abandoned_by(it, later.started));
                let overlaps = other != run && earlier.end.unwrap().0 > later.started;
                require!(!(excludes && overlaps) || let_go, "{} of run {run} ran beside run {other}", task.step);
            }
        }
        for item in self.records {
            let runs: Vec<u64> = if item.key.partition.starts_with("pipeline#") && item.key.sort.starts_with("lane#") {
                let lane: LaneRecord = decode(&item.key, item.body.as_bytes()).unwrap();
                lane.runs_in_use().chain(lane.all_marks().map(|(_, marks)| marks.highest_run)).collect()
            } else if item.key.sort.starts_with("environment#") {
                let environment: EnvironmentRecord = decode(&item.key, item.body.as_bytes()).unwrap();
                environment.deployments.values().map(|it| it.run).collect()
            } else {
                continue;
            };
            let stray = runs.into_iter().find(|&run| run > 0 && self.status(run).summary.pull_request.is_some());
            require!(stray.is_none(), "{} names the run {stray:?} of a pull request", item.key);
        }
        Ok(())
    }

    /// Returns the pull requests that have had a run and are not open.
    fn closed_pull_requests(&self) -> impl Iterator<Item = u64> {
        (1..=2)
            .filter(|number| !self.state.pulls.contains_key(number) && self.runs_of_pull_request(*number).count() > 0)
    }

    pub(super) fn a_closed_pull_request_leaves_nothing(&self) -> CheckResult {
        for number in self.closed_pull_requests() {
            for item in self.records {
                let is_own = item.key.sort.split('#').next().unwrap().ends_with(&format!("@pr-{number}"));
                // The scope's record in the partition of run 0 stays, because `runs` finds the old runs through it.
                let is_left = is_own && item.key.partition.starts_with("pipeline#");
                require!(!is_left, "{} is left of pull request {number}", item.key);
                if item.key.sort == format!("{}{number}", keys::PULL_REQUEST) {
                    let record: PullRequestRecord = decode(&item.key, item.body.as_bytes()).unwrap();
                    return Err(format!("pull request {number} is closed, and still has {record:?}"));
                }
            }
            let has_stack = |it: &&Status| {
                it.steps.iter().any(|step| step.kind == "cloudformation" && step.state == StepState::Succeeded)
            };
            let Some(deployed) = self.runs_of_pull_request(number).rfind(has_stack) else { continue };
            let deletes = |it: &Operation| {
                let is_later = it.task.pull_request == Some(number) && it.task.run.number > deployed.summary.run;
                is_later && it.task.settings["id"] == format!("shop-pr-{number}") && it.end.unwrap().1 == End::Success
            };
            require!(self.preview_operations().any(deletes), "the stack of pull request {number} was never deleted");
        }
        Ok(())
    }

    pub(super) fn count_pull_requests(&self, coverage: &mut Coverage) {
        coverage.add("a closed pull request that had runs", self.closed_pull_requests().count());
        let stopped = self.preview_operations().filter(|it| it.end.unwrap().1 == End::Stopped);
        coverage.add("a pull request's operation that was stopped", stopped.count());
        let shares = self.preview_operations().filter(|it| lane_of(it) == "s0");
        coverage.add("a pull request's operation in a stage that pushes have too", shares.count());
    }
}
