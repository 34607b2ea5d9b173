//! Triggers, inputs and sources, and the plan that each trigger gets.

use std::collections::BTreeMap;

use super::super::{PlanRequest, plan_for};
use super::{HEAD, assert_fault, definition, faults_of, parse, step};
use crate::plan::{ArtifactInput, Part, Plan};
use crate::time::Span;
use crate::trigger::{PullRequestEvents, RefPatterns, Schedule, TriggerRule};

const TRIGGERS: &str = "triggers: {review: {pull-request: main}, release: {tag: 'v*'}}\n";

/// Returns each stage with the stages that it needs, as in `prod<build`.
pub(super) fn outline(plan: &Plan) -> String {
    let needs = |needs: &[usize]| String::from_iter(needs.iter().map(|&need| format!("<{}", plan.stages[need].name)));
    Vec::from_iter(plan.stages.iter().map(|stage| format!("{}{}", stage.name, needs(&stage.needs)))).join(" ")
}

#[test]
fn each_trigger_has_its_own_stages_and_the_stage_above_is_the_nearest_of_those() {
    let file = definition(
        r#"
triggers:
  review: {pull-request: [main, "!old/*"], events: opened}
  release: {tag: "v*"}
  hotfix: {branch: "hotfix/*"}
  nightly: {schedule: "0 3 * * mon-fri", zone: Europe/Berlin}
inputs:
  migrate: {type: flag, default: no}
sources:
  config: {git: "https://git.example.com/acme/config.git", branch: stable}
  data: {s3: "s3://shop/data.zip"}
environments:
  sandbox: {account: 111111111111, preview: true}
  live: {account: 222222222222}
stages:
  build:
    triggers: [push, review, release, hotfix]
    steps: [{name: package, run: make, artifacts: [dist/**]}]
  preview:
    triggers: [review]
    each: [sandbox]
    url: ${{ outputs.preview.app.Url }}
    steps: [{name: app, cloudformation: {stack: "shop-pr-${{ pull-request.number }}", template: app.yml}}]
    teardown: [{run: ./drop-test-data.sh}]
  prod:
    triggers: [release]
    each: [live]
    steps: [{name: app, if: "${{ inputs.migrate }}", input: [build.package, "source:config"], run: ./deploy.sh}]
"#,
    );
    let outlines = ["push", "review", "release", "nightly"].map(|name| outline(file.plan_of(name).unwrap()));
    assert_eq!(outlines, ["build", "build preview<build", "build prod<build", ""]);
    assert!(file.plan_of("relaese").unwrap_err().ends_with("did you mean `release`?"));
    let (into, events) =
        (RefPatterns(vec!["main".into(), "!old/*".into()]), PullRequestEvents { opened: true, updated: false });
    assert_eq!(file.triggering.triggers["review"], TriggerRule::PullRequest { into, events });
    let schedule = Schedule { cron: "0 3 * * mon-fri".into(), zone: "Europe/Berlin".into() };
    assert_eq!(file.triggering.triggers["nightly"], TriggerRule::Schedule(schedule));
    assert_eq!(file.triggering.sources["config"].settings().branch.as_deref(), Some("stable"));
    assert_eq!(file.triggering.sources["data"].to_string(), "s3://shop/data.zip");

    let (review, release) = (&file.trigger_plans["review"], &file.trigger_plans["release"]);
    assert_eq!(step(release, "prod.live.app").input[1], ArtifactInput::OtherSource("config".into()));
    assert_eq!(review.lanes[1].url.as_ref().unwrap().0, [Part::Output { step: 1, key: "Url".into() }]);
    assert_eq!((review.expires, release.expires), (Some(Span::days(14)), None));
    assert_eq!(review.teardown.as_ref().unwrap().steps[0].id, "preview.sandbox.run");
    let [template] = &file.files[..] else { panic!("{:?}", file.files) };
    assert_eq!(file.plans().nth(template.plan).unwrap().steps[template.step].id, "preview.sandbox.app");
}

#[test]
fn a_mistake_in_a_trigger_an_input_or_a_source_is_one_error() {
    let many = |count, item: &str| Vec::from_iter((0..count).map(|index| format!("n{index}: {item}"))).join(", ");
    for (head, expected) in [
        ("triggers: {push: {branch: main}}", "f:3:12: the trigger `push` cannot be declared"),
        ("triggers: {a: {}}", "does not say what starts a run"),
        ("triggers: {a: {tags: x}}", "did you mean `tag`?"),
        ("triggers: {a: {cron: x}}", "did you mean `schedule`?"),
        ("triggers: {a: {tag: x, branch: y}}", "both `tag` and `branch`"),
        ("triggers: {a: {tag: ['!x']}}", "matches nothing"),
        ("triggers: {a: {tag: 'refs/tags/v*'}}", "full name of a ref"),
        ("triggers: {a: {tag: 'v['}}", "not a valid glob"),
        ("triggers: {a: {tag: x, zone: UTC}}", "no meaning on a `tag` trigger"),
        ("triggers: {a: {pull-request: x, events: [closed]}}", "`teardown`"),
        ("triggers: {a: {schedule: '0 0 3 * * *'}}", "f:3:26: the schedule `0 0 3 * * *` has a field for seconds"),
        ("triggers: {a: {schedule: '0 3 * * *', zone: Berlin}}", "did you mean `Europe/Berlin`?"),
        ("triggers: [push]", "must be a mapping"),
        (&format!("triggers: {{{}}}", many(13, "{tag: x}")), "limit of 12"),
        ("inputs: {a: {type: number}}", "use one of `flag`, `choice`, `text`"),
        ("inputs: {a: {type: choice}}", "has no `of`"),
        ("inputs: {a: {type: choice, of: [small], default: smal}}", "did you mean `small`?"),
        ("inputs: {a: {type: flag, default: maybe}}", "write `true` or `false`"),
        ("inputs: {a: {type: text, of: [x]}}", "only for a choice"),
        ("sources: {source: {s3: 's3://a/b'}}", "the pipeline's own source"),
        ("sources: {a: {s3: 's3://a'}}", "`s3` takes one object"),
        ("sources: {a: {s3: 's3://a/b', branch: main}}", "has no `branch`"),
        ("sources: {a: {github: a/b, branch: '-x'}}", "not the name of a branch"),
        ("sources: {a: {github: a/b, token-secret: t}}", "credentials belong to the registration"),
        (&format!("sources: {{{}}}", many(11, "{github: a/b}")), "limit of 10"),
    ] {
        assert_fault(&format!("{head}\nstages: {{s: {{steps: [run: x]}}}}"), expected);
    }
}

#[test]
fn an_address_with_a_password_is_refused_without_being_quoted() {
    for source in ["{github: 'https://ann:hunter2@host/a/b'}", "'https://hunter2@host/a'", "{github: 'a/b?t=hunter2'}"]
    {
        let faults = faults_of(&format!("{HEAD}sources: {{a: {source}}}\nstages: {{s: {{steps: [run: x]}}}}"));
        assert!(faults.len() == 1 && !faults[0].contains("hunter2"), "{faults:?}");
    }
}

#[test]
fn a_mistake_in_a_stage_is_reported_once_and_names_the_only_trigger_that_has_it() {
    let head = format!("{TRIGGERS}inputs: {{why: {{type: text}}, size: {{type: choice, of: [s], default: s}}}}\n");
    let build = "build: {triggers: [push, review], steps: [{name: make, run: x, artifacts: [a]}]}";
    for (stage, expected) in [
        ("triggers: [relase], needs: build, steps: [run: x]", "unknown trigger `relase`; did you mean `release`?"),
        ("triggers: [push, release], needs: build, steps: [run: x]", "`build` does not run for trigger `release`"),
        ("triggers: [release], steps: [{input: build.make, run: x}]", "`build` does not run for trigger `release`"),
        ("triggers: [push, release], steps: [{input: 'source:x', run: x}]", ": unknown source `x`"),
        ("steps: [{env: {A: '${{ sources.source.autor }}'}, run: x}]", "did you mean `author`?"),
        ("steps: [{env: {A: '${{ inputs.sise }}'}, run: x}]", "did you mean `size`?"),
        ("steps: [{env: {A: '${{ inputs.why }}'}, run: x}]", "input `why` has no `default`"),
        ("steps: [{if: '${{ inputs.size }}', run: x}]", "neither `true` nor `false`"),
        ("steps: [{input: '${{ ref }}', run: x}]", "must be known before a run starts"),
        ("steps: [run: 'echo ${{ ref }}']", "would turn its value into shell code"),
        (
            "triggers: [push, review], steps: [lambda: {function: 'f-${{ pull-request.number }}'}]",
            "for trigger `push`, `pull-request.number` would be empty",
        ),
        ("triggers: [], steps: [{input: build.mak, run: x}]", "did you mean `make`?"),
        ("expires: 1d, steps: [run: x]", "no pull request runs"),
        ("url: shop.example.com, steps: [run: x]", "not a web address"),
        ("needs: [], url: '${{ outputs.build.make.Url }}', steps: [run: x]", "not certain to be earlier"),
        ("triggers: [review], steps: [run: x], teardown: [approval: {}]", "cannot have an approval"),
        ("triggers: [review], steps: [run: x], teardown: [bake: {for: 1h}]", "cannot have a bake"),
        ("triggers: [review], steps: [run: x], teardown: [cloudformation: {stack: s, template: t}]", "which deploys"),
        ("triggers: [review], steps: [run: x], teardown: [{run: x, retries: 6}]", "at most 5 `retries`"),
        ("triggers: [review], steps: [run: x], teardown: [{run: x, timeout: 5h, retries: 2}]", "longer than 12h"),
        ("triggers: [review], steps: [run: x], teardown: [{input: build.make, run: x}]", "outside `teardown`"),
        (
            "triggers: [review], steps: [{name: app, run: x}], teardown: [{env: {A: '${{ outputs.s.app.A }}'}, run: x}]",
            "outside `teardown`",
        ),
    ] {
        assert_fault(&format!("{head}stages: {{{build}, s: {{{stage}}}}}"), expected);
    }
}

#[test]
fn a_trigger_that_no_stage_lists_is_a_warning() {
    let (_, warnings) =
        parse(format!("{HEAD}{TRIGGERS}stages: {{s: {{triggers: review, steps: [run: x]}}}}").as_bytes()).unwrap();
    assert_eq!(Vec::from_iter(warnings.iter().map(|it| &it.cause)), ["no stage runs for trigger `release`"]);
}

#[test]
fn a_trigger_cannot_go_round_an_approval_or_a_bake_of_another() {
    let prod = "prod: {triggers: [push, release], steps: [run: x]}";
    let file = |stages: &str| format!("{TRIGGERS}environments: {{a: {{}}, b: {{}}}}\nstages: {{{stages}, {prod}}}");
    let round = "trigger `release` reaches stage `prod` without the";
    assert_fault(&file("ask: {steps: [approval: {}]}"), &format!("{round} approval `ask.approval`"));
    assert_fault(&file("soak: {steps: [bake: {for: 1h}]}, test: {steps: [run: x]}"), &format!("{round} bake"));
    // The approval runs for both triggers, but under `release` the stage waits for only one of its lanes.
    let ask = "ask: {triggers: [push, release], each: [a, b], steps: [approval: {}]}";
    let lane = "check: {triggers: release, needs: ask.a, steps: [run: x]}";
    assert_fault(&file(&format!("{ask}, {lane}")), &format!("{round} approval `ask.b.approval`"));
    assert_eq!(outline(&definition(&file(ask)).trigger_plans["release"]), "ask prod<ask");
}

#[test]
fn a_manual_stage_is_in_a_plan_only_when_it_is_named_and_moves_no_other_stage() {
    let body = "stages: {ask: {steps: [approval: {}]}, dump: {triggers: [], needs: [], steps: [run: x]}, \
                load: {triggers: [], steps: [run: x]}, prod: {steps: [run: x]}}";
    let file = format!("{HEAD}{TRIGGERS}{body}");
    let plan = |trigger, only: &[&str]| {
        let only = Vec::from_iter(only.iter().map(|it| it.to_string()));
        let made = plan_for(file.as_bytes(), &PlanRequest { trigger, reviewed: None, is_merged: true, only: &only });
        made.map_or_else(|faults| faults.into_iter().map(|it| it.cause).collect(), |(run, _)| outline(&run.plan))
    };
    assert_eq!(plan("push", &["prod"]), "ask prod<ask");
    assert_eq!(plan("push", &["dump", "prod"]), "ask dump prod<ask");
    assert_eq!(plan("push", &["load"]), "ask dump load<dump prod<ask");
    assert!(plan("release", &["dump"]).contains("runs only under the trigger `push`"));
    assert_eq!(plan("nightly", &[]), "unknown trigger `nightly`");
    assert_eq!(outline(&definition(body).manual_plan.unwrap()), "ask dump load<dump prod<ask");
}

#[test]
fn a_manual_stage_does_not_lose_a_guard_above_it_that_push_lacks() {
    let file = |keys: &str| {
        format!(
            "triggers: {{release: {{tag: 'v*'}}}}\nenvironments: {{dev: {{}}, live: {{}}}}\nstages: {{\
             build: {{triggers: [push, release], steps: [run: x]}}, ask: {{triggers: release, steps: [approval: {{}}]}}, \
             prod: {{triggers: release, each: live, steps: [run: x]}}, migrate: {{triggers: [], {keys}}}}}"
        )
    };
    assert_fault(&file("each: live, steps: [run: x]"), "enters environment `live` without the approval `ask.approval`");
    definition(&file("each: live, steps: [approval: {}, run: x]"));
    definition(&file("each: live, needs: [], steps: [run: x]"));
    definition(&file("each: dev, steps: [run: x]"));
}

#[test]
fn a_teardown_undoes_the_stages_in_reverse_and_its_steps_read_each_other() {
    let stage =
        |keys: &str| format!("{{triggers: review, steps: [run: x], teardown: [{{name: find, run: x}}], {keys}}}");
    let reader = "c: {triggers: review, needs: [], steps: [run: x], \
                  teardown: [{env: {A: '${{ outputs.a.find.Id }}'}, run: x}]}";
    let stages = format!("a: {}, b: {}, {reader}", stage("needs: c, expires: 30d"), stage("expires: 20d, paths: [x]"));
    let plan = definition(&format!("{TRIGGERS}stages: {{{stages}}}")).trigger_plans.remove("review").unwrap();
    let teardown = plan.teardown.unwrap();
    assert_eq!((outline(&teardown).as_str(), plan.expires), ("b a<b c<a", Some(Span::days(20))));
    assert!(teardown.stages.iter().all(|stage| stage.paths.is_none()));
    assert_eq!(Vec::from_iter(step(&teardown, "c.run").producers()), [1]);
}

#[test]
fn given_inputs_are_checked_and_completed() {
    let file = definition(
        "inputs: {dry: {type: flag, default: off}, size: {type: choice, of: [small, large], default: small}, why: {type: text}}\n\
         stages: {a: {steps: [run: x]}, b: {triggers: [], steps: [{env: {WHY: '${{ inputs.why }}'}, run: x}]}}",
    );
    let values = |plan: &Plan, given: &[(&str, &str)]| {
        let given: BTreeMap<_, _> = given.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
        plan.input_values(&given).map_or_else(|why| why, |values| Vec::from_iter(values.into_values()).join(" "))
    };
    let manual = file.manual_plan.as_ref().unwrap();
    assert_eq!(values(&file.plan, &[]), "false small");
    assert_eq!(values(manual, &[("dry", "Yes"), ("why", "$(x) ${{ run }}")]), "true small $(x) ${{ run }}");
    assert_eq!(values(manual, &[]), "input `why` has no default; give it with `--input why=VALUE`");
    assert_eq!(values(manual, &[("sise", "")]), "there is no input `sise`; did you mean `size`?");
    assert_eq!(values(manual, &[("size", "huge")]), "input `size` cannot be `huge`; use one of `small`, `large`");
    assert!(values(manual, &[("why", "a\0b")]).contains("NUL"));
    assert!(values(manual, &[("why", &"x".repeat(1_001))]).contains("limit of 1000 bytes"));
}
