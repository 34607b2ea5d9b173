//! Tests of the `towpath` binary on local state, of the local step runners and of the parsers. They need no rig.

mod assembly;
mod commands;
mod crashes;
mod frozen;
mod git_client;
mod hosts;
mod import;
mod inputs;
mod laptop;
mod pipeline_file;
mod runners;
