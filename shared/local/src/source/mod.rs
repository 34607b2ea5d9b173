//! Sources on this machine: the commits of a git repository, and the working tree.
//!
//! This module runs the `git` program and writes zips with the engine's archive code. It knows nothing of runs or
//! steps.

mod commit;
mod git;
mod lfs;
mod packer;
mod port;
mod refs;
mod repository;
mod scratch;
mod snapshot;
mod submodule;
mod untracked;
mod working_tree;

use towpath_core::state::FailReason;
use towpath_core::task::Fault;
use towpath_engine::archive::ArchiveError;

pub use self::git::Git;
pub use self::port::LocalSources;
pub(crate) use self::scratch::Scratch;
pub use self::snapshot::{Outline, Snapshot, snapshot};
pub use self::untracked::Untracked;
use crate::Home;

fn is_in_a_home(name: &str) -> bool {
    name.split('/').any(|part| part == Home::DEFAULT_NAME)
}

fn archive_fault(error: ArchiveError) -> Fault {
    error.into_fault(FailReason::CommandFailed)
}
