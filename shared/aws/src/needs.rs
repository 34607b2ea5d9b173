//! Declarations of the AWS resources and actions that a step kind or a source needs.
//!
//! One declaration yields both a statement in the output of `towpath policy` and the message for a call that is denied
//! or finds nothing.

use serde_json::{Value, json};

/// Stands for a pull request's number in the name of a need.
pub const PULL_REQUEST: &str = "{pull-request}";
/// The session tag that holds the number of the pull request that a session acts for. Grants name it in their
/// resources, so that IAM keeps one pull request from the stacks and objects of another.
pub const PULL_REQUEST_TAG: &str = "towpath-pull-request";

/// A type of resource, and all the actions that a step kind performs on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    /// The type's name in messages, such as "CodeBuild project".
    pub what: &'static str,
    /// The pattern of the ARN after its partition, with `{region}`, `{account}` and `{name}` to fill in, or `*`.
    pub arn: &'static str,
    pub actions: &'static [&'static str],
    /// The advice to give if the resource does not exist.
    pub fix: &'static str,
}

impl Access {
    /// Begins the declaration of access to a type of resource. It has no actions yet, and its advice is "create it".
    pub const fn to(what: &'static str, arn: &'static str) -> Access {
        Access { what, arn, actions: &[], fix: "create it" }
    }

    pub const fn allowing(self, actions: &'static [&'static str]) -> Access {
        Access { actions, ..self }
    }

    pub const fn if_missing(self, fix: &'static str) -> Access {
        Access { fix, ..self }
    }

    /// Returns the need for this access to one resource. `name` may be a whole ARN.
    pub fn on(self, name: impl Into<String>) -> Need {
        Need { access: self, name: name.into(), grantee: Grantee::Step, at_home: false, condition: None }
    }
}

/// Says which role needs a grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Grantee {
    /// The role that the step acts as: its environment's, or else the pipeline's.
    Step,
    /// The pipeline's role, wherever the step acts.
    Pipeline,
    /// The role of the CodeBuild project that towpath's templates create for commands.
    Commands,
    /// The role of one of the user's own CodeBuild projects.
    Project,
    /// The service role of deployment groups. A need without actions names a managed policy to attach to it.
    CodeDeploy,
    /// The role of the instances that CodeDeploy deploys to.
    Instances,
}

/// The access that one role needs to one named resource.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Need {
    pub access: Access,
    pub name: String,
    pub grantee: Grantee,
    /// Whether the role is in the pipeline's own account and region, even if the step has an environment.
    pub at_home: bool,
    /// The `Condition` of the IAM statement.
    pub condition: Option<Value>,
}

impl Need {
    pub fn granted_to(self, grantee: Grantee) -> Need {
        Need { grantee, ..self }
    }

    pub fn at_home(self) -> Need {
        Need { at_home: true, ..self }
    }

    pub fn when(self, condition: Value) -> Need {
        Need { condition: Some(condition), ..self }
    }

    pub fn arn(&self, partition: &str, account: &str, region: &str) -> String {
        if self.access.arn == "*" {
            return "*".to_owned();
        }
        if self.name.starts_with("arn:") {
            return self.name.clone();
        }
        let rest = self.access.arn.replace("{region}", region).replace("{account}", account);
        format!("arn:{partition}:{}", rest.replace("{name}", &self.name))
    }

    /// Returns the resource's name for messages, such as "CodeBuild project shop".
    pub fn describe(&self) -> String {
        format!("{} {}", self.access.what, self.name).trim_end().to_owned()
    }
}

/// Returns the need to pass a role to one AWS service, and to no other.
pub fn pass_role(role: impl Into<String>, service: &str) -> Need {
    let access = Access::to("role", "iam::{account}:role/{name}").allowing(&["iam:PassRole"]);
    access.on(role).when(json!({"StringEquals": {"iam:PassedToService": service}}))
}
