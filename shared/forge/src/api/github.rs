//! The API of GitHub and of its Enterprise Server.

use http::Method;
use serde_json::{Value, json};
use towpath_core::forge::{CheckState, CommitStatus, PullRequest};
use towpath_core::source::GitHub;

use super::dialect::{Dialect, cut, is_commit_id, is_fork, text, web_address};
use super::purpose::Purpose;

pub(super) const DIALECT: Dialect = Dialect {
    git_user: "x-access-token",
    page_size: "per_page",
    pulls: "pulls",
    open_oldest_first: "state=open&sort=created&direction=asc",
    read_pull,
    status,
    is_repeated_status: |_| false,
    comments: |number| format!("issues/{number}/comments"),
    edit_comment: |_, id| (Method::PATCH, format!("issues/comments/{id}")),
    comment_text: |text| text.to_owned(),
    comment_author: "/user/login",
    user_name: "login",
    need: |purpose| match purpose {
        Purpose::Fetch => "have the permission to read contents",
        Purpose::ReadPulls => "have the permission to read pull requests",
        Purpose::SetStatus => "have the permission to write commit statuses",
        Purpose::Comment => "have the permission to write pull requests",
    },
};

/// Returns the addresses of the host's front page and of its API. `installed` is the installation's address of the API.
pub(super) fn addresses(source: &GitHub, installed: Option<&str>) -> (String, String) {
    let host = source.host();
    let api = match installed.filter(|_| source.host.is_none()) {
        Some(api) => api.trim_end_matches('/').to_owned(),
        // GitHub's own clouds keep the API on a host of its own.
        None if source.host.is_none() || host.ends_with(".ghe.com") => host.replacen("://", "://api.", 1),
        None => format!("{host}/api/v3"),
    };
    let front = api.strip_suffix("/api/v3").map_or_else(|| api.replacen("://api.", "://", 1), str::to_owned);
    (front, api)
}

pub(super) fn read_pull(pull: &Value) -> Option<PullRequest> {
    let (head, base) = (&pull["head"], &pull["base"]);
    Some(PullRequest {
        number: pull["number"].as_u64()?,
        head: head["sha"].as_str().filter(|id| is_commit_id(id))?.to_owned(),
        branch: text(&head["ref"]),
        base: base["ref"].as_str()?.to_owned(),
        title: text(&pull["title"]),
        author: text(&pull["user"]["login"]),
        is_fork: is_fork(&head["repo"]["id"], &base["repo"]["id"]),
        url: web_address(&pull["html_url"]),
    })
}

fn status(status: &CommitStatus) -> Value {
    let state = match status.state {
        CheckState::Pending => "pending",
        CheckState::Success => "success",
        CheckState::Failure => "failure",
        // No state means "cancelled", and a success would let the commit be merged.
        CheckState::Cancelled => "error",
    };
    let description = cut(&status.description, 140);
    json!({"state": state, "context": status.context, "description": description, "target_url": status.url})
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_source_that_names_its_host_is_not_sent_to_the_installations() {
        let (server, cloud) = ("https://git.example.com", "https://acme.ghe.com");
        for (host, installed, front, api) in [
            (None, None, "https://github.com", "https://api.github.com"),
            (None, Some("https://api.github.com/"), "https://github.com", "https://api.github.com"),
            (None, Some("https://git.example.com/api/v3"), server, "https://git.example.com/api/v3"),
            (Some(server), Some("https://other.example/api/v3"), server, "https://git.example.com/api/v3"),
            (Some(cloud), None, cloud, "https://api.acme.ghe.com"),
        ] {
            let source = json!({"host": host, "repository": "a/b", "branch": "main"});
            assert_eq!(addresses(&serde_json::from_value(source).unwrap(), installed), (front.into(), api.into()));
        }
    }
}
