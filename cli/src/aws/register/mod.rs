//! `towpath register`: stores a pipeline's registration, and creates its role.
//!
//! It writes to the table with the caller's own credentials and never through the Api, so only an administrator can
//! widen what a pipeline may reach.
//!
//! This folder may use the AWS adapters and the engine, and no other verb.

mod merge;
mod public_url;
mod role;

use std::path::{Component, Path, PathBuf};

use towpath_aws::install::{self, RoleReview};
use towpath_aws::installation::Installation;
use towpath_aws::policy::Subject;
use towpath_aws::ports::SnsNotifier;
use towpath_aws::{SdkConfig, sources};
use towpath_core::decide::register::Previous;
use towpath_core::definition::{self, Definition};
use towpath_core::plan::Plan;
use towpath_core::registration::Registration;
use towpath_core::source::Settings;
use towpath_engine::Engine;
use towpath_engine::api::Caller;
use towpath_engine::ports::{Timer, Wake};
use towpath_forge::webhook::Webhook;

use crate::aws_args::register::Args;
use crate::error::CliError;
use crate::output::{self, one_line, out, say};
use crate::project::Project;
use crate::{Global, pipeline_file, state_choice};

const TRIES: usize = 5;

pub async fn execute(global: &Global, args: Args) -> Result<(), CliError> {
    let pipeline = match args.name.as_ref().or(global.pipeline.as_ref()) {
        Some(name) => name.clone(),
        None => pipeline_file::require_name(&Project::locate(global)?)?,
    };
    if !definition::is_name(&pipeline) {
        return Err(CliError::usage(format!("`{pipeline}` cannot name a pipeline: use letters, digits, - and _")));
    }
    let (config, installation) = super::installation(global).await?;
    let engine = install::engine(&config, &installation).await?;
    let (registration, definition) = store(global, &args, &pipeline, &config, &installation, &engine).await?;
    if let Ok(project) = locate(global, &registration) {
        state_choice::remember(&project, &pipeline, &installation.scope());
    }

    for source in registration.all_sources() {
        match engine.ports().sources.head(&source).await {
            Ok(Some(_)) => {}
            Ok(None) => warn(&format!("nothing runs until this exists: {}", source.spec)),
            Err(fault) => warn(&format!("the source cannot be read with your credentials: {fault}")),
        }
        let Some(adapter) = sources::adapter(&source.spec) else { continue };
        match adapter.enable_events(&config).await {
            Ok(change) => change.iter().for_each(|change| say!("{change}")),
            Err(warning) => warn(&warning),
        }
    }
    invite(&SnsNotifier::new(&config, &installation), &registration, &plans(definition.as_ref())).await;
    let (ports, wake) = (engine.ports(), Wake::Source { pipeline });
    if let Err(fault) = ports.timers.set(vec![Timer { wake, at: ports.host.now() }]).await {
        warn(&format!("the first run may take five minutes to start: {fault}"));
    }
    report(global, &installation, &registration);
    Ok(())
}

/// Stores the new registration, and returns it with the checkout's pipeline file if there is one.
///
/// Deploying the role takes a while. If someone else changes the registration in that time, the options are applied
/// again on top of that change.
async fn store(
    global: &Global,
    args: &Args,
    pipeline: &str,
    config: &SdkConfig,
    installation: &Installation,
    engine: &Engine,
) -> Result<(Registration, Option<Definition>), CliError> {
    let (session, caller) = (install::session(config).await?, install::caller(config).await?);
    for _ in 0..TRIES {
        let stored = engine.stored_registration(pipeline).await?;
        if stored.previous == Previous::Damaged {
            warn(&format!(
                "the registration of {pipeline} is damaged, so nothing of it is kept: give its source, operators and \
                 protected accounts again"
            ));
        }
        let old = stored.previous.registration();
        let mut new =
            merge::merge(pipeline, file_in_source(global, old)?, args, old, &caller).map_err(CliError::usage)?;
        let checkout = checkout(global, &new)?;
        let definition = checkout.as_ref().map(|(definition, _)| definition);
        if let Some(definition) = definition {
            new.sources.others.clone_from(&definition.triggering.sources);
        }
        if installation.links_url.is_none() {
            public_url::check_not_needed(installation, &new, &plans(definition))?;
        }
        if args.role.is_none() {
            let review = RoleReview { config, installation, engine, registration: &new };
            new = role::ensure_role(review, old, checkout.as_ref(), args).await?;
        }
        role::name_triggers(&mut new.triggers, definition);
        if engine.replace_registration(&stored, &new, &Caller::Iam(session.clone())).await? {
            return Ok((new, checkout.map(|(definition, _)| definition)));
        }
        say!("Someone else has changed the registration meanwhile; applying your options to theirs.");
    }
    Err(CliError::failed(format!("others keep changing the registration of {pipeline}; run this again")))
}

fn locate(global: &Global, registration: &Registration) -> Result<Project, CliError> {
    let file = Some(global.file.clone().unwrap_or(registration.file.clone().into()));
    Project::locate(&Global { file, ..global.clone() })
}

