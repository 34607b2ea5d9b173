//! Reads a stage's `steps`, before they are expanded for the stage's environments.

use std::collections::{BTreeMap, HashMap};

use super::expression::Text;
use super::faults::Faults;
use super::keys::{self, Keys};
use super::settings::{self, SettingsSpec};
use super::values::{self, UniqueNames};
use super::{needs, placeholder};
use crate::diagnostic::Position;
use crate::kinds::{self, Inputs, StepKind};
use crate::plan::EnvValue;
use crate::shell::is_variable_name;
use crate::time::Span;
use crate::yaml::{self, Entry, Node, quote};

const LONGEST_BUILD: Span = Span::hours(36);
const DEFAULT_TIMEOUT: Span = Span::hours(1);
const MOST_RETRIES: usize = 100;
/// The most named inputs of a step. CodeBuild accepts twelve secondary sources, and towpath may need one of them.
pub(super) const MOST_NAMED_INPUTS: usize = 11;

#[derive(Clone, Default)]
pub(super) struct Steps {
    pub list: Vec<StepSpec>,
    pub by_name: BTreeMap<String, usize>,
    /// Whether an error makes the order of these steps unknown.
    pub is_disordered: bool,
}

#[derive(Clone)]
pub(super) struct StepSpec {
    pub name: String,
    pub position: Position,
    /// The step's kind, which is `None` only after an error.
    pub kind: Option<&'static StepKind>,
    /// The steps that this step needs, by index in the stage.
    pub needs: Vec<usize>,
    pub input: Vec<Text>,
    /// The keys of `input`, if it is a mapping.
    pub input_names: Vec<String>,
    pub env: Vec<(String, EnvValue<Text>)>,
    pub condition: Option<Text>,
    pub optional: bool,
    pub timeout: Span,
    pub retries: u32,
    pub self_update: Option<Position>,
    pub destroy: Vec<Text>,
    pub resources: Vec<Text>,
    pub settings: SettingsSpec,
    /// What the step lacks before it can run.
    pub placeholder: Option<String>,
    /// The step's YAML, kept for the positions of its keys.
    pub node: Node,
}

impl StepSpec {
    pub fn is(&self, kind: &str) -> bool {
        self.kind.is_some_and(|own| own.name == kind)
    }

    /// Returns whether the step holds back the steps after it: it is an approval, a bake or a placeholder.
    pub fn is_guard(&self) -> bool {
        self.is(kinds::APPROVAL) || self.is(kinds::BAKE) || self.placeholder.is_some()
    }

    /// Returns the position of a step key's value, or of the step if the key is absent.
    pub fn position_of_key(&self, key: &str) -> Position {
        self.node.get(key).map_or(self.position, |node| node.position)
    }

    /// Returns the position of a setting's value, or of the kind's own key if the setting is absent.
    pub fn position_of(&self, key: &str) -> Position {
        let Some(kind) = self.kind.and_then(|kind| self.node.entry(kind.name)) else { return self.position };
        kind.value.get(key).map_or(kind.position, |node| node.position)
    }
}

/// Reads the list under `key`, which is `steps` or `teardown`.
pub(super) fn read(node: &Node, key: &str, runner: &SettingsSpec, faults: &mut Faults) -> Steps {
    let nodes = node.list().unwrap_or_default();
    if node.is_null() || node.list().is_some_and(<[_]>::is_empty) {
        let advice =
            format!("add one, such as `- run: make`, or remove {}", if key == "steps" { "the stage" } else { "it" });
        faults.error(node.position, format!("`{key}` is empty"), advice);
    } else if nodes.is_empty() {
        let cause = format!("`{key}` must be a list, not {}", node.describe());
        faults.error(node.position, cause, "begin each step with `- `");
    }
    let mut list: Vec<StepSpec> = nodes.iter().map(|node| read_one(node, runner, faults)).collect();
    give_names(&mut list, faults);
    let by_name = list.iter().map(|step| step.name.clone()).zip(0..).collect();
    let mut steps = Steps { list, by_name, is_disordered: false };
    read_needs(&mut steps, faults);
    refuse_skippable_approval(&steps.list, faults);
    steps
}

