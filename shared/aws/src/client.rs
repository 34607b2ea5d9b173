//! The command line's transport to an installation's API: HTTP to its function URL, signed with the caller's
//! credentials.

use std::sync::{Arc, LazyLock};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::{Request, StatusCode};
use tokio::sync::Mutex;
use towpath_core::hint::SCOPE;
use towpath_core::task::Fault;
use towpath_engine::api::{Api, ApiError, Transport};
use towpath_forge::http as transfer;
use url::{Position, Url};

use crate::installation::Installation;
use crate::ports::back_off;
use crate::{fault, roles};

/// How many times a request that is safe to repeat is sent before its failure is reported.
const TRIES: u32 = 5;
/// How many times a throttled request is sent. That takes about a minute, by which time the functions that exhausted a
/// small concurrency quota have usually ended.
const THROTTLED_TRIES: u32 = 50;
/// Cached credentials are fetched again when they are this close to expiry.
const RENEW_BEFORE: Duration = Duration::from_secs(60);
/// Exceeds the api function's own timeout, so that the client never gives up first.
const TIMEOUT: Duration = Duration::from_secs(16 * 60);

/// The HTTP client for API calls. It has no read timeout, unlike the client for downloads, because the api function
/// sends nothing until it has finished.
static HTTP: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(|| {
    let client = reqwest::Client::builder().pool_max_idle_per_host(0).connect_timeout(Duration::from_secs(10));
    client.user_agent(concat!("towpath/", env!("CARGO_PKG_VERSION"))).timeout(TIMEOUT).build()
});

struct Reply {
    status: StatusCode,
    /// Lambda's error code, if Lambda itself refused the request. Otherwise it is empty.
    code: String,
    body: Bytes,
}

type SigningError = Box<dyn std::error::Error + Send + Sync>;

/// Returns a client for the installation's API.
pub fn connect(config: &SdkConfig, installation: &Installation) -> Api {
    Api::Remote(Arc::new(transport(config, installation)))
}

pub fn transport(config: &SdkConfig, installation: &Installation) -> SignedUrl {
    let (stack, base) = (installation.stack.clone(), installation.api_url.clone().unwrap_or_default());
    SignedUrl { config: config.clone(), stack, base, credentials: Mutex::default() }
}

/// Sends API requests to a function URL, signed with SigV4.
pub struct SignedUrl {
    config: SdkConfig,
    stack: String,
    base: String,
    /// The cached credentials. Fetching them may call SSO or STS, and `--wait` polls about once a second.
    credentials: Mutex<Option<Credentials>>,
}

impl SignedUrl {
    async fn credentials(&self) -> Result<Credentials, ApiError> {
        let mut cached = self.credentials.lock().await;
        let is_fresh = |cached: &&Credentials| cached.expiry().is_none_or(|end| end > SystemTime::now() + RENEW_BEFORE);
        if let Some(credentials) = cached.as_ref().filter(is_fresh) {
            return Ok(credentials.clone());
        }
        let none = |error: Option<&CredentialsError>| ApiError::Forbidden(fault::no_credentials(error).message);
        let provider = self.config.credentials_provider().ok_or_else(|| none(None))?;
        Ok(cached.insert(provider.provide_credentials().await.map_err(|error| none(Some(&error)))?).clone())
    }

