//! The arguments of the verbs that start, roll back, freeze and unfreeze.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use towpath_core::decide::freezes::FreezeSelector;
use towpath_core::decide::rollback::Expected;
use towpath_core::record::Override;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StartRequest {
    /// The revision to release, or `None` for the branch's head.
    pub revision: Option<String>,
    /// The stages and lanes to run. An empty list means all of them.
    pub only: Vec<String>,
    /// The holds that the run may pass. Any override requires a reason.
    pub overrides: BTreeSet<Override>,
    pub reason: Option<String>,
    /// The trigger whose stages run, or `None` for `push`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger: Option<String>,
    /// The pull request whose head runs, for a trigger of pull requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<u64>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RollbackRequest {
    /// The stage or lane to roll back.
    pub lane: String,
    /// The run to restore, or `None` for the newest success whose content differs from what the lane holds.
    pub to: Option<u64>,
    pub reason: Option<String>,
    /// If this is set, nothing changes unless the lanes are still as [`super::PreviewRollback`] found them.
    pub expected: Option<Expected>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct FreezeRequest {
    /// The stage or lane, or `None` for the whole pipeline.
    pub lane: Option<String>,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct UnfreezeRequest {
    /// The stage or lane, or `None` for the whole pipeline.
    pub lane: Option<String>,
    pub which: FreezeSelector,
    pub reason: Option<String>,
}
