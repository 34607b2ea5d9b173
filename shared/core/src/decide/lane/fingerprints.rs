//! Digests of everything that a lane takes in a run. Under `paths`, a lane that already holds the same is skipped.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::decide::context::RunContext;
use crate::plan::{ArtifactInput, LaneIx, Part, StepIx, Template};
use crate::record::{Composition, LaneRecord, LaneSuccess, Provenance, StepRecord, digest, keys};
use crate::registration::short_revision;
use crate::source::facts;
use crate::state::{SkipReason, StepState};

/// More inputs than this are hashed into one, to keep a lane's records small.
const MAX_INPUTS: usize = 16;

fn short_digest(value: &Value) -> String {
    digest(value.to_string())[..16].to_owned()
}

impl RunContext<'_, '_> {
    /// Returns the digest of everything that the lane takes. The lane's needs must have ended. Under `paths`, this
    /// digest is the lane's fingerprint.
    pub(crate) fn content(&mut self, lane: LaneIx) -> Option<String> {
        let own = (!self.is_rollback()).then(|| self.digest_of(lane, true))??;
        let upstream = self.lane(lane).upstream.provenance.content;
        Some(if upstream != 0 && self.plan.follows_its_needs(lane) { digest(format!("{own} {upstream}")) } else { own })
    }

    /// Returns the composition of this run's release to the lane. The lane's needs must have ended.
    pub(crate) fn composition(&mut self, lane: LaneIx) -> Option<Composition> {
        let plan = self.plan.clone();
        let (mut steps, mut inputs, mut feeders) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        for index in plan.lanes[lane].steps.clone() {
            let step = &plan.steps[index];
            let mut resolved = self.resolved(index, false);
            // The last item holds the timeout, retries and similar settings, which do not change what is deployed.
            resolved.as_array_mut().and_then(Vec::pop);
            steps.push(resolved);
            let is_foreign = |other: &StepIx| plan.steps[*other].lane != lane;
            feeders.extend(step.producers().filter(is_foreign).map(|feeder| plan.steps[feeder].lane));
            let is_foreign_artifact =
                |it: &&ArtifactInput| matches!(it, ArtifactInput::Step { step, .. } if is_foreign(step));
            for input in step.input.iter().filter(is_foreign_artifact) {
                inputs.insert(short_digest(&json!([false, true].map(|value| self.input_content(lane, input, value)))));
            }
            let parts = step.templates().flat_map(|template| &template.0);
            for part in parts.filter(|it| matches!(it, Part::Output { step, .. } if is_foreign(step))) {
                let output = Template(vec![part.clone()]);
                inputs.insert(short_digest(&json!([false, true].map(|value| self.filled(lane, &output, value)))));
            }
        }
        let upstream = plan.follows_its_needs(lane).then(|| self.lane(lane).upstream.provenance);
        let (upstream, upstream_outline) = upstream.map(|it| (it.content, it.outline)).unzip();
        if inputs.is_empty() {
            inputs.extend(upstream.map(|content| short_digest(&json!(content))));
        } else if inputs.len() > MAX_INPUTS {
            inputs = [short_digest(&json!(inputs))].into();
        }
        let fed =
            feeders.into_iter().map(|feeder| self.lane(feeder).composition.map(|it| (it.sources, it.outline)).unzip());
        let (fed, outlines): (Vec<_>, Vec<_>) = fed.unzip();
        // If the sources of a lane that feeds this one are unknown, only an equal revision shows that they are equal.
        let revision = fed.contains(&None).then(|| self.record.spec.revision().to_owned());
        let files = plan.lanes[lane].deployed_files.as_ref().or(plan.lanes[lane].files.as_ref());
        let named = plan.lanes[lane].named_files.as_ref().or(files);
        let outline =
            short_digest(&json!([named, plan.environment_of(lane), steps, outlines, upstream_outline, revision]));
        Some(Composition {
            code: short_digest(&json!([outline, plan.source_digest])),
            outline,
            elsewhere: plan.steps[plan.lanes[lane].steps.clone()].iter().any(|step| step.runs_on_aws),
            sources: short_digest(&json!([self.digest_of(lane, false)?, fed, upstream, revision])),
            steps: short_digest(&json!([files, plan.environment_of(lane), steps])),
            inputs,
        })
    }

