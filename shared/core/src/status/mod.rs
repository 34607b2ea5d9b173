//! A run's status, as `status --json` prints it. Scripts read it, so fields are only ever added.
//!
//! This module depends on `record` and `plan`, and on no rule.

mod headline;
mod previews;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::headline::headline;
pub use self::previews::Preview;
use crate::approval::gets_links;
use crate::hint::SCOPE;
use crate::plan::{Children, Graph, LaneIx, Stage, StepIx};
use crate::record::{
    CancelMode, Freeze, LaneProgress, Override, RunOptions, RunRecord, Scope, StepRecord, describe_origin,
};
use crate::registration::{PRIMARY_SOURCE, push_trigger};
use crate::state::{Cause, ErrorReason, RunState, StepState, WaitReason};
use crate::task::{Fault, Outputs};
use crate::time::{Timestamp, rfc3339};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RunSummary {
    pub pipeline: String,
    pub run: u64,
    pub revision: String,
    pub subject: String,
    pub cause: Cause,
    #[serde(default = "push_trigger")]
    pub trigger: String,
    /// The short name of the run's branch or tag.
    #[serde(rename = "ref")]
    pub reference: Option<String>,
    pub pull_request: Option<u64>,
    /// The run's scope. It is left out for the default scope.
    #[serde(default, skip_serializing_if = "Scope::is_default")]
    pub scope: Scope,
    pub state: RunState,
    pub restarts: u32,
    #[serde(with = "rfc3339")]
    pub started: Timestamp,
    /// When the run entered this state.
    #[serde(with = "rfc3339")]
    pub since: Timestamp,
    /// A message about the whole run, such as an error in the pipeline file or who cancelled the run.
    pub message: String,
    /// Who cancelled the run and how, if anyone has.
    pub cancelled: Option<Cancellation>,
    /// For a rollback, the run that it restores. `revision` is that run's revision.
    pub rollback_to: Option<u64>,
    /// The rollbacks that `on-failure` has started for this run.
    #[serde(default)]
    pub rollbacks: Vec<u64>,
    /// How often `retry` was requested.
    #[serde(default)]
    pub retries: u32,
    #[serde(default)]
    pub overrides: BTreeSet<Override>,
    /// The reason that was given for the overrides or the rollback.
    pub reason: Option<String>,
    /// Whether the run is `incomplete` only because steps needed AWS.
    #[serde(default)]
    pub only_lacked_aws: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cancellation {
    pub mode: CancelMode,
    /// It is `None` in a run stored before format 3, where only `message` names the person.
    pub by: Option<String>,
}

/// A command that a person can run next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NextAction {
    /// The verb: `approve`, `retry` or `logs`.
    pub verb: String,
    /// The stage or step that the command names after the run's number.
    pub target: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    #[serde(flatten)]
    pub summary: RunSummary,
    /// A summary in one sentence, for people. Its wording may change.
    #[serde(default)]
    pub headline: String,
    /// The command that the headline advises, if it advises one.
    pub next_action: Option<NextAction>,
    pub counts: Counts,
    #[serde(default)]
    pub inputs: BTreeMap<String, String>,
    /// The revision of each source, by name.
    #[serde(default)]
    pub sources: BTreeMap<String, String>,
    /// The addresses of the lanes that have a `url` and have been deployed.
    #[serde(default)]
    pub previews: Vec<Preview>,
    /// The stages, in the file's order.
    #[serde(default)]
    pub stages: Vec<StageShape>,
    /// The steps, in the file's order, with child steps after their parent.
    pub steps: Vec<StepStatus>,
    pub warnings: Vec<String>,
    /// The pipeline's freezes, unless the run has ended and is not the newest.
    #[serde(default)]
    pub freezes: Vec<Freeze>,
    /// The options that direct a command to this state and pipeline, quoted for a shell.
    #[serde(default)]
    pub command_options: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StageShape {
    pub name: String,
    /// The whole stages that each of this stage's lanes needs.
    pub needs: Vec<String>,
    pub lanes: Vec<LaneShape>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaneShape {
    pub id: String,
    pub environment: Option<String>,
    /// The single lanes that this lane needs besides its stage's `needs`.
    pub needs: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub pending: usize,
    pub running: usize,
    pub waiting: usize,
    pub error: usize,
    pub succeeded: usize,
    pub failed: usize,
    pub skipped: usize,
    pub cancelled: usize,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepStatus {
    pub id: String,
    pub lane: String,
    pub kind: String,
    /// The ids of the steps of the same lane that this step needs. A child step needs only its siblings.
    #[serde(default)]
    pub needs: Vec<String>,
    /// The step's state, which is serialized as the fields `state` and `reason`.
    #[serde(flatten)]
    pub state: StepState,
    /// The number of the current attempt, or 0 before the first.
    pub attempt: u32,
    #[serde(with = "rfc3339")]
    pub since: Timestamp,
    /// When the step's first attempt began.
    #[serde(default, with = "rfc3339::optional")]
    pub started: Option<Timestamp>,
    /// The time from the start of the first attempt to the step's end. It is `None` until the step has ended.
    pub seconds: Option<f64>,
    pub message: String,
    /// In `error`, the part of `message` that says what a person can do.
    pub advice: Option<String>,
    pub outputs: Outputs,
    /// Whether `approve` and `reject` would find the step waiting.
    pub approvable: bool,
    /// The approval that the step waits for, while it is approvable.
    pub approval: Option<PendingApproval>,
    /// If `paths` skipped the step, the run whose outputs and artifacts it passes on.
    pub current_from: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PendingApproval {
    /// Whose approval is missing, such as `approval by 1 of a@example.com, b@example.com`.
    pub awaited: String,
    pub message: Option<String>,
    /// Whether every approver is an e-mail address. On AWS a command can then vote only for a caller who is signed in
    /// with one.
    pub by_link: bool,
    /// Whether the approvers got no links, because nothing served links when they were notified.
    #[serde(default)]
    pub lacks_links: bool,
    /// Whether the step destroys data or undoes a rollback. A command should then name the step itself.
    #[serde(default)]
    pub by_name: bool,
}

fn interrupted() -> Fault {
    let fault = Fault::error(ErrorReason::Interrupted, "the process that drove this run has died");
    fault.with_advice(format!("`towpath resume{SCOPE}` carries it on"))
}

impl RunSummary {
    /// Describes what the run is for, unless that is the registered branch.
    pub fn origin(&self) -> Option<String> {
        describe_origin(&self.trigger, self.reference.as_deref(), self.pull_request)
    }

    /// Summarizes a run from its run record alone. `is_owned` says whether some process will act on the run's wake-ups.
    pub fn new(record: &RunRecord, is_owned: bool) -> RunSummary {
        let only_awaits_approval = record.state == RunState::Waiting && record.counts.busy == 0;
        let (state, message) = match record.state {
            state if is_owned || state.has_ended() => (state, record.message.clone()),
            state if only_awaits_approval => (state, interrupted().message),
            _ => (RunState::Error, interrupted().message),
        };
        RunSummary {
            pipeline: record.run.pipeline.clone(),
            run: record.run.number,
            revision: record.spec.revision().to_owned(),
            subject: record.spec.commit().subject.clone(),
            cause: record.spec.trigger.cause,
            trigger: record.spec.trigger.name.clone(),
            reference: record.spec.trigger.reference.clone(),
            pull_request: record.spec.scope.pull_request(),
            scope: record.spec.scope.clone(),
            state,
            restarts: record.restarts,
            started: record.started,
            since: record.since,
            message,
            cancelled: record.cancel.map(|mode| Cancellation { mode, by: record.cancelled_by.clone() }),
            rollback_to: record.options.rollback.as_ref().map(|rollback| rollback.to),
            rollbacks: record.rollbacks.clone(),
            retries: record.retries,
            overrides: record.options.overrides.clone(),
            reason: record.options.reason.clone(),
            only_lacked_aws: record.state == RunState::Incomplete && !record.ending.held_back,
        }
    }
}

/// Everything that is stored about one run.
pub struct StoredRun {
    pub record: RunRecord,
    pub plan: Option<Arc<Graph>>,
    /// The step records, keyed by id.
    pub steps: HashMap<String, StepRecord>,
    pub lanes: HashMap<String, LaneProgress>,
    /// The child plans, keyed by digest.
    pub children: HashMap<String, Arc<Children>>,
    pub warnings: Vec<String>,
    pub is_owned: bool,
    pub now: Timestamp,
}

impl Status {
    /// Returns a command about this pipeline, for a person to paste. `words` must begin with the verb.
    pub fn command(&self, words: &str) -> String {
        format!("towpath {words} {}", self.command_options).trim_end().to_owned()
    }

    /// Returns the name and revision of each source besides the one that holds the pipeline file.
    pub fn further_sources(&self) -> impl Iterator<Item = (&String, &String)> {
        self.sources.iter().filter(|(name, _)| *name != PRIMARY_SOURCE)
    }

    /// Builds the status from the steps' own records, which may be ahead of the run record.
    pub fn new(mut stored: StoredRun) -> Status {
        let mut summary = RunSummary::new(&stored.record, stored.is_owned);
        let (previews, spec) = (stored.previews(), &stored.record.spec);
        let others = spec.sources.others.iter().map(|(name, it)| (name.clone(), it.commit.revision.clone()));
        let sources = others.chain([(PRIMARY_SOURCE.to_owned(), spec.revision().to_owned())]).collect();
        let inputs = spec.inputs.clone();
        let (mut steps, mut counts, mut active) = (Vec::new(), Counts::default(), Counts::default());
        let (plan, options) = (stored.plan.clone(), stored.record.options.clone());
        let planned = plan.iter().flat_map(|plan| (0..plan.steps.len()).map(move |step| (plan, step)));
        for (plan, step) in planned.filter(|(plan, step)| options.has_lane(plan.steps[*step].lane)) {
            let (mut parent, children) = stored.step_with_children(plan, step);
            if children.is_empty() {
                active.add(parent.state);
            }
            children.iter().for_each(|child| active.add(child.state));
            parent.inherit_state(&children);
            steps.push(parent);
            steps.extend(children);
        }
        steps.iter().for_each(|step| counts.add(step.state));
        if !summary.state.has_ended() {
            let state = RunState::in_progress(active.running, active.waiting, active.error);
            summary.state = if state == RunState::Running && !stored.is_owned { RunState::Error } else { state };
        }
        let stages =
            plan.iter().flat_map(|plan| plan.stages.iter().filter_map(|stage| StageShape::new(plan, stage, &options)));
        let (stages, warnings) = (stages.collect(), [stored.record.warnings, stored.warnings].concat());
        let status =
            Status { summary, counts, inputs, sources, previews, stages, steps, warnings, ..Status::default() };
        let (headline, next_action) = headline(&status, stored.now);
        Status { headline, next_action, ..status }
    }
}

/// Returns the target that a command names to decide these waiting steps of one stage: the stage, or a step that must
/// be named itself.
pub fn approval_target<'a>(steps: &[&'a StepStatus]) -> &'a str {
    steps.iter().map(|step| step.approval_target()).max_by_key(|target| target.contains('.')).unwrap_or_default()
}

impl StageShape {
    /// Describes a stage, or returns `None` if the run has none of its lanes. A rollback has only its own lanes, and
    /// they need nothing.
    fn new(plan: &Graph, stage: &Stage, options: &RunOptions) -> Option<StageShape> {
        let counts = |_: &&usize| options.rollback.is_none();
        let lane = |lane: LaneIx| LaneShape {
            id: plan.lanes[lane].id.clone(),
            environment: plan.environment_of(lane).map(|environment| environment.name.clone()),
            needs: plan.lanes[lane].needs.iter().filter(counts).map(|&need| plan.lanes[need].id.clone()).collect(),
        };
        let shape = StageShape {
            name: stage.name.clone(),
            needs: stage.needs.iter().filter(counts).map(|&need| plan.stages[need].name.clone()).collect(),
            lanes: stage.lanes.clone().filter(|&lane| options.has_lane(lane)).map(lane).collect(),
        };
        Some(shape).filter(|shape| !shape.lanes.is_empty())
    }
}

impl StoredRun {
    fn step_with_children(&mut self, plan: &Graph, step: StepIx) -> (StepStatus, Vec<StepStatus>) {
        let id = &plan.steps[step].id;
        let record = self.steps.get(id).filter(|record| record.pass == self.record.restarts);
        let progress = record.and_then(|record| record.children.as_ref());
        let children = progress.and_then(|progress| self.children.get(&progress.plan)).cloned();
        let needs = plan.steps[step].needs.iter().map(|&need| plan.steps[need].id.clone());
        let parent = self.step(plan, step, id.clone(), needs.collect());
        let children = children.as_ref().map_or(&[][..], |children| children.steps.as_slice());
        let id_of = |child: usize| format!("{id}.{}", children[child].name);
        let needs_of = |child: usize| children[child].needs.iter().map(|&need| id_of(need)).collect();
        (parent, (0..children.len()).map(|child| self.step(plan, step, id_of(child), needs_of(child))).collect())
    }

    fn step(&mut self, plan: &Graph, step: StepIx, id: String, needs: Vec<String>) -> StepStatus {
        let pending = || StepRecord { since: self.record.started, ..StepRecord::default() };
        let record = self.steps.remove(&id).map_or_else(pending, |record| record.in_pass(self.record.restarts));
        let lane = &plan.lanes[plan.steps[step].lane].id;
        let is_approvable = record.pending_approval().is_some();
        let approval = record.pending_approval().map(|request| PendingApproval {
            awaited: request.awaited(&self.record),
            message: request.explanation(),
            by_name: request.risk_digest().is_some(),
            lacks_links: request.lacks_links,
            by_link: !request.rules.approvers.is_empty()
                && request.rules.approvers.iter().all(|approver| gets_links(approver)),
        });
        let in_progress = record.state != StepState::Pending && !record.state.has_ended();
        // A queued step's record is not rewritten each time the lane queue moves, but its lane's progress is.
        let queued = self.lanes.get(lane).and_then(|lane| lane.wait.as_ref().filter(|_| lane.queued.contains(step)));
        let needs_no_process =
            is_approvable || matches!(record.state, StepState::Waiting(WaitReason::Window | WaitReason::Frozen));
        let (state, message, advice) = match queued {
            _ if in_progress && !needs_no_process && !self.is_owned => {
                let Fault { message, advice, .. } = interrupted();
                (StepState::Error(ErrorReason::Interrupted), message, advice)
            }
            Some(wait) if in_progress && record.live.is_none() => {
                (StepState::Waiting(wait.reason), wait.message.clone(), None)
            }
            _ => (record.state, record.message, record.advice),
        };
        self.warnings.extend(record.warnings.iter().map(|warning| format!("{id}: {warning}")));
        StepStatus {
            id,
            lane: lane.clone(),
            kind: plan.steps[step].kind.clone(),
            needs,
            state,
            attempt: record.attempt,
            since: record.since,
            started: record.began,
            seconds: record.began.filter(|_| state.has_ended()).map(|began| (record.since - began).0 as f64 / 1000.0),
            message,
            advice,
            outputs: record.outputs,
            approvable: is_approvable,
            approval,
            current_from: record.current_from,
        }
    }
}

impl StepStatus {
    pub fn stage(&self) -> &str {
        self.lane.split('.').next().unwrap_or_default()
    }

    /// Returns the target that a command names to decide the step's approval.
    pub fn approval_target(&self) -> &str {
        if self.approval.as_ref().is_some_and(|approval| approval.by_name) { &self.id } else { self.stage() }
    }

    /// Returns whether a waiting approval names approvers, and all of them get links.
    pub fn is_approved_by_link(&self) -> bool {
        self.approval.as_ref().is_some_and(|approval| approval.by_link && !approval.lacks_links)
    }

    pub fn is_child_of(&self, other: &StepStatus) -> bool {
        self.id.strip_prefix(&other.id).is_some_and(|rest| rest.starts_with('.'))
    }

    /// Gives a running parent the state of a blocked or waiting child, unless one of its children is running.
    fn inherit_state(&mut self, children: &[StepStatus]) {
        if self.state != StepState::Running || children.iter().any(|child| child.state == StepState::Running) {
            return;
        }
        let in_error = children.iter().find(|child| matches!(child.state, StepState::Error(_)));
        if let Some(child) = in_error.or(children.iter().find(|child| matches!(child.state, StepState::Waiting(_)))) {
            (self.state, self.since, self.advice) = (child.state, child.since, child.advice.clone());
            self.message = format!("{}: {}", child.id, child.message);
        }
    }
}

impl Counts {
    fn add(&mut self, state: StepState) {
        *match state {
            StepState::Pending => &mut self.pending,
            StepState::Running => &mut self.running,
            StepState::Waiting(_) => &mut self.waiting,
            StepState::Error(_) => &mut self.error,
            StepState::Succeeded => &mut self.succeeded,
            StepState::Failed(_) => &mut self.failed,
            StepState::Skipped(_) => &mut self.skipped,
            StepState::Cancelled => &mut self.cancelled,
        } += 1;
    }
}
