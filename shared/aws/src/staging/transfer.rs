//! Copies an object part by part between two buckets when no single role can reach both.

use std::collections::BTreeMap;
use std::io::{self, SeekFrom};
use std::path::Path;
use std::pin::Pin;
use std::time::{Duration, Instant};

use aws_config::SdkConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::RequestChecksumCalculation;
use aws_sdk_s3::error::SdkError;
use aws_sdk_s3::primitives::ByteStream;
use aws_sdk_s3::types::{CompletedMultipartUpload, CompletedPart};
use futures::stream;
use tempfile::TempPath;
use tokio::io::{AsyncReadExt, AsyncSeekExt};
use towpath_core::hint::SCOPE;
use towpath_core::state::WaitReason;
use towpath_core::task::Fault;
use towpath_engine::archive::Sha256Writer;
use towpath_engine::blocking;
use towpath_engine::ports::BlobFile;

use super::{BUCKET, Location, OBJECTS};
use crate::fault::{self, AwsError, Call};
use crate::names::short_digest;
use crate::roles::Session;
use towpath_forge::http::{disk_fault, interrupted, save};

/// The size of a part, which is the most of an artifact that is in memory at once.
const PART_BYTES: u64 = 8 << 20;
/// A call starts no further part after working for this long.
const TIME_BUDGET: Duration = Duration::from_secs(15);

pub struct Object<'a> {
    client: Client,
    location: Location,
    /// The step's session. Without one, the worker uses its own role.
    session: Option<&'a Session>,
}

impl<'a> Object<'a> {
    pub fn of(session: &'a Session, location: Location) -> Object<'a> {
        Object { session: Some(session), ..Object::of_function(session.config(), location) }
    }

    pub fn of_function(config: &SdkConfig, location: Location) -> Object<'a> {
        // The signature already covers each part, and a checksum would have to be declared for the whole upload.
        let config = aws_sdk_s3::config::Builder::from(config)
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired);
        Object { client: Client::from_conf(config.build()), location, session: None }
    }

    /// Returns the account that must own the bucket, because a stranger could have guessed its name and created it
    /// first.
    fn owner(&self) -> Option<String> {
        self.session.map(|session| session.account.clone())
    }

    fn call(&self, action: &str, of_bucket: bool) -> Call {
        let Location { bucket, key } = &self.location;
        let need = if of_bucket { BUCKET.on(bucket) } else { OBJECTS.on(format!("{bucket}/{key}")) };
        match self.session {
            Some(session) => session.call(action, &need),
            None => Call::new(action, need.describe())
                .if_missing(OBJECTS.fix)
                .if_denied(format!("run `towpath deploy{SCOPE}` again")),
        }
    }

    fn fault<E: AwsError>(&self, action: &str, error: SdkError<E>) -> Fault {
        match fault::code(&error) {
            "NoSuchBucket" => self.call("s3:ListBucket", true).missing(),
            "NoSuchUpload" => Fault::waiting(WaitReason::Backoff, "another worker has just finished the same copy"),
            // With KMS encryption, a part that another worker has sent again gets a new ETag. The next call lists the
            // ETags again.
            "InvalidPart" => Fault::waiting(WaitReason::Backoff, "another worker is making the same copy"),
            _ => self.call(action, BUCKET.actions.contains(&action)).fault(&error),
        }
    }

    /// Returns the object's size and ETag, or `None` if it does not exist.
    pub async fn head(&self) -> Result<Option<(u64, String)>, Fault> {
        let request = self.client.head_object().bucket(&self.location.bucket).key(&self.location.key);
        match request.set_expected_bucket_owner(self.owner()).send().await {
            Ok(head) => Ok(Some((head.content_length.unwrap_or(0).unsigned_abs(), head.e_tag.unwrap_or_default()))),
            Err(error) if fault::is_missing(&error) => Ok(None),
            Err(error) => Err(self.fault("s3:GetObject", error)),
        }
    }

    pub async fn version(&self) -> Result<Option<String>, Fault> {
        let request = self.client.head_object().bucket(&self.location.bucket).key(&self.location.key);
        let head = request.set_expected_bucket_owner(self.owner()).send().await;
        Ok(head.map_err(|error| self.fault("s3:GetObject", error))?.version_id)
    }

    async fn get(&self, range: Option<String>) -> Result<ByteStream, Fault> {
        let request = self.client.get_object().bucket(&self.location.bucket).key(&self.location.key).set_range(range);
        let reply = request.set_expected_bucket_owner(self.owner()).send().await;
        Ok(reply.map_err(|error| self.fault("s3:GetObject", error))?.body)
    }

    pub async fn download(&self) -> Result<TempPath, Fault> {
        let mut body = self.get(None).await?;
        save(&self.location.key, stream::poll_fn(move |context| Pin::new(&mut body).poll_next(context))).await
    }

    pub async fn put(&self, bytes: Vec<u8>) -> Result<(), Fault> {
        let request = self.client.put_object().bucket(&self.location.bucket).key(&self.location.key).body(bytes.into());
        let reply = request.set_expected_bucket_owner(self.owner()).send().await;
        reply.map(drop).map_err(|error| self.fault("s3:PutObject", error))
    }

    /// Returns the id of the oldest multipart upload in progress, so that all callers continue the same one. Starts one
    /// if there is none.
    async fn upload(&self) -> Result<String, Fault> {
        let Location { bucket, key } = &self.location;
        let request = self.client.list_multipart_uploads().bucket(bucket).prefix(key);
        let listed = request.set_expected_bucket_owner(self.owner()).send().await;
        let listed = listed.map_err(|error| self.fault("s3:ListBucketMultipartUploads", error))?;
        let ours = listed.uploads().iter().find(|upload| upload.key() == Some(key));
        if let Some(id) = ours.and_then(|upload| upload.upload_id()) {
            return Ok(id.to_owned());
        }
        let request = self.client.create_multipart_upload().bucket(bucket).key(key);
        let made = request.set_expected_bucket_owner(self.owner()).send().await;
        Ok(made.map_err(|error| self.fault("s3:PutObject", error))?.upload_id.unwrap_or_default())
    }

    /// Returns the ETags of the uploaded parts, by part number.
    async fn parts(&self, upload: &str) -> Result<BTreeMap<i32, String>, Fault> {
        let request = self.client.list_parts().bucket(&self.location.bucket).key(&self.location.key).upload_id(upload);
        let parts = request.into_paginator().items().send().try_collect().await;
        let parts = parts.map_err(|error| self.fault("s3:ListMultipartUploadParts", error))?;
        Ok(parts.into_iter().filter_map(|part| part.part_number.zip(part.e_tag)).collect())
    }

    async fn put_part(&self, upload: &str, number: i32, bytes: Vec<u8>) -> Result<String, Fault> {
        let request = self.client.upload_part().bucket(&self.location.bucket).key(&self.location.key);
        let reply = request.upload_id(upload).part_number(number).body(bytes.into()).send().await;
        Ok(reply.map_err(|error| self.fault("s3:PutObject", error))?.e_tag.unwrap_or_default())
    }

    async fn complete(&self, upload: &str, parts: BTreeMap<i32, String>) -> Result<(), Fault> {
        let part = |(number, tag)| CompletedPart::builder().part_number(number).e_tag(tag).build();
        let parts = CompletedMultipartUpload::builder().set_parts(Some(parts.into_iter().map(part).collect())).build();
        let request = self.client.complete_multipart_upload().bucket(&self.location.bucket).key(&self.location.key);
        let reply = request.upload_id(upload).multipart_upload(parts).send().await;
        reply.map(drop).map_err(|error| self.fault("s3:PutObject", error))
    }
}

