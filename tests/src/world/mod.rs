//! Runs the real engine against fakes, in virtual time. Each action returns once no more work is due.

pub mod alarms;
mod control;
pub mod fakes;
pub mod memory;
mod partitions;
pub mod reports;
mod repository;
pub mod service;
mod stalls;

use std::collections::BTreeMap;
use std::sync::{Arc, MutexGuard};

use tokio::runtime::Runtime;
use towpath_core::record::{encode, keys};
use towpath_core::registration::Registration;
use towpath_core::source::{CodeCommit, SourceSpec};
use towpath_core::status::StepStatus;
use towpath_core::task::RunId;
use towpath_core::time::Span;
use towpath_engine::Engine;
use towpath_engine::api::*;
use towpath_engine::ports::{Action, Expect, Host, Message, Store, System, Version, Wake, Write, WriteBatch};

use self::fakes::{Fakes, LINKS, State};
use self::memory::MemoryStore;
use self::partitions::RoleChecked;
use self::service::{End, Operation};

pub const AUTHOR: &str = "author@example.com";
pub const OPERATOR: &str = "arn:aws:iam::111111111111:role/Operator";

/// The store that holds a story's records, and the runtime that drives it.
pub struct Backend {
    pub runtime: Runtime,
    pub store: Arc<dyn Store>,
    /// Whether the step driver claims an attempt early, as a laptop's drivers do.
    pub claims_early: bool,
    pub _guard: Box<dyn std::any::Any>,
}

impl Backend {
    pub fn new<G: 'static>(open: impl Future<Output = (Arc<dyn Store>, G)>) -> Backend {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (store, guard) = runtime.block_on(open);
        Backend { runtime, store, claims_early: false, _guard: Box::new(guard) }
    }

    pub fn memory() -> Backend {
        Backend::new(async { (Arc::new(MemoryStore::default()) as Arc<dyn Store>, ()) })
    }

    pub fn sqlite() -> Backend {
        let backend = Backend::new(async {
            let folder = tempfile::tempdir().unwrap();
            let store = towpath_local::SqliteStore::open(&folder.path().join("state.db")).unwrap();
            (Arc::new(store) as Arc<dyn Store>, folder)
        });
        Backend { claims_early: true, ..backend }
    }
}

/// One registered pipeline, with the engine and the fakes that a story acts on.
pub struct World {
    pub engine: Engine,
    pub fakes: Fakes,
    pub name: String,
    /// The files of the next push: the mode and text of each path.
    pub files: BTreeMap<String, (u32, String)>,
    backend: Backend,
    roles: Arc<RoleChecked>,
}

pub fn registration(pipeline: &str) -> Registration {
    let source = SourceSpec::CodeCommit(CodeCommit { repository: "shop".into(), branch: "main".into() });
    Registration { operators: vec![OPERATOR.into()], ..Registration::new(pipeline, source, "towpath.yml") }
}

/// Stores a registration as part of a story's setup. Replacing one adds no history entry and sends no notice.
pub async fn set_up(engine: &Engine, registration: &Registration) {
    if engine.registration(&registration.pipeline).await.unwrap().is_none() {
        return engine.register_as(registration, &Caller::Local("someone".into())).await.unwrap();
    }
    let (key, action) = (keys::registration(&registration.pipeline).key, Action::Put(encode(registration)));
    let writes = vec![Write { key, expect: Expect::Anything, action }];
    engine.ports().store.commit(&WriteBatch { version: Version(System.random() as u64), writes }).await.unwrap();
}

impl World {
    /// `pipeline` is a pipeline file without its `version` and `name`.
    pub fn new(pipeline: &str) -> World {
        World::on(Backend::memory(), pipeline)
    }

    pub fn on(backend: Backend, pipeline: &str) -> World {
        // Stories may share a store, so each gets a random pipeline name.
        let seed = System.random() as u64;
        let (fakes, name) = (Fakes::new(seed), format!("shop-{:08x}", seed as u32));
        fakes.state().service.claims_early = backend.claims_early;
        let roles = RoleChecked::new(backend.store.clone());
        let engine = Engine::new(fakes.ports(roles.clone()));
        let mut world = World { engine, fakes, name, files: BTreeMap::new(), backend, roles };
        world.edit_pipeline(pipeline);
        world.register(|_| {});
        world
    }

