//! Java's client properties, other than security, in this library's and librdkafka's terms.

use std::ops::RangeInclusive;
use std::time::Duration;

use self::PropertyRule::*;
use super::JavaProperties;
use crate::config::{GroupProtocol, KafkaConfig, OffsetReset, Properties, Role};
use crate::error::Error;
use crate::kafka::KafkaBuilder;
use crate::keys::binder::Binder;
use crate::keys::name::closest_match;
use crate::keys::reader::offset_reset;
use crate::keys::value::Value;

const DEFAULT_BOOTSTRAP_SERVERS: &str = "localhost:9092";
const JAVA_DEFAULT_PARTITIONER: &str = "org.apache.kafka.clients.producer.internals.DefaultPartitioner";
pub(super) const ISOLATION_LEVELS: [&str; 2] = ["read_committed", "read_uncommitted"];

/// How one Java property is translated. librdkafka's name for it is the same, unless the rule gives another.
enum PropertyRule {
    /// librdkafka's name (empty if it is Java's), and the range to which the number is clamped. That also turns Java's
    /// -1 for the system's default into librdkafka's 0.
    Number(&'static str, RangeInclusive<i64>),
    OneOf(&'static [&'static str]),
    Flag,
    Text,
    /// Handled by code of its own, because it sets one of this library's settings or could break a guarantee.
    Special,
    /// Ignored, with this reason in a warning.
    NoEffect(&'static str),
}

const INT_MAX: i64 = i32::MAX as i64;
const ABOUT_CODECS: &str = "a handler's argument types say how to decode, and what is sent how to encode";
const ABOUT_METRICS: &str = "metrics go to the `metrics` recorder";
const ABOUT_PARTITIONING: &str =
    "keys are placed as by Java's default partitioner, or else by `OutgoingRecord::partition`";
const NO_EQUIVALENT: &str = "librdkafka has nothing like it";

const COMMON_RULES: &[(&str, PropertyRule)] = &[
    ("bootstrap.servers", Special),
    ("client.id", Special),
    ("config.providers", Special),
    ("client.dns.lookup", OneOf(&["use_all_dns_ips", "resolve_canonical_bootstrap_servers_only"])),
    ("client.rack", Text),
    ("connections.max.idle.ms", Number("", 0..=INT_MAX)),
    ("enable.metrics.push", Flag),
    ("metadata.max.age.ms", Number("topic.metadata.refresh.interval.ms", 100..=3_600_000)),
    ("metadata.recovery.rebootstrap.trigger.ms", Number("", 0..=INT_MAX)),
    ("metadata.recovery.strategy", OneOf(&["none", "rebootstrap"])),
    ("receive.buffer.bytes", Number("socket.receive.buffer.bytes", 0..=100_000_000)),
    ("reconnect.backoff.max.ms", Number("", 50..=3_600_000)),
    ("reconnect.backoff.ms", Number("", 0..=3_600_000)),
    ("request.timeout.ms", Number("socket.timeout.ms", 10..=300_000)),
    ("retry.backoff.max.ms", Number("", 1..=300_000)),
    ("retry.backoff.ms", Number("", 1..=300_000)),
    ("send.buffer.bytes", Number("socket.send.buffer.bytes", 0..=100_000_000)),
    ("socket.connection.setup.timeout.ms", Number("", 1_000..=INT_MAX)),
    ("socket.connection.setup.timeout.max.ms", NoEffect(NO_EQUIVALENT)),
    ("interceptor.classes", NoEffect("Java classes cannot run here, but a listener takes an `Interceptor`")),
    ("metric.reporters", NoEffect(ABOUT_METRICS)),
    ("metrics.num.samples", NoEffect(ABOUT_METRICS)),
    ("metrics.recording.level", NoEffect(ABOUT_METRICS)),
    ("metrics.sample.window.ms", NoEffect(ABOUT_METRICS)),
];

const PRODUCER_RULES: &[(&str, PropertyRule)] = &[
    ("acks", Special),
    ("buffer.memory", Special),
    ("enable.idempotence", Special),
    ("max.block.ms", Special),
    ("transaction.timeout.ms", Special),
    ("transaction.two.phase.commit.enable", Special),
    ("transactional.id", Special),
    ("batch.size", Number("", 1..=INT_MAX)),
    ("compression.type", OneOf(&["none", "gzip", "snappy", "lz4", "zstd"])),
    ("compression.gzip.level", Number("compression.level", -1..=9)),
    ("compression.lz4.level", Number("compression.level", 0..=12)),
    ("compression.zstd.level", Number("compression.level", 0..=12)),
    ("delivery.timeout.ms", Number("message.timeout.ms", 1..=INT_MAX)),
    ("linger.ms", Number("", 0..=900_000)),
    ("max.in.flight.requests.per.connection", Number("", 1..=5)),
    ("retries", Number("", 1..=INT_MAX)),
    ("key.serializer", NoEffect(ABOUT_CODECS)),
    ("value.serializer", NoEffect(ABOUT_CODECS)),
    ("max.request.size", NoEffect("a topic's `max.message.bytes` alone limits its records")),
    ("metadata.max.idle.ms", NoEffect(NO_EQUIVALENT)),
    ("partitioner.adaptive.partitioning.enable", NoEffect(ABOUT_PARTITIONING)),
    ("partitioner.availability.timeout.ms", NoEffect(ABOUT_PARTITIONING)),
    ("partitioner.class", Special),
    ("partitioner.ignore.keys", Special),
];

const CONSUMER_RULES: &[(&str, PropertyRule)] = &[
    ("auto.offset.reset", Special),
    ("enable.auto.commit", Special),
    ("group.id", Special),
    ("group.instance.id", Special),
    ("group.protocol", Special),
    ("isolation.level", Special),
    ("max.poll.records", Special),
    ("partition.assignment.strategy", Special),
    ("check.crcs", Flag),
    ("fetch.max.bytes", Number("", 1_000_000..=2_147_483_135)),
    ("fetch.max.wait.ms", Number("fetch.wait.max.ms", 0..=300_000)),
    ("fetch.min.bytes", Number("", 1..=100_000_000)),
    ("group.remote.assignor", Text),
    ("heartbeat.interval.ms", Number("", 1..=3_600_000)),
    ("max.partition.fetch.bytes", Number("", 1..=1_000_000_000)),
    ("session.timeout.ms", Number("", 1..=3_600_000)),
    ("max.poll.interval.ms", Number("", 1..=86_400_000)),
    ("allow.auto.create.topics", NoEffect("a topic is never created by being read")),
    ("auto.commit.interval.ms", NoEffect("offsets are committed as records finish")),
    ("default.api.timeout.ms", NoEffect("`kafka-tx.operation-timeout` bounds every call")),
    ("exclude.internal.topics", NoEffect(NO_EQUIVALENT)),
    ("key.deserializer", NoEffect(ABOUT_CODECS)),
    ("value.deserializer", NoEffect(ABOUT_CODECS)),
];

fn all_rules() -> impl Iterator<Item = &'static (&'static str, PropertyRule)> {
    COMMON_RULES.iter().chain(PRODUCER_RULES).chain(CONSUMER_RULES)
}

