//! Tests of how each kind of action is translated.

use super::*;

#[test]
fn artifacts_and_variables_lead_to_the_steps_that_make_them() {
    let variables = json!([
        {"name": "COMMIT", "value": "#{Git.CommitId} of #{Git.BranchName}"},
        {"name": "TAG", "value": "#{Built.TAG}", "type": "PLAINTEXT"},
        {"name": "KEY", "value": "/shop/key", "type": "PARAMETER_STORE"},
        {"name": "TOKEN", "value": "shop:token", "type": "SECRETS_MANAGER"},
    ]);
    let settings =
        json!({"ProjectName": "tests", "PrimarySource": "Code", "EnvironmentVariables": variables.to_string()});
    let stages = [
        stage("Build", [build("Pack", json!({"outputArtifacts": named(&["Site", "Docs"]), "namespace": "Built"}))]),
        stage("Test", [action("Smoke", "CodeBuild", settings, json!({"inputArtifacts": named(&["Code", "Docs"])}))]),
    ];
    let outcome = of_stages(stages);

    assert_eq!(outcome.input("Test.Smoke"), ["source", "Build.Pack:Docs"]);
    let env = json!({
        "COMMIT": {"text": "[Revision] of trunk"}, "TAG": {"text": "[Build.Pack.TAG]"},
        "KEY": {"parameter": "/shop/key"}, "TOKEN": {"secret": "shop:token"},
    });
    assert_eq!(outcome.env("Test.Smoke"), env);
    assert_eq!(outcome.imported.register, ["shop", "--github", "acme/shop", "--branch", "trunk"]);
    assert_eq!(outcome.placeholders(), [""; 0]);
}

#[test]
fn users_text_reads_back_as_it_was() {
    let texts = [
        "${{ revision }}",
        "${{",
        "$${{{x}}}",
        "${{ placeholder X }}",
        "a: b # c",
        "no",
        "null",
        "~",
        "011",
        "1.10",
        "- x",
        "!Ref x",
        "*a",
        "'\"\\",
        " lead",
        "trail ",
        "two\nlines",
        "two\nlines\n",
        "gap\n\n  deep\n\n",
        "cr\r\nlf",
        "\ttab",
        "x\n      - run: evil",
        "\u{1b}[2J\u{202e}\u{85}\u{2028}\u{feff}",
        "#{no dot} #{",
        "{\"a\": [1, 2]}",
        "ü 😀",
        "a,b]",
    ];
    for text in texts {
        let variables = json!([{"name": "X", "value": text}]).to_string();
        let actions = [
            action("Ask", "Manual", json!({"CustomData": text}), json!({})),
            action("Call", "Lambda", json!({"FunctionName": "f", "UserParameters": text}), json!({})),
            action("Make", "CodeBuild", json!({"ProjectName": "p", "EnvironmentVariables": variables}), json!({})),
            action(text, text, json!({text: text}), json!({})),
        ];
        let outcome = of_stages([stage("S", actions)]);
        assert_eq!(outcome.settings("S.Ask")["message"], text);
        assert_eq!(outcome.settings("S.Call")["user_parameters"], text);
        assert_eq!(outcome.env("S.Make")["X"]["text"], text);
        assert_eq!((outcome.plan.steps.len(), outcome.placeholders().len()), (4, 1));
        assert!(!outcome.imported.file.contains(|c: char| c != '\n' && (c.is_control() || c == '\u{202e}')));
    }
}

#[test]
fn names_become_fit_and_stay_apart() {
    let long = "x".repeat(100);
    let names = ["a.b", "a@b", "A-B", "-", "部署", &long, &format!("{long}y")];
    let outcome =
        of_stages([stage("1.0", names.map(|name| build(name, json!({})))), stage("1@0", [build("z", json!({}))])]);
    let ids: Vec<&str> = outcome.plan.steps.iter().map(|step| &*step.id).collect();
    assert_eq!(ids[..5], ["1-0.a-b", "1-0.a-b-2", "1-0.A-B-3", "1-0.step", "1-0.step-2"]);
    assert_eq!((ids.len(), ids[7]), (8, "1-0-2.z"));
}

