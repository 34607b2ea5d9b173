//! Calls the step drivers as the engine would, one call at a time, under the worker's role.

use std::sync::{Arc, LazyLock};

use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::SharedCredentialsProvider;
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use towpath_aws::policy::{self, Subject};
use towpath_aws::ports::S3Blobs;
use towpath_aws::roles::Chain;
use towpath_aws::{names, steps};
use towpath_core::definition;
use towpath_core::plan::Plan;
use towpath_core::task::{AdvanceMode, Artifact, Fault, Progress, Report, RunId, Success, Task};
use towpath_core::time::Span;
use towpath_engine::archive::{Kind, LayeredArchive, Writer};
use towpath_engine::ports::{Blobs, Drivers, Host, StepDriver, System};
use towpath_tests::support::{Project, wait_for};

use crate::aws::rig::{self, Location, STACK, text};

pub const REVISION: &str = "9f2c5d41aa0be7c3d8f6014b2e9a7c55d3e1f0b8";

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

pub struct Harness {
    pub name: String,
    pub project: Project,
    /// The outputs of the pipeline's stack of roles.
    pub outputs: Value,
    plan: Plan,
    blobs: Arc<dyn Blobs>,
    drivers: Drivers,
}

impl Harness {
    /// Creates a pipeline. `body` is the pipeline file below its `name`, and `@NAME@` in it becomes that name.
    pub fn new(body: &str, files: &[(&str, &str)]) -> Harness {
        let name = rig::unique("bench");
        let file = format!("version: 1\nname: {name}\n{}", body.replace("@NAME@", &name));
        let project = Project::with(&file);
        for (path, content) in files {
            project.write_script(path, &content.replace("@NAME@", &name));
        }
        let plan = definition::parse(file.as_bytes()).unwrap().0.plan;
        let (config, bucket) = (driver_function(), rig::installed("Bucket"));
        let blobs = Arc::new(S3Blobs::new(&config, &bucket));
        let drivers = steps::drivers(Chain::installation(config, bucket), blobs.clone());
        let template = policy::pipeline(
            &[Subject { plan: &plan, pipeline: &name, root: &project.root(), is_pull_request: false }],
            Vec::new(),
            STACK,
        );
        let outputs = Location::home().create_stack(&names::pipeline_stack(&name), &template.unwrap(), &[]);
        Harness { name, project, outputs, plan, blobs, drivers }
    }

    pub fn output(&self, key: &str) -> String {
        text(&self.outputs[key])
    }

    /// Deploys the environment template in this location, and returns its outputs.
    pub fn open(&self, location: &Location) -> Value {
        let subject =
            Subject { plan: &self.plan, pipeline: &self.name, root: &self.project.root(), is_pull_request: false };
        let (template, role) = (policy::environments(&[subject], |_| true).unwrap(), self.output("PipelineRoleArn"));
        location.create_stack(&names::environment_stack(&self.name), &template, &[("PipelineRoleArn", &role)])
    }

    /// Returns a new attempt at a step, whose source is the project's files as they are now.
    pub fn attempt(&self, id: &str) -> Attempt {
        let step = self.plan.steps.iter().find(|step| step.id == id).unwrap();
        let fill = |_: &_| REVISION.to_owned();
        let mut task = Task {
            run: RunId { pipeline: self.name.clone(), number: 7 },
            revision: REVISION.to_owned(),
            step: id.to_owned(),
            attempt: 1,
            token: format!("tp-{:032x}", System.random()),
            kind: step.kind.clone(),
            settings: step.settings.render(&fill),
            environment: self.plan.environment_of(step.lane).cloned(),
            env: step.env.iter().map(|(name, value)| (name.clone(), value.map(|text| text.render(&fill)))).collect(),
            timeout: step.timeout,
            role: Some(self.output("PipelineRoleArn")),
            ..Task::default()
        };
        let (zip, key) = (self.project.scratch(&task.token), task.blob_key("source.zip"));
        let mut writer = Writer::create(&zip).unwrap();
        writer.contents_of(&self.project.root()).unwrap();
        writer.finish().unwrap();
        RUNTIME.block_on(self.blobs.put_file(&key, &zip)).unwrap();
        task.inputs.push(Artifact { key });
        Attempt { driver: self.drivers[&step.kind].clone(), task, warnings: Vec::new() }
    }

    fn stack(&self, artifact: &Artifact) -> LayeredArchive {
        LayeredArchive::open([RUNTIME.block_on(self.blobs.open(&artifact.key)).unwrap().path()]).unwrap()
    }

    pub fn files_in(&self, artifact: &Artifact) -> Vec<String> {
        let stack = self.stack(artifact);
        stack.entries().filter(|entry| entry.kind != Kind::Folder).map(|entry| entry.name.clone()).collect()
    }