    pub fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.backend.runtime.block_on(future)
    }

    pub fn fake(&self) -> MutexGuard<'_, State> {
        self.fakes.state()
    }

    pub fn id(&self, number: u64) -> RunId {
        RunId { pipeline: self.name.clone(), number }
    }

    pub fn register(&self, change: impl FnOnce(&mut Registration)) {
        let mut registration = registration(&self.name);
        change(&mut registration);
        self.block_on(set_up(&self.engine, &registration));
    }

    pub fn edit(&mut self, path: &str, text: &str) -> &mut World {
        self.files.insert(path.to_owned(), (0o644, text.to_owned()));
        self
    }

    /// Replaces the pipeline file of the next push. The text may be indented as a whole.
    pub fn edit_pipeline(&mut self, pipeline: &str) -> &mut World {
        let lines = pipeline.lines().filter(|line| !line.trim().is_empty());
        let indent = lines.clone().map(|line| line.len() - line.trim_start().len()).min().unwrap_or(0);
        let body: String = lines.map(|line| format!("{}\n", &line[indent..])).collect();
        self.edit("towpath.yml", &format!("version: 1\nname: shop\n{body}"))
    }

    /// Pushes a commit whose pipeline file is valid, and returns the number of its run.
    #[track_caller]
    pub fn push(&self, subject: &str) -> u64 {
        self.fake().commit(subject, &self.files);
        self.wake(Wake::Source { pipeline: self.name.clone() });
        let status = self.block_on(self.api().status(&self.name, None)).unwrap();
        assert!(!status.steps.is_empty(), "{}", status.summary.message);
        status.summary.run
    }

    pub fn wake(&self, wake: Wake) {
        self.handle(wake);
        self.advance(Span::ZERO);
    }

    fn handle(&self, wake: Wake) {
        let role = if wake.needs_source() { "SourceRole" } else { "DriverRole" };
        self.block_on(self.roles.acting_as(role, self.engine.handle(wake))).unwrap();
    }

    /// Lets time pass, jumping from timer to timer.
    pub fn advance(&self, span: Span) {
        let until = self.fake().now + span;
        for _ in 0..2_000_000 {
            let next = {
                let mut state = self.fake();
                let due = state.timers.iter().enumerate().filter(|(_, timer)| timer.at <= until);
                let next = due.min_by_key(|(_, timer)| timer.at.max(state.now)).map(|(index, _)| index);
                let next = next.map(|index| state.timers.remove(index));
                state.now = next.as_ref().map_or(until, |timer| timer.at.max(state.now));
                next
            };
            let Some(timer) = next else { return };
            self.handle(timer.wake);
        }
        panic!("the engine never comes to rest");
    }

    pub fn sweep(&self) {
        self.block_on(self.roles.acting_as("DriverRole", self.engine.sweep())).unwrap();
        self.advance(Span::ZERO);
    }

    /// Ends a `slow` step's operation, and sends the service's event.
    #[track_caller]
    pub fn end(&self, run: u64, step: &str, end: End) {
        let token = self.end_quietly(run, step, end);
        assert!(
            self.block_on(self.engine.operation_changed(&token)).unwrap(),
            "the engine does not know the operation of {step}"
        );
        self.advance(Span::ZERO);
    }

    #[track_caller]
    pub fn end_quietly(&self, run: u64, step: &str, end: End) -> String {
        let mut state = self.fake();
        let now = state.now;
        let mut running = state.service.operations.iter_mut().filter(|it| it.end.is_none());
        let Some(operation) = running.find(|it| it.task.run.number == run && it.task.step == step) else {
            drop(state);
            panic!("{step} is not running in run {run}:\n{}", self.table(run));
        };
        operation.end = Some((now, end));
        operation.task.token.clone()
    }

    #[track_caller]
    pub fn finish(&self, run: u64, step: &str) {
        self.end(run, step, End::Success);
    }

    #[track_caller]
    pub fn fail(&self, run: u64, step: &str) {
        self.end(run, step, End::Failure);
    }

    pub fn api(&self) -> Api {
        self.engine.api(Caller::Local("someone@example.com".into()))
    }

    /// Makes an API request, and then handles every wake-up that it caused.
    pub fn request<T>(&self, request: impl Future<Output = T>) -> T {
        let answer = self.block_on(self.roles.acting_as("ApiRole", request));
        self.advance(Span::ZERO);
        answer
    }

    pub fn decide(
        &self,
        caller: Caller,
        run: u64,
        target: Option<&str>,
        verdict: Verdict,
    ) -> Result<Vec<Decided>, ApiError> {
        let ballot = Ballot { target: target.map(str::to_owned), verdict, comment: None };
        self.request(self.engine.api(caller).call(Decide { run: self.id(run), ballot: ballot.clone() }))
    }

    #[track_caller]
    pub fn approve(&self, run: u64, target: &str) {
        self.decide(Caller::Local("someone@example.com".into()), run, Some(target), Verdict::Approve).unwrap();
    }

    #[track_caller]
    pub fn cancel(&self, run: u64, mode: CancelMode) {
        self.request(self.api().call(CancelRun { run: self.id(run), mode })).unwrap();
    }

    pub fn status(&self, run: u64) -> Status {
        self.block_on(self.api().status(&self.name, Some(run))).unwrap()
    }

    #[track_caller]
    pub fn step(&self, run: u64, id: &str) -> StepStatus {
        self.status(run).steps.into_iter().find(|step| step.id == id).expect("no such step")
    }

    fn table(&self, run: u64) -> String {
        let status = self.status(run);
        let lines = status.steps.iter().map(|step| format!("  {} {} {}\n", step.id, step.state, step.message));
        format!("{}\n{}", status.summary.state, lines.collect::<String>())
    }

    /// Checks the run's state, in `status` and in `runs`, and that of each step named.
    #[track_caller]
    pub fn expect(&self, run: u64, state: &str, steps: &[(&str, &str)]) {
        let status = self.status(run);
        let listed = &self.block_on(self.api().runs(&self.name, Some(run + 1), 1)).unwrap()[0];
        let states = (status.summary.state.to_string(), listed.state.to_string());
        assert_eq!(states, (state.to_owned(), state.to_owned()), "run {run} is {}", self.table(run));
        for (id, state) in steps {
            let found = status.steps.iter().find(|step| step.id == *id).map(|step| step.state.to_string());
            assert_eq!(found.as_deref(), Some(*state), "{id} in run {run}, which is {}", self.table(run));
        }
    }

    /// Returns the operations that the service was asked to start for a step, in order.
    pub fn operations(&self, step: &str) -> Vec<Operation> {
        self.fake().service.operations.iter().filter(|it| it.task.step == step).cloned().collect()
    }

    /// Returns the runs that started a step, in order.
    pub fn runs_of(&self, step: &str) -> Vec<u64> {
        self.operations(step).iter().map(|it| it.task.run.number).collect()
    }

    pub fn mail(&self, to: &str) -> Vec<Message> {
        self.fake().messages.iter().filter(|message| message.to.as_deref() == Some(to)).cloned().collect()
    }

    /// Returns the token of the last link that an approver got for a run.
    #[track_caller]
    pub fn link(&self, run: u64, to: &str) -> String {
        let url = self.mail(to).into_iter().rfind(|message| message.run == run).and_then(|message| message.url);
        url.expect("no link was sent").strip_prefix(&format!("{LINKS}/approve/")).unwrap().to_owned()
    }

    #[track_caller]
    pub fn page(&self, link: &str) -> LinkPage {
        self.block_on(self.engine.links().show(link)).unwrap()
    }

    pub fn post(&self, link: &str, verdict: Verdict, lanes: &[LinkLane]) -> Result<Vec<Decided>, ApiError> {
        let tickets = lanes.iter().map(|lane| lane.ticket.clone()).collect();
        let (links, ballot) = (self.engine.links(), LinkBallot { verdict, comment: None, tickets });
        self.request(self.roles.acting_as("LinksRole", links.decide(link, &ballot)))
    }

    /// Opens an approver's link, and approves all that it shows.
    #[track_caller]
    pub fn click(&self, run: u64, to: &str) {
        let link = self.link(run, to);
        self.post(&link, Verdict::Approve, &self.page(&link).lanes).unwrap();
    }
}

/// Returns the `environments` line of a pipeline file, with the names `e1`, `e2` and so on.
pub fn environments(count: usize) -> String {
    let names: Vec<_> = (1..=count).map(|number| format!("e{number}: {{}}")).collect();
    format!("environments: {{{}}}", names.join(", "))
}
