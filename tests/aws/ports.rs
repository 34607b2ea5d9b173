//! Calls the AWS ports directly, to test the edge cases that a release does not reach.

use std::sync::Arc;

use serde_json::json;
use towpath_aws::SdkConfig;
use towpath_aws::installation::Installation;
use towpath_aws::ports::{DynamoStore, S3Blobs, SnsNotifier};
use towpath_aws::roles::{Chain, load_config};
use towpath_aws::sources::{AwsOpener, RemoteSources};
use towpath_core::registration::Registration;
use towpath_core::source::{CodeCommit, Ecr, GitHub, S3Object, Source, SourceSpec};
use towpath_core::state::ErrorReason;
use towpath_core::task::{Fault, FaultKind};
use towpath_engine::archive::{Kind, LayeredArchive, Writer};
use towpath_engine::ports::{
    Action, Blobs, Expect, Host, Item, Key, Message, Notifier, Query, Sources, Store, StoreError, System, Version,
    Write, WriteBatch,
};
use towpath_tests::store_contract;

use super::rig::{self, text};

pub(super) async fn config() -> SdkConfig {
    let config = load_config().await;
    assert_eq!(config.endpoint_url(), Some(&*rig::url()), "the SDK must be pointed at the rig");
    config
}

async fn store() -> Arc<DynamoStore> {
    Arc::new(DynamoStore::new(&config().await, rig::installed("Table")))
}

async fn blobs() -> Arc<S3Blobs> {
    Arc::new(S3Blobs::new(&config().await, rig::installed("Bucket")))
}

fn is_missing<T>(result: Result<T, Fault>) -> bool {
    result.is_err_and(|fault| fault.kind == FaultKind::Error(ErrorReason::MissingResource))
}

mod dynamodb {
    use super::*;

    store_contract!(async { (store().await, ()) });

    fn transaction(partition: &str, sorts: &[&str], expect: Expect, action: Action) -> WriteBatch {
        let key = |sort: &str| Key { partition: partition.to_owned(), sort: sort.to_owned() };
        let writes = sorts.iter().map(|sort| Write { key: key(sort), expect, action: action.clone() }).collect();
        WriteBatch { version: Version(System.random() as u64), writes }
    }

    #[tokio::test]
    async fn an_isolated_read_shows_the_rest_of_a_commit_that_other_reads_show_in_part() {
        let (store, partition) = (store().await, rig::unique("half"));
        rig::control("dynamodb/lag", json!({"partition": partition, "sort": "b", "conflicts": 3}));
        let put = transaction(&partition, &["a", "b", "c"], Expect::Absent, Action::Put("{}".into()));
        store.commit(&put).await.unwrap();
        let keys = ["a", "b", "c", "none", "a"].map(|sort| Key { partition: partition.clone(), sort: sort.into() });
        let found = |items: Vec<Option<Item>>| Vec::from_iter(items.iter().map(Option::is_some));
        let query = Query { partition, prefix: String::new(), after: None, descending: false, limit: 10 };

        assert_eq!(store.list(&query).await.unwrap().len(), 2);
        assert_eq!(found(store.get(&keys).await.unwrap()), [true, false, true, false, true]);
        assert_eq!(found(store.get_isolated(&keys).await.unwrap()), [true, true, true, false, true]);
        rig::control("dynamodb/null-when-absent", json!({"partition": query.partition}));
        assert_eq!(found(store.get_isolated(&keys).await.unwrap()), [true, true, true, false, true]);
    }

