//! Tests the API client against a real Gitea.

use serde_json::{Value, json};
use towpath_core::forge::CheckState;
use towpath_core::source::GITEA;
use towpath_forge::rate_limit::RateLimit;
use towpath_tests::support::gitea::OWNER;
use towpath_tests::support::{Gitea, Project};

use super::{MARKER, comment, open, status};

const TITLE: &str = "Say \"hi\" to @acme $(id)";

#[tokio::test]
async fn pull_requests_statuses_and_comments_are_read_and_written_on_gitea() {
    let (gitea, project) = (Gitea::start_with("[api]\nMAX_RESPONSE_ITEMS = 2\n"), Project::empty());
    let (shop, stranger) = (gitea.create_repository("shop", false), gitea.create_user("stranger"));
    let open_with = |token: &str| open(&GITEA, &gitea.address(&shop), token, &RateLimit::default());
    let token = gitea.create_token(OWNER, "towpath", &["write:repository", "write:issue", "read:user"]);
    let forge = open_with(&token);
    assert_eq!(forge.pull_requests().await.unwrap(), Some(Vec::new()), "an empty repository has none");

    let base = project.commit("Begin");
    project.write("change", "1");
    let head = project.commit("Change");
    let refs = [&format!("{base}:refs/heads/main"), "HEAD:refs/heads/one", "HEAD:refs/heads/two"];
    project.git(&[&["push", "-q", gitea.push_url(&shop).as_str()], &refs[..]].concat());
    let numbers = ["one", "two"].map(|branch| gitea.open_pull_request(&shop, branch, TITLE));
    gitea.fork(&stranger, &shop);
    assert_eq!((numbers, gitea.open_pull_request(&shop, "stranger:one", "From a fork")), ([1, 2], 3));
    // This push needs no right to write, and opens a pull request whose head is in the repository itself.
    let as_stranger = gitea.address(&shop).replacen("://", &format!("://stranger:{stranger}@"), 1);
    project.git(&["push", "-q", &as_stranger, "HEAD:refs/for/main/topic"]);

    let pulls = forge.pull_requests().await.unwrap().unwrap();
    assert_eq!(
        Vec::from_iter(pulls.iter().map(|it| (it.number, it.is_fork))),
        [(1, false), (2, false), (3, true), (4, true)]
    );
    let url = format!("{}/pulls/1", gitea.address(&shop));
    let first = json!({
        "number": 1, "head": head, "branch": "one", "base": "main", "title": TITLE, "author": OWNER, "is_fork": false,
        "url": url,
    });
    assert_eq!(json!(pulls[0]), first);
    for pull in &pulls {
        assert_eq!(forge.pull_request(pull.number).await.unwrap().as_ref(), Some(pull));
    }

    for (state, shown) in
        [(CheckState::Pending, "pending"), (CheckState::Cancelled, "error"), (CheckState::Success, "success")]
    {
        forge.set_status(&status(&head, state)).await.unwrap();
        let statuses =
            Vec::from_iter(gitea.statuses(&shop, &head).iter().map(|it| json!([it["context"], it["status"]])));
        assert_eq!(statuses, [json!(["towpath/shop", shown])]);
    }

    let bodies =
        || Vec::from_iter(gitea.comments(&shop, 1).iter().map(|it| it["body"].as_str().unwrap().replace(MARKER, "")));
    gitea.call_as(
        &stranger,
        "POST",
        &format!("repos/{shop}/issues/1/comments"),
        json!({"body": format!("{MARKER}mine")}),
    );
    let id = forge.put_comment(&comment(1, None, "first")).await.unwrap().unwrap();
    for known in [None, Some(id.as_str())] {
        let text = format!("{known:?}");
        assert_eq!(forge.put_comment(&comment(1, known, &text)).await.unwrap(), Some(id.clone()));
        assert_eq!(bodies(), ["mine".to_owned(), format!("\n{text}")]);
    }
    gitea.call("DELETE", &format!("repos/{shop}/issues/comments/{id}"), Value::Null);
    assert_ne!(forge.put_comment(&comment(1, Some(&id), "again")).await.unwrap().unwrap(), id);
    assert_eq!(bodies(), ["mine", "\nagain"]);

    gitea.set_pull_request_state(&shop, 2, "closed");
    assert_eq!([forge.pull_request(2).await.unwrap(), forge.pull_request(99).await.unwrap()], [None, None]);

    // The client follows a renamed repository. An account that has lost its access gets a 404, which closes nothing.
    gitea.call("PATCH", &format!("repos/{shop}"), json!({"name": "store", "private": true}));
    assert_eq!(forge.pull_request(1).await.unwrap().unwrap().head, head);
    let fault = open_with(&stranger).pull_request(1).await.unwrap_err();
    assert!(fault.message.contains("404") && fault.message.contains("read:repository"), "{fault}");
    gitea.revoke_token(OWNER, "towpath");
    let fault = forge.pull_request(1).await.unwrap_err();
    assert!(fault.needs_a_person() && !fault.message.contains(&token), "{fault}");
}
