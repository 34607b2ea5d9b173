//! Protected accounts: which of them an approval opens, and which are still closed to a run.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::approval::{is_among, listed_as};
use crate::arn::Arn;
use crate::decide::context::RunContext;
use crate::kinds::Approval;
use crate::plan::LaneIx;
use crate::record::{OpenedAccounts, RunRecord, StepRecord, keys};
use crate::registration::{Protection, Registration};

/// Stands for all of a pipeline's protected accounts in [`OpenedAccounts`].
const EVERY_ACCOUNT: &str = "*";

impl RunRecord {
    /// Returns the accounts that each approver has opened to the run. Before format 3, an approval opened every
    /// protected account. A run stored then keeps that access, because it may have operations under way in those
    /// accounts.
    pub(crate) fn opened_accounts(&self) -> OpenedAccounts {
        let every = |approver: &String| (approver.clone(), BTreeSet::from([EVERY_ACCOUNT.to_owned()]));
        self.opened.clone().unwrap_or_else(|| self.approvers.iter().map(every).collect())
    }
}

fn account_in(arn: &str) -> Option<&str> {
    Arn::parse(arn).map(|arn| arn.account)
}

impl RunContext<'_, '_> {
    pub(crate) fn registration(&mut self) -> Option<Registration> {
        self.tx.peek(&keys::registration(&self.record.run.pipeline))
    }

    pub(crate) fn protection(&mut self) -> Option<Protection> {
        self.registration()?.protection
    }

    /// Returns the protected accounts that approvals in these lanes would open. A lane opens its own account, and an
    /// approval-only lane opens those of the lanes that directly need it. The result is empty if no registered approver
    /// can vote.
    pub(crate) fn accounts_to_open(&mut self, lanes: Range<LaneIx>, rules: &Approval) -> BTreeSet<String> {
        let Some(Registration { triggers, protection: Some(protection), .. }) = self.registration() else {
            return BTreeSet::new();
        };
        if self.record.spec.scope.pull_request().is_some() {
            return BTreeSet::new();
        }
        if !rules.approvers.is_empty() && !rules.approvers.iter().any(|name| is_among(name, &protection.approvers)) {
            return BTreeSet::new();
        }
        let plan = &self.plan;
        let (mut guarded, mut stages) = (BTreeSet::new(), BTreeSet::new());
        for lane in lanes {
            if plan.has_only_approvals(lane) {
                guarded.extend(plan.after_lane[lane].iter().copied());
                stages.extend(plan.after_stage[plan.lanes[lane].stage].iter().copied());
            } else {
                guarded.insert(lane);
            }
        }
        guarded.extend(stages.into_iter().flat_map(|stage: usize| plan.stages[stage].lanes.clone()));
        let accounts = guarded.into_iter().filter(|&lane| !plan.has_only_approvals(lane)).filter_map(|lane| {
            let named = plan.environment_of(lane).and_then(|environment| {
                environment.account.as_deref().or_else(|| account_in(environment.role.as_deref()?))
            });
            named.or_else(|| account_in(triggers.get(&self.record.spec.trigger.name)?.role.as_deref()?))
        });
        accounts.filter(|account| protection.accounts.contains(*account)).map(str::to_owned).collect()
    }

    /// Opens the accounts of an approval that has just been granted, and returns them. None are opened unless a
    /// registered approver voted. They are stored on the step, which may request another approval before the
    /// coordinator has run.
    pub(crate) fn open_accounts(&mut self, step: &mut StepRecord) -> BTreeSet<String> {
        let Some(request) = step.approval.as_ref().filter(|request| !request.opens.is_empty()) else {
            return BTreeSet::new();
        };
        let registered = self.protection().map(|protection| protection.approvers).unwrap_or_default();
        let mut opened = BTreeSet::new();
        for approver in request.votes.iter().filter_map(|vote| listed_as(&vote.by, &registered, &request.sso_roles)) {
            step.opened.entry(approver).or_default().extend(request.opens.iter().cloned());
            opened.clone_from(&request.opens);
        }
        opened
    }

    /// Copies the accounts that one step's approvals have opened to the run record, so that they count for the whole
    /// run.
    pub(crate) fn share_opened_accounts(&mut self, step: &StepRecord) {
        if self.record.opened.is_some() && step.opened.is_empty() {
            return;
        }
        let mut opened = self.record.opened_accounts();
        for (approver, accounts) in &step.opened {
            opened.entry(approver.clone()).or_default().extend(accounts.iter().cloned());
        }
        self.record.opened = Some(opened);
    }

    /// Returns the protected accounts that the step may not enter. An approval counts only while the registration still
    /// lists the person who gave it, and never for a pull request.
    pub(crate) fn closed_accounts(&self, protection: Option<Protection>, step: &StepRecord) -> BTreeSet<String> {
        let Some(Protection { mut accounts, approvers }) = protection else { return BTreeSet::new() };
        if self.record.spec.scope.pull_request().is_some() {
            return accounts;
        }
        for (approver, opened) in self.record.opened_accounts().iter().chain(&step.opened) {
            if is_among(approver, &approvers) {
                accounts.retain(|account| !opened.contains(account) && !opened.contains(EVERY_ACCOUNT));
            }
        }
        accounts
    }
}
