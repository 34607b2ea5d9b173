//! Tests of execution modes and stage conditions.

use towpath_core::plan::Concurrency;

use super::*;

fn one_build() -> Value {
    stage("S", [build("Make", json!({}))])
}

pub fn condition(result: &str, provider: &str, configuration: Value) -> Value {
    let kind = json!({"category": "Rule", "owner": "AWS", "provider": provider, "version": "1"});
    json!({"conditions": [{"result": result, "rules": [{"name": "Rule", "ruleTypeId": kind, "configuration": configuration}]}]})
}

#[test]
fn the_execution_mode_holds_for_every_stage() {
    for (mode, concurrency) in
        [("SUPERSEDED", Concurrency::Latest), ("QUEUED", Concurrency::Queue), ("PARALLEL", Concurrency::Parallel)]
    {
        let stages = [one_build(), stage("T", [build("Next", json!({}))])];
        let plan = of_text(&reply(stages, json!({"executionMode": mode})), &Options::default()).plan;
        assert_eq!(Vec::from_iter(plan.stages.iter().map(|stage| stage.concurrency)), [concurrency; 2]);
    }
}

#[test]
fn a_stages_conditions_become_its_window_its_bake_and_its_rollback() {
    let window =
        condition("FAIL", "DeploymentWindow", json!({"Cron": "* * 9-15 ? * MON-WED,6 *", "TimeZone": "Europe/Berlin"}));
    let alarm = condition("ROLLBACK", "CloudWatchAlarm", json!({"AlarmName": "errors", "WaitTime": "30"}));
    let outcome = of_stages([with(
        one_build(),
        json!({"beforeEntry": window, "onSuccess": alarm, "onFailure": {"result": "RETRY"}}),
    )]);
    let expected = [
        "window: {days: [mon, tue, wed, fri], from: \"09:00\", to: \"16:00\", zone: Europe/Berlin}",
        "on-failure: rollback",
        "retries: 1",
    ];
    expected.iter().for_each(|line| assert!(outcome.imported.file.contains(line), "{line}"));
    assert_eq!(outcome.order(), ["S.Make", "S.Rule < Make"]);
    assert_eq!((&*outcome.step("S.Rule").kind, &outcome.settings("S.Rule")["alarms"]), ("bake", &json!(["errors"])));
    assert_eq!(outcome.placeholders(), [""; 0]);
}

#[test]
fn a_condition_that_cannot_be_kept_stands_before_the_stages_actions() {
    let conditions = [
        condition("SKIP", "LambdaInvoke", json!({"FunctionName": "check"})),
        condition("FAIL", "VariableCheck", json!({"Variable": "#{Git.BranchName}", "Value": "main", "Operator": "EQ"})),
        condition("FAIL", "DeploymentWindow", json!({"Cron": "* * 9-15 1 * ? *"})),
    ];
    for condition in conditions {
        let outcome = of_stages([with(one_build(), json!({"beforeEntry": condition}))]);
        assert_eq!(
            (outcome.order(), outcome.placeholders()),
            (vec!["S.Rule".into(), "S.Make < Rule".into()], vec!["S.Rule"])
        );
    }
}

#[test]
fn a_build_whose_batch_was_switched_off_stays_one_build() {
    let settings = json!({"ProjectName": "tests", "BatchEnabled": "false"});
    let outcome = of_stages([stage(
        "Test",
        [action("Unit", "CodeBuild", settings, json!({"inputArtifacts": named(&["Code"])}))],
    )]);
    assert_eq!(outcome.settings("Test.Unit")["ignore_batch"], true);
}
