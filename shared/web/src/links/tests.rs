//! Tests of the approval page against a fake link.

use std::sync::Mutex;

use async_trait::async_trait;
use http::{Request, header};
use towpath_core::approval::Vote;
use towpath_core::registration::Commit;
use towpath_core::task::{Change, ChangeSet, RunId};
use towpath_core::time::Timestamp;
use towpath_engine::api::{Decided, LinkLane, LinkPage, ShownFile};

use super::*;
use crate::testing::send;

/// A fake with one link, whose lanes leave the page as they are decided.
struct OneLink {
    page: Mutex<LinkPage>,
    ballots: Mutex<Vec<LinkBallot>>,
}

#[async_trait]
impl Links for OneLink {
    async fn show(&self, token: &str) -> Result<LinkPage, ApiError> {
        match token {
            "good" => Ok(self.page.lock().unwrap().clone()),
            "outage" => Err(ApiError::Unavailable("table secret-name is throttled".into())),
            _ => Err(ApiError::NotFound("no such link".into())),
        }
    }

    async fn decide(&self, _token: &str, ballot: &LinkBallot) -> Result<Vec<Decided>, ApiError> {
        let mut page = self.page.lock().unwrap();
        let ticked = page.lanes.extract_if(.., |lane| ballot.tickets.contains(&lane.ticket));
        let decided: Vec<_> = ticked.map(|lane| Decided { step: lane.step, ..Decided::default() }).collect();
        if decided.is_empty() {
            return Err(ApiError::Refused("what you were shown has changed".into()));
        }
        self.ballots.lock().unwrap().push(ballot.clone());
        Ok(decided)
    }
}

fn commit(subject: &str) -> Commit {
    Commit {
        revision: "9f2c41d07be35a66".into(),
        subject: subject.into(),
        author: "dev@example.com".into(),
        ..Commit::default()
    }
}

fn change(action: &str, resource: &str, resource_type: &str, replacement: bool) -> Change {
    Change {
        action: action.into(),
        resource: resource.into(),
        resource_type: resource_type.into(),
        replacement,
        ..Change::default()
    }
}

fn lane(number: usize) -> LinkLane {
    let changes = vec![
        change("Modify", "Handler", "AWS::Lambda::Function", false),
        change("Add", "HandlerRole", "AWS::IAM::Role", false),
        change("Modify", "Orders", "AWS::RDS::DBInstance", true),
        change("Remove", "Uploads", "AWS::S3::Bucket", false),
    ];
    LinkLane {
        lane: format!("prod.live{number}"),
        step: format!("prod.live{number}.release"),
        ticket: format!("t{number}"),
        message: Some("Check the dashboards first.".into()),
        expires: Timestamp(1_767_607_200_000),
        quorum: 1,
        votes: Vec::new(),
        current_revision: Some("0a1b2c3d4e5f".into()),
        commits: vec![commit("Round prices half up")],
        file: Some(ShownFile { path: "plan.txt".into(), text: "Plan: 1 to add".into(), truncated: false }),
        change_sets: vec![ChangeSet {
            name: format!("{number:012}/eu-west-1/shop"),
            digest: "d".into(),
            empty: false,
            changes,
        }],
        ..LinkLane::default()
    }
}

fn serve(lanes: usize, edit: impl FnOnce(&mut LinkPage)) -> (Router, Arc<OneLink>) {
    let mut page = LinkPage {
        run: RunId { pipeline: "shop".into(), number: 42 },
        commit: commit("Round prices half up"),
        trigger: None,
        stage: "prod".into(),
        approver: "a@example.com".into(),
        state: LinkState::Open,
        lanes: (0..lanes).map(lane).collect(),
        origin: Default::default(),
    };
    edit(&mut page);
    let link = Arc::new(OneLink { page: Mutex::new(page), ballots: Mutex::default() });
    (router(link.clone()), link)
}

async fn open(router: &Router, rest: &str) -> http::Response<String> {
    send(router, Request::get(format!("/approve/{rest}")).body("").unwrap()).await
}

async fn post(router: &Router, form: &str) -> http::Response<String> {
    send(router, Request::post("/approve/good").body(form.to_owned()).unwrap()).await
}

#[tokio::test]
async fn get_names_the_run_and_decides_nothing() {
    let (router, link) = serve(2, |_| {});
    let page = open(&router, "good?decision=approve&ticket=t0").await;
    for part in ["shop run 42", "9f2c41d0", "Round prices half up", "Plan: 1 to add", "0a1b2c3d"] {
        assert!(page.body().contains(part), "{part}");
    }
    assert_eq!(page.body().matches(" checked").count(), 2);
    assert_eq!(open(&router, "good?ticked=none").await.body().matches(" checked").count(), 0);
    assert_eq!(page.headers()[header::CACHE_CONTROL], "no-store");
    assert_eq!(page.headers()[header::REFERRER_POLICY], "no-referrer");
    assert!(page.headers()[header::CONTENT_SECURITY_POLICY].to_str().unwrap().starts_with("default-src 'none'"));
    assert!(link.ballots.lock().unwrap().is_empty());
}

#[tokio::test]
async fn post_decides_the_ticked_lanes_and_offers_the_rest() {
    let (router, link) = serve(3, |_| {});
    let receipt = post(&router, "ticket=t2&ticket=t0&ticket=t2&comment=looks+fine%0D%0Ago&decision=approve").await;
    assert!(receipt.body().contains("You approved prod") && receipt.body().contains("the 1 lane that you have not"));
    assert!(!receipt.body().contains("Not counted"));
    let comment = Some("looks fine\ngo".to_owned());
    let ballot = LinkBallot { verdict: Verdict::Approve, comment, tickets: vec!["t0".into(), "t2".into()] };
    assert_eq!(*link.ballots.lock().unwrap(), [ballot]);
    assert!(post(&router, "ticket=t0&ticket=t1&decision=reject").await.body().contains("Not counted: 1 ticked lane"));
}