/// Returns the pipeline file's path within the source. A plain relative path is used unchecked, because the source does
/// not have to be on this machine.
fn file_in_source(global: &Global, old: Option<&Registration>) -> Result<String, CliError> {
    let is_plain = |file: &Path| file.components().all(|part| matches!(part, Component::Normal(_)));
    match (global.file.as_deref(), old) {
        (None, Some(old)) => Ok(old.file.clone()),
        (Some(file), _) if is_plain(file) => Ok(file.to_string_lossy().into_owned()),
        _ => Project::locate(global)?.file_in_source(),
    }
}

/// Returns the checkout's pipeline file and root folder. Returns `None` unless this pipeline's own file is here, because a role
/// must not be generated from another pipeline's file.
fn checkout(global: &Global, registration: &Registration) -> Result<Option<(Definition, PathBuf)>, CliError> {
    let Some(project) = locate(global, registration).ok().filter(|project| project.file.exists()) else {
        return Ok(None);
    };
    if pipeline_file::require_name(&project)? != registration.pipeline {
        let (shown, pipeline) = (project.shown.display(), &registration.pipeline);
        warn(&format!("{shown} does not have `name: {pipeline}`, so it was not read"));
        return Ok(None);
    }
    Ok(Some((pipeline_file::load(&project)?.definition, project.root)))
}

fn plans(definition: Option<&Definition>) -> Vec<&Plan> {
    let subjects = definition.into_iter().flat_map(|definition| Subject::all(definition, "", Path::new("")));
    subjects.map(|subject| subject.plan).collect()
}

/// Sends the subscription e-mails now, so that people can confirm them before a run waits for their approval.
async fn invite(notifier: &SnsNotifier, registration: &Registration, plans: &[&Plan]) {
    let approvals = plans.iter().flat_map(|plan| &plan.steps).filter(|step| step.is_approval());
    let in_file = approvals.filter_map(|step| step.settings.fixed["approvers"].as_array()).flatten();
    let registered =
        registration.protection.iter().flat_map(|protection| &protection.approvers).chain(&registration.notify);
    let everyone = in_file.filter_map(|approver| approver.as_str()).chain(registered.map(String::as_str));
    crate::aws::invite(notifier, everyone.filter(|approver| merge::is_address(approver)).collect()).await;
}

fn report(global: &Global, installation: &Installation, registration: &Registration) {
    let pipeline = &registration.pipeline;
    let Settings { provider, webhook_secret, .. } = registration.sources.primary.settings();
    let hooked = webhook_secret.and(installation.links_url.as_ref()).zip(Webhook::of(provider));
    let webhook = hooked.map(|(links, webhook)| format!("{links}{}", webhook.path(pipeline)));
    let mut json = serde_json::json!(registration);
    json["webhook_url"] = webhook.clone().into();
    output::json_or(global, &json, || {
        let rows = rows(registration).into_iter().chain(webhook.clone().map(|url| ("webhook", url)));
        rows.filter(|(_, value)| !value.is_empty()).for_each(|(name, value)| out!("{name:<10} {}", one_line(&value)));
    });
    if let Some((_, webhook)) = hooked {
        say!("Add the webhook to the repository, with that secret's value, for {}.", webhook.events_to_send);
    } else if provider.has_secrets {
        let lacking = if installation.links_url.is_some() { "--webhook-secret" } else { "a public URL" };
        say!("Without {lacking}, a push is noticed within five minutes.");
    }
    let status = installation.scope().for_pipeline(pipeline).command("status");
    say!("{pipeline} is registered. A head that has no run yet gets one as soon as it can be read. See `{status}`.");
}

fn rows(registration: &Registration) -> Vec<(&'static str, String)> {
    let protects = registration.protection.as_ref().map(|protection| {
        let accounts = Vec::from_iter(protection.accounts.iter().map(String::as_str)).join(", ");
        format!("{accounts}, opened by {}", protection.approvers.join(" or "))
    });
    let (triggers, pull_requests) = (&registration.triggers.others, registration.triggers.pull_requests.as_ref());
    let triggers = (!triggers.is_empty()).then(|| {
        format!("push, {} (all deploy with that role)", Vec::from_iter(triggers.keys().map(String::as_str)).join(", "))
    });
    let sources = registration.sources.others.iter().map(|(name, source)| format!("{name}: {source}"));
    let cdk = pull_requests.and_then(|it| it.granted_roles.as_ref()?.0.get("cdk-*")).into_iter().flatten();
    vec![
        ("pipeline", registration.pipeline.clone()),
        ("source", registration.sources.primary.to_string()),
        ("also reads", registration.repositories.join(", ")),
        ("sources", Vec::from_iter(sources).join("; ")),
        ("file", registration.file.clone()),
        ("role", registration.triggers.push.role.clone().unwrap_or_default()),
        ("triggers", triggers.unwrap_or_default()),
        ("pr role", pull_requests.and_then(|it| it.role.clone()).unwrap_or_default()),
        ("pr cdk", Vec::from_iter(cdk.map(String::as_str)).join(", ")),
        ("operators", registration.operators.join(", ")),
        ("readers", registration.readers.join(", ")),
        ("sso roles", registration.sso_roles.join(", ")),
        ("notify", registration.notify.join(", ")),
        ("protects", protects.unwrap_or_default()),
    ]
}

fn warn(message: &str) {
    say!("{} {}", console::style("warning:").for_stderr().yellow().bold(), one_line(message));
}
