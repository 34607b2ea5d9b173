//! Opens approval requests. A request is made for an approval step, for changes that differ from those approved, for
//! changes that destroy data, and for entering a protected account.

use std::collections::BTreeSet;

use crate::data_loss;
use crate::decide::context::RunContext;
use crate::decide::poll::StepCommand;
use crate::decide::step::attempt::AttemptRules;
use crate::kinds::Approval;
use crate::plan::{Concurrency, LaneIx};
use crate::record::{ApprovalCause, ApprovalRequest, IndexSet, Phase, StepRecord, Work};
use crate::registration::short_revision;
use crate::state::{ErrorReason, FailReason, StepState, WaitReason};
use crate::task::{ChangeSet, Fault, Task};
use crate::time::Timestamp;

/// Limits the revisions that a request compares with, since listing the commits after each costs two calls to the
/// source.
const MAX_REVISIONS: usize = 20;
const UNREADABLE: &str = "this towpath cannot read the approval's settings; upgrade it";

impl RunContext<'_, '_> {
    pub(crate) fn begin_approval(&mut self, mut step: StepRecord) {
        let lane = self.lane_of(step.at);
        if let Some(newer) = self.superseding_run(lane) {
            return self.supersede(lane, newer);
        }
        let me = self.number();
        if self.is_rollback() {
            self.change_shared_lane(lane, |record| record.rollbacks_awaiting_approval.insert(me));
        } else if self.concurrency(lane) == Concurrency::Latest {
            self.change_shared_lane(lane, |record| record.awaiting_approval.insert(me));
        }
        step.begin_attempt("working out what to show", self.tx.now);
        let Some(rules) = self.approval_rules(&step) else {
            return self.fail_unreadable(step);
        };
        if self.record.auto_approve || (rules.show.is_none() && !rules.preview) {
            self.request_approval(&mut step, ApprovalCause::Step, rules, None, &[]);
        }
        self.set_timer(&step);
        self.finalize_step(step);
    }

    pub(super) fn fail_unreadable(&mut self, step: StepRecord) {
        self.end_step(step, StepState::Failed(FailReason::CommandFailed), UNREADABLE);
    }

    /// Begins the lane's queued approvals, now that the lane has turned out to have changes.
    pub(crate) fn begin_queued_approvals(&mut self, lane: LaneIx) {
        let plan = self.plan.clone();
        let steps: IndexSet = self.lane(lane).queued.iter().filter(|&step| plan.steps[step].is_approval()).collect();
        if !steps.is_empty() {
            self.change_lane(lane, |progress| steps.iter().for_each(|step| _ = progress.queued.remove(step)));
            self.push(Work::BeginApprovals { steps });
        }
    }

    pub(crate) fn begin_approvals(&mut self, mut steps: IndexSet) {
        let Some(step) = steps.pop_first() else { return };
        self.push(Work::BeginApprovals { steps });
        let step = self.step(step);
        if !step.state.has_ended() {
            self.begin_approval(step);
        }
    }

    /// Returns the approval's settings, or `None` if they cannot be read. A default would be unsafe, as it names no
    /// approvers.
    fn approval_rules(&mut self, approval: &StepRecord) -> Option<Approval> {
        self.task(approval).ok()?.settings().ok()
    }

    /// Returns the command that builds the approval's page, with a preview task for each step that it can show.
    pub(crate) fn show_command(&mut self, approval: &StepRecord, rules: Approval) -> StepCommand {
        let plan = self.plan.clone();
        let guarded = if rules.preview { plan.guarded_by(approval.at.step) } else { Vec::new() };
        let (mut previews, protection) = (Vec::new(), self.protection());
        // Creating a change set runs the account's macros and reveals its stacks, so a preview may not enter a
        // protected account that is still closed.
        let closed = self.closed_accounts(protection, approval);
        for &later in guarded.iter().filter(|&&later| plan.previewed_by[later] == Some(approval.at.step)) {
            // A step that reads from a step after the approval cannot be previewed yet. It requests its own approval
            // later.
            if plan.steps[later].descriptor().has_change_sets && self.check_startable(later).is_ok() {
                let record = self.step(later);
                let token = self.token(&format!("{}\n{}\n{}", record.id, approval.id, approval.attempt));
                let preview = |task| Task { token, closed_accounts: closed.clone(), approved_changes: None, ..task };
                previews.extend(self.task(&record).ok().map(preview));
            }
        }
        let guards_more = rules.always || previews.is_empty() || previews.len() < guarded.len();
        StepCommand::Show { rules, previews, guards_more }
    }

