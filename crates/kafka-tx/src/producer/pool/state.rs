//! A pool's producers, and which of them are idle.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::slots::Slots;
use crate::producer::backend::{Health, Producer};
use crate::producer::context::Announced;

/// An id that is used again this soon can find the broker still writing its last markers, and then waits 20 ms.
const HOT: Duration = Duration::from_millis(5);
/// After this many checkouts that have found a hot producer, the pool gets another, so that each rests longer between turns.
const HOT_CHECKOUTS: u32 = 16;
/// A pause this long starts that count again.
const QUIET: Duration = Duration::from_secs(1);
/// The most idle producers that a pool makes for that reason. The more there are, the more share one check of their markers.
const MAX_ROTATION: usize = 16;

pub(super) struct State {
    pub(super) slots: Slots,
    /// By place. A producer stays here when it is closed, since it knows what has happened under its id. It is locked
    /// exactly while its slot is held.
    pub(super) producers: HashMap<usize, Arc<Mutex<Box<dyn Producer>>>>,
    /// Longest idle first.
    pub(super) idle: VecDeque<Idle>,
    /// Producers that were opened before the latest reset are not kept.
    pub(super) resets: u64,
    /// The sweep takes nothing any more, since the ids may be a successor's by now.
    pub(super) is_closed: bool,
    hot_checkouts: u32,
}

pub(super) struct Idle {
    pub(super) place: usize,
    pub(super) opened: Opened,
    pub(super) since: Instant,
}

/// Dropping it tells the observers that the producer has closed, so that must not happen while the state is locked.
pub(super) struct Opened {
    pub(super) at: Instant,
    pub(super) resets: u64,
    pub(super) _announced: Announced,
}

impl State {
    pub(super) fn new(limit: Option<usize>) -> Self {
        Self {
            slots: Slots::new(limit),
            producers: HashMap::new(),
            idle: VecDeque::new(),
            resets: 0,
            is_closed: false,
            hot_checkouts: 0,
        }
    }

    /// `None` if the place has no producer, or its slot is held.
    pub(super) fn health(&self, place: usize) -> Option<Health> {
        Some(self.producers.get(&place)?.try_lock().ok()?.health())
    }

    /// Whether the producer that is `turns` checkouts away is still waiting for its markers.
    pub(super) fn is_settling(&self, turns: usize) -> bool {
        self.idle.get(turns).is_some_and(|idle| self.health(idle.place) == Some(Health::Settling))
    }

    /// Notes a checkout of the longest idle producer, and says whether the pool should get another.
    pub(super) fn wants_rotation(&mut self, now: Instant) -> bool {
        let Some(rested) = self.idle.front().map(|idle| now - idle.since) else { return false };
        if rested > QUIET {
            self.hot_checkouts = 0;
        } else if rested < HOT || self.is_settling(0) {
            self.hot_checkouts += 1;
        }
        let is_due = self.hot_checkouts == HOT_CHECKOUTS;
        self.hot_checkouts %= HOT_CHECKOUTS;
        is_due && self.idle.len() < MAX_ROTATION
    }

    /// Removes the idle producers that `is_closed` picks. The caller has to release their places.
    pub(super) fn take_idle(&mut self, is_closed: impl Fn(&Idle, Option<Health>) -> bool) -> VecDeque<Idle> {
        let all = std::mem::take(&mut self.idle);
        let (closed, kept) = all.into_iter().partition(|idle| is_closed(idle, self.health(idle.place)));
        self.idle = kept;
        closed
    }
}
