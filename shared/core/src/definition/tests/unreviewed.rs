//! What a pull request, or a tag or branch that the registered branch lacks, can and cannot change.

use super::super::{PlanRequest, plan_for};
use super::triggers::outline;
use super::{assert_fault, step};
use crate::diagnostic::{Checked, Severity};
use crate::plan::Plan;

const REVIEWED: &str = r#"version: 1
name: shop
triggers: {review: {pull-request: main}, hotfix: {branch: "hotfix/*"}}
inputs: {ask: {type: flag, default: true}}
environments:
  sandbox: {account: 111111111111, role: Preview, preview: true}
  live: {account: 222222222222, vars: {WHO: ann@example.com, SIZE: small}}
stages:
  build:
    triggers: [push, review, hotfix]
    steps: [{name: make, env: {NPM: {secret: npm}}, run: make}]
  preview:
    triggers: [review]
    each: [sandbox]
    steps: [{name: app, cloudformation: {stack: "shop-pr-${{ pull-request.number }}", template: app.yml}}]
    teardown: [{run: ./drop.sh}]
  prod:
    triggers: [push, hotfix]
    each: [live]
    steps:
      - {name: check, run: ./check.sh}
      - {name: ask, if: "${{ inputs.ask }}", approval: {approvers: ["${{ vars.WHO }}"]}}
      - {name: app, env: {DB: {secret: prod/db}}, run: ./deploy.sh}
"#;
const APPROVAL: &str = "      - {name: ask, if: \"${{ inputs.ask }}\", approval: {approvers: [\"${{ vars.WHO }}\"]}}\n";

/// Pairs of a text of [`REVIEWED`] and what a commit writes in its place.
type Edits<'a> = &'a [(&'a str, &'a str)];

#[track_caller]
fn edited(trigger: &str, is_merged: bool, edits: Edits) -> Checked<Plan> {
    let own = edits.iter().fold(REVIEWED.to_owned(), |file, (old, new)| {
        assert!(file.contains(old), "{old}");
        file.replace(old, new)
    });
    let request = PlanRequest { trigger, reviewed: Some(REVIEWED.as_bytes()), is_merged, only: &[] };
    plan_for(own.as_bytes(), &request).map(|(run, warnings)| (run.plan, warnings))
}

#[track_caller]
fn assert_refused(trigger: &str, edits: Edits, expected: &str) {
    let faults = edited(trigger, false, edits).expect_err(expected);
    let errors = Vec::from_iter(faults.iter().filter(|it| it.severity == Severity::Error).map(|it| it.in_file("f")));
    assert!(errors.len() == 1 && errors[0].contains(expected), "expected {expected:?} in {errors:#?}");
}

#[test]
fn check_refuses_a_preview_that_could_touch_what_is_not_its_own() {
    let head = "triggers: {review: {pull-request: main}}\nenvironments: {box: {account: 111111111111, preview: true}, live: {}}\n";
    let file = |each: &str, steps: &str| format!("{head}stages: {{s: {{triggers: review, {each} steps: [{steps}]}}}}");
    let stack = |name: &str| {
        format!("{{cloudformation: {{template: t, stack: '{}'}}}}", name.replace('#', "${{ pull-request.number }}"))
    };
    assert_fault(&file("each: live,", "run: x"), "cannot enter environment `live`");
    assert_fault(&file("", &stack("pr-#")), "only in a preview environment");
    assert_fault(&file("", "{run: x, self-update: true}"), "cannot run a self-update");
    for (steps, expected) in [
        ("codepipeline: {name: p}".to_owned(), "cannot start a CodePipeline"),
        ("cdk: {accounts: [222222222222]}".to_owned(), "cannot deploy to account 222222222222"),
        ("s3: {bucket: b, root: r}".to_owned(), "the `prefix` of a preview lacks the pull request's number"),
        ("s3: {bucket: b, root: r, prefix: '${{ pull-request.number }}/../7'}".to_owned(), "a plain name"),
        ("ecs: {cluster: c, service: web}".to_owned(), "the `service` of a preview lacks"),
        ("codedeploy: {application: a, group: web}".to_owned(), "the `group` of a preview lacks"),
        (stack("shop"), "the `stack` of a preview lacks"),
        (stack("pr-#2"), "next to the pull request's number"),
        (stack("pr-1#"), "next to the pull request's number"),
        (stack("pr-##"), "next to the pull request's number"),
        (stack("pr-#${{ run }}"), "next to the pull request's number"),
        (stack("${{ ref }}-#"), "before the pull request's number"),
        (stack("arn:aws:cloudformation:r:1:stack/prod/a#b"), "not an ARN"),
    ] {
        assert_fault(&file("each: box,", &steps), expected);
    }
    let release = format!("release: {{each: box, steps: [{}]}}", stack("shop-2"));
    let preview = format!("preview: {{triggers: review, each: box, steps: [{}]}}", stack("shop-#"));
    assert_fault(&format!("{head}stages: {{{release}, {preview}}}"), "a name that begins with `shop-2`");
}

