//! Checks content across runs. A lane holds only what the lanes before it passed, and never again holds what was rolled
//! back unless a person asked. The part that one run alone can show is checked in `order`, with the help of `progress`.

use towpath_core::state::{SkipReason, StepState};
use towpath_core::status::{Status, StepStatus};
use towpath_core::time::Span;
use towpath_engine::api::{Override, Verdict};
use towpath_tests::world::service::End;

use super::progress::{Assumption, LaneOutcome};
use super::{CheckResult, Evidence, Op, SKEW};
use crate::simulation::coverage::Coverage;
use crate::simulation::pipelines::{Condition, Content, Kind, Lane, SLOW_ENVIRONMENT};
use crate::simulation::trace::UserAction;

impl<'a> Evidence<'a> {
    fn steps_in(&self, run: u64, lane: Lane) -> impl Iterator<Item = &'a StepStatus> {
        self.status(run).steps.iter().filter(move |step| Lane::of(&step.id) == lane)
    }

    fn says(&self, run: u64, lane: Lane, reason: SkipReason) -> bool {
        self.steps_in(run, lane).any(|step| step.state == StepState::Skipped(reason))
    }

    fn is_plan(&self, op: &Op) -> bool {
        self.pipeline(op.run).locate(op.id).2.kind == Kind::Plan
    }

    fn is_last_pass(&self, op: &Op) -> bool {
        op.pass == self.status(op.run).summary.restarts
    }

    /// Returns the plan operations that found nothing to do, outside rollbacks.
    fn empty_plans(&self) -> impl Iterator<Item = &Op<'a>> {
        self.ops.iter().filter(|op| {
            self.is_plan(op)
                && self.is_last_pass(op)
                && self.options(op.run).restores.is_none()
                && self.says(op.run, op.lane, SkipReason::ConditionFalse)
        })
    }

    /// Returns the run's first operation in a lane that needs this lane.
    fn op_after(&self, run: u64, lane: Lane) -> Option<&Op<'a>> {
        let needs_it = |op: &Op| self.pipeline(run).needs_of(op.lane).contains(&lane);
        self.ops.iter().find(|op| op.run == run && self.is_last_pass(op) && needs_it(op))
    }

    /// Returns the lane's failed operation that no later operation had repaired by the time of this plan.
    fn failure_before(&self, plan: &Op) -> Option<&Op<'a>> {
        let earlier = self.ops.iter().filter(|op| op.lane == plan.lane && op.started < plan.started);
        let vouches = |op: &Op| self.options(op.run).passes(Override::If);
        let last = earlier.into_iter().rfind(|op| !self.is_plan(op) || vouches(op))?;
        let is_certain = self.locks(plan) && self.locks(last) && !self.abandoned_by(last.run, plan.started);
        (last.end == End::Failure && is_certain && !vouches(plan)).then_some(last)
    }

    pub(super) fn an_empty_plan_does_not_pass_for_a_failed_release(&self) -> CheckResult {
        for plan in self.empty_plans() {
            if let Some((failed, later)) = self.failure_before(plan).zip(self.op_after(plan.run, plan.lane)) {
                return Err(format!(
                    "run {} started {} after an empty plan, though {} had failed in run {}",
                    later.run, later.id, failed.id, failed.run
                ));
            }
        }
        Ok(())
    }

    /// Returns whether the whole source may count as the lane's content. It does for a lane without `paths`, unless all
    /// its work is done in an artifact.
    fn may_take_whole_source(&self, run: u64, lane: Lane) -> bool {
        let stage = &self.pipeline(run).stages[lane.stage];
        let works_in_source = |kind| kind != Kind::Run || stage.input.is_none();
        !stage.has_paths() && stage.steps.iter().any(|step| !step.is_approval() && works_in_source(step.kind))
    }

    fn is_surely_same(&self, one: u64, other: u64, lane: Lane) -> bool {
        let [a, b] = [one, other].map(|run| &self.pipeline(run).stages[lane.stage]);
        let [files, others] = [one, other].map(|run| {
            let revision = &self.status(run).summary.revision;
            &self.state.revisions.iter().find(|it| it.commit.revision == *revision).unwrap().files
        });
        // A lane that reads the revision also depends on whatever the lanes before it have built.
        let follows_others = a.artifact == Some(Content::Revision) && !a.needs.is_empty();
        let [(text, stamp), (other_text, other_stamp)] = [one, other].map(|run| self.content(run, lane));
        (a.has_paths(), a.has_changes, stamp) == (b.has_paths(), b.has_changes, other_stamp)
            && (!a.has_paths() || text == other_text)
            && (!self.may_take_whole_source(one, lane) || files == others)
            && !follows_others
            // After a restart, status no longer shows which artifact the first pass used.
            && (a.input.is_none() || [one, other].iter().all(|&run| self.status(run).summary.restarts == 0))
    }

    /// Returns whether the lane's own files or steps differ between two runs. If not, a rebuilt artifact may still
    /// count as the same release.
    fn sources_differ(&self, one: u64, other: u64, lane: Lane) -> bool {
        let [a, b] = [one, other].map(|run| &self.pipeline(run).stages[lane.stage]);
        let [text, other_text] = [one, other].map(|run| self.content(run, lane).0);
        let has_commands = a.steps.iter().any(|step| !step.is_approval() && step.kind != Kind::Cdk);
        let counts_its_file = a.has_paths() || b.has_paths() || (a.input.is_none() && has_commands);
        (counts_its_file && text != other_text) || a.has_changes != b.has_changes
    }

    pub(super) fn surely_differs(&self, one: u64, other: u64, lane: Lane) -> bool {
        let is_settled = [one, other].iter().all(|&run| self.status(run).summary.restarts == 0);
        self.sources_differ(one, other, lane)
            || (is_settled && self.content(one, lane).1 != self.content(other, lane).1)
    }

    /// Returns the manual rollbacks that are newer than the run, go back past it, and are in a stage that can stop the
    /// lane.
    fn undoers(&self, run: u64, lane: Lane) -> impl Iterator<Item = &'a Status> {
        self.runs.iter().copied().filter(move |status| {
            let options = self.options(status.summary.run);
            let is_before = |other: Lane| {
                let mut stage = self.pipeline(run).stages[other.stage].lanes();
                other.stage != lane.stage && stage.any(|it| self.pipeline(run).is_stopped_by(lane, it))
            };
            options.by_hand
                && status.summary.run > run
                && options.restores.is_some_and(|to| to < run || !self.is_same_series(to, run))
                && self.lanes_of(status.summary.run).into_iter().any(is_before)
        })
    }

    pub(super) fn was_undone_before(&self, run: u64, lane: Lane) -> bool {
        self.undoers(run, lane).next().is_some()
    }

    /// Returns the first operation of each rollback in each lane, with the run whose content it certainly removed.
    fn removals(&self) -> Vec<(&Op<'a>, u64)> {
        let removal = |(at, op): (usize, &Op)| {
            let to = self.options(op.run).restores?;
            let undone = self.ops[..at].iter().rfind(|it| it.lane == op.lane)?;
            let has_succeeded = self.is_last_pass(undone)
                && !self.was_retried(undone.run)
                && self.steps_in(undone.run, op.lane).all(|step| step.state == StepState::Succeeded);
            let is_its_rollback = self.status(undone.run).summary.rollbacks.contains(&op.run);
            let is_certain = self.options(undone.run).restores.is_none()
                && self.locks(undone)
                && !self.abandoned_by(op.run, op.started)
                && (has_succeeded || is_its_rollback);
            (is_certain
                && (undone.run > to || !self.is_same_series(undone.run, to))
                && self.surely_differs(undone.run, to, op.lane))
            .then_some(undone.run)
        };
        self.ops.iter().enumerate().filter_map(|(at, op)| Some((op, removal((at, op))?))).collect()
    }

    /// Returns whether a person asked for removed content: with an override, or with an approval in the lane that was
    /// given after the rollback began.
    fn is_asked_for(&self, op: &Op, rollback: u64) -> bool {
        let approves = |user_action: &UserAction| matches!(user_action, UserAction::Vote { run, step, verdict: Verdict::Approve, .. } if *run == op.run && Lane::of(step) == op.lane);
        let since = self.status(rollback).summary.started;
        self.options(op.run).passes(Override::Rollback)
            || self.trace.unrefused().any(|it| {
                approves(&it.user_action) && it.asked <= op.started && it.answered > super::before(since, SKEW)
            })
    }

    /// Returns the first operation after the rollback that gives the lane the removed content again.
    fn redeployment(&self, rollback: &Op, undone: u64) -> Option<&Op<'a>> {
        let later = self.ops.iter().filter(|op| op.lane == rollback.lane && op.started > rollback.started);
        later.into_iter().find(|op| {
            self.locks(op)
                && self.options(op.run).restores.is_none()
                && !self.abandoned_by(op.run, op.started)
                && self.is_surely_same(op.run, undone, op.lane)
        })
    }

    pub(super) fn what_was_rolled_back_stays_out(&self) -> CheckResult {
        for (rollback, undone) in self.removals() {
            let Some(op) = self.redeployment(rollback, undone) else { continue };
            // Someone may have asked for the content in an earlier run, of which this check cannot be sure that it had
            // that content.
            let mut between = self
                .ops
                .iter()
                .filter(|it| it.lane == op.lane && it.started > rollback.started && it.started <= op.started);
            require!(
                between.any(|it| {
                    self.options(it.run).restores.is_none()
                        && !self.sources_differ(it.run, undone, it.lane)
                        && self.is_asked_for(it, rollback.run)
                }),
                "run {} gave {} the content of run {undone}, which run {} had rolled back",
                op.run,
                op.lane,
                rollback.run
            );
        }
        Ok(())
    }

    /// Returns whether a rollback in the lane's stage may have removed what this run would give the lane.
    pub(super) fn may_be_removed(&self, run: u64, lane: Lane) -> bool {
        let is_here = |other: u64| self.lanes_of(other).iter().any(|it| it.stage == lane.stage);
        let mut rollbacks =
            self.runs.iter().map(|it| &it.summary).filter(|it| it.rollback_to.is_some() && is_here(it.run));
        let is_alike =
            |other: u64| other != run && (!self.sources_differ(other, run, lane) || self.keeps_changes_of(run, other));
        !self.options(run).passes(Override::Rollback)
            && rollbacks.any(|rollback| {
                let to = rollback.rollback_to.unwrap_or(0);
                let may_be_undone = |&it: &u64| it < rollback.run && (it > to || !self.is_same_series(it, to));
                self.numbers().filter(may_be_undone).any(is_alike)
            })
    }

    /// Returns whether `undone` differs from some earlier run, and only in files that are the same in `run` and
    /// `undone`.
    fn keeps_changes_of(&self, run: u64, undone: u64) -> bool {
        let files = |run: u64| {
            let revision = &self.status(run).summary.revision;
            &self.state.revisions.iter().find(|it| it.commit.revision == *revision).unwrap().files
        };
        self.numbers().filter(|&it| it < undone || !self.is_same_series(it, undone)).map(files).any(|earlier| {
            let mut changed = files(undone).iter().filter(|(path, file)| earlier.get(*path) != Some(*file));
            earlier != files(undone) && changed.all(|(path, file)| files(run).get(path) == Some(file))
        })
    }

    pub(super) fn count_skips_and_removals(&self, coverage: &mut Coverage) {
        for plan in self.empty_plans() {
            coverage.add("an empty plan after a failure", self.failure_before(plan).is_some().into());
            coverage.add(
                "an operation after a lane whose plan was empty",
                self.op_after(plan.run, plan.lane).is_some().into(),
            );
        }
        for op in self.ops.iter().filter(|op| self.options(op.run).restores.is_none()) {
            let (pipeline, progress) =
                (self.pipeline(op.run), self.progress(op.run, op.pass, op.started, Assumption::Passes));
            let (stage, lane, step) = pipeline.locate(op.id);
            let follows_off =
                pipeline.needs_of(lane).into_iter().any(|need| progress.lane_outcome(need) == LaneOutcome::TurnedOff);
            coverage.add("an operation after a lane that a var turned off", follows_off.into());
            let mut needs = step.needs.iter().map(|&need| &stage.steps[need]);
            let follows_optional =
                needs.any(|need| need.condition == Condition::Optional && stage.is_false(lane, need));
            coverage.add("an operation after an optional step that was skipped", follows_optional.into());
            let slow = Lane { environment: SLOW_ENVIRONMENT, ..lane };
            let is_slow =
                |it: &Op| it.lane == slow && it.runs_at(op.ended) && it.ended - it.started >= Span::minutes(5);
            let lost_it = self.says(op.run, slow, SkipReason::Superseded) && self.ops.iter().any(is_slow);
            coverage.add("a run that deployed a quick lane and lost the slow one", (lost_it && lane != slow).into());
        }
        for (rollback, undone) in self.removals() {
            let is_kept_out = |run: &u64| {
                self.says(*run, rollback.lane, SkipReason::RolledBack)
                    && self.is_surely_same(*run, undone, rollback.lane)
            };
            coverage.add("a run that came back with removed content", self.numbers().filter(is_kept_out).count());
            let comeback = self.redeployment(rollback, undone);
            let is_overridden = comeback.is_some_and(|op| self.options(op.run).passes(Override::Rollback));
            coverage.add("removed content released by an override", is_overridden.into());
        }
    }
}
