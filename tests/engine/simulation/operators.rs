//! Simulates operators, and unauthorized callers who try what only operators may do.

use std::collections::BTreeSet;

use towpath_engine::api::*;
use towpath_tests::world::OPERATOR;

use super::people::{release_operations, run_id};
use super::pipelines::{Lane, Target};
use super::scenario::{NAME, Simulation};
use super::trace::{Trace, UserAction};

const STRANGER: &str = "arn:aws:iam::111111111111:role/Reader";

impl Simulation {
    fn some_target(&mut self) -> Target {
        let lane = *self.rng.pick(&self.pipeline.lanes());
        self.target_around(lane)
    }

    /// Returns a target that names either the lane or its stage.
    fn target_around(&mut self, lane: Lane) -> Target {
        Target(Some(if self.rng.per_mille(500) { lane } else { Lane { environment: 0, ..lane } }.to_string()))
    }

    pub(super) fn start(&mut self) {
        let revision = self.rng.pick(&self.trace.borrow().heads).clone();
        let only = if self.rng.per_mille(400) { self.some_target() } else { Target::default() };
        let mut overrides = BTreeSet::from([Override::Freeze, Override::Window]);
        overrides.retain(|_| self.rng.per_mille(400));
        overrides.extend([Override::Rollback, Override::If].into_iter().filter(|_| self.rng.per_mille(200)));
        self.start_with(revision, only, overrides);
    }

    /// Starts the revision that the last rollback removed from a lane, overriding that rollback's freeze.
    pub(super) fn start_what_was_undone(&mut self) {
        let state = self.fakes.state();
        let mut newest_first = release_operations(&state).rev().map(|it| &it.task);
        let lane = newest_first.find(|task| task.rollback_to.is_some()).map(|task| Lane::of(&task.step));
        let undone = newest_first.find(|task| task.rollback_to.is_none() && Some(Lane::of(&task.step)) == lane);
        let revision = undone.map(|task| task.revision.clone());
        drop(newest_first);
        drop(state);
        let Some((revision, lane)) = revision.zip(lane) else { return };
        let mut overrides = BTreeSet::from([Override::Freeze, Override::Window]);
        overrides.extend(self.rng.per_mille(400).then_some(Override::Rollback));
        let only = self.target_around(lane);
        self.start_with(revision, only, overrides);
    }

    fn start_with(&mut self, revision: String, only: Target, overrides: BTreeSet<Override>) {
        self.request(OPERATOR, |api, recorder| async move {
            let user_action =
                UserAction::Start { revision: revision.clone(), only: only.clone(), overrides: overrides.clone() };
            let what = match only.0 {
                Some(_) => "someone starts some lanes only",
                None if overrides.is_empty() => "someone starts a run",
                None => "someone overrides",
            };
            let request = recorder.ask(user_action);
            let (revision, only, reason) = (Some(revision), Vec::from_iter(only.0), Trace::reason(request));
            let answer = api
                .call(StartRun {
                    pipeline: NAME.into(),
                    request: StartRequest { revision, only, overrides, reason, ..StartRequest::default() },
                })
                .await;
            recorder.record_reply(request, answer.map(|run| vec![run]), what);
        });
    }

    pub(super) fn cancel(&mut self) {
        let run = self.some_run();
        let mode = *self.rng.pick(&[CancelMode::Stop, CancelMode::Stop, CancelMode::Drain, CancelMode::Abandon]);
        self.request(OPERATOR, move |api, recorder| async move {
            let request = recorder.ask(UserAction::Cancel { run, mode });
            let answer = api.call(CancelRun { run: run_id(run), mode }).await;
            recorder.record_reply(request, answer.map(|()| Vec::new()), &format!("someone cancels: {mode:?}"));
        });
    }

    /// Retries a step that failed recently, or all the failed steps of its run.
    pub(super) fn retry(&mut self) {
        let state = self.fakes.state();
        let failures = state.events.iter().rev().filter(|it| it.state == "failed");
        let failures: Vec<_> = failures.take(3).map(|event| (event.run, event.step.clone())).collect();
        drop(state);
        if failures.is_empty() {
            return;
        }
        let (run, target) = self.rng.pick(&failures).clone();
        self.request(OPERATOR, move |api, recorder| async move {
            let request = recorder.ask(UserAction::Retry { run });
            let answer = api.call(RetryRun { run: run_id(run), target, shown: None }).await;
            recorder.record_reply(request, answer.map(|_| Vec::new()), "someone retries");
        });
    }

