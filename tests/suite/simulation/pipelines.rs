//! Random pipelines, kept as a model of their own, so that the checks owe nothing to the plan.

use std::fmt::Write;

use towpath_core::time::Span;

use crate::world::fakes::Dice;

pub const ANN: &str = "ann@example.com";
pub const BOB: &str = "bob@example.com";
pub const RELEASER: &str = "arn:aws:iam::111111111111:role/Releaser";
/// That of the environment `e3`.
pub const LIVE_ACCOUNT: &str = "333333333333";
pub const TIMEOUT: Span = Span::minutes(20);
pub const EXPIRY: Span = Span::minutes(90);
/// The children of a `cdk` step. `y` needs `x`.
pub const STACKS: [&str; 3] = ["x", "y", "z"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Run,
    Approval {
        quorum: usize,
        shows: bool,
    },
    Cdk,
    SelfUpdate {
        changes: bool,
    },
    /// Its `if` is false.
    Off,
    /// No driver knows it.
    NeedsAws,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub name: String,
    pub kind: Kind,
    pub needs: Vec<usize>,
    pub retries: usize,
}

impl Step {
    fn new(index: usize, kind: Kind, needs: Vec<usize>) -> Step {
        Step { name: format!("t{index}"), kind, needs, retries: 0 }
    }

    pub fn is_approval(&self) -> bool {
        matches!(self.kind, Kind::Approval { .. })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Need {
    pub stage: usize,
    /// Only the lane of its own environment.
    pub own: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Concurrency {
    #[default]
    Latest,
    Queue,
    Parallel,
}

#[derive(Clone, Debug, Default)]
pub struct Stage {
    pub index: usize,
    /// 0 for a stage without `each`.
    pub environments: usize,
    pub needs: Vec<Need>,
    pub concurrency: Concurrency,
    pub max_parallel: Option<usize>,
    pub tolerate: usize,
    pub fail_fast: bool,
    pub steps: Vec<Step>,
}

/// A stage's index, and an environment's number or 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    pub stage: usize,
    pub environment: usize,
}

impl std::fmt::Display for Lane {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.environment {
            0 => write!(f, "s{}", self.stage),
            number => write!(f, "s{}.e{number}", self.stage),
        }
    }
}

impl Lane {
    /// Of a step's id, or a child's.
    pub fn of(id: &str) -> Lane {
        let number = |letter| id.split('.').find_map(|part| part.strip_prefix(letter)?.parse().ok());
        Lane { stage: number('s').unwrap(), environment: number('e').unwrap_or(0) }
    }

    pub fn id(self, step: &Step) -> String {
        format!("{self}.{}", step.name)
    }
}

pub fn is_child(id: &str) -> bool {
    STACKS.contains(&id.rsplit('.').next().unwrap())
}

impl Stage {
    pub fn lanes(&self) -> impl Iterator<Item = Lane> + Clone {
        (self.environments.min(1)..=self.environments).map(|environment| Lane { stage: self.index, environment })
    }

    /// Whether its `if` is false, or that of a step that it needs.
    pub fn is_off(&self, step: &Step) -> bool {
        step.kind == Kind::Off || step.needs.iter().any(|&need| self.is_off(&self.steps[need]))
    }

    fn choose_turns(&mut self, dice: &mut Dice) {
        use Concurrency::*;
        self.concurrency = *dice.pick(&[Latest, Latest, Latest, Queue, Parallel]);
        self.max_parallel = (self.environments > 0 && dice.per_mille(350)).then(|| 1 + dice.below(2));
    }

