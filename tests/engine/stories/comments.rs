//! Stories about the one comment that a pipeline keeps on a pull request.

use towpath_core::forge::StatusRef;
use towpath_core::source::{GITHUB, Settings};
use towpath_core::task::Fault;
use towpath_core::time::Span;
use towpath_engine::api::AllowCommit;
use towpath_tests::world::World;
use towpath_tests::world::reports::reporting_source;

const PREVIEWS: &str = r#"
    triggers: {review: {pull-request: main}}
    environments: {sandbox: {preview: true}}
    stages:
      build: {triggers: [push, review], steps: [run: ok]}
      preview:
        triggers: [review]
        each: [sandbox]
        url: ${{ outputs.preview.app.Url }}/${{ pull-request.number }}
        expires: 2d
        steps: [{name: app, run: ok Url=https://example.com}, {name: smoke, run: slow}]
        teardown: [{name: drop, run: slow}]"#;
const LINK: &str = "| `preview.sandbox` | <https://example.com/7> |";

fn world() -> World {
    let world = World::new(PREVIEWS);
    world.register(|it| {
        (it.sources.primary, it.triggers.pull_requests) = (reporting_source(), Some(Default::default()))
    });
    assert_eq!(world.push_main(), [1]);
    world
}

#[track_caller]
fn expect(world: &World, present: &[&str], absent: &[&str]) {
    let comment = world.comment(7);
    assert!(
        present.iter().all(|it| comment.contains(it)) && !absent.iter().any(|it| comment.contains(it)),
        "{comment}"
    );
}

#[test]
fn one_comment_follows_a_pull_request_from_its_first_push_until_its_previews_are_gone() {
    let world = world();
    world.push_pull_request(7);
    expect(&world, &["**Run 2**", "| `build` | succeeded |", "| `preview` | in progress |"], &[]);
    world.fail(2, "preview.sandbox.smoke");
    expect(&world, &["failed in `preview.sandbox`", LINK, "The previews expire at"], &[]);
    world.push_pull_request(7);
    world.finish(3, "preview.sandbox.smoke");
    let head = world.fake().pulls[&7].head.clone();
    expect(&world, &["**Run 3**", &head[..8], "| `preview` | succeeded |", LINK], &["Run 2"]);
    let status = world.fake().reports.statuses.pop().unwrap();
    assert_eq!((status.context, status.revision), (format!("towpath/{}/review", world.name), head));

    let statuses = world.commit_statuses();
    world.close_pull_request(7);
    expect(&world, &["are being removed because the pull request was closed"], &[LINK]);
    world.fail(4, "preview.sandbox.drop");
    expect(&world, &["Run 4 failed at that"], &[LINK]);
    world.advance(Span::minutes(10));
    world.sweep();
    world.finish(5, "preview.sandbox.drop");
    expect(&world, &["**Run 3**", "no preview of it is left"], &[LINK]);
    assert_eq!(world.commit_statuses(), statuses);
    let versions = world.fake().reports.comments.values().next().unwrap().clone();
    assert!(versions.windows(2).all(|pair| pair[0] != pair[1]), "an unchanged text was sent");
}

#[test]
fn a_fork_is_told_what_it_waits_for_and_an_expiry_is_announced() {
    let world = world();
    let head = world.fake().commit_to_pull_request(7, &world.files);
    world.fake().pulls.get_mut(&7).unwrap().is_fork = true;
    world.poll();
    expect(&world, &[&format!("towpath allow 7 --revision {head}")], &["**Run"]);
    world
        .request(world.api().call(AllowCommit { pipeline: world.name.clone(), pull_request: 7, revision: head }))
        .unwrap();
    world.finish(2, "preview.sandbox.smoke");
    expect(&world, &[LINK], &["towpath allow"]);
    world.advance(Span::days(2));
    world.sweep();
    world.finish(3, "preview.sandbox.drop");
    expect(&world, &["were removed because they expired"], &[LINK]);
}

#[test]
fn a_pull_request_that_is_closed_during_an_outage_gets_its_last_state() {
    let world = world();
    world.push_pull_request(7);
    world.fake().reports.fault = Some(Fault::unreachable("the host is down"));
    world.finish(2, "preview.sandbox.smoke");
    world.close_pull_request(7);
    world.finish(3, "preview.sandbox.drop");
    assert_eq!(world.pull_requests(), []);
    world.fake().reports.fault = None;
    world.advance(Span::minutes(5));
    expect(&world, &["| `preview` | succeeded |", "no preview of it is left"], &[LINK]);
}

#[test]
fn a_pull_request_of_an_earlier_source_is_not_reported_to_the_new_one() {
    let world = world();
    world.push_pull_request(7);
    let before = (world.comment(7), world.commit_statuses());
    world.fake().pulls.clear();
    let moved =
        Settings { token_secret: Some("token".into()), ..Settings::new(&GITHUB, "acme/other") }.parse().unwrap();
    world.register(|it| (it.sources.primary, it.triggers.pull_requests) = (moved, Some(Default::default())));
    world.finish(2, "preview.sandbox.smoke");
    world.expect(2, "succeeded", &[]);
    assert_eq!((world.comment(7), world.commit_statuses()), before);
}

#[test]
fn a_status_names_its_branch_unless_that_is_in_a_fork() {
    let world = world();
    let last = || world.fake().reports.statuses.pop().unwrap().reference;
    assert_eq!(last(), Some(StatusRef::Named("main".into())));
    world.push_pull_request(7);
    let branch = world.fake().pulls[&7].branch.clone();
    assert_eq!(last(), Some(StatusRef::Named(branch)));
    let revision = world.fake().commit_to_pull_request(8, &world.files);
    world.fake().pulls.get_mut(&8).unwrap().is_fork = true;
    world.poll();
    world.request(world.api().call(AllowCommit { pipeline: world.name.clone(), pull_request: 8, revision })).unwrap();
    assert_eq!(last(), Some(StatusRef::Fork(8)));
}
