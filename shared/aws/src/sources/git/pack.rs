//! Builds the zip of one commit from a fetched pack.

use std::error::Error;
use std::fs::File;
use std::io::BufReader;
use std::sync::atomic::AtomicBool;

use gix_hash::{Kind, ObjectId};
use gix_object::tree::EntryKind;
use gix_object::{CommitRefIter, TreeRef};
use gix_pack::Bundle;
use tempfile::TempPath;
use towpath_core::checkout::{Attributes, Conversion};
use towpath_core::file_name;
use towpath_core::state::FailReason;
use towpath_core::task::Fault;
use towpath_engine::archive::Writer;

use super::packets::read_pack;
use crate::sources::archive::{Fetched, Missing};
use crate::sources::archive_fault;
use towpath_forge::http::{disk_fault, interrupted, scratch_file};

/// Indexes the pack in `reply` and zips the commit's tree. Returns `None` if the pack lacks the commit.
pub fn zip(name: &str, reply: TempPath, commit: ObjectId) -> Result<Option<Fetched>, Fault> {
    let folder = tempfile::tempdir().map_err(disk_fault)?;
    let indexed = read_pack(BufReader::new(File::open(&reply).map_err(disk_fault)?), |pack| {
        let (progress, interrupt) = (&mut gix_utils::progress::Discard, &AtomicBool::new(false));
        let (folder, no_bases) = (Some(folder.path()), None::<gix_object::find::Never>);
        Bundle::write_to_directory(pack, folder, progress, interrupt, no_bases, Kind::Sha1, Default::default())
    });
    drop(reply);
    let indexed = indexed.map_err(|error| interrupted(name, &error))?;
    let bundle =
        indexed.and_then(|indexed| indexed.to_bundle().transpose()).map_err(|error| interrupted(name, &error))?;
    let Some(bundle) = bundle.filter(|bundle| bundle.index.lookup(commit).is_some()) else { return Ok(None) };
    let objects = Objects { name, bundle };
    let tree = CommitRefIter::from_bytes(&objects.read(commit)?, Kind::Sha1).tree_id().map_err(objects.damaged())?;
    let zip = scratch_file()?;
    let mut writer = Writer::create(&zip).map_err(archive_fault)?;
    let missing = objects.write_tree(tree, &mut writer)?;
    writer.finish().map_err(archive_fault)?;
    Ok(Some(Fetched { zip, missing }))
}

struct Objects<'a> {
    name: &'a str,
    bundle: Bundle,
}

impl Objects<'_> {
    fn damaged<E: Error + 'static>(&self) -> impl Fn(E) -> Fault {
        |error| interrupted(self.name, &error)
    }

    fn read(&self, id: ObjectId) -> Result<Vec<u8>, Fault> {
        let mut bytes = Vec::new();
        let found = self.bundle.find(&id, &mut bytes, &mut Default::default(), &mut gix_pack::cache::Never);
        match found.map_err(self.damaged())? {
            Some(_) => Ok(bytes),
            None => Err(Fault::unreachable(format!("{} left object {id} out of its answer", self.name))),
        }
    }

    /// Writes a tree to the zip, and returns what had to be left out. It does not recurse, because a commit can nest
    /// folders deep enough to overflow the stack.
    fn write_tree(&self, root: ObjectId, writer: &mut Writer) -> Result<Vec<Missing>, Fault> {
        let (mut attributes, mut missing) = (Attributes::default(), Vec::new());
        let mut folders = vec![(String::new(), root)];
        while let Some((folder, tree)) = folders.pop() {
            let tree = self.read(tree)?;
            let entries = TreeRef::from_bytes(&tree, Kind::Sha1).map_err(self.damaged())?.entries;
            if let Some(file) = entries.iter().find(|it| it.mode.is_blob() && it.filename == ".gitattributes") {
                attributes.add(&folder, &self.read(file.oid.to_owned())?).map_err(|why| {
                    let message = format!("the patterns of `{folder}.gitattributes` cannot be used: {why}");
                    Fault::failed(FailReason::CommandFailed, message)
                })?;
            }
            for entry in entries {
                let (path, id) = (format!("{folder}{}", file_name::from_bytes(entry.filename)), entry.oid.to_owned());
                let written = match entry.mode.kind() {
                    kind @ (EntryKind::Blob | EntryKind::BlobExecutable) => {
                        let (conversion, stored) = (attributes.conversion(&path), self.read(id)?);
                        missing.extend(missing_content(&path, &conversion, &stored));
                        let mode = if kind == EntryKind::Blob { 0o644 } else { 0o755 };
                        writer.bytes(&path, mode, &conversion.apply(&id.to_string(), stored))
                    }
                    EntryKind::Link => writer.link(&path, &file_name::from_bytes(&self.read(id)?)),
                    EntryKind::Commit => {
                        missing.push(Missing { name: path.clone(), what: "a submodule".to_owned() });
                        writer.folder(&path, 0o755)
                    }
                    EntryKind::Tree => {
                        folders.push((format!("{path}/"), id));
                        writer.folder(&path, 0o755)
                    }
                };
                written.map_err(archive_fault)?;
            }
        }
        Ok(missing)
    }
}

/// Returns why a checkout would hold other content for this file than the pack does, if that takes a filter, an
/// encoding or Git LFS.
fn missing_content(path: &str, conversion: &Conversion, stored: &[u8]) -> Option<Missing> {
    let what = match (&conversion.filter, &conversion.encoding) {
        (Some(filter), _) if conversion.is_useless_unfiltered(stored) => {
            format!("behind the git filter {}", file_name::quote(filter))
        }
        (_, Some(encoding)) => format!("to be encoded as {}", file_name::quote(encoding)),
        _ => return conversion.pointer(stored).map(|_| Missing::lfs_content(path)),
    };
    Some(Missing { name: path.to_owned(), what })
}
