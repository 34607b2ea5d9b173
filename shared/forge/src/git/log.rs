//! Answers questions about refs and history, with fetches that leave out files where the server allows it.

use std::collections::{BTreeMap, HashSet};
use std::future::ready;

use gix_hash::ObjectId;
use towpath_core::forge::{BRANCHES, TAGS};
use towpath_core::registration::Commit;
use towpath_core::state::ErrorReason;
use towpath_core::task::{Fault, FaultKind};
use towpath_engine::blocking;

use super::fetch::Content::CommitsOnly;
use super::pack::Objects;
use super::packets::WHOLE_HISTORY;
use super::{Remote, history, no_revision};

/// The depths that are fetched in turn, until the history is long enough to answer a question.
const DEPTHS: [u32; 3] = [32, 1024, WHOLE_HISTORY];

impl Remote {
    /// Lists the refs that begin with one of `prefixes`, each with the commit that it leads to.
    pub async fn refs(&self, prefixes: &[&str]) -> Result<BTreeMap<String, String>, Fault> {
        Ok(self.list(prefixes).await?.into_iter().map(|(name, tip)| (name, tip.peeled.to_string())).collect())
    }

    pub async fn head(&self) -> Result<Option<String>, Fault> {
        let name = format!("{BRANCHES}{}", self.branch);
        Ok(self.refs(&[&name]).await?.remove(&name))
    }

    /// Returns the commit that a tag, a branch or a ref's full name leads to. As in git, a tag comes before a branch.
    pub async fn named(&self, name: &str) -> Result<Option<String>, Fault> {
        if name.is_empty() || name.len() > 1024 || name.contains(|c: char| c.is_control() || c == ' ') {
            return Ok(None);
        }
        let names = [name.to_owned(), format!("{TAGS}{name}"), format!("{BRANCHES}{name}")];
        let mut refs = self.refs(&names.each_ref().map(String::as_str)).await?;
        Ok(names.iter().find_map(|name| refs.remove(name)))
    }

    /// Describes the commit that a whole id, a name or the start of an id stands for.
    pub async fn commit(&self, revision: &str) -> Result<Commit, Fault> {
        let id = match self.id(revision) {
            Ok(id) => id,
            Err(_) => match self.named(revision).await? {
                Some(id) => self.id(&id)?,
                None => return self.abbreviated(revision).await,
            },
        };
        Ok(self.history(&[id], 1).await?.node(id)?.commit)
    }

    /// Describes several commits with one fetch. The ids must be whole.
    pub async fn describe(&self, revisions: &[&str]) -> Result<Vec<Commit>, Fault> {
        let ids = revisions.iter().map(|revision| self.id(revision)).collect::<Result<Vec<_>, _>>()?;
        let objects = self.history(&ids, 1).await?;
        ids.into_iter().map(|id| Ok(objects.node(id)?.commit)).collect()
    }

    async fn abbreviated(&self, revision: &str) -> Result<Commit, Fault> {
        if !(4..40).contains(&revision.len()) || !revision.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Err(no_revision(revision, &self.name));
        }
        let branch = format!("{BRANCHES}{}", self.branch);
        for (prefix, depth) in [(branch.as_str(), 256), ("refs/", WHOLE_HISTORY)] {
            let Some(objects) = self.fetch_tips(&self.list(&[prefix]).await?, depth, CommitsOnly).await? else {
                continue;
            };
            match objects.commits_starting(&revision.to_ascii_lowercase())[..] {
                [] => {}
                [id] => return Ok(objects.node(id)?.commit),
                _ => {
                    let message = format!("{} has several commits that begin with {revision}; give more", self.name);
                    return Err(Fault::error(ErrorReason::MissingResource, message));
                }
            }
        }
        Err(no_revision(revision, &self.name))
    }

    /// Returns at most `limit` commits that `to` has and `from` lacks, newest first.
    pub async fn commits(&self, from: &str, to: &str, limit: usize) -> Result<Vec<Commit>, Fault> {
        let ids = [self.id(from)?, self.id(to)?];
        let [from, to] = ids.map(|id| id.to_string());
        let mut listed = Ok(Vec::new());
        for depth in DEPTHS {
            let objects = self.history(&ids, depth).await?;
            listed =
                history::between(&from, &to, limit, |id| ready(self.id(&id).and_then(|id| objects.node(id)))).await;
            // A commit is missing if the walk has come to the end of what was fetched.
            if !matches!(listed, Err(Fault { kind: FaultKind::Error(ErrorReason::MissingResource), .. })) {
                break;
            }
        }
        listed
    }

    /// Returns whether `revision` is `head` or one of its ancestors. That a host serves a commit proves nothing, because
    /// it may serve those of forks too.
    pub async fn contains(&self, head: &str, revision: &str) -> Result<bool, Fault> {
        let (head, revision) = (self.id(head)?, self.id(revision)?);
        if head == revision {
            return Ok(true);
        }
        for depth in DEPTHS {
            let objects = self.history(&[head], depth).await?;
            if let Some(answer) = blocking(move || reaches(&objects, head, revision)).await? {
                return Ok(answer);
            }
        }
        Ok(false)
    }

    pub(super) fn id(&self, revision: &str) -> Result<ObjectId, Fault> {
        ObjectId::from_hex(revision.as_bytes()).map_err(|_| no_revision(revision, &self.name))
    }

    async fn history(&self, ids: &[ObjectId], depth: u32) -> Result<Objects, Fault> {
        let missing =
            || no_revision(&Vec::from_iter(ids.iter().take(2).map(ObjectId::to_string)).join(" or "), &self.name);
        self.fetch(ids, depth, CommitsOnly).await?.ok_or_else(missing)
    }
}

/// Walks back from `head`. Returns `None` if the answer depends on history that was not fetched.
fn reaches(objects: &Objects, head: ObjectId, revision: ObjectId) -> Result<Option<bool>, Fault> {
    let (mut next, mut seen, mut is_whole) = (vec![head], HashSet::new(), true);
    while let Some(id) = next.pop() {
        if id == revision {
            return Ok(Some(true));
        } else if !objects.has_commit(id) {
            is_whole = false;
        } else if seen.insert(id) {
            next.extend(objects.node(id)?.parents.iter().filter_map(|id| ObjectId::from_hex(id.as_bytes()).ok()));
        }
    }
    Ok(is_whole.then_some(false))
}
