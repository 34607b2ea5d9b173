//! Simulates committers and approvers. Their requests meet the same injected faults as the engine's calls.

use std::cell::RefCell;
use std::rc::Rc;

use towpath_core::task::RunId;
use towpath_core::time::Timestamp;
use towpath_engine::api::{Api, ApiError, Ballot, Caller, Decide, Decided, LinkBallot, LinkPage, Verdict};
use towpath_engine::ports::{Message, Wake};
use towpath_tests::world::OPERATOR;
use towpath_tests::world::fakes::{Fakes, Rng, State};
use towpath_tests::world::service::{End, Operation};

use super::pipelines::{ANN, BOB, Condition, Kind, Lane, RELEASER, has_the_table};
use super::scenario::{NAME, Simulation};
use super::trace::{Reply, Trace, UserAction};

const MOST_PUSHES: usize = 6;

/// An approval page that someone has open in a browser.
pub struct Tab {
    token: String,
    by: &'static str,
    page: LinkPage,
    loaded: Timestamp,
}

/// Records a request in the trace while the request is under way.
#[derive(Clone)]
pub(super) struct Recorder {
    pub trace: Rc<RefCell<Trace>>,
    fakes: Fakes,
}

impl Recorder {
    fn now(&self) -> Timestamp {
        self.fakes.state().now
    }

    pub fn ask(&self, user_action: UserAction) -> usize {
        self.trace.borrow_mut().ask(user_action, self.now())
    }

    pub fn record_reply(&self, request: usize, answer: Result<Vec<u64>, ApiError>, what: &str) {
        let reply = match answer {
            Ok(runs) => Reply::Done(runs),
            Err(ApiError::Unavailable(_)) => return,
            Err(_) => Reply::Refused,
        };
        let mut trace = self.trace.borrow_mut();
        trace.coverage.add(what, usize::from(reply != Reply::Refused));
        trace.record_reply(request, reply, self.now());
    }

    pub async fn vote(
        &self,
        votes: Vec<UserAction>,
        cast: impl Future<Output = Result<Vec<Decided>, ApiError>>,
    ) -> Result<(), ApiError> {
        let requests: Vec<_> = votes.iter().map(|vote| self.ask(vote.clone())).collect();
        let answer = cast.await;
        for (request, vote) in requests.into_iter().zip(votes) {
            let UserAction::Vote { step, verdict, page, .. } = vote else { unreachable!() };
            let counted = answer.clone().and_then(|decided| match decided.iter().any(|it| it.step == step) {
                true => Ok(Vec::new()),
                false => Err(ApiError::Refused(step)),
            });
            let what = match (verdict, page) {
                (Verdict::Reject, _) => "someone rejects",
                (Verdict::Approve, Some(_)) => "someone approves by link",
                (Verdict::Approve, None) => "someone approves by command",
            };
            self.record_reply(request, counted, what);
        }
        answer.map(drop)
    }

    async fn post(&self, engine: towpath_engine::Engine, tab: Tab, verdict: Verdict) -> Result<(), ApiError> {
        let Tab { token, by, page, loaded } = tab;
        let (run, lanes) = (page.run.number, page.lanes);
        let votes =
            lanes.iter().map(|lane| UserAction::Vote { run, step: lane.step.clone(), by, verdict, page: Some(loaded) });
        let ballot = LinkBallot { verdict, comment: None, tickets: lanes.iter().map(|it| it.ticket.clone()).collect() };
        self.vote(votes.collect(), engine.links().decide(&token, &ballot)).await
    }
}

pub type Act = fn(&mut Simulation);

/// Returns the weighted list of actions for one seed. Each seed leaves out some actions and favours others, which finds
/// more bugs than one even mix would.
pub fn action_mix(rng: &mut Rng) -> Vec<Act> {
    let usual: [(usize, Act); 15] = [
        (8, Simulation::push_within_limit),
        (2, Simulation::start),
        (3, Simulation::start_what_was_undone),
        (2, Simulation::cancel),
        (2, Simulation::act_without_permission),
        (4, Simulation::cause_outage),
        (1, Simulation::throttle),
        (8, Simulation::decide_by_command),
        (8, Simulation::decide_data_loss),
        (5, Simulation::post_old_tab),
        (20, Simulation::open_some_link),
        (15, Simulation::retry),
        (5, Simulation::roll_back),
        (2, Simulation::freeze),
        (7, Simulation::unfreeze_some),
    ];
    let mut acts: Vec<Act> = vec![|_| {}; 10];
    acts.extend([Simulation::push_within_limit as Act; 2]);
    for (weight, act) in usual {
        acts.extend(std::iter::repeat_n(act, weight * rng.pick(&[0, 1, 1, 3])));
    }
    acts
}

