//! One run's progress through a lane: opening it when its needs have ended, closing it early, and ending it.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::decide::context::RunContext;
use crate::plan::{LaneIx, StageIx, StepIx};
use crate::record::{Outcome, Provenance, Upstream, Work};
use crate::state::{SkipReason, StepState};

impl Upstream {
    pub(crate) fn add(&mut self, outcome: Outcome, from: &str, provenance: Provenance) {
        self.ended += 1;
        self.provenance.merge(provenance);
        if outcome > self.worst {
            (self.worst, self.cause) = (outcome, Some(from.to_owned()));
        }
    }
}

impl RunContext<'_, '_> {
    /// Opens the next lane, from index `next` on, that has no needs.
    pub(crate) fn begin(&mut self, next: LaneIx) {
        if next == 0 {
            self.announce_series();
            self.plan_rebuilds();
        }
        let mut lanes = std::iter::successors(self.next_lane(next), |&lane| self.next_lane(lane + 1));
        let Some(lane) = lanes.find(|&lane| self.needs_of(lane) == 0) else { return };
        self.push(Work::Begin { next: lane + 1 });
        self.push(Work::OpenLane { lane, next: self.plan.lanes[lane].steps.start });
    }

    /// Returns how many needs the lane waits for. All the whole stages that it needs count as one need. The lanes of a
    /// rollback have none.
    pub(crate) fn needs_of(&self, lane: LaneIx) -> usize {
        if self.is_rollback() {
            return 0;
        }
        self.plan.lanes[lane].needs.len() + usize::from(!self.plan.stage_of(lane).needs.is_empty())
    }

    /// Counts one need of the lane as ended, and opens or closes the lane after the last. The lane waits for all its
    /// needs even after one has failed, so that its skip reason never depends on which ended first.
    pub(crate) fn need_ended(
        &mut self,
        lane: LaneIx,
        outcome: Outcome,
        from: &str,
        blamed: BTreeSet<StageIx>,
        provenance: Provenance,
    ) {
        let needs = self.needs_of(lane);
        let ready = self.change_lane(lane, |progress| {
            // After a retry, needs are reported again to lanes that have already opened.
            if progress.closing.is_some() || progress.upstream.ended >= needs {
                return None;
            }
            progress.upstream.add(outcome, from, provenance);
            progress.blamed.extend(blamed);
            (progress.upstream.ended == needs).then(|| progress.upstream.clone())
        });
        let Some(Upstream { worst, cause, .. }) = ready else { return };
        let cause = cause.unwrap_or_default();
        let (reason, message) = match worst {
            Outcome::Passed => return self.push(Work::OpenLane { lane, next: self.plan.lanes[lane].steps.start }),
            Outcome::Cancelled => return self.close_lane(lane, StepState::Cancelled, self.record.message.clone()),
            Outcome::NeedsAws => (SkipReason::NeedsAws, cause),
            Outcome::Incomplete => (SkipReason::UpstreamSkipped, cause),
            Outcome::Superseded => (SkipReason::Superseded, format!("a newer run took its place in {cause}")),
            Outcome::Excused | Outcome::Blocked | Outcome::Failed | Outcome::Vetoed => {
                (SkipReason::UpstreamFailed, format!("it needs {cause}, which did not succeed"))
            }
        };
        self.close_lane(lane, StepState::Skipped(reason), message);
    }

    /// Begins the next step, from index `next` on, that needs no other step. The first call also computes the lane's
    /// digests.
    pub(crate) fn open_lane(&mut self, lane: LaneIx, next: StepIx) {
        let Range { start, end } = self.plan.lanes[lane].steps;
        if next == start {
            let content = self.record.options.covers(&self.plan, lane).then(|| self.content(lane)).flatten();
            // A test lane gets no fingerprint if `--only` leaves out its target, since it does not test this run's
            // release.
            let has_targets =
                self.plan.purposes.targets[lane].iter().all(|it| self.record.options.covers(&self.plan, it));
            let fingerprint = content.clone().filter(|_| has_targets && self.plan.stage_of(lane).paths.is_some());
            let composition = content.as_ref().and_then(|_| self.composition(lane));
            let replays = self.change_lane(lane, |progress| {
                (progress.content, progress.composition, progress.fingerprint) = (content, composition, fingerprint);
                !progress.kept.is_empty()
            });
            self.record.todo.extend(replays.then_some(Work::Replay { lane }));
        }
        let Some(step) = (next..end).find(|&step| self.plan.steps[step].needs.is_empty()) else { return };
        self.push(Work::OpenLane { lane, next: step + 1 });
        let step = self.step(step);
        self.begin_step(step);
    }

