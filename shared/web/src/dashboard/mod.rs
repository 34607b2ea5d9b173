//! The dashboard, for a browser on this machine. It acts as the [`Api`]'s caller, and requires the [`Secret`]. It
//! reaches a pipeline's state only through the API.

mod actions;
mod audit;
mod auth;
mod components;
mod filter;
mod freezes;
mod graph;
mod history;
mod layout;
mod overview;
mod pipelines;
mod retry;
mod rollback;
mod run;
mod step;
mod timeline;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::extract::{FromRequestParts, Path};
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::request::Parts;
use maud::html;
use serde::Deserialize;
use towpath_core::task::RunId;
use towpath_engine::api::{Api, ApiError, Changes, Request, Status};

pub use self::auth::Secret;
use self::layout::Layout;

struct Site {
    api: Api,
    /// The interval at which a live page updates itself.
    refresh: Duration,
    /// The cached commit lists, by run and older run. They never change, and can be slow to fetch.
    changes: Mutex<HashMap<(RunId, u64), Changes>>,
    action_lock: tokio::sync::Mutex<()>,
}

impl Site {
    /// Makes requests one at a time, and finishes each even if the browser disconnects, as it does on a double click.
    async fn call_serially<R: Request + 'static>(self: &Arc<Site>, request: R) -> Result<R::Response, ApiError> {
        let site = self.clone();
        let task = tokio::spawn(async move {
            let _turn = site.action_lock.lock().await;
            site.api.call(request).await
        });
        task.await.map_err(|error| ApiError::Unavailable(error.to_string()))?
    }
}

/// Returns the dashboard's router, merged with `links`. It must be served only on a loopback address.
pub fn router(api: Api, refresh: Duration, secret: Secret, links: Router) -> Router {
    let of_run = |rest: &str| format!("/pipelines/{{pipeline}}/runs/{{run}}{rest}");
    let pages = Router::new()
        .route("/", get(pipelines::all))
        .route("/assets/{name}", get(layout::asset))
        .route("/pipelines/{pipeline}", get(overview::page))
        .route("/pipelines/{pipeline}/runs", get(pipelines::runs))
        .route("/pipelines/{pipeline}/audit", get(audit::page))
        .route("/pipelines/{pipeline}/freeze", get(freezes::confirm_freeze).post(freezes::freeze))
        .route("/pipelines/{pipeline}/unfreeze", get(freezes::confirm_unfreeze).post(freezes::unfreeze))
        .route("/pipelines/{pipeline}/rollback/{lane}", get(rollback::confirm).post(rollback::roll_back))
        .route(&of_run(""), get(graph::page))
        .route(&of_run("/timeline"), get(timeline::page))
        .route(&of_run("/history"), get(history::page))
        .route(&of_run("/stages/{part}"), get(graph::stage_page))
        .route(&of_run("/steps/{part}"), get(step::page))
        .route(&of_run("/steps/{part}/log"), get(step::log_piece))
        .route(&of_run("/steps/{part}/log.txt"), get(step::whole_log))
        .route(&of_run("/approve/{part}"), get(actions::ask).post(actions::decide))
        .route(&of_run("/cancel"), get(actions::confirm_cancel).post(actions::cancel))
        .route(&of_run("/retry"), get(retry::confirm).post(retry::retry))
        .fallback(|| async { Failure::no_page() })
        .with_state(Arc::new(Site { api, refresh, changes: Mutex::default(), action_lock: Default::default() }));
    // The not-found page reveals the secret path prefix, so it must not answer for link paths, which need no cookie.
    Router::new().nest(&auth::ROOT, pages).merge(links).layer(from_fn_with_state(secret, auth::admit))
}

type Page = Result<Response, Failure>;

struct Failure(ApiError);

impl Failure {
    fn no_page() -> Failure {
        Failure(ApiError::NotFound("There is no such page.".to_owned()))
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Failure {
        Failure(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let heading = match self.0 {
            ApiError::NotFound(_) => "Not found",
            ApiError::Forbidden(_) => "Not allowed",
            ApiError::Refused(_) => "Nothing was changed",
            ApiError::Unavailable(_) => "towpath cannot answer just now",
        };
        let layout = Layout { status: crate::status_of(&self.0), ..Layout::new(heading, None) };
        layout.render(html! { h1 { (heading) } section { p.text { (components::prose(&self.0.to_string())) } } })
    }
}

/// An HTTP request for one of a run's pages.
struct RunRequest {
    site: Arc<Site>,
    run: RunId,
    /// The stage or step that the path names, if any.
    part: String,
}

#[derive(Deserialize)]
struct RunPath {
    pipeline: String,
    run: u64,
    #[serde(default)]
    part: String,
}

impl FromRequestParts<Arc<Site>> for RunRequest {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, site: &Arc<Site>) -> Result<RunRequest, Failure> {
        let Path(path) = Path::<RunPath>::from_request_parts(parts, site).await.map_err(|_| Failure::no_page())?;
        // Longer or malformed text cannot be a name or an id, and the store would refuse a very long key.
        if !towpath_core::definition::is_name(&path.pipeline) || path.part.len() > 900 {
            return Err(Failure::no_page());
        }
        Ok(RunRequest { site: site.clone(), run: RunId { pipeline: path.pipeline, number: path.run }, part: path.part })
    }
}

impl RunRequest {
    async fn status(&self) -> Result<Status, ApiError> {
        self.site.api.status(&self.run.pipeline, Some(self.run.number)).await
    }

    /// Returns the URL of one of the run's pages. `rest` is empty, or begins with a slash.
    fn address(&self, rest: &str) -> String {
        components::run_address(&self.run.pipeline, self.run.number) + rest
    }

    fn address_of(&self, kind: &str, part: &str) -> String {
        self.address(&format!("/{kind}/{}", components::segment(part)))
    }
}
