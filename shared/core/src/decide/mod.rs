//! Every rule about runs. The rules do no I/O, and depend only on the rest of this crate.
//!
//! A rule is a function of a [`Transaction`]: it reads the records that it needs, and produces changed records and
//! effects. [`decide`] runs a rule over a [`Snapshot`]. If the rule reads something that is not loaded, its result is
//! discarded and the caller is told what to load.
//!
//! | Folder | Rules about |
//! |---|---|
//! | `run` | creating a run, advancing it, and ending its stages |
//! | `trigger` | which tags, branches, schedules and pull requests get runs, and removing previews |
//! | `step` | starting a step, polling it, and retrying its attempts |
//! | `lane` | locking a lane, waiting for it, and skipping it |
//! | `approval` | approval requests, their notifications and their votes |
//! | `control` | operators' requests: retry, rollback, freeze and register |
//! | `report`, `sending` | commit statuses and comments: when they are out of date, and how they are sent |

mod approval;
mod context;
mod control;
mod journal;
mod lane;
pub mod report;
mod run;
pub mod sending;
mod step;
mod transaction;
mod trigger;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

pub use self::approval::{notification, votes};
pub use self::control::{freezes, register, retry, rollback};
pub use self::lane::environments;
pub use self::run::{advance, create, rebuilds, source, sweep};
pub use self::step::poll;
pub use self::transaction::Transaction;
pub use self::trigger::{pull_requests, refs, schedules, teardown};
use crate::notice::Event;
use crate::plan::{Children, Graph};
use crate::record::{Delivery, Item, Key, Unreadable, Write};
use crate::task::RunId;
use crate::time::Timestamp;
use crate::wake::Timer;

/// The records, plans and facts about blobs that have been loaded for a decision.
#[derive(Debug, Default)]
pub struct Snapshot {
    /// The value is `None` for a record that is known not to exist.
    pub records: HashMap<Key, Option<Item>>,
    pub plans: HashMap<String, Arc<Graph>>,
    pub children: HashMap<String, Arc<Children>>,
    /// Whether each blob exists, by key.
    pub blobs: HashMap<String, bool>,
    /// Whether events go to an event bus, so that a commit must store them in the outbox.
    pub has_event_bus: bool,
}

/// The result of a rule. The engine commits the writes atomically, and only then performs the effects.
#[derive(Debug)]
pub struct Decision<T> {
    pub answer: T,
    pub writes: Vec<Write>,
    pub effects: Effects,
}

/// What the engine does after a commit. A crash may lose any effect, and the sweep then recovers timers and deliveries.
#[derive(Debug, Default)]
pub struct Effects {
    /// The runs that the commit creates or reopens. A process must acquire them before the commit.
    pub acquire: Vec<RunId>,
    /// The attempts that the commit claims for this process before they are prepared.
    pub claims: Vec<Claim>,
    pub timers: Vec<Timer>,
    pub events: Vec<Event>,
    /// What the commit has stored in the outbox, to be sent now.
    pub deliveries: Vec<Delivery>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub run: RunId,
    pub step: String,
    pub attempt: u32,
}

/// Why a rule produced no decision.
#[derive(Debug)]
pub enum Undecided {
    Needs(Needs),
    Unreadable(Unreadable),
}

/// What must be loaded before a rule can run again.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Needs {
    pub records: BTreeSet<Key>,
    /// The digests of plans.
    pub plans: BTreeSet<String>,
    pub children: BTreeSet<String>,
    /// The keys of the blobs whose existence must be checked.
    pub blobs: BTreeSet<String>,
}

/// Why a request was refused and changed nothing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refusal {
    NotFound(String),
    Forbidden(String),
    TooLate(String),
}

/// Runs `rule` over the snapshot at the time `now`.
pub fn decide<T>(
    snapshot: &Snapshot,
    now: Timestamp,
    rule: impl FnOnce(&mut Transaction) -> T,
) -> Result<Decision<T>, Undecided> {
    let mut tx = Transaction::new(snapshot, now);
    let answer = rule(&mut tx);
    tx.finish(answer)
}
