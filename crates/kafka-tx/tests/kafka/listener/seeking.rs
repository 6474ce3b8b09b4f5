//! Starting a group at a time, and moving a running listener's partitions.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::join_all;
use kafka_tx::*;
use kafka_tx_test::{Message, eventually};

use crate::rig::*;

const HOUR: Duration = Duration::from_secs(3_600);

fn hours_ago(hours: u32) -> SystemTime {
    SystemTime::now() - hours * HOUR
}

/// Partition 0 has records from six, four and two hours ago, and partition 1 has one from six hours ago.
async fn with_old_records() -> &'static Rig {
    let rig = Rig::new(2).await;
    let message = |(partition, hours, value): (i32, u32, &str)| {
        let millis = hours_ago(hours).duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
        Message::new(value).with_partition(partition).with_timestamp_millis(millis)
    };
    rig.cluster.write(&rig.input, [(0, 6, "six"), (0, 4, "four"), (0, 2, "two"), (1, 6, "other")].map(message)).await;
    rig
}

fn from_and_to(moves: Result<Vec<MovedOffset>, Error>) -> Vec<(i32, Option<i64>, i64)> {
    moves.unwrap().into_iter().map(|it| (it.partition.partition(), it.from, it.to)).collect()
}

#[tokio::test]
async fn a_new_group_starts_at_a_time_and_a_group_with_offsets_ignores_it() {
    join_all([OffsetReset::Time(hours_ago(5)), OffsetReset::Ago(5 * HOUR)].map(async |reset| {
        let rig = with_old_records().await;
        let start = async || rig.forwarder(rig.listener().await.offset_reset(reset)).start().await.unwrap();
        let listener = start().await;
        assert_eq!(rig.drained_output().await, ["four", "two"]);
        assert_eq!(rig.resets(), [(0, 1, ResetCause::NoOffset), (1, 1, ResetCause::NoOffset)]);
        listener.stop().await.unwrap();

        rig.write_input(["new"]).await;
        let _listener = start().await;
        assert_eq!(rig.drained_output().await, ["four", "two", "new"]);
    }))
    .await;
}

#[tokio::test]
async fn a_running_listener_moves_to_a_time_an_offset_and_either_end() {
    join_all([GroupProtocol::Eager, GroupProtocol::Consumer].map(async |protocol| {
        let rig = with_old_records().await;
        let listener = rig.forwarder(rig.listener().await.group_protocol(protocol)).start().await.unwrap();
        assert_eq!(rig.drained_output().await.len(), 4);

        assert_eq!(from_and_to(listener.seek(SeekTo::Time(hours_ago(5))).await), [(0, Some(3), 1), (1, Some(1), 1)]);
        assert_eq!(rig.drained_output().await[4..], ["four", "two"]);
        assert_eq!(from_and_to(listener.seek_partition(&rig.input, 0, SeekTo::Offset(2)).await), [(0, Some(3), 2)]);
        assert_eq!(rig.drained_output().await[6..], ["two"]);

        // A paused listener handles nothing, so the offsets that are read here are those that the seeks have committed.
        listener.pause();
        listener.seek_topic(&rig.input, SeekTo::Start).await.unwrap();
        assert_eq!(rig.offsets().await, [Some(0), Some(0)]);
        listener.seek(SeekTo::End).await.unwrap();
        assert_eq!(rig.offsets().await, [Some(3), Some(1)]);
        listener.resume();
        rig.write_input(["new"]).await;
        assert_eq!(rig.drained_output().await[7..], ["new"]);
        assert!(rig.resets().contains(&(0, 2, ResetCause::Seek)));
    }))
    .await;
}

#[tokio::test]
async fn a_seek_waits_for_the_running_record_to_commit() {
    join_all(MODES.map(async |mode| {
        let rig = Rig::new(1).await;
        rig.write_input(["running", "passed over"]).await;
        let handler = move |value: String, stop: extract::StopSignal, tx: Tx| async move {
            rig.forward(&value, &tx)?;
            if value == "running" {
                stop.wait().await;
            }
            anyhow::Ok(())
        };
        let listener = rig.listener().await.commit_mode(mode).run(handler).start().await.unwrap();
        rig.wait_for_calls("running", 1).await;
        let moves = from_and_to(listener.seek(SeekTo::End).await);
        rig.write_input(["new"]).await;
        assert_eq!(moves, [(0, Some(1), 2)]);
        assert_eq!(rig.drained_output().await, ["running", "new"]);
    }))
    .await;
}

#[tokio::test]
async fn a_seek_frees_a_partition_that_has_no_offset_or_one_past_its_end() {
    join_all([None, Some(9)].map(async |offset| {
        let rig = Rig::new(1).await;
        rig.write_input(["a", "b"]).await;
        if let Some(offset) = offset {
            rig.cluster.commit_offset(&rig.group, &rig.input, 0, offset, "").await;
        }
        let listener = rig.forwarder(rig.listener().await.offset_reset(OffsetReset::None)).start().await.unwrap();
        let command = format!("`kafka-tx seek {} --partition 0 --group {} --to-", rig.input, rig.group);
        wait_for_stall_saying(&listener, StallKind::Offsets, &command).await;
        // The consumer is replaced after the leader has rejected its position, which can cancel a seek.
        eventually("the seek", async || listener.seek(SeekTo::Offset(1)).await.ok()).await;
        assert_eq!(rig.drained_output().await, ["b"]);
    }))
    .await;
}

#[tokio::test]
async fn a_wrong_seek_says_why_and_changes_nothing() {
    let rig = with_old_records().await;
    let tomorrow = SystemTime::now() + 24 * HOUR;
    let never_started = rig.forwarder(rig.listener().await.offset_reset(OffsetReset::Time(tomorrow))).start().await;
    assert_fails(never_started, ErrorKind::Config, &["offset_reset", "in the future"]);

    let listener = rig.forwarder(rig.listener().await).start().await.unwrap();
    rig.drained_output().await;
    assert_fails(listener.seek(SeekTo::Time(tomorrow)).await, ErrorKind::Config, &["in the future"]);
    // Partition 0 has this offset, and must not move either.
    assert_fails(listener.seek(SeekTo::Offset(2)).await, ErrorKind::Config, &["no offset 2", "from 0 to 1"]);
    assert_fails(listener.seek(SeekTo::Offset(-1)).await, ErrorKind::Config, &["no offset -1"]);
    assert_fails(listener.seek_topic("other", SeekTo::End).await, ErrorKind::Config, &["does not read \"other\""]);
    let not_assigned = listener.seek_partition(&rig.input, 2, SeekTo::End).await;
    assert_fails(not_assigned, ErrorKind::Rebalanced, &["does not have", "kafka-tx seek"]);
    listener.stop().await.unwrap();
    assert_fails(listener.seek(SeekTo::Start).await, ErrorKind::Rebalanced, &["kafka-tx seek"]);
    assert_eq!((rig.offsets().await, rig.calls().len()), (vec![Some(3), Some(1)], 4));
}
