//! Checks freezes and windows. While a lane is held, only a rollback or an override begins there or continues after an
//! approval.

use std::ops::Range;

use towpath_core::time::Timestamp;
use towpath_engine::api::Override;

use super::progress::Assumption;
use super::{CheckResult, Evidence, Op, SKEW, before};
use crate::simulation::pipelines::{Lane, Target};
use crate::simulation::trace::{NEVER, Request, UserAction};

impl Evidence<'_> {
    fn unfreezes(&self) -> impl Iterator<Item = (&Request, &Target)> {
        self.trace.unrefused().filter_map(|it| {
            if let UserAction::Unfreeze { target } = &it.user_action { Some((it, target)) } else { None }
        })
    }

    fn freezes(&self, lane: Lane) -> impl Iterator<Item = (&Request, &Target)> {
        self.trace.unrefused().filter_map(move |it| Some((it, it.user_action.freezes().filter(|it| it.covers(lane))?)))
    }

    /// Returns the periods in which the lane was certainly held and that contain the start of this operation.
    fn holds_at(&self, op: &Op) -> Vec<(Override, Range<Timestamp>)> {
        let frozen = self.freezes(op.lane).filter(|(freeze, _)| freeze.worked()).map(|(freeze, frozen)| {
            let lifts = self.unfreezes().filter(|(unfreeze, target)| {
                unfreeze.answered >= freeze.asked && target.covers(frozen.0.as_deref().unwrap_or_default())
            });
            (Override::Freeze, freeze.answered..lifts.map(|(unfreeze, _)| unfreeze.asked).min().unwrap_or(NEVER))
        });
        let closed =
            self.stage_of(op).closed(op.started).map(|it| (Override::Window, it.start + SKEW..before(it.end, SKEW)));
        frozen.chain(closed).filter(|(_, held)| held.contains(&op.started)).collect()
    }

    pub(super) fn overrides_a_hold(&self, op: &Op) -> bool {
        let options = self.options(op.run);
        options.restores.is_none() && self.holds_at(op).iter().any(|(hold, _)| options.passes(*hold))
    }

    pub(super) fn nothing_begins_in_a_held_lane(&self) -> CheckResult {
        for op in &self.ops {
            for (hold, held) in self.holds_at(op).into_iter().filter(|(hold, _)| !self.options(op.run).passes(*hold)) {
                require!(self.may_have_gone_on_by(op, held.start), "run {} started {} past a {hold}", op.run, op.id);
            }
        }
        Ok(())
    }

    pub(super) fn is_repeated_by_a_retry(&self, op: &Op) -> bool {
        let tries = self.ops_of(op.run, op.id).filter(|it| it.pass == op.pass && it.started < op.started);
        tries.count() > self.pipeline(op.run).locate(op.id).2.retries && !self.was_restarted(op.run, op.lane)
    }

    /// Returns whether the engine could have decided to start the operation by `at`. The start itself may come long
    /// after that decision.
    fn may_have_gone_on_by(&self, op: &Op, at: Timestamp) -> bool {
        let (Op { run, lane, .. }, pipeline) = (*op, self.pipeline(op.run));
        let (stage, _, step) = pipeline.locate(op.id);
        let progress = self.progress(run, op.pass, at, Assumption::Passes);
        let has_begun =
            self.ops.iter().any(|it| (it.run, it.lane, it.pass) == (run, lane, op.pass) && it.started <= at);
        let needs = pipeline.needs_of(lane);
        let is_in_the_way = |other: &Op| match other.run == run {
            true => other.pass == op.pass && needs.contains(&other.lane) && other.ended > at && !self.was_retried(run),
            false => {
                other.lane == lane
                    && other.runs_at(at)
                    && self.locks(other)
                    && self.locks(op)
                    && !self.abandoned_by(other.run, at)
            }
        };
        let could_begin = self.status(run).summary.started <= at + SKEW
            && (op.pass == 0 || self.updated.get(&run).is_some_and(|&updated| updated <= at))
            && (progress.is_open(lane) || self.was_retried(run))
            && stage.steps.iter().any(|step| !step.is_approval() && progress.needs_done(lane, step))
            && !self.ops.iter().any(is_in_the_way);
        let mut approvals = step.needs.iter().map(|&need| &stage.steps[need]).filter(|need| need.is_approval());
        (has_begun || could_begin)
            && approvals.all(|approval| progress.step_done(lane, approval))
            && (!self.is_repeated_by_a_retry(op) || self.trace.retries(run).any(|retry| retry.asked <= at))
    }

    pub(super) fn may_be_frozen(&self, run: u64, lane: Lane, since: Timestamp) -> bool {
        let is_lifted = |(freeze, frozen): (&Request, &Target)| {
            self.unfreezes().any(|(it, target)| {
                target == frozen && it.worked() && it.asked > freeze.answered && it.answered < since
            })
        };
        !self.options(run).passes(Override::Freeze) && !self.freezes(lane).all(is_lifted)
    }

    pub(super) fn may_be_closed(&self, run: u64, lane: Lane, since: Timestamp) -> bool {
        let closed = self.pipeline(run).stages[lane.stage].closed(self.now);
        !self.options(run).passes(Override::Window)
            && closed.is_some_and(|it| it.start <= self.now + SKEW && it.end > since)
    }
}