enum Content<'a> {
    Object(Object<'a>),
    File(BlobFile),
}

pub struct Source<'a> {
    content: Content<'a>,
    size: u64,
    /// An identifier of the content. Two sources have the same one only if their bytes are equal.
    pub fingerprint: String,
}

impl<'a> Source<'a> {
    pub async fn object(object: Object<'a>) -> Result<Source<'a>, Fault> {
        let (size, tag) = object.head().await?.ok_or_else(|| object.call("s3:GetObject", false).missing())?;
        let fingerprint = short_digest(format!("{}\n{tag}", object.location.key));
        Ok(Source { content: Content::Object(object), size, fingerprint })
    }

    pub async fn file(file: BlobFile) -> Result<Source<'a>, Fault> {
        let path = file.path().to_owned();
        let size = std::fs::metadata(&path).map_err(disk_fault)?.len();
        let fingerprint = blocking(move || fingerprint_of(&path).map_err(disk_fault)).await?;
        Ok(Source { content: Content::File(file), size, fingerprint })
    }

    async fn part_at(&self, start: u64) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::with_capacity(PART_BYTES.min(self.size - start) as usize);
        match &self.content {
            Content::Object(object) => {
                let range = (self.size > PART_BYTES).then(|| format!("bytes={start}-{}", start + PART_BYTES - 1));
                let mut body = object.get(range).await?;
                while let Some(chunk) =
                    body.try_next().await.map_err(|error| interrupted(&object.location.key, &error))?
                {
                    bytes.extend_from_slice(&chunk);
                }
            }
            Content::File(file) => {
                let mut file = tokio::fs::File::open(file.path()).await.map_err(disk_fault)?;
                file.seek(SeekFrom::Start(start)).await.map_err(disk_fault)?;
                file.take(PART_BYTES).read_to_end(&mut bytes).await.map_err(disk_fault)?;
            }
        }
        Ok(bytes)
    }

    /// Copies parts until the time budget is spent, and returns whether the copy is complete.
    pub async fn copy_to(&self, target: &Object<'_>) -> Result<bool, Fault> {
        let began = Instant::now();
        if target.head().await?.is_some() {
            return Ok(true);
        }
        if self.size <= PART_BYTES {
            return target.put(self.part_at(0).await?).await.map(|()| true);
        }
        let upload = target.upload().await?;
        let mut parts = target.parts(&upload).await?;
        let all = (1..).zip((0..self.size).step_by(PART_BYTES as usize));
        let missing: Vec<(i32, u64)> = all.filter(|(number, _)| !parts.contains_key(number)).collect();
        for (done, (number, start)) in missing.into_iter().enumerate() {
            if done > 0 && began.elapsed() > TIME_BUDGET {
                return Ok(false);
            }
            parts.insert(number, target.put_part(&upload, number, self.part_at(start).await?).await?);
        }
        target.complete(&upload, parts).await.map(|()| true)
    }
}

/// Returns a file's fingerprint. It names a bundle across runs and releases of towpath, so the formula must not change.
fn fingerprint_of(file: &Path) -> io::Result<String> {
    Ok(short_digest(hex::decode(Sha256Writer::of_file(file)?).map_err(io::Error::other)?))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_file_is_named_by_half_of_its_double_sha256() {
        let empty = tempfile::NamedTempFile::new().unwrap();
        assert_eq!(super::fingerprint_of(empty.path()).unwrap(), "5df6e0e2761359d30a8275058e299fcc");
    }
}