fn read_one(node: &Node, runner: &SettingsSpec, faults: &mut Faults) -> StepSpec {
    let kind = read_kind(node, faults);
    let mut get = |key| node.entry(key).filter(|entry| kind.is_none_or(|kind| takes(kind, entry, faults)));
    let [env, timeout, retries, self_update, _, _] =
        ["env", "timeout", "retries", "self-update", "artifacts", "runner"].map(&mut get);
    let [destroy, resources] = ["destroy", "resources"].map(&mut get).map(|entry| {
        let Some(entry) = entry else { return Vec::new() };
        entry.value.items().iter().filter_map(|item| Text::read(item, &entry.key, faults)).collect()
    });
    let retries = retries.and_then(|entry| values::count(&entry.value, "retries", 0..=MOST_RETRIES, faults));
    let self_update = self_update.filter(|entry| values::boolean(&entry.value, "self-update", faults) == Some(true));
    let mut step = StepSpec {
        name: node.get("name").and_then(|node| values::name(node, "step", faults)).unwrap_or_default(),
        position: node.position,
        kind,
        needs: Vec::new(),
        input: node.get("input").map(|node| read_input(node, faults)).unwrap_or_default(),
        input_names: node.get("input").map(|node| read_input_names(node, kind, faults)).unwrap_or_default(),
        env: env.map(|entry| read_env(&entry.value, faults)).unwrap_or_default(),
        condition: node
            .get("if")
            .and_then(|node| Text::parse(values::text(node, "if", faults)?.trim(), node.position, faults)),
        optional: is_optional(node, faults),
        timeout: timeout.and_then(|entry| values::span(&entry.value, "timeout", faults)).unwrap_or(DEFAULT_TIMEOUT),
        retries: retries.unwrap_or(0) as u32,
        self_update: self_update.map(|entry| entry.position),
        settings: kind.map(|kind| settings::read(kind, node, runner, faults)).unwrap_or_default(),
        destroy,
        resources,
        placeholder: None,
        node: node.clone(),
    };
    let texts = step.settings.texts.values().map(|(text, _)| text).chain(step.env.iter().map(|(_, it)| it.inner()));
    let texts: Vec<&Text> = texts.chain(&step.condition).collect();
    step.placeholder = placeholder::read(node, step.is(kinds::PLACEHOLDER), &texts, faults);
    if let Some((kind, key)) = kind.and_then(|kind| Some((kind.name, kind.duration_key?))) {
        allow_for_duration(&mut step, kind, key, timeout, faults);
    }
    let is_build = kind.is_some_and(StepKind::runs_commands);
    if let Some(entry) = timeout.filter(|_| is_build && step.timeout > LONGEST_BUILD) {
        let cause = "on AWS, CodeBuild ends every build after 36 hours, whatever its `timeout`";
        faults.warning(entry.position, cause, "split the step, unless it only runs on a laptop");
    }
    step
}

fn is_optional(step: &Node, faults: &mut Faults) -> bool {
    let Some(entry) = step.entry("optional") else { return false };
    let is_optional = values::boolean(&entry.value, "optional", faults) == Some(true);
    if is_optional && step.entry("if").is_none() {
        let advice =
            "add `if`, or remove `optional`; it lets the lane pass when `if` skips the step, never when it fails";
        faults.error(entry.position, "`optional` has no meaning on a step without `if`", advice);
    }
    is_optional
}

/// Adds the time that the setting `key` states to the default timeout, or checks that a given timeout is longer.
fn allow_for_duration(step: &mut StepSpec, kind: &str, key: &str, timeout: Option<&Entry>, faults: &mut Faults) {
    let length = Span(step.settings.fixed[key].as_u64().unwrap_or_default());
    let Some(entry) = timeout else {
        step.timeout = DEFAULT_TIMEOUT + length;
        return;
    };
    if entry.value.text().is_some_and(|text| text.parse() == Ok(step.timeout)) && step.timeout <= length {
        let cause = format!("this {kind} of {length} can never end within its `timeout`");
        faults.error(entry.position, cause, format!("make `timeout` longer than `{key}`, or remove it"));
    }
}

