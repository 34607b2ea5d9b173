//! The work items in a run record, which let a transition continue over several commits.

use serde::{Deserialize, Serialize};

use super::{IndexSet, RunSignal, StepPosition};
use crate::plan::{LaneIx, StageIx, StepIx};

/// One part of a transition, which touches only a few records. `next` is the index at which an iteration continues.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Work {
    /// Opens the lanes that have no needs.
    Begin { next: LaneIx },
    /// Closes the lanes of a cancelled run.
    Cancel { next: LaneIx },
    /// Reports a stage that has ended to the stages that need it.
    AfterStage { stage: StageIx, next: usize },
    /// Reports to the stage's lanes that all the stages that it needs have ended.
    OpenStage { stage: StageIx, next: LaneIx },
    /// Closes the lanes of a halted stage that have not begun.
    HaltStage { stage: StageIx, next: LaneIx },
    /// Reports a lane that has ended to the lanes that need it.
    AfterLane { lane: LaneIx, next: usize },
    /// Begins the lane's steps that need no other step.
    OpenLane { lane: LaneIx, next: StepIx },
    /// Ends, stops or drains the steps of a closed lane.
    CloseLane { lane: LaneIx, next: StepIx },
    /// Starts the steps that have waited for the lane.
    StartQueued { lane: LaneIx },
    /// Reports a step that has ended to the steps that need it.
    AfterStep { at: StepPosition, next: usize },
    /// Begins the step's children that need no other child.
    OpenChildren { step: StepIx, next: usize },
    /// Ends, stops or drains the children of a step in a closed lane.
    CloseChildren { step: StepIx, next: usize },
    /// Offers the stage's free slots to the lanes that wait for one.
    FillSlots { stage: StageIx },
    /// Yields the lane to a newer run if this run is idle in it.
    Yield { lane: LaneIx },
    /// Yields the lanes that are kept for a second pass to the newer runs that wait for them.
    YieldHeld { next: LaneIx },
    /// Unlocks the lanes that were kept for a second pass.
    ReleaseHeld,
    /// Sends the signal to each of the other runs.
    #[serde(rename = "tell")]
    Signal {
        runs: Vec<u64>,
        #[serde(rename = "mail")]
        signal: RunSignal,
    },
    /// Does the same work for each of the lanes.
    EachLane { lanes: IndexSet, what: LaneWork },
    /// Begins the approvals that were queued while their lane might have been unchanged.
    BeginApprovals { steps: IndexSet },
    /// Creates the automatic rollback of a failed lane.
    RollBack { lane: LaneIx },
    /// Begins a retry of the failed steps.
    Retry { steps: IndexSet },
    /// Resets the lanes that a retry affects, and counts the others again.
    Recount(Recount),
    /// Resets the lane's steps that are retried, or that a failure has blocked.
    ResetSteps { lane: LaneIx, next: StepIx, retried: IndexSet },
    /// Resets the children of a retried step.
    ResetChildren { step: StepIx, plan: String, next: usize },
    /// Resets a step, or a child of it, in a lane that begins again because another run has deployed in between.
    RestartStep { step: StepIx, child: usize },
    /// Reports the steps that a retry has kept to their dependents again.
    Replay { lane: LaneIx },
    /// Restarts the run if its self-update had to wait for other steps.
    RestartIfDue,
}

/// What [`Work::EachLane`] does to each of its lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LaneWork {
    #[serde(rename = "reconsider")]
    Recheck,
    Open,
    /// Reports the lane's end to its dependents again.
    #[serde(rename = "retell")]
    ReportAgain,
    /// Reports the end of a lane that a var turned off to its dependents, which had to wait for the stage's verdict.
    #[serde(rename = "tell_turned_off")]
    ReportTurnedOff,
    LendSlot,
    /// Asks people to approve the removal of what the lane's environment holds from another series.
    AskToRemove,
    /// Begins the lane again from its first step.
    Restart,
    /// Signals the runs in the lane queue that this run is not testing the lane.
    #[serde(rename = "tell_line")]
    SignalQueue,
    /// Halts the lane's stage if it has too many failures.
    HaltIfFailing,
    /// Gives the lane's stage its verdict if that is due.
    FinishStage,
}

/// The state of a retry's iteration over all lanes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recount {
    pub next: LaneIx,
    /// The failed steps to run again.
    pub retried: IndexSet,
    /// The lanes that keep the result that they ended with.
    pub kept: IndexSet,
    /// The lanes that were reset and whose needs have all ended.
    pub ready: IndexSet,
}
