//! Imports definitions from public projects. The test reads each one independently, sharing only the YAML parser with
//! the importer. Nothing in them is run.

use std::collections::BTreeSet;
use std::fs;
use std::path::PathBuf;

use serde_json::Value;
use towpath_core::definition::{self, Definition};
use towpath_core::plan::{Plan, StepIx};
use towpath_core::yaml::{self, Node};
use towpath_tests::repository_root;
use towpath_tests::support::Project;

/// Parameters that decide conditions, and the conditions that they make true.
const CHOICES: [(&str, &[&str], &[&str]); 3] = [
    ("cfn-conditional-source.yaml", &["PipelineSource=S3"], &["IsS3Source"]),
    (
        "cfn-conditional-stages-include.yml",
        &["PromoteTargetStageId=live"],
        &["IsPromoteEnabled", "IsPromoteEnabledAndApprovalRequired"],
    ),
    ("cfn-cross-account-changesets.yaml", &["CrossAccountCondition=true"], &["AddCodeBuildResource"]),
];

const KINDS: [(&str, &str); 8] = [
    ("CloudFormation", "cloudformation"),
    ("CodeBuild", "codebuild"),
    ("CodeDeploy", "codedeploy"),
    ("CodeDeployToECS", "codedeploy"),
    ("ECS", "ecs"),
    ("Lambda", "lambda"),
    ("Manual", "approval"),
    ("S3", "s3"),
];

struct Original {
    /// The position of the action's stage, and the action's run order.
    turn: (usize, u32),
    name: Option<String>,
    is_source: bool,
    provider: String,
    mode: String,
    stack: Value,
}

fn get<'a>(node: &'a Node, key: &str) -> Option<&'a Node> {
    node.map()?.iter().find(|entry| entry.key.eq_ignore_ascii_case(key)).map(|entry| &entry.value)
}

fn text(node: &Node, path: &[&str]) -> Option<String> {
    let node = path.iter().try_fold(node, |node, key| get(node, key))?;
    node.text().filter(|_| node.tag.is_none()).map(str::to_owned)
}

/// Returns the stages or actions of a list that exist when exactly these conditions hold.
fn present<'a>(list: &'a Node, holding: &[&str]) -> Vec<&'a Node> {
    let chosen =
        list.list().unwrap().iter().map(|item| match item.list().filter(|_| item.tag.as_deref() == Some("!If")) {
            Some([condition, yes, no]) => {
                if holding.contains(&condition.text().unwrap()) {
                    yes
                } else {
                    no
                }
            }
            _ => item,
        });
    chosen.filter(|item| item.text() != Some("AWS::NoValue")).collect()
}

fn actions_of(pipeline: &Node, holding: &[&str]) -> Vec<Original> {
    let stages = present(get(pipeline, "stages").unwrap(), holding).into_iter().enumerate();
    let actions = stages
        .flat_map(|(at, stage)| present(get(stage, "actions").unwrap(), holding).into_iter().map(move |it| (at, it)));
    let mut actions = Vec::from_iter(actions.map(|(stage, action)| Original {
        turn: (stage, text(action, &["runOrder"]).map_or(1, |order| order.parse().unwrap())),
        name: text(action, &["name"]),
        is_source: text(action, &["actionTypeId", "category"]).unwrap() == "Source",
        provider: text(action, &["actionTypeId", "provider"]).unwrap(),
        mode: text(action, &["configuration", "ActionMode"]).unwrap_or_default(),
        stack: get(action, "configuration").and_then(|it| get(it, "StackName")).map(Node::to_json).unwrap_or_default(),
    }));
    actions.sort_by_key(|action| action.turn);
    actions
}

struct Case {
    file: PathBuf,
    options: Vec<String>,
    actions: Vec<Original>,
}

/// Returns a case for each pipeline of each file.
fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for entry in fs::read_dir(repository_root().join("../shared/corpus/pipelines")).unwrap() {
        let file = entry.unwrap().path();
        let root = yaml::parse(&fs::read(&file).unwrap()).unwrap().root;
        let (parameters, holding) =
            CHOICES.iter().find(|it| file.ends_with(it.0)).map(|it| (it.1, it.2)).unwrap_or_default();
        let resources = root.get("Resources").and_then(Node::map).unwrap_or_default().iter();
        let pipelines =
            resources.filter(|it| text(&it.value, &["Type"]).as_deref() == Some("AWS::CodePipeline::Pipeline"));
        let pipelines = pipelines.map(|it| (Some(format!("--name={}", it.key)), it.value.get("Properties").unwrap()));
        let before = cases.len();
        for (name, pipeline) in pipelines.chain(root.get("pipeline").map(|pipeline| (None, pipeline))) {
            let options = parameters.iter().map(|it| format!("--parameter={it}")).chain(name).collect();
            cases.push(Case { file: file.clone(), options, actions: actions_of(pipeline, holding) });
        }
        assert!(cases.len() > before, "{}", file.display());
    }
    assert!(!cases.is_empty());
    cases
}

