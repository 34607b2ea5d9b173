//! Fakes every port except the step drivers, in memory and in virtual time.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard};
use std::task::Poll;

use async_trait::async_trait;
use futures::future::BoxFuture;
use towpath_core::forge::{Comment, CommitStatus, PullRequest};
use towpath_core::registration::{Commit, PRIMARY_SOURCE};
use towpath_core::source::Source;
use towpath_core::state::ErrorReason;
use towpath_core::task::{Fault, RunId};
use towpath_core::time::{Span, Timestamp};
use towpath_engine::archive::Writer;
use towpath_engine::bake::BakeDriver;
use towpath_engine::ports::*;

use super::alarms::Alarm;
use super::service::Service;

mod store;

use self::store::InstrumentedStore;

/// The virtual time at which every test begins: a Monday, 10:00 UTC.
pub const START_TIME: Timestamp = Timestamp(1_767_607_200_000);
pub const LINKS: &str = "https://links.example.com";

#[derive(Clone, Default)]
pub struct Rng(pub u64);

impl Rng {
    /// Returns the next number, by the SplitMix64 algorithm.
    pub fn roll(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, bound: usize) -> usize {
        (self.roll() % bound as u64) as usize
    }

    pub fn per_mille(&mut self, chance: usize) -> bool {
        self.below(1_000) < chance
    }

    pub fn pick<'a, T>(&mut self, choices: &'a [T]) -> &'a T {
        &choices[self.below(choices.len())]
    }

    pub fn fork(&mut self) -> Rng {
        Rng(self.roll())
    }
}

pub struct Revision {
    pub commit: Commit,
    /// The indexes of its parents.
    pub parents: Vec<usize>,
    pub files: BTreeMap<String, (u32, String)>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Traffic {
    pub read: usize,
    pub written: usize,
    /// The calls that read records by their keys.
    pub gets: usize,
    pub commits: usize,
    pub conflicts: usize,
}

#[derive(Default)]
pub struct State {
    pub now: Timestamp,
    pub rng: Rng,
    pub timers: Vec<Timer>,
    pub blobs: BTreeMap<String, Vec<u8>>,
    pub written: BTreeMap<String, Timestamp>,
    pub revisions: Vec<Revision>,
    pub head: Option<String>,
    /// The commit of each tag and of each other branch, by the ref's full name.
    pub refs: BTreeMap<String, String>,
    /// The open pull requests, by number.
    pub pulls: BTreeMap<u64, PullRequest>,
    /// The pull requests that the list misses although they are open, as it may between two pages.
    pub unlisted_pulls: BTreeSet<u64>,
    /// The revisions whose archive fails with a fault that may pass.
    pub unreachable: BTreeSet<String>,
    pub pulls_fault: Option<Fault>,
    /// The head of each further source, by name. Its revisions are among `revisions`.
    pub further_heads: BTreeMap<String, String>,
    /// How many calls the source has had that list or read pull requests or refs.
    pub trigger_polls: usize,
    pub source_fault: Option<Fault>,
    /// The time at which the source asks to be tried again.
    pub source_retry_at: Option<Timestamp>,
    /// How often the source was asked for its head.
    pub source_polls: usize,
    pub reports: super::reports::Reports,
    pub messages: Vec<Message>,
    pub events: Vec<Event>,
    /// Whether events go through the outbox, as on AWS, and can meet the faults of any other call.
    pub has_event_bus: bool,
    pub event_bus_fault: Option<Fault>,
    pub serves_no_links: bool,
    pub unconfirmed: BTreeSet<String>,
    /// The runs that a process has acquired.
    pub acquired: BTreeSet<u64>,
    pub service: Service,
    pub alarms: BTreeMap<String, Alarm>,
    pub traffic: Traffic,
    /// Whether every call yields before and after it acts, so that a scheduler can interleave and crash the callers.
    pub interleave: bool,
    /// The chance in 1,000 that a call fails before it acts, and again that it fails afterwards.
    pub faults: usize,
    /// The chance in 1,000 that a commit shows only some of its records for a while, as one on DynamoDB may.
    pub half_commits: usize,
    /// The old values of the records that such commits do not show yet.
    pub lagging: BTreeMap<Key, Option<Item>>,
    /// How many reads have returned one of those old values.
    pub lagging_reads: usize,
}

#[derive(Clone)]
pub struct Fakes {
    state: Arc<Mutex<State>>,
    /// The milliseconds by which this machine's clock is ahead.
    pub skew: i64,
}

impl Fakes {
    pub fn new(seed: u64) -> Fakes {
        Fakes { state: Arc::new(Mutex::new(State { now: START_TIME, rng: Rng(seed), ..State::default() })), skew: 0 }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    pub fn ports(&self, store: Arc<dyn Store>) -> Ports {
        let me = Arc::new(self.clone());
        let kinds = ["run", "cloudformation", "cdk", "pieces", "delete"];
        let mut drivers = Drivers::from(kinds.map(|kind| (kind.to_owned(), me.clone() as Arc<dyn StepDriver>)));
        drivers.insert("bake".to_owned(), Arc::new(BakeDriver { host: me.clone(), alarms: Some(me.clone()) }));
        Ports {
            store: Arc::new(InstrumentedStore { store, fakes: self.clone() }),
            drivers,
            blobs: me.clone(),
            timers: me.clone(),
            notifier: me.clone(),
            sources: me.clone(),
            host: me,
        }
    }

    async fn yield_now(&self) {
        let mut gives_way = self.state().interleave;
        std::future::poll_fn(|context| {
            context.waker().wake_by_ref();
            if std::mem::take(&mut gives_way) { Poll::Pending } else { Poll::Ready(()) }
        })
        .await;
    }

    /// Simulates the network for one request or one reply: it may yield, and it may fail.
    pub async fn hop(&self) -> Result<(), Fault> {
        self.yield_now().await;
        let state = &mut *self.state();
        if state.faults > 0 && state.rng.per_mille(state.faults) {
            Err(Fault::unreachable("a planted fault"))
        } else {
            Ok(())
        }
    }

    pub async fn call<T>(&self, act: impl FnOnce(&mut State) -> Result<T, Fault>) -> Result<T, Fault> {
        self.hop().await?;
        let result = act(&mut self.state());
        self.hop().await?;
        result
    }
}

impl State {
    pub fn revision(&self, id: &str) -> Result<usize, Fault> {
        let found = self.revisions.iter().position(|revision| revision.commit.revision == id);
        found.ok_or_else(|| Fault::error(ErrorReason::MissingResource, format!("there is no revision {id}")))
    }
}

pub fn zip(files: &BTreeMap<String, (u32, String)>) -> Vec<u8> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let mut writer = Writer::create(file.path()).unwrap();
    files.iter().for_each(|(name, (mode, text))| writer.bytes(name, *mode, text.as_bytes()).unwrap());
    writer.finish().unwrap();
    std::fs::read(file.path()).unwrap()
}

impl Host for Fakes {
    fn now(&self) -> Timestamp {
        Timestamp(self.state().now.0 + self.skew)
    }

