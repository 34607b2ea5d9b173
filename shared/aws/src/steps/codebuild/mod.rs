//! `codebuild`: a build of a project that already exists.

mod wrap;

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use aws_sdk_codebuild::types::Project;
use towpath_core::kinds::CodeBuild;
use towpath_core::limits;
use towpath_core::plan::EnvValue;
use towpath_core::spec::buildspec::{self, Buildspec, Shell};
use towpath_core::state::FailReason;
use towpath_core::task::{Fault, Success, Task};
use towpath_engine::ports::StepDriver;

use super::build_step::{BuildStep, Place, Recipe};
use super::{Services, checked};
use crate::builds::{self, Build, PROJECT, Request, secrets};
use crate::needs::{Holder, Need};
use crate::staging::Location;

/// CodeBuild takes either.
const DEFAULT_BUILDSPECS: [&str; 2] = [CodeBuild::DEFAULT_BUILDSPEC, "buildspec.yaml"];

pub fn driver(services: Services) -> Arc<dyn StepDriver> {
    Arc::new(BuildStep(services, OwnProject))
}

pub fn needs(step: &Task) -> Result<Vec<Need>, Fault> {
    let settings: CodeBuild = step.settings()?;
    Ok(settings.project.map(|project| builds::project_needs(step, &project, Holder::Project)).unwrap_or_default())
}

/// The parameters and secrets that the buildspec in the working tree names.
pub fn file_needs(step: &Task, root: &Path) -> Result<Vec<Need>, Fault> {
    let settings: CodeBuild = step.settings()?;
    let paths = settings.buildspec.as_deref().map_or(DEFAULT_BUILDSPECS.to_vec(), |path| vec![path]);
    let bytes = paths.into_iter().find_map(|path| std::fs::read(root.join(path)).ok());
    let spec = settings.project.and_then(|_| buildspec::parse(&bytes?).ok());
    Ok(spec.map(|(spec, _)| secrets::needs(spec.env.values(), Holder::Project)).unwrap_or_default())
}

fn failed(message: String) -> Fault {
    Fault::failed(FailReason::CommandFailed, message)
}

pub(super) struct OwnProject;

