//! Signs in as a GitHub App: its key signs a JWT, for which GitHub gives a token of the repository's installation.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use http::{Method, StatusCode};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use towpath_core::source::{Address, is_name};
use towpath_core::state::ErrorReason;
use towpath_core::task::Fault;

use super::client::Client;
use super::purpose::Purpose;

/// A token is replaced when it has less than this left, so that it outlasts the longest fetch of a function.
const SPARE_SECONDS: i64 = 16 * 60;
const KEY_NEED: &str = "be those of an App that is installed on the repository";

/// Each token with the second at which it expires, keyed by [`App::fingerprint`] and its purpose.
type Tokens = HashMap<(String, Purpose), (String, i64)>;

/// A source is opened anew for each call, so the tokens belong to the process.
fn tokens() -> MutexGuard<'static, Tokens> {
    static TOKENS: LazyLock<Mutex<Tokens>> = LazyLock::new(Mutex::default);
    TOKENS.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct App {
    /// The App's id or its client id.
    id: Value,
    key: RsaKeyPair,
    /// The repository as `owner/name`.
    repository: String,
    /// The names of the owner's other repositories that git may fetch, or `None` if a pattern leaves them open.
    others: Option<Vec<String>>,
    /// A digest of all that a token depends on. A cached token is only for those who hold the same key.
    fingerprint: String,
}

impl App {
    /// `host` is the address of the host's front page, and `allowed` is the registration's list of repositories.
    pub fn parse(secret: &str, host: &str, repository: &str, allowed: &[String]) -> Result<App, Fault> {
        let refuse = |why: &str| {
            Fault::needs_repair(format!("the source's token secret {why}"))
                .with_advice(r#"for a GitHub App it must be {"app_id": ID, "private_key": "PEM"}"#)
        };
        let settings: Value = serde_json::from_str(secret).map_err(|_| refuse("is not valid JSON"))?;
        let id = match &settings["app_id"] {
            Value::String(id) => id.parse::<u64>().map_or_else(|_| json!(id), Value::from),
            id if id.is_u64() => id.clone(),
            _ => return Err(refuse("has no `app_id`")),
        };
        let key = settings["private_key"].as_str().and_then(read_key);
        let key = key.ok_or_else(|| refuse("has no `private_key` that is an unencrypted RSA key in PEM form"))?;
        let others = other_names(host, repository, allowed);
        let fingerprint = hex::encode(Sha256::digest(json!([secret, host, repository, others]).to_string()));
        Ok(App { id, key, repository: repository.to_owned(), others, fingerprint })
    }

    pub async fn token(&self, client: &Client, purpose: Purpose) -> Result<String, Fault> {
        let (key, now) = ((self.fingerprint.clone(), purpose), jiff::Timestamp::now().as_second());
        tokens().retain(|_, (_, expiry)| now + SPARE_SECONDS < *expiry);
        let cached = tokens().get(&key).cloned();
        if let Some((token, _)) = cached {
            return Ok(token);
        }
        let issued = self.issue(client, purpose).await?;
        let expiry = issued["expires_at"].as_str().and_then(|time| time.parse::<jiff::Timestamp>().ok());
        let (token, expiry) = issued["token"].as_str().zip(expiry).ok_or_else(|| client.unreadable("a token"))?;
        tokens().insert(key, (token.to_owned(), expiry.as_second()));
        Ok(token.to_owned())
    }

    pub fn forget_tokens(&self) {
        tokens().retain(|(fingerprint, _), _| *fingerprint != self.fingerprint);
    }

    /// Returns the name under which the App's comments appear.
    pub async fn login(&self, client: &Client) -> Result<String, Fault> {
        let app = client.accept(client.send(Some(&self.jwt()?), Method::GET, "app", None).await?, KEY_NEED)?.body;
        app["slug"].as_str().map(|slug| format!("{slug}[bot]")).ok_or_else(|| client.unreadable("an App"))
    }

    async fn issue(&self, client: &Client, purpose: Purpose) -> Result<Value, Fault> {
        let (jwt, path) = (self.jwt()?, format!("repos/{}/installation", self.repository));
        let installation = client.accept(client.send(Some(&jwt), Method::GET, &path, None).await?, KEY_NEED)?.body;
        let id = installation["id"].as_u64().ok_or_else(|| client.unreadable("an installation"))?;
        let (permission, level) = match purpose {
            Purpose::Fetch => ("contents", "read"),
            Purpose::ReadPulls => ("pull_requests", "read"),
            Purpose::SetStatus => ("statuses", "write"),
            Purpose::Comment => ("pull_requests", "write"),
        };
        let mut body = json!({"permissions": {permission: level}});
        let others = if purpose == Purpose::Fetch { self.others.clone() } else { Some(Vec::new()) };
        if let Some(mut names) = others {
            names.extend(self.repository.split_once('/').map(|(_, name)| name.to_owned()));
            body["repositories"] = names.into();
        }
        let path = format!("app/installations/{id}/access_tokens");
        let reply = client.send(Some(&jwt), Method::POST, &path, Some(&body)).await?;
        if reply.status == StatusCode::UNPROCESSABLE_ENTITY {
            let message = format!("the App gets no token for {} ({})", client.name, reply.reason);
            let on =
                if purpose == Purpose::Fetch { ", and install it on each --repository of the same owner" } else { "" };
            let advice = format!("give the App the permission to {level} `{permission}`{on}");
            return Err(Fault::error(ErrorReason::AccessDenied, message).with_advice(advice));
        }
        Ok(client.accept(reply, KEY_NEED)?.body)
    }

    fn jwt(&self) -> Result<String, Fault> {
        // GitHub refuses a time of issue in its future and an expiry over ten minutes away, and clocks differ.
        let now = jiff::Timestamp::now().as_second();
        let parts = [json!({"alg": "RS256", "typ": "JWT"}), json!({"iss": self.id, "iat": now - 60, "exp": now + 480})];
        let signed = parts.map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.key.public_modulus_len()];
        let outcome = self.key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature);
        outcome.map_err(|_| Fault::needs_repair("the App's private key cannot sign"))?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }
}

