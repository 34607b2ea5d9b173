//! Compares what the client reads from a real Gitea with what git and git-lfs do.

use towpath_core::source::{GITEA, Source, facts};
use towpath_core::state::ErrorReason;
use towpath_core::task::FaultKind;
use towpath_engine::ports::Sources;
use towpath_tests::support::Gitea;

use super::{Client, failure, files, source};

/// Pushes `shop`, which has the submodule `theme`, which has `icons`. The first and the last have files in Git LFS.
const PUSH: &str = r#"
git config --global credential.helper "!f() { echo username=acme; echo password=$TOKEN; }; f"
git config --global "url.$HOST/.insteadOf" git@127.0.0.1:
git config --global init.defaultBranch main; git lfs install --skip-repo
begin() { cd "$SCRATCH"; git init -q $1; cd $1; git remote add origin $HOST/acme/$1.git; }
push() { git add -A; git commit -qm "$1"; git push -q origin main; }
begin icons; git lfs track '*.png'; head -c 3000 /dev/urandom >icon.png; cp icon.png 'the same.png'; push icons
begin theme; echo one >site.css; git submodule -q add git@127.0.0.1:acme/icons.git icons; push one
begin shop; git lfs track '*.bin'; echo '*.bat eol=crlf' >>.gitattributes; echo go >go.bat; ln -s go.bat link
for n in $(seq 101); do echo "large $n" >$n.bin; done; chmod +x 1.bin
git submodule -q add ../theme.git vendor/theme; git submodule -q add ../icons.git unused
git config -f .gitmodules submodule.unused.update none
GIT_AUTHOR_DATE=2020-02-03T04:05:06+01:00 push $'Add a theme\n\nIt is blue.'
git tag -am first v1; for n in $(seq 40); do git commit -q --allow-empty -m "Change $n"; done
git push -q origin main v1; git push -q origin $(git commit-tree -p v1^{} -m Aside v1^{tree}):refs/heads/aside
cd ../theme; echo two >site.css; push two
cd ..; git clone -q --recurse-submodules $HOST/acme/shop.git clone
"#;

#[tokio::test]
async fn a_private_repository_reads_as_git_clones_it_once_its_submodules_are_listed() {
    let gitea = Gitea::start();
    for name in ["shop", "theme", "icons"] {
        gitea.create_repository(name, true);
    }
    let client = Client::new(&gitea.token);
    client.sh(&format!("HOST={} TOKEN={}\n{PUSH}", gitea.url, gitea.token));
    let id = |name: &str| client.sh(&format!("git -C $SCRATCH/clone rev-parse '{name}'"));
    let (head, first, aside) = (id("main"), id("v1^{}"), id("origin/aside"));
    let (sources, unlisted) = (&client.sources, source(&GITEA, &gitea.address("acme/shop")));
    let listing = |names: &[&str]| Source {
        repositories: names.iter().map(|it| gitea.address(it)).collect(),
        ..unlisted.clone()
    };

    let cloned = files(&client.project.scratch("clone"));
    assert!(cloned[std::path::Path::new("vendor/theme/icons/icon.png")].len() > 3000);
    assert_eq!(client.files(&listing(&["acme/*"]), &head).await.unwrap(), cloned);
    assert_eq!(client.files(&listing(&["acme/theme", "acme/icons.git"]), &first).await.unwrap(), cloned);

    let refusal = client.files(&listing(&["acme/theme"]), &head).await.unwrap_err();
    let advice = format!("--repository {}", gitea.address("acme/icons.git"));
    assert_eq!(refusal.kind, FaultKind::Error(ErrorReason::AccessDenied));
    assert!(refusal.message.contains("`vendor/theme/icons`") && refusal.message.contains(&advice), "{refusal}");
    let proposed = Source { pull_request: Some(1), ..unlisted.clone() };
    assert!(failure(client.files(&proposed, &head).await).contains("`vendor/theme` (a submodule"));

    assert_eq!(sources.head(&unlisted).await.unwrap().as_ref(), Some(&head));
    assert_eq!(
        sources.refs(&unlisted, &["refs/tags/v"]).await.unwrap(),
        [("refs/tags/v1".to_owned(), first.clone())].into()
    );
    for name in ["v1", "refs/tags/v1", &first[..7], &first] {
        let commit = sources.commit(&unlisted, name).await.unwrap();
        assert_eq!([&*commit.revision, &commit.subject, &commit.author], [&*first, "Add a theme", "dev@example.com"]);
        let told = [facts::MESSAGE, facts::AUTHOR_DATE, facts::REPOSITORY].map(|key| commit.facts[key].as_str());
        assert_eq!(told, ["Add a theme\n\nIt is blue.", "2020-02-03T03:05:06Z", "acme/shop"]);
    }
    for unknown in ["f".repeat(40), "fffffff0".into(), "no such".into(), id("main^{tree}")] {
        let fault = sources.commit(&unlisted, &unknown).await.unwrap_err();
        assert_eq!(fault.kind, FaultKind::Error(ErrorReason::MissingResource), "{unknown}: {fault}");
    }
    let listed = sources.commits(&unlisted, &aside, &head, 100).await.unwrap();
    let listed = Vec::from_iter(listed.into_iter().map(|commit| commit.revision));
    assert_eq!(listed.join("\n"), client.sh("git -C $SCRATCH/clone rev-list origin/aside..main"));
    assert_eq!(sources.contains(&unlisted, &head, &first).await, Ok(true));
    assert_eq!(sources.contains(&unlisted, &head, &aside).await, Ok(false));
}
