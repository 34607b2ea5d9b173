//! Polling one step: which command to send to its driver, and how to apply the response.
//!
//! These rules write the step's own record and a signal for the run. They never write the run record.

use std::collections::BTreeMap;

use serde_json::Value;

use super::attempt::AttemptRules;
use super::reach::closed_to_pull_requests;
use super::resolve::NotStarted;
use crate::decide::Transaction;
use crate::decide::context::RunContext;
use crate::kinds::Approval;
use crate::plan::{Children, Step};
use crate::record::{
    ApprovalCause, Attempt, ChildProgress, Operation, Phase, RunSignal, StepRecord, digest, encode_for, keys,
};
use crate::state::{FailReason, StepState, WaitReason};
use crate::task::{AdvanceMode, ChangeSet, Child, Fault, FaultKind, Progress, Report, RunId, Task};
use crate::time::{Span, Timestamp};
use crate::wake::Wake;

/// The coordinator wakes a step when its lane gets a slot, so the step itself rarely needs to check.
const SLOT_RECHECK: Span = Span::minutes(15);

/// Describes one poll of one step.
pub struct StepPoll<'a> {
    pub run: &'a RunId,
    pub step: &'a str,
    /// The due time of the timer that caused this poll, or `None` if an event caused it.
    pub due: Option<Timestamp>,
    pub longest_pause: Span,
    /// The attempt that this process claimed in the commit that began it, and has not started yet.
    pub claimed: Option<u32>,
}

/// What the engine must do after a rule of this module.
#[derive(Debug, Default)]
pub struct PollOutcome {
    pub call: Option<Call>,
    /// Whether the step has a change that the coordinator has not processed.
    pub must_advance: bool,
    /// Whether the wake-up was not the step's current timer, which has yet to fire.
    pub is_stale: bool,
}

/// A command for the engine to carry out, usually by calling the step's driver.
#[derive(Clone, Debug)]
pub struct Call {
    pub task: Task,
    pub command: StepCommand,
    /// Whether a lane with `paths` uses the step's artifacts. A success should then come with their content digests.
    pub is_compared: bool,
    /// The planned step, if it has yet to start. See [`Step::elsewhere`].
    pub planned: Option<Step>,
    phase: Phase,
    called_at: Timestamp,
}

#[derive(Clone, Debug)]
pub enum StepCommand {
    /// Prepares an attempt that has not been claimed.
    Prepare,
    /// Starts, finds or polls the attempt's operation.
    Advance(AdvanceMode),
    /// Prepares an attempt that is already claimed. If that yields nothing to store, starts it before the deadline.
    PrepareAndStart { deadline: Timestamp },
    /// Stops the attempt's operation.
    Cancel,
    /// Builds what an approval's page shows: the file that it names, and a preview of each of these steps.
    Show { rules: Approval, previews: Vec<Task>, guards_more: bool },
    /// Sends the notifications of a pending approval. See [`crate::decide::notification`].
    Notify { since_revision: Option<String> },
}

#[derive(Clone, Debug)]
pub enum StepResponse {
    /// The driver's report, with what the engine adds to it.
    Report {
        report: Box<Report>,
        /// How long a claim that follows from this report lasts.
        start_window: Span,
        /// For `Unapproved`, the key of the blob that holds the changes for the approval's page.
        shown: Option<String>,
        /// For `Succeeded`, the digests to store in [`StepRecord::contents`].
        contents: BTreeMap<String, String>,
    },
    /// The call has failed.
    Fault(Fault),
    /// The response to `PrepareAndStart` if nothing was started. The step must be prepared and claimed in separate
    /// calls.
    Unprepared,
    /// The response to `Show`. `blob` is the key of the blob that holds the approval's page.
    Shown { blob: String, change_sets: Vec<ChangeSet>, guards_more: bool },
    /// The response to `Notify`. `all` is false if another lane is still sending a message that would cover this one.
    Notified { all: bool, has_links: bool },
}

