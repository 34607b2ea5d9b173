//! The `codebuild` step, which runs a build of an existing CodeBuild project through `builds`.
//!
//! This folder may use `builds`, `build_step`, `input` and `roles`, and no other step kind.

mod wrap;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use aws_sdk_codebuild::types::Project;
use towpath_core::kinds::{self, CodeBuild, Runner};
use towpath_core::limits;
use towpath_core::plan::EnvValue;
use towpath_core::spec::buildspec::{self, Buildspec, Shell};
use towpath_core::state::FailReason;
use towpath_core::task::{Artifact, Fault, Success, Task};
use towpath_engine::archive::Kind;

use super::build_step::{BuildKind, BuildStep, Collected, Sources};
use super::descriptor::AwsKind;
use super::readers::log_reader;
use crate::builds::masking::Masking;
use crate::builds::{self, Build, BuildContext, Request, artifacts, folders, secrets};
use crate::fault::Call;
use crate::input::checked;
use crate::needs::{Grantee, Need};
use crate::roles::Session;
use towpath_forge::http::scratch_file;

/// The file names that CodeBuild accepts when no buildspec is named.
const DEFAULT_BUILDSPECS: [&str; 2] = [CodeBuild::DEFAULT_BUILDSPEC, "buildspec.yaml"];
const NO_PROJECT: &str = "on AWS a `codebuild` step needs a `project`; add one";

pub(super) const KIND: AwsKind = AwsKind {
    log_reader: Some(|services| log_reader(BuildStep(services, ExistingProject))),
    file_needs: Some(file_needs),
    unsupported: |step| step.settings.fixed["project"].is_null().then_some(NO_PROJECT),
    ..AwsKind::new(kinds::CODEBUILD, |services| Arc::new(BuildStep(services, ExistingProject)), needs)
};

fn needs(step: &Task) -> Result<Vec<Need>, Fault> {
    let settings: CodeBuild = step.settings()?;
    Ok(settings.project.map(|project| builds::project_needs(step, &project, Grantee::Project)).unwrap_or_default())
}

/// Returns the permissions for the parameters and secrets that the buildspec in the working tree names.
fn file_needs(step: &Task, root: &Path) -> Result<Vec<Need>, Fault> {
    let settings: CodeBuild = step.settings()?;
    let paths = settings.buildspec.as_deref().map_or(DEFAULT_BUILDSPECS.to_vec(), |path| vec![path]);
    let bytes = paths.into_iter().find_map(|path| std::fs::read(root.join(path)).ok());
    let spec = settings.project.and_then(|_| buildspec::parse(&bytes?).ok());
    Ok(spec.map(|(spec, _)| secrets::needs(spec.env.values(), Grantee::Project)).unwrap_or_default())
}

fn failed(message: impl Into<String>) -> Fault {
    Fault::failed(FailReason::CommandFailed, message)
}

pub(super) struct ExistingProject;

