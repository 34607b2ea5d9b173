//! The Install event: the appspec's `files` and `permissions`, with the target standing for `/`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Component, Path, PathBuf};

use towpath_core::limits;
use towpath_core::spec::appspec::{FileExists, Mapping, Server};
use towpath_core::yaml::quote;

use crate::steps::files;

#[derive(Clone)]
pub(super) struct Install {
    pub spec: Server,
    pub bundle: PathBuf,
    pub target: PathBuf,
    /// Lists what the group's last install made.
    pub record: PathBuf,
    pub file_exists: FileExists,
}

/// Paths are from the target, so in order a folder comes before its contents.
#[derive(Default)]
struct Plan {
    items: BTreeMap<PathBuf, Item>,
    bytes: u64,
}

enum Item {
    Folder,
    Copy(PathBuf),
}

impl Install {
    /// Returns how many files it installed.
    pub fn run(mut self) -> Result<usize, String> {
        self.target = fs::canonicalize(&self.target).map_err(at(&self.target))?;
        self.bundle = fs::canonicalize(&self.bundle).map_err(at(&self.bundle))?;
        self.remove_previous()?;
        let mut plan = Plan::default();
        for mapping in &self.spec.files {
            self.plan_mapping(&mut plan, mapping)?;
        }
        let modes = self.modes(&plan)?;
        // Recorded first, or the files of an install that was cut short would be in the next one's way.
        files::write_json(&self.record, &plan.items.keys().collect::<Vec<_>>()).map_err(at(&self.record))?;
        for (name, item) in &plan.items {
            let path = self.inside(name).ok_or_else(|| format!("a link leads {} out of the target", shown(name)))?;
            put(item, &path, modes.get(name.as_path()).copied()).map_err(at(&path))?;
        }
        Ok(plan.items.values().filter(|item| matches!(item, Item::Copy(_))).count())
    }

    /// Where `name` is on disk, unless a link on the way, which a hook may have made, leads elsewhere.
    fn inside(&self, name: &Path) -> Option<PathBuf> {
        let folder = fs::canonicalize(self.target.join(name.parent()?)).ok()?;
        folder.starts_with(&self.target).then_some(folder.join(name.file_name()?))
    }

    fn remove_previous(&self) -> Result<(), String> {
        let previous: Vec<PathBuf> = files::read_json(&self.record).map_err(at(&self.record))?.unwrap_or_default();
        for path in previous.iter().rev().filter_map(|name| self.inside(name)) {
            if path.is_dir() && !path.is_symlink() {
                // One that holds somebody else's files stays.
                fs::remove_dir(&path).ok();
            } else {
                files::if_there(fs::remove_file(&path)).map_err(at(&path))?;
            }
        }
        files::if_there(fs::remove_file(&self.record)).map(drop).map_err(at(&self.record))
    }

    fn plan_mapping(&self, plan: &mut Plan, mapping: &Mapping) -> Result<(), String> {
        let source = self.bundle.join(mapping.source.trim_start_matches('/'));
        if !fs::canonicalize(&source).is_ok_and(|real| real.starts_with(&self.bundle)) {
            return Err(format!("the source {} is not in the bundle", quote(&mapping.source)));
        }
        let mut name = rooted(&mapping.destination);
        if !source.is_dir() {
            name.extend(source.file_name());
        }
        name.ancestors().skip(1).try_for_each(|folder| self.plan_folder(plan, folder))?;
        self.plan_copy(plan, &source, name)
    }

    fn plan_folder(&self, plan: &mut Plan, name: &Path) -> Result<(), String> {
        let path = self.target.join(name);
        if !path.is_dir() && path.symlink_metadata().is_ok() {
            return Err(format!("{} must be a folder, but a file is there", shown(name)));
        }
        match path.is_dir() || matches!(plan.items.insert(name.to_owned(), Item::Folder), None | Some(Item::Folder)) {
            true => Ok(()),
            false => Err(format!("`files` makes {} both a file and a folder", shown(name))),
        }
    }

    /// As in the agent, a link to a folder is followed, and a link to a file is kept.
    fn plan_copy(&self, plan: &mut Plan, source: &Path, name: PathBuf) -> Result<(), String> {
        if plan.items.len() as u64 > limits::ARTIFACT_ENTRIES || plan.bytes > limits::ARTIFACT_BYTES {
            return Err(format!("{} takes the install past the limits of an artifact", shown(&name)));
        }
        if source.is_dir() {
            self.plan_folder(plan, &name)?;
            return fs::read_dir(source).map_err(at(source))?.try_for_each(|entry| {
                let entry = entry.map_err(at(source))?;
                self.plan_copy(plan, &entry.path(), name.join(entry.file_name()))
            });
        }
        match self.file_exists {
            _ if !self.target.join(&name).exists() => {}
            FileExists::Overwrite => {}
            FileExists::Retain => return Ok(()),
            FileExists::Disallow => {
                let cause =
                    format!("{} already exists, and this group's last install did not put it there", shown(&name));
                return Err(format!("{cause}; remove it, or set `file_exists_behavior` to OVERWRITE or RETAIN"));
            }
        }
        plan.bytes += source.symlink_metadata().map_err(at(source))?.len();
        match plan.items.insert(name.clone(), Item::Copy(source.to_owned())) {
            None => Ok(()),
            Some(_) => Err(format!("`files` has two sources for {}; remove one", shown(&name))),
        }
    }

    /// `permissions` reach only what this install makes.
    fn modes<'a>(&self, plan: &'a Plan) -> Result<BTreeMap<&'a Path, u32>, String> {
        let (mut matched, mut modes) = (BTreeSet::new(), BTreeMap::new());
        for permission in &self.spec.permissions {
            let object = rooted(&permission.object);
            for (name, item) in &plan.items {
                let is_folder = matches!(item, Item::Folder);
                let covered = match name.strip_prefix(&object).map(Path::to_string_lossy) {
                    Ok(below) if !below.is_empty() => permission.covers(&below, is_folder),
                    Ok(_) => !is_folder && permission.files,
                    Err(_) => false,
                };
                if covered && !matched.insert(name) {
                    return Err(format!("two items of `permissions` match {}; leave it to one", shown(name)));
                }
                modes.extend(permission.mode.filter(|_| covered).map(|mode| (name.as_path(), mode)));
            }
        }
        Ok(modes)
    }
}

fn put(item: &Item, path: &Path, mode: Option<u32>) -> io::Result<()> {
    let set_mode =
        |kept| mode.map_or(Ok(()), |mode| fs::set_permissions(path, Permissions::from_mode(mode & 0o777 | kept)));
    match item {
        // The agent is root, and can enter any folder. The user must be able to as well.
        Item::Folder => fs::create_dir(path).and_then(|()| set_mode(0o700)),
        Item::Copy(source) => {
            files::if_there(fs::remove_file(path))?;
            if source.is_symlink() {
                symlink(fs::read_link(source)?, path)
            } else {
                fs::copy(source, path).and_then(|_| set_mode(0))
            }
        }
    }
}

/// A server's path as one from the target. As on the server, `/..` is `/`.
fn rooted(path: &str) -> PathBuf {
    let mut rooted = PathBuf::new();
    for part in Path::new(path).components() {
        match part {
            Component::Normal(name) => rooted.push(name),
            Component::ParentDir => _ = rooted.pop(),
            _ => {}
        }
    }
    rooted
}

fn shown(name: &Path) -> String {
    quote(&format!("/{}", name.display()))
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> String {
    move |error| format!("cannot use {}: {error}", path.display())
}
