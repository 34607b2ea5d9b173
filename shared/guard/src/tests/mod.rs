//! The guard's loop, links and `synth-once` against a model of CodePipeline, in virtual time.

mod approvals;
mod corpus;
mod follow;
mod loops;
mod service;
mod status;
mod synth_once;
mod world;
