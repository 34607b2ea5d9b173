//! Finds the features that a pipeline cannot use on an installation without a public URL.

use towpath_aws::installation::Installation;
use towpath_core::approval::gets_links;
use towpath_core::plan::Plan;
use towpath_core::registration::Registration;

use crate::error::CliError;

/// Refuses a registration whose runs would wait for an approval link, a webhook or a function's report, since none of
/// those can arrive.
pub fn check_not_needed(installation: &Installation, new: &Registration, plans: &[&Plan]) -> Result<(), CliError> {
    let steps = || plans.iter().flat_map(|plan| &plan.steps);
    let signed = new.all_sources().map(|it| it.spec.settings()).filter(|it| it.webhook_secret.is_some());
    let mut problems: Vec<_> =
        signed.map(|it| format!("{} cannot deliver a webhook; give --webhook-secret none", it.provider.name)).collect();
    problems.extend(steps().find_map(towpath_aws::steps::needs_public_url));
    if new.sso_roles.is_empty() {
        let advice = "add --sso-role with the Identity Center role that they sign in to, or name roles as approvers";
        let is_unreachable = |approvers: &[&str], quorum: u64| {
            let callers = approvers.iter().filter(|approver| !gets_links(approver)).count();
            callers < approvers.len() && (callers as u64) < quorum
        };
        let stuck = steps().filter(|step| step.is_approval()).find(|step| {
            let approvers = step.settings.fixed["approvers"].as_array().into_iter().flatten();
            let approvers: Vec<_> = approvers.filter_map(|approver| approver.as_str()).collect();
            is_unreachable(&approvers, step.settings.fixed["quorum"].as_u64().unwrap_or(1))
        });
        problems.extend(stuck.map(|step| format!("the approvers of {} get no links; {advice}", step.id)));
        let protection = new.protection.iter().flat_map(|protection| &protection.approvers);
        if is_unreachable(&protection.map(String::as_str).collect::<Vec<_>>(), 1) {
            problems.push(format!("the approvers of the protected accounts get no links; {advice}"));
        }
    }
    if problems.is_empty() {
        return Ok(());
    }
    let (stack, problems) = (&installation.stack, problems.join("\n  "));
    let advice =
        format!("If the account allows one, `{}` adds it.", installation.scope().command("deploy --public-url true"));
    Err(CliError::failed(format!("nothing was changed, as {stack} has no public URL:\n  {problems}\n{advice}")))
}
