//! Publishes a CDK image asset to one repository.
//!
//! CodeBuild builds the image and returns it as files, so the build needs no credentials for any registry. The files
//! are stored as one blob and pushed to every repository, so the image has the same digest everywhere.

use serde::{Deserialize, Serialize};
use serde_json::json;
use sha2::{Digest, Sha256};
use towpath_core::assembly::{ImageAsset, ImageSource, Target};
use towpath_core::kinds::Runner;
use towpath_core::shell::word;
use towpath_core::state::FailReason;
use towpath_core::task::{AdvanceMode, Artifact, Fault, Progress, Report, Success, Task};
use towpath_core::time::Span;
use towpath_engine::archive::{Kind, LayeredArchive, Sha256Writer};
use towpath_engine::ports::{Host, LogPage, System};

use super::image_inputs;
use super::registry::{Repository, SAVED};
use crate::builds::masking::Masking;
use crate::builds::{self, Build, BuildContext, Job};
use crate::input::{Files, damaged};
use crate::services::Services;
use crate::staging::{StagingArea, call_again};

const SAVE: &str = include_str!("save-image.sh");
const ARM_IMAGE: &str = "aws/codebuild/amazonlinux-aarch64-standard:3.0";
/// The timeout of the build, which must be the same for all the steps that share it. Each step's own timeout still ends
/// that step's wait.
const BUILD_TIMEOUT: Span = Span::hours(8);

#[derive(Clone, Serialize, Deserialize)]
struct Checkpoint {
    /// The image's digest from [`identity`].
    identity: String,
    /// How many of this run's builds of the image had failed when this attempt began.
    failures: u32,
    build: Option<Build>,
}

pub async fn publish(
    services: &Services,
    task: &Task,
    asset: &ImageAsset,
    target: &Target,
    runner: Runner,
) -> Result<Report, Fault> {
    let repository = Repository::open(services, task, asset, target).await?;
    let image = format!("{}:{}", asset.repository, asset.tag);
    let done = |how: &str| Report::new(Progress::Succeeded(Success::default())).with_message(format!("{image} {how}"));
    if repository.has_tag().await? {
        return Ok(done("was already there"));
    }
    let mut checkpoint = match task.checkpoint()? {
        Some(checkpoint) => checkpoint,
        None => begin(services, task, asset, &runner).await?,
    };
    let saved = Artifact { key: format!("{}images/{}.zip", task.storage_prefix(), checkpoint.identity) };
    if !services.blobs.exists(&saved.key).await? {
        let (session, task) = (services.chain.pipeline(task).await?, &shared_task(task, &asset.source, &checkpoint));
        let shared = SharedBuild(BuildContext { services, session, task });
        let report = shared.advance(&mut checkpoint.build, &asset.source, runner, &saved).await?;
        return Ok(report.with_checkpoint(&checkpoint));
    }
    let is_whole = repository.push(&Files::open(&*services.blobs, &[saved]).await?).await?;
    Ok(if is_whole { done("was published") } else { call_again(format!("pushing {image}")) }
        .with_checkpoint(&checkpoint))
}

pub async fn logs(services: &Services, task: &Task, cursor: Option<&str>) -> Result<LogPage, Fault> {
    match task.checkpoint::<Checkpoint>()?.and_then(|checkpoint| checkpoint.build) {
        Some(build) => build.logs(&services.chain.pipeline(task).await?, cursor).await,
        None => Ok(LogPage::default()),
    }
}

async fn begin(services: &Services, task: &Task, asset: &ImageAsset, runner: &Runner) -> Result<Checkpoint, Fault> {
    let (mut recipe, folder) = (json!([asset.hash, asset.source.arguments, runner]), asset.source.directory.clone());
    let variables = image_inputs::variables(&asset.source, &task.env);
    if !variables.is_empty() {
        recipe = json!([recipe, variables]);
    }
    let files = Files::open(&*services.blobs, &task.inputs).await?;
    let identity = files.with(move |files| identity(&recipe.to_string(), files, &folder)).await?;
    let mut checkpoint = Checkpoint { identity, failures: 0, build: None };
    while services.blobs.exists(&shared_task(task, &asset.source, &checkpoint).blob_key("failed")).await? {
        checkpoint.failures += 1;
    }
    Ok(checkpoint)
}

/// Returns a digest of everything that goes into the build. The asset's own hash cannot be trusted, because any commit
/// can claim any hash, and a later run must not release what another commit built under it.
fn identity(recipe: &str, files: LayeredArchive, folder: &str) -> Result<String, Fault> {
    let mut context = files.enter(folder).map_err(damaged)?;
    let mut hashing = Sha256Writer::default();
    hashing.add(recipe);
    for entry in context.entries().cloned().collect::<Vec<_>>() {
        let link = if let Kind::Link { target } = &entry.kind { Some(target) } else { None };
        hashing.add(json!([entry.name, entry.mode, entry.size, link]).to_string());
        context.copy(&entry.name, &mut hashing).map_err(damaged)?;
    }
    Ok(hashing.finish())
}

