//! The rules about one step: resolving its inputs, starting it, polling it and retrying its attempts.
//! They do no I/O, and may depend on the rest of this crate.

pub(super) mod attempt;
mod children;
pub(super) mod outcome;
pub mod poll;
mod poll_interval;
mod reach;
mod refusals;
mod resolve;
mod start;
