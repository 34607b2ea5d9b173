//! `bake`, on the emulator's CloudWatch.

use serde_json::json;

use super::rig::{self, Pipeline, Place, text};
use crate::support::step;

pub fn create_alarm(place: &Place, name: &str) {
    let alarm = json!({"AlarmName": name, "Namespace": "shop", "MetricName": name, "Statistic": "Sum", "Period": 60,
                       "EvaluationPeriods": 1, "Threshold": 5, "ComparisonOperator": "GreaterThanThreshold"});
    place.aws("cloudwatch", "PutMetricAlarm", alarm);
    set_alarm(place, name, "OK");
}

pub fn set_alarm(place: &Place, name: &str, state: &str) {
    place.aws("cloudwatch", "SetAlarmState", json!({"AlarmName": name, "StateValue": state, "StateReason": "9 > 5"}));
}

fn pipeline_in(place: &Place, stages: &str) -> Pipeline {
    let Place { account, region } = place;
    let environments = format!("environments: {{live: {{account: {account}, region: {region}}}}}");
    Pipeline::new("bake", &format!("version: 1\nname: @NAME@\n{environments}\nstages: {stages}"))
}

#[track_caller]
pub fn wait_until_baking(pipeline: &Pipeline, run: u64, id: &str) {
    pipeline.wait_for_status(run, "baking", |status| step(status, id)["message"].to_string().contains("watching"));
}

#[test]
fn a_composite_alarm_must_exist_in_the_lanes_account_and_counts_even_if_it_clears_between_looks() {
    let place = Place::fresh("eu-west-1");
    let pipeline = pipeline_in(&place, "{prod: {each: live, steps: [bake: {for: 1h, alarms: [errors, health]}]}}");
    pipeline.register(&[]);
    pipeline.add_environments(std::slice::from_ref(&place));
    create_alarm(&place, "errors");
    create_alarm(&Place::new(&place.account, "eu-west-2"), "health");
    let missing = format!("CloudWatch alarm health does not exist in {}/eu-west-1", place.account);
    pipeline.towpath(&["doctor"]).exits(1).says(&missing).says("1 fault");
    pipeline.push_with_file(json!({}));
    let status = pipeline.wait_for_step(1, "prod.live.bake", "error: MissingResource");
    assert!(text(&step(&status, "prod.live.bake")["message"]).contains(&missing), "{status:#}");

    create_alarm(&place, "latency");
    place.aws("cloudwatch", "PutCompositeAlarm", json!({"AlarmName": "health", "AlarmRule": "ALARM(latency)"}));
    wait_until_baking(&pipeline, 1, "prod.live.bake");

    // No look may see the alarm while it fires.
    let blind = json!({"service": "monitoring", "operation": "DescribeAlarms", "mentions": pipeline.name,
                       "kind": "AccessDenied", "times": 1000});
    rig::control("fault", blind);
    pipeline.wait_for_step(1, "prod.live.bake", "error: AccessDenied");
    set_alarm(&place, "latency", "ALARM");
    set_alarm(&place, "latency", "OK");
    rig::control("heal", json!({"mentions": pipeline.name}));
    let status = pipeline.wait_for_step(1, "prod.live.bake", "failed: Alarm");
    assert!(text(&step(&status, "prod.live.bake")["message"]).starts_with("alarm health fired"), "{status:#}");
    assert!(!rig::calls("monitoring", "DescribeAlarmHistory", &pipeline.name).is_empty());
}

#[test]
fn a_laptop_watches_with_aws_by_name_or_arn() {
    let (home, alarm) = (Place::home(), rig::unique("errors"));
    create_alarm(&home, &alarm);
    let arn = format!("arn:aws:cloudwatch:{}:{}:alarm:{alarm}", home.region, home.account);
    let steps = format!("[bake: {{for: 1s, alarms: [{alarm}, '{arn}']}}]");
    let pipeline = Pipeline::new("bake", &format!("{{version: 1, name: @NAME@, stages: {{a: {{steps: {steps}}}}}}}"));
    let status = pipeline.without_stack(&["run", "--aws", "--json"]).exits(0).json();
    assert_eq!(status["warnings"], json!([]));

    set_alarm(&home, &alarm, "ALARM");
    pipeline.without_stack(&["run", "--aws"]).exits(1).says("was already firing when the bake began: 9 > 5");
    pipeline.without_stack(&["run"]).exits(0).says("did not watch its alarms");
}
