//! Checks the parser of the events that invoke a function. It invents nothing, loses no message of a batch, and ignores
//! new fields.

use serde_json::Value;
use towpath_core::events::Incoming;
use towpath_core::source::{CodeCommit, S3Object, SourceSpec};
use towpath_core::wake::Wake;

pub fn check(bytes: &[u8]) -> bool {
    let Ok(payload) = serde_json::from_slice::<Value>(bytes) else { return false };
    let incoming = Incoming::<Wake>::read(&payload);
    assert_eq!(Incoming::read(&with_new_fields(payload.clone())), incoming);
    let detail = &payload["detail"];
    match &incoming {
        Incoming::Ignored(_) => return false,
        Incoming::History(asked) => assert_eq!(payload["history"]["pipeline"], asked.pipeline),
        Incoming::Sweep => assert_eq!(payload["source"], "aws.events"),
        Incoming::Progress(id) => assert!(!id.is_empty() && holds(detail, id), "{id:?}"),
        Incoming::Guard(name) => assert!(!name.is_empty() && holds(&payload, name), "{name:?}"),
        Incoming::Push(push) if payload["source"] == "aws.codecommit" => {
            assert!(detail["event"] != "referenceDeleted");
            let repository = push.locations[0].clone();
            let is_listed =
                detail["repositoryNames"].as_array().is_some_and(|all| all.iter().any(|it| *it == repository));
            assert!(is_listed || detail["repositoryName"] == repository);
            assert!(push.concerns(&SourceSpec::CodeCommit(CodeCommit { repository, branch: "any".to_owned() })));
        }
        Incoming::Push(push) if payload["source"] == "aws.s3" => {
            let [bucket, key] = [&detail["bucket"]["name"], &detail["object"]["key"]].map(|it| it.as_str().unwrap());
            let source = |bucket: String| SourceSpec::S3(S3Object { bucket, key: key.to_owned() });
            assert!(push.concerns(&source(bucket.to_owned())) && !push.concerns(&source(format!("{bucket}2"))));
        }
        Incoming::Push(push) => assert!(!push.locations.is_empty()),
        Incoming::Queued(batch) => {
            let has_id = |record: &&Value| record["messageId"].as_str().is_some_and(|id| !id.is_empty());
            let records = Vec::from_iter(payload["Records"].as_array().unwrap().iter().filter(has_id));
            assert_eq!(records.len(), batch.len());
            for (record, queued) in records.into_iter().zip(batch) {
                assert_eq!(record["messageId"], queued.id);
                assert_eq!(queued.message, record["body"].as_str().and_then(|body| serde_json::from_str(body).ok()));
                assert_eq!(queued.message, serde_json::from_value(serde_json::json!(queued.message)).unwrap());
            }
        }
    }
    true
}

fn with_new_fields(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(with_new_fields).collect(),
        Value::Object(entries) => {
            let entries = entries.into_iter().map(|(key, value)| (key, with_new_fields(value)));
            entries.chain([("added-by-aws".to_owned(), "new".into())]).collect()
        }
        other => other,
    }
}

/// Returns whether some text in `value` ends in `end`.
fn holds(value: &Value, end: &str) -> bool {
    match value {
        Value::Object(entries) => entries.values().any(|value| holds(value, end)),
        other => other.as_str().is_some_and(|text| text.ends_with(end)),
    }
}
