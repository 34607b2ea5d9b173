//! Renders the comment on a pull request. No line begins with a user's text, so none can be one of GitLab's quick actions.

use std::collections::BTreeMap;

use super::RunView;
use super::markdown::{address, code};
use crate::record::{PullRequestRecord, RemovalCause, Teardown};
use crate::registration::short_revision;
use crate::state::{RunState, SkipReason, StepState};
use crate::status::{StageShape, StepStatus};
use crate::text::{counted, is_name_character};

const MOST_RUNS: usize = 10;
const MOST_ROWS: usize = 50;
/// The size of all tables together. GitHub refuses a comment of over 65,536 characters.
const TABLE_BYTES: usize = 40_000;
const SUCCEEDED: &str = "succeeded";

/// Everything that a comment shows.
pub struct PullRequestView<'a> {
    pub pipeline: &'a str,
    /// It is `None` once the pull request is closed and its previews are gone.
    pub record: Option<&'a PullRequestRecord>,
    /// The newest run of each trigger.
    pub runs: &'a [RunView],
}

/// Returns the first line of the pipeline's comments, by which they are found.
pub fn marker(pipeline: &str) -> String {
    format!("<!-- towpath:{} -->", pipeline.replace(|c| !is_name_character(c), "_"))
}

pub fn comment_body(view: &PullRequestView) -> String {
    let head = view.record.map(|record| &record.pull.head).filter(|head| !head.is_empty());
    let head = head.map(|head| format!(" at {}", code(short_revision(head)))).unwrap_or_default();
    let mut blocks = vec![marker(view.pipeline), format!("### towpath: {}{head}", code(view.pipeline))];
    blocks.extend(view.record.filter(|record| record.is_open).and_then(awaiting));
    let has_previews = view.record.is_some_and(|record| record.teardown.is_none() && record.removed.is_none());
    let is_skipped = |record: &&PullRequestRecord| {
        let is_settled = record.is_open && record.due.is_empty() && record.awaiting.is_none() && !view.runs.is_empty();
        is_settled && view.runs.iter().all(|run| run.record.spec.revision() != record.pull.head)
    };
    blocks.extend(view.record.filter(is_skipped).map(|_| "No trigger or stage runs for this commit.".to_owned()));
    let runs = &view.runs[..view.runs.len().min(MOST_RUNS)];
    for run in runs {
        let (record, room) = (&run.record, TABLE_BYTES / runs.len() / 2);
        let (trigger, revision) = (code(&record.spec.trigger.name), code(short_revision(record.spec.revision())));
        blocks.push(format!("**Run {}** ({trigger}, {revision}) {}.", record.run.number, run.news(code)));
        blocks.extend(table(["Stage", "State"], stage_rows(run), room));
        let previews = run.status.previews.iter().filter(|_| has_previews);
        blocks.extend(table(["Preview", "Address"], previews.map(|it| [code(&it.lane), address(it)]).collect(), room));
    }
    if view.runs.len() > runs.len() {
        blocks.push(format!("Not shown: {}.", counted(view.runs.len() - runs.len(), "more run")));
    }
    if view.runs.iter().any(|run| run.makes_previews) {
        blocks.extend(fate_of_previews(view.record));
    }
    blocks.join("\n\n") + "\n"
}

fn awaiting(record: &PullRequestRecord) -> Option<String> {
    let revision: String = record.awaiting.as_ref()?.chars().filter(char::is_ascii_alphanumeric).take(64).collect();
    if record.is_refused {
        return Some("This pull request comes from a fork, and this pipeline runs no commits of forks.".to_owned());
    }
    Some(format!(
        "This pull request comes from a fork, so its commit runs only after an operator has read and allowed it:\
         \n\n```\ntowpath allow {} --revision {revision}\n```",
        record.pull.number
    ))
}

