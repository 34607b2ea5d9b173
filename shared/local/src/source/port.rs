//! The engine's source port on a laptop.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use towpath_core::forge::{Comment, CommitStatus, PullRequest};
use towpath_core::registration::{Commit, DIRTY};
use towpath_core::source::{LocalGit, Source, SourceSpec, facts};
use towpath_core::task::Fault;
use towpath_core::time::Timestamp;
use towpath_engine::blocking;
use towpath_engine::ports::{Blobs, Sources};

use super::repository::Trust;
use super::{Git, Scratch, commit};
use crate::Home;

/// Reads the repositories on this machine, and passes any other source on to `remote`.
pub struct LocalSources {
    pub home: Home,
    pub blobs: Arc<dyn Blobs>,
    pub remote: Arc<dyn Sources>,
}

/// Returns where a source is on this machine. A further source may be a path only beside a registered source that is
/// here too, because a commit from a host must not choose what is read from this disk.
fn on_this_machine(source: &Source) -> Option<LocalGit> {
    match (&source.spec, &source.registered) {
        (SourceSpec::Git(local), _) => Some(local.clone()),
        (SourceSpec::Remote(further), SourceSpec::Git(registered)) if further.is_path() => {
            let path = Path::new(&registered.repository).join(&registered.folder).join(&further.url);
            let repository = path.to_string_lossy().into_owned();
            Some(LocalGit { repository, branch: further.branch.clone(), folder: String::new() })
        }
        _ => None,
    }
}

#[async_trait]
impl Sources for LocalSources {
    async fn head(&self, source: &Source) -> Result<Option<String>, Fault> {
        let Some(local) = on_this_machine(source) else { return self.remote.head(source).await };
        blocking(move || Git::at(local.repository).head_of(&local.branch)).await
    }

    async fn commit(&self, source: &Source, revision: &str) -> Result<Commit, Fault> {
        let Some(local) = on_this_machine(source) else { return self.remote.commit(source, revision).await };
        let revision = revision.to_owned();
        let mut commit = blocking(move || Git::at(local.repository).commit(&revision)).await?;
        commit.facts.extend(facts::of_source(&source.spec));
        Ok(commit)
    }

    async fn archive(&self, source: &Source, revision: &str, key: &str) -> Result<(), Fault> {
        let Some(local) = on_this_machine(source) else { return self.remote.archive(source, revision, key).await };
        let (home, revision, file) = (self.home.clone(), revision.to_owned(), source.pipeline_file.clone());
        let is_proposed = source.pull_request.is_some();
        let (_scratch, zip) = blocking(move || {
            let (git, scratch) = (Git::at(local.repository), Scratch::open(&home)?);
            let trust = match is_proposed {
                true => Trust::NamedBy(git.head_of(&local.branch)?.map(|head| (git.clone(), head))),
                false => Trust::Any,
            };
            commit::write_zip(git, &revision, &local.folder, &file, trust, &scratch).map(|zip| (scratch, zip))
        })
        .await?;
        self.blobs.put_file(key, &zip).await
    }

    async fn commits(&self, source: &Source, from: &str, to: &str, limit: usize) -> Result<Vec<Commit>, Fault> {
        let [from, to] = [from, to].map(|revision| revision.trim_end_matches(DIRTY).to_owned());
        let Some(local) = on_this_machine(source) else { return self.remote.commits(source, &from, &to, limit).await };
        let git = Git::at(local.repository);
        let commits =
            blocking(move || git.log(&format!("{}..{}", git.require(&from)?, git.require(&to)?), limit)).await?;
        Ok(commits.into_iter().map(Commit::without_facts).collect())
    }

    async fn contains(&self, source: &Source, head: &str, revision: &str) -> Result<bool, Fault> {
        match on_this_machine(source) {
            Some(_) => Ok(self.commits(source, head, revision, 1).await?.is_empty()),
            None => self.remote.contains(source, head.trim_end_matches(DIRTY), revision.trim_end_matches(DIRTY)).await,
        }
    }

    async fn may_repeat(&self, source: &Source, revision: &str) -> Result<bool, Fault> {
        self.remote.may_repeat(source, revision).await
    }

    async fn refs(&self, source: &Source, prefixes: &[&str]) -> Result<BTreeMap<String, String>, Fault> {
        let Some(local) = on_this_machine(source) else { return self.remote.refs(source, prefixes).await };
        let prefixes = Vec::from_iter(prefixes.iter().copied().map(str::to_owned));
        blocking(move || Git::at(local.repository).refs(&Vec::from_iter(prefixes.iter().map(String::as_str)))).await
    }

    async fn pull_requests(&self, source: &Source) -> Result<Vec<PullRequest>, Fault> {
        let Some(local) = on_this_machine(source) else { return self.remote.pull_requests(source).await };
        blocking(move || Git::at(local.repository).pull_requests(&local.branch)).await
    }

    async fn pull_request(&self, source: &Source, number: u64) -> Result<Option<PullRequest>, Fault> {
        match on_this_machine(source) {
            Some(_) => Ok(self.pull_requests(source).await?.into_iter().find(|pull| pull.number == number)),
            None => self.remote.pull_request(source, number).await,
        }
    }

    async fn set_status(&self, source: &Source, status: &CommitStatus) -> Result<(), Fault> {
        if on_this_machine(source).is_some() { Ok(()) } else { self.remote.set_status(source, status).await }
    }

    async fn put_comment(&self, source: &Source, comment: &Comment) -> Result<Option<String>, Fault> {
        if on_this_machine(source).is_some() { Ok(None) } else { self.remote.put_comment(source, comment).await }
    }

    fn retry_at(&self, source: &Source) -> Option<Timestamp> {
        self.remote.retry_at(source)
    }

    fn api_retry_at(&self, source: &Source) -> Option<Timestamp> {
        self.remote.api_retry_at(source)
    }
}
