//! A branch of a repository on Gitea, or on Forgejo, which has the same API.

use serde::{Deserialize, Serialize};

use super::{Address, Provider, Settings, SourceSpec, is_name};

pub const GITEA: Provider = Provider {
    id: "gitea",
    name: "Gitea",
    value_name: "URL",
    help: "The source is the Gitea or Forgejo repository at this address",
    has_branches: true,
    has_files: true,
    has_secrets: true,
    token_prefixes: &[],
    parse,
    event: None,
    actions: &[],
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gitea {
    /// The address of the host's front page, without a slash at its end. It may have a path.
    pub host: String,
    /// The repository as `owner/name`.
    pub repository: String,
    pub branch: String,
    pub token_secret: Option<String>,
    pub webhook_secret: Option<String>,
}

impl Gitea {
    pub(super) fn settings(&self) -> Settings {
        let Gitea { host, repository, branch, token_secret, webhook_secret } = self.clone();
        let location = format!("{host}/{repository}");
        Settings { token_secret, webhook_secret, ..Settings::on_branch(&GITEA, &location, &branch) }
    }
}

fn parse(Settings { location, branch, token_secret, webhook_secret, .. }: Settings) -> Result<SourceSpec, String> {
    let usage = "--gitea takes https://HOST/OWNER/REPOSITORY";
    let address = Address::parse(&location).map_err(|why| format!("{usage}: {why}"))?;
    let segments: Vec<&str> = address.repository().split('/').collect();
    let [root @ .., owner, name] = &segments[..] else { return Err(usage.to_owned()) };
    if !is_name(owner) || !is_name(name) {
        return Err(usage.to_owned());
    }
    let host = root.iter().fold(address.origin.clone(), |host, segment| format!("{host}/{segment}"));
    let (repository, branch) = (format!("{owner}/{name}"), branch.unwrap_or_default());
    Ok(SourceSpec::Gitea(Gitea { host, repository, branch, token_secret, webhook_secret }))
}
