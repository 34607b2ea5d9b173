//! A story about what a pull request's roles can reach, and about the deletion of what it deployed.
//!
//! The audit that follows the tests repeats each verdict here with an IAM simulator.

use std::process::Command;

use serde_json::{Value, json};
use towpath_aws::names;
use towpath_tests::support::{Running, step};

use super::rig::{self, Location, Pipeline, text};

const FILE: &str = r#"
version: 1
name: @NAME@
triggers: {review: {pull-request: main}, release: {tag: "v*"}}
environments:
  sandbox: {account: "@SANDBOX@", region: us-east-1, preview: true}
  live: {account: "@LIVE@", region: us-east-1}
stages:
  build:
    triggers: [push, review, release]
    steps: [{name: site, run: mkdir site && echo hello > site/index.html, artifacts: [site/**]}]
  preview:
    triggers: [review]
    each: [sandbox]
    steps:
      - {name: app, cloudformation: {stack: "@NAME@-pr-${{ pull-request.number }}", template: app.yml}, input: source}
      - {name: site, s3: {bucket: @NAME@, prefix: "pr-${{ pull-request.number }}", root: site}, input: build.site}
  prod:
    triggers: [release]
    each: [live]
    steps: [{run: ./deploy.sh, env: {DB: {secret: @NAME@-live}}}]
"#;
const APP: &str = "Resources: {Data: {Type: 'AWS::S3::Bucket'}}\nOutputs: {Data: {Value: !Ref Data}}";

/// Returns whether IAM lets the role make the call for pull request 7.
fn may(at: &Location, role: &str, service: &str, operation: &str, parameters: Value) -> bool {
    let mut call = json!({"role": role, "service": service, "operation": operation, "parameters": parameters});
    if role.ends_with("_pr") {
        call["tags"] = json!({"towpath-pull-request": "7"});
    }
    !at.try_control("aws", call).is_err_and(|error| text(&error["code"]).contains("AccessDenied"))
}

fn keys(at: &Location, bucket: &str, prefix: &str) -> Vec<String> {
    let listed = at.aws("s3", "ListObjectVersions", json!({"Bucket": bucket, "Prefix": prefix}));
    let entries = ["Versions", "DeleteMarkers"].into_iter().filter_map(|name| listed[name].as_array()).flatten();
    entries.map(|entry| text(&entry["Key"])).collect()
}

fn has_stack(at: &Location, name: &str) -> bool {
    let described = at.try_aws("cloudformation", "DescribeStacks", json!({"StackName": name}));
    described.is_ok_and(|reply| reply["Stacks"][0]["StackStatus"] != "DELETE_COMPLETE")
}

#[test]
fn a_pull_request_reaches_only_its_own_preview_which_goes_when_it_closes() {
    let (home, sandbox, live) = (Location::home(), Location::fresh("us-east-1"), Location::fresh("us-east-1"));
    let file = FILE.replace("@SANDBOX@", &sandbox.account).replace("@LIVE@", &live.account);
    let mut pipeline = Pipeline::new("reach", &file);
    pipeline.repository = format!("example/{}", pipeline.name);
    pipeline.project.write("app.yml", APP);
    pipeline.project.write_script("deploy.sh", "#!/bin/sh\n");
    let (name, repository, token) = (&pipeline.name, &pipeline.repository, format!("{}-token", pipeline.name));
    home.aws("secretsmanager", "CreateSecret", json!({"Name": token, "SecretString": "ghp_private"}));
    let secret =
        live.aws("secretsmanager", "CreateSecret", json!({"Name": format!("{name}-live"), "SecretString": "x"}));
    sandbox.aws("s3", "CreateBucket", json!({"Bucket": name}));
    sandbox.aws("s3", "PutBucketVersioning", json!({"Bucket": name, "VersioningConfiguration": {"Status": "Enabled"}}));
    for key in ["pr-7/index.html", "pr-70/index.html"] {
        sandbox.aws("s3", "PutObject", json!({"Bucket": name, "Key": key}));
    }
    rig::control("github", json!({"repository": repository, "token": "ghp_private"}));
    pipeline.push_with_file(json!({"app.yml": APP, "deploy.sh": ""}));
    pipeline.register_source(&["--github", repository, "--token-secret", &token]).says("push, release");
    let outputs = pipeline.add_environments(&[sandbox.clone(), live.clone()]);
    assert_eq!(outputs[1]["PullRequestEnvironmentRoleArn"], Value::Null);
    let mut lint = Command::new(rig::tool("cfn-lint"));
    for (path, args) in [("pipeline.yml", &["policy"][..]), ("environment.yml", &["policy", "--environments"])] {
        std::fs::write(pipeline.project.scratch(path), pipeline.without_stack(args).exits(0).stdout).unwrap();
        lint.arg(pipeline.project.scratch(path));
    }
    Running::start(lint).finish().exits(0);
    pipeline.wait_for_run(1, "succeeded");

    let set = |number: u64, state: &str| {
        let branch = format!("change-{number}");
        rig::control(
            "github_pulls",
            json!({"repository": repository, "numbers": [number], "branch": branch, "state": state}),
        );
        rig::sweep();
    };
    let open = |number: u64, files: Value| {
        let branch = format!("change-{number}");
        rig::control("ref", json!({"repository": repository, "ref": format!("refs/heads/{branch}"), "to": "main"}));
        rig::control("commit", json!({"repository": repository, "branch": branch, "files": files}));
        set(number, "open");
    };
    let stack = |number: u64| format!("{name}-pr-{number}");
    open(7, json!({"note": "7"}));
    pipeline.wait_for_run(2, "succeeded");
    assert_eq!(keys(&sandbox, name, "pr-7/").len(), 2);
    pipeline.towpath(&["doctor", "--json"]).exits(0).says("_pr");

    // Someone else's stack has the name that pull request 8 would use.
    sandbox.create_stack(&stack(8), APP, &[]);
    open(8, json!({"note": "8"}));
    let refusal = step(&pipeline.wait_for_run(3, "failed"), "preview.sandbox.app")["message"].to_string();
    assert!(refusal.contains("pull request 8 did not create it"), "{refusal}");
    let rewritten = pipeline.project.read("towpath.yml").replace("triggers: [release]", "triggers: [release, review]");
    open(9, json!({"towpath.yml": rewritten}));
    assert_eq!(pipeline.wait_for_run(4, "failed")["steps"], json!([]));

    let (roles, bucket) = (pipeline.roles(), rig::installed("Bucket"));
    let commands = format!("arn:aws:iam::{}:role/{}", home.account, text(&roles["PullRequestCommandsRoleName"]));
    let (own, in_sandbox) = (text(&roles["PullRequestRoleArn"]), text(&outputs[0]["PullRequestEnvironmentRoleArn"]));
    let object = |key: &str| json!({"Bucket": bucket, "Key": key});
    let assumed = |role: &Value| json!({"RoleArn": role, "RoleSessionName": "test"});
    let released = keys(&home, &bucket, &format!("pipelines/{name}/"));
    assert!(["/sources/", "/runs/1/"].iter().all(|part| released.iter().any(|key| key.contains(part))));
    assert!(!released.iter().any(|key| key.contains("/runs/2/")), "{released:?}");
    for role in [&own, &commands] {
        for key in released.iter().chain(&keys(&home, &bucket, &format!("staging/{name}/out/"))) {
            assert!(!may(&home, role, "s3", "GetObject", object(key)), "{role} {key}");
        }
        assert!(!may(&home, role, "s3", "PutObject", object(&format!("staging/{name}/out/1/x"))));
        for id in [&json!(token), &secret["ARN"]] {
            assert!(!may(&home, role, "secretsmanager", "GetSecretValue", json!({"SecretId": id})), "{id}");
        }
        for other in [&roles["PipelineRoleArn"], &outputs[0]["EnvironmentRoleArn"], &outputs[1]["EnvironmentRoleArn"]] {
            assert!(!may(&home, role, "sts", "AssumeRole", assumed(other)), "{role} {other}");
        }
        let project = names::pipeline_project(name);
        assert!(!may(&home, role, "codebuild", "StartBuild", json!({"projectName": project})));
        let log = json!({"logGroupName": format!("/aws/codebuild/{project}"), "logStreamName": "any"});
        assert!(!may(&home, role, "logs", "GetLogEvents", log));
    }
    assert!(!may(&home, &text(&roles["PipelineRoleArn"]), "sts", "AssumeRole", assumed(&json!(in_sandbox))));
    for (number, is_allowed) in [(7, true), (8, false), (70, false)] {
        let staged = object(&format!("staging/{name}/pull-requests/in/{number}/1/x"));
        assert_eq!(may(&home, &own, "s3", "PutObject", staged), is_allowed);
        let published = json!({"Bucket": name, "Key": format!("pr-{number}/more")});
        assert_eq!(may(&sandbox, &in_sandbox, "s3", "PutObject", published), is_allowed);
    }
    assert!(!may(&sandbox, &in_sandbox, "cloudformation", "DeleteStack", json!({"StackName": stack(8)})));

    // The emulator would delete a bucket that has objects, so it is told to refuse once, as AWS would.
    let data = text(&sandbox.outputs(&stack(7))["Data"]);
    sandbox.aws("s3", "PutObject", json!({"Bucket": data, "Key": "upload"}));
    sandbox
        .control("cloudformation/fail_deletion", json!({"stack": stack(7), "resource": "Data", "reason": "not empty"}));
    set(8, "closed");
    set(7, "closed");
    pipeline.wait_for_run(5, "succeeded");
    assert!(!has_stack(&sandbox, &stack(7)) && has_stack(&sandbox, &stack(8)));
    assert_eq!(keys(&sandbox, name, ""), ["pr-70/index.html"]);
    assert_eq!(rig::calls("s3", "DeleteObjects", &data).len(), 1);
}
