//! The port behind which each step kind lives.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use towpath_core::plan::Step;
use towpath_core::task::{ChangeSet, Fault, Move, Report, Task};
use towpath_core::time::Span;

/// By kind. A step whose kind has no driver here is `skipped: NeedsAws`.
pub type Drivers = BTreeMap<String, Arc<dyn StepDriver>>;

/// Does one kind of step, a few calls at a time. It never sleeps, and it may be on another machine
/// at the next call: all that it must remember goes in the checkpoint.
///
/// The engine owns timeouts, retries, back-off and the claim that makes a start happen once.
#[async_trait]
pub trait StepDriver: Send + Sync {
    /// Gets ready to start: uploads, look-ups, a change set, the frozen request. Called until it
    /// reports something other than `Running` or `Waiting`, and again after a start was refused.
    /// It must be safe to repeat, also at the same time.
    async fn prepare(&self, task: &Task) -> Result<Report, Fault>;

    /// Starts, finds or follows the attempt's one operation.
    async fn advance(&self, task: &Task, next: Move) -> Result<Report, Fault>;

    /// Asks the operation that the checkpoint names to stop. Called until it reports an end:
    /// `Stopped`, or the result if the operation ended by itself first.
    async fn cancel(&self, task: &Task) -> Result<Report, Fault>;

    /// How long [`Move::Start`] may take, and so how long its claim lasts.
    fn start_window(&self) -> Span {
        Span::minutes(1)
    }

    /// True if `prepare` mostly finds a step of this kind ready with nothing to keep, and the step's wake-ups
    /// come to this very process, one at a time. The commit that begins such a step then claims it too.
    fn is_claimed_early(&self, _kind: &str) -> bool {
        false
    }

    /// Whether this step, which the machine could also play by itself, goes to the real service.
    fn goes_elsewhere(&self, _step: &Step) -> bool {
        false
    }

    /// Works out what the step would change, and changes nothing. Called with the checkpoint that it
    /// last gave until it is done.
    async fn preview(&self, _task: &Task) -> Result<Previewed, Fault> {
        Ok(Previewed::Unable)
    }

    /// The step's log from `cursor` on, a page at a time. Also called after the step has ended.
    async fn logs(&self, _task: &Task, cursor: Option<&str>) -> Result<LogPage, Fault> {
        Ok(LogPage { text: String::new(), cursor: cursor.map(str::to_owned) })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Previewed {
    /// The kind has no change sets.
    Unable,
    Pending {
        checkpoint: Value,
    },
    Done(Vec<ChangeSet>),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LogPage {
    /// Empty when there is no more for now.
    pub text: String,
    /// Where the next page begins.
    pub cursor: Option<String>,
}
