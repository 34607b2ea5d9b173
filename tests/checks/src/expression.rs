//! Uses any text as the value of a variable, and compares the result with a second, simpler parser of `${{ ... }}`.

use serde_json::json;
use towpath_core::definition;
use towpath_core::plan::{Part, Plan};
use towpath_core::source::facts;

/// A value that looks like an expression. A value that has been filled in must never be evaluated again.
const TRAP: &str = "${{ run }}";

pub fn check(bytes: &[u8]) -> bool {
    let text = &*String::from_utf8_lossy(&bytes[..bytes.len().min(16 << 10)]);
    let filled = plan(json!({"run": "true", "env": {"VALUE": text}})).map(|plan| {
        plan.steps[2].env["VALUE"].inner().render(&|part| match part {
            Part::Output { step, key } => format!("<{}.{key}>{TRAP}", plan.steps[*step].id),
            other => format!("<{other:?}>"),
        })
    });
    assert_eq!(filled, expected(text), "of {text:?}");

    let is_command = !text.contains("${{") && !text.trim().is_empty();
    let commands = plan(json!({"run": text})).map(|plan| plan.steps[2].settings.render(&|_| String::new()));
    assert_eq!(commands.map(|settings| settings["commands"].clone()), is_command.then(|| json!([text])));
    filled.is_some()
}

fn plan(step: serde_json::Value) -> Option<Plan> {
    let dev = json!({"account": "011111111111", "region": "eu-west-1", "vars": {"A": TRAP, "EMPTY": ""}});
    let stages = json!({"build": {"steps": [{"name": "make", "run": "true"}]},
                        "test": {"each": "dev", "steps": [{"name": "first", "run": "true"}, step]}});
    let file = json!({"version": 1, "name": "shop", "environments": {"dev": dev}, "stages": stages}).to_string();
    match definition::parse(file.as_bytes()) {
        Ok((definition, _)) => Some(definition.plan),
        Err(faults) => {
            faults.iter().for_each(|fault| crate::file::is_helpful(fault, Some(&file)));
            None
        }
    }
}

fn expected(mut rest: &str) -> Option<String> {
    let mut filled = String::new();
    while let Some(c) = rest.chars().next() {
        if rest.starts_with("${{") {
            let end = rest.find("}}")?;
            filled += &value_of(rest[3..end].trim())?;
            rest = &rest[end + 2..];
        } else {
            filled.push(c);
            rest = &rest[c.len_utf8()..];
        }
    }
    Some(filled)
}

fn value_of(expression: &str) -> Option<String> {
    let known = match expression {
        "vars.A" => TRAP,
        "vars.EMPTY" => "",
        "environment.name" => "dev",
        "environment.account" => "011111111111",
        "environment.region" => "eu-west-1",
        "revision" => "<Revision>",
        "run" => "<Run>",
        "trigger" => "<Trigger>",
        "ref" => "<Ref>",
        "pull-request.number" => "<PullRequest>",
        _ if expression.starts_with("sources.source.") => {
            let key = facts::ALL.into_iter().find(|key| *key == &expression[15..])?;
            return Some(format!("<{:?}>", Part::Source { name: "source".into(), key: key.into() }));
        }
        "'${{'" => "${{",
        _ if expression.starts_with("placeholder ") => return Some(format!("<{}>", expression[12..].trim())),
        _ => {
            let (step, key) = expression.rsplit_once('.')?;
            let id = match step {
                "outputs.build.make" => "build.make",
                "outputs.test.first" | "outputs.test.dev.first" => "test.dev.first",
                _ => return None,
            };
            let is_key =
                !key.is_empty() && key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte));
            return is_key.then(|| format!("<{id}.{key}>{TRAP}"));
        }
    };
    Some(known.to_owned())
}
