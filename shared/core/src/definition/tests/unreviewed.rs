//! What a pull request, or a tag or branch that the registered branch lacks, can and cannot change.

use super::super::{PlanRequest, plan_for};
use super::triggers::outline;
use super::{HEAD, assert_fault, parse, step};
use crate::diagnostic::{Checked, Severity};
use crate::plan::Plan;
use crate::time::Span;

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
fn a_pull_request_gets_only_the_sources_and_prefixes_that_the_reviewed_file_gives_pull_requests() {
    let site = "{s3: {bucket: b, root: r, prefix: 'pr-${{ pull-request.number }}'}}, {name: app, cloudformation";
    let reviewed = REVIEWED
        .replace("inputs: {", "sources: {seed: {github: a/seed}, keys: {github: a/keys}}\ninputs: {")
        .replace("{run: ./drop.sh}", "{input: 'source:seed', run: ./drop.sh}")
        .replace("{name: app, cloudformation", site);
    let request = PlanRequest { trigger: "review", reviewed: Some(reviewed.as_bytes()), is_merged: false, only: &[] };
    for own in [reviewed.clone(), reviewed.replace("run: make", "run: make all")] {
        let (run, _) = plan_for(own.as_bytes(), &request).unwrap();
        assert_eq!(Vec::from_iter(run.triggering.sources.into_keys()), ["seed"]);
    }
    for (old, new, refused) in [
        ("source:seed", "source:keys", "`source: keys`"),
        ("{secret: npm}", "'${{ sources.keys.author }}'", "`source: keys`"),
        ("each: [sandbox]", "each: [sandbox]\n    url: 'https://a/${{ sources.keys.author }}'", "`source: keys`"),
        ("prefix: 'pr-", "prefix: 'other-", "`s3: b/other-`"),
    ] {
        let faults = plan_for(reviewed.replace(old, new).as_bytes(), &request).unwrap_err();
        assert!(faults.iter().any(|it| it.cause.contains(refused)), "{new}: {faults:?}");
    }
}

#[test]
fn a_pull_request_can_shorten_its_expiry_and_not_lengthen_it() {
    for (written, days, warned) in [("2d", 2, 0), ("90d", 14, 1)] {
        let stage = format!("each: [sandbox]\n    expires: {written}");
        let (plan, warnings) = edited("review", false, &[("each: [sandbox]", stage.as_str())]).unwrap();
        assert_eq!((plan.expires, warnings.len()), (Some(Span::days(days)), warned));
    }
}

#[test]
fn a_bucket_can_hold_the_number_and_a_long_stack_name_is_a_warning() {
    let body = |step: &str, other: &str| {
        let step = step.replace('#', "${{ pull-request.number }}");
        format!(
            "triggers: {{review: {{pull-request: main}}}}\nenvironments: {{box: {{preview: true}}}}\nstages: {{\
             live: {{steps: [s3: {{bucket: {other}, root: r}}]}}, s: {{triggers: review, each: box, steps: [{step}]}}}}"
        )
    };
    let warnings = |step: &str| {
        let (_, found) = parse(format!("{HEAD}{}", body(step, "shop")).as_bytes()).unwrap();
        found.iter().filter(|it| it.cause.contains("longer than 24")).count()
    };
    assert_eq!(warnings("s3: {bucket: 'shop-pr-#', root: r}"), 0);
    assert_fault(&body("s3: {bucket: 'shop-pr-#1', root: r}", "shop"), "the `bucket` of a preview has a digit");
    assert_fault(&body("s3: {bucket: 'shop-#', root: r}", "shop-2"), "a name that begins with `shop-2`");
    assert_eq!(warnings("cloudformation: {stack: 'shop-pr-#', template: t}"), 0);
    assert_eq!(warnings("cloudformation: {stack: 'shop-storefront-preview-#', template: t}"), 1);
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
