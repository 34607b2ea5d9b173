//! The `delete` step, which removes one stack or one place in S3 from a pull request's inventory.
//!
//! Every call is safe to repeat, so all the work happens in `prepare`. The step's permissions are among those of the step
//! that deployed the resource.

use std::sync::Arc;
use std::time::Instant;

use async_trait::async_trait;
use towpath_core::kinds;
use towpath_core::state::ErrorReason;
use towpath_core::task::{AdvanceMode, Fault, FaultKind, Progress, Report, Resource, Success, Task};
use towpath_engine::ports::StepDriver;

use super::cloudformation::Deletion;
use super::descriptor::AwsKind;
use super::s3::{TIME_BUDGET, client_for, is_named_after};
use crate::emptying::Objects;
use crate::input::bad_input;
use crate::services::Services;
use crate::staging::call_again;

pub(super) const KIND: AwsKind = AwsKind::new(kinds::DELETE, |services| Arc::new(Driver(services)), |_| Ok(Vec::new()));

struct Driver(Services);

impl Driver {
    async fn delete_objects(&self, task: &Task, resource: &Resource, until: Instant) -> Result<Report, Fault> {
        let id = &resource.id;
        let done = |message: String| Report::new(Progress::Succeeded(Success::default())).with_message(message);
        let (bucket, path) = id.strip_prefix("s3://").and_then(|rest| rest.split_once('/')).unwrap_or_default();
        if path.trim_matches('/').is_empty() {
            let left = format!("{id} is a whole bucket, so it is emptied only if a stack of the preview made it");
            return Ok(Report { warnings: vec![left.clone()], ..done(left) });
        } else if task.pull_request.is_none_or(|number| !is_named_after(bucket, path, number)) {
            return Err(bad_input(format!("{id} is not named after this pull request, so it was not deleted")));
        }
        let session = self.0.chain.deployer(task, resource).await?;
        let client = match client_for(&session, bucket).await {
            Err(Fault { kind: FaultKind::Error(ErrorReason::MissingResource), .. }) => {
                return Ok(done(format!("{id} is already gone")));
            }
            client => client?,
        };
        let is_empty = Objects { session: &session, client, bucket, owner: None, path }.delete(until).await?;
        Ok(if is_empty { done(format!("{id} was deleted")) } else { call_again(format!("deleting {id}")) })
    }
}

#[async_trait]
impl StepDriver for Driver {
    async fn prepare(&self, task: &Task) -> Result<Report, Fault> {
        let (resource, until) = (task.settings::<Resource>()?, Instant::now() + TIME_BUDGET);
        match resource.kind.as_str() {
            Resource::STACK => Deletion::open(&self.0.chain, task, &resource).await?.advance(until).await,
            Resource::S3_OBJECTS => self.delete_objects(task, &resource, until).await,
            other => Err(bad_input(format!("towpath cannot delete {}, which is a {other}", resource.id))),
        }
    }

    async fn advance(&self, _: &Task, _: AdvanceMode) -> Result<Report, Fault> {
        Ok(Report::new(Progress::NotFound))
    }

    async fn cancel(&self, _: &Task) -> Result<Report, Fault> {
        Ok(Report::new(Progress::NotFound))
    }
}