/// Returns the operations of all runs but those of pull requests.
pub fn release_operations(state: &State) -> impl DoubleEndedIterator<Item = &Operation> {
    state.service.operations.iter().filter(|it| it.task.pull_request.is_none())
}

pub fn run_id(number: u64) -> RunId {
    RunId { pipeline: NAME.into(), number }
}

impl Simulation {
    pub(super) fn someone_acts(&mut self) {
        self.rng.pick(&self.action_mix)(self);
    }

    fn some_verdict(&mut self) -> Verdict {
        if self.rng.per_mille(70) { Verdict::Reject } else { Verdict::Approve }
    }

    fn push_within_limit(&mut self) {
        // Other triggers add runs, so such a seed has fewer pushes and takes no longer.
        if self.trace.borrow().heads.len() < if self.pipeline.reaches.is_some() { MOST_PUSHES / 2 } else { MOST_PUSHES }
        {
            self.push();
        }
    }

    fn open_some_link(&mut self) {
        let (links, verdict) = (self.links(), self.some_verdict());
        if !links.is_empty() {
            let (link, lingers) = (self.rng.pick(&links[..links.len().min(5)]), self.rng.per_mille(250));
            self.click(link, Some(verdict).filter(|_| !lingers), 800);
        }
    }

    fn recorder(&self) -> Recorder {
        Recorder { trace: self.trace.clone(), fakes: self.fakes.clone() }
    }

    pub(super) fn request<F>(&mut self, caller: &'static str, work: impl FnOnce(Api, Recorder) -> F + 'static)
    where
        F: Future<Output = ()> + 'static,
    {
        let recorder = self.recorder();
        self.spawn(None, |engine| async move {
            work(engine.api(Caller::Iam(caller.into())), recorder).await;
            true
        });
    }

    /// Returns the number of one of the last three runs.
    pub(super) fn some_run(&mut self) -> u64 {
        let newest = self.overview().last_run.max(1);
        newest - self.rng.below(newest.min(3) as usize) as u64
    }

    pub(super) fn push(&mut self) {
        let heads = self.trace.borrow().heads.clone();
        let head = if heads.len() > 1 && self.rng.per_mille(100) {
            self.count("someone pushes an old commit");
            self.fakes.state().head.insert(self.rng.pick(&heads).clone()).clone()
        } else {
            self.commit()
        };
        self.count("someone pushes");
        if !self.overview().active_runs.is_empty() {
            self.count("someone pushes while a run is under way");
        }
        self.trace.borrow_mut().heads.push(head);
        self.announce(Wake::Source { pipeline: NAME.into() });
    }

    fn commit(&mut self) -> String {
        if !self.pipeline_versions.is_empty() && self.rng.per_mille(100) {
            self.pipeline.edit(&mut self.rng);
            self.count("someone edits the pipeline");
        }
        for stage in self.pipeline.stages.iter_mut().filter(|stage| stage.has(Condition::Plan)) {
            // An empty plan matters most right after a failure, so it is made likelier then.
            let state = self.fakes.state();
            let last = release_operations(&state).rfind(|it| Lane::of(&it.task.step).stage == stage.index);
            let has_failed = last.is_some_and(|it| matches!(it.end, Some((_, End::Failure))));
            stage.has_changes = self.rng.per_mille(if has_failed { 100 } else { 750 });
        }
        self.files.insert("towpath.yml".to_owned(), (0o644, self.pipeline.yaml()));
        for stage in &self.pipeline.stages {
            // Each file alternates between two texts, so that many changes are reverts.
            let (_, text) = self.files.entry(stage.file()).or_insert((0o644, "a".to_owned()));
            if self.rng.per_mille(400) {
                *text = if text == "a" { "b" } else { "a" }.to_owned();
            }
        }
        let is_revert = self.fakes.state().revisions.iter().rev().skip(1).any(|earlier| earlier.files == self.files);
        self.trace.borrow_mut().coverage.add("someone pushes a revert", is_revert.into());
        let revision = self.fakes.state().commit("a change", &self.files);
        self.pipeline_versions.insert(revision.clone(), self.pipeline.clone());
        revision
    }

