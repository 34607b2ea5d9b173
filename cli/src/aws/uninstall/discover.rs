//! Finds the resources that belong to an installation. Any of them may already be gone, for example after a failed
//! `uninstall`.

use aws_sdk_cloudformation::types::Stack;
use towpath_aws::SdkConfig;
use towpath_aws::fault::Call;
use towpath_aws::install::Stacks;
use towpath_core::record::{PipelineRecord, decode, keys};
use towpath_core::task::Fault;
use towpath_engine::ports::{Query, Store};

/// The outputs of a pipeline's role stack that name a role or policy which users attach to their own resources.
const SHARED_OUTPUTS: [&str; 5] =
    ["CodeBuildRoleArn", "CodeBuildPolicyArn", "CodeDeployRoleArn", "InstanceProfileArn", "InstancePolicyArn"];

pub struct Resources {
    pub has_main_stack: bool,
    /// The role-check stack, if an interrupted `deploy` left it behind.
    pub role_check: Option<String>,
    pub storage: Option<Storage>,
    /// The names of the guarded CodePipelines.
    pub guards: Vec<String>,
    pub role_stacks: Vec<RoleStack>,
    /// The ARNs of the topics that the functions created, one for each e-mail address.
    pub topics: Vec<String>,
}

/// The storage stack and its resources. If the stack's creation failed, it names no table or bucket, and one with the
/// usual name may belong to someone else.
pub struct Storage {
    pub stack: String,
    pub table: Option<String>,
    pub bucket: Option<String>,
    pub account: String,
}

pub struct RoleStack {
    pub name: String,
    /// Why the stack must be kept even with `--delete-data`.
    pub is_needed_because: Option<&'static str>,
}

impl Resources {
    pub async fn find(config: &SdkConfig, installation: &str) -> Result<Resources, Fault> {
        let region = Stacks::new(config)?.region().to_owned();
        let pages = aws_sdk_cloudformation::Client::new(config).describe_stacks().into_paginator().items().send();
        let call = Call::new("cloudformation:DescribeStacks", format!("the stacks in {region}"));
        let mut stacks: Vec<Stack> = pages.try_collect().await.map_err(|error| call.fault(&error))?;
        stacks.retain(|stack| stack.stack_status().is_none_or(|status| status.as_str() != "DELETE_COMPLETE"));

        let named = |wanted: &str| stacks.iter().find(|stack| name(stack) == wanted);
        let main = named(installation);
        if main.is_some_and(|stack| !is_managed(stack) || parameter(stack, "DriverCode").is_none()) {
            let message = format!("stack {installation} in {region} is not a towpath installation; check --stack");
            return Err(Fault::needs_repair(message));
        }
        let belongs = |stack: &&Stack| parameter(stack, "Installation") == Some(installation);
        let of_kind = |start: &'static str| stacks.iter().filter(belongs).filter(move |it| name(it).starts_with(start));
        let guards = of_kind("towpath-guard-").filter(|stack| is_managed(stack));
        let storage = named(&format!("{installation}-storage")).filter(belongs).filter(|stack| is_managed(stack));
        let role_check = named(&format!("{installation}-role-permissions-check")).filter(|stack| is_managed(stack));
        Ok(Resources {
            has_main_stack: main.is_some(),
            role_check: role_check.map(|stack| name(stack).to_owned()),
            storage: storage.map(|stack| Storage {
                stack: name(stack).to_owned(),
                table: output(stack, "Table").map(str::to_owned),
                bucket: output(stack, "Bucket").map(str::to_owned),
                account: stack.stack_id().and_then(|arn| arn.split(':').nth(4)).unwrap_or_default().to_owned(),
            }),
            guards: guards.filter_map(|stack| parameter(stack, "Pipeline")).map(str::to_owned).collect(),
            role_stacks: of_kind("towpath-pipeline-").map(RoleStack::of).collect(),
            topics: topics(config, installation).await?,
        })
    }

    pub fn is_empty(&self) -> bool {
        let has_stacks = self.has_main_stack || self.storage.is_some() || self.role_check.is_some();
        !has_stacks && self.guards.is_empty() && self.role_stacks.is_empty() && self.topics.is_empty()
    }
}

impl RoleStack {
    fn of(stack: &Stack) -> RoleStack {
        let is_needed_because = if !is_managed(stack) {
            Some("towpath did not make it")
        } else if SHARED_OUTPUTS
            .iter()
            .any(|lent| output(stack, lent).or(output(stack, &format!("PullRequest{lent}"))).is_some())
        {
            Some("your own projects, deployment groups or instances may use its roles")
        } else {
            None
        };
        RoleStack { name: name(stack).to_owned(), is_needed_because }
    }
}

/// Returns the pipeline and number of each run that has not ended.
pub async fn runs_under_way(store: &dyn Store) -> Result<Vec<(String, u64)>, Fault> {
    let (partition, mut runs) = (keys::PIPELINES.to_owned(), Vec::new());
    let mut query = Query { partition, prefix: String::new(), after: None, descending: false, limit: 100 };
    loop {
        let page = store.list(&query).await.map_err(crate::aws::unavailable)?;
        let Some(last) = page.last() else { return Ok(runs) };
        query.after = Some(last.key.sort.clone());
        for item in &page {
            let record = decode::<PipelineRecord>(&item.key, item.body.as_bytes());
            let record = record.map_err(|error| Fault::needs_repair(error.to_string()))?;
            runs.extend(record.active.into_iter().map(|run| (item.key.sort.clone(), run)));
        }
    }
}

/// Returns the ARNs of the installation's e-mail topics. The topics of an installation named `a-to-b` begin like those
/// of `a`, so the rest of the name must be a fingerprint.
pub async fn topics(config: &SdkConfig, installation: &str) -> Result<Vec<String>, Fault> {
    let listed = aws_sdk_sns::Client::new(config).list_topics().into_paginator().items().send().try_collect().await;
    let listed = listed.map_err(|error| Call::new("sns:ListTopics", "the account's topics").fault(&error))?;
    let start = format!("{installation}-to-");
    let is_fingerprint = |rest: &str| rest.len() == 32 && rest.bytes().all(|byte| byte.is_ascii_hexdigit());
    let is_own =
        |arn: &String| arn.rsplit(':').next().and_then(|it| it.strip_prefix(&start)).is_some_and(is_fingerprint);
    Ok(listed.into_iter().filter_map(|topic| topic.topic_arn).filter(is_own).collect())
}

fn name(stack: &Stack) -> &str {
    stack.stack_name().unwrap_or_default()
}

fn is_managed(stack: &Stack) -> bool {
    stack.tags().iter().any(|tag| tag.key() == Some("towpath:managed"))
}

fn parameter<'a>(stack: &'a Stack, key: &str) -> Option<&'a str> {
    stack.parameters().iter().find(|parameter| parameter.parameter_key() == Some(key))?.parameter_value()
}

fn output<'a>(stack: &'a Stack, key: &str) -> Option<&'a str> {
    stack.outputs().iter().find(|output| output.output_key() == Some(key))?.output_value()
}
