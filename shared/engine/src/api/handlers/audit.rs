//! Reads the audit trail for the API.

use towpath_core::record::audit::AuditEntry;
use towpath_core::record::{decode, keys};
use towpath_core::time::Timestamp;

use crate::api::{AuditPage, AuditQuery};
use crate::ports::Query;
use crate::{Engine, EngineError};

const PAGE: usize = 200;
/// Limits a page, because Lambda sends at most 6 MB, and carries the body as a JSON string that can be twice as long.
const PAGE_BYTES: usize = 2 << 20;

impl Engine {
    pub(in crate::api) async fn audit(&self, pipeline: &str, wanted: &AuditQuery) -> Result<AuditPage, EngineError> {
        let at = |time: Timestamp| keys::audit(pipeline, time, "").key;
        let (since, until) = (wanted.since.map(|time| at(time).sort), wanted.until.map(|time| at(time).sort));
        let after = wanted.cursor.clone().or(if wanted.newest_first { until.clone() } else { since.clone() });
        let partition = at(Timestamp::default()).partition;
        let query = Query { partition, prefix: String::new(), after, descending: wanted.newest_first, limit: PAGE };
        let is_own_account = match &wanted.account {
            Some(account) => self.registration(pipeline).await?.is_some_and(|it| it.account() == Some(account)),
            None => false,
        };
        // A lane that names no account acts in the installation's own, and so does every run as a whole.
        let concerns = |entry: &AuditEntry, account: &String| {
            entry.accounts.contains(account)
                || (is_own_account && (entry.accounts.is_empty() || entry.target.is_none()))
        };
        let (mut page, mut bytes) = (AuditPage::default(), 0);
        for (count, item) in (1..).zip(self.ports.store.list(&query).await?) {
            let sort = Some(&item.key.sort);
            if sort < since.as_ref() || (until.is_some() && sort > until.as_ref()) {
                break;
            }
            let entries: Vec<AuditEntry> = decode(&item.key, item.body.as_bytes())?;
            let mut entries: Vec<_> = entries.into_iter().map(AuditEntry::with_trigger).collect();
            entries.retain(|entry| wanted.runs.admits(entry.trigger.as_deref(), entry.pull_request));
            entries.retain(|entry| wanted.account.as_ref().is_none_or(|account| concerns(entry, account)));
            if wanted.newest_first {
                entries.reverse();
            }
            page.entries.extend(entries);
            bytes += item.body.len();
            if count == PAGE || bytes > PAGE_BYTES {
                page.cursor = Some(item.key.sort);
                break;
            }
        }
        Ok(page)
    }
}
