//! What every job does around the part that its [`LocalKind`] supplies: inputs, variables, outputs and artifacts.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use rustix::fs::{Mode, OFlags};
use towpath_core::limits;
use towpath_core::plan::EnvValue;
use towpath_core::task::{
    Artifact, Fault, Outputs, Progress, Report, Resource, Success, Task, check_outputs, parse_outputs,
};
use towpath_engine::archive::LayeredArchive;
use towpath_engine::ports::{BlobFile, Blobs};
use towpath_engine::sealing::seal_outputs;

use super::attempt::Outcome;
use crate::steps::completion_marker::CompletionMarker;
use crate::steps::deploy::{DeploymentGroupDir, LockedGroupDir};
use crate::steps::disk_full::DiskFullRetry;
use crate::steps::files::{self, file_name};
use crate::steps::job::{Job, JobError};
use crate::steps::values::{Values, Variables};
use crate::steps::workspace::{Input, SOURCE, Workspaces};

const OUTPUT: &str = "output";

/// The descriptor of a step kind that runs as a background job on this machine.
#[async_trait]
pub(super) trait LocalKind: Sync {
    /// Examines the zips of the step's input before the step is claimed. An error in the input is left for the job to
    /// report, because the job has a log in which to explain it.
    async fn inspect(&self, _task: &Task, _zips: Vec<PathBuf>) -> Result<Inspection, Fault> {
        Ok(Ok(Variables::new()))
    }

    /// Returns the folder of the deployment group that the job must lock, if it deploys to one.
    fn group_dir(&self, _home: &Path, _task: &Task) -> Result<Option<DeploymentGroupDir>, Fault> {
        Ok(None)
    }

    /// Returns what the job leaves on this machine that a teardown must delete.
    fn resource(&self, _task: &Task) -> Option<Resource> {
        None
    }

    async fn run(&self, work: &Work<'_>, job: &mut Job, start: Start<'_>) -> Result<Outcome, JobError>;

    /// Finishes a step whose commands succeeded in `scratch` under an earlier process, without running them again.
    async fn take_over(&self, work: &Work<'_>, job: &mut Job, scratch: &Path) -> Result<Outcome, JobError>;
}

/// The variables that the step's input defines, or the reason why the step needs AWS.
pub(super) type Inspection = Result<Variables, String>;

/// What a job starts with.
pub(super) struct Start<'a> {
    /// A folder that belongs to this attempt.
    pub scratch: &'a Path,
    /// The zips of the step's input, to be laid over one another.
    pub zips: Vec<PathBuf>,
    pub variables: Variables,
    /// The lock on the folder that [`LocalKind::group_dir`] named.
    pub group: Option<LockedGroupDir>,
}

pub(super) struct Work<'a> {
    pub kind: &'static dyn LocalKind,
    pub home: &'a Path,
    pub blobs: &'a dyn Blobs,
    pub workspaces: &'a Arc<Workspaces>,
    pub task: &'a Task,
}

impl From<Fault> for JobError {
    fn from(fault: Fault) -> JobError {
        JobError::new(fault.message, fault.io_error)
    }
}