/// Reads PKCS#1, which GitHub hands out, or PKCS#8. A console's form may have turned the line breaks into spaces.
fn read_key(pem: &str) -> Option<RsaKeyPair> {
    let body: String = pem.split("-----").nth(2)?.replace("\\n", "").split_whitespace().collect();
    let der = STANDARD.decode(body).ok()?;
    RsaKeyPair::from_der(&der).or_else(|_| RsaKeyPair::from_pkcs8(&der)).ok()
}

/// Returns the names of the allowed repositories that share the installation, which covers one owner on one host.
fn other_names(host: &str, repository: &str, allowed: &[String]) -> Option<Vec<String>> {
    let (owner, own) = repository.split_once('/').unwrap_or_default();
    let start = format!("{host}/{owner}/").to_lowercase();
    let mut names = Vec::new();
    for address in allowed.iter().map(|address| address.to_lowercase()) {
        if let Some(pattern) = address.strip_suffix('*') {
            if pattern.starts_with(&start) || start.starts_with(pattern) {
                return None;
            }
        } else if let Ok(address) = Address::parse(&address) {
            let address = format!("{}/{}", address.origin, address.repository());
            let name = address.strip_prefix(&start).filter(|name| is_name(name) && !name.eq_ignore_ascii_case(own));
            names.extend(name.map(str::to_owned));
        }
    }
    Some(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_for_git_covers_the_owners_repositories_that_the_registration_names() {
        let names = |allowed: &[&str]| {
            other_names("https://github.com", "Acme/shop", &Vec::from_iter(allowed.iter().map(|it| (*it).to_owned())))
        };
        let allowed = ["https://github.com/acme/lib.git", "https://github.com/acme/shop", "https://github.com/other/*"];
        assert_eq!(names(&allowed), Some(vec!["lib".to_owned()]));
        assert_eq!(names(&["https://example.com/acme/lib"]), Some(Vec::new()));
        assert_eq!(names(&["https://github.com/acme/lib-*"]), None);
        assert_eq!(names(&["https://github.com/*"]), None);
    }

    #[test]
    fn a_bad_secret_is_explained_and_not_quoted() {
        for (secret, says) in [
            ("{hunter2", "not valid JSON"),
            (r#"{"private_key": "hunter2"}"#, "no `app_id`"),
            (r#"{"app_id": 1, "private_key": "-----BEGIN X-----hunter2A-----END X-----"}"#, "RSA key"),
        ] {
            let message = App::parse(secret, "https://github.com", "a/b", &[]).err().unwrap().message;
            assert!(message.contains(says) && !message.contains("hunter2"), "{message}");
        }
    }
}
