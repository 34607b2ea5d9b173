//! The parent `cdk` step, which reads the assembly and either returns its child steps or previews its stacks.

use std::collections::BTreeSet;

use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use serde_json::json;
use towpath_core::assembly::{Assembly, Scope, Selection, Stack, Target, VALIDATION_REPORTS};
use towpath_core::kinds;
use towpath_core::limits::MANIFEST_BYTES;
use towpath_core::task::{Fault, Progress, Report, Task};
use towpath_core::time::Timestamp;
use towpath_engine::ports::{Host, Previewed, System};

use super::stack::{self, StackSpec};
use super::{bootstrap, children, image_inputs};
use crate::input::{self, Files, bad_input};
use crate::roles::parse_principal;
use crate::services::Services;
use crate::steps::cloudformation::{TEMPLATE_BYTES, Template, check_name};

const STACKS_AT_ONCE: usize = 8;
const PREVIEWS_PER_CALL: usize = 32;

/// The stacks that the step selects. Their paths are relative to the root of the step's input.
struct App {
    files: Files,
    default: Target,
    selection: Selection,
}

impl App {
    async fn read(services: &Services, task: &Task) -> Result<App, Fault> {
        let kinds::Cdk { assembly, stacks: patterns, runner, .. } = task.settings()?;
        let mut default = services.chain.pipeline(task).await?.target();
        let mut scope = Scope::Everywhere;
        if let Some(environment) = &task.environment {
            let of_role = environment.role.as_deref().and_then(parse_principal).map(|(_, account)| account.to_owned());
            default.account = environment.account.clone().or(of_role).unwrap_or(default.account);
            default.region = environment.region.clone().unwrap_or(default.region);
            scope = Scope::Here;
        }
        let (files, target) = (Files::open(&*services.blobs, &task.inputs).await?, default.clone());
        let env = task.env.clone();
        let selection = files.with(move |mut files| {
            let inside = |path: &str| format!("{}/{path}", assembly.trim_end_matches('/'));
            let mut read =
                |path: &str| input::required(&mut files, &inside(path), MANIFEST_BYTES).map_err(|fault| fault.message);
            let mut app = Assembly::read(&mut read).map_err(bad_input)?;
            for path in VALIDATION_REPORTS.map(inside) {
                if files.get(&path).is_some() {
                    let report = input::required(&mut files, &path, MANIFEST_BYTES)?;
                    app.add_validation_report(&path, &report).map_err(bad_input)?;
                }
            }
            let mut selection = app.select(&patterns, &target, scope).map_err(bad_input)?;
            for path in selection.stacks.iter_mut().flat_map(paths_of) {
                *path = inside(path);
                // Checking this now keeps a missing file from stopping the release halfway.
                if files.get(path).is_none() {
                    let message = format!("the step's input has no {path}; keep all of {assembly} as the artifact");
                    return Err(bad_input(message));
                }
            }
            // The check is skipped for a user's own project, which may have files and variables that towpath cannot
            // see.
            for image in selection.stacks.iter().flat_map(|stack| &stack.images).filter(|_| runner.project.is_none()) {
                image_inputs::check(&image.source, &env, |path| files.get(path).is_some()).map_err(bad_input)?;
            }
            Ok(selection)
        });
        let selection = selection.await?;
        selection.stacks.iter().try_for_each(|stack| check_name(task, &stack.name))?;
        Ok(App { selection, files, default })
    }

    async fn stack_specs(&self, indexes: &[usize]) -> Result<Vec<(usize, StackSpec)>, Fault> {
        let stacks: Vec<_> = indexes.iter().map(|&index| (index, self.selection.stacks[index].clone())).collect();
        let default = self.default.clone();
        let specs = self.files.with(move |mut files| {
            let spec = |(index, stack): (usize, Stack)| {
                let bytes = input::required(&mut files, &stack.template, TEMPLATE_BYTES)?;
                let template = Template::read(&stack.template, &bytes)?.body;
                Ok((index, StackSpec { target: default.of(&stack), stack, template }))
            };
            stacks.into_iter().map(spec).collect()
        });
        specs.await
    }
}

fn paths_of(stack: &mut Stack) -> impl Iterator<Item = &mut String> {
    let files = stack.files.iter_mut().map(|file| &mut file.path);
    files.chain(stack.images.iter_mut().map(|image| &mut image.source.directory)).chain([&mut stack.template])
}

pub async fn prepare(services: &Services, task: &Task) -> Result<Report, Fault> {
    let app = App::read(services, task).await?;
    let stacks = &app.selection.stacks;
    bootstrap::check(services, task, stacks, &app.default).await?;
    // Each stack gets a blob of its own, so that no child has to fetch the whole assembly with its assets.
    let key_of = |index: usize| task.blob_key(&format!("stacks/{index}.json"));
    for indexes in (0..stacks.len()).collect::<Vec<_>>().chunks(STACKS_AT_ONCE * 4) {
        let stored = app.stack_specs(indexes).await?.into_iter().map(|(index, spec)| async move {
            services.blobs.put(&key_of(index), json!(spec).to_string().into_bytes()).await
        });
        futures::future::try_join_all(stored).await?;
    }
    let children = children::child_steps(stacks, &app.default, &task.settings::<kinds::Cdk>()?.runner, key_of);
    Ok(Report { warnings: app.selection.warnings, ..Report::new(Progress::Children(children)) })
}

/// The checkpoint of a preview.
#[derive(Serialize, Deserialize)]
struct PreviewCheckpoint {
    /// When the preview began. It is part of the blob keys, so that an earlier preview's blobs are not reused.
    began: Timestamp,
    done: BTreeSet<usize>,
}

pub async fn preview(services: &Services, task: &Task) -> Result<Previewed, Fault> {
    let app = App::read(services, task).await?;
    let stacks = &app.selection.stacks;
    let PreviewCheckpoint { began, mut done } = match task.checkpoint()? {
        Some(checkpoint) => checkpoint,
        None => {
            bootstrap::check(services, task, stacks, &app.default).await?;
            PreviewCheckpoint { began: System.now(), done: BTreeSet::new() }
        }
    };
    let key_of = |index: usize| task.blob_key(&format!("preview-{}/{index}.json", began.0));
    let next: Vec<_> = (0..stacks.len()).filter(|index| !done.contains(index)).take(PREVIEWS_PER_CALL).collect();
    let files = &app.files;
    let previews = stream::iter(app.stack_specs(&next).await?).map(|(index, spec)| async move {
        let Some(change_set) = stack::deployment(services, task, spec, Some(files)).await?.preview().await? else {
            return Ok(None);
        };
        services.blobs.put(&key_of(index), json!(change_set).to_string().into_bytes()).await.map(|()| Some(index))
    });
    done.extend(previews.buffer_unordered(STACKS_AT_ONCE).try_collect::<Vec<_>>().await?.into_iter().flatten());
    if done.len() < stacks.len() {
        return Ok(Previewed::Pending { checkpoint: json!(PreviewCheckpoint { began, done }) });
    }
    let change_sets = stream::iter(done).map(|index| async move { stack::load(services, &key_of(index)).await });
    change_sets.buffered(STACKS_AT_ONCE).try_collect().await.map(Previewed::Done)
}
