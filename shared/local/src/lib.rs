//! The ports of towpath on SQLite, folders, git and child processes.
//!
//! Several processes may share one [`Home`]. Each drives only the runs that it attends.

mod blobs;
mod home;
mod host;
mod lock;
mod notifier;
mod scheduler;
pub mod source;
mod station;
pub mod steps;
mod store;

use std::fmt::Display;
use std::path::Path;

use towpath_core::state::ErrorReason;
use towpath_core::task::Fault;

pub use self::blobs::FolderBlobs;
pub use self::home::Home;
pub use self::host::LocalHost;
pub use self::station::Station;
pub use self::store::SqliteStore;

fn disk_fault<E: Display>(path: &Path) -> impl FnOnce(E) -> Fault {
    move |error| Fault::error(ErrorReason::NeedsRepair, format!("cannot use {}: {error}", path.display()))
}

/// What these locks guard stays whole even if a holder panics.
fn locked<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