    fn random(&self) -> u128 {
        let rng = &mut self.state().rng;
        u128::from(rng.roll()) << 64 | u128::from(rng.roll())
    }

    fn acquire_run(&self, run: &RunId) -> Result<bool, Fault> {
        self.state().acquired.insert(run.number);
        Ok(true)
    }

    fn pause(&self, _: Span) -> BoxFuture<'static, ()> {
        Box::pin(async {})
    }
}

#[async_trait]
impl Timers for Fakes {
    async fn set(&self, timers: Vec<Timer>) -> Result<(), Fault> {
        let delayed = timers.into_iter().map(|timer| Timer { at: Timestamp(timer.at.0 - self.skew), ..timer });
        self.call(|state| {
            state.timers.extend(delayed);
            Ok(())
        })
        .await
    }
}

#[async_trait]
impl Blobs for Fakes {
    async fn put(&self, key: &str, bytes: Vec<u8>) -> Result<(), Fault> {
        self.call(|state| {
            state.blobs.insert(key.to_owned(), bytes);
            state.written.insert(key.to_owned(), state.now);
            Ok(())
        })
        .await
    }

    async fn get(&self, key: &str) -> Result<Option<Vec<u8>>, Fault> {
        self.call(|state| Ok(state.blobs.get(key).cloned())).await
    }

    async fn put_file(&self, key: &str, file: &Path) -> Result<(), Fault> {
        self.put(key, std::fs::read(file).unwrap()).await
    }

    async fn open(&self, key: &str) -> Result<BlobFile, Fault> {
        let gone = || Fault::error(ErrorReason::MissingResource, format!("{key} is gone"));
        let bytes = Blobs::get(self, key).await?.ok_or_else(gone)?;
        let mut file = tempfile::NamedTempFile::new().unwrap();
        file.write_all(&bytes).unwrap();
        Ok(BlobFile::Copy(file.into_temp_path()))
    }

    async fn exists(&self, key: &str) -> Result<bool, Fault> {
        self.call(|state| Ok(state.blobs.contains_key(key))).await
    }

