//! The one place that decides which state a verb works on, and which pipeline of it.

use std::sync::Arc;

use towpath_core::task::RunId;
use towpath_engine::api::Api;
use towpath_engine::ports::Host;
use towpath_local::{Home, Station};

use crate::Global;
use crate::error::CliError;
use crate::local::{self, Driving};
use crate::project::Project;

pub struct Connection {
    pub api: Arc<dyn Api>,
    pub pipeline: String,
    /// None with `--stack`.
    pub station: Option<Arc<Station>>,
}

impl Connection {
    pub fn local(project: &Project, station: Arc<Station>, pipeline: String) -> Connection {
        Connection { api: local::api(project, &station), pipeline, station: Some(station) }
    }

    pub fn run(&self, number: u64) -> RunId {
        RunId { pipeline: self.pipeline.clone(), number }
    }

    /// Whether anything would act on the run. An installation always does.
    pub fn is_attended(&self, number: u64) -> bool {
        self.station.as_ref().is_none_or(|station| station.host.is_attended(&self.run(number)))
    }

    /// The runs whose process has died.
    pub async fn unattended_runs(&self) -> Result<Vec<u64>, CliError> {
        let Some(station) = &self.station else { return Ok(Vec::new()) };
        let active = station.pipeline(&self.pipeline).await?.into_iter().flat_map(|summary| summary.active_runs);
        Ok(active.filter(|&run| !self.is_attended(run)).collect())
    }
}

/// Creates nothing, and needs no valid pipeline file.
pub async fn connect(global: &Global) -> Result<Connection, CliError> {
    connect_driving(global, &Driving::default()).await
}

pub async fn connect_driving(global: &Global, driving: &Driving) -> Result<Connection, CliError> {
    connect_if_any(global, driving).await?.ok_or_else(|| nothing_has_run(global))
}

/// For a verb that works on every pipeline at once.
pub async fn connect_to_all(global: &Global, driving: &Driving) -> Result<Opened, CliError> {
    open(global, &Project::locate(global)?, driving).await?.ok_or_else(|| nothing_has_run(global))
}

fn nothing_has_run(global: &Global) -> CliError {
    CliError::failed(format!(
        "nothing has run here yet; begin with `{}`, or give the -C and -f that the run had",
        global.command("run")
    ))
}

/// None if there is no local state.
pub async fn connect_if_any(global: &Global, driving: &Driving) -> Result<Option<Connection>, CliError> {
    let project = Project::locate(global)?;
    let Some((api, station)) = open(global, &project, driving).await? else { return Ok(None) };
    let pipeline = choose_pipeline(global, &project, api.as_ref()).await?;
    Ok(pipeline.map(|pipeline| Connection { api, pipeline, station }))
}

type Opened = (Arc<dyn Api>, Option<Arc<Station>>);

async fn open(global: &Global, project: &Project, driving: &Driving) -> Result<Option<Opened>, CliError> {
    let home = Home::locate(&project.file);
    Ok(match &global.stack {
        Some(stack) => Some((stack_api(stack).await?, None)),
        None if !home.has_state() => None,
        None => {
            let station = local::open(home, driving).await?;
            Some((local::api(project, &station), Some(station)))
        }
    })
}

#[cfg(feature = "aws")]
async fn stack_api(stack: &str) -> Result<Arc<dyn Api>, CliError> {
    Ok(Arc::new(towpath_aws::client::connect(&towpath_aws::roles::load_config().await, stack).await?))
}

#[cfg(not(feature = "aws"))]
async fn stack_api(_stack: &str) -> Result<Arc<dyn Api>, CliError> {
    Err(CliError::needs_aws("--stack"))
}

async fn choose_pipeline(global: &Global, project: &Project, api: &dyn Api) -> Result<Option<String>, CliError> {
    let known: Vec<String> = api.pipelines().await?.into_iter().map(|summary| summary.pipeline).collect();
    // A name that is known of must match: falling back on another pipeline could approve the wrong release.
    match (global.pipeline.clone().or_else(|| crate::pipeline_file::name(project)), known.as_slice()) {
        (_, []) if global.stack.is_none() => Ok(None),
        (_, []) => Err(CliError::failed("the installation has no pipeline yet; add one with `towpath register`")),
        (Some(name), _) if known.contains(&name) => Ok(Some(name)),
        (Some(name), _) => Err(CliError::failed(format!(
            "no pipeline named {name} has run or is registered here; --pipeline chooses among: {}",
            known.join(", ")
        ))),
        (None, [only]) => Ok(Some(only.clone())),
        (None, _) => Err(CliError::usage(format!("choose a pipeline with --pipeline: {}", known.join(", ")))),
    }
}
