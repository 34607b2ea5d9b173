//! Wakes the source when a local repository changes, and at each poll.

use std::convert::Infallible;
use std::time::{Duration, Instant};

use towpath_core::forge::{BRANCHES, TAGS};
use towpath_core::registration::Registration;
use towpath_core::source::Source;
use towpath_engine::ports::Wake;
use towpath_local::LocalRuntime;

use crate::output::one_line;
use crate::progress::Progress;

const LOCAL_POLL: Duration = Duration::from_millis(500);
/// The pause after listing the refs is at least this many times as long as the listing, so that a repository with
/// thousands of tags keeps no processor busy.
const REST_FACTOR: u32 = 20;

pub async fn watch(
    runtime: &LocalRuntime,
    registration: &Registration,
    poll: Duration,
    progress: &Progress<'_>,
) -> Infallible {
    let source = registration.primary_source();
    if !source.spec.is_local() {
        return keep_polling(runtime, &source, poll).await;
    }
    tokio::select! {
        never = keep_polling(runtime, &source, poll) => never,
        never = watch_branch(runtime, &source, progress) => never,
        never = watch_refs(runtime, &source) => never,
    }
}

fn wake(runtime: &LocalRuntime, source: &Source) {
    runtime.wake(Wake::Source { pipeline: source.pipeline.clone() });
}

/// A poll finds what no webhook has announced, and repeats a failed try to start a run.
async fn keep_polling(runtime: &LocalRuntime, source: &Source, poll: Duration) -> Infallible {
    loop {
        wake(runtime, source);
        tokio::time::sleep(poll).await;
    }
}

/// The branch is read apart from the other refs, so that their number does not delay a push.
async fn watch_branch(runtime: &LocalRuntime, source: &Source, progress: &Progress<'_>) -> Infallible {
    let branch = one_line(&source.spec.settings().branch.unwrap_or_default());
    let mut seen = None;
    loop {
        let head = runtime.engine.ports().sources.head(source).await;
        if seen.as_ref() != Some(&head) {
            match &head {
                Ok(Some(_)) => {}
                Ok(None) => progress.print(&format!("There is no branch {branch}; waiting for it.")),
                Err(fault) => progress.print(&format!("warning: {}", one_line(&fault.message))),
            }
            wake(runtime, source);
            seen = Some(head);
        }
        tokio::time::sleep(LOCAL_POLL).await;
    }
}

async fn watch_refs(runtime: &LocalRuntime, source: &Source) -> Infallible {
    let mut seen = None;
    loop {
        let reviewed = runtime.engine.branch_cursor(&source.pipeline).await.ok().and_then(|cursor| cursor.reviewed);
        if reviewed.is_none_or(|reviewed| reviewed.triggering.triggers.is_empty()) {
            tokio::time::sleep(LOCAL_POLL).await;
            continue;
        }
        let began = Instant::now();
        let refs = runtime.engine.ports().sources.refs(source, &[BRANCHES, TAGS, "refs/pull/"]).await.ok();
        if refs != seen {
            wake(runtime, source);
            seen = refs;
        }
        tokio::time::sleep((began.elapsed() * REST_FACTOR).clamp(LOCAL_POLL, LOCAL_POLL * 20)).await;
    }
}
