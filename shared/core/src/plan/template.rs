//! Text with the expressions that only a run can fill in.
//!
//! `vars` and `environment` are known when the plan is made, so they are plain text by then.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::StepIx;
use crate::registration::PRIMARY_SOURCE;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    Text(String),
    Revision,
    Run,
    Output {
        step: StepIx,
        key: String,
    },
    /// The name of the run's trigger.
    Trigger,
    /// The short name of the run's branch or tag.
    Ref,
    /// The number of the run's pull request.
    PullRequest,
    Input(String),
    /// What a source says of its pinned revision. The key is one of [`crate::source::facts`].
    Source {
        name: String,
        key: String,
    },
}

impl Part {
    /// Returns whether the part is the revision of the primary source, or a fact that goes with that revision.
    pub fn reads_revision(&self) -> bool {
        match self {
            Part::Source { name, .. } => name == PRIMARY_SOURCE,
            other => *other == Part::Revision,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Template(pub Vec<Part>);

impl Template {
    /// Renders the text, calling `fill` for every part that is not literal. What `fill` returns is never read as an
    /// expression.
    pub fn render(&self, fill: &impl Fn(&Part) -> String) -> String {
        let parts = self.0.iter().map(|part| match part {
            Part::Text(text) => text.clone(),
            other => fill(other),
        });
        parts.collect()
    }
}

/// A step's settings. They are kept as JSON, so that the rules about runs need not know each kind's type.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub fixed: Value,
    /// The strings of `fixed` that a run fills in, keyed by JSON pointer.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub holes: BTreeMap<String, Template>,
}

impl Settings {
    pub fn render(&self, fill: &impl Fn(&Part) -> String) -> Value {
        let mut settings = self.fixed.clone();
        for (pointer, template) in &self.holes {
            if let Some(hole) = settings.pointer_mut(pointer) {
                *hole = Value::String(template.render(fill));
            }
        }
        settings
    }
}
