//! Answers the deliveries of a webhook, and checks each before it does anything else.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use http::{HeaderMap, StatusCode};
use towpath_core::task::Fault;

use super::Webhook;

/// How long a lookup is cached, and so how long a new or changed secret may take to apply.
const CACHE_TIME: Duration = Duration::from_secs(30);
/// Anyone can send any name, so names without a secret are cached only up to this number.
const CACHED_NAMES: usize = 1_000;

/// A pipeline's webhook secret, or `None` if it has none.
type Lookup = Result<Option<String>, Fault>;

/// Answers one provider's deliveries. Anyone can send one, and its signature cannot be checked without the secret. The
/// cache keeps each forged delivery from costing a table read and a read of the secret.
pub struct Receiver {
    webhook: &'static Webhook,
    cache: Mutex<HashMap<String, (Instant, Lookup)>>,
}

impl Receiver {
    pub fn new(webhook: &'static Webhook) -> Receiver {
        Receiver { webhook, cache: Mutex::default() }
    }

    /// Returns the response to a delivery. `lookup` is awaited only if the secret is needed and not cached, and `wake`
    /// only for a change with a good signature.
    pub async fn receive(
        &self,
        pipeline: &str,
        headers: &HeaderMap,
        body: &[u8],
        lookup: impl Future<Output = Lookup>,
        wake: impl Future<Output = Result<(), Fault>>,
    ) -> (StatusCode, &'static str) {
        // A wrong signature and an unknown pipeline get the same response, so that pipeline names cannot be probed.
        let refused = (StatusCode::UNAUTHORIZED, "the signature does not match a registered webhook secret\n");
        let Some(proof) = (self.webhook.proof)(headers) else { return refused };
        let woken = match self.secret(pipeline, Instant::now(), lookup).await {
            Ok(Some(secret)) if proof.holds(&secret, body) => match self.webhook.is_change(headers) {
                true => wake.await,
                false => return (StatusCode::OK, "the signature is good; this event starts nothing\n"),
            },
            Ok(_) => return refused,
            Err(fault) => Err(fault),
        };
        let Err(fault) = woken else { return (StatusCode::ACCEPTED, "towpath will read the source\n") };
        tracing::error!(pipeline, error = %fault, "cannot take a webhook delivery");
        (StatusCode::SERVICE_UNAVAILABLE, "towpath cannot take deliveries just now; its log says why\n")
    }

    async fn secret(&self, pipeline: &str, now: Instant, lookup: impl Future<Output = Lookup>) -> Lookup {
        if !towpath_core::definition::is_name(pipeline) {
            return Ok(None);
        }
        let cache = || self.cache.lock().unwrap_or_else(PoisonError::into_inner);
        cache().retain(|_, (read, _)| now < *read + CACHE_TIME);
        let cached = cache().get(pipeline).map(|(_, lookup)| lookup.clone());
        if let Some(lookup) = cached {
            return lookup;
        }
        let lookup = lookup.await;
        let is_kept = match &lookup {
            Ok(secret) => secret.is_some() || cache().len() < CACHED_NAMES,
            Err(fault) => fault.needs_a_person(),
        };
        if is_kept {
            cache().insert(pipeline.to_owned(), (now, lookup.clone()));
        }
        lookup
    }
}

#[cfg(test)]
mod tests {
    use towpath_core::source::{GITEA, GITHUB, GITLAB, REMOTE};

    use super::*;

    // This body and signature are the example in GitHub's documentation.
    const BODY: &str = "Hello, World!";
    const SIGNATURE: &str = "sha256=757107ea0eb2509fc211221cce984b8a37570b6d7586c22c46f4379c8b043e17";

    async fn look_up(pipeline: &'static str, looked_up: &mut Vec<&'static str>) -> Lookup {
        looked_up.push(pipeline);
        match pipeline {
            "down" => Err(Fault::unreachable("no answer")),
            _ => Ok((pipeline == "shop").then(|| "It's a Secret to Everybody".to_owned())),
        }
    }

