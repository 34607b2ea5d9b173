//! Reads `stages`, before they are expanded for their environments.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::environments::Environments;
use super::expression::{self, Text};
use super::faults::Faults;
use super::keys;
use super::needs::{self, Need};
use super::rollout::{self, RolloutPolicy};
use super::settings::{self, SettingsSpec};
use super::steps::{self, Steps};
use super::values::{self, UniqueNames};
use crate::diagnostic::Position;
use crate::kinds::Work;
use crate::plan::{Concurrency, StageIx};
use crate::registration::PUSH_TRIGGER;
use crate::time::Span;
use crate::yaml::{self, Entry, Node, quote};
use crate::{kinds, limits};

const MOST_TEARDOWN_RETRIES: u32 = 5;
const CONCURRENCIES: [(&str, Concurrency); 3] =
    [("latest", Concurrency::Latest), ("queue", Concurrency::Queue), ("parallel", Concurrency::Parallel)];

#[derive(Clone)]
pub(super) struct StageSpec {
    pub name: String,
    pub position: Position,
    /// The indexes of the environments that `each` selects. The list is empty only after an error.
    pub each: Option<Vec<usize>>,
    /// The triggers that the stage runs for. With none, only `start --only` runs it.
    pub triggers: Vec<String>,
    /// What `needs` names, or `None` if the stage follows the one above it, which depends on the trigger.
    pub written_needs: Option<Vec<Need>>,
    /// The whole stages that the stage needs. The stage above is added when a trigger's stages are selected.
    pub needs: Vec<StageIx>,
    /// The single lanes that the stage needs, each as a stage and the name of one of its environments.
    pub lane_needs: Vec<(StageIx, Text)>,
    pub concurrency: Concurrency,
    pub max_parallel: Option<usize>,
    pub tolerate: usize,
    pub fail_fast: bool,
    pub policy: RolloutPolicy,
    pub steps: Rc<Steps>,
    pub url: Option<Text>,
    pub teardown: Option<Rc<Steps>>,
    pub expires: Option<Span>,
    /// The stage's YAML, kept for the positions of its keys.
    pub node: Node,
    /// Whether the stage's `needs` were read without errors.
    pub is_ordered: bool,
}

impl StageSpec {
    pub fn runs_for(&self, trigger: &str) -> bool {
        self.triggers.iter().any(|own| own == trigger)
    }

    pub fn is_manual(&self) -> bool {
        self.triggers.is_empty()
    }

    /// Returns the position of a key's value, or of the stage's name if the key is absent.
    pub fn position_of(&self, key: &str) -> Position {
        self.node.get(key).map_or(self.position, |node| node.position)
    }
}

/// Reads all stages, apart from their `triggers`. Returns none if the file has too many steps.
pub(super) fn read(root: &Node, environments: &mut Environments, faults: &mut Faults) -> Vec<StageSpec> {
    let runner = settings::runner(root.get("runner"), faults);
    let paths = root.get("paths").map(|node| rollout::paths(node, faults));
    let advice = "add one, such as `build: {steps: [{run: make}]}`";
    let Some(node) = keys::required(root, "stages", "the file", advice, faults) else { return Vec::new() };
    if node.is_null() || node.map().is_some_and(<[_]>::is_empty) {
        faults.error(node.position, "`stages` is empty", advice);
    }
    let entries = values::entries(node, "`stages`", faults);
    let (mut stages, mut names, mut steps) = (Vec::new(), UniqueNames::default(), 0);
    for entry in entries {
        names.take(&entry.key, entry.position, "stage", faults);
        let each = entry.value.get("each").map(|each| environments.select(each, faults));
        let written = |key| entry.value.get(key).and_then(Node::list).map_or(0, <[_]>::len);
        let written = written("steps") + written("teardown");
        steps += written.max(1) * each.as_ref().map_or(1, |each| each.len().max(1));
        if steps > limits::STEPS {
            let cause =
                format!("with stage {}, a run has more steps than the limit of {}", quote(&entry.key), limits::STEPS);
            let advice = "a step counts once for each environment; join steps, or split the pipeline";
            faults.error(entry.position, cause, advice);
            return Vec::new();
        }
        stages.push(StageSpec { each, ..read_one(entry, &runner, paths.as_ref(), faults) });
    }
    read_needs(entries, &mut stages, faults);
    stages
}

