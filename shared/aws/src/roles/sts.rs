//! The calls to STS.

use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_sdk_sts::operation::assume_role::AssumeRoleInput;
use aws_sdk_sts::types::Tag;
use towpath_core::task::{Fault, Task};

use super::{Chain, Hop, Session};
use crate::fault::{self, Call};
use crate::needs::PULL_REQUEST_TAG;
use crate::{names, regions};

/// A region that every account in the partition `aws` has, and whose STS endpoint cannot be deactivated.
const ALWAYS_ACTIVE: &str = "us-east-1";

/// Optional limits on a session.
#[derive(Clone, Debug, Default)]
pub(crate) struct SessionLimits {
    /// A session policy. The session may do only what both this policy and its role allow.
    pub policy: Option<String>,
    pub duration: Option<Duration>,
}

impl Chain {
    /// Assumes the session's role once more, under a session name that ends in `suffix`. Returns `None` if the session
    /// assumed no role.
    pub(crate) async fn assume_again(
        &self,
        session: &Session,
        task: &Task,
        suffix: &str,
        limits: SessionLimits,
    ) -> Result<Option<Session>, Fault> {
        let Some((before, hop)) = session.parent.as_deref().zip(session.hops.last()) else { return Ok(None) };
        let name = names::session(&task.run.pipeline, &format!("{}-{suffix}", task.run.number));
        let from = Session { name, ..before.clone() };
        let credentials = request_credentials(&from, hop, &session.account, &session.region, limits).await?;
        Ok(Some(session.with_credentials(credentials)))
    }
}

pub(crate) async fn caller_arn(config: &SdkConfig) -> Result<String, Fault> {
    let identity = aws_sdk_sts::Client::new(config).get_caller_identity().send().await;
    let mut call = Call::new("sts:GetCallerIdentity", "your own identity");
    if let Some(region) = config.region() {
        call = call.in_region(region.as_ref());
    }
    Ok(identity.map_err(|error| call.fault(&error))?.arn.unwrap_or_default())
}

pub(super) async fn request_credentials(
    from: &Session,
    hop: &Hop,
    account: &str,
    region: &str,
    limits: SessionLimits,
) -> Result<Credentials, Fault> {
    let mut request = AssumeRoleInput::builder().role_arn(&hop.role).role_session_name(&from.name);
    request = request.set_external_id(hop.external_id.clone());
    request = request.set_policy(limits.policy).set_duration_seconds(limits.duration.map(|it| it.as_secs() as i32));
    for (key, value) in &hop.tags {
        if let Ok(tag) = Tag::builder().key(key).value(value).build() {
            request = request.tags(tag).transitive_tag_keys(key);
        }
    }
    if let Some(number) = hop.pull_request {
        let tag = Tag::builder().key(PULL_REQUEST_TAG).value(number.to_string()).build();
        request = request.tags(tag.map_err(|error| Fault::needs_repair(error.to_string()))?);
    }
    // STS also answers "access denied" for a role that does not exist.
    let to_tag = if hop.pull_request.is_some() { " for `sts:AssumeRole` and `sts:TagSession`" } else { "" };
    let denied = format!("the role is missing or does not trust {}{to_tag}: {}", from.principal_name(), hop.fix);
    let call = Call::new("sts:AssumeRole", format!("role {}", hop.role)).at(account, region);
    let call = call.if_denied(denied).if_missing(&hop.fix);
    // A regional STS endpoint works only if both accounts have that region enabled. Its credentials are valid in every
    // region, so other endpoints can be tried.
    let mut others = vec![region];
    others.extend(hop.role.starts_with("arn:aws:").then_some(ALWAYS_ACTIVE));
    others.retain(|other| *other != from.region);
    others.dedup();
    let (mut others, mut asked) = (others.into_iter(), from.region.as_str());
    let given = loop {
        let sts = aws_sdk_sts::Client::new(&from.in_region(asked).config);
        let error = match request.clone().send_with(&sts).await {
            Ok(reply) => break reply.credentials,
            Err(error) => error,
        };
        let may_be_regional =
            fault::code(&error) == "RegionDisabledException" || (regions::is_opt_in(asked) && fault::is_denied(&error));
        match others.next().filter(|_| may_be_regional) {
            Some(other) => asked = other,
            None => return Err(from.fault_of(&call, &error)),
        }
    };
    let given = given.ok_or_else(|| Fault::unreachable(format!("STS gave no credentials for role {}", hop.role)))?;
    let expiry = SystemTime::try_from(given.expiration).ok();
    Ok(Credentials::new(given.access_key_id, given.secret_access_key, Some(given.session_token), expiry, "towpath"))
}
