//! Follows the triggers of tags and branches.

use towpath_core::decide::refs::{self, Listing, NewRef};
use towpath_core::limits;
use towpath_core::record::keys;
use towpath_core::state::Cause;
use towpath_core::task::{Fault, FaultKind};

use super::{Poll, RunRequest, STARTS_PER_POLL};
use crate::{Engine, EngineError, Result};

impl Engine {
    pub(super) async fn follow_refs(&self, poll: &Poll<'_>) -> Result<()> {
        let (source, triggering) = (poll.registration.primary_source(), &poll.reviewed.triggering);
        let (pipeline, settings) = (source.pipeline.as_str(), source.spec.settings());
        let mut session = self.session();
        let serial = session.apply(|tx| tx.peek(&keys::ref_index(pipeline)).unwrap_or_default().serial).await?;
        let prefixes = refs::prefixes(triggering);
        let mut listing = Listing { serial, repository: settings.location, prefixes, refs: Default::default() };
        if !listing.prefixes.is_empty() {
            let prefixes = Vec::from_iter(listing.prefixes.iter().map(String::as_str));
            listing.refs = self.ports.sources.refs(&source, &prefixes).await?;
        }
        if listing.refs.len() > limits::REFS {
            let message = format!("the repository has more branches and tags than the limit of {}", limits::REFS);
            return Err(Fault::needs_repair(message).with_advice("delete old ones").into());
        }
        let branch = settings.branch.unwrap_or_default();
        let found = session.decide(&|tx| refs::find_new(tx, pipeline, &listing, triggering, &branch)).await?;
        // A tag is often pushed together with the branch, whose new pipeline file must then decide about it.
        let has_news = !found.writes.is_empty() || found.answer.as_ref().is_some_and(|(_, new)| !new.is_empty());
        let has_moved = has_news && self.ports.sources.head(&source).await?.is_some_and(|head| head != poll.head);
        let found = if has_moved { None } else { session.commit(found).await?.flatten() };
        let Some((mut serial, new)) = found else {
            poll.repeat();
            return Ok(());
        };
        let (mut result, mut started) = (Ok(()), 0);
        for new in new {
            match if started < STARTS_PER_POLL { self.start_ref(poll, serial, &new).await } else { Ok(None) } {
                Ok(Some(next)) => (serial, started) = (next, started + 1),
                Ok(None) => {
                    poll.repeat();
                    break;
                }
                Err(error) => {
                    let fault = of_one(&new.full_name, error)?;
                    let may_pass = !fault.needs_a_person();
                    result = result.and(Err(fault.into()));
                    if may_pass && new.is_tag() && poll.keeps_order {
                        break;
                    }
                }
            }
        }
        result
    }

    async fn start_ref(&self, poll: &Poll<'_>, serial: u64, new: &NewRef) -> Result<Option<u64>> {
        let source = poll.registration.primary_source();
        let mut request = RunRequest::push(&source, if new.is_tag() { Cause::Tag } else { Cause::Push });
        request.trigger.reference = Some(new.short_name().to_owned());
        request.is_merged =
            new.revision == poll.head || self.ports.sources.contains(&source, poll.head, &new.revision).await?;
        let runs = self.fetch_runs(poll, (&source, &new.revision), new.triggers.clone(), request).await?;
        self.session().apply(|tx| refs::start(tx, &source.pipeline, serial, new, &runs)).await
    }
}

/// Returns `Ok` with a fault that may concern only the ref or pull request `name`, so that the others still get their
/// runs. A rate limit or a fault of the store is `Err`.
pub(super) fn of_one(name: &str, error: EngineError) -> Result<Fault> {
    match error {
        EngineError::Port(fault) if !matches!(fault.kind, FaultKind::Waiting(_)) => {
            Ok(Fault { message: format!("{name}: {}", fault.message), ..fault })
        }
        other => Err(other),
    }
}
