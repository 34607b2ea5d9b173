//! The [`Request`] trait, and the steps that every verb goes through: authorization, its handler, and the completion
//! of the commands that its response suggests.

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;
use towpath_core::approval::is_among;
use towpath_core::decide::create;
use towpath_core::hint::{self, SCOPE};
use towpath_core::person::Identity;
use towpath_core::record::{Scope, keys};
use towpath_core::registration::Registration;

use super::{ApiError, Caller};
use crate::{Engine, EngineError};

/// One verb of the API. The type's fields are the verb's arguments, and its JSON form is the request on the wire.
/// The `verbs!` table in `verbs.rs` implements this trait, so that the server can dispatch every request.
///
/// Do not use `#[serde(flatten)]` in a request, because it hides unknown fields from the check that rejects them.
#[async_trait]
pub trait Request: Serialize + DeserializeOwned + Send + Sync {
    type Response: Serialize + DeserializeOwned + Send + Sync;
    /// The value of the `verb` field on the wire.
    const NAME: &str;
    /// Whether the verb changes nothing. Only such a request is sent again after a network error.
    const READ_ONLY: bool;
    /// Who may use the verb. The engine checks this before it calls the handler.
    const ACCESS: Access = if Self::READ_ONLY { Access::Reader } else { Access::Operator };
    /// Whether the engine searches the response for suggested commands, and adds options such as `--stack` to them.
    /// Errors are always searched.
    const COMPLETE_COMMANDS: bool = true;

    /// Returns the pipeline for which the caller is authorized.
    fn pipeline(&self) -> &str;

    /// Calls the request's own `handle` method.
    async fn call_handler(&self, cx: &Context) -> Result<Self::Response, ApiError>;
}

/// Who may use a verb on an installation. A local caller may use every verb.
#[derive(Clone, Copy)]
pub enum Access {
    /// The pipeline's operators, approvers and readers.
    Reader,
    /// The pipeline's operators.
    Operator,
    /// The answer differs for each approval or pipeline that the request covers, so the handler checks each one.
    PerItem,
}

/// What a handler works with. Only the engine can make one, so no other crate can call a handler directly.
#[derive(Clone)]
pub struct Context {
    pub(super) engine: Engine,
    pub(super) caller: Caller,
    /// Whether the response goes over the wire, and so must fit in a Lambda response.
    pub(super) is_remote: bool,
}

impl Context {
    pub(super) async fn execute<R: Request>(&self, request: R) -> Result<R::Response, ApiError> {
        let result = match self.authorize(R::ACCESS, request.pipeline()).await {
            Ok(()) => request.call_handler(self).await,
            Err(error) => Err(error),
        };
        if result.is_ok() && !R::COMPLETE_COMMANDS {
            return result;
        }
        self.complete_commands(request.pipeline(), result).await
    }

    pub(super) async fn authorize(&self, access: Access, pipeline: &str) -> Result<(), ApiError> {
        match (access, &self.caller) {
            (Access::PerItem, _) | (_, Caller::Local(_)) => Ok(()),
            (Access::Operator, caller) => {
                Ok(self.engine.session().apply(|tx| create::may_operate(tx, pipeline, caller)).await??)
            }
            (Access::Reader, caller) => match self.engine.registration(pipeline).await? {
                Some(registration) if self.may_read(&registration).await? => Ok(()),
                Some(_) => Err(ApiError::Forbidden(format!(
                    "{} is not an operator, approver or reader of {pipeline}; an administrator can add a reader with \
                     `towpath register --reader ARN{SCOPE}`",
                    caller.name()
                ))),
                None => Err(ApiError::NotFound(format!("no pipeline named {pipeline} is registered here"))),
            },
        }
    }

    /// Returns whether the caller is an operator, a reader or an approver of the pipeline.
    pub(super) async fn may_read(&self, registration: &Registration) -> Result<bool, EngineError> {
        let name = self.caller.name();
        // An approver who is named by address may be signed in through single sign-on.
        let address =
            if let Identity::Address(it) = Identity::of(name, &registration.sso_roles) { Some(it) } else { None };
        let is_named =
            |names: &[String]| is_among(name, names) || address.as_ref().is_some_and(|it| is_among(it, names));
        let account_approvers = registration.protection.as_ref().map_or(&[][..], |protection| &protection.approvers);
        if self.caller.is_operator(Some(registration)) || is_named(&registration.readers) || is_named(account_approvers)
        {
            return Ok(true);
        }
        // An approver of an older run that still waits must be able to read that run.
        let record = self.engine.get(&keys::pipeline(&registration.pipeline)).await?.unwrap_or_default();
        let mut plans =
            Vec::from_iter(self.engine.current_plans(&registration.pipeline).await?.into_iter().map(|it| it.1));
        for run in self.engine.run_records(&registration.pipeline, &Scope::DEFAULT, record.active).await? {
            if let Some(digest) = &run.plan {
                plans.push(self.engine.plan(digest).await?);
            }
        }
        let approvals = plans.iter().flat_map(|plan| &plan.steps).filter(|step| step.is_approval());
        let approvers = approvals.filter_map(|step| step.settings.fixed["approvers"].as_array()).flatten();
        let approvers: Vec<String> = approvers.filter_map(|approver| Some(approver.as_str()?.to_owned())).collect();
        Ok(is_named(&approvers))
    }

    /// Adds the options that lead to this pipeline to each marked command in the value's strings.
    pub(super) async fn complete_commands<T: Serialize + DeserializeOwned>(&self, pipeline: &str, value: T) -> T {
        let Some(json) = serde_json::to_string(&value).ok().filter(|json| json.contains(SCOPE)) else { return value };
        let scope = self.engine.hints.printed(pipeline, hint::needs_file(&json)).await;
        serde_json::from_str(&scope.complete_json(&json)).unwrap_or(value)
    }
}
