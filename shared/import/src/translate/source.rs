//! Translates source actions. One becomes the registration, and the others become the file's `sources`.

use towpath_core::diagnostic::Diagnostic;
use towpath_core::registration::PRIMARY_SOURCE;
use towpath_core::source::{ECR, GITHUB, PROVIDERS, Provider, Settings, SourceAction, alternatives};
use towpath_core::yaml::Node;
use towpath_core::{kinds, limits};

use super::builds::secret_id;
use super::values::dynamic_reference;
use super::{Artifact, Done, Translator, setting};
use crate::find::Starter;
use crate::is_accepted;
use crate::model::{Action, Keys};
use crate::names::{self, Unique};
use crate::step::{Pairs, Step, StepIx, Value, pair};
use crate::trigger::{Trigger, TriggerKind};
use crate::unknown::quote;

/// The provider that replaces a source action, and where that action keeps its settings.
type Replacement = (&'static Provider, &'static SourceAction);

fn provider_of(source: &Action) -> Option<Replacement> {
    PROVIDERS.into_iter().find_map(|it| Some((it, it.actions.iter().find(|action| source.is(action.provider))?)))
}

fn read_settings(source: &mut Action, (provider, keys): Replacement) -> Result<Settings, Diagnostic> {
    let parts = keys.location.iter().map(|key| source.required(key)).collect::<Result<Vec<_>, _>>()?;
    let mut location = format!("{}{}", keys.prefix, parts.join("/"));
    if provider.id == ECR.id {
        location = format!("{location}:{}", source.configuration.text("ImageTag").unwrap_or("latest".to_owned()));
    }
    let branch = keys.branch.map(|key| source.required(key)).transpose()?;
    Ok(Settings { branch, ..Settings::new(provider, &location) })
}

fn is_about(trigger: &Node, source: &Action) -> bool {
    Keys::of(trigger).within("GitConfiguration").text("SourceActionName").as_ref() == Some(&source.name)
}

/// Returns the setting that says whether CodePipeline itself looked for changes to the source.
fn watch_key(source: &Action) -> &'static str {
    if source.is("CodeStarSourceConnection") { "DetectChanges" } else { "PollForSourceChanges" }
}

