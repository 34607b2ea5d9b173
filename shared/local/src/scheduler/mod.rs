//! Implements the timer port within one process, and passes each wake-up to the engine when it is due.
//!
//! This module depends only on the engine's ports and on [`LocalHost`], which says which runs this process owns.

#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use towpath_core::task::{Fault, RunId};
use towpath_core::time::Timestamp;
use towpath_engine::EngineError;
use towpath_engine::ports::{Host, StoreError, Timer, Timers, Wake};

use crate::{LocalHost, locked};

/// The most steps that are polled concurrently. This bounds memory when thousands of steps wake at once. Wake-ups for
/// runs are not limited, so they never wait behind steps.
const STEPS_AT_ONCE: usize = 128;
/// The longest single sleep. Long waits are split up, because the monotonic clock stops while a laptop is suspended.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const FIRST_BACKOFF: Duration = Duration::from_millis(50);
const LONGEST_BACKOFF: Duration = Duration::from_secs(4);
/// How many times a failing wake-up is tried. This amounts to about ten seconds of back-off.
const TRIES: u32 = 9;

pub struct Scheduler {
    host: Arc<LocalHost>,
    timer_queue: Mutex<TimerQueue>,
    timer_was_set: Notify,
    step_slots: Semaphore,
    first_backoff: Duration,
}

#[derive(Default)]
struct TimerQueue {
    timers: BTreeSet<(Timestamp, Wake)>,
    /// For each subject that is being handled, the wake-ups that have become due for it since.
    queues: HashMap<Wake, VecDeque<Wake>>,
}

/// Returns the run, step or source that a wake-up is about. Wake-ups with the same subject are never handled
/// concurrently.
fn subject_of(wake: &Wake) -> Wake {
    match wake.clone() {
        Wake::Step { run, step, .. } => Wake::Step { run, step, due: None },
        other => other,
    }
}

fn run_of(wake: &Wake) -> Option<&RunId> {
    match wake {
        Wake::Run { run } | Wake::Step { run, .. } | Wake::Compare { run } => Some(run),
        Wake::Source { .. } | Wake::Teardown { .. } | Wake::Report { .. } => None,
    }
}

impl Scheduler {
    pub fn new(host: Arc<LocalHost>) -> Scheduler {
        let (timer_queue, step_slots) = (Mutex::default(), Semaphore::new(STEPS_AT_ONCE));
        Scheduler { host, timer_queue, timer_was_set: Notify::new(), step_slots, first_backoff: FIRST_BACKOFF }
    }

    pub fn wake(&self, wake: Wake) {
        self.add([Timer { wake, at: self.host.now() }]);
    }

    fn add(&self, timers: impl IntoIterator<Item = Timer>) {
        let ours: Vec<_> = timers.into_iter().filter(|timer| self.is_ours(&timer.wake)).collect();
        locked(&self.timer_queue).timers.extend(ours.into_iter().map(|timer| (timer.at, timer.wake)));
        self.timer_was_set.notify_one();
    }

    /// Returns whether this process should handle the wake-up. The others can be dropped, because the process that owns
    /// their run watches the store for changes.
    fn is_ours(&self, wake: &Wake) -> bool {
        match wake {
            Wake::Run { run } | Wake::Step { run, .. } | Wake::Compare { run } => self.host.owns(run),
            Wake::Source { pipeline } | Wake::Teardown { pipeline, .. } | Wake::Report { pipeline } => {
                self.host.serving() == Some(pipeline)
            }
        }
    }

    /// Releases the run and returns true, unless one of its wake-ups is due or being handled.
    pub fn release_if_idle(&self, run: &RunId) -> bool {
        let (mut timer_queue, now) = (locked(&self.timer_queue), self.host.now());
        let due = timer_queue.timers.iter().take_while(|(at, _)| *at <= now).map(|(_, wake)| wake);
        if due.chain(timer_queue.queues.keys()).any(|wake| run_of(wake) == Some(run)) {
            return false;
        }
        timer_queue.timers.retain(|(_, wake)| run_of(wake) != Some(run));
        self.host.finish(run);
        true
    }

