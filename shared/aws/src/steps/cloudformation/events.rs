//! Reads the progress of a change set's execution from the stack's events.
//!
//! The stack's status is not enough, because it may date from before the execution or belong to someone else's later
//! one.

use std::collections::BTreeMap;

use aws_sdk_cloudformation::types::StackEvent;
use towpath_core::data_loss::{ResourceChange, holds_data};
use towpath_core::task::{Change, Fault};

use super::desired::NESTED_STACK;
use super::stack::Stack;

/// The deepest level of nested stacks that is followed.
const NESTING: usize = 5;

/// The events of one execution and of anything after it, oldest first. It is empty until the execution's first event
/// appears.
pub struct StackEvents(Vec<StackEvent>);

/// A resource that a stack created and its deletion did not remove.
pub(super) struct Leftover {
    pub logical: String,
    pub physical: String,
    pub kind: String,
    pub reason: String,
}

pub fn status_in(event: &StackEvent) -> &str {
    event.resource_status().map_or("", |status| status.as_str())
}

fn is_about_the_stack(event: &StackEvent) -> bool {
    event.physical_resource_id().is_some() && event.physical_resource_id() == event.stack_id()
}

fn ends_an_operation(event: &StackEvent) -> bool {
    let status = status_in(event);
    is_about_the_stack(event)
        && event.hook_type().is_none()
        && (status.ends_with("_COMPLETE") || status.ends_with("_FAILED"))
}

fn is_rollback_of(failure: &StackEvent, next: &StackEvent) -> bool {
    matches!(status_in(failure), "CREATE_FAILED" | "UPDATE_FAILED") && status_in(next).ends_with("ROLLBACK_IN_PROGRESS")
}

fn millis(event: &StackEvent) -> i64 {
    event.timestamp().and_then(|time| time.to_millis().ok()).unwrap_or_default()
}

/// Returns the logical id, physical id and type of each resource that a stack still has after `events`, which are
/// oldest first.
fn existing(events: &[StackEvent]) -> Vec<(&str, &str, &str)> {
    let mut last = BTreeMap::new();
    for event in events.iter().filter(|event| !is_about_the_stack(event) && event.hook_type().is_none()) {
        let physical = event.physical_resource_id().filter(|id| !id.is_empty());
        last.extend(event.logical_resource_id().zip(physical).map(|ids| (ids, event)));
    }
    // `DELETE_SKIPPED` means that the resource was retained, so it is no longer part of the stack.
    last.retain(|_, event| !matches!(status_in(event), "DELETE_COMPLETE" | "DELETE_SKIPPED"));
    last.into_iter()
        .map(|((logical, physical), event)| (logical, physical, event.resource_type().unwrap_or_default()))
        .collect()
}

impl StackEvents {
    /// Returns the events of this execution alone. They are picked by position, because a requested rollback carries
    /// the token of the caller who requested it.
    fn own(&self) -> &[StackEvent] {
        let goes_on = |at: usize| self.0.get(at + 1).is_some_and(|next| is_rollback_of(&self.0[at], next));
        let end = (0..self.0.len()).find(|&at| ends_an_operation(&self.0[at]) && !goes_on(at));
        end.map_or(&self.0, |end| &self.0[..=end])
    }

    pub fn has_begun(&self) -> bool {
        !self.0.is_empty()
    }

    /// Returns the status in which the execution left the stack, or `None` until it has ended.
    pub fn final_status(&self) -> Option<&str> {
        self.own().last().filter(|event| ends_an_operation(event)).map(status_in)
    }

    pub fn is_latest(&self) -> bool {
        self.own().len() == self.0.len()
    }

    /// Describes the latest event, for example "Queue is CREATE_IN_PROGRESS".
    pub fn latest_event(&self) -> Option<String> {
        let event = self.own().last()?;
        Some(format!("{} is {}", event.logical_resource_id()?, status_in(event)))
    }

    /// Returns the first failure of a resource that was not caused by another failure.
    fn first_failure(&self) -> Option<&StackEvent> {
        let is_cancellation = |reason: &str| reason.starts_with("Resource ") && reason.ends_with(" cancelled");
        let mut failures = self.own().iter().filter(|event| status_in(event).ends_with("_FAILED"));
        failures
            .find(|event| !is_about_the_stack(event) && !event.resource_status_reason().is_some_and(is_cancellation))
    }

    /// Returns the reason for a failure that belongs to no resource, such as a missing export, a hook or an alarm.
    fn stack_reason(&self) -> Option<&str> {
        self.own().iter().find_map(|event| {
            let is_bad = ["ROLLBACK", "FAILED"].iter().any(|word| status_in(event).contains(word));
            let hook = event.hook_status().filter(|status| status.as_str().ends_with("FAILED"));
            let reason = event.resource_status_reason().filter(|reason| is_bad && !reason.is_empty());
            hook.and(event.hook_status_reason()).or(reason.filter(|_| is_about_the_stack(event)))
        })
    }
}

