//! Finds the source files that a step's commands mention, and whether the commands use the revision or the trigger.
//!
//! Commands are split into words and never interpreted. A word that only happens to be a file's name causes a needless
//! run, which is safer than a missed one.

use std::collections::{BTreeMap, BTreeSet};

use super::Tree;
use crate::task::Fault;
use crate::{file_name, shell};

const REVISION_VARIABLES: [&str; 2] = ["TOWPATH_REVISION", "CODEBUILD_RESOLVED_SOURCE_VERSION"];
const TRIGGER_VARIABLES: [&str; 2] = ["TOWPATH_TRIGGER", "TOWPATH_REF"];
/// Programs that read their commands from a default file, each with that file's name.
const TASK_RUNNERS: [(&str, &str); 5] = [
    ("make", "Makefile"),
    ("just", "justfile"),
    ("npm", "package.json"),
    ("pnpm", "package.json"),
    ("yarn", "package.json"),
];

#[derive(Clone, Debug, Default)]
pub(super) struct Mentions {
    pub files: BTreeSet<String>,
    pub folders: BTreeSet<String>,
    pub revision: bool,
    /// Whether the run's trigger or its ref is read.
    pub trigger: bool,
}

impl Mentions {
    fn note_variables(&mut self, text: &str) {
        self.revision |= REVISION_VARIABLES.iter().any(|variable| text.contains(variable));
        self.trigger |= TRIGGER_VARIABLES.iter().any(|variable| text.contains(variable));
    }
}

/// Scans commands and caches the results, because the lanes of a stage mostly have the same commands.
pub(super) struct Scanner<'p> {
    /// The source's paths, in byte order.
    paths: &'p [String],
    known: BTreeMap<(String, Option<String>), Mentions>,
}

impl<'p> Scanner<'p> {
    pub fn new(paths: &'p [String]) -> Scanner<'p> {
        Scanner { paths, known: BTreeMap::new() }
    }

    /// Returns what the commands and the buildspec mention, including through the scripts that they call, directly or
    /// not.
    pub fn scan(&mut self, commands: &str, buildspec: Option<&str>, tree: &mut impl Tree) -> Result<Mentions, Fault> {
        let key = (commands.to_owned(), buildspec.map(str::to_owned));
        if let Some(known) = self.known.get(&key) {
            return Ok(known.clone());
        }
        let mut found = Mentions { files: buildspec.map(str::to_owned).into_iter().collect(), ..Mentions::default() };
        self.read(commands, "", &mut found);
        let mut opened = BTreeSet::new();
        while let Some(file) = found.files.iter().find(|file| !opened.contains(*file)).cloned() {
            let text = tree.text(&file)?.unwrap_or_default();
            let (folder, name) = file.rsplit_once('/').unwrap_or(("", &file));
            let is_script = text.starts_with("#!") || name.ends_with(".sh") || name == "Makefile" || name == "justfile";
            if is_script || buildspec == Some(&file) {
                self.read(&text, folder, &mut found);
            } else if name == "package.json" {
                let package: serde_json::Value = serde_json::from_str(&text).unwrap_or_default();
                let scripts = package["scripts"].as_object().into_iter().flat_map(|scripts| scripts.values());
                scripts.filter_map(|script| script.as_str()).for_each(|script| self.read(script, folder, &mut found));
            } else {
                // A program in another language can still read the variable.
                found.note_variables(&text);
            }
            opened.insert(file);
        }
        self.known.insert(key, found.clone());
        Ok(found)
    }

    /// Adds the paths that `text` mentions to `found`. A path may be relative to the root, to the script's own folder,
    /// or to a folder that `cd` or `-C` has named.
    fn read(&self, text: &str, folder: &str, found: &mut Mentions) {
        shell::code_lines(text).for_each(|(_, line)| found.note_variables(line));
        let is_break = |c: char| c.is_whitespace() || ";|&<>()'\"`=,:@".contains(c);
        let mut bases = BTreeSet::from([String::new(), folder.to_owned()]);
        let mut previous = "";
        for (_, word) in shell::words(text, is_break) {
            let runner = TASK_RUNNERS.iter().find(|(program, _)| *program == word).map(|(_, file)| *file);
            let names = [fixed_part(word)].into_iter().chain(runner).filter(|name| !name.is_empty());
            let paths: Vec<_> = names.flat_map(|name| bases.iter().filter_map(move |base| join(base, name))).collect();
            for path in paths {
                if self.paths.binary_search(&path).is_ok() {
                    found.files.insert(path);
                } else if self.is_folder(&path) {
                    bases.extend(["cd", "pushd", "-C"].contains(&previous).then(|| path.clone()));
                    found.folders.insert(path);
                }
            }
            previous = word;
        }
    }

    fn is_folder(&self, path: &str) -> bool {
        let folder = format!("{path}/");
        self.paths.get(self.paths.partition_point(|path| *path < folder)).is_some_and(|path| path.starts_with(&folder))
    }
}

/// Returns the literal part of a path: without a leading variable, and up to the first part that the shell would
/// expand.
fn fixed_part(word: &str) -> &str {
    let word = if word.starts_with('$') { word.split_once('/').map_or("", |(_, rest)| rest) } else { word };
    match word.find(['$', '*', '?', '[', '{']) {
        Some(expanded) => word[..expanded].rsplit_once('/').map_or("", |(folder, _)| folder),
        None => word,
    }
}

/// Resolves `path` against `base`. Returns `None` if the result is the source's root or is outside the source.
fn join(base: &str, path: &str) -> Option<String> {
    let names_something = path.split('/').any(|part| !matches!(part, "" | "." | ".."));
    file_name::resolve(base, path).filter(|resolved| names_something && !resolved.is_empty())
}
