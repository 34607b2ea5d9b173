//! The rules of `freeze` and `unfreeze`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::approval::Caller;
use crate::decide::create::{clean_reason, display_name, may_operate};
use crate::decide::{Refusal, Transaction, journal};
use crate::hint::SCOPE;
use crate::record::audit::{AuditAction, AuditEntry};
use crate::record::{Freeze, Freezes, is_within, keys};
use crate::task::RunId;
use crate::text::some_of;
use crate::wake::Wake;

/// Limits a pipeline's freezes, so that they fit in one record.
const MAX_FREEZES: usize = 100;
const FREEZES_LISTED: usize = 10;

pub struct Request<'a> {
    pub pipeline: &'a str,
    /// The name of a stage or a lane, or `None` for the whole pipeline.
    pub lane: Option<&'a str>,
    pub reason: Option<&'a str>,
    pub caller: &'a Caller,
    /// The accounts that those lanes deploy to, for the audit trail.
    pub accounts: BTreeSet<String>,
    /// See [`Freeze::triggers`].
    pub triggers: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnfreezeResult {
    pub lifted: Vec<Freeze>,
    /// Every freeze of the pipeline that is still in force.
    pub remaining: Vec<Freeze>,
}

/// Selects the freezes that `unfreeze` lifts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FreezeSelector {
    /// The freeze on exactly the named lanes or, if there is none, the freeze on a part of them. The request is refused
    /// if there are several.
    #[default]
    Only,
    /// The freeze with this [`Freeze::id`].
    Id(u64),
    /// Every freeze on the named lanes or on a part of them.
    All,
}

/// Freezes the lanes. Repeating a request returns the freeze that it made the first time.
pub fn freeze(tx: &mut Transaction, request: &Request) -> Result<Freeze, Refusal> {
    may_operate(tx, request.pipeline, request.caller)?;
    let asked = (request.lane, display_name(request.caller), clean_reason(request.reason), None);
    let freezes = tx.peek(&keys::freezes(request.pipeline)).unwrap_or_default().list;
    let same =
        freezes.into_iter().find(|it| (it.lane.as_deref(), it.by.clone(), it.reason.clone(), it.rollback) == asked);
    if let Some(same) = same {
        return Ok(same);
    }
    check_room(tx, request)?;
    Ok(add_freeze(tx, request, None))
}

pub(crate) fn check_room(tx: &mut Transaction, request: &Request) -> Result<(), Refusal> {
    if tx.peek(&keys::freezes(request.pipeline)).unwrap_or_default().list.len() < MAX_FREEZES {
        return Ok(());
    }
    Err(Refusal::TooLate(format!(
        "{} has reached the limit of {MAX_FREEZES} freezes; lift some, or freeze whole stages",
        request.pipeline
    )))
}

/// Adds a freeze beside any that the same lanes already have, because each has its own reason and is lifted separately.
pub(crate) fn add_freeze(tx: &mut Transaction, request: &Request, rollback: Option<u64>) -> Freeze {
    let mut freezes = tx.peek(&keys::freezes(request.pipeline)).unwrap_or_default();
    let freeze = Freeze {
        id: freezes.serial + 1,
        lane: request.lane.map(str::to_owned),
        by: display_name(request.caller),
        reason: clean_reason(request.reason),
        since: tx.now,
        rollback,
        triggers: request.triggers.clone(),
    };
    freezes.list.push(freeze.clone());
    store(tx, request, freezes, AuditAction::Froze, &freeze.describe());
    freeze
}

