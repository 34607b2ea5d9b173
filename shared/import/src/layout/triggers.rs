//! Decides which stages run for which triggers.
//!
//! CodePipeline runs every stage for every trigger. A pull request is not trusted here, so it gets only the first
//! stages, as far as they build and test in the pipeline's own account.

use towpath_core::kinds;

use super::{Layout, Stage};
use crate::step::{Piece, Step, Value, pair};
use crate::trigger::{Trigger, TriggerKind, Triggers};

/// Words that suggest a deployment in a command, and those that do so only in a name.
const IN_COMMANDS: [&str; 8] = ["apply", "deploy", "migrate", "promote", "publish", "push", "rollout", "sync"];
const IN_NAMES: [&str; 8] = ["deployment", "live", "prd", "prod", "production", "release", "ship", "staging"];

impl Layout {
    pub(super) fn add_triggers(&mut self, triggers: &Triggers) {
        let (reviews, releases): (Vec<&Trigger>, Vec<&Trigger>) =
            triggers.others.iter().partition(|trigger| trigger.kind == TriggerKind::PullRequest);
        let mut reviewed = if reviews.is_empty() { Vec::new() } else { self.stages_for_pull_requests() };
        let is_used = |trigger: &&Trigger| trigger.kind != TriggerKind::PullRequest || reviewed.contains(&true);
        self.triggers = triggers.others.iter().filter(is_used).map(Trigger::entry).collect();
        if !triggers.on_push && releases.is_empty() && (reviews.is_empty() || reviewed.contains(&false)) {
            let names = Vec::from_iter(self.stages.iter().map(|stage| stage.name.as_str())).join(",");
            let note = format!("no trigger runs the whole pipeline; `towpath start --only {names}` does");
            self.notes.extend(self.stages.first().map(|stage| (stage.steps[0].members[0], note)));
        }
        if triggers.are_all(TriggerKind::PullRequest) && reviewed.contains(&false) {
            self.copy_for_pull_requests(&reviewed);
            reviewed = (0..self.stages.len()).map(|index| index >= reviewed.len()).collect();
        }
        for (index, stage) in self.stages.iter_mut().enumerate() {
            let own = releases.iter().chain(reviews.iter().filter(|_| reviewed[index])).map(|it| it.name.as_str());
            let names: Vec<&str> = triggers.on_push.then_some("push").into_iter().chain(own).collect();
            if names != ["push"] {
                let names = names.into_iter().map(|name| Value::Fixed(name.to_owned()));
                stage.keys.insert(0, pair("triggers", Value::List(names.collect())));
            }
        }
    }

    /// Appends copies of the stages that pull requests run. The pipeline has no other trigger, so its deployments are
    /// left to `start --only`, and they can take what they need only from stages that have no trigger either.
    fn copy_for_pull_requests(&mut self, reviewed: &[bool]) {
        for index in (0..reviewed.len()).filter(|&index| reviewed[index]) {
            let mut copy = self.stages[index].clone();
            copy.name = self.stage_names.take(&format!("review-{}", copy.name), '-');
            copy.needs = copy.needs.iter().map(|need| self.copies[need]).collect();
            self.copies.insert(index, self.stages.len());
            self.stages.push(copy);
        }
    }

    /// Returns whether each stage runs for pull requests, and notes why.
    fn stages_for_pull_requests(&mut self) -> Vec<bool> {
        let mut reviewed: Vec<bool> = Vec::new();
        for stage in &self.stages {
            let follows = stage.needs.iter().any(|&need| !reviewed[need]);
            let why = why_not(stage).or(follows.then_some("comes after one that they do not run"));
            reviewed.push(why.is_none());
            let note = match why {
                Some(why) => format!(
                    "pull requests no longer run this stage, since it {why}; they may deploy only to an environment \
                     with `preview: true`, under names that hold their number"
                ),
                None if stage.steps.iter().any(|it| it.step.kind == kinds::CODEBUILD) => {
                    "pull requests run this stage, so make sure that the role of each CodeBuild project in it can \
                     deploy nothing and read no secret"
                        .to_owned()
                }
                None => continue,
            };
            self.notes.push((stage.steps[0].members[0], note));
        }
        reviewed
    }
}

/// Returns why a pull request may not run the stage. The text completes "since it ...".
fn why_not(stage: &Stage) -> Option<&'static str> {
    let steps = || stage.steps.iter().map(|placed| &placed.step);
    // A placeholder among the sources deploys nothing once it is filled in.
    let only_builds = |step: &Step| {
        matches!(step.kind, kinds::CODEBUILD | kinds::RUN) || (step.kind == kinds::PLACEHOLDER && step.stage == 0)
    };
    if !steps().all(|step| only_builds(step) || step.is_approval()) {
        Some("does more than build and test")
    } else if steps().any(Step::is_approval) || stage.keys.iter().any(|(key, _)| key == "window" || key == "on-failure")
    {
        Some("has an approval, a window or a rollback")
    } else if !stage.each.is_empty() {
        Some("has an account, a region or a role of its own")
    } else if steps().any(reads_secret) {
        Some("reads a secret or a parameter")
    } else if names_deployment(&stage.name) || steps().any(seems_to_deploy) {
        Some("seems by its names or commands to deploy")
    } else {
        None
    }
}

fn reads_secret(step: &Step) -> bool {
    step.keys.iter().any(|(key, value)| match value {
        Value::Map(variables) if key == "env" => variables.iter().any(|(_, value)| matches!(value, Value::Map(_))),
        _ => false,
    })
}

fn seems_to_deploy(step: &Step) -> bool {
    let is_named = |piece: &Piece| matches!(piece, Piece::Text(name) | Piece::Unknown(name) if names_deployment(name));
    let deploys = |command: &Value| matches!(command, Value::Fixed(text) if has_word(text, &IN_COMMANDS));
    names_deployment(&step.name)
        || step.keys.iter().any(|(key, value)| match value {
            Value::List(commands) if key == kinds::RUN => commands.iter().any(deploys),
            _ => key == kinds::CODEBUILD && value.pieces().into_iter().any(is_named),
        })
}

fn names_deployment(name: &str) -> bool {
    has_word(name, &IN_COMMANDS) || has_word(name, &IN_NAMES)
}

/// Returns whether the text holds one of the words. A capital letter after a small one begins a word.
fn has_word(text: &str, words: &[&str]) -> bool {
    let same_word = |a: &u8, b: &u8| {
        a.is_ascii_alphabetic() && b.is_ascii_alphabetic() && !(a.is_ascii_lowercase() && b.is_ascii_uppercase())
    };
    text.as_bytes()
        .chunk_by(same_word)
        .any(|found| words.iter().any(|word| found.eq_ignore_ascii_case(word.as_bytes())))
}
