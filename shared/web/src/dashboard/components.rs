//! The components that several pages use. A state is always shown with its own icon or its name, never by colour alone.

use maud::{Markup, html};
use towpath_core::registration::{Commit, marked_revision};
use towpath_core::state::{RunState, StepState};
use towpath_core::text::counted;
use towpath_core::time::{Span, Timestamp};
use towpath_engine::api::{LaneOverview, RunSummary};
use towpath_engine::ports::{Host, System};

const ROLLBACKS_NAMED: usize = 5;

pub fn segment(text: &str) -> String {
    form_urlencoded::byte_serialize(text.as_bytes()).collect::<String>().replace('+', "%20")
}

pub fn pipeline_address(pipeline: &str) -> String {
    format!("{}/pipelines/{}", *super::auth::ROOT, segment(pipeline))
}

pub fn run_address(pipeline: &str, run: u64) -> String {
    format!("{}/runs/{run}", pipeline_address(pipeline))
}

/// Returns the icon for the name of a step state.
pub fn icon(style: &str) -> Markup {
    html! { svg class={ "icon " (style) } aria-hidden="true" { use href={ "#" (style) "-icon" } {} } }
}

/// Returns the name of the step state whose icon and colour stand for a run's state.
pub fn style_of(state: RunState) -> &'static str {
    match state {
        RunState::Running => "running",
        RunState::PartiallyRunning | RunState::Waiting => "waiting",
        RunState::Error | RunState::PartiallySucceeded | RunState::Incomplete => "error",
        RunState::Succeeded => "succeeded",
        RunState::Failed => "failed",
        RunState::Cancelled => "cancelled",
        RunState::Superseded | RunState::Skipped => "skipped",
    }
}

pub fn run_badge(state: RunState) -> Markup {
    let style = style_of(state);
    html! { span class={ "badge " (style) } { (icon(style)) (state.to_string().replace('_', " ")) } }
}

pub fn step_badge(state: StepState) -> Markup {
    html! { span class={ "badge " (state.name()) } { (icon(state.name())) (state.to_string()) } }
}

/// Counts states, as in `2 failed, 5 succeeded`, with the most urgent first.
pub fn tally(states: impl Iterator<Item = StepState>) -> Markup {
    let mut states: Vec<_> = states.collect();
    states.sort_by_key(|state| state.urgency());
    html! {
        ul.tally {
            @for alike in states.chunk_by(|a, b| a.name() == b.name()) {
                li { (icon(alike[0].name())) (alike.len()) " " (alike[0].name()) }
            }
        }
    }
}

pub fn ago(time: Timestamp) -> Markup {
    let age = System.now() - time;
    let unit = [Span::days(1), Span::hours(1), Span::minutes(1)].into_iter().find(|&unit| age >= unit);
    let words = unit.map_or("just now".to_owned(), |unit| format!("{} ago", Span(age.0 - age.0 % unit.0)));
    html! { time datetime=(time) title=(time) { (words) } }
}

pub fn length(span: Span) -> String {
    if span < Span::seconds(10) { format!("{:.1}s", span.0 as f64 / 1e3) } else { span.to_string() }
}

/// Returns when the run ended, or the current time if it has not.
pub fn end_of(run: &RunSummary) -> Timestamp {
    if run.state.has_ended() { run.since } else { System.now() }
}

pub fn revision(revision: &str) -> Markup {
    html! { code.revision title=(revision) { (marked_revision(revision)) } }
}

pub fn commit(commit: &Commit) -> Markup {
    html! { (revision(&commit.revision)) " " bdi { (commit.subject) } " " bdi.faint { (commit.author) } }
}

/// Renders a message, with the text between backticks as code.
pub fn prose(text: &str) -> Markup {
    let pieces: Vec<_> = text.split('`').collect();
    html! {
        @if pieces.len().is_multiple_of(2) { (text) } @else {
            @for (index, piece) in pieces.iter().enumerate() {
                @if index.is_multiple_of(2) { (piece) } @else { code { (piece) } }
            }
        }
    }
}

pub fn reason_field() -> Markup {
    html! { label.field { "Reason, for the record" input type="text" name="reason" maxlength="500"; } }
}

/// Renders the button that submits a form, and a link to `back` that leaves without submitting it.
pub fn form_buttons(style: &str, submit: &str, back: &str, leave: &str) -> Markup {
    html! { div.buttons { button class=(style) { (submit) } a.button href=(back) { (leave) } } }
}

/// Renders a table with these column headings around `rows`.
pub fn table(columns: &[&str], rows: Markup) -> Markup {
    let headings = html! { @for name in columns { th scope="col" { (name) } } };
    html! { div.sheet { table.stacks { thead { tr { (headings) } } tbody { (rows) } } } }
}

/// Renders how a run differs from an ordinary release, such as its trigger and retries. Each part follows a dot.
pub fn run_notes(run: &RunSummary) -> Markup {
    let link = |number: u64| html! { a href=(run_address(&run.pipeline, number)) { "run " (number) } };
    let overrides: Vec<_> = run.overrides.iter().map(ToString::to_string).collect();
    let runs_like_it = || match run.pull_request {
        Some(number) => format!("{}/runs?pull_request={number}", pipeline_address(&run.pipeline)),
        None => format!("{}/runs?trigger={}", pipeline_address(&run.pipeline), segment(&run.trigger)),
    };
    html! {
        @if let Some(origin) = run.origin() { " · " a href=(runs_like_it()) { bdi { (origin) } } }
        @if let Some(to) = run.rollback_to { " · back to " (link(to)) }
        @if !overrides.is_empty() { " · " strong.risk { "overrides " (overrides.join(", ")) } }
        @if let Some(reason) = &run.reason { " · " bdi { (reason) } }
        @if run.retries > 0 { " · retried " (counted(run.retries as usize, "time")) }
        @for &number in run.rollbacks.iter().take(ROLLBACKS_NAMED) { " · rollback: " (link(number)) }
        @if run.rollbacks.len() > ROLLBACKS_NAMED { " and " (run.rollbacks.len() - ROLLBACKS_NAMED) " more" }
    }
}

pub fn pager(first: Option<String>, next: Option<String>, words: [&str; 2]) -> Markup {
    html! {
        p.actions {
            @if let Some(address) = first { a.button href=(address) { (words[0]) } }
            @if let Some(address) = next { a.button href=(address) { (words[1]) } }
        }
    }
}

pub fn lane_id(entry: &LaneOverview) -> String {
    entry.environment.as_ref().map_or_else(|| entry.stage.clone(), |name| format!("{}.{name}", entry.stage))
}
