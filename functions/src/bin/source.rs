//! The function that creates runs from pushes. A push event only queues a wake-up of the source, which this function
//! also handles. It sends commit statuses and comments too, because it has the sources' credentials.

use serde_json::Value;
use towpath_aws::events::Incoming;
use towpath_aws::sources::function;
use towpath_core::events::HistoryQuestion;
use towpath_core::source::Push;
use towpath_engine::Engine;
use towpath_functions::{Error, Function, handle_batch, ignore, serve_events, wake_source};

#[tokio::main]
async fn main() -> Result<(), Error> {
    let function = Function::start().await?;
    let engine = function.installation.engine(function.ports_for_sources());
    let timers = function.installation.timers(&function.config);
    serve_events(async |event| match event {
        Incoming::Queued(batch) => Ok(handle_batch(&engine, &timers, &batch).await),
        Incoming::Push(push) => pushed(&engine, &push).await,
        Incoming::History(asked) => answer(&engine, &asked).await,
        other => ignore(&other),
    })
    .await
}

/// Wakes the source of every pipeline that the push concerns, since one repository may hold several.
async fn pushed(engine: &Engine, push: &Push) -> Result<Value, Error> {
    for registration in engine.registrations().await? {
        if registration.all_sources().any(|source| push.concerns(&source.spec)) {
            wake_source(engine, &registration.pipeline).await?;
        }
    }
    Ok(Value::Null)
}

/// Answers the worker's question about the history of a registered source.
async fn answer(engine: &Engine, asked: &HistoryQuestion) -> Result<Value, Error> {
    let registration = engine.registrations().await?.into_iter().find(|it| it.pipeline == asked.pipeline);
    let source = registration.and_then(|it| it.all_sources().find(|source| source.name == asked.source));
    let source = source.ok_or("the source is not registered")?;
    Ok(serde_json::to_value(function::answer(engine.ports().sources.as_ref(), &source, &asked.question).await)?)
}
