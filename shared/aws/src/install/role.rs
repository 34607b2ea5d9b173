//! Works out a pipeline's new roles from a checkout, the deployed roles, and the runs that still rely on them.

use std::collections::BTreeSet;

use aws_config::SdkConfig;
use tempfile::TempDir;
use towpath_core::arn::Arn;
use towpath_core::definition;
use towpath_core::registration::{GrantedRoles, Registration};
use towpath_core::state::FailReason;
use towpath_core::task::Fault;
use towpath_engine::archive::LayeredArchive;
use towpath_engine::{Engine, PlanInUse, blocking};

use super::Stacks;
use crate::installation::Installation;
use crate::names;
use crate::policy::{Grant, PipelineRoles, Subject};

/// How the roles that a checkout asks for differ from those that are deployed.
#[derive(Default)]
pub struct RoleChanges {
    /// The grants that the branch's head needs and the checkout does not ask for.
    pub needed_by_head: Vec<Grant>,
    /// The grants that the checkout does not ask for, by the run that needs them to finish or to be rolled back to.
    pub kept: Vec<(u64, Vec<Grant>)>,
    pub removed: Vec<Grant>,
}

/// Compares the roles that a checkout asks for with those that are deployed.
pub struct RoleReview<'a> {
    pub config: &'a SdkConfig,
    pub installation: &'a Installation,
    pub engine: &'a Engine,
    /// The new registration, whose `granted_roles` are still those granted before.
    pub registration: &'a Registration,
}

impl RoleReview<'_> {
    /// Adds the grants that earlier runs still need to `roles`, unless `revoke` is set. Only grants that are already
    /// deployed are added, so a commit cannot widen a role this way.
    pub async fn keep_what_is_needed(&self, roles: &mut PipelineRoles, revoke: bool) -> Result<RoleChanges, Fault> {
        let pipeline = &self.registration.pipeline;
        let Some(template) = Stacks::new(self.config)?.template(&names::pipeline_stack(pipeline)).await? else {
            return Ok(RoleChanges::default());
        };
        let unreadable = |why| Fault::needs_repair(format!("the deployed roles of {pipeline} cannot be read: {why}"));
        let deployed = Grant::all_of(&template).map_err(unreadable)?;
        let mut changes = RoleChanges::default();
        if !revoke && self.may_remove_grants(roles, &deployed)? {
            let in_use = self.engine.plans_in_use(self.registration).await;
            for used in in_use.map_err(|error| Fault::unreachable(error.to_string()))? {
                let wanted = roles.grants();
                let needs = self.needs_of(&used).await?.into_iter();
                let missing: Vec<_> =
                    needs.filter(|it| !it.is_covered_by(&wanted) && self.is_deployed(it, &deployed)).collect();
                roles.add(missing.iter().cloned());
                match used.run {
                    None => changes.needed_by_head = missing,
                    Some(run) => changes.kept.extend((!missing.is_empty()).then_some((run, missing))),
                }
            }
        }
        changes.removed = removed(roles, &deployed)?;
        Ok(changes)
    }

    /// Returns the roles that the pipeline's role may assume, or those that the role for pull requests may.
    pub fn granted_roles(&self, roles: &PipelineRoles, for_pull_requests: bool) -> GrantedRoles {
        let (mut granted, grants) = (GrantedRoles::default(), roles.grants());
        let own = grants.iter().filter(|grant| grant.is_for_pull_requests() == for_pull_requests);
        own.filter_map(Grant::assumed_role).for_each(|role| granted.add(&self.with_location(role)));
        granted
    }

    fn granted_before(&self, for_pull_requests: bool) -> Option<&GrantedRoles> {
        let triggers = &self.registration.triggers;
        if for_pull_requests { triggers.pull_requests.as_ref()? } else { &triggers.push }.granted_roles.as_ref()
    }

    /// Returns whether the new roles may lack a grant that is deployed, since only then is it worth fetching the runs'
    /// sources. The template shortens a long list of roles to a wildcard, so the registration's exact list is compared
    /// too.
    fn may_remove_grants(&self, roles: &PipelineRoles, deployed: &BTreeSet<Grant>) -> Result<bool, Fault> {
        let keeps_roles = self.granted_before(false) == Some(&self.granted_roles(roles, false));
        Ok(!keeps_roles || !removed(roles, deployed)?.is_empty())
    }

    fn is_deployed(&self, grant: &Grant, deployed: &BTreeSet<Grant>) -> bool {
        let listed = grant.assumed_role().zip(self.granted_before(grant.is_for_pull_requests()));
        grant.is_covered_by(deployed)
            && listed.is_none_or(|(role, granted)| granted.includes(&self.with_location(role)))
    }

    fn with_location(&self, arn: &str) -> String {
        let Arn { partition, account, region, .. } = Arn::parse(&self.installation.notice_topic).unwrap_or_default();
        arn.replace("${AWS::Partition}", partition)
            .replace("${AWS::AccountId}", account)
            .replace("${AWS::Region}", region)
    }

    async fn needs_of(&self, used: &PlanInUse) -> Result<BTreeSet<Grant>, Fault> {
        let no_folder = |error| Fault::needs_repair(format!("cannot make a temporary folder: {error}"));
        let folder = TempDir::new().map_err(no_folder)?;
        // Buildspecs and appspecs also name secrets and roles, so those steps need the run's source.
        let reads_files = |kind: &str| crate::steps::kind(kind).is_some_and(|kind| kind.file_needs.is_some());
        let mut steps = used.plan.steps.iter().chain(used.plan.teardown.iter().flat_map(|plan| &plan.steps));
        if used.run.is_none() || steps.any(|step| reads_files(&step.kind)) {
            let (zip, root) = (self.engine.ports().blobs.open(&used.source.key).await?, folder.path().to_owned());
            let unpack = move || {
                let unpacked = LayeredArchive::open([zip.path()]).and_then(|mut files| files.unpack(&root));
                unpacked.map_err(|error| error.into_fault(FailReason::CommandFailed))
            };
            blocking(unpack).await?;
        }
        let (Registration { pipeline, file, .. }, root) = (self.registration, folder.path());
        // The head's file also has the plans of the other triggers.
        let bytes = used.run.is_none().then(|| std::fs::read(root.join(file)).ok()).flatten();
        let definition = bytes.and_then(|bytes| definition::parse(&bytes).ok());
        let subject = Subject { plan: &used.plan, pipeline, root, is_pull_request: used.is_pull_request };
        let subjects = match &definition {
            Some((definition, _)) => Subject::all(definition, pipeline, root),
            None => subject.with_teardown().collect(),
        };
        Ok(PipelineRoles::in_use(&subjects).grants())
    }
}

fn removed(roles: &PipelineRoles, deployed: &BTreeSet<Grant>) -> Result<Vec<Grant>, Fault> {
    let next = roles.template("").and_then(|template| Grant::all_of(&template)).map_err(Fault::needs_repair)?;
    Ok(deployed.iter().filter(|grant| !grant.is_covered_by(&next)).cloned().collect())
}
