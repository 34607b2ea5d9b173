//! Translates the actions of `model` into steps. Whatever cannot be translated becomes a problem on a step, or a note.
//! Stages and lanes are left to `layout`.
//!
//! This folder depends on `model`, `template`, `step` and `trigger`.

mod actions;
mod builds;
mod conditions;
mod facts;
mod inputs;
mod source;
mod stacks;
mod targets;
mod triggers;
mod values;

use std::collections::{BTreeMap, BTreeSet};

use towpath_core::diagnostic::Diagnostic;
use towpath_core::kinds;
use towpath_core::text::{one_line, shorten};
use towpath_core::yaml::{self, Entry, Node};

use self::targets::Home;
use crate::find::FoundPipeline;
use crate::model::{Action, Keys, Pipeline};
use crate::step::{Pairs, Piece, Step, StepIx, Value, pair};
use crate::template::{self, UNDECIDED};
use crate::trigger::Triggers;
use crate::unknown::{self, quote};
use crate::{Options, names};

type Done = Result<(), Diagnostic>;

#[derive(Default)]
pub struct Translation {
    pub name: String,
    /// The name of the original pipeline.
    pub origin: String,
    /// The top-level keys, besides those that every file has.
    pub keys: Pairs,
    pub triggers: Triggers,
    pub stages: Vec<OldStage>,
    pub steps: Vec<Step>,
    /// Each action's stage and name, with the step that does its work.
    pub actions: Vec<(usize, String, StepIx)>,
    /// The arguments of `towpath register`. They may contain markers of unknown values.
    pub register: Vec<String>,
    pub notes: Vec<String>,
}

pub struct OldStage {
    pub name: String,
    /// The keys for every new stage that is made from this one.
    pub keys: Pairs,
}

impl OldStage {
    fn take(&mut self, key: &str) -> Option<Value> {
        let at = self.keys.iter().position(|(own, _)| own == key)?;
        Some(self.keys.remove(at).1)
    }
}

/// What an artifact's name stands for.
#[derive(Clone, PartialEq)]
enum Artifact {
    /// The registered source, or the further source of that name.
    Source(Option<String>),
    Of(StepIx, Option<String>),
    /// The file that holds a stack's outputs.
    Outputs(StepIx),
}

/// What `#{Namespace.Key}` reads from.
enum Namespace {
    Values(BTreeMap<String, Piece>),
    Of(StepIx),
}

struct Translator<'a> {
    found: &'a FoundPipeline,
    options: &'a Options,
    out: Translation,
    /// The actions that are still to be translated, each with its step.
    queue: Vec<(StepIx, Action)>,
    /// The current wave number. It is always even, which leaves the odd ones for steps that prepare another step.
    wave: usize,
    home: Home,
    is_parallel_mode: bool,
    artifacts: BTreeMap<String, Artifact>,
    namespaces: BTreeMap<String, Namespace>,
    /// The default of each input, by the expression that reads it.
    input_defaults: BTreeMap<String, Option<String>>,
    /// The change sets that have been created and not yet executed.
    change_sets: Vec<(StepIx, Action)>,
    used_parameters: BTreeSet<String>,
}

pub fn pipeline(found: &FoundPipeline, pipeline: &Pipeline, options: &Options) -> Result<Translation, Diagnostic> {
    let mut keys = pipeline.keys.clone();
    let own_name = keys.text("Name").filter(|name| unknown::is_known(name));
    let origin = own_name.or(found.id.clone()).unwrap_or("pipeline".to_owned());
    let mut translator = Translator {
        found,
        options,
        out: Translation { name: names::sanitize(&origin, "pipeline"), origin, ..Translation::default() },
        queue: Vec::new(),
        wave: 0,
        home: Home::of(found, pipeline, options),
        is_parallel_mode: false,
        artifacts: BTreeMap::new(),
        namespaces: BTreeMap::new(),
        input_defaults: BTreeMap::new(),
        change_sets: Vec::new(),
        used_parameters: found.used_parameters.clone(),
    };
    found.notes.iter().for_each(|note| translator.note(note.clone()));
    if let Some(marker) = undecided_marker(&keys) {
        translator.add_blocker(0, "undecided").require_known("a setting of the pipeline", &marker);
    }
    let mode = translator.mode(&mut keys);
    translator.variables(&mut keys);
    let disabled = translator.disabled_transitions(&mut keys, &pipeline.stages);
    for (index, stage) in pipeline.stages.iter().enumerate() {
        translator.out.stages.push(OldStage { name: stage.name.clone(), keys: mode.clone() });
        if let Some(reason) = disabled.get(&stage.name) {
            translator.disabled_transition(index, reason);
        }
        translator.stage(index, stage)?;
    }
    translator.sources(&mut keys)?;
    for (step, mut action) in std::mem::take(&mut translator.queue) {
        translator.action(step, &mut action)?;
        translator.grant_defaults(step);
    }
    translator.unexecuted_change_sets();
    translator.stages_without_work();
    translator.report_remaining_keys(keys);
    Ok(translator.out)
}

fn undecided_marker(keys: &Keys) -> Option<String> {
    let own = keys.get(UNDECIDED).and_then(Node::text);
    own.or_else(|| keys.rest().find_map(|entry| template::undecided(&entry.value))).map(str::to_owned)
}

