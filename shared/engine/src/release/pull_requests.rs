//! Follows the triggers of pull requests.

use std::collections::{BTreeMap, BTreeSet};

use towpath_core::decide::pull_requests::{self, Outdated, PullRequestTriggers};
use towpath_core::decide::teardown;
use towpath_core::record::{PullRequestRecord, keys};
use towpath_core::source::Source;
use towpath_core::state::Cause;

use super::refs::of_one;
use super::{Poll, RunRequest, STARTS_PER_POLL};
use crate::ports::Wake;
use crate::{Engine, Result};

type Records = BTreeMap<u64, PullRequestRecord>;

impl Engine {
    /// Returns the record of every pull request that is open or has something left to remove.
    pub(crate) async fn pull_request_records(&self, pipeline: &str) -> Result<Records> {
        let listed = self.list::<PullRequestRecord>(&keys::next_run_partition(pipeline), keys::PULL_REQUEST).await?;
        Ok(listed.into_iter().map(|(_, record)| (record.pull.number, record)).collect())
    }

    pub(super) async fn wake_due_teardowns(&self, pipeline: &str) -> Result<Records> {
        let (records, now) = (self.pull_request_records(pipeline).await?, self.now());
        let due = records.iter().filter(|(_, record)| teardown::is_due(record, now));
        let wakes = due.map(|(&pull_request, _)| Wake::Teardown { pipeline: pipeline.to_owned(), pull_request });
        self.wake_now(Vec::from_iter(wakes)).await?;
        Ok(records)
    }

    /// Stores what the host says of each pull request, and returns those that wait for runs. `known` must have been read
    /// before this call, so that it is older than what the host says.
    pub(super) async fn observe_pull_requests(
        &self,
        poll: &Poll<'_>,
        mut known: Records,
    ) -> Result<Vec<PullRequestRecord>> {
        let (sources, source) = (&self.ports.sources, poll.registration.primary_source());
        let pipeline = source.pipeline.as_str();
        let triggers =
            PullRequestTriggers::new(&poll.reviewed.triggering, &source.spec, self.ports.host.isolates_commands());
        let listed = if triggers.is_empty() { Vec::new() } else { sources.pull_requests(&source).await? };
        let mut listed = BTreeMap::from_iter(listed.into_iter().map(|pull| (pull.number, pull)));
        let mut numbers: BTreeSet<u64> = known.keys().chain(listed.keys()).copied().collect();
        numbers.remove(&PullRequestRecord::WORKING_TREE);
        let mut waiting = Vec::new();
        for number in numbers {
            let (mut record, mut pull) = (known.remove(&number), listed.remove(&number));
            // A close deletes the previews, and a list of several pages can miss a pull request, so the host is asked.
            if pull.is_none()
                && !triggers.is_empty()
                && record.as_ref().is_some_and(|record| record.is_open && triggers.is_from_here(record))
            {
                pull = sources.pull_request(&source, number).await?;
            }
            if triggers.observed(record.as_ref(), pull.as_ref()) != record {
                let seen = (number, record.map(|record| record.serial));
                let mut session = self.session();
                let observed = session.apply(|tx| pull_requests::observe(tx, pipeline, &triggers, seen, pull.as_ref()));
                let observed = observed.await?;
                if observed == Err(Outdated) {
                    poll.repeat();
                }
                record = observed.unwrap_or_default();
            }
            waiting
                .extend(record.filter(|record| {
                    record.wants_runs() && record.teardown.is_none() && triggers.is_from_here(record)
                }));
        }
        Ok(waiting)
    }

    pub(super) async fn follow_pull_requests(&self, poll: &Poll<'_>, known: Records) -> Result<()> {
        let mut waiting = self.observe_pull_requests(poll, known).await?;
        // The latest change goes first, so that a backlog of old pull requests does not hold up one that is worked on.
        waiting.sort_by_key(|record| std::cmp::Reverse(record.serial));
        let (mut result, mut started) = (Ok(()), 0);
        for record in &waiting {
            if started == STARTS_PER_POLL {
                poll.repeat();
                break;
            }
            match self.start_pull_request(poll, record).await {
                Ok(()) => started += 1,
                Err(error) => {
                    result = result.and(Err(of_one(&format!("pull request {}", record.pull.number), error)?.into()))
                }
            }
        }
        result
    }

    async fn start_pull_request(&self, poll: &Poll<'_>, record: &PullRequestRecord) -> Result<()> {
        let source = Source { pull_request: Some(record.pull.number), ..poll.registration.primary_source() };
        let mut request = RunRequest { is_merged: false, ..RunRequest::push(&source, Cause::PullRequest) };
        request.trigger.reference = Some(record.pull.branch.clone());
        let runs = self.fetch_runs(poll, (&source, &record.pull.head), record.due.clone(), request).await?;
        self.session().apply(|tx| pull_requests::start(tx, &source.pipeline, record, &runs)).await
    }
}
