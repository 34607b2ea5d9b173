//! Reads a tag in ECR as a source. A revision is an image's digest, and its one file describes the image.

use async_trait::async_trait;
use aws_sdk_ecr::Client;
use aws_sdk_ecr::types::{ImageDetail, ImageIdentifier};
use serde_json::json;
use towpath_core::hint::SCOPE;
use towpath_core::registration::Commit;
use towpath_core::source::{Ecr, facts};
use towpath_core::task::Fault;
use towpath_engine::archive::Writer;
use towpath_forge::archive::{Fetched, archive_fault};
use towpath_forge::git::no_revision;
use towpath_forge::http::scratch_file;
use towpath_forge::sources::Reader;

use super::Adapter;
use crate::fault::{self, Call};
use crate::needs::{Access, Need};
use crate::roles::Session;

const DESCRIBE: &str = "ecr:DescribeImages";
const REPOSITORY: Access =
    Access::to("ECR repository", "ecr:{region}:{account}:repository/{name}").allowing(&[DESCRIBE]).if_missing("");

#[async_trait]
impl Adapter for Ecr {
    fn needs(&self) -> Vec<Need> {
        vec![REPOSITORY.on(&self.repository)]
    }
}

pub struct Images {
    pub session: Session,
    pub source: Ecr,
}

impl Images {
    fn name(&self) -> String {
        format!("ECR repository {}", self.source.repository)
    }

    /// Finds an image by its digest or by a tag.
    async fn find(&self, name: &str) -> Result<Option<ImageDetail>, Fault> {
        let id = ImageIdentifier::builder();
        let id = if name.starts_with("sha256:") { id.image_digest(name) } else { id.image_tag(name) };
        let request = Client::new(self.session.config()).describe_images().repository_name(&self.source.repository);
        match request.image_ids(id.build()).send().await {
            Ok(reply) => Ok(reply.image_details.into_iter().flatten().next()),
            Err(error) if matches!(fault::code(&error), "ImageNotFoundException" | "InvalidParameterException") => {
                Ok(None)
            }
            Err(error) => {
                let call = Call::new(DESCRIBE, self.name()).at(&self.session.account, &self.session.region);
                let call =
                    call.if_denied(format!("allow it for the pipeline's role, as `towpath register{SCOPE}` does"));
                Err(self.session.fault_of(&call, &error))
            }
        }
    }

    async fn require(&self, name: &str) -> Result<ImageDetail, Fault> {
        self.find(name).await?.ok_or_else(|| no_revision(name, &self.name()))
    }

    fn uri(&self, image: &ImageDetail) -> String {
        let (region, digest) = (&self.session.region, image.image_digest().unwrap_or_default());
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        format!("{}.dkr.ecr.{region}.{domain}/{}@{digest}", self.registry(image), self.source.repository)
    }

    fn registry(&self, image: &ImageDetail) -> String {
        image.registry_id().unwrap_or(&self.session.account).to_owned()
    }
}

#[async_trait]
impl Reader for Images {
    async fn head(&self) -> Result<Option<String>, Fault> {
        Ok(self.find(&self.source.tag).await?.and_then(|image| image.image_digest))
    }

    async fn commit(&self, revision: &str) -> Result<Commit, Fault> {
        let image = self.require(revision).await?;
        let facts = [(facts::IMAGE_URI.into(), self.uri(&image)), (facts::REGISTRY.into(), self.registry(&image))];
        Ok(Commit { revision: image.image_digest.unwrap_or_default(), facts: facts.into(), ..Commit::default() })
    }

    /// Writes `imageDetail.json` with the keys and forms of CodePipeline's ECR action, so that what reads it still can.
    async fn zip(&self, revision: &str, _: &str) -> Result<Fetched, Fault> {
        let image = self.require(revision).await?;
        let pushed = image.image_pushed_at.and_then(|time| jiff::Timestamp::from_second(time.secs()).ok());
        let detail = json!({
            "ImageSizeInBytes": image.image_size_in_bytes.unwrap_or_default().to_string(),
            "ImageDigest": image.image_digest(),
            "Version": "1.0",
            "ImagePushedAt": pushed.unwrap_or_default().strftime("%a %b %d %H:%M:%S UTC %Y").to_string(),
            "RegistryId": self.registry(&image),
            "RepositoryName": self.source.repository,
            "ImageURI": self.uri(&image),
            "ImageTags": image.image_tags(),
        });
        let zip = scratch_file()?;
        let mut writer = Writer::create(&zip).map_err(archive_fault)?;
        let written = writer.bytes("imageDetail.json", 0o644, detail.to_string().as_bytes());
        written.and_then(|()| writer.finish()).map_err(archive_fault)?;
        Ok(Fetched { zip, missing: Vec::new() })
    }
}
