//! Tests of further sources, of what sources tell later actions, and of pipeline variables.

use super::*;

/// Imports a pipeline with a second source, which makes the artifact `More`. One command reads it and these variables.
fn with_source(provider: &str, configuration: Value, variables: &str) -> Outcome {
    let more = json!({"inputArtifacts": named(&["More"]), "commands": [format!("echo {variables}")]});
    let old = reply([stage("S", [action("Say", "Commands", json!({}), more)])], json!({}));
    let mut old: Value = serde_json::from_str(&old).unwrap();
    let keys = json!({"outputArtifacts": named(&["More"]), "namespace": "Two"});
    old["pipeline"]["stages"][0]["actions"]
        .as_array_mut()
        .unwrap()
        .insert(1, action("Checkout2", provider, configuration, keys));
    of_text(&old.to_string(), &Options::default())
}

#[test]
fn a_further_source_is_followed_and_tells_steps_what_it_told_actions() {
    let cases = [
        (
            "S3",
            json!({"S3Bucket": "bucket", "S3ObjectKey": "a/k.zip"}),
            "s3://bucket/a/k.zip",
            &[("VersionId", "revision"), ("ETag", "etag")][..],
        ),
        (
            "CodeCommit",
            json!({"RepositoryName": "config", "BranchName": "live"}),
            "CodeCommit config, branch live",
            &[
                ("CommitId", "revision"),
                ("CommitMessage", "message"),
                ("AuthorDate", "author-date"),
                ("CommitterDate", "committer-date"),
            ],
        ),
        (
            "CodeStarSourceConnection",
            json!({"FullRepositoryId": "acme/config", "BranchName": "main"}),
            "GitHub acme/config, branch main",
            &[("AuthorEmail", "author")],
        ),
        (
            "ECR",
            json!({"RepositoryName": "team/base"}),
            "ECR team/base:latest",
            &[("ImageDigest", "revision"), ("ImageURI", "image-uri")],
        ),
        (
            "ECR",
            json!({"RepositoryName": "base", "ImageTag": "1.2"}),
            "ECR base:1.2",
            &[("ImageTag", "image-tag"), ("RegistryId", "registry"), ("RepositoryName", "repository")],
        ),
    ];
    for (provider, configuration, shown, variables) in cases {
        for (old, new) in variables {
            let outcome = with_source(provider, configuration.clone(), &format!("#{{Two.{old}}}"));
            assert_eq!((outcome.order(), &outcome.imported.placeholders), (vec!["S.Say".to_owned()], &vec![]));
            assert_eq!(outcome.definition.triggering.sources["Checkout2"].to_string(), shown);
            assert_eq!(outcome.input("S.Say"), ["source:Checkout2"]);
            let is_listed = outcome.imported.register.contains(&"https://github.com/acme/config".to_owned());
            assert_eq!(is_listed, shown.starts_with("GitHub"));
            assert!(outcome.imported.file.contains(&format!("${{{{ sources.Checkout2.{new} }}}}")), "{old}");
        }
    }
}

#[test]
fn what_never_changes_about_a_source_is_written_out() {
    let variables = "#{Two.BucketName} #{Two.ObjectKey} #{Git.FullRepositoryName} #{Git.CommitMessage}";
    let outcome = with_source("S3", json!({"S3Bucket": "bucket", "S3ObjectKey": "a/k.zip"}), variables);
    assert!(outcome.imported.file.contains("echo bucket a/k.zip acme/shop ${PIPELINE_VALUE_1}"));
    assert!(outcome.imported.file.contains("${{ sources.source.message }}"));
}

#[test]
fn a_source_that_cannot_be_followed_is_a_placeholder_whose_artifact_stays_wired() {
    for (provider, configuration) in [("Perforce", json!({})), ("ECR", json!({"RepositoryName": "no such name"}))] {
        let outcome = with_source(provider, configuration, "");
        outcome.assert_placeholder("Source.Checkout2", "source starts no run");
        assert_eq!(outcome.input("S.Say"), ["Source.Checkout2"]);
    }
}

#[test]
fn variables_become_inputs_with_their_defaults() {
    let variables = json!([
        {"name": "colour", "defaultValue": "it's: ${{ blue }}"}, {"name": "size", "defaultValue": "1"}, {"name": "who@home"},
    ]);
    let echo = json!({"commands": ["echo #{variables.colour} #{variables.who@home}"]});
    let old = reply([stage("S", [action("Say", "Commands", json!({}), echo)])], json!({"variables": variables}));
    let outcome = of_text(&old, &options(&[("variables.size", "2")]));
    let by_hand = outcome.definition.manual_plan.as_ref().unwrap();
    assert_eq!((outcome.plan.stages.len(), by_hand.stages.len()), (0, 1));
    let defaults = Vec::from_iter(by_hand.inputs.iter().map(|(name, input)| (&**name, input.default.as_deref())));
    assert_eq!(defaults, [("colour", Some("it's: ${{ blue }}")), ("size", Some("2")), ("who-home", None)]);
    assert!(["${{ inputs.colour }}", "${{ inputs.who-home }}"].iter().all(|it| outcome.imported.file.contains(it)));
    assert_eq!(outcome.imported.placeholders, []);
    outcome.assert_notes("--input who-home=VALUE");
    outcome.assert_notes("`towpath start --only S`");
    assert_eq!(of_text(&old, &options(&[("variables.who@home", "me")])).order(), ["S.Say"]);
}

#[test]
fn a_step_whose_target_is_a_variable_may_still_reach_the_default() {
    let put = action("Put", "S3", json!({"BucketName": "#{variables.site}", "Extract": "true"}), json!({}));
    let old = reply([stage("S", [put])], json!({"variables": [{"name": "site", "defaultValue": "shop-site"}]}));
    let outcome = of_text(&old, &Options::default());
    assert_eq!(outcome.step("S.Put").resources, ["shop-site"]);
    outcome.assert_notes("`resources` must list");
}