#[async_trait]
impl BuildKind for ExistingProject {
    async fn build(&self, at: &BuildContext, sources: Sources) -> Result<(Build, Vec<String>), Fault> {
        let BuildContext { session, task, .. } = at;
        let settings: CodeBuild = task.settings()?;
        let name = settings.project.clone().ok_or_else(|| failed(NO_PROJECT))?;
        let project = builds::describe_project(session, &name).await?;
        let mut warnings = Vec::new();
        let (file, bytes) = read_buildspec(at, &settings, &project).await?;
        let read = buildspec::read(&bytes, task.tolerates_mistakes, Some(settings.ignore_batch));
        let mut spec = checked(read, &file, FailReason::CommandFailed, &mut warnings)?;
        check_artifacts(&settings, &spec, &file)?;

        // The step's variables override the project's, which override the buildspec's.
        let mut seen = builds::project_variables(&project);
        seen.extend(task.variables());
        spec.env.retain(|name, _| !seen.contains_key(name));
        spec.extended.retain(|name, _| !seen.contains_key(name));
        secrets::check(session, spec.env.values()).await?;
        seen.extend(spec.env.clone());
        let (masking, is_windows) = (Masking::of(task, &seen), is_windows(&project, &spec));
        let buildspec = if is_windows {
            refuse_secret_outputs(task)?;
            refuse_lost_outputs(task, &spec, &seen)?;
            warnings.push(format!("project {name} runs on Windows, so $TOWPATH_OUTPUT is not read"));
            wrap::wrap_for_windows(&bytes, &spec, task)
        } else {
            wrap::wrap(&bytes, &spec, &settings, task, masking.as_ref())
        };
        let request = Request {
            source: sources.primary,
            secondary_sources: sources.secondary,
            runner: Runner { project: Some(name), ..Runner::default() },
            is_for_windows: is_windows,
            buildspec: Some(buildspec),
            variables: task.variables(),
            ..Request::default()
        };
        let mut build = Build::new(at, Some(&project), request, masking.as_ref().filter(|_| !is_windows)).await?;
        if is_windows && masking.is_some() {
            build = build.with_all_outputs_hidden();
        }
        if is_windows && !task.tolerates_mistakes {
            let primary = spec.artifacts.iter().map(|rules| (String::new(), rules));
            let all = primary.chain(spec.secondary.iter().map(|(name, rules)| (name.clone(), rules)));
            build.expected = all.map(|(name, rules)| (name, artifacts::checkable_patterns(rules))).collect();
        }
        // CodeBuild fails a build if one of its secondary artifacts has no destination.
        let keeps = spec.artifacts.is_some() || !spec.secondary.is_empty();
        Ok((if keeps { build.with_artifacts(session, task, spec.secondary.into_keys()) } else { build }, warnings))
    }

    async fn collect(&self, at: &BuildContext, build: &Build, success: &mut Success) -> Collected {
        let BuildContext { services, session, task } = at;
        let settings: CodeBuild = task.settings()?;
        let primary = build.artifact.iter().filter(|_| settings.artifact_is_used).map(|location| (None, location));
        let used = build.secondary.iter().filter(|(name, _)| settings.secondary.contains(name));
        let wanted: Vec<_> = primary.chain(used.map(|(name, location)| (Some(name), location))).collect();
        let mut warnings = Vec::new();
        for (name, location) in wanted {
            let file = location.key.rsplit('/').next().unwrap_or_default();
            if !services.is_staged(session, location).await? {
                return Err(failed(format!("the build left no {file}, which a later step needs; see its `artifacts`")));
            }
            let Some(artifact) = services.collect(session, location, &task.blob_key(file)).await? else {
                return Ok(None);
            };
            let artifact = check_uploaded(at, artifact, file).await?;
            if let Some(patterns) = build.expected.get(name.map_or("", String::as_str)) {
                warnings.extend(check_expected(at, &artifact, patterns).await?);
            }
            match name {
                Some(name) => success.secondary.insert(name.clone(), artifact),
                None => success.artifact.replace(artifact),
            };
        }
        Ok(Some(warnings))
    }
}

/// Checks an uploaded artifact and restores its folders. An empty artifact fails the build that made it, rather than
/// the later step that uses it.
async fn check_uploaded(at: &BuildContext<'_>, uploaded: Artifact, file: &str) -> Result<Artifact, Fault> {
    let (zip, task) = (scratch_file()?, Task { inputs: vec![uploaded.clone()], ..at.task.clone() });
    let examined = at.services.with_inputs(&task, move |archive| {
        let has_files = archive.entries().any(|entry| entry.kind != Kind::Folder && !folders::is_marker(entry));
        if !has_files || !archive.entries().any(folders::is_marker) {
            return Ok((has_files, None));
        }
        folders::without_markers(archive, &zip).map(|()| (true, Some(zip)))
    });
    match examined.await? {
        (false, _) => Err(failed(format!("no file matches the buildspec's patterns for {file}; see its `artifacts`"))),
        (true, None) => Ok(uploaded),
        (true, Some(zip)) => {
            let key = task.blob_key(&format!("with-folders-{file}"));
            at.services.blobs.put_file(&key, &zip).await.map(|()| Artifact { key })
        }
    }
}

