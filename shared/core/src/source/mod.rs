//! Source providers, as far as they can be described without I/O: how a source is named on the command line, stored,
//! shown, recognized in an event and imported. Each provider has one file here, and one among the adapters that reads
//! it. This module depends on no other part of the core.

mod address;
mod codecommit;
mod ecr;
pub mod facts;
mod gitea;
mod github;
mod gitlab;
mod local;
mod remote;
mod s3;

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::address::Address;
pub use self::codecommit::{CODECOMMIT, CodeCommit};
pub use self::ecr::{ECR, Ecr};
pub use self::gitea::{GITEA, Gitea};
pub use self::github::{GITHUB, GitHub};
pub use self::gitlab::{GITLAB, GitLab};
pub use self::local::LocalGit;
pub use self::remote::{REMOTE, Remote};
pub use self::s3::{S3, S3Object};

/// The providers that a user can name. The repository that a laptop works in is not one of them.
pub const PROVIDERS: [&Provider; 7] = [&CODECOMMIT, &GITHUB, &GITLAB, &GITEA, &REMOTE, &S3, &ECR];

/// Where a source is, as a registration stores it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "lowercase")]
pub enum SourceSpec {
    Git(LocalGit),
    CodeCommit(CodeCommit),
    GitHub(GitHub),
    GitLab(GitLab),
    Gitea(Gitea),
    Remote(Remote),
    S3(S3Object),
    Ecr(Ecr),
}

impl SourceSpec {
    pub fn settings(&self) -> Settings {
        match self {
            SourceSpec::Git(source) => source.settings(),
            SourceSpec::CodeCommit(source) => source.settings(),
            SourceSpec::GitHub(source) => source.settings(),
            SourceSpec::GitLab(source) => source.settings(),
            SourceSpec::Gitea(source) => source.settings(),
            SourceSpec::Remote(source) => source.settings(),
            SourceSpec::S3(source) => source.settings(),
            SourceSpec::Ecr(source) => source.settings(),
        }
    }

    /// Returns whether the source's host shows commit statuses and comments, and towpath has credentials to write them.
    pub fn takes_reports(&self) -> bool {
        matches!(self, SourceSpec::GitHub(_) | SourceSpec::GitLab(_) | SourceSpec::Gitea(_))
            && self.settings().token_secret.is_some()
    }

    /// Returns whether the source is the repository that a laptop works in. A laptop may follow a host instead, so
    /// [`crate::registration::Registration::is_on_laptop`] says where a pipeline runs.
    pub fn is_local(&self) -> bool {
        matches!(self, SourceSpec::Git(_))
    }
}

/// Describes one provider to the command line, the pages, the event parser and `import`.
pub struct Provider {
    /// The provider's option of `register` and `policy`, without dashes. It is also the path of its webhook.
    pub id: &'static str,
    /// The name that people know it by.
    pub name: &'static str,
    /// The form of the option's value, and the option's text, for `--help`.
    pub value_name: &'static str,
    pub help: &'static str,
    /// Whether a source is a branch with a history. Otherwise it is one object with versions.
    pub has_branches: bool,
    /// Whether a revision holds files. One that does not cannot hold the pipeline file, so it is only a further source.
    pub has_files: bool,
    /// Whether it takes `--token-secret` and `--webhook-secret`.
    pub has_secrets: bool,
    /// How its access tokens begin, so that a token is refused in place of a secret's name.
    pub token_prefixes: &'static [&'static str],
    /// Checks the location and builds the source. It must accept whatever [`SourceSpec::settings`] returns.
    pub parse: fn(Settings) -> Result<SourceSpec, String>,
    /// The EventBridge event that announces a change, if there is one.
    pub event: Option<PushEvent>,
    /// The source actions of CodePipeline that `import` turns into this provider.
    pub actions: &'static [SourceAction],
}

/// A source in the terms that all providers share, which are those of `register`'s options.
#[derive(Clone)]
pub struct Settings {
    pub provider: &'static Provider,
    /// The value of the provider's own option, such as a repository's name.
    pub location: String,
    /// The branch, if the provider has branches.
    pub branch: Option<String>,
    /// The names of secrets in Secrets Manager or on a laptop, never their values.
    pub token_secret: Option<String>,
    pub webhook_secret: Option<String>,
}

impl Settings {
    /// Returns the settings of a new source, which follows `main` if the provider has branches.
    pub fn new(provider: &'static Provider, location: &str) -> Settings {
        let branch = provider.has_branches.then(|| "main".to_owned());
        Settings { provider, location: location.to_owned(), branch, token_secret: None, webhook_secret: None }
    }

    fn on_branch(provider: &'static Provider, location: &str, branch: &str) -> Settings {
        Settings { branch: Some(branch.to_owned()), ..Settings::new(provider, location) }
    }

    pub fn parse(self) -> Result<SourceSpec, String> {
        (self.provider.parse)(self)
    }
}

impl fmt::Display for SourceSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.settings() {
            Settings { provider, location, branch: Some(branch), .. } => {
                write!(f, "{}, branch {branch}", format!("{} {location}", provider.name).trim_end())
            }
            Settings { location, .. } if location.contains("://") => f.write_str(&location),
            Settings { provider, location, .. } => write!(f, "{} {location}", provider.name),
        }
    }
}