    /// Returns the digest of the lane's own files and steps, which is known before any other lane has run.
    pub(crate) fn definition(&mut self, lane: LaneIx) -> Option<String> {
        self.plan.revision.involved.contains(&self.plan.lanes[lane].stage).then(|| self.digest_of(lane, false))?
    }

    /// Hashes the lane's files, environment and steps. Steps are identified by name, because indexes shift when the
    /// pipeline file changes. With `with_results`, what the lane takes from other lanes is hashed by value, not by
    /// name.
    fn digest_of(&mut self, lane: LaneIx, with_results: bool) -> Option<String> {
        let plan = self.plan.clone();
        let files = plan.lanes[lane].files.as_ref()?;
        let steps = plan.lanes[lane].steps.clone().map(|step| self.resolved(step, with_results));
        Some(digest(json!([files, plan.environment_of(lane), steps.collect::<Vec<Value>>()]).to_string()))
    }

    fn resolved(&mut self, step: StepIx, with_results: bool) -> Value {
        let plan = self.plan.clone();
        let step = &plan.steps[step];
        let needs: Vec<_> = step.needs.iter().map(|&need| &plan.steps[need].name).collect();
        let inputs: Vec<_> =
            step.input.iter().map(|input| self.input_content(step.lane, input, with_results)).collect();
        let texts: Vec<_> = step.templates().map(|template| self.filled(step.lane, template, with_results)).collect();
        let env: Vec<_> = step.env.iter().map(|(name, value)| (name, value.map(|_| ()))).collect();
        let holes: Vec<_> = step.settings.holes.keys().collect();
        let manner = (step.timeout, step.retries, step.self_update, step.condition.is_some());
        let planned = [json!(step.name), json!(step.kind), step.settings.fixed.clone(), json!(needs), json!(inputs)];
        let items = planned.into_iter().chain([json!(env), json!(holes), json!(texts)]);
        let trigger = &self.record.spec.trigger;
        let variables = plan.lanes[step.lane].uses_trigger.then(|| json!([trigger.name, trigger.reference]));
        items.chain(variables).chain([json!(manner)]).collect()
    }

    /// Returns the value to hash for an input. An artifact whose content digest is unknown is represented by its key,
    /// which at worst causes a needless deployment.
    fn input_content(&mut self, lane: LaneIx, input: &ArtifactInput, with_results: bool) -> Value {
        match input {
            ArtifactInput::Source => Value::Null,
            ArtifactInput::OtherSource(name) => {
                json!({"source": name, "revision": self.record.spec.source(name).map(|it| &it.commit.revision)})
            }
            ArtifactInput::Step { step, secondary } if self.plan.steps[*step].lane == lane => {
                json!([self.plan.steps[*step].name, secondary])
            }
            ArtifactInput::Step { step, secondary } if !with_results => json!([self.plan.steps[*step].id, secondary]),
            ArtifactInput::Step { step, secondary } => {
                let step = self.step(*step);
                let artifact = secondary.as_ref().map_or(step.artifact.as_ref(), |name| step.secondary.get(name));
                json!({"content": artifact.map(|artifact| step.contents.get(&artifact.key).unwrap_or(&artifact.key))})
            }
        }
    }

    fn filled(&mut self, lane: LaneIx, template: &Template, with_results: bool) -> Vec<Value> {
        let parts = template.0.iter().map(|part| match part {
            Part::Output { step, key } if self.plan.steps[*step].lane == lane => {
                json!([self.plan.steps[*step].name, key])
            }
            Part::Output { step, key } if !with_results => json!([self.plan.steps[*step].id, key]),
            Part::Output { step, key } => json!({"output": self.step(*step).output_identity(key)}),
            Part::Text(_) | Part::Run => json!(part),
            // Two branches may hold the same revision, so the branch counts by its value, as the ref does.
            Part::Source { key, .. } if key == facts::BRANCH => json!([part, self.record.spec.fill(part)]),
            // What changes with every commit counts by name. A lane that reads it follows the lanes that it needs.
            _ if part.reads_revision() => json!(part),
            _ => json!([part, self.record.spec.fill(part)]),
        });
        parts.collect()
    }

