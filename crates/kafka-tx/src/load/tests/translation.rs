//! What Java's properties and Boot's keys become.

use std::time::Duration;

use super::*;
use crate::backoff::Backoff;
use crate::config::{CommitMode, GroupProtocol, OffsetReset};
use crate::listener::{Order, RetryGroups};
use crate::recovery::RetryTopics;
use crate::security::Mechanism;

#[test]
fn names_units_and_ranges_become_librdkafkas() {
    let builder = load(
        "bootstrap-servers=SASL_SSL://a:1, b:2
         properties.metadata.max.age.ms=60000
         properties.send.buffer.bytes=-1
         producer.compression-type=ZSTD
         producer.properties.compression.zstd.level=22
         producer.properties.compression.gzip.level=1
         producer.properties.delivery.timeout.ms=2m
         producer.properties.transaction.timeout.ms=5000
         producer.properties.max.block.ms=90000
         producer.buffer-memory=1MB
         consumer.fetch-max-wait=1s
         consumer.max-poll-interval=10s",
    );
    let settings = builder.builder().settings;
    let shown = |access: &crate::config::ConnectionConfig| {
        Vec::from_iter(access.translated.iter().map(|(a, b)| format!("{a}={b}"))).join(" ")
    };
    let shared = "socket.send.buffer.bytes=0 topic.metadata.refresh.interval.ms=60000";
    assert_eq!(
        shown(&settings.producer),
        format!("compression.level=12 compression.type=zstd message.timeout.ms=120000 {shared}")
    );
    assert_eq!(shown(&settings.consumer), format!("fetch.wait.max.ms=1000 max.poll.interval.ms=45000 {shared}"));
    assert_eq!(settings.consumer.bootstrap, "a:1,b:2");
    assert_eq!([settings.transaction_timeout, settings.operation_timeout].map(|it| it.as_secs()), [5, 90]);
    assert_eq!(settings.max_unsent_bytes, 1 << 20);
    assert_eq!(load("properties.max.block.ms=500").builder().settings.operation_timeout.as_secs(), 30);
}

#[test]
fn a_ported_listener_starts_where_javas_would_and_joins_its_group_as_it_does() {
    let listener = |lines| load(lines).builder().defaults.listener;
    assert_eq!(listener("client-id=a").consumer.reset, OffsetReset::Latest);
    let protocols = [
        ("properties.partition.assignment.strategy=a.RangeAssignor,a.CooperativeStickyAssignor", GroupProtocol::Eager),
        ("properties.partition.assignment.strategy=a.CooperativeStickyAssignor", GroupProtocol::Cooperative),
        ("consumer.properties.group.protocol=CONSUMER", GroupProtocol::Consumer),
    ];
    protocols.into_iter().for_each(|(line, protocol)| assert_eq!(listener(line).consumer.protocol, protocol));
}

#[test]
fn retry_topics_are_named_as_boot_names_them() {
    let suffixes =
        |lines: &str| load(lines).builder().defaults.listener.retry_topics.map(|chain| chain.suffixes().join(" "));
    assert_eq!(suffixes("retry.topic.attempts=5"), None);
    assert_eq!(suffixes("retry.topic.enabled=true\nretry.topic.attempts=1"), None);
    assert_eq!(suffixes("retry.topic.enabled=true").unwrap(), "-retry");
    let jitter = "retry.topic.enabled=true\nretry.topic.backoff.jitter=100ms";
    assert_eq!(suffixes(jitter).unwrap(), "-retry-0 -retry-1");
    assert_eq!(suffixes(&format!("{jitter}\nretry.topic.backoff.max-delay=1s")).unwrap(), "-retry");
    for level in ["backoff.", ""] {
        let lines = format!(
            "retry.topic.enabled=true\nretry.topic.attempts=9\nretry.topic.{level}multiplier=2\nretry.topic.{level}max-delay=3s"
        );
        assert_eq!(suffixes(&lines).unwrap(), "-retry-0 -retry-1 -retry-2");
    }
}

#[test]
fn our_own_keys_add_to_boots_and_win_over_them() {
    let lines = "listener.concurrency=2
                 /kafka-tx.max-cache=4
                 /kafka-tx.listener.order=key
                 /kafka-tx.listener.outage-guard=off
                 /kafka-tx.listener.backoff.first=1s
                 /kafka-tx.listener.backoff.longest=1m
                 /kafka-tx.listener.retry-topics.attempts=3";
    let variables =
        "KAFKA_TX_LISTENER_CONCURRENCY=9\nKAFKATX_MAXAGE=1h\nKAFKA_TX_COMMIT_MODE=grouped\nKAFKA_TX_SOMETHING_ELSE=a";
    let builder = try_load(&properties(lines), variables).unwrap().builder();
    let (settings, listener) = (builder.settings, builder.defaults.listener);
    assert_eq!((settings.own_pool_limit(), settings.max_age), (Some(4), Some(Duration::from_secs(3600))));
    assert_eq!((listener.concurrency, listener.order, listener.outage_limit), (Some(9), Order::Key, None));
    assert_eq!(listener.backoff, Backoff::exponential(Duration::from_secs(1), Duration::from_secs(60)));
    assert_eq!(
        (listener.retry_topics, builder.defaults.scope_mode),
        (Some(RetryTopics::default()), Some(CommitMode::Grouped))
    );
}

