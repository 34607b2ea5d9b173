//! Tests tags, pull requests, inputs and further sources on a repository on this machine.

use serde_json::{Value, json};
use towpath_tests::support::{Project, wait_for, wait_until};

use super::project;
use super::serving::Server;

fn pull_requests(project: &Project) -> Vec<Value> {
    project.towpath(&["pull-requests", "--json"]).exits(0).json().as_array().unwrap().clone()
}

/// Returns the path of the page that a run's preview shows.
fn preview_page(status: &Value) -> std::path::PathBuf {
    status["previews"][0]["url"]
        .as_str()
        .and_then(|url| url.strip_prefix("file://"))
        .unwrap_or_else(|| panic!("{status:#}"))
        .into()
}

#[test]
fn the_previews_example_deploys_the_working_tree_and_tears_it_down() {
    let site = Project::example("previews");
    assert!(!site.towpath(&["check"]).exits(0).stderr.contains("warning"));
    let status = site.towpath(&["run", "--trigger", "review", "--input", "banner=<b> $(x)", "--json"]).exits(0).json();
    let page = preview_page(&status);
    assert!(std::fs::read_to_string(&page).unwrap().contains("<h1>&lt;b> $(x)</h1>"));
    site.towpath(&["teardown", "0"]).exits(0).says("are gone");
    site.towpath(&["logs", "2", "preview.sandbox.drop"]).exits(0).says("drop: ");
    assert!(!page.exists() && pull_requests(&site).is_empty());
    site.towpath(&["teardown", "0"]).exits(1).says("no previews to remove");
}

#[test]
fn the_previews_example_follows_a_pull_request_its_merge_and_a_tag() {
    let site = Project::example("previews");
    site.commit("first");
    (0..50).for_each(|old| drop(site.git(&["tag", &format!("v0.{old}")])));
    let _server = Server::start(&site);
    site.wait_for_run(1, "succeeded");

    let branch = "it's-$(reboot)-\"@all\"";
    site.git(&["switch", "-c", branch]);
    site.write("news.txt", "The ferry runs on Sundays.\n");
    site.commit("Add the `ferry` for @everyone");
    site.git(&["update-ref", "refs/pull/1/head", "HEAD"]);
    let status = site.wait_for_run(2, "succeeded");
    assert_eq!(
        [&status["trigger"], &status["pull_request"], &status["ref"]],
        [&json!("review"), &json!(1), &json!(branch)]
    );
    let page = preview_page(&status);
    let shown = std::fs::read_to_string(&page).unwrap();
    assert!(shown.contains("ferry") && shown.contains(branch), "{shown}");

    site.git(&["update-ref", "-d", "refs/pull/1/head"]);
    assert_eq!(site.wait_for_run(3, "succeeded")["cause"], "teardown");
    wait_until("the pull request to be forgotten", || pull_requests(&site).is_empty());
    assert!(!page.exists());

    site.git(&["switch", "main"]);
    site.git(&["merge", branch]);
    site.wait_for_run(4, "succeeded");
    assert!(!site.path(".towpath/targets/live").exists());
    site.git(&["tag", "-a", "-m", "The first release", "v1.0"]);
    assert_eq!(site.wait_for_run(5, "succeeded")["ref"], "v1.0");
    assert!(site.read(".towpath/targets/live/web/srv/site/index.html").contains("Built from v1.0"));
    assert_eq!(site.towpath(&["runs", "--trigger", "release", "--json"]).exits(0).json().as_array().unwrap().len(), 1);
}

#[test]
fn twenty_pull_requests_run_side_by_side_and_those_closed_while_serve_is_down_leave_nothing() {
    let project = project(
        r#"triggers: {review: {pull-request: main}}
environments: {sandbox: {preview: true}}
stages:
  preview:
    triggers: [review]
    each: [sandbox]
    steps: [{name: up, run: sleep 600}]
    teardown: [{name: down, run: 'echo "down $TOWPATH_PULL_REQUEST"'}]
"#,
    );
    project.commit("first");
    let refs = Vec::from_iter((1..=20).map(|number| format!("refs/pull/{number}/head")));
    refs.iter().for_each(|name| drop(project.git(&["update-ref", name, "HEAD"])));
    let server = Server::start(&project);
    (1..=20).for_each(|run| drop(project.wait_for_step(run, "preview.sandbox.up", "running")));
    server.process.send(rustix::process::Signal::INT);
    server.process.finish();

    refs.iter().for_each(|name| drop(project.git(&["update-ref", "-d", name])));
    let _server = Server::start(&project);
    wait_for("every teardown", || pull_requests(&project).is_empty().then_some(()));
    let runs = project.towpath(&["runs", "--limit", "100", "--json"]).exits(0).json();
    let count = |cause: &str, state: &str| {
        runs.as_array().unwrap().iter().filter(|it| it["cause"] == cause && it["state"] == state).count()
    };
    assert_eq!([count("pull_request", "cancelled"), count("teardown", "succeeded")], [20, 20], "{runs:#}");
}

