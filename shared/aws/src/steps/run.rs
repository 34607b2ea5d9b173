//! The `run` step on AWS, which runs its commands on CodeBuild.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use towpath_core::kinds::{self, Run};
use towpath_core::spec::artifacts::{Finding, required_path};
use towpath_core::state::FailReason;
use towpath_core::task::{Artifact, Fault, Success, Task};
use towpath_engine::archive::{Kind, LayeredArchive};

use super::build_step::{BuildKind, BuildStep, Collected, Sources};
use super::descriptor::AwsKind;
use super::readers::log_reader;
use crate::builds::folders::{self, PLACEHOLDER};
use crate::builds::masking::Masking;
use crate::builds::{self, Build, BuildContext, Job};
use crate::needs::Need;
use towpath_forge::http::scratch_file;

pub(super) const KIND: AwsKind = AwsKind {
    log_reader: Some(|services| log_reader(BuildStep(services, Commands))),
    ..AwsKind::new(kinds::RUN, |services| Arc::new(BuildStep(services, Commands)), needs)
};

fn needs(step: &Task) -> Result<Vec<Need>, Fault> {
    Ok(builds::needs(step, &step.settings::<Run>()?.runner))
}

pub(super) struct Commands;

#[async_trait]
impl BuildKind for Commands {
    async fn build(&self, context: &BuildContext, sources: Sources) -> Result<(Build, Vec<String>), Fault> {
        let Run { commands, artifacts, runner } = context.task.settings()?;
        let mut seen = builds::runner_variables(&context.session, &runner).await?;
        seen.extend(context.task.variables());
        let Sources { primary: source, secondary: secondary_sources } = sources;
        let (variables, masking) = (context.task.variables(), Masking::of(context.task, &seen));
        let job = Job { runner, commands, variables, source, secondary_sources, masking, keep: patterns(&artifacts) };
        Ok((Build::of_commands(context, job).await?, Vec::new()))
    }

    async fn collect(&self, context: &BuildContext, build: &Build, success: &mut Success) -> Collected {
        let BuildContext { services, session, task } = context;
        let Some(location) = &build.artifact else { return Ok(Some(Vec::new())) };
        let Some(uploaded) = services.collect(session, location, &task.blob_key("uploaded.zip")).await? else {
            return Ok(None);
        };
        let (artifact, warnings) = filter_artifact(context, uploaded).await?;
        success.artifact = Some(artifact);
        Ok(Some(warnings))
    }
}

/// Filters the uploaded artifact by the step's globs, with the same result and the same findings as on a laptop.
async fn filter_artifact(context: &BuildContext<'_>, uploaded: Artifact) -> Result<(Artifact, Vec<String>), Fault> {
    let failed = |message| Fault::failed(FailReason::CommandFailed, message);
    let globs = context.task.settings::<Run>()?.artifacts;
    let keeps = matcher(&globs).map_err(|error| failed(format!("`artifacts`: {error}")))?;
    let (zip, task) = (scratch_file()?, Task { inputs: vec![uploaded], ..context.task.clone() });
    let judged = globs.clone();
    let filtered = context.services.with_inputs(&task, move |mut archive| {
        let modes = folders::listed(&mut archive)?;
        let findings = find_unmatched(&judged, &archive, &modes);
        Ok(folders::keep_listed(archive, &modes, keeps, &zip)?.then_some((zip, findings)))
    });
    let nothing = || failed(format!("no file matches the artifact's `{}`", globs.join("` or `")));
    let ((zip, findings), key) = (filtered.await?.ok_or_else(nothing)?, task.blob_key("artifact.zip"));
    if let Some(loss) = findings.iter().find(|finding| finding.is_loss() && !task.tolerates_mistakes) {
        return Err(failed(loss.message()));
    }
    context.services.blobs.put_file(&key, &zip).await?;
    Ok((Artifact { key }, findings.iter().map(Finding::message).collect()))
}

