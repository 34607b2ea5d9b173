//! Assembles a CloudFormation template from YAML fragments with `{{placeholders}}`.

use super::deployed::PULL_REQUESTS;
use super::grants::Grants;
use crate::names;
use crate::needs::Grantee;

const OUTPUTS: &str = "\nOutputs:\n";
/// IAM's size limits, in characters, on all the inline policies of one role and on one managed policy.
const INLINE_CHARS: usize = 10_240;
const MANAGED_CHARS: usize = 6_144;

pub struct TemplateText {
    resources: String,
    outputs: String,
}

impl TemplateText {
    pub fn new(fragment: &str) -> TemplateText {
        let (resources, outputs) = fragment.split_once(OUTPUTS).unwrap_or((fragment, ""));
        TemplateText { resources: resources.to_owned(), outputs: outputs.to_owned() }
    }

    /// Appends a fragment's resources and outputs.
    pub fn with(self, fragment: &str) -> TemplateText {
        let more = TemplateText::new(fragment);
        TemplateText { resources: self.resources + "\n" + &more.resources, outputs: self.outputs + &more.outputs }
    }

    /// Replaces a placeholder. One that is alone on its line takes a value of several lines, each indented as the
    /// placeholder was.
    pub fn fill(self, name: &str, value: &str) -> TemplateText {
        let placeholder = format!("{{{{{name}}}}}");
        let fill =
            |line: &str| match line.trim_end().strip_suffix(&placeholder).filter(|before| before.trim().is_empty()) {
                Some(depth) => value.lines().map(|line| format!("{depth}{line}\n")).collect(),
                None => line.replace(&placeholder, value),
            };
        let [resources, outputs] =
            [self.resources, self.outputs].map(|it| it.split_inclusive('\n').map(fill).collect());
        TemplateText { resources, outputs }
    }

    /// Completes the role that steps act as, which the last fragment has begun, and adds the roles that go with it.
    /// `role` and `project` are the names that runs other than a pull request's use.
    pub fn with_roles(self, grants: &Grants, role: &str, project: &str, has_project: bool) -> Result<Self, String> {
        let [role, project] = [role, project].map(|name| names::for_run(name.to_owned(), grants.is_for_pull_requests));
        let mut text = self
            .fill("role", &role)
            .fill("steps", &grants.statements(Grantee::Step, INLINE_CHARS)?)
            .with(include_str!("../../../../infra/roles/commands.yml.in"))
            .fill("commands", &grants.statements(Grantee::Commands, INLINE_CHARS)?);
        if has_project {
            text = text.with(include_str!("../../../../infra/roles/project.yml.in"));
        }
        if grants.has(Grantee::Project) {
            text = text.with(include_str!("../../../../infra/roles/codebuild.yml.in"));
            text = text.fill("builds", &grants.statements(Grantee::Project, MANAGED_CHARS)?);
        }
        if grants.has(Grantee::CodeDeploy) {
            text = text.with(include_str!("../../../../infra/roles/codedeploy.yml.in"));
            text = text.fill("managed", &grants.resources(Grantee::CodeDeploy));
            let named = grants.statements(Grantee::CodeDeploy, INLINE_CHARS)?;
            if !named.is_empty() {
                text = text.with(include_str!("../../../../infra/roles/codedeploy-grants.yml.in"));
                text = text.fill("deployments", &named);
            }
        }
        if grants.has(Grantee::Instances) {
            text = text.with(include_str!("../../../../infra/roles/instances.yml.in"));
            text = text.with(include_str!("../../../../infra/roles/codedeploy-launches.yml.in"));
            text = text.fill("instances", &grants.statements(Grantee::Instances, MANAGED_CHARS)?);
        }
        Ok(text.fill("project", &project).fill("prefix", if grants.is_for_pull_requests { PULL_REQUESTS } else { "" }))
    }

    pub fn finish(self, pipeline: &str) -> String {
        let text = self.fill("boundary", include_str!("../../../../infra/roles/boundary.yml.in"));
        let text = text.fill("pipeline", pipeline);
        text.resources + OUTPUTS + &text.outputs
    }
}
