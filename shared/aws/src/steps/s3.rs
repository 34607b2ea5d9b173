//! The `s3` step, which publishes the input's files to a bucket in batches.
//!
//! Every call is safe to repeat, so all the work happens in `prepare`. The order is upload, invalidate, prune, and
//! invalidate again if anything was pruned. A cached page must be gone before the files that it refers to are deleted.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use aws_config::Region;
use aws_sdk_cloudfront::types::{InvalidationBatch, Paths};
use aws_sdk_s3::Client;
use aws_sdk_s3::error::{BuildError, SdkError};
use aws_sdk_s3::types::{Delete, Object, ObjectIdentifier};
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use towpath_core::state::{ErrorReason, WaitReason};
use towpath_core::task::{AdvanceMode, Fault, Progress, Report, Resource, Success, Task};
use towpath_core::time::Timestamp;
use towpath_core::{file_name, kinds};
use towpath_engine::archive::Entry;
use towpath_engine::ports::{Host, StepDriver, System};

use super::descriptor::{AwsKind, Probe, ResourceType, cannot_look};
use crate::fault::{self, AwsError};
use crate::input::{self, Files, bad_input};
use crate::needs::{Access, Need, PULL_REQUEST};
use crate::roles::Session;
use crate::services::Services;
use crate::staging::call_again;
use crate::{emptying, names};

const BUCKET: Access = Access::to("bucket", "s3:::{name}").allowing(&["s3:ListBucket"]);
const OBJECTS: Access = Access { actions: &["s3:PutObject"], ..BUCKET };
const OLD_OBJECTS: Access = Access { actions: &["s3:DeleteObject"], ..BUCKET };
const DISTRIBUTION: Access = Access::to("CloudFront distribution", "cloudfront::{account}:distribution/{name}")
    .allowing(&["cloudfront:CreateInvalidation", "cloudfront:GetInvalidation"])
    .if_missing("check the id under `invalidate`");

/// S3's limit on a key.
const KEY_BYTES: usize = 1024;
const UPLOADS_AT_ONCE: usize = 32;
/// With `BATCH_BYTES`, this limits how much is unpacked to disk at a time.
const BATCH_FILES: usize = 256;
const BATCH_BYTES: u64 = 128 << 20;
/// A call starts no further batch after working for this long.
pub(super) const TIME_BUDGET: Duration = Duration::from_secs(15);

pub(super) const KIND: AwsKind = AwsKind {
    resources: &[
        ResourceType::new("bucket", "bucket", "s3:ListBucket", |it| Box::pin(probe(it))),
        ResourceType::new("distribution", "CloudFront distribution", "cloudfront:CreateInvalidation", cannot_look),
    ],
    ..AwsKind::new(kinds::S3, |services| Arc::new(Driver(services)), needs)
};

async fn probe(it: &Probe<'_>) -> Result<bool, Fault> {
    it.found(client_for(it.session, it.name).await?.list_objects_v2().bucket(it.name).max_keys(1).send().await)
}

fn needs(step: &Task) -> Result<Vec<Need>, Fault> {
    let settings: kinds::S3 = step.settings()?;
    let mut needs = vec![BUCKET.on(&settings.bucket), OBJECTS.on(resource_pattern(&settings))];
    needs.extend(settings.prune.then(|| OLD_OBJECTS.on(resource_pattern(&settings))));
    if step.pull_request.is_some() && (!path(&settings).is_empty() || settings.bucket.contains(PULL_REQUEST)) {
        let keys = prefix(&settings) + settings.zip.as_deref().unwrap_or("*");
        needs.extend(emptying::needs(&settings.bucket, &keys));
    }
    needs.extend(settings.invalidate.map(|id| DISTRIBUTION.on(id)));
    Ok(needs)
}

/// Returns the key prefix. It always ends in a slash unless it is empty, or pruning `app` would also delete `app-old`.
fn prefix(settings: &kinds::S3) -> String {
    match settings.prefix.as_deref().unwrap_or_default().trim_matches('/') {
        "" => String::new(),
        folder => format!("{folder}/"),
    }
}

