//! The data that passes between the engine and a step driver: tasks, reports and faults.
//!
//! This module depends on `plan`, `data_loss` and `secret`, and on no stored record.

mod fault;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::fault::{Fault, FaultKind};
use crate::data_loss::Allowance;
pub use crate::data_loss::{Change, ChangeSet};
use crate::limits;
pub use crate::plan::Child;
use crate::plan::{EnvValue, Environment};
use crate::registration::GrantedRoles;
use crate::secret::{Mask, SealedOutputs, SealedValues};
use crate::state::{ErrorReason, FailReason, WaitReason};
use crate::time::{Span, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RunId {
    pub pipeline: String,
    pub number: u64,
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} run {}", self.pipeline, self.number)
    }
}

/// A zip file in the blob store.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Artifact {
    pub key: String,
}

impl Artifact {
    /// Begins the key of a working tree's archive, after the pipeline's prefix.
    pub const WORKING_TREE: &str = "sources/tree-";

    pub fn is_working_tree(&self) -> bool {
        self.key.contains(Artifact::WORKING_TREE)
    }
}

/// Returns the blob prefix of everything that belongs to a pipeline, so that one IAM grant can cover exactly that.
pub fn pipeline_prefix(pipeline: &str) -> String {
    format!("pipelines/{pipeline}/")
}

/// Returns the blob prefix under which each of a pipeline's pull requests has a folder, named by its number.
pub fn pull_requests_prefix(pipeline: &str) -> String {
    format!("pull-requests/{pipeline}/")
}

/// Returns the blob prefix of everything that one pull request's runs read and write, or for `None` that of the
/// pipeline's other runs. Neither contains the other, so no grant on one covers the other.
pub fn storage_prefix(pipeline: &str, pull_request: Option<u64>) -> String {
    pull_request
        .map_or_else(|| pipeline_prefix(pipeline), |number| format!("{}{number}/", pull_requests_prefix(pipeline)))
}

pub type Outputs = BTreeMap<String, String>;

/// One attempt at one step, with every expression filled in.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Task {
    pub run: RunId,
    pub revision: String,
    /// The name of the run's trigger.
    pub trigger: String,
    /// The short name of the run's branch or tag.
    pub reference: Option<String>,
    /// The pull request that the run is for. Such a run is not trusted.
    pub pull_request: Option<u64>,
    pub step: String,
    pub attempt: u32,
    /// The token that marks the attempt's operation, so that any process can find it. It is `tp-` and 32 hex digits.
    pub token: String,
    pub kind: String,
    /// The JSON of the kind's type in [`crate::kinds`]. A child step has the settings that its parent gave it.
    pub settings: Value,
    /// The name of a child step within its parent.
    pub child: Option<String>,
    /// For a child step, the settings of its parent.
    pub parent_settings: Option<Value>,
    pub environment: Option<Environment>,
    /// The step's `env`. See [`Task::variables`].
    pub env: BTreeMap<String, EnvValue>,
    /// The sealed outputs that the engine must decrypt before it calls a driver.
    pub sealed: SealedValues,
    /// The secrets that `env` and `settings` hold after decryption. They must never be shown.
    pub secrets: Vec<String>,
    /// The variables of the AWS session in which commands on a laptop run.
    pub aws_session: BTreeMap<String, String>,
    pub inputs: Vec<Artifact>,
    pub timeout: Span,
    /// The checkpoint that the driver last stored for this attempt. It is null at first.
    pub checkpoint: Value,
    /// The name of the executor that has this attempt, once one has answered for it.
    pub executor: Option<String>,
    /// The pipeline's registered role.
    pub role: Option<String>,
    /// The roles that `register` allowed the pipeline's role to assume, if they are known.
    pub granted_roles: Option<GrantedRoles>,
    /// Protected accounts that the run is not approved for. A driver that would assume a role in
    /// one returns [`Fault::protected`] instead.
    pub closed_accounts: BTreeSet<String>,
    /// After an approval with `preview`, the digests of the change sets that the approvers saw, keyed by name.
    pub approved_changes: Option<BTreeMap<String, String>>,
    pub may_destroy: Allowance,
    /// Whether the step is being stopped only because it timed out. Such a stop must not undo a deployment that has all
    /// the traffic.
    pub timed_out: bool,
    pub self_update: bool,
    pub restarts: u32,
    /// For a rollback, the run that it restores.
    pub rollback_to: Option<u64>,
    /// Whether the plan comes from a release that only warned about common mistakes in an appspec or a buildspec. Such
    /// runs must still finish, and rollbacks to them must work.
    pub tolerates_mistakes: bool,
}

