//! Reads the source's secrets on a laptop, and takes its host's webhook deliveries.

use std::sync::Arc;

use axum::Router;
use axum::body::Bytes;
use axum::extract::DefaultBodyLimit;
use axum::http::HeaderMap;
use axum::routing::post;
use towpath_core::plan::EnvValue;
use towpath_core::registration::Registration;
use towpath_core::source::Settings;
use towpath_core::task::Fault;
use towpath_engine::ports::Wake;
use towpath_forge::webhook::{PAYLOAD_BYTES, Receiver, Webhook};
use towpath_local::steps::values::Values;
use towpath_local::{Home, LocalRuntime};

use crate::error::CliError;

fn read_secret(home: &Home, name: &str) -> Result<String, Fault> {
    let value = Values::Home(home.path().to_owned()).resolve(&EnvValue::Secret(name.to_owned()))?;
    Ok(value.trim().to_owned())
}

/// Refuses to start without the secrets. The error does not quote the argument, because it may be the secret's value.
pub fn check_secrets(home: &Home, registration: &Registration) -> Result<(), CliError> {
    let Settings { token_secret, webhook_secret, .. } = registration.sources.primary.settings();
    for (option, name) in [("--token-secret", token_secret), ("--webhook-secret", webhook_secret)] {
        if name.is_some_and(|name| read_secret(home, &name).is_err()) {
            let folder = home.path().join("secrets");
            let advice = format!("write the value to a file in {}, and give that file's name", folder.display());
            return Err(CliError::usage(format!("{option} names no secret that can be read; {advice}")));
        }
    }
    Ok(())
}

/// Returns the source's webhook and the route for it, if the source has a webhook secret.
pub fn router(runtime: &Arc<LocalRuntime>, registration: &Registration) -> Option<(&'static Webhook, Router)> {
    let Settings { provider, webhook_secret, .. } = registration.sources.primary.settings();
    let (webhook, secret) = Webhook::of(provider).zip(webhook_secret)?;
    let (receiver, runtime, pipeline) =
        (Arc::new(Receiver::new(webhook)), runtime.clone(), registration.pipeline.clone());
    let deliver = move |headers: HeaderMap, body: Bytes| async move {
        let wake = async {
            runtime.wake(Wake::Source { pipeline: pipeline.clone() });
            Ok(())
        };
        receiver
            .receive(&pipeline, &headers, &body, async { read_secret(&runtime.home, &secret).map(Some) }, wake)
            .await
    };
    let route = post(deliver).layer(DefaultBodyLimit::max(PAYLOAD_BYTES));
    Some((webhook, Router::new().route(&webhook.path(&registration.pipeline), route)))
}
