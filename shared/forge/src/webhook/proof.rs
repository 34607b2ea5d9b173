//! The ways in which a host shows that it knows a webhook's secret.

use hmac::{Hmac, KeyInit, Mac};
use http::HeaderMap;
use sha2::Sha256;

pub(super) enum Proof {
    /// The HMAC-SHA256 of the body.
    Signature(Vec<u8>),
    /// The secret itself.
    Secret(Vec<u8>),
}

impl Proof {
    pub fn of_github(headers: &HeaderMap) -> Option<Proof> {
        signature(headers, "x-hub-signature-256", "sha256=")
    }

    pub fn of_gitea(headers: &HeaderMap) -> Option<Proof> {
        ["x-forgejo-signature", "x-gitea-signature"].into_iter().find_map(|name| signature(headers, name, ""))
    }

    pub fn of_gitlab(headers: &HeaderMap) -> Option<Proof> {
        Some(Proof::Secret(headers.get("x-gitlab-token")?.as_bytes().to_vec()))
    }

    /// Takes the form of any of the others, or Bitbucket's.
    pub fn of_any(headers: &HeaderMap) -> Option<Proof> {
        let of_bitbucket = |headers: &HeaderMap| signature(headers, "x-hub-signature", "sha256=");
        let forms: [fn(&HeaderMap) -> Option<Proof>; 4] =
            [Proof::of_github, Proof::of_gitea, of_bitbucket, Proof::of_gitlab];
        forms.into_iter().find_map(|form| form(headers))
    }

    /// Checks the proof in constant time. An empty secret proves nothing.
    pub fn holds(&self, secret: &str, body: &[u8]) -> bool {
        let Ok(mac) = Hmac::<Sha256>::new_from_slice(secret.as_bytes()) else { return false };
        let matches = match self {
            Proof::Signature(signature) => mac.chain_update(body).verify_slice(signature),
            // Comparing digests hides the secret's length too.
            Proof::Secret(given) => {
                let expected = mac.clone().chain_update(secret).finalize().into_bytes();
                mac.chain_update(given).verify_slice(&expected)
            }
        };
        matches.is_ok() && !secret.is_empty()
    }
}

fn signature(headers: &HeaderMap, name: &str, prefix: &str) -> Option<Proof> {
    let digits = headers.get(name)?.as_bytes().strip_prefix(prefix.as_bytes())?;
    hex::decode(digits).ok().filter(|bytes| bytes.len() == 32).map(Proof::Signature)
}
