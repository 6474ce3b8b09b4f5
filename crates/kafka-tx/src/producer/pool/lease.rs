//! A producer on loan from its pool.

use std::sync::{Arc, Weak};

use tokio::sync::{OwnedMutexGuard, OwnedSemaphorePermit};

use super::{Opened, Pool};
use crate::producer::backend::{Health, Producer};
use crate::producer::context::ProducerContext;
use crate::producer::session::Session;
use crate::telemetry::GaugeShare;

/// The exclusive use of an initialised producer. Dropping it gives the producer back or, unless that is fit for another
/// transaction, closes it.
pub(crate) struct Lease {
    held: Held,
    _in_use: GaugeShare,
    _permit: OwnedSemaphorePermit,
    pool: Arc<Pool>,
}

impl Lease {
    pub(super) fn new(pool: Arc<Pool>, held: Held, permit: OwnedSemaphorePermit) -> Self {
        Self { held, _in_use: pool.meter.lend(), _permit: permit, pool }
    }

    /// Begins a transaction, which reaches the broker with its first records or offsets.
    pub(crate) fn begin(&mut self) -> Session<'_> {
        Session::new(&mut **self.held.producer, &self.pool.meter)
    }

    pub(in crate::producer) fn context(&self) -> &ProducerContext {
        &self.pool.context
    }

    pub(in crate::producer) fn health(&self) -> Health {
        self.held.producer.health()
    }

    /// For a lease that is kept for another transaction, which may begin only if the producer is `Ready` after this. A
    /// recovery that fails is left to the id's next producer.
    pub(crate) async fn settle_or_recover(&mut self) {
        if self.health().is_usable() {
            self.held.producer.settle().await;
            if self.health().needs_recovery() {
                let _ = self.held.producer.recover().await;
            }
        }
    }
}

/// A slot's producer, while it is being initialised, used or recovered.
pub(super) struct Held {
    /// Declared first, so that it is unlocked when the pool gets the slot back.
    pub(super) producer: OwnedMutexGuard<Box<dyn Producer>>,
    pub(super) slot: HeldSlot,
}

pub(super) struct HeldSlot {
    pub(super) pool: Weak<Pool>,
    pub(super) place: usize,
    /// `None` unless the producer has been initialised and is to be kept.
    pub(super) opened: Option<Opened>,
    /// Other ids are to be preferred until this one has recovered.
    pub(super) is_set_aside: bool,
}

impl Drop for HeldSlot {
    fn drop(&mut self) {
        if let Some(pool) = self.pool.upgrade() {
            pool.release(self.place, self.opened.take(), self.is_set_aside);
        }
    }
}
