//! Parses the events that invoke the Lambda functions. An event is only a hint, so few of its fields are read and none
//! is trusted.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::arn::Arn;
use crate::source::{PROVIDERS, Push};

/// An event that a function has received. `M` is the type of the messages in the queues.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Incoming<M> {
    Push(Push),
    /// An operation has changed. The value is a build's `project:uuid`, a deployment's id or a stack's ARN.
    Progress(String),
    /// The guard must check the CodePipeline with this name.
    Guard(String),
    History(HistoryQuestion),
    Sweep,
    Queued(Vec<Queued<M>>),
    /// The event needs no action, for the given reason.
    Ignored(&'static str),
}

/// What the worker function asks the source function about a registered source.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct HistoryQuestion {
    pub pipeline: String,
    /// The source's name in the registration.
    pub source: String,
    pub question: Question,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum Question {
    Commits { from: String, to: String, limit: usize },
    Contains { head: String, revision: String },
}

/// One SQS message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Queued<M> {
    pub id: String,
    pub receipt: String,
    pub deliveries: u32,
    /// The parsed body, or `None` if the body is not a wake-up.
    pub message: Option<M>,
}

impl<M: DeserializeOwned> Incoming<M> {
    pub fn read(payload: &Value) -> Incoming<M> {
        parse_event(payload).unwrap_or(Incoming::Ignored("it lacks a field that its type must have"))
    }
}

fn parse_event<M: DeserializeOwned>(payload: &Value) -> Option<Incoming<M>> {
    let text = |pointer| text_at(payload, pointer);
    if text("/Records/0/eventSource") == Some("aws:sqs") {
        return Some(Incoming::Queued(payload["Records"].as_array()?.iter().filter_map(queued).collect()));
    }
    if let Some(pipeline) = text("/guard") {
        return Some(Incoming::Guard(pipeline.to_owned()));
    }
    if let Some(question) = payload.get("history") {
        return HistoryQuestion::deserialize(question).ok().map(Incoming::History);
    }
    let kind = (text("/source").unwrap_or_default(), text("/detail-type").unwrap_or_default());
    let mut push_events = PROVIDERS.into_iter().filter_map(|provider| provider.event.as_ref());
    if let Some(event) = push_events.find(|event| event.source == kind.0 && event.detail_types.contains(&kind.1)) {
        let push = (event.read)(&payload["detail"]);
        return Some(push.map_or(Incoming::Ignored("it announces no new revision of a source"), Incoming::Push));
    }
    Some(match kind {
        ("aws.events", "Scheduled Event") => Incoming::Sweep,
        ("aws.codepipeline", _) => Incoming::Guard(text("/detail/pipeline")?.to_owned()),
        ("aws.codebuild", _) if text("/detail/build-status") == Some("IN_PROGRESS") => {
            Incoming::Ignored("whoever started the build knows that it has begun")
        }
        ("aws.codebuild", "CodeBuild Build State Change") => {
            // The event holds the build's ARN, but the API uses only the ARN's last part.
            let build = text("/detail/build-id")?;
            Incoming::Progress(Arn::parse(build).and_then(|arn| arn.id_of("build")).unwrap_or(build).to_owned())
        }
        ("aws.codedeploy", "CodeDeploy Deployment State-change Notification") => {
            Incoming::Progress(text("/detail/deploymentId")?.to_owned())
        }
        ("aws.cloudformation", "CloudFormation Stack Status Change") => {
            Incoming::Progress(text("/detail/stack-id")?.to_owned())
        }
        ("aws.codebuild" | "aws.codedeploy" | "aws.cloudformation", _) => {
            Incoming::Ignored("it concerns a part of an operation, and the whole has an event of its own")
        }
        _ => Incoming::Ignored("no rule of towpath's sends it"),
    })
}

fn queued<M: DeserializeOwned>(record: &Value) -> Option<Queued<M>> {
    let text = |pointer| text_at(record, pointer);
    Some(Queued {
        id: text("/messageId")?.to_owned(),
        receipt: text("/receiptHandle").unwrap_or_default().to_owned(),
        deliveries: text("/attributes/ApproximateReceiveCount").and_then(|count| count.parse().ok()).unwrap_or(1),
        message: text("/body").and_then(|body| serde_json::from_str(body).ok()),
    })
}

