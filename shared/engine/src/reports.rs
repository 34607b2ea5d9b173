//! Sends commit statuses and comments to a pipeline's git host. Only [`Wake::Report`] leads here, so a host that is slow
//! or down holds up no run. [`towpath_core::decide::sending`] has the rules.

use std::collections::BTreeMap;

use towpath_core::decide::create;
use towpath_core::decide::sending::{self, Sender};
use towpath_core::forge::Comment;
use towpath_core::record::{PendingReport, ReportSubject, Reporter, RunRecord, Scope, digest, keys};
use towpath_core::report::{PullRequestView, RunView, comment_body, marker};
use towpath_core::source::{Source, facts};
use towpath_core::task::{Fault, RunId};
use towpath_core::time::Span;

use crate::ports::{Timer, Wake};
use crate::{Engine, EngineError, Result};

/// How long one pass may begin new calls. On AWS it takes a place in the function that also reads pushes.
const BUDGET: Span = Span::seconds(20);
/// A report that is due later than this is left to the sweep.
const LONGEST_TIMER: Span = Span::minutes(5);

impl Engine {
    /// Sends the pipeline's reports that are due, unless another process is sending them.
    pub(crate) async fn send_reports(&self, pipeline: &str) -> Result<()> {
        let Some(source) = self.primary_source(pipeline).await?.filter(|it| it.spec.takes_reports()) else {
            return Ok(());
        };
        let host = &self.ports.host;
        let sender = Sender { pipeline, id: host.random() as u64, is_alone: !host.has_concurrent_workers() };
        let sent = self.send_due_reports(&sender, &source).await;
        if self.session().apply(|tx| sender.release(tx)).await? && sent.is_ok() {
            let (pending, reporter) = self.pending_reports(pipeline).await?;
            let next = sending::next_due(&pending, &reporter).filter(|&at| at <= self.now() + LONGEST_TIMER);
            self.set_timers(Vec::from_iter(next.map(|at| Timer { wake: sender.wake(), at: at.max(self.now()) })))
                .await?;
        }
        sent
    }

    /// Returns the wake-up that sends the pipeline's reports, if any is due.
    pub(crate) async fn wake_for_reports(&self, pipeline: &str) -> Result<Option<Wake>> {
        let (pending, reporter) = self.pending_reports(pipeline).await?;
        let is_due = sending::next_due(&pending, &reporter).is_some_and(|at| at <= self.now());
        Ok(is_due.then(|| Wake::Report { pipeline: pipeline.to_owned() }))
    }

    /// Returns the warning for `status` about reports that have failed to reach the host.
    pub(crate) async fn undelivered_reports(&self, pipeline: &str) -> Result<Option<String>> {
        // An unreadable registration must not make `status` fail, and the sweep already reports it.
        if !self.primary_source(pipeline).await.ok().flatten().is_some_and(|it| it.spec.takes_reports()) {
            return Ok(None);
        }
        let (pending, reporter) = self.pending_reports(pipeline).await?;
        Ok(sending::warning(&pending, &reporter))
    }

    async fn pending_reports(&self, pipeline: &str) -> Result<(Vec<PendingReport>, Reporter)> {
        let listed = self.list_each(&keys::next_run_partition(pipeline), keys::REPORT).await?.into_iter();
        let readable = listed.filter_map(|(_, report)| {
            report.inspect_err(|error| tracing::error!(pipeline, %error, "a report cannot be read")).ok()
        });
        let pending: Vec<_> = readable.collect();
        let reporter = if pending.is_empty() { None } else { self.get(&keys::reporter(pipeline)).await? };
        Ok((pending, reporter.unwrap_or_default()))
    }

    async fn send_due_reports(&self, sender: &Sender<'_>, source: &Source) -> Result<()> {
        let (deadline, (pending, reporter)) = (self.now() + BUDGET, self.pending_reports(sender.pipeline).await?);
        for subject in sending::due(&pending, &reporter, self.now()) {
            if self.now() >= deadline || !self.session().apply(|tx| sender.take(tx, subject)).await? {
                break;
            }
            let sent = match subject {
                ReportSubject::Run(number) => self.send_status(sender, source, number).await,
                ReportSubject::PullRequest(number) => self.send_comment(sender, source, number).await,
            };
            let fault = match sent {
                Ok(()) => {
                    self.session().apply(|tx| sender.finish(tx, subject)).await?;
                    continue;
                }
                Err(EngineError::Port(fault)) => fault,
                Err(EngineError::Unreadable(why) | EngineError::Refused(why)) => Fault::needs_repair(why),
                Err(error @ EngineError::Store(_)) => return Err(error),
            };
            tracing::warn!(?subject, %fault, "a report waits in the outbox");
            let asked = self.ports.sources.api_retry_at(source);
            if self.session().apply(|tx| sender.fail(tx, subject, &fault, asked)).await? {
                tracing::error!(?subject, "a report has expired without reaching the host");
            }
        }
        Ok(())
    }

