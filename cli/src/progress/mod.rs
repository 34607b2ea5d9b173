//! Follows runs through the Api, with a live view on a terminal and plain lines elsewhere.
//!
//! It polls the status instead of listening to events, so it works the same for the runs of this process, of a `serve`
//! and of an installation. A step's result stays in the status, so none is missed between polls.
//!
//! This folder may use `connect` and `output`, and no verb.

pub mod format;
mod keyboard;
pub mod live_view;
mod prompt;
mod question;
pub mod screen;
mod watched;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use towpath_core::state::{StepState, WaitReason};
use towpath_core::status::{Status, StepStatus};
use towpath_engine::api::{ApiError, GetLogs};
use towpath_engine::ports::{Host, System};

use self::question::Question;
pub use self::question::receipt;
use self::screen::Screen;
use self::watched::Watched;
use crate::Global;
use crate::connect::Connection;
use crate::error::CliError;
use crate::output::one_line;

const LOCAL_PAUSE: Duration = Duration::from_millis(100);
const STACK_PAUSE: Duration = Duration::from_secs(2);
/// The pause between polls is this many times the duration of the last poll, which bounds the cost of a huge run.
const PAUSE_FACTOR: u32 = 15;
/// How many polls may fail in a row before following stops.
const MAX_FAILED_POLLS: u32 = 10;
const LOG_LINES: usize = 20;
/// How many failed steps get their log printed. When 200 lanes fail the same way, the first few logs are enough.
const LOGS_SHOWN: usize = 5;

/// How progress is displayed, and whether it prompts for approvals.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    /// Prompts for approvals if there is a terminal.
    Prompting,
    /// Shows progress, and ignores approvals.
    Watching,
    /// Prints plain lines, each with its run's number.
    Logging,
}

/// Follows a set of runs, and reports what changes in them.
pub struct Progress<'a> {
    global: &'a Global,
    pub connection: &'a Connection,
    mode: Cell<Mode>,
    screen: RefCell<Screen>,
    watched: RefCell<BTreeMap<u64, Watched>>,
    question: RefCell<Option<Question>>,
    /// The run and id of each waiting step whose files and changes have been printed.
    shown: RefCell<BTreeSet<(u64, String)>>,
    failed_polls: Cell<u32>,
}