impl Task {
    pub fn settings<T: DeserializeOwned>(&self) -> Result<T, Fault> {
        self.read("settings", &self.settings)
    }

    /// Returns the checkpoint, or `None` if the driver has not stored one yet.
    pub fn checkpoint<T: DeserializeOwned>(&self) -> Result<Option<T>, Fault> {
        self.read("checkpoint", &self.checkpoint)
    }

    fn read<T: DeserializeOwned>(&self, what: &str, value: &Value) -> Result<T, Fault> {
        T::deserialize(value).map_err(|error| {
            let message = format!("this towpath cannot read the {what} of {} ({error})", self.step);
            Fault::needs_repair(message).with_advice("upgrade it")
        })
    }

    /// Returns the environment variables of commands. `env` overrides the environment's `vars`, and towpath's own
    /// override both.
    pub fn variables(&self) -> BTreeMap<String, EnvValue> {
        let environment = self.environment.as_ref();
        let vars = environment.into_iter().flat_map(|environment| environment.vars.clone());
        let own = [
            ("TOWPATH_PIPELINE", self.run.pipeline.clone()),
            ("TOWPATH_RUN", self.run.number.to_string()),
            ("TOWPATH_REVISION", self.revision.clone()),
            ("TOWPATH_TRIGGER", self.trigger.clone()),
            ("TOWPATH_REF", self.reference.clone().unwrap_or_default()),
            ("TOWPATH_PULL_REQUEST", self.pull_request.map(|number| number.to_string()).unwrap_or_default()),
            ("TOWPATH_STEP", self.step.clone()),
            ("TOWPATH_ATTEMPT", self.attempt.to_string()),
            ("TOWPATH_ENVIRONMENT", environment.map(|e| e.name.clone()).unwrap_or_default()),
        ];
        vars.map(|(name, value)| (name, EnvValue::Text(value)))
            .chain(self.env.clone())
            .chain(self.rollback_to.map(|run| ("TOWPATH_ROLLBACK_TO".to_owned(), EnvValue::Text(run.to_string()))))
            .chain(own.map(|(name, value)| (name.to_owned(), EnvValue::Text(value))))
            .collect()
    }

    /// Returns whether the change set may be executed. If not, the driver reports [`Progress::Unapproved`].
    pub fn may_execute(&self, change_set: &ChangeSet) -> bool {
        // The approvers saw the change set with its secrets masked, so the comparison uses that form.
        let shown = change_set.clone().masked(&Mask::of(&self.secrets));
        let was_shown = |approved: &BTreeMap<_, _>| approved.get(&shown.name) == Some(&shown.digest);
        let may_destroy = self.may_destroy.covers(change_set) || self.may_destroy.covers(&shown);
        change_set.empty || (self.approved_changes.as_ref().is_none_or(was_shown) && may_destroy)
    }

