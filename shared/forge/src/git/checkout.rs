//! Builds the zip of a commit with its submodules and its files in Git LFS, as `git clone --recurse-submodules` would
//! check it out.

use std::fs::File;

use gix_hash::ObjectId;
use towpath_core::checkout::Exclusions;
use towpath_core::state::ErrorReason;
use towpath_core::task::{Fault, FaultKind};
use towpath_core::{file_name, limits};
use towpath_engine::archive::{ArchiveError, Writer};
use towpath_engine::blocking;
use url::Url;

use super::fetch::Content;
use super::lfs::{BATCH, Endpoint};
use super::pack::Objects;
use super::reviewed::Reviewed;
use super::scope::is_same_repository;
use super::transport::failed;
use super::tree::{Elsewhere, LargeFiles, Output};
use super::{Remote, Scope, address, no_revision};
use crate::archive::{Fetched, Missing, archive_fault};
use crate::http::{disk_fault, scratch_file};

const MAX_SUBMODULES: usize = 200;
const MAX_NESTING: usize = 10;

struct Submodule {
    /// Its path in the source.
    name: String,
    url: Url,
    commit: ObjectId,
    reviewed: Reviewed,
    /// The number of repositories above it.
    nesting: usize,
}

struct Checkout {
    output: Output,
    waiting: Vec<Submodule>,
    submodules: usize,
    lfs_bytes: u64,
}

impl Remote {
    /// Zips a commit. What the file `pipeline_file` excludes is not fetched.
    pub async fn zip(&self, revision: &str, pipeline_file: &str) -> Result<Fetched, Fault> {
        let commit = self.id(revision)?;
        let objects =
            self.fetch(&[commit], 1, Content::Files).await?.ok_or_else(|| no_revision(revision, &self.name))?;
        let exclusions = Exclusions::read(pipeline_file, &objects.settings_file(commit, pipeline_file)?);
        let zip = scratch_file()?;
        let writer = Writer::create(&zip).map_err(archive_fault)?;
        let output = Output { writer, exclusions, missing: Vec::new(), entries: 0 };
        let mut checkout = Checkout { output, waiting: Vec::new(), submodules: 0, lfs_bytes: 0 };
        checkout = checkout.add(self, objects, commit, Reviewed::BranchHead, String::new(), 0).await?;
        while let Some(Submodule { name, url, commit, reviewed, nesting }) = checkout.waiting.pop() {
            let remote = Remote::new(url.to_string(), url, &self.branch, self.scope.clone());
            let why = match remote.fetch(&[commit], 1, Content::Files).await {
                Ok(Some(objects)) => {
                    checkout = checkout.add(&remote, objects, commit, reviewed, format!("{name}/"), nesting).await?;
                    continue;
                }
                Ok(None) => format!("{} has no commit {commit}", remote.name),
                Err(fault) => lasting(&self.scope, &remote.url, fault, &name)?,
            };
            checkout.lacks_submodule(name, &why);
        }
        let Output { writer, missing, .. } = checkout.output;
        blocking(move || writer.finish().map_err(archive_fault)).await?;
        Ok(Fetched { zip, missing })
    }
}

