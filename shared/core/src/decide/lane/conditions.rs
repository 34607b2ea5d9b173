//! What a false `if` means for its lane. A skipped step has not passed, so the lane holds back its dependents unless
//! there is evidence that the step was not needed.

use crate::decide::context::RunContext;
use crate::plan::{LaneIx, Part, StepIx};
use crate::record::{LaneProgress, Outcome, Override, StepRecord};

/// Limits the skipped steps that are named, to keep a lane's records small.
const MAX_SKIPS_NAMED: usize = 32;

impl RunContext<'_, '_> {
    /// Records that a step is skipped because its own `if` is false, or because it reads from a step that an `if`
    /// skipped.
    pub(crate) fn note_false_condition(&mut self, step: StepIx, message: &str) {
        let plan = self.plan.clone();
        let (planned, lane) = (&plan.steps[step], plan.steps[step].lane);
        let is_its_own = matches!(self.condition(step), Ok(false));
        let reads_own_lane = is_its_own && plan.own_step_read_by_if(planned).is_some();
        let is_fixed = is_its_own
            && matches!(planned.condition.as_ref().map(|it| &it.0[..]), Some([Part::Text(_) | Part::Input(_)]));
        let why = match is_its_own {
            true => format!("the `if` of {} is false", planned.id),
            false => format!("an `if` kept {} from running, as {message}", planned.id),
        };
        // A rollback is judged by what it fails to undo, and `--only` requires no more than the steps that it names.
        let options = &self.record.options;
        let is_excused = planned.optional || options.bypasses(Override::If) || !options.covers(&plan, lane);
        // The first pass has already applied the update, and it restarted before the steps that follow the update.
        let is_applied = reads_own_lane && planned.self_update && self.record.restarts > 0;
        let start = self.start_command(Some(Override::If));
        self.change_lane(lane, |progress| {
            let skips = &mut progress.skips;
            skips.is_lasting |= !reads_own_lane;
            if planned.optional || is_applied {
                skips.optional.insert(step);
            }
            match progress.after_failure {
                _ if is_excused => {}
                None if reads_own_lane => {}
                Some(run) if reads_own_lane => {
                    let advice = format!("if the lane is sound, `{start}` passes it");
                    skips.holds_back.get_or_insert(format!("{why}, and run {run} did not finish there; {advice}"));
                }
                _ if is_fixed => _ = skips.turned_off.get_or_insert(why),
                _ => _ = skips.holds_back.get_or_insert(why),
            }
        });
    }

    /// Records a step that ends as `skipped: ConditionFalse`, including one that merely needs such a step.
    pub(crate) fn note_skipped(&mut self, step: &StepRecord) {
        let (plan, lane) = (self.plan.clone(), self.lane_of(step.at));
        let planned = &plan.steps[step.at.step];
        if planned.is_approval() {
            return;
        }
        let left_undone = self.record.options.rollback.clone().filter(|rollback| {
            // If the step ran in the restored run, its `if` is false now only because the lane's plan step found no
            // work.
            let [undone, restored] = [rollback.undoes, rollback.to].map(|run| self.step_of_run(run, step.at.step));
            undone.attempt > 0 && restored.attempt == 0
        });
        if plan.is_incidental(step.at.step) {
            if let Some(rollback) = left_undone {
                self.warn(format!("an `if` skipped {}, so what it did in run {} stays", step.id, rollback.undoes));
            }
            return;
        }
        self.change_lane(lane, |progress| {
            if progress.skips.steps.len() < MAX_SKIPS_NAMED {
                progress.skips.steps.insert(planned.name.clone());
            }
            if let Some(rollback) = left_undone {
                let why =
                    format!("an `if` skipped {}, so what it did in run {} is not undone", step.id, rollback.undoes);
                progress.skips.holds_back.get_or_insert(why);
            }
        });
    }

    /// Records that a step is about to start. Once a step other than a plan has started, a failure may leave the lane
    /// partly deployed.
    pub(crate) fn note_start(&mut self, step: StepIx) {
        let lane = self.plan.steps[step].lane;
        if self.has_planner(lane) && !self.plan.planners.contains(&step) && self.lane(lane).only_planned {
            self.change_lane(lane, |progress| progress.only_planned = false);
            self.change_shared_lane(lane, |record| record.go_past_plan());
        }
    }

    /// Loads the last failure of a `parallel` lane that has a plan step. Such a lane has no record of its contents, so
    /// it stores only that failure.
    pub(crate) fn load_unlocked_failure(&mut self, lane: LaneIx) {
        if self.has_planner(lane) && !self.lane(lane).touched {
            let failure = self.shared_lane(lane).failed_unlocked;
            self.change_lane(lane, |progress| (progress.after_failure, progress.only_planned) = (failure, true));
        }
    }

    /// Stores or clears the last failure of a `parallel` lane that has ended.
    pub(crate) fn note_unlocked_failure(&mut self, lane: LaneIx, progress: &LaneProgress) {
        let is_overridden = progress.outcome == Outcome::Passed && self.record.options.bypasses(Override::If);
        if self.has_planner(lane) && progress.begun && (!progress.only_planned || is_overridden) {
            let failure = (progress.outcome > Outcome::Incomplete).then_some(self.number());
            self.change_shared_lane(lane, |record| record.failed_unlocked = failure);
        }
    }

    pub(crate) fn has_planner(&self, lane: LaneIx) -> bool {
        self.plan.planners.range(self.plan.lanes[lane].steps.clone()).next().is_some()
    }
}

impl LaneProgress {
    pub(crate) fn is_turned_off(&self) -> bool {
        self.outcome == Outcome::Passed && self.skips.turned_off.is_some()
    }

    /// Returns which steps were skipped and why, for a lane that holds back its dependents although nothing failed.
    pub(crate) fn why_incomplete(&self, id: &str) -> String {
        let closed = self.closing.as_ref().map(|(_, why)| why.clone());
        let why = closed.or(self.skips.holds_back.clone()).or(self.left_behind.clone());
        why.unwrap_or_else(|| format!("steps of {id} need AWS, and were skipped"))
    }
}
