use std::fs::{self, File};
use std::io::{BufWriter, Read, Seek, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use zip::read::ZipFile;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, System, ZipWriter};

use super::batches::Packed;
use super::tree::{Node, Tree, clean_name};
use super::{ArchiveError, Entry, Kind, pump};

/// Deflate can make a file a little larger, and the header's format is chosen before that is known.
const ZIP64_FROM: u64 = 3 << 30;

/// Streams entries into a zip. Dates are fixed, so the same entries in the same order give the same bytes.
///
/// Until [`Writer::finish`] has succeeded, the file is not to be used.
pub struct Writer {
    zip: ZipWriter<BufWriter<File>>,
    path: PathBuf,
    tree: Tree,
}

impl Writer {
    pub fn create(path: &Path) -> Result<Writer, ArchiveError> {
        let file = File::create(path).map_err(ArchiveError::io(path))?;
        Ok(Writer {
            zip: ZipWriter::new(BufWriter::with_capacity(128 << 10, file)),
            path: path.to_owned(),
            tree: Tree::default(),
        })
    }

    pub fn bytes(&mut self, name: &str, mode: u32, content: &[u8]) -> Result<(), ArchiveError> {
        self.file(name, mode, content.len() as u64, content)
    }

    /// `content` must give exactly `size` bytes.
    pub fn file(&mut self, name: &str, mode: u32, size: u64, content: impl Read) -> Result<(), ArchiveError> {
        let name = self.admit(name, Kind::File, mode, size)?;
        deflate(&mut self.zip, &name, mode, size, content, &self.path)
    }

    /// Needed only for an empty folder, or one with a mode of its own.
    pub fn folder(&mut self, name: &str, mode: u32) -> Result<(), ArchiveError> {
        let name = self.admit(name, Kind::Folder, mode, 0)?;
        self.zip.add_directory(format!("{name}/"), options(mode)).map_err(ArchiveError::io(&self.path))
    }

    pub fn link(&mut self, name: &str, target: &str) -> Result<(), ArchiveError> {
        let name = self.admit(name, Kind::Link { target: target.to_owned() }, 0o777, 0)?;
        self.zip.add_symlink(name, target, options(0o777)).map_err(ArchiveError::io(&self.path))
    }

    /// Adds the file, link or folder (without its contents) that is at `path`. A socket, pipe or
    /// device has no content to keep, and is left out.
    pub fn path(&mut self, name: &str, path: &Path) -> Result<(), ArchiveError> {
        let Some(Entry { kind, mode, size, .. }) = Entry::on_disk(name, path)? else { return Ok(()) };
        match kind {
            Kind::Link { target } => self.link(name, &target),
            Kind::Folder => self.folder(name, mode),
            Kind::File => self.file(name, mode, size, File::open(path).map_err(ArchiveError::io(path))?),
        }
    }

    /// Adds everything under `folder`, in order of name.
    pub fn contents_of(&mut self, folder: &Path) -> Result<(), ArchiveError> {
        for found in walkdir::WalkDir::new(folder).min_depth(1).sort_by_file_name() {
            let found = found.map_err(ArchiveError::io(folder))?;
            self.path(text(found.path().strip_prefix(folder).unwrap_or(found.path()))?, found.path())?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<(), ArchiveError> {
        self.tree.check_links()?;
        self.zip.finish().map_err(ArchiveError::io(&self.path))?.flush().map_err(ArchiveError::io(&self.path))
    }

    /// Copies a file of another zip without compressing it again.
    pub(super) fn raw(&mut self, entry: &Entry, file: ZipFile<'_, impl Read>) -> Result<(), ArchiveError> {
        let name = self.admit(&entry.name, Kind::File, entry.mode, entry.size)?;
        self.zip.raw_copy_file_rename(file, name).map_err(ArchiveError::io(&self.path))
    }

    pub(super) fn merge(&mut self, Packed { entries, zip }: Packed) -> Result<(), ArchiveError> {
        for Entry { name, kind, mode, size } in entries {
            self.admit(&name, kind, mode, size)?;
        }
        self.zip.merge_archive(zip).map_err(ArchiveError::io(&self.path))
    }

    fn admit(&mut self, given: &str, kind: Kind, mode: u32, size: u64) -> Result<String, ArchiveError> {
        let name = clean_name(given)?;
        if name.is_empty() {
            return Err(ArchiveError::bad_entry(given, "it has no name"));
        }
        if self.tree.nodes.get(&name).is_some_and(|there| there.index.is_some() || kind != Kind::Folder) {
            return Err(ArchiveError::bad_entry(&name, "the artifact already has an entry of that name"));
        }
        let index = Some(self.tree.nodes.len());
        self.tree.insert(Node { entry: Entry { name: name.clone(), kind, mode, size }, layer: 0, index })?;
        Ok(name)
    }
}

impl Entry {
    /// `None` for a socket, a pipe or a device.
    pub(super) fn on_disk(name: &str, path: &Path) -> Result<Option<Entry>, ArchiveError> {
        let metadata = fs::symlink_metadata(path).map_err(ArchiveError::io(path))?;
        let (kind, size) = if metadata.is_symlink() {
            (Kind::Link { target: text(&fs::read_link(path).map_err(ArchiveError::io(path))?)?.to_owned() }, 0)
        } else if metadata.is_dir() {
            (Kind::Folder, 0)
        } else if metadata.is_file() {
            (Kind::File, metadata.len())
        } else {
            return Ok(None);
        };
        Ok(Some(Entry { name: clean_name(name)?, kind, mode: metadata.permissions().mode() & 0o777, size }))
    }
}

pub(super) fn deflate(
    zip: &mut ZipWriter<impl Write + Seek>,
    name: &str,
    mode: u32,
    size: u64,
    content: impl Read,
    destination: &Path,
) -> Result<(), ArchiveError> {
    let options = options(mode)
        .compression_method(CompressionMethod::Deflated)
        .compression_level(Some(1))
        .large_file(size >= ZIP64_FROM);
    zip.start_file(name, options).map_err(ArchiveError::io(destination))?;
    if pump(content.take(size + 1), zip, ArchiveError::io(Path::new(name)), destination)? != size {
        return Err(ArchiveError::bad_entry(name, "its size changed while it was being read"));
    }
    Ok(())
}

fn options(mode: u32) -> SimpleFileOptions {
    SimpleFileOptions::DEFAULT.system(System::Unix).unix_permissions(mode & 0o777)
}

fn text(path: &Path) -> Result<&str, ArchiveError> {
    path.to_str().ok_or_else(|| ArchiveError::bad_entry(&path.to_string_lossy(), "its name is not UTF-8; rename it"))
}
