//! Translates what an action reads: the variables in its settings, and its input artifacts.

use towpath_core::definition::is_name;
use towpath_core::kinds;
use towpath_core::yaml::{self, Node};

use super::{Artifact, Namespace, Translator};
use crate::model::Action;
use crate::step::{Piece, StepIx, Value};
use crate::unknown::{self, Part, quote};
use crate::{names, template};

const DYNAMIC_REFERENCE: &str = "{{resolve:";

/// The step kinds that can produce outputs with any name.
const WITH_OUTPUTS: [&str; 5] =
    [kinds::CLOUDFORMATION, kinds::CODEBUILD, kinds::LAMBDA, kinds::PLACEHOLDER, kinds::RUN];

/// Parses JSON that an action's configuration holds as text.
pub(super) fn embedded(text: &str) -> Option<Node> {
    // Markers pass through the parser like any other text, so they must not be stripped here.
    let document = yaml::parse(text.as_bytes()).ok().filter(|document| document.second_document.is_none())?;
    Some(document.root).filter(|root| root.text().is_none() && template::undecided(root).is_none())
}

/// Returns the inside of `{{resolve:...}}`, if the reference is the whole text.
pub(super) fn dynamic_reference(text: &str) -> Option<&str> {
    text.strip_prefix(DYNAMIC_REFERENCE)?.strip_suffix("}}").filter(|inner| !inner.contains("}}"))
}

/// Finds the first `#{Namespace.Key}`, and returns it with the text before and after it.
fn variable(text: &str) -> Option<(&str, (&str, &str), &str)> {
    let is_word = |c: char| c.is_ascii_alphanumeric() || "@-_.".contains(c);
    text.match_indices("#{").find_map(|(at, _)| {
        let inner = &text[at + 2..];
        let (name, after) = inner.split_at(inner.find(|c| !is_word(c))?);
        let name = name.split_once('.').filter(|(namespace, key)| !namespace.is_empty() && !key.is_empty())?;
        Some((&text[..at], name, after.strip_prefix('}')?))
    })
}