    #[test]
    fn a_run_goes_on_when_its_coordinator_sees_half_of_a_vote() {
        let pipeline = rig::Pipeline::started(
            "half",
            "{version: 1, name: @NAME@, stages: {a: {steps: [approval: {}]}}}",
            json!({}),
        );
        pipeline.wait_for_run(1, "waiting");
        // The step is written once more after its approval notification is sent. Wait for that, so that the vote's
        // commit is the one that lags.
        let partition = format!("run#{}#1", pipeline.name);
        let step = json!({"TableName": rig::installed("Table"), "Key": {"pk": {"S": partition}, "sk": {"S": "step#a.approval"}}});
        let is_sent =
            || text(&rig::aws("dynamodb", "GetItem", step.clone())["Item"]["body"]["S"]).contains(r#""sent":true"#);
        rig::eventually("the approval's message", || is_sent().then_some(()));
        rig::control("dynamodb/lag", json!({"partition": partition, "sort": "step#a.approval"}));
        pipeline.towpath(&["approve", "1"]).exits(0);
        pipeline.wait_for_run(1, "succeeded");
    }

    #[tokio::test]
    async fn an_item_made_by_hand_hides_no_other_and_can_be_replaced() {
        let (store, partition) = (store().await, rig::unique("by-hand"));
        let item = json!({"pk": {"S": partition}, "sk": {"S": "a"}});
        rig::aws("dynamodb", "PutItem", json!({"TableName": rig::installed("Table"), "Item": item}));
        store.commit(&transaction(&partition, &["b"], Expect::Absent, Action::Put("{}".into()))).await.unwrap();
        let query = Query { partition, prefix: String::new(), after: None, descending: false, limit: 10 };
        let items = store.list(&query).await.unwrap();
        assert_eq!(Vec::from_iter(items.iter().map(|item| item.body.as_str())), ["", "{}"]);
        let replace =
            || transaction(&query.partition, &["a"], Expect::Version(items[0].version), Action::Put("{}".into()));
        assert_eq!(store.commit(&replace()).await, Ok(()));
        assert_eq!(store.commit(&replace()).await, Err(StoreError::Conflict));
    }

    #[tokio::test]
    async fn an_isolated_read_may_be_larger_than_a_transaction() {
        let (store, partition) = (store().await, rig::unique("large"));
        let sorts = Vec::from_iter((0..12).map(|number| number.to_string()));
        let sorts = Vec::from_iter(sorts.iter().map(String::as_str));
        for some in sorts.chunks(6) {
            let put = transaction(&partition, some, Expect::Absent, Action::Put("x".repeat(390_000)));
            store.commit(&put).await.unwrap();
        }
        let keys = Vec::from_iter((0..150).map(|sort| Key { partition: partition.clone(), sort: sort.to_string() }));
        assert_eq!(store.get_isolated(&keys).await.unwrap().iter().flatten().count(), 12);
    }

    #[tokio::test]
    async fn a_commit_whose_answer_was_lost_is_never_called_a_conflict() {
        let store = store().await;
        for (operation, sorts) in [("PutItem", &["a"][..]), ("TransactWriteItems", &["a", "b"])] {
            let partition = rig::unique("lost");
            let lose = |operation| {
                let fault = json!({"service": "dynamodb", "operation": operation, "mentions": partition, "kind": "lost-reply", "times": 1});
                rig::control("fault", fault)
            };
            lose(operation);
            let put = transaction(&partition, sorts, Expect::Absent, Action::Put("{}".into()));
            assert_eq!(store.commit(&put).await, Ok(()));
            assert_eq!(rig::calls("dynamodb", operation, &partition).len(), 2);

            // A delete leaves no version behind, so the store cannot tell whether it worked.
            lose("DeleteItem");
            let delete = transaction(&partition, &["a"], Expect::Version(put.version), Action::Delete);
            assert!(matches!(store.commit(&delete).await, Err(StoreError::Unavailable(_))));
        }
    }
}

#[tokio::test]
async fn a_large_blob_goes_up_in_parts_and_comes_back_whole() {
    let (blobs, key) = (blobs().await, format!("pipelines/{}/large.zip", rig::unique("blob")));
    assert_eq!((blobs.exists(&key).await, blobs.get(&key).await), (Ok(false), Ok(None)));
    assert!(is_missing(blobs.open(&key).await));

    let content = Vec::from_iter(0..251_u8).repeat(70_000);
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, &content).unwrap();
    blobs.put_file(&key, file.path()).await.unwrap();
    assert_eq!(rig::calls("s3", "UploadPart", &key).len(), 2);
    assert!(std::fs::read(blobs.open(&key).await.unwrap().path()).unwrap() == content);
}

