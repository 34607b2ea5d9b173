//! Runs one CodeBuild build: starts it once, finds it again by its token, polls it, stops it and reads its log.
//!
//! The `run`, `codebuild` and `cdk` steps use this module. It may depend on `staging` and `roles`.

pub mod artifacts;
pub mod folders;
mod machine;
pub mod masking;
mod outcome;
mod request;
pub mod script;
pub mod secrets;
mod sources;
mod upload;

use std::collections::BTreeMap;

use aws_sdk_codebuild::Client;
use aws_sdk_codebuild::error::ProvideErrorMetadata;
use aws_sdk_codebuild::types::{self, StatusType};
use serde::{Deserialize, Serialize};
use towpath_core::kinds::Runner;
use towpath_core::plan::EnvValue;
use towpath_core::scope_mark;
use towpath_core::secret::Mask;
use towpath_core::state::{FailReason, WaitReason};
use towpath_core::task::{AdvanceMode, Fault, Progress, Report, Success, Task};
use towpath_core::time::{Span, Timestamp};
use towpath_engine::ports::{Host, LogPage, System};
use towpath_engine::sealing::seal_outputs;

use self::masking::Masking;
pub use self::request::{OwnSource, Request};
use crate::needs::{Access, Grantee, Need};
use crate::roles::{Session, has_own_role};
use crate::services::Services;
use crate::staging::{self, Location, StagingArea};
use crate::{fault, names};

/// The variable that carries the attempt's token, because builds cannot be looked up by their idempotency token.
const TOKEN_VARIABLE: &str = "TOWPATH_TOKEN";
/// The largest difference that is allowed for between AWS's clock and this machine's.
pub const CLOCK_SKEW: Span = Span::minutes(5);
/// A longer buildspec is passed through S3, which keeps the checkpoint small.
const INLINE_BUILDSPEC_BYTES: usize = 8 << 10;
/// CodeBuild's limit on a build's duration.
const MAX_MINUTES: i32 = 2160;
const PRIMARY: &str = "artifact";

pub const PROJECT: Access = Access::to("CodeBuild project", "codebuild:{region}:{account}:project/{name}")
    .allowing(&[
        "codebuild:BatchGetBuilds",
        "codebuild:BatchGetProjects",
        "codebuild:ListBuildsForProject",
        "codebuild:StartBuild",
        "codebuild:StopBuild",
    ])
    .if_missing("create it, or name another in the pipeline file");
const LOG: Access = Access::to("log group", "logs:{region}:{account}:log-group:{name}:*")
    .allowing(&["logs:GetLogEvents"])
    .if_missing("it appears with the first build");
const WRITE_LOG: Access =
    Access { actions: &["logs:CreateLogGroup", "logs:CreateLogStream", "logs:PutLogEvents"], ..LOG };
const IMAGE: Access = Access::to("ECR repository", "ecr:{region}:{account}:repository/{name}").allowing(&[
    "ecr:BatchCheckLayerAvailability",
    "ecr:BatchGetImage",
    "ecr:GetDownloadUrlForLayer",
]);
const REGISTRY: Access = Access { what: "ECR", arn: "*", actions: &["ecr:GetAuthorizationToken"], ..IMAGE };

pub fn log_group(project: &str) -> String {
    format!("/aws/codebuild/{project}")
}

/// Returns the name of the project that towpath's templates create for the step's commands.
fn own_project(step: &Task, in_environment: bool) -> String {
    let name = if in_environment { names::environment_project } else { names::pipeline_project };
    names::for_run(name(&step.run.pipeline), step.pull_request.is_some())
}

/// Returns the permissions that are needed to run commands on `runner`.
pub fn needs(step: &Task, runner: &Runner) -> Vec<Need> {
    let (project, holder) = match &runner.project {
        Some(project) => (project.clone(), Grantee::Project),
        None => (own_project(step, step.environment.as_ref().is_some_and(has_own_role)), Grantee::Commands),
    };
    let mut needs = project_needs(step, &project, holder);
    if let Some(repository) = runner.image.as_deref().and_then(repository_arn) {
        needs.extend([IMAGE.on(repository).granted_to(holder), REGISTRY.on("").granted_to(holder)]);
    }
    needs
}

