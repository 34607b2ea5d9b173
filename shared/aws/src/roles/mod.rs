//! The role chain: a function's role assumes the pipeline's role, which assumes an environment's. Sources and step
//! drivers get all their credentials here, and this module depends on neither.

mod environment;
mod session;
mod sts;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, SystemTime};

use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::Credentials;
use aws_smithy_http_client::proxy::ProxyConfig;
use aws_smithy_http_client::tls::{Provider, rustls_provider::CryptoMode};
use aws_smithy_http_client::{Builder, Connector};
use tokio::sync::OnceCell;
use towpath_core::hint::SCOPE;
use towpath_core::plan::Environment;
use towpath_core::source::Source;
use towpath_core::state::{ErrorReason, FailReason};
use towpath_core::task::{Fault, Resource, Task};

pub(crate) use self::environment::EnvironmentRole;
use self::sts::request_credentials;
pub(crate) use self::sts::{SessionLimits, caller_arn};
use crate::names;

/// Cached credentials are renewed when they are this close to expiry, so that they outlast the invocation that uses
/// them.
const RENEW_BEFORE: Duration = Duration::from_secs(15 * 60);

/// Loads the AWS configuration from the environment. All clients made from it share one connection pool.
pub async fn load_config() -> SdkConfig {
    let http = Builder::new().build_with_connector_fn(|settings, components| {
        let mut connector = Connector::builder().tls_provider(Provider::Rustls(CryptoMode::AwsLc));
        connector.set_connector_settings(settings.cloned());
        connector.set_sleep_impl(components.and_then(|components| components.sleep_impl()));
        connector.set_proxy_config(Some(ProxyConfig::from_env()));
        connector.build()
    });
    let timeouts = TimeoutConfig::builder().connect_timeout(Duration::from_secs(5));
    let timeouts = timeouts.operation_attempt_timeout(Duration::from_secs(120)).build();
    aws_config::defaults(BehaviorVersion::latest()).http_client(http).timeout_config(timeouts).load().await
}

/// Returns whether steps in this environment act through a role of its own. An environment that names no account,
/// region or role is the pipeline's own account and region.
pub fn has_own_role(environment: &Environment) -> bool {
    environment.account.is_some() || environment.region.is_some() || environment.role.is_some()
}

/// Returns the partition and the account of an IAM or STS ARN.
pub fn parse_principal(arn: &str) -> Option<(&str, &str)> {
    match arn.splitn(6, ':').collect::<Vec<_>>()[..] {
        ["arn", partition, "iam" | "sts", "", account, _]
            if account.len() == 12 && account.bytes().all(|b| b.is_ascii_digit()) =>
        {
            Some((partition, account))
        }
        _ => None,
    }
}

/// Returns whether the ARN has the name of a role that `cdk bootstrap` makes.
pub(crate) fn is_bootstrap_role(arn: &str) -> bool {
    arn.contains(":role/cdk-")
}

/// One role to assume.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Hop {
    /// The role's ARN.
    pub role: String,
    /// The region to act in. The default is the region of the previous session.
    pub region: Option<String>,
    pub external_id: Option<String>,
    /// The transitive session tags.
    pub tags: BTreeMap<String, String>,
    /// The pull request whose number the session is tagged with. That tag is not transitive, because CDK's older
    /// bootstrap roles refuse tags.
    pub pull_request: Option<u64>,
    /// The advice to give if the role is missing or does not trust the previous session.
    pub fix: String,
}

type CachedCredentials = Arc<tokio::sync::Mutex<Option<Credentials>>>;

/// Creates sessions and caches their credentials. It is cheap to clone.
#[derive(Clone)]
pub struct Chain(Arc<Inner>);

struct Inner {
    config: SdkConfig,
    origin: Origin,
    /// The cached credentials, keyed by session name and the roles assumed.
    slots: Mutex<HashMap<(String, Vec<Hop>), CachedCredentials>>,
}

/// Whose credentials the chain starts from: a function's, or those of the person at the command line.
enum Origin {
    Installation { bucket: String },
    Caller { bucket: Option<String>, arn: OnceCell<String> },
}

/// Credentials for one role, with the account and region in which they act.
#[derive(Clone)]
pub struct Session {
    pub account: String,
    pub region: String,
    pub partition: String,
    /// The bucket from which services in this account and region read artifacts, and to which they write results.
    pub bucket: String,
    /// Whether this is an environment's session, and not the pipeline's own.
    pub in_environment: bool,
    /// The account and region whose events reach the engine. On a laptop no events do.
    event_location: Option<(String, String)>,
    config: SdkConfig,
    name: String,
    hops: Vec<Hop>,
    /// The session that assumed this session's role.
    parent: Option<Arc<Session>>,
    closed_accounts: BTreeSet<String>,
    slot: CachedCredentials,
}

impl Chain {
    /// Returns the chain for a function. The function's own role is used only to assume the first role.
    pub fn installation(config: SdkConfig, bucket: String) -> Chain {
        Chain::new(config, Origin::Installation { bucket })
    }

