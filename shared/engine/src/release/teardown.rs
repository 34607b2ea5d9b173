//! Drives the teardown of a pull request's previews, as the rules in `decide::teardown` say.

use std::collections::BTreeSet;

use serde::de::IgnoredAny;
use towpath_core::decide::create::NewRun;
use towpath_core::decide::teardown::{self, Deployed, Next, TeardownRun};
use towpath_core::record::{Key, PullRequestRecord, RunOptions, Scope, keys};
use towpath_core::task::RunId;

use crate::{Engine, Result};

/// How many of a scope's records one commit deletes.
const REMOVED_AT_ONCE: usize = 80;

impl Engine {
    /// Handles a wake-up of a teardown. Each poll repeats that wake-up until the teardown has ended.
    pub(crate) async fn wake_teardown(&self, pipeline: &str, number: u64) {
        if let Err(error) = self.advance_teardown(pipeline, number).await {
            tracing::warn!(%error, "the teardown waits for the next poll");
        }
    }

    /// Does all of a teardown that can be done now. Returns the run that it waits for, if there is one.
    pub(crate) async fn advance_teardown(&self, pipeline: &str, number: u64) -> Result<Option<u64>> {
        let scope = Scope::of_pull_request(number);
        // What a lane holds is forgotten, or the next run would skip it as unchanged although it has been deleted.
        let lanes = [keys::lanes_of(&scope), keys::stages_of(&scope)];
        loop {
            match self.session().apply(|tx| teardown::advance(tx, pipeline, number)).await? {
                Next::Wait(run) => return Ok(run),
                Next::Count(record, run) => self.count_teardown(pipeline, &record, run).await?,
                Next::Abandon(record) => {
                    self.remove_records(pipeline, &record, &lanes).await?;
                    self.session().apply(|tx| teardown::abandon(tx, pipeline, &record)).await?;
                }
                Next::Plan(record) => match self.plan_teardown(pipeline, &record).await? {
                    Some(new) => self.session().apply(|tx| teardown::begin(tx, &record, &new)).await?,
                    None => {
                        self.remove_records(pipeline, &record, &lanes).await?;
                        self.remove_records(pipeline, &record, &[keys::inventory_of(&scope)]).await?;
                        self.session().apply(|tx| teardown::finish(tx, pipeline, &record)).await?;
                    }
                },
            }
        }
    }

    async fn count_teardown(&self, pipeline: &str, record: &PullRequestRecord, number: u64) -> Result<()> {
        let id = RunId { pipeline: pipeline.to_owned(), number };
        // The isolated read waits for the commit that ended the run, so the lanes that are listed next are final.
        let run = self.get_isolated(&[keys::run(&id)]).await?.pop().flatten();
        let plan = match run.as_ref().and_then(|run| run.plan.as_ref()) {
            Some(digest) => Some(self.plan(digest).await?),
            None => None,
        };
        let lanes = self.lanes(&id).await?;
        let ended = run.as_ref().zip(plan.as_ref()).map(|(run, plan)| (run, &***plan, &lanes));
        self.session().apply(|tx| teardown::count(tx, pipeline, record, ended)).await
    }

    async fn plan_teardown(&self, pipeline: &str, record: &PullRequestRecord) -> Result<Option<NewRun>> {
        let (number, state) = (record.pull.number, record.teardown.clone().unwrap_or_default());
        let scope = Scope::of_pull_request(number);
        let deployed = self.deployed_by(pipeline, &scope, record).await?;
        // Without `--aws`, the steps that remove what is on AWS would be skipped, and count as passed.
        for Deployed { run, lanes, .. } in deployed.iter().filter(|_| !state.skips_steps) {
            self.check_aws_mode(&run.run, |lane| lanes.contains(lane)).await?;
        }
        let inventory = self.list(&keys::pipeline_partition(pipeline), &keys::inventory_of(&scope)).await?;
        let inventory = inventory.into_iter().map(|(_, entry)| entry).collect();
        let Some(TeardownRun { mut plan, spec, only }) =
            teardown::next_run(pipeline, number, &state, &deployed, inventory)
        else {
            return Ok(None);
        };
        plan.steps.iter_mut().for_each(|step| step.runs_on_aws = self.runs_remotely(step));
        Ok(Some(NewRun {
            pipeline: pipeline.to_owned(),
            spec,
            nonce: self.nonce(),
            plan: Ok(self.store_plan(plan).await?),
            warnings: Vec::new(),
            auto_approve: false,
            options: RunOptions { all: true, only, ..RunOptions::default() },
            only: Vec::new(),
        }))
    }

    /// Returns the runs that were the last to begin some lane, newest first. A run counts for a lane without `teardown`
    /// steps too, but does not hide an older run that has some for it.
    async fn deployed_by(&self, pipeline: &str, scope: &Scope, record: &PullRequestRecord) -> Result<Vec<Deployed>> {
        let (mut deployed, mut covered) = (Vec::new(), BTreeSet::new());
        for run in self.run_records(pipeline, scope, record.runs.iter().rev().copied()).await? {
            let begun = self.lanes(&run.run).await?.into_iter().filter(|(_, lane)| lane.begun || lane.touched);
            let lanes: BTreeSet<String> = begun.map(|(id, _)| id).filter(|id| !covered.contains(id)).collect();
            let Some(digest) = run.plan.as_ref().filter(|_| !lanes.is_empty()) else { continue };
            let plan = self.plan(digest).await?;
            let with_steps = plan.teardown.iter().flat_map(|teardown| &teardown.lanes).map(|lane| lane.id.clone());
            covered.extend(with_steps.filter(|id| lanes.contains(id)));
            deployed.push(Deployed { run, plan, lanes });
        }
        Ok(deployed)
    }

    async fn remove_records(&self, pipeline: &str, record: &PullRequestRecord, prefixes: &[String]) -> Result<()> {
        let (partition, mut records) = (keys::pipeline_partition(pipeline), Vec::new());
        for prefix in prefixes {
            let names = self.list::<IgnoredAny>(&partition, prefix).await?.into_iter();
            records
                .extend(names.map(|(name, _)| Key { partition: partition.clone(), sort: format!("{prefix}{name}") }));
        }
        for records in records.chunks(REMOVED_AT_ONCE) {
            if !self.session().apply(|tx| teardown::remove(tx, pipeline, record, records)).await? {
                break;
            }
        }
        Ok(())
    }
}