struct Translation<'t, 'b> {
    binder: &'t mut Binder<'b>,
    given: JavaProperties,
    transactional: bool,
    /// librdkafka's properties.
    native: Properties,
}

pub(super) fn translate(
    binder: &mut Binder<'_>,
    role: Role,
    mut given: JavaProperties,
    transactional: bool,
    builder: &mut KafkaBuilder,
) -> Result<(), Error> {
    given.retain(|_, value| !value.text.is_empty());
    let mut translation = Translation { binder, given, transactional, native: Default::default() };
    translation.apply_rules(role)?;
    let access = match role {
        Role::Producer => translation.producer(&mut builder.settings).map(|()| &mut builder.settings.producer)?,
        Role::Consumer => translation.consumer(builder).map(|()| &mut builder.settings.consumer)?,
    };
    let Translation { given, native, .. } = translation;
    if let Some(value) = given.get("config.providers") {
        return Err(
            value.fault("names Java classes, which cannot run here: use placeholders or a `configtree:` import")
        );
    }
    // Java takes `SASL_SSL://host:port` and drops the scheme. librdkafka would let it choose the protocol.
    let servers = |it: &Value| Vec::from_iter(it.items().map(|it| it.rsplit("://").next().unwrap_or(it))).join(",");
    access.bootstrap = given.get("bootstrap.servers").map_or(DEFAULT_BOOTSTRAP_SERVERS.into(), servers);
    access.client_id = given.get("client.id").map(Value::name).transpose()?;
    access.translated = native;
    Ok(())
}

/// Java takes only a bare number here. A unit is accepted too, since its meaning is clear.
fn number(name: &str, value: &Value) -> Result<i64, Error> {
    let with_unit = || match name.ends_with(".ms") {
        true => value.duration().map(|it| it.as_millis().try_into().unwrap_or(i64::MAX)),
        false => value.size().map(|it| it.try_into().unwrap_or(i64::MAX)).map_err(|_| value.expected("a whole number")),
    };
    value.whole_number().map_or_else(with_unit, Ok)
}

