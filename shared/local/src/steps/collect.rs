//! Picks the files of an artifact, by CodeBuild's rules.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Component, Path, PathBuf};

use globset::GlobMatcher;
use towpath_core::limits;
use towpath_core::spec::buildspec::Artifacts;
use towpath_core::text::counted;
use towpath_core::yaml::quote;
use towpath_engine::archive::{ArchiveError, Selection};
use walkdir::WalkDir;

use super::job::Halt;

/// A path in the artifact, and where it is on disk.
type Found = BTreeMap<PathBuf, PathBuf>;

/// Zips what `rules` pick under `root`, and returns remarks for the log.
pub fn collect(root: &Path, rules: &Artifacts, zip: &Path) -> Result<Vec<String>, Halt> {
    let excluded = rules.exclude_paths.iter().map(|pattern| glob(&tidy(pattern))).collect::<Result<Vec<_>, _>>()?;
    let is_excluded = |path: &Path| path.ancestors().any(|part| excluded.iter().any(|glob| glob.is_match(part)));
    let bases = match &rules.base_directory {
        Some(pattern) => matches(root, pattern, true, &|_| false)?.into_values().filter(|path| path.is_dir()).collect(),
        None => vec![root.to_owned()],
    };
    if let (Some(pattern), []) = (&rules.base_directory, &bases[..]) {
        return Err(Halt::Failed(format!("no folder matches the artifact's `base-directory`, {}", quote(pattern))));
    }
    let (mut files, mut remarks) = (Found::new(), Vec::new());
    for pattern in &rules.files {
        let mut matched = false;
        for base in &bases {
            for (name, path) in matches(base, pattern, !rules.enable_symlinks, &is_excluded)? {
                let Some(path) = content(path, rules.enable_symlinks) else { continue };
                let name = match name.file_name().filter(|_| rules.discard_paths) {
                    Some(file_name) => file_name.into(),
                    None => name.strip_prefix("/").unwrap_or(&name).to_owned(),
                };
                matched = true;
                if files.insert(name.clone(), path.clone()).is_some_and(|earlier| earlier != path) {
                    remarks.push(format!("two files would be {} in the artifact; the later is kept", name.display()));
                }
            }
        }
        remarks.extend((!matched).then(|| format!("no file matches {}", quote(pattern))));
    }
    if files.is_empty() {
        let patterns: Vec<String> = rules.files.iter().map(|pattern| quote(pattern)).collect();
        let from = rules.base_directory.as_deref().map_or("the root of the input".to_owned(), quote);
        let cause = format!("no file matches the artifact's {}", patterns.join(" or "));
        return Err(Halt::Failed(format!("{cause}; paths start at {from}, wherever the commands ended")));
    }
    write(&files, zip)?;
    remarks.push(format!("kept {}", counted(files.len(), "file")));
    Ok(remarks)
}

fn write(files: &Found, zip: &Path) -> Result<(), Halt> {
    let mut named = Vec::new();
    for (name, path) in files {
        let not_text = || Halt::Failed(format!("the name {} is not UTF-8; rename the file", name.display()));
        named.push((name.to_str().ok_or_else(not_text)?, path.as_path()));
    }
    Ok(Selection::of(named)?.write(zip)?)
}

/// The file or link to store for `path`. Folders, and links that lead nowhere, have none.
fn content(path: PathBuf, keep_links: bool) -> Option<PathBuf> {
    if !path.is_symlink() {
        path.is_file().then_some(path)
    } else if keep_links {
        Some(path)
    } else {
        fs::canonicalize(path).ok().filter(|real| real.is_file())
    }
}

/// Without `./`, doubled slashes or one at the end.
fn tidy(pattern: &str) -> PathBuf {
    Path::new(pattern).components().filter(|part| *part != Component::CurDir).collect()
}

fn glob(pattern: &Path) -> Result<GlobMatcher, Halt> {
    let pattern = pattern.to_string_lossy();
    let glob = towpath_core::glob::for_paths(&pattern);
    Ok(glob.map_err(Halt::cannot(format!("use {} as a glob", quote(&pattern))))?.compile_matcher())
}

/// Looks only where the pattern can match: below its fixed start, and no deeper than it reaches.
fn matches(base: &Path, pattern: &str, follow_links: bool, is_excluded: &dyn Fn(&Path) -> bool) -> Result<Found, Halt> {
    let pattern = tidy(pattern);
    let is_fixed = |part: &Component| !part.as_os_str().to_string_lossy().contains(['*', '?', '[', '{']);
    // `pages/[id].js` is a file's name before it is a glob.
    if base.join(&pattern).symlink_metadata().is_ok() {
        return Ok([(pattern.clone(), base.join(&pattern))].into_iter().filter(|_| !is_excluded(&pattern)).collect());
    }
    let fixed: PathBuf = pattern.components().take_while(is_fixed).collect();
    let levels = pattern.components().count() - fixed.components().count();
    let depth = if pattern.to_string_lossy().contains("**") { usize::MAX } else { levels };
    let (glob, start) = (glob(&pattern)?, base.join(&fixed));
    let name_of = |path: &Path| fixed.join(path.strip_prefix(&start).unwrap_or(path));
    let walk = WalkDir::new(&start).max_depth(depth).follow_links(follow_links).into_iter();
    let mut found = Found::new();
    for entry in walk.filter_entry(|entry| entry.depth() == 0 || !is_excluded(&name_of(entry.path()))) {
        let entry = match entry {
            Ok(entry) => entry,
            Err(error) if error.loop_ancestor().is_some() || error.path().is_some_and(|path| !path.exists()) => {
                continue;
            }
            Err(error) => return Err(Halt::cannot("gather the artifact")(error)),
        };
        let name = name_of(entry.path());
        if entry.depth() > 0 && glob.is_match(&name) {
            if found.len() as u64 >= limits::ARTIFACT_ENTRIES {
                return Err(ArchiveError::TooManyEntries { name: name.display().to_string() }.into());
            }
            found.insert(name, entry.into_path());
        }
    }
    Ok(found)
}
