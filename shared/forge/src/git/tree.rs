//! Writes the files of one commit from a pack into a zip, and lists what must be fetched from elsewhere.

use std::collections::BTreeMap;

use gix_hash::{Kind, ObjectId};
use gix_object::tree::EntryKind;
use gix_object::{CommitRefIter, TreeRef};
use towpath_core::checkout::{Attributes, Conversion, Exclusions};
use towpath_core::task::Fault;
use towpath_core::{file_name, limits};
use towpath_engine::archive::{ArchiveError, Writer};

use super::config::Config;
use super::pack::Objects;
use super::transport::failed;
use crate::archive::{Missing, archive_fault};

/// The zip of a source, while its repositories are written into it.
pub struct Output {
    pub writer: Writer,
    pub exclusions: Exclusions,
    pub missing: Vec<Missing>,
    /// The entries so far. The writer does not see those that are excluded or in Git LFS.
    pub entries: u64,
}

/// The name and mode of each file that has an object of Git LFS, keyed by the object's hash and size.
pub type LargeFiles = BTreeMap<(String, u64), Vec<(String, u32)>>;

/// What a commit refers to and does not hold.
#[derive(Default)]
pub struct Elsewhere {
    /// The path in the repository, and the commit, of each submodule.
    pub submodules: Vec<(String, ObjectId)>,
    pub large_files: LargeFiles,
    pub gitmodules: Config,
    pub lfsconfig: Config,
}

impl Objects {
    fn root(&self, commit: ObjectId) -> Result<ObjectId, Fault> {
        CommitRefIter::from_bytes(&self.read(commit)?, Kind::Sha1).tree_id().map_err(self.damaged())
    }

    /// Returns the content of a regular file. It is empty if there is none, or if it is too large for a file of settings.
    pub fn settings_file(&self, commit: ObjectId, path: &str) -> Result<Vec<u8>, Fault> {
        let (mut id, mut is_file) = (self.root(commit)?, false);
        for name in path.split('/') {
            let tree = if is_file { Vec::new() } else { self.read(id)? };
            let entries = TreeRef::from_bytes(&tree, Kind::Sha1).map_err(self.damaged())?.entries;
            let found = entries.iter().find(|it| it.filename == name && (it.mode.is_blob() || it.mode.is_tree()));
            let Some(entry) = found else { return Ok(Vec::new()) };
            (id, is_file) = (entry.oid.to_owned(), entry.mode.is_blob());
        }
        Ok(Some(self.read(id)?).filter(|content| is_file && content.len() <= limits::FILE_BYTES).unwrap_or_default())
    }

    /// Returns the commit that is recorded for the submodule at `path`.
    pub fn gitlink(&self, commit: ObjectId, path: &str) -> Result<Option<ObjectId>, Fault> {
        let (mut id, mut kind) = (self.root(commit)?, EntryKind::Tree);
        for name in path.split('/') {
            let tree = if kind == EntryKind::Tree { self.read(id)? } else { return Ok(None) };
            let entries = TreeRef::from_bytes(&tree, Kind::Sha1).map_err(self.damaged())?.entries;
            let Some(entry) = entries.iter().find(|it| it.filename == name) else { return Ok(None) };
            (id, kind) = (entry.oid.to_owned(), entry.mode.kind());
        }
        Ok((kind == EntryKind::Commit).then_some(id))
    }

    /// Writes a commit's files under `mount`, which is empty or ends in a slash. It does not recurse, because a commit
    /// can nest folders deep enough to overflow the stack.
    pub fn write(&self, commit: ObjectId, mount: &str, output: &mut Output) -> Result<Elsewhere, Fault> {
        let gitmodules = Config::parse(&self.settings_file(commit, ".gitmodules")?);
        let lfsconfig = Config::parse(&self.settings_file(commit, ".lfsconfig")?);
        let mut elsewhere = Elsewhere { gitmodules, lfsconfig, ..Elsewhere::default() };
        let (mut attributes, mut folders) = (Attributes::default(), vec![(String::new(), self.root(commit)?)]);
        let mut name_bytes = 0;
        while let Some((folder, tree)) = folders.pop() {
            let tree = self.read(tree)?;
            let entries = TreeRef::from_bytes(&tree, Kind::Sha1).map_err(self.damaged())?.entries;
            if let Some(file) = entries.iter().find(|it| it.mode.is_blob() && it.filename == ".gitattributes") {
                let unusable =
                    |why| failed(format!("the patterns of `{mount}{folder}.gitattributes` cannot be used: {why}"));
                attributes.add(&folder, &self.read(file.oid.to_owned())?).map_err(unusable)?;
            }
            for entry in entries {
                let (path, id) = (format!("{folder}{}", file_name::from_bytes(entry.filename)), entry.oid.to_owned());
                let name = format!("{mount}{path}");
                output.entries += 1;
                name_bytes += name.len() as u64;
                let written = match entry.mode.kind() {
                    _ if output.entries > limits::ARTIFACT_ENTRIES => Err(ArchiveError::TooManyEntries { name }),
                    _ if name_bytes > limits::ARTIFACT_NAME_BYTES => Err(ArchiveError::TooManyNameBytes),
                    _ if output.exclusions.excludes(&name) => Ok(()),
                    kind @ (EntryKind::Blob | EntryKind::BlobExecutable) => {
                        let (conversion, stored) = (attributes.conversion(&path), self.read(id)?);
                        let mode = if kind == EntryKind::Blob { 0o644 } else { 0o755 };
                        if let Some(what) = needs_git(&conversion, &stored) {
                            output.missing.push(Missing { name: name.clone(), what });
                        } else if let Some(pointer) = conversion.pointer(&stored) {
                            let object = (pointer.sha256.to_ascii_lowercase(), pointer.size);
                            elsewhere.large_files.entry(object).or_default().push((name, mode));
                            continue;
                        }
                        output.writer.bytes(&name, mode, &conversion.apply(&id.to_string(), stored))
                    }
                    EntryKind::Link => output.writer.link(&name, &file_name::from_bytes(&self.read(id)?)),
                    EntryKind::Commit => {
                        elsewhere.submodules.push((path, id));
                        output.writer.folder(&name, 0o755)
                    }
                    EntryKind::Tree => {
                        folders.push((format!("{path}/"), id));
                        output.writer.folder(&name, 0o755)
                    }
                };
                written.map_err(archive_fault)?;
            }
        }
        Ok(elsewhere)
    }
}

/// Returns why a checkout would hold other content for this file than the pack does, if that takes a filter or an
/// encoding.
fn needs_git(conversion: &Conversion, stored: &[u8]) -> Option<String> {
    match (&conversion.filter, &conversion.encoding) {
        (Some(filter), _) if conversion.is_useless_unfiltered(stored) => {
            Some(format!("behind the git filter {}", file_name::quote(filter)))
        }
        (_, encoding) => encoding.as_ref().map(|encoding| format!("to be encoded as {}", file_name::quote(encoding))),
    }
}
