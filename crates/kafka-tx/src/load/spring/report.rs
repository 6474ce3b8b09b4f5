//! What `kafka-tx config` prints. Secrets are masked here, so that none leaves the library.

use std::time::Duration;

use serde_json::{Map, Value as Json, json};

use super::SpringConfig;
use super::client::{JavaClientConfig, JavaProperties};
use super::container::{ACK_MODES, BootRetryConfig, LISTENER_TYPES};
use super::files::Sources;
use crate::config::{ConnectionConfig, Role};
use crate::error::Error;
use crate::kafka::KafkaBuilder;
use crate::keys::binder::Binder;
use crate::keys::name::is_secret;
use crate::keys::value::Value;
use crate::security::{Mechanism, Sasl};

const SERIALIZER: &str = "org.apache.kafka.common.serialization.StringSerializer";
const DESERIALIZER: &str = "org.apache.kafka.common.serialization.StringDeserializer";
/// What Boot shows even if it is not set, with our values where they differ.
const DEFAULTS: &[(Role, &str, &str)] = &[
    (Role::Producer, "enable.idempotence", "true"),
    (Role::Producer, "key.serializer", SERIALIZER),
    (Role::Producer, "value.serializer", SERIALIZER),
    (Role::Consumer, "enable.auto.commit", "false"),
    (Role::Consumer, "isolation.level", "read_committed"),
    (Role::Consumer, "key.deserializer", DESERIALIZER),
    (Role::Consumer, "value.deserializer", DESERIALIZER),
];

impl SpringConfig {
    /// Only for the `kafka-tx` command-line tool. It is not public API.
    #[doc(hidden)]
    pub fn report(&self) -> &Json {
        &self.report
    }
}

fn mask_if_secret<'a>(name: &str, value: &'a Value) -> &'a str {
    if value.is_secret || is_secret(name) { "******" } else { &value.text }
}

pub(super) fn build(
    binder: &mut Binder<'_>,
    sources: &Sources,
    clients: [&JavaClientConfig; 2],
    builder: &KafkaBuilder,
) -> Result<Json, Error> {
    let defaults = &builder.defaults;
    let prefix = &builder.settings.prefix;
    let [producer, consumer] =
        clients.map(|client| effective_properties(binder, client, builder.settings.access(client.role)));
    let properties = |role, given: &JavaProperties| {
        let defaults =
            DEFAULTS.iter().filter(|(own, ..)| *own == role).map(|&(_, name, text)| (name.to_owned(), json!(text)));
        let given = given.iter().map(|(name, value)| (name.clone(), json!(mask_if_secret(name, value))));
        let mut all: Map<_, _> = defaults.chain(given).collect();
        all.insert("bootstrap.servers".into(), json!(builder.settings.access(role).bootstrap));
        all.remove("transactional.id");
        all
    };
    let mut warnings = builder.warnings.clone();
    for access in [&builder.settings.producer, &builder.settings.consumer] {
        if let Some(Sasl(Mechanism::NeedsCode(reason))) = &access.sasl
            && !warnings.contains(reason)
        {
            warnings.push(reason.clone());
        }
    }
    let shared_prefixes = builder.shared_prefix_warnings.iter();
    warnings.extend(shared_prefixes.map(|warning| format!("{warning}: set `kafka-tx.unique-prefix=true`")));
    let mut report = json!({
        "active_profiles": sources.profiles,
        "transaction_id_prefix": prefix,
        "unique_prefix": builder.settings.has_unique_prefix,
        "producer": properties(Role::Producer, &producer),
        "consumer": properties(Role::Consumer, &consumer),
        "template": {
            "default_topic": defaults.default_topic,
            "transaction_id_prefix": defaults.template_prefix,
            "allow_non_transactional": defaults.allow_non_transactional,
        },
        "listener": listener(binder, prefix.is_some())?,
        "files": sources.files,
        "settings": settings(binder, [&producer, &consumer]),
        "warnings": warnings,
    });
    if let Some(BootRetryConfig { attempts, delay, multiplier, max_delay, jitter, .. }) = BootRetryConfig::bind(binder)?
    {
        report["retry_topic"] = json!({
            "attempts": attempts,
            "delay_ms": delay.as_millis(),
            "multiplier": multiplier,
            "max_delay_ms": max_delay.as_millis(),
            "jitter_ms": jitter.as_millis(),
        });
    }
    Ok(report)
}

