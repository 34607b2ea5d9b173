//! Stories about what a run may reach: its trigger's role, protected accounts, and a pull request's own storage.

use towpath_core::record::Scope;
use towpath_core::registration::{Protection, Trigger};
use towpath_core::time::Span;
use towpath_tests::world::World;

fn run_of_pull_request(world: &World) -> u64 {
    world.release(|release| release.spec.scope = Scope::of_pull_request(7));
    world.last_run()
}

fn role(name: &str) -> Trigger {
    Trigger { role: Some(name.to_owned()), granted_roles: None }
}

#[test]
fn a_run_waits_in_error_until_its_trigger_is_registered_and_never_borrows_a_role() {
    let world = World::new("stages: {app: {steps: [run: ok]}}");
    world.register(|it| it.triggers.push = role("push-role"));
    world.release(|release| release.spec.trigger.name = "nightly".into());
    run_of_pull_request(&world);
    for run in [1, 2] {
        world.expect(run, "blocked", &[("app.run", "error: AccessDenied")]);
        assert!(world.step(run, "app.run").message.contains("towpath register"));
    }
    assert!(world.operations("app.run").is_empty());

    world.register(|it| it.triggers.pull_requests = Some(role("pull-request-role")));
    world.advance(Span::minutes(2));
    world.expect(1, "blocked", &[]);
    world.register(|it| drop(it.triggers.others.insert("nightly".into(), role("nightly-role"))));
    world.advance(Span::minutes(2));
    let roles = Vec::from_iter(world.operations("app.run").into_iter().filter_map(|it| it.task.role));
    assert_eq!(roles, ["pull-request-role", "nightly-role"]);
    [1, 2].into_iter().for_each(|run| world.expect(run, "succeeded", &[]));
}

#[test]
fn a_pull_request_fails_at_once_in_a_protected_account_and_nobody_is_asked() {
    for steps in ["[run: ok]", "[approval: {}, run: ok]"] {
        let stages = format!("stages: {{app: {{each: [live], steps: {steps}}}}}");
        let world = World::new(&format!("environments: {{live: {{account: '333333333333'}}}}\n{stages}"));
        let approvers = vec!["ann@example.com".to_owned()];
        world.register(|it| it.protection = Some(Protection { accounts: ["333333333333".into()].into(), approvers }));
        let run = run_of_pull_request(&world);
        world.expect(run, "failed", &[]);
        assert!(world.status(run).steps[0].message.contains("no approval opens it to a pull request"));
        assert!(world.operations("app.live.run").is_empty() && world.mail("ann@example.com").is_empty());
    }
}
