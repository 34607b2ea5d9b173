//! Arranges translated steps into the stages and environments of the new file.
//!
//! A CodePipeline stage may act on many targets, while a towpath stage has the same steps in each environment. So a
//! CodePipeline stage is split where its target changes, and `needs` keeps the order.
//!
//! This folder depends on `translate`, and `write` depends on it.

mod blocks;
mod merge;
mod triggers;

use std::collections::BTreeMap;

use towpath_core::kinds;

use self::blocks::{Block, Lane};
use crate::names::{self, Unique};
use crate::step::{Pairs, Step, StepIx, Target, Value, pair};
use crate::translate::Translation;
use crate::unknown;

#[derive(Default)]
pub struct Layout {
    /// The triggers for which some stage runs.
    pub triggers: Pairs,
    pub environments: Vec<Environment>,
    pub stages: Vec<Stage>,
    /// The locations of each step, as stage, lane within the stage, and position. An approval may have several.
    pub locations: Vec<Vec<(usize, usize, usize)>>,
    /// The index of each stage that has a copy for pull requests, with that of the copy.
    pub copies: BTreeMap<usize, usize>,
    pub notes: Vec<(StepIx, String)>,
    environment_names: Unique,
    stage_names: Unique,
    var_names: Unique,
}

pub struct Environment {
    pub name: String,
    pub target: Target,
    pub vars: Pairs,
}

#[derive(Clone)]
pub struct Stage {
    pub name: String,
    pub needs: Vec<usize>,
    pub each: Vec<usize>,
    pub keys: Pairs,
    pub steps: Vec<Placed>,
}

#[derive(Clone)]
pub struct Placed {
    pub step: Step,
    /// The translated steps that this one stands for, one in each lane.
    pub members: Vec<StepIx>,
    /// The steps that it waits for, by position in the stage.
    pub needs: Vec<usize>,
}

impl Layout {
    pub fn new(translation: &Translation, parallel: bool) -> Layout {
        let (blocks, notes) = blocks::arrange(translation, parallel);
        let mut layout = Layout { locations: vec![Vec::new(); translation.steps.len()], notes, ..Layout::default() };
        let mut needs = Vec::new();
        for block in &blocks {
            let (first, groups) = (layout.stages.len(), groups(&translation.steps, block));
            let is_whole =
                groups.len() == 1 && blocks.iter().filter(|it| it.stages.contains(&block.stages[0])).count() == 1;
            let is_part = !is_whole && block.stages.len() == 1;
            groups.iter().for_each(|lanes| layout.add_stage(translation, block, lanes, &needs, is_part));
            needs = (first..layout.stages.len()).collect();
        }
        layout.add_previews(&translation.steps);
        layout.add_triggers(&translation.triggers);
        layout
    }

    /// Returns the id of the step at a location: `stage.step` or `stage.environment.step`.
    pub fn id(&self, &(stage, lane, position): &(usize, usize, usize)) -> String {
        let Stage { name, each, steps, .. } = &self.stages[stage];
        let environment = each.get(lane).map(|&index| format!("{}.", self.environments[index].name));
        format!("{name}.{}{}", environment.unwrap_or_default(), steps[position].step.name)
    }

    pub fn ids(&self, step: StepIx) -> Vec<String> {
        self.locations[step].iter().map(|home| self.id(home)).collect()
    }

    fn environment(&mut self, target: &Option<Target>) -> usize {
        let target = target.clone().unwrap_or_default();
        self.environments.iter().position(|known| known.target == target).unwrap_or_else(|| {
            let account =
                target.account.clone().map(|id| if unknown::is_known(&id) { format!("account-{id}") } else { id });
            let words: Vec<String> = account.into_iter().chain(target.region.clone()).collect();
            let role = target.role.as_deref().and_then(|role| role.rsplit('/').next()).unwrap_or_default();
            let name = names::sanitize(&if words.is_empty() { role.to_owned() } else { words.join("-") }, "home");
            let name = self.environment_names.take(&name, '-');
            self.environments.push(Environment { name, target, vars: Vec::new() });
            self.environments.len() - 1
        })
    }

    /// Adds the stage for these lanes. `is_part` is true if it holds only a part of one CodePipeline stage.
    fn add_stage(&mut self, translation: &Translation, block: &Block, lanes: &[&Lane], needs: &[usize], is_part: bool) {
        let is_at_home = lanes.len() == 1 && lanes[0].target.is_none();
        let each: Vec<usize> =
            lanes.iter().filter(|_| !is_at_home).map(|lane| self.environment(&lane.target)).collect();
        let steps = self.steps_of(&translation.steps, lanes, &each);
        for (position, placed) in steps.iter().enumerate() {
            for (lane, &step) in placed.members.iter().enumerate() {
                self.locations[step].push((self.stages.len(), lane, position));
            }
        }
        let mut name = old_name(translation, block, lanes);
        if is_part && let [only] = each[..] {
            name = format!("{name}-{}", self.environments[only].name);
        }
        let keys = translation.stages[block.stages[0]].keys.clone();
        if is_part && keys.iter().any(|(key, _)| key == "on-failure") {
            let note = "its old stage is now several, and a failure rolls back only the one that it is in";
            self.notes.push((steps[0].members[0], note.to_owned()));
        }
        self.stages.push(Stage { name: self.stage_names.take(&name, '-'), needs: needs.to_vec(), each, keys, steps });
    }

