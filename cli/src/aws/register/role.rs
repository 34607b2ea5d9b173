//! Chooses the pipeline's role, and generates it from the checkout.

use std::path::PathBuf;

use towpath_aws::install::{self, RoleReview};
use towpath_aws::policy::{Grant, PipelineRoles, Subject, UndeclaredNeeds};
use towpath_aws::sources;
use towpath_core::plan::Plan;
use towpath_core::registration::{Registration, Trigger, Triggers};

use crate::aws::progress;
use crate::error::CliError;
use crate::output::{one_line, say};

const GRANTS_SHOWN: usize = 40;

/// Returns the registration with its role set. A role that the user supplied is kept. A role that towpath generated is
/// updated to match the pipeline file.
pub async fn ensure_role(
    review: RoleReview<'_>,
    old: Option<&Registration>,
    checkout: Option<&(Plan, PathBuf)>,
    revoke: bool,
) -> Result<Registration, CliError> {
    let RoleReview { config, installation, registration: new, .. } = review;
    let Registration { pipeline, file, triggers, .. } = new;
    let is_generated = triggers.push.role == install::generated_role(config, pipeline).await?;
    let (plan, root) = match (&triggers.push.role, checkout) {
        (Some(_), _) if !is_generated => return Ok(new.clone()),
        (Some(_), None) if old.is_some_and(|old| old.sources == new.sources) && !revoke => return Ok(new.clone()),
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
    let mut roles = PipelineRoles::of(Subject { plan, pipeline, root }, source_needs).map_err(CliError::usage)?;
    let changes = review.keep_what_is_needed(&mut roles, revoke).await?;
    if !changes.needed_by_head.is_empty() {
        return Err(CliError::failed(format!(
            "nothing was changed, as the head of {pipeline} needs grants that the {file} here would take away:\n{}\n\
             Bring this checkout up to date, or push your change first. To take them away all the same, add --revoke.",
            list(&changes.needed_by_head)
        )));
    }
    let unnamed = UndeclaredNeeds::all_in(plan);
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
        say!("Kept for run {run}, which is under way or can be rolled back to (--revoke takes them away):");
        say!("{}", list(grants));
    }
    if !changes.removed.is_empty() {
        say!("Taking away:\n{}", list(&changes.removed));
    }
    let template = roles.template(&installation.stack).map_err(CliError::usage)?;
    let role = install::deploy_role(config, installation, pipeline, &template, &progress).await?;
    let push = Trigger { role: Some(role), granted_roles: Some(review.granted_roles(&roles)) };
    Ok(Registration { triggers: Triggers { push, ..triggers.clone() }, ..new.clone() })
}

fn list(grants: &[Grant]) -> String {
    let shown = grants.iter().take(GRANTS_SHOWN).map(|grant| format!("  {}", one_line(&grant.to_string())));
    let more = (grants.len() > GRANTS_SHOWN).then(|| format!("  and {} more", grants.len() - GRANTS_SHOWN));
    shown.chain(more).collect::<Vec<_>>().join("\n")
}