    fn yaml(&self) -> String {
        let need = |need: &Need| format!("s{}{}", need.stage, if need.own { ".${{ environment.name }}" } else { "" });
        let needs: Vec<_> = self.needs.iter().map(need).collect();
        let concurrency = format!("{:?}", self.concurrency).to_lowercase();
        let mut keys = vec![format!("needs: {needs:?}"), format!("concurrency: {concurrency}")];
        if self.environments > 0 {
            keys.push(format!("each: {:?}", Vec::from_iter(self.lanes().map(|it| format!("e{}", it.environment)))));
            keys.extend([format!("tolerate: {}", self.tolerate), format!("fail-fast: {}", self.fail_fast)]);
        }
        keys.extend(self.max_parallel.map(|most| format!("max-parallel: {most}")));
        let mut text = format!("  s{}:\n    {}\n    steps:\n", self.index, keys.join("\n    "));
        for step in &self.steps {
            let needs: Vec<_> = step.needs.iter().map(|&need| &self.steps[need].name).collect();
            let kind = match step.kind {
                Kind::Run => format!("run: slow, timeout: {TIMEOUT}, retries: {}", step.retries),
                Kind::Approval { quorum, shows } => format!(
                    "approval: {{approvers: {:?}, quorum: {quorum}, expires: {EXPIRY}{}}}",
                    [ANN, BOB, RELEASER],
                    if shows { ", show: towpath.yml" } else { "" }
                ),
                Kind::Cdk => format!("cdk: {{}}, timeout: {TIMEOUT}"),
                Kind::SelfUpdate { changes } => {
                    format!("run: changed={changes}, timeout: {TIMEOUT}, self-update: true")
                }
                Kind::Off => "run: slow, if: false".to_owned(),
                Kind::NeedsAws => "lambda: {function: f}".to_owned(),
            };
            writeln!(text, "      - {{name: {}, needs: {needs:?}, {kind}}}", step.name).unwrap();
        }
        text
    }
}

#[derive(Clone)]
pub struct Pipeline {
    pub stages: Vec<Stage>,
}

impl Pipeline {
    pub fn random(dice: &mut Dice) -> Pipeline {
        let count = 1 + dice.below(4);
        let update = dice.per_mille(200).then(|| dice.below(count));
        let mut stages: Vec<Stage> = Vec::new();
        for index in 0..count {
            let environments = if update == Some(index) { 0 } else { *dice.pick(&[0, 2, 3]) };
            let mut needs = Vec::new();
            for earlier in &stages {
                // Everything must come before or after a self-update.
                if update == Some(index) || update == Some(earlier.index) {
                    needs.push(Need { stage: earlier.index, own: false });
                } else if dice.per_mille(if earlier.index + 1 == index { 850 } else { 250 }) {
                    let own = environments > 0 && earlier.environments >= environments && dice.per_mille(500);
                    needs.push(Need { stage: earlier.index, own });
                }
            }
            let mut stage = Stage {
                index,
                environments,
                needs,
                tolerate: usize::from(environments > 0 && dice.per_mille(400)),
                fail_fast: environments > 0 && dice.per_mille(400),
                steps: if update == Some(index) { update_steps(dice) } else { random_steps(dice) },
                ..Stage::default()
            };
            stage.choose_turns(dice);
            stages.push(stage);
        }
        Pipeline { stages }
    }

    /// A build, then an approval and a deployment in two lanes, one at a time.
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
        Pipeline { stages: vec![build, deploy] }
    }

    /// Changes how runs share one stage, so that runs with different rules meet there.
    pub fn edit(&mut self, dice: &mut Dice) {
        let stage = dice.below(self.stages.len());
        self.stages[stage].choose_turns(dice);
    }

    pub fn yaml(&self) -> String {
        let environments = format!("environments: {{e1: {{}}, e2: {{}}, e3: {{account: {LIVE_ACCOUNT}}}}}");
        format!(
            "version: 1\nname: shop\n{environments}\nstages:\n{}",
            String::from_iter(self.stages.iter().map(Stage::yaml))
        )
    }

    pub fn lanes(&self) -> Vec<Lane> {
        self.stages.iter().flat_map(Stage::lanes).collect()
    }

    /// With children.
    pub fn step_ids(&self) -> Vec<String> {
        let mut ids = Vec::new();
        for lane in self.lanes() {
            for step in &self.stages[lane.stage].steps {
                let children = STACKS.iter().filter(|_| step.kind == Kind::Cdk);
                ids.extend(children.map(|child| format!("{}.{child}", lane.id(step))).chain([lane.id(step)]));
            }
        }
        ids
    }

    /// Of a step's id, or a child's.
    pub fn locate(&self, id: &str) -> (&Stage, Lane, &Step) {
        let lane = Lane::of(id);
        let stage = &self.stages[lane.stage];
        (stage, lane, stage.steps.iter().find(|step| id.split('.').any(|part| part == step.name)).unwrap())
    }

    /// The lanes that a lane needs directly.
    pub fn needs_of(&self, lane: Lane) -> Vec<Lane> {
        let lanes = self.stages[lane.stage].needs.iter().flat_map(|need| {
            self.stages[need.stage].lanes().filter(|earlier| !need.own || earlier.environment == lane.environment)
        });
        lanes.collect()
    }

    /// Whether `other` is the lane, or one that it needs however indirectly.
    pub fn depends(&self, lane: Lane, other: Lane) -> bool {
        lane == other || self.needs_of(lane).into_iter().any(|need| self.depends(need, other))
    }
}

fn random_steps(dice: &mut Dice) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    for index in 0..1 + dice.below(3) {
        let approval = Kind::Approval { quorum: 1 + usize::from(dice.per_mille(250)), shows: dice.per_mille(200) };
        let mut kind = *dice.pick(&[Kind::Run, Kind::Run, Kind::Run, Kind::Run, approval, approval, Kind::Cdk]);
        // Only beside real work: of a lane with none, no service could tell whether it had run.
        if steps.iter().any(|step| !step.is_approval()) && dice.per_mille(200) {
            kind = *dice.pick(&[Kind::Off, Kind::NeedsAws]);
        }
        let needs =
            (0..index).filter(|&earlier| dice.per_mille(if earlier + 1 == index { 800 } else { 300 })).collect();
        let retries = if kind == Kind::Run { dice.below(2) } else { 0 };
        steps.push(Step { retries, ..Step::new(index, kind, needs) });
    }
    steps
}

fn update_steps(dice: &mut Dice) -> Vec<Step> {
    let kinds = [Kind::Run, Kind::SelfUpdate { changes: dice.per_mille(800) }, Kind::Run].into_iter().enumerate();
    kinds.map(|(index, kind)| Step::new(index, kind, (0..index).collect())).collect()
}
