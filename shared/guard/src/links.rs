//! Serves the guard's approval links on the engine's approval pages.
//!
//! The function that serves them has no permissions on any pipeline. It records a vote for one execution, its revisions
//! and its token, and then invokes the guard to pass the vote on.

use std::sync::Arc;

use async_trait::async_trait;
use towpath_core::approval::Vote;
use towpath_core::registration::Commit;
use towpath_core::task::RunId;
use towpath_engine::api::{ApiError, Decided, LinkBallot, LinkLane, LinkPage, LinkState, Links};

use crate::ledger::{ApprovalOutcome, ApprovalRequest, Ledger, Ledgers, Link};
use crate::messages;
use crate::ports::GuardInvoker;

/// The prefix that distinguishes the guard's tokens from the engine's, which consist only of hex digits.
pub(crate) const TOKEN_PREFIX: &str = "g";

/// Serves the links with the guard's tokens, and delegates all other links to `others`.
pub struct GuardLinks {
    pub ledgers: Ledgers,
    pub guard: Arc<dyn GuardInvoker>,
    pub others: Arc<dyn Links>,
}

impl GuardLinks {
    async fn link(&self, token: &str) -> Result<Link, ApiError> {
        let unknown = || ApiError::NotFound("this link is not one that towpath sent".to_owned());
        self.ledgers.get(Link::key(token)).await?.map(|(link, _)| link).ok_or_else(unknown)
    }

    /// Loads the ledger of the link's pipeline. Returns an empty ledger if the pipeline is no longer guarded.
    async fn ledger(&self, link: &Link) -> Result<Ledger, ApiError> {
        Ok(self.ledgers.load(&link.subject.pipeline).await?.map(|(ledger, _)| ledger).unwrap_or_default())
    }

    /// Has the guard poll CodePipeline, and returns the updated ledger.
    async fn poll_and_reload(&self, link: &Link) -> Result<Ledger, ApiError> {
        let polled = self.guard.invoke(&link.subject.pipeline).await;
        let ledger = self.ledger(link).await?;
        // A failed poll matters only if this request is still open: the poll may have closed it and then failed at
        // something else.
        let is_open = ledger.requests.contains_key(&link.subject.id());
        match polled {
            Err(fault) if is_open => Err(ApiError::Unavailable(fault.to_string())),
            _ => Ok(ledger),
        }
    }
}

#[async_trait]
impl Links for GuardLinks {
    async fn show(&self, token: &str) -> Result<LinkPage, ApiError> {
        if !token.starts_with(TOKEN_PREFIX) {
            return self.others.show(token).await;
        }
        let link = self.link(token).await?;
        let mut ledger = self.ledger(&link).await?;
        // The guard polls first, because without events the ledger can be a minute old, and the page must not offer an
        // approval that has ended.
        let outcome = ledger.outcome(&link.subject.id());
        if matches!(outcome, None | Some(ApprovalOutcome::Abandoned | ApprovalOutcome::Outdated)) {
            if let Err(fault) = self.guard.invoke(&link.subject.pipeline).await {
                tracing::warn!(%fault, "a page shows what the guard last saw");
            }
            ledger = self.ledger(&link).await?;
        }
        let state = state(&ledger, &link);
        let request = ledger.requests.get(&link.subject.id()).filter(|_| state == LinkState::Open);
        let Link { subject, approver, .. } = link;
        let first = subject.revisions.first().cloned().unwrap_or_default();
        Ok(LinkPage {
            run: RunId { pipeline: subject.pipeline, number: subject.run },
            trigger: None,
            commit: Commit {
                revision: first.revision,
                subject: first.subject,
                author: String::new(),
                ..Commit::default()
            },
            stage: subject.stage,
            approver,
            state,
            lanes: request.map(lane).into_iter().collect(),
            origin: Default::default(),
        })
    }

    async fn decide(&self, token: &str, ballot: &LinkBallot) -> Result<Vec<Decided>, ApiError> {
        if !token.starts_with(TOKEN_PREFIX) {
            return self.others.decide(token, ballot).await;
        }
        let link = self.link(token).await?;
        let (id, by) = (link.subject.id(), link.approver.clone());
        let vote = Vote { by, verdict: ballot.verdict, comment: ballot.comment.clone(), at: self.ledgers.host.now() };
        let cast = self.ledgers.change(&link.subject.pipeline, |ledger| {
            let is_open = state(ledger, &link) == LinkState::Open && ballot.tickets.contains(&id);
            ledger.requests.get_mut(&id).filter(|_| is_open).map(|request| request.vote = Some(vote.clone()))
        });
        let too_late = || ApiError::Refused("This approval no longer waits as the page showed it.".to_owned());
        cast.await?.flatten().ok_or_else(too_late)?;
        // If CodePipeline says that the answer came too late, a second poll finds out why.
        for _ in 0..2 {
            match self.poll_and_reload(&link).await? {
                ledger if ledger.requests.contains_key(&id) => {}
                ledger if ledger.outcome(&id) == Some(&ApprovalOutcome::Decided(vote.by.clone())) => {
                    return Ok(vec![Decided { step: link.subject.step(), ..Decided::default() }]);
                }
                _ => return Err(too_late()),
            }
        }
        Err(ApiError::Unavailable("CodePipeline has not taken the decision yet".to_owned()))
    }
}

fn state(ledger: &Ledger, link: &Link) -> LinkState {
    let id = link.subject.id();
    let decided_by = |voter: &str| if voter == link.approver { LinkState::Used } else { LinkState::Closed };
    match (ledger.requests.get(&id), ledger.outcome(&id)) {
        _ if link.nonce != ledger.nonce => LinkState::Closed,
        (Some(ApprovalRequest { vote: Some(vote), .. }), _) => decided_by(&vote.by),
        (Some(_), _) if ledger.settings.approvers_of(&link.subject.stage).contains(&link.approver) => LinkState::Open,
        (None, Some(ApprovalOutcome::Decided(voter))) => decided_by(voter),
        (None, Some(ApprovalOutcome::Expired)) => LinkState::Expired,
        (None, Some(ApprovalOutcome::Abandoned | ApprovalOutcome::Outdated)) if ledger.last_run > link.subject.run => {
            LinkState::Superseded
        }
        (None, Some(ApprovalOutcome::Outdated)) => LinkState::Outdated,
        _ => LinkState::Closed,
    }
}

fn lane(request: &ApprovalRequest) -> LinkLane {
    LinkLane {
        lane: request.subject.step(),
        step: request.subject.step(),
        ticket: request.subject.id(),
        message: Some(messages::approval_details(request)),
        expires: request.expires,
        quorum: 1,
        ..LinkLane::default()
    }
}
