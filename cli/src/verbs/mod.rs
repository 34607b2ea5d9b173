//! The verbs, in one module each with its `Args` and its `execute`. A verb reaches runs through the Api, and leaves
//! calls to the AWS SDK to `crate::aws`.
//!
//! A verb may use any other module of this crate, and only `main` depends on this folder.

mod cancel;
mod check;
mod decide;
mod doctor;
mod dry_run;
mod freeze;
mod graph;
mod history;
mod import;
mod init;
mod logs;
mod pull_requests;
mod resume;
mod retry;
mod rollback;
mod run;
mod runs;
mod serve;
mod start;
mod status;
mod teardown;
mod ui;

use clap::Subcommand;
use towpath_engine::api::Verdict;

use crate::Global;
use crate::aws_args::{confirm_subscription, deploy, guard, policy, register, selftest, synth_once, uninstall};
use crate::error::CliError;

/// Runs a verb that `crate::aws` implements, or explains that this build cannot.
macro_rules! on_aws {
    ($verb:ident, $global:expr, $args:expr) => {{
        #[cfg(feature = "aws")]
        let result = Box::pin(crate::aws::$verb::execute($global, $args)).await;
        #[cfg(not(feature = "aws"))]
        let (result, _) = (Err(CliError::needs_aws(&stringify!($verb).replace('_', "-"))), $args);
        result
    }};
}

#[derive(Subcommand)]
pub enum Verb {
    /// Write a first pipeline file, from the buildspecs and appspecs that are there
    Init(init::Args),
    /// Check the pipeline file and the files that it names, or one buildspec or appspec
    Check(check::Args),
    /// Look for every role, project, parameter and so on that the pipeline file names, and list all faults
    Doctor(doctor::Args),
    /// Draw the plan
    Graph(graph::Args),
    /// Run the working tree to its end, on this machine
    Run(run::Args),
    /// Run each commit of a branch on this machine, and serve the pages and approval links
    Serve(serve::Args),
    /// Release a commit by hand, also one that was released before
    Start(start::Args),
    /// Show a run and its steps
    Status(status::Args),
    /// List runs, newest first
    Runs(runs::Args),
    /// Print a step's log
    Logs(logs::Args),
    /// List who started, approved, overrode, froze and deployed what
    History(history::Args),
    /// Serve the pages on this machine
    Ui(ui::Args),
    /// Let what waits for approval go on
    Approve(decide::Args),
    /// Fail what waits for approval
    Reject(decide::Args),
    /// Stop a run
    Cancel(cancel::Args),
    /// Carry on the runs whose process has died
    Resume(resume::Args),
    /// Run the failed steps of a run again, with what they held up
    Retry(retry::Args),
    /// Deploy an earlier success to a stage or a lane again, and freeze it
    Rollback(rollback::Args),
    /// Keep runs out of a stage, a lane or the whole pipeline
    Freeze(freeze::Args),
    /// Lift a freeze
    Unfreeze(freeze::UnfreezeArgs),
    /// List the pull requests that are open, or still have previews
    PullRequests(pull_requests::Args),
    /// Let one commit of a fork's pull request run
    Allow(pull_requests::AllowArgs),
    /// Remove a pull request's previews now
    Teardown(teardown::Args),
    /// Install towpath in an AWS account, or upgrade it
    Deploy(deploy::Args),
    /// Try an installation with a throw-away release, and check what is unconfirmed about AWS
    Selftest(selftest::Args),
    /// Remove an installation, and keep its table and bucket
    Uninstall(uninstall::Args),
    /// Attach a source to an installation, or change what is attached
    Register(Box<register::Args>),
    /// Confirm an e-mail address, so that no mail scanner can unsubscribe it
    ConfirmSubscription(confirm_subscription::Args),
    /// Print least-privilege roles for the pipeline file, as CloudFormation
    Policy(policy::Args),
    /// Print a pipeline file for an existing CodePipeline
    Import(import::Args),
    /// End an existing CodePipeline's self-mutation loops, and send links for its approvals
    Guard(guard::Args),
    /// Wrap a CodePipeline's synth command, so that a restart finds nothing more to update
    SynthOnce(synth_once::Args),
}

impl Verb {
    /// Returns whether the verb must make sure which state it changes. `run`, `serve` and `resume` are exempt, because
    /// without `--stack` they can only mean this machine.
    pub fn changes_state(&self) -> bool {
        use Verb::{Allow, Approve, Cancel, Freeze, Reject, Retry, Rollback, Start, Teardown, Ui, Unfreeze};
        matches!(
            self,
            Start(_)
                | Approve(_)
                | Reject(_)
                | Cancel(_)
                | Retry(_)
                | Rollback(_)
                | Freeze(_)
                | Unfreeze(_)
                | Ui(_)
                | Allow(_)
                | Teardown(_)
        )
    }

    pub async fn execute(self, global: &Global) -> Result<(), CliError> {
        match self {
            Verb::Init(args) => init::execute(global, args).await,
            Verb::Check(args) => check::execute(global, args).await,
            Verb::Doctor(args) => doctor::execute(global, args).await,
            Verb::Graph(args) => graph::execute(global, args).await,
            Verb::Run(args) => run::execute(global, args).await,
            Verb::Serve(args) => serve::execute(global, args).await,
            Verb::Start(args) => start::execute(global, args).await,
            Verb::Status(args) => status::execute(global, args).await,
            Verb::Runs(args) => runs::execute(global, args).await,
            Verb::Logs(args) => logs::execute(global, args).await,
            Verb::History(args) => history::execute(global, args).await,
            Verb::Ui(args) => ui::execute(global, args).await,
            Verb::Approve(args) => decide::execute(global, args, Verdict::Approve).await,
            Verb::Reject(args) => decide::execute(global, args, Verdict::Reject).await,
            Verb::Cancel(args) => cancel::execute(global, args).await,
            Verb::Resume(args) => resume::execute(global, args).await,
            Verb::Retry(args) => retry::execute(global, args).await,
            Verb::Rollback(args) => rollback::execute(global, args).await,
            Verb::Freeze(args) => freeze::freeze(global, args).await,
            Verb::Unfreeze(args) => freeze::unfreeze(global, args).await,
            Verb::PullRequests(args) => pull_requests::list(global, args).await,
            Verb::Allow(args) => pull_requests::allow(global, args).await,
            Verb::Teardown(args) => teardown::execute(global, args).await,
            Verb::Deploy(args) => on_aws!(deploy, global, args),
            Verb::Selftest(args) => on_aws!(selftest, global, args),
            Verb::Uninstall(args) => on_aws!(uninstall, global, args),
            Verb::Register(args) => on_aws!(register, global, *args),
            Verb::ConfirmSubscription(args) => on_aws!(confirm_subscription, global, args),
            Verb::Policy(args) => on_aws!(policy, global, args),
            Verb::Import(args) => import::execute(global, args).await,
            Verb::Guard(args) => on_aws!(guard, global, args),
            Verb::SynthOnce(args) => on_aws!(synth_once, global, args),
        }
    }
}
