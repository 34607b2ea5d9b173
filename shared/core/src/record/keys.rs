//! The key of every stored record.
//!
//! | Partition | Sort key | Record |
//! |---|---|---|
//! | `pipelines` | name | [`PipelineRecord`] |
//! | `registrations` | name | [`Registration`] |
//! | `pipeline#P` | `lane#ID`, `stage#NAME`, `freezes`, `took#ID` | what the runs of a pipeline share |
//! | `pipeline#P` | `lane@SCOPE#ID`, `stage@SCOPE#NAME` | the lanes and stages of a scope other than the default |
//! | `pipeline#P` | `inventory#LANE#DIGEST`, `inventory@SCOPE#…` | [`InventoryEntry`] |
//! | `run#P#N` | `head`, `warnings`, `step#ID`, `lane#ID`, `stage#NAME` | a run's record and progress |
//! | `run#P#N` | `asking#…`, `mail#…`, `history#…`, `owns#…` | its notifications, signals, history and links |
//! | `run#P#0` | `cursor#…`, `fetching#…`, `refs…`, `schedules`, `scope@SCOPE`, `pull#N` | what the creation of the next run reads and writes |
//! | `run#P#0` | `report#…`, `reporter`, `comment#N` | the reports that wait for the git host, and its comments |
//! | `run#P#status#HASH` | `-` | the commit status that the git host shows |
//! | `run#P#0` | `lanes#TRIGGER`, `environment#NAME` | [`LaneNames`] and [`EnvironmentRecord`], with several triggers |
//! | `run#P#N` | `compared#DIGEST` | [`Comparison`] |
//! | `audit#P` | the time, then a unique suffix | the audit trail, which is never removed |
//! | `link#HASH`, `operation#ID` | `-` | the run that a link or an event belongs to |
//! | `retention` | name | [`Ledger`] |
//! | `outbox` | an id, then a destination | [`Delivery`] |
//! | `sweep` | `runs` | where a sweep that ran out of time stopped |

use std::collections::BTreeMap;
use std::marker::PhantomData;

use super::report::{PendingReport, Posted, ReportSubject, Reporter};
use super::{
    ApprovalNotification, Cursor, Delivery, Fetching, FollowedRef, Freezes, History, InventoryEntry, Key, LaneProgress,
    LaneRecord, Ledger, Link, Operation, PipelineRecord, PullRequestRecord, RefIndex, RefShard, RunRecord, RunSignal,
    ScheduleCursor, Scope, ScopeRecord, StageProgress, StageRecord, StepRecord, digest,
};
use super::{Comparison, EnvironmentRecord, LaneNames, environment_name};
use crate::forge::CommitStatus;
use crate::record::audit::AuditEntry;
use crate::registration::Registration;
use crate::task::{Resource, RunId};
use crate::time::{Span, Timestamp};

pub const PIPELINES: &str = "pipelines";
pub const REGISTRATIONS: &str = "registrations";
pub const RETENTION: &str = "retention";
pub const OUTBOX: &str = "outbox";
pub const STEP: &str = "step#";
pub const LANE: &str = "lane#";
/// In a pipeline's partition, the prefix of the lanes of every scope.
pub const LANES_OF_ALL_SCOPES: &str = "lane";
pub const SIGNAL: &str = "mail#";
pub const HISTORY: &str = "history#";
pub const PULL_REQUEST: &str = "pull#";
pub const REPORT: &str = "report#";
pub const OWNS: &str = "owns#";

/// A key together with the type of its record.
pub struct Id<T> {
    pub key: Key,
    record: PhantomData<fn() -> T>,
}

impl<T> Id<T> {
    pub fn new(partition: impl Into<String>, sort: impl Into<String>) -> Id<T> {
        Id { key: Key { partition: partition.into(), sort: sort.into() }, record: PhantomData }
    }
}

pub fn run_partition(run: &RunId) -> String {
    format!("run#{}#{}", run.pipeline, run.number)
}

pub fn pipeline(name: &str) -> Id<PipelineRecord> {
    Id::new(PIPELINES, name)
}

pub fn registration(name: &str) -> Id<Registration> {
    Id::new(REGISTRATIONS, name)
}

pub fn pipeline_partition(pipeline: &str) -> String {
    format!("pipeline#{pipeline}")
}

