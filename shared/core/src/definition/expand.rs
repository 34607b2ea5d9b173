//! Builds the plan by expanding each stage into one lane for each of its environments.

use std::collections::{BTreeSet, HashMap};

use serde_json::{Value, json};

use super::expression::Text;
use super::faults::Faults;
use super::scope::{Layout, Scope};
use super::selection::Selection;
use super::stages::StageSpec;
use super::steps::{MOST_NAMED_INPUTS, StepSpec};
use super::{NamedFile, environments, needs, order, values};
use crate::kinds::{FileKind, Inputs, Shape, Use, Validation};
use crate::plan::{
    ArtifactInput, EnvValue, InputType, Lane, LaneIx, Part, Plan, Settings, Stage, Step, StepIx, Template,
};
use crate::spec::appspec;
use crate::text::is_name_character;
use crate::yaml::quote;

/// The approximate size of a step in a stored plan, without its texts. `NEED_BYTES` is the size of each of its needs.
const STEP_BYTES: usize = 300;
const NEED_BYTES: usize = 16;
/// CodePipeline's limit on the length of an artifact's name.
const LONGEST_ARTIFACT: usize = 100;

/// Returns the plan of the selected stages, and the files that its steps name.
pub(super) fn plan(selection: &Selection, faults: &mut Faults) -> (Plan, Vec<NamedFile>) {
    let (file, specs) = (selection.file, &selection.stages[..]);
    let (name, environments, inputs) = (file.name.clone(), file.environments.clone(), file.inputs.clone());
    let mut plan = Plan { name, environments, inputs, refuses_mistakes: true, ..Plan::default() };
    specs.iter().for_each(|spec| lay_out(spec, &mut plan));
    let layout = Layout::new(selection, &plan);
    let (mut steps, mut lane_needs, mut files, mut reads) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    let mut is_ordered = specs.iter().all(|spec| spec.is_ordered && !spec.steps.is_disordered);
    is_ordered &= plan.stages.iter().all(|stage| !stage.lanes.is_empty());
    for (lane, Lane { stage, steps: range, .. }) in plan.lanes.iter().enumerate() {
        let mut scope = Scope { layout: &layout, lane, step: range.start, reads: &mut reads, faults };
        let needs = needed_lanes(&specs[*stage], &mut scope);
        is_ordered &= needs.is_some();
        let url = specs[*stage].url.as_ref().and_then(|text| url(text, &mut scope));
        lane_needs.push((needs.unwrap_or_default(), url));
        for (index, spec) in range.clone().zip(&specs[*stage].steps.list) {
            if !scope.faults.reserve(STEP_BYTES + spec.settings.bytes + spec.needs.len() * NEED_BYTES, spec.position) {
                return (Plan::default(), files);
            }
            scope.step = index;
            steps.push(step(spec, &mut scope, &mut files));
        }
    }
    plan.steps = steps;
    plan.lanes.iter_mut().zip(lane_needs).for_each(|(lane, filled)| (lane.needs, lane.url) = filled);
    record_used_artifacts(&mut plan.steps);
    record_named_files(&mut plan, specs, &files);
    order::check(&plan, specs, &reads, is_ordered, faults);
    (plan, files)
}

fn lay_out(spec: &StageSpec, plan: &mut Plan) {
    let first = plan.lanes.len();
    let environments = spec.each.as_ref().map_or(vec![None], |each| each.iter().copied().map(Some).collect());
    for environment in environments {
        let start = plan.lanes.last().map_or(0, |lane| lane.steps.end);
        let id =
            environment.map_or(spec.name.clone(), |index| format!("{}.{}", spec.name, plan.environments[index].name));
        let steps = start..start + spec.steps.list.len();
        plan.lanes.push(Lane { id, stage: plan.stages.len(), environment, steps, ..Lane::default() });
    }
    plan.stages.push(Stage {
        name: spec.name.clone(),
        needs: spec.needs.clone(),
        lanes: first..plan.lanes.len(),
        concurrency: spec.concurrency,
        max_parallel: spec.max_parallel,
        tolerate: spec.tolerate,
        fail_fast: spec.fail_fast,
        paths: spec.policy.paths.clone(),
        window: spec.policy.window.clone(),
        rolls_back: spec.policy.rolls_back,
        tests: spec.policy.tests,
    });
}

