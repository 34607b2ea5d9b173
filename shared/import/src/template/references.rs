//! Evaluates `Ref` and `Fn::GetAtt`: parameters, and the names and ARNs of resources.

use std::collections::BTreeMap;

use towpath_core::diagnostic::{Diagnostic, Position};
use towpath_core::yaml::{self, Node, quote};

use super::{Evaluated, NODE_BYTES, Template, is_flag, list, text, type_of};
use crate::unknown;

const ROLE: &str = "AWS::IAM::Role";
const PROJECT: &str = "AWS::CodeBuild::Project";
const REPOSITORY: &str = "AWS::CodeCommit::Repository";

/// For each resource type, the property that names a resource, and its ARN up to that name.
const NAMED: [(&str, &str, Option<&str>); 17] = [
    ("AWS::CloudWatch::Alarm", "AlarmName", None),
    (PROJECT, "Name", Some("codebuild:{region}:{account}:project/")),
    (REPOSITORY, "RepositoryName", Some("codecommit:{region}:{account}:")),
    ("AWS::CodeDeploy::Application", "ApplicationName", None),
    ("AWS::CodeDeploy::DeploymentGroup", "DeploymentGroupName", None),
    ("AWS::CodePipeline::Pipeline", "Name", None),
    ("AWS::ECR::Repository", "RepositoryName", Some("ecr:{region}:{account}:repository/")),
    ("AWS::ECS::Cluster", "ClusterName", Some("ecs:{region}:{account}:cluster/")),
    ("AWS::ECS::Service", "ServiceName", None),
    ("AWS::ElasticBeanstalk::Application", "ApplicationName", None),
    ("AWS::ElasticBeanstalk::Environment", "EnvironmentName", None),
    (ROLE, "RoleName", Some("iam::{account}:role")),
    ("AWS::Lambda::Function", "FunctionName", Some("lambda:{region}:{account}:function:")),
    ("AWS::Logs::LogGroup", "LogGroupName", None),
    ("AWS::S3::Bucket", "BucketName", Some("s3:::")),
    ("AWS::SSM::Parameter", "Name", None),
    ("AWS::Serverless::Function", "FunctionName", Some("lambda:{region}:{account}:function:")),
];

/// The settings of a CodeBuild project in the template.
#[derive(Default)]
pub struct Project {
    /// The buildspec, as a path, an ARN or inline text.
    pub buildspec: Option<String>,
    pub minutes: Option<u32>,
}

fn naming(resource: &Node) -> Option<(&'static str, Option<&'static str>)> {
    NAMED.iter().find(|(kind, ..)| *kind == type_of(resource)).map(|&(_, property, arn)| (property, arn))
}

/// Returns the entry of a parameter's `AllowedValues` that matches `true` or `false`, ignoring case.
fn allowed_flag<'n>(declaration: &'n Node, value: &str) -> Option<&'n Node> {
    let allowed = declaration.get("AllowedValues").filter(|_| is_flag(value))?.list()?;
    let alike = allowed.iter().filter(|node| node.text().is_some_and(|own| own.eq_ignore_ascii_case(value)));
    alike.max_by_key(|node| node.text() == Some(value))
}