/// Returns the digest and body of the children's plan. The caller must store it under [`keys::plan_blob`] before it
/// reports the children.
pub fn children_blob(task: &Task, children: &[Child]) -> (String, String) {
    let body = encode_for(&task.token, &children);
    (digest(&body), body)
}

/// Begins a poll, and returns the call to make if one is due. The caller passes its response to [`report`].
pub fn poll_step(tx: &mut Transaction, poll: &StepPoll) -> PollOutcome {
    let Some((mut run, before)) = open(tx, poll) else { return PollOutcome::default() };
    let idle =
        PollOutcome { call: None, must_advance: before.counted != before.summary(), is_stale: before.live.is_some() };
    let Some(live) = before.live.clone() else { return idle };
    let rules = run.rules(&before, poll, Span::ZERO);
    let early = rules.now < live.due;
    match poll.due {
        Some(due) if due != live.due => {
            if live.woken_by == Some(due) {
                // The timer was delivered twice. A new due time makes the new timer supersede any that the first
                // delivery set.
                let renamed = Attempt { due: live.due + Span(1), woken_by: None, ..live };
                let step = StepRecord { live: Some(renamed), ..before };
                run.put_step(&step);
                run.set_timer(&step);
            }
            return idle;
        }
        Some(_) if early => {
            run.set_timer(&before);
            return idle;
        }
        None if early && live.phase == Phase::Backoff => return idle,
        _ => {}
    }
    let mut step = before.clone();
    let is_mine = poll.claimed == Some(step.attempt);
    if let Phase::Claimed { deadline, .. } = live.phase
        && is_mine
        && (live.is_stopping() || rules.now >= deadline)
    {
        step.set_phase(Phase::Preparing);
    }
    match step.phase().unwrap_or_default() {
        Phase::Backoff => step.begin_attempt("", rules.now),
        Phase::Preparing if live.is_stopping() => step.stopped(rules),
        Phase::AwaitingApproval => step.expire(rules.now),
        _ => {}
    }
    // The timer that caused this poll stays current until the call returns, so that a redelivery repeats the poll.
    if step.phase() == Some(Phase::Preparing) {
        step.set_due(live.due);
    }
    let call = run.call_for(&mut step, is_mine, rules);
    let must_advance = run.save(&before, step, call.is_none().then_some(poll));
    PollOutcome { call, must_advance, is_stale: false }
}

/// Applies the response to a call. The response is dropped if another poll has moved the step on in the meantime.
pub fn report(tx: &mut Transaction, poll: &StepPoll, call: &Call, response: &StepResponse) -> PollOutcome {
    let Some((mut run, before)) = open(tx, poll) else { return PollOutcome::default() };
    let is_final = matches!(response, StepResponse::Report { report, .. } if matches!(report.progress, Progress::Succeeded(_) | Progress::Failed(_)));
    let current = before.attempt == call.task.attempt
        && before.phase() == Some(call.phase)
        && (is_final || before.checkpoint == call.task.checkpoint)
        && !run.awaits_slot(&before);
    if !current {
        return PollOutcome { must_advance: before.counted != before.summary(), ..PollOutcome::default() };
    }
    let start_window =
        if let StepResponse::Report { start_window, .. } = response { *start_window } else { Span::ZERO };
    let rules = AttemptRules { called_at: call.called_at, ..run.rules(&before, poll, start_window) };
    let mut step = before.clone();
    run.load_usual_duration(&mut step, response);
    if let StepResponse::Report { report, .. } = response {
        run.add_to_inventory(&step, &report.resources);
    }
    run.apply(&mut step, call, response, rules);
    if step.is_stopping() && step.phase() == Some(Phase::Started) && !matches!(call.command, StepCommand::Cancel) {
        step.set_due(rules.now);
    } else if step.is_abandoned() {
        step.stopped(rules);
    }
    if step.state == StepState::Succeeded {
        run.note_drift(&mut step);
        let duration =
            before.live.as_ref().and_then(|live| live.duration_to_store(rules.now - live.clocked, poll.due.is_none()));
        if let Some(took) = duration {
            run.tx.overwrite(&keys::usual_duration(&poll.run.pipeline, poll.step), Some(&took));
        }
        if let StepResponse::Report { contents, .. } = response {
            step.contents.clone_from(contents);
        }
    }
    let start = match (call.phase, step.phase()) {
        (Phase::Preparing, Some(phase @ Phase::Claimed { deadline, .. })) => {
            let task = Task { checkpoint: step.checkpoint.clone(), ..call.task.clone() };
            let command = StepCommand::Advance(AdvanceMode::Start { deadline });
            Some(Call { task, command, planned: None, phase, called_at: rules.now, ..*call })
        }
        _ => None,
    };
    let must_advance = run.save(&before, step, start.is_none().then_some(poll));
    PollOutcome { call: start, must_advance, is_stale: false }
}

