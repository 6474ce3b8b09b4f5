//! The settings that one simulated engine runs with.

use std::sync::Arc;
use std::time::Duration;

use crate::backoff::Backoff;
use crate::config::CommitMode;
use crate::listener::config::{Batching, HandlerKind, ListenerConfig, Order};
use crate::listener::engine::isolation_gate::Process;
use crate::listener::engine::limits::Limits;
use crate::listener::engine::messages::Now;
use crate::listener::engine::{Engine, Throttle};
use crate::recovery::{FailurePolicy, OutageGuard, Retries};

pub(super) struct Scenario {
    pub(super) config: ListenerConfig,
    pub(super) max_attempts: u32,
    pub(super) concurrency: usize,
    pub(super) limits: Limits,
    /// Whether the record with this partition and offset kills the process.
    pub(super) is_deadly: fn(i32, i64) -> bool,
}

impl Scenario {
    /// The other settings are random.
    pub(super) fn new(order: Order, mode: CommitMode, batching: Option<Batching>) -> Self {
        let config = ListenerConfig {
            handler_kind: if batching.is_some() { HandlerKind::Batch } else { HandlerKind::Record },
            order,
            commit_mode: Some(mode),
            batching,
            backoff: Backoff::fixed(Duration::from_millis(fastrand::u64(0..200))),
            // A low limit trips the outage guard all the time, and that must never stop the listener.
            outage_limit: Some(if fastrand::bool() { 20 } else { fastrand::u32(0..3) }),
            stop_timeout: Duration::from_secs(1),
            rate_limit: (fastrand::u8(..4) == 0).then(|| f64::from(fastrand::u32(20..2_000))),
            ..ListenerConfig::default()
        };
        // These are small enough to be reached all the time.
        let limits = Limits {
            input_bytes: fastrand::usize(1..8_000),
            output_bytes: fastrand::usize(1..1_000),
            transaction_records: fastrand::usize(1..40),
            transaction_bytes: fastrand::usize(1..2_000),
            many_partitions: fastrand::usize(1..=3),
            revoke_timeout: Duration::from_millis(fastrand::u64(0..300)),
        };
        Self { config, max_attempts: 3, concurrency: fastrand::usize(1..8), limits, is_deadly: |_, _| false }
    }

    pub(super) fn engine(&self, process: Arc<Process>, now: Now) -> Engine {
        let backoff = self.config.backoff;
        let policy = FailurePolicy {
            after_rollback: Arc::new(Retries::new(self.max_attempts, backoff)),
            backoff,
            outage_guard: OutageGuard::new(self.config.outage_limit),
            ..FailurePolicy::sample()
        };
        Engine::with_limits(
            Arc::new(self.config.clone()),
            Arc::new(policy),
            Arc::new(Throttle::new(self.config.rate_limit)),
            self.concurrency,
            self.limits,
            process,
            now,
        )
    }
}