#[tokio::test]
async fn a_post_that_is_unclear_or_stale_decides_nothing_and_keeps_the_comment() {
    let (router, link) = serve(2, |_| {});
    for (form, status, why) in [
        ("decision=approve", 400, "No lane was ticked"),
        ("ticket=t0", 400, "one decision"),
        ("ticket=t0&decision=yes", 400, "one decision"),
        ("ticket=t0&decision=reject&decision=approve", 400, "one decision"),
        ("ticket=old&decision=approve", 409, "has changed"),
    ] {
        let page = post(&router, &format!("{form}&comment=my+words")).await;
        assert_eq!(page.status(), status, "{form}");
        assert!(page.body().contains(why) && page.body().contains(">my words</textarea>"), "{form}");
    }
    assert!(link.ballots.lock().unwrap().is_empty());
}

#[tokio::test]
async fn a_link_that_is_not_open_says_why_and_has_no_form() {
    for (state, word) in [
        (LinkState::Used, "used"),
        (LinkState::Expired, "expired"),
        (LinkState::Superseded, "superseded"),
        (LinkState::Closed, "closed"),
    ] {
        let (router, link) = serve(1, |page| page.state = state);
        let posted = post(&router, "ticket=t0&decision=approve").await;
        assert_eq!(posted.status(), 409);
        for page in [open(&router, "good").await.body(), posted.body()] {
            assert!(page.contains(word) && page.contains("shop run 42") && !page.contains("<form"), "{word}");
        }
        assert!(link.ballots.lock().unwrap().is_empty());
    }
}

#[tokio::test]
async fn failures_reveal_nothing() {
    let (router, _) = serve(1, |_| {});
    assert_eq!(open(&router, "goot").await.status(), 404);
    let outage = open(&router, "outage").await;
    assert_eq!(outage.status(), 503);
    assert!(!outage.body().contains("secret-name"));
}

#[tokio::test]
async fn users_text_stays_text() {
    const HTML: &str = "\"></textarea></title><img src=x>";
    let (router, _) = serve(1, |page| {
        page.commit = Commit { revision: HTML.into(), subject: HTML.into(), author: HTML.into(), ..Commit::default() };
        let lane = &mut page.lanes[0];
        lane.message = Some(HTML.into());
        lane.commits = vec![commit(HTML)];
        lane.file = Some(ShownFile { path: HTML.into(), text: HTML.into(), truncated: false });
        lane.votes =
            vec![Vote { by: HTML.into(), verdict: Verdict::Approve, comment: Some(HTML.into()), at: Timestamp(0) }];
    });
    let form =
        form_urlencoded::Serializer::for_suffix("decision=approve".to_owned(), 0).append_pair("comment", HTML).finish();
    let pages = [open(&router, "good").await, post(&router, &form).await, post(&router, &(form + "&ticket=t0")).await];
    for page in pages {
        assert!(page.body().contains("&lt;img") && !page.body().contains("<img"));
    }
}

#[tokio::test]
async fn the_gravest_changes_come_first_and_once_for_all_lanes() {
    let (router, _) = serve(200, |_| {});
    let page = open(&router, "good").await.into_body();
    let order = [
        "Data that this destroys",
        "Orders",
        "Uploads",
        "Deletions",
        "HandlerRole",
        "Check the dashboards",
        ">Handler<",
    ]
    .map(|part| page.find(part).unwrap());
    assert!(order.is_sorted(), "{order:?}");
    assert_eq!(page.matches("Plan: 1 to add").count(), 1);
    assert_eq!(page.matches("Uploads").count(), 2);
}

#[tokio::test]
async fn a_page_fits_a_function_url_and_says_what_it_cut() {
    let (router, _) = serve(200, |page| {
        for lane in &mut page.lanes {
            let text = format!("{} {}", lane.lane, "\"é\"\n".repeat(20_000));
            lane.file = Some(ShownFile { path: "plan.txt".into(), text, truncated: false });
            let changes = (0..300).map(|n| change("Remove", &format!("{}-{n}", lane.ticket), "AWS::S3::Bucket", false));
            lane.change_sets[0].changes = changes.collect();
        }
    });
    let page = open(&router, "good").await.into_body();
    assert!(serde_json::to_string(&page).unwrap().len() < 5_000_000);
    assert!(page.contains("only its beginning") && page.contains("58000 more do not fit"));
}

#[tokio::test]
async fn a_page_says_what_its_lists_of_commits_leave_out_and_which_accounts_it_opens() {
    let (router, _) = serve(2, |page| {
        page.lanes[0].more_commits = true;
        (page.lanes[1].removed, page.lanes[1].more_removed) = (vec![commit("Undone"); 2], true);
        page.lanes[1].opens = ["333333333333".to_owned()].into();
    });
    let page = open(&router, "good").await.into_body();
    for part in [
        "It adds more than 1 commit since",
        "Only the newest 1 are listed",
        "This release goes backwards",
        "It removes more than 2 commits from prod.live1",
        "333333333333</code> by approving prod.live1<",
    ] {
        assert!(page.contains(part), "{part} is not on {page}");
    }
}
