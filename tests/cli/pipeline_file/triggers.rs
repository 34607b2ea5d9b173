//! Tests `check` and `graph` on a file with triggers.

use super::*;

const FILE: &str = "\
triggers: {review: {pull-request: main}, release: {tag: 'v*'}}
stages:
  build: {triggers: [push, review, release], steps: [run: make]}
  preview: {triggers: [review], steps: [run: up], teardown: [{name: down, run: down}]}
  publish: {triggers: [release], steps: [run: publish]}
  repair: {triggers: [], steps: [run: repair]}
";

#[test]
fn check_lists_the_triggers_and_graph_draws_each() {
    let project = pipeline(FILE);
    let expected = "\
towpath.yml: no faults
  push: 1 stage, 1 lane, 1 step
  release: 2 stages, 2 lanes, 2 steps
  review: 2 stages, 2 lanes, 2 steps
  only with `start --only`: 1 stage
";
    assert_eq!(project.towpath(&["check"]).exits(0).stdout, expected);
    let review = project.towpath(&["graph", "--trigger", "review"]).exits(0).stdout;
    assert!(review.contains("teardown of preview\n  - preview.down") && !review.contains("publish"), "{review}");
    project.towpath(&["graph", "--trigger", "relase"]).exits(2).says("did you mean `release`?");
}

#[test]
fn check_reads_the_files_that_any_plan_names() {
    for step in ["run: publish", "name: down, run: down", "run: repair"] {
        let project = pipeline(&FILE.replace(step, "codebuild: {buildspec: gone.yml}"));
        project.towpath(&["check"]).exits(2).says("the source has no file `gone.yml`");
    }
}

#[test]
fn check_does_not_print_the_password_in_a_sources_address() {
    let project = pipeline(&format!("sources: {{config: {{git: 'https://ann:hunter2@example.com/a.git'}}}}\n{FILE}"));
    let output = project.towpath(&["check"]).exits(2).says("towpath.yml:3:");
    assert!(!output.stdout.contains("hunter2") && !output.stderr.contains("hunter2"));
}
