//! Reads a repository by running the `git` program.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use towpath_core::registration::Commit;
use towpath_core::state::ErrorReason;
use towpath_core::task::Fault;
use towpath_core::text::{one_line, shorten};

/// Runs git commands in one folder. Every method blocks.
#[derive(Clone)]
pub struct Git {
    pub(super) folder: PathBuf,
    /// Whether the folder is a git directory rather than a working tree.
    is_bare: bool,
}

impl Git {
    pub fn at(folder: impl Into<PathBuf>) -> Git {
        Git { folder: folder.into(), is_bare: false }
    }

    pub(super) fn bare(folder: PathBuf) -> Git {
        Git { folder, is_bare: true }
    }

    pub(super) fn setting(&self, key: &str) -> Option<String> {
        self.line(&["config", "--get", key]).ok().filter(|value| !value.is_empty())
    }

    /// Returns the git directory of this working tree, and the common one that all the repository's working trees
    /// share.
    pub(super) fn git_folders(&self) -> Result<[PathBuf; 2], Fault> {
        let printed = self.output(&["rev-parse", "--git-dir", "--git-common-dir"])?;
        let mut lines = printed.split(|byte| *byte == b'\n');
        Ok([(); 2].map(|()| self.folder.join(OsStr::from_bytes(lines.next().unwrap_or_default()))))
    }

    pub fn user_email(&self) -> Option<String> {
        self.setting("user.email")
    }

    /// Returns the top folder of the working tree, and this folder's path within it.
    pub fn top_and_prefix(&self) -> Result<(String, String), Fault> {
        let folder = self.line(&["rev-parse", "--show-prefix"])?;
        Ok((self.line(&["rev-parse", "--show-toplevel"])?, folder.trim_end_matches('/').to_owned()))
    }

    /// Returns the branch that is checked out, or `None` if there is none.
    pub fn current_branch(&self) -> Option<String> {
        self.line(&["symbolic-ref", "-q", "HEAD"]).ok()?.strip_prefix("refs/heads/").map(str::to_owned)
    }

    pub fn head_of(&self, branch: &str) -> Result<Option<String>, Fault> {
        self.resolve(&format!("refs/heads/{branch}"))
    }

    /// Returns the full id of the commit that `name` refers to, if there is one.
    pub(super) fn resolve(&self, name: &str) -> Result<Option<String>, Fault> {
        let args = ["rev-parse", "--quiet", "--verify", "--end-of-options", &format!("{name}^{{commit}}")];
        let output = self.command(&args).output().map_err(cannot_run)?;
        match output.status.code() {
            // Git also accepts `^NAME` and prints it with its `^`, so the output must be checked.
            Some(0) => Ok(Some(text_line(&output.stdout)).filter(|id| id.bytes().all(|b| b.is_ascii_hexdigit()))),
            Some(1) => Ok(None),
            _ => Err(git_failed(&self.folder, &output.stderr)),
        }
    }

    pub(super) fn require(&self, name: &str) -> Result<String, Fault> {
        let missing = || format!("{} has no commit {name}", self.folder.display());
        self.resolve(name)?.ok_or_else(|| Fault::error(ErrorReason::MissingResource, missing()))
    }

    pub(super) fn commit(&self, name: &str) -> Result<Commit, Fault> {
        let commit = self.log(&self.require(name)?, 1)?.pop();
        commit.ok_or_else(|| git_failed(&self.folder, b"it printed no commit"))
    }

    pub(super) fn log(&self, range: &str, limit: usize) -> Result<Vec<Commit>, Fault> {
        let count = format!("--max-count={}", limit.min(i32::MAX as usize));
        let format = "--format=%H%x00%ae%x00%s%x00%at%x00%ct%x00%B";
        let output =
            self.output(&["log", "-z", "--no-show-signature", "--encoding=UTF-8", format, &count, range, "--"])?;
        let text = String::from_utf8_lossy(&output);
        let fields: Vec<&str> = text.split('\0').collect();
        let commits = fields.as_chunks().0.iter().map(|&[revision, author, subject, authored, committed, message]| {
            let times = [authored, committed].map(|seconds| seconds.parse().ok());
            Commit { subject: subject.to_owned(), ..Commit::of_git(revision, message, author, times) }
        });
        Ok(commits.collect())
    }

    pub(super) fn line(&self, args: &[&str]) -> Result<String, Fault> {
        Ok(text_line(&self.output(args)?))
    }

    pub(super) fn output(&self, args: &[&str]) -> Result<Vec<u8>, Fault> {
        let output = self.command(args).output().map_err(cannot_run)?;
        if output.status.success() { Ok(output.stdout) } else { Err(git_failed(&self.folder, &output.stderr)) }
    }

    /// Passes each NUL-terminated record to `take` as git prints it, and kills git at the first fault.
    pub(super) fn each_record(
        &self,
        args: &[&str],
        mut take: impl FnMut(&[u8]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let mut child = self.command(args).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().map_err(cannot_run)?;
        let mut records = child.stdout.take().into_iter().flat_map(|stdout| BufReader::new(stdout).split(0));
        let taken = records.try_for_each(|record| take(&record.map_err(cannot_run)?));
        if taken.is_err() {
            child.kill().ok();
        }
        let output = child.wait_with_output().map_err(cannot_run)?;
        taken?;
        if output.status.success() { Ok(()) } else { Err(git_failed(&self.folder, &output.stderr)) }
    }

    pub(super) fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new("git");
        command.args(["--no-optional-locks", "--literal-pathspecs", "-C"]).arg(&self.folder);
        // A submodule's git directory names a working tree that may no longer exist, and git would then refuse to
        // start.
        command.args(["--git-dir=.", "--work-tree=."].iter().filter(|_| self.is_bare)).args(args);
        // Prompts are disabled. Outside the terminal's process group, a prompt for a password or a host key would block
        // git forever.
        command.envs([("GIT_TERMINAL_PROMPT", "0"), ("SSH_ASKPASS", "false"), ("SSH_ASKPASS_REQUIRE", "force")]);
        // These variables are set when a git hook calls towpath, and may be relative to another folder.
        for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
            command.env_remove(name);
        }
        // Git runs in its own process group, so that Ctrl-C in the terminal is not reported as a fault of the source.
        command.stdin(Stdio::null()).process_group(0);
        command
    }
}

fn text_line(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\n').to_owned()
}

/// Returns the line of `stderr` in which git, or a program that it ran, says what went wrong.
pub(super) fn error_line(stderr: &[u8]) -> String {
    let text = String::from_utf8_lossy(stderr);
    let is_error = |line: &&str| ["fatal", "error", "Error"].iter().any(|word| line.starts_with(word));
    shorten(&one_line(text.lines().find(is_error).or(text.lines().next()).unwrap_or("git gave no reason")), 300)
}

pub(super) fn cannot_run(error: std::io::Error) -> Fault {
    Fault::needs_repair(format!("cannot run git: {error}"))
}

fn git_failed(folder: &Path, stderr: &[u8]) -> Fault {
    Fault::needs_repair(format!("git failed in {}: {}", folder.display(), text_line(stderr)))
}