impl Work<'_> {
    /// Checks that the step can run on this machine, and that its parameters and secrets exist.
    pub async fn prepare(&self) -> Result<Report, Fault> {
        let inputs = self.inputs().await?;
        let mut variables = match self.kind.inspect(self.task, paths(&inputs)).await? {
            Ok(variables) => variables,
            Err(reason) => return Ok(Report::new(Progress::NeedsAws).with_message(reason)),
        };
        variables.extend(self.task.variables());
        variables.values().try_for_each(|variable| self.values().resolve(variable).map(drop))?;
        Ok(self.ready())
    }

    /// Returns the report of a prepared step, which adds what it deploys to to the inventory.
    pub fn ready(&self) -> Report {
        Report { resources: Vec::from_iter(self.kind.resource(self.task)), ..Report::new(Progress::Ready) }
    }

    pub async fn run(&self, job: &mut Job, scratch: &Path, group: Option<LockedGroupDir>) -> Result<Outcome, JobError> {
        let inputs = self.inputs().await?;
        let output = scratch.join(OUTPUT);
        job.retrier().retry(|| async { fs::write(&output, "").map_err(JobError::cannot_use(&output)) }).await?;
        let mut variables = self.task.variables();
        variables.insert("TOWPATH_OUTPUT".to_owned(), EnvValue::Text(output.display().to_string()));
        if self.task.pull_request.is_some() {
            let home = scratch.join("home");
            job.retrier().retry(|| async { fs::create_dir_all(&home).map_err(JobError::cannot_use(&home)) }).await?;
            job.inherited.set_home(&home);
        }
        job.marker = Some(CompletionMarker::in_folder(scratch));
        let outcome = self.kind.run(self, job, Start { scratch, zips: paths(&inputs), variables, group }).await?;
        self.with_outputs(outcome, job, scratch).await
    }

    /// Finishes a step whose commands succeeded under an earlier process.
    pub async fn take_over(&self, job: &mut Job, scratch: &Path) -> Result<Outcome, JobError> {
        job.log.note("its commands had finished when towpath was interrupted, and are not run again");
        job.marker = Some(CompletionMarker::in_folder(scratch));
        let outcome = self.kind.take_over(self, job, scratch).await?;
        self.with_outputs(outcome, job, scratch).await
    }

    /// Resolves the step's variables, which makes a job that has taken a step over mask their secrets.
    pub fn mask_secrets(&self, job: &mut Job) -> Result<(), JobError> {
        job.resolve(&self.task.variables(), &self.values()).map(drop)
    }

    /// Unpacks the input into the scratch folder's [`SOURCE`], and each named input into a folder of its own. Returns
    /// the input, and the commands' variables, which include the paths of those folders.
    pub async fn unpack(
        &self,
        retrier: &DiskFullRetry,
        Start { scratch, zips, variables, .. }: Start<'_>,
    ) -> Result<(Arc<LayeredArchive>, Variables), JobError> {
        let input = Input { run: self.task.run.clone(), zips };
        let archive = retrier.retry(|| self.workspaces.fill(scratch, &input, &retrier.stopper)).await?;
        let mut given = texts(self.task.codepipeline_variables());
        given.extend(texts([("CODEBUILD_SRC_DIR", scratch.join(SOURCE).display().to_string())]));
        for (name, input) in self.task.named_inputs() {
            let (zip, folder) = (self.blobs.open(&input.key).await?, scratch.join("inputs").join(file_name(&name)));
            given.extend(texts([(format!("CODEBUILD_SRC_DIR_{name}"), folder.display().to_string())]));
            let unpack = move || -> Result<(), JobError> {
                files::remove_folder(&folder);
                Ok(LayeredArchive::open([zip.path()])?.unpack(&folder)?)
            };
            retrier.retry_blocking(unpack).await?;
        }
        given.extend(variables);
        Ok((archive, given))
    }

    async fn with_outputs(&self, mut outcome: Outcome, job: &mut Job, scratch: &Path) -> Result<Outcome, JobError> {
        outcome.outputs.extend(read_outputs(&scratch.join(OUTPUT))?);
        check_outputs(&outcome.outputs).map_err(JobError::Failed)?;
        if job.marker.as_ref().is_some_and(CompletionMarker::were_secrets_rotated) {
            // Every output is treated as secret, because any of them may hold an old secret that can no longer be
            // recognised.
            outcome.outputs.values().for_each(|value| job.log.hide(value));
        }
        job.log.mask_late_secrets();
        let (mask, outputs) = (job.log.mask(), &outcome.outputs);
        let seal = || async move {
            let mut success = Success { outputs: outputs.clone(), ..Success::default() };
            seal_outputs(self.blobs, self.task, mask, &mut success).await?;
            Ok::<_, JobError>(success)
        };
        let Success { outputs, sealed, .. } = job.retrier().retry(seal).await?;
        Ok(Outcome { outputs, sealed, ..outcome })
    }

    pub fn values(&self) -> Values {
        if self.task.pull_request.is_some() { Values::Withheld } else { Values::Home(self.home.to_owned()) }
    }

    pub async fn inputs(&self) -> Result<Vec<BlobFile>, Fault> {
        futures::future::try_join_all(self.task.working_inputs().iter().map(|input| self.blobs.open(&input.key))).await
    }

    pub async fn store(&self, retrier: &DiskFullRetry, zip: &Path) -> Result<Artifact, JobError> {
        let key = self.task.blob_key(&zip.file_name().unwrap_or_default().to_string_lossy());
        retrier.retry(|| async { self.blobs.put_file(&key, zip).await.map_err(JobError::from) }).await?;
        Ok(Artifact { key })
    }
}

pub(super) fn texts<N: Into<String>>(pairs: impl IntoIterator<Item = (N, String)>) -> Variables {
    pairs.into_iter().map(|(name, value)| (name.into(), EnvValue::Text(value))).collect()
}

pub(super) fn paths(inputs: &[BlobFile]) -> Vec<PathBuf> {
    inputs.iter().map(|input| input.path().to_owned()).collect()
}

fn read_outputs(path: &Path) -> Result<Outputs, JobError> {
    const ACTION: &str = "read $TOWPATH_OUTPUT";
    // The file is opened without blocking, because a plain open would wait forever if the step had replaced it with a
    // pipe.
    let opened = rustix::fs::open(path, OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
    let file = files::if_there(opened.map(File::from).map_err(Into::into)).map_err(JobError::cannot(ACTION))?;
    let Some(file) = file else { return Ok(Outputs::new()) };
    if !file.metadata().map_err(JobError::cannot(ACTION))?.is_file() {
        return Err(JobError::Failed("$TOWPATH_OUTPUT is no longer a plain file; only write lines to it".into()));
    }
    let mut bytes = Vec::new();
    file.take(limits::FILE_BYTES as u64 + 1).read_to_end(&mut bytes).map_err(JobError::cannot(ACTION))?;
    if bytes.len() > limits::FILE_BYTES {
        let cause = "$TOWPATH_OUTPUT is far past the limit of 16 KiB a step; pass a file as an artifact";
        return Err(JobError::Failed(cause.into()));
    }
    parse_outputs(&bytes).map_err(JobError::Failed)
}
