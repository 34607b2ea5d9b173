//! Walks git history one commit at a time, from a host's API or from a fetched pack.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, HashSet};

use towpath_core::registration::Commit;
use towpath_core::task::Fault;

/// The most commits that [`between`] reads. Each costs a call, and the list is only for people to read.
const MAX_CALLS: usize = 300;
/// How much earlier than its parent a commit may be dated, in seconds.
const CLOCK_SKEW: i64 = 24 * 60 * 60;
/// The most commits that [`contains`] reads. That takes a few minutes, which a request can still wait for.
const MAX_ANCESTORS: usize = 5_000;

pub struct Node {
    pub commit: Commit,
    pub parents: Vec<String>,
    /// The commit time, in seconds since the epoch.
    pub time: i64,
}

struct Seen {
    node: Node,
    order: usize,
    /// Whether the commit is reachable from `from`.
    excluded: bool,
    visited: bool,
}

/// Returns what `git log from..to` lists. It walks back from both ends, newest first, until every remaining commit is
/// reachable from `from`.
pub async fn between<F: Future<Output = Result<Node, Fault>>>(
    from: &str,
    to: &str,
    limit: usize,
    read: impl Fn(String) -> F,
) -> Result<Vec<Commit>, Fault> {
    let mut seen: HashMap<String, Seen> = HashMap::new();
    let mut reached = vec![(to.to_owned(), false), (from.to_owned(), true)];
    let mut listed: Vec<String> = Vec::new();
    loop {
        while let Some((id, excluded)) = reached.pop() {
            match seen.get_mut(&id) {
                Some(known) if excluded && !known.excluded => {
                    known.excluded = true;
                    // Commits with the same timestamp can be reached from `to` first, so their parents must be
                    // corrected too.
                    if known.visited {
                        reached.extend(known.node.parents.iter().map(|parent| (parent.clone(), true)));
                    }
                }
                Some(_) => {}
                None => {
                    let (node, order) = (read(id.clone()).await?, seen.len());
                    seen.insert(id, Seen { node, order, excluded, visited: false });
                }
            }
        }
        listed.retain(|id| !seen[id].excluded);
        let oldest_listed = listed.iter().map(|id| seen[id].node.time).min().unwrap_or(i64::MAX);
        let matters = |next: &Seen| !next.visited && (!next.excluded || next.node.time >= oldest_listed);
        if listed.len() >= limit || seen.len() >= MAX_CALLS || !seen.values().any(matters) {
            return Ok(listed.iter().map(|id| seen[id].node.commit.clone()).collect());
        }
        let unvisited = seen.iter_mut().filter(|(_, next)| !next.visited);
        if let Some((id, next)) = unvisited.max_by_key(|(_, next)| (next.node.time, Reverse(next.order))) {
            next.visited = true;
            listed.push(id.clone());
            reached.extend(next.node.parents.iter().rev().map(|parent| (parent.clone(), next.excluded)));
        }
    }
}

/// Returns whether `revision` is `head` or an ancestor of it. It returns true only if the walk back from `head` reaches
/// the revision, so a commit with a false date may be refused wrongly, but is never accepted wrongly.
pub async fn contains<F: Future<Output = Result<Node, Fault>>>(
    head: &str,
    revision: &str,
    read: impl Fn(String) -> F,
) -> Result<bool, Fault> {
    let oldest = read(revision.to_owned()).await?.time.saturating_sub(CLOCK_SKEW);
    // Each commit is ranked by its child's time, because its own time is not known until it is read.
    let (mut next, mut seen) = (BinaryHeap::from([(i64::MAX, head.to_owned())]), HashSet::new());
    while let Some((time, id)) = next.pop() {
        if id == revision {
            return Ok(true);
        } else if time < oldest || !seen.insert(id.clone()) {
            continue;
        } else if seen.len() > MAX_ANCESTORS {
            return Ok(false);
        }
        let node = read(id).await?;
        next.extend(node.parents.into_iter().map(|parent| (node.time, parent)));
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A history, oldest first, in which `side` forks from `a` and `merge` joins it to `c`.
    const GRAPH: [(&str, &[&str]); 7] = [
        ("root", &[]),
        ("a", &["root"]),
        ("side", &["a"]),
        ("b", &["a"]),
        ("c", &["b"]),
        ("merge", &["c", "side"]),
        ("tip", &["merge"]),
    ];

    async fn log(from: &str, to: &str, limit: usize, seconds_apart: i64) -> Vec<String> {
        let read = |id: String| async move {
            let index = GRAPH.iter().position(|(name, _)| *name == id).unwrap();
            let parents = GRAPH[index].1.iter().map(|parent| parent.to_string()).collect();
            Ok(Node {
                commit: Commit { revision: id, ..Commit::default() },
                parents,
                time: index as i64 * seconds_apart,
            })
        };
        between(from, to, limit, read).await.unwrap().into_iter().map(|commit| commit.revision).collect()
    }

    #[tokio::test]
    async fn a_branch_contains_its_distant_past_and_not_a_side_branch_from_there() {
        // The history is a line of 1,000 commits, plus `side`, which forks from the first.
        let read = |id: String| async move {
            let number: i64 = id.parse().unwrap_or(1);
            let parents = Vec::from_iter((number > 0).then(|| (number - 1).to_string()));
            Ok(Node { commit: Commit::default(), parents, time: number * 3_600 })
        };
        for (head, revision, expected) in
            [("999", "999", true), ("999", "1", true), ("999", "side", false), ("500", "501", false)]
        {
            assert_eq!(contains(head, revision, read).await, Ok(expected), "{head} {revision}");
        }
    }

    #[tokio::test]
    async fn a_merged_branch_is_listed_and_what_the_lane_has_is_not() {
        for seconds_apart in [1, 0] {
            assert_eq!(log("b", "tip", 10, seconds_apart).await, ["tip", "merge", "c", "side"]);
            assert_eq!(log("b", "tip", 2, seconds_apart).await, ["tip", "merge"]);
            assert_eq!(log("c", "side", 10, seconds_apart).await, ["side"]);
            assert_eq!(log("tip", "b", 10, seconds_apart).await, [""; 0]);
        }
    }
}