/// Returns the task that a driver needs to find the step's log, if it has one, and whether the step has ended.
pub fn log_task(tx: &mut Transaction, run: &RunId, id: &str) -> Option<(Option<Task>, bool)> {
    let mut run = RunContext::open(tx, run)?;
    let step = match run.plan.step_named(id) {
        Some(step) if !run.record.options.has_lane(run.plan.steps[step].lane) => return None,
        Some(step) => run.step(step),
        None => run.stored_step(id).or_else(|| run.pending_child(id))?,
    };
    let has_log = step.attempt > 0 && !run.plan.steps[step.at.step].is_approval();
    Some((has_log.then(|| run.task(&step).ok()).flatten(), step.state.has_ended()))
}

fn open<'d, 'a>(tx: &'d mut Transaction<'a>, poll: &StepPoll) -> Option<(RunContext<'d, 'a>, StepRecord)> {
    // These are read before the run record, so that one round trip loads all three.
    tx.peek(&keys::step(poll.run, poll.step));
    tx.peek(&keys::registration(&poll.run.pipeline));
    let mut run = RunContext::open(tx, poll.run)?;
    let step = run.stored_step(poll.step)?;
    Some((run, step))
}

impl RunContext<'_, '_> {
    fn rules(&self, step: &StepRecord, poll: &StepPoll, start_window: Span) -> AttemptRules {
        let planned = &self.plan.steps[step.at.step];
        let (timeout, retries) = (planned.timeout, planned.retries);
        let (now, longest_pause) = (self.tx.now, poll.longest_pause);
        AttemptRules { now, called_at: now, timeout, retries, longest_pause, start_window }
    }

    /// Loads the step's usual duration when its operation has just started, unless its driver sets the poll interval.
    fn load_usual_duration(&mut self, step: &mut StepRecord, response: &StepResponse) {
        if let (Some(live), StepResponse::Report { report, .. }) = (&mut step.live, response)
            && matches!(live.phase, Phase::Claimed { .. })
            && matches!(report.progress, Progress::Running | Progress::Waiting(_))
            && report.poll_after.is_none()
        {
            live.usual =
                Some(self.tx.peek(&keys::usual_duration(&self.record.run.pipeline, &step.id)).unwrap_or_default());
        }
    }

    fn pending_child(&mut self, id: &str) -> Option<StepRecord> {
        let (parent, name) =
            id.match_indices('.').find_map(|(at, _)| Some((self.plan.step_named(&id[..at])?, &id[at + 1..])))?;
        let children = self.children_of(parent)?;
        let child = children.steps.iter().position(|child| child.name == name)?;
        Some(self.child(parent, &children, child))
    }

