//! Handles a manual start: chooses the revision that it releases, and the pipeline file that it runs under.
//!
//! Code review happens when a commit is merged into the registered branch. A commit outside that branch therefore needs
//! a trigger that follows its ref, or else an override, under which it runs with the branch's pipeline file.

use towpath_core::decide::create::{self, NewRun};
use towpath_core::decide::pull_requests::{self, PullRequestTriggers};
use towpath_core::decide::rebuilds::{self, Selection};
use towpath_core::decide::source::note_manual_start;
use towpath_core::definition;
use towpath_core::hint::{SCOPE, shell_word};
use towpath_core::record::{Override, RunOptions, keys};
use towpath_core::registration::{PUSH_TRIGGER, Registration, short_revision};
use towpath_core::source::Source;
use towpath_core::state::Cause;
use towpath_core::text::some_of;
use towpath_core::trigger::{TriggerRule, Triggering};

use crate::api::request::Context;
use crate::api::{ApiError, Caller, StartRequest, StartRun};
use crate::release::RunRequest;
use crate::{Engine, EngineError};

fn refused(why: impl std::fmt::Display) -> ApiError {
    ApiError::Refused(format!("{why}; nothing was started"))
}

impl StartRun {
    pub(in crate::api) async fn handle(&self, cx: &Context) -> Result<u64, ApiError> {
        let StartRun { pipeline, request } = self;
        let unregistered =
            || ApiError::NotFound(format!("{pipeline} has no source; attach one with `towpath register{SCOPE}`"));
        let registration = cx.engine.registration(pipeline).await?.ok_or_else(unregistered)?;
        let reason = create::clean_reason(request.reason.as_deref());
        if !request.overrides.is_empty() && reason.is_none() {
            return Err(refused("an override needs a reason, for the record"));
        }
        let new = cx.engine.fetch_requested(&registration, request, &cx.caller).await?;
        let only = match &new.plan {
            Ok(plan) if !request.only.is_empty() => {
                let plan = cx.engine.plan(plan).await?;
                let only =
                    plan.only(&request.only).map_err(|why| ApiError::NotFound(format!("in that revision {why}")))?;
                let (names, overrides) = (&request.only, &request.overrides);
                let selection = Selection { pipeline, spec: &new.spec, plan: &plan, names, overrides };
                cx.engine.session().apply(|tx| rebuilds::check_selection(tx, &selection)).await??;
                Some(only)
            }
            _ => None,
        };
        let options = RunOptions { all: true, only, overrides: request.overrides.clone(), reason, ..new.options };
        Ok(cx.engine.create(&NewRun { options, only: request.only.clone(), ..new }, note_manual_start).await?.number)
    }
}

/// The commit that a manual start releases.
struct Chosen {
    revision: String,
    /// The tag or branch, if it is not the registered branch.
    reference: Option<String>,
    is_merged: bool,
}

