//! Removes old runs in bounded batches. [`towpath_core::retention`] decides which runs to remove.

use std::collections::HashMap;

use towpath_core::limits;
use towpath_core::record::{
    FollowedRef, LaneRecord, Ledger, PipelineRecord, PullRequestRecord, RunRecord, decode, keys,
};
use towpath_core::retention::{self, ALL_PLANS, PlanScan, Retention, RunScan};
use towpath_core::task::RunId;
use towpath_core::time::{Span, Timestamp};

use crate::ports::{Action, Expect, Item, Key, Query, Write, WriteBatch};
use crate::{Engine, EngineError, Result};

/// The most delete calls in one batch. A small run takes three or four.
const DELETIONS_PER_BATCH: usize = 300;
const RUNS_PER_COMMIT: usize = 25;
const RUNS_PER_READ: usize = 500;
/// The most objects that S3 lists or deletes in one call.
const BLOBS_PER_CALL: usize = 1_000;
/// The size limit of a commit counts the records that it deletes.
const BYTES_PER_COMMIT: usize = limits::COMMIT_BYTES - 2 * limits::RECORD_BYTES;

/// An upper bound on the size of a link's or a job's record, which are deleted without being read.
const OWNED_BYTES: usize = 100_000;

impl Engine {
    /// Removes one batch of the data that is older than `retention`, and returns whether nothing is left to remove.
    /// Each pipeline's runs are scanned only once a day, so frequent calls are cheap. The call is safe to interrupt at
    /// any point, and to run concurrently.
    pub async fn apply_retention(&self, retention: Retention) -> Result<bool> {
        let mut ledgers: HashMap<String, Ledger> = self.list(keys::RETENTION, "").await?.into_iter().collect();
        let mut batch = DeletionBatch { engine: self, deletions: 0 };
        let mut result = Ok::<_, EngineError>(true);
        for (pipeline, record) in self.list_each::<PipelineRecord>(keys::PIPELINES, "").await? {
            let ledger = ledgers.remove(&pipeline).unwrap_or_default();
            // An error in one pipeline must not keep the others from being processed.
            let done = async { batch.apply_retention(&pipeline, &record?, &ledger, retention).await }.await;
            result = result.and_then(|so_far| Ok(done? && so_far));
        }
        let ledger = ledgers.remove(ALL_PLANS).unwrap_or_default();
        match (result?, retention) {
            (true, Retention::For(keep)) if ledger.is_due(keep, self.now()) => batch.delete_plans(keep).await,
            (done, _) => Ok(done),
        }
    }

    /// Returns the numbers of at most `limit` runs that retention has not removed, from `newest` down.
    pub(crate) async fn stored_runs(&self, pipeline: &str, newest: u64, limit: usize) -> Result<Vec<u64>> {
        Ok(self.get(&keys::retention(pipeline)).await?.unwrap_or_default().stored(newest).take(limit).collect())
    }
}

/// One batch of deletions. Each method returns whether it finished its work before the batch was full.
struct DeletionBatch<'a> {
    engine: &'a Engine,
    deletions: usize,
}

