//! Creates the source of the throw-away pipeline, and registers it.

use std::fs;

use serde_json::{Value, json};
use towpath_aws::policy::{PipelineRoles, Subject};
use towpath_aws::{install, sources};
use towpath_core::hint::Scope;
use towpath_core::registration::{DEFAULT_FILE, Registration};
use towpath_core::source::{S3Object, SourceSpec};
use towpath_core::task::Fault;
use towpath_engine::Engine;
use towpath_engine::api::Caller;

use super::sandbox::{Sandbox, StackOutputs};
use super::zips;
use crate::aws::progress;
use crate::pipeline_file;
use crate::project::Project;

const APP: &str = include_str!("../../../../infra/selftest/app.yml");
/// The label that the build prints before a part of a secret.
pub const SECRET_LABEL: &str = "secret: ";
const KEY: &str = "source.zip";

/// Which optional steps a release has in addition to its stack.
#[derive(Clone, Copy)]
pub struct Parts {
    pub build: bool,
    pub approval: bool,
    pub function: bool,
}

impl Parts {
    /// Returns the text that the stack and the function report once `release` is deployed.
    pub fn marker(self, release: u32) -> String {
        format!("release {release} as {}", if self.build { "built" } else { "pushed" })
    }
}

pub struct Source<'a> {
    pub sandbox: &'a Sandbox<'a>,
    pub created: &'a StackOutputs,
}

impl Source<'_> {
    /// Creates the pipeline's role as `register` does, and registers the source with the caller as its operator.
    pub async fn register(&self, engine: &Engine, parts: Parts) -> Result<(), Fault> {
        let Sandbox { config, installation, names, .. } = self.sandbox;
        let pipeline = names.selftest.as_str();
        let no_room = |error| Fault::needs_repair(format!("cannot write to a temporary folder: {error}"));
        let folder = tempfile::tempdir().map_err(no_room)?;
        let (root, file) = (folder.path().to_owned(), folder.path().join(DEFAULT_FILE));
        fs::write(&file, self.pipeline_file(parts)).map_err(no_room)?;
        let project = Project { root, file, shown: DEFAULT_FILE.into(), scope: Scope::default() };
        let plan = pipeline_file::load_alone(&project);
        let plan =
            plan.map_err(|_| Fault::needs_repair("the selftest's own pipeline file is not valid; this is a bug"))?;

        let source = SourceSpec::S3(S3Object { bucket: self.created.get("Bucket").to_owned(), key: KEY.to_owned() });
        let roles = PipelineRoles::of(
            &[Subject { plan: &plan, pipeline, root: &project.root, is_pull_request: false }],
            sources::needs(&source),
        );
        let template = roles.and_then(|roles| roles.template(&installation.stack)).map_err(Fault::needs_repair)?;
        let role = install::deploy_role(config, installation, pipeline, &template, &progress).await?;
        let operators = vec![install::caller(config).await?];
        let mut registration = Registration { operators, ..Registration::new(pipeline, source, DEFAULT_FILE) };
        registration.triggers.push.role = Some(role);
        let by = Caller::Iam(install::session(config).await?);
        engine.register_as(&registration, &by).await.map_err(|error| Fault::needs_repair(error.to_string()))
    }

    pub async fn push(&self, release: u32, parts: Parts) -> Result<(), Fault> {
        let (file, app) = (self.pipeline_file(parts), APP.replace("RELEASE_NUMBER", &release.to_string()));
        let zip = zips::pack(&[(DEFAULT_FILE, &file), ("app.yml", &app)])?;
        self.sandbox.upload(self.created.get("Bucket"), KEY, zip).await
    }

    /// Returns the text of the pipeline file. The approval has its own stage, so that a rollback of `deploy` does not
    /// ask again.
    fn pipeline_file(&self, parts: Parts) -> String {
        let (names, mut stages) = (&self.sandbox.names, Vec::new());
        let mut stage = |name: &str, steps: Vec<Value>| stages.push(format!("  {name}: {}\n", json!({"steps": steps})));
        if parts.build {
            let print = format!(r#"printf '%s%.24s\n' '{SECRET_LABEL}' "$VALUE""#);
            let run = [print.as_str(), "sed 's/as pushed/as built/' app.yml > built.yml"];
            let env = json!({"VALUE": {"parameter": self.created.get("Parameter")}});
            stage("build", vec![json!({"name": "package", "env": env, "run": run, "artifacts": ["built.yml"]})]);
        }
        if parts.approval {
            stage("gate", vec![json!({"name": "approval", "approval": {"approvers": [names.approver()]}})]);
        }
        let (input, template) = if parts.build { ("build.package", "built.yml") } else { ("source", "app.yml") };
        let parameters = json!({
            "Name": names.selftest,
            "Role": self.created.get("FunctionRole"),
            "JobsUrl": self.sandbox.jobs_url.as_deref().unwrap_or("none"),
        });
        let role = self.created.get("DeployerRole");
        let stack = json!({"stack": names.app_stack(), "template": template, "role": role, "parameters": parameters});
        let mut deploy = vec![json!({"name": "stack", "input": input, "cloudformation": stack})];
        if parts.function {
            deploy
                .push(json!({"name": "function", "lambda": {"function": names.selftest, "protocol": "codepipeline"}}));
        }
        stage("deploy", deploy);
        format!("version: 1\nname: {}\nstages:\n{}", names.selftest, stages.concat())
    }
}
