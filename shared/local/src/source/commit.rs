//! A commit's own files as a zip. `git archive` would drop and rewrite files as `.gitattributes` says.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, ChildStdout, Stdio};

use towpath_core::task::Fault;
use towpath_engine::archive::Writer;

use super::git::{Git, cannot_run};
use super::{is_in_a_home, name_as_text, unfit};

const LINK: &str = "120000";
const SUBMODULE: &str = "160000";
const EXECUTABLE: &str = "100755";
const LONGEST_LINK: u64 = 4096;

pub fn write_zip(git: &Git, revision: &str, folder: &str, zip: &Path) -> Result<(), Fault> {
    let prefix = if folder.is_empty() { String::new() } else { format!("{folder}/") };
    let within = if folder.is_empty() { "." } else { &prefix };
    let list = ["ls-tree", "-r", "-z", "--full-tree", &git.require(revision)?, "--", within];
    let mut objects = Objects::open(git).map_err(cannot_run)?;
    let mut writer = Writer::create(zip).map_err(unfit)?;
    // A small commit can list one folder a billion times, so the list is never held whole.
    git.each_record(&list, |line| {
        let (about, path) = name_as_text(line)?.split_once('\t').unwrap_or_default();
        let Some(name) = path.strip_prefix(&prefix).filter(|name| !name.is_empty() && !is_in_a_home(name)) else {
            return Ok(());
        };
        let mut about = about.split(' ');
        let (mode, id) = (about.next().unwrap_or_default(), about.next_back().unwrap_or_default());
        add(&mut writer, &mut objects, name, mode, id)
    })?;
    writer.finish().map_err(unfit)
}

fn add(writer: &mut Writer, objects: &mut Objects, name: &str, mode: &str, id: &str) -> Result<(), Fault> {
    if mode == SUBMODULE {
        return writer.folder(name, 0o755).map_err(unfit);
    }
    let mut content = objects.read(id).map_err(cannot_run)?;
    if mode == LINK {
        let mut target = Vec::new();
        content.by_ref().take(LONGEST_LINK).read_to_end(&mut target).map_err(cannot_run)?;
        io::copy(&mut content, &mut io::sink()).map_err(cannot_run)?;
        return writer.link(name, name_as_text(&target)?).map_err(unfit);
    }
    writer.file(name, if mode == EXECUTABLE { 0o755 } else { 0o644 }, content.limit(), content).map_err(unfit)
}

/// One `git cat-file` for all of a commit's files.
struct Objects {
    child: Child,
    questions: ChildStdin,
    answers: BufReader<ChildStdout>,
}

impl Objects {
    fn open(git: &Git) -> io::Result<Objects> {
        let mut command = git.command(&["cat-file", "--batch"]);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        let (questions, answers) = child.stdin.take().zip(child.stdout.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        Ok(Objects { child, questions, answers: BufReader::new(answers) })
    }

    /// Read it to its end before asking for the next.
    fn read(&mut self, id: &str) -> io::Result<io::Take<impl Read>> {
        self.questions.write_all(format!("{id}\n").as_bytes())?;
        let mut header = String::new();
        // A line feed follows the last object's content.
        while header.trim().is_empty() && self.answers.read_line(&mut header)? > 0 {}
        let size = header.split_whitespace().nth(2).and_then(|size| size.parse().ok());
        Ok(self.answers.by_ref().take(size.ok_or_else(|| io::Error::other(format!("the object {id} is missing")))?))
    }
}

impl Drop for Objects {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
