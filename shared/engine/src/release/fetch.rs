//! Turns a revision into a run: archives it, plans its pipeline file for a trigger, and pins the further sources.

use std::collections::BTreeMap;

use towpath_core::decide::create::NewRun;
use towpath_core::definition::{self, PlanRequest, RunPlan};
use towpath_core::diagnostic::Diagnostic;
use towpath_core::hint::SCOPE;
use towpath_core::limits;
use towpath_core::record::{PinnedSource, PinnedSources, ReviewedFile, RunOptions, RunSpec, RunTrigger, Scope, keys};
use towpath_core::registration::{PUSH_TRIGGER, Registration};
use towpath_core::source::Source;
use towpath_core::state::{Cause, ErrorReason, FailReason};
use towpath_core::task::{Artifact, Fault, FaultKind, storage_prefix};
use towpath_core::trigger::{TriggerRule, Triggering};

use crate::archive::LayeredArchive;
use crate::engine::blocking;
use crate::{Engine, EngineError, Result};

/// The number of recent runs that are searched for an archive of the branch's head.
const RECENT_RUNS: u64 = 20;

/// A revision of the primary source that has been archived.
pub(crate) struct Fetched {
    pub source: PinnedSource,
    /// Whether the archive exists, which it may although the revision has no pipeline file.
    pub is_archived: bool,
    /// The pipeline file, or why this revision can never be released.
    pub file: Result<Vec<u8>, String>,
}

/// What a run is asked to be, apart from its revision.
#[derive(Clone)]
pub(crate) struct RunRequest<'a> {
    pub trigger: RunTrigger,
    /// See [`PlanRequest`] for these three.
    pub reviewed: Option<&'a [u8]>,
    pub is_merged: bool,
    pub only: &'a [String],
    pub inputs: BTreeMap<String, String>,
}

impl RunRequest<'_> {
    /// Returns the request for a run of the `push` trigger on a commit of the registered branch.
    pub fn push(source: &Source, cause: Cause) -> Self {
        let reference = source.spec.settings().branch.filter(|branch| !branch.is_empty());
        let trigger = RunTrigger { name: PUSH_TRIGGER.to_owned(), reference, cause, starter: None };
        RunRequest { trigger, reviewed: None, is_merged: true, only: &[], inputs: BTreeMap::new() }
    }
}

pub(crate) struct Planned {
    /// The run, without its further sources. A problem in the commit gives a failed run, so that people are told of it.
    pub run: NewRun,
    /// It is `None` if the pipeline file is invalid.
    pub triggering: Option<Triggering>,
    pub has_no_stages: bool,
    /// What is wrong with the inputs that were given or left out.
    pub input_error: Option<String>,
}

impl Planned {
    /// Returns the run that a trigger starts by itself, unless no stage lists that trigger.
    pub fn into_automatic_run(self) -> Option<NewRun> {
        let plan = self.input_error.map_or(self.run.plan, Err);
        (!self.has_no_stages).then_some(NewRun { plan, ..self.run })
    }
}

/// Separates a fault of the revision, which only another revision mends, from one that may pass.
fn of_revision<T>(result: Result<T, Fault>) -> Result<Result<T, String>, Fault> {
    match result {
        Err(Fault { kind: FaultKind::Failed(_), message, .. }) => Ok(Err(message)),
        other => other.map(Ok),
    }
}

impl Engine {
    /// Archives a revision. The inner error is a fault of the revision itself.
    async fn archive(&self, source: &Source, revision: &str) -> Result<(PinnedSource, Result<(), String>), Fault> {
        let commit = self.ports.sources.commit(source, revision).await?;
        let key = format!("{}sources/{}.zip", storage_prefix(&source.pipeline, source.pull_request), self.nonce());
        let archived = of_revision(self.ports.sources.archive(source, &commit.revision, &key).await)?;
        Ok((PinnedSource { commit, archive: Artifact { key } }, archived))
    }

    /// Archives a revision of the primary source, and reads its pipeline file.
    pub(crate) async fn fetch_revision(&self, source: &Source, revision: &str) -> Result<Fetched> {
        let (pinned, archived) = self.archive(source, revision).await?;
        let is_archived = archived.is_ok();
        let file = match archived {
            Ok(()) => of_revision(self.read_pipeline_file(&pinned.archive.key, &source.pipeline_file).await)?,
            Err(why) => Err(why),
        };
        Ok(Fetched { source: pinned, is_archived, file })
    }

    /// Works like [`Engine::fetch_revision`], but spells the revision as the source listed it. Otherwise the head would
    /// never be recognized as handled.
    pub(super) async fn fetch_head(&self, source: &Source, head: &str) -> Result<Fetched> {
        let mut fetched = self.fetch_revision(source, head).await?;
        head.clone_into(&mut fetched.source.commit.revision);
        Ok(fetched)
    }

