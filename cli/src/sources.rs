//! Opens the sources that a laptop reads from elsewhere: git hosts, and with `--aws` the AWS services.

use async_trait::async_trait;
use towpath_core::plan::EnvValue;
use towpath_core::source::{Source, SourceSpec};
use towpath_core::task::Fault;
use towpath_engine::blocking;
use towpath_forge::api::Access;
use towpath_forge::rate_limit::RateLimit;
use towpath_forge::repository::Repository;
use towpath_forge::sources::{Opener, Reader};
use towpath_local::Home;
use towpath_local::steps::values::Values;

pub struct LaptopOpener {
    home: Home,
    has_aws: bool,
    /// This is created on first use, so that a purely local run reads no AWS configuration.
    #[cfg(feature = "aws")]
    aws: tokio::sync::OnceCell<towpath_aws::sources::AwsOpener>,
}

impl LaptopOpener {
    pub fn new(home: Home, has_aws: bool) -> LaptopOpener {
        LaptopOpener {
            home,
            has_aws,
            #[cfg(feature = "aws")]
            aws: Default::default(),
        }
    }

    /// Reads the registered source's token from the home. A further source cannot name a secret of its own.
    async fn token(&self, source: &Source) -> Result<Option<String>, Fault> {
        let Some(name) = source.registered.settings().token_secret else { return Ok(None) };
        let values = Values::Home(self.home.path().to_owned());
        let token = blocking(move || values.resolve(&EnvValue::Secret(name))).await?;
        Ok(Some(token.trim().to_owned()))
    }
}

#[async_trait]
impl Opener for LaptopOpener {
    async fn open(&self, source: &Source, limit: RateLimit) -> Result<Box<dyn Reader>, Fault> {
        if !matches!(source.spec, SourceSpec::CodeCommit(_) | SourceSpec::S3(_) | SourceSpec::Ecr(_)) {
            let access = Access { token: self.token(source).await?, github_api: None, limit };
            return Ok(Box::new(Repository::open(source, access)?));
        }
        if self.has_aws {
            #[cfg(feature = "aws")]
            {
                let connect =
                    async || towpath_aws::sources::AwsOpener::new(crate::aws::run::caller_chain().await, None);
                return self.aws.get_or_init(connect).await.open(source, limit).await;
            }
        }
        let (name, spec) = (&source.name, &source.spec);
        Err(Fault::needs_repair(format!(
            "the source {name} is on AWS ({spec}); give --aws to read it with your credentials"
        )))
    }
}
