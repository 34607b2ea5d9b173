//! Tests of the client for the APIs of git hosts. Those for GitHub need the rig, and are in `tests/aws/github.rs`.

mod gitea_api;
mod gitlab_api;

use towpath_core::forge::{CheckState, Comment, CommitStatus};
use towpath_core::source::{Provider, Settings};
use towpath_forge::api::{self, Access, Forge};
use towpath_forge::rate_limit::RateLimit;

const MARKER: &str = "<!-- towpath shop -->";

fn open(provider: &'static Provider, address: &str, token: &str, limit: &RateLimit) -> Box<dyn Forge> {
    let access = Access { token: Some(token.to_owned()), github_api: None, limit: limit.clone() };
    api::open(&Settings::new(provider, address).parse().unwrap(), access).unwrap().unwrap()
}

fn status(revision: &str, state: CheckState) -> CommitStatus {
    let (context, description) = ("towpath/shop".to_owned(), "Run 1".to_owned());
    CommitStatus { revision: revision.to_owned(), reference: None, context, state, description, url: None }
}

fn comment(pull_request: u64, id: Option<&str>, text: &str) -> Comment {
    Comment { pull_request, id: id.map(str::to_owned), marker: MARKER.to_owned(), body: format!("{MARKER}\n{text}") }
}
