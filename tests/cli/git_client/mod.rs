//! Tests of the git client: against a real Gitea, and against small hosts that record what they are sent.

mod gitea;
mod local;
mod recorded;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use towpath_core::registration::Registration;
use towpath_core::source::{Provider, Settings, Source};
use towpath_core::task::{Fault, FaultKind};
use towpath_engine::archive::LayeredArchive;
use towpath_engine::ports::{Blobs, Sources};
use towpath_forge::api::Access;
use towpath_forge::rate_limit::RateLimit;
use towpath_forge::repository::Repository;
use towpath_forge::sources::{Opener, Reader, RemoteSources};
use towpath_local::FolderBlobs;
use towpath_tests::support::{Project, Running};

struct WithToken(String);

#[async_trait]
impl Opener for WithToken {
    async fn open(&self, source: &Source, limit: RateLimit) -> Result<Box<dyn Reader>, Fault> {
        Ok(Box::new(Repository::open(source, Access { token: Some(self.0.clone()), github_api: None, limit })?))
    }
}

/// The source port, and a folder in which git itself works.
struct Client {
    project: Project,
    sources: RemoteSources,
    blobs: Arc<FolderBlobs>,
}

type Files = BTreeMap<PathBuf, String>;

impl Client {
    fn new(token: &str) -> Client {
        let project = Project::empty();
        let blobs = Arc::new(FolderBlobs::new(project.scratch("blobs")));
        Client { sources: RemoteSources::new(WithToken(token.to_owned()), blobs.clone()), project, blobs }
    }

    /// Runs a script with git settings of its own, and returns what it prints.
    #[track_caller]
    fn sh(&self, script: &str) -> String {
        let mut command = self.project.program("bash");
        command.args(["-ec", script]).env("GIT_CONFIG_GLOBAL", self.project.scratch("gitconfig"));
        command.env("EMAIL", "dev@example.com").env("GIT_AUTHOR_NAME", "dev").env("GIT_COMMITTER_NAME", "dev");
        Running::start(command).finish().exits(0).stdout.trim().to_owned()
    }

    async fn files(&self, source: &Source, revision: &str) -> Result<Files, Fault> {
        let folder = tempfile::tempdir().unwrap();
        let key = format!("zips/z{}.zip", folder.path().file_name().unwrap().display());
        self.sources.archive(source, revision, &key).await?;
        LayeredArchive::open([self.blobs.open(&key).await?.path()]).unwrap().unpack(folder.path()).unwrap();
        Ok(files(folder.path()))
    }
}

fn source(provider: &'static Provider, location: &str) -> Source {
    let settings = Settings { token_secret: Some("token".to_owned()), ..Settings::new(provider, location) };
    Registration::new("shop", settings.parse().unwrap(), "towpath.yml").primary_source()
}

/// Describes everything in a folder but git's own files.
fn files(root: &Path) -> Files {
    let all = walkdir::WalkDir::new(root).min_depth(1).into_iter().filter_entry(|found| found.file_name() != ".git");
    let describe = |path: &Path| match path.symlink_metadata().unwrap() {
        it if it.is_symlink() => format!("link to {}", fs::read_link(path).unwrap().display()),
        it if it.is_dir() => "folder".to_owned(),
        it => format!("{} {}", it.permissions().mode() & 0o100 != 0, fs::read(path).unwrap().escape_ascii()),
    };
    all.map(Result::unwrap).map(|it| (it.path().strip_prefix(root).unwrap().to_owned(), describe(it.path()))).collect()
}

/// Returns the message of a fault that makes a failed run.
#[track_caller]
fn failure(result: Result<Files, Fault>) -> String {
    let fault = result.unwrap_err();
    assert!(matches!(fault.kind, FaultKind::Failed(_)), "{fault:?}");
    fault.message
}
