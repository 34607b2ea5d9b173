//! What an approver decides on. Lanes that show the same thing share one entry, so that 200 lanes
//! read like one.

use std::collections::{BTreeMap, BTreeSet};

use maud::{Markup, html};
use towpath_core::registration::short_revision;
use towpath_core::task::Change;
use towpath_core::text::{counted, some_of};
use towpath_engine::api::LinkLane;

// A function URL cannot send more than 6 MB, so each kind of list gets a share. A list that is cut says so.
const FILE_BYTES: usize = 2 << 20;
const ROWS: usize = 2_000;
const NAMES: usize = 4;

pub fn render(lanes: &[LinkLane]) -> Markup {
    html! { (risks(lanes)) (messages(lanes)) (commits(lanes)) (files(lanes)) (change_sets(lanes)) }
}

/// Equal things once each, in order of first sight, with the names of those that have them.
fn alike<'a, T: PartialEq>(named: impl Iterator<Item = (&'a str, T)>) -> Vec<(T, Vec<&'a str>)> {
    let mut groups: Vec<(T, Vec<&str>)> = Vec::new();
    for (name, thing) in named {
        match groups.iter_mut().find(|(seen, _)| *seen == thing) {
            Some((_, names)) => names.push(name),
            None => groups.push((thing, vec![name])),
        }
    }
    groups
}

fn by_lane<'a, T: PartialEq>(
    lanes: &'a [LinkLane],
    part: impl Fn(&'a LinkLane) -> Option<T>,
) -> Vec<(T, Vec<&'a str>)> {
    alike(lanes.iter().filter_map(|lane| Some((lane.lane.as_str(), part(lane)?))))
}

fn which(names: &[&str], lanes: &[LinkLane]) -> String {
    if names.len() > 1 && names.len() == lanes.len() {
        format!("all {} lanes", names.len())
    } else {
        some_of(names, NAMES)
    }
}

/// The rest of the names that [`some_of`] left out.
fn all_of(names: &[&str]) -> Markup {
    html! { @if names.len() > NAMES { details.faint { summary { "Which " (names.len()) } (names.join(", ")) } } }
}

fn rows(mut rows: impl ExactSizeIterator<Item = Markup>, most: usize) -> Markup {
    html! {
        ul.rows {
            @for row in rows.by_ref().take(most.max(1)) { li { (row) } }
            @if rows.len() > 0 { li { strong { (rows.len()) " more do not fit on this page." } } }
        }
    }
}

/// From the gravest down.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Risk {
    Deletion,
    Replacement,
    Permissions,
}

fn risk(change: &Change) -> Option<Risk> {
    let kind = &change.resource_type;
    let grants = kind.starts_with("AWS::IAM::") || kind.ends_with("Permission") || is_resource_policy(kind);
    if change.action == "Remove" {
        Some(Risk::Deletion)
    } else if change.replacement {
        Some(Risk::Replacement)
    } else {
        grants.then_some(Risk::Permissions)
    }
}

fn is_resource_policy(kind: &str) -> bool {
    ["BucketPolicy", "QueuePolicy", "TopicPolicy", "ResourcePolicy", "EventBusPolicy"]
        .iter()
        .any(|end| kind.ends_with(end))
}

fn change_row(change: &Change) -> Markup {
    let action = match risk(change) {
        Some(Risk::Deletion) => "Delete".to_owned(),
        Some(Risk::Replacement) => "Replace".to_owned(),
        Some(Risk::Permissions) => format!("{} (IAM)", change.action),
        None => change.action.clone(),
    };
    html! {
        strong.risk[risk(change).is_some()] { (action) } " " code { (change.resource) } " "
        span.faint { (change.resource_type) }
    }
}

fn risks(lanes: &[LinkLane]) -> Markup {
    let mut found: BTreeMap<_, (&Change, BTreeSet<&str>)> = BTreeMap::new();
    for lane in lanes {
        for change in lane.change_sets.iter().flat_map(|set| &set.changes) {
            let Some(risk) = risk(change) else { continue };
            let key = (risk, &change.resource_type, &change.resource, &change.action);
            found.entry(key).or_insert_with(|| (change, BTreeSet::new())).1.insert(&lane.lane);
        }
    }
    let row = |(change, names): &(&Change, BTreeSet<&str>)| {
        html! { (change_row(change)) " in " (which(&Vec::from_iter(names.iter().copied()), lanes)) }
    };
    html! {
        @if !found.is_empty() {
            section.danger { h2 { "Deletions, replacements and IAM changes" } (rows(found.values().map(row), ROWS)) }
        }
    }
}