#[tokio::test]
async fn an_address_is_asked_once_to_confirm_and_gets_nothing_until_it_has() {
    let config = config().await;
    let notifier = SnsNotifier::new(&config, &Installation::find(&config, rig::STACK).await.unwrap());
    let address = format!("{}@example.com", rig::unique("slow"));
    let message = Message {
        id: "m1".into(),
        pipeline: "shop".into(),
        run: 1,
        step: None,
        to: Some(address.clone()),
        subject: "shop run 1".into(),
        message: "It waits for you.".into(),
        url: None,
    };
    for _ in 0..2 {
        assert!(is_missing(notifier.send(&message).await));
    }
    assert_eq!(rig::calls("sns", "Subscribe", &address).len(), 1);

    rig::control("confirm", json!({"address": address}));
    notifier.send(&message).await.unwrap();
    assert_eq!(Vec::from_iter(rig::mail(&address).iter().map(|mail| text(&mail["message"]))), [message.message]);
}

/// A source, read with the administrator's credentials.
struct Reader {
    sources: RemoteSources,
    blobs: Arc<S3Blobs>,
    source: Source,
}

impl Reader {
    async fn new(source: SourceSpec) -> Reader {
        let (blobs, github) = (blobs().await, format!("{}/_github", rig::url()));
        let sources =
            RemoteSources::new(AwsOpener::new(Chain::caller(config().await, None), Some(github)), blobs.clone());
        let source = Registration::new(rig::unique("reader"), source, "towpath.yml").primary_source();
        Reader { sources, blobs, source }
    }

    async fn head(&self) -> Option<String> {
        self.sources.head(&self.source).await.unwrap()
    }

    async fn files(&self, revision: &str) -> Result<LayeredArchive, Fault> {
        let key = format!("pipelines/{}/{revision}.zip", self.source.pipeline);
        self.sources.archive(&self.source, revision, &key).await?;
        Ok(LayeredArchive::open([self.blobs.open(&key).await?.path()]).unwrap())
    }

    async fn number_at(&self, revision: &str) -> Result<String, Fault> {
        Ok(String::from_utf8(self.files(revision).await?.read("number", 100).unwrap().unwrap()).unwrap())
    }
}

async fn check_git_history(repository: &str, source: SourceSpec) {
    let push = |branch: &str, number: usize| {
        let files = json!({"number": number.to_string(), "bin/tool": {"text": "#!/bin/sh", "executable": true}, "bin/link": {"link": "tool"}});
        let message = format!("Change {number}\n\nThe reason.");
        text(&rig::control(
            "commit",
            json!({"repository": repository, "branch": branch, "message": message, "files": files}),
        ))
    };
    let reader = Reader::new(source).await;
    let Reader { sources, source, .. } = &reader;
    let elsewhere = [push("main", 100), push("main", 101)];
    assert_eq!(reader.head().await, None);
    let ids: Vec<String> = (0..12).map(|number| push("live/eu", number)).collect();
    assert_eq!(reader.head().await.as_ref(), ids.last());

    for (id, number) in [(&ids[11], "11"), (&ids[10], "10"), (&ids[0], "0"), (&elsewhere[0], "100")] {
        assert_eq!(reader.number_at(id).await.unwrap(), number);
    }
    let files = reader.files(&ids[11]).await.unwrap();
    assert_eq!(files.get("bin/tool").unwrap().mode & 0o100, 0o100);
    assert!(files.entries().any(|entry| matches!(&entry.kind, Kind::Link { target } if target == "tool")));

    let commit = sources.commit(source, &ids[3][..8]).await.unwrap();
    assert_eq!([&*commit.revision, &commit.subject, &commit.author], [&*ids[3], "Change 3", "author@example.com"]);
    for (limit, expected) in [(50, &["Change 11", "Change 10", "Change 9"][..]), (1, &["Change 11"])] {
        let since = sources.commits(source, &ids[8], &ids[11], limit).await.unwrap();
        assert_eq!(Vec::from_iter(since.into_iter().map(|commit| commit.subject)), expected);
    }
    let side = push("side", 200);
    for (revision, expected) in [(&ids[11], true), (&ids[0], true), (&side, false)] {
        assert_eq!(sources.contains(source, &ids[11], revision).await, Ok(expected), "{revision}");
    }
    for unknown in ["f".repeat(40), "fffffff0".into(), "../../x".into()] {
        assert!(is_missing(sources.commit(source, &unknown).await), "{unknown}");
    }
    assert!(is_missing(reader.files(&"f".repeat(40)).await));
}

