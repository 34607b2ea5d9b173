//! Creates runs from revisions. `branch` follows the registered branch, `refs`, `schedules` and `pull_requests` follow
//! the other triggers, and `fetch` turns a revision into a run for all of them.

mod branch;
mod fetch;
mod pull_requests;
mod refs;
mod schedules;
mod teardown;

use std::sync::atomic::{AtomicBool, Ordering};

use towpath_core::decide::Refusal;
use towpath_core::decide::create::{self, NewRun};
use towpath_core::decide::{Transaction, pull_requests::check_may_run, source as rules};
use towpath_core::plan::{Graph, Plan};
use towpath_core::record::{Cursor, FollowedRef, ReviewedFile, RunOptions, RunSpec, digest, encode_for, keys};
use towpath_core::registration::Registration;
use towpath_core::task::{FaultKind, RunId};
use towpath_core::time::Span;

pub(crate) use self::fetch::RunRequest;
use crate::ports::Wake;
use crate::{Engine, EngineError, Result};

/// The input for a run whose files the caller has already archived, for example from a working tree.
pub struct Release {
    pub plan: Plan,
    pub spec: RunSpec,
    pub warnings: Vec<String>,
    pub auto_approve: bool,
    /// Whether every lane runs, so that none is skipped as unchanged.
    pub all: bool,
}

/// What the triggers other than `push` are followed under.
struct Poll<'a> {
    registration: &'a Registration,
    /// The head of the registered branch.
    head: &'a str,
    reviewed: &'a ReviewedFile,
    /// Whether a tag that cannot be fetched just now still keeps the later ones waiting.
    keeps_order: bool,
    is_behind: AtomicBool,
}

impl Poll<'_> {
    /// Asks for another poll as soon as this one has ended. However often it is asked for, there is only one.
    fn repeat(&self) {
        self.is_behind.store(true, Ordering::Relaxed);
    }
}

/// A short fault must not make an older tag run after a newer one, and a lasting one must not stop all releases.
const ORDER_KEPT_FOR: Span = Span::minutes(15);

/// How many refs, and how many pull requests, get runs in one poll. Another poll follows at once, so that a push never
/// waits behind a long backlog.
const STARTS_PER_POLL: usize = 10;

impl Engine {
    /// Stores the plan and creates its run.
    pub async fn release(&self, release: Release) -> Result<RunId> {
        let Release { plan, spec, warnings, auto_approve, all } = release;
        let pipeline = plan.name.clone();
        let plan = self.add_source_digests(plan, &spec.archive().key).await?;
        let plan = Ok(self.store_plan(plan).await?);
        let (nonce, options) = (self.nonce(), RunOptions { all, ..RunOptions::default() });
        let new = NewRun { pipeline, plan, spec, nonce, warnings, auto_approve, options, only: Vec::new() };
        self.create(&new, |_, _| {}).await
    }

    /// Records that the pipeline's file was released under another pipeline name. No lane then counts as unchanged
    /// until it has run again.
    pub async fn note_absence(&self, pipeline: &str) -> Result<()> {
        let id = keys::pipeline(pipeline);
        let note = |tx: &mut Transaction| {
            if let Some(mut record) = tx.peek(&id) {
                record.lanes.note_absence(record.last_run + 1);
                tx.put(&id, &record);
            }
        };
        self.request_session().apply(note).await
    }

    /// Returns how far the pipeline's registered branch has been followed.
    pub async fn branch_cursor(&self, pipeline: &str) -> Result<Cursor> {
        self.session().apply(|tx| rules::cursor(tx, FollowedRef::branch(pipeline))).await
    }

    /// Creates a run that a person asked for. `also` is applied in the same commit.
    pub(crate) async fn create(&self, new: &NewRun, also: fn(&mut Transaction, &NewRun)) -> Result<RunId> {
        let rule = |tx: &mut Transaction| {
            let number = new.spec.scope.pull_request();
            number.map_or(Ok(()), |number| check_may_run(tx, &new.pipeline, number, new.spec.revision()))?;
            also(tx, new);
            Ok(create::create(tx, new))
        };
        self.request_session().apply(rule).await?.map_err(
            |(Refusal::TooLate(why) | Refusal::NotFound(why) | Refusal::Forbidden(why))| EngineError::Refused(why),
        )
    }

