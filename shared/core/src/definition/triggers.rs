//! Reads the file's `triggers`, and the list of triggers that each stage runs for.

use std::collections::BTreeMap;

use super::faults::Faults;
use super::keys::{self, Keys};
use super::stages::StageSpec;
use super::values::{self, UniqueNames};
use super::{expression, rollout};
use crate::limits;
use crate::registration::PUSH_TRIGGER;
use crate::trigger::{PullRequestEvents, RefPatterns, Schedule, TriggerRule};
use crate::yaml::{self, Entry, Node, quote};

const TRIGGER: Keys =
    Keys { within: "a trigger", known: &["pull-request", "tag", "branch", "schedule", "events", "zone"] };
const KINDS: [&str; 4] = ["pull-request", "tag", "branch", "schedule"];
/// The keys that belong to one kind, each with that kind.
const OPTIONS: [(&str, &str); 2] = [("events", "pull-request"), ("zone", "schedule")];
const EVENTS: [&str; 2] = ["opened", "updated"];
/// Every glob is tried on every ref of the repository in each sweep.
const MOST_GLOBS: usize = 50;

type Rules = BTreeMap<String, TriggerRule>;

/// Reads the triggers, and stores each stage's own in it. Returns `None` if an error leaves it unknown which stages a
/// trigger has. Every stage then keeps the trigger `push`.
pub(super) fn read(node: Option<&Node>, stages: &mut [StageSpec], faults: &mut Faults) -> Option<Rules> {
    let entries = node.map(|node| values::entries(node, "`triggers`", faults)).unwrap_or_default();
    if let Some(entry) = entries.get(limits::TRIGGERS) {
        let cause = format!("there are more triggers than the limit of {}", limits::TRIGGERS);
        return faults.refuse(entry.position, cause, "give one trigger a list of globs, or split the pipeline");
    } else if node.is_some_and(|node| node.map().is_none() && !node.is_null()) {
        return None;
    }
    let mut unique = UniqueNames::default();
    let rules = entries.iter().map(|entry| Some((entry.key.to_string(), read_one(entry, &mut unique, faults)?)));
    let rules: Vec<_> = rules.collect();
    let names: Vec<String> = entries.iter().map(|entry| entry.key.to_string()).collect();
    let lists: Vec<_> = stages.iter().map(|stage| of_stage(stage, &names, faults)).collect();
    let rules: Rules = rules.into_iter().collect::<Option<_>>()?;
    let lists: Vec<_> = lists.into_iter().collect::<Option<_>>()?;
    for (stage, list) in stages.iter_mut().zip(lists) {
        stage.triggers = list;
        refuse_preview_keys(stage, &rules, faults);
    }
    let is_unused = |entry: &&Entry| !stages.is_empty() && !stages.iter().any(|stage| stage.runs_for(&entry.key));
    for entry in entries.iter().filter(is_unused) {
        let cause = format!("no stage runs for trigger {}", quote(&entry.key));
        faults.warning(entry.position, cause, "add it to a stage's `triggers`, or remove it");
    }
    Some(rules)
}

/// Returns the cause and the advice for the name of a trigger that is neither `push` nor one of `declared`.
pub(super) fn unknown<'a>(name: &str, declared: impl Iterator<Item = &'a String>) -> (String, String) {
    let known: Vec<&str> = [PUSH_TRIGGER].into_iter().chain(declared.map(String::as_str)).collect();
    let advice = match known.len() == 1 && yaml::closest(name, known.clone()).is_none() {
        true => "declare it under `triggers`, or use `push`".to_owned(),
        false => yaml::one_of(name, known),
    };
    (format!("unknown trigger {}", quote(name)), advice)
}

fn read_one(entry: &Entry, unique: &mut UniqueNames, faults: &mut Faults) -> Option<TriggerRule> {
    let Entry { key: name, position, value: node } = entry;
    if name.eq_ignore_ascii_case(PUSH_TRIGGER) {
        let advice = "remove it, since `push` always follows the registered branch; give other branches another name";
        return faults.refuse(*position, "the trigger `push` cannot be declared", advice);
    }
    values::check_name(name, *position, "trigger", faults);
    unique.take(name, *position, "trigger", faults);
    keys::check(node, &TRIGGER, faults);
    let entries = node.map().or(node.is_null().then_some(&[]))?;
    let mut kinds = entries.iter().filter(|entry| KINDS.contains(&&*entry.key));
    let Some(kind) = kinds.next() else {
        if entries.iter().all(|entry| TRIGGER.known.contains(&&*entry.key)) {
            let advice = format!("add one of `{}`", KINDS.join("`, `"));
            faults.error(*position, format!("trigger {} does not say what starts a run", quote(name)), advice);
        }
        return None;
    };
    if let Some(second) = kinds.next() {
        let cause = format!("this trigger is both `{}` and `{}`", kind.key, second.key);
        return faults.refuse(second.position, cause, "make two triggers, and list both in the stages");
    }
    for (key, owner) in OPTIONS.into_iter().filter(|(_, owner)| *owner != &*kind.key) {
        if let Some(entry) = node.entry(key) {
            let cause = format!("`{key}` has no meaning on a `{}` trigger", kind.key);
            faults.error(entry.position, cause, format!("remove it; it is for `{owner}` triggers"));
        }
    }
    match &*kind.key {
        "tag" => patterns(kind, faults).map(TriggerRule::Tag),
        "branch" => patterns(kind, faults).map(TriggerRule::Branch),
        "schedule" => schedule(&kind.value, node.get("zone"), faults).map(TriggerRule::Schedule),
        _ => {
            let (into, events) = (patterns(kind, faults), events(node.get("events"), faults));
            Some(TriggerRule::PullRequest { into: into?, events: events? })
        }
    }
}

