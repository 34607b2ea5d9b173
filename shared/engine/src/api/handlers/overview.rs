//! Reads what each lane holds, the commits between two runs, and a run's history.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use towpath_core::decide::create;
use towpath_core::plan::{Concurrency, Lane};
use towpath_core::record::{LaneRecord, RunRecord, Scope, decode, keys};
use towpath_core::task::RunId;

use crate::api::request::Context;
use crate::api::{ApiError, Changes, GetChanges, HistoryPage, LaneOverview, PipelineOverview, RunSummary};
use crate::ports::Query;
use crate::{Engine, EngineError};

const MAX_COMMITS: usize = 50;
/// The number of history records in a page. One record holds all the messages of a commit, and a page must fit in a
/// Lambda response.
const HISTORY_PAGE: usize = 50;

fn lane_overview(id: &str, record: LaneRecord) -> LaneOverview {
    let (stage, environment) = id.split_once('.').map_or((id, None), |(stage, name)| (stage, Some(name.to_owned())));
    LaneOverview { stage: stage.to_owned(), environment, record }
}

impl Engine {
    pub(in crate::api) async fn run_record(&self, run: &RunId) -> Result<RunRecord, ApiError> {
        match self.get(&keys::run(run)).await? {
            Some(record) => Ok(record),
            None => Err(self.missing_run(run).await),
        }
    }

    pub(in crate::api) async fn missing_run(&self, run: &RunId) -> ApiError {
        self.session().apply(|tx| create::missing_run(tx, run)).await.map_or_else(Into::into, Into::into)
    }

    pub(in crate::api) async fn overview(&self, pipeline: &str) -> Result<PipelineOverview, EngineError> {
        let scope = &Scope::DEFAULT;
        let freezes = self.get(&keys::freezes(pipeline)).await?.unwrap_or_default().list;
        let plans = self.current_plans(pipeline).await?;
        if plans.is_empty() {
            return Ok(PipelineOverview { freezes, ..PipelineOverview::default() });
        }
        let records = self.lane_records(pipeline, scope).await?;
        let (mut records, mut lanes) = (BTreeMap::from_iter(records), Vec::new());
        let mut listed = HashSet::new();
        for (_, plan) in &plans {
            for (lane, Lane { id, .. }) in plan.lanes.iter().enumerate().filter(|(_, lane)| listed.insert(&lane.id)) {
                let record = records.remove(id).unwrap_or_default();
                let is_locked = plan.stage_of(lane).concurrency != Concurrency::Parallel;
                lanes.extend(is_locked.then(|| lane_overview(id, record)));
            }
        }
        let others = records.into_iter().filter(|(_, record)| record.contents().is_some());
        lanes.extend(others.map(|(id, record)| lane_overview(&id, record)));

        let newest = self.current_release(pipeline, scope, |_| true).await?;
        let mut numbers: BTreeSet<_> =
            lanes.iter().filter_map(|lane| Some(lane.record.last_success.as_ref()?.run)).collect();
        numbers.retain(|&number| newest.as_ref().is_none_or(|newest| newest.run.number != number));
        let others = self.run_records(pipeline, scope, numbers.into_iter().rev()).await?;
        let runs = newest.iter().chain(&others).map(|record| RunSummary::new(record, self.has_owner(record)));
        Ok(PipelineOverview { lanes, runs: runs.collect(), freezes })
    }

    pub(in crate::api) async fn history(&self, run: &RunId, cursor: Option<&str>) -> Result<HistoryPage, EngineError> {
        let after = cursor.map(|cursor| format!("{}{cursor}", keys::HISTORY));
        let query = Query { after, ..Query::first(keys::run_partition(run), keys::HISTORY, HISTORY_PAGE) };
        let items = self.ports.store.list(&query).await?;
        Ok(HistoryPage {
            records: items.iter().map(|item| decode(&item.key, item.body.as_bytes())).collect::<Result<_, _>>()?,
            cursor: items.get(HISTORY_PAGE - 1).map(|last| last.key.sort[keys::HISTORY.len()..].to_owned()),
        })
    }
}

impl GetChanges {
    pub(in crate::api) async fn handle(&self, cx: &Context) -> Result<Changes, ApiError> {
        let (engine, run, since) = (&cx.engine, &self.run, self.since);
        let from =
            engine.run_record(&RunId { number: since, ..run.clone() }).await?.spec.sources.primary.commit.revision;
        let own = engine.run_record(run).await?;
        let (series, spec) = (own.series(), own.spec);
        if let Some(source) = engine.primary_source(&run.pipeline).await? {
            match engine.ports.sources.commits(&source, &from, spec.revision(), MAX_COMMITS + 1).await {
                // An empty list means that the source has no history, or that the difference was never committed.
                Ok(commits) if commits.is_empty() => {}
                Ok(mut commits) => {
                    let complete = commits.len() <= MAX_COMMITS;
                    commits.truncate(MAX_COMMITS);
                    return Ok(Changes { commits, complete });
                }
                Err(fault) => tracing::warn!(%fault, "the source cannot list commits"),
            }
        }
        let later =
            engine.run_records(&run.pipeline, &spec.scope, (since + 1..=run.number).rev().take(MAX_COMMITS)).await?;
        let mut seen = HashSet::from([from]);
        let later = later.into_iter().filter(|record| record.options.rollback.is_none() && !record.options.is_off_head);
        let commits = later.filter(|record| record.series() == series).map(|record| record.spec.sources.primary.commit);
        let commits = commits.filter(|commit| seen.insert(commit.revision.clone())).collect();
        Ok(Changes { commits, complete: false })
    }
}
