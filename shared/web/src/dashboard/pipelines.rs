//! The pages that list all pipelines, and the runs of one pipeline.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use futures::future::try_join_all;
use http::StatusCode;
use maud::{Markup, html};
use serde::Deserialize;
use towpath_core::retention;
use towpath_core::source::{Settings, SourceSpec};
use towpath_engine::api::{
    ApiError, FindRuns, GetOverview, ListPipelines, PipelineSummary, RunFilter, RunSummary, RunsPage,
};

use super::components::{
    ago, end_of, icon, length, pager, pipeline_address, revision, run_address, run_badge, run_notes, style_of, table,
};
use super::filter::{form, query_string, run_fields, run_filter};
use super::layout::Layout;
use super::{Page, Site, freezes, run};

const READ_AT_ONCE: usize = 8;
const RECENT_RUNS: usize = 12;
const RECENT_RUNS_SEARCHED: usize = 100;
const RUNS_PER_PAGE: usize = 50;
/// The most API calls for one page. A search with few matches still responds quickly, with a link to continue.
const MAX_READS: usize = 10;

pub async fn all(State(site): State<Arc<Site>>) -> Page {
    let pipelines = site.api.call(ListPipelines {}).await?;
    let mut cards: Vec<Markup> = Vec::new();
    for some in pipelines.chunks(READ_AT_ONCE) {
        let reads: Vec<_> = some.iter().map(|pipeline| card(&site, pipeline)).collect();
        cards.extend(try_join_all(reads).await?);
    }
    Ok(Layout::new("Pipelines", Some(site.refresh)).render(html! {
        h1 { "Pipelines" }
        @if cards.is_empty() { section { p { "There is no pipeline here yet." } } }
        @for card in cards { (card) }
    }))
}

async fn card(site: &Site, pipeline: &PipelineSummary) -> Result<Markup, ApiError> {
    let name = pipeline.pipeline.as_str();
    let runs = recent_releases(site, pipeline).await?;
    let status = match runs.first().filter(|newest| !newest.state.worked()) {
        Some(newest) => Some(site.api.status(name, Some(newest.run)).await?),
        None => None,
    };
    let frozen = site.api.call(GetOverview { pipeline: name.into() }).await?.freezes;
    Ok(html! {
        section {
            header.heading {
                div {
                    h2 { a href=(pipeline_address(name)) { (name) } }
                    @if let Some(registration) = &pipeline.registration { p.faint { (source(&registration.sources.primary)) } }
                }
                ol.recent aria-label="Recent runs, oldest first" {
                    @for run in runs.iter().rev() {
                        @let label = format!("Run {}: {}", run.run, run.state);
                        li { a href=(run_address(name, run.run)) title=(label) aria-label=(label) { (icon(style_of(run.state))) } }
                    }
                }
            }
            @if let Some(run) = runs.first() { (run_line(run)) } @else { p.faint { (no_releases(pipeline.last_run)) } }
            @if let Some(status) = &status { (run::headline(status)) }
            (freezes::banners(name, &frozen))
            (source_error(pipeline))
        }
    })
}

/// Returns the newest runs that are not pull requests'. A proposal that fails says nothing about the pipeline.
async fn recent_releases(site: &Site, pipeline: &PipelineSummary) -> Result<Vec<RunSummary>, ApiError> {
    let read = async |limit| site.api.runs(&pipeline.pipeline, Some(pipeline.last_release + 1), limit).await;
    let mut runs = read(RECENT_RUNS).await?;
    if runs.iter().any(|run| run.pull_request.is_some()) {
        runs = read(RECENT_RUNS_SEARCHED).await?;
    }
    Ok(runs.into_iter().filter(|run| run.pull_request.is_none()).take(RECENT_RUNS).collect())
}

pub fn no_releases(last_run: u64) -> &'static str {
    if last_run == 0 { "No runs yet." } else { "Only pull requests have had runs." }
}

pub fn run_line(run: &RunSummary) -> Markup {
    html! {
        p {
            a href=(run_address(&run.pipeline, run.run)) { strong { "Run " (run.run) } } " " (run_badge(run.state)) " "
            (revision(&run.revision)) " " bdi { (run.subject) } span.faint { " · " (ago(run.started)) (run_notes(run)) }
        }
    }
}

