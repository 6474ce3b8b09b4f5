//! What is refused, and what is said about it.

use super::*;

#[test]
fn a_bad_value_is_refused_with_its_file_key_and_form() {
    let cases: &[(&str, &[&str])] = &[
        ("consumer.group-id=${GROUP}", &["group-id", "${GROUP}", "default"]),
        ("producer.transaction-id-prefix=${PREFIX:}", &["transaction-id-prefix", "a name"]),
        ("consumer.group-id=${name}-a\n/name=@project.artifactId@", &["group-id", "@project.artifactId@", "Maven"]),
        ("security.protocol=${PROTOCOL:}", &["security.protocol", "SASL_SSL"]),
        ("listener.concurrency=many", &["concurrency", "\"many\"", "a number from 1"]),
        ("listener.ack-mode=never", &["ack-mode", "RECORD, BATCH"]),
        ("consumer.auto-offset-reset=oldest", &["auto-offset-reset", "earliest, latest, none"]),
        ("consumer.auto-offset-reset=2026-03-01T14:00", &["auto-offset-reset", "time with its zone"]),
        ("consumer.auto-offset-reset=2999-03-01T14:00Z", &["auto-offset-reset", "a past time"]),
        ("consumer.auto-offset-reset=by_duration:3600", &["auto-offset-reset", "by_duration:PT6H"]),
        ("producer.compression-type=rar", &["compression-type", "gzip"]),
        ("properties.linger.ms=soon", &["linger.ms", "ms, s, m"]),
        (
            "properties.sasl.jaas.config=a ${My_hunter2}\nsecurity.protocol=SASL_SSL",
            &["sasl.jaas.config", "placeholder"],
        ),
        (
            "retry.topic.enabled=on\nretry.topic.attempts=99\nretry.topic.backoff.multiplier=1.1",
            &["enabled", "16 topics"],
        ),
        ("/kafka-tx.max-cahce=3", &["max-cahce", "did you mean `kafka-tx.max-cache`"]),
        ("/kafka-tx.properties.acks=1", &["acks", "idempotence"]),
        ("/spring.profiles=dev", &["spring.profiles", "on-profile"]),
        ("/spring.config.import=absent.yml", &["absent.yml", "optional:"]),
        ("/spring.config.import=configserver:http://a:hunter2@b", &["configserver", "environment"]),
        ("/spring.config.activate.on-profile=a & b | c", &["on-profile", "profile expression"]),
        (r"/app.path=C:\users", &["backslash"]),
    ];
    for (lines, mentions) in cases {
        assert_refused(try_load(&properties(lines), ""), &[*mentions, &["application.properties:1"]].concat());
    }
    assert_refused(
        try_load(&[(YAML, "")], "SPRING_KAFKA_LISTENER_CONCURRENCY=0"),
        &["SPRING_KAFKA_LISTENER_CONCURRENCY", "environment"],
    );
    assert_refused(try_load(&[(YAML, "a: 1\nb: 'hunter2\n")], ""), &["application.yml:2", "not valid YAML"]);
    assert_refused(try_load(&[(YAML, "a: 1\na: 2\n")], ""), &["application.yml:2", "twice"]);
    assert_refused(try_load(&[("other.yml", "")], ""), &["no application.properties", "SPRING_CONFIG_LOCATION"]);
}

#[test]
fn what_would_break_exactly_once_is_refused_and_without_transactions_is_only_reported() {
    let cases = [
        "consumer.enable-auto-commit=true",
        "producer.acks=1",
        "producer.retries=0",
        "properties.enable.idempotence=false",
        "producer.properties.max.in.flight.requests.per.connection=6",
        "consumer.isolation-level=read_uncommitted",
        "properties.isolation.level=read_uncommitted",
    ];
    for line in cases {
        let key = line.split('=').next().unwrap();
        for prefix in ["producer.transaction-id-prefix=a-", "/kafka-tx.transaction-id-prefix=a-"] {
            assert_refused(
                try_load(&properties(&format!("{line}\n{prefix}")), ""),
                &[key, "would break exactly-once, since"],
            );
        }
        assert_eq!(load(line).warnings().len(), usize::from(!key.contains("isolation")), "{key}");
    }
}