/// One registered source with all that is needed to read it. This is what the engine's source port takes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    pub pipeline: String,
    /// The source's name in the registration.
    pub name: String,
    pub spec: SourceSpec,
    /// The ARN of the role that reads it. A laptop has none.
    pub role: Option<String>,
    /// The path of the pipeline file, whose exclusions apply to the archive. It is empty if another source holds that file.
    pub pipeline_file: String,
    /// The registration's primary source, which is the only one with credentials.
    pub registered: SourceSpec,
    /// See [`crate::registration::Registration::repositories`].
    pub repositories: Vec<String>,
    /// The pull request that the revision comes from. Its author wrote the files, so they are not trusted.
    pub pull_request: Option<u64>,
}

/// A type of EventBridge event. The rule in `infra/installation.yml` must match it too.
pub struct PushEvent {
    pub source: &'static str,
    pub detail_types: &'static [&'static str],
    /// Reads the event's `detail`. Returns `None` if the event announces no new revision.
    pub read: fn(&Value) -> Option<Push>,
}

/// The news that a source may have a new revision.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Push {
    /// The [`Provider::id`].
    pub provider: &'static str,
    /// Each [`Settings::location`] that the event may mean.
    pub locations: Vec<String>,
}

impl Push {
    /// A change to any ref concerns a repository's pipelines, because only their files say which refs they follow.
    pub fn concerns(&self, source: &SourceSpec) -> bool {
        let Settings { provider, location, .. } = source.settings();
        provider.id == self.provider && self.locations.contains(&location)
    }
}

/// Says where a source action of CodePipeline keeps its settings.
pub struct SourceAction {
    /// The `Provider` of the action's type.
    pub provider: &'static str,
    /// The location is this prefix, and then the values of these configuration keys joined by `/`.
    pub prefix: &'static str,
    pub location: &'static [&'static str],
    pub branch: Option<&'static str>,
}

/// Returns whether the text can name a repository, an owner or a bucket.
pub fn is_name(text: &str) -> bool {
    !text.trim_matches('.').is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

/// Lists alternatives for a message, as in "CodeCommit, GitHub or S3". `word` gives `None` to leave a provider out.
pub fn alternatives(word: impl Fn(&Provider) -> Option<String>) -> String {
    let mut words: Vec<String> = PROVIDERS.into_iter().filter_map(word).collect();
    let last = words.pop().unwrap_or_default();
    if words.is_empty() { last } else { format!("{} or {last}", words.join(", ")) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_provider_parses_the_form_that_its_help_shows_and_reads_its_own_settings_back() {
        for provider in PROVIDERS {
            let location = provider.value_name.replace("URL", "https://example.com/a/b").replace(['[', ']'], "");
            let source = Settings::new(provider, &location).parse().unwrap();
            let settings = source.settings();
            assert_eq!((settings.provider.id, settings.branch.is_some()), (provider.id, provider.has_branches));
            assert_eq!(settings.clone().parse(), Ok(source));
            let secret = Some("name".to_owned());
            let signed = Settings { token_secret: secret.clone(), webhook_secret: secret, ..settings };
            let Settings { token_secret, webhook_secret, .. } = signed.parse().unwrap().settings();
            assert_eq!([token_secret.is_some(), webhook_secret.is_some()], [provider.has_secrets; 2]);
        }
    }

    #[test]
    fn a_location_is_split_into_host_and_repository() {
        for (provider, location, host, repository) in [
            (&GITHUB, "https://github.com/a/b.git", None, "a/b"),
            (&GITHUB, "https://ghe.example.com/a/b/", Some("https://ghe.example.com"), "a/b"),
            (&GITLAB, "a/b/c", Some("https://gitlab.com"), "a/b/c"),
            (&GITLAB, "https://example.com:8443/a/b/c.git", Some("https://example.com:8443"), "a/b/c"),
            (&GITEA, "https://example.com/gitea/a/b.git", Some("https://example.com/gitea"), "a/b"),
            (&ECR, "team/shop", None, "team/shop"),
        ] {
            let source = Settings::new(provider, location).parse().unwrap();
            let stored = json!(source);
            assert_eq!((stored["host"].as_str(), stored["repository"].as_str()), (host, Some(repository)));
            assert_eq!(source.settings().parse(), Ok(source));
        }
    }

    #[test]
    fn an_address_with_credentials_is_refused_and_not_quoted() {
        for provider in PROVIDERS.into_iter().filter(|provider| provider.has_secrets) {
            let error = Settings::new(provider, "https://me:hunter2@example.com/a/b").parse().unwrap_err();
            assert!(error.contains("--token-secret") && !error.contains("hunter2"), "{error}");
        }
    }

    #[test]
    fn sources_are_stored_and_shown_as_they_always_were() {
        let github =
            json!({"type": "github", "repository": "a/b", "branch": "x", "token_secret": "t", "webhook_secret": null});
        for (stored, shown) in [
            (json!({"type": "git", "repository": "/home/a", "branch": "x", "folder": "f"}), "git, branch x"),
            (json!({"type": "codecommit", "repository": "shop", "branch": "x"}), "CodeCommit shop, branch x"),
            (github, "GitHub a/b, branch x"),
            (json!({"type": "s3", "bucket": "b", "key": "a/k.zip"}), "s3://b/a/k.zip"),
        ] {
            let source: SourceSpec = serde_json::from_value(stored.clone()).unwrap();
            assert_eq!((json!(source), source.to_string()), (stored, shown.to_owned()));
        }
    }
}
