//! The step driver for this machine. Each step runs as a background job of the process that started it.
//!
//! Only one process drives a run at a time. An attempt that this process does not know, and that has no stored result,
//! therefore belonged to a process that died.
//!
//! This is the only module under `steps` that deals with the engine's ports.

mod attempt;
mod delete;
mod job_table;
mod kinds;
#[cfg(test)]
mod tests;
mod work;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use towpath_core::kinds::DELETE;
use towpath_core::state::WaitReason;
use towpath_core::task::{AdvanceMode, Fault, Progress, Report, Task};
use towpath_core::time::Span;
use towpath_engine::ports::{Blobs, Drivers, Host, LogPage, StepDriver, System, Timer, Timers, Wake};

pub(crate) use self::attempt::run_folders;
use self::attempt::{Attempt, Outcome, Recovered};
use self::job_table::{JobStatus, JobTable};
use super::credentials::Inherited;
use super::deploy::LockedGroupDir;
use super::disk_full::DiskFullRetry;
use super::files::blocking;
use super::job::{Job, JobError};
use super::job_state::{Blocked, is_disk_full};
use super::workspace::Workspaces;
use super::{log, process};
use crate::{disk_fault, locked};

/// How often a running job is polled. A job wakes its step when it ends, so the poll only covers a lost wake-up.
const POLL_AFTER: Span = Span::seconds(30);
const POLL_AFTER_STOP: Span = Span::seconds(1);
const QUICK: Duration = Duration::from_millis(50);
const OFFER_AGAIN_AFTER: Duration = Duration::from_millis(100);

/// The driver of the `run`, `codebuild` and `codedeploy` steps on this machine.
#[derive(Clone)]
pub struct Steps(Arc<Shared>);

struct Shared {
    home: PathBuf,
    blobs: Arc<dyn Blobs>,
    timers: Arc<dyn Timers>,
    workspaces: Arc<Workspaces>,
    job_table: Mutex<JobTable>,
    /// Notifies its subscribers whenever a job has ended.
    ended: watch::Sender<()>,
}

type JobResult = Result<Outcome, JobError>;

enum JobScope {
    Whole(Option<LockedGroupDir>),
    /// Only the work that follows a step's commands, which have already succeeded in this folder.
    AfterCommands(PathBuf),
}

impl Steps {
    /// Creates a driver that runs at most `jobs` steps at once.
    pub fn new(home: &Path, blobs: Arc<dyn Blobs>, timers: Arc<dyn Timers>, jobs: usize) -> Steps {
        process::allow_open_files_for(jobs);
        let home = std::path::absolute(home).unwrap_or_else(|_| home.to_owned());
        let (workspaces, job_table) = (Arc::new(Workspaces::new(&home)), Mutex::new(JobTable::new(jobs)));
        Steps(Arc::new(Shared { home, blobs, timers, workspaces, job_table, ended: Default::default() }))
    }

    pub fn drivers(&self) -> Drivers {
        let mut drivers = kinds::drivers(Arc::new(self.clone()));
        drivers.insert(DELETE.to_owned(), Arc::new(delete::Driver { home: self.0.home.clone() }));
        drivers
    }

    /// Prepares for the process to exit: starts no more steps, stops the running ones, and returns once their processes
    /// have ended. The process that resumes their runs repeats those steps.
    pub async fn shut_down(&self) {
        self.job_table().close();
        self.0.ended.subscribe().wait_for(|()| self.job_table().is_idle()).await.ok();
    }

    /// Removes the folders that steps worked in. Call this after [`Steps::shut_down`]. If the caller stops waiting and
    /// exits, the next process removes the rest.
    pub async fn remove_folders(&self) {
        self.0.workspaces.close().await;
    }

