//! Stories about runs of different triggers that take turns in the same lanes.

use towpath_core::time::Span;
use towpath_engine::api::{ApiError, CancelMode, GetOverview};
use towpath_tests::world::World;

/// Returns a world whose pipeline has tags and hotfix branches, and has had no run. `ALL` in `stages` lists every trigger.
pub fn with_triggers(stages: &str) -> World {
    let triggers = "triggers: {release: {tag: 'v*'}, hotfix: {branch: 'hotfix/*'}}";
    let stages = stages.replace("ALL", "triggers: [push, release, hotfix]");
    World::new(&format!("{triggers}\nenvironments: {{eu: {{}}, us: {{}}}}\nstages: {{{stages}}}"))
}

pub fn tag(world: &World, name: &str) -> u64 {
    world.push_tag(name)[0]
}

pub fn hotfix(world: &World, name: &str) -> u64 {
    world.push_branch(&format!("hotfix/{name}"))[0]
}

#[test]
fn each_trigger_and_each_branch_supersedes_only_its_own_runs() {
    let world = with_triggers("lint: {ALL, steps: [run: slow]}");
    world.push("first");
    assert_eq!([tag(&world, "v1"), hotfix(&world, "a"), hotfix(&world, "b")], [2, 3, 4]);
    assert_eq!([world.push("second"), hotfix(&world, "a"), world.push("third"), tag(&world, "v2")], [5, 6, 7, 8]);
    for run in [1, 8, 6, 4, 7] {
        assert_eq!(world.runs_of("lint.run").last(), Some(&run));
        world.finish(run, "lint.run");
        world.expect(run, "succeeded", &[]);
    }
    [2, 3, 5].into_iter().for_each(|run| world.expect(run, "superseded", &[]));
}

#[test]
fn an_approval_stays_open_while_other_triggers_pass_and_blocks_none_of_them() {
    let world = with_triggers("lint: {ALL, steps: [approval: {}, run: ok]}");
    world.push("first");
    tag(&world, "v1");
    world.approve(world.push("second"), "lint");
    world.expect(1, "superseded", &[]);
    world.expect(2, "waiting", &[("lint.approval", "waiting: Approval")]);
    world.approve(2, "lint");
    assert_eq!(world.runs_of("lint.run"), [3, 2]);
}

#[test]
fn a_queue_keeps_the_order_of_each_trigger_and_waits_for_no_other_triggers_approval() {
    let world = with_triggers(
        "ask: {ALL, concurrency: parallel, steps: [approval: {}]}, lint: {ALL, concurrency: queue, steps: [run: ok]}",
    );
    world.push("first");
    tag(&world, "v1");
    world.approve(tag(&world, "v2"), "ask");
    world.expect(3, "waiting", &[("lint.run", "waiting: Turn")]);
    world.approve(world.push("second"), "ask");
    world.approve(1, "ask");
    world.approve(2, "ask");
    assert_eq!(world.runs_of("lint.run"), [1, 4, 2, 3]);
}

const PLANNED: &str = "steps: [{name: prepare, run: ok}, approval: {}, {name: finish, run: slow}]";

#[test]
fn a_run_that_waits_midway_lends_the_lane_and_begins_it_again_if_another_has_deployed() {
    for keys in ["", "max-parallel: 1,"] {
        let world = with_triggers(&format!("prod: {{ALL, {keys} {PLANNED}}}"));
        world.push("first");
        world.approve(tag(&world, "v1"), "prod");
        world.expect(1, "waiting", &[("prod.approval", "waiting: Approval")]);
        world.approve(1, "prod");
        world.finish(2, "prod.finish");
        assert_eq!((world.runs_of("prod.prepare"), world.runs_of("prod.finish")), (vec![1, 2, 1], vec![2]));

        // This time it keeps the lane for a while, so that a prompt answer counts.
        world.expect(tag(&world, "v2"), "waiting", &[("prod.prepare", "waiting: Turn")]);
        world.advance(Span::minutes(61));
        world.expect(3, "waiting", &[("prod.approval", "waiting: Approval")]);
        world.cancel(3, CancelMode::Stop);
        world.approve(1, "prod");
        world.approve(1, "prod");
        world.finish(1, "prod.finish");
        world.expect(1, "succeeded", &[]);
        assert_eq!(world.first_lane().last_success.unwrap().run, 1);
    }
}

#[test]
fn a_run_that_has_lent_its_lane_is_still_superseded_by_its_own_trigger() {
    let world = with_triggers(&format!("prod: {{ALL, {PLANNED}}}"));
    world.push("first");
    tag(&world, "v1");
    world.push("second");
    world.expect(1, "superseded", &[]);
    world.expect(2, "waiting", &[("prod.approval", "waiting: Approval")]);
}