    fn decide_by_command(&mut self) {
        let verdict = self.some_verdict();
        let (run, stage) = (self.some_run(), self.rng.pick(&self.pipeline.stages).clone());
        let approvals = stage.steps.iter().filter(|step| step.is_approval());
        let steps = approvals.flat_map(|step| stage.lanes().map(|lane| lane.id(step)));
        let apps = stage.steps.iter().filter(|step| step.kind == Kind::Cdk);
        let steps = steps.chain(apps.flat_map(|step| stage.lanes().map(|lane| format!("{}.z", lane.id(step)))));
        let votes: Vec<_> =
            steps.map(|step| UserAction::Vote { run, step, by: RELEASER, verdict, page: None }).collect();
        let ballot = Ballot { target: Some(format!("s{}", stage.index)), verdict, comment: None };
        self.request(RELEASER, move |api, recorder| async move {
            recorder.vote(votes, api.call(Decide { run: run_id(run), ballot: ballot.clone() })).await.ok();
        });
    }

    /// Has an operator vote on a stack that recently asked to delete its table. The vote counts only if the step names
    /// no approvers.
    fn decide_data_loss(&mut self) {
        let events = self.fakes.state().events.clone();
        let asks = events.into_iter().rev().filter(|event| event.reason.as_deref() == Some("Approval"));
        let asks = asks.filter_map(|event| Some((event.run, event.step.filter(|id| has_the_table(id))?)));
        let asks: Vec<_> = asks.take(3).collect();
        if asks.is_empty() {
            return;
        }
        let ((run, step), verdict) = (self.rng.pick(&asks).clone(), self.some_verdict());
        let ballot = Ballot { target: Some(step.clone()), verdict, comment: None };
        let votes = vec![UserAction::Vote { run, step, by: OPERATOR, verdict, page: None }];
        self.request(OPERATOR, move |api, recorder| async move {
            recorder.vote(votes, api.call(Decide { run: run_id(run), ballot: ballot.clone() })).await.ok();
        });
    }

    /// Returns the messages that hold an approval link, newest first.
    pub(super) fn links(&self) -> Vec<Message> {
        self.fakes.state().messages.iter().rev().filter(|message| message.url.is_some()).cloned().collect()
    }

    /// Opens a link, and leaves each lane ticked with a chance of `ticked` in 1,000. Without a verdict, the tab stays
    /// open.
    pub(super) fn click(&mut self, message: &Message, verdict: Option<Verdict>, ticked: usize) {
        let token = message.url.as_ref().unwrap().rsplit('/').next().unwrap().to_owned();
        let by = if message.to.as_deref() == Some(ANN) { ANN } else { BOB };
        let (recorder, tabs, mut rng) = (self.recorder(), self.tabs.clone(), self.rng.fork());
        self.spawn(None, |engine| async move {
            let Ok(mut page) = engine.links().show(&token).await else { return false };
            page.lanes.retain(|_| rng.per_mille(ticked));
            let tab = Tab { token, by, page, loaded: recorder.now() };
            match verdict {
                _ if tab.page.lanes.is_empty() => {}
                Some(verdict) => drop(recorder.post(engine, tab, verdict).await),
                None => tabs.borrow_mut().push(tab),
            }
            true
        });
    }

    fn post_old_tab(&mut self) {
        let verdict = self.some_verdict();
        let Some(tab) = self.tabs.borrow_mut().pop() else { return };
        let recorder = self.recorder();
        self.spawn(None, |engine| async move {
            let refused = matches!(recorder.post(engine, tab, verdict).await, Err(ApiError::Refused(_)));
            recorder.trace.borrow_mut().coverage.add("a stale page is refused", refused.into());
            true
        });
    }
}
