//! Stories about tags, branches, schedules, inputs and further sources.

use towpath_core::plan::EnvValue;
use towpath_core::task::Fault;
use towpath_core::time::{Span, Timestamp};
use towpath_engine::api::{ApiError, StartRequest, StartRun};
use towpath_engine::ports::Wake;
use towpath_tests::world::World;

const TAGS: &str = r#"
    triggers: {release: {tag: ["v*", "!*-rc*"]}, hotfix: {branch: "hotfix/*"}}
    stages:
      build: {triggers: [push, release, hotfix], concurrency: queue, steps: [run: ok]}
      prod: {triggers: [release], concurrency: queue, steps: [run: ok]}"#;

/// Returns the value that each start of a step got for a variable.
pub fn values(world: &World, step: &str, variable: &str) -> Vec<String> {
    let value = |it: &towpath_tests::world::service::Operation| it.task.variables()[variable].inner().clone();
    world.operations(step).iter().map(value).collect()
}

pub fn start(world: &World, change: impl FnOnce(&mut StartRequest)) -> Result<u64, String> {
    let mut request = StartRequest::default();
    change(&mut request);
    let started = world.request(world.api().call(StartRun { pipeline: world.name.clone(), request }));
    started.map_err(|error: ApiError| error.to_string())
}

#[test]
fn a_tag_pushed_with_fifty_old_ones_present_makes_one_run_and_moving_or_deleting_one_makes_none() {
    let world = World::new(TAGS);
    let first = world.fake().commit("first", &world.files);
    (0..50).for_each(|old| world.fake().tag(&format!("v0.{old}"), &first));
    assert_eq!(world.poll(), [1]);
    assert_eq!(world.push_tag("v1.0"), [2]);
    assert_eq!(world.push_main(), [3]);
    for name in ["v1.0", "v0.7", "nightly", "v2.0-rc1"] {
        assert_eq!(world.push_tag(name), [0; 0], "{name}");
    }
    world.fake().refs.remove("refs/tags/v1.0");
    assert_eq!([world.poll(), world.push_tag("v1.0")], [[0; 0]; 2]);
    assert_eq!(world.runs_of("prod.run"), [2]);
    assert_eq!(values(&world, "build.run", "TOWPATH_REF"), ["main", "v1.0", "main"]);
    assert_eq!(values(&world, "build.run", "TOWPATH_TRIGGER"), ["push", "release", "push"]);
}

