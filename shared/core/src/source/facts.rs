//! The keys of what a source says about a revision. A pipeline file reads them as `${{ sources.NAME.KEY }}`.

use std::collections::BTreeMap;

use super::{Address, SourceSpec};

/// The commit's id, the object's version or the image's digest. Every source has it.
pub const REVISION: &str = "revision";
pub const SUBJECT: &str = "subject";
/// The author's e-mail address.
pub const AUTHOR: &str = "author";
/// The whole message of a commit, cut at [`MESSAGE_CHARS`].
pub const MESSAGE: &str = "message";
/// The dates are in RFC 3339 form, in UTC.
pub const AUTHOR_DATE: &str = "author-date";
pub const COMMITTER_DATE: &str = "committer-date";
pub const BRANCH: &str = "branch";
/// The repository's path on its host, such as `acme/shop`, or its name in CodeCommit or ECR.
pub const REPOSITORY: &str = "repository";
pub const BUCKET: &str = "bucket";
pub const KEY: &str = "key";
pub const ETAG: &str = "etag";
/// An image's address with its digest.
pub const IMAGE_URI: &str = "image-uri";
pub const IMAGE_TAG: &str = "image-tag";
pub const REGISTRY: &str = "registry";

pub const ALL: [&str; 14] = [
    REVISION,
    SUBJECT,
    AUTHOR,
    MESSAGE,
    AUTHOR_DATE,
    COMMITTER_DATE,
    BRANCH,
    REPOSITORY,
    BUCKET,
    KEY,
    ETAG,
    IMAGE_URI,
    IMAGE_TAG,
    REGISTRY,
];

/// Keeps the run's record small, because most commits write it.
pub const MESSAGE_CHARS: usize = 1_000;

/// Returns the facts in a git commit. `times` are the author's and the committer's, in seconds since the epoch.
pub fn of_commit(message: &str, times: [Option<i64>; 2]) -> BTreeMap<String, String> {
    let date = |seconds: Option<i64>| Some(jiff::Timestamp::from_second(seconds?).ok()?.to_string());
    let message = Some(message.trim().chars().take(MESSAGE_CHARS).collect());
    known([(MESSAGE, message), (AUTHOR_DATE, date(times[0])), (COMMITTER_DATE, date(times[1]))])
}

/// Returns the facts that all the revisions of a source share.
pub fn of_source(source: &SourceSpec) -> BTreeMap<String, String> {
    let last_part = |path: &str| path.trim_end_matches('/').rsplit('/').next().unwrap_or_default().to_owned();
    let repository = match source.clone() {
        SourceSpec::S3(object) => return known([(BUCKET, Some(object.bucket)), (KEY, Some(object.key))]),
        SourceSpec::Ecr(image) => return known([(REPOSITORY, Some(image.repository)), (IMAGE_TAG, Some(image.tag))]),
        SourceSpec::Git(source) => last_part(&source.repository),
        SourceSpec::CodeCommit(source) => source.repository,
        SourceSpec::GitHub(source) => source.repository,
        SourceSpec::GitLab(source) => source.repository,
        SourceSpec::Gitea(source) => source.repository,
        SourceSpec::Remote(source) => {
            Address::parse(&source.url).map_or_else(|_| last_part(&source.url), |url| url.repository().to_owned())
        }
    };
    known([(REPOSITORY, Some(repository)), (BRANCH, source.settings().branch)])
}

fn known<const N: usize>(facts: [(&str, Option<String>); N]) -> BTreeMap<String, String> {
    facts.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect()
}
