//! Holds the crates to the dependencies that docs/architecture.md allows.

use std::process::Command;

use serde_json::Value;

/// The workspace crates that each library may depend on, without the prefix `towpath-`. The programs and the tests may
/// depend on any library, and no library may depend on them.
const ALLOWED: [(&str, &[&str]); 8] = [
    ("core", &[]),
    ("engine", &["core"]),
    ("import", &["core"]),
    ("local", &["core", "engine"]),
    ("web", &["core", "engine"]),
    ("guard", &["core", "engine", "local in tests"]),
    ("forge", &["core", "engine"]),
    ("aws", &["core", "engine", "forge", "guard"]),
];

/// Returns the name and the declared dependencies of each crate under `folder`.
fn crates(folder: &str) -> Vec<(String, Vec<Value>)> {
    let mut cargo = Command::new(env!("CARGO"));
    cargo.args(["metadata", "--no-deps", "--offline", "--format-version", "1"]);
    let output = cargo.current_dir(towpath_tests::repository_root()).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let metadata: Value = serde_json::from_slice(&output.stdout).unwrap();
    let prefix = format!("{}/{folder}/", text(&metadata["workspace_root"]));
    let packages = metadata["packages"].as_array().unwrap().iter();
    let packages = packages.filter(|package| text(&package["manifest_path"]).starts_with(&prefix));
    let crates =
        Vec::from_iter(packages.map(|it| (name(it).to_owned(), it["dependencies"].as_array().unwrap().clone())));
    assert!(!crates.is_empty(), "there is no crate under {prefix}");
    crates
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn name(package: &Value) -> &str {
    text(&package["name"]).trim_start_matches("towpath-")
}

#[test]
fn a_library_depends_only_on_the_layers_below_it() {
    for (library, dependencies) in crates("shared") {
        let Some((_, allowed)) = ALLOWED.iter().find(|(name, _)| *name == library) else {
            panic!("add {library} to ALLOWED, and to docs/architecture.md");
        };
        for dependency in dependencies.iter().filter(|it| it["path"].is_string()) {
            let in_tests = dependency["kind"] == "dev" && allowed.contains(&&*format!("{} in tests", name(dependency)));
            assert!(
                in_tests || allowed.contains(&name(dependency)),
                "{library} may not depend on {}",
                name(dependency)
            );
        }
    }
}

#[test]
fn the_sdk_is_only_in_the_aws_adapter_and_behind_a_feature_of_the_command_line() {
    let is_sdk = |dependency: &&Value| match name(dependency) {
        // This crate is the cryptography behind TLS, and no part of the SDK.
        "aws-lc-rs" => false,
        name => name == "aws" || name.starts_with("aws-"),
    };
    for (library, dependencies) in crates("shared").iter().filter(|(library, _)| library != "aws") {
        assert_eq!(dependencies.iter().find(is_sdk).map(name), None, "in {library}");
    }
    for dependency in crates("cli")[0].1.iter().filter(is_sdk) {
        assert_eq!(dependency["optional"], true, "{} must be optional in the command line", name(dependency));
    }
}
