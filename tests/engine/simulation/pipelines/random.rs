//! Generates random pipelines.

use towpath_tests::world::fakes::Rng;

use super::{Concurrency, Condition, Content, Kind, Need, Pipeline, Stage, Step};

impl Stage {
    fn choose_concurrency(&mut self, rng: &mut Rng) {
        use Concurrency::*;
        self.concurrency = *rng.pick(&[Latest, Latest, Latest, Queue, Parallel]);
        self.max_parallel = (self.environments > 0 && rng.per_mille(350)).then(|| 1 + rng.below(2));
    }

    fn choose_release_rules(&mut self, rng: &mut Rng) {
        if self.steps.iter().all(Step::is_approval) {
            return;
        }
        (self.paths, self.on_failure) = (rng.per_mille(450), rng.per_mille(350));
        let closes = rng.below(40) as u64;
        self.closed = rng.per_mille(150).then(|| closes..closes + 5 + rng.below(40) as u64);
    }

    fn choose_input(&mut self, earlier: &mut [Stage], rng: &mut Rng) {
        let Some(need) = self.needs.last().filter(|_| rng.per_mille(600)) else { return };
        let feeder = &mut earlier[need.stage];
        let fits = feeder.environments == 0 || (1..=feeder.environments).contains(&self.environments);
        if fits && feeder.steps[0].kind == Kind::Run && self.steps.iter().any(|step| step.kind == Kind::Run) {
            self.input = Some(feeder.index);
            feeder.artifact = Some(*rng.pick(&[Content::Constant, Content::Revision]));
        }
    }
}

impl Pipeline {
    pub fn random(rng: &mut Rng) -> Pipeline {
        let count = 1 + rng.below(4);
        let update = rng.per_mille(200).then(|| rng.below(count));
        let mut stages: Vec<Stage> = Vec::new();
        for index in 0..count {
            let environments = if update == Some(index) { 0 } else { *rng.pick(&[0, 2, 3]) };
            let mut needs = Vec::new();
            for earlier in &stages {
                // Everything must come before or after a self-update.
                if update == Some(index) || update == Some(earlier.index) {
                    needs.push(Need { stage: earlier.index, own: false });
                } else if rng.per_mille(if earlier.index + 1 == index { 850 } else { 250 }) {
                    let own = environments > 0 && earlier.environments >= environments && rng.per_mille(500);
                    needs.push(Need { stage: earlier.index, own });
                }
            }
            let mut stage = Stage {
                index,
                environments,
                needs,
                tolerate: usize::from(environments > 0 && rng.per_mille(400)),
                fail_fast: environments > 0 && rng.per_mille(400),
                steps: match update == Some(index) {
                    true => update_steps(rng),
                    false if rng.per_mille(if index == 0 && count > 1 { 300 } else { 100 }) => planned_steps(),
                    false => random_steps(rng),
                },
                has_changes: true,
                ..Stage::default()
            };
            stage.choose_concurrency(rng);
            stage.choose_release_rules(rng);
            stage.choose_input(&mut stages, rng);
            stages.push(stage);
        }
        Pipeline { stages, reaches: None }
    }

    /// Adds every kind of trigger. One of them has all the stages, and the others usually do.
    pub fn add_triggers(&mut self, rng: &mut Rng) {
        let all = self.stages.len();
        let mut reaches = [(); 4].map(|()| if rng.per_mille(700) { all } else { 1 + rng.below(all) });
        reaches[rng.below(3)] = all;
        self.reaches = Some(reaches);
    }

    /// Returns a fixed pipeline: a build, then an approval and a deployment in two lanes, one lane at a time.
    pub fn plain() -> Pipeline {
        let build = Stage { steps: vec![Step::new(0, Kind::Run, vec![])], ..Stage::default() };
        let approval = Step::new(0, Kind::Approval { quorum: 1, shows: false }, vec![]);
        let deploy = Stage {
            index: 1,
            environments: 2,
            needs: vec![Need { stage: 0, own: false }],
            max_parallel: Some(1),
            steps: vec![approval, Step::new(1, Kind::Run, vec![0])],
            ..Stage::default()
        };
        Pipeline { stages: vec![build, deploy], reaches: None }
    }

    /// Changes the concurrency settings of one stage, so that runs with different rules meet there.
    pub fn edit(&mut self, rng: &mut Rng) {
        let stage = rng.below(self.stages.len());
        self.stages[stage].choose_concurrency(rng);
    }
}

fn random_steps(rng: &mut Rng) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for index in 0..1 + rng.below(3) {
        let approval = Kind::Approval { quorum: 1 + usize::from(rng.per_mille(250)), shows: rng.per_mille(200) };
        let mut kind = *rng.pick(&[Kind::Run, Kind::Run, Kind::Run, Kind::Run, approval, approval, Kind::Cdk]);
        // Only a lane with real work gets a condition. Otherwise no service could tell whether the lane had run.
        let mut condition = Condition::Nothing;
        if steps.iter().any(|step| !step.is_approval()) && rng.per_mille(300) {
            let choices = [Condition::Var, Condition::Var, Condition::Var, Condition::Optional, Condition::Optional]
                .map(|it| (Kind::Run, it));
            (kind, condition) =
                if rng.per_mille(200) { (Kind::NeedsAws, Condition::Nothing) } else { *rng.pick(&choices) };
        }
        let needs = (0..index).filter(|&earlier| rng.per_mille(if earlier + 1 == index { 800 } else { 300 })).collect();
        let retries = if kind == Kind::Run { rng.below(2) } else { 0 };
        steps.push(Step { retries, condition, ..Step::new(index, kind, needs) });
    }
    steps
}

/// Returns a plan step, a deployment that an empty plan skips, and a test.
fn planned_steps() -> Vec<Step> {
    let deploy = Step { condition: Condition::Plan, ..Step::new(1, Kind::Run, vec![0]) };
    vec![Step::new(0, Kind::Plan, vec![]), deploy, Step::new(2, Kind::Run, vec![1])]
}

fn update_steps(rng: &mut Rng) -> Vec<Step> {
    let kinds = [Kind::Run, Kind::SelfUpdate { changes: rng.per_mille(800) }, Kind::Run].into_iter().enumerate();
    kinds.map(|(index, kind)| Step::new(index, kind, (0..index).collect())).collect()
}