    pub(super) fn roll_back(&mut self) {
        let deployed: Vec<_> =
            release_operations(&self.fakes.state()).map(|it| (Lane::of(&it.task.step), it.task.run.number)).collect();
        if deployed.is_empty() {
            return;
        }
        let (lane, run) = *self.rng.pick(&deployed);
        let (target, to) = (self.target_around(lane), self.rng.per_mille(400).then_some(run));
        self.request(OPERATOR, move |api, recorder| async move {
            let request = recorder.ask(UserAction::Rollback { target: target.clone(), to });
            let rollback =
                RollbackRequest { lane: target.0.unwrap(), to, reason: Trace::reason(request), expected: None };
            let answer = api
                .call(RollBack { pipeline: NAME.into(), request: rollback.clone() })
                .await
                .map(|it| it.runs.iter().map(|it| it.run).collect());
            recorder.record_reply(
                request,
                answer,
                if to.is_some() { "someone rolls back to a named run" } else { "someone rolls back" },
            );
        });
    }

    pub(super) fn freeze(&mut self) {
        let target = if self.rng.per_mille(300) { Target::default() } else { self.some_target() };
        self.request(OPERATOR, |api, recorder| async move {
            let request = recorder.ask(UserAction::Freeze { target: target.clone() });
            let answer = api
                .call(FreezeLanes { pipeline: NAME.into(), request: FreezeRequest { lane: target.0, reason: None } })
                .await;
            recorder.record_reply(request, answer.map(|_| Vec::new()), "someone freezes");
        });
    }

    /// Unfreezes a target, which is usually one that has been frozen.
    pub(super) fn unfreeze_some(&mut self) {
        let mut targets = vec![self.some_target()];
        targets.extend(self.trace.borrow().unrefused().filter_map(|request| request.user_action.freezes().cloned()));
        let target = self.rng.pick(&targets).clone();
        let which = *self.rng.pick(&[FreezeSelector::Only, FreezeSelector::All]);
        self.unfreeze(target, which);
    }

    pub(super) fn unfreeze(&mut self, target: Target, which: FreezeSelector) {
        self.request(OPERATOR, move |api, recorder| async move {
            let request = recorder.ask(UserAction::Unfreeze { target: target.clone() });
            let answer = api
                .call(UnfreezeLanes {
                    pipeline: NAME.into(),
                    request: UnfreezeRequest { lane: target.0, which, reason: None },
                })
                .await;
            recorder.record_reply(request, answer.map(|_| Vec::new()), "someone unfreezes");
        });
    }

    pub(super) fn act_without_permission(&mut self) {
        let (run, choice, lane) = (run_id(self.some_run()), self.rng.below(7), self.some_target().0.unwrap());
        self.request(STRANGER, move |api, recorder| async move {
            let ballot = Ballot { target: None, verdict: Verdict::Approve, comment: None };
            let (what, answer) = match choice {
                0 => {
                    ("start", api.call(StartRun { pipeline: NAME.into(), request: Default::default() }).await.map(drop))
                }
                1 => ("cancel", api.call(CancelRun { run: run.clone(), mode: CancelMode::Abandon }).await),
                2 => ("retry", api.call(RetryRun { run: run.clone(), target: None, shown: None }).await.map(drop)),
                3 => (
                    "roll back",
                    api.call(RollBack {
                        pipeline: NAME.into(),
                        request: RollbackRequest { lane, ..Default::default() },
                    })
                    .await
                    .map(drop),
                ),
                4 => (
                    "freeze",
                    api.call(FreezeLanes { pipeline: NAME.into(), request: FreezeRequest::default() }).await.map(drop),
                ),
                5 => (
                    "unfreeze",
                    api.call(UnfreezeLanes { pipeline: NAME.into(), request: UnfreezeRequest::default() })
                        .await
                        .map(drop),
                ),
                _ => ("approve", api.call(Decide { run: run.clone(), ballot: ballot.clone() }).await.map(drop)),
            };
            let mut trace = recorder.trace.borrow_mut();
            trace.coverage.add("a stranger is refused", matches!(answer, Err(ApiError::Forbidden(_))).into());
            trace.unauthorized_successes.extend(answer.ok().map(|()| format!("a stranger could {what}")));
        });
    }
}
