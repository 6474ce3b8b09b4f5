//! A service's settings, without its producer pool. Starting one of the pool's producers would fence the running
//! service.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::task::block_in_place;

use crate::config::{GroupProtocol, KafkaConfig, check_name};
use crate::error::Error;
use crate::kafka::KafkaBuilder;
use crate::listener::ListenerConfig;
use crate::producer::{
    Backend, NumberedSuffixes, OutboxPublisher, ProducerContext, ProtocolBackend, SuffixStrategy, may_sweep,
};

/// The settings of a service, checked as `connect` checks them.
#[derive(Clone)]
pub struct Service {
    pub(super) context: Arc<ProducerContext>,
    pub(super) backend: ProtocolBackend,
    pub(super) listener: ListenerConfig,
    warnings: Vec<String>,
    shared_prefix_warnings: Vec<String>,
}

impl Service {
    /// Checks the settings as `connect` does, but needs no prefix and connects to nothing.
    pub fn new(mut builder: KafkaBuilder) -> Result<Self, Error> {
        builder.settings.without_transactions = true;
        let listener = builder.defaults.listener.clone();
        let (warnings, shared_prefix_warnings) = (builder.warnings.clone(), builder.shared_prefix_warnings.clone());
        let context = Arc::new(block_on(builder.into_context())?);
        let backend = ProtocolBackend::new(&context.settings, None)?;
        Ok(Self { context, backend, listener, warnings, shared_prefix_warnings })
    }

    pub(super) fn settings(&self) -> &KafkaConfig {
        &self.context.settings
    }

    pub fn bootstrap_servers(&self) -> &str {
        &self.settings().producer.bootstrap
    }

    pub fn prefix(&self) -> Option<&str> {
        self.settings().prefix.as_deref()
    }

    /// Whether each instance adds a random part to the [`prefix`](Self::prefix).
    pub fn has_unique_prefix(&self) -> bool {
        self.settings().has_unique_prefix
    }

    /// A line for each loaded prefix that all replicas would have.
    pub fn shared_prefix_warnings(&self) -> &[String] {
        &self.shared_prefix_warnings
    }

    /// Has fences and repairs cover the offsets of `group`. A client that may not write to `__consumer_offsets` can reach a
    /// marker that is lost there only through a group's name.
    pub fn expect_group(&self, group: &str) {
        self.backend.expect_group(group);
    }

    pub fn transaction_timeout(&self) -> Duration {
        self.settings().transaction_timeout
    }

    pub fn max_age(&self) -> Option<Duration> {
        self.settings().max_age
    }

    /// The warnings that loading the settings gave.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The group that its listeners use unless they name one.
    pub fn group(&self) -> Option<&str> {
        self.listener.loaded_group()
    }

    /// The session time-out that the service's listeners ask for. It is `None` under KIP-848, where the broker sets it.
    pub fn session_timeout(&self) -> Option<Duration> {
        let layers =
            [&self.listener.consumer.properties, &self.settings().properties, &self.settings().consumer.translated];
        let property = || layers.into_iter().find_map(|layer| layer.get("session.timeout.ms"))?.parse().ok();
        let requested = self.listener.consumer.session_timeout.or_else(|| property().map(Duration::from_millis));
        requested.filter(|_| self.listener.consumer.protocol != GroupProtocol::Consumer)
    }

    /// Whether its listeners create their retry and dead-letter topics.
    pub fn creates_topics(&self) -> bool {
        self.listener.create_topics
    }

    /// Whether no id under `prefix` can also be another instance's, supposing that all instances are configured alike and
    /// use the default `SuffixStrategy`.
    pub fn has_exclusive_ids(&self, prefix: &str) -> Result<bool, Error> {
        check_name("transaction_id_prefix", prefix)?;
        let limit = self.settings().pool_limit(prefix);
        let suffixes: Vec<_> = (0..limit.unwrap_or(1)).map(|place| NumberedSuffixes.suffix(prefix, place)).collect();
        Ok(may_sweep(prefix, &suffixes, limit.is_some()))
    }

    /// Checks that the service's producers can connect, since they can have other brokers and credentials than its
    /// consumers. No transactional id is used.
    pub fn check_producers(&self) -> Result<(), Error> {
        block_on(self.context.backend.connect(self.settings().connect_timeout))
    }

    /// As [`Kafka::outbox_publisher`](crate::Kafka::outbox_publisher). A new topic is replicated like `source`.
    pub async fn publisher(&self, name: &str, key: &str, source: &str) -> Result<OutboxPublisher, Error> {
        OutboxPublisher::open(Arc::clone(&self.context), name, key, Some(source)).await
    }

    pub(super) fn client_id(&self) -> String {
        self.context.client_id("tool")
    }
}

pub(super) fn block_on<T>(future: impl Future<Output = T>) -> T {
    block_in_place(|| Handle::current().block_on(future))
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Service").field(self.settings()).finish()
    }
}
