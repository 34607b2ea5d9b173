//! The part of the fake git host that takes commit statuses and comments.

use std::collections::BTreeMap;
use std::task::Poll;

use towpath_core::forge::{Comment, CommitStatus, PullRequest};
use towpath_core::record::{PullRequestRecord, encode, keys};
use towpath_core::source::{GITHUB, Settings, SourceSpec};
use towpath_core::task::Fault;
use towpath_engine::ports::{Action, Expect, Version, Write, WriteBatch};

use super::World;
use super::fakes::Fakes;

#[derive(Default)]
pub struct Reports {
    /// Every status that was set, oldest first.
    pub statuses: Vec<CommitStatus>,
    /// Every version of each comment, by its pull request and its id.
    pub comments: BTreeMap<(u64, String), Vec<String>>,
    /// How many calls have arrived, including those that failed.
    pub calls: usize,
    /// What every call fails with.
    pub fault: Option<Fault>,
    /// What the statuses of a revision fail with.
    pub refused: BTreeMap<String, Fault>,
    /// Whether a call fails after it has had its effect.
    pub loses_replies: bool,
    /// Whether calls wait before they have their effect. A story must poll such a call itself.
    pub is_slow: bool,
}

impl Fakes {
    async fn report<T>(&self, act: impl FnOnce(&mut Reports) -> Result<T, Fault>) -> Result<T, Fault> {
        self.state().reports.calls += 1;
        std::future::poll_fn(|_| if self.state().reports.is_slow { Poll::Pending } else { Poll::Ready(()) }).await;
        self.call(|state| {
            state.reports.fault.clone().map_or(Ok(()), Err)?;
            let answer = act(&mut state.reports)?;
            if state.reports.loses_replies { Err(Fault::unreachable("the reply was lost")) } else { Ok(answer) }
        })
        .await
    }

    pub(super) async fn record_status(&self, status: &CommitStatus) -> Result<(), Fault> {
        assert!(status.description.chars().count() <= 140, "{}", status.description);
        self.report(|host| {
            host.refused.get(&status.revision).cloned().map_or(Ok(()), Err)?;
            host.statuses.push(status.clone());
            Ok(())
        })
        .await
    }

    /// Looks for the comment and writes it in two steps, as a real client must. Two senders at once would create two.
    pub(super) async fn record_comment(&self, comment: &Comment) -> Result<Option<String>, Fault> {
        assert!(comment.body.starts_with(&comment.marker) && comment.body.len() < 65_536);
        let found = self.state().reports.comments.iter().find_map(|((number, id), bodies)| {
            (*number == comment.pull_request && bodies[0].starts_with(&comment.marker)).then(|| id.clone())
        });
        self.report(|host| {
            let id = found.unwrap_or_else(|| host.comments.len().to_string());
            host.comments.entry((comment.pull_request, id.clone())).or_default().push(comment.body.clone());
            Ok(Some(id))
        })
        .await
    }
}

/// Returns a source whose host takes reports.
pub fn reporting_source() -> SourceSpec {
    Settings { token_secret: Some("token".into()), ..Settings::new(&GITHUB, "acme/shop") }.parse().unwrap()
}

impl World {
    /// Registers the pipeline with a source whose host takes reports.
    pub fn reporting(self) -> World {
        self.register(|it| it.sources.primary = reporting_source());
        self
    }

    /// Stores a pull request as open, so that [`World::release`] may start its runs. A poll would close it again.
    pub fn assume_open(&self, number: u64) {
        let pull = PullRequest { number, ..PullRequest::default() };
        let action = Action::Put(encode(&PullRequestRecord { pull, is_open: true, ..PullRequestRecord::default() }));
        let write = Write { key: keys::pull_request(&self.name, number).key, expect: Expect::Absent, action };
        let batch = WriteBatch { version: Version(number), writes: vec![write] };
        self.block_on(self.engine.ports().store.commit(&batch)).unwrap();
    }

    /// Returns every status that the host got, as in `Pending: Run 1 is running`.
    pub fn commit_statuses(&self) -> Vec<String> {
        self.fake().reports.statuses.iter().map(|it| format!("{:?}: {}", it.state, it.description)).collect()
    }

    /// Returns the present text of a pull request's comment, of which there must be exactly one.
    #[track_caller]
    pub fn comment(&self, number: u64) -> String {
        let comments = self.fake().reports.comments.clone();
        let mut own: Vec<_> = comments.into_iter().filter(|((it, _), _)| *it == number).collect();
        assert_eq!(own.len(), 1, "{own:?}");
        own.remove(0).1.pop().unwrap()
    }
}
