//! An operator's actions on a [`World`]: starting by hand, retrying, rolling back, freezing and reading history.

use towpath_core::record::{HistoryEntry, LaneRecord, RunSpec};
use towpath_core::registration::Commit;
use towpath_core::state::Cause;
use towpath_core::task::Artifact;
use towpath_engine::Release;
use towpath_engine::api::*;
use towpath_engine::ports::Wake;

use super::World;

impl World {
    /// Pushes a commit that also changes a file which no `paths` names, so that its content differs from every other
    /// commit's.
    #[track_caller]
    pub fn push_change(&self, subject: &str) -> u64 {
        let mut files = self.files.clone();
        let mut state = self.fake();
        files.insert("change".to_owned(), (0o644, state.revisions.len().to_string()));
        state.commit(subject, &files);
        drop(state);
        self.wake(Wake::Source { pipeline: self.name.clone() });
        self.last_run()
    }

    #[track_caller]
    pub fn start(&self, only: &[&str], overrides: &[Override]) -> u64 {
        let request = StartRequest {
            revision: None,
            only: only.iter().map(|&lane| lane.to_owned()).collect(),
            overrides: overrides.iter().copied().collect(),
            reason: Some("checkout is down".to_owned()).filter(|_| !overrides.is_empty()),
            ..StartRequest::default()
        };
        self.request(self.api().call(StartRun { pipeline: self.name.clone(), request: request.clone() })).unwrap()
    }

    pub fn retry(&self, run: u64, target: Option<&str>) -> Result<Retried, ApiError> {
        self.request(self.api().call(RetryRun { run: self.id(run), target: target.map(str::to_owned), shown: None }))
    }

    pub fn roll_back(&self, lane: &str, to: Option<u64>) -> Result<RolledBack, ApiError> {
        self.request(self.api().call(RollBack {
            pipeline: self.name.clone(),
            request: RollbackRequest { lane: lane.to_owned(), to, ..Default::default() },
        }))
    }

    #[track_caller]
    pub fn freeze(&self, lane: Option<&str>) {
        let request = FreezeRequest { lane: lane.map(str::to_owned), reason: Some("year end".to_owned()) };
        self.request(self.api().call(FreezeLanes { pipeline: self.name.clone(), request: request.clone() })).unwrap();
    }

    pub fn unfreeze(&self, lane: Option<&str>) -> Result<UnfreezeResult, ApiError> {
        self.lift(lane, FreezeSelector::Only)
    }

    pub fn lift(&self, lane: Option<&str>, which: FreezeSelector) -> Result<UnfreezeResult, ApiError> {
        let request = UnfreezeRequest { lane: lane.map(str::to_owned), which, reason: None };
        self.request(self.api().call(UnfreezeLanes { pipeline: self.name.clone(), request: request.clone() }))
    }

    /// Returns the entries of every page.
    pub fn audit(&self, mut query: AuditQuery) -> Vec<AuditEntry> {
        let mut entries = Vec::new();
        loop {
            let page =
                self.block_on(self.api().call(GetAudit { pipeline: self.name.clone(), query: query.clone() })).unwrap();
            entries.extend(page.entries);
            query.cursor = page.cursor;
            if query.cursor.is_none() {
                return entries;
            }
        }
    }

    /// Returns the first lane's record, which all runs share.
    pub fn first_lane(&self) -> LaneRecord {
        self.block_on(self.api().call(GetOverview { pipeline: self.name.clone() })).unwrap().lanes.remove(0).record
    }

    pub fn first_lane_of(&self, stage: &str) -> LaneRecord {
        let lanes = self.block_on(self.api().call(GetOverview { pipeline: self.name.clone() })).unwrap().lanes;
        lanes.into_iter().find(|lane| lane.stage == stage).unwrap().record
    }

    pub fn history(&self, run: u64) -> Vec<HistoryEntry> {
        let page = self.block_on(self.api().call(GetHistory { run: self.id(run), cursor: None })).unwrap();
        page.records.into_iter().flat_map(|record| record.entries).collect()
    }

    /// Starts a run as `towpath run` does: with a source that is already archived, and no commit.
    pub fn release(&self, change: impl FnOnce(&mut Release)) {
        let mut plan = towpath_core::definition::parse(self.files["towpath.yml"].1.as_bytes()).unwrap().0.plan;
        plan.name.clone_from(&self.name);
        let source = Artifact { key: "source.zip".into() };
        self.fake().blobs.insert(source.key.clone(), super::fakes::zip(&self.files));
        let spec = RunSpec::new(Commit::default(), source, Cause::Manual, Some("me".into()));
        let mut release = Release { plan, spec, warnings: vec![], auto_approve: false, all: false };
        change(&mut release);
        self.request(self.engine.release(release)).unwrap();
    }

    pub fn last_run(&self) -> u64 {
        self.block_on(self.api().status(&self.name, None)).unwrap().summary.run
    }
}
