//! Stories about runs of a second scope, and about the inputs and sources in a run's spec.

use towpath_core::record::{PinnedSource, RunSpec, Scope, decode, keys};
use towpath_core::task::Artifact;
use towpath_engine::api::{ApiError, GetOverview};
use towpath_tests::stories::retention::OLD;
use towpath_tests::world::World;

/// Starts a run of the current files in the named scope, and returns its number.
fn release_in(world: &World, scope: &str, change: impl FnOnce(&mut RunSpec)) -> u64 {
    world.release(|release| {
        release.spec.scope = Scope::try_from(scope.to_owned()).unwrap();
        change(&mut release.spec);
    });
    world.kept()[0]
}

fn preview(world: &World) -> u64 {
    release_in(world, "own-7", |_| {})
}

fn spec_of(world: &World, run: u64) -> RunSpec {
    let key = keys::run(&world.id(run)).key;
    let item = world.block_on(world.engine.ports().store.get(&[key])).unwrap().remove(0).unwrap();
    decode(&item.key, item.body.as_bytes()).unwrap()
}

#[test]
fn scopes_share_no_lane_queue_or_slot_and_runs_of_one_scope_still_wait_for_each_other() {
    for keys in ["", "concurrency: queue,", "max-parallel: 1,"] {
        let world = World::new(&format!("stages: {{app: {{{keys} steps: [run: slow]}}}}"));
        world.push("first");
        preview(&world);
        release_in(&world, "own-8", |_| {});
        preview(&world);
        world.push("second");
        assert_eq!(world.runs_of("app.run"), [1, 2, 3], "{keys}");
        world.finish(2, "app.run");
        assert_eq!(world.runs_of("app.run"), [1, 2, 3, 4], "{keys}");
        world.finish(1, "app.run");
        assert_eq!(world.runs_of("app.run"), [1, 2, 3, 4, 5], "{keys}");
    }
}

#[test]
fn a_run_supersedes_only_the_runs_of_its_own_scope() {
    let world = World::new("stages: {app: {steps: [approval: {}, run: ok]}}");
    world.push("first");
    preview(&world);
    world.approve(preview(&world), "app");
    world.expect(2, "superseded", &[]);
    world.expect(1, "waiting", &[("app.approval", "waiting: Approval")]);

    preview(&world);
    world.approve(world.push("second"), "app");
    world.expect(1, "superseded", &[]);
    world.approve(4, "app");
    assert_eq!(world.runs_of("app.run"), [3, 5, 4]);
}

#[test]
fn a_freeze_holds_the_default_scope_only() {
    let mut world = World::new("stages: {prod: {steps: [run: ok]}}");
    world.push("first");
    world.freeze(Some("prod"));
    world.expect(preview(&world), "succeeded", &[]);
    world.expect(world.push("second"), "waiting", &[("prod.run", "waiting: Frozen")]);

    // In the default scope, a new lane would be taken for the frozen one under another name.
    let run = preview(world.edit_pipeline("stages: {preview: {steps: [run: slow]}}"));
    world.expect(run, "running", &[]);
    assert_eq!(world.status(run).freezes, []);
}

#[test]
fn a_lane_is_unchanged_only_from_its_own_scope_whatever_lanes_other_scopes_have() {
    let pipeline = "stages: {app: {paths: [app], steps: [run: ok]}}";
    let mut world = World::new(pipeline);
    preview(&world);
    world.push("first");
    world.expect(preview(&world), "skipped", &[("app.run", "skipped: Unchanged")]);

    // If the default scope had lost the lane and got it back, it would deploy again.
    preview(world.edit_pipeline("stages: {other: {steps: [run: ok]}}"));
    world.edit_pipeline(pipeline).push("second");
    assert_eq!(world.runs_of("app.run"), [1, 2]);
}

#[test]
fn the_current_release_is_the_newest_of_the_default_scope() {
    let mut world = World::new("stages: {prod: {steps: [run: ok]}}");
    world.expect(preview(&world), "succeeded", &[]);
    assert_eq!(world.last_run(), 1);
    world.push("first");
    preview(world.edit_pipeline("stages: {preview: {steps: [run: ok]}}"));

    assert_eq!((world.last_run(), world.kept()), (2, vec![3, 2, 1]));
    let overview = world.block_on(world.api().call(GetOverview { pipeline: world.name.clone() })).unwrap();
    assert_eq!(Vec::from_iter(overview.lanes.iter().map(|lane| lane.stage.as_str())), ["prod"]);
    assert_eq!(Vec::from_iter(overview.runs.iter().map(|run| run.run)), [2]);
}

#[test]
fn a_manual_rollback_sees_only_the_default_scope() {
    let mut world = World::new("stages: {prod: {steps: [run: ok]}}");
    world.push_change("first");
    preview(world.edit("app", "preview"));
    world.push_change("second");
    preview(world.edit_pipeline("stages: {preview: {steps: [run: ok]}}"));

    assert!(matches!(world.roll_back("preview", None), Err(ApiError::NotFound(_))));
    assert!(
        matches!(world.roll_back("prod", Some(2)), Err(ApiError::Refused(why)) if why.contains("lanes of its own"))
    );
    assert_eq!(world.roll_back("prod", None).unwrap().runs[0].to, 1);
}

