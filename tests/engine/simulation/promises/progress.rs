//! Works out how far a run had come at a given time, from the operations and the votes alone.

use std::collections::{BTreeMap, BTreeSet};

use towpath_core::state::{SkipReason, StepState};
use towpath_core::status::StepStatus;
use towpath_core::time::Timestamp;
use towpath_engine::api::{Override, Verdict};

use super::Evidence;
use super::options::RunOptions;
use crate::simulation::pipelines::{Condition, Kind, Lane, Pipeline, STACKS, Stage, Step};
use crate::simulation::trace::UserAction;

/// How to treat what cannot be known, such as a vote that got no reply.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Assumption {
    /// Assumes that it worked, to find what may have started.
    Passes,
    /// Assumes that it did not work, to find what must have started.
    Stops,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum LaneOutcome {
    Done,
    /// The lane is done, except for steps that a var turned off.
    TurnedOff,
    /// Nothing failed, but steps needed AWS, or a rollback keeps this content out.
    Skipped,
    /// The lane's own environment failed in an earlier stage.
    Excused,
    /// The lane's needs let it begin, and it is not done.
    Undone,
    /// The same as `Undone`, but the lane stopped at an approval.
    Unapproved,
    Blocked,
}

pub(super) struct Progress<'a> {
    evidence: &'a Evidence<'a>,
    pipeline: &'a Pipeline,
    options: RunOptions,
    run: u64,
    pass: u32,
    at: Timestamp,
    assumption: Assumption,
    lane_outcomes: BTreeMap<Lane, LaneOutcome>,
}

impl<'a> Evidence<'a> {
    pub(super) fn progress(&'a self, run: u64, pass: u32, at: Timestamp, assumption: Assumption) -> Progress<'a> {
        let (pipeline, options) = (self.pipeline(run), self.options(run));
        let mut progress =
            Progress { evidence: self, pipeline, options, run, pass, at, assumption, lane_outcomes: BTreeMap::new() };
        for lane in pipeline.lanes() {
            progress.lane_outcomes.insert(lane, progress.judge(lane));
        }
        progress
    }
}

impl Progress<'_> {
    pub fn succeeded(&self, id: &str) -> bool {
        self.evidence.ops_of(self.run, id).any(|op| op.pass == self.pass && op.succeeded_by(self.at))
    }

    fn approved(&self, id: &str, quorum: usize) -> bool {
        let trace = self.evidence.trace;
        let votes = trace.unrefused().filter(|request| request.asked <= self.at).filter_map(|request| {
            match &request.user_action {
                UserAction::Vote { run, step, by, verdict, page } if *run == self.run && step == id => {
                    Some((request, by, *verdict, *page))
                }
                _ => None,
            }
        });
        // A restart asks for approval again, and so does a retry after a rejection.
        let restarted = self.evidence.updated.get(&self.run).filter(|_| self.pass > 0).copied();
        let rejections =
            votes.clone().filter(|(request, _, verdict, _)| *verdict == Verdict::Reject && request.worked());
        let surely_anew = rejections.map(|(request, ..)| request.asked).chain(restarted).max();
        let maybe_anew = trace.retries(self.run).map(|retry| retry.answered).chain(restarted).max();
        let counted = votes.filter(|&(request, _, verdict, page)| {
            verdict == Verdict::Approve
                && match self.assumption {
                    Assumption::Passes => Some(page.unwrap_or(request.answered)) >= surely_anew,
                    Assumption::Stops => request.worked() && Some(request.asked) >= maybe_anew,
                }
        });
        counted.map(|(_, by, ..)| by).collect::<BTreeSet<_>>().len() >= quorum
    }

    /// Returns whether the lane was skipped as unchanged. The checks of promise 4 verify each such claim. After a
    /// restart, status no longer shows the claims of the first pass.
    fn is_unchanged(&self, lane: Lane) -> bool {
        let (evidence, status) = (self.evidence, self.evidence.status(self.run));
        if self.pass == status.summary.restarts {
            return evidence.current_from(self.run, lane).is_some();
        }
        let has_run = evidence.ops.iter().any(|op| (op.run, op.lane, op.pass) == (self.run, lane, self.pass));
        self.pass == 0 && self.pipeline.stages[lane.stage].has_paths() && !has_run
    }

