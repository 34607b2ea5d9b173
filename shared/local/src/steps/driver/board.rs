//! The attempts that this process knows of, by token, and who waits for what.

use std::collections::{HashMap, HashSet, VecDeque};

use towpath_core::state::WaitReason;
use towpath_core::task::Fault;
use towpath_engine::ports::Wake;

use super::attempt::Outcome;
use crate::steps::deploy::{Held, Place};
use crate::steps::room::Room;

#[derive(Default)]
pub(super) struct Board {
    limit: usize,
    closed: bool,
    /// Some task is calling [`Board::offer`].
    offering: bool,
    prepared: HashSet<String>,
    running: HashMap<String, Room>,
    /// Results that the disk would not take.
    unstored: HashMap<String, Outcome>,
    /// Attempts that were cancelled. A start that comes late must not run them after all.
    cancelled: HashSet<String>,
    waiting_for_slot: VecDeque<Wake>,
    waiting_for_group: HashSet<Wake>,
}

pub(super) enum Seen {
    Running { holdup: String },
    Ended(Outcome),
    Unknown,
}

impl Board {
    pub fn new(limit: usize) -> Board {
        Board { limit: limit.max(1), ..Board::default() }
    }

    pub fn is_prepared(&self, token: &str) -> bool {
        self.prepared.contains(token)
    }

    pub fn mark_prepared(&mut self, token: &str) {
        self.prepared.insert(token.to_owned());
    }

    /// Takes a slot, and the deployment group if there is one. `None` if the attempt must not start (again).
    pub fn admit(
        &mut self,
        token: &str,
        wake: Wake,
        place: Option<&Place>,
    ) -> Result<Option<(Room, Option<Held>)>, Fault> {
        if self.running.contains_key(token) || self.cancelled.contains(token) {
            return Ok(None);
        }
        if self.closed {
            return Err(Fault::waiting(WaitReason::Capacity, "towpath is shutting down"));
        }
        if let Some(why) = self.keep_in_line(wake.clone()) {
            return Err(Fault::waiting(WaitReason::Capacity, why));
        }
        self.waiting_for_slot.retain(|waiting| *waiting != wake);
        let held = place.map(|place| place.hold().map_err(crate::disk_fault(&place.0))).transpose()?;
        if matches!(held, Some(None)) {
            self.waiting_for_group.insert(wake);
            return Err(Fault::waiting(WaitReason::Busy, "another deployment to this group is in progress"));
        }
        self.prepared.remove(token);
        Ok(Some((self.running.entry(token.to_owned()).or_default().clone(), held.flatten())))
    }

    /// Says why the step must wait, if no slot is free. It is then woken when one is.
    pub fn keep_in_line(&mut self, wake: Wake) -> Option<String> {
        if self.running.len() < self.limit {
            return None;
        }
        if !self.waiting_for_slot.contains(&wake) {
            self.waiting_for_slot.push_back(wake);
        }
        Some(format!("`--jobs` allows {} at once", self.limit))
    }

    /// True if steps wait, and the caller is the one to offer them slots from now on.
    pub fn begin_offering(&mut self) -> bool {
        !self.waiting_for_slot.is_empty() && !std::mem::replace(&mut self.offering, true)
    }

    /// Who should try for the free slots. `None` once nobody waits.
    pub fn offer(&mut self) -> Option<Vec<Wake>> {
        self.offering = !self.waiting_for_slot.is_empty() && !self.closed;
        self.offering.then(|| self.first_in_line())
    }

    fn first_in_line(&mut self) -> Vec<Wake> {
        let free = (self.limit - self.running.len()).min(self.waiting_for_slot.len());
        self.waiting_for_slot.drain(..free).collect()
    }

    /// Gives the slot back, and returns who should try again.
    pub fn finish(&mut self, token: &str, unstored: Option<Outcome>) -> Vec<Wake> {
        self.running.remove(token);
        self.unstored.extend(unstored.map(|outcome| (token.to_owned(), outcome)));
        self.first_in_line().into_iter().chain(self.waiting_for_group.drain()).collect()
    }

    pub fn look(&self, token: &str) -> Seen {
        match (self.running.get(token), self.unstored.get(token)) {
            (Some(running), _) => Seen::Running { holdup: running.holdup.borrow().clone() },
            (None, Some(outcome)) => Seen::Ended(outcome.clone()),
            (None, None) => Seen::Unknown,
        }
    }

    pub fn stop(&mut self, token: &str) {
        self.prepared.remove(token);
        self.cancelled.insert(token.to_owned());
        self.running.get(token).inspect(|running| running.stopper.stop());
    }

    pub fn close(&mut self) {
        self.closed = true;
        self.running.values().for_each(|running| running.stopper.stop());
    }

    /// Whether the attempt was stopped only because this process is ending.
    pub fn leaves_to_the_next(&self, token: &str) -> bool {
        self.closed && !self.cancelled.contains(token)
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_empty()
    }
}
