//! Who may decide, and when enough have.

use serde::{Deserialize, Serialize};

use crate::record::{Gate, GateCause, Head};
use crate::registration::Registration;
use crate::text::{counted, some_of};
use crate::time::{Span, Timestamp};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Caller {
    /// Whoever can write the local state can do anything. The name is for the record, and for
    /// `quorum` and `self`: an e-mail address if one is known.
    Local(String),
    /// An ARN that IAM has vouched for.
    Iam(String),
}

impl Caller {
    pub fn name(&self) -> &str {
        let (Caller::Local(name) | Caller::Iam(name)) = self;
        name
    }

    /// Whether the caller may start and cancel runs, and decide approvals that name nobody.
    pub fn operates(&self, registration: Option<&Registration>) -> bool {
        match self {
            Caller::Local(_) => true,
            Caller::Iam(arn) => registration.is_some_and(|registration| is_among(arn, &registration.operators)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Approve,
    Reject,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    pub by: String,
    pub verdict: Verdict,
    pub comment: Option<String>,
    pub at: Timestamp,
}

/// One spelling for each approver. Every session of a role is that role: callers choose their own
/// session names, so two of them could be one person.
pub fn principal(name: &str) -> String {
    let name = name.trim().to_lowercase();
    let ["arn", partition, _, _, account, resource] = name.splitn(6, ':').collect::<Vec<_>>()[..] else {
        return name;
    };
    let role = match resource.split_once('/') {
        Some(("assumed-role", rest)) => rest.split('/').next(),
        Some(("role", rest)) => rest.rsplit('/').next(),
        _ => None,
    };
    role.map_or_else(|| name.clone(), |role| format!("arn:{partition}:iam::{account}:role/{role}"))
}

pub fn is_among<'a>(name: &str, listed: impl IntoIterator<Item = &'a String>) -> bool {
    let name = principal(name);
    listed.into_iter().any(|entry| principal(entry) == name)
}

/// Approvers that are addresses get links; roles use `towpath approve`.
pub fn gets_links(approver: &str) -> bool {
    !approver.starts_with("arn:")
}

/// Whether `name` wrote the run's commit or started the run. Single sign-on names a session after
/// the person's address, so that counts too.
pub fn is_own_run(name: &str, head: &Head) -> bool {
    let aliases = |name: &str| {
        let session = name.contains(":assumed-role/").then(|| name.rsplit('/').next()).flatten();
        [Some(principal(name)), session.filter(|session| session.contains('@')).map(principal)]
    };
    let owners = head.starter.iter().chain([&head.commit.author]).filter(|owner| !owner.is_empty());
    let name = aliases(name);
    owners.flat_map(|owner| aliases(owner)).any(|alias| alias.is_some() && name.contains(&alias))
}

impl Gate {
    pub fn has_vote_of(&self, name: &str) -> bool {
        is_among(name, self.votes.iter().map(|vote| &vote.by))
    }

    pub fn bars(&self, name: &str, head: &Head) -> bool {
        !self.rules.allow_self && is_own_run(name, head)
    }

    /// Whether a link of this approver opens the gate. One with no approver opens only a gate that
    /// names none.
    pub fn is_for(&self, approver: Option<&str>) -> bool {
        approver.map_or(self.rules.approvers.is_empty(), |approver| is_among(approver, &self.rules.approvers))
    }

    /// How many more approvals it takes.
    pub fn missing(&self) -> usize {
        self.rules.quorum.saturating_sub(self.votes.iter().filter(|vote| vote.verdict == Verdict::Approve).count())
    }

    pub fn opened(&self) -> Timestamp {
        Timestamp(self.expires.0.saturating_sub_unsigned(self.rules.expires.0))
    }

    /// A day before it expires, or half way if that is later.
    pub fn reminder_due(&self) -> Timestamp {
        let notice = Span::days(1).min(Span(self.rules.expires.0 / 2));
        Timestamp(self.expires.0.saturating_sub_unsigned(notice.0))
    }

    /// What the approvers should know.
    pub fn why(&self) -> Option<String> {
        match self.cause {
            GateCause::Step => self.rules.message.clone(),
            GateCause::Changed => Some("its changes are not those that were approved".to_owned()),
            GateCause::Protected => Some("it would enter a protected account".to_owned()),
        }
    }

    /// Who is still to be heard from.
    pub fn awaited(&self, head: &Head) -> String {
        let approvers = self.rules.approvers.iter();
        let able: Vec<_> = approvers.filter(|name| !self.has_vote_of(name) && !self.bars(name, head)).collect();
        match self.missing() {
            1 if self.rules.approvers.is_empty() => "approval".to_owned(),
            missing if self.rules.approvers.is_empty() => format!("{missing} approvals"),
            missing if able.len() < missing => format!(
                "{} (but with `self: false` {} of the approvers may give one)",
                counted(missing, "more approval"),
                if able.is_empty() { "none".to_owned() } else { format!("only {}", able.len()) }
            ),
            missing if able.len() == missing => format!("approval by {}", some_of(&able, 5)),
            missing => format!("approval by {missing} of {}", some_of(&able, 5)),
        }
    }
}

/// The name under which a link with no approver votes.
pub const LINK_HOLDER: &str = "the holder of a link";

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_is_its_role_whatever_the_path_and_nobody_else() {
        let listed = ["arn:aws:iam::111111111111:role/team/Release".to_owned(), "A@example.com".to_owned()];
        assert!(is_among("arn:aws:sts::111111111111:assumed-role/Release/anyone", &listed));
        assert!(is_among("a@example.com", &listed));
        for other in [
            "arn:aws:sts::222222222222:assumed-role/Release/anyone",
            "arn:aws:sts::111111111111:assumed-role/Other/Release",
            "arn:aws:sts::111111111111:assumed-role/Other/a@example.com",
            "arn:aws:iam::111111111111:user/Release",
        ] {
            assert!(!is_among(other, &listed), "{other}");
        }
    }
}
