//! Finds the commit that a submodule is pinned to, on this machine or else at the submodule's remote.

use std::path::PathBuf;

use towpath_core::file_name;
use towpath_engine::archive::path_of;

use super::git::{Git, cannot_run, error_line};
use super::packer::Packer;
use super::repository::{Repository, TreeEntry, Trust};
use crate::disk_fault;

/// Returns how far the submodule's own commit is trusted, or `None` if its parent may not have it.
pub(super) fn trust(packer: &Packer, parent: &Repository, stored: &TreeEntry) -> Option<Trust> {
    let Trust::NamedBy(served) = &parent.trust else { return Some(Trust::Any) };
    let (git, revision) = served.as_ref()?;
    if module(git, revision, &stored.path)? != module(&parent.git, parent.revision.as_ref()?, &stored.path)? {
        return None;
    }
    let pinned = git.line(&["rev-parse", "--verify", &format!("{revision}:{}", stored.path)]).ok();
    if pinned.as_ref() == Some(&stored.id) {
        return Some(Trust::Any);
    }
    // Anybody may have written the other commit, so its submodules are compared in turn.
    Some(Trust::NamedBy(pinned.and_then(|id| {
        let pinned = TreeEntry { path: stored.path.clone(), mode: stored.mode, id };
        find(packer, parent, &pinned, true).ok().map(|(git, _)| (git, pinned.id))
    })))
}

/// Returns whether a clone leaves the submodule at `path` empty, because `.gitmodules` says so or does not name it.
pub(super) fn is_never_cloned(parent: &Repository, path: &str) -> bool {
    let revision = parent.revision.as_deref().unwrap_or_default();
    module(&parent.git, revision, path).map_or_else(|| is_unnamed(&parent.git, revision, path), |it| it.is_never_cloned)
}

/// A `.gitmodules` that git cannot read may well name the submodule, so it does not count.
fn is_unnamed(git: &Git, revision: &str, path: &str) -> bool {
    let (blob, end) = (format!("{revision}:.gitmodules"), format!(".path\n{path}"));
    match git.output(&["config", "--blob", &blob, "--null", "--list"]) {
        Ok(listed) => !file_name::from_bytes(&listed).split('\0').any(|setting| setting.ends_with(&end)),
        Err(_) => git.line(&["rev-parse", "--verify", &blob]).is_err(),
    }
}

/// Returns a repository that contains the submodule's commit, with its working tree if it has one. The error says why
/// none was found.
pub(super) fn find(
    packer: &Packer,
    parent: &Repository,
    stored: &TreeEntry,
    is_trusted: bool,
) -> Result<(Git, Option<PathBuf>), String> {
    let has_commit = |git: &Git| git.resolve(&stored.id).is_ok_and(|found| found.is_some());
    let checkout = parent.on_disk(&stored.path).filter(|folder| folder.join(".git").exists());
    if let Some(git) = checkout.as_ref().map(Git::at).filter(has_commit) {
        return Ok((git, checkout));
    }
    let revision = parent.revision.as_deref().unwrap_or_default();
    let Module { name, url, .. } =
        module(&parent.git, revision, &stored.path).ok_or("its section in .gitmodules is not valid")?;
    let kept = parent.git_folders.iter().map(|folder| Git::bare(folder.join("modules").join(path_of(&name))));
    if let Some(git) = kept.into_iter().find(has_commit) {
        return Ok((git, None));
    }
    let url = parent.git.setting(&format!("submodule.{name}.url")).or_else(|| Some(absolute_url(parent, &url?)));
    let url = url.ok_or(".gitmodules gives no `url` for it")?;
    let folder = packer.scratch.new_path();
    std::fs::create_dir(&folder).map_err(disk_fault(&folder)).map_err(|fault| fault.message)?;
    let git = fetch(folder, &url, &stored.id, is_trusted).map_err(|why| format!("cannot be fetched ({why})"))?;
    if has_commit(&git) { Ok((git, None)) } else { Err("its remote does not have it".to_owned()) }
}

#[derive(PartialEq, Eq)]
struct Module {
    name: String,
    url: Option<String>,
    is_never_cloned: bool,
}