impl Engine {
    async fn fetch_requested(
        &self,
        registration: &Registration,
        request: &StartRequest,
        by: &Caller,
    ) -> Result<NewRun, ApiError> {
        let (sources, source) = (&self.ports.sources, registration.primary_source());
        let head = match source.spec.settings().branch.as_deref() {
            // When no branch is checked out on a laptop, the checked-out commit counts as the head.
            Some("") => Some(sources.commit(&source, "HEAD").await.map_err(EngineError::Port)?.revision),
            _ => sources.head(&source).await.map_err(EngineError::Port)?,
        };
        let trigger = request.trigger.as_deref().unwrap_or(PUSH_TRIGGER);
        let (mut reviewed, mut triggering) = (None, Triggering::default());
        if trigger != PUSH_TRIGGER {
            let file = self.file_of_head(&source, require(head.as_deref(), &source)?).await?.map_err(refused)?;
            triggering = triggers_of(&file, &source, trigger)?;
            reviewed = Some(file);
        }
        let rule = triggering.triggers.get(trigger);
        let chosen = match (rule, request.pull_request) {
            (Some(TriggerRule::PullRequest { .. }), Some(number)) => {
                self.choose_pull_request(&source, &triggering, number, request).await?
            }
            (Some(TriggerRule::PullRequest { .. }), None) => {
                return Err(refused(format!(
                    "{trigger} is a trigger of pull requests, so it needs --pull-request NUMBER"
                )));
            }
            (_, Some(_)) => return Err(refused("--pull-request needs --trigger with a trigger of pull requests")),
            (rule, None) => self.choose_commit(&source, head.as_deref(), rule, request).await?,
        };
        let is_off_head = head.as_ref() != Some(&chosen.revision);
        let own = Source { pull_request: request.pull_request, ..source.clone() };
        let mut fetched = self.fetch_revision(&own, &chosen.revision).await?;
        let mut unused_file = None;
        if let Some(head) =
            head.as_deref().filter(|_| !chosen.is_merged && chosen.reference.is_none() && fetched.is_archived)
        {
            let own = std::mem::replace(&mut fetched.file, self.file_of_head(&source, head).await?);
            unused_file = (own != fetched.file).then(|| {
                let (file, head) = (&source.pipeline_file, short_revision(head));
                format!(
                    "this commit is not on the branch, so it runs under the {file} of {head}; \
                     its own {file} differs, and was not used"
                )
            });
        } else if is_off_head && reviewed.is_none() {
            reviewed = self.reviewed_file(&source.pipeline).await?;
        }
        let mut run = RunRequest::push(&source, Cause::Manual);
        (run.trigger.name, run.trigger.starter) = (trigger.to_owned(), Some(by.name().to_owned()));
        run.is_merged = chosen.is_merged || chosen.reference.is_none();
        run.trigger.reference = chosen.reference.or(run.trigger.reference);
        (run.reviewed, run.only, run.inputs) = (reviewed.as_deref(), &request.only, request.inputs.clone());
        let planned = self.plan_run(&own, &fetched, &run).await?;
        if planned.has_no_stages {
            let others = Vec::from_iter(planned.triggering.iter().flat_map(|it| it.triggers.keys()));
            let advice = if others.is_empty() {
                "a stage with --only".to_owned()
            } else {
                format!("a stage with --only, or one of {} with --trigger", some_of(&others, 12))
            };
            return Err(refused(format!("no stage of that revision runs for the trigger {trigger}; name {advice}")));
        } else if let Some(why) = planned.input_error {
            return Err(refused(why));
        }
        let mut new = planned.run;
        if let Some(triggering) = &planned.triggering {
            new.spec.sources.others = self.pin_current_sources(registration, triggering, &new.spec.scope).await?;
        }
        new.warnings.splice(..0, unused_file);
        new.options.is_off_head = is_off_head && request.revision.is_some();
        Ok(new)
    }

    async fn choose_commit(
        &self,
        source: &Source,
        head: Option<&str>,
        rule: Option<&TriggerRule>,
        request: &StartRequest,
    ) -> Result<Chosen, ApiError> {
        let sources = &self.ports.sources;
        let followed = rule.and_then(TriggerRule::refs);
        let mut refs = Vec::new();
        if let Some((prefix, matches)) = &followed {
            let listed = sources.refs(source, &[prefix]).await.map_err(EngineError::Port)?.into_iter();
            refs.extend(
                listed.filter(|(name, _)| matches(name)).map(|(name, id)| (name[prefix.len()..].to_owned(), id)),
            );
        }
        let named = refs.iter().find(|(name, _)| Some(name) == request.revision.as_ref());
        // The name is resolved only once, so a branch that moves cannot replace the commit that was checked.
        let revision = match (named, &request.revision) {
            (Some((_, revision)), _) => revision.clone(),
            (None, Some(name)) => sources.commit(source, name).await.map_err(EngineError::Port)?.revision,
            (None, None) => require(head, source)?.to_owned(),
        };
        let at_revision = Vec::from_iter(refs.iter().filter(|(_, id)| *id == revision).map(|(name, _)| name));
        let reference = match (named, &at_revision[..]) {
            (Some((name, _)), _) | (None, &[name]) => Some(name.clone()),
            (None, _) if followed.is_none() => None,
            (None, names) => {
                let noun = if matches!(rule, Some(TriggerRule::Tag(_))) { "tag" } else { "branch" };
                let (count, revision) =
                    (if names.is_empty() { "no" } else { "more than one" }, short_revision(&revision));
                return Err(refused(format!(
                    "{count} {noun} that this trigger follows is at {revision}; name the {noun} with --revision"
                )));
            }
        };
        let branch = source.spec.settings().branch.filter(|_| head != Some(&revision));
        let is_merged = branch.is_none()
            || sources.contains(source, require(head, source)?, &revision).await.map_err(EngineError::Port)?;
        if !is_merged && reference.is_none() && !request.overrides.contains(&Override::Branch) {
            return Err(refusal(&revision, &branch.unwrap_or_default(), request));
        }
        Ok(Chosen { revision, reference, is_merged })
    }

