//! Promise 7: every run ends, or says what it waits for.

use towpath_core::record::{LaneRecord, StageRecord, decode};
use towpath_core::state::StepState;
use towpath_core::status::StepStatus;
use towpath_engine::ports::Item;

use super::{CheckResult, Evidence, Moment};
use crate::simulation::pipelines::Lane;

impl Evidence<'_> {
    pub(super) fn every_run_ends(&self) -> CheckResult {
        for run in self.all_runs.iter().map(|status| &status.summary) {
            require!(run.state.has_ended(), "run {} is still {}", run.run, run.state);
        }
        Ok(())
    }

    pub(super) fn a_run_says_what_it_waits_for(&self) -> CheckResult {
        for status in self.runs.iter().filter(|it| self.moment != Moment::DuringFaults && !it.summary.state.has_ended())
        {
            let run = status.summary.run;
            let goes_on = |step: &StepStatus| !step.state.has_ended();
            let under_way = status.steps.iter().any(|step| goes_on(step) && step.state != StepState::Pending);
            require!(under_way, "run {run} has not ended, and none of its steps is under way");
            for step in &status.steps {
                let id = &step.id;
                match step.state {
                    StepState::Waiting(_) | StepState::Error(_) => {
                        require!(!step.message.is_empty(), "{id} of run {run} does not say why it waits");
                    }
                    StepState::Pending => {
                        let (pipeline, lane) = (self.pipeline(run), Lane::of(id));
                        let mut lanes = pipeline.awaited_by(lane);
                        if self.was_retried(run) {
                            lanes.extend(
                                pipeline
                                    .lanes()
                                    .into_iter()
                                    .filter(|&it| it != lane && pipeline.is_stopped_by(lane, it)),
                            );
                        }
                        let mut needs = status
                            .steps
                            .iter()
                            .filter(|it| step.needs.contains(&it.id) || lanes.contains(&Lane::of(&it.id)));
                        require!(needs.any(goes_on), "{id} of run {run} is pending, and all that it needs has ended");
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }
}

/// Checks the engine's own records for locks, queue entries and outbox entries that are left over. They would block a
/// later run, which the simulation never starts.
pub fn nothing_is_left_held(records: &[Item]) -> CheckResult {
    for item in records {
        let shared = item.key.partition.starts_with("pipeline#");
        let left = if shared && item.key.sort.starts_with("lane") {
            let lane: LaneRecord = decode(&item.key, item.body.as_bytes()).unwrap();
            lane.holder.is_some()
                || [lane.waiting, lane.awaiting_approval, lane.rollbacks_awaiting_approval, lane.urgent, lane.paused]
                    .iter()
                    .any(|it| !it.is_empty())
        } else if shared && item.key.sort.starts_with("stage") {
            let stage: StageRecord = decode(&item.key, item.body.as_bytes()).unwrap();
            stage
                != StageRecord {
                    undone: stage.undone,
                    undone_by: stage.undone_by,
                    turns: stage.turns,
                    ..StageRecord::default()
                }
        } else {
            item.key.partition == "outbox" || item.key.partition.starts_with("operation#")
        };
        require!(!left, "at the end, {} is still {}", item.key, item.body);
    }
    Ok(())
}
