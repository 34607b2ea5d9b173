//! The work behind the API's verbs. A handler runs only after its caller has been authorized.
//!
//! This folder depends on the rest of the engine, and on the API's types.

mod approvals;
mod audit;
mod control;
mod overview;
mod pull_requests;
mod runs;
mod start;
