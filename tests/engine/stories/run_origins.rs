//! Stories about how status, the audit trail, notices and events show a run's trigger, inputs and previews.

use serde_json::json;
use towpath_core::plan::{Part, Template};
use towpath_core::record::{RunSpec, Scope};
use towpath_core::state::Cause;
use towpath_engine::api::{AuditAction, AuditQuery, RunFilter};
use towpath_tests::world::World;

const QUICK: &str = "stages: {app: {steps: [run: ok]}}";

fn of_tag(spec: &mut RunSpec) {
    (spec.trigger.name, spec.trigger.reference, spec.trigger.cause) = ("release".into(), Some("v1".into()), Cause::Tag);
    spec.inputs.insert("note".into(), "a \"b\"\nc".into());
}

fn of_pull_request(spec: &mut RunSpec, number: u64) {
    (spec.trigger.name, spec.trigger.reference) = ("review".into(), Some("fix".into()));
    (spec.scope, spec.trigger.cause) = (Scope::of_pull_request(number), Cause::PullRequest);
}

fn filter(trigger: Option<&str>, pull_request: Option<u64>) -> RunFilter {
    RunFilter { trigger: trigger.map(str::to_owned), pull_request }
}

#[test]
fn status_the_audit_trail_notices_and_events_name_the_trigger() {
    let world = World::new("stages: {app: {steps: [approval: {approvers: [ann@example.com]}, run: ok]}}");
    world.release(|it| {
        of_tag(&mut it.spec);
        let mut config = it.spec.sources.primary.clone();
        config.commit.revision = "c0ffee".into();
        it.spec.sources.others.insert("config".into(), config);
    });
    let asked = world.mail("ann@example.com").remove(0);
    assert!(
        asked.subject.ends_with("approve app [release v1]") && asked.message.contains("(release v1: "),
        "{asked:?}"
    );
    assert_eq!(world.page(&world.link(1, "ann@example.com")).trigger.as_deref(), Some("release v1"));
    world.click(1, "ann@example.com");

    let status = json!(world.status(1));
    let shown = ["trigger", "ref", "pull_request", "inputs", "sources", "previews"].map(|field| status[field].clone());
    assert_eq!(
        json!(shown),
        json!(["release", "v1", null, {"note": "a \"b\"\nc"}, {"config": "c0ffee", "source": ""}, []])
    );
    let started = world.audit(AuditQuery::default()).into_iter().find(|it| it.action == AuditAction::Started).unwrap();
    assert_eq!(started.summary(), "pushed a tag");
    assert_eq!(started.details(), ["trigger: release v1", r#"inputs: note="a \"b\"\nc""#]);
    let event = json!(world.fake().events.last());
    assert_eq!((&event["trigger"], &event["ref"]), (&json!("release"), &json!("v1")));
    assert!(world.fake().messages.last().unwrap().subject.ends_with("succeeded [release v1]"));
}

#[test]
fn runs_and_audit_entries_are_found_by_trigger_and_pull_request_across_pages() {
    let world = World::new(QUICK);
    world.push("first");
    [7, 8].into_iter().for_each(|number| world.assume_open(number));
    world.release(|it| of_pull_request(&mut it.spec, 7));
    (0..205).for_each(|_| world.release(|it| of_pull_request(&mut it.spec, 8)));
    world.release(|it| of_pull_request(&mut it.spec, 7));
    let found = |filter: RunFilter, before, limit| -> Vec<_> {
        let runs = world.block_on(world.api().find_runs(&world.name, &filter, before, limit)).unwrap();
        runs.iter().map(|run| run.run).collect()
    };
    assert_eq!(found(filter(Some("push"), None), None, 20), [1]);
    assert_eq!(found(filter(None, Some(7)), None, 20), [208, 2]);
    assert_eq!(found(filter(Some("review"), None), Some(208), 2), [207, 206]);
    assert_eq!(found(filter(None, Some(8)), None, 1_000), Vec::from_iter((3..=207).rev()));
    assert!(found(filter(Some("push"), Some(7)), None, 20).is_empty());
    assert!(found(filter(None, Some(9)), None, 20).is_empty());
    assert_eq!(world.last_run(), 1);

    let audited = |runs| {
        let mut runs: Vec<_> =
            world.audit(AuditQuery { runs, ..AuditQuery::default() }).iter().map(|it| it.run).collect();
        runs.sort_unstable();
        runs.dedup();
        runs
    };
    assert_eq!(audited(filter(Some("push"), None)), [Some(1)]);
    assert_eq!(audited(filter(None, Some(7))), [Some(2), Some(208)]);
    assert!(json!(AuditQuery::default()).get("runs").is_none(), "an older installation would refuse the request");
}

#[test]
fn subscribers_hear_of_a_pull_request_only_if_its_teardown_fails() {
    let world = World::new("stages: {app: {steps: [run: slow]}}");
    world.fake().messages.clear();
    world.assume_open(7);
    world.release(|it| of_pull_request(&mut it.spec, 7));
    world.fail(1, "app.run");
    for _ in 0..2 {
        world.release(|it| {
            of_pull_request(&mut it.spec, 7);
            it.spec.trigger.cause = Cause::Teardown;
        });
    }
    world.finish(2, "app.run");
    world.fail(3, "app.run");
    let subjects: Vec<_> = world.fake().messages.iter().map(|it| it.subject.clone()).collect();
    assert_eq!(subjects, [format!("{} run 3 (): failed [teardown of pull request 7 from fix]", world.name)]);
}

#[test]
fn a_preview_is_shown_from_its_deployment_until_its_teardown() {
    let world = World::new("stages: {app: {steps: [run: slow, approval: {}]}}");
    world.assume_open(7);
    world.release(|it| {
        of_pull_request(&mut it.spec, 7);
        it.plan.lanes[0].url = Some(Template(vec![Part::Text("https://example.com/".into()), Part::Run]));
    });
    assert_eq!(world.status(1).previews, []);
    world.finish(1, "app.run");
    assert_eq!(json!(world.status(1).previews), json!([{"lane": "app", "url": "https://example.com/1"}]));
    world.approve(1, "app");
    world.release(|it| (it.spec.scope, it.spec.trigger.cause) = (Scope::of_pull_request(7), Cause::Teardown));
    world.finish(2, "app.run");
    world.approve(2, "app");
    assert_eq!(world.status(1).previews, []);
}
