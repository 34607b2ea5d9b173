//! The keys of what a source says about a revision. A pipeline file reads them as `${{ sources.NAME.KEY }}`.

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
