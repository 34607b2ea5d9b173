//! The adapters of the source providers that `towpath_core::source` describes, and the engine's source port on top of
//! them. Each provider has one file here. A source is read with its pipeline's role, never with a function's own. This
//! module may depend on `roles`, and not on the step drivers.

mod archive;
mod codecommit;
mod git;
mod github;
mod history;
mod s3;

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use aws_config::SdkConfig;
use towpath_core::hint::SCOPE;
use towpath_core::registration::Commit;
use towpath_core::source::{Source, SourceSpec};
use towpath_core::state::{ErrorReason, FailReason};
use towpath_core::task::Fault;
use towpath_core::time::Timestamp;
use towpath_engine::archive::ArchiveError;
use towpath_engine::blocking;
use towpath_engine::ports::{Blobs, Sources};
use towpath_forge::rate_limit::RateLimit;

use self::archive::Fetched;
pub use crate::builds::secrets::value_needs as token_needs;
use crate::needs::Need;
use crate::roles::{Chain, Session};
use crate::secrets;

/// Returns a source's adapter. A repository on a laptop has none.
pub fn adapter(source: &SourceSpec) -> Option<&dyn Adapter> {
    match source {
        SourceSpec::Git(_) => None,
        SourceSpec::GitLab(_) | SourceSpec::Gitea(_) | SourceSpec::Remote(_) | SourceSpec::Ecr(_) => None,
        SourceSpec::CodeCommit(source) => Some(source),
        SourceSpec::GitHub(source) => Some(source),
        SourceSpec::S3(source) => Some(source),
    }
}

/// What an installation does with one provider's sources.
#[async_trait]
pub trait Adapter: Sync {
    async fn open(&self, context: Context<'_>) -> Result<Box<dyn Reader>, Fault>;

    /// Returns what the pipeline's role needs in order to read the source, apart from its token.
    fn needs(&self) -> Vec<Need> {
        Vec::new()
    }

    /// Makes the source send its events to EventBridge, during `register`. Returns a message if that changed anything.
    /// An error is only a warning, since the sweep reads every source anyway.
    async fn enable_events(&self, _config: &SdkConfig) -> Result<Option<String>, String> {
        Ok(None)
    }
}

/// What an adapter is given to open a source.
pub struct Context<'a> {
    session: Session,
    /// The value of the source's token secret, if it has one.
    token: Option<String>,
    limit: RateLimit,
    github_api: &'a str,
}

/// Returns all that the pipeline's role needs in order to read a source.
pub fn needs(source: &SourceSpec) -> Vec<Need> {
    let of_token = source.settings().token_secret.into_iter().flat_map(|name| token_needs(&name));
    adapter(source).into_iter().flat_map(|it| it.needs()).chain(of_token).collect()
}

/// One opened source. The methods mean what those of [`Sources`] do.
#[async_trait]
pub trait Reader: Send + Sync {
    async fn head(&self) -> Result<Option<String>, Fault>;
    async fn commit(&self, revision: &str) -> Result<Commit, Fault>;
    async fn zip(&self, revision: &str) -> Result<Fetched, Fault>;
    async fn commits(&self, from: &str, to: &str, limit: usize) -> Result<Vec<Commit>, Fault>;

    /// The default suits a source without history, such as S3, where every version was once the latest.
    async fn contains(&self, _head: &str, _revision: &str) -> Result<bool, Fault> {
        Ok(true)
    }

    async fn may_repeat(&self, _revision: &str) -> Result<bool, Fault> {
        Ok(false)
    }
}

pub struct AwsSources {
    chain: Chain,
    blobs: Arc<dyn Blobs>,
    github_api: String,
    /// The last rate limit that each source reported, keyed by its pipeline and its name.
    limits: Mutex<HashMap<(String, String), RateLimit>>,
}

impl AwsSources {
    /// `github_api` is the API's URL for GitHub Enterprise. The default is github.com's.
    pub fn new(chain: Chain, blobs: Arc<dyn Blobs>, github_api: Option<String>) -> AwsSources {
        let github_api = github_api.unwrap_or_else(|| "https://api.github.com".to_owned());
        AwsSources { chain, blobs, github_api, limits: Mutex::default() }
    }

    fn limit(&self, source: &Source) -> RateLimit {
        let key = (source.pipeline.clone(), source.name.clone());
        self.limits.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone()
    }

    async fn open(&self, source: &Source) -> Result<Box<dyn Reader>, Fault> {
        let is_local = || format!("the source is a folder on another machine; run `towpath register{SCOPE}` again");
        let adapter = adapter(&source.spec).ok_or_else(|| Fault::needs_repair(is_local()))?;
        let session = self.chain.source(source).await?;
        let token = match source.spec.settings().token_secret {
            Some(name) => Some(secrets::read(session.config(), &name).await?),
            None => None,
        };
        adapter.open(Context { session, token, limit: self.limit(source), github_api: &self.github_api }).await
    }
}

#[async_trait]
impl Sources for AwsSources {
    async fn head(&self, source: &Source) -> Result<Option<String>, Fault> {
        self.open(source).await?.head().await
    }

    async fn commit(&self, source: &Source, revision: &str) -> Result<Commit, Fault> {
        self.open(source).await?.commit(revision).await
    }

    async fn archive(&self, source: &Source, revision: &str, key: &str) -> Result<(), Fault> {
        let (fetched, file) = (self.open(source).await?.zip(revision).await?, source.pipeline_file.clone());
        let zip = blocking(move || fetched.finish(&file)).await?;
        self.blobs.put_file(key, &zip).await
    }

    async fn commits(&self, source: &Source, from: &str, to: &str, limit: usize) -> Result<Vec<Commit>, Fault> {
        if from == to || limit == 0 {
            return Ok(Vec::new());
        }
        self.open(source).await?.commits(from, to, limit).await
    }

    async fn contains(&self, source: &Source, head: &str, revision: &str) -> Result<bool, Fault> {
        self.open(source).await?.contains(head, revision).await
    }

    async fn may_repeat(&self, source: &Source, revision: &str) -> Result<bool, Fault> {
        Ok(!source.spec.settings().provider.has_branches && self.open(source).await?.may_repeat(revision).await?)
    }

    fn retry_at(&self, source: &Source) -> Option<Timestamp> {
        self.limit(source).take()
    }
}

fn describe(revision: &str, message: &str, author: &str) -> Commit {
    let subject = message.trim_start().lines().next().unwrap_or_default().trim_end();
    Commit {
        revision: revision.to_owned(),
        subject: subject.to_owned(),
        author: author.to_owned(),
        ..Commit::default()
    }
}

fn no_revision(revision: &str, source: &str) -> Fault {
    Fault::error(ErrorReason::MissingResource, format!("{source} has no revision {revision}"))
}

/// Returns the fault for a revision that cannot be archived. It is a failure, because no repair helps: only another
/// revision does.
fn archive_fault(error: ArchiveError) -> Fault {
    error.into_fault(FailReason::CommandFailed)
}
