//! Freezing and unfreezing. These pages do not refresh, as they hold forms.

use std::sync::Arc;

use axum::Form;
use axum::extract::{Path, Query, State};
use axum::response::{IntoResponse, Redirect};
use maud::{Markup, html};
use serde::Deserialize;
use towpath_engine::api::{Freeze, FreezeRequest};

use super::frame::Frame;
use super::parts::{ago, icon, pipeline_address, reason_field, run_address, segment};
use super::whereabouts::lane_id;
use super::{Page, Site};

/// With an empty `lane`, the whole pipeline.
#[derive(Deserialize)]
pub struct Choice {
    lane: String,
    reason: Option<String>,
}

impl From<Choice> for FreezeRequest {
    fn from(Choice { lane, reason }: Choice) -> FreezeRequest {
        FreezeRequest { lane: Some(lane).filter(|lane| !lane.is_empty()), reason }
    }
}

pub fn banners(pipeline: &str, freezes: &[Freeze]) -> Markup {
    html! {
        @for freeze in freezes {
            @let lane = segment(freeze.lane.as_deref().unwrap_or_default());
            div.headline.waiting.frozen {
                (sentence(pipeline, freeze))
                a.button href={ (pipeline_address(pipeline)) "/unfreeze?lane=" (lane) } { "Unfreeze…" }
            }
        }
    }
}

fn sentence(pipeline: &str, freeze: &Freeze) -> Markup {
    html! {
        p {
            (icon("waiting")) " " strong { (freeze.lane.as_deref().unwrap_or("The whole pipeline")) " is frozen" }
            @if let Some(reason) = &freeze.reason { ": " bdi { (reason) } }
            span.faint {
                " · " bdi { (freeze.by) } " · " (ago(freeze.since))
                @if let Some(run) = freeze.rollback {
                    " · with a rollback, " a href=(run_address(pipeline, run)) { "run " (run) }
                }
            }
        }
    }
}

pub async fn confirm_freeze(State(site): State<Arc<Site>>, Path(pipeline): Path<String>) -> Page {
    let known = site.api.whereabouts(&pipeline).await?;
    let title = format!("Freeze {pipeline}?");
    Ok(Frame { pipeline: Some(pipeline.as_str()), ..Frame::new(&title, None) }.around(html! {
        h1 { (title) }
        (banners(&pipeline, &known.freezes))
        section.narrow {
            form method="post" {
                label.field {
                    "What to freeze"
                    select name="lane" {
                        option value="" { "The whole pipeline" }
                        @for places in known.lanes.chunk_by(|a, b| a.stage == b.stage) {
                            option value=(places[0].stage) { (places[0].stage) }
                            @for place in places.iter().filter(|place| place.environment.is_some()) {
                                option value=(lane_id(place)) { (lane_id(place)) }
                            }
                        }
                    }
                }
                (reason_field())
                p.faint { "Runs wait there until it is unfrozen. Steps that are under way go on, and a rollback passes." }
                div.buttons {
                    button.reject { "Freeze" }
                    a.button href=(pipeline_address(&pipeline)) { "Leave it" }
                }
            }
        }
    }))
}

pub async fn freeze(State(site): State<Arc<Site>>, Path(pipeline): Path<String>, Form(choice): Form<Choice>) -> Page {
    site.api.freeze(&pipeline, &choice.into()).await?;
    Ok(Redirect::to(&pipeline_address(&pipeline)).into_response())
}

pub async fn confirm_unfreeze(
    State(site): State<Arc<Site>>,
    Path(pipeline): Path<String>,
    Query(choice): Query<Choice>,
) -> Page {
    let known = site.api.whereabouts(&pipeline).await?;
    let is_meant = |freeze: &&Freeze| freeze.lane.as_deref().unwrap_or_default() == choice.lane;
    let Some(freeze) = known.freezes.iter().find(is_meant) else {
        return Ok(Redirect::to(&pipeline_address(&pipeline)).into_response());
    };
    let title = format!("Unfreeze {}?", freeze.lane.as_ref().unwrap_or(&pipeline));
    Ok(Frame { pipeline: Some(pipeline.as_str()), ..Frame::new(&title, None) }.around(html! {
        h1 { (title) }
        section.narrow {
            (sentence(&pipeline, freeze))
            p { "Runs that wait there go on at once." }
            @if freeze.rollback.is_some() {
                p.risk { "Unless the fault has been fixed, the next release will ship it again." }
            } @else if known.freezes.len() > 1 {
                p.faint { "Freezes within it are lifted too, except those that a rollback made." }
            }
            form method="post" {
                input type="hidden" name="lane" value=(choice.lane);
                (reason_field())
                div.buttons {
                    button.approve { "Unfreeze" }
                    a.button href=(pipeline_address(&pipeline)) { "Keep it frozen" }
                }
            }
        }
    }))
}

pub async fn unfreeze(State(site): State<Arc<Site>>, Path(pipeline): Path<String>, Form(choice): Form<Choice>) -> Page {
    let (request, name, api) = (FreezeRequest::from(choice), pipeline.clone(), site.api.clone());
    site.alone(async move {
        // Asked twice, `unfreeze` would go on to lift the freezes of rollbacks within.
        if api.whereabouts(&name).await?.freezes.iter().any(|freeze| freeze.lane == request.lane) {
            api.unfreeze(&name, &request).await?;
        }
        Ok(())
    })
    .await?;
    Ok(Redirect::to(&pipeline_address(&pipeline)).into_response())
}
