//! The header that all pages of a run share.

use axum::response::Response;
use maud::{Markup, html};
use towpath_core::hint::SCOPE;
use towpath_core::state::RunState;
use towpath_core::status::StepStatus;
use towpath_core::text::counted;
use towpath_engine::api::{Freeze, Status};

use super::components::{
    ago, end_of, length, prose, revision, run_address, run_badge, run_notes, segment, style_of, tally,
};
use super::layout::Layout;
use super::{RunRequest, freezes};

const WARNINGS: usize = 200;
/// With more facts than this, their list is folded.
const OPEN_FACTS: usize = 8;
const TABS: [(&str, &str); 3] = [("", "Graph"), ("/timeline", "Timeline"), ("/history", "History")];

/// Renders a run's page around `content`. `tab` is the path of the current tab, relative to the run's URL.
pub fn page(visit: &RunRequest, status: &Status, tab: Option<&str>, content: Markup) -> Response {
    let run = &status.summary;
    let title = format!("{} {}", visit.run, run.state.to_string().replace('_', " "));
    // An ended run can still be retried or rolled back, so its pages keep updating, but less often.
    let refresh = Some(visit.site.refresh * if run.state.has_ended() { 3 } else { 1 });
    let layout = Layout { pipeline: Some(run.pipeline.as_str()), ..Layout::new(&title, refresh) };
    layout.render(html! {
        header.heading {
            div {
                h1 { "Run " (run.run) " " (run_badge(run.state)) }
                p { (revision(&run.revision)) " " bdi { (run.subject) } }
                p.faint {
                    (run.cause.to_string().replace('_', " ")) " · started " (ago(run.started)) " · " (length(end_of(run) - run.started))
                    @if run.restarts > 0 { " · " (counted(run.restarts as usize, "restart")) }
                    (run_notes(run))
                }
            }
            div.actions {
                @if status.counts.failed > run.rollbacks.len() && run.state != RunState::Cancelled {
                    a.button href=(visit.address("/retry")) { "Retry…" }
                }
                @if !run.state.has_ended() { a.button href=(visit.address("/cancel")) { "Cancel…" } }
            }
        }
        (headline(status))
        div { (facts(status)) (notes(status)) }
        div.toolbar {
            nav.tabs aria-label="Run" {
                @for (path, name) in TABS {
                    a href=(visit.address(path)) aria-current=[(tab == Some(path)).then_some("page")] { (name) }
                }
            }
            (tally(status.steps.iter().map(|step| step.state)))
        }
        div { (content) }
    })
}

/// Renders the run's headline, with a button for each stage that waits for approval.
pub fn headline(status: &Status) -> Markup {
    let run = &status.summary;
    let mut stages: Vec<_> = status.steps.iter().filter(|step| step.approvable).map(StepStatus::stage).collect();
    stages.dedup();
    let style = if status.counts.error > 0 { "error" } else { style_of(run.state) };
    html! {
        div class={ "headline " (style) } {
            p { (prose(&status.headline)) }
            @for stage in stages {
                a.button.primary href={ (run_address(&run.pipeline, run.run)) "/approve/" (segment(stage)) } {
                    "Review " (stage)
                }
            }
        }
    }
}

/// Renders the addresses of the run's lanes, its inputs and its further sources.
fn facts(status: &Status) -> Markup {
    let count = status.previews.len() + status.inputs.len() + status.further_sources().count();
    let list = html! {
        ul.rows {
            @for preview in &status.previews {
                li {
                    strong { (preview.lane) } " is at "
                    @match preview.link() {
                        Some(link) => a href=(link) rel="noreferrer" { (link) },
                        None => code { (preview.url) },
                    }
                }
            }
            @for (name, value) in &status.inputs { li { "Input " strong { (name) } ": " code { bdi { (value) } } } }
            @for (name, id) in status.further_sources() { li { "Source " strong { (name) } ": " code { (id) } } }
        }
    };
    html! {
        @if count > OPEN_FACTS { details { summary { "Addresses, inputs and sources" } (list) } } @else if count > 0 { (list) }
    }
}

fn notes(status: &Status) -> Markup {
    let shown_above: Vec<_> = status.freezes.iter().map(Freeze::describe).collect();
    // The API has added options to the command at the end of each warning, so only the text before them is compared.
    let is_same = |freeze: &str, warning: &str| warning.starts_with(freeze.split(SCOPE).next().unwrap_or(freeze));
    let warnings: Vec<_> =
        status.warnings.iter().filter(|warning| !shown_above.iter().any(|freeze| is_same(freeze, warning))).collect();
    html! {
        (freezes::banners(&status.summary.pipeline, &status.freezes))
        // The errors of an invalid pipeline file span several lines, which the headline would join into one.
        @if status.steps.is_empty() { pre tabindex="0" { (status.summary.message) } }
        @if !warnings.is_empty() {
            details.warnings {
                summary { (counted(warnings.len(), "warning")) }
                ul.rows {
                    @for warning in warnings.iter().take(WARNINGS) { li { (prose(warning)) } }
                    @if warnings.len() > WARNINGS { li { code { (status.command(&format!("status {} --all", status.summary.run))) } " lists the rest." } }
                }
            }
        }
    }
}

/// Returns a step's id without its lane's prefix.
pub fn name_in_lane<'a>(id: &'a str, lane: &str) -> &'a str {
    id.strip_prefix(lane).and_then(|rest| rest.strip_prefix('.')).unwrap_or(id)
}