#[test]
fn a_run_waits_for_the_tests_of_another_trigger_although_it_has_none() {
    let world = with_triggers("prod: {ALL, each: [eu, us], steps: [run: ok]}, smoke: {steps: [run: slow]}");
    world.push("first");
    world.expect(tag(&world, "v1"), "waiting", &[("prod.eu.run", "waiting: Turn")]);
    world.finish(1, "smoke.run");
    [1, 2].into_iter().for_each(|run| world.expect(run, "succeeded", &[]));
}

#[test]
fn two_runs_that_keep_lanes_for_a_self_update_do_not_wait_for_each_other() {
    let ask = "needs: [], steps: [approval: {}, run: ok]";
    let update = "needs: [lint, unit], steps: [{self-update: true, run: ok}]";
    let world = with_triggers(&format!("lint: {{ALL, {ask}}}, unit: {{ALL, {ask}}}, update: {{ALL, {update}}}"));
    world.push("first");
    tag(&world, "v1");
    [(1, "lint"), (2, "unit"), (1, "unit"), (2, "lint")].into_iter().for_each(|(run, stage)| world.approve(run, stage));
    [1, 2].into_iter().for_each(|run| world.expect(run, "succeeded", &[]));
}

#[test]
fn a_lane_is_unchanged_unless_another_trigger_has_deployed_to_its_environment() {
    let stages = "prod: {each: [eu, us], paths: [app], steps: [run: ok]}, \
                  ship: {triggers: [release], each: [eu], steps: [run: ok]}, lint: {triggers: [hotfix], steps: [run: ok]}";
    let world = with_triggers(stages);
    world.push("first");
    hotfix(&world, "a");
    world.expect(world.push("second"), "skipped", &[]);
    tag(&world, "v1");
    world.expect(
        world.push("third"),
        "succeeded",
        &[("prod.eu.run", "succeeded"), ("prod.us.run", "skipped: Unchanged")],
    );
    world.expect(world.push("fourth"), "skipped", &[]);
}

#[test]
fn a_stage_that_only_a_person_starts_leaves_the_others_unchanged() {
    let world = World::new("stages: {app: {paths: [app], steps: [run: ok]}, tidy: {triggers: [], steps: [run: ok]}}");
    world.push("first");
    world.expect(world.start(&["tidy"], &[]), "succeeded", &[]);
    world.expect(world.push("second"), "skipped", &[]);
}

#[test]
fn rollbacks_follow_the_order_of_deployments_and_not_that_of_runs() {
    let world = with_triggers(
        "build: {triggers: [release], steps: [run: slow]}, app: {ALL, on-failure: rollback, steps: [run: slow]}",
    );
    world.finish(world.push_change("first"), "app.run");
    tag(&world, "v1");
    world.finish(world.push_change("second"), "app.run");
    world.finish(2, "build.run");
    world.approve(2, "app");
    world.finish(2, "app.run");

    // The last success is run 2, although run 3 is newer.
    world.fail(world.push_change("third"), "app.run");
    assert_eq!(world.status(5).summary.rollback_to, Some(2));
    world.finish(5, "app.run");
    let back = world.roll_back("app", None).unwrap().runs.remove(0);
    assert_eq!(back.to, 3);
    world.finish(back.run, "app.run");
    assert_eq!(Vec::from_iter(world.first_lane().successes().map(|success| success.run)), [3, 1]);
}

#[test]
fn a_failure_cannot_be_retried_over_another_triggers_release_and_the_advice_names_the_trigger() {
    let world = with_triggers("prod: {ALL, steps: [run: slow]}");
    world.finish(world.push("first"), "prod.run");
    world.fail(tag(&world, "v1"), "prod.run");
    world.finish(world.push("second"), "prod.run");
    let Err(ApiError::Refused(why)) = world.retry(2, None) else { panic!("the retry was not refused") };
    assert!(why.contains("run 3") && why.contains("towpath start --trigger release --revision"), "{why}");
}

#[test]
fn a_lane_that_only_a_tag_has_is_shown_and_can_be_frozen_before_the_first_tag() {
    let stages = "staging: {steps: [run: ok]}, prod: {triggers: [release], steps: [run: ok]}";
    let mut world = with_triggers(stages);
    world.push("first");
    let overview = world.block_on(world.api().call(GetOverview { pipeline: world.name.clone() })).unwrap();
    assert_eq!(Vec::from_iter(overview.lanes.iter().map(|lane| lane.stage.as_str())), ["staging", "prod"]);
    world.freeze(Some("prod"));
    world.expect(tag(&world, "v1"), "waiting", &[("prod.run", "waiting: Frozen")]);

    // A push does not take its new lane for the frozen one under another name.
    let file = world.files["towpath.yml"].1.replace("staging", "dev");
    let run = world.edit("towpath.yml", &file).push("second");
    world.expect(run, "succeeded", &[]);
    world.unfreeze(Some("prod")).unwrap();
    world.expect(2, "succeeded", &[]);
}
