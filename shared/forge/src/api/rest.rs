//! What is done alike on every host with an API. A [`Dialect`] holds what differs between them.

use std::time::Duration;

use async_trait::async_trait;
use http::{Method, StatusCode};
use serde_json::{Value, json};
use towpath_core::forge::{Comment, CommitStatus, PullRequest};
use towpath_core::state::WaitReason;
use towpath_core::task::Fault;
use url::Url;

use super::client::{Client, Reply};
use super::credentials::Credentials;
use super::dialect::{Dialect, is_commit_id};
use super::purpose::Purpose;
use super::{Forge, LISTED_ITEMS};

/// The pauses before a status is written again, after a conflict with another writer.
const CONFLICT_PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_millis(800)];

pub(super) struct Rest {
    pub dialect: &'static Dialect,
    pub client: Client,
    /// The repository's path in the API, such as `repos/acme/shop`.
    pub repository: String,
    pub clone_url: Url,
    pub credentials: Credentials,
}

impl Rest {
    async fn send(&self, purpose: Purpose, method: Method, path: &str, body: Option<&Value>) -> Result<Reply, Fault> {
        let token = self.credentials.token(&self.client, purpose).await?;
        let reply = self.client.send(token.as_deref(), method.clone(), path, body).await?;
        if reply.status != StatusCode::UNAUTHORIZED || !self.credentials.forget_tokens() {
            return Ok(reply);
        }
        let token = self.credentials.token(&self.client, purpose).await?;
        self.client.send(token.as_deref(), method, path, body).await
    }

    async fn get(&self, purpose: Purpose, path: &str) -> Result<Reply, Fault> {
        self.send(purpose, Method::GET, path, None).await
    }

    fn accept(&self, purpose: Purpose, reply: Reply) -> Result<Reply, Fault> {
        self.client.accept(reply, (self.dialect.need)(purpose))
    }

    /// Returns a page of a list, and whether another follows. `path` ends in `?` or `&`.
    async fn page(&self, purpose: Purpose, path: &str, page: usize, size: usize) -> Result<(Vec<Value>, bool), Fault> {
        let reply = self.get(purpose, &format!("{path}{}={size}&page={page}", self.dialect.page_size)).await?;
        // Gitea has no list of pull requests until the repository has a commit.
        if reply.status == StatusCode::NOT_FOUND && self.get(purpose, &self.repository).await?.body["empty"] == true {
            return Ok((Vec::new(), false));
        }
        match self.accept(purpose, reply)? {
            Reply { body: Value::Array(items), has_next_page, .. } => {
                let has_more = has_next_page && !items.is_empty();
                Ok((items, has_more))
            }
            _ => Err(self.client.unreadable("a list")),
        }
    }

    /// Reads a whole list, and keeps what `read` makes of each item.
    async fn list<T: Send>(
        &self,
        purpose: Purpose,
        path: &str,
        what: &str,
        read: impl Fn(&Value) -> Option<T> + Send,
    ) -> Result<Vec<T>, Fault> {
        let (mut kept, mut count) = (Vec::new(), 0);
        for page in 1.. {
            let (items, has_more) = self.page(purpose, path, page, 100).await?;
            count += items.len();
            kept.extend(items.iter().filter_map(&read));
            if !has_more {
                break;
            }
            if count >= LISTED_ITEMS {
                let name = &self.client.name;
                return Err(Fault::needs_repair(format!(
                    "{name} has more than {LISTED_ITEMS} {what}, which is the limit"
                )));
            }
        }
        Ok(kept)
    }

    fn open_pulls(&self) -> String {
        format!("{}/{}?{}&", self.repository, self.dialect.pulls, self.dialect.open_oldest_first)
    }

    /// Returns the id of the comment that begins with the marker and that towpath's own account wrote. Anyone can copy
    /// the marker, and could then change what the comment says.
    async fn find_comment(&self, comment: &Comment) -> Result<Option<u64>, Fault> {
        let path = format!("{}/{}?", self.repository, (self.dialect.comments)(comment.pull_request));
        let marked = |it: &Value| {
            let author = it.pointer(self.dialect.comment_author)?.as_str()?.to_owned();
            it["body"].as_str()?.starts_with(&comment.marker).then_some((it["id"].as_u64()?, author))
        };
        let marked = self.list(Purpose::Comment, &path, "comments on one pull request", marked).await?;
        if marked.is_empty() {
            return Ok(None);
        }
        let own = self.own_name().await?;
        Ok(marked.into_iter().find(|(_, author)| *author == own).map(|(id, _)| id))
    }

