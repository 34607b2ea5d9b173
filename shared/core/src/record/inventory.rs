//! The inventory: what each lane has deployed to. Its records belong to no run, so retention leaves them.

use serde::{Deserialize, Serialize};

use crate::plan::Environment;
use crate::task::Resource;
use crate::time::{Timestamp, rfc3339};

/// One resource in one lane's inventory. It is stored before the resource is changed, because a failed deployment leaves
/// resources too.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct InventoryEntry {
    pub lane: String,
    /// The step that last deployed to the resource.
    pub step: String,
    #[serde(flatten)]
    pub resource: Resource,
    /// When the lane first deployed to the resource.
    #[serde(with = "rfc3339")]
    pub since: Timestamp,
    /// For a pull request, the lane's environment without its `vars`. The teardown deletes the resource from there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub environment: Option<Environment>,
}
