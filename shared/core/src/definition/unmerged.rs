//! Makes the plan of a tag or a branch whose commit the registered branch lacks, or whose own file lacks the trigger.
//!
//! The stages, their order, their environments, and their approvals and bakes are the reviewed file's. The commit
//! supplies the other steps and the vars, as long as each lane then reaches no more than it does in the reviewed file.

use std::collections::{HashMap, HashSet};
use std::rc::Rc;

use serde_json::{Value, json};

use super::PlanRequest;
use super::faults::Faults;
use super::file::File;
use super::plans::Expansion;
use super::reach::{self, Named};
use super::stages::StageSpec;
use super::steps::{StepSpec, Steps};
use crate::diagnostic::{Position, Severity};
use crate::kinds::Work;
use crate::plan::{Environment, Plan, Step};
use crate::yaml::{Node, quote};

/// The keys that decide whether and when a step runs. In a stage with a guard, they are the reviewed file's.
const ORDER_KEYS: [&str; 3] = ["needs", "if", "optional"];

/// Why the commit's own file does not rule, and what to do about an error that follows from that.
struct Reason {
    why: &'static str,
    advice: &'static str,
}

const UNMERGED: Reason = Reason {
    why: "this commit is not on the registered branch",
    advice: "make the same change on the registered branch first, or take that branch's pipeline file",
};
const UNDECLARED: Reason =
    Reason { why: "this commit's file lacks the run's trigger", advice: "release a commit whose file has the trigger" };

pub(super) fn plan(
    own: &File,
    reviewed: &File,
    request: &PlanRequest,
    is_asked: &dyn Fn(&str) -> bool,
    faults: &mut Faults,
) -> Plan {
    let (Reason { why, advice }, trigger) = (if request.is_merged { UNDECLARED } else { UNMERGED }, request.trigger);
    let rule = Expansion::new(reviewed, trigger, is_asked, &mut Faults::new(""));
    warn_of_differences(own, reviewed, &rule.plan, trigger, why, faults);
    let mut mixed = Faults::new("");
    let expansion = Expansion::new(&combine(own, reviewed), trigger, is_asked, &mut mixed);
    if let Err(found) = mixed.finish(()) {
        // A position may be in either file, so none is given.
        for fault in found.iter().filter(|fault| fault.severity == Severity::Error) {
            let cause = format!("{why}, and its steps do not fit the registered branch's stages: {}", fault.cause);
            faults.error(Position::START, cause, advice);
        }
        return expansion.plan;
    }
    // Both plans have the same lanes, but a var may say which lane another one needs.
    if let Some((lane, _)) = expansion.plan.lanes.iter().zip(&rule.plan.lanes).find(|(own, it)| own.needs != it.needs) {
        let cause = format!("{why}, and its `vars` change which lanes {} needs", quote(&lane.id));
        faults.error(own.position_of("environments"), cause, advice);
    }
    let (mut allowed, mut guards) = (HashSet::new(), HashMap::new());
    let guarded: Vec<_> = rule.stages.iter().map(has_guard).collect();
    for (step, spec) in reach::steps(&rule.plan, &rule.stages) {
        let holder = holder(&rule.plan, step, &guarded);
        allowed.extend(reached(&rule.plan, step, spec).into_iter().map(|(named, _)| (holder, named)));
        if guarded[rule.plan.lanes[step.lane].stage] {
            guards.insert(&step.id, terms(&rule.plan, step));
        }
    }
    let plan = &expansion.plan;
    for (step, spec) in reach::steps(plan, &expansion.stages) {
        if guards.get(&step.id).is_some_and(|rule| *rule != terms(plan, step)) {
            let cause = format!("{why}, and its `vars` change the terms on which {} runs", quote(&step.id));
            faults.error(own.position_of("environments"), cause, advice);
        }
        for (named, position) in reached(plan, step, spec) {
            let used = (holder(plan, step, &guarded), named);
            if !allowed.contains(&used) && faults.is_new(position, "reviewed") {
                let (holder, named) = (quote(used.0), used.1.shown());
                let cause = format!("{why}, and the registered branch's file does not give {holder} {named}");
                faults.error(position, cause, advice);
            }
        }
    }
    expansion.plan
}

fn has_guard(stage: &StageSpec) -> bool {
    stage.steps.list.iter().any(StepSpec::is_guard)
}

/// Returns the reviewed file with the commit's own steps, vars and new inputs.
fn combine(own: &File, reviewed: &File) -> File {
    let mut file = File { name: own.name.clone(), ..reviewed.clone() };
    let stages: HashMap<_, _> = own.stages.iter().map(|stage| (&stage.name, stage)).collect();
    for stage in &mut file.stages {
        let Some(own) = stages.get(&stage.name) else { continue };
        stage.steps =
            if has_guard(stage) { Rc::new(around_guards(&own.steps, &stage.steps)) } else { own.steps.clone() };
    }
    for environment in &mut file.environments {
        let own = own.environments.iter().find(|own| own.name == environment.name);
        environment.vars.extend(own.into_iter().flat_map(|own| own.vars.clone()));
    }
    // An input may be the `if` of an approval, so the commit cannot change its default.
    file.inputs = own.inputs.clone().into_iter().chain(file.inputs).collect();
    file
}

/// Returns the commit's version of a reviewed step, unless one of the two is a guard or their kinds differ.
fn counterpart<'a>(own: &'a Steps, rule: &StepSpec) -> Option<&'a StepSpec> {
    let own = &own.list[*own.by_name.get(&rule.name)?];
    (!rule.is_guard() && rule.kind.is_some_and(|kind| own.is(kind.name))).then_some(own)
}

