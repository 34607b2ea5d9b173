//! Stories about which heads of a pull request get runs, and what those runs may do.

use towpath_core::state::WaitReason;
use towpath_core::task::Fault;
use towpath_engine::api::{AllowCommit, Caller};
use towpath_tests::world::{OPERATOR, World};

use super::triggers::{start, values};

pub const PREVIEWS: &str = r#"
    triggers: {review: {pull-request: main}}
    environments: {sandbox: {preview: true}, live: {}}
    stages:
      build: {triggers: [push, review], steps: [run: ok]}
      preview:
        triggers: [review]
        each: [sandbox]
        steps:
          - {name: data, cloudformation: {stack: "data-${{ pull-request.number }}", template: app.yml}}
          - {name: app, cloudformation: {stack: "app-${{ pull-request.number }}", template: app.yml}}
          - {name: smoke, run: ok}
        teardown: [{name: drop, run: ok}]
      prod:
        each: [live]
        steps: [{name: app, env: {KEY: {secret: live/key}}, run: ok}]"#;

/// Returns a world whose branch has had run 1.
pub fn world_with(pipeline: &str) -> World {
    let mut world = World::new(pipeline);
    world.edit("app.yml", "Resources: {}");
    world.register(|it| it.triggers.pull_requests = Some(Default::default()));
    assert_eq!(world.push_main(), [1]);
    world
}

pub fn slow_smoke() -> String {
    PREVIEWS.replace("smoke, run: ok", "smoke, run: slow")
}

#[test]
fn each_head_gets_one_run_and_cancels_the_older_one() {
    let world = world_with(&slow_smoke());
    assert_eq!([world.push_pull_request(7), world.poll(), world.push_pull_request(7)], [vec![2], vec![], vec![3]]);
    world.expect(2, "cancelled", &[]);
    assert!(world.status(2).summary.message.contains("the newer commit"));
    world.finish(3, "preview.sandbox.smoke");
    world.expect(3, "succeeded", &[]);
    assert_eq!(values(&world, "build.run", "TOWPATH_PULL_REQUEST"), ["", "7", "7"]);
    assert_eq!(world.runs_of("prod.live.app"), [1]);
}

#[test]
fn a_force_push_back_to_an_earlier_head_runs_it_again() {
    let world = world_with(PREVIEWS);
    world.push_pull_request(7);
    let first = world.fake().pulls[&7].clone();
    world.push_pull_request(7);
    world.fake().pulls.insert(7, first);
    assert_eq!(world.poll(), [4]);
}

#[test]
fn twenty_pull_requests_at_once_touch_neither_each_other_nor_the_branch() {
    let world =
        world_with(&slow_smoke().replace("triggers: [review]\n", "triggers: [review]\n        max-parallel: 1\n"));
    world.freeze(None);
    world.fake().service.changes.extend((1..=20).map(|number| (format!("app-{number}"), "new".to_owned())));
    (1..=20).for_each(|number| drop(world.fake().commit_to_pull_request(number, &world.files)));
    assert_eq!(world.poll().len(), 20);
    let running = world.operations("preview.sandbox.smoke");
    assert!(running.len() == 20 && running.iter().all(|it| it.end.is_none()));
    let stacks = world.operations("preview.sandbox.app").into_iter().map(|it| it.task);
    assert_eq!(stacks.filter(|it| it.settings["stack"] == format!("app-{}", it.pull_request.unwrap())).count(), 20);
    world.unfreeze(None).unwrap();
    world.expect(world.push_main()[0], "succeeded", &[]);
    world.close_pull_request(1);
    for operation in running.iter().filter(|it| it.task.pull_request != Some(1)) {
        world.finish(operation.task.run.number, "preview.sandbox.smoke");
        world.expect(operation.task.run.number, "succeeded", &[]);
    }
    assert_eq!(super::teardowns::deleted(&world), ["app-1", "data-1"]);
}

#[test]
fn only_the_branches_and_events_that_a_trigger_names_get_runs() {
    let world = world_with(&PREVIEWS.replace("pull-request: main", "pull-request: main, events: [opened]"));
    world.fake().commit_to_pull_request(7, &world.files);
    world.fake().pulls.get_mut(&7).unwrap().base = "next".into();
    assert_eq!((world.poll(), world.pull_requests()), (vec![], vec![]));
    world.fake().pulls.get_mut(&7).unwrap().base = "main".into();
    assert_eq!([world.poll(), world.push_pull_request(7)], [vec![2], vec![]]);
}

