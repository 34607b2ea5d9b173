//! Reads `inputs`, the values that a person may give when starting a run.

use std::collections::BTreeMap;

use super::faults::Faults;
use super::keys::{self, Keys};
use super::values::{self, UniqueNames};
use crate::limits;
use crate::plan::{Input, InputType};
use crate::yaml::{self, Entry, Node, quote};

const INPUT: Keys = Keys { within: "an input", known: &["type", "of", "default"] };
const TYPES: [&str; 3] = ["flag", "choice", "text"];
const MOST_CHOICES: usize = 100;

pub(super) fn read(node: Option<&Node>, faults: &mut Faults) -> BTreeMap<String, Input> {
    let entries = node.map(|node| values::entries(node, "`inputs`", faults)).unwrap_or_default();
    if let Some(entry) = entries.get(limits::INPUTS) {
        let cause = format!("there are more inputs than the limit of {}", limits::INPUTS);
        faults.error(entry.position, cause, "keep the values that seldom change in `vars`");
    }
    let (mut inputs, mut names) = (BTreeMap::new(), UniqueNames::default());
    for entry in entries.iter().take(limits::INPUTS + 1) {
        values::check_name(&entry.key, entry.position, "input", faults);
        names.take(&entry.key, entry.position, "input", faults);
        // An input with an error becomes one that is valid everywhere, so that its readers cause no second error.
        let stand_in = Input { kind: InputType::Flag, default: Some(String::new()) };
        inputs.insert(entry.key.to_string(), read_one(entry, faults).unwrap_or(stand_in));
    }
    inputs
}

fn read_one(Entry { key: name, value: node, .. }: &Entry, faults: &mut Faults) -> Option<Input> {
    keys::check(node, &INPUT, faults);
    let within = format!("input {}", quote(name));
    let written = keys::required(node, "type", &within, "add `type: flag`, `type: choice` or `type: text`", faults)?;
    let kind = match values::text(written, "type", faults)? {
        "flag" => InputType::Flag,
        "text" => InputType::Text,
        "choice" => {
            let of = keys::required(node, "of", &within, "list the choices, as in `of: [small, large]`", faults)?;
            InputType::Choice(choices(of, faults)?)
        }
        other => {
            let cause = format!("`type` cannot be {}", quote(other));
            return faults.refuse(written.position, cause, yaml::one_of(other, TYPES));
        }
    };
    if let Some(entry) = node.entry("of").filter(|_| !matches!(kind, InputType::Choice(_))) {
        faults.error(entry.position, "`of` is only for a choice", "write `type: choice`, or remove `of`");
    }
    let Some(default) = node.get("default") else { return Some(Input { kind, default: None }) };
    Some(Input { default: Some(value(default, "default", &kind, faults)?), kind })
}

fn choices(node: &Node, faults: &mut Faults) -> Option<Vec<String>> {
    if !(1..=MOST_CHOICES).contains(&node.items().len()) {
        let cause = format!("`of` has {} choices", node.items().len());
        return faults.refuse(node.position, cause, format!("list from 1 to {MOST_CHOICES}, or write `type: text`"));
    }
    let choices: Vec<_> = node.items().iter().map(|item| value(item, "of", &InputType::Text, faults)).collect();
    choices.into_iter().collect()
}

fn value(node: &Node, key: &str, kind: &InputType, faults: &mut Faults) -> Option<String> {
    let text = values::any_text(node, key, faults)?;
    let refuse = |advice| faults.error(node.position, format!("`{key}` cannot be {}", quote(text)), advice);
    kind.accept(text).map_err(refuse).ok()
}
