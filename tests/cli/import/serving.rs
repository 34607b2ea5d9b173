//! Serves imported pipelines whose only trigger is a tag or a pull request.

use rusqlite::Connection;
use serde_json::{Value, json};
use towpath_tests::support::{Project, Running, wait_until};

use super::action;

/// Imports a pipeline with these filters, commits the file, and serves it.
fn serve(mut filters: Value) -> (Project, Running) {
    let settings = json!({"FullRepositoryId": "acme/shop", "BranchName": "main"});
    let source = action("Source", "Source", "CodeStarSourceConnection", settings);
    let build = action("Build", "Build", "CodeBuild", json!({"ProjectName": "shop"}));
    filters["sourceActionName"] = json!("Source");
    let triggers = json!([{"providerType": "CodeStarSourceConnection", "gitConfiguration": filters}]);
    let project = Project::empty();
    project.write("old.json", json!({"name": "shop", "stages": [source, build], "triggers": triggers}).to_string());
    project.write("towpath.yml", project.towpath(&["import", "old.json"]).exits(0).stdout);
    project.write("buildspec.yml", "version: 0.2\nphases: {build: {commands: [echo built]}}");
    project.commit("Import the pipeline");
    let server = project.spawn(&["serve", "--listen", "127.0.0.1:0"]);
    server.wait_for_output("Messages to approvers");
    (project, server)
}

/// Waits for the run to succeed, and returns its revision.
fn released(project: &Project, run: u64) -> Value {
    project.wait_for_run(run, "succeeded")["revision"].clone()
}

// Runs are numbered in order, so a run that a plain commit or a repeat made would take the number of the next one.
#[test]
fn an_imported_tag_or_pull_request_runs_once_and_a_plain_commit_runs_nothing() {
    let (project, _server) = serve(json!({"push": [{"tags": {"includes": ["v*"], "excludes": ["*-rc"]}}]}));
    // The tags that the first poll finds start nothing.
    let state = Connection::open(project.path(".towpath/state.db")).unwrap();
    wait_until("the first poll", || {
        state.query_row("SELECT 1 FROM records WHERE sort = 'refs'", [], |_| Ok(())).is_ok()
    });
    for (run, tag) in [(1, "v1"), (2, "v2")] {
        project.commit("Change something");
        project.git(&["tag", &format!("{tag}-rc")]);
        let tagged = project.commit("Prepare a release");
        project.git(&["tag", tag]);
        assert_eq!(released(&project, run), tagged);
    }

    let (project, _server) = serve(json!({"pullRequest": [{"events": ["OPEN"], "branches": {"includes": ["main"]}}]}));
    for run in [1, 2] {
        project.commit("Change something");
        let head = project.git(&["commit-tree", "HEAD^{tree}", "-p", "HEAD", "-m", "Propose something"]);
        project.git(&["update-ref", &format!("refs/pull/{run}/head"), &head]);
        assert_eq!(released(&project, run), head);
    }
}
