//! The webhooks of git hosts. A delivery can be replayed or lost, so its body is never read: one with a good signature
//! only makes the engine read the source.
//!
//! The public function links this module, so it must not use the client for git or for the APIs.

mod proof;
mod receiver;

use http::HeaderMap;
use towpath_core::source::{GITEA, GITHUB, GITLAB, Provider, REMOTE};
use towpath_core::task::Fault;
use towpath_engine::Engine;

use self::proof::Proof;
pub use self::receiver::Receiver;

/// The size of the largest payload that GitHub and GitLab send.
pub const PAYLOAD_BYTES: usize = 25 << 20;

/// How one provider signs and labels its deliveries. They are posted to `/PROVIDER/PIPELINE`.
pub struct Webhook {
    pub provider: &'static Provider,
    /// The events to send, as the host's form for a webhook calls them.
    pub events_to_send: &'static str,
    /// Returns a delivery's proof, if it has a well-formed one.
    proof: fn(&HeaderMap) -> Option<Proof>,
    /// The headers that may name the event, and the events after which the source may have changed.
    event_headers: &'static [&'static str],
    changes: &'static [&'static str],
}

const CHANGES: &[&str] = &["push", "create", "delete", "pull_request"];

pub static WEBHOOKS: [Webhook; 4] = [
    Webhook {
        provider: &GITHUB,
        events_to_send: "pushes, pull requests, and the creation and deletion of branches and tags",
        proof: Proof::of_github,
        event_headers: &["x-github-event"],
        changes: CHANGES,
    },
    Webhook {
        provider: &GITLAB,
        events_to_send: "push, tag push and merge request events",
        proof: Proof::of_gitlab,
        event_headers: &["x-gitlab-event"],
        changes: &["Push Hook", "Tag Push Hook", "Merge Request Hook", "System Hook"],
    },
    Webhook {
        provider: &GITEA,
        events_to_send: "push, create, delete, pull request and pull request synchronized events",
        proof: Proof::of_gitea,
        event_headers: &["x-forgejo-event", "x-gitea-event"],
        changes: CHANGES,
    },
    Webhook { provider: &REMOTE, events_to_send: "pushes", proof: Proof::of_any, event_headers: &[], changes: &[] },
];

impl Webhook {
    pub fn of(provider: &Provider) -> Option<&'static Webhook> {
        WEBHOOKS.iter().find(|webhook| webhook.provider.id == provider.id)
    }

    /// Returns the path at which a pipeline's deliveries are posted.
    pub fn path(&self, pipeline: &str) -> String {
        format!("/{}/{pipeline}", self.provider.id)
    }

    /// Returns the name of the secret that signs this provider's deliveries for a pipeline.
    pub async fn secret_name(&self, engine: &Engine, pipeline: &str) -> Result<Option<String>, Fault> {
        let registration = engine.registration(pipeline).await.map_err(|it| Fault::unreachable(it.to_string()))?;
        let sources = registration.iter().flat_map(|it| it.all_sources()).map(|source| source.spec.settings());
        Ok(sources.filter(|it| it.provider.id == self.provider.id).find_map(|it| it.webhook_secret))
    }

    /// A delivery that does not name its event counts as a change.
    fn is_change(&self, headers: &HeaderMap) -> bool {
        let event = self.event_headers.iter().find_map(|name| headers.get(*name));
        event.is_none_or(|event| self.changes.iter().any(|change| event == change))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_provider_that_takes_a_webhook_secret_has_a_webhook() {
        for provider in towpath_core::source::PROVIDERS {
            assert_eq!(Webhook::of(provider).is_some(), provider.has_secrets, "{}", provider.id);
        }
    }
}