pub fn freezes(pipeline: &str) -> Id<Freezes> {
    Id::new(pipeline_partition(pipeline), "freezes")
}

/// Returns the partition of run 0, which does not exist. On AWS, the function that reads sources may write run
/// partitions, but not the partition that holds the lanes and the freezes.
pub fn next_run_partition(pipeline: &str) -> String {
    run_partition(&RunId { pipeline: pipeline.to_owned(), number: 0 })
}

fn of_ref<T>(prefix: &str, followed: FollowedRef) -> Id<T> {
    let FollowedRef { pipeline, trigger, source, reference } = followed;
    Id::new(next_run_partition(pipeline), format!("{prefix}#{trigger}#{source}#{}", reference.unwrap_or_default()))
}

pub fn cursor(followed: FollowedRef) -> Id<Cursor> {
    of_ref("cursor", followed)
}

pub fn fetching(followed: FollowedRef) -> Id<Fetching> {
    of_ref("fetching", followed)
}

pub fn ref_index(pipeline: &str) -> Id<RefIndex> {
    Id::new(next_run_partition(pipeline), "refs")
}

pub fn ref_shard(pipeline: &str, shard: char) -> Id<RefShard> {
    Id::new(next_run_partition(pipeline), format!("refs#{shard}"))
}

pub fn schedules(pipeline: &str) -> Id<BTreeMap<String, ScheduleCursor>> {
    Id::new(next_run_partition(pipeline), "schedules")
}

pub fn pull_request(pipeline: &str, number: u64) -> Id<PullRequestRecord> {
    Id::new(next_run_partition(pipeline), format!("{PULL_REQUEST}{number}"))
}

pub(crate) fn scope(pipeline: &str, scope: &Scope) -> Id<ScopeRecord> {
    Id::new(next_run_partition(pipeline), format!("scope{}", scope.key_suffix()))
}

/// Returns the key of the lane names of a trigger other than `push`, in the default scope.
pub(crate) fn lane_names(pipeline: &str, trigger: &str) -> Id<LaneNames> {
    Id::new(next_run_partition(pipeline), format!("lanes#{trigger}"))
}

/// Returns the key of the lane's environment. It is in this partition because the function that reads sources writes it.
pub fn environment(pipeline: &str, lane: &str) -> Id<EnvironmentRecord> {
    Id::new(next_run_partition(pipeline), format!("environment#{}", environment_name(lane)))
}

pub fn comparison(run: &RunId, revision: &str) -> Id<Comparison> {
    Id::new(run_partition(run), format!("compared#{}", digest(revision)))
}

/// Returns the key of audit entries. With an empty `unique`, the key sorts just before every record of that time.
pub fn audit(pipeline: &str, time: Timestamp, unique: &str) -> Id<Vec<AuditEntry>> {
    Id::new(format!("audit#{pipeline}"), format!("{:015}#{unique}", time.0.max(0)))
}

/// Returns the prefix of one scope's lanes in a pipeline's partition.
pub fn lanes_of(scope: &Scope) -> String {
    format!("{LANES_OF_ALL_SCOPES}{}#", scope.key_suffix())
}

pub fn lane(pipeline: &str, scope: &Scope, lane: &str) -> Id<LaneRecord> {
    Id::new(pipeline_partition(pipeline), lanes_of(scope) + lane)
}

/// Returns the prefix of one scope's stages in a pipeline's partition.
pub fn stages_of(scope: &Scope) -> String {
    format!("stage{}#", scope.key_suffix())
}

pub fn stage(pipeline: &str, scope: &Scope, stage: &str) -> Id<StageRecord> {
    Id::new(pipeline_partition(pipeline), stages_of(scope) + stage)
}

/// Returns the prefix of one scope's inventory in a pipeline's partition.
pub fn inventory_of(scope: &Scope) -> String {
    format!("inventory{}#", scope.key_suffix())
}

pub fn inventory(pipeline: &str, scope: &Scope, lane: &str, resource: &Resource) -> Id<InventoryEntry> {
    let Resource { kind, account, region, id, .. } = resource;
    let name = digest(format!("{kind}\n{account}\n{region}\n{id}"));
    Id::new(pipeline_partition(pipeline), format!("{}{lane}#{}", inventory_of(scope), &name[..32]))
}

/// Returns the key of the time that a step's operation usually takes.
pub fn usual_duration(pipeline: &str, step: &str) -> Id<Span> {
    Id::new(pipeline_partition(pipeline), format!("took#{step}"))
}

