//! The API of GitLab, where a pull request is a merge request and a comment is a note.

use http::{Method, StatusCode};
use serde_json::{Value, json};
use towpath_core::forge::{CheckState, CommitStatus, PullRequest, StatusRef};

use super::dialect::{Dialect, cut, is_commit_id, is_fork, text, web_address};
use super::purpose::Purpose;

/// GitLab refuses a status with a longer text or address.
const STATUS_CHARS: usize = 255;

pub(super) const DIALECT: Dialect = Dialect {
    git_user: "oauth2",
    page_size: "per_page",
    pulls: "merge_requests",
    open_oldest_first: "state=opened&order_by=created_at&sort=asc",
    read_pull,
    status,
    is_repeated_status: |it| it.status == StatusCode::BAD_REQUEST && it.reason.contains("Cannot transition status"),
    comments: |number| format!("merge_requests/{number}/notes"),
    edit_comment: |number, id| (Method::PUT, format!("merge_requests/{number}/notes/{id}")),
    comment_text,
    comment_author: "/author/username",
    user_name: "username",
    need: |purpose| match purpose {
        Purpose::Fetch => "have the scope read_repository",
        Purpose::ReadPulls => "have the scope read_api, and the project must allow merge requests",
        Purpose::SetStatus => "have the scope api and a role that may push to the branch",
        Purpose::Comment => "have the scope api",
    },
};

fn read_pull(pull: &Value) -> Option<PullRequest> {
    Some(PullRequest {
        // `id` counts the merge requests of the whole host.
        number: pull["iid"].as_u64()?,
        head: pull["sha"].as_str().filter(|id| is_commit_id(id))?.to_owned(),
        branch: text(&pull["source_branch"]),
        base: pull["target_branch"].as_str()?.to_owned(),
        title: text(&pull["title"]),
        author: text(&pull["author"]["username"]),
        is_fork: is_fork(&pull["source_project_id"], &pull["target_project_id"]),
        url: web_address(&pull["web_url"]),
    })
}

fn status(status: &CommitStatus) -> Value {
    let state = match status.state {
        CheckState::Pending => "running",
        CheckState::Success => "success",
        CheckState::Failure => "failed",
        CheckState::Cancelled => "canceled",
    };
    let mut body =
        json!({"state": state, "name": status.context, "description": cut(&status.description, STATUS_CHARS)});
    // Without a ref GitLab picks any branch that has the commit, and refuses a commit that is on none.
    match &status.reference {
        Some(StatusRef::Named(name)) => body["ref"] = name.as_str().into(),
        Some(StatusRef::Fork(number)) => body["ref"] = format!("refs/merge-requests/{number}/head").into(),
        None => {}
    }
    if let Some(url) = status.url.as_deref().filter(|url| url.len() <= STATUS_CHARS) {
        body["target_url"] = url.into();
    }
    body
}

/// GitLab runs a line such as `/merge` as a command of the comment's author, so a slash that begins a line is escaped.
fn comment_text(text: &str) -> String {
    let lines = text.split_inclusive(['\n', '\r']);
    lines.map(|line| if line.starts_with('/') { format!("\\{line}") } else { line.to_owned() }).collect()
}
