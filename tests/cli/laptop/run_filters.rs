//! Tests how the commands and the pages show a run's trigger, inputs and previews, and select runs by trigger.

use super::project;
use super::serving::Server;

const PIPELINE: &str = r#"triggers: {nightly: {schedule: "0 3 29 2 *"}}
inputs: {note: {type: text, default: ""}}
stages:
  app:
    triggers: [push, nightly]
    url: ${{ outputs.app.run.Url }}
    steps: [run: 'echo "Url=https://example.com/<b>" > "$TOWPATH_OUTPUT"']
"#;

#[test]
fn commands_and_pages_show_the_trigger_and_select_by_it() {
    let project = project(PIPELINE);
    project.commit("one");
    let server = Server::start(&project);
    project.wait_for_run(1, "succeeded");
    let started = project.towpath(&["start", "--trigger", "nightly", "--input", "note=<i>\nx", "--wait"]).exits(0);
    let printed = format!("{}{}", started.stdout, started.stderr);
    assert!(
        printed.contains("app is at https://example.com/<b>") && printed.contains("input note: <i> x"),
        "{printed}"
    );

    let json = |words: &[&str]| project.towpath(&[words, &["--json"]].concat()).exits(0).json();
    assert_eq!(json(&["status", "--trigger", "push"])["run"], 1);
    assert_eq!(json(&["runs", "--trigger", "nightly"]).as_array().unwrap().len(), 1);
    let history = json(&["history", "--trigger", "nightly"]);
    assert!(
        history.as_array().unwrap().iter().all(|entry| entry["run"] == 2) && history[0]["inputs"]["note"] == "<i>\nx"
    );
    assert!(project.towpath(&["runs"]).exits(0).stdout.contains("[nightly"));
    assert!(project.towpath(&["status", "--pull-request", "7"]).stderr.contains("no run for pull request 7"));
    project.towpath(&["status", "1", "--trigger", "push"]).exits(2);

    let page = server.page("/pipelines/demo/runs/2");
    assert!(page.contains("href=\"https://example.com/%3Cb%3E\"") && page.contains("&lt;i&gt;"), "{page}");
    for list in ["runs", "audit"] {
        let page = server.page(&format!("/pipelines/demo/{list}?trigger=nightly&pull_request="));
        assert!(page.contains("Run 2") && !page.contains("Run 1") && !page.contains("<i>"), "{page}");
        assert_eq!(server.request("GET", &format!("/pipelines/demo/{list}?pull_request=x"), "").0, 400);
    }
}