/// Returns the prefix that the step writes under, or the key of its one zip.
fn path(settings: &kinds::S3) -> String {
    prefix(settings) + settings.zip.as_deref().unwrap_or_default()
}

fn resource_pattern(settings: &kinds::S3) -> String {
    format!("{}/{}{}", settings.bucket, prefix(settings), settings.zip.as_deref().unwrap_or("*"))
}

fn key(settings: &kinds::S3, path: &str) -> Result<String, Fault> {
    let refusal = |why: &str| bad_input(format!("{} cannot be an S3 key: {why}; rename it", file_name::quote(path)));
    let key = prefix(settings) + &file_name::to_unicode(path).ok_or_else(|| refusal("its name is not UTF-8"))?;
    if key.len() > KEY_BYTES { Err(refusal(&format!("it is past the limit of {KEY_BYTES} bytes"))) } else { Ok(key) }
}

fn nothing_to_publish() -> Fault {
    bad_input("there are no files to publish; check `input` and `root`")
}

fn content_type(path: &str) -> String {
    let kind = mime_guess::from_path(path).first_or_octet_stream();
    let charset = if kind.type_() == "text" { "; charset=utf-8" } else { "" };
    format!("{}{charset}", kind.essence_str())
}

fn is_page(path: &str) -> bool {
    content_type(path).starts_with("text/html")
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Checkpoint {
    uploaded: usize,
    /// Whether every file has been uploaded.
    is_in_place: bool,
    invalidation: Option<String>,
    is_invalidated: bool,
    /// S3's continuation token for the next page of the listing to prune.
    next_page: Option<String>,
    /// Whether pruning has found anything to delete.
    has_old_files: bool,
    is_pruned: bool,
    invalidation_after_pruning: Option<String>,
}

pub struct Driver(pub Services);

#[async_trait]
impl StepDriver for Driver {
    async fn prepare(&self, task: &Task) -> Result<Report, Fault> {
        let (settings, session) = (task.settings::<kinds::S3>()?, self.0.chain.step(task).await?);
        if settings.prune && settings.prefix.is_some() && prefix(&settings).is_empty() {
            return Err(bad_input(
                "`prefix` is empty, so `prune` would clear the whole bucket; leave `prefix` out to mean that",
            ));
        }
        let target = format!("s3://{}", resource_pattern(&settings).trim_end_matches('*'));
        if let Some(number) =
            task.pull_request.filter(|&number| !is_named_after(&settings.bucket, &path(&settings), number))
        {
            return Err(bad_input(format!(
                "{target} is not pull request {number}'s own; put `${{{{ pull-request.number }}}}` in its `prefix`"
            )));
        }
        let Some(mut checkpoint) = task.checkpoint::<Checkpoint>()? else {
            // The files are written while preparing, so a first call only has their place added to the inventory.
            let report = call_again(format!("publishing to {target}")).with_checkpoint(&Checkpoint::default());
            return Ok(report.with_resource(session.resource(Resource::S3_OBJECTS, target)));
        };
        // After a cancel, this call may still be running when the next run has the lane lock. So pruning skips files
        // that are newer than the call.
        let (called, began) = (System.now(), Instant::now());
        let mut site = None;
        if !checkpoint.is_in_place {
            let site = site.insert(Site::open(&self.0, task, &session, &settings).await?);
            checkpoint.is_in_place = site.publish(began, &mut checkpoint).await?;
            if !checkpoint.is_in_place || settings.invalidate.is_some() {
                let message = format!("{} files are in {target}", checkpoint.uploaded);
                return Ok(call_again(message).with_checkpoint(&checkpoint));
            }
        }
        let invalidating = |distribution| {
            Report::new(Progress::Running).with_message(format!("CloudFront is invalidating {distribution}"))
        };
        if let Some(distribution) = settings.invalidate.as_ref().filter(|_| !checkpoint.is_invalidated) {
            checkpoint.is_invalidated =
                invalidate(&session, distribution, &task.token, &mut checkpoint.invalidation).await?;
            if !checkpoint.is_invalidated {
                return Ok(invalidating(distribution).with_checkpoint(&checkpoint));
            }
        }
        if settings.prune && settings.zip.is_none() && !checkpoint.is_pruned {
            let site = match site {
                Some(site) => site,
                None => Site::open(&self.0, task, &session, &settings).await?,
            };
            checkpoint.is_pruned = site.prune(called, began, &mut checkpoint).await?;
            if !checkpoint.is_pruned || (checkpoint.has_old_files && settings.invalidate.is_some()) {
                return Ok(call_again(format!("deleting old files from {target}")).with_checkpoint(&checkpoint));
            }
        }
        // An old file that was requested between the first invalidation and its deletion has been cached again.
        if let Some(distribution) = settings.invalidate.as_ref().filter(|_| checkpoint.has_old_files) {
            let token = format!("{}-pruned", task.token);
            if !invalidate(&session, distribution, &token, &mut checkpoint.invalidation_after_pruning).await? {
                return Ok(invalidating(distribution).with_checkpoint(&checkpoint));
            }
        }
        Ok(Report::new(Progress::Succeeded(Success::default()))
            .with_message(format!("published {} files to {target}", checkpoint.uploaded)))
    }

    async fn advance(&self, _: &Task, _: AdvanceMode) -> Result<Report, Fault> {
        Ok(Report::new(Progress::NotFound))
    }

    async fn cancel(&self, _: &Task) -> Result<Report, Fault> {
        Ok(Report::new(Progress::NotFound))
    }
}

/// Returns whether the bucket or the path in it has the pull request's number.
pub(super) fn is_named_after(bucket: &str, path: &str, pull_request: u64) -> bool {
    names::has_number(bucket, pull_request) || names::has_number(path, pull_request)
}

/// Returns a client for the bucket's own region, which may differ from the step's. S3 names the region even when it
/// refuses the request.
pub(super) async fn client_for(session: &Session, bucket: &str) -> Result<Client, Fault> {
    let region = match Client::new(session.config()).head_bucket().bucket(bucket).send().await {
        Ok(reply) => reply.bucket_region,
        Err(error) => {
            let told =
                error.raw_response().and_then(|reply| reply.headers().get("x-amz-bucket-region")).map(str::to_owned);
            Some(told.ok_or_else(|| session.fault("s3:ListBucket", &BUCKET.on(bucket))(error))?)
        }
    };
    let region = Region::new(region.unwrap_or_else(|| session.region.clone()));
    Ok(Client::from_conf(aws_sdk_s3::config::Builder::from(session.config()).region(region).build()))
}

/// What to do after pruning one page of the listing.
enum Page {
    More,
    /// Return, so that the checkpoint is stored before anything is deleted.
    SaveCheckpoint,
    Last,
}

struct Site<'a> {
    client: Client,
    session: &'a Session,
    settings: &'a kinds::S3,
    input: Files,
}

