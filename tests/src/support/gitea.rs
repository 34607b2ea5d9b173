//! A real Gitea on loopback, with a folder of its own. Its methods block, and may be called from an async test too.

use std::net::TcpListener;
use std::path::Path;
use std::process::{Command, Stdio};

use reqwest::Method;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Running, try_wait_for, wait_for};

/// The administrator, who owns the repositories of [`Gitea::create_repository`].
pub const OWNER: &str = "acme";
const PASSWORD: &str = "a-long-password";

pub struct Gitea {
    /// The origin, such as `http://127.0.0.1:3000`.
    pub url: String,
    /// A token of [`OWNER`] with every scope.
    pub token: String,
    // Fields are dropped in order, so the server ends before its folder goes.
    _server: Running,
    _folder: TempDir,
}

fn command(folder: &Path, args: &[&str]) -> Command {
    let program = std::env::var_os("TOWPATH_GITEA").expect("this test needs Gitea; run it through scripts/test");
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default()).env("HOME", folder);
    command.env("USER", "git").current_dir(folder).stdin(Stdio::null());
    command.arg("--work-path").arg(folder).arg("--config").arg(folder.join("app.ini")).args(args);
    command
}

fn run(folder: &Path, args: &[&str]) -> String {
    Running::start(command(folder, args)).finish().exits(0).stdout
}

fn configure(folder: &Path, port: u16, more: &str) {
    let settings = format!(
        "I_AM_BEING_UNSAFE_RUNNING_AS_ROOT = true\n\
         [server]\nHTTP_ADDR = 127.0.0.1\nHTTP_PORT = {port}\nROOT_URL = http://127.0.0.1:{port}/\n\
         DISABLE_SSH = true\nOFFLINE_MODE = true\nLFS_START_SERVER = true\nGRACEFUL_HAMMER_TIME = 0s\n\
         [database]\nDB_TYPE = sqlite3\nSQLITE_JOURNAL_MODE = WAL\nSQLITE_TIMEOUT = 60000\n\
         [security]\nINSTALL_LOCK = true\n\
         [webhook]\nALLOWED_HOST_LIST = loopback\n\
         [queue]\nTYPE = channel\n\
         [indexer]\nISSUE_INDEXER_TYPE = db\n\
         [actions]\nENABLED = false\n\
         [cron.update_checker]\nENABLED = false\n\
         [log]\nLEVEL = Warn\n{more}"
    );
    std::fs::write(folder.join("app.ini"), settings).unwrap();
}

/// Sends one request from a thread of its own, so that the caller may be inside a runtime.
fn send(request: reqwest::RequestBuilder) -> reqwest::Result<(u16, Value)> {
    let exchange = async {
        let response = request.send().await?;
        let (status, text) = (response.status().as_u16(), response.text().await?);
        Ok((status, serde_json::from_str(&text).unwrap_or(Value::String(text))))
    };
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::scope(|scope| scope.spawn(|| runtime().block_on(exchange)).join().unwrap())
}

fn request(method: &str, url: &str) -> reqwest::RequestBuilder {
    static CLIENT: std::sync::LazyLock<reqwest::Client> =
        std::sync::LazyLock::new(|| reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0).build().unwrap());
    CLIENT.request(Method::from_bytes(method.as_bytes()).unwrap(), url)
}

impl Gitea {
    pub fn start() -> Gitea {
        Gitea::start_with("")
    }

    /// Starts a Gitea that has these further lines in its `app.ini`.
    pub fn start_with(settings: &str) -> Gitea {
        let folder = tempfile::tempdir().unwrap();
        configure(folder.path(), 1, settings);
        run(folder.path(), &["migrate"]);
        let user = format!("--username {OWNER} --password {PASSWORD} --email {OWNER}@example.com --admin");
        let create = format!("admin user create {user} --access-token --access-token-scopes all");
        let said = run(folder.path(), &Vec::from_iter(create.split(' ')));
        let token = said.split_whitespace().find(|word| word.len() == 40).expect(&said).to_owned();
        // Another process may take the free port before Gitea does.
        let mut said = String::new();
        for _ in 0..5 {
            let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
            configure(folder.path(), port, settings);
            let (url, mut server) =
                (format!("http://127.0.0.1:{port}"), Running::start(command(folder.path(), &["web"])));
            let is_up =
                || matches!(send(request("GET", &format!("{url}/api/v1/user")).bearer_auth(&token)), Ok((200, _)));
            if try_wait_for(|| if server.has_ended() { Some(false) } else { is_up().then_some(true) }) == Some(true) {
                return Gitea { url, token, _server: server, _folder: folder };
            }
            said = server.output();
        }
        panic!("Gitea does not start:\n{said}")
    }

    /// Calls `/api/v1/PATH` as the user of `token`, and returns the status and the reply. A null body is not sent.
    pub fn try_call(&self, token: &str, method: &str, path: &str, body: &Value) -> (u16, Value) {
        let request = request(method, &format!("{}/api/v1/{path}", self.url)).bearer_auth(token);
        send(if body.is_null() { request } else { request.json(body) }).unwrap()
    }

    #[track_caller]
    pub fn call_as(&self, token: &str, method: &str, path: &str, body: Value) -> Value {
        let (status, reply) = self.try_call(token, method, path, &body);
        assert!(status < 300, "{method} {path}: {status} {reply}");
        reply
    }

    /// Calls the API as [`OWNER`].
    #[track_caller]
    pub fn call(&self, method: &str, path: &str, body: Value) -> Value {
        self.call_as(&self.token, method, path, body)
    }