#[test]
fn a_function_keeps_its_protocol_and_the_names_of_its_artifacts() {
    let keys = json!({"inputArtifacts": named(&["Code"]), "outputArtifacts": named(&["Report"]), "namespace": "Scan"});
    let site = json!({"BucketName": "reports", "Extract": "false", "ObjectKey": "#{Scan.Id}.zip"});
    let outcome = of_stages([
        stage("Scan", [action("Call", "Lambda", json!({"FunctionName": "scan"}), keys)]),
        stage("Keep", [action("Put", "S3", site, json!({"inputArtifacts": named(&["Report"])}))]),
    ]);
    let call = outcome.settings("Scan.Call");
    assert_eq!(
        json!([call["protocol"], call["input_artifacts"], call["output_artifacts"]]),
        json!(["codepipeline", ["Code"], ["Report"]])
    );
    assert_eq!(outcome.input("Keep.Put"), ["Scan.Call"]);
    assert_eq!(outcome.settings("Keep.Put")["zip"], "[Scan.Call.Id].zip");
}

#[test]
fn a_stack_keeps_its_files_and_reads_an_earlier_stacks_outputs() {
    let deploy = |name: &str, more: Value| {
        let settings = json!({"ActionMode": "CREATE_UPDATE", "StackName": name, "TemplatePath": "Code::infra/app.yml"});
        let keys = json!({"outputArtifacts": named(&[name]), "runOrder": name.len()});
        action(name, "CloudFormation", with(settings, more), keys)
    };
    let overrides = json!({"Size": 10, "Vpc": {"Fn::GetParam": ["net", "out.json", "VpcId"]}}).to_string();
    let located = json!({"Key": {"Fn::GetArtifactAtt": ["Code", "ObjectKey"]}}).to_string();
    let role = "arn:aws:iam::111111111111:role/deployer";
    let settings = json!({"ParameterOverrides": overrides, "TemplateConfiguration": "Built::live.json", "RoleArn": role,
                          "Capabilities": "CAPABILITY_IAM, CAPABILITY_AUTO_EXPAND"});
    let stacks = [
        deploy("net", json!({"OutputFileName": "out.json"})),
        deploy("shop", settings),
        deploy("other", json!({"ParameterOverrides": located})),
    ];
    let outcome = of_stages([
        stage("Build", [build("Pack", json!({"outputArtifacts": named(&["Built"])}))]),
        stage("Live", stacks),
    ]);

    let expected = json!({
        "stack": "shop", "template": "infra/app.yml", "configuration": "live.json", "role": role, "tags": {},
        "parameters": {"Size": "10", "Vpc": "[Live.net.VpcId]"}, "capabilities": ["CAPABILITY_IAM", "CAPABILITY_AUTO_EXPAND"],
    });
    assert_eq!(outcome.settings("Live.shop"), expected);
    assert_eq!(outcome.input("Live.shop"), ["Build.Pack", "source"]);
    assert_eq!(outcome.placeholders(), ["Live.other"]);
    outcome.assert_placeholder("Live.other", "Fn::GetArtifactAtt");
}

#[test]
fn commands_get_their_values_through_variables() {
    let keys = json!({
        "commands": ["echo \"#{Git.CommitId}\" > out/id", "echo '${{ x }}'"], "outputVariables": ["COUNT"],
        "outputArtifacts": [{"name": "Out", "files": ["out/**"]}], "timeoutInMinutes": 90,
    });
    let outcome = of_stages([stage("S", [action("Do", "Commands", json!({}), keys)])]);
    let commands = [
        "echo \"${PIPELINE_VALUE_1}\" > out/id",
        "eval \"$PIPELINE_VALUE_2\"",
        "echo \"COUNT=$COUNT\" >> \"$TOWPATH_OUTPUT\"",
    ];
    assert_eq!(outcome.settings("S.Do")["commands"], json!(commands));
    assert_eq!(outcome.settings("S.Do")["artifacts"], json!(["out/**"]));
    let env = json!({"PIPELINE_VALUE_1": {"text": "[Revision]"}, "PIPELINE_VALUE_2": {"text": "echo '${{ x }}'"}});
    assert_eq!(outcome.env("S.Do"), env);
    assert_eq!(outcome.step("S.Do").timeout, towpath_core::time::Span::minutes(90));
}

#[test]
fn an_ecs_deployment_gets_its_files_under_the_names_it_looks_for() {
    let deploy = |name: &str, task: &str| {
        let settings = json!({"ApplicationName": "shop", "DeploymentGroupName": "web", "AppSpecTemplateArtifact": "Code",
                              "TaskDefinitionTemplateArtifact": "Code", "TaskDefinitionTemplatePath": task});
        stage(name, [action("Ship", "CodeDeployToECS", settings, json!({}))])
    };
    let outcome = of_stages([deploy("Usual", "taskdef.json"), deploy("Other", "ecs/live.json")]);
    assert_eq!(outcome.order(), ["Usual.Ship", "Other.Ship-files < Usual", "Other.Ship < Ship-files"]);
    assert_eq!(outcome.env("Other.Ship-files")["TASK_DEFINITION"]["text"], "ecs/live.json");
    assert_eq!(outcome.input("Other.Ship"), ["Other.Ship-files"]);
}

