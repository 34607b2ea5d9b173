//! Handles operators' requests: retry, rollback and freeze.

use std::collections::BTreeSet;

use towpath_core::decide::{Transaction, freezes, retry, rollback};
use towpath_core::record::{Scope, is_within};
use towpath_core::registration::PUSH_TRIGGER;
use towpath_core::state::Cause;
use towpath_core::task::RunId;

use crate::api::request::Context;
use crate::api::{
    ApiError, Freeze, FreezeLanes, PreviewRollback, Retried, RetryRequest, RetryRun, RollBack, RollbackPreview,
    RolledBack, UnfreezeLanes, UnfreezeResult,
};
use crate::{Engine, EngineError};

impl RetryRun {
    pub(in crate::api) async fn handle(&self, cx: &Context) -> Result<Retried, ApiError> {
        let (run, request) = (&self.run, RetryRequest { target: self.target.clone(), shown: self.shown.clone() });
        cx.engine.check_aws_mode(run, |_| true).await?;
        let steps = cx.engine.steps(run, "").await?;
        let retried =
            cx.engine.request_session().apply(|tx| retry::retry(tx, run, &steps, &request, &cx.caller)).await??;
        // A run that is retried before its end may have lost its process.
        let not_driven =
            |fault| ApiError::Unavailable(format!("the retry is recorded, but nothing drives {run}: {fault}"));
        if !cx.engine.ports.host.has_owner(run) && cx.engine.ports.host.acquire_run(run).map_err(not_driven)? {
            cx.engine.resume_run(run).await?;
        }
        Ok(retried)
    }
}

impl PreviewRollback {
    pub(in crate::api) async fn handle(&self, cx: &Context) -> Result<RollbackPreview, ApiError> {
        let PreviewRollback { pipeline, request } = self;
        cx.engine.pipeline_record(pipeline).await?;
        let lanes = cx.engine.lanes_to_roll_back(pipeline, &request.lane).await?;
        let (lane, caller) = (Some(request.lane.as_str()), &cx.caller);
        let Target { accounts, triggers } = Target::default();
        let freeze = freezes::Request { pipeline, lane, reason: None, caller, accounts, triggers };
        let request = rollback::Request { freeze, lanes: &lanes, to: request.to, expected: request.expected };
        Ok(cx.engine.session().apply(|tx| rollback::preview(tx, &request)).await??)
    }
}

impl RollBack {
    pub(in crate::api) async fn handle(&self, cx: &Context) -> Result<RolledBack, ApiError> {
        let RollBack { pipeline, request } = self;
        cx.engine.pipeline_record(pipeline).await?;
        let lanes = cx.engine.lanes_to_roll_back(pipeline, &request.lane).await?;
        let (lane, reason) = (Some(request.lane.as_str()), request.reason.as_deref());
        let Target { accounts, triggers } = cx.engine.target(pipeline, lane).await?;
        let freeze = freezes::Request { pipeline, lane, reason, caller: &cx.caller, accounts, triggers };
        let request = rollback::Request { freeze, lanes: &lanes, to: request.to, expected: request.expected };
        let mut session = cx.engine.request_session();
        let rule = |tx: &mut Transaction| rollback::roll_back(tx, &request);
        for back in session.decide(&rule).await?.answer?.runs {
            let to = RunId { pipeline: pipeline.to_owned(), number: back.to };
            cx.engine.check_aws_mode(&to, |lane| back.lanes.contains(lane)).await?;
        }
        Ok(session.apply(rule).await??)
    }
}

impl FreezeLanes {
    pub(in crate::api) async fn handle(&self, cx: &Context) -> Result<Freeze, ApiError> {
        let FreezeLanes { pipeline, request } = self;
        cx.engine.pipeline_record(pipeline).await?;
        let (lane, reason) = (request.lane.as_deref(), request.reason.as_deref());
        let Target { accounts, triggers } = match (cx.engine.target(pipeline, lane).await, lane) {
            (Err(unknown @ ApiError::NotFound(_)), Some(lane)) => {
                cx.engine.target_at_head(pipeline, lane).await?.ok_or(unknown)?
            }
            (target, _) => target?,
        };
        let request = freezes::Request { pipeline, lane, reason, caller: &cx.caller, accounts, triggers };
        Ok(cx.engine.request_session().apply(|tx| freezes::freeze(tx, &request)).await??)
    }
}