#[test]
fn a_partitioner_that_would_move_keys_is_refused_unless_it_is_listed_as_ignored() {
    let moving = [
        "producer.properties.partitioner.class=org.apache.kafka.clients.producer.RoundRobinPartitioner",
        "properties[partitioner.class]=com.example.ByRegion",
        "properties.partitioner.ignore.keys=true",
    ];
    for line in moving {
        let key = format!("spring.kafka.{}", line.split('=').next().unwrap());
        assert_refused(try_load(&properties(line), ""), &[&key, "other partitions", "kafka-tx.ignore"]);
        try_load(&properties(line), &format!("KAFKA_TX_IGNORE={key}")).unwrap();
    }
    let javas = "properties.partitioner.class=org.apache.kafka.clients.producer.internals.DefaultPartitioner";
    for line in [javas, "properties.partitioner.ignore.keys=false"] {
        assert_eq!(load(line).warnings(), [""; 0]);
    }
}

#[test]
fn a_security_setting_is_honoured_or_refused_unless_it_is_listed_as_ignored() {
    let cases: &[(&str, &[&str])] = &[
        ("properties.ssl.cipher.suites=TLS_AES_128_GCM_SHA256", &["cannot be honoured"]),
        ("properties.ssl.enabled.protocols=TLSv1.3", &["TLSv1.2"]),
        ("properties.ssl.engine.factory.class=a.B", &["cannot be honoured"]),
        ("properties.ssl.truststore.pasword=hunter2", &["did you mean `ssl.truststore.password`"]),
        ("properties.security.providers=a.B", &["cannot be honoured"]),
        ("ssl.trust-store-pasword=hunter2", &["did you mean `spring.kafka.ssl.trust-store-password`"]),
        ("ssl.key-store-type=PKCS11", &["JKS, PKCS12, PEM"]),
        ("ssl.protocol=TLSv1", &["TLSv1.2"]),
        ("ssl.key-store-location=https://a/b.jks", &["classpath:"]),
        ("ssl.bundle=absent", &["spring.ssl.bundle.pem"]),
        ("sasl.mechanism=PLAIN", &["not a known key"]),
        ("secuirty.protocol=SSL", &["did you mean `spring.kafka.security.protocol`"]),
        ("security-protocol=SSL", &["did you mean `spring.kafka.security.protocol`"]),
        ("properties.secuirty-protocol=SSL", &["did you mean `security.protocol`"]),
        ("producer.properties.sasl.jaas.config=A required password=\"hunter2", &["one login module"]),
        ("producer.properties.sasl.jaas.config=A required password=hunter2;", &["`username`"]),
        ("producer.properties.sasl.jaas.config=A required username=a password=hunter2 tokenauth=true;", &["tokenauth"]),
    ];
    let usual = "security.protocol=SASL_SSL\nproperties.sasl.mechanism=PLAIN";
    for (line, mentions) in cases {
        let (key, files) =
            (format!("spring.kafka.{}", line.split('=').next().unwrap()), properties(&format!("{line}\n{usual}")));
        assert_refused(try_load(&files, ""), &[*mentions, &[&key]].concat());
        try_load(&files, &format!("KAFKA_TX_IGNORE={key}")).unwrap();
    }
    let bundle = "security.protocol=SSL\nssl.bundle=a\n/spring.ssl.bundle.pem.a.truststore.certificate=ca.crt";
    assert_refused(
        try_load(&properties(&format!("{bundle}\n/spring.ssl.bundle.pem.a.options.ciphers=B")), ""),
        &["options.ciphers"],
    );
    assert_refused(try_load(&properties(&format!("{bundle}\nssl.trust-store-location=b")), ""), &["clashes"]);
    assert_refused(
        try_load(&properties("ssl.trust-store-location=a.jks"), ""),
        &["set `spring.kafka.security.protocol`"],
    );
    assert!(load("ssl.trust-store-location=a.jks\nsecurity.protocol=PLAINTEXT").warnings()[0].contains("PLAINTEXT"));
}

