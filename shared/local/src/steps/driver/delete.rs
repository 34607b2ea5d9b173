//! The `delete` step on this machine, which removes the folder of a pull request's deployments.

use std::path::PathBuf;

use async_trait::async_trait;
use towpath_core::hint::SCOPE;
use towpath_core::state::FailReason;
use towpath_core::task::{AdvanceMode, Fault, Progress, Report, Resource, Success, Task};
use towpath_engine::ports::StepDriver;

use crate::disk_fault;
use crate::steps::files::{self, blocking, file_name};

/// Returns the folder, within the home, that holds the deployments of the task's pull request and of no other run.
pub(super) fn own_folder(task: &Task) -> Option<String> {
    Some(format!("pull-requests/{}/{}", file_name(&task.run.pipeline), task.pull_request?))
}

pub(super) struct Driver {
    pub home: PathBuf,
}

#[async_trait]
impl StepDriver for Driver {
    async fn prepare(&self, task: &Task) -> Result<Report, Fault> {
        let Resource { kind, id, .. } = task.settings()?;
        // A skip would let the teardown forget the resource, so the step fails.
        let refused = |message: String| Err(Fault::failed(FailReason::DeployFailed, message));
        if kind != Resource::FOLDER {
            return refused(format!("{id} is on AWS, so only `towpath serve --aws{SCOPE}` can delete it"));
        } else if own_folder(task).as_ref() != Some(&id) {
            return refused(format!("{id} is not this pull request's folder, so it was not deleted"));
        }
        let folder = self.home.join(id);
        let message = format!("{} was deleted", folder.display());
        blocking(move || files::remove(&folder).map_err(disk_fault(&folder))).await?;
        Ok(Report::new(Progress::Succeeded(Success::default())).with_message(message))
    }

    async fn advance(&self, _: &Task, _: AdvanceMode) -> Result<Report, Fault> {
        Ok(Report::new(Progress::NotFound))
    }

    async fn cancel(&self, _: &Task) -> Result<Report, Fault> {
        Ok(Report::new(Progress::NotFound))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towpath_core::task::RunId;

    use super::*;

    #[tokio::test]
    async fn only_the_pull_requests_own_folder_is_deleted_and_one_that_is_gone_is_a_success() {
        let home = tempfile::tempdir().unwrap();
        let folders = ["pull-requests/shop/7", "pull-requests/shop/70", "targets"];
        folders.iter().for_each(|folder| std::fs::create_dir_all(home.path().join(folder).join("web")).unwrap());
        let driver = Driver { home: home.path().to_owned() };
        for id in folders.into_iter().chain([folders[0], "", "pull-requests/shop/7/../70"]) {
            let settings = json!(Resource { kind: Resource::FOLDER.into(), id: id.into(), ..Resource::default() });
            let run = RunId { pipeline: "shop".into(), number: 1 };
            let report = driver.prepare(&Task { run, pull_request: Some(7), settings, ..Task::default() }).await;
            assert_eq!(report.is_ok(), id == folders[0], "{id}");
        }
        assert_eq!(folders.map(|folder| home.path().join(folder).exists()), [false, true, true]);
    }
}
