//! Renders what a git host shows of a pipeline: a commit status for each run, and one comment on each pull request.
//!
//! Anyone who can see the repository reads these. They are therefore made of states, names and preview addresses, and
//! never of messages, which may hold accounts, roles and people. This module depends on `status`, and on no rule.

mod comment;
mod markdown;
#[cfg(test)]
mod tests;

pub use self::comment::{PullRequestView, comment_body, marker};
use crate::forge::{CheckState, CommitStatus, StatusRef};
use crate::record::RunRecord;
use crate::registration::PUSH_TRIGGER;
use crate::state::{RunState, StepState};
use crate::status::Status;
use crate::text::{one_line, shorten};

/// The longest description that GitHub accepts.
const DESCRIPTION_CHARS: usize = 140;

/// One run, as it is reported.
pub struct RunView {
    /// The state is taken from here, because a change of this record is what asks for a report.
    pub record: RunRecord,
    pub status: Status,
    /// Whether the run has a lane in an environment for previews.
    pub makes_previews: bool,
}

/// Returns the state as it is reported. A run flips between `running` and `partially_running` with single steps.
pub(crate) fn phase(state: RunState) -> RunState {
    if state == RunState::PartiallyRunning { RunState::Running } else { state }
}

impl RunView {
    pub fn commit_status(&self) -> CommitStatus {
        let RunRecord { run, spec, options, state, .. } = &self.record;
        let trigger = Some(&spec.trigger.name).filter(|name| *name != PUSH_TRIGGER);
        // A run of some lanes has a status of its own, so that it cannot satisfy a check which requires the whole run.
        let part = if options.only.is_some() { " (partial)" } else { "" };
        let trigger = trigger.map(|name| format!("/{name}")).unwrap_or_default();
        let state = match state {
            RunState::Running | RunState::PartiallyRunning | RunState::Waiting | RunState::Error => CheckState::Pending,
            RunState::Succeeded | RunState::PartiallySucceeded | RunState::Skipped => CheckState::Success,
            RunState::Failed => CheckState::Failure,
            RunState::Incomplete | RunState::Cancelled | RunState::Superseded => CheckState::Cancelled,
        };
        let fork = spec.scope.pull_request().filter(|_| options.is_for_fork).map(StatusRef::Fork);
        let named = spec.trigger.reference.clone().filter(|name| !name.is_empty()).map(StatusRef::Named);
        CommitStatus {
            revision: spec.revision().to_owned(),
            reference: fork.or(named),
            context: format!("towpath/{}{trigger}{part}", run.pipeline),
            state,
            description: shorten(
                &one_line(&format!("Run {} {}", run.number, self.news(str::to_owned))),
                DESCRIPTION_CHARS,
            ),
            // The pages are served only on loopback, under an address that holds a secret.
            url: None,
        }
    }

    /// Completes the sentence "Run 7 …". `quote` formats a name from the pipeline file.
    fn news(&self, quote: fn(&str) -> String) -> String {
        let record = &self.record;
        let so_far = format!("({} of {} stages ended)", record.stages_ended, self.status.stages.len());
        let failed = self.status.steps.iter().filter(|step| matches!(step.state, StepState::Failed(_)));
        let at = failed.min_by_key(|step| step.since).map(|step| format!(" in {}", quote(&step.lane)));
        let at = at.unwrap_or_default();
        let news = match record.state {
            RunState::Running | RunState::PartiallyRunning => format!("is running {so_far}"),
            RunState::Waiting => format!("is waiting {so_far}"),
            RunState::Error => format!("is blocked by an error {so_far}"),
            RunState::Succeeded => "succeeded".to_owned(),
            RunState::PartiallySucceeded => format!("succeeded in part, with a tolerated failure{at}"),
            RunState::Incomplete => "is incomplete, because steps were skipped".to_owned(),
            RunState::Failed if record.plan.is_none() => "could not start, because its files are invalid".to_owned(),
            RunState::Failed => format!("failed{at}"),
            RunState::Cancelled => "was cancelled".to_owned(),
            RunState::Superseded => "was superseded by a newer run".to_owned(),
            RunState::Skipped => "had nothing to do".to_owned(),
        };
        if record.options.only.is_some() { format!("{news}, for selected steps only") } else { news }
    }
}
