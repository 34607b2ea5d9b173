//! The rules of towpath: how a pipeline file becomes a plan, how a run advances, and what its status is.
//!
//! This crate depends on no other crate of the workspace, and on no async runtime or SDK. Nothing here reads a clock, a
//! file or a network: the time and the stored records are arguments.

pub mod approval;
pub mod arn;
pub mod assembly;
pub mod bake;
pub mod checkout;
pub mod data_loss;
pub mod decide;
pub mod definition;
pub mod diagnostic;
pub mod events;
pub mod file_name;
pub mod forge;
pub mod glob;
mod hash;
pub mod hint;
mod index_set;
pub mod json_diff;
pub mod kinds;
pub mod limits;
pub mod notice;
pub mod paths;
pub mod person;
pub mod plan;
pub mod record;
pub mod registration;
pub mod report;
pub mod retention;
pub mod secret;
pub mod shell;
pub mod source;
pub mod spec;
pub mod state;
pub mod status;
pub mod task;
pub mod text;
pub mod time;
pub mod trigger;
pub mod wake;
pub mod yaml;