impl Stack {
    /// Reads the events of the execution that carries `token`. It cannot have begun before `since`.
    pub(super) async fn execution_events(&self, arn: &str, token: &str, since: i64) -> Result<StackEvents, Fault> {
        let is_ours = |event: &StackEvent| event.client_request_token() == Some(token);
        // While the execution is in progress, the newest page is enough to report on it.
        let under_way = |page: &[StackEvent]| page.iter().all(|event| is_ours(event) && !ends_an_operation(event));
        let mut events = self.events(arn, since, under_way).await?;
        events.drain(..events.iter().position(is_ours).unwrap_or(events.len()));
        Ok(StackEvents(events))
    }

    async fn events(
        &self,
        arn: &str,
        since: i64,
        enough: impl Fn(&[StackEvent]) -> bool,
    ) -> Result<Vec<StackEvent>, Fault> {
        let mut events = Vec::new();
        let mut pages = self.client.describe_stack_events().stack_name(arn).into_paginator().send();
        while let Some(page) = pages.try_next().await.map_err(|error| self.fault("DescribeStackEvents", &error))? {
            events.extend(page.stack_events.into_iter().flatten());
            if events.last().is_some_and(|oldest| millis(oldest) < since) || enough(&events) {
                break;
            }
        }
        events.retain(|event| millis(event) >= since);
        events.reverse();
        Ok(events)
    }

    /// Returns a change with `action` for each resource that holds data, in the stack and its nested stacks. The
    /// resources are read from the events, because CDK's deploy role may not list them.
    pub(super) async fn data_in(&self, arn: &str, within: &str, action: &str) -> Result<Vec<Change>, Fault> {
        let (mut changes, mut stacks) = (Vec::new(), vec![(arn.to_owned(), within.to_owned())]);
        while let Some((arn, within)) = stacks.pop() {
            for (logical, physical, kind) in existing(&self.events(&arn, 0, |_| false).await?) {
                if kind == NESTED_STACK && within.matches('/').count() < NESTING {
                    stacks.push((physical.to_owned(), format!("{within}{logical}/")));
                } else if holds_data(kind) {
                    changes.push(Change::from(ResourceChange {
                        action: action.to_owned(),
                        logical_resource_id: format!("{within}{logical}"),
                        physical_resource_id: Some(physical.to_owned()),
                        resource_type: kind.to_owned(),
                        ..ResourceChange::default()
                    }));
                }
            }
        }
        changes.dedup();
        Ok(changes)
    }

    /// Returns the resources, of the stack and its nested stacks, whose last event has `status`. One that the stack never
    /// finished creating is left out, because its name may be that of someone else's resource.
    pub(super) async fn leftovers(&self, arn: &str, status: &str) -> Result<Vec<Leftover>, Fault> {
        let (mut found, mut stacks) = (Vec::new(), vec![(arn.to_owned(), 0)]);
        while let Some((arn, depth)) = stacks.pop() {
            let events = self.events(&arn, 0, |_| false).await?;
            let mut latest = BTreeMap::new();
            for event in events.iter().filter(|event| !is_about_the_stack(event) && event.hook_type().is_none()) {
                let Some(ids) = event.logical_resource_id().zip(event.physical_resource_id()) else { continue };
                let is_nested = event.resource_type() == Some(NESTED_STACK) && ids.1.starts_with("arn:");
                if is_nested
                    || latest.contains_key(&ids)
                    || matches!(status_in(event), "CREATE_COMPLETE" | "UPDATE_COMPLETE")
                {
                    latest.insert(ids, event);
                }
            }
            for ((logical, physical), event) in latest {
                let kind = event.resource_type().unwrap_or_default();
                if kind == NESTED_STACK && status_in(event) != "DELETE_SKIPPED" && depth < NESTING {
                    stacks.push((physical.to_owned(), depth + 1));
                } else if status_in(event) == status {
                    let reason = event.resource_status_reason().unwrap_or_default();
                    let [logical, physical, kind, reason] = [logical, physical, kind, reason].map(str::to_owned);
                    found.push(Leftover { logical, physical, kind, reason });
                }
            }
        }
        Ok(found)
    }