impl Translation<'_, '_> {
    fn apply_rules(&mut self, role: Role) -> Result<(), Error> {
        let own = if role == Role::Producer { PRODUCER_RULES } else { CONSUMER_RULES };
        let level = format!("compression.{}.level", self.given.get("compression.type").map_or("", |it| &it.text));
        for (name, value) in &self.given {
            let rule = COMMON_RULES.iter().chain(own).find(|(known, _)| known == name).map(|(_, rule)| rule);
            if !matches!(rule, None | Some(NoEffect(_))) {
                value.checked()?;
            }
            match rule {
                Some(Number("compression.level", _)) if !name.eq_ignore_ascii_case(&level) => {}
                Some(Number(native, range)) => {
                    let number = number(name, value)?.clamp(*range.start(), *range.end());
                    self.native.set(if native.is_empty() { name } else { *native }, number.to_string());
                }
                Some(OneOf(words)) => self.native.set(name, value.word(words)?),
                Some(Flag) => self.native.set(name, value.flag()?.to_string()),
                Some(Text) => self.native.set(name, value.name()?),
                Some(Special) => {}
                Some(NoEffect(reason)) => self.binder.warn(value, format_args!("has no effect: {reason}")),
                // A shared property that is for the other kind of client.
                None if all_rules().any(|(known, _)| known == name) => {
                    if ["producer", "consumer"].iter().any(|kind| value.key.to_lowercase().contains(kind)) {
                        self.binder.warn(value, "has no effect: it is a property of the other kind of client");
                    }
                }
                None => match closest_match(name, all_rules().map(|&(known, _)| known)) {
                    Some(known) => {
                        self.binder.warn(value, format_args!("is not a known property: did you mean `{known}`?"))
                    }
                    None => self.binder.warn(value, "has no effect: only Java code would read it"),
                },
            }
        }
        // In each pair, Java lets the first be less than the second, and librdkafka does not.
        self.raise_to_match("reconnect.backoff.max.ms", 1_000, "reconnect.backoff.ms", 50);
        self.raise_to_match("max.poll.interval.ms", 300_000, "session.timeout.ms", 45_000);
        self.raise_to_match("retry.backoff.max.ms", 250, "retry.backoff.ms", 20);
        Ok(())
    }

    fn raise_to_match(&mut self, name: &str, default: i64, other: &str, others_default: i64) {
        let get = |name, default| self.native.get(name).and_then(|it| it.parse().ok()).unwrap_or(default);
        let (own, minimum) = (get(name, default), get(other, others_default));
        if own < minimum {
            self.native.set(name, minimum.to_string());
        }
    }

    /// Checks a property that would weaken the guarantees if `is_unsafe`. Such a value is never applied: it is an error
    /// with transactions, and a warning without.
    fn reject_if_unsafe(
        &mut self,
        name: &str,
        is_unsafe: fn(&Value) -> Result<bool, Error>,
        harm: &str,
        safe: &str,
    ) -> Result<(), Error> {
        let Some(value) = self.given.get(name) else { return Ok(()) };
        match (is_unsafe(value)?, self.transactional) {
            (false, _) => {}
            (true, true) => {
                return Err(
                    value.fault(format_args!("would break exactly-once, since {harm}: set it to {safe}, or remove it"))
                );
            }
            (true, false) => self.binder.warn(value, format_args!("has no effect, since {harm}: it is always {safe}")),
        }
        Ok(())
    }