/// Returns the permissions that the step needs to run builds of `project`, and those that the builds' own role,
/// `holder`, needs.
pub fn project_needs(step: &Task, project: &str, holder: Grantee) -> Vec<Need> {
    let group = log_group(project.rsplit('/').next().unwrap_or(project));
    let own = vec![PROJECT.on(project), LOG.on(&group), WRITE_LOG.on(&group).granted_to(holder)];
    [own, staging::needs(step), staging::build_needs(step, holder), secrets::needs(step.env.values(), holder)].concat()
}

pub async fn describe_project(session: &Session, name: &str) -> Result<types::Project, Fault> {
    let (need, reply) = (PROJECT.on(name), Client::new(session.config()).batch_get_projects().names(name).send().await);
    let projects = reply.map_err(session.fault("codebuild:BatchGetProjects", &need))?.projects;
    projects.unwrap_or_default().pop().ok_or_else(|| session.call("codebuild:BatchGetProjects", &need).missing())
}

/// Returns the variables that a project sets for its builds.
pub fn project_variables(project: &types::Project) -> BTreeMap<String, EnvValue> {
    let variables = project.environment().into_iter().flat_map(|environment| environment.environment_variables());
    let variables = variables.map(|variable| {
        let kind: fn(String) -> EnvValue = match variable.r#type().map(|kind| kind.as_str()) {
            None | Some("PLAINTEXT") => EnvValue::Text,
            Some("PARAMETER_STORE") => EnvValue::Parameter,
            Some(_) => EnvValue::Secret,
        };
        (variable.name().to_owned(), kind(variable.value().to_owned()))
    });
    variables.collect()
}

/// Returns the repository's ARN for an image of the form `ACCOUNT.dkr.ecr.REGION.amazonaws.com/NAME:TAG`.
fn repository_arn(image: &str) -> Option<String> {
    let (host, path) = image.split_once('/')?;
    let [account, "dkr", "ecr", region, ..] = host.split('.').collect::<Vec<_>>()[..] else { return None };
    Some(format!("arn:*:ecr:{region}:{account}:repository/{}", path.split([':', '@']).next()?))
}

/// Commands that run in one bash process, which stops at the first failure.
#[derive(Clone, Debug, Default)]
pub struct Job {
    pub runner: Runner,
    pub commands: Vec<String>,
    pub variables: BTreeMap<String, EnvValue>,
    /// The zip that is unpacked as the working directory. Without one, the directory is empty.
    pub source: Option<Location>,
    /// Zips that are each unpacked into a folder of their own, by name.
    pub secondary_sources: BTreeMap<String, Location>,
    /// Set if the commands see any secret.
    pub masking: Option<Masking>,
    /// CodeBuild patterns for the files to upload to [`Build::artifact`]. A leading `!` excludes.
    pub keep: Vec<String>,
}

/// The state of one build. Its methods return reports without a checkpoint, so the driver must store this value in its
/// own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Build {
    project: String,
    prepared: Timestamp,
    /// The StartBuild request. It is fixed before the first call, because a repeated token must come with an identical
    /// request. It is dropped once the build exists.
    request: Option<Request>,
    id: Option<String>,
    pub artifact: Option<Location>,
    pub secondary: BTreeMap<String, Location>,
    /// The patterns that the zips of a Windows build must match, by the secondary artifact's name. The primary artifact
    /// has the empty name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub expected: BTreeMap<String, Vec<String>>,
    #[serde(default)]
    secrecy: Secrecy,
}

/// How towpath learns which parts of a build's outputs are secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Secrecy {
    /// An earlier release started the build. It masks its own outputs, so their real values are lost.
    #[default]
    Lost,
    /// The build has no secrets.
    None,
    /// The build reports its secrets, encrypted with the pads at this location.
    Reported(Location),
    /// The build cannot report its secrets, so any output may contain one.
    Unknown,
}

