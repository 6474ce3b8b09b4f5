//! What all producers of one factory share.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::backend::Backend;
use super::shutdown::Shutdown;
use super::suffix::SuffixStrategy;
use crate::config::KafkaConfig;
use crate::config::unique_prefix::InstanceId;

/// A producer was made or closed. See [`KafkaBuilder::on_producer_event`](crate::KafkaBuilder::on_producer_event).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum ProducerEvent<'a> {
    /// The producer has connected and is ready.
    #[non_exhaustive]
    Created {
        /// Its `client.id`.
        client_id: &'a str,
        /// Its `transactional.id`, unless it is the plain producer.
        transactional_id: Option<&'a str>,
    },
    /// The producer is no longer used, and its id is free again.
    #[non_exhaustive]
    Closed {
        /// Its `client.id`.
        client_id: &'a str,
        /// Its `transactional.id`, unless it was the plain producer.
        transactional_id: Option<&'a str>,
    },
}

pub(crate) type OnEvent = Arc<dyn Fn(&ProducerEvent<'_>) + Send + Sync>;

pub(crate) struct ProducerContext {
    pub(crate) settings: KafkaConfig,
    pub(crate) backend: Box<dyn Backend>,
    pub(crate) shutdown: Shutdown,
    /// Only with a unique prefix. It is drawn here and not by the builder, whose clones would share it.
    instance: Option<InstanceId>,
    pub(super) suffixes: Arc<dyn SuffixStrategy>,
    observers: Vec<OnEvent>,
    producers_made: AtomicU64,
}

/// A producer whose creation the observers have been told of. Dropping this tells them that it has closed.
pub(super) struct Announced {
    context: Arc<ProducerContext>,
    client_id: String,
    transactional_id: Option<String>,
}

impl ProducerContext {
    pub(crate) fn new(
        settings: KafkaConfig,
        backend: Box<dyn Backend>,
        suffixes: Arc<dyn SuffixStrategy>,
        observers: Vec<OnEvent>,
    ) -> Self {
        let (shutdown, instance) = (Shutdown::default(), settings.has_unique_prefix.then(InstanceId::random));
        Self { settings, backend, shutdown, instance, suffixes, observers, producers_made: AtomicU64::new(0) }
    }

    /// What this instance's ids start with, for a prefix that the user has given.
    pub(crate) fn id_prefix(&self, given: &str) -> String {
        self.instance.map_or_else(|| given.to_owned(), |instance| instance.prefix(given))
    }

    /// For a client that is no producer.
    pub(crate) fn client_id(&self, role: &str) -> String {
        format!("{}-{role}", self.settings.consumer.client_id.as_deref().unwrap_or("kafka-tx"))
    }

    pub(super) fn next_client_id(&self) -> String {
        let number = self.producers_made.fetch_add(1, Ordering::Relaxed) + 1;
        format!("{}-{number}", self.settings.producer_client_id())
    }

    pub(super) fn announce(self: &Arc<Self>, client_id: String, transactional_id: Option<String>) -> Announced {
        self.notify(ProducerEvent::Created { client_id: &client_id, transactional_id: transactional_id.as_deref() });
        Announced { context: Arc::clone(self), client_id, transactional_id }
    }

    fn notify(&self, event: ProducerEvent<'_>) {
        tracing::debug!(?event);
        for observer in &self.observers {
            // The panic has been printed, and must not cost the pool a producer.
            let _ = catch_unwind(AssertUnwindSafe(|| observer(&event)));
        }
    }
}

impl Drop for Announced {
    fn drop(&mut self) {
        let transactional_id = self.transactional_id.as_deref();
        self.context.notify(ProducerEvent::Closed { client_id: &self.client_id, transactional_id });
    }
}
