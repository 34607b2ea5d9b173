//! Rolling a stage or a lane back. The form names the run to go back to and what it was shown, so that
//! sending it twice, or late, goes no further back than was read.

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::Form;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};
use serde::Deserialize;
use towpath_core::record::{LaneRecord, Released, is_within};
use towpath_engine::api::{Api, ApiError, Place, RollbackRequest, Status, Whereabouts};

use super::frame::Frame;
use super::parts::{pipeline_address, reason_field, revision, run_address, segment};
use super::whereabouts::lane_id;
use super::{Page, Site};

pub fn address(pipeline: &str, lane: &str) -> String {
    format!("{}/rollback/{}", pipeline_address(pipeline), segment(lane))
}

/// What is known of a stage or a lane.
struct Scope<'a> {
    places: Vec<&'a Place>,
    /// The newest run that any of it has been given.
    has: u64,
    /// The rollback that its freeze came with, or 0.
    frozen_by: u64,
}

impl<'a> Scope<'a> {
    fn of(known: &'a Whereabouts, lane: &str) -> Scope<'a> {
        let places: Vec<_> = known.lanes.iter().filter(|place| is_within(&lane_id(place), lane)).collect();
        let has = places.iter().filter_map(|place| Some(place.record.present()?.run)).max().unwrap_or(0);
        let freeze = known.freezes.iter().find(|freeze| freeze.lane.as_deref() == Some(lane));
        Scope { places, has, frozen_by: freeze.and_then(|freeze| freeze.rollback).unwrap_or(0) }
    }

    /// As for the command, the lanes that have the newest run decide.
    fn run_before(&self) -> Option<u64> {
        let records = self.places.iter().map(|place| &place.record);
        let newest = records.filter(|record| record.present().is_some_and(|present| present.run == self.has));
        newest.filter_map(|record| Some(record.success_before()?.run)).max()
    }

    fn earlier_runs(&self) -> BTreeSet<u64> {
        let successes = self.places.iter().flat_map(|place| place.record.successes());
        successes.map(|success| success.run).filter(|&run| run < self.has).collect()
    }
}

#[derive(Deserialize)]
pub struct Wanted {
    to: Option<u64>,
}

pub async fn confirm(
    State(site): State<Arc<Site>>,
    Path((pipeline, lane)): Path<(String, String)>,
    Query(wanted): Query<Wanted>,
) -> Page {
    let known = site.api.whereabouts(&pipeline).await?;
    let scope = Scope::of(&known, &lane);
    if scope.places.is_empty() {
        return Err(ApiError::NotFound(format!("{pipeline} keeps no record of a stage or lane {lane}.")).into());
    }
    let earlier = scope.earlier_runs();
    let none = || ApiError::Refused(format!("{lane} has no such earlier success to go back to."));
    let to = wanted.to.or(scope.run_before()).filter(|to| earlier.contains(to)).ok_or_else(none)?;
    let target = site.api.status(&pipeline, Some(to)).await?;
    let title = format!("Roll {lane} back to run {to}?");
    Ok(Frame { pipeline: Some(pipeline.as_str()), ..Frame::new(&title, None) }.around(html! {
        h1 { (title) }
        p { (revision(&target.summary.revision)) " " bdi { (target.summary.subject) } }
        @if earlier.len() > 1 {
            p.faint {
                "Or back to:"
                @for run in earlier.iter().rev().filter(|&&run| run != to) { " " a href={ "?to=" (run) } { "run " (run) } }
            }
        }
        div.sheet.narrow tabindex="0" role="group" aria-label="What goes back to what" {
            table.moves {
                thead { tr { @for name in ["Lane", "Has now", "Goes back to"] { th scope="col" { (name) } } } }
                tbody { @for place in &scope.places { (row(&pipeline, place, &target)) } }
            }
        }
        section.narrow {
            form method="post" {
                @for (name, value) in [("to", to), ("has", scope.has), ("frozen_by", scope.frozen_by)] {
                    input type="hidden" name=(name) value=(value);
                }
                p {
                    "A new run deploys that run's plan and artifacts, without rebuilding. "
                    strong { "It also freezes " (lane) } ", so that the next commit does not ship the fault again."
                }
                (reason_field())
                div.buttons {
                    button.reject { "Roll back to run " (to) }
                    a.button href=(pipeline_address(&pipeline)) { "Leave it" }
                }
            }
        }
    }))
}

fn row(pipeline: &str, place: &Place, target: &Status) -> Markup {
    let (id, record) = (lane_id(place), &place.record);
    let current_from = target.steps.iter().find(|step| step.lane == id).and_then(|step| step.current_from);
    let to = current_from.unwrap_or(target.summary.run);
    let named = |run: u64| {
        html! {
            a href=(run_address(pipeline, run)) { "run " (run) }
            @if let Some(success) = success_of(record, run) { " " (revision(&success.revision)) }
        }
    };
    let present = record.present();
    html! {
        tr {
            th scope="row" { (id) }
            td {
                @match &present {
                    Some(present) if present.whole => { (named(present.run)) }
                    Some(present) => { "part of " (named(present.run)) }
                    None => { span.faint { "nothing" } }
                }
            }
            td {
                @if present.as_ref().is_some_and(|it| it.whole && it.run == to) { span.faint { "stays: it is there already" } }
                @else if success_of(record, to).is_some() { strong { (named(to)) } }
                @else { span.faint { "stays: it cannot go back to that run" } }
            }
        }
    }
}

fn success_of(record: &LaneRecord, run: u64) -> Option<&Released> {
    record.successes().find(|success| success.run == run)
}

#[derive(Deserialize)]
pub struct Confirmed {
    to: u64,
    has: u64,
    frozen_by: u64,
    reason: Option<String>,
}

pub async fn roll_back(
    State(site): State<Arc<Site>>,
    Path((pipeline, lane)): Path<(String, String)>,
    Form(form): Form<Confirmed>,
) -> Page {
    let run = site.alone(roll_back_as_shown(site.api.clone(), pipeline.clone(), lane, form)).await?;
    Ok(Redirect::to(&run_address(&pipeline, run)).into_response())
}

/// Gives the rollback's run, which the same form may have made already.
async fn roll_back_as_shown(
    api: Arc<dyn Api>,
    pipeline: String,
    lane: String,
    form: Confirmed,
) -> Result<u64, ApiError> {
    let known = api.whereabouts(&pipeline).await?;
    let Scope { has, frozen_by, .. } = Scope::of(&known, &lane);
    let is_rolled_back = frozen_by > form.frozen_by;
    if is_rolled_back && api.status(&pipeline, Some(frozen_by)).await?.summary.rollback_to == Some(form.to) {
        return Ok(frozen_by);
    } else if is_rolled_back || has != form.has {
        return Err(ApiError::Refused(format!("{lane} has changed since that page was shown. Open it again.")));
    }
    let rolled = api.rollback(&pipeline, &RollbackRequest { lane, to: Some(form.to), reason: form.reason }).await?;
    rolled.runs.first().map(|first| first.run).ok_or_else(|| ApiError::Refused("No lane goes back.".to_owned()))
}
