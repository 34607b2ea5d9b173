//! The `delete` step, which removes one thing that a pull request's lane deployed.
//!
//! Only a teardown has such steps, and a pipeline file cannot name the kind. The settings are the JSON of a
//! `task::Resource` from the lane's inventory.

use super::descriptor::StepKind;

pub const DELETE: &str = "delete";

pub(super) static KIND: StepKind = StepKind {
    name: DELETE,
    needs_aws: false,
    // A folder that a local deployment made is in no account.
    names_aws_service: |resource| resource["account"].as_str().is_some_and(|account| !account.is_empty()),
    ..StepKind::DEFAULT
};
