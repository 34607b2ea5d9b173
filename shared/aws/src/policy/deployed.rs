//! Reads the grants of a deployed template, so that replacing the template removes nothing that is still needed.

use std::collections::BTreeSet;
use std::fmt;

use towpath_core::yaml::{self, Node};

use crate::needs::Grantee;

/// The logical ids of the template resources that hold each role's statements.
const GRANTEES: [(&str, Grantee); 6] = [
    ("PipelineRole", Grantee::Step),
    ("CommandsRole", Grantee::Commands),
    ("CodeBuildPolicy", Grantee::Project),
    ("CodeDeployRole", Grantee::CodeDeploy),
    ("CodeDeployPolicy", Grantee::CodeDeploy),
    ("InstancePolicy", Grantee::Instances),
];

/// What the logical id of a resource for pull requests begins with.
pub(super) const PULL_REQUESTS: &str = "PullRequest";

/// Returns the logical id of the resource that is `name` for the pipeline's other runs.
fn logical_id(name: &str, is_for_pull_requests: bool) -> String {
    if is_for_pull_requests {
        format!("{PULL_REQUESTS}{}", name.trim_start_matches("Pipeline"))
    } else {
        name.to_owned()
    }
}

/// The prefix of the `Sid` of every statement that this module produces.
pub(super) const KEY_SID: &str = "KeysOf";

/// One action on one resource. A managed policy is a resource with no action.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    pub(super) is_for_pull_requests: bool,
    pub(super) grantee: Grantee,
    /// The resource, in the form that `!Sub` takes.
    pub(super) resource: String,
    pub(super) action: Option<String>,
    /// The statement's condition, as JSON.
    pub(super) condition: Option<String>,
}

impl Grant {
    fn covers(&self, other: &Grant) -> bool {
        (self.is_for_pull_requests, self.grantee, &self.action)
            == (other.is_for_pull_requests, other.grantee, &other.action)
            && (self.condition.is_none() || self.condition == other.condition)
            && matches(&self.resource, &other.resource)
    }

    pub fn is_for_pull_requests(&self) -> bool {
        self.is_for_pull_requests
    }

    /// Returns whether `grants` includes this grant, or a wider one that covers it.
    pub fn is_covered_by(&self, grants: &BTreeSet<Grant>) -> bool {
        grants.contains(self) || grants.iter().any(|grant| grant.covers(self))
    }

    /// Returns the role that this grant lets the pipeline's role, or the role for pull requests, assume, if it is such a grant.
    pub fn assumed_role(&self) -> Option<&str> {
        (self.grantee == Grantee::Step && self.action.as_deref() == Some("sts:AssumeRole")).then_some(&self.resource)
    }

    /// Returns every grant in a template that `towpath policy` printed.
    pub fn all_of(template: &str) -> Result<BTreeSet<Grant>, String> {
        let root = yaml::parse(template.as_bytes()).map_err(|fault| fault.cause)?.root;
        let mut grants = BTreeSet::new();
        for ((name, grantee), is_for_pull_requests) in GRANTEES.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let name = logical_id(name, is_for_pull_requests);
            let Some(properties) = root.get("Resources").and_then(|all| all.get(&name)?.get("Properties")) else {
                continue;
            };
            if grantee == Grantee::CodeDeploy {
                let managed = items(properties.get("ManagedPolicyArns")).iter().filter_map(resource);
                grants.extend(managed.map(|resource| Grant {
                    is_for_pull_requests,
                    grantee,
                    resource,
                    action: None,
                    condition: None,
                }));
            }
            let policies = items(properties.get("Policies")).iter().chain([properties]);
            let statements = policies.flat_map(|it| items(it.get("PolicyDocument").and_then(|it| it.get("Statement"))));
            // KMS statements are skipped, because they are derived from the other grants and are removed with them.
            let statements =
                statements.filter(|it| !it.get("Sid").and_then(Node::text).is_some_and(|sid| sid.starts_with(KEY_SID)));
            for statement in statements.filter(|it| it.get("Effect").and_then(Node::text) == Some("Allow")) {
                let condition = statement.get("Condition").map(|condition| condition.to_json().to_string());
                for action in items(statement.get("Action")).iter().filter_map(Node::text) {
                    for resource in items(statement.get("Resource")).iter().filter_map(resource) {
                        let (action, condition) = (Some(action.to_owned()), condition.clone());
                        grants.insert(Grant { is_for_pull_requests, grantee, resource, action, condition });
                    }
                }
            }
        }
        Ok(grants)
    }
}

impl fmt::Display for Grant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = GRANTEES.iter().find(|(_, grantee)| *grantee == self.grantee).map_or("", |(name, _)| name);
        let role = logical_id(role, self.is_for_pull_requests);
        write!(f, "{role}: {} on {}", self.action.as_deref().unwrap_or("the policy"), self.resource)
    }
}

/// Returns a node's items. IAM accepts a single value in place of a list.
fn items(node: Option<&Node>) -> &[Node] {
    node.map_or(&[], |node| node.list().unwrap_or(std::slice::from_ref(node)))
}

fn resource(node: &Node) -> Option<String> {
    let text = node.text()?;
    Some(if node.tag.is_some() { text.to_owned() } else { text.replace("${", "${!") })
}

/// Matches an ARN against a pattern with `*`, as IAM does.
pub(super) fn matches(pattern: &str, text: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else { return pattern == text };
    let (middle, end) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let inner = text.strip_prefix(start).and_then(|rest| rest.strip_suffix(end));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text() {
        for (pattern, text, expected) in
            [("*", "", true), ("a*", "ab", true), ("a*b*c", "a-b-c", true), ("a*a", "a", false), ("a*b*c", "ac", false)]
        {
            assert_eq!(matches(pattern, text), expected, "{pattern} {text}");
        }
    }
}
