//! Reads the objects and attributes of one repository, to check its files out into a source zip.
//!
//! `git archive` is not used, because it drops and rewrites files according to `export-ignore` and `export-subst`, and
//! leaves out submodules.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, ChildStdout, Stdio};

use towpath_core::checkout::{Attributes, incomplete};
use towpath_core::file_name;
use towpath_core::state::FailReason;
use towpath_core::task::Fault;
use towpath_engine::archive::path_of;

use super::git::{Git, cannot_run, error_line};
use super::packer::Packer;
use crate::disk_fault;

/// The most that is read of a `.gitattributes` file. Git ignores larger files too.
const ATTRIBUTE_FILE_BYTES: u64 = 100 << 20;

/// An entry of a commit's tree or of the index.
pub(super) struct TreeEntry {
    /// The path from the top of the entry's repository.
    pub path: String,
    pub mode: Mode,
    pub id: String,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mode {
    /// A regular file, with the permissions that it gets in the zip regardless of the user's umask.
    File(u32),
    Link,
    Submodule,
}

impl Mode {
    pub fn parse(octal: &str) -> Mode {
        match octal {
            "120000" => Mode::Link,
            "160000" => Mode::Submodule,
            "100755" => Mode::File(0o755),
            _ => Mode::File(0o644),
        }
    }
}

/// Maps a folder of a repository to a folder of the source. Each path is either empty or ends in a slash.
#[derive(Clone, Default)]
pub(super) struct Mount {
    pub folder: String,
    pub in_source: String,
}

impl Mount {
    /// Returns the name in the source of a path in the repository, or `None` if the path is outside the mounted folder.
    pub fn name(&self, path: &str) -> Option<String> {
        Some(format!("{}{}", self.in_source, path.strip_prefix(&self.folder)?))
    }
}

/// Which submodules a commit may have. They are read from this disk, or fetched with the user's own credentials.
pub(super) enum Trust {
    Any,
    /// The commit is part of a pull request, so it may have only those that this commit of the served branch names.
    NamedBy(Option<(Git, String)>),
}

pub(super) struct Repository {
    pub git: Git,
    pub mount: Mount,
    /// The commit that is being read, or `None` for the index.
    pub revision: Option<String>,
    /// Where the mount's folder is checked out, if it is.
    pub checkout: Option<PathBuf>,
    pub attributes: Attributes,
    /// The git directory of the working tree, and the common one that all the repository's working trees share.
    pub git_folders: [PathBuf; 2],
    pub objects: Objects,
    pub trust: Trust,
}

impl Repository {
    pub fn open(git: Git, mount: Mount, revision: Option<String>, checkout: Option<PathBuf>) -> Result<Self, Fault> {
        let (objects, git_folders) = (Objects::open(&git).map_err(cannot_run)?, git.git_folders()?);
        Ok(Repository {
            git,
            mount,
            revision,
            checkout,
            attributes: Attributes::default(),
            git_folders,
            objects,
            trust: Trust::Any,
        })
    }

    /// Returns where a path of the repository is in the working tree, if there is a checkout.
    pub fn on_disk(&self, path: &str) -> Option<PathBuf> {
        Some(self.checkout.as_ref()?.join(path_of(path.strip_prefix(&self.mount.folder)?)))
    }

    /// Loads the entry's rules if it is a `.gitattributes` file. Call this for all entries before adding any.
    pub fn load_attributes(&mut self, stored: &TreeEntry) -> Result<(), Fault> {
        let (Some(folder), Mode::File(_)) = (Attributes::folder_of(&stored.path), stored.mode) else { return Ok(()) };
        let content = self.objects.read_start(&stored.id, ATTRIBUTE_FILE_BYTES).map_err(cannot_run)?;
        self.attributes.add(folder, &content).map_err(|why| {
            let message = format!("the patterns of {} cannot be used: {why}", file_name::quote(&stored.path));
            Fault::failed(FailReason::CommandFailed, message)
        })
    }

    /// Has git apply the entry's filter and encoding, and returns the resulting file. The filter is made mandatory,
    /// because git would otherwise ignore its failure and leave the file, for example, still encrypted.
    pub fn convert_with_git(&mut self, packer: &Packer, name: &str, stored: &TreeEntry) -> Result<PathBuf, Fault> {
        let (name, conversion) = (file_name::quote(name), self.attributes.conversion(&stored.path));
        let mut command = self.git.command(&["-c", "core.autocrlf=false", "-c", "core.eol=lf"]);
        if let Some(filter) = &conversion.filter {
            let has = |key: &&str| self.git.setting(&format!("filter.{filter}.{key}")).is_some();
            if ["smudge", "process"].iter().any(has) {
                command.args(["-c", &format!("filter.{filter}.required=true")]);
            } else if conversion.is_useless_unfiltered(&self.objects.read_start(&stored.id, 64).map_err(cannot_run)?) {
                let what = format!("{name} needs the git filter {}, which is not set up", file_name::quote(filter));
                return Err(incomplete(&what, "set it up in this repository"));
            }
        }
        command.args(["cat-file", "--filters", "--path"]).arg(path_of(&stored.path)).arg(&stored.id);
        command.envs(self.revision.iter().map(|revision| ("GIT_ATTR_SOURCE", revision)));
        let path = packer.scratch.new_path();
        let output = command.stdout(File::create(&path).map_err(disk_fault(&path))?).output().map_err(cannot_run)?;
        let failure = || format!("git cannot check out {name} ({})", error_line(&output.stderr));
        if output.status.success() { Ok(path) } else { Err(incomplete(&failure(), "repair its filter")) }
    }
}

/// Reads a repository's objects through a single `git cat-file` process.
pub(super) struct Objects {
    child: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
}

impl Objects {
    pub fn open(git: &Git) -> io::Result<Objects> {
        let mut command = git.command(&["cat-file", "--batch", "--follow-symlinks"]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (requests, replies) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Objects { child, requests, replies: BufReader::new(replies) })
    }

    /// Returns a reader for a blob. The caller must read it to the end before requesting the next blob.
    pub fn read(&mut self, id: &str) -> io::Result<io::Take<&mut BufReader<ChildStdout>>> {
        self.requests.write_all(format!("{id}\n").as_bytes())?;
        let mut header = String::new();
        // The line feed that follows the previous object's content is skipped.
        while header.trim().is_empty() && self.replies.read_line(&mut header)? > 0 {}
        let size = header.trim_end().split_once(" blob ").and_then(|(_, size)| size.parse().ok());
        Ok(self.replies.by_ref().take(size.ok_or_else(|| io::Error::other(format!("the object {id} is missing")))?))
    }

    /// Returns the first `limit` bytes of a blob, which is named by its id or as `COMMIT:PATH`.
    pub fn read_start(&mut self, id: &str, limit: u64) -> io::Result<Vec<u8>> {
        let (mut content, mut start) = (self.read(id)?, Vec::new());
        content.by_ref().take(limit).read_to_end(&mut start)?;
        io::copy(&mut content, &mut io::sink()).map(|_| start)
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
