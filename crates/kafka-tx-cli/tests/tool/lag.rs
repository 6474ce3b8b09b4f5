//! `lag`.

use kafka_tx_test::Message;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::fixture::Fixture;

fn records(partition: i32, count: usize) -> Vec<Message> {
    vec![Message::new("x").with_partition(partition); count]
}

#[tokio::test]
async fn markers_and_aborted_records_are_no_lag() {
    let fixture = Fixture::new().await;
    fixture.run("lag GROUP").await.assert_exit(2, &["has no offsets"]);
    fixture.cluster.write_committed(&fixture.topic, [records(0, 3), records(1, 2)].concat()).await;
    fixture.cluster.write_aborted(&fixture.topic, [records(0, 4), records(1, 4)].concat()).await;
    fixture.commit(&fixture.group, &[(0, 3), (1, 1)]).await;
    let _open = fixture.cluster.open_transaction(&fixture.prefix, &fixture.topic, records(0, 2)).await;

    let report = fixture.run("lag GROUP --json --max 1").await.json(0);
    let row =
        |index: usize| ["committed_offset", "end_offset", "lag"].map(|it| report["partitions"][index][it].clone());
    assert_eq!(json!([row(0), row(1), report["lag"], report["exact"]]), json!([[3, 11, 0], [1, 8, 1], 1, true]));
    assert!(report["partitions"][0]["oldest_millis"].is_null() && report["partitions"][1]["oldest_millis"].is_i64());
    fixture.run("lag GROUP --max 0").await.assert_exit(1, &["0 3 11 0 - 2", "is 1 record behind", "open transaction"]);
    assert_eq!(fixture.cluster.committed_offsets(&fixture.group, &fixture.topic).await, [Some(3), Some(1)]);
}

#[tokio::test]
async fn a_long_backlog_is_bounded_unless_counted_and_can_be_watched() {
    let fixture = Fixture::new().await;
    fixture.cluster.write_committed(&fixture.topic, records(0, 1_500)).await;
    fixture.run("lag GROUP --topic TOPIC").await.assert_exit(0, &["<=1,501", "at most 1,501 records"]);

    let mut watch = fixture.spawn_on("BROKERS", "lag GROUP --topic TOPIC --exact --watch --every 100ms --json");
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    let mut next = async || serde_json::from_str::<Value>(&lines.next_line().await.unwrap().unwrap()).unwrap();
    assert_eq!(next().await["lag"], 1_500);
    fixture.commit(&fixture.group, &[(0, 1_500)]).await;
    let caught_up = kafka_tx_test::eventually("no lag", async || Some(next().await).filter(|it| it["lag"] == 0)).await;
    assert!(caught_up["change_per_second"].as_f64().unwrap() < 0.0);

    drop(lines);
    assert!(watch.wait().await.unwrap().success(), "a closed pipe ends it quietly");
}

#[tokio::test]
async fn retry_topics_count_from_the_further_offset_of_the_main_group_and_their_own() {
    let fixture = Fixture::new().await;
    let retry = fixture.expand("TOPIC-retry-0");
    fixture.cluster.create_topic(&retry, 1).await;
    tokio::join!(fixture.cluster.write(&fixture.topic, records(0, 1)), fixture.cluster.write(&retry, records(0, 5)));
    fixture.commit(&fixture.group, &[(0, 0)]).await;
    fixture.commit_in(&retry, &fixture.group, &[(0, 1)]).await;
    fixture
        .run("lag GROUP")
        .await
        .assert_exit(0, &["is 5 records behind", "includes 4 in retry and dead-letter topics"]);
    fixture.run("lag GROUP-retry-0").await.assert_exit(2, &["main group"]);

    fixture.commit_in(&retry, &fixture.expand("GROUP-retry-0"), &[(0, 3)]).await;
    let report = fixture.run("lag GROUP --json").await.json(0);
    assert_eq!([&report["lag"], &report["failed"]], [3, 2]);

    // One more that only its own group reads, and one that only another service does.
    for (suffix, group) in [("-retry-1", "GROUP-retry-1"), ("-retry-2", "GROUP-other-retry-2")] {
        let retry = format!("{}{suffix}", fixture.topic);
        fixture.cluster.create_topic(&retry, 1).await;
        fixture.cluster.write(&retry, records(0, 5)).await;
        fixture.cluster.commit_offset(&fixture.expand(group), &retry, 0, 1, "").await;
    }
    let named = fixture.expand("TOPIC-retry-1 is read in the group GROUP-retry-1");
    fixture.run("lag GROUP").await.assert_exit(0, &["is 7 records behind", "includes 6 in retry", &named]);
}

#[tokio::test]
async fn dead_letters_that_the_running_group_no_longer_reads_are_no_lag() {
    let fixture = Fixture::new().await;
    fixture.cluster.write(&fixture.dlt, records(0, 3)).await;
    fixture.commit(&fixture.group, &[(0, 0)]).await;
    fixture.commit_in(&fixture.dlt, &fixture.group, &[(0, 1)]).await;
    assert_eq!(fixture.run("lag GROUP --json").await.json(0)["lag"], 2);

    let kafka = kafka_tx::Kafka::builder(fixture.cluster.bootstrap()).transaction_id_prefix(&fixture.prefix);
    let listener =
        kafka.connect().await.unwrap().listener(&fixture.group, [&fixture.topic]).run(async || anyhow::Ok(()));
    let listener = listener.start().await.unwrap();
    kafka_tx_test::eventually("it to join", async || listener.health().is_ready().then_some(())).await;
    assert_eq!(fixture.run("lag GROUP --json").await.json(0)["lag"], 0);
}
