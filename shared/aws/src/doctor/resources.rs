//! Lists the resources that a pipeline file names, from the permissions that its steps declare.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;
use towpath_core::plan::{Environment, Step};
use towpath_engine::api::doctor::{DoctorRequest, Resource};

use super::probe::{CDK_BOOTSTRAP, resource_types};
use crate::needs::{Grantee, Need, PULL_REQUEST};
use crate::policy::Subject;
use crate::roles::has_own_role;
use crate::steps;

const DEFAULT_QUALIFIER: &str = "hnb659fds";

/// Returns the resources of the steps that `picks` selects. Environments that share an account, a region and a role
/// count as one. Either all the plans are those of pull requests, or none is.
pub fn list_resources(subjects: &[Subject], picks: impl Fn(&Step) -> bool) -> Result<DoctorRequest, String> {
    let (mut at_home, mut elsewhere) = (Vec::new(), BTreeMap::new());
    let first = subjects.first().ok_or("there is no plan to check")?;
    let qualifier = qualifier(first.root);
    let all = subjects.iter().flat_map(|subject| subject.steps().map(move |step| (subject, step)));
    for (subject, (environment, step)) in all.filter(|(_, (_, step))| picks(step)) {
        if let Some(why) = steps::kind(&step.kind).and_then(|kind| (kind.unsupported)(step)) {
            return Err(format!("{}: {why}", step.id));
        }
        for need in subject.needs(environment, step)? {
            let Some(kind) = kind_of(&need) else { continue };
            let name = match kind {
                CDK_BOOTSTRAP if environment.is_some() => qualifier.clone(),
                CDK_BOOTSTRAP => "*".to_owned(),
                _ => need.name.replace(PULL_REQUEST, "*"),
            };
            let resources = match environment.filter(|environment| has_own_role(environment) && !need.at_home) {
                None => &mut at_home,
                Some(environment) => {
                    let target = (&environment.account, &environment.region, &environment.role);
                    let bare = || (Environment { vars: BTreeMap::new(), ..environment.clone() }, Vec::new());
                    &mut elsewhere.entry(target).or_insert_with(bare).1
                }
            };
            let fix = need.access.fix.to_owned();
            add(resources, Resource { kind: kind.to_owned(), name, fix, steps: Vec::new() }, &step.id);
        }
    }
    let by_environment = elsewhere.into_values().collect();
    let (pipeline, is_pull_request) = (first.pipeline.to_owned(), first.is_pull_request);
    Ok(DoctorRequest { pipeline, is_pull_request, in_own_account: at_home, by_environment })
}

/// Returns the id of the type of resource that a need names, if `doctor` checks it.
fn kind_of(need: &Need) -> Option<&'static str> {
    if need.name.is_empty() || !matches!(need.grantee, Grantee::Step | Grantee::Pipeline) {
        return None;
    }
    resource_types().find(|it| need.access.actions.contains(&it.action)).map(|it| it.id)
}

fn add(resources: &mut Vec<Resource>, resource: Resource, step: &str) {
    match resources.iter_mut().find(|known| known.kind == resource.kind && known.name == resource.name) {
        Some(known) if known.steps.iter().any(|it| it == step) => {}
        Some(known) => known.steps.push(step.to_owned()),
        None => resources.push(Resource { steps: vec![step.to_owned()], ..resource }),
    }
}

/// Reads CDK's bootstrap qualifier from `cdk.json`. The assembly has it too, but exists only once a run has synthesized
/// it.
fn qualifier(root: &Path) -> String {
    let bytes = std::fs::read(root.join("cdk.json")).unwrap_or_default();
    let settings: Value =
        serde_json::from_slice(bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(&bytes)).unwrap_or_default();
    settings["context"]["@aws-cdk/core:bootstrapQualifier"].as_str().unwrap_or(DEFAULT_QUALIFIER).to_owned()
}
