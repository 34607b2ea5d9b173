//! `import` prints a valid pipeline file, which loses no action, hides no placeholder and keeps the stages' order.

use std::collections::BTreeSet;

use towpath_core::plan::{Plan, Step};
use towpath_core::yaml::{self, Node};
use towpath_import::{Imported, Options, import};

use crate::pipeline::{self, earlier};

pub fn check(bytes: &[u8]) -> bool {
    let [in_order, in_parallel] = [false, true].map(|parallel| {
        let options = Options { parallel, ..Options::default() };
        let imported = crate::file::read_as_saved(bytes, |bytes| {
            import(bytes, &options).map(|imported| (imported, Vec::new())).map_err(|fault| vec![fault])
        })?;
        pipeline::plan(imported.file.as_bytes()).unwrap_or_else(|| panic!("refused:\n{}", imported.file));
        let (definition, _) = towpath_core::definition::parse(imported.file.as_bytes()).unwrap();
        accounts_for_each_step(&imported, &Vec::from_iter(definition.plans().flat_map(|plan| &plan.steps)));
        // The plan of `push` lacks the stages that only another trigger or a person starts.
        let plan = definition.plans().max_by_key(|plan| plan.steps.len()).cloned()?;
        Some((imported, plan))
    });
    let Some((imported, plan)) = in_order else { return false };
    let names =
        |it: &Imported| Vec::from_iter(it.actions.iter().map(|moved| (moved.stage.clone(), moved.action.clone())));
    assert!(in_parallel.is_none_or(|(other, _)| names(&other) == names(&imported)), "--parallel changes the actions");

    let root = yaml::parse(bytes).unwrap().root;
    let is_reply = root.get("Resources").is_none() && root.get("TemplateBody").is_none();
    if let Some(stages) = root.get("pipeline").and_then(|pipeline| pipeline.get("stages")?.list()).filter(|_| is_reply)
    {
        let written: usize =
            stages.iter().filter_map(|stage| stage.get("actions").and_then(Node::list)).map(<[_]>::len).sum();
        assert!(imported.actions.len() >= written, "an action is lost: {:#?}", imported.actions);
    }
    // The two actions of a change set become one step, which moves the approval between them, so order is not checked
    // then.
    if plan.steps.len() <= pipeline::MOST_STEPS_ORDERED && !root.to_json().to_string().contains("CHANGE_SET") {
        keeps_the_order_of_stages(&imported, &plan);
    }
    true
}

fn accounts_for_each_step(imported: &Imported, steps: &[&Step]) {
    let ids = BTreeSet::from_iter(steps.iter().map(|step| &step.id));
    let remarks = imported.placeholders.iter().chain(&imported.notes).flat_map(|remark| &remark.steps);
    let named = BTreeSet::from_iter(imported.actions.iter().flat_map(|moved| &moved.steps).chain(remarks));
    assert!(named.is_subset(&ids), "{named:?} are not all in\n{}", imported.file);
    let listed = BTreeSet::from_iter(imported.placeholders.iter().flat_map(|remark| &remark.steps));
    let marked = BTreeSet::from_iter(steps.iter().filter(|step| step.placeholder.is_some()).map(|step| &step.id));
    assert_eq!(listed, marked, "the placeholders of\n{}", imported.file);
}

fn keeps_the_order_of_stages(imported: &Imported, plan: &Plan) {
    let index = |id: &String| plan.steps.iter().position(|step| step.id == *id);
    let mut before = BTreeSet::new();
    for stage in imported.actions.chunk_by(|one, next| one.stage == next.stage) {
        let steps = Vec::from_iter(stage.iter().flat_map(|moved| &moved.steps).filter_map(index));
        for &step in &steps {
            assert!(before.is_subset(&earlier(plan, step)), "{} is early in\n{}", plan.steps[step].id, imported.file);
        }
        before.extend(steps);
    }
}
