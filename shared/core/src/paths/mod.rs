//! Works out which files of the source count for each lane, and computes the digest of their content.
//!
//! This module depends on `plan`, and reads the source only through the [`Tree`] that its caller supplies.

mod commands;

use std::collections::{BTreeMap, BTreeSet};

use globset::{GlobBuilder, GlobSet};
use sha2::{Digest, Sha256};

use self::commands::{Mentions, Scanner};
use crate::plan::{EnvValue, LaneIx, Part, Plan, Step};
use crate::state::FailReason;
use crate::task::Fault;

/// The most patterns in one glob set. A very large set would exceed the regex library's size limit.
const GLOBS_A_SET: usize = 64;

/// Returns, for each path, whether the last pattern that matches it or one of its folders includes it, or `None` if no
/// pattern matches. Only one glob set is compiled at a time, so the number of patterns needs no limit.
pub fn verdicts(patterns: &[String], paths: &[String]) -> Result<Vec<Option<bool>>, globset::Error> {
    let excludes = |pattern: &String| pattern.starts_with('!');
    // A list that begins with an exclusion starts from all files.
    let mut verdicts = vec![patterns.first().is_some_and(excludes).then_some(true); paths.len()];
    for alike in patterns.chunk_by(|a, b| excludes(a) == excludes(b)).flat_map(|run| run.chunks(GLOBS_A_SET)) {
        let (set, verdict) = (compile(alike)?, Some(!excludes(&alike[0])));
        paths.iter().zip(&mut verdicts).filter(|(path, _)| set.is_match(path)).for_each(|(_, old)| *old = verdict);
    }
    Ok(verdicts)
}

/// Returns, for each pattern, whether it matches any of the paths.
pub fn in_use(patterns: &[String], paths: &[&str]) -> Result<Vec<bool>, globset::Error> {
    let mut used = vec![false; patterns.len()];
    for (some, used) in patterns.chunks(GLOBS_A_SET).zip(used.chunks_mut(GLOBS_A_SET)) {
        let set = compile(some)?;
        paths.iter().flat_map(|path| set.matches(path)).for_each(|glob| used[glob / 2] = true);
    }
    Ok(used)
}

/// Compiles two globs for each pattern: the pattern itself, and the contents of any folder that it matches.
fn compile(patterns: &[String]) -> Result<GlobSet, globset::Error> {
    let patterns = patterns.iter().map(|pattern| pattern.strip_prefix('!').unwrap_or(pattern));
    let with_contents = patterns.flat_map(|pattern| [pattern.to_owned(), format!("{pattern}/**")]);
    let globs = with_contents.map(|glob| GlobBuilder::new(&glob).literal_separator(true).build());
    GlobSet::new(globs.collect::<Result<Vec<_>, _>>()?)
}

/// Read access to a source's files and links. Folders are not listed.
pub trait Tree {
    /// Returns all paths, in byte order.
    fn paths(&self) -> Vec<String>;

    /// Returns the real location of a path that leads through a link. The root is the empty text.
    fn behind_link(&self, path: &str) -> Option<String>;

    /// Returns a text that changes whenever the file's mode, its content or a link's target changes.
    fn describe(&mut self, path: &str) -> Result<String, Fault>;

    /// Returns the content of a text file that is small enough to be a script, and `None` for any other file.
    fn text(&mut self, path: &str) -> Result<Option<String>, Fault>;
}

