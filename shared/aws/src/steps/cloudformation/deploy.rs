//! Runs one attempt to deploy one stack. `cloudformation` steps and CDK's stacks both use it.

use async_trait::async_trait;
use aws_sdk_cloudformation::Client;
use aws_sdk_cloudformation::types::Stack as Described;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use towpath_core::json_diff::differing_paths;
use towpath_core::limits;
use towpath_core::state::FailReason;
use towpath_core::task::{AdvanceMode, Fault, Outputs, Progress, Report, Resource, Success, Task};
use towpath_core::time::{Span, Timestamp};
use towpath_engine::ports::Blobs;

use super::change_set::{DescribedChangeSet, State};
use super::desired::Desired;
use super::events::StackEvents;
use super::owner;
use super::stack::{Stack, StackCondition, is_missing, status_of};
use crate::fault;

/// The delay before polling for a change set. No event announces one, and most take a few seconds.
const CHANGE_SET_POLL: Span = Span::seconds(2);

/// Supplies a stack's template and settings.
#[async_trait]
pub trait Source: Send + Sync {
    async fn desired(&self, stack: &Stack) -> Result<Desired, Fault>;

    /// Uploads the template where CloudFormation can read it, and returns its URL. Returns `None` if the template is to
    /// be sent in the request.
    async fn template_url(&self, stack: &Stack, desired: &Desired) -> Result<Option<String>, Fault>;
}

pub struct Deployment<'a, S> {
    pub blobs: &'a dyn Blobs,
    pub task: &'a Task,
    pub stack: Stack,
    pub source: S,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct Checkpoint {
    /// How many change sets went stale. The count is part of the next one's name, because the old names may stay taken
    /// for a while.
    remade: u32,
    /// The ARN of the rolled-back stack that this attempt is deleting.
    replacing: Option<String>,
    /// Whether the inventory has the stack that this attempt is about to create for a pull request.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_listed: bool,
    change_set: String,
    stack: String,
    /// When the change set was created and, in the next field, when the stack was last updated before that. Both are in
    /// milliseconds by CloudFormation's clock.
    made_at: i64,
    updated_before: Option<i64>,
}

fn updated_at(described: &Described) -> Option<i64> {
    described.last_updated_time().and_then(|time| time.to_millis().ok())
}

