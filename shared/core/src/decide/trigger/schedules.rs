//! Decides when a schedule starts a run.

use std::collections::BTreeMap;

use crate::decide::Transaction;
use crate::decide::create::{self, NewRun};
use crate::record::{ScheduleCursor, keys};
use crate::time::Span;
use crate::trigger::{TriggerRule, Triggering};
use crate::wake::Wake;

/// A timer is set only this far ahead. The sweep polls more often than that, and so sets each timer in time.
const TIMER_HORIZON: Span = Span::minutes(10);
/// Keeps a timer from arriving early at a machine whose clock is slightly behind.
const TIMER_MARGIN: Span = Span::seconds(1);

/// Returns the schedules that are due, each with its cursor, and sets a timer for those that soon will be. A schedule
/// that is new or has changed counts from now.
pub fn find_due(tx: &mut Transaction, pipeline: &str, triggering: &Triggering) -> Vec<(String, ScheduleCursor)> {
    let (id, now) = (keys::schedules(pipeline), tx.now);
    let before = tx.peek(&id).unwrap_or_default();
    let (mut cursors, mut due) = (BTreeMap::new(), Vec::new());
    for (name, rule) in &triggering.triggers {
        let TriggerRule::Schedule(schedule) = rule else { continue };
        let known = before.get(name).filter(|cursor| cursor.schedule == *schedule).cloned();
        let mut cursor = known.unwrap_or(ScheduleCursor { schedule: schedule.clone(), handled: now, timer: None });
        match schedule.next_after(cursor.handled) {
            Some(next) if next <= now => due.push((name.clone(), cursor.clone())),
            Some(next) if next <= now + TIMER_HORIZON && cursor.timer != Some(next) => {
                tx.wake(Wake::Source { pipeline: pipeline.to_owned() }, next + TIMER_MARGIN);
                cursor.timer = Some(next);
            }
            _ => {}
        }
        cursors.insert(name.clone(), cursor);
    }
    if cursors != before {
        tx.put(&id, &cursors);
    }
    due
}

/// Creates the run of a schedule that [`find_due`] returned, unless another process has. The schedule then counts from
/// now, so all the times that an outage missed make one run.
pub fn start(tx: &mut Transaction, pipeline: &str, name: &str, seen: &ScheduleCursor, run: Option<&NewRun>) {
    let (id, now) = (keys::schedules(pipeline), tx.now);
    let mut cursors = tx.peek(&id).unwrap_or_default();
    let Some(cursor) = cursors.get_mut(name).filter(|cursor| *cursor == seen) else { return };
    cursor.handled = now.max(seen.schedule.next_after(seen.handled).unwrap_or(now));
    tx.put(&id, &cursors);
    run.into_iter().for_each(|run| drop(create::create(tx, run)));
}