pub fn run(run: &RunId) -> Id<RunRecord> {
    Id::new(run_partition(run), "head")
}

/// Returns the key of the warnings about the run's pipeline file.
pub fn warnings(run: &RunId) -> Id<Vec<String>> {
    Id::new(run_partition(run), "warnings")
}

pub fn step(run: &RunId, step: &str) -> Id<StepRecord> {
    Id::new(run_partition(run), format!("{STEP}{step}"))
}

pub fn lane_progress(run: &RunId, lane: &str) -> Id<LaneProgress> {
    Id::new(run_partition(run), format!("{LANE}{lane}"))
}

pub fn stage_progress(run: &RunId, stage: &str) -> Id<StageProgress> {
    Id::new(run_partition(run), format!("stage#{stage}"))
}

pub fn approval_notification(run: &RunId, stage: &str, approver: Option<&str>) -> Id<ApprovalNotification> {
    Id::new(run_partition(run), format!("asking#{stage}#{}", approver.unwrap_or_default().to_lowercase()))
}

/// Returns the key of a signal. Signals are processed in key order. Steps sort before lanes, so that a run whose
/// approval was just granted starts its next step before it checks whether it is idle enough to yield.
pub fn signal(run: &RunId, signal: &RunSignal) -> Id<RunSignal> {
    let sort = match signal {
        RunSignal::Cancel { .. } => return cancel(run),
        RunSignal::Step(id) => format!("{SIGNAL}1#{id}"),
        RunSignal::Lane(id) => format!("{SIGNAL}2#{id}"),
        RunSignal::Slots(stage) => format!("{SIGNAL}3#{stage}"),
    };
    Id::new(run_partition(run), sort)
}

/// Returns the key of the cancel signal. A run has at most one, regardless of the caller and the mode.
pub fn cancel(run: &RunId) -> Id<RunSignal> {
    Id::new(run_partition(run), format!("{SIGNAL}0"))
}

pub fn history(run: &RunId, serial: u64) -> Id<History> {
    Id::new(run_partition(run), format!("{HISTORY}{serial:010}"))
}

/// Returns the key of an approval link. Only the hash of a link's token is ever stored.
pub fn link(token: &str) -> Id<Link> {
    Id::new(format!("link#{}", digest(token)), "-")
}

/// Returns the key of a list of partitions that retention deletes with the run. Each of them holds one record, under
/// the sort key `-`. `name` is the first partition in the list.
pub fn owned(run: &RunId, name: &str) -> Id<Vec<String>> {
    Id::new(run_partition(run), format!("{OWNS}{name}"))
}

pub fn operation(id: &str) -> Id<Operation> {
    Id::new(format!("operation#{}", digest(id)), "-")
}

pub fn retention(pipeline: &str) -> Id<Ledger> {
    Id::new(RETENTION, pipeline)
}

pub fn outbox(delivery: &Delivery) -> Id<Delivery> {
    Id::new(OUTBOX, delivery.name())
}

pub fn report(pipeline: &str, subject: ReportSubject) -> Id<PendingReport> {
    let sort = match subject {
        ReportSubject::Run(number) => format!("{REPORT}run#{number:010}"),
        ReportSubject::PullRequest(number) => format!("{REPORT}pull#{number:010}"),
    };
    Id::new(next_run_partition(pipeline), sort)
}

pub fn reporter(pipeline: &str) -> Id<Reporter> {
    Id::new(next_run_partition(pipeline), "reporter")
}

pub fn posted_comment(pipeline: &str, pull_request: u64) -> Id<Posted> {
    Id::new(next_run_partition(pipeline), format!("comment#{pull_request}"))
}

/// Returns the key that all statuses of one name on one commit share. The newest of their runs [owns](owned) it.
pub fn posted_status(pipeline: &str, status: &CommitStatus) -> Id<Posted> {
    let name = digest(format!("{}\n{}", status.revision, status.context));
    Id::new(format!("run#{pipeline}#status#{}", &name[..32]), "-")
}

pub fn sweep_cursor() -> Id<String> {
    Id::new("sweep", "runs")
}

/// Returns the key of the blob that holds a plan, or a parent's child steps.
pub fn plan_blob(digest: &str) -> String {
    format!("plans/{digest}.json")
}