#[async_trait]
impl Recipe for OwnProject {
    async fn build(&self, at: &Place, source: Option<Location>) -> Result<(Build, Vec<String>), Fault> {
        let Place { services, session, task } = at;
        let settings: CodeBuild = task.settings()?;
        let name = settings.project.clone();
        let name = name.ok_or_else(|| failed("on AWS a `codebuild` step needs a `project`; add one".to_owned()))?;
        let project = describe(at, &name).await?;
        let mut request = Request {
            source,
            // The project's own, a branch say, would be taken for a version of the zip.
            source_version: project.source_version().filter(|own| !own.is_empty()).map(|_| "null".to_owned()),
            buildspec: settings.buildspec.clone(),
            variables: task.variables(),
            ..Request::default()
        };
        let mut secondary: BTreeSet<String> = settings.secondary.iter().cloned().collect();
        let mut has_artifacts = settings.artifact_is_used;
        let mut warnings = Vec::new();
        let mut unwrapped = Some("its buildspec is in S3");
        if let Some((file, bytes)) = read_buildspec(at, &settings, &project).await? {
            let spec = checked(buildspec::parse(&bytes), &file, FailReason::CommandFailed, &mut warnings)?;
            check_artifacts(&settings, &spec, &file)?;
            let own = project.environment().map(|environment| environment.environment_variables()).unwrap_or_default();
            let is_set = |name: &str| request.variables.contains_key(name) || own.iter().any(|own| own.name() == name);
            let unset: Vec<_> = spec.env.iter().filter(|(name, _)| !is_set(name)).map(|(_, value)| value).collect();
            secrets::check(session, unset).await?;
            // CodeBuild fails a build that has nowhere to put one of its secondary artifacts.
            secondary.extend(spec.secondary.keys().cloned());
            has_artifacts |= spec.artifacts.is_some();
            unwrapped = is_windows(&project, &spec).then_some("it runs on Windows");
            if unwrapped.is_none() {
                // The project's own secrets must be masked in outputs too.
                let hidden = own.iter().filter(|own| own.r#type().is_some_and(|kind| kind.as_str() != "PLAINTEXT"));
                let hidden = hidden.map(|own| (own.name().to_owned(), EnvValue::Secret(String::new())));
                let known = hidden.chain(request.variables.clone()).collect();
                request.buildspec = Some(wrap::wrap(&bytes, &spec, &known));
            }
        }
        warnings.extend(unwrapped.map(|why| {
            format!("project {name} gets the commit only as TOWPATH_REVISION, and $TOWPATH_OUTPUT is not read: {why}")
        }));
        let build = Build::new(services, session, task, name, request).await?;
        let keeps = has_artifacts || !secondary.is_empty();
        Ok((if keeps { build.with_artifacts(session, task, secondary) } else { build }, warnings))
    }

    async fn collect(&self, at: &Place, build: &Build, success: &mut Success) -> Result<bool, Fault> {
        let Place { services, session, task } = at;
        let settings: CodeBuild = task.settings()?;
        let primary = build.artifact.iter().filter(|_| settings.artifact_is_used).map(|location| (None, location));
        let used = build.secondary.iter().filter(|(name, _)| settings.secondary.contains(name));
        let wanted: Vec<_> = primary.chain(used.map(|(name, location)| (Some(name), location))).collect();
        for (name, location) in wanted {
            let file = location.key.rsplit('/').next().unwrap_or_default();
            if !services.is_staged(session, location).await? {
                return Err(failed(format!("the build left no {file}, which a later step needs; see its `artifacts`")));
            }
            let Some(artifact) = services.collect(session, location, &task.blob_key(file)).await? else {
                return Ok(false);
            };
            match name {
                Some(name) => success.secondary.insert(name.clone(), artifact),
                None => success.artifact.replace(artifact),
            };
        }
        Ok(true)
    }
}

async fn describe(at: &Place<'_>, name: &str) -> Result<Project, Fault> {
    let (session, need) = (&at.session, PROJECT.on(name));
    let reply = aws_sdk_codebuild::Client::new(session.config()).batch_get_projects().names(name).send().await;
    let projects = reply.map_err(session.fault("codebuild:BatchGetProjects", &need))?.projects;
    projects.unwrap_or_default().pop().ok_or_else(|| session.call("codebuild:BatchGetProjects", &need).missing())
}

/// What to call the buildspec, and its text. `None` for one in S3, which only the project's role may read.
async fn read_buildspec(
    at: &Place<'_>,
    settings: &CodeBuild,
    project: &Project,
) -> Result<Option<(String, Vec<u8>)>, Fault> {
    let own = project.source().and_then(|source| source.buildspec()).filter(|own| !own.trim().is_empty());
    let named = settings.buildspec.as_deref().or(own);
    let paths = match named {
        Some(arn) if arn.starts_with("arn:") => return Ok(None),
        Some(text) if text.trim().contains('\n') || text.trim_start().starts_with('{') => {
            return Ok(Some((format!("the buildspec of {}", project.name().unwrap_or_default()), text.into())));
        }
        Some(path) => vec![path.trim()],
        None => DEFAULT_BUILDSPECS.to_vec(),
    };
    for path in &paths {
        if let Some(bytes) = at.services.read_input(at.task, path, limits::FILE_BYTES).await? {
            return Ok(Some(((*path).to_owned(), bytes)));
        }
    }
    Err(failed(format!("the step's input has no {}; add it, or name another with `buildspec`", paths[0])))
}

fn check_artifacts(settings: &CodeBuild, spec: &Buildspec, file: &str) -> Result<(), Fault> {
    if settings.artifact_is_used && spec.artifacts.is_none() {
        return Err(failed(format!("a later step needs this one's artifact, but {file} has no `artifacts`; add them")));
    }
    match settings.secondary.iter().find(|name| !spec.secondary.contains_key(*name)) {
        Some(name) => Err(failed(format!("a later step needs `{name}`; add it to `secondary-artifacts` in {file}"))),
        None => Ok(()),
    }
}

fn is_windows(project: &Project, spec: &Buildspec) -> bool {
    spec.shell == Shell::Windows || project.environment().is_some_and(|e| e.r#type().as_str().starts_with("WINDOWS"))
}
