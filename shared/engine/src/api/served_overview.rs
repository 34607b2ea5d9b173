//! What is where, and what happened, on the engine.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use towpath_core::decide::create;
use towpath_core::plan::{Concurrency, Graph};
use towpath_core::record::{Head, decode, keys};
use towpath_core::task::RunId;

use super::{ApiError, Changes, HistoryPage, Place, RunSummary, Whereabouts};
use crate::ports::Query;
use crate::{Engine, EngineError};

const MOST_COMMITS: usize = 50;
/// A record holds up to a commit's worth of messages, and a page must fit a function's reply.
const HISTORY_PAGE: usize = 50;

impl Engine {
    pub(super) async fn head_of(&self, run: &RunId) -> Result<Head, ApiError> {
        match self.get(&keys::head(run)).await? {
            Some(head) => Ok(head),
            None => Err(self.missing_run(run).await),
        }
    }

    pub(super) async fn missing_run(&self, run: &RunId) -> ApiError {
        self.session().apply(|draft| create::missing_run(draft, run)).await.map_or_else(Into::into, Into::into)
    }

    pub(crate) async fn heads(&self, pipeline: &str, numbers: Vec<u64>) -> Result<Vec<Head>, EngineError> {
        let ids: Vec<_> =
            numbers.into_iter().map(|number| keys::head(&RunId { pipeline: pipeline.into(), number })).collect();
        Ok(self.get_all(&ids).await?.into_iter().flatten().collect())
    }

    /// A rollback's plan is an old one.
    pub(super) async fn newest_plan(&self, pipeline: &str, last_run: u64) -> Result<Option<Arc<Graph>>, EngineError> {
        for number in self.stored_runs(pipeline, last_run, usize::MAX).await? {
            let head = self.heads(pipeline, vec![number]).await?.pop().filter(|head| head.course.rollback.is_none());
            if let Some(digest) = head.and_then(|head| head.plan) {
                return self.plan(&digest).await.map(Some);
            }
        }
        Ok(None)
    }

    pub(super) async fn whereabouts(&self, pipeline: &str, last_run: u64) -> Result<Whereabouts, EngineError> {
        let freezes = self.get(&keys::freezes(pipeline)).await?.unwrap_or_default().list;
        let Some(plan) = self.newest_plan(pipeline, last_run).await? else {
            return Ok(Whereabouts { freezes, ..Whereabouts::default() });
        };
        let kept: Vec<_> =
            (0..plan.lanes.len()).filter(|&lane| plan.stage_of(lane).concurrency != Concurrency::Parallel).collect();
        let ids: Vec<_> = kept.iter().map(|&lane| keys::lane(pipeline, &plan.lanes[lane].id)).collect();
        let records = self.get_all(&ids).await?;
        let released = records.iter().flatten().filter_map(|record| record.last_success.as_ref());
        let numbers: BTreeSet<_> = released.map(|released| released.run).chain([last_run]).collect();
        let heads = self.heads(pipeline, numbers.into_iter().rev().collect()).await?;
        let places = kept.into_iter().zip(records).map(|(lane, record)| Place {
            stage: plan.stage_of(lane).name.clone(),
            environment: plan.environment_of(lane).map(|environment| environment.name.clone()),
            record: record.unwrap_or_default(),
        });
        let runs = heads.iter().map(|head| RunSummary::new(head, self.is_attended(head)));
        Ok(Whereabouts { lanes: places.collect(), runs: runs.collect(), freezes })
    }

    pub(super) async fn changes(&self, run: &RunId, since: u64) -> Result<Changes, ApiError> {
        let from = self.head_of(&RunId { number: since, ..run.clone() }).await?.commit.revision;
        let to = self.head_of(run).await?.commit.revision;
        if let Some(source) = self.get(&keys::registration(&run.pipeline)).await? {
            match self.ports.sources.commits(&source, &from, &to, MOST_COMMITS + 1).await {
                // With none, the source has no history, or the difference was never committed.
                Ok(commits) if commits.is_empty() => {}
                Ok(mut commits) => {
                    let complete = commits.len() <= MOST_COMMITS;
                    commits.truncate(MOST_COMMITS);
                    return Ok(Changes { commits, complete });
                }
                Err(fault) => tracing::warn!(%fault, "the source cannot list commits"),
            }
        }
        let later = self.heads(&run.pipeline, (since + 1..=run.number).rev().take(MOST_COMMITS).collect()).await?;
        let mut seen = HashSet::from([from]);
        let later = later.into_iter().filter(|head| head.course.rollback.is_none());
        let commits = later.map(|head| head.commit).filter(|commit| seen.insert(commit.revision.clone()));
        Ok(Changes { commits: commits.collect(), complete: false })
    }

    pub(super) async fn history(&self, run: &RunId, cursor: Option<&str>) -> Result<HistoryPage, EngineError> {
        let query = Query {
            partition: keys::run_partition(run),
            prefix: keys::HISTORY.into(),
            after: cursor.map(|cursor| format!("{}{cursor}", keys::HISTORY)),
            descending: false,
            limit: HISTORY_PAGE,
        };
        let items = self.ports.store.list(&query).await?;
        Ok(HistoryPage {
            records: items.iter().map(|item| decode(&item.key, item.body.as_bytes())).collect::<Result<_, _>>()?,
            cursor: items.get(HISTORY_PAGE - 1).map(|last| last.key.sort[keys::HISTORY.len()..].to_owned()),
        })
    }
}
