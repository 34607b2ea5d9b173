//! `towpath check`: validates the pipeline file and the files that it names, or a single buildspec or appspec.

use std::path::{Path, PathBuf};

use towpath_core::definition::Definition;
use towpath_core::diagnostic::{Diagnostic, Position, Severity};
use towpath_core::registration::PUSH_TRIGGER;
use towpath_core::spec::{self, SpecKind, appspec, buildspec};
use towpath_core::text::counted;

use crate::Global;
use crate::error::CliError;
use crate::output::{self, one_line, out};
use crate::pipeline_file::tree::Tree;
use crate::pipeline_file::{self, FileType, Findings};
use crate::project::Project;

#[derive(clap::Args)]
pub struct Args {
    /// A pipeline file, or one buildspec or appspec to check alone [default: the pipeline file]
    file: Option<PathBuf>,
}

pub async fn execute(global: &Global, args: Args) -> Result<(), CliError> {
    let (definition, findings) = match (&args.file, &global.file) {
        (Some(_), Some(_)) => return Err(CliError::usage("name one file to check: with -f or without, not both")),
        (Some(file), None) => check_file(global, file)?,
        (None, _) => check_pipeline(&Project::locate(global)?)?,
    };
    if global.json {
        output::json(&findings.to_json());
        return if findings.count(Severity::Error) == 0 { Ok(()) } else { Err(CliError::usage_quietly()) };
    }
    findings.report()?;
    out!("{}", summary(definition.as_ref(), &findings));
    Ok(())
}

fn check_pipeline(project: &Project) -> Result<(Option<Definition>, Findings), CliError> {
    check_with_source(project, &pipeline_file::read_pipeline(project)?)
}

/// Checks the pipeline file, and also the size limits that would make `run` refuse the working tree.
fn check_with_source(project: &Project, bytes: &[u8]) -> Result<(Option<Definition>, Findings), CliError> {
    let (definition, mut findings) = pipeline_file::check(project, bytes)?;
    if definition.is_some()
        && let Some(fault) = Tree::of(project)?.past_limits()
    {
        let cause = format!("no run can take this source: {fault}");
        let advice = "the source leaves out whatever .gitignore or `source-exclude` names";
        findings.add_to_first(vec![Diagnostic::error(Position::START, cause, advice)]);
    }
    Ok((definition, findings))
}

fn check_file(global: &Global, file: &Path) -> Result<(Option<Definition>, Findings), CliError> {
    let path = global.path(file);
    let locate =
        |directory, file| Project::locate(&Global { directory, file, stack: None, pipeline: None, ..global.clone() });
    if path.is_dir() {
        return check_pipeline(&locate(Some(path), None)?);
    }
    let bytes = pipeline_file::read(&path)
        .map_err(|error| CliError::usage(format!("cannot read {}: {error}", path.display())))?;
    let (folder, mut findings) = (path.parent().unwrap_or(Path::new("")), Findings::default());
    match spec::detect_kind(&path.to_string_lossy(), &bytes) {
        Some(SpecKind::Buildspec) => {
            drop(findings.record(&path, FileType::Buildspec, &bytes, buildspec::parse(&bytes)))
        }
        Some(SpecKind::Appspec) => {
            let exists = |script: &str| folder.join(script.trim_start_matches('/')).exists();
            let checked = appspec::check_name(&path.to_string_lossy(), appspec::parse_alone(&bytes, &exists));
            findings.record(&path, FileType::Appspec, &bytes, checked);
        }
        None if towpath_import::import(&bytes, &towpath_import::Options::default()).is_ok() => {
            let cause = "this defines a CodePipeline, and is no pipeline file of towpath's";
            let fault =
                Diagnostic::error(Position::START, cause, "`towpath import` makes one of it, and names its faults");
            findings.record::<()>(&path, FileType::Pipeline, &bytes, Err(vec![fault]));
        }
        // A file with the default name is checked as it would be from its own folder.
        None if global.directory.is_none() && file.ends_with("towpath.yml") => {
            return check_with_source(&locate(Some(folder.to_owned()), None)?, &bytes);
        }
        None => return check_with_source(&locate(global.directory.clone(), Some(file.to_owned()))?, &bytes),
    }
    Ok((None, findings))
}

fn summary(definition: Option<&Definition>, findings: &Findings) -> String {
    let files: Vec<String> = findings.files().map(|file| one_line(&file.to_string_lossy())).collect();
    let mut summary = format!("{}: no faults", files.join(", "));
    if let warnings @ 1.. = findings.count(Severity::Warning) {
        summary += &format!(", {}", counted(warnings, "warning"));
    }
    match definition {
        None => summary,
        Some(Definition { plan, trigger_plans, manual_plan: None, .. }) if trigger_plans.is_empty() => {
            format!("{summary} ({})", super::graph::size(plan))
        }
        Some(definition) => format!("{summary}\n{}", triggers(definition).join("\n")),
    }
}

/// Returns a line for each trigger with the size of its plan, and one for the stages that no trigger runs.
fn triggers(Definition { plan: push, trigger_plans, manual_plan, .. }: &Definition) -> Vec<String> {
    let plans = [(PUSH_TRIGGER, push)].into_iter().chain(trigger_plans.iter().map(|(name, plan)| (&**name, plan)));
    let mut lines: Vec<_> = plans.map(|(name, plan)| format!("  {name}: {}", super::graph::size(plan))).collect();
    lines.extend(manual_plan.as_ref().map(|plan| {
        format!("  only with `start --only`: {}", counted(plan.stages.len() - push.stages.len(), "stage"))
    }));
    lines
}