    /// Whether cancelling the update that began at `since` would reverse a change to data that is in progress, or take
    /// traffic away from a new version.
    pub(super) async fn is_too_late_to_cancel(&self, arn: &str, since: i64) -> Result<bool, Fault> {
        let mut stacks = vec![(arn.to_owned(), 0)];
        while let Some((arn, depth)) = stacks.pop() {
            let events = self.events(&arn, since, |_| false).await?;
            let of_resources = events.iter().filter(|event| !is_about_the_stack(event) && event.hook_type().is_none());
            let latest: BTreeMap<_, _> = of_resources.map(|event| (event.logical_resource_id(), event)).collect();
            for event in latest.into_values() {
                match (event.resource_type().unwrap_or_default(), status_in(event)) {
                    // CodeDeploy shifts an alias's traffic gradually, at a rate that the template sets.
                    ("AWS::Lambda::Alias", "UPDATE_IN_PROGRESS" | "UPDATE_COMPLETE")
                    | ("AWS::ECS::Service", "UPDATE_COMPLETE") => return Ok(true),
                    (kind, "UPDATE_IN_PROGRESS") if holds_data(kind) => return Ok(true),
                    (NESTED_STACK, "UPDATE_IN_PROGRESS" | "UPDATE_COMPLETE") if depth < NESTING => {
                        let nested = event.physical_resource_id().filter(|id| id.starts_with("arn:"));
                        stacks.extend(nested.map(|arn| (arn.to_owned(), depth + 1)));
                    }
                    _ => {}
                }
            }
        }
        Ok(false)
    }

    /// Describes the event that started the failure, following it into nested stacks.
    pub(super) async fn root_cause(&self, execution: &StackEvents) -> String {
        let Some(mut failure) = execution.first_failure().cloned() else {
            return execution.stack_reason().unwrap_or("CloudFormation gives no reason").to_owned();
        };
        let since = execution.0.first().map_or(0, millis);
        let mut path = failure.logical_resource_id().unwrap_or_default().to_owned();
        let mut reason = failure.resource_status_reason.clone();
        for _ in 0..NESTING {
            let nested = failure.physical_resource_id().filter(|_| failure.resource_type() == Some(NESTED_STACK));
            let Some(arn) = nested.filter(|arn| arn.starts_with("arn:")) else { break };
            // If the nested stack's events cannot be read, the outer event is still a useful answer.
            let Ok(inner) = self.events(arn, since, |_| false).await.map(StackEvents) else { break };
            let Some(deeper) = inner.first_failure() else {
                reason = inner.stack_reason().map(str::to_owned).or(reason);
                break;
            };
            failure = deeper.clone();
            path = format!("{path}/{}", failure.logical_resource_id().unwrap_or_default());
            reason.clone_from(&failure.resource_status_reason);
        }
        let kind = failure.resource_type().unwrap_or_default();
        format!("{path} ({kind}) {}: {}", status_in(&failure), reason.as_deref().unwrap_or("no reason is given"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn execution(events: &[(&str, &str, &str)]) -> StackEvents {
        let event = |&(resource, status, reason): &(&str, &str, &str)| {
            let event =
                StackEvent::builder().stack_id("stack").logical_resource_id(resource).physical_resource_id(resource);
            event.resource_status(status.into()).resource_status_reason(reason).build()
        };
        StackEvents(events.iter().map(event).collect())
    }

    #[test]
    fn an_execution_ends_at_the_stacks_first_rest_whatever_follows() {
        let events = [
            ("stack", "UPDATE_IN_PROGRESS", ""),
            ("Queue", "UPDATE_COMPLETE", ""),
            ("stack", "UPDATE_COMPLETE_CLEANUP_IN_PROGRESS", ""),
            ("stack", "UPDATE_COMPLETE", ""),
            ("Queue", "UPDATE_FAILED", "someone else's"),
            ("stack", "UPDATE_ROLLBACK_COMPLETE", ""),
        ];
        assert_eq!(execution(&events[..3]).final_status(), None);
        let all = execution(&events);
        assert_eq!((all.final_status(), all.is_latest(), all.first_failure()), (Some("UPDATE_COMPLETE"), false, None));
    }

    #[test]
    fn a_stack_has_what_was_neither_deleted_nor_retained() {
        let events = [
            ("Deleted", "CREATE_COMPLETE", ""),
            ("Retained", "CREATE_COMPLETE", ""),
            ("Stuck", "CREATE_COMPLETE", ""),
            ("Unreached", "CREATE_COMPLETE", ""),
            ("Deleted", "DELETE_COMPLETE", ""),
            ("Retained", "DELETE_SKIPPED", ""),
            ("Stuck", "DELETE_FAILED", "it is not empty"),
            ("stack", "ROLLBACK_FAILED", ""),
        ];
        let StackEvents(events) = execution(&events);
        assert_eq!(Vec::from_iter(existing(&events).into_iter().map(|(logical, ..)| logical)), ["Stuck", "Unreached"]);
    }

    #[test]
    fn the_culprit_is_neither_a_cancellation_nor_the_stack() {
        let events = [
            ("Topic", "CREATE_FAILED", "Resource creation cancelled"),
            ("stack", "ROLLBACK_IN_PROGRESS", "No export named A found"),
            ("Queue", "CREATE_FAILED", "name taken"),
            ("Role", "DELETE_FAILED", "later"),
        ];
        assert_eq!(execution(&events).first_failure().unwrap().logical_resource_id(), Some("Queue"));
        assert_eq!(
            (execution(&events[..2]).first_failure(), execution(&events[..2]).stack_reason()),
            (None, Some(events[1].2))
        );
    }
}
