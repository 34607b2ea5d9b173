//! The AWS resources that `register` sets up besides the registration itself.

use std::sync::Arc;

use aws_config::SdkConfig;
use towpath_core::arn::Arn;
use towpath_core::task::Fault;
use towpath_engine::Engine;
use towpath_engine::ports::{Blobs, Ports};

use super::stacks::{BODY_BYTES, Deployment, Template};
use super::{Progress, Stacks, short_digest};
use crate::installation::Installation;
use crate::ports::{S3Blobs, SnsNotifier};
use crate::roles::Chain;
use crate::sources::{AwsOpener, RemoteSources};
use crate::{names, roles};

const ROLE_OUTPUT: &str = "PipelineRoleArn";

/// Returns the caller's ARN, including the session name, for the audit history.
pub async fn session(config: &SdkConfig) -> Result<String, Fault> {
    roles::caller_arn(config).await
}

/// Returns an ARN that identifies the caller across sessions. For an assumed role, that is the role's ARN.
pub async fn caller(config: &SdkConfig) -> Result<String, Fault> {
    let arn = roles::caller_arn(config).await?;
    Ok(Arn::parse(&arn).and_then(Arn::role_of_session).unwrap_or(arn))
}

/// Returns the ARN of the role that [`deploy_role`] created for the pipeline, if there is one.
pub async fn generated_role(config: &SdkConfig, pipeline: &str) -> Result<Option<String>, Fault> {
    let (stacks, name) = (Stacks::new(config)?, names::pipeline_stack(pipeline));
    if !stacks.is_ours(&name).await? {
        return Ok(None);
    }
    Ok(stacks.outputs(&name).await?.and_then(|mut outputs| outputs.remove(ROLE_OUTPUT)))
}

/// Deploys the template that `towpath policy` prints, and returns the ARN of the pipeline's role.
pub async fn deploy_role(
    config: &SdkConfig,
    installation: &Installation,
    pipeline: &str,
    template: &str,
    progress: Progress<'_>,
) -> Result<String, Fault> {
    let (stacks, name) = (Stacks::new(config)?, names::pipeline_stack(pipeline));
    if let Some(other) = stacks.parameter(&name, "Installation").await?.filter(|owner| *owner != installation.stack) {
        let message = format!("stack {name} holds the role of {pipeline} in installation {other}; use another name");
        return Err(Fault::needs_repair(message));
    }
    let url;
    let template = if template.len() <= BODY_BYTES {
        Template::Body(template)
    } else {
        let (bucket, region) = (&installation.bucket, stacks.region());
        let key = format!("templates/{}.yml", short_digest(template.as_bytes()));
        S3Blobs::new(config, bucket).put(&key, template.into()).await?;
        let suffix = if region.starts_with("cn-") { ".cn" } else { "" };
        url = format!("https://{bucket}.s3.{region}.amazonaws.com{suffix}/{key}");
        Template::Url(&url)
    };
    let parameters = [("PermissionsBoundary", Some(installation.permissions_boundary.clone().unwrap_or_default()))];
    let mut outputs = stacks.deploy(&Deployment { name: &name, template, parameters: &parameters }, progress).await?;
    let missing = || Fault::needs_repair(format!("stack {name} has no output {ROLE_OUTPUT}"));
    outputs.remove(ROLE_OUTPUT).ok_or_else(missing)
}

/// Returns an engine that works on the installation's state with the caller's own credentials. It has no step drivers.
pub async fn engine(config: &SdkConfig, installation: &Installation) -> Result<Engine, Fault> {
    let github_api = Stacks::new(config)?.parameter(&installation.stack, "GitHubApi").await?;
    let blobs: Arc<dyn Blobs> = Arc::new(S3Blobs::new(config, &installation.bucket));
    let sources =
        Arc::new(RemoteSources::new(AwsOpener::new(Chain::caller(config.clone(), None), github_api), blobs.clone()));
    let notifier = Arc::new(SnsNotifier::new(config, installation));
    Ok(installation.engine(Ports { blobs, sources, notifier, ..installation.minimal_ports(config) }))
}
