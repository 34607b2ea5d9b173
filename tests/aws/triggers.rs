//! Stories about many pull requests, forks, tags, schedules, inputs and further sources, on the installed functions.

use serde_json::{Value, json};

use super::rig::{self, Location, Pipeline, list, text};

const TEMPLATE: &str = "Parameters: {Value: {Type: String, Default: none}}
Resources: {Setting: {Type: 'AWS::SSM::Parameter', Properties: {Type: String, Value: !Ref Value}}}
Outputs: {Value: {Value: !Ref Value}}";

const PREVIEWS: &str = r#"
version: 1
name: @NAME@
triggers: {review: {pull-request: main}}
environments:
  sandbox: {account: "@SANDBOX@", region: us-east-1, preview: true}
stages:
  preview:
    triggers: [review]
    each: [sandbox]
    steps:
      - name: app
        cloudformation:
          stack: "@NAME@-pr-${{ pull-request.number }}"
          template: app.yml
          parameters: {Value: "${{ pull-request.number }}"}
  live:
    steps: [{name: app, cloudformation: {stack: @NAME@-live, template: app.yml}}]
"#;

fn runs(pipeline: &Pipeline) -> Vec<Value> {
    list(pipeline.towpath(&["runs", "--limit", "100", "--json"]).exits(0).json())
}

fn wait_for_runs(pipeline: &Pipeline, cause: &str, state: &str, count: usize) {
    rig::eventually(&format!("{count} runs of {cause} to be {state}"), || {
        let found = runs(pipeline).into_iter().filter(|run| run["cause"] == cause && run["state"] == state);
        (found.count() == count).then_some(())
    });
}

fn stacks(at: &Location, prefix: &str) -> Vec<Value> {
    let all = list(at.aws("cloudformation", "DescribeStacks", json!({}))["Stacks"].take()).into_iter();
    all.filter(|stack| text(&stack["StackName"]).starts_with(prefix) && stack["StackStatus"] != "DELETE_COMPLETE")
        .collect()
}

/// The repository has no webhook, so only the sweep finds each opening and each close.
#[test]
fn twenty_pull_requests_and_a_fork_keep_apart_and_leave_nothing_although_no_event_arrives() {
    let sandbox = Location::fresh("us-east-1");
    let mut pipeline = Pipeline::new("many", &PREVIEWS.replace("@SANDBOX@", &sandbox.account));
    pipeline.repository = format!("example/{}", pipeline.name);
    pipeline.project.write("app.yml", TEMPLATE);
    let (name, repository) = (&pipeline.name, &pipeline.repository);
    pipeline.push_with_file(json!({"app.yml": TEMPLATE}));
    pipeline.register_source(&["--github", repository]);
    pipeline.add_environments(std::slice::from_ref(&sandbox));
    pipeline.wait_for_run(1, "succeeded");
    let set = |numbers: &[u64], state: &str, is_fork: bool| {
        let pulls = json!({"repository": repository, "numbers": numbers, "branch": "change", "state": state, "is_fork": is_fork});
        rig::control("github_pulls", pulls);
    };
    let commit = |note: &str| {
        text(&rig::control("commit", json!({"repository": repository, "branch": "change", "files": {"note": note}})))
    };
    let followed = || list(pipeline.towpath(&["pull-requests", "--json"]).exits(0).json());
    let (twenty, prefix) = (Vec::from_iter(1..=20), format!("{name}-pr-"));

    // The stack of pull request 20 stays in mid-creation.
    rig::control("hold", json!({"name": format!("{prefix}20")}));
    rig::control("ref", json!({"repository": repository, "ref": "refs/heads/change", "to": "main"}));
    let first = commit("first");
    set(&twenty, "open", false);
    set(&[21], "open", true);
    rig::sweep();
    wait_for_runs(&pipeline, "pull_request", "succeeded", 19);
    for number in 1..=19 {
        assert_eq!(sandbox.outputs(&format!("{prefix}{number}"))["Value"], number.to_string());
    }
    assert_eq!(followed()[20]["state"], "fork_waiting");
    pipeline.towpath(&["allow", "21", "--revision", &first]).exits(0);
    wait_for_runs(&pipeline, "pull_request", "succeeded", 20);

    commit("second");
    set(&[21], "open", true);
    set(&twenty, "closed", false);
    rig::sweep();
    wait_for_runs(&pipeline, "teardown", "succeeded", 19);
    // CloudFormation cannot call off a creation, so the teardown waits for its end.
    assert!(followed().iter().any(|pull| pull["number"] == 20 && pull["state"] == "tearing_down"));
    rig::control("release", json!({"name": format!("{prefix}20")}));
    wait_for_runs(&pipeline, "teardown", "succeeded", 20);
    assert_eq!(stacks(&sandbox, &prefix).len(), 1);
    assert_eq!(followed().last().unwrap()["state"], "fork_waiting");

    set(&[1], "open", false);
    rig::sweep();
    wait_for_runs(&pipeline, "pull_request", "succeeded", 22);
    assert_eq!(stacks(&sandbox, &prefix).len(), 2);
    set(&[1], "closed", false);
    set(&[21], "closed", true);
    rig::sweep();
    rig::eventually("every pull request to be forgotten", || followed().is_empty().then_some(()));
    assert_eq!((stacks(&sandbox, &prefix).len(), runs(&pipeline).len()), (0, 1 + 22 + 22));
    assert_eq!(Location::home().outputs(&format!("{name}-live"))["Value"], "none");
}

