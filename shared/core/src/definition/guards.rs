//! Checks that no trigger reaches a lane without an approval or a bake that guards the lane under another trigger.

use std::collections::HashMap;

use super::faults::Faults;
use super::stages::StageSpec;
use crate::kinds;
use crate::plan::{LaneIx, Plan, Step, topological_order};
use crate::registration::PUSH_TRIGGER;
use crate::yaml::quote;

/// A set of guarding lanes, with one bit for each.
type Bits = Vec<u64>;

/// The lanes of all plans that have an approval or a bake.
#[derive(Default)]
struct Guards<'a> {
    numbers: HashMap<&'a str, usize>,
    /// For each number, the name of the lane's stage and its first guarding step.
    steps: Vec<(&'a str, &'a Step)>,
}

/// `plans` holds each trigger's name, its plan, and the stages that the plan was made from.
pub(super) fn check(plans: &[(&str, &Plan, &[StageSpec])], faults: &mut Faults) {
    if plans.len() < 2 {
        return;
    }
    let mut guards = Guards::default();
    plans.iter().for_each(|(_, plan, _)| guards.add(plan));
    let mut required: HashMap<&str, Bits> = HashMap::new();
    for (_, plan, _) in plans {
        for (lane, bits) in plan.lanes.iter().zip(guards.before_each_lane(plan)) {
            add_all(required.entry(&lane.id).or_insert_with(|| vec![0; bits.len()]), &bits);
        }
    }
    for (trigger, plan, stages) in plans {
        // Each guard is reported at the first stage that lacks it, because the later ones mostly follow from that.
        let mut reported = vec![0; guards.words()];
        for (lane, own) in plan.lanes.iter().zip(guards.before_each_lane(plan)) {
            let words = required[&*lane.id].iter().zip(own).zip(&reported);
            let lacking: Bits = words.map(|((all, own), reported)| all & !own & !reported).collect();
            let Some(word) = lacking.iter().position(|&bits| bits != 0) else { continue };
            add_all(&mut reported, &lacking);
            let (guard, step) = guards.steps[word * 64 + lacking[word].trailing_zeros() as usize];
            let (stage, name, trigger) = (&stages[lane.stage], quote(&stages[lane.stage].name), quote(trigger));
            let cause = format!(
                "trigger {trigger} reaches stage {name} without the {} {}, which guards it under another trigger",
                step.kind,
                quote(&step.id)
            );
            let advice = match plan.stages.iter().any(|own| own.name == guard) {
                true => format!("add {} to the `needs` of {name}", quote(guard)),
                false => format!("add {trigger} to the `triggers` of {}, or give it a stage of its own", quote(guard)),
            };
            faults.error(stage.position_of("triggers"), cause, advice);
        }
    }
}

/// A stage with `triggers: []` follows the stage above it that `push` has. This checks that it does not thereby enter an
/// environment without a guard that is written above it. `manual` is the plan with all such stages.
pub(super) fn check_manual(
    plans: &[(&str, &Plan, &[StageSpec])],
    manual: &Plan,
    stages: &[StageSpec],
    faults: &mut Faults,
) {
    let mut guards = Guards::default();
    plans.iter().for_each(|(_, plan, _)| guards.add(plan));
    guards.add(manual);
    let mut protecting: HashMap<&str, Bits> = HashMap::new();
    for (_, plan, _) in plans {
        for (lane, mut bits) in guards.before_each_lane(plan).into_iter().enumerate() {
            let Some(environment) = plan.environment_of(lane) else { continue };
            if let Some(number) = guards.numbers.get(&*plan.lanes[lane].id) {
                bits[number / 64] |= 1 << (number % 64);
            }
            add_all(protecting.entry(&environment.name).or_insert_with(|| vec![0; bits.len()]), &bits);
        }
    }
    let places: HashMap<&str, usize> = stages.iter().map(|stage| stage.name.as_str()).zip(0..).collect();
    // For each number, the place of the guard's stage in the file, and its step.
    let placed: Vec<(usize, &Step)> = guards.steps.iter().map(|&(stage, step)| (places[stage], step)).collect();
    for (lane, own) in guards.before_each_lane(manual).into_iter().enumerate() {
        let place = places[manual.stage_of(lane).name.as_str()];
        let stage = &stages[place];
        let Some(environment) = manual.environment_of(lane) else { continue };
        let Some(required) = protecting.get(environment.name.as_str()) else { continue };
        if !stage.is_manual() || stage.written_needs.is_some() {
            continue;
        }
        let asks = stage.steps.list.iter().any(|step| step.is(kinds::APPROVAL))
            || members(&own, &placed).any(|(at, step)| stages[at].is_manual() && step.is_approval());
        let lost = members(required, &placed).find(|&(at, _)| at < place && !stages[at].runs_for(PUSH_TRIGGER));
        if let Some((_, step)) = lost.filter(|_| !asks && faults.is_new(stage.position, "manual")) {
            let cause = format!(
                "stage {} runs under `push`, so it enters environment {} without the {} {} above it",
                quote(&stage.name),
                quote(&environment.name),
                step.kind,
                quote(&step.id)
            );
            let advice = "give the stage an approval of its own, or `needs: []` if it is meant to wait for nothing";
            faults.error(stage.position_of("triggers"), cause, advice);
        }
    }
}

/// Returns the items whose numbers are in the set.
fn members<T: Copy>(bits: &[u64], items: &[T]) -> impl Iterator<Item = T> {
    let is_set = move |number: usize| bits[number / 64] & (1 << (number % 64)) != 0;
    items.iter().enumerate().filter(move |&(number, _)| is_set(number)).map(|(_, item)| *item)
}

fn add_all(bits: &mut Bits, more: &Bits) {
    bits.iter_mut().zip(more).for_each(|(word, more)| *word |= more);
}

impl<'a> Guards<'a> {
    fn add(&mut self, plan: &'a Plan) {
        for step in plan.steps.iter().filter(|step| step.is_approval() || step.is_bake()) {
            self.numbers.entry(&plan.lanes[step.lane].id).or_insert_with(|| {
                self.steps.push((&plan.stage_of(step.lane).name, step));
                self.steps.len() - 1
            });
        }
    }

    fn words(&self) -> usize {
        self.steps.len().div_ceil(64)
    }

    /// Returns, for each lane, the guarding lanes that end before it begins.
    fn before_each_lane(&self, plan: &Plan) -> Vec<Bits> {
        // The nodes are the lanes, followed by the beginning and the end of each stage.
        let begins = |stage: usize| plan.lanes.len() + 2 * stage;
        let mut after: Vec<Vec<LaneIx>> = vec![Vec::new(); begins(plan.stages.len())];
        for (index, lane) in plan.lanes.iter().enumerate() {
            lane.needs.iter().for_each(|&need| after[need].push(index));
            after[begins(lane.stage)].push(index);
            after[index].push(begins(lane.stage) + 1);
        }
        for (index, stage) in plan.stages.iter().enumerate() {
            stage.needs.iter().for_each(|&need| after[begins(need) + 1].push(begins(index)));
        }
        let mut before = vec![vec![0; self.words()]; after.len()];
        for node in topological_order(&after) {
            let mut passed = before[node].clone();
            if let Some(number) = plan.lanes.get(node).and_then(|lane| self.numbers.get(&*lane.id)) {
                passed[number / 64] |= 1 << (number % 64);
            }
            after[node].iter().for_each(|&next| add_all(&mut before[next], &passed));
        }
        before.truncate(plan.lanes.len());
        before
    }
}
