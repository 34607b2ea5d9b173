//! `towpath serve`: follows a repository, runs its pipeline on this machine, and serves the pages and approval links.

mod following;
mod watching;
mod webhook;

use std::convert::Infallible;

use towpath_core::hint::SCOPE;
use towpath_engine::api::PipelineSummary;
use towpath_engine::ports::Host;
use towpath_local::LocalRuntime;
use towpath_web::dashboard::{self, Secret};
use url::Url;

use self::following::FollowArgs;
use crate::connect::Connection;
use crate::error::CliError;
use crate::listen::{LOCAL_REFRESH, listen};
use crate::local::{self, DriveArgs};
use crate::output::{self, one_line};
use crate::progress::{Mode, Progress};
use crate::project::Project;
use crate::renaming::RenameArgs;
use crate::signals::Interrupts;
use crate::{Global, drive};

#[derive(clap::Args)]
pub struct Args {
    /// Where to serve; port 0 takes a free one. Beyond loopback, only approval links and the webhook are served
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8697")]
    listen: String,

    #[command(flatten)]
    following: FollowArgs,

    /// What links begin with, if approvers reach this server under another address. Only links are served then
    #[arg(long, value_name = "URL", value_parser = base_url)]
    url: Option<String>,

    #[command(flatten)]
    renaming: RenameArgs,

    #[command(flatten)]
    driving: DriveArgs,
}

fn base_url(text: &str) -> Result<String, &'static str> {
    let is_base = |url: &Url| ["https", "http"].contains(&url.scheme()) && url.query().or(url.fragment()).is_none();
    let url = Url::parse(text).ok().filter(|url| is_base(url) && url.as_str().len() <= 1024);
    Ok(url.ok_or("write it as https://host or https://host/path")?.as_str().trim_end_matches('/').to_owned())
}

pub async fn execute(global: &Global, args: Args) -> Result<(), CliError> {
    local::refuse_stack(global, "serve")?;
    let project = Project::locate(global)?;
    let (registration, poll) = (args.following.registration(global, &project)?, args.following.poll()?);
    let source = &registration.sources.primary;
    let branch = source.settings().branch.unwrap_or_default();
    let pipeline = registration.pipeline.clone();
    let runtime = local::create(&project, &args.driving).await?;
    webhook::check_secrets(&runtime.home, &registration)?;
    args.renaming.check(&project, &runtime, &pipeline).await?;
    let mut interrupts = Interrupts::catch()?;
    if !runtime.host.begin_serving(&pipeline)? {
        return Err(CliError::failed(format!("another `towpath serve` is serving {pipeline} from this state already")));
    }
    if args.driving.aws {
        runtime.host.announce_aws(&pipeline)?;
    }
    let (listener, address) = listen(&args.listen).await?;
    // With `--url` the pages are not served, because a proxy would make remote visitors look like local users.
    let has_pages = args.url.is_none() && listener.local_addr().is_ok_and(|bound| bound.ip().is_loopback());
    let url = args.url.unwrap_or(address);
    runtime.host.announce(&url)?;
    local::register(&project, &runtime, &registration).await?;
    let known = runtime.pipeline(&pipeline).await?.ok_or_else(|| CliError::failed("the registration was not kept"))?;
    let known = PipelineSummary { source_error: None, ..known };

    let connection = Connection::local(&project, runtime.clone(), pipeline.clone());
    let progress = Progress::new(global, &connection, Mode::Logging, &[]);
    let secret = Secret::random();
    let pages = has_pages.then(|| secret.address(&url));
    let served = match &pages {
        Some(pages) => format!("Pages and links are served at {pages}"),
        None => format!("Only links are served at {url}"),
    };
    let watched = if source.is_local() { format!("the branch {branch}") } else { format!("{source},") };
    let hooked = webhook::router(&runtime, &registration);
    let webhook_url = hooked.as_ref().map(|(webhook, _)| format!("{url}{}", webhook.path(&pipeline)));
    progress.print(&format!("Watching {} for {pipeline}. {served}", one_line(&watched)));
    if let Some(((webhook, _), address)) = hooked.as_ref().zip(webhook_url.as_ref()) {
        progress.print(&format!("The webhook is at {address} and takes {}.", webhook.events_to_send));
    } else if !source.is_local() {
        progress.print(&format!("Without --webhook-secret, a change is noticed within {poll}."));
    }
    progress.print(&format!("Messages to approvers go to {}", runtime.home.notifications().display()));
    let data = serde_json::json!({"pipeline": pipeline, "branch": branch, "url": url, "pages": pages, "webhook_url": webhook_url});
    output::json_if_asked(global, &data);
    let links = towpath_web::links::router(runtime.engine.links());
    let router =
        if has_pages { dashboard::router(connection.api.clone(), LOCAL_REFRESH, secret, links) } else { links };
    // The webhook is outside the pages' check of the visitor, since a delivery proves itself.
    let router = hooked.map(|(_, route)| route).unwrap_or_default().merge(router);
    let server = axum::serve(listener, router);
    let serving = async {
        tokio::select! {
            () = interrupts.next() => Ok(()),
            ended = server.into_future() => ended.map_err(|error| CliError::failed(format!("cannot serve: {error}"))),
            never = watching::watch(&runtime, &registration, poll.into(), &progress) => match never {},
            Err(error) = supervise_runs(&connection, &runtime, &progress, known) => Err(error),
        }
    };
    drive::drive_until(&runtime, serving).await?;
    let open: Vec<String> = runtime.host.owned_runs().iter().map(|run| run.number.to_string()).collect();
    if !open.is_empty() {
        let serve = global.command("serve");
        progress.print(&format!("Stopped. The next `{serve}` carries on these runs: {}", open.join(", ")));
    }
    Ok(())
}

