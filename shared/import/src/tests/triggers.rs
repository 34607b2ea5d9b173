//! Tests of filters and schedules, and of the stages that run for each trigger.

use towpath_core::trigger::{PullRequestEvents, TriggerRule};

use super::*;

const SHOP: &str = include_str!("shop.yml");

fn one_build() -> Value {
    stage("Build", [build("Make", json!({"outputArtifacts": named(&["Site"])}))])
}

fn with_trigger(stages: impl IntoIterator<Item = Value>, git: Value) -> Outcome {
    let git = with(json!({"sourceActionName": "Checkout"}), git);
    let triggers = json!({"triggers": [{"providerType": "CodeStarSourceConnection", "gitConfiguration": git}]});
    of_text(&reply(stages, triggers), &Options::default())
}

fn triggered_by(git: Value) -> Outcome {
    with_trigger([one_build()], git)
}

fn scheduled(properties: &str) -> Outcome {
    let rule = format!("{{Type: AWS::Events::Rule, Properties: {{{properties}, Targets: [{{Arn: !Ref Pipeline}}]}}}}");
    of_text(&format!("{SHOP}  Extra: {rule}\n"), &options(&[("Repository", "shop"), ("Assets", "assets")]))
}

impl Outcome {
    fn stages_of(&self, trigger: &str) -> Vec<&str> {
        let plan = if trigger == "push" { &self.plan } else { &self.definition.trigger_plans[trigger] };
        plan.stages.iter().map(|stage| &*stage.name).collect()
    }

    /// Counts the triggers that a tag, a branch or a pull request's base of this name starts.
    fn runs_for(&self, name: &str) -> usize {
        let matches = |rule: &&TriggerRule| match rule {
            TriggerRule::Tag(it) | TriggerRule::Branch(it) | TriggerRule::PullRequest { into: it, .. } => {
                it.matcher()(name)
            }
            TriggerRule::Schedule(_) => false,
        };
        self.definition.triggering.triggers.values().filter(matches).count()
    }

    fn schedule(&self) -> Option<(&str, &str)> {
        let Some(TriggerRule::Schedule(it)) = self.definition.triggering.triggers.get("schedule") else { return None };
        Some((&it.cron, &it.zone))
    }
}

#[test]
fn a_pipeline_that_only_tags_started_releases_those_tags_and_no_push() {
    let outcome = triggered_by(json!({"push": [{"tags": {"includes": ["v*"], "excludes": ["*-rc*"]}}]}));
    assert_eq!(outcome.imported.placeholders, []);
    assert_eq!((outcome.stages_of("push"), outcome.stages_of("tag")), (vec![], vec!["Build"]));
    assert_eq!(["v1.2.0", "v1.2.0-rc1", "1.2.0"].map(|tag| outcome.runs_for(tag)), [1, 0, 0]);
}

#[test]
fn a_pipeline_that_only_pull_requests_started_keeps_their_events_and_branches() {
    let cases = [(json!(["OPEN"]), true, false), (json!(["UPDATED", "CLOSED"]), false, true), (json!([]), true, true)];
    for (events, opened, updated) in cases {
        let outcome = triggered_by(json!({"pullRequest": [{"events": events, "branches": {"includes": ["main"]}}]}));
        assert_eq!(outcome.imported.placeholders, []);
        assert_eq!((outcome.stages_of("push"), outcome.stages_of("review")), (vec![], vec!["Build"]));
        let TriggerRule::PullRequest { into, events } = &outcome.definition.triggering.triggers["review"] else {
            panic!("the trigger is of another kind");
        };
        assert_eq!((&into.0[..], *events), (&["main".to_owned()][..], PullRequestEvents { opened, updated }));
        assert_eq!(outcome.imported.notes.iter().any(|note| note.text.contains("`CLOSED`")), updated);
    }
}

#[test]
fn a_pipeline_that_only_closed_pull_requests_started_asks_before_it_releases_a_push() {
    let outcome = triggered_by(json!({"pullRequest": [{"events": ["CLOSED"]}]}));
    assert_eq!(outcome.order(), ["Source.Checkout", "Build.Make < Source"]);
    assert!(outcome.step("Source.Checkout").is_approval() && outcome.definition.triggering.is_empty());
    outcome.assert_notes("a merge is a push");
}

