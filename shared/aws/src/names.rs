//! The names of the resources that towpath's templates create. The drivers find those resources by the same names.
//!
//! Roles are global to an account, so their names include the region. One template can then be deployed to several
//! regions of one account.

use towpath_core::record::digest;

/// How many of a bucket name's 63 characters remain after the prefix, the account and the longest region.
const SLUG_CHARS: usize = 24;

/// Returns a pipeline's name in a form that every service accepts. A name that has to be changed gets a digest, so that
/// different names stay different.
fn slug(pipeline: &str) -> String {
    let plain = |c: &char| c.is_ascii_lowercase() || c.is_ascii_digit() || *c == '-';
    if pipeline.len() <= SLUG_CHARS && pipeline.chars().all(|c| plain(&c)) {
        return pipeline.to_owned();
    }
    let start: String = pipeline.to_ascii_lowercase().chars().filter(plain).take(SLUG_CHARS - 9).collect();
    format!("{start}-{}", &digest(pipeline)[..8])
}

/// Returns a digest that is short enough for a name or a key.
pub(crate) fn short_digest(bytes: impl AsRef<[u8]>) -> String {
    digest(bytes)[..32].to_owned()
}

pub fn pipeline_stack(pipeline: &str) -> String {
    format!("towpath-pipeline-{}", slug(pipeline))
}

pub fn pipeline_role(pipeline: &str, region: &str) -> String {
    format!("{}-{region}", pipeline_stack(pipeline))
}

/// Returns the name of the CodeBuild project that runs commands outside any environment.
pub fn pipeline_project(pipeline: &str) -> String {
    pipeline_stack(pipeline)
}

pub fn environment_stack(pipeline: &str) -> String {
    format!("towpath-env-{}", slug(pipeline))
}

pub fn environment_role(pipeline: &str, region: &str) -> String {
    format!("{}-{region}", environment_stack(pipeline))
}

pub fn environment_project(pipeline: &str) -> String {
    environment_stack(pipeline)
}

/// Returns the name of the role or project that pull requests use in place of `name`. No slug holds a `_`, so it cannot
/// be the name of another pipeline's.
pub fn for_pull_requests(name: &str) -> String {
    format!("{name}_pr")
}

/// Returns `name`, or its counterpart for pull requests.
pub(crate) fn for_run(name: String, is_pull_request: bool) -> String {
    if is_pull_request { for_pull_requests(&name) } else { name }
}

/// Returns whether `name` holds `number` with no digit on either side, so that 7 is not found in `pr-17`.
pub(crate) fn has_number(name: &str, number: u64) -> bool {
    name.split(|c: char| !c.is_ascii_digit()).any(|digits| digits == number.to_string())
}

pub fn guard_stack(pipeline: &str) -> String {
    format!("towpath-guard-{}", slug(pipeline))
}

pub fn staging_bucket(pipeline: &str, account: &str, region: &str) -> String {
    format!("towpath-{}-{account}-{region}", slug(pipeline))
}

/// Returns a role session name, which CloudTrail shows. STS allows 64 characters, so the pipeline's name is shortened
/// to keep the suffix, which is usually the run's number.
pub fn session(pipeline: &str, suffix: &str) -> String {
    let allowed = |c: &char| c.is_ascii_alphanumeric() || "_+=,.@-".contains(*c);
    let name: String = pipeline.chars().filter(allowed).take(55_usize.saturating_sub(suffix.len())).collect();
    format!("towpath-{name}-{suffix}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_fit_their_services_whatever_the_pipeline_is_called() {
        let long = "A_very_long_pipeline_name".repeat(4);
        let bucket = staging_bucket(&long, "111111111111", "ap-southeast-1");
        assert!(bucket.len() <= 63 && !bucket.contains(['A', '_']), "{bucket}");
        assert!(for_pull_requests(&pipeline_role(&long, "ap-southeast-1")).len() <= 64);
        let session = session(&long, "1234567");
        assert!(session.len() <= 64 && session.ends_with("-1234567"), "{session}");
        assert_ne!(slug("Shop"), slug("shop"));
    }

    #[test]
    fn a_number_counts_only_as_a_whole() {
        let found = ["pr-7", "Shop7Api", "7/", "pr-17", "pr-70", "pr-07", "pr"].map(|name| has_number(name, 7));
        assert_eq!(found, [true, true, true, false, false, false, false]);
    }
}
