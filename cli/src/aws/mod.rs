//! The parts of verbs that need the AWS SDK. This folder is compiled only with the `aws` feature, and no other part of
//! the command line may use an SDK crate.

mod buckets;
mod confirm;
pub mod confirm_subscription;
pub mod deploy;
pub mod doctor;
pub mod guard;
pub mod import;
mod lists;
pub mod policy;
pub mod register;
pub mod run;
pub mod selftest;
pub mod synth_once;
pub mod uninstall;

use std::collections::BTreeSet;

use towpath_aws::SdkConfig;
use towpath_aws::installation::{self, Installation};
use towpath_aws::ports::SnsNotifier;
use towpath_aws::roles::load_config;
use towpath_core::hint::SCOPE;
use towpath_core::task::Fault;
use towpath_engine::ports::{Host, Store, StoreError, System, Version, Write, WriteBatch};

use crate::Global;
use crate::error::CliError;
use crate::output::{one_line, say};

/// Returns the installation's name for verbs that always need one: the value of `--stack`, or the default.
pub fn stack_name(global: &Global) -> &str {
    global.stack.as_deref().unwrap_or("towpath")
}

/// Loads the caller's AWS configuration for a verb that works on an installation.
async fn config(global: &Global) -> Result<SdkConfig, CliError> {
    match global.location.as_deref().and_then(|location| location.split_once('/')) {
        _ if global.local => Err(CliError::usage("this works on an installation, so it does not take --local")),
        Some((account, region)) => Ok(installation::config_in(account, region).await?),
        None => Ok(load_config().await),
    }
}

pub async fn installation(global: &Global) -> Result<(SdkConfig, Installation), CliError> {
    let config = config(global).await?;
    let installation = Installation::find(&config, stack_name(global)).await?;
    Ok((config, installation))
}

fn account(installation: &Installation) -> String {
    installation.location().unwrap_or_default().split('/').next().unwrap_or_default().to_owned()
}

/// Commits `writes` to an installation's table directly, without the engine.
async fn commit(store: &dyn Store, writes: Vec<Write>) -> Result<(), Fault> {
    store.commit(&WriteBatch { version: Version(System.random() as u64), writes }).await.map_err(unavailable)
}

fn unavailable(error: StoreError) -> Fault {
    Fault::unreachable(error.to_string())
}

fn progress(line: &str) {
    say!("{}", one_line(line));
}

/// Asks SNS to send a confirmation e-mail to each address that has not confirmed its subscription yet.
async fn invite(notifier: &SnsNotifier, addresses: BTreeSet<&str>) {
    for address in addresses {
        match notifier.invite(address).await {
            Ok(true) => {}
            Ok(false) => say!(
                "{address} must confirm the mail from AWS Notifications before it gets any from towpath. \
                 To keep mail scanners from unsubscribing it, give that mail's link to `{}` instead of opening it",
                crate::output::complete(&format!("towpath confirm-subscription LINK{SCOPE}"))
            ),
            Err(fault) => {
                say!("warning: {address} will be subscribed at its first message instead: {}", one_line(&fault.message))
            }
        }
    }
}
