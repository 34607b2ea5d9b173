//! Stories about the commit statuses that runs set, and about a git host that is down, slow or limits requests.

use futures::FutureExt;
use towpath_core::record::{RunSpec, Scope};
use towpath_core::state::{Cause, WaitReason};
use towpath_core::task::{Artifact, Fault};
use towpath_core::time::Span;
use towpath_engine::api::CancelMode;
use towpath_engine::ports::{Query, Wake};
use towpath_tests::stories::retention::OLD;
use towpath_tests::world::World;

const ONE_STEP: &str = "stages: {app: {steps: [run: slow]}}";

fn last_status(world: &World) -> String {
    world.commit_statuses().pop().unwrap()
}

fn warnings(world: &World) -> String {
    world.status(world.last_run()).warnings.join("\n")
}

fn release(world: &World, change: impl FnOnce(&mut RunSpec)) {
    world.release(|release| change(&mut release.spec));
}

fn wake(world: &World) -> Wake {
    Wake::Report { pipeline: world.name.clone() }
}

/// Lets time pass with a sweep every five minutes.
fn wait(world: &World, span: Span) {
    for _ in 0..span.0 / Span::minutes(5).0 {
        world.advance(Span::minutes(5));
        world.sweep();
    }
}

fn records(world: &World, partition: String, prefix: &str) -> usize {
    world.block_on(world.engine.ports().store.list(&Query::first(partition, prefix, 100))).unwrap().len()
}

#[test]
fn a_run_reports_its_start_its_stages_and_its_end_and_no_step() {
    let build = "build: {steps: [{name: a, run: slow}, {name: b, run: slow}]}";
    let world = World::new(&format!("stages: {{{build}, prod: {{steps: [approval: {{}}, run: slow]}}}}")).reporting();
    world.push("first");
    ["build.a", "build.b"].into_iter().for_each(|step| world.finish(1, step));
    world.approve(1, "prod");
    world.fail(1, "prod.run");
    world.retry(1, None).unwrap();
    assert!(last_status(&world).starts_with("Pending"));
    world.expect(1, "running", &[("prod.run", "running")]);
    world.finish(1, "prod.run");
    let expected = [
        "Pending: Run 1 is running (0 of 2 stages ended)",
        "Pending: Run 1 is waiting (1 of 2 stages ended)",
        "Pending: Run 1 is running (1 of 2 stages ended)",
        "Failure: Run 1 failed in prod",
    ];
    assert_eq!(world.commit_statuses()[..4], expected);
    assert_eq!(last_status(&world), "Success: Run 1 succeeded");
    let revision = world.status(1).summary.revision;
    let status = world.fake().reports.statuses[0].clone();
    assert_eq!((status.context, status.revision, status.url), (format!("towpath/{}", world.name), revision, None));
    assert_eq!(records(&world, format!("run#{}#0", world.name), "report#"), 0);
}

#[test]
fn a_pipeline_whose_host_takes_no_reports_stores_and_sends_none() {
    let world = World::new(ONE_STEP);
    world.finish(world.push("first"), "app.run");
    world.wake(wake(&world));
    assert_eq!(world.fake().reports.calls, 0);
    assert_eq!(records(&world, format!("run#{}#0", world.name), "report"), 0);
}

#[test]
fn a_run_that_did_not_do_everything_is_no_plain_success() {
    let mut world = World::new("stages: {a: {steps: [run: ok]}, b: {steps: [run: slow]}}").reporting();
    world.cancel(world.push("first"), CancelMode::Abandon);
    assert_eq!(last_status(&world), "Cancelled: Run 1 was cancelled");
    world.start(&["a"], &[]);
    assert_eq!(last_status(&world), "Success: Run 2 succeeded, for selected steps only");
    assert!(world.fake().reports.statuses.last().unwrap().context.ends_with(" (partial)"));
    world.edit_pipeline("stages: {c: {steps: [{run: ok, if: 'false'}]}, d: {steps: [run: ok]}}").push("second");
    assert_eq!(last_status(&world), "Cancelled: Run 3 is incomplete, because steps were skipped");
    world.edit_pipeline("stages: {secret-111111111111: 7}").push_change("third");
    assert_eq!(last_status(&world), "Failure: Run 4 could not start, because its files are invalid");
}

