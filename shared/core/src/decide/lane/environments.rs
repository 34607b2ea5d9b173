//! Keeps a run from silently removing what an environment holds from another series, such as a hotfix that has not been
//! merged.
//!
//! The rules cannot read the source. A lane that needs a comparison waits, and a [`Wake::Compare`] has the engine store
//! the result and signal the lane. The lane is then judged again, against whatever the environment holds by then.

use std::collections::HashMap;

use crate::decide::Transaction;
use crate::decide::context::RunContext;
use crate::plan::{Concurrency, Graph, LaneIx, Purpose};
use crate::record::{
    Comparison, Deployment, EnvironmentRecord, IndexSet, LaneProgress, LaneWork, RunSignal, Scope, Wait, Work, keys,
};
use crate::registration::{DIRTY, short_revision};
use crate::state::WaitReason;
use crate::task::RunId;
use crate::wake::Wake;

/// Returns whether the lane may change what its environment holds. A `parallel` stage is usually a build or a test, so
/// it counts only if it clearly deploys.
fn may_deploy(plan: &Graph, lane: LaneIx) -> bool {
    match plan.purposes.of_lane[lane] {
        Purpose::Deploys => true,
        Purpose::TestsOrDeploys | Purpose::Unknown => plan.stage_of(lane).concurrency != Concurrency::Parallel,
        Purpose::Approves | Purpose::Builds | Purpose::Tests => false,
    }
}

/// Returns the ids of the lanes that wait for a comparison.
pub fn comparing(lanes: &HashMap<String, LaneProgress>) -> Vec<&String> {
    let waits = |lane: &LaneProgress| lane.wait.as_ref().is_some_and(|wait| wait.reason == WaitReason::Comparing);
    let mut ids = Vec::from_iter(lanes.iter().filter(|(_, lane)| waits(lane)).map(|(id, _)| id));
    ids.sort();
    ids
}

/// Adds to the record of the lane's environment what was deployed before that record was kept. `lanes` are the ids of
/// all the environment's lanes that have records.
pub fn complete_record(tx: &mut Transaction, pipeline: &str, lane: &str, lanes: &[&String]) {
    let id = keys::environment(pipeline, lane);
    let mut environment = tx.peek(&id).unwrap_or_default();
    if std::mem::replace(&mut environment.is_complete, true) {
        return;
    }
    for &lane in lanes {
        let record = tx.peek(&keys::lane(pipeline, &Scope::DEFAULT, lane)).unwrap_or_default();
        let Some(contents) = record.contents() else { continue };
        let revision = contents.revision.or(record.last_success.map(|last| last.revision));
        let run = RunContext::open(tx, &RunId { pipeline: pipeline.to_owned(), number: contents.run });
        // If the run has been removed, nothing shows that the lane does not deploy.
        let deploys = run.is_none_or(|run| run.plan.lane_named(lane).is_none_or(|lane| may_deploy(&run.plan, lane)));
        if let Some(revision) = revision.filter(|_| deploys) {
            let deployment = Deployment { run: contents.run, revision, series: contents.turn.series };
            environment.deployments.entry(lane.clone()).or_insert(deployment);
        }
    }
    tx.put(&id, &environment);
}

/// Returns the deployments that the run would replace in the lane, and that it has not been compared with.
pub fn uncompared(tx: &mut Transaction, run: &RunId, lane: &str) -> Vec<Deployment> {
    let Some(mut run) = RunContext::open(tx, run) else { return Vec::new() };
    let Some(lane) = run.plan.lane_named(lane) else { return Vec::new() };
    let is_open = |comparison: &Option<Comparison>| !comparison.as_ref().is_some_and(Comparison::is_final);
    run.replaced(lane).into_iter().filter(|(_, comparison)| is_open(comparison)).map(|(it, _)| it).collect()
}

/// Stores a comparison. After a failure it schedules the next try, unless one is already scheduled.
pub fn store_comparison(tx: &mut Transaction, run: &RunId, revision: &str, comparison: &Comparison) {
    let id = keys::comparison(run, revision);
    match (tx.peek(&id), comparison) {
        (Some(stored), _) if stored.is_final() => return,
        (Some(Comparison::Failed { retry_at, .. }), Comparison::Failed { .. }) if tx.now < retry_at => return,
        (_, Comparison::Failed { retry_at, .. }) => tx.wake(Wake::Compare { run: run.clone() }, *retry_at),
        _ => {}
    }
    tx.put(&id, comparison);
}

/// Has the run judge the lane again.
pub fn signal(tx: &mut Transaction, run: &RunId, lane: &str) {
    tx.send_signal(run, &RunSignal::Lane(lane.to_owned()));
}

impl RunContext<'_, '_> {
    /// Returns the record of the lane's environment, unless the lane has no bearing on another series.
    fn environment(&mut self, lane: LaneIx) -> Option<EnvironmentRecord> {
        let id = keys::environment(&self.record.run.pipeline, &self.plan.lanes[lane].id);
        (may_deploy(&self.plan, lane) && self.has_several_series()).then(|| self.tx.get(&id).unwrap_or_default())
    }

