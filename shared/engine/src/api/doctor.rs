//! The request that `towpath doctor` sends to an installation, and the checks that it gets back.

use serde::{Deserialize, Serialize};
use towpath_core::plan::Environment;
use towpath_core::state::ErrorReason;
use towpath_core::task::{Fault, FaultKind};

pub const PATH: &str = "/v1/doctor";

/// The types of resource that a laptop checks too.
pub const PARAMETER: &str = "parameter";
pub const SECRET: &str = "secret";

/// All the AWS resources that a pipeline file names.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DoctorRequest {
    pub pipeline: String,
    /// Whether to check with the roles for pull requests.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_pull_request: bool,
    /// The resources in the pipeline's own account and region.
    #[serde(rename = "at_home")]
    pub in_own_account: Vec<Resource>,
    #[serde(rename = "elsewhere")]
    pub by_environment: Vec<(Environment, Vec<Resource>)>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    /// The id of the resource's type, such as `bucket`. The adapters define the types.
    pub kind: String,
    /// The resource's name, with `*` for each part that is known only during a run.
    pub name: String,
    /// The advice to show if the resource does not exist.
    pub fix: String,
    /// The ids of the steps that need the resource.
    pub steps: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Fault,
    #[default]
    Unchecked,
    Ok,
}

/// The result of checking one resource.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Check {
    pub result: Outcome,
    /// The id of the resource's type, such as `bucket`. The adapters define the types.
    pub kind: String,
    pub name: String,
    /// The resource's account. It is `None` on a laptop, or if it could not be determined.
    pub account: Option<String>,
    pub region: Option<String>,
    pub reason: Option<ErrorReason>,
    pub message: String,
    pub fix: Option<String>,
    pub steps: Vec<String>,
}

impl Check {
    /// Returns a new check of a resource. It starts as unchecked, so that a forgotten check cannot pass.
    pub fn of(resource: &Resource) -> Check {
        let Resource { kind, name, steps, .. } = resource.clone();
        Check { kind, name, steps, ..Check::default() }
    }

    pub fn passed(self) -> Check {
        Check { result: Outcome::Ok, ..self }
    }

    pub fn unchecked(self, why: impl Into<String>) -> Check {
        Check { result: Outcome::Unchecked, message: why.into(), ..self }
    }

    /// Records a fault as the result. If the service did not answer, nothing is known about the resource, so it stays
    /// unchecked.
    pub fn stopped_by(self, Fault { kind, message, .. }: Fault, fix: &str) -> Check {
        let reason = match kind {
            FaultKind::Protected { .. } => {
                return self.unchecked(format!("{message}: only an approved run may enter it"));
            }
            FaultKind::Waiting(_) | FaultKind::Error(ErrorReason::Unreachable) => {
                return Check { reason: Some(ErrorReason::Unreachable), ..self.unchecked(message) };
            }
            FaultKind::Error(reason) => reason,
            FaultKind::Failed(_) => ErrorReason::NeedsRepair,
        };
        Check { result: Outcome::Fault, reason: Some(reason), message, fix: Some(fix.to_owned()), ..self }
    }
}

/// The reason why a resource whose name contains `*` is not checked.
pub const KNOWN_TO_A_RUN: &str = "only a run knows its name";