fn fate_of_previews(record: Option<&PullRequestRecord>) -> Option<String> {
    let Some(record) = record else {
        return Some("The pull request is closed, and no preview of it is left.".to_owned());
    };
    let because = |cause| match cause {
        RemovalCause::Closed => "because the pull request was closed",
        RemovalCause::Expired => "because they expired",
        RemovalCause::Requested => "at an operator's request",
    };
    Some(match (&record.teardown, record.removed) {
        (Some(Teardown { cause, run: None, failed_run: Some(failed), .. }), _) => {
            format!(
                "The previews are to be removed {}. Run {failed} failed at that, and it will be tried again.",
                because(*cause)
            )
        }
        (Some(Teardown { cause, .. }), _) => format!("The previews are being removed {}.", because(*cause)),
        (None, Some(cause)) => format!("The previews were removed {}.", because(cause)),
        (None, None) => format!("The previews expire at {}, unless there is another push.", record.expires?),
    })
}

/// Returns a row for each stage. If there are too many, those that have not succeeded come first.
fn stage_rows(run: &RunView) -> Vec<[String; 2]> {
    let mut steps = BTreeMap::<_, Vec<_>>::new();
    run.status.steps.iter().for_each(|step| steps.entry(step.stage()).or_default().push(step));
    let row = |stage: &StageShape| {
        let steps = steps.get(stage.name.as_str()).map_or(&[][..], Vec::as_slice);
        [code(&stage.name), stage_state(stage, steps, run.record.state)]
    };
    let mut rows: Vec<_> = run.status.stages.iter().map(row).collect();
    if rows.len() > MOST_ROWS {
        rows.sort_by_key(|[_, state]| state == SUCCEEDED);
    }
    rows
}

/// Describes a stage in words that change only when a report is asked for, and not with each of its steps.
fn stage_state(stage: &StageShape, steps: &[&StepStatus], run: RunState) -> String {
    let any = |test: fn(StepState) -> bool| steps.iter().any(|step| test(step.state));
    let mut failed: Vec<_> =
        steps.iter().filter(|it| matches!(it.state, StepState::Failed(_))).map(|it| &it.lane).collect();
    failed.dedup();
    let lacks_steps = any(|it| {
        use SkipReason::{ConditionFalse, Unchanged};
        matches!(it, StepState::Skipped(reason) if !matches!(reason, Unchanged | ConditionFalse))
    });
    let words = if !any(|it| it != StepState::Pending) {
        "not started"
    } else if any(|it| !it.has_ended()) {
        match run {
            RunState::Error if any(|it| matches!(it, StepState::Error(_))) => "**blocked by an error**",
            RunState::Waiting if steps.iter().any(|step| step.approvable) => "waiting for approval",
            RunState::Waiting | RunState::Error => "waiting",
            _ => "in progress",
        }
    } else if !failed.is_empty() && stage.lanes.len() > 1 {
        return format!("**failed** in {} of {} lanes", failed.len(), stage.lanes.len());
    } else if !failed.is_empty() {
        "**failed**"
    } else if any(|it| it == StepState::Cancelled) {
        "cancelled"
    } else if any(|it| it == StepState::Succeeded) {
        if lacks_steps { "partly skipped" } else { SUCCEEDED }
    } else if !lacks_steps && any(|it| it == StepState::Skipped(SkipReason::Unchanged)) {
        "unchanged"
    } else {
        "skipped"
    };
    words.to_owned()
}

/// Returns a table of as many rows as fit in `room` bytes, or nothing if there are no rows.
fn table([first, second]: [&str; 2], rows: Vec<[String; 2]>, room: usize) -> Option<String> {
    let mut text = format!("| {first} | {second} |\n|---|---|");
    for (shown, [name, value]) in rows.iter().enumerate() {
        if shown == MOST_ROWS || text.len() + name.len() + value.len() > room {
            return Some(format!("{text}\n| and {} more | |", rows.len() - shown));
        }
        text += &format!("\n| {name} | {value} |");
    }
    (!rows.is_empty()).then_some(text)
}
