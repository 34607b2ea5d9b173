//! Describes how one kind of host words its API.

use http::Method;
use serde_json::Value;
use towpath_core::forge::{CommitStatus, PullRequest};

use super::client::Reply;
use super::purpose::Purpose;

/// Every path here follows the repository's own.
pub(super) struct Dialect {
    /// The user name with which git presents a token.
    pub git_user: &'static str,
    /// The query parameter for the size of a page.
    pub page_size: &'static str,
    pub pulls: &'static str,
    /// The query that lists open pull requests. With the oldest first, a new one moves no other to the next page.
    pub open_oldest_first: &'static str,
    /// Returns `None` for a pull request that lacks a number, a head or a base.
    pub read_pull: fn(&Value) -> Option<PullRequest>,
    /// Returns the body of the request that sets a status.
    pub status: fn(&CommitStatus) -> Value,
    /// Returns whether the host refused a status only because the commit has that state already.
    pub is_repeated_status: fn(&Reply) -> bool,
    /// Returns the path of a pull request's comments.
    pub comments: fn(u64) -> String,
    pub edit_comment: fn(pull_request: u64, id: u64) -> (Method, String),
    /// Makes a comment's text safe to post.
    pub comment_text: fn(&str) -> String,
    /// The JSON pointer to the name of a comment's author, and the key of that name in the answer to `GET /user`.
    pub comment_author: &'static str,
    pub user_name: &'static str,
    /// Completes "its credentials must be current, and".
    pub need: fn(Purpose) -> &'static str,
}

/// Returns whether the text is a whole SHA-1 or SHA-256 id.
pub(super) fn is_commit_id(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|digit| digit.is_ascii_hexdigit())
}

pub(super) fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

/// Returns an address that is safe to link to.
pub(super) fn web_address(value: &Value) -> Option<String> {
    let url = url::Url::parse(value.as_str()?).ok()?;
    matches!(url.scheme(), "https" | "http").then(|| url.into())
}

/// Compares two repositories' ids. A repository that has been deleted has none, and so counts as a fork.
pub(super) fn is_fork(head: &Value, base: &Value) -> bool {
    !head.is_u64() || head != base
}

pub(super) fn cut(text: &str, chars: usize) -> String {
    text.chars().take(chars).collect()
}
