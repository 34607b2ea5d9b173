//! The CloudFormation calls that act on a stack as a whole.

use aws_sdk_cloudformation::Client;
use aws_sdk_cloudformation::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_cloudformation::types::{Stack as Described, TemplateStage};
use serde_json::Value;
use towpath_core::state::WaitReason;
use towpath_core::task::Fault;

use super::desired::Desired;
use crate::fault::{self, AwsError, Call};
use crate::needs::Access;
use crate::roles::Session;

pub const STACK: Access = Access::to("stack", "cloudformation:{region}:{account}:stack/{name}/*")
    .allowing(&[
        "cloudformation:CancelUpdateStack",
        "cloudformation:CreateChangeSet",
        "cloudformation:DeleteChangeSet",
        "cloudformation:DeleteStack",
        "cloudformation:DescribeChangeSet",
        "cloudformation:DescribeEvents",
        "cloudformation:DescribeStackEvents",
        "cloudformation:DescribeStacks",
        "cloudformation:ExecuteChangeSet",
        "cloudformation:SetStackPolicy",
        "cloudformation:TagResource",
        "cloudformation:UntagResource",
    ])
    .if_missing("someone deleted it meanwhile; cancel the run and start another");

pub struct Stack {
    pub session: Session,
    pub name: String,
    pub(super) client: Client,
    /// The advice to give when a call is denied. Without it, the advice is to use `towpath policy`.
    if_denied: Option<String>,
}

/// The condition of a stack that is neither busy nor in need of repair.
pub enum StackCondition {
    /// The stack does not exist, or it is in `REVIEW_IN_PROGRESS` and only holds change sets.
    Absent,
    /// The stack's first creation failed, so it can only be deleted. If the rollback failed too, it still has
    /// resources.
    RolledBack {
        arn: String,
        is_empty: bool,
    },
    Updatable(Box<Described>),
}

impl StackCondition {
    pub fn existing(&self) -> Option<&Described> {
        match self {
            StackCondition::Updatable(described) => Some(described),
            StackCondition::Absent | StackCondition::RolledBack { .. } => None,
        }
    }
}

pub fn status_of(described: &Described) -> &str {
    described.stack_status().map_or("", |status| status.as_str())
}

/// Whether the stack or change set does not exist.
pub(super) fn is_missing<E: ProvideErrorMetadata>(error: &SdkError<E>) -> bool {
    fault::is_missing(error) || fault::is_missing_stack(error)
}

impl Stack {
    pub fn new(session: Session, name: String, if_denied: Option<String>) -> Stack {
        Stack { client: Client::new(session.config()), session, name, if_denied }
    }

    /// Returns the name under which the stack's changes are shown; see [`towpath_core::task::ChangeSet::name`].
    pub fn address(&self) -> String {
        format!("{}/{}/{}", self.session.account, self.session.region, self.name)
    }

    /// Names the stack for messages, for example "stack shop in 111111111111/eu-west-1".
    pub fn title(&self) -> String {
        format!("stack {} in {}/{}", self.name, self.session.account, self.session.region)
    }

    pub(super) fn call(&self, operation: &str) -> Call {
        let action = format!("cloudformation:{operation}");
        match &self.if_denied {
            Some(fix) => {
                let call = Call::new(action, format!("stack {}", self.name));
                call.at(&self.session.account, &self.session.region).if_missing(STACK.fix).if_denied(fix)
            }
            None => self.session.call(&action, &STACK.on(&self.name)),
        }
    }

    pub(super) fn fault<E: AwsError>(&self, operation: &str, error: &SdkError<E>) -> Fault {
        self.session.fault_of(&self.call(operation), error)
    }

    pub(super) fn busy(&self, why: &str) -> Fault {
        Fault::waiting(WaitReason::Busy, format!("{} is busy: {why}", self.title()))
    }

    pub(super) async fn describe(&self, name_or_arn: &str) -> Result<Option<Described>, Fault> {
        match self.client.describe_stacks().stack_name(name_or_arn).send().await {
            Ok(reply) => Ok(reply.stacks.into_iter().flatten().next()),
            Err(error) if is_missing(&error) => Ok(None),
            Err(error) => Err(self.fault("DescribeStacks", &error)),
        }
    }

    pub(super) fn condition(&self, described: Option<Described>) -> Result<StackCondition, Fault> {
        let Some(described) = described else { return Ok(StackCondition::Absent) };
        match status_of(&described) {
            "REVIEW_IN_PROGRESS" | "DELETE_COMPLETE" => Ok(StackCondition::Absent),
            status @ ("ROLLBACK_COMPLETE" | "ROLLBACK_FAILED") => Ok(StackCondition::RolledBack {
                arn: described.stack_id().unwrap_or_default().to_owned(),
                is_empty: status == "ROLLBACK_COMPLETE",
            }),
            status if status.ends_with("_IN_PROGRESS") => Err(self.busy(&format!("it is {status}"))),
            status if status.ends_with("_FAILED") => {
                Err(self.needs_repair(status, described.stack_status_reason().unwrap_or("no reason is given")))
            }
            _ => Ok(StackCondition::Updatable(Box::new(described))),
        }
    }

    pub(super) fn needs_repair(&self, status: &str, cause: &str) -> Fault {
        let verb = match status {
            "UPDATE_ROLLBACK_FAILED" => "continue-update-rollback",
            "CREATE_FAILED" | "UPDATE_FAILED" => "rollback-stack",
            _ => "delete-stack",
        };
        let (name, region) = (&self.name, &self.session.region);
        Fault::needs_repair(format!("{} is {status} ({cause})", self.title())).with_advice(format!(
            "remove the cause, then run `aws cloudformation {verb} --stack-name {name} --region {region}`"
        ))
    }

    /// Deletes the stack by its ARN, so that a delayed call cannot delete a newer stack of the same name.
    pub(super) async fn delete(&self, arn: &str, role: Option<String>) -> Result<(), Fault> {
        let request = self.client.delete_stack().stack_name(arn).set_role_arn(role);
        request.send().await.map(drop).map_err(|error| self.fault("DeleteStack", &error))
    }

    pub(super) async fn matches(&self, desired: &Desired, described: &Described) -> Result<bool, Fault> {
        if !desired.may_equal(described) {
            return Ok(false);
        }
        let reply =
            self.client.get_template().stack_name(&self.name).template_stage(TemplateStage::Original).send().await;
        let body = reply.map_err(|error| self.fault("GetTemplate", &error))?.template_body.unwrap_or_default();
        Ok(serde_json::from_str::<Value>(&body).is_ok_and(|deployed| deployed == desired.template.tree))
    }

    pub(super) async fn set_policy(&self, desired: &Desired) -> Result<(), Fault> {
        let Some(policy) = &desired.policy else { return Ok(()) };
        let request = self.client.set_stack_policy().stack_name(&self.name).stack_policy_body(policy);
        let call = self.call("SetStackPolicy").if_refused(towpath_core::state::FailReason::DeployFailed);
        request.send().await.map(drop).map_err(|error| self.session.fault_of(&call, &error))
    }

    pub(super) async fn set_protection(&self, desired: &Desired, described: &Described) -> Result<(), Fault> {
        let Some(protect) = desired.new_protection(described) else { return Ok(()) };
        let request = self.client.update_termination_protection().stack_name(&self.name);
        let reply = request.enable_termination_protection(protect).send().await;
        reply.map(drop).map_err(|error| self.fault("UpdateTerminationProtection", &error))
    }
}
