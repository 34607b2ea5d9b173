//! Loads the pipeline file, checks it together with the files that it names, and prints the faults.
//!
//! This module may use the core and the local adapters, and no verb.

pub mod bundle;
mod findings;
mod referenced;
mod scripts;
pub mod tree;

use std::fs::File;
use std::io::{self, ErrorKind, Read};
use std::path::Path;

use towpath_core::definition::{self, Definition};
use towpath_core::diagnostic::Diagnostic;
use towpath_core::limits;
use towpath_core::plan::{Plan, Step};

pub use self::findings::{FileType, Findings};
pub use self::referenced::is_switched_off;
use crate::error::CliError;
use crate::project::Project;

pub struct Loaded {
    /// The plan of the `push` trigger.
    pub plan: Plan,
    pub definition: Definition,
    /// The warnings, one line each. They have already been printed.
    pub warnings: Vec<String>,
}

/// Loads the pipeline file, and prints every fault and warning, including those of the buildspecs and appspecs that it
/// names.
pub fn load(project: &Project) -> Result<Loaded, CliError> {
    let (definition, findings) = check(project, &read_pipeline(project)?)?;
    findings.report()?;
    let definition = definition.ok_or_else(CliError::usage_quietly)?;
    Ok(Loaded { plan: definition.plan.clone(), definition, warnings: findings.lines() })
}

/// Works like [`load`], but reads no other file.
#[cfg(feature = "aws")]
pub fn load_alone(project: &Project) -> Result<Plan, CliError> {
    Ok(load_definition(project)?.plan)
}

/// Works like [`load`], but reads no other file, and returns the plans of all triggers.
pub fn load_definition(project: &Project) -> Result<Definition, CliError> {
    let (definition, findings) = parse(project, &read_pipeline(project)?);
    findings.report()?;
    definition.ok_or_else(CliError::usage_quietly)
}

/// Returns the pipeline's name, even if the rest of its file is invalid. Prints nothing.
pub fn name(project: &Project) -> Option<String> {
    name_in(&project.file)
}

/// Works like [`name`], but prints the file's faults and fails if it has no valid name.
pub fn require_name(project: &Project) -> Result<String, CliError> {
    name(project).map_or_else(|| Ok(load(project)?.plan.name), Ok)
}

pub fn name_in(file: &Path) -> Option<String> {
    let document = towpath_core::yaml::parse(&read(file).ok()?).ok()?;
    document.root.get("name")?.text().filter(|name| definition::is_name(name)).map(str::to_owned)
}

/// Checks the pipeline file and the files that it names. A definition is returned if the pipeline file itself has no fault.
pub fn check(project: &Project, bytes: &[u8]) -> Result<(Option<Definition>, Findings), CliError> {
    let (definition, mut findings) = parse(project, bytes);
    if let Some(definition) = &definition {
        let tree = tree::Tree::of(project)?;
        referenced::check(project, &tree, definition, &mut findings);
        scripts::check(&tree, &mut findings);
        findings.add_to_first(unmatched(definition, &tree));
    }
    Ok((definition, findings))
}

/// Warns of `paths` patterns that match no file, because a typo there would skip the stage for ever.
fn unmatched(definition: &Definition, tree: &tree::Tree) -> Vec<Diagnostic> {
    const MOST: usize = 20;
    if !tree.is_all_on_disk() {
        return Vec::new();
    }
    let patterns: Vec<_> = definition.patterns.iter().map(|(pattern, _)| pattern.clone()).collect();
    let used = towpath_core::paths::in_use(&patterns, &tree.under("").collect::<Vec<_>>()).unwrap_or_default();
    let unused = definition.patterns.iter().zip(used).filter(|(_, is_used)| !is_used).take(MOST);
    let advice = "correct it, or changes to the files that you meant will not be released";
    let cause = |pattern: &str| format!("{} matches no file", towpath_core::yaml::quote(pattern));
    unused.map(|((pattern, position), _)| Diagnostic::warning(*position, cause(pattern), advice)).collect()
}

fn parse(project: &Project, bytes: &[u8]) -> (Option<Definition>, Findings) {
    let mut findings = Findings::default();
    let definition = findings.record(&project.shown, FileType::Pipeline, bytes, definition::parse(bytes));
    (definition, findings)
}

/// Returns whether `run --aws` sends the step to AWS.
pub fn goes_to_aws(step: &Step) -> bool {
    (step.descriptor().names_aws_service)(&step.settings.render(&|_| "*".to_owned()))
}

/// Reads a file. Of an oversized file, it reads just enough for the parser to refuse it.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    read_at_most(path, limits::FILE_BYTES)
}

/// Reads up to `limit` bytes, plus one more if the file is longer, so that the caller can tell.
pub fn read_at_most(path: &Path, limit: usize) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(limit as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

pub fn read_pipeline(project: &Project) -> Result<Vec<u8>, CliError> {
    let shown = project.shown.display();
    read(&project.file).map_err(|error| match error.kind() {
        ErrorKind::NotFound => CliError::usage(format!("there is no {shown}; {}", advice_if_missing(project))),
        _ => CliError::usage(format!("cannot read {shown}: {error}")),
    })
}

fn advice_if_missing(project: &Project) -> String {
    let name = project.file.file_name().unwrap_or_default();
    if project.file.with_extension("yaml").is_file() {
        let other = project.shown.with_extension("yaml");
        format!("rename {}, or name it with -f", other.display())
    } else if let Some(folder) = project.root.ancestors().skip(1).find(|folder| folder.join(name).is_file()) {
        format!("for the one further up, add -C {}", folder.display())
    } else {
        format!("`{}` writes one, and -C DIR or -f FILE finds one elsewhere", project.scope.command("init"))
    }
}