    /// Returns the lane's fingerprint, or `None` if this run must execute the lane whatever the lane holds.
    fn comparable(&mut self, lane: LaneIx) -> Option<String> {
        let repeats = self.record.restarts > 0 && !self.record.updated;
        let progress = self.lane(lane);
        let is_forced = self.record.options.all || self.record.options.rebuilt.contains(self.plan.lanes[lane].stage);
        progress.fingerprint.filter(|_| !(is_forced || repeats || progress.begun || progress.touched))
    }

    /// Returns whether the lane may turn out unchanged. Its approvals then wait for the lane lock before they ask
    /// anyone.
    pub(crate) fn may_be_unchanged(&mut self, lane: LaneIx) -> bool {
        self.comparable(lane).is_some_and(|fingerprint| {
            self.shared_lane(lane).is_getting(&fingerprint) || self.unchanged_since(lane).is_some()
        })
    }

    /// Returns the lane's last success, if this run would deploy the same and all the results of that success still
    /// exist.
    pub(crate) fn unchanged_since(&mut self, lane: LaneIx) -> Option<LaneSuccess> {
        let fingerprint = self.comparable(lane)?;
        let record: LaneRecord = self.shared_lane(lane);
        let last = self.still_held(lane, &record, &fingerprint)?;
        let Provenance { ran, deployed, .. } = self.lane(lane).upstream.provenance;
        let may_be_test = self.plan.may_be_test(lane) || !self.plan.purposes.targets[lane].is_empty();
        if (ran > last.run && self.plan.follows_its_needs(lane)) || (deployed > last.run && may_be_test) {
            return None;
        }
        // All steps are read before any is checked, so that one round trip loads them all.
        let steps: Vec<_> = self.plan.lanes[lane].steps.clone().map(|step| self.step_of_run(last.run, step)).collect();
        let artifacts = steps.iter().flat_map(StepRecord::artifacts);
        let gone = artifacts.filter(|artifact| !self.tx.blob_exists(&artifact.key)).count();
        let is_reusable = |step: &StepRecord| step.state == StepState::Succeeded && !step.has_lost_outputs();
        (gone == 0 && steps.iter().all(is_reusable)).then(|| last.clone())
    }

    /// Returns the lane's last success, if it has this fingerprint and nothing can have changed its target since. The
    /// success of another series never counts, because steps can tell which trigger they run for.
    pub(crate) fn still_held<'r>(
        &mut self,
        lane: LaneIx,
        record: &'r LaneRecord,
        fingerprint: &str,
    ) -> Option<&'r LaneSuccess> {
        let last = record.holds(fingerprint).filter(|last| last.turn.series == self.series())?;
        let may_be_renamed = record.last_run() < self.record.options.renamed_since;
        (!may_be_renamed && !self.is_environment_replaced(lane)).then_some(last)
    }

    /// Skips a lane that this run has just locked, because the lane still holds `last`.
    pub(crate) fn skip_unchanged(&mut self, lane: LaneIx, last: &LaneSuccess) {
        self.record.borrowed.insert(last.run);
        self.change_lane(lane, |progress| progress.current_from = Some(last.run));
        let message = format!("it is current from run {} ({})", last.run, short_revision(&last.revision));
        self.close_lane(lane, StepState::Skipped(SkipReason::Unchanged), message);
    }

    /// Gives a step that is about to end as `Unchanged` its outputs and artifacts from the run that last executed it.
    pub(crate) fn reuse(&mut self, step: &mut StepRecord) {
        let Some(run) = self.lane(self.lane_of(step.at)).current_from else { return };
        let StepRecord { outputs, sealed, artifact, secondary, contents, .. } = self.step_of_run(run, step.at.step);
        (step.outputs, step.artifact, step.secondary, step.contents) = (outputs, artifact, secondary, contents);
        (step.sealed, step.current_from) = (sealed, Some(run));
    }

    /// Returns the record of the step with the same id in another run, or an empty record if there is none.
    pub(crate) fn step_of_run(&mut self, run: u64, step: StepIx) -> StepRecord {
        let id = self.plan.steps[step].id.clone();
        let stored = self.tx.peek(&keys::step(&self.other_run(run), &id));
        stored.unwrap_or_else(|| StepRecord { id, ..StepRecord::default() })
    }
}
