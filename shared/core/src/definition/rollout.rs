//! Reads a stage's rollout policy, the keys that say whether and when a lane runs: `paths`, `window`, `on-failure` and
//! `tests`.

use super::faults::Faults;
use super::keys::{self, Keys};
use super::steps::Steps;
use super::{expression, values};
use crate::diagnostic::Position;
use crate::kinds;
use crate::plan::window::{DAYS, MINUTES_A_DAY};
use crate::plan::{Concurrency, Window};
use crate::yaml::{self, Node, quote};

const WINDOW: Keys = Keys { within: "`window`", known: &["days", "from", "to", "zone"] };

#[derive(Clone, Default)]
pub(super) struct RolloutPolicy {
    pub paths: Option<Vec<String>>,
    pub window: Option<Window>,
    pub rolls_back: bool,
    pub tests: Option<bool>,
}

/// Reads the policy of one stage. `usual` is the file's top-level `paths`, which is the stage's default.
pub(super) fn read(
    stage: &Node,
    usual: Option<&Vec<String>>,
    concurrency: Concurrency,
    steps: &Steps,
    faults: &mut Faults,
) -> RolloutPolicy {
    let cost = |paths: &[String]| paths.iter().map(|path| size_of::<String>() + path.len()).sum();
    let policy = RolloutPolicy {
        paths: match stage.get("paths") {
            Some(node) => Some(paths(node, faults)),
            None => usual.filter(|usual| faults.reserve(cost(usual), stage.position)).cloned(),
        },
        window: stage.get("window").and_then(|node| window(node, faults)),
        rolls_back: stage.get("on-failure").is_some_and(|node| is_rollback(node, faults)),
        tests: stage.get("tests").and_then(|node| values::boolean(node, "tests", faults)),
    };
    let written = |key: &'static str| Some((key, stage.get(key)?.position));
    if !steps.list.is_empty() && steps.list.iter().all(|step| step.is(kinds::APPROVAL)) {
        for (key, position) in ["paths", "window", "on-failure", "tests"].into_iter().filter_map(written) {
            let cause = format!("`{key}` does nothing in a stage of approvals alone, which always asks");
            faults.warning(position, cause, "move it, or the approval, to the stage that deploys");
        }
        return RolloutPolicy::default();
    }
    if concurrency == Concurrency::Parallel {
        for (key, position) in ["paths", "on-failure"].into_iter().filter_map(written) {
            let cause =
                format!("`{key}` needs to know what a lane holds, and under `concurrency: parallel` nobody does");
            faults.error(position, cause, "remove one of the two");
        }
        return RolloutPolicy { window: policy.window, tests: policy.tests, ..RolloutPolicy::default() };
    }
    policy
}

pub(super) fn paths(node: &Node, faults: &mut Faults) -> Vec<String> {
    if node.is_null() {
        let advice = "list globs, or write `[]` for no files but those that steps name";
        faults.error(node.position, "`paths` has no value", advice);
        return Vec::new();
    }
    node.items().iter().filter_map(|item| pattern(item, faults)).collect()
}

/// Returns every `paths` pattern of the file that is not an exclusion, with its position.
pub(super) fn included(root: &Node, faults: &mut Faults) -> Vec<(String, Position)> {
    let stages = root.get("stages").and_then(Node::map).unwrap_or_default().iter().map(|stage| &stage.value);
    let lists = stages.chain([root]).filter_map(|node| node.get("paths")).filter(|node| !node.is_null());
    let patterns = lists.flat_map(Node::items).filter_map(|item| Some((pattern(item, faults)?, item.position)));
    patterns.filter(|(pattern, _)| !pattern.starts_with('!')).collect()
}

/// Reads one pattern, and removes a leading `./` and the slashes at either end.
fn pattern(node: &Node, faults: &mut Faults) -> Option<String> {
    let written = values::text(node, "paths", faults)?.trim();
    let (sign, glob) = written.strip_prefix('!').map_or(("", written), |glob| ("!", glob));
    let parts: Vec<_> = glob.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
    let is_windows = |(before, after): (&str, &str)| {
        !before.is_empty() && after.starts_with(|c: char| c.is_alphanumeric() || c == '*')
    };
    let (why, advice) = if written.contains(expression::OPEN) {
        ("holds an expression", "`paths` is the same in every environment; a file that a step names counts anyway")
    } else if parts.contains(&"..") {
        ("leaves the source", "write a glob from the root of the source, without `..`")
    } else if glob.split_once('\\').is_some_and(is_windows) {
        ("has a backslash between folders", "separate folders with `/`")
    } else {
        let pattern =
            format!("{sign}{}", if parts.is_empty() && !glob.is_empty() { "**".to_owned() } else { parts.join("/") });
        return values::glob(&pattern, node.position, faults).map(|_| pattern);
    };
    faults.refuse(node.position, format!("{} {why}", quote(written)), advice)
}

