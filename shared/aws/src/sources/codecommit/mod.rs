//! Reads a CodeCommit repository. Files are fetched with git's protocol, because the API refuses files over 6 MB and
//! has no archive call. History comes from the API, because a fetch from CodeCommit cannot be relied on to leave out files.

mod pull_requests;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use aws_credential_types::Credentials;
use aws_sdk_codecommit::Client;
use aws_sdk_codecommit::types::UserInfo;
use aws_sigv4::sign::v4::{calculate_signature, generate_signing_key};
use towpath_core::forge::PullRequest;
use towpath_core::hint::SCOPE;
use towpath_core::record::digest;
use towpath_core::registration::{Commit, Registration};
use towpath_core::source::{self, Source, SourceSpec};
use towpath_core::task::Fault;
use towpath_forge::archive::Fetched;
use towpath_forge::git::history::{self, Node};
use towpath_forge::git::{Home, Remote, no_revision};
use towpath_forge::repository::scope;
use towpath_forge::sources::Reader;
use url::{Position, Url};

use super::Adapter;
use crate::fault::{self, Call};
use crate::needs::{Access, Need};
use crate::roles::Session;

/// How many commits back from the branch's head are searched for an abbreviated commit id.
const RECENT_COMMITS: usize = 100;

const OWN_KEY: &str = "if the repository is under a KMS key of your own, the key's policy must admit that role too";

const REPOSITORY: Access = Access::to("CodeCommit repository", "codecommit:{region}:{account}:{name}")
    .allowing(&[
        "codecommit:GetBranch",
        "codecommit:GetCommit",
        "codecommit:GetRepository",
        "codecommit:GitPull",
        "codecommit:GetPullRequest",
        "codecommit:ListPullRequests",
    ])
    .if_missing("");
const SUBMODULE: Access = Access { actions: &["codecommit:GitPull"], ..REPOSITORY };

#[async_trait]
impl Adapter for source::CodeCommit {
    fn needs(&self) -> Vec<Need> {
        vec![REPOSITORY.on(&self.repository)]
    }
}

/// Returns what the pipeline's role needs in order to fetch the CodeCommit repositories that a registration lists.
pub fn listed_needs(registration: &Registration) -> Vec<Need> {
    let is_on_codecommit = matches!(registration.sources.primary, SourceSpec::CodeCommit(_));
    let names = registration.repositories.iter().filter_map(|url| Some(url.split_once("/v1/repos/")?.1));
    names.filter(|_| is_on_codecommit).map(|name| SUBMODULE.on(name)).collect()
}

pub struct CodeCommit {
    source: Source,
    client: Client,
    session: Session,
    repository: String,
    branch: String,
}

impl CodeCommit {
    pub fn new(session: Session, source: &Source, spec: &source::CodeCommit) -> CodeCommit {
        let source::CodeCommit { repository, branch } = spec.clone();
        CodeCommit { source: source.clone(), client: Client::new(session.config()), session, repository, branch }
    }

    fn name(&self) -> String {
        format!("CodeCommit repository {}", self.repository)
    }

    fn call(&self, action: &str) -> Call {
        let call = Call::new(action, self.name()).at(&self.session.account, &self.session.region);
        call.if_denied(format!("allow it for the pipeline's role, as `towpath register{SCOPE}` does; {OWN_KEY}"))
    }

    async fn node(&self, id: String) -> Result<Node, Fault> {
        let commit = match self.client.get_commit().repository_name(&self.repository).commit_id(&id).send().await {
            Ok(reply) => reply.commit,
            Err(error) if fault::code(&error).contains("Commit") => None,
            Err(error) => return Err(self.session.fault_of(&self.call("codecommit:GetCommit"), &error)),
        };
        let commit = commit.ok_or_else(|| no_revision(&id, &self.name()))?;
        let author = commit.author().and_then(|author| author.email()).unwrap_or_default();
        // The date has the form `1484167798 -0800`.
        let time = |person: Option<&UserInfo>| person?.date()?.split(' ').next()?.parse().ok();
        let (times, message) =
            ([time(commit.author()), time(commit.committer())], commit.message().unwrap_or_default());
        let described = Commit::of_git(commit.commit_id().unwrap_or(&id), message, author, times);
        Ok(Node { commit: described, parents: commit.parents().to_vec(), time: times[1].unwrap_or_default() })
    }