/// Returns the task under which every lane of the run starts, finds and polls the one build of this image.
fn shared_task(task: &Task, source: &ImageSource, checkpoint: &Checkpoint) -> Task {
    let digest = Sha256::digest(json!([task.run, task.revision, checkpoint.identity, checkpoint.failures]).to_string());
    let token = format!("tp-{}", hex::encode(&digest[..16]));
    let env = image_inputs::variables(source, &task.env);
    let secrets = if env.is_empty() { Vec::new() } else { task.secrets.clone() };
    Task { token, environment: None, env, secrets, timeout: BUILD_TIMEOUT, ..task.clone() }
}

struct SharedBuild<'a>(BuildContext<'a>);

impl SharedBuild<'_> {
    async fn advance(
        &self,
        checkpoint: &mut Option<Build>,
        source: &ImageSource,
        runner: Runner,
        saved: &Artifact,
    ) -> Result<Report, Fault> {
        let BuildContext { services, session: home, task } = &self.0;
        let (build, report) = match checkpoint {
            Some(build) => {
                let report = build.advance(home, task, AdvanceMode::Poll).await?;
                (build, report)
            }
            None => match self.start_or_find(source, runner).await? {
                Some((build, report)) => (checkpoint.insert(build), report),
                None => return Ok(call_again("staging the image's build context")),
            },
        };
        match (&report.progress, &build.artifact) {
            (Progress::Succeeded(_), Some(result)) => {
                if let Some(collected) = services.collect(home, result, &task.blob_key("image.zip")).await? {
                    services.blobs.put_file(&saved.key, services.blobs.open(&collected.key).await?.path()).await?;
                }
                Ok(call_again("the image is built"))
            }
            (Progress::Running | Progress::Waiting(_), _) => Ok(Report { operation: None, ..report }),
            _ => {
                services.blobs.put(&task.blob_key("failed"), Vec::new()).await?;
                let message = format!("the image in {} was not built: {}", source.directory, report.message);
                Ok(Report::new(Progress::Failed(FailReason::CommandFailed)).with_message(message))
            }
        }
    }

    /// Starts the shared build, or finds it if another lane has started it. Returns `None` while the build context is
    /// being staged.
    ///
    /// No claim covers several lanes. Lanes that arrive together send the same request, and CodeBuild's idempotency
    /// token turns those into one build. A lane that arrives after the token has expired sees the stored request, and
    /// searches for the build first.
    async fn start_or_find(&self, source: &ImageSource, runner: Runner) -> Result<Option<(Build, Report)>, Fault> {
        let BuildContext { services, session: home, task } = &self.0;
        let intent = task.blob_key("build.json");
        let mut build: Build;
        if services.blobs.exists(&intent).await? {
            build = super::stack::load(services, &intent).await?;
            let found = build.advance(home, task, AdvanceMode::Find { claimed: System.now() }).await?;
            if found.progress != Progress::NotFound {
                return Ok(Some((build, found)));
            }
        } else {
            let Some(context) = services.stage(home, task, Some(&source.directory), StagingArea::Input).await? else {
                return Ok(None);
            };
            let mut seen = builds::runner_variables(home, &runner).await?;
            seen.extend(task.env.clone());
            let (variables, masking) = (task.env.clone(), Masking::of(task, &seen));
            let job = Job { source: Some(context), variables, masking, ..job(source, runner) };
            build = Build::of_commands(&self.0, job).await?;
            services.blobs.put(&intent, json!(build).to_string().into_bytes()).await?;
        }
        match build.advance(home, task, AdvanceMode::Start { deadline: System.now() + Span::minutes(1) }).await {
            Ok(started) => Ok(Some((build, started))),
            // Requests that carry secrets are encrypted differently, so CodeBuild refuses all but the first.
            Err(fault) => match build.advance(home, task, AdvanceMode::Find { claimed: System.now() }).await {
                Ok(found) if found.progress != Progress::NotFound => Ok(Some((build, found))),
                _ => Err(fault),
            },
        }
    }
}

fn job(source: &ImageSource, mut runner: Runner) -> Job {
    runner.privileged = Some(true);
    if runner.project.is_none() && source.platform.as_ref().is_some_and(|platform| platform.contains("arm64")) {
        runner.image.get_or_insert_with(|| ARM_IMAGE.to_owned());
    }
    let quoted: String = source.arguments.iter().map(|argument| format!(" {}", word(argument))).collect();
    let require = |name| format!(": \"${{{name}?is not set, and a secret of the image needs it}}\"");
    // Lambda refuses an image that comes with attestations.
    let build = format!("BUILDX_NO_DEFAULT_ATTESTATIONS=1 docker build --tag \"$TOWPATH_TOKEN\"{quoted} .");
    let save = format!("set -- \"$TOWPATH_TOKEN\" {SAVED}\n{SAVE}");
    let commands = image_inputs::required_variables(source).map(require).chain([build, save]).collect();
    Job { runner, commands, keep: vec![format!("{SAVED}/*")], ..Job::default() }
}
