//! Compares a run's commit with the revisions that its lanes would replace, for the rules that cannot read the source.

use std::collections::HashSet;

use towpath_core::decide::environments as rules;
use towpath_core::record::{Comparison, Deployment, RunRecord, Scope, environment_name, keys};
use towpath_core::registration::{Commit, DIRTY, Registration};
use towpath_core::source::Source;
use towpath_core::state::ErrorReason;
use towpath_core::task::{Fault, FaultKind, RunId};
use towpath_core::text::{one_line, shorten};
use towpath_core::time::Span;

use crate::{Engine, Result};

/// The most commits that a request names in its text. Its page lists more.
const NAMED_COMMITS: usize = 10;
const RETRY_AFTER: Span = Span::minutes(1);

impl Engine {
    /// Makes the comparisons that the run's lanes wait for, and signals those lanes.
    pub(crate) async fn compare(&self, run: &RunId) -> Result<()> {
        let (pipeline, progress) = (&run.pipeline, self.lanes(run).await?);
        let lanes = rules::comparing(&progress);
        let Some(record) = self.get(&keys::run(run)).await?.filter(|_| !lanes.is_empty()) else { return Ok(()) };
        let unregistered = || Some(Registration::new(pipeline, self.working_repository.get()?()?, "").primary_source());
        let source = self.primary_source(pipeline).await?.or_else(unregistered);
        let (mut recorded, mut tried) = (Vec::new(), HashSet::new());
        for lane in lanes {
            if !self.get(&keys::environment(pipeline, lane)).await?.is_some_and(|it| it.is_complete) {
                if recorded.is_empty() {
                    recorded = self.lane_records(pipeline, &Scope::DEFAULT).await?;
                }
                let ids = recorded.iter().map(|(id, _)| id);
                let ids = Vec::from_iter(ids.filter(|id| environment_name(id) == environment_name(lane)));
                self.session().apply(|tx| rules::complete_record(tx, pipeline, lane, &ids)).await?;
            }
            for other in self.session().apply(|tx| rules::uncompared(tx, run, lane)).await? {
                if tried.insert(other.revision.clone()) {
                    let comparison = self.comparison(source.as_ref(), &record, &other).await;
                    self.session().apply(|tx| rules::store_comparison(tx, run, &other.revision, &comparison)).await?;
                }
            }
            self.session().apply(|tx| rules::signal(tx, run, lane)).await?;
        }
        Ok(())
    }

    async fn comparison(&self, source: Option<&Source>, record: &RunRecord, other: &Deployment) -> Comparison {
        let Some(source) = source.filter(|source| source.spec.settings().branch.is_some()) else {
            // An object or a plain folder has no history, so a later run of its newest version has all of an earlier one.
            let is_newer = record.run.number > other.run && !record.options.is_off_head;
            return if is_newer {
                Comparison::Contained
            } else {
                Comparison::Lacks { commits: vec![], has_more: false }
            };
        };
        let [own, other] = [record.spec.revision(), &other.revision].map(|it| it.trim_end_matches(DIRTY));
        self.compare_commits(source, own, other).await.unwrap_or_else(|fault| {
            let why = shorten(&one_line(&fault.message), 500);
            if fault.kind == FaultKind::Error(ErrorReason::MissingResource) {
                return Comparison::Impossible { why };
            }
            let soon = self.now() + RETRY_AFTER;
            Comparison::Failed { why, retry_at: self.ports.sources.retry_at(source).map_or(soon, |at| at.max(soon)) }
        })
    }

    async fn compare_commits(&self, source: &Source, own: &str, other: &str) -> Result<Comparison, Fault> {
        if self.ports.sources.contains(source, own, other).await? {
            return Ok(Comparison::Contained);
        }
        let lacking = self.ports.sources.commits(source, own, other, NAMED_COMMITS + 1).await?;
        let has_more = lacking.len() > NAMED_COMMITS;
        let brief = |Commit { revision, subject, .. }| Commit {
            revision,
            subject: shorten(&one_line(&subject), 100),
            ..Commit::default()
        };
        Ok(Comparison::Lacks { commits: lacking.into_iter().take(NAMED_COMMITS).map(brief).collect(), has_more })
    }
}
