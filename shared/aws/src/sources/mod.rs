//! The sources that are on AWS, and how an installation opens any source. A source is read with its pipeline's role,
//! never with a function's own. This module may depend on `roles`, and not on the step drivers.

mod codecommit;
mod ecr;
pub mod function;
mod opener;
mod s3;

use async_trait::async_trait;
use aws_config::SdkConfig;
use towpath_core::source::SourceSpec;
pub use towpath_forge::sources::RemoteSources;

pub use self::codecommit::listed_needs;
pub use self::opener::AwsOpener;
pub use crate::builds::secrets::value_needs as token_needs;
use crate::needs::Need;

/// Returns the adapter of a source that is on AWS.
pub fn adapter(source: &SourceSpec) -> Option<&dyn Adapter> {
    match source {
        SourceSpec::CodeCommit(source) => Some(source),
        SourceSpec::S3(source) => Some(source),
        SourceSpec::Ecr(source) => Some(source),
        SourceSpec::Git(_)
        | SourceSpec::GitHub(_)
        | SourceSpec::GitLab(_)
        | SourceSpec::Gitea(_)
        | SourceSpec::Remote(_) => None,
    }
}

/// What `register` does for the sources of one AWS service.
#[async_trait]
pub trait Adapter: Sync {
    /// Returns what the pipeline's role needs in order to read the source, apart from its token.
    fn needs(&self) -> Vec<Need>;

    /// Makes the source send its events to EventBridge, during `register`. Returns a message if that changed anything.
    /// An error is only a warning, since the sweep reads every source anyway.
    async fn enable_events(&self, _config: &SdkConfig) -> Result<Option<String>, String> {
        Ok(None)
    }
}

/// Returns all that the pipeline's role needs in order to read a source.
pub fn needs(source: &SourceSpec) -> Vec<Need> {
    let of_token = source.settings().token_secret.into_iter().flat_map(|name| token_needs(&name));
    adapter(source).into_iter().flat_map(|it| it.needs()).chain(of_token).collect()
}
