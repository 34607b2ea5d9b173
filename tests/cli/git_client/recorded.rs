//! Shows where credentials go, with two hosts on loopback. They run git's own server, in version 0 of the protocol.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use towpath_core::source::{REMOTE, Source};
use towpath_core::state::ErrorReason;
use towpath_core::task::FaultKind;
use towpath_engine::ports::Sources;

use super::{Client, failure, source};

/// The path of each request, and whether it had an `Authorization` header.
type Requests = Arc<Mutex<Vec<(String, bool)>>>;

/// Serves the repositories in `folder`. `/moved` leads to `other`, which also holds the objects of Git LFS.
fn serve(stream: &TcpStream, folder: &Path, other: &str, requests: &Requests) {
    let mut input = BufReader::new(stream);
    let head = Vec::from_iter(input.by_ref().lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
    let headers = BTreeMap::from_iter(head.iter().filter_map(|line| line.split_once(": ")));
    let mut body = vec![0; headers.get("content-length").map_or(0, |length| length.parse().unwrap())];
    input.read_exact(&mut body).unwrap();
    let path = head[0].split(' ').nth(1).unwrap();
    requests.lock().unwrap().push((path.to_owned(), headers.contains_key("authorization")));
    let (name, rest) = path[1..].split_once('/').unwrap();
    let upload_pack = |options: &[&str]| {
        let mut git = Command::new("git");
        git.args(["upload-pack", "--stateless-rpc"]).args(options).arg(folder.join(name.trim_end_matches(".git")));
        let git = git.env("GIT_CONFIG_GLOBAL", "/dev/null").stdin(Stdio::piped()).stdout(Stdio::piped());
        let mut git = git.spawn().unwrap();
        git.stdin.take().unwrap().write_all(&body).unwrap();
        git.wait_with_output().unwrap().stdout
    };
    let object = |asked: &Value| match asked["oid"].as_str().unwrap() {
        oid if !folder.join(oid).exists() => json!({"oid": oid, "error": {"code": 404, "message": "Not here"}}),
        oid => {
            let header = headers.get("authorization").map(|login| json!({"Authorization": login}));
            json!({"oid": oid, "actions": {"download": {"href": format!("{other}/objects/{oid}"), "header": header}}})
        }
    };
    let (status, reply) = match (name, rest) {
        ("moved", _) => (format!("307 Moved\r\nlocation: {other}/part/{rest}"), Vec::new()),
        ("down", _) => ("503 Down".to_owned(), Vec::new()),
        ("busy", _) => ("429 Busy\r\nretry-after: 3600".to_owned(), Vec::new()),
        ("hidden", _) => ("404 Not Found".to_owned(), Vec::new()),
        ("flaky", "git-upload-pack") => ("502 Bad Gateway".to_owned(), Vec::new()),
        ("flaky", _) => ("200 OK".to_owned(), b"000eversion 2\n0000".to_vec()),
        ("objects", oid) => ("200 OK".to_owned(), std::fs::read(folder.join(oid)).unwrap()),
        (_, "git-upload-pack") => ("200 OK".to_owned(), upload_pack(&[])),
        (_, "info/lfs/objects/batch") => {
            let asked: Value = serde_json::from_slice(&body).unwrap();
            let objects = Vec::from_iter(asked["objects"].as_array().unwrap().iter().map(object));
            ("200 OK".to_owned(), json!({"objects": objects}).to_string().into_bytes())
        }
        _ => ("200 OK".to_owned(), upload_pack(&["--advertise-refs"])),
    };
    let head = format!("HTTP/1.1 {status}\r\ncontent-length: {}\r\nconnection: close\r\n\r\n", reply.len());
    input.into_inner().write_all(&[head.as_bytes(), &reply].concat()).ok();
}

const TOOLS: &str = r#"
commit() { git commit -q --allow-empty -m "$1"; git rev-parse HEAD; }
module() { git config -f .gitmodules submodule.$1.path $1; git config -f .gitmodules submodule.$1.url "$2"
    git add .gitmodules; git update-index --add --cacheinfo 160000,${3:-$(git -C ../part rev-parse main~)},$1; }
large() { oid=$(echo $1 | sha256sum | cut -c-64); echo $1 >../$oid
    printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize %s\n' $oid $(wc -c <../$oid) >$1; git add $1; }
"#;

struct Hosts {
    client: Client,
    /// The registered host, and then the other one.
    urls: [String; 2],
    requests: [Requests; 2],
    source: Source,
}

impl Hosts {
    fn start() -> Hosts {
        let client = Client::new("secret");
        let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let urls = listeners.each_ref().map(|listener| format!("http://{}", listener.local_addr().unwrap()));
        let requests = [Requests::default(), Requests::default()];
        for (listener, requests) in listeners.into_iter().zip(requests.clone()) {
            let (folder, other) = (client.project.root(), urls[1].clone());
            std::thread::spawn(move || {
                listener.incoming().for_each(|it| serve(&it.unwrap(), &folder, &other, &requests))
            });
        }
        client.sh(&format!(
            "{TOOLS} git init -q -b main shop; git init -q -b main part; cd part; large inner; commit one; commit two
             cd ../shop; commit first"
        ));
        Hosts { source: source(&REMOTE, &format!("{}/shop", urls[0])), client, urls, requests }
    }

    /// Makes a commit in the registered repository, on top of its first, and returns its id.
    fn commit(&self, script: &str) -> String {
        let [home, other] = &self.urls;
        let reset = "cd shop; git reset -q --hard $(git rev-list --max-parents=0 HEAD)";
        self.client.sh(&format!("{TOOLS} HERE={home} THERE={other}; {reset}; {script}; commit 'Change it'"))
    }

    /// Returns the first part of each path that a host was asked for, with or without credentials.
    fn asked(&self, host: usize, has_login: bool) -> Vec<String> {
        let requests = self.requests[host].lock().unwrap();
        let paths =
            requests.iter().filter(|(_, login)| *login == has_login).map(|(path, _)| path[1..].split(['/', '.']));
        std::collections::BTreeSet::from_iter(paths.map(|mut parts| parts.next().unwrap().to_owned()))
            .into_iter()
            .collect()
    }
}

#[tokio::test]
async fn credentials_reach_no_other_origin_and_no_unlisted_repository() {
    let mut hosts = Hosts::start();
    hosts.source.repositories = vec![format!("{}/moved", hosts.urls[0]), format!("{}/*", hosts.urls[1])];
    let revision = hosts.commit("large outer; module near ../part; module far $THERE/part; module led $HERE/moved");
    let files = hosts.client.files(&hosts.source, &revision).await.unwrap();
    assert_eq!(files[Path::new("outer")], "false outer\\n");
    for name in ["near", "far", "led"] {
        assert_eq!(files[&Path::new(name).join("inner")], "false inner\\n");
    }
    let revision =
        hosts.commit("large outer; git config -f .lfsconfig lfs.url $THERE/store/info/lfs; git add .lfsconfig");
    assert_eq!(hosts.client.files(&hosts.source, &revision).await.unwrap()[Path::new("outer")], "false outer\\n");
    for url in &hosts.urls {
        let further = Source { spec: source(&REMOTE, &format!("{url}/part")).spec, ..hosts.source.clone() };
        assert!(hosts.client.sources.head(&further).await.unwrap().is_some());
    }

    assert_eq!(hosts.asked(0, true), ["moved", "shop"]);
    assert_eq!(hosts.asked(0, false), ["part"]);
    assert_eq!(hosts.asked(1, true), [""; 0]);
    assert_eq!(hosts.asked(1, false), ["objects", "part", "store"]);
}

#[tokio::test]
async fn what_only_another_commit_can_mend_fails_by_name_and_an_outage_does_not() {
    let hosts = Hosts::start();
    let broken = r#"large lost; rm ../$oid; large wrong; echo WRONG >../$oid; large long; echo longer >../$oid
        module disk "$PWD/../part"; module gone ../part $(printf '1%.0s' $(seq 40))"#;
    let said = failure(hosts.client.files(&hosts.source, &hosts.commit(broken)).await);
    for part in
        ["`lost` (in Git LFS", "Not here", "`wrong` (in", "`long` (in", "`disk` (a submodule: only https", "`gone` (a"]
    {
        assert!(said.contains(part), "{part}: {said}");
    }

    let down = "module theme ../down; large art; rm ../$oid";
    let fault = hosts.client.files(&hosts.source, &hosts.commit(down)).await.unwrap_err();
    assert_eq!(fault.kind, FaultKind::Error(ErrorReason::Unreachable), "{fault}");
    let revision =
        hosts.commit(&format!("{down}; echo 'source-exclude: [theme, art]' >towpath.yml; git add towpath.yml"));
    hosts.requests[0].lock().unwrap().clear();
    let files = hosts.client.files(&hosts.source, &revision).await.unwrap();
    assert_eq!(Vec::from_iter(files.keys()), [Path::new(".gitmodules"), Path::new("towpath.yml")]);
    assert_eq!(hosts.requests[0].lock().unwrap().len(), 2, "nothing that is excluded is asked for");

    let nested =
        "module a ../shop $(git rev-parse HEAD); for n in $(seq 11); do module a ../shop $(commit deeper); done";
    assert!(failure(hosts.client.files(&hosts.source, &hosts.commit(nested)).await).contains("nested 10 deep"));
    let huge = "large huge; sed -i 's/^size .*/size 9000000000/' huge; git add huge";
    assert!(failure(hosts.client.files(&hosts.source, &hosts.commit(huge)).await).contains("5 GiB"));
}

#[tokio::test]
async fn without_an_api_a_ref_is_a_pull_request_and_one_without_a_branch_counts_as_a_forks() {
    let hosts = Hosts::start();
    let (sources, source) = (&hosts.client.sources, &hosts.source);
    let own = hosts.commit("git update-ref refs/pull/8/head $(commit Outside)");
    hosts.client.sh("cd shop; git branch topic; git update-ref refs/pull/7/head HEAD; git reset -q --hard HEAD~2");
    let pulls = sources.pull_requests(source).await.unwrap();
    let seen = Vec::from_iter(pulls.iter().map(|it| (it.number, &*it.title, &*it.branch, &*it.base, it.is_fork)));
    assert_eq!(seen, [(7, "Change it", "topic", "main", false), (8, "Outside", "pull/8", "main", true)]);
    assert_eq!(sources.pull_request(source, 7).await.unwrap().unwrap().head, own);
    assert_eq!(sources.contains(source, &own, &pulls[1].head).await, Ok(true));

    hosts.client.sh("git -C shop update-ref -d refs/pull/7/head");
    hosts.requests[0].lock().unwrap().clear();
    assert_eq!(sources.pull_requests(source).await.unwrap(), pulls[1..]);
    assert_eq!(hosts.requests[0].lock().unwrap().len(), 1, "an idle poll fetches no commit");
    assert_eq!(sources.pull_request(source, 7).await, Ok(None));
}

#[tokio::test]
async fn a_pull_request_gets_credentials_only_for_the_submodules_that_the_registered_branch_names() {
    let mut hosts = Hosts::start();
    hosts.source.repositories = vec![format!("{}/*", hosts.urls[0])];
    let pins = hosts.client.sh(&format!(
        "{TOOLS} git clone -q part pay; git init -q -b main theme; cd theme
         module icons ../part; commit reviewed; module loot ../pay; commit proposed"
    ));
    let (reviewed, proposed) = pins.split_once('\n').unwrap();
    let lfs = "large outer; git config -f .lfsconfig lfs.url $HERE/store/info/lfs; git add .lfsconfig";
    let revision = hosts.commit(&format!("module theme ../theme {proposed}; module pay ../pay; {lfs}"));
    hosts.client.sh("git -C shop update-ref refs/pull/7/head HEAD");
    hosts.commit(&format!("module theme ../theme {reviewed}"));
    let source = Source { pull_request: Some(7), ..hosts.source.clone() };
    hosts.client.files(&source, &revision).await.unwrap();
    assert_eq!(hosts.asked(0, true), ["part", "shop", "theme"]);
    assert_eq!(hosts.asked(0, false), ["pay", "store"]);

    let further = Source { spec: super::source(&REMOTE, &format!("{}/pay", hosts.urls[0])).spec, ..source };
    hosts.client.sources.head(&further).await.unwrap();
    assert!(hosts.asked(0, true).contains(&"pay".to_owned()));
}

#[tokio::test]
async fn a_submodules_host_neither_pauses_the_source_nor_fails_it_for_good() {
    let mut hosts = Hosts::start();
    hosts.source.repositories = vec![format!("{}/hidden", hosts.urls[0])];
    for (url, reason) in [
        ("$THERE/busy", ErrorReason::Unreachable),
        ("../hidden", ErrorReason::AccessDenied),
        ("../flaky", ErrorReason::Unreachable),
    ] {
        let fault = hosts.client.files(&hosts.source, &hosts.commit(&format!("module a {url}"))).await.unwrap_err();
        assert_eq!(fault.kind, FaultKind::Error(reason), "{fault}");
    }
    let asked = hosts.requests[0].lock().unwrap().iter().filter(|(path, _)| path.starts_with("/flaky")).count();
    assert_eq!(asked, 2, "an outage is no reason to search the history");
}

#[tokio::test]
async fn a_gitlink_that_gitmodules_does_not_name_is_an_empty_folder() {
    let hosts = Hosts::start();
    let revision = hosts.commit("git update-index --add --cacheinfo 160000,$(git -C ../part rev-parse main),stray");
    let files = hosts.client.files(&hosts.source, &revision).await.unwrap();
    assert_eq!(files, [("stray".into(), "folder".to_owned())].into());
}

#[tokio::test]
async fn a_limit_on_the_listing_of_pull_requests_is_not_a_limit_on_pushes() {
    let hosts = Hosts::start();
    let (sources, busy) = (&hosts.client.sources, source(&REMOTE, &format!("{}/busy", hosts.urls[0])));
    assert!(matches!(sources.pull_requests(&busy).await.unwrap_err().kind, FaultKind::Waiting(_)));
    assert_eq!(sources.retry_at(&busy), None);
    assert!(sources.api_retry_at(&busy).is_some());
}
