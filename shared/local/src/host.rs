//! Implements the host port, and tracks which process owns which run.
//!
//! A process owns a run while it holds the lock `locks/PIPELINE/RUN`. A `serve` process holds `locks/PIPELINE/serve`,
//! and writes its URL into that file. The lock file of a run that `serve` must drive contains the note `serve`. That is
//! how `serve` finds its runs after a restart, and how `start` hands a run over to it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::pin::Pin;
use std::sync::{Mutex, OnceLock};
use std::{fs, io};

use towpath_core::retention;
use towpath_core::task::{Fault, RunId};
use towpath_core::time::{Span, Timestamp};
use towpath_engine::blocking;
use towpath_engine::ports::{Host, System};

use crate::lock::Lock;
use crate::steps::files::if_there;
use crate::steps::run_folders;
use crate::{Home, disk_fault, locked};

const SERVE: &str = "serve";
/// The name of a second lock, which `serve --aws` holds in addition to the first.
const SERVE_WITH_AWS: &str = "serve-aws";

/// The host of one process: the system clock, and the file locks that the process holds.
pub struct LocalHost {
    home: Home,
    folder: PathBuf,
    owned_runs: Mutex<BTreeMap<RunId, OwnedRun>>,
    serving: OnceLock<(String, Lock)>,
    serving_with_aws: OnceLock<Lock>,
}

struct OwnedRun {
    lock: Lock,
    /// Whether the run had been handed to `serve` before this process took its lock.
    was_handed_to_serve: bool,
}

impl LocalHost {
    pub fn new(home: &Home) -> LocalHost {
        let (owned_runs, serving, serving_with_aws) = Default::default();
        LocalHost { home: home.clone(), folder: home.locks(), owned_runs, serving, serving_with_aws }
    }

    /// Returns the runs that this process owns.
    pub fn owned_runs(&self) -> Vec<RunId> {
        locked(&self.owned_runs).keys().cloned().collect()
    }

    pub fn owns(&self, run: &RunId) -> bool {
        locked(&self.owned_runs).contains_key(run)
    }

    /// Makes this process the pipeline's `serve`. Returns false if another process already serves the pipeline.
    pub fn begin_serving(&self, pipeline: &str) -> Result<bool, Fault> {
        let path = self.serve_lock(pipeline);
        let Some(lock) = Lock::take(&path).map_err(disk_fault(&path))? else { return Ok(false) };
        lock.write("").map_err(disk_fault(&path))?;
        Ok(self.serving.set((pipeline.to_owned(), lock)).is_ok())
    }

    /// Announces to the other processes on the home that this `serve` runs steps on AWS.
    pub fn announce_aws(&self, pipeline: &str) -> Result<(), Fault> {
        let path = self.folder.join(pipeline).join(SERVE_WITH_AWS);
        let lock = Lock::take(&path).map_err(disk_fault(&path))?;
        lock.into_iter().for_each(|lock| _ = self.serving_with_aws.set(lock));
        Ok(())
    }

    pub fn is_served_with_aws(&self, pipeline: &str) -> bool {
        Lock::status(&self.folder.join(pipeline).join(SERVE_WITH_AWS)).is_ok_and(|lock| lock.held)
    }

    /// Returns whether a running `serve` can drive a run of the pipeline. `aws` says whether the run was started with
    /// `--aws`.
    pub fn can_hand_over(&self, pipeline: &str, aws: bool) -> bool {
        self.is_served(pipeline) && aws == self.is_served_with_aws(pipeline)
    }

    /// Announces to the other processes on the home the URL at which this `serve` answers approval links.
    pub fn announce(&self, url: &str) -> Result<(), Fault> {
        self.serving.get().map_or(Ok(()), |(_, lock)| lock.write(url)).map_err(disk_fault(&self.folder))
    }

