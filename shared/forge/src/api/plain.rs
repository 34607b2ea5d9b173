//! A git host of which towpath knows no API.

use async_trait::async_trait;
use towpath_core::forge::{Comment, CommitStatus, PullRequest};
use towpath_core::task::Fault;
use url::Url;

use super::Forge;
use super::credentials::Token;

/// Bitbucket takes a token only with this user name, and other hosts take it with any.
const TOKEN_USER: &str = "x-token-auth";

pub(super) struct Plain {
    pub clone_url: Url,
    pub token: Option<Token>,
}

#[async_trait]
impl Forge for Plain {
    fn clone_url(&self) -> Url {
        self.clone_url.clone()
    }

    async fn git_login(&self) -> Result<Option<(String, String)>, Fault> {
        Ok(self.token.as_ref().map(|it| (it.user.as_deref().unwrap_or(TOKEN_USER).to_owned(), it.value.clone())))
    }

    async fn pull_requests(&self) -> Result<Option<Vec<PullRequest>>, Fault> {
        Ok(None)
    }

    /// This is an error and not `None`, which would say that the pull request is closed.
    async fn pull_request(&self, _number: u64) -> Result<Option<PullRequest>, Fault> {
        Err(Fault::needs_repair("a source that is named with --git has no API to ask about a pull request"))
    }

    async fn set_status(&self, _status: &CommitStatus) -> Result<(), Fault> {
        Ok(())
    }

    async fn put_comment(&self, _comment: &Comment) -> Result<Option<String>, Fault> {
        Ok(None)
    }
}
