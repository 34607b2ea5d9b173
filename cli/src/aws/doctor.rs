//! The part of `towpath doctor` that checks resources on AWS.

use towpath_aws::policy::Subject;
use towpath_aws::{client, doctor};
use towpath_core::definition::Definition;
use towpath_core::plan::Step;
use towpath_engine::api::doctor::Check;

use super::run::caller_chain;
use crate::Global;
use crate::error::CliError;
use crate::pipeline_file::{goes_to_aws, is_switched_off};
use crate::project::Project;

/// Checks the AWS resources that the pipeline file names. With `--stack` the checks run under the installation's roles, and
/// otherwise with the caller's credentials.
pub async fn examine(global: &Global, project: &Project, definition: &Definition) -> Result<Vec<Check>, CliError> {
    let pipeline = global.pipeline.as_ref().unwrap_or(&definition.plan.name);
    let picks = |step: &Step| !is_switched_off(step) && (global.stack.is_some() || goes_to_aws(step));
    let (of_pull_requests, others): (Vec<_>, Vec<_>) =
        Subject::all(definition, pipeline, &project.root).into_iter().partition(|subject| subject.is_pull_request);
    let request = doctor::list_resources(&others, picks).map_err(CliError::usage)?;
    if global.stack.is_some() {
        let (config, installation) = super::installation(global).await?;
        let transport = client::transport(&config, &installation);
        let mut checks = request.send(&transport).await?;
        if !of_pull_requests.is_empty() {
            let request = doctor::list_resources(&of_pull_requests, picks).map_err(CliError::usage)?;
            checks.extend(request.send(&transport).await?);
        }
        return Ok(checks);
    }
    Ok(doctor::examine(&caller_chain().await, &request, None).await.into_iter().map(complete_commands).collect())
}

/// Adds this process's options to the commands that the check suggests.
fn complete_commands(check: Check) -> Check {
    let complete = |text: &str| crate::output::complete(text).into_owned();
    Check { message: complete(&check.message), fix: check.fix.as_deref().map(complete), ..check }
}
