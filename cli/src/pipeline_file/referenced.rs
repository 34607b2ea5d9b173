//! Checks the files that steps refer to, if the source contains them.

use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::rc::Rc;

use serde::Deserialize;
use towpath_core::definition::{Definition, FileKind, NamedFile};
use towpath_core::diagnostic::{Checked, Diagnostic, Severity};
use towpath_core::kinds;
use towpath_core::plan::{ArtifactInput, Part, Plan, Step, StepIx};
use towpath_core::spec::appspec;
use towpath_core::spec::buildspec::{self, Artifacts, Buildspec};
use towpath_core::yaml::{self, quote};

use super::tree::{Tree, join, split};
use super::{FileType, Findings, bundle};
use crate::project::Project;

/// The number of missing files that get a suggestion. It is limited because each suggestion searches the whole source.
const MOST_MISSING: usize = 100;

struct Checker<'a> {
    project: &'a Project,
    plan: &'a Plan,
    tree: &'a Tree,
    is_imported: bool,
    findings: &'a mut Findings,
    /// The diagnostics that belong to the pipeline file itself.
    faults: Vec<Diagnostic>,
    /// The parsed buildspecs, keyed by path, by whether the file is certain to be the one that runs, and by the step's
    /// `ignore-batch`.
    buildspecs: HashMap<(&'a str, bool, bool), Option<Rc<Buildspec>>>,
    builds: HashMap<StepIx, (&'a str, Rc<Buildspec>)>,
    checked_appspecs: BTreeSet<(String, bool)>,
}

pub fn check(project: &Project, tree: &Tree, definition: &Definition, findings: &mut Findings) {
    let Definition { ref plan, ref files, is_imported, .. } = *definition;
    let appspecs = bundle::appspecs(tree);
    let (faults, buildspecs, builds, checked_appspecs) = Default::default();
    let mut checker =
        Checker { project, plan, tree, is_imported, findings, faults, buildspecs, builds, checked_appspecs };
    let mut seen = BTreeSet::new();
    for (index, plan) in definition.plans().enumerate() {
        (checker.plan, checker.builds) = (plan, HashMap::new());
        let files = files.iter().filter(|file| file.plan == index);
        let (builds, others): (Vec<_>, Vec<_>) = files.partition(|file| file.kind == FileKind::Buildspec);
        builds.into_iter().for_each(|file| checker.buildspec(file));
        for file in others.into_iter().filter(|file| !is_switched_off(&plan.steps[file.step])) {
            match file.kind {
                _ if !seen.insert((file.position, &file.path, file.in_source)) => {}
                FileKind::Bundle if file.in_source => checker.bundle_in_source(file),
                FileKind::Bundle => checker.built_bundle(file, &appspecs),
                // A laptop skips most steps that read these files, so a missing one is only a warning.
                _ if file.in_source && !checker.tree.has(&file.path) => checker.missing(file, Severity::Warning),
                _ => {}
            }
        }
    }
    checker.findings.add_to_first(checker.faults);
}

pub fn is_switched_off(step: &Step) -> bool {
    step.condition.as_ref().is_some_and(|condition| matches!(&condition.0[..], [Part::Text(word)] if word == "false"))
}

/// Returns whether the step works only in further sources, whose files `check` does not have.
fn is_in_another_source(step: &Step) -> bool {
    step.input.iter().all(|input| matches!(input, ArtifactInput::OtherSource(_)))
}

/// Lowers errors to warnings unless the file is certain to be the one that runs.
fn lower_unless_certain<T>(checked: Checked<T>, is_certain: bool) -> Checked<T> {
    let lower = |fault| Diagnostic { severity: Severity::Warning, ..fault };
    checked.map_err(|faults| if is_certain { faults } else { faults.into_iter().map(lower).collect() })
}

impl<'a> Checker<'a> {
    fn buildspec(&mut self, file: &'a NamedFile) {
        let step = &self.plan.steps[file.step];
        if is_in_another_source(step) {
            return;
        }
        let settings = kinds::CodeBuild::deserialize(&step.settings.fixed).unwrap_or_default();
        // On AWS, a named project may supply its own buildspec.
        let may_be_the_projects = file.implied && settings.project.is_some();
        let is_certain = file.in_source && !is_switched_off(step);
        let severity = if is_certain && !may_be_the_projects { Severity::Error } else { Severity::Warning };
        let key = (&*file.path, is_certain, settings.ignore_batch);
        if !self.buildspecs.contains_key(&key) {
            let spec = match self.read(file, &file.path) {
                Some(bytes) => {
                    let checked =
                        lower_unless_certain(buildspec::read(&bytes, false, Some(settings.ignore_batch)), is_certain);
                    self.findings.record(&self.shown(&file.path), FileType::Buildspec, &bytes, checked)
                }
                None if is_certain && !self.tree.is_not_on_disk(&file.path) => return self.missing(file, severity),
                None => None,
            };
            self.buildspecs.insert(key, spec.map(Rc::new));
        }
        if let Some(spec) = self.buildspecs[&key].clone() {
            let faults = missing_artifacts(file, &settings, &spec).into_iter().filter(|_| is_certain);
            self.faults.extend(faults.map(|fault| Diagnostic { severity, ..fault }));
            self.builds.insert(file.step, (&file.path, spec));
        }
    }

    fn bundle_in_source(&mut self, file: &NamedFile) {
        let folder = self.tree.resolve(&file.path);
        if let Some(location) = folder.as_ref().and_then(|folder| appspec::locate(self.tree.under(folder))) {
            return self.appspec(file, &join(&file.path, &location.path()), true);
        } else if appspec::FILE_NAMES.iter().any(|name| self.tree.is_not_on_disk(&join(&file.path, name))) {
            return;
        } else if folder.is_none() {
            return self.missing(file, Severity::Error);
        }
        let folder = if file.path.is_empty() { "the root of the source".to_owned() } else { quote(&file.path) };
        let advice = match bundle::appspecs(self.tree).first().map(|path| split(path).0) {
            Some("") => "for the one at the root, remove `root`".to_owned(),
            Some(other) => format!("for the one in {}, set `root` to that folder", quote(other)),
            None => "add one, or give the step the `input` that holds it".to_owned(),
        };
        let fault = Diagnostic::error(file.position, format!("there is no appspec.yml in {folder}"), advice);
        self.faults.push(Diagnostic { severity: self.if_absent(Severity::Error), ..fault });
    }

    fn built_bundle(&mut self, file: &NamedFile, appspecs: &[String]) {
        if is_in_another_source(&self.plan.steps[file.step]) {
            return;
        }
        let likely = self.plan.steps[file.step].input.iter().rev().find_map(|input| {
            let (artifacts, beside) = self.artifacts_of(input);
            bundle::likely(appspecs, &artifacts, &file.path, beside)
        });
        if let Some(path) = likely {
            self.appspec(file, path, false);
        }
    }

    /// Returns which files of the source an input keeps, and the folder of the buildspec that defines that.
    fn artifacts_of(&self, input: &ArtifactInput) -> (Artifacts, Option<&'a str>) {
        let ArtifactInput::Step { step, secondary } = input else { return (Artifacts::default(), None) };
        if let Some((path, spec)) = self.builds.get(step) {
            let artifacts = secondary.as_ref().map_or(spec.artifacts.as_ref(), |name| spec.secondary.get(name));
            return (artifacts.cloned().unwrap_or_default(), Some(split(path).0));
        }
        let globs = kinds::Run::deserialize(&self.plan.steps[*step].settings.fixed).unwrap_or_default().artifacts;
        let exclude_paths = globs.iter().filter_map(|glob| glob.strip_prefix('!')).map(str::to_owned).collect();
        (Artifacts { files: globs, exclude_paths, ..Artifacts::default() }, None)
    }

    fn appspec(&mut self, file: &NamedFile, path: &str, is_certain: bool) {
        if !self.checked_appspecs.insert((path.to_owned(), is_certain)) {
            return;
        }
        let Some(bytes) = self.read(file, path) else { return };
        let has = |path: &str| self.tree.has(path) || self.tree.has_link(path);
        let exists = |script: &str| has(&join(split(path).0, script)) || (!is_certain && has(script));
        let parse = if is_certain { appspec::parse } else { appspec::parse_alone };
        let mut checked = lower_unless_certain(appspec::check_name(path, parse(&bytes, &exists)), is_certain);
        if !is_certain {
            let (Ok((_, sure)) | Err(sure)) = appspec::check_name(path, appspec::parse(&bytes, &|_| true));
            let sure: BTreeSet<_> = sure.iter().map(|found| (found.position, &found.cause)).collect();
            let (Ok((_, all)) | Err(all)) = &mut checked;
            for found in all.iter_mut().filter(|found| !sure.contains(&(found.position, &found.cause))) {
                found.cause += ", unless the build adds it";
            }
        }
        self.findings.record(&self.shown(path), FileType::Appspec, &bytes, checked);
    }

    fn read(&mut self, file: &NamedFile, path: &str) -> Option<Vec<u8>> {
        let unreadable = |error| {
            let cause = format!("cannot read {}: {error}", quote(path));
            self.faults.push(Diagnostic::error(file.position, cause, "check its permissions"));
        };
        self.tree.read(path)?.map_err(unreadable).ok()
    }

    /// Returns the severity of a missing file. It is a warning for an imported pipeline, which is written and first
    /// checked away from its source.
    fn if_absent(&self, severity: Severity) -> Severity {
        if self.is_imported { Severity::Warning } else { severity }
    }

    fn missing(&mut self, file: &NamedFile, severity: Severity) {
        let severity = self.if_absent(severity);
        let cause = match file.kind {
            FileKind::Bundle => format!("the source has no folder {}", quote(&file.path)),
            FileKind::Other => format!("the source has no {}", quote(&file.path)),
            _ => format!("the source has no file {}", quote(&file.path)),
        };
        if !self.faults.iter().any(|fault| (fault.position, fault.severity) == (file.position, severity)) {
            let advice =
                if self.faults.len() < MOST_MISSING { self.advice_if_missing(file) } else { "add it".to_owned() };
            self.faults.push(Diagnostic { severity, ..Diagnostic::error(file.position, cause, advice) });
        }
    }

    fn advice_if_missing(&self, file: &NamedFile) -> String {
        let on_disk = self.tree.root.join(&file.path);
        let same_name = || self.tree.under("").find(|path| split(path).1 == split(&file.path).1);
        if self.tree.has(&file.path) {
            "that is a folder; name the file in it".to_owned()
        } else if on_disk.exists() {
            "it is on disk, but ignored by git, excluded, empty, or a link out of the source, so no step can read it"
                .to_owned()
        } else if self.project.file.with_file_name(&file.path).exists() {
            "paths start at the source's root, not at the pipeline file; -C DIR sets that root".to_owned()
        } else if let Some(other) = yaml::closest(&file.path, self.tree.under("")).or_else(same_name) {
            let how = if file.implied { " Name it in this step" } else { "" };
            format!("did you mean {}?{how}", quote(other))
        } else if file.implied && file.kind == FileKind::Buildspec {
            "add it, or name another with `buildspec`; only on AWS can a project use its own".to_owned()
        } else {
            "add it, correct the path, or give the step the `input` that holds it".to_owned()
        }
    }

    /// Converts a path within the source to one that works from the current folder.
    fn shown(&self, path: &str) -> PathBuf {
        let (real, current) = (self.tree.root.join(path), std::env::current_dir().unwrap_or_default());
        real.strip_prefix(current).map_or(real.clone(), PathBuf::from)
    }
}

fn missing_artifacts(file: &NamedFile, settings: &kinds::CodeBuild, spec: &Buildspec) -> Vec<Diagnostic> {
    let lacks = |what: &str| format!("a later step takes {what} as `input`, but {} makes none", quote(&file.path));
    let mut faults = Vec::new();
    if settings.artifact_is_used && spec.artifacts.is_none() {
        let advice = "list its files under `artifacts` in the buildspec";
        faults.push(Diagnostic::error(file.position, lacks("this build's artifact"), advice));
    }
    for name in settings.secondary.iter().filter(|name| !spec.secondary.contains_key(*name)) {
        let advice = match yaml::closest(name, spec.secondary.keys().map(String::as_str)) {
            Some(known) => format!("did you mean {} in that `input`?", quote(known)),
            None => "add it under `secondary-artifacts` in the buildspec".to_owned(),
        };
        let cause = lacks(&format!("the secondary artifact {}", quote(name)));
        faults.push(Diagnostic::error(file.position, cause, advice));
    }
    faults
}