/// Reads a stage, apart from its `each` and its `needs`.
fn read_one(entry: &Entry, runner: &SettingsSpec, paths: Option<&Vec<String>>, faults: &mut Faults) -> StageSpec {
    let node = &entry.value;
    values::check_name(&entry.key, entry.position, "stage", faults);
    let within_step = |key: &str| {
        let is_step_key = kinds::find(key).is_some() || (key != "name" && keys::STEP.known.contains(&key));
        is_step_key.then(|| format!("`{key}` is a step's key; put it in an item of `steps`"))
    };
    if node.list().is_some() {
        faults.error(node.position, "a stage must be a mapping, not a list", "put the list under `steps:`");
    } else {
        keys::check_with(node, &keys::STAGE, &within_step, faults);
    }
    let mut count = |key, least| values::count(node.get(key)?, key, least..=limits::STEPS, faults);
    let (max_parallel, tolerate) = (count("max-parallel", 1), count("tolerate", 0));
    let fail_fast = node.get("fail-fast").and_then(|node| values::boolean(node, "fail-fast", faults));
    let within = format!("stage {}", quote(&entry.key));
    let steps = keys::required(node, "steps", &within, "add some, such as `steps: [{run: make}]`", faults);
    let steps = steps.map(|node| steps::read(node, "steps", runner, faults)).unwrap_or_default();
    let concurrency = node.get("concurrency").and_then(|node| concurrency(node, faults)).unwrap_or_default();
    let policy = rollout::read(node, paths, concurrency, &steps, faults);
    faults.reserve(policy.paths.iter().flatten().map(|pattern| pattern.len() + 3).sum(), entry.position);
    let policy = if faults.is_over_limit() { RolloutPolicy::default() } else { policy };
    StageSpec {
        name: entry.key.chars().take(2 * values::NAME_LENGTH).collect(),
        position: entry.position,
        each: None,
        triggers: vec![PUSH_TRIGGER.to_owned()],
        written_needs: None,
        needs: Vec::new(),
        lane_needs: Vec::new(),
        concurrency,
        max_parallel,
        tolerate: tolerate.unwrap_or(0),
        fail_fast: fail_fast.unwrap_or(max_parallel.is_some()),
        policy,
        steps: Rc::new(steps),
        url: node.get("url").and_then(|node| Text::read(node, "url", faults)),
        teardown: node.get("teardown").map(|node| Rc::new(teardown(node, runner, faults))),
        expires: node.get("expires").and_then(|node| values::span(node, "expires", faults)),
        node: node.clone(),
        is_ordered: true,
    }
}

fn teardown(node: &Node, runner: &SettingsSpec, faults: &mut Faults) -> Steps {
    let steps = steps::read(node, "teardown", runner, faults);
    for step in &steps.list {
        let deploying = step.kind.filter(|kind| kind.work == Work::Deploys && kind.name != kinds::PLACEHOLDER);
        if step.is(kinds::APPROVAL) {
            let advice = "remove it; a preview is removed without asking anyone";
            faults.error(step.position, "`teardown` cannot have an approval", advice);
        } else if step.is(kinds::BAKE) {
            faults.error(step.position, "`teardown` cannot have a bake", "remove it; a preview is removed at once");
        } else if let Some(kind) = deploying {
            let cause = format!("`teardown` cannot have a step of kind `{}`, which deploys", kind.name);
            faults.error(step.position, cause, "remove it; nothing would delete what it makes");
        } else if step.retries > MOST_TEARDOWN_RETRIES {
            let cause = format!("a `teardown` step can have at most {MOST_TEARDOWN_RETRIES} `retries`");
            faults.error(step.position_of_key("retries"), cause, "give fewer; a teardown that fails is tried again");
        }
    }
    steps
}

fn concurrency(node: &Node, faults: &mut Faults) -> Option<Concurrency> {
    let word = values::text(node, "concurrency", faults)?;
    let found = CONCURRENCIES.iter().find(|(name, _)| *name == word);
    if found.is_none() {
        let advice = match word.parse::<usize>() {
            Ok(_) => "to limit the lanes that run at once, use `max-parallel`".to_owned(),
            Err(_) => yaml::one_of(word, CONCURRENCIES.map(|(name, _)| name)),
        };
        faults.error(node.position, format!("`concurrency` cannot be {}", quote(word)), advice);
    }
    found.map(|&(_, concurrency)| concurrency)
}

fn read_needs(entries: &[Entry], stages: &mut [StageSpec], faults: &mut Faults) {
    let names: Vec<&str> = entries.iter().map(|entry| &*entry.key).collect();
    let by_name: BTreeMap<&str, StageIx> = names.iter().copied().zip(0..).collect();
    for (index, (entry, stage)) in entries.iter().zip(stages.iter_mut()).enumerate() {
        let (needs, complete) = needs::read(&entry.value, index, faults, &mut |need, position, faults| {
            let (name, lane) = need.split_once('.').map_or((need, None), |(name, lane)| (name, Some(lane)));
            let Some(&target) = by_name.get(name) else {
                return unknown_stage(name, position, names.iter().copied(), faults);
            };
            match lane {
                Some(lane) => stage.lane_needs.push((target, Text::parse(lane, position, faults)?)),
                None => stage.needs.push(target),
            }
            Some(target)
        });
        stage.written_needs = entry.value.get("needs").map(|_| needs);
        stage.is_ordered = complete;
    }
}

/// Reports a reference to a stage that does not exist, and returns `None`.
pub(super) fn unknown_stage<'a>(
    name: &str,
    position: Position,
    known: impl Iterator<Item = &'a str> + Clone,
    faults: &mut Faults,
) -> Option<StageIx> {
    if !faults.is_new(position, name) {
        None
    } else if name.contains(expression::OPEN) {
        let advice = "name the stage, as in \"infra.${{ environment.name }}\"";
        faults.refuse(position, "a stage's name cannot be an expression", advice)
    } else {
        faults.refuse(position, format!("unknown stage {}", quote(name)), yaml::one_of(name, known))
    }
}
