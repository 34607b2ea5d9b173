//! Requests approval before a run removes what an environment holds from another series. `--auto-approve` does not
//! grant it.
//!
//! The lane's first queued step makes the request, before its first attempt. The lane is not locked meanwhile, so a
//! request that nobody answers holds up no other series.

use crate::decide::context::RunContext;
use crate::kinds::Approval;
use crate::plan::{Concurrency, LaneIx, StepIx};
use crate::record::{ApprovalCause, Attempt, IndexSet, LaneWork, StepRecord, Work};
use crate::state::{SkipReason, StepState};
use crate::text::shorten;

const DESCRIPTION_CHARS: usize = 2_500;

impl RunContext<'_, '_> {
    /// Returns each revision that the lane would remove without approval, with a description of what is lost.
    pub(crate) fn unapproved_removals(&mut self, lane: LaneIx) -> Vec<(String, String)> {
        let approved = self.lane(lane).replacing.approved;
        let lost = self
            .replaced(lane)
            .into_iter()
            .filter_map(|(other, comparison)| Some((other.revision.clone(), comparison?.describe_removal(&other)?)));
        let lost = Vec::from_iter(lost);
        if lost.iter().all(|(revision, _)| approved.contains(revision)) { Vec::new() } else { lost }
    }

    pub(crate) fn ask_to_remove(&mut self, lane: LaneIx) {
        let (me, now, progress) = (self.number(), self.tx.now, self.lane(lane));
        if progress.ended || progress.begun || !progress.replacing.asked.is_empty() || self.closing(lane).is_some() {
            return;
        }
        let (revisions, descriptions): (Vec<_>, Vec<_>) = self.unapproved_removals(lane).into_iter().unzip();
        let step = progress.queued.iter().find(|&step| !self.plan.steps[step].is_approval());
        let step = match step {
            _ if revisions.is_empty() => return self.recheck_lane(lane),
            // The other series has deployed since this run's earlier steps did.
            _ if progress.lent_lock => return self.restart_lane(lane),
            Some(step) => step,
            None => return,
        };
        if let Some(newer) = self.superseding_run(lane) {
            return self.supersede(lane, newer);
        } else if self.concurrency(lane) == Concurrency::Latest {
            self.change_shared_lane(lane, |record| record.awaiting_approval.insert(me));
        }
        self.change_lane(lane, |progress| {
            progress.queued.remove(step);
            progress.replacing.asked.clone_from(&revisions);
        });
        let rules = self.approvers_of_removal(step);
        let mut step = self.step(step);
        step.live = Some(Attempt { due: now, clocked: now, ..Attempt::default() });
        let Some(rules) = rules else { return self.fail_unreadable(step) };
        let removes = shorten(&descriptions.join("; and "), DESCRIPTION_CHARS);
        let message = Some(format!("It removes {removes}."));
        let rules = Approval { message, show: None, preview: false, ..rules };
        self.request_approval(&mut step, ApprovalCause::Removal, rules, None, &[]);
        if let Some(request) = &mut step.approval {
            let mut revisions = revisions.into_iter();
            (request.removes, request.since_revision) = (Some(removes), revisions.next());
            request.other_revisions = revisions.collect();
        }
        self.show_waiting(&mut step);
        self.set_timer(&step);
        self.finalize_step(step);
    }

    /// Returns who must approve a removal. The first choice is the approvers of the step, then those of its lane, then
    /// those of the nearest approval before the lane, then those of its protected account. With none of these, any
    /// operator may decide.
    fn approvers_of_removal(&mut self, step: StepIx) -> Option<Approval> {
        let (plan, lane) = (self.plan.clone(), self.plan.steps[step].lane);
        let approval_in = |lane: LaneIx| plan.lanes[lane].steps.clone().rfind(|&step| plan.steps[step].is_approval());
        let upstream = || plan.lanes_before(vec![lane]).iter().filter_map(approval_in).max();
        if let Some(approval) = self.approval_before(step).or(approval_in(lane)).or_else(upstream) {
            return serde_json::from_value(plan.steps[approval].settings.fixed.clone()).ok();
        }
        let is_protected = !self.accounts_to_open(lane..lane + 1, &Approval::default()).is_empty();
        let approvers = self.protection().filter(|_| is_protected).map(|protection| protection.approvers);
        Some(Approval { approvers: approvers.unwrap_or_default(), ..Approval::default() })
    }

    /// Applies the answer to a request, if the step has just received one. After an approval the step is queued for the
    /// lane again. Otherwise the lane's other steps must not start either.
    pub(crate) fn apply_removal_answer(&mut self, step: &StepRecord) {
        let lane = self.lane_of(step.at);
        let request = step.approval.as_ref().filter(|request| request.cause == ApprovalCause::Removal);
        let is_refused = matches!(step.state, StepState::Failed(_));
        let is_approved = request.is_some_and(|request| request.passed);
        let progress = self.lane(lane);
        if progress.replacing.asked.is_empty() || !(is_refused || is_approved) || progress.queued.contains(step.at.step)
        {
            return;
        }
        self.change_lane(lane, |progress| {
            let asked = std::mem::take(&mut progress.replacing.asked);
            if !is_refused {
                (progress.replacing.approved, progress.wait) = (asked, None);
                progress.queued.insert(step.at.step);
            }
        });
        if is_refused {
            let message = format!("it needs the approval of {} ({})", step.id, step.state);
            self.close_lane(lane, StepState::Skipped(SkipReason::UpstreamFailed), message);
        } else {
            self.push(Work::EachLane { lanes: IndexSet::from_iter([lane]), what: LaneWork::Recheck });
        }
    }
}
