//! The blob store on S3. A blob's key is its object's key.

use std::path::Path;

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::primitives::{ByteStream, Length};
use aws_sdk_s3::types::{ChecksumAlgorithm, CompletedMultipartUpload, CompletedPart, Delete, ObjectIdentifier};
use futures::{StreamExt, TryStreamExt, stream};
use tempfile::TempPath;
use towpath_core::task::Fault;
use towpath_core::time::Timestamp;
use towpath_engine::ports::{BlobFile, Blobs, ListedBlob};

use crate::fault::{self, Call};
use towpath_forge::http::{self as transfer, disk_fault};

/// The part size of a multipart upload. With S3's limit of 10,000 parts, it allows 160 GB.
const PART_BYTES: u64 = 16 << 20;
const PARTS_AT_ONCE: usize = 4;

pub struct S3Blobs {
    client: Client,
    bucket: String,
}

impl S3Blobs {
    pub fn new(config: &SdkConfig, bucket: impl Into<String>) -> S3Blobs {
        S3Blobs { client: Client::new(config), bucket: bucket.into() }
    }

    fn name(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.bucket)
    }

    fn writing(&self, key: &str) -> Call {
        Call::new("s3:PutObject", format!("the bucket of {}", self.name(key))).if_missing("create it")
    }

    fn reading(&self, key: &str) -> Call {
        Call::new("s3:GetObject", self.name(key)).if_missing("it has expired or was deleted, so start a new run")
    }

    async fn put_whole(&self, key: &str, body: ByteStream) -> Result<(), Fault> {
        let reply = self.client.put_object().bucket(&self.bucket).key(key).body(body).send().await;
        reply.map(drop).map_err(|error| self.writing(key).fault(&error))
    }

    async fn put_parts(&self, key: &str, upload: &str, file: &Path, size: u64) -> Result<(), Fault> {
        let offsets = (0..size).step_by(PART_BYTES as usize);
        let parts = (1..).zip(offsets).map(|(number, offset)| async move {
            let body = slice(file, offset, PART_BYTES.min(size - offset)).await?;
            let request = self.client.upload_part().bucket(&self.bucket).key(key).upload_id(upload);
            let reply =
                request.checksum_algorithm(ChecksumAlgorithm::Crc32).part_number(number).body(body).send().await;
            let reply = reply.map_err(|error| self.writing(key).fault(&error))?;
            let part = CompletedPart::builder().part_number(number).set_e_tag(reply.e_tag);
            Ok::<_, Fault>(part.set_checksum_crc32(reply.checksum_crc32).build())
        });
        let parts = stream::iter(Vec::from_iter(parts)).buffered(PARTS_AT_ONCE).try_collect().await?;
        let request = self.client.complete_multipart_upload().bucket(&self.bucket).key(key).upload_id(upload);
        let reply =
            request.multipart_upload(CompletedMultipartUpload::builder().set_parts(Some(parts)).build()).send().await;
        reply.map(drop).map_err(|error| self.writing(key).fault(&error))
    }

    async fn body(&self, key: &str) -> Result<Option<ByteStream>, Fault> {
        match self.client.get_object().bucket(&self.bucket).key(key).send().await {
            Ok(object) => Ok(Some(object.body)),
            Err(error) if fault::code(&error) == "NoSuchKey" => Ok(None),
            Err(error) => Err(self.reading(key).fault(&error)),
        }
    }
}

#[async_trait]
impl Blobs for S3Blobs {
    async fn put(&self, key: &str, bytes: Vec<u8>) -> Result<(), Fault> {
        self.put_whole(key, bytes.into()).await
    }

    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Fault> {
        let Some(body) = self.body(key).await? else { return Ok(None) };
        let bytes = body.collect().await.map_err(|error| transfer::interrupted(&self.name(key), &error))?;
        Ok(Some(bytes.to_vec()))
    }

    async fn put_file(&self, key: &str, file: &Path) -> Result<(), Fault> {
        let size = tokio::fs::metadata(file).await.map_err(disk_fault)?.len();
        if size <= PART_BYTES {
            return self.put_whole(key, slice(file, 0, size).await?).await;
        }
        let request = self.client.create_multipart_upload().bucket(&self.bucket).key(key);
        let reply = request.checksum_algorithm(ChecksumAlgorithm::Crc32).send().await;
        let upload = reply.map_err(|error| self.writing(key).fault(&error))?.upload_id.unwrap_or_default();
        let result = self.put_parts(key, &upload, file, size).await;
        if result.is_err() {
            // If the abort fails too, the bucket's lifecycle rule deletes the parts.
            let _ = self.client.abort_multipart_upload().bucket(&self.bucket).key(key).upload_id(upload).send().await;
        }
        result
    }

    async fn open(&self, key: &str) -> Result<BlobFile, Fault> {
        let body = self.body(key).await?.ok_or_else(|| self.reading(key).missing())?;
        save_body(&self.name(key), body).await.map(BlobFile::Copy)
    }

    async fn exists(&self, key: &str) -> Result<bool, Fault> {
        match self.client.head_object().bucket(&self.bucket).key(key).send().await {
            Ok(_) => Ok(true),
            Err(error) if fault::is_missing(&error) => Ok(false),
            Err(error) => Err(self.reading(key).fault(&error)),
        }
    }

    async fn list(&self, folder: &str, after: Option<&str>, limit: usize) -> Result<Vec<ListedBlob>, Fault> {
        let call = Call::new("s3:ListBucket", self.name(folder));
        let request = self.client.list_objects_v2().bucket(&self.bucket).prefix(folder);
        let mut pages = request.set_start_after(after.map(str::to_owned)).into_paginator().send();
        let mut found = Vec::new();
        // S3 may return a short page that is not the last one.
        while found.len() < limit
            && let Some(page) = pages.try_next().await.map_err(|error| call.fault(&error))?
        {
            found.extend(page.contents().iter().filter_map(|object| {
                let written = Timestamp(object.last_modified()?.to_millis().ok()?);
                Some(ListedBlob { key: object.key()?.to_owned(), written })
            }));
        }
        found.truncate(limit);
        Ok(found)
    }

    async fn delete(&self, keys: &[String]) -> Result<(), Fault> {
        let Some(first) = keys.first() else { return Ok(()) };
        let objects = keys.iter().map(|key| ObjectIdentifier::builder().key(key).build()).collect::<Result<_, _>>();
        let delete = objects.and_then(|objects| Delete::builder().set_objects(Some(objects)).quiet(true).build());
        let delete = delete.map_err(|error| Fault::unreachable(error.to_string()))?;
        let reply = self.client.delete_objects().bucket(&self.bucket).delete(delete).send().await;
        // The deletion of a single object can fail while the request still returns HTTP 200.
        match reply.map_err(|error| Call::new("s3:DeleteObject", self.name(first)).fault(&error))?.errors() {
            [] => Ok(()),
            [refusal, ..] => {
                let (name, code) = (self.name(refusal.key().unwrap_or(first)), refusal.code().unwrap_or_default());
                Err(Fault::unreachable(format!("s3:DeleteObject on {name} was refused ({code})")))
            }
        }
    }
}

async fn slice(file: &Path, offset: u64, length: u64) -> Result<ByteStream, Fault> {
    let slice = ByteStream::read_from().path(file).offset(offset).length(Length::Exact(length));
    slice.buffer_size(256 << 10).build().await.map_err(disk_fault)
}

pub(crate) async fn save_body(name: &str, body: ByteStream) -> Result<TempPath, Fault> {
    transfer::save(name, stream::unfold(body, |mut body| async { Some((body.next().await?, body)) })).await
}
