//! What must hold of each parser, whatever it is given. The property tests and the fuzz targets both call these.
//!
//! Each `check` takes any bytes, panics if something does not hold, and says whether the parser accepted them.

pub mod appspec;
pub mod assembly;
pub mod buildspec;
pub mod event;
pub mod expression;
mod file;
pub mod import;
pub mod outputs;
pub mod pipeline;
pub mod saving;
pub mod yaml;

/// A path that cannot leave the folder that it starts from.
fn is_confined(path: &str) -> bool {
    path.is_empty() || path.split('/').all(|part| !matches!(part, "" | "." | ".."))
}
