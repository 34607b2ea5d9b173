//! Finds the submodules that a reviewed commit names. They are the only other repositories that a pull request's commit
//! may read with the source's credentials.

use gix_hash::ObjectId;
use towpath_core::task::Fault;
use url::Url;

use super::config::Config;
use super::fetch::Content;
use super::pack::Objects;
use super::{Remote, address};

/// The commit of a repository that the registered branch vouches for.
#[derive(Clone, Copy)]
pub enum Reviewed {
    BranchHead,
    /// The commit that a reviewed parent records. One that a pull request chose does not count, since it may be a fork's.
    Pinned(ObjectId),
    Nothing,
}

impl Remote {
    /// Lets the login go to the submodules that the reviewed commit names, and returns the commit that it records for
    /// each. `objects` holds `commit`, which is being checked out.
    pub(super) async fn allow_reviewed(
        &self,
        reviewed: Reviewed,
        objects: &Objects,
        commit: ObjectId,
    ) -> Result<Vec<(Url, ObjectId)>, Fault> {
        let is_restricted = self.scope.is_untrusted && !self.scope.repositories.is_empty();
        if !is_restricted || objects.settings_file(commit, ".gitmodules")?.is_empty() {
            return Ok(Vec::new());
        }
        let reviewed = match reviewed {
            Reviewed::BranchHead => self.head().await?.map(|head| self.id(&head)).transpose()?,
            Reviewed::Pinned(id) => Some(id),
            Reviewed::Nothing => None,
        };
        let Some(reviewed) = reviewed else { return Ok(Vec::new()) };
        if reviewed == commit {
            return self.allow_named(objects, commit);
        }
        let fetched = self.fetch(&[reviewed], 1, Content::Files).await?;
        fetched.map_or(Ok(Vec::new()), |objects| self.allow_named(&objects, reviewed))
    }

    fn allow_named(&self, objects: &Objects, commit: ObjectId) -> Result<Vec<(Url, ObjectId)>, Fault> {
        let gitmodules = Config::parse(&objects.settings_file(commit, ".gitmodules")?);
        let (home, mut pinned) = (self.scope.home.as_ref().map(|home| &home.url), Vec::new());
        for path in gitmodules.submodule_paths() {
            let url = gitmodules.of_submodule(path, "url").and_then(|url| address::resolve(url, &self.url, home).ok());
            let Some(url) = url else { continue };
            self.scope.note_reviewed(&url);
            pinned.extend(objects.gitlink(commit, path)?.map(|id| (url, id)));
        }
        Ok(pinned)
    }
}