impl Build {
    pub async fn of_commands(context: &BuildContext<'_>, job: Job) -> Result<Build, Fault> {
        let BuildContext { session, task, .. } = context;
        let project = match &job.runner.project {
            Some(name) => Some(describe_project(session, name).await?),
            None => None,
        };
        // The engine's timeout fires first. This one only ends a build that nothing polls any more.
        let minutes = i32::try_from(task.timeout.as_seconds() / 60 + 5).unwrap_or(i32::MAX).min(MAX_MINUTES);
        let request = Request {
            buildspec: Some(script::buildspec(&job, task, job.masking.as_ref())?),
            timeout_minutes: job.runner.project.is_none().then_some(minutes),
            source: job.source,
            secondary_sources: job.secondary_sources,
            variables: job.variables,
            runner: job.runner,
            ..Request::default()
        };
        let build = Build::new(context, project.as_ref(), request, job.masking.as_ref()).await?;
        Ok(if job.keep.is_empty() { build } else { build.with_artifacts(session, task, []) })
    }

    /// Prepares a build from `request`. `project` is `None` for one of towpath's own projects.
    pub async fn new(
        context: &BuildContext<'_>,
        project: Option<&types::Project>,
        mut request: Request,
        masking: Option<&Masking>,
    ) -> Result<Build, Fault> {
        let BuildContext { services, session, task } = context;
        secrets::check(session, request.variables.values()).await?;
        let machine = machine::choose(std::mem::take(&mut request.runner), project)?;
        (request.runner, request.environment_type) = (machine.runner, machine.environment_type);
        // Lambda compute accepts no timeout.
        request.timeout_minutes = request.timeout_minutes.filter(|_| !machine.is_lambda);
        request.machine = machine.name;
        let secrecy = match masking {
            Some(_) => Secrecy::Reported(masking::add_to_request(context, &mut request).await?),
            None => Secrecy::None,
        };
        sources::complete(context, project, &mut request).await?;
        request.variables.insert(TOKEN_VARIABLE.to_owned(), EnvValue::Text(task.token.clone()));
        request.variables.insert("TOWPATH_OUTPUT".to_owned(), EnvValue::Text(format!("/tmp/{}.outputs", task.token)));
        if let Some(text) = request.buildspec.take_if(|text| text.len() > INLINE_BUILDSPEC_BYTES) {
            request.buildspec = Some(services.stage_bytes(session, task, text.into()).await?.arn(&session.partition));
        }
        // The step's own text is used, because it may be an ARN, which is how another account's project is reached.
        let project = request.runner.project.clone().unwrap_or_else(|| own_project(task, session.in_environment));
        Ok(Build { project, prepared: System.now(), request: Some(request), secrecy, ..Build::default() })
    }

    /// Treats every output as secret. This is for a build that has secrets and cannot mask them.
    pub fn with_all_outputs_hidden(self) -> Build {
        Build { secrecy: Secrecy::Unknown, ..self }
    }

    /// Turns the build's exported variables into outputs that are safe to store.
    pub async fn secure_outputs(&self, context: &BuildContext<'_>, success: &mut Success) -> Result<(), Fault> {
        let mask = match &self.secrecy {
            Secrecy::Lost => return Ok(()),
            Secrecy::None => Mask::default(),
            Secrecy::Unknown => {
                // It is unconfirmed whether CodeBuild masks secrets in exported variables. If it does, the value is
                // lost.
                if let Some((name, _)) = success.outputs.iter().find(|(_, value)| value.contains("***")) {
                    let message = format!("CodeBuild has masked a secret in its output {name}; export no secret");
                    return Err(Fault::failed(FailReason::CommandFailed, message));
                }
                Mask::of(success.outputs.values())
            }
            Secrecy::Reported(pads) => {
                let report = success.outputs.remove(masking::REPORT).unwrap_or_default();
                let (outputs, mask) = masking::read_report(context, pads, &report).await?;
                success.outputs = outputs;
                mask
            }
        };
        seal_outputs(&*context.services.blobs, context.task, &mask, success).await
    }