    /// Passes due wake-ups to `handle` until it fails permanently, and returns that error. Dropping the future stops
    /// all handling.
    pub async fn drive<F>(self: Arc<Self>, handle: impl Fn(Wake) -> F + Clone + Send + Sync + 'static) -> EngineError
    where
        F: Future<Output = Result<(), EngineError>> + Send + 'static,
    {
        let mut workers = JoinSet::new();
        loop {
            let (subjects, pause) = self.take_due();
            for subject in subjects {
                workers.spawn(self.clone().handle_subject(subject, handle.clone()));
            }
            tokio::select! {
                () = self.timer_was_set.notified() => {}
                () = tokio::time::sleep(pause) => {}
                Some(ended) = workers.join_next() => match ended {
                    Ok(Ok(())) => {}
                    Ok(Err(error)) => return error,
                    Err(panic) => return Fault::needs_repair(format!("a bug in towpath: {panic}")).into(),
                },
            }
        }
    }

    /// Queues the wake-ups that are due. Returns the subjects that have no task handling them yet, and how long to
    /// sleep before the next timer.
    fn take_due(&self) -> (Vec<Wake>, Duration) {
        let (mut timer_queue, now) = (locked(&self.timer_queue), self.host.now());
        let mut subjects = Vec::new();
        while timer_queue.timers.first().is_some_and(|(at, _)| *at <= now) {
            let Some((_, wake)) = timer_queue.timers.pop_first() else { break };
            let queue = timer_queue.queues.entry(subject_of(&wake)).or_insert_with_key(|subject| {
                subjects.push(subject.clone());
                VecDeque::new()
            });
            if !queue.contains(&wake) {
                queue.push_back(wake);
            }
        }
        (subjects, timer_queue.timers.first().map_or(LONGEST_SLEEP, |(at, _)| LONGEST_SLEEP.min((*at - now).into())))
    }

    /// Handles the queued wake-ups of one subject in order, and retries temporary failures with back-off.
    async fn handle_subject<F>(self: Arc<Self>, subject: Wake, handle: impl Fn(Wake) -> F) -> Result<(), EngineError>
    where
        F: Future<Output = Result<(), EngineError>>,
    {
        let _slot = if matches!(subject, Wake::Step { .. }) { self.step_slots.acquire().await.ok() } else { None };
        while let Some(wake) = self.next_for(&subject) {
            let mut failures = 0;
            while self.is_ours(&wake) {
                // The future is boxed, so that a task which is waiting for a slot uses little memory.
                let Err(error) = Box::pin(handle(wake.clone())).await else { break };
                tracing::warn!(?wake, %error, "a wake-up failed");
                match error {
                    EngineError::Store(StoreError::Conflict) => {}
                    // A failure to read the source is not retried here: the next poll of the source tries again, and
                    // active runs do not depend on it.
                    EngineError::Port(_) if run_of(&wake).is_none() => break,
                    EngineError::Store(StoreError::Unavailable(_)) | EngineError::Port(_) if failures + 1 < TRIES => {
                        failures += 1;
                    }
                    lasting => return Err(lasting),
                }
                tokio::time::sleep(LONGEST_BACKOFF.min(self.first_backoff * (1 << failures) / 2)).await;
            }
        }
        Ok(())
    }

    fn next_for(&self, subject: &Wake) -> Option<Wake> {
        let mut timer_queue = locked(&self.timer_queue);
        let next = timer_queue.queues.get_mut(subject)?.pop_front();
        if next.is_none() {
            timer_queue.queues.remove(subject);
        }
        next
    }
}

#[async_trait]
impl Timers for Scheduler {
    async fn set(&self, timers: Vec<Timer>) -> Result<(), Fault> {
        self.add(timers);
        Ok(())
    }
}
