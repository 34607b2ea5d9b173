//! Answers what the current release of a scope is, and what the scope's lanes hold.

use std::sync::Arc;

use towpath_core::decide::create;
use towpath_core::definition;
use towpath_core::plan::Graph;
use towpath_core::record::{InventoryEntry, LaneRecord, RunRecord, Scope, keys};
use towpath_core::registration::PUSH_TRIGGER;
use towpath_core::task::RunId;
use towpath_core::trigger::TriggerRule;

use crate::{Engine, Result};

impl Engine {
    /// Returns the scope's newest run of the branch's head that passes `test`. Rollbacks are skipped because they have
    /// old commits. A run of a named revision or of another trigger may have one too, so it is returned only if no other
    /// run passes.
    pub(crate) async fn current_release(
        &self,
        pipeline: &str,
        scope: &Scope,
        test: impl Fn(&RunRecord) -> bool,
    ) -> Result<Option<RunRecord>> {
        let last_run = self.session().apply(|tx| create::scope_record(tx, pipeline, scope)).await?.last_run;
        let mut named = None;
        for number in self.stored_runs(pipeline, last_run, usize::MAX).await? {
            let record = self.run_records(pipeline, scope, [number]).await?.pop();
            match record.filter(|record| record.options.rollback.is_none() && test(record)) {
                Some(record) if !record.options.is_off_head && record.series().is_default() => return Ok(Some(record)),
                record => named = named.or(record),
            }
        }
        Ok(named)
    }

    /// Returns the plan of the scope's newest release whose pipeline file was valid.
    pub(crate) async fn current_plan(&self, pipeline: &str, scope: &Scope) -> Result<Option<Arc<Graph>>> {
        match self.current_release(pipeline, scope, |record| record.plan.is_some()).await?.and_then(|it| it.plan) {
            Some(digest) => self.plan(&digest).await.map(Some),
            None => Ok(None),
        }
    }

    /// Returns the current plan of each trigger that uses the default scope's lanes, with the trigger's name. That of
    /// `push` comes first. The others come from the branch's pipeline file, since their triggers may have had no run.
    pub(crate) async fn current_plans(&self, pipeline: &str) -> Result<Vec<(String, Arc<Graph>)>> {
        let file = self.reviewed_file(pipeline).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "only the lanes of the newest run are known");
            None
        });
        let Some((definition, _)) = file.and_then(|file| definition::parse(&file).ok()) else {
            let plan = self.current_plan(pipeline, &Scope::DEFAULT).await?;
            return Ok(Vec::from_iter(plan.map(|plan| (PUSH_TRIGGER.to_owned(), plan))));
        };
        let rules = definition.triggering.triggers;
        let others = definition.trigger_plans.into_iter();
        let others = others.filter(|(name, _)| !matches!(rules.get(name), Some(TriggerRule::PullRequest { .. })));
        let plans = [(PUSH_TRIGGER.to_owned(), definition.plan)].into_iter().chain(others);
        let plans = plans.filter(|(_, plan)| !plan.stages.is_empty());
        Ok(plans.map(|(trigger, plan)| (trigger, Arc::new(Graph::new(plan)))).collect())
    }

    /// Returns the records of those of the runs that exist and belong to the scope, in the order given.
    pub(crate) async fn run_records(
        &self,
        pipeline: &str,
        scope: &Scope,
        numbers: impl IntoIterator<Item = u64>,
    ) -> Result<Vec<RunRecord>> {
        let ids: Vec<_> =
            numbers.into_iter().map(|number| keys::run(&RunId { pipeline: pipeline.into(), number })).collect();
        Ok(self.get_all(&ids).await?.into_iter().flatten().filter(|record| record.spec.scope == *scope).collect())
    }

    pub(crate) async fn inventory(&self, pipeline: &str, scope: &Scope, lane: &str) -> Result<Vec<InventoryEntry>> {
        let listed =
            self.list(&keys::pipeline_partition(pipeline), &format!("{}{lane}#", keys::inventory_of(scope))).await?;
        let mut entries: Vec<InventoryEntry> = listed.into_iter().map(|(_, entry)| entry).collect();
        entries.sort_by_key(|entry| entry.since);
        Ok(entries)
    }

    /// Returns the shared record of each of the scope's lanes, with the lane's id.
    pub(crate) async fn lane_records(&self, pipeline: &str, scope: &Scope) -> Result<Vec<(String, LaneRecord)>> {
        self.list(&keys::pipeline_partition(pipeline), &keys::lanes_of(scope)).await
    }
}
