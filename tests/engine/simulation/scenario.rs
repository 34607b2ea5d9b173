//! Runs one seed from beginning to end: a period of faults with one pause, a period without faults, and the checks.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::rc::Rc;
use std::sync::Arc;

use serde_json::json;
use towpath_core::record::{Item, digest, keys};
use towpath_core::registration::{Protection, Registration};
use towpath_core::task::{Change, Child};
use towpath_core::time::{Span, Timestamp};
use towpath_engine::Engine;
use towpath_engine::api::{Api, Caller, FreezeSelector, ListPipelines, PipelineSummary, Status, Verdict};
use towpath_tests::world::fakes::{Fakes, Rng, START_TIME};
use towpath_tests::world::memory::MemoryStore;
use towpath_tests::world::registration;
use towpath_tests::world::service::End;

use super::coverage::Coverage;
use super::people::{Act, Tab, action_mix};
use super::pipelines::{ANN, Condition, LIVE_ACCOUNT, Lane, Pipeline, SLOW_ENVIRONMENT, STACKS, Target};
use super::promises::{Evidence, Moment, Seen, every_change_has_its_event, every_deployed_stack_is_in_the_inventory};
use super::scheduler::{FaultRates, PlannedFault, Scheduler};
use super::trace::{NEVER, Trace};

pub const NAME: &str = "shop";
const ACTS: usize = 80;
const SWEEP_EVERY: Span = Span::minutes(5);
/// The time that runs get to end after the faults stop. No correct run needs as much.
const TIME_TO_COMPLETE: Span = Span::days(365);
/// The most that a machine's clock is off, in milliseconds.
const SKEW: usize = 30_000;

pub struct Simulation {
    pub(super) rng: Rng,
    pub(super) fault_rates: FaultRates,
    pub(super) scheduler: Scheduler,
    pub(super) fakes: Fakes,
    /// The engine of each machine, with the milliseconds by which its clock is ahead.
    pub(super) machines: Vec<(Engine, i64)>,
    pub(super) trace: Rc<RefCell<Trace>>,
    pub(super) tabs: Rc<RefCell<Vec<Tab>>>,
    pub(super) action_mix: Vec<Act>,
    /// The pipeline that the next commit holds.
    pub(super) pipeline: Pipeline,
    pub(super) files: BTreeMap<String, (u32, String)>,
    /// The pipeline of each revision.
    pub(super) pipeline_versions: BTreeMap<String, Pipeline>,
    pub(super) store: Arc<MemoryStore>,
    observer: Api,
    protected: bool,
    /// Whether approvers still answer after the faults stop.
    answering: bool,
    /// The first violation of each promise.
    broken: BTreeMap<u8, String>,
}

pub struct Outcome {
    pub broken: Vec<String>,
    pub coverage: Coverage,
    /// A timeline of the seed, which is printed if it fails.
    pub timeline: String,
    /// A digest of all that happened, and when.
    pub digest: String,
    /// The turns that changed something.
    pub effects: Vec<usize>,
}

impl Simulation {
    fn new(mut rng: Rng, pipeline: Pipeline, skews: &[i64], protected: bool, claims_early: bool) -> Simulation {
        let (fakes, store) = (Fakes::new(rng.roll()), Arc::new(MemoryStore::default()));
        fakes.state().service.claims_early = claims_early;
        let machine = |skew| {
            let mut machine = fakes.clone();
            machine.skew = skew;
            Engine::new(machine.ports(store.clone()))
        };
        let protection = Protection { accounts: [LIVE_ACCOUNT.to_owned()].into(), approvers: vec![ANN.into()] };
        let registration = Registration { protection: protected.then_some(protection), ..registration(NAME) };
        futures::executor::block_on(towpath_tests::world::set_up(&machine(0), &registration));
        fakes.state().interleave = true;
        Simulation {
            machines: skews.iter().map(|&skew| (machine(skew), skew)).collect(),
            observer: machine(0).api(Caller::Local("observer".into())),
            fault_rates: FaultRates::default(),
            scheduler: Scheduler::default(),
            trace: Rc::default(),
            tabs: Rc::default(),
            action_mix: Vec::new(),
            files: BTreeMap::new(),
            pipeline_versions: BTreeMap::new(),
            broken: BTreeMap::new(),
            answering: true,
            rng,
            fakes,
            pipeline,
            store,
            protected,
        }
    }

