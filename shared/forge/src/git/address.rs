//! Reads the addresses that a commit or a server names, and decides which may be contacted. Nothing here does I/O.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use url::{Host, Url};

const NOT_HTTPS: &str = "only https addresses are fetched";
/// The metadata services that are not at a link-local address.
const OTHER_METADATA: [Ipv4Addr; 2] = [Ipv4Addr::new(100, 100, 100, 200), Ipv4Addr::new(168, 63, 129, 16)];

/// Returns the web address of the repository that `.gitmodules` or `.lfsconfig` calls `text`. `parent` is the
/// repository that holds that file, and `home` is the registered one. An error never quotes the text, which may hold a
/// password.
pub fn resolve(text: &str, parent: &Url, home: Option<&Url>) -> Result<Url, &'static str> {
    let invalid = |_| "its address is not valid";
    let mut url = if text.starts_with("./") || text.starts_with("../") {
        Url::parse(&format!("{}/", parent.as_str().trim_end_matches('/'))).and_then(|base| base.join(text))
    } else {
        let given = Url::parse(&with_scheme(text).ok_or(NOT_HTTPS)?).map_err(invalid)?;
        let host = given.host_str().ok_or(NOT_HTTPS)?;
        let is_same_host = |known: &&Url| known.host_str().is_some_and(|known| known.eq_ignore_ascii_case(host));
        match given.scheme() {
            "https" => Ok(given),
            "http" if is_loopback(&given) => Ok(given),
            "http" | "git" | "ssh" | "git+ssh" | "ssh+git" => {
                // The port of another protocol says nothing about the web server's, but a known repository's does.
                let known = home.into_iter().chain([parent]).find(is_same_host);
                let origin = known.map_or(format!("https://{host}"), |known| known.origin().ascii_serialization());
                Url::parse(&format!("{origin}{}", given.path()))
            }
            _ => return Err(NOT_HTTPS),
        }
    }
    .map_err(invalid)?;
    if url.query().is_some() || url.fragment().is_some() {
        return Err("its address has a query or a fragment");
    }
    url.set_password(None).and_then(|()| url.set_username("")).map_err(|()| NOT_HTTPS)?;
    let path = url.path().trim_end_matches('/').to_owned();
    url.set_path(&path);
    Ok(url)
}

/// Rewrites `user@host:path` as a URL. Returns `None` for a path on disk, and for a helper such as `ext::COMMAND`.
fn with_scheme(text: &str) -> Option<String> {
    let (start, rest) = text.split_once(':').filter(|(start, rest)| !start.contains('/') && !rest.starts_with(':'))?;
    match rest.starts_with("//") {
        true => Some(text.to_owned()),
        false => (start != "file").then(|| format!("ssh://{start}/{}", rest.trim_start_matches('/'))),
    }
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name.trim_end_matches('.').rsplit('.').next() == Some("localhost"),
        Some(Host::Ipv4(ip)) => ip.is_loopback(),
        Some(Host::Ipv6(ip)) => ip.to_canonical().is_loopback(),
        None => false,
    }
}

/// Returns why a request may not be sent to `url`, if it may not.
pub fn check(url: &Url, allows_loopback: bool) -> Result<(), &'static str> {
    let is_allowed = match url.host() {
        _ if is_loopback(url) => allows_loopback,
        Some(Host::Domain(name)) => name.trim_end_matches('.') != "metadata.google.internal",
        Some(Host::Ipv4(ip)) => may_connect(ip.into(), false),
        Some(Host::Ipv6(ip)) => may_connect(ip.into(), false),
        None => false,
    };
    match url.scheme() {
        "http" | "https" if !is_allowed => Err("its address is on this machine or link-local"),
        "https" => Ok(()),
        "http" if is_loopback(url) => Ok(()),
        _ => Err(NOT_HTTPS),
    }
}

