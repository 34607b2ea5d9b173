//! Names the trigger of a run for people, and selects runs by it.

use serde::{Deserialize, Serialize};

use crate::registration::PUSH_TRIGGER;
use crate::text::{one_line, shorten};

/// Describes what a run is for, such as `release v1.2` or `review of pull request 7 from fix-basket`. Returns `None` for
/// the registered branch, which needs no mention.
pub fn describe_origin(trigger: &str, reference: Option<&str>, pull_request: Option<u64>) -> Option<String> {
    let reference = reference.map(|name| shorten(&one_line(name), 100));
    let text = match (pull_request, reference) {
        (None, _) if trigger == PUSH_TRIGGER => return None,
        (None, None) => trigger.to_owned(),
        (None, Some(name)) => format!("{trigger} {name}"),
        (Some(number), None) => format!("{trigger} of pull request {number}"),
        (Some(number), Some(name)) => format!("{trigger} of pull request {number} from {name}"),
    };
    Some(one_line(&text))
}

/// Selects the runs of one trigger, of one pull request, or of both. The default selects every run.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RunFilter {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<u64>,
}

impl RunFilter {
    pub fn is_empty(&self) -> bool {
        *self == RunFilter::default()
    }

    /// `trigger` is `None` for something that belongs to no run.
    pub fn admits(&self, trigger: Option<&str>, pull_request: Option<u64>) -> bool {
        (self.trigger.is_none() || self.trigger.as_deref() == trigger)
            && (self.pull_request.is_none() || self.pull_request == pull_request)
    }
}
