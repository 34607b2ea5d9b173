//! A step of the new file, before it has a stage and an id.

use std::collections::BTreeSet;

use towpath_core::kinds;

use crate::unknown;

/// The index of a step among all translated steps.
pub type StepIx = usize;

/// One part of a text value.
#[derive(Clone, Debug, PartialEq)]
pub enum Piece {
    /// Literal text, which is escaped if it looks like an expression.
    Text(String),
    Unknown(String),
    /// An expression, such as `revision`.
    Expression(String),
    Output(StepIx, String),
    /// A step's artifact, or its secondary artifact of that name.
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

    pub fn pairs(&self) -> Option<&Pairs> {
        if let Value::Map(pairs) = self { Some(pairs) } else { None }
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

/// The account, region and role in which a step acts, where they differ from the pipeline's own.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target {
    /// The account. Like the region and the role, it may contain markers of unknown values.
    pub account: Option<String>,
    pub region: Option<String>,
    pub role: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct Step {
    pub name: String,
    /// The index of its stage in the CodePipeline.
    pub stage: usize,
    /// The step waits for all steps with a lower wave number.
    pub wave: usize,
    pub target: Option<Target>,
    /// The step kind. It is empty for an action that needs no step of its own.
    pub kind: &'static str,
    /// All keys except `name`, `needs` and `placeholder`. The kind's key is last.
    pub keys: Pairs,
    /// For an approval, the steps whose change sets were created before it and executed after it.
    pub previews: Vec<StepIx>,
    /// The reasons why the step is a placeholder, besides unknown values in `keys`.
    pub problems: Vec<String>,
    /// The names of the unknown values that `problems` mentions.
    pub wanted_values: BTreeSet<String>,
    /// Notes that appear both in the file and in the report.
    pub notes: Vec<String>,
    /// Comments that appear only in the file.
    pub comments: Vec<String>,
    /// The action's original settings, shown to the user who must replace a placeholder.
    pub original: Vec<String>,
}

impl Step {
    pub fn is_approval(&self) -> bool {
        self.kind == kinds::APPROVAL
    }

    /// Returns whether the step acts in no account, and so fits any lane.
    pub fn fits_any_lane(&self) -> bool {
        self.target.is_none() && (self.is_approval() || self.kind == kinds::PLACEHOLDER)
    }

    /// Returns the account and the region of the step's target.
    pub fn location(&self) -> (Option<String>, Option<String>) {
        self.target.clone().map(|it| (it.account, it.region)).unwrap_or_default()
    }

    pub fn set(&mut self, key: &str, value: Value) {
        self.keys.push(pair(key, value));
    }

    pub fn make(&mut self, kind: &'static str, settings: Pairs) {
        self.kind = kind;
        self.set(kind, Value::Map(settings));
    }

    /// Makes the step a placeholder if `marked` contains unknown values. `what` is the subject of the message "...
    /// depends on NAME".
    pub fn require_known(&mut self, what: &str, marked: &str) {
        for name in unknown::names(marked) {
            let import_again = format!("import again with --parameter {name}=VALUE");
            let how = if unknown::can_be_given(&name) { import_again.as_str() } else { "settle that by hand" };
            self.problems.push(format!("{what} depends on {}; {how}", unknown::quote(&name)));
            self.wanted_values.insert(name);
        }
    }

    /// Replaces the step with a placeholder that reports the problem.
    pub fn make_placeholder(&mut self, problem: String) {
        (self.kind, self.keys) = (kinds::PLACEHOLDER, Vec::new());
        self.notes.clear();
        self.problems.push(problem);
    }

    /// Replaces a step that core refuses with a placeholder. Returns false if it already was one.
    pub fn replace_refused(&mut self, why: &str) -> bool {
        let was_step = self.kind != kinds::PLACEHOLDER;
        if was_step {
            let problem = format!("as a `{}` step it would be refused: {why}; write the step by hand", self.kind);
            self.make_placeholder(problem);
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
