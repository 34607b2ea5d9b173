//! Downloads objects with the batch API of Git LFS, and checks each against its pointer.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use http::header::AUTHORIZATION;
use http::{HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde_json::json;
use tempfile::TempPath;
use towpath_core::task::Fault;
use towpath_core::text::{one_line, shorten};
use towpath_engine::archive::Sha256Writer;
use towpath_engine::blocking;
use url::Url;

use super::config::Config;
use super::fetch::below;
use super::transport::{self, Reply, Request, failed};
use super::{Remote, Scope, address};
use crate::http::{disk_fault, scratch_file};

/// The most objects in one request, which is what git-lfs sends.
pub const BATCH: usize = 100;
const AT_ONCE: usize = 8;
const MEDIA_TYPE: &str = "application/vnd.git-lfs+json";

/// An object's checked content, or why the server will never give it.
type Content = Result<TempPath, String>;

pub struct Endpoint {
    name: String,
    url: Url,
    /// The repository that the endpoint belongs to, which decides whether it gets the login.
    pub repository: Url,
    pub scope: Arc<Scope>,
}

#[derive(Deserialize)]
struct Batch {
    objects: Vec<Object>,
}

#[derive(Deserialize)]
struct Object {
    oid: String,
    actions: Option<Actions>,
    error: Option<ObjectError>,
    /// Whether the download's address and headers are enough without the login.
    authenticated: Option<bool>,
}

#[derive(Deserialize)]
struct Actions {
    download: Option<Action>,
}

#[derive(Deserialize)]
struct Action {
    href: String,
    header: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize)]
struct ObjectError {
    code: u16,
    #[serde(default)]
    message: String,
}

