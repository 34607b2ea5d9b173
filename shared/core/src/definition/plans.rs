//! Makes and proves the plan of every trigger of one file.

use std::collections::BTreeMap;

use super::faults::Faults;
use super::file::{self, File};
use super::selection::Selection;
use super::stages::StageSpec;
use super::{Definition, NamedFile, expand, guards, preview_names, previews, rollout};
use crate::diagnostic::{Checked, Diagnostic, Position, Severity};
use crate::plan::Plan;
use crate::registration::PUSH_TRIGGER;
use crate::time::Span;
use crate::yaml::{self, quote};

const DEFAULT_EXPIRY: Span = Span::days(14);
/// The longest that `teardown` steps may keep a preview's stacks and objects from being deleted, in one try.
const LONGEST_TEARDOWN: Span = Span::hours(12);

/// One plan, with the stages that it was made from.
pub(super) struct Expansion {
    pub trigger: String,
    pub plan: Plan,
    pub stages: Vec<StageSpec>,
    teardown: Vec<StageSpec>,
    /// The files of the teardown have the plan number 1, and the others 0.
    files: Vec<NamedFile>,
}

impl Expansion {
    /// Expands the stages of `trigger`, and those with `triggers: []` that `is_asked` accepts.
    pub fn new(file: &File, trigger: &str, is_asked: &dyn Fn(&str) -> bool, faults: &mut Faults) -> Expansion {
        let selection = Selection::new(file, trigger, is_asked, faults);
        let (mut plan, mut files) = expand::plan(&selection, faults);
        let mut teardown = Vec::new();
        if file.is_for_pull_requests(trigger) {
            plan.expires = selection.stages.iter().filter_map(|stage| stage.expires).min().or(Some(DEFAULT_EXPIRY));
            let undoing = selection.teardown();
            refuse_long_teardown(&undoing.stages, faults);
            if !undoing.stages.is_empty() {
                let (own, named) = expand::plan(&undoing, faults);
                files.extend(named.into_iter().map(|file| NamedFile { plan: 1, ..file }));
                (plan.teardown, teardown) = (Some(Box::new(own)), undoing.stages);
            }
        }
        Expansion { trigger: trigger.to_owned(), plan, stages: selection.stages, teardown, files }
    }

    /// Returns the plan with its stages, and then its teardown with its stages.
    pub fn parts(&self) -> impl Iterator<Item = (&Plan, &[StageSpec])> {
        let teardown = self.plan.teardown.as_deref().map(|plan| (plan, &self.teardown[..]));
        [(&self.plan, &self.stages[..])].into_iter().chain(teardown)
    }
}

fn refuse_long_teardown(stages: &[StageSpec], faults: &mut Faults) {
    let mut total: u64 = 0;
    for step in stages.iter().flat_map(|stage| &stage.steps.list) {
        total = total.saturating_add(step.timeout.0.saturating_mul(u64::from(step.retries) + 1));
        if Span(total) > LONGEST_TEARDOWN {
            let cause = format!("with their retries, the `teardown` steps could take longer than {LONGEST_TEARDOWN}");
            let advice = "give them a shorter `timeout`, which is 1h by default, or fewer `retries`";
            return faults.error(step.position_of_key("timeout"), cause, advice);
        }
    }
}

/// A valid file with all its plans.
pub(super) struct Plans {
    pub file: File,
    /// The plan of `push`, and then those of the other triggers by name.
    pub automatic: Vec<Expansion>,
    /// The plan of `push` with every stage that has `triggers: []`.
    pub manual: Option<Expansion>,
    patterns: Vec<(String, Position)>,
}