    /// Returns the folders of an artifact, each as `name mode`.
    pub fn folders_in(&self, artifact: &Artifact) -> Vec<String> {
        let stack = self.stack(artifact);
        let folders = stack.entries().filter(|entry| entry.kind == Kind::Folder);
        folders.map(|entry| format!("{} {:o}", entry.name, entry.mode)).collect()
    }

    pub fn read(&self, artifact: &Artifact, path: &str) -> Vec<u8> {
        self.stack(artifact).read(path, usize::MAX).unwrap().unwrap()
    }
}

fn driver_function() -> SdkConfig {
    let keys = rig::control("credentials", json!({"role": rig::installed("DriverRoleArn")}));
    let [id, secret, token] =
        ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].map(|k| text(&keys[k]));
    let credentials = SharedCredentialsProvider::new(Credentials::new(id, secret, Some(token), None, "rig"));
    let loader = aws_config::defaults(BehaviorVersion::latest()).credentials_provider(credentials);
    RUNTIME.block_on(loader.endpoint_url(rig::url()).region(Region::new(Location::home().region)).load())
}

/// Makes the service perform the next such call, but lose its reply.
pub fn lose_reply(service: &str, operation: &str, mentions: &str) {
    rig::control(
        "fault",
        json!({"service": service, "operation": operation, "mentions": mentions, "kind": "lost-reply"}),
    );
}

#[track_caller]
pub fn assert_says(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}

pub struct Attempt {
    pub task: Task,
    pub warnings: Vec<String>,
    driver: Arc<dyn StepDriver>,
}

impl Attempt {
    fn keep(&mut self, report: Result<Report, Fault>) -> Result<Report, Fault> {
        report.inspect(|report| {
            self.task.checkpoint = report.checkpoint.clone().unwrap_or(self.task.checkpoint.take());
            self.warnings.extend(report.warnings.clone());
        })
    }

    pub fn prepare(&mut self) -> Result<Report, Fault> {
        loop {
            let report = self.keep(RUNTIME.block_on(self.driver.prepare(&self.task)))?;
            if report.progress != Progress::Running {
                return Ok(report);
            }
        }
    }

    pub fn advance(&mut self, next: AdvanceMode) -> Result<Report, Fault> {
        self.keep(RUNTIME.block_on(self.driver.advance(&self.task, next)))
    }

    /// Prepares the attempt, and starts it.
    #[track_caller]
    pub fn start(&mut self) -> Result<Report, Fault> {
        assert_eq!(self.prepare()?.progress, Progress::Ready);
        self.advance(AdvanceMode::Start { deadline: System.now() + Span::minutes(1) })
    }

    pub fn find(&mut self) -> Report {
        self.advance(AdvanceMode::Find { claimed: System.now() }).unwrap()
    }

    #[track_caller]
    pub fn follow_until(&mut self, what: &str, holds: impl Fn(&Report) -> bool) -> Report {
        let report = rig::eventually(what, || {
            Some(self.advance(AdvanceMode::Poll).unwrap()).filter(|report| holds(report) || has_ended(report))
        });
        assert!(holds(&report), "it ended before {what}: {report:?}");
        report
    }

    #[track_caller]
    pub fn end(&mut self) -> Report {
        self.follow_until("its end", has_ended)
    }

    #[track_caller]
    pub fn success(&mut self) -> Success {
        match self.end() {
            Report { progress: Progress::Succeeded(success), .. } => success,
            report => panic!("{report:?}\n{}", self.log()),
        }
    }

    /// Runs the attempt from its preparation to its end.
    #[track_caller]
    pub fn run(&mut self) -> Report {
        self.start().unwrap();
        self.end()
    }

    #[track_caller]
    pub fn succeed(&mut self) -> Success {
        self.start().unwrap();
        self.success()
    }

    pub fn ask_to_stop(&mut self) -> Report {
        self.keep(RUNTIME.block_on(self.driver.cancel(&self.task))).unwrap()
    }

    pub fn cancel(&mut self) -> Progress {
        wait_for("it to stop", || Some(self.ask_to_stop()).filter(has_ended)).progress
    }

    pub fn log(&self) -> String {
        let (mut log, mut cursor) = (String::new(), None);
        loop {
            let page = RUNTIME.block_on(self.driver.logs(&self.task, cursor.as_deref())).unwrap();
            if page.text.is_empty() {
                return log;
            }
            log += &page.text;
            cursor = page.cursor;
        }
    }
}

fn has_ended(report: &Report) -> bool {
    !matches!(report.progress, Progress::Running | Progress::Waiting(_))
}
