//! `towpath history`: lists the pipeline's audit entries.

use towpath_core::registration::short_revision;
use towpath_core::time::Timestamp;
use towpath_engine::api::{AuditEntry, AuditQuery, GetAudit};
use towpath_engine::ports::{Host, System};

use crate::Global;
use crate::connect::connect_if_any;
use crate::error::CliError;
use crate::local::DriveArgs;
use crate::output::{self, one_line, out, say};
use crate::run_filter::FilterArgs;

#[derive(clap::Args)]
pub struct Args {
    /// From then on: a span such as 90d, a date, or a time (UTC, unless it gives an offset)
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| Timestamp::start_of(text, System.now()))]
    since: Option<Timestamp>,

    /// Up to then, written alike. A date counts to its end
    #[arg(long, value_name = "WHEN", value_parser = |text: &str| Timestamp::end_of(text, System.now()))]
    until: Option<Timestamp>,

    /// Only what concerns this AWS account
    #[arg(long, value_name = "ID", value_parser = AuditQuery::parse_account)]
    account: Option<String>,

    #[command(flatten)]
    filter: FilterArgs,
}

pub async fn execute(global: &Global, Args { since, until, account, filter }: Args) -> Result<(), CliError> {
    if let Some((since, until)) = since.zip(until).filter(|(since, until)| since > until) {
        return Err(CliError::usage(format!("--since ({since}) is after --until ({until})")));
    }
    let mut query = AuditQuery { since, until, account, runs: filter.into(), ..AuditQuery::default() };
    let mut entries = Vec::new();
    if let Some(connection) = connect_if_any(global, &DriveArgs::default()).await? {
        loop {
            let page =
                connection.api.call(GetAudit { pipeline: connection.pipeline.clone(), query: query.clone() }).await?;
            entries.extend(page.entries);
            query.cursor = page.cursor;
            if query.cursor.is_none() {
                break;
            }
        }
    }
    output::json_or(global, &entries, || print(&entries));
    Ok(())
}

/// Prints each entry on a single line, so that `grep` finds the whole entry.
fn print(entries: &[AuditEntry]) {
    if entries.is_empty() {
        return say!("Nothing of that kind is on record.");
    }
    let row = |entry: &AuditEntry| {
        let run = entry.run.map(|run| run.to_string());
        let revision = entry.revision.as_deref().map(|revision| short_revision(revision).to_owned());
        let [run, revision, by] = [run, revision, entry.by.clone()].map(|cell| cell.unwrap_or("-".to_owned()));
        [entry.time.to_string(), run, revision, by, entry.summary(), entry.details().join("; ")].map(|it| one_line(&it))
    };
    let heading = ["TIME", "RUN", "REVISION", "BY", "WHAT", "DETAILS"].map(str::to_owned);
    let rows: Vec<_> = [heading].into_iter().chain(entries.iter().map(row)).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(48);
    let widths: Vec<_> = (0..6).map(width).collect();
    for row in &rows {
        let cells: Vec<_> = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:<width$}")).collect();
        out!("{}", cells.join("  ").trim_end());
    }
}
