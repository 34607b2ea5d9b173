//! `towpath run`: takes a snapshot of the working tree, and runs it to its end on this machine.

use towpath_core::definition::Definition;
use towpath_core::file_name;
use towpath_core::hint::SCOPE;
use towpath_core::plan::Plan;
use towpath_core::record::{PullRequestRecord, RunSpec, Scope};
use towpath_core::registration::{PUSH_TRIGGER, Registration};
use towpath_core::source::{LocalGit, SourceSpec};
use towpath_core::state::Cause;
use towpath_core::text::some_of;
use towpath_core::trigger::TriggerRule;
use towpath_engine::Release;
use towpath_local::source::{Git, Snapshot, Untracked, snapshot};

use crate::connect::Connection;
use crate::error::CliError;
use crate::local::{self, DriveArgs};
use crate::output::{self, say};
use crate::progress::{Mode, Progress};
use crate::project::Project;
use crate::renaming::RenameArgs;
use crate::signals::Interrupts;
use crate::trigger_options::TriggerArgs;
use crate::{Global, drive, pipeline_file};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    trigger: TriggerArgs,

    /// The name of the tag or branch that steps are told of [default: the branch that is checked out]
    #[arg(long = "ref", value_name = "NAME")]
    reference: Option<String>,

    /// Pass every approval without asking, except one to destroy data
    #[arg(long)]
    auto_approve: bool,

    /// Run every stage, whatever has changed
    #[arg(long)]
    all: bool,

    /// List what would run, where and as whom, and change nothing
    #[arg(long)]
    dry_run: bool,

    /// Give steps these untracked files too: a `.env` file, or any under --aws. May be repeated
    #[arg(long, value_name = "GLOB")]
    include_untracked: Vec<String>,

    #[command(flatten)]
    renaming: RenameArgs,

    #[command(flatten)]
    driving: DriveArgs,
}

pub async fn execute(global: &Global, args: Args) -> Result<(), CliError> {
    local::refuse_stack(global, "run")?;
    let project = Project::locate(global)?;
    let loaded = pipeline_file::load(&project)?;
    let (definition, trigger) = (&loaded.definition, args.trigger.trigger.as_deref().unwrap_or(PUSH_TRIGGER));
    let plan = plan_of(&project, definition, trigger)?.clone();
    let inputs = plan
        .input_values(&args.trigger.inputs()?)
        .map_err(|why| CliError::usage(format!("{why}; nothing was started")))?;
    let pipeline = plan.name.clone();
    local::expect_pipeline(global, &project, &pipeline)?;
    if args.dry_run {
        #[cfg(not(feature = "aws"))]
        if args.driving.aws {
            return Err(CliError::needs_aws("--aws"));
        }
        super::dry_run::list(global, &plan, args.driving.aws, args.all);
        return Ok(());
    }

    let file = project.file_in_source().unwrap_or_default();
    let untracked = Untracked::new(file, &args.include_untracked, args.driving.aws)
        .map_err(|why| CliError::usage(format!("--include-untracked: {why}")))?;
    let runtime = local::create(&project, &args.driving).await?;
    args.renaming.check(&project, &runtime, &pipeline).await?;
    let blobs = runtime.engine.ports().blobs.as_ref();
    let exclusions = pipeline_file::tree::exclusions(&project);
    let taken = snapshot(&project.root, &runtime.home, &pipeline, exclusions, untracked, blobs).await;
    let Snapshot { commit, source, left_out } =
        taken.map_err(|fault| CliError::usage(format!("{fault}\nThe source leaves out whatever .gitignore names.")))?;

    let interrupts = Interrupts::catch()?;
    let (mut warnings, starter) = (loaded.warnings, local::user_name(&project));
    if !left_out.is_empty() {
        let names: Vec<String> = left_out.iter().map(|name| file_name::quote(name)).collect();
        let which = if args.driving.aws { "with `--aws` gets no untracked" } else { "gets no untracked `.env`" };
        let warning = format!(
            "a run {which} files, so it lacks {}; `git add` those that it needs, or name them with `--include-untracked`",
            some_of(&names, 10)
        );
        say!("warning: {warning}");
        warnings.push(warning);
    }
    let git = Git::at(&project.root);
    let mut spec = RunSpec { inputs, ..RunSpec::new(commit, source, Cause::Manual, Some(starter)) };
    (spec.trigger.name, spec.trigger.reference) = (trigger.to_owned(), args.reference.or_else(|| git.current_branch()));
    if matches!(definition.triggering.triggers.get(trigger), Some(TriggerRule::PullRequest { .. })) {
        spec.scope = Scope::of_pull_request(PullRequestRecord::WORKING_TREE);
    }
    if !definition.triggering.sources.is_empty() {
        // A further source may be a path from the repository's root, so the working tree stands for the registered source.
        let (repository, folder) =
            git.top_and_prefix().unwrap_or_else(|_| (project.root.display().to_string(), String::new()));
        let own =
            Registration::new(&pipeline, SourceSpec::Git(LocalGit { repository, branch: String::new(), folder }), "");
        // If a `serve` follows a host, its credentials may read the further sources.
        let served = runtime.engine.registration(&pipeline).await?.filter(|it| !it.sources.primary.is_local());
        spec.sources.others =
            runtime.engine.pin_current_sources(&served.unwrap_or(own), &definition.triggering, &spec.scope).await?;
    }
    let is_preview = !spec.scope.is_default();
    let release = Release { plan, spec, warnings, auto_approve: args.auto_approve, all: args.all };
    let run = runtime.engine.release(release).await?;

    let connection = Connection::local(&project, runtime.clone(), pipeline);
    // The prompt is needed even with `--auto-approve`, which does not approve destroying data.
    let progress = Progress::new(global, &connection, Mode::Prompting, &[run.number]);
    let statuses = drive::drive_to_end(&runtime, &progress, interrupts).await?;
    if is_preview {
        progress.print(&format!("To remove what it deployed: {}", global.command("teardown 0")));
    }
    output::json_if_asked(global, &statuses.first());
    drive::exit_result(&statuses)
}

/// Returns the plan of the trigger, unless the file lacks that trigger or has no stage for it.
fn plan_of<'a>(project: &Project, definition: &'a Definition, trigger: &str) -> Result<&'a Plan, CliError> {
    let file = project.shown.display();
    let plan = definition.plan_of(trigger).map_err(|why| CliError::usage(format!("{file}: {why}")))?;
    if !plan.stages.is_empty() {
        return Ok(plan);
    }
    let others = definition.trigger_plans.iter().filter(|(_, plan)| !plan.stages.is_empty()).map(|(name, _)| name);
    let advice = match some_of(&Vec::from_iter(others), 12) {
        names if names.is_empty() => format!("`towpath start --only STAGE{SCOPE}` runs one"),
        names => format!("choose one of {names} with --trigger"),
    };
    Err(CliError::usage(format!("no stage of {file} runs for the trigger {trigger}; {advice}")))
}
