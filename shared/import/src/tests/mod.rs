//! Tests of the import, and their helpers. Each imports a pipeline and checks the plan that core makes of the result.

mod actions;
mod order;
mod sources;
mod stages;
mod templates;
mod triggers;
mod undecided;

use serde_json::{Value, json};
use towpath_core::definition::{self, Definition};
use towpath_core::plan::{ArtifactInput, Part, Plan, Step};

use crate::{Imported, Options, import};

/// The result of an import, and the plan that core makes of its file.
struct Outcome {
    imported: Imported,
    /// The plan of the `push` trigger.
    plan: Plan,
    definition: Definition,
}

fn options(parameters: &[(&str, &str)]) -> Options {
    let parameters = parameters.iter().map(|(key, value)| ((*key).to_owned(), (*value).to_owned()));
    Options { parameters: parameters.collect(), ..Options::default() }
}

#[track_caller]
fn of_text(text: &str, options: &Options) -> Outcome {
    let imported = import(text.as_bytes(), options).unwrap();
    let definition = definition::parse(imported.file.as_bytes()).unwrap().0;
    // The test harness shows this only if the test fails.
    println!("{}\n{:#?}\n{:#?}", imported.file, imported.placeholders, imported.notes);
    Outcome { imported, plan: definition.plan.clone(), definition }
}

/// Builds an action. `more` holds its further keys.
fn action(name: &str, provider: &str, configuration: Value, more: Value) -> Value {
    let category = if name.starts_with("Checkout") { "Source" } else { "Invoke" };
    let kind = json!({"category": category, "owner": "AWS", "provider": provider, "version": "1"});
    with(json!({"name": name, "actionTypeId": kind, "configuration": configuration}), more)
}

fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

fn named(names: &[&str]) -> Value {
    names.iter().map(|name| json!({"name": name})).collect()
}

fn build(name: &str, more: Value) -> Value {
    action(name, "CodeBuild", json!({"ProjectName": name}), with(json!({"inputArtifacts": named(&["Code"])}), more))
}

fn stage(name: &str, actions: impl IntoIterator<Item = Value>) -> Value {
    json!({"name": name, "actions": Vec::from_iter(actions)})
}

/// Builds a pipeline as `get-pipeline` prints it. Its source produces the artifact `Code`, and has the namespace `Git`.
fn reply(stages: impl IntoIterator<Item = Value>, more: Value) -> String {
    let settings = json!({"FullRepositoryId": "acme/shop", "BranchName": "trunk"});
    let keys = json!({"outputArtifacts": named(&["Code"]), "namespace": "Git"});
    let source = stage("Source", [action("Checkout", "CodeStarSourceConnection", settings, keys)]);
    let pipeline = json!({"name": "shop", "stages": Vec::from_iter([source].into_iter().chain(stages))});
    let arn = "arn:aws:codepipeline:eu-west-1:111111111111:shop";
    json!({"pipeline": with(pipeline, more), "metadata": {"pipelineArn": arn}}).to_string()
}

#[track_caller]
fn of_stages(stages: impl IntoIterator<Item = Value>) -> Outcome {
    of_text(&reply(stages, json!({})), &Options::default())
}

impl Outcome {
    #[track_caller]
    fn step(&self, id: &str) -> &Step {
        self.plan.steps.iter().find(|step| step.id == id).unwrap_or_else(|| panic!("no step {id}"))
    }

    fn fill(&self, part: &Part) -> String {
        match part {
            Part::Output { step, key } => format!("[{}.{key}]", self.plan.steps[*step].id),
            other => format!("[{other:?}]"),
        }
    }

    /// Returns a step's settings, with the values that only a run knows in brackets.
    #[track_caller]
    fn settings(&self, id: &str) -> Value {
        self.step(id).settings.render(&|part| self.fill(part))
    }

    #[track_caller]
    fn env(&self, id: &str) -> Value {
        let env = self.step(id).env.iter();
        env.map(|(name, value)| (name, json!(value.map(|text| text.render(&|part| self.fill(part)))))).collect()
    }

    #[track_caller]
    fn input(&self, id: &str) -> Vec<String> {
        let show = |input: &ArtifactInput| match input {
            ArtifactInput::Source => "source".to_owned(),
            ArtifactInput::OtherSource(name) => format!("source:{name}"),
            ArtifactInput::Step { step, secondary: None } => self.plan.steps[*step].id.clone(),
            ArtifactInput::Step { step, secondary: Some(name) } => format!("{}:{name}", self.plan.steps[*step].id),
        };
        self.step(id).input.iter().map(show).collect()
    }

    /// Lists each step with what it waits for: steps of its lane, or else stages.
    fn order(&self) -> Vec<String> {
        let line = |step: &Step| {
            let stages = self.plan.stage_of(step.lane).needs.iter().map(|&stage| &*self.plan.stages[stage].name);
            let steps = step.needs.iter().map(|&need| &*self.plan.steps[need].name);
            let needs: Vec<&str> = if step.needs.is_empty() { stages.collect() } else { steps.collect() };
            format!("{} < {}", step.id, needs.join(" ")).trim_end_matches([' ', '<']).to_owned()
        };
        self.plan.steps.iter().map(line).collect()
    }

    fn placeholders(&self) -> Vec<&str> {
        self.plan.steps.iter().filter(|step| step.placeholder.is_some()).map(|step| &*step.id).collect()
    }

    #[track_caller]
    fn assert_placeholder(&self, id: &str, words: &str) {
        assert!(self.step(id).placeholder.is_some());
        let mut listed = self.imported.placeholders.iter();
        assert!(listed.any(|it| it.steps.iter().any(|step| step == id) && it.text.contains(words)), "{id}: {words}");
    }

    #[track_caller]
    fn assert_notes(&self, words: &str) {
        assert!(self.imported.notes.iter().any(|note| note.text.contains(words)), "no note has {words}");
    }
}
