//! Least-privilege roles for a pipeline file, as CloudFormation.
//!
//! The fixed text is in `infra/roles`. The statements come from what each step kind declares.

mod grants;
mod text;

use std::collections::BTreeSet;
use std::path::Path;

use towpath_core::kinds::Runner;
use towpath_core::plan::{Environment, Plan, Step, Template};
use towpath_core::registration::SourceSpec;
use towpath_core::task::{RunId, Task};

use self::grants::{ACCOUNT, Grants, REGION};
use self::text::Text;
use crate::builds::{self, secrets::SECRET_VALUE};
use crate::needs::{Access, Holder, Need};
use crate::roles::is_elsewhere;
use crate::{names, steps};

/// IAM's limits on one role's inline policies and on a managed policy, in characters.
const INLINE_CHARS: usize = 10_240;
const MANAGED_CHARS: usize = 6_144;
/// Past this many, the list of environments' roles would crowd out the rest of the pipeline's policy.
const LISTED_ROLES: usize = 60;

const ROLE: Access = Access { what: "role", arn: "iam::{account}:role/{name}", actions: &["sts:AssumeRole"], fix: "" };
const REPOSITORY: Access = Access {
    what: "CodeCommit repository",
    arn: "codecommit:{region}:{account}:{name}",
    actions: &["codecommit:GetBranch", "codecommit:GetCommit", "codecommit:GetRepository", "codecommit:GitPull"],
    fix: "",
};
const OBJECT: Access =
    Access { what: "S3 object", arn: "s3:::{name}", actions: &["s3:GetObject", "s3:GetObjectVersion"], fix: "" };
const BUCKET: Access = Access { what: "bucket", actions: &["s3:ListBucket"], ..OBJECT };

/// The pipeline that roles are for.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub plan: &'a Plan,
    /// Its registered name.
    pub pipeline: &'a str,
    /// The working tree, whose buildspecs and appspecs tell more of what the steps need.
    pub root: &'a Path,
}

/// The template for the installation's own account and region.
pub fn pipeline(subject: Subject, source: Option<&SourceSpec>, installation: &str) -> Result<String, String> {
    let mut grants = Grants::new(format!("${{Installation}}-{ACCOUNT}-{REGION}"));
    grants.add(builds::needs(&subject.task(None), &Runner::default()));
    grants.add(source.into_iter().flat_map(source_needs));
    for (environment, step) in subject.steps() {
        let at_home = !environment.is_some_and(is_elsewhere);
        grants.add(subject.needs(environment, step)?.into_iter().filter_map(|need| match need.holder {
            Holder::Pipeline => Some(need.held_by(Holder::Step)),
            _ => (at_home || need.at_home).then_some(need),
        }));
    }
    let roles = subject.environment_roles();
    let others = "# The environments need the template from `towpath policy --environments` too.\n";
    let text = Text::new(include_str!("../../../../infra/roles/pipeline.yml.in"))
        .fill("others", if roles.is_empty() { "" } else { others })
        .fill("stack", &names::pipeline_stack(subject.pipeline))
        .fill("role", &names::pipeline_role(subject.pipeline, REGION))
        .fill("installation", &text::quoted(installation));
    grants.add(roles.into_iter().map(|role| ROLE.on(role)));
    finish(text, subject.pipeline, &names::pipeline_project(subject.pipeline), &grants)
}

/// One template that fits every environment that `picks` is true of.
pub fn environments(subject: Subject, picks: impl Fn(&Environment) -> bool) -> Result<String, String> {
    let bucket = names::staging_bucket(subject.pipeline, ACCOUNT, REGION);
    let mut grants = Grants::new(bucket.clone());
    // Even a pipeline with no environments gets one, since `run --aws` stages in its bucket.
    let any = Environment { region: Some(String::new()), ..Environment::default() };
    grants.add(builds::needs(&subject.task(Some(&any)), &Runner::default()));
    for (environment, step) in subject.steps() {
        let Some(environment) = environment.filter(|e| is_elsewhere(e) && picks(e)) else { continue };
        let needs = subject.needs(Some(environment), step)?.into_iter();
        let needs = needs.filter(|need| need.holder != Holder::Pipeline && !need.at_home);
        grants.add(needs.map(|need| grants::anywhere(need, environment)));
    }
    let text = Text::new(include_str!("../../../../infra/roles/environment.yml.in"))
        .fill("stack", &names::environment_stack(subject.pipeline))
        .fill("role", &names::environment_role(subject.pipeline, REGION))
        .fill("bucket", &bucket);
    finish(text, subject.pipeline, &names::environment_project(subject.pipeline), &grants)
        .map_err(|message| format!("{message}, or print it for fewer environments"))
}