#[test]
fn a_pull_request_names_only_what_the_reviewed_file_gives_pull_requests() {
    let not_given = |what: &str| format!("does not give pull requests `{what}`");
    assert_refused(
        "review",
        &[("secret: npm", "secret: prod/db")],
        &format!("f:11:46: the registered branch's file {}", not_given("secret: prod/db")),
    );
    assert_refused("review", &[("secret: npm", "parameter: npm")], &not_given("parameter: npm"));
    assert_refused("review", &[("secret: npm", "secret: '${{ ref }}'")], &not_given("secret: ${{ ref }}"));
    assert_refused("review", &[("{run: ./drop.sh}", "{env: {A: {secret: npm}}, run: x}")], "in environment `sandbox`");
    assert_refused("review", &[("run: make", "run: make, runner: {project: prod}")], &not_given("project: prod"));
    assert_refused("review", &[("run: make", "run: make, resources: ['*']")], &not_given("resources: *"));
    assert_refused("review", &[("{run: ./drop.sh}", "{lambda: {function: f}}")], &not_given("function: f"));
    assert_refused("review", &[("app.yml", "app.yml, role: Admin")], &not_given("role: Admin"));
    assert_refused("review", &[("app.yml", "app.yml, tags: {a: '{{resolve:ssm:x}}'}")], "resolve:ssm");
    assert_refused("review", &[("shop-pr-", "shop-pr-12-")], "a name that begins with `shop-pr-`");
    let to_live = [("each: [sandbox]", "each: [live]"), ("222222222222,", "222222222222, preview: true,")];
    assert_refused("review", &to_live, "cannot enter environment `live`");
    let source =
        [("inputs: {", "sources: {x: {github: a/b}}\ninputs: {"), ("run: make", "run: make, input: 'source:x'")];
    assert_refused("review", &source, "unknown source `x`");
    // Calling the trigger something other than a pull request's does not lift the rules.
    assert_refused(
        "review",
        &[
            ("pull-request: main", "tag: x"),
            ("    teardown: [{run: ./drop.sh}]\n", ""),
            ("-${{ pull-request.number }}", ""),
        ],
        "lacks",
    );
}

#[test]
fn a_pull_request_runs_its_own_steps_under_the_reviewed_triggers_and_accounts() {
    let edits = [
        ("run: make", "run: make all"),
        ("111111111111, role: Preview", "222222222222, role: Admin"),
        ("{review:", "{pr:"),
        ("review,", "pr,"),
        ("[review]", "[pr]"),
    ];
    let (plan, warnings) = edited("review", false, &edits).unwrap();
    assert_eq!(outline(&plan), "build preview<build");
    assert_eq!(step(&plan, "build.make").settings.fixed["commands"][0], "make all");
    for plan in [&plan, plan.teardown.as_deref().unwrap()] {
        let sandbox = plan.environment_of(plan.lanes.len() - 1).unwrap();
        assert_eq!((sandbox.account.as_deref(), sandbox.role.as_deref()), (Some("111111111111"), Some("Preview")));
    }
    assert_eq!(Vec::from_iter(warnings.iter().map(|it| it.position.line)), [3, 5]);
    assert!(warnings.iter().all(|it| it.suggestion.contains("after the merge")));
}