#[test]
fn a_pull_request_gets_no_stage_that_deploys_and_none_after_it() {
    let site = json!({"inputArtifacts": named(&["Site"])});
    let secret = json!([{"name": "KEY", "value": "key", "type": "SECRETS_MANAGER"}]).to_string();
    let deployments = [
        stage("Then", [action("Put", "S3", json!({"BucketName": "b", "Extract": "true"}), site.clone())]),
        stage("Then", [action("Ask", "Manual", json!({}), json!({}))]),
        stage("Then", [action("Beans", "ElasticBeanstalk", json!({}), json!({}))]),
        stage("Then", [action("Go", "Commands", json!({}), json!({"commands": ["npx cdk deploy"]}))]),
        stage("Then", [action("Go", "CodeBuild", json!({"ProjectName": "shopDeployProject"}), json!({}))]),
        stage("Then", [build("Go", json!({"roleArn": "arn:aws:iam::333333333333:role/Builder"}))]),
        stage(
            "Then",
            [action("Go", "CodeBuild", json!({"ProjectName": "go", "EnvironmentVariables": secret}), json!({}))],
        ),
        stage("ToProd", [build("Go", json!({}))]),
    ];
    for deployment in deployments {
        for push in [json!([{"branches": {"includes": ["trunk"]}}]), json!([])] {
            let [before, after] = ["Test", "Smoke"].map(|name| stage(name, [build("Try", site.clone())]));
            let git = json!({"push": push, "pullRequest": [{"events": ["OPEN", "UPDATED"]}]});
            let outcome = with_trigger([one_build(), before, deployment.clone(), after], git);
            let expected = if push == json!([]) { ["review-Build", "review-Test"] } else { ["Build", "Test"] };
            assert_eq!(outcome.stages_of("review"), expected);
            assert_eq!(outcome.stages_of("push").len(), if push == json!([]) { 0 } else { 4 });
            assert!(outcome.imported.placeholders.iter().all(|it| it.steps == ["Then.Beans"]));
            outcome.assert_notes("pull requests no longer run this stage");
        }
    }
}

#[test]
fn a_pull_request_gets_no_trigger_if_the_first_stage_deploys() {
    for push in [json!([{"branches": {"includes": ["trunk"]}}]), json!([])] {
        let git = json!({"push": push, "pullRequest": [{"events": ["OPEN"]}]});
        let outcome = with_trigger([stage("Deploy", [build("Go", json!({}))])], git);
        assert!(outcome.definition.triggering.is_empty());
        outcome.assert_notes("pull requests no longer run this stage");
    }
}

#[test]
fn globs_match_the_names_that_they_matched() {
    type Names = &'static [&'static str];
    let cases: [(Names, Names, Names, Names); 10] = [
        (&["v*"], &[], &["v", "v1.0"], &["v1/x", "xv"]),
        (&["*"], &["old"], &["a"], &["a/b", "old"]),
        (&["rel/**"], &["**-wip"], &["rel/a", "rel/a/b"], &["rel", "rel/a/b-wip"]),
        (&["*", "rel/*"], &[], &["a", "rel/a"], &["x/a", "rel/a/b"]),
        (&["rel/*", "fix/*/*"], &["*/old"], &["rel/a", "fix/a/old"], &["rel/old", "fix/a", "fix/a/b/c"]),
        (&["{v*,next/x}.?"], &[], &["v1.0", "next/x.1"], &["v1/a.0", "v1.00", "v./"]),
        (&["a[!x]b", "c[0-9]"], &[], &["a-b", "c7"], &["axb", "a/b", "cx"]),
        (&["!a", "b\\{"], &[], &["!a", "b{"], &["a", "c"]),
        (&[], &["wip/**"], &["a", "a/b"], &["wip/a/b"]),
        (&["*-*"], &["a*"], &["b-c"], &["a-c", "b/b-c", "b-c/d"]),
    ];
    for (includes, excludes, matched, unmatched) in cases {
        let outcome = triggered_by(json!({"push": [{"tags": {"includes": includes, "excludes": excludes}}]}));
        assert_eq!(outcome.imported.placeholders, []);
        matched.iter().for_each(|name| assert_eq!(outcome.runs_for(name), 1, "{name}"));
        unmatched.iter().for_each(|name| assert_eq!(outcome.runs_for(name), 0, "{name}"));
        assert!(!outcome.imported.notes.iter().any(|note| note.text.contains("further slashes")));
    }
}

#[test]
fn a_filter_that_cannot_be_kept_starts_no_more_runs_than_before() {
    for filter in [json!({"includes": ["**/v*"]}), json!({"includes": ["a/**"], "excludes": ["a/*"]})] {
        let outcome = triggered_by(json!({"push": [{"tags": filter}]}));
        assert_eq!(outcome.runs_for("b/v1/c") + outcome.runs_for("a/b"), 0);
        outcome.assert_notes("further slashes");
    }
    for filter in [json!({"tags": {"includes": ["{a,{b}}"]}}), json!({"authors": {"includes": ["me"]}})] {
        triggered_by(json!({"push": [filter]})).assert_placeholder("Source.Checkout", "not understood");
    }
    let many = Vec::from_iter((0..13).map(|it| json!({"tags": {"includes": ["v**"], "excludes": [format!("v{it}")]}})));
    let outcome = triggered_by(json!({"push": many}));
    assert!(outcome.imported.placeholders[0].text.contains("limit of 12"));
    outcome.assert_notes("a name that matches both");
}

