//! A further session in a role that a step already acts as.

use std::time::Duration;

use towpath_core::task::{Fault, Task};

use super::{Chain, Session, request_credentials};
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
