//! Keeps a pull request to its own stacks: they are named after it, and tagged with it when they are created.

use aws_sdk_cloudformation::types::Stack as Described;
use towpath_core::task::{Fault, Task};

use super::desired::Desired;
use super::stack::{Stack, status_of};
use crate::input::bad_input;
use crate::names;

/// Returns the tags of a pull request's stacks, or `None` for any other run.
fn tags(task: &Task) -> Option<[(&'static str, String); 2]> {
    Some([("towpath:pipeline", task.run.pipeline.clone()), ("towpath:pull-request", task.pull_request?.to_string())])
}

/// Returns whether the task's pull request created the stack.
pub(super) fn is_own(task: &Task, described: &Described) -> bool {
    let has = |(key, value): &(&str, String)| {
        described.tags().iter().any(|tag| tag.key() == Some(key) && tag.value() == Some(value))
    };
    tags(task).is_some_and(|tags| tags.iter().all(has))
}

/// Refuses a pull request's stack that is not named after it.
pub fn check_name(task: &Task, name: &str) -> Result<(), Fault> {
    match task.pull_request.filter(|&number| !names::has_number(name, number)) {
        Some(number) => Err(bad_input(format!(
            "the name of stack {name} lacks the number of pull request {number}; put `${{{{ pull-request.number }}}}` in \
             it, or `$TOWPATH_PULL_REQUEST` in a CDK app"
        ))),
        None => Ok(()),
    }
}

/// Refuses a pull request an existing stack that it did not create. A stack that only holds change sets has no tags yet,
/// and nothing to lose.
pub(super) fn check(task: &Task, stack: &Stack, described: Option<&Described>) -> Result<(), Fault> {
    let exists = |it: &&Described| !matches!(status_of(it), "REVIEW_IN_PROGRESS" | "DELETE_COMPLETE");
    match task.pull_request.zip(described.filter(exists)) {
        Some((number, described)) if !is_own(task, described) => Err(bad_input(format!(
            "{} exists, and pull request {number} did not create it; delete it, or give the preview another name",
            stack.title()
        ))),
        _ => Ok(()),
    }
}

/// Adds a pull request's tags, over any that the commit gives. Termination protection is left alone, because a commit
/// must not be able to stop its own teardown.
pub(super) fn mark(task: &Task, mut desired: Desired) -> Desired {
    if let Some(tags) = tags(task) {
        desired.tags.get_or_insert_default().extend(tags.map(|(key, value)| (key.to_owned(), value)));
        desired.termination_protection = None;
    }
    desired
}

#[cfg(test)]
mod tests {
    use aws_sdk_cloudformation::types::Tag;
    use towpath_core::task::RunId;

    use super::*;

    fn task(pipeline: &str, pull_request: Option<u64>) -> Task {
        Task { run: RunId { pipeline: pipeline.into(), number: 1 }, pull_request, ..Task::default() }
    }

    #[test]
    fn a_stack_belongs_to_the_pull_request_that_marked_it_whatever_its_commit_claims() {
        let tags = Some([("towpath:pull-request".to_owned(), "8".to_owned())].into());
        let desired =
            mark(&task("shop", Some(7)), Desired { tags, termination_protection: Some(true), ..Desired::default() });
        assert_eq!(desired.termination_protection, None);
        let tags = desired.tags.into_iter().flatten().map(|(key, value)| Tag::builder().key(key).value(value).build());
        let stack = Described::builder().set_tags(Some(tags.collect())).build();
        let tasks = [task("shop", Some(7)), task("shop", Some(8)), task("blog", Some(7)), task("shop", None)];
        assert_eq!(tasks.map(|task| is_own(&task, &stack)), [true, false, false, false]);
        assert_eq!(mark(&task("shop", None), Desired::default()).tags, None);
    }
}
