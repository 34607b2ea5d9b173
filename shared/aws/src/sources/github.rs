//! Reads a GitHub repository through the REST API.
//!
//! Files are fetched with git's protocol, because GitHub's archives drop and rewrite files as `export-ignore` and
//! `export-subst` say.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use async_trait::async_trait;
use http::StatusCode;
use reqwest::Response;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use towpath_core::hint::SCOPE;
use towpath_core::registration::Commit;
use towpath_core::source;
use towpath_core::state::{ErrorReason, WaitReason};
use towpath_core::task::{Fault, FaultKind};
use url::Url;

use super::git::Remote;
use super::history::{self, Node};
use super::{Adapter, Context, Fetched, RateLimit, Reader, describe, no_revision};
use towpath_forge::http::{self as transfer, no_answer};

const JSON: &str = "application/vnd.github+json";
const ID_ONLY: &str = "application/vnd.github.sha";

#[async_trait]
impl Adapter for source::GitHub {
    async fn open(&self, context: Context<'_>) -> Result<Box<dyn Reader>, Fault> {
        let (Context { token, limit, github_api: api, .. }, repository) = (context, &self.repository);
        let base = Url::parse(&format!("{}/repos/{repository}", api.trim_end_matches('/'))).map_err(|error| {
            Fault::needs_repair(format!("{api} is not a URL ({error}); run `towpath deploy --github-api URL{SCOPE}`"))
        })?;
        let (name, branch) = (format!("GitHub repository {repository}"), self.branch.clone());
        Ok(Box::new(GitHub { name, base, branch, token, limit, listed: Mutex::default() }))
    }
}

struct GitHub {
    /// The name for messages: `GitHub repository owner/name`.
    name: String,
    base: Url,
    branch: String,
    token: Option<String>,
    limit: RateLimit,
    /// The commits that a walk through history has fetched, keyed by id.
    listed: Mutex<HashMap<String, Listed>>,
}

#[derive(Deserialize)]
struct Repository {
    clone_url: String,
}

#[derive(Deserialize)]
struct Reference {
    object: Object,
}

#[derive(Clone, Deserialize)]
struct Object {
    sha: String,
}

#[derive(Clone, Deserialize)]
struct Listed {
    sha: String,
    commit: Details,
    #[serde(default)]
    parents: Vec<Object>,
}

#[derive(Clone, Deserialize)]
struct Details {
    message: String,
    author: Option<Person>,
    committer: Option<Person>,
}

#[derive(Clone, Deserialize)]
struct Person {
    email: Option<String>,
    date: Option<String>,
}

#[derive(Deserialize)]
struct Comparison {
    commits: Vec<Listed>,
}

impl From<Listed> for Commit {
    fn from(Listed { sha, commit, .. }: Listed) -> Commit {
        describe(&sha, &commit.message, &commit.author.and_then(|author| author.email).unwrap_or_default())
    }
}

impl GitHub {
    /// Sends a GET request, and returns `None` if the resource does not exist. Each segment is escaped, so that a
    /// revision cannot name another URL.
    async fn get(&self, segments: &[&str], query: &[(&str, &str)], accept: &str) -> Result<Option<Response>, Fault> {
        let mut url = self.base.clone();
        if let Ok(mut path) = url.path_segments_mut() {
            path.extend(segments);
        }
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let mut request = transfer::http()?.get(url).header("accept", accept);
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        let response = request.send().await.map_err(|error| no_answer(&self.name, error))?;
        let (name, status, hint) = (&self.name, response.status(), self.hint());
        if status.is_success() {
            return Ok(Some(response));
        }
        let has_limit = self.limit.record(response.headers());
        let detail = response.text().await.unwrap_or_default().to_lowercase();
        // A secondary rate limit may show only in the body of the reply.
        let is_limited = has_limit || status == StatusCode::TOO_MANY_REQUESTS || detail.contains("rate limit");
        match status {
            StatusCode::UNPROCESSABLE_ENTITY if detail.contains("diff") && !detail.contains("no commit found") => {
                Err(Fault::unreachable(format!("{name} gave up on a diff that is too large")))
            }
            // GitHub answers 409 for an empty repository, and 422 for text that is not a commit id.
            StatusCode::NOT_FOUND | StatusCode::CONFLICT | StatusCode::UNPROCESSABLE_ENTITY => Ok(None),
            _ if is_limited => {
                Err(Fault::waiting(WaitReason::Backoff, format!("GitHub is limiting requests for {name}{hint}")))
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Fault::error(
                ErrorReason::AccessDenied,
                format!("{name} answered {status}; its token must be current and able to read contents{hint}"),
            )),
            _ => Err(Fault::unreachable(format!("{name} answered {status}"))),
        }
    }

    async fn json<T: DeserializeOwned>(&self, segments: &[&str], query: &[(&str, &str)]) -> Result<Option<T>, Fault> {
        let Some(response) = self.get(segments, query, JSON).await? else { return Ok(None) };
        response.json().await.map(Some).map_err(|error| no_answer(&self.name, error))
    }