const RELEASES: &str = r#"
version: 1
name: @NAME@
triggers:
  release: {tag: "v*"}
  nightly: {schedule: "0 0 29 2 *"}
inputs:
  note: {type: text, default: plain}
sources:
  config: {codecommit: @NAME@-config, branch: main}
stages:
  app:
    triggers: [push, release, nightly]
    steps:
      - input: "source:config"
        cloudformation:
          stack: @NAME@
          template: app.yml
          parameters: {Value: "${{ ref }} ${{ inputs.note }} ${{ sources.config.subject }}"}
"#;

#[test]
fn a_new_tag_a_further_source_an_input_and_a_schedule_each_make_one_run() {
    let pipeline = Pipeline::new("tags", RELEASES);
    let (name, config) = (&pipeline.name, format!("{}-config", pipeline.name));
    let configure = |message: &str| {
        rig::control(
            "commit",
            json!({"repository": config, "message": message, "files": {"app.yml": TEMPLATE, "note": message}}),
        )
    };
    let tag =
        |tag: &str| rig::control("ref", json!({"repository": name, "ref": format!("refs/tags/{tag}"), "to": "main"}));
    let deployed_by = |run: u64| {
        pipeline.wait_for_run(run, "succeeded");
        text(&Location::home().outputs(name)["Value"])
    };
    configure("one");
    pipeline.push_with_file(json!({}));
    (0..50).for_each(|old| drop(tag(&format!("v0.{old}"))));
    pipeline.register(&[]);
    assert_eq!(deployed_by(1), "main plain one");
    tag("v1.0");
    assert_eq!(deployed_by(2), "v1.0 plain one");
    configure("two");
    assert_eq!(deployed_by(3), "main plain two");

    pipeline.towpath(&["start", "--input", "nota=x"]).exits(1).says("note").says("nothing was started");
    pipeline.towpath(&["start", "--trigger", "relase"]).exits(1).says("towpath.yml").says("nothing was started");
    pipeline.towpath(&["start", "--trigger", "release", "--revision", "v1.0", "--input", "note='$(id)' @all"]).exits(0);
    assert_eq!(deployed_by(4), "v1.0 '$(id)' @all two");

    let file = pipeline.project.read("towpath.yml");
    pipeline.push("Run every minute", json!({"towpath.yml": file.replace("0 0 29 2 *", "* * * * *")}));
    assert_eq!(pipeline.wait_for_run(6, "succeeded")["cause"], "schedule");
    // The rig outlives this test, and would go on starting runs.
    pipeline.push("Stop that", json!({"towpath.yml": file}));
    assert_eq!(runs(&pipeline).iter().filter(|run| run["cause"] == "tag").count(), 1);
}