/// Formats a setting as `Key: value`. The value is hidden if the key's name suggests a secret.
fn setting(Entry { key, value, .. }: &Entry) -> String {
    let is_secret = ["token", "secret", "password", "apikey"].iter().any(|word| key.to_lowercase().contains(word));
    let value = value.text().map_or_else(|| value.to_json().to_string(), str::to_owned);
    let value = if is_secret { "(not shown)".to_owned() } else { shorten(&one_line(&unknown::show(&value)), 400) };
    format!("{}: {value}", shorten(key, 100))
}

impl Translator<'_> {
    fn note(&mut self, note: impl Into<String>) {
        let note = note.into();
        if !self.out.notes.contains(&note) {
            self.out.notes.push(note);
        }
    }

    fn step(&mut self, step: StepIx) -> &mut Step {
        &mut self.out.steps[step]
    }

    fn next_wave(&mut self) {
        self.wave += 2;
    }

    fn add(&mut self, stage: usize, name: &str) -> StepIx {
        self.out.steps.push(Step { name: names::sanitize(name, "step"), stage, wave: self.wave, ..Step::default() });
        self.out.steps.len() - 1
    }

    /// Adds a placeholder that all later steps wait for.
    fn add_blocker(&mut self, stage: usize, name: &str) -> &mut Step {
        self.next_wave();
        let step = self.add(stage, name);
        self.step(step).kind = kinds::PLACEHOLDER;
        self.step(step)
    }

    /// Adds a blocker for a setting that is not understood. `value` is its text, which may hold unknown values.
    fn block_on(&mut self, stage: usize, name: &str, problem: String, value: &str) {
        let blocker = self.add_blocker(stage, name);
        blocker.problems.push(problem);
        blocker.wanted_values.extend(unknown::names(value));
    }

    fn enqueue(&mut self, stage: usize, action: &Action) -> StepIx {
        let step = self.add(stage, &action.name);
        let artifacts = |key, names: Vec<String>| (!names.is_empty()).then(|| format!("{key}: {}", names.join(", ")));
        let inputs = artifacts("InputArtifacts", action.inputs.iter().map(|name| unknown::show(name)).collect());
        let outputs =
            artifacts("OutputArtifacts", action.outputs.iter().map(|(name, _)| unknown::show(name)).collect());
        let settings = action.configuration.rest().chain(action.keys.rest()).map(setting);
        self.step(step).original = settings.chain(inputs).chain(outputs).collect();
        if let Some(marker) = template::undecided(&action.node) {
            self.step(step).require_known("whether the action is there, and as it stands here,", marker);
        }
        self.queue.push((step, action.clone()));
        step
    }

    fn mode(&mut self, keys: &mut Keys) -> Pairs {
        let word = match keys.text("ExecutionMode").as_deref() {
            None | Some("SUPERSEDED") => return Vec::new(),
            Some("QUEUED") => "queue",
            Some("PARALLEL") => "parallel",
            Some(other) => {
                let problem = format!("execution mode {} is not known; give each stage a `concurrency`", quote(other));
                self.block_on(0, "execution-mode", problem, other);
                return Vec::new();
            }
        };
        self.is_parallel_mode = word == "parallel";
        vec![pair("concurrency", Value::Bare(word))]
    }

    fn report_remaining_keys(&mut self, mut keys: Keys) {
        // These keys do not affect what the pipeline does.
        keys.take("Version");
        keys.take("PipelineType");
        if keys.flag("RestartExecutionOnUpdate") == Some(true) {
            let note = "`RestartExecutionOnUpdate` is not needed: each run reads the file from its own commit. \
                        Remove any step that only updates the old pipeline, and give `self-update: true` to one that \
                        updates its projects";
            self.note(note);
        }
        if let Some(role) = keys.text("RoleArn") {
            self.note(format!("`RoleArn` {} is not used: `towpath register` makes the pipeline a role", quote(&role)));
        }
        for key in ["ArtifactStore", "ArtifactStores"].into_iter().filter(|key| keys.take(key).is_some()) {
            self.note(format!("`{key}` is not used, nor its encryption: towpath keeps artifacts in its own buckets"));
        }
        for entry in keys.rest() {
            self.note(format!("the pipeline's {} is left out: towpath has nothing like it", quote(&entry.key)));
        }
        self.note_targets();
        let used_parameters = self.used_parameters.clone();
        let is_unused = |key: &&String| !used_parameters.contains(*key) && !key.starts_with("AWS::");
        for key in self.options.parameters.keys().filter(is_unused) {
            let meant = yaml::closest(key, used_parameters.iter().map(String::as_str));
            let advice = meant.map(|known| format!("; did you mean {}?", quote(known))).unwrap_or_default();
            self.note(format!("--parameter {} fills nothing{advice}", quote(key)));
        }
    }

    /// Makes the step a placeholder if the action has keys that were not read. Such a key may be what keeps a
    /// deployment safe.
    fn report_unread_keys(&mut self, step: StepIx, action: &Action) {
        let step = self.step(step);
        if step.kind == kinds::PLACEHOLDER {
            return;
        }
        for entry in action.configuration.rest().chain(action.keys.rest()) {
            match entry.value.text().filter(|text| !unknown::is_known(text)) {
                Some(marked) => step.require_known(&format!("what becomes of {}", quote(&entry.key)), marked),
                None => step
                    .problems
                    .push(format!("a step has no key for `{}`; make sure that it can do without", setting(entry))),
            }
        }
    }
}
