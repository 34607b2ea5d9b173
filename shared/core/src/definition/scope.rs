//! Resolves names and expressions within one lane.

use std::collections::HashMap;

use super::expression::{Piece, Text};
use super::faults::Faults;
use super::selection::Selection;
use super::stages::{self, StageSpec};
use super::steps::StepSpec;
use crate::diagnostic::Position;
use crate::plan::{ArtifactInput, Environment, LaneIx, Part, Plan, StageIx, StepIx, Template};
use crate::registration::PRIMARY_SOURCE;
use crate::source::facts;
use crate::yaml::{self, quote};

/// A plan whose stages and lanes are complete while its steps are still being built, with indexes by name.
pub(super) struct Layout<'a> {
    pub selection: &'a Selection<'a>,
    pub specs: &'a [StageSpec],
    pub plan: &'a Plan,
    stages: HashMap<&'a str, StageIx>,
    lanes: HashMap<(StageIx, &'a str), LaneIx>,
}

impl<'a> Layout<'a> {
    pub fn new(selection: &'a Selection<'a>, plan: &'a Plan) -> Layout<'a> {
        let specs = &selection.stages[..];
        let lanes = plan.lanes.iter().enumerate();
        let lanes = lanes.filter_map(|(index, lane)| Some(((lane.stage, &*plan.environment_of(index)?.name), index)));
        Layout {
            selection,
            specs,
            plan,
            stages: specs.iter().map(|spec| &*spec.name).zip(0..).collect(),
            lanes: lanes.collect(),
        }
    }
}

/// One step's use of another step's artifact or output. The source step must be certain to run first.
pub(super) struct Read {
    pub reader: StepIx,
    pub source: StepIx,
    pub position: Position,
}

/// A function that reads one key of an environment.
type Property = fn(&Environment) -> Option<&String>;

/// The lane and step in which expressions are being resolved.
pub(super) struct Scope<'a, 'f> {
    pub layout: &'a Layout<'a>,
    pub lane: LaneIx,
    pub step: StepIx,
    pub reads: &'a mut Vec<Read>,
    pub faults: &'a mut Faults<'f>,
}

impl<'a> Scope<'a, '_> {
    fn environment(&self) -> Option<&'a Environment> {
        self.layout.plan.environment_of(self.lane)
    }

    pub fn in_environment(&self) -> String {
        self.environment().map_or(String::new(), |environment| format!(" in environment {}", quote(&environment.name)))
    }

    /// Reports an error once, for the first lane that has it, and returns `None`.
    fn refuse<T>(&mut self, position: Position, topic: &str, fault: impl FnOnce() -> (String, String)) -> Option<T> {
        if self.faults.is_new(position, topic) {
            let (cause, suggestion) = fault();
            self.faults.error(position, cause, suggestion);
        }
        None
    }

    pub fn template(&mut self, text: &Text) -> Option<Template> {
        if self.faults.is_over_limit() || !self.faults.reserve(text.bytes(), text.position) {
            return None;
        }
        let (mut parts, mut is_valid) = (Vec::new(), true);
        for piece in &text.pieces {
            match (self.part(piece, text.position), parts.last_mut()) {
                (None, _) => is_valid = false,
                (Some(Part::Text(more)), Some(Part::Text(text))) => text.push_str(&more),
                (Some(Part::Text(more)), _) if more.is_empty() => {}
                (Some(part), _) => parts.push(part),
            }
        }
        is_valid.then_some(Template(parts))
    }

    /// Resolves the text of a key that the plan itself depends on. Expressions that only a run can fill in are refused.
    pub fn known_template(&mut self, text: &Text, key: &str) -> Option<Template> {
        if text.pieces.iter().any(Piece::needs_run) {
            let advice = "use only `vars` and `environment` here".to_owned();
            return self.refuse(text.position, key, || (format!("`{key}` must be known before a run starts"), advice));
        }
        self.template(text)
    }

    pub fn known_text(&mut self, text: &Text, key: &str) -> Option<String> {
        Some(self.known_template(text, key)?.render(&|_| String::new()))
    }

    fn part(&mut self, piece: &Piece, position: Position) -> Option<Part> {
        let text = match piece {
            Piece::Literal(text) => return Some(Part::Text(text.clone())),
            Piece::Placeholder(name) => return Some(Part::Text(format!("<{name}>"))),
            Piece::Revision => return Some(Part::Revision),
            Piece::Run => return Some(Part::Run),
            Piece::Trigger => return Some(Part::Trigger),
            Piece::Ref => return Some(Part::Ref),
            Piece::PullRequest => return Some(Part::PullRequest),
            Piece::Input(name) => return self.run_input(name, position),
            Piece::Source(name, key) => return self.fact(name, key, position),
            Piece::Output(path) => return self.output(path, position),
            Piece::Var(name) => self.var(name, position)?,
            Piece::EnvironmentName => self.property("name", position, |environment| Some(&environment.name))?,
            Piece::Account => self.property("account", position, |environment| environment.account.as_ref())?,
            Piece::Region => self.property("region", position, |environment| environment.region.as_ref())?,
        };
        self.faults.reserve(text.len(), position).then(|| Part::Text(text.clone()))
    }

    /// Resolves the text of a resource's name, which must not lose the pull request's number under another trigger.
    pub fn name_template(&mut self, text: &Text) -> Option<Template> {
        if text.pieces.contains(&Piece::PullRequest) && self.layout.selection.lacks_pull_request() {
            return self.refuse(text.position, "number", || {
                let cause = "`pull-request.number` would be empty in this name, because the run has no pull request";
                (cause.to_owned(), "give the stage only `pull-request` triggers, or make two stages".to_owned())
            });
        }
        self.template(text)
    }

    fn run_input(&mut self, name: &str, position: Position) -> Option<Part> {
        let selection = self.layout.selection;
        let inputs = &selection.file.inputs;
        let is_automatic = !self.layout.specs[self.layout.plan.lanes[self.lane].stage].is_manual();
        match inputs.get(name) {
            None => self.refuse(position, name, || {
                let advice = match inputs.is_empty() {
                    true => "declare it under `inputs`".to_owned(),
                    false => yaml::one_of(name, inputs.keys().map(String::as_str)),
                };
                (format!("unknown input {}", quote(name)), advice)
            }),
            Some(input) if input.default.is_none() && is_automatic && selection.file.has_valid_triggers => {
                self.refuse(position, name, || {
                    let cause =
                        format!("input {} has no `default`, and this stage runs without being asked", quote(name));
                    (cause, "give the input a `default`, or give the stage `triggers: []`".to_owned())
                })
            }
            Some(_) => Some(Part::Input(name.to_owned())),
        }
    }

    fn fact(&mut self, name: &str, key: &str, position: Position) -> Option<Part> {
        self.named_source(name, position)?;
        if !facts::ALL.contains(&key) {
            return self
                .refuse(position, key, || (format!("a source has no {}", quote(key)), yaml::one_of(key, facts::ALL)));
        }
        Some(Part::Source { name: name.to_owned(), key: key.to_owned() })
    }

    fn named_source(&mut self, name: &str, position: Position) -> Option<ArtifactInput> {
        let names = &self.layout.selection.file.source_names;
        if name == PRIMARY_SOURCE {
            return Some(ArtifactInput::Source);
        } else if names.contains(name) {
            return Some(ArtifactInput::OtherSource(name.to_owned()));
        }
        self.refuse(position, name, || {
            let advice = match yaml::closest(name, names.iter().map(String::as_str).chain([PRIMARY_SOURCE])) {
                Some(known) => format!("did you mean {}?", quote(known)),
                None => "declare it under `sources` on the registered branch".to_owned(),
            };
            (format!("unknown source {}", quote(name)), advice)
        })
    }

    fn refuse_in_teardown<T>(&mut self, position: Position) -> Option<T> {
        self.refuse(position, "teardown", || {
            let cause = "a `teardown` step cannot use the outputs or artifacts of a step outside `teardown`";
            let advice =
                "it also runs after a deployment that failed, so look the value up by the pull request's number";
            (cause.to_owned(), advice.to_owned())
        })
    }

    fn own_environment(&mut self, what: &str, position: Position) -> Option<&'a Environment> {
        let stage = &self.layout.plan.stage_of(self.lane).name;
        self.environment().or_else(|| {
            self.refuse(position, what, || {
                let cause = format!("`{what}` has no value here: stage {} runs in no environment", quote(stage));
                (cause, "give the stage `each`, or write the value itself".to_owned())
            })
        })
    }

    fn property(&mut self, key: &str, position: Position, get: Property) -> Option<&'a String> {
        let environment = self.own_environment("environment", position)?;
        get(environment).or_else(|| {
            self.refuse(position, key, || {
                (format!("environment {} has no `{key}`", quote(&environment.name)), format!("give it `{key}: ...`"))
            })
        })
    }

    fn var(&mut self, name: &str, position: Position) -> Option<&'a String> {
        let environment = self.own_environment("vars", position)?;
        environment.vars.get(name).or_else(|| {
            self.refuse(position, name, || {
                let advice = match yaml::closest(name, environment.vars.keys().map(String::as_str)) {
                    Some(known) => format!("did you mean {}?", quote(known)),
                    None => "add it to the `vars` of each environment of this stage".to_owned(),
                };
                (format!("environment {} has no var {}", quote(&environment.name), quote(name)), advice)
            })
        })
    }

    fn stage(&mut self, name: &str, position: Position) -> Option<StageIx> {
        let selection = self.layout.selection;
        let known = selection.file.stages.iter().map(|spec| &*spec.name);
        match self.layout.stages.get(name) {
            Some(&stage) => Some(stage),
            None if !self.faults.is_new(position, &format!("stage {name}")) => None,
            None if !known.clone().any(|known| known == name) => {
                stages::unknown_stage(name, position, known, self.faults)
            }
            None if selection.is_teardown => self.refuse_in_teardown(position),
            None => selection.refuse_absent(name, position, self.faults),
        }
    }

    pub fn lane_of(&mut self, stage: StageIx, environment: &str, position: Position) -> Option<LaneIx> {
        let Layout { specs, plan, lanes, .. } = self.layout;
        let spec = &specs[stage];
        if spec.each.as_ref().is_some_and(Vec::is_empty) {
            return None;
        }
        lanes.get(&(stage, environment)).copied().or_else(|| {
            self.refuse(position, "lane", || {
                let (name, known) = (quote(&spec.name), spec.each.iter().flatten());
                let known = known.map(|&index| &*plan.environments[index].name);
                let advice = if spec.steps.by_name.contains_key(environment) {
                    format!("that is a step; a stage needs whole stages or lanes, so write {name}")
                } else if spec.each.is_none() {
                    format!("{name} has no `each`, so leave the environment out")
                } else if plan.environments.iter().any(|known| known.name == environment) {
                    let example = format!("{}.{}", spec.name, known.clone().next().unwrap_or_default());
                    format!("add it to that stage's `each`, or name a lane that it has, such as `{example}`")
                } else {
                    yaml::one_of(environment, known)
                };
                (format!("stage {name} does not run in environment {}", quote(environment)), advice)
            })
        })
    }

    /// Finds the step that `id` names: `step` in this lane, `stage.step` in this environment, or
    /// `stage.environment.step`.
    fn source(&mut self, id: &[&str], position: Position) -> Option<(StepIx, &'a StepSpec)> {
        let (lane, name) = match *id {
            [name] => (self.lane, name),
            [stage, name] => {
                let stage = self.stage(stage, position)?;
                (self.own_lane_of(stage, name, position)?, name)
            }
            [stage, environment, name] => {
                let stage = self.stage(stage, position)?;
                (self.lane_of(stage, environment, position)?, name)
            }
            _ => {
                let advice = "write `STAGE.STEP` or `STAGE.ENVIRONMENT.STEP`".to_owned();
                return self
                    .refuse(position, "id", || (format!("{} is not a step's id", quote(&id.join("."))), advice));
            }
        };
        let Layout { specs, plan, stages, .. } = self.layout;
        let stage = &specs[plan.lanes[lane].stage];
        let Some(&offset) = stage.steps.by_name.get(name) else {
            stage.steps.list.first()?;
            let deploys = |own: &StageSpec| own.name == stage.name && own.steps.by_name.contains_key(name);
            if self.layout.selection.is_teardown && self.layout.selection.file.stages.iter().any(deploys) {
                return self.refuse_in_teardown(position);
            }
            return self.refuse(position, name, || {
                let advice = match stages.get(name).and_then(|&stage| specs[stage].steps.list.last()) {
                    Some(last) if id.len() == 1 => format!("name a step of that stage, such as `{name}.{}`", last.name),
                    _ => yaml::one_of(name, stage.steps.by_name.keys().map(String::as_str)),
                };
                (format!("unknown step {} in stage {}", quote(name), quote(&stage.name)), advice)
            });
        };
        let source = plan.lanes[lane].steps.start + offset;
        self.reads.push(Read { reader: self.step, source, position });
        Some((source, &stage.steps.list[offset]))
    }

    fn own_lane_of(&mut self, stage: StageIx, step: &str, position: Position) -> Option<LaneIx> {
        let plan = self.layout.plan;
        let first = plan.stages[stage].lanes.clone().next()?;
        match (plan.lanes[first].environment, self.environment()) {
            (None, _) => Some(first),
            (Some(_), Some(own)) => self.lane_of(stage, &own.name, position),
            (Some(_), None) => self.refuse(position, "lane", || {
                let cause =
                    format!("stage {} runs in environments, and this one in none", quote(&plan.stages[stage].name));
                (cause, format!("say which, as in {}", quote(&format!("{}.{step}", plan.lanes[first].id))))
            }),
        }
    }

    fn output(&mut self, path: &str, position: Position) -> Option<Part> {
        let parts: Vec<&str> = path.split('.').collect();
        let (key, id) = parts.split_last()?;
        let (step, _) = self.source(id, position)?;
        Some(Part::Output { step, key: (*key).to_owned() })
    }

    pub fn input(&mut self, text: &Text) -> Option<ArtifactInput> {
        let written = self.known_text(text, "input")?;
        if written == "source" {
            return Some(ArtifactInput::Source);
        }
        // A step that is named `source` keeps its secondary artifacts, unless a source has the same name as one.
        if let Some(name) = written.strip_prefix("source:") {
            let own = &self.layout.specs[self.layout.plan.lanes[self.lane].stage].steps;
            if !own.by_name.contains_key(PRIMARY_SOURCE) || self.layout.selection.file.source_names.contains(name) {
                return self.named_source(name, text.position);
            }
        }
        let (id, secondary) = written.split_once(':').map_or((&*written, None), |(id, name)| (id, Some(name)));
        let (step, spec) = self.source(&id.split('.').collect::<Vec<_>>(), text.position)?;
        let Err((lack, advice)) = (spec.kind?.artifact)(&spec.node, secondary) else {
            return Some(ArtifactInput::Step { step, secondary: secondary.map(str::to_owned) });
        };
        self.refuse(text.position, "artifact", || (format!("step {} makes no {lack}", quote(id)), advice.to_owned()))
    }
}
