//! One run's progress through a stage: `tolerate`, `fail-fast`, the stage's verdict, and the stages that need it.

use std::collections::BTreeSet;

use crate::decide::context::RunContext;
use crate::plan::{LaneIx, StageIx};
use crate::record::{LaneProgress, LaneWork, Outcome, StageProgress, Work};
use crate::state::{SkipReason, StepState};

impl StageProgress {
    /// Returns the outcome that a finished stage passes to its dependents, and the cause to name in their messages.
    pub(crate) fn for_dependents(&self, name: &str) -> (Outcome, String) {
        match (self.outcome, &self.why_incomplete) {
            (Outcome::Failed | Outcome::Vetoed, _) => (Outcome::Blocked, name.to_owned()),
            (outcome @ (Outcome::NeedsAws | Outcome::Incomplete), Some(why)) => (outcome, why.clone()),
            (outcome, _) => (outcome, name.to_owned()),
        }
    }
}

impl RunContext<'_, '_> {
    /// Counts a lane that has ended, and then finishes or halts its stage if that is due.
    pub(crate) fn count_lane(&mut self, lane: LaneIx, ended: &LaneProgress) {
        let stage = self.plan.lanes[lane].stage;
        let progress = self.add_lane_to_stage(lane, ended);
        let complete = progress.lanes_ended == self.size_of(stage);
        if complete || ended.outcome == Outcome::Superseded {
            self.lose_precedence(stage, &progress);
        }
        if complete { self.finish_stage(stage) } else { self.halt_if_failing(stage) }
    }

    pub(crate) fn add_lane_to_stage(&mut self, lane: LaneIx, ended: &LaneProgress) -> StageProgress {
        let (stage, environment) = (self.plan.lanes[lane].stage, self.plan.lanes[lane].environment);
        let (provenance, is_covered) = (self.provenance(lane, ended), self.record.options.covers(&self.plan, lane));
        let id = self.plan.lanes[lane].id.clone();
        self.change_stage(stage, |progress| {
            progress.lanes_ended += 1;
            progress.provenance.merge(provenance);
            let is_rolled_back = matches!(ended.closing, Some((StepState::Skipped(SkipReason::RolledBack), _)));
            progress.rolled_back += usize::from(is_rolled_back);
            let is_skipped = matches!(ended.outcome, Outcome::NeedsAws | Outcome::Incomplete);
            // Lanes that are halted because of a rolled-back lane show its reason, whatever has happened to the other
            // lanes.
            if is_rolled_back || (is_skipped && ended.outcome > progress.outcome) {
                progress.why_incomplete = Some(ended.why_incomplete(&id));
            }
            match ended.outcome {
                Outcome::Passed if ended.is_turned_off() => progress.turned_off.insert(lane),
                Outcome::Passed if is_covered => progress.passed += 1,
                Outcome::Passed => progress.left_out += 1,
                Outcome::Failed => progress.failures += 1,
                Outcome::Excused => progress.excused += 1,
                other => progress.outcome = progress.outcome.max(other),
            }
            if let Outcome::Failed | Outcome::Excused = ended.outcome {
                progress.blamed.extend(&ended.blamed);
                environment.into_iter().for_each(|environment| progress.lost.insert(environment));
            }
            progress.clone()
        })
    }

    fn size_of(&self, stage: StageIx) -> usize {
        let rollback = self.record.options.rollback.as_ref();
        rollback.map_or(self.plan.stages[stage].lanes.len(), |rollback| rollback.lanes.iter().count())
    }

    /// Gives the stage its verdict once all its lanes have ended. After a retry the stage also waits for its own needs,
    /// because its dependents would otherwise start while an upstream lane is being retried.
    pub(crate) fn finish_stage(&mut self, stage: StageIx) {
        let progress = self.stage(stage);
        let follows_needs = self.record.recounted && !self.is_rollback();
        let is_early = follows_needs && progress.upstream.ended < self.plan.stages[stage].needs.len();
        if progress.finished || progress.lanes_ended < self.size_of(stage) || is_early {
            return;
        }
        let inherited = if follows_needs { progress.upstream.worst } else { Outcome::Passed };
        let own = self.verdict(stage, &progress);
        let why = match progress.turned_off.next(0) {
            _ if inherited > own => progress.upstream.cause,
            Some(lane) if own > progress.outcome => self.lane(lane).skips.turned_off,
            _ => progress.why_incomplete,
        };
        let outcome = own.max(inherited);
        let why = why.filter(|_| matches!(outcome, Outcome::NeedsAws | Outcome::Incomplete));
        let ending = &mut self.record.ending;
        if outcome == Outcome::Incomplete && !std::mem::replace(&mut ending.held_back, true) {
            ending.incomplete = None;
        }
        ending.incomplete = ending.incomplete.take().or(why.clone());
        self.change_stage(stage, |progress| {
            (progress.outcome, progress.why_incomplete, progress.finished) = (outcome, why, true);
        });
        if !progress.turned_off.is_empty() {
            self.push(Work::EachLane { lanes: progress.turned_off, what: LaneWork::ReportTurnedOff });
        }
        self.record.stages_ended += 1;
        if !self.is_rollback() {
            self.push(Work::AfterStage { stage, next: 0 });
        }
    }

