//! The plan: a pipeline file with every environment, default and dependency made explicit.
//!
//! A plan never changes, and is stored by digest. Its parts refer to one another by index. This module depends on
//! `kinds`, and knows neither the YAML that a plan came from nor the rules that run it.

mod children;
mod file_digests;
mod graph;
mod inputs;
mod only;
mod purpose;
mod revision;
mod template;
pub mod window;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

pub use self::children::{Child, Children};
pub use self::file_digests::FileDigests;
pub use self::graph::Graph;
pub use self::inputs::{Input, InputType};
pub use self::purpose::{Purpose, Purposes};
pub use self::revision::RevisionUse;
pub use self::template::{Part, Settings, Template};
pub use self::window::Window;
use crate::kinds::{self, StepKind, Work};
use crate::time::Span;

pub type StageIx = usize;
pub type LaneIx = usize;
pub type StepIx = usize;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub name: String,
    pub environments: Vec<Environment>,
    /// The stages, in the file's order. Lanes and steps follow the same order, so those of one stage or lane are
    /// contiguous.
    pub stages: Vec<Stage>,
    pub lanes: Vec<Lane>,
    pub steps: Vec<Step>,
    /// Whether common mistakes in a buildspec or an appspec are errors. It is false in a plan that an earlier release
    /// stored; see [`crate::task::Task::tolerates_mistakes`].
    #[serde(default, skip_serializing_if = "std::ops::Not::not", rename = "refuses_slips")]
    pub refuses_mistakes: bool,
    /// The digests of the run's source files, if the whole source counts for some lane.
    #[serde(default, skip_serializing_if = "FileDigests::is_empty")]
    pub source_files: FileDigests,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, Input>,
    /// In a pull request's plan, how long its previews last without a push: the shortest `expires` of its stages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires: Option<Span>,
    /// In a pull request's plan, the `teardown` steps as a plan of their own. Its stages have the names and the lanes of
    /// the stages that they undo, in the reverse order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub teardown: Option<Box<Plan>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Environment {
    pub name: String,
    pub account: Option<String>,
    pub region: Option<String>,
    /// The name or ARN of the role that the environment's steps assume.
    pub role: Option<String>,
    pub vars: BTreeMap<String, String>,
    /// Whether pull requests may enter the environment.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub preview: bool,
}

