//! Checks rollbacks, which are the only way in which a lane goes back to an older run.

use towpath_core::state::StepState;
use towpath_engine::api::Status;

use super::progress::{Assumption, LaneOutcome};
use super::{CheckResult, Evidence, Op};
use crate::simulation::pipelines::Lane;
use crate::simulation::trace::{Reply, UserAction};

fn has_failed(status: &Status, lane: Lane) -> bool {
    status.steps.iter().any(|step| matches!(step.state, StepState::Failed(_)) && Lane::of(&step.id) == lane)
}

impl Evidence<'_> {
    pub(super) fn a_rollback_was_called_for(&self) -> CheckResult {
        for run in self.runs.iter().map(|status| &status.summary).filter(|run| run.rollback_to.is_some()) {
            let is_called_for = |lane: Lane| match self.trace.request_with(run.reason.as_deref()) {
                Some(request) => {
                    let is_told = match &request.reply {
                        Reply::Done(runs) => runs.contains(&run.run),
                        reply => *reply == Reply::Silence,
                    };
                    let UserAction::Rollback { target, to } = &request.user_action else { return false };
                    let meant = to.map(|to| self.current_from(to, lane).unwrap_or(to));
                    is_told
                        && target.covers(lane)
                        && meant.zip(run.rollback_to).is_none_or(|(meant, to)| !self.surely_differs(meant, to, lane))
                }
                None => self.runs.iter().filter(|it| it.summary.rollbacks.contains(&run.run)).any(|failed| {
                    // A restart or a retry may have removed the failure from status.
                    let is_wiped = failed.summary.restarts > 0 || self.was_retried(failed.summary.run);
                    self.pipeline(failed.summary.run).stages[lane.stage].rolls_back()
                        && (has_failed(failed, lane) || is_wiped)
                }),
            };
            require!(
                self.lanes_of(run.run).into_iter().all(is_called_for),
                "nobody called for the rollback run {}",
                run.run
            );
        }
        Ok(())
    }

    pub(super) fn a_rollback_restores_a_success(&self) -> CheckResult {
        for op in &self.ops {
            let (Op { run, id, lane, .. }, Some(to)) = (*op, self.options(op.run).restores) else { continue };
            let was_whole = |pass| {
                self.progress(to, pass, op.started, Assumption::Passes).lane_outcome(lane) <= LaneOutcome::TurnedOff
            };
            let original = self.ops_of(to, id).rfind(|it| it.succeeded_by(op.started));
            let Some(original) = original.filter(|it| (0..=it.pass).any(was_whole) || self.was_retried(to)) else {
                return Err(format!("run {run} took {lane} back to run {to}, which had not succeeded there"));
            };
            let given = |op: &Op| (op.task.revision.clone(), op.task.inputs.clone(), op.task.env.clone());
            require!(given(op) == given(original), "run {run} gave {id} other things than run {to} had");
            let mut between =
                self.ops.iter().filter(|it| it.lane == lane && (original.started..op.started).contains(&it.started));
            if let Some(undoer) = between.find(|it| {
                self.options(it.run).restores.is_some_and(|earlier| earlier < to && self.is_same_series(earlier, to))
            }) {
                require!(
                    self.abandoned_by(run, op.started),
                    "run {run} took {lane} back to run {to}, which run {} had undone",
                    undoer.run
                );
            }
        }
        Ok(())
    }

    pub(super) fn a_failure_is_rolled_back_if_its_stage_says_so(&self) -> CheckResult {
        for op in self.ops.iter().filter(|op| self.stage_of(op).rolls_back() && self.options(op.run).restores.is_none())
        {
            let (status, lane) = (self.status(op.run), op.lane);
            let is_cancelled =
                status.steps.iter().any(|it| it.state == StepState::Cancelled && Lane::of(&it.id) == lane);
            let is_rolled_back = status.summary.rollbacks.iter().any(|&run| self.lanes_of(run).contains(&lane));
            let says_why_not =
                status.warnings.iter().any(|it| it.starts_with(&format!("{lane} failed and was not rolled")));
            // A lane that begins again, or is retried, may be refused the removal of commits before it deploys anything.
            let may_not_have_begun =
                self.was_restarted(op.run, lane) || (self.was_retried(op.run) && self.is_contested(op.run, lane));
            let is_due =
                has_failed(status, lane) && !is_cancelled && op.pass == status.summary.restarts && !may_not_have_begun;
            require!(
                !is_due || is_rolled_back || says_why_not,
                "{lane} failed in run {}, and nothing came of it",
                op.run
            );
        }
        Ok(())
    }
}