fn needed_lanes(spec: &StageSpec, scope: &mut Scope) -> Option<Vec<LaneIx>> {
    scope.faults.reserve(spec.lane_needs.len() * NEED_BYTES, spec.position).then_some(())?;
    let lanes = spec.lane_needs.iter().map(|(stage, text)| {
        let environment = scope.known_text(text, "needs")?;
        scope.lane_of(*stage, &environment, text.position)
    });
    let lanes: Vec<Option<LaneIx>> = lanes.collect();
    lanes.into_iter().collect::<Option<Vec<_>>>().map(needs::without_repeats)
}

/// Resolves a stage's `url`. It is shown when the lane has ended, so it may read every step of the lane itself.
fn url(text: &Text, scope: &mut Scope) -> Option<Template> {
    let (known, own) = (scope.reads.len(), scope.layout.plan.lanes[scope.lane].steps.clone());
    let template = scope.template(text);
    let reads = scope.reads.split_off(known);
    scope.reads.extend(reads.into_iter().filter(|read| !own.is_empty() && !own.contains(&read.source)));
    let is_address = match template.as_ref()?.0.first() {
        Some(Part::Text(start)) => ["https://", "http://", "file://"].iter().any(|it| start.starts_with(it)),
        // A var that is empty in one environment gives that lane no address.
        None => return None,
        Some(_) => true,
    };
    if !is_address && scope.faults.is_new(text.position, "url") {
        let cause = format!("`url` is not a web address{}", scope.in_environment());
        scope.faults.error(text.position, cause, "begin it with `https://`, `http://` or `file://`, or with an output");
    }
    template
}

fn step(spec: &StepSpec, scope: &mut Scope, files: &mut Vec<NamedFile>) -> Step {
    let lane = &scope.layout.plan.lanes[scope.lane];
    let mut input: Vec<ArtifactInput> = spec.input.iter().filter_map(|text| scope.input(text)).collect();
    if input.is_empty() {
        input.push(ArtifactInput::Source);
    }
    let env = spec.env.iter().filter_map(|(name, value)| {
        scope.faults.reserve(name.len() + NEED_BYTES, spec.position).then_some(())?;
        let template = match value {
            EnvValue::Text(text) => scope.template(text)?,
            EnvValue::Parameter(name) | EnvValue::Secret(name) => scope.name_template(name)?,
        };
        Some((name.clone(), EnvValue::map(value, |_| template)))
    });
    let env = env.collect();
    let step = Step {
        id: format!("{}.{}", lane.id, spec.name),
        name: spec.name.clone(),
        lane: scope.lane,
        needs: spec.needs.iter().map(|need| lane.steps.start + need).collect(),
        input,
        env,
        condition: spec.condition.as_ref().and_then(|text| condition(text, scope)),
        optional: spec.optional,
        timeout: spec.timeout,
        retries: spec.retries,
        self_update: spec.self_update.is_some(),
        destroy: spec.destroy.iter().filter_map(|text| destroy_glob(text, scope)).collect(),
        resources: spec.resources.iter().filter_map(|text| resource_pattern(text, scope)).collect(),
        runs_on_aws: false,
        placeholder: spec.placeholder.clone(),
        kind: spec.kind.map_or("", |kind| kind.name).to_owned(),
        settings: fill_settings(spec, scope),
    };
    if step.placeholder.is_none() {
        files.extend(named_files(spec, &step, scope.step));
    }
    step
}

fn destroy_glob(text: &Text, scope: &mut Scope) -> Option<String> {
    let glob = scope.known_text(text, "destroy")?;
    // A var that is empty in one environment allows no destruction there, and is not an error.
    (!glob.is_empty() && values::glob(&glob, text.position, scope.faults).is_some()).then_some(glob)
}

fn resource_pattern(text: &Text, scope: &mut Scope) -> Option<String> {
    let pattern = scope.known_text(text, "resources")?;
    if !pattern.is_empty() && pattern.chars().all(|c| c.is_ascii_alphanumeric() || "*?_+=.@/-".contains(c)) {
        return Some(pattern);
    }
    if scope.faults.is_new(text.position, "resources") {
        let cause = format!("{} is not a pattern for a resource's name{}", quote(&pattern), scope.in_environment());
        let advice = "write a name, not an ARN, with `*` for what varies, as in `shop-site-*`";
        scope.faults.error(text.position, cause, advice);
    }
    None
}

