//! The triggers of the new file, before it is known which stages run for each.

use crate::step::{Pairs, Value, pair};

#[derive(Clone, Copy, PartialEq)]
pub enum TriggerKind {
    Branch,
    PullRequest,
    Schedule,
    Tag,
}

impl TriggerKind {
    pub fn key(self) -> &'static str {
        match self {
            TriggerKind::Branch => "branch",
            TriggerKind::PullRequest => "pull-request",
            TriggerKind::Schedule => "schedule",
            TriggerKind::Tag => "tag",
        }
    }
}

pub struct Trigger {
    pub name: String,
    pub kind: TriggerKind,
    /// The globs, or the cron expression.
    pub patterns: Vec<String>,
    more_keys: Pairs,
}

impl Trigger {
    pub fn entry(&self) -> (String, Value) {
        let patterns = Value::one_or_list(self.patterns.iter().cloned().map(Value::Fixed).collect());
        let keys = [pair(self.kind.key(), patterns)].into_iter().chain(self.more_keys.iter().cloned());
        pair(&self.name, Value::Map(keys.collect()))
    }
}

pub struct Triggers {
    /// Whether a push to the registered branch runs the stages.
    pub on_push: bool,
    pub others: Vec<Trigger>,
}

impl Default for Triggers {
    fn default() -> Triggers {
        Triggers { on_push: true, others: Vec::new() }
    }
}

impl Triggers {
    pub fn add(&mut self, kind: TriggerKind, patterns: Vec<String>, more_keys: Pairs) {
        let word = if kind == TriggerKind::PullRequest { "review" } else { kind.key() };
        let name = match self.others.iter().filter(|other| other.kind == kind).count() {
            0 => word.to_owned(),
            count => format!("{word}-{}", count + 1),
        };
        self.others.push(Trigger { name, kind, patterns, more_keys });
    }

    pub fn has(&self, kind: TriggerKind) -> bool {
        self.others.iter().any(|other| other.kind == kind)
    }

    /// Returns whether every run comes from a trigger of this kind.
    pub fn are_all(&self, kind: TriggerKind) -> bool {
        !self.on_push && self.has(kind) && self.others.iter().all(|other| other.kind == kind)
    }
}
