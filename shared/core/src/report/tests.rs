//! Tests of the texts that a git host gets.

use std::collections::HashMap;
use std::sync::Arc;

use super::*;
use crate::forge::PullRequest;
use crate::plan::{Graph, Part, Template};
use crate::record::{PullRequestRecord, RemovalCause, StepRecord, Teardown};
use crate::secret::Sealed;
use crate::state::FailReason;
use crate::status::StoredRun;
use crate::task::RunId;
use crate::time::Timestamp;

const HOSTILE: &str = "a|b\\|`c` <img src=x> **d** [e](f) @all #12\n/close";
const PRIVATE: &str = "arn:aws:iam::111111111111:role/x denied ann@example.com";

/// Returns a run that has deployed one lane for each address, which that lane's step gives as an output.
fn run_with(urls: &[&str], change: impl FnOnce(&mut StoredRun)) -> RunView {
    let names: Vec<_> = (0..urls.len()).map(|index| format!("e{index}")).collect();
    let (environments, each) = (names.join(": {}, "), names.join(", "));
    let stages = format!("{{app: {{each: [{each}], steps: [run: a]}}}}");
    let file = format!("version: 1\nname: shop\nenvironments: {{{environments}: {{}}}}\nstages: {stages}");
    let (mut plan, mut steps) = (crate::definition::parse(file.as_bytes()).unwrap().0.plan, HashMap::new());
    for (step, url) in urls.iter().enumerate() {
        plan.lanes[step].url = Some(Template(vec![Part::Output { step, key: "Url".into() }]));
        let outputs = [("Url".to_owned(), (*url).to_owned())].into();
        let record =
            StepRecord { state: StepState::Succeeded, outputs, message: PRIVATE.into(), ..StepRecord::default() };
        steps.insert(plan.steps[step].id.clone(), record);
    }
    let mut record = RunRecord {
        run: RunId { pipeline: "shop".into(), number: 4 },
        plan: Some("digest".into()),
        state: RunState::Succeeded,
        message: PRIVATE.into(),
        ..RunRecord::default()
    };
    (record.spec.trigger.name, record.spec.sources.primary.commit.revision) = ("review".into(), "0123456789".into());
    let (plan, lanes, children) = (Some(Arc::new(Graph::new(plan))), HashMap::new(), HashMap::new());
    let mut stored =
        StoredRun { record, plan, steps, lanes, children, warnings: vec![], is_owned: true, now: Timestamp(0) };
    change(&mut stored);
    RunView { record: stored.record.clone(), status: Status::new(stored), makes_previews: true }
}

fn open() -> PullRequestRecord {
    let pull = PullRequest { number: 7, head: "0123456789".into(), ..PullRequest::default() };
    PullRequestRecord { pull, is_open: true, ..PullRequestRecord::default() }
}

fn body(record: Option<&PullRequestRecord>, run: RunView) -> String {
    comment_body(&PullRequestView { pipeline: "shop", record, runs: &[run] })
}

#[test]
fn a_comment_has_the_head_the_stages_the_addresses_and_the_expiry() {
    let record = PullRequestRecord { expires: Some(Timestamp(0)), ..open() };
    let expected = "<!-- towpath:shop -->\n\n### towpath: `shop` at `01234567`\n\n\
        **Run 4** (`review`, `01234567`) succeeded.\n\n| Stage | State |\n|---|---|\n| `app` | succeeded |\n\n\
        | Preview | Address |\n|---|---|\n| `app.e0` | <https://example.com/a> |\n\n\
        The previews expire at 1970-01-01T00:00:00Z, unless there is another push.\n";
    assert_eq!(body(Some(&record), run_with(&["https://example.com/a"], |_| {})), expected);
}

