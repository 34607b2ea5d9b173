//! Ensures that a lane which deploys by the revision's name finds a build of exactly that revision. See
//! [`RevisionUse`].
//!
//! [`RevisionUse`]: crate::plan::RevisionUse

use std::collections::{BTreeMap, BTreeSet};

use crate::decide::context::RunContext;
use crate::decide::{Refusal, Transaction};
use crate::hint::{SCOPE, shell_word};
use crate::plan::{Graph, LaneIx, Part, StageIx, Step};
use crate::record::{IndexSet, LaneProgress, Outcome, Override, Provenance, RunRecord, RunSpec, keys};
use crate::registration::{PUSH_TRIGGER, short_revision};
use crate::state::{SkipReason, StepState};
use crate::task::RunId;
use crate::text::some_of;

/// How many of the newest runs are searched for a build of the revision.
const RUNS_SEARCHED: u64 = 100;

/// A request to start only the named stages and lanes.
pub struct Selection<'a> {
    pub pipeline: &'a str,
    pub spec: &'a RunSpec,
    pub plan: &'a Graph,
    pub names: &'a [String],
    pub overrides: &'a BTreeSet<Override>,
}

/// Refuses a selection that would deploy by the revision's name something that no run has built. The build is not added
/// automatically, because a lane that appears to build may also deploy.
pub fn check_selection(tx: &mut Transaction, selection: &Selection) -> Result<(), Refusal> {
    let Selection { pipeline, spec, plan, names, overrides } = *selection;
    if plan.revision.deploys.is_empty() || overrides.contains(&Override::Build) {
        return Ok(());
    }
    let last = tx.peek(&keys::pipeline(pipeline)).unwrap_or_default().last_run;
    let runs =
        (last.saturating_sub(RUNS_SEARCHED) + 1..=last).map(|number| RunId { pipeline: pipeline.into(), number });
    let revision = spec.revision();
    // What another scope built was published under its own role, and nothing shows that this scope may use it.
    let is_same = |record: RunRecord| record.spec.scope == spec.scope && record.spec.revision() == revision;
    let mut runs: Vec<_> = runs.filter(|run| tx.peek(&keys::run(run)).is_some_and(is_same)).collect();
    // A rehearsal publishes nothing, so its builds count only for another rehearsal.
    let is_same_sort = |other: &Graph| other.is_rehearsal().is_none_or(|it| Some(it) == plan.is_rehearsal());
    runs.retain(|run| RunContext::open(tx, run).is_some_and(|run| is_same_sort(&run.plan)));
    let mut is_built = |lane: LaneIx| {
        let mut progress = runs.iter().filter_map(|run| tx.peek(&keys::lane_progress(run, &plan.lanes[lane].id)));
        progress.any(|it| it.ended && it.outcome == Outcome::Passed && (it.begun || it.touched))
    };
    let mut all = names.to_vec();
    // A lane that is added to the selection may need a build of its own, so this repeats until nothing is missing.
    while let Ok(steps) = plan.only(&all) {
        let mut missing = BTreeSet::new();
        for &stage in &plan.revision.deploys {
            // No other run has published anything under this run's number, so an earlier build cannot serve such a
            // stage.
            let mut parts = plan.steps[plan.steps_of(stage)].iter().flat_map(Step::templates).flat_map(|it| &it.0);
            let reads_number = parts.any(|part| *part == Part::Run);
            missing.extend(plan.builds_left_out(stage, &steps).into_iter().filter(|&it| reads_number || !is_built(it)));
        }
        if missing.is_empty() {
            break;
        }
        let name = |&lane: &LaneIx| match plan.stage_of(lane) {
            stage if stage.lanes.clone().all(|lane| missing.contains(&lane)) => stage.name.clone(),
            _ => plan.lanes[lane].id.clone(),
        };
        all.extend(missing.iter().map(name).collect::<BTreeSet<_>>());
    }
    if all.len() == names.len() {
        return Ok(());
    }
    let overrides = Vec::from_iter(overrides.iter().map(Override::to_string)).join(",");
    let overrides = if overrides.is_empty() { overrides } else { format!(" --override {overrides} --reason TEXT") };
    let (named, unbuilt, only) = (some_of(names, 5), some_of(&all[names.len()..], 5), all.join(","));
    let trigger = Some(&spec.trigger.name).filter(|name| *name != PUSH_TRIGGER);
    let trigger = trigger.map(|name| format!(" --trigger {}", shell_word(name))).unwrap_or_default();
    let (short, quoted) = (short_revision(revision), shell_word(revision));
    Err(Refusal::TooLate(format!(
        "nothing was started, because {named} would deploy by the revision's name, and {unbuilt} has not built \
         {short}. `towpath start{trigger} --revision {quoted} --only {only}{overrides}{SCOPE}` runs that too. If nothing of it \
         is needed, add `--override build` to your command instead"
    )))
}

