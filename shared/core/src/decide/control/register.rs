//! Stores a registration, with an audit entry that lists what changed.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::approval::Caller;
use crate::decide::create::display_name;
use crate::decide::{Transaction, journal, source};
use crate::hint::SCOPE;
use crate::record::audit::{AuditAction, AuditEntry, FieldChange};
use crate::record::{FollowedRef, digest, encode, keys};
use crate::registration::Registration;
use crate::text::shorten;

/// The stored registration that a new one replaces.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Previous {
    None,
    Damaged,
    Registered(Box<Registration>),
}

impl Previous {
    pub fn registration(&self) -> Option<&Registration> {
        if let Previous::Registered(registration) = self { Some(registration) } else { None }
    }
}

/// Stores the new registration. The caller must commit this only if the stored record is still `previous`.
pub fn register(tx: &mut Transaction, previous: &Previous, new: &Registration, by: &Caller) {
    let name = new.pipeline.as_str();
    // A registered pipeline is listed even before its first run.
    let pipeline = tx.peek(&keys::pipeline(name)).unwrap_or_default();
    tx.put(&keys::pipeline(name), &pipeline);
    if previous.registration().is_none_or(|previous| previous.sources != new.sources) {
        // The rate limit that the old token or repository reached does not apply to the new one.
        source::end_pause(tx, FollowedRef::branch(name));
        source::end_pause(tx, FollowedRef::other_triggers(name));
        source::end_pause(tx, FollowedRef::pull_requests(name));
    }
    tx.put(&keys::registration(name), new);

    let mut changes = Vec::new();
    compare("", &json!(previous.registration()), &json!(new), &mut changes);
    changes.retain(|change| change.field != "pipeline");
    // On a laptop the first registration is only a side effect of the first `start` or `serve`, so it is not audited.
    if changes.is_empty() || (*previous == Previous::None && matches!(by, Caller::Local(_))) {
        return;
    }
    let entry = AuditEntry {
        time: tx.now,
        action: AuditAction::Registered,
        by: Some(display_name(by)),
        accounts: accounts_concerned(previous.registration(), new),
        reason: (*previous == Previous::Damaged).then(|| "the registration before it was damaged".to_owned()),
        changes,
        ..AuditEntry::default()
    };
    let unique = format!("registration#{}", &digest(encode(new))[..16]);
    if *previous != Previous::None {
        let lines: Vec<_> = entry.details().iter().map(|line| shorten(line, 2_000)).collect();
        let (author, details) = (display_name(by), lines.join("\n"));
        let text = format!("{author} changed the registration of {name}.\n\n{details}\n\nSee: towpath history{SCOPE}");
        let (id, subject) = (format!("{unique}/{}", tx.now.0), format!("{name}: the registration was changed"));
        journal::notify_pipeline(tx, name, &id, &subject, text);
    }
    tx.overwrite(&keys::audit(name, tx.now, &unique), Some(&vec![entry]));
}

/// Lists the fields that differ. It compares JSON, so that a field that is added later cannot be left out of the audit.
fn compare(field: &str, old: &Value, new: &Value, changes: &mut Vec<FieldChange>) {
    let is_unset = |value: &Value| value.is_null() || value.as_array().is_some_and(Vec::is_empty);
    if old.is_object() || new.is_object() {
        let names: BTreeSet<_> = [old, new].into_iter().filter_map(Value::as_object).flat_map(|it| it.keys()).collect();
        for name in names {
            let inner = if field.is_empty() { name.clone() } else { format!("{field}.{name}") };
            compare(&inner, &old[name], &new[name], changes);
        }
    } else if old != new && !(is_unset(old) && is_unset(new)) {
        changes.push(FieldChange { field: field.to_owned(), old: old.clone(), new: new.clone() });
    }
}

/// Returns every account of the pipeline, since a change of the branch or the operators changes who can deploy to all
/// of them.
fn accounts_concerned(old: Option<&Registration>, new: &Registration) -> BTreeSet<String> {
    let both = || old.into_iter().chain([new]);
    let protected = both().filter_map(|it| it.protection.as_ref()).flat_map(|protection| &protection.accounts);
    let triggers =
        both().flat_map(|it| it.triggers.others.values().chain([&it.triggers.push]).chain(&it.triggers.pull_requests));
    let granted = triggers.filter_map(|it| it.granted_roles.as_ref()).flat_map(|roles| roles.0.values().flatten());
    protected.chain(granted).cloned().collect()
}
