//! Tells a run of bad records from a dependency that is down.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

/// Counts the different records that have failed with unmarked errors since any record last succeeded.
#[derive(Debug, Clone, Default)]
pub(crate) struct OutageGuard {
    streak: Arc<AtomicU32>,
    limit: Option<u32>,
}

impl OutageGuard {
    pub(crate) const DEFAULT_LIMIT: u32 = 10;

    pub(crate) fn new(limit: Option<u32>) -> Self {
        Self { streak: Arc::default(), limit }
    }

    /// For the earlier links of a retry chain. They give up on nothing, but their successes show the last link, which
    /// sees little but failures, that there is no outage.
    pub(crate) fn successes_only(&self) -> Self {
        Self { streak: Arc::clone(&self.streak), limit: None }
    }

    #[inline]
    pub(crate) fn succeeded(&self) {
        // Reading first keeps the cache line shared between handlers.
        if self.streak.load(Ordering::Relaxed) != 0 {
            self.streak.store(0, Ordering::Relaxed);
        }
    }

    pub(crate) fn another_record_failed(&self) {
        if self.limit.is_some() {
            let _ = self.streak.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |streak| streak.checked_add(1));
        }
    }

    pub(crate) fn is_outage(&self) -> bool {
        self.limit.is_some_and(|limit| self.streak.load(Ordering::Relaxed) > limit)
    }

    pub(crate) fn explain(&self, last_error: impl std::fmt::Display) -> String {
        format!(
            "more than {} records in a row have failed, which is taken for an outage, so none is given up on until one \
             succeeds. If the records are at fault, mark the error permanent or raise `outage_guard`. The last error: \
             {last_error}",
            self.limit.unwrap_or_default()
        )
    }
}
