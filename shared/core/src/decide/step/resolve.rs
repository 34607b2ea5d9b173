//! Resolves a step's expressions and inputs from the results of earlier steps, and builds the task for its driver.

use std::collections::{BTreeMap, BTreeSet};

use super::outcome::state_of_dependent;
use crate::decide::context::RunContext;
use crate::plan::{ArtifactInput, Part, Step, StepIx, Template};
use crate::record::{CancelMode, Outcome, StepRecord, digest};
use crate::registration::Trigger;
use crate::secret::{Piece, SealedValues};
use crate::state::{FailReason, SkipReason, StepState};
use crate::task::{Artifact, Task};
use crate::text::{shorten, some_of};

/// The state and message of a step that ends without starting.
pub(crate) struct NotStarted {
    pub state: StepState,
    pub message: String,
}

fn failed(message: String) -> NotStarted {
    NotStarted { state: StepState::Failed(FailReason::CommandFailed), message }
}

/// The records of the steps whose outputs a step reads.
type EarlierSteps = BTreeMap<StepIx, StepRecord>;

impl RunContext<'_, '_> {
    /// Checks that the step is selected, that its `if` is true, and that everything it reads exists.
    pub(crate) fn check_startable(&mut self, step: StepIx) -> Result<(), NotStarted> {
        let plan = self.plan.clone();
        if self.record.options.only.as_ref().is_some_and(|only| !only.contains(step)) {
            let message = "`--only` leaves it out".into();
            return Err(NotStarted { state: StepState::Skipped(SkipReason::NotSelected), message });
        }
        // This check comes before any that could skip the step, since a skip would let the run pass the placeholder.
        if let Some(lack) = &plan.steps[step].placeholder {
            return Err(failed(format!("it is a placeholder: {lack}; complete it in the pipeline file")));
        }
        // The `if` is evaluated before the other expressions, because it may guard against a missing output.
        if !self.condition(step)? {
            let state = StepState::Skipped(SkipReason::ConditionFalse);
            return Err(NotStarted { state, message: "its `if` is false".into() });
        }
        if let Some(fault) = self.protected_environment(step) {
            return Err(NotStarted { state: StepState::Failed(FailReason::DeployFailed), message: fault.message });
        }
        let (earlier, _) = self.resolve(step)?;
        refuse_lost_outputs(&plan.steps[step], &earlier)?;
        self.check_producers(step)
    }

    /// Evaluates the step's `if`. A step without one gives true.
    pub(crate) fn condition(&mut self, step: StepIx) -> Result<bool, NotStarted> {
        let plan = self.plan.clone();
        let Some(condition) = &plan.steps[step].condition else { return Ok(true) };
        let earlier = self.outputs_for(condition.0.iter())?;
        match condition.render(&|part| self.fill(part, &earlier)).trim().to_ascii_lowercase().as_str() {
            "true" => Ok(true),
            "false" => Ok(false),
            other => Err(failed(format!("its `if` is `{}`; it must be true or false", shorten(other, 80)))),
        }
    }

    /// Refuses an artifact from a lane that has failed. `tolerate` lets a run continue past that lane, but not with an
    /// artifact that failed the lane's tests.
    fn check_producers(&mut self, reader: StepIx) -> Result<(), NotStarted> {
        let plan = self.plan.clone();
        for input in &plan.steps[reader].input {
            let ArtifactInput::Step { step, .. } = input else { continue };
            let (producer, lane) = (&plan.steps[*step].id, plan.steps[*step].lane);
            let may_be_tolerated = lane != plan.steps[reader].lane && plan.stage_of(lane).tolerate > 0;
            if may_be_tolerated && !self.is_rollback() && self.lane(lane).outcome == Outcome::Failed {
                let message = format!("it needs the artifact of {producer}, and {} has failed", plan.lanes[lane].id);
                return Err(NotStarted { state: StepState::Skipped(SkipReason::UpstreamFailed), message });
            }
        }
        Ok(())
    }

    /// Returns the steps whose outputs the step reads, and its input artifacts.
    fn resolve(&mut self, step: StepIx) -> Result<(EarlierSteps, Vec<Artifact>), NotStarted> {
        let plan = self.plan.clone();
        let step = &plan.steps[step];
        let earlier = self.outputs_for(step.templates().flat_map(|template| &template.0));
        // All inputs are read before any is checked, so that one round trip loads them all.
        let inputs: Vec<_> = step.input.iter().map(|input| self.artifact(input)).collect();
        Ok((earlier?, inputs.into_iter().collect::<Result<_, _>>()?))
    }

