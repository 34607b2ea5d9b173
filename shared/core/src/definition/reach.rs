//! Lists what a step names outside the run: secrets, parameters, projects, functions, roles and the like. A commit that
//! has not been reviewed may name only what the reviewed file does.

use std::collections::BTreeSet;

use super::stages::StageSpec;
use super::steps::StepSpec;
use crate::diagnostic::Position;
use crate::kinds::Use;
use crate::plan::{ArtifactInput, EnvValue, Part, Plan, Step, Template};
use crate::registration::PRIMARY_SOURCE;
use crate::yaml::quote;

/// The settings that take a name and give no access. Every other name counts, so that a new kind is covered unasked.
const HARMLESS: [&str; 4] = ["image", "cache_control", "zip", "alarms"];
/// How CloudFormation's references to a secret or a parameter begin.
const DYNAMIC_REFERENCE: &str = "{{resolve:";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Named {
    /// The key of the file that names it, such as `secret` or `project`.
    pub key: String,
    pub name: String,
}

impl Named {
    pub fn new(key: &str, name: impl Into<String>) -> Named {
        Named { key: key.replace('_', "-"), name: name.into() }
    }

    pub fn shown(&self) -> String {
        quote(&format!("{}: {}", self.key, self.name))
    }
}

/// Returns each step of the plan with the step of the file that it was made from.
pub(super) fn steps<'a>(plan: &'a Plan, stages: &'a [StageSpec]) -> impl Iterator<Item = (&'a Step, &'a StepSpec)> {
    plan.lanes.iter().flat_map(|lane| plan.steps[lane.steps.clone()].iter().zip(&stages[lane.stage].steps.list))
}

/// Returns the text of a setting, which is empty if the step lacks it.
pub(super) fn setting(step: &Step, pointer: &str) -> Template {
    let fixed = || step.settings.fixed.pointer(pointer)?.as_str().map(|text| Part::Text(text.to_owned()));
    step.settings.holes.get(pointer).cloned().unwrap_or_else(|| Template(Vec::from_iter(fixed())))
}

/// Returns a text with its expressions as a file would write them, so that texts of two plans can be compared.
pub(super) fn written(plan: &Plan, template: &Template) -> String {
    let parts = template.0.iter().map(|part| {
        let expression = match part {
            Part::Text(text) => return text.replace("${{", "${{ '${{' }}"),
            Part::Revision => "revision".to_owned(),
            Part::Run => "run".to_owned(),
            Part::Trigger => "trigger".to_owned(),
            Part::Ref => "ref".to_owned(),
            Part::PullRequest => "pull-request.number".to_owned(),
            Part::Input(name) => format!("inputs.{name}"),
            Part::Source { name, key } => format!("sources.{name}.{key}"),
            Part::Output { step, key } => format!("outputs.{}.{key}", plan.steps[*step].id),
        };
        format!("${{{{ {expression} }}}}")
    });
    parts.collect()
}

/// Returns the further sources that the text's expressions read.
pub(super) fn sources_in(template: &Template) -> impl Iterator<Item = &str> {
    template.0.iter().filter_map(|part| match part {
        Part::Source { name, .. } if name != PRIMARY_SOURCE => Some(name.as_str()),
        _ => None,
    })
}

/// Returns the further sources whose files or facts the step reads.
fn sources_of_step(step: &Step) -> impl Iterator<Item = &str> {
    let inputs = step.input.iter().filter_map(|input| match input {
        ArtifactInput::OtherSource(name) => Some(name.as_str()),
        ArtifactInput::Source | ArtifactInput::Step { .. } => None,
    });
    inputs.chain(step.templates().flat_map(sources_in))
}

/// Returns the further sources that the plan or its teardown reads.
pub(super) fn sources_of(plan: &Plan) -> BTreeSet<&str> {
    let mut names = BTreeSet::new();
    for part in [plan].into_iter().chain(plan.teardown.as_deref()) {
        names.extend(part.steps.iter().flat_map(sources_of_step));
        names.extend(part.lanes.iter().filter_map(|lane| lane.url.as_ref()).flat_map(sources_in));
    }
    names
}

/// Returns what the step names, apart from the last of its kind's `target_keys`, which callers have rules of their own for.
pub(super) fn of(plan: &Plan, step: &Step, spec: &StepSpec) -> Vec<(Named, Position)> {
    let mut named = Vec::new();
    for (variable, value) in &spec.env {
        let (key, text) = match value {
            EnvValue::Text(_) => continue,
            EnvValue::Parameter(text) => ("parameter", text),
            EnvValue::Secret(text) => ("secret", text),
        };
        named.extend(step.env.get(variable).map(|it| (Named::new(key, written(plan, it.inner())), text.position)));
    }
    for (pointer, (text, usage)) in &spec.settings.texts {
        let key = pointer.rsplit('/').find(|part| part.parse::<usize>().is_err()).unwrap_or_default();
        let name = written(plan, &setting(step, pointer));
        let is_exempt = HARMLESS.contains(&key) || step.descriptor().target_keys.last() == Some(&key);
        if (matches!(usage, Use::Name | Use::Account) && !is_exempt) || name.contains(DYNAMIC_REFERENCE) {
            named.push((Named::new(key, name), text.position));
        }
    }
    named.extend(sources_of_step(step).map(|it| (Named::new("source", it), spec.position_of_key("input"))));
    named.extend(step.resources.iter().map(|it| (Named::new("resources", it), spec.position_of_key("resources"))));
    named
}
