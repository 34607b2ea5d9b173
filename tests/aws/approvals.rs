//! Tests approval links and overlapping commits through the real functions, where requests really race.

use std::thread;

use serde_json::json;
use towpath_tests::support::{state_of, step};

use super::rig::{self, Link, Location, Pipeline, text};

const ASKING: &str = "waiting: Approval";

/// Returns a pipeline that has an approval with these settings, and then a command.
fn gated(prefix: &str, approval: &str) -> Pipeline {
    let steps = format!("[approval: {{{approval}}}, run: \"true\"]");
    let pipeline = Pipeline::new(prefix, &format!("version: 1\nname: @NAME@\nstages: {{prod: {{steps: {steps}}}}}\n"));
    pipeline.register(&[]);
    pipeline
}

/// Returns the runs whose command was started, in order.
fn released(pipeline: &Pipeline) -> Vec<String> {
    let builds = Location::home().builds(&towpath_aws::names::pipeline_project(&pipeline.name));
    let variables =
        builds.into_iter().flat_map(|build| rig::list(build["environment"]["environmentVariables"].clone()));
    variables.filter(|variable| variable["name"] == "TOWPATH_RUN").map(|variable| text(&variable["value"])).collect()
}

/// Returns a pipeline with three runs that all wait for approval, and their links.
fn three_pushes(prefix: &str) -> (Pipeline, Vec<Link>) {
    let approver = rig::reader("approver");
    let pipeline = gated(prefix, &format!("approvers: [{approver}]"));
    for run in 1..=3 {
        let revision = pipeline.push_with_file(json!({"version": run.to_string()}));
        let mail = rig::wait_for_mail(&approver, &revision[..7]);
        assert!(text(&mail["subject"]).contains(&format!("run {run}")), "{mail}");
    }
    (pipeline, Link::all_of(&approver))
}

#[test]
fn approving_only_the_third_push_releases_only_the_third() {
    let (pipeline, links) = three_pushes("third");
    let stale = links[0].form("approve");
    links[2].decide("approve");
    pipeline.wait_for_run(3, "succeeded");
    for (run, link) in [(1, &links[0]), (2, &links[1])] {
        pipeline.wait_for_run(run, "superseded");
        assert!(link.open().body.contains("superseded"));
    }
    assert_eq!(links[0].post(&stale).status, 409);
    assert_eq!(released(&pipeline), ["3"]);

    // The worker has no git client, so the commits of the next approval come from the source function.
    pipeline.push("A fourth change", json!({"version": "4"}));
    let asked = rig::eventually("a question about history", || {
        let invocations = rig::list(rig::control("invocations", json!({"mentions": pipeline.name})));
        invocations
            .into_iter()
            .find(|call| call["reply"].to_string().contains("A fourth change") && call["event"]["history"].is_object())
    });
    assert_eq!(asked["function"], "towpath-source");
}

#[test]
fn approving_the_first_and_then_the_third_releases_both_in_that_order() {
    let (pipeline, links) = three_pushes("both");
    links[0].decide("approve");
    links[2].decide("approve");
    for (run, state) in [(1, "succeeded"), (2, "superseded"), (3, "succeeded")] {
        pipeline.wait_for_run(run, state);
    }
    assert_eq!(released(&pipeline), ["1", "3"]);
}

#[test]
fn twenty_posts_at_once_count_once_toward_a_quorum() {
    let approvers = [rig::reader("first"), rig::reader("second")];
    let pipeline = gated("quorum", &format!("approvers: [{}], quorum: 2", approvers.join(", ")));
    pipeline.push("<script>alert(1)</script>", json!({"towpath.yml": pipeline.project.read("towpath.yml")}));
    let [first, second] = approvers.each_ref().map(|address| Link::wait_for(address));
    let page = first.open().body;
    assert!(page.contains("&lt;script&gt;alert(1)") && !page.contains("<script>alert"), "{page}");

    let form = first.form("approve");
    let mut forged = first.clone();
    let last = forged.0.pop();
    forged.0.push(if last == Some('0') { '1' } else { '0' });
    assert_eq!([forged.open().status, forged.post(&form).status], [404, 404]);

    let mut statuses: Vec<u16> = thread::scope(|scope| {
        let posts: Vec<_> = (0..20).map(|_| scope.spawn(|| first.post(&form).status)).collect();
        posts.into_iter().map(|post| post.join().unwrap()).collect()
    });
    statuses.sort_unstable();
    assert_eq!(statuses, [&[200][..], &[409; 19]].concat());
    assert_eq!(state_of(&pipeline.status(1), "prod.approval"), ASKING);

    second.decide("approve");
    pipeline.wait_for_run(1, "succeeded");
    assert_eq!(released(&pipeline), ["1"]);
}

#[test]
fn an_expired_link_says_so_and_changes_nothing() {
    let approver = rig::reader("late");
    let pipeline = gated("expired", &format!("approvers: [{approver}], expires: 30s"));
    pipeline.push_with_file(json!({}));
    let link = Link::wait_for(&approver);
    assert_eq!(state_of(&pipeline.wait_for_run(1, "failed"), "prod.approval"), "failed: Expired");
    assert!(link.open().body.contains("expired"));
    assert_eq!(link.post("decision=approve&ticket=prod.approval:1").status, 409);
    assert!(released(&pipeline).is_empty());
}