    /// Returns the pipeline that this process serves, if any.
    pub fn serving(&self) -> Option<&str> {
        self.serving.get().map(|(pipeline, _)| pipeline.as_str())
    }

    /// Returns whether any process serves the pipeline.
    pub fn is_served(&self, pipeline: &str) -> bool {
        Lock::status(&self.serve_lock(pipeline)).is_ok_and(|lock| lock.held)
    }

    /// Returns the URL of a running `serve`. Any of them can answer an approval link, because they all read the same
    /// store.
    pub fn links_url(&self) -> Option<String> {
        let locks = names_in(&self.folder).filter_map(|pipeline| Lock::status(&self.serve_lock(&pipeline)).ok());
        locks.filter(|lock| lock.held && !lock.note.is_empty()).map(|lock| lock.note).next()
    }

    /// Hands a run that this process owns to the pipeline's `serve`. The run counts as owned throughout.
    pub fn hand_to_serve(&self, run: &RunId) -> Result<(), Fault> {
        let owned_runs = locked(&self.owned_runs).remove(run);
        owned_runs.map_or(Ok(()), |owned_runs| owned_runs.lock.write(SERVE)).map_err(disk_fault(&self.run_lock(run)))
    }

    /// Releases a run that needs no more driving, and removes its lock file.
    pub fn finish(&self, run: &RunId) {
        if let Some(owned_runs) = locked(&self.owned_runs).remove(run) {
            owned_runs.lock.remove();
        }
    }

    /// Returns the runs that `start` or an earlier `serve` handed to this `serve`, and that no process has acquired
    /// yet.
    pub fn handed_to_serve(&self) -> Vec<RunId> {
        let Some(pipeline) = self.serving() else { return Vec::new() };
        let numbers = names_in(&self.folder.join(pipeline)).filter_map(|name| name.parse().ok());
        let runs = numbers.map(|number| RunId { pipeline: pipeline.to_owned(), number });
        runs.filter(|run| Lock::status(&self.run_lock(run)).is_ok_and(|lock| !lock.held && lock.note == SERVE))
            .collect()
    }

    fn lock(&self, run: &RunId) -> io::Result<bool> {
        let (serves, path) = (self.serving() == Some(&run.pipeline), self.run_lock(run));
        let Some(lock) = Lock::take(&path)? else { return Ok(false) };
        // The note is read under the lock, since the previous owner may have handed the run over just now.
        let was_handed_to_serve = Lock::status(&path)?.note == SERVE;
        if was_handed_to_serve && !serves && self.is_served(&run.pipeline) {
            return Ok(false);
        }
        lock.write(if serves { SERVE } else { "" })?;
        locked(&self.owned_runs).insert(run.clone(), OwnedRun { lock, was_handed_to_serve });
        Ok(true)
    }

    fn run_lock(&self, run: &RunId) -> PathBuf {
        self.folder.join(&run.pipeline).join(run.number.to_string())
    }

    fn serve_lock(&self, pipeline: &str) -> PathBuf {
        self.folder.join(pipeline).join(SERVE)
    }
}

fn names_in(folder: &Path) -> impl Iterator<Item = String> + use<> {
    fs::read_dir(folder).into_iter().flatten().filter_map(|entry| entry.ok()?.file_name().into_string().ok())
}

impl Host for LocalHost {
    fn now(&self) -> Timestamp {
        System.now()
    }

    fn random(&self) -> u128 {
        System.random()
    }

    fn max_poll_interval(&self) -> Span {
        Span::seconds(1)
    }

    fn has_concurrent_workers(&self) -> bool {
        false
    }

    fn isolates_commands(&self) -> bool {
        false
    }

    fn has_owner(&self, run: &RunId) -> bool {
        match Lock::status(&self.run_lock(run)) {
            Ok(lock) => lock.held || (lock.note == SERVE && self.is_served(&run.pipeline)),
            // When in doubt the run counts as owned, because a run that seems to have no owner may be cancelled.
            Err(_) => true,
        }
    }

