//! The traits through which the engine does all its I/O. A laptop and AWS differ only in how they implement these. The
//! traits use only the core's types.

mod executor;
mod step;
mod store;
mod system;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::BoxFuture;
use tempfile::TempPath;
use towpath_core::forge::{Comment, CommitStatus, PullRequest};
pub use towpath_core::notice::{Event, Message};
use towpath_core::registration::Commit;
use towpath_core::source::Source;
use towpath_core::task::{Fault, RunId};
use towpath_core::time::{Span, Timestamp};
pub use towpath_core::wake::{Timer, Wake};

pub use self::executor::{Executor, route};
pub use self::step::{Drivers, LogPage, Previewed, StepDriver};
pub use self::store::{Action, Expect, Item, Key, Query, Store, StoreError, Version, Write, WriteBatch};
pub use self::system::System;

#[derive(Clone)]
pub struct Ports {
    pub store: Arc<dyn Store>,
    pub blobs: Arc<dyn Blobs>,
    pub timers: Arc<dyn Timers>,
    pub notifier: Arc<dyn Notifier>,
    pub sources: Arc<dyn Sources>,
    pub host: Arc<dyn Host>,
    pub drivers: Drivers,
}

/// Stores plans and artifacts. A key is a relative path, and the blob under a key never changes.
#[async_trait]
pub trait Blobs: Send + Sync {
    async fn put(&self, key: &str, bytes: Vec<u8>) -> Result<(), Fault>;

    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Fault>;

    /// Stores a file of any size, without holding it in memory. Readers see either the whole blob or none of it.
    async fn put_file(&self, key: &str, file: &Path) -> Result<(), Fault>;

    /// Returns a blob of any size as a local file. A missing blob gives `MissingResource`.
    async fn open(&self, key: &str) -> Result<BlobFile, Fault>;

    async fn exists(&self, key: &str) -> Result<bool, Fault>;

    /// Lists the blobs under `folder`, which ends in a slash, in the byte order of their keys, starting after `after`.
    /// `limit` is at most 1,000, and a shorter page is the last.
    async fn list(&self, folder: &str, after: Option<&str>, limit: usize) -> Result<Vec<ListedBlob>, Fault>;

    /// Deletes at most 1,000 blobs. A blob that is already gone is not an error.
    async fn delete(&self, keys: &[String]) -> Result<(), Fault>;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListedBlob {
    pub key: String,
    pub written: Timestamp,
}

#[derive(Debug)]
pub enum BlobFile {
    InPlace(PathBuf),
    /// A temporary copy, which is deleted when dropped.
    Copy(TempPath),
}

impl BlobFile {
    pub fn path(&self) -> &Path {
        match self {
            BlobFile::InPlace(path) => path,
            BlobFile::Copy(path) => path,
        }
    }
}

#[async_trait]
pub trait Timers: Send + Sync {
    /// Arranges for each wake-up to reach [`crate::Engine::handle`] at its time. A wake-up may arrive twice or late, or
    /// be lost, which the sweep repairs. The engine sets an early wake-up again.
    async fn set(&self, timers: Vec<Timer>) -> Result<(), Fault>;
}

#[async_trait]
pub trait Notifier: Send + Sync {
    /// Sends a message. An address that is unreachable until a person acts, for example by confirming a subscription,
    /// gives `MissingResource`.
    async fn send(&self, message: &Message) -> Result<(), Fault>;

    /// Tells this process of the events that it has just committed. It is called once, and must not fail.
    async fn observe(&self, _events: &[Event]) {}

    /// Publishes events on the event bus. The outbox repeats the call until it succeeds.
    async fn publish(&self, _events: &[Event]) -> Result<(), Fault> {
        Err(Fault::needs_repair("there is no event bus"))
    }

    /// Returns whether there is an event bus. Each commit then keeps its events in the outbox until they are published,
    /// which costs two more writes.
    fn has_event_bus(&self) -> bool {
        false
    }

    /// Returns the base URL of approval links, without a trailing slash, or `None` if nothing serves links.
    async fn links_url(&self) -> Result<Option<String>, Fault>;
}

#[async_trait]
pub trait Sources: Send + Sync {
    /// Returns the current revision of the branch or object, or `None` if it does not exist.
    async fn head(&self, source: &Source) -> Result<Option<String>, Fault>;

    /// Describes a revision, and resolves it to its full id. An unknown revision gives `MissingResource`.
    async fn commit(&self, source: &Source, revision: &str) -> Result<Commit, Fault>;

