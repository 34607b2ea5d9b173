//! Tests the refs and pull requests of a repository on this machine.

use std::sync::Arc;

use towpath_core::registration::Registration;
use towpath_core::source::{LocalGit, REMOTE, Source, SourceSpec, facts};
use towpath_core::task::FaultKind;
use towpath_engine::ports::Sources;
use towpath_forge::sources::RemoteSources;
use towpath_local::Home;
use towpath_local::source::LocalSources;

use super::{Client, WithToken, source};

/// `shop` has the submodule `theme`, and a private repository lies in the working tree of each. Pull request 1 moves
/// `theme` on, 2 adds its private repository, and 3 moves `theme` to a commit that adds that one.
const REPOSITORIES: &str = r#"
begin() { git init -q -b main $1; cd $1; echo $1 >file; git add file; git commit -qm $1; }
add() { git config -f .gitmodules submodule.$1.path $1; git config -f .gitmodules submodule.$1.url ./$1
    git add .gitmodules $1; git commit -qm "Add $1"; }
propose() { git update-ref refs/pull/$1/head HEAD; git reset -q HEAD~; git checkout -q .gitmodules; }
begin shop; (begin theme; begin private); (begin private); add theme; git tag -am inner inner; git tag -am outer v1 inner
git -C theme commit -q --allow-empty -m Later; git commit -qm 'Move on' theme; propose 1
add private; propose 2
(cd theme; add private); git commit -qm Deeper theme; propose 3
"#;

#[tokio::test]
async fn a_pull_request_reads_only_the_submodules_that_the_branch_names() {
    let client = Client::new("");
    let head = client.sh(&format!("{REPOSITORIES} git rev-parse HEAD"));
    let (home, blobs) = (Home::at(&client.project.scratch("home")).create().unwrap(), client.blobs.clone());
    let remote = Arc::new(RemoteSources::new(WithToken(String::new()), blobs.clone()));
    let sources = LocalSources { home, blobs, remote };
    let repository = client.project.path("shop").to_str().unwrap().to_owned();
    let spec = SourceSpec::Git(LocalGit { repository, branch: "main".into(), folder: String::new() });
    let served = Registration::new("shop", spec, "towpath.yml").primary_source();

    assert_eq!(
        sources.refs(&served, &["refs/tags/v"]).await.unwrap(),
        [("refs/tags/v1".to_owned(), head.clone())].into()
    );
    assert_eq!(sources.commit(&served, "v1").await.unwrap().facts[facts::MESSAGE], "Add theme");
    let pulls = sources.pull_requests(&served).await.unwrap();
    assert_eq!(Vec::from_iter(pulls.iter().map(|it| &*it.title)), ["Move on", "Add private", "Deeper"]);
    for (pull, refused) in pulls.iter().zip([None, Some("`private`"), Some("`theme/private`")]) {
        sources.archive(&served, &pull.head, &format!("own/{}.zip", pull.number)).await.unwrap();
        let proposed = Source { pull_request: Some(pull.number), ..served.clone() };
        let fault = sources.archive(&proposed, &pull.head, &format!("proposed/{}.zip", pull.number)).await.err();
        assert_eq!(fault.is_some(), refused.is_some(), "{fault:?}");
        if let Some((fault, name)) = fault.zip(refused) {
            assert!(matches!(fault.kind, FaultKind::Failed(_)) && fault.message.contains(name), "{fault}");
        }
    }

    // A path is a further source only beside a repository on this machine.
    let further = Source { spec: source(&REMOTE, "./private").spec, ..served };
    let private = client.sh("git -C shop/private rev-parse HEAD");
    assert_eq!(sources.head(&further).await, Ok(Some(private)));
    let from_a_host = Source { registered: source(&REMOTE, "http://127.0.0.1:9/shop").spec, ..further };
    assert!(sources.head(&from_a_host).await.unwrap_err().message.contains("is a path"));
}