    pub fn random(seed: u64) -> Simulation {
        let mut rng = Rng(seed);
        let mut pipeline = Pipeline::random(&mut rng);
        let has_triggers = seed % 3 == 2;
        if has_triggers {
            pipeline.add_triggers(&mut rng);
        }
        let skews: Vec<_> = (0..2 + rng.below(4)).map(|_| rng.below(2 * SKEW) as i64 - SKEW as i64).collect();
        let mut simulation = Simulation::new(rng.fork(), pipeline, &skews, rng.per_mille(250), rng.per_mille(300));
        (simulation.fault_rates, simulation.action_mix) = (FaultRates::random(&mut rng), action_mix(&mut rng));
        if has_triggers {
            simulation.action_mix.extend(super::refs::action_mix(&mut rng));
        }
        (simulation.scheduler.loses_all_events, simulation.answering) = (rng.per_mille(150), rng.per_mille(700));
        simulation.fakes.state().has_event_bus = seed % 2 == 1;
        simulation.fakes.state().half_commits = *rng.pick(&[0, 300, 1_000]);
        let (mut script_rng, failures) = (rng.fork(), *rng.pick(&[0, 60, 150, 300]));
        let planned: Vec<_> = simulation.pipeline.stages.iter().map(|stage| stage.has(Condition::Plan)).collect();
        let (has_slow_lane, destroys_data) = (rng.per_mille(250), rng.per_mille(400));
        let mut state = simulation.fakes.state();
        let child = |name: &str| Child {
            account: None,
            name: name.into(),
            needs: if name == "y" { vec![0] } else { vec![] },
            settings: json!({"commands": ["slow"], "stack": (destroys_data && name == "z").then_some(name)}),
        };
        if destroys_data {
            let (action, resource_type) = ("Remove".into(), "AWS::DynamoDB::Table".into());
            let removal = Change { action, resource: "Orders".into(), resource_type, ..Change::default() };
            state.service.changes.insert("z".into(), "removal".into());
            state.service.listed.insert("z".into(), vec![removal]);
        }
        state.service.stacks = STACKS.map(child).into();
        state.service.stopping_takes = Span::seconds(rng.below(200) as u64);
        // Polls take most of a seed's running time, so most seeds avoid them.
        state.service.punctual = rng.per_mille(800);
        state.service.listing_lags = Span::seconds(rng.below(30) as u64);
        state.service.script = Some(Box::new(move |task| {
            // Stages with a plan step fail more often, so that an empty plan often follows a failure.
            let lane = task.pull_request.is_none().then(|| Lane::of(&task.step));
            let failures = if lane.is_some_and(|lane| planned[lane.stage]) { 300 } else { failures };
            let usual =
                if has_slow_lane && lane.is_some_and(|it| it.environment == SLOW_ENVIRONMENT) { 300 } else { 0 };
            let seconds =
                if script_rng.per_mille(50) { script_rng.below(1_800) } else { usual + script_rng.below(200) };
            (Span::seconds(seconds as u64), if script_rng.per_mille(failures) { End::Failure } else { End::Success })
        }));
        drop(state);
        simulation
    }

    /// Returns a simulation of a fixed pipeline, with at most this one fault.
    pub fn plain(planned_fault: Option<(usize, PlannedFault)>) -> Simulation {
        let mut simulation = Simulation::new(Rng(0), Pipeline::plain(), &[0, 0], false, false);
        simulation.scheduler.planned_fault = planned_fault;
        simulation.fakes.state().service.script = Some(Box::new(|_| (Span::seconds(1), End::Success)));
        simulation
    }

    pub(super) fn now(&self) -> Timestamp {
        self.fakes.state().now
    }

    pub(super) fn count(&self, what: impl Display) {
        self.trace.borrow_mut().coverage.add(what, 1);
    }

    /// Performs a read at one instant, with no faults and no interleaving.
    fn observe<T, E: std::fmt::Debug>(&self, read: impl Future<Output = Result<T, E>>) -> T {
        self.fakes.state().interleave = false;
        let seen = futures::executor::block_on(read).unwrap();
        self.fakes.state().interleave = true;
        seen
    }

    pub(super) fn overview(&self) -> PipelineSummary {
        self.observe(self.observer.call(ListPipelines {})).remove(0)
    }

    fn statuses(&self) -> Vec<Status> {
        (1..=self.overview().last_run).map(|run| self.observe(self.observer.status(NAME, Some(run)))).collect()
    }

    fn examine<T>(&self, moment: Moment, examine: impl FnOnce(&Evidence) -> T) -> T {
        let (runs, listed) = (self.statuses(), self.observe(self.observer.runs(NAME, None, 1_000)));
        let (state, trace) = (self.fakes.state(), self.trace.borrow());
        let records = if self.pipeline.reaches.is_some() { self.store.items() } else { Vec::new() };
        let seen = Seen { runs: &runs, listed: &listed, records: &records };
        examine(&Evidence::new(moment, &self.pipeline_versions, self.protected, &state, &trace, seen))
    }

    fn check(&mut self, moment: Moment) {
        let (broken, states) = self.examine(moment, |evidence| (evidence.check(), evidence.states()));
        for (promise, violation) in broken {
            self.broken.entry(promise).or_insert(violation);
        }
        let subject = match moment {
            Moment::DuringFaults => return,
            Moment::AtRest => "a status at rest",
            Moment::AtTheEnd => "a step",
        };
        states.into_iter().for_each(|state| self.count(format_args!("{subject}: {state}")));
    }

