//! A source on a git host. Refs, history and files come by git's protocol, and the rest from the host's API.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use towpath_core::forge::{BRANCHES, Comment, CommitStatus, PULLS, PullRequest, pull_number};
use towpath_core::hint::SCOPE;
use towpath_core::registration::Commit;
use towpath_core::source::{Settings, Source, SourceSpec};
use towpath_core::task::Fault;

use crate::api::{self, Access, Forge};
use crate::archive::Fetched;
use crate::git::{Home, Login, Remote, Scope, is_loopback};
use crate::rate_limit::RateLimit;
use crate::sources::Reader;

/// The most commits that are remembered for the titles of pull requests.
const KNOWN_COMMITS: usize = 10_000;

pub struct Repository {
    source: Source,
    /// The registered source's host, which alone has credentials.
    registered: Option<Arc<dyn Forge>>,
    forge: Arc<dyn Forge>,
    /// Stands for a registered source that is read by git and has no [`Forge`].
    home: Option<Box<dyn Fn() -> Home + Send + Sync>>,
    limit: RateLimit,
}

impl Repository {
    /// Opens a source. The token in `access` is that of the registered source, whichever source this is.
    pub fn open(source: &Source, access: Access) -> Result<Repository, Fault> {
        if matches!(&source.spec, SourceSpec::Remote(remote) if remote.is_path()) {
            let message =
                format!("the source {} is a path, and the registered source is not on this machine", source.name);
            return Err(Fault::needs_repair(format!("{message}; give it an https address")));
        }
        let (limit, github_api) = (access.limit.clone(), access.github_api.clone());
        let registered: Option<Arc<dyn Forge>> =
            api::open_with_repositories(&source.registered, access, &source.repositories)?.map(Arc::from);
        let place = |spec: &SourceSpec| (spec.settings().provider.id, spec.settings().location);
        let forge = match registered.clone().filter(|_| place(&source.spec) == place(&source.registered)) {
            Some(forge) => Some(forge),
            None => api::open(&source.spec, Access { token: None, github_api, limit: limit.clone() })?.map(Arc::from),
        };
        let forge = forge.ok_or_else(|| Fault::needs_repair(format!("{} is not on a git host", source.spec)))?;
        Ok(Repository { source: source.clone(), registered, forge, home: None, limit })
    }

    pub fn with_home(self, home: impl Fn() -> Home + Send + Sync + 'static) -> Repository {
        Repository { home: Some(Box::new(home)), ..self }
    }

    async fn remote(&self) -> Result<Remote, Fault> {
        let home = match &self.registered {
            Some(forge) => Some(home_of(forge.as_ref(), verb(&self.source)).await?),
            None => self.home.as_ref().map(|home| home()),
        };
        let (url, mut scope) = (self.forge.clone_url(), scope(&self.source, home, self.limit.clone()));
        scope.allows_loopback |= self.source.registered.is_local() && is_loopback(&url);
        // The registration or the reviewed pipeline file names every source.
        scope.note_reviewed(&url);
        let Settings { provider, location, branch, .. } = self.source.spec.settings();
        let name = format!("{} repository {location}", provider.name);
        Ok(Remote::new(name, url, &branch.unwrap_or_default(), Arc::new(scope)))
    }