pub(super) fn of_file(bytes: &[u8]) -> Checked<Plans> {
    let text = yaml::decode(bytes).map_err(|fault| vec![fault])?;
    let document = yaml::parse(bytes).map_err(|fault| vec![fault])?;
    file::refuse_other_files(&document.root).map_err(|fault| vec![fault])?;
    let mut faults = Faults::new(&text);
    let file = File::read(&document, &mut faults);
    let (automatic, manual) = match file.triggering.triggers.is_empty() && !file.stages.iter().any(StageSpec::is_manual)
    {
        true => (vec![Expansion::new(&file, PUSH_TRIGGER, &|_| false, &mut faults)], None),
        false => expand_each(&file, &mut faults),
    };
    file.check_source(&mut faults);
    let mut plans = Plans { file, automatic, manual, patterns: Vec::new() };
    // These checks read finished plans, in which an earlier error would show as a second one.
    if !faults.has_errors() {
        plans.patterns = rollout::included(&plans.file.root, &mut faults);
        let all: Vec<_> = plans.automatic.iter().map(|it| (&*it.trigger, &it.plan, &it.stages[..])).collect();
        guards::check(&all, &mut faults);
        if let Some(manual) = &plans.manual {
            guards::check_manual(&all, &manual.plan, &plans.file.stages, &mut faults);
        }
        if plans.of_pull_requests().next().is_some() {
            let names = plans.names();
            for (plan, stages) in plans.of_pull_requests().flat_map(Expansion::parts) {
                previews::check(plan, stages, &names, &mut faults);
            }
        }
    }
    faults.finish(plans)
}

/// Expands the plan of each trigger by itself. An error that several have is reported once, and one that a single
/// trigger has names that trigger.
fn expand_each(file: &File, faults: &mut Faults) -> (Vec<Expansion>, Option<Expansion>) {
    let mut found: BTreeMap<(Position, String), (Diagnostic, Vec<String>)> = BTreeMap::new();
    let mut expand = |trigger: &str, is_manual: bool| {
        let mut own = faults.fork();
        let fits = own.reserve(file.shared_bytes(), file.position_of("triggers"));
        let expansion = fits.then(|| Expansion::new(file, trigger, &|_| is_manual, &mut own));
        for fault in faults.join(own) {
            let (_, triggers) = found.entry((fault.position, fault.cause.clone())).or_insert((fault, Vec::new()));
            triggers.extend((!is_manual).then(|| format!("trigger {}", quote(trigger))));
        }
        expansion
    };
    let triggers = [PUSH_TRIGGER].into_iter().chain(file.triggering.triggers.keys().map(String::as_str));
    let automatic = triggers.filter_map(|trigger| expand(trigger, false)).collect();
    let manual = file.stages.iter().any(StageSpec::is_manual).then(|| expand(PUSH_TRIGGER, true)).flatten();
    for (mut fault, triggers) in found.into_values() {
        if let [only] = &triggers[..]
            && fault.severity == Severity::Error
            && !fault.cause.contains(only)
            && !file.triggering.triggers.is_empty()
        {
            fault.cause = format!("for {only}, {}", fault.cause);
        }
        faults.add(fault);
    }
    (automatic, manual)
}

impl Plans {
    pub fn of(&self, trigger: &str) -> Option<&Expansion> {
        self.automatic.iter().find(|it| it.trigger == trigger)
    }

    pub fn of_pull_requests(&self) -> impl Iterator<Item = &Expansion> {
        self.automatic.iter().filter(|it| self.file.is_for_pull_requests(&it.trigger))
    }

    /// Returns the names of all that the file deploys to, under any trigger.
    pub fn names(&self) -> preview_names::Names {
        let mut names = preview_names::Names::default();
        self.automatic.iter().chain(&self.manual).flat_map(Expansion::parts).for_each(|(plan, _)| names.add(plan));
        names
    }

    pub fn into_definition(self) -> Definition {
        let (mut files, mut first) = (Vec::new(), 0);
        let mut take = |Expansion { trigger, plan, files: own, .. }: Expansion| {
            files.extend(own.into_iter().map(|file| NamedFile { plan: first + file.plan, ..file }));
            first += 1 + usize::from(plan.teardown.is_some());
            (trigger, plan)
        };
        let mut trigger_plans: BTreeMap<_, _> = self.automatic.into_iter().map(&mut take).collect();
        let manual_plan = self.manual.map(|manual| take(manual).1);
        Definition {
            plan: trigger_plans.remove(PUSH_TRIGGER).unwrap_or_default(),
            triggering: self.file.triggering,
            trigger_plans,
            manual_plan,
            files,
            is_imported: self.file.is_imported,
            patterns: self.patterns,
        }
    }
}