    fn signed(&self, credentials: Credentials, path: &str, body: &[u8]) -> Result<reqwest::Request, SigningError> {
        let url = Url::parse(&format!("{}{path}", self.base))?;
        let host = &url[Position::BeforeHost..Position::AfterPort];
        let identity = credentials.into();
        let region = self.config.region().map(AsRef::as_ref).unwrap_or_default();
        let params = SigningParams::builder().identity(&identity).region(region).name("lambda");
        let params = params.time(SystemTime::now()).settings(SigningSettings::default()).build()?.into();
        let headers = [(CONTENT_TYPE.as_str(), "application/json"), (HOST.as_str(), host)];
        let signable = SignableRequest::new("POST", url.as_str(), headers.into_iter(), SignableBody::Bytes(body))?;
        let (signature, _) = sign(signable, &params)?.into_parts();
        let request = Request::post(destination(&url, self.config.endpoint_url()));
        let mut request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).body(body.to_vec())?;
        signature.apply_to_request_http1x(&mut request);
        Ok(request.try_into()?)
    }

    async fn send(&self, path: &str, body: &[u8]) -> Result<Reply, ApiError> {
        let unavailable = |fault: Fault| ApiError::Unavailable(fault.message);
        let request = self.signed(self.credentials().await?, path, body);
        let request = request.map_err(|error| ApiError::Refused(format!("cannot call {}: {error}", self.base)))?;
        let no_https = |error: &reqwest::Error| format!("cannot set up HTTPS ({})", fault::root_cause(error));
        let client = HTTP.as_ref().map_err(|error| ApiError::Unavailable(no_https(error)))?;
        let reply = async {
            let response = client.execute(request).await?;
            let kind = response.headers().get("x-amzn-errortype").and_then(|kind| kind.to_str().ok());
            let code = kind.and_then(|kind| kind.split(':').next()).unwrap_or_default().to_owned();
            Ok(Reply { status: response.status(), code, body: response.bytes().await? })
        };
        reply.await.map_err(|error| unavailable(transfer::no_answer(&format!("installation {}", self.stack), error)))
    }

    /// Explains an HTTP 403 from Lambda. Lambda's own text is left out, because it can quote the session token.
    async fn explain_forbidden(&self, code: &str) -> String {
        let stack = &self.stack;
        if code == "InvalidSignatureException" {
            return format!(
                "AWS does not accept the signature for installation {stack} ({code}); check this machine's clock and \
                 your secret key"
            );
        } else if fault::rejects_credentials(code) {
            return format!("AWS does not accept your credentials for installation {stack} ({code}); renew them");
        }
        // AWS does not document these error codes for function URLs, so check the credentials with STS as well.
        match roles::caller_arn(&self.config).await {
            Err(fault) if fault.needs_a_person() => fault.message,
            _ => format!(
                "IAM does not let you call installation {stack}; attach the policy in its stack's output CallerPolicyArn"
            ),
        }
    }
}

/// Returns the address to send a request to. An emulator's function URLs look like real ones, but must be reached at
/// the emulator's endpoint.
fn destination(url: &Url, endpoint: Option<&str>) -> String {
    match endpoint {
        Some(endpoint) if url.host_str().is_some_and(|host| host.contains(".lambda-url.")) => {
            format!("{}{}", endpoint.trim_end_matches('/'), url.path())
        }
        _ => url.to_string(),
    }
}

#[async_trait]
impl Transport for SignedUrl {
    async fn post(&self, path: &str, body: Vec<u8>, repeatable: bool) -> Result<Vec<u8>, ApiError> {
        let mut reply = self.send(path, &body).await;
        for attempt in 1..THROTTLED_TRIES {
            let may_repeat = repeatable && attempt < TRIES;
            let again = match &reply {
                // A throttled request never reached the function, so it is always safe to repeat.
                Ok(Reply { status, .. }) => {
                    *status == StatusCode::TOO_MANY_REQUESTS || may_repeat && status.is_server_error()
                }
                Err(error) => may_repeat && matches!(error, ApiError::Unavailable(_)),
            };
            if !again {
                break;
            }
            back_off(attempt + 2).await;
            reply = self.send(path, &body).await;
        }
        let reply = reply.map_err(|error| match error {
            ApiError::Unavailable(why) if !repeatable => ApiError::Unavailable(format!(
                "{why}; it may have acted, so see `towpath runs{SCOPE}` before you try again"
            )),
            error => error,
        });
        let Reply { status, code, body } = reply?;
        match status {
            StatusCode::FORBIDDEN if serde_json::from_slice::<ApiError>(&body).is_err() => {
                Err(ApiError::Forbidden(self.explain_forbidden(&code).await))
            }
            StatusCode::TOO_MANY_REQUESTS => Err(ApiError::Unavailable(format!(
                "Lambda keeps throttling installation {}, so nothing was done; try again, or have the account's \
                 Lambda quota \"Concurrent executions\" raised",
                self.stack
            ))),
            _ if status.is_success() => Ok(body.into()),
            _ => Err(serde_json::from_slice(&body).unwrap_or_else(|_| {
                let text: String = String::from_utf8_lossy(&body).chars().take(200).collect();
                ApiError::Unavailable(format!("the installation answered {status}: {}", text.trim()))
            })),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_call_is_not_cut_short_by_the_read_timeout_of_downloads() {
        let has_read_timeout = |client: &reqwest::Client| format!("{client:?}").contains("read_timeout");
        assert!(has_read_timeout(transfer::http().unwrap()));
        assert!(!has_read_timeout(HTTP.as_ref().unwrap()));
    }

    #[test]
    fn a_function_url_is_reached_at_the_emulator_if_there_is_one() {
        let url = Url::parse("https://abc.lambda-url.eu-west-1.on.aws/v1/call").unwrap();
        assert_eq!(destination(&url, None), url.as_str());
        assert_eq!(destination(&url, Some("http://127.0.0.1:4566/")), "http://127.0.0.1:4566/v1/call");
    }
}
