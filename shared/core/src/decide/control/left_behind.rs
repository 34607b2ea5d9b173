//! Finds what a rollback cannot undo. A rollback runs only the restored run's steps, so anything else that later runs
//! deployed stays in place.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::decide::context::RunContext;
use crate::plan::{Children, Graph, LaneIx, Step, StepIx};
use crate::record::StepRecord;
use crate::state::{SkipReason, StepState};

/// Limits the steps that are named, to keep the lane's record small.
const MAX_NAMED: usize = 20;

/// Returns whether running `own` replaces what `other` deployed. Steps without target settings, such as commands, are
/// compared by name.
fn replaces(own: &Step, other: &Step) -> bool {
    let keys = other.descriptor().target_keys;
    if keys.is_empty() {
        return own.name == other.name;
    }
    own.kind == other.kind && keys.iter().all(|key| own.settings.fixed[key] == other.settings.fixed[key])
}

fn has_run(step: &StepRecord) -> bool {
    step.attempt > 0 && step.state != StepState::Skipped(SkipReason::NeedsAws)
}

fn account_and_region(plan: &Graph, lane: LaneIx) -> (Option<&String>, Option<&String>) {
    plan.environment_of(lane).map_or((None, None), |it| (it.account.as_ref(), it.region.as_ref()))
}

impl RunContext<'_, '_> {
    /// Records what this rollback will leave deployed. It must be called after the rollback has locked the lane, while
    /// the lane's record still lists the runs to undo.
    pub(crate) fn note_left_behind(&mut self, lane: LaneIx, to: u64) {
        let record = self.shared_lane(lane);
        let deployed = record.runs_since(to).map(|(run, _)| run);
        let undone: BTreeSet<_> =
            deployed.chain(record.left_behind.values().copied()).filter(|&run| run != to).collect();
        let mut left = BTreeMap::new();
        for run in undone {
            let known = || record.left_behind.iter().filter(|(_, of)| **of == run).map(|(id, _)| id.clone()).collect();
            left.extend(self.not_replaced(lane, to, run).unwrap_or_else(known).into_iter().map(|id| (id, run)));
        }
        let what = self.change_shared_lane(lane, |record| {
            record.left_behind = left.into_iter().take(MAX_NAMED).collect();
            record.describe_left_behind()
        });
        let why = what.map(|what| {
            format!("no step of run {to} replaces what was deployed by {what}, so that stays until you remove it")
        });
        // The run's message describes only one lane, so a rollback of several lanes also adds a warning for each.
        let has_others = self.record.options.rollback.as_ref().is_some_and(|it| it.lanes.iter().nth(1).is_some());
        if let Some(why) = why.clone().filter(|why| has_others && !self.record.warnings.contains(why)) {
            self.warn(why);
        }
        self.change_lane(lane, |progress| progress.left_behind = why);
    }

    /// Returns the ids of the steps that ran in the lane in run `undone` and that no step of run `to` replaces. Returns
    /// `None` if run `undone` has been removed.
    fn not_replaced(&mut self, lane: LaneIx, to: u64, undone: u64) -> Option<Vec<String>> {
        let plan = self.plan.clone();
        let own = &plan.steps[plan.lanes[lane].steps.clone()];
        // An optional step that the restored run skipped is skipped again, unless its `if` reads a step of its own
        // lane.
        let will_run = |step: &StepIx| {
            let may_stay_off = plan.is_incidental(*step) && plan.own_step_read_by_if(&plan.steps[*step]).is_none();
            !may_stay_off || self.step_of_run(to, *step).attempt > 0
        };
        let running: Vec<_> = plan.lanes[lane].steps.clone().filter(will_run).map(|step| &plan.steps[step]).collect();
        let [to, undone] = [to, undone].map(|run| self.other_run(run));
        let restored = RunContext::open(self.tx, &to).map(|mut run| run.child_names(lane)).unwrap_or_default();
        let mut undone = RunContext::open(self.tx, &undone)?;
        let theirs = undone.plan.clone();
        let their_lane = theirs.lane_named(&plan.lanes[lane].id)?;
        let is_same_place = account_and_region(&plan, lane) == account_and_region(&theirs, their_lane);
        let (steps, mut left) = (theirs.lanes[their_lane].steps.clone(), Vec::new());
        for step in steps.clone().filter(|&step| !theirs.steps[step].only_checks()) {
            let other = &theirs.steps[step];
            let is_renamed = own.get(step - steps.start).is_some_and(|own| {
                let is_alike = own.runs_commands() && other.runs_commands() && !own.only_checks();
                is_alike && theirs.step_named(&own.id).is_none()
            });
            if !is_same_place || !(is_renamed || running.iter().any(|own| replaces(own, other))) {
                left.push(undone.step(step));
            } else if let Some(children) = undone.app_of(step).filter(|_| !restored.is_empty()) {
                let added = (0..children.steps.len()).filter(|&it| !restored.contains(&children.steps[it].name));
                left.extend(added.map(|child| undone.child(step, &children, child)));
            }
        }
        Some(left.into_iter().filter(has_run).map(|step| step.id).collect())
    }

    fn app_of(&mut self, step: StepIx) -> Option<Arc<Children>> {
        self.plan.steps[step].descriptor().has_child_steps.then(|| self.children_of(step))?
    }

    /// Returns the names of the stacks that the lane's CDK apps had in this run.
    fn child_names(&mut self, lane: LaneIx) -> BTreeSet<String> {
        let apps: Vec<_> = self.plan.lanes[lane].steps.clone().filter_map(|step| self.app_of(step)).collect();
        apps.iter().flat_map(|app| &app.steps).map(|child| child.name.clone()).collect()
    }
}
