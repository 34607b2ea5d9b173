//! What people did, and what they heard back. A request that got no answer may have worked.

use towpath_core::time::Timestamp;
use towpath_engine::api::{CancelMode, Verdict};

use super::census::Census;
use super::troubles::Trouble;

#[derive(Clone, Debug)]
pub enum Deed {
    Start {
        revision: String,
    },
    Cancel {
        run: u64,
        mode: CancelMode,
    },
    Vote {
        run: u64,
        step: String,
        by: &'static str,
        verdict: Verdict,
        /// When the page that it was cast on had loaded. None for a command.
        page: Option<Timestamp>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Silence,
    Refused,
    /// With the numbers of the runs that it made.
    Done(Vec<u64>),
}

#[derive(Clone, Debug)]
pub struct Request {
    pub deed: Deed,
    pub asked: Timestamp,
    pub reply: Reply,
    /// After this it can have no more effect.
    pub answered: Timestamp,
}

impl Request {
    pub fn worked(&self) -> bool {
        matches!(self.reply, Reply::Done(_))
    }
}

#[derive(Default)]
pub struct Diary {
    pub requests: Vec<Request>,
    /// Where the branch has been, in order.
    pub heads: Vec<String>,
    pub troubles: Vec<Trouble>,
    /// What a stranger was allowed.
    pub trespasses: Vec<String>,
    pub census: Census,
}

pub const NEVER: Timestamp = Timestamp(i64::MAX);

impl Diary {
    pub fn ask(&mut self, deed: Deed, now: Timestamp) -> usize {
        self.requests.push(Request { deed, asked: now, reply: Reply::Silence, answered: NEVER });
        self.requests.len() - 1
    }

    pub fn hear(&mut self, request: usize, reply: Reply, now: Timestamp) {
        (self.requests[request].reply, self.requests[request].answered) = (reply, now);
    }

    /// All that may have had an effect.
    pub fn unrefused(&self) -> impl Iterator<Item = &Request> + Clone {
        self.requests.iter().filter(|request| request.reply != Reply::Refused)
    }

    /// When the run was first asked to end, at least this hard.
    pub fn cancelled(&self, number: u64, hard: CancelMode) -> Option<Timestamp> {
        let is_it = |deed: &Deed| matches!(*deed, Deed::Cancel { run, mode } if run == number && mode >= hard);
        self.unrefused().find(|request| is_it(&request.deed)).map(|request| request.asked)
    }
}
