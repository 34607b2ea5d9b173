//! The fake repository's commits, tags, branches and pull requests, and what people do with them in a story.

use std::collections::{BTreeMap, BTreeSet};

use towpath_core::forge::PullRequest;
use towpath_core::record::{PullRequestRecord, digest, keys};
use towpath_core::registration::Commit;
use towpath_engine::api::ListPullRequests;
use towpath_engine::ports::{Query, Wake};

use super::fakes::{Revision, State};
use super::{AUTHOR, World};

type Files = BTreeMap<String, (u32, String)>;

/// None of these methods wakes the engine.
impl State {
    /// Moves the registered branch to a new commit.
    pub fn commit(&mut self, subject: &str, files: &Files) -> String {
        let parents = Vec::from_iter(self.head.clone());
        let revision = self.commit_on(&parents, subject, files);
        self.head.insert(revision).clone()
    }

    /// Adds a commit that no ref points at.
    pub fn commit_on(&mut self, parents: &[String], subject: &str, files: &Files) -> String {
        let revision = digest(format!("{}", self.revisions.len()))[..40].to_owned();
        let (subject, author) = (subject.to_owned(), AUTHOR.to_owned());
        let commit = Commit { revision: revision.clone(), subject, author, ..Commit::default() };
        let parents = parents.iter().filter_map(|parent| self.revision(parent).ok()).collect();
        self.revisions.push(Revision { commit, parents, files: files.clone() });
        revision
    }

    /// Adds a commit to another branch. A new branch begins at the registered branch's head.
    pub fn commit_to_branch(&mut self, branch: &str, subject: &str, files: &Files) -> String {
        let name = format!("refs/heads/{branch}");
        let parents = Vec::from_iter(self.refs.get(&name).cloned().or(self.head.clone()));
        let revision = self.commit_on(&parents, subject, files);
        self.refs.insert(name, revision.clone());
        revision
    }

    /// Adds a commit to a pull request into `main`, and opens it if it is not open.
    pub fn commit_to_pull_request(&mut self, number: u64, files: &Files) -> String {
        let parents = Vec::from_iter(self.pulls.get(&number).map(|pull| pull.head.clone()).or(self.head.clone()));
        let head = self.commit_on(&parents, &format!("change {number}"), files);
        let (branch, base, title) = (format!("change-{number}"), "main".to_owned(), format!("Change {number}"));
        let opened = PullRequest { number, branch, base, title, ..PullRequest::default() };
        self.pulls.entry(number).or_insert(opened).head = head.clone();
        head
    }

    pub fn tag(&mut self, name: &str, revision: &str) {
        self.refs.insert(format!("refs/tags/{name}"), revision.to_owned());
    }

    /// Returns the index of a commit and those of all its ancestors.
    pub fn ancestors(&self, index: usize) -> BTreeSet<usize> {
        let (mut found, mut open) = (BTreeSet::new(), vec![index]);
        while let Some(index) = open.pop() {
            if found.insert(index) {
                open.extend(&self.revisions[index].parents);
            }
        }
        found
    }
}

impl World {
    /// Wakes the source, as a webhook does, and returns the runs that this started.
    pub fn poll(&self) -> Vec<u64> {
        let count = || self.block_on(self.api().runs(&self.name, None, 1)).unwrap().first().map_or(0, |run| run.run);
        let before = count();
        self.wake(Wake::Source { pipeline: self.name.clone() });
        (before + 1..=count()).collect()
    }

    /// Commits the current files to the registered branch, and returns the runs that this started.
    pub fn push_main(&self) -> Vec<u64> {
        self.fake().commit("a change", &self.files);
        self.poll()
    }

    pub fn head(&self) -> String {
        self.fake().head.clone().unwrap()
    }

    /// Tags the registered branch's head, and returns the runs that this started.
    pub fn push_tag(&self, name: &str) -> Vec<u64> {
        let head = self.head();
        self.fake().tag(name, &head);
        self.poll()
    }

    /// Commits the current files to a branch, and returns the runs that this started.
    pub fn push_branch(&self, branch: &str) -> Vec<u64> {
        self.fake().commit_to_branch(branch, "a fix", &self.files);
        self.poll()
    }

    /// Commits the current files to a pull request, and returns the runs that this started.
    pub fn push_pull_request(&self, number: u64) -> Vec<u64> {
        self.fake().commit_to_pull_request(number, &self.files);
        self.poll()
    }

    /// Closes a pull request, and returns the runs that this started.
    pub fn close_pull_request(&self, number: u64) -> Vec<u64> {
        self.fake().pulls.remove(&number);
        self.poll()
    }

    pub fn pull_requests(&self) -> Vec<PullRequestRecord> {
        self.block_on(self.api().call(ListPullRequests { pipeline: self.name.clone(), after: None })).unwrap()
    }

    /// Returns the sort keys of the lanes, stages and inventory entries that any pull request has.
    pub fn records_of_pull_requests(&self) -> Vec<String> {
        let query = Query::first(keys::pipeline_partition(&self.name), "", 100_000);
        let items = self.block_on(self.engine.ports().store.list(&query)).unwrap();
        items.into_iter().map(|item| item.key.sort).filter(|sort| sort.contains("@pr-")).collect()
    }
}
