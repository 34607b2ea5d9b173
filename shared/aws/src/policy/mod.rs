//! Generates least-privilege roles for a pipeline file, as CloudFormation templates. It makes no call to AWS.
//!
//! The fixed text is in `infra/roles`. The statements come from the needs that each step kind and source provider
//! declares. Pull requests get a second set of roles in the same templates.
//!
//! This folder may use `needs`, `names` and the descriptors in `steps`. `install` and `doctor` depend on it.

mod deployed;
mod environments;
mod fragments;
mod grants;
mod kms;
mod separation;
mod subject;
#[cfg(test)]
mod tests;
mod undeclared;
mod wildcards;

use std::collections::BTreeSet;

use towpath_core::plan::Environment;

pub use self::deployed::Grant;
pub use self::environments::environments;
use self::fragments::TemplateText;
use self::grants::{ACCOUNT, Grants, REGION};
use self::subject::ROLE;
pub use self::subject::Subject;
pub use self::undeclared::UndeclaredNeeds;
use self::wildcards::refuse_unbounded;
use crate::needs::{Grantee, Need};
use crate::roles::has_own_role;
use crate::{names, steps};

/// A list of more environment roles than this would leave too little room for the rest of the pipeline's policy.
const LISTED_ROLES: usize = 60;

/// Returns the template for the installation's own account and region.
pub fn pipeline(subjects: &[Subject], source_needs: Vec<Need>, installation: &str) -> Result<String, String> {
    PipelineRoles::of(subjects, source_needs)?.template(installation)
}

/// The roles in the installation's own account and region.
pub struct PipelineRoles {
    pipeline: String,
    grants: Grants,
    /// The grants of the roles for pull requests, if there are such roles.
    pull_requests: Option<Grants>,
    has_environments: bool,
}

impl PipelineRoles {
    /// Returns the roles for the plans of one pipeline.
    pub fn of(subjects: &[Subject], source_needs: Vec<Need>) -> Result<PipelineRoles, String> {
        let mut roles = PipelineRoles::without_steps(subjects);
        for subject in subjects {
            for (environment, step) in subject.steps() {
                let needs = at_home(environment, subject.needs(environment, step)?);
                roles.side(subject.is_pull_request).add(refuse_unbounded(step, needs)?);
            }
        }
        separation::check(subjects, &source_needs)?;
        roles.grants.add(source_needs);
        Ok(roles)
    }

    /// Returns the roles that the plans of an existing run need. A step whose needs cannot be worked out adds no grant.
    pub fn in_use(subjects: &[Subject]) -> PipelineRoles {
        let mut roles = PipelineRoles::without_steps(subjects);
        for subject in subjects {
            for (environment, step) in subject.steps() {
                let needs = subject.needs(environment, step).unwrap_or_default();
                roles.side(subject.is_pull_request).add(at_home(environment, needs));
            }
        }
        roles
    }

    fn without_steps(subjects: &[Subject]) -> PipelineRoles {
        let pipeline = subjects.first().map_or("", |subject| subject.pipeline).to_owned();
        let grants = first_grants(&pipeline, false);
        let mut roles = PipelineRoles { pipeline, grants, pull_requests: None, has_environments: false };
        for subject in subjects {
            let environments = subject.environment_roles();
            roles.has_environments |= !environments.is_empty();
            roles.side(subject.is_pull_request).add(environments);
        }
        roles
    }

    fn side(&mut self, is_pull_request: bool) -> &mut Grants {
        match is_pull_request {
            true => self.pull_requests.get_or_insert_with(|| first_grants(&self.pipeline, true)),
            false => &mut self.grants,
        }
    }

    pub fn has_pull_requests(&self) -> bool {
        self.pull_requests.is_some()
    }

    /// Lets pull requests assume CDK's bootstrap roles in these accounts. No pipeline file can ask for that, because
    /// those roles may usually do anything there.
    pub fn let_pull_requests_use_cdk(&mut self, accounts: &[String]) {
        if let Some(grants) = &mut self.pull_requests {
            grants.add(accounts.iter().map(|account| steps::BOOTSTRAP_ROLES.on(account)));
        }
    }

    pub fn grants(&self) -> BTreeSet<Grant> {
        self.pull_requests.iter().chain([&self.grants]).flat_map(Grants::all).collect()
    }

    pub fn add(&mut self, grants: impl IntoIterator<Item = Grant>) {
        let (of_pull_requests, others): (Vec<_>, Vec<_>) = grants.into_iter().partition(Grant::is_for_pull_requests);
        self.grants.add_grants(others);
        if !of_pull_requests.is_empty() {
            self.side(true).add_grants(of_pull_requests);
        }
    }

    pub fn template(&self, installation: &str) -> Result<String, String> {
        let (pipeline, mut grants) = (self.pipeline.as_str(), self.grants.clone());
        // The wildcard is safe because the registration keeps the exact list, and towpath assumes no role that is not
        // on it.
        grants.shorten_roles(ROLE.actions, LISTED_ROLES);
        let others = "# The environments need the template from `towpath policy --environments` too.\n";
        let (role, project) = (names::pipeline_role(pipeline, REGION), names::pipeline_project(pipeline));
        let mut text = TemplateText::new(include_str!("../../../../infra/roles/pipeline.yml.in"))
            .fill("others", if self.has_environments { others } else { "" })
            .fill("stack", &names::pipeline_stack(pipeline))
            .fill("installation", &grants::quoted(installation))
            .with_roles(&grants, &role, &project, true)?;
        if let Some(grants) = &self.pull_requests {
            text = text.with(include_str!("../../../../infra/roles/pull-requests.yml.in"));
            text = text.with_roles(grants, &role, &project, true)?;
        }
        Ok(text.fill("condition", "").finish(pipeline))
    }
}

/// Returns the grants that the roles have whatever the steps are.
fn first_grants(pipeline: &str, is_pull_request: bool) -> Grants {
    let mut grants = Grants::new(format!("${{Installation}}-{ACCOUNT}-{REGION}"), is_pull_request);
    grants.add(subject::command_needs(&subject::task(pipeline, is_pull_request)));
    grants
}

/// Returns those of a step's needs that roles in the installation's own account and region must meet.
fn at_home(environment: Option<&Environment>, needs: Vec<Need>) -> Vec<Need> {
    let is_home = !environment.is_some_and(has_own_role);
    let keep = |need: Need| match need.grantee {
        Grantee::Pipeline => Some(need.granted_to(Grantee::Step)),
        _ => (is_home || need.at_home).then_some(need),
    };
    needs.into_iter().filter_map(keep).collect()
}