    /// Returns the variables that CodeBuild sets this way only for a build that CodePipeline has started.
    pub fn codepipeline_variables(&self) -> [(&'static str, String); 3] {
        [
            ("CODEBUILD_INITIATOR", format!("codepipeline/{}", self.run.pipeline)),
            ("CODEBUILD_RESOLVED_SOURCE_VERSION", self.revision.clone()),
            ("CODEBUILD_SOURCE_VERSION", self.revision.clone()),
        ]
    }

    /// Returns the inputs that are laid over one another to form the folder that commands start in.
    pub fn working_inputs(&self) -> &[Artifact] {
        let is_apart = self.settings["inputs_are_apart"] == true;
        if is_apart { &self.inputs[..self.inputs.len().min(1)] } else { &self.inputs }
    }

    /// Returns the inputs that commands also get in folders of their own, each as `$CODEBUILD_SRC_DIR_<name>`.
    pub fn named_inputs(&self) -> BTreeMap<String, Artifact> {
        let names = self.settings["input_names"].as_array().into_iter().flatten().filter_map(Value::as_str);
        names.map(str::to_owned).zip(self.inputs.iter().cloned()).collect()
    }

    /// Returns the prefix of every blob that the task may read or write. See [`storage_prefix`].
    pub fn storage_prefix(&self) -> String {
        storage_prefix(&self.run.pipeline, self.pull_request)
    }

    /// Returns a blob key that belongs to this attempt alone.
    pub fn blob_key(&self, name: &str) -> String {
        format!("{}runs/{}/{}/{name}", self.storage_prefix(), self.run.number, self.token)
    }
}

/// What a driver's `advance` is asked to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AdvanceMode {
    /// Start the operation, marked with the token, because the caller holds the attempt's claim. No request that starts
    /// it may be sent after `deadline`.
    Start { deadline: Timestamp },
    /// Search for an operation with the token, and start nothing. Another process claimed the attempt at `claimed`, and
    /// has recorded nothing since.
    Find { claimed: Timestamp },
    /// Poll the operation that the checkpoint names.
    Poll,
}

/// How far a driver has come with an attempt.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Progress {
    /// `prepare` has finished, so the engine may claim the attempt and start it.
    #[default]
    Ready,
    /// The operation exists and has not ended. From `prepare`, it asks the engine to call `prepare` again.
    Running,
    /// Like `Running`, but the operation is held up, as a queued build is.
    Waiting(WaitReason),
    /// No operation carries the token. Only [`AdvanceMode::Find`] and `cancel` report this.
    NotFound,
    /// The operation is certainly over and its result is gone, as after the death of a local
    /// process. A new attempt begins, which uses up no retry.
    Lost,
    /// The operation ended without doing anything, because of something that a person must repair. The step's state is
    /// `error` while new attempts begin, and they use up no retry.
    Refused(ErrorReason),
    /// `prepare` has split the work into these child steps. The same driver drives each of them.
    Children(Vec<Child>),
    /// `prepare` has found changes that need an approval first; see [`Task::may_execute`].
    Unapproved(Vec<ChangeSet>),
    /// `prepare` has found that this machine cannot run the step.
    NeedsAws,
    Succeeded(Success),
    Failed(FailReason),
    /// `cancel` has confirmed that the operation has stopped.
    Stopped,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Success {
    /// The step's outputs, with secrets masked.
    pub outputs: Outputs,
    pub sealed: SealedOutputs,
    pub artifact: Option<Artifact>,
    pub secondary: BTreeMap<String, Artifact>,
    /// Whether a change set was executed.
    pub changed: bool,
    /// In a self-update's second pass, the JSON paths at which the template differs from that of the first pass.
    pub drift: Vec<String>,
}

/// Something that a step deploys to.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resource {
    /// The type of the resource, such as `stack`.
    pub kind: String,
    pub account: String,
    pub region: String,
    /// The resource's name within its account and region.
    pub id: String,
    /// The ARN, for a resource that could be replaced by another of the same name.
    pub arn: Option<String>,
    /// The role through which it is changed, or `None` for the caller's own credentials.
    pub role: Option<String>,
    /// The external id that the role asks for, if it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub external_id: Option<String>,
    /// Whether towpath created the resource, and did not only update it.
    pub is_created: bool,
}