/// Fails if the artifact lacks a file that one of the `patterns` names exactly. Returns warnings for wildcards that
/// matched nothing.
async fn check_expected(at: &BuildContext<'_>, artifact: &Artifact, patterns: &[String]) -> Result<Vec<String>, Fault> {
    let (task, patterns) = (Task { inputs: vec![artifact.clone()], ..at.task.clone() }, patterns.to_vec());
    let judged = at.services.with_inputs(&task, move |archive| {
        let names: Vec<&str> = archive.entries().map(|entry| entry.name.as_str()).collect();
        Ok(artifacts::check_zip(&patterns, &names))
    });
    let findings = judged.await?;
    match findings.iter().find(|finding| finding.is_loss()) {
        Some(loss) => Err(failed(loss.message())),
        None => Ok(findings.iter().map(|finding| finding.message()).collect()),
    }
}

/// Refuses a Windows build that takes an output holding a secret. The value could only be passed as plain text, which
/// CodeBuild displays.
fn refuse_secret_outputs(task: &Task) -> Result<(), Fault> {
    match task.sealed.env.keys().next().filter(|_| !task.secrets.is_empty()) {
        Some(name) => Err(failed(format!(
            "its variable {name} comes from an output that holds a secret, which a Windows build cannot be given safely; \
             give it the secret itself under `env`"
        ))),
        None => Ok(()),
    }
}

/// Refuses a Windows build whose outputs would arrive empty or not at all. Such a build reports only what CodeBuild
/// itself exports.
fn refuse_lost_outputs(task: &Task, spec: &Buildspec, variables: &BTreeMap<String, EnvValue>) -> Result<(), Fault> {
    if task.tolerates_mistakes {
        return Ok(());
    }
    let is_secret = |name: &&String| variables.get(*name).is_some_and(|value| !matches!(value, EnvValue::Text(_)));
    if let Some(name) = spec.exported.iter().find(is_secret) {
        let message = format!("a Windows build cannot export the secret {name}; give later steps the secret itself");
        return Err(failed(message));
    }
    let mut commands = spec.phases.iter().flat_map(|phase| phase.commands.iter().chain(&phase.finally));
    match commands.any(|command| command.contains("TOWPATH_OUTPUT")) {
        true => Err(failed("a Windows build has no $TOWPATH_OUTPUT; list outputs under `exported-variables`")),
        false => Ok(()),
    }
}

async fn read_from_s3(session: &Session, arn: &str) -> Result<Vec<u8>, Fault> {
    let (bucket, key) = arn.splitn(6, ':').last().and_then(|path| path.split_once('/')).unwrap_or_default();
    let call = Call::new("s3:GetObject", format!("buildspec {arn}")).at(&session.account, &session.region);
    let call = call.if_missing("upload it").if_denied("allow that for the step's role, as towpath must read it too");
    let request = aws_sdk_s3::Client::new(session.config()).get_object().bucket(bucket).key(key);
    // The range is one byte longer than the limit, so that the parser refuses a larger file.
    let reply = request.range(format!("bytes=0-{}", limits::FILE_BYTES)).send().await;
    let body = reply.map_err(|error| session.fault_of(&call, &error))?.body.collect().await;
    Ok(body.map_err(|error| Fault::unreachable(format!("reading buildspec {arn} broke off: {error}")))?.to_vec())
}

/// Returns the buildspec's name for messages, and its text.
async fn read_buildspec(
    at: &BuildContext<'_>,
    settings: &CodeBuild,
    project: &Project,
) -> Result<(String, Vec<u8>), Fault> {
    let own = project.source().and_then(|source| source.buildspec()).filter(|own| !own.trim().is_empty());
    let named = settings.buildspec.as_deref().or(own);
    let paths = match named {
        Some(arn) if arn.starts_with("arn:") => {
            return Ok((arn.to_owned(), read_from_s3(&at.session, arn.trim()).await?));
        }
        Some(text) if text.trim().contains('\n') || text.trim_start().starts_with('{') => {
            return Ok((format!("the buildspec of {}", project.name().unwrap_or_default()), text.into()));
        }
        Some(path) => vec![path.trim()],
        None => DEFAULT_BUILDSPECS.to_vec(),
    };
    for path in &paths {
        if let Some(bytes) = at.services.read_input(at.task, path, limits::FILE_BYTES).await? {
            return Ok(((*path).to_owned(), bytes));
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
