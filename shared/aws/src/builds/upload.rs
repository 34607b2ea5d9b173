//! Uploads small files that towpath writes for a build.

use towpath_core::state::FailReason;
use towpath_core::task::Fault;
use towpath_engine::archive::{ArchiveError, Writer};

use super::BuildContext;
use crate::staging::Location;
use towpath_forge::http::{disk_fault, scratch_file};

/// Zips these named texts, and uploads the zip where the build can fetch it.
pub async fn stage(context: &BuildContext<'_>, files: &[(&str, &str)]) -> Result<Location, Fault> {
    let zip = scratch_file()?;
    let write = || -> Result<(), ArchiveError> {
        let mut writer = Writer::create(&zip)?;
        files.iter().try_for_each(|(name, text)| writer.bytes(name, 0o644, text.as_bytes()))?;
        writer.finish()
    };
    write().map_err(|error| error.into_fault(FailReason::CommandFailed))?;
    context.services.stage_zip(&context.session, context.task, std::fs::read(&zip).map_err(disk_fault)?).await
}
