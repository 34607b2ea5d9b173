//! A pipeline file that is accepted gives a plan that the engine can store and run.

use std::collections::BTreeSet;

use serde::de::DeserializeOwned;
use serde_json::Value;
use towpath_core::definition::{self, is_name};
use towpath_core::paths::verdicts;
use towpath_core::plan::{ArtifactInput, Concurrency, Graph, Part, Plan, Stage, Step, StepIx};
use towpath_core::time::Timestamp;
use towpath_core::{glob, kinds, limits};

/// The most steps for which the order is checked. The simple algorithm used here is too slow for more.
pub const MOST_STEPS_ORDERED: usize = 100;

pub fn check(bytes: &[u8]) -> bool {
    plan(bytes).is_some()
}

/// Runs every check on the plan of each trigger, and returns that of `push` if the file is accepted.
pub fn plan(bytes: &[u8]) -> Option<Plan> {
    let (plans, files) = crate::file::read(bytes, |bytes| {
        let (definition, warnings) = definition::parse(bytes)?;
        let plans = Vec::from_iter(definition.plans().cloned());
        assert!(definition.files.iter().all(|file| file.step < plans[file.plan].steps.len()));
        Ok(((plans, Vec::from_iter(definition.files.into_iter().map(|file| file.path))), warnings))
    })?;
    assert!(files.iter().all(|path| crate::is_confined(path)), "{files:?}");
    assert!(plans.iter().any(|plan| !plan.stages.is_empty()), "no plan has a stage");
    plans.iter().filter(|plan| !plan.stages.is_empty()).for_each(can_run);
    plans.into_iter().next()
}

fn can_run(plan: &Plan) {
    assert!(plan.lanes.iter().flat_map(|lane| &lane.named).all(|path| crate::is_confined(path)));
    is_laid_out(plan);
    plan.stages.iter().for_each(can_begin);
    plan.steps.iter().for_each(suits_its_driver);
    if plan.steps.len() <= MOST_STEPS_ORDERED {
        is_ordered(plan);
    }
    let stored = serde_json::to_string(plan).unwrap();
    assert_eq!(&serde_json::from_str::<Plan>(&stored).unwrap(), plan, "it changes in the store");
    let graph = Graph::new(plan.clone());
    assert!(plan.steps.iter().enumerate().all(|(index, step)| graph.step_named(&step.id) == Some(index)));
    // Only a pull request's plan expires.
    if plan.expires.is_some() {
        assert!((0..plan.lanes.len()).filter_map(|lane| plan.environment_of(lane)).all(|it| it.preview));
        assert!(plan.steps.iter().all(|step| !step.self_update));
    }
}

fn is_laid_out(plan: &Plan) {
    assert!(is_name(&plan.name));
    assert!((1..=limits::STEPS).contains(&plan.steps.len()) && plan.environments.len() <= limits::ENVIRONMENTS);
    assert!(plan.stages.iter().flat_map(|stage| stage.lanes.clone()).eq(0..plan.lanes.len()));
    assert!(plan.lanes.iter().flat_map(|lane| lane.steps.clone()).eq(0..plan.steps.len()));
    assert!(plan.stages.iter().all(|stage| !stage.lanes.is_empty()));
    assert!(plan.lanes.iter().all(|lane| !lane.steps.is_empty()));
    for environment in &plan.environments {
        let is_account = |id: &String| id.len() == 12 && id.bytes().all(|byte| byte.is_ascii_digit());
        assert!(environment.account.as_ref().is_none_or(is_account), "{environment:?}");
        assert!(is_name(&environment.name) && environment.region.as_deref() != Some(""), "{environment:?}");
    }
    let mut ids = BTreeSet::new();
    for (index, step) in plan.steps.iter().enumerate() {
        let environment = plan.environment_of(step.lane).map(|environment| &*environment.name);
        let names = [&*plan.stage_of(step.lane).name].into_iter().chain(environment).chain([&*step.name]);
        assert!(step.id.split('.').eq(names) && step.id.split('.').all(is_name), "{}", step.id);
        assert!(ids.insert(step.id.to_lowercase()), "two steps are {}", step.id);
        assert!(
            step.needs.iter().chain([&index]).all(|step_of_lane| plan.lanes[step.lane].steps.contains(step_of_lane))
        );
        assert!(!step.input.is_empty() && step.timeout.0 > 0);
    }
}

