//! Tests the roles of triggers and pull requests in the printed templates.

use std::path::Path;

use serde_json::Value;
use towpath_core::{definition, yaml};

use super::*;
use crate::sources::token_needs;

const TAG: &str = "${!aws:PrincipalTag/towpath-pull-request}";
const FILE: &str = r#"
version: 1
name: shop
triggers: {review: {pull-request: main}, release: {tag: "v*"}}
environments:
  sandbox: {account: "111111111111", region: eu-west-1, preview: true}
  live: {account: "222222222222", region: eu-west-1}
stages:
  build:
    triggers: [push, review, release]
    steps: [{run: make, env: {NPM: {secret: npm}}}]
  preview:
    triggers: [review]
    each: [sandbox]
    steps:
      - {name: app, cloudformation: {stack: "shop-pr-${{ pull-request.number }}", template: app.yml, role: previewer}}
      - {name: site, s3: {bucket: previews, prefix: "pr-${{ pull-request.number }}", root: site}}
    teardown: [{run: ./drop.sh, env: {DB: {secret: test-db}}}]
  prod:
    triggers: [release]
    each: [live]
    steps:
      - {name: app, cloudformation: {stack: shop-live, template: app.yml, role: deployer}}
      - {run: ./migrate.sh, env: {DB: {secret: live-db}}}
  repair:
    triggers: []
    steps: [{lambda: {function: mend}}]
"#;

/// Returns the pipeline's template and the environments'.
fn templates(file: &str, cdk: &[String]) -> Result<[String; 2], String> {
    let (definition, _) = definition::parse(file.as_bytes()).unwrap();
    let subjects = Subject::all(&definition, "shop", Path::new("/nonexistent"));
    let mut roles = PipelineRoles::of(&subjects, token_needs("git-token"))?;
    roles.let_pull_requests_use_cdk(cdk);
    Ok([roles.template("towpath")?, environments(&subjects, |_| true)?])
}

fn json(template: &str) -> Value {
    yaml::parse(template.as_bytes()).unwrap().root.to_json()
}

/// Returns the text of the resources for pull requests, and that of the others.
fn sides(template: &str) -> [String; 2] {
    let resources = json(template)["Resources"].as_object().unwrap().clone();
    let (own, others): (Vec<_>, Vec<_>) = resources.into_iter().partition(|(id, _)| id.starts_with("PullRequest"));
    [own, others].map(|side| Value::from_iter(side).to_string())
}

#[track_caller]
fn assert_only_in(side: &str, other: &str, parts: &[&str]) {
    for part in parts {
        assert!(side.contains(part) && !other.contains(part), "{part}\n{side}\n{other}");
    }
}

#[test]
fn pull_requests_and_the_other_triggers_each_get_only_what_their_own_plans_need() {
    let [pipeline, environment] = templates(FILE, &[]).unwrap();
    let [own, others] = sides(&pipeline);
    assert_only_in(
        &others,
        &own,
        &["git-token", "pipelines/shop/", "staging/shop/in/", "222222222222", "function:mend"],
    );
    let staged = format!("staging/shop/pull-requests/in/{TAG}/*");
    assert_only_in(
        &own,
        &others,
        &["111111111111", "pull-requests/shop/*/runs/*", "towpath-pipeline-shop_pr", &staged],
    );
    assert!(!own.contains("/keys") && !own.contains("cdk-") && own.contains("secret:npm"));

    let [own, others] = sides(&environment);
    assert_only_in(&others, &own, &["stack/shop-live/", "role/deployer", "live-db"]);
    let stack = format!("stack/shop-pr-{TAG}/*");
    assert_only_in(&own, &others, &[&stack, "role/previewer", "test-db", "s3:DeleteObjectVersion", ":::previews/pr-"]);
    for section in ["Resources", "Outputs"] {
        for (id, entry) in json(&environment)[section].as_object().unwrap() {
            assert_eq!(entry["Condition"] == "HasPreviews", id.starts_with("PullRequest"), "{id}");
        }
    }
    assert!(environment.contains(r#"HasPreviews: !Equals [!Ref "AWS::AccountId", "111111111111"]"#));
}

#[test]
fn the_deployed_grants_of_pull_requests_are_read_back_as_theirs() {
    let [pipeline, _] = templates(FILE, &["111111111111".to_owned()]).unwrap();
    let grants = Grant::all_of(&pipeline).unwrap();
    let assumed = grants.iter().filter(|grant| grant.is_for_pull_requests()).filter_map(Grant::assumed_role);
    let names = Vec::from_iter(assumed.map(|arn| arn.split_once(":iam::").unwrap().1));
    assert_eq!(names, ["111111111111:role/cdk-*", "111111111111:role/towpath-env-shop-eu-west-1_pr"]);
}

#[test]
fn a_file_that_lets_pull_requests_share_what_other_triggers_use_is_refused() {
    let one_account = FILE.replace("222222222222", "111111111111");
    templates(&one_account, &[]).unwrap();
    templates(&FILE.replace("previewer", "deployer"), &[]).unwrap();
    for (from, to, says) in [
        ("previewer", "deployer", "the role `role/deployer`"),
        ("region: eu-west-1", "region: eu-west-1, role: shared", "the role `role/shared`"),
        ("run: make", "run: make, runner: {project: builder}", "the CodeBuild project `project/builder`"),
        ("secret: npm", "secret: git-token", "which the source uses"),
        ("secret: npm", "secret: towpath/webhook/shop", "which the source uses"),
        ("secret: test-db", r#"secret: "live-${{ pull-request.number }}""#, "secret:live-db"),
        (
            "{run: ./drop.sh, env: {DB: {secret: test-db}}}",
            "{lambda: {function: mend}}",
            "the function `function:mend`",
        ),
    ] {
        let refusal = templates(&one_account.replace(from, to), &[]).unwrap_err();
        assert!(refusal.contains(says), "{to}: {refusal}");
    }
}

#[test]
fn a_preview_prefix_inside_the_objects_of_another_trigger_is_refused() {
    let publishing = |settings: &str| {
        let step = format!("{{s3: {{root: site, prune: true, {settings}}}}}");
        templates(&FILE.replace("{lambda: {function: mend}}", &step), &[])
    };
    let refusal = publishing("bucket: previews").unwrap_err();
    assert!(refusal.contains("`previews/*`") && refusal.ends_with("another bucket"), "{refusal}");
    publishing("bucket: previews, prefix: live").unwrap();
    publishing("bucket: site").unwrap();
}

#[test]
fn a_teardown_may_list_and_empty_only_the_buckets_that_the_step_names() {
    let of_pull_requests = |file: &str| {
        let [_, environment] = templates(file, &[]).unwrap();
        let [own, _] = sides(&environment);
        own
    };
    let from_output = r#"resources: [sites-*], s3: {bucket: "${{ outputs.preview.app.Bucket }}""#;
    let own = of_pull_requests(&FILE.replace("s3: {bucket: previews", from_output));
    assert!(own.contains(":s3:::sites-*"), "{own}");
    assert_eq!(own.matches(":s3:::*").count(), of_pull_requests(FILE).matches(":s3:::*").count(), "{own}");
}
