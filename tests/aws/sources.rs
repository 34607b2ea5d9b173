//! Tests which pushes start a run, and that a commit's files reach the steps unchanged.

use std::io::{Cursor, Write};

use base64::Engine;
use serde_json::{Value, json};
use towpath_tests::support::step;
use zip::write::SimpleFileOptions;

use super::rig::{self, Pipeline, text};

const FILE: &str = "\
version: 1
name: @NAME@
stages:
  test:
    steps:
      - run: ./tool.sh
";
const TOOL: &str = "#!/bin/sh\necho \"size=$(wc -c < data)\" >> \"$TOWPATH_OUTPUT\"\ntest ! -x data\n";

fn files(size: usize) -> Value {
    json!({"tool.sh": {"text": TOOL, "executable": true}, "data": {"random_bytes": size}})
}

/// Asserts that the tool ran, which shows that it was executable, and that it saw data of this size.
#[track_caller]
fn assert_tool_saw(pipeline: &Pipeline, run: u64, size: usize) -> Value {
    let status = pipeline.wait_for_run(run, "succeeded");
    assert_eq!(step(&status, "test.run")["outputs"]["size"], size.to_string());
    status
}

#[test]
fn codecommit_keeps_the_executable_bit_and_a_file_over_6_mb() {
    assert_tool_saw(&Pipeline::started("large", FILE, files(7_000_000)), 1, 7_000_000);
}

#[test]
fn each_zip_put_in_s3_is_a_run_that_keeps_the_executable_bit() {
    let pipeline = Pipeline::new("zip", FILE);
    let bucket = &pipeline.name;
    rig::aws("s3", "CreateBucket", json!({"Bucket": bucket}));
    rig::aws("s3", "PutBucketVersioning", json!({"Bucket": bucket, "VersioningConfiguration": {"Status": "Enabled"}}));
    pipeline.register_source(&["--s3", &format!("s3://{bucket}/new site.zip")]);

    for (run, data) in [(1, "one"), (2, "three")] {
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        let file = pipeline.project.read("towpath.yml");
        for (name, mode, content) in [("towpath.yml", 0o644, &*file), ("tool.sh", 0o755, TOOL), ("data", 0o644, data)] {
            zip.start_file(name, SimpleFileOptions::default().unix_permissions(mode)).unwrap();
            zip.write_all(content.as_bytes()).unwrap();
        }
        let body = base64::engine::general_purpose::STANDARD.encode(zip.finish().unwrap().into_inner());
        rig::aws("s3", "PutObject", json!({"Bucket": bucket, "Key": "new site.zip", "Body": {"base64": body}}));
        assert_tool_saw(&pipeline, run, data.len());
    }
    assert!(heard_by_source(bucket).iter().any(|event| event["source"] == "aws.s3"));
}

fn heard_by_source(mentions: &str) -> Vec<Value> {
    let invocations = rig::list(rig::control("invocations", json!({"mentions": mentions})));
    invocations
        .into_iter()
        .filter(|call| call["function"] == "towpath-source")
        .map(|call| call["event"].clone())
        .collect()
}

/// Returns a pipeline on a private repository, and the URL of its webhook, whose secret is `hush`.
fn on_github(prefix: &str) -> (Pipeline, String) {
    let mut pipeline = Pipeline::new(prefix, FILE);
    pipeline.repository = format!("example/{}", pipeline.name);
    let (token, hook) = (format!("{}-token", pipeline.name), format!("towpath/webhook/{}", pipeline.name));
    rig::aws("secretsmanager", "CreateSecret", json!({"Name": token, "SecretString": "ghp_private"}));
    rig::aws("secretsmanager", "CreateSecret", json!({"Name": hook, "SecretString": "hush"}));
    rig::control("github", json!({"repository": pipeline.repository, "token": "ghp_private"}));
    pipeline.register_source(&["--github", &pipeline.repository, "--token-secret", &token, "--webhook-secret", &hook]);
    let url = format!("{}github/{}", rig::installed("LinksUrl"), pipeline.name);
    (pipeline, url)
}

#[test]
fn a_private_github_repository_keeps_the_executable_bit() {
    let (pipeline, url) = on_github("github");
    rig::control("github", json!({"repository": pipeline.repository, "webhook": {"url": url, "secret": "hush"}}));
    let revision = pipeline.push_with_file(files(10));
    assert_eq!(assert_tool_saw(&pipeline, 1, 10)["revision"], revision);
    assert!(!rig::control("invocations", json!({"mentions": pipeline.name})).to_string().contains("ghp_private"));
}

