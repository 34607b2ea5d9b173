//! Builds approval pages and casts the votes that come from them.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use towpath_core::approval::listed_as;
use towpath_core::decide::votes::{self, Voter, VoterStatus};
use towpath_core::decide::{Refusal, notification};
use towpath_core::record::{ApprovalRequest, Link, RunRecord, StepRecord, keys};
use towpath_core::registration::Commit;
use towpath_core::task::RunId;

use crate::api::link::Origin;
use crate::api::request::Context;
use crate::api::{ApiError, Decide, Decided, LinkBallot, LinkLane, LinkPage, LinkState, Links};
use crate::approvals::{ApprovalDetails, SHOWN_COMMITS, commits_blob, removed_commits_blob};
use crate::{Engine, EngineError};

const LANES_READ_AT_ONCE: usize = 16;

impl Engine {
    pub fn links(&self) -> Arc<dyn Links> {
        Arc::new(self.clone())
    }

    async fn link(&self, token: &str) -> Result<(Link, RunRecord), ApiError> {
        let unknown = "this link is not one that towpath sent, or its run was removed after the retention period";
        let link = self.get(&keys::link(token)).await?.ok_or_else(|| ApiError::NotFound(unknown.to_owned()))?;
        let removed =
            || ApiError::Refused(format!("{} has ended, and was removed after the retention period", link.run));
        let record = self.get(&keys::run(&link.run)).await?.ok_or_else(removed)?;
        Ok((link, record))
    }

    /// Builds one lane's entry of the approval page from the blobs that were stored when the approval was requested.
    async fn link_lane(
        &self,
        record: &RunRecord,
        lane: String,
        step: &StepRecord,
        request: &ApprovalRequest,
        may_open: bool,
    ) -> Result<LinkLane, EngineError> {
        let since = request.since_revision.as_ref();
        let mut commits = self.listed_commits(since.map(|since| commits_blob(&record.run, since))).await?;
        let mut removed = self.listed_commits(since.map(|since| removed_commits_blob(&record.run, since))).await?;
        let lane_record = self.get(&keys::lane(&record.run.pipeline, &record.spec.scope, &lane)).await?;
        let mut current_revision = lane_record.and_then(|lane| lane.last_success).map(|last| last.revision);
        let delivered = commits.iter().position(|commit| Some(&commit.revision) == current_revision.as_ref());
        match delivered.filter(|_| record.options.rollback.is_none()) {
            // An older run has deployed some of these commits since the notification was sent.
            Some(delivered) => commits.truncate(delivered),
            None if record.options.rollback.is_none() && commits.is_empty() && removed.is_empty() => {}
            // The page must name the revision that its lists of commits start from.
            None => current_revision = since.cloned(),
        }
        for other in &request.other_revisions {
            let added = self.listed_commits(Some(commits_blob(&record.run, other))).await?;
            if added.len() > commits.len() {
                current_revision = Some(other.clone());
            }
            let lost = self.listed_commits(Some(removed_commits_blob(&record.run, other))).await?;
            for (list, mut more) in [(&mut commits, added), (&mut removed, lost)] {
                more.retain(|commit| !list.contains(commit));
                list.extend(more);
            }
        }
        let (more_commits, more_removed) = (commits.len() > SHOWN_COMMITS, removed.len() > SHOWN_COMMITS);
        commits.truncate(SHOWN_COMMITS);
        removed.truncate(SHOWN_COMMITS);
        let ApprovalDetails { file, change_sets } = match &request.shown {
            Some(blob) => self.approval_details(blob).await?,
            None => ApprovalDetails::default(),
        };
        Ok(LinkLane {
            lane,
            step: step.id.clone(),
            ticket: step.ticket(),
            message: request.rules.message.clone(),
            expires: request.expires,
            quorum: request.rules.quorum,
            votes: request.votes.clone(),
            current_revision,
            commits,
            more_commits,
            removed,
            more_removed,
            opens: if may_open { request.opens.clone() } else { BTreeSet::new() },
            file,
            change_sets,
        })
    }

    async fn listed_commits(&self, blob: Option<String>) -> Result<Vec<Commit>, EngineError> {
        let Some(blob) = blob else { return Ok(Vec::new()) };
        Ok(self.read_blob(&blob).await?.unwrap_or_default())
    }

