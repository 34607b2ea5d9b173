//! What a request to a host is for.

/// An App gets a token for each purpose, which allows nothing else.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Purpose {
    Fetch,
    ReadPulls,
    SetStatus,
    Comment,
}
