//! The overview page, "What is where": the revision that each lane last deployed, and the commits that it still lacks.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::{Path, State};
use maud::{Markup, html};
use towpath_core::record::{LaneContents, LaneRecord, LaneSuccess};
use towpath_core::task::RunId;
use towpath_core::text::{counted, some_of};
use towpath_engine::api::{
    ApiError, Changes, GetChanges, GetOverview, LaneOverview, ListPipelines, PipelineOverview, RunSummary,
};

use super::components::{ago, commit, icon, lane_id, pipeline_address, revision, run_address};
use super::layout::Layout;
use super::pipelines::{no_releases, run_line, source_error};
use super::{Page, Site, freezes, rollback, run};

const OPEN_RUNS_SHOWN: usize = 3;
const OPEN_RUNS_READ: usize = 20;
/// The most runs for which the missing commits are listed.
const RUNS_COMPARED: usize = 20;
const CHANGES_KEPT: usize = 500;
/// A table with more rows than this goes below the summary, and lists lagging environments first.
const SHORT_TABLE: usize = 12;

struct OverviewPage<'a> {
    pipeline: &'a str,
    overview: &'a PipelineOverview,
    /// The newer commits, by the number of the run that lacks them.
    changes: HashMap<u64, Changes>,
}

pub async fn page(State(site): State<Arc<Site>>, Path(pipeline): Path<String>) -> Page {
    let overview = site.api.call(GetOverview { pipeline: pipeline.clone() }).await?;
    let summary = site.api.call(ListPipelines {}).await?.into_iter().find(|summary| summary.pipeline == pipeline);
    let mut numbers = summary.as_ref().map(|summary| summary.active_runs.clone()).unwrap_or_default();
    let last_release = summary.as_ref().map_or(0, |summary| summary.last_release);
    // Pull requests have lanes of their own, so their runs are left out.
    numbers.retain(|&number| number < last_release);
    numbers.extend((last_release > 0).then_some(last_release));
    let mut statuses = Vec::new();
    for &number in numbers.iter().rev().take(OPEN_RUNS_READ) {
        let status = site.api.status(&pipeline, Some(number)).await?;
        statuses.extend(status.summary.pull_request.is_none().then_some(status));
        if statuses.len() == OPEN_RUNS_SHOWN {
            break;
        }
    }
    let map =
        OverviewPage { pipeline: &pipeline, changes: site.changes_since(&overview.runs).await?, overview: &overview };
    let rows = map.rows();
    let title = format!("What is where in {pipeline}");
    let layout = Layout { pipeline: Some(pipeline.as_str()), tab: Some(""), ..Layout::new(&title, Some(site.refresh)) };
    Ok(layout.render(html! {
        header.heading {
            h1 { "What is where" }
            a.button href={ (pipeline_address(&pipeline)) "/freeze" } { "Freeze…" }
        }
        div {
            (freezes::banners(&pipeline, &overview.freezes))
            @if let Some(summary) = &summary { (source_error(summary)) }
            @if statuses.is_empty() { p.faint { (no_releases(summary.as_ref().map_or(0, |it| it.last_run))) } }
            @for status in &statuses {
                (run_line(&status.summary))
                @if !status.summary.state.worked() { (run::headline(status)) }
            }
        }
        @if rows.len() > SHORT_TABLE {
            (map.revisions()) (map.table(&rows))
        } @else if !rows.is_empty() {
            (map.table(&rows)) (map.revisions())
        }
    }))
}

impl Site {
    /// Returns the commits that the first run has and each other run lacks, by the other run's number.
    async fn changes_since(&self, runs: &[RunSummary]) -> Result<HashMap<u64, Changes>, ApiError> {
        let mut all = HashMap::new();
        let Some(newest) = runs.first() else { return Ok(all) };
        for older in runs.iter().take(RUNS_COMPARED) {
            if older.revision == newest.revision {
                continue;
            }
            let key = (RunId { pipeline: newest.pipeline.clone(), number: newest.run }, older.run);
            let kept = self.changes.lock().ok().and_then(|kept| kept.get(&key).cloned());
            let changes = match kept {
                Some(changes) => changes,
                None => self.api.call(GetChanges { run: key.0.clone(), since: older.run }).await?,
            };
            if let Ok(mut kept) = self.changes.lock() {
                if kept.len() >= CHANGES_KEPT {
                    kept.clear();
                }
                kept.insert(key, changes.clone());
            }
            all.insert(older.run, changes);
        }
        Ok(all)
    }
}