impl Translator<'_> {
    pub(super) fn text(&mut self, step: StepIx, text: &str) -> Value {
        Value::Text(self.pieces(step, text))
    }

    /// Splits a setting into literal text, expressions and unknown values. Adjacent literal pieces are joined.
    pub(super) fn pieces(&mut self, step: StepIx, text: &str) -> Vec<Piece> {
        let mut found = Vec::new();
        for part in unknown::parts(&self.mark_dynamic_references(text)) {
            match part {
                Part::Unknown(name) => found.push(Piece::Unknown(name)),
                Part::Known(mut rest) => {
                    while let Some((before, (namespace, key), after)) = variable(rest) {
                        found.extend([Piece::Text(before.to_owned()), self.variable(step, namespace, key)]);
                        rest = after;
                    }
                    found.push(Piece::Text(rest.to_owned()));
                }
            }
        }
        let mut pieces = Vec::new();
        for piece in found {
            match (piece, pieces.last_mut()) {
                (Piece::Text(more), Some(Piece::Text(text))) => text.push_str(&more),
                (Piece::Text(more), _) if more.is_empty() => {}
                (piece, _) => pieces.push(piece),
            }
        }
        pieces
    }

    /// Replaces dynamic references with given values or markers, because CloudFormation resolves them before
    /// CodePipeline sees them.
    fn mark_dynamic_references(&mut self, mut rest: &str) -> String {
        let mut text = String::new();
        while let Some((before, (inner, after))) =
            rest.split_once(DYNAMIC_REFERENCE).and_then(|(before, inner)| Some((before, inner.split_once("}}")?)))
            && self.found.id.is_some()
        {
            let name = unknown::show(inner);
            let value = match name.starts_with("ssm:") {
                true => self.given(&name).unwrap_or_else(|| unknown::marker(&name)),
                false => unknown::marker(&format!("{}{name}", unknown::SECRET)),
            };
            text.extend([before, &value]);
            rest = after;
        }
        text + rest
    }

    pub(super) fn given(&mut self, name: &str) -> Option<String> {
        self.used_parameters.insert(name.to_owned());
        self.options.parameters.get(name).map(|value| unknown::strip_markers(value))
    }

    fn variable(&mut self, step: StepIx, namespace: &str, key: &str) -> Piece {
        let name = format!("{namespace}.{key}");
        let piece = match self.namespaces.get(namespace) {
            _ if name == "codepipeline.PipelineExecutionId" => {
                self.note(format!("`#{{{name}}}` becomes the run's number, which is no UUID"));
                Some(Piece::Expression("run".to_owned()))
            }
            Some(Namespace::Values(values)) => values.get(key).cloned(),
            Some(&Namespace::Of(source)) => {
                let has_it = is_name(key) && WITH_OUTPUTS.contains(&self.out.steps[source].kind);
                (has_it && self.is_before(source, step)).then(|| Piece::Output(source, key.to_owned()))
            }
            None => None,
        };
        piece.unwrap_or_else(|| match namespace {
            "variables" => self.given(&name).map_or(Piece::Unknown(name), Piece::Text),
            _ => Piece::Unknown(format!("{}variable {name}", unknown::BY_HAND)),
        })
    }

    fn is_before(&self, first: StepIx, second: StepIx) -> bool {
        self.out.steps[first].wave < self.out.steps[second].wave
    }

    /// Returns the `input` item for an artifact. If there can be none, it records the problem on the step.
    pub(super) fn artifact(&mut self, step: StepIx, name: &str) -> Option<Value> {
        let why = match self.artifacts.get(name) {
            Some(Artifact::Source(None)) => return Some(Value::Bare("source")),
            Some(Artifact::Source(Some(name))) => return Some(Value::Fixed(format!("source:{name}"))),
            Some(Artifact::Of(source, secondary)) if self.is_before(*source, step) => {
                return Some(Value::Text(vec![Piece::Artifact(*source, secondary.clone())]));
            }
            Some(Artifact::Outputs(_)) => "holds a stack's outputs, which are now `${{ outputs.STAGE.STEP.KEY }}`",
            _ => "is made by no earlier step",
        };
        self.step(step).problems.push(format!("its input {} {why}; give the step what it needs", quote(name)));
        None
    }

    /// Sets a step's `input`. A later artifact is laid over an earlier one, so only the last mention of each counts.
    pub(super) fn input(&mut self, step: StepIx, artifacts: &[String]) {
        let is_last = |&(at, name): &(usize, &String)| !artifacts[at + 1..].contains(name);
        let names = artifacts.iter().enumerate().filter(is_last);
        let items: Vec<Value> = names.filter_map(|(_, name)| self.artifact(step, name)).collect();
        if !items.is_empty() && items != [Value::Bare("source")] {
            self.step(step).set("input", Value::one_or_list(items));
        }
    }

    /// Makes the action's artifacts and variables available to later actions.
    pub(super) fn register_outputs(&mut self, step: StepIx, action: &Action) {
        let kind = self.step(step).kind;
        for (name, _) in &action.outputs {
            // If there are several outputs, each is a secondary artifact of the buildspec.
            let secondary = (action.outputs.len() > 1 && kind != kinds::RUN).then(|| names::artifact(name));
            if secondary.is_some() && kind == kinds::CODEBUILD {
                self.step(step).require_known("the name of a secondary artifact", name);
            }
            let artifact = match kind {
                kinds::CLOUDFORMATION => Artifact::Outputs(step),
                kinds::CODEBUILD | kinds::LAMBDA | kinds::PLACEHOLDER | kinds::RUN => Artifact::Of(step, secondary),
                _ => continue,
            };
            self.artifacts.entry(name.clone()).or_insert(artifact);
        }
        if let Some(namespace) = &action.namespace {
            self.namespaces.entry(namespace.clone()).or_insert(Namespace::Of(step));
        }
    }
}

/// Returns a piece for text in which `#{...}` is not a variable.
pub(super) fn constant(text: &str) -> Piece {
    unknown::names(text).next().map_or_else(|| Piece::Text(text.to_owned()), Piece::Unknown)
}