    fn outputs_for<'p>(&mut self, parts: impl Iterator<Item = &'p Part>) -> Result<EarlierSteps, NotStarted> {
        let output = |part: &'p Part| if let Part::Output { step, key } = part { Some((*step, key)) } else { None };
        let wanted: Vec<_> = parts.filter_map(output).collect();
        let steps: BTreeSet<StepIx> = wanted.iter().map(|&(step, _)| step).collect();
        let earlier: BTreeMap<_, _> = steps.into_iter().map(|step| (step, self.feeder(step))).collect();
        for (step, key) in wanted {
            let step = &earlier[&step];
            succeeded(step, "an output")?;
            if step.output_identity(key).is_none() {
                let keys: Vec<_> = step.outputs.keys().collect();
                let has = if keys.is_empty() { "none".to_owned() } else { some_of(&keys, 10) };
                return Err(failed(format!("{} has no output {key} (it has {has})", step.id)));
            }
        }
        Ok(earlier)
    }

    /// Returns the record of a step whose results another step reads. A rollback reads steps outside its own lanes from
    /// the run that it restores.
    fn feeder(&mut self, step: StepIx) -> StepRecord {
        match &self.record.options.rollback {
            Some(rollback) if !rollback.lanes.contains(self.plan.steps[step].lane) => {
                self.step_of_run(rollback.to, step)
            }
            _ => self.step(step),
        }
    }

    fn artifact(&mut self, input: &ArtifactInput) -> Result<Artifact, NotStarted> {
        let (step, secondary) = match input {
            ArtifactInput::Step { step, secondary } => (step, secondary),
            ArtifactInput::Source => return Ok(self.record.spec.archive().clone()),
            ArtifactInput::OtherSource(name) => {
                let missing = || failed(format!("this run has no revision of the source {name}; start a new run"));
                return self.record.spec.source(name).map(|source| source.archive.clone()).ok_or_else(missing);
            }
        };
        let mut step = match self.rollback_to().filter(|_| self.plan.is_kept_in_rollback(*step)) {
            Some(to) => self.step_of_run(to, *step),
            None => self.feeder(*step),
        };
        succeeded(&step, "the artifact")?;
        match secondary {
            Some(name) => step.secondary.remove(name).ok_or_else(|| {
                failed(format!("{} made no secondary artifact {name}; add it to `secondary-artifacts`", step.id))
            }),
            None => step.artifact.ok_or_else(|| failed(format!("{} made no artifact; give it `artifacts`", step.id))),
        }
    }

    fn fill(&self, part: &Part, earlier: &EarlierSteps) -> String {
        match part {
            Part::Run => self.rollback_to().unwrap_or(self.number()).to_string(),
            Part::Output { step, key } => {
                earlier.get(step).and_then(|step| step.outputs.get(key)).cloned().unwrap_or_default()
            }
            other => self.record.spec.fill(other).unwrap_or_default(),
        }
    }

    /// Builds the task that is passed to the step's driver.
    pub(crate) fn task(&mut self, record: &StepRecord) -> Result<Task, NotStarted> {
        let plan = self.plan.clone();
        let step = &plan.steps[record.at.step];
        let registration = self.registration();
        let (approved_changes, may_destroy) = (self.approved_changes(record), self.may_destroy(record));
        let child = record.at.child.and_then(|child| self.children_of(record.at.step)?.steps.get(child).cloned());
        let (earlier, inputs) = self.resolve(record.at.step)?;
        let warning = step.is_approval().then(|| self.warning_of_removal(record.at.step)).flatten();
        let fill = |part: &Part| self.fill(part, &earlier);
        let mut settings = child.as_ref().map_or_else(|| step.settings.render(&fill), |child| child.settings.clone());
        let parent_settings = child.as_ref().map(|_| step.settings.render(&fill));
        if let Some(warning) = warning {
            let own = settings["message"].as_str().unwrap_or_default();
            settings["message"] = format!("{warning} {own}").trim_end().into();
        }
        let (triggers, protection) = registration.map(|it| (it.triggers, it.protection)).unwrap_or_default();
        let pull_request = self.record.spec.scope.pull_request();
        // A trigger that is not registered has no role. It must never borrow that of another trigger.
        let Trigger { role, granted_roles } = match pull_request {
            Some(_) => triggers.pull_requests,
            None => triggers.get(&self.record.spec.trigger.name).cloned(),
        }
        .unwrap_or_default();
        Ok(Task {
            run: self.record.run.clone(),
            revision: self.record.spec.revision().to_owned(),
            trigger: self.record.spec.trigger.name.clone(),
            reference: self.record.spec.trigger.reference.clone(),
            pull_request,
            step: record.id.clone(),
            attempt: record.attempt,
            token: self.token(&format!("{}\n{}", record.id, record.attempt)),
            kind: step.kind.clone(),
            settings,
            child: child.map(|child| child.name),
            parent_settings,
            environment: plan.environment_of(step.lane).cloned(),
            env: step.env.iter().map(|(name, value)| (name.clone(), value.map(|text| text.render(&fill)))).collect(),
            sealed: sealed_values(step, &earlier, &fill),
            inputs,
            timeout: step.timeout,
            checkpoint: record.checkpoint.clone(),
            executor: record.executor.clone(),
            role,
            granted_roles,
            closed_accounts: self.closed_accounts(protection, record),
            approved_changes,
            may_destroy,
            timed_out: record.live.as_ref().is_some_and(|live| {
                live.overdue.is_some() && live.closing.as_ref().is_none_or(|closing| closing.mode < CancelMode::Stop)
            }),
            self_update: step.self_update,
            restarts: self.record.restarts,
            rollback_to: self.rollback_to(),
            tolerates_mistakes: !plan.refuses_mistakes,
            ..Task::default()
        })
    }

    /// Returns an idempotency token that is unique to this run and to `what`.
    pub(crate) fn token(&self, what: &str) -> String {
        format!("tp-{}", &digest(format!("{}\n{}\n{what}", self.record.nonce, self.record.run))[..32])
    }

    fn approved_changes(&mut self, step: &StepRecord) -> Option<BTreeMap<String, String>> {
        let approval = self.step(self.plan.previewed_by[step.at.step]?);
        let requests = approval.granted_approval().into_iter().chain(step.granted_approval());
        Some(requests.flat_map(|request| request.changes.clone()).collect())
    }
}