/// Stores in each lane the digest of the files that count for it, and whether it uses the revision. Each of those files
/// is read once.
pub fn digest_lanes(plan: &mut Plan, tree: &mut impl Tree) -> Result<(), Fault> {
    let paths = tree.paths();
    let (mut scanner, mut described) = (Scanner::new(&paths), BTreeMap::<&str, String>::new());
    let mut judged = (None, Vec::new());
    for stage in plan.stages.clone() {
        let patterns = stage.paths.as_deref().unwrap_or_default();
        let unusable = |why| {
            Fault::failed(FailReason::CommandFailed, format!("the `paths` of {} cannot be used: {why}", stage.name))
        };
        if judged.0.as_deref() != Some(patterns) {
            judged = (Some(patterns.to_vec()), verdicts(patterns, &paths).map_err(unusable)?);
        }
        let verdicts = &judged.1;
        let is_matched = |path: &String| paths.binary_search(path).is_ok_and(|at| verdicts[at] == Some(true));
        let mut named = Vec::new();
        for lane in stage.lanes.clone() {
            let Mentions { files, folders, revision, trigger } = mentions(plan, lane, &mut scanner, tree)?;
            (plan.lanes[lane].uses_revision, plan.lanes[lane].uses_trigger) = (revision, trigger);
            // If `paths` has patterns, they decide which part of a mentioned folder counts.
            let folders = folders.into_iter().filter(|_| patterns.is_empty());
            let mentioned = files.into_iter().filter(|file| !is_matched(file));
            let files: BTreeSet<_> = plan.lanes[lane].named.iter().cloned().chain(mentioned).collect();
            let own: BTreeSet<_> = files.iter().cloned().chain(folders).collect();
            let whole = BTreeSet::from([String::new()]);
            named.push(match stage.paths.is_none().then(|| use_of_source(plan, lane)) {
                None | Some(SourceUse::Named) => (own, None, None),
                Some(SourceUse::Checks) => (whole, Some(files), Some(own)),
                Some(SourceUse::Whole) => (whole, Some(files), None),
            });
        }
        let matching = paths.iter().zip(verdicts).filter(|(_, verdict)| **verdict == Some(true));
        let matching: Vec<&str> = matching.map(|(path, _)| path.as_str()).collect();
        let mut digest_of = |wanted: &[&str]| -> Result<String, Fault> {
            let mut digest = Sha256::new();
            for path in reach(wanted, &paths, verdicts, tree) {
                if !described.contains_key(path) {
                    described.insert(path, tree.describe(path)?);
                }
                digest.update(format!("{path}\0{}\0", described[path]));
            }
            Ok(hex::encode(digest.finalize()))
        };
        let matched = digest_of(&matching)?;
        let mut by_name: BTreeMap<String, String> = BTreeMap::new();
        let mut with_named = |named: BTreeSet<String>| -> Result<String, Fault> {
            let mut digest = Sha256::new_with_prefix(&matched);
            for name in named {
                if !by_name.contains_key(&name) {
                    by_name.insert(name.clone(), digest_of(&[&name])?);
                }
                digest.update(&by_name[&name]);
            }
            Ok(hex::encode(digest.finalize()))
        };
        for (lane, (all, files, deployed)) in plan.lanes[stage.lanes].iter_mut().zip(named) {
            lane.files = Some(with_named(all)?);
            lane.named_files = files.map(&mut with_named).transpose()?;
            lane.deployed_files = deployed.map(&mut with_named).transpose()?;
        }
    }
    if plan.lanes.iter().any(|lane| lane.named_files.is_some()) {
        described.iter().for_each(|(path, description)| plan.source_files.add(path, description));
    }
    Ok(())
}

/// Returns what the lane's commands and expressions mention. Only a step that works in the source can mention source
/// files.
fn mentions(plan: &Plan, lane: LaneIx, scanner: &mut Scanner, tree: &mut impl Tree) -> Result<Mentions, Fault> {
    let mut all = Mentions::default();
    for step in plan.steps[plan.lanes[lane].steps.clone()].iter().filter(|step| !step.is_approval()) {
        let mut parts = step.templates().flat_map(|template| &template.0);
        all.revision |= parts.any(|part| part.reads_revision() || *part == Part::Run);
        if !step.runs_commands() {
            continue;
        }
        // A value that only a run can fill in is scanned as if it were a shell variable.
        let unknown = |_: &Part| "$UNKNOWN".to_owned();
        let settings = step.settings.render(&unknown);
        let commands = settings["commands"].as_array().into_iter().flatten().filter_map(|command| command.as_str());
        let env = step.env.values().filter(|value| matches!(value, EnvValue::Text(_)));
        let lines: Vec<_> =
            commands.map(str::to_owned).chain(env.map(|value| value.inner().render(&unknown))).collect();
        let found = scanner.scan(&lines.join("\n"), step.descriptor().buildspec(&settings), tree)?;
        all.revision |= found.revision;
        all.trigger |= found.trigger;
        if step.reads_source() {
            all.files.extend(found.files);
            all.folders.extend(found.folders);
        }
    }
    Ok(all)
}

