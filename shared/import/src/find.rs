//! Finds the pipeline in an input file, which may be the output of `get-pipeline` or `get-template`, or a
//! CloudFormation template.

use std::collections::{BTreeMap, BTreeSet};

use towpath_core::diagnostic::{Diagnostic, Position};
use towpath_core::text::some_of;
use towpath_core::yaml::{self, Entry, Node, quote};

use crate::template::{self, Project, Template};
use crate::{Options, unknown};

const PIPELINE: &str = "AWS::CodePipeline::Pipeline";
const WHAT_TO_GIVE: &str = "give the output of `aws codepipeline get-pipeline`, or a CloudFormation template with an AWS::CodePipeline::Pipeline";
pub const COPY_AGAIN: &str = "the file may be cut short; fetch or save it again";

/// The pipeline that an input file holds, with what the rest of the file says about it.
pub struct FoundPipeline {
    /// The API's `pipeline` or a resource's `Properties`, with all intrinsic functions evaluated.
    pub declaration: Node,
    /// The pipeline's logical id, if it is in a template.
    pub id: Option<String>,
    pub arn: Option<String>,
    /// The ARNs of the roles that the template itself creates.
    pub own_roles: BTreeSet<String>,
    /// The template's CodeBuild projects, by name.
    pub projects: BTreeMap<String, Project>,
    /// The keys of [`Options::parameters`] that the template declares or looked up.
    pub used_parameters: BTreeSet<String>,
    /// The event rules, schedules and webhooks in the file that start the pipeline.
    pub starters: Vec<Starter>,
    pub notes: Vec<String>,
}

