//! The notices that towpath sends to people, and the events that it sends to programs. Both are delivered at least
//! once, with a stable id.

use serde::{Deserialize, Serialize};

use crate::registration::push_trigger;
use crate::state::RunState;
use crate::text::{clean, one_line};
use crate::time::{Timestamp, rfc3339};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Message {
    pub id: String,
    pub pipeline: String,
    pub run: u64,
    /// The waiting step, if the message asks for an approval.
    pub step: Option<String>,
    /// The recipient's e-mail address. `None` sends the message to the subscribers of the whole installation.
    pub to: Option<String>,
    /// The subject, which SNS requires to be one line of under 100 characters.
    pub subject: String,
    /// The body as plain text, which includes `url`.
    pub message: String,
    pub url: Option<String>,
}

impl Message {
    pub(crate) fn notice(id: String, pipeline: &str, run: u64, subject: String, message: String) -> Message {
        Message { id, pipeline: pipeline.to_owned(), run, step: None, to: None, subject, message, url: None }.cleaned()
    }

    /// Removes control characters. Every message must pass through this, because any part of it may quote users' text.
    pub fn cleaned(self) -> Message {
        Message { subject: one_line(&self.subject), message: clean(&self.message), ..self }
    }
}

/// An event that says that a run or a step has changed state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub id: String,
    pub pipeline: String,
    pub run: u64,
    pub revision: String,
    /// It is always there, so that a rule on the event bus can match `push` too.
    #[serde(default = "push_trigger")]
    pub trigger: String,
    #[serde(rename = "ref", default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pull_request: Option<u64>,
    /// The step that changed, or `None` if the run itself did.
    pub step: Option<String>,
    pub state: String,
    pub reason: Option<String>,
    pub message: String,
    #[serde(with = "rfc3339")]
    pub time: Timestamp,
}

impl Event {
    pub fn ends_a_run(&self) -> bool {
        self.step.is_none() && serde_json::from_value(self.state.as_str().into()).is_ok_and(RunState::has_ended)
    }
}
