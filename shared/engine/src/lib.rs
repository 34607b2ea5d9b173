//! The engine: it loads records, applies the core's rules, commits the result, and performs the effects through
//! [`ports`]. The command line and the web pages call it through [`api`].
//!
//! This crate depends on `towpath-core` and on no other crate of the workspace. It contains no AWS code.

pub mod api;
mod approvals;
pub mod archive;
pub mod bake;
mod claims;
mod comparisons;
mod contents;
mod coordinator;
mod engine;
mod hints;
mod outbox;
mod plan_cache;
pub mod ports;
mod read;
mod register;
mod release;
mod reports;
mod retention;
mod scopes;
pub mod sealing;
mod session;
mod sweep;

use self::engine::Result;
pub use self::engine::{Engine, EngineError, blocking};
pub use self::hints::CommandHints;
pub use self::outbox::Outbox;
pub use self::read::list_all;
pub use self::register::{PlanInUse, StoredRegistration};
pub use self::release::Release;
