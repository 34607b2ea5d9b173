//! Lists the refs of a repository on this machine, and the pull requests that some of them stand for.

use std::collections::BTreeMap;

use towpath_core::forge::{BRANCHES, PULLS, PullRequest, pull_number};
use towpath_core::registration::Commit;
use towpath_core::task::Fault;

use super::git::Git;

impl Git {
    /// Returns these fields of each ref that matches one of `patterns`.
    fn each_ref<const N: usize>(&self, fields: [&str; N], patterns: &[&str]) -> Result<Vec<[String; N]>, Fault> {
        let format = format!("--format={}", fields.map(|field| format!("%({field})")).join("%00"));
        let output = self.output(&[&["for-each-ref", format.as_str(), "--"][..], patterns].concat())?;
        let fields = |line: &str| Vec::from_iter(line.split('\0').map(str::to_owned)).try_into().ok();
        Ok(String::from_utf8_lossy(&output).lines().filter_map(fields).collect())
    }

    /// Lists the refs that begin with one of `prefixes` and lead to a commit.
    pub(super) fn refs(&self, prefixes: &[&str]) -> Result<BTreeMap<String, String>, Fault> {
        // Git matches whole parts of a name only.
        let folders = Vec::from_iter(prefixes.iter().map(|prefix| prefix.rsplit_once('/').map_or("refs", |it| it.0)));
        let fields = ["refname", "objecttype", "objectname", "*objecttype", "*objectname"];
        let mut refs = BTreeMap::new();
        for [name, kind, id, peeled_kind, peeled] in self.each_ref(fields, &folders)? {
            let commit = match (kind.as_str(), peeled_kind.as_str()) {
                _ if !prefixes.iter().any(|prefix| name.starts_with(prefix)) => None,
                ("commit", _) => Some(id),
                (_, "commit") => Some(peeled),
                // An older git peels only the first of several tags.
                (_, "tag") => self.resolve(&id)?,
                _ => None,
            };
            refs.extend(commit.map(|commit| (name, commit)));
        }
        Ok(refs)
    }

    /// Lists each ref `refs/pull/N/head` as an open pull request into `base`.
    pub(super) fn pull_requests(&self, base: &str) -> Result<Vec<PullRequest>, Fault> {
        let refs =
            self.each_ref(["refname", "objecttype", "objectname", "authoremail", "subject"], &[PULLS, BRANCHES])?;
        let branches = refs.iter().filter_map(|[name, _, id, ..]| Some((id, name.strip_prefix(BRANCHES)?)));
        let branches = BTreeMap::from_iter(branches.filter(|(_, branch)| *branch != base));
        let pulls = refs.iter().filter_map(|[name, kind, id, author, subject]| {
            let number = pull_number(name).filter(|_| kind == "commit")?;
            let commit = Commit::of_git(id, subject, author.trim_matches(['<', '>']), [None; 2]);
            Some(commit.into_pull_request(number, branches.get(id).copied(), base))
        });
        Ok(pulls.collect())
    }
}