    async fn list(&self, folder: &str, after: Option<&str>, limit: usize) -> Result<Vec<ListedBlob>, Fault> {
        self.call(|state| {
            let keys = state.blobs.keys().filter(|key| key.starts_with(folder) && Some(key.as_str()) > after);
            let written = |key: &String| state.written.get(key).copied().unwrap_or(START_TIME);
            Ok(keys.take(limit).map(|key| ListedBlob { key: key.clone(), written: written(key) }).collect())
        })
        .await
    }

    async fn delete(&self, keys: &[String]) -> Result<(), Fault> {
        self.call(|state| {
            state.blobs.retain(|key, _| !keys.contains(key));
            Ok(())
        })
        .await
    }
}

#[async_trait]
impl Notifier for Fakes {
    async fn send(&self, message: &Message) -> Result<(), Fault> {
        self.call(|state| {
            if let Some(to) = message.to.as_ref().filter(|to| state.unconfirmed.contains(*to)) {
                return Err(Fault::error(ErrorReason::MissingResource, format!("{to} has not confirmed")));
            }
            state.messages.push(message.clone());
            Ok(())
        })
        .await
    }

    async fn observe(&self, events: &[Event]) {
        if !self.has_event_bus() {
            self.state().events.extend_from_slice(events);
        }
    }

    async fn publish(&self, events: &[Event]) -> Result<(), Fault> {
        self.call(|state| {
            state.event_bus_fault.clone().map_or(Ok(()), Err)?;
            state.events.extend_from_slice(events);
            Ok(())
        })
        .await
    }

    fn has_event_bus(&self) -> bool {
        self.state().has_event_bus
    }

    async fn links_url(&self) -> Result<Option<String>, Fault> {
        Ok((!self.state().serves_no_links).then(|| LINKS.to_owned()))
    }
}

#[async_trait]
impl Sources for Fakes {
    async fn head(&self, source: &Source) -> Result<Option<String>, Fault> {
        if source.name != PRIMARY_SOURCE {
            return self.call(|state| Ok(state.further_heads.get(&source.name).cloned())).await;
        }
        self.state().source_polls += 1;
        self.call(|state| state.source_fault.clone().map_or(Ok(state.head.clone()), Err)).await
    }

    async fn refs(&self, _: &Source, prefixes: &[&str]) -> Result<BTreeMap<String, String>, Fault> {
        self.state().trigger_polls += 1;
        let is_asked = |(name, _): &(String, String)| prefixes.iter().any(|prefix| name.starts_with(prefix));
        self.call(|state| {
            let main = state.head.clone().map(|head| ("refs/heads/main".to_owned(), head));
            Ok(state.refs.clone().into_iter().chain(main).filter(is_asked).collect())
        })
        .await
    }

    async fn pull_requests(&self, _: &Source) -> Result<Vec<PullRequest>, Fault> {
        self.state().trigger_polls += 1;
        self.call(|state| {
            let listed = state.pulls.values().filter(|pull| !state.unlisted_pulls.contains(&pull.number));
            state.pulls_fault.clone().map_or(Ok(listed.cloned().collect()), Err)
        })
        .await
    }

    async fn pull_request(&self, _: &Source, number: u64) -> Result<Option<PullRequest>, Fault> {
        self.state().trigger_polls += 1;
        self.call(|state| Ok(state.pulls.get(&number).cloned())).await
    }

    async fn set_status(&self, _: &Source, status: &CommitStatus) -> Result<(), Fault> {
        self.record_status(status).await
    }

    async fn put_comment(&self, _: &Source, comment: &Comment) -> Result<Option<String>, Fault> {
        self.record_comment(comment).await
    }

    fn retry_at(&self, _: &Source) -> Option<Timestamp> {
        self.state().source_retry_at
    }

    fn api_retry_at(&self, _: &Source) -> Option<Timestamp> {
        self.state().source_retry_at
    }

    async fn commit(&self, _: &Source, revision: &str) -> Result<Commit, Fault> {
        self.call(|state| Ok(state.revisions[state.revision(revision)?].commit.clone())).await
    }

    async fn archive(&self, _: &Source, revision: &str, key: &str) -> Result<(), Fault> {
        if self.state().unreachable.contains(revision) {
            return Err(Fault::unreachable("the host of a submodule gave no answer"));
        }
        let bytes = self.call(|state| Ok(zip(&state.revisions[state.revision(revision)?].files))).await?;
        self.put(key, bytes).await
    }

    async fn commits(&self, _: &Source, from: &str, to: &str, limit: usize) -> Result<Vec<Commit>, Fault> {
        self.call(|state| {
            state.source_fault.clone().map_or(Ok(()), Err)?;
            let between = &state.ancestors(state.revision(to)?) - &state.ancestors(state.revision(from)?);
            Ok(between.into_iter().rev().take(limit).map(|index| state.revisions[index].commit.clone()).collect())
        })
        .await
    }
}
