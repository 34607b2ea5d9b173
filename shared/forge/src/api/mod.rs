//! The APIs of forges, which know pull requests, commit statuses and comments. Git's own protocol knows none of them.

mod client;
mod credentials;
mod dialect;
mod gitea;
mod github;
mod github_app;
mod gitlab;
mod plain;
mod purpose;
mod rest;

use async_trait::async_trait;
use towpath_core::forge::{Comment, CommitStatus, PullRequest};
use towpath_core::source::SourceSpec;
use towpath_core::task::Fault;
use url::Url;

use self::client::Client;
use self::credentials::{Credentials, Token};
use self::github_app::App;
use self::plain::Plain;
use self::rest::Rest;
use crate::rate_limit::RateLimit;

/// The most open pull requests of a repository, or comments on one of them, that towpath reads.
pub const LISTED_ITEMS: usize = 2_000;

/// One repository on one host.
#[async_trait]
pub trait Forge: Send + Sync {
    /// Returns the address to clone from.
    fn clone_url(&self) -> Url;

    /// Returns the user name and the password for git, if the source has credentials. They may be short-lived.
    async fn git_login(&self) -> Result<Option<(String, String)>, Fault>;

    /// Lists the open pull requests. Returns `None` for a host without an API, where only git's refs show them.
    async fn pull_requests(&self) -> Result<Option<Vec<PullRequest>>, Fault>;

    /// Returns a pull request, or `None` if the host says that it is not open.
    async fn pull_request(&self, number: u64) -> Result<Option<PullRequest>, Fault>;

    async fn set_status(&self, status: &CommitStatus) -> Result<(), Fault>;

    /// Creates or edits the comment, and returns its id.
    async fn put_comment(&self, comment: &Comment) -> Result<Option<String>, Fault>;
}

/// What is needed to open a [`Forge`], besides its source.
pub struct Access {
    /// The value of the source's token secret.
    pub token: Option<String>,
    /// The installation's address of GitHub's API, for a source that names no host.
    pub github_api: Option<String>,
    pub limit: RateLimit,
}

/// Opens the repository of a source on a git host. Returns `None` for any other source.
pub fn open(source: &SourceSpec, access: Access) -> Result<Option<Box<dyn Forge>>, Fault> {
    open_with_repositories(source, access, &[])
}

/// Like [`open`], but the login for git also reaches these repositories, where towpath decides how far it reaches.
pub fn open_with_repositories(
    source: &SourceSpec,
    access: Access,
    repositories: &[String],
) -> Result<Option<Box<dyn Forge>>, Fault> {
    let Access { token: secret, github_api, limit } = access;
    let token = || secret.as_deref().map(Token::parse).transpose();
    let (dialect, host, root, repository) = match source {
        SourceSpec::GitHub(it) => {
            let (host, root) = github::addresses(it, github_api.as_deref());
            (&github::DIALECT, host, root, &it.repository)
        }
        SourceSpec::GitLab(it) => (&gitlab::DIALECT, it.host.clone(), format!("{}/api/v4", it.host), &it.repository),
        SourceSpec::Gitea(it) => (&gitea::DIALECT, it.host.clone(), format!("{}/api/v1", it.host), &it.repository),
        SourceSpec::Remote(it) if !it.is_path() => {
            return Ok(Some(Box::new(Plain { clone_url: parse_url(&it.url)?, token: token()? })));
        }
        _ => return Ok(None),
    };
    let credentials = match secret.as_deref() {
        Some(secret) if matches!(source, SourceSpec::GitHub(_)) && secret.trim_start().starts_with('{') => {
            Credentials::App(Box::new(App::parse(secret, &host, repository, repositories)?))
        }
        _ => token()?.map_or(Credentials::Anonymous, Credentials::Token),
    };
    let kind = source.settings().provider.name;
    let client = Client { host: kind, name: format!("{kind} repository {repository}"), root, limit };
    let clone_url = parse_url(&format!("{host}/{repository}.git"))?;
    let repository = match source {
        SourceSpec::GitLab(_) => format!("projects/{}", repository.replace('/', "%2F")),
        _ => format!("repos/{repository}"),
    };
    Ok(Some(Box::new(Rest { dialect, client, repository, clone_url, credentials })))
}

fn parse_url(text: &str) -> Result<Url, Fault> {
    Url::parse(text).map_err(|error| Fault::needs_repair(format!("the source has no valid address ({error})")))
}

#[cfg(test)]
mod tests {
    use towpath_core::source::{GITEA, GITHUB, GITLAB, REMOTE, Settings};

    use super::*;

    fn access(token: &str) -> Access {
        Access { token: Some(token.to_owned()), github_api: None, limit: RateLimit::default() }
    }

    #[tokio::test]
    async fn git_gets_each_hosts_address_and_user_name() {
        let address = "https://example.com/x/a/b";
        for (provider, location, secret, url, user) in [
            (&GITHUB, "a/b", "t\n", "https://github.com/a/b.git", "x-access-token"),
            (&GITLAB, "x/a/b", "t", "https://gitlab.com/x/a/b.git", "oauth2"),
            (&GITLAB, "x/a/b", "deployer:t", "https://gitlab.com/x/a/b.git", "deployer"),
            (&GITEA, address, "t", "https://example.com/x/a/b.git", "x-access-token"),
            (&REMOTE, address, "t", address, "x-token-auth"),
            (&REMOTE, address, "me:t", address, "me"),
        ] {
            let forge = open(&Settings::new(provider, location).parse().unwrap(), access(secret)).unwrap().unwrap();
            assert_eq!(forge.clone_url().as_str(), url);
            assert_eq!(forge.git_login().await.unwrap(), Some((user.to_owned(), "t".to_owned())));
        }
    }

    #[test]
    fn an_apps_key_is_not_sent_to_another_kind_of_host_as_a_token() {
        let source = Settings::new(&GITLAB, "a/b").parse().unwrap();
        let fault = open(&source, access(r#"{"app_id": 1, "private_key": "hunter2"}"#)).err().unwrap();
        assert!(fault.message.contains("must hold one line") && !fault.message.contains("hunter2"), "{fault}");
    }
}
