//! What the registration lets a run reach: only a registered trigger runs, and no pull request enters a protected account.

use crate::arn::Arn;
use crate::decide::context::RunContext;
use crate::hint::SCOPE;
use crate::plan::StepIx;
use crate::state::{ErrorReason, FailReason};
use crate::task::Fault;

impl RunContext<'_, '_> {
    /// Returns the error for every step of a run whose trigger an installation's registration does not name. A laptop's
    /// registration has no roles, and takes every trigger.
    pub(super) fn unregistered_trigger(&mut self) -> Option<Fault> {
        let triggers = self.registration()?.triggers;
        triggers.push.role.as_ref()?;
        let spec = &self.record.spec;
        let message = match spec.scope.pull_request() {
            Some(_) if triggers.pull_requests.is_none() => "the registration has no role for pull requests".to_owned(),
            None if triggers.get(&spec.trigger.name).is_none() => {
                format!("the registration does not name the trigger {}", spec.trigger.name)
            }
            _ => return None,
        };
        let advice = format!("run `towpath register{SCOPE}` in a checkout that has the trigger");
        Some(Fault::error(ErrorReason::AccessDenied, message).with_advice(advice))
    }

    /// Returns the failure of a pull request's step whose environment names a protected account. Drivers refuse such an
    /// account too, but only those that assume a role.
    pub(super) fn protected_environment(&mut self, step: StepIx) -> Option<Fault> {
        self.record.spec.scope.pull_request()?;
        let protected = self.protection()?.accounts;
        let environment = self.plan.environment_of(self.plan.steps[step].lane)?;
        let of_role = environment.role.as_deref().and_then(Arn::parse).map(|arn| arn.account);
        let account = environment.account.as_deref().into_iter().chain(of_role).find(|it| protected.contains(*it))?;
        Some(closed_to_pull_requests(account))
    }
}

pub(super) fn closed_to_pull_requests(account: &str) -> Fault {
    let message = format!("account {account} is protected, and no approval opens it to a pull request");
    Fault::failed(FailReason::DeployFailed, message).with_advice("give previews an account that is not protected")
}
