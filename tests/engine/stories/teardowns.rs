//! Stories about removing the previews of a pull request.

use towpath_core::source::{CodeCommit, SourceSpec};
use towpath_core::state::ErrorReason;
use towpath_core::task::Fault;
use towpath_core::time::Span;
use towpath_engine::api::{TearDown, TeardownProgress};
use towpath_tests::world::World;
use towpath_tests::world::service::End;

use super::pull_requests::{PREVIEWS, slow_smoke, world_with};
use super::triggers::values;

const DROP: &str = "preview.sandbox.drop";

/// Returns the stacks that were deleted, in order.
pub fn deleted(world: &World) -> Vec<String> {
    let state = world.fake();
    let deletions = state.service.operations.iter().filter(|it| it.task.kind == "delete");
    deletions.map(|it| it.task.settings["id"].as_str().unwrap().to_owned()).collect()
}

#[track_caller]
fn expect_nothing_left(world: &World) {
    assert_eq!((world.pull_requests(), world.records_of_pull_requests()), (vec![], vec![]));
    let now = world.fake().now;
    assert!(world.fake().service.operations.iter().all(|it| it.result(now).is_some()));
}

fn tear_down(world: &World, skip_steps: bool) -> TeardownProgress {
    let request = TearDown { pipeline: world.name.clone(), pull_request: 7, skip_steps, only_continue: false };
    world.request(world.api().call(request)).unwrap()
}

#[test]
fn a_close_runs_the_teardown_of_the_last_revision_deployed_and_then_deletes_last_first() {
    let mut world = world_with(PREVIEWS);
    world.push_pull_request(7);
    world.advance(Span::minutes(1));
    world.edit_pipeline(
        &PREVIEWS.replace("name: app, cloudformation: {stack: \"app", "name: app, cloudformation: {stack: \"web"),
    );
    world.push_pull_request(7);
    let deployed = world.fake().pulls[&7].head.clone();
    world.edit_pipeline(&PREVIEWS.replace("steps: [run: ok]", "steps: [run: fail]")).push_pull_request(7);
    world.edit_pipeline("stages: nonsense").push_pull_request(7);

    assert_eq!(world.close_pull_request(7), [6]);
    world.expect(6, "succeeded", &[(DROP, "succeeded")]);
    assert_eq!(values(&world, DROP, "TOWPATH_REVISION"), [deployed]);
    assert_eq!(deleted(&world), ["web-7", "app-7", "data-7"]);
    let kinds = Vec::from_iter(world.fake().service.operations.iter().rev().take(4).map(|it| it.task.kind.clone()));
    assert_eq!(kinds, ["delete", "delete", "delete", "run"]);
    expect_nothing_left(&world);
}

#[test]
fn a_pull_request_that_deployed_nothing_needs_no_teardown_run() {
    let mut world = world_with(PREVIEWS);
    world.edit_pipeline(&PREVIEWS.replace("steps: [run: ok]", "steps: [run: fail]")).push_pull_request(7);
    assert_eq!(world.close_pull_request(7), [0; 0]);
    expect_nothing_left(&world);
}

#[test]
fn a_close_in_mid_deployment_waits_until_the_deployment_has_stopped() {
    let world = world_with(&slow_smoke());
    world.fake().service.stopping_takes = Span::minutes(3);
    world.push_pull_request(7);
    assert_eq!((world.close_pull_request(7), deleted(&world)), (vec![], vec![]));
    world.advance(Span::minutes(10));
    world.expect(2, "cancelled", &[]);
    assert_eq!(deleted(&world), ["app-7", "data-7"]);
    expect_nothing_left(&world);
}

#[test]
fn a_close_is_found_although_every_event_and_timer_is_lost() {
    let world = world_with(&slow_smoke());
    world.push_pull_request(7);
    world.fake().pulls.clear();
    for _ in 0..20 {
        // Only what a sweep wakes is handled. Every wake-up that follows from that is lost.
        world.fake().timers.clear();
        let later = world.fake().now + Span::minutes(5);
        world.fake().now = later;
        world.block_on(world.engine.sweep()).unwrap();
        let swept = std::mem::take(&mut world.fake().timers);
        for timer in swept {
            world.block_on(world.engine.handle(timer.wake)).unwrap();
        }
        let woken = std::mem::take(&mut world.fake().timers).into_iter();
        for timer in woken.filter(|timer| matches!(timer.wake, towpath_engine::ports::Wake::Teardown { .. })) {
            world.block_on(world.engine.handle(timer.wake)).unwrap();
        }
    }
    assert_eq!(deleted(&world), ["app-7", "data-7"]);
    expect_nothing_left(&world);
}

