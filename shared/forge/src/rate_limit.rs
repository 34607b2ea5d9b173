//! Remembers when a host that has rate-limited a request may be asked again.

use std::sync::{Arc, Mutex, PoisonError};

use http::HeaderMap;
use towpath_core::time::{Span, Timestamp};
use towpath_engine::ports::{Host, System};

/// The time at which a rate limit ends. Clones share the value.
#[derive(Clone, Default)]
pub struct RateLimit(Arc<Mutex<Option<Timestamp>>>);

impl RateLimit {
    /// Records the retry time from the headers of a refused request. Returns whether they indicate a rate limit.
    pub fn record(&self, headers: &HeaderMap) -> bool {
        let number = |name: &str| headers.get(name)?.to_str().ok()?.trim().parse::<u32>().ok();
        let is_spent = number("x-ratelimit-remaining") == Some(0);
        let after = number("retry-after").map(|seconds| System.now() + Span::seconds(seconds.into()));
        let reset = number("x-ratelimit-reset").filter(|_| is_spent).map(|second| Timestamp(i64::from(second) * 1000));
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = after.max(reset);
        is_spent || headers.contains_key("retry-after")
    }

    pub fn take(&self) -> Option<Timestamp> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take()
    }
}
