//! Deletes objects from a bucket, with all their versions. A teardown uses it for prefixes and for a stack's buckets.

use std::time::Instant;

use aws_sdk_s3::Client;
use aws_sdk_s3::error::BuildError;
use aws_sdk_s3::types::{Delete, ObjectIdentifier};
use towpath_core::state::ErrorReason;
use towpath_core::task::Fault;

use crate::fault;
use crate::needs::{Access, Need};
use crate::roles::Session;

const BUCKET: Access = Access::to("bucket", "s3:::{name}").allowing(&["s3:ListBucketVersions"]);
const OBJECTS: Access = Access { actions: &["s3:DeleteObject", "s3:DeleteObjectVersion"], ..BUCKET };

/// Returns the permissions that are needed to delete the objects whose keys match the pattern `keys`.
pub fn needs(bucket: &str, keys: &str) -> [Need; 2] {
    [BUCKET.on(bucket), OBJECTS.on(format!("{bucket}/{keys}"))]
}

/// The objects to delete.
pub struct Objects<'a> {
    pub session: &'a Session,
    /// A client for the bucket's region.
    pub client: Client,
    pub bucket: &'a str,
    /// The account that must own the bucket, if one must.
    pub owner: Option<String>,
    /// One key, or a prefix that ends in `/`. The empty text stands for the whole bucket.
    pub path: &'a str,
}

impl Objects<'_> {
    /// Deletes pages of objects until `until`, and returns whether none is left. A bucket that is gone has none.
    pub async fn delete(&self, until: Instant) -> Result<bool, Fault> {
        let Objects { session, client, bucket, owner, path } = self;
        let is_prefix = path.is_empty() || path.ends_with('/');
        let [of_bucket, of_objects] = needs(bucket, &format!("{path}{}", if is_prefix { "*" } else { "" }));
        let invalid = |error: BuildError| Fault::needs_repair(error.to_string());
        let (mut key_marker, mut version_marker) = (None, None);
        loop {
            let request = client.list_object_versions().bucket(*bucket).set_expected_bucket_owner(owner.clone());
            let request = request.prefix(*path).set_key_marker(key_marker).set_version_id_marker(version_marker);
            let page = match request.send().await {
                Err(error) if fault::is_missing(&error) => return Ok(true),
                page => page.map_err(session.fault("s3:ListBucketVersions", &of_bucket))?,
            };
            let versions = page.versions().iter().map(|it| (it.key(), it.version_id()));
            let listed = versions.chain(page.delete_markers().iter().map(|it| (it.key(), it.version_id())));
            let found = listed.filter_map(|(key, version)| {
                let object = ObjectIdentifier::builder().key(key.filter(|key| is_prefix || key == path)?);
                Some(object.set_version_id(version.map(str::to_owned)).build())
            });
            let found: Vec<_> = found.collect::<Result<_, _>>().map_err(invalid)?;
            if found.is_empty() {
                if page.is_truncated != Some(true) {
                    return Ok(true);
                }
                (key_marker, version_marker) = (page.next_key_marker, page.next_version_id_marker);
                continue;
            }
            let delete = Delete::builder().set_objects(Some(found)).quiet(true).build().map_err(invalid)?;
            let request = client.delete_objects().bucket(*bucket).set_expected_bucket_owner(owner.clone());
            let reply = request.delete(delete).send().await.map_err(session.fault("s3:DeleteObject", &of_objects))?;
            // S3 returns HTTP 200 even when individual objects could not be deleted.
            if let [refusal, ..] = reply.errors() {
                let (key, code) = (refusal.key().unwrap_or_default(), refusal.code().unwrap_or_default());
                let reason = if code == "AccessDenied" { ErrorReason::AccessDenied } else { ErrorReason::Unreachable };
                return Err(Fault::error(reason, format!("deleting s3://{bucket}/{key} was refused ({code})")));
            }
            if Instant::now() > until {
                return Ok(false);
            }
            // A marker that names a deleted version is useless, so the listing begins again.
            (key_marker, version_marker) = (None, None);
        }
    }
}
