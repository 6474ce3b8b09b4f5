//! A pool's background chores: recovering the ids that nobody is using, and closing producers that have long been idle.
//!
//! A transaction that is left open, or a marker that is missing, holds up every `read_committed` reader of its partitions.

use std::collections::HashSet;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout, timeout_at};

use super::lease::Held;
use super::{Naming, Pool};
use crate::backoff::Backoff;
use crate::config::PoolSize;
use crate::error::{Error, ErrorKind};
use crate::producer::backend::{Health, SetAside};
use crate::telemetry::warn_bounded;

/// An idle producer is closed after this long, well before a broker forgets its id.
const MAX_IDLE: Duration = Duration::from_secs(300);
const INTERVAL: Duration = Duration::from_secs(60);
const RETRY_BACKOFF: Backoff = Backoff::exponential(Duration::from_millis(250), Duration::from_secs(5));
/// How many ids are recovered at once.
const CONCURRENCY: usize = 16;
/// A default pool seldom gets beyond this many ids.
const USUAL_PLACES: usize = 32;

/// Whether every id in the range is surely this instance's, given that its peers are set up alike.
///
/// Ids have no separator, so `app-1` + `10` is also `app-11` + `0`. That takes suffixes of different lengths.
pub(crate) fn may_sweep(prefix: &str, suffixes: &[String], bounded: bool) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    if !prefix.ends_with(is_digit) || !suffixes.iter().any(|suffix| suffix.starts_with(is_digit)) {
        return true;
    }
    let apart = bounded && suffixes.iter().all(|suffix| suffix.len() == suffixes[0].len());
    let consequence = if apart { "" } else { ", and transactions left open by a crash are not swept" };
    tracing::warn!(
        prefix,
        "`transaction_id_prefix` ends in a digit, so its ids can overlap another instance's{consequence}: \
         end it with a separator such as '-'"
    );
    apart
}

pub(super) async fn run(pool: Weak<Pool>, chores: Arc<Notify>) {
    tokio::join!(find_earlier_ids(&pool), recover_ids(&pool, &chores));
}

/// Has every id recovered that an earlier run may have used.
async fn find_earlier_ids(weak: &Weak<Pool>) {
    let inherits_ids = |pool: &Arc<Pool>| pool.naming == Naming::Suffixed { inherits_ids: true };
    let Some(pool) = weak.upgrade().filter(inherits_ids) else { return };
    let (context, prefix) = (Arc::clone(&pool.context), pool.prefix.clone());
    drop(pool);
    let mark_used = async || match context.backend.used_ids(&prefix).await {
        Ok(used) => weak.upgrade().map(|pool| pool.mark_used(used)).is_some(),
        Err(error) => {
            warn_bounded!(error = format!("{error:#}"), "cannot list the transactional ids; will try again");
            false
        }
    };
    for failures in 1.. {
        // Readers are waiting, so the first list is acted on before it is known to be whole.
        if mark_used().await && context.backend.has_all_coordinators(&prefix).await && mark_used().await {
            return;
        }
        tokio::time::sleep(RETRY_BACKOFF.wait(failures)).await;
    }
}

async fn recover_ids(weak: &Weak<Pool>, chores: &Notify) {
    let mut failures = 0_u32;
    // The ids that have failed to recover since the last back-off.
    let mut failed = HashSet::new();
    let mut retry_at = Instant::now();
    loop {
        if Instant::now() >= retry_at {
            failed.clear();
        }
        let Some(orphaned) = weak.upgrade().map(|pool| pool.take_orphaned(&failed)) else { return };
        if orphaned.is_empty() && failed.is_empty() {
            failures = 0;
            let _ = timeout(INTERVAL, chores.notified()).await;
        } else if orphaned.is_empty() {
            let _ = timeout_at(retry_at, chores.notified()).await;
        }
        for (place, error) in join_all(orphaned.into_iter().map(recover)).await.into_iter().filter_map(Result::err) {
            warn_bounded!(error = format!("{error:#}"), "a transactional id has not recovered; will try again");
            if failed.is_empty() {
                failures = failures.saturating_add(1);
                retry_at = Instant::now() + RETRY_BACKOFF.wait(failures);
            }
            failed.insert(place);
        }
    }
}

async fn recover(mut held: Held) -> Result<(), (usize, Error)> {
    let mut result = held.producer.recover().await;
    if result.is_ok() && held.producer.health().needs_recovery() {
        result = Err(Error::new(ErrorKind::Unavailable, "more has come up while it was recovering"));
    }
    held.slot.is_set_aside |= result.as_ref().is_err_and(SetAside::is);
    result.map_err(|error| (held.slot.place, error))
}

impl Pool {
    /// `used` is `None` if the cluster cannot list ids.
    fn mark_used(&self, used: Option<HashSet<String>>) {
        let places: Vec<usize> = match used {
            None if self.context.settings.pool_size == PoolSize::Default => {
                (0..USUAL_PLACES.min(self.limit.unwrap_or(0))).collect()
            }
            None => (0..self.limit.unwrap_or(PoolSize::SMALL)).collect(),
            Some(used) => {
                // Places are handed out lowest first, so an unbounded pool has used about as many as are listed.
                let end = self.limit.unwrap_or(PoolSize::SMALL + used.len());
                (0..end).filter(|&place| self.id(place).is_some_and(|id| used.contains(&id))).collect()
            }
        };
        let mut state = self.state.lock();
        for place in places {
            if !state.producers.contains_key(&place) {
                state.slots.mark_orphaned(place);
            }
        }
        self.chores.notify_one();
    }

    /// Closes the idle producers that are old or need recovery, and takes the next few places that need it.
    fn take_orphaned(self: &Arc<Self>, skipped: &HashSet<usize>) -> Vec<Held> {
        self.meter.introduce();
        self.close_idle(|idle, health| idle.since.elapsed() >= MAX_IDLE || health.is_some_and(Health::needs_recovery));
        let mut state = self.state.lock();
        if state.is_closed {
            return Vec::new();
        }
        let places =
            state.producers.keys().copied().filter(|&place| state.health(place).is_some_and(Health::needs_recovery));
        for place in places.collect::<Vec<_>>() {
            state.slots.mark_orphaned(place);
        }
        let places: Vec<_> = std::iter::from_fn(|| state.slots.take_orphaned(skipped)).take(CONCURRENCY).collect();
        places.into_iter().filter_map(|place| self.hold(&mut state, place, None)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::may_sweep;

    #[test]
    fn ids_that_may_be_another_instances_are_not_swept() {
        let numbers = |count: usize| (0..count).map(|n| n.to_string()).collect::<Vec<_>>();
        assert!(may_sweep("app-1-", &numbers(11), true));
        assert!(may_sweep("app-1", &numbers(10), true));
        assert!(!may_sweep("app-1", &numbers(11), true));
        assert!(!may_sweep("app-1", &numbers(8), false));
    }
}