    /// Returns the chain for a laptop, where the caller's credentials take the place of the pipeline's role.
    pub fn caller(config: SdkConfig, staging_bucket: Option<String>) -> Chain {
        Chain::new(config, Origin::Caller { bucket: staging_bucket, arn: OnceCell::new() })
    }

    fn new(config: SdkConfig, origin: Origin) -> Chain {
        Chain(Arc::new(Inner { config, origin, slots: Mutex::default() }))
    }

    pub(crate) fn region(&self) -> Option<String> {
        self.0.config.region().map(ToString::to_string)
    }

    /// Returns the function's own configuration and the bucket that holds the blobs. Returns `None` on a laptop.
    pub(crate) fn blob_bucket(&self) -> Option<(&SdkConfig, &str)> {
        match &self.0.origin {
            Origin::Installation { bucket } => Some((&self.0.config, bucket)),
            Origin::Caller { .. } => None,
        }
    }

    /// Returns the session that reads a pipeline's source. It belongs to no run, so it needs no approval.
    pub async fn source(&self, source: &Source) -> Result<Session, Fault> {
        let Source { pipeline, role, .. } = source;
        self.pipeline_session(pipeline, "source", role.as_deref(), None, BTreeSet::new()).await
    }

    /// Returns the session in which the guard acts on an existing CodePipeline.
    pub(crate) async fn guard(&self, pipeline: &str, suffix: &str, role: &str) -> Result<Session, Fault> {
        let fix = format!("run `towpath guard add {pipeline}{SCOPE}` again");
        let hop = Hop { role: role.to_owned(), fix, ..Hop::default() };
        self.assume(&self.base_session(pipeline, suffix, BTreeSet::new())?, &hop).await
    }

    /// Returns the session of the pipeline's own role for a run, or that of the role for pull requests.
    pub async fn pipeline(&self, task: &Task) -> Result<Session, Fault> {
        let (number, closed) = (task.run.number.to_string(), task.closed_accounts.clone());
        self.pipeline_session(&task.run.pipeline, &number, task.role.as_deref(), task.pull_request, closed).await
    }

    /// Returns the session that a step acts in: its environment's, or else the pipeline's.
    pub async fn step(&self, task: &Task) -> Result<Session, Fault> {
        if task.environment.as_ref().is_none_or(|environment| environment.role.is_none()) {
            self.refuse_callers_credentials(task)?;
        }
        let home = self.pipeline(task).await?;
        let Some(environment) = task.environment.as_ref().filter(|environment| has_own_role(environment)) else {
            return Ok(home);
        };
        let session = self.enter(&home, task, environment).await?;
        let bucket = match &self.0.origin {
            Origin::Caller { bucket: Some(bucket), .. }
                if (&session.account, &session.region) == (&home.account, &home.region) =>
            {
                bucket.clone()
            }
            _ => names::staging_bucket(&task.run.pipeline, &session.account, &session.region),
        };
        Ok(Session { bucket, in_environment: true, ..session })
    }

    /// Refuses a pull request on a laptop, for a step that would act with all that the caller may do.
    pub(crate) fn refuse_callers_credentials(&self, task: &Task) -> Result<(), Fault> {
        if task.pull_request.is_none() || matches!(self.0.origin, Origin::Installation { .. }) {
            return Ok(());
        }
        let message = "a pull request gets neither your own AWS credentials nor CDK's bootstrap roles";
        Err(Fault::failed(FailReason::DeployFailed, message)
            .with_advice("give its environment a `role` that may change only previews"))
    }

    /// Returns a session of the role through which a resource in the inventory was deployed, in the resource's region.
    pub(crate) async fn deployer(&self, task: &Task, resource: &Resource) -> Result<Session, Fault> {
        let home = self.pipeline(task).await?;
        let session = match resource.role.as_ref().filter(|&role| Some(role) != task.role.as_ref()) {
            None => self.refuse_callers_credentials(task).map(|()| home.in_region(&resource.region))?,
            Some(role) => {
                let fix = format!("restore the role, and let pull requests assume it with `towpath register{SCOPE}`");
                home.check_granted(task, role, &fix)?;
                let (region, external_id) = (Some(resource.region.clone()), resource.external_id.clone());
                let pull_request = task.pull_request.filter(|_| !is_bootstrap_role(role));
                let hop = Hop { role: role.clone(), region, external_id, pull_request, fix, ..Hop::default() };
                Session { in_environment: true, ..self.assume(&home, &hop).await? }
            }
        };
        if session.account != resource.account {
            let message = format!("{} is in account {}, and not in {}", resource.id, resource.account, session.account);
            return Err(
                Fault::error(ErrorReason::AccessDenied, message).with_advice("use credentials for that account")
            );
        }
        Ok(session)
    }

