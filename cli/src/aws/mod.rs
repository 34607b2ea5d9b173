//! The parts of verbs that need the AWS SDK.

pub mod deploy;
pub mod doctor;
pub mod guard;
pub mod import;
pub mod policy;
pub mod register;
pub mod run;
pub mod synth_once;

use crate::Global;
use crate::output::{one_line, say};

/// For the verbs that mean nothing without an installation.
pub fn stack_name(global: &Global) -> &str {
    global.stack.as_deref().unwrap_or("towpath")
}

fn progress(line: &str) {
    say!("{}", one_line(line));
}