    /// Starts no more steps in the lane. If the lane is closed twice, the first state and message are kept.
    pub(crate) fn close_lane(&mut self, lane: LaneIx, state: StepState, message: String) {
        if self.lane(lane).ended {
            return;
        }
        self.change_lane(lane, |progress| {
            progress.closing.get_or_insert((state, message));
            progress.wait = None;
            progress.replacing.asked.clear();
        });
        self.push(Work::CloseLane { lane, next: self.plan.lanes[lane].steps.start });
    }

    pub(crate) fn close_steps(&mut self, lane: LaneIx, next: StepIx) {
        if next + 1 < self.plan.lanes[lane].steps.end {
            self.push(Work::CloseLane { lane, next: next + 1 });
        }
        let step = self.step(next);
        self.close_step(step);
    }

    pub(crate) fn cancel_lanes(&mut self, next: LaneIx) {
        let Some(lane) = self.next_lane(next) else { return };
        self.push(Work::Cancel { next: lane + 1 });
        self.close_lane(lane, StepState::Cancelled, self.record.message.clone());
    }

    /// Ends a lane whose steps have all ended.
    pub(crate) fn end_lane(&mut self, lane: LaneIx) {
        let progress = self.change_lane(lane, |progress| {
            (progress.ended, progress.wait, progress.lent_slot) = (true, None, false);
            progress.resuming.clear();
            if progress.skips.holds_back.is_some() || progress.left_behind.is_some() {
                progress.outcome = progress.outcome.max(Outcome::Incomplete);
            } else if progress.lacked_aws {
                progress.outcome = progress.outcome.max(Outcome::NeedsAws);
            }
            progress.clone()
        });
        self.push(Work::AfterLane { lane, next: 0 });
        self.finish_lane(lane, &progress);
        self.count_lane(lane, &progress);
    }

    /// Reports a lane that has ended to its dependent lane number `next`.
    pub(crate) fn after_lane(&mut self, lane: LaneIx, next: usize) {
        // If a var turned the lane off, its dependents wait for the stage's verdict, which depends on the other lanes.
        if next > 0 || !self.lane(lane).is_turned_off() {
            self.report_to_dependent(lane, next);
        }
    }

    pub(crate) fn report_to_dependent(&mut self, lane: LaneIx, next: usize) {
        let plan = self.plan.clone();
        let Some(&later) = plan.after_lane[lane].get(next).filter(|_| !self.is_rollback()) else { return };
        self.push(Work::AfterLane { lane, next: next + 1 });
        let (ended, progress) = (&plan.lanes[lane], self.lane(lane));
        let provenance = self.provenance(lane, &progress);
        let same_environment = ended.environment.is_some() && ended.environment == plan.lanes[later].environment;
        let (id, mut blamed) = (ended.id.clone(), BTreeSet::new());
        let (outcome, from) = match progress.outcome {
            Outcome::Passed if progress.is_turned_off() => match self.stage(ended.stage) {
                stage if stage.passed > 0 => (Outcome::Passed, id),
                stage => stage.for_dependents(&plan.stages[ended.stage].name),
            },
            Outcome::Failed if same_environment => {
                blamed.insert(ended.stage);
                (Outcome::Excused, id)
            }
            Outcome::Excused if same_environment => {
                blamed = progress.blamed;
                (Outcome::Excused, id)
            }
            Outcome::Excused | Outcome::Failed | Outcome::Vetoed => (Outcome::Blocked, id),
            Outcome::NeedsAws | Outcome::Incomplete => (progress.outcome, progress.why_incomplete(&id)),
            other => (other, id),
        };
        self.need_ended(later, outcome, &from, blamed, provenance);
    }
}