    fn call_for(&mut self, step: &mut StepRecord, is_mine: bool, rules: AttemptRules) -> Option<Call> {
        let phase = step.phase().filter(|&phase| phase != Phase::Backoff)?;
        if phase == Phase::Preparing && self.is_held_after_approval(step, rules) {
            return None;
        }
        if let Some(fault) = self.unregistered_trigger().filter(|_| phase == Phase::Preparing) {
            step.apply_fault(&fault, false, rules);
            return None;
        }
        let task = match self.task(step) {
            Ok(task) => task,
            Err(NotStarted { state, message }) => {
                step.set_state(state, message, rules.now);
                return None;
            }
        };
        let command = match phase {
            Phase::Preparing if self.plan.steps[step.at.step].is_approval() => {
                self.show_command(step, task.settings().ok()?)
            }
            Phase::Preparing | Phase::Backoff => StepCommand::Prepare,
            Phase::Claimed { deadline, .. } if is_mine => StepCommand::PrepareAndStart { deadline },
            Phase::Claimed { at, .. } => StepCommand::Advance(AdvanceMode::Find { claimed: at }),
            Phase::Started if step.is_stopping() => StepCommand::Cancel,
            Phase::Started => StepCommand::Advance(AdvanceMode::Poll),
            Phase::AwaitingApproval => StepCommand::Notify {
                since_revision: step.approval.as_ref().and_then(|request| request.since_revision.clone()),
            },
        };
        let is_starting = matches!(command, StepCommand::Prepare | StepCommand::PrepareAndStart { .. });
        let planned = is_starting.then(|| self.plan.steps[step.at.step].clone());
        let is_compared = self.plan.compared.contains(&step.at.step);
        Some(Call { task, command, is_compared, planned, phase, called_at: rules.now })
    }

    /// Returns whether a step that was granted its own approval must still wait for a hold or a slot, as any lane
    /// would. If so, it schedules the next poll.
    fn is_held_after_approval(&mut self, step: &mut StepRecord, rules: AttemptRules) -> bool {
        let Some(hold) = step.granted_approval().and_then(|_| self.hold(self.lane_of(step.at))) else {
            if let StepState::Waiting(WaitReason::Window | WaitReason::Frozen) = step.state {
                step.set_state(StepState::Running, "", rules.now);
            }
            if !self.awaits_slot(step) {
                return false;
            }
            let progress = self.lane(self.lane_of(step.at));
            let is_queued = progress.lent_slot && (progress.wait.is_some() || progress.closing.is_some());
            if is_queued {
                let (reason, message) = progress.wait.map(|wait| (wait.reason, wait.message)).unzip();
                let reason = reason.filter(|it| matches!(it, WaitReason::Turn | WaitReason::Comparing));
                let state = StepState::Waiting(reason.unwrap_or(WaitReason::Capacity));
                step.set_state(state, message.unwrap_or_default(), rules.now);
            }
            step.schedule_poll(is_queued.then_some(SLOT_RECHECK), rules);
            return true;
        };
        step.set_state(StepState::Waiting(hold.wait.reason), hold.wait.message, rules.now);
        step.schedule_poll(hold.until.map(|until| until - rules.now), rules);
        true
    }

