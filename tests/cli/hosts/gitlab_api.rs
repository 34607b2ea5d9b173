//! Tests the API client against scripted answers, which follow GitLab's documentation. No real GitLab is involved.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, Sender, channel};

use serde_json::{Value, json};
use towpath_core::forge::{CheckState, CommitStatus, StatusRef};
use towpath_core::source::GITLAB;
use towpath_forge::api::{Forge, LISTED_ITEMS};
use towpath_forge::rate_limit::RateLimit;

use super::{MARKER, comment, open, status};

const PROJECT: &str = "/api/v4/projects/acme%2Fweb%2Fshop";
const TOKEN: &str = "glpat-hunter2";
const HEAD: &str = "0123456789012345678901234567890123456789";

/// A server that gives the queued answers in order, and keeps the requests.
struct Host {
    url: String,
    limit: RateLimit,
    answers: Sender<String>,
    requests: Receiver<String>,
}

impl Host {
    fn start() -> Host {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let ((answers, queued), (seen, requests)) = (channel::<String>(), channel());
        std::thread::spawn(move || {
            for answer in queued {
                let mut stream = BufReader::new(listener.accept().unwrap().0);
                let head = Vec::from_iter(stream.by_ref().lines().map(Result::unwrap).take_while(|it| !it.is_empty()));
                assert!(head.contains(&format!("authorization: Bearer {TOKEN}")), "{head:?}");
                let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
                let mut body = vec![0; length.unwrap_or(0)];
                stream.read_exact(&mut body).unwrap();
                let line = head[0].replace(PROJECT, "").replace("HTTP/1.1", &String::from_utf8(body).unwrap());
                seen.send(line.trim_end().to_owned()).unwrap();
                stream.get_mut().write_all(answer.as_bytes()).unwrap();
            }
        });
        Host { url, limit: RateLimit::default(), answers, requests }
    }

    fn forge(&self) -> Box<dyn Forge> {
        open(&GITLAB, &format!("{}/acme/web/shop", self.url), TOKEN, &self.limit)
    }

    fn answer(&self, status: u16, header: &str, body: Value) {
        let (body, header) = (body.to_string(), if header.is_empty() { "x-next-page: " } else { header });
        let answer = format!("HTTP/1.1 {status} X\r\n{header}\r\ncontent-length: {}\r\n\r\n{body}", body.len());
        self.answers.send(answer).unwrap();
    }

    fn requests(&self) -> Vec<String> {
        self.requests.try_iter().collect()
    }
}

fn merge_request(iid: u64, state: &str, source_project: Value) -> Value {
    json!({
        "id": 9000 + iid, "iid": iid, "state": state, "title": "Fix", "sha": HEAD, "author": {"username": "ann"},
        "source_branch": "fix", "target_branch": "main", "source_project_id": source_project, "target_project_id": 7,
        "web_url": "javascript:alert(1)",
    })
}

#[tokio::test]
async fn merge_requests_are_paged_on_the_same_host_and_up_to_a_limit() {
    let (host, other) = (Host::start(), Host::start());
    let next = format!("link: <{}/elsewhere>; rel=\"next\"", other.url);
    host.answer(200, &next, json!([merge_request(1, "opened", json!(7)), merge_request(2, "opened", json!(8))]));
    host.answer(200, "", json!([merge_request(2, "opened", json!(8)), merge_request(3, "opened", Value::Null)]));
    let pulls = host.forge().pull_requests().await.unwrap().unwrap();
    assert_eq!(Vec::from_iter(pulls.iter().map(|it| (it.number, it.is_fork))), [(1, false), (2, true), (3, true)]);
    assert_eq!((&*pulls[0].head, &*pulls[0].branch, &*pulls[0].author, &pulls[0].url), (HEAD, "fix", "ann", &None));
    let page = |page| format!("GET /merge_requests?state=opened&order_by=created_at&sort=asc&per_page=100&page={page}");
    assert_eq!(host.requests(), [page(1), page(2)]);

    for _ in 0..LISTED_ITEMS / 100 {
        host.answer(200, "x-next-page: 2", json!(vec![merge_request(1, "opened", json!(7)); 100]));
    }
    assert!(host.forge().pull_requests().await.unwrap_err().message.contains("more than 2000 open pull requests"));
}