impl UnfreezeLanes {
    pub(in crate::api) async fn handle(&self, cx: &Context) -> Result<UnfreezeResult, ApiError> {
        let UnfreezeLanes { pipeline, request } = self;
        cx.engine.pipeline_record(pipeline).await?;
        let (lane, reason) = (request.lane.as_deref(), request.reason.as_deref());
        // A lane that has left the file can still be unfrozen.
        let Target { accounts, triggers } = match cx.engine.target(pipeline, lane).await {
            Err(ApiError::NotFound(_)) => Target::default(),
            target => target?,
        };
        let target = freezes::Request { pipeline, lane, reason, caller: &cx.caller, accounts, triggers };
        Ok(cx.engine.request_session().apply(|tx| freezes::unfreeze(tx, &target, request.which)).await??)
    }
}

/// What the pipeline file says of the lanes that a freeze or a rollback names.
#[derive(Default)]
struct Target {
    /// The AWS accounts that the lanes deploy to.
    accounts: BTreeSet<String>,
    /// See [`Freeze::triggers`].
    triggers: BTreeSet<String>,
}

impl Engine {
    /// Returns the lanes that have records. A lane that has left the pipeline file can therefore still be rolled back.
    async fn recorded_lanes(&self, pipeline: &str, within: &str) -> Result<Vec<String>, EngineError> {
        let records = self.lane_records(pipeline, &Scope::DEFAULT).await?;
        Ok(records.into_iter().map(|(id, _)| id).filter(|id| is_within(id, within)).collect())
    }

    async fn lanes_to_roll_back(&self, pipeline: &str, lane: &str) -> Result<Vec<String>, ApiError> {
        let lanes = self.recorded_lanes(pipeline, lane).await?;
        if lanes.is_empty() {
            self.target(pipeline, Some(lane)).await?;
            return Err(ApiError::Refused(format!(
                "{lane} has no success on record to go back to (a `parallel` stage keeps none); nothing was changed"
            )));
        }
        Ok(lanes)
    }

    /// Looks the lanes up in the current plans. A lane that has left the file has no accounts. An unknown name is
    /// refused, because a misspelt freeze would otherwise protect nothing.
    async fn target(&self, pipeline: &str, lane: Option<&str>) -> Result<Target, ApiError> {
        let (mut target, mut unknown) = (Target::default(), None);
        for (trigger, plan) in self.current_plans(pipeline).await? {
            match lane.map_or_else(|| Ok((0..plan.lanes.len()).collect()), |lane| plan.lanes_named(lane)) {
                Ok(lanes) => {
                    target.accounts.extend(plan.accounts_of(lanes));
                    target.triggers.insert(trigger);
                }
                Err(why) => unknown = unknown.or(Some(why)),
            }
        }
        if let Some(lane) = lane.filter(|_| target.triggers.is_empty())
            && self.recorded_lanes(pipeline, lane).await?.is_empty()
        {
            let no_run = || format!("{pipeline} has had no run yet, so {lane} is not known");
            return Err(ApiError::NotFound(unknown.unwrap_or_else(no_run)));
        }
        if target.triggers.iter().eq([PUSH_TRIGGER]) {
            target.triggers.clear();
        }
        Ok(target)
    }

    /// Looks up a lane that exists only at the branch's head, in a commit that has had no run yet.
    async fn target_at_head(&self, pipeline: &str, lane: &str) -> Result<Option<Target>, EngineError> {
        let Some(source) = self.primary_source(pipeline).await? else { return Ok(None) };
        let pushed = self.branch_cursor(pipeline).await?.pushed;
        let head = self.ports.sources.head(&source).await?.filter(|head| Some(head) != pushed.as_ref());
        let Some(head) = head else { return Ok(None) };
        let Ok(digest) = self.fetch(&source, &head, Cause::Manual, None).await?.plan else { return Ok(None) };
        let plan = self.plan(&digest).await?;
        Ok(plan.lanes_named(lane).ok().map(|lanes| Target { accounts: plan.accounts_of(lanes), ..Target::default() }))
    }
}