fn read_kind(node: &Node, faults: &mut Faults) -> Option<&'static StepKind> {
    let Some(entries) = node.map() else {
        let advice = match node.text() {
            Some(word) if kinds::find(word).is_some() => format!("write `- {word}:`, with a colon"),
            _ => "write a command as `- run: COMMAND`".to_owned(),
        };
        return faults.refuse(node.position, format!("a step must be a mapping, not {}", values::show(node)), advice);
    };
    let names: Vec<&str> = kinds::ALL.iter().map(|kind| kind.name).collect();
    let mut given = entries.iter().filter_map(|entry| Some((kinds::find(&entry.key)?, entry.position)));
    let kind =
        given.next().map(|(kind, _)| kind).or(node.get(kinds::PLACEHOLDER).map(|_| kinds::get(kinds::PLACEHOLDER)));
    let inner = |key: &str| {
        kind.filter(|kind| kind.fields.iter().any(|it| it.key == key))
            .map(|kind| format!("indent it under `{}`", kind.name))
    };
    let known = [&names, keys::STEP.known, &[kinds::PLACEHOLDER]].concat();
    keys::check_with(node, &Keys { known: &known, ..keys::STEP }, &inner, faults);

    let is_unknown = |key: &str| !keys::STEP.known.contains(&key);
    let stands_for_kind = |entry: &Entry| is_unknown(&entry.key) && keys::meant(&entry.key, &names).is_some();
    match (kind, given.next()) {
        (Some(first), Some((second, position))) => {
            let cause = format!("this step is both `{}` and `{}`", first.name, second.name);
            faults.error(position, cause, "make two steps: begin the second with `- `");
        }
        (None, _) if !entries.iter().any(stands_for_kind) => {
            let advice = format!("add one of `{}`", names.join("`, `"));
            faults.error(node.position, "this step does not say what to do", advice);
        }
        _ => {}
    }
    kind
}

/// Returns whether the kind accepts this step key, and reports an error if it does not.
fn takes(kind: &StepKind, Entry { key, position, value }: &Entry, faults: &mut Faults) -> bool {
    let accepts = |kind: &StepKind| kind.step_keys.contains(&&**key);
    let accepting: Vec<_> = kinds::ALL.iter().filter(|kind| accepts(kind)).map(|kind| kind.name).collect();
    let advice = match kind.refused_keys.iter().find(|(refused, _)| *refused == &**key) {
        _ if &**key == "self-update" && value.boolean() == Some(false) => return true,
        Some((_, advice)) => (*advice).to_owned(),
        // A key that no kind lists is one that every kind accepts.
        None if accepting.is_empty() || accepts(kind) => return true,
        None => format!("remove it; it is for steps of kind `{}`", accepting.join("`, `")),
    };
    faults.error(*position, format!("`{key}` has no meaning on a step of kind `{}`", kind.name), advice);
    false
}

fn read_input(node: &Node, faults: &mut Faults) -> Vec<Text> {
    let named = node.map().map(|entries| entries.iter().map(|entry| &entry.value).collect());
    let items: Vec<&Node> = named.unwrap_or_else(|| node.items().iter().collect());
    if items.is_empty() {
        faults.error(node.position, "`input` is empty", "name a step, or remove it to work in the source");
    }
    items.into_iter().filter_map(|item| Text::read(item, "input", faults)).collect()
}

fn read_input_names(node: &Node, kind: Option<&StepKind>, faults: &mut Faults) -> Vec<String> {
    let Some(entries) = node.map() else { return Vec::new() };
    if let Some(kind) = kind.filter(|kind| kind.inputs == Inputs::Layered) {
        let cause = format!("a step of kind `{}` has no use for named inputs", kind.name);
        faults.error(node.position, cause, "give one input, or a list to lay over one another");
    } else if entries.len() > MOST_NAMED_INPUTS {
        faults.error(node.position, format!("a step takes at most {MOST_NAMED_INPUTS} named inputs"), "name fewer");
    }
    let is_name = |name: &str| (1..128).contains(&name.len()) && is_variable_name(&format!("_{name}"));
    for entry in entries.iter().filter(|entry| !is_name(&entry.key) || entry.key.starts_with("towpath_")) {
        let advice = "use letters, digits and `_`, and do not start with `towpath_`";
        faults.error(entry.position, format!("{} cannot be the name of an input", quote(&entry.key)), advice);
    }
    entries.iter().map(|entry| entry.key.to_string()).collect()
}

