//! What towpath reads from a git host, and what it reports there. This module depends on no other part of the core.

use serde::{Deserialize, Serialize};

pub const BRANCHES: &str = "refs/heads/";
pub const TAGS: &str = "refs/tags/";
pub const PULLS: &str = "refs/pull/";

/// Returns the N of `refs/pull/N/head`, which stands for an open pull request where no API lists them.
pub fn pull_number(reference: &str) -> Option<u64> {
    let digits = reference.strip_prefix(PULLS)?.strip_suffix("/head")?;
    digits.parse().ok().filter(|number: &u64| *number > 0 && number.to_string() == digits)
}

/// An open pull request. Its author writes every text here, so each must stay text wherever it is shown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PullRequest {
    pub number: u64,
    /// The commit that it proposes.
    pub head: String,
    /// The short name of the branch that it comes from.
    pub branch: String,
    /// The short name of the branch that it goes into.
    pub base: String,
    pub title: String,
    pub author: String,
    /// Whether it comes from any repository but the registered one.
    pub is_fork: bool,
    /// The address of its page on the host.
    pub url: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckState {
    Pending,
    Success,
    Failure,
    /// The run was cancelled or superseded, so it says nothing about the commit.
    Cancelled,
}

/// What a run is for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StatusRef {
    /// The short name of a branch or tag of the registered repository.
    Named(String),
    /// The number of a pull request whose branch is in a fork.
    Fork(u64),
}

/// The state of one run, as the host shows it beside a commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CommitStatus {
    pub revision: String,
    /// It is `None` if the run's record names no ref.
    pub reference: Option<StatusRef>,
    /// The name of the status. A later status of the same name replaces it.
    pub context: String,
    pub state: CheckState,
    /// One line of at most 140 characters.
    pub description: String,
    pub url: Option<String>,
}

/// The one comment that a pipeline keeps on a pull request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Comment {
    pub pull_request: u64,
    /// The id that the host gave the comment, if it is known. The comment may have been deleted since.
    pub id: Option<String>,
    /// The HTML comment with which `body` begins. The comment is found by this and by its author.
    pub marker: String,
    /// The Markdown text.
    pub body: String,
}
