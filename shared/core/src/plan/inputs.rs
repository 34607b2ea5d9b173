//! The inputs that a person may give when starting a run.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Part, Plan, Step};
use crate::limits;
use crate::yaml::{one_of, quote};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Input {
    #[serde(rename = "type")]
    pub kind: InputType,
    pub default: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputType {
    Flag,
    Choice(Vec<String>),
    Text,
}

impl InputType {
    /// Returns the value as a run stores it, or advice on how to write it.
    pub fn accept(&self, value: &str) -> Result<String, String> {
        match self {
            InputType::Flag => match value.trim().to_ascii_lowercase().as_str() {
                "true" | "yes" | "on" => Ok("true".to_owned()),
                "false" | "no" | "off" => Ok("false".to_owned()),
                _ => Err("write `true` or `false`".to_owned()),
            },
            InputType::Choice(choices) if choices.iter().any(|choice| choice == value) => Ok(value.to_owned()),
            InputType::Choice(choices) => Err(one_of(value, choices.iter().map(String::as_str))),
            InputType::Text if value.len() > limits::INPUT_BYTES => {
                Err(format!("shorten it to the limit of {} bytes", limits::INPUT_BYTES))
            }
            InputType::Text if value.contains('\0') => {
                Err("remove the NUL character, which no variable can hold".into())
            }
            InputType::Text => Ok(value.to_owned()),
        }
    }
}

impl Plan {
    /// Checks the given values, and returns the value of every input. An input without a default needs a value only if
    /// the plan reads it. The error says what is wrong and what to do.
    pub fn input_values(&self, given: &BTreeMap<String, String>) -> Result<BTreeMap<String, String>, String> {
        if let Some(name) = given.keys().find(|name| !self.inputs.contains_key(*name)) {
            let advice = match self.inputs.is_empty() {
                true => "the pipeline file declares no `inputs`".to_owned(),
                false => one_of(name, self.inputs.keys().map(String::as_str)),
            };
            return Err(format!("there is no input {}; {advice}", quote(name)));
        }
        let (read, mut values) = (self.inputs_read(), BTreeMap::new());
        for (name, input) in &self.inputs {
            match given.get(name).or(input.default.as_ref()) {
                Some(value) => {
                    let refusal = |advice| format!("input {} cannot be {}; {advice}", quote(name), quote(value));
                    values.insert(name.clone(), input.kind.accept(value).map_err(refusal)?);
                }
                None if read.contains(name.as_str()) => {
                    return Err(format!("input {} has no default; give it with `--input {name}=VALUE`", quote(name)));
                }
                None => {}
            }
        }
        Ok(values)
    }

    fn inputs_read(&self) -> BTreeSet<&str> {
        if self.inputs.is_empty() {
            return BTreeSet::new();
        }
        let urls = self.lanes.iter().filter_map(|lane| lane.url.as_ref());
        let parts = self.steps.iter().flat_map(Step::templates).chain(urls).flat_map(|template| &template.0);
        parts.filter_map(|part| if let Part::Input(name) = part { Some(name.as_str()) } else { None }).collect()
    }
}