impl Translator<'_> {
    pub(super) fn sources(&mut self, keys: &mut Keys) -> Done {
        let (mut sources, others) =
            std::mem::take(&mut self.queue).into_iter().partition::<Vec<_>, _>(|(_, it)| it.is_source());
        self.queue = others;
        let mut triggers = keys.list("Triggers");
        let with_files = sources.iter().enumerate().filter_map(|(at, (_, source))| {
            Some((at, provider_of(source).filter(|(provider, _)| provider.has_files)?))
        });
        // Only the registered source has triggers, so one that has filters is preferred.
        let chosen = with_files.min_by_key(|(at, _)| !triggers.iter().any(|it| is_about(it, &sources[*at].1)));
        if let Some((at, replacement)) = chosen {
            let (step, mut source) = sources.remove(at);
            let own: Vec<Node> = triggers.extract_if(.., |trigger| is_about(trigger, &source)).collect();
            self.registered(step, &mut source, replacement, &own)?;
        } else {
            let [first, ..] = PROVIDERS;
            self.out.register = vec![format!("--{}", first.id), format!("<{}>", first.value_name)];
            let providers = alternatives(|provider| provider.has_files.then(|| provider.name.to_owned()));
            self.note(format!("towpath follows {providers}; register the one that will hold the file"));
            if let Some((step, _)) = sources.first().filter(|_| self.out.triggers.on_push) {
                self.schedules(*step);
            }
        }
        let (mut further, mut names) = (Pairs::new(), Unique::default());
        names.take(PRIMARY_SOURCE, '-');
        for (step, mut source) in sources {
            let name = names.take(&names::sanitize(&source.name, "more"), '-');
            let entry = self.further(step, &mut source, &name, further.len())?;
            further.extend(entry.map(|entry| pair(&name, entry)));
        }
        if !further.is_empty() && !self.out.triggers.on_push {
            self.note(
                "a change to one of `sources` counts as a push, for which no stage runs; the next run takes it up",
            );
        }
        self.out.keys.extend((!further.is_empty()).then(|| pair("sources", Value::Map(further))));
        if !triggers.is_empty() {
            self.note("`Triggers` of other sources than the registered one are left out: each follows its one branch");
        }
        Ok(())
    }

    fn registered(&mut self, step: StepIx, source: &mut Action, replacement: Replacement, triggers: &[Node]) -> Done {
        let mut settings = read_settings(source, replacement)?;
        // The variables have been read by now, and may have ruled out every trigger.
        if self.out.triggers.on_push {
            let has_filters = settings.branch.as_mut().is_some_and(|branch| self.filters(step, triggers, branch));
            self.schedules(step);
            self.pushes(step, source, has_filters, !triggers.is_empty());
        }
        source.configuration.take(watch_key(source));
        self.out.register = vec![format!("--{}", settings.provider.id), settings.location.clone()];
        self.out.register.extend(settings.branch.iter().flat_map(|branch| ["--branch".to_owned(), branch.clone()]));
        let token = source.configuration.text("OAuthToken").and_then(|token| secret_id(dynamic_reference(&token)?));
        match token.filter(|id| id.starts_with("arn:") || !id.contains(':')) {
            Some(id) => self.out.register.extend(["--token-secret".to_owned(), id]),
            None if settings.provider.has_secrets => {
                let secret = format!("a secret that holds a {} token", settings.provider.name);
                self.note(format!("for a private repository, add --token-secret with {secret}"));
            }
            None => {}
        }
        if !settings.provider.has_branches {
            self.note("the source's zip must hold the pipeline file");
        }
        self.other_settings(step, source);
        self.artifacts.extend(source.outputs.iter().map(|(name, _)| (name.clone(), Artifact::Source(None))));
        self.source_variables(source, PRIMARY_SOURCE, &settings);
        self.hold_if_unsettled(step);
        Ok(())
    }

    /// Returns the source's entry under `sources`, where `count` others stand. Without one, the step is a placeholder.
    fn further(
        &mut self,
        step: StepIx,
        source: &mut Action,
        name: &str,
        count: usize,
    ) -> Result<Option<Value>, Diagnostic> {
        let settings = provider_of(source).map(|replacement| read_settings(source, replacement)).transpose()?;
        let mut keys = Vec::new();
        if let Some(Settings { provider, location, branch, .. }) = &settings {
            keys.extend([(provider.id, location)].into_iter().chain(branch.as_ref().map(|branch| ("branch", branch))));
        }
        keys.iter().for_each(|(_, value)| self.step(step).require_known("this source's entry under `sources`", value));
        let entry =
            serde_json::json!({name: serde_json::Value::from_iter(keys.iter().map(|(key, it)| (*key, it.as_str())))});
        let why = match &settings {
            None => Some("towpath follows no such source"),
            Some(_) if !self.step(step).problems.is_empty() => None,
            Some(_) if count == limits::SOURCES => Some("the file has as many `sources` as it may"),
            Some(_) => {
                (!is_accepted(&format!("sources: {entry}"), "")).then_some("`sources` would refuse its location")
            }
        };
        let (provider, advice) = (quote(&source.provider), "fetch it in a `run` step with `artifacts`");
        self.step(step)
            .problems
            .extend(why.map(|why| format!("this {provider} source starts no run, since {why}; {advice}")));
        let Some(settings) = settings.as_ref().filter(|_| self.step(step).problems.is_empty()) else {
            self.step(step).kind = kinds::PLACEHOLDER;
            self.register_outputs(step, source);
            return Ok(None);
        };
        let key = watch_key(source);
        let has_starter = self.found.starters.iter().any(|starter| starter.follows(&source.provider));
        if source.configuration.flag(key) == Some(false) && !has_starter && self.out.triggers.on_push {
            self.note(format!("`{key}` of {} was false, but each change to it now starts a run", quote(&source.name)));
        }
        source.configuration.take("OAuthToken");
        // The registered source's token goes only to the repositories that the registration lists.
        if settings.provider.id == GITHUB.id && self.out.register.first() == Some(&format!("--{}", GITHUB.id)) {
            self.out.register.extend(["--repository".to_owned(), format!("https://github.com/{}", settings.location)]);
        } else if settings.provider.has_secrets {
            self.note(format!(
                "{} must be public: only the registered source's host gets a token",
                quote(&source.name)
            ));
        }
        self.other_settings(step, source);
        let artifact = Artifact::Source(Some(name.to_owned()));
        self.artifacts.extend(source.outputs.iter().map(|(own, _)| (own.clone(), artifact.clone())));
        self.source_variables(source, name, settings);
        self.hold_if_unsettled(step);
        Ok(Some(Value::Map(keys.into_iter().map(|(key, value)| pair(key, Value::Fixed(value.clone()))).collect())))
    }

    /// A source needs no step, unless one must hold the runs back.
    fn hold_if_unsettled(&mut self, step: StepIx) {
        let Step { kind, keys, problems, original, .. } = self.step(step);
        if !problems.is_empty() {
            (*kind, *keys) = (kinds::PLACEHOLDER, Vec::new());
            original.clear();
        }
    }

    /// Settles what a push to the registered branch does, and reports an old pipeline that a push started twice.
    fn pushes(&mut self, step: StepIx, source: &mut Action, has_filters: bool, has_triggers: bool) {
        let has_starter = self.found.starters.iter().any(|starter| starter.follows(&source.provider));
        let is_scheduled = self.found.starters.iter().any(|starter| matches!(starter, Starter::Schedule { .. }));
        let (key, is_connection) = (watch_key(source), source.is("CodeStarSourceConnection"));
        let is_watched = source.configuration.flag(key) != Some(false);
        if has_filters {
            if !self.out.triggers.on_push && self.out.triggers.others.is_empty() {
                self.hold_pushes(step, "no filter of the trigger is left");
            }
        } else if is_watched && has_starter && !is_connection && source.configuration.get(key).is_none() {
            self.note(
                "`PollForSourceChanges` is true, as it is by default, and an event rule or a webhook starts the old \
                 pipeline too, so it starts twice for each push; set it to false there. The new one starts once",
            );
        } else if is_watched || has_starter || has_triggers {
            // A push started the old pipeline, as it does the new one, so there is nothing to report.
        } else if self.out.triggers.has(TriggerKind::Schedule) {
            self.out.triggers.on_push = false;
        } else if is_connection || is_scheduled {
            self.hold_pushes(step, &format!("`{key}` was false"));
        } else {
            // Most such pipelines have an event rule, but it is often in another file, and `get-pipeline` never shows
            // it.
            self.note(
                "`PollForSourceChanges` was false, and the file shows no event rule or webhook for the pipeline, but \
                 every push now starts a run; an approval first would hold it",
            );
        }
        let releases = |trigger: &&Trigger| trigger.kind != TriggerKind::PullRequest;
        if let Some(first) = self.out.triggers.others.iter().find(releases).filter(|_| !self.out.triggers.on_push) {
            let by_hand = format!("`towpath start` needs a trigger's name, as in --trigger {}", first.name);
            self.note(format!("a push to the registered branch releases nothing, as before, so {by_hand}"));
        }
    }

    fn hold_pushes(&mut self, step: StepIx, why: &str) {
        self.out.triggers.on_push = true;
        let step = self.step(step);
        if step.problems.is_empty() {
            let message = "A push did not start the pipeline that this one replaces. Release this commit?";
            step.make(kinds::APPROVAL, vec![pair("message", Value::literal(message))]);
            step.original.clear();
            step.notes.push(format!("{why}, so this approval holds each push; remove it to release them all"));
        }
    }

    fn other_settings(&mut self, step: StepIx, source: &mut Action) {
        let settings = &mut source.configuration;
        if settings.take("ConnectionArn").is_some() {
            self.note(
                "`ConnectionArn` is not used, and is taken to lead to GitHub; for another host, name `gitlab` or `git`",
            );
        }
        if settings.text("OutputArtifactFormat").is_some_and(|format| format != "CODE_ZIP") {
            self.note("`OutputArtifactFormat` is not kept: steps get the commit's files without `.git`");
        }
        self.target(step, source);
        let Step { target, problems, wanted_values: wants, .. } = self.step(step);
        problems.retain(|problem| !problem.contains("environment's"));
        wants.retain(|name| problems.iter().any(|problem| problem.contains(name.as_str())));
        if let Some(role) = target.take().and_then(|target| target.role) {
            let note = "is not used: the source must be where towpath is installed, and the pipeline's role reads it";
            self.note(format!("the source's `RoleArn` {} {note}", quote(&role)));
        }
        for entry in source.configuration.rest().chain(source.keys.rest()) {
            self.note(format!("the source's `{}` is left out", setting(entry)));
        }
    }
}
