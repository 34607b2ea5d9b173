use towpath_core::state::{Cause, ErrorReason};
use towpath_core::task::Fault;
use towpath_engine::api::{ApiError, Caller};
use towpath_engine::ports::Wake;

use crate::world::World;

const PIPELINE: &str = "stages: {a: {steps: [{run: ok}]}}";

fn event(world: &World) {
    world.wake(Wake::Source { pipeline: world.name.clone() });
}

#[test]
fn a_repeated_event_releases_nothing_and_a_start_by_hand_always_does() {
    let world = World::new(PIPELINE);
    world.push("first");
    event(&world);
    world.sweep();
    assert_eq!(world.runs_of("a.run"), [1]);
    assert_eq!(world.request(world.api().start(&world.name, None)), Ok(2));
    event(&world);
    assert_eq!(world.runs_of("a.run"), [1, 2]);
    let (pushed, started) = (world.status(1).summary, world.status(2).summary);
    assert_eq!((started.cause, started.revision), (Cause::Manual, pushed.revision));
}

#[test]
fn the_sweep_finds_a_push_whose_event_was_lost_and_close_pushes_share_a_run() {
    let world = World::new(PIPELINE);
    world.fake().commit("first", &world.files);
    let head = world.fake().commit("second", &world.files);
    world.sweep();
    assert_eq!((world.runs_of("a.run"), world.status(1).summary.revision), (vec![1], head));
}

#[test]
fn a_broken_pipeline_file_makes_a_failed_run_that_tells_people_and_the_next_commit_repairs_it() {
    let mut world = World::new("stages: {a: {steps: [{run: ok, retrys: 2}]}}");
    world.register(|it| it.notify = vec!["team@example.com".into()]);
    world.fake().commit("typo", &world.files);
    event(&world);
    world.expect(1, "failed", &[]);
    let message = world.status(1).summary.message;
    assert!(message.starts_with("towpath.yml:3:") && message.contains("retries"), "{message}");
    assert!(world.mail("team@example.com")[0].message.contains(&message));
    world.edit_pipeline(PIPELINE).push("repair");
    world.expect(2, "succeeded", &[]);
    assert_eq!(world.fake().attended, [2].into());
}

#[test]
fn a_source_that_cannot_be_read_is_reported_once_and_read_again_by_the_sweep() {
    let world = World::new(PIPELINE);
    world.push("first");
    world.fake().messages.clear();
    world.fake().source_fault = Some(Fault::error(ErrorReason::AccessDenied, "codecommit:GetBranch is denied"));
    world.fake().commit("second", &world.files);
    event(&world);
    world.sweep();
    assert_eq!(world.fake().messages.len(), 1);
    assert!(world.status(1).warnings[0].ends_with("codecommit:GetBranch is denied"));
    world.fake().source_fault = None;
    world.sweep();
    assert_eq!((world.runs_of("a.run"), world.status(2).warnings), (vec![1, 2], vec![]));
}

#[test]
fn a_deleted_branch_an_unknown_revision_and_a_stranger_start_nothing() {
    let world = World::new(PIPELINE);
    world.push("first");
    let stranger = world.engine.api(Caller::Iam("arn:aws:iam::111111111111:user/guest".into()));
    assert!(matches!(world.request(stranger.start(&world.name, None)), Err(ApiError::Forbidden(_))));
    assert!(matches!(world.request(world.api().start(&world.name, Some("feed"))), Err(ApiError::NotFound(_))));
    world.fake().head = None;
    event(&world);
    assert_eq!(world.runs_of("a.run"), [1]);
}

#[test]
fn every_change_of_a_run_or_step_is_published_under_an_id_of_its_own() {
    let world = World::new(PIPELINE);
    world.push("first");
    let events = world.fake().events.clone();
    let changes: Vec<_> = events.iter().map(|event| (event.step.as_deref(), event.state.as_str())).collect();
    assert_eq!(
        changes,
        [(None, "running"), (Some("a.run"), "running"), (Some("a.run"), "succeeded"), (None, "succeeded")]
    );
    assert_eq!(events.iter().map(|event| &event.id).collect::<std::collections::BTreeSet<_>>().len(), 4);
}

#[test]
fn a_source_that_is_repaired_is_no_longer_warned_of_though_nothing_was_pushed() {
    let world = World::new(PIPELINE);
    world.push("first");
    world.fake().source_fault = Some(Fault::error(ErrorReason::AccessDenied, "denied"));
    world.sweep();
    world.fake().source_fault = None;
    world.sweep();
    assert_eq!(world.status(1).warnings, [""; 0]);
}

#[test]
fn a_run_keeps_its_files_warnings_and_one_short_line_of_its_commits_subject_and_author() {
    let world = World::new(PIPELINE);
    world.release(|release| {
        release.warnings.push("a script has CRLF".into());
        release.commit.subject = "words\n".repeat(100_000);
        release.commit.author = "name\n".repeat(100_000);
    });
    let status = world.status(1);
    assert_eq!(status.warnings, ["a script has CRLF"]);
    assert!(status.summary.subject.len() < 300 && !status.summary.subject.contains('\n'));
}