fn patterns(Entry { key, value: node, .. }: &Entry, faults: &mut Faults) -> Option<RefPatterns> {
    if let Some(item) = node.items().get(MOST_GLOBS) {
        return faults.refuse(
            item.position,
            format!("`{key}` is past the limit of {MOST_GLOBS} globs"),
            "use wider ones",
        );
    }
    let globs: Vec<_> = node.items().iter().map(|item| pattern(item, key, faults)).collect();
    let globs: Vec<String> = globs.into_iter().collect::<Option<_>>()?;
    if globs.iter().all(|glob| glob.starts_with('!')) {
        return faults.refuse(node.position, format!("`{key}` matches nothing"), "add a name or a glob, such as \"*\"");
    }
    Some(RefPatterns(globs))
}

fn pattern(node: &Node, key: &str, faults: &mut Faults) -> Option<String> {
    let pattern = values::text(node, key, faults)?.trim();
    let name = pattern.trim_start_matches('!');
    let (why, advice) = if pattern.contains(expression::OPEN) {
        ("holds an expression", "write the name itself, or a glob")
    } else if name.starts_with("refs/heads/") || name.starts_with("refs/tags/") {
        ("is the full name of a ref", "leave out `refs/heads/` or `refs/tags/`")
    } else if name.contains(char::is_whitespace) {
        ("has a space, which no branch or tag has", "write several as a list: `[main, \"release/*\"]`")
    } else {
        return values::glob(pattern, node.position, faults).map(|_| pattern.to_owned());
    };
    faults.refuse(node.position, format!("{} {why}", quote(pattern)), advice)
}

fn events(node: Option<&Node>, faults: &mut Faults) -> Option<PullRequestEvents> {
    let Some(node) = node else { return Some(PullRequestEvents { opened: true, updated: true }) };
    if node.items().is_empty() {
        return faults.refuse(node.position, "`events` is empty", "list `opened`, `updated` or both");
    }
    let mut events = PullRequestEvents { opened: false, updated: false };
    for item in node.items() {
        match values::text(item, "events", faults)? {
            "opened" => events.opened = true,
            "updated" => events.updated = true,
            "closed" => {
                let advice = "put what must happen then under a stage's `teardown`";
                return faults.refuse(item.position, "closing a pull request starts no run of its stages", advice);
            }
            other => {
                return faults.refuse(
                    item.position,
                    format!("unknown event {}", quote(other)),
                    yaml::one_of(other, EVENTS),
                );
            }
        }
    }
    Some(events)
}

fn schedule(node: &Node, zone: Option<&Node>, faults: &mut Faults) -> Option<Schedule> {
    let zone = zone.map_or(Some("UTC".to_owned()), |node| rollout::zone(node, faults));
    let cron = values::text(node, "schedule", faults)?.trim();
    if let Err((why, advice)) = Schedule::check_cron(cron) {
        return faults.refuse(node.position, format!("the schedule {} {why}", quote(cron)), advice);
    }
    Some(Schedule { cron: cron.to_owned(), zone: zone? })
}

fn of_stage(stage: &StageSpec, declared: &[String], faults: &mut Faults) -> Option<Vec<String>> {
    let Some(node) = stage.node.get("triggers") else { return Some(vec![PUSH_TRIGGER.to_owned()]) };
    if node.is_null() {
        let advice = "list some, or write `triggers: []` for a stage that only `start --only` runs";
        return faults.refuse(node.position, "`triggers` has no value", advice);
    }
    let names = node.items().iter().map(|item| {
        let name = values::text(item, "triggers", faults)?;
        if name == PUSH_TRIGGER || declared.iter().any(|known| known == name) {
            return Some(name.to_owned());
        }
        let (cause, advice) = faults.is_new(item.position, "trigger").then(|| unknown(name, declared.iter()))?;
        faults.refuse(item.position, cause, advice)
    });
    let mut names: Vec<String> = Vec::from_iter(names).into_iter().collect::<Option<_>>()?;
    names.sort();
    names.dedup();
    Some(names)
}

fn refuse_preview_keys(stage: &StageSpec, rules: &Rules, faults: &mut Faults) {
    if stage.triggers.iter().any(|name| matches!(rules.get(name), Some(TriggerRule::PullRequest { .. }))) {
        return;
    }
    for entry in ["teardown", "expires"].into_iter().filter_map(|key| stage.node.entry(key)) {
        let cause = format!("`{}` has no meaning on a stage that no pull request runs", entry.key);
        faults.error(entry.position, cause, "list a `pull-request` trigger in the stage's `triggers`, or remove it");
    }
}
