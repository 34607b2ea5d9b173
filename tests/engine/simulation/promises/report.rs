//! Describes what happened in a seed, for the report of a failure and for the coverage counts.

use std::collections::BTreeSet;
use std::fmt::Write;

use towpath_core::state::StepState;
use towpath_core::time::Timestamp;
use towpath_tests::world::fakes::START_TIME;

use super::options::RunOptions;
use super::{Evidence, Op};
use crate::simulation::coverage::Coverage;

/// Formats a time as seconds since the simulation began.
pub(super) fn clock(at: Timestamp) -> String {
    if at == crate::simulation::trace::NEVER {
        "never".to_owned()
    } else {
        format!("{:.3}", (at.0 - START_TIME.0) as f64 / 1000.0)
    }
}

impl Evidence<'_> {
    pub fn states(&self) -> Vec<StepState> {
        self.runs.iter().flat_map(|run| &run.steps).map(|step| step.state).collect()
    }

    pub fn coverage(&self) -> Coverage {
        let mut coverage = Coverage::default();
        coverage.add("an operation", self.ops.len());
        coverage.add("a restart", self.runs.iter().filter(|run| run.summary.restarts > 0).count());
        coverage.add("a second attempt", self.ops.iter().filter(|op| op.pass == 0 && op.task.attempt > 1).count());
        coverage.add("an operation in a protected account", self.ops.iter().filter(|op| self.is_protected(op)).count());
        let count = |test: &dyn Fn(&Op) -> bool| self.ops.iter().filter(|op| test(op)).count();
        coverage.add("an operation that destroys data", count(&|op| self.destroys_data(op.id)));
        let warnings = self.state.messages.iter().filter(|it| it.subject.contains("would destroy data"));
        let of_rollbacks = warnings.filter(|it| self.options(it.run).restores.is_some());
        coverage.add("a rollback that asks to destroy data", of_rollbacks.count());
        coverage.add("an operation repeated by a retry", count(&|op| self.is_repeated_by_a_retry(op)));
        let by_hand = |options: RunOptions| options.restores.is_some() && !options.is_automatic();
        coverage.add("an operation of a rollback by hand", count(&|op| by_hand(self.options(op.run))));
        coverage.add("an operation of an automatic rollback", count(&|op| self.options(op.run).is_automatic()));
        coverage.add("an operation of an override in a held lane", count(&|op| self.overrides_a_hold(op)));
        let reuses =
            |op: &Op| self.pipeline(op.run).feeder(op.lane).and_then(|it| self.current_from(op.run, it)).is_some();
        coverage.add("an operation on a reused artifact", count(&reuses));
        let steps = self.runs.iter().flat_map(|run| &run.steps);
        coverage.add("a step skipped by its paths", steps.filter(|step| step.current_from.is_some()).count());
        coverage.add("an operation claimed early, as on a laptop", count(&|_| self.state.service.claims_early));
        self.count_skips_and_removals(&mut coverage);
        self.count_tests(&mut coverage);
        self.count_series(&mut coverage);
        self.count_pull_requests(&mut coverage);
        coverage.add("a race lost at a commit", self.state.traffic.conflicts);
        self.runs.iter().for_each(|run| coverage.add(format_args!("a run: {}", run.summary.state), 1));
        coverage
    }

    pub fn timeline(&self) -> String {
        let (mut text, mut files) = (String::new(), BTreeSet::new());
        for revision in &self.state.revisions {
            let file = &revision.files["towpath.yml"].1;
            let (others, file) = (revision.files.iter(), if files.insert(file) { file } else { "" });
            let others: Vec<_> =
                others.filter(|(path, _)| *path != "towpath.yml").map(|(path, (_, text))| (path, text)).collect();
            write!(text, "commit {:.7} {others:?}\n{file}", revision.commit.revision).unwrap();
        }
        let mut lines = Vec::new();
        for op in &self.ops {
            let (attempt, until) = (op.task.attempt, clock(op.ended));
            lines.push((op.started, format!("run {} starts {} #{attempt}: {:?} at {until}", op.run, op.id, op.end)));
        }
        for request in self.trace.unrefused() {
            lines.push((
                request.asked,
                format!("{:?}: {:?} at {}", request.user_action, request.reply, clock(request.answered)),
            ));
        }
        for outage in &self.trace.outages {
            lines.push((outage.from, format!("trouble with {} until {}", outage.with, clock(outage.repaired))));
        }
        for event in &self.state.events {
            let (step, reason) = (event.step.as_deref().unwrap_or("as a whole"), event.reason.as_deref().unwrap_or(""));
            lines.push((
                event.time,
                format!("    (run {} {step}: {} {reason}, by its own clock)", event.run, event.state),
            ));
        }
        lines.sort();
        lines.into_iter().for_each(|(at, line)| writeln!(text, "{:>10} {line}", clock(at)).unwrap());
        for status in self.all_runs {
            let run = &status.summary;
            let origin = format!("{}, {} {:?}, {:.7}", run.cause, run.trigger, run.reference, run.revision);
            writeln!(text, "run {} ({origin}) {} {}", run.run, run.state, run.message).unwrap();
            status.steps.iter().for_each(|it| writeln!(text, "  {} {} {}", it.id, it.state, it.message).unwrap());
        }
        text
    }
}
