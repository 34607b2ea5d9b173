//! Lists a repository's refs, and fetches packs that hold given commits.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Mutex, MutexGuard, PoisonError};

use gix_hash::ObjectId;
use http::HeaderMap;
use reqwest::Response;
use towpath_core::forge::BRANCHES;
use towpath_core::limits;
use towpath_core::state::ErrorReason;
use towpath_core::task::{Fault, FaultKind};
use towpath_engine::blocking;
use url::Url;

use super::Remote;
use super::pack::{self, Answer, Objects};
use super::packets::{self, Advertisement, Refs, WHOLE_HISTORY};
use super::transport::{self, Reply, Request, failed};
use crate::http::{interrupted, root_cause};

const VERSION_2: (&str, &str) = ("git-protocol", "version=2");
const POST_HEADERS: [(&str, &str); 3] = [
    ("content-type", "application/x-git-upload-pack-request"),
    ("accept", "application/x-git-upload-pack-result"),
    VERSION_2,
];

/// The statuses with which some servers refuse what a fetch asks for.
const REFUSALS: [u16; 2] = [400, 422];

#[derive(Clone)]
pub(super) struct Server {
    /// The repository's address after any redirects.
    pub url: Url,
    /// Whether a redirect led to another origin, after which no request has the login.
    pub has_left_origin: bool,
    advertisement: Advertisement,
}

/// What a pack must hold beside commits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Content {
    Files,
    CommitsOnly,
}

