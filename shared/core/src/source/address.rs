//! The web address of a repository. Credentials are sent to it, so only a plain form is accepted, which every URL parser
//! reads in the same way.

use std::fmt;
use std::net::Ipv4Addr;

/// An `https` address, or an `http` address on this machine. It has no credentials, query or fragment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// The scheme, the host in lower case, and the port unless it is the scheme's own.
    pub origin: String,
    /// The path, without slashes at its ends.
    pub path: String,
}

impl Address {
    /// An error says what is wrong, and never quotes the text, because a clone URL may hold a token.
    pub fn parse(text: &str) -> Result<Address, &'static str> {
        let (scheme, rest) = text.split_once("://").ok_or(NOT_HTTPS)?;
        let scheme = scheme.to_ascii_lowercase();
        let own_port = match scheme.as_str() {
            "https" => 443,
            "http" => 80,
            _ => return Err(NOT_HTTPS),
        };
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        if authority.contains('@') {
            return Err("the address must not hold a user name or a token; put them in the secret of --token-secret");
        }
        let (host, port) = host_and_port(authority).ok_or("the address has no valid host")?;
        if scheme == "http" && !is_loopback(&host) {
            return Err("the address must begin with https://, unless its host is this machine");
        }
        let path = path.trim_matches('/');
        if path.is_empty() || !path.split('/').all(is_segment) {
            return Err("the address must end in a repository's path, with no query, fragment or `..`");
        }
        let port = port.filter(|port| *port != own_port).map(|port| format!(":{port}")).unwrap_or_default();
        Ok(Address { origin: format!("{scheme}://{host}{port}"), path: path.to_owned() })
    }

    /// Returns the path without `.git`, which hosts ignore.
    pub fn repository(&self) -> &str {
        self.path.strip_suffix(".git").unwrap_or(&self.path)
    }
}

const NOT_HTTPS: &str = "the address must begin with https://";

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.origin, self.path)
    }
}

fn host_and_port(authority: &str) -> Option<(String, Option<u16>)> {
    let (host, port) = match authority.rsplit_once(':').filter(|_| !authority.ends_with(']')) {
        Some((host, port)) => (host, Some(port.parse().ok()?)),
        None => (authority, None),
    };
    let is_valid = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(numbers) => numbers.parse::<std::net::Ipv6Addr>().is_ok(),
        None => super::is_name(host),
    };
    is_valid.then(|| (host.to_ascii_lowercase(), port))
}

fn is_loopback(host: &str) -> bool {
    matches!(host, "localhost" | "[::1]") || host.parse::<Ipv4Addr>().is_ok_and(|ip| ip.is_loopback())
}

fn is_segment(segment: &str) -> bool {
    let decoded = percent_encoding::percent_decode_str(segment).decode_utf8_lossy();
    let is_plain = segment.chars().all(|c| c.is_ascii_alphanumeric() || "._-~%+@,=:".contains(c));
    is_plain && !decoded.trim_matches('.').is_empty() && !decoded.contains(['/', '\\'])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_brought_to_one_form() {
        for (text, form) in [
            ("HTTPS://Git.Example.com:443/Acme/shop.git/", "https://git.example.com/Acme/shop.git"),
            ("https://example.com:8443/~a/My%20Project/_git/b", "https://example.com:8443/~a/My%20Project/_git/b"),
            ("http://127.0.0.1:3000/a/b", "http://127.0.0.1:3000/a/b"),
            ("http://[::1]/a", "http://[::1]/a"),
        ] {
            assert_eq!(Address::parse(text).unwrap().to_string(), form);
        }
    }

    #[test]
    fn an_address_that_could_leak_or_mislead_is_refused() {
        for text in [
            "http://example.com/a/b",
            "http://127.0.0.1.example.com/a/b",
            "https://me:secret@example.com/a/b",
            "https://example.com\\.other.example/a",
            "https://example.com/a?token=secret",
            "https://example.com/a/../b",
            "https://example.com/a/%2e%2e/b",
            "https://example.com/a%2Fb",
            "https://example.com:99999/a",
            "https://example.com",
            "git@example.com:a/b.git",
            "ssh://example.com/a",
        ] {
            assert!(Address::parse(text).is_err(), "{text}");
        }
    }
}