fn read_env(node: &Node, faults: &mut Faults) -> Vec<(String, EnvValue<Text>)> {
    let entries = values::entries(node, "`env`", faults);
    entries.iter().filter_map(|entry| Some((entry.key.to_string(), read_variable(entry, faults)?))).collect()
}

fn read_variable(entry: &Entry, faults: &mut Faults) -> Option<EnvValue<Text>> {
    values::check_variable(entry, faults);
    match entry.value.map() {
        None => Text::read_any(&entry.value, &entry.key, faults).map(EnvValue::Text),
        Some([Entry { key, value, .. }]) if &**key == "parameter" => {
            Text::read(value, key, faults).map(EnvValue::Parameter)
        }
        Some([Entry { key, value, .. }]) if &**key == "secret" => Text::read(value, key, faults).map(EnvValue::Secret),
        Some(_) => {
            let cause = format!("{} is not text, a parameter or a secret", quote(&entry.key));
            let advice = "write `{parameter: NAME}` or `{secret: NAME}`, or put text in quotes";
            faults.refuse(entry.value.position, cause, advice)
        }
    }
}

/// Names each unnamed step after its kind: `run`, then `run-2`, `run-3` and so on.
fn give_names(steps: &mut [StepSpec], faults: &mut Faults) {
    let mut names = UniqueNames::default();
    for step in steps.iter().filter(|step| !step.name.is_empty()) {
        names.take(&step.name, step.node.get("name").map_or(step.position, |node| node.position), "step", faults);
    }
    let mut counts: HashMap<&str, usize> = HashMap::new();
    for step in steps.iter_mut() {
        let kind = step.kind.map_or("step", |kind| kind.name);
        while step.name.is_empty() {
            let count = counts.entry(kind).and_modify(|count| *count += 1).or_insert(1);
            let name = if *count == 1 { kind.to_owned() } else { format!("{kind}-{count}") };
            if !names.is_taken(&name) {
                step.name = name;
            }
        }
    }
}

fn read_needs(steps: &mut Steps, faults: &mut Faults) {
    let mut all = Vec::new();
    for (index, step) in steps.list.iter_mut().enumerate() {
        let (needs, complete) = needs::read(&step.node, index, faults, &mut |name, position, faults| {
            let found = steps.by_name.get(name).copied();
            if found.is_none() && faults.is_new(position, name) {
                let others = steps.by_name.keys().map(String::as_str).filter(|other| *other != step.name);
                let for_id = "a step needs steps of its own stage, by name; give the stage `needs` for the rest";
                let advice = if name.contains('.') { for_id.to_owned() } else { yaml::one_of(name, others) };
                faults.error(position, format!("unknown step {} in this stage", quote(name)), advice);
            }
            found
        });
        step.needs = needs::without_repeats(needs.iter().map(|need| need.target));
        steps.is_disordered |= !complete;
        all.push(needs);
    }
    let names: Vec<&str> = steps.list.iter().map(|step| step.name.as_str()).collect();
    steps.is_disordered |= !needs::refuse_cycles(&all, &names, "steps", faults);
}

/// Refuses `if` in a stage of approvals alone. Skipping the approval would let every later stage run unapproved.
fn refuse_skippable_approval(steps: &[StepSpec], faults: &mut Faults) {
    if steps.iter().all(|step| step.is(kinds::APPROVAL)) {
        for entry in steps.iter().filter_map(|step| step.node.entry("if")) {
            let advice = "move the approval into the stage whose steps it guards, or remove `if`";
            faults.error(entry.position, "a stage of approvals alone always asks, so it takes no `if`", advice);
        }
    }
}
