//! Brings a pool to rest once its last transaction has ended.

use std::time::Duration;

use tokio::time::sleep;

use super::Pool;
use crate::producer::backend::Health;

/// A marker check that passes notifies nobody, since that would cost every commit something.
const POLL_INTERVAL: Duration = Duration::from_millis(5);

impl Pool {
    /// Waits until every id is known to have its last markers and no open transaction, and then ends the sweep for good.
    /// Under a unique prefix, no later run would see to those ids.
    pub(in crate::producer) async fn close(&self) {
        for pool in self.with_grouped_ids() {
            while !pool.close_if_at_rest() {
                pool.context.backend.hurry();
                sleep(POLL_INTERVAL).await;
            }
            pool.sweeper.get().inspect(|sweeper| sweeper.abort());
        }
    }

    /// Both happen under one lock. Otherwise the sweep could begin a repair in between, and be aborted in the middle of it.
    fn close_if_at_rest(&self) -> bool {
        let mut state = self.state.lock();
        let is_at_rest = state.producers.keys().all(|&place| is_at_rest(state.health(place)));
        state.is_closed |= is_at_rest;
        state.is_closed
    }

    /// The ids that [`close`](Self::close) is still waiting for.
    pub(in crate::producer) fn unsettled_ids(&self) -> Vec<String> {
        let mut ids = Vec::new();
        for pool in self.with_grouped_ids() {
            let state = pool.state.lock();
            let places = state.producers.keys().filter(|&&place| !is_at_rest(state.health(place)));
            let places: Vec<_> = places.copied().collect();
            drop(state);
            ids.extend(places.into_iter().filter_map(|place| pool.id(place)));
        }
        ids
    }
}

/// A producer has no health while it is being initialised or recovered.
fn is_at_rest(health: Option<Health>) -> bool {
    health.is_some_and(|health| health != Health::Settling && !health.needs_recovery())
}
