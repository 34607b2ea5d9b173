//! Votes on approval requests, whether they come from a command or from a link.

use std::collections::BTreeSet;

use crate::approval::{Caller, LINK_HOLDER, SSO_ADVICE, Verdict, Vote, gets_links, is_among, listed_as};
use crate::decide::context::RunContext;
use crate::decide::create::{active_run, may_operate};
use crate::decide::{Refusal, Transaction, journal};
use crate::hint::SCOPE;
use crate::person::is_identity_center_role;
use crate::plan::{Graph, LaneIx};
use crate::record::audit::{AuditAction, AuditEntry};
use crate::record::{ApprovalRequest, RunRecord, StepRecord, is_within, keys};
use crate::state::{FailReason, SkipReason, StepState};
use crate::task::RunId;
use crate::text::{one_line, shorten, some_of};
use crate::wake::Wake;

const COMMENT_CHARS: usize = 1_000;

#[derive(Clone, Debug)]
pub enum Voter {
    Caller(Caller),
    /// The holder of a link, with the approver that the link was sent to.
    Link(Option<String>),
}

impl Voter {
    pub fn name(&self) -> &str {
        match self {
            Voter::Caller(caller) => caller.name(),
            Voter::Link(approver) => approver.as_deref().unwrap_or(LINK_HOLDER),
        }
    }
}

pub struct Ballot<'a> {
    pub voter: &'a Voter,
    pub verdict: Verdict,
    pub comment: Option<&'a str>,
}

/// The status of one step for one voter. A link's status is the first of these, in this order, among its stage's steps.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum VoterStatus {
    Open,
    Superseded,
    Expired,
    Voted,
    /// The voter may reject but not approve, for example because of `self: false`.
    Barred,
    Closed,
    NotAsked,
}

/// Returns the tickets of the waiting steps that `target` names. `steps` must hold every step record of the run.
pub fn select(
    plan: &Graph,
    record: &RunRecord,
    steps: &[StepRecord],
    target: Option<&str>,
    verdict: Verdict,
) -> Result<Vec<String>, Refusal> {
    let waiting: Vec<_> =
        steps.iter().filter(|step| step.pass == record.restarts && step.pending_approval().is_some()).collect();
    let chosen: Vec<_> =
        waiting.iter().filter(|step| target.is_none_or(|target| is_within(&step.id, target))).collect();
    let ids: Vec<_> = waiting.iter().map(|step| step.id.as_str()).collect();
    let others =
        if ids.is_empty() { "nothing waits for approval".to_owned() } else { format!("waiting: {}", some_of(&ids, 8)) };
    let stage_of = |step: &StepRecord| plan.lanes[plan.steps[step.at.step].lane].stage;
    let known = plan.steps.iter().map(|step| &step.id).chain(steps.iter().map(|step| &step.id));
    match (target, chosen.first()) {
        (Some(target), None) if !known.into_iter().any(|id| is_within(id, target)) => {
            Err(Refusal::NotFound(format!("{} has no step, lane or stage {target}; {others}", record.run)))
        }
        (Some(target), None) => {
            Err(Refusal::TooLate(format!("{target} does not wait for approval in {}; {others}", record.run)))
        }
        (None, None) => {
            Err(Refusal::TooLate(format!("nothing waits for approval in {} ({})", record.run, record.state)))
        }
        (_, Some(first)) if chosen.iter().any(|step| stage_of(step) != stage_of(first)) => {
            Err(Refusal::TooLate(format!("several stages of {} wait, so name one; {others}", record.run)))
        }
        (_, Some(first)) => {
            let others = steps.iter().filter(|step| target.is_none() || stage_of(step) == stage_of(first));
            let mut unnamed = chosen.iter().filter(|step| verdict == Verdict::Approve && target != Some(&step.id));
            let Some(step) = unnamed.find(|step| must_be_named(step, others.clone())) else {
                return Ok(chosen.iter().map(|step| step.ticket()).collect());
            };
            let (id, run) = (&step.id, record.run.number);
            let hazard = match &step.approval {
                Some(request) if request.destroys.is_some() => "destroys data",
                Some(request) if request.removes.is_some() => "removes what another trigger or branch deployed",
                _ => "releases again what a rollback removed",
            };
            // The caller may not be allowed to read the pipeline, so the message does not name the resources.
            Err(Refusal::TooLate(format!(
                "nothing was approved, because {id} {hazard} and must be approved by name; read what it does in \
                 `towpath status {run}{SCOPE}`, then run `towpath approve {run} {id}{SCOPE}`"
            )))
        }
    }
}

/// Returns whether the step has a hazard and must be approved by its own name. A command shows nothing before it votes.
/// If it names only a lane or a stage where people were also asked something else, it may be the answer to that other
/// request, from someone who has never seen the hazard.
fn must_be_named<'a>(step: &StepRecord, others: impl Iterator<Item = &'a StepRecord>) -> bool {
    let Some(hazard) = step.approval.as_ref().and_then(ApprovalRequest::risk_digest) else { return false };
    let mut asked = others.filter_map(|other| Some((other.rounds, other.approval.as_ref()?)));
    asked.any(|(rounds, request)| {
        let asked_nobody = request.passed && request.votes.is_empty();
        rounds > 1 || !(asked_nobody || request.risk_digest().as_ref() == Some(&hazard))
    })
}