impl<'a> Site<'a> {
    async fn open(
        services: &Services,
        task: &Task,
        session: &'a Session,
        settings: &'a kinds::S3,
    ) -> Result<Site<'a>, Fault> {
        let client = client_for(session, &settings.bucket).await?;
        Ok(Site { client, session, settings, input: Files::open(&*services.blobs, &task.inputs).await? })
    }

    fn fault<E: AwsError>(&self, access: Access, error: SdkError<E>) -> Fault {
        let name = if access == BUCKET { self.settings.bucket.clone() } else { resource_pattern(self.settings) };
        self.session.fault(access.actions[0], &access.on(name))(error)
    }

    /// Returns each file with its key. Anything that cannot be published is refused here, before the bucket is changed.
    async fn objects(&self) -> Result<Vec<(String, Entry)>, Fault> {
        let root = self.settings.root.clone().unwrap_or_default();
        let files = self.input.with(move |files| input::files_under(&files, &root)).await?;
        if files.is_empty() {
            return Err(nothing_to_publish());
        }
        files.into_iter().map(|(path, file)| Ok((key(self.settings, &path)?, file))).collect()
    }

    /// Uploads batches until the time budget is spent, and returns whether every file is uploaded.
    async fn publish(&self, began: Instant, checkpoint: &mut Checkpoint) -> Result<bool, Fault> {
        if let Some(key) = &self.settings.zip {
            checkpoint.uploaded = self.upload_zip(key).await?;
            return Ok(true);
        }
        let mut objects = self.objects().await?;
        // HTML pages are uploaded last, so that no page is served before the files that it refers to.
        objects.sort_by_cached_key(|(key, _)| is_page(key));
        while let Some(rest) = objects.get(checkpoint.uploaded..).filter(|rest| !rest.is_empty()) {
            checkpoint.uploaded += self.upload(batch(rest).to_vec()).await?;
            if began.elapsed() > TIME_BUDGET {
                break;
            }
        }
        Ok(checkpoint.uploaded >= objects.len())
    }

    /// Deletes objects that are not in the input and are no newer than `up_to`, until the time budget is spent. Returns
    /// whether pruning is complete.
    async fn prune(&self, up_to: Timestamp, began: Instant, checkpoint: &mut Checkpoint) -> Result<bool, Fault> {
        let keys = self.objects().await?.into_iter().map(|(key, _)| key).collect();
        loop {
            match self.prune_page(&keys, up_to, checkpoint).await? {
                Page::More if began.elapsed() <= TIME_BUDGET => {}
                Page::More | Page::SaveCheckpoint => return Ok(false),
                Page::Last => return Ok(true),
            }
        }
    }

    async fn upload(&self, batch: Vec<(String, Entry)>) -> Result<usize, Fault> {
        let unpacked = self.input.with(move |mut files| {
            let copies = batch.into_iter().map(|(key, file)| Ok((key, input::extract(&mut files, &file.name)?)));
            copies.collect::<Result<Vec<_>, Fault>>()
        });
        let uploads = stream::iter(unpacked.await?).map(|(key, copy)| async move {
            let request = self.client.put_object().bucket(&self.settings.bucket).key(&key);
            let request =
                request.content_type(content_type(&key)).set_cache_control(self.settings.cache_control.clone());
            request.body(input::stream(&copy).await?).send().await.map(drop).map_err(|error| self.fault(OBJECTS, error))
        });
        Ok(uploads.buffer_unordered(UPLOADS_AT_ONCE).try_collect::<Vec<()>>().await?.len())
    }

    /// Uploads the input as one zip, and returns the number of files in it.
    async fn upload_zip(&self, key: &str) -> Result<usize, Fault> {
        let root = self.settings.root.clone().unwrap_or_default();
        let (zip, count) = self.input.with(move |files| input::zip_unchanged(files, &root)).await?;
        if count == 0 {
            return Err(nothing_to_publish());
        }
        let request = self.client.put_object().bucket(&self.settings.bucket).key(prefix(self.settings) + key);
        let request = request.content_type("application/zip").set_cache_control(self.settings.cache_control.clone());
        request.body(input::stream(&zip).await?).send().await.map(|_| count).map_err(|error| self.fault(OBJECTS, error))
    }

    /// Deletes the objects on one page of the listing that are not in `keys`.
    async fn prune_page(
        &self,
        keys: &BTreeSet<String>,
        up_to: Timestamp,
        checkpoint: &mut Checkpoint,
    ) -> Result<Page, Fault> {
        let bucket = &self.settings.bucket;
        let request = self.client.list_objects_v2().bucket(bucket).prefix(prefix(self.settings));
        let page = request.set_continuation_token(checkpoint.next_page.clone()).send().await;
        let page = page.map_err(|error| self.fault(BUCKET, error))?;
        let is_older = |object: &&Object| object.last_modified().is_none_or(|at| at.secs() * 1_000 <= up_to.0);
        let older = page.contents().iter().filter(is_older).filter_map(|object| object.key());
        let old = older.filter(|key| !keys.contains(*key)).map(|key| ObjectIdentifier::builder().key(key).build());
        let old: Vec<_> = old.collect::<Result<_, _>>().map_err(invalid_request)?;
        if !old.is_empty() {
            // The need for a second invalidation is stored before deleting, because after a crash the deleted files
            // would leave no trace.
            if !std::mem::replace(&mut checkpoint.has_old_files, true) && self.settings.invalidate.is_some() {
                return Ok(Page::SaveCheckpoint);
            }
            let delete = Delete::builder().set_objects(Some(old)).quiet(true).build().map_err(invalid_request)?;
            let reply = self.client.delete_objects().bucket(bucket).delete(delete).send().await;
            // S3 returns HTTP 200 even when individual objects could not be deleted.
            if let [refusal, ..] = reply.map_err(|error| self.fault(OLD_OBJECTS, error))?.errors() {
                let (key, code) = (refusal.key().unwrap_or_default(), refusal.code().unwrap_or_default());
                let reason = if code == "AccessDenied" { ErrorReason::AccessDenied } else { ErrorReason::Unreachable };
                let message = format!("s3:DeleteObject on s3://{bucket}/{key} was refused ({code})");
                return Err(Fault::error(reason, message));
            }
        }
        checkpoint.next_page = page.next_continuation_token;
        Ok(if checkpoint.next_page.is_some() { Page::More } else { Page::Last })
    }
}

