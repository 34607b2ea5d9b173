//! Copies a step's input to a bucket where an AWS service can read it, and copies the service's result back to the blob
//! store.
//!
//! Each call does a bounded amount of work, and returns `None` if more remains. Progress is read back from S3, so no
//! checkpoint is needed and two callers may work at once. This module may depend on `roles`, and knows no driver.

mod transfer;

use serde::{Deserialize, Serialize};
use tempfile::TempPath;
use towpath_core::kinds;
use towpath_core::task::{Artifact, Fault, Progress, Report, Task, pipeline_prefix, pull_requests_prefix};
use towpath_core::time::Span;
use towpath_engine::archive::{ArchiveError, LayeredArchive};
use towpath_engine::ports::BlobFile;

use self::transfer::{Object, Source};
use crate::input::Files;
use crate::names::short_digest;
use crate::needs::{Access, Grantee, Need, PULL_REQUEST};
use crate::roles::{Session, has_own_role};
use crate::services::Services;
use towpath_forge::http::scratch_file;

/// A placeholder in a permission's resource, for the staging bucket of the role that holds the permission.
pub const OWN_BUCKET: &str = "{bucket}";
const NO_BUCKET: &str =
    concat!("deploy the template from `towpath policy --environments", towpath_core::scope_mark!(), "` there");

const OBJECTS: Access = Access::to("S3 object", "s3:::{name}")
    .allowing(&["s3:GetObject", "s3:PutObject", "s3:ListMultipartUploadParts"])
    .if_missing("retry the step that made it");
// Without ListBucket, S3 answers "denied" rather than "not found" for an object that is not there yet.
const BUCKET: Access = Access::to("bucket", "s3:::{name}")
    .allowing(&["s3:ListBucket", "s3:ListBucketMultipartUploads"])
    .if_missing(NO_BUCKET);
const READ: Access = Access { actions: &["s3:GetObject", "s3:GetObjectVersion"], ..OBJECTS };
const WRITE: Access = Access { actions: &["s3:PutObject"], ..OBJECTS };
/// CodeBuild makes these calls on a bucket before it writes there.
const LOCATE: Access = Access { actions: &["s3:GetBucketAcl", "s3:GetBucketLocation"], ..BUCKET };

/// A key prefix of the staging bucket. Builds can write only under `Result`, so no build can alter what another step is
/// about to run or deploy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StagingArea {
    Input,
    Result,
    /// Bundles never expire, because CodeDeploy fetches the last good one again to scale out or roll back.
    Bundle,
}

impl StagingArea {
    /// Returns the area's prefix for one pull request, or for all other runs. A pull request's bundles do expire, since
    /// nothing else would ever remove them.
    fn prefix(self, pipeline: &str, pull_request: Option<&str>) -> String {
        let folder = match self {
            StagingArea::Input => "in",
            StagingArea::Result => "out",
            StagingArea::Bundle => "bundles",
        };
        match (self, pull_request) {
            (_, Some(number)) => format!("staging/{pipeline}/pull-requests/{folder}/{number}/"),
            (StagingArea::Bundle, None) => format!("{folder}/{pipeline}/"),
            (_, None) => format!("staging/{pipeline}/{folder}/"),
        }
    }

