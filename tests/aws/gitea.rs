//! A story about a pull request on a real Gitea, which the installed functions follow by its webhook.

use serde_json::json;
use towpath_tests::support::Gitea;

use super::rig::{self, Location, Pipeline, text};

const FILE: &str = r#"
version: 1
name: @NAME@
triggers: {review: {pull-request: main}}
environments:
  sandbox: {account: "@SANDBOX@", region: us-east-1, preview: true}
stages:
  preview:
    triggers: [review]
    each: [sandbox]
    url: https://${{ outputs.preview.app.Page }}.example.com
    steps: [{name: app, cloudformation: {stack: "@NAME@-pr-${{ pull-request.number }}", template: app.yml}}]
  live:
    steps: [{name: app, cloudformation: {stack: @NAME@-live, template: app.yml}}]
"#;

#[test]
fn a_pull_request_gets_a_preview_a_status_and_one_comment_and_its_merge_is_released() {
    let (gitea, home, sandbox) = (Gitea::start(), Location::home(), Location::fresh("us-east-1"));
    let pipeline = Pipeline::new("gitea", &FILE.replace("@SANDBOX@", &sandbox.account));
    let (name, project, shop) = (&pipeline.name, &pipeline.project, gitea.create_repository("shop", true));
    let push = |page: &str, branch: &str| {
        let setting = json!({"Type": "AWS::SSM::Parameter", "Properties": {"Type": "String", "Value": page}});
        project.write(
            "app.yml",
            json!({"Resources": {"Page": setting}, "Outputs": {"Page": {"Value": page}}}).to_string(),
        );
        let revision = project.commit(page);
        project.git(&["push", "-q", &gitea.push_url(&shop), &format!("HEAD:refs/heads/{branch}")]);
        revision
    };
    let first = push("one", "main");

    let (token, hook) = (format!("{name}-token"), format!("towpath/webhook/{name}"));
    home.aws("secretsmanager", "CreateSecret", json!({"Name": token, "SecretString": gitea.token}));
    home.aws("secretsmanager", "CreateSecret", json!({"Name": hook, "SecretString": "hush"}));
    let options = ["--gitea", &gitea.address(&shop), "--token-secret", &token, "--webhook-secret", &hook, "--json"];
    let webhook = text(&pipeline.register_source(&options).says("pull request synchronized").json()["webhook_url"]);
    assert!(webhook.starts_with(&format!("{}/", rig::url())), "{webhook} is not the rig's own");
    gitea.add_webhook(&shop, &webhook, "hush");
    pipeline.add_environments(std::slice::from_ref(&sandbox));
    let (released, reviewed) = (format!("towpath/{name}"), format!("towpath/{name}/review"));
    pipeline.wait_for_run(1, "succeeded");
    gitea.wait_for_status(&shop, &first, &released, "success");

    let head = push("two", "change");
    let number = gitea.open_pull_request(&shop, "change", "Thank @acme for `$(id)`");
    pipeline.wait_for_run(2, "succeeded");
    gitea.wait_for_status(&shop, &head, &reviewed, "success");
    let comment = gitea.wait_for_the_comment(&shop, number, "https://two.example.com");

    let head = push("three", "change");
    pipeline.wait_for_run(3, "succeeded");
    gitea.wait_for_status(&shop, &head, &reviewed, "success");
    assert_eq!(gitea.wait_for_the_comment(&shop, number, "https://three.example.com")["id"], comment["id"]);
    let (preview, live) = (format!("{name}-pr-{number}"), format!("{name}-live"));
    assert_eq!([&sandbox.outputs(&preview)["Page"], &home.outputs(&live)["Page"]], ["three", "one"]);

    let merged = gitea.merge(&shop, number);
    rig::eventually("the preview to go", || {
        let described = sandbox.try_aws("cloudformation", "DescribeStacks", json!({"StackName": preview}));
        (!described.is_ok_and(|reply| reply["Stacks"][0]["StackStatus"] != "DELETE_COMPLETE")).then_some(())
    });
    gitea.wait_for_status(&shop, &merged, &released, "success");
    assert_eq!(home.outputs(&live)["Page"], "three");
    assert!(!rig::control("invocations", json!({"mentions": name})).to_string().contains(&gitea.token));
}