/// The result of one vote.
#[derive(Default)]
pub struct VoteResult {
    /// How many more approvals the step waits for.
    pub missing: usize,
    /// The protected accounts that the vote opened to the run.
    pub opened: BTreeSet<String>,
}

/// A ticket's step id, with the result of the vote or the reason why it was refused.
pub type Counted = (String, Result<VoteResult, Refusal>);

/// Votes on as many of the tickets as fit in one commit, starting with the first.
pub fn cast(tx: &mut Transaction, run: &RunId, ballot: &Ballot, tickets: &[String]) -> Result<Vec<Counted>, Refusal> {
    active_run(tx, run)?;
    let Some(mut run) = RunContext::open(tx, run) else { return Ok(Vec::new()) };
    let (mut counted, sso_roles) = (Vec::new(), run.sso_roles());
    for ticket in tickets {
        if !run.tx.has_room() {
            break;
        }
        let id = ticket.rsplit_once(':').map_or("", |(id, _)| id);
        // No step id is longer than this, and the store refuses very long keys.
        let step = (id.len() <= 900).then(|| run.stored_step(id)).flatten().filter(|step| step.ticket() == *ticket);
        let stale = || Refusal::TooLate("what waits has changed since it was shown; look again".to_owned());
        let step = step.map(|step| with_sso_roles(step, &sso_roles));
        counted.push((id.to_owned(), step.ok_or_else(stale).and_then(|step| run.vote(step, ballot))));
    }
    Ok(counted)
}

/// Returns the status of each of these steps for the voter.
pub fn voter_statuses(tx: &mut Transaction, run: &RunId, voter: &Voter, steps: &[StepRecord]) -> Vec<VoterStatus> {
    let Some(mut run) = RunContext::open(tx, run) else { return Vec::new() };
    let (pass, sso_roles) = (run.record.restarts, run.sso_roles());
    steps.iter().map(|step| run.voter_status(&with_sso_roles(step.clone().in_pass(pass), &sso_roles), voter)).collect()
}

/// Gives the step's request the registration's current roles, so that registering a role also helps an approval that is
/// already waiting.
fn with_sso_roles(mut step: StepRecord, sso_roles: &[String]) -> StepRecord {
    step.approval.iter_mut().for_each(|request| request.sso_roles = sso_roles.to_vec());
    step
}

impl RunContext<'_, '_> {
    fn voter_status(&mut self, step: &StepRecord, voter: &Voter) -> VoterStatus {
        let Some(request) = step.approval.as_ref().filter(|request| self.is_asked(request, voter)) else {
            return VoterStatus::NotAsked;
        };
        match step.state {
            StepState::Skipped(SkipReason::Superseded) => VoterStatus::Superseded,
            StepState::Failed(FailReason::Expired) => VoterStatus::Expired,
            _ if request.has_vote_of(voter.name()) => VoterStatus::Voted,
            _ if step.pending_approval().is_none() || self.is_cancelled() => VoterStatus::Closed,
            // Expiry and superseding take effect at once, without waiting for the coordinator to notice them.
            _ if self.tx.now >= request.expires => VoterStatus::Expired,
            _ if self.superseding_run(self.lane_of(step.at)).is_some() => VoterStatus::Superseded,
            _ if request.excludes_voter(voter.name(), &self.record) => VoterStatus::Barred,
            _ => VoterStatus::Open,
        }
    }

    fn is_cancelled(&mut self) -> bool {
        let asked = keys::cancel(&self.record.run);
        self.record.cancel.is_some() || self.tx.peek(&asked).is_some()
    }

    fn is_asked(&mut self, request: &ApprovalRequest, voter: &Voter) -> bool {
        match voter {
            Voter::Link(approver) => request.is_for(approver.as_deref()),
            Voter::Caller(Caller::Local(_)) => true,
            Voter::Caller(caller) if request.rules.approvers.is_empty() => {
                may_operate(self.tx, &self.record.run.pipeline, caller).is_ok()
            }
            Voter::Caller(caller) => listed_as(caller.name(), &request.rules.approvers, &request.sso_roles).is_some(),
        }
    }