    /// Makes the build upload its primary artifact, and the named secondary ones, to the staging area for results.
    pub fn with_artifacts(self, session: &Session, task: &Task, secondary: impl IntoIterator<Item = String>) -> Build {
        let place = |name: &str| {
            staging::staged_location(session, task, StagingArea::Result, &format!("{}/{name}.zip", task.token))
        };
        let secondary = secondary.into_iter().map(|name| (name.clone(), place(&format!("{PRIMARY}-{name}"))));
        Build { artifact: Some(place(PRIMARY)), secondary: secondary.collect(), ..self }
    }

    pub async fn advance(&mut self, session: &Session, task: &Task, next: AdvanceMode) -> Result<Report, Fault> {
        if let (AdvanceMode::Start { deadline }, None) = (next, &self.id) {
            let build = match self.start(session, task, deadline).await {
                // Repairing the project changes the request, so the step needs a new attempt.
                Err(fault) if self.was_version_refused(&fault) => {
                    return Ok(outcome::refused_version(&self.project, &fault.message));
                }
                started => started?,
            };
            return Ok(self.record(session, task, &build, true));
        }
        let build = self.get_or_find(session, task).await?;
        Ok(build.map_or(Report::new(Progress::NotFound), |build| self.record(session, task, &build, false)))
    }

    pub async fn cancel(&mut self, session: &Session, task: &Task) -> Result<Report, Fault> {
        let Some(build) = self.get_or_find(session, task).await? else { return Ok(Report::new(Progress::NotFound)) };
        let report = self.record(session, task, &build, false);
        match build.build_status() {
            Some(StatusType::Stopped) => Ok(Report::new(Progress::Stopped)),
            Some(StatusType::InProgress) => {
                let stopped = Client::new(session.config()).stop_build().set_id(build.id).send().await;
                stopped.map_err(session.fault("codebuild:StopBuild", &self.need()))?;
                Ok(Report { progress: Progress::Running, ..report })
            }
            _ => Ok(report),
        }
    }

    pub async fn logs(&self, session: &Session, cursor: Option<&str>) -> Result<LogPage, Fault> {
        let mut page = LogPage { text: String::new(), cursor: cursor.map(str::to_owned) };
        let builds = self.get(session, self.id.iter().cloned().collect()).await?;
        // The stream exists only once the build is provisioned, and a project may not log to CloudWatch at all.
        let logs = builds.into_iter().find_map(|build| build.logs);
        let Some((group, stream)) = logs.and_then(|logs| logs.group_name.zip(logs.stream_name)) else {
            return Ok(page);
        };
        let client = aws_sdk_cloudwatchlogs::Client::new(session.config());
        let request = client.get_log_events().log_group_name(&group).log_stream_name(stream).start_from_head(true);
        // An empty page does not mean the end of the stream. Only an unchanged token does.
        for _ in 0..10 {
            let reply = match request.clone().set_next_token(page.cursor.clone()).send().await {
                Err(error) if fault::is_missing(&error) => break,
                reply => reply.map_err(session.fault("logs:GetLogEvents", &LOG.on(&group)))?,
            };
            for line in reply.events().iter().filter_map(|event| event.message()) {
                page.text.extend([line, if line.ends_with('\n') { "" } else { "\n" }]);
            }
            let Some(next) = reply.next_forward_token.filter(|next| Some(next) != page.cursor.as_ref()) else { break };
            page.cursor = Some(next);
            if !page.text.is_empty() {
                break;
            }
        }
        Ok(page)
    }

    fn was_version_refused(&self, fault: &Fault) -> bool {
        let version = self.request.as_ref().and_then(|request| request.source_version.as_deref());
        fault.needs_a_person() && outcome::is_about_no_version(version, &fault.message)
    }

    fn need(&self) -> Need {
        let fix = match &self.project {
            own if own.starts_with("towpath-env-") => {
                concat!("deploy the template from `towpath policy --environments", scope_mark!(), "` there")
            }
            own if own.starts_with("towpath-pipeline-") => {
                concat!("deploy the template from `towpath policy", scope_mark!(), "`")
            }
            _ => PROJECT.fix,
        };
        Access { fix, ..PROJECT }.on(&self.project)
    }

