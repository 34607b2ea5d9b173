//! Finds the new tags and the moved branches in a listing of a repository's refs, and creates their runs.
//!
//! Every tag and branch is remembered, whether or not a trigger matches it. A pattern that is widened later therefore
//! starts nothing for the refs that already exist.

use std::collections::{BTreeMap, BTreeSet};

use crate::decide::Transaction;
use crate::decide::create::{self, NewRun};
use crate::forge::{BRANCHES, TAGS};
use crate::record::{RefIndex, RefShard, RunSpec, digest, keys};
use crate::trigger::{TriggerRule, Triggering};

const SHARDS: &str = "0123456789abcdef";
/// A shard with more entries forgets its deleted tags, so that it always fits in one record.
const SHARD_ENTRIES: usize = 6_500;

/// The refs that a source has, under the prefixes that some trigger follows.
pub struct Listing {
    /// The [`RefIndex::serial`] that was read before the refs were listed.
    pub serial: u64,
    pub repository: String,
    pub prefixes: Vec<String>,
    /// The commit of each ref, by the ref's full name.
    pub refs: BTreeMap<String, String>,
}

/// A ref that needs runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NewRef {
    pub full_name: String,
    pub revision: String,
    pub triggers: Vec<String>,
}

impl NewRef {
    pub fn is_tag(&self) -> bool {
        self.full_name.starts_with(TAGS)
    }

    pub fn short_name(&self) -> &str {
        &self.full_name[if self.is_tag() { TAGS.len() } else { BRANCHES.len() }..]
    }
}

/// Returns the prefixes of the refs that must be listed for these triggers.
pub fn prefixes(triggering: &Triggering) -> Vec<String> {
    let prefixes = triggering.triggers.values().filter_map(|rule| Some(rule.refs()?.0.to_owned()));
    Vec::from_iter(prefixes.collect::<BTreeSet<_>>())
}

impl TriggerRule {
    /// Returns the prefix of the refs that the trigger follows, and a test of a ref's full name.
    pub fn refs(&self) -> Option<(&'static str, impl Fn(&str) -> bool + use<>)> {
        let (prefix, matches) = match self {
            TriggerRule::Tag(patterns) => (TAGS, patterns.matcher()),
            TriggerRule::Branch(patterns) => (BRANCHES, patterns.matcher()),
            TriggerRule::PullRequest { .. } | TriggerRule::Schedule(_) => return None,
        };
        Some((prefix, move |name: &str| name.strip_prefix(prefix).is_some_and(&matches)))
    }
}

/// Returns a ref's shard, and its key and value there.
fn entry(name: &str, revision: &str) -> (char, String, String) {
    let key = digest(name)[..16].to_owned();
    let value = if name.starts_with(TAGS) { String::new() } else { revision.chars().take(12).collect() };
    (key.chars().next().unwrap_or_default(), key, value)
}

/// Orders `v1.9` before `v1.10`, so that the highest of several tags that arrive together is released last. A
/// pre-release such as `v2-rc1` comes before `v2`.
fn version_order(name: &str) -> Vec<(u8, usize, &[u8])> {
    let parts = name.as_bytes().chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()).map(|part| match part[0] {
        b'-' => (0, 0, part),
        first => (2, if first.is_ascii_digit() { part.len() } else { 0 }, part),
    });
    parts.chain([(1, 0, &[][..])]).collect()
}

