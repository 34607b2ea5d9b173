//! Stories about the API on the wire: the names of its verbs, authorization, unknown fields and large responses.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use serde_json::{Value, json};
use towpath_engine::Engine;
use towpath_engine::api::*;
use towpath_tests::world::{OPERATOR, World, environments};

const READER: &str = "arn:aws:iam::111111111111:role/Reader";
const STRANGER: &str = "arn:aws:iam::111111111111:role/Stranger";
const PIPELINE: &str = "stages: {a: {steps: [run: ok]}, b: {steps: [approval: {}]}}";

/// Sends an operator's requests to the engine as JSON, and counts the requests that may be repeated.
struct Wire(Engine, AtomicUsize);

#[async_trait]
impl Transport for Wire {
    async fn post(&self, path: &str, body: Vec<u8>, repeatable: bool) -> Result<Vec<u8>, ApiError> {
        assert_eq!(path, "/v1/call");
        self.1.fetch_add(repeatable.into(), Ordering::Relaxed);
        let response = self.0.clone().serve(Caller::Iam(OPERATOR.into()), body).await?;
        assert!(json!(response).to_string().len() < 6_000_000, "Lambda cannot send this response");
        Ok(response.into())
    }
}

fn remote(world: &World) -> (Api, Arc<Wire>) {
    let wire = Arc::new(Wire(world.engine.clone(), AtomicUsize::new(0)));
    (Api::Remote(wire.clone()), wire)
}

fn post(world: &World, caller: &str, body: &Value) -> Result<String, ApiError> {
    world.request(world.engine.clone().serve(Caller::Iam(caller.into()), body.to_string().into()))
}

/// Returns a world whose second run waits for approval.
fn waiting() -> World {
    let world = World::new(PIPELINE);
    world.register(|it| it.readers = vec![READER.into()]);
    world.push_change("first");
    world.push_change("second");
    world
}

/// Returns requests that read a pipeline, and requests that change it, as a command line sends them.
fn requests(world: &World) -> [Vec<Value>; 2] {
    let (pipeline, run) = (&world.name, json!({"pipeline": world.name, "number": 2}));
    let reads = vec![
        json!({"verb": "runs", "pipeline": pipeline, "before": null, "limit": 5}),
        json!({"verb": "find_runs", "pipeline": pipeline, "filter": {"trigger": "push"}, "limit": 5}),
        json!({"verb": "status", "pipeline": pipeline}),
        json!({"verb": "logs", "run": run, "step": "a.run", "cursor": null}),
        json!({"verb": "history", "run": run, "cursor": null}),
        json!({"verb": "whereabouts", "pipeline": pipeline}),
        json!({"verb": "inventory", "pipeline": pipeline, "scope": "", "lane": "a"}),
        json!({"verb": "changes", "run": run, "since": 1}),
        json!({"verb": "approvals", "run": run, "stage": "b"}),
        json!({"verb": "preview_rollback", "pipeline": pipeline, "request": {"lane": "a"}}),
        json!({"verb": "pull_requests", "pipeline": pipeline, "after": null}),
        json!({"verb": "audit", "pipeline": pipeline, "query": {"newest_first": true}}),
    ];
    let changes = vec![
        json!({"verb": "freeze", "pipeline": pipeline, "request": {"lane": "a", "reason": "year end"}}),
        json!({"verb": "unfreeze", "pipeline": pipeline, "request": {"lane": "a"}}),
        json!({"verb": "decide", "run": run, "ballot": {"target": "b", "verdict": "reject"}}),
        json!({"verb": "retry", "run": run, "target": "b", "shown": null}),
        json!({"verb": "teardown", "pipeline": pipeline, "pull_request": 7, "skip_steps": false, "only_continue": true}),
        json!({"verb": "resume", "pipeline": pipeline}),
        json!({"verb": "cancel", "run": run, "mode": "stop"}),
        json!({"verb": "start_with", "pipeline": pipeline, "request": {"only": ["a"]}}),
        json!({"verb": "rollback", "pipeline": pipeline, "request": {"lane": "a", "to": 1}}),
    ];
    [reads, changes]
}

