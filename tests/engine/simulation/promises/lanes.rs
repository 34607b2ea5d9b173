//! Promise 4: a lane holds one run at a time, and never goes back.

use std::collections::BTreeSet;

use super::{CheckResult, Evidence, Op};
use crate::simulation::pipelines::{Concurrency, Stage};

impl Evidence<'_> {
    /// Returns the operation's stage as the commit of its own run defines it.
    pub(super) fn stage_of(&self, op: &Op) -> &Stage {
        &self.pipeline(op.run).stages[op.lane.stage]
    }

    pub(super) fn locks(&self, op: &Op) -> bool {
        self.stage_of(op).concurrency != Concurrency::Parallel
    }

    /// Returns each pair of operations of different runs in one locked lane, in the order of their starts.
    fn rivals(&self) -> Vec<(&Op<'_>, &Op<'_>)> {
        let locked: Vec<_> = self.ops.iter().filter(|op| self.locks(op)).collect();
        let pairs =
            locked.iter().enumerate().flat_map(|(index, &later)| locked[..index].iter().map(move |&it| (it, later)));
        pairs.filter(|(earlier, later)| earlier.lane == later.lane && earlier.run != later.run).collect()
    }

    pub(super) fn a_lane_holds_one_run_and_never_goes_back(&self) -> CheckResult {
        for (earlier, later) in self.rivals() {
            let (lane, first, second) = (later.lane, earlier.run, later.run);
            // An abandoned run gives up its lane lock, even while a request to start an operation is still in flight.
            let let_go = self.abandoned_by(first, later.started) || self.abandoned_by(second, later.started);
            let is_rollback = |run| self.options(run).restores.is_some();
            let goes_back = match (is_rollback(first), is_rollback(second)) {
                (false, true) => second < first,
                (false, false) => second < first && self.is_same_series(first, second),
                // The run that the rollback undid must stay out. A run that had not reached the lane yet may be the
                // fix.
                (true, false) => {
                    self.ops.iter().any(|it| it.run == second && it.lane == lane && it.started < earlier.started)
                }
                (true, true) => false,
            };
            require!(
                !goes_back || self.abandoned_by(second, later.started),
                "{lane} went back from run {first} to run {second}"
            );
            require!(earlier.ended <= later.started || let_go, "{lane} held runs {first} and {second} at once");
        }
        Ok(())
    }

    /// Checks that under `queue` only a rollback or a hotfix overtakes a run, and only a retried run arrives too late.
    pub(super) fn a_queue_keeps_its_order(&self) -> CheckResult {
        if self.runs.iter().any(|it| it.summary.rollback_to.is_some() || !it.summary.overrides.is_empty()) {
            return Ok(());
        }
        for status in self.runs.iter().filter(|it| !self.was_retried(it.summary.run)) {
            let run = status.summary.run;
            for step in status.steps.iter().filter(|step| step.state.reason().as_deref() == Some("Superseded")) {
                let (_, lane, _) = self.pipeline(run).locate(&step.id);
                let may_overtake = self.pipeline_versions.values().any(|pipeline| {
                    let mut upstream = pipeline.lanes().into_iter().filter(|&other| pipeline.depends(lane, other));
                    upstream.any(|other| {
                        pipeline.stages[other.stage].concurrency == Concurrency::Latest
                            || self.may_be_disturbed(run, other)
                    })
                });
                require!(may_overtake, "{} of run {run} was superseded with no `latest` on its way", step.id);
            }
        }
        Ok(())
    }

    pub(super) fn slots_are_never_overdrawn(&self) -> CheckResult {
        let counted = |op: &&Op, at| self.stage_of(op).max_parallel.is_some() && !self.abandoned_by(op.run, at);
        for op in self.ops.iter().filter(|op| counted(op, op.started)) {
            let beside = self.ops.iter().filter(|it| it.lane.stage == op.lane.stage && it.runs_at(op.started));
            let beside: Vec<_> = beside.filter(|it| counted(it, op.started)).collect();
            let most = beside.iter().filter_map(|it| self.stage_of(it).max_parallel).max().unwrap_or(0);
            let lanes: BTreeSet<_> = beside.iter().map(|it| format!("{} of run {}", it.lane, it.run)).collect();
            require!(lanes.len() <= most, "{lanes:?} ran at once, past `max-parallel`");
        }
        Ok(())
    }
}
