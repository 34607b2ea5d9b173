//! Wake-ups, which tell the engine to check something now. A wake-up carries no facts: the engine reads those from the
//! store and the service.

use serde::{Deserialize, Serialize};

use crate::task::RunId;
use crate::time::Timestamp;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(tag = "wake", rename_all = "snake_case")]
pub enum Wake {
    /// Advance the run, by processing the signals from its steps and from other runs.
    Run { run: RunId },
    /// Poll the step. `due` distinguishes the step's current timer from a stale one, and is `None` for an event.
    Step { run: RunId, step: String, due: Option<Timestamp> },
    /// Read the branch's head. This may take minutes, because it archives the source.
    Source { pipeline: String },
    /// Compare the run's commit with the revisions that its lanes would replace. This reads the source.
    Compare { run: RunId },
    /// Go on with the teardown of a pull request's previews, if one is due.
    Teardown { pipeline: String, pull_request: u64 },
    /// Send the commit statuses and comments that wait. Like `Source`, this needs the source's credentials.
    Report { pipeline: String },
}

impl Wake {
    /// Returns whether handling the wake-up calls the source's host. On AWS a function of its own does that.
    pub fn needs_source(&self) -> bool {
        matches!(self, Wake::Source { .. } | Wake::Compare { .. } | Wake::Report { .. })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Timer {
    pub wake: Wake,
    pub at: Timestamp,
}
