//! Checks the runs of tags, hotfix branches and schedules, which share the lanes of the pushes.

use std::collections::BTreeMap;

use towpath_core::record::{History, HistoryEntry, decode};
use towpath_core::state::Cause;
use towpath_engine::api::Verdict;
use towpath_engine::ports::Item;

use super::{CheckResult, Evidence, Op};
use crate::simulation::coverage::Coverage;
use crate::simulation::pipelines::{Kind, Lane, SCHEDULED_TIMES};
use crate::simulation::trace::UserAction;

/// Returns how often each run says that it has begun a step again because another series deployed in between.
pub(super) fn lane_restarts(records: &[Item]) -> BTreeMap<(u64, String), usize> {
    const SAID: &str = "so the lane begins again";
    let mut restarts = BTreeMap::new();
    for item in records.iter().filter(|item| item.key.sort.starts_with("history#") && item.body.contains(SAID)) {
        let run = item.key.partition.rsplit('#').next().unwrap().parse().unwrap();
        for entry in decode::<History>(&item.key, item.body.as_bytes()).unwrap().entries {
            if let HistoryEntry::Step { id, message, .. } = entry {
                *restarts.entry((run, id)).or_default() += usize::from(message.contains(SAID));
            }
        }
    }
    restarts.retain(|_, count| *count > 0);
    restarts
}

