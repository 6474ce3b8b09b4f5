//! `doctor`.

use kafka_tx_test::{Broker, Message};

use crate::fixture::{Fixture, WorkDir};

const SERVICE: &str = "\
spring.kafka.bootstrap-servers=BROKERS
spring.kafka.consumer.group-id=GROUP
spring.kafka.producer.transaction-id-prefix=PREFIX
";

#[tokio::test]
async fn a_sound_service_passes_and_read_only_commands_do_not_disturb_it() {
    let fixture = Fixture::new().await;
    fixture.dir.write("application.properties", &fixture.expand(SERVICE));
    fixture.commit(&fixture.group, &[(0, 0)]).await;
    let running =
        fixture.cluster.open_transaction(&fixture.expand("PREFIX0"), &fixture.topic, [Message::new("1")]).await;
    let before = fixture.cluster.transactions(&fixture.topic).await;

    let dlt = fixture.expand("DLT has 2 partitions and 1 replica");
    fixture.dir.run("doctor").await.assert_exit(0, &["ok connection", "ok transaction time-out", &dlt, "0 problems"]);
    fixture.dir.write("application.properties", &fixture.expand(&format!("{SERVICE}kafka-tx.unique-prefix=true")));
    fixture.dir.run("doctor").await.assert_exit(0, &["ok prefix: each instance makes its own"]);
    assert_eq!(fixture.run("doctor --strict --json").await.json(1)["problems"], 0);
    for (line, code) in [("lag", 0), ("stuck TOPIC --for 100ms", 1), ("dlt list DLT", 0), ("dlt show DLT", 0)] {
        fixture.run(line).await.assert_exit(code, &[]);
    }
    assert_eq!(fixture.cluster.transactions(&fixture.topic).await, before);
    assert!(fixture.cluster.group_members(&fixture.group).await.is_empty());
    running.commit().await;
}

#[tokio::test]
async fn each_mistake_is_named_with_its_fix() {
    let fixture = Fixture::new().await;
    let mistakes = "\
        kafka-tx.transaction-id-prefix=PREFIX1\nkafka-tx.max-cache=11\nkafka-tx.transaction-timeout=1h\n\
        kafka-tx.listener.session-timeout=2h\nkafka-tx.listener.retry-topics.attempts=2\n\
        spring.kafka.consumer.grop-id=x\n";
    fixture.dir.write("application.properties", &fixture.expand(&format!("{SERVICE}{mistakes}")));
    for (name, value) in [("max.message.bytes", "2000"), ("retention.ms", "60000"), ("cleanup.policy", "compact")] {
        fixture.cluster.set_topic_config(&fixture.dlt, name, value).await;
    }
    fixture.commit(&fixture.group, &[(0, 7)]).await;

    let expected = [
        "grop-id",
        "every replica, so they would fence each other fix: set kafka-tx.unique-prefix=true",
        "ids can be another instance's fix: end it with a separator",
        "1h is above the brokers' limit of 15m fix: lower it",
        "problem session time-out: 2h is outside",
        "is at offset 7 of TOPIC-0",
        "\"TOPIC-retry\" does not exist fix: create it with 2 partitions",
        "DLT takes records of 2,000 bytes",
        "DLT keeps records for 1m",
        "DLT is compacted",
        "\"DLT-dlt\" does not exist",
        "\"TOPIC-out\" does not exist",
    ];
    let expected = expected.map(|text| fixture.expand(text));
    fixture.run("doctor TOPIC DLT --writes TOPIC-out").await.assert_exit(1, &expected.each_ref().map(String::as_str));
}

#[tokio::test]
async fn the_group_of_each_retry_topic_is_shown_and_two_are_a_problem_until_a_setting_chooses() {
    // The chain can be in the files or, as with an annotation, only in the program.
    for chain in ["spring.kafka.retry.topic.enabled=true\n", ""] {
        let fixture = Fixture::new().await;
        let retry = fixture.expand("TOPIC-retry");
        let ends = async |code, text| fixture.run("doctor").await.assert_exit(code, &[&fixture.expand(text)]);
        fixture.cluster.create_topic(&retry, 2).await;
        fixture.dir.write("application.properties", &fixture.expand(&format!("{SERVICE}{chain}")));
        fixture.commit(&fixture.group, &[(0, 0)]).await;
        fixture.commit_in(&retry, &fixture.group, &[(0, 0)]).await;
        ends(0, "reads TOPIC-retry in the group GROUP 0 problems").await;

        fixture.commit_in(&retry, &fixture.expand("GROUP-retry"), &[(0, 0)]).await;
        ends(1, r#"problem retry groups: both the groups "GROUP" and "GROUP-retry" have read "TOPIC-retry""#).await;
        let chosen = format!("{SERVICE}{chain}kafka-tx.listener.retry-groups=suffixed");
        fixture.dir.write("application.properties", &fixture.expand(&chosen));
        ends(0, "reads TOPIC-retry in the group GROUP-retry 0 problems").await;
    }
}

#[tokio::test]
async fn a_linger_above_the_tools_time_out_does_not_stop_it() {
    let fixture = Fixture::new().await;
    fixture
        .dir
        .write("application.properties", &fixture.expand(&format!("{SERVICE}spring.kafka.properties.linger.ms=90000")));
    fixture.run("doctor").await.assert_exit(0, &["ok connection"]);
}

#[tokio::test]
async fn a_lone_broker_that_cannot_do_transactions_is_explained() {
    let broker = Broker::builder().without_property("transaction.state.log.replication.factor");
    let broker = broker.property("transactional.id.expiration.ms", 60_000).start().await.unwrap();
    WorkDir::new().run(&format!("doctor -b {}", broker.cluster().bootstrap())).await.assert_exit(
        1,
        &[
            "problem transaction log: it cannot be created: it needs 3 replicas, on 1 broker",
            "transaction.state.log.replication.factor to 1",
            "problem max_age: it is not set, but the brokers forget an idle id after 1m",
        ],
    );
}
