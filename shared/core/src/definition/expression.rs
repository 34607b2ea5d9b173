//! Parses text that may contain `${{ ... }}` expressions.

use super::faults::Faults;
use super::values;
use crate::diagnostic::Position;
use crate::text::is_name_character;
use crate::yaml::{self, Node, quote};

pub(super) const OPEN: &str = "${{";
const CLOSE: &str = "}}";
/// The expression that stands for [`OPEN`] itself.
const QUOTED_OPEN: &str = "'${{'";

/// A text of the pipeline file, split into literal pieces and expressions.
#[derive(Clone, Debug)]
pub(super) struct Text {
    pub position: Position,
    pub pieces: Vec<Piece>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Piece {
    Literal(String),
    Var(String),
    EnvironmentName,
    Account,
    Region,
    Revision,
    Run,
    Trigger,
    Ref,
    PullRequest,
    Input(String),
    /// The name of a source, and the key of a fact about its revision.
    Source(String, String),
    /// The part after `outputs.`: a step's id, followed by a key.
    Output(String),
    /// The name of a value that the file's author has yet to supply.
    Placeholder(String),
}

impl Piece {
    /// Returns whether only a run can fill the piece in.
    pub fn needs_run(&self) -> bool {
        use Piece::*;
        !matches!(self, Literal(_) | Var(_) | EnvironmentName | Account | Region | Placeholder(_))
    }
}

const FIXED: [(&str, Piece); 8] = [
    ("environment.name", Piece::EnvironmentName),
    ("environment.account", Piece::Account),
    ("environment.region", Piece::Region),
    ("revision", Piece::Revision),
    ("run", Piece::Run),
    ("trigger", Piece::Trigger),
    ("ref", Piece::Ref),
    ("pull-request.number", Piece::PullRequest),
];

impl Text {
    /// Reads a text that must not be empty.
    pub fn read(node: &Node, key: &str, faults: &mut Faults) -> Option<Text> {
        Text::parse(values::text(node, key, faults)?, node.position, faults)
    }

    pub fn read_any(node: &Node, key: &str, faults: &mut Faults) -> Option<Text> {
        Text::parse(values::any_text(node, key, faults)?, node.position, faults)
    }

    pub fn parse(whole: &str, position: Position, faults: &mut Faults) -> Option<Text> {
        let (mut pieces, mut rest) = (Vec::new(), whole);
        while let Some((before, after)) = rest.split_once(OPEN) {
            let Some((inner, after)) = after.split_once(CLOSE) else {
                let position = faults.position_within(position, whole, &rest[before.len()..]);
                return faults.refuse(position, "this `${{` is never closed", "end the expression with `}}`");
            };
            let Some(piece) = piece(inner.trim()) else {
                let position = faults.position_within(position, whole, &format!("{OPEN}{inner}"));
                let cause = format!("unknown expression {}", quote(inner.trim()));
                return faults.refuse(position, cause, advice(inner.trim()));
            };
            pieces.extend([Piece::Literal(before.to_owned()), piece]);
            rest = after;
        }
        pieces.push(Piece::Literal(rest.to_owned()));
        pieces.retain(|piece| !matches!(piece, Piece::Literal(text) if text.is_empty()));
        Some(Text { position, pieces })
    }

    pub fn is_literal(&self) -> bool {
        self.pieces.iter().all(|piece| matches!(piece, Piece::Literal(_)))
    }

    /// Returns the approximate memory that a copy takes.
    pub fn bytes(&self) -> usize {
        let text = |piece: &Piece| match piece {
            Piece::Literal(text) | Piece::Var(text) | Piece::Output(text) | Piece::Placeholder(text) => text.len(),
            Piece::Input(name) => name.len(),
            Piece::Source(name, key) => name.len() + key.len(),
            _ => 0,
        };
        self.pieces.iter().map(|piece| size_of::<Piece>() + text(piece)).sum()
    }
}

fn piece(expression: &str) -> Option<Piece> {
    if expression == QUOTED_OPEN {
        return Some(Piece::Literal(OPEN.to_owned()));
    }
    if let Some(name) = expression.strip_prefix("placeholder ") {
        return Some(Piece::Placeholder(name.trim().to_owned()));
    }
    let parts: Vec<&str> = expression.split('.').collect();
    if !parts.iter().all(|part| !part.is_empty() && part.chars().all(is_name_character)) {
        return None;
    }
    match parts[..] {
        ["vars", name] => Some(Piece::Var(name.to_owned())),
        ["inputs", name] => Some(Piece::Input(name.to_owned())),
        ["sources", name, key] => Some(Piece::Source(name.to_owned(), key.to_owned())),
        ["outputs", _, _, _, ..] => Some(Piece::Output(parts[1..].join("."))),
        _ => FIXED.iter().find(|(name, _)| *name == expression).map(|(_, piece)| piece.clone()),
    }
}

fn advice(expression: &str) -> String {
    if let Some(name) = yaml::closest(expression, FIXED.iter().map(|(name, _)| *name)) {
        return format!("did you mean `{name}`?");
    }
    let advice = match expression.split('.').next() {
        _ if expression.contains(['=', '!', '&', '|', '(', '<', '>']) => {
            "expressions have no operators or functions; work the value out in a `run` step and use its output"
        }
        Some("outputs" | "output" | "steps" | "needs") => "write `outputs.STAGE.STEP.KEY`",
        Some("inputs" | "input" | "variables") => "write `inputs.NAME`",
        Some("sources" | "source") => "write `sources.NAME.KEY`, where the name `source` is the pipeline's own",
        Some("secrets" | "secret") => "give the step `env: {NAME: {secret: ID}}`",
        _ => {
            "use `vars.NAME`, `environment.name`, `environment.account`, `environment.region`, `revision`, `run`, \
             `trigger`, `ref`, `pull-request.number`, `inputs.NAME`, `sources.NAME.KEY` or `outputs.STAGE.STEP.KEY`"
        }
    };
    advice.to_owned()
}
