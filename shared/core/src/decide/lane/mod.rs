//! The rules about a lane: its progress within one run, and the lock, queue and slots that runs share.
//! They do no I/O, and may depend on the rest of this crate.

mod conditions;
pub mod environments;
mod fingerprints;
mod holds;
mod inventory;
mod lending;
mod lock;
mod progress;
mod queue;
mod rolled_back;
mod slots;
mod test_lanes;
mod turns;
mod unlock;
