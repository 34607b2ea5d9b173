//! The template for the accounts and regions of a pipeline's environments.

use std::collections::BTreeSet;

use towpath_core::plan::Environment;

use super::fragments::TemplateText;
use super::grants::{self, ACCOUNT, Grants, REGION, quoted};
use super::separation;
use super::subject::{self, Subject};
use super::wildcards::refuse_unbounded;
use crate::names;
use crate::needs::Grantee;
use crate::roles::{has_own_role, parse_principal};

/// The most conditions that one `!Or` takes.
const OR_TERMS: usize = 10;

/// What the environments need of one set of roles: that for pull requests, or the other.
struct Side<'a> {
    grants: Grants,
    has_project: bool,
    /// The environments' accounts, in which `None` is the installation's.
    accounts: BTreeSet<Option<&'a str>>,
}

impl<'a> Side<'a> {
    fn of(
        subjects: &[Subject<'a>],
        pipeline: &str,
        is_pull_request: bool,
        picks: &impl Fn(&Environment) -> bool,
    ) -> Result<Side<'a>, String> {
        let mut grants = Grants::new(names::staging_bucket(pipeline, ACCOUNT, REGION), is_pull_request);
        // Even a pipeline without environments gets this template, because `run --aws` stages its inputs in the
        // template's bucket.
        let mut task = subject::task(pipeline, is_pull_request);
        task.environment = Some(Environment { region: Some(String::new()), ..Environment::default() });
        grants.add(subject::command_needs(&task));
        // Some newer regions have no CodeBuild, so a template for an opt-in region has a project only if a step needs
        // one.
        let (mut runs_commands, mut may_lack_codebuild, mut accounts) = (false, false, BTreeSet::new());
        for subject in subjects.iter().filter(|subject| subject.is_pull_request == is_pull_request) {
            for (environment, step) in subject.steps() {
                let Some(environment) = environment.filter(|e| has_own_role(e) && picks(e)) else { continue };
                let needs = subject.needs(Some(environment), step)?.into_iter();
                let needs = needs.filter(|need| need.grantee != Grantee::Pipeline && !need.at_home);
                runs_commands |= needs.clone().any(|need| need.grantee == Grantee::Commands);
                may_lack_codebuild |= environment.region.as_deref().is_some_and(crate::regions::is_opt_in);
                grants.add(refuse_unbounded(step, needs.map(|need| grants::generalize(need, environment)).collect())?);
                let of_role = environment.role.as_deref().and_then(parse_principal).map(|(_, account)| account);
                accounts.insert(environment.account.as_deref().or(of_role));
            }
        }
        Ok(Side { grants, has_project: runs_commands || !may_lack_codebuild, accounts })
    }
}

/// Returns one template that fits every environment for which `picks` returns true. It makes the roles for pull
/// requests only in an account that they deploy to.
pub fn environments(subjects: &[Subject], picks: impl Fn(&Environment) -> bool) -> Result<String, String> {
    let pipeline = subjects.first().map_or("", |subject| subject.pipeline);
    let (usual, previews) = (Side::of(subjects, pipeline, false, &picks)?, Side::of(subjects, pipeline, true, &picks)?);
    separation::check(subjects, &[])?;
    let (role, project) = (names::environment_role(pipeline, REGION), names::environment_project(pipeline));
    let too_large = |message| format!("{message}, or print it for fewer environments");
    let text = TemplateText::new(include_str!("../../../../infra/roles/environment.yml.in"))
        .fill("stack", &names::environment_stack(pipeline))
        .fill("bucket", &names::staging_bucket(pipeline, ACCOUNT, REGION))
        .with_roles(&usual.grants, &role, &project, usual.has_project)
        .map_err(too_large)?
        .fill("condition", "");
    if previews.accounts.is_empty() {
        return Ok(text.fill("parameters", "").fill("conditions", "").finish(pipeline));
    }
    let has_role = "HasPullRequestRole: !Not [!Equals [!Ref PullRequestRoleArn, \"\"]]";
    let text = text
        .fill("parameters", include_str!("../../../../infra/roles/preview-parameters.yml.in"))
        .fill("conditions", &format!("{has_role}\nHasPreviews: {}", is_one_of(&previews.accounts)))
        .with(include_str!("../../../../infra/roles/preview-environment.yml.in"))
        .with_roles(&previews.grants, &role, &project, previews.has_project)
        .map_err(too_large)?;
    Ok(text.fill("condition", "Condition: HasPreviews").finish(pipeline))
}

/// Returns the condition that the template is deployed in one of these accounts.
fn is_one_of(accounts: &BTreeSet<Option<&str>>) -> String {
    let own = || "!Select [4, !Split [\":\", !Ref PipelineRoleArn]]".to_owned();
    let equals =
        |account: &Option<&str>| format!("!Equals [!Ref \"AWS::AccountId\", {}]", account.map_or_else(own, quoted));
    let mut terms: Vec<String> = accounts.iter().map(equals).collect();
    while terms.len() > 1 {
        let any = |some: &[String]| if let [only] = some { only.clone() } else { format!("!Or [{}]", some.join(", ")) };
        terms = terms.chunks(OR_TERMS).map(any).collect();
    }
    terms.concat()
}
