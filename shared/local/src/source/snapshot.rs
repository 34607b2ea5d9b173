//! Packs a folder as a source. The folder is either a repository's working tree or not in git at all.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::{fs, io};

use towpath_core::checkout::{Conversion, Exclusions, incomplete};
use towpath_core::file_name;
use towpath_core::registration::{Commit, DIRTY};
use towpath_core::source::{LocalGit, SourceSpec, facts};
use towpath_core::task::{Artifact, Fault, pipeline_prefix};
use towpath_engine::archive::{DiskFile, Selection, Sha256Writer, name_of, path_of};
use towpath_engine::blocking;
use towpath_engine::ports::Blobs;

use super::git::Git;
use super::packer::Packer;
use super::untracked::{Untracked, is_private};
use super::working_tree::WorkingTree;
use super::{Scratch, archive_fault, is_in_a_home};
use crate::{Home, disk_fault};

/// A folder's content, stored as a source.
pub struct Snapshot {
    pub commit: Commit,
    pub source: Artifact,
    /// The untracked files that were left out of the snapshot.
    pub left_out: Vec<String>,
}

/// Stores the files under `root` that git tracks, and the untracked files that git does not ignore and `untracked`
/// selects.
pub async fn snapshot(
    root: &Path,
    home: &Home,
    pipeline: &str,
    exclusions: Exclusions,
    untracked: Untracked,
    blobs: &dyn Blobs,
) -> Result<Snapshot, Fault> {
    let (root, home) = (root.to_owned(), home.clone());
    let (_scratch, (zip, digest, commit, left_out)) = blocking(move || {
        let scratch = Scratch::open(&home)?;
        let packed = pack(&root, home.path(), Packer::new(&scratch, &exclusions)?, &untracked)?;
        Ok((scratch, packed))
    })
    .await?;
    let key = format!("{}{}{digest}.zip", pipeline_prefix(pipeline), Artifact::WORKING_TREE);
    // The zip is written even if an earlier run stored it, because retention judges it by its age until this run refers
    // to it.
    blobs.put_file(&key, &zip).await?;
    Ok(Snapshot { commit, source: Artifact { key }, left_out })
}

/// A zip's path and digest, the commit that describes it, and the untracked files that it leaves out.
type Packed = (PathBuf, String, Commit, Vec<String>);

fn pack(root: &Path, home: &Path, mut packer: Packer, untracked: &Untracked) -> Result<Packed, Fault> {
    let is_in_git = !listed_by_git(root)?.is_empty();
    let mut tree = WorkingTree { packer: &mut packer, home, is_changed: false };
    if is_in_git {
        tree.add(root, String::new(), true)?;
    } else {
        add_plain_folder(tree.packer, root, home)?;
    }
    let is_changed = tree.is_changed;
    let left_out = packer.untracked.extract_if(.., |file| !untracked.takes(&file.name)).map(|file| file.name).collect();
    let commit = if is_in_git { describe(&Git::at(root), is_changed || !packer.untracked.is_empty())? } else { None };
    let zip = packer.finish()?;
    let digest = Sha256Writer::of_file(&zip).map_err(disk_fault(&zip))?;
    let unversioned = Commit { revision: digest[..40].to_owned(), subject: "working tree".into(), ..Commit::default() };
    Ok((zip, digest, commit.unwrap_or(unversioned), left_out))
}

fn add_plain_folder(packer: &mut Packer, root: &Path, home: &Path) -> Result<(), Fault> {
    let conversion = Conversion::default();
    for path in walk(root, home)? {
        let name = name_of(path.strip_prefix(root).unwrap_or(&path));
        // A folder that contains the home is skipped, because it may exist only for the home's sake.
        if !packer.takes(&name) || home.starts_with(&path) {
            continue;
        }
        let is_small = path.symlink_metadata().is_ok_and(|it| it.is_file() && conversion.may_be_a_pointer(it.len()));
        if is_small && fs::read(&path).is_ok_and(|content| conversion.pointer(&content).is_some()) {
            let what = format!("{} is a Git LFS pointer, and this folder is not in git", file_name::quote(&name));
            return Err(incomplete(&what, "clone the repository"));
        }
        let files = if is_private(&name) && !path.is_dir() { &mut packer.untracked } else { &mut packer.tracked };
        files.push(DiskFile { name, path, mode: None });
    }
    Ok(())
}

