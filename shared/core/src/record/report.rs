//! A pipeline's outbox for its git host: the commit statuses and comments that are out of date there.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{DeliveryFailure, Lease, is_default};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReportSubject {
    /// The commit status of the run with this number.
    Run(u64),
    /// The comment on the pull request with this number.
    PullRequest(u64),
}

/// A request to bring one status or comment up to date. It holds no text, because the text is rendered when it is sent.
/// A newer request for the same subject replaces it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingReport {
    pub subject: ReportSubject,
    /// The sender that has taken this request. A newer request lacks it, so that sender does not delete the newer one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub taken_by: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub failure: Option<DeliveryFailure>,
}

/// What the senders of one pipeline's reports share.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reporter {
    /// Only the holder calls the host. A host has no conditional writes, so two senders could overtake each other.
    #[serde(skip_serializing_if = "is_default")]
    pub lease: Option<Lease>,
    /// Set while the host is down or limits requests. No report is sent before its `next`.
    #[serde(skip_serializing_if = "is_default")]
    pub outage: Option<DeliveryFailure>,
}

/// What the host shows as one commit status, or as one comment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Posted {
    /// The run that is shown for each trigger.
    pub runs: BTreeMap<String, u64>,
    /// The digest of the text. It is `None` from before a call until the host has confirmed that call.
    pub digest: Option<String>,
    /// The id that the host gave the comment.
    #[serde(skip_serializing_if = "is_default")]
    pub id: Option<String>,
    /// The source that has the comment, in the form of [`super::PullRequestRecord::source`].
    #[serde(skip_serializing_if = "is_default")]
    pub source: String,
}