    fn vote(&mut self, before: StepRecord, ballot: &Ballot) -> Result<VoteResult, Refusal> {
        let (id, name, now) = (&before.id, ballot.voter.name(), self.tx.now);
        // Until the quorum is reached, a person who approved and then found a fault may still reject.
        let mut judged = before.clone();
        if ballot.verdict == Verdict::Reject && before.pending_approval().is_some() {
            judged.approval.iter_mut().for_each(|request| request.votes.clear());
        }
        match self.voter_status(&judged, ballot.voter) {
            VoterStatus::Open => {}
            // Anyone who is asked may reject their own release.
            VoterStatus::Barred if ballot.verdict == Verdict::Reject => {}
            VoterStatus::Barred => {
                let objection = before.approval.as_ref().and_then(|request| request.objection(name, &self.record));
                return Err(Refusal::Forbidden(format!("{id} {}", objection.unwrap_or_default())));
            }
            VoterStatus::NotAsked => return Err(Refusal::Forbidden(not_asked(&before, name))),
            VoterStatus::Voted if is_identity_center_role(name) && !is_among(name, &self.sso_roles()) => {
                return Err(Refusal::TooLate(format!("the role of {name} has already decided {id}; {SSO_ADVICE}")));
            }
            VoterStatus::Voted => return Err(Refusal::TooLate(format!("{name} has already decided {id}"))),
            VoterStatus::Expired => return Err(Refusal::TooLate(format!("{id} has expired"))),
            VoterStatus::Superseded => return Err(Refusal::TooLate(format!("{id} was superseded by a newer run"))),
            VoterStatus::Closed => return Err(Refusal::TooLate(format!("{id} no longer waits for approval"))),
        }
        let mut step = before.clone();
        let Some(request) = &mut step.approval else { return Ok(VoteResult::default()) };
        let comment =
            ballot.comment.map(|comment| shorten(comment.trim(), COMMENT_CHARS)).filter(|comment| !comment.is_empty());
        let vote = Vote { by: shorten(&one_line(name), 300), verdict: ballot.verdict, comment, at: now };
        request.votes.push(vote.clone());
        let missing = if ballot.verdict == Verdict::Reject { 0 } else { request.missing_approvals() };
        let mut opened = BTreeSet::new();
        if ballot.verdict == Verdict::Reject {
            step.set_state(StepState::Failed(FailReason::Rejected), format!("rejected by {}", signed(&vote)), now);
        } else if missing == 0 {
            let message = format!("approved by {}", request.votes.iter().map(signed).collect::<Vec<_>>().join(" and "));
            self.grant_approval(&mut step, message);
            opened = self.open_accounts(&mut step);
            self.mark_approved(self.lane_of(step.at));
            self.set_timer(&step);
        } else if !matches!(step.state, StepState::Error(_)) {
            self.show_waiting(&mut step);
        }
        self.audit_votes(&step, &opened);
        step.approval.iter_mut().for_each(|request| request.audited = request.votes.len());
        if self.save(&before, step, None) {
            self.tx.wake(Wake::Run { run: self.record.run.clone() }, now);
        }
        Ok(VoteResult { missing, opened })
    }

    /// Audits the votes that are not yet in the audit trail, each under the time at which it was cast. The accounts in
    /// `opened` are attributed to the last vote.
    pub(crate) fn audit_votes(&mut self, step: &StepRecord, opened: &BTreeSet<String>) {
        let Some(request) = &step.approval else { return };
        for (count, vote) in (1..).zip(&request.votes).skip(request.audited) {
            let action = if vote.verdict == Verdict::Approve { AuditAction::Approved } else { AuditAction::Rejected };
            let opened = if count == request.votes.len() { opened.clone() } else { BTreeSet::new() };
            let entry = AuditEntry {
                by: Some(vote.by.clone()),
                reason: vote.comment.as_ref().map(|comment| shorten(comment, 500)),
                target: Some(step.id.clone()),
                accounts: &self.plan.accounts_of([self.lane_of(step.at)]) | &opened,
                opened,
                destroys: request.destroys.clone(),
                ..AuditEntry::of(&self.record, action, vote.at)
            };
            journal::audit(self.tx, &self.record, &format!("1#{}#{count:03}", step.ticket()), entry);
        }
    }

    /// Records the approval in the lane's shared record. This happens in the vote's own commit, so that approvals take
    /// effect in the order in which they were given, whichever run's coordinator wakes first.
    fn mark_approved(&mut self, lane: LaneIx) {
        if !self.competes(lane) {
            return;
        }
        let (me, series) = (self.number(), self.series());
        let takes = self.plan.stage_of(lane).max_parallel.is_none() && !self.plan.has_only_approvals(lane);
        self.change_shared_lane(lane, |record| {
            record.change_marks(&series, |marks| marks.approved = marks.approved.max(me));
            if takes && record.holder.is_none() && record.waiting.is_empty() {
                record.holder = Some(me);
            }
        });
    }
}

fn signed(vote: &Vote) -> String {
    vote.comment.as_ref().map_or_else(|| vote.by.clone(), |comment| format!("{} (\"{}\")", vote.by, one_line(comment)))
}

/// Returns the message for a voter who is not among the step's approvers.
pub fn not_asked(step: &StepRecord, name: &str) -> String {
    match step.approval.as_ref().map(|request| request.rules.approvers.as_slice()).unwrap_or_default() {
        [] => format!("{name} is not an operator of this pipeline, so cannot decide {}", step.id),
        approvers => {
            let may_be_one = is_identity_center_role(name) && approvers.iter().any(|approver| gets_links(approver));
            let advice = if may_be_one { format!("; {SSO_ADVICE}") } else { String::new() };
            format!("{name} is not an approver of {}; those are {}{advice}", step.id, some_of(approvers, 8))
        }
    }
}
