//! Refuses a pipeline file in which a pull request's roles would reach what another trigger uses.

use std::collections::BTreeMap;

use towpath_core::plan::Environment;

use super::deployed::matches;
use super::subject::Subject;
use crate::needs::{Need, PULL_REQUEST};
use crate::secrets::WEBHOOK_PREFIX;
use crate::staging::OWN_BUCKET;

/// The types of resource that pull requests may not share, each with the actions that act as one or change it.
const UNSHARED: [(&str, &[&str]); 10] = [
    ("role", &["sts:AssumeRole", "iam:PassRole"]),
    ("CodeBuild project", &["codebuild:StartBuild"]),
    ("function", &["lambda:InvokeFunction"]),
    ("stack", &["cloudformation:DeleteStack"]),
    (OBJECTS, &["s3:PutObject", "s3:DeleteObject"]),
    ("service", &["ecs:UpdateService"]),
    ("deployment group", &["codedeploy:CreateDeployment"]),
    ("pipeline", &["codepipeline:StartPipelineExecution"]),
    (SECRET, &["secretsmanager:GetSecretValue"]),
    (PARAMETER, &["ssm:GetParameters"]),
];
const OBJECTS: &str = "objects";
const SECRET: &str = "secret";
const PARAMETER: &str = "parameter";
const SOURCE: &str = "the source";

/// A resource that some role is granted. An account or a region that is `None` is the installation's.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Reached {
    what: &'static str,
    /// The ARN, with `{account}` and `{region}` still to fill in.
    arn: String,
    account: Option<String>,
    region: Option<String>,
}

/// The resources of one side, each with the first step or environment that needs it.
#[derive(Default)]
struct Side(BTreeMap<Reached, String>);

impl Side {
    fn add(&mut self, needs: impl IntoIterator<Item = Need>, environment: Option<&Environment>, by: &str) {
        for need in needs {
            let found = UNSHARED.iter().find(|(_, actions)| actions.iter().any(|it| need.access.actions.contains(it)));
            let Some(&(what, _)) = found else { continue };
            let place = environment.filter(|_| !need.at_home).map(|it| (it.account.clone(), it.region.clone()));
            let (account, region) = place.unwrap_or_default();
            let arn = need.arn("*", "{account}", "{region}");
            self.0.entry(Reached { what, arn, account, region }).or_insert_with(|| by.to_owned());
        }
    }
}

impl Reached {
    /// Returns the ARN. The file does not say where the installation is, so that place is taken to be `other`'s.
    fn arn_beside(&self, other: &Reached) -> String {
        let after_partition = self.arn.splitn(3, ':').nth(2).unwrap_or(&self.arn);
        let own_or = |own: &Option<String>, others: &Option<String>| own.clone().or(others.clone()).unwrap_or_default();
        let arn = after_partition.replace("{account}", &own_or(&self.account, &other.account_in_arn()));
        arn.replace("{region}", &own_or(&self.region, &other.field(3).or(other.region.clone())))
    }

    fn account_in_arn(&self) -> Option<String> {
        self.field(4).or(self.account.clone())
    }

    /// Returns a field of the ARN, if the ARN spells it out.
    fn field(&self, at: usize) -> Option<String> {
        self.arn.split(':').nth(at).filter(|field| !field.is_empty() && !field.starts_with('{')).map(str::to_owned)
    }

    /// Returns whether some pull request would be granted `other` through this resource.
    fn covers(&self, other: &Reached) -> bool {
        if self.what != other.what {
            return false;
        }
        let (pattern, text) = (self.arn_beside(other), other.arn_beside(self));
        let numbers = text.split(|c: char| !c.is_ascii_digit()).filter(|digits| !digits.is_empty());
        numbers.chain(["0"]).any(|number| matches(&pattern.replace(PULL_REQUEST, number), &text))
    }

    /// Returns whether these objects are among those of `other`, in a bucket that is neither a pull request's nor towpath's.
    fn is_inside(&self, other: &Reached) -> bool {
        let name = self.name();
        let has_own_bucket = name.split_once(PULL_REQUEST).is_some_and(|(before, _)| !before.contains('/'));
        self.what == OBJECTS && !has_own_bucket && !name.starts_with(OWN_BUCKET) && other.covers(self)
    }

    fn name(&self) -> &str {
        self.arn.splitn(6, ':').last().unwrap_or_default()
    }
}

pub(super) fn check(subjects: &[Subject], source_needs: &[Need]) -> Result<(), String> {
    if !subjects.iter().any(|subject| subject.is_pull_request) {
        return Ok(());
    }
    let (mut pull_requests, mut others) = (Side::default(), Side::default());
    others.add(source_needs.iter().cloned(), None, SOURCE);
    for &subject in subjects {
        let side = if subject.is_pull_request { &mut pull_requests } else { &mut others };
        side.add(subject.environment_roles(), None, "an environment");
        for (environment, step) in subject.steps() {
            side.add(subject.needs(environment, step)?, environment, &step.id);
        }
    }
    for (own, by) in &pull_requests.0 {
        // A secret that the file names in full for a pull request's step is meant to be shared.
        let is_meant = [SECRET, PARAMETER].contains(&own.what) && !own.name().contains('*');
        let shared = others.0.iter().find(|(other, user)| (!is_meant || *user == SOURCE) && own.covers(other));
        let is_webhook = own.what == SECRET && own.name().starts_with(&format!("secret:{WEBHOOK_PREFIX}"));
        let shared = shared.map(|(other, user)| (other.name(), user.as_str()));
        if let Some((name, user)) = shared.or(is_webhook.then_some((own.name(), SOURCE))) {
            let what = own.what;
            return Err(format!(
                "through {by}, a pull request would reach the {what} `{name}`, which {user} uses for other runs; give \
                 pull requests their own, in a stage or an environment that no other trigger has"
            ));
        }
        if let Some((other, user)) = others.0.iter().find(|(other, _)| own.is_inside(other)) {
            return Err(format!(
                "through {by}, a pull request would write among the objects `{}`, which {user} uses for other runs; \
                 give pull requests another bucket",
                other.name()
            ));
        }
    }
    Ok(())
}
