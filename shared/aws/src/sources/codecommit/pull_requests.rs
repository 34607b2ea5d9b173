//! Reads CodeCommit's pull requests. Its list has only their ids, and each description takes a call.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use aws_sdk_codecommit::types::PullRequestStatusEnum::Open;
use towpath_core::forge::{BRANCHES, PullRequest};
use towpath_core::task::Fault;

use super::CodeCommit;
use crate::fault;

/// The open pull requests that this process last saw, by repository and then by number.
fn last_seen() -> MutexGuard<'static, BTreeMap<String, BTreeMap<u64, PullRequest>>> {
    static SEEN: Mutex<BTreeMap<String, BTreeMap<u64, PullRequest>>> = Mutex::new(BTreeMap::new());
    SEEN.lock().unwrap_or_else(PoisonError::into_inner)
}

impl CodeCommit {
    /// Lists the open pull requests. One is described again only if its branch has moved, which keeps an idle poll cheap.
    pub(super) async fn list_open(&self) -> Result<Vec<PullRequest>, Fault> {
        let request = self.client.list_pull_requests().repository_name(&self.repository).pull_request_status(Open);
        let pages = request.into_paginator().send().try_collect().await;
        let pages = pages.map_err(|error| self.session.fault_of(&self.call("codecommit:ListPullRequests"), &error))?;
        let ids = pages.iter().flat_map(|page| page.pull_request_ids());
        let numbers: Vec<u64> = ids.filter_map(|id| id.parse().ok()).collect();
        let key = format!("{}/{}/{}", self.session.account, self.session.region, self.repository);
        let mut known = last_seen().get(&key).cloned().unwrap_or_default();
        known.retain(|number, _| numbers.contains(number));
        if !known.is_empty() {
            let tips = self.remote().await?.refs(&[BRANCHES]).await?;
            known.retain(|_, pull| tips.get(&format!("{BRANCHES}{}", pull.branch)) == Some(&pull.head));
        }
        for number in numbers {
            if !known.contains_key(&number)
                && let Some(pull) = self.if_open(number).await?
            {
                known.insert(number, pull);
            }
        }
        last_seen().insert(key, known.clone());
        Ok(known.into_values().collect())
    }

    pub(super) async fn if_open(&self, number: u64) -> Result<Option<PullRequest>, Fault> {
        let pull = match self.client.get_pull_request().pull_request_id(number.to_string()).send().await {
            Ok(reply) => reply.pull_request.filter(|pull| pull.pull_request_status == Some(Open)),
            Err(error) if fault::code(&error) == "PullRequestDoesNotExistException" => None,
            Err(error) => return Err(self.session.fault_of(&self.call("codecommit:GetPullRequest"), &error)),
        };
        let (repository, region) = (&self.repository, &self.session.region);
        let page = format!("codesuite/codecommit/repositories/{repository}/pull-requests/{number}");
        let short = |name: &str| name.strip_prefix(BRANCHES).unwrap_or(name).to_owned();
        Ok(pull.and_then(|pull| {
            // The numbers are shared by all the repositories of an account and region.
            let target =
                pull.pull_request_targets().iter().find(|it| it.repository_name.as_ref() == Some(repository))?;
            Some(PullRequest {
                number,
                head: target.source_commit()?.to_owned(),
                branch: short(target.source_reference()?),
                base: short(target.destination_reference()?),
                title: pull.title().unwrap_or_default().to_owned(),
                author: pull.author_arn().unwrap_or_default().to_owned(),
                is_fork: false,
                url: Some(format!("https://{region}.console.aws.amazon.com/{page}")),
            })
        }))
    }
}