    async fn choose_pull_request(
        &self,
        source: &Source,
        triggering: &Triggering,
        number: u64,
        request: &StartRequest,
    ) -> Result<Chosen, ApiError> {
        let pipeline = source.pipeline.as_str();
        if request.revision.is_some() {
            return Err(refused("a pull request runs only its head, so --revision does not go with --pull-request"));
        }
        let seen = self.get(&keys::pull_request(pipeline, number)).await?.map(|record| record.serial);
        let pull = self.ports.sources.pull_request(source, number).await.map_err(EngineError::Port)?;
        let triggers = PullRequestTriggers::new(triggering, &source.spec, self.ports.host.isolates_commands());
        let trigger = request.trigger.as_deref().unwrap_or_default();
        let Some(pull) = pull.filter(|pull| triggers.matching(pull).any(|(name, _)| name == trigger)) else {
            return Err(refused(format!(
                "pull request {number} is not open, or goes into a branch that {trigger} does not follow"
            )));
        };
        let mut session = self.request_session();
        // If a poll has stored something newer meanwhile, the check below uses that.
        let _ =
            session.apply(|tx| pull_requests::observe(tx, pipeline, &triggers, (number, seen), Some(&pull))).await?;
        session.apply(|tx| pull_requests::check_may_run(tx, pipeline, number, &pull.head)).await??;
        Ok(Chosen { revision: pull.head, reference: Some(pull.branch), is_merged: false })
    }
}

fn require<'a>(head: Option<&'a str>, source: &Source) -> Result<&'a str, ApiError> {
    head.ok_or_else(|| ApiError::NotFound(format!("the source of {} has no revision to release", source.pipeline)))
}

/// Returns the triggers of the pipeline file at the branch's head, which must include `trigger`.
fn triggers_of(file: &[u8], source: &Source, trigger: &str) -> Result<Triggering, ApiError> {
    let (definition, _) = definition::parse(file).map_err(|faults| {
        let first = faults.first().map(|fault| fault.in_file(&source.pipeline_file)).unwrap_or_default();
        refused(format!("the triggers are read from the branch's head, whose file is invalid ({first})"))
    })?;
    definition
        .plan_of(trigger)
        .map_err(|why| refused(format!("{} at the branch's head: {why}", source.pipeline_file)))?;
    Ok(definition.triggering)
}

/// Returns the error for a revision outside the branch. The suggested command keeps `--only`, because without it the
/// hotfix would go to every lane.
fn refusal(revision: &str, branch: &str, request: &StartRequest) -> ApiError {
    let branch = if branch.is_empty() { "the history of HEAD" } else { branch };
    let lanes = request.only.join(",");
    let only = if request.only.is_empty() { String::new() } else { format!(" --only {}", shell_word(&lanes)) };
    let only = only + &request.trigger.as_ref().map(|name| format!(" --trigger {name}")).unwrap_or_default();
    let overrides: Vec<_> = [Override::Branch].iter().chain(&request.overrides).map(Override::to_string).collect();
    ApiError::Refused(format!(
        "{} is not on {branch}, so nothing was started; merge it, or release it as a hotfix with \
         `towpath start --revision {revision}{only} --override {} --reason TEXT{SCOPE}`",
        short_revision(revision),
        overrides.join(",")
    ))
}