/// Returns a finding for each glob that matches nothing in the upload. `modes` lists every folder that the build left.
fn find_unmatched(globs: &[String], upload: &LayeredArchive, modes: &BTreeMap<String, u32>) -> Vec<Finding> {
    let (exclusions, wanted): (Vec<String>, Vec<String>) = globs.iter().cloned().partition(|it| it.starts_with('!'));
    let keeps_nothing = |glob: &String| {
        let Ok(keeps) = matcher(&[std::slice::from_ref(glob), &exclusions].concat()) else { return false };
        let mut files = upload.entries().filter(|entry| entry.kind != Kind::Folder && entry.name != PLACEHOLDER);
        !files.any(|entry| keeps(&entry.name)) && !folders::markers(modes).any(|marker| keeps(&marker))
    };
    let finding = |glob: String| {
        let required = required_path(&glob);
        let exists = required.is_empty() || modes.contains_key(&required) || upload.has(&required);
        if exists { Finding::Unmatched(glob) } else { Finding::Missing(glob) }
    };
    wanted.into_iter().filter(keeps_nothing).map(finding).collect()
}

/// Splits each glob into its leading `!`, if any, and its path components.
fn parts(globs: &[String]) -> impl Iterator<Item = (&str, Vec<&str>)> {
    globs.iter().map(|glob| {
        let (negation, glob) = glob.split_at(usize::from(glob.starts_with('!')));
        (negation, glob.split('/').filter(|part| !matches!(*part, "" | ".")).collect())
    })
}

/// Returns a predicate for the paths that `globs` keep. A folder's plain name keeps everything in it, and an exclusion
/// removes everything below what it matches.
fn matcher(globs: &[String]) -> Result<impl Fn(&str) -> bool + use<>, String> {
    let (mut kept, mut excluded) = (Vec::new(), Vec::new());
    for (negation, parts) in parts(globs) {
        let pattern = parts.join("/");
        let invalid = |why| format!("{} is not a valid glob: {why}", towpath_core::yaml::quote(&pattern));
        let glob = towpath_core::glob::for_paths(&pattern).map_err(invalid)?.compile_matcher();
        if negation.is_empty() { &mut kept } else { &mut excluded }.push(glob);
    }
    Ok(move |name: &str| {
        let path = Path::new(name);
        kept.iter().any(|glob| glob.is_match(path) || path.starts_with(glob.glob().glob()))
            && !path.ancestors().any(|part| excluded.iter().any(|glob| glob.is_match(part)))
    })
}

/// Returns CodeBuild patterns that match at least what `globs` match. CodeBuild supports only `*` and `**`.
fn patterns(globs: &[String]) -> Vec<String> {
    let is_plain = |text: &&str| text.chars().all(|c| c.is_ascii_alphanumeric() || "*._-@+".contains(c));
    let mut patterns = Vec::new();
    for (negation, parts) in parts(globs).filter(|(negation, parts)| negation.is_empty() || parts.iter().all(is_plain))
    {
        let mut plain: Vec<&str> = parts.iter().copied().take_while(is_plain).collect();
        let is_whole = plain.len() == parts.len() && plain.last().is_some_and(|last| *last != "**");
        if is_whole {
            patterns.push(format!("{negation}{}", plain.join("/")));
        }
        if !is_whole || !negation.is_empty() || !plain.concat().contains('*') {
            plain.pop_if(|last| *last == "**");
            patterns.push(format!("{negation}{}", [&plain[..], &["**/*"]].concat().join("/")));
        }
    }
    patterns
}

#[cfg(test)]
mod tests {
    #[test]
    fn codebuild_uploads_all_that_a_glob_could_keep_and_little_else() {
        let patterns = |globs: &[&str]| super::patterns(&globs.iter().map(|&glob| glob.into()).collect::<Vec<_>>());
        assert_eq!(patterns(&["./dist/**", "*.zip", "bin"]), ["dist/**/*", "*.zip", "bin", "bin/**/*"]);
        assert_eq!(patterns(&["out/{a,b}/*.js", "$(id)"]), ["out/**/*", "**/*"]);
        assert_eq!(patterns(&[".", "!node_modules", "!?.tmp"]), ["**/*", "!node_modules", "!node_modules/**/*"]);
    }
}
