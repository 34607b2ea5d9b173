//! Promise 5: a failure stops its own lane and what needs it, and nothing else.

use std::collections::BTreeSet;

use towpath_core::state::{SkipReason, StepState};
use towpath_core::status::StepStatus;
use towpath_engine::api::{CancelMode, Status};
use towpath_tests::world::service::End;

use super::progress::{Assumption, Progress};
use super::{CheckResult, Evidence, SKEW};
use crate::simulation::pipelines::{Content, Kind, Lane, TIMEOUT};

impl Evidence<'_> {
    /// Checks that each step that did not run has a cause that the services or people saw too. The checks of promise 8
    /// verify each `failed`.
    pub(super) fn only_a_cause_stops_a_step(&self) -> CheckResult {
        for status in &self.runs {
            let run = status.summary.run;
            let progress = self.progress(run, status.summary.restarts, self.now, Assumption::Stops);
            for step in &status.steps {
                require!(
                    self.has_cause(status, &progress, step),
                    "{} of run {run} is {} without a cause",
                    step.id,
                    step.state
                );
            }
        }
        Ok(())
    }

    fn has_cause(&self, status: &Status, progress: &Progress, step: &StepStatus) -> bool {
        let (run, pipeline) = (status.summary.run, self.pipeline(status.summary.run));
        let (stage, lane, planned) = pipeline.locate(&step.id);
        let lanes_with = |test: fn(StepState) -> bool| {
            status.steps.iter().filter(move |step| test(step.state)).map(|step| Lane::of(&step.id))
        };
        let failed = lanes_with(|state| matches!(state, StepState::Failed(_)));
        match step.state {
            StepState::Skipped(SkipReason::UpstreamFailed) => {
                let sibling = step.id.strip_suffix(".y").map(|parent| format!("{parent}.x"));
                let is_free = progress.is_open(lane)
                    && progress.needs_done(lane, planned)
                    && sibling.is_none_or(|sibling| progress.succeeded(&sibling) && !self.was_restarted(run, lane));
                let halted = lanes_with(|state| state == StepState::Skipped(SkipReason::Halted));
                // A refusal to remove commits stops all the steps of its lane.
                let is_refusal = |it: &StepStatus| it.lane == step.lane && it.kind != "approval";
                let mut vetoes =
                    status.steps.iter().filter(|it| matches!(it.state, StepState::Failed(why) if why.is_veto()));
                (self.is_contested(run, lane) && vetoes.any(is_refusal))
                    || (!is_free && failed.chain(halted).any(|cause| pipeline.is_stopped_by(lane, cause)))
            }
            StepState::Skipped(SkipReason::Halted) => {
                let is_here = |other: &Lane| other.stage == lane.stage;
                let unapproved = status
                    .steps
                    .iter()
                    .filter(|it| matches!(it.state, StepState::Failed(why) if why.is_veto() || it.kind == "approval"));
                let mut vetoed = unapproved.map(|it| Lane::of(&it.id));
                let begun =
                    self.ops.iter().any(|op| (op.run, op.lane, op.pass) == (run, lane, status.summary.restarts));
                stage.fail_fast
                    && (!begun || self.was_retried(run) || self.was_restarted(run, lane))
                    && status.summary.rollback_to.is_none()
                    && (failed.filter(is_here).collect::<BTreeSet<_>>().len() > stage.tolerate
                        || vetoed.any(|it| is_here(&it)))
            }
            StepState::Skipped(SkipReason::Superseded) => {
                let lost = lanes_with(|state| state == StepState::Skipped(SkipReason::Superseded));
                lost.filter(|&lost| pipeline.is_stopped_by(lane, lost)).any(|lost| {
                    // A retry may not go on over what another series has deployed since.
                    let is_too_late = self.was_retried(run) && self.is_contested(run, lost);
                    self.newer_run_reached(run, lost) || self.may_be_disturbed(run, lost) || is_too_late
                })
            }
            StepState::Skipped(SkipReason::NeedsAws) if planned.kind != Kind::NeedsAws => {
                let lacking = status.steps.iter().filter(|it| it.state == step.state && it.kind == "lambda");
                lacking.map(|it| Lane::of(&it.id)).any(|cause| cause != lane && pipeline.is_stopped_by(lane, cause))
            }
            StepState::Skipped(SkipReason::UpstreamSkipped) => {
                let is_cause = |other: Lane| {
                    let halts = |it: &Lane| it.stage == other.stage && pipeline.stages[it.stage].fail_fast;
                    let mut halted = pipeline.lanes().into_iter().filter(halts).chain([other]);
                    halted.any(|it| pipeline.is_stopped_by(lane, it))
                };
                let mut skipped = lanes_with(|state| {
                    matches!(state, StepState::Skipped(SkipReason::ConditionFalse | SkipReason::RolledBack))
                });
                // A lane that reads the revision may find that its build was skipped.
                let reads_revision = |it: &Lane| pipeline.stages[it.stage].artifact == Some(Content::Revision);
                let lacks_build =
                    status.steps.iter().any(|it| it.current_from.is_some() && reads_revision(&Lane::of(&it.id)));
                let lacks_target = |it: Lane| pipeline.is_stopped_by(lane, it) && self.may_lack_target(run, it);
                self.was_undone_before(run, lane)
                    || pipeline.lanes().into_iter().any(lacks_target)
                    || skipped.any(is_cause)
                    || (lacks_build && pipeline.lanes().into_iter().filter(reads_revision).any(is_cause))
            }
            StepState::Skipped(SkipReason::RolledBack) => self.may_be_removed(run, lane),
            StepState::Cancelled => self.trace.cancelled(run, CancelMode::Drain).is_some(),
            _ => true,
        }
    }

    pub(super) fn newer_run_reached(&self, run: u64, lane: Lane) -> bool {
        let reached = |newer, pass| self.progress(newer, pass, self.now, Assumption::Passes).is_open(lane);
        let rolled_back = self.runs.iter().any(|it| {
            it.summary.rollback_to.is_some() && self.lanes_of(it.summary.run).iter().any(|it| it.stage == lane.stage)
        });
        let mut newer = self.numbers().filter(|&other| other > run && self.is_same_series(run, other));
        rolled_back || newer.any(|newer| reached(newer, 0) || reached(newer, 1))
    }

    pub(super) fn only_a_cause_stops_an_operation(&self) -> CheckResult {
        for op in self.ops.iter().filter(|op| op.end == End::Stopped) {
            let cancelled = self.trace.cancelled(op.run, CancelMode::Stop).is_some_and(|asked| asked <= op.ended);
            let overdue = op.ended - op.started >= TIMEOUT - SKEW;
            require!(cancelled || overdue, "{} of run {} was interrupted without a cause", op.id, op.run);
        }
        Ok(())
    }
}