#[test]
fn an_unmerged_commit_cannot_remove_weaken_or_go_round_an_approval() {
    let (reviewed, _) = edited("hotfix", false, &[]).unwrap();
    let extra = "  extra: {triggers: [hotfix], needs: [], each: [live], steps: [run: ./deploy.sh]}\n  prod:";
    let attempts: [Edits; 9] = [
        &[(APPROVAL, "")],
        &[("[\"${{ vars.WHO }}\"]", "[eve@example.com]")],
        &[("{name: ask, if: \"${{ inputs.ask }}\"", "{name: ask, if: false, optional: true")],
        &[("default: true", "default: false")],
        &[("{name: app, env", "{name: app, needs: [], env")],
        &[("  prod:", "  production:"), (APPROVAL, "")],
        &[("  prod:", extra)],
        &[("222222222222", "333333333333")],
        &[("    triggers: [push, review, hotfix]\n", "    triggers: [push, review, hotfix]\n    each: [sandbox]\n")],
    ];
    for edits in attempts {
        let (plan, warnings) = edited("hotfix", false, edits).unwrap();
        assert_eq!(plan, reviewed, "{edits:?}");
        assert!(warnings.iter().any(|it| it.cause.contains("not on the registered branch")), "{edits:?}");
    }
    assert_refused("hotfix", &[("ann@", "eve@")], "change the terms on which `prod.live.ask` runs");
    assert_refused("hotfix", &[("secret: npm", "secret: prod/db")], "does not give `build` `secret: prod/db`");
    let early = [("{name: check,", "{name: check, env: {DB: {secret: prod/db}},")];
    assert_refused("hotfix", &early, "does not give `prod.live.check`");
    let stack = [
        ("run: make}", "run: make}, {cloudformation: {stack: shop, template: t}}"),
        ("[push, review, hotfix]", "[push, hotfix]"),
    ];
    assert_refused("hotfix", &stack, "does not give `build` `cloudformation: shop`");
}

#[test]
fn an_unmerged_commit_cannot_use_a_var_to_wait_for_another_approval() {
    let reviewed = "version: 1\nname: shop\nenvironments: {dev: {}, live: {vars: {AFTER: live}}}\nstages: {\
        ask: {each: [dev, live], steps: [approval: {}]}, \
        prod: {each: live, needs: 'ask.${{ vars.AFTER }}', steps: [run: x]}}";
    let request = PlanRequest { trigger: "push", reviewed: Some(reviewed.as_bytes()), is_merged: false, only: &[] };
    let faults = plan_for(reviewed.replace("AFTER: live", "AFTER: dev").as_bytes(), &request).unwrap_err();
    assert!(faults[0].cause.ends_with("its `vars` change which lanes `prod.live` needs"), "{faults:?}");
}

#[test]
fn an_unmerged_commit_runs_its_own_commands_and_vars() {
    let edits = [("run: make}", "run: make}, {run: make test}"), ("./deploy.sh", "./fix.sh"), ("small", "large")];
    let (plan, warnings) = edited("hotfix", false, &edits).unwrap();
    assert_eq!(warnings, []);
    assert_eq!(step(&plan, "build.run").settings.fixed["commands"][0], "make test");
    assert_eq!(step(&plan, "prod.live.app").settings.fixed["commands"][0], "./fix.sh");
    assert_eq!(plan.environments[1].vars["SIZE"], "large");
}

#[test]
fn a_merged_commit_keeps_its_own_plan_unless_its_file_lacks_the_trigger() {
    let (plan, _) = edited("hotfix", true, &[(APPROVAL, "")]).unwrap();
    assert!(!plan.steps.iter().any(|step| step.is_approval()));

    let old = "version: 1\nname: shop\nstages: {build: {steps: [run: old]}, staging: {steps: [run: x]}}";
    let (plan, warnings) = edited("hotfix", true, &[(REVIEWED, old)]).unwrap();
    assert_eq!(outline(&plan), "build prod<build");
    assert_eq!(step(&plan, "build.run").settings.fixed["commands"][0], "old");
    assert!(warnings.iter().all(|it| it.cause.contains("lacks the run's trigger")) && !warnings.is_empty());
}

#[test]
fn only_a_merged_push_runs_while_the_reviewed_file_is_broken() {
    let plan = |trigger, is_merged| {
        plan_for(REVIEWED.as_bytes(), &PlanRequest { trigger, reviewed: Some(b"version: 1"), is_merged, only: &[] })
    };
    assert!(plan("push", true).is_ok());
    for (trigger, is_merged) in [("push", false), ("review", false), ("hotfix", true)] {
        assert!(plan(trigger, is_merged).unwrap_err()[0].cause.contains("registered branch has an error on line 1"));
    }
}
