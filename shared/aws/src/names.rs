//! The names that the templates give to what they make, and by which drivers find it.
//!
//! Roles are global to an account, so their names hold the region: one template then fits several
//! regions of one account.

use towpath_core::record::digest;

/// What is left of a bucket name's 63 characters beside the account and the longest region.
const SLUG_CHARS: usize = 24;

/// A pipeline's name in a form that every service accepts. Two names never share one.
fn slug(pipeline: &str) -> String {
    let plain = |c: &char| c.is_ascii_lowercase() || c.is_ascii_digit() || *c == '-';
    if pipeline.len() <= SLUG_CHARS && pipeline.chars().all(|c| plain(&c)) {
        return pipeline.to_owned();
    }
    let start: String = pipeline.to_ascii_lowercase().chars().filter(plain).take(SLUG_CHARS - 9).collect();
    format!("{start}-{}", &digest(pipeline)[..8])
}

/// A digest that is short enough for a name or a key.
pub(crate) fn fingerprint(bytes: impl AsRef<[u8]>) -> String {
    digest(bytes)[..32].to_owned()
}

pub fn pipeline_stack(pipeline: &str) -> String {
    format!("towpath-pipeline-{}", slug(pipeline))
}

pub fn pipeline_role(pipeline: &str, region: &str) -> String {
    format!("{}-{region}", pipeline_stack(pipeline))
}

/// Where commands run outside any environment.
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

pub fn guard_stack(pipeline: &str) -> String {
    format!("towpath-guard-{}", slug(pipeline))
}

pub fn staging_bucket(pipeline: &str, account: &str, region: &str) -> String {
    format!("towpath-{}-{account}-{region}", slug(pipeline))
}

/// What CloudTrail shows. STS allows 64 characters, and the run's number must survive.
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
        assert!(pipeline_role(&long, "ap-southeast-1").len() <= 64);
        let session = session(&long, "1234567");
        assert!(session.len() <= 64 && session.ends_with("-1234567"), "{session}");
        assert_ne!(slug("Shop"), slug("shop"));
    }
}
