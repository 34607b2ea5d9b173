//! A step's request for approval: whose votes count, and when there are enough.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{RunRecord, digest, is_default};
use crate::approval::{SSO_ADVICE, Verdict, Vote, gets_links, protected_accounts};
use crate::kinds::Approval;
use crate::person::{Identity, claimed_address, is_among, is_identity_center_role};
use crate::text::{counted, some_of};
use crate::time::{Span, Timestamp};

/// A request for people to approve a step, with the votes cast so far.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ApprovalRequest {
    pub cause: ApprovalCause,
    pub rules: Approval,
    pub expires: Timestamp,
    pub votes: Vec<Vote>,
    pub passed: bool,
    /// The key of the blob that holds what the approval's page shows.
    pub shown: Option<String>,
    /// The digest of each change set that was shown, by name.
    pub changes: BTreeMap<String, String>,
    /// The digest of the losses of each shown change set that destroys data, by name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub losses: BTreeMap<String, String>,
    /// A description of the losses that this request shows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub destroys: Option<String>,
    /// A description of what the run would remove from the environment, which another series deployed there.
    #[serde(default, skip_serializing_if = "is_default")]
    pub removes: Option<String>,
    /// Whether approving releases again what a rollback removed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub undoes_rollback: bool,
    /// The protected accounts that a registered approver opens by approving.
    #[serde(default, skip_serializing_if = "is_default")]
    pub opens: BTreeSet<String>,
    /// The registration's Identity Center roles, as of the last vote.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sso_roles: Vec<String>,
    /// How many of `votes` have been written to the audit trail.
    #[serde(default, skip_serializing_if = "is_default")]
    pub audited: usize,
    /// The revision that the lane had last received when the request was made.
    pub since_revision: Option<String>,
    /// For an approval-only lane, the other revisions that the lanes it guards held at that time.
    #[serde(default, skip_serializing_if = "is_default")]
    pub other_revisions: Vec<String>,
    pub sent: bool,
    /// Whether the approvers were notified without links, because nothing served links then.
    #[serde(default, skip_serializing_if = "is_default")]
    pub lacks_links: bool,
    pub reminded: bool,
}

/// The reason for an approval request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApprovalCause {
    /// The step is an approval.
    #[default]
    Step,
    /// The step's changes differ from those that were approved.
    Changed,
    /// The step would enter a protected account.
    Protected,
    /// The step would destroy data.
    DataLoss,
    /// The run's commit lacks what the lane's environment holds from another series.
    Removal,
}

impl ApprovalRequest {
    fn identity(&self, name: &str) -> Identity {
        Identity::of(name, &self.sso_roles)
    }

    pub fn has_vote_of(&self, name: &str) -> bool {
        let identity = self.identity(name);
        self.votes.iter().any(|vote| self.identity(&vote.by) == identity)
    }

    pub fn excludes_voter(&self, name: &str, record: &RunRecord) -> bool {
        self.objection(name, record).is_some()
    }

    /// Returns why an approval by `name` would not count, although `name` is an approver. The text continues a sentence
    /// that begins with the step's id.
    pub fn objection(&self, name: &str, record: &RunRecord) -> Option<String> {
        let voter = self.identity(name);
        let has_addresses = self.rules.approvers.iter().any(|approver| gets_links(approver));
        if self.rules.quorum > 1 && has_addresses && matches!(voter, Identity::SignOnName(_)) {
            return Some(format!(
                "needs {} different people, and the sign-on name of {name} is no e-mail address, so towpath cannot \
                 tell them from the approvers who get links; approve by link",
                self.rules.quorum
            ));
        } else if self.rules.allow_self {
            return None;
        }
        let (starter, author) = (&record.spec.trigger.starter, &record.spec.commit().author);
        let owners = || starter.iter().chain([author]).filter(|owner| !owner.is_empty());
        let claimed = claimed_address(name);
        let is_claimed = |owner: &str| claimed.is_some() && claimed_address(owner) == claimed;
        if owners().any(|owner| self.identity(owner) == voter || is_claimed(owner)) {
            return Some(format!("has `self: false`, and {name} wrote this commit or started this run"));
        }
        let owner = owners().find(|owner| !voter.is_distinguishable_from(&self.identity(owner)))?;
        let why = match voter {
            Identity::Principal(_) => format!("a role or user names no person; {SSO_ADVICE}"),
            _ => "a sign-on name that is no e-mail address cannot be compared with one".to_owned(),
        };
        Some(format!("has `self: false`, and towpath cannot tell whether {name} is {owner}: {why}"))
    }

