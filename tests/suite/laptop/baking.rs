use rustix::process::Signal;

use super::project;
use crate::support::step;

#[test]
fn a_bake_waits_and_says_that_it_did_not_watch() {
    let project = project("stages: {a: {steps: [bake: {for: 1s, alarms: shop-5xx}, bake: {for: 1s}]}}");
    let status = project.towpath(&["run", "--json"]).exits(0).json();
    assert_eq!(step(&status, "a.bake")["message"], "waited 1s");
    let warnings = status["warnings"].as_array().unwrap();
    assert!(warnings.len() == 1 && warnings[0].to_string().contains("did not watch its alarms (shop-5xx)"), "{status}");
}

#[test]
fn a_bake_keeps_its_end_when_its_process_dies() {
    let project = project("stages: {a: {steps: [bake: {for: 1h}]}}");
    let waiting = || {
        let is_waiting = |status: &_| step(status, "a.bake")["message"].to_string().contains("waits 1h, until");
        step(&project.wait_for_status(1, "the bake to wait", is_waiting), "a.bake").clone()
    };
    let run = project.spawn(&["run"]);
    let before = waiting();
    run.send(Signal::KILL);
    project.wait_for_step(1, "a.bake", "error: Interrupted");
    let resumed = project.spawn(&["resume"]);
    project.wait_for_step(1, "a.bake", "running");
    assert_eq!(waiting(), before);
    project.towpath(&["cancel", "1"]).exits(0);
    resumed.finish().exits(1).says("cancelled");
}
