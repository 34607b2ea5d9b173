//! The `towpath` command.

#[cfg(feature = "aws")]
mod aws;
mod connect;
mod drive;
mod error;
mod local;
mod output;
mod pipeline_file;
mod progress;
mod project;
mod signals;
mod verbs;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Args, Parser};
use tracing_subscriber::EnvFilter;

use crate::error::CliError;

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

    /// Which pipeline, where the state or the installation holds several
    #[arg(long, global = true, value_name = "NAME")]
    pub pipeline: Option<String>,
}

impl Global {
    /// A command for the user to paste, which finds the same state as this one.
    pub fn command(&self, words: &str) -> String {
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.to_string_lossy().into_owned());
        let options = [
            ("-C", path(&self.directory)),
            ("-f", path(&self.file)),
            ("--stack", self.stack.clone()),
            ("--pipeline", self.pipeline.clone()),
        ];
        let given = options.iter().filter_map(|(flag, value)| Some(format!(" {flag} {}", shell_word(value.as_ref()?))));
        format!("towpath {words}{}", given.collect::<String>())
    }
}

fn shell_word(text: &str) -> String {
    let is_plain = text.chars().all(|c| c.is_alphanumeric() || "-_./:".contains(c));
    if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

fn main() -> ExitCode {
    let Cli { global, verb } = Cli::parse();
    let filter = EnvFilter::try_from_env("TOWPATH_LOG").unwrap_or_else(|_| EnvFilter::new("off"));
    tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).log_internal_errors(false).init();
    match execute(&global, verb) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => error.report(),
    }
}

fn execute(global: &Global, verb: verbs::Verb) -> Result<(), CliError> {
    let runtime = tokio::runtime::Runtime::new().map_err(|error| CliError::failed(format!("cannot start: {error}")))?;
    let result = runtime.block_on(verb.execute(global));
    // Dropping the runtime would wait for whatever still blocks, such as a read of the terminal.
    runtime.shutdown_background();
    result?;
    output::stdout_fault().map_or(Ok(()), |error| Err(CliError::failed(format!("cannot write the output: {error}"))))
}
