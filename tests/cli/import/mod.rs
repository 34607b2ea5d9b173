//! Tests `towpath import`, and the placeholders that it leaves.

mod corpus;
mod serving;

use serde_json::{Value, json};
use towpath_tests::support::{Project, state_of, step};

fn action(name: &str, category: &str, provider: &str, configuration: Value) -> Value {
    let kind = json!({"category": category, "owner": "AWS", "provider": provider, "version": "1"});
    let artifacts = if category == "Source" { "outputArtifacts" } else { "inputArtifacts" };
    json!({"name": name, "actions": [{"name": name, "actionTypeId": kind, "configuration": configuration, artifacts: [{"name": "Code"}]}]})
}

/// Returns a definition with a source, a build, and then this stage.
fn definition(last: Value) -> String {
    let source = action("Source", "Source", "CodeCommit", json!({"RepositoryName": "shop", "BranchName": "it's"}));
    let build =
        action("Build", "Build", "CodeBuild", json!({"ProjectName": "shop", "BuildspecOverride": "ci/build.yml"}));
    json!({"pipeline": {"name": "shop", "stages": [source, build, last]}}).to_string()
}

#[test]
fn an_import_passes_check_in_an_empty_folder_and_runs_beside_its_source() {
    let project = Project::empty();
    let deploy =
        action("Ship", "Deploy", "CodeDeploy", json!({"ApplicationName": "shop", "DeploymentGroupName": "web"}));
    project.write("old.json", definition(deploy));
    let imported = project.towpath(&["import", "old.json"]).exits(0);
    assert!(
        imported.stderr.ends_with("\n  towpath register shop --codecommit shop --branch \"it's\"\n"),
        "{}",
        imported.stderr
    );
    assert_eq!(project.towpath(&["import", "old.json", "--json"]).json()["file"], imported.stdout);

    project.write("towpath.yml", imported.stdout.replace("imported-from", "x-from"));
    project
        .towpath(&["check"])
        .exits(2)
        .says("error: the source has no file `ci/build.yml`")
        .says("error: there is no appspec.yml");
    project.write("towpath.yml", &imported.stdout);
    project.towpath(&["check"]).exits(0).says("warning: the source has no file `ci/build.yml`").says("2 warnings");

    // A file that exists is checked as strictly as in any other pipeline.
    project.write("ci/build.yml", "version: 0.2\nphases: [");
    project.towpath(&["check"]).exits(2);
    project.write("ci/build.yml", "version: 0.2\nphases: {build: {commands: [echo built]}}");
    project.write("appspec.yml", "version: 0.0\nos: linux\nfiles: [{source: old.json, destination: /srv}]");
    project.towpath(&["run"]).exits(0);
    assert!(project.path(".towpath/targets/web/srv/old.json").is_file());
}

#[test]
fn what_has_no_step_is_listed_and_stops_the_run_there() {
    let project = Project::empty();
    project.write(
        "old.json",
        definition(action("Ship", "Deploy", "ElasticBeanstalk", json!({"ApplicationName": "shop"}))),
    );
    project.write("ci/build.yml", "version: 0.2\nphases: {build: {commands: [echo built]}}");
    let imported = project.towpath(&["import", "old.json"]).exits(0).says("placeholder: Ship.Ship: no step kind");
    project.write("towpath.yml", imported.stdout);
    project.towpath(&["check"]).exits(0).says("warning: no run passes this placeholder");
    let status = project.towpath(&["run", "--json"]).exits(1).json();
    assert_eq!(
        [state_of(&status, "Build.Build"), state_of(&status, "Ship.Ship")],
        ["succeeded", "failed: CommandFailed"]
    );
}

#[test]
fn no_run_passes_a_placeholder_that_it_would_otherwise_skip_approve_or_tolerate() {
    let steps = [
        "placeholder: write the deployment",
        "lambda: {function: '${{ placeholder Function }}'}",
        "{placeholder: name the approvers, approval: {}}",
        "{placeholder: later, if: '${{ outputs.middle.stack.Go }}', run: echo}",
        "{env: {A: '${{ outputs.middle.stack.Url }}', B: '${{ placeholder B }}'}, run: echo}",
    ];
    for written in steps {
        let project = Project::with(&format!(
            "version: 1\nname: shop\nenvironments: {{a: {{}}}}\nstages:
  middle:\n    each: [a]\n    tolerate: 1\n    steps:
      - {{name: stack, cloudformation: {{stack: s, template: towpath.yml}}}}\n      - run: echo\n      - {written}
  last: {{steps: [run: echo]}}"
        ));
        let run = project.towpath(&["run", "--auto-approve", "--json"]).exits(1).says("no run passes this placeholder");
        let status = run.json();
        let id = status["steps"][2]["id"].as_str().unwrap();
        assert_eq!(
            [state_of(&status, id), state_of(&status, "last.run")],
            ["failed: CommandFailed", "skipped: UpstreamFailed"]
        );
        assert!(step(&status, id)["message"].as_str().unwrap().starts_with("it is a placeholder"), "{status}");
    }
}

#[test]
fn a_bad_file_or_bad_usage_exits_2_and_prints_no_file() {
    let project = Project::empty();
    project.write("bucket.yml", "Resources: {Bucket: {Type: AWS::S3::Bucket}}");
    project.write("cut.json", &definition(Value::Null)[..200]);
    let cases: [(&[&str], &str); 6] = [
        (&["bucket.yml"], "bucket.yml:1:1: the file holds no pipeline"),
        (&["cut.json"], "cut.json:1:200: the file is cut short"),
        (&["none.json"], "cannot read none.json"),
        (&[], "say what to import"),
        (&["cut.json", "--pipeline", "shop"], "not both"),
        (&["cut.json", "--parameter", "Stage"], "write KEY=VALUE"),
    ];
    for (args, words) in cases {
        assert_eq!(project.towpath(&[&["import"], args].concat()).exits(2).says(words).stdout, "");
    }
}
