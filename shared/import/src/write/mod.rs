//! Writes the pipeline file and the report from a translation and its layout.
//!
//! This folder depends on `layout` and `translate`, and only the crate's entry point depends on it.

mod report;
mod yaml;

use std::ops::Range;

use towpath_core::kinds;

pub use self::report::report;
use self::yaml::{Lines, Yaml};
use crate::layout::{Environment, Layout, Placed, Stage};
use crate::step::{Pairs, Piece, StepIx, Value};
use crate::translate::Translation;
use crate::unknown;

/// The order in which a step's keys are written. The kind's key comes last.
const KEY_ORDER: [&str; 6] = ["input", "env", "timeout", "retries", "artifacts", "resources"];

pub struct File {
    pub text: String,
    /// The line ranges, counted from 0, with the steps that each range stands for.
    steps: Vec<(Range<usize>, Vec<StepIx>)>,
}

impl File {
    pub fn steps_at(&self, line: u32) -> &[StepIx] {
        let found = self.steps.iter().find(|(lines, _)| lines.contains(&(line as usize).saturating_sub(1)));
        found.map_or(&[], |(_, steps)| steps)
    }
}

struct Writer<'a> {
    translation: &'a Translation,
    layout: &'a Layout,
    lines: Lines,
    /// The index of the stage that is being written.
    stage: usize,
    steps: Vec<(Range<usize>, Vec<StepIx>)>,
}

pub fn file(translation: &Translation, layout: &Layout) -> File {
    let mut writer = Writer { translation, layout, lines: Lines::default(), stage: 0, steps: Vec::new() };
    writer.lines.pair(0, "version", &Yaml::Bare("1"));
    writer.lines.pair(0, "name", &Yaml::Text(translation.name.clone()));
    let reminder = "Remove this once the file is in its source. Until then, `check` only warns of files that it lacks.";
    writer.lines.comment(0, reminder);
    writer.lines.pair(0, "imported-from", &Yaml::Text(format!("CodePipeline {}", translation.origin)));
    if !layout.triggers.is_empty() {
        writer.lines.key(0, "triggers");
        writer.pairs(2, &layout.triggers);
    }
    writer.pairs(0, &translation.keys);
    if !layout.environments.is_empty() {
        writer.lines.blank();
        writer.lines.key(0, "environments");
        layout.environments.iter().for_each(|environment| writer.environment(environment));
    }
    writer.lines.blank();
    writer.lines.key(0, "stages");
    for (index, stage) in layout.stages.iter().enumerate() {
        writer.stage = index;
        writer.stage(stage);
    }
    File { text: writer.lines.0.join("\n") + "\n", steps: writer.steps }
}

/// Returns the `needs` of a stage or step, or `None` if it needs just the one above, which is the default.
fn needs(own: usize, needs: &[usize], name: impl Fn(usize) -> String) -> Option<Yaml> {
    let is_implied = needs == own.checked_sub(1).as_slice();
    (!is_implied).then(|| Yaml::List(needs.iter().map(|&need| Yaml::Text(name(need))).collect()))
}

