//! Promise 1: nothing starts before its needs, or past an approval that was not given.

use towpath_engine::api::Verdict;

use super::progress::Doubt;
use super::{Evidence, Judgement, Op};
use crate::simulation::diary::Deed;
use crate::simulation::pipelines::{ANN, LIVE_ACCOUNT};

impl Evidence<'_> {
    pub(super) fn nothing_starts_before_its_needs(&self) -> Judgement {
        for op in &self.ops {
            let (Op { run, id, lane, .. }, pipeline) = (*op, self.pipeline(op.run));
            let (stage, _, step) = pipeline.locate(id);
            let progress = self.progress(run, op.pass, op.started, Doubt::Passes);
            require!(op.task.revision == self.status(run).summary.revision, "{id} of run {run} got another revision");
            require!(!stage.is_off(step), "run {run} started {id} behind a false `if`");
            require!(progress.needs_done(lane, step), "run {run} started {id} before the steps that it needs");
            require!(progress.is_open(lane), "run {run} started {id} in a lane that was {:?}", progress.fate(lane));
            if let Some(parent) = id.strip_suffix(".y") {
                require!(progress.succeeded(&format!("{parent}.x")), "run {run} started {id} before x");
            }
            let needed = pipeline.needs_of(lane);
            let mut earlier = self.ops.iter().filter(|it| it.run == run && it.pass == op.pass);
            if let Some(earlier) = earlier.find(|it| needed.contains(&it.lane) && it.ended > op.started) {
                return Err(format!("run {run} started {id} before {} had ended", earlier.id));
            }
        }
        Ok(())
    }

    pub(super) fn no_protected_account_is_entered_unapproved(&self) -> Judgement {
        for op in self.ops.iter().filter(|op| self.is_protected(op)) {
            let approves = |deed: &Deed| matches!(*deed, Deed::Vote { run, by: ANN, verdict: Verdict::Approve, .. } if run == op.run);
            let approved = self.diary.unrefused().any(|it| it.asked <= op.started && approves(&it.deed));
            require!(approved, "run {} started {} in a protected account without its approver", op.run, op.id);
        }
        Ok(())
    }

    pub(super) fn is_protected(&self, op: &Op) -> bool {
        self.protected && op.task.environment.as_ref().is_some_and(|it| it.account.as_deref() == Some(LIVE_ACCOUNT))
    }

    pub(super) fn strangers_do_nothing(&self) -> Judgement {
        self.diary.trespasses.first().cloned().map_or(Ok(()), Err)
    }
}