#[test]
fn a_bad_trigger_or_input_is_refused_before_anything_starts() {
    let project = project(
        "triggers: {release: {tag: v*}}
inputs: {size: {type: choice, of: [small, large], default: small}}
stages: {prod: {triggers: [release], steps: [{env: {SIZE: '${{ inputs.size }}'}, run: 'echo $SIZE $TOWPATH_REF'}]}}",
    );
    let run = |args: &[&str]| project.towpath(&[&["run"], args].concat());
    run(&[]).exits(2).says("choose one of release with --trigger");
    run(&["--trigger", "relase"]).exits(2).says("towpath.yml").says("release");
    run(&["--trigger", "release", "--input", "size=huge"]).exits(2).says("large");
    run(&["--trigger", "release", "--input", "size"]).exits(2).says("NAME=VALUE");
    run(&["--trigger", "release", "--input", "size=small", "--input", "size=large"]).exits(2).says("twice");
    assert!(!project.path(".towpath").exists());
    run(&["--trigger", "release", "--input", "size=large", "--ref", "v9"]).exits(0);
    project.towpath(&["logs", "1", "prod.run"]).exits(0).says("large v9");
}

#[test]
fn a_commit_to_a_further_source_is_released_with_what_it_says_of_itself() {
    let config = Project::empty();
    config.write("limit", "10");
    config.commit("Set a limit");
    let project = project(&format!(
        r#"sources: {{config: {{git: "{}", branch: main}}}}
stages:
  app:
    steps:
      - input: "source:config"
        env: {{WHY: "${{{{ sources.config.message }}}}"}}
        run: echo "$(cat limit) $WHY" >> "$SCRATCH/limits"
"#,
        config.root().display()
    ));
    project.commit("first");
    project.towpath(&["run"]).exits(0);
    let _server = Server::start(&project);
    project.wait_for_run(2, "succeeded");
    config.write("limit", "20");
    let revision = config.commit("Raise it to $(20)");
    assert_eq!(project.wait_for_run(3, "succeeded")["sources"]["config"], revision);
    assert_eq!(project.marks("limits").last().unwrap(), "20 Raise it to $(20)");
}

#[test]
fn a_pull_request_that_reaches_for_production_fails_and_one_that_is_reopened_is_deployed_again() {
    let site = Project::example("previews");
    let reviewed = site.commit("first");
    let _server = Server::start(&site);
    site.wait_for_run(1, "succeeded");
    site.git(&["switch", "-c", "change"]);
    site.write(
        "towpath.yml",
        site.read("towpath.yml")
            .replace("triggers: [release]", "triggers: [release, review]")
            .replace("live: {}", "live: {preview: true}"),
    );
    site.git(&["update-ref", "refs/pull/2/head", &site.commit("Deploy to production")]);
    assert_eq!(site.wait_for_run(2, "failed")["steps"], json!([]));

    for run in [3, 5] {
        site.git(&["update-ref", "refs/pull/2/head", &reviewed]);
        let page = preview_page(&site.wait_for_run(run, "succeeded"));
        assert!(page.exists());
        site.git(&["update-ref", "-d", "refs/pull/2/head"]);
        site.wait_for_run(run + 1, "succeeded");
        assert!(!page.exists());
    }
    assert!(!site.path(".towpath/targets/live").exists());
}

#[test]
fn a_schedule_starts_a_run_under_serve() {
    let project = project(
        "triggers: {often: {schedule: '* * * * *'}}\nstages: {scan: {triggers: [often], steps: [run: 'true']}}",
    );
    project.commit("first");
    let _server = Server::start(&project);
    assert_eq!(project.wait_for_run(1, "succeeded")["cause"], "schedule");
}
