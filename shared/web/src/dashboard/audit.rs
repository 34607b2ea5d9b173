//! The audit trail page: who started, approved, overrode, froze and deployed what, newest first.

use std::sync::Arc;

use axum::extract::{Path, Query, State};
use http::StatusCode;
use maud::{Markup, html};
use serde::Deserialize;
use towpath_core::time::Timestamp;
use towpath_engine::api::{AuditEntry, AuditQuery, GetAudit};
use towpath_engine::ports::{Host, System};

use super::components::{pager, revision, run_address, segment, table};
use super::filter::{Field, form, given, query_string, run_fields, run_filter};
use super::layout::Layout;
use super::{Page, Site};

const ENTRIES: usize = 200;
/// The most API calls for one page. A search with few matches still responds quickly, with a link to continue.
const MAX_READS: usize = 25;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    since: String,
    until: String,
    account: String,
    trigger: String,
    pull_request: String,
    cursor: Option<String>,
}

impl Filter {
    fn query(&self) -> Result<AuditQuery, String> {
        Ok(AuditQuery {
            since: given(&self.since).map(|text| Timestamp::start_of(text, System.now())).transpose()?,
            until: given(&self.until).map(|text| Timestamp::end_of(text, System.now())).transpose()?,
            account: given(&self.account).map(AuditQuery::parse_account).transpose()?,
            runs: run_filter(&self.trigger, &self.pull_request)?,
            newest_first: true,
            cursor: self.cursor.clone(),
        })
    }

    fn fields(&self) -> Vec<Field<'_>> {
        let own = [
            ["since", "Since", "90d, or a date", &self.since],
            ["until", "Until", "YYYY-MM-DD", &self.until],
            ["account", "Account", "12 digits", &self.account],
        ];
        own.into_iter().chain(run_fields(&self.trigger, &self.pull_request)).collect()
    }
}

pub async fn page(State(site): State<Arc<Site>>, Path(pipeline): Path<String>, Query(filter): Query<Filter>) -> Page {
    let title = format!("Audit trail of {pipeline}");
    let layout = Layout { pipeline: Some(pipeline.as_str()), tab: Some("/audit"), ..Layout::new(&title, None) };
    let heading = html! { h1 { "Audit trail" } (form(&filter.fields())) };
    let mut query = match filter.query() {
        Ok(query) => query,
        Err(why) => {
            let layout = Layout { status: StatusCode::BAD_REQUEST, ..layout };
            return Ok(layout.render(html! { (heading) div.headline.error { p { (why) } } }));
        }
    };
    let mut entries = Vec::new();
    for _ in 0..MAX_READS {
        let page = site.api.call(GetAudit { pipeline: pipeline.clone(), query: query.clone() }).await?;
        entries.extend(page.entries);
        query.cursor = page.cursor;
        if query.cursor.is_none() || entries.len() >= ENTRIES {
            break;
        }
    }
    let same = query_string(&filter.fields());
    let older = query.cursor.map(|cursor| format!("{same}&cursor={}", segment(&cursor)));
    Ok(layout.render(html! {
        (heading)
        @if entries.is_empty() {
            p.faint { @if older.is_some() { "Nothing so far; there are older records." } @else { "Nothing of that kind is on record." } }
        } @else {
            (table(&["Time (UTC)", "Run", "By", "What"], html! { @for entry in &entries { (row(&pipeline, entry)) } }))
        }
        (pager(filter.cursor.is_some().then_some(same), older, ["Newest", "Older"]))
    }))
}

fn row(pipeline: &str, entry: &AuditEntry) -> Markup {
    html! {
        tr {
            td.faint.tight { (entry.time.to_string().replace('T', " ").replace('Z', "")) }
            td.tight {
                @if let Some(run) = entry.run { a href=(run_address(pipeline, run)) { "Run " (run) } " " }
                @if let Some(id) = &entry.revision { (revision(id)) }
            }
            td.who { @if let Some(by) = &entry.by { bdi { (by) } } }
            td.broad {
                strong { (entry.summary()) }
                div.faint { @for (index, detail) in entry.details().iter().enumerate() { @if index > 0 { " · " } bdi { (detail) } } }
            }
        }
    }
}
