//! Tests what the steps of a pull request get on this machine.

use std::fs;

use serde_json::json;
use towpath_core::kinds;
use towpath_core::plan::EnvValue;
use towpath_core::task::{Artifact, FaultKind, RunId};
use towpath_engine::archive::Writer;

use super::*;
use crate::blobs::FolderBlobs;

struct NoTimers;

#[async_trait]
impl Timers for NoTimers {
    async fn set(&self, _: Vec<Timer>) -> Result<(), Fault> {
        Ok(())
    }
}

/// Runs the task to its end, and returns the reports of its preparation and of its end.
async fn run(steps: &Steps, task: &Task) -> [Report; 2] {
    let (prepared, mut ended) = (steps.prepare(task).await.unwrap(), steps.0.ended.subscribe());
    steps.advance(task, AdvanceMode::Start { deadline: System.now() + Span::minutes(1) }).await.unwrap();
    ended.changed().await.unwrap();
    [prepared, steps.advance(task, AdvanceMode::Poll).await.unwrap()]
}

#[tokio::test]
async fn a_pull_request_gets_no_secret_or_variable_and_deploys_to_a_folder_that_its_teardown_deletes() {
    let folder = tempfile::tempdir().unwrap();
    let (home, source, zip) = (folder.path().join("home"), folder.path().join("source"), folder.path().join("a.zip"));
    for (path, text) in [
        (home.join("secrets/db"), "hush"),
        (source.join("appspec.yml"), "version: 0.0\nos: linux\nfiles: [{source: appspec.yml, destination: /srv}]"),
    ] {
        fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, text)).unwrap();
    }
    let mut writer = Writer::create(&zip).unwrap();
    writer.contents_of(&source).unwrap();
    writer.finish().unwrap();
    let blobs = Arc::new(FolderBlobs::new(home.join("blobs")));
    blobs.put_file("source.zip", &zip).await.unwrap();
    let steps = Steps::new(&home, blobs, Arc::new(NoTimers), 1);
    let task = |kind: &str, settings, pull_request| Task {
        run: RunId { pipeline: "shop".into(), number: 1 },
        token: format!("tp-{:032x}", System.random()),
        kind: kind.to_owned(),
        settings: (kinds::get(kind).settings)(settings).unwrap(),
        inputs: vec![Artifact { key: "source.zip".into() }],
        pull_request,
        ..Task::default()
    };

    // Cargo gives every test such variables.
    let commands = json!({"commands": [r#"printf 'own=%s\nhome=%s\n' "${!CARGO*}" "$HOME" > "$TOWPATH_OUTPUT""#]});
    let callers_home = std::env::var("HOME").unwrap();
    for pull_request in [None, Some(7)] {
        let [_, ended] = run(&steps, &task(kinds::RUN, commands.clone(), pull_request)).await;
        let Progress::Succeeded(success) = ended.progress else { panic!("{ended:?}") };
        assert_eq!(success.outputs["own"].is_empty(), pull_request.is_some());
        assert_eq!(success.outputs["home"] == callers_home, pull_request.is_none());

        let env = [("DB".to_owned(), EnvValue::Secret("db".into()))].into();
        let prepared = steps.prepare(&Task { env, ..task(kinds::RUN, commands.clone(), pull_request) }).await;
        assert_eq!(prepared.is_err_and(|fault| matches!(fault.kind, FaultKind::Failed(_))), pull_request.is_some());
    }

    let group = json!({"application": "shop", "group": "web"});
    run(&steps, &task(kinds::CODEDEPLOY, group.clone(), None)).await;
    let [prepared, _] = run(&steps, &task(kinds::CODEDEPLOY, group, Some(7))).await;
    let installed = ["", "pull-requests/shop/7"].map(|root| home.join(root).join("targets/web/srv/appspec.yml"));
    assert!(installed.iter().all(|path| path.exists()));
    steps.drivers()[DELETE].prepare(&task(DELETE, json!(prepared.resources[0]), Some(7))).await.unwrap();
    assert_eq!(installed.map(|path| path.exists()), [true, false]);
}
