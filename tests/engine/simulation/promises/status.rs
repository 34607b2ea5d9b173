//! Promise 8: status is true. Steps that have ended are checked at any instant. Steps that are under way are checked
//! once the engine has had time to poll them.

use std::collections::BTreeSet;

use towpath_core::state::{FailReason, RunState, SkipReason, StepState, WaitReason};
use towpath_core::status::StepStatus;
use towpath_core::time::Span;
use towpath_engine::api::{CancelMode, Status, Verdict};
use towpath_tests::world::service::End;

use super::progress::{Assumption, Progress};
use super::{CheckResult, Evidence, LAG, Moment, SKEW, before};
use crate::simulation::outages::SOURCE;
use crate::simulation::pipelines::{ANN, EXPIRY, Lane, Pipeline, TIMEOUT, is_child};
use crate::simulation::trace::UserAction;

fn is_parent(status: &Status, step: &StepStatus) -> bool {
    status.steps.iter().any(|other| other.is_child_of(step))
}

fn is_under_way(state: StepState) -> bool {
    state != StepState::Pending && !state.has_ended()
}

impl Evidence<'_> {
    pub(super) fn status_is_true(&self) -> CheckResult {
        let runs = self.all_runs.iter().zip(self.listed.iter().rev());
        for (status, listed) in runs.filter(|(status, _)| status.summary.pull_request.is_none()) {
            let (run, state, settled) = (status.summary.run, status.summary.state, self.moment != Moment::DuringFaults);
            require!(!status.steps.is_empty(), "run {run} has no steps: {}", status.summary.message);
            require!(!settled || listed.state == state, "run {run} is {state}, but listed as {}", listed.state);
            let progress = self.progress(run, status.summary.restarts, self.now, Assumption::Passes);
            for step in &status.steps {
                let is_true = self.may_say(status, &progress, step) && (!settled || self.is_up_to_date(status, step));
                require!(is_true, "{} of run {run} says {} ({}), which is not so", step.id, step.state, step.message);
                require!(
                    !state.has_ended() || step.state.has_ended(),
                    "{} is {} in run {run}, which has ended",
                    step.id,
                    step.state
                );
            }
            require!(self.fits_its_steps(status), "run {run} says {state}, which its steps do not bear out");
        }
        Ok(())
    }

    fn fits_its_steps(&self, status: &Status) -> bool {
        let leaves = status.steps.iter().filter(|step| !is_parent(status, step));
        let any = |test: fn(StepState) -> bool| leaves.clone().any(|step| test(step.state));
        let (runs, errs) = (any(|it| it == StepState::Running), any(|it| matches!(it, StepState::Error(_))));
        let (waits, failed) =
            (any(|it| matches!(it, StepState::Waiting(_))), any(|it| matches!(it, StepState::Failed(_))));
        // A lane that has failed counts as failed, whatever the states of its other steps.
        let lanes_with = |test: fn(StepState) -> bool| -> BTreeSet<_> {
            status.steps.iter().filter(|step| test(step.state)).map(|step| Lane::of(&step.id)).collect()
        };
        let failures = lanes_with(|it| matches!(it, StepState::Failed(_)));
        let superseded = !lanes_with(|it| it == StepState::Skipped(SkipReason::Superseded)).is_subset(&failures);
        let cancelled = any(|it| it == StepState::Cancelled);
        let is_tolerated = self.pipeline(status.summary.run).stages.iter().all(|stage| {
            failures.iter().filter(|lane| lane.stage == stage.index).count()
                <= if status.summary.rollback_to.is_some() { 0 } else { stage.tolerate }
        });
        let is_held = |it| {
            matches!(
                it,
                StepState::Skipped(SkipReason::NeedsAws | SkipReason::RolledBack | SkipReason::UpstreamSkipped)
            )
        };
        let held = !lanes_with(is_held).is_subset(&failures);
        match status.summary.state {
            RunState::Succeeded | RunState::PartiallySucceeded if held => false,
            RunState::Running => !waits && !errs,
            RunState::PartiallyRunning => runs && (waits || errs),
            RunState::Waiting => waits && !runs && !errs,
            RunState::Error => errs && !runs,
            RunState::Succeeded => !failed && !superseded && !cancelled && any(|it| it == StepState::Succeeded),
            RunState::Skipped => !any(|it| {
                !matches!(
                    it,
                    StepState::Skipped(SkipReason::Unchanged | SkipReason::NotSelected | SkipReason::ConditionFalse)
                )
            }),
            RunState::PartiallySucceeded => failed && is_tolerated && !superseded && !cancelled,
            RunState::Incomplete => {
                let skipped = held || any(|it| it == StepState::Skipped(SkipReason::ConditionFalse));
                skipped && is_tolerated && !superseded && !cancelled
            }
            RunState::Failed => failed && !cancelled,
            RunState::Superseded => superseded && is_tolerated && !cancelled,
            RunState::Cancelled => cancelled,
        }
    }

    /// Returns whether the step's state is possible. This must hold at any instant.
    fn may_say(&self, status: &Status, progress: &Progress, step: &StepStatus) -> bool {
        let (run, id) = (status.summary.run, step.id.as_str());
        let (_, lane, planned) = self.pipeline(run).locate(id);
        let is_off = self.options(run).is_off(self.pipeline(run), lane, planned);
        let last = self.ops_of(run, id).rfind(|op| op.pass == status.summary.restarts);
        // An operation that has ended may be from before its lane began again.
        let last = last.filter(|op| op.ended > self.now || op.end != End::Success || !self.was_restarted(run, lane));
        let ended = last.filter(|op| op.ended <= self.now).map(|op| op.end);
        let is_at_work = last.is_some_and(|op| ended.is_none() || op.end == End::Success);
        let is_selected = self.options(run).selects(self.pipeline(run), lane, planned);
        let lasted = |span| step.started.is_some_and(|began| step.since - began >= span - SKEW);
        match step.state {
            StepState::Running | StepState::Waiting(_) | StepState::Error(_) => true,
            StepState::Pending => last.is_none() || ((self.was_retried(run) || self.was_restarted(run, lane)) && ended.is_some()),
            StepState::Succeeded if is_child(id) => progress.succeeded(id),
            StepState::Succeeded => progress.step_done(lane, planned) && !is_off && is_selected,
            StepState::Skipped(SkipReason::Superseded) if ended.is_some() && self.may_be_disturbed(run, lane) => true,
            StepState::Skipped(SkipReason::UpstreamSkipped) if ended.is_some() && self.may_lack_target(run, lane) => true,
            _ if is_at_work && !self.abandoned_by(run, self.now) => false,
            state if is_parent(status, step) => status.steps.iter().any(|it| it.is_child_of(step) && it.state == state),
            StepState::Failed(FailReason::CommandFailed) => ended == Some(End::Failure),
            StepState::Failed(FailReason::TimedOut | FailReason::GaveUp) => lasted(TIMEOUT),
            StepState::Failed(FailReason::Expired) => lasted(EXPIRY) || (!planned.is_approval() && self.is_contested(run, lane)),
            StepState::Failed(FailReason::Rejected) => self.trace.unrefused().any(|request| {
                matches!(&request.user_action, UserAction::Vote { run: of, step, verdict: Verdict::Reject, .. } if *of == run && step == id)
            }),
            StepState::Failed(_) => false,
            StepState::Skipped(SkipReason::Unchanged) => step.current_from.is_some(),
            StepState::Skipped(SkipReason::ConditionFalse) => is_off,
            StepState::Skipped(SkipReason::NotSelected) => !is_selected,
            // The checks of promise 5 verify the causes of these states.
            StepState::Skipped(_) | StepState::Cancelled => true,
        }
    }

    /// Returns whether the step's state is current. This must hold once no fault has kept the engine from polling.
    fn is_up_to_date(&self, status: &Status, step: &StepStatus) -> bool {
        let (run, id, lately) = (status.summary.run, step.id.as_str(), before(self.now, LAG));
        if is_parent(status, step) {
            return step.state.has_ended()
                || status.steps.iter().any(|it| it.is_child_of(step) && it.state == step.state);
        }
        let works = self.ops_of(run, id).any(|op| op.ended > lately);
        let had_outage = self.had_outage(id, lately);
        match step.state {
            _ if step.since > lately || !is_under_way(step.state) => true,
            StepState::Running => {
                // The engine polls less often for a step that it knows to be long.
                let lately = before(lately, if self.state.service.punctual { Span::ZERO } else { Span::minutes(4) });
                self.ops_of(run, id).any(|op| op.ended > lately) && self.cancel_is_obeyed(run)
            }
            StepState::Waiting(WaitReason::Stopping) => works || had_outage,
            StepState::Waiting(WaitReason::Approval) => {
                !works && (self.was_asked(status, step) || self.may_ask_to_remove(status, step))
            }
            StepState::Waiting(WaitReason::Comparing) => {
                !works && self.had_outage(SOURCE, before(lately, Span::minutes(5)))
            }
            StepState::Waiting(WaitReason::Turn) => {
                let named = |other: &&&Status| step.message.starts_with(&format!("run {} ", other.summary.run));
                let ahead = self.runs.iter().find(named).map(|ahead| &ahead.summary);
                !works && ahead.is_some_and(|ahead| ahead.run != run && !ahead.state.has_ended())
            }
            StepState::Waiting(WaitReason::Capacity) => {
                had_outage || (!works && self.slots_may_be_full(run, Lane::of(id)))
            }
            StepState::Waiting(WaitReason::Frozen) => !works && self.may_be_frozen(run, Lane::of(id), lately),
            StepState::Waiting(WaitReason::Window) => !works && self.may_be_closed(run, Lane::of(id), lately),
            // Another machine has claimed the step early, and has three minutes to start it.
            StepState::Waiting(WaitReason::Backoff) if self.state.service.claims_early => {
                had_outage || step.since > before(lately, Span::minutes(3))
            }
            StepState::Error(_) if step.approvable => self.had_outage(ANN, lately),
            _ => had_outage,
        }
    }

    fn cancel_is_obeyed(&self, number: u64) -> bool {
        !self.trace.requests.iter().any(|request| {
            let stops = matches!(request.user_action, UserAction::Cancel { run, mode } if run == number && mode >= CancelMode::Stop);
            stops && request.worked() && request.answered + LAG < self.now
        })
    }

    fn was_asked(&self, status: &Status, step: &StepStatus) -> bool {
        let run = status.summary.run;
        let (stage, lane, planned) = self.pipeline(run).locate(&step.id);
        let progress = self.progress(run, status.summary.restarts, self.now, Assumption::Stops);
        // When an operator must allow a loss of data, the message has no link.
        let destroys = self.destroys_data(&step.id);
        let mut links = self.state.messages.iter().filter(|it| it.run == run && (it.url.is_some() || destroys));
        let has_link = links.any(|it| it.step.as_ref().is_some_and(|id| Lane::of(id).stage == stage.index));
        let is_open =
            if planned.is_approval() { !progress.step_done(lane, planned) } else { self.protected || destroys };
        has_link && is_open && step.approvable
    }

    /// Returns whether a step of the lane asks to remove commits, which the lane's other steps then wait for too.
    fn may_ask_to_remove(&self, status: &Status, step: &StepStatus) -> bool {
        let asks = |it: &StepStatus| it.lane == step.lane && it.approvable && it.kind != "approval";
        self.is_contested(status.summary.run, Lane::of(&step.id)) && status.steps.iter().any(asks)
    }

    fn slots_may_be_full(&self, run: u64, lane: Lane) -> bool {
        let mut in_use = 0;
        for status in &self.runs {
            let lanes_with = |test: fn(&StepStatus) -> bool| {
                let lanes = status.steps.iter().filter(|step| test(step)).map(|step| Lane::of(&step.id));
                lanes.filter(|other| other.stage == lane.stage).collect::<BTreeSet<_>>()
            };
            in_use += (&lanes_with(|step| is_under_way(step.state)) & &lanes_with(|step| step.attempt > 0)).len();
        }
        // A run that goes first does so under the limit in its own commit.
        let limit = |pipeline: &Pipeline| pipeline.stages[lane.stage].max_parallel;
        limit(self.pipeline(run)).is_some()
            && self.pipeline_versions.values().filter_map(limit).any(|most| in_use >= most)
    }
}
