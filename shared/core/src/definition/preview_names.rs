//! Checks that what a pull request deploys to has a name that no other pull request or trigger can have.
//!
//! A name is a fixed beginning, the pull request's number, and a rest that does not start with a digit. Two names with the
//! same beginning then differ if their numbers do. Two beginnings must not differ by text that starts with a digit,
//! because pull request 1 could otherwise write `shop-12-` before its own number.

use std::collections::BTreeSet;

use super::faults::Faults;
use super::reach;
use super::steps::StepSpec;
use crate::kinds;
use crate::plan::{Part, Plan, Step};
use crate::yaml::quote;

/// The length of a key in S3, which is the longest name of any kind.
const LONGEST_BEGINNING: usize = 1_024;
const BUCKET: &str = "bucket";
const EXAMPLE: &str = "shop-pr-${{ pull-request.number }}";

/// Each text is the fixed beginning of a name, and comes after a text that says which names it can collide with.
type Beginnings = BTreeSet<(String, String)>;

/// The names of what a file's steps deploy to.
#[derive(Default)]
pub(super) struct Names {
    /// The texts before a pull request's number, by [`type_of`].
    numbered: Beginnings,
    /// The names without a number, by [`location`].
    others: Beginnings,
}

/// Returns the keys that can give the step's target a name of its own, the usual one first.
fn naming_keys(step: &Step) -> impl Iterator<Item = &'static str> + use<> {
    let keys: &'static [&'static str] = step.descriptor().target_keys;
    keys.last().copied().into_iter().chain((step.kind == kinds::S3).then_some(BUCKET))
}

/// Returns the fixed beginning of the name under `key`, and the parts after it.
fn name_of(step: &Step, key: &str) -> (String, Vec<Part>) {
    let mut parts = reach::setting(step, &format!("/{key}")).0;
    let Some(Part::Text(text)) = parts.first() else { return (String::new(), parts) };
    // A driver ignores these characters at the start of a name.
    let beginning = text.trim_start_matches(|c: char| c == '/' || c.is_whitespace()).to_owned();
    parts.remove(0);
    (beginning, parts)
}

/// Returns the type of the name under `key`.
fn type_of(step: &Step, key: &str) -> String {
    format!("{} {key}", step.kind)
}

/// Returns the name's type and account, with the bucket, cluster or application that it is in. The names of buckets
/// are the same in every account.
fn location(plan: &Plan, step: &Step, key: &str) -> String {
    let keys = step.descriptor().target_keys.iter().take_while(|&&outer| outer != key);
    let within: Vec<_> = keys.map(|key| reach::written(plan, &reach::setting(step, &format!("/{key}")))).collect();
    let account = plan.environment_of(step.lane).and_then(|it| it.account.as_ref()).filter(|_| key != BUCKET);
    format!("{} {account:?} {within:?}", type_of(step, key))
}

/// Returns a text of the set that continues `beginning` with a digit.
fn continuing<'a>(set: &'a Beginnings, group: &str, beginning: &str) -> Option<&'a String> {
    let bound = |next: char| (group.to_owned(), format!("{beginning}{next}"));
    set.range(bound('0')..bound(':')).next().map(|(_, text)| text)
}

impl Names {
    pub fn add(&mut self, plan: &Plan) {
        for step in &plan.steps {
            for key in naming_keys(step) {
                let (beginning, rest) = name_of(step, key);
                if rest.first() == Some(&Part::PullRequest) {
                    self.numbered.insert((type_of(step, key), beginning));
                } else {
                    self.others.insert((location(plan, step, key), beginning));
                }
            }
        }
    }

    pub fn check(&self, plan: &Plan, step: &Step, spec: &StepSpec, faults: &mut Faults) {
        let numbered = naming_keys(step).find(|key| name_of(step, key).1.contains(&Part::PullRequest));
        let Some(key) = numbered.or_else(|| naming_keys(step).next()) else { return };
        let (beginning, rest) = name_of(step, key);
        let position = spec.position_of(key);
        let why = malformed(step, key, &beginning, &rest).map(str::to_owned).or_else(|| {
            let other = self.colliding(plan, step, key, &beginning)?;
            Some(format!("could be, for some pull request, a name that begins with {}", quote(other)))
        });
        if let Some(why) = why.filter(|_| faults.is_new(position, "preview")) {
            let advice = format!("give each pull request a name of its own, as in `{key}: \"{EXAMPLE}\"`");
            faults.error(position, format!("the `{key}` of a preview {why}"), advice);
        }
    }

    fn colliding(&self, plan: &Plan, step: &Step, key: &str, beginning: &str) -> Option<&String> {
        let group = type_of(step, key);
        let mut shorter = beginning.match_indices(|c: char| c.is_ascii_digit()).map(|(at, _)| &beginning[..at]);
        let shorter = shorter.find_map(|text| self.numbered.get(&(group.clone(), text.to_owned())));
        shorter
            .map(|(_, text)| text)
            .or_else(|| continuing(&self.numbered, &group, beginning))
            .or_else(|| continuing(&self.others, &location(plan, step, key), beginning))
    }
}

/// Returns what is wrong with the form of a name, which completes "the `stack` of a preview ...".
fn malformed(step: &Step, key: &str, beginning: &str, rest: &[Part]) -> Option<&'static str> {
    let is_digit = |c: char| c.is_ascii_digit();
    let touches = |pair: &[Part]| match pair {
        [Part::PullRequest, Part::Text(text)] => text.starts_with(is_digit),
        [Part::Text(text), Part::PullRequest] => text.ends_with(is_digit),
        _ => pair.contains(&Part::PullRequest),
    };
    let texts = rest.iter().filter_map(|part| if let Part::Text(text) = part { Some(text.as_str()) } else { None });
    let mut texts = texts.chain([beginning]);
    // An ARN or a path may lead to another resource, whatever number it holds.
    let leads_elsewhere = |text: &str| match step.descriptor().publishes_input && key != BUCKET {
        true => text.split('/').any(|part| part == ".."),
        false => text.contains([':', '/']),
    };
    if !rest.contains(&Part::PullRequest) {
        Some("lacks the pull request's number")
    } else if rest[0] != Part::PullRequest {
        Some("has an expression that only a run can fill in before the pull request's number")
    } else if beginning.ends_with(is_digit) || rest.windows(2).any(touches) {
        Some("has a digit or another expression next to the pull request's number")
    } else if texts.any(leads_elsewhere) {
        Some("must be a plain name, and not an ARN or a path to another")
    } else {
        (beginning.len() > LONGEST_BEGINNING).then_some("is longer than any name can be")
    }
}
