//! A branch of a project on gitlab.com, or on a GitLab of one's own.

use serde::{Deserialize, Serialize};

use super::{Address, Provider, Settings, SourceSpec, is_name};

pub const GITLAB: Provider = Provider {
    id: "gitlab",
    name: "GitLab",
    value_name: "GROUP/PROJECT",
    help: "The source is this project on gitlab.com, or the GitLab project at this address",
    has_branches: true,
    has_files: true,
    has_secrets: true,
    token_prefixes: &["glpat-", "gldt-", "gloas-"],
    parse,
    event: None,
    actions: &[],
};

const PUBLIC_HOST: &str = "https://gitlab.com";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GitLab {
    /// The address of the host's front page, without a slash at its end.
    pub host: String,
    /// The project's path, with all its groups.
    pub repository: String,
    pub branch: String,
    pub token_secret: Option<String>,
    pub webhook_secret: Option<String>,
}

impl GitLab {
    pub(super) fn settings(&self) -> Settings {
        let GitLab { host, repository, branch, token_secret, webhook_secret } = self.clone();
        let location = if host == PUBLIC_HOST { repository } else { format!("{host}/{repository}") };
        Settings { token_secret, webhook_secret, ..Settings::on_branch(&GITLAB, &location, &branch) }
    }
}

fn parse(Settings { location, branch, token_secret, webhook_secret, .. }: Settings) -> Result<SourceSpec, String> {
    let usage = "--gitlab takes GROUP/PROJECT, or a project's address";
    let url = if location.contains("://") { location } else { format!("{PUBLIC_HOST}/{location}") };
    let address = Address::parse(&url).map_err(|why| format!("{usage}: {why}"))?;
    let repository = address.repository().to_owned();
    // In the address of one of a project's pages, `/-/` follows the project's path.
    if !repository.contains('/') || !repository.split('/').all(|name| is_name(name) && name != "-") {
        return Err(usage.to_owned());
    }
    let (host, branch) = (address.origin, branch.unwrap_or_default());
    Ok(SourceSpec::GitLab(GitLab { host, repository, branch, token_secret, webhook_secret }))
}