    async fn enter(&self, home: &Session, task: &Task, environment: &Environment) -> Result<Session, Fault> {
        let name = &environment.name;
        let account = environment.account.as_ref().unwrap_or(&home.account);
        let region = environment.region.as_ref().unwrap_or(&home.region);
        let Some(EnvironmentRole { arn: role, fix, .. }) = self.environment_role(home, task, environment) else {
            if *account == home.account {
                return Ok(home.in_region(region));
            }
            let message =
                format!("environment {name} is account {account}, but your credentials are for {}", home.account);
            let advice = format!("give the environment a `role`, or use credentials for {account}");
            return Err(Fault::error(ErrorReason::AccessDenied, message).with_advice(advice));
        };
        home.check_granted(task, &role, &fix)?;
        let hop = Hop { role, region: Some(region.clone()), pull_request: task.pull_request, fix, ..Hop::default() };
        let session = self.assume(home, &hop).await?;
        if environment.account.is_some() && session.account != *account {
            let message = format!("environment {name} is account {account}, but its role is in {}", session.account);
            return Err(Fault::needs_repair(message).with_advice("correct one of the two"));
        }
        Ok(session)
    }

    /// Returns a session with the process's own credentials, before any role is assumed.
    fn base_session(&self, pipeline: &str, suffix: &str, closed_accounts: BTreeSet<String>) -> Result<Session, Fault> {
        let config = &self.0.config;
        let no_region = || Fault::needs_repair("no AWS region is set").with_advice("set AWS_REGION");
        Ok(Session {
            account: String::new(),
            region: config.region().ok_or_else(no_region)?.to_string(),
            partition: String::new(),
            bucket: String::new(),
            in_environment: false,
            event_location: None,
            config: config.clone(),
            name: names::session(pipeline, suffix),
            hops: Vec::new(),
            parent: None,
            closed_accounts,
            slot: CachedCredentials::default(),
        })
    }

    async fn pipeline_session(
        &self,
        pipeline: &str,
        suffix: &str,
        role: Option<&str>,
        pull_request: Option<u64>,
        closed_accounts: BTreeSet<String>,
    ) -> Result<Session, Fault> {
        let (config, own) = (&self.0.config, self.base_session(pipeline, suffix, closed_accounts)?);
        match &self.0.origin {
            Origin::Installation { bucket } => {
                let fix = format!("run `towpath register{SCOPE}` again");
                let message = format!("pipeline {pipeline} is registered without a role");
                let role = role.ok_or_else(|| Fault::error(ErrorReason::MissingResource, message).with_advice(&fix))?;
                let session =
                    self.assume(&own, &Hop { role: role.to_owned(), pull_request, fix, ..Hop::default() }).await?;
                let event_location = Some((session.account.clone(), own.region));
                Ok(Session { bucket: bucket.clone(), event_location, ..session })
            }
            Origin::Caller { bucket, arn } => {
                let (partition, account) = own.check_principal(arn.get_or_try_init(|| caller_arn(config)).await?)?;
                let bucket = bucket.clone().unwrap_or_else(|| names::staging_bucket(pipeline, &account, &own.region));
                Ok(Session { account, partition, bucket, ..own })
            }
        }
    }

    /// Assumes a role, or reuses its cached credentials. Every role is entered here, so that no step can enter a closed
    /// account.
    pub async fn assume(&self, from: &Session, hop: &Hop) -> Result<Session, Fault> {
        let (partition, account) = from.check_principal(&hop.role)?;
        let region = hop.region.as_ref().unwrap_or(&from.region);
        let hops: Vec<Hop> = from.hops.iter().chain([hop]).cloned().collect();
        let slot = self.slot((from.name.clone(), hops.clone()));
        let credentials = {
            let mut cached = slot.lock().await;
            match cached.as_ref().filter(|credentials| is_fresh(credentials)) {
                Some(credentials) => credentials.clone(),
                None => cached
                    .insert(request_credentials(from, hop, &account, region, SessionLimits::default()).await?)
                    .clone(),
            }
        };
        let parent = Some(Arc::new(from.clone()));
        Ok(Session { account, partition, hops, parent, slot, ..from.in_region(region).with_credentials(credentials) })
    }

    fn slot(&self, key: (String, Vec<Hop>)) -> CachedCredentials {
        let mut slots = self.0.slots.lock().unwrap_or_else(PoisonError::into_inner);
        if !slots.contains_key(&key) {
            // Sessions are named after runs, so a warm function's cache would grow without limit unless stale entries
            // are dropped.
            let is_useful =
                |slot: &CachedCredentials| slot.try_lock().is_ok_and(|held| held.as_ref().is_some_and(is_fresh));
            slots.retain(|_, slot| Arc::strong_count(slot) > 1 || is_useful(slot));
        }
        slots.entry(key).or_default().clone()
    }
}

fn is_fresh(credentials: &Credentials) -> bool {
    credentials.expiry().is_some_and(|expiry| expiry > SystemTime::now() + RENEW_BEFORE)
}

fn role_arn(partition: &str, account: &str, role: &str) -> String {
    if role.starts_with("arn:") {
        return role.to_owned();
    }
    format!("arn:{partition}:iam::{account}:role/{}", role.trim_start_matches('/'))
}
