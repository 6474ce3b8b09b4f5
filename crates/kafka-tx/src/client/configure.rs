//! librdkafka's properties for each kind of client: Java's defaults where the two differ, then the user's.
//!
//! Building a configuration blocks while the key stores are read.

use std::time::Duration;

use rdkafka::ClientConfig;
use rdkafka::config::RDKafkaLogLevel;

use super::{errors, secure};
use crate::config::{
    ConnectionConfig, GroupProtocol, KafkaConfig, OffsetReset, Properties, Role, Subscription, canonical_name,
    unique_prefix,
};
use crate::error::Error;

/// librdkafka's default `message.max.bytes`.
const MESSAGE_MAX_BYTES: usize = 1_000_000;

/// How much librdkafka may prefetch into its queues, summed over all partitions. One more fetch of each partition can
/// arrive on top of that.
const PREFETCH_RECORDS: usize = 16_000;
const PREFETCH_KIB: usize = 12 << 10;
/// How much one round of Fetch requests may return, summed over all partitions. It counts compressed bytes, and
/// librdkafka decompresses a response whole, so the memory used is this times the compression ratio.
const FETCH_BYTES: usize = 384 << 10;
/// The lowest `max.partition.fetch.bytes`. A Fetch request lists every partition, so with many partitions it has to
/// return more than `FETCH_BYTES` to be worth its cost.
const MIN_PARTITION_FETCH_BYTES: usize = 16 << 10;
const MAX_FETCH_BYTES: usize = 4 << 20;
/// With so many partitions that no fetch can serve them all, each fetch brings more of fewer. A broker cuts a partition's
/// share off in the middle of a batch, which wastes less of a large share. And a transaction then has fewer keys, so it
/// writes fewer partitions.
const PARTITIONS_PER_LARGEST_FETCH: usize = 16;
/// With more partitions than this, a fetch for all of them can bring more than `FETCH_BYTES`.
pub(super) const PARTITIONS_PER_FULL_FETCH: usize = FETCH_BYTES / MIN_PARTITION_FETCH_BYTES;
/// The prefetch and fetch limits are divided among at least this many partitions, so that they still hold when a small
/// topic gains partitions.
pub(super) const MIN_EXPECTED_PARTITIONS: usize = 4;

/// The part of a listener's configuration that its consumer needs. `ListenerBuilder` documents each setting.
#[derive(Debug, Clone, Default)]
pub(crate) struct ConsumerConfig {
    pub(crate) group: String,
    pub(crate) subscription: Subscription,
    /// `group.instance.id`, for a static member (KIP-345).
    pub(crate) instance_id: Option<String>,
    pub(crate) protocol: GroupProtocol,
    pub(crate) reset: OffsetReset,
    pub(crate) session_timeout: Option<Duration>,
    pub(crate) properties: Properties,
}

fn millis(duration: Duration) -> String {
    duration.as_millis().to_string()
}

/// The properties that every kind of client has.
fn common(access: &ConnectionConfig, client_id: &str) -> Result<ClientConfig, Error> {
    // When the openssl crate initialises OpenSSL, it turns off OpenSSL's clean-up at exit, which would free memory that
    // librdkafka's threads may still be using.
    openssl::init();
    let mut config = ClientConfig::new();
    config
        .set_log_level(RDKafkaLogLevel::Info)
        .set("bootstrap.servers", access.bootstrap.trim())
        .set("client.id", client_id)
        // A misspelt topic is then reported as missing, and not created with one partition.
        .set("allow.auto.create.topics", "false")
        .set("reconnect.backoff.ms", "50")
        .set("reconnect.backoff.max.ms", "1000")
        .set("socket.connection.setup.timeout.ms", "10000")
        .set("socket.keepalive.enable", "true")
        .set("connections.max.idle.ms", "540000");
    secure::configure(&mut config, access)?;
    Ok(config)
}

/// Sets the user's raw properties over `config`. A later layer wins over an earlier one.
fn with_user_properties(mut config: ClientConfig, layers: &[&Properties]) -> Result<ClientConfig, Error> {
    for (name, value) in layers.iter().flat_map(|layer| layer.iter()) {
        // If a property were set under both of its names, the order of a hash map would decide which wins.
        let name = canonical_name(name);
        config.set(name, value);
        if name == "debug" {
            config.set_log_level(RDKafkaLogLevel::Debug);
        }
    }
    secure::check_nothing_is_ignored(&config)?;
    Ok(config)
}

pub(super) fn admin(settings: &KafkaConfig, role: Role, client_id: &str) -> Result<ClientConfig, Error> {
    with_user_properties(common(settings.access(role), client_id)?, &[&settings.properties])
}

/// A consumer that joins no group. librdkafka still demands a `group.id`.
pub(super) fn reader(
    settings: &KafkaConfig,
    role: Role,
    client_id: &str,
    isolation: &str,
) -> Result<ClientConfig, Error> {
    let mut config = common(settings.access(role), client_id)?;
    config
        .set("group.id", client_id)
        .set("isolation.level", isolation)
        .set("enable.auto.commit", "false")
        .set("auto.offset.reset", "earliest")
        .set("fetch.wait.max.ms", "20")
        .set("fetch.queue.backoff.ms", "5");
    with_user_properties(config, &[&settings.properties])
}

