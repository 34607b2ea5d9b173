//! A model of a random pipeline. It is separate from the core's plan, so that a bug in planning cannot hide from the
//! checks.

mod random;
mod yaml;

use std::collections::BTreeSet;
use std::ops::Range;

use towpath_core::time::{Span, Timestamp};
use towpath_tests::world::fakes::START_TIME;

pub const ANN: &str = "ann@example.com";
pub const BOB: &str = "bob@example.com";
pub const RELEASER: &str = "arn:aws:iam::111111111111:role/Releaser";
/// The account of the environment `e3`.
pub const LIVE_ACCOUNT: &str = "333333333333";
/// In some seeds, every operation in this environment takes five minutes longer.
pub const SLOW_ENVIRONMENT: usize = 2;
pub const TIMEOUT: Span = Span::minutes(20);
pub const EXPIRY: Span = Span::minutes(90);
/// The environment of pull requests.
pub const PREVIEW_ENVIRONMENT: &str = "sandbox";
/// The triggers that share the pipeline's lanes.
pub const TRIGGERS: [&str; 4] = ["push", "release", "hotfix", "nightly"];
/// How many times the schedule has, all within the first hour.
pub const SCHEDULED_TIMES: usize = 2;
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
    /// Reports at once whether its stage has anything to do. See [`Stage::has_changes`].
    Plan,
    /// A step kind that has no driver in the simulation.
    NeedsAws,
}

/// What a step's `if` reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition {
    Nothing,
    /// A var that is false in `e1`. In a stage without `each`, a plain `false`.
    Var,
    /// The same as `Var`, on a step that is `optional`.
    Optional,
    /// The output of the lane's [`Kind::Plan`] step.
    Plan,
}

#[derive(Clone, Debug)]
pub struct Step {
    pub name: String,
    pub kind: Kind,
    pub needs: Vec<usize>,
    pub retries: usize,
    pub condition: Condition,
}

impl Step {
    fn new(index: usize, kind: Kind, needs: Vec<usize>) -> Step {
        Step { name: format!("t{index}"), kind, needs, retries: 0, condition: Condition::Nothing }
    }

