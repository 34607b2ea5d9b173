//! Keeps content that was rolled back out of a lane, until a person asks for it again.

use std::sync::Arc;

use crate::decide::context::RunContext;
use crate::hint::SCOPE;
use crate::plan::{Concurrency, Graph, LaneIx, Purpose, StepIx};
use crate::record::{Composition, LaneProgress, Override, RemovedRelease, is_within, keys};
use crate::state::{SkipReason, StepState};

/// A lane remembers the changed files of only this many of its newest removed releases.
const MAX_WITH_FILES: usize = 12;
/// How many earlier runs are searched for rollbacks that concern a new lane.
const RUNS_SEARCHED: u64 = 30;

impl RunContext<'_, '_> {
    /// Returns the removed release that this run would bring back to the lane, if there is one. The result lists
    /// [changed files](RemovedRelease::changed) only if those files are the only evidence.
    fn removal(&mut self, lane: LaneIx) -> Option<RemovedRelease> {
        if self.record.options.bypasses(Override::Rollback) || self.concurrency(lane) == Concurrency::Parallel {
            return None;
        }
        let (progress, record) = (self.lane(lane), self.shared_lane(lane));
        let LaneProgress { content, composition, .. } = &progress;
        let is_mine = |other: Option<&String>, its: Option<&Composition>| {
            (other.is_some() && other == content.as_ref()) || Composition::is_alike(its, composition.as_ref())
        };
        // A person may have asked for the same content in the run that holds the lane, so this run waits for its
        // result.
        let is_coming = record.holder.is_some_and(|holder| holder != self.number())
            && record.contents().is_some_and(|it| is_mine(it.content.as_ref(), it.composition.as_ref()));
        let matching = record.removed.iter().rfind(|it| it.matches(content.as_ref(), composition.as_ref()));
        if is_coming {
            return None;
        } else if let Some(removed) = matching {
            return Some(RemovedRelease { changed: Vec::new(), ..removed.clone() });
        } else if record.successes().any(|success| is_mine(success.content(), success.composition.as_ref())) {
            return None;
        }
        let (plan, contents) = (self.plan.clone(), record.contents().map(|contents| contents.run));
        // A release that is under way may be the fix, after which the changed files are no longer evidence.
        let is_settled = record.holder.is_none_or(|holder| holder == self.number() || Some(holder) != contents);
        let seems_unfixed =
            |it: &RemovedRelease| is_settled && it.seems_unfixed_in(composition.as_ref(), &plan.source_files);
        if let Some(removed) = record.removed.iter().rfind(|it| seems_unfixed(it)) {
            return Some(removed.clone());
        }
        if record.last_success.is_none()
            && let Some(removed) = self.removal_before_lane(lane, &progress)
        {
            return Some(removed);
        }
        // A rollback of a whole stage also applies to the lanes that the undone run had not reached.
        let stage =
            Some(self.peek_stage_of(lane)).filter(|stage| stage.undone_by > 0 && stage.undone != self.number())?;
        let undone = self.tx.peek(&keys::lane_progress(&self.other_run(stage.undone), &self.plan.lanes[lane].id))?;
        let removed = RemovedRelease { run: stage.undone, rollback: stage.undone_by, ..RemovedRelease::default() };
        if is_mine(undone.content.as_ref(), undone.composition.as_ref()) {
            return Some(removed);
        }
        let kept =
            record.last_success.as_ref().filter(|last| last.run < stage.undone || last.turn.series != self.series())?;
        let mut removed = removed.with_composition(undone.composition.as_ref(), kept.composition.as_ref());
        let [theirs, restored] = [stage.undone, kept.run].map(|run| self.plan_of(run));
        removed.note_changed_files(&theirs?.source_files, &restored?.source_files);
        Some(removed).filter(seems_unfixed)
    }

    /// Returns a recent rollback that concerns a lane with no successes. That is a rollback in its stage from before
    /// the lane was added, or in a stage that is no longer in the pipeline file. Without this check, a rename or a new
    /// environment would release the content again.
    fn removal_before_lane(&mut self, lane: LaneIx, progress: &LaneProgress) -> Option<RemovedRelease> {
        let (content, composition) = (progress.content.as_ref(), progress.composition.as_ref());
        let (me, plan) = (self.number(), self.plan.clone());
        if matches!(plan.purposes.of_lane[lane], Purpose::Approves | Purpose::Builds | Purpose::Tests) {
            return None;
        }
        let runs = (me.saturating_sub(RUNS_SEARCHED).max(1)..me).rev();
        // All run records are read before any is checked, so that one round trip loads them all.
        let run_records: Vec<_> = runs.filter_map(|run| self.peek_run(run)).collect();
        run_records.into_iter().find_map(|run_record| {
            let rollback = run_record.options.rollback.filter(|_| run_record.spec.scope == self.record.spec.scope)?;
            let theirs = self.tx.plan(run_record.plan.as_ref()?)?;
            let stage = &theirs.stages[rollback.stage].name;
            // Another trigger's stage may be missing from this plan although it is still in the file.
            let has_left = run_record.spec.trigger.name == self.record.spec.trigger.name
                && plan.stages.iter().all(|it| it.name != *stage);
            let is_heir = *stage == plan.stage_of(lane).name || has_left;
            if !is_heir || theirs.lane_named(&plan.lanes[lane].id).is_some() {
                return None;
            }
            let is_same_place = |other: &LaneIx| theirs.environment_of(*other) == plan.environment_of(lane);
            let other = rollback.lanes.iter().find(is_same_place).or(rollback.lanes.next(0))?;
            let record =
                self.tx.peek(&keys::lane(&run_record.run.pipeline, &run_record.spec.scope, &theirs.lanes[other].id))?;
            record.removed.into_iter().rev().filter(|it| it.rollback == run_record.run.number).find_map(|removed| {
                if removed.matches(content, composition) || composition.is_some_and(|it| removed.has_suspects_in(it)) {
                    return Some(RemovedRelease { changed: Vec::new(), ..removed });
                }
                removed.has_files_unchanged_in(&plan.source_files).then_some(removed)
            })
        })
    }