#[test]
fn a_reopened_pull_request_waits_for_its_teardown_and_is_deployed_again_although_nothing_changed() {
    let pipeline = PREVIEWS
        .replace("drop, run: ok", "drop, run: slow")
        .replace("each: [sandbox]", "each: [sandbox]\n        paths: [app.yml]");
    let world = world_with(&pipeline);
    world.push_pull_request(7);
    let pull = world.fake().pulls[&7].clone();
    assert_eq!(world.close_pull_request(7), [3]);
    world.fake().pulls.insert(7, pull);
    assert_eq!(world.poll(), [0; 0]);
    world.finish(3, DROP);
    assert_eq!((world.runs_of("preview.sandbox.smoke"), deleted(&world).len()), (vec![2, 4], 2));

    world.finish(world.close_pull_request(7)[0], DROP);
    assert_eq!(deleted(&world), ["app-7", "data-7", "app-7", "data-7"]);
    expect_nothing_left(&world);
}

#[test]
fn previews_expire_without_a_push_and_the_next_push_brings_them_back() {
    let world = world_with(&PREVIEWS.replace("each: [sandbox]", "each: [sandbox]\n        expires: 2d"));
    let after_days = |days: u64| {
        world.advance(Span::days(days));
        world.poll()
    };
    world.push_pull_request(7);
    assert_eq!([after_days(1), world.push_pull_request(7), after_days(1)], [vec![], vec![3], vec![]]);
    world.fake().source_fault = Some(Fault::needs_repair("the host is gone"));
    assert_eq!([after_days(1), after_days(9)], [vec![4], vec![]]);
    assert_eq!((deleted(&world).len(), world.records_of_pull_requests()), (2, vec![]));
    world.fake().source_fault = None;
    assert_eq!([world.poll(), world.push_pull_request(7)], [vec![], vec![5]]);
}

#[test]
fn a_failed_teardown_shows_and_is_tried_again_without_repeating_what_passed() {
    let world = world_with(PREVIEWS);
    world.push_pull_request(7);
    let (step, fault) =
        ("delete:preview.sandbox.stack-1", Fault::failed(towpath_core::state::FailReason::CommandFailed, "in use"));
    world.fake().service.unprepared.insert(step.into(), fault);
    world.expect(world.close_pull_request(7)[0], "failed", &[(DROP, "succeeded")]);
    assert_eq!(world.pull_requests()[0].teardown.as_ref().unwrap().failed_run, Some(3));
    assert!(world.fake().messages.iter().any(|message| message.run == 3 && message.subject.contains("failed")));
    assert_eq!(world.poll(), [0; 0]);

    world.fake().service.unprepared.clear();
    world.advance(Span::minutes(5));
    assert_eq!(world.poll(), [4]);
    assert_eq!((world.runs_of(DROP), deleted(&world).len()), (vec![3], 2));
    expect_nothing_left(&world);
}

#[test]
fn teardown_steps_that_always_fail_do_not_keep_the_stacks_and_an_operator_can_give_up_on_them() {
    let world = world_with(&PREVIEWS.replace("drop, run: ok", "drop, run: fail"));
    world.push_pull_request(7);
    world.close_pull_request(7);
    for deletions in [0, 0, 2, 2] {
        world.advance(Span::days(1));
        world.poll();
        assert_eq!(deleted(&world).len(), deletions);
    }
    assert_eq!(tear_down(&world, true), TeardownProgress::Done);
    expect_nothing_left(&world);
}