impl RunContext<'_, '_> {
    /// Finds the builds that must run despite their `paths`, because a stage that deploys what they build may run. This
    /// is decided when the run begins, since a build comes before the stage that needs it.
    pub(crate) fn plan_rebuilds(&mut self) {
        let plan = self.plan.clone();
        let uses = &plan.revision;
        if self.record.options.all || uses.builds.iter().all(|&stage| plan.stages[stage].paths.is_none()) {
            return;
        }
        let does_work = |stage: &StageIx| !plan.has_only_approvals(plan.stages[*stage].lanes.start);
        let stages = uses.involved.iter().copied().filter(does_work);
        let mut current: BTreeMap<_, _> = stages.map(|stage| (stage, self.current_since(stage))).collect();
        let (mut rebuilt, mut undecided) = (IndexSet::default(), uses.deploys.clone());
        // Each rebuild may give another stage a reason to run.
        loop {
            let may_run = |stage: &StageIx| {
                let Some((oldest, _)) = current.get(stage).copied().flatten() else { return true };
                uses.before(*stage).iter().filter(|earlier| does_work(earlier)).any(|earlier| {
                    current[earlier]
                        .is_none_or(|(first, last)| last > oldest || (uses.builds.contains(earlier) && first != oldest))
                })
            };
            let running: Vec<_> = undecided.iter().copied().filter(may_run).collect();
            if running.is_empty() {
                break;
            }
            for stage in running {
                undecided.remove(&stage);
                current.insert(stage, None);
                for &build in uses.before(stage).intersection(&uses.builds) {
                    rebuilt.insert(build);
                    current.insert(build, None);
                }
            }
        }
        self.record.options.rebuilt = rebuilt;
    }

    /// Returns the oldest and the newest run whose success the stage's lanes still hold. Returns `None` if the files or
    /// steps of any lane have changed since, or if a lane cannot be skipped for another reason.
    fn current_since(&mut self, stage: StageIx) -> Option<(u64, u64)> {
        let plan = self.plan.clone();
        plan.stages[stage].paths.as_ref()?;
        let current = plan.stages[stage].lanes.clone().map(|lane| {
            let record = self.peek_lane(lane);
            let last = self.still_held(lane, &record, record.last_success.as_ref()?.fingerprint.as_ref()?)?;
            (last.definition.is_some() && last.definition == self.definition(lane)).then_some(last.run)
        });
        // All lanes are read before any is checked, so that one round trip loads them all.
        let runs: Vec<u64> = current.collect::<Vec<_>>().into_iter().collect::<Option<_>>()?;
        Some((*runs.iter().min()?, *runs.iter().max()?))
    }

    /// Closes a lane that is about to deploy a revision whose build was skipped, and returns whether it did. This
    /// happens only if the lane changed after [`RunContext::plan_rebuilds`], for example by a rollback.
    pub(crate) fn lacks_build(&mut self, lane: LaneIx) -> bool {
        let deploys = self.plan.revision.deploys.contains(&self.plan.lanes[lane].stage);
        if !deploys || !self.lane(lane).upstream.provenance.skipped_build {
            return false;
        }
        // Otherwise the next run could also expect the lane to be unchanged, and skip the build again.
        self.change_shared_lane(lane, |record| record.last_success.iter_mut().for_each(|last| last.definition = None));
        let message = format!(
            "{} deploys by the revision's name, and the build of this revision was skipped as unchanged; the next \
             run builds it",
            self.plan.lanes[lane].id
        );
        self.close_lane(lane, StepState::Skipped(SkipReason::UpstreamSkipped), message);
        true
    }

    /// Returns the provenance that a lane which has ended passes to its dependents.
    pub(crate) fn provenance(&self, lane: LaneIx, progress: &LaneProgress) -> Provenance {
        let (builds, mut all) = (&self.plan.revision.builds, progress.upstream.provenance);
        let is_build = builds.contains(&self.plan.lanes[lane].stage);
        // If the build stages are known, a test between them and the deployment adds nothing to what is deployed.
        let counted = |digest: Option<&String>| {
            let digest = digest.filter(|_| is_build || builds.is_empty());
            digest.and_then(|digest| u64::from_str_radix(digest.get(..16)?, 16).ok()).unwrap_or(0)
        };
        let deploys = self.plan.deploys_artifact(lane) || !self.plan.purposes.testers[lane].is_empty();
        let ran = if progress.begun || progress.touched { self.number() } else { progress.current_from.unwrap_or(0) };
        if !self.plan.has_only_approvals(lane) {
            all.merge(Provenance {
                ran,
                deployed: if deploys { ran } else { 0 },
                content: counted(progress.content.as_ref()),
                outline: counted(progress.composition.as_ref().map(|composition| &composition.outline)),
                skipped_build: is_build && progress.current_from.is_some(),
            });
        }
        all
    }
}
