//! A run's source is what a fresh clone would check out, whatever state the local checkout is in. The tests compare it
//! with git's own result.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use towpath_tests::support::{Finished, Project, Running};
use walkdir::WalkDir;

use super::{pipeline, project};

const COPY: &str = r#"stages: {look: {steps: [{run: 'rm -rf "$SCRATCH/seen"; cp -a . "$SCRATCH/seen"'}]}}"#;
/// Settings that let git take a submodule from a path on this machine, which it refuses by default.
const ALLOW_PATHS: [(&str, &str); 3] =
    [("GIT_CONFIG_COUNT", "1"), ("GIT_CONFIG_KEY_0", "protocol.file.allow"), ("GIT_CONFIG_VALUE_0", "always")];

#[track_caller]
fn sh(project: &Project, script: &str) {
    let mut command = project.program("bash");
    command.args(["-ec", script]).envs(ALLOW_PATHS).env("EMAIL", "dev@example.com");
    command.env("GIT_AUTHOR_NAME", "dev").env("GIT_COMMITTER_NAME", "dev");
    Running::start(command).finish().exits(0);
}

#[track_caller]
fn towpath(project: &Project, args: &[&str]) -> Finished {
    let mut command = project.command(args);
    command.envs(ALLOW_PATHS);
    Running::start(command).finish()
}

fn files(root: &Path) -> BTreeMap<PathBuf, String> {
    let is_content = |found: &walkdir::DirEntry| ![".git", ".towpath"].iter().any(|name| found.file_name() == *name);
    let all = WalkDir::new(root).into_iter().filter_entry(is_content).map(Result::unwrap);
    let content = |path: &Path| fs::read(path).unwrap().escape_ascii().to_string();
    let files = all.filter(|found| found.file_type().is_file());
    files.map(|found| (found.path().strip_prefix(root).unwrap().to_owned(), content(found.path()))).collect()
}

/// Asserts that both `run` and `start` give a step these files, under the commit's own id.
#[track_caller]
fn assert_both_give(project: &Project, expected: &BTreeMap<PathBuf, String>) {
    for verb in ["run", "start"] {
        let status = towpath(project, &[verb, "--json"]).exits(0).json();
        assert_eq!(&files(&project.scratch("seen")), expected, "{verb}");
        assert_eq!(status["revision"], project.git(&["rev-parse", "HEAD"]), "{verb}");
    }
}

/// Asserts that both `run` and `start` refuse the source, and run no step.
#[track_caller]
fn assert_both_refuse(project: &Project, words: &str) {
    fs::remove_dir_all(project.scratch("seen")).ok();
    towpath(project, &["run"]).exits(2).says(words).says("source-exclude");
    towpath(project, &["start"]).exits(1).says(words);
    assert!(!project.scratch("seen").exists());
}