    fn sweep(&mut self) {
        if let Err(violation) = super::promises::no_signal_is_lost(&self.store.items()) {
            self.broken.entry(7).or_insert(violation);
        }
        self.spawn(None, |engine| async move { engine.sweep().await.is_ok() });
    }

    /// Lets time pass between two sweeps, and then checks that status is up to date.
    fn rest(&mut self, span: Span) {
        for span in [span, Span::seconds(40)] {
            self.sweep();
            self.run_for(span);
        }
        self.check(Moment::AtRest);
    }

    /// Turns fault injection off, waits for all delayed work, and returns the fault rates that were in force.
    pub fn pause_faults(&mut self) -> FaultRates {
        let fault_rates = std::mem::take(&mut self.fault_rates);
        self.end_stalls();
        self.sweep();
        self.run_for(SWEEP_EVERY);
        self.rest(SWEEP_EVERY);
        fault_rates
    }

    pub fn run_with_faults(&mut self) {
        self.push();
        let (mut swept, pause_at) = (self.now(), self.rng.below(ACTS));
        for act in 0..ACTS {
            if self.rng.per_mille(750) {
                let span = Span(self.rng.below(80_000) as u64);
                self.run_for(span);
            }
            self.run_a_moment();
            self.repair(self.now());
            self.someone_acts();
            if self.now() > swept + SWEEP_EVERY {
                swept = self.now();
                self.sweep();
            }
            if act == pause_at {
                self.fault_rates = self.pause_faults();
            } else if self.rng.per_mille(80) {
                self.check(Moment::DuringFaults);
            }
        }
    }

    /// Approves through each link of an active run that has not been opened yet. Returns false if there is none.
    pub fn approve_all(&mut self, opened: &mut BTreeSet<Option<String>>) -> bool {
        let (mut links, active) = (self.links(), self.overview().active_runs);
        links.retain(|link| active.contains(&link.run) && opened.insert(link.url.clone()));
        links.iter().for_each(|link| self.click(link, Some(Verdict::Approve), 1_000));
        !links.is_empty()
    }

    /// Returns whether a run is active, a scheduled time is ahead, or a closed pull request is still known.
    fn has_work_left(&self) -> bool {
        let is_closed = |item: &Item| {
            let number = item.key.sort.strip_prefix(keys::PULL_REQUEST).and_then(|number| number.parse().ok());
            number.is_some_and(|number| !self.fakes.state().pulls.contains_key(&number))
        };
        let has_triggers = self.pipeline.reaches.is_some();
        !self.overview().active_runs.is_empty()
            || (has_triggers && (self.now() < START_TIME + Span::hours(1) || self.store.items().iter().any(is_closed)))
    }

    pub fn run_to_completion(&mut self) {
        self.repair(NEVER);
        self.pause_faults();
        self.unfreeze(Target::default(), FreezeSelector::All);
        self.run_for(Span::seconds(2));
        let (end, mut pause, mut opened) = (self.now() + TIME_TO_COMPLETE, SWEEP_EVERY, BTreeSet::new());
        while self.has_work_left() && self.now() < end && !self.scheduler.is_livelocked {
            let answered = self.answering && self.approve_all(&mut opened);
            pause = if answered { SWEEP_EVERY } else { pause + pause };
            self.rest(pause);
        }
    }

    pub fn judge(mut self) -> Outcome {
        self.check(Moment::AtTheEnd);
        let records = self.store.items();
        if self.scheduler.is_livelocked {
            self.broken.insert(7, "the engine never comes to rest".to_owned());
        } else if let Err(violation) = super::promises::nothing_is_left_held(&records) {
            self.broken.entry(7).or_insert(violation);
        }
        let state = self.fakes.state();
        let events = if state.has_event_bus { every_change_has_its_event(&records, &state.events) } else { Ok(()) };
        if let Err(violation) =
            events.and(every_deployed_stack_is_in_the_inventory(&records, &state.service.operations))
        {
            self.broken.entry(3).or_insert(violation);
        }
        drop(state);
        let (timeline, mut coverage) =
            self.examine(Moment::AtTheEnd, |evidence| (evidence.timeline(), evidence.coverage()));
        coverage.merge(self.trace.take().coverage);
        coverage.add("a storm with every event lost", self.scheduler.loses_all_events.into());
        let state = self.fakes.state();
        coverage.add("a read that showed half of a commit", state.lagging_reads);
        Outcome {
            broken: self
                .broken
                .iter()
                .map(|(promise, violation)| format!("promise {promise} is broken: {violation}"))
                .collect(),
            digest: digest(format!("{timeline}{coverage}{:?}{:?}{records:?}", state.messages, state.events)),
            effects: self.scheduler.effects,
            timeline,
            coverage,
        }
    }
}