#[test]
fn a_key_with_no_meaning_here_is_reported_once_and_a_misspelt_one_gets_a_suggestion() {
    let config = load(
        "consumer.group.id=a
         producer.properties.linger.mss=1
         properties.interceptor.classes=a.B
         properties.schema.registry.url=${NOT_SET}
         properties.max.poll.records=5
         producer.value-serializer=a.B
         listener.ack-mode=manual
         streams.application-id=a
         streams.ssl.key-password=hunter2",
    );
    let expected = [
        "`spring.kafka.properties.interceptor.classes` has no effect",
        "did you mean `linger.ms`",
        "value-serializer` has no effect",
        "ack-mode` has no effect",
        "did you mean `spring.kafka.consumer.group-id`",
        "the other `streams` keys have no effect",
    ];
    assert_eq!(config.warnings().len(), expected.len(), "{:#?}", config.warnings());
    config.warnings().iter().zip(expected).for_each(|(warning, text)| assert!(warning.contains(text), "{warning}"));
}

#[test]
fn input_that_would_grow_without_bound_is_refused() {
    let used = "spring.kafka.client-id=${a30}\n";
    let doubling = String::from_iter((0..30).map(|level| format!("a{}=${{a{level}}}${{a{level}}}\n", level + 1)));
    let laughs =
        String::from_iter((0..30).map(|level| format!("a{0}: &a{0} [*a{level}, *a{level}, *a{level}]\n", level + 1)));
    let cases = [
        (PROPERTIES, format!("{used}a30=${{b}}\nb=${{a30}}"), "refer to each other"),
        (PROPERTIES, format!("{used}a0=\n{doubling}"), "10,000 placeholders"),
        (PROPERTIES, format!("{used}a30={}\nb={}", "${b}".repeat(500), "x".repeat(10_000)), "4 MiB"),
        (PROPERTIES, format!("{used}a30={}{}", "${".repeat(5_000), "}".repeat(5_000)), "32 deep"),
        (PROPERTIES, "a=b\n#---\n".repeat(600), "500 documents"),
        (PROPERTIES, (0..600).map(|n| format!("spring.kafka.properties.a{n}=b\n")).collect(), "more than 500"),
        (PROPERTIES, "#".repeat(2 << 20), "larger than 1 MiB"),
        (YAML, format!("a0: &a0 x\n{laughs}"), "aliases"),
        (YAML, "a: &a [*a]".into(), "its own anchor"),
        (YAML, format!("a:\n  {}x", "- ".repeat(10_000)), "64 deep"),
    ];
    for (name, text, cause) in cases {
        assert_refused(try_load(&[(name, text)], ""), &[cause, name]);
    }
}

#[test]
fn a_misspelt_variable_of_ours_is_an_error() {
    for variable in ["KAFKA_TX_TLS_ENABLE", "KAFKA_TX_SASL_USER", "KAFKA_TX_TRANSACTIONIDPREFIX"] {
        assert_refused(try_load(&[(YAML, "")], &format!("{variable}=hunter2")), &[variable, "not a known key"]);
    }
}

#[test]
fn what_only_java_or_another_profile_needs_does_not_stop_the_load() {
    let helpers = "sasl.password=hunter2
                   security.protocol=${PROTOCOL}
                   ssl.protocol=SSL
                   ssl.trust-store-password=${ONLY_WITH_TLS}
                   properties.sasl.mechanism=PLAIN
                   properties.sasl.jaas.config=A required username=${USER} password=${spring.kafka.sasl.password};
                   /spring.config.import=optional:aws-secretsmanager:/a;/b";
    try_load(&properties(helpers), "PROTOCOL=SASL_SSL\nUSER=a\nONLY_WITH_TLS=b").unwrap();
    try_load(&properties(helpers), "PROTOCOL=PLAINTEXT\nKAFKA_TX_IGNORE=spring.kafka.sasl").unwrap();
    let config =
        try_load(&properties("/spring.config.import=vault://"), "KAFKA_TX_IGNORE=spring.config.import").unwrap();
    assert_eq!(config.get::<String>("spring.config.import").unwrap().unwrap(), "vault://");
}
