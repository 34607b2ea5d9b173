//! Stories about what a run may reach: its trigger's role, and protected accounts.

use towpath_core::registration::{Protection, Trigger, Triggers};
use towpath_core::time::Span;

use super::pull_requests::world_with;

fn role(name: &str) -> Trigger {
    Trigger { role: Some(name.to_owned()), granted_roles: None }
}

#[test]
fn a_run_waits_in_error_until_its_trigger_is_registered_and_never_borrows_a_role() {
    let world = world_with(
        "triggers: {review: {pull-request: main}, release: {tag: 'v*'}}\n\
         stages: {build: {steps: [run: ok]}, app: {triggers: [review, release], steps: [run: ok]}}",
    );
    let mut triggers = Triggers { push: role("push-role"), ..Triggers::default() };
    world.register(|it| it.triggers = triggers.clone());
    assert_eq!([world.push_tag("v1"), world.push_pull_request(7)], [[2], [3]]);
    for run in [2, 3] {
        world.expect(run, "error", &[("app.run", "error: AccessDenied")]);
        assert!(world.step(run, "app.run").message.contains("towpath register"));
    }
    assert!(world.operations("app.run").is_empty());

    triggers.pull_requests = Some(role("pull-request-role"));
    world.register(|it| it.triggers = triggers.clone());
    world.advance(Span::minutes(2));
    world.expect(2, "error", &[]);
    triggers.others.insert("release".into(), role("release-role"));
    world.register(|it| it.triggers = triggers);
    world.advance(Span::minutes(2));
    let roles = Vec::from_iter(world.operations("app.run").into_iter().filter_map(|it| it.task.role));
    assert_eq!(roles, ["pull-request-role", "release-role"]);
    [2, 3].into_iter().for_each(|run| world.expect(run, "succeeded", &[]));
}

#[test]
fn a_pull_request_fails_at_once_in_a_protected_account_and_nobody_is_asked() {
    for steps in ["[run: ok]", "[approval: {}, run: ok]"] {
        let world = world_with(&format!(
            "triggers: {{review: {{pull-request: main}}}}\n\
             environments: {{sandbox: {{account: '333333333333', preview: true}}}}\n\
             stages: {{build: {{steps: [run: ok]}}, app: {{triggers: [review], each: [sandbox], steps: {steps}}}}}"
        ));
        let approvers = vec!["ann@example.com".to_owned()];
        world.register(|it| it.protection = Some(Protection { accounts: ["333333333333".into()].into(), approvers }));
        assert_eq!(world.push_pull_request(7), [2]);
        world.expect(2, "failed", &[]);
        assert!(world.status(2).steps[0].message.contains("no approval opens it to a pull request"));
        assert!(world.operations("app.sandbox.run").is_empty() && world.mail("ann@example.com").is_empty());
    }
}
