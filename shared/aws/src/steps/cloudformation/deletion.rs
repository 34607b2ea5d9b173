//! Deletes a stack that a pull request created, with the data in it.

use std::time::Instant;

use aws_sdk_cloudformation::types::Stack as Described;
use serde::{Deserialize, Serialize};
use towpath_core::state::FailReason;
use towpath_core::task::{Fault, Progress, Report, Resource, Success, Task};
use towpath_core::text::some_of;

use super::events::Leftover;
use super::owner;
use super::stack::{Stack, status_of};
use crate::emptying::Objects;
use crate::roles::{Chain, is_bootstrap_role};
use crate::staging::call_again;

/// A deletion is requested again after its buckets are emptied, and once more for what was written to them meanwhile.
const MOST_REQUESTS: u32 = 3;

pub struct Deletion<'a> {
    chain: &'a Chain,
    task: &'a Task,
    resource: &'a Resource,
    stack: Stack,
}

#[derive(Serialize, Deserialize)]
struct Checkpoint {
    /// The stack to delete. It is stored first, so that a delayed call cannot delete a newer stack of the same name.
    arn: String,
    requests: u32,
}

fn done(message: String, warnings: Vec<String>) -> Report {
    Report { warnings, ..Report::new(Progress::Succeeded(Success::default())).with_message(message) }
}

impl<'a> Deletion<'a> {
    pub async fn open(chain: &'a Chain, task: &'a Task, resource: &'a Resource) -> Result<Deletion<'a>, Fault> {
        let stack = Stack::new(chain.deployer(task, resource).await?, resource.id.clone(), None);
        Ok(Deletion { chain, task, resource, stack })
    }

    /// Takes the deletion one step further. Buckets are emptied until `until`.
    pub async fn advance(&self, until: Instant) -> Result<Report, Fault> {
        let (stack, title) = (&self.stack, self.stack.title());
        let Some(Checkpoint { arn, requests }) = self.task.checkpoint()? else { return self.find().await };
        let described = stack.describe(&arn).await?;
        let Some(described) = described.filter(|it| status_of(it) != "DELETE_COMPLETE") else {
            return Ok(done(format!("{title} was deleted"), self.retained(&arn).await));
        };
        let deleting = Report::new(Progress::Running).with_message(format!("deleting {title}"));
        let failed = |message: String| Report::new(Progress::Failed(FailReason::DeployFailed)).with_message(message);
        match status_of(&described) {
            status if status.ends_with("_IN_PROGRESS") && status != "REVIEW_IN_PROGRESS" => {
                return Ok(deleting.with_message(format!("{title} is {status}")));
            }
            _ if described.enable_termination_protection() == Some(true) => {
                return Ok(failed(format!("{title} has termination protection; turn that off to have it deleted")));
            }
            "DELETE_FAILED" => {
                let stuck = stack.leftovers(&arn, "DELETE_FAILED").await?;
                if requests >= MOST_REQUESTS {
                    let first = stuck.first().map(|it| format!("{}: {}", it.logical, it.reason));
                    let cause = first.or(described.stack_status_reason).unwrap_or_default();
                    return Ok(failed(format!("{title} is DELETE_FAILED ({cause}); remove the cause")));
                } else if !self.empty_buckets(&stuck, until).await? {
                    return Ok(call_again(format!("emptying the buckets of {title}")));
                }
            }
            // CloudFormation gives up without a failed state if another stack imports one of this stack's exports.
            _ if requests >= MOST_REQUESTS => {
                let cause = described.stack_status_reason().unwrap_or("no reason is given");
                return Ok(failed(format!("CloudFormation did not delete {title} ({cause}); remove the cause")));
            }
            _ => {}
        }
        // Without a role, CloudFormation uses the one that deployed the stack.
        stack.delete(&arn, None).await?;
        Ok(deleting.with_checkpoint(&Checkpoint { arn, requests: requests + 1 }))
    }

    /// Looks the stack up by its name, because the inventory has it before it has an ARN.
    async fn find(&self) -> Result<Report, Fault> {
        let (stack, title) = (&self.stack, self.stack.title());
        let described = stack.describe(&stack.name).await?;
        let Some(described) = described.filter(|it| status_of(it) != "DELETE_COMPLETE") else {
            return Ok(done(format!("{title} is already gone"), Vec::new()));
        };
        if !self.was_created(&described) {
            let left = format!("{title} was not deleted, because this pull request did not create it");
            return Ok(done(left.clone(), vec![left]));
        }
        let checkpoint = Checkpoint { arn: described.stack_id.unwrap_or_default(), requests: 0 };
        Ok(call_again(format!("deleting {title}")).with_checkpoint(&checkpoint))
    }

    fn was_created(&self, described: &Described) -> bool {
        let Resource { arn, is_created, .. } = self.resource;
        let is_empty = status_of(described) == "REVIEW_IN_PROGRESS";
        // An empty stack may have been made by someone else's change set, and have been deployed by them since. So its
        // ARN in the inventory proves nothing once it has resources, and only the tags do.
        owner::is_own(self.task, described)
            || (*is_created && is_empty && (arn.is_none() || *arn == described.stack_id))
    }

    /// Empties the buckets that kept the stack from being deleted, and returns whether all are empty.
    async fn empty_buckets(&self, stuck: &[Leftover], until: Instant) -> Result<bool, Fault> {
        for bucket in stuck.iter().filter(|it| it.kind == "AWS::S3::Bucket") {
            // CDK's deploy role may not empty a bucket, so the lane's own role does.
            let session = match self.resource.role.as_deref().is_some_and(is_bootstrap_role) {
                true => self.chain.step(self.task).await?,
                false => self.stack.session.clone(),
            };
            let region = aws_config::Region::new(self.resource.region.clone());
            let config = aws_sdk_s3::config::Builder::from(session.config()).region(region).build();
            let (client, owner) = (aws_sdk_s3::Client::from_conf(config), Some(self.resource.account.clone()));
            let objects = Objects { session: &session, client, bucket: &bucket.physical, owner, path: "" };
            if !objects.delete(until).await? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Returns a warning about the resources that the template told CloudFormation to keep.
    async fn retained(&self, arn: &str) -> Vec<String> {
        let kept = self.stack.leftovers(arn, "DELETE_SKIPPED").await.unwrap_or_default();
        let names: Vec<_> = kept.iter().map(|it| format!("{} {}", it.kind, it.physical)).collect();
        let warning = || format!("the DeletionPolicy of {} has kept {}", self.stack.title(), some_of(&names, 10));
        Vec::from_iter((!names.is_empty()).then(warning))
    }
}