impl Evidence<'_> {
    pub(super) fn is_same_series(&self, one: u64, other: u64) -> bool {
        let [one, other] = [one, other].map(|run| &self.status(run).summary);
        one.trigger == other.trigger && (one.trigger != "hotfix" || one.reference == other.reference)
    }

    /// Returns whether a run of another series has a lane in this lane's environment.
    pub(super) fn is_contested(&self, run: u64, lane: Lane) -> bool {
        let mut others = self.numbers().filter(|&other| !self.is_same_series(run, other));
        others.any(|other| self.lanes_of(other).into_iter().any(|it| it.shares_environment(lane)))
    }

    pub(super) fn times_restarted(&self, run: u64, id: &str) -> usize {
        self.lane_restarts.get(&(run, id.to_owned())).copied().unwrap_or(0)
    }

    pub(super) fn was_restarted(&self, run: u64, lane: Lane) -> bool {
        self.lane_restarts.keys().any(|(of, id)| *of == run && Lane::of(id) == lane)
    }

    pub(super) fn each_ref_makes_one_run(&self) -> CheckResult {
        let of = |trigger: &'static str| {
            let runs = self.runs.iter().map(|it| &it.summary);
            let started = runs.filter(move |it| it.trigger == trigger && it.cause != Cause::Rollback);
            started.map(|it| (it.reference.clone().unwrap_or_default(), it.revision.clone()))
        };
        let mut tags = Vec::from_iter(of("release"));
        tags.sort();
        require!(tags == self.trace.tags, "the tags {:?} got runs for {tags:?}", self.trace.tags);
        for branch in ["hotfix/a", "hotfix/b"] {
            let mut heads = self.trace.hotfixes.iter().filter(|(name, _)| name == branch);
            let (last, runs) = (heads.clone().next_back(), Vec::from_iter(of("hotfix").filter(|it| it.0 == branch)));
            require!(runs.iter().all(|run| heads.any(|head| head == run)), "{branch} got a run twice or out of order");
            require!(runs.last() == last, "the head of {branch} got no run");
        }
        require!(of("nightly").count() <= SCHEDULED_TIMES, "the schedule made more runs than it has times");
        Ok(())
    }

    /// Checks that no run continues a lane over what another run has deployed there since its own earlier steps.
    pub(super) fn a_lane_is_not_shared_midway(&self) -> CheckResult {
        for (run, id) in self.lane_restarts.keys() {
            require!(self.is_contested(*run, Lane::of(id)), "run {run} began {id} again without a cause");
        }
        for (op, previous) in self.changes_of_series() {
            let (_, _, step) = self.pipeline(op.run).locate(op.id);
            let is_first = |it: &Op| (it.run, it.lane, it.pass) == (op.run, op.lane, op.pass);
            let has_begun = self.ops.iter().any(|it| is_first(it) && it.started < previous.started);
            require!(
                !has_begun || self.was_restarted(op.run, op.lane),
                "run {} went on with {} in {} after run {} had deployed there",
                op.run,
                step.name,
                op.lane,
                previous.run
            );
        }
        Ok(())
    }

    /// Returns each operation of a release that directly follows one of another series in a locked lane, with that one.
    fn changes_of_series(&self) -> impl Iterator<Item = (&Op<'_>, &Op<'_>)> {
        self.ops.iter().enumerate().filter_map(|(at, op)| {
            let previous = self.ops[..at].iter().rfind(|it| it.lane == op.lane)?;
            let is_certain = [op, previous].iter().all(|it| self.locks(it) && !self.abandoned_by(it.run, op.started));
            let is_release = self.options(op.run).restores.is_none();
            (is_certain && is_release && !self.is_same_series(op.run, previous.run)).then_some((op, previous))
        })
    }

    fn contains(&self, run: u64, revision: &str) -> bool {
        let [own, other] =
            [self.status(run).summary.revision.as_str(), revision].map(|it| self.state.revision(it).unwrap());
        self.state.ancestors(own).contains(&other)
    }

    fn removals_of_commits(&self) -> impl Iterator<Item = (&Op<'_>, &Op<'_>)> {
        let surely_deploys = |op: &Op| {
            let (stage, kinds) = (self.stage_of(op), self.stage_of(op).steps.iter().map(|step| step.kind));
            (stage.rolls_back() || kinds.clone().any(|kind| kind == Kind::Cdk))
                && !kinds.clone().any(|kind| matches!(kind, Kind::SelfUpdate { .. }))
        };
        self.changes_of_series().filter(move |(op, previous)| {
            surely_deploys(op) && surely_deploys(previous) && !self.contains(op.run, &previous.task.revision)
        })
    }

    /// Another lane of the environment may have been the one that asked, or may have got a commit that made it needless.
    pub(super) fn no_commit_is_removed_unapproved(&self) -> CheckResult {
        for (op, previous) in self.removals_of_commits() {
            let approves = |user_action: &UserAction| match user_action {
                UserAction::Vote { run, step, verdict: Verdict::Approve, .. } => {
                    Lane::of(step).shares_environment(op.lane) && !self.pipeline(*run).locate(step).2.is_approval()
                }
                _ => false,
            };
            let approved = self.trace.unrefused().any(|it| it.asked <= op.started && approves(&it.user_action));
            let mut own = self.numbers().filter(|&run| self.is_same_series(run, op.run));
            require!(
                approved || own.any(|run| self.contains(run, &previous.task.revision)),
                "run {} removed commits of run {} from {} without an approval",
                op.run,
                previous.run,
                op.lane
            );
        }
        Ok(())
    }

    pub(super) fn count_series(&self, coverage: &mut Coverage) {
        let goes_back = self.changes_of_series().filter(|(op, previous)| op.run < previous.run);
        coverage.add("an operation after a newer run of another trigger", goes_back.count());
        coverage.add("an operation that removes another trigger's commits", self.removals_of_commits().count());
        coverage.add("a lane that began again after another trigger's turn", self.lane_restarts.len());
        let restores_other = |op: &&Op| {
            let mut failed = self.runs.iter().filter(|it| it.summary.rollbacks.contains(&op.run));
            failed.any(|it| !self.is_same_series(it.summary.run, op.run))
        };
        coverage.add("a rollback to another trigger's release", self.ops.iter().filter(restores_other).count());
        self.all_runs.iter().for_each(|it| coverage.add(format_args!("a run for a {}", it.summary.cause), 1));
    }
}
