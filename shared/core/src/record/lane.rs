//! What all runs share of a lane: who has it, who waits for it, and what it has been given.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::time::Timestamp;

/// How far back a lane can be rolled.
pub const EARLIER_SUCCESSES: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LaneRecord {
    pub holder: Option<u64>,
    /// The highest run that took the lane, rollbacks aside. No lower one enters.
    pub mark: u64,
    /// The mark at the last rollback. That run does not enter again either.
    pub undone: u64,
    /// The highest run that was approved here. It closes the approvals of lower ones.
    pub approved: u64,
    /// Runs with a step that waits for the lane.
    pub waiting: BTreeSet<u64>,
    /// Those of them that go first: rollbacks, and hotfixes that pass a freeze or a window.
    pub urgent: BTreeSet<u64>,
    /// Runs that would be waiting but for a freeze or a window. No holder yields to them.
    pub paused: BTreeSet<u64>,
    /// Runs that have reached an approval here.
    pub asking: BTreeSet<u64>,
    /// Rollbacks that have, which any run that takes the lane may make pointless.
    pub asking_back: BTreeSet<u64>,
    pub last_success: Option<Released>,
    /// The successes before that one, oldest first, without those that were rolled back.
    pub earlier: Vec<Released>,
    /// Read it through [`LaneRecord::present`].
    #[serde(rename = "present")]
    last_begun: Option<Present>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Released {
    pub run: u64,
    pub revision: String,
    #[serde(default)]
    pub at: Option<Timestamp>,
    /// Only if the stage had `paths` and every step really succeeded.
    #[serde(default)]
    pub fingerprint: Option<String>,
}

/// What is in the lane now.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Present {
    pub run: u64,
    /// It is the last success, and nothing has touched the lane since.
    pub whole: bool,
    /// While it is not whole: what the lane will have if its holder succeeds.
    pub coming: Option<String>,
}

impl LaneRecord {
    /// The newer run whose taking or approval closes the approvals of `run`.
    pub fn overtaker(&self, run: u64) -> Option<u64> {
        Some(self.mark.max(self.approved)).filter(|&newest| newest > run && self.holder != Some(run))
    }

    /// None if no run has ever begun the lane.
    pub fn present(&self) -> Option<Present> {
        // Format 1 kept only the mark.
        let whole = self.last_success.as_ref().is_some_and(|last| last.run == self.mark) && self.holder.is_none();
        self.last_begun.clone().or((self.mark > 0).then_some(Present { run: self.mark, whole, coming: None }))
    }

    /// Newest first.
    pub fn successes(&self) -> impl Iterator<Item = &Released> {
        self.last_success.iter().chain(self.earlier.iter().rev())
    }

    /// The runs that the lane can be skipped for or rolled back to, which must outlive retention.
    pub fn runs_in_use(&self) -> impl Iterator<Item = u64> {
        self.successes().map(|success| success.run)
    }

    /// The last success, if the lane still holds exactly that and it has this fingerprint.
    pub fn holds(&self, fingerprint: &str) -> Option<&Released> {
        let whole = self.last_begun.as_ref().is_some_and(|present| present.whole);
        self.last_success.as_ref().filter(|last| whole && last.fingerprint.as_deref() == Some(fingerprint))
    }

    /// Whether the lane will hold this fingerprint if its holder succeeds.
    pub fn is_getting(&self, fingerprint: &str) -> bool {
        self.holder.is_some() && self.last_begun.as_ref().is_some_and(|it| it.coming.as_deref() == Some(fingerprint))
    }

    /// The success before what is there now.
    pub fn success_before(&self) -> Option<&Released> {
        let present = self.present()?;
        self.successes().find(|success| success.run < present.run)
    }

    /// A second pass forgets the success of the first, since it may yet fail.
    pub fn begin(&mut self, run: u64, coming: Option<String>) {
        if self.last_success.as_ref().is_some_and(|last| last.run == run) {
            self.last_success = self.earlier.pop();
        }
        self.last_begun = Some(Present { run, whole: false, coming });
    }

    pub fn succeed(&mut self, released: Released) {
        self.last_begun = Some(Present { run: released.run, whole: true, coming: None });
        let run = released.run;
        self.earlier.extend(self.last_success.replace(released).filter(|last| last.run != run));
        self.earlier.drain(..self.earlier.len().saturating_sub(EARLIER_SUCCESSES));
    }

    /// Forgets every success after `to`, so that none is taken for good again, even if the rollback fails.
    pub fn begin_rollback(&mut self, to: u64) {
        let undone = self.present().map_or(0, |present| present.run);
        while self.last_success.as_ref().is_some_and(|last| last.run > to) {
            self.last_success = self.earlier.pop();
        }
        self.undone = self.mark;
        let coming = self.last_success.as_ref().and_then(|last| last.fingerprint.clone());
        self.last_begun = Some(Present { run: undone, whole: false, coming });
    }
}