    fn all(self, step: &Task) -> String {
        format!("{OWN_BUCKET}/{}*", self.prefix(&step.run.pipeline, step.pull_request.map(|_| PULL_REQUEST)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub bucket: String,
    pub key: String,
}

/// The location of a staged copy, or `None` if the transfer is unfinished, so that the caller must call again.
type Staged = Result<Option<Location>, Fault>;

impl Location {
    pub fn arn(&self, partition: &str) -> String {
        format!("arn:{partition}:s3:::{}/{}", self.bucket, self.key)
    }
}

/// Returns the permissions that a step's role needs to stage inputs and collect results.
pub fn needs(step: &Task) -> Vec<Need> {
    vec![BUCKET.on(OWN_BUCKET), OBJECTS.on(StagingArea::Input.all(step)), OBJECTS.on(StagingArea::Result.all(step))]
}

/// Returns the permissions that a build's own role needs to read its input and upload its results.
pub fn build_needs(step: &Task, holder: Grantee) -> Vec<Need> {
    let mut needs =
        vec![LOCATE.on(OWN_BUCKET), READ.on(StagingArea::Input.all(step)), WRITE.on(StagingArea::Result.all(step))];
    if !step.environment.as_ref().is_some_and(has_own_role) {
        // The grant leaves out the rest of the prefix, which holds the key that decrypts the pipeline's sealed outputs.
        let prefix = match step.pull_request {
            Some(_) => format!("{}{PULL_REQUEST}/", pull_requests_prefix(&step.run.pipeline)),
            None => pipeline_prefix(&step.run.pipeline),
        };
        needs.extend(["sources", "runs", "images"].map(|folder| READ.on(format!("{OWN_BUCKET}/{prefix}{folder}/*"))));
    }
    needs.into_iter().map(|need| need.granted_to(holder)).collect()
}

/// Returns the permissions that a step needs to stage a bundle, and that instances need to fetch it.
pub fn bundle_needs(step: &Task) -> Vec<Need> {
    let bundles = StagingArea::Bundle.all(step);
    vec![BUCKET.on(OWN_BUCKET), OBJECTS.on(&bundles), READ.on(bundles).granted_to(Grantee::Instances)]
}

/// Returns the report for unfinished work, which asks the engine to call the driver again at once.
pub fn call_again(message: impl Into<String>) -> Report {
    Report::new(Progress::Running).with_message(message).poll_after(Span::ZERO)
}

impl Services {
    /// Runs blocking work on the step's inputs, read as layers.
    pub async fn with_inputs<T: Send + 'static>(
        &self,
        task: &Task,
        work: impl FnOnce(LayeredArchive) -> Result<T, ArchiveError> + Send + 'static,
    ) -> Result<T, Fault> {
        let files = Files::open(&*self.blobs, &task.inputs).await?;
        let reason = kinds::get(&task.kind).fail_reason();
        files.opened(move |archive| archive.and_then(work).map_err(|error| error.into_fault(reason))).await
    }

    /// Returns the inputs, or their folder `root`, as one zip on this machine.
    pub async fn inputs(&self, task: &Task, root: Option<&str>) -> Result<BlobFile, Fault> {
        if let ([only], None) = (&task.inputs[..], root) {
            return self.blobs.open(&only.key).await;
        }
        let (zip, root) = (scratch_file()?, root.unwrap_or_default().to_owned());
        self.with_inputs(task, move |archive| archive.enter(&root)?.write(&zip).map(|()| BlobFile::Copy(zip))).await
    }

    /// Reads one file of at most `limit` bytes from the inputs.
    pub async fn read_input(&self, task: &Task, path: &str, limit: usize) -> Result<Option<Vec<u8>>, Fault> {
        let path = path.to_owned();
        self.with_inputs(task, move |mut archive| archive.read(&path, limit)).await
    }

    /// Copies the inputs, or their folder `root`, to where services in the session's account can read them.
    pub async fn stage(&self, session: &Session, task: &Task, root: Option<&str>, area: StagingArea) -> Staged {
        let source = match self.chain.blob_bucket() {
            Some((config, bucket)) => {
                let blob = Location { bucket: bucket.to_owned(), key: self.input_blob(task, root).await? };
                if area == StagingArea::Input && session.bucket == bucket {
                    return Ok(Some(blob));
                }
                Source::object(Object::of_function(config, blob)).await?
            }
            None => Source::file(self.inputs(task, root).await?).await?,
        };
        copy_to_staging(&source, session, task, area).await
    }

    /// Copies one artifact, unchanged, to where the session's own role can read it.
    pub async fn stage_copy(&self, session: &Session, task: &Task, input: &Artifact) -> Staged {
        let source = match self.chain.blob_bucket() {
            Some((config, bucket)) => {
                let blob = Location { bucket: bucket.to_owned(), key: input.key.clone() };
                Source::object(Object::of_function(config, blob)).await?
            }
            None => Source::file(self.blobs.open(&input.key).await?).await?,
        };
        copy_to_staging(&source, session, task, StagingArea::Input).await
    }

    /// Returns the key of one blob that holds the inputs, or their folder `root`, and creates it if needed.
    async fn input_blob(&self, task: &Task, root: Option<&str>) -> Result<String, Fault> {
        if let ([only], None) = (&task.inputs[..], root) {
            return Ok(only.key.clone());
        }
        let key = task.blob_key(&format!("input-{}.zip", short_digest(root.unwrap_or_default())));
        if !self.blobs.exists(&key).await? {
            self.blobs.put_file(&key, self.inputs(task, root).await?.path()).await?;
        }
        Ok(key)
    }

    /// Uploads something small, such as a template, to where services in the session's account can read it.
    pub async fn stage_bytes(&self, session: &Session, task: &Task, bytes: Vec<u8>) -> Result<Location, Fault> {
        let location = staged_location(session, task, StagingArea::Input, &short_digest(&bytes));
        Object::of(session, location.clone()).put(bytes).await?;
        Ok(location)
    }

    /// Like [`Services::stage_bytes`], with the `.zip` suffix by which CodeBuild recognizes an archive.
    pub async fn stage_zip(&self, session: &Session, task: &Task, bytes: Vec<u8>) -> Result<Location, Fault> {
        let location = staged_location(session, task, StagingArea::Input, &format!("{}.zip", short_digest(&bytes)));
        Object::of(session, location.clone()).put(bytes).await?;
        Ok(location)
    }

    pub async fn download(&self, session: &Session, location: &Location) -> Result<TempPath, Fault> {
        Object::of(session, location.clone()).download().await
    }

    /// Returns a staged object's version id, if its bucket has versioning.
    pub async fn version_of(&self, session: &Session, task: &Task, staged: &Location) -> Result<Option<String>, Fault> {
        // In the installation's own bucket a build reads a blob directly, and the step's role may not read blobs.
        let is_blob = staged.key.starts_with(&task.storage_prefix());
        match self.chain.blob_bucket().filter(|_| is_blob) {
            Some((config, _)) => Object::of_function(config, staged.clone()).version().await,
            None => Object::of(session, staged.clone()).version().await,
        }
    }

    /// Whether an object exists at `location`.
    pub async fn is_staged(&self, session: &Session, location: &Location) -> Result<bool, Fault> {
        Ok(Object::of(session, location.clone()).head().await?.is_some())
    }

    /// Copies the object that a service left at `location` to the blob store, under `key`.
    pub async fn collect(&self, session: &Session, location: &Location, key: &str) -> Result<Option<Artifact>, Fault> {
        let artifact = Artifact { key: key.to_owned() };
        if self.blobs.exists(key).await? {
            return Ok(Some(artifact));
        }
        let result = Object::of(session, location.clone());
        let Some((config, bucket)) = self.chain.blob_bucket() else {
            self.blobs.put_file(key, &result.download().await?).await?;
            return Ok(Some(artifact));
        };
        let blob = Object::of_function(config, Location { bucket: bucket.to_owned(), key: key.to_owned() });
        Ok(Source::object(result).await?.copy_to(&blob).await?.then_some(artifact))
    }
}

async fn copy_to_staging(source: &Source<'_>, session: &Session, task: &Task, area: StagingArea) -> Staged {
    let location = staged_location(session, task, area, &format!("{}.zip", source.fingerprint));
    Ok(source.copy_to(&Object::of(session, location.clone())).await?.then_some(location))
}

/// Returns the location of `name` in a staging area. Each run gets its own copy of an input, because an earlier run's
/// copy may be about to expire.
pub fn staged_location(session: &Session, task: &Task, area: StagingArea, name: &str) -> Location {
    let never_expires = area == StagingArea::Bundle && task.pull_request.is_none();
    let run = if never_expires { String::new() } else { format!("{}/", task.run.number) };
    let prefix = area.prefix(&task.run.pipeline, task.pull_request.map(|number| number.to_string()).as_deref());
    Location { bucket: session.bucket.clone(), key: format!("{prefix}{run}{name}") }
}