fn condition(text: &Text, scope: &mut Scope) -> Option<Template> {
    let template = scope.template(text)?;
    let word = match &template.0[..] {
        [Part::Output { .. }] => return Some(template),
        [Part::Input(name)] if scope.layout.plan.inputs[name].kind == InputType::Flag => return Some(template),
        [Part::Text(word)] => word.trim().to_ascii_lowercase(),
        _ => String::new(),
    };
    if word == "true" || word == "false" {
        return Some(Template(vec![Part::Text(word)]));
    }
    if scope.faults.is_new(text.position, "if") {
        let cause = format!("`if` is neither `true` nor `false`{}", scope.in_environment());
        let advice = "give it one var, flag or output that is, as in `if: ${{ outputs.test.plan.changed }}`; there are no operators";
        scope.faults.error(text.position, cause, advice);
    }
    None
}

fn fill_settings(spec: &StepSpec, scope: &mut Scope) -> Settings {
    let mut settings = Settings { fixed: spec.settings.fixed.clone(), ..Settings::default() };
    for (pointer, (text, usage)) in &spec.settings.texts {
        let template = match usage {
            Use::Account | Use::Parsed(..) => {
                let key = pointer.rsplit('/').find(|part| part.parse::<usize>().is_err()).unwrap_or_default();
                scope.known_template(text, &key.replace('_', "-"))
            }
            // Later steps refer to an artifact by its literal name.
            Use::Artifact if !text.is_literal() => {
                scope.faults.refuse(text.position, "an artifact's name takes no expression", "write the name itself")
            }
            Use::Name => scope.name_template(text),
            _ if spec.kind.is_some_and(|kind| kind.target_keys.contains(&&pointer[1..])) => scope.name_template(text),
            _ => scope.template(text),
        };
        let value = match template {
            None => Value::Null,
            Some(template) if template.0.iter().all(|part| matches!(part, Part::Text(_))) => {
                json!(checked(template.render(&|_| String::new()), text, *usage, scope))
            }
            Some(template) => {
                scope.faults.reserve(pointer.len(), text.position);
                settings.holes.insert(pointer.clone(), template);
                json!("")
            }
        };
        if let Some(slot) = settings.fixed.pointer_mut(pointer) {
            // A `root` of `.` means the same as no `root`.
            let is_no_root = pointer == "/root" && value == ".";
            *slot = if is_no_root { Value::Null } else { value };
        }
    }
    name_inputs(&mut settings.fixed, spec, scope);
    if let Some((kind, own)) = spec.kind.and_then(|kind| Some((kind, spec.node.entry(kind.name)?))) {
        let (node, position, inputs) = (&own.value, own.position, spec.input.len());
        let mut step = Validation { settings: &mut settings.fixed, inputs, node, position, found: Vec::new() };
        (kind.validate)(&mut step);
        step.found.into_iter().for_each(|found| scope.faults.add(found));
    }
    settings
}

/// Stores the names of the step's inputs for [`crate::task::Task::named_inputs`]. A build's unnamed inputs are named
/// after their entries in `input`.
fn name_inputs(settings: &mut Value, spec: &StepSpec, scope: &mut Scope) {
    let names_a_list = spec.kind.is_some_and(|kind| kind.inputs == Inputs::AlwaysNamed);
    if !spec.input_names.is_empty() && settings.is_object() {
        (settings["input_names"], settings["inputs_are_apart"]) = (json!(spec.input_names), json!(true));
    } else if names_a_list && (2..=MOST_NAMED_INPUTS).contains(&spec.input.len()) {
        let written = spec.input.iter().map(|text| scope.known_text(text, "input").unwrap_or_default());
        settings["input_names"] = written.map(|name| name.replace(|c: char| !c.is_ascii_alphanumeric(), "_")).collect();
    }
}

