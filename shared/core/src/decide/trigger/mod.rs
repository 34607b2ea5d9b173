//! The rules about the triggers other than `push`: what gets a run, and when a pull request's previews are removed.
//! They do no I/O, and may depend on the rest of this crate.

pub mod pull_requests;
pub mod refs;
pub mod schedules;
pub mod teardown;
mod teardown_plan;
