//! Reads a zip in S3 as a source. A revision is the object's version id, or its ETag in a bucket without versioning.

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::types::{EventBridgeConfiguration, NotificationConfiguration};
use towpath_core::registration::Commit;
use towpath_core::source::{S3Object, facts};
use towpath_core::task::Fault;
use towpath_engine::blocking;
use towpath_forge::archive::{Fetched, archive_fault};
use towpath_forge::git::no_revision;
use towpath_forge::sources::Reader;

use super::Adapter;
use crate::fault::{self, Call};
use crate::needs::{Access, Need};
use crate::ports::save_body;
use crate::roles::Session;

const OBJECT: Access =
    Access { what: "S3 object", arn: "s3:::{name}", actions: &["s3:GetObject", "s3:GetObjectVersion"], fix: "" };
const BUCKET: Access = Access { what: "bucket", actions: &["s3:ListBucket"], ..OBJECT };

#[async_trait]
impl Adapter for S3Object {
    fn needs(&self) -> Vec<Need> {
        vec![OBJECT.on(format!("{}/{}", self.bucket, self.key)), BUCKET.on(&self.bucket)]
    }

    async fn enable_events(&self, config: &SdkConfig) -> Result<Option<String>, String> {
        let (bucket, late) = (&self.bucket, "an upload is noticed only within five minutes");
        if !self.key.ends_with(".zip") {
            return Err(format!("{late}, since the key does not end in .zip"));
        }
        let advice = "until you turn on Amazon EventBridge in the bucket's properties";
        let changed =
            enable_bucket_events(config, bucket).await.map_err(|fault| format!("{late}, {advice}: {fault}"))?;
        Ok(changed
            .then(|| format!("bucket {bucket} now sends its events to EventBridge, beside its other notifications")))
    }
}

/// Turns on a bucket's EventBridge notifications. Returns false if they were already on.
async fn enable_bucket_events(config: &SdkConfig, bucket: &str) -> Result<bool, Fault> {
    let s3 = Client::new(config);
    let call = |action| Call::new(action, format!("bucket {bucket}"));
    let reply = s3.get_bucket_notification_configuration().bucket(bucket).send().await;
    let now = reply.map_err(|error| call("s3:GetBucketNotification").fault(&error))?;
    if now.event_bridge_configuration.is_some() {
        return Ok(false);
    }
    // This call replaces the whole configuration, so the existing notifications must be sent again.
    let wanted = NotificationConfiguration::builder()
        .set_topic_configurations(now.topic_configurations)
        .set_queue_configurations(now.queue_configurations)
        .set_lambda_function_configurations(now.lambda_function_configurations)
        .event_bridge_configuration(EventBridgeConfiguration::builder().build());
    let request = s3.put_bucket_notification_configuration().bucket(bucket).notification_configuration(wanted.build());
    // Validation would send a test message to each of the bucket's existing destinations.
    let reply = request.skip_destination_validation(true).send().await;
    reply.map(|_| true).map_err(|error| call("s3:PutBucketNotification").fault(&error))
}

pub struct S3Zip {
    client: Client,
    session: Session,
    bucket: String,
    key: String,
}

/// The condition that makes a read return exactly one revision's bytes or fail, whatever is uploaded meanwhile.
enum Pin {
    Version { id: String, etag: String },
    ETag(String),
}

impl Pin {
    fn revision(&self) -> &str {
        let (Pin::Version { id: revision, .. } | Pin::ETag(revision)) = self;
        revision.trim_matches('"')
    }
}

impl S3Zip {
    pub fn new(session: Session, object: &S3Object) -> S3Zip {
        let S3Object { bucket, key } = object.clone();
        S3Zip { client: Client::new(session.config()), session, bucket, key }
    }

    fn name(&self) -> String {
        format!("s3://{}/{}", self.bucket, self.key)
    }

    fn call(&self) -> Call {
        let call = Call::new("s3:GetObject", self.name()).at(&self.session.account, &self.session.region);
        call.if_missing("upload it").if_denied("allow the pipeline's role to read it and to list its bucket")
    }

    async fn find(&self, version: Option<&str>) -> Result<Option<Pin>, Fault> {
        let request = self.client.head_object().bucket(&self.bucket).key(&self.key);
        match request.set_version_id(version.map(str::to_owned)).send().await {
            // An object written without versioning has the version "null", and so does its replacement, so the ETag
            // identifies it.
            Ok(object) => Ok(match object.version_id.filter(|version| version != "null") {
                Some(id) => Some(Pin::Version { id, etag: object.e_tag.unwrap_or_default() }),
                None => object.e_tag.map(Pin::ETag),
            }),
            Err(error) if fault::is_missing(&error) => Ok(None),
            // S3 answers 400 for a malformed version id, and 405 for the id of a delete marker.
            Err(error) if version.is_some() && matches!(fault::status(&error), 400 | 405) => Ok(None),
            Err(error) => Err(self.session.fault_of(&self.call(), &error)),
        }
    }

    async fn pin(&self, revision: &str) -> Result<Pin, Fault> {
        let is_it = |pin: &Pin| pin.revision() == revision;
        match self.find(None).await?.filter(is_it) {
            Some(pin) => Ok(pin),
            None => self.find(Some(revision)).await?.filter(is_it).ok_or_else(|| no_revision(revision, &self.name())),
        }
    }
}

#[async_trait]
impl Reader for S3Zip {
    async fn head(&self) -> Result<Option<String>, Fault> {
        Ok(self.find(None).await?.map(|pin| pin.revision().to_owned()))
    }

    async fn commit(&self, revision: &str) -> Result<Commit, Fault> {
        let pin = self.pin(revision).await?;
        let (Pin::Version { etag, .. } | Pin::ETag(etag)) = &pin;
        let facts = [(facts::ETAG.to_owned(), etag.trim_matches('"').to_owned())].into();
        Ok(Commit { revision: pin.revision().to_owned(), facts, ..Commit::default() })
    }

    async fn zip(&self, revision: &str, _: &str) -> Result<Fetched, Fault> {
        let request = self.client.get_object().bucket(&self.bucket).key(&self.key);
        let request = match self.pin(revision).await? {
            Pin::Version { id, .. } => request.version_id(id),
            Pin::ETag(tag) => request.if_match(tag),
        };
        let object = request.send().await.map_err(|error| match fault::status(&error) {
            412 => no_revision(revision, &self.name()),
            _ => self.session.fault_of(&self.call(), &error),
        })?;
        let zip = save_body(&self.name(), object.body).await?;
        blocking(move || Fetched::uploaded(zip).map_err(archive_fault)).await
    }

    /// The same bytes get a new ETag when they are encrypted with KMS, or uploaded in parts of another size.
    async fn may_repeat(&self, revision: &str) -> Result<bool, Fault> {
        Ok(matches!(self.pin(revision).await?, Pin::ETag(_)))
    }
}