    fn job_table(&self) -> MutexGuard<'_, JobTable> {
        locked(&self.0.job_table)
    }

    fn attempt(&self, task: &Task) -> Result<Attempt, Fault> {
        Ok(Attempt::new(&self.0.home, self.0.workspaces.clone(), task, kinds::of(task)?.group_dir(&self.0.home, task)?))
    }

    fn work<'a>(&'a self, task: &'a Task) -> Result<work::Work<'a>, Fault> {
        let Shared { home, blobs, workspaces, .. } = &*self.0;
        Ok(work::Work { kind: kinds::of(task)?, home, blobs: &**blobs, workspaces, task })
    }

    async fn start(&self, task: &Task) -> Result<Report, Fault> {
        let attempt = self.attempt(task)?;
        if attempt.has_begun() {
            return self.poll(task, Progress::Lost).await;
        }
        let admitted = self.job_table().admit(&task.token, wake(task), attempt.group_dir.as_ref());
        let admitted = admitted
            .map_err(|fault| if is_disk_full(fault.io_error) { disk_full_fault(&fault.message) } else { fault })?;
        let Some((retrier, held)) = admitted else { return self.poll(task, Progress::Lost).await };
        // Waiting briefly saves a very short step the commit that would record it as running.
        match tokio::time::timeout(QUICK, self.launch(task, attempt, retrier, JobScope::Whole(held))).await {
            // The job has started, so a fault is not passed on: the engine would take it to mean that nothing started.
            Ok(_) => self.poll(task, Progress::Lost).await.or_else(|_| Ok(running())),
            Err(_) => Ok(running()),
        }
    }

    /// Starts the job in the background. The returned handle completes when the job has ended.
    fn launch(&self, task: &Task, attempt: Attempt, retrier: DiskFullRetry, scope: JobScope) -> JoinHandle<()> {
        tokio::spawn(self.clone().supervise(task.clone(), attempt, retrier, scope))
    }

    async fn supervise(self, task: Task, attempt: Attempt, retrier: DiskFullRetry, scope: JobScope) {
        let mut blocked = retrier.blocked.subscribe();
        // The job runs in its own task, so that its slot is freed even if it panics.
        let mut job = tokio::spawn(self.clone().execute(task.clone(), attempt.clone(), retrier, scope));
        let outcome = loop {
            tokio::select! {
                ended = &mut job => break Outcome::of(ended.map_err(JobError::cannot("go on")).flatten()),
                Ok(()) = blocked.changed() => self.wake(vec![wake(&task)]).await,
            }
        };
        let is_left = outcome.is_none() && self.job_table().was_stopped_by_shutdown(&task.token);
        let kept = if is_left && attempt.finished_folder().is_some() { None } else { attempt.conclude(outcome).await };
        let mut wakes = self.job_table().finish(&task.token, kept);
        wakes.push(wake(&task));
        self.wake(wakes).await;
        self.0.ended.send_replace(());
        if self.job_table().begin_offering() {
            tokio::spawn(self.offer_again());
        }
    }

    /// Keeps offering free slots to waiting steps. One offer is not enough, because a step that was cancelled in the
    /// queue never takes its slot.
    async fn offer_again(self) {
        loop {
            tokio::time::sleep(OFFER_AGAIN_AFTER).await;
            let Some(wakes) = self.job_table().offer() else { return };
            self.wake(wakes).await;
        }
    }

    /// Runs the job. A failure of the step's work is logged, and returned as an outcome with the job's warnings.
    async fn execute(self, task: Task, attempt: Attempt, retrier: DiskFullRetry, scope: JobScope) -> JobResult {
        let open = || async { Job::new(&attempt.log, Some(attempt.process_list.clone()), retrier.stopper.clone()) };
        let mut job = retrier.retry(open).await?;
        job.tolerates_mistakes = task.tolerates_mistakes;
        job.blocked = retrier.blocked.clone();
        job.inherited = Inherited::by(&task);
        for secret in task.secrets.iter().chain(job.inherited.secrets()) {
            job.log.hide(secret);
        }
        let work = self.work(&task)?;
        let result = match scope {
            JobScope::AfterCommands(scratch) => work.take_over(&mut job, &scratch).await,
            JobScope::Whole(held) => {
                if task.attempt > 1 {
                    job.log.output(b"\n");
                    job.log.note(&format!("attempt {}", task.attempt));
                }
                let begin = || async { attempt.begin().map_err(JobError::cannot("make a folder to work in")) };
                match retrier.retry(begin).await {
                    Ok(scratch) => work.run(&mut job, &scratch, held).await,
                    Err(error) => Err(error),
                }
            }
        };
        let outcome = match result {
            Ok(outcome) => outcome,
            Err(JobError::Failed(failure) | JobError::DiskFull(failure)) => {
                job.log.note(&failure);
                Outcome::failed(job.log.masked(&failure))
            }
            Err(JobError::Stopped) => {
                job.log.note("stopped");
                return Err(JobError::Stopped);
            }
        };
        Ok(Outcome { warnings: job.warnings, ..outcome })
    }

    /// Reports the attempt's progress. `otherwise` is reported for an attempt that has ended without leaving a result.
    async fn poll(&self, task: &Task, otherwise: Progress) -> Result<Report, Fault> {
        let seen = self.job_table().status(&task.token);
        let outcome = match seen {
            JobStatus::Running(Blocked::No) => return Ok(running()),
            JobStatus::Running(Blocked::DiskFull(failure)) => return Err(disk_full_fault(&failure)),
            JobStatus::Running(Blocked::Waiting(why)) => return Ok(running().with_message(why)),
            JobStatus::Ended(outcome) => Some(outcome),
            JobStatus::Unknown => {
                let attempt = self.attempt(task)?;
                match attempt.recover().await? {
                    Recovered::Outcome(outcome) => Some(outcome),
                    Recovered::Nothing => None,
                    Recovered::Finished(scratch) => {
                        let admitted = self.job_table().admit(&task.token, wake(task), None)?;
                        match admitted {
                            Some((retrier, _)) => {
                                self.launch(task, attempt, retrier, JobScope::AfterCommands(scratch));
                                return Ok(running());
                            }
                            None => attempt.conclude(None).await,
                        }
                    }
                }
            }
        };
        Ok(outcome.map_or_else(|| Report::new(otherwise), |outcome| outcome.report(task)))
    }

    async fn wake(&self, wakes: Vec<Wake>) {
        let at = System.now();
        if let Err(fault) = self.0.timers.set(wakes.into_iter().map(|wake| Timer { wake, at }).collect()).await {
            tracing::debug!("cannot wake a step: {fault}");
        }
    }
}