#[tokio::test]
async fn codecommit_gives_revisions_that_the_branch_has_moved_past() {
    let repository = rig::unique("history");
    let source = SourceSpec::CodeCommit(CodeCommit { repository: repository.clone(), branch: "live/eu".into() });
    check_git_history(&repository, source).await;
}

#[tokio::test]
async fn github_gives_revisions_that_the_branch_has_moved_past() {
    let (repository, branch) = (format!("acme/{}", rig::unique("history")), "live/eu".into());
    let source = SourceSpec::GitHub(GitHub {
        host: None,
        repository: repository.clone(),
        branch,
        token_secret: None,
        webhook_secret: None,
    });
    check_git_history(&repository, source).await;
}

#[tokio::test]
async fn github_describes_and_compares_commits_whose_diffs_it_gives_up_on() {
    for status in [422, 500] {
        let repository = format!("acme/{}", rig::unique("vendored"));
        rig::control("github", json!({"repository": repository, "diff_status": status}));
        let push = |branch: &str, message: &str| {
            let commit =
                json!({"repository": repository, "branch": branch, "message": message, "files": {"a": message}});
            text(&rig::control("commit", commit))
        };
        let ([first, _, third], side) = (["one", "two", "three"].map(|it| push("main", it)), push("side", "aside"));
        let source = SourceSpec::GitHub(GitHub {
            host: None,
            repository,
            branch: "main".into(),
            token_secret: None,
            webhook_secret: None,
        });
        let Reader { sources, source, .. } = Reader::new(source).await;
        for name in [&third[..], &third[..8]] {
            assert_eq!(sources.commit(&source, name).await.unwrap().subject, "three");
        }
        let listed = sources.commits(&source, &first, &third, 10).await.unwrap();
        assert_eq!(Vec::from_iter(listed.into_iter().map(|commit| commit.subject)), ["three", "two"]);
        for (revision, expected) in [(&first, true), (&side, false)] {
            assert_eq!(sources.contains(&source, &third, revision).await, Ok(expected));
        }
    }
}

#[tokio::test]
async fn codecommit_lists_its_tags_and_describes_a_pull_request_again_only_when_it_moves() {
    let repository = rig::unique("pulls");
    let push =
        |branch: &str| text(&rig::control("commit", json!({"repository": repository, "branch": branch, "files": {}})));
    let (first, proposed) = (push("main"), push("topic"));
    rig::control("ref", json!({"repository": repository, "ref": "refs/tags/v1", "to": first}));
    let targets = json!([{"repositoryName": repository, "sourceReference": "topic", "destinationReference": "main"}]);
    let created = rig::aws("codecommit", "CreatePullRequest", json!({"title": repository, "targets": targets}));
    let id = text(&created["pullRequest"]["pullRequestId"]);
    let spec = SourceSpec::CodeCommit(CodeCommit { repository: repository.clone(), branch: "main".into() });
    let Reader { sources, source, .. } = Reader::new(spec).await;
    assert_eq!(
        sources.refs(&source, &["refs/tags/"]).await.unwrap(),
        [("refs/tags/v1".to_owned(), first.clone())].into()
    );
    assert_eq!(sources.commit(&source, "v1").await.unwrap().revision, first);

    let listed = async || {
        Vec::from_iter(
            sources.pull_requests(&source).await.unwrap().into_iter().map(|it| [it.head, it.branch, it.base]),
        )
    };
    let described = || rig::calls("codecommit", "GetPullRequest", &format!("\"{id}\"")).len();
    for _ in 0..2 {
        assert_eq!(listed().await, [[&*proposed, "topic", "main"]]);
        assert_eq!(described(), 1);
    }
    let moved = push("topic");
    assert_eq!(listed().await, [[&*moved, "topic", "main"]]);
    rig::aws("codecommit", "UpdatePullRequestStatus", json!({"pullRequestId": id, "pullRequestStatus": "CLOSED"}));
    assert!(listed().await.is_empty());
    assert_eq!(sources.pull_request(&source, id.parse().unwrap()).await, Ok(None));
    rig::eventually("the events to reach the source function", || {
        let heard = rig::control("invocations", json!({"mentions": repository})).to_string();
        let events =
            ["refs/tags/v1", "pullRequestCreated", "pullRequestSourceBranchUpdated", "pullRequestStatusChanged"];
        events.iter().all(|event| heard.contains(event)).then_some(())
    });
}