#[test]
fn rollbacks_teardowns_and_working_trees_set_no_status() {
    let world = World::new("stages: {prod: {steps: [run: ok]}}").reporting();
    world.push_change("first");
    world.push_change("second");
    let calls = world.fake().reports.calls;
    world.roll_back("prod", None).unwrap();
    world.assume_open(7);
    release(&world, |spec| (spec.scope, spec.trigger.cause) = (Scope::of_pull_request(7), Cause::Teardown));
    let key = format!("{}1.zip", Artifact::WORKING_TREE);
    let zip = world.fake().blobs["source.zip"].clone();
    world.fake().blobs.insert(key.clone(), zip);
    release(&world, |spec| spec.sources.primary.archive.key = key);
    assert_eq!(world.kept().len(), 5);
    assert_eq!(world.fake().reports.calls, calls);
}

#[test]
fn an_older_run_of_a_commit_leaves_a_newer_ones_status_and_each_trigger_has_its_own() {
    let world = World::new("stages: {app: {concurrency: parallel, steps: [run: slow]}}").reporting();
    world.push("first");
    world.finish(world.start(&[], &[]), "app.run");
    world.fail(1, "app.run");
    assert_eq!(last_status(&world), "Success: Run 2 succeeded");

    let revision = world.status(1).summary.revision;
    release(&world, |spec| (spec.trigger.name, spec.sources.primary.commit.revision) = ("nightly".into(), revision));
    assert_eq!(world.fake().reports.statuses.last().unwrap().context, format!("towpath/{}/nightly", world.name));
}

#[test]
fn retention_removes_what_is_remembered_of_a_status() {
    let world = World::new("stages: {app: {concurrency: parallel, steps: [run: ok]}}").reporting();
    world.push("first");
    let status = world.fake().reports.statuses[0].clone();
    let partition = towpath_core::record::keys::posted_status(&world.name, &status).key.partition;
    assert_eq!(records(&world, partition.clone(), ""), 1);
    world.advance(OLD);
    (0..3).for_each(|_| _ = world.push_change("later"));
    world.apply_retention();
    assert!(!world.kept().contains(&1));
    assert_eq!(records(&world, partition, ""), 0);
}

#[test]
fn a_host_that_is_down_holds_up_no_release_and_then_gets_only_the_last_state() {
    let world = World::new(ONE_STEP).reporting();
    world.fake().reports.fault = Some(Fault::unreachable("the host is down"));
    for subject in ["first", "second"] {
        let run = world.push(subject);
        world.finish(run, "app.run");
        world.expect(run, "succeeded", &[]);
    }
    wait(&world, Span::hours(6));
    let warning = warnings(&world);
    assert!(
        warning.starts_with("2 reports have not reached the git host") && warning.ends_with("is down"),
        "{warning}"
    );
    assert!(world.fake().reports.calls < 100);

    world.fake().reports.fault = None;
    wait(&world, Span::minutes(20));
    let mut statuses = world.commit_statuses();
    statuses.sort();
    assert_eq!(statuses, ["Success: Run 1 succeeded", "Success: Run 2 succeeded"]);
    assert_eq!(warnings(&world), "");
    assert_eq!(world.fake().timers, []);
}

#[test]
fn a_host_that_limits_requests_is_not_called_before_the_time_that_it_gave() {
    let world = World::new(ONE_STEP).reporting();
    let until = world.fake().now + Span::minutes(42);
    world.fake().source_retry_at = Some(until);
    world.fake().reports.fault = Some(Fault::waiting(WaitReason::Busy, "too many requests"));
    world.finish(world.push("first"), "app.run");
    world.fake().reports.fault = None;
    world.finish(world.push("second"), "app.run");
    wait(&world, Span::minutes(40));
    assert_eq!(world.fake().reports.calls, 1);
    wait(&world, Span::minutes(5));
    assert_eq!(world.commit_statuses(), ["Success: Run 1 succeeded", "Success: Run 2 succeeded"]);
}

