//! The only public function. It serves approval links, the sources' webhooks and job results, but not the API.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, Path, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::IntoResponse;
use axum::routing::post;
use towpath_aws::guard::GuardFunction;
use towpath_aws::jobs::{self, endpoint};
use towpath_aws::{SdkConfig, secrets};
use towpath_engine::Engine;
use towpath_forge::webhook::{PAYLOAD_BYTES, Receiver, WEBHOOKS, Webhook};
use towpath_functions::{Error, Function, wake_source};
use towpath_guard::{GuardLinks, Ledgers};
use towpath_web::links;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let function = Function::start().await?;
    let engine = function.installation.engine(function.ports_with_blobs());
    let pages = links::router(Arc::new(GuardLinks {
        ledgers: Ledgers::new(engine.ports().store.clone(), engine.ports().host.clone()),
        guard: Arc::new(GuardFunction::new(&function.config, &function.installation)),
        others: engine.links(),
    }));
    let pages = pages.merge(jobs_router(engine.clone()));
    let webhooks = WEBHOOKS.iter().map(|webhook| webhook_router(webhook, engine.clone(), function.config.clone()));
    lambda_http::run(webhooks.fold(pages, Router::merge)).await
}

/// Serves job results, with and without a trailing slash, because some SDKs add one to an endpoint's path.
fn jobs_router(engine: Engine) -> Router {
    let route = post(about_a_job).layer(DefaultBodyLimit::max(endpoint::REQUEST_BYTES));
    Router::new().route(jobs::PATH, route.clone()).route(&format!("{}/", jobs::PATH), route).with_state(engine)
}

async fn about_a_job(State(engine): State<Engine>, headers: HeaderMap, body: Bytes) -> impl IntoResponse {
    let target = headers.get("x-amz-target").and_then(|target| target.to_str().ok()).unwrap_or_default();
    let (status, body) = endpoint::answer(&engine, target, &body).await;
    let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    (status, [(header::CONTENT_TYPE, endpoint::CONTENT_TYPE)], body.to_string())
}

/// Serves `/PROVIDER/PIPELINE`.
fn webhook_router(webhook: &'static Webhook, engine: Engine, config: SdkConfig) -> Router {
    let receiver = Arc::new(Receiver::new(webhook));
    let deliver = move |Path(pipeline): Path<String>, headers: HeaderMap, body: Bytes| async move {
        let secret = async {
            let Some(name) = webhook.secret_name(&engine, &pipeline).await? else { return Ok(None) };
            secrets::read(&config, &name).await.map(Some)
        };
        receiver.receive(&pipeline, &headers, &body, secret, wake_source(&engine, &pipeline)).await
    };
    let route = post(deliver).layer(DefaultBodyLimit::max(PAYLOAD_BYTES));
    Router::new().route(&webhook.path("{pipeline}"), route)
}
