//! Process groups that can still be recognised, and ended, after their owner has died.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::Command;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::process::{Pid, Signal, getsid, kill_process_group, test_kill_process_group};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::steps::files;

/// From TERM to KILL.
const GRACE: Duration = Duration::from_secs(5);
const HAS_PROC: bool = cfg!(target_os = "linux");

static HURRY: AtomicBool = AtomicBool::new(false);

/// From now on, whatever this process ends gets no grace.
pub fn hurry() {
    HURRY.store(true, Ordering::Relaxed);
}

/// An id alone would not do: the system gives it to another process once the group is gone.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    id: i32,
    session: Option<i32>,
    boot: String,
    leader_started: String,
}

struct Process {
    id: i32,
    group: i32,
    session: Option<i32>,
    started: String,
    /// It has ended, and nobody has collected its status. In a container, nobody may ever.
    zombie: bool,
}

impl Group {
    pub fn led_by(leader: u32) -> io::Result<Group> {
        let id = i32::try_from(leader).map_err(io::Error::other)?;
        let leader = if HAS_PROC { from_proc(id) } else { from_ps().into_iter().find(|process| process.id == id) };
        let leader = leader.ok_or_else(|| io::Error::other("the system does not list the new process"))?;
        Ok(Group { id, session: leader.session, boot: boot(), leader_started: leader.started })
    }

    /// Whether any group has this id, which takes one call to find out.
    fn may_be_alive(&self) -> bool {
        // To the system, the group 1 means every process.
        let pid = Pid::from_raw(self.id.max(0)).filter(|_| self.id > 1);
        pid.is_some_and(|pid| test_kill_process_group(pid).is_ok())
    }

    fn is_alive(&self) -> bool {
        if !self.may_be_alive() || self.boot != boot() {
            return false;
        }
        let processes = processes();
        let reused = processes.iter().any(|process| process.id == self.id && process.started != self.leader_started);
        let is_member = |process: &Process| process.group == self.id && process.session == self.session;
        !reused && processes.iter().any(|process| !process.zombie && is_member(process))
    }

    fn signal(&self, signal: Signal) {
        // It may have ended since it was seen.
        Pid::from_raw(self.id).and_then(|pid| kill_process_group(pid, signal).ok());
    }

    pub fn record_in(&self, ledger: &Path) -> io::Result<()> {
        // It begins a line of its own, whatever a full disk has left of the one before.
        files::append_to(ledger)?.write_all(format!("\n{}\n", serde_json::to_string(self)?).as_bytes())
    }
}

/// Asks, then forces, and returns once they are gone.
pub async fn end(groups: Vec<Group>) {
    end_after(groups, || {}).await;
}

/// As [`end`], with `first` done while they stand still, so that they get no further between it and the signal.
pub async fn end_after(groups: Vec<Group>, first: impl FnOnce()) {
    if !groups.iter().any(Group::may_be_alive) {
        return first();
    }
    let alive = |groups: Vec<Group>| files::blocking(|| groups.into_iter().filter(Group::is_alive).collect::<Vec<_>>());
    let mut groups = alive(groups).await;
    groups.iter().for_each(|group| group.signal(Signal::STOP));
    first();
    // A suspended process sees no TERM until it is continued.
    groups.iter().for_each(|group| [Signal::TERM, Signal::CONT].into_iter().for_each(|signal| group.signal(signal)));
    let asked = Instant::now();
    while !groups.is_empty() {
        if asked.elapsed() > GRACE || HURRY.load(Ordering::Relaxed) {
            groups.iter().for_each(|group| group.signal(Signal::KILL));
        }
        sleep((asked.elapsed() / 2).clamp(Duration::from_millis(5), Duration::from_millis(200))).await;
        groups = alive(groups).await;
    }
}

/// Ends the groups that a ledger names, and removes it.
pub async fn end_recorded(ledger: &Path) -> io::Result<()> {
    end_recorded_after(ledger, || {}).await
}

