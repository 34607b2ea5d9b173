//! The Api behind `--stack`. IAM lets a caller in, and the engine decides what that caller may do.

use std::sync::Arc;

use axum::extract::Request;
use axum::middleware::map_request;
use lambda_http::RequestExt;
use lambda_http::request::RequestContext;
use towpath_aws::doctor;
use towpath_aws::roles::Chain;
use towpath_engine::Engine;
use towpath_engine::api::{ApiError, Caller};
use towpath_functions::{Error, Function, serve_url};
use towpath_web::api::doctor::{Check, Survey};
use towpath_web::api::{doctor_router, router};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let function = Arc::new(Function::start().await?);
    let engine = Engine::new(function.ports_for_the_api());
    let doctor = {
        let engine = engine.clone();
        doctor_router(move |caller, survey| examine(engine.clone(), function.new_chain(), caller, survey))
    };
    serve_url(router(move |caller| engine.api(caller)).merge(doctor).layer(map_request(identify))).await
}

/// The caller chooses what is looked at, so only those who may start a run may ask.
async fn examine(engine: Engine, chain: Chain, caller: Caller, survey: Survey) -> Result<Vec<Check>, ApiError> {
    let (pipeline, registrations) = (&survey.pipeline, engine.registrations().await?);
    let Some(registration) = registrations.iter().find(|known| known.pipeline == *pipeline) else {
        return Err(ApiError::NotFound(format!("{pipeline} is not registered; run `towpath register` first")));
    };
    if !caller.operates(Some(registration)) {
        return Err(ApiError::Forbidden(format!(
            "{} is not an operator of {pipeline}; an administrator can add one with `towpath register --operator`",
            caller.name()
        )));
    }
    Ok(doctor::examine(&chain, &survey, Some(registration)).await)
}

/// A request that IAM has not vouched for gets no caller, and the router refuses it.
async fn identify(mut request: Request) -> Request {
    let arn = match request.request_context_ref() {
        Some(RequestContext::ApiGatewayV2(context)) => {
            context.authorizer.as_ref().and_then(|authorizer| authorizer.iam.as_ref()?.user_arn.clone())
        }
        _ => None,
    };
    if let Some(arn) = arn {
        request.extensions_mut().insert(Caller::Iam(arn));
    }
    request
}
