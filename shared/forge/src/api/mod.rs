//! The APIs of forges, which know pull requests, commit statuses and comments. Git's own protocol knows none of them.

use async_trait::async_trait;
use towpath_core::forge::{Comment, CommitStatus, PullRequest};
use towpath_core::source::SourceSpec;
use towpath_core::task::Fault;
use url::Url;

use crate::rate_limit::RateLimit;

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
pub fn open(_source: &SourceSpec, _access: Access) -> Result<Option<Box<dyn Forge>>, Fault> {
    Ok(None)
}