#[tokio::test]
async fn a_merge_request_is_closed_only_if_the_host_says_so() {
    let host = Host::start();
    for (state, is_open) in [("opened", true), ("locked", true), ("merged", false), ("closed", false)] {
        host.answer(200, "", merge_request(1, state, json!(7)));
        assert_eq!(host.forge().pull_request(1).await.unwrap().is_some(), is_open, "{state}");
    }
    host.answer(404, "", json!({"message": "404 Not found"}));
    host.answer(200, "", json!([]));
    assert_eq!(host.forge().pull_request(1).await.unwrap(), None);

    (0..3).for_each(|_| host.answer(404, "", json!({"message": "404 Project Not Found"})));
    assert!(host.forge().pull_request(1).await.unwrap_err().message.contains("Project Not Found"));
    for (code, body) in [(200, json!("Please sign in")), (502, Value::Null), (401, json!({"error": TOKEN}))] {
        host.answer(code, "", body);
        assert!(!host.forge().pull_request(1).await.unwrap_err().message.contains(TOKEN));
    }
    host.answer(302, &format!("location: {}/users/sign_in", Host::start().url), Value::Null);
    assert!(host.forge().pull_request(1).await.unwrap_err().message.contains("redirects to another host"));
}

#[tokio::test]
async fn a_status_survives_a_conflict_and_a_repeat_and_waits_for_a_rate_limit() {
    let (host, pending) = (Host::start(), status(HEAD, CheckState::Pending));
    host.answer(409, "", json!({"message": "Another update to this commit status is in progress"}));
    host.answer(400, "", json!({"message": "Cannot transition status via :run from :running"}));
    host.forge().set_status(&pending).await.unwrap();
    let request = format!(
        "POST /statuses/{HEAD} {}",
        json!({"state": "running", "name": "towpath/shop", "description": "Run 1"})
    );
    assert_eq!(host.requests(), [request.clone(), request]);

    host.answer(400, "", json!({"message": {"name": ["is too long"]}}));
    assert!(host.forge().set_status(&pending).await.unwrap_err().message.contains("is too long"));
    assert_eq!(host.limit.take(), None);
    host.answer(429, "retry-after: 60", Value::Null);
    assert!(!host.forge().set_status(&pending).await.unwrap_err().needs_a_person());
    assert!(host.limit.take().is_some());
}

#[tokio::test]
async fn a_status_names_its_branch_or_the_ref_of_a_forks_merge_request() {
    let host = Host::start();
    for (reference, sent) in
        [(StatusRef::Named("main".into()), "main"), (StatusRef::Fork(7), "refs/merge-requests/7/head")]
    {
        host.answer(201, "", json!({}));
        let status = CommitStatus { reference: Some(reference), ..status(HEAD, CheckState::Success) };
        host.forge().set_status(&status).await.unwrap();
        assert!(host.requests()[0].contains(&format!(r#""ref":"{sent}""#)));
    }
}

#[tokio::test]
async fn only_towpaths_own_note_is_edited_and_it_runs_no_quick_action() {
    let host = Host::start();
    let note = |id: u64, author: &str| json!({"id": id, "body": MARKER, "author": {"username": author}});
    host.answer(200, "", json!([note(1, "stranger"), note(2, "bot")]));
    host.answer(200, "", json!({"username": "bot"}));
    host.answer(200, "", note(2, "bot"));
    assert_eq!(host.forge().put_comment(&comment(5, None, "/merge")).await.unwrap().as_deref(), Some("2"));
    let edit = format!("PUT /merge_requests/5/notes/2 {}", json!({"body": format!("{MARKER}\n\\/merge")}));
    assert_eq!(host.requests(), ["GET /merge_requests/5/notes?per_page=100&page=1", "GET /api/v4/user", edit.as_str()]);
}