pub fn source_error(pipeline: &PipelineSummary) -> Markup {
    html! {
        @if let Some(error) = &pipeline.source_error {
            div.headline.error { p { "Pushes start no run, as the source cannot be read: " (error) } }
        }
    }
}

fn source(source: &SourceSpec) -> String {
    let Settings { provider, location, branch, .. } = source.settings();
    let Some(branch) = branch else { return location };
    Vec::from_iter([provider.name, &location, &branch].into_iter().filter(|part| !part.is_empty())).join(" · ")
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wanted {
    before: Option<u64>,
    trigger: String,
    pull_request: String,
}

async fn find(site: &Site, pipeline: &str, filter: &RunFilter, before: Option<u64>) -> Result<RunsPage, ApiError> {
    if filter.is_empty() {
        let runs = site.api.runs(pipeline, before, RUNS_PER_PAGE).await?;
        return Ok(RunsPage { before: runs.get(RUNS_PER_PAGE - 1).map(|last| last.run), runs });
    }
    let mut found = RunsPage { runs: Vec::new(), before };
    for _ in 0..MAX_READS {
        let (before, limit) = (found.before, RUNS_PER_PAGE - found.runs.len());
        let page = site.api.call(FindRuns { pipeline: pipeline.into(), filter: filter.clone(), before, limit }).await?;
        found.runs.extend(page.runs);
        found.before = page.before;
        if found.before.is_none() || found.runs.len() == RUNS_PER_PAGE {
            break;
        }
    }
    Ok(found)
}

pub async fn runs(State(site): State<Arc<Site>>, Path(pipeline): Path<String>, Query(wanted): Query<Wanted>) -> Page {
    let (title, fields) = (format!("Runs of {pipeline}"), run_fields(&wanted.trigger, &wanted.pull_request));
    let layout =
        Layout { pipeline: Some(pipeline.as_str()), tab: Some("/runs"), ..Layout::new(&title, Some(site.refresh)) };
    let filter = match run_filter(&wanted.trigger, &wanted.pull_request) {
        Ok(filter) => filter,
        Err(why) => {
            let layout = Layout { status: StatusCode::BAD_REQUEST, refresh: None, ..layout };
            return Ok(layout.render(html! { h1 { "Runs" } (form(&fields)) div.headline.error { p { (why) } } }));
        }
    };
    let RunsPage { runs, before } = find(&site, &pipeline, &filter, wanted.before).await?;
    let frozen = site.api.call(GetOverview { pipeline: pipeline.clone() }).await?.freezes;
    let (same, joint) = if filter.is_empty() { (String::new(), '?') } else { (query_string(&fields), '&') };
    let first = wanted.before.map(|_| format!("{}/runs{same}", pipeline_address(&pipeline)));
    let is_all = before.is_none();
    let next = before.filter(|&before| before > 1).map(|before| format!("{same}{joint}before={before}"));
    let rows = html! {
        @for (index, run) in runs.iter().enumerate() {
            tr {
                td.tight { a href=(run_address(&pipeline, run.run)) { strong { "Run " (run.run) } } }
                td.tight { (run_badge(run.state)) }
                td.broad { (revision(&run.revision)) " " bdi { (run.subject) } span.faint { (run_notes(run)) } }
                td.faint.tight { (run.cause.to_string().replace('_', " ")) }
                td.faint.tight { (ago(run.started)) }
                td.faint.tight { (length(end_of(run) - run.started)) }
            }
            @let older = runs.get(index + 1).map(|older| older.run).or(is_all.then_some(0));
            @if let Some(gap) = older.filter(|_| filter.is_empty()).and_then(|older| retention::gap(run.run, older)) {
                tr { td.faint colspan="6" { (gap) } }
            }
        }
    };
    Ok(layout.render(html! {
        h1 { "Runs" }
        (form(&fields))
        div { (freezes::banners(&pipeline, &frozen)) }
        (table(&["Run", "State", "Commit", "Cause", "Started", "Time"], rows))
        (pager(first, next, ["Newest", "Older"]))
    }))
}
