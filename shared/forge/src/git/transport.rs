//! Sends the requests of git and Git LFS. A commit chooses their addresses, so each address is checked, and so is each
//! redirect and each answer of DNS.

use std::io;
use std::sync::OnceLock;
use std::time::Duration;

use base64::Engine;
use futures::StreamExt;
use http::header::{AUTHORIZATION, LOCATION};
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, Response};
use tempfile::TempPath;
use towpath_core::state::{FailReason, WaitReason};
use towpath_core::task::Fault;
use url::Url;

use super::{Scope, address};
use crate::http::{interrupted, no_answer, root_cause, save};

const MAX_REDIRECTS: usize = 5;
/// The most that is read of an answer that is held in memory, such as a list of refs.
const LISTING_BYTES: usize = 64 << 20;

pub struct Request {
    pub url: Url,
    pub headers: &'static [(&'static str, &'static str)],
    /// The headers that are sent only until a redirect leaves the origin of `url`.
    pub private: HeaderMap,
    /// The body of a POST. A request without one is a GET.
    pub body: Option<Vec<u8>>,
}

pub struct Reply {
    pub response: Response,
    pub has_left_origin: bool,
}

impl Scope {
    /// Returns the `Authorization` header for a repository, or no header if it may not have the login.
    pub(super) fn authorization(&self, repository: &Url) -> HeaderMap {
        let header = self.login(repository).and_then(|(user, password)| {
            let encoded = base64::engine::general_purpose::STANDARD.encode(format!("{user}:{password}"));
            let mut value = HeaderValue::try_from(format!("Basic {encoded}")).ok()?;
            value.set_sensitive(true);
            Some((AUTHORIZATION, value))
        });
        HeaderMap::from_iter(header)
    }

    /// Sends a request and follows its redirects. A host that is down or throttling gives a fault, and the caller
    /// judges any other status.
    pub(super) async fn send(&self, name: &str, request: Request) -> Result<Reply, Fault> {
        let Request { mut url, headers, private, body } = request;
        let (origin, mut has_left_origin) = (url.origin(), false);
        for _ in 0..=MAX_REDIRECTS {
            let is_home = self.home_at(&url).is_some();
            if !is_home {
                let refused = |why| failed(format!("{name} is not fetched: {why}"));
                address::check(&url, self.allows_loopback).map_err(refused)?;
            }
            has_left_origin |= url.origin() != origin;
            let method = if body.is_some() { Method::POST } else { Method::GET };
            let mut request = client(is_home || self.allows_loopback)?.request(method, url.clone());
            request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
            if !has_left_origin {
                request = request.headers(private.clone());
            }
            if let Some(body) = &body {
                request = request.body(body.clone());
            }
            let response = request.send().await.map_err(|error| no_answer(name, error))?;
            let status = response.status();
            let location = response.headers().get(LOCATION).and_then(|to| url.join(to.to_str().ok()?).ok());
            if let Some(location) = location.filter(|_| status.is_redirection()) {
                url = location;
                continue;
            }
            // Only the registered host may say how long the whole source must wait.
            let is_limited = !status.is_success() && is_home && self.limit.record(response.headers());
            if is_limited || (is_home && status == StatusCode::TOO_MANY_REQUESTS) {
                let advice = self.home_at(&url).filter(|home| home.login.is_none());
                let advice = advice.map(|home| format!("; {}", home.if_denied)).unwrap_or_default();
                return Err(Fault::waiting(WaitReason::Backoff, format!("{name} is limiting requests{advice}")));
            }
            let is_down = status.is_server_error() && status != StatusCode::NOT_IMPLEMENTED;
            if is_down || matches!(status, StatusCode::REQUEST_TIMEOUT | StatusCode::TOO_MANY_REQUESTS) {
                return Err(Fault::unreachable(format!("{name} answered {status}")));
            }
            return Ok(Reply { response, has_left_origin });
        }
        Err(Fault::unreachable(format!("{name} redirects more than {MAX_REDIRECTS} times")))
    }
}

/// Returns a fault that only another commit can mend.
pub fn failed(message: String) -> Fault {
    Fault::failed(FailReason::CommandFailed, message)
}

pub async fn read(name: &str, mut response: Response) -> Result<Vec<u8>, Fault> {
    let mut bytes = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| interrupted(name, &error.without_url()))? {
        bytes.extend_from_slice(&chunk);
        if bytes.len() > LISTING_BYTES {
            return Err(failed(format!("{name} sent a list of more than {} MiB", LISTING_BYTES >> 20)));
        }
    }
    Ok(bytes)
}

/// Writes a reply to a temporary file. Returns `None` as soon as it is longer than `most` bytes.
pub async fn download(name: &str, response: Response, most: u64) -> Result<Option<TempPath>, Fault> {
    let mut size = 0;
    let chunks = response.bytes_stream().map(|chunk| {
        let chunk = chunk.map_err(|error| io::Error::other(root_cause(&error.without_url())))?;
        size += chunk.len() as u64;
        if size > most { Err(io::Error::from(io::ErrorKind::FileTooLarge)) } else { Ok(chunk) }
    });
    let saved = save(name, chunks).await;
    if size > most { Ok(None) } else { saved.map(Some) }
}

/// Returns the client, which is built on first use because loading the root certificates would slow a cold start.
fn client(allows_loopback: bool) -> Result<&'static Client, Fault> {
    static CLIENTS: [OnceLock<reqwest::Result<Client>>; 2] = [OnceLock::new(), OnceLock::new()];
    let client = CLIENTS[usize::from(allows_loopback)].get_or_init(|| {
        // A git host falls back to the old "dumb" protocol unless the user agent looks like git.
        let agent = concat!("git/2.0 (towpath ", env!("CARGO_PKG_VERSION"), ")");
        // An idle connection would go stale while Lambda freezes the function.
        let client = Client::builder().user_agent(agent).pool_max_idle_per_host(0);
        let client = client.redirect(reqwest::redirect::Policy::none()).dns_resolver(Resolver { allows_loopback });
        client.connect_timeout(Duration::from_secs(10)).read_timeout(Duration::from_secs(300)).build()
    });
    client.as_ref().map_err(|error| Fault::unreachable(format!("cannot set up HTTPS ({})", root_cause(error))))
}

/// Leaves out the addresses that may not be contacted, because anybody can point a name at one.
struct Resolver {
    allows_loopback: bool,
}

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        // A request's own host has been checked by name, so `localhost` here is allowed or is the user's proxy.
        let allows_loopback = self.allows_loopback || name.as_str() == "localhost";
        Box::pin(async move {
            let found = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let allowed = Vec::from_iter(found.filter(|found| address::may_connect(found.ip(), allows_loopback)));
            if allowed.is_empty() {
                return Err("its name leads to this machine or to a link-local address".into());
            }
            Ok(Box::new(allowed.into_iter()) as Addrs)
        })
    }
}
