//! Requests approval before a change set destroys data. Neither `--auto-approve` nor an automatic rollback grants it.

use std::collections::BTreeSet;

use crate::data_loss::Allowance;
use crate::decide::context::RunContext;
use crate::kinds::Approval;
use crate::plan::StepIx;
use crate::record::StepRecord;
use crate::task::ChangeSet;

impl RunContext<'_, '_> {
    /// Returns what the step may destroy: the resources that its `destroy` key lists, and the losses already approved.
    pub(crate) fn may_destroy(&mut self, step: &StepRecord) -> Allowance {
        if !self.plan.steps[step.at.step].descriptor().has_change_sets {
            return Allowance::default();
        }
        let approval = self.plan.previewed_by[step.at.step].map(|approval| self.step(approval));
        let requests = approval.iter().chain([step]).filter_map(StepRecord::granted_approval);
        let approved = requests.flat_map(|request| request.losses.clone()).collect();
        Allowance { globs: self.destroy_globs(step.at.step).unwrap_or_default(), approved }
    }

    /// Returns the change sets with losses that no `destroy` key allows. The keys that count are the step's own and,
    /// for an approval, those of the steps that it previews. If one step's key happens to cover another step's change
    /// set, that other step requests its own approval later.
    pub(crate) fn not_allowed_beforehand(&mut self, step: StepIx, change_sets: &[ChangeSet]) -> Vec<ChangeSet> {
        let mut left: Vec<_> = change_sets.iter().filter(|set| set.losses().next().is_some()).cloned().collect();
        let plan = self.plan.clone();
        let steps = plan.lanes[plan.steps[step].lane].steps.clone();
        for step in steps.filter(|&other| other == step || plan.previewed_by[other] == Some(step)) {
            if left.is_empty() {
                break;
            }
            let allowance = Allowance { globs: self.destroy_globs(step).unwrap_or_default(), ..Allowance::default() };
            left.retain(|set| !allowance.covers(set));
        }
        left
    }

    /// Returns the step's `destroy` patterns. A rollback uses those of the run that it undoes, because the restored
    /// pipeline file was written before the resources at risk existed, and its patterns may have been removed since.
    fn destroy_globs(&mut self, step: StepIx) -> Option<Vec<String>> {
        let Some(rollback) = &self.record.options.rollback else { return Some(self.plan.steps[step].destroy.clone()) };
        let plan = self.plan_of(rollback.undoes)?;
        Some(plan.steps[plan.step_named(&self.plan.steps[step].id)?].destroy.clone())
    }

    /// Returns who must approve a data loss. The first choice is the approvers who previewed the lane's changes, then
    /// those of the protected account, then those of the nearest approval. With none of these, any operator may decide.
    pub(super) fn approvers_of_data_loss(&mut self, step: StepIx, change_sets: &[ChangeSet]) -> Option<Approval> {
        let previewed = self.plan.previewed_by[step];
        let protection = self.protection().filter(|protection| {
            let mut accounts = change_sets.iter().filter_map(|change_set| change_set.name.split('/').next());
            previewed.is_none() && accounts.any(|account| protection.accounts.contains(account))
        });
        match (protection, previewed.or_else(|| self.approval_before(step))) {
            (Some(protection), _) => Some(Approval { approvers: protection.approvers, ..Approval::default() }),
            // Approvers, quorum and `self` cannot contain expressions, so the plan has their final values.
            (None, Some(approval)) => serde_json::from_value(self.plan.steps[approval].settings.fixed.clone()).ok(),
            (None, None) => Some(Approval::default()),
        }
    }

    /// Returns the last approval that the step waits for in its own lane. Without one, returns the approval of an
    /// approval-only stage that the lane directly needs.
    pub(super) fn approval_before(&self, step: StepIx) -> Option<StepIx> {
        let plan = &self.plan;
        let (mut before, mut reached) = (BTreeSet::new(), plan.steps[step].needs.clone());
        while let Some(need) = reached.pop() {
            if before.insert(need) {
                reached.extend(&plan.steps[need].needs);
            }
        }
        before.into_iter().rfind(|&need| plan.steps[need].is_approval()).or_else(|| {
            let lane = &plan.lanes[plan.steps[step].lane];
            let of_stages = plan.stages[lane.stage].needs.iter().flat_map(|&stage| plan.stages[stage].lanes.clone());
            let approvals = of_stages.chain(lane.needs.iter().copied()).filter(|&need| plan.has_only_approvals(need));
            let nearest = approvals.max_by_key(|&need| plan.lanes[need].environment == lane.environment)?;
            plan.lanes[nearest].steps.clone().next_back()
        })
    }
}