fn messages(lanes: &[LinkLane]) -> Markup {
    let groups = by_lane(lanes, |lane| lane.message.as_ref());
    let row = |(message, names): &(&String, Vec<&str>)| html! { span.faint { (some_of(names, NAMES)) ": " } span.text { (message) } };
    html! {
        @match groups.as_slice() {
            [] => {}
            [(message, names)] if names.len() == lanes.len() => section { p.text { (message) } },
            _ => section { details open[groups.len() <= NAMES] {
                summary { (counted(groups.len(), "message")) }
                (rows(groups.iter().map(row), ROWS))
            } },
        }
    }
}

fn commits(lanes: &[LinkLane]) -> Markup {
    let groups = by_lane(lanes, |lane| Some((lane.current_revision.as_deref(), &lane.commits)));
    html! {
        section {
            h2 { "Commits" }
            @for (index, ((current, commits), names)) in groups.iter().enumerate() {
                @let heading = html! {
                    @match current {
                        None => "First release",
                        Some(current) if commits.is_empty() => { "Replaces " code { (short_revision(current)) } },
                        Some(current) => { (counted(commits.len(), "commit")) " since " code { (short_revision(current)) } },
                    }
                    " in " (which(names, lanes))
                };
                @if commits.is_empty() && (groups.len() == 1 || names.len() <= NAMES) {
                    p { (heading) }
                } @else {
                    details open[index == 0] {
                        summary { (heading) }
                        (rows(commits.iter().map(|commit| html! {
                            code { (short_revision(&commit.revision)) } " " bdi { (commit.subject) } " "
                            bdi.faint { (commit.author) }
                        }), ROWS / groups.len()))
                        @if groups.len() > 1 { (all_of(names)) }
                    }
                }
            }
        }
    }
}

fn files(lanes: &[LinkLane]) -> Markup {
    let groups = by_lane(lanes, |lane| lane.file.as_ref());
    html! {
        @if !groups.is_empty() {
            section {
                h2 { "To review" }
                @for (index, (file, names)) in groups.iter().enumerate() {
                    @let text = start_of(&file.text, FILE_BYTES / groups.len());
                    details open[index == 0] {
                        summary { code { (file.path) } " in " (which(names, lanes)) }
                        pre tabindex="0" { (text) }
                        @if file.cut || text.len() < file.text.len() {
                            p { strong.risk { "The file is longer: this is only its beginning." } }
                        }
                        @if groups.len() > 1 { (all_of(names)) }
                    }
                }
            }
        }
    }
}

/// As much of the text as fits in `room` bytes once it is escaped for HTML, and then for Lambda's JSON.
fn start_of(text: &str, room: usize) -> &str {
    let mut used = 0;
    let past = text.char_indices().find(|(_, letter)| {
        used += match letter {
            '\n' | '\\' => 2,
            '"' | '&' | '<' | '>' | '\0'..' ' => 6,
            _ => letter.len_utf8(),
        };
        used > room
    });
    past.map_or(text, |(end, _)| &text[..end])
}

fn change_sets(lanes: &[LinkLane]) -> Markup {
    let sets = lanes.iter().flat_map(|lane| &lane.change_sets);
    let mut groups = alike(sets.map(|set| (set.name.as_str(), (set.empty, &set.changes))));
    groups.sort_by_key(|((empty, _), _)| *empty);
    html! {
        @if !groups.is_empty() {
            section {
                h2 { "Change sets" }
                @for ((empty, changes), names) in &groups {
                    details open[groups.len() <= NAMES && !empty] {
                        summary {
                            @if *empty { "No changes" }
                            @else if changes.is_empty() { "Only outputs or settings change" }
                            @else { (counted(changes.len(), "change")) }
                            " in " (some_of(names, NAMES))
                        }
                        (rows(gravest_first(changes).into_iter().map(change_row), 2 * ROWS / groups.len()))
                        (all_of(names))
                    }
                }
            }
        }
    }
}

fn gravest_first(changes: &[Change]) -> Vec<&Change> {
    let mut sorted = Vec::from_iter(changes);
    sorted.sort_by_key(|change| (risk(change).is_none(), risk(change)));
    sorted
}