/// Returns the step's settings and variables that read a sealed output. `fill` gives only the masked form of such an
/// output.
fn sealed_values(step: &Step, earlier: &EarlierSteps, fill: &impl Fn(&Part) -> String) -> SealedValues {
    let sealed = |part: &Part| match part {
        Part::Output { step, key } => earlier.get(step)?.sealed.get(key).cloned(),
        _ => None,
    };
    let pieces = |(name, template): (&String, &Template)| {
        let pieces = template.0.iter().map(|part| sealed(part).map_or_else(|| Piece::Text(fill(part)), Piece::Sealed));
        template.0.iter().any(|part| sealed(part).is_some()).then(|| (name.clone(), pieces.collect::<Vec<_>>()))
    };
    SealedValues {
        env: step.env.iter().map(|(name, value)| (name, value.inner())).filter_map(pieces).collect(),
        settings: step.settings.holes.iter().filter_map(pieces).collect(),
    }
}

/// Fails a step that would start with a value that masking has changed. An approval is exempt, because it only displays
/// what it reads.
fn refuse_lost_outputs(reader: &Step, earlier: &EarlierSteps) -> Result<(), NotStarted> {
    for part in reader.templates().flat_map(|template| &template.0).filter(|_| !reader.is_approval()) {
        if let Part::Output { step, key } = part
            && let Some(step) = earlier.get(step).filter(|step| step.is_output_lost(key))
        {
            let cause = format!("an earlier release of towpath stored the output {key} of {} only masked", step.id);
            return Err(failed(format!("{cause}; start a new run")));
        }
    }
    Ok(())
}

/// Checks that the step has results to read. If it was skipped, its reader is skipped for the same reason.
fn succeeded(step: &StepRecord, what: &str) -> Result<(), NotStarted> {
    if step.has_results() {
        return Ok(());
    }
    let message = format!("it needs {what} of {} ({})", step.id, step.state);
    Err(NotStarted { state: state_of_dependent(step.state).unwrap_or(step.state), message })
}