/// Returns what a commit's `.gitmodules` says of the submodule at `path`.
fn module(git: &Git, revision: &str, path: &str) -> Option<Module> {
    let blob = format!("{revision}:.gitmodules");
    let listed = file_name::from_bytes(&git.output(&["config", "--blob", &blob, "--null", "--list"]).ok()?);
    let settings = || listed.split('\0').filter_map(|setting| setting.strip_prefix("submodule.")?.split_once('\n'));
    let name = settings().find_map(|(key, value)| key.strip_suffix(".path").filter(|_| value == path))?;
    let setting = |end: &str| settings().rfind(|(key, _)| key.strip_suffix(end) == Some(name)).map(|(_, value)| value);
    let (url, is_never_cloned) = (setting(".url").map(str::to_owned), setting(".update") == Some("none"));
    // The name is validated, because it becomes part of a path and any committer can choose it.
    (!name.split('/').any(|part| matches!(part, "" | ".."))).then(|| Module {
        name: name.to_owned(),
        url,
        is_never_cloned,
    })
}

/// Resolves a URL that begins with `./` or `../` against the parent's remote, or against the parent's own folder if it
/// has no remote.
fn absolute_url(parent: &Repository, url: &str) -> String {
    if !url.starts_with("./") && !url.starts_with("../") {
        return url.to_owned();
    }
    let own = || parent.git.top_and_prefix().map(|(top, _)| top).unwrap_or_default();
    join_url(&parent.git.setting("remote.origin.url").unwrap_or_else(own), url)
}

fn join_url(base: &str, relative: &str) -> String {
    let mut url = format!("{}/", base.trim_end_matches('/'));
    for part in relative.split('/').filter(|part| !matches!(*part, "" | ".")) {
        match part {
            // In `git@host:team/repository`, the first part follows a colon rather than a slash.
            ".." => url.truncate(url.trim_end_matches('/').rfind(['/', ':']).map_or(0, |at| at + 1)),
            _ => url.extend([part, "/"]),
        }
    }
    url.trim_end_matches('/').to_owned()
}

/// Fetches a commit into a new repository in `folder`, so that the user's own repository is not changed.
fn fetch(folder: PathBuf, url: &str, id: &str, is_trusted: bool) -> Result<Git, String> {
    let run = |git: &Git, args: &[&str]| {
        // Any committer can choose the URL, so it is limited to the protocols that `git submodule` would allow.
        let output = git.command(args).env("GIT_PROTOCOL_FROM_USER", "0").output();
        let output = output.map_err(|error| cannot_run(error).message)?;
        if output.status.success() { Ok(()) } else { Err(error_line(&output.stderr)) }
    };
    let format = if id.len() == 64 { "--object-format=sha256" } else { "--object-format=sha1" };
    run(&Git::at(&folder), &["init", "--quiet", "--bare", "--template=", format])?;
    let git = Git::bare(folder);
    run(&git, &["remote", "add", "--", "origin", url])?;
    // Some servers refuse to send a commit by its id, so fetching all branches and tags is the fallback.
    run(&git, &["fetch", "--quiet", "--no-recurse-submodules", "--depth=1", "origin", id])
        .or_else(|_| run(&git, &["fetch", "--quiet", "--no-recurse-submodules", "--tags", "origin"]))?;
    // HEAD is set because Git LFS reads `.lfsconfig` from it, which only a trusted commit may supply. This fails only if
    // the commit is missing, which the caller checks.
    if is_trusted {
        run(&git, &["update-ref", "--no-deref", "HEAD", id]).ok();
    }
    Ok(git)
}

#[cfg(test)]
mod tests {
    use super::join_url;

    #[test]
    fn a_relative_url_starts_at_the_parents_remote() {
        assert_eq!(
            join_url("https://example.com/team/shop.git/", "../theme.git"),
            "https://example.com/team/theme.git"
        );
        assert_eq!(join_url("git@example.com:team/shop.git", "../../art/theme"), "git@example.com:art/theme");
        assert_eq!(join_url("/srv/shop", "./theme"), "/srv/shop/theme");
    }
}
