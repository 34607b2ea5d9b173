//! The step kinds on AWS. Each has an [`AwsKind`] descriptor beside its driver, and a line in [`KINDS`].
//!
//! Drivers may depend on `builds`, `staging`, `jobs` and `roles`. They never read or write a run's records: the engine
//! passes them a task, and stores what they report.

mod bake;
mod build_step;
mod cdk;
mod cloudformation;
mod codebuild;
mod codedeploy;
mod codepipeline;
mod delete;
mod descriptor;
mod ecs;
mod lambda;
mod local_session;
mod readers;
pub mod run;
mod s3;

use std::path::Path;
use std::sync::Arc;

use towpath_core::kinds;
use towpath_core::plan::Step;
use towpath_core::task::{Fault, Task};
use towpath_engine::ports::{Blobs, Drivers, Store};

pub(crate) use self::cdk::{BOOTSTRAP_ROLES, check_bootstrap};
use self::descriptor::{AwsKind, NewDriver};
pub(crate) use self::descriptor::{Declaration, Probe, ResourceType, cannot_look};
pub use self::local_session::{LocalSession, RoleSession};
use crate::builds::Build;
use crate::jobs::{self, Jobs};
use crate::needs::Need;
use crate::roles::Chain;
use crate::services::Services;

/// Every step kind that runs on AWS.
const KINDS: &[AwsKind] = &[
    bake::KIND,
    cdk::KIND,
    cloudformation::KIND,
    codebuild::KIND,
    codedeploy::KIND,
    codepipeline::KIND,
    delete::KIND,
    ecs::KIND,
    lambda::KIND,
    run::KIND,
    s3::KIND,
];

/// The parts of [`KINDS`] that only read. They are copied out at compile time, because the API function would link
/// every driver if it referred to `KINDS` itself.
static READ_ONLY: [(&str, Option<NewDriver>, &[ResourceType]); KINDS.len()] = {
    let (mut parts, mut at) = ([("", None, KINDS[0].resources); KINDS.len()], 0);
    while at < KINDS.len() {
        parts[at] = (KINDS[at].name, KINDS[at].log_reader, KINDS[at].resources);
        at += 1;
    }
    parts
};

/// Returns the descriptor of a kind, unless the kind has no driver.
pub(crate) fn kind(name: &str) -> Option<&'static AwsKind> {
    KINDS.iter().find(|kind| kind.name == name)
}

pub(crate) fn resource_types() -> impl Iterator<Item = &'static ResourceType> {
    READ_ONLY.iter().flat_map(|&(.., resources)| resources)
}

/// Returns a read-only driver for each kind that has a log.
pub fn log_readers(chain: Chain, blobs: Arc<dyn Blobs>) -> Drivers {
    let services = Services { chain, blobs };
    READ_ONLY.iter().filter_map(|&(name, reader, _)| Some((name.to_owned(), reader?(services.clone())))).collect()
}

pub fn drivers(chain: Chain, blobs: Arc<dyn Blobs>) -> Drivers {
    let services = Services { chain, blobs };
    KINDS.iter().map(|kind| (kind.name.to_owned(), (kind.driver)(services.clone()))).collect()
}

/// Like [`drivers`], for an installation, which has a URL to which functions can report on their jobs.
pub fn installed_drivers(
    chain: Chain,
    blobs: Arc<dyn Blobs>,
    store: Arc<dyn Store>,
    links_url: Option<&str>,
) -> Drivers {
    let callback = lambda::JobCallback { jobs: Jobs(store), url: links_url.map(|url| format!("{url}{}", jobs::PATH)) };
    let mut drivers = drivers(chain.clone(), blobs.clone());
    drivers.insert(kinds::LAMBDA.to_owned(), Arc::new(lambda::Driver(Services { chain, blobs }, Some(callback))));
    drivers
}

/// Returns whether the attempt's checkpoint belongs to a build, a deployment or an alarm watch on AWS.
pub fn has_aws_checkpoint(task: &Task) -> bool {
    task.checkpoint::<Build>().is_ok_and(|build| build.is_some())
        || codedeploy::is_prepared(task)
        || bake::is_watched(task)
}

/// Returns the permissions that a step needs. Settings that only a run can fill in are `*`. `root` is the working tree.
pub fn needs(step: &Task, root: &Path) -> Result<Vec<Need>, Fault> {
    let Some(kind) = kind(&step.kind) else { return Ok(Vec::new()) };
    let of_files = kind.file_needs.map_or(Ok(Vec::new()), |needs| needs(step, root))?;
    Ok([(kind.needs)(step)?, of_files].concat())
}

/// Returns why the step cannot work on an installation that has no public URL, if it cannot.
pub fn needs_public_url(step: &Step) -> Option<String> {
    (kind(&step.kind)?.needs_public_url)(step)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_the_core_but_approval_has_one_descriptor_here() {
        let mut here: Vec<_> = KINDS.iter().map(|kind| kind.name).chain([kinds::APPROVAL]).collect();
        let mut core: Vec<_> = kinds::ALL.iter().map(|kind| kind.name).chain([kinds::DELETE]).collect();
        here.sort_unstable();
        core.sort_unstable();
        assert_eq!(here, core);
    }

    #[test]
    fn a_descriptor_here_agrees_with_the_fields_in_the_core() {
        for kind in KINDS {
            let core = kinds::get(kind.name);
            let declared = (kind.declaration)(None).map(|declaration| declaration.key);
            assert!(declared.is_none_or(|key| core.fields.iter().any(|field| field.name() == key)), "{}", kind.name);
            let settings = (core.settings)(serde_json::json!({})).unwrap();
            let task = Task { kind: kind.name.to_owned(), settings, ..Task::default() };
            assert!((kind.needs)(&task).is_ok(), "{} cannot read its default settings", kind.name);
            assert!(!core.runs_commands() || kind.log_reader.is_some(), "{} has no log reader", kind.name);
        }
    }
}