    fn producer(&mut self, settings: &mut KafkaConfig) -> Result<(), Error> {
        let weak_acks = |it: &Value| match it.unquoted().to_lowercase().as_str() {
            "all" | "-1" => Ok(false),
            "0" | "1" => Ok(true),
            _ => Err(it.expected("all, -1, 0 or 1")),
        };
        self.reject_if_unsafe("acks", weak_acks, "a failing broker could lose an acknowledged record", "all")?;
        self.reject_if_unsafe(
            "enable.idempotence",
            |it| Ok(!it.flag()?),
            "a retry could write a record twice",
            "true",
        )?;
        self.reject_if_unsafe("retries", |it| Ok(number("", it)? < 1), "idempotence needs retries", "1 or more")?;
        let in_flight = "max.in.flight.requests.per.connection";
        self.reject_if_unsafe(
            in_flight,
            |it| Ok(number("", it)? > 5),
            "brokers can tell repeats only among the last five",
            "5 or less",
        )?;
        self.reject_if_unsafe(
            "transaction.two.phase.commit.enable",
            Value::flag,
            "nothing here would end a prepared transaction",
            "false",
        )?;
        self.check_partitioner()?;
        if let Some(value) = self.given.get("transaction.timeout.ms") {
            settings.transaction_timeout = value.duration_from(Duration::from_secs(1))?;
        }
        if let Some(value) = self.given.get("max.block.ms") {
            // Java services lower `max.block.ms` so that `send` does not block, and do not mean to cut deliveries
            // short.
            match Duration::from_millis(number(".ms", value)?.clamp(0, INT_MAX) as u64) {
                wait if wait >= settings.operation_timeout => settings.operation_timeout = wait,
                _ => self.binder.warn(
                    value,
                    "has no effect below 30 s: nothing blocks, and `kafka-tx.operation-timeout` bounds waits",
                ),
            }
        }
        if let Some(value) = self.given.get("buffer.memory") {
            settings.max_unsent_bytes = value.size()?.clamp(1, KafkaConfig::MAX_UNSENT_BYTES_LIMIT as u64) as usize;
        }
        Ok(())
    }

    /// A key that moves to another partition loses its order, and its place in whatever is joined or compacted by it.
    fn check_partitioner(&self) -> Result<(), Error> {
        let class = self.given.get("partitioner.class");
        let moves_keys = match (class, self.given.get("partitioner.ignore.keys")) {
            // Java does not look at the flag if it has a class.
            (Some(class), _) => Some(class).filter(|class| class.unquoted() != JAVA_DEFAULT_PARTITIONER),
            (None, Some(flag)) => flag.flag()?.then_some(flag),
            (None, None) => None,
        };
        moves_keys.map_or(Ok(()), |value| {
            Err(value.fault(
                "cannot be followed, so keys would go to other partitions than the Java service sends them to: choose \
                 each partition with `OutgoingRecord::partition`, or accept Java's default placing, and then list this \
                 key in `kafka-tx.ignore`",
            ))
        })
    }

    fn consumer(&mut self, builder: &mut KafkaBuilder) -> Result<(), Error> {
        self.reject_if_unsafe(
            "enable.auto.commit",
            Value::flag,
            "offsets would commit apart from their records' work",
            "false",
        )?;
        let is_uncommitted = |it: &Value| Ok(it.word(&ISOLATION_LEVELS)? == "read_uncommitted");
        if self.transactional {
            self.reject_if_unsafe(
                "isolation.level",
                is_uncommitted,
                "listeners would act on aborted records",
                "read_committed",
            )?;
        } else if let Some(value) = self.given.get("isolation.level") {
            self.native.set("isolation.level", value.word(&ISOLATION_LEVELS)?);
        }
        let listener = &mut builder.defaults.listener;
        let given = &self.given;
        listener.spring_group = given.get("group.id").map(Value::name).transpose()?;
        listener.consumer.group = listener.spring_group.clone().unwrap_or_default();
        listener.consumer.instance_id = given.get("group.instance.id").map(Value::name).transpose()?;
        listener.loaded_batch_records = given
            .get("max.poll.records")
            .map(|it| it.number(1..=INT_MAX as usize))
            .transpose()?
            .map(|it| it.min(100_000));
        // Java's default, so that a ported service with a new group does not read its topics from the start.
        listener.consumer.reset =
            given.get("auto.offset.reset").map_or(Ok(OffsetReset::Latest), |it| offset_reset(&it))?;
        if given.get("group.protocol").map(|it| it.word(&["classic", "consumer"])).transpose()? == Some("consumer") {
            listener.consumer.protocol = GroupProtocol::Consumer;
        } else if let Some(value) = given.get("partition.assignment.strategy") {
            let protocol = |class: &str| match class.rsplit('.').next()? {
                "RangeAssignor" | "RoundRobinAssignor" => Some(GroupProtocol::Eager),
                "CooperativeStickyAssignor" => Some(GroupProtocol::Cooperative),
                _ => None,
            };
            let known = value.items().find_map(protocol);
            listener.consumer.protocol = known.unwrap_or(GroupProtocol::Eager);
            if known.is_none() {
                self.binder.warn(
                    value,
                    "names no assignor that this client has, so it uses the eager range assignor: to share a group with \
                     the Java service while that runs, add RangeAssignor to its list",
                );
            }
        }
        Ok(())
    }
}