    fn acquire_run(&self, run: &RunId) -> Result<bool, Fault> {
        self.lock(run).map_err(disk_fault(&self.run_lock(run)))
    }

    fn release_run(&self, run: &RunId) {
        // If `serve` lost the race for a run's number, the note must stay so that `serve` still finds the winner's run.
        let was_handed_to_serve = locked(&self.owned_runs).get(run).is_some_and(|owned| owned.was_handed_to_serve);
        if !was_handed_to_serve {
            self.finish(run);
        } else if let Err(error) = self.hand_to_serve(run) {
            tracing::warn!(%run, %error, "the run waits for `towpath resume`");
        }
    }

    fn delete_run_files(&self, run: &RunId) -> Pin<Box<dyn Future<Output = Result<(), Fault>> + Send>> {
        let emptied = retention::own_folders(run).map(|folder| self.home.blobs().join(folder));
        let folders = [run_folders(self.home.path(), run), emptied].concat();
        let remove = |folder: &PathBuf| if_there(fs::remove_dir_all(folder)).map(drop).map_err(disk_fault(folder));
        Box::pin(blocking(move || folders.iter().try_for_each(remove)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn run(number: u64) -> RunId {
        RunId { pipeline: "shop".into(), number }
    }

    #[test]
    fn a_run_has_one_attendant_at_a_time() {
        let folder = tempfile::tempdir().unwrap();
        let [first, second] = [(); 2].map(|()| LocalHost::new(&Home::at(folder.path())));
        assert!(!second.has_owner(&run(1)));
        assert!(first.acquire_run(&run(1)).unwrap() && second.has_owner(&run(1)));
        assert!(!first.acquire_run(&run(1)).unwrap() && !second.acquire_run(&run(1)).unwrap());
        first.release_run(&run(1));
        assert!(second.acquire_run(&run(1)).unwrap());
        drop(second);
        assert!(!first.has_owner(&run(1)));
    }

    #[test]
    fn a_run_that_is_handed_over_is_attended_while_its_serve_lives() {
        let folder = tempfile::tempdir().unwrap();
        let [serve, start, restarted] = [(); 3].map(|()| LocalHost::new(&Home::at(folder.path())));
        assert!(serve.begin_serving("shop").unwrap() && !restarted.begin_serving("shop").unwrap());
        serve.announce("http://127.0.0.1:1").unwrap();
        assert!(start.acquire_run(&run(1)).unwrap() && start.acquire_run(&run(2)).unwrap());
        start.hand_to_serve(&run(1)).unwrap();
        assert!(start.has_owner(&run(1)) && !start.acquire_run(&run(1)).unwrap());
        assert_eq!((serve.handed_to_serve(), start.links_url()), (vec![run(1)], Some("http://127.0.0.1:1".into())));

        drop(serve);
        assert_eq!((start.has_owner(&run(1)), start.links_url()), (false, None));
        drop(start);
        assert!(restarted.begin_serving("shop").unwrap());
        assert_eq!(restarted.handed_to_serve(), [run(1)]);
    }

    #[test]
    fn a_serve_that_loses_the_race_for_a_number_still_finds_the_run_that_was_handed_to_it() {
        let folder = tempfile::tempdir().unwrap();
        let [serve, start] = [(); 2].map(|()| LocalHost::new(&Home::at(folder.path())));
        assert!(serve.begin_serving("shop").unwrap() && start.acquire_run(&run(1)).unwrap());
        start.hand_to_serve(&run(1)).unwrap();
        for number in [1, 2] {
            assert!(serve.acquire_run(&run(number)).unwrap());
            serve.release_run(&run(number));
        }
        assert_eq!(serve.handed_to_serve(), [run(1)]);

        assert!(serve.acquire_run(&run(1)).unwrap());
        serve.finish(&run(1));
        assert_eq!(serve.handed_to_serve(), []);
    }
}
