//! The engine's source port for every source that is not on this machine. A laptop and the functions differ only in how
//! they open a source.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use towpath_core::forge::{Comment, CommitStatus, PullRequest};
use towpath_core::registration::Commit;
use towpath_core::source::{Source, facts};
use towpath_core::task::Fault;
use towpath_core::time::Timestamp;
use towpath_engine::blocking;
use towpath_engine::ports::{Blobs, Sources};

use crate::archive::Fetched;
use crate::rate_limit::RateLimit;

/// One opened source. The methods mean what those of [`Sources`] do, and the defaults suit a source without history,
/// such as S3.
#[async_trait]
pub trait Reader: Send + Sync {
    async fn head(&self) -> Result<Option<String>, Fault>;
    async fn commit(&self, revision: &str) -> Result<Commit, Fault>;
    /// Fetches a revision's files. It need not fetch those that the file `pipeline_file` excludes.
    async fn zip(&self, revision: &str, pipeline_file: &str) -> Result<Fetched, Fault>;

    async fn commits(&self, _from: &str, _to: &str, _limit: usize) -> Result<Vec<Commit>, Fault> {
        Ok(Vec::new())
    }

    /// Without history, every version was once the latest.
    async fn contains(&self, _head: &str, _revision: &str) -> Result<bool, Fault> {
        Ok(true)
    }

    async fn may_repeat(&self, _revision: &str) -> Result<bool, Fault> {
        Ok(false)
    }

    async fn refs(&self, _prefixes: &[&str]) -> Result<BTreeMap<String, String>, Fault> {
        Ok(BTreeMap::new())
    }

    async fn pull_requests(&self) -> Result<Vec<PullRequest>, Fault> {
        Ok(Vec::new())
    }

    async fn pull_request(&self, _number: u64) -> Result<Option<PullRequest>, Fault> {
        Ok(None)
    }

    async fn set_status(&self, _status: &CommitStatus) -> Result<(), Fault> {
        Ok(())
    }

    async fn put_comment(&self, _comment: &Comment) -> Result<Option<String>, Fault> {
        Ok(None)
    }
}

/// Finds a source's credentials, and opens it.
#[async_trait]
pub trait Opener: Send + Sync {
    async fn open(&self, source: &Source, limit: RateLimit) -> Result<Box<dyn Reader>, Fault>;

    /// Drops any credentials that are remembered for a source. It is called after a fault, which new ones may mend.
    fn forget(&self, _source: &Source) {}
}

/// A host limits its API apart from git, so neither's limit may pause the other.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Service {
    Content,
    Api,
}

pub struct RemoteSources {
    opener: Box<dyn Opener>,
    blobs: Arc<dyn Blobs>,
    /// The last rate limit that each source reported, keyed by its pipeline and its name.
    limits: Mutex<HashMap<(String, String, Service), RateLimit>>,
}

impl RemoteSources {
    pub fn new(opener: impl Opener + 'static, blobs: Arc<dyn Blobs>) -> RemoteSources {
        RemoteSources { opener: Box::new(opener), blobs, limits: Mutex::default() }
    }

    fn limit(&self, source: &Source, service: Service) -> RateLimit {
        let key = (source.pipeline.clone(), source.name.clone(), service);
        self.limits.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone()
    }

    async fn open(&self, source: &Source) -> Result<Box<dyn Reader>, Fault> {
        self.noted(source, self.opener.open(source, self.limit(source, Service::Content)).await)
    }

    async fn open_api(&self, source: &Source) -> Result<Box<dyn Reader>, Fault> {
        self.noted(source, self.opener.open(source, self.limit(source, Service::Api)).await)
    }

    fn noted<T>(&self, source: &Source, result: Result<T, Fault>) -> Result<T, Fault> {
        result.inspect_err(|_| self.opener.forget(source))
    }
}

#[async_trait]
impl Sources for RemoteSources {
    async fn head(&self, source: &Source) -> Result<Option<String>, Fault> {
        self.noted(source, self.open(source).await?.head().await)
    }

    async fn commit(&self, source: &Source, revision: &str) -> Result<Commit, Fault> {
        let mut commit = self.noted(source, self.open(source).await?.commit(revision).await)?;
        commit.facts.extend(facts::of_source(&source.spec));
        Ok(commit)
    }

    async fn archive(&self, source: &Source, revision: &str, key: &str) -> Result<(), Fault> {
        let file = source.pipeline_file.clone();
        let fetched = self.noted(source, self.open(source).await?.zip(revision, &file).await)?;
        let zip = blocking(move || fetched.finish(&file)).await?;
        self.blobs.put_file(key, &zip).await
    }

    async fn commits(&self, source: &Source, from: &str, to: &str, limit: usize) -> Result<Vec<Commit>, Fault> {
        if from == to || limit == 0 {
            return Ok(Vec::new());
        }
        let commits = self.noted(source, self.open(source).await?.commits(from, to, limit).await)?;
        Ok(commits.into_iter().map(Commit::without_facts).collect())
    }

    async fn contains(&self, source: &Source, head: &str, revision: &str) -> Result<bool, Fault> {
        self.noted(source, self.open(source).await?.contains(head, revision).await)
    }

    async fn may_repeat(&self, source: &Source, revision: &str) -> Result<bool, Fault> {
        Ok(!source.spec.settings().provider.has_branches && self.open(source).await?.may_repeat(revision).await?)
    }

    async fn refs(&self, source: &Source, prefixes: &[&str]) -> Result<BTreeMap<String, String>, Fault> {
        self.noted(source, self.open(source).await?.refs(prefixes).await)
    }

    async fn pull_requests(&self, source: &Source) -> Result<Vec<PullRequest>, Fault> {
        self.noted(source, self.open_api(source).await?.pull_requests().await)
    }

    async fn pull_request(&self, source: &Source, number: u64) -> Result<Option<PullRequest>, Fault> {
        self.noted(source, self.open_api(source).await?.pull_request(number).await)
    }

    async fn set_status(&self, source: &Source, status: &CommitStatus) -> Result<(), Fault> {
        self.noted(source, self.open_api(source).await?.set_status(status).await)
    }

    async fn put_comment(&self, source: &Source, comment: &Comment) -> Result<Option<String>, Fault> {
        self.noted(source, self.open_api(source).await?.put_comment(comment).await)
    }

    fn retry_at(&self, source: &Source) -> Option<Timestamp> {
        self.limit(source, Service::Content).take()
    }

    fn api_retry_at(&self, source: &Source) -> Option<Timestamp> {
        self.limit(source, Service::Api).take()
    }
}
