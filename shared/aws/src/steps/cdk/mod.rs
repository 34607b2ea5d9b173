//! The `cdk` step, which deploys a cloud assembly through the roles that `cdk bootstrap` made.
//!
//! The step itself only reads and checks the assembly. Each stack, and each asset at each of its destinations, is a
//! child step. Stacks are deployed by the code of the `cloudformation` step, and images are built through `builds`.

mod bootstrap;
mod children;
mod file;
mod image;
mod image_inputs;
mod parent;
mod registry;
mod stack;

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use towpath_core::assembly::{FileAsset, ImageAsset, Target};
use towpath_core::kinds::{self, Runner};
use towpath_core::task::{AdvanceMode, Fault, Progress, Report, Task};
use towpath_engine::ports::{LogPage, Previewed, StepDriver};

pub(crate) use self::bootstrap::check_bootstrap;
use super::descriptor::{AwsKind, Declaration};
use super::readers::log_reader;
use crate::needs::{Access, Grantee, Need, PULL_REQUEST};
use crate::services::Services;
use crate::{builds, emptying};

pub(crate) const BOOTSTRAP_ROLES: Access = Access::to("CDK's bootstrap roles in account", "iam::{name}:role/cdk-*")
    .allowing(&["sts:AssumeRole", "sts:TagSession"])
    .if_missing("run `cdk bootstrap` there");

pub(super) const KIND: AwsKind = AwsKind {
    log_reader: Some(|services| log_reader(Driver(services))),
    declaration: |environment| {
        let what = "the other accounts that it deploys to";
        let declaration = Declaration { key: "accounts", what, wildcard: ":iam::*:role/cdk-*" };
        environment.is_none_or(|it| it.account.is_none()).then_some(declaration)
    },
    ..AwsKind::new(kinds::CDK, |services| Arc::new(Driver(services)), needs)
};

fn needs(step: &Task) -> Result<Vec<Need>, Fault> {
    let settings: kinds::Cdk = step.settings()?;
    // The grant names accounts one by one, because a bootstrapped account trusts the installation's whole account, and
    // so every pipeline in it.
    let own = step.environment.as_ref().and_then(|environment| environment.account.as_deref()).unwrap_or("{account}");
    let accounts = settings.accounts.iter().map(String::as_str).chain([own]);
    let roles = accounts.map(|account| BOOTSTRAP_ROLES.on(account).granted_to(Grantee::Pipeline));
    let at_home = Task { environment: None, ..step.clone() };
    let to_build_images = builds::needs(&at_home, &settings.runner).into_iter().map(Need::at_home);
    if step.pull_request.is_none() {
        return Ok(to_build_images.chain(roles).collect());
    }
    // Only the registration gives a pull request the bootstrap roles. Those may not empty a bucket, and only the app
    // knows its stacks' names, so the step's own role may empty the buckets that are named after the pull request.
    let buckets = ["pr-", "pr"].into_iter().flat_map(|word| emptying::needs(&format!("*-{word}{PULL_REQUEST}-*"), "*"));
    Ok(to_build_images.chain(buckets).collect())
}

/// The settings of a child step. Paths are relative to the root of the step's input.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum ChildSettings {
    /// Deploys the stack whose [`stack::StackSpec`] is in the blob with this key.
    Stack(String),
    File {
        asset: FileAsset,
        target: Target,
    },
    Image {
        asset: ImageAsset,
        target: Target,
        runner: Runner,
    },
}

pub struct Driver(pub Services);

fn child_settings(task: &Task) -> Result<Option<ChildSettings>, Fault> {
    task.child.as_ref().map(|_| task.settings()).transpose()
}

#[async_trait]
impl StepDriver for Driver {
    async fn prepare(&self, task: &Task) -> Result<Report, Fault> {
        let Driver(services) = self;
        match child_settings(task)? {
            None => parent::prepare(services, task).await,
            Some(ChildSettings::Stack(key)) => stack::stored_deployment(services, task, &key).await?.prepare().await,
            Some(ChildSettings::File { asset, target }) => file::publish(services, task, &asset, &target).await,
            Some(ChildSettings::Image { asset, target, runner }) => {
                image::publish(services, task, &asset, &target, runner).await
            }
        }
    }

    async fn advance(&self, task: &Task, next: AdvanceMode) -> Result<Report, Fault> {
        match child_settings(task)? {
            Some(ChildSettings::Stack(key)) => stack::stored_deployment(&self.0, task, &key).await?.advance(next).await,
            _ => Ok(Report::new(Progress::NotFound)),
        }
    }

    /// Only stacks are cancelled. An image's build is left to finish, because it changes nothing and other lanes may be
    /// waiting for it.
    async fn cancel(&self, task: &Task) -> Result<Report, Fault> {
        match child_settings(task)? {
            Some(ChildSettings::Stack(key)) => stack::stored_deployment(&self.0, task, &key).await?.cancel().await,
            _ => Ok(Report::new(Progress::NotFound)),
        }
    }

    async fn preview(&self, task: &Task) -> Result<Previewed, Fault> {
        parent::preview(&self.0, task).await
    }

    async fn logs(&self, task: &Task, cursor: Option<&str>) -> Result<LogPage, Fault> {
        match child_settings(task)? {
            Some(ChildSettings::Image { .. }) => image::logs(&self.0, task, cursor).await,
            _ => Ok(LogPage { text: String::new(), cursor: cursor.map(str::to_owned) }),
        }
    }
}