#[test]
fn only_an_operator_changes_a_pipeline_and_a_stranger_cannot_read_it() {
    let world = waiting();
    let [reads, changes] = requests(&world);
    for (caller, request) in
        reads.iter().chain(&changes).map(|it| (STRANGER, it)).chain(changes.iter().map(|it| (READER, it)))
    {
        let answer = post(&world, caller, request);
        assert!(matches!(answer, Err(ApiError::Forbidden(_))), "{caller} {request}: {answer:?}");
    }
    assert_eq!(post(&world, STRANGER, &json!({"verb": "pipelines"})).unwrap(), "[]");
    for request in reads.iter().chain(&changes) {
        post(&world, OPERATOR, request).unwrap_or_else(|error| panic!("{request}: {error}"));
    }
}

#[test]
fn a_request_with_an_unknown_field_or_verb_is_refused_and_changes_nothing() {
    let world = waiting();
    let before = world.status(2);
    let refusal = |request: &Value| match post(&world, OPERATOR, request) {
        Err(ApiError::Refused(why)) => why,
        other => panic!("{request}: {other:?}"),
    };
    for request in requests(&world).concat() {
        let nested = request.as_object().unwrap().iter().filter(|(_, value)| value.is_object());
        for path in nested.map(|(key, _)| format!("/{key}")).chain([String::new()]) {
            let mut newer = request.clone();
            newer.pointer_mut(&path).unwrap()["colour"] = "blue".into();
            assert!(refusal(&newer).contains("colour`"), "{newer}");
        }
    }
    assert!(refusal(&json!({"verb": "teleport"})).contains("unknown verb `teleport`"));
    assert!(refusal(&json!({"pipeline": world.name})).contains("names no verb"));
    assert!(refusal(&json!([])).contains("does not understand"));
    assert_eq!((world.last_run(), world.status(2)), (2, before));
}

#[test]
fn only_an_operator_may_have_the_installation_check_resources() {
    let world = waiting();
    let body = json!({"pipeline": world.name, "at_home": [], "elsewhere": []}).to_string();
    let ask = |caller: &str| {
        let (engine, caller) = (world.engine.clone(), Caller::Iam(caller.into()));
        world.block_on(engine.serve_doctor(caller, body.clone().into(), |_, _| async { Vec::new() }))
    };
    assert_eq!(ask(OPERATOR).unwrap(), "[]");
    assert!(matches!(ask(READER), Err(ApiError::Forbidden(_))));
}

#[test]
fn a_client_votes_on_the_page_that_it_was_sent_and_never_repeats_a_vote() {
    let world = World::new(&format!("{}\nstages: {{a: {{each: ['*'], steps: [approval: {{}}]}}}}", environments(3)));
    world.push("first");
    let (api, wire) = remote(&world);
    let page = world.block_on(api.approvals(&world.id(1), "a")).unwrap();
    let tickets = page.lanes.into_iter().map(|lane| lane.ticket).collect();
    let ballot = LinkBallot { verdict: Verdict::Approve, comment: None, tickets };
    assert_eq!(world.request(api.call(DecideShown { run: world.id(1), stage: "a".into(), ballot })).unwrap().len(), 3);
    assert_eq!(wire.1.load(Ordering::Relaxed), 1);
    world.expect(1, "succeeded", &[]);
}

#[test]
fn a_large_status_arrives_whole_in_several_responses() {
    let steps = Vec::from_iter((0..60).map(|number| format!("{{name: s{number:039}, run: slow}}"))).join(", ");
    let world = World::new(&format!(
        "{}\nstages: {{a: {{steps: [run: slow]}}, b: {{each: ['*'], steps: [{steps}]}}}}",
        environments(140)
    ));
    world.push("first");
    let (api, wire) = remote(&world);
    assert!(world.block_on(api.status(&world.name, None)).unwrap() == world.status(1));
    assert!(wire.1.load(Ordering::Relaxed) > 1);
}

#[test]
fn a_long_list_of_runs_arrives_whole_in_several_responses() {
    let world = World::new("stages: {a: {steps: [run: ok]}}");
    (0..205).for_each(|_| _ = world.push("again"));
    let (api, wire) = remote(&world);
    let numbers = |before, limit| {
        Vec::from_iter(world.block_on(api.runs(&world.name, before, limit)).unwrap().iter().map(|run| run.run))
    };
    assert_eq!(numbers(None, usize::MAX), Vec::from_iter((1..=205).rev()));
    assert_eq!(wire.1.load(Ordering::Relaxed), 2);
    assert_eq!(numbers(Some(204), 202), Vec::from_iter((2..=203).rev()));
    assert!(numbers(None, 0).is_empty());
}