    fn apply(&mut self, step: &mut StepRecord, call: &Call, response: &StepResponse, rules: AttemptRules) {
        let starting = matches!(
            call.command,
            StepCommand::Advance(AdvanceMode::Start { .. }) | StepCommand::PrepareAndStart { .. }
        );
        let may_ask = (starting || call.phase == Phase::Preparing)
            && step.live.as_ref().is_some_and(|live| live.closing.is_none());
        match response {
            StepResponse::Fault(Fault { kind: FaultKind::Protected { account }, .. })
                if may_ask && call.task.pull_request.is_some() =>
            {
                let fault = closed_to_pull_requests(&format!("{account:012}"));
                step.set_state(StepState::Failed(FailReason::DeployFailed), fault.message, rules.now);
            }
            StepResponse::Fault(Fault { kind: FaultKind::Protected { account }, message, .. }) if may_ask => {
                self.request_for_account(step, *account, message, rules)
            }
            StepResponse::Fault(fault) => step.apply_fault(fault, starting, rules),
            StepResponse::Unprepared => {
                step.set_phase(Phase::Preparing);
                step.schedule_poll(Some(Span::ZERO), rules);
            }
            StepResponse::Shown { blob, change_sets, guards_more } => {
                if let StepCommand::Show { rules, .. } = &call.command {
                    self.request_approval(step, ApprovalCause::Step, rules.clone(), Some(blob.clone()), change_sets);
                    if !*guards_more && change_sets.iter().all(|change_set| change_set.empty) {
                        self.grant_approval(step, "nothing would change, so nobody was asked".to_owned());
                    }
                }
            }
            StepResponse::Notified { all, has_links } => {
                step.approval.iter_mut().for_each(|request| request.lacks_links = !has_links);
                self.after_notifying(step, *all, rules)
            }
            StepResponse::Report { report, .. } if !step.store_report(report, rules) => {}
            StepResponse::Report { report, shown, .. } => match &report.progress {
                Progress::Unapproved(change_sets) if may_ask => {
                    self.request_for_changes(step, shown.clone(), change_sets)
                }
                Progress::Unapproved(_) if starting || call.phase == Phase::Preparing => step.stopped(rules),
                Progress::Children(children) if call.phase == Phase::Preparing && step.at.child.is_none() => {
                    become_parent(step, &call.task, children, &report.message, rules);
                }
                _ => step.apply_report(report, rules),
            },
        }
        if let Some(request) = step.pending_approval() {
            let expires = request.expires;
            step.live.iter_mut().for_each(|live| live.due = live.due.min(expires));
        }
    }

    /// Stores the step, and signals the run if the step's summary has changed. Sets the next timer if `rearm` gives the
    /// poll that has finished. Returns whether the coordinator has a change to process.
    pub(crate) fn save(&mut self, before: &StepRecord, mut step: StepRecord, rearm: Option<&StepPoll>) -> bool {
        if let (Some(poll), Some(live)) = (rearm, &mut step.live) {
            live.woken_by = poll.due.or(live.woken_by);
            // After an event, the timer that was set earlier has yet to fire, so a new one is needed only for a new due
            // time.
            if poll.due.is_some() || before.live.as_ref().is_none_or(|earlier| earlier.due != live.due) {
                self.set_timer(&step);
            }
        }
        self.put_step(&step);
        let operation = |step: &StepRecord| step.live.as_ref().and_then(|live| live.operation.clone());
        if operation(before) != operation(&step) {
            let target = Operation { run: self.record.run.clone(), step: step.id.clone() };
            operation(before).into_iter().for_each(|id| self.tx.overwrite(&keys::operation(&id), None));
            operation(&step).into_iter().for_each(|id| self.tx.overwrite(&keys::operation(&id), Some(&target)));
        }
        if before.summary() != step.summary() {
            let signal = RunSignal::Step(step.id.clone());
            self.tx.overwrite(&keys::signal(&self.record.run, &signal), Some(&signal));
        }
        step.counted != step.summary()
    }
}

fn become_parent(step: &mut StepRecord, task: &Task, children: &[Child], message: &str, rules: AttemptRules) {
    if let Err(fault) = Children::new(children.to_vec()) {
        return step.set_state(StepState::Failed(FailReason::DeployFailed), fault, rules.now);
    }
    if children.is_empty() {
        return step.set_state(StepState::Succeeded, message, rules.now);
    }
    step.set_state(StepState::Running, message, rules.now);
    step.children =
        Some(ChildProgress { plan: children_blob(task, children).0, size: children.len(), ended: 0, worst: None });
    (step.live, step.checkpoint) = (None, Value::Null);
}

/// Returns the wake-up for the step that an event is about, if towpath started the event's operation.
pub fn wake_for_event(tx: &mut Transaction, operation: &str) -> Option<Wake> {
    let Operation { run, step } = tx.peek(&keys::operation(operation))?;
    Some(Wake::Step { run, step, due: None })
}