    /// Requests approval for a step that would destroy data without permission, or whose changes differ from those that
    /// its lane's approval showed.
    pub(crate) fn request_for_changes(
        &mut self,
        step: &mut StepRecord,
        shown: Option<String>,
        change_sets: &[ChangeSet],
    ) {
        let allowance = self.may_destroy(step);
        let destroys_data = !change_sets.iter().all(|change_set| allowance.covers(change_set));
        let (cause, rules) = if destroys_data {
            let rules = self.approvers_of_data_loss(step.at.step, change_sets);
            let rules = rules.map(|rules| Approval { message: None, show: None, preview: false, ..rules });
            (ApprovalCause::DataLoss, rules)
        } else {
            let approval = self.plan.previewed_by[step.at.step].map(|approval| self.step(approval));
            let rules = approval.and_then(|approval| self.approval_rules(&approval));
            let message = Some(format!("What {} would change is not what was shown before.", step.id));
            (ApprovalCause::Changed, rules.map(|rules| Approval { message, ..rules }))
        };
        let Some(rules) = rules else {
            return step.set_state(StepState::Failed(FailReason::DeployFailed), UNREADABLE, self.tx.now);
        };
        self.request_approval(step, cause, rules, shown, change_sets);
        if destroys_data {
            self.notify_data_loss(step);
        }
    }

    /// Requests approval for a step to enter a protected account.
    pub(crate) fn request_for_account(&mut self, step: &mut StepRecord, account: u64, why: &str, rules: AttemptRules) {
        // A request that names no approvers could be granted by any operator, so the step shows an error instead.
        let Some(protection) = self.protection().filter(|protection| !protection.approvers.is_empty()) else {
            return step.apply_fault(&Fault::error(ErrorReason::AccessDenied, why), true, rules);
        };
        let message = Some(format!("{} needs your approval: {why}.", step.id));
        let rules = Approval { approvers: protection.approvers, message, ..Approval::default() };
        self.request_approval(step, ApprovalCause::Protected, rules, None, &[]);
        step.approval.iter_mut().for_each(|request| request.opens = BTreeSet::from([format!("{account:012}")]));
        self.show_waiting(step);
    }

    /// Opens a new approval request on the step. Under `--auto-approve`, it also grants a request that the flag covers.
    pub(crate) fn request_approval(
        &mut self,
        step: &mut StepRecord,
        cause: ApprovalCause,
        rules: Approval,
        shown: Option<String>,
        change_sets: &[ChangeSet],
    ) {
        let now = self.tx.now;
        // Changes that an earlier request of this step approved remain approved once this request is granted.
        let earlier = step.granted_approval().map(|request| (request.changes.clone(), request.losses.clone()));
        let (mut changes, mut losses) = earlier.unwrap_or_default();
        changes.extend(change_sets.iter().map(|change_set| (change_set.name.clone(), change_set.digest.clone())));
        let unallowed = self.not_allowed_beforehand(step.at.step, change_sets);
        losses.extend(unallowed.iter().filter_map(|it| Some((it.name.clone(), it.digest_of_losses()?))));
        let (expires, lane) = (now + rules.expires, self.lane_of(step.at));
        let is_step = cause == ApprovalCause::Step;
        let opens = if is_step { self.accounts_to_open(lane..lane + 1, &rules) } else { BTreeSet::new() };
        let mut revisions = self.revisions_to_replace(lane).into_iter();
        step.clock(now);
        step.rounds += 1;
        step.approval = Some(ApprovalRequest {
            cause,
            rules,
            expires,
            shown,
            changes,
            losses,
            destroys: data_loss::describe(&unallowed),
            undoes_rollback: is_step && self.warning_of_removal(step.at.step).is_some(),
            opens,
            sso_roles: self.sso_roles(),
            since_revision: revisions.next(),
            other_revisions: revisions.collect(),
            ..ApprovalRequest::default()
        });
        step.set_phase(Phase::AwaitingApproval);
        step.set_due(now);
        self.show_waiting(step);
        if self.record.auto_approve && matches!(cause, ApprovalCause::Step | ApprovalCause::Changed) {
            let why =
                if self.is_rollback() { "an automatic rollback asks nobody" } else { "approved by --auto-approve" };
            self.grant_approval(step, why.to_owned());
        }
    }

