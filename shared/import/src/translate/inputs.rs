//! Translates the pipeline's variables into inputs.

use std::collections::BTreeMap;

use towpath_core::plan::InputType;

use super::values::constant;
use super::{Namespace, Translator};
use crate::model::Keys;
use crate::names::{self, Unique};
use crate::step::{Pairs, Piece, StepIx, Value, pair};
use crate::unknown::{self, quote};

/// The keys whose values the pipeline's role is granted by name.
const GRANTED: [&str; 12] = [
    "application",
    "bucket",
    "cluster",
    "function",
    "group",
    "name",
    "parameter",
    "project",
    "role",
    "secret",
    "service",
    "stack",
];

impl Translator<'_> {
    /// Makes an input of each of the pipeline's variables. A given value takes the place of the default. A variable
    /// without a default made every automatic execution fail, so it leaves the pipeline without triggers.
    pub(super) fn variables(&mut self, keys: &mut Keys) {
        let (mut values, mut inputs, mut names) = (BTreeMap::new(), Pairs::new(), Unique::default());
        for mut variable in keys.list("Variables").iter().map(Keys::of) {
            let old_name = variable.text("Name").unwrap_or_default();
            let default = self.given(&format!("variables.{old_name}")).or(variable.text("DefaultValue"));
            let (name, shown) = (names.take(&names::sanitize(&old_name, "variable"), '-'), quote(&old_name));
            let mut input = vec![pair("type", Value::Bare("text"))];
            match &default {
                // Such a value cannot be a default, so it stands wherever the variable is read.
                Some(default) if !unknown::is_known(default) || InputType::Text.accept(default).is_err() => {
                    values.insert(old_name, constant(default));
                    continue;
                }
                Some(default) => input.push(pair("default", Value::Fixed(default.clone()))),
                None => {
                    self.out.triggers.on_push = false;
                    self.note(format!(
                        "variable {shown} has no default, so as before only a run that is started by hand can succeed, \
                         with --input {name}=VALUE, and the file has no trigger; to keep the triggers, import again \
                         with --parameter variables.{old_name}=VALUE"
                    ));
                }
            }
            if name != old_name {
                self.note(format!("variable {shown} is now the input `{name}`"));
            }
            self.input_defaults.insert(format!("inputs.{name}"), default);
            values.insert(old_name, Piece::Expression(format!("inputs.{name}")));
            inputs.push((name, Value::Map(input)));
        }
        self.out.keys.extend((!inputs.is_empty()).then(|| pair("inputs", Value::Map(inputs))));
        self.namespaces.insert("variables".to_owned(), Namespace::Values(values));
    }

    /// Gives the step `resources` for each name that is all an input, since `register` grants no unknown name.
    pub(super) fn grant_defaults(&mut self, step: StepIx) {
        let own = &self.out.steps[step];
        let mut settings: Vec<&Pairs> = Vec::new();
        for (key, value) in &own.keys {
            match value {
                Value::Map(pairs) if key == own.kind => settings.push(pairs),
                Value::Map(variables) if key == "env" => {
                    settings.extend(variables.iter().filter_map(|(_, it)| it.pairs()))
                }
                _ => {}
            }
        }
        let (mut patterns, mut notes) = (Vec::new(), Vec::new());
        for (key, value) in settings.into_iter().flatten().filter(|(key, _)| GRANTED.contains(&key.as_str())) {
            let [Piece::Expression(input)] = &value.pieces()[..] else { continue };
            let Some(default) = self.input_defaults.get(input) else { continue };
            let is_name = |text: &&String| text.chars().all(|c| c.is_ascii_alphanumeric() || "_+=.@/-".contains(c));
            patterns.extend(default.iter().filter(is_name).map(|name| Value::literal(name)));
            notes.push(format!("its `{key}` is an input, so `resources` must list each name that a run may give it"));
        }
        patterns.dedup();
        let step = self.step(step);
        step.keys.splice(..0, (!patterns.is_empty()).then(|| pair("resources", Value::List(patterns))));
        step.notes.extend(notes);
    }
}
