//! Pushes a saved image through ECR's own API, so that the worker needs no Docker.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use aws_sdk_ecr::Client;
use aws_sdk_ecr::error::SdkError;
use aws_sdk_ecr::primitives::Blob;
use aws_sdk_ecr::types::{ImageIdentifier, LayerAvailability};
use serde::Deserialize;
use tokio::io::AsyncReadExt;
use towpath_core::assembly::{ImageAsset, Target};
use towpath_core::task::{Fault, Task};

use super::bootstrap::{self, BootstrapSession};
use crate::fault::{self, AwsError};
use crate::input::{self, Files, bad_input};
use crate::services::Services;
use towpath_forge::http::disk_fault;

/// The folder in which a build leaves its image.
pub const SAVED: &str = "towpath-image";
/// The size of an uploaded part. ECR requires 5 to 20 MiB for every part but the last.
const PART_BYTES: u64 = 10 << 20;
const MANIFEST_BYTES: usize = 4 << 20;
/// A call starts no further layer after working for this long.
const TIME_BUDGET: Duration = Duration::from_secs(15);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Manifest {
    media_type: String,
    config: Descriptor,
    layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
struct Descriptor {
    digest: String,
}

pub struct Repository<'a> {
    bootstrapped: BootstrapSession,
    client: Client,
    asset: &'a ImageAsset,
}

impl<'a> Repository<'a> {
    pub async fn open(services: &Services, task: &Task, asset: &'a ImageAsset, target: &Target) -> Result<Self, Fault> {
        let bootstrapped = bootstrap::assume_role(services, task, asset.role.as_ref(), target).await?;
        Ok(Repository { client: Client::new(bootstrapped.session.config()), bootstrapped, asset })
    }

    fn fault<E: AwsError>(&self, operation: &str, error: SdkError<E>) -> Fault {
        let call =
            self.bootstrapped.call(&format!("ecr:{operation}"), format!("CDK's repository {}", self.asset.repository));
        self.bootstrapped.session.fault_of(&call, &error)
    }

    pub async fn has_tag(&self) -> Result<bool, Fault> {
        let request = self.client.describe_images().repository_name(&self.asset.repository);
        match request.image_ids(ImageIdentifier::builder().image_tag(&self.asset.tag).build()).send().await {
            Ok(reply) => Ok(!reply.image_details().is_empty()),
            Err(error) if fault::code(&error) == "ImageNotFoundException" => Ok(false),
            Err(error) => Err(self.fault("DescribeImages", error)),
        }
    }

    /// Pushes layers until the time budget is spent, and returns whether the whole image is pushed. No checkpoint is
    /// needed, because ECR tells which layers it has.
    pub async fn push(&self, saved: &Files) -> Result<bool, Fault> {
        let began = Instant::now();
        let text =
            saved.with(|mut files| input::required(&mut files, &format!("{SAVED}/manifest.json"), MANIFEST_BYTES));
        let text = String::from_utf8_lossy(&text.await?).into_owned();
        let manifest: Manifest = serde_json::from_str(&text)
            .map_err(|error| bad_input(format!("the build left an image whose manifest cannot be read ({error})")))?;
        let digests = manifest.layers.into_iter().chain([manifest.config]).map(|blob| blob.digest).collect();
        for digest in self.missing_layers(digests).await? {
            if began.elapsed() > TIME_BUDGET {
                return Ok(false);
            }
            self.upload(saved, &digest).await?;
        }
        let request = self.client.put_image().repository_name(&self.asset.repository).image_tag(&self.asset.tag);
        match request.image_manifest(text).image_manifest_media_type(manifest.media_type).send().await {
            // Tags are immutable and derived from the contents, so a tag that another step has just pushed is this
            // image.
            Err(error) if !fault::code(&error).ends_with("AlreadyExistsException") => {
                Err(self.fault("PutImage", error))
            }
            _ => Ok(true),
        }
    }

    /// Returns those of the `digests` that the repository does not have yet.
    async fn missing_layers(&self, mut digests: BTreeSet<String>) -> Result<BTreeSet<String>, Fault> {
        for some in digests.iter().cloned().collect::<Vec<_>>().chunks(100) {
            let request = self.client.batch_check_layer_availability().repository_name(&self.asset.repository);
            let reply = request.set_layer_digests(Some(some.into())).send().await;
            for layer in reply.map_err(|error| self.fault("BatchCheckLayerAvailability", error))?.layers() {
                if layer.layer_availability() == Some(&LayerAvailability::Available) {
                    digests.remove(layer.layer_digest().unwrap_or_default());
                }
            }
        }
        Ok(digests)
    }

    async fn upload(&self, saved: &Files, digest: &str) -> Result<(), Fault> {
        let (name, path) = (&self.asset.repository, format!("{SAVED}/{}", digest.trim_start_matches("sha256:")));
        let copy = saved.with(move |mut files| input::extract(&mut files, &path)).await?;
        let mut file = tokio::fs::File::open(&copy).await.map_err(disk_fault)?;
        let begun = self.client.initiate_layer_upload().repository_name(name).send().await;
        let upload = begun.map_err(|error| self.fault("InitiateLayerUpload", error))?.upload_id;
        let mut first = 0;
        loop {
            let mut part = Vec::new();
            let size = (&mut file).take(PART_BYTES).read_to_end(&mut part).await.map_err(disk_fault)? as i64;
            if size == 0 {
                break;
            }
            let request = self.client.upload_layer_part().repository_name(name).set_upload_id(upload.clone());
            let request =
                request.part_first_byte(first).part_last_byte(first + size - 1).layer_part_blob(Blob::new(part));
            request.send().await.map_err(|error| self.fault("UploadLayerPart", error))?;
            first += size;
        }
        let request = self.client.complete_layer_upload().repository_name(name).set_upload_id(upload);
        match request.layer_digests(digest).send().await {
            Err(error) if fault::code(&error) != "LayerAlreadyExistsException" => {
                Err(self.fault("CompleteLayerUpload", error))
            }
            _ => Ok(()),
        }
    }
}