#[test]
fn a_start_time_and_the_guards_of_a_listener_have_keys() {
    let listener = |lines| load(lines).builder().defaults.listener;
    let hours = |hours: u64| std::time::Duration::from_secs(hours * 3_600);
    assert_eq!(listener("consumer.auto-offset-reset=by_duration:P30D").consumer.reset, OffsetReset::Ago(hours(720)));
    let ours = listener(
        "/kafka-tx.listener.offset-reset=1970-01-02T03:00+01:00
         /kafka-tx.listener.crash-guard=off
         /kafka-tx.listener.slow-record-after=2h
         /kafka-tx.listener.skip-failed-dead-letters=true",
    );
    assert_eq!(ours.consumer.reset, OffsetReset::Time(std::time::UNIX_EPOCH + hours(26)));
    assert_eq!((ours.crash_limit, ours.slow_record_after, ours.skip_failed_dead_letters), (None, Some(hours(2)), true));
}

#[test]
fn the_stall_settings_and_the_retry_groups_have_keys() {
    let lines = "consumer.group-id=new
                 /kafka-tx.listener.stall-on-outage=true
                 /kafka-tx.listener.stall-on-deleted-records=true
                 /kafka-tx.listener.offset-reset=none
                 /kafka-tx.listener.retry-groups=suffixed
                 /kafka-tx.listener.former-groups=old, older";
    let listener = load(lines).builder().defaults.listener;
    assert!(listener.stall_on_outage && listener.stall_on_deleted_records);
    assert_eq!((listener.consumer.reset, listener.retry_groups), (OffsetReset::None, Some(RetryGroups::Suffixed)));
    assert_eq!(
        ["new", "other"].map(|group| listener.for_listener(group.into(), <_>::default()).former_groups),
        [&["old", "older"][..], &[]]
    );
    assert_eq!(
        ["new", "other"].map(|it| listener.for_listener(it.into(), <_>::default()).default_retry_groups()),
        [RetryGroups::Main, RetryGroups::Suffixed]
    );
}

#[test]
fn kerberos_is_read_from_boots_own_jaas_keys() {
    let lines = "security.protocol=SASL_PLAINTEXT
                 properties.sasl.kerberos.service.name=broker
                 jaas.enabled=true
                 jaas.options.useKeyTab=true
                 jaas.options.keyTab=/etc/billing.keytab
                 jaas.options.principal=billing@EXAMPLE.COM";
    let Mechanism::Kerberos(login) = load(lines).builder().settings.consumer.sasl.unwrap().0 else { panic!() };
    let found = (&*login.service, login.principal.as_deref(), login.keytab);
    assert_eq!(found, ("broker", Some("billing@EXAMPLE.COM"), Some("/etc/billing.keytab".into())));
}

#[test]
fn a_secret_is_masked_wherever_it_goes() {
    let lines = "producer.client-id=${db.password}
                 properties.basic.auth.user.info=a:hunter2
                 properties.schema.registry.url=https://a:hunter2@b
                 /kafka-tx.properties.sasl.password=hunter2
                 security.protocol=SSL
                 ssl.key-store-location=base64:hunter2A
                 /db.password=hunter2";
    let report = load(lines).report().to_string();
    assert!(report.contains("schema.registry.url") && !report.contains("hunter2"), "{report}");
}

#[test]
fn a_tls_key_of_ours_changes_only_what_it_names_and_the_report_shows_the_result() {
    let lines = "bootstrap-servers=old:1\nsecurity.protocol=SSL\nssl.trust-store-location=ca.crt\nproducer.acks=1";
    let config = try_load(&properties(lines), "KAFKA_TX_TLS_VERIFY_HOST_NAMES=false").unwrap();
    let tls = config.builder().settings.consumer.tls.unwrap();
    assert!(tls.trust.is_some() && !tls.verifies_host_names);

    let config = try_load(&properties(lines), "KAFKA_TX_TLS_ENABLED=false\nKAFKA_TX_BOOTSTRAP_SERVERS=new:1").unwrap();
    let shown = ["security.protocol", "bootstrap.servers", "acks"].map(|name| &config.report()["producer"][name]);
    assert_eq!(shown, ["PLAINTEXT", "new:1", "all"]);
    assert!(load("security.protocol=SASL_SSL").report()["warnings"].to_string().contains("asks for a login"));
}
