//! Running a run's failed steps again.

use axum::Form;
use axum::response::{IntoResponse, Redirect};
use maud::html;
use serde::Deserialize;
use towpath_core::state::StepState;
use towpath_core::text::{counted, shorten};
use towpath_engine::api::ApiError;

use super::frame::Frame;
use super::parts::{prose, revision, step_badge};
use super::{Page, Visit};

const MESSAGE_CHARS: usize = 160;

pub async fn confirm(visit: Visit) -> Page {
    let status = visit.status().await?;
    let run = &status.summary;
    let failed: Vec<_> = status.steps.iter().filter(|step| matches!(step.state, StepState::Failed(_))).collect();
    let lanes: Vec<_> = failed.chunk_by(|a, b| a.lane == b.lane).collect();
    if lanes.is_empty() {
        return Err(ApiError::Refused(format!("No step has failed in {}.", visit.run)).into());
    }
    let title = format!("Retry {}?", visit.run);
    Ok(Frame { pipeline: Some(run.pipeline.as_str()), ..Frame::new(&title, None) }.around(html! {
        h1 { (title) }
        p { (revision(&run.revision)) " " bdi { (run.subject) } }
        section.narrow {
            form method="post" {
                input type="hidden" name="retries" value=(run.retries);
                @if lanes.len() > 1 {
                    label.choice {
                        input type="radio" name="target" value="" checked;
                        strong { "All " (counted(lanes.len(), "failed lane")) }
                    }
                }
                @for steps in &lanes {
                    label.choice {
                        input type="radio" name="target" value=(steps[0].lane) checked[lanes.len() == 1];
                        span {
                            @for step in *steps {
                                strong { (step.id) } " " (step_badge(step.state)) br;
                                span.faint { (prose(&shorten(&step.message, MESSAGE_CHARS))) } br;
                            }
                        }
                    }
                }
                p.faint { "The failed steps and what they held up run again, on the same plan and artifacts." }
                div.buttons {
                    button.approve { "Retry" }
                    a.button href=(visit.address("")) { "Leave it" }
                }
            }
        }
    }))
}

#[derive(Deserialize)]
pub struct Retrying {
    /// A lane, or empty for all.
    target: String,
    /// As the page found it, so that one page retries once.
    retries: u32,
}

pub async fn retry(visit: Visit, Form(form): Form<Retrying>) -> Page {
    let (api, run) = (visit.site.api.clone(), visit.run.clone());
    let retrying = async move {
        if api.status(&run.pipeline, Some(run.number)).await?.summary.retries != form.retries {
            return Ok(Vec::new());
        }
        Ok(api.retry(&run, Some(form.target.as_str()).filter(|target| !target.is_empty())).await?.left)
    };
    let left = visit.site.alone(retrying).await?;
    if left.is_empty() {
        return Ok(Redirect::to(&visit.address("")).into_response());
    }
    let title = format!("Part of {} is being retried", visit.run);
    Ok(Frame { pipeline: Some(visit.run.pipeline.as_str()), ..Frame::new(&title, None) }.around(html! {
        h1 { (title) }
        section { h2 { "Not retried" } ul.rows { @for why in &left { li { (prose(why)) } } } }
        p.actions { a.button.primary href=(visit.address("")) { "To the run" } }
    }))
}
