//! `towpath teardown`: removes a pull request's previews now.

use towpath_engine::api::{TearDown, TeardownProgress};

use crate::connect::connect_driving;
use crate::drive::WaitArgs;
use crate::error::CliError;
use crate::local::DriveArgs;
use crate::output::{self, out};
use crate::progress::{Mode, Progress};
use crate::{Global, drive};

#[derive(clap::Args)]
pub struct Args {
    /// The pull request's number, or 0 for what `towpath run --trigger` deployed
    number: u64,

    /// Give up on the `teardown` steps, and only delete the stacks and objects that its lanes made
    #[arg(long)]
    skip_steps: bool,

    #[command(flatten)]
    waiting: WaitArgs,
}

pub async fn execute(global: &Global, args: Args) -> Result<(), CliError> {
    let (number, skip_steps, mut runs) = (args.number, args.skip_steps, Vec::new());
    let progress = loop {
        // A runtime drives runs only once, so each run of the teardown gets a connection of its own.
        let mut connection = connect_driving(global, &args.waiting.driving).await?;
        if connection.runtime.as_ref().is_some_and(|runtime| runtime.host.is_served_with_aws(&connection.pipeline)) {
            // That `serve` will drive the run, which must therefore be recorded as one that acts on AWS.
            connection = connect_driving(global, &DriveArgs { aws: true, ..args.waiting.driving }).await?;
        }
        let (pipeline, only_continue) = (connection.pipeline.clone(), !runs.is_empty());
        let progress =
            connection.api.call(TearDown { pipeline, pull_request: number, skip_steps, only_continue }).await?;
        let TeardownProgress::WaitsFor(run) = progress else { break progress };
        runs.push(run);
        if let Some(runtime) = connection.runtime.as_ref().filter(|_| !connection.has_owner(run)) {
            runtime.adopt(&connection.run(run)).await?;
        }
        let shown = Progress::new(global, &connection, Mode::Prompting, &[run]);
        if !drive::drive_or_hand_over(&shown, &args.waiting).await?.was_shown {
            break progress;
        }
    };
    let is_done = progress == TeardownProgress::Done;
    output::json_if_asked(global, &serde_json::json!({"pull_request": number, "runs": runs, "is_done": is_done}));
    match progress {
        TeardownProgress::Failed(run) => {
            let run = run.map(|run| format!(" in run {run}")).unwrap_or_default();
            return Err(CliError::failed(format!("the teardown failed{run}; repair the cause, and run this again")));
        }
        _ if global.json => {}
        TeardownProgress::Done => out!("The previews of pull request {number} are gone."),
        TeardownProgress::WaitsFor(_) => out!("The teardown has begun. To look: {}", global.command("pull-requests")),
    }
    Ok(())
}