    /// Returns whether the step may have been done only before its lane began again.
    fn is_lost_by_restart(&self, lane: Lane, id: &str) -> bool {
        let says_done = |it: &StepStatus| it.id == id && it.state == StepState::Succeeded;
        self.evidence.was_restarted(self.run, lane) && !self.evidence.status(self.run).steps.iter().any(says_done)
    }

    pub fn step_done(&self, lane: Lane, step: &Step) -> bool {
        let id = lane.id(step);
        match step.kind {
            _ if self.is_unchanged(lane) => true,
            _ if self.assumption == Assumption::Stops && self.is_lost_by_restart(lane, &id) => false,
            _ if self.options.is_off(self.pipeline, lane, step) || !self.options.selects(self.pipeline, lane, step) => {
                self.needs_done(lane, step)
            }
            Kind::Approval { .. } if self.options.is_automatic() => self.needs_done(lane, step),
            Kind::Approval { quorum, .. } => self.approved(&id, quorum),
            Kind::Cdk => STACKS.iter().all(|child| self.succeeded(&format!("{id}.{child}"))),
            Kind::Run | Kind::Plan | Kind::SelfUpdate { .. } => self.succeeded(&id),
            Kind::NeedsAws => self.needs_done(lane, step),
        }
    }

    /// Returns whether the steps that this step needs within its own lane are done.
    pub fn needs_done(&self, lane: Lane, step: &Step) -> bool {
        step.needs.iter().all(|&need| self.step_done(lane, &self.pipeline.stages[lane.stage].steps[need]))
    }

    pub fn lane_outcome(&self, lane: Lane) -> LaneOutcome {
        self.lane_outcomes[&lane]
    }

    /// Returns whether everything that the lane needs lets it begin.
    pub fn is_open(&self, lane: Lane) -> bool {
        !matches!(self.lane_outcome(lane), LaneOutcome::Excused | LaneOutcome::Blocked)
    }

    fn judge(&self, lane: Lane) -> LaneOutcome {
        let stage = &self.pipeline.stages[lane.stage];
        // Each state that is taken from status here is verified by a check of its own.
        let says = |test: fn(StepState) -> bool| {
            self.evidence.status(self.run).steps.iter().any(|step| test(step.state) && Lane::of(&step.id) == lane)
        };
        let is_vetoed =
            self.assumption == Assumption::Stops && says(|it| matches!(it, StepState::Failed(why) if why.is_veto()));
        if self.assumption == Assumption::Stops && says(|it| it == StepState::Skipped(SkipReason::Halted)) {
            return if is_vetoed { LaneOutcome::Unapproved } else { LaneOutcome::Blocked };
        }
        let needs = stage.needs.iter().filter(|_| self.options.restores.is_none()).map(|need| match need.own {
            true => match self.lane_outcome(Lane { stage: need.stage, ..lane }) {
                LaneOutcome::Done => LaneOutcome::Done,
                LaneOutcome::TurnedOff if self.has_lane_done(&self.pipeline.stages[need.stage]) => LaneOutcome::Done,
                LaneOutcome::TurnedOff | LaneOutcome::Skipped => LaneOutcome::Blocked,
                LaneOutcome::Excused | LaneOutcome::Undone => LaneOutcome::Excused,
                LaneOutcome::Unapproved | LaneOutcome::Blocked => LaneOutcome::Blocked,
            },
            false if !self.passes(&self.pipeline.stages[need.stage]) => LaneOutcome::Blocked,
            false if self.has_lost(need.stage, lane.environment) => LaneOutcome::Excused,
            false => LaneOutcome::Done,
        });
        if let Some(worst) = needs.max().filter(|&worst| worst != LaneOutcome::Done) {
            return worst;
        }
        let undone = stage.steps.iter().filter(|step| !self.step_done(lane, step));
        let lane_outcome = |step: &Step| {
            if step.is_approval() && self.needs_done(lane, step) {
                LaneOutcome::Unapproved
            } else {
                LaneOutcome::Undone
            }
        };
        let lane_outcomes: BTreeSet<_> =
            undone.map(lane_outcome).chain(is_vetoed.then_some(LaneOutcome::Unapproved)).collect();
        // A lane that had already failed may have yielded to a newer run while an approval was still unanswered.
        let has_failed = says(|it| matches!(it, StepState::Failed(why) if !why.is_veto()));
        let yielded = has_failed && says(|it| it == StepState::Skipped(SkipReason::Superseded));
        if self.assumption == Assumption::Passes && yielded && !lane_outcomes.is_empty() {
            return LaneOutcome::Undone;
        }
        let is_reached = |step: &&Step| {
            self.options.selects(self.pipeline, lane, step) && !self.options.is_off(self.pipeline, lane, step)
        };
        let is_off = |step: &Step| step.condition == Condition::Var && self.options.is_off(self.pipeline, lane, step);
        match lane_outcomes.last() {
            Some(_) if says(|it| it == StepState::Skipped(SkipReason::RolledBack)) && !has_failed => {
                LaneOutcome::Skipped
            }
            Some(&lane_outcome) => lane_outcome,
            None if stage.steps.iter().filter(is_reached).any(|step| step.kind == Kind::NeedsAws) => {
                LaneOutcome::Skipped
            }
            None if stage.steps.iter().any(is_off) && !self.options.passes(Override::If) => LaneOutcome::TurnedOff,
            None => LaneOutcome::Done,
        }
    }