impl Environment {
    /// Returns whether the environment's steps are meant for one account. They must then not use whatever credentials
    /// happen to be available.
    pub fn names_an_account(&self) -> bool {
        self.account.is_some() || self.role.is_some()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Concurrency {
    #[default]
    Latest,
    Queue,
    Parallel,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stage {
    pub name: String,
    /// The whole stages that each of this stage's lanes needs, without repeats.
    pub needs: Vec<StageIx>,
    /// The stage's lanes, of which there is at least one.
    pub lanes: Range<LaneIx>,
    pub concurrency: Concurrency,
    pub max_parallel: Option<usize>,
    pub tolerate: usize,
    pub fail_fast: bool,
    /// The `paths` globs, in which `!` excludes. With `None`, the stage always runs.
    #[serde(default)]
    pub paths: Option<Vec<String>>,
    #[serde(default)]
    pub window: Option<Window>,
    /// Whether the stage has `on-failure: rollback`.
    #[serde(default)]
    pub rolls_back: bool,
    /// Whether the stage tests the lanes that it needs, if the file says so. See [`Purposes`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tests: Option<bool>,
}

/// One stage in one environment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lane {
    /// The lane's id, which is `stage` or `stage.environment`.
    pub id: String,
    pub stage: StageIx,
    pub environment: Option<usize>,
    /// The single lanes that this lane needs besides its stage's `needs`, without repeats.
    pub needs: Vec<LaneIx>,
    /// The lane's steps, of which there is at least one.
    pub steps: Range<StepIx>,
    /// The source files and folders that the settings of the lane's steps name. The empty text is the root.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub named: BTreeSet<String>,
    /// The digest of all the files that count for the lane, in the run's own source. See [`crate::paths`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub files: Option<String>,
    /// If the whole source counts, the digest of the files that the lane's steps name, without the folders that
    /// commands mention.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub named_files: Option<String>,
    /// If the whole source counts only because of a check, the digest of the files and folders that the lane's steps
    /// name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deployed_files: Option<String>,
    /// Whether an expression, a command or a script of the lane reads the revision or `${{ run }}`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uses_revision: bool,
    /// Whether a command or a script of the lane reads the variable that holds the run's trigger or its ref.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub uses_trigger: bool,
    /// The address at which people can see what the lane deployed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub url: Option<Template>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// The step's id, which is `<lane id>.<name>`.
    pub id: String,
    pub name: String,
    pub lane: LaneIx,
    /// The steps of the same lane that this step needs, without repeats.
    pub needs: Vec<StepIx>,
    /// The step's inputs, of which there is at least one. A later input is laid over an earlier one.
    pub input: Vec<ArtifactInput>,
    pub env: BTreeMap<String, EnvValue<Template>>,
    /// The step's `if`, which renders to `true` or `false`.
    pub condition: Option<Template>,
    /// Whether the steps that need this step still run when its `if` is false.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub optional: bool,
    pub timeout: Span,
    pub retries: u32,
    pub self_update: bool,
    /// Globs of the logical ids whose data the step may destroy without an approval. `!` excludes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destroy: Vec<String>,
    /// IAM patterns for the resource names that only a run can fill in. The step's role is granted these patterns
    /// instead.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
    /// What the step lacks, if it is not ready to run. Such a step fails without starting.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub placeholder: Option<String>,
    /// Whether the laptop that created the run sends this step to AWS. Any process that resumes the run must do the
    /// same.
    #[serde(default, skip_serializing_if = "std::ops::Not::not", rename = "elsewhere")]
    pub runs_on_aws: bool,
    /// The key that names the kind in the file: `run`, `codebuild` and so on.
    pub kind: String,
    /// The settings, which render to the kind's type in [`crate::kinds`].
    pub settings: Settings,
}

impl Step {
    /// Returns whether no run may bypass the step, which is true of approvals and placeholders.
    pub fn is_mandatory(&self) -> bool {
        self.is_approval() || self.placeholder.is_some()
    }

    pub fn is_approval(&self) -> bool {
        self.kind == kinds::APPROVAL
    }

    pub fn is_bake(&self) -> bool {
        self.kind == kinds::BAKE
    }

    pub fn descriptor(&self) -> &'static StepKind {
        kinds::get(&self.kind)
    }

    pub fn runs_commands(&self) -> bool {
        self.descriptor().runs_commands()
    }

    /// Returns whether the step changes nothing, as is true of approvals and bakes.
    pub fn only_waits(&self) -> bool {
        self.descriptor().work == Work::Waits
    }

    /// Returns whether the step runs the user's own code, so that its kind does not show what it does.
    pub fn runs_users_code(&self) -> bool {
        matches!(self.descriptor().work, Work::RunsCommands | Work::CallsCode)
    }

    /// Returns every template that the step holds.
    pub fn templates(&self) -> impl Iterator<Item = &Template> {
        let env = self.env.values().map(EnvValue::inner);
        self.condition.iter().chain(env).chain(self.settings.holes.values())
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ArtifactInput {
    Source,
    /// The source with this name under `sources`.
    OtherSource(String),
    /// A step's primary artifact, or its secondary artifact with the given name.
    Step {
        step: StepIx,
        secondary: Option<String>,
    },
}

/// The value of an environment variable. For a parameter or a secret it holds the name, never the value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum EnvValue<T = String> {
    Text(T),
    Parameter(T),
    Secret(T),
}

impl<T> EnvValue<T> {
    pub fn inner(&self) -> &T {
        let (EnvValue::Text(inner) | EnvValue::Parameter(inner) | EnvValue::Secret(inner)) = self;
        inner
    }

    pub fn map<U>(&self, convert: impl FnOnce(&T) -> U) -> EnvValue<U> {
        match self {
            EnvValue::Text(text) => EnvValue::Text(convert(text)),
            EnvValue::Parameter(name) => EnvValue::Parameter(convert(name)),
            EnvValue::Secret(name) => EnvValue::Secret(convert(name)),
        }
    }
}

impl Plan {
    pub fn environment_of(&self, lane: LaneIx) -> Option<&Environment> {
        self.lanes[lane].environment.map(|index| &self.environments[index])
    }

    pub fn stage_of(&self, lane: LaneIx) -> &Stage {
        &self.stages[self.lanes[lane].stage]
    }

    /// Returns whether a laptop's run was started without `--aws`, or `None` if the plan does not show that. An earlier
    /// release marked only the steps that left the laptop, so its plans of commands alone are ambiguous. An
    /// installation marks no step.
    pub fn is_rehearsal(&self) -> Option<bool> {
        let is_marked = self.steps.iter().any(|step| step.runs_on_aws);
        let could_stay = |step: &Step| step.runs_commands() || step.only_waits();
        (is_marked || self.refuses_mistakes || !self.steps.iter().all(could_stay)).then_some(!is_marked)
    }

    /// Returns the keys of what the plan and its teardown read about any source's revision.
    pub fn facts_read(&self) -> BTreeSet<&str> {
        let urls = self.lanes.iter().filter_map(|lane| lane.url.as_ref());
        let parts = self.steps.iter().flat_map(Step::templates).chain(urls).flat_map(|template| &template.0);
        let keys = parts.filter_map(|part| if let Part::Source { key, .. } = part { Some(key.as_str()) } else { None });
        keys.chain(self.teardown.iter().flat_map(|teardown| teardown.facts_read())).collect()
    }

    pub fn has_only_approvals(&self, lane: LaneIx) -> bool {
        self.steps[self.lanes[lane].steps.clone()].iter().all(Step::is_approval)
    }

    pub fn accounts_of(&self, lanes: impl IntoIterator<Item = LaneIx>) -> BTreeSet<String> {
        lanes.into_iter().filter_map(|lane| self.environment_of(lane)?.account.clone()).collect()
    }

    pub fn steps_of(&self, stage: StageIx) -> Range<StepIx> {
        let lanes = &self.stages[stage].lanes;
        self.lanes[lanes.start].steps.start..self.lanes[lanes.end - 1].steps.end
    }
}

/// Reverses the edges: returns, for each node, the nodes that need it.
fn dependents<'a>(needs: impl ExactSizeIterator<Item = &'a Vec<usize>>) -> Vec<Vec<usize>> {
    let mut after = vec![Vec::new(); needs.len()];
    for (node, needs) in needs.enumerate() {
        needs.iter().for_each(|&need| after[need].push(node));
    }
    after
}

/// Returns the nodes that can be reached from `from` over one or more edges.
pub(crate) fn reach(edges: &[Vec<usize>], from: impl IntoIterator<Item = usize>) -> BTreeSet<usize> {
    let (mut reached, mut open) = (BTreeSet::new(), Vec::from_iter(from));
    while let Some(node) = open.pop() {
        open.extend(edges[node].iter().filter(|&&next| reached.insert(next)));
    }
    reached
}

/// Sorts the nodes so that each follows those that it waits for. `after` holds, for each node, the nodes that wait for
/// it. A node that waits on a cycle is left out.
pub(crate) fn topological_order(after: &[Vec<usize>]) -> Vec<usize> {
    let mut waits = vec![0usize; after.len()];
    after.iter().flatten().for_each(|&next| waits[next] += 1);
    let mut ready: Vec<usize> = (0..after.len()).filter(|&node| waits[node] == 0).collect();
    let mut sorted = Vec::with_capacity(after.len());
    while let Some(node) = ready.pop() {
        sorted.push(node);
        for &next in &after[node] {
            waits[next] -= 1;
            ready.extend((waits[next] == 0).then_some(next));
        }
    }
    sorted
}
