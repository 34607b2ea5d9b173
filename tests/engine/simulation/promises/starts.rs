//! Promises 2, 3 and 6: a run, an operation and a restart each happen once.

use std::collections::{BTreeMap, BTreeSet};

use towpath_core::state::Cause;
use towpath_tests::world::service::End;

use super::{CheckResult, Evidence, Op};
use crate::simulation::pipelines::Kind;
use crate::simulation::trace::{Reply, Trace, UserAction};

impl Evidence<'_> {
    pub(super) fn a_push_makes_at_most_one_run(&self) -> CheckResult {
        let pushed: Vec<_> = self
            .runs
            .iter()
            .map(|run| &run.summary)
            .filter(|run| run.cause == Cause::Push && run.trigger == "push")
            .collect();
        let mut heads = self.trace.heads.iter();
        for run in &pushed {
            require!(heads.any(|head| *head == run.revision), "run {} repeats a push, or is of an older one", run.run);
        }
        require!(pushed.last().map(|run| &run.revision) == self.trace.heads.last(), "the branch's head got no run");
        Ok(())
    }

    pub(super) fn a_start_makes_one_run(&self) -> CheckResult {
        let manual: Vec<_> =
            self.runs.iter().map(|run| &run.summary).filter(|run| run.cause == Cause::Manual).collect();
        let mut started = 0;
        for (index, request) in self.trace.requests.iter().enumerate() {
            let UserAction::Start { revision, .. } = &request.user_action else { continue };
            let made = manual.iter().filter(|run| run.reason == Trace::reason(index) && run.revision == *revision);
            let made: Vec<_> = made.map(|run| run.run).collect();
            let fits = match &request.reply {
                Reply::Done(runs) => *runs == made,
                Reply::Silence => made.len() <= 1,
                Reply::Refused => made.is_empty(),
            };
            require!(fits, "a start that heard {:?} made the runs {made:?}", request.reply);
            started += made.len();
        }
        require!(started == manual.len(), "of {} runs by hand, people started {started}", manual.len());
        Ok(())
    }

    pub(super) fn an_attempt_starts_once(&self) -> CheckResult {
        let (mut tokens, mut attempts) = (BTreeSet::new(), BTreeSet::new());
        let mut tries: BTreeMap<_, Vec<&Op>> = BTreeMap::new();
        for op in &self.ops {
            let (Op { run, id, .. }, attempt) = (*op, op.task.attempt);
            let is_new = tokens.insert(&op.task.token) && attempts.insert((run, id, attempt));
            require!(is_new, "run {run} started attempt {attempt} of {id} twice");
            let tries = tries.entry((run, id, op.pass)).or_default();
            if let Some(last) = tries.last() {
                require!(last.ended <= op.started, "run {run} started {id} beside its last attempt");
                let successes = tries.iter().filter(|it| it.end == End::Success).count();
                require!(successes <= self.times_restarted(run, id), "run {run} repeated {id} after it had succeeded");
            }
            let rounds = 1
                + self.times_restarted(run, id)
                + self.trace.retries(run).filter(|retry| retry.asked <= op.started).count();
            require!(
                tries.len() < rounds * (1 + self.pipeline(run).locate(id).2.retries),
                "run {run} tried {id} too often"
            );
            tries.push(op);
        }
        Ok(())
    }

    pub(super) fn notices_arrive_under_a_stable_id(&self) -> CheckResult {
        let mut subjects = BTreeMap::new();
        for message in &self.state.messages {
            let first = *subjects.entry(&message.id).or_insert(&message.subject);
            require!(*first == message.subject, "{} is both `{first}` and `{}`", message.id, message.subject);
        }
        for run in self.runs.iter().map(|run| &run.summary).filter(|run| run.state.has_ended()) {
            let news = format!(": {}.", run.state.to_string().replace('_', " "));
            let told = self.state.messages.iter().filter(|it| it.run == run.run && it.message.contains(&news));
            let ids: BTreeSet<_> = told.map(|message| &message.id).collect();
            let ends = 1..=1 + self.trace.retries(run.run).count();
            require!(ends.contains(&ids.len()), "the end of run {} was told under the ids {ids:?}", run.run);
        }
        Ok(())
    }

    pub(super) fn a_run_restarts_at_most_once(&self) -> CheckResult {
        for status in &self.runs {
            let run = status.summary.run;
            let updates = self.ops.iter().filter(|op| op.run == run && op.end == End::Success);
            let kinds: Vec<_> = updates.map(|op| self.pipeline(run).locate(op.id).2.kind).collect();
            for (changes, most) in [(true, 2), (false, 1)] {
                let count = kinds.iter().filter(|&&kind| kind == Kind::SelfUpdate { changes }).count();
                require!(count <= most, "run {run} updated itself {count} times");
            }
            for op in self.ops.iter().filter(|op| op.run == run) {
                let is_updated = self.updated.get(&run).is_some_and(|&updated| updated < op.started);
                // A restart waits for the operations that a retry has under way, so those still belong to the first
                // pass.
                let fits = op.pass == u32::from(is_updated) || (op.pass == 0 && self.was_retried(run));
                require!(fits, "run {run} started {} in pass {}", op.id, op.pass);
            }
            let restarts = status.summary.restarts;
            require!(restarts <= self.updated.contains_key(&run).into(), "run {run} restarted {restarts} time(s)");
        }
        Ok(())
    }
}
