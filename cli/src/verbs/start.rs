//! `towpath start`: releases a commit by hand.

use clap::ValueEnum;
use towpath_core::decide::create::clean_reason;
use towpath_engine::api::{Override, StartRequest, StartRun};
use towpath_local::source::Git;
use towpath_local::{Home, LocalHost};

use crate::connect::{Connection, connect};
use crate::drive::WaitArgs;
use crate::error::CliError;
use crate::local::{self, DriveArgs};
use crate::output::{self, out};
use crate::progress::{Mode, Progress, format};
use crate::project::Project;
use crate::renaming::RenameArgs;
use crate::trigger_options::TriggerArgs;
use crate::{Global, drive, state_choice};

#[derive(clap::Args)]
pub struct Args {
    /// The commit to release, or the tag or branch that --trigger follows. Any other commit that is not on the branch needs --override branch [default: the branch's head]
    #[arg(long, value_name = "SHA")]
    revision: Option<String>,

    #[command(flatten)]
    trigger: TriggerArgs,

    /// The pull request whose head to run, with a --trigger of pull requests
    #[arg(long, value_name = "NUMBER", requires = "trigger", conflicts_with = "revision")]
    pull_request: Option<u64>,

    /// Only these stages or lanes, with the lanes that feed them and the approvals on the way
    #[arg(long, value_name = "LANE,...", value_delimiter = ',')]
    only: Vec<String>,

    /// Pass these, as a hotfix may. It needs --reason, and is recorded and notified
    #[arg(long = "override", value_name = "WHAT,...", value_enum, value_delimiter = ',')]
    overrides: Vec<Passed>,

    /// Why, for the record
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,

    #[command(flatten)]
    renaming: RenameArgs,

    #[command(flatten)]
    waiting: WaitArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Passed {
    Freeze,
    Window,
    Bake,
    Rollback,
    If,
    Branch,
    Build,
}

impl Args {
    fn request(&self) -> Result<StartRequest, CliError> {
        let reason = clean_reason(self.reason.as_deref());
        if !self.overrides.is_empty() && reason.is_none() {
            return Err(CliError::usage("--override needs --reason TEXT, for the record; nothing was started"));
        }
        let only: Vec<_> = self.only.iter().map(|lane| lane.trim().to_owned()).collect();
        // An empty name may come from an unset shell variable, and must not release everything.
        if only.iter().any(String::is_empty) {
            return Err(CliError::usage("--only has an empty name in it; nothing was started"));
        }
        let overrides = self.overrides.iter().map(|passed| match passed {
            Passed::Freeze => Override::Freeze,
            Passed::Window => Override::Window,
            Passed::Bake => Override::Bake,
            Passed::Rollback => Override::Rollback,
            Passed::If => Override::If,
            Passed::Branch => Override::Branch,
            Passed::Build => Override::Build,
        });
        Ok(StartRequest {
            revision: self.revision.clone(),
            only,
            overrides: overrides.collect(),
            reason,
            trigger: self.trigger.trigger.clone(),
            pull_request: self.pull_request,
            inputs: self.trigger.inputs()?,
        })
    }
}

pub async fn execute(global: &Global, args: Args) -> Result<(), CliError> {
    let request = args.request()?;
    let connection = match global.stack {
        Some(_) => connect(global).await?,
        None => connect_locally(global, &args.waiting.driving, &args.renaming).await?,
    };
    let run = connection.api.call(StartRun { pipeline: connection.pipeline.clone(), request }).await?;
    let progress = Progress::new(global, &connection, Mode::Prompting, &[run]);
    let driven = drive::drive_or_hand_over(&progress, &args.waiting).await?;
    let status = &driven.statuses[0];
    if global.json {
        output::json(status);
    } else if !driven.was_shown && drive::has_failed(status) {
        out!("{}", format::headline(status));
    } else if !driven.was_shown {
        out!("Started {}. To look: {}", format::title(&status.summary), global.command(&format!("status {run}")));
    }
    drive::exit_result(&driven.statuses)
}

async fn connect_locally(global: &Global, driving: &DriveArgs, renaming: &RenameArgs) -> Result<Connection, CliError> {
    let project = Project::locate(global)?;
    let checked_out = Git::at(&project.root).current_branch().unwrap_or_default();
    let registration = local::registration(global, &project, &checked_out)?;
    let pipeline = registration.pipeline.clone();
    state_choice::confirm_local(global, &project, &pipeline)?;
    // If a `serve --aws` will drive the run, the run must be recorded as one that acts on AWS.
    let aws = driving.aws || LocalHost::new(&Home::locate(&project.file)).is_served_with_aws(&pipeline);
    let runtime = local::create(&project, &DriveArgs { aws, ..*driving }).await?;
    renaming.check(&project, &runtime, &pipeline).await?;
    // While a `serve` is running, its branch stays registered.
    if !runtime.host.is_served(&pipeline) {
        local::register(&project, &runtime, &registration).await?;
    }
    Ok(Connection::local(&project, runtime, pipeline))
}
