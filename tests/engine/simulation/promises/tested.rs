//! Checks that tests in a lane of their own pass only if no other run changed the lane that they test.

use towpath_core::state::{SkipReason, StepState};

use super::{CheckResult, Evidence, Op, SKEW};
use crate::simulation::coverage::Coverage;
use crate::simulation::pipelines::{Concurrency, Kind, Lane, Pipeline, Step};

impl Pipeline {
    fn has_step(&self, lane: Lane, test: fn(Kind) -> bool) -> bool {
        self.stages[lane.stage].steps.iter().any(|step| test(step.kind))
    }

    fn feeds_others(&self, lane: Lane) -> bool {
        self.lanes().into_iter().any(|other| self.feeder(other) == Some(lane))
    }

    fn does_work(&self, lane: Lane) -> bool {
        !self.stages[lane.stage].steps.iter().all(Step::is_approval)
            && !self.has_step(lane, |kind| matches!(kind, Kind::SelfUpdate { .. }))
    }

    fn deploys(&self, lane: Lane) -> bool {
        let stage = &self.stages[lane.stage];
        let may_deploy = stage.input.is_some() || self.has_step(lane, |kind| kind == Kind::NeedsAws);
        let surely = self.has_step(lane, |kind| kind == Kind::Cdk) || stage.rolls_back();
        self.does_work(lane) && (surely || (may_deploy && !self.feeds_others(lane)))
    }

    /// Returns the lanes that this lane certainly tests: the deployments that it needs, in its own environment if it
    /// has one.
    fn targets(&self, lane: Lane) -> Vec<Lane> {
        let is_test = self.stages[lane.stage].tests();
        let is_target = |need: &Lane| {
            self.deploys(*need)
                && self.stages[need.stage].concurrency != Concurrency::Parallel
                && [0, need.environment].contains(&lane.environment)
        };
        self.needs_of(lane).into_iter().filter(|need| is_test && is_target(need)).collect()
    }
}

impl Evidence<'_> {
    /// Returns the first operation that another run started in a tested lane, between this run's deployment there and
    /// the end of the test.
    fn intruder(&self, test: &Op) -> Option<&Op<'_>> {
        if self.options(test.run).restores.is_some() || self.was_retried(test.run) {
            return None;
        }
        self.pipeline(test.run).targets(test.lane).into_iter().find_map(|target| {
            let steps: Vec<_> = self.status(test.run).steps.iter().filter(|it| Lane::of(&it.id) == target).collect();
            let deployed = match self.current_from(test.run, target) {
                Some(_) => steps.first()?.since + SKEW,
                None if steps.iter().any(|step| step.state != StepState::Succeeded) => return None,
                None => self.ops.iter().rfind(|op| (op.run, op.lane) == (test.run, target))?.ended,
            };
            self.ops.iter().find(|op| {
                (op.lane == target && op.run != test.run && self.locks(op) && !self.abandoned_by(op.run, op.started))
                    && (deployed..test.ended).contains(&op.started)
            })
        })
    }

    pub(super) fn tests_pass_only_their_own_runs_release(&self) -> CheckResult {
        for status in &self.runs {
            let run = status.summary.run;
            for step in status.steps.iter().filter(|step| step.state == StepState::Succeeded) {
                let test = self.ops_of(run, &step.id).rfind(|op| op.pass == status.summary.restarts);
                if let Some(other) = test.and_then(|test| self.intruder(test)) {
                    return Err(format!(
                        "{} passed in run {run}, but run {} had changed {}",
                        step.id, other.run, other.lane
                    ));
                }
            }
        }
        Ok(())
    }

    /// Returns whether another run may have changed a lane that this lane tests.
    pub(super) fn may_be_disturbed(&self, run: u64, lane: Lane) -> bool {
        let pipeline = self.pipeline(run);
        let feeds_others = self.lanes_of(run).into_iter().any(|other| pipeline.feeder(other) == Some(lane));
        let may_test = pipeline.does_work(lane) && !pipeline.deploys(lane) && !feeds_others;
        let is_before =
            |other: &Lane| *other != lane && pipeline.depends(lane, *other) && !pipeline.stages[other.stage].tests();
        may_test
            && pipeline
                .lanes()
                .into_iter()
                .filter(is_before)
                .any(|target| self.newer_run_reached(run, target) || self.is_contested(run, target))
    }

    /// Returns whether the run has tests in this lane, but leaves out a lane before them.
    pub(super) fn may_lack_target(&self, run: u64, lane: Lane) -> bool {
        let (pipeline, options) = (self.pipeline(run), self.options(run));
        let is_left_out = |other: Lane| pipeline.depends(lane, other) && !options.covers(pipeline, other);
        pipeline.stages[lane.stage].tests()
            && options.covers(pipeline, lane)
            && pipeline.lanes().into_iter().any(is_left_out)
    }

    pub(super) fn count_tests(&self, coverage: &mut Coverage) {
        let steps = self.runs.iter().flat_map(|status| &status.steps);
        let lost = steps.filter(|it| it.state == StepState::Skipped(SkipReason::Superseded));
        coverage
            .add("a test whose target another run changed", lost.filter(|it| it.message.contains(" follows ")).count());
        let waits = self.state.events.iter().filter(|event| event.message.contains("is testing what it deployed"));
        coverage.add("a run that waits for an older run's tests", waits.count());
    }
}