/// Adds what the two templates have in common.
fn finish(text: Text, pipeline: &str, project: &str, grants: &Grants) -> Result<String, String> {
    let mut text = text
        .fill("steps", &grants.statements(Holder::Step, INLINE_CHARS)?)
        .with(include_str!("../../../../infra/roles/commands.yml.in"))
        .fill("commands", &grants.statements(Holder::Commands, INLINE_CHARS)?);
    if grants.has(Holder::Project) {
        text = text.with(include_str!("../../../../infra/roles/codebuild.yml.in"));
        text = text.fill("builds", &grants.statements(Holder::Project, MANAGED_CHARS)?);
    }
    if grants.has(Holder::CodeDeploy) {
        text = text.with(include_str!("../../../../infra/roles/codedeploy.yml.in"));
        text = text.fill("managed", &grants.resources(Holder::CodeDeploy));
    }
    if grants.has(Holder::Instances) {
        text = text.with(include_str!("../../../../infra/roles/instances.yml.in"));
        text = text.fill("instances", &grants.statements(Holder::Instances, MANAGED_CHARS)?);
    }
    Ok(text.fill("project", project).fill("pipeline", pipeline).finish())
}

fn source_needs(source: &SourceSpec) -> Vec<Need> {
    match source {
        SourceSpec::Git { .. } => Vec::new(),
        SourceSpec::CodeCommit { repository, .. } => vec![REPOSITORY.on(repository)],
        SourceSpec::S3 { bucket, key } => vec![OBJECT.on(format!("{bucket}/{key}")), BUCKET.on(bucket)],
        SourceSpec::GitHub { token_secret, .. } => token_secret.iter().map(|name| SECRET_VALUE.on(name)).collect(),
    }
}

impl<'a> Subject<'a> {
    pub(crate) fn steps(self) -> impl Iterator<Item = (Option<&'a Environment>, &'a Step)> {
        self.plan
            .steps
            .iter()
            .filter(|step| step.placeholder.is_none())
            .map(|step| (self.plan.environment_of(step.lane), step))
    }

    fn task(self, environment: Option<&Environment>) -> Task {
        let run = RunId { pipeline: self.pipeline.to_owned(), number: 0 };
        Task { run, environment: environment.cloned(), ..Task::default() }
    }

    pub(crate) fn needs(self, environment: Option<&Environment>, step: &Step) -> Result<Vec<Need>, String> {
        let any = |_: &_| "*".to_owned();
        let render = |template: &Template| template.render(&any);
        let task = Task {
            step: step.id.clone(),
            kind: step.kind.clone(),
            settings: step.settings.render(&any),
            env: step.env.iter().map(|(name, value)| (name.clone(), value.map(render))).collect(),
            ..self.task(environment)
        };
        steps::needs(&task, self.root).map_err(|fault| fault.message)
    }

    /// Names or ARNs.
    fn environment_roles(self) -> BTreeSet<String> {
        let used = self.plan.lanes.iter().filter_map(|lane| lane.environment).map(|at| &self.plan.environments[at]);
        let role = |environment: &Environment, listed: bool| {
            let region = environment.region.as_deref().unwrap_or("{region}");
            let role = environment.role.clone().unwrap_or_else(|| names::environment_role(self.pipeline, region));
            match environment.account.as_deref().filter(|_| !role.starts_with("arn:")) {
                Some(account) => {
                    format!("arn:*:iam::{}:role/{}", if listed { account } else { "*" }, role.trim_start_matches('/'))
                }
                None => role,
            }
        };
        let roles = |listed| used.clone().filter(|e| is_elsewhere(e)).map(|e| role(e, listed)).collect::<BTreeSet<_>>();
        Some(roles(true)).filter(|roles| roles.len() <= LISTED_ROLES).unwrap_or_else(|| roles(false))
    }
}