#[test]
fn old_refs_start_nothing_when_a_trigger_is_added_widened_or_brought_back() {
    let mut world = World::new("stages: {build: {steps: [run: ok]}}");
    let with = |pattern: &str| TAGS.replace(r#"["v*", "!*-rc*"]"#, pattern);
    world.push_main();
    world.push_tag("v1");
    world.push_branch("hotfix/stale");
    assert_eq!(world.edit_pipeline(&with("v*")).push_main(), [2]);
    world.push_tag("app-1");
    assert_eq!(world.edit_pipeline(&with("'*'")).push_main(), [3]);
    world.edit_pipeline("stages: {build: {steps: [run: ok]}}").push_main();
    world.push_tag("v2");
    assert_eq!(world.edit_pipeline(&with("v*")).push_main(), [5]);
    assert_eq!(world.push_tag("v3"), [6]);
}

#[test]
fn many_tags_at_once_are_released_in_the_order_of_their_versions_and_an_unreadable_one_holds_up_no_other() {
    let world = World::new(TAGS);
    world.push_main();
    let (head, names) = (world.head(), Vec::from_iter((1..=25).map(|minor| format!("v1.{minor}"))));
    names.iter().for_each(|name| world.fake().tag(name, &head));
    world.fake().tag("v1.0", "the id of a blob");
    assert_eq!(world.poll().len(), 25);
    assert_eq!(values(&world, "prod.run", "TOWPATH_REF"), names);
    let warnings = || world.block_on(world.api().status(&world.name, None)).unwrap().warnings.join("\n");
    assert!(warnings().contains("refs/tags/v1.0"), "{}", warnings());
    world.fake().refs.remove("refs/tags/v1.0");
    world.poll();
    assert_eq!(warnings(), "");
}

#[test]
fn each_head_of_a_matching_branch_gets_one_run() {
    let world = World::new(&TAGS.replace("hotfix/*", "[hm]*"));
    assert_eq!(world.push_main(), [1]);
    assert_eq!([world.push_branch("hotfix/a"), world.push_branch("feature"), world.poll()], [vec![2], vec![], vec![]]);
    assert_eq!([world.push_branch("hotfix/a"), world.push_main()], [[3], [4]]);
    assert_eq!(values(&world, "build.run", "TOWPATH_TRIGGER"), ["push", "hotfix", "hotfix", "push"]);
    assert_eq!(world.runs_of("prod.run"), [0; 0]);
}

#[test]
fn a_pipeline_whose_stages_all_need_a_tag_gets_no_run_for_a_push() {
    let world = World::new("triggers: {release: {tag: v*}}\nstages: {prod: {triggers: [release], steps: [run: ok]}}");
    assert_eq!([world.push_main(), world.push_main(), world.push_tag("v1")], [vec![], vec![], vec![1]]);
    assert!(start(&world, |_| {}).unwrap_err().contains("one of release with --trigger"));
}

#[test]
fn triggers_are_kept_while_the_file_at_the_head_is_invalid() {
    let mut world = World::new(TAGS);
    world.push_main();
    let good = world.head();
    world.edit_pipeline("stages: nonsense");
    world.expect(world.push_main()[0], "failed", &[]);
    world.fake().tag("v1", &good);
    world.expect(world.poll()[0], "succeeded", &[("prod.run", "succeeded")]);
}

#[test]
fn polls_that_race_give_a_tag_one_run() {
    let world = World::new(TAGS);
    world.push_main();
    let head = world.head();
    ["v1", "v2"].iter().for_each(|name| world.fake().tag(name, &head));
    world.fake().interleave = true;
    let polls = (0..4).map(|_| world.engine.handle(Wake::Source { pipeline: world.name.clone() }));
    world.block_on(futures::future::try_join_all(polls)).unwrap();
    world.poll();
    assert_eq!(values(&world, "prod.run", "TOWPATH_REF"), ["v1", "v2"]);
}

#[test]
fn an_idle_poll_costs_the_same_with_5000_tags() {
    let cost = |tags: usize| {
        let world = World::new(TAGS);
        let head = world.fake().commit("first", &world.files);
        (0..tags).for_each(|old| world.fake().tag(&format!("v0.{old}"), &head));
        world.poll();
        world.push_main();
        (world.fake().traffic, world.fake().trigger_polls) = Default::default();
        world.wake(Wake::Source { pipeline: world.name.clone() });
        let state = world.fake();
        (state.traffic.read, state.traffic.written, state.trigger_polls)
    };
    let (read, written, polls) = cost(5_000);
    assert_eq!(((read, written, polls), written, polls), (cost(0), 0, 1));
}

fn scheduled(cron: &str, from: &str) -> World {
    let world = World::new(&format!(
        "triggers: {{nightly: {{schedule: '{cron}', zone: Europe/Berlin}}}}
stages: {{scan: {{triggers: [nightly], paths: [app], steps: [run: ok]}}}}"
    ));
    let now = world.fake().now;
    world.fake().now = Timestamp::start_of(from, now).unwrap();
    world.push_main();
    world
}

/// Sweeps every five minutes, as an installation does, and returns when the schedule's step started.
fn sweep_for(world: &World, hours: u64) -> Vec<String> {
    for _ in 0..hours * 12 {
        world.advance(Span::minutes(5));
        world.wake(Wake::Source { pipeline: world.name.clone() });
    }
    world.operations("scan.run").iter().map(|it| it.started.to_string()[..16].replace('T', " ")).collect()
}

#[test]
fn a_schedule_makes_one_run_on_each_night_on_which_the_clocks_change() {
    // In Berlin, 02:30 does not exist on 29 March 2026, and happens twice on 25 October.
    let spring = sweep_for(&scheduled("30 2 * * *", "2026-03-28T00:02:00Z"), 52);
    assert_eq!(spring, ["2026-03-28 01:30", "2026-03-29 01:00", "2026-03-30 00:30"]);
    let autumn = sweep_for(&scheduled("30 2 * * *", "2026-10-24T00:02:00Z"), 52);
    assert_eq!(autumn, ["2026-10-24 00:30", "2026-10-25 00:30", "2026-10-26 01:30"]);
}

#[test]
fn a_schedule_makes_one_run_after_a_days_outage() {
    let world = scheduled("0 * * * *", "2026-06-01T00:10:00Z");
    let later = world.fake().now + Span::days(1);
    world.fake().now = later;
    assert_eq!(sweep_for(&world, 1), ["2026-06-02 00:15", "2026-06-02 01:00"]);
}

#[test]
fn a_schedule_waits_out_a_source_that_cannot_be_read() {
    let world = scheduled("0 3 * * *", "2026-06-01T00:10:00Z");
    world.fake().source_fault = Some(Fault::needs_repair("the token has expired"));
    assert_eq!(sweep_for(&world, 2), [""; 0]);
    world.fake().source_fault = None;
    assert_eq!(sweep_for(&world, 1), ["2026-06-01 02:15"]);
}

const INPUTS: &str = r#"
    triggers: {release: {tag: v*}}
    inputs:
      migrate: {type: flag, default: false}
      size: {type: choice, of: [small, large], default: small}
      note: {type: text, default: ""}
    stages:
      app:
        triggers: [push, release]
        steps:
          - {name: deploy, env: {SIZE: "${{ inputs.size }}", NOTE: "${{ inputs.note }}"}, run: ok}
          - {name: migrate, if: "${{ inputs.migrate }}", optional: true, run: ok}
      restore: {triggers: [], needs: [], steps: [run: ok]}"#;

#[test]
fn inputs_have_their_defaults_unless_a_person_gives_them_and_stay_text() {
    let (world, note) = (World::new(INPUTS), "it's \"$(reboot)\" ${{ run }} @all");
    world.push_main();
    let given = [("size", "large"), ("migrate", "true"), ("note", note)];
    start(&world, |it| it.inputs = given.map(|(name, value)| (name.to_owned(), value.to_owned())).into()).unwrap();
    assert_eq!(values(&world, "app.deploy", "SIZE"), ["small", "large"]);
    assert_eq!(world.operations("app.deploy")[1].task.env["NOTE"], EnvValue::Text(note.to_owned()));
    assert_eq!(world.runs_of("app.migrate"), [2]);
}

#[test]
fn a_bad_input_or_trigger_is_refused_before_anything_starts() {
    let world = World::new(INPUTS);
    world.push_main();
    for (name, value, cause) in [("size", "huge", "large"), ("migrate", "maybe", "true"), ("sise", "small", "size")] {
        let refusal = start(&world, |it| it.inputs = [(name.to_owned(), value.to_owned())].into()).unwrap_err();
        assert!(
            refusal.contains(name) && refusal.contains(cause) && refusal.contains("nothing was started"),
            "{refusal}"
        );
    }
    let refusal = start(&world, |it| it.trigger = Some("relase".into())).unwrap_err();
    assert!(refusal.contains("towpath.yml at the branch's head") && refusal.contains("release"), "{refusal}");
    assert!(start(&world, |it| it.trigger = Some("release".into())).unwrap_err().contains("no tag"));
    assert!(start(&world, |it| it.pull_request = Some(1)).unwrap_err().contains("needs --trigger"));
    assert_eq!(world.last_run(), 1);
}

#[test]
fn a_person_releases_a_tag_again_by_its_name_or_its_commit() {
    let world = World::new(INPUTS);
    world.push_main();
    let tagged = world.head();
    world.push_tag("v1");
    world.push_main();
    for revision in ["v1", &tagged] {
        let run =
            start(&world, |it| (it.trigger, it.revision) = (Some("release".into()), Some(revision.into()))).unwrap();
        let status = serde_json::json!(world.status(run));
        assert_eq!([&status["trigger"], &status["ref"], &status["revision"]], ["release", "v1", &tagged]);
    }
}

#[test]
fn a_stage_without_triggers_runs_only_when_it_is_named() {
    let world = World::new(INPUTS);
    world.push_main();
    world.push_tag("v1");
    world.start(&[], &[]);
    let run = world.start(&["restore"], &[]);
    assert_eq!((world.runs_of("restore.run"), world.runs_of("app.deploy")), (vec![run], vec![1, 2, 3]));
}

#[test]
fn a_change_of_any_source_starts_a_run_and_a_retry_keeps_what_was_pinned() {
    let world = World::new(
        r#"sources: {config: {git: "https://git.example.com/acme/config.git", branch: main}}
stages: {app: {steps: [{input: "source:config", env: {AT: "${{ sources.config.revision }}"}, run: slow}]}}"#,
    );
    let change_config = |text: &str| {
        let revision = world.fake().commit_on(&[], text, &[("config".to_owned(), (0o644, text.to_owned()))].into());
        world.fake().further_heads.insert("config".into(), revision.clone());
        revision
    };
    let missing = world.push_main()[0];
    assert!(world.status(missing).summary.message.contains("the source config has no revision"));
    assert_eq!(world.poll(), [0; 0]);

    let first = change_config("first");
    assert_eq!([world.poll(), world.poll()], [vec![2], vec![]]);
    world.fail(2, "app.run");
    let second = change_config("second");
    world.retry(2, None).unwrap();
    world.finish(2, "app.run");
    assert_eq!(world.poll(), [3]);
    assert_eq!(values(&world, "app.run", "AT"), [first.clone(), first, second]);
    let inputs = Vec::from_iter(world.operations("app.run").into_iter().map(|it| it.task.inputs));
    assert!(inputs[0] == inputs[1] && inputs[1] != inputs[2]);
}

#[test]
fn a_tag_that_cannot_be_fetched_keeps_a_later_one_waiting_only_for_a_while() {
    let world = World::new(TAGS);
    world.push_main();
    let broken = world.head();
    world.push_main();
    world.fake().tag("v1", &broken);
    world.fake().unreachable.insert(broken);
    assert_eq!(world.push_tag("v2"), [0; 0]);
    world.advance(Span::minutes(15));
    world.poll();
    assert_eq!(values(&world, "prod.run", "TOWPATH_REF"), ["v2"]);
}

#[test]
fn a_commit_without_a_pipeline_file_runs_under_that_of_the_head_by_an_override() {
    let world = World::new("stages: {app: {steps: [run: ok]}}");
    world.push_main();
    let revision = world.fake().commit_to_branch("old", "from before the pipeline", &Default::default());
    let overrides = [towpath_engine::api::Override::Branch].into();
    let run =
        start(&world, |it| (it.revision, it.overrides, it.reason) = (Some(revision), overrides, Some("why".into())));
    world.expect(run.unwrap(), "succeeded", &[]);
}

#[test]
fn a_tag_or_a_head_that_a_person_starts_first_is_not_released_again_with_the_default_inputs() {
    let world = World::new(INPUTS);
    world.push_main();
    let large = |trigger: &str, revision: Option<&str>| {
        let (trigger, revision) = (Some(trigger.to_owned()), revision.map(str::to_owned));
        let inputs = [("size".to_owned(), "large".to_owned())].into();
        start(&world, |it| (it.trigger, it.revision, it.inputs) = (trigger, revision, inputs)).unwrap();
    };
    let head = world.fake().commit("second", &world.files);
    world.fake().tag("v1", &head);
    large("push", None);
    large("release", Some("v1"));
    assert_eq!(world.poll(), [0; 0]);
    assert_eq!([world.push_main(), world.push_tag("v2")], [[4], [5]]);
    assert_eq!(values(&world, "app.deploy", "SIZE"), ["small", "large", "large", "small", "small"]);
}