    /// Returns the other series' deployments that the lane would replace, one for each revision, with the comparison if
    /// there is one.
    pub(crate) fn replaced(&mut self, lane: LaneIx) -> Vec<(Deployment, Option<Comparison>)> {
        let (series, own) = (self.series(), self.record.spec.revision().trim_end_matches(DIRTY).to_owned());
        let mut others = Vec::from_iter(self.environment(lane).unwrap_or_default().deployments.into_values());
        others.retain(|other| other.series != series && other.revision.trim_end_matches(DIRTY) != own);
        others.sort_by(|a, b| (&a.revision, b.run).cmp(&(&b.revision, a.run)));
        others.dedup_by(|a, b| a.revision == b.revision);
        let compared = |other: Deployment| {
            let comparison = self.tx.peek(&keys::comparison(&self.record.run, &other.revision));
            (other, comparison)
        };
        others.into_iter().map(compared).collect()
    }

    /// Returns whether the run may deploy over what the lane's environment holds. If not, the lane waits for a comparison
    /// or for an approval. A rollback is meant to remove something, so it always may.
    pub(crate) fn may_replace(&mut self, lane: LaneIx) -> bool {
        let Some(environment) = self.environment(lane).filter(|_| !self.is_rollback()) else { return true };
        let (id, replaced) = (self.plan.lanes[lane].id.clone(), self.replaced(lane));
        if !environment.is_complete && !self.series().is_default() {
            self.wait_for_comparison(lane, format!("towpath is finding out what {id} would replace"), false);
            return false;
        }
        if let Some((other, comparison)) =
            replaced.iter().find(|(_, it)| !it.as_ref().is_some_and(Comparison::is_final))
        {
            // If the result is stored before this commit, its signal may miss the lane, so this commit must conflict.
            self.tx.get(&keys::comparison(&self.record.run, &other.revision));
            let (revision, Deployment { run, series, .. }) = (short_revision(&other.revision), other);
            let what = format!("this commit with {revision}, which run {run} of {series} deployed");
            let message = match comparison {
                Some(Comparison::Failed { why, .. }) => format!("the source cannot be read to compare {what}: {why}"),
                _ => format!("towpath is comparing {what}"),
            };
            self.wait_for_comparison(lane, message, comparison.is_some());
            return false;
        }
        if self.unapproved_removals(lane).is_empty() {
            return true;
        }
        let message = format!("{id} would remove what another trigger or branch deployed, which needs an approval");
        self.leave_turn(lane, Wait::new(WaitReason::Approval, None, message));
        // The step that wants the lock has yet to be queued, so the request follows all other work.
        self.defer(Work::EachLane { lanes: IndexSet::from_iter([lane]), what: LaneWork::AskToRemove });
        false
    }

    /// Makes the lane wait for a comparison. The run keeps its turn, or a busy series could replace the revision each time
    /// that it has been compared. While the source cannot be read, other runs may go first.
    fn wait_for_comparison(&mut self, lane: LaneIx, message: String, has_failed: bool) {
        let wait = Wait::new(WaitReason::Comparing, None, message);
        if has_failed {
            return self.leave_turn(lane, wait);
        }
        self.free_slot(lane);
        if self.concurrency(lane) != Concurrency::Parallel {
            self.join_queue(lane);
        }
        self.change_lane(lane, |progress| progress.wait = Some(wait));
        self.tx.wake(Wake::Compare { run: self.record.run.clone() }, self.tx.now);
    }

    /// Makes the lane wait outside the lane queue, so that it holds up no other run.
    fn leave_turn(&mut self, lane: LaneIx, wait: Wait) {
        self.free_slot(lane);
        self.leave_queue(lane);
        self.change_lane(lane, |progress| progress.wait = Some(Wait { is_held_up: true, ..wait }));
    }

    /// Records that the run begins to deploy to the lane's environment. A release replaces all that other series have
    /// deployed there, since it contains that or was approved. A rollback replaces only what its own lane had.
    pub(crate) fn note_deployment(&mut self, lane: LaneIx) {
        let Some(mut environment) = self.environment(lane) else { return };
        let (id, series) = (self.plan.lanes[lane].id.clone(), self.series());
        environment.deployments.retain(|_, other| other.series == series || self.is_rollback());
        let (run, revision) = (self.rollback_to().unwrap_or(self.number()), self.record.spec.revision().to_owned());
        environment.deployments.insert(id.clone(), Deployment { run, revision, series });
        self.tx.put(&keys::environment(&self.record.run.pipeline, &id), &environment);
    }

    /// Returns whether another series has deployed to the lane's environment since the lane itself was deployed.
    pub(crate) fn is_environment_replaced(&mut self, lane: LaneIx) -> bool {
        let (series, environment) = (self.series(), self.environment(lane).unwrap_or_default());
        environment.is_complete
            && (!environment.deployments.contains_key(&self.plan.lanes[lane].id)
                || environment.deployments.values().any(|other| other.series != series))
    }
}
