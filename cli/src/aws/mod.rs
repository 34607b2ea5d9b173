//! The parts of verbs that need the AWS SDK.

pub mod deploy;
pub mod doctor;
pub mod guard;
pub mod import;
pub mod policy;
pub mod register;
pub mod run;
pub mod synth_once;

use std::collections::BTreeSet;

use towpath_aws::ports::SnsNotifier;

use crate::Global;
use crate::output::{one_line, say};

/// For the verbs that mean nothing without an installation.
pub fn stack_name(global: &Global) -> &str {
    global.stack.as_deref().unwrap_or("towpath")
}

fn progress(line: &str) {
    say!("{}", one_line(line));
}

/// Has each address asked to confirm its subscription, unless it has.
async fn invite(notifier: &SnsNotifier, addresses: BTreeSet<&str>) {
    for address in addresses {
        match notifier.invite(address).await {
            Ok(true) => {}
            Ok(false) => say!("{address} must confirm the mail from AWS Notifications before it gets any from towpath"),
            Err(fault) => {
                say!("warning: {address} will be subscribed at its first message instead: {}", one_line(&fault.message))
            }
        }
    }
}
