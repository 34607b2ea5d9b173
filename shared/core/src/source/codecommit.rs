//! A branch of a CodeCommit repository in the installation's account and region.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Provider, Push, PushEvent, Settings, SourceAction, SourceSpec, is_name};

pub const CODECOMMIT: Provider = Provider {
    id: "codecommit",
    name: "CodeCommit",
    value_name: "REPOSITORY",
    help: "The source is this CodeCommit repository",
    has_branches: true,
    has_files: true,
    has_secrets: false,
    token_prefixes: &[],
    parse,
    event: Some(PushEvent {
        source: "aws.codecommit",
        detail_types: &["CodeCommit Repository State Change", "CodeCommit Pull Request State Change"],
        read,
    }),
    actions: &[SourceAction {
        provider: "CodeCommit",
        prefix: "",
        location: &["RepositoryName"],
        branch: Some("BranchName"),
    }],
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CodeCommit {
    pub repository: String,
    pub branch: String,
}

impl CodeCommit {
    pub(super) fn settings(&self) -> Settings {
        Settings::on_branch(&CODECOMMIT, &self.repository, &self.branch)
    }
}

fn parse(Settings { location, branch, .. }: Settings) -> Result<SourceSpec, String> {
    if !is_name(&location) {
        return Err(format!("--codecommit takes a repository's name, not `{location}`"));
    }
    Ok(SourceSpec::CodeCommit(CodeCommit { repository: location, branch: branch.unwrap_or_default() }))
}

fn read(detail: &Value) -> Option<Push> {
    let names = match detail["event"].as_str()? {
        "referenceCreated" | "referenceUpdated" => std::slice::from_ref(&detail["repositoryName"]),
        event if event.starts_with("pullRequest") => detail["repositoryNames"].as_array()?,
        _ => return None,
    };
    let locations = Vec::from_iter(names.iter().filter_map(|name| name.as_str().map(str::to_owned)));
    (!locations.is_empty()).then_some(Push { provider: CODECOMMIT.id, locations })
}