    /// Creates the runs that the pipeline's triggers ask for. The branch comes first, because its pipeline file says
    /// what the other triggers are, and so that they never delay a push.
    pub(crate) async fn follow_source(&self, pipeline: &str) -> Result<()> {
        let Some(registration) = self.registration(pipeline).await? else { return Ok(()) };
        let cursor = self.follow_branch(&registration).await?;
        let (Some(head), Some(reviewed)) = (&cursor.pushed, &cursor.reviewed) else { return Ok(()) };
        // Previews expire, and teardowns go on, even while the host cannot be read.
        let known = self.wake_due_teardowns(pipeline).await?;
        let (others, pulls) = (FollowedRef::other_triggers(pipeline), FollowedRef::pull_requests(pipeline));
        let (own, of_pulls) = self.session().apply(|tx| (rules::cursor(tx, others), rules::cursor(tx, pulls))).await?;
        let now = self.now();
        if rules::is_paused(&cursor, now) {
            return Ok(());
        }
        let keeps_order = own.source_outage.is_none_or(|outage| now < outage.since + ORDER_KEPT_FOR);
        let poll = Poll { registration: &registration, head, reviewed, keeps_order, is_behind: AtomicBool::new(false) };
        // The fault may be that of a further source, which only some triggers need.
        let is_head_handled = cursor.source_error.is_none()
            || (!reviewed.triggering.sources.is_empty()
                && self.ports.sources.head(&registration.primary_source()).await.is_ok_and(|now| now == cursor.pushed));
        if !is_head_handled {
            // No run starts under a pipeline file that may be out of date, but a close needs no file.
            if rules::is_paused(&of_pulls, now) {
                return Ok(());
            }
            return match self.observe_pull_requests(&poll, known).await {
                Err(EngineError::Port(fault)) if matches!(fault.kind, FaultKind::Waiting(_)) => {
                    self.note_unreadable(&registration, pulls, fault.into()).await
                }
                Ok(_) | Err(EngineError::Port(_)) => Ok(()),
                Err(error) => Err(error),
            };
        }
        // Each kind of trigger is followed even if another fails.
        let mut noted = Ok(());
        if !rules::is_paused(&own, now) {
            let schedules = self.follow_schedules(&poll).await;
            let refs = self.follow_refs(&poll).await;
            noted = self.note_result(&registration, others, &own, schedules.and(refs)).await;
        }
        if !rules::is_paused(&of_pulls, now) {
            let result = self.follow_pull_requests(&poll, known).await;
            noted = noted.and(self.note_result(&registration, pulls, &of_pulls, result).await);
        }
        if poll.is_behind.into_inner() {
            self.wake_now([Wake::Source { pipeline: pipeline.to_owned() }]).await?;
        }
        noted
    }

    /// Records how a poll went, given the cursor from before it.
    async fn note_result(
        &self,
        registration: &Registration,
        followed: FollowedRef<'_>,
        before: &Cursor,
        result: Result<()>,
    ) -> Result<()> {
        match result {
            Ok(()) if before.source_error.is_none() => Ok(()),
            Ok(()) => self.session().apply(|tx| rules::note_readable(tx, followed, None)).await,
            Err(error) => self.note_unreadable(registration, followed, error).await,
        }
    }

    /// Records a fault of the source, which also schedules the next try. Any other error is returned.
    async fn note_unreadable(
        &self,
        registration: &Registration,
        followed: FollowedRef<'_>,
        error: EngineError,
    ) -> Result<()> {
        let EngineError::Port(fault) = error else { return Err(error) };
        tracing::warn!(error = fault.message, "the source cannot be read");
        let (sources, source) = (&self.ports.sources, registration.primary_source());
        let uses_api = followed == FollowedRef::pull_requests(followed.pipeline);
        let asked = uses_api.then(|| sources.api_retry_at(&source)).flatten().or_else(|| sources.retry_at(&source));
        self.session().apply(|tx| rules::note_unreadable(tx, followed, &fault, asked)).await
    }

    async fn store_plan(&self, plan: Plan) -> Result<String> {
        let body = encode_for(&self.nonce(), &plan);
        let digest = digest(&body);
        self.ports.blobs.put(&keys::plan_blob(&digest), body.into_bytes()).await?;
        self.plans.keep(&digest, Graph::new(plan));
        Ok(digest)
    }

    fn nonce(&self) -> String {
        format!("{:032x}", self.ports.host.random())
    }
}