#[test]
fn a_stage_that_a_later_push_renamed_is_torn_down_by_the_revision_that_had_it() {
    let mut world = world_with(PREVIEWS);
    world.push_pull_request(7);
    world.advance(Span::minutes(1));
    world.edit_pipeline(&PREVIEWS.replace("      preview:\n", "      demo:\n")).push_pull_request(7);
    assert_eq!(world.close_pull_request(7), [4, 5]);
    assert_eq!((world.runs_of("demo.sandbox.drop"), world.runs_of(DROP)), (vec![4], vec![5]));
    assert!(deleted(&world).contains(&"data-7".to_owned()));
    expect_nothing_left(&world);
}

#[test]
fn only_the_lanes_that_began_are_torn_down() {
    let second = "      extra:\n        triggers: [review]\n        each: [sandbox]\n        steps: [run: ok]\n        teardown: [{name: drop, run: ok}]\n      prod:\n";
    let world = world_with(&slow_smoke().replace("      prod:\n", second));
    world.end(world.push_pull_request(7)[0], "preview.sandbox.smoke", End::Failure);
    world.expect(world.close_pull_request(7)[0], "succeeded", &[]);
    assert_eq!((world.runs_of(DROP), world.runs_of("extra.sandbox.drop"), deleted(&world).len()), (vec![3], vec![], 2));
    expect_nothing_left(&world);
}

#[test]
fn an_operator_removes_the_previews_of_an_open_pull_request_and_removing_the_trigger_removes_all() {
    let mut world = world_with(PREVIEWS);
    world.push_pull_request(7);
    world.push_pull_request(8);
    assert_eq!(tear_down(&world, false), TeardownProgress::WaitsFor(4));
    assert_eq!((deleted(&world), world.poll()), (vec!["app-7".to_owned(), "data-7".to_owned()], vec![]));
    world.edit_pipeline("stages: {build: {steps: [run: ok]}}").push_main();
    assert_eq!(deleted(&world)[2..], ["app-8", "data-8"]);
    expect_nothing_left(&world);
}

#[test]
fn a_teardown_that_lacks_a_right_goes_on_by_itself_once_it_has_it() {
    let world = world_with(PREVIEWS);
    world.push_pull_request(7);
    let denied = Fault::error(ErrorReason::AccessDenied, "the role may not delete");
    world.fake().service.unprepared.insert("delete:preview.sandbox.stack-2".into(), denied);
    world.expect(world.close_pull_request(7)[0], "error", &[]);
    world.fake().service.unprepared.clear();
    world.advance(Span::minutes(10));
    expect_nothing_left(&world);
}

#[test]
fn following_another_branch_closes_nothing_and_an_unreadable_branch_hides_no_close() {
    let mut world = world_with(PREVIEWS);
    world.push_pull_request(7);
    world.push_pull_request(8);
    let closed = world.fake().pulls.remove(&8).unwrap();
    let follow = |world: &World, branch: &str| {
        let source = SourceSpec::CodeCommit(CodeCommit { repository: "shop".into(), branch: branch.into() });
        world.register(|it| (it.sources.primary, it.triggers.pull_requests) = (source, Some(Default::default())));
    };
    follow(&world, "feature");
    world.edit_pipeline("stages: {build: {steps: [run: ok]}}").push_main();
    assert_eq!(deleted(&world), [""; 0]);

    follow(&world, "main");
    world.fake().pulls.insert(8, closed);
    world.edit_pipeline(PREVIEWS).push_main();
    let head = world.fake().commit("cannot be fetched", &world.files);
    world.fake().unreachable.insert(head);
    world.close_pull_request(8);
    assert_eq!(deleted(&world), ["app-8", "data-8"]);
}

#[test]
fn a_head_that_cannot_be_fetched_keeps_no_previews_and_no_other_pull_request_waiting() {
    let world = world_with(PREVIEWS);
    for number in [7, 8] {
        world.push_pull_request(number);
        let head = world.fake().commit_to_pull_request(number, &world.files);
        world.fake().unreachable.insert(head);
    }
    assert_eq!(world.push_pull_request(9).len(), 1);
    tear_down(&world, false);
    assert_eq!(deleted(&world), ["app-7", "data-7"]);
    world.advance(Span::days(14));
    world.poll();
    assert!(deleted(&world).contains(&"app-8".to_owned()));
}
