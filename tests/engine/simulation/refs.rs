//! Simulates people who push tags and hotfixes, and who open, update, close and reopen pull requests.

use towpath_core::record::keys;
use towpath_engine::api::{Ballot, Decide, Verdict};
use towpath_engine::ports::Wake;
use towpath_tests::world::OPERATOR;
use towpath_tests::world::fakes::Rng;

use super::people::{Act, run_id};
use super::pipelines::RELEASER;
use super::scenario::{NAME, Simulation};
use super::trace::UserAction;

/// The most tags, and the most hotfix commits, of one seed.
const MOST_REFS: usize = 2;
const MOST_PULL_REQUEST_HEADS: usize = 4;

/// Returns the further actions of a seed whose pipeline has triggers.
pub fn action_mix(rng: &mut Rng) -> Vec<Act> {
    let usual: [(usize, Act); 6] = [
        (6, Simulation::push_tag),
        (6, Simulation::push_hotfix),
        (1, Simulation::merge_hotfix),
        (12, Simulation::decide_removal),
        (5, Simulation::push_pull_request),
        (3, Simulation::close_or_reopen),
    ];
    usual.into_iter().flat_map(|(weight, act)| std::iter::repeat_n(act, weight * rng.pick(&[0, 1, 1, 2]))).collect()
}

impl Simulation {
    fn announce_ref(&mut self, what: &str) {
        self.count(what);
        self.announce(Wake::Source { pipeline: NAME.into() });
    }

    /// Returns whether the engine has listed the refs. One that exists before then starts no run.
    fn knows_refs(&self) -> bool {
        self.store.items().iter().any(|item| item.key == keys::ref_index(NAME).key)
    }

    fn push_tag(&mut self) {
        let (heads, count) = (self.trace.borrow().heads.clone(), self.trace.borrow().tags.len());
        if count < MOST_REFS && self.knows_refs() {
            let revision = if self.rng.per_mille(400) { self.rng.pick(&heads) } else { heads.last().unwrap() };
            self.fakes.state().tag(&format!("v{count}"), revision);
            self.trace.borrow_mut().tags.push((format!("v{count}"), revision.clone()));
            self.announce_ref("someone pushes a tag");
        }
    }

    fn push_hotfix(&mut self) {
        if self.trace.borrow().hotfixes.len() < MOST_REFS && self.knows_refs() {
            let branch = format!("hotfix/{}", self.rng.pick(&["a", "a", "b"]));
            let mut files = self.files.clone();
            files.insert(self.rng.pick(&self.pipeline.stages).file(), (0o644, "fixed".to_owned()));
            let revision = self.fakes.state().commit_to_branch(&branch, "a fix", &files);
            self.pipeline_versions.insert(revision.clone(), self.pipeline.clone());
            self.trace.borrow_mut().hotfixes.push((branch, revision));
            self.announce_ref("someone pushes a hotfix");
        }
    }

    fn merge_hotfix(&mut self) {
        let (mut state, mut trace) = (self.fakes.state(), self.trace.borrow_mut());
        let Some((_, fix)) = trace.hotfixes.last().filter(|_| !trace.coverage.has("someone merges a hotfix")) else {
            return;
        };
        let parents = [state.head.clone().unwrap(), fix.clone()];
        let merge = state.commit_on(&parents, "a merge", &self.files);
        state.head = Some(merge.clone());
        self.pipeline_versions.insert(merge.clone(), self.pipeline.clone());
        trace.heads.push(merge);
        drop((state, trace));
        self.announce_ref("someone merges a hotfix");
    }

    /// Has someone vote on a step that recently asked to remove commits. The vote counts only if that person is asked.
    fn decide_removal(&mut self) {
        let events = self.fakes.state().events.clone();
        let asks = events
            .into_iter()
            .rev()
            .filter(|event| event.reason.as_deref() == Some("Approval") && event.message.contains(" remove"));
        let asks: Vec<_> = asks.filter_map(|event| Some((event.run, event.step?))).take(4).collect();
        if asks.is_empty() {
            return;
        }
        let ((run, step), by) = (self.rng.pick(&asks).clone(), *self.rng.pick(&[OPERATOR, OPERATOR, RELEASER]));
        let verdict = if self.rng.per_mille(120) { Verdict::Reject } else { Verdict::Approve };
        let ballot = Ballot { target: Some(step.clone()), verdict, comment: None };
        let votes = vec![UserAction::Vote { run, step, by, verdict, page: None }];
        self.request(by, move |api, recorder| async move {
            recorder.vote(votes, api.call(Decide { run: run_id(run), ballot })).await.ok();
        });
    }

    fn push_pull_request(&mut self) {
        let number = 1 + self.rng.below(2) as u64;
        if self.trace.borrow().pull_request_heads.len() < MOST_PULL_REQUEST_HEADS {
            let is_open = self.fakes.state().pulls.contains_key(&number);
            let revision = self.fakes.state().commit_to_pull_request(number, &self.files);
            self.pipeline_versions.insert(revision.clone(), self.pipeline.clone());
            self.trace.borrow_mut().pull_request_heads.push((number, revision));
            self.announce_ref(if is_open { "someone updates a pull request" } else { "someone opens a pull request" });
        }
    }

    fn close_or_reopen(&mut self) {
        let number = 1 + self.rng.below(2) as u64;
        let (mut state, mut trace) = (self.fakes.state(), self.trace.borrow_mut());
        let what = if let Some(pull) = state.pulls.remove(&number) {
            trace.closed.insert(number, pull);
            "someone closes a pull request"
        } else if trace.pull_request_heads.len() < MOST_PULL_REQUEST_HEADS
            && let Some(pull) = trace.closed.remove(&number)
        {
            trace.pull_request_heads.push((number, pull.head.clone()));
            state.pulls.insert(number, pull);
            "someone reopens a pull request"
        } else {
            return;
        };
        drop((state, trace));
        self.announce_ref(what);
    }
}