/// Returns the next files to upload together. A batch has at least one file, and never mixes HTML pages with other
/// files.
fn batch(files: &[(String, Entry)]) -> &[(String, Entry)] {
    let mut bytes = 0;
    let fits = |(path, file): &&(String, Entry)| {
        let has_room = bytes < BATCH_BYTES;
        bytes += file.size;
        has_room && is_page(path) == is_page(&files[0].0)
    };
    &files[..files.iter().take(BATCH_FILES).take_while(fits).count()]
}

/// Starts or polls an invalidation, and returns whether it is complete. The step waits for it, or a smoke test could
/// pass against the old files.
async fn invalidate(
    session: &Session,
    distribution: &str,
    token: &str,
    id: &mut Option<String>,
) -> Result<bool, Fault> {
    let (client, need) = (aws_sdk_cloudfront::Client::new(session.config()), DISTRIBUTION.on(distribution));
    let invalidation = match id {
        Some(id) => {
            let reply = client.get_invalidation().distribution_id(distribution).id(&*id).send().await;
            reply.map_err(session.fault("cloudfront:GetInvalidation", &need))?.invalidation
        }
        None => {
            // The origin's path and any rewrites are unknown here, so only `/*` is sure to cover the published files.
            let paths = Paths::builder().quantity(1).items("/*").build().map_err(invalid_request)?;
            let batch =
                InvalidationBatch::builder().paths(paths).caller_reference(token).build().map_err(invalid_request)?;
            match client.create_invalidation().distribution_id(distribution).invalidation_batch(batch).send().await {
                Err(error) if fault::code(&error) == "TooManyInvalidationsInProgress" => {
                    let message = format!("{distribution} has too many invalidations under way");
                    return Err(Fault::waiting(WaitReason::Busy, message));
                }
                reply => reply.map_err(session.fault("cloudfront:CreateInvalidation", &need))?.invalidation,
            }
        }
    };
    *id = invalidation.as_ref().map(|it| it.id.clone());
    Ok(invalidation.is_some_and(|it| it.status == "Completed"))
}