#[test]
fn a_report_that_always_fails_blocks_no_other_and_is_given_up() {
    for fault in [Fault::needs_repair("no such commit"), Fault::unreachable("an internal error")] {
        let world = World::new(ONE_STEP).reporting();
        world.push("first");
        let revision = world.status(1).summary.revision;
        world.fake().reports.refused.insert(revision, fault);
        world.finish(1, "app.run");
        wait(&world, Span::hours(2));
        world.finish(world.push("second"), "app.run");
        world.advance(Span::minutes(1));
        assert_eq!(last_status(&world), "Success: Run 2 succeeded");
        assert!(warnings(&world).starts_with("1 report has not reached"));
        world.advance(Span::days(7));
        world.sweep();
        assert_eq!(warnings(&world), "");
    }
}

#[test]
fn the_sweep_sends_a_report_whose_wake_up_was_lost() {
    let world = World::new(ONE_STEP).reporting();
    world.push("first");
    let token = world.end_quietly(1, "app.run", towpath_tests::world::service::End::Success);
    world.block_on(world.engine.operation_changed(&token)).unwrap();
    let poll = world.fake().timers.pop().unwrap().wake;
    world.block_on(world.engine.handle(poll)).unwrap();
    world.expect(1, "succeeded", &[]);
    world.fake().timers.clear();
    assert!(last_status(&world).starts_with("Pending"));
    world.sweep();
    assert_eq!(last_status(&world), "Success: Run 1 succeeded");
}

/// Starts a run during an outage, and returns when its reports are due again.
fn with_due_reports(scope: Scope) -> World {
    let world = World::new(ONE_STEP).reporting();
    world.fake().reports.fault = Some(Fault::unreachable("the host is down"));
    scope.pull_request().into_iter().for_each(|number| world.assume_open(number));
    release(&world, |spec| spec.scope = scope);
    world.fake().timers.retain(|timer| !matches!(timer.wake, Wake::Report { .. }));
    world.advance(Span::minutes(1));
    world.fake().reports.fault = None;
    world
}

#[test]
fn a_slow_sender_is_not_overtaken_and_what_changed_meanwhile_arrives_last() {
    for calls_before in [0, 1] {
        let world = with_due_reports(Scope::of_pull_request(7));
        let (mut slow, calls) = (Box::pin(world.engine.handle(wake(&world))), world.fake().reports.calls);
        world.fake().interleave = true;
        while world.fake().reports.calls <= calls + calls_before {
            assert!(world.block_on(async { (&mut slow).now_or_never() }).is_none());
        }
        world.fake().interleave = false;
        world.finish(1, "app.run");
        assert_eq!(world.fake().reports.calls, calls + calls_before + 1, "a second sender called the host");

        world.block_on(slow).unwrap();
        world.advance(Span::ZERO);
        assert_eq!(last_status(&world), "Success: Run 1 succeeded");
        assert!(world.comment(7).contains("| `app` | succeeded |"), "{}", world.comment(7));
    }
}

#[test]
fn the_reports_of_a_sender_that_died_are_sent_when_its_lease_has_ended() {
    let world = with_due_reports(Scope::DEFAULT);
    world.fake().reports.is_slow = true;
    assert!(world.block_on(async { world.engine.handle(wake(&world)).now_or_never() }).is_none());
    world.fake().reports.is_slow = false;
    world.finish(1, "app.run");
    wait(&world, Span::minutes(20));
    assert_eq!(world.commit_statuses(), ["Success: Run 1 succeeded"]);
}

#[test]
fn a_text_that_returns_after_a_lost_reply_is_sent_again() {
    let world = World::new("stages: {app: {steps: [{name: a, run: slow}, approval: {}, run: slow]}}").reporting();
    world.assume_open(7);
    release(&world, |spec| spec.scope = Scope::of_pull_request(7));
    world.fake().reports.loses_replies = true;
    world.finish(1, "app.a");
    world.advance(Span::minutes(1));
    assert!(last_status(&world).contains("is waiting") && world.comment(7).contains("waiting for approval"));
    world.fake().reports.loses_replies = false;
    world.approve(1, "app");
    world.advance(Span::minutes(2));
    assert!(last_status(&world).contains("is running") && world.comment(7).contains("in progress"));
}
