//! The `towpath` command: parses the arguments, connects to the local state or an installation, and prints the results.
//!
//! It holds no rules about runs. It may depend on every crate under `shared/`, but on `towpath-aws` and the AWS SDK
//! only with the `aws` feature.

#[cfg(feature = "aws")]
mod aws;
mod aws_args;
mod connect;
mod drive;
mod error;
mod listen;
mod local;
mod output;
mod pipeline_file;
mod progress;
mod project;
mod renaming;
mod run_filter;
mod signals;
mod source_option;
mod sources;
mod state_choice;
mod trigger_options;
mod verbs;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{Args, Parser};
use towpath_core::arn::is_account;
use towpath_core::hint::Scope;
use tracing_subscriber::EnvFilter;

use crate::error::CliError;
use crate::project::Project;

/// Carries a commit through builds, approvals and deployments, on this machine or on AWS.
#[derive(Parser)]
#[command(name = "towpath", version, max_term_width = 100)]
struct Cli {
    #[command(flatten)]
    global: Global,
    #[command(subcommand)]
    verb: verbs::Verb,
}

/// The options that every verb takes.
#[derive(Args, Clone)]
#[command(next_help_heading = "Options of every command")]
pub struct Global {
    /// The source's root: every path in the pipeline file starts here [default: the current folder]
    #[arg(short = 'C', long, global = true, value_name = "DIR")]
    pub directory: Option<PathBuf>,

    /// The pipeline file, from that root [default: towpath.yml]
    #[arg(short, long = "file", id = "pipeline_file", global = true, value_name = "FILE")]
    pub file: Option<PathBuf>,

    /// Print data as JSON, alone on stdout
    #[arg(long, global = true)]
    pub json: bool,

    /// Work on this installation in AWS, not on the local state
    #[arg(long, global = true, value_name = "NAME")]
    pub stack: Option<String>,

    /// The account and region of that installation. Credentials for another account are refused
    #[arg(long = "in", id = "location", global = true, value_name = "ACCOUNT/REGION", value_parser = location)]
    pub location: Option<String>,

    /// Work on the local state, in a checkout that uses an installation too
    #[arg(long, global = true)]
    pub local: bool,

    /// Which pipeline, where the state or the installation holds several
    #[arg(long, global = true, value_name = "NAME")]
    pub pipeline: Option<String>,

    /// Whether the verb starts, decides, stops or freezes anything.
    #[arg(skip)]
    pub changes_state: bool,
}

impl Global {
    /// Returns a command for the user to paste, with the options that lead to the same state as this process.
    pub fn command(&self, words: &str) -> String {
        self.scope().command(words)
    }

    /// Returns a path that the user gave, taken from the folder that `-C` names.
    pub fn path(&self, given: impl AsRef<Path>) -> PathBuf {
        self.directory.clone().unwrap_or_default().join(given)
    }

    pub fn scope(&self) -> Scope {
        Project::locate(self).map_or_else(|_| project::scope(self, None), |project| project.scope)
    }
}

fn location(text: &str) -> Result<String, &'static str> {
    let is_region = |region: &str| !region.is_empty() && region.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-');
    match text.split_once('/') {
        Some((account, region)) if is_account(account) && is_region(region) => Ok(text.to_owned()),
        _ => Err("write it as 111111111111/eu-west-1"),
    }
}

fn main() -> ExitCode {
    let Cli { global, verb } = Cli::parse();
    let global = Global { changes_state: verb.changes_state(), ..global };
    output::complete_hints_for(&global);
    let filter = EnvFilter::try_from_env("TOWPATH_LOG").unwrap_or_else(|_| EnvFilter::new("off"));
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).log_internal_errors(false).init();
    execute(&global, verb).map_or_else(CliError::report, |()| ExitCode::SUCCESS)
}

fn execute(global: &Global, verb: verbs::Verb) -> Result<(), CliError> {
    if global.local && global.stack.is_some() {
        return Err(CliError::usage("--local and --stack name different states; give one of the two"));
    } else if global.location.is_some() && global.stack.is_none() {
        return Err(CliError::usage("--in says where an installation is, so it needs --stack NAME"));
    }
    let runtime = tokio::runtime::Runtime::new().map_err(|error| CliError::failed(format!("cannot start: {error}")))?;
    let result = runtime.block_on(verb.execute(global));
    // Dropping the runtime would wait for blocking tasks, such as a read from the terminal.
    runtime.shutdown_background();
    result?;
    output::stdout_fault().map_or(Ok(()), |error| Err(CliError::failed(format!("cannot write the output: {error}"))))
}
