//! `towpath pull-requests` and `towpath allow`: list the pull requests that a pipeline follows, and let a fork's run.

use serde::Serialize;
use towpath_core::record::{PullRequestRecord, RemovalCause};
use towpath_core::registration::short_revision;
use towpath_core::time::{Timestamp, rfc3339};
use towpath_engine::api::{AllowCommit, ListPullRequests};

use crate::Global;
use crate::connect::{connect, connect_if_any};
use crate::error::CliError;
use crate::local::DriveArgs;
use crate::output::{self, one_line, out};

#[derive(clap::Args)]
pub struct Args {}

#[derive(clap::Args)]
pub struct AllowArgs {
    /// The pull request's number
    number: u64,

    /// The commit that you have read. It must be the pull request's head
    #[arg(long, value_name = "SHA")]
    revision: String,
}

#[derive(Serialize)]
struct Printed<'a> {
    #[serde(flatten)]
    pull: &'a towpath_core::forge::PullRequest,
    is_open: bool,
    state: &'static str,
    /// The newest run of each trigger.
    runs: &'a std::collections::BTreeMap<String, u64>,
    teardown_run: Option<u64>,
    #[serde(with = "rfc3339::optional")]
    expires: Option<Timestamp>,
}

fn state(record: &PullRequestRecord) -> &'static str {
    match (&record.teardown, record.removed) {
        (Some(teardown), _) if teardown.failures > 0 => "teardown_failed",
        (Some(_), _) => "tearing_down",
        _ if record.is_refused => "fork_refused",
        _ if record.awaiting.is_some() => "fork_waiting",
        _ if record.wants_runs() => "starting",
        (None, Some(RemovalCause::Expired)) => "expired",
        (None, Some(_)) => "torn_down",
        (None, None) => "open",
    }
}

/// Returns what a person should know or do about the pull request.
fn note(global: &Global, record: &PullRequestRecord) -> Option<String> {
    let (number, head) = (record.pull.number, one_line(&record.pull.head));
    if let Some(run) = record.teardown.as_ref().and_then(|teardown| teardown.failed_run) {
        let next =
            record.teardown.as_ref().and_then(|it| it.retry_at).map(|at| format!(", and is tried again at {at}"));
        let now = global.command(&format!("teardown {number}"));
        Some(format!("its teardown failed in run {run}{}; to try it now: {now}", next.unwrap_or_default()))
    } else if record.is_refused {
        Some("a fork's commands would run as you on this machine, so it gets no run".to_owned())
    } else {
        let allow = global.command(&format!("allow {number} --revision {head}"));
        record.awaiting.as_ref().map(|_| format!("read the commit, and then: {allow}"))
    }
}

pub async fn list(global: &Global, _: Args) -> Result<(), CliError> {
    let mut records: Vec<PullRequestRecord> = Vec::new();
    if let Some(connection) = connect_if_any(global, &DriveArgs::default()).await? {
        loop {
            let after = records.last().map(|record| record.pull.number);
            let page = connection.api.call(ListPullRequests { pipeline: connection.pipeline.clone(), after }).await?;
            if page.is_empty() {
                break;
            }
            records.extend(page);
        }
    }
    let printed = records.iter().map(|record| Printed {
        pull: &record.pull,
        is_open: record.is_open,
        state: state(record),
        runs: &record.latest,
        teardown_run: record.teardown.as_ref().and_then(|teardown| teardown.run.or(teardown.failed_run)),
        expires: record.expires,
    });
    if global.json {
        output::json(&Vec::from_iter(printed));
        return Ok(());
    }
    out!("{:>6}  {:<15}  {:<8}  {:>5}  {:<20}  TITLE", "NUMBER", "STATE", "HEAD", "RUN", "EXPIRES");
    for (record, Printed { pull, state, runs, expires, .. }) in records.iter().zip(printed) {
        let run = runs.values().max().map(u64::to_string).unwrap_or_default();
        let (head, expires) =
            (one_line(short_revision(&pull.head)), expires.map(|at| at.to_string()).unwrap_or_default());
        out!("{:>6}  {state:<15}  {head:<8}  {run:>5}  {expires:<20}  {}", pull.number, one_line(&pull.title));
        note(global, record).into_iter().for_each(|note| out!("{:>6}  ({note})", ""));
    }
    Ok(())
}

pub async fn allow(global: &Global, AllowArgs { number, revision }: AllowArgs) -> Result<(), CliError> {
    let connection = connect(global).await?;
    let pipeline = connection.pipeline.clone();
    connection.api.call(AllowCommit { pipeline, pull_request: number, revision: revision.clone() }).await?;
    if global.json {
        output::json(&serde_json::json!({"pull_request": number, "revision": revision}));
    } else {
        let runs = global.command(&format!("runs --pull-request {number}"));
        out!("Allowed {} of pull request {number}. To look: {runs}", short_revision(&revision));
    }
    Ok(())
}
