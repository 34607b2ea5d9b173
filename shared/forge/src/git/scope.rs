//! Decides which repositories get the registered source's credentials, and says what to do when one refuses.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use towpath_core::hint::SCOPE;
use towpath_core::source::Address;
use towpath_core::state::ErrorReason;
use towpath_core::task::Fault;
use url::Url;

use crate::rate_limit::RateLimit;

/// Returns the user name and password for a repository. It is called for each request, because a password may be
/// short-lived.
pub type Login = Box<dyn Fn(&Url) -> (String, String) + Send + Sync>;

/// The registered repository.
pub struct Home {
    pub url: Url,
    pub login: Option<Login>,
    /// What to do if the host refuses a request that has the login, or that would have it if there were one.
    pub if_denied: String,
    pub has_lfs: bool,
}

/// What the requests for one source may reach, and with which credentials.
#[derive(Default)]
pub struct Scope {
    /// This is `None` if the registered source is not on a git host.
    pub home: Option<Home>,
    /// The other repositories on the home's origin that get its login. An address may end in `*`.
    pub repositories: Vec<String>,
    pub allows_loopback: bool,
    /// Whether anybody may have written the commit, as with a pull request.
    pub is_untrusted: bool,
    /// The repositories that a reviewed file names. For an untrusted commit, no other listed one gets the login.
    pub reviewed: Mutex<BTreeSet<String>>,
    /// The verb that takes `--repository`: `register` or `serve`.
    pub verb: &'static str,
    pub limit: RateLimit,
}

impl Scope {
    /// Returns the home, if `url` is on its origin.
    pub(super) fn home_at(&self, url: &Url) -> Option<&Home> {
        self.home.as_ref().filter(|home| home.url.origin() == url.origin())
    }

    pub(crate) fn note_reviewed(&self, repository: &Url) {
        self.reviewed.lock().unwrap_or_else(PoisonError::into_inner).extend(plain(repository.as_str()));
    }

    fn may_be_named(&self, name: &str) -> bool {
        !self.is_untrusted || self.reviewed.lock().unwrap_or_else(PoisonError::into_inner).contains(name)
    }

    /// Returns the home, if `repository` is the home or is listed beside it and may have its login.
    fn home_of(&self, repository: &Url) -> Option<&Home> {
        let home = self.home_at(repository)?;
        let name = plain(repository.as_str()).filter(|name| self.may_be_named(name));
        let is_listed = name.is_some_and(|name| self.repositories.iter().any(|listed| covers(listed, &name)));
        (is_listed || is_same_repository(&home.url, repository)).then_some(home)
    }

    pub(super) fn login(&self, repository: &Url) -> Option<(String, String)> {
        self.home_of(repository)?.login.as_ref().map(|login| login(repository))
    }

    /// Returns the fault for a repository that refused a request or denied that it exists. A host answers in either way
    /// for a private repository.
    pub(super) fn refusal(&self, name: &str, repository: &Url, status: http::StatusCode) -> Fault {
        let advice = match (self.home_of(repository), self.home_at(repository)) {
            (Some(home), _) => home.if_denied.clone(),
            (None, Some(_)) => {
                let allow = format!("towpath {} --repository {repository}{SCOPE}", self.verb);
                let merge = if self.is_untrusted { ", and add it to the registered branch as a submodule" } else { "" };
                format!("it was asked without credentials; if it is private, allow them with `{allow}`{merge}")
            }
            (None, None) => "it must be public, because credentials go only to the registered host".to_owned(),
        };
        // Any other repository may only be hidden from the token, and must be asked again once the token may read it.
        let is_home = self.home.as_ref().is_some_and(|home| is_same_repository(&home.url, repository));
        let is_missing = matches!(status.as_u16(), 404 | 410) && is_home;
        let reason = if is_missing { ErrorReason::MissingResource } else { ErrorReason::AccessDenied };
        Fault::error(reason, format!("{name} answered {status}; {advice}"))
    }
}

pub(super) fn is_same_repository(one: &Url, other: &Url) -> bool {
    one == other || plain(one.as_str()).is_some_and(|name| plain(other.as_str()) == Some(name))
}

/// Returns the address without `.git`. Returns `None` for one that a server might read as another path.
fn plain(address: &str) -> Option<String> {
    Address::parse(address).ok().map(|address| format!("{}/{}", address.origin, address.repository()))
}

fn covers(listed: &str, name: &str) -> bool {
    match listed.strip_suffix('*') {
        // A letter stands in for the `*`, so that the start is brought to the same form as the name.
        Some(start) => plain(&format!("{start}x")).is_some_and(|start| name.starts_with(&start[..start.len() - 1])),
        None => plain(listed).is_some_and(|listed| listed == name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_login_goes_to_the_registered_repository_and_to_those_listed_on_its_origin() {
        let url = Url::parse("https://example.com/acme/shop.git").unwrap();
        let login: Login = Box::new(|_| ("me".into(), "secret".into()));
        let home = Some(Home { url, login: Some(login), if_denied: String::new(), has_lfs: true });
        let listed = ["https://example.com/acme/theme.git", "https://EXAMPLE.com/art/*", "https://other.example/*"];
        let scope = Scope { home, repositories: listed.map(String::from).into(), ..Scope::default() };
        let is_sent = |url: &str| scope.login(&Url::parse(url).unwrap()).is_some();
        for path in ["acme/shop", "acme/shop.git", "acme/theme", "art/icons.git", "art/a/b"] {
            assert!(is_sent(&format!("https://example.com/{path}")), "{path}");
        }
        for path in ["acme/shop2", "acme/shop.git/a", "arts/a", "art/../hr/pay", "art/..%2Fhr/pay", "art/..;/hr/pay"] {
            assert!(!is_sent(&format!("https://example.com/{path}")), "{path}");
        }
        for origin in ["https://other.example", "https://example.com:8443", "http://example.com"] {
            assert!(!is_sent(&format!("{origin}/acme/shop.git")), "{origin}");
        }
    }
}