#[test]
fn a_push_gets_the_files_of_a_checkout_or_is_refused_by_name() {
    let (on_github, url) = on_github("exact");
    rig::control("github", json!({"repository": on_github.repository, "webhook": {"url": url, "secret": "hush"}}));
    let on_codecommit = Pipeline::new("exact", FILE);
    on_codecommit.register(&[]);
    let tool = r#"#!/bin/sh -e
test -f ignored; grep -q Format subst; test "$(wc -c < go.bat)" = 4; test "$(readlink uploads)" = /mnt/uploads
test ! -e theme; test ! -e logo.png
"#;
    let pointer = format!("version https://git-lfs.github.com/spec/v1\noid sha256:{}\nsize 5000\n", "a".repeat(64));
    let files = json!({
        ".gitattributes": "ignored export-ignore\nsubst export-subst\n*.bat eol=crlf\n*.png filter=lfs\nkey filter=crypt\nsubst filter=strip\n",
        "tool.sh": {"text": tool, "executable": true}, "ignored": "x", "subst": "$Format:%H$", "go.bat": "go\n",
        "uploads": {"link": "/mnt/uploads"}, "logo.png": pointer, "theme": {"submodule": "b".repeat(40)}, "key": "U2FsdGVkX1",
        ".gitmodules": "[submodule \"theme\"]\npath = theme\n",
    });
    let pipelines = [on_github, on_codecommit];
    pipelines.iter().for_each(|pipeline| drop(pipeline.push_with_file(files.clone())));
    for pipeline in &pipelines {
        assert_eq!(pipeline.wait_for_run(1, "failed")["steps"], json!([]));
        let status =
            pipeline.towpath(&["status", "1"]).says("`theme` (a submodule: .gitmodules").says("`logo.png` (in Git LFS");
        status.says("`key` (behind the git filter `crypt`)");
        let file = pipeline.project.read("towpath.yml") + "source-exclude: [theme, '*.png', key]\n";
        pipeline.push("Do without them", json!({"towpath.yml": file}));
    }
    pipelines.iter().for_each(|pipeline| drop(pipeline.wait_for_run(2, "succeeded")));

    // A submodule beside the repository is fetched with the same credentials, once the registration lists it.
    for (pipeline, root) in pipelines.iter().zip(["_github", "v1/repos"]) {
        let theme = format!("{}-theme", pipeline.repository);
        let pinned = rig::control("commit", json!({"repository": theme, "files": {"site.css": "blue"}}));
        let end = if root == "_github" { ".git" } else { "" };
        if root == "_github" {
            rig::control("github", json!({"repository": theme, "token": "ghp_private"}));
        }
        pipeline.register_source(&["--repository", &format!("{}/{root}/{theme}{end}", rig::url())]);
        let files = json!({
            ".gitmodules": format!("[submodule \"t\"]\npath = look\nurl = ../{}-theme{end}\n", pipeline.name),
            "look": {"submodule": pinned}, "tool.sh": {"text": "#!/bin/sh\ngrep blue look/site.css", "executable": true},
        });
        pipeline.push("Add a theme", files);
    }
    pipelines.iter().for_each(|pipeline| drop(pipeline.wait_for_run(3, "succeeded")));
}

#[test]
fn a_webhook_needs_its_signature_and_is_only_a_hint() {
    let (pipeline, url) = on_github("webhook");
    let claim = json!({"ref": "refs/heads/main", "after": "f".repeat(40)}).to_string();
    let deliver = |secret| rig::control("webhook", json!({"url": url, "secret": secret, "body": claim}));
    assert_eq!(deliver("guess"), 401);
    assert_eq!(rig::request(&url, Some(("application/json", claim.clone()))).status, 401);

    let revision = pipeline.push_with_file(files(10));
    assert_eq!([deliver("hush"), deliver("hush")], [202, 202]);
    for (event, status) in [("push", 202), ("delete", 202), ("pull_request", 202), ("ping", 200), ("status", 200)] {
        for example in rig::webhook_examples(event) {
            let delivery = json!({"url": url, "secret": "hush", "event": event, "body": example.to_string()});
            assert_eq!(rig::control("webhook", delivery), status, "{event}");
        }
    }
    assert_eq!(pipeline.wait_for_run(1, "succeeded")["revision"], revision);
    assert_eq!(pipeline.runs().len(), 1);
}

#[test]
fn one_repository_holds_two_pipelines() {
    let (web, mut api) = (Pipeline::new("web", FILE), Pipeline::new("api", FILE));
    api.repository = web.repository.clone();
    let second = api.project.read("towpath.yml").replace("test:", "other:");
    api.project.write("api/pipeline.yml", &second);
    web.register(&[]);
    api.register(&["-f", "api/pipeline.yml"]);

    let mut files = files(10);
    files["api/pipeline.yml"] = json!(second);
    let revision = web.push_with_file(files);
    assert_eq!(assert_tool_saw(&web, 1, 10)["revision"], revision);
    let status = api.wait_for_run(1, "succeeded");
    assert_eq!((text(&status["revision"]), text(&status["steps"][0]["id"])), (revision, "other.run".to_owned()));
}

#[test]
fn a_broken_file_fails_its_run_and_tells_people_and_the_next_commit_repairs_it() {
    let (pipeline, team) = (Pipeline::new("broken", FILE), rig::reader("team"));
    pipeline.register(&["--notify", &team]);
    pipeline
        .push("Misspell a key", json!({"towpath.yml": pipeline.project.read("towpath.yml").replace("steps", "setps")}));
    pipeline.wait_for_run(1, "failed");
    pipeline.towpath(&["status", "1"]).says("towpath.yml:5").says("setps");
    rig::wait_for_mail(&team, "setps");

    pipeline.push_with_file(files(10));
    assert_tool_saw(&pipeline, 2, 10);
}

