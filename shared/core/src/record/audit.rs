//! The audit trail: who did what, as `history --json` prints it. Entries are kept for ever, so fields are only ever
//! added.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::approval::protected_accounts;
use crate::record::{Override, RunRecord, describe_origin};
use crate::registration::PUSH_TRIGGER;
use crate::state::Cause;
use crate::text::some_of;
use crate::time::{Timestamp, rfc3339};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AuditAction {
    #[default]
    Started,
    Approved,
    Rejected,
    /// A run has finished a lane, whether it succeeded or not.
    Deployed,
    Retried,
    Cancelled,
    Froze,
    Unfroze,
    /// The registration was created or changed.
    Registered,
}

/// A change to one field of a registration, such as `source.branch`. A value is null if the field was or is not set.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FieldChange {
    pub field: String,
    pub old: Value,
    pub new: Value,
}

impl FieldChange {
    /// Describes the change for people, as `operators: added X` or `source.branch: was main, is live`.
    fn describe(&self) -> String {
        let text = |value: &Value| match value {
            Value::Null => "not set".to_owned(),
            value => value.as_str().map_or_else(|| value.to_string(), str::to_owned),
        };
        if !self.old.is_array() && !self.new.is_array() {
            let was = if self.old.is_null() { String::new() } else { format!("was {}, is ", text(&self.old)) };
            return format!("{}: {was}{}", self.field, text(&self.new));
        }
        let items = |list: &Value| list.as_array().into_iter().flatten().map(text).collect::<BTreeSet<_>>();
        let (old, new) = (items(&self.old), items(&self.new));
        let parts = [("added", &new - &old), ("removed", &old - &new)].into_iter().filter(|(_, it)| !it.is_empty());
        let parts: Vec<_> = parts.map(|(how, it)| format!("{how} {}", some_of(&Vec::from_iter(it), 50))).collect();
        format!("{}: {}", self.field, parts.join(" and "))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AuditEntry {
    #[serde(with = "rfc3339")]
    pub time: Timestamp,
    pub action: AuditAction,
    /// Who acted. For a push or a pull request and its deployments, this is the author that the commit claims.
    pub by: Option<String>,
    pub run: Option<u64>,
    pub cause: Option<Cause>,
    /// The run's trigger. It is not stored for `push`, and [`AuditEntry::with_trigger`] fills that in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub trigger: Option<String>,
    #[serde(rename = "ref", skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<u64>,
    /// For a start, the values of the run's inputs.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, String>,
    pub revision: Option<String>,
    pub subject: Option<String>,
    /// The step, lane or stage concerned; for a start, what `--only` named. `None` means the whole run or pipeline.
    pub target: Option<String>,
    /// The accounts of the target, according to the pipeline file.
    pub accounts: BTreeSet<String>,
    pub region: Option<String>,
    /// A lane's result: `succeeded`, `failed`, `cancelled`, `superseded`, or `incomplete` if steps needed AWS.
    pub result: Option<String>,
    /// The people who approved a lane. If the lane has no approval, the people who approved the run before the lane
    /// ended.
    pub approvers: BTreeSet<String>,
    pub overrides: BTreeSet<Override>,
    pub rollback_to: Option<u64>,
    /// The protected accounts that an approval opened to the run.
    pub opened: BTreeSet<String>,
    /// For a vote, a description of the data that the step would destroy.
    pub destroys: Option<String>,
    /// The reason that was given, or a vote's comment.
    pub reason: Option<String>,
    /// The fields that a registration changed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub changes: Vec<FieldChange>,
}

impl AuditEntry {
    /// Describes the action for people, such as `deployed prod.eu: succeeded`.
    pub fn summary(&self) -> String {
        let target = self.target.as_deref();
        let (part, whole) = (target.unwrap_or("the run"), target.unwrap_or("the whole pipeline"));
        let result = self.result.as_deref().unwrap_or_default();
        match (self.action, self.rollback_to) {
            (AuditAction::Started, Some(to)) => format!("started a rollback of {part} to run {to}"),
            (AuditAction::Started, None) => match self.cause {
                Some(Cause::Push) => "pushed".to_owned(),
                Some(Cause::Tag) => "pushed a tag".to_owned(),
                Some(Cause::PullRequest) => "proposed a commit".to_owned(),
                Some(Cause::Schedule) => "started on schedule".to_owned(),
                Some(Cause::Teardown) => "started to remove the previews".to_owned(),
                Some(Cause::Manual | Cause::Rollback) | None => {
                    target.map_or("started the run".to_owned(), |only| format!("started only {only}"))
                }
            },
            (AuditAction::Deployed, _) if self.cause == Some(Cause::Teardown) => format!("tore down {part}: {result}"),
            (AuditAction::Deployed, Some(to)) => format!("rolled {part} back to run {to}: {result}"),
            (AuditAction::Deployed, None) => format!("deployed {part}: {result}"),
            (AuditAction::Approved, _) => format!("approved {part}"),
            (AuditAction::Rejected, _) => format!("rejected {part}"),
            (AuditAction::Retried, _) => format!("retried {part}"),
            (AuditAction::Cancelled, _) => format!("cancelled {part}"),
            (AuditAction::Froze, _) => format!("froze {whole}"),
            (AuditAction::Unfroze, _) => format!("unfroze {whole}"),
            (AuditAction::Registered, _) => "registered the pipeline".to_owned(),
        }
    }

    /// Returns the details for people: where the action happened, who approved it, and why.
    pub fn details(&self) -> Vec<String> {
        let is_release = matches!(self.action, AuditAction::Started | AuditAction::Deployed);
        let location: Vec<_> = self.accounts.iter().chain(&self.region).map(String::as_str).collect();
        let overrides: Vec<_> = self.overrides.iter().map(Override::to_string).collect();
        let approvers: Vec<_> = self.approvers.iter().collect();
        let origin =
            self.trigger.as_deref().and_then(|it| describe_origin(it, self.reference.as_deref(), self.pull_request));
        let inputs: Vec<_> = self.inputs.iter().map(|(name, value)| format!("{name}={value:?}")).collect();
        let details = [
            origin.map(|origin| format!("trigger: {origin}")),
            (!inputs.is_empty()).then(|| format!("inputs: {}", inputs.join(", "))),
            (self.action == AuditAction::Deployed && !location.is_empty())
                .then(|| format!("in {}", location.join("/"))),
            (!approvers.is_empty()).then(|| format!("approved by {}", some_of(&approvers, usize::MAX))),
            (is_release && !overrides.is_empty()).then(|| format!("overrides {}", overrides.join(", "))),
            (!self.opened.is_empty()).then(|| format!("opened {}", protected_accounts(&self.opened))),
            self.destroys.as_ref().map(|losses| format!("it {losses}")),
            self.reason.as_ref().map(|reason| format!("reason: {reason}")),
            self.subject.as_ref().filter(|it| is_release && !it.is_empty()).map(|subject| format!("commit: {subject}")),
        ];
        details.into_iter().flatten().chain(self.changes.iter().map(FieldChange::describe)).collect()
    }

    /// Returns the entry as it is shown, in which every entry of a run names its trigger.
    pub fn with_trigger(self) -> AuditEntry {
        AuditEntry { trigger: self.trigger.or(self.cause.and(self.run).map(|_| PUSH_TRIGGER.to_owned())), ..self }
    }

    /// Creates an entry that holds everything the run record says about the run.
    pub(crate) fn of(record: &RunRecord, action: AuditAction, time: Timestamp) -> AuditEntry {
        let author = Some(record.spec.commit().author.clone()).filter(|author| {
            matches!(record.spec.trigger.cause, Cause::Push | Cause::PullRequest) && !author.is_empty()
        });
        AuditEntry {
            time,
            action,
            by: record.spec.trigger.starter.clone().or(author),
            run: Some(record.run.number),
            cause: Some(record.spec.trigger.cause),
            trigger: Some(record.spec.trigger.name.clone()).filter(|name| name != PUSH_TRIGGER),
            reference: record.spec.trigger.reference.clone(),
            pull_request: record.spec.scope.pull_request(),
            revision: Some(record.spec.revision().to_owned()),
            subject: Some(record.spec.commit().subject.clone()),
            overrides: record.options.overrides.clone(),
            rollback_to: record.options.rollback.as_ref().map(|rollback| rollback.to),
            reason: record.options.reason.clone(),
            ..AuditEntry::default()
        }
    }
}
