//! Publishes a CDK file asset to one bucket.

use aws_sdk_s3::Client;
use aws_sdk_s3::primitives::ByteStream;
use aws_sdk_s3::types::ServerSideEncryptionByDefault as Encryption;
use towpath_core::assembly::{FileAsset, Packaging, Target};
use towpath_core::task::{Fault, Progress, Report, Success, Task};

use super::bootstrap::{self, BootstrapSession};
use crate::fault::{self, Call};
use crate::input::{self, Files};
use crate::services::Services;

/// The size of an empty zip. A failed bundling can leave one under the asset's key, so an object this small counts as
/// missing.
const EMPTY_ZIP_BYTES: i64 = 22;
const PREVIEW_METADATA: &str = "towpath-preview";

pub async fn publish(services: &Services, task: &Task, asset: &FileAsset, target: &Target) -> Result<Report, Fault> {
    let destination = Destination::open(services, task, asset, target).await?;
    let was_there = destination.has_asset().await?;
    if !was_there {
        destination.upload_from(&Files::open(&*services.blobs, &task.inputs).await?).await?;
    }
    let outcome = if was_there { "was already there" } else { "was published" };
    let message = format!("s3://{}/{} {outcome}", asset.bucket, asset.key);
    Ok(Report::new(Progress::Succeeded(Success::default())).with_message(message))
}

pub struct Destination<'a> {
    bootstrapped: BootstrapSession,
    client: Client,
    asset: &'a FileAsset,
    is_preview: bool,
}

impl<'a> Destination<'a> {
    pub async fn open(services: &Services, task: &Task, asset: &'a FileAsset, target: &Target) -> Result<Self, Fault> {
        let bootstrapped = bootstrap::assume_role(services, task, asset.role.as_ref(), target).await?;
        // Nobody has approved a pull request's commit either.
        let is_preview = task.pull_request.is_some();
        Ok(Destination { client: Client::new(bootstrapped.session.config()), bootstrapped, asset, is_preview })
    }

    /// Sets whether the upload is for a preview. Nobody has approved the commit yet, and it could have chosen a later
    /// commit's key. So a preview's upload never overwrites an object, and is marked so that a deployment overwrites
    /// it.
    pub fn for_preview(self, is_preview: bool) -> Self {
        Destination { is_preview: is_preview || self.is_preview, ..self }
    }

    /// Returns the account that must own the bucket. A stranger could have guessed the name and created the bucket
    /// first, and S3 then denies the request.
    fn owner(&self) -> &str {
        &self.bootstrapped.session.account
    }

    fn call(&self, action: &str) -> Call {
        let call = self.bootstrapped.call(action, format!("CDK's bucket {}", self.asset.bucket));
        call.if_denied(format!("check that account {} owns the bucket, or {}", self.owner(), self.bootstrapped.fix))
    }

    pub async fn has_asset(&self) -> Result<bool, Fault> {
        let request = self.client.head_object().bucket(&self.asset.bucket).key(&self.asset.key);
        match request.expected_bucket_owner(self.owner()).send().await {
            Ok(_) if self.is_preview => Ok(true),
            Ok(head) if head.metadata().is_some_and(|metadata| metadata.contains_key(PREVIEW_METADATA)) => Ok(false),
            Ok(head) => Ok(self.asset.packaging == Packaging::File || head.content_length() > Some(EMPTY_ZIP_BYTES)),
            Err(error) if fault::is_missing(&error) => Ok(false),
            Err(error) => Err(self.bootstrapped.session.fault_of(&self.call("s3:GetObject"), &error)),
        }
    }

    pub async fn upload_from(&self, files: &Files) -> Result<(), Fault> {
        let (path, packaging) = (self.asset.path.clone(), self.asset.packaging);
        let packed = files.with(move |mut files| match packaging {
            Packaging::File => input::extract(&mut files, &path),
            Packaging::Zip => input::zip_folder(files, &path),
        });
        let packed = packed.await?;
        self.upload(input::stream(&packed).await?).await
    }

    pub async fn upload(&self, body: ByteStream) -> Result<(), Fault> {
        let FileAsset { bucket, key, .. } = self.asset;
        let encryption = self.encryption().await?;
        let request = self.client.put_object().bucket(bucket).key(key).expected_bucket_owner(self.owner());
        let request = request
            .content_type(mime_guess::from_path(key).first_or_octet_stream().essence_str())
            .set_server_side_encryption(encryption.as_ref().map(|it| it.sse_algorithm.clone()))
            .set_ssekms_key_id(encryption.and_then(|it| it.kms_master_key_id));
        let request =
            if self.is_preview { request.metadata(PREVIEW_METADATA, "true").if_none_match("*") } else { request };
        match request.body(body).send().await {
            Err(error) if fault::code(&error) != "PreconditionFailed" => {
                Err(self.bootstrapped.session.fault_of(&self.call("s3:PutObject"), &error))
            }
            _ => Ok(()),
        }
    }

    /// Returns the bucket's default encryption. Some organizations refuse an upload that does not state it explicitly.
    async fn encryption(&self) -> Result<Option<Encryption>, Fault> {
        let request = self.client.get_bucket_encryption().bucket(&self.asset.bucket);
        match request.expected_bucket_owner(self.owner()).send().await {
            Ok(reply) => {
                let mut rules = reply.server_side_encryption_configuration.into_iter().flat_map(|it| it.rules);
                Ok(rules.find_map(|rule| rule.apply_server_side_encryption_by_default))
            }
            Err(error) if fault::is_missing(&error) || fault::is_denied(&error) => Ok(None),
            Err(error) => Err(self.call("s3:GetEncryptionConfiguration").fault(&error)),
        }
    }
}
