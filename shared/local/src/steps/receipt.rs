//! A file by which a `run` step's shell says that its last command succeeded. The shell outlives a
//! towpath that is killed, and whoever resumes the run must not do its work a second time.

use std::fs;
use std::path::{Path, PathBuf};

use super::process::group::boot;
use super::process::shell::word;

pub(super) struct Receipt(PathBuf);

/// After a restart it counts for nothing: what the commands wrote may never have reached the disk.
fn text() -> String {
    format!("finished during boot {}", boot())
}

impl Receipt {
    pub fn in_folder(scratch: &Path) -> Receipt {
        Receipt(scratch.join("finished"))
    }

    /// An `EXIT` trap may still fail the step, so one that is set spoils the text.
    pub fn command(&self) -> Vec<u8> {
        let file = word(self.0.as_os_str().as_encoded_bytes());
        [br"{ \trap -p EXIT; \command printf %s ", &word(text())[..], b"; } >|", &file].concat()
    }

    /// Without it, a crash before the step's result is stored only costs another attempt.
    pub fn write(&self) {
        if !self.is_there() {
            fs::write(&self.0, text()).ok();
        }
    }

    /// Comes just before the shell is told to end: a script that is cut short may well exit 0. One that is there stays.
    pub fn refuse_from_now_on(&self) {
        fs::create_dir(&self.0).ok();
    }

    pub fn is_there(&self) -> bool {
        fs::read(&self.0).is_ok_and(|found| found == text().as_bytes())
    }
}
