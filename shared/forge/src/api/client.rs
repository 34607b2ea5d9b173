//! Sends requests to one host's API. Credentials never leave the API's origin, and never appear in a message.

use std::sync::LazyLock;
use std::time::Duration;

use http::{HeaderMap, Method, StatusCode, header};
use serde_json::Value;
use towpath_core::state::{ErrorReason, WaitReason};
use towpath_core::task::Fault;
use towpath_core::text::one_line;
use url::Url;

use crate::http::{no_answer, root_cause};
use crate::rate_limit::RateLimit;

const REDIRECTS: usize = 3;
/// A page of 100 pull requests with the longest descriptions that GitHub allows fits in this.
const REPLY_BYTES: usize = 64 << 20;
const QUOTED_CHARS: usize = 200;

/// This client differs from the one for downloads in its short timeout, and in leaving redirects to its caller.
static HTTP: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(|| {
    let client = reqwest::Client::builder().pool_max_idle_per_host(0).redirect(reqwest::redirect::Policy::none());
    let client = client.user_agent(concat!("towpath/", env!("CARGO_PKG_VERSION")));
    client.connect_timeout(Duration::from_secs(5)).timeout(Duration::from_secs(20)).build()
});

pub(super) struct Client {
    /// The host's kind for messages, such as `GitHub`.
    pub host: &'static str,
    /// The repository's name for messages, such as `GitHub repository acme/shop`.
    pub name: String,
    /// The address that every path follows, without a slash at its end.
    pub root: String,
    pub limit: RateLimit,
}

/// An answer that is neither a rate limit nor a failure of the server.
pub(super) struct Reply {
    pub status: StatusCode,
    /// The body, or null if it is not JSON.
    pub body: Value,
    pub has_next_page: bool,
    /// What the host gave as the reason of a refusal, in a form that may be shown.
    pub reason: String,
    had_token: bool,
}

impl Client {
    /// `path` may have a query. Its parts must already be safe in a URL.
    pub async fn send(
        &self,
        token: Option<&str>,
        method: Method,
        path: &str,
        body: Option<&Value>,
    ) -> Result<Reply, Fault> {
        let name = &self.name;
        let http =
            HTTP.as_ref().map_err(|it| Fault::unreachable(format!("cannot set up HTTPS ({})", root_cause(it))))?;
        let mut url = Url::parse(&format!("{}/{path}", self.root))
            .map_err(|error| Fault::needs_repair(format!("the API of {name} has no valid address ({error})")))?;
        for _ in 0..=REDIRECTS {
            let mut request = http.request(method.clone(), url.clone()).header(header::ACCEPT, "application/json");
            if let Some(token) = token {
                request = request.bearer_auth(token);
            }
            if let Some(body) = body {
                request = request.json(body);
            }
            let response = request.send().await.map_err(|error| no_answer(name, error))?;
            if !response.status().is_redirection() {
                return self.read(response, token).await;
            }
            // A host redirects within itself when a repository has been renamed.
            let target = response.headers().get(header::LOCATION).and_then(|it| url.join(it.to_str().ok()?).ok());
            url = target.filter(|target| target.origin() == url.origin()).ok_or_else(|| {
                Fault::needs_repair(format!("{name} redirects to another host, to which towpath sends nothing"))
                    .with_advice("name the source by its present address")
            })?;
        }
        Err(Fault::unreachable(format!("{name} redirects more than {REDIRECTS} times")))
    }

    async fn read(&self, mut response: reqwest::Response, token: Option<&str>) -> Result<Reply, Fault> {
        let (name, status, headers) = (&self.name, response.status(), response.headers().clone());
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await.map_err(|error| no_answer(name, error))? {
            bytes.extend_from_slice(&chunk);
            if bytes.len() > REPLY_BYTES {
                return Err(Fault::unreachable(format!("{name} answered with more than {} MB", REPLY_BYTES >> 20)));
            }
        }
        let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        let reason = if status.is_success() { String::new() } else { reason(&body, token) };
        if matches!(status, StatusCode::FORBIDDEN | StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            // GitHub's secondary limits may show only in the body.
            let says_so = status == StatusCode::TOO_MANY_REQUESTS || reason.to_lowercase().contains("rate limit");
            if self.limit.record(&headers) || says_so {
                let fault =
                    Fault::waiting(WaitReason::Backoff, format!("{} is limiting requests for {name}", self.host));
                return Err(if token.is_some() { fault } else { fault.with_advice(GIVE_A_TOKEN) });
            }
        }
        if status.is_server_error() {
            return Err(Fault::unreachable(format!("{name} answered {status}")));
        }
        Ok(Reply { status, body, has_next_page: has_next_page(&headers), reason, had_token: token.is_some() })
    }

    /// Returns the reply if it is a success. `need` says what the request needs, as in "may read pull requests".
    pub fn accept(&self, reply: Reply, need: &str) -> Result<Reply, Fault> {
        let Reply { status, reason, had_token, .. } = &reply;
        let reason = if reason.is_empty() { String::new() } else { format!(" ({reason})") };
        let message = format!("{} answered {status}{reason}", self.name);
        let advice =
            if *had_token { format!("its credentials must be current, and {need}") } else { GIVE_A_TOKEN.into() };
        match status.as_u16() {
            200..300 => Ok(reply),
            401 | 403 => Err(Fault::error(ErrorReason::AccessDenied, message).with_advice(advice)),
            // A host hides a private repository behind a 404.
            404 => Err(Fault::error(ErrorReason::MissingResource, message).with_advice(advice)),
            _ => Err(Fault::needs_repair(message)),
        }
    }

    /// Returns the fault for a success that lacks what it should hold, such as a proxy's sign-in page.
    pub fn unreadable(&self, what: &str) -> Fault {
        Fault::unreachable(format!("the answer of {} is not {what}", self.name))
    }
}

const GIVE_A_TOKEN: &str = "give the source a token with --token-secret";

fn reason(body: &Value, token: Option<&str>) -> String {
    let text = match body.get("message").or(body.get("error")) {
        Some(Value::String(text)) => text.clone(),
        // GitLab gives an object with the errors of each field.
        Some(other) => other.to_string(),
        None => String::new(),
    };
    // Gitea quotes a token that it does not know.
    let text = token.map_or(text.clone(), |token| text.replace(token, "***"));
    one_line(&text.chars().take(QUOTED_CHARS).collect::<String>())
}

/// Only the presence of the link is used, because a host behind a proxy may name another origin in it.
fn has_next_page(headers: &HeaderMap) -> bool {
    let mut links = headers.get_all(header::LINK).iter().filter_map(|link| link.to_str().ok());
    links.any(|link| link.contains("rel=\"next\"")) || headers.get("x-next-page").is_some_and(|page| !page.is_empty())
}