    pub fn is_approval(&self) -> bool {
        matches!(self.kind, Kind::Approval { .. })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Need {
    pub stage: usize,
    /// Whether a lane needs only the lane of its own environment in that stage.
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
    /// The number of environments, or 0 for a stage without `each`.
    pub environments: usize,
    pub needs: Vec<Need>,
    pub concurrency: Concurrency,
    pub max_parallel: Option<usize>,
    pub tolerate: usize,
    pub fail_fast: bool,
    /// The earlier stage whose first step makes the artifact that this stage's `run` steps work in.
    pub input: Option<usize>,
    /// Whether the first step keeps an artifact, and whether that artifact differs from commit to commit.
    pub artifact: Option<Content>,
    /// When the stage's window is closed, in minutes after the simulation's start time.
    closed: Option<Range<u64>>,
    paths: bool,
    on_failure: bool,
    /// What the stage's [`Kind::Plan`] step reports in this commit.
    pub has_changes: bool,
    pub steps: Vec<Step>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Content {
    Constant,
    Revision,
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
    /// Returns the lane of a step or child step, given its id.
    pub fn of(id: &str) -> Lane {
        let number = |letter| id.split('.').find_map(|part| part.strip_prefix(letter)?.parse().ok());
        Lane { stage: number('s').unwrap(), environment: number('e').unwrap_or(0) }
    }

    /// A lane without an environment shares one with no other lane.
    pub fn shares_environment(self, other: Lane) -> bool {
        self == other || (self.environment > 0 && self.environment == other.environment)
    }

    pub fn id(self, step: &Step) -> String {
        format!("{self}.{}", step.name)
    }
}

/// What an operator names: a lane, a stage, or with neither the whole pipeline.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target(pub Option<String>);

impl Target {
    pub fn covers(&self, what: impl ToString) -> bool {
        self.0.as_ref().is_none_or(|outer| what.to_string().starts_with(outer))
    }
}

/// Returns whether this is the child step whose change set, in some seeds, deletes a table.
pub fn has_the_table(id: &str) -> bool {
    id.ends_with(".z")
}

pub fn is_child(id: &str) -> bool {
    STACKS.contains(&id.rsplit('.').next().unwrap())
}

impl Stage {
    pub fn lanes(&self) -> impl Iterator<Item = Lane> + Clone {
        (self.environments.min(1)..=self.environments).map(|environment| Lane { stage: self.index, environment })
    }

    /// Returns the one file that the stage's `paths` names.
    pub fn file(&self) -> String {
        format!("src/s{}", self.index)
    }

    pub fn has_paths(&self) -> bool {
        self.paths && self.concurrency != Concurrency::Parallel
    }

    /// Returns whether the pipeline file says `tests: true` for the stage. It does for every stage of commands that
    /// shows no other purpose.
    pub fn tests(&self) -> bool {
        let may_test = |step: &Step| step.is_approval() || matches!(step.kind, Kind::Run | Kind::Plan);
        self.steps.iter().all(may_test)
            && !self.steps.iter().all(Step::is_approval)
            && !(self.input.is_some() || self.artifact.is_some() || self.on_failure)
    }

    pub fn rolls_back(&self) -> bool {
        self.on_failure && self.concurrency != Concurrency::Parallel
    }

    /// Returns when the window is closed on the day nearest to `near`.
    pub fn closed(&self, near: Timestamp) -> Option<Range<Timestamp>> {
        let dawn = START_TIME + Span::days((near + Span::hours(12) - START_TIME).0 / Span::days(1).0);
        self.closed.as_ref().map(|closed| dawn + Span::minutes(closed.start)..dawn + Span::minutes(closed.end))
    }

    /// Returns whether the step's own `if` is false.
    pub fn is_false(&self, lane: Lane, step: &Step) -> bool {
        match step.condition {
            Condition::Nothing => false,
            Condition::Var | Condition::Optional => lane.environment <= 1,
            Condition::Plan => !self.has_changes,
        }
    }

    /// Returns whether a false `if` turns the step off: its own, or that of a step that it needs and that is not
    /// optional.
    pub fn is_off(&self, lane: Lane, step: &Step) -> bool {
        self.is_false(lane, step) || self.is_cut_off(lane, step)
    }

    fn is_cut_off(&self, lane: Lane, step: &Step) -> bool {
        let mut needs = step.needs.iter().map(|&need| &self.steps[need]);
        needs.any(|need| {
            self.is_cut_off(lane, need) || (self.is_false(lane, need) && need.condition != Condition::Optional)
        })
    }

    pub fn has(&self, condition: Condition) -> bool {
        self.steps.iter().any(|step| step.condition == condition)
    }
}

#[derive(Clone)]
pub struct Pipeline {
    pub stages: Vec<Stage>,
    /// If the file has triggers, how many of the first stages each of [`TRIGGERS`] has.
    pub reaches: Option<[usize; 4]>,
}

impl Pipeline {
    pub fn lanes(&self) -> Vec<Lane> {
        self.stages.iter().flat_map(Stage::lanes).collect()
    }

    /// Returns the id of every step, child steps included.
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

    /// Returns the stage, lane and step for the id of a step or child step.
    pub fn locate(&self, id: &str) -> (&Stage, Lane, &Step) {
        let lane = Lane::of(id);
        let stage = &self.stages[lane.stage];
        (stage, lane, stage.steps.iter().find(|step| id.split('.').any(|part| part == step.name)).unwrap())
    }

    /// Returns the lane whose artifact this lane works in.
    pub fn feeder(&self, lane: Lane) -> Option<Lane> {
        let stage = &self.stages[self.stages[lane.stage].input?];
        Some(Lane { stage: stage.index, environment: if stage.environments > 0 { lane.environment } else { 0 } })
    }

    /// Returns the lanes that `start --only` runs in full.
    pub fn with_feeders(&self, target: &Target) -> BTreeSet<Lane> {
        let named = self.lanes().into_iter().filter(|&lane| target.covers(lane));
        named.flat_map(|lane| std::iter::successors(Some(lane), |&lane| self.feeder(lane))).collect()
    }

    /// Returns the lanes that a lane needs directly.
    pub fn needs_of(&self, lane: Lane) -> Vec<Lane> {
        let lanes = self.stages[lane.stage].needs.iter().flat_map(|need| {
            self.stages[need.stage].lanes().filter(|earlier| !need.own || earlier.environment == lane.environment)
        });
        lanes.collect()
    }

    /// Returns the lanes that a lane needs. Where a var may turn one of them off, it adds the other lanes of that
    /// stage.
    pub fn awaited_by(&self, lane: Lane) -> Vec<Lane> {
        let siblings = self.stages[lane.stage].needs.iter().map(|need| &self.stages[need.stage]);
        siblings.filter(|stage| stage.has(Condition::Var)).flat_map(Stage::lanes).chain(self.needs_of(lane)).collect()
    }

    /// Returns whether the outcome of `other` can stop `lane`.
    pub fn is_stopped_by(&self, lane: Lane, other: Lane) -> bool {
        lane == other || self.awaited_by(lane).into_iter().any(|need| self.is_stopped_by(need, other))
    }

    /// Returns whether `other` is `lane` itself, or a lane that it needs directly or indirectly.
    pub fn depends(&self, lane: Lane, other: Lane) -> bool {
        lane == other || self.needs_of(lane).into_iter().any(|need| self.depends(need, other))
    }
}