impl Template<'_> {
    /// Refuses given values that are not among a parameter's `AllowedValues`, because no deployed pipeline can have had
    /// them.
    pub(super) fn check_parameters(&mut self) -> Evaluated<()> {
        for (&(_, name), declaration) in self.declared.iter().filter(|((section, _), _)| *section == "Parameters") {
            self.used_parameters.insert(name.to_owned());
            let allowed = declaration.get("AllowedValues").and_then(Node::list).unwrap_or_default();
            let allowed: Vec<&str> = allowed.iter().filter_map(Node::text).collect();
            let is_allowed = |value: &&String| {
                allowed.iter().any(|known| known == value || (is_flag(value) && known.eq_ignore_ascii_case(value)))
            };
            let is_checked = !allowed.is_empty() && !type_of(declaration).contains("List");
            if let Some(value) = self.options.parameters.get(name).filter(|value| is_checked && !is_allowed(value)) {
                let cause = format!("parameter {} cannot be {}", quote(name), quote(value));
                return Err(Diagnostic::error(declaration.position, cause, yaml::one_of(value, allowed)));
            }
        }
        Ok(())
    }

    pub(super) fn reference(&mut self, name: &str, position: Position) -> Evaluated {
        if let Some(declaration) = self.declaration("Parameters", name) {
            return self.parameter(name, declaration, position);
        }
        let value = match name {
            "AWS::NoValue" => return Ok(Node::null(position)),
            "AWS::Partition" => self.given(name).unwrap_or_else(|| self.partition().to_owned()),
            "AWS::URLSuffix" if self.partition() == "aws-cn" => "amazonaws.com.cn".to_owned(),
            "AWS::URLSuffix" => "amazonaws.com".to_owned(),
            _ if name.starts_with("AWS::") => self.given_or_unknown(name),
            _ => {
                self.resource(name, position);
                self.name_of(name)?
            }
        };
        Ok(text(position, value))
    }

    fn partition(&mut self) -> &'static str {
        match self.given("AWS::Region").unwrap_or_default() {
            region if region.starts_with("cn-") => "aws-cn",
            region if region.starts_with("us-gov-") => "aws-us-gov",
            _ => "aws",
        }
    }

    fn parameter(&mut self, name: &str, declaration: &Node, position: Position) -> Evaluated {
        let is_secret = declaration.get("NoEcho").and_then(Node::boolean) == Some(true);
        if is_secret && !self.in_condition {
            return Ok(text(position, unknown::marker(&format!("{}{name}", unknown::SECRET))));
        }
        let kind = type_of(declaration);
        // The default of an SSM parameter type names where the value is stored, and is not the value.
        let default = declaration.get("Default").filter(|_| !kind.starts_with("AWS::SSM::Parameter::Value"));
        // A deployed stack hides a `NoEcho` value, which may differ from the default.
        let default = default.filter(|_| !is_secret || self.options.deployed.is_empty());
        let value = match (self.given(name), default) {
            (Some(value), _) => match allowed_flag(declaration, &value) {
                Some(allowed) => self.value(allowed)?.text().map(str::to_owned),
                None => Some(value),
            },
            (None, Some(default)) => {
                self.defaulted.insert(name.to_owned());
                self.value(default)?.text().map(str::to_owned)
            }
            (None, None) => None,
        };
        Ok(match value {
            None => text(position, unknown::marker(name)),
            Some(value) if kind.contains("List") => {
                self.charge_bytes(value.matches(',').count() * NODE_BYTES + value.len(), position)?;
                list(position, value.split(',').map(|item| text(position, item.trim())).collect())
            }
            Some(value) => text(position, value),
        })
    }

    fn resource(&mut self, id: &str, position: Position) -> Option<Node> {
        let found = self.declaration("Resources", id).cloned();
        if found.is_none() {
            self.dangling.get_or_insert((id.to_owned(), position));
        }
        found
    }

    pub fn property(&mut self, resource: &Node, path: &[&str]) -> Evaluated<Option<String>> {
        let node = resource.get("Properties").and_then(|all| path.iter().try_fold(all, |node, key| node.get(key)));
        Ok(node.map(|node| self.value(node)).transpose()?.and_then(|node| node.text().map(str::to_owned)))
    }

    /// Returns a resource's name. If the template does not name it, CloudFormation does, and only the deployed stack
    /// knows the name.
    pub fn name_of(&mut self, id: &str) -> Evaluated<String> {
        let resource = self.declaration("Resources", id);
        // The stack's physical id for a repository is not its name, so the template's name is preferred.
        let given = self.given(id).filter(|_| resource.is_none_or(|resource| type_of(resource) != REPOSITORY));
        let own = match resource.and_then(|resource| Some((resource, naming(resource)?.0))) {
            Some((resource, property)) if given.is_none() => self.property(resource, &[property])?,
            _ => None,
        };
        Ok(given.or(own).unwrap_or_else(|| self.given_or_unknown(id)))
    }

    /// Evaluates `Fn::GetAtt`. `path` is `Resource.Attribute`.
    pub(super) fn attribute(&mut self, path: &str, position: Position) -> Evaluated {
        let (id, attribute) = path.split_once('.').unwrap_or((path, ""));
        let resource = self.resource(id, position).unwrap_or(Node::null(position));
        let value = match (self.given(path), naming(&resource), attribute) {
            (Some(value), ..) => value,
            (None, Some(_), "Name") => self.name_of(id)?,
            (None, Some((_, Some(arn))), "Arn") => self.arn(id, &resource, arn)?,
            _ => unknown::marker(path),
        };
        if type_of(&resource) == ROLE {
            self.own_roles.insert(value.clone());
        }
        Ok(text(position, value))
    }

    fn arn(&mut self, id: &str, resource: &Node, pattern: &str) -> Evaluated<String> {
        let (region, account) = (self.given_or_unknown("AWS::Region"), self.given_or_unknown("AWS::AccountId"));
        let mut start = pattern.replace("{region}", &region).replace("{account}", &account);
        if type_of(resource) == ROLE {
            start += &self.property(resource, &["Path"])?.unwrap_or("/".to_owned());
        }
        Ok(format!("arn:{}:{start}{}", self.partition(), self.name_of(id)?))
    }

    /// Returns the template's CodeBuild projects by name. A project that cannot be evaluated is left out, since that is
    /// no error in the pipeline.
    pub fn projects(&mut self) -> BTreeMap<String, Project> {
        let all =
            self.declared.iter().filter(|((section, _), node)| *section == "Resources" && type_of(node) == PROJECT);
        let all: Vec<(&str, &Node)> = all.map(|(&(_, id), &node)| (id, node)).collect();
        let projects = all.into_iter().filter_map(|(id, resource)| {
            let buildspec = self.property(resource, &["Source", "BuildSpec"]).ok()?;
            let minutes = self.property(resource, &["TimeoutInMinutes"]).ok()?.and_then(|minutes| minutes.parse().ok());
            Some((self.name_of(id).ok()?, Project { buildspec, minutes }))
        });
        projects.collect()
    }
}
