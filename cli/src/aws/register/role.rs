//! Chooses the pipeline's role, and generates it from the checkout.

use std::path::PathBuf;

use towpath_aws::install::{self, RoleReview};
use towpath_aws::policy::{Grant, PipelineRoles, Subject, UndeclaredNeeds};
use towpath_aws::{names, sources};
use towpath_core::definition::Definition;
use towpath_core::registration::{Registration, Trigger, Triggers};
use towpath_core::trigger::TriggerRule;

use super::merge;
use crate::aws::progress;
use crate::aws_args::register::Args;
use crate::error::CliError;
use crate::output::{one_line, say};

const GRANTS_SHOWN: usize = 40;

/// Returns the registration with its role set. A role that the user supplied is kept. A role that towpath generated is
/// updated to match the pipeline file.
pub async fn ensure_role(
    review: RoleReview<'_>,
    old: Option<&Registration>,
    checkout: Option<&(Definition, PathBuf)>,
    args: &Args,
) -> Result<Registration, CliError> {
    let RoleReview { config, installation, registration: new, .. } = review;
    let Registration { pipeline, file, triggers, .. } = new;
    let is_generated = triggers.push.role == install::generated_role(config, pipeline).await?;
    let (revoke, has_cdk_option) = (args.revoke, !args.pull_request_cdk.is_empty());
    let cdk_accounts = merge::cdk_accounts(args, new).map_err(CliError::usage)?;
    let has_own_role = triggers.push.role.is_some() && !is_generated;
    if has_own_role && has_cdk_option {
        return Err(CliError::usage("--pull-request-cdk is for roles that towpath makes; allow it in your own role"));
    } else if !has_own_role && args.pull_request_role.is_some() {
        return Err(CliError::usage("--pull-request-role needs --role; without that, towpath makes both roles"));
    }
    let (definition, root) = match (&triggers.push.role, checkout) {
        (Some(_), _) if !is_generated => return Ok(new.clone()),
        (Some(_), None) if old.is_some_and(|old| old.sources == new.sources) && !revoke && !has_cdk_option => {
            return Ok(new.clone());
        }
        (_, Some(checkout)) => checkout,
        (_, None) => {
            return Err(CliError::usage(format!(
                "the role of {pipeline} is made from its {file}, which is not here; \
                 run this in a checkout of the source, or give --role"
            )));
        }
    };
    let source_needs =
        new.all_sources().flat_map(|source| sources::needs(&source.spec)).chain(sources::listed_needs(new)).collect();
    let subjects = Subject::all(definition, pipeline, root);
    let mut roles = PipelineRoles::of(&subjects, source_needs).map_err(CliError::usage)?;
    if has_cdk_option && !cdk_accounts.is_empty() && !roles.has_pull_requests() {
        return Err(CliError::usage(format!("--pull-request-cdk needs a `pull-request` trigger in {file}")));
    }
    roles.let_pull_requests_use_cdk(&cdk_accounts);
    let changes = review.keep_what_is_needed(&mut roles, revoke).await?;
    // The roles for pull requests may have been kept only for a teardown, which needs the bootstrap roles too.
    roles.let_pull_requests_use_cdk(&cdk_accounts);
    if !changes.needed_by_head.is_empty() {
        return Err(CliError::failed(format!(
            "nothing was changed, as the head of {pipeline} needs grants that the {file} here would take away:\n{}\n\
             Bring this checkout up to date, or push your change first. To take them away all the same, add --revoke.",
            list(&changes.needed_by_head)
        )));
    }
    let unnamed = UndeclaredNeeds::all_in(&subjects);
    let at_risk = unnamed.iter().filter(|step| changes.removed.iter().any(|grant| step.may_need(grant)));
    let advice: Vec<_> = at_risk.map(|step| format!("  {}", step.advice)).collect();
    if !revoke && !advice.is_empty() {
        return Err(CliError::failed(format!(
            "nothing was changed, as these steps would lose a grant of every role or account, and do not say which \
             they need:\n{}\nTo take it away all the same, add --revoke.",
            advice.join("\n")
        )));
    }
    unnamed.iter().for_each(|step| say!("warning: {}", step.advice));
    for (run, grants) in &changes.kept {
        say!(
            "Kept for run {run}, which is under way, can be rolled back to or has previews (--revoke takes them away):"
        );
        say!("{}", list(grants));
    }
    if !changes.removed.is_empty() {
        say!("Taking away:\n{}", list(&changes.removed));
    }
    let template = roles.template(&installation.stack).map_err(CliError::usage)?;
    let role = install::deploy_role(config, installation, pipeline, &template, &progress).await?;
    let trigger = |role, for_pull_requests| Trigger {
        role: Some(role),
        granted_roles: Some(review.granted_roles(&roles, for_pull_requests)),
    };
    let pull_requests = roles.has_pull_requests().then(|| trigger(names::for_pull_requests(&role), true));
    Ok(Registration {
        triggers: Triggers { push: trigger(role, false), pull_requests, ..triggers.clone() },
        ..new.clone()
    })
}

/// Gives the pipeline's role to the file's tag, branch and schedule triggers, or without a file to those already named.
pub fn name_triggers(triggers: &mut Triggers, definition: Option<&Definition>) {
    let names: Vec<String> = match definition {
        Some(definition) => {
            let deploying = definition.triggering.triggers.iter().filter(|(_, rule)| !is_pull_request(rule));
            deploying.map(|(name, _)| name.clone()).collect()
        }
        None => triggers.others.keys().cloned().collect(),
    };
    triggers.others = names.into_iter().map(|name| (name, triggers.push.clone())).collect();
    let has_pull_requests = definition.is_some_and(|it| it.triggering.triggers.values().any(is_pull_request));
    if has_pull_requests && triggers.pull_requests.is_none() {
        say!("warning: the runs of pull requests will be `error: AccessDenied` until you give --pull-request-role");
    }
}

fn is_pull_request(rule: &TriggerRule) -> bool {
    matches!(rule, TriggerRule::PullRequest { .. })
}

fn list(grants: &[Grant]) -> String {
    let shown = grants.iter().take(GRANTS_SHOWN).map(|grant| format!("  {}", one_line(&grant.to_string())));
    let more = (grants.len() > GRANTS_SHOWN).then(|| format!("  and {} more", grants.len() - GRANTS_SHOWN));
    shown.chain(more).collect::<Vec<_>>().join("\n")
}
