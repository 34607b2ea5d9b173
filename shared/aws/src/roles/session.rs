//! What a step driver does with a session: configure clients, and turn their errors into faults.

use aws_config::identity::IdentityCache;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_sdk_sts::error::SdkError;
use towpath_core::assembly::Target;
use towpath_core::hint::SCOPE;
use towpath_core::state::WaitReason;
use towpath_core::task::{Fault, Report, Resource};
use towpath_core::time::{Span, Timestamp};
use towpath_engine::ports::{Host, System};

use super::{Session, parse_principal, role_arn};
use crate::fault::{self, AwsError, Call};
use crate::needs::Need;

const START_TIMEOUT: Span = Span::seconds(30);

impl Session {
    pub fn config(&self) -> &SdkConfig {
        &self.config
    }

    pub fn target(&self) -> Target {
        Target { partition: self.partition.clone(), account: self.account.clone(), region: self.region.clone() }
    }

    /// Returns a configuration for a call that must not be repeated. By default the SDK sends a request again after a
    /// lost reply.
    pub fn no_retries(&self) -> SdkConfig {
        self.config.to_builder().retry_config(RetryConfig::disabled()).build()
    }

    /// Returns a configuration for the call that starts an operation: one request, which is abandoned by `deadline`.
    /// Use it at once, since its timeout counts from the call.
    pub fn start_config(&self, deadline: Timestamp) -> Result<SdkConfig, Fault> {
        let left = deadline - System.now();
        if left == Span::ZERO {
            return Err(Fault::waiting(WaitReason::Backoff, "its turn to start ran out, so it will take another"));
        }
        let timeouts = self.config.timeout_config().map_or_else(TimeoutConfig::builder, TimeoutConfig::to_builder);
        let timeouts = timeouts.operation_timeout(left.min(START_TIMEOUT).into()).build();
        Ok(self.no_retries().into_builder().timeout_config(timeouts).build())
    }

    /// Returns the raw credentials, for protocols that the SDK does not sign.
    pub async fn credentials(&self) -> Result<Credentials, Fault> {
        let provider = self.config.credentials_provider().ok_or_else(|| fault::no_credentials(None))?;
        provider.provide_credentials().await.map_err(|error| fault::no_credentials(Some(&error)))
    }

    /// Asks for the operation's events to wake its step, if events from this account and region reach the engine.
    /// Otherwise the step is polled more often.
    pub fn watch(&self, report: Report, operation: &str) -> Report {
        match &self.event_location {
            Some((account, region)) if (account, region) == (&self.account, &self.region) => {
                report.with_operation(operation)
            }
            _ => report,
        }
    }

    /// Describes, for the inventory, an existing resource that this session deploys to.
    pub fn resource(&self, kind: &str, id: impl Into<String>) -> Resource {
        let Target { account, region, .. } = self.target();
        let role = self.hops.last().map(|hop| hop.role.clone());
        let external_id = self.hops.last().and_then(|hop| hop.external_id.clone());
        Resource { kind: kind.to_owned(), account, region, id: id.into(), role, external_id, ..Resource::default() }
    }

    /// Returns the ARN of a role, given either its ARN or its name in this account.
    pub fn role_arn(&self, role: &str) -> String {
        role_arn(&self.partition, &self.account, role)
    }

    pub fn call(&self, action: &str, need: &Need) -> Call {
        debug_assert!(need.access.actions.contains(&action), "{action} is not declared for {}", need.access.what);
        let arn = need.arn(&self.partition, &self.account, &self.region);
        let (principal, option) = (self.principal_name(), if self.in_environment { " --environments" } else { "" });
        let call = Call::new(action, need.describe()).at(&self.account, &self.region).if_missing(need.access.fix);
        call.if_denied(format!("allow it on {arn} for {principal}, as `towpath policy{option}{SCOPE}` does"))
    }

    /// Returns a function for `map_err` that turns the error of `action` into a fault.
    pub fn fault<'a, E: AwsError>(&'a self, action: &'a str, need: &'a Need) -> impl FnOnce(SdkError<E>) -> Fault + 'a {
        debug_assert!(need.access.actions.contains(&action), "{action} is not declared for {}", need.access.what);
        move |error| self.fault_of(&self.call(action, need), &error)
    }

    pub fn fault_of<E: AwsError>(&self, call: &Call, error: &SdkError<E>) -> Fault {
        // The user may fix a denial by recreating the role, which invalidates the cached credentials, so drop them.
        let void = fault::is_denied(error) || fault::code(error) == "UnrecognizedClientException";
        if void && let Ok(mut cached) = self.slot.try_lock() {
            *cached = None;
        }
        call.fault(error)
    }

    /// Returns the partition and account of a principal. Fails if its ARN is malformed or its account is closed to this
    /// session.
    pub(super) fn check_principal(&self, arn: &str) -> Result<(String, String), Fault> {
        let advice = "write it as arn:aws:iam::ACCOUNT:role/NAME";
        let malformed = || Fault::needs_repair(format!("{arn} is not a role's ARN")).with_advice(advice);
        let (partition, account) = parse_principal(arn).ok_or_else(malformed)?;
        if self.closed_accounts.contains(account) {
            return Err(Fault::protected(account));
        }
        Ok((partition.to_owned(), account.to_owned()))
    }

    pub(super) fn in_region(&self, region: &str) -> Session {
        let config = self.config.to_builder().region(Region::new(region.to_owned())).build();
        Session { region: region.to_owned(), config, ..self.clone() }
    }

    pub(super) fn with_credentials(&self, credentials: Credentials) -> Session {
        let config = self.config.to_builder().credentials_provider(SharedCredentialsProvider::new(credentials));
        Session { config: config.identity_cache(IdentityCache::no_cache()).build(), ..self.clone() }
    }

    /// Returns whether a role was assumed, which is false for a laptop's own credentials.
    pub(crate) fn is_assumed(&self) -> bool {
        !self.hops.is_empty()
    }

    pub(super) fn principal_name(&self) -> String {
        match self.hops.last() {
            Some(hop) => format!("role {}", hop.role),
            None if self.account.is_empty() => "the installation's functions".to_owned(),
            None => "your own credentials".to_owned(),
        }
    }
}
