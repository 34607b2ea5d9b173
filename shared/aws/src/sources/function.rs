//! Lets the worker function ask the source function about history. The worker then links no git client, which keeps its
//! zip small, and reads no source's token.

use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_lambda::primitives::Blob;
use serde::{Deserialize, Serialize};
use serde_json::json;
use towpath_core::events::{HistoryQuestion, Question};
use towpath_core::hint::SCOPE;
use towpath_core::registration::Commit;
use towpath_core::source::Source;
use towpath_core::state::{ErrorReason, WaitReason};
use towpath_core::task::{Fault, FaultKind};
use towpath_core::text::shorten;
use towpath_core::time::Timestamp;
use towpath_engine::ports::Sources;

use crate::fault::Call;
use crate::installation::Installation;

/// Keeps an answer under Lambda's limit, whatever a commit says.
const TEXT_CHARS: usize = 1_000;

#[derive(Serialize, Deserialize)]
pub enum Answer {
    Commits(Vec<Commit>),
    Contains(bool),
    /// A fault without a reason is one that only needs waiting.
    Fault {
        message: String,
        reason: Option<ErrorReason>,
        retry_at: Option<Timestamp>,
    },
}

/// Answers a question, in the source function.
pub async fn answer(sources: &dyn Sources, source: &Source, question: &Question) -> Answer {
    let cut = |it: Commit| Commit {
        subject: shorten(&it.subject, TEXT_CHARS),
        author: shorten(&it.author, TEXT_CHARS),
        ..it
    };
    let answer = match question {
        Question::Commits { from, to, limit } => sources
            .commits(source, from, to, *limit)
            .await
            .map(|all| Answer::Commits(all.into_iter().map(cut).collect())),
        Question::Contains { head, revision } => sources.contains(source, head, revision).await.map(Answer::Contains),
    };
    answer.unwrap_or_else(|Fault { kind, message, .. }| {
        let reason = match kind {
            FaultKind::Waiting(_) => None,
            FaultKind::Error(reason) => Some(reason),
            _ => Some(ErrorReason::NeedsRepair),
        };
        Answer::Fault { message, reason, retry_at: sources.retry_at(source) }
    })
}

/// The source port of the worker function.
pub struct SourceFunction {
    client: aws_sdk_lambda::Client,
    name: String,
    /// When each pipeline's host said that it may be asked again.
    limits: Mutex<HashMap<String, Timestamp>>,
}

impl SourceFunction {
    pub fn new(config: &SdkConfig, installation: &Installation) -> SourceFunction {
        let name = format!("{}-source", installation.stack);
        SourceFunction { client: aws_sdk_lambda::Client::new(config), name, limits: Mutex::default() }
    }

    async fn ask(&self, source: &Source, question: Question) -> Result<Answer, Fault> {
        let question = HistoryQuestion { pipeline: source.pipeline.clone(), source: source.name.clone(), question };
        let payload = Blob::new(json!({"history": question}).to_string());
        let reply = self.client.invoke().function_name(&self.name).payload(payload).send().await;
        let call = Call::new("lambda:InvokeFunction", format!("function {}", self.name));
        let reply = reply.map_err(|error| call.if_missing(format!("run `towpath deploy{SCOPE}`")).fault(&error))?;
        match reply.payload.and_then(|payload| serde_json::from_slice(payload.as_ref()).ok()) {
            Some(Answer::Fault { message, reason, retry_at }) => {
                let mut limits = self.limits.lock().unwrap_or_else(PoisonError::into_inner);
                limits.extend(retry_at.map(|at| (source.pipeline.clone(), at)));
                Err(match reason {
                    Some(reason) => Fault::error(reason, message),
                    None => Fault::waiting(WaitReason::Backoff, message),
                })
            }
            answer => answer.ok_or_else(|| self.failed()),
        }
    }

    fn failed(&self) -> Fault {
        Fault::unreachable(format!("function {} failed; its log says why", self.name))
    }
}

fn only_history() -> Fault {
    Fault::needs_repair("this function reads only the history of a source")
}

#[async_trait]
impl Sources for SourceFunction {
    async fn head(&self, _: &Source) -> Result<Option<String>, Fault> {
        Err(only_history())
    }

    async fn commit(&self, _: &Source, _: &str) -> Result<Commit, Fault> {
        Err(only_history())
    }

    async fn archive(&self, _: &Source, _: &str, _: &str) -> Result<(), Fault> {
        Err(only_history())
    }

    async fn commits(&self, source: &Source, from: &str, to: &str, limit: usize) -> Result<Vec<Commit>, Fault> {
        match self.ask(source, Question::Commits { from: from.to_owned(), to: to.to_owned(), limit }).await? {
            Answer::Commits(commits) => Ok(commits),
            _ => Err(self.failed()),
        }
    }

    async fn contains(&self, source: &Source, head: &str, revision: &str) -> Result<bool, Fault> {
        match self.ask(source, Question::Contains { head: head.to_owned(), revision: revision.to_owned() }).await? {
            Answer::Contains(answer) => Ok(answer),
            _ => Err(self.failed()),
        }
    }

    fn retry_at(&self, source: &Source) -> Option<Timestamp> {
        self.limits.lock().unwrap_or_else(PoisonError::into_inner).remove(&source.pipeline)
    }
}
