//! Approving and rejecting, by command and by link.

use super::create::{active_head, may_operate};
use super::run::Run;
use super::{Draft, Refusal};
use crate::approval::{Caller, LINK_HOLDER, Verdict, Vote, is_among};
use crate::plan::{Graph, LaneIx};
use crate::record::{Gate, Head, StepRecord, is_within, keys};
use crate::state::{FailReason, SkipReason, StepState};
use crate::task::RunId;
use crate::text::{one_line, shorten, some_of};
use crate::wake::Wake;

const COMMENT_CHARS: usize = 1_000;

#[derive(Clone, Debug)]
pub enum Voter {
    Caller(Caller),
    /// The approver that a link was sent to.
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

/// Where one step stands for one voter. For a link, the first of these among its stage's steps
/// describes the link.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Open,
    Superseded,
    Expired,
    Voted,
    /// `self: false`.
    Barred,
    Closed,
    NotAsked,
}

/// The tickets of the waiting steps that `target` names, given every step record of the run.
pub fn select(plan: &Graph, head: &Head, steps: &[StepRecord], target: Option<&str>) -> Result<Vec<String>, Refusal> {
    let waiting: Vec<_> =
        steps.iter().filter(|step| step.pass == head.restarts && step.open_gate().is_some()).collect();
    let chosen: Vec<_> =
        waiting.iter().filter(|step| target.is_none_or(|target| is_within(&step.id, target))).collect();
    let ids: Vec<_> = waiting.iter().map(|step| step.id.as_str()).collect();
    let others =
        if ids.is_empty() { "nothing waits for approval".to_owned() } else { format!("waiting: {}", some_of(&ids, 8)) };
    let stage_of = |step: &StepRecord| plan.lanes[plan.steps[step.at.step].lane].stage;
    let known = plan.steps.iter().map(|step| &step.id).chain(steps.iter().map(|step| &step.id));
    match (target, chosen.first()) {
        (Some(target), None) if !known.into_iter().any(|id| is_within(id, target)) => {
            Err(Refusal::NotFound(format!("{} has no step, lane or stage {target}; {others}", head.run)))
        }
        (Some(target), None) => {
            Err(Refusal::TooLate(format!("{target} does not wait for approval in {}; {others}", head.run)))
        }
        (None, None) => Err(Refusal::TooLate(format!("nothing waits for approval in {} ({})", head.run, head.state))),
        (_, Some(first)) if chosen.iter().any(|step| stage_of(step) != stage_of(first)) => {
            Err(Refusal::TooLate(format!("several stages of {} wait, so name one; {others}", head.run)))
        }
        _ => Ok(chosen.iter().map(|step| step.ticket()).collect()),
    }
}

/// What came of a ticket: how many approvals are still missing, or why it did not count.
pub type Counted = (String, Result<usize, Refusal>);

/// Votes on as many of the tickets, from the first on, as fit in one commit.
pub fn cast(draft: &mut Draft, run: &RunId, ballot: &Ballot, tickets: &[String]) -> Result<Vec<Counted>, Refusal> {
    active_head(draft, run)?;
    let Some(mut run) = Run::open(draft, run) else { return Ok(Vec::new()) };
    let mut counted = Vec::new();
    for ticket in tickets {
        if !run.draft.has_room() {
            break;
        }
        let id = ticket.rsplit_once(':').map_or("", |(id, _)| id);
        // Nothing longer is a step's id, and the store refuses very long keys.
        let step = (id.len() <= 900).then(|| run.stored_step(id)).flatten().filter(|step| step.ticket() == *ticket);
        let stale = || Refusal::TooLate("what waits has changed since it was shown; look again".to_owned());
        counted.push((id.to_owned(), step.ok_or_else(stale).and_then(|step| run.vote(step, ballot))));
    }
    Ok(counted)
}

/// Where each of these steps stands for the voter.
pub fn standings(draft: &mut Draft, run: &RunId, voter: &Voter, steps: &[StepRecord]) -> Vec<Standing> {
    let Some(mut run) = Run::open(draft, run) else { return Vec::new() };
    let pass = run.head.restarts;
    steps.iter().map(|step| run.standing(&step.clone().in_pass(pass), voter)).collect()
}