/// Removes duplicates, keeping the first occurrence of each item.
fn distinct<T: PartialEq>(all: impl Iterator<Item = T>) -> Vec<T> {
    let mut distinct = Vec::new();
    for item in all {
        if !distinct.contains(&item) {
            distinct.push(item);
        }
    }
    distinct
}

/// Returns the run that entered the lane after its last success and did not succeed. Part of that run may be deployed.
fn unfinished(record: &LaneRecord) -> Option<u64> {
    record.contents().filter(|contents| !contents.is_complete && record.holder.is_none()).map(|contents| contents.run)
}

/// Returns the contents that a rollback has begun to undo. The lane counts as holding them until the rollback succeeds.
fn being_undone(record: &LaneRecord) -> Option<LaneContents> {
    record
        .contents()
        .filter(|contents| !contents.is_complete && contents.run <= record.marks(&contents.turn.series).undone)
}

/// Returns the lane's last success, unless a rollback is undoing the lane's contents.
fn deployed(record: &LaneRecord) -> Option<&LaneSuccess> {
    record.last_success.as_ref().filter(|_| being_undone(record).is_none())
}

impl OverviewPage<'_> {
    fn is_newest(&self, revision: &str) -> bool {
        self.overview.runs.first().is_some_and(|newest| newest.revision == revision)
    }

    /// Returns whether the newest run found nothing to change in the lane.
    fn is_unchanged(&self, record: &LaneRecord, last: &LaneSuccess) -> bool {
        let is_passed =
            self.overview.runs.first().is_some_and(|newest| newest.run == record.last_run() && newest.run > last.run);
        let is_complete = record.contents().is_some_and(|contents| contents.is_complete);
        is_passed && !record.is_last_run_undone() && is_complete
    }

    /// Returns the environment of each row of the table.
    fn rows(&self) -> Vec<Option<&str>> {
        let mut lanes: Vec<&LaneOverview> = self.overview.lanes.iter().collect();
        let rows = distinct(lanes.iter().map(|&entry| entry.environment.as_deref()));
        if rows.len() <= SHORT_TABLE {
            return rows;
        }
        lanes.sort_by_key(|entry| {
            let is_current = deployed(&entry.record)
                .is_some_and(|last| self.is_newest(&last.revision) || self.is_unchanged(&entry.record, last));
            (unfinished(&entry.record).is_none(), is_current)
        });
        distinct(lanes.into_iter().map(|entry| entry.environment.as_deref()))
    }

    fn lag(&self, run: u64) -> String {
        match self.changes.get(&run) {
            Some(Changes { commits, complete: true }) => format!("{} behind", counted(commits.len(), "commit")),
            Some(Changes { commits, .. }) if !commits.is_empty() => format!("{}+ commits behind", commits.len()),
            // Someone started a commit by hand that is not an ancestor of the branch's head.
            _ if self.overview.runs.first().is_some_and(|newest| newest.run < run) => "another commit".to_owned(),
            _ => "behind".to_owned(),
        }
    }

    fn table(&self, rows: &[Option<&str>]) -> Markup {
        let lanes = &self.overview.lanes;
        let stages = distinct(lanes.iter().map(|entry| entry.stage.as_str()));
        let cells: HashMap<_, _> =
            lanes.iter().map(|entry| ((entry.stage.as_str(), entry.environment.as_deref()), entry)).collect();
        let can_go_back = |stage: &str| {
            let is_part = |entry: &&LaneOverview| entry.stage == stage && entry.environment.is_some();
            lanes.iter().filter(is_part).any(|entry| entry.record.success_before().is_some())
        };
        html! {
            div.sheet tabindex="0" role="group" aria-label="Stages by environment" {
                table.stacks.places {
                    thead {
                        tr {
                            th scope="col" { "Environment" }
                            @for &stage in &stages {
                                th scope="col" {
                                    (stage)
                                    @if can_go_back(stage) {
                                        " " a href=(rollback::address(self.pipeline, stage)) { "Roll all back…" }
                                    }
                                }
                            }
                        }
                    }
                    tbody {
                        @for &row in rows {
                            tr {
                                th.faint[row.is_none()] scope="row" { (row.unwrap_or("No environment")) }
                                @for &stage in &stages {
                                    td data-stage=(stage) { @if let Some(entry) = cells.get(&(stage, row)) { (self.cell(entry)) } }
                                }
                            }
                        }
                    }
                }
            }
        }
    }

    fn cell(&self, entry: &LaneOverview) -> Markup {
        let (id, record) = (lane_id(entry), &entry.record);
        let link = |run: u64| html! { a href=(run_address(self.pipeline, run)) { "run " (run) } };
        let last_run = record.last_success.as_ref().map_or(0, |last| last.run);
        let undone = being_undone(record);
        let rollback = undone.as_ref().and_then(|contents| contents.rollback);
        html! {
            @if let Some(contents) = &undone {
                div { @if let Some(name) = &contents.revision { (revision(name)) " " } (link(contents.run)) }
                div.note {
                    @if record.holder.is_some() && rollback.is_none_or(|run| record.holder == Some(run)) {
                        (icon("running")) span { "rollback running" @if let Some(run) = record.holder { ": " (link(run)) } }
                    } @else {
                        (icon("failed")) span { "rollback failed" @if let Some(run) = rollback { ": " (link(run)) } }
                    }
                }
            } @else if let Some(last) = &record.last_success {
                div { (revision(&last.revision)) " " (link(last.run)) @if let Some(at) = last.at { span.faint { " · " (ago(at)) } } }
                div.note {
                    @if self.is_newest(&last.revision) { (icon("succeeded")) "newest" }
                    @else if self.is_unchanged(record, last) { (icon("succeeded")) "unchanged since" }
                    @else { (icon("pending")) a href={ "#run-" (last.run) } { (self.lag(last.run)) } }
                    @if record.is_last_run_undone() && record.last_run() != last.run && record.last_run() > 0 && record.contents().is_some_and(|it| it.is_complete) && record.left_behind.is_empty() {
                        span.faint { "· rolled back" }
                    }
                }
                @if last.skips_again && !last.skipped.is_empty() {
                    div.note { (icon("skipped")) span { "an " code { "if" } " skipped " (some_of(&Vec::from_iter(&last.skipped), 3)) } }
                }
            } @else {
                div.faint { "nothing yet" }
            }
            @if let Some(steps) = record.describe_left_behind() {
                div.note { (icon("failed")) span { "rollback incomplete: it left what was deployed by " (steps) } }
            }
            @if let Some(run) = record.awaited_approval() {
                div.note { (icon("waiting")) span { (link(run)) " waits for approval" } }
            }
            @if let Some(run) = record.holder.filter(|&run| run != last_run && undone.as_ref().is_none_or(|it| it.rollback.is_some_and(|own| own != run))) {
                div.note { (icon("running")) span { (link(run)) " holds this lane" } }
            } @else if let Some(run) = unfinished(record).filter(|_| undone.is_none()) {
                div.note { (icon("failed")) span { (link(run)) " began and did not finish" } }
            }
            @if self.overview.freezes.iter().any(|freeze| freeze.covers(&id)) { div.note { (icon("waiting")) "frozen" } }
            @if record.success_before().is_some() {
                div.note { a href=(rollback::address(self.pipeline, &id)) aria-label={ "Roll back " (id) } { "Roll back…" } }
            }
        }
    }

    fn revisions(&self) -> Markup {
        let is_lagging = |entry: &LaneOverview| {
            entry.record.last_success.as_ref().is_some_and(|last| !self.is_unchanged(&entry.record, last))
        };
        let entries_at = |run: u64| -> Vec<&LaneOverview> {
            let is_at = |entry: &&LaneOverview| deployed(&entry.record).is_some_and(|last| last.run == run);
            self.overview.lanes.iter().filter(is_at).collect()
        };
        html! {
            div {
                @for run in &self.overview.runs {
                    @let entries = entries_at(run.run);
                    @let lanes = Vec::from_iter(entries.iter().copied().map(lane_id));
                    @if !lanes.is_empty() {
                        section id={ "run-" (run.run) } {
                            h2 { (counted(lanes.len(), "lane")) " at " (revision(&run.revision)) " " bdi { (run.subject) } }
                            p.faint { "From run " (run.run) ": " (some_of(&lanes, 6)) }
                            @if let Some(changes) = self.changes.get(&run.run) {
                                h3 { @if entries.iter().copied().any(is_lagging) { "Not there yet" } @else { "Later commits, which change nothing there" } }
                                ul.rows { @for one in &changes.commits { li { (commit(one)) } } }
                                @if !changes.complete { p.faint { "There may be more." } }
                            }
                        }
                    }
                }
            }
        }
    }
}
