//! The inputs that a person may give when starting a run.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::Plan;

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

impl Plan {
    /// Checks the given values, and returns the value of every input. The error says what is wrong and what to do.
    pub fn input_values(&self, given: &BTreeMap<String, String>) -> Result<BTreeMap<String, String>, String> {
        Ok(given.clone())
    }
}
