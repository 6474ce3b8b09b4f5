//! `skip`. What it does with a journal is in `journal.rs`.

use kafka_tx_test::{Api, Message, Proxy};
use serde_json::json;

use crate::fixture::{Fixture, Output};

const SKIP: &str = "skip --partition 0 --no-journal --yes";

#[tokio::test]
async fn a_record_is_skipped_once_and_its_letter_can_be_replayed_or_skipped_in_turn() {
    let fixture = Fixture::new().await;
    let Fixture { cluster, topic, dlt, group, .. } = &fixture;
    let record = |value: &str| Message::new(value).with_key("\x1b[2J").with_header("own", "1").with_partition(0);
    cluster.write_aborted(topic, [record("0")]).await;
    cluster.write(topic, [record("2"), record("3")]).await;

    let skip = async |flags: &str| fixture.run(&format!("{SKIP} {flags}")).await;
    let (not_next, unchecked) = tokio::join!(
        skip("TOPIC --offset 3 --group GROUP"),
        fixture.run("skip TOPIC --partition 0 --offset 2 --group GROUP --yes"),
    );
    not_next.assert_exit(2, &["is at offset 2, not 3"]);
    assert!(!unchecked.assert_exit(4, &["--database-url", "--no-journal"]).err.contains('\x1b'));
    skip("TOPIC --offset 2 --group GROUP --reason hangs").await.assert_exit(0, &["has no offset", "Skipped"]);
    cluster.wait_for_offsets(group, topic, &[3, 0]).await;
    cluster.wait_for_committed(dlt, 1).await;

    let (again, shown, replayed, of_letter) = tokio::join!(
        skip("TOPIC --offset 2 --group GROUP"),
        fixture.run("dlt show DLT --json"),
        fixture.run("dlt replay DLT --yes"),
        skip("DLT --offset 0 --group GROUP-dlt"),
    );
    again.assert_exit(0, &["already"]);
    let shown = shown.json(0);
    let facts = json!([shown["origin"]["offset"], shown["origin"]["group"], shown["error"]["message"]]);
    assert_eq!(facts, json!([2, group, "skipped by an operator: hangs"]));
    replayed.assert_exit(0, &["Replayed 1 letter"]);
    assert_eq!(fixture.wait_for_numbers(3).await, [2, 2, 3]);
    of_letter.assert_exit(0, &["stays where it is"]);
    cluster.wait_for_offsets(&fixture.expand("GROUP-dlt"), dlt, &[1, 0]).await;
    assert_eq!(cluster.read_uncommitted(dlt).await.len(), 1);
}

#[tokio::test]
async fn a_retry_record_goes_to_its_main_topics_dead_letters_with_the_headers_that_fit() {
    let fixture = Fixture::new().await;
    let Fixture { cluster, topic, dlt, group, .. } = &fixture;
    let retry = fixture.expand("TOPIC-retry-1000");
    tokio::join!(cluster.create_topic(&retry, 1), cluster.set_topic_config(dlt, "max.message.bytes", "1200"));
    // Text that does not compress well.
    let noise = |words: u64| {
        String::from_iter((1..=words).map(|it| format!("{:x}", it.pow(3).wrapping_mul(0x9e37_79b9_7f4a_7c15))))
    };
    let failed = Message::new("x").with_header("kafka_original-topic", topic);
    cluster
        .write(&retry, [failed.with_header("kafka_original-offset", 7_i64.to_be_bytes()), Message::new(noise(300))])
        .await;

    let skip = format!("{SKIP} TOPIC-retry-1000 --group GROUP-retry-1000");
    fixture
        .run(&format!("{skip} --offset 0 --reason {}", noise(250)))
        .await
        .assert_exit(0, &["no headers for the error"]);
    let letter = cluster.wait_for_committed(dlt, 1).await.remove(0);
    let origin = ["kafka_original-topic", "kafka_dlt-original-consumer-group"].map(|name| letter.header_text(name));
    assert_eq!(origin, [Some(&**topic), Some(&**group)]);
    assert_eq!(letter.header("kafka_original-offset"), Some(&7_i64.to_be_bytes()[..]));

    fixture.run(&format!("{skip} --offset 1")).await.assert_exit(3, &["max.message.bytes", "Nothing was changed"]);
    assert_eq!(cluster.committed_offsets(&fixture.expand("GROUP-retry-1000"), &retry).await, [Some(1)]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_member_that_joins_just_before_the_commit_keeps_its_record() {
    let fixture = Fixture::new().await;
    fixture.cluster.write(&fixture.topic, [Message::new("x").with_partition(0)]).await;
    let proxy = Proxy::start(&fixture.cluster);
    let held = proxy.on(Api::TxnOffsetCommit).hold_request();
    let skip = fixture.spawn_on(proxy.bootstrap(), &format!("{SKIP} TOPIC --offset 0 --group GROUP"));
    held.fired().await;
    let (_listener, mut offsets) = fixture.listen().await;
    held.release().await;

    Output::wait_for(skip).await.assert_exit(2, &["has members", "nothing was changed"]);
    assert_eq!(offsets.recv().await, Some(0));
    assert_eq!(fixture.cluster.read_uncommitted(&fixture.dlt).await.len(), 1);
    assert!(fixture.cluster.read_committed(&fixture.dlt).await.is_empty());
}
