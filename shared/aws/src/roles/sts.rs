//! The calls to STS, and a further session in a role that a step already acts as.

use std::time::{Duration, SystemTime};

use aws_config::SdkConfig;
use aws_credential_types::Credentials;
use aws_sdk_sts::types::Tag;
use towpath_core::task::{Fault, Task};

use super::{Chain, Hop, Session};
use crate::fault::Call;
use crate::names;

/// How a session differs from the usual one.
#[derive(Clone, Debug, Default)]
pub(crate) struct Terms {
    /// The session may do only what both this and its role allow.
    pub policy: Option<String>,
    pub lasts: Option<Duration>,
}

impl Chain {
    /// Takes the session's last hop once more, under a name that ends in `mark`. `None` if it took none.
    pub(crate) async fn again(
        &self,
        session: &Session,
        task: &Task,
        mark: &str,
        terms: Terms,
    ) -> Result<Option<Session>, Fault> {
        let Some((before, hop)) = session.before.as_deref().zip(session.hops.last()) else { return Ok(None) };
        let name = names::session(&task.run.pipeline, &format!("{}-{mark}", task.run.number));
        let from = Session { name, ..before.clone() };
        let credentials = request_credentials(&from, hop, &session.account, &session.region, terms).await?;
        Ok(Some(session.with_credentials(credentials)))
    }
}

pub(crate) async fn caller_arn(config: &SdkConfig) -> Result<String, Fault> {
    let identity = aws_sdk_sts::Client::new(config).get_caller_identity().send().await;
    let identity = identity.map_err(|error| Call::new("sts:GetCallerIdentity", "your own identity").fault(&error))?;
    Ok(identity.arn.unwrap_or_default())
}

pub(super) async fn request_credentials(
    from: &Session,
    hop: &Hop,
    account: &str,
    region: &str,
    terms: Terms,
) -> Result<Credentials, Fault> {
    let sts = aws_sdk_sts::Client::new(&from.config);
    let mut request = sts.assume_role().role_arn(&hop.role).role_session_name(&from.name);
    request = request.set_policy(terms.policy).set_duration_seconds(terms.lasts.map(|it| it.as_secs() as i32));
    for (key, value) in &hop.tags {
        if let Ok(tag) = Tag::builder().key(key).value(value).build() {
            request = request.tags(tag).transitive_tag_keys(key);
        }
    }
    // STS answers "denied" for a role that does not exist, too.
    let denied = format!("the role is missing or does not trust {}: {}", from.who(), hop.fix);
    let call = Call::new("sts:AssumeRole", format!("role {}", hop.role)).at(account, region);
    let call = call.if_denied(denied).if_missing(&hop.fix);
    let reply = request.set_external_id(hop.external_id.clone()).send().await;
    let given = reply.map_err(|error| from.fault_of(&call, &error))?.credentials;
    let given = given.ok_or_else(|| Fault::unreachable(format!("STS gave no credentials for role {}", hop.role)))?;
    let expiry = SystemTime::try_from(given.expiration).ok();
    Ok(Credentials::new(given.access_key_id, given.secret_access_key, Some(given.session_token), expiry, "towpath"))
}