    /// Halts a `fail-fast` stage that has more failures than it tolerates. A rollback never halts: it tries all its
    /// lanes.
    pub(crate) fn halt_if_failing(&mut self, stage: StageIx) {
        let (progress, fails_fast) = (self.stage(stage), self.plan.stages[stage].fail_fast && !self.is_rollback());
        // A lane that is skipped as rolled back counts as a failure here. Otherwise the lanes that its failure once
        // halted would now get the faulty content.
        let is_held =
            progress.rolled_back > 0 && progress.rolled_back + progress.failures > self.plan.stages[stage].tolerate;
        if fails_fast && !progress.halted && (is_held || self.is_past_tolerance(stage, &progress)) {
            self.change_stage(stage, |progress| progress.halted = true);
            self.push(Work::HaltStage { stage, next: self.plan.stages[stage].lanes.start });
        }
    }

    fn is_past_tolerance(&self, stage: StageIx, progress: &StageProgress) -> bool {
        let tolerated = if self.is_rollback() { 0 } else { self.plan.stages[stage].tolerate };
        // If no lane is left that could pass, nothing shows that the release works.
        let none_passes =
            progress.failures > 0 && progress.failures + progress.excused + progress.left_out == self.size_of(stage);
        progress.failures > tolerated || none_passes || progress.outcome == Outcome::Vetoed
    }

    fn verdict(&mut self, stage: StageIx, progress: &StageProgress) -> Outcome {
        let unexcused = progress.blamed.iter().any(|&blamed| {
            let progress = self.stage(blamed);
            self.is_past_tolerance(blamed, &progress)
        });
        let failed = self.is_past_tolerance(stage, progress) || progress.outcome == Outcome::Blocked;
        let ending = &mut self.record.ending;
        ending.cancelled |= progress.outcome == Outcome::Cancelled;
        ending.superseded |= progress.outcome == Outcome::Superseded;
        ending.tolerated |= progress.failures > 0;
        ending.failed |= failed;
        // If every lane is excused, the stage has tested or approved nothing.
        let is_all_excused = progress.excused == progress.lanes_ended;
        if progress.outcome == Outcome::Cancelled {
            Outcome::Cancelled
        } else if self.is_past_tolerance(stage, progress) {
            progress.outcome.max(Outcome::Failed)
        } else if failed || unexcused || is_all_excused {
            Outcome::Blocked
        } else if progress.passed > 0 || progress.turned_off.is_empty() {
            progress.outcome
        } else if progress.failures + progress.excused > 0 {
            // The lanes that would have run the steps have failed, and retrying them can still unblock the dependents.
            self.record.ending.failed = true;
            progress.outcome.max(Outcome::Blocked)
        } else if progress.outcome == Outcome::Passed {
            Outcome::Incomplete
        } else {
            progress.outcome
        }
    }

    pub(crate) fn halt_stage(&mut self, stage: StageIx, next: LaneIx) {
        if next + 1 < self.plan.stages[stage].lanes.end {
            self.push(Work::HaltStage { stage, next: next + 1 });
        }
        let progress = self.lane(next);
        if progress.begun || progress.retried || progress.lent_lock {
            return;
        }
        let (whole, name) = (self.stage(stage), &self.plan.stages[stage].name);
        let (reason, message) = match whole.why_incomplete.clone().filter(|_| !self.is_past_tolerance(stage, &whole)) {
            Some(why) => (SkipReason::UpstreamSkipped, why),
            None => (SkipReason::Halted, format!("{name} has more failures than it tolerates")),
        };
        self.close_lane(next, StepState::Skipped(reason), message);
    }

    /// Reports a stage that has ended to its dependent stage number `next`.
    pub(crate) fn after_stage(&mut self, stage: StageIx, next: usize) {
        let plan = self.plan.clone();
        let Some(&later) = plan.after_stage[stage].get(next) else { return };
        self.push(Work::AfterStage { stage, next: next + 1 });
        let ended = self.stage(stage);
        let (outcome, from) = ended.for_dependents(&plan.stages[stage].name);
        let ready = self.change_stage(later, |progress| {
            progress.upstream.add(outcome, &from, ended.provenance);
            ended.lost.iter().for_each(|environment| progress.lost.insert(environment));
            progress.upstream.ended == plan.stages[later].needs.len()
        });
        if ready {
            self.push(Work::OpenStage { stage: later, next: plan.stages[later].lanes.start });
            if self.record.recounted {
                self.finish_stage(later);
            }
        }
    }

    /// Reports to lane `next` that all the whole stages that it needs have ended.
    pub(crate) fn open_stage(&mut self, stage: StageIx, next: LaneIx) {
        if next + 1 < self.plan.stages[stage].lanes.end {
            self.push(Work::OpenStage { stage, next: next + 1 });
        }
        let StageProgress { upstream, lost, .. } = self.stage(stage);
        let environment = self.plan.lanes[next].environment.filter(|&environment| lost.contains(environment));
        let (outcome, from) = match environment {
            Some(environment) if upstream.worst == Outcome::Passed => {
                (Outcome::Excused, format!("an earlier stage in {}", self.plan.environments[environment].name))
            }
            _ => (upstream.worst, upstream.cause.unwrap_or_default()),
        };
        self.need_ended(next, outcome, &from, BTreeSet::new(), upstream.provenance);
    }
}
