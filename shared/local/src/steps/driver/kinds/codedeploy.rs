//! Deploys a `codedeploy` step's bundle to a folder that stands in for the server.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use towpath_core::kinds::CodeDeploy;
use towpath_core::task::{Fault, Outputs, Resource, Task};

use crate::steps::deploy::{self, Bundle, Deployment, DeploymentGroupDir};
use crate::steps::driver::attempt::Outcome;
use crate::steps::driver::delete::own_folder;
use crate::steps::driver::work::{Inspection, LocalKind, Start, Work};
use crate::steps::files::{blocking, file_name};
use crate::steps::job::{Job, JobError};

pub(super) struct Kind;

#[async_trait]
impl LocalKind for Kind {
    async fn inspect(&self, task: &Task, zips: Vec<PathBuf>) -> Result<Inspection, Fault> {
        let (settings, is_lenient): (CodeDeploy, _) = (task.settings()?, task.tolerates_mistakes);
        let bundle = blocking(move || Bundle::open(&zips, settings.root.as_deref(), is_lenient)).await;
        if let Ok(Bundle { appspec: Ok((appspec, _)), file_name, .. }) = bundle
            && let Some(platform) = deploy::unsupported_platform(&appspec)
        {
            return Ok(Err(format!("{file_name} deploys to {platform}")));
        }
        Ok(Ok(Default::default()))
    }

    fn group_dir(&self, home: &Path, task: &Task) -> Result<Option<DeploymentGroupDir>, Fault> {
        Ok(Some(group_dir_of(home, task, &task.settings()?)))
    }

    fn resource(&self, task: &Task) -> Option<Resource> {
        let id = own_folder(task)?;
        Some(Resource { kind: Resource::FOLDER.to_owned(), id, is_created: true, ..Resource::default() })
    }

    async fn run(&self, work: &Work<'_>, job: &mut Job, start: Start<'_>) -> Result<Outcome, JobError> {
        let held = start.group.ok_or_else(|| Fault::needs_repair("the deployment group is not locked"))?;
        let CodeDeploy { application, group, root, ignore_stop_failures, .. } = work.task.settings()?;
        let id: String = work.task.token.trim_start_matches("tp-").chars().take(9).collect();
        let revision: String = work.task.revision.chars().take(12).collect();
        let deployment = Deployment {
            zips: start.zips,
            root,
            target: target(work)?,
            application,
            group,
            id: format!("d-{}", id.to_uppercase()),
            label: format!("run {}, revision {revision}", work.task.run.number),
            variables: start.variables,
            values: work.values(),
            ignore_stop_failures,
            is_rollback: work.task.rollback_to.is_some(),
            tolerates_mistakes: work.task.tolerates_mistakes,
            file_exists: Default::default(),
            copies_linked_folders: false,
        };
        deploy::run(job, held, &deployment).await.error.map_or(Ok(deployed_to(&deployment.target)), Err)
    }

    async fn take_over(&self, work: &Work<'_>, job: &mut Job, _: &Path) -> Result<Outcome, JobError> {
        work.mask_secrets(job)?;
        Ok(deployed_to(&target(work)?))
    }
}

/// Returns the folder that holds the groups and the targets. Each pull request has its own.
fn root(home: &Path, task: &Task) -> PathBuf {
    own_folder(task).map_or_else(|| home.to_owned(), |folder| home.join(folder))
}

fn group_dir_of(home: &Path, task: &Task, settings: &CodeDeploy) -> DeploymentGroupDir {
    let environment = task.environment.as_ref().map(|environment| format!("@{}", file_name(&environment.name)));
    let group = file_name(&settings.group) + &environment.unwrap_or_default();
    DeploymentGroupDir(root(home, task).join("deployments").join(file_name(&settings.application)).join(group))
}

/// Returns the folder that stands in for the deployment's server.
fn target(work: &Work<'_>) -> Result<PathBuf, JobError> {
    let settings: CodeDeploy = work.task.settings()?;
    let names = work.task.environment.iter().map(|environment| &environment.name).chain([&settings.group]);
    let mut usual = root(work.home, work.task).join("targets");
    usual.extend(names.map(|name| file_name(name)));
    group_dir_of(work.home, work.task, &settings).target(usual)
}

fn deployed_to(target: &Path) -> Outcome {
    Outcome { outputs: Outputs::from([("target".to_owned(), target.display().to_string())]), ..Outcome::default() }
}