fn checked(value: String, text: &Text, usage: Use, scope: &mut Scope) -> Option<String> {
    let (what, result) = match usage {
        Use::Any => return Some(value),
        Use::Name | Use::Path(_) if value.trim().is_empty() => ("a name", Err("give it a value".to_owned())),
        Use::Name => return Some(value.trim().to_owned()),
        Use::Path(_) => {
            let path = values::path(&value, text.position, scope.faults)?;
            return Some(if path.is_empty() { ".".into() } else { path });
        }
        Use::Glob => {
            values::glob(&value, text.position, scope.faults)?;
            let leaves = value.trim_start_matches('!').starts_with('/') || value.split('/').any(|part| part == "..");
            let advice = "write a glob from the root of the step's input, without `..`".to_owned();
            ("within the step's input", if leaves { Err(advice) } else { Ok(value.clone()) })
        }
        Use::Account => ("an AWS account id", environments::account_id(&value).map_err(str::to_owned)),
        Use::Artifact => {
            let is_name = value.len() <= LONGEST_ARTIFACT && value.chars().all(is_name_character);
            let advice = format!("use up to {LONGEST_ARTIFACT} letters, digits, `_` and `-`");
            ("an artifact's name", is_name.then(|| value.clone()).ok_or(advice))
        }
        Use::Parsed(what, parse) => (what, parse(&value)),
    };
    if let Err(advice) = &result
        && scope.faults.is_new(text.position, what)
    {
        let varies = if text.is_literal() { String::new() } else { scope.in_environment() };
        scope.faults.error(text.position, format!("{} is not {what}{varies}", quote(&value)), advice);
    }
    result.ok()
}

fn named_files(spec: &StepSpec, step: &Step, index: StepIx) -> Vec<NamedFile> {
    let laid_over = if spec.input_names.is_empty() { &step.input[..] } else { &step.input[..1] };
    let in_source = laid_over == [ArtifactInput::Source];
    let file = |kind, path: &str, position, implied| {
        let path = if path == "." { String::new() } else { path.to_owned() };
        NamedFile { kind, path, plan: 0, step: index, position, implied, in_source }
    };
    let written = spec.settings.texts.iter().filter_map(|(pointer, (text, usage))| {
        let Use::Path(kind) = *usage else { return None };
        let path = step.settings.fixed.pointer(pointer)?.as_str().unwrap_or_default();
        (!step.settings.holes.contains_key(pointer)).then(|| file(kind, path, text.position, false))
    });
    let implied = step.descriptor().fields.iter().filter_map(|field| {
        let (Shape::One(Use::Path(kind)), Some(path)) = (field.shape, field.default_path) else { return None };
        let is_written = spec.settings.texts.contains_key(&format!("/{}", field.name()));
        (!is_written).then(|| file(kind, path, spec.position_of(""), true))
    });
    written.chain(implied).collect()
}

/// Records the source files that each lane's settings name. They count toward the lane's contents, besides the files
/// that its `paths` match and that its commands mention.
fn record_named_files(plan: &mut Plan, specs: &[StageSpec], files: &[NamedFile]) {
    for (index, step) in plan.steps.iter().enumerate().filter(|(_, step)| step.input.contains(&ArtifactInput::Source)) {
        let lane = &mut plan.lanes[step.lane];
        let paths = plan.stages[lane.stage].paths.as_deref().unwrap_or_default();
        let own = files[files.partition_point(|file| file.step < index)..].iter().take_while(|file| file.step == index);
        for file in own {
            match (file.kind, file.path.as_str()) {
                // The whole source is the bundle, and `paths` says which part of it matters.
                (FileKind::Bundle, "") if !paths.is_empty() => {
                    lane.named.extend(appspec::FILE_NAMES.map(str::to_owned));
                }
                (_, path) => drop(lane.named.insert(path.to_owned())),
            }
        }
        let texts = &specs[lane.stage].steps.list[index - lane.steps.start].settings.texts;
        let is_path = |pointer: &String| matches!(texts.get(pointer), Some((_, Use::Path(_))));
        let publishes_all =
            step.descriptor().publishes_input && step.settings.fixed["root"].is_null() && paths.is_empty();
        // A path that only the run fills in could name any file, so the whole source counts.
        if publishes_all || step.settings.holes.keys().any(is_path) {
            lane.named.insert(String::new());
        }
    }
}

/// Tells each step's kind which of the step's artifacts later steps use.
fn record_used_artifacts(steps: &mut [Step]) {
    let mut used: HashMap<StepIx, BTreeSet<Option<String>>> = HashMap::new();
    for input in steps.iter().flat_map(|step| &step.input) {
        if let ArtifactInput::Step { step, secondary } = input {
            used.entry(*step).or_default().insert(secondary.clone());
        }
    }
    for (index, names) in used {
        (steps[index].descriptor().record_used_artifacts)(&mut steps[index].settings.fixed, names);
    }
}