/// Returns the freezes that the request selects, or a message that says why it selects none.
fn choose(freezes: &Freezes, request: &Request, which: FreezeSelector) -> Result<Vec<Freeze>, String> {
    let is_exact = |freeze: &Freeze| freeze.lane.as_deref() == request.lane;
    let is_inside = |freeze: &Freeze| {
        freeze.lane.as_deref().is_some_and(|lane| request.lane.is_none_or(|outer| is_within(lane, outer)))
    };
    let has_its_own = freezes.list.iter().any(is_exact);
    let is_meant = |freeze: &&Freeze| match which {
        FreezeSelector::Only => is_exact(freeze) || (is_inside(freeze) && !has_its_own),
        FreezeSelector::Id(id) => freeze.id == id && (is_exact(freeze) || (is_inside(freeze) && id > 0)),
        FreezeSelector::All => is_exact(freeze) || is_inside(freeze),
    };
    let meant: Vec<_> = freezes.list.iter().filter(is_meant).cloned().collect();
    let what = request.lane.unwrap_or(request.pipeline);
    // Successive rollbacks of one lane all wait for the same fix, so their freezes are lifted together.
    let is_one_incident = meant.iter().all(|freeze| freeze.rollback.is_some() && freeze.lane == meant[0].lane);
    let others: Vec<_> = freezes.list.iter().filter_map(|freeze| freeze.lane.as_deref()).collect();
    match (which, meant.len(), freezes.covering(request.lane.unwrap_or_default())) {
        (FreezeSelector::Only, 2.., _) if !is_one_incident => {
            let each: Vec<_> = meant.iter().take(FREEZES_LISTED).map(Freeze::describe).collect();
            let lane = request.lane.map(|lane| format!(" {lane}")).unwrap_or_default();
            Err(format!(
                "{what} has {} freezes, and none was lifted; name one, or lift all with `towpath unfreeze{lane} \
                 --all{SCOPE}`:\n{}",
                meant.len(),
                each.join("\n")
            ))
        }
        (_, 1.., _) => Ok(meant),
        (FreezeSelector::Id(id), ..) => Err(format!("{what} has no freeze {id}; it may have been lifted already")),
        (.., Some(wider)) => Err(format!("{what} has no freeze of its own: {}", wider.describe())),
        (.., None) if others.is_empty() => Err(format!("{what} is not frozen")),
        (.., None) => Err(format!("{what} is not frozen; frozen: {}", some_of(&others, 8))),
    }
}

pub fn unfreeze(tx: &mut Transaction, request: &Request, which: FreezeSelector) -> Result<UnfreezeResult, Refusal> {
    may_operate(tx, request.pipeline, request.caller)?;
    let mut freezes = tx.peek(&keys::freezes(request.pipeline)).unwrap_or_default();
    let lifted = choose(&freezes, request, which).map_err(Refusal::TooLate)?;
    freezes.list.retain(|freeze| !lifted.contains(freeze));
    let why = clean_reason(request.reason).map(|reason| format!(": {reason}")).unwrap_or_default();
    let remaining = freezes.list.clone();
    let names: BTreeSet<_> =
        lifted.iter().map(|freeze| freeze.lane.as_deref()).collect::<Option<_>>().unwrap_or_default();
    let names = some_of(&Vec::from_iter(names), MAX_FREEZES);
    // The audit entry names what was lifted, which may be less than what the request named.
    let lane = Some(names.as_str()).filter(|names| !names.is_empty());
    let request = &Request { lane, accounts: request.accounts.clone(), triggers: BTreeSet::new(), ..*request };
    let what = request.lane.unwrap_or(request.pipeline);
    let still = freezes.covering(lane.unwrap_or_default());
    let still = still.map(|other| format!("\n\nAnother freeze still holds it: {}", other.describe()));
    let news = format!("{} unfroze {what}{why}{}", display_name(request.caller), still.unwrap_or_default());
    store(tx, request, freezes, AuditAction::Unfroze, &news);
    Ok(UnfreezeResult { lifted, remaining })
}

/// Stores the changed freezes with an audit entry and a notice, and wakes the active runs.
fn store(tx: &mut Transaction, request: &Request, mut freezes: Freezes, action: AuditAction, news: &str) {
    let pipeline = request.pipeline;
    freezes.serial += 1;
    tx.put(&keys::freezes(pipeline), &freezes);
    let entry = AuditEntry {
        time: tx.now,
        action,
        by: Some(display_name(request.caller)),
        target: request.lane.map(str::to_owned),
        accounts: request.accounts.clone(),
        reason: clean_reason(request.reason),
        ..AuditEntry::default()
    };
    tx.overwrite(&keys::audit(pipeline, tx.now, &format!("freezes#{:010}", freezes.serial)), Some(&vec![entry]));
    let state = match freezes.covering(request.lane.unwrap_or_default()) {
        _ if action == AuditAction::Froze => "frozen",
        Some(_) => "still frozen",
        None => "unfrozen",
    };
    let subject = format!("{pipeline}: {} is {state}", request.lane.unwrap_or("the pipeline"));
    journal::notify_pipeline(tx, pipeline, &format!("freezes/{}", freezes.serial), &subject, news.to_owned());
    // The newest run is woken first, because it is the one that will proceed.
    for number in tx.get(&keys::pipeline(pipeline)).unwrap_or_default().active.into_iter().rev() {
        tx.wake(Wake::Run { run: RunId { pipeline: pipeline.to_owned(), number } }, tx.now);
    }
}