#[test]
fn a_pull_request_that_rewrites_the_file_is_refused() {
    let rewrites = [
        ("      prod:\n", "      prod:\n        triggers: [push, review]\n"),
        ("each: [sandbox]", "each: [live]"),
        ("smoke, run: ok", "smoke, env: {KEY: {secret: live/key}}, run: ok"),
        ("app-${{ pull-request.number }}", "app-live"),
        ("app-${{ pull-request.number }}", "app-${{ pull-request.number }}2"),
    ];
    for (old, new) in rewrites {
        for live in ["live: {}", "live: {preview: true}"] {
            let mut world = world_with(PREVIEWS);
            let run =
                world.edit_pipeline(&PREVIEWS.replace(old, new).replace("live: {}", live)).push_pull_request(1)[0];
            let status = world.status(run);
            assert!(status.steps.is_empty() && status.summary.message.contains("towpath.yml:"), "{new}: {status:?}");
            world.expect(run, "failed", &[]);
        }
    }
}

#[test]
fn a_fork_waits_until_an_operator_allows_that_very_commit_and_a_new_push_waits_again() {
    let world = world_with(PREVIEWS);
    let allow = |caller: &str, revision: &str| {
        let request = AllowCommit { pipeline: world.name.clone(), pull_request: 7, revision: revision.into() };
        world.request(world.engine.api(Caller::Iam(caller.into())).call(request)).map_err(|error| error.to_string())
    };
    let by_hand = || start(&world, |it| (it.trigger, it.pull_request) = (Some("review".into()), Some(7)));
    let first = world.fake().commit_to_pull_request(7, &world.files);
    world.fake().pulls.get_mut(&7).unwrap().is_fork = true;
    assert_eq!(world.poll(), [0; 0]);
    assert!(by_hand().unwrap_err().contains(&format!("towpath allow 7 --revision {first}")));
    assert!(allow("arn:aws:iam::111111111111:role/Stranger", &first).is_err());
    assert!(allow(OPERATOR, &first[..4]).unwrap_err().contains("at least 12"));
    allow(OPERATOR, &first).unwrap();
    assert_eq!((world.runs_of("build.run"), by_hand()), (vec![1, 2], Ok(3)));

    assert_eq!(world.push_pull_request(7), [0; 0]);
    assert!(allow(OPERATOR, &first).unwrap_err().contains("not the commit that you named"));
    // The author pushes again after the operator has read the second commit, and before towpath has seen the third.
    let second = world.fake().pulls[&7].head.clone();
    world.fake().commit_to_pull_request(7, &world.files);
    allow(OPERATOR, &second).unwrap();
    assert_eq!(world.runs_of("build.run"), [1, 2, 3]);
    assert!(
        world.audit(Default::default()).iter().any(|entry| entry.summary() == "approved pull request 7, from a fork")
    );
}

#[test]
fn a_host_that_does_not_list_pull_requests_stops_no_push_and_closes_nothing() {
    let world = world_with(PREVIEWS);
    world.push_pull_request(7);
    world.fake().unlisted_pulls.insert(7);
    assert_eq!(world.poll(), [0; 0]);
    world.fake().pulls_fault = Some(Fault::needs_repair("the token cannot read pull requests"));
    let run = world.push_main()[0];
    assert!(world.status(run).warnings.join("").contains("the token cannot read pull requests"));
    assert!(world.pull_requests()[0].teardown.is_none());
}

#[test]
fn a_rate_limit_on_pull_requests_delays_neither_a_tag_nor_a_push() {
    let file =
        PREVIEWS.replace("main}}", "main}, release: {tag: 'v*'}}").replace("[push, review]", "[push, review, release]");
    let world = world_with(&file);
    world.fake().pulls_fault = Some(Fault::waiting(WaitReason::Backoff, "the API is limiting requests"));
    assert_eq!(world.push_pull_request(7), [0; 0]);
    world.fake().pulls_fault = None;
    assert_eq!([world.push_tag("v1"), world.push_main()], [[2], [3]]);
    assert!(world.status(3).warnings.join("").contains("pull requests may start no run"));
    world.advance(towpath_core::time::Span::minutes(2));
    world.poll();
    assert_eq!(world.runs_of("preview.sandbox.smoke"), [4]);
    assert!(!world.status(3).warnings.join("").contains("may start no run"));
}

#[test]
fn only_the_current_run_of_an_open_pull_request_can_be_retried() {
    let world = world_with(&slow_smoke());
    let fail = |run: u64| world.fail(run, "preview.sandbox.smoke");
    fail(world.push_pull_request(7)[0]);
    fail(world.push_pull_request(7)[0]);
    assert!(world.retry(2, None).unwrap_err().to_string().contains("has a newer commit"));
    world.retry(3, None).unwrap();
    fail(3);
    world.close_pull_request(7);
    assert!(world.retry(3, None).unwrap_err().to_string().contains("is not open"));
}