    async fn send_status(&self, sender: &Sender<'_>, source: &Source, number: u64) -> Result<()> {
        let Some(run) = self.run_view(sender.pipeline, number).await? else { return Ok(()) };
        let pull = match run.record.spec.scope.pull_request() {
            Some(number) => self.get(&keys::pull_request(sender.pipeline, number)).await?,
            None => None,
        };
        if !is_of_repository(&run.record, source) || pull.is_some_and(|it| !it.is_from(&source.spec.to_string())) {
            return Ok(());
        }
        let status = run.commit_status();
        let digest = digest(format!("{:?} {}", status.state, status.description));
        if self.session().apply(|tx| sender.begin_status(tx, &run.record, &status, &digest)).await? {
            self.ports.sources.set_status(source, &status).await?;
            let id = keys::posted_status(sender.pipeline, &status);
            self.session().apply(|tx| sender.confirm(tx, &id, &digest, None)).await?;
        }
        Ok(())
    }

    async fn send_comment(&self, sender: &Sender<'_>, source: &Source, number: u64) -> Result<()> {
        let (pipeline, scope) = (sender.pipeline, Scope::of_pull_request(number));
        let id = keys::posted_comment(pipeline, number);
        let (posted, record, last_run) = (self.session())
            .apply(|tx| {
                let last_run = create::scope_record(tx, pipeline, &scope).last_run;
                (tx.peek(&id), tx.peek(&keys::pull_request(pipeline, number)), last_run)
            })
            .await?;
        let here = source.spec.to_string();
        let is_posted_here = posted.as_ref().is_none_or(|it| it.source == here);
        if !record.as_ref().map_or(is_posted_here, |it| it.is_from(&here)) {
            return Ok(());
        }
        let posted = posted.filter(|_| is_posted_here);
        // The runs that the comment has shown stay in it after the pull request's record is gone.
        let known = posted.iter().flat_map(|it| &it.runs).chain(record.iter().flat_map(|it| &it.latest));
        let mut records = self
            .run_records(pipeline, &scope, known.map(|(_, &run)| run).chain([last_run]).collect::<Vec<_>>())
            .await?;
        records.retain(|record| record.reports && is_of_repository(record, source));
        records.sort_by_key(|record| record.run.number);
        let newest = BTreeMap::from_iter(records.into_iter().map(|it| (it.spec.trigger.name, it.run.number)));
        if posted.is_none() && newest.is_empty() && record.as_ref().is_none_or(|it| it.awaiting.is_none()) {
            return Ok(());
        }
        let mut runs = Vec::new();
        for &run in newest.values() {
            runs.extend(self.run_view(pipeline, run).await?);
        }
        let body = comment_body(&PullRequestView { pipeline, record: record.as_ref(), runs: &runs });
        let digest = digest(&body);
        if self.session().apply(|tx| sender.begin_comment(tx, &id, &here, &newest, &digest)).await? {
            let comment =
                Comment { pull_request: number, id: posted.and_then(|it| it.id), marker: marker(pipeline), body };
            let given = self.ports.sources.put_comment(source, &comment).await?;
            self.session().apply(|tx| sender.confirm(tx, &id, &digest, given.as_deref())).await?;
        }
        Ok(())
    }

    /// Reads a run, at least as new as the commit that asked for the report. Returns `None` if retention has removed it.
    async fn run_view(&self, pipeline: &str, number: u64) -> Result<Option<RunView>> {
        let run = RunId { pipeline: pipeline.to_owned(), number };
        let Some(record) = self.get_isolated(&[keys::run(&run)]).await?.pop().flatten() else { return Ok(None) };
        let mut makes_previews = false;
        if let Some(digest) = &record.plan {
            let plan = self.plan(digest).await?;
            makes_previews = (0..plan.lanes.len()).any(|lane| plan.environment_of(lane).is_some_and(|it| it.preview));
        }
        Ok(self.status(&run).await?.map(|status| RunView { record, status, makes_previews }))
    }
}

/// Returns false for a run from before the source moved to another repository.
fn is_of_repository(run: &RunRecord, source: &Source) -> bool {
    let named = run.spec.sources.primary.commit.facts.get(facts::REPOSITORY);
    named.is_none_or(|name| facts::of_source(&source.spec).get(facts::REPOSITORY) == Some(name))
}
