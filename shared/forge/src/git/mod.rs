//! Reads a repository on any host with git's smart HTTP protocol, in this process, because Lambda has no git program.
//!
//! This folder depends on `archive`, `http` and `rate_limit`, and on no provider.

mod address;
mod checkout;
mod config;
mod fetch;
pub mod history;
mod lfs;
mod log;
mod pack;
mod packets;
mod reviewed;
mod scope;
mod transport;
mod tree;

use std::sync::Arc;

use tokio::sync::OnceCell;
use towpath_core::state::ErrorReason;
use towpath_core::task::Fault;
use url::Url;

pub use self::address::is_loopback;
use self::fetch::Server;
pub use self::scope::{Home, Login, Scope};

/// One repository. It remembers what its server advertised, so open a new one for each question.
pub struct Remote {
    /// The name for messages, such as `GitHub repository owner/name`.
    name: String,
    url: Url,
    /// The branch whose history is searched first for a commit.
    branch: String,
    scope: Arc<Scope>,
    server: OnceCell<Server>,
}

impl Remote {
    pub fn new(name: String, url: Url, branch: &str, scope: Arc<Scope>) -> Remote {
        Remote { name, url, branch: branch.to_owned(), scope, server: OnceCell::new() }
    }
}

pub fn no_revision(revision: &str, source: &str) -> Fault {
    Fault::error(ErrorReason::MissingResource, format!("{source} has no revision {revision}"))
}