    /// Finds a recent commit by the start of its id. Users copy short ids from status, but the API accepts only whole
    /// ones.
    async fn recent(&self, start: &str) -> Result<Commit, Fault> {
        let mut next = self.head().await?;
        for _ in 0..RECENT_COMMITS {
            let Some(id) = next else { break };
            let node = self.node(id).await?;
            if node.commit.revision.starts_with(start) {
                return Ok(node.commit);
            }
            next = node.parents.into_iter().next();
        }
        let among = format!("{start} among the last {RECENT_COMMITS} of {}; give the whole commit id", self.branch);
        Err(no_revision(&among, &self.name()))
    }

    /// Returns a function that describes the repository to the git client.
    pub async fn home(&self) -> Result<impl Fn() -> Home + Send + Sync + use<>, Fault> {
        let reply = self.client.get_repository().repository_name(&self.repository).send().await;
        let reply = reply.map_err(|error| self.session.fault_of(&self.call("codecommit:GetRepository"), &error))?;
        let url = reply.repository_metadata.and_then(|metadata| Url::parse(&metadata.clone_url_http?).ok());
        let url = url.ok_or_else(|| Fault::unreachable(format!("{} has no address to clone from", self.name())))?;
        let (credentials, region) = (self.session.credentials().await?, self.session.region.clone());
        Ok(move || {
            let (credentials, region) = (credentials.clone(), region.clone());
            Home {
                url: url.clone(),
                login: Some(Box::new(move |url: &Url| login(&credentials, &region, url, SystemTime::now()))),
                if_denied: format!("allow codecommit:GitPull on it for the pipeline's role; {OWN_KEY}"),
                has_lfs: false,
            }
        })
    }

    async fn remote(&self) -> Result<Remote, Fault> {
        let home = self.home().await?();
        let (url, scope) = (home.url.clone(), scope(&self.source, Some(home), Default::default()));
        Ok(Remote::new(self.name(), url, &self.branch, Arc::new(scope)))
    }
}

#[async_trait]
impl Reader for CodeCommit {
    async fn head(&self) -> Result<Option<String>, Fault> {
        match self.client.get_branch().repository_name(&self.repository).branch_name(&self.branch).send().await {
            Ok(reply) => Ok(reply.branch.and_then(|branch| branch.commit_id)),
            Err(error) if fault::code(&error) == "BranchDoesNotExistException" => Ok(None),
            Err(error) => Err(self.session.fault_of(&self.call("codecommit:GetBranch"), &error)),
        }
    }

    async fn commit(&self, revision: &str) -> Result<Commit, Fault> {
        let id = revision.to_ascii_lowercase();
        let is_hex = id.bytes().all(|digit| digit.is_ascii_hexdigit());
        if is_hex && id.len() == 40 {
            return Ok(self.node(id).await?.commit);
        }
        match self.remote().await?.named(revision).await? {
            Some(id) => Ok(self.node(id).await?.commit),
            None if is_hex && (4..40).contains(&id.len()) => self.recent(&id).await,
            None => Err(no_revision(revision, &self.name())),
        }
    }

    async fn zip(&self, revision: &str, pipeline_file: &str) -> Result<Fetched, Fault> {
        self.remote().await?.zip(revision, pipeline_file).await
    }

    async fn refs(&self, prefixes: &[&str]) -> Result<BTreeMap<String, String>, Fault> {
        self.remote().await?.refs(prefixes).await
    }

    async fn pull_requests(&self) -> Result<Vec<PullRequest>, Fault> {
        self.list_open().await
    }

    async fn pull_request(&self, number: u64) -> Result<Option<PullRequest>, Fault> {
        self.if_open(number).await
    }

    async fn commits(&self, from: &str, to: &str, limit: usize) -> Result<Vec<Commit>, Fault> {
        history::between(from, to, limit, |id| self.node(id)).await
    }

    async fn contains(&self, head: &str, revision: &str) -> Result<bool, Fault> {
        history::contains(head, revision, |id| self.node(id)).await
    }
}

/// Returns the user name and password for git. The password is CodeCommit's own variant of a SigV4 signature.
fn login(credentials: &Credentials, region: &str, url: &Url, now: SystemTime) -> (String, String) {
    let time = jiff::Timestamp::try_from(now).unwrap_or_default().strftime("%Y%m%dT%H%M%S").to_string();
    let request = format!("GIT\n{}\n\nhost:{}\n\nhost\n", url.path(), &url[Position::BeforeHost..Position::AfterPort]);
    let scope = format!("{}/{region}/codecommit/aws4_request", &time[..8]);
    let text = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", digest(request));
    let key = generate_signing_key(credentials.secret_access_key(), now, region, "codecommit");
    let token = credentials.session_token().map(|token| format!("%{token}")).unwrap_or_default();
    (format!("{}{token}", credentials.access_key_id()), format!("{time}Z{}", calculate_signature(key, text.as_bytes())))
}