impl Checkout {
    /// Adds one repository's files, and notes its submodules.
    async fn add(
        mut self,
        remote: &Remote,
        objects: Objects,
        commit: ObjectId,
        reviewed: Reviewed,
        mount: String,
        nesting: usize,
    ) -> Result<Checkout, Fault> {
        let pinned = remote.allow_reviewed(reviewed, &objects, commit).await?;
        let (mut output, folder) = (self.output, mount.clone());
        let elsewhere;
        (elsewhere, self.output) =
            blocking(move || objects.write(commit, &folder, &mut output).map(|found| (found, output))).await?;
        let Elsewhere { submodules, large_files, gitmodules, lfsconfig } = elsewhere;
        let home = remote.scope.home.as_ref().map(|home| &home.url);
        for (path, commit) in submodules {
            let (name, nesting) = (format!("{mount}{path}"), nesting + 1);
            self.submodules += 1;
            if self.submodules > MAX_SUBMODULES || nesting > MAX_NESTING {
                let limit = format!("{MAX_SUBMODULES} submodules, nested {MAX_NESTING} deep");
                return Err(failed(format!("{} takes the source past the limit of {limit}", file_name::quote(&name))));
            }
            // A clone leaves both kinds as empty folders.
            let is_unnamed = gitmodules.of_submodule(&path, "path").is_none();
            if is_unnamed || gitmodules.of_submodule(&path, "update") == Some("none") {
                continue;
            }
            let url = gitmodules.of_submodule(&path, "url").ok_or(".gitmodules gives no `url` for it");
            match url.and_then(|url| address::resolve(url, &remote.url, home)) {
                Ok(url) => {
                    let same = pinned.iter().filter(|(named, _)| is_same_repository(named, &url));
                    let same = same.max_by_key(|(_, id)| *id == commit);
                    let reviewed = same.map_or(Reviewed::Nothing, |(_, id)| Reviewed::Pinned(*id));
                    self.waiting.push(Submodule { name, url, commit, reviewed, nesting });
                }
                Err(why) => self.lacks_submodule(name, why),
            }
        }
        if large_files.is_empty() {
            return Ok(self);
        }
        match Endpoint::of(remote, &lfsconfig).await? {
            Ok(endpoint) => self.add_large_files(&endpoint, large_files).await,
            Err(why) => {
                large_files.into_values().for_each(|files| self.output.lacks_content(files, why));
                Ok(self)
            }
        }
    }

    async fn add_large_files(mut self, endpoint: &Endpoint, large_files: LargeFiles) -> Result<Checkout, Fault> {
        // The pointers give the sizes, so a source that is too large is refused before any download.
        for ((_, size), files) in &large_files {
            self.lfs_bytes = self.lfs_bytes.saturating_add(size.saturating_mul(files.len() as u64));
            if self.lfs_bytes > limits::ARTIFACT_BYTES {
                return Err(archive_fault(ArchiveError::TooManyBytes { name: files[0].0.clone() }));
            }
        }
        let mut left = large_files.into_iter().peekable();
        while left.peek().is_some() {
            let (objects, files): (Vec<_>, Vec<_>) = left.by_ref().take(BATCH).unzip();
            let contents = match endpoint.download(&objects).await {
                Ok(contents) => contents,
                Err(fault) => {
                    let why = lasting(&endpoint.scope, &endpoint.repository, fault, &files[0][0].0)?;
                    let all = files.into_iter().chain(left.map(|(_, files)| files));
                    all.for_each(|files| self.output.lacks_content(files, &why));
                    break;
                }
            };
            let mut output = self.output;
            self.output = blocking(move || {
                for ((content, files), (_, size)) in contents.into_iter().zip(files).zip(objects) {
                    match content {
                        Ok(path) => files.iter().try_for_each(|(name, mode)| {
                            let content = File::open(&path).map_err(disk_fault)?;
                            output.writer.file(name, *mode, size, content).map_err(archive_fault)
                        })?,
                        Err(why) => output.lacks_content(files, &why),
                    }
                }
                Ok(output)
            })
            .await?;
        }
        Ok(self)
    }

    fn lacks_submodule(&mut self, name: String, why: &str) {
        self.output.missing.push(Missing { name, what: format!("a submodule: {why}") });
    }
}

impl Output {
    fn lacks_content(&mut self, files: Vec<(String, u32)>, why: &str) {
        self.missing.extend(files.into_iter().map(|(name, _)| Missing { name, what: format!("in Git LFS: {why}") }));
    }
}

/// Returns why `name` cannot be had from `repository`, if only another commit can mend that. Any other fault is passed
/// on, so that the commit is fetched again once the host is back or the registration allows it.
fn lasting(scope: &Scope, repository: &Url, fault: Fault, name: &str) -> Result<String, Fault> {
    // A stranger's commit must not be able to mark the whole source as needing a person.
    let can_be_allowed = scope.home_at(repository).is_some() && !scope.is_untrusted;
    match fault.kind {
        FaultKind::Failed(_) | FaultKind::Error(ErrorReason::MissingResource) => Ok(fault.message),
        FaultKind::Error(ErrorReason::AccessDenied) if !can_be_allowed => Ok(fault.message),
        _ => Err(Fault { message: format!("cannot fetch {}: {}", file_name::quote(name), fault.message), ..fault }),
    }
}
