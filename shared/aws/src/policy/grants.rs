//! Collects needs into IAM statements, and prints those as YAML.

use std::collections::{BTreeMap, BTreeSet};

use towpath_core::plan::Environment;

use super::deployed::{Grant, KEY_SID};
use super::kms::{self, KeyUse};
use crate::needs::{Grantee, Need, PULL_REQUEST, PULL_REQUEST_TAG};
use crate::staging::OWN_BUCKET;

pub const ACCOUNT: &str = "${AWS::AccountId}";
pub const REGION: &str = "${AWS::Region}";
const PARTITION: &str = "${AWS::Partition}";
/// The length of a statement's JSON without its actions, resources and condition.
const FRAME_CHARS: usize = 60;
/// The length of a KMS statement's JSON without the values of its encryption context.
const KEY_USE_CHARS: usize = 230;

/// What the resources of one statement share: the actions, and the condition as JSON.
type Statement = (Vec<String>, Option<String>);

#[derive(Clone)]
pub struct Grants {
    bucket: String,
    pub is_for_pull_requests: bool,
    /// The resources of each role's statements, in the form that `!Sub` takes.
    by_grantee: BTreeMap<Grantee, BTreeMap<Statement, BTreeSet<String>>>,
}

/// Replaces the environment's own account and region in a resource's name with those in which the template is deployed.
/// Many environments can then share one grant.
pub fn generalize(mut need: Need, environment: &Environment) -> Need {
    for (own, general) in [(&environment.account, "{account}"), (&environment.region, "{region}")] {
        if let Some(own) = own {
            need.name = need.name.replace(own, general);
        }
    }
    need
}

impl Grants {
    pub fn new(bucket: String, is_for_pull_requests: bool) -> Grants {
        Grants { bucket, is_for_pull_requests, by_grantee: BTreeMap::new() }
    }

    pub fn add(&mut self, needs: impl IntoIterator<Item = Need>) {
        for need in needs {
            let arn = need.arn("*", "{account}", "{region}");
            let arn = arn.replace(PULL_REQUEST, &format!("${{aws:PrincipalTag/{PULL_REQUEST_TAG}}}"));
            // Each `${` is escaped, so that `!Sub` does not take it for a reference.
            let arn = arn.replace("${", "${!");
            let arn = arn.strip_prefix("arn:*:").map_or(arn.clone(), |rest| format!("arn:{PARTITION}:{rest}"));
            let arn = arn.replace("{account}", ACCOUNT).replace("{region}", REGION).replace(OWN_BUCKET, &self.bucket);
            let actions = need.access.actions.iter().map(|action| (*action).to_owned()).collect();
            let statement = (actions, need.condition.map(|condition| condition.to_string()));
            self.by_grantee.entry(need.grantee).or_default().entry(statement).or_default().insert(arn);
        }
    }

    /// Adds single grants. Those that differ only in their action share a statement, which keeps the policy short.
    pub fn add_grants(&mut self, grants: impl IntoIterator<Item = Grant>) {
        let mut actions = BTreeMap::<_, Vec<String>>::new();
        for Grant { grantee, resource, action, condition, .. } in grants {
            actions.entry((grantee, resource, condition)).or_default().extend(action);
        }
        for ((grantee, resource, condition), actions) in actions {
            self.by_grantee.entry(grantee).or_default().entry((actions, condition)).or_default().insert(resource);
        }
    }

    pub fn all(&self) -> BTreeSet<Grant> {
        let mut all = BTreeSet::new();
        for (&grantee, statements) in &self.by_grantee {
            for ((actions, condition), resources) in statements {
                for action in actions.iter().cloned().map(Some).chain(actions.is_empty().then_some(None)) {
                    let grant = |resource| Grant {
                        is_for_pull_requests: self.is_for_pull_requests,
                        grantee,
                        resource,
                        action: action.clone(),
                        condition: condition.clone(),
                    };
                    all.extend(resources.iter().cloned().map(grant));
                }
            }
        }
        all
    }

    /// If the statement with exactly these actions lists more than `most` roles, replaces their accounts with a
    /// wildcard.
    pub fn shorten_roles(&mut self, actions: &[&str], most: usize) {
        let statements = self.by_grantee.values_mut().flatten();
        for (_, roles) in statements.filter(|((known, _), roles)| known[..] == *actions && roles.len() > most) {
            let in_any_account =
                |arn: &String| Some(format!("arn:{PARTITION}:iam::*:role/{}", arn.split_once(":role/")?.1));
            *roles = roles.iter().filter_map(in_any_account).collect();
        }
    }

    pub fn has(&self, grantee: Grantee) -> bool {
        self.by_grantee.contains_key(&grantee)
    }

    /// Returns a YAML list of the role's managed policies, which are the needs without actions.
    pub fn resources(&self, grantee: Grantee) -> String {
        let policies =
            self.by_grantee.get(&grantee).into_iter().flatten().filter(|((actions, _), _)| actions.is_empty());
        policies.flat_map(|(_, arns)| arns).map(|arn| format!("- {}\n", resource(arn))).collect()
    }

    /// Returns a YAML list of the role's statements. Fails if they would exceed `limit` characters as a policy.
    pub fn statements(&self, grantee: Grantee, limit: usize) -> Result<String, String> {
        let (mut yaml, mut size) = (String::new(), 0);
        let statements =
            self.by_grantee.get(&grantee).into_iter().flatten().filter(|((actions, _), _)| !actions.is_empty());
        for ((actions, condition), resources) in statements {
            yaml += "- Effect: Allow\n  Action:\n";
            yaml.extend(actions.iter().map(|action| format!("    - {action}\n")));
            yaml += "  Resource:\n";
            yaml.extend(resources.iter().map(|arn| format!("    - {}\n", resource(arn))));
            yaml.extend(condition.iter().map(|condition| format!("  Condition: {condition}\n")));
            size += FRAME_CHARS + condition.as_ref().map_or(0, String::len);
            size += actions.iter().map(|action| action.len() + 3).sum::<usize>();
            size += chars_of(resources);
        }
        let held: Vec<Grant> = self.all().into_iter().filter(|grant| grant.grantee == grantee).collect();
        for KeyUse { sid, actions, service, context } in kms::key_uses(&held) {
            yaml += &format!("- Sid: {KEY_SID}{sid}\n  Effect: Allow\n  Action: [{}]\n", actions.join(", "));
            yaml += "  Resource: \"*\"\n  Condition:\n    StringLike:\n";
            yaml += &format!("      kms:ViaService: {service}.*\n");
            size += KEY_USE_CHARS;
            if let Some((name, arns)) = context {
                yaml += &format!("      kms:EncryptionContext:{name}:\n");
                yaml.extend(arns.iter().map(|arn| format!("        - {}\n", resource(arn))));
                size += chars_of(&arns);
            }
        }
        if size > limit {
            return Err(format!(
                "one role's policy would be about {size} characters, past IAM's limit of {limit}; split the pipeline"
            ));
        }
        Ok(yaml)
    }
}

fn chars_of(arns: &BTreeSet<String>) -> usize {
    arns.iter().map(|arn| arn.replace(PARTITION, "aws").len() + 3).sum()
}

fn resource(arn: &str) -> String {
    let has_reference = arn.split("${").skip(1).any(|rest| !rest.starts_with('!'));
    if has_reference { format!("!Sub {}", quoted(arn)) } else { quoted(&arn.replace("${!", "${")) }
}

/// Quotes text for YAML. A JSON string is also a valid YAML string.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