#[test]
fn only_a_web_address_becomes_a_link_and_users_text_stays_text() {
    let path = format!("HTTP://example.com/{HOSTILE}");
    let urls = [&path, "lb.example.com", "javascript:alert(1)", "https://u:pw@example.com", "https://a>b", PRIVATE];
    let mut run = run_with(&urls, |stored| stored.record.spec.trigger.name = HOSTILE.into());
    run.status.stages[0].name = HOSTILE.into();
    let mut record = open();
    (record.pull.title, record.pull.branch, record.pull.author) = (HOSTILE.into(), HOSTILE.into(), HOSTILE.into());
    let body = body(Some(&record), run);
    let link = "<http://example.com/a%7Cb%5C%7C%60c%60%20%3Cimg%20src=x%3E%20%2A%2Ad%2A%2A%20%5Be%5D%28f%29%20@all%20#12%0A/close>";
    assert!(body.contains(link) && body.contains("| `lb.example.com` |"), "{body}");
    assert_eq!(body.matches("not a web address").count(), 4, "{body}");
    for line in body.replace(link, "").lines().skip(3) {
        let markup: String = line.split('`').step_by(2).collect();
        assert!(!markup.contains(['@', '#', '<', '[', '\\']) && !line.starts_with('/'), "{line}");
        assert!(!line.starts_with('|') || line.matches('|').count() == 3, "{line}");
    }
}

#[test]
fn messages_and_masked_or_sealed_outputs_never_appear() {
    let run =
        run_with(&["https://example.com/***", "https://example.com/sealed", "https://example.com/failed"], |it| {
            it.steps.get_mut("app.e1.run").unwrap().sealed.insert("Url", Sealed("cipher".into()));
            it.steps.get_mut("app.e2.run").unwrap().state = StepState::Failed(FailReason::DeployFailed);
            it.record.state = RunState::Failed;
        });
    assert_eq!(run.status.previews, []);
    assert_eq!(run.commit_status().description, "Run 4 failed in app.e2");
    let body = body(Some(&open()), run);
    assert!(body.contains("**failed** in 1 of 3 lanes") && !body.contains("example.com"), "{body}");
}

#[test]
fn a_comment_says_what_waits_and_shows_no_address_that_is_going_away() {
    let said = |record: Option<PullRequestRecord>| body(record.as_ref(), run_with(&["https://example.com"], |_| {}));
    let fork = said(Some(PullRequestRecord { awaiting: Some("abc123".into()), ..open() }));
    assert!(fork.contains("```\ntowpath allow 7 --revision abc123\n```"), "{fork}");
    let refused = said(Some(PullRequestRecord { awaiting: Some("abc123".into()), is_refused: true, ..open() }));
    assert!(refused.contains("runs no commits of forks") && !refused.contains("allow"), "{refused}");
    let failed = Teardown { cause: RemovalCause::Expired, failed_run: Some(5), ..Teardown::default() };
    for (record, words) in [
        (
            Some(PullRequestRecord { teardown: Some(Teardown::default()), ..open() }),
            "are being removed because the pull",
        ),
        (Some(PullRequestRecord { teardown: Some(failed), ..open() }), "because they expired. Run 5 failed"),
        (Some(PullRequestRecord { removed: Some(RemovalCause::Requested), ..open() }), "were removed at an operator's"),
        (None, "is closed, and no preview of it is left"),
    ] {
        let body = said(record);
        assert!(body.contains(words) && !body.contains("example.com"), "{body}");
    }
}

#[test]
fn a_comment_on_many_runs_of_a_thousand_lanes_fits() {
    let url = format!("https://example.com/{}", "é".repeat(450));
    let wide = run_with(&[url.as_str(); 1_000], |_| {});
    for count in [1, 12] {
        let runs = Vec::from_iter((0..count).map(|_| RunView {
            record: wide.record.clone(),
            status: wide.status.clone(),
            ..wide
        }));
        let body = comment_body(&PullRequestView { pipeline: "shop", record: Some(&open()), runs: &runs });
        assert!(body.len() < 50_000 && body.contains(" more | |"), "{}", body.len());
    }
}
