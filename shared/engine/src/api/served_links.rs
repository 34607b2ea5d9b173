//! Approval links, on the engine.

use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use towpath_core::approval::is_among;
use towpath_core::decide::votes::{self, Standing, Voter};
use towpath_core::record::{Gate, GateCause, Head, Link, StepRecord, keys};
use towpath_core::registration::Commit;
use towpath_core::task::RunId;
use towpath_core::text::some_of;

use super::{ApiError, Decided, LinkBallot, LinkLane, LinkPage, LinkState, Links};
use crate::approvals::{Shown, commits_blob};
use crate::{Engine, EngineError};

const LANES_READ_AT_ONCE: usize = 16;

impl Engine {
    pub fn links(&self) -> Arc<dyn Links> {
        Arc::new(self.clone())
    }

    async fn link(&self, token: &str) -> Result<(Link, Head), ApiError> {
        let link = self.get(&keys::link(token)).await?.ok_or_else(unknown_link)?;
        let removed =
            || ApiError::Refused(format!("{} has ended, and was removed after the retention period", link.run));
        let head = self.get(&keys::head(&link.run)).await?.ok_or_else(removed)?;
        Ok((link, head))
    }

    async fn link_lane(
        &self,
        head: &Head,
        lane: String,
        step: &StepRecord,
        gate: &Gate,
        note: Option<&str>,
    ) -> Result<LinkLane, EngineError> {
        let current = self.get(&keys::lane(&head.run.pipeline, &lane)).await?.and_then(|lane| lane.last_success);
        let current_revision = current.map(|last| last.revision);
        let mut commits: Vec<Commit> = match &gate.since_revision {
            Some(since) => self.read_blob(&commits_blob(&head.run, since)).await?.unwrap_or_default(),
            None => Vec::new(),
        };
        // An older run may have delivered some of them since the message went out.
        if let Some(delivered) = commits.iter().position(|commit| Some(&commit.revision) == current_revision.as_ref()) {
            commits.truncate(delivered);
        }
        let Shown { file, change_sets } = match &gate.shown {
            Some(blob) => self.shown(blob).await?,
            None => Shown::default(),
        };
        let note = note.filter(|_| gate.cause != GateCause::Protected);
        let sentences: Vec<_> = gate.rules.message.as_deref().into_iter().chain(note).collect();
        Ok(LinkLane {
            lane,
            step: step.id.clone(),
            ticket: step.ticket(),
            message: (!sentences.is_empty()).then(|| sentences.join("\n")),
            expires: gate.expires,
            quorum: gate.rules.quorum,
            votes: gate.votes.clone(),
            current_revision,
            commits,
            file,
            change_sets,
        })
    }

    /// The commit's own words cannot be trusted to say what an approval unlocks.
    async fn protection_note(&self, run: &RunId, voter: &Voter) -> Result<Option<String>, EngineError> {
        let protection = self.get(&keys::registration(&run.pipeline)).await?.and_then(|it| it.protection);
        let unlocked = protection.filter(|it| is_among(voter.name(), &it.approvers));
        Ok(unlocked.map(|protection| {
            let accounts: Vec<_> = protection.accounts.iter().collect();
            format!("Your approval also lets this run into the protected accounts {}.", some_of(&accounts, 10))
        }))
    }

    pub(super) async fn approval_page(&self, head: Head, stage: &str, voter: &Voter) -> Result<LinkPage, ApiError> {
        let run = &head.run;
        let no_stage = || ApiError::NotFound(format!("{run} has no stage {stage}"));
        let plan = self.plan(head.plan.as_ref().ok_or_else(no_stage)?).await?;
        if !plan.stages.iter().any(|known| known.name == stage) {
            return Err(no_stage());
        }
        let mut steps = self.steps(run, &format!("{stage}.")).await?;
        steps.retain(|step| step.gate.is_some());
        steps.sort_by_key(|step| (step.at.step, step.at.child));
        let mut standings = self.session().apply(|draft| votes::standings(draft, run, voter, &steps)).await?;
        if let Voter::Caller(caller) = voter {
            // They may still reject, and are told why if they try to approve.
            standings.iter_mut().filter(|it| **it == Standing::Barred).for_each(|it| *it = Standing::Open);
            let is_stranger = standings.iter().all(|standing| *standing == Standing::NotAsked);
            if let Some(step) = steps.iter().find(|step| is_stranger && step.open_gate().is_some()) {
                return Err(ApiError::Forbidden(votes::not_asked(step, caller.name())));
            }
        }
        let state = match standings.iter().min() {
            Some(Standing::Open) => LinkState::Open,
            Some(Standing::Superseded) => LinkState::Superseded,
            Some(Standing::Expired) => LinkState::Expired,
            Some(Standing::Voted) => LinkState::Used,
            Some(Standing::Barred | Standing::Closed | Standing::NotAsked) | None => LinkState::Closed,
        };
        let note = self.protection_note(run, voter).await?;
        let mut lanes = Vec::new();
        for (step, _) in steps.iter().zip(&standings).filter(|(_, standing)| **standing == Standing::Open) {
            let lane = &plan.lanes[plan.steps[step.at.step].lane].id;
            lanes.extend(
                step.gate.as_ref().map(|gate| self.link_lane(&head, lane.clone(), step, gate, note.as_deref())),
            );
        }
        let lanes = stream::iter(lanes).buffered(LANES_READ_AT_ONCE).try_collect().await?;
        let (stage, approver) = (stage.to_owned(), voter.name().to_owned());
        Ok(LinkPage { run: run.clone(), commit: head.commit.clone(), stage, approver, state, lanes })
    }

    pub(super) async fn cast_in_stage(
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
        self.cast(run, &ballot, &tickets).await
    }
}

#[async_trait]
impl Links for Engine {
    async fn show(&self, token: &str) -> Result<LinkPage, ApiError> {
        let (Link { stage, approver, .. }, head) = self.link(token).await?;
        self.approval_page(head, &stage, &Voter::Link(approver)).await
    }

    async fn decide(&self, token: &str, ballot: &LinkBallot) -> Result<Vec<Decided>, ApiError> {
        let (Link { run, stage, approver }, _) = self.link(token).await?;
        self.cast_in_stage(&run, &stage, &Voter::Link(approver), ballot).await
    }
}

fn unknown_link() -> ApiError {
    ApiError::NotFound("this link is not one that towpath sent".to_owned())
}