    /// Returns the run that a push of this revision would be, without its further sources.
    pub(crate) async fn fetch(
        &self,
        source: &Source,
        revision: &str,
        cause: Cause,
        starter: Option<String>,
    ) -> Result<NewRun> {
        let mut request = RunRequest::push(source, cause);
        request.trigger.starter = starter;
        Ok(self.plan_run(source, &self.fetch_revision(source, revision).await?, &request).await?.run)
    }

    pub(crate) async fn plan_run(
        &self,
        source: &Source,
        fetched: &Fetched,
        request: &RunRequest<'_>,
    ) -> Result<Planned> {
        let RunRequest { trigger, reviewed, is_merged, only, inputs } = request.clone();
        let lines =
            |found: Vec<Diagnostic>| Vec::from_iter(found.iter().take(50).map(|it| it.in_file(&source.pipeline_file)));
        let plan_request = PlanRequest { trigger: &trigger.name, reviewed, is_merged, only };
        let parsed = fetched
            .file
            .as_ref()
            .map_err(String::clone)
            .and_then(|file| definition::plan_for(file, &plan_request).map_err(|faults| lines(faults).join("\n")));
        let scope = source.pull_request.map_or(Scope::DEFAULT, Scope::of_pull_request);
        let sources = PinnedSources { primary: fetched.source.clone(), others: BTreeMap::new() };
        let run = NewRun {
            pipeline: source.pipeline.clone(),
            spec: RunSpec { scope, trigger, sources, inputs: BTreeMap::new() },
            nonce: self.nonce(),
            plan: Err(String::new()),
            warnings: Vec::new(),
            auto_approve: false,
            options: RunOptions::default(),
            only: Vec::new(),
        };
        let mut planned = Planned { run, triggering: None, has_no_stages: false, input_error: None };
        planned.run.plan = match parsed {
            Err(faults) => Err(faults),
            Ok((RunPlan { plan, triggering }, warnings)) => {
                let rule = triggering.triggers.get(&planned.run.spec.trigger.name);
                planned.run.options.is_for_branch = matches!(rule, Some(TriggerRule::Branch(_)));
                (planned.triggering, planned.run.warnings) = (Some(triggering), lines(warnings));
                planned.has_no_stages = plan.stages.is_empty();
                match plan.input_values(&inputs) {
                    Ok(values) => planned.run.spec.inputs = values,
                    Err(why) => planned.input_error = Some(why),
                }
                if planned.has_no_stages {
                    Err(format!("no stage of this revision runs for the trigger {}", planned.run.spec.trigger.name))
                } else {
                    match of_revision(self.add_source_digests(plan, &fetched.source.archive.key).await)? {
                        Ok(plan) => Ok(self.store_plan(plan).await?),
                        Err(why) => Err(why),
                    }
                }
            }
        };
        Ok(planned)
    }

    /// Fetches a revision, and returns a run for each trigger that has stages for it. `request` names no trigger.
    pub(super) async fn fetch_runs(
        &self,
        poll: &super::Poll<'_>,
        (source, revision): (&Source, &str),
        triggers: impl IntoIterator<Item = String>,
        request: RunRequest<'_>,
    ) -> Result<Vec<NewRun>> {
        let (fetched, file) = (self.fetch_head(source, revision).await?, self.read_reviewed(poll.reviewed).await?);
        let (mut runs, triggers) = (Vec::new(), Vec::from_iter(triggers));
        for name in triggers {
            let trigger = RunTrigger { name, ..request.trigger.clone() };
            let request = RunRequest { trigger, reviewed: Some(&file), ..request.clone() };
            let mut planned = self.plan_run(source, &fetched, &request).await?;
            let own = planned.triggering.take().filter(|_| source.pull_request.is_some());
            let mut run = planned.into_automatic_run();
            // A pull request's run gets only the sources that its own plan reads.
            if let Some(own) = own {
                self.pin_further(poll.registration, &own, &poll.reviewed.heads, run.as_mut_slice()).await?;
            }
            runs.extend(run);
        }
        if source.pull_request.is_none() {
            self.pin_further(poll.registration, &poll.reviewed.triggering, &poll.reviewed.heads, &mut runs).await?;
        }
        Ok(runs)
    }

    /// Returns the head of each further source, or the empty text for one that has none.
    pub(super) async fn further_heads(
        &self,
        registration: &Registration,
        triggering: &Triggering,
    ) -> Result<BTreeMap<String, String>> {
        let mut heads = BTreeMap::new();
        for (name, spec) in &triggering.sources {
            let head = self.ports.sources.head(&registration.source(name, spec)).await;
            heads.insert(name.clone(), head.map_err(|fault| of_source(name, fault))?.unwrap_or_default());
        }
        Ok(heads)
    }

