//! Creating a run, and requesting its cancellation.

use crate::approval::Caller;
use crate::decide::pull_requests;
use crate::decide::{Refusal, Transaction, journal, report};
use crate::hint::SCOPE;
use crate::record::audit::{AuditAction, AuditEntry};
use crate::record::{
    CancelMode, HistoryEntry, RunOptions, RunRecord, RunSignal, RunSpec, Scope, ScopeRecord, Work, keys,
};
use crate::source::facts;
use crate::state::RunState;
use crate::task::RunId;
use crate::text::{one_line, shorten, some_of};
use crate::wake::Wake;

const MAX_WARNINGS: usize = 50;
const REASON_CHARS: usize = 500;

/// Everything that [`create`] needs to store a run.
#[derive(Clone, Debug)]
pub struct NewRun {
    pub pipeline: String,
    pub spec: RunSpec,
    pub nonce: String,
    /// The digest of the stored plan, or the errors in the pipeline file.
    pub plan: Result<String, String>,
    pub warnings: Vec<String>,
    pub auto_approve: bool,
    pub options: RunOptions,
    /// The names that `--only` gave, for the audit trail.
    pub only: Vec<String>,
}

pub fn scope_record(tx: &mut Transaction, pipeline: &str, scope: &Scope) -> ScopeRecord {
    match scope.is_default() {
        true => tx.peek(&keys::pipeline(pipeline)).unwrap_or_default().default_scope(),
        false => tx.peek(&keys::scope(pipeline, scope)).unwrap_or_default(),
    }
}

/// Stores the run under the next number. A run whose pipeline file is invalid is stored as failed.
pub fn create(tx: &mut Transaction, new: &NewRun) -> RunId {
    let id = keys::pipeline(&new.pipeline);
    let mut pipeline = tx.peek(&id).unwrap_or_default();
    let run = RunId { pipeline: new.pipeline.clone(), number: pipeline.last_run + 1 };
    let mut scope = ScopeRecord { last_run: run.number, ..scope_record(tx, &new.pipeline, &new.spec.scope) };
    let mut record = new_run_record(&run, new, tx);
    if let Some(plan) = record.plan.as_ref().filter(|_| new.options.rollback.is_none()).and_then(|it| tx.plan(it)) {
        let ids = plan.lanes.iter().map(|lane| lane.id.as_str());
        let is_named = |id: &str| new.only.iter().any(|name| name.split('.').next() == id.split('.').next());
        record.options.renamed_since =
            if !new.only.is_empty() && scope.lanes.are(ids.clone().filter(|id| !is_named(id))) {
                // A stage that only `--only` runs is in no other plan, and its coming and going is no rename.
                scope.lanes.renamed_since()
            } else if record.series().is_default() {
                scope.lanes.note(run.number, ids)
            } else {
                // Each trigger has its own stages, so only a change among those of one trigger can be a rename.
                let id = keys::lane_names(&new.pipeline, &new.spec.trigger.name);
                let mut names = tx.peek(&id).unwrap_or_default();
                let since = names.note(run.number, ids).max(scope.lanes.renamed_since());
                tx.put(&id, &names);
                since
            };
    }
    let pull = new.spec.scope.pull_request().and_then(|number| tx.peek(&keys::pull_request(&new.pipeline, number)));
    record.options.is_for_fork = pull.is_some_and(|it| it.pull.is_fork);
    record.reports = report::should_report(tx, &record);
    tx.effects.acquire.extend((!record.state.has_ended()).then(|| run.clone()));
    if new.spec.scope.is_default() {
        pipeline.add_run(run.number, scope);
    } else {
        pipeline.add_run(run.number, pipeline.default_scope());
        tx.put(&keys::scope(&new.pipeline, &new.spec.scope), &scope);
    }
    if !record.state.has_ended() {
        pipeline.active.insert(run.number);
        tx.wake(Wake::Run { run: run.clone() }, tx.now);
    }
    tx.put(&id, &pipeline);
    // The pipeline's record guards the run number, so the run's own records can be written without reading them.
    tx.overwrite(&keys::run(&run), Some(&record));
    if !new.warnings.is_empty() {
        let warnings = new.warnings.iter().take(MAX_WARNINGS).map(|warning| shorten(warning, 1_000)).collect();
        tx.overwrite(&keys::warnings(&run), Some(&warnings));
    }
    let entry = HistoryEntry::Run { state: record.state, message: record.message.clone() };
    journal::write_history(tx, &record, vec![entry]);
    announce(tx, &record, &new.only);
    pull_requests::note_run(tx, &record);
    report::run_changed(tx, &record);
    run
}

/// Writes the audit entry for a new run. Sends a notice if the run has already failed, is a rollback or has overrides.
fn announce(tx: &mut Transaction, record: &RunRecord, only: &[String]) {
    let (mut accounts, mut lanes) = Default::default();
    if let Some(plan) = record.plan.as_ref().and_then(|digest| tx.plan(digest)) {
        let covered: Vec<_> = (0..plan.lanes.len()).filter(|&lane| record.options.covers(&plan, lane)).collect();
        lanes = some_of(&covered.iter().map(|&lane| &plan.lanes[lane].id).collect::<Vec<_>>(), 10);
        accounts = plan.accounts_of(covered);
    }
    let options = &record.options;
    let target = if options.rollback.is_some() { lanes } else { some_of(only, 50) };
    let entry = AuditEntry::of(record, AuditAction::Started, tx.now);
    let entry = AuditEntry { target: Some(target.clone()).filter(|it| !it.is_empty()), accounts, ..entry };
    journal::audit(tx, record, "", AuditEntry { inputs: record.spec.inputs.clone(), ..entry });
    let by = record.spec.trigger.starter.iter().map(|by| format!("By: {by}"));
    let detail =
        by.chain(options.reason.iter().map(|reason| format!("Reason: {reason}"))).collect::<Vec<_>>().join("\n");
    if record.state.has_ended() {
        journal::notify_ended(tx, record);
    } else if options.rollback.is_some() {
        journal::notify(tx, record, &format!("rolls back {target}"), &detail);
    } else if !options.overrides.is_empty() {
        journal::notify(tx, record, &format!("overrides {}", options.overridden()), &detail);
    }
}