    /// Returns the revisions that approving would replace, with the lane's own first. An approval-only lane adds those
    /// of the lanes that it guards, because a hotfix, a failure or a rollback may have left them with a revision other
    /// than the one that it last approved.
    fn revisions_to_replace(&mut self, lane: LaneIx) -> Vec<String> {
        let (plan, mut revisions) = (self.plan.clone(), Vec::from_iter(self.revision_to_replace(lane)));
        if !plan.has_only_approvals(lane) {
            return revisions;
        }
        let approved = self.peek_lane(lane).last_success.map(|last| last.run);
        let mut held = BTreeSet::new();
        for record in plan.lanes_guarded_by(lane).into_iter().map(|guarded| self.peek_lane(guarded)) {
            let Some(contents) = record.contents() else { continue };
            if !(contents.is_complete && !record.is_last_run_undone() && Some(record.last_run()) == approved) {
                held.extend(contents.revision.map(|revision| (contents.run, revision)));
                held.extend(record.last_success.map(|last| (last.run, last.revision)));
            }
        }
        for (_, revision) in held.into_iter().rev() {
            if revisions.len() < MAX_REVISIONS && !revisions.contains(&revision) {
                revisions.push(revision);
            }
        }
        revisions
    }

    /// Returns the revision of the lane's last success. A rollback instead replaces the last deployment, even a failed
    /// one.
    fn revision_to_replace(&mut self, lane: LaneIx) -> Option<String> {
        let record = self.peek_lane(lane);
        let undone = record.contents().filter(|_| self.is_rollback()).and_then(|contents| self.peek_run(contents.run));
        undone.map(|run_record| run_record.spec.revision().to_owned()).or(record.last_success.map(|last| last.revision))
    }

    pub(crate) fn sso_roles(&mut self) -> Vec<String> {
        self.registration().map(|registration| registration.sso_roles).unwrap_or_default()
    }

    pub(crate) fn show_waiting(&self, step: &mut StepRecord) {
        let Some(request) = &step.approval else { return };
        let why = request.explanation().map(|why| format!(": {why}")).unwrap_or_default();
        let revision = short_revision(self.record.spec.revision());
        let (awaited, expires) = (request.awaited(&self.record), request.expires);
        let message = format!("run {} ({revision}) waits for {awaited} until {expires}{why}", self.number());
        step.set_state(StepState::Waiting(WaitReason::Approval), message, self.tx.now);
    }

    pub(crate) fn grant_approval(&self, step: &mut StepRecord, message: String) {
        let now = self.tx.now;
        let Some(request) = &mut step.approval else { return };
        request.passed = true;
        if request.cause == ApprovalCause::Step {
            return step.set_state(StepState::Succeeded, message, now);
        } else if request.cause == ApprovalCause::Removal {
            step.live = None;
            return step.set_state(StepState::Waiting(WaitReason::Turn), message, now);
        }
        step.set_state(StepState::Running, message, now);
        step.set_phase(Phase::Preparing);
        step.set_due(now);
    }

    /// Schedules the reminder or the expiry after notifications were sent. Unless `all` were sent, it schedules another
    /// poll.
    pub(crate) fn after_notifying(&self, step: &mut StepRecord, all: bool, rules: AttemptRules) {
        self.show_waiting(step);
        let Some(request) = step.approval.as_mut().filter(|_| all) else { return step.schedule_poll(None, rules) };
        request.reminded = rules.now >= request.reminder_due();
        request.sent = true;
        let due = if request.reminded { request.expires } else { request.reminder_due() };
        step.set_due(due);
    }
}

impl StepRecord {
    pub(crate) fn expire(&mut self, now: Timestamp) {
        if let Some(request) = self.pending_approval().filter(|request| now >= request.expires) {
            let message = format!("it was not approved within {}", request.rules.expires);
            self.set_state(StepState::Failed(FailReason::Expired), message, now);
        }
    }
}