impl Endpoint {
    /// Returns the endpoint that `.lfsconfig` names, or else the repository's own. The inner error says why there is none.
    pub async fn of(remote: &Remote, config: &Config) -> Result<Result<Endpoint, &'static str>, Fault> {
        let (scope, server) = (remote.scope.clone(), remote.server().await?);
        let url = match config.get("lfs.url").or(config.get("remote.origin.lfsurl")) {
            Some(text) => match address::resolve(text, &remote.url, scope.home.as_ref().map(|home| &home.url)) {
                // An address for SSH names the repository, and not its endpoint.
                Ok(url) if !text.starts_with("http") && !url.path().ends_with("/info/lfs") => of_repository(&url),
                Ok(url) => url,
                Err(why) => return Ok(Err(why)),
            },
            None if scope.home_at(&remote.url).is_some_and(|home| !home.has_lfs) => {
                return Ok(Err("its host has no Git LFS, and .lfsconfig names no other"));
            }
            None => of_repository(if server.has_left_origin { &server.url } else { &remote.url }),
        };
        let mut repository = url.clone();
        repository.set_path(url.path().strip_suffix("/info/lfs").unwrap_or(url.path()));
        Ok(Ok(Endpoint { name: url.to_string(), url, repository, scope }))
    }

    /// Returns the content of each object, which is given by its hash and size.
    pub async fn download(&self, objects: &[(String, u64)]) -> Result<Vec<Content>, Fault> {
        let listed = Vec::from_iter(objects.iter().map(|(oid, size)| json!({"oid": oid, "size": size})));
        let body = json!({"operation": "download", "transfers": ["basic"], "objects": listed});
        let request = Request {
            url: below(&self.url, "objects/batch"),
            headers: &[("accept", MEDIA_TYPE), ("content-type", MEDIA_TYPE)],
            private: self.scope.authorization(&self.repository),
            body: Some(body.to_string().into_bytes()),
        };
        let Reply { response, has_left_origin } = self.scope.send(&self.name, request).await?;
        match response.status() {
            status if status.is_success() => {}
            status if matches!(status.as_u16(), 401 | 403 | 404) => {
                return Err(self.scope.refusal(&self.name, &self.repository, status));
            }
            status => return Err(failed(format!("{} answered {status}", self.name))),
        }
        let batch = serde_json::from_slice::<Batch>(&transport::read(&self.name, response).await?);
        let batch = batch.map_err(|_| Fault::unreachable(format!("{} did not answer as Git LFS does", self.name)))?;
        let downloads = Vec::from_iter(objects.iter().map(|(oid, size)| {
            self.object(oid, *size, batch.objects.iter().find(|object| object.oid == *oid), !has_left_origin)
        }));
        stream::iter(downloads).buffered(AT_ONCE).try_collect().await
    }

    /// Downloads one object. `is_own_answer` is false if another origin has answered in the endpoint's place.
    async fn object(
        &self,
        oid: &str,
        size: u64,
        found: Option<&Object>,
        is_own_answer: bool,
    ) -> Result<Content, Fault> {
        let name = &self.name;
        if size == 0 {
            return scratch_file().map(Ok);
        }
        // An object that the server lacks is an error inside a successful answer.
        if let Some(ObjectError { code, message }) = found.and_then(|found| found.error.as_ref()) {
            let why = format!("{name} answered {code}, {}", shorten(&one_line(message), 200));
            return if *code == 429 || *code >= 500 { Err(Fault::unreachable(why)) } else { Ok(Err(why)) };
        }
        let action = found.and_then(|found| found.actions.as_ref()?.download.as_ref());
        let Some((action, url)) = action.and_then(|action| Some((action, Url::parse(&action.href).ok()?))) else {
            return Ok(Err(format!("{name} offers no download")));
        };
        let needs_login = is_own_answer && found.is_some_and(|found| found.authenticated != Some(true));
        let private = self.headers(action, &url, needs_login);
        let response = self.scope.send(name, Request { url, headers: &[], private, body: None }).await?.response;
        match response.status() {
            status if status.is_success() => {}
            // The address may have expired while other objects were downloaded, and the next try gets a new one.
            status if matches!(status.as_u16(), 401 | 403) && !self.scope.is_untrusted => {
                return Err(Fault::unreachable(format!("a download from {name} answered {status}")));
            }
            status => return Ok(Err(format!("its download from {name} answered {status}"))),
        }
        let wrong = format!("{name} sent other content than the pointer names");
        let Some(file) = transport::download(name, response, size).await? else { return Ok(Err(wrong)) };
        let oid = oid.to_owned();
        blocking(move || {
            let is_whole = file.metadata().map_err(disk_fault)?.len() == size;
            let is_it = is_whole && Sha256Writer::of_file(&file).map_err(disk_fault)? == oid;
            Ok(if is_it { Ok(file) } else { Err(wrong) })
        })
        .await
    }

    /// Returns the headers of a download: those that the server asks for, and the login if it stays on its origin.
    fn headers(&self, action: &Action, url: &Url, needs_login: bool) -> HeaderMap {
        let (login, is_same_origin) = (self.scope.authorization(&self.repository), url.origin() == self.url.origin());
        let password = self.scope.login(&self.repository).map(|(_, password)| password).filter(|it| !it.is_empty());
        // Some servers copy the request's own credentials into their answer, wherever the download is.
        let is_ours = |value: &String| {
            login.get(AUTHORIZATION).is_some_and(|ours| ours == value)
                || password.as_ref().is_some_and(|it| value.contains(it))
        };
        let asked = action.header.iter().flatten().filter(|(_, value)| is_same_origin || !is_ours(value));
        let asked =
            asked.filter_map(|(name, value)| HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok()));
        let mut headers = HeaderMap::from_iter(asked);
        if needs_login && is_same_origin && !headers.contains_key(AUTHORIZATION) {
            headers.extend(login);
        }
        headers
    }
}

fn of_repository(repository: &Url) -> Url {
    let (mut url, path) = (repository.clone(), repository.path().trim_end_matches('/'));
    url.set_path(&format!("{}.git/info/lfs", path.strip_suffix(".git").unwrap_or(path)));
    url
}
