//! A zip in S3, of which each upload is a revision.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Provider, Push, PushEvent, Settings, SourceAction, SourceSpec, is_name};

pub const S3: Provider = Provider {
    id: "s3",
    name: "S3",
    value_name: "s3://BUCKET/KEY",
    help: "The source is this zip, and each upload is a revision",
    has_branches: false,
    has_files: true,
    has_secrets: false,
    token_prefixes: &[],
    parse,
    event: Some(PushEvent { source: "aws.s3", detail_types: &["Object Created"], read }),
    actions: &[SourceAction { provider: "S3", prefix: "s3://", location: &["S3Bucket", "S3ObjectKey"], branch: None }],
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct S3Object {
    pub bucket: String,
    pub key: String,
}

impl S3Object {
    pub(super) fn settings(&self) -> Settings {
        Settings::new(&S3, &format!("s3://{}/{}", self.bucket, self.key))
    }
}

fn parse(Settings { location, .. }: Settings) -> Result<SourceSpec, String> {
    let is_one_object = |key: &str| !key.is_empty() && !key.ends_with('/') && !key.contains(['*', '?']);
    match location.trim_start_matches("s3://").split_once('/') {
        Some((bucket, key)) if is_name(bucket) && is_one_object(key) => {
            Ok(SourceSpec::S3(S3Object { bucket: bucket.to_owned(), key: key.to_owned() }))
        }
        _ => Err(format!("--s3 takes one object, as s3://BUCKET/KEY, not `{location}`")),
    }
}

fn read(detail: &Value) -> Option<Push> {
    let (bucket, key) = (detail["bucket"]["name"].as_str()?, detail["object"]["key"].as_str()?);
    // AWS does not document whether this event's key is form-encoded, as it is in S3's older notifications.
    let spaced = key.replace('+', " ");
    let decoded = percent_encoding::percent_decode_str(&spaced).decode_utf8_lossy();
    let locations = [key, &decoded].map(|key| format!("s3://{bucket}/{key}")).into();
    Some(Push { provider: S3.id, locations })
}