#[test]
fn another_pipeline_is_started_at_the_runs_revision() {
    let revisions = json!([{"actionName": "Git", "revisionType": "COMMIT_ID", "revisionValue": "#{Git.CommitId}"}]);
    let settings = json!({"PipelineName": "old", "SourceRevisions": revisions.to_string(),
                          "Variables": json!([{"name": "Colour", "value": "blue"}]).to_string()});
    let outcome = of_stages([stage("S", [action("Start", "CodePipeline", settings, json!({}))])]);
    let expected = json!({"name": "old", "source": "Git", "revision": "[Revision]", "variables": {"Colour": "blue"}});
    assert_eq!(outcome.settings("S.Start"), expected);
}

#[test]
fn what_is_not_translated_is_a_placeholder_or_a_note() {
    let s3 = json!({"BucketName": "b", "Extract": "true", "KMSEncryptionKeyARN": "alias/site"});
    let outside = json!({"ActionMode": "CREATE_UPDATE", "StackName": "s", "TemplatePath": "Code::../app.yml"});
    let message = json!({"CustomData": "#{Git.AuthorId}"});
    let actions = [
        action(
            "Beans",
            "ElasticBeanstalk",
            json!({"EnvironmentName": "live", "ApiToken": "hunter2"}),
            json!({"outputArtifacts": named(&["Log"])}),
        ),
        action("Put", "S3", s3, json!({})),
        build("New", json!({"newKey": [1]})),
        build("Reader", json!({"inputArtifacts": named(&["Log"]), "runOrder": 2})),
        build("Orphan", json!({"inputArtifacts": named(&["Nowhere"])})),
        action("Outside", "CloudFormation", outside, json!({})),
        action("Ask", "Manual", message, json!({})),
    ];
    let stages = [with(stage("S", actions), json!({"blockers": [{"name": "x", "type": "Schedule"}]}))];
    let outcome = of_text(&reply(stages, json!({"novelty": true, "roleArn": "r"})), &options(&[("Typo", "1")]));

    outcome.assert_placeholder("S.Beans", "`ElasticBeanstalk`");
    outcome.assert_placeholder("S.Put", "KMSEncryptionKeyARN: alias/site");
    outcome.assert_placeholder("S.New", "newKey");
    outcome.assert_placeholder("S.Orphan", "`Nowhere` is made by no earlier step");
    outcome.assert_placeholder("S.Outside", "leaves the step's input");
    outcome.assert_placeholder("S.Ask", "Git.AuthorId");
    outcome.assert_placeholder("S.blockers", "Schedule");
    assert_eq!((outcome.input("S.Reader"), outcome.placeholders().len()), (vec!["S.Beans".to_owned()], 7));
    ["`novelty`", "`RoleArn`", "`Typo` fills nothing"].iter().for_each(|words| outcome.assert_notes(words));
    assert!(outcome.imported.file.contains("# EnvironmentName: live"));
    assert!(!json!(outcome.imported).to_string().contains("hunter2"));
}

#[test]
fn a_step_gets_as_long_as_codepipeline_gave_its_action() {
    use towpath_core::time::Span;
    let stack = json!({"ActionMode": "CREATE_UPDATE", "StackName": "shop", "TemplatePath": "Code::t.yml"});
    let group = json!({"ApplicationName": "shop", "DeploymentGroupName": "web"});
    for (provider, settings, own, timeout) in [
        ("CloudFormation", stack, None, Span::days(3)),
        ("CodeDeploy", group.clone(), None, Span::days(5)),
        ("CodeDeploy", group, Some(20), Span::minutes(20)),
        ("S3", json!({"BucketName": "site", "Extract": "true"}), None, Span::minutes(90)),
        ("ECS", json!({"ClusterName": "shop", "ServiceName": "web"}), None, Span::hours(1)),
        ("CodeBuild", json!({"ProjectName": "shop"}), None, Span::hours(36)),
    ] {
        let mut more = json!({"inputArtifacts": named(&["Code"])});
        if let Some(minutes) = own {
            more["timeoutInMinutes"] = json!(minutes);
        }
        let stages = [stage("S", [action("Do", provider, settings, more)])];
        let outcome = of_text(&reply(stages, json!({})), &Options::default());
        assert_eq!(outcome.step("S.Do").timeout, timeout, "{provider}");
    }
}
