//! The API of Gitea and Forgejo, which follows GitHub's closely.

use serde_json::Value;
use towpath_core::forge::PullRequest;

use super::dialect::{Dialect, text};
use super::github;
use super::purpose::Purpose;

pub(super) const DIALECT: Dialect = Dialect {
    page_size: "limit",
    open_oldest_first: "state=open&sort=oldest",
    read_pull,
    need: |purpose| match purpose {
        Purpose::Fetch => "have the scope read:repository",
        Purpose::ReadPulls => "have the scope read:repository, and the repository must allow pull requests",
        Purpose::SetStatus => "have the scope write:repository",
        Purpose::Comment => "have the scopes write:issue and read:user",
    },
    ..github::DIALECT
};

fn read_pull(pull: &Value) -> Option<PullRequest> {
    let (read, label) = (github::read_pull(pull)?, text(&pull["head"]["label"]));
    // Anyone who can read a repository can open a pull request by pushing to `refs/for/BRANCH`. Its head is then said
    // to be in the repository itself, but on no branch.
    let is_fork = read.is_fork || label.is_empty() || pull["flow"] == 1;
    // `ref` is the pull request's own ref if the branch is gone.
    let branch = if read.branch.starts_with("refs/pull/") && !label.is_empty() { label } else { read.branch.clone() };
    Some(PullRequest { is_fork, branch, ..read })
}
