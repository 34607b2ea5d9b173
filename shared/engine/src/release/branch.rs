//! Follows the registered branch and the further sources, which start runs of the `push` trigger.

use std::collections::BTreeMap;

use towpath_core::decide::source::{self as rules, Push};
use towpath_core::record::{Cursor, FollowedRef, ReviewedFile, digest, keys};
use towpath_core::registration::Registration;
use towpath_core::state::{Cause, ErrorReason};
use towpath_core::task::{Fault, FaultKind, pipeline_prefix};

use super::RunRequest;
use crate::archive::Sha256Writer;
use crate::engine::blocking;
use crate::{Engine, EngineError, Result};

/// If the branch is still moving after this many reads, its next event creates the run.
const MAX_HEAD_READS: usize = 20;

/// The result of reading a branch's head.
enum Found {
    /// The head has already been handled.
    Nothing,
    NoHead,
    New(Box<Push>),
    /// The head changed while it was read.
    Moved,
}

impl Engine {
    /// Creates a run for the branch's head, unless the head already has one. Returns the branch's cursor.
    pub(super) async fn follow_branch(&self, registration: &Registration) -> Result<Cursor> {
        let (pipeline, source) = (registration.pipeline.as_str(), registration.primary_source());
        let (mut session, followed) = (self.session(), FollowedRef::branch(pipeline));
        let mut fetched = None;
        for _ in 0..MAX_HEAD_READS {
            // The cursor and the run counter are read before the branch's head, and the commit is conditional on both. So a
            // slow reader can never release an old head after a newer one, even if a person started that one.
            let (_, cursor) =
                session.apply(|tx| (tx.peek(&keys::pipeline(pipeline)), rules::cursor(tx, followed))).await?;
            if rules::is_paused(&cursor, self.now()) {
                return Ok(cursor);
            }
            let push = match self.read_head(registration, &cursor, fetched.take()).await {
                Ok(Found::New(push)) => push,
                Ok(Found::Moved) => continue,
                Ok(Found::Nothing) => break,
                Ok(Found::NoHead) => {
                    // This commit is conditional too, so a slow reader cannot report a head as missing after it got a
                    // run.
                    let noted = session.decide(&|tx| rules::note_missing_head(tx, followed, &source)).await?;
                    if session.commit(noted).await?.is_some() {
                        return Ok(cursor);
                    }
                    continue;
                }
                Err(error) => {
                    self.note_unreadable(registration, followed, error).await?;
                    return self.branch_cursor(pipeline).await;
                }
            };
            let decision = session.decide(&|tx| rules::push(tx, followed, &push)).await?;
            if session.commit(decision).await?.is_none() {
                fetched = Some(push);
            }
        }
        let readable = |tx: &mut towpath_core::decide::Transaction| {
            rules::note_readable(tx, followed, None);
            rules::cursor(tx, followed)
        };
        self.session().apply(readable).await
    }

    /// Reads the heads of the branch and of the further sources, and fetches them if one is new. `fetched` is an earlier
    /// fetch whose commit conflicted, which is reused if no head has moved.
    async fn read_head(
        &self,
        registration: &Registration,
        cursor: &Cursor,
        fetched: Option<Box<Push>>,
    ) -> Result<Found> {
        let (sources, source) = (&self.ports.sources, registration.primary_source());
        let Some(head) = sources.head(&source).await? else { return Ok(Found::NoHead) };
        if cursor.pushed.as_ref() == Some(&head)
            && self.has_current_heads(registration, cursor.reviewed.as_ref()).await?
        {
            return Ok(Found::Nothing);
        }
        if let Some(push) = fetched.filter(|push| push.revision == head)
            && self.has_current_heads(registration, push.reviewed.as_ref()).await?
        {
            return Ok(Found::New(push));
        }
        let error = match self.fetch_push(registration, &head, cursor).await {
            Ok(push) => return Ok(Found::New(Box::new(push))),
            Err(error) => error,
        };
        // An upload or a force push can remove a revision while it is being fetched.
        let is_gone =
            matches!(&error, EngineError::Port(fault) if fault.kind == FaultKind::Error(ErrorReason::MissingResource));
        if is_gone && sources.head(&source).await? != Some(head) { Ok(Found::Moved) } else { Err(error) }
    }

    async fn has_current_heads(&self, registration: &Registration, reviewed: Option<&ReviewedFile>) -> Result<bool> {
        let Some(reviewed) = reviewed else { return Ok(true) };
        Ok(self.further_heads(registration, &reviewed.triggering).await? == reviewed.heads)
    }

    async fn fetch_push(&self, registration: &Registration, head: &str, cursor: &Cursor) -> Result<Push> {
        let (pipeline, source) = (registration.pipeline.as_str(), registration.primary_source());
        self.session().apply(|tx| rules::begin_fetch(tx, FollowedRef::branch(pipeline), head)).await?;
        let may_repeat = self.ports.sources.may_repeat(&source, head).await?;
        let fetched = self.fetch_head(&source, head).await?;
        let planned = self.plan_run(&source, &fetched, &RunRequest::push(&source, Cause::Push)).await?;
        let mut reviewed = cursor.reviewed.clone();
        if let (Some(triggering), Ok(file)) = (&planned.triggering, &fetched.file)
            && (reviewed.is_some() || !triggering.is_empty())
        {
            let blob = format!("{}reviewed/{}.yml", pipeline_prefix(pipeline), digest(file));
            if reviewed.as_ref().is_none_or(|before| before.blob != blob) {
                self.ports.blobs.put(&blob, file.clone()).await?;
            }
            reviewed = Some(ReviewedFile { blob, triggering: triggering.clone(), heads: BTreeMap::new() });
        }
        let mut run = planned.into_automatic_run();
        if let Some(reviewed) = &mut reviewed {
            reviewed.heads = self.further_heads(registration, &reviewed.triggering).await?;
            self.pin_further(registration, &reviewed.triggering, &reviewed.heads, run.as_mut_slice()).await?;
        }
        let mut push = Push { revision: head.to_owned(), digest: None, reviewed, run };
        // A source that was refused has no archive to hash.
        if may_repeat && self.ports.blobs.exists(&fetched.source.archive.key).await? {
            let zip = self.ports.blobs.open(&fetched.source.archive.key).await?;
            let hash = move || Sha256Writer::of_file(zip.path()).map_err(|error| Fault::unreachable(error.to_string()));
            push.digest = Some(blocking(hash).await?);
        }
        Ok(push)
    }
}
