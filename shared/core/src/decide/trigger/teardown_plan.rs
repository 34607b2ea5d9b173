//! Plans the next run of a teardown: the `teardown` steps of one revision, and then the deletion of the inventory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::json;

use crate::kinds;
use crate::plan::{ArtifactInput, Concurrency, Graph, Lane, Plan, Settings, Stage, Step};
use crate::record::{IndexSet, InventoryEntry, RunRecord, RunSpec, RunTrigger, Scope, Teardown};
use crate::state::Cause;
use crate::task::Resource;
use crate::time::Span;

/// After this many failures the stacks and objects are deleted although the `teardown` steps have not passed, so that a
/// broken script does not keep them for ever.
const FAILURES_BEFORE_DELETING: u32 = 3;
const DELETE_TIMEOUT: Span = Span::hours(3);

/// One of a pull request's runs, and the lanes that it began and no newer run did.
pub struct Deployed {
    pub run: RunRecord,
    pub plan: Arc<Graph>,
    pub lanes: BTreeSet<String>,
}

pub struct TeardownRun {
    pub plan: Plan,
    pub spec: RunSpec,
    /// The steps to run, unless all do.
    pub only: Option<IndexSet>,
}

/// Returns the next run of the teardown, or `None` if nothing is left. `deployed` is newest first.
pub fn next_run(
    pipeline: &str,
    number: u64,
    teardown: &Teardown,
    deployed: &[Deployed],
    mut inventory: Vec<InventoryEntry>,
) -> Option<TeardownRun> {
    let is_left = |lane: &String| !teardown.done.contains(lane);
    let mut with_steps = deployed.iter().filter(|_| !teardown.skips_steps).filter_map(|it| {
        let plan = it.plan.teardown.as_deref()?;
        let lanes = plan.lanes.iter().map(|lane| lane.id.clone()).filter(|id| it.lanes.contains(id) && is_left(id));
        Some((&it.run, plan, Vec::from_iter(lanes))).filter(|(_, _, lanes)| !lanes.is_empty())
    });
    // Two resources can have the same time, so the order of their steps decides between those.
    let position = |entry: &InventoryEntry| deployed.iter().find_map(|it| it.plan.step_named(&entry.step));
    inventory.sort_by_cached_key(|entry| std::cmp::Reverse((entry.since, position(entry))));
    let mut deletions = group_by_lane(inventory);
    deletions.iter_mut().for_each(|(_, lanes)| lanes.retain(|id, _| is_left(id)));
    deletions.retain(|(_, lanes)| !lanes.is_empty());
    // From then on the runs take turns, so that neither part keeps the other from being tried.
    let deletes_alone = !deletions.is_empty()
        && teardown.failures.checked_sub(FAILURES_BEFORE_DELETING).is_some_and(|since| since % 2 == 0);
    let (from, mut plan, mut lanes) = match with_steps.next().filter(|_| !deletes_alone) {
        Some((run, plan, lanes)) => (Some(run), plan.clone(), lanes),
        None => (deployed.first().map(|it| &it.run), Plan::default(), Vec::new()),
    };
    if lanes.is_empty() || with_steps.next().is_none() {
        let mut needs = Vec::from_iter(0..plan.stages.len());
        for (name, mut stage) in deletions {
            lanes.extend(stage.keys().cloned());
            // In such a turn nothing waits for objects, so that a prefix that cannot be deleted does not keep the stacks.
            let is_passed_by = deletes_alone && stage.values().flatten().any(is_objects);
            if is_passed_by {
                stage.values_mut().for_each(|entries| entries.sort_by_key(is_objects));
            }
            add_delete_stage(&mut plan, name, stage, needs.clone());
            needs.extend((!is_passed_by).then_some(plan.stages.len() - 1));
        }
    }
    if lanes.is_empty() {
        return None;
    }
    (plan.name, plan.refuses_mistakes) = (pipeline.to_owned(), true);
    // No other run of the pull request is active, so the lanes need no locks, and must not be skipped as unchanged.
    plan.stages.iter_mut().for_each(|stage| (stage.concurrency, stage.paths) = (Concurrency::Parallel, None));
    let only = plan.only(&lanes).ok().filter(|_| lanes.len() < plan.lanes.len());
    let spec = from.map(|run| run.spec.clone()).unwrap_or_default();
    let trigger = RunTrigger { cause: Cause::Teardown, starter: teardown.requested_by.clone(), ..spec.trigger.clone() };
    Some(TeardownRun { plan, only, spec: RunSpec { scope: Scope::of_pull_request(number), trigger, ..spec } })
}

