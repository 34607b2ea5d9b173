//! The working tree as a source.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use towpath_core::registration::Commit;
use towpath_core::task::{Artifact, Fault, pipeline_prefix};
use towpath_engine::archive::{Hashing, Selection};
use towpath_engine::blocking;
use towpath_engine::ports::Blobs;

use super::git::Git;
use super::{DIRTY, is_in_a_home, name_as_text, unfit};
use crate::{Home, disk_fault};

pub struct Snapshot {
    pub commit: Commit,
    pub source: Artifact,
}

/// Stores the files under `root` that git tracks or would track, as they are on disk.
pub async fn snapshot(root: &Path, home: &Home, pipeline: &str, blobs: &dyn Blobs) -> Result<Snapshot, Fault> {
    let zip = home.temporary_file()?;
    let (root, home, path) = (root.to_owned(), home.path().to_owned(), zip.to_path_buf());
    let (commit, digest) = blocking(move || pack(&root, &home, &path)).await?;
    let key = format!("{}sources/tree-{digest}.zip", pipeline_prefix(pipeline));
    // Also if an earlier run has stored it: retention goes by its age until this run names it.
    blobs.put_file(&key, &zip).await?;
    Ok(Snapshot { commit, source: Artifact { key } })
}

/// Refuses what [`snapshot`] would, without reading or storing a file.
pub fn examine(root: &Path, home: &Home) -> Result<(), Fault> {
    let mut files = BTreeSet::new();
    gather(root, home.path(), &mut files)?;
    select(root, &files).map(drop)
}

fn select<'a>(root: &Path, files: &'a BTreeSet<PathBuf>) -> Result<Selection<'a>, Fault> {
    let mut named = Vec::new();
    // Git still lists the files of a folder that has since become a link.
    for path in files.iter().filter(|path| !path.ancestors().skip(1).any(|folder| files.contains(folder))) {
        let name = name_as_text(path.strip_prefix(root).unwrap_or(path).as_os_str().as_bytes())?;
        if !is_in_a_home(name) {
            named.push((name, path.as_path()));
        }
    }
    Selection::of(named).map_err(unfit)
}

fn pack(root: &Path, home: &Path, zip: &Path) -> Result<(Commit, String), Fault> {
    let mut files = BTreeSet::new();
    let in_git = gather(root, home, &mut files)?;
    select(root, &files)?.write(zip).map_err(unfit)?;
    let digest = Hashing::of_file(zip).map_err(disk_fault(zip))?;
    let commit = if in_git { describe(&Git::at(root))? } else { None };
    let unversioned =
        || Commit { revision: digest[..40].to_owned(), subject: "working tree".into(), author: String::new() };
    Ok((commit.unwrap_or_else(unversioned), digest))
}

/// Says whether git knew the folder. One that a repository further up ignores is not part of it.
pub fn gather(folder: &Path, home: &Path, files: &mut BTreeSet<PathBuf>) -> Result<bool, Fault> {
    let listing = match Git::at(folder).output(&["ls-files", "-z", "--cached", "--others", "--exclude-standard"]) {
        Err(fault) if folder.join(".git").exists() => return Err(fault),
        listing => listing.unwrap_or_default(),
    };
    if listing.is_empty() {
        return walk(folder, home, files).map(|()| false);
    }
    for name in listing.split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        let path = folder.join(std::ffi::OsStr::from_bytes(name));
        match path.symlink_metadata() {
            _ if path.starts_with(home) => {}
            // A submodule, or a repository within this one.
            Ok(found) if found.is_dir() && path.join(".git").exists() => drop(gather(&path, home, files)?),
            Ok(found) if found.is_dir() => {}
            Ok(_) => drop(files.insert(path)),
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {}
            Err(error) => return Err(disk_fault(&path)(error)),
        }
    }
    Ok(true)
}

fn walk(folder: &Path, home: &Path, files: &mut BTreeSet<PathBuf>) -> Result<(), Fault> {
    let home = home.to_owned();
    let mut walker = ignore::WalkBuilder::new(folder);
    walker.standard_filters(false).git_ignore(true).require_git(false);
    walker.filter_entry(move |entry| {
        entry.path() != home && entry.file_name() != ".git" && entry.file_name() != Home::DEFAULT_NAME
    });
    for entry in walker.build() {
        let entry = entry.map_err(disk_fault(folder))?;
        if entry.file_type().is_some_and(|kind| !kind.is_dir()) {
            files.insert(entry.into_path());
        }
    }
    Ok(())
}

/// None before the first commit.
fn describe(git: &Git) -> Result<Option<Commit>, Fault> {
    let Some(head) = git.resolve("HEAD")? else { return Ok(None) };
    let mut commit = git.commit(&head)?;
    if !git.output(&["status", "--porcelain", "--untracked-files=normal", "--", "."])?.is_empty() {
        commit.revision += DIRTY;
        // Messages and pages shorten the revision, so the subject must say it too.
        commit.subject = format!("uncommitted changes after: {}", commit.subject);
    }
    Ok(Some(commit))
}
