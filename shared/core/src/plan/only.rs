//! Works out which steps `start --only` runs.

use std::collections::BTreeSet;

use super::{ArtifactInput, Graph, LaneIx, Part, Plan, Purpose, StageIx, Step, StepIx};
use crate::index_set::IndexSet;
use crate::yaml::one_of;

impl Step {
    pub fn works_in(&self, other: StepIx) -> bool {
        self.input.iter().any(|input| matches!(input, ArtifactInput::Step { step, .. } if *step == other))
    }

    /// Returns whether the step reads the source. Every step has an input, but approvals and bakes do not count as
    /// reading theirs.
    pub fn reads_source(&self) -> bool {
        self.input.contains(&ArtifactInput::Source) && !self.only_waits()
    }

    /// Returns whether the step reads the primary source or any other.
    pub fn reads_any_source(&self) -> bool {
        self.input.iter().any(|input| !matches!(input, ArtifactInput::Step { .. })) && !self.only_waits()
    }

    /// Returns the steps whose artifacts or outputs this step reads, possibly with repeats.
    pub fn producers(&self) -> impl Iterator<Item = StepIx> {
        let artifacts = self.input.iter().filter_map(|input| match input {
            ArtifactInput::Step { step, .. } => Some(*step),
            ArtifactInput::Source | ArtifactInput::OtherSource(_) => None,
        });
        let parts = self.templates().flat_map(|template| &template.0);
        artifacts.chain(parts.filter_map(|part| if let Part::Output { step, .. } = part { Some(*step) } else { None }))
    }
}

impl Plan {
    /// Returns the lanes of the stage with this name, or the one lane with this id.
    pub fn lanes_named(&self, name: &str) -> Result<Vec<LaneIx>, String> {
        let is_named = |&lane: &LaneIx| self.lanes[lane].id == name || self.stage_of(lane).name == name;
        let lanes: Vec<_> = (0..self.lanes.len()).filter(is_named).collect();
        if lanes.is_empty() {
            let in_stage = self.lanes.iter().map(|lane| lane.id.as_str()).filter(|_| name.contains('.'));
            let known: Vec<_> = self.stages.iter().map(|stage| stage.name.as_str()).chain(in_stage).collect();
            return Err(format!("there is no stage or lane {name}; {}", one_of(name, known.iter().copied())));
        }
        Ok(lanes)
    }

    /// Returns the steps of the named lanes and of the lanes that they read from, and every earlier approval and
    /// placeholder.
    pub fn only(&self, names: &[String]) -> Result<IndexSet, String> {
        let mut named = Vec::new();
        for name in names {
            named.extend(self.lanes_named(name)?);
        }
        let earlier = self.lanes_before(named.clone());
        let before = earlier.iter().flat_map(|lane| self.lanes[lane].steps.clone());
        let mut reached: Vec<StepIx> = before.filter(|&step| self.steps[step].is_mandatory()).collect();
        reached.extend(named.iter().flat_map(|&lane| self.lanes[lane].steps.clone()));
        let (mut steps, mut producing) = (BTreeSet::new(), BTreeSet::new());
        while let Some(step) = reached.pop() {
            if steps.insert(step) {
                let lanes = self.steps[step].producers().map(|producer| self.steps[producer].lane);
                let new_lanes = lanes.filter(|&lane| producing.insert(lane));
                reached.extend(new_lanes.flat_map(|lane| self.lanes[lane].steps.clone()));
            }
        }
        Ok(steps.into_iter().collect())
    }

    /// Returns these lanes and all lanes that they need, directly or not.
    pub fn lanes_before(&self, mut reached: Vec<LaneIx>) -> IndexSet {
        let (mut lanes, mut stages) = (BTreeSet::new(), BTreeSet::new());
        while let Some(lane) = reached.pop() {
            if lanes.insert(lane) {
                reached.extend(&self.lanes[lane].needs);
                let earlier = self.stage_of(lane).needs.iter().filter(|&&stage| stages.insert(stage));
                reached.extend(earlier.flat_map(|&stage| self.stages[stage].lanes.clone()));
            }
        }
        lanes.into_iter().collect()
    }
}

impl Graph {
    /// Returns the lanes that `steps` leaves out, and that may publish what the stage deploys under the revision's
    /// name.
    pub fn builds_left_out(&self, stage: StageIx, steps: &IndexSet) -> Vec<LaneIx> {
        let is_selected = |lane: &LaneIx| steps.contains_all(&self.lanes[*lane].steps);
        let selected: Vec<_> = self.stages[stage].lanes.clone().filter(is_selected).collect();
        let mut own = selected.iter().flat_map(|&lane| &self.steps[self.lanes[lane].steps.clone()]);
        let has_producer = own.any(|step| step.producers().any(|producer| self.steps[producer].lane != step.lane));
        let may_build = |lane: &LaneIx| {
            let earlier = self.lanes[*lane].stage;
            self.revision.builds.contains(&earlier)
                && match self.purposes.of_lane[*lane] {
                    Purpose::Approves | Purpose::Tests => false,
                    // An earlier deployment is assumed to build as well only if no other lane could have.
                    Purpose::Deploys => !has_producer && !self.revision.deploys.contains(&earlier),
                    Purpose::Builds | Purpose::TestsOrDeploys | Purpose::Unknown => true,
                }
        };
        self.lanes_before(selected).iter().filter(|lane| !is_selected(lane) && may_build(lane)).collect()
    }
}
