//! Records the requests that people made, and the replies. A request that got no reply may still have worked.

use std::collections::{BTreeMap, BTreeSet};

use towpath_core::forge::PullRequest;
use towpath_core::time::Timestamp;
use towpath_engine::api::{CancelMode, Override, Verdict};

use super::coverage::Coverage;
use super::outages::Outage;
use super::pipelines::Target;

#[derive(Clone, Debug)]
pub enum UserAction {
    Start {
        revision: String,
        only: Target,
        overrides: BTreeSet<Override>,
    },
    Retry {
        run: u64,
    },
    /// A rollback also freezes the lanes.
    Rollback {
        target: Target,
        to: Option<u64>,
    },
    Freeze {
        target: Target,
    },
    Unfreeze {
        target: Target,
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
        /// When the page on which the vote was cast had loaded. `None` for a vote by command.
        page: Option<Timestamp>,
    },
}

impl UserAction {
    pub fn freezes(&self) -> Option<&Target> {
        if let UserAction::Freeze { target } | UserAction::Rollback { target, .. } = self { Some(target) } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Silence,
    Refused,
    /// The request worked, and created the runs with these numbers.
    Done(Vec<u64>),
}

#[derive(Clone, Debug)]
pub struct Request {
    pub user_action: UserAction,
    pub asked: Timestamp,
    pub reply: Reply,
    /// The time after which the request can have no more effect.
    pub answered: Timestamp,
}

impl Request {
    pub fn worked(&self) -> bool {
        matches!(self.reply, Reply::Done(_))
    }
}

#[derive(Default)]
pub struct Trace {
    pub requests: Vec<Request>,
    /// Each revision that the branch has pointed to, in order.
    pub heads: Vec<String>,
    /// Each tag, and each push to a hotfix branch, as a name and a revision.
    pub tags: Vec<(String, String)>,
    pub hotfixes: Vec<(String, String)>,
    /// Each head with which a pull request was opened, updated or reopened, in order.
    pub pull_request_heads: Vec<(u64, String)>,
    /// Each pull request as it was when it was last closed.
    pub closed: BTreeMap<u64, PullRequest>,
    pub outages: Vec<Outage>,
    /// Each action that an unauthorized caller was wrongly allowed.
    pub unauthorized_successes: Vec<String>,
    pub coverage: Coverage,
}

pub const NEVER: Timestamp = Timestamp(i64::MAX);

impl Trace {
    pub fn ask(&mut self, user_action: UserAction, now: Timestamp) -> usize {
        self.requests.push(Request { user_action, asked: now, reply: Reply::Silence, answered: NEVER });
        self.requests.len() - 1
    }

    pub fn record_reply(&mut self, request: usize, reply: Reply, now: Timestamp) {
        (self.requests[request].reply, self.requests[request].answered) = (reply, now);
    }

    /// Returns every request that may have had an effect.
    pub fn unrefused(&self) -> impl Iterator<Item = &Request> + Clone {
        self.requests.iter().filter(|request| request.reply != Reply::Refused)
    }

    pub fn retries(&self, number: u64) -> impl Iterator<Item = &Request> + Clone {
        self.unrefused()
            .filter(move |request| matches!(request.user_action, UserAction::Retry { run } if run == number))
    }

    /// Returns the reason to send with a request. It links a run to its request even if the reply is lost.
    pub fn reason(request: usize) -> Option<String> {
        Some(format!("request {request}"))
    }

    pub fn request_with(&self, reason: Option<&str>) -> Option<&Request> {
        self.requests.get(reason?.strip_prefix("request ")?.parse::<usize>().ok()?)
    }

    /// Returns when someone first asked to cancel the run, in the mode `hard` or a stronger one.
    pub fn cancelled(&self, number: u64, hard: CancelMode) -> Option<Timestamp> {
        let is_it = |user_action: &UserAction| matches!(*user_action, UserAction::Cancel { run, mode } if run == number && mode >= hard);
        self.unrefused().find(|request| is_it(&request.user_action)).map(|request| request.asked)
    }
}
