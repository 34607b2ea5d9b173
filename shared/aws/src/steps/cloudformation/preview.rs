//! Works out what a deployment would change, and checks that against what was approved.

use aws_sdk_cloudformation::types::Stack as Described;
use serde_json::json;
use towpath_core::task::{Change, ChangeSet, Fault, Progress, Report};

use super::change_set::{DescribedChangeSet, State};
use super::deploy::{Deployment, Source};
use super::desired::{Desired, NESTED_STACK};
use super::stack::StackCondition;

impl<S: Source> Deployment<'_, S> {
    /// Returns the changes that deploying would make, or `None` while CloudFormation is still computing them.
    pub async fn preview(&self) -> Result<Option<ChangeSet>, Fault> {
        let stack = &self.stack;
        let condition = stack.condition(self.describe().await?)?;
        let desired = self.desired().await?;
        // No change set is created here: one for a new stack would leave an empty stack behind, and a rolled-back stack
        // accepts none.
        if let StackCondition::RolledBack { arn, is_empty } = &condition {
            return self.recreation(&desired, arn, *is_empty).await.map(Some);
        } else if matches!(condition, StackCondition::Absent) && desired.template.is_literal() {
            return Ok(Some(stack.creation(&desired, desired.template.additions())));
        } else if matches!(condition, StackCondition::Absent) && self.task.pull_request.is_some() {
            // A preview adds nothing to the inventory, so no teardown would find the empty stack.
            return Ok(Some(self.unknown(&desired)));
        }
        let existing = condition.existing();
        let change_set = match self.plan(&format!("{}-preview", self.task.token), &desired, existing).await {
            Ok(Some(change_set)) => change_set,
            Ok(None) => return Ok(Some(self.without_change_set(&desired, existing))),
            Err(fault) if waits_for_another_stack(&fault.message) => return Ok(Some(self.unknown(&desired))),
            Err(fault) => return Err(fault),
        };
        let summary = match &change_set.state {
            State::Pending => return Ok(None),
            State::Stale | State::Executed => None,
            State::Empty => Some(self.without_change_set(&desired, existing)),
            State::Available => Some(self.listed(&change_set, &desired, existing).await?),
            State::Failed(reason) if waits_for_another_stack(reason) => Some(self.unknown(&desired)),
            State::Failed(reason) => return Err(self.refused(&change_set, reason).await),
        };
        stack.discard(&change_set).await;
        Ok(summary)
    }

    /// Returns the changes of deleting a stack whose first creation failed, with its remaining resources, and creating
    /// it again.
    pub(super) async fn recreation(&self, desired: &Desired, arn: &str, is_empty: bool) -> Result<ChangeSet, Fault> {
        let data = if is_empty { Vec::new() } else { self.stack.data_in(arn, "", "Remove").await? };
        let changes = [vec![self.of_stack("Remove", "")], data, desired.template.additions()].concat();
        let creation = self.stack.creation(desired, changes);
        // A transform or a nested stack creates more resources than the template lists.
        let digest = if desired.template.is_literal() { creation.digest } else { self.unknown(desired).digest };
        Ok(ChangeSet { digest, ..creation })
    }

    /// Returns the report that requests approval, if these changes need one.
    pub(super) fn unapproved(&self, changes: ChangeSet) -> Option<Report> {
        (!self.task.may_execute(&changes)).then(|| self.request_approval(changes))
    }

    pub(super) fn request_approval(&self, changes: ChangeSet) -> Report {
        let message = format!("the changes to {} have not been approved", self.stack.title());
        Report::new(Progress::Unapproved(vec![changes])).with_message(message)
    }

    pub(super) async fn listed(
        &self,
        change_set: &DescribedChangeSet,
        desired: &Desired,
        existing: Option<&Described>,
    ) -> Result<ChangeSet, Fault> {
        let mut summary = self.stack.summary(change_set, desired, existing.is_none()).await?;
        summary.changes.extend(self.settings(desired, existing));
        if change_set.instead_of.is_some() {
            summary.changes.push(self.of_stack("Dynamic", " (what changes inside its nested stacks is not known)"));
        }
        Ok(summary)
    }

    /// Returns the changes to a stack whose resources and outputs stay the same.
    pub(super) fn without_change_set(&self, desired: &Desired, existing: Option<&Described>) -> ChangeSet {
        self.unlisted(desired, self.settings(desired, existing))
    }

    /// Returns a placeholder for changes that cannot be computed yet. No real change set has its digest, so the
    /// approvers are asked again once there is one.
    fn unknown(&self, desired: &Desired) -> ChangeSet {
        self.unlisted(desired, vec![self.of_stack("Dynamic", "")])
    }

    fn unlisted(&self, desired: &Desired, changes: Vec<Change>) -> ChangeSet {
        let digest = desired.digest(&json!(changes));
        ChangeSet { name: self.stack.address(), digest, empty: changes.is_empty(), changes }
    }

    /// Returns the changes to termination protection and to the stack policy, which no change set lists. The current
    /// policy is not read, so any configured policy counts as a change.
    fn settings(&self, desired: &Desired, existing: Option<&Described>) -> Vec<Change> {
        let Some(existing) = existing else { return Vec::new() };
        let protection = desired.new_protection(existing).map(|protect| if protect { "Modify" } else { "Remove" });
        let protection = protection.map(|action| self.of_stack(action, " (termination protection)"));
        let policy = desired.policy.as_ref().map(|_| self.of_stack("Modify", " (stack policy)"));
        protection.into_iter().chain(policy).collect()
    }

    fn of_stack(&self, action: &str, part: &str) -> Change {
        let resource = format!("{}{part}", self.stack.name);
        Change { action: action.to_owned(), resource, resource_type: NESTED_STACK.to_owned(), ..Change::default() }
    }
}

/// Whether a change set failed because an export or a parameter is missing, which an earlier step may still create.
fn waits_for_another_stack(reason: &str) -> bool {
    ["No export named", "Unable to fetch parameters"].iter().any(|words| reason.contains(words))
}