    async fn own_name(&self) -> Result<String, Fault> {
        if let Credentials::App(app) = &self.credentials {
            return app.login(&self.client).await;
        }
        let user = self.accept(Purpose::Comment, self.get(Purpose::Comment, "user").await?)?.body;
        user[self.dialect.user_name].as_str().map(str::to_owned).ok_or_else(|| self.client.unreadable("a user"))
    }

    async fn edit_comment(&self, pull_request: u64, id: u64, body: &Value) -> Result<Reply, Fault> {
        let (method, path) = (self.dialect.edit_comment)(pull_request, id);
        self.send(Purpose::Comment, method, &format!("{}/{path}", self.repository), Some(body)).await
    }
}

#[async_trait]
impl Forge for Rest {
    fn clone_url(&self) -> Url {
        self.clone_url.clone()
    }

    async fn git_login(&self) -> Result<Option<(String, String)>, Fault> {
        let token = self.credentials.token(&self.client, Purpose::Fetch).await?;
        Ok(token.map(|token| (self.credentials.user().unwrap_or(self.dialect.git_user).to_owned(), token)))
    }

    async fn pull_requests(&self) -> Result<Option<Vec<PullRequest>>, Fault> {
        // One that has no head yet is left out, so that it does not hold up the others.
        let (path, read) = (self.open_pulls(), self.dialect.read_pull);
        let mut pulls = self.list(Purpose::ReadPulls, &path, "open pull requests", read).await?;
        // A pull request shows on two pages if an older one is reopened between them.
        pulls.sort_by_key(|pull| pull.number);
        pulls.dedup_by_key(|pull| pull.number);
        Ok(Some(pulls))
    }

    async fn pull_request(&self, number: u64) -> Result<Option<PullRequest>, Fault> {
        let path = format!("{}/{}/{number}", self.repository, self.dialect.pulls);
        let reply = self.get(Purpose::ReadPulls, &path).await?;
        if reply.status == StatusCode::NOT_FOUND {
            // A host also answers 404 to credentials that have lost their access, and `None` deletes a preview. So the
            // answer counts only if the same credentials can list pull requests.
            return self.page(Purpose::ReadPulls, &self.open_pulls(), 1, 1).await.map(|_| None);
        }
        let pull = self.accept(Purpose::ReadPulls, reply)?.body;
        if matches!(pull["state"].as_str(), Some("closed" | "merged")) {
            return Ok(None);
        }
        (self.dialect.read_pull)(&pull).map(Some).ok_or_else(|| self.client.unreadable("a pull request with a head"))
    }

    async fn set_status(&self, status: &CommitStatus) -> Result<(), Fault> {
        if !is_commit_id(&status.revision) {
            return Err(Fault::needs_repair("only a commit can have a status"));
        }
        let (path, body) = (format!("{}/statuses/{}", self.repository, status.revision), (self.dialect.status)(status));
        let mut pauses = CONFLICT_PAUSES.into_iter();
        loop {
            let reply = self.send(Purpose::SetStatus, Method::POST, &path, Some(&body)).await?;
            if (self.dialect.is_repeated_status)(&reply) {
                return Ok(());
            }
            if reply.status != StatusCode::CONFLICT {
                return self.accept(Purpose::SetStatus, reply).map(drop);
            }
            let busy = || format!("{} is busy with another status of the commit", self.client.name);
            let pause = pauses.next().ok_or_else(|| Fault::waiting(WaitReason::Backoff, busy()))?;
            tokio::time::sleep(pause).await;
        }
    }

    async fn put_comment(&self, comment: &Comment) -> Result<Option<String>, Fault> {
        let body = json!({"body": (self.dialect.comment_text)(&comment.body)});
        if let Some(id) = comment.id.as_ref().and_then(|id| id.parse().ok()) {
            let reply = self.edit_comment(comment.pull_request, id, &body).await?;
            // The comment may have been deleted, or belong to the account of an earlier token.
            if !matches!(reply.status, StatusCode::NOT_FOUND | StatusCode::FORBIDDEN) {
                return self.accept(Purpose::Comment, reply).map(|_| comment.id.clone());
            }
        }
        if let Some(id) = self.find_comment(comment).await? {
            let reply = self.edit_comment(comment.pull_request, id, &body).await?;
            return self.accept(Purpose::Comment, reply).map(|_| Some(id.to_string()));
        }
        let path = format!("{}/{}", self.repository, (self.dialect.comments)(comment.pull_request));
        let reply = self.send(Purpose::Comment, Method::POST, &path, Some(&body)).await?;
        Ok(self.accept(Purpose::Comment, reply)?.body["id"].as_u64().map(|id| id.to_string()))
    }
}
