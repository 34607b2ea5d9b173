//! Reads `sources`, the sources that a run takes besides the one that holds the pipeline file.

use std::collections::BTreeMap;

use super::expression;
use super::faults::Faults;
use super::keys::{self, Keys};
use super::values::{self, UniqueNames};
use crate::limits;
use crate::registration::PRIMARY_SOURCE;
use crate::source::{PROVIDERS, Provider, Settings, SourceSpec};
use crate::text::{one_line, shorten};
use crate::yaml::{Entry, Node, quote};

const LONGEST_TEXT: usize = 1_024;
const NO_SECRETS: &str =
    "remove it; credentials belong to the registration, which lists the repositories that get them";

/// Returns the sources by name. One whose settings have an error is `None`.
pub(super) fn read(node: Option<&Node>, faults: &mut Faults) -> BTreeMap<String, Option<SourceSpec>> {
    let entries = node.map(|node| values::entries(node, "`sources`", faults)).unwrap_or_default();
    if let Some(entry) = entries.get(limits::SOURCES) {
        let cause = format!("there are more sources than the limit of {}", limits::SOURCES);
        faults.error(entry.position, cause, "fetch the rest in a step, or split the pipeline");
    }
    let (mut sources, mut names) = (BTreeMap::new(), UniqueNames::default());
    for entry in entries.iter().take(limits::SOURCES + 1) {
        if entry.key.eq_ignore_ascii_case(PRIMARY_SOURCE) {
            faults.error(entry.position, "`source` is the name of the pipeline's own source", "choose another name");
        }
        values::check_name(&entry.key, entry.position, "source", faults);
        names.take(&entry.key, entry.position, "source", faults);
        sources.insert(entry.key.to_string(), read_one(entry, faults));
    }
    sources
}

fn read_one(Entry { key: name, position, value: node }: &Entry, faults: &mut Faults) -> Option<SourceSpec> {
    let ids: Vec<&str> = PROVIDERS.iter().map(|provider| provider.id).collect();
    let advice = format!("give it one of `{}`, as in `{{git: URL, branch: main}}`", ids.join("`, `"));
    let unplaced = format!("source {} does not say where it is", quote(name));
    // The usual error for a value that is no mapping would quote it, and it may be an address with a password.
    let Some(entries) = node.map() else { return faults.refuse(*position, unplaced, advice) };
    let known = [&ids[..], &["branch"]].concat();
    let is_secret = |key: &str| ["secret", "token", "password"].iter().any(|word| key.contains(word));
    let misplaced = |key: &str| is_secret(key).then(|| NO_SECRETS.to_owned());
    keys::check_with(node, &Keys { within: "a source", known: &known }, &misplaced, faults);

    let provider_of = |entry: &Entry| PROVIDERS.into_iter().find(|provider| provider.id == &*entry.key);
    let mut given = entries.iter().filter_map(|entry| Some((provider_of(entry)?, entry)));
    let Some((provider, own)) = given.next() else {
        if entries.iter().all(|entry| known.contains(&&*entry.key)) {
            faults.error(*position, unplaced, advice);
        }
        return None;
    };
    if let Some((other, entry)) = given.next() {
        let cause = format!("this source is both `{}` and `{}`", provider.id, other.id);
        return faults.refuse(entry.position, cause, "make two sources");
    }
    let location = literal(own, faults)?;
    if holds_credentials(provider, location) {
        return faults.refuse(
            own.value.position,
            "this address holds a user's name, a password or a token",
            NO_SECRETS,
        );
    }
    let mut settings = Settings::new(provider, location);
    if let Some(entry) = node.entry("branch") {
        settings.branch = Some(branch(provider, entry, faults)?);
    }
    // A provider's message is written for its option of `register`, which is a key here.
    let as_key = |why: String| one_line(&why.replace(&format!("--{}", provider.id), &quote(provider.id)));
    let advice = format!("write `{}: {}`", provider.id, provider.value_name);
    settings.parse().map_err(|why| faults.error(own.value.position, shorten(&as_key(why), 300), advice)).ok()
}

fn literal<'n>(Entry { key, value: node, .. }: &'n Entry, faults: &mut Faults) -> Option<&'n str> {
    let text = values::text(node, key, faults)?.trim();
    if text.contains(expression::OPEN) {
        let advice = "write the value itself: a source is read before any run starts";
        return faults.refuse(node.position, format!("`{key}` of a source takes no expression"), advice);
    } else if text.len() > LONGEST_TEXT {
        let cause = format!("`{key}` is longer than the limit of {LONGEST_TEXT} bytes");
        return faults.refuse(node.position, cause, "shorten it");
    }
    Some(text)
}

/// Returns whether an address has a part before `@` or a query, either of which may be a secret. An object's key may
/// have both, and `git@host:path` names no more than SSH's usual user.
fn holds_credentials(provider: &Provider, location: &str) -> bool {
    let is_address = provider.has_branches || location.starts_with("http");
    let user = location.rsplit_once('@').map(|(user, _)| user.trim_start_matches("ssh://"));
    is_address && (user.is_some_and(|user| user != "git") || location.contains('?'))
}

fn branch(provider: &Provider, entry: &Entry, faults: &mut Faults) -> Option<String> {
    if !provider.has_branches {
        return faults.refuse(entry.position, format!("a source in {} has no `branch`", provider.name), "remove it");
    }
    let name = literal(entry, faults)?;
    let is_forbidden = |c: char| c.is_whitespace() || c.is_control() || "~^:?*[\\".contains(c);
    if name.contains(is_forbidden) || name.contains("..") || name.starts_with('-') || name.starts_with("refs/") {
        let cause = format!("{} is not the name of a branch", quote(name));
        return faults.refuse(entry.value.position, cause, "write the short name of one branch, such as `main`");
    }
    Some(name.to_owned())
}