/// Remembers every ref that needs no run. Returns the others, in the order in which to start them, and the index's new
/// serial. Returns `None` if another process has changed the index since the listing began, because the listing may
/// then be the older one. `registered` is the branch that only `push` follows.
pub fn find_new(
    tx: &mut Transaction,
    pipeline: &str,
    listing: &Listing,
    triggering: &Triggering,
    registered: &str,
) -> Option<(u64, Vec<NewRef>)> {
    let id = keys::ref_index(pipeline);
    let before = tx.peek(&id).unwrap_or_default();
    if before.serial != listing.serial {
        return None;
    }
    // The registered branch is left out, so that a push to it does not make the next poll read the shards.
    let registered = format!("{BRANCHES}{registered}");
    let refs = || listing.refs.iter().filter(|(name, _)| **name != registered);
    let listed = digest(refs().flat_map(|(name, revision)| [name, " ", revision, "\n"]).collect::<String>());
    let is_same_repository = before.repository == listing.repository;
    let is_unchanged = is_same_repository && before.prefixes == listing.prefixes && before.digest == listed;
    if is_unchanged || (before.prefixes.is_empty() && listing.prefixes.is_empty()) {
        return Some((before.serial, Vec::new()));
    }
    let stored = SHARDS.chars().map(|shard| (shard, tx.peek(&keys::ref_shard(pipeline, shard)).unwrap_or_default()));
    let stored: BTreeMap<char, RefShard> = stored.collect();
    if tx.has_unloaded_reads() {
        return None;
    }
    let matchers = Vec::from_iter(triggering.triggers.iter().filter_map(|(name, rule)| Some((name, rule.refs()?.1))));
    let (mut shards, mut new) = (BTreeMap::<char, RefShard>::new(), Vec::new());
    for (name, revision) in refs() {
        let (shard, key, value) = entry(name, revision);
        let known = stored[&shard].get(&key);
        let was_followed = is_same_repository && before.prefixes.iter().any(|prefix| name.starts_with(prefix));
        let matching = matchers.iter().filter(|(_, matches)| was_followed && known != Some(&value) && matches(name));
        let triggers: Vec<String> = matching.map(|(trigger, _)| (*trigger).clone()).collect();
        let kept = if triggers.is_empty() { Some(value) } else { known.cloned() };
        shards.entry(shard).or_default().extend(kept.map(|value| (key, value)));
        new.extend((!triggers.is_empty()).then(|| NewRef {
            full_name: name.clone(),
            revision: revision.clone(),
            triggers,
        }));
    }
    for (shard, stored) in stored {
        let mut entries = shards.remove(&shard).unwrap_or_default();
        // A tag that is deleted and pushed again has been moved, so deleted tags are remembered.
        if is_same_repository && stored.len() < SHARD_ENTRIES {
            entries.extend(
                stored.iter().filter(|(_, value)| value.is_empty()).map(|(key, _)| (key.clone(), String::new())),
            );
        }
        if entries != stored {
            tx.put(&keys::ref_shard(pipeline, shard), &entries);
        }
    }
    let (repository, prefixes) = (listing.repository.clone(), listing.prefixes.clone());
    let digest = if new.is_empty() { listed } else { String::new() };
    let mut index = RefIndex { repository, prefixes, digest, ..before.clone() };
    index.serial += u64::from(tx.has_changes() || index != before);
    tx.put(&id, &index);
    new.sort_by(|a, b| version_order(&a.full_name).cmp(&version_order(&b.full_name)));
    Some((index.serial, new))
}

/// Creates a ref's runs, and remembers the ref. Returns the index's new serial, or `None` as [`find_new`] does.
pub fn start(tx: &mut Transaction, pipeline: &str, serial: u64, new: &NewRef, runs: &[NewRun]) -> Option<u64> {
    let id = keys::ref_index(pipeline);
    let mut index = tx.peek(&id).filter(|index| index.serial == serial)?;
    let (shard, key, value) = entry(&new.full_name, &new.revision);
    tx.update(&keys::ref_shard(pipeline, shard), |entries| drop(entries.insert(key, value)));
    for run in runs {
        // A run of any other ref undoes what the person released, so their ref then needs its own run after all.
        let by_hand = index.started_by_hand.remove(&run.spec.trigger.name);
        if by_hand != Some((new.short_name().to_owned(), new.revision.clone())) {
            create::create(tx, run);
        }
    }
    tx.put(&id, &RefIndex { serial: serial + 1, ..index });
    Some(serial + 1)
}

/// Lets a run that a person starts count as the run of its tag or branch, if no poll has seen that ref yet.
pub(crate) fn note_manual_start(tx: &mut Transaction, pipeline: &str, spec: &RunSpec) {
    let id = keys::ref_index(pipeline);
    let (Some(mut index), Some(name)) = (tx.peek(&id), &spec.trigger.reference) else { return };
    let is_seen = [TAGS, BRANCHES].into_iter().any(|prefix| {
        let (shard, key, value) = entry(&format!("{prefix}{name}"), spec.revision());
        tx.peek(&keys::ref_shard(pipeline, shard)).is_some_and(|entries| entries.get(&key) == Some(&value))
    });
    if !is_seen {
        index.started_by_hand.insert(spec.trigger.name.clone(), (name.clone(), spec.revision().to_owned()));
        tx.put(&id, &index);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tags_are_ordered_as_versions() {
        let mut names = ["v2.0", "v1.10", "v2.0.1", "v2.0-rc10", "v1.9", "v2.0-rc2"];
        names.sort_by_key(|name| version_order(name));
        assert_eq!(names, ["v1.9", "v1.10", "v2.0-rc2", "v2.0-rc10", "v2.0", "v2.0.1"]);
    }
}
