//! `towpath runs`: lists a pipeline's runs.

use towpath_core::retention;
use towpath_engine::api::RunFilter;

use crate::Global;
use crate::connect::connect_if_any;
use crate::error::CliError;
use crate::local::DriveArgs;
use crate::output::{self, one_line, out};
use crate::progress::format;
use crate::run_filter::FilterArgs;

#[derive(clap::Args)]
pub struct Args {
    /// List at most this many
    #[arg(long, default_value_t = 20, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    limit: u16,

    /// List only runs older than this one
    #[arg(long, value_name = "RUN")]
    before: Option<u64>,

    #[command(flatten)]
    filter: FilterArgs,
}

pub async fn execute(global: &Global, args: Args) -> Result<(), CliError> {
    let filter = RunFilter::from(args.filter);
    let runs = match connect_if_any(global, &DriveArgs::default()).await? {
        Some(connection) => {
            connection.api.find_runs(&connection.pipeline, &filter, args.before, args.limit.into()).await?
        }
        None => Vec::new(),
    };
    if global.json {
        output::json(&runs);
        return Ok(());
    }
    let width = runs.iter().map(|run| run.cause.to_string().len()).fold(8, usize::max);
    out!("{:>5}  {:<19}  {:<14}  {:<width$}  {:<20}  SUBJECT", "RUN", "STATE", "REVISION", "CAUSE", "STARTED");
    let is_all = runs.len() < usize::from(args.limit);
    for (index, run) in runs.iter().enumerate() {
        let (revision, mut subject) = (format::revision(run), one_line(&run.subject));
        let back = run.rollback_to.map(|to| format!("back to run {to}"));
        let notes: Vec<_> = run.origin().into_iter().chain(back).chain(format::notes(run)).collect();
        if !notes.is_empty() {
            subject += &format!("  [{}]", notes.join("; "));
        }
        out!("{:>5}  {:<19}  {revision:<14}  {:<width$}  {}  {subject}", run.run, run.state, run.cause, run.started);
        let older = runs.get(index + 1).map(|older| older.run).or(is_all.then_some(0));
        // Under a filter, the numbers that are missing are mostly those of other triggers.
        if let Some(gap) = older.filter(|_| filter.is_empty()).and_then(|older| retention::gap(run.run, older)) {
            out!("{:>5}  ({gap})", "");
        }
    }
    Ok(())
}
