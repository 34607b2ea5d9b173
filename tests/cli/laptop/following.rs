//! Tests `towpath serve` on a repository of a real Gitea, and on the refs of a local one.

use std::fs;

use serde_json::Value;
use towpath_tests::support::{Gitea, Project, Running, wait_for, wait_until};

const FILE: &str = r#"
version: 1
name: shop
triggers:
  review: {pull-request: main}
  release: {tag: "v*"}
environments:
  sandbox: {preview: true}
stages:
  preview:
    triggers: [review]
    each: [sandbox]
    url: https://pr-${{ pull-request.number }}.example.com
    steps:
      - run: cp page "$SCRATCH/preview-$TOWPATH_PULL_REQUEST"
    teardown:
      - run: rm "$SCRATCH/preview-$TOWPATH_PULL_REQUEST"
  live:
    triggers: [push, release]
    steps:
      - run: echo "$TOWPATH_TRIGGER $(cat page)" >> "$SCRATCH/live"
"#;

/// A pull request's commands do not inherit `$SCRATCH`, so the file gets that folder's path.
fn checkout() -> Project {
    let project = Project::empty();
    project.write("towpath.yml", FILE.replace("$SCRATCH/", project.scratch("").to_str().unwrap()));
    project
}

fn commit_page(project: &Project, text: &str) -> String {
    project.write("page", text);
    project.commit(text)
}

/// Starts a server that never polls, so that only a webhook or a local change can start a run. Returns what it printed.
fn serve(project: &Project, options: &[&str]) -> (Running, Value) {
    let server = project.spawn(&[&["serve", "--listen", "127.0.0.1:0", "--poll", "1d", "--json"], options].concat());
    let printed = server.wait_for_output("webhook_url");
    let printed = serde_json::Deserializer::from_str(&printed).into_iter().next().unwrap().unwrap();
    (server, printed)
}

#[test]
fn a_pull_request_on_gitea_gets_a_preview_a_status_and_one_comment_and_its_merge_is_released() {
    let (gitea, project) = (Gitea::start(), checkout());
    let shop = gitea.create_repository("shop", true);
    let push = |to: &str| project.git(&["push", "-q", &gitea.push_url(&shop), &format!("HEAD:refs/heads/{to}")]);
    let first = commit_page(&project, "one");
    push("main");

    let address = gitea.address(&shop);
    let options = ["--gitea", &address, "--token-secret", "token", "--webhook-secret", "hook"];
    let refused = project.towpath(&["serve", "--gitea", &address, "--token-secret", &gitea.token]).exits(2);
    assert!(!refused.says("names no secret").stderr.contains(&gitea.token));
    project.write(".towpath/secrets/token", &gitea.token);
    project.write(".towpath/secrets/hook", "hush\n");
    let (server, printed) = serve(&project, &options);
    gitea.add_webhook(&shop, printed["webhook_url"].as_str().unwrap(), "hush");
    gitea.wait_for_status(&shop, &first, "towpath/shop", "success");

    let head = commit_page(&project, "two");
    push("change");
    let number = gitea.open_pull_request(&shop, "change", "Thank @acme for `$(id)`");
    gitea.wait_for_status(&shop, &head, "towpath/shop/review", "success");
    let comment = gitea.wait_for_the_comment(&shop, number, "https://pr-1.example.com");
    assert_eq!(project.marks("preview-1"), ["two"]);

    let head = commit_page(&project, "three");
    push("change");
    gitea.wait_for_status(&shop, &head, "towpath/shop/review", "success");
    assert_eq!(gitea.wait_for_the_comment(&shop, number, &head[..7])["id"], comment["id"]);
    assert_eq!([project.marks("preview-1"), project.marks("live")], [["three"], ["push one"]]);

    let merged = gitea.merge(&shop, number);
    gitea.wait_for_status(&shop, &merged, "towpath/shop", "success");
    wait_until("the preview to go", || !fs::exists(project.scratch("preview-1")).unwrap());
    wait_until("the comment to drop its link", || !gitea.comments(&shop, number)[0].to_string().contains("//pr-1."));
    assert_eq!(project.marks("live"), ["push one", "push three"]);

    // Beside the server, `start` releases the host's head and not the checkout's.
    commit_page(&project, "local");
    assert_eq!(project.towpath(&["start", "--wait", "--json"]).exits(0).json()["revision"], merged);
    assert!(!server.output().contains(&gitea.token));
}

#[test]
fn serve_notices_a_local_tag_and_pull_ref_without_a_poll() {
    let project = checkout();
    commit_page(&project, "one");
    let _server = serve(&project, &[]);
    project.wait_for_run(1, "succeeded");
    project.git(&["tag", "v1"]);
    wait_until("the tag's release", || project.marks("live") == ["push one", "release one"]);
    project.git(&["update-ref", "refs/pull/7/head", "HEAD"]);
    assert_eq!(wait_for("the preview", || project.marks("preview-7").pop()), "one");
    project.git(&["update-ref", "-d", "refs/pull/7/head"]);
    wait_until("the preview to go", || !fs::exists(project.scratch("preview-7")).unwrap());
}
