//! Converts a CodePipeline definition to a pipeline file. This crate depends only on `core`, and does no I/O.
//!
//! `find` picks the pipeline out of the input, and `template` evaluates its intrinsic functions. `model` reads its
//! stages and actions, `translate` turns them into steps, `layout` arranges those in stages and lanes, and `write`
//! prints the file.

mod find;
mod layout;
mod model;
mod names;
mod step;
mod template;
#[cfg(test)]
mod tests;
mod translate;
mod trigger;
mod unknown;
mod write;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use towpath_core::definition;
use towpath_core::diagnostic::{Diagnostic, Position, Severity};

use self::layout::Layout;
use self::translate::Translation;

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Selects one of a template's pipelines, by logical id or name.
    pub name: Option<String>,
    /// The values of parameters, and of any other name that [`Imported::wanted`] lists.
    pub parameters: BTreeMap<String, String>,
    /// Values for the same names, read from a deployed stack. `parameters` takes precedence.
    pub deployed: BTreeMap<String, String>,
    /// Whether actions in different accounts or regions may stop waiting for one another.
    pub parallel: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Imported {
    pub pipeline: String,
    /// The text of the pipeline file, which parses without errors.
    pub file: String,
    /// The arguments of `towpath register`. An unknown value is shown as `<NAME>`.
    pub register: Vec<String>,
    pub placeholders: Vec<Remark>,
    /// Notes on what works differently now, or was left out.
    pub notes: Vec<Remark>,
    /// The keys of [`Options::parameters`] that would fill placeholders.
    pub wanted: BTreeSet<String>,
    pub actions: Vec<ActionMapping>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Remark {
    /// The ids of the steps that the remark is about. It is empty for a remark about the whole pipeline.
    pub steps: Vec<String>,
    pub text: String,
}

/// Maps a CodePipeline action to the steps that replace it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ActionMapping {
    pub stage: String,
    pub action: String,
    /// The ids of the steps. It is empty for the source action, which the registration replaces.
    pub steps: Vec<String>,
}

/// Imports the pipeline in `bytes`, which hold the output of `get-pipeline` or a CloudFormation template.
pub fn import(bytes: &[u8], options: &Options) -> Result<Imported, Diagnostic> {
    let found = find::pipeline(bytes, options)?;
    let pipeline = model::read(&found)?;
    let mut translation = translate::pipeline(&found, &pipeline, options)?;
    translation.notes.extend(pipeline.overlong_values());
    // Only core knows what a pipeline file may hold, so the file is parsed, and each step that core refuses becomes a
    // placeholder.
    loop {
        let layout = Layout::new(&translation, options.parallel);
        let file = write::file(&translation, &layout);
        let Err(mut errors) = definition::parse(file.text.as_bytes()) else {
            return Ok(write::report(&translation, &layout, file.text));
        };
        errors.retain(|fault| fault.severity == Severity::Error);
        if !replace_refused_steps(&mut translation, &file, &errors) {
            let cause = errors.first().map(|fault| fault.cause.as_str()).unwrap_or_default();
            let cause = format!("the pipeline file that this makes would be refused: {cause}");
            return Err(Diagnostic::error(Position::START, cause, "split the pipeline, or shorten what is named"));
        }
    }
}

/// Turns the steps that the errors point at into placeholders. Returns false if that changed nothing.
fn replace_refused_steps(translation: &mut Translation, file: &write::File, errors: &[Diagnostic]) -> bool {
    let mut changed = false;
    for error in errors {
        for &step in file.steps_at(error.position.line) {
            changed |= translation.steps[step].replace_refused(&error.cause);
        }
    }
    changed
}

/// Returns whether core accepts a file with these top-level keys and these stage keys. Both are YAML in flow style.
fn is_accepted(top: &str, stage: &str) -> bool {
    let file = format!("version: 1\nname: p\n{top}\nstages:\n  s: {{steps: [{{run: x}}], {stage}}}\n");
    definition::parse(file.as_bytes()).is_ok()
}