    fn steps_of(&mut self, all: &[Step], lanes: &[&Lane], each: &[usize]) -> Vec<Placed> {
        let copies: Vec<Vec<Step>> = lanes.iter().map(|lane| merge::comparable(all, lane, lanes[0])).collect();
        let members: Vec<Vec<StepIx>> = lanes.iter().map(|lane| lane.steps().collect()).collect();
        let (mut placed, mut needs, mut step_names) = (Vec::new(), Vec::new(), Unique::default());
        for wave in &lanes[0].waves {
            let positions = placed.len()..placed.len() + wave.len();
            for at in positions.clone() {
                let alike: Vec<&Step> = copies.iter().map(|steps| &steps[at]).collect();
                let mut step = alike[0].clone();
                let old_names: Vec<&str> = alike.iter().map(|step| step.name.as_str()).collect();
                if old_names.iter().any(|name| *name != step.name) {
                    step.name = names::common(&old_names).unwrap_or(step.kind.to_owned());
                    step.comments = vec![format!("In place of {}.", towpath_core::text::some_of(&old_names, 10))];
                }
                step.name = step_names.take(&step.name, '-');
                let all_keys: Vec<&Pairs> = alike.iter().map(|step| &step.keys).collect();
                let keys = merge::unify_pairs(&all_keys, &mut |key, texts| {
                    let name = self.var_names.take(&names::variable(&format!("{}_{key}", step.name)), '_');
                    for (&environment, text) in each.iter().zip(texts) {
                        self.environments[environment].vars.push(pair(&name, Value::Fixed(text)));
                    }
                    name
                });
                step.keys = keys.expect("lanes that are each like the first are alike");
                let members = members.iter().map(|lane| lane[at]).collect();
                placed.push(Placed { step, members, needs: needs.clone() });
            }
            needs = positions.collect();
        }
        placed
    }

    fn add_previews(&mut self, steps: &[Step]) {
        for (index, approval) in steps.iter().enumerate().filter(|(_, step)| step.is_approval()) {
            let mut shown = 0;
            for &(stage, lane, position) in &self.locations[index] {
                let is_here = |stack: &&StepIx| {
                    steps[**stack].kind == kinds::CLOUDFORMATION
                        && self.locations[**stack].iter().any(|home| (home.0, home.1) == (stage, lane))
                };
                let here = approval.previews.iter().filter(is_here).count();
                shown += here;
                let is_followed = self.stages.iter().any(|later| later.needs.contains(&stage));
                if let Some((_, Value::Map(settings))) = self.stages[stage].steps[position].step.keys.last_mut()
                    && here > 0
                    && settings.iter().all(|(key, _)| key != "preview")
                {
                    settings.push(pair("preview", Value::Bare("true")));
                    // The approval must ask even if the change sets are empty, because it also guards what later stages
                    // deploy.
                    settings.extend(is_followed.then(|| pair("always", Value::Bare("true"))));
                }
            }
            if self.locations[index].len() > 1 {
                let note = "this was one approval, and is now one in each lane; each lane goes on after its own";
                self.notes.push((index, note.to_owned()));
            }
            if shown < approval.previews.len() {
                let note =
                    "change sets were made before this approval, but `preview` shows only those of its own stage";
                self.notes.push((index, note.to_owned()));
            }
        }
    }
}

/// Groups the lanes of a block so that each group can share one stage.
fn groups<'b>(steps: &[Step], block: &'b Block) -> Vec<Vec<&'b Lane>> {
    let mut groups: Vec<Vec<&Lane>> = Vec::new();
    for lane in &block.lanes {
        match groups.iter_mut().find(|group| merge::are_alike(steps, group[0], lane)) {
            Some(group) => group.push(lane),
            None => groups.push(vec![lane]),
        }
    }
    groups
}

fn old_name(translation: &Translation, block: &Block, lanes: &[&Lane]) -> String {
    let has_step_of =
        |stage: &&usize| lanes.iter().flat_map(|lane| lane.steps()).any(|it| translation.steps[it].stage == **stage);
    let old =
        block.stages.iter().filter(has_step_of).map(|&stage| names::sanitize(&translation.stages[stage].name, "stage"));
    let old: Vec<String> = old.collect();
    match &old[..] {
        [only] => only.clone(),
        _ => names::common(&old.iter().map(String::as_str).collect::<Vec<_>>()).unwrap_or_else(|| old.join("-")),
    }
}