/// Returns the commit that the working tree is based on, marked as dirty if `is_changed`. Returns `None` before the
/// first commit.
fn describe(git: &Git, is_changed: bool) -> Result<Option<Commit>, Fault> {
    let Some(head) = git.resolve("HEAD")? else { return Ok(None) };
    let mut commit = git.commit(&head)?;
    let ((repository, folder), branch) = (git.top_and_prefix()?, git.current_branch().unwrap_or_default());
    commit.facts.extend(facts::of_source(&SourceSpec::Git(LocalGit { repository, branch, folder })));
    if is_changed {
        commit.revision += DIRTY;
        // Messages and pages shorten the revision and so lose its suffix. The subject must therefore mention the
        // changes too.
        commit.subject = format!("uncommitted changes after: {}", commit.subject);
    }
    Ok(Some(commit))
}

/// The names that a snapshot would contain, found without reading or fetching any file.
#[derive(Default)]
pub struct Outline {
    /// The files and links that are on disk.
    pub files: BTreeSet<String>,
    /// The entries that the snapshot would contain but the disk lacks: files outside a sparse checkout, and submodules
    /// that are not checked out.
    pub absent: BTreeSet<String>,
}

impl Outline {
    pub fn of(root: &Path, home: &Home, exclusions: &Exclusions) -> Result<Outline, Fault> {
        let mut outline = Outline::default();
        outline.gather(root, root, home.path())?;
        let Outline { mut files, mut absent } = outline;
        // Git still lists the files of a folder that has since been replaced by a link, so those are removed.
        let is_behind_a_link = |name: &&String| name.match_indices('/').any(|(end, _)| files.contains(&name[..end]));
        let gone: BTreeSet<String> = files.iter().filter(is_behind_a_link).cloned().collect();
        let is_taken = |name: &String| !gone.contains(name) && !is_in_a_home(name) && !exclusions.excludes(name);
        files.retain(is_taken);
        absent.retain(is_taken);
        Ok(Outline { files, absent })
    }

    /// Fails if the files on disk exceed the limits of a source.
    pub fn check_limits(&self, root: &Path) -> Result<(), Fault> {
        let on_disk = |name: &String| DiskFile { name: name.clone(), path: root.join(path_of(name)), mode: None };
        Selection::of(&self.files.iter().map(on_disk).collect::<Vec<_>>()).map(drop).map_err(archive_fault)
    }

    fn gather(&mut self, root: &Path, folder: &Path, home: &Path) -> Result<(), Fault> {
        let name = |path: &Path| name_of(path.strip_prefix(root).unwrap_or(path));
        let listing = file_name::from_bytes(&listed_by_git(folder)?);
        if listing.is_empty() {
            let is_no_folder = |path: &&PathBuf| path.symlink_metadata().is_ok_and(|found| !found.is_dir());
            self.files.extend(walk(folder, home)?.iter().filter(is_no_folder).map(|path| name(path)));
        }
        for (tag, listed) in listing.split('\0').filter_map(|record| record.split_once(' ')) {
            let path = folder.join(path_of(listed));
            match path.symlink_metadata() {
                _ if path.starts_with(home) => {}
                // This folder is a submodule, or another repository nested in this one.
                Ok(found) if found.is_dir() && path.join(".git").exists() => self.gather(root, &path, home)?,
                Ok(found) if found.is_dir() => drop(self.absent.insert(name(&path))),
                Ok(_) => drop(self.files.insert(name(&path))),
                Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                    self.absent.extend((tag == "S").then(|| name(&path)));
                }
                Err(error) => return Err(disk_fault(&path)(error)),
            }
        }
        Ok(())
    }
}

/// Returns git's listing of the folder. It is empty if the folder is not in a repository, or is ignored by the
/// repository around it.
fn listed_by_git(folder: &Path) -> Result<Vec<u8>, Fault> {
    match Git::at(folder).output(&["ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard"]) {
        Err(fault) if folder.join(".git").exists() => Err(fault),
        listing => Ok(listing.unwrap_or_default()),
    }
}

/// Returns everything under `folder` that no `.gitignore` excludes, with each folder before its contents.
fn walk(folder: &Path, home: &Path) -> Result<BTreeSet<PathBuf>, Fault> {
    let home = home.to_owned();
    let mut walker = ignore::WalkBuilder::new(folder);
    walker.standard_filters(false).git_ignore(true).require_git(false);
    walker.filter_entry(move |entry| {
        entry.path() != home && entry.file_name() != ".git" && entry.file_name() != Home::DEFAULT_NAME
    });
    walker.build().skip(1).map(|entry| entry.map(ignore::DirEntry::into_path).map_err(disk_fault(folder))).collect()
}
