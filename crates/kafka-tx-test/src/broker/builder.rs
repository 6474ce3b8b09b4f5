//! A broker's settings.

use std::collections::BTreeMap;

use super::{Broker, StartError};
use crate::cluster::Coordinator;
use crate::process::Ports;

const OFFSETS_REPLICATION: &str = "offsets.topic.replication.factor";
const TRANSACTIONS_REPLICATION: &str = "transaction.state.log.replication.factor";

const DEFAULTS: &[(&str, &str)] = &[
    // Kafka's defaults for its internal topics need three brokers, and create 100 partitions.
    (OFFSETS_REPLICATION, "1"),
    ("offsets.topic.num.partitions", "4"),
    (TRANSACTIONS_REPLICATION, "1"),
    ("transaction.state.log.min.isr", "1"),
    ("transaction.state.log.num.partitions", "4"),
    // Failures are noticed in seconds, so that tests of recovery are quick.
    ("transaction.abort.timed.out.transaction.cleanup.interval.ms", "1000"),
    ("group.initial.rebalance.delay.ms", "0"),
    ("group.min.session.timeout.ms", "1000"),
    ("group.consumer.min.session.timeout.ms", "1000"),
    ("group.consumer.session.timeout.ms", "6000"),
    ("group.consumer.min.heartbeat.interval.ms", "100"),
    ("group.consumer.heartbeat.interval.ms", "500"),
    ("log.segment.delete.delay.ms", "1000"),
    // A restarted broker cannot register until the session of the killed one has expired.
    ("broker.heartbeat.interval.ms", "250"),
    ("broker.session.timeout.ms", "4000"),
    // The default takes 128 MB of heap at start-up.
    ("log.cleaner.dedupe.buffer.size", "4194304"),
];

/// Configures a [`Broker`].
///
/// The defaults differ from Kafka's in two ways: internal topics fit one node, and time-outs are short. For example,
/// a KIP-848 group drops a silent member after 6 seconds.
///
/// ```no_run
/// # async fn example() -> Result<(), kafka_tx_test::StartError> {
/// let broker = kafka_tx_test::Broker::builder()
///     .property("transactional.id.expiration.ms", 2000)
///     .transaction_version(1)
///     .start()
///     .await?;
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct BrokerBuilder {
    pub(super) version: Option<String>,
    pub(super) transaction_version: Option<u16>,
    properties: BTreeMap<String, String>,
}

impl Default for BrokerBuilder {
    fn default() -> Self {
        let properties = DEFAULTS.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        Self { version: None, transaction_version: None, properties }
    }
}

impl BrokerBuilder {
    /// Runs this release of Kafka, rather than the one in `KAFKA_HOME` or else 4.4.0.
    pub fn version(self, version: impl Into<String>) -> Self {
        Self { version: Some(version.into()), ..self }
    }

    /// Sets the `transaction.version` feature of Kafka 4. The default is the release's newest; 2 is KIP-890.
    pub fn transaction_version(self, level: u16) -> Self {
        Self { transaction_version: Some(level), ..self }
    }

    /// Sets a server property.
    pub fn property(mut self, name: &str, value: impl ToString) -> Self {
        self.properties.insert(name.into(), value.to_string());
        self
    }

    /// Leaves a server property at Kafka's own default.
    pub fn without_property(mut self, name: &str) -> Self {
        self.properties.remove(name);
        self
    }

    /// Starts the broker, and waits until it can serve transactions and groups, as far as its properties allow.
    ///
    /// The first start of each release fetches its jars into `$XDG_CACHE_HOME/kafka-tx`.
    pub async fn start(self) -> Result<Broker, StartError> {
        Broker::launch(self).await.map_err(StartError)
    }

    /// The coordinators that can come up: one node cannot create a log that needs more replicas.
    pub(super) fn coordinators(&self) -> Vec<Coordinator> {
        [(Coordinator::Group, OFFSETS_REPLICATION), (Coordinator::Transaction, TRANSACTIONS_REPLICATION)]
            .into_iter()
            .filter(|(_, replication)| self.properties.get(*replication).is_some_and(|factor| factor == "1"))
            .map(|(coordinator, _)| coordinator)
            .collect()
    }

    pub(super) fn server_properties(&self, ports: Ports) -> String {
        let (bootstrap, controller) = (ports.bootstrap(), ports.controller());
        let node = format!(
            "process.roles=broker,controller\n\
             node.id=0\n\
             controller.quorum.voters=0@{controller}\n\
             controller.listener.names=CONTROLLER\n\
             listeners=PLAINTEXT://{bootstrap},CONTROLLER://{controller}\n\
             log.dirs=data\n"
        );
        self.properties.iter().fold(node, |file, (name, value)| format!("{file}{name}={value}\n"))
    }
}