    /// Creates a user, and returns a token with every scope.
    pub fn create_user(&self, name: &str) -> String {
        let email = format!("{name}@example.com");
        let user = json!({"username": name, "email": email, "password": PASSWORD, "must_change_password": false});
        self.call("POST", "admin/users", user);
        self.create_token(name, "all", &["all"])
    }

    pub fn create_token(&self, user: &str, name: &str, scopes: &[&str]) -> String {
        let request = request("POST", &format!("{}/api/v1/users/{user}/tokens", self.url));
        let request = request.basic_auth(user, Some(PASSWORD)).json(&json!({"name": name, "scopes": scopes}));
        let (_, reply) = send(request).unwrap();
        reply["sha1"].as_str().unwrap_or_else(|| panic!("no token: {reply}")).to_owned()
    }

    pub fn revoke_token(&self, user: &str, name: &str) {
        let request = request("DELETE", &format!("{}/api/v1/users/{user}/tokens/{name}", self.url));
        assert_eq!(send(request.basic_auth(user, Some(PASSWORD))).unwrap().0, 204);
    }

    /// Creates an empty repository, and returns its path, `acme/NAME`. The other methods take that path.
    pub fn create_repository(&self, name: &str, is_private: bool) -> String {
        self.call("POST", "user/repos", json!({"name": name, "private": is_private, "default_branch": "main"}));
        format!("{OWNER}/{name}")
    }

    pub fn add_collaborator(&self, repository: &str, user: &str) {
        self.call("PUT", &format!("repos/{repository}/collaborators/{user}"), json!({"permission": "write"}));
    }

    /// Forks a repository for the user of `token`, and returns the fork's path.
    pub fn fork(&self, token: &str, repository: &str) -> String {
        let fork = self.call_as(token, "POST", &format!("repos/{repository}/forks"), json!({}));
        fork["full_name"].as_str().unwrap().to_owned()
    }

    /// Returns the address that a user gives to towpath.
    pub fn address(&self, repository: &str) -> String {
        format!("{}/{repository}", self.url)
    }

    /// Returns an address with which git may push to any repository.
    pub fn push_url(&self, repository: &str) -> String {
        format!("{}/{repository}.git", self.url.replacen("://", &format!("://{OWNER}:{}@", self.token), 1))
    }

    /// Opens a pull request into `main`, and returns its number. `head` is a branch, or `USER:BRANCH` in a fork.
    pub fn open_pull_request(&self, repository: &str, head: &str, title: &str) -> u64 {
        // Gitea learns of a pushed branch a moment after the push ends.
        let (path, body) = (format!("repos/{repository}/pulls"), json!({"head": head, "base": "main", "title": title}));
        let reply =
            wait_for("the branch", || Some(self.try_call(&self.token, "POST", &path, &body)).filter(|it| it.0 != 404));
        reply.1["number"].as_u64().unwrap_or_else(|| panic!("no pull request: {reply:?}"))
    }

    /// Closes or reopens a pull request. `state` is `closed` or `open`.
    pub fn set_pull_request_state(&self, repository: &str, number: u64, state: &str) {
        self.call("PATCH", &format!("repos/{repository}/pulls/{number}"), json!({"state": state}));
    }

    /// Merges a pull request, and returns the merge commit.
    pub fn merge(&self, repository: &str, number: u64) -> String {
        // Gitea refuses a merge until it has checked the head for conflicts.
        let path = format!("repos/{repository}/pulls/{number}");
        let merge = || self.try_call(&self.token, "POST", &format!("{path}/merge"), &json!({"Do": "merge"}));
        let reply = wait_for("the pull request to be mergeable", || Some(merge()).filter(|it| it.0 != 405));
        assert_eq!(reply.0, 200, "{}", reply.1);
        self.call("GET", &path, Value::Null)["merge_commit_sha"].as_str().unwrap().to_owned()
    }

    /// Adds a webhook for the events that the manual names.
    pub fn add_webhook(&self, repository: &str, url: &str, secret: &str) {
        let events = ["push", "create", "delete", "pull_request"];
        let config = json!({"url": url, "content_type": "json", "secret": secret});
        let hook = json!({"type": "gitea", "active": true, "events": events, "config": config});
        self.call("POST", &format!("repos/{repository}/hooks"), hook);
    }

    /// Returns the latest status of each name on a commit. Gitea calls the state `status`.
    pub fn statuses(&self, repository: &str, revision: &str) -> Vec<Value> {
        let combined = self.call("GET", &format!("repos/{repository}/commits/{revision}/status"), Value::Null);
        combined["statuses"].as_array().cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn wait_for_status(&self, repository: &str, revision: &str, context: &str, state: &str) {
        let statuses = || self.statuses(repository, revision);
        let found =
            try_wait_for(|| statuses().into_iter().find(|it| it["context"] == context && it["status"] == state));
        assert!(found.is_some(), "gave up waiting for {context} to be {state}: {:#?}", statuses());
    }

    /// Waits until a comment has the text, asserts that the pull request has no other, and returns it.
    #[track_caller]
    pub fn wait_for_the_comment(&self, repository: &str, number: u64, text: &str) -> Value {
        let has_text = |comment: &Value| comment["body"].as_str().is_some_and(|body| body.contains(text));
        let found = try_wait_for(|| self.comments(repository, number).into_iter().find(has_text));
        let all = self.comments(repository, number);
        found.filter(|_| all.len() == 1).unwrap_or_else(|| panic!("expected one comment, with {text:?}: {all:#?}"))
    }

    pub fn comments(&self, repository: &str, number: u64) -> Vec<Value> {
        let comments = self.call("GET", &format!("repos/{repository}/issues/{number}/comments"), Value::Null);
        comments.as_array().cloned().unwrap_or_default()
    }
}