    /// Lists the pull requests that refs stand for, on a host without an API.
    async fn pull_refs(&self, prefix: &str) -> Result<Vec<PullRequest>, Fault> {
        let remote = self.remote().await?;
        let refs = remote.refs(&[prefix, BRANCHES]).await?;
        let heads = Vec::from_iter(refs.iter().filter_map(|(name, head)| Some((pull_number(name)?, head.as_str()))));
        let branches = refs.iter().filter_map(|(name, head)| Some((head.as_str(), name.strip_prefix(BRANCHES)?)));
        let branches = BTreeMap::from_iter(branches);
        let mut commits =
            BTreeMap::from_iter(heads.iter().map(|(_, head)| (*head, known_commits().get(*head).cloned())));
        let unknown = Vec::from_iter(commits.iter().filter(|(_, commit)| commit.is_none()).map(|(head, _)| *head));
        if !unknown.is_empty() {
            let described = remote.describe(&unknown).await?;
            let mut known = known_commits();
            if known.len() > KNOWN_COMMITS {
                known.clear();
            }
            for (head, commit) in unknown.into_iter().zip(described.into_iter().map(Commit::without_facts)) {
                known.insert(head.to_owned(), commit.clone());
                commits.insert(head, Some(commit));
            }
        }
        let base = self.source.spec.settings().branch.unwrap_or_default();
        let pulls = heads.into_iter().map(|(number, head)| {
            let (commit, branch) = (commits[head].clone().unwrap_or_default(), branches.get(head).copied());
            // Many hosts let anybody make such a ref, so only a branch at the same commit shows who may have pushed it.
            PullRequest { is_fork: branch.is_none(), ..commit.into_pull_request(number, branch, &base) }
        });
        Ok(pulls.collect())
    }
}

/// Returns what the requests for a source may reach.
pub fn scope(source: &Source, home: Option<Home>, limit: RateLimit) -> Scope {
    Scope {
        allows_loopback: home.as_ref().is_some_and(|home| is_loopback(&home.url)),
        home,
        repositories: source.repositories.clone(),
        is_untrusted: source.pull_request.is_some(),
        reviewed: Mutex::default(),
        verb: verb(source),
        limit,
    }
}

/// Returns the verb that registered the source. Only an installation gives a role.
fn verb(source: &Source) -> &'static str {
    if source.role.is_some() { "register" } else { "serve" }
}

async fn home_of(forge: &dyn Forge, verb: &str) -> Result<Home, Fault> {
    let login = forge.git_login().await?.map(|login| Box::new(move |_: &url::Url| login.clone()) as Login);
    let if_denied = match login {
        Some(_) => "it must exist, and the token must be current and able to read its contents".to_owned(),
        None => format!("give it a token with `towpath {verb} --token-secret NAME{SCOPE}`"),
    };
    Ok(Home { url: forge.clone_url(), login, if_denied, has_lfs: true })
}

/// The commits at the heads of pull requests, by id. Remembering them spares an idle poll a fetch.
fn known_commits() -> MutexGuard<'static, BTreeMap<String, Commit>> {
    static KNOWN: Mutex<BTreeMap<String, Commit>> = Mutex::new(BTreeMap::new());
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

#[async_trait]
impl Reader for Repository {
    async fn head(&self) -> Result<Option<String>, Fault> {
        self.remote().await?.head().await
    }

    async fn commit(&self, revision: &str) -> Result<Commit, Fault> {
        self.remote().await?.commit(revision).await
    }

    async fn zip(&self, revision: &str, pipeline_file: &str) -> Result<Fetched, Fault> {
        self.remote().await?.zip(revision, pipeline_file).await
    }

    async fn commits(&self, from: &str, to: &str, limit: usize) -> Result<Vec<Commit>, Fault> {
        self.remote().await?.commits(from, to, limit).await
    }

    async fn contains(&self, head: &str, revision: &str) -> Result<bool, Fault> {
        self.remote().await?.contains(head, revision).await
    }

    async fn refs(&self, prefixes: &[&str]) -> Result<BTreeMap<String, String>, Fault> {
        self.remote().await?.refs(prefixes).await
    }

    async fn pull_requests(&self) -> Result<Vec<PullRequest>, Fault> {
        match self.forge.pull_requests().await? {
            Some(pulls) => Ok(pulls),
            None => self.pull_refs(PULLS).await,
        }
    }

    async fn pull_request(&self, number: u64) -> Result<Option<PullRequest>, Fault> {
        match self.source.spec {
            SourceSpec::Remote(_) => Ok(self.pull_refs(&format!("{PULLS}{number}/")).await?.pop()),
            _ => self.forge.pull_request(number).await,
        }
    }

    async fn set_status(&self, status: &CommitStatus) -> Result<(), Fault> {
        self.forge.set_status(status).await
    }

    async fn put_comment(&self, comment: &Comment) -> Result<Option<String>, Fault> {
        self.forge.put_comment(comment).await
    }
}
