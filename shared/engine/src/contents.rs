//! Computes digests of the contents of sources and artifacts. `paths` filters and rollbacks use them to compare
//! releases.

use std::collections::BTreeMap;

use towpath_core::paths::{self, Tree};
use towpath_core::plan::Plan;
use towpath_core::record::{RunRecord, digest, keys};
use towpath_core::state::FailReason;
use towpath_core::task::{Artifact, Fault, RunId, Success};

use crate::archive::{ArchiveError, Entry, Kind, LayeredArchive, Sha256Writer};
use crate::engine::blocking;
use crate::{Engine, EngineError, Result};

/// A script larger than this is not searched for the files that it calls.
const SCRIPT_BYTES: usize = 256 << 10;

impl Engine {
    /// Completes a plan with whether each step runs remotely, and with the digest of each lane's files in the source
    /// archive.
    pub(crate) async fn add_source_digests(&self, mut plan: Plan, source: &str) -> Result<Plan, Fault> {
        plan.steps.iter_mut().for_each(|step| step.runs_on_aws = self.runs_remotely(step));
        let zip = self.ports.blobs.open(source).await?;
        let mut plan = blocking(move || {
            let mut archive = LayeredArchive::open([zip.path()]).map_err(unreadable)?;
            paths::digest_lanes(&mut plan, &mut archive).map(|()| plan)
        })
        .await?;
        for step in plan.steps.iter().filter(|step| step.runs_on_aws) {
            // Remote lanes get different digests, so that a local rehearsal never counts as a real deployment, nor the
            // reverse.
            let lane = &mut plan.lanes[step.lane];
            let all = [&mut lane.files, &mut lane.named_files, &mut lane.deployed_files].into_iter().flatten();
            all.for_each(|files| *files = digest(format!("elsewhere {files}")));
        }
        Ok(plan)
    }

    /// Returns whether the run was started locally without `--aws`. No step of such a run may act on AWS, because its
    /// earlier steps were only rehearsed and its source may contain untracked files. The answer is meaningful only on a
    /// laptop.
    pub async fn is_rehearsal(&self, run: &RunId) -> Result<bool> {
        let Some(RunRecord { plan: Some(plan), .. }) = self.get(&keys::run(run)).await? else { return Ok(false) };
        Ok(self.plan(&plan).await?.is_rehearsal() == Some(true))
    }

    /// Returns whether this process has `--aws` and the run is a rehearsal, in which case this process must not drive
    /// the run.
    pub async fn is_rehearsal_under_aws(&self, run: &RunId) -> Result<bool> {
        let Some(RunRecord { plan: Some(plan), .. }) = self.get(&keys::run(run)).await? else { return Ok(false) };
        let has_aws = self.plan(&plan).await?.steps.iter().any(|step| self.runs_remotely(step));
        Ok(has_aws && self.is_rehearsal(run).await?)
    }

    /// Refuses to continue a run in the wrong kind of process. Rehearsing what the run did on AWS would report a
    /// deployment that never happened, and the reverse would deploy what was only rehearsed.
    pub(crate) async fn check_aws_mode(&self, run: &RunId, has_lane: impl Fn(&String) -> bool) -> Result<()> {
        let Some(RunRecord { plan: Some(plan), .. }) = self.get(&keys::run(run)).await? else { return Ok(()) };
        if self.is_rehearsal_under_aws(run).await? {
            return Err(EngineError::Refused(format!(
                "{run} was begun without `--aws`, so none of it may act on AWS; nothing was changed. Leave out `--aws`, \
                 or choose a run that had it"
            )));
        }
        let plan = self.plan(&plan).await?;
        let mut remote = plan.steps.iter().filter(|step| step.runs_on_aws && has_lane(&plan.lanes[step.lane].id));
        let Some(step) = remote.find(|step| !self.runs_remotely(step)) else { return Ok(()) };
        Err(EngineError::Refused(format!(
            "{run} did {} on AWS, so this needs `--aws` too; nothing was changed",
            step.id
        )))
    }

    /// Returns the content digest of each of a step's artifacts, by blob key. An unreadable artifact is left out, and
    /// so counts as changed.
    pub(crate) async fn contents(&self, success: &Success) -> BTreeMap<String, String> {
        let mut contents = BTreeMap::new();
        for artifact in success.artifact.iter().chain(success.secondary.values()) {
            match self.content(artifact).await {
                Ok(content) => drop(contents.insert(artifact.key.clone(), content)),
                Err(fault) => tracing::warn!(%fault, "an artifact could not be compared with the last one"),
            }
        }
        contents
    }

    /// Returns a digest of an artifact's entries. The zip's own bytes cannot be used, because they differ with every
    /// build.
    async fn content(&self, artifact: &Artifact) -> Result<String, Fault> {
        let zip = self.ports.blobs.open(&artifact.key).await?;
        blocking(move || {
            let mut archive = LayeredArchive::open([zip.path()]).map_err(unreadable)?;
            let mut whole = Sha256Writer::default();
            for entry in archive.entries().cloned().collect::<Vec<_>>() {
                whole.add(format!("{}\0{}\0", entry.name, describe(&mut archive, &entry)?));
            }
            Ok(whole.finish())
        })
        .await
    }
}

fn unreadable(error: ArchiveError) -> Fault {
    error.into_fault(FailReason::CommandFailed)
}

fn describe(archive: &mut LayeredArchive, entry: &Entry) -> Result<String, Fault> {
    Ok(match &entry.kind {
        // The default mode is left out, because the digests that are already stored were computed without it.
        Kind::Folder if entry.mode == 0o755 => "folder".to_owned(),
        Kind::Folder => format!("folder {:o}", entry.mode),
        Kind::Link { target } => format!("link {target}"),
        Kind::File => {
            let mut content = Sha256Writer::default();
            archive.copy(&entry.name, &mut content).map_err(unreadable)?;
            format!("file {:o} {}", entry.mode, content.finish())
        }
    })
}

impl Tree for LayeredArchive {
    fn paths(&self) -> Vec<String> {
        self.entries().filter(|entry| entry.kind != Kind::Folder).map(|entry| entry.name.clone()).collect()
    }

    fn behind_link(&self, path: &str) -> Option<String> {
        self.real_path(path).filter(|real| real != path)
    }

    fn describe(&mut self, path: &str) -> Result<String, Fault> {
        self.entry(path).cloned().map_or(Ok(String::new()), |entry| describe(self, &entry))
    }

    fn text(&mut self, path: &str) -> Result<Option<String>, Fault> {
        if !self.get(path).is_some_and(|entry| entry.kind == Kind::File && entry.size <= SCRIPT_BYTES as u64) {
            return Ok(None);
        }
        Ok(self.read(path, SCRIPT_BYTES).map_err(unreadable)?.and_then(|bytes| String::from_utf8(bytes).ok()))
    }
}
