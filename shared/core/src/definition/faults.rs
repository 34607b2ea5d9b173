//! Collects the errors and warnings of a pipeline file, without repeats and up to a limit.

use std::collections::BTreeSet;

use crate::diagnostic::{Checked, Diagnostic, Position, Severity};
use crate::limits;

const MOST_ERRORS: usize = 100;

pub(super) struct Faults<'a> {
    lines: Vec<&'a str>,
    found: Vec<Diagnostic>,
    seen: BTreeSet<(Position, String)>,
    errors: usize,
    first_left_out: Option<Position>,
    plan_bytes: usize,
}

impl<'a> Faults<'a> {
    pub fn new(text: &'a str) -> Faults<'a> {
        let lines = text.lines().collect();
        Faults { lines, found: Vec::new(), seen: BTreeSet::new(), errors: 0, first_left_out: None, plan_bytes: 0 }
    }

    /// Returns whether this is the first report about `topic` at `position`. A stage's error recurs in each of its
    /// lanes, and a suggestion can be slow to compute, so such callers check this first.
    pub fn is_new(&mut self, position: Position, topic: &str) -> bool {
        if self.errors >= MOST_ERRORS {
            self.first_left_out.get_or_insert(position);
            return false;
        }
        self.seen.insert((position, topic.to_owned()))
    }

    pub fn add(&mut self, diagnostic: Diagnostic) {
        if self.is_new(diagnostic.position, &diagnostic.cause) {
            self.errors += usize::from(diagnostic.severity == Severity::Error);
            self.found.push(diagnostic);
        }
    }

    pub fn error(&mut self, position: Position, cause: impl Into<String>, suggestion: impl Into<String>) {
        self.add(Diagnostic::error(position, cause, suggestion));
    }

    /// Reports an error and returns `None`, for a function that has no value to return after that error.
    pub fn refuse<T>(&mut self, position: Position, cause: impl Into<String>, advice: impl Into<String>) -> Option<T> {
        self.error(position, cause, advice);
        None
    }

    pub fn warning(&mut self, position: Position, cause: impl Into<String>, suggestion: impl Into<String>) {
        self.add(Diagnostic::warning(position, cause, suggestion));
    }

    pub fn has_errors(&self) -> bool {
        self.errors > 0
    }

    /// Counts `bytes` toward the plan's size limit. Returns false once the limit is passed, and the caller must then
    /// stop adding to the plan.
    pub fn reserve(&mut self, bytes: usize, position: Position) -> bool {
        let could = !self.is_over_limit();
        self.plan_bytes = self.plan_bytes.saturating_add(bytes);
        if could && self.is_over_limit() {
            let limit = limits::PLAN_BYTES >> 20;
            let cause = format!("spelt out for every environment, the plan passes the limit of {limit} MiB");
            self.error(position, cause, "move long scripts and values into files, or split the pipeline");
        }
        !self.is_over_limit()
    }

    pub fn is_over_limit(&self) -> bool {
        self.plan_bytes > limits::PLAN_BYTES
    }

    /// Returns the position of `part` within the scalar `whole`, which begins at `position`.
    pub fn position_within(&self, position: Position, whole: &str, part: &str) -> Position {
        if self.errors >= MOST_ERRORS {
            return position;
        }
        let lines = (position.line..).zip(self.lines.iter().skip(position.line as usize - 1));
        let found = lines.take(whole.lines().count() + 1).find_map(|(line, text)| {
            let skipped = if line == position.line { position.column as usize - 1 } else { 0 };
            let rest = &text[text.char_indices().nth(skipped)?.0..];
            let column = skipped + rest[..rest.find(part)?].chars().count() + 1;
            Some(Position { line, column: column as u32 })
        });
        found.unwrap_or(position)
    }

    /// Returns an empty collection for checking one trigger's plan. It goes on from this one's counts.
    pub fn fork(&self) -> Faults<'a> {
        Faults { lines: self.lines.clone(), errors: self.errors, plan_bytes: self.plan_bytes, ..Faults::new("") }
    }

    /// Takes over the counts of a [`Faults::fork`], and returns what it found, for the caller to add.
    pub fn join(&mut self, fork: Faults) -> Vec<Diagnostic> {
        (self.plan_bytes, self.first_left_out) = (fork.plan_bytes, self.first_left_out.or(fork.first_left_out));
        fork.found
    }

    pub fn finish<T>(mut self, value: T) -> Checked<T> {
        self.found.sort_by_key(|diagnostic| diagnostic.position);
        if let Some(position) = self.first_left_out {
            let cause = format!("checking stopped after {MOST_ERRORS} faults");
            self.found.push(Diagnostic::error(position, cause, "fix those, then check again"));
        }
        if self.has_errors() { Err(self.found) } else { Ok((value, self.found)) }
    }
}