/// Returns the caller's name as one line that is short enough to store.
pub(crate) fn display_name(caller: &Caller) -> String {
    shorten(&one_line(caller.name()), 300)
}

/// Returns the reason as one line that is short enough to store, or `None` if it is empty.
pub fn clean_reason(reason: Option<&str>) -> Option<String> {
    reason.map(|reason| shorten(&one_line(reason), REASON_CHARS)).filter(|reason| !reason.is_empty())
}

fn new_run_record(run: &RunId, new: &NewRun, tx: &mut Transaction) -> RunRecord {
    let rollback = new.options.rollback.as_ref();
    // Retention deletes a run record before the rest of its run, so the commit requires that record to still exist.
    let restored = rollback.and_then(|it| tx.get(&keys::run(&RunId { number: it.to, ..run.clone() })));
    // An automatic rollback asks nobody, so it inherits the restored run's approvals for protected accounts.
    let approved = restored.as_ref().filter(|_| new.auto_approve);
    let (state, message, todo) = match &new.plan {
        Ok(_) => (RunState::Running, String::new(), vec![Work::Begin { next: 0 }]),
        Err(fault) => (RunState::Failed, shorten(fault, 8_000), Vec::new()),
    };
    let mut spec = new.spec.clone();
    let plan = new.plan.as_ref().ok().and_then(|digest| tx.plan(digest));
    let read = plan.as_ref().map(|plan| plan.facts_read()).unwrap_or_default();
    if let Some(branch) = spec.sources.primary.commit.facts.get_mut(facts::BRANCH) {
        *branch = spec.trigger.reference.clone().unwrap_or_default();
    }
    for source in spec.sources.others.values_mut().chain([&mut spec.sources.primary]) {
        for text in [&mut source.commit.subject, &mut source.commit.author] {
            *text = shorten(&one_line(text), 200);
        }
        // Most commits write the run's record, and DynamoDB charges by its size.
        source.commit.facts.retain(|key, _| read.contains(key.as_str()));
    }
    let borrowed = restored.iter().flat_map(|record| record.borrowed.iter().copied().chain([record.run.number]));
    RunRecord {
        run: run.clone(),
        spec,
        nonce: new.nonce.clone(),
        plan: new.plan.clone().ok(),
        auto_approve: new.auto_approve,
        started: tx.now,
        state,
        since: tx.now,
        message,
        updated: rollback.is_some(),
        opened: Some(approved.map(RunRecord::opened_accounts).unwrap_or_default()),
        todo,
        options: new.options.clone(),
        is_audited: true,
        borrowed: borrowed.collect(),
        ..RunRecord::default()
    }
}

/// Refuses a caller who is not an operator of the pipeline.
pub fn may_operate(tx: &mut Transaction, pipeline: &str, caller: &Caller) -> Result<(), Refusal> {
    if caller.is_operator(tx.peek(&keys::registration(pipeline)).as_ref()) {
        return Ok(());
    }
    Err(Refusal::Forbidden(format!(
        "{} is not an operator of {pipeline}; an administrator can add one with `towpath register --operator ARN{SCOPE}`",
        caller.name()
    )))
}

/// Returns the record of a run, or a refusal if the run does not exist or has ended.
pub(crate) fn active_run(tx: &mut Transaction, run: &RunId) -> Result<RunRecord, Refusal> {
    let record = tx.peek(&keys::run(run)).ok_or_else(|| missing_run(tx, run))?;
    if record.state.has_ended() {
        return Err(Refusal::TooLate(format!("{run} has already ended: {}", record.state)));
    }
    Ok(record)
}

/// Returns the refusal for a run without a record, which either never existed or was removed by retention.
pub fn missing_run(tx: &mut Transaction, run: &RunId) -> Refusal {
    if !tx.peek(&keys::pipeline(&run.pipeline)).is_some_and(|it| (1..=it.last_run).contains(&run.number)) {
        return no_such_run(run);
    }
    Refusal::NotFound(format!(
        "{run} was removed after the retention period; `towpath history{SCOPE}` still says what it did"
    ))
}

pub fn no_such_run(run: &RunId) -> Refusal {
    Refusal::NotFound(format!("{} has no run {}; `towpath runs{SCOPE}` lists them", run.pipeline, run.number))
}

/// Signals the run to cancel. A stronger cancel mode replaces a weaker one, but never the reverse.
pub fn cancel(tx: &mut Transaction, run: &RunId, mode: CancelMode, caller: &Caller) -> Result<(), Refusal> {
    may_operate(tx, &run.pipeline, caller)?;
    active_run(tx, run)?;
    signal_cancel(tx, run, mode, display_name(caller));
    Ok(())
}

pub(crate) fn signal_cancel(tx: &mut Transaction, run: &RunId, mode: CancelMode, by: String) {
    let signal = RunSignal::Cancel { mode, by };
    let id = keys::signal(run, &signal);
    if !matches!(tx.peek(&id), Some(RunSignal::Cancel { mode: asked, .. }) if asked >= mode) {
        tx.put(&id, &signal);
    }
    tx.wake(Wake::Run { run: run.clone() }, tx.now);
}
