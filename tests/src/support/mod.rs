//! Runs the built `towpath` binary in a folder of its own, as a user would.

mod browser;
pub mod gitea;
mod process;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use tempfile::TempDir;

pub use self::browser::Browser;
pub use self::gitea::Gitea;
pub use self::process::{Finished, Running};
use crate::repository_root;

/// The longest wait for a condition. Only a test that is going to fail waits this long.
const TIMEOUT: Duration = Duration::from_secs(120);

pub fn binary() -> PathBuf {
    let test = std::env::current_exe().unwrap();
    let binary = test.ancestors().skip(2).take(4).map(|folder| folder.join("towpath")).find(|path| path.is_file());
    binary.expect("the towpath binary is not built; run `cargo build -p towpath` first, or `cargo test --workspace`")
}

/// Polls until the closure returns a value, and panics on a timeout.
#[track_caller]
pub fn wait_for<T>(what: &str, probe: impl FnMut() -> Option<T>) -> T {
    try_wait_for(probe).unwrap_or_else(|| panic!("gave up waiting for {what}"))
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}

fn try_wait_for<T>(mut probe: impl FnMut() -> Option<T>) -> Option<T> {
    let deadline = Instant::now() + TIMEOUT;
    while Instant::now() < deadline {
        if let Some(found) = probe() {
            return Some(found);
        }
        std::thread::sleep(Duration::from_millis(25));
    }
    None
}

/// A source folder, and beside it the folder `$SCRATCH`, where steps can leave files for the test to read.
pub struct Project {
    folder: TempDir,
    /// The `towpath` binary to run instead of this build's.
    pub other_build: Option<PathBuf>,
}

impl Project {
    pub fn empty() -> Project {
        let project = Project { folder: tempfile::tempdir().unwrap(), other_build: None };
        fs::create_dir(project.root()).unwrap();
        fs::create_dir(project.scratch("")).unwrap();
        project
    }

    /// Creates a project with this text as its `towpath.yml`.
    pub fn with(pipeline: &str) -> Project {
        let project = Project::empty();
        project.write("towpath.yml", pipeline);
        project
    }

    /// Creates a copy of `examples/NAME`.
    pub fn example(name: &str) -> Project {
        let project = Project::empty();
        let example = repository_root().join("examples").join(name);
        for entry in fs::read_dir(example).unwrap().map(Result::unwrap).filter(|e| e.file_name() != ".towpath") {
            assert!(Command::new("cp").arg("-Rp").arg(entry.path()).arg(project.root()).status().unwrap().success());
        }
        project
    }

    /// Returns the folder that holds both the project's root and `$SCRATCH`.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    pub fn root(&self) -> PathBuf {
        self.folder.path().join("project")
    }

    pub fn path(&self, path: &str) -> PathBuf {
        self.root().join(path)
    }

    pub fn scratch(&self, path: &str) -> PathBuf {
        self.folder.path().join("scratch").join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn write_script(&self, path: &str, content: &str) {
        self.write(path, content);
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(0o755)).unwrap();
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    /// Creates `$SCRATCH/NAME`, for a step that waits for that file.
    pub fn signal(&self, name: &str) {
        fs::write(self.scratch(name), "").unwrap();
    }

    /// Returns the lines of `$SCRATCH/NAME`, or none if there is no such file.
    pub fn marks(&self, name: &str) -> Vec<String> {
        fs::read_to_string(self.scratch(name)).unwrap_or_default().lines().map(str::to_owned).collect()
    }

    /// Returns a command that runs in the project's root, isolated from the towpath, git and AWS settings of the
    /// caller.
    pub fn program(&self, program: impl AsRef<std::ffi::OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.root()).stdin(Stdio::null());
        for (name, _) in std::env::vars_os() {
            if ["TOWPATH_", "GIT_", "AWS_", "CLICOLOR"].iter().any(|prefix| name.to_string_lossy().starts_with(prefix))
            {
                command.env_remove(name);
            }
        }
        command.env("SCRATCH", self.scratch("")).env("USER", "tester");
        command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
        command.env("GIT_CEILING_DIRECTORIES", self.folder.path());
        command.env("AWS_EC2_METADATA_DISABLED", "true").env("AWS_ENDPOINT_URL", "http://127.0.0.1:9");
        command.env("AWS_ACCESS_KEY_ID", "test").env("AWS_SECRET_ACCESS_KEY", "test");
        command
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = self.program(self.other_build.clone().unwrap_or_else(binary));
        command.args(args);
        command
    }

    /// Runs `towpath` to its end.
    #[track_caller]
    pub fn towpath(&self, args: &[&str]) -> Finished {
        self.spawn(args).finish()
    }

    pub fn spawn(&self, args: &[&str]) -> Running {
        Running::start(self.command(args))
    }

    #[track_caller]
    pub fn git(&self, args: &[&str]) -> String {
        let output = self.program("git").args(args).output().unwrap();
        assert!(output.status.success(), "git {args:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    /// Commits everything on `main` as dev@example.com, creating the repository if needed, and returns the revision.
    pub fn commit(&self, subject: &str) -> String {
        if !self.path(".git").exists() {
            self.git(&["init", "-q", "-b", "main"]);
            self.git(&["config", "user.email", "dev@example.com"]);
            self.git(&["config", "user.name", "dev"]);
        }
        self.git(&["add", "-A"]);
        self.git(&["commit", "-q", "--allow-empty", "-m", subject]);
        self.git(&["rev-parse", "HEAD"])
    }

    /// Returns the output of `status RUN --json`, or null while there is no such run.
    pub fn status(&self, run: u64) -> Value {
        serde_json::from_str(&self.towpath(&["status", &run.to_string(), "--json"]).stdout).unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_status(&self, run: u64, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let found = try_wait_for(|| Some(self.status(run)).filter(&holds));
        found.unwrap_or_else(|| panic!("gave up waiting for {what} in run {run}: {:#}", self.status(run)))
    }

    #[track_caller]
    pub fn wait_for_run(&self, run: u64, state: &str) -> Value {
        self.wait_for_status(run, state, |status| status["state"] == state)
    }

    /// Waits until the step is in `state`, which is written as [`state_of`] returns it.
    #[track_caller]
    pub fn wait_for_step(&self, run: u64, id: &str, state: &str) -> Value {
        self.wait_for_status(run, &format!("{id} to be {state}"), |status| state_of(status, id) == state)
    }
}

/// Returns a step of a JSON status, or null if there is no such step.
pub fn step<'a>(status: &'a Value, id: &str) -> &'a Value {
    status["steps"].as_array().into_iter().flatten().find(|step| step["id"] == id).unwrap_or(&Value::Null)
}

/// Returns a step's state and reason as text, such as `running` or `waiting: Approval`.
pub fn state_of(status: &Value, id: &str) -> String {
    let step = step(status, id);
    [&step["state"], &step["reason"]].iter().filter_map(|part| part.as_str()).collect::<Vec<_>>().join(": ")
}