impl Run<'_, '_> {
    fn standing(&mut self, step: &StepRecord, voter: &Voter) -> Standing {
        let Some(gate) = step.gate.as_ref().filter(|gate| self.is_asked(gate, voter)) else {
            return Standing::NotAsked;
        };
        match step.state {
            StepState::Skipped(SkipReason::Superseded) => Standing::Superseded,
            StepState::Failed(FailReason::Expired) => Standing::Expired,
            _ if gate.has_vote_of(voter.name()) => Standing::Voted,
            _ if step.open_gate().is_none() || self.is_cancelled() => Standing::Closed,
            // Neither of these may wait for the run's driver to notice.
            _ if self.draft.now >= gate.expires => Standing::Expired,
            _ if self.overtaker(self.lane_of(step.at)).is_some() => Standing::Superseded,
            _ if gate.bars(voter.name(), &self.head) => Standing::Barred,
            _ => Standing::Open,
        }
    }

    fn is_cancelled(&mut self) -> bool {
        let asked = keys::cancel(&self.head.run);
        self.head.cancel.is_some() || self.draft.peek(&asked).is_some()
    }

    fn is_asked(&mut self, gate: &Gate, voter: &Voter) -> bool {
        match voter {
            Voter::Link(approver) => gate.is_for(approver.as_deref()),
            Voter::Caller(Caller::Local(_)) => true,
            Voter::Caller(caller) if gate.rules.approvers.is_empty() => {
                may_operate(self.draft, &self.head.run.pipeline, caller).is_ok()
            }
            Voter::Caller(caller) => is_among(caller.name(), &gate.rules.approvers),
        }
    }

    fn vote(&mut self, before: StepRecord, ballot: &Ballot) -> Result<usize, Refusal> {
        let (id, name, now) = (&before.id, ballot.voter.name(), self.draft.now);
        match self.standing(&before, ballot.voter) {
            Standing::Open => {}
            // Anyone who is asked may stop their own release.
            Standing::Barred if ballot.verdict == Verdict::Reject => {}
            Standing::Barred => {
                return Err(Refusal::Forbidden(format!(
                    "{id} has `self: false`, and {name} wrote this commit or started this run"
                )));
            }
            Standing::NotAsked => return Err(Refusal::Forbidden(not_asked(&before, name))),
            Standing::Voted => return Err(Refusal::TooLate(format!("{name} has already decided {id}"))),
            Standing::Expired => return Err(Refusal::TooLate(format!("{id} has expired"))),
            Standing::Superseded => return Err(Refusal::TooLate(format!("{id} was superseded by a newer run"))),
            Standing::Closed => return Err(Refusal::TooLate(format!("{id} no longer waits for approval"))),
        }
        let mut step = before.clone();
        let Some(gate) = &mut step.gate else { return Ok(0) };
        let comment =
            ballot.comment.map(|comment| shorten(comment.trim(), COMMENT_CHARS)).filter(|comment| !comment.is_empty());
        let vote = Vote { by: shorten(&one_line(name), 300), verdict: ballot.verdict, comment, at: now };
        gate.votes.push(vote.clone());
        let missing = if ballot.verdict == Verdict::Reject { 0 } else { gate.missing() };
        if ballot.verdict == Verdict::Reject {
            step.set_state(StepState::Failed(FailReason::Rejected), format!("rejected by {}", signed(&vote)), now);
        } else if missing == 0 {
            let message = format!("approved by {}", gate.votes.iter().map(signed).collect::<Vec<_>>().join(" and "));
            self.pass_gate(&mut step, message);
            self.mark_approved(self.lane_of(step.at));
            self.set_timer(&step);
        } else if !matches!(step.state, StepState::Error(_)) {
            self.show_waiting(&mut step);
        }
        if self.save(&before, step, None) {
            self.draft.wake(Wake::Run { run: self.head.run.clone() }, now);
        }
        Ok(missing)
    }

    /// In the vote's own commit, so that approvals take effect in the order in which they were given,
    /// whichever run's driver wakes first.
    fn mark_approved(&mut self, lane: LaneIx) {
        if !self.competes(lane) {
            return;
        }
        let me = self.number();
        let takes = self.plan.stage_of(lane).max_parallel.is_none() && !self.plan.only_asks(lane);
        self.change_shared_lane(lane, |record| {
            record.approved = record.approved.max(me);
            if takes && record.holder.is_none() && record.waiting.is_empty() {
                record.holder = Some(me);
            }
        });
    }
}

fn signed(vote: &Vote) -> String {
    vote.comment.as_ref().map_or_else(|| vote.by.clone(), |comment| format!("{} (\"{}\")", vote.by, one_line(comment)))
}

pub fn not_asked(step: &StepRecord, name: &str) -> String {
    match step.gate.as_ref().map(|gate| gate.rules.approvers.as_slice()).unwrap_or_default() {
        [] => format!("{name} is not an operator of this pipeline, so cannot decide {}", step.id),
        approvers => format!("{name} is not an approver of {}; those are {}", step.id, some_of(approvers, 8)),
    }
}
