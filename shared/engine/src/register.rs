//! Reads and changes registrations.

use std::collections::BTreeSet;
use std::sync::Arc;

use towpath_core::approval::Caller;
use towpath_core::decide::register::{self, Previous};
use towpath_core::plan::Graph;
use towpath_core::record::{PullRequestRecord, Scope, Unreadable, decode, keys};
use towpath_core::registration::Registration;
use towpath_core::source::Source;
use towpath_core::state::Cause;
use towpath_core::task::Artifact;

use crate::ports::{Expect, StoreError};
use crate::{Engine, Result};

/// The number of recent runs that are searched for a push when the source cannot be read.
const RECENT_RUNS: u64 = 100;
const LOCAL_TRIES: usize = 10;

/// A registration as it was read, for [`Engine::replace_registration`].
pub struct StoredRegistration {
    pub previous: Previous,
    expect: Expect,
}

/// A plan, with the source archive that it was read from.
pub struct PlanInUse {
    /// The run that uses the plan, or `None` for the plan at the branch's head.
    pub run: Option<u64>,
    pub plan: Arc<Graph>,
    pub source: Artifact,
    pub is_pull_request: bool,
}

impl Engine {
    pub async fn registration(&self, pipeline: &str) -> Result<Option<Registration>> {
        if !towpath_core::definition::is_name(pipeline) {
            return Ok(None);
        }
        self.get(&keys::registration(pipeline)).await
    }

    /// Returns the source that holds a pipeline's file, or `None` if the pipeline is not registered.
    pub(crate) async fn primary_source(&self, pipeline: &str) -> Result<Option<Source>> {
        Ok(self.get(&keys::registration(pipeline)).await?.map(|it| it.primary_source()))
    }

    /// Returns the readable registrations. Unreadable ones are logged and skipped, so that one bad record does not stop
    /// other pipelines.
    pub async fn registrations(&self) -> Result<Vec<Registration>> {
        let records = self.list_each(keys::REGISTRATIONS, "").await?.into_iter();
        let readable = records.filter_map(|(pipeline, record)| {
            record.inspect_err(|error| tracing::error!(pipeline, %error, "a registration cannot be read")).ok()
        });
        Ok(readable.collect())
    }

    /// Reads a registration in order to replace it. A damaged record can be replaced, but a record of a newer towpath
    /// cannot, because its new fields would be lost.
    pub async fn stored_registration(&self, pipeline: &str) -> Result<StoredRegistration> {
        let Some(item) = self.ports.store.get(&[keys::registration(pipeline).key]).await?.pop().flatten() else {
            return Ok(StoredRegistration { previous: Previous::None, expect: Expect::Absent });
        };
        let previous = match decode(&item.key, item.body.as_bytes()) {
            Ok(registration) => Previous::Registered(registration),
            Err(Unreadable::Damaged { .. }) => Previous::Damaged,
            Err(newer) => return Err(newer.into()),
        };
        Ok(StoredRegistration { previous, expect: Expect::Version(item.version) })
    }

    /// Replaces a registration. Returns false and changes nothing if the record has changed since `stored` was read.
    pub async fn replace_registration(
        &self,
        stored: &StoredRegistration,
        new: &Registration,
        by: &Caller,
    ) -> Result<bool> {
        let (mut session, key) = (self.request_session(), keys::registration(&new.pipeline).key);
        loop {
            let decision = session.decide(&|tx| register::register(tx, &stored.previous, new, by)).await?;
            let is_stale = match decision.writes.iter().find(|write| write.key == key) {
                Some(write) => write.expect != stored.expect,
                None => stored.previous.registration() != Some(new),
            };
            if is_stale {
                return Ok(false);
            } else if session.commit(decision).await?.is_some() {
                return Ok(true);
            }
        }
    }

    /// Stores a registration that does not depend on the previous one, as on a laptop, and retries after a conflict.
    pub async fn register_as(&self, new: &Registration, by: &Caller) -> Result<()> {
        for _ in 0..LOCAL_TRIES {
            if self.replace_registration(&self.stored_registration(&new.pipeline).await?, new, by).await? {
                return Ok(());
            }
        }
        Err(StoreError::Conflict.into())
    }

    /// Returns the plans that the pipeline's role must have permissions for: the plan at the branch's head, and then
    /// those of the default scope's active runs and rollback targets, newest first, and then those of the runs whose
    /// previews have not been torn down.
    pub async fn plans_in_use(&self, source: &Registration) -> Result<Vec<PlanInUse>> {
        let pipeline = source.pipeline.as_str();
        let record = self.get(&keys::pipeline(pipeline)).await?.unwrap_or_default();
        let mut found =
            Vec::from_iter(self.plan_of_head(&source.primary_source(), record.default_scope().last_run).await?);
        let lanes = self.lane_records(pipeline, &Scope::DEFAULT).await?;
        let successes = lanes.iter().flat_map(|(_, lane)| lane.runs_in_use());
        let numbers: BTreeSet<u64> = successes.chain(record.active).collect();
        for run in self.run_records(pipeline, &Scope::DEFAULT, numbers.into_iter().rev()).await? {
            let Some(digest) = &run.plan else { continue };
            let plan = self.plan(digest).await?;
            found.push(PlanInUse {
                run: Some(run.run.number),
                plan,
                source: run.spec.sources.primary.archive,
                is_pull_request: false,
            });
        }
        let partition = keys::next_run_partition(pipeline);
        for (_, record) in self.list::<PullRequestRecord>(&partition, keys::PULL_REQUEST).await? {
            let scope = Scope::of_pull_request(record.pull.number);
            for run in self.run_records(pipeline, &scope, record.runs.into_iter().rev()).await? {
                let Some(digest) = &run.plan else { continue };
                let (plan, source) = (self.plan(digest).await?, run.spec.sources.primary.archive);
                found.push(PlanInUse { run: Some(run.run.number), plan, source, is_pull_request: true });
            }
        }
        Ok(found)
    }

    /// Returns the plan at the branch's head. If the head is unreadable or its file is invalid, returns the plan of the
    /// newest push that had one.
    async fn plan_of_head(&self, source: &Source, last_run: u64) -> Result<Option<PlanInUse>> {
        let fetched = match self.ports.sources.head(source).await {
            Ok(Some(head)) => self.fetch(source, &head, Cause::Push, None).await.ok(),
            _ => None,
        };
        let mut found = fetched.and_then(|new| Some((new.plan.ok()?, new.spec.sources.primary.archive)));
        if found.is_none() {
            let recent = (last_run.saturating_sub(RECENT_RUNS) + 1..=last_run).rev();
            let runs = self.run_records(&source.pipeline, &Scope::DEFAULT, recent).await?;
            let mut pushes = runs.into_iter().filter(|run| run.spec.is_branch_push());
            found = pushes.find_map(|run| Some((run.plan?, run.spec.sources.primary.archive)));
        }
        let Some((digest, source)) = found else { return Ok(None) };
        Ok(Some(PlanInUse { run: None, plan: self.plan(&digest).await?, source, is_pull_request: false }))
    }
}