    #[tokio::test]
    async fn only_a_signed_push_wakes_the_source() {
        let (receiver, mut woken, mut looked_up) =
            (Receiver::new(Webhook::of(&GITHUB).unwrap()), Vec::new(), Vec::new());
        for (pipeline, event, signature, body, status) in [
            ("shop", "push", SIGNATURE, "Hello, World?", 401),
            ("shop", "push", &SIGNATURE[..39], BODY, 401),
            ("shop", "push", "sha256=", BODY, 401),
            ("shop", "push", "", BODY, 401),
            ("other", "push", SIGNATURE, BODY, 401),
            ("down", "push", SIGNATURE, BODY, 503),
            ("shop", "ping", SIGNATURE, BODY, 200),
            ("shop", "push", SIGNATURE, BODY, 202),
        ] {
            let mut headers = HeaderMap::new();
            headers.insert("x-github-event", event.parse().unwrap());
            headers.insert("x-hub-signature-256", signature.parse().unwrap());
            let wake = async {
                woken.push(pipeline);
                Ok(())
            };
            let lookup = look_up(pipeline, &mut looked_up);
            let (answer, _) = receiver.receive(pipeline, &headers, body.as_bytes(), lookup, wake).await;
            assert_eq!(answer, status, "{signature} {body}");
        }
        assert_eq!((woken, looked_up), (vec!["shop"], vec!["shop", "other", "down"]));
    }

    #[tokio::test]
    async fn a_secret_or_its_absence_is_looked_up_again_only_after_a_while_and_a_bad_name_never() {
        let (receiver, began, mut looked_up) =
            (Receiver::new(Webhook::of(&GITHUB).unwrap()), Instant::now(), Vec::new());
        for now in [began, began + CACHE_TIME / 2, began + CACHE_TIME] {
            for name in ["shop", "other", "no#name"] {
                let secret = receiver.secret(name, now, look_up(name, &mut looked_up)).await.unwrap();
                assert_eq!(secret.is_some(), name == "shop");
            }
        }
        assert_eq!(looked_up, ["shop", "other", "shop", "other"]);
    }

    #[tokio::test]
    async fn each_host_proves_itself_in_its_own_way() {
        let (secret, digits) = ("It's a Secret to Everybody", &SIGNATURE[7..]);
        for (provider, proof, event, status) in [
            (&GITLAB, ("x-gitlab-token", secret), ("x-gitlab-event", "Merge Request Hook"), 202),
            (&GITLAB, ("x-gitlab-token", secret), ("x-gitlab-event", "Tag Push Hook"), 202),
            (&GITLAB, ("x-gitlab-token", secret), ("x-gitlab-event", "Note Hook"), 200),
            (&GITLAB, ("x-gitlab-token", &secret[..10]), ("x-gitlab-event", "Push Hook"), 401),
            (&GITLAB, ("x-gitlab-token", ""), ("x-gitlab-event", "Push Hook"), 401),
            (&GITHUB, ("x-gitlab-token", secret), ("x-github-event", "push"), 401),
            (&GITHUB, ("x-hub-signature-256", SIGNATURE), ("x-github-event", "pull_request"), 202),
            (&GITEA, ("x-gitea-signature", digits), ("x-gitea-event", "delete"), 202),
            (&GITEA, ("x-gitea-signature", digits), ("x-gitea-event", "issue_comment"), 200),
            (&GITEA, ("x-forgejo-signature", digits), ("x-forgejo-event", "pull_request"), 202),
            (&GITEA, ("x-gitea-signature", &digits.replace('7', "8")), ("x-gitea-event", "push"), 401),
            (&REMOTE, ("x-hub-signature", SIGNATURE), ("x-event-key", "repo:push"), 202),
            (&REMOTE, ("x-other", SIGNATURE), ("x-event-key", "repo:push"), 401),
        ] {
            let headers = [proof, event].map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            let (receiver, headers) = (Receiver::new(Webhook::of(provider).unwrap()), HeaderMap::from_iter(headers));
            let lookup = async { Ok(Some(secret.to_owned())) };
            let (answer, _) = receiver.receive("shop", &headers, BODY.as_bytes(), lookup, async { Ok(()) }).await;
            assert_eq!(answer, status, "{proof:?} {event:?}");
        }
    }
}
