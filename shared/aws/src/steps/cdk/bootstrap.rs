//! Assumes the roles that `cdk bootstrap` made in an account and region, and checks that the bootstrap stack is recent
//! enough.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};
use towpath_core::assembly::{Role, Stack, Target};
use towpath_core::hint::SCOPE;
use towpath_core::registration::PUSH_TRIGGER;
use towpath_core::task::{Fault, Task};

use crate::fault::Call;
use crate::input::bad_input;
use crate::ports::Absent;
use crate::roles::{Chain, Hop, Session, is_bootstrap_role, parse_principal};
use crate::services::Services;

const CONCURRENT_CHECKS: usize = 16;
/// The bootstrap version that CDK's default synthesizer requires.
const DEFAULT_VERSION: u32 = 6;

/// A session in an account and region that CDK has bootstrapped.
pub struct BootstrapSession {
    pub session: Session,
    /// The advice that error messages give for repairing the bootstrap.
    pub fix: String,
}

impl BootstrapSession {
    pub fn call(&self, action: &str, resource: String) -> Call {
        let call = Call::new(action, resource).at(&self.session.account, &self.session.region);
        call.if_missing(&self.fix).if_denied(&self.fix)
    }
}

/// Assumes `role` in `target`. If the app names no role, returns the step's own session.
pub async fn assume_role(
    services: &Services,
    task: &Task,
    role: Option<&Role>,
    target: &Target,
) -> Result<BootstrapSession, Fault> {
    let home = services.chain.pipeline(task).await?;
    let mut fix = format!("run `cdk bootstrap aws://{target}");
    if let Some(qualifier) = role.and_then(|role| qualifier(&role.arn)).filter(|&it| it != "hnb659fds") {
        fix += &format!(" --qualifier {qualifier}");
    }
    if home.account != target.account {
        fix += &format!(" --trust {} --cloudformation-execution-policies POLICY_ARN", home.account);
    }
    fix.push('`');
    let Some(Role { arn, external_id, session_tags }) = role.cloned() else {
        return own_credentials(services, task, target).await;
    };
    // Registration grants only CDK's usual role names. Any other role was granted by hand, so only STS can tell whether
    // it is allowed.
    let account = parse_principal(&arn).map_or(target.account.as_str(), |(_, account)| account);
    if task.pull_request.is_some() {
        // The app chooses the session's tags, so with any other role it could pass for another pull request.
        if !is_bootstrap_role(&arn) {
            return Err(bad_input(format!(
                "a pull request's CDK app may name only CDK's bootstrap roles, and not {arn}"
            )));
        }
        services.chain.refuse_callers_credentials(task)?;
        let grant = format!("allow that with `towpath register --pull-request-cdk {account}{SCOPE}`");
        home.check_granted(task, &arn, &grant)?;
    } else if qualifier(&arn).is_some() {
        let grant =
            format!("name {account} in the step's `accounts` or its environment, and run `towpath register{SCOPE}`");
        home.check_granted(task, &arn, &grant)?;
    }
    check_account(task, &home.account, account)?;
    let region = Some(target.region.clone());
    let hop = Hop { role: arn, region, external_id, tags: session_tags, pull_request: None, fix: fix.clone() };
    Ok(BootstrapSession { session: services.chain.assume(&home, &hop).await?, fix })
}

/// Refuses an account that the pipeline file does not give this step. The app of a commit that has not been reviewed
/// could otherwise name the role of a later stage, and deploy there before the approval.
fn check_account(task: &Task, home: &str, account: &str) -> Result<(), Fault> {
    // A task of `towpath doctor` has no trigger.
    if task.trigger.is_empty() || task.trigger == PUSH_TRIGGER {
        return Ok(());
    }
    let own = task.environment.as_ref().and_then(|environment| {
        let of_role = environment.role.as_deref().and_then(parse_principal).map(|(_, account)| account);
        environment.account.as_deref().or(of_role)
    });
    let listed = task.parent_settings.as_ref().unwrap_or(&task.settings)["accounts"].as_array();
    if account == own.unwrap_or(home) || listed.into_iter().flatten().any(|it| it.as_str() == Some(account)) {
        return Ok(());
    }
    Err(bad_input(format!(
        "the CDK app names a role in account {account}, which is not this lane's; under trigger {}, another account \
         must be in the step's `accounts` on the registered branch",
        task.trigger
    )))
}