    pub(in crate::api) async fn approval_page(
        &self,
        record: RunRecord,
        stage: &str,
        voter: &Voter,
    ) -> Result<LinkPage, ApiError> {
        let run = &record.run;
        let no_stage = || ApiError::NotFound(format!("{run} has no stage {stage}"));
        let plan = self.plan(record.plan.as_ref().ok_or_else(no_stage)?).await?;
        if !plan.stages.iter().any(|known| known.name == stage) {
            return Err(no_stage());
        }
        let mut steps = self.steps(run, &format!("{stage}.")).await?;
        steps.retain(|step| step.approval.is_some());
        steps.sort_by_key(|step| (step.at.step, step.at.child));
        let mut standings = self.session().apply(|tx| votes::voter_statuses(tx, run, voter, &steps)).await?;
        if let Voter::Caller(caller) = voter {
            // A caller who may not approve may still reject, and learns the reason on trying to approve.
            standings.iter_mut().filter(|it| **it == VoterStatus::Barred).for_each(|it| *it = VoterStatus::Open);
            let is_stranger = standings.iter().all(|voter_status| *voter_status == VoterStatus::NotAsked);
            if let Some(step) = steps.iter().find(|step| is_stranger && step.pending_approval().is_some()) {
                return Err(ApiError::Forbidden(votes::not_asked(step, caller.name())));
            }
        }
        let state = match standings.iter().min() {
            Some(VoterStatus::Open) => LinkState::Open,
            Some(VoterStatus::Superseded) => LinkState::Superseded,
            Some(VoterStatus::Expired) => LinkState::Expired,
            Some(VoterStatus::Voted) => LinkState::Used,
            Some(VoterStatus::Barred | VoterStatus::Closed | VoterStatus::NotAsked) | None => LinkState::Closed,
        };
        let may_open = self.get(&keys::registration(&run.pipeline)).await?.is_some_and(|registration| {
            let approvers = registration.protection.map(|protection| protection.approvers).unwrap_or_default();
            listed_as(voter.name(), &approvers, &registration.sso_roles).is_some()
        });
        let mut lanes = Vec::new();
        for (step, _) in steps.iter().zip(&standings).filter(|(_, voter_status)| **voter_status == VoterStatus::Open) {
            let lane = &plan.lanes[plan.steps[step.at.step].lane].id;
            let Some(request) = &step.approval else { continue };
            lanes.push(self.link_lane(&record, lane.clone(), step, request, may_open));
        }
        let lanes = stream::iter(lanes).buffered(LANES_READ_AT_ONCE).try_collect().await?;
        let (stage, approver) = (stage.to_owned(), voter.name().to_owned());
        let origin = Origin {
            starter: record.spec.trigger.starter.clone(),
            reason: record.options.reason.clone(),
            rollback_to: record.options.rollback.as_ref().map(|rollback| rollback.to),
            overrides: record.options.overrides.clone(),
            is_off_head: record.options.is_off_head,
        };
        let (commit, trigger) = (record.spec.commit().clone(), crate::api::RunSummary::new(&record, true).origin());
        Ok(LinkPage { run: run.clone(), commit, trigger, stage, approver, state, lanes, origin })
    }

    pub(in crate::api) async fn cast_in_stage(
        &self,
        run: &RunId,
        stage: &str,
        voter: &Voter,
        ballot: &LinkBallot,
    ) -> Result<Vec<Decided>, ApiError> {
        let of_stage =
            ballot.tickets.iter().filter(|ticket| ticket.split_once('.').is_some_and(|(name, _)| name == stage));
        let tickets: Vec<_> = of_stage.cloned().collect();
        let ballot = votes::Ballot { voter, verdict: ballot.verdict, comment: ballot.comment.as_deref() };
        self.cast_votes(run, &ballot, &tickets).await
    }

    /// Casts a vote on each ticket, in as many commits as needed. It is refused only if no ticket counts.
    async fn cast_votes(
        &self,
        run: &RunId,
        ballot: &votes::Ballot<'_>,
        tickets: &[String],
    ) -> Result<Vec<Decided>, ApiError> {
        let (mut decided, mut refusal) = (Vec::new(), None);
        let mut rest = tickets;
        while !rest.is_empty() {
            let counted = match self.request_session().apply(|tx| votes::cast(tx, run, ballot, rest)).await? {
                Ok(counted) => counted,
                // The first of many rejections may end the run before the last one is counted.
                Err(_) if !decided.is_empty() => break,
                Err(refusal) => return Err(refusal.into()),
            };
            rest = &rest[counted.len().max(1)..];
            for (step, result) in counted {
                match result {
                    Ok(votes::VoteResult { missing, opened }) => decided.push(Decided { step, missing, opened }),
                    Err(why) => refusal = refusal.or(Some(why)),
                }
            }
        }
        let Some((stage, _)) = decided.first().and_then(|first| first.step.split_once('.')) else {
            return Err(refusal.unwrap_or(Refusal::TooLate("no lane that waits was named".to_owned())).into());
        };
        // The vote is already committed, so a failure here is only logged. The next reminder notifies those lanes.
        if let Err(error) = self.notify_remaining_lanes(run, stage, ballot.voter.name()).await {
            tracing::warn!(%error, "lanes that still wait may get no new message");
        }
        tracing::info!(pipeline = run.pipeline, run = run.number, by = ballot.voter.name(), verdict = ?ballot.verdict, "decided");
        Ok(decided)
    }

    async fn notify_remaining_lanes(&self, run: &RunId, stage: &str, voter: &str) -> Result<(), EngineError> {
        self.wake_now(notification::after_vote(run, &self.steps(run, &format!("{stage}.")).await?, voter)).await
    }
}

impl Decide {
    /// Casts a vote on the approvals that wait in the ballot's target.
    pub(in crate::api) async fn handle(&self, cx: &Context) -> Result<Vec<Decided>, ApiError> {
        let (Decide { run, ballot }, voter) = (self, &Voter::Caller(cx.caller.clone()));
        let record = cx.engine.run_record(run).await?;
        let no_steps = || ApiError::Refused(format!("{run} has no steps: it failed to start"));
        let plan = cx.engine.plan(record.plan.as_ref().ok_or_else(no_steps)?).await?;
        let steps = cx.engine.steps(run, "").await?;
        let tickets = votes::select(&plan, &record, &steps, ballot.target.as_deref(), ballot.verdict)?;
        let ballot = votes::Ballot { voter, verdict: ballot.verdict, comment: ballot.comment.as_deref() };
        cx.engine.cast_votes(run, &ballot, &tickets).await
    }
}

#[async_trait]
impl Links for Engine {
    async fn show(&self, token: &str) -> Result<LinkPage, ApiError> {
        let (Link { stage, approver, .. }, record) = self.link(token).await?;
        self.approval_page(record, &stage, &Voter::Link(approver)).await
    }

    async fn decide(&self, token: &str, ballot: &LinkBallot) -> Result<Vec<Decided>, ApiError> {
        let (Link { run, stage, approver }, _) = self.link(token).await?;
        self.cast_in_stage(&run, &stage, &Voter::Link(approver), ballot).await
    }
}