impl<'a> Progress<'a> {
    pub fn new(global: &'a Global, connection: &'a Connection, mode: Mode, runs: &[u64]) -> Progress<'a> {
        Progress {
            global,
            connection,
            mode: Cell::new(mode),
            screen: RefCell::new(Screen::new(global.json, mode != Mode::Logging)),
            watched: RefCell::new(runs.iter().map(|&run| (run, Watched::default())).collect()),
            question: RefCell::default(),
            shown: RefCell::default(),
            failed_polls: Cell::default(),
        }
    }

    pub fn runs(&self) -> Vec<u64> {
        self.watched.borrow().keys().copied().collect()
    }

    pub fn watch(&self, run: u64) {
        self.watched.borrow_mut().entry(run).or_default();
    }

    /// Marks everything in this status as already seen, so that it is not reported.
    pub fn mark_as_seen(&self, status: &Status) {
        let mut watched = self.watched.borrow_mut();
        let watched = watched.entry(status.summary.run).or_default();
        watched.changes(status);
        watched.new_rollbacks(status);
    }

    /// Returns the runs whose end has been reported.
    pub fn ended_runs(&self) -> Vec<u64> {
        self.watched.borrow().iter().filter(|(_, watched)| watched.has_ended()).map(|(&run, _)| run).collect()
    }

    pub fn forget(&self, run: u64) {
        self.watched.borrow_mut().remove(&run);
    }

    pub fn print(&self, text: &str) {
        self.screen.borrow_mut().print(text);
    }

    pub fn interrupted(&self, words: &str) {
        self.mode.set(Mode::Watching);
        self.question.take();
        self.draw();
        self.print(words);
    }

    /// Follows the runs and their rollbacks until all have ended. Returns the statuses of the requested runs only.
    pub async fn follow_to_end(&self) -> Result<Vec<Status>, CliError> {
        loop {
            let pause = self.poll().await?;
            if self.watched.borrow().values().all(Watched::has_ended) {
                let watched = self.watched.borrow();
                let requested = watched.values().filter(|it| !it.is_incidental);
                return Ok(requested.filter_map(|it| it.status.clone()).collect());
            }
            let is_prompting = self.question.borrow().is_some();
            tokio::select! {
                () = tokio::time::sleep(pause) => {}
                () = self.run_may_have_ended() => {}
                line = keyboard::line(), if is_prompting => self.answer(&line).await,
            }
        }
    }

    async fn run_may_have_ended(&self) {
        match &self.connection.runtime {
            Some(runtime) => runtime.run_ended().await,
            None => std::future::pending().await,
        }
    }

    /// Polls the runs once and reports what changed. Returns how long to wait before the next poll.
    pub async fn poll(&self) -> Result<Duration, CliError> {
        let began = Instant::now();
        let open: Vec<u64> =
            self.watched.borrow().iter().filter(|(_, w)| !w.has_ended()).map(|(&run, _)| run).collect();
        for run in open {
            match self.poll_run(run).await {
                Ok(()) => self.failed_polls.set(0),
                Err(ApiError::Unavailable(_)) if self.failed_polls.get() < MAX_FAILED_POLLS => {
                    self.failed_polls.update(|count| count + 1);
                    return Ok(Duration::from_secs(1));
                }
                Err(error) => return Err(error.into()),
            }
        }
        self.show_evidence().await;
        self.prompt_for_approvals();
        self.draw();
        let local_pause = (began.elapsed() * PAUSE_FACTOR).clamp(LOCAL_PAUSE, Duration::from_secs(5));
        Ok(if self.connection.runtime.is_some() { local_pause } else { STACK_PAUSE })
    }

    async fn poll_run(&self, run: u64) -> Result<(), ApiError> {
        let status = self.connection.api.status(&self.connection.pipeline, Some(run)).await?;
        let (is_new, changes, warnings, rollbacks) = {
            let mut watched = self.watched.borrow_mut();
            let watched = watched.entry(run).or_default();
            let rollbacks = watched.new_rollbacks(&status);
            (watched.status.is_none(), watched.changes(&status), watched.new_warnings(&status), rollbacks)
        };
        if is_new {
            self.print(&format::title(&status.summary));
        }
        for step in changes {
            self.report(&status, step).await;
        }
        for warning in warnings {
            self.print(&(self.prefix(run) + &warning));
        }
        // A `serve` already follows every run that it drives, so it would report a rollback twice.
        for rollback in rollbacks.into_iter().filter(|_| self.mode.get() != Mode::Logging) {
            self.watched.borrow_mut().entry(rollback).or_insert_with(Watched::incidental);
        }
        let ending = status.summary.state.has_ended().then(|| self.ending(&status));
        self.watched.borrow_mut().entry(run).or_default().status = Some(status);
        ending.inspect(|text| self.print(text));
        Ok(())
    }

    fn prefix(&self, run: u64) -> String {
        let among_others = self.mode.get() == Mode::Logging || self.watched.borrow().len() > 1;
        if among_others { format!("run {run}: ") } else { String::new() }
    }

    async fn report(&self, status: &Status, step: &StepStatus) {
        let (is_live, colour) = (self.screen.borrow().is_live, self.screen.borrow().colour);
        let has_failed = |step: &StepStatus| matches!(step.state, StepState::Failed(_));
        // The live view truncates long lines, so holds, failures and errors are also printed in full.
        let is_newly_held = matches!(step.state, StepState::Waiting(WaitReason::Frozen | WaitReason::Window))
            && self.watched.borrow_mut().entry(status.summary.run).or_default().is_new_message(&step.message);
        if !is_live || is_newly_held || has_failed(step) || matches!(step.state, StepState::Error(_)) {
            self.print(&(self.prefix(status.summary.run) + &format::step_line(step, 0, colour)));
        }
        let earlier = |other: &&StepStatus| has_failed(other) && (other.since, &other.id) < (step.since, &step.id);
        if has_failed(step) && status.steps.iter().filter(earlier).nth(LOGS_SHOWN - 1).is_none() {
            let tail = self.log_tail(status.summary.run, &step.id).await;
            if !tail.trim().is_empty() {
                let lines = format::indented(&tail, "    | ");
                let lines: Vec<_> = lines.lines().collect();
                self.print(&lines[lines.len().saturating_sub(LOG_LINES)..].join("\n"));
            }
        }
    }

    async fn log_tail(&self, run: u64, step: &str) -> String {
        const KEPT_BYTES: usize = 8 << 10;
        let (mut tail, mut cursor) = (String::new(), None);
        let request = |cursor: Option<String>| GetLogs { run: self.connection.run(run), step: step.into(), cursor };
        while let Ok(log) = self.connection.api.call(request(cursor.clone())).await {
            tail += &log.page.text;
            tail.drain(..tail.ceil_char_boundary(tail.len().saturating_sub(KEPT_BYTES)));
            if log.page.text.is_empty() || log.page.cursor == cursor {
                break;
            }
            cursor = log.page.cursor;
        }
        tail
    }

    fn ending(&self, status: &Status) -> String {
        let screen = self.screen.borrow();
        let mut lines = Vec::new();
        if screen.is_live {
            lines.extend(live_view::draw(status, screen.rows(), System.now(), screen.colour).into_iter().skip(1));
        }
        lines.push(format::headline(status));
        lines.extend(format::previews(status, false).iter().map(|preview| format!("  {preview}")));
        let failed: Vec<_> = status.steps.iter().filter(|step| matches!(step.state, StepState::Failed(_))).collect();
        if !failed.is_empty() {
            lines.push(format!("  failed: {}", format::some_of(failed.iter().map(|step| step.id.as_str()))));
        }
        if let Some(step) = failed.iter().find(|step| step.kind != towpath_core::kinds::APPROVAL) {
            let logs = format!("logs {} {}", status.summary.run, one_line(&step.id));
            lines.push(format!("  the whole log: {}", self.global.command(&logs)));
        }
        lines.extend(format::retry_advice(self.global, status).map(|advice| format!("  {advice}")));
        lines.join("\n")
    }

    fn draw(&self) {
        let (mut screen, watched, question) = (self.screen.borrow_mut(), self.watched.borrow(), self.question.borrow());
        let mut lines = Vec::new();
        if screen.is_live {
            let asked = question.as_ref().map_or(&[][..], |question| &question.lines);
            let open: Vec<_> = watched.values().filter(|w| !w.has_ended()).filter_map(|w| w.status.as_ref()).collect();
            let rows = screen.rows().saturating_sub(asked.len() + 2);
            for status in open.iter().take(rows) {
                lines.extend(live_view::draw(status, (rows / open.len()).max(1), System.now(), screen.colour));
            }
            lines.extend_from_slice(asked);
        }
        screen.show(lines, if question.is_some() { Question::PROMPT } else { "" });
    }
}
