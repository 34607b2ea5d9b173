//! Fetches one commit with git's smart HTTP protocol, in this process, because Lambda has no git program. It serves any
//! provider that hosts git.
//!
//! This folder depends only on `archive` and `transfer`, and on no provider.

mod pack;
mod packets;

use std::io;

use gix_hash::ObjectId;
use http::StatusCode;
use reqwest::{RequestBuilder, Response};
use towpath_core::state::{ErrorReason, WaitReason};
use towpath_core::task::{Fault, FaultKind};
use towpath_engine::blocking;
use url::Url;

use self::packets::Advertisement;
use super::{Fetched, RateLimit, no_revision};
use towpath_forge::http::{self as transfer, no_answer};

/// The depth with which git asks for the whole history.
const WHOLE_HISTORY: u32 = i32::MAX as u32;

pub struct Remote {
    pub name: String,
    pub url: Url,
    /// Returns the user name and password, if any. It is called for each request, because a password may be
    /// short-lived.
    pub login: Box<dyn Fn() -> Option<(String, String)> + Send + Sync>,
    /// The message to show if the server refuses the login.
    pub denied: String,
    /// Whether the server accepts a request for a commit that no ref points at.
    pub allows_any_commit: bool,
    pub limit: RateLimit,
}

impl Remote {
    pub async fn zip(&self, branch: &str, revision: &str) -> Result<Fetched, Fault> {
        let missing = || no_revision(revision, &self.name);
        let commit = ObjectId::from_hex(revision.as_bytes()).map_err(|_| missing())?;
        let request = transfer::http()?.get(format!("{}/info/refs?service=git-upload-pack", self.url));
        let advertisement = self.send(request).await?.bytes().await.map_err(|error| no_answer(&self.name, error))?;
        let advertisement =
            Advertisement::read(&advertisement).map_err(|error| transfer::interrupted(&self.name, &error))?;
        let fetches = fetches(&advertisement, branch, revision);
        // A refusal of this request looks like an interrupted download, so after most errors the ordinary fetches below
        // are tried.
        if self.allows_any_commit && fetches.len() > 1 {
            match self.fetch(advertisement.request(&[revision], 1), commit).await {
                Ok(Some(fetched)) => return Ok(fetched),
                Err(fault) if matches!(fault.kind, FaultKind::Waiting(_)) => return Err(fault),
                _ => {}
            }
        }
        for (wants, depth) in fetches {
            if let Some(fetched) = self.fetch(advertisement.request(&wants, depth), commit).await? {
                return Ok(fetched);
            }
        }
        Err(missing())
    }

    /// Sends one request for a pack, and zips the commit. Returns `None` if the pack lacks the commit.
    async fn fetch(&self, body: io::Result<Vec<u8>>, commit: ObjectId) -> Result<Option<Fetched>, Fault> {
        let body = body.map_err(|error| transfer::interrupted(&self.name, &error))?;
        let request = transfer::http()?.post(format!("{}/git-upload-pack", self.url));
        let request = request.header("content-type", "application/x-git-upload-pack-request");
        let request = request.header("accept", "application/x-git-upload-pack-result");
        let response = self.send(request.body(body)).await?;
        let (reply, name) = (transfer::save_response(&self.name, response).await?, self.name.clone());
        blocking(move || pack::zip(&name, reply, commit)).await
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Fault> {
        let name = &self.name;
        let request = match (self.login)() {
            Some((user, password)) => request.basic_auth(user, Some(password)),
            None => request,
        };
        let response = request.send().await.map_err(|error| no_answer(name, error))?;
        match response.status() {
            status if status.is_success() => Ok(response),
            status if self.limit.record(response.headers()) || status == StatusCode::TOO_MANY_REQUESTS => {
                Err(Fault::waiting(WaitReason::Backoff, format!("{name} is throttling git")))
            }
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => {
                Err(Fault::error(ErrorReason::AccessDenied, self.denied.clone()))
            }
            status => Err(Fault::unreachable(format!("{name} answered git with {status}"))),
        }
    }
}

/// Returns the requests to try, cheapest first, as wanted commits and a depth. A server need only serve the commits
/// that its refs point at, so an older commit is found by fetching ever more history.
fn fetches<'a>(advertisement: &'a Advertisement, branch: &str, revision: &'a str) -> Vec<(Vec<&'a str>, u32)> {
    if advertisement.references.values().any(|tip| tip == revision) {
        return vec![(vec![revision], 1)];
    }
    let tip = advertisement.references.get(&format!("refs/heads/{branch}"));
    let mut fetches: Vec<_> = tip.iter().flat_map(|tip| [8, 256].map(|depth| (vec![tip.as_str()], depth))).collect();
    let mut tips: Vec<&str> = advertisement.references.values().map(String::as_str).collect();
    tips.sort_unstable();
    tips.dedup();
    fetches.extend((!tips.is_empty()).then_some((tips, WHOLE_HISTORY)));
    fetches
}