/// See [`end_after`].
pub async fn end_recorded_after(ledger: &Path, first: impl FnOnce()) -> io::Result<()> {
    let Some(bytes) = files::if_there(fs::read(ledger))? else {
        first();
        return Ok(());
    };
    // A line that was cut short names a child that was never let go.
    let groups = bytes.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
    end_after(groups.collect(), first).await;
    files::if_there(fs::remove_file(ledger)).map(drop)
}

pub fn boot() -> String {
    static BOOT: OnceLock<String> = OnceLock::new();
    let read = || fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
    // A failure to read is not kept: it may only be for lack of a free descriptor.
    BOOT.get().or_else(|| read().map(|id| BOOT.get_or_init(|| id.trim().to_owned()))).cloned().unwrap_or_default()
}

fn session_of(id: i32) -> Option<i32> {
    getsid(Pid::from_raw(id)).ok().map(|session| session.as_raw_nonzero().get())
}

fn processes() -> Vec<Process> {
    if !HAS_PROC {
        return from_ps();
    }
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| from_proc(entry.file_name().to_str()?.parse().ok()?)).collect()
}

/// Those after the program's name, which may itself hold spaces and brackets.
pub fn stat_fields(id: i32) -> Option<Vec<String>> {
    // In one read: it has no size to go by, and `fs::read` would take six.
    let mut stat = [0; 1024];
    let length = File::open(format!("/proc/{id}/stat")).and_then(|mut file| file.read(&mut stat)).ok()?;
    Some(
        String::from_utf8_lossy(&stat[..length])
            .rsplit_once(')')?
            .1
            .split_whitespace()
            .take(20)
            .map(str::to_owned)
            .collect(),
    )
}

fn from_proc(id: i32) -> Option<Process> {
    let fields = stat_fields(id)?;
    Some(Process {
        id,
        group: fields.get(2)?.parse().ok()?,
        // Not by rustix, which has no value for the session 0 that a container's first processes are in.
        session: fields.get(3)?.parse().ok(),
        started: fields.get(19)?.clone(),
        zombie: fields[0] == "Z",
    })
}

fn from_ps() -> Vec<Process> {
    let mut ps = Command::new("ps");
    ps.args(["-A", "-o", "pid=", "-o", "pgid=", "-o", "stat=", "-o", "lstart="]).envs([("LC_ALL", "C"), ("TZ", "UTC")]);
    let parse = |line: &str| {
        let mut words = line.split_whitespace();
        let (id, group) = (words.next()?.parse().ok()?, words.next()?.parse().ok()?);
        Some(Process {
            id,
            group,
            session: session_of(id),
            zombie: words.next()?.starts_with('Z'),
            started: words.collect(),
        })
    };
    let listing = ps.output().map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&listing).lines().filter_map(parse).collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::{CommandExt, ExitStatusExt};

    use rustix::process::{WaitOptions, waitpid};

    use super::*;

    #[tokio::test]
    async fn a_group_that_only_has_the_same_id_is_left_alone() {
        let mut child = Command::new("sleep").arg("600").process_group(0).spawn().unwrap();
        let group = Group::led_by(child.id()).unwrap();
        let earlier = Group { leader_started: "earlier".into(), ..group.clone() };
        let before_a_restart = Group { boot: "earlier".into(), ..group.clone() };
        end(vec![earlier, before_a_restart]).await;
        let spared = child.try_wait().unwrap().is_none();
        end(vec![group]).await;
        assert!(spared && child.try_wait().unwrap().is_some());
    }

    #[tokio::test]
    async fn a_group_stands_still_between_what_comes_first_and_its_end() {
        let mut child = Command::new("sleep").arg("600").process_group(0).spawn().unwrap();
        let (group, mut state) = (Group::led_by(child.id()).unwrap(), None);
        let pid = Pid::from_child(&child);
        end_after(vec![group], || state = waitpid(Some(pid), WaitOptions::UNTRACED).unwrap()).await;
        assert!(state.unwrap().1.stopped());
        assert_eq!(child.wait().unwrap().signal(), Some(Signal::TERM.as_raw()));
    }
}
