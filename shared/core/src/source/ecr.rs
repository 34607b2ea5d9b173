//! A tag in an ECR repository in the installation's account and region. Each image that gets the tag is a revision.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Provider, Push, PushEvent, Settings, SourceAction, SourceSpec, is_name};

pub const ECR: Provider = Provider {
    id: "ecr",
    name: "ECR",
    value_name: "REPOSITORY[:TAG]",
    help: "",
    has_branches: false,
    has_files: false,
    has_secrets: false,
    token_prefixes: &[],
    parse,
    event: Some(PushEvent { source: "aws.ecr", detail_types: &["ECR Image Action"], read }),
    // The action keeps the tag under `ImageTag`, which is optional.
    actions: &[SourceAction { provider: "ECR", prefix: "", location: &["RepositoryName"], branch: None }],
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ecr {
    pub repository: String,
    pub tag: String,
}

impl Ecr {
    pub(super) fn settings(&self) -> Settings {
        Settings::new(&ECR, &format!("{}:{}", self.repository, self.tag))
    }
}

fn parse(Settings { location, .. }: Settings) -> Result<SourceSpec, String> {
    let (repository, tag) = location.split_once(':').unwrap_or((&location, "latest"));
    if repository.contains(".dkr.ecr.") || !repository.split('/').all(is_name) || !is_name(tag) {
        return Err(format!("an ECR source is REPOSITORY or REPOSITORY:TAG, with no registry, not `{location}`"));
    }
    Ok(SourceSpec::Ecr(Ecr { repository: repository.to_owned(), tag: tag.to_owned() }))
}

fn read(detail: &Value) -> Option<Push> {
    let location = format!("{}:{}", detail["repository-name"].as_str()?, detail["image-tag"].as_str()?);
    let is_push = detail["action-type"] == "PUSH" && detail["result"] == "SUCCESS";
    is_push.then(|| Push { provider: ECR.id, locations: vec![location] })
}
