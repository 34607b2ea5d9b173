use std::path::Path;

use super::tree::{Node, Tree};
use super::{ArchiveError, Entry, Writer};

/// Files on disk, each with its name in the artifact, that are within the limits and keep to their root.
///
/// Finding that out reads no content, so a refusal does not wait for gigabytes to be zipped.
pub struct Selection<'a>(Vec<(&'a str, &'a Path)>);

impl<'a> Selection<'a> {
    pub fn of(named: Vec<(&'a str, &'a Path)>) -> Result<Selection<'a>, ArchiveError> {
        let mut tree = Tree::default();
        for (name, path) in &named {
            if let Some(entry) = Entry::on_disk(name, path)? {
                tree.insert(Node { entry, layer: 0, index: None })?;
            }
        }
        tree.check_links().map(|()| Selection(named))
    }

    pub fn write(self, zip: &Path) -> Result<(), ArchiveError> {
        let mut writer = Writer::create(zip)?;
        writer.paths(&self.0)?;
        writer.finish()
    }
}