    /// Stores the revision's files, with their modes and links, as a zip under the blob key `key`.
    async fn archive(&self, source: &Source, revision: &str, key: &str) -> Result<(), Fault>;

    /// Returns at most `limit` commits that `to` has and `from` lacks, newest first.
    async fn commits(&self, source: &Source, from: &str, to: &str, limit: usize) -> Result<Vec<Commit>, Fault>;

    /// Returns whether `revision` is `head` or one of its ancestors. Both are full ids. A source whose list of commits
    /// may be incomplete must override this method.
    async fn contains(&self, source: &Source, head: &str, revision: &str) -> Result<bool, Fault> {
        Ok(self.commits(source, head, revision, 1).await?.is_empty())
    }

    /// Returns whether the same content could have been released under another revision, in a source that keeps no
    /// history.
    async fn may_repeat(&self, _source: &Source, _revision: &str) -> Result<bool, Fault> {
        Ok(false)
    }

    /// Lists the refs whose full names begin with one of `prefixes`, each with the commit that it leads to. An annotated
    /// tag is peeled. A source without refs has none.
    async fn refs(&self, _source: &Source, _prefixes: &[&str]) -> Result<BTreeMap<String, String>, Fault> {
        Ok(BTreeMap::new())
    }

    /// Lists the open pull requests. One may be missing if the list changed between two pages.
    async fn pull_requests(&self, _source: &Source) -> Result<Vec<PullRequest>, Fault> {
        Ok(Vec::new())
    }

    /// Returns a pull request, or `None` if it is certainly not open.
    async fn pull_request(&self, source: &Source, number: u64) -> Result<Option<PullRequest>, Fault> {
        Ok(self.pull_requests(source).await?.into_iter().find(|pull| pull.number == number))
    }

    /// Sets a commit's status on the source's host. Only a source whose provider takes reports is asked.
    async fn set_status(&self, _source: &Source, _status: &CommitStatus) -> Result<(), Fault> {
        Ok(())
    }

    /// Creates or edits the pipeline's comment on a pull request, and returns the comment's id.
    async fn put_comment(&self, _source: &Source, _comment: &Comment) -> Result<Option<String>, Fault> {
        Ok(None)
    }

    /// Returns when to try again, if the source's host refused the last call because of its rate limit.
    fn retry_at(&self, _source: &Source) -> Option<Timestamp> {
        None
    }

    /// Works like [`Sources::retry_at`] for the calls about pull requests, statuses and comments, which a host limits
    /// apart from the reading of refs and files.
    fn api_retry_at(&self, _source: &Source) -> Option<Timestamp> {
        None
    }
}

/// The machine that the engine runs on: its clock, its randomness, and which process owns each run.
pub trait Host: Send + Sync {
    fn now(&self) -> Timestamp;

    /// Returns a cryptographically secure random number. Approval links are built from these.
    fn random(&self) -> u128;

    /// Waits briefly after a write conflict. The engine sleeps nowhere else.
    fn pause(&self, span: Span) -> BoxFuture<'static, ()> {
        Box::pin(tokio::time::sleep(span.into()))
    }

    /// Returns the longest interval between two polls of a step, unless the step's driver asks for a longer one.
    fn max_poll_interval(&self) -> Span {
        Span::minutes(1)
    }

    /// Returns whether several processes may handle one run's wake-ups at the same time.
    fn has_concurrent_workers(&self) -> bool {
        true
    }

    /// Returns whether commands run apart from the person who started the engine. Only then may a fork's code run.
    fn isolates_commands(&self) -> bool {
        true
    }

    /// Returns whether some process will handle the run's wake-ups. This is false once a local run's process has died.
    fn has_owner(&self, _run: &RunId) -> bool {
        true
    }

    /// Makes this process the run's owner. It is called before a run is first stored, so that no reader sees a run
    /// without an owner. Returns false if another process owns that run number.
    fn acquire_run(&self, _run: &RunId) -> Result<bool, Fault> {
        Ok(true)
    }

    /// Undoes `acquire_run` for a run that could not be stored.
    fn release_run(&self, _run: &RunId) {}

    /// Deletes the machine's own files of a run that retention has removed, such as its logs.
    fn delete_run_files(&self, _run: &RunId) -> BoxFuture<'static, Result<(), Fault>> {
        Box::pin(async { Ok(()) })
    }
}
