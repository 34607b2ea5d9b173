//! The HTTP client for hosts other than AWS, and downloads that are streamed to temporary files.

use std::error::Error;
use std::fmt::Display;
use std::pin::pin;
use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, StreamExt};
use tempfile::{NamedTempFile, TempPath};
use tokio::io::{AsyncWriteExt, BufWriter};
use towpath_core::task::Fault;
use towpath_core::text::one_line;

/// The shared client. It is built on first use, because loading the trusted root certificates would slow every cold
/// start.
static HTTP: LazyLock<reqwest::Result<reqwest::Client>> = LazyLock::new(|| {
    // A git host falls back to the old "dumb" protocol unless the user agent looks like git.
    let agent = concat!("git/2.0 (towpath ", env!("CARGO_PKG_VERSION"), ")");
    // Connections are not pooled: an idle one belongs to the runtime that opened it, and goes stale while Lambda
    // freezes the function.
    let client = reqwest::Client::builder().pool_max_idle_per_host(0);
    let client = client.user_agent(agent).connect_timeout(Duration::from_secs(10));
    client.read_timeout(Duration::from_secs(300)).build()
});

pub fn http() -> Result<&'static reqwest::Client, Fault> {
    HTTP.as_ref().map_err(|error| Fault::unreachable(format!("cannot set up HTTPS ({})", root_cause(error))))
}

/// Returns the fault for a request that got no answer. The URL is left out, because after a redirect it holds a token.
pub fn no_answer(from: &str, error: reqwest::Error) -> Fault {
    Fault::unreachable(format!("{from} gave no answer ({})", root_cause(&error.without_url())))
}

pub async fn save_response(name: &str, response: reqwest::Response) -> Result<TempPath, Fault> {
    save(name, response.bytes_stream().map(|chunk| chunk.map_err(reqwest::Error::without_url))).await
}

/// Writes a stream to a temporary file. `name` describes the download in messages.
pub async fn save<E: Error + 'static>(
    name: &str,
    chunks: impl Stream<Item = Result<Bytes, E>>,
) -> Result<TempPath, Fault> {
    let (file, path) = NamedTempFile::new().map_err(disk_fault)?.into_parts();
    let mut file = BufWriter::with_capacity(1 << 20, tokio::fs::File::from_std(file));
    let mut chunks = pin!(chunks);
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|error| interrupted(name, &error))?;
        file.write_all(&chunk).await.map_err(disk_fault)?;
    }
    file.flush().await.map_err(disk_fault)?;
    Ok(path)
}

pub fn interrupted(name: &str, error: &(dyn Error + 'static)) -> Fault {
    Fault::unreachable(format!("the download of {name} broke off ({})", root_cause(error)))
}

pub fn disk_fault(error: impl Display) -> Fault {
    Fault::needs_repair(format!("cannot use the scratch disk: {error}"))
}

pub fn scratch_file() -> Result<TempPath, Fault> {
    NamedTempFile::new().map(NamedTempFile::into_temp_path).map_err(disk_fault)
}

/// Returns the innermost cause on one line. It uses only `Display`, because an SDK error's `Debug` output holds the raw
/// reply, which may contain a secret.
pub fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source())
        .last()
        .map(|cause| one_line(&cause.to_string()))
        .unwrap_or_default()
}