fn can_begin(stage: &Stage) {
    assert!(stage.concurrency != Concurrency::Parallel || (stage.paths.is_none() && !stage.rolls_back));
    if let Some(paths) = &stage.paths {
        assert!(verdicts(paths, &[]).is_ok(), "no run can use {paths:?}");
    }
    // Many time zones change their clocks within days of these times.
    for now in [Timestamp(1_774_656_000_000), Timestamp(1_792_800_000_000)] {
        if let Some((window, opens)) = stage.window.as_ref().and_then(|it| Some((it, it.closed_until(now)?))) {
            assert!(opens > now && window.closed_until(opens).is_none(), "{window:?} is shut at {opens}");
            assert!(window.closed_until(Timestamp(opens.0 - 1)).is_some(), "{window:?} is open before {opens}");
        }
    }
}

fn suits_its_driver(step: &Step) {
    fn read<T: DeserializeOwned>(settings: &Value) -> T {
        T::deserialize(settings).unwrap_or_else(|error| panic!("{error}: {settings}"))
    }
    fn compile(globs: &[String]) {
        let valid = globs.iter().filter_map(|pattern| glob::for_paths(pattern.trim_start_matches('!')).ok());
        valid.for_each(|glob| drop(glob.compile_matcher()));
    }
    assert!(step.settings.holes.keys().all(|hole| step.settings.fixed.pointer(hole).is_some_and(Value::is_string)));
    let settings = &step.settings.render(&|_| "x".to_owned());
    match &*step.kind {
        kinds::RUN => {
            let kinds::Run { commands, artifacts, .. } = read(settings);
            assert!(!commands.is_empty() && commands.iter().all(|command| !command.contains("${{")));
            assert!(step.settings.holes.keys().all(|hole| !hole.starts_with("/commands")), "a value becomes code");
            compile(&artifacts);
        }
        kinds::APPROVAL => {
            let kinds::Approval { approvers, quorum, .. } = read(settings);
            let distinct = BTreeSet::from_iter(approvers.iter().map(|approver| approver.to_lowercase())).len();
            assert!(quorum >= 1 && distinct == approvers.len() && (distinct == 0 || quorum <= distinct), "{settings}");
        }
        kinds::BAKE => assert!((1..=step.timeout.0).contains(&read::<kinds::Bake>(settings).length.0)),
        kinds::CODEPIPELINE => assert_ne!(read::<kinds::CodePipeline>(settings).name, ""),
        kinds::CDK => compile(&read::<kinds::Cdk>(settings).stacks),
        kinds::CODEBUILD => drop(read::<kinds::CodeBuild>(settings)),
        kinds::CODEDEPLOY => assert_ne!(read::<kinds::CodeDeploy>(settings).group, ""),
        kinds::CLOUDFORMATION => assert_ne!(read::<kinds::CloudFormation>(settings).stack, ""),
        kinds::ECS => assert_ne!(read::<kinds::Ecs>(settings).service, ""),
        kinds::LAMBDA => assert_ne!(read::<kinds::Lambda>(settings).function, ""),
        kinds::S3 => assert_ne!(read::<kinds::S3>(settings).bucket, ""),
        other => assert!(!other.is_empty() && settings.is_object()),
    }
}

/// Returns every step that must have ended before this one starts.
pub fn earlier(plan: &Plan, step: StepIx) -> BTreeSet<StepIx> {
    let (mut found, mut ahead) = (BTreeSet::new(), vec![step]);
    while let Some(step) = ahead.pop() {
        let Step { needs, lane, .. } = &plan.steps[step];
        let of_lanes = plan.lanes[*lane].needs.iter().flat_map(|&lane| plan.lanes[lane].steps.clone());
        let of_stages = plan.stage_of(*lane).needs.iter().flat_map(|&stage| plan.steps_of(stage));
        ahead.extend(needs.iter().copied().chain(of_lanes).chain(of_stages).filter(|&need| found.insert(need)));
    }
    found
}

fn is_ordered(plan: &Plan) {
    let earlier = Vec::from_iter((0..plan.steps.len()).map(|step| earlier(plan, step)));
    for (index, step) in plan.steps.iter().enumerate() {
        assert!(!earlier[index].contains(&index), "{} waits for itself", step.id);
        let inputs = step.input.iter().filter_map(|input| match input {
            ArtifactInput::Step { step, .. } => Some(step),
            ArtifactInput::Source | ArtifactInput::OtherSource(_) => None,
        });
        let outputs = step.templates().flat_map(|template| &template.0).filter_map(|part| match part {
            Part::Output { step, .. } => Some(step),
            _ => None,
        });
        assert!(inputs.chain(outputs).all(|read| earlier[index].contains(read)), "{} reads too early", step.id);
        if step.self_update {
            let is_apart = |other: usize| earlier[index].contains(&other) || earlier[other].contains(&index);
            assert!((0..plan.steps.len()).all(|other| other == index || is_apart(other)), "beside {}", step.id);
        }
    }
    assert!(plan.steps.iter().filter(|step| step.self_update).count() <= 1);
}
