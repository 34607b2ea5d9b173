//! Tests of reading a pipeline file, and the helpers that they share.

mod faults;
mod limits;
mod order;
mod plans;
mod protocol;
mod rollout;
mod triggers;
mod unreviewed;

use super::{Definition, parse};
use crate::plan::{Plan, Step};

const HEAD: &str = "version: 1\nname: shop\n";
const TWO_ENVIRONMENTS: &str = "environments: {a: {vars: {X: x}}, b: {}}\n";

/// Parses a file whose `body` begins on line 3.
#[track_caller]
fn definition(body: &str) -> Definition {
    parse(format!("{HEAD}{body}").as_bytes()).unwrap_or_else(|faults| panic!("{faults:#?}")).0
}

#[track_caller]
fn plan(body: &str) -> Plan {
    definition(body).plan
}

fn step<'a>(plan: &'a Plan, id: &str) -> &'a Step {
    plan.steps.iter().find(|step| step.id == id).unwrap_or_else(|| panic!("no step {id}"))
}

/// Returns the body of a file that has one stage, `s`, with these steps.
fn with_steps(steps: &str) -> String {
    format!("stages: {{s: {{steps: [{steps}]}}}}")
}

#[track_caller]
fn faults_of(file: &str) -> Vec<String> {
    let Err(faults) = parse(file.as_bytes()) else { panic!("accepted:\n{file}") };
    let errors = faults.iter().filter(|fault| fault.severity == crate::diagnostic::Severity::Error);
    errors.map(|fault| fault.in_file("f")).collect()
}

/// Asserts that the file has exactly one error, because one mistake must not cause further errors.
#[track_caller]
fn assert_fault(body: &str, expected: &str) {
    let faults = faults_of(&format!("{HEAD}{body}"));
    let shown: String = body.chars().take(300).collect();
    assert!(faults.len() == 1 && faults[0].contains(expected), "expected {expected:?} of\n{shown}\nin {faults:#?}");
}
