//! Approval notifications. Each approver gets one message for a stage, however many of its lanes wait.

use crate::approval::{LINK_HOLDER, gets_links, is_among, protected_accounts};
use crate::decide::Transaction;
use crate::decide::context::RunContext;
use crate::decide::journal::{self, describe, subject};
use crate::hint::SCOPE;
use crate::notice::Message;
use crate::record::{ApprovalCause, ApprovalNotification, ApprovalRequest, Link, StepRecord, keys};
use crate::task::RunId;
use crate::time::Span;
use crate::wake::Wake;

/// How long other lanes wait for a sender before they assume that it has crashed.
const SENDING_TIME: Span = Span::seconds(30);
/// Stands in for an approver in the key of the last data-loss notice. It is not an address, so no approver has it.
const SUBSCRIBERS: &str = "followers";

/// Names one recipient of the notification about one step.
pub struct Recipient<'a> {
    pub run: &'a RunId,
    pub step: &'a str,
    /// The recipient, or `None` when the approval names nobody who gets links.
    pub approver: Option<&'a str>,
    /// A newly generated token for the link in the message.
    pub token: &'a str,
    pub links_url: Option<&'a str>,
}

/// What [`begin_send`] has decided for one recipient.
#[derive(Debug)]
pub enum SendDecision {
    /// The hash of the link is stored. The caller sends this message and then calls [`finish_send`].
    Send { message: Message, reminder: bool },
    /// The recipient needs neither a message nor a reminder.
    NotNeeded,
    /// Another lane is sending a message. The caller polls again later, in case that send fails.
    InProgress,
}

/// Returns the approvers who may need a message about the step. `None` stands for the pipeline's subscribers.
pub fn recipients(tx: &mut Transaction, run: &RunId, step: &str) -> Vec<Option<String>> {
    let Some((run, _, request)) = open(tx, run, step) else { return Vec::new() };
    let addresses: Vec<_> = request.rules.approvers.iter().filter(|approver| gets_links(approver)).collect();
    if addresses.is_empty() {
        return vec![None];
    }
    let may_vote = |address: &&String| !request.has_vote_of(address) && !request.excludes_voter(address, &run.record);
    addresses.into_iter().filter(may_vote).cloned().map(Some).collect()
}

