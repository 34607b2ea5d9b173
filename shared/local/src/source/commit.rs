//! Writes the files of a git commit into a source zip.

use std::io::Read;
use std::path::PathBuf;

use towpath_core::checkout::{Exclusions, incomplete};
use towpath_core::task::Fault;
use towpath_core::{file_name, limits};
use towpath_engine::archive::{ArchiveError, DiskFile};

use super::git::{Git, cannot_run};
use super::packer::Packer;
use super::repository::{Mode, Mount, Objects, Repository, TreeEntry, Trust};
use super::{Scratch, archive_fault, submodule};

/// The longest target of a symbolic link that is read. No file system accepts a longer one.
const LONGEST_LINK: u64 = 4096;

/// Writes the zip of `revision` and returns its path. `git` is at the top of the repository, `folder` is the part of it
/// that forms the source, and `file` is the pipeline file's path within the source.
pub fn write_zip(
    git: Git,
    revision: &str,
    folder: &str,
    file: &str,
    trust: Trust,
    scratch: &Scratch,
) -> Result<PathBuf, Fault> {
    let (revision, checkout) = (git.require(revision)?, git.folder.join(folder));
    let folder = if folder.is_empty() { String::new() } else { format!("{folder}/") };
    // A missing or broken pipeline file is ignored here, because the engine reads it again from the zip and reports the
    // problem.
    let name = format!("{revision}:{folder}{file}");
    let content = Objects::open(&git).and_then(|mut objects| objects.read_start(&name, limits::FILE_BYTES as u64));
    let exclusions = Exclusions::read(file, &content.unwrap_or_default());
    let mut packer = Packer::new(scratch, &exclusions)?;
    add(&mut packer, git, &revision, Mount { folder, in_source: String::new() }, Some(checkout), trust)?;
    packer.finish()
}

/// Adds the mounted folder of one repository at `revision` to the zip.
fn add(
    packer: &mut Packer,
    git: Git,
    revision: &str,
    mount: Mount,
    checkout: Option<PathBuf>,
    trust: Trust,
) -> Result<(), Fault> {
    let entries = list(&git, revision, &mount.folder)?;
    let mut repository = Repository::open(git, mount, Some(revision.to_owned()), checkout)?;
    repository.trust = trust;
    entries.iter().try_for_each(|stored| repository.load_attributes(stored))?;
    for stored in &entries {
        if let Some(name) = repository.mount.name(&stored.path).filter(|name| packer.takes(name)) {
            repository.add(packer, &name, stored)?;
        }
    }
    Ok(())
}

/// Lists the entries in `folder`, and the `.gitattributes` files in the folders above it.
fn list(git: &Git, revision: &str, folder: &str) -> Result<Vec<TreeEntry>, Fault> {
    let starts = [0].into_iter().chain(folder.match_indices('/').map(|(at, _)| at + 1));
    let above: Vec<_> = starts.map(|end| format!("{}.gitattributes", &folder[..end])).collect();
    let mut args = vec!["ls-tree", "-r", "-z", "--full-tree", revision];
    if !folder.is_empty() {
        args.extend(["--", folder].into_iter().chain(above.iter().map(String::as_str)));
    }
    let (mut entries, mut name_bytes) = (Vec::new(), 0);
    git.each_record(&args, |record| {
        let record = file_name::from_bytes(record);
        let (about, path) = record.split_once('\t').unwrap_or_default();
        // A small commit can list one folder a billion times, so the limits are checked during the listing.
        name_bytes += path.len() as u64;
        if entries.len() as u64 >= limits::ARTIFACT_ENTRIES {
            return Err(archive_fault(ArchiveError::TooManyEntries { name: path.to_owned() }));
        } else if name_bytes > limits::ARTIFACT_NAME_BYTES {
            return Err(archive_fault(ArchiveError::TooManyNameBytes));
        }
        let mut about = about.split(' ');
        let (mode, id) = (about.next().unwrap_or_default(), about.next_back().unwrap_or_default());
        entries.push(TreeEntry { path: path.to_owned(), mode: Mode::parse(mode), id: id.to_owned() });
        Ok(())
    })?;
    Ok(entries)
}

impl Repository {
    /// Adds an entry to the zip with the content that a fresh checkout would give it.
    pub fn add(&mut self, packer: &mut Packer, name: &str, stored: &TreeEntry) -> Result<(), Fault> {
        let mode = match stored.mode {
            Mode::Submodule => return add_submodule(packer, self, name, stored),
            Mode::Link => {
                let target = self.objects.read_start(&stored.id, LONGEST_LINK).map_err(cannot_run)?;
                return packer.writer.link(name, &file_name::from_bytes(&target)).map_err(archive_fault);
            }
            Mode::File(mode) => mode,
        };
        let conversion = self.attributes.conversion(&stored.path);
        let from_disk = |path| DiskFile { name: name.to_owned(), path, mode: Some(mode) };
        if conversion.needs_git() {
            let path = self.convert_with_git(packer, name, stored)?;
            packer.tracked.push(from_disk(path));
            return Ok(());
        }
        let mut content = self.objects.read(&stored.id).map_err(cannot_run)?;
        let size = content.limit();
        if !conversion.edits_text() && !conversion.may_be_a_pointer(size) {
            return packer.writer.file(name, mode, size, content).map_err(archive_fault);
        }
        let mut bytes = Vec::new();
        content.read_to_end(&mut bytes).map_err(cannot_run)?;
        let Some(pointer) = conversion.pointer(&bytes) else {
            return packer.writer.bytes(name, mode, &conversion.apply(&stored.id, bytes)).map_err(archive_fault);
        };
        let path = self.lfs_content(packer.scratch, name, &stored.path, &pointer)?;
        packer.tracked.push(from_disk(path));
        Ok(())
    }
}

/// Adds the files of the submodule `stored`, at the commit that its parent records.
fn add_submodule(packer: &mut Packer, parent: &Repository, name: &str, stored: &TreeEntry) -> Result<(), Fault> {
    packer.writer.folder(name, 0o755).map_err(archive_fault)?;
    if submodule::is_never_cloned(parent, &stored.path) {
        return Ok(());
    }
    let trust = submodule::trust(packer, parent, stored).ok_or_else(|| {
        let what = format!("a pull request cannot add the submodule {}, or change its URL", file_name::quote(name));
        incomplete(&what, "commit that to the served branch first")
    })?;
    let (git, checkout) = submodule::find(packer, parent, stored, matches!(trust, Trust::Any)).map_err(|why| {
        let (name, id) = (file_name::quote(name), stored.id.get(..12).unwrap_or_default());
        let what = format!("the commit {id} of the submodule {name} is not on this machine, and {why}");
        incomplete(&what, "get it with `git submodule update --init --recursive`")
    })?;
    add(packer, git, &stored.id, Mount { folder: String::new(), in_source: format!("{name}/") }, checkout, trust)
}