#[test]
fn the_registered_branch_gets_one_run_and_only_if_a_filter_lets_it_pass() {
    let on = |branches: &[&str]| {
        let filters = Vec::from_iter(branches.iter().map(|branch| json!({"branches": {"includes": [branch]}})));
        triggered_by(json!({"push": filters}))
    };
    let outcome = on(&["release"]);
    assert_eq!(outcome.imported.register[3..], ["--branch", "release"]);
    assert!(outcome.definition.triggering.is_empty() && outcome.stages_of("push") == ["Build"]);
    for (branches, pushes) in [(&["trunk", "fix/*"][..], 1), (&["**"], 1), (&["fix/*"], 0)] {
        let outcome = on(branches);
        assert_eq!(outcome.imported.register[3..], ["--branch", "trunk"]);
        assert_eq!((outcome.stages_of("push").len(), outcome.stages_of("branch").len()), (pushes, 1));
        assert_eq!(["trunk", "fix/a"].map(|name| outcome.runs_for(name)), [0, 1]);
    }
}

#[test]
fn file_paths_are_kept_only_if_every_filter_has_the_same() {
    let filter =
        json!({"branches": {"includes": ["trunk"]}, "filePaths": {"includes": ["web/**"], "excludes": ["**/*.md"]}});
    let outcome = triggered_by(json!({"push": [filter], "pullRequest": [filter]}));
    assert!(outcome.imported.file.contains("\npaths: [web/**, \"!**/*.md\"]\n"));
    let outcome = triggered_by(json!({"push": [filter, {"tags": {"includes": ["v*"]}}]}));
    assert!(!outcome.imported.file.contains("\npaths:"));
    outcome.assert_notes("`FilePaths` `web/**, !**/*.md` are left out");
}

#[test]
fn a_step_reads_the_tag_the_branch_or_the_number_of_its_run() {
    let cases = [
        ("TagName", json!({"push": [{"tags": {"includes": ["v*"]}}]}), "${{ ref }}"),
        ("BranchName", json!({"push": [{"branches": {"includes": ["**"]}}]}), "${{ ref }}"),
        ("PullRequestId", json!({"pullRequest": [{"events": ["OPEN"]}]}), "${{ pull-request.number }}"),
        (
            "TagName",
            json!({"push": [{"tags": {"includes": ["v*"]}}, {"branches": {"includes": ["**"]}}]}),
            "${{ placeholder",
        ),
    ];
    for (key, git, expression) in cases {
        let echo = action("Say", "Commands", json!({}), json!({"commands": [format!("echo #{{Git.{key}}}")]}));
        assert!(with_trigger([stage("Build", [echo])], git).imported.file.contains(expression));
    }
}

#[test]
fn a_schedule_keeps_its_times() {
    let cases = [
        ("cron(0 3 * * ? *)", "0 3 * * *"),
        ("cron(0/15 22-1 ? * 2-6 *)", "*/15 0-1,22-23 * * mon-fri"),
        ("cron(5/20 8 ? JAN,3 1,SAT *)", "5,25,45 8 * jan,mar sun,sat"),
        ("cron(0 8 L * ? *)", "0 8 L * *"),
        ("cron(0 8 15W * ? *)", "0 8 15W * *"),
        ("cron(0 8 ? * 6L *)", "0 8 * * 5L"),
        ("cron(0 8 ? * 3#2 *)", "0 8 * * 2#2"),
        ("rate(30 minutes)", "*/30 * * * *"),
        ("rate(1 hour)", "0 * * * *"),
        ("rate(6 hours)", "0 */6 * * *"),
        ("rate(1 day)", "0 0 * * *"),
        ("rate(7 days)", "0 0 * * mon"),
    ];
    for (old, new) in cases {
        let outcome = scheduled(&format!("ScheduleExpression: '{old}'"));
        assert_eq!(outcome.schedule(), Some((new, "UTC")));
        assert_eq!((outcome.stages_of("push"), outcome.stages_of("schedule")), (vec![], vec!["Build", "Deploy"]));
    }
    let properties =
        "ScheduleExpression: rate(1 day), ScheduleExpressionTimezone: Asia/Tokyo, Target: {Arn: !Ref Pipeline}";
    let template = format!("{SHOP}  Extra: {{Type: AWS::Scheduler::Schedule, Properties: {{{properties}}}}}\n");
    let outcome =
        of_text(&template.replace("PollForSourceChanges: false", "PollForSourceChanges: true"), &Options::default());
    assert_eq!(outcome.schedule(), Some(("0 0 * * *", "Asia/Tokyo")));
    assert_eq!(outcome.stages_of("push"), outcome.stages_of("schedule"));
}

#[test]
fn a_schedule_that_cannot_be_kept_is_named_and_no_push_releases_in_its_place() {
    for old in ["cron(0 3 * * ? 2030)", "cron(0 3 ? * 8 *)", "cron(0/0 3 * * ? *)", "rate(7 minutes)", "rate(0 days)"] {
        let outcome = scheduled(&format!("ScheduleExpression: '{old}'"));
        assert!(outcome.schedule().is_none() && outcome.step("Source.Checkout").is_approval());
        outcome.assert_notes(old);
    }
    scheduled("ScheduleExpression: rate(1 day), EndDate: soon").assert_notes("`EndDate`");
    assert_eq!(scheduled("ScheduleExpression: rate(1 day), State: DISABLED").schedule(), None);
}
