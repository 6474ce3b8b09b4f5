//! `seek`. What it does with a journal is in `journal.rs`.

use kafka_tx_test::{Api, ErrorCode, Message, Proxy};
use serde_json::{Value, json};

use crate::fixture::{Fixture, Output};

/// Each partition's new offset, and how many records that repeats and passes over.
fn moves(report: &Value) -> Value {
    let row = |row: &Value| json!([row["new_offset"], row["repeated"], row["passed_over"]]);
    report["partitions"].as_array().unwrap().iter().map(row).collect()
}

#[tokio::test]
async fn a_seek_counts_records_and_bad_input_changes_nothing() {
    let fixture = Fixture::new().await;
    let Fixture { cluster, topic, group, .. } = &fixture;
    let at = |partition, millis: i64| Message::new("x").with_partition(partition).with_timestamp_millis(millis);
    let now = jiff::Timestamp::now().as_millisecond();
    let (old, recent) = (now - 7_200_000, now - 60_000);
    // Partition 0 has records at 0, 1, 2 and 7, aborted ones at 4 and 5, and markers between and after them.
    cluster.write_committed(topic, [at(0, old), at(0, recent), at(0, recent)]).await;
    cluster.write_aborted(topic, [at(0, recent), at(0, recent)]).await;
    cluster.write_committed(topic, [at(0, recent)]).await;
    cluster.write(topic, vec![at(1, old); 10_002]).await;
    cluster.commit_offset(group, topic, 0, 8, "java's own").await;

    let refused = async |flags: &str, code, mention| {
        fixture.run(&format!("seek TOPIC --group GROUP {flags}")).await.assert_exit(code, &[mention]);
    };
    tokio::join!(
        refused("--to-time 2999-01-01T00:00Z --yes", 2, "in the future"),
        refused("--to-offset 10 --yes", 2, "has no offset 10: give one from 0 to 9"),
        refused("--partition 2 --to-end --yes", 2, "has no partition 2"),
        refused("--partition 0 --to-start", 4, "pass --yes"),
        refused("--to-end --yes", 4, "or --no-journal"),
        refused("--to-time 1h --dry-run --exact", 0, "repeats 3 records and passes over 10,002 records"),
    );
    assert_eq!(cluster.committed_offsets(group, topic).await, [Some(8), None]);

    let report = fixture.run("seek --group GROUP --to-time 1h --no-journal --yes --json").await.json(0);
    assert_eq!(json!([moves(&report), report["exact"]]), json!([[[1, 3, 0], [10_002, 0, 10_002]], false]));
    cluster.wait_for_offsets(group, topic, &[1, 10_002]).await;
    assert_eq!(cluster.committed_metadata(group, topic).await[0], "java's own");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_listener_resumes_where_an_offset_that_was_past_the_end_is_set_once_it_has_stopped() {
    let fixture = Fixture::new().await;
    let Fixture { cluster, topic, group, .. } = &fixture;
    cluster.write(topic, vec![Message::new("x").with_partition(0); 3]).await;
    let (listener, _offsets) = fixture.listen().await;
    cluster.wait_for_offsets(group, topic, &[3, 0]).await;
    let seek = "seek TOPIC --partition 0 --group GROUP --to-offset 1 --yes";
    fixture.run(seek).await.assert_exit(2, &["has members", "nothing was changed"]);
    listener.stop().await.unwrap();

    let metadata = cluster.committed_metadata(group, topic).await.remove(0);
    cluster.commit_offset(group, topic, 0, 100, &format!("{metadata} past-the-end of-this-offset=1")).await;
    fixture.run(seek).await.assert_exit(0, &["past the end", "repeats 2 records"]);
    cluster.wait_for_offsets(group, topic, &[1, 0]).await;
    assert_eq!(cluster.committed_metadata(group, topic).await[0], metadata);
    let (_listener, mut offsets) = fixture.listen().await;
    assert_eq!(offsets.recv().await, Some(1));
}

#[tokio::test]
async fn the_groups_own_waiting_retries_are_shown_and_dropped_only_on_request() {
    let fixture = Fixture::new().await;
    let Fixture { cluster, topic, group, .. } = &fixture;
    let (retry, retry_group) = (fixture.expand("TOPIC-retry"), fixture.expand("GROUP-retry"));
    cluster.create_topic(&retry, 1).await;
    let failed = |offset: i64, group: &str| {
        Message::new("x")
            .with_header("kafka_original-topic", topic)
            .with_header("kafka_original-partition", 0_i32.to_be_bytes())
            .with_header("kafka_original-offset", offset.to_be_bytes())
            .with_header("kafka_dlt-original-consumer-group", group)
    };
    cluster.write(&retry, [failed(0, group), failed(1, group), failed(2, group), failed(2, "other")]).await;
    cluster.write(topic, vec![Message::new("x").with_partition(0); 3]).await;
    tokio::join!(cluster.commit_offset(group, topic, 0, 3, ""), cluster.commit_offset(&retry_group, &retry, 0, 1, ""));

    let (kept, wrong_group) = tokio::join!(
        fixture.run("seek TOPIC --partition 0 --group GROUP --to-offset 2 --dry-run"),
        fixture.run("seek TOPIC-retry --group GROUP --to-end --yes"),
    );
    kept.assert_exit(0, &["keeps 2 records", "repeats 1 of them too"]);
    wrong_group.assert_exit(2, &[&format!("--group {retry_group:?}")]);
    let report = fixture.run("seek --group GROUP --to-start --drop-retries --no-journal --yes --json").await.json(0);
    assert_eq!(moves(&report), json!([[0, 3, 0], [0, 0, 0], [4, 0, 2]]));
    cluster.wait_for_offsets(&retry_group, &retry, &[4]).await;
}

#[tokio::test]
async fn a_seek_ends_a_killed_runs_transaction_and_yields_to_one_that_has_committed_meanwhile() {
    let fixture = Fixture::new().await;
    let Fixture { cluster, topic, group, .. } = &fixture;
    cluster.write(topic, vec![Message::new("x").with_partition(0); 3]).await;
    let proxy = Proxy::start(cluster);
    let seek = |flags| {
        let line = format!("seek TOPIC --partition 0 --group GROUP --no-journal --yes {flags}");
        fixture.spawn_on(proxy.bootstrap(), &line)
    };
    // Records that cannot be read do not keep a seek from passing them.
    let corrupt_message = ErrorCode::new(2);
    let unreadable = proxy.on(Api::Fetch).always().answer(corrupt_message);
    let uncommitted = proxy.on(Api::EndTxn).hold_request();
    let mut killed = seek("--to-end");
    uncommitted.fired().await;
    killed.kill().await.unwrap();
    unreadable.fired().await;

    let planned = proxy.on(Api::InitProducerId).hold_request();
    let overtaken = seek("--to-offset 2");
    planned.fired().await;
    fixture.commit(group, &[(0, 1)]).await;
    planned.release().await;
    Output::wait_for(overtaken).await.assert_exit(3, &["has moved", "nothing was changed"]);
    assert_eq!(cluster.committed_offsets(group, topic).await, [Some(1), None]);
}