/// Returns the step's own session, for an app that names no roles, as with `CliCredentialsStackSynthesizer`.
async fn own_credentials(services: &Services, task: &Task, target: &Target) -> Result<BootstrapSession, Fault> {
    let session = services.chain.step(task).await?;
    if session.target() != *target {
        return Err(bad_input(format!(
            "the CDK app names no role for {target}; use DefaultStackSynthesizer, or deploy it under `each` there"
        )));
    }
    Ok(BootstrapSession { session, fix: format!("bootstrap {target}, and let the step's own role deploy there") })
}

fn qualifier(role_arn: &str) -> Option<&str> {
    let (qualifier, _) = role_arn.split_once(":role/cdk-")?.1.split_once('-')?;
    Some(qualifier)
}

/// Checks the bootstrap of every account and region up front, so that a missing one cannot stop a release halfway.
pub async fn check(services: &Services, task: &Task, stacks: &[Stack], default: &Target) -> Result<(), Fault> {
    let mut wanted = BTreeMap::new();
    for stack in stacks {
        let parameter = stack.bootstrap.as_ref().map(|bootstrap| bootstrap.parameter.clone());
        let at_least: &mut u32 = wanted.entry((default.of(stack), stack.role.clone(), parameter)).or_default();
        *at_least = stack.bootstrap.as_ref().map_or(0, |bootstrap| bootstrap.at_least).max(*at_least);
    }
    let checks = stream::iter(wanted).map(|((target, role, parameter), at_least)| async move {
        let bootstrapped = assume_role(services, task, role.as_ref(), &target).await?;
        match parameter {
            Some(parameter) => check_version(&bootstrapped, &parameter, at_least).await,
            None => Ok(()),
        }
    });
    checks.buffered(CONCURRENT_CHECKS).try_collect().await
}

/// Checks the role and the version that the default synthesizer would use with this qualifier. `towpath doctor` calls
/// this, because it has no assembly to read them from.
pub(crate) async fn check_bootstrap(chain: &Chain, task: &Task, target: &Target, qualifier: &str) -> Result<(), Fault> {
    let Target { partition, account, region } = target;
    let arn = format!("arn:{partition}:iam::{account}:role/cdk-{qualifier}-deploy-role-{account}-{region}");
    let role = Role { arn, external_id: None, session_tags: BTreeMap::new() };
    let services = Services { chain: chain.clone(), blobs: Arc::new(Absent) };
    let bootstrapped = assume_role(&services, task, Some(&role), target).await?;
    check_version(&bootstrapped, &format!("/cdk-bootstrap/{qualifier}/version"), DEFAULT_VERSION).await
}

async fn check_version(bootstrapped: &BootstrapSession, parameter: &str, at_least: u32) -> Result<(), Fault> {
    let BootstrapSession { session, fix } = bootstrapped;
    let call = bootstrapped.call("ssm:GetParameter", format!("CDK's bootstrap stack (parameter {parameter})"));
    let reply = aws_sdk_ssm::Client::new(session.config()).get_parameter().name(parameter).send().await;
    let found = reply.map_err(|error| session.fault_of(&call, &error))?.parameter.and_then(|it| it.value);
    let version = found.and_then(|text| text.trim().parse::<u32>().ok()).unwrap_or(0);
    if version >= at_least {
        return Ok(());
    }
    let target = session.target();
    let message = format!("CDK's bootstrap stack in {target} is version {version}, and the app needs {at_least}");
    Err(Fault::needs_repair(message).with_advice(fix))
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use towpath_core::plan::Environment;

    use super::*;

    #[test]
    fn only_a_push_may_use_an_account_that_is_neither_the_lanes_nor_listed() {
        let allowed = |task: &Task| ["1", "2", "3", "4"].map(|account| check_account(task, "1", account).is_ok());
        let outside = Task { trigger: "hotfix".into(), settings: json!({"accounts": ["3"]}), ..Task::default() };
        assert_eq!(allowed(&outside), [true, false, true, false]);
        let staging = Environment { account: Some("2".into()), ..Environment::default() };
        let parent = Task { environment: Some(staging), ..outside };
        assert_eq!(allowed(&parent), [false, true, true, false]);
        let parent_settings = Some(parent.settings.clone());
        let child = Task { parent_settings, settings: json!({"stack": "key"}), ..parent };
        assert_eq!(allowed(&child), [false, true, true, false]);
        assert_eq!(allowed(&Task { trigger: PUSH_TRIGGER.into(), ..child }), [true; 4]);
    }
}
