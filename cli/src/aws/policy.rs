//! `towpath policy`: prints the roles that the pipeline file needs. Nothing here calls AWS.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use towpath_aws::needs::Need;
use towpath_aws::policy::{self, PipelineRoles, Subject, UndeclaredNeeds};
use towpath_aws::sources;
use towpath_core::hint::SCOPE;
use towpath_core::yaml::{self, Node};

use super::stack_name;
use crate::aws_args::policy::Args;
use crate::error::CliError;
use crate::project::Project;
use crate::{Global, output, pipeline_file};

pub async fn execute(global: &Global, args: Args) -> Result<(), CliError> {
    let project = Project::locate(global)?;
    let definition = pipeline_file::load_definition(&project)?;
    let pipeline = global.pipeline.as_ref().unwrap_or(&definition.plan.name);
    if !towpath_core::definition::is_name(pipeline) {
        return Err(CliError::usage(format!("`{pipeline}` cannot be a pipeline's name")));
    }
    if let Some(bad) = args.pull_request_cdk.iter().find(|account| !towpath_core::arn::is_account(account)) {
        return Err(CliError::usage(format!("in --pull-request-cdk, `{bad}` is not an account's 12 digits")));
    }
    let cdk_accounts = args.pull_request_cdk.clone();
    let subjects = Subject::all(&definition, pipeline, &project.root);
    let template = match &args.environments {
        Some(globs) => selected_environments(&subjects, globs)
            .and_then(|names| policy::environments(&subjects, |e| names.contains(&e.name))),
        None => source_needs(args).and_then(|mut needs| {
            needs.extend(definition.triggering.sources.values().flat_map(sources::needs));
            let mut roles = PipelineRoles::of(&subjects, needs)?;
            roles.let_pull_requests_use_cdk(&cdk_accounts);
            roles.template(stack_name(global))
        }),
    };
    let template = template.map_err(CliError::usage)?;
    UndeclaredNeeds::all_in(&subjects).iter().for_each(|step| output::say!("warning: {}", step.advice));
    if global.json {
        let document = yaml::parse(template.as_bytes()).map_err(|fault| CliError::failed(fault.cause))?;
        output::json(&as_json(&document.root));
    } else {
        output::write_stdout(&template);
    }
    Ok(())
}

/// Returns the names of the environments that match `globs`, or all names if there are no globs.
fn selected_environments<'a>(subjects: &[Subject<'a>], globs: &[String]) -> Result<BTreeSet<&'a String>, String> {
    let names = subjects.iter().flat_map(|subject| &subject.plan.environments).map(|environment| &environment.name);
    let mut picked = if globs.is_empty() { names.clone().collect() } else { BTreeSet::new() };
    for glob in globs {
        let invalid = |why| format!("--environments: `{glob}` is not a valid glob: {why}");
        let matcher = towpath_core::glob::for_names(glob).map_err(invalid)?.compile_matcher();
        let matched: Vec<&String> = names.clone().filter(|name| matcher.is_match(name)).collect();
        if matched.is_empty() {
            return Err(format!("no environment matches `{glob}`; `towpath graph{SCOPE}` shows their names"));
        }
        picked.extend(matched);
    }
    Ok(picked)
}

/// Returns what reading the source takes, as far as the options describe it.
fn source_needs(args: Args) -> Result<Vec<Need>, String> {
    let of_source = args.source.0.map(crate::source_option::primary).transpose()?.map(|source| sources::needs(&source));
    Ok(of_source.into_iter().chain(args.token_secret.map(|name| sources::token_needs(&name))).flatten().collect())
}

/// Converts a template to JSON, and expands CloudFormation's short forms such as `!Ref`.
fn as_json(node: &Node) -> Value {
    let value = match (node.list(), node.map()) {
        (Some(items), _) => items.iter().map(as_json).collect(),
        (_, Some(entries)) => entries.iter().map(|entry| (&*entry.key, as_json(&entry.value))).collect(),
        _ => node.to_json(),
    };
    match node.tag.as_deref().and_then(|tag| tag.strip_prefix('!')) {
        None => value,
        Some("Ref") => json!({"Ref": value}),
        Some("GetAtt") => json!({"Fn::GetAtt": node.text().and_then(|text| text.split_once('.'))}),
        Some(function) => json!({format!("Fn::{function}"): value}),
    }
}
