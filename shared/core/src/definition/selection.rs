//! Chooses the stages of one plan, and works out which of them each one needs.

use std::rc::Rc;

use super::faults::Faults;
use super::file::File;
use super::needs::{self, Need};
use super::rollout::RolloutPolicy;
use super::stages::StageSpec;
use crate::diagnostic::Position;
use crate::plan::topological_order;
use crate::yaml::quote;

/// The stages of one plan. Their `needs` are indexes into this list, and not into the file's.
pub(super) struct Selection<'a> {
    pub file: &'a File,
    pub trigger: &'a str,
    pub stages: Vec<StageSpec>,
    /// Whether the stages' steps are their `teardown` steps.
    pub is_teardown: bool,
}

impl<'a> Selection<'a> {
    /// Selects the stages that run for `trigger`, and those with `triggers: []` that `is_asked` accepts.
    pub fn new(file: &'a File, trigger: &'a str, is_asked: &dyn Fn(&str) -> bool, faults: &mut Faults) -> Self {
        let mut selection = Selection { file, trigger, stages: Vec::new(), is_teardown: false };
        let is_chosen = |stage: &StageSpec| stage.runs_for(trigger) || (stage.is_manual() && is_asked(&stage.name));
        let mut numbers = 0..;
        let indexes = file.stages.iter().map(|stage| if is_chosen(stage) { numbers.next() } else { None });
        let indexes: Vec<Option<usize>> = indexes.collect();
        let (mut all, mut last_automatic) = (Vec::new(), None);
        for (index, mut stage) in file.stages.iter().filter(|stage| is_chosen(stage)).cloned().enumerate() {
            // Asking for a manual stage must not change the order of the others, or one could lose its approval.
            let above = if stage.is_manual() { index.checked_sub(1) } else { last_automatic };
            let above = above.filter(|_| stage.written_needs.is_none());
            let mut edges = Vec::from_iter(above.map(|target| Need { target, written: None }));
            for need in stage.written_needs.take().unwrap_or_default() {
                let (name, position) = (&file.stages[need.target].name, need.written.unwrap_or(stage.position));
                let target = indexes[need.target].or_else(|| selection.refuse_absent(name, position, faults));
                stage.is_ordered &= target.is_some();
                edges.extend(target.map(|target| Need { target, ..need }));
            }
            stage.needs = needs::without_repeats(stage.needs.iter().filter_map(|&need| indexes[need]).chain(above));
            let lane_needs = stage.lane_needs.into_iter().filter_map(|(need, text)| Some((indexes[need]?, text)));
            stage.lane_needs = lane_needs.collect();
            if !stage.is_manual() {
                last_automatic = Some(index);
            }
            selection.stages.push(stage);
            all.push(edges);
        }
        let names: Vec<&str> = selection.stages.iter().map(|stage| &*stage.name).collect();
        if !needs::refuse_cycles(&all, &names, "stages", faults) {
            selection.stages.iter_mut().for_each(|stage| stage.is_ordered = false);
        }
        selection
    }

    /// Selects the `teardown` steps of these stages. They run one stage at a time, and a stage's come before those of
    /// the stages that it needs.
    pub fn teardown(&self) -> Selection<'a> {
        let mut after = vec![Vec::new(); self.stages.len()];
        for (index, stage) in self.stages.iter().enumerate() {
            let needs = stage.needs.iter().chain(stage.lane_needs.iter().map(|(need, _)| need));
            needs.for_each(|&need| after[need].push(index));
        }
        // A stage keeps its place in the file, unless it needs a stage further down.
        let mut places: Vec<(usize, usize)> = (0..after.len()).map(|index| (index, 0)).collect();
        for index in topological_order(&after) {
            let (place, depth) = places[index];
            after[index].iter().for_each(|&later| places[later] = places[later].max((place, depth + 1)));
        }
        let undone = self.stages.iter().zip(places).filter_map(|(it, place)| Some((place, it, it.teardown.as_ref()?)));
        let mut undone: Vec<_> = undone.collect();
        undone.sort_by_key(|(place, ..)| *place);
        let stages = undone.into_iter().rev().enumerate().map(|(index, (_, stage, steps))| StageSpec {
            needs: Vec::from_iter(index.checked_sub(1)),
            lane_needs: Vec::new(),
            tolerate: 0,
            fail_fast: false,
            policy: RolloutPolicy { tests: Some(false), ..RolloutPolicy::default() },
            steps: Rc::clone(steps),
            url: None,
            teardown: None,
            is_ordered: true,
            ..stage.clone()
        });
        Selection { file: self.file, trigger: self.trigger, stages: stages.collect(), is_teardown: true }
    }

    /// Returns whether the plan's runs are known to have no pull request.
    pub fn lacks_pull_request(&self) -> bool {
        self.file.has_valid_triggers && !self.file.is_for_pull_requests(self.trigger)
    }

    /// Reports a reference to a stage of the file that this plan lacks, and returns `None`.
    pub fn refuse_absent<T>(&self, stage: &str, position: Position, faults: &mut Faults) -> Option<T> {
        let (stage, trigger) = (quote(stage), quote(self.trigger));
        let advice = format!("add {trigger} to the `triggers` of {stage}, or remove what refers to it");
        faults.refuse(position, format!("stage {stage} does not run for trigger {trigger}"), advice)
    }
}
