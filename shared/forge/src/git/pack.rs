//! Reads objects from a fetched pack.

use std::error::Error;
use std::fs::File;
use std::io::BufReader;
use std::sync::atomic::AtomicBool;

use gix_hash::{Kind, ObjectId};
use gix_object::CommitRef;
use gix_pack::Bundle;
use tempfile::{TempDir, TempPath};
use towpath_core::registration::Commit;
use towpath_core::task::Fault;

use super::history::Node;
use super::no_revision;
use super::packets::{is_refusal, read_pack};
use crate::http::{disk_fault, interrupted, root_cause};

pub struct Objects {
    /// The repository's name, for messages.
    name: String,
    bundle: Bundle,
    _folder: TempDir,
}

/// A server's answer to a request for a pack.
pub enum Answer {
    Pack(Box<Objects>),
    /// The server sent no whole pack, and gave this reason.
    Refused(String),
}

/// Indexes the pack in `reply`. Indexing hashes every object, so an id that is found has its true content.
pub fn index(name: String, reply: TempPath) -> Result<Answer, Fault> {
    let folder = tempfile::tempdir().map_err(disk_fault)?;
    let indexed = read_pack(BufReader::new(File::open(&reply).map_err(disk_fault)?), |pack| {
        let (progress, interrupt) = (&mut gix_utils::progress::Discard, &AtomicBool::new(false));
        let (folder, no_bases) = (Some(folder.path()), None::<gix_object::find::Never>);
        Bundle::write_to_directory(pack, folder, progress, interrupt, no_bases, Kind::Sha1, Default::default())
    });
    drop(reply);
    let indexed = match indexed {
        Ok(indexed) => indexed,
        Err(error) if is_refusal(&error) => return Ok(Answer::Refused(root_cause(&error))),
        Err(error) => return Err(interrupted(&name, &error)),
    };
    let bundle =
        indexed.and_then(|indexed| indexed.to_bundle().transpose()).map_err(|error| interrupted(&name, &error))?;
    let Some(bundle) = bundle else { return Ok(Answer::Refused("the pack is empty".to_owned())) };
    Ok(Answer::Pack(Box::new(Objects { name, bundle, _folder: folder })))
}

impl Objects {
    pub fn damaged<E: Error + 'static>(&self) -> impl Fn(E) -> Fault {
        |error| interrupted(&self.name, &error)
    }

    fn find(&self, id: ObjectId) -> Result<Option<(gix_object::Kind, Vec<u8>)>, Fault> {
        let mut bytes = Vec::new();
        let found = self.bundle.find(&id, &mut bytes, &mut Default::default(), &mut gix_pack::cache::Never);
        let kind = found.map_err(self.damaged())?.map(|(data, _)| data.kind);
        Ok(kind.map(|kind| (kind, bytes)))
    }

    pub fn read(&self, id: ObjectId) -> Result<Vec<u8>, Fault> {
        let absent = || Fault::unreachable(format!("{} left object {id} out of its answer", self.name));
        self.find(id)?.map(|(_, bytes)| bytes).ok_or_else(absent)
    }

    pub fn has_commit(&self, id: ObjectId) -> bool {
        matches!(self.find(id), Ok(Some((gix_object::Kind::Commit, _))))
    }

    /// Returns the commits whose ids begin with `start`, which is in lower case.
    pub fn commits_starting(&self, start: &str) -> Vec<ObjectId> {
        let ids = self.bundle.index.iter().map(|entry| entry.oid);
        ids.filter(|id| id.to_string().starts_with(start) && self.has_commit(*id)).collect()
    }

    /// Describes a commit. One that is not in the pack gives `MissingResource`.
    pub fn node(&self, id: ObjectId) -> Result<Node, Fault> {
        let Some((gix_object::Kind::Commit, bytes)) = self.find(id)? else {
            return Err(no_revision(&id.to_string(), &self.name));
        };
        let commit = CommitRef::from_bytes(&bytes, Kind::Sha1).map_err(self.damaged())?;
        let (author, committer) = (commit.author().ok(), commit.committer().ok());
        let email = author.map(|author| author.email.to_string()).unwrap_or_default();
        let times = [author, committer].map(|person| person.map(|person| person.seconds()));
        Ok(Node {
            commit: Commit::of_git(&id.to_string(), &String::from_utf8_lossy(commit.message), &email, times),
            parents: commit.parents().map(|parent| parent.to_string()).collect(),
            time: times[1].unwrap_or_default(),
        })
    }
}
