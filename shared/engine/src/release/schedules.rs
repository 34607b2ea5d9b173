//! Follows the triggers that are schedules.

use towpath_core::decide::schedules;
use towpath_core::state::Cause;

use super::{Poll, RunRequest};
use crate::{Engine, Result};

impl Engine {
    pub(super) async fn follow_schedules(&self, poll: &Poll<'_>) -> Result<()> {
        let source = poll.registration.primary_source();
        let (pipeline, mut session) = (source.pipeline.as_str(), self.session());
        let due = session.apply(|tx| schedules::find_due(tx, pipeline, &poll.reviewed.triggering)).await?;
        for (name, cursor) in &due {
            let request = RunRequest::push(&source, Cause::Schedule);
            let mut run = self.fetch_runs(poll, (&source, poll.head), [name.clone()], request).await?.pop();
            // A schedule exists to run what has not changed.
            run.iter_mut().for_each(|run| run.options.all = true);
            session.apply(|tx| schedules::start(tx, pipeline, name, cursor, run.as_ref())).await?;
        }
        if !due.is_empty() {
            // This sets the timers of the next times.
            session.apply(|tx| schedules::find_due(tx, pipeline, &poll.reviewed.triggering)).await?;
        }
        Ok(())
    }
}