#[test]
fn an_automatic_rollback_stays_in_its_scope_and_copies_the_inputs() {
    let world = World::new("stages: {app: {on-failure: rollback, steps: [run: slow]}}");
    let sized = |size: &str| release_in(&world, "own-7", |spec| _ = spec.inputs.insert("size".into(), size.into()));
    world.finish(sized("small"), "app.run");
    world.finish(world.push("first"), "app.run");
    world.fail(sized("large"), "app.run");
    world.finish(4, "app.run");

    let (restored, rollback) = (spec_of(&world, 1), spec_of(&world, 4));
    assert_eq!(world.status(4).summary.rollback_to, Some(1));
    assert_eq!(
        (rollback.scope, rollback.sources, rollback.inputs),
        (restored.scope, restored.sources, restored.inputs)
    );
    assert_eq!(world.first_lane().last_success.unwrap().run, 2);
}

#[test]
fn a_new_input_ref_or_revision_of_another_source_is_a_change_for_the_lanes_that_read_it() {
    let stage = |name: &str, step: &str| format!("  {name}: {{needs: [], paths: [app], steps: [{{{step}}}]}}\n");
    let stages = [
        stage("size", "env: {A: '${{ inputs.size }}'}, run: ok"),
        stage("config", "input: 'source:config', run: ok"),
        stage("fact", "env: {A: '${{ sources.config.revision }}'}, run: ok"),
        stage("ref", "env: {A: '${{ ref }}'}, run: ok"),
        stage("variable", "env: {A: $TOWPATH_REF}, run: ok"),
        stage("none", "run: ok"),
    ];
    let head = "inputs: {size: {type: text, default: ''}}\nsources: {config: {github: acme/config}}";
    let world = World::new(&format!("{head}\nstages:\n{}", stages.concat()));
    for (size, config, tag) in
        [("s", "a", "v1"), ("s", "a", "v1"), ("l", "a", "v1"), ("l", "b", "v1"), ("l", "b", "v2")]
    {
        release_in(&world, "", |spec| {
            let mut source = spec.sources.primary.clone();
            source.commit.revision = config.into();
            spec.sources.others.insert("config".into(), source);
            spec.inputs.insert("size".into(), size.into());
            spec.trigger.reference = Some(tag.into());
        });
    }
    let runs = ["size", "config", "fact", "ref", "variable", "none"].map(|it| world.runs_of(&format!("{it}.run")));
    assert_eq!(runs, [vec![1, 3], vec![1, 4], vec![1, 4], vec![1, 5], vec![1, 5], vec![1]]);
}

#[test]
fn a_step_gets_the_values_of_the_run_as_text_and_the_files_of_another_source() {
    let world = World::new(
        "inputs: {note: {type: text, default: ''}, migrate: {type: flag, default: false}}
sources: {config: {github: acme/config}}
stages:
  app:
    steps:
      - {name: migrate, if: '${{ inputs.migrate }}', optional: true, run: ok}
      - input: 'source:config'
        env: {A: '${{ trigger }}|${{ ref }}|${{ pull-request.number }}|${{ inputs.note }}',
              B: '${{ sources.config.subject }}|${{ sources.config.message }}|${{ sources.config.etag }}'}
        run: ok",
    );
    let key = format!("pipelines/{}/sources/config.zip", world.name);
    let run = release_in(&world, "", |spec| {
        let mut source = PinnedSource { archive: Artifact { key: key.clone() }, ..spec.sources.primary.clone() };
        source.commit.subject = "Tune".into();
        source.commit.facts = [("message".to_owned(), "Tune it".to_owned())].into();
        spec.sources.others.insert("config".into(), source);
        spec.inputs =
            [("note", "$(id) ${{ run }}"), ("migrate", "false")].map(|(a, b)| (a.to_owned(), b.to_owned())).into();
        spec.trigger.reference = Some("a'b".into());
    });
    world.expect(run, "succeeded", &[("app.migrate", "skipped: ConditionFalse")]);
    let task = world.operations("app.run").remove(0).task;
    assert_eq!(["A", "B"].map(|name| task.env[name].inner().as_str()), ["push|a'b||$(id) ${{ run }}", "Tune|Tune it|"]);
    assert_eq!(task.inputs, [Artifact { key }]);
}

#[test]
fn retention_keeps_what_any_scope_still_needs() {
    let mut world = World::new("stages: {app: {steps: [run: ok]}}");
    let key = format!("pipelines/{}/sources/config.zip", world.name);
    world.block_on(world.engine.ports().blobs.put(&key, b"config".to_vec())).unwrap();
    world.push("deployed in the default scope");
    release_in(&world, "own-7", |spec| {
        let source = PinnedSource { archive: Artifact { key: key.clone() }, ..spec.sources.primary.clone() };
        spec.sources.others.insert("config".into(), source);
    });
    world.edit_pipeline("stages: {app: {steps: [run: fail]}}").push("failed, and no longer the newest");
    world.push("failed, and the newest of the default scope");
    preview(&world);
    preview(&world);

    world.advance(OLD);
    assert!(world.apply_retention());
    assert_eq!(world.kept(), [6, 4, 2, 1]);
    assert!(world.fake().blobs.contains_key(&key));
}

#[test]
fn a_step_gets_the_role_of_its_runs_trigger_and_never_that_of_another() {
    let world = World::new("stages: {app: {steps: [run: ok]}}");
    world.register(|it| {
        it.triggers.push.role = Some("push-role".into());
        it.triggers.others.entry("review".into()).or_default().role = Some("review-role".into());
    });
    for trigger in ["push", "review", "unregistered"] {
        release_in(&world, trigger, |spec| spec.trigger.name = trigger.into());
    }
    let roles = Vec::from_iter(world.operations("app.run").into_iter().map(|it| it.task.role));
    assert_eq!(roles, [Some("push-role".into()), Some("review-role".into())]);
    world.expect(3, "error", &[("app.run", "error: AccessDenied")]);
}