/// Returns the reviewed steps in their reviewed order, each with the commit's own settings where it has a counterpart.
fn around_guards(own: &Steps, reviewed: &Steps) -> Steps {
    let step = |rule: &StepSpec| StepSpec {
        needs: rule.needs.clone(),
        condition: rule.condition.clone(),
        optional: rule.optional,
        ..counterpart(own, rule).unwrap_or(rule).clone()
    };
    Steps { list: reviewed.list.iter().map(step).collect(), by_name: reviewed.by_name.clone(), is_disordered: false }
}

/// Returns the id of what a grant belongs to: the step in a stage with a guard, so that no step before the guard gets
/// what one after it has, and otherwise the lane. `has_guard` is indexed by stage.
fn holder<'a>(plan: &'a Plan, step: &'a Step, has_guard: &[bool]) -> &'a str {
    let lane = &plan.lanes[step.lane];
    if has_guard[lane.stage] { &step.id } else { &lane.id }
}

/// Returns what the step names, what it deploys to, and what it may do there without an approval.
fn reached(plan: &Plan, step: &Step, spec: &StepSpec) -> Vec<(Named, Position)> {
    let (mut named, kind) = (reach::of(plan, step, spec), step.descriptor());
    if kind.work == Work::Deploys && step.placeholder.is_none() {
        let target = kind.target_keys.iter().map(|key| reach::written(plan, &reach::setting(step, &format!("/{key}"))));
        let stacks = step.settings.fixed["stacks"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let target: Vec<_> = target.chain(stacks.map(str::to_owned)).collect();
        named.push((Named::new(&step.kind, target.join(", ")), spec.position_of("")));
    }
    if !step.destroy.is_empty() {
        named.push((Named::new("destroy", step.destroy.join(", ")), spec.position_of_key("destroy")));
    }
    named.extend(spec.self_update.map(|position| (Named::new("self-update", "true"), position)));
    named
}

/// Returns a step's `if`, and all the settings of a guard, with the vars filled in.
fn terms(plan: &Plan, step: &Step) -> Value {
    let holes = step.settings.holes.values().map(|template| reach::written(plan, template));
    let settings = step.only_waits().then(|| json!([step.settings.fixed, Vec::from_iter(holes)]));
    json!([step.condition.as_ref().map(|template| reach::written(plan, template)), settings])
}

/// Returns a mapping as JSON, with only the keys that `is_kept` accepts.
fn keys_of(node: &Node, is_kept: impl Fn(&str) -> bool) -> Value {
    let entries = node.map().unwrap_or_default().iter().filter(|entry| is_kept(&entry.key));
    entries.map(|entry| (&*entry.key, entry.value.to_json())).collect()
}

/// Returns whether [`combine`] keeps all that the commit's stage says.
fn is_kept_whole(own: &StageSpec, rule: &StageSpec) -> bool {
    let outline = |stage: &StageSpec| keys_of(&stage.node, |key| key != "steps");
    let step = |step: &StepSpec| {
        let keys = keys_of(&step.node, |key| step.is_guard() || ORDER_KEYS.contains(&key));
        (step.name.clone(), step.kind.map(|kind| kind.name), keys)
    };
    let has_same_steps = || own.steps.list.iter().map(step).eq(rule.steps.list.iter().map(step));
    outline(own) == outline(rule) && (!has_guard(rule) || has_same_steps())
}

fn warn_of_differences(own: &File, reviewed: &File, plan: &Plan, trigger: &str, why: &str, faults: &mut Faults) {
    let mut warn = |position, what: String| {
        faults.warning(position, format!("{why}, so {what}"), "a change to that takes effect on the registered branch");
    };
    let planned: HashSet<_> = plan.stages.iter().map(|stage| &stage.name).collect();
    let rules = || reviewed.stages.iter().filter(|stage| planned.contains(&stage.name));
    let stages: HashMap<_, _> = own.stages.iter().map(|stage| (&stage.name, stage)).collect();
    for rule in rules() {
        let name = quote(&rule.name);
        match stages.get(&rule.name) {
            None => warn(own.position_of("stages"), format!("stage {name} runs as the registered branch has it")),
            Some(stage) if is_kept_whole(stage, rule) => {}
            Some(stage) => {
                warn(
                    stage.position,
                    format!("stage {name} has the keys, approvals and bakes of the registered branch"),
                );
            }
        }
    }
    for stage in own.stages.iter().filter(|stage| stage.runs_for(trigger) && !planned.contains(&stage.name)) {
        warn(stage.position, format!("stage {} does not run", quote(&stage.name)));
    }
    let own_order = own.stages.iter().map(|stage| &stage.name).filter(|name| planned.contains(name));
    let place = |it: &Environment| (it.name.clone(), it.account.clone(), it.region.clone(), it.role.clone());
    let changes = [
        ("stages", !own_order.eq(rules().map(|stage| &stage.name).filter(|name| stages.contains_key(name)))),
        ("triggers", own.triggering.triggers != reviewed.triggering.triggers),
        ("sources", own.triggering.sources != reviewed.triggering.sources),
        ("inputs", own.inputs.iter().any(|(name, it)| reviewed.inputs.get(name).is_some_and(|rule| rule != it))),
        ("environments", !own.environments.iter().map(place).eq(reviewed.environments.iter().map(place))),
    ];
    for (key, _) in changes.into_iter().filter(|(_, is_changed)| *is_changed) {
        warn(own.position_of(key), format!("its `{key}` are those of the registered branch"));
    }
}