impl<S: Source> Deployment<'_, S> {
    pub async fn prepare(&self) -> Result<Report, Fault> {
        let Deployment { stack, task, .. } = self;
        let checkpoint: Checkpoint = task.checkpoint()?.unwrap_or_default();
        let described = self.describe().await?;
        let is_deleting = |it: &Described| it.stack_id == checkpoint.replacing && status_of(it) == "DELETE_IN_PROGRESS";
        if described.as_ref().is_some_and(is_deleting) {
            return Ok(self.replacing(&checkpoint));
        }
        let condition = stack.condition(described)?;
        let desired = self.desired().await?;
        if let StackCondition::RolledBack { arn, is_empty } = condition {
            let recreation = self.recreation(&desired, &arn, is_empty).await?;
            if !task.may_destroy.covers(&recreation) {
                return Ok(self.request_approval(recreation));
            }
            stack.delete(&arn, desired.role.clone()).await?;
            return Ok(self.replacing(&Checkpoint { replacing: Some(arn), ..checkpoint }));
        }
        let existing = condition.existing();
        if task.pull_request.is_some() && existing.is_none() && !checkpoint.is_listed {
            // Even a change set creates the stack, so a first call only has it added to the inventory for the teardown.
            let report = Report::new(Progress::Running).with_message(format!("creating {}", stack.title()));
            let report = report.with_checkpoint(&Checkpoint { is_listed: true, ..checkpoint }).poll_after(Span::ZERO);
            return Ok(report.with_resource(self.resource(None, true)));
        }
        let Some(change_set) = self.plan(&format!("{}-{}", task.token, checkpoint.remade), &desired, existing).await?
        else {
            return self.finish_unchanged(&desired, existing).await;
        };
        // The first change set has already created the stack, although it is still empty.
        let resource = self.resource(Some(&change_set.stack_arn), existing.is_none());
        let waiting =
            Report::new(Progress::Running).with_message(format!("making the change set for {}", stack.title()));
        let waiting = waiting.with_resource(resource.clone());
        match &change_set.state {
            State::Pending => Ok(waiting.poll_after(CHANGE_SET_POLL)),
            State::Stale => {
                stack.discard(&change_set).await;
                let checkpoint = Checkpoint { remade: checkpoint.remade + 1, ..checkpoint };
                Ok(waiting.with_checkpoint(&checkpoint).poll_after(Span::ZERO))
            }
            State::Empty => {
                stack.discard(&change_set).await;
                self.finish_unchanged(&desired, existing).await
            }
            State::Failed(reason) => Err(self.refused(&change_set, reason).await),
            State::Available | State::Executed => {
                let cause = format!("CloudFormation could not plan the nested stacks of {}", stack.title());
                let unplanned = format!("{cause}, so its change set lacks their changes");
                let warnings = Vec::from_iter(change_set.instead_of.is_some().then_some(unplanned));
                let report = self.ready_if_approved(change_set, &desired, existing, checkpoint).await?;
                Ok(Report { warnings, ..report.with_resource(resource) })
            }
        }
    }

    /// Describes the stack, and refuses one that the run may not change.
    pub(super) async fn describe(&self) -> Result<Option<Described>, Fault> {
        let Deployment { stack, task, .. } = self;
        owner::check_name(task, &stack.name)?;
        let described = stack.describe(&stack.name).await?;
        owner::check(task, stack, described.as_ref()).map(|()| described)
    }

    pub(super) async fn desired(&self) -> Result<Desired, Fault> {
        Ok(owner::mark(self.task, self.source.desired(&self.stack).await?))
    }

    fn resource(&self, arn: Option<&str>, is_created: bool) -> Resource {
        Resource {
            arn: arn.map(str::to_owned),
            is_created,
            ..self.stack.session.resource(Resource::STACK, &self.stack.name)
        }
    }

    fn replacing(&self, checkpoint: &Checkpoint) -> Report {
        let message = format!("deleting {}, whose first creation rolled back", self.stack.title());
        Report::new(Progress::Running).with_message(message).with_checkpoint(checkpoint).poll_after(CHANGE_SET_POLL)
    }

    /// Returns the change set with this name, and creates it if needed. Returns `None` if the stack already matches
    /// `desired`.
    pub(super) async fn plan(
        &self,
        name: &str,
        desired: &Desired,
        existing: Option<&Described>,
    ) -> Result<Option<DescribedChangeSet>, Fault> {
        if let Some(existing) = existing
            && self.stack.matches(desired, existing).await?
        {
            return Ok(None);
        }
        let whole = self.find_or_create(name, desired, existing, true).await?;
        if !whole.has_failed_in_nested_stack() {
            return Ok(Some(whole));
        }
        // CloudFormation cannot plan some nested stacks that it can deploy, such as one that takes another's outputs.
        // The failed change set is kept for now, so that the next call takes this same path.
        let mut shallow = self.find_or_create(&format!("{name}-root"), desired, existing, false).await?;
        shallow.instead_of = Some(whole.arn);
        Ok(Some(shallow))
    }

    async fn find_or_create(
        &self,
        name: &str,
        desired: &Desired,
        existing: Option<&Described>,
        with_nested_stacks: bool,
    ) -> Result<DescribedChangeSet, Fault> {
        let stack = &self.stack;
        if let Some(change_set) = stack.change_set(name).await? {
            return Ok(change_set);
        }
        let url = self.source.template_url(stack, desired).await?;
        stack.create_change_set(name, desired, url, existing, with_nested_stacks).await?;
        stack.change_set(name).await?.ok_or_else(|| stack.busy("its change set has just been removed"))
    }

    pub(super) async fn refused(&self, change_set: &DescribedChangeSet, reason: &str) -> Fault {
        let message = self.stack.failure_message(change_set, reason).await;
        self.stack.discard(change_set).await;
        Fault::failed(FailReason::DeployFailed, message)
    }

    /// Reports the change set as ready to execute, if it is the one that was approved and destroys no data without
    /// approval.
    async fn ready_if_approved(
        &self,
        change_set: DescribedChangeSet,
        desired: &Desired,
        existing: Option<&Described>,
        checkpoint: Checkpoint,
    ) -> Result<Report, Fault> {
        let stack = &self.stack;
        if (existing.is_some() || self.task.approved_changes.is_some())
            && let Some(report) = self.unapproved(self.listed(&change_set, desired, existing).await?)
        {
            return Ok(report);
        }
        if existing.is_some() {
            stack.set_policy(desired).await?;
        }
        let (made_at, updated_before) = (change_set.created_at(), existing.and_then(updated_at));
        let (change_set, stack_arn) = (change_set.arn, change_set.stack_arn);
        let checkpoint = Checkpoint { change_set, stack: stack_arn, made_at, updated_before, ..checkpoint };
        Ok(stack.session.watch(Report::new(Progress::Ready).with_checkpoint(&checkpoint), &checkpoint.stack))
    }

    pub async fn advance(&self, next: AdvanceMode) -> Result<Report, Fault> {
        let Some(checkpoint) = self.planned()? else { return Ok(Report::new(Progress::NotFound)) };
        match next {
            AdvanceMode::Start { deadline } => self.execute(&checkpoint, deadline).await,
            AdvanceMode::Find { .. } if !self.was_executed(&checkpoint).await? => Ok(Report::new(Progress::NotFound)),
            AdvanceMode::Find { .. } => Ok(self.running(&checkpoint, None)),
            AdvanceMode::Poll => self.report_progress(&checkpoint, &self.events(&checkpoint).await?).await,
        }
    }

    fn planned(&self) -> Result<Option<Checkpoint>, Fault> {
        Ok(self.task.checkpoint::<Checkpoint>()?.filter(|checkpoint| !checkpoint.change_set.is_empty()))
    }

    async fn events(&self, checkpoint: &Checkpoint) -> Result<StackEvents, Fault> {
        self.stack.execution_events(&checkpoint.stack, &self.task.token, checkpoint.made_at).await
    }

    async fn was_executed(&self, checkpoint: &Checkpoint) -> Result<bool, Fault> {
        // A later execution deletes even an executed change set, so the stack's events are checked too.
        let change_set = self.stack.change_set(&checkpoint.change_set).await?;
        Ok(change_set.is_some_and(|change_set| change_set.state == State::Executed)
            || self.events(checkpoint).await?.has_begun())
    }

    async fn execute(&self, checkpoint: &Checkpoint, deadline: Timestamp) -> Result<Report, Fault> {
        let request = Client::new(&self.stack.session.start_config(deadline)?).execute_change_set();
        let request = request.stack_name(&checkpoint.stack).change_set_name(&checkpoint.change_set);
        let request = request.client_request_token(&self.task.token);
        let Err(error) = request.disable_rollback(false).send().await else {
            return Ok(self.running(checkpoint, None));
        };
        let code = fault::code(&error);
        if !(is_missing(&error) || code.starts_with("InvalidChangeSetStatus") || code.starts_with("TokenAlreadyExists"))
        {
            return Err(self.stack.fault("ExecuteChangeSet", &error));
        }
        if self.was_executed(checkpoint).await? {
            return Ok(self.running(checkpoint, None));
        }
        Err(self.stack.busy("something else changed it first, so its change set will be made again"))
    }

    fn running(&self, checkpoint: &Checkpoint, latest: Option<String>) -> Report {
        let latest = latest.map(|latest| format!(": {latest}")).unwrap_or_default();
        let report = Report::new(Progress::Running).with_message(format!("deploying {}{latest}", self.stack.title()));
        self.stack.session.watch(report, &checkpoint.stack)
    }

    async fn report_progress(&self, checkpoint: &Checkpoint, events: &StackEvents) -> Result<Report, Fault> {
        let stack = &self.stack;
        let Some(ending) = events.final_status() else {
            if !events.has_begun()
                && stack.change_set(&checkpoint.change_set).await?.is_some_and(|change_set| change_set.has_failed())
            {
                let message =
                    format!("executing the change set for {} failed before the stack was touched", stack.title());
                return Ok(Report::new(Progress::Failed(FailReason::DeployFailed)).with_message(message));
            }
            return Ok(self.running(checkpoint, events.latest_event()));
        };
        if !matches!(ending, "CREATE_COMPLETE" | "UPDATE_COMPLETE") {
            let cause = stack.root_cause(events).await;
            if ending == "UPDATE_ROLLBACK_FAILED" && events.is_latest() {
                return Err(stack.needs_repair(ending, &cause));
            }
            let acted_as_towpath = cause.contains("not authorized") && cause.contains("assumed-role/towpath-");
            let fix = if acted_as_towpath { "; give the step a `role` for CloudFormation to act as" } else { "" };
            let message = format!("{} ended {ending}: {cause}{fix}", stack.title());
            return Ok(Report::new(Progress::Failed(FailReason::DeployFailed)).with_message(message));
        }
        let described = stack.describe(&checkpoint.stack).await?;
        // A description from before the execution would return the stack's old outputs.
        let is_current = |it: &Described| {
            status_of(it) == ending
                && (checkpoint.updated_before.is_none() || updated_at(it) != checkpoint.updated_before)
        };
        if events.is_latest() && !described.as_ref().is_some_and(is_current) {
            return Ok(self.running(checkpoint, events.latest_event()).poll_after(CHANGE_SET_POLL));
        }
        self.finish(&self.desired().await?, described.as_ref(), true).await
    }

    async fn finish_unchanged(&self, desired: &Desired, existing: Option<&Described>) -> Result<Report, Fault> {
        if let Some(report) = self.unapproved(self.without_change_set(desired, existing)) {
            return Ok(report);
        }
        let resource = self.resource(existing.and_then(Described::stack_id), false);
        Ok(self.finish(desired, existing, false).await?.with_resource(resource))
    }

    async fn finish(&self, desired: &Desired, described: Option<&Described>, changed: bool) -> Result<Report, Fault> {
        let stack = &self.stack;
        let described = described.ok_or_else(|| stack.busy("it has just been deleted"))?;
        stack.set_policy(desired).await?;
        stack.set_protection(desired, described).await?;
        let (outputs, left_out) = outputs_of(described);
        let success = Success { outputs, changed, drift: self.drift(desired, changed).await?, ..Success::default() };
        let message = format!("{} {}", stack.title(), if changed { "was deployed" } else { "has no changes" });
        let mut report = Report::new(Progress::Succeeded(success)).with_message(message);
        if !left_out.is_empty() {
            let cause = format!("the outputs of {} pass the limit of 16 KiB", stack.title());
            report.warnings.push(format!("{cause}, so these are left out: {}", left_out.join(", ")));
        }
        Ok(report)
    }

    /// Stores the first template of a self-update. After the restart, returns the paths at which the second template
    /// differs from it.
    async fn drift(&self, desired: &Desired, changed: bool) -> Result<Vec<String>, Fault> {
        let Task { run, step, self_update, restarts, .. } = self.task;
        let first = format!("{}runs/{}/self-update/{step}/0.json", self.task.storage_prefix(), run.number);
        if *self_update && *restarts == 0 {
            self.blobs.put(&first, desired.outline().to_string().into_bytes()).await?;
        }
        if !(*self_update && *restarts > 0 && changed) {
            return Ok(Vec::new());
        }
        let first = self.blobs.get(&first).await?.and_then(|bytes| serde_json::from_slice::<Value>(&bytes).ok());
        Ok(differing_paths(&first.unwrap_or_default(), &desired.outline()))
    }

    pub async fn cancel(&self) -> Result<Report, Fault> {
        let stack = &self.stack;
        let Some(checkpoint) = self.planned()? else { return Ok(Report::new(Progress::NotFound)) };
        let events = self.events(&checkpoint).await?;
        if !events.has_begun() {
            match stack.change_set(&checkpoint.change_set).await? {
                Some(change_set) if change_set.state == State::Executed => {
                    return self.report_progress(&checkpoint, &events).await;
                }
                Some(change_set) => stack.discard(&change_set).await,
                None => {}
            }
            return Ok(Report::new(Progress::NotFound));
        }
        match events.final_status() {
            Some("CREATE_COMPLETE" | "UPDATE_COMPLETE") => self.report_progress(&checkpoint, &events).await,
            Some(ending) => Ok(Report::new(Progress::Stopped).with_message(format!("{} is {ending}", stack.title()))),
            None => {
                // Only an update can be cancelled, and CDK's roles may not be allowed to do even that. In both cases
                // the step ends when the stack's operation ends.
                if stack.describe(&checkpoint.stack).await?.is_some_and(|it| status_of(&it) == "UPDATE_IN_PROGRESS")
                    && !(self.task.timed_out
                        && stack.is_too_late_to_cancel(&checkpoint.stack, checkpoint.made_at).await?)
                    && let Err(error) = stack.client.cancel_update_stack().stack_name(&checkpoint.stack).send().await
                {
                    tracing::warn!(fault = %stack.fault("CancelUpdateStack", &error), "the update goes on");
                }
                Ok(self.running(&checkpoint, events.latest_event()))
            }
        }
    }
}

/// Returns the stack's outputs that fit within a step's limit, and the names of those that do not.
fn outputs_of(described: &Described) -> (Outputs, Vec<String>) {
    let all: Outputs =
        described.outputs().iter().filter_map(|o| o.output_key.clone().zip(o.output_value.clone())).collect();
    let mut size = 0;
    let (fitting, rest): (Outputs, Outputs) = all.into_iter().partition(|(key, value)| {
        let fits = size + key.len() + value.len() <= limits::OUTPUT_BYTES;
        size += if fits { key.len() + value.len() } else { 0 };
        fits
    });
    (fitting, rest.into_keys().collect())
}
