//! Tests the client for GitHub's API against the rig's fake, which holds each request and reply to GitHub's published
//! description.

use serde_json::{Value, json};
use towpath_core::forge::{CheckState, Comment, CommitStatus};
use towpath_core::source::{GITHUB, Settings};
use towpath_forge::api::{self, Access, Forge};
use towpath_forge::rate_limit::RateLimit;

use super::rig::{self, list, text};

const MARKER: &str = "<!-- towpath shop -->";

/// A private repository whose pull request 1 is open.
struct Repository {
    name: String,
    head: String,
}

impl Repository {
    fn new() -> Repository {
        let name = format!("example/{}", rig::unique("pulls"));
        rig::control("github", json!({"repository": name, "token": "ghp_private"}));
        let head = text(&rig::control("commit", json!({"repository": name, "branch": "fix", "files": {"a": "1"}})));
        let repository = Repository { name, head };
        repository.control("github-pulls", json!({"numbers": [1], "branch": "fix"}));
        repository
    }

    fn control(&self, verb: &str, mut arguments: Value) -> Value {
        arguments["repository"] = json!(self.name);
        rig::control(verb, arguments)
    }

    fn seen(&self, what: &str) -> Value {
        self.control("github-activity", json!({}))[what].take()
    }

    fn open(&self, secret: &str) -> Box<dyn Forge> {
        let github_api = Some(format!("{}/_github", rig::url()));
        let access = Access { token: Some(secret.to_owned()), github_api, limit: RateLimit::default() };
        api::open(&Settings::new(&GITHUB, &self.name).parse().unwrap(), access).unwrap().unwrap()
    }

    /// Sets each kind of status, and writes a comment three times beside a stranger's that has the marker.
    async fn check_reports(&self, secret: &str, author: &str) {
        for state in [CheckState::Pending, CheckState::Failure, CheckState::Cancelled, CheckState::Success] {
            let (revision, context, description) = (self.head.clone(), "towpath/shop".to_owned(), "é".repeat(200));
            let url = (state == CheckState::Success).then(|| "https://example.com/runs/1".to_owned());
            let status = CommitStatus { revision, reference: None, context, state, description, url };
            self.open(secret).set_status(&status).await.unwrap();
        }
        let states = Vec::from_iter(list(self.seen("statuses")).iter().map(|it| text(&it["state"])));
        assert_eq!(states, ["pending", "failure", "error", "success"]);

        self.control("github-comment", json!({"number": 1, "login": "stranger", "body": MARKER}));
        let mut id = Some("999999999".to_owned());
        for (round, is_known) in [true, false, true].into_iter().enumerate() {
            let body = format!("{MARKER}{round}");
            let comment = Comment { pull_request: 1, id: id.filter(|_| is_known), marker: MARKER.to_owned(), body };
            id = self.open(secret).put_comment(&comment).await.unwrap();
            let comments =
                Vec::from_iter(list(self.seen("comments")).iter().map(|it| json!([it["login"], it["body"]])));
            assert_eq!(comments, [json!(["stranger", MARKER]), json!([author, comment.body])]);
        }
    }
}

#[tokio::test]
async fn a_token_lists_200_pull_requests_in_two_requests_and_reports_on_one() {
    let repository = Repository::new();
    repository.control("github-pulls", json!({"numbers": Vec::from_iter(2..=200), "branch": "fix", "is_fork": true}));
    repository.control("github-pulls", json!({"numbers": [201], "branch": "fix", "state": "closed"}));
    let forge = repository.open("ghp_private");
    let pulls = forge.pull_requests().await.unwrap().unwrap();
    assert_eq!((pulls.len(), list(repository.seen("requests")).len()), (200, 2));
    assert_eq!((&pulls[0].head, &*pulls[0].branch, &*pulls[0].base), (&repository.head, "fix", "main"));
    assert_eq!([pulls[0].is_fork, pulls[1].is_fork], [false, true]);
    assert_eq!(forge.pull_request(1).await.unwrap().as_ref(), pulls.first());
    assert_eq!([forge.pull_request(201).await.unwrap(), forge.pull_request(202).await.unwrap()], [None, None]);
    let fault = repository.open("ghp_without_access").pull_request(1).await.unwrap_err();
    assert!(fault.message.contains("404") && fault.message.contains("read pull requests"), "{fault}");

    repository.check_reports("ghp_private", "release-bot").await;
}

#[tokio::test]
async fn an_app_gets_one_narrow_token_for_each_purpose_and_replaces_a_revoked_one() {
    let repository = Repository::new();
    let app = repository.control("github-app", json!({}));
    let secret = json!({"app_id": app["id"], "private_key": app["pkcs1"]}).to_string();
    repository.check_reports(&secret, "towpath-app[bot]").await;
    assert!(repository.open(&secret).pull_request(1).await.unwrap().is_some());
    let (user, token) = repository.open(&secret).git_login().await.unwrap().unwrap();

    let (tokens, own) = (repository.seen("tokens"), repository.name.split_once('/').unwrap().1);
    assert_eq!(user, "x-access-token");
    assert_eq!(tokens[&token], json!({"permissions": {"contents": "read"}, "repositories": [own]}));
    let grants = Vec::from_iter(tokens.as_object().unwrap().values());
    let is_narrow =
        |it: &&Value| it["repositories"] == json!([own]) && it["permissions"].as_object().unwrap().len() == 1;
    assert!(grants.len() == 4 && grants.iter().all(is_narrow), "{tokens}");

    repository.control("github-activity", json!({"revoke_tokens": true}));
    assert!(repository.open(&secret).pull_request(1).await.unwrap().is_some());
    let as_pkcs8 = json!({"app_id": app["id"].to_string(), "private_key": app["pkcs8"]}).to_string();
    assert!(repository.open(&as_pkcs8).git_login().await.unwrap().is_some());
    let of_another = json!({"app_id": 999_999, "private_key": app["pkcs8"]}).to_string();
    assert!(repository.open(&of_another).git_login().await.unwrap_err().message.contains("401"));
}
