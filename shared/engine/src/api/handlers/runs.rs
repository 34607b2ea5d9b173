//! Reads pipelines, runs, statuses and logs for the API.

use std::collections::HashMap;

use towpath_core::decide::{create, poll, source};
use towpath_core::hint::{self, SCOPE};
use towpath_core::record::{Cursor, FollowedRef, PipelineRecord, Scope, decode, keys};
use towpath_core::registration::Registration;
use towpath_core::state::Cause;
use towpath_core::task::RunId;

use crate::api::paging::{RUNS_PAGE, StatusPage};
use crate::api::request::Context;
use crate::api::{
    ApiError, Caller, FindRuns, Freeze, GetLogs, GetStatus, ListPipelines, ListRuns, LogPage, PipelineSummary,
    RunSummary, RunsPage, StepLog,
};
use crate::{Engine, EngineError};

impl ListPipelines {
    pub(in crate::api) async fn handle(&self, cx: &Context) -> Result<Vec<PipelineSummary>, ApiError> {
        let registrations = cx.engine.list_each::<Registration>(keys::REGISTRATIONS, "").await?;
        let mut registrations: HashMap<_, _> = registrations.into_iter().collect();
        let records = cx.engine.list_each::<PipelineRecord>(keys::PIPELINES, "").await?;
        // An installation may have hundreds of pipelines, so their cursors are read in one batch.
        let cursors: Vec<_> =
            records.iter().map(|(pipeline, _)| keys::cursor(FollowedRef::branch(pipeline)).key).collect();
        let cursors = cx.engine.ports.store.get(&cursors).await.map_err(EngineError::from)?;
        let mut readable = Vec::new();
        for ((pipeline, record), cursor) in records.into_iter().zip(cursors) {
            let registration = registrations.remove(&pipeline).transpose();
            let cursor = cursor
                .map(|item| decode::<Cursor>(&item.key, item.body.as_bytes()))
                .transpose()
                .map_err(EngineError::from);
            let unreadable = registration.as_ref().err().or(record.as_ref().err()).or(cursor.as_ref().err());
            let (unreadable, record) = (unreadable.map(ToString::to_string), record.unwrap_or_default());
            let summary = PipelineSummary {
                registration: registration.unwrap_or_default(),
                pipeline,
                last_run: record.last_run,
                last_release: record.default_scope().last_run,
                active_runs: record.active.into_iter().collect(),
                source_error: unreadable.or(cursor.unwrap_or_default().unwrap_or(record.old_cursor).source_error),
            };
            let may_read = match (&cx.caller, &summary.registration) {
                (Caller::Local(_), _) => true,
                // One pipeline whose plan cannot be read must not hide the others.
                (_, Some(registration)) => cx.may_read(registration).await.unwrap_or(false),
                (_, None) => false,
            };
            if may_read {
                readable.push(cx.complete_commands(&summary.pipeline.clone(), summary).await);
            }
        }
        Ok(readable)
    }
}

impl ListRuns {
    pub(in crate::api) async fn handle(&self, cx: &Context) -> Result<Vec<RunSummary>, ApiError> {
        let (pipeline, limit) = (self.pipeline.as_str(), self.limit.min(RUNS_PAGE));
        let record = cx.engine.pipeline_record(pipeline).await?;
        let newest = self.before.map_or(record.last_run, |before| before.saturating_sub(1).min(record.last_run));
        let numbers = cx.engine.stored_runs(pipeline, newest, limit).await?;
        let runs: Vec<_> = numbers.into_iter().map(|number| RunId { pipeline: pipeline.into(), number }).collect();
        let host = &cx.engine.ports.host;
        // Ownership is checked first, so that a process that ends its run and exits meanwhile is not reported as dead.
        let is_owned: Vec<_> =
            runs.iter().map(|run| record.active.contains(&run.number) && host.has_owner(run)).collect();
        let records = cx.engine.get_all(&runs.iter().map(keys::run).collect::<Vec<_>>()).await?;
        let found = records.iter().zip(is_owned).filter_map(|(record, is_owned)| Some((record.as_ref()?, is_owned)));
        Ok(found.map(|(record, is_owned)| RunSummary::new(record, is_owned)).collect())
    }
}

impl FindRuns {
    pub(in crate::api) async fn handle(&self, cx: &Context) -> Result<RunsPage, ApiError> {
        let (pipeline, mut before) = (&self.pipeline, self.before);
        if let Some(scope) = self.filter.pull_request.map(Scope::of_pull_request) {
            cx.engine.pipeline_record(pipeline).await?;
            let after_last =
                cx.engine.session().apply(|tx| create::scope_record(tx, pipeline, &scope)).await?.last_run + 1;
            before = Some(before.map_or(after_last, |before| before.min(after_last)));
        }
        let searched = ListRuns { pipeline: pipeline.clone(), before, limit: RUNS_PAGE }.handle(cx).await?;
        let last_searched = searched.get(RUNS_PAGE - 1).map(|run| run.run);
        let found = searched.into_iter().filter(|run| self.filter.admits(Some(&run.trigger), run.pull_request));
        let runs: Vec<_> = found.take(self.limit).collect();
        let before = if runs.len() == self.limit { runs.last().map(|run| run.run) } else { last_searched };
        Ok(RunsPage { runs, before })
    }
}