/// Decides whether the recipient needs a message or a reminder. If so, it reserves the send and stores the link.
pub fn begin_send(tx: &mut Transaction, recipient: &Recipient) -> SendDecision {
    let Some((mut run, step, request)) = open(tx, recipient.run, recipient.step) else {
        return SendDecision::NotNeeded;
    };
    let now = run.tx.now;
    let stage = run.stage_name(&step);
    let id = keys::approval_notification(recipient.run, &stage, recipient.approver);
    let notification = run.tx.peek(&id).unwrap_or_default();
    // A lane that began to wait after the last message may not have been on the page when the approver saw it.
    let unseen = !request.sent || request.opened() > notification.sent;
    let is_new = unseen
        && (&notification.step, notification.round) != (&step.id, step.rounds)
        && !run.is_already_notified(&request, &notification, recipient.approver.unwrap_or(LINK_HOLDER));
    let reminder =
        !is_new && request.sent && !request.reminded && now >= request.reminder_due().max(notification.reminded_until);
    if !is_new && !reminder {
        return SendDecision::NotNeeded;
    } else if notification.sending_until.is_some_and(|until| now < until) {
        return SendDecision::InProgress;
    }
    run.tx.put(&id, &ApprovalNotification { sending_until: Some(now + SENDING_TIME), ..notification });
    let links_url = recipient.links_url.filter(|_| run.may_link(&request, recipient.approver));
    let url = links_url.map(|url| format!("{url}/approve/{}", recipient.token));
    if url.is_some() {
        let link =
            Link { run: recipient.run.clone(), stage: stage.clone(), approver: recipient.approver.map(str::to_owned) };
        set_link(run.tx, recipient.run, recipient.token, Some(&link));
    }
    SendDecision::Send { message: run.compose(recipient, &step, &request, url, reminder), reminder }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendResult {
    /// The message was accepted for delivery.
    Sent { reminder: bool },
    /// The message may have been delivered, so its link must keep working.
    Unknown,
    /// The message was certainly not delivered, so its link is deleted.
    Refused,
}

/// Records the result of a send that [`begin_send`] reserved.
pub fn finish_send(tx: &mut Transaction, recipient: &Recipient, delivery: SendResult) {
    let Some(mut run) = RunContext::open(tx, recipient.run) else { return };
    let Some(step) = run.stored_step(recipient.step) else { return };
    let id = keys::approval_notification(recipient.run, &run.stage_name(&step), recipient.approver);
    let mut notification = ApprovalNotification { sending_until: None, ..run.tx.peek(&id).unwrap_or_default() };
    match delivery {
        SendResult::Sent { reminder: false } => {
            notification.hazards.extend(step.approval.as_ref().and_then(ApprovalRequest::risk_digest));
            (notification.step, notification.round, notification.sent) = (step.id, step.rounds, run.tx.now)
        }
        SendResult::Sent { reminder: true } => {
            notification.reminded_until = step.approval.map(|request| request.expires).unwrap_or_default()
        }
        SendResult::Unknown => {}
        SendResult::Refused => set_link(run.tx, recipient.run, recipient.token, None),
    }
    run.tx.put(&id, &notification);
}

/// Stores a link, or deletes it if `link` is `None`, together with the index record through which retention finds it.
fn set_link(tx: &mut Transaction, run: &RunId, token: &str, link: Option<&Link>) {
    let id = keys::link(token);
    tx.overwrite(&id, link);
    let owned = link.map(|_| vec![id.key.partition.clone()]);
    tx.overwrite(&keys::owned(run, &id.key.partition), owned.as_ref());
}

/// Returns the poll to schedule after a vote. Polling the lane that began to wait last shows whether anyone needs a new
/// message.
pub fn after_vote(run: &RunId, steps_of_stage: &[StepRecord], voter: &str) -> Option<Wake> {
    let open = steps_of_stage.iter().filter_map(|step| Some((step, step.pending_approval()?)));
    let (latest, _) =
        open.filter(|(_, request)| !request.has_vote_of(voter)).max_by_key(|(_, request)| request.opened())?;
    Some(Wake::Step { run: run.clone(), step: latest.id.clone(), due: None })
}

fn open<'d, 'a>(
    tx: &'d mut Transaction<'a>,
    run: &RunId,
    step: &str,
) -> Option<(RunContext<'d, 'a>, StepRecord, ApprovalRequest)> {
    let mut run = RunContext::open(tx, run)?;
    let step = run.stored_step(step)?;
    let request = step.pending_approval()?.clone();
    Some((run, step, request))
}

impl RunContext<'_, '_> {
    fn stage_name(&self, step: &StepRecord) -> String {
        self.plan.stage_of(self.lane_of(step.at)).name.clone()
    }

    /// Returns whether the voter has yet to answer the last message, whose page then lists this lane too. A hazard
    /// that no message has named always needs a new message.
    fn is_already_notified(&mut self, request: &ApprovalRequest, last: &ApprovalNotification, voter: &str) -> bool {
        if request.risk_digest().is_some_and(|hazard| !last.hazards.contains(&hazard)) {
            return false;
        }
        let covers = |earlier: &ApprovalRequest| !earlier.has_vote_of(voter);
        let step = (!last.step.is_empty()).then(|| self.stored_step(&last.step)).flatten();
        step.is_some_and(|step| step.rounds == last.round && step.pending_approval().is_some_and(covers))
    }

    /// Notifies all the pipeline's subscribers, because nobody expects a release or a rollback to stop for a data loss.
    /// While this step waits, the notice also covers the other lanes of its stage that would lose the same resources.
    pub(crate) fn notify_data_loss(&mut self, step: &StepRecord) {
        let Some(request) = step.approval.as_ref().filter(|_| journal::concerns_subscribers(&self.record)) else {
            return;
        };
        let Some(losses) = &request.destroys else { return };
        let (stage, number) = (self.stage_name(step), self.number());
        let id = keys::approval_notification(&self.record.run, &stage, Some(SUBSCRIBERS));
        let mut last = self.tx.peek(&id).unwrap_or_default();
        if self.is_already_notified(request, &last, LINK_HOLDER) {
            return;
        }
        last.hazards.extend(request.risk_digest());
        self.tx
            .put(&id, &ApprovalNotification { step: step.id.clone(), round: step.rounds, sent: self.tx.now, ..last });
        let (run, step_id, awaited) = (describe(&self.record), &step.id, request.awaited(&self.record));
        let text = format!(
            "{run} would destroy data: {step_id} {losses}.\n\nIt waits for {awaited}. \
             Other lanes of {stage} may wait too.\n\nSee: towpath status {number}{SCOPE}"
        );
        let (pipeline, subject) = (&self.record.run.pipeline, subject(&self.record, "would destroy data"));
        let id = format!("{pipeline}/{number}/{}/data-loss", step.ticket());
        journal::send(self.tx, Message::notice(id, pipeline, number, subject, text));
    }

    /// Returns a sentence that names the protected accounts of all the stage's lanes, since one message covers them
    /// all.
    fn accounts_at_stake(&mut self, step: &StepRecord, approver: Option<&str>) -> Option<String> {
        let request = step.approval.as_ref()?;
        let protection =
            self.protection().filter(|_| matches!(request.cause, ApprovalCause::Step | ApprovalCause::Protected))?;
        let lanes = self.plan.stage_of(self.lane_of(step.at)).lanes.clone();
        let each =
            if lanes.len() > 1 { " Each lane's approval opens only the accounts that its page lists." } else { "" };
        let accounts = &self.accounts_to_open(lanes, &request.rules) | &request.opens;
        let may_open = approver.is_none_or(|approver| is_among(approver, &protection.approvers));
        (may_open && !accounts.is_empty())
            .then(|| format!("Approving this stage opens {} to the run.{each}", protected_accounts(&accounts)))
    }

    /// Returns whether the message may carry a link. A message without a named approver reaches every subscriber of an
    /// installation, so it has a link only on a laptop, and only if it does not matter who decides.
    fn may_link(&mut self, request: &ApprovalRequest, approver: Option<&str>) -> bool {
        let is_local = self.is_local();
        request.is_for(approver)
            && (approver.is_some() || (is_local && request.rules.allow_self && request.rules.quorum == 1))
    }

    fn is_local(&mut self) -> bool {
        self.registration().is_none_or(|it| it.is_on_laptop())
    }

    fn compose(
        &mut self,
        recipient: &Recipient,
        step: &StepRecord,
        request: &ApprovalRequest,
        url: Option<String>,
        reminder: bool,
    ) -> Message {
        let (stage, number) = (self.stage_name(step), self.number());
        let (news, suffix) = if reminder { ("reminder: approve", "/reminder") } else { ("approve", "") };
        let target = if request.risk_digest().is_some() { &step.id } else { &stage };
        let how = match &url {
            Some(url) => format!(
                "See what waits, and approve or reject it:\n{url}\n\nOpening the link decides nothing. Anyone who has it \
                 can decide in your name, so do not forward this message."
            ),
            None => {
                let commands = format!(
                    "To decide: towpath approve {number} {target}{SCOPE}, or towpath reject {number} {target}{SCOPE}"
                );
                match recipient.approver.filter(|_| recipient.links_url.is_none() && !self.is_local()) {
                    Some(address) => format!(
                        "{commands}\n\nThis installation has no public URL, so it sends no links. First sign in to AWS \
                         as {address}, under an Identity Center role that the pipeline has as an `--sso-role`."
                    ),
                    None => commands,
                }
            }
        };
        let mut paragraphs = vec![format!("{} waits for approval in stage {stage}.", describe(&self.record))];
        paragraphs.extend(self.record.spec.trigger.starter.as_ref().map(|starter| match &self.record.options.reason {
            Some(reason) => format!("Started by {starter}: {reason}"),
            None => format!("Started by {starter}."),
        }));
        paragraphs.extend(request.destroys.as_ref().map(|losses| format!("It destroys data: {} {losses}.", step.id)));
        paragraphs.extend(self.accounts_at_stake(step, recipient.approver));
        paragraphs.extend(request.rules.message.clone());
        paragraphs.extend([how, format!("It expires at {}.", request.expires)]);
        let (pipeline, ticket) = (&recipient.run.pipeline, step.ticket());
        Message {
            id: format!("{pipeline}/{number}/{ticket}/{}{suffix}", recipient.approver.unwrap_or("-")),
            pipeline: pipeline.clone(),
            run: number,
            step: Some(step.id.clone()),
            to: recipient.approver.map(str::to_owned),
            subject: subject(&self.record, &format!("{news} {stage}")),
            message: paragraphs.join("\n\n"),
            url,
        }
        .cleaned()
    }
}