impl DeletionBatch<'_> {
    fn is_full(&self) -> bool {
        self.deletions >= DELETIONS_PER_BATCH
    }

    async fn apply_retention(
        &mut self,
        pipeline: &str,
        record: &PipelineRecord,
        ledger: &Ledger,
        retention: Retention,
    ) -> Result<bool> {
        if !self.clear(pipeline, &Vec::from_iter(ledger.clearing.iter().copied())).await? {
            return Ok(false);
        }
        let keep = match retention {
            Retention::For(keep) if ledger.is_due(keep, self.engine.now()) => keep,
            _ => return Ok(true),
        };
        if self.is_full() {
            return Ok(false);
        }
        let scan = self.scan_runs(pipeline, record, ledger, keep).await?;
        for numbers in scan.expired().chunks(RUNS_PER_COMMIT) {
            let mut session = self.engine.session();
            if self.is_full() || !session.apply(|tx| retention::remove(tx, pipeline, record, numbers, keep)).await? {
                return Ok(false);
            }
            tracing::info!(pipeline, runs = ?numbers, "old runs were removed");
            if !self.clear(pipeline, numbers).await? {
                return Ok(false);
            }
        }
        let is_unused = scan.is_unused();
        for folder in retention::shared_folders(pipeline) {
            if !self.delete_blobs(&folder, &is_unused).await? {
                return Ok(false);
            }
        }
        self.engine.session().apply(|tx| retention::record_applied(tx, pipeline)).await.map(|()| true)
    }

    async fn scan_runs(&self, name: &str, record: &PipelineRecord, ledger: &Ledger, keep: Span) -> Result<RunScan> {
        let lanes = self.engine.list::<LaneRecord>(&keys::pipeline_partition(name), keys::LANES_OF_ALL_SCOPES).await?;
        let lanes: Vec<_> = lanes.into_iter().map(|(_, lane)| lane).collect();
        let mut scan = RunScan::new(keep, self.engine.now(), record, &lanes);
        let cursor = self.engine.get(&keys::cursor(FollowedRef::branch(name))).await?;
        scan.reviewed_file = cursor.and_then(|cursor| cursor.reviewed).map(|file| file.blob);
        let partition = keys::next_run_partition(name);
        for (_, pull_request) in self.engine.list::<PullRequestRecord>(&partition, keys::PULL_REQUEST).await? {
            scan.keep_for_teardown(&pull_request);
        }
        let numbers: Vec<_> = ledger.stored(record.last_run).collect();
        for numbers in numbers.chunks(RUNS_PER_READ) {
            self.run_records(name, numbers).await?.iter().for_each(|record| scan.add(record));
        }
        Ok(scan)
    }

    /// Reads run records in isolation. A run record older than the pipeline's or the lanes' records would hide what the
    /// run uses from earlier runs.
    async fn run_records(&self, pipeline: &str, numbers: &[u64]) -> Result<Vec<RunRecord>> {
        let ids: Vec<_> =
            numbers.iter().map(|&number| keys::run(&RunId { pipeline: pipeline.into(), number })).collect();
        Ok(self.engine.get_isolated(&ids).await?.into_iter().flatten().collect())
    }

    async fn delete_plans(&mut self, keep: Span) -> Result<bool> {
        let (engine, mut plans) = (self.engine, PlanScan::new(keep, self.engine.now()));
        for (name, record) in engine.list::<PipelineRecord>(keys::PIPELINES, "").await? {
            for numbers in engine.stored_runs(&name, record.last_run, usize::MAX).await?.chunks(RUNS_PER_READ) {
                for record in self.run_records(&name, numbers).await? {
                    if plans.add(&record) {
                        plans.add_steps(&engine.steps(&record.run, "").await?);
                    }
                }
            }
        }
        if !self.delete_blobs(PlanScan::FOLDER, &|key, written| plans.is_unused(key, written)).await? {
            return Ok(false);
        }
        engine.session().apply(|tx| retention::record_applied(tx, ALL_PLANS)).await.map(|()| true)
    }

    /// Deletes the blobs, files and records of runs that have been marked as removed.
    async fn clear(&mut self, pipeline: &str, numbers: &[u64]) -> Result<bool> {
        for &number in numbers {
            let run = RunId { pipeline: pipeline.to_owned(), number };
            for folder in retention::own_folders(&run) {
                if !self.delete_blobs(&folder, &|_, _| true).await? {
                    return Ok(false);
                }
            }
            self.engine.ports.host.delete_run_files(&run).await?;
            if !self.delete_records(&run).await? {
                return Ok(false);
            }
            self.deletions += 1;
            self.engine.session().apply(|tx| retention::record_cleared(tx, &run)).await?;
        }
        Ok(true)
    }

    async fn delete_blobs(
        &mut self,
        folder: &str,
        is_deletable: &(dyn Fn(&str, Timestamp) -> bool + Sync),
    ) -> Result<bool> {
        let (blobs, mut after) = (&self.engine.ports.blobs, None::<String>);
        while !self.is_full() {
            let page = blobs.list(folder, after.as_deref(), BLOBS_PER_CALL).await?;
            let keys: Vec<_> =
                page.iter().filter(|it| is_deletable(&it.key, it.written)).map(|it| it.key.clone()).collect();
            if !keys.is_empty() {
                self.deletions += 1;
                blobs.delete(&keys).await?;
            }
            let Some(last) = page.get(BLOBS_PER_CALL - 1) else { return Ok(true) };
            after = Some(last.key.clone());
        }
        Ok(false)
    }

    async fn delete_records(&mut self, run: &RunId) -> Result<bool> {
        let store = &self.engine.ports.store;
        let query = Query::first(keys::run_partition(run), "", limits::COMMIT_RECORDS);
        while !self.is_full() {
            let (mut writes, mut bytes) = (Vec::new(), 0);
            for item in store.list(&query).await? {
                let owned = owned_by(&item);
                if bytes < BYTES_PER_COMMIT && writes.len() + owned.len() < limits::COMMIT_RECORDS {
                    bytes += item.body.len() + owned.len() * OWNED_BYTES;
                    let all = owned.into_iter().chain([item.key]);
                    writes.extend(all.map(|key| Write { key, expect: Expect::Anything, action: Action::Delete }));
                }
            }
            if writes.is_empty() {
                return Ok(true);
            }
            self.deletions += 1;
            store.commit(&WriteBatch { version: self.engine.new_version(), writes }).await?;
        }
        Ok(false)
    }
}

/// Returns the keys of the records outside a run's partition that this record names as owned. See [`keys::owned`].
fn owned_by(item: &Item) -> Vec<Key> {
    if !item.key.sort.starts_with(keys::OWNS) {
        return Vec::new();
    }
    // A damaged ownership record must not prevent the deletion of the run's other records.
    let partitions: Vec<String> = decode(&item.key, item.body.as_bytes()).unwrap_or_default();
    partitions.into_iter().map(|partition| Key { partition, sort: "-".to_owned() }).collect()
}