impl GetStatus {
    /// Returns a run's status with its commands completed. Without `run`, it is that of the default scope's
    /// newest run, or of the newest run if that scope has none. That run also gets the pipeline's warnings.
    pub(in crate::api) async fn handle(&self, cx: &Context) -> Result<StatusPage, ApiError> {
        let (pipeline, run) = (self.pipeline.as_str(), self.run);
        let record = cx.engine.pipeline_record(pipeline).await?;
        let newest = Some(record.default_scope().last_run).filter(|&run| run > 0).unwrap_or(record.last_run);
        let mut warnings = cx.engine.session().apply(|tx| source::warnings(tx, pipeline)).await?;
        if run.is_none_or(|run| run == newest) {
            warnings.extend(cx.engine.undelivered(pipeline).await?);
            warnings.extend(cx.engine.undelivered_reports(pipeline).await?);
        }
        if newest == 0 {
            let why = warnings.iter().map(|warning| format!("; {warning}")).collect::<String>();
            return Err(ApiError::NotFound(format!("{pipeline} has no runs yet{why}")));
        }
        let run = RunId { pipeline: pipeline.into(), number: run.unwrap_or(newest) };
        let Some(mut status) = cx.engine.status(&run).await? else { return Err(cx.engine.missing_run(&run).await) };
        if status.summary.scope.is_default() && (run.number == newest || !status.summary.state.has_ended()) {
            status.freezes = cx.engine.get(&keys::freezes(pipeline)).await?.unwrap_or_default().list;
        }
        if run.number == newest {
            status.warnings.extend(warnings.into_iter().chain(status.freezes.iter().map(Freeze::describe)));
        } else if status.summary.pull_request.is_some() {
            status.warnings.extend(cx.engine.undelivered_reports(pipeline).await?);
        }
        if let Some(number) = status.summary.pull_request.filter(|_| !status.previews.is_empty())
            && cx.engine.are_previews_gone(pipeline, number).await?
        {
            status.previews.clear();
        }
        let messages = status.steps.iter_mut().flat_map(|step| step.advice.iter_mut().chain([&mut step.message]));
        let texts = messages.chain(&mut status.warnings).chain([&mut status.headline, &mut status.summary.message]);
        let marked: Vec<&mut String> = texts.filter(|text| text.contains(SCOPE)).collect();
        let scope = cx.engine.hints.printed(pipeline, marked.iter().any(|text| hint::needs_file(text))).await;
        for text in marked {
            *text = scope.complete(text).into_owned();
        }
        status.command_options = scope.options("status").trim_start().to_owned();
        if cx.is_remote {
            StatusPage::new(status, self.after.as_deref())
        } else {
            Ok(StatusPage { status, more: false })
        }
    }
}

impl GetLogs {
    pub(in crate::api) async fn handle(&self, cx: &Context) -> Result<StepLog, ApiError> {
        let (run, step, cursor) = (&self.run, self.step.as_str(), self.cursor.as_deref());
        cx.engine.run_record(run).await?;
        let found = cx.engine.session().apply(|tx| poll::log_task(tx, run, step)).await?;
        let (task, ended) = found.ok_or_else(|| {
            ApiError::NotFound(format!("{run} has no step {step}; `towpath status {}{SCOPE}` lists them", run.number))
        })?;
        let page = match task.as_ref().and_then(|task| Some((task, cx.engine.ports.drivers.get(&task.kind)?))) {
            Some((task, driver)) => driver.logs(task, cursor).await.map_err(EngineError::Port)?,
            None => LogPage { text: String::new(), cursor: cursor.map(str::to_owned) },
        };
        Ok(StepLog { page, ended })
    }
}

impl Engine {
    /// Returns whether the last thing that happened to a pull request's lanes is their removal.
    async fn are_previews_gone(&self, pipeline: &str, pull_request: u64) -> Result<bool, EngineError> {
        let scope = Scope::of_pull_request(pull_request);
        let last_run = self.session().apply(|tx| create::scope_record(tx, pipeline, &scope)).await?.last_run;
        let last = self.run_records(pipeline, &scope, [last_run]).await?.pop();
        Ok(last.is_some_and(|run| run.spec.trigger.cause == Cause::Teardown && run.state.worked()))
    }

    /// Returns a pipeline's record, or `NotFound` if there is no such pipeline.
    pub(in crate::api) async fn pipeline_record(&self, name: &str) -> Result<PipelineRecord, ApiError> {
        let record =
            if towpath_core::definition::is_name(name) { self.get(&keys::pipeline(name)).await? } else { None };
        record.ok_or_else(|| ApiError::NotFound(format!("the pipeline {name} has no runs here and is not registered")))
    }
}
