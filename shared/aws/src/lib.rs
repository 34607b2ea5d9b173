//! towpath's adapters for AWS: the engine's ports, the source providers, the step drivers, the role chain, and what
//! `deploy`, `register`, `policy` and `doctor` do in an account.
//!
//! This crate may depend on `core`, `engine`, `guard` and the AWS SDK. It holds no rule about runs.

pub mod builds;
pub mod client;
mod codepipeline;
pub mod doctor;
mod emptying;
pub mod events;
pub mod fault;
pub mod guard;
pub mod import;
mod input;
pub mod install;
pub mod installation;
pub mod jobs;
pub mod metrics;
pub mod names;
pub mod needs;
pub mod policy;
pub mod ports;
mod regions;
pub mod roles;
pub mod secrets;
pub mod services;
pub mod sources;
pub mod staging;
pub mod steps;

pub use aws_config::SdkConfig;
