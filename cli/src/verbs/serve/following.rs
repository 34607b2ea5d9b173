//! The options that say which repository `serve` follows: the one that it is in, or one on a git host.

use towpath_core::registration::Registration;
use towpath_core::source::{self, Settings};
use towpath_core::time::Span;
use towpath_local::source::Git;

use crate::error::CliError;
use crate::project::Project;
use crate::source_option::{self, HostOption, branch_name};
use crate::{Global, local};

#[derive(clap::Args)]
pub struct FollowArgs {
    #[command(flatten)]
    host: HostOption,

    /// The branch to watch [default: the one that is checked out, or main on a host]
    #[arg(long, value_name = "B")]
    branch: Option<String>,

    /// The file under the state's secrets/ that holds the host's access token
    #[arg(long, value_name = "NAME", requires = "source")]
    token_secret: Option<String>,

    /// The file under the state's secrets/ that holds the secret of the host's webhook
    #[arg(long, value_name = "NAME", requires = "source")]
    webhook_secret: Option<String>,

    /// Another repository that the token may be sent to, such as a submodule's. It may end in *. May be repeated
    #[arg(long, value_name = "URL", requires = "source")]
    repository: Vec<String>,

    /// How often to read the sources when no change is noticed [default: 1m on a host, or else 10s]
    #[arg(long, value_name = "SPAN")]
    poll: Option<Span>,
}

impl FollowArgs {
    pub fn poll(&self) -> Result<Span, CliError> {
        match self.poll {
            Some(span) if span < Span::seconds(1) => Err(CliError::usage("--poll must be at least 1s")),
            Some(span) => Ok(span),
            None => Ok(if self.host.0.is_some() { Span::minutes(1) } else { Span::seconds(10) }),
        }
    }

    pub fn registration(&self, global: &Global, project: &Project) -> Result<Registration, CliError> {
        let Some(settings) = self.host.0.clone() else {
            let branch = self.branch.clone().or_else(|| Git::at(&project.root).current_branch()).unwrap_or_default();
            let registration = local::registration(global, project, &branch)?;
            if branch.is_empty() {
                return Err(CliError::usage("no branch is checked out; name one with --branch"));
            }
            return Ok(registration);
        };
        let source = self.on_host(settings).map_err(CliError::usage)?;
        let repositories = source_option::repositories("--repository", &self.repository).map_err(CliError::usage)?;
        Ok(Registration { repositories, ..local::registration_of(global, project, source)? })
    }

    fn on_host(&self, settings: Settings) -> Result<source::SourceSpec, String> {
        source_option::primary(Settings {
            branch: self.branch.as_deref().map(branch_name).transpose()?.or(settings.branch.clone()),
            token_secret: self.token_secret.clone(),
            webhook_secret: self.webhook_secret.clone(),
            ..settings
        })
    }
}
