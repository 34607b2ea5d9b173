//! Chooses an environment's role, and the advice to give when that role cannot be assumed.

use towpath_core::hint::SCOPE;
use towpath_core::plan::Environment;
use towpath_core::state::ErrorReason;
use towpath_core::task::{Fault, Task};

use super::{Chain, Origin, Session};
use crate::names;

pub(crate) struct EnvironmentRole {
    /// The role as the pipeline file gives it: a name or an ARN.
    pub name: String,
    pub arn: String,
    pub fix: String,
}

impl Chain {
    /// Returns the role to assume in an environment. Returns `None` on a laptop if the environment names no role.
    pub(crate) fn environment_role(
        &self,
        home: &Session,
        task: &Task,
        environment: &Environment,
    ) -> Option<EnvironmentRole> {
        let account = environment.account.as_ref().unwrap_or(&home.account);
        let region = environment.region.as_ref().unwrap_or(&home.region);
        let is_installed = matches!(self.0.origin, Origin::Installation { .. });
        let (name, fix) = match &environment.role {
            Some(role) => (role.clone(), format!("create it, and let {} assume it", home.principal_name())),
            None if is_installed => (
                names::for_run(names::environment_role(&task.run.pipeline, region), task.pull_request.is_some()),
                format!("deploy the template from `towpath policy --environments{SCOPE}` in {account}/{region}"),
            ),
            None => return None,
        };
        let arn = super::role_arn(&home.partition, account, &name);
        let fix = match &task.granted_roles {
            Some(granted) if !granted.includes(&arn) => {
                format!("run `towpath register{SCOPE}` in a checkout that has environment {}", environment.name)
            }
            None if is_installed => format!(
                "{fix}; if that is done, the pipeline's role may lack the right to assume it, so run `towpath register{SCOPE}`, \
                 or add `sts:AssumeRole` to a role of your own"
            ),
            _ => fix,
        };
        Some(EnvironmentRole { name, arn, fix })
    }

    /// Returns the bucket in which a step's inputs are staged, without assuming the step's role.
    pub(crate) fn bucket(&self, pipeline: &str, in_environment: bool, account: &str, region: &str) -> String {
        match &self.0.origin {
            Origin::Installation { bucket } | Origin::Caller { bucket: Some(bucket), .. } if !in_environment => {
                bucket.clone()
            }
            _ => names::staging_bucket(pipeline, account, region),
        }
    }
}

impl Session {
    /// Refuses a role that `register` has not granted. STS would give the same error as for a missing role, or would
    /// allow it if a long list of roles was shortened to a wildcard account.
    pub(crate) fn check_granted(&self, task: &Task, arn: &str, fix: &str) -> Result<(), Fault> {
        self.check_principal(arn)?;
        if task.granted_roles.as_ref().is_none_or(|granted| granted.includes(arn)) {
            return Ok(());
        }
        let who = if task.pull_request.is_some() { "a pull request" } else { "the pipeline's role" };
        Err(Fault::error(ErrorReason::AccessDenied, format!("{who} may not assume role {arn}")).with_advice(fix))
    }
}
