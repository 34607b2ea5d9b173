//! Reads a step's input directly from its zip files, without unpacking them.

use std::fs::File;
use std::sync::Arc;

use aws_sdk_s3::primitives::ByteStream;
use tempfile::TempPath;
use towpath_core::diagnostic::{Checked, Severity};
use towpath_core::file_name;
use towpath_core::state::FailReason;
use towpath_core::task::{Artifact, Fault};
use towpath_engine::archive::{ArchiveError, Entry, Kind, LayeredArchive, Writer};
use towpath_engine::blocking;
use towpath_engine::ports::{BlobFile, Blobs};

use towpath_forge::http::{disk_fault, scratch_file};

/// How many links to folders are followed in one path. Such links can form a cycle.
const LINK_DEPTH: usize = 8;

/// A step's input artifacts, fetched once and read as layers.
pub struct Files(Arc<Vec<BlobFile>>);

impl Files {
    pub async fn open(blobs: &dyn Blobs, artifacts: &[Artifact]) -> Result<Files, Fault> {
        let zips = futures::future::try_join_all(artifacts.iter().map(|artifact| blobs.open(&artifact.key)));
        Ok(Files(Arc::new(zips.await?)))
    }

    /// Runs `work` on a thread where it may block.
    pub async fn with<T: Send + 'static>(
        &self,
        work: impl FnOnce(LayeredArchive) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        self.opened(move |archive| work(archive.map_err(damaged)?)).await
    }

    /// Like `with`, for a caller that reports an unreadable zip in its own way.
    pub async fn opened<T: Send + 'static>(
        &self,
        work: impl FnOnce(Result<LayeredArchive, ArchiveError>) -> Result<T, Fault> + Send + 'static,
    ) -> Result<T, Fault> {
        let zips = self.0.clone();
        blocking(move || work(LayeredArchive::open(zips.iter().map(BlobFile::path)))).await
    }
}

/// Reads a file, and fails the step if the input lacks it.
pub fn required(files: &mut LayeredArchive, path: &str, limit: usize) -> Result<Vec<u8>, Fault> {
    files.read(path, limit).map_err(damaged)?.ok_or_else(|| absent(path))
}

/// Copies a file of any size to a temporary file.
pub fn extract(files: &mut LayeredArchive, path: &str) -> Result<TempPath, Fault> {
    let copy = scratch_file()?;
    let found = files.copy(path, File::create(&copy).map_err(disk_fault)?).map_err(damaged)?;
    if found { Ok(copy) } else { Err(absent(path)) }
}

pub async fn stream(file: &TempPath) -> Result<ByteStream, Fault> {
    ByteStream::from_path(file).await.map_err(disk_fault)
}

/// Lists the files under `folder` by their paths relative to it. Links are replaced by their targets.
pub fn files_under(files: &LayeredArchive, folder: &str) -> Result<Vec<(String, Entry)>, Fault> {
    let root = match folder.trim_matches('/') {
        "" | "." => String::new(),
        folder => {
            files.get(folder).filter(|entry| entry.kind == Kind::Folder).ok_or_else(|| absent(folder))?.name.clone()
                + "/"
        }
    };
    let entries: Vec<&Entry> = files.entries().collect();
    let mut found = Vec::new();
    let mut seen = 0;
    let mut folders = vec![(root, String::new(), 0)];
    while let Some((real, shown, depth)) = folders.pop() {
        let from = entries.partition_point(|entry| entry.name < real);
        for entry in entries[from..].iter().take_while(|entry| entry.name.starts_with(&real)) {
            let path = format!("{shown}{}", &entry.name[real.len()..]);
            seen += 1;
            if depth > LINK_DEPTH || seen > towpath_core::limits::ARTIFACT_ENTRIES {
                return Err(bad_input(format!("the links at {path} go round in a circle, or lead to too many files")));
            }
            match files.get(&entry.name) {
                Some(file) if file.kind == Kind::File => found.push((path, file.clone())),
                Some(_) if entry.kind == Kind::Folder => {}
                Some(target) => folders.push((format!("{}/", target.name), format!("{path}/"), depth + 1)),
                None => return Err(dangling_link(entry)),
            }
        }
    }
    found.sort_by(|(one, _), (other, _)| one.cmp(other));
    Ok(found)
}

fn dangling_link(link: &Entry) -> Fault {
    let target = if let Kind::Link { target } = &link.kind { target.as_str() } else { "" };
    let (name, target) = (file_name::quote(&link.name), file_name::quote(target));
    bad_input(format!(
        "the link {name} points to {target}, which is not in the step's input; use a copy, or leave it out"
    ))
}

