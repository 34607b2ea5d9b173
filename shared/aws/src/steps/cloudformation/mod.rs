//! The `cloudformation` step, which creates a change set and then executes it. The `cdk` step reuses its
//! [`Deployment`].
//!
//! This folder may use `emptying`, `input`, `roles` and `staging`, and no other step kind.

mod change_set;
mod deletion;
mod deploy;
mod desired;
mod events;
mod owner;
mod preview;
mod stack;

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;
use towpath_core::kinds;
use towpath_core::limits;
use towpath_core::task::{AdvanceMode, Fault, Report, Task};
use towpath_engine::ports::{Previewed, StepDriver};

pub(super) use self::deletion::Deletion;
pub(super) use self::deploy::{Deployment, Source};
pub(super) use self::desired::{BODY_BYTES, Conventions, Desired, TEMPLATE_BYTES, Template};
pub(super) use self::owner::check_name;
use self::stack::STACK;
pub(super) use self::stack::Stack;
use super::descriptor::AwsKind;
use crate::input;
use crate::needs::{Access, Need, pass_role};
use crate::services::Services;
use crate::{emptying, staging};

/// CloudFormation names a nested stack after its parent.
const NESTED: Access = Access::to("the nested stacks of", "cloudformation:{region}:{account}:stack/{name}-*/*")
    .allowing(&["cloudformation:DescribeChangeSet", "cloudformation:DescribeStackEvents"])
    .if_missing("deploy their parent");
/// IAM may authorize a call against the change set that it names. That ARN does not include the stack's name, so the
/// grant is wide. It is still safe, because the ARN ends in a random id and the role cannot list change sets.
const CHANGE_SETS: Access = Access::to("towpath's change sets", "cloudformation:{region}:{account}:changeSet/tp-*/*")
    .allowing(&[
        "cloudformation:DeleteChangeSet",
        "cloudformation:DescribeChangeSet",
        "cloudformation:DescribeEvents",
        "cloudformation:ExecuteChangeSet",
        "cloudformation:TagResource",
        "cloudformation:UntagResource",
    ])
    .if_missing("retry the step");
const TRANSFORMS: Access = Access::to("AWS's transforms", "cloudformation:{region}:aws:transform/*")
    .allowing(&["cloudformation:CreateChangeSet"])
    .if_missing("correct the template's Transform");

pub(super) const KIND: AwsKind = AwsKind::new(kinds::CLOUDFORMATION, |services| Arc::new(Driver(services)), needs);

fn needs(step: &Task) -> Result<Vec<Need>, Fault> {
    let kinds::CloudFormation { stack, role, .. } = step.settings()?;
    let mut needs = vec![STACK.on(&stack), NESTED.on(&stack), CHANGE_SETS.on(""), TRANSFORMS.on("")];
    needs.extend(role.map(|role| pass_role(role, "cloudformation.amazonaws.com")));
    needs.extend(staging::needs(step));
    if step.pull_request.is_some() {
        // CloudFormation names a bucket after its stack, and cannot delete one that holds objects.
        needs.extend(emptying::needs(&format!("{}-*", stack.to_lowercase()), "*"));
    }
    Ok(needs)
}

pub struct Driver(pub Services);

struct FromInput<'a> {
    services: &'a Services,
    task: &'a Task,
}

#[async_trait]
impl Source for FromInput<'_> {
    async fn desired(&self, stack: &Stack) -> Result<Desired, Fault> {
        let settings: kinds::CloudFormation = self.task.settings()?;
        let role = settings.role.map(|role| stack.session.role_arn(&role));
        let files = input::Files::open(&*self.services.blobs, &self.task.inputs).await?;
        let read = files.with(move |mut files| {
            let template = input::required(&mut files, &settings.template, TEMPLATE_BYTES)?;
            let mut desired = Desired {
                template: Template::read(&settings.template, &template)?,
                parameters: settings.parameters,
                capabilities: settings.capabilities,
                tags: Some(settings.tags).filter(|tags| !tags.is_empty()),
                role,
                ..Desired::default()
            };
            if let Some(path) = &settings.configuration {
                desired.configure(path, &input::required(&mut files, path, limits::FILE_BYTES)?)?;
            }
            Ok(desired)
        });
        read.await
    }

    async fn template_url(&self, stack: &Stack, desired: &Desired) -> Result<Option<String>, Fault> {
        let body = &desired.template.body;
        if body.len() <= BODY_BYTES {
            return Ok(None);
        }
        let staged = self.services.stage_bytes(&stack.session, self.task, body.clone().into_bytes()).await?;
        Ok(Some(stack.session.target().object_url(&format!("{}/{}", staged.bucket, staged.key))))
    }
}

impl Driver {
    async fn deployment<'a>(&'a self, task: &'a Task) -> Result<Deployment<'a, FromInput<'a>>, Fault> {
        let Driver(services) = self;
        let settings: kinds::CloudFormation = task.settings()?;
        let stack = Stack::new(services.chain.step(task).await?, settings.stack, None);
        Ok(Deployment { blobs: &*services.blobs, task, stack, source: FromInput { services, task } })
    }
}

#[async_trait]
impl StepDriver for Driver {
    async fn prepare(&self, task: &Task) -> Result<Report, Fault> {
        self.deployment(task).await?.prepare().await
    }

    async fn advance(&self, task: &Task, next: AdvanceMode) -> Result<Report, Fault> {
        self.deployment(task).await?.advance(next).await
    }

    async fn cancel(&self, task: &Task) -> Result<Report, Fault> {
        self.deployment(task).await?.cancel().await
    }

    async fn preview(&self, task: &Task) -> Result<Previewed, Fault> {
        let change_set = self.deployment(task).await?.preview().await?;
        Ok(change_set.map_or(Previewed::Pending { checkpoint: Value::Null }, |it| Previewed::Done(vec![it])))
    }
}
