//! A git repository on this machine, which `serve` and `start` register by themselves.

use serde::{Deserialize, Serialize};

use super::{Provider, Settings};

const GIT: Provider = Provider {
    id: "local",
    name: "git",
    value_name: "",
    help: "",
    has_branches: true,
    has_files: true,
    has_secrets: false,
    token_prefixes: &[],
    parse: |_| Err("the registered source is a folder on one machine; name another source".to_owned()),
    event: None,
    actions: &[],
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LocalGit {
    /// The path of the repository.
    pub repository: String,
    /// The branch, which is empty if none is checked out.
    pub branch: String,
    /// The folder within the repository that is the pipeline's source.
    pub folder: String,
}

impl LocalGit {
    /// The location is empty, because the user is in that repository and need not be shown its path.
    pub(super) fn settings(&self) -> Settings {
        Settings::on_branch(&GIT, "", &self.branch)
    }
}
