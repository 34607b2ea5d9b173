//! Opens the local state, and chooses the step drivers that work on it.

use std::num::NonZeroUsize;
use std::sync::{Arc, OnceLock};

use towpath_core::hint::SCOPE;
use towpath_core::registration::Registration;
use towpath_core::source::{LocalGit, SourceSpec};
use towpath_engine::api::{Api, Caller};
use towpath_forge::sources::RemoteSources;
use towpath_local::source::Git;
use towpath_local::{Home, LocalRuntime};

use crate::error::CliError;
use crate::project::Project;
use crate::sources::LaptopOpener;
use crate::{Global, pipeline_file, state_choice};

const JOBS: NonZeroUsize = NonZeroUsize::new(64).unwrap();

/// The options of the verbs that drive runs on this machine.
#[derive(clap::Args)]
pub struct DriveArgs {
    /// Run at most this many commands at once
    #[arg(short, long, value_name = "N", default_value_t = JOBS)]
    pub jobs: NonZeroUsize,

    /// Drive the AWS services with your own credentials
    #[arg(long)]
    pub aws: bool,
}

impl Default for DriveArgs {
    fn default() -> DriveArgs {
        DriveArgs { jobs: JOBS, aws: false }
    }
}

pub async fn open(project: &Project, home: Home, driving: &DriveArgs) -> Result<Arc<LocalRuntime>, CliError> {
    #[cfg(feature = "aws")]
    let drivers = |on_this_machine, blobs| crate::aws::run::drivers(on_this_machine, blobs, driving.aws);
    #[cfg(not(feature = "aws"))]
    let drivers = match driving.aws {
        true => return Err(CliError::needs_aws("--aws")),
        false => |on_this_machine, _blobs| on_this_machine,
    };
    let opener = LaptopOpener::new(home.clone(), driving.aws);
    let remote_sources = |blobs| Arc::new(RemoteSources::new(opener, blobs)) as _;
    let runtime = LocalRuntime::open(home, driving.jobs.get(), drivers, remote_sources)?;
    let (printed, mailed) = state_choice::local_scopes(project);
    runtime.engine.hints().set(printed, mailed);
    let root = project.root.clone();
    runtime.engine.set_working_repository(move || {
        let (repository, folder) = Git::at(&root).top_and_prefix().ok()?;
        Some(SourceSpec::Git(LocalGit { repository, branch: String::new(), folder }))
    });
    Ok(Arc::new(runtime))
}

/// Opens the local state and creates it if necessary, for the verbs that create runs.
pub async fn create(project: &Project, driving: &DriveArgs) -> Result<Arc<LocalRuntime>, CliError> {
    let home = Home::locate(&project.file);
    if project.root.starts_with(home.path()) {
        let home = home.path().display();
        return Err(CliError::usage(format!("$TOWPATH_HOME ({home}) holds the source; give it a folder of its own")));
    }
    open(project, home.create()?, driving).await
}

pub fn refuse_stack(global: &Global, verb: &str) -> Result<(), CliError> {
    let advice = "to release on an installation, push, or use `towpath start --stack NAME`";
    global.stack.as_ref().map_or(Ok(()), |_| Err(CliError::usage(format!("`{verb}` works on this machine; {advice}"))))
}

/// Returns the name under which local actions are recorded. The name is cached, because a process has only one project.
pub fn user_name(project: &Project) -> String {
    static NAME: OnceLock<String> = OnceLock::new();
    let login = || ["USER", "LOGNAME"].iter().find_map(|name| std::env::var(name).ok().filter(|name| !name.is_empty()));
    let uid = || format!("user {}", rustix::process::getuid().as_raw());
    NAME.get_or_init(|| Git::at(&project.root).user_email().or_else(login).unwrap_or_else(uid)).clone()
}

pub fn api(project: &Project, runtime: &LocalRuntime) -> Api {
    runtime.engine.api(Caller::Local(user_name(project)))
}

/// Builds the registration of the project's pipeline, with the enclosing git repository as its source. `branch` is
/// empty if none is checked out.
pub fn registration(global: &Global, project: &Project, branch: &str) -> Result<Registration, CliError> {
    let advice = format!("this needs a git repository, as it releases commits; `towpath run{SCOPE}` does not");
    let found = Git::at(&project.root).top_and_prefix();
    let (repository, folder) = found.map_err(|fault| CliError::usage(format!("{advice} ({fault})")))?;
    registration_of(global, project, SourceSpec::Git(LocalGit { repository, branch: branch.to_owned(), folder }))
}

/// Builds the registration of the project's pipeline with any source.
pub fn registration_of(global: &Global, project: &Project, source: SourceSpec) -> Result<Registration, CliError> {
    // Each run reads the file from its own commit, so only the name is needed from the working tree's copy.
    let pipeline = pipeline_file::require_name(project)?;
    expect_pipeline(global, project, &pipeline)?;
    Ok(Registration::new(pipeline, source, project.file_in_source()?))
}

pub async fn register(project: &Project, runtime: &LocalRuntime, registration: &Registration) -> Result<(), CliError> {
    Ok(runtime.engine.register_as(registration, &Caller::Local(user_name(project))).await?)
}

pub fn expect_pipeline(global: &Global, project: &Project, name: &str) -> Result<(), CliError> {
    let Some(wanted) = global.pipeline.as_ref().filter(|wanted| *wanted != name) else { return Ok(()) };
    let shown = project.shown.display();
    Err(CliError::usage(format!("{shown} is the pipeline {name}, not {wanted}; choose its file with -f")))
}
