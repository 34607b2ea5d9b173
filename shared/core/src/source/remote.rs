//! A branch on any git host, read through git's own protocol alone.

use serde::{Deserialize, Serialize};

use super::{Address, Provider, Settings, SourceSpec};

pub const REMOTE: Provider = Provider {
    id: "git",
    name: "git",
    value_name: "URL",
    help: "The source is the git repository at this HTTPS address",
    has_branches: true,
    has_files: true,
    has_secrets: true,
    token_prefixes: &["ATBB", "ATCTT"],
    parse,
    event: None,
    actions: &[],
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Remote {
    /// The address to clone from. A further source may have a path on this machine instead.
    pub url: String,
    pub branch: String,
    pub token_secret: Option<String>,
    pub webhook_secret: Option<String>,
}

impl Remote {
    /// Returns whether `url` is a path on this machine, which only a laptop can read.
    pub fn is_path(&self) -> bool {
        is_path(&self.url)
    }

    pub(super) fn settings(&self) -> Settings {
        let Remote { url, branch, token_secret, webhook_secret } = self.clone();
        Settings { token_secret, webhook_secret, ..Settings::on_branch(&REMOTE, &url, &branch) }
    }
}

fn is_path(location: &str) -> bool {
    ["/", "./", "../"].iter().any(|start| location.starts_with(start))
}

fn parse(Settings { location, branch, token_secret, webhook_secret, .. }: Settings) -> Result<SourceSpec, String> {
    let url = match Address::parse(&location) {
        Ok(address) => address.to_string(),
        Err(_) if is_path(&location) => location,
        Err(why) => return Err(format!("--git takes a repository's address: {why}")),
    };
    Ok(SourceSpec::Remote(Remote { url, branch: branch.unwrap_or_default(), token_secret, webhook_secret }))
}