fn text_at<'a>(value: &'a Value, pointer: &str) -> Option<&'a str> {
    value.pointer(pointer)?.as_str().filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::source::{CodeCommit, GITHUB, S3Object, Settings, SourceSpec};

    type Incoming = super::Incoming<crate::wake::Wake>;

    fn codecommit(event: &str, reference_type: &str) -> Incoming {
        let detail =
            json!({"event": event, "repositoryName": "shop", "referenceType": reference_type, "referenceName": "main"});
        let detail_type = "CodeCommit Repository State Change";
        Incoming::read(&json!({"source": "aws.codecommit", "detail-type": detail_type, "detail": detail}))
    }

    #[test]
    fn a_push_to_any_ref_concerns_the_pipelines_of_its_repository() {
        let Incoming::Push(push) = codecommit("referenceCreated", "branch") else { panic!("not a push") };
        let source =
            |branch: &str| SourceSpec::CodeCommit(CodeCommit { repository: "shop".into(), branch: branch.into() });
        assert!(push.concerns(&source("main")) && push.concerns(&source("next")));
        let elsewhere = Push { locations: vec!["acme/shop".into()], ..push };
        assert!(!elsewhere.concerns(&Settings::new(&GITHUB, "acme/shop").parse().unwrap()));
        assert!(matches!(codecommit("referenceDeleted", "branch"), Incoming::Ignored(_)));
        assert!(matches!(codecommit("referenceCreated", "tag"), Incoming::Push(_)));
    }

    #[test]
    fn a_pull_request_and_an_image_concern_their_own_sources() {
        let concerns = |source: &str, kind: &str, detail: Value, spec: SourceSpec| {
            let event = Incoming::read(&json!({"source": source, "detail-type": kind, "detail": detail}));
            matches!(event, Incoming::Push(push) if push.concerns(&spec))
        };
        for (name, expected) in [("shop", true), ("other", false)] {
            let detail = json!({"event": "pullRequestStatusChanged", "repositoryNames": [name]});
            let spec = SourceSpec::CodeCommit(CodeCommit { repository: "shop".into(), branch: "main".into() });
            assert_eq!(concerns("aws.codecommit", "CodeCommit Pull Request State Change", detail, spec), expected);
        }
        for (action, tag, expected) in [("PUSH", "live", true), ("PUSH", "next", false), ("DELETE", "live", false)] {
            let detail =
                json!({"action-type": action, "result": "SUCCESS", "repository-name": "a/b", "image-tag": tag});
            let spec = Settings::new(&crate::source::ECR, "a/b:live").parse().unwrap();
            assert_eq!(concerns("aws.ecr", "ECR Image Action", detail, spec), expected);
        }
    }

    #[test]
    fn an_object_key_matches_encoded_or_not() {
        let source = SourceSpec::S3(S3Object { bucket: "b".into(), key: "my app/c++.zip".into() });
        for (key, concerns) in [("my app/c++.zip", true), ("my+app/c%2B%2B.zip", true), ("my app/c.zip", false)] {
            let detail = json!({"bucket": {"name": "b"}, "object": {"key": key}});
            let event = json!({"source": "aws.s3", "detail-type": "Object Created", "detail": detail});
            let Incoming::Push(push) = Incoming::read(&event) else { panic!("not a push") };
            assert_eq!(push.concerns(&source), concerns, "{key}");
        }
    }

    #[test]
    fn a_build_wakes_its_step_when_it_ends_and_not_when_it_begins() {
        let read = |status| {
            let detail = json!({"build-id": "shop:1", "build-status": status});
            Incoming::read(
                &json!({"source": "aws.codebuild", "detail-type": "CodeBuild Build State Change", "detail": detail}),
            )
        };
        assert_eq!(read("FAILED"), Incoming::Progress("shop:1".into()));
        assert!(matches!(read("IN_PROGRESS"), Incoming::Ignored(_)));
    }

    #[test]
    fn a_malformed_payload_is_ignored() {
        let hollow = json!({"source": "aws.s3", "detail-type": "Object Created", "detail": {"bucket": 7}});
        for payload in [json!(null), json!("text"), json!([]), json!({"Records": 1}), json!({"source": 1}), hollow] {
            assert!(matches!(Incoming::read(&payload), Incoming::Ignored(_)), "{payload}");
        }
    }

    mod corpus {
        use super::*;

        fn expected(name: &str) -> Incoming {
            match name {
                "codebuild-state-change" => {
                    Incoming::Progress("my-sample-project:8745a7a9-c340-456a-9166-edf953571bEX".into())
                }
                "codedeploy-deployment-state-change" => Incoming::Progress("d-123456789".into()),
                "codecommit-repository-state-change" => {
                    Incoming::Push(Push { provider: "codecommit", locations: vec!["myRepo".into()] })
                }
                "s3-object-created" => {
                    let locations = vec!["s3://example-bucket/IMG_m7fzo3.jpg".into(); 2];
                    Incoming::Push(Push { provider: "s3", locations })
                }
                "sqs" => {
                    let (id, receipt) = ("MessageID_1".into(), "MessageReceiptHandle".into());
                    Incoming::Queued(vec![Queued { id, receipt, deliveries: 2, message: None }])
                }
                "codebuild-phase-change" | "codedeploy-instance-state-change" => {
                    Incoming::Ignored("it concerns a part of an operation, and the whole has an event of its own")
                }
                _ if name.starts_with("codepipeline-") && name.ends_with("-state-change") => {
                    Incoming::Guard("myPipeline".into())
                }
                _ if ["codepipeline-", "codecommit-trigger", "function-url-"]
                    .iter()
                    .any(|kind| name.starts_with(kind)) =>
                {
                    Incoming::Ignored("no rule of towpath's sends it")
                }
                _ => panic!("say what {name} should mean"),
            }
        }

        #[test]
        #[ignore = "reads ../shared"]
        fn every_payload_is_understood_or_ignored_on_purpose() {
            let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../shared/corpus/events");
            let files: Vec<_> = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
            assert!(!files.is_empty());
            for file in files {
                let payload = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
                let name = file.file_stem().unwrap().to_str().unwrap();
                assert_eq!(Incoming::read(&payload), expected(name), "{name}");
            }
        }
    }
}
