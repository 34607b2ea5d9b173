//! The appspec of an EC2 or on-premises deployment.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::permission::{self, Permission};
use crate::spec::reader::{Reader, given};
use crate::time::Span;
use crate::yaml::{self, Entry, Node, quote};

/// In the order in which they run.
pub const HOOKS: [&str; 9] = [
    "BeforeBlockTraffic",
    "AfterBlockTraffic",
    "ApplicationStop",
    "BeforeInstall",
    "AfterInstall",
    "ApplicationStart",
    "ValidateService",
    "BeforeAllowTraffic",
    "AfterAllowTraffic",
];
/// These are taken from the last revision that succeeded.
const FROM_PREVIOUS: &[&str] = HOOKS.split_at(3).0;
const TOP_KEYS: [&str; 6] = ["version", "os", "files", "file_exists_behavior", "permissions", "hooks"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Server {
    pub os: Os,
    pub files: Vec<Mapping>,
    pub file_exists: Option<FileExists>,
    pub permissions: Vec<Permission>,
    /// By a name in [`HOOKS`].
    pub hooks: BTreeMap<&'static str, Vec<Script>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Os {
    Linux,
    Windows,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub source: String,
    /// Always a folder.
    pub destination: String,
}

/// What to do about a file that is in the way, and that the group's last install did not put there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum FileExists {
    #[default]
    Disallow,
    Overwrite,
    Retain,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Script {
    /// From the bundle's root, with no slash in front.
    pub location: String,
    pub timeout: Span,
    pub runas: Option<String>,
}

impl Script {
    /// The default for one script, and the limit on all of a hook's together.
    pub const LONGEST: Span = Span::hours(1);
}

pub(super) fn read(reader: &mut Reader, root: &Node, exists: &dyn Fn(&str) -> bool) -> Server {
    section(reader, root, "an appspec", &TOP_KEYS);
    let advice = "write `version: 0.0`, without quotes";
    reader.required(root, "version", "the appspec", advice);
    if let Some(node) = given(root, "version").filter(|node| node.bare().and_then(|n| n.parse().ok()) != Some(0.0)) {
        reader.error(node.place, "the agent takes no `version` but the number 0.0", advice);
    }
    reader.required(root, "os", "the appspec", "write `os: linux`");
    let os = choice(reader, root, "os", &[("linux", Os::Linux), ("windows", Os::Windows)]).unwrap_or(Os::Linux);
    let behaviors =
        [("DISALLOW", FileExists::Disallow), ("OVERWRITE", FileExists::Overwrite), ("RETAIN", FileExists::Retain)];
    let permissions = reader.list(root, "permissions");
    if let (Os::Windows, [first, ..]) = (os, permissions) {
        reader.error(first.place, "the agent takes no `permissions` on Windows", "remove them");
    }
    Server {
        os,
        files: reader.list(root, "files").iter().map(|item| mapping(reader, item, os)).collect(),
        file_exists: choice(reader, root, "file_exists_behavior", &behaviors),
        permissions: permissions.iter().map(|item| permission::read(reader, item)).collect(),
        hooks: reader.map(root, "hooks").iter().filter_map(|entry| hook(reader, entry, os, exists)).collect(),
    }
}

/// As [`Reader::section`], with plainer words for a hook that slipped out of its place.
pub(super) fn section(reader: &mut Reader, node: &Node, within: &str, known: &[&str]) {
    for entry in reader.entries(node, within) {
        if HOOKS.contains(&&*entry.key) {
            let cause = format!("the hook `{}` is not directly under `hooks`, so it never runs", entry.key);
            reader.warn(entry.place, cause, "indent it one level under `hooks:`");
        } else if entry.key.eq_ignore_ascii_case("hooks") && !known.contains(&&*entry.key) {
            let lost: Vec<_> = entry.value.map().unwrap_or_default().iter().map(|hook| quote(&hook.key)).collect();
            let lost = if lost.is_empty() { "its hooks".to_owned() } else { lost.join(", ") };
            let cause = format!("the agent does not see `{}` here, and never runs {lost}", entry.key);
            reader.warn(entry.place, cause, "write `hooks:` in lower case, in line with `version:`");
        } else {
            reader.warn_unless_known(entry, within, known);
        }
    }
}

fn choice<T: Copy>(reader: &mut Reader, parent: &Node, key: &str, choices: &[(&str, T)]) -> Option<T> {
    let text = reader.text(parent, key)?;
    let chosen = choices.iter().find(|(name, _)| *name == text).map(|(_, value)| *value);
    if chosen.is_none() {
        let advice = yaml::one_of(text, choices.iter().map(|(name, _)| *name));
        reader.error(parent.get(key)?.place, format!("`{key}` cannot be {}", quote(text)), advice);
    }
    chosen
}

fn mapping(reader: &mut Reader, item: &Node, os: Os) -> Mapping {
    let owner = "this item of `files`";
    section(reader, item, owner, &["source", "destination"]);
    let source = reader.required(item, "source", owner, "add `source: /` for the whole bundle");
    let destination = reader.required(item, "destination", owner, "add the folder to install into");
    if source.contains('*') {
        reader.warn(item.place, format!("the agent takes {} as a name, not a glob", quote(source)), "name the folder");
    }
    if os == Os::Linux && !destination.is_empty() && !destination.starts_with(['/', '~']) {
        let cause = format!("the destination {} is relative to the agent's own folder", quote(destination));
        reader.warn(item.place, cause, "begin it with `/`");
    }
    Mapping { source: source.to_owned(), destination: destination.to_owned() }
}

fn hook(
    reader: &mut Reader,
    entry: &Entry,
    os: Os,
    exists: &dyn Fn(&str) -> bool,
) -> Option<(&'static str, Vec<Script>)> {
    let name = HOOKS.into_iter().find(|name| **name == *entry.key);
    let mut scripts = Vec::new();
    for item in reader.list_of(&entry.value, &entry.key) {
        let script = script(reader, item, os);
        if let Some(name) = name.filter(|_| !script.location.is_empty() && !exists(&script.location)) {
            let fails = if FROM_PREVIOUS.contains(&name) { "the deployment after this one" } else { "the deployment" };
            let cause = format!("the {name} script {} is not in the bundle, so {fails} fails", quote(&script.location));
            reader.warn(item.place, cause, "add it, or correct its `location`, which starts at the appspec's folder");
        }
        scripts.push(script);
    }
    if name.is_none() {
        let cause = format!("{} is not a hook, so its scripts never run", quote(&entry.key));
        reader.warn(entry.place, cause, yaml::one_of(&entry.key, HOOKS));
    }
    Some((name?, scripts))
}

fn script(reader: &mut Reader, item: &Node, os: Os) -> Script {
    let advice = "write it as `- location: scripts/start.sh`";
    if item.map().is_some() {
        section(reader, item, "a script", &["location", "timeout", "runas", "sudo"]);
    }
    let mut location = reader.required(item, "location", "this script", advice).trim().to_owned();
    if os == Os::Windows {
        location = location.replace('\\', "/");
    }
    Script {
        location: location.split('/').filter(|part| !matches!(*part, "" | ".")).collect::<Vec<_>>().join("/"),
        timeout: timeout(reader, item).unwrap_or(Script::LONGEST),
        runas: reader.text(item, "runas").map(str::to_owned),
    }
}

/// The agent reads the digits in front, and drops the rest.
fn timeout(reader: &mut Reader, script: &Node) -> Option<Span> {
    let text = reader.text(script, "timeout")?.trim();
    let place = script.get("timeout")?.place;
    let (digits, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    let seconds = if digits.is_empty() { 0 } else { digits.parse().unwrap_or(u32::MAX) };
    let (timeout, advice) = (Span::seconds(seconds.into()), "give it in seconds, from 1 to 3600");
    if seconds == 0 {
        reader.error(place, format!("`timeout` cannot be {}", quote(text)), advice);
    } else if !rest.trim_matches(['.', '0']).is_empty() {
        reader.warn(place, format!("the agent reads the timeout {} as {seconds} seconds", quote(text)), advice);
    } else if timeout > Script::LONGEST {
        reader.warn(place, "CodeDeploy ends a hook after 3600 seconds, whatever its `timeout`", advice);
    }
    Some(timeout)
}