#[async_trait]
impl StepDriver for Steps {
    async fn prepare(&self, task: &Task) -> Result<Report, Fault> {
        // A queued step is prepared again each time it is woken, and its input does not need to be read again.
        if self.job_table().is_prepared(&task.token) {
            let queued = self.job_table().enqueue_if_full(wake(task));
            let Some(why) = queued else { return Ok(self.work(task)?.ready()) };
            // This is a report rather than a fault, because after a fault every queued step would be polled once a
            // second.
            return Ok(Report::new(Progress::Waiting(WaitReason::Capacity)).with_message(why).poll_after(POLL_AFTER));
        }
        let report = self.work(task)?.prepare().await?;
        if report.progress == Progress::Ready {
            self.job_table().mark_prepared(&task.token);
        }
        Ok(report)
    }

    async fn advance(&self, task: &Task, next: AdvanceMode) -> Result<Report, Fault> {
        match next {
            AdvanceMode::Start { .. } => self.start(task).await,
            // This process made the claim itself, and may be about to start the job.
            AdvanceMode::Find { .. } if self.job_table().is_prepared(&task.token) => {
                Ok(Report::new(Progress::NotFound))
            }
            AdvanceMode::Find { .. } | AdvanceMode::Poll => self.poll(task, Progress::Lost).await,
        }
    }

    async fn cancel(&self, task: &Task) -> Result<Report, Fault> {
        self.job_table().stop(&task.token);
        let report = self.poll(task, Progress::Stopped).await?;
        Ok(match report.progress {
            Progress::Running => Report::new(Progress::Waiting(WaitReason::Stopping)).poll_after(POLL_AFTER_STOP),
            _ => report,
        })
    }

    fn is_claimed_early(&self, _: &str) -> bool {
        true
    }

    async fn logs(&self, task: &Task, cursor: Option<&str>) -> Result<LogPage, Fault> {
        let (path, cursor) = (attempt::log_path(&self.0.home, task), cursor.map(str::to_owned));
        blocking(move || log::page(&path, cursor.as_deref()).map_err(disk_fault(&path))).await
    }
}

fn disk_full_fault(failure: &str) -> Fault {
    Fault::needs_repair(failure).with_advice("make room")
}

fn running() -> Report {
    Report::new(Progress::Running).poll_after(POLL_AFTER)
}

fn wake(task: &Task) -> Wake {
    Wake::Step { run: task.run.clone(), step: task.step.clone(), due: None }
}