/// Returns whether a git host can be at this address. A private network is allowed, since many hosts are in one.
pub fn may_connect(ip: IpAddr, allows_loopback: bool) -> bool {
    match ip.to_canonical() {
        ip if ip.is_loopback() => allows_loopback,
        ip if ip.is_multicast() => false,
        IpAddr::V4(ip) => {
            !(ip.is_link_local() || ip.is_broadcast() || ip.octets()[0] == 0 || OTHER_METADATA.contains(&ip))
        }
        IpAddr::V6(ip) => match ip.segments() {
            // These forms carry an IPv4 address, which NAT64 or an old stack would connect to.
            [0x64, 0xff9b, 0, 0, 0, 0, ..] | [0, 0, 0, 0, 0, 0, ..] => may_connect(embedded(ip).into(), false),
            // EC2 has its metadata service in this range.
            [0xfd00, 0xec2, ..] => false,
            _ => !ip.is_unicast_link_local(),
        },
    }
}

fn embedded(ip: Ipv6Addr) -> Ipv4Addr {
    let [.., a, b, c, d] = ip.octets();
    Ipv4Addr::new(a, b, c, d)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn resolved(text: &str) -> Result<String, &'static str> {
        let parent = Url::parse("https://git.example.com:8443/acme/shop.git").unwrap();
        resolve(text, &parent, None).map(String::from)
    }

    #[test]
    fn every_form_of_a_remote_becomes_https() {
        for (text, url) in [
            ("../theme.git", "https://git.example.com:8443/acme/theme.git"),
            ("../../art/theme/", "https://git.example.com:8443/art/theme"),
            ("./theme", "https://git.example.com:8443/acme/shop.git/theme"),
            ("git@Git.example.com:acme/theme.git", "https://git.example.com:8443/acme/theme.git"),
            ("ssh://git@git.example.com:2222/acme/theme", "https://git.example.com:8443/acme/theme"),
            ("git@other.example:/a/b.git", "https://other.example/a/b.git"),
            ("git://other.example/a/b", "https://other.example/a/b"),
            ("http://other.example/a/b", "https://other.example/a/b"),
            ("https://me:secret@other.example/a/b", "https://other.example/a/b"),
        ] {
            assert_eq!(resolved(text).as_deref(), Ok(url), "{text}");
        }
    }

    #[test]
    fn a_path_on_disk_or_a_helper_is_no_address() {
        for text in ["/srv/a", "a/b", "file:///srv/a", "file:/srv/a", "file://host/a", "ext::sh -c x", "", "../a?b"] {
            assert!(resolved(text).is_err(), "{text}");
        }
    }

    #[test]
    fn link_local_and_metadata_addresses_are_refused_in_every_spelling() {
        let hosts = "169.254.169.254 169.254.170.2 2852039166 0xa9.0xfe.0xa9.0xfe [::ffff:169.254.169.254] [fe80::1] \
                     [fd00:ec2::254] [64:ff9b::a9fe:a9fe] 100.100.100.200 metadata.google.internal. 0.0.0.0 [::]";
        for url in hosts.split(' ').flat_map(|host| [format!("https://{host}/a"), format!("http://{host}/a")]) {
            assert!(check(&Url::parse(&url).unwrap(), true).is_err(), "{url}");
        }
    }

    #[test]
    fn this_machine_is_reached_only_from_a_source_on_it_and_any_other_only_by_https() {
        let allowed = |url: &str| [false, true].map(|loopback| check(&Url::parse(url).unwrap(), loopback).is_ok());
        for url in ["http://127.0.0.1:9001/a", "https://127.1/a", "http://a.localhost./a", "http://[::1]/a"] {
            assert_eq!(allowed(url), [false, true], "{url}");
        }
        assert_eq!(["https://example.com/a", "https://10.0.0.7/a"].map(allowed), [[true; 2]; 2]);
        assert_eq!(["http://example.com/a", "file:///a", "ftp://example.com/a"].map(allowed), [[false; 2]; 3]);
    }
}