impl Writer<'_> {
    fn pairs<'p>(&mut self, indent: usize, pairs: impl IntoIterator<Item = &'p (String, Value)>) {
        for (key, value) in pairs {
            let value = self.yaml(value);
            self.lines.pair(indent, key, &value);
        }
    }

    fn environment(&mut self, Environment { name, target, vars }: &Environment) {
        let mut keys = Pairs::new();
        // The account was taken from the role's ARN, so it is written only if that ARN is fully known.
        let account = target.account.clone().filter(|_| target.role.as_deref().is_some_and(unknown::is_known));
        for (key, value) in [("account", &account), ("region", &target.region), ("role", &target.role)] {
            match value {
                Some(value) if unknown::is_known(value) => keys.push((key.to_owned(), Value::Fixed(value.clone()))),
                Some(value) => self.lines.comment(2, &format!("To fill in: {key}: {}", unknown::show(value))),
                None => {}
            }
        }
        keys.extend((!vars.is_empty()).then(|| ("vars".to_owned(), Value::Map(vars.clone()))));
        self.pairs(2, [&(name.clone(), Value::Map(keys))]);
    }

    fn stage(&mut self, stage: &Stage) {
        let layout = self.layout;
        if self.stage > 0 {
            self.lines.blank();
        }
        self.lines.key(2, &stage.name);
        if let Some(needs) = needs(self.stage, &stage.needs, |need| layout.stages[need].name.clone()) {
            self.lines.pair(4, "needs", &needs);
        }
        if !stage.each.is_empty() {
            let each = stage.each.iter().map(|&index| Yaml::Text(layout.environments[index].name.clone()));
            self.lines.pair(4, "each", &Yaml::List(each.collect()));
        }
        self.pairs(4, &stage.keys);
        self.lines.key(4, "steps");
        for (position, placed) in stage.steps.iter().enumerate() {
            let first = self.lines.0.len();
            self.step(placed, needs(position, &placed.needs, |need| stage.steps[need].step.name.clone()));
            self.steps.push((first..self.lines.0.len(), placed.members.clone()));
        }
    }

    fn step(&mut self, Placed { step, members, .. }: &Placed, needs: Option<Yaml>) {
        let own_notes = members.iter().flat_map(|&member| &self.translation.steps[member].notes);
        let more_notes = self.layout.notes.iter().filter(|(about, _)| members.contains(about)).map(|(_, note)| note);
        let mut comments = step.comments.clone();
        for note in own_notes.chain(more_notes).map(|note| format!("Note: {note}.")) {
            comments.extend((!comments.contains(&note)).then_some(note));
        }
        if step.kind == kinds::PLACEHOLDER {
            let original = members.iter().flat_map(|&member| &self.translation.steps[member].original);
            comments.extend(original.cloned());
        }
        comments.iter().for_each(|comment| self.lines.comment(6, comment));
        self.lines.after("      - name:".to_owned(), 10, &Yaml::Text(step.name.clone()));
        if let Some(needs) = needs {
            self.lines.pair(8, "needs", &needs);
        }
        if !step.problems.is_empty() {
            let problems = Value::one_or_list(step.problems.iter().cloned().map(Value::Fixed).collect());
            self.pairs(8, [&(kinds::PLACEHOLDER.to_owned(), problems)]);
        }
        let mut keys: Vec<_> = step.keys.iter().collect();
        keys.sort_by_key(|(key, _)| KEY_ORDER.iter().position(|known| known == key).unwrap_or(KEY_ORDER.len()));
        self.pairs(8, keys);
    }

    fn yaml(&self, value: &Value) -> Yaml {
        match value {
            Value::Text(pieces) => Yaml::Text(pieces.iter().map(|piece| self.piece(piece)).collect()),
            Value::Fixed(text) => Yaml::Text(text.clone()),
            Value::Bare(word) => Yaml::Bare(word),
            Value::List(items) => Yaml::List(items.iter().map(|item| self.yaml(item)).collect()),
            Value::Map(pairs) => Yaml::Map(pairs.iter().map(|(key, value)| (key.clone(), self.yaml(value))).collect()),
        }
    }

    fn piece(&self, piece: &Piece) -> String {
        let expression = |inner: &str| ["${{ ", inner, " }}"].concat();
        match piece {
            Piece::Text(text) => text.replace("${{", &expression("'${{'")),
            Piece::Unknown(name) => expression(&format!("placeholder {name}")),
            Piece::Expression(inner) => expression(inner),
            Piece::Output(step, key) => expression(&format!("outputs.{}.{key}", self.id(*step))),
            Piece::Artifact(step, None) => self.id(*step),
            Piece::Artifact(step, Some(name)) => format!("{}:{name}", self.id(*step)),
        }
    }

    /// Returns the id by which to refer to a step. Within the same stage the id omits the environment, and so means
    /// each lane's own step. The copy of a stage refers to the other copies.
    fn id(&self, step: StepIx) -> String {
        let copies = &self.layout.copies;
        match self.layout.locations[step].first() {
            Some(&(stage, lane, position)) if copies.values().any(|&copy| copy == self.stage) => {
                self.layout.id(&(copies[&stage], lane, position))
            }
            Some(&(stage, _, position)) if stage == self.stage => self.layout.id(&(stage, usize::MAX, position)),
            home => home.map(|home| self.layout.id(home)).unwrap_or_default(),
        }
    }
}
