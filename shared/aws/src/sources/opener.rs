//! Opens a source with its pipeline's role, and with the token that the role reads from Secrets Manager.

use std::collections::HashMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use towpath_core::hint::SCOPE;
use towpath_core::source::{Source, SourceSpec};
use towpath_core::task::Fault;
use towpath_forge::api::Access;
use towpath_forge::rate_limit::RateLimit;
use towpath_forge::repository::Repository;
use towpath_forge::sources::{Opener, Reader};

use super::codecommit::CodeCommit;
use super::ecr::Images;
use super::s3::S3Zip;
use crate::roles::Chain;
use crate::secrets;

/// How long a token is used before its secret is read again. One poll asks several questions within this time.
const TOKEN_LIFE: Duration = Duration::from_secs(60);

pub struct AwsOpener {
    chain: Chain,
    github_api: Option<String>,
    /// The token that each pipeline last read.
    tokens: Mutex<HashMap<String, Token>>,
}

struct Token {
    /// The secret's name and the role that read it.
    origin: (String, Option<String>),
    value: String,
    /// This is the wall clock, because Lambda may stop the other while it freezes the function.
    read_at: SystemTime,
}

impl AwsOpener {
    /// `github_api` is the API's URL for a GitHub source that names no host. The default is github.com's.
    pub fn new(chain: Chain, github_api: Option<String>) -> AwsOpener {
        AwsOpener { chain, github_api, tokens: Mutex::default() }
    }

    fn tokens(&self) -> MutexGuard<'_, HashMap<String, Token>> {
        self.tokens.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the token of the registered source. A further source cannot name a secret of its own.
    async fn token(&self, source: &Source) -> Result<Option<String>, Fault> {
        let Some(name) = source.registered.settings().token_secret else { return Ok(None) };
        let origin = (name, source.role.clone());
        let is_current = |it: &&Token| it.origin == origin && it.read_at.elapsed().is_ok_and(|age| age < TOKEN_LIFE);
        let known = self.tokens().get(&source.pipeline).filter(is_current).map(|token| token.value.clone());
        if known.is_some() {
            return Ok(known);
        }
        let value = secrets::read(self.chain.source(source).await?.config(), &origin.0).await?;
        let token = Token { origin, value: value.clone(), read_at: SystemTime::now() };
        self.tokens().insert(source.pipeline.clone(), token);
        Ok(Some(value))
    }

    async fn open_on_host(&self, source: &Source, limit: RateLimit) -> Result<Repository, Fault> {
        let access = Access { token: self.token(source).await?, github_api: self.github_api.clone(), limit };
        let repository = Repository::open(source, access)?;
        let SourceSpec::CodeCommit(registered) = &source.registered else { return Ok(repository) };
        let home = CodeCommit::new(self.chain.source(source).await?, source, registered).home().await?;
        Ok(repository.with_home(home))
    }
}

#[async_trait]
impl Opener for AwsOpener {
    async fn open(&self, source: &Source, limit: RateLimit) -> Result<Box<dyn Reader>, Fault> {
        let session = || self.chain.source(source);
        Ok(match &source.spec {
            SourceSpec::Git(_) => {
                let advice = format!("run `towpath register{SCOPE}` again");
                return Err(Fault::needs_repair(format!("the source is a folder on another machine; {advice}")));
            }
            SourceSpec::CodeCommit(spec) => Box::new(CodeCommit::new(session().await?, source, spec)),
            SourceSpec::S3(object) => Box::new(S3Zip::new(session().await?, object)),
            SourceSpec::Ecr(spec) => Box::new(Images { session: session().await?, source: spec.clone() }),
            SourceSpec::GitHub(_) | SourceSpec::GitLab(_) | SourceSpec::Gitea(_) | SourceSpec::Remote(_) => {
                Box::new(self.open_on_host(source, limit).await?)
            }
        })
    }

    fn forget(&self, source: &Source) {
        self.tokens().remove(&source.pipeline);
    }
}
