//! `stuck` and `fence`.

use kafka_tx::{Kafka, Null};
use kafka_tx_test::{Api, Broker, ErrorCode, Message, Proxy, TransactionState};
use serde_json::json;

use crate::fixture::Fixture;

#[tokio::test]
async fn a_stuck_transaction_is_found_and_cleared() {
    let fixture = Fixture::new().await;
    let record = |value| [Message::new(value).with_partition(1)];
    fixture.cluster.write(&fixture.topic, record("1")).await;
    fixture.commit(&fixture.group, &[(1, 1)]).await;
    let orphan = fixture.cluster.open_transaction(&fixture.expand("PREFIX5"), &fixture.topic, record("2")).await;
    let _orphan = orphan.with_offsets(&fixture.group, &fixture.topic, &[(0, 9)]).await;
    fixture.cluster.write(&fixture.topic, record("3")).await;

    let report = fixture.run("stuck --for 300ms --json").await.json(1);
    let all = report["stuck"].as_array().unwrap();
    let own = all.iter().find(|it| it["topic"] == fixture.topic).unwrap();
    let found = json!([own["partition"], own["stable_offset"], own["end_offset"], own["groups"]]);
    assert_eq!(found, json!([1, 1, 3, [fixture.group]]));
    assert!(own["since_millis"].is_i64());
    assert_eq!(json!([own["transactional_id"], own["state"]]), json!([fixture.expand("PREFIX5"), "open"]));
    let offsets = all.iter().filter(|it| it["topic"] == "__consumer_offsets");
    assert_eq!(offsets.filter(|it| it["groups"].as_array().unwrap().contains(&json!(fixture.group))).count(), 1);

    fixture.run("fence PREFIX").await.assert_exit(4, &[&fixture.expand("PREFIX5"), "--yes"]);
    fixture.run("stuck TOPIC --for 100ms").await.assert_exit(1, &[&fixture.expand("TOPIC 1 1 2"), "kafka-tx fence"]);
    assert_eq!(fixture.cluster.transactions(&fixture.prefix).await.len(), 1);

    fixture
        .run("fence PREFIX --yes")
        .await
        .assert_exit(0, &[&fixture.expand("Ended the open transaction of PREFIX5"), "Fenced 1 id"]);
    fixture.run("fence PREFIX --yes").await.assert_exit(0, &["none had a transaction open"]);
    fixture.run("fence PREFIXmisspelt- --yes").await.assert_exit(2, &["no transactional id", "whole prefix"]);
    fixture.run("fence --id PREFIX6 --yes").await.assert_exit(2, &["no such transactional id"]);
    fixture.run("stuck TOPIC").await.assert_exit(0, &["Nothing is stuck in 2 partitions"]);
    assert_eq!(fixture.wait_for_numbers(2).await, [1, 3]);
    assert_eq!(fixture.cluster.committed_offsets(&fixture.group, &fixture.topic).await, [None, Some(1)]);
}

#[tokio::test]
async fn an_id_that_may_be_a_neighbours_is_fenced_only_by_name() {
    let fixture = Fixture::new().await;
    // The first id of instance 11, which is also the eleventh of instance 1.
    let id = fixture.expand("PREFIX110");
    let _open = fixture.cluster.open_transaction(&id, &fixture.topic, [Message::new("1")]).await;
    let is_open = async || fixture.cluster.transactions(&id).await[0].state == TransactionState::Ongoing;

    fixture.run("fence PREFIX1 --max-cache 11 --yes").await.assert_exit(2, &["another instance's", "--id"]);
    fixture.run("fence PREFIX1 --max-cache 2 --yes").await.assert_exit(2, &["ends in a digit", "no transactional id"]);
    assert!(is_open().await);
    let report = fixture.run("fence --id PREFIX110 --yes --json").await.json(0);
    assert_eq!(report, json!({ "fenced": [id], "ended": [id], "failed": [] }));
    assert!(!is_open().await);
}

