//! Settings that cannot work.

use std::time::Duration;

use kafka_tx::*;

use crate::rig::*;

#[tokio::test]
async fn bad_settings_are_refused_by_name() {
    let rig = Rig::new(1).await;
    let with_sasl = || rig.builder().property("security.protocol", "sasl_plaintext");
    let cases: Vec<(KafkaBuilder, &[&str])> = vec![
        (Kafka::builder(rig.cluster.bootstrap()), &["unique_prefix", "transaction_id_prefix", "not set"]),
        (rig.builder().unique_prefix(" "), &["unique_prefix", "empty"]),
        (Kafka::builder(" ").transaction_id_prefix("p."), &["host:port"]),
        (rig.builder().transaction_id_prefix(""), &["transaction_id_prefix", "empty"]),
        (rig.builder().transaction_id_prefix("pod\r\n"), &["transaction_id_prefix", "line break"]),
        (rig.builder().property("ssl.ca.location", "ca.crt"), &["ssl.ca.location", "ignored", "`tls`"]),
        (rig.builder().sasl(Sasl::plain("alice", "")), &["password", "empty"]),
        (rig.builder().max_cache(0), &["max_cache", "unbounded_cache"]),
        (rig.builder().max_age(Duration::ZERO), &["max_age"]),
        (rig.builder().operation_timeout(Duration::MAX), &["operation_timeout"]),
        (rig.builder().transaction_timeout(FOR_EVER), &["transaction_timeout", "transaction.max.timeout.ms"]),
        (rig.builder().property("transactional.id", "mine"), &["transactional.id", "transaction_id_prefix"]),
        (rig.builder().producer_property("delivery.timeout.ms", "soon"), &["delivery.timeout.ms", "milliseconds"]),
        (rig.builder().producer_property("lingr.ms", "5"), &["lingr.ms", "did you mean `linger.ms`"]),
        (rig.builder().producer_property("fetch.min.bytes", "2"), &["fetch.min.bytes", "`property`"]),
        (rig.builder().producer_property("debug", "eos"), &["debug", "tracing"]),
        (
            rig.builder().property("queue.buffering.max.kbytes", "1"),
            &["queue.buffering.max.kbytes", "max_unsent_bytes"],
        ),
        (rig.builder().property("no.such.property", "1"), &["no.such.property"]),
        (rig.builder().tls(Tls::new()).property("ssl.engine.id", "a"), &["ssl.engine.id", "ignored"]),
        (
            rig.builder().sasl(Sasl::plain("a", "b")).property("sasl.kerberos.keytab", "c"),
            &["sasl.kerberos.keytab", "ignored"],
        ),
        (rig.builder().tls(Tls::new()).producer_property("ssl.cipher.suites", "a\0b"), &["ssl.cipher.suites", "NUL"]),
        (with_sasl().property("sasl.username", "a").property("sasl.password", "b"), &["set `sasl.mechanism`"]),
        (with_sasl().property("sasl.kerberos.keytab", "a"), &["keytab", "principal"]),
        (rig.builder().bootstrap_servers("SASL_SSL://a:1"), &["another protocol"]),
        (rig.builder().producer_property("acks", "1"), &["acks"]),
        (rig.builder().producer_property("compression.type", "rar"), &["compression"]),
    ];
    for (builder, mentions) in cases {
        assert_fails(builder.connect().await, ErrorKind::Config, mentions);
    }
    let manager = rig.kafka().await.transaction_manager().unwrap();
    assert_fails(manager.timeout(FOR_EVER).begin().await, ErrorKind::Config, &["`timeout`", "transaction_timeout"]);
    assert_fails(manager.transaction_id_prefix("").begin().await, ErrorKind::Config, &["empty"]);
}

#[tokio::test]
async fn the_properties_of_providers_usual_snippets_are_accepted() {
    let rig = Rig::new(1).await;
    let properties = [
        ("security.protocol", "plaintext"),
        ("api.version.request", "true"),
        ("broker.version.fallback", "0.10.0.0"),
        ("api.version.fallback.ms", "0"),
        ("client.dns.lookup", "use_all_dns_ips"),
        ("socket.keepalive.enable", "true"),
        ("metadata.max.age.ms", "180000"),
        ("connections.max.idle.ms", "180000"),
        ("request.timeout.ms", "60000"),
        ("delivery.timeout.ms", "120000"),
        ("retries", "2"),
        ("queue.buffering.max.ms", "0.5"),
        ("compression.codec", "LZ4"),
        ("broker.address.family", "v4"),
        ("fetch.min.bytes", "1"),
        ("session.timeout.ms", "45000"),
        ("acks", "all"),
        ("enable.idempotence", "true"),
    ];
    let builder = properties.into_iter().fold(rig.builder(), |builder, (name, value)| builder.property(name, value));
    let kafka = builder.producer_property("api.version.request.timeout.ms", "10000").connect().await.unwrap();
    rig.write_input(["a"]).await;
    let _listener = rig.forwarder(rig.listener_on(&kafka)).start().await.unwrap();
    assert_eq!(rig.drained_output().await, ["a"]);
}

#[tokio::test]
async fn an_unreachable_broker_is_named() {
    // Bound but not listening, so that the port is ours and refuses connections.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap().to_string();
    let builder = Kafka::builder(&address).transaction_id_prefix("p.").connect_timeout(millis(1_000));
    assert_fails(builder.connect().await, ErrorKind::Unavailable, &[&address, "refused", "check the address"]);
}

#[tokio::test]
async fn secrets_stay_out_of_debug_and_errors() {
    let rig = Rig::new(1).await;
    let kafka = rig.builder().property("client.rack", "hunter2").connect().await.unwrap();
    let store = KeyStore::bytes("hunter2").password("hunter2").key_password("hunter2");
    let secured = rig.builder().tls(Tls::new().identity(store)).sasl(Sasl::plain("alice", "hunter2"));
    let builder = secured.clone().tls(None).property("sasl.password", "hunter2");
    let listener = rig.listener_on(&kafka).property("ssl.key.password", "hunter2");
    let misspelt = builder.clone().property("sasl.pasword", "hunter2").connect().await.unwrap_err();
    let misplaced = builder.clone().property("security.protocol", "hunter2").connect().await.unwrap_err();
    let oauth = [
        ("security.protocol", "sasl_plaintext"),
        ("sasl.mechanism", "OAUTHBEARER"),
        ("enable.sasl.oauthbearer.unsecure.jwt", "true"),
        ("sasl.oauthbearer.config", "clientSecret=hunter2"),
    ];
    let unparsable = oauth.into_iter().fold(rig.builder(), |builder, (name, value)| builder.property(name, value));
    let unparsable = unparsable.connect_timeout(millis(1_000)).connect().await.unwrap_err();
    assert!(format!("{unparsable:#}").contains("sasl.oauthbearer.config"), "{unparsable:#}");
    let shown = format!(
        "{unparsable:?} {secured:?} {builder:?} {kafka:?} {listener:?} {:?} {misspelt:?} {misplaced:?}",
        kafka.template()
    );
    assert!(shown.contains("sasl.password") && !shown.contains("hunter2"), "{shown}");
    let messages = format!("{unparsable:#} {misspelt:#} {misplaced:#}");
    assert!(!messages.contains("hunter2"), "{messages}");
}
