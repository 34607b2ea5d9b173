//! The step kinds. Each kind has one file, with the type of its settings and its [`StepKind`] descriptor.
//!
//! The rest of towpath asks a descriptor what a kind accepts and does, instead of comparing names. The exceptions are
//! `approval` and `placeholder`, which have no driver, and `bake`, which `--override bake` skips.
//!
//! Settings are stored inside plans, so a new field needs a default. They are also part of a lane's fingerprint, so a
//! new field should not be serialized while it has that default.
//!
//! This module depends on `yaml` and the crate's small utilities. `definition` and `plan` depend on it.

mod approval;
mod bake;
mod cdk;
mod cloudformation;
mod codebuild;
mod codedeploy;
mod codepipeline;
mod delete;
mod descriptor;
mod ecs;
mod field;
mod lambda;
mod run;
mod s3;
#[cfg(test)]
mod tests;

pub use self::approval::{APPROVAL, Approval};
pub use self::bake::{BAKE, Bake};
pub use self::cdk::{CDK, Cdk};
pub use self::cloudformation::{CLOUDFORMATION, CloudFormation};
pub use self::codebuild::{CODEBUILD, CodeBuild};
pub use self::codedeploy::{CODEDEPLOY, CodeDeploy};
pub use self::codepipeline::{CODEPIPELINE, CodePipeline};
pub use self::delete::DELETE;
pub use self::descriptor::{Inputs, StepKind, Validation, Work};
pub use self::ecs::{ECS, Ecs};
pub use self::field::{Field, FileKind, Shape, Use};
pub use self::lambda::{LAMBDA, Lambda};
pub(crate) use self::run::{ARTIFACTS_FIELD, RUNNER_FIELDS};
pub use self::run::{RUN, Run, Runner};
pub use self::s3::S3;

/// Every kind that a step can name, in the order in which messages list them.
pub static ALL: &[&StepKind] = &[
    &run::KIND,
    &codebuild::KIND,
    &codedeploy::KIND,
    &approval::KIND,
    &bake::KIND,
    &cloudformation::KIND,
    &cdk::KIND,
    &s3::KIND,
    &lambda::KIND,
    &codepipeline::KIND,
    &ecs::KIND,
];

/// The key that says what is left to do on a step, and the kind of a step that has no other. No driver sees such a step.
pub const PLACEHOLDER: &str = "placeholder";

/// The step that replaces a placeholder may take any input and make any artifact.
static PLACEHOLDER_KIND: StepKind = StepKind {
    name: PLACEHOLDER,
    inputs: Inputs::Named,
    artifact: |_, _| Ok(()),
    needs_aws: false,
    ..StepKind::DEFAULT
};

/// Returns the kind that `key` names in a step, if it names one.
pub fn find(key: &str) -> Option<&'static StepKind> {
    ALL.iter().copied().find(|kind| kind.name == key)
}

/// Returns the descriptor of a stored step's kind. A kind from a newer release gets [`StepKind::DEFAULT`].
pub fn get(name: &str) -> &'static StepKind {
    let internal = [&PLACEHOLDER_KIND, &delete::KIND].into_iter().find(|kind| kind.name == name);
    find(name).or(internal).unwrap_or(&StepKind::DEFAULT)
}
