//! Keeps each lane's inventory up to date with what its steps' drivers report.

use crate::decide::context::RunContext;
use crate::plan::Environment;
use crate::record::{InventoryEntry, StepRecord, keys};
use crate::task::Resource;

impl RunContext<'_, '_> {
    /// Adds resources to the inventory of the step's lane. An entry is written only if it is new or has changed.
    pub(crate) fn add_to_inventory(&mut self, step: &StepRecord, resources: &[Resource]) {
        for resource in resources {
            let lane = self.plan.lanes[self.lane_of(step.at)].id.clone();
            let id = keys::inventory(&self.record.run.pipeline, &self.record.spec.scope, &lane, resource);
            // A resource with another ARN has replaced the earlier one, so who created that one no longer matters.
            let earlier = self.tx.peek(&id).filter(|earlier| earlier.resource.arn == resource.arn);
            let is_created = resource.is_created || earlier.as_ref().is_some_and(|earlier| earlier.resource.is_created);
            let (resource, since) =
                (Resource { is_created, ..resource.clone() }, earlier.map_or(self.tx.now, |it| it.since));
            let environment =
                self.record.spec.scope.pull_request().and(self.plan.environment_of(self.lane_of(step.at)));
            let environment = environment.map(|it| Environment { vars: Default::default(), ..it.clone() });
            self.tx.put(&id, &InventoryEntry { lane, step: step.id.clone(), resource, since, environment });
        }
    }
}
