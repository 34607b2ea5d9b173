//! Waiting for room on a full disk. That is no failure of the step, which goes on once there is some.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::io::Errno;
use tokio::sync::watch;

use super::files::blocking;
use super::job::{Halt, Stopper};
use crate::locked;

const PAUSE: Duration = Duration::from_secs(1);

#[derive(Clone, Default)]
pub(super) struct Room {
    pub stopper: Stopper,
    /// Says why the job is not getting on, while that lasts.
    pub holdup: watch::Sender<String>,
}

/// By the system's own words, which survive every wrapping of an error. Only for towpath's own
/// failures: a command's output could say anything.
pub(crate) fn is_lacking(failure: &str) -> bool {
    [Errno::NOSPC, Errno::DQUOT].into_iter().any(|errno| failure.contains(&io::Error::from(errno).to_string()))
}

impl Room {
    /// Does `work` again for as long as it fails for lack of room, or until the job is stopped.
    pub async fn retry<T, F>(&self, mut work: impl FnMut() -> F) -> Result<T, Halt>
    where
        F: Future<Output = Result<T, Halt>>,
    {
        loop {
            match work().await {
                Err(Halt::Failed(failure)) if is_lacking(&failure) => {
                    // The first words stay, since later ones may differ by no more than a temporary name.
                    self.holdup.send_if_modified(|holdup| {
                        let is_news = !is_lacking(holdup);
                        if is_news {
                            *holdup = failure;
                        }
                        is_news
                    });
                }
                result => {
                    self.holdup.send_if_modified(|holdup| is_lacking(holdup) && !std::mem::take(holdup).is_empty());
                    return result;
                }
            }
            if tokio::time::timeout(PAUSE, self.stopper.stopped()).await.is_ok() {
                return Err(Halt::Stopped);
            }
        }
    }

    /// The same, off the async threads.
    pub async fn retry_blocking<T: Send + 'static>(
        &self,
        work: impl FnMut() -> Result<T, Halt> + Send + 'static,
    ) -> Result<T, Halt> {
        let work = Arc::new(Mutex::new(work));
        self.retry(move || {
            let work = work.clone();
            blocking(move || locked(&work)())
        })
        .await
    }
}
