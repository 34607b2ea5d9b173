//! A plan with its edges turned round and its ids indexed, so that a transition never scans it.

use std::collections::{BTreeSet, HashMap};
use std::ops::Deref;

use super::{Input, LaneIx, Plan, StageIx, Step, StepIx};

#[derive(Debug)]
pub struct Graph {
    plan: Plan,
    pub after_step: Vec<Vec<StepIx>>,
    pub after_lane: Vec<Vec<LaneIx>>,
    pub after_stage: Vec<Vec<StageIx>>,
    pub self_update: Option<StepIx>,
    /// For each step, the nearest approval before it in its lane that has `preview`.
    pub previewed_by: Vec<Option<StepIx>>,
    /// The steps whose artifacts go into the fingerprint of another lane.
    pub compared: BTreeSet<StepIx>,
    steps_by_id: HashMap<String, StepIx>,
    lanes_by_id: HashMap<String, LaneIx>,
}

impl Graph {
    pub fn new(plan: Plan) -> Graph {
        let mut graph = Graph {
            previewed_by: vec![None; plan.steps.len()],
            after_step: dependents(plan.steps.iter().map(|step| &step.needs)),
            after_lane: dependents(plan.lanes.iter().map(|lane| &lane.needs)),
            after_stage: dependents(plan.stages.iter().map(|stage| &stage.needs)),
            self_update: plan.steps.iter().position(|step| step.self_update),
            compared: plan.steps.iter().flat_map(|step| compared_inputs(&plan, step)).collect(),
            steps_by_id: plan.steps.iter().map(|step| step.id.clone()).zip(0..).collect(),
            lanes_by_id: plan.lanes.iter().map(|lane| lane.id.clone()).zip(0..).collect(),
            plan,
        };
        let previews = |step: &Step| step.is_approval() && step.settings.fixed["preview"] == true;
        for approval in (0..graph.plan.steps.len()).filter(|&step| previews(&graph.plan.steps[step])) {
            let mut reached = graph.after_step[approval].clone();
            while let Some(step) = reached.pop() {
                if graph.previewed_by[step].is_none() && !previews(&graph.plan.steps[step]) {
                    graph.previewed_by[step] = Some(approval);
                    reached.extend(&graph.after_step[step]);
                }
            }
        }
        graph
    }

    /// Every step of its lane that cannot start before this one has ended.
    pub fn guarded_by(&self, step: StepIx) -> Vec<StepIx> {
        let mut guarded = BTreeSet::new();
        let mut reached = self.after_step[step].clone();
        while let Some(step) = reached.pop() {
            if guarded.insert(step) {
                reached.extend(&self.after_step[step]);
            }
        }
        guarded.into_iter().collect()
    }

    pub fn step_named(&self, id: &str) -> Option<StepIx> {
        self.steps_by_id.get(id).copied()
    }

    pub fn lane_named(&self, id: &str) -> Option<LaneIx> {
        self.lanes_by_id.get(id).copied()
    }
}

impl Deref for Graph {
    type Target = Plan;
    fn deref(&self) -> &Plan {
        &self.plan
    }
}

fn compared_inputs(plan: &Plan, reader: &Step) -> impl Iterator<Item = StepIx> {
    let inputs = reader.input.iter().filter(|_| plan.stage_of(reader.lane).paths.is_some());
    inputs.filter_map(|input| match input {
        Input::Step { step, .. } if plan.steps[*step].lane != reader.lane => Some(*step),
        _ => None,
    })
}

/// For each node, the nodes that need it.
pub(crate) fn dependents<'a>(needs: impl ExactSizeIterator<Item = &'a Vec<usize>>) -> Vec<Vec<usize>> {
    let mut after = vec![Vec::new(); needs.len()];
    for (node, needs) in needs.enumerate() {
        for &need in needs {
            after[need].push(node);
        }
    }
    after
}
