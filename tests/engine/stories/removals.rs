//! Stories about a run whose commit lacks what an environment holds from another trigger.

use towpath_core::task::Fault;
use towpath_core::time::Span;
use towpath_engine::api::{Caller, Verdict};
use towpath_engine::ports::Wake;
use towpath_tests::world::World;

use super::turns::{hotfix, tag, with_triggers};

const ASKS: &str = "waiting: Approval";

/// Returns a world in which run 1 is a push and run 2 has deployed a hotfix that is not merged.
fn after_hotfix() -> World {
    let world = with_triggers(
        "build: {ALL, steps: [run: ok]}, prod: {ALL, each: [eu, us], steps: [{name: a, run: ok}, {name: b, needs: [], run: ok}]}",
    );
    world.push_change("first");
    world.expect(hotfix(&world, "a"), "succeeded", &[]);
    world
}

#[test]
fn a_push_after_an_unmerged_hotfix_asks_once_for_the_stage_and_names_the_commits() {
    let world = after_hotfix();
    let messages = world.fake().messages.len();
    let run = world.push("second");
    world.expect(run, "waiting", &[("build.run", "succeeded"), ("prod.eu.a", ASKS), ("prod.us.a", ASKS)]);
    let message = world.step(run, "prod.eu.a").message;
    assert!(message.contains("removes 1 commit that run 2 of hotfix (hotfix/a) deployed") && message.contains("a fix"));
    assert_eq!(world.fake().messages[messages..].iter().filter(|it| it.message.contains("a fix")).count(), 1);

    world.approve(run, "prod");
    world.expect(run, "succeeded", &[]);
    assert_eq!(world.step(run, "prod.eu.a").attempt, 1);
    world.expect(world.push("third"), "succeeded", &[]);
}

#[test]
fn a_request_blocks_nobody_and_the_merge_supersedes_it_without_asking() {
    let world = after_hotfix();
    let asking = world.push("second");
    world.expect(hotfix(&world, "a"), "succeeded", &[]);
    let parents = [world.head(), world.fake().refs["refs/heads/hotfix/a"].clone()];
    let merge = world.fake().commit_on(&parents, "merge", &world.files);
    world.fake().head = Some(merge);
    world.expect(world.poll()[0], "succeeded", &[]);
    world.expect(asking, "superseded", &[]);
}

#[test]
fn an_approval_does_not_cover_what_was_deployed_after_the_request() {
    let world = after_hotfix();
    let run = world.push("second");
    hotfix(&world, "a");
    world.approve(run, "prod");
    assert!(world.step(run, "prod.eu.a").message.contains("removes 2 commits that run 4"));
    assert_eq!(world.runs_of("prod.eu.a"), [1, 2, 4]);
}

#[test]
fn a_rejection_fails_the_lane_and_a_retry_asks_again() {
    let world = after_hotfix();
    let run = hotfix(&world, "b");
    world.decide(Caller::Local("someone@example.com".into()), run, Some("prod"), Verdict::Reject).unwrap();
    world.expect(run, "failed", &[("prod.eu.a", "failed: Rejected"), ("prod.eu.b", "skipped: UpstreamFailed")]);
    world.retry(run, None).unwrap();
    world.expect(run, "waiting", &[("prod.eu.a", ASKS)]);
    ["prod.eu.a", "prod.us.a"].into_iter().for_each(|step| world.approve(run, step));
    world.expect(run, "succeeded", &[]);
}

#[test]
fn a_tag_on_an_old_commit_asks_the_runs_approvers_about_what_another_stage_deployed_before_there_were_tags() {
    let world = with_triggers(
        "ask: {triggers: [release], steps: [approval: {approvers: [ann@example.com]}]}, \
         prod: {each: [eu], steps: [run: ok]}, ship: {triggers: [release], each: [eu, us], steps: [run: ok]}",
    );
    world.push("first");
    let old = world.head();
    world.push("second");
    world.fake().tag("v1", &old);
    let run = world.poll()[0];
    world.click(run, "ann@example.com");
    world.expect(run, "waiting", &[("ship.eu.run", ASKS), ("ship.us.run", "succeeded")]);
    let page = world.page(&world.link(run, "ann@example.com"));
    assert_eq!(Vec::from_iter(page.lanes[0].removed.iter().map(|commit| commit.subject.as_str())), ["second"]);
    world.click(run, "ann@example.com");
    world.expect(run, "succeeded", &[]);
}

#[test]
fn a_run_is_judged_when_it_enters_the_lane() {
    let world = with_triggers("prod: {ALL, steps: [run: slow]}");
    world.push("first");
    hotfix(&world, "a");
    tag(&world, "v1");
    world.finish(1, "prod.run");
    world.finish(2, "prod.run");
    world.expect(3, "waiting", &[("prod.run", ASKS)]);
}

#[test]
fn a_source_that_cannot_be_read_holds_the_lane_and_the_sweep_recovers_a_lost_comparison() {
    let world = with_triggers("build: {ALL, steps: [run: slow]}, prod: {ALL, steps: [run: ok]}");
    world.finish(world.push("first"), "build.run");
    let run = tag(&world, "v1");
    world.finish(run, "build.run");
    let run = world.push("second");
    world.fake().source_fault = Some(Fault::unreachable("the host is down"));
    world.finish(run, "build.run");
    world.advance(Span::minutes(10));
    world.expect(run, "waiting", &[("prod.run", "waiting: Comparing")]);
    assert!(world.step(run, "prod.run").message.contains("the host is down"));

    world.fake().source_fault = None;
    world.fake().timers.retain(|timer| !matches!(timer.wake, Wake::Compare { .. }));
    world.sweep();
    world.expect(run, "succeeded", &[]);
}

#[test]
fn a_commit_that_no_longer_exists_asks_even_under_auto_approve() {
    let world = after_hotfix();
    world.fake().revisions[1].commit.revision = "collected".into();
    let head = world.head();
    world.release(|release| {
        (release.auto_approve, release.spec.sources.primary.commit.revision) = (true, head);
    });
    world.expect(3, "waiting", &[("prod.eu.a", ASKS)]);
    assert!(world.step(3, "prod.eu.a").message.contains("cannot be compared"));
}

#[test]
fn a_rollback_does_not_ask_and_the_environment_then_holds_what_it_restored() {
    let world = after_hotfix();
    let back = world.roll_back("prod", None).unwrap().runs.remove(0);
    world.expect(back.run, "succeeded", &[]);
    world.unfreeze(Some("prod")).unwrap();
    world.expect(world.push_change("second"), "succeeded", &[]);
}