    pub(crate) fn plan_of(&mut self, run: u64) -> Option<Arc<Graph>> {
        let digest = self.peek_run(run)?.plan?;
        self.tx.plan(&digest)
    }

    /// Records which files the removed releases changed, for a rollback that has just begun the lane. The rollback's
    /// own plan is that of the run which it restores.
    pub(crate) fn note_changed_files(&mut self, lane: LaneIx) {
        let (me, restored) = (self.number(), self.plan.clone());
        let mut removed = self.shared_lane(lane).removed;
        for removed in removed.iter_mut().filter(|removed| removed.rollback == me) {
            if let Some(undone) = self.plan_of(removed.run) {
                removed.note_changed_files(&undone.source_files, &restored.source_files);
            }
        }
        removed.iter_mut().rev().skip(MAX_WITH_FILES).for_each(|removed| removed.changed.clear());
        self.change_shared_lane(lane, |record| record.removed = removed);
    }

    /// Closes a lane that has not begun if a person has rolled this run back in a lane that it needs, and returns
    /// whether it did. The needed lane no longer holds what passed there, so later tests would test the restored
    /// release.
    pub(crate) fn close_if_need_undone(&mut self, lane: LaneIx) -> bool {
        let (me, plan) = (self.number(), self.plan.clone());
        if self.is_rollback() || self.needs_of(lane) == 0 {
            return false;
        }
        // `peek` is enough, because `hold` makes the commit depend on this record if the lane then begins.
        let undone = self.freezes_key().and_then(|id| self.tx.peek(&id)).unwrap_or_default().undone;
        let is_needed = |name: &str| {
            plan.lanes_before(vec![lane]).iter().any(|need| need != lane && is_within(&plan.lanes[need].id, name))
        };
        let mut own = undone.iter().filter(|it| it.series == self.series());
        let Some(undone) = own.rfind(|it| it.runs.contains(&me) && is_needed(&it.lane)) else { return false };
        let message = format!("run {} rolled {} back after this run had passed it", undone.rollback, undone.lane);
        self.close_lane(lane, StepState::Skipped(SkipReason::UpstreamSkipped), message);
        true
    }

    /// Adds a warning to an approval that would release removed content. Approving after that warning counts as asking
    /// for the content again. `--auto-approve` gets no warning, because nobody would read it.
    pub(crate) fn warn_of_removal(&mut self, approval: StepIx) {
        let lane = self.plan.steps[approval].lane;
        if self.record.auto_approve || self.lane(lane).begun {
            return;
        }
        let Some(removed) = self.removal(lane) else { return };
        self.change_lane(lane, |progress| {
            progress.warned.take_if(|(earlier, _)| *earlier != removed);
            progress.warned.get_or_insert((removed, Default::default())).1.insert(approval);
        });
    }

    /// Returns the warning about removed content that begins the approval's message, if it has one.
    pub(crate) fn warning_of_removal(&mut self, approval: StepIx) -> Option<String> {
        let lane = self.plan.steps[approval].lane;
        let (RemovedRelease { run, rollback, changed, .. }, _) =
            self.lane(lane).warned.filter(|(_, steps)| steps.contains(approval))?;
        let what = match changed.is_empty() {
            true => format!("This is what run {run} released"),
            false => format!("This touches none of the files that run {run} changed"),
        };
        Some(format!("{what}, and run {rollback} was its rollback. Approving releases it again."))
    }

    /// Closes the lane if the run would deploy removed content that nobody has asked for, and returns whether it did.
    pub(crate) fn close_if_removed(&mut self, lane: LaneIx) -> bool {
        let Some(removed) = self.removal(lane) else { return false };
        let warned = self.lane(lane).warned.filter(|(named, _)| *named == removed).map(|(_, steps)| steps);
        let approvals: Vec<_> = warned.unwrap_or_default().iter().map(|approval| self.step(approval)).collect();
        // An approval with no changes to preview is granted without a vote, which does not count as asking.
        if approvals.iter().any(|approval| approval.granted_approval().is_some_and(|request| !request.votes.is_empty()))
        {
            return false;
        }
        let (RemovedRelease { run, rollback, changed, .. }, id) = (removed, self.plan.lanes[lane].id.clone());
        let start = self.start_command(Some(Override::Rollback));
        let is_unfinished = self.shared_lane(lane).contents().is_some_and(|it| it.rollback == Some(rollback));
        let mut message = match changed.is_empty() {
            true => format!(
                "{id} would get the content of run {run} again, which run {rollback} rolled back; release a fix, or ask \
                 for it with `{start}`"
            ),
            false => format!(
                "run {rollback} rolled {id} back, and this touches none of the files that run {run} changed; if the \
                 fault is fixed all the same, release it with `{start}`"
            ),
        };
        if is_unfinished {
            message += &format!(". That rollback has not finished; see `towpath status {rollback}{SCOPE}`");
        }
        self.close_lane(lane, StepState::Skipped(SkipReason::RolledBack), message);
        true
    }
}