/// Zips a folder unchanged, with its links and empty folders. Also returns the number of its files and links.
pub fn zip_unchanged(files: LayeredArchive, folder: &str) -> Result<(TempPath, usize), Fault> {
    let (zip, mut files) = (scratch_file()?, files.enter(folder).map_err(damaged)?);
    files.write(&zip).map_err(damaged)?;
    Ok((zip, files.entries().filter(|entry| entry.kind != Kind::Folder).count()))
}

/// Zips a folder as CDK does: dotfiles are included, modes are preserved and links are followed.
pub fn zip_folder(mut files: LayeredArchive, folder: &str) -> Result<TempPath, Fault> {
    let zip = scratch_file()?;
    let contents = files_under(&files, folder)?;
    let inside = files.get(folder).map(|entry| format!("{}/", entry.name)).unwrap_or_default();
    if !files.entries().any(|entry| entry.name.starts_with(&inside) && matches!(entry.kind, Kind::Link { .. })) {
        // Without links, the compressed entries can be copied as they are.
        return files.enter(folder).and_then(|mut folder| folder.write(&zip)).map(|()| zip).map_err(damaged);
    }
    let mut writer = Writer::create(&zip).map_err(damaged)?;
    for (path, file) in contents {
        let copy = extract(&mut files, &file.name)?;
        writer.file(&path, file.mode, file.size, File::open(&copy).map_err(disk_fault)?).map_err(damaged)?;
    }
    writer.finish().map(|()| zip).map_err(damaged)
}

/// Unwraps a parsed buildspec or appspec and collects its warnings. Its errors fail the step with `reason`.
pub fn checked<T>(read: Checked<T>, file: &str, reason: FailReason, warnings: &mut Vec<String>) -> Result<T, Fault> {
    let (value, doubts) = read.map_err(|faults| {
        let errors = faults.iter().filter(|fault| fault.severity == Severity::Error).take(5);
        Fault::failed(reason, errors.map(|error| error.in_file(file)).collect::<Vec<_>>().join("\n"))
    })?;
    warnings.extend(doubts.iter().map(|doubt| doubt.in_file(file)));
    Ok(value)
}

pub fn bad_input(message: impl Into<String>) -> Fault {
    Fault::failed(FailReason::DeployFailed, message)
}

pub fn damaged(error: ArchiveError) -> Fault {
    error.into_fault(FailReason::DeployFailed)
}

fn absent(path: &str) -> Fault {
    bad_input(format!("the step's input has no {path}; check the path, and that `input` names the step that makes it"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn under(folder: &str, links: &[(&str, &str)]) -> Result<Vec<String>, Fault> {
        let zip = scratch_file().unwrap();
        let mut writer = Writer::create(&zip).unwrap();
        for name in ["app/.env", "app-other/no", "lib/deep/a.js"] {
            writer.bytes(name, 0o644, b"x").unwrap();
        }
        links.iter().for_each(|(name, target)| writer.link(name, target).unwrap());
        writer.finish().unwrap();
        let found = files_under(&LayeredArchive::open([&zip]).unwrap(), folder)?;
        Ok(found.into_iter().map(|(path, file)| format!("{path}={}", file.name)).collect())
    }

    #[test]
    fn links_to_files_and_folders_are_followed_and_dotfiles_kept() {
        let found = under("app", &[("app/vendor", "../lib"), ("app/one.js", "../lib/deep/a.js")]).unwrap();
        assert_eq!(found, [".env=app/.env", "one.js=lib/deep/a.js", "vendor/deep/a.js=lib/deep/a.js"]);
    }

    #[test]
    fn a_circle_of_links_and_a_missing_folder_are_refused() {
        assert!(under("app", &[("app/again", "../app")]).unwrap_err().message.contains("circle"));
        assert!(under("app", &[("app/far", "/etc/hostname")]).unwrap_err().message.contains("`app/far` points to"));
        assert!(under("site", &[]).unwrap_err().message.contains("has no site"));
    }

    #[test]
    fn a_zipped_folder_keeps_modes_and_dotfiles_and_holds_no_links() {
        for has_link in [false, true] {
            let input = scratch_file().unwrap();
            let mut writer = Writer::create(&input).unwrap();
            writer.bytes("out/asset/.env", 0o644, b"a").unwrap();
            writer.bytes("out/real.sh", 0o755, b"run").unwrap();
            match has_link {
                true => writer.link("out/asset/run.sh", "../real.sh").unwrap(),
                false => writer.bytes("out/asset/run.sh", 0o755, b"run").unwrap(),
            }
            writer.finish().unwrap();
            let zip = zip_folder(LayeredArchive::open([&input]).unwrap(), "./out/asset").unwrap();
            let packed = LayeredArchive::open([&zip]).unwrap();
            let entries: Vec<_> =
                packed.entries().map(|it| (&*it.name, it.mode, it.size, it.kind == Kind::File)).collect();
            assert_eq!(entries, [(".env", 0o644, 1, true), ("run.sh", 0o755, 3, true)]);
        }
    }
}