impl Resource {
    pub const STACK: &str = "stack";
    /// The objects under a prefix, or one object. The id is `s3://BUCKET/PREFIX/` or `s3://BUCKET/KEY`.
    pub const S3_OBJECTS: &str = "s3_objects";
    /// The folder that a local deployment installs into. It has no account or region.
    pub const FOLDER: &str = "folder";

    /// Returns whether a [`crate::kinds::DELETE`] step handles resources of this kind.
    pub fn can_be_deleted(&self) -> bool {
        [Resource::STACK, Resource::S3_OBJECTS, Resource::FOLDER].contains(&self.kind.as_str())
    }
}

/// A driver's answer to `prepare`, `advance` or `cancel`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Report {
    pub progress: Progress,
    /// The message that status shows. It must hold no secret.
    pub message: String,
    /// For `Refused`, the part of `message` that says what a person can do.
    pub advice: Option<String>,
    /// The name of the executor that answered, if the process has several.
    pub executor: Option<String>,
    /// The resources that the step deploys to. A driver must report each before it deploys to it.
    pub resources: Vec<Resource>,
    /// The new checkpoint, which replaces the stored one. It must be small: large data belongs in a blob.
    pub checkpoint: Option<Value>,
    /// The id by which the service's events name the operation.
    pub operation: Option<String>,
    /// How long to wait before the next poll, instead of the usual back-off.
    pub poll_after: Option<Span>,
    /// Warnings to show in the run's status.
    pub warnings: Vec<String>,
    /// Whether the operation has not begun its real work yet, and may still end as [`Progress::Refused`].
    pub is_starting: bool,
}

impl Report {
    pub fn new(progress: Progress) -> Report {
        Report { progress, ..Report::default() }
    }

    pub fn with_message(self, message: impl Into<String>) -> Report {
        Report { message: message.into(), ..self }
    }

    /// Returns the report of an operation that ended without doing anything. See [`Progress::Refused`].
    pub fn refused(reason: ErrorReason, cause: &str, advice: &str) -> Report {
        let Fault { message, advice, .. } = Fault::error(reason, cause).with_advice(advice);
        Report { message, advice, ..Report::new(Progress::Refused(reason)) }
    }

    pub fn with_resource(mut self, resource: Resource) -> Report {
        self.resources.push(resource);
        self
    }

    pub fn with_checkpoint(self, checkpoint: &impl Serialize) -> Report {
        Report { checkpoint: Some(serde_json::json!(checkpoint)), ..self }
    }

    pub fn with_operation(self, operation: impl Into<String>) -> Report {
        Report { operation: Some(operation.into()), ..self }
    }

    pub fn poll_after(self, delay: Span) -> Report {
        Report { poll_after: Some(delay), ..self }
    }
}

/// Reads the `KEY=value` lines that commands write to `$TOWPATH_OUTPUT`. A later line wins.
pub fn parse_outputs(bytes: &[u8]) -> Result<Outputs, String> {
    let text = crate::text::decode(bytes).map_err(|_| "$TOWPATH_OUTPUT is not UTF-8 text".to_owned())?;
    let mut outputs = Outputs::new();
    for (number, line) in (1..).zip(text.lines()) {
        if line.trim().is_empty() || line.trim_start().starts_with('#') {
            continue;
        }
        let is_key = |key: &str| !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c));
        let Some((key, value)) = line.split_once('=').filter(|(key, _)| is_key(key.trim())) else {
            // The line itself is not quoted: it may be the tail of a secret.
            return Err(format!("line {number} of $TOWPATH_OUTPUT is not KEY=value; write each output on one line"));
        };
        outputs.insert(key.trim().to_owned(), value.to_owned());
    }
    check_outputs(&outputs).map(|()| outputs)
}

pub fn check_outputs(outputs: &Outputs) -> Result<(), String> {
    let size: usize = outputs.iter().map(|(key, value)| key.len() + value.len()).sum();
    if size > limits::OUTPUT_BYTES {
        let problem = format!("its outputs are {size} bytes, past the limit of 16 KiB a step");
        return Err(format!("{problem}; pass a file as an artifact"));
    }
    Ok(())
}
