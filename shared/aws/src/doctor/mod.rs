//! `towpath doctor`, which checks that every resource in a pipeline file exists, using the roles that a run would use.
//! It may depend on `steps`, `policy` and `roles`.

mod probe;
mod resources;

use std::collections::BTreeSet;

use futures::future::join_all;
use towpath_core::assembly::Target;
use towpath_core::hint::SCOPE;
use towpath_core::plan::Environment;
use towpath_core::registration::Registration;
use towpath_core::task::{Fault, FaultKind, RunId, Task};
use towpath_engine::api::doctor::{Check, DoctorRequest, Resource};

use self::probe::CDK_BOOTSTRAP;
pub use self::probe::title;
pub use self::resources::list_resources;
use crate::roles::{Chain, EnvironmentRole, Session, has_own_role, parse_principal};
use crate::staging::OWN_BUCKET;
use crate::steps;

const CONCURRENT_ENVIRONMENTS: usize = 16;
const OWN_CREDENTIALS: &str = "(your credentials)";

/// Runs the checks. It changes nothing, and assumes no role in an account that the registration protects. `chain` must
/// be new, because a cached session would hide that a role has been deleted.
pub async fn examine(chain: &Chain, request: &DoctorRequest, registration: Option<&Registration>) -> Vec<Check> {
    let protection = registration.and_then(|registration| registration.protection.clone());
    let triggers = registration.map(|registration| &registration.triggers);
    let trigger =
        triggers.and_then(|it| if request.is_pull_request { it.pull_requests.as_ref() } else { Some(&it.push) });
    let task = Task {
        run: RunId { pipeline: request.pipeline.clone(), number: 0 },
        pull_request: request.is_pull_request.then_some(0),
        role: trigger.and_then(|trigger| trigger.role.clone()),
        granted_roles: trigger.and_then(|trigger| trigger.granted_roles.clone()),
        closed_accounts: protection.map(|protection| protection.accounts).unwrap_or_default(),
        ..Task::default()
    };
    let fix = match registration {
        Some(_) => format!("run `towpath register{SCOPE}` again"),
        None => "sign in, and set AWS_REGION".to_owned(),
    };
    let unnamed = if request.is_pull_request { "(for pull requests)" } else { OWN_CREDENTIALS };
    let role = role(task.role.as_deref().unwrap_or(unnamed), &fix, &request.in_own_account);
    let home = match chain.pipeline(&task).await {
        Ok(home) => home,
        Err(fault) => return without_pipeline_role(request, &role, &fault, chain),
    };
    let doctor = Doctor { chain, task, home };
    let mut checks = vec![in_target(Check::of(&role), &doctor.home.target()).passed()];
    checks.extend(doctor.check_resources(&request.in_own_account, &doctor.home.target(), Ok(&doctor.home)).await);
    for environments in request.by_environment.chunks(CONCURRENT_ENVIRONMENTS) {
        let pending: Vec<_> = environments
            .iter()
            .map(|(environment, resources)| doctor.check_environment(environment, resources))
            .collect();
        checks.extend(join_all(pending).await.into_iter().flatten());
    }
    checks
}

/// Returns the checks for when the pipeline's role cannot be assumed, so that nothing else can be checked.
fn without_pipeline_role(request: &DoctorRequest, role: &Resource, fault: &Fault, chain: &Chain) -> Vec<Check> {
    let region = chain.region();
    let account = parse_principal(&role.name).map(|(_, account)| account.to_owned());
    let located = |resource: &Resource, environment: &Environment| {
        let account = account_of(environment).map(str::to_owned).or_else(|| account.clone());
        let region = environment.region.clone().or_else(|| region.clone());
        let target = [(&account, "ACCOUNT"), (&region, "REGION")].map(|(it, unknown)| it.as_deref().unwrap_or(unknown));
        let bucket = chain.bucket(&request.pipeline, has_own_role(environment), target[0], target[1]);
        Check { name: resource.name.replace(OWN_BUCKET, &bucket), account, region, ..Check::of(resource) }
    };
    let home = Environment::default();
    let mut checks = vec![located(role, &home).stopped_by(fault.clone(), &role.fix)];
    let environments = request.by_environment.iter().map(|(environment, resources)| (environment, resources));
    for (environment, resources) in [(&home, &request.in_own_account)].into_iter().chain(environments) {
        checks.extend(resources.iter().map(|resource| without_role(located(resource, environment), fault)));
    }
    checks
}