    /// Resolves a short id, a branch or a tag to a whole commit id.
    async fn resolve(&self, revision: &str) -> Result<String, Fault> {
        if revision.len() == 40 && revision.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return Ok(revision.to_ascii_lowercase());
        }
        let response = self.get(&["commits", revision], &[], ID_ONLY).await?;
        let id = response.ok_or_else(|| no_revision(revision, &self.name))?.text().await;
        Ok(id.map_err(|error| no_answer(&self.name, error))?.trim().to_owned())
    }

    /// Returns the commits that `to` has and `from` lacks, oldest first. Without paging, GitHub lists the newest 250.
    /// Returns `None` if either commit does not exist, or they share no ancestor.
    async fn compare(&self, from: &str, to: &str) -> Result<Option<Vec<Listed>>, Fault> {
        let comparison: Option<Comparison> = self.json(&["compare", &format!("{from}...{to}")], &[]).await?;
        Ok(comparison.map(|comparison| comparison.commits))
    }

    /// Returns one commit for a walk through history. Each request also fetches its nearest ancestors, because requests
    /// are rate-limited.
    async fn node(&self, id: String) -> Result<Node, Fault> {
        let known = || self.listed.lock().unwrap_or_else(PoisonError::into_inner);
        let is_known = known().contains_key(&id);
        if !is_known {
            let page: Option<Vec<Listed>> =
                self.json(&["commits"], &[("sha", id.as_str()), ("per_page", "100")]).await?;
            known().extend(page.into_iter().flatten().map(|listed| (listed.sha.clone(), listed)));
        }
        let listed = known().get(&id).cloned().ok_or_else(|| no_revision(&id, &self.name))?;
        let date = listed.commit.committer.as_ref().and_then(|it| it.date.as_ref()?.parse::<jiff::Timestamp>().ok());
        let parents = listed.parents.iter().map(|parent| parent.sha.clone()).collect();
        Ok(Node { commit: listed.into(), parents, time: date.map_or(0, |date| date.as_second()) })
    }

    fn hint(&self) -> String {
        match self.token {
            Some(_) => String::new(),
            None => format!("; give it a token with `towpath register --token-secret NAME{SCOPE}`"),
        }
    }
}

#[async_trait]
impl Reader for GitHub {
    async fn head(&self) -> Result<Option<String>, Fault> {
        let segments: Vec<&str> = ["git", "ref", "heads"].into_iter().chain(self.branch.split('/')).collect();
        if let Some(Reference { object }) = self.json(&segments, &[]).await? {
            return Ok(Some(object.sha));
        }
        // GitHub answers 404 both for a missing branch and for a repository that the caller may not see.
        let hidden = || {
            let message = format!("{} does not exist, or is private and out of reach{}", self.name, self.hint());
            Fault::error(ErrorReason::MissingResource, message)
        };
        self.get(&[], &[], JSON).await?.map(|_| None).ok_or_else(hidden)
    }

    /// Uses `git/commits/ID`, because `commits/ID` computes the commit's diff and fails for a large one.
    async fn commit(&self, revision: &str) -> Result<Commit, Fault> {
        let sha = self.resolve(revision).await?;
        let commit: Option<Details> = self.json(&["git", "commits", &sha], &[]).await?;
        let commit = commit.ok_or_else(|| no_revision(revision, &self.name))?;
        Ok(Listed { sha, commit, parents: Vec::new() }.into())
    }

    async fn zip(&self, revision: &str) -> Result<Fetched, Fault> {
        let name = self.name.clone();
        let repository: Repository = self.json(&[], &[]).await?.ok_or_else(|| no_revision(revision, &name))?;
        let url = Url::parse(&repository.clone_url);
        let url = url.map_err(|_| Fault::unreachable(format!("{name} has no address to clone from")))?;
        let login = self.token.clone().map(|token| ("x-access-token".to_owned(), token));
        let denied = format!("{name} refused git; its token must be current and able to read contents{}", self.hint());
        let limit = self.limit.clone();
        let remote =
            Remote { name, url, login: Box::new(move || login.clone()), denied, allows_any_commit: true, limit };
        remote.zip(&self.branch, revision).await
    }

    async fn commits(&self, from: &str, to: &str, limit: usize) -> Result<Vec<Commit>, Fault> {
        match self.compare(from, to).await {
            Err(fault) if may_be_too_large(&fault) => history::between(from, to, limit, |id| self.node(id)).await,
            compared => {
                let commits = compared?.ok_or_else(|| no_revision(from, &self.name))?;
                Ok(commits.into_iter().rev().take(limit).map(Commit::from).collect())
            }
        }
    }

    /// Compares the two commits. That a commit exists proves nothing, because GitHub serves the commits of forks too.
    async fn contains(&self, head: &str, revision: &str) -> Result<bool, Fault> {
        match self.compare(head, revision).await {
            Err(fault) if may_be_too_large(&fault) => history::contains(head, revision, |id| self.node(id)).await,
            compared => Ok(compared?.is_some_and(|commits| commits.is_empty())),
        }
    }
}

/// Returns whether a comparison may have failed because its diff is too large. GitHub then answers 422 or a 5xx, or
/// does not answer.
fn may_be_too_large(fault: &Fault) -> bool {
    fault.kind == FaultKind::Error(ErrorReason::Unreachable)
}