    fn has_lane_done(&self, stage: &Stage) -> bool {
        stage.lanes().any(|lane| self.lane_outcome(lane) == LaneOutcome::Done)
    }

    fn is_past_tolerance(&self, stage: &Stage) -> bool {
        let count = |lane_outcome| stage.lanes().filter(|&lane| self.lane_outcome(lane) == lane_outcome).count();
        let left_out = stage
            .lanes()
            .filter(|&lane| self.lane_outcome(lane) == LaneOutcome::Done && !self.options.covers(self.pipeline, lane));
        let none_passes = count(LaneOutcome::Undone) > 0
            && count(LaneOutcome::Undone) + count(LaneOutcome::Excused) + left_out.count() == stage.lanes().count();
        count(LaneOutcome::Undone) > stage.tolerate || none_passes || count(LaneOutcome::Unapproved) > 0
    }

    /// Returns whether the lanes that need the whole stage may go on.
    fn passes(&self, stage: &Stage) -> bool {
        // Whether the stage that excuses a lane had already exceeded its `tolerate` depends on which lane ended first.
        let is_unexcused = |lane: Lane| {
            let mut upstream = self.pipeline.stages[..lane.stage].iter();
            upstream.any(|earlier| {
                self.is_past_tolerance(earlier) && earlier.lanes().any(|other| self.pipeline.depends(lane, other))
            })
        };
        let stops = |lane| match self.lane_outcome(lane) {
            LaneOutcome::Excused => self.assumption == Assumption::Stops && is_unexcused(lane),
            lane_outcome => lane_outcome == LaneOutcome::Blocked || lane_outcome == LaneOutcome::Skipped,
        };
        !self.is_past_tolerance(stage) && !stage.lanes().any(stops) && self.has_lane_done(stage)
    }

    /// Returns whether the environment failed in the stage, or in a stage that this one needs as a whole.
    fn has_lost(&self, stage: usize, environment: usize) -> bool {
        let mut whole = self.pipeline.stages[stage].needs.iter().filter(|need| !need.own);
        environment > 0
            && (self
                .lane_outcomes
                .get(&Lane { stage, environment })
                .is_some_and(|&lane_outcome| lane_outcome > LaneOutcome::TurnedOff)
                || whole.any(|need| self.has_lost(need.stage, environment)))
    }
}