/// Moves the project to `$SCRATCH/origin`, and replaces it with a plain clone.
fn clone_afresh(project: &Project) {
    sh(project, r#"cd ..; mv project scratch/origin; git clone -q "file://$SCRATCH/origin" project"#);
}

fn exclude(project: &Project, patterns: &str) {
    project.write("towpath.yml", pipeline(&format!("source-exclude: {patterns}\n{COPY}")));
    sh(project, "git commit -qm exclude towpath.yml");
}

/// Returns a project with the submodule `theme`, which has the submodule `icons`, which has a file in Git LFS. Both
/// have relative URLs.
fn with_submodules() -> Project {
    let project = project(COPY);
    project.commit("first");
    sh(
        &project,
        r#"git remote add origin "file://$SCRATCH/origin"
        (cd "$SCRATCH"; git init -q icons; cd icons; git lfs install --local; git lfs track '*.png'
         head -c 3000 /dev/urandom >icon.png; git add -A; git commit -qm icons)
        (cd "$SCRATCH"; git init -q theme; cd theme; echo one >site.css
         git submodule -q add ../icons icons; git add -A; git commit -qm theme)
        git submodule -q add ../theme theme; git submodule -q update --init --recursive; git commit -qm theme
        git -C theme/icons lfs install --local; git -C theme/icons lfs pull"#,
    );
    assert_eq!(fs::read(project.path("theme/icons/icon.png")).unwrap().len(), 3000);
    project
}

#[test]
fn submodules_arrive_at_their_recorded_commits_whether_or_not_they_were_ever_fetched() {
    let project = with_submodules();
    let expected = files(&project.root());
    assert_both_give(&project, &expected);

    // A commit inside the submodule changes the working tree, but not what its parent records.
    sh(&project, "cd theme; echo two >site.css; git commit -qam two");
    towpath(&project, &["start"]).exits(0);
    assert_eq!(files(&project.scratch("seen")), expected);
    let status = towpath(&project, &["run", "--json"]).exits(0).json();
    assert!(status["revision"].as_str().unwrap().ends_with("-dirty"));
    assert_eq!(files(&project.scratch("seen")), files(&project.root()));

    sh(&project, r#"git submodule -q deinit -f theme; mv "$SCRATCH/theme" "$SCRATCH/away""#);
    assert_both_give(&project, &expected);

    sh(&project, r#"cd "$SCRATCH"; mv away theme; cd theme; echo three >site.css; git commit -qam three"#);
    clone_afresh(&project);
    assert_both_give(&project, &expected);
    assert_eq!(fs::read_dir(project.path("theme")).unwrap().count(), 0, "the user's checkout was changed");

    fs::remove_dir_all(project.scratch("icons")).unwrap();
    assert_both_refuse(&project, "the submodule `theme/icons`");
    exclude(&project, "[theme/icons/**]");
    let theme = expected.into_iter().filter(|(name, _)| name.parent() == Some(Path::new("theme")));
    let mut expected = files(&project.root());
    expected.extend(theme);
    assert_both_give(&project, &expected);
}

#[test]
fn a_gitlink_that_gitmodules_does_not_name_is_left_empty_as_in_a_clone() {
    let project = project(COPY);
    project.commit("first");
    sh(&project, "git update-index --add --cacheinfo 160000,$(printf '1%.0s' $(seq 40)),stray; git commit -qm stray");
    clone_afresh(&project);
    assert_both_give(&project, &files(&project.root()));
    assert!(project.scratch("seen").join("stray").is_dir());
}

#[test]
fn lfs_content_arrives_whether_or_not_it_was_ever_fetched() {
    let project = project(COPY);
    project.commit("first");
    sh(
        &project,
        "git lfs install --local; git lfs track '*.png' 'big file'
        head -c 5000 /dev/urandom >logo.png; echo small >'big file'; : >empty.png; git add -A; git commit -qm logo",
    );
    let (first, expected) = (project.git(&["rev-parse", "HEAD"]), files(&project.root()));
    assert!(project.git(&["show", "HEAD:logo.png"]).contains("oid sha256"));
    assert_both_give(&project, &expected);

    sh(&project, "head -c 5000 /dev/urandom >logo.png; git commit -qam again");
    towpath(&project, &["start", "--revision", &first]).exits(0);
    assert_eq!(files(&project.scratch("seen")), expected);

    let expected = files(&project.root());
    clone_afresh(&project);
    assert!(project.read("logo.png").contains("oid sha256"));
    assert_both_give(&project, &expected);

    // With this setting, git-lfs returns the pointer instead of the content, and still succeeds.
    sh(&project, r#"rm -rf .git/lfs "$SCRATCH/origin/.git/lfs"; git config lfs.skipdownloaderrors true"#);
    assert_both_refuse(&project, "the Git LFS content of `big file`");
    exclude(&project, "['*.png', big file]");
    let mut expected = files(&project.root());
    expected.retain(|name, _| name == Path::new("towpath.yml") || name == Path::new(".gitattributes"));
    assert_both_give(&project, &expected);

    sh(&project, "git checkout -q HEAD~ towpath.yml; rm -rf .git");
    towpath(&project, &["run"]).exits(2).says("`big file` is a Git LFS pointer");
}

#[test]
fn attributes_apply_as_in_a_fresh_clone_and_personal_settings_do_not() {
    let project = project(COPY);
    project.write(
        ".gitattributes",
        "[attr]dos text eol=crlf\n* text=auto\n*.bat dos\n/auto/** eol=crlf\n\"two words\\303\\266\" dos\n\
         a[[:space:]]{b} dos\n*.id ident\nkept.bat binary\nsecret filter=rot\nwide working-tree-encoding=UTF-16LE\n\
         gone export-ignore\nsubst export-subst\n",
    );
    project.write("deep/.gitattributes", "*.bat eol=lf\nin/*.txt dos\n");
    for name in ["go.bat", "kept.bat", "deep/go.bat", "deep/in/a.txt", "deep/in/more/a.txt", "auto/a", "two wordsö"] {
        project.write(name, "one\ntwo\n");
    }
    for (name, content) in [("a {b}", "x\n"), ("auto/binary", "\0\n"), ("gone", ""), ("subst", "$Format:%H$\n")] {
        project.write(name, content);
    }
    project.write("version.id", "$Id$ $Id: old $ $Id: not our id $ $Idle$ $Id:\n$");
    project.write("wide", b"w\0\n\0");
    project.write("secret", "hush\n");
    project.write("config", "as committed\n");
    let rot = "git config filter.rot.clean 'tr a-z n-za-m'; git config filter.rot.smudge 'tr a-z n-za-m'";
    sh(&project, &format!("git init -q -b main; {rot}; git add -A; git commit -qm first"));
    sh(&project, &format!(r#"git clone -qn . "$SCRATCH/clone"; cd "$SCRATCH/clone"; {rot}; git checkout -q"#));
    let expected = files(&project.scratch("clone"));
    assert_eq!([&expected[Path::new("go.bat")], &expected[Path::new("secret")]], [r"one\r\ntwo\r\n", r"hush\n"]);
    assert_both_give(&project, &expected);

    sh(&project, "git config core.autocrlf true; rm -r deep config; git checkout -q -- .");
    assert_eq!(project.read("config"), "as committed\r\n");
    assert_both_give(&project, &expected);
    sh(&project, "git update-index --assume-unchanged config; echo 'my own words' >config");
    assert_both_give(&project, &expected);

    sh(&project, "git config filter.rot.smudge false");
    assert_both_refuse(&project, "git cannot check out `secret`");
    sh(&project, "git config --remove-section filter.rot; rm secret; git checkout -q secret");
    let mut as_stored = expected;
    as_stored.insert("secret".into(), r"uhfu\n".into());
    assert_both_give(&project, &as_stored);
    sh(&project, r"printf '\0GITCRYPT\0...' >secret; git commit -qm locked secret");
    assert_both_refuse(&project, "`secret` needs the git filter `rot`");
}

#[test]
fn a_folder_of_a_repository_gets_the_attributes_from_above_it() {
    let project = Project::empty();
    project.write("apps/web/towpath.yml", pipeline(&format!("source-exclude: notes\n{COPY}")));
    project.write("apps/web/go.bat", "go\n");
    project.write("apps/web/notes/a", "");
    project.write("apps/.gitattributes", "web/*.bat eol=crlf\n");
    project.commit("first");
    for verb in ["run", "start"] {
        project.towpath(&[verb, "-C", "apps/web"]).exits(0);
        assert_eq!(fs::read(project.scratch("seen/go.bat")).unwrap(), b"go\r\n", "{verb}");
        assert_eq!(fs::read_dir(project.scratch("seen")).unwrap().count(), 2, "{verb}");
    }
}

#[test]
fn a_sparse_checkout_runs_with_all_of_its_commit() {
    let deploy = ", {codedeploy: {application: shop, group: web, root: site}}]";
    let project = project(&COPY.replace(']', deploy));
    project.write("site/appspec.yml", "version: 0.0\nos: linux\nfiles: [{source: page, destination: /srv}]");
    project.write("site/page", "open");
    project.write("mine/file", "");
    project.commit("first");
    let expected = files(&project.root());
    project.git(&["sparse-checkout", "set", "mine"]);
    assert!(!project.path("site").exists());
    assert_both_give(&project, &expected);
    assert_eq!(project.read(".towpath/targets/web/srv/page"), "open");
}

#[test]
fn a_folder_that_has_become_a_link_is_not_read_through() {
    let project = project(COPY);
    project.write("data/key", "public");
    project.commit("first");
    sh(&project, r#"mv data "$SCRATCH/data"; echo private >"$SCRATCH/data/key"; ln -s "$SCRATCH/data" data"#);
    project.towpath(&["run"]).exits(0);
    assert_eq!(fs::read_link(project.scratch("seen/data")).unwrap(), project.scratch("data"));
}