#[tokio::test]
async fn a_prefix_leaves_ids_beyond_its_pool_alone() {
    let fixture = Fixture::new().await;
    let [own, other] = ["PREFIXpod-1", "PREFIXpod-3000"].map(|id| fixture.expand(id));
    let _own = fixture.cluster.open_transaction(&own, &fixture.topic, [Message::new("1")]).await;
    let _other = fixture.cluster.open_transaction(&other, &fixture.topic, [Message::new("2")]).await;

    fixture.run("fence PREFIXpod- --max-cache 1 --yes").await.assert_exit(2, &["left alone", &own, &other]);
    fixture.run("fence PREFIXpod- --yes").await.assert_exit(0, &["left alone", &other, "Fenced 1 id"]);
    assert_eq!(fixture.cluster.transactions(&other).await[0].state, TransactionState::Ongoing);
}

#[tokio::test]
async fn one_instance_with_a_unique_prefix_can_be_fenced_and_a_whole_service_cannot() {
    let fixture = Fixture::new().await;
    let builder = Kafka::builder(fixture.cluster.bootstrap()).unique_prefix(&fixture.prefix);
    let [dead, live] = [builder.clone().connect().await.unwrap(), builder.connect().await.unwrap()];
    let open = async |kafka: &Kafka, value| {
        let transaction = kafka.transaction_manager().unwrap().begin().await.unwrap();
        transaction.send(&fixture.topic, "key", value).unwrap().await.unwrap();
        transaction
    };
    let (_left_open, running) = (open(&dead, "1").await, open(&live, "2").await);
    let prefix = dead.transaction_id_prefix().unwrap();

    fixture.run("fence PREFIX --yes").await.assert_exit(2, &["name of a service", "2 instances are left alone"]);
    fixture.run("stuck TOPIC --for 100ms").await.assert_exit(1, &[&format!("`kafka-tx fence {prefix}`")]);
    let report = fixture.run(&format!("fence {prefix}grouped- --yes --json")).await.json(0);
    assert_eq!(report["ended"], json!([format!("{prefix}0")]));
    running.commit().await.unwrap();
    assert_eq!(fixture.wait_for_numbers(1).await, [2]);
}

#[tokio::test]
async fn a_lost_marker_is_named_and_repaired() {
    let broker = Broker::builder().property("transaction.partition.verification.enable", false).start().await.unwrap();
    let (cluster, fixture) = (broker.cluster(), Fixture::new().await);
    if cluster.transaction_version().await == 0 {
        // Such a release loses no markers, so none are looked for.
        return;
    }
    tokio::join!(cluster.create_topic("marked", 1), cluster.create_topic("unmarked", 1));
    // The proxy keeps the second partition's registration from the coordinator, which so writes no marker there.
    let proxy = Proxy::start(&cluster);
    proxy.hide_transaction_version_2();
    let kafka = Kafka::builder(proxy.bootstrap()).transaction_id_prefix("app-").connect().await.unwrap();
    let transaction = kafka.transaction_manager().unwrap().begin().await.unwrap();
    transaction.send("marked", Null, "a").unwrap().await.unwrap();
    let _unheard = proxy.on(Api::AddPartitionsToTxn).answer(ErrorCode::new(0));
    transaction.send("unmarked", Null, "b").unwrap();
    transaction.commit().await.unwrap();
    drop(proxy);
    cluster.wait_for_committed("marked", 1).await;

    let stuck = async |more: &str| {
        fixture.dir.run(&format!("stuck unmarked -b {} --for 100ms {more}", cluster.bootstrap())).await
    };
    stuck("").await.assert_exit(1, &["app-0 committed, marker lost", "--repair"]);
    stuck("--repair").await.assert_exit(4, &["app-0", "--yes"]);
    stuck("--repair --yes").await.assert_exit(0, &["Repaired the markers of app-0", "Nothing is stuck"]);
    assert_eq!(cluster.read_committed("unmarked").await.len(), 1);
}
