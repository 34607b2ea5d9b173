//! The client for git hosts, which a laptop and the functions share. `git` speaks git's own protocol to any host, and
//! `api` speaks to the APIs of GitHub, GitLab and Gitea. `repository` joins the two, and `sources` is the engine's port on
//! top of it.
//!
//! This crate depends on the core and the engine, and on no AWS SDK.

pub mod api;
pub mod archive;
pub mod git;
pub mod http;
pub mod rate_limit;
pub mod repository;
pub mod sources;
pub mod webhook;
