//! Translates what started the old pipeline: the filters of its `Triggers`, and the schedules that target it.

mod cron;
mod globs;

use towpath_core::limits::TRIGGERS;
use towpath_core::yaml::Node;

use super::{Translator, setting};
use crate::find::Starter;
use crate::is_accepted;
use crate::model::Keys;
use crate::step::{StepIx, Value, pair};
use crate::trigger::{Trigger, TriggerKind};
use crate::unknown::{self, quote};

/// One filter of a trigger. A filter of tags is separate from one of branches.
#[derive(Clone, PartialEq)]
struct Filter {
    kind: TriggerKind,
    includes: Vec<String>,
    excludes: Vec<String>,
    /// The events of a pull request, or none for both.
    events: Vec<&'static str>,
    /// The filter of file paths, as the globs of `paths`.
    paths: Vec<String>,
}

impl Translator<'_> {
    /// Translates the filters of the registered source, whose step is `step`. `branch` is the branch to register, which
    /// a filter may change. Returns whether there was a filter, since then no other push started the old pipeline.
    pub(super) fn filters(&mut self, step: StepIx, triggers: &[Node], branch: &mut String) -> bool {
        let (mut filters, mut has_filters) = (Vec::<Filter>::new(), false);
        for trigger in triggers {
            let mut git = Keys::of(trigger).within("GitConfiguration");
            git.take("SourceActionName");
            let (pushes, pull_requests) = (git.list("Push"), git.list("PullRequest"));
            has_filters |= !pushes.is_empty() || !pull_requests.is_empty() || git.rest().next().is_some();
            self.unread(step, &git);
            let all = pushes.iter().map(|it| (it, false)).chain(pull_requests.iter().map(|it| (it, true)));
            for (node, is_pull_request) in all {
                self.read_filter(step, node, is_pull_request).into_iter().for_each(|it| merge(&mut filters, it));
            }
        }
        self.out.triggers.on_push = !has_filters;
        self.paths(&filters);
        let mut of_branches = filters.iter().filter(|filter| filter.kind == TriggerKind::Branch);
        if let (Some(filter), None) = (of_branches.next(), of_branches.next())
            && let ([only], []) = (&filter.includes[..], &filter.excludes[..])
            && globs::is_literal(only)
        {
            (*branch, self.out.triggers.on_push) = (only.clone(), true);
            filters.retain(|filter| filter.kind != TriggerKind::Branch);
        }
        filters.iter().for_each(|filter| self.filter(step, filter, branch));
        has_filters
    }

    /// Makes the source a placeholder for each key that was not read, since it may be what held some pushes back.
    fn unread(&mut self, step: StepIx, keys: &Keys) {
        for entry in keys.rest() {
            let problem = format!("the trigger's `{}` is not understood; write `triggers` by hand", setting(entry));
            self.step(step).problems.push(problem);
            self.step(step).wanted_values.extend(unknown::names(&entry.value.to_json().to_string()));
        }
    }

    fn read_filter(&mut self, step: StepIx, node: &Node, is_pull_request: bool) -> Vec<Filter> {
        let mut keys = Keys::of(node);
        let [tags, branches, paths] = ["Tags", "Branches", "FilePaths"].map(|key| {
            let mut lists = keys.within(key);
            let both = (lists.texts("Includes"), lists.texts("Excludes"));
            self.unread(step, &lists);
            Some(both).filter(|(includes, excludes)| !includes.is_empty() || !excludes.is_empty())
        });
        let events = if is_pull_request { self.events(step, keys.texts("Events")) } else { Some(Vec::new()) };
        self.unread(step, &keys);
        self.step(step).require_known("a filter of the trigger", node.text().unwrap_or_default());
        let Some(events) = events.filter(|_| node.map().is_some()) else { return Vec::new() };
        let paths = paths.map_or(Vec::new(), |(mut globs, excludes)| {
            globs.extend(globs.is_empty().then(|| "**".to_owned()));
            globs.extend(excludes.iter().map(|glob| format!("!{glob}")));
            globs
        });
        let filter =
            |kind, (includes, excludes), paths| Filter { kind, includes, excludes, events: events.clone(), paths };
        let kind = if is_pull_request { TriggerKind::PullRequest } else { TriggerKind::Branch };
        let branches = branches.or(tags.is_none().then(Default::default)).map(|lists| filter(kind, lists, paths));
        branches.into_iter().chain(tags.map(|lists| filter(TriggerKind::Tag, lists, Vec::new()))).collect()
    }

    /// Returns the `events` of a pull request's trigger, or `None` if none of them starts a run.
    fn events(&mut self, step: StepIx, events: Vec<String>) -> Option<Vec<&'static str>> {
        for event in events.iter().filter(|event| !["OPEN", "UPDATED", "CLOSED"].contains(&event.as_str())) {
            let problem = format!("the trigger's event {} is not understood; write `triggers` by hand", quote(event));
            self.step(step).problems.push(problem);
            self.step(step).wanted_values.extend(unknown::names(event));
        }
        let has = |event: &str| events.is_empty() || events.iter().any(|own| own == event);
        if has("CLOSED") {
            self.note(
                "the event `CLOSED` starts no run: a pull request that closes has its previews torn down, and a merge \
                 is a push to its branch, which runs the stages that have `push` or that branch among their triggers",
            );
        }
        match (has("OPEN"), has("UPDATED")) {
            (true, true) => Some(Vec::new()),
            (true, false) => Some(vec!["opened"]),
            (false, true) => Some(vec!["updated"]),
            (false, false) => None,
        }
    }

    fn filter(&mut self, step: StepIx, filter: &Filter, branch: &str) {
        let all = [&*filter.includes, &*filter.excludes].concat();
        let (shown, key) = (quote(&all.join(", ")), filter.kind.key());
        let needs_branch = if filter.kind == TriggerKind::Branch { branch } else { "" };
        if let Some(marked) = all.iter().map(String::as_str).chain([needs_branch]).find(|it| !unknown::is_known(it)) {
            return self.step(step).require_known("a filter of the trigger", marked);
        }
        let is_valid = |list: &Vec<String>| is_valid(serde_json::json!({key: list}));
        let translated = globs::translate(&filter.includes, &filter.excludes);
        let Some(translated) = translated.filter(|it| it.lists.iter().all(is_valid)) else {
            let problem = format!("the trigger's globs {shown} are not understood; write a `{key}` trigger by hand");
            return self.step(step).problems.push(problem);
        };
        if !translated.is_exact {
            self.note(format!(
                "`*` now matches `/` too, so some names with further slashes that passed the filter {shown} start no run"
            ));
        }
        for mut list in translated.lists {
            // The registered branch has a trigger of its own, and must not get a second run.
            if filter.kind == TriggerKind::Branch && globs::matches(&list, branch) {
                self.out.triggers.on_push = true;
                list.retain(|glob| *glob != globs::literal(branch));
                let is_matched_still = globs::matches(&list, branch);
                list.extend(is_matched_still.then(|| format!("!{}", globs::literal(branch))));
            }
            if list.iter().any(|glob| !glob.starts_with('!')) {
                self.add_filter(step, filter, list);
            }
        }
    }

    fn add_filter(&mut self, step: StepIx, filter: &Filter, list: Vec<String>) {
        let overlaps = |other: &&Trigger| other.kind == filter.kind && globs::may_overlap(&other.patterns, &list);
        if let Some(other) = self.out.triggers.others.iter().find(overlaps) {
            let [other, own] = [&other.patterns, &list].map(|list| quote(&list.join(", ")));
            self.note(format!("{other} and {own} are two triggers, so a name that matches both starts each"));
        }
        let events = Value::List(filter.events.iter().copied().map(Value::Bare).collect());
        let more = Vec::from_iter((!filter.events.is_empty()).then(|| pair("events", events)));
        self.add_trigger(step, filter.kind, list, more);
    }

    fn add_trigger(&mut self, step: StepIx, kind: TriggerKind, patterns: Vec<String>, more: Vec<(String, Value)>) {
        if self.out.triggers.others.len() < TRIGGERS {
            return self.out.triggers.add(kind, patterns, more);
        }
        let (key, shown) = (kind.key(), quote(&patterns.join(", ")));
        let problem = format!("the `{key}` trigger {shown} would pass the limit of {TRIGGERS}; join some by hand");
        self.step(step).problems.push(problem);
    }

    /// Keeps the filters of file paths if all are the same, because `paths` holds for the runs of every trigger.
    fn paths(&mut self, filters: &[Filter]) {
        let Some(Filter { paths, .. }) = filters.iter().find(|filter| !filter.paths.is_empty()) else { return };
        let is_scheduled = self.found.starters.iter().any(|it| matches!(it, Starter::Schedule { .. }));
        let is_shared = !is_scheduled && filters.iter().all(|filter| filter.paths == *paths);
        let is_plain = paths.iter().all(|glob| unknown::is_known(glob) && !glob.contains("${{"));
        let is_valid = is_plain && is_accepted(&format!("paths: {}", serde_json::json!(paths)), "");
        if is_shared && is_valid && !self.is_parallel_mode {
            self.out.keys.push(pair("paths", Value::List(paths.iter().cloned().map(Value::Fixed).collect())));
            return self.note(
                "the trigger's `FilePaths` are now `paths`: every push makes a run, which skips unchanged stages",
            );
        }
        for filter in filters.iter().filter(|filter| !filter.paths.is_empty()) {
            let why = if is_shared { "" } else { ", since `paths` would hold for the other triggers too" };
            let shown = quote(&filter.paths.join(", "));
            self.note(format!(
                "the trigger's `FilePaths` {shown} are left out{why}: a change to any file starts a run"
            ));
        }
    }

    /// Adds a trigger for each schedule of the template that a cron expression can stand for.
    pub(super) fn schedules(&mut self, step: StepIx) {
        for starter in &self.found.starters {
            let Starter::Schedule { expression, zone, unkept } = starter else { continue };
            let (shown, zone) = (quote(expression), zone.as_deref().filter(|zone| *zone != "UTC"));
            let is_valid =
                |cron: &String| is_valid(serde_json::json!({"schedule": cron, "zone": zone.unwrap_or("UTC")}));
            let why = match (cron::convert(expression).filter(is_valid), unkept) {
                (Some(cron), None) => {
                    if expression.trim_start().starts_with("rate") {
                        self.note(format!("{shown} counted from when it was made; `{cron}` has fixed times of day"));
                    }
                    let more = Vec::from_iter(zone.map(|zone| pair("zone", Value::Fixed(zone.to_owned()))));
                    self.add_trigger(step, TriggerKind::Schedule, vec![cron], more);
                    continue;
                }
                (Some(_), Some(key)) => format!("a trigger has nothing like its `{key}`"),
                (None, _) => "it cannot be written as a cron expression of five fields".to_owned(),
            };
            self.note(format!("the schedule {shown} is left out, since {why}; write a `schedule` trigger by hand"));
        }
    }
}

/// Adds a filter. It joins an earlier one that differs only in what it includes, so that one name gets one run.
fn merge(filters: &mut Vec<Filter>, filter: Filter) {
    let is_like = |other: &&mut Filter| Filter { includes: filter.includes.clone(), ..(**other).clone() } == filter;
    match filters.iter_mut().find(is_like) {
        Some(other) if other.includes.is_empty() || filter.includes.is_empty() => other.includes.clear(),
        Some(other) => {
            other.includes.retain(|glob| !filter.includes.contains(glob));
            other.includes.extend(filter.includes);
        }
        None => filters.push(filter),
    }
}

fn is_valid(trigger: serde_json::Value) -> bool {
    is_accepted(&format!("triggers: {{t: {trigger}}}"), "triggers: [t]")
}