/// Acquires the runs that were handed to this process, reports progress, and releases the runs that are done.
async fn supervise_runs(
    connection: &Connection,
    runtime: &LocalRuntime,
    progress: &Progress<'_>,
    mut known: PipelineSummary,
) -> Result<Infallible, CliError> {
    loop {
        adopt_handed_over_runs(runtime, progress).await?;
        // An error is ignored here, because the work loop ends and reports it if the store keeps failing.
        if let Ok(Some(now)) = runtime.pipeline(&connection.pipeline).await {
            let attended =
                runtime.host.owned_runs().into_iter().map(|run| run.number).filter(|&run| run <= now.last_run);
            // A commit with an invalid pipeline file creates a run that ends at once, which no process ever owns.
            let ended_at_once = (known.last_run + 1..=now.last_run).filter(|run| !now.active_runs.contains(run));
            attended.chain(ended_at_once).for_each(|run| progress.watch(run));
            if let Some(error) = now.source_error.as_ref().filter(|_| now.source_error != known.source_error) {
                progress.print(&format!("warning: the branch's head has no run: {}", one_line(error)));
            }
            known = now;
        }
        let pause = progress.poll().await?;
        for run in progress.ended_runs() {
            if runtime.release_if_done(&connection.run(run)).await == Ok(true) {
                progress.forget(run);
            }
        }
        // Nobody can retry an ended run until this process releases it, so the next check comes sooner.
        let pause = if progress.ended_runs().is_empty() { pause } else { drive::RELEASE_POLL };
        let _ = tokio::time::timeout(pause, runtime.run_ended()).await;
    }
}

async fn adopt_handed_over_runs(runtime: &LocalRuntime, progress: &Progress<'_>) -> Result<(), CliError> {
    for run in runtime.host.handed_to_serve() {
        if runtime.engine.is_rehearsal_under_aws(&run).await? {
            if runtime.host.acquire_run(&run)? {
                runtime.host.finish(&run);
                let number = run.number;
                let words = format!("Run {number} was begun without `--aws`; `towpath resume{SCOPE}` finishes it.");
                progress.print(&output::complete(&words));
            }
        } else if runtime.pipeline(&run.pipeline).await?.is_some_and(|summary| run.number <= summary.last_run) {
            runtime.adopt(&run).await?;
        } else if runtime.host.acquire_run(&run)? {
            // The last `serve` died after reserving this run number and before storing the run.
            runtime.host.finish(&run);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn links_begin_with_a_web_address_that_a_path_can_follow() {
        assert_eq!(base_url("https://ci.example.com/towpath/").as_deref(), Ok("https://ci.example.com/towpath"));
        for bad in
            ["ci.example.com", "ftp://a", "https://", "https://a:port", "https://a b", "https://a/?", "https://a#b"]
        {
            assert!(base_url(bad).is_err(), "{bad}");
        }
    }
}
