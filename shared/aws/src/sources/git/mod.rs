//! Fetches one commit by git's smart HTTP protocol, in-process: Lambda has no git.

mod pack;
mod packets;

use gix_hash::ObjectId;
use http::StatusCode;
use reqwest::{RequestBuilder, Response};
use tempfile::TempPath;
use towpath_core::state::{ErrorReason, WaitReason};
use towpath_core::task::Fault;
use towpath_engine::blocking;
use url::Url;

use self::packets::Offer;
use super::no_revision;
use crate::transfer::{self, no_answer};

/// Git's way of saying "all of it".
const WHOLE_HISTORY: u32 = i32::MAX as u32;

pub struct Remote {
    pub name: String,
    pub url: Url,
    /// Gives a user and a password. It is asked for each request, since a password may be short-lived.
    pub login: Box<dyn Fn() -> (String, String) + Send + Sync>,
}

impl Remote {
    pub async fn zip(&self, branch: &str, revision: &str) -> Result<TempPath, Fault> {
        let missing = || no_revision(revision, &self.name);
        let commit = ObjectId::from_hex(revision.as_bytes()).map_err(|_| missing())?;
        let request = transfer::http()?.get(format!("{}/info/refs?service=git-upload-pack", self.url));
        let offer = self.send(request).await?.bytes().await.map_err(|error| no_answer(&self.name, error))?;
        let offer = Offer::read(&offer).map_err(|error| transfer::broke_off(&self.name, &error))?;
        for (wants, depth) in fetches(&offer, branch, revision) {
            let request = transfer::http()?.post(format!("{}/git-upload-pack", self.url));
            let request = request.header("content-type", "application/x-git-upload-pack-request");
            let request = request.header("accept", "application/x-git-upload-pack-result");
            let response = self.send(request.body(offer.request(&wants, depth))).await?;
            let (reply, name) = (transfer::save_response(&self.name, response).await?, self.name.clone());
            if let Some(zip) = blocking(move || pack::zip(&name, reply, commit)).await? {
                return Ok(zip);
            }
        }
        Err(missing())
    }

    async fn send(&self, request: RequestBuilder) -> Result<Response, Fault> {
        let (name, (user, password)) = (&self.name, (self.login)());
        let response = request.basic_auth(user, Some(password)).send().await.map_err(|error| no_answer(name, error))?;
        match response.status() {
            status if status.is_success() => Ok(response),
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Err(Fault::error(
                ErrorReason::AccessDenied,
                format!("codecommit:GitPull on {name} is denied; allow it for the pipeline's role"),
            )),
            StatusCode::TOO_MANY_REQUESTS => {
                Err(Fault::waiting(WaitReason::Backoff, format!("{name} is throttling git")))
            }
            status => Err(Fault::unreachable(format!("{name} answered git with {status}"))),
        }
    }
}

/// What to ask for and how deep, cheapest first. A server need give nothing but what its references
/// point at, so a commit that the branch has moved past is dug for.
fn fetches<'a>(offer: &'a Offer, branch: &str, revision: &'a str) -> Vec<(Vec<&'a str>, u32)> {
    if offer.references.values().any(|tip| tip == revision) {
        return vec![(vec![revision], 1)];
    }
    let tip = offer.references.get(&format!("refs/heads/{branch}"));
    let mut fetches: Vec<_> = tip.iter().flat_map(|tip| [8, 256].map(|depth| (vec![tip.as_str()], depth))).collect();
    let mut tips: Vec<&str> = offer.references.values().map(String::as_str).collect();
    tips.sort_unstable();
    tips.dedup();
    fetches.extend((!tips.is_empty()).then_some((tips, WHOLE_HISTORY)));
    fetches
}