/// Has librdkafka check the names and values of the properties that are for every client, without creating one.
pub(crate) fn check_properties(settings: &KafkaConfig) -> Result<(), Error> {
    let mut config = ClientConfig::new();
    for (name, value) in settings.properties.iter() {
        config.set(canonical_name(name), value);
    }
    config.create_native_config().map(drop).map_err(|error| errors::translate("cannot check the properties", error))
}

/// A listener's consumer. `partitions` counts every partition that could be assigned to it, because librdkafka applies
/// its prefetch limits to each partition's queue separately.
pub(super) fn consumer(
    settings: &KafkaConfig,
    client_id: &str,
    listener: &ConsumerConfig,
    partitions: usize,
) -> Result<ClientConfig, Error> {
    let per_partition = |total: usize, min: usize, max: usize| (total / partitions).clamp(min, max).to_string();
    let fetch_bytes = (partitions * MIN_PARTITION_FETCH_BYTES).clamp(FETCH_BYTES, MAX_FETCH_BYTES);
    let min_partition_fetch_bytes = if fetch_bytes == MAX_FETCH_BYTES {
        MAX_FETCH_BYTES / PARTITIONS_PER_LARGEST_FETCH
    } else {
        MIN_PARTITION_FETCH_BYTES
    };
    let mut config = common(&settings.consumer, client_id)?;
    config
        .set("group.id", &listener.group)
        .set("isolation.level", "read_committed")
        .set("enable.auto.commit", "false")
        .set("enable.auto.offset.store", "false")
        .set("enable.partition.eof", "true")
        // The client must never choose another position by itself, as that would skip or repeat records unnoticed.
        .set("auto.offset.reset", "error")
        .set("check.crcs", "true")
        .set("queued.min.messages", per_partition(PREFETCH_RECORDS, 100, PREFETCH_RECORDS))
        .set("queued.max.messages.kbytes", per_partition(PREFETCH_KIB, 16, PREFETCH_KIB))
        .set("max.partition.fetch.bytes", per_partition(FETCH_BYTES, min_partition_fetch_bytes, FETCH_BYTES))
        .set("fetch.max.bytes", fetch_bytes.to_string())
        .set("fetch.queue.backoff.ms", "5")
        // A busy partition whose queue was full is left out of the next Fetch request. If the other partitions are
        // idle, it is not fetched again until this wait is over.
        .set("fetch.wait.max.ms", "20")
        .set("fetch.error.backoff.ms", "100")
        .set("retry.backoff.ms", "20")
        .set("retry.backoff.max.ms", "250")
        // How soon new partitions, and new topics that match a pattern, are noticed.
        .set("topic.metadata.refresh.interval.ms", "30000");
    for (name, value) in settings.consumer.translated.iter() {
        // librdkafka refuses the classic protocol's properties under KIP-848, and the other way round.
        let applies = match name {
            "session.timeout.ms" | "heartbeat.interval.ms" => listener.protocol != GroupProtocol::Consumer,
            "group.remote.assignor" => listener.protocol == GroupProtocol::Consumer,
            _ => true,
        };
        if applies {
            config.set(name, value);
        }
    }
    match listener.protocol {
        GroupProtocol::Eager => config.set("partition.assignment.strategy", "range,roundrobin"),
        GroupProtocol::Cooperative => config.set("partition.assignment.strategy", "cooperative-sticky"),
        GroupProtocol::Consumer => config.set("group.protocol", "consumer"),
    };
    if let Some(id) = &listener.instance_id {
        config.set("group.instance.id", id);
    }
    if let Some(timeout) = listener.session_timeout {
        config.set("max.poll.interval.ms", millis(timeout.max(Duration::from_secs(300))));
        config.set("heartbeat.interval.ms", millis((timeout / 3).min(Duration::from_secs(3))));
    }
    let mut config = with_user_properties(config, &[&settings.properties, &listener.properties])?;
    if let Some(timeout) = listener.session_timeout {
        config.set("session.timeout.ms", millis(timeout));
    }
    // A static member is expected back, and a heartbeat interval of the user's was chosen for Kafka's default.
    let is_tuned = ["session.timeout.ms", "heartbeat.interval.ms", "group.instance.id"]
        .iter()
        .any(|name| config.get(name).is_some());
    if settings.has_unique_prefix && !is_tuned {
        config.set("session.timeout.ms", millis(unique_prefix::SESSION_TIMEOUT));
    }
    if listener.protocol == GroupProtocol::Consumer {
        // The broker sets the time-out under KIP-848, and a provider's snippet may still have the property.
        config.remove("session.timeout.ms");
    }
    // `message.max.bytes` is meant for producers, but librdkafka refuses a consumer whose `fetch.max.bytes` is below
    // it.
    let fetch_bytes = config.get("fetch.max.bytes").and_then(|bytes| bytes.parse().ok()).unwrap_or(FETCH_BYTES);
    config.set("message.max.bytes", fetch_bytes.clamp(1000, MESSAGE_MAX_BYTES).to_string());
    Ok(config)
}

/// A second consumer with the settings and credentials of `member`. It joins no group, and fetches one record of a
/// partition.
pub(super) fn probe(member: &ClientConfig, client_id: &str) -> ClientConfig {
    let mut config = member.clone();
    config
        .remove("group.instance.id")
        .set("client.id", format!("{client_id}-probe"))
        .set("auto.offset.reset", "earliest")
        .set("isolation.level", "read_uncommitted")
        .set("max.partition.fetch.bytes", "1")
        .set("queued.min.messages", "1");
    config
}
