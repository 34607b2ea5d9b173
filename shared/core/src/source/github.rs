//! A branch of a repository on GitHub or GitHub Enterprise.

use serde::{Deserialize, Serialize};

use super::{Address, Provider, Settings, SourceAction, SourceSpec, is_name};

pub const GITHUB: Provider = Provider {
    id: "github",
    name: "GitHub",
    value_name: "OWNER/REPOSITORY",
    help: "The source is this repository on GitHub, or the Enterprise Server repository at this address",
    has_branches: true,
    has_files: true,
    has_secrets: true,
    token_prefixes: &["ghp_", "gho_", "ghs_", "ghu_", "github_pat_"],
    parse,
    event: None,
    actions: &[
        SourceAction { provider: "GitHub", prefix: "", location: &["Owner", "Repo"], branch: Some("Branch") },
        CONNECTION,
    ],
};

/// A connection does not say which host it leads to, so `import` assumes GitHub and says so.
const CONNECTION: SourceAction = SourceAction {
    provider: "CodeStarSourceConnection",
    prefix: "",
    location: &["FullRepositoryId"],
    branch: Some("BranchName"),
};

const PUBLIC_HOST: &str = "https://github.com";

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GitHub {
    /// The origin of an Enterprise Server. Without it, the host is github.com or the one that the installation names.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The repository as `owner/name`.
    pub repository: String,
    pub branch: String,
    pub token_secret: Option<String>,
    pub webhook_secret: Option<String>,
}

impl GitHub {
    /// Returns the address of the host's front page, without a slash at its end.
    pub fn host(&self) -> &str {
        self.host.as_deref().unwrap_or(PUBLIC_HOST)
    }

    pub(super) fn settings(&self) -> Settings {
        let GitHub { host, repository, branch, token_secret, webhook_secret } = self.clone();
        let location = host.map_or(repository.clone(), |host| format!("{host}/{repository}"));
        Settings { token_secret, webhook_secret, ..Settings::on_branch(&GITHUB, &location, &branch) }
    }
}

fn parse(Settings { location, branch, token_secret, webhook_secret, .. }: Settings) -> Result<SourceSpec, String> {
    // No error quotes the argument, because a clone URL may hold a token.
    let usage = "--github takes OWNER/REPOSITORY, or a repository's address";
    let url = if location.contains("://") { location } else { format!("{PUBLIC_HOST}/{location}") };
    let address = Address::parse(&url).map_err(|why| format!("{usage}: {why}"))?;
    let repository = address.repository().to_owned();
    if !repository.split_once('/').is_some_and(|(owner, name)| is_name(owner) && is_name(name)) {
        return Err(usage.to_owned());
    }
    let (host, branch) = (Some(address.origin).filter(|host| host != PUBLIC_HOST), branch.unwrap_or_default());
    Ok(SourceSpec::GitHub(GitHub { host, repository, branch, token_secret, webhook_secret }))
}