/// Imports a case, and returns the report and the plan. The file must pass `check` in an empty folder.
fn import(case: &Case, options: &[String]) -> (Value, Plan) {
    println!("{} {options:?}", case.file.display());
    let project = Project::empty();
    let args = ["import", case.file.to_str().unwrap(), "--json"].into_iter().chain(options.iter().map(String::as_str));
    let report = project.towpath(&Vec::from_iter(args)).exits(0).json();
    let file = report["file"].as_str().unwrap();
    project.write("towpath.yml", file);
    project.towpath(&["check"]).exits(0);
    // A pipeline that only tags started has its stages in the plan of that trigger.
    let Definition { plan, trigger_plans, manual_plan, .. } = definition::parse(file.as_bytes()).unwrap().0;
    let plans = [plan].into_iter().chain(trigger_plans.into_values()).chain(manual_plan);
    (report, plans.max_by_key(|plan| plan.steps.len()).unwrap())
}

/// Imports a case, with a made-up value for each parameter that the importer asks for.
fn import_with_parameters(case: &Case) -> (Value, Plan) {
    let mut options = case.options.clone();
    for _ in 0..5 {
        let (report, plan) = import(case, &options);
        let wanted = report["wanted"].as_array().unwrap();
        if wanted.is_empty() {
            return (report, plan);
        }
        for name in wanted.iter().map(|name| name.as_str().unwrap()) {
            let value = match name {
                "AWS::Region" => "us-west-2".to_owned(),
                _ if name.contains("Account") => format!("{:012}", options.len()),
                _ => format!("value{}", options.len()),
            };
            options.push(format!("--parameter={name}={value}"));
        }
    }
    panic!("it still wants values after {options:?}");
}

fn earlier_than(plan: &Plan, step: StepIx) -> BTreeSet<StepIx> {
    let (mut found, mut open) = (BTreeSet::new(), vec![step]);
    while let Some(step) = open.pop() {
        let step = &plan.steps[step];
        let of_stages = plan.stage_of(step.lane).needs.iter().flat_map(|&stage| plan.steps_of(stage));
        let of_lanes = plan.lanes[step.lane].needs.iter().flat_map(|&lane| plan.lanes[lane].steps.clone());
        open.extend(step.needs.iter().copied().chain(of_stages).chain(of_lanes).filter(|&need| found.insert(need)));
    }
    found
}

/// Returns each action that needs a step, with that step. The source needs none, and neither does creating a change
/// set.
fn steps_of<'c>(case: &'c Case, report: &Value, plan: &Plan) -> Vec<(&'c Original, StepIx)> {
    let moved = report["actions"].as_array().unwrap();
    assert_eq!(moved.len(), case.actions.len());
    let mut pairs = Vec::new();
    for (action, moved) in case.actions.iter().zip(moved) {
        assert!(action.name.as_ref().is_none_or(|name| moved["action"] == **name), "{moved}");
        let ids = moved["steps"].as_array().unwrap();
        assert!(action.is_source || !ids.is_empty(), "{moved}");
        let steps = ids.iter().map(|id| plan.steps.iter().position(|step| *id == step.id).unwrap());
        pairs.extend(steps.filter(|_| action.mode != "CHANGE_SET_REPLACE").map(|step| (action, step)));
    }
    assert_eq!(BTreeSet::from_iter(pairs.iter().map(|(_, step)| step)).len(), pairs.len(), "two actions share a step");
    pairs
}

#[test]
#[ignore = "reads ../shared"]
fn every_public_pipeline_imports_passes_check_and_keeps_the_order_of_its_actions() {
    for case in cases() {
        import(&case, &[]);
        import(&case, &["--parallel".to_owned()]);
        for (report, plan) in [import(&case, &case.options), import_with_parameters(&case)] {
            let pairs = steps_of(&case, &report, &plan);
            for (action, step) in &pairs {
                let earlier = earlier_than(&plan, *step);
                for (other, other_step) in &pairs {
                    let ids = [other_step, step].map(|step| &plan.steps[*step].id);
                    assert_eq!(earlier.contains(other_step), other.turn < action.turn, "{ids:?}");
                }
            }
        }
    }
}

#[test]
#[ignore = "reads ../shared"]
fn given_its_parameters_no_action_that_has_a_step_kind_is_a_placeholder() {
    for case in cases() {
        let (report, plan) = import_with_parameters(&case);
        for (action, step) in steps_of(&case, &report, &plan) {
            // An action that executes a change set gets a step only if the same pipeline creates that change set.
            let is_made = case.actions.iter().any(|it| it.mode == "CHANGE_SET_REPLACE" && it.stack == action.stack);
            let has_kind = !action.is_source && (action.mode != "CHANGE_SET_EXECUTE" || is_made);
            let kind = KINDS.iter().find(|(provider, _)| has_kind && *provider == action.provider).map(|it| it.1);
            let step = &plan.steps[step];
            // This source has `DetectChanges: false`, so an approval holds its pushes.
            let holds_pushes = action.is_source && step.id == "Source.InfrastructureRepo";
            let kind = if holds_pushes { Some("approval") } else { kind };
            assert_eq!(step.kind, kind.unwrap_or("placeholder"), "{}", step.id);
            assert_eq!(step.placeholder.is_none(), kind.is_some(), "{}: {:?}", step.id, step.placeholder);
        }
    }
}