/// The servers of version 2 that this process has met. Their advertisements list no refs, so remembering them saves
/// one request in two.
fn known_servers() -> MutexGuard<'static, BTreeMap<Url, Server>> {
    static KNOWN: Mutex<BTreeMap<Url, Server>> = Mutex::new(BTreeMap::new());
    KNOWN.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Remote {
    pub(super) async fn server(&self) -> Result<&Server, Fault> {
        self.server.get_or_try_init(|| self.discover()).await
    }

    async fn discover(&self) -> Result<Server, Fault> {
        let known = known_servers().get(&self.url).cloned();
        if let Some(server) = known {
            return Ok(server);
        }
        let mut url = below(&self.url, "info/refs");
        url.set_query(Some("service=git-upload-pack"));
        let request = Request { url, headers: &[VERSION_2], private: self.scope.authorization(&self.url), body: None };
        let Reply { response, has_left_origin } = self.send(request, &[]).await?;
        let mut url = response.url().clone();
        url.set_query(None);
        url.set_path(response.url().path().trim_end_matches("/info/refs"));
        let advertisement = Advertisement::read(&transport::read(&self.name, response).await?);
        let advertisement = advertisement.map_err(|error| self.not_git(&error))?;
        if advertisement.has("object-format=sha256") {
            return Err(failed(format!("{} names its objects by SHA-256, which towpath cannot fetch", self.name)));
        }
        let server = Server { url, has_left_origin, advertisement };
        if server.advertisement.is_version_2() && server.url == self.url && self.scope.home_at(&self.url).is_some() {
            known_servers().insert(self.url.clone(), server.clone());
        }
        Ok(server)
    }

    fn not_git(&self, error: &io::Error) -> Fault {
        known_servers().remove(&self.url);
        Fault::unreachable(format!("{} did not answer as a git repository does ({})", self.name, root_cause(error)))
    }

    /// Sends a request. Any status but a success or one in `expected` gives a fault.
    async fn send(&self, request: Request, expected: &[u16]) -> Result<Reply, Fault> {
        let reply = self.scope.send(&self.name, request).await;
        let reply = reply.and_then(|reply| match reply.response.status() {
            status if status.is_success() || expected.contains(&status.as_u16()) => Ok(reply),
            status if matches!(status.as_u16(), 401 | 403 | 404 | 410) => {
                Err(self.scope.refusal(&self.name, &self.url, status))
            }
            status => Err(Fault::unreachable(format!("{} answered git with {status}", self.name))),
        });
        reply.inspect_err(|_| drop(known_servers().remove(&self.url)))
    }

    async fn post(&self, body: io::Result<Vec<u8>>, expected: &[u16]) -> Result<Response, Fault> {
        let (server, body) = (self.server().await?, body.map_err(|error| interrupted(&self.name, &error))?);
        let private = if server.has_left_origin { HeaderMap::new() } else { self.scope.authorization(&self.url) };
        let headers: &'static [_] = &POST_HEADERS;
        let headers = if server.advertisement.is_version_2() { headers } else { &headers[..2] };
        let request = Request { url: below(&server.url, "git-upload-pack"), headers, private, body: Some(body) };
        Ok(self.send(request, expected).await?.response)
    }

    /// Lists the refs that begin with one of `prefixes`.
    pub(super) async fn list(&self, prefixes: &[&str]) -> Result<Refs, Fault> {
        if prefixes.is_empty() {
            return Ok(Refs::new());
        }
        let mut refs = match &self.server().await?.advertisement.refs {
            Some(refs) => refs.clone(),
            None => {
                let response = self.post(packets::list_request(prefixes), &[]).await?;
                let list = transport::read(&self.name, response).await?;
                packets::read_list(&list).map_err(|error| self.not_git(&error))?
            }
        };
        // A server of version 2 may ignore the prefixes too.
        refs.retain(|name, _| prefixes.iter().any(|prefix| name.starts_with(prefix)));
        Ok(refs)
    }

    /// Asks for one pack. A server may offer filters and yet forbid some, so the next is tried after such a refusal.
    async fn ask(&self, wants: &[ObjectId], depth: u32, content: Content) -> Result<Answer, Fault> {
        let advertisement = &self.server().await?.advertisement;
        let is_filtered = content == Content::CommitsOnly && advertisement.has("filter");
        let mut filters = ["tree:0", "blob:none"].into_iter().filter(|_| is_filtered);
        loop {
            let (filter, name) = (filters.next(), self.name.clone());
            let response = self.post(advertisement.request(wants, depth, filter), &REFUSALS).await?;
            if !response.status().is_success() {
                known_servers().remove(&self.url);
                return Ok(Answer::Refused(format!("it answered {}", response.status())));
            }
            let too_large = || failed(format!("{name} sends more than {} GiB", limits::ARTIFACT_BYTES >> 30));
            let reply = transport::download(&name, response, limits::ARTIFACT_BYTES).await?.ok_or_else(too_large)?;
            match blocking(move || pack::index(name, reply)).await? {
                Answer::Refused(why) if filter.is_some() && why.contains("filter") => {}
                answer => return Ok(answer),
            }
        }
    }

    /// Fetches the objects that some refs name, which no server refuses unless the refs have just moved.
    pub(super) async fn fetch_tips(&self, refs: &Refs, depth: u32, content: Content) -> Result<Option<Objects>, Fault> {
        let wants = Vec::from_iter(BTreeSet::from_iter(refs.values().map(|tip| tip.id)));
        if wants.is_empty() {
            return Ok(None);
        }
        match self.ask(&wants, depth, content).await? {
            Answer::Pack(objects) => Ok(Some(*objects)),
            Answer::Refused(why) => Err(Fault::unreachable(format!("the download of {} broke off ({why})", self.name))),
        }
    }

    /// Fetches commits with at least `depth` commits of their history. Returns `None` if the repository lacks one.
    pub(super) async fn fetch(&self, ids: &[ObjectId], depth: u32, content: Content) -> Result<Option<Objects>, Fault> {
        let has_all = |objects: &Objects| ids.iter().all(|id| objects.has_commit(*id));
        let advertisement = &self.server().await?.advertisement;
        if advertisement.takes_any_commit() {
            match self.ask(ids, depth, content).await {
                Ok(Answer::Pack(objects)) => return Ok(Some(*objects).filter(has_all)),
                // These are git's own words for an object that it does not have.
                Ok(Answer::Refused(why)) if why.contains("not our ref") => return Ok(None),
                Ok(Answer::Refused(_)) => {}
                // A server of version 0 may refuse in a way that looks like an outage. On any other it is one, and is no
                // reason to fetch the whole history.
                Err(Fault { kind: FaultKind::Error(ErrorReason::Unreachable), .. })
                    if !advertisement.is_version_2() => {}
                Err(fault) => return Err(fault),
            }
        }
        for (tips, depth) in attempts(self.list(&["refs/"]).await?, &self.branch, ids, depth) {
            if let Some(objects) = self.fetch_tips(&tips, depth, content).await?.filter(has_all) {
                return Ok(Some(objects));
            }
        }
        Ok(None)
    }
}

/// Returns the fetches to try, cheapest first, on a server that sends only what its refs name. An older commit is found
/// by fetching ever more history.
fn attempts(refs: Refs, branch: &str, ids: &[ObjectId], depth: u32) -> Vec<(Refs, u32)> {
    let mut tips = refs.clone();
    tips.retain(|_, tip| ids.contains(&tip.peeled));
    if ids.iter().all(|id| tips.values().any(|tip| tip.peeled == *id)) {
        return vec![(tips, depth)];
    }
    let name = format!("{BRANCHES}{branch}");
    let branch = Refs::from_iter(refs.get(&name).map(|tip| (name, *tip)));
    // A commit that is found below a tip may have less of its own history than was asked for.
    let recent = [8, 256].into_iter().filter(|_| depth == 1).map(|depth| (branch.clone(), depth));
    recent.chain([(refs, WHOLE_HISTORY)]).collect()
}

pub(super) fn below(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
    url
}