    /// Archives the further sources at `heads` for these runs, which all have one scope. A source that cannot be
    /// released fails them.
    pub(super) async fn pin_further(
        &self,
        registration: &Registration,
        triggering: &Triggering,
        heads: &BTreeMap<String, String>,
        runs: &mut [NewRun],
    ) -> Result<()> {
        let Some(scope) = runs.iter().find(|run| run.plan.is_ok()).map(|run| run.spec.scope.clone()) else {
            return Ok(());
        };
        let pinned = self.archive_further(registration, triggering, heads, &scope).await?;
        for run in runs.iter_mut().filter(|run| run.plan.is_ok()) {
            match &pinned {
                Ok(pinned) => run.spec.sources.others = pinned.clone(),
                Err(why) => run.plan = Err(why.clone()),
            }
        }
        Ok(())
    }

    async fn archive_further(
        &self,
        registration: &Registration,
        triggering: &Triggering,
        heads: &BTreeMap<String, String>,
        scope: &Scope,
    ) -> Result<Result<BTreeMap<String, PinnedSource>, String>> {
        let mut pinned = BTreeMap::new();
        for (name, spec) in &triggering.sources {
            let Some(head) = heads.get(name).filter(|head| !head.is_empty()) else {
                return Ok(Err(format!("the source {name} has no revision: {spec} does not exist")));
            };
            let source = Source { pull_request: scope.pull_request(), ..registration.source(name, spec) };
            match self.archive(&source, head).await.map_err(|fault| of_source(name, fault))? {
                (source, Ok(())) => drop(pinned.insert(name.clone(), source)),
                (_, Err(why)) => return Ok(Err(format!("in the source {name}, {why}"))),
            }
        }
        Ok(Ok(pinned))
    }

    /// Archives the current head of each further source, for a run that a person starts.
    pub async fn pin_current_sources(
        &self,
        registration: &Registration,
        triggering: &Triggering,
        scope: &Scope,
    ) -> Result<BTreeMap<String, PinnedSource>> {
        let heads = self.further_heads(registration, triggering).await?;
        let pinned = self.archive_further(registration, triggering, &heads, scope).await?;
        pinned.map_err(|why| EngineError::Refused(format!("{why}; nothing was started")))
    }

    /// Returns the last valid pipeline file at the branch's head, if the pipeline has had triggers or further sources.
    pub async fn reviewed_file(&self, pipeline: &str) -> Result<Option<Vec<u8>>> {
        let Some(reviewed) = self.branch_cursor(pipeline).await?.reviewed else { return Ok(None) };
        self.read_reviewed(&reviewed).await.map(Some)
    }

    async fn read_reviewed(&self, reviewed: &ReviewedFile) -> Result<Vec<u8>> {
        let gone = || {
            let message = format!("the stored pipeline file {} is gone", reviewed.blob);
            Fault::error(ErrorReason::MissingResource, message).with_advice("push a change of the pipeline file")
        };
        Ok(self.ports.blobs.get(&reviewed.blob).await?.ok_or_else(gone)?)
    }

    /// Returns the pipeline file of the branch's head. A head that already has a run is not fetched and stored again.
    pub(crate) async fn file_of_head(&self, source: &Source, head: &str) -> Result<Result<Vec<u8>, String>> {
        let last = self.get(&keys::pipeline(&source.pipeline)).await?.unwrap_or_default().default_scope().last_run;
        let numbers = (last.saturating_sub(RECENT_RUNS) + 1..=last).rev();
        let recent = self.run_records(&source.pipeline, &Scope::DEFAULT, numbers).await?;
        let pushed = recent.into_iter().find(|run| run.spec.is_branch_push()).filter(|run| run.spec.revision() == head);
        if let Some(pushed) = pushed
            && let Ok(file) = self.read_pipeline_file(&pushed.spec.archive().key, &source.pipeline_file).await
        {
            return Ok(Ok(file));
        }
        Ok(self.fetch_revision(source, head).await?.file)
    }

    async fn read_pipeline_file(&self, archive: &str, file: &str) -> Result<Vec<u8>, Fault> {
        let (archive, file) = (self.ports.blobs.open(archive).await?, file.to_owned());
        let read = move || {
            let bytes =
                LayeredArchive::open([archive.path()]).and_then(|mut stack| stack.read(&file, limits::FILE_BYTES));
            let bytes = bytes.map_err(|error| error.into_fault(FailReason::CommandFailed))?;
            let missing = format!("this revision has no {file}; `towpath init{SCOPE}` writes one");
            bytes.ok_or_else(|| Fault::failed(FailReason::CommandFailed, missing))
        };
        blocking(read).await
    }
}

fn of_source(name: &str, fault: Fault) -> Fault {
    Fault { message: format!("the source {name}: {}", fault.message), ..fault }
}
