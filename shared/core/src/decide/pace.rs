//! When to look at an operation again. Each look costs money, so a step's past duration says when one is worth it.

use crate::record::Attempt;
use crate::time::Span;

const SHORTEST: Span = Span::seconds(2);
/// Finds an operation that is queued, or has failed at once.
const FIRST_LOOK: Span = Span::seconds(15);
/// What a lost event may cost.
const LONGEST_WITH_EVENTS: Span = Span::minutes(5);
/// Plain back-off needs no more looks than a forecast does.
const WORTH_REMEMBERING: Span = Span::seconds(20);

impl Attempt {
    pub(super) fn next_pause(&self, is_running: bool, longest: Span) -> Span {
        let Some(usual) = self.usual.filter(|&usual| is_running && usual >= WORTH_REMEMBERING) else {
            return Span((SHORTEST.0 as f64 * 1.5f64.powi(self.quiet_looks.min(20).cast_signed())) as u64).min(longest);
        };
        if self.ran >= usual {
            return Span((self.ran - usual).0 / 2 + usual.0 / 30).max(SHORTEST).min(longest);
        }
        // With no event to tell of the end, only a look that comes early can show that the step has become quicker.
        let early = usual - Span(usual.0 / 8);
        let (until, stride) = match &self.operation {
            _ if self.ran < FIRST_LOOK => (usual, FIRST_LOOK.min(longest)),
            Some(_) => (usual, Span(usual.0 / 3).min(LONGEST_WITH_EVENTS).max(longest)),
            None if self.ran + SHORTEST < early => (early, longest),
            None => (usual, longest),
        };
        (until - self.ran).max(SHORTEST).min(stride)
    }

    /// For an operation that was running at the last look and has succeeded `since` then: its duration, if that
    /// is news. An event comes at the end, but a timer only some time after it.
    pub(super) fn lesson(&self, since: Span, by_event: bool) -> Option<Span> {
        let (usual, took) = (self.usual?, self.ran + if by_event { since } else { Span(since.0 / 2) });
        // Looks that count on an event are so far apart that a lost one makes `took` up to a sixth too short.
        let slack = usual.0 / if self.operation.is_some() && !by_event { 5 } else { 10 };
        (took.max(usual) >= WORTH_REMEMBERING && took.0.abs_diff(usual.0) > slack).then_some(took)
    }
}