    fn record(&mut self, session: &Session, task: &Task, build: &types::Build, is_new: bool) -> Report {
        (self.id, self.request) = (build.id.clone(), None);
        session.watch(outcome::report(build, task, is_new), build.id().unwrap_or_default())
    }

    async fn start(&self, session: &Session, task: &Task, deadline: Timestamp) -> Result<types::Build, Fault> {
        let unprepared = || Fault::needs_repair("the build has no request to start from");
        let request = self.request.as_ref().ok_or_else(unprepared)?;
        let call = Client::new(&session.start_config(deadline)?).start_build();
        let call = request.fill(call.project_name(&self.project).idempotency_token(&task.token), self)?;
        match call.send().await {
            Ok(reply) => reply.build_value.ok_or_else(|| Fault::unreachable("CodeBuild's reply names no build")),
            Err(error) if fault::code(&error) == "AccountLimitExceededException" => {
                let Session { account, region, .. } = session;
                let said = error.message().unwrap_or("a limit is reached");
                // A quota of 0 never frees up, so waiting would not help.
                if said.contains("more than 0 ") {
                    let machine = &request.machine;
                    let message =
                        format!("CodeBuild's quota in {account}/{region} allows no builds of {machine}: {said}");
                    let advice = "ask for \"Concurrently running builds\" of that type in Service Quotas, or ask AWS \
                                  Support if that shows more than 0";
                    return Err(Fault::needs_repair(message).with_advice(advice));
                }
                let message = format!("CodeBuild in {account}/{region} takes no more builds for now: {said}");
                Err(Fault::waiting(WaitReason::Capacity, message))
            }
            Err(error) => Err(session.fault("codebuild:StartBuild", &self.need())(error)),
        }
    }

    async fn get_or_find(&self, session: &Session, task: &Task) -> Result<Option<types::Build>, Fault> {
        let Some(id) = &self.id else { return self.find(session, &task.token).await };
        let unknown = || Fault::unreachable(format!("CodeBuild does not show build {id}"));
        self.get(session, vec![id.clone()]).await?.pop().ok_or_else(unknown).map(Some)
    }

    async fn find(&self, session: &Session, token: &str) -> Result<Option<types::Build>, Fault> {
        // The default order is newest first, and asking for any order is an error once a project has over 100 builds.
        let list = Client::new(session.config()).list_builds_for_project().project_name(&self.project);
        let mut pages = list.into_paginator().send();
        while let Some(page) = pages.next().await {
            let page = match page {
                Err(error) if fault::is_missing(&error) => break,
                page => page.map_err(session.fault("codebuild:ListBuildsForProject", &self.need()))?,
            };
            let builds = self.get(session, page.ids.unwrap_or_default()).await?;
            let carries_token = |build: &&types::Build| {
                let mut variables = build.environment().into_iter().flat_map(|e| e.environment_variables());
                variables.any(|variable| variable.name() == TOKEN_VARIABLE && variable.value() == token)
            };
            if let Some(build) = builds.iter().find(carries_token) {
                return Ok(Some(build.clone()));
            }
            let mut starts = builds.iter().filter_map(|build| build.start_time()?.to_millis().ok());
            if starts.any(|start| Timestamp(start) + CLOCK_SKEW < self.prepared) {
                break;
            }
        }
        Ok(None)
    }

    async fn get(&self, session: &Session, ids: Vec<String>) -> Result<Vec<types::Build>, Fault> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let reply = Client::new(session.config()).batch_get_builds().set_ids(Some(ids)).send().await;
        Ok(reply.map_err(session.fault("codebuild:BatchGetBuilds", &self.need()))?.builds.unwrap_or_default())
    }
}

/// The task that a build belongs to, with the services and the session that reach its account.
pub struct BuildContext<'a> {
    pub services: &'a Services,
    pub session: Session,
    pub task: &'a Task,
}

/// Returns the variables of the runner's project, if the runner names one.
pub async fn runner_variables(session: &Session, runner: &Runner) -> Result<BTreeMap<String, EnvValue>, Fault> {
    let Some(name) = &runner.project else { return Ok(BTreeMap::new()) };
    Ok(project_variables(&describe_project(session, name).await?))
}
