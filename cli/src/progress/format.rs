//! Formats runs and steps as text. All text that users wrote is stripped of control characters here.

use console::{Style, truncate_str};
use towpath_core::registration::marked_revision;
use towpath_core::state::{RunState, StepState};
use towpath_core::status::StepStatus;
use towpath_core::text::counted;
use towpath_core::time::Span;
use towpath_engine::api::{RunSummary, Status};

use crate::Global;
use crate::output::{clean, one_line};

const SUBJECT_WIDTH: usize = 50;
const WARNINGS_SHOWN: usize = 20;
const PREVIEWS_SHOWN: usize = 20;

pub fn revision(run: &RunSummary) -> String {
    one_line(&marked_revision(&run.revision))
}

/// Returns a run's title, such as `shop run 4 (9f2c81d0 Fix the basket)`.
pub fn title(run: &RunSummary) -> String {
    let about = format!("{} {}", revision(run), truncate_str(&one_line(&run.subject), SUBJECT_WIDTH, "..."));
    let back = run.rollback_to.map(|to| format!("rollback to run {to}: ")).unwrap_or_default();
    let origin = run.origin().map(|origin| format!("{origin}: ")).unwrap_or_default();
    format!("{} run {} ({back}{origin}{})", one_line(&run.pipeline), run.run, about.trim_end())
}

/// Returns notes on what is unusual about a run: its overrides, reason, retries and rollbacks.
pub fn notes(run: &RunSummary) -> Vec<String> {
    let rollbacks: Vec<_> = run.rollbacks.iter().map(u64::to_string).collect();
    let overrides: Vec<_> = run.overrides.iter().map(ToString::to_string).collect();
    let notes = [
        (!overrides.is_empty()).then(|| format!("overrides {}", overrides.join(", "))),
        run.reason.as_ref().map(|reason| format!("reason: {}", one_line(reason))),
        (run.retries > 0).then(|| format!("retried {}", counted(run.retries as usize, "time"))),
        (!rollbacks.is_empty()).then(|| format!("rollback: run {}", some_of(rollbacks.iter().map(String::as_str)))),
    ];
    notes.into_iter().flatten().collect()
}

/// Returns the command that retries a failed run. There is none if every failure was rolled back, because such a lane
/// cannot be retried.
pub fn retry_advice(global: &Global, status: &Status) -> Option<String> {
    let run = &status.summary;
    let has_failed = matches!(run.state, RunState::Failed | RunState::PartiallySucceeded);
    (has_failed && status.counts.failed > run.rollbacks.len())
        .then(|| format!("To try again: {}", global.command(&format!("retry {}", run.run))))
}

/// Counts steps by state, such as `1 running, 5 succeeded`.
pub fn tally(states: impl IntoIterator<Item = StepState>) -> String {
    let names = ["failed", "error", "running", "waiting", "pending", "succeeded", "skipped", "cancelled"];
    let states = Vec::from_iter(states);
    let counts = names.map(|name| (name, states.iter().filter(|state| state.name() == name).count()));
    let present = counts.iter().filter(|(_, count)| *count > 0);
    present.map(|(name, count)| format!("{count} {name}")).collect::<Vec<_>>().join(", ")
}

/// Returns the run's state and its step counts, followed by the message and notes of the whole run.
pub fn headline(status: &Status) -> String {
    let run = &status.summary;
    let mut text = format!("{} {}", title(run), run.state);
    if run.state.has_ended() {
        text += &after(run.since - run.started);
    }
    if !status.steps.is_empty() {
        text += &format!(": {}", tally(status.steps.iter().map(|step| step.state)));
    }
    if !run.message.is_empty() {
        text += &format!("\n{}", indented(&run.message, "  "));
    }
    let inputs = status.inputs.iter().map(|(name, value)| one_line(&format!("input {name}: {value}")));
    let sources = status.further_sources().map(|(name, revision)| one_line(&format!("source {name}: {revision}")));
    notes(run).into_iter().chain(inputs).chain(sources).fold(text, |text, note| format!("{text}\n  {note}"))
}

/// Returns a line for each lane's address. Only the first few are returned unless `all` is set.
pub fn previews(status: &Status, all: bool) -> Vec<String> {
    let shown = status.previews.iter().take(if all { usize::MAX } else { PREVIEWS_SHOWN });
    let mut lines: Vec<_> = shown.map(|it| one_line(&format!("{} is at {}", it.lane, it.url))).collect();
    if lines.len() < status.previews.len() {
        let all = format!("status {} --all", status.summary.run);
        lines.push(format!("there are more addresses; `{}` lists them", status.command(&all)));
    }
    lines
}

/// Returns a step's state, such as `failed: CommandFailed after 2s (attempt 2)`.
pub fn state(step: &StepStatus) -> String {
    let mut text = step.state.to_string();
    if let Some(seconds) = step.seconds.filter(|_| step.attempt > 0) {
        text += &after(Span((seconds * 1e3) as u64));
    }
    if step.attempt > 1 {
        text += &format!(" (attempt {})", step.attempt);
    }
    text
}

fn after(time: Span) -> String {
    if time < Span::seconds(10) { format!(" after {:.1}s", time.0 as f64 / 1e3) } else { format!(" after {time}") }
}

/// Formats a step as one line, or as several if its message has several.
pub fn step_line(step: &StepStatus, id_width: usize, colour: bool) -> String {
    let state = style(step.state).force_styling(colour).apply_to(state(step));
    let message = indented(&step.message, "    ");
    format!("{:<id_width$}  {state}  {}", one_line(&step.id), message.trim_start()).trim_end().to_owned()
}

/// Returns the run's warnings. A wide run can have thousands, so only the first few are returned unless `all` is set.
pub fn warnings(status: &Status, all: bool) -> Vec<String> {
    let shown = status.warnings.iter().take(if all { usize::MAX } else { WARNINGS_SHOWN });
    let mut lines: Vec<_> = shown.map(|warning| format!("warning: {}", one_line(warning))).collect();
    if lines.len() < status.warnings.len() {
        let all = format!("status {} --all", status.summary.run);
        lines.push(format!("warning: there are more; `{}` lists them", status.command(&all)));
    }
    lines
}

pub fn indented(text: &str, margin: &str) -> String {
    clean(text).lines().map(|line| format!("{margin}{line}")).collect::<Vec<_>>().join("\n")
}

pub fn style(state: StepState) -> Style {
    match state {
        StepState::Succeeded => Style::new().green(),
        StepState::Running => Style::new().cyan(),
        StepState::Waiting(_) => Style::new().yellow(),
        StepState::Failed(_) | StepState::Error(_) => Style::new().red().bold(),
        StepState::Pending | StepState::Skipped(_) | StepState::Cancelled => Style::new().dim(),
    }
}

/// Returns the steps that wait for approval, grouped by stage.
pub fn approvals(status: &Status) -> Vec<Vec<&StepStatus>> {
    let waiting: Vec<_> = status.steps.iter().filter(|step| step.approvable).collect();
    waiting.chunk_by(|a, b| a.stage() == b.stage()).map(<[_]>::to_vec).collect()
}

/// Lists the first few names, such as `a, b, c and 197 more`.
pub fn some_of<'a>(names: impl Iterator<Item = &'a str>) -> String {
    one_line(&towpath_core::text::some_of(&Vec::from_iter(names), 6))
}
