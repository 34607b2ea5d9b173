//! The code that the Lambda binaries share: start-up, logging, and serving events.
//!
//! The binaries only connect the engine to its AWS adapters and to the web routers. They may depend on any shared
//! crate, and contain no rules.

mod queue;

use std::sync::Arc;

pub use lambda_runtime::Error;
use lambda_runtime::{LambdaEvent, service_fn};
use serde_json::Value;
use towpath_aws::SdkConfig;
use towpath_aws::events::Incoming;
use towpath_aws::installation::Installation;
use towpath_aws::metrics::MetricsNotifier;
use towpath_aws::ports::{S3Blobs, SnsNotifier};
use towpath_aws::roles::{self, Chain};
use towpath_aws::sources::function::SourceFunction;
use towpath_aws::sources::{AwsOpener, RemoteSources};
use towpath_aws::steps;
use towpath_core::task::Fault;
use towpath_engine::Engine;
use towpath_engine::ports::{Notifier, Ports, Timer, Wake};
use tracing_subscriber::EnvFilter;

pub use self::queue::handle_batch;

/// The filter for the log. The SDK's own logging stays off, because it can quote requests.
const DEFAULT_LOG: &str =
    "towpath=info,source=info,progress=info,driver=info,links=info,api=info,guard=info,lambda_runtime=info";

/// The configuration of a started function. A binary links only the SDK clients of the ports that it asks for.
pub struct Function {
    pub config: SdkConfig,
    pub installation: Installation,
}

impl Function {
    pub async fn start() -> Result<Function, Error> {
        let filter = EnvFilter::try_from_env("TOWPATH_LOG").unwrap_or_else(|_| EnvFilter::new(DEFAULT_LOG));
        tracing_subscriber::fmt().json().flatten_event(true).with_span_list(true).with_env_filter(filter).init();
        Ok(Function { installation: Installation::from_env()?, config: roles::load_config().await })
    }

    /// Returns ports with only the store and the timers.
    pub fn minimal_ports(&self) -> Ports {
        self.installation.minimal_ports(&self.config)
    }

    pub fn ports_with_blobs(&self) -> Ports {
        Ports { blobs: Arc::new(S3Blobs::new(&self.config, &self.installation.bucket)), ..self.minimal_ports() }
    }

    /// Returns the ports of the worker, which asks the source function about history.
    pub fn all_ports(&self) -> Ports {
        let sources = Arc::new(SourceFunction::new(&self.config, &self.installation));
        let (ports, chain) = (Ports { sources, ..self.ports_with_notifier() }, self.new_chain());
        let links_url = self.installation.links_url.as_deref();
        Ports { drivers: steps::installed_drivers(chain, ports.blobs.clone(), ports.store.clone(), links_url), ..ports }
    }

    /// Returns the ports that the API needs. Its step drivers can only read logs.
    pub fn ports_for_the_api(&self) -> Ports {
        let (ports, chain) = self.ports_and_chain();
        Ports { drivers: steps::log_readers(chain, ports.blobs.clone()), ..ports }
    }

    /// Returns the ports that creating a run needs, which are all but the step drivers.
    pub fn ports_for_sources(&self) -> Ports {
        self.ports_and_chain().0
    }

    pub fn new_chain(&self) -> Chain {
        Chain::installation(self.config.clone(), self.installation.bucket.clone())
    }

    fn ports_and_chain(&self) -> (Ports, Chain) {
        let (ports, chain) = (self.ports_with_notifier(), self.new_chain());
        let github_api = std::env::var("TOWPATH_GITHUB_API").ok().filter(|url| !url.is_empty());
        let sources = Arc::new(RemoteSources::new(AwsOpener::new(chain.clone(), github_api), ports.blobs.clone()));
        (Ports { sources, ..ports }, chain)
    }

    fn ports_with_notifier(&self) -> Ports {
        let ports = self.ports_with_blobs();
        let mut notifier: Arc<dyn Notifier> = Arc::new(SnsNotifier::new(&self.config, &self.installation));
        if std::env::var("TOWPATH_METRICS").is_ok_and(|value| value == "true") {
            let (store, installation) = (ports.store.clone(), self.installation.stack.clone());
            notifier = Arc::new(MetricsNotifier { notifier, store, installation });
        }
        Ports { notifier, ..ports }
    }
}

pub async fn serve_events(handle: impl AsyncFn(Incoming) -> Result<Value, Error>) -> Result<(), Error> {
    let handle = &handle;
    lambda_runtime::run(service_fn(|event: LambdaEvent<Value>| handle(Incoming::read(&event.payload)))).await
}

/// Logs and drops an event. This must count as a success, or Lambda would deliver the event again.
pub fn ignore(event: &Incoming) -> Result<Value, Error> {
    let reason = if let Incoming::Ignored(reason) = event { reason } else { "it is for another function" };
    tracing::info!(reason, "ignored an event");
    Ok(Value::Null)
}

pub async fn wake_source(engine: &Engine, pipeline: &str) -> Result<(), Fault> {
    tracing::info!(pipeline, "heard of a push");
    let (ports, wake) = (engine.ports(), Wake::Source { pipeline: pipeline.to_owned() });
    ports.timers.set(vec![Timer { wake, at: ports.host.now() }]).await
}