/// A client's properties, after the `kafka-tx` keys and the values that exactly-once requires have overridden them.
fn effective_properties(binder: &Binder<'_>, client: &JavaClientConfig, access: &ConnectionConfig) -> JavaProperties {
    let mut properties = client.properties.clone();
    let own = |start: &str| {
        binder.found.iter().find(|(key, it)| key.starts_with(start) && !it.text.is_empty()).map(|(_, it)| it)
    };
    let mut equivalents = vec![
        ("bootstrap-servers", "bootstrap.servers"),
        ("client-id", "client.id"),
        ("sasl.mechanism", "sasl.mechanism"),
    ];
    if client.role == Role::Consumer {
        equivalents.extend([("listener.group", "group.id"), ("listener.offset-reset", "auto.offset.reset")]);
    }
    for (key, name) in equivalents {
        let value = binder.found.get(&format!("kafka-tx.{key}")).filter(|it| !it.text.is_empty());
        properties.extend(value.map(|value| (name.to_owned(), value.clone())));
    }
    if let Some(cause) = own("kafka-tx.tls.").or(own("kafka-tx.sasl.")) {
        let protocol = Value { is_secret: false, ..cause.with_text(access.protocol()) };
        properties.insert("security.protocol".into(), protocol);
    }
    let fixed = match client.role {
        Role::Producer => &[("acks", "all"), ("enable.idempotence", "true")][..],
        Role::Consumer => &[("enable.auto.commit", "false")],
    };
    for &(name, text) in fixed {
        properties.entry(name.into()).and_modify(|value| value.text = text.into());
    }
    properties
}

/// The `spring.kafka.listener` settings as Boot binds them, with Boot's defaults.
fn listener(binder: &mut Binder<'_>, transactional: bool) -> Result<Json, Error> {
    type ToJson = fn(&Value) -> Result<Json, Error>;
    let millis: ToJson = |it| Ok(json!(it.duration()?.as_millis().min(u64::MAX.into())));
    let flag: ToJson = |it| Ok(json!(it.flag()?));
    let count: ToJson = |it| Ok(json!(it.number(0.0..=1e9)? as u32));
    let fields: [(&str, &str, ToJson, Json); 15] = [
        ("type", "", |it| Ok(json!(it.word(&LISTENER_TYPES)?)), json!("SINGLE")),
        ("ack-mode", "", |it| Ok(json!(it.word(&ACK_MODES)?)), json!("BATCH")),
        ("ack-count", "", count, json!(1)),
        ("ack-time", "_ms", millis, json!(5_000)),
        ("concurrency", "", count, json!(1)),
        ("client-id", "", |it| Ok(json!(it.text)), json!("")),
        ("poll-timeout", "_ms", millis, json!(5_000)),
        ("idle-between-polls", "_ms", millis, json!(0)),
        ("idle-event-interval", "_ms", millis, Json::Null),
        ("monitor-interval", "_s", |it| Ok(json!(it.duration_in(Duration::from_secs(1))?.as_secs())), json!(30)),
        ("no-poll-threshold", "", |it| Ok(json!(it.number(0.0..=1e9)?)), json!(3.0)),
        ("immediate-stop", "", flag, json!(false)),
        ("missing-topics-fatal", "", flag, json!(false)),
        ("auto-startup", "", flag, json!(true)),
        ("auth-exception-retry-interval", "_ms", millis, Json::Null),
    ];
    let mut listener = json!({ "transactional": transactional });
    for (key, unit, to_json, default) in fields {
        let value = binder.read(&format!("spring.kafka.listener.{key}"), to_json)?;
        listener[key.replace('-', "_") + unit] = value.unwrap_or(default);
    }
    Ok(listener)
}

/// Each effective setting, with the key and the place that it came from.
fn settings(binder: &Binder<'_>, [producer, consumer]: [&JavaProperties; 2]) -> Vec<Json> {
    let row = |section: &str, name: &str, value: &Value| {
        let text = mask_if_secret(name, value);
        let source = value.origin.to_string();
        json!({ "section": section, "name": name, "value": text, "key": value.key, "source": source })
    };
    let mut rows = Vec::new();
    let sections = [
        ("spring.kafka.producer.transaction-id-prefix", "spring.kafka."),
        ("spring.kafka.template.", "spring.kafka."),
        ("spring.kafka.listener.", "spring.kafka."),
        ("spring.kafka.retry.", "spring.kafka."),
        ("spring.kafka.jaas.", "spring.kafka."),
        ("spring.ssl.", "spring."),
        ("kafka-tx.", ""),
    ];
    for (start, dropped) in sections {
        for (key, value) in binder.found.iter().filter(|(key, _)| key.starts_with(start)) {
            let (section, name) = key[dropped.len()..].split_once('.').unwrap_or_default();
            rows.push(row(section, name, value));
        }
        // The clients' properties are listed right after the transactional id prefix.
        if start == sections[0].0 {
            for (section, client) in [("producer", producer), ("consumer", consumer)] {
                rows.extend(client.iter().map(|(name, value)| row(section, name, value)));
            }
        }
    }
    rows
}