fn invalid_request(error: BuildError) -> Fault {
    Fault::needs_repair(error.to_string())
}

#[cfg(test)]
mod tests {
    use towpath_engine::archive::Kind;

    use super::*;

    #[test]
    fn a_name_that_no_key_can_hold_is_refused() {
        let settings = kinds::S3 { prefix: Some("app".into()), ..kinds::S3::default() };
        assert_eq!(key(&settings, "menü.txt").unwrap(), "app/menü.txt");
        let latin = key(&settings, &file_name::from_bytes(b"men\xfc.txt")).unwrap_err();
        assert!(latin.message.starts_with(r"`men\xfc.txt` cannot be an S3 key"), "{latin}");
        assert!(key(&settings, &"x".repeat(KEY_BYTES - 3)).is_err());
    }

    #[test]
    fn a_batch_ends_at_its_size_and_before_the_pages() {
        let file =
            |(path, size): (&str, u64)| (path.to_owned(), Entry { name: path.into(), kind: Kind::File, mode: 0, size });
        let files = [("film.mp4", 2 * BATCH_BYTES), ("a.js", 1), ("b.css", 1), ("index.html", 1)].map(file);
        assert_eq!([0, 1, 3].map(|from| batch(&files[from..]).len()), [1, 2, 1]);
    }
}