#[test]
fn a_tag_another_branch_and_a_deleted_branch_start_nothing() {
    let pipeline = Pipeline::started("refs", FILE, files(10));
    let first = text(&assert_tool_saw(&pipeline, 1, 10)["revision"]);
    let point = |name: &str, to: Option<&str>| {
        rig::control("ref", json!({"repository": pipeline.repository, "ref": name, "to": to}));
    };
    let aside =
        rig::control("commit", json!({"repository": pipeline.repository, "branch": "aside", "files": {"a": "b"}}));
    point("refs/tags/main", aside.as_str());
    point("refs/heads/main", None);
    rig::sweep();
    rig::eventually("a look at the deleted branch", || {
        let looks = rig::calls("codecommit", "GetBranch", &pipeline.name);
        (looks.last()?["error"] == "BranchDoesNotExistException").then_some(())
    });

    // If any of those pushes had made a run, the next push would not get run number 2.
    point("refs/heads/main", Some(&first));
    let second = pipeline.push("Grow", files(20));
    assert_eq!(assert_tool_saw(&pipeline, 2, 20)["revision"], second);
    assert_eq!(pipeline.runs().len(), 2);
}

#[test]
fn a_push_to_github_that_meets_its_rate_limit_shows_in_status_and_a_large_one_is_released() {
    let mut pipeline = Pipeline::new("limited", FILE);
    pipeline.repository = format!("example/{}", pipeline.name);
    let github = |mut settings: Value| {
        settings["repository"] = json!(pipeline.repository);
        rig::control("github", settings)
    };
    // The limit lasts until 2100-01-01, so the wait is capped at its maximum.
    github(json!({"limited_until": 4_102_444_800_u64, "diff_status": 422}));
    pipeline.push_with_file(files(10));
    pipeline.register_source(&["--github", &pipeline.repository]);
    let said = rig::eventually("status to tell of the limit", || {
        Some(pipeline.towpath(&["status"]).stderr).filter(|said| said.contains("is limiting requests"))
    });
    assert!(said.contains("the next try is at") && said.contains("--token-secret"), "{said}");

    let token = format!("{}-token", pipeline.name);
    rig::aws("secretsmanager", "CreateSecret", json!({"Name": token, "SecretString": "ghp_any"}));
    pipeline.register_source(&["--token-secret", &token]);
    assert_eq!(assert_tool_saw(&pipeline, 1, 10)["warnings"], json!([]));
}

#[test]
fn the_same_zip_under_another_etag_starts_nothing() {
    let pipeline = Pipeline::new("etag", "{version: 1, name: @NAME@, stages: {a: {steps: [approval: {}]}}}");
    let bucket = &pipeline.name;
    rig::aws("s3", "CreateBucket", json!({"Bucket": bucket}));
    pipeline.register_source(&["--s3", &format!("s3://{bucket}/app.zip")]);
    let s3 = |operation: &str, mut parameters: Value| {
        (parameters["Bucket"], parameters["Key"]) = (json!(bucket), json!("app.zip"));
        rig::aws("s3", operation, parameters)
    };
    let body = |other_file: &str| {
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        for name in ["towpath.yml", other_file] {
            zip.start_file(name, SimpleFileOptions::default()).unwrap();
            zip.write_all(pipeline.project.read("towpath.yml").as_bytes()).unwrap();
        }
        json!({"base64": base64::engine::general_purpose::STANDARD.encode(zip.finish().unwrap().into_inner())})
    };
    let etag = |reply: Value| text(&reply["ETag"]).trim_matches('"').to_owned();
    let first = body("first");
    let whole = etag(s3("PutObject", json!({"Body": first})));
    pipeline.wait_for_run(1, "waiting");

    let upload = s3("CreateMultipartUpload", json!({}))["UploadId"].take();
    let part = s3("UploadPart", json!({"UploadId": upload, "PartNumber": 1, "Body": first}))["ETag"].take();
    let parts = json!({"Parts": [{"PartNumber": 1, "ETag": part}]});
    let in_parts = etag(s3("CompleteMultipartUpload", json!({"UploadId": upload, "MultipartUpload": parts})));
    assert_ne!(whole, in_parts);
    let cursor = json!({"pk": {"S": format!("run#{bucket}#0")}, "sk": {"S": "cursor#push#source#"}});
    let record = json!({"TableName": rig::installed("Table"), "Key": cursor});
    rig::eventually("a look at the second upload", || {
        rig::aws("dynamodb", "GetItem", record.clone()).to_string().contains(&in_parts).then_some(())
    });
    assert_eq!(pipeline.runs().len(), 1);

    let changed = etag(s3("PutObject", json!({"Body": body("second")})));
    assert_eq!(pipeline.wait_for_run(2, "waiting")["revision"], changed);
}
