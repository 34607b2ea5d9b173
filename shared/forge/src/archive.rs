//! Finishes the archive of a revision from any provider: removes the files that the pipeline excludes, and refuses an
//! incomplete archive.

use tempfile::TempPath;
use towpath_core::checkout::{Conversion, Exclusions, incomplete};
use towpath_core::state::FailReason;
use towpath_core::task::Fault;
use towpath_core::text::some_of;
use towpath_core::{file_name, limits};
use towpath_engine::archive::{ArchiveError, LayeredArchive, Writer};

use crate::http::scratch_file;

/// The files of a revision that could be fetched, and a list of those that could not.
pub struct Fetched {
    pub zip: TempPath,
    pub missing: Vec<Missing>,
}

/// A file or folder of the revision that the zip lacks.
pub struct Missing {
    pub name: String,
    /// Why it is missing, as a phrase such as "a submodule".
    pub what: String,
}

impl Fetched {
    /// Inspects a zip that a user uploaded. It may come from a checkout whose Git LFS files were never fetched.
    pub fn uploaded(zip: TempPath) -> Result<Fetched, ArchiveError> {
        let (mut stack, conversion, mut missing) = (LayeredArchive::open([&*zip])?, Conversion::default(), Vec::new());
        let small = stack.entries().filter(|entry| conversion.may_be_a_pointer(entry.size));
        for name in small.map(|entry| entry.name.clone()).collect::<Vec<_>>() {
            let content = stack.read(&name, limits::FILE_BYTES)?.unwrap_or_default();
            missing.extend(conversion.pointer(&content).map(|_| Missing { name, what: "in Git LFS".to_owned() }));
        }
        Ok(Fetched { zip, missing })
    }

    /// Returns the zip without the excluded files. Fails if a missing file is not excluded. `pipeline_file` is the
    /// file's path in the source; if that is missing or broken, the engine reports it later.
    pub fn finish(self, pipeline_file: &str) -> Result<TempPath, Fault> {
        let mut stack = LayeredArchive::open([&*self.zip]).map_err(archive_fault)?;
        let content = stack.read(pipeline_file, limits::FILE_BYTES).ok().flatten().unwrap_or_default();
        let exclusions = Exclusions::read(pipeline_file, &content);
        let needed = self.missing.iter().filter(|missing| !exclusions.excludes(&missing.name));
        let needed: Vec<_> = needed.map(|it| format!("{} ({})", file_name::quote(&it.name), it.what)).collect();
        if !needed.is_empty() {
            let what = format!("the run cannot get the content of {}", some_of(&needed, 10));
            return Err(incomplete(&what, "correct that, or commit it as plain files"));
        }
        if !stack.entries().any(|entry| exclusions.excludes(&entry.name)) {
            return Ok(self.zip);
        }
        let zip = scratch_file()?;
        let mut writer = Writer::create(&zip).map_err(archive_fault)?;
        stack.add_to(&mut writer, |entry| !exclusions.excludes(&entry.name)).map_err(archive_fault)?;
        writer.finish().map(|()| zip).map_err(archive_fault)
    }
}

/// Returns the fault for a revision that cannot be archived. It is a failure, because no repair helps: only another
/// revision does.
pub fn archive_fault(error: ArchiveError) -> Fault {
    error.into_fault(FailReason::CommandFailed)
}
