//! Checks which artifact each step works in, and which lanes `paths` may skip.

use towpath_tests::world::service::End;

use super::progress::{Assumption, LaneOutcome};
use super::{CheckResult, Evidence, Op, SKEW, before};
use crate::simulation::pipelines::{Content, Kind, Lane};

impl Evidence<'_> {
    /// Returns the operation that made the artifact which a lane of a run works in.
    fn maker(&self, run: u64, lane: Lane) -> Option<&Op<'_>> {
        let (run, feeder) = (self.options(run).restores.unwrap_or(run), self.pipeline(run).feeder(lane)?);
        let run = self.current_from(run, feeder).unwrap_or(run);
        self.ops.iter().rfind(|op| op.run == run && op.id == format!("{feeder}.t0") && op.end == End::Success)
    }

    pub(super) fn a_step_works_in_its_own_runs_artifact(&self) -> CheckResult {
        for op in self.ops.iter().filter(|op| op.pass == self.status(op.run).summary.restarts) {
            let (stage, lane, step) = self.pipeline(op.run).locate(op.id);
            // A rollback's inputs are checked separately, against those of the run that it restores.
            if stage.input.is_some() && step.kind == Kind::Run && self.options(op.run).restores.is_none() {
                let made = self.maker(op.run, lane).map(|maker| maker.task.blob_key("artifact.zip"));
                let given = &op.task.inputs[0].key;
                require!(made.as_ref() == Some(given), "{} of run {} worked in {given}, not {made:?}", op.id, op.run);
            }
        }
        Ok(())
    }

    /// Returns the text of the stage's file, and the revision that is written into the stage's input artifact, if any.
    pub(super) fn content(&self, run: u64, lane: Lane) -> (&str, Option<&str>) {
        let (pipeline, revision) = (self.pipeline(run), &self.status(run).summary.revision);
        let commit = self.state.revisions.iter().find(|it| it.commit.revision == *revision).unwrap();
        let stamped = self.maker(run, lane).filter(|maker| self.stage_of(maker).artifact == Some(Content::Revision));
        (&commit.files[&pipeline.stages[lane.stage].file()].1, stamped.map(|maker| maker.task.revision.as_str()))
    }

    pub(super) fn an_unchanged_lane_holds_that_content(&self) -> CheckResult {
        for (status, step) in self.runs.iter().flat_map(|status| status.steps.iter().map(move |step| (status, step))) {
            let (run, lane, Some(from)) = (status.summary.run, Lane::of(&step.id), step.current_from) else { continue };
            let claim = format!("run {run} skipped {lane} as current from run {from}");
            let may_skip = self.pipeline(run).stages[lane.stage].has_paths() && !self.options(run).by_hand;
            let may_skip = may_skip && status.summary.trigger != "nightly" && self.is_same_series(run, from);
            require!(may_skip, "{claim}, but had to run it");
            require!(self.content(run, lane) == self.content(from, lane), "{claim}, which had other content");
            // The step's time comes from the clock of whichever machine skipped it, so it may be off by the skew.
            let (earliest, latest) = (before(step.since, SKEW), step.since + SKEW);
            let is_of = |op: &Op| op.run == from || self.options(op.run).restores == Some(from);
            let here = self.ops.iter().filter(|op| op.lane == lane && !self.abandoned_by(op.run, op.ended));
            // A run that takes no lane lock may overlap with another, so its operations count only if it started later.
            let counted = here.filter(|op| {
                self.locks(op) || self.status(op.run).summary.started > self.status(from).summary.since + SKEW
            });
            let Some(last) = self.ops.iter().rfind(|op| op.lane == lane && is_of(op) && op.ended <= latest) else {
                return Err(format!("{claim}, which did nothing there"));
            };
            let is_whole =
                self.progress(last.run, last.pass, latest, Assumption::Passes).lane_outcome(lane) == LaneOutcome::Done;
            let is_overlapped =
                self.ops.iter().any(|op| op.lane == lane && op.run == last.run && op.started >= earliest);
            require!(
                is_whole || is_overlapped || self.was_retried(last.run),
                "{claim}, which run {} left unfinished",
                last.run
            );
            for op in counted.filter(|op| op.started > last.started && !is_of(op) && op.run != run) {
                require!(op.started >= earliest, "{claim}, but run {} had changed it since", op.run);
                let is_older = op.run < run
                    && self.is_same_series(op.run, run)
                    && self.locks(op)
                    && self.options(op.run).restores.is_none();
                require!(!is_older, "{claim}, and then the older run {} changed it", op.run);
            }
        }
        Ok(())
    }
}
