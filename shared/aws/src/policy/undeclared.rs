//! Finds the steps that do not say which roles or accounts they use.

use std::collections::BTreeSet;

use super::deployed::Grant;
use super::subject::Subject;
use crate::steps;

/// A step that does not declare which roles or accounts it needs, and so is granted none.
pub struct UndeclaredNeeds {
    /// Tells the user what to add to the pipeline file.
    pub advice: String,
    /// The suffix of a wildcard resource that would cover whatever the step needs.
    wildcard: &'static str,
}

impl UndeclaredNeeds {
    /// Returns the plans' steps that lack such a declaration. A step of the file counts once, however many lanes it is
    /// in.
    pub fn all_in(subjects: &[Subject]) -> Vec<UndeclaredNeeds> {
        let mut seen = BTreeSet::new();
        let steps = subjects.iter().flat_map(|it| it.plan.steps.iter().map(|step| (it.plan, step)));
        let unnamed = steps.filter_map(|(plan, step)| {
            let steps::Declaration { key, what, wildcard } =
                (steps::kind(&step.kind)?.declaration)(plan.environment_of(step.lane))?;
            let advice = format!("{}: name {what} in `{key}`, or write `{key}: []` if there are none", step.id);
            let is_unnamed = step.settings.fixed[key].is_null();
            (is_unnamed && seen.insert((&plan.stages[plan.lanes[step.lane].stage].name, &step.name)))
                .then_some(UndeclaredNeeds { advice, wildcard })
        });
        unnamed.collect()
    }

    /// Returns whether the step may have relied on this grant.
    pub fn may_need(&self, grant: &Grant) -> bool {
        grant.resource.ends_with(self.wildcard)
    }
}