fn is_rollback(node: &Node, faults: &mut Faults) -> bool {
    let is_rollback = node.text() == Some("rollback");
    if !is_rollback {
        let cause = format!("`on-failure` cannot be {}", values::show(node));
        faults.error(node.position, cause, "write `rollback`, or remove it");
    }
    is_rollback
}

fn window(node: &Node, faults: &mut Faults) -> Option<Window> {
    keys::check(node, &WINDOW, faults);
    if node.is_null() || node.map().is_some_and(<[_]>::is_empty) {
        let advice = "write one such as `{days: [mon, tue], from: \"09:00\", to: \"16:00\", zone: Europe/Berlin}`";
        faults.error(node.position, "`window` is empty", advice);
    }
    let days = node.get("days").map_or(Some([true; 7]), |node| days(node, faults));
    let from = node.get("from").map_or(Some(0), |node| minute(node, "from", MINUTES_A_DAY - 1, faults));
    let to = node.get("to").map_or(Some(MINUTES_A_DAY), |node| minute(node, "to", MINUTES_A_DAY, faults));
    let zone = node.get("zone").map_or(Some("UTC".to_owned()), |node| zone(node, faults));
    if from.is_some() && from == to {
        let advice = "for whole days, leave out `from` and `to`";
        faults.error(node.position, "the window closes at the moment that it opens", advice);
    }
    Some(Window { days: days?, from: from?, to: to?, zone: zone? })
}

fn days(node: &Node, faults: &mut Faults) -> Option<[bool; 7]> {
    let day = |word: &str| {
        let word = word.trim().to_lowercase();
        DAYS.iter().position(|day| word.len() >= 3 && day.starts_with(&word))
    };
    let advice = "list days such as `[mon, tue]`, or write `mon-fri`";
    let mut days = [false; 7];
    for item in node.items() {
        let word = values::text(item, "days", faults)?;
        let (first, last) = word.split_once('-').unwrap_or((word, word));
        let Some((first, last)) = day(first).zip(day(last)) else {
            return faults.refuse(item.position, format!("{} is not a day of the week", quote(word)), advice);
        };
        (0..=(last + 7 - first) % 7).for_each(|later| days[(first + later) % 7] = true);
    }
    if days == [false; 7] {
        faults.error(node.position, "with no `days`, the window never opens", advice);
    }
    Some(days)
}

fn minute(node: &Node, key: &str, last: u16, faults: &mut Faults) -> Option<u16> {
    let read = |text: &str| {
        let (hour, minute) = text.trim().split_once(':').filter(|(_, minute)| minute.len() == 2)?;
        let (hour, minute) = (hour.parse::<u8>().ok()?, minute.parse::<u8>().ok().filter(|&minute| minute < 60)?);
        Some(u16::from(hour) * 60 + u16::from(minute)).filter(|&minute| minute <= last)
    };
    let minute = node.text().and_then(read);
    if minute.is_none() {
        let advice = "write hours and minutes on a 24-hour clock, as in \"09:00\" or \"16:30\"";
        faults.error(node.position, format!("`{key}` cannot be {}", values::show(node)), advice);
    }
    minute
}

pub(super) fn zone(node: &Node, faults: &mut Faults) -> Option<String> {
    let name = values::text(node, "zone", faults)?.trim();
    if Window::is_zone(name) {
        return Some(name.to_owned());
    }
    if faults.is_new(node.position, "zone") {
        let zones = Window::zones();
        let is_its_city = |zone: &&str| zone.rsplit('/').next().is_some_and(|city| city.eq_ignore_ascii_case(name));
        let known = zones.iter().map(String::as_str);
        let meant = known.clone().find(is_its_city).or_else(|| yaml::closest(name, known));
        let usual = "use an IANA name, such as `Europe/Berlin` or `UTC`".to_owned();
        let advice = meant.map_or(usual, |zone| format!("did you mean `{zone}`?"));
        faults.error(node.position, format!("{} is not a time zone", quote(name)), advice);
    }
    None
}
