//! One plan of a pipeline, and the permissions that its steps need.

use std::collections::BTreeSet;
use std::path::Path;

use towpath_core::definition::Definition;
use towpath_core::kinds::Runner;
use towpath_core::plan::{Environment, Part, Plan, Step, Template};
use towpath_core::task::{RunId, Task};
use towpath_core::trigger::TriggerRule;

use super::wildcards::narrowed;
use crate::needs::{Access, Grantee, Need, PULL_REQUEST};
use crate::roles::has_own_role;
use crate::{builds, names, steps};

pub(super) const ROLE: Access =
    Access { what: "role", arn: "iam::{account}:role/{name}", actions: &["sts:AssumeRole"], fix: "" };
const TAGGED_ROLE: Access = Access { actions: &["sts:AssumeRole", "sts:TagSession"], ..ROLE };

/// One plan for which roles are generated.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub plan: &'a Plan,
    /// The name under which the pipeline is registered.
    pub pipeline: &'a str,
    /// The working tree. Its buildspecs and appspecs name further resources that the steps need.
    pub root: &'a Path,
    /// Whether pull requests run the plan. Their roles share nothing with those of the other plans.
    pub is_pull_request: bool,
}

impl<'a> Subject<'a> {
    /// Returns every plan of a pipeline file, that of `push` first.
    pub fn all(definition: &'a Definition, pipeline: &'a str, root: &'a Path) -> Vec<Subject<'a>> {
        let of = |plan, is_pull_request| Subject { plan, pipeline, root, is_pull_request };
        let of_triggers = definition.trigger_plans.iter().flat_map(|(name, plan)| {
            let rule = definition.triggering.triggers.get(name);
            of(plan, matches!(rule, Some(TriggerRule::PullRequest { .. }))).with_teardown()
        });
        let manual = definition.manual_plan.iter().map(|plan| of(plan, false));
        [of(&definition.plan, false)].into_iter().chain(of_triggers).chain(manual).collect()
    }

    /// Returns this plan, and the plan of its teardown if it has one.
    pub fn with_teardown(self) -> impl Iterator<Item = Subject<'a>> {
        [self].into_iter().chain(self.plan.teardown.as_deref().map(|plan| Subject { plan, ..self }))
    }

    pub(crate) fn steps(self) -> impl Iterator<Item = (Option<&'a Environment>, &'a Step)> {
        let steps = self.plan.steps.iter().filter(|step| step.placeholder.is_none());
        steps.map(|step| (self.plan.environment_of(step.lane), step))
    }

    pub(crate) fn needs(self, environment: Option<&Environment>, step: &Step) -> Result<Vec<Need>, String> {
        let any = |part: &Part| {
            if *part == Part::PullRequest && self.is_pull_request { PULL_REQUEST } else { "*" }.to_owned()
        };
        let render = |template: &Template| template.render(&any);
        let env = step.env.iter().map(|(name, value)| (name.clone(), value.map(render))).collect();
        let settings = step.settings.render(&any);
        let task = self.task(environment);
        let task = Task { step: step.id.clone(), kind: step.kind.clone(), settings, env, ..task };
        let needs = steps::needs(&task, self.root).map_err(|fault| fault.message)?;
        Ok(needs.into_iter().flat_map(|need| narrowed(for_its_role(need), &step.resources)).collect())
    }

    fn task(self, environment: Option<&Environment>) -> Task {
        Task { environment: environment.cloned(), ..task(self.pipeline, self.is_pull_request) }
    }

    /// Returns the needs to assume the roles of the plan's environments.
    pub(super) fn environment_roles(self) -> Vec<Need> {
        let used = self.plan.lanes.iter().filter_map(|lane| lane.environment).map(|at| &self.plan.environments[at]);
        let role = |environment: &Environment| {
            let region = environment.region.as_deref().unwrap_or("{region}");
            let usual = || names::for_run(names::environment_role(self.pipeline, region), self.is_pull_request);
            let role = environment.role.clone().unwrap_or_else(usual);
            if role.starts_with("arn:") {
                return role;
            }
            let account = environment.account.as_deref().unwrap_or("{account}");
            format!("arn:*:iam::{account}:role/{}", role.trim_start_matches('/'))
        };
        let roles: BTreeSet<String> = used.filter(|environment| has_own_role(environment)).map(role).collect();
        let access = if self.is_pull_request { TAGGED_ROLE } else { ROLE };
        roles.into_iter().map(|role| access.on(role)).collect()
    }
}

/// Returns a task that stands for any step of any run, or of any pull request.
pub(super) fn task(pipeline: &str, is_pull_request: bool) -> Task {
    let run = RunId { pipeline: pipeline.to_owned(), number: 0 };
    Task { run, pull_request: is_pull_request.then_some(0), ..Task::default() }
}

/// Returns what it takes to run commands on towpath's own project.
pub(super) fn command_needs(task: &Task) -> Vec<Need> {
    builds::needs(task, &Runner::default()).into_iter().map(for_its_role).collect()
}

/// Widens a need to every pull request if its role is one that a service assumes, because such a session has no tags.
fn for_its_role(need: Need) -> Need {
    match need.grantee {
        Grantee::Step | Grantee::Pipeline => need,
        _ => Need { name: need.name.replace(PULL_REQUEST, "*"), ..need },
    }
}
