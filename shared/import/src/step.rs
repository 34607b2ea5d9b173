//! A step of the new file, before it has a stage and an id.

use std::collections::BTreeSet;

use towpath_core::kinds;

use crate::unknown;

/// By position among all steps.
pub type StepIx = usize;

#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    /// Stays text, whatever it holds.
    Text(String),
    Unknown(String),
    /// Such as `revision`.
    Expression(String),
    Output(StepIx, String),
    /// The step's artifact, or its secondary one of that name.
    Artifact(StepIx, Option<String>),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Text(Vec<Piece>),
    /// Text for a key that takes no expressions.
    Fixed(String),
    /// A flag or a number.
    Bare(&'static str),
    List(Vec<Value>),
    Map(Pairs),
}

pub type Pairs = Vec<(String, Value)>;

pub fn pair(key: &str, value: Value) -> (String, Value) {
    (key.to_owned(), value)
}

impl Value {
    pub fn literal(text: &str) -> Value {
        Value::Text(vec![Piece::Text(text.to_owned())])
    }

    /// One item stands without brackets.
    pub fn one_or_list(mut items: Vec<Value>) -> Value {
        if items.len() == 1 { items.remove(0) } else { Value::List(items) }
    }

    pub fn pieces(&self) -> Vec<&Piece> {
        match self {
            Value::Text(pieces) => pieces.iter().collect(),
            Value::Fixed(_) | Value::Bare(_) => Vec::new(),
            Value::List(items) => items.iter().flat_map(Value::pieces).collect(),
            Value::Map(pairs) => pairs.iter().flat_map(|(_, value)| value.pieces()).collect(),
        }
    }
}

/// Where a step acts, if not in the pipeline's own account and region and as its own role.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// These three may hold marks of unknown values.
    pub account: Option<String>,
    pub region: Option<String>,
    pub role: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Step {
    pub name: String,
    /// Of the old pipeline, by position.
    pub stage: usize,
    /// It waits for all steps of lower waves.
    pub wave: usize,
    pub target: Option<Target>,
    /// Empty for an action that needs no step of its own.
    pub kind: &'static str,
    /// All keys but `name`, `needs` and `placeholder`, with the kind's last.
    pub keys: Pairs,
    /// For an approval: the steps whose change sets were made before it, and executed after.
    pub previews: Vec<StepIx>,
    /// What makes it a placeholder, besides unknown values in `keys`.
    pub lacks: Vec<String>,
    /// Unknown values that `lacks` speaks of.
    pub wants: BTreeSet<String>,
    /// For the file and the report.
    pub notes: Vec<String>,
    /// For the file alone.
    pub comments: Vec<String>,
    /// The action's own settings, for whoever must replace a placeholder.
    pub original: Vec<String>,
}

impl Step {
    pub fn is_approval(&self) -> bool {
        self.kind == kinds::APPROVAL
    }

    /// It does nothing in any account, so it fits any lane.
    pub fn is_anywhere(&self) -> bool {
        self.target.is_none() && (self.is_approval() || self.kind == kinds::PLACEHOLDER)
    }

    pub fn set(&mut self, key: &str, value: Value) {
        self.keys.push(pair(key, value));
    }

    pub fn make(&mut self, kind: &'static str, settings: Pairs) {
        self.kind = kind;
        self.set(kind, Value::Map(settings));
    }

    /// Makes the step a placeholder if `marked` is not all known. `what` begins "... depends on".
    pub fn wait_for(&mut self, what: &str, marked: &str) {
        for name in unknown::names(marked) {
            let how = if unknown::can_be_given(&name) {
                format!("import again with --parameter {name}=VALUE")
            } else {
                "settle that by hand".to_owned()
            };
            self.lacks.push(format!("{what} depends on {}; {how}", unknown::quote(&name)));
            self.wants.insert(name);
        }
    }

    pub fn stand_in(&mut self, lack: String) {
        (self.kind, self.keys) = (kinds::PLACEHOLDER, Vec::new());
        self.notes.clear();
        self.lacks.push(lack);
    }

    /// For a step that a pipeline file cannot hold as it is. False if it was given up already.
    pub fn give_up(&mut self, why: &str) -> bool {
        let was_step = self.kind != kinds::PLACEHOLDER;
        if was_step {
            self.stand_in(format!("as a `{}` step it would be refused: {why}; write the step by hand", self.kind));
        }
        was_step
    }

    pub fn pieces(&self) -> impl Iterator<Item = &Piece> {
        self.keys.iter().flat_map(|(_, value)| value.pieces())
    }

    pub fn unknowns(&self) -> BTreeSet<&String> {
        self.pieces().filter_map(|piece| if let Piece::Unknown(name) = piece { Some(name) } else { None }).collect()
    }

    pub fn reads(&self) -> impl Iterator<Item = StepIx> {
        self.pieces().filter_map(|piece| match piece {
            Piece::Output(step, _) | Piece::Artifact(step, _) => Some(*step),
            _ => None,
        })
    }
}