#[tokio::test]
async fn an_image_in_ecr_is_its_digest_and_a_file_that_describes_it() {
    let repository = rig::unique("image");
    let ecr = |operation: &str, mut parameters: serde_json::Value| {
        parameters["repositoryName"] = json!(repository);
        rig::aws("ecr", operation, parameters)
    };
    ecr("CreateRepository", json!({}));
    let reader = Reader::new(SourceSpec::Ecr(Ecr { repository: repository.clone(), tag: "live".into() })).await;
    assert_eq!(reader.head().await, None);
    let (upload, layer) = (
        ecr("InitiateLayerUpload", json!({}))["uploadId"].take(),
        format!("sha256:{}", towpath_core::record::digest("{}")),
    );
    ecr(
        "UploadLayerPart",
        json!({"uploadId": upload, "partFirstByte": 0, "partLastByte": 1, "layerPartBlob": {"base64": "e30="}}),
    );
    ecr("CompleteLayerUpload", json!({"uploadId": upload, "layerDigests": [layer]}));
    let manifest = json!({"schemaVersion": 2, "config": {"digest": layer, "size": 2}, "layers": []}).to_string();
    let digest = text(
        &ecr("PutImage", json!({"imageManifest": manifest, "imageTag": "live"}))["image"]["imageId"]["imageDigest"],
    );

    assert_eq!(reader.head().await.as_ref(), Some(&digest));
    let facts = reader.sources.commit(&reader.source, &digest).await.unwrap().facts;
    assert!(facts["image-uri"].ends_with(&format!(".amazonaws.com/{repository}@{digest}")), "{facts:?}");
    let detail = reader.files(&digest).await.unwrap().read("imageDetail.json", 2_000).unwrap().unwrap();
    let detail: serde_json::Value = serde_json::from_slice(&detail).unwrap();
    assert_eq!([&detail["ImageURI"], &detail["ImageTags"][0]], [&facts["image-uri"], &facts["image-tag"]]);
}

#[tokio::test]
async fn a_revision_in_s3_is_its_own_bytes_or_nothing() {
    let bucket = rig::unique("pinned");
    rig::aws("s3", "CreateBucket", json!({"Bucket": bucket}));
    let reader = Reader::new(SourceSpec::S3(S3Object { bucket: bucket.clone(), key: "app.zip".into() })).await;
    let uploads = S3Blobs::new(&config().await, &bucket);
    let upload = async |number: &str| {
        let zip = tempfile::NamedTempFile::new().unwrap();
        let mut writer = Writer::create(zip.path()).unwrap();
        writer.bytes("number", 0o644, number.as_bytes()).and_then(|()| writer.finish()).unwrap();
        uploads.put_file("app.zip", zip.path()).await.unwrap();
        reader.head().await.unwrap()
    };
    assert_eq!(reader.head().await, None);
    let (replaced, current) = (upload("1").await, upload("2").await);
    assert!(is_missing(reader.number_at(&replaced).await));
    assert_eq!(reader.number_at(&current).await.unwrap(), "2");

    rig::aws("s3", "PutBucketVersioning", json!({"Bucket": bucket, "VersioningConfiguration": {"Status": "Enabled"}}));
    let (older, _) = (upload("3").await, upload("4").await);
    assert_eq!(reader.number_at(&older).await.unwrap(), "3");

    uploads.put("app.zip", b"not a zip".to_vec()).await.unwrap();
    let refusal = reader.number_at(&reader.head().await.unwrap()).await.unwrap_err();
    assert!(matches!(refusal.kind, FaultKind::Failed(_)), "{refusal}");
}