pub enum Starter {
    /// A schedule. `unkept` names a property of it that a trigger has nothing like.
    Schedule { expression: String, zone: Option<String>, unkept: Option<&'static str> },
    /// An event rule, with the `source` list of its pattern as JSON, or a webhook, which has no such list.
    Event(Option<String>),
}

impl Starter {
    /// Returns whether this rule or webhook reacts to changes in a source of that provider.
    pub fn follows(&self, provider: &str) -> bool {
        let wanted = format!("\"aws.{}\"", provider.to_lowercase());
        matches!(self, Starter::Event(sources) if sources.as_ref().is_none_or(|sources| sources.contains(&wanted)))
    }
}

pub fn pipeline(bytes: &[u8], options: &Options) -> Result<FoundPipeline, Diagnostic> {
    let (mut root, mut is_json, mut notes) = parse(bytes)?;
    // `aws cloudformation get-template` wraps the template in this key.
    if let Some(body) = root.get("TemplateBody").cloned() {
        (root, is_json, notes) = body.text().map_or(Ok((body.clone(), true, notes)), |text| parse(text.as_bytes()))?;
    }
    let mut found = match root.get("Resources") {
        Some(resources) => in_template(&root, resources, is_json, options)?,
        None => in_reply(&root, options)?,
    };
    found.notes.extend(notes);
    Ok(found)
}

fn parse(bytes: &[u8]) -> Result<(Node, bool, Vec<String>), Diagnostic> {
    let text = yaml::decode(bytes)?;
    let is_json = text.trim_start().starts_with('{');
    if let Err(error) = serde_json::from_str::<serde::de::IgnoredAny>(&text)
        && is_json
        && error.is_eof()
    {
        let position = Position { line: error.line().max(1) as u32, column: error.column().max(1) as u32 };
        let cause = "the file is cut short: its JSON never ends";
        return Err(Diagnostic::error(position, cause, "fetch or save it again"));
    }
    let document = yaml::parse(bytes).map_err(|fault| {
        let is_at_end = fault.position.line as usize >= text.trim_end().lines().count();
        let suggestion = if is_at_end { format!("{COPY_AGAIN}, or {}", fault.suggestion) } else { fault.suggestion };
        Diagnostic { suggestion, ..fault }
    })?;
    let losses = document.losses().into_iter().take(20);
    let notes = losses.map(|loss| format!("line {}: {}; only one of the two is read", loss.position.line, loss.cause));
    Ok((document.root.clone(), is_json, notes.collect()))
}

fn no_pipeline(why: &str, advice: &str) -> Diagnostic {
    Diagnostic::error(Position::START, format!("the file holds no pipeline{why}"), advice)
}

fn in_reply(root: &Node, options: &Options) -> Result<FoundPipeline, Diagnostic> {
    let declaration = root.get("pipeline").or(root.get("Pipeline")).unwrap_or(root);
    let stages = declaration.get("stages").or(declaration.get("Stages"));
    if stages.is_some_and(|stages| stages.map().is_some()) && root.get("version").is_some() {
        return Err(no_pipeline(" of CodePipeline's: it is a towpath file already", "`towpath check` reads it"));
    }
    if stages.is_none() {
        let begins_one =
            ["AWSTemplateFormatVersion", "Parameters", "pipeline"].iter().any(|key| root.get(key).is_some());
        let why = if root.is_null() { ": it is empty" } else { "" };
        return Err(no_pipeline(why, if begins_one { COPY_AGAIN } else { WHAT_TO_GIVE }));
    }
    let name = declaration.get("name").and_then(Node::text).unwrap_or_default();
    if let Some(wanted) = options.name.as_deref().filter(|wanted| *wanted != name) {
        return Err(no_pipeline(&format!(" named {}", quote(wanted)), &format!("its only one is {}", quote(name))));
    }
    let declaration = template::normalize(declaration);
    let arn = root.get("metadata").and_then(|data| data.get("pipelineArn")?.text()).map(unknown::strip_markers);
    // Only a template says anything about the resources around the pipeline.
    let (own_roles, projects, used_parameters, starters, notes) = Default::default();
    Ok(FoundPipeline { declaration, id: None, arn, own_roles, projects, used_parameters, starters, notes })
}

fn in_template(root: &Node, resources: &Node, is_json: bool, options: &Options) -> Result<FoundPipeline, Diagnostic> {
    let all = resources.map().unwrap_or_default();
    let pipelines: Vec<&Entry> = all.iter().filter(|entry| template::type_of(&entry.value) == PIPELINE).collect();
    let mut template = Template::new(root, options)?;
    let (chosen, mut notes) = choose(&pipelines, &mut template, options)?;
    let Some(properties) = chosen.value.get("Properties").filter(|node| node.map().is_some()) else {
        let cause = format!("{} has no `Properties`", quote(&chosen.key));
        return Err(Diagnostic::error(chosen.position, cause, COPY_AGAIN));
    };
    if !template.is_created(&chosen.value)? {
        notes.push(format!("with these parameters, the template's `Condition` would not make {}", quote(&chosen.key)));
    }
    let declaration = template.value(properties)?;
    // YAML that is truncated between two lines still parses, so truncation only shows as missing properties or dangling
    // references.
    if !is_json {
        let ends_here =
            all.last() == Some(chosen) && root.map().and_then(<[_]>::last).is_some_and(|e| &*e.key == "Resources");
        let has = |key: &str| properties.get(key).is_some();
        if ends_here && !(has("RoleArn") && (has("ArtifactStore") || has("ArtifactStores"))) {
            let cause = format!("the file ends before {} has its `RoleArn` and `ArtifactStore`", quote(&chosen.key));
            return Err(Diagnostic::error(chosen.position, cause, COPY_AGAIN));
        }
        if let Some((name, position)) = template.dangling.take().filter(|_| root.get("Transform").is_none()) {
            return Err(Diagnostic::error(position, format!("the template has no {}", quote(&name)), COPY_AGAIN));
        }
    }
    notes.append(&mut template.notes());
    let projects = template.projects();
    let mut starters = Vec::new();
    for Entry { value: resource, .. } in all {
        if starts(resource, &chosen.key, &mut template) && template.is_created(resource).unwrap_or(false) {
            starters.push(starter(resource, &mut template));
        }
    }
    let (id, own_roles, used_parameters) = (Some(chosen.key.to_string()), template.own_roles, template.used_parameters);
    Ok(FoundPipeline { declaration, id, arn: None, own_roles, projects, used_parameters, starters, notes })
}

fn starts(resource: &Node, pipeline: &str, template: &mut Template) -> bool {
    let property = |key| resource.get("Properties")?.get(key);
    let targets = match template::type_of(resource) {
        "AWS::Events::Rule" => property("Targets"),
        "AWS::Scheduler::Schedule" => property("Target"),
        "AWS::CodePipeline::Webhook" => property("TargetPipeline"),
        _ => None,
    };
    let targets = targets.map(|node| node.to_json().to_string()).unwrap_or_default();
    targets.split(|c: char| !c.is_ascii_alphanumeric()).any(|word| word == pipeline)
        && template.property(resource, &["State"]).is_ok_and(|state| state.is_none_or(|it| it.starts_with("ENABLED")))
}

fn starter(resource: &Node, template: &mut Template) -> Starter {
    let property = |key: &str| resource.get("Properties")?.get(key);
    let mut text = |key| template.property(resource, &[key]).ok().flatten();
    match property("EventPattern") {
        None if property("ScheduleExpression").is_some() => {
            let targets = property("Targets").or(property("Target")).map(Node::items).unwrap_or_default();
            let is_set = |key: &&str| property(key).is_some() || targets.iter().any(|it| it.get(key).is_some());
            let unkept = ["Input", "InputTransformer", "StartDate", "EndDate"].into_iter().find(is_set);
            let expression = text("ScheduleExpression").unwrap_or_default();
            Starter::Schedule { expression, zone: text("ScheduleExpressionTimezone"), unkept }
        }
        pattern => Starter::Event(pattern.and_then(|it| Some(it.get("source")?.to_json().to_string()))),
    }
}

/// One pipeline of a template, with the notes on how it was chosen.
type Chosen<'a> = (&'a Entry, Vec<String>);

fn choose<'a>(pipelines: &[&'a Entry], template: &mut Template, options: &Options) -> Result<Chosen<'a>, Diagnostic> {
    let ids: Vec<String> = pipelines.iter().map(|entry| quote(&entry.key)).collect();
    let Some(&first) = pipelines.first() else {
        let advice = "it may be cut short, or the pipeline may be in a nested stack's template";
        return Err(no_pipeline(&format!(": no resource is an {PIPELINE}"), advice));
    };
    let Some(wanted) = options.name.as_deref() else {
        let chosen =
            pipelines.iter().copied().find(|entry| template.is_created(&entry.value).unwrap_or(true)).unwrap_or(first);
        let note =
            format!("the file holds {}; this is {}, and --name picks another", some_of(&ids, 20), quote(&chosen.key));
        return Ok((chosen, Vec::from_iter((pipelines.len() > 1).then_some(note))));
    };
    let by_id = pipelines.iter().find(|entry| &*entry.key == wanted);
    let by_name = || pipelines.iter().find(|entry| template.name_of(&entry.key).is_ok_and(|name| name == wanted));
    let none = || no_pipeline(&format!(" named {}", quote(wanted)), &format!("it has {}", some_of(&ids, 20)));
    Ok((by_id.or_else(by_name).ok_or_else(none)?, Vec::new()))
}