struct Doctor<'a> {
    chain: &'a Chain,
    task: Task,
    home: Session,
}

impl Doctor<'_> {
    async fn check_environment(&self, environment: &Environment, resources: &[Resource]) -> Vec<Check> {
        let account = account_of(environment).unwrap_or(&self.home.account).to_owned();
        let region = environment.region.clone().unwrap_or_else(|| self.home.region.clone());
        let target = Target { account, region, ..self.home.target() };
        // CDK reaches an account through its bootstrap roles, so the environment's role is not needed.
        if resources.iter().all(|resource| resource.kind == CDK_BOOTSTRAP) {
            return self.check_resources(resources, &target, Ok(&self.home)).await;
        }
        let role = match self.chain.environment_role(&self.home, &self.task, environment) {
            Some(EnvironmentRole { name, fix, .. }) => role(&name, &fix, resources),
            None => role(OWN_CREDENTIALS, "give the environment a `role`", resources),
        };
        let session = self.chain.step(&Task { environment: Some(environment.clone()), ..self.task.clone() }).await;
        let check = in_target(Check::of(&role), &target);
        let mut checks = vec![match &session {
            Ok(_) => check.passed(),
            Err(fault) => check.stopped_by(fault.clone(), &role.fix),
        }];
        checks.extend(self.check_resources(resources, &target, session.as_ref()).await);
        checks
    }

    async fn check_resources(
        &self,
        resources: &[Resource],
        target: &Target,
        session: Result<&Session, &Fault>,
    ) -> Vec<Check> {
        let mut checks = Vec::new();
        for resource in resources {
            let check = in_target(Check::of(resource), target);
            checks.push(match (resource.kind.as_str(), session) {
                (CDK_BOOTSTRAP, _) => self.bootstrap(resource, target).await,
                (_, Ok(session)) => probe::check_resource(session, resource, check).await,
                (_, Err(fault)) => {
                    let bucket = self.chain.bucket(&self.task.run.pipeline, true, &target.account, &target.region);
                    without_role(Check { name: resource.name.replace(OWN_BUCKET, &bucket), ..check }, fault)
                }
            });
        }
        checks
    }

    async fn bootstrap(&self, resource: &Resource, target: &Target) -> Check {
        if resource.name == "*" {
            return Check::of(resource).unchecked("outside `each`, only the synthesized app knows its accounts");
        }
        let check = in_target(Check::of(resource), target);
        match steps::check_bootstrap(self.chain, &self.task, target, &resource.name).await {
            Ok(()) => check.passed(),
            Err(fault) => check.stopped_by(fault, &resource.fix),
        }
    }
}

fn account_of(environment: &Environment) -> Option<&str> {
    let of_role = environment.role.as_deref().and_then(parse_principal).map(|(_, account)| account);
    environment.account.as_deref().or(of_role)
}

fn role(name: &str, fix: &str, behind: &[Resource]) -> Resource {
    let steps: BTreeSet<_> = behind.iter().flat_map(|resource| resource.steps.clone()).collect();
    Resource { kind: "role".to_owned(), name: name.to_owned(), fix: fix.to_owned(), steps: steps.into_iter().collect() }
}

/// Completes the check of a resource whose role could not be assumed.
fn without_role(check: Check, fault: &Fault) -> Check {
    match fault.kind {
        FaultKind::Protected { .. } => check.stopped_by(fault.clone(), ""),
        _ => check.unchecked("the role that would look at it could not be assumed"),
    }
}

fn in_target(check: Check, target: &Target) -> Check {
    Check { account: Some(target.account.clone()), region: Some(target.region.clone()), ..check }
}
