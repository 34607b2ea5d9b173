//! Schedules, written as cron expressions in a time zone.

use serde::{Deserialize, Serialize};

use crate::time::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Schedule {
    pub cron: String,
    /// The IANA name of the time zone.
    pub zone: String,
}

impl Schedule {
    /// Returns the first time that the schedule names after `time`.
    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let cron: croner::Cron = self.cron.parse().ok()?;
        let from = jiff::Timestamp::from_second(time.0.div_euclid(1000)).ok()?.in_tz(&self.zone).ok()?;
        Some(Timestamp(cron.find_next_occurrence(&from, false).ok()?.timestamp().as_millisecond()))
    }
}