/// How much of the source counts for a lane without `paths`.
enum SourceUse {
    /// No commands work in the source, so only the files that steps name count.
    Named,
    /// The only commands that work in the source follow the deployment of another lane's artifact, so they are taken to
    /// be checks. Otherwise a commit to the README would make a rolled-back artifact look new to every lane with a
    /// smoke test.
    Checks,
    Whole,
}

fn use_of_source(plan: &Plan, lane: LaneIx) -> SourceUse {
    let steps = plan.lanes[lane].steps.clone();
    let deploys_artifact = |step: &Step| !step.is_approval() && plan.foreign_artifacts(step).next().is_some();
    let mut later: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for step in steps.clone() {
        plan.steps[step].needs.iter().for_each(|&need| later.entry(need).or_default().push(step));
    }
    let mut open: Vec<_> = steps.clone().filter(|&step| deploys_artifact(&plan.steps[step])).collect();
    let mut checks = BTreeSet::new();
    while let Some(step) = open.pop() {
        open.extend(later.get(&step).into_iter().flatten().filter(|&&check| checks.insert(check)));
    }
    let may_read_any = |step: &Step| step.reads_source() && step.runs_users_code();
    let readers: BTreeSet<_> = steps.filter(|&step| may_read_any(&plan.steps[step])).collect();
    match (readers.is_empty(), readers.is_subset(&checks)) {
        (true, _) => SourceUse::Named,
        (false, true) => SourceUse::Checks,
        (false, false) => SourceUse::Whole,
    }
}

/// Returns the wanted files, the contents of wanted folders unless they are excluded, and the targets of any links
/// among them.
fn reach<'p>(wanted: &[&str], paths: &'p [String], verdicts: &[Option<bool>], tree: &impl Tree) -> BTreeSet<&'p str> {
    let (mut found, mut followed) = (BTreeSet::new(), BTreeSet::new());
    let mut wanted: Vec<String> = wanted.iter().map(|&path| path.to_owned()).collect();
    while let Some(path) = wanted.pop() {
        wanted.extend(tree.behind_link(&path).filter(|real| followed.insert(real.clone())));
        if let Ok(at) = paths.binary_search(&path) {
            found.insert(paths[at].as_str());
            continue;
        }
        let folder = if path.is_empty() { path } else { format!("{path}/") };
        let inside = paths.partition_point(|path| *path < folder)..paths.len();
        let inside = inside.take_while(|&at| paths[at].starts_with(&folder));
        wanted.extend(inside.filter(|&at| verdicts[at] != Some(false)).map(|at| paths[at].clone()));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    fn included(patterns: &[&str]) -> Vec<&'static str> {
        let paths = ["a.md", "web/.env", "web/a.js", "web/doc/b.md", "webby"];
        let patterns: Vec<_> = patterns.iter().map(|it| it.to_string()).collect();
        let verdicts = verdicts(&patterns, &paths.map(str::to_owned)).unwrap();
        paths.into_iter().zip(verdicts).filter(|(_, verdict)| *verdict == Some(true)).map(|(path, _)| path).collect()
    }

    #[test]
    fn a_star_stays_in_its_folder_a_folder_brings_its_content_and_the_last_match_decides() {
        assert_eq!(included(&["*.md"]), ["a.md"]);
        assert_eq!(included(&["**/*.md"]), ["a.md", "web/doc/b.md"]);
        assert_eq!(included(&["web"]), ["web/.env", "web/a.js", "web/doc/b.md"]);
        assert_eq!(included(&["web/**", "!web/doc"]), ["web/.env", "web/a.js"]);
        assert_eq!(included(&["web/**", "!web/*", "web/doc/b.md"]), ["web/doc/b.md"]);
        assert_eq!(included(&["!**/*.md"]), ["web/.env", "web/a.js", "webby"]);
        assert_eq!(included(&[]), [""; 0]);
    }

    #[test]
    fn the_number_of_patterns_has_no_limit() {
        let patterns: Vec<_> = (0..2_000).map(|number| format!("services/s{number}/**/*.{{rs,toml}}")).collect();
        let paths = ["services/s1999/src/main.rs", "services/s2000/src/main.rs"].map(str::to_owned);
        assert_eq!(verdicts(&patterns, &paths).unwrap(), [Some(true), None]);
    }
}