#[test]
fn an_approver_who_has_not_subscribed_is_an_error_until_they_do() {
    let approver = format!("{}@example.com", rig::unique("slow"));
    let pipeline = gated("unconfirmed", &format!("approvers: [{approver}]"));
    pipeline.push_with_file(json!({}));
    let blocked = pipeline.wait_for_step(1, "prod.approval", "error: MissingResource");
    assert!(text(&step(&blocked, "prod.approval")["message"]).contains(&approver), "{blocked:#}");

    rig::control("confirm", json!({"address": approver}));
    Link::wait_for(&approver).decide("approve");
    pipeline.wait_for_run(1, "succeeded");
}

#[test]
fn no_role_is_assumed_in_a_protected_account_until_a_registered_approver_agrees() {
    let (live, guardian, friend) = (Location::fresh("eu-west-1"), rig::reader("guardian"), rig::reader("friend"));
    let file = format!(
        "version: 1\nname: @NAME@\nenvironments: {{live: {{account: '{}', region: eu-west-1}}}}\n\
         stages: {{prod: {{each: [live], steps: [approval: {{approvers: [{friend}]}}, run: \"true\"]}}}}\n",
        live.account
    );
    let pipeline = Pipeline::new("protect", &file);
    pipeline.register(&["--protect", &live.account, "--approvers", &guardian]);
    pipeline.add_environments(std::slice::from_ref(&live));
    pipeline.push_with_file(json!({}));

    Link::wait_for(&friend).decide("approve");
    pipeline.wait_for_step(1, "prod.live.run", ASKING);
    assert_eq!(rig::calls("sts", "AssumeRole", &live.account).len(), 0);

    Link::wait_for(&guardian).decide("approve");
    pipeline.wait_for_run(1, "succeeded");
    assert_ne!(rig::calls("sts", "AssumeRole", &live.account).len(), 0);
}

#[test]
fn one_commit_deploys_while_the_next_waits_and_people_and_programs_hear_which_is_which() {
    let (approver, team) = (rig::reader("approver"), rig::reader("team"));
    let stages =
        format!("{{gate: {{steps: [approval: {{approvers: [{approver}]}}]}}, ship: {{steps: [run: \"true\"]}}}}");
    let pipeline = Pipeline::new("named", &format!("version: 1\nname: @NAME@\nstages: {stages}\n"));
    pipeline.register(&["--notify", &team]);
    let project = json!({"name": towpath_aws::names::pipeline_project(&pipeline.name)});
    rig::control("hold", project.clone());
    let first = pipeline.push("Commit one", json!({"towpath.yml": pipeline.project.read("towpath.yml")}));
    Link::wait_for(&approver).decide("approve");
    pipeline.wait_for_step(1, "ship.run", "waiting: Capacity");

    let second = pipeline.push("Commit two", json!({"version": "2"}));
    let subject = text(&rig::wait_for_mail(&approver, &second[..8])["subject"]);
    assert!(subject.contains("run 2") && subject.contains("Commit two"), "{subject}");
    for (link, revision, commit) in [(0, &first, "Commit one"), (1, &second, "Commit two")] {
        let page = Link::all_of(&approver)[link].open().body;
        assert!(page.contains(&revision[..8]) && page.contains(commit), "{page}");
    }
    rig::control("release", project);
    pipeline.wait_for_run(1, "succeeded");
    assert_eq!(state_of(&pipeline.status(2), "gate.approval"), ASKING);
    assert_eq!(released(&pipeline), ["1"]);

    assert!(text(&rig::wait_for_mail(&team, "succeeded")["subject"]).contains(&first[..8]));
    let published = rig::calls("events", "PutEvents", &pipeline.name);
    let of_first = published.iter().map(|call| call.to_string()).filter(|call| call.contains(&first));
    assert!(of_first.clone().any(|call| call.contains("Step State Change") && call.contains("ship.run")));
    assert!(of_first.clone().any(|call| call.contains("Run State Change") && call.contains("succeeded")));
}

#[test]
fn an_approval_left_open_at_the_end_of_a_lane_does_not_hold_up_the_next_commit() {
    let file = "version: 1\nname: @NAME@\nstages: {test: {steps: [run: \"true\", approval: {}]}}\n";
    let pipeline = Pipeline::started("forgotten", file, json!({}));
    pipeline.wait_for_step(1, "test.approval", ASKING);
    pipeline.push("The next", json!({"version": "2"}));
    pipeline.wait_for_step(2, "test.approval", ASKING);
    pipeline.wait_for_run(1, "superseded");
    assert_eq!(released(&pipeline), ["1", "2"]);
}

#[test]
fn the_commit_that_a_lane_already_has_can_be_released_again_by_link() {
    let approver = rig::reader("approver");
    let pipeline = gated("again", &format!("approvers: [{approver}]"));
    pipeline.push_with_file(json!({}));
    Link::wait_for(&approver).decide("approve");
    pipeline.wait_for_run(1, "succeeded");
    pipeline.towpath(&["start"]).exits(0);
    let status = pipeline.wait_for_step(2, "prod.approval", ASKING);
    assert!(text(&status["headline"]).contains("by an approver's link"), "{status:#}");
    rig::eventually("a second link", || Link::all_of(&approver).into_iter().nth(1)).decide("approve");
    pipeline.wait_for_run(2, "succeeded");
}
