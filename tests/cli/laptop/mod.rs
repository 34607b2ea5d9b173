//! End-to-end tests of the `towpath` binary on local state.

mod approval_pages;
mod approvals;
mod baking;
mod blocked;
mod branches;
mod browser;
mod checkouts;
mod doctor;
mod examples;
mod following;
mod hints;
mod incidents;
mod interruptions;
mod lanes;
mod pages;
mod rehearsals;
mod releases;
mod renaming;
mod retention;
mod rolled_back;
mod run_filters;
mod running;
pub mod serving;
mod skips;
mod sources;
mod state;
mod terminal;
mod triggers;
mod workspaces;

use std::process::Command;

use towpath_tests::support::{Project, wait_for};

/// Returns a pipeline file named `demo`. In its commands, `AWAIT name` waits for [`Project::signal`], or until the
/// test's folder is deleted.
fn pipeline(body: &str) -> String {
    let wait = r#"await() { while [ -d "$SCRATCH" ] && [ ! -e "$SCRATCH/$1" ]; do sleep 0.05; done; }; await"#;
    format!("version: 1\nname: demo\n{}", body.replace("AWAIT", wait))
}

fn project(body: &str) -> Project {
    Project::with(&pipeline(body))
}

/// Waits for the first line that a step writes to `$SCRATCH/NAME`.
fn first_mark(project: &Project, name: &str) -> String {
    wait_for(name, || project.marks(name).into_iter().next())
}

/// Returns whether the process runs. A zombie counts as dead, because a container may have no process that reaps it.
pub fn is_alive(pid: &str) -> bool {
    let state = match std::fs::read_to_string(format!("/proc/{pid}/stat")) {
        Ok(stat) => stat.rsplit(") ").next().unwrap().to_owned(),
        Err(_) if cfg!(target_os = "linux") => return false,
        Err(_) => {
            String::from_utf8(Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap().stdout).unwrap()
        }
    };
    state.trim_start().starts_with(|state| state != 'Z')
}

/// A pipeline that builds, waits for approval, and then writes the run's number to `$SCRATCH/deployed`.
const GATED: &str = r#"
environments: {a: {}, b: {}}
stages:
  build:
    steps:
      - run: echo built
  prod:
    each: [a, b]
    steps:
      - name: gate
        approval: {}
      - name: deploy
        run: echo "$TOWPATH_RUN $TOWPATH_ENVIRONMENT" >> "$SCRATCH/deployed"
"#;

fn wait_for_approval_requests(project: &Project, run: u64) {
    for step in ["prod.a.gate", "prod.b.gate"] {
        project.wait_for_status(run, step, |status| towpath_tests::support::step(status, step)["approvable"] == true);
    }
}