type DeleteLanes = BTreeMap<String, Vec<InventoryEntry>>;

/// Returns a stage for each stage that deployed something, and in it a lane for each place that it deployed to. Stages
/// and resources keep their order. The names depend only on the inventory, so each run of a teardown gets the same.
fn group_by_lane(mut inventory: Vec<InventoryEntry>) -> Vec<(String, DeleteLanes)> {
    inventory.retain(|entry| entry.resource.can_be_deleted());
    let mut stages: Vec<(String, DeleteLanes)> = Vec::new();
    for entry in inventory {
        // No stage of a pipeline file has a colon in its name.
        let name = format!("delete:{}", entry.lane.split('.').next().unwrap_or_default());
        let at = stages.iter().position(|(known, _)| *known == name).unwrap_or_else(|| {
            stages.push((name, DeleteLanes::new()));
            stages.len() - 1
        });
        let (lanes, mut id) = (&mut stages[at].1, format!("delete:{}", entry.lane));
        // An environment may have moved to another account or role between two pushes.
        while lanes.get(&id).is_some_and(|entries| entries[0].environment != entry.environment) {
            id.push_str(":earlier");
        }
        lanes.entry(id).or_default().push(entry);
    }
    stages
}

fn is_objects(entry: &InventoryEntry) -> bool {
    entry.resource.kind == Resource::S3_OBJECTS
}

/// Appends a stage that needs the stages in `needs`.
fn add_delete_stage(plan: &mut Plan, name: String, lanes: DeleteLanes, needs: Vec<usize>) {
    let (stage, first_lane) = (plan.stages.len(), plan.lanes.len());
    for (id, entries) in lanes {
        let (lane, first_step) = (plan.lanes.len(), plan.steps.len());
        let environment = entries[0].environment.clone().map(|environment| {
            plan.environments.push(environment);
            plan.environments.len() - 1
        });
        for (index, entry) in entries.iter().enumerate() {
            let name = format!("{}-{}", entry.resource.kind, index + 1);
            plan.steps.push(Step {
                id: format!("{id}.{name}"),
                name,
                lane,
                needs: Vec::from_iter(index.checked_sub(1).map(|before| first_step + before)),
                input: vec![ArtifactInput::Source],
                env: BTreeMap::new(),
                condition: None,
                optional: false,
                timeout: DELETE_TIMEOUT,
                retries: 0,
                self_update: false,
                destroy: Vec::new(),
                resources: Vec::new(),
                placeholder: None,
                runs_on_aws: false,
                kind: kinds::DELETE.to_owned(),
                settings: Settings { fixed: json!(entry.resource), ..Settings::default() },
            });
        }
        plan.lanes.push(Lane { id, stage, environment, steps: first_step..plan.steps.len(), ..Lane::default() });
    }
    plan.stages.push(Stage {
        name,
        needs,
        lanes: first_lane..plan.lanes.len(),
        concurrency: Concurrency::Parallel,
        max_parallel: None,
        tolerate: 0,
        fail_fast: false,
        paths: None,
        window: None,
        rolls_back: false,
        tests: Some(false),
    });
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::time::Timestamp;

    #[test]
    fn after_three_failures_no_stack_waits_for_objects() {
        let entry = |lane: &str, kind: &str, since| InventoryEntry {
            lane: lane.to_owned(),
            step: String::new(),
            resource: Resource { kind: kind.to_owned(), is_created: true, ..Resource::default() },
            since: Timestamp(since),
            environment: None,
        };
        let inventory = [
            entry("data", Resource::STACK, 1),
            entry("app", Resource::STACK, 2),
            entry("app", Resource::S3_OBJECTS, 3),
        ];
        let order = |failures| {
            let teardown = Teardown { failures, ..Teardown::default() };
            let plan = next_run("shop", 7, &teardown, &[], inventory.to_vec()).unwrap().plan;
            (plan.steps[0].id.clone(), plan.stages[1].needs.len())
        };
        assert_eq!(order(2), ("delete:app.s3_objects-1".to_owned(), 1));
        assert_eq!(order(3), ("delete:app.stack-1".to_owned(), 0));
    }
}