    /// Returns whether a link issued to `approver` is valid for this request. A link that names no approver is valid
    /// only for a request that names none.
    pub fn is_for(&self, approver: Option<&str>) -> bool {
        approver.map_or(self.rules.approvers.is_empty(), |approver| is_among(approver, &self.rules.approvers))
    }

    /// Returns how many more approvals the request needs.
    pub fn missing_approvals(&self) -> usize {
        self.rules.quorum.saturating_sub(self.votes.iter().filter(|vote| vote.verdict == Verdict::Approve).count())
    }

    pub fn opened(&self) -> Timestamp {
        Timestamp(self.expires.0.saturating_sub_unsigned(self.rules.expires.0))
    }

    /// Returns when to send the reminder: a day before the request expires, or half way to expiry if that is later.
    pub fn reminder_due(&self) -> Timestamp {
        let notice = Span::days(1).min(Span(self.rules.expires.0 / 2));
        Timestamp(self.expires.0.saturating_sub_unsigned(notice.0))
    }

    /// Returns a digest of the risks that an approver must read first: destroyed data, removed commits, or a rollback
    /// that would be undone. Two lanes that would lose the same have the same digest. An ordinary approval has `None`.
    pub fn risk_digest(&self) -> Option<String> {
        if let Some(removes) = &self.removes {
            return Some(digest(removes));
        }
        let losses: BTreeSet<_> = self.losses.values().filter(|_| self.destroys.is_some()).collect();
        (self.destroys.is_some() || self.undoes_rollback)
            .then(|| digest(json!([losses, self.undoes_rollback]).to_string()))
    }

    /// Returns the explanation that approvers see. towpath's own text comes first, so that a long `message` cannot push
    /// it out of view.
    pub fn explanation(&self) -> Option<String> {
        let destroys = self.destroys.as_ref().map(|losses| format!("it destroys data, as it {losses}"));
        let accounts = (!self.opens.is_empty()).then(|| protected_accounts(&self.opens));
        let (opens, cause) = match self.cause {
            ApprovalCause::Step => {
                (accounts.map(|it| format!("a registered approver opens {it} with it")), self.rules.message.clone())
            }
            ApprovalCause::Changed => (None, Some("its changes are not those that were approved".to_owned())),
            ApprovalCause::Protected => {
                (None, Some(format!("it would enter {}", accounts.as_deref().unwrap_or("a protected account"))))
            }
            ApprovalCause::DataLoss => (None, None),
            ApprovalCause::Removal => (None, self.removes.as_ref().map(|removes| format!("it removes {removes}"))),
        };
        let parts: Vec<_> = [destroys, opens, cause].into_iter().flatten().collect();
        (!parts.is_empty()).then(|| parts.join("; "))
    }

    /// Describes whose approval is still missing, such as `approval by 1 of a@example.com, b@example.com`.
    pub fn awaited(&self, record: &RunRecord) -> String {
        let is_team = |name: &String| is_among(name, &self.sso_roles);
        let may_vote = |name: &&String| is_team(name) || !(self.has_vote_of(name) || self.excludes_voter(name, record));
        let able: Vec<_> = self.rules.approvers.iter().filter(may_vote).collect();
        let has_team = self.rules.approvers.iter().any(is_team);
        match self.missing_approvals() {
            1 if self.rules.approvers.is_empty() => "approval".to_owned(),
            missing if self.rules.approvers.is_empty() => format!("{missing} approvals"),
            missing if has_team => format!("approval by {missing} of the people in {}", some_of(&able, 5)),
            missing if able.len() < missing => {
                let rule = if self.rules.allow_self { "" } else { "with `self: false` " };
                let few = if able.is_empty() { "none".to_owned() } else { format!("only {}", able.len()) };
                let has_sso_role = self.rules.approvers.iter().any(|it| is_identity_center_role(it));
                let advice = if has_sso_role { format!("; {SSO_ADVICE}") } else { String::new() };
                format!("{} (but {rule}{few} of the approvers may give one{advice})", counted(missing, "more approval"))
            }
            missing if able.len() == missing => format!("approval by {}", some_of(&able, 5)),
            missing => format!("approval by {missing} of {}", some_of(&able, 5)),
        }
    }
}
