//! Where a partition starts if the group has no offset for it.

use futures_util::future::join_all;
use kafka_tx::*;
use kafka_tx_test::{Message, eventually};

use crate::rig::*;

fn latest(listener: ListenerBuilder) -> ListenerBuilder {
    listener.offset_reset(OffsetReset::Latest).property("topic.metadata.refresh.interval.ms", "500")
}

async fn has_offsets(rig: &Rig, topic: &str) {
    let is_stored = async || rig.cluster.committed_offsets(&rig.group, topic).await.iter().all(Option::is_some);
    eventually("the starts to be stored", async || is_stored().await.then_some(())).await;
}

async fn second_topic(rig: &Rig, values: &[&str]) -> String {
    let topic = format!("{}2", rig.input);
    rig.cluster.create_topic(&topic, 1).await;
    rig.cluster.write(&topic, values.iter().map(Message::new)).await;
    topic
}

async fn by_pattern(rig: &'static Rig, pattern: &str) -> ListenerHandle {
    let listener = rig.kafka().await.pattern_listener(&rig.group, format!("{}{pattern}", rig.input)).recoverer(Skip);
    rig.forwarder(latest(listener)).start().await.unwrap()
}

#[tokio::test]
async fn a_partition_that_is_added_later_is_read_from_its_start() {
    let cases = [(GroupProtocol::Eager, false), (GroupProtocol::Consumer, false), (GroupProtocol::Cooperative, true)];
    join_all(cases.map(async |(protocol, is_down_meanwhile)| {
        let rig = Rig::new(1).await;
        rig.write_input(["history"]).await;
        let start =
            async || rig.forwarder(latest(rig.listener().await).group_protocol(protocol)).start().await.unwrap();
        let listener = start().await;
        has_offsets(rig, &rig.input).await;
        if is_down_meanwhile {
            listener.stop().await.unwrap();
        }
        rig.cluster.add_partitions(&rig.input, 2).await;
        rig.write_partition(1, numbers(0..50)).await;
        let _listener = if is_down_meanwhile { start().await } else { listener };
        assert_eq!(rig.drained_output().await, numbers(0..50), "{protocol:?}");
        assert_eq!(rig.resets(), [(0, 1, ResetCause::NoOffset), (1, 0, ResetCause::NewPartition)]);
    }))
    .await;
}

#[tokio::test]
async fn a_topic_that_comes_to_match_the_pattern_is_read_from_its_start() {
    join_all([false, true].map(async |is_down_meanwhile| {
        let rig = Rig::new(1).await;
        rig.write_input(["history"]).await;
        let listener = by_pattern(rig, "2?").await;
        has_offsets(rig, &rig.input).await;
        if is_down_meanwhile {
            listener.stop().await.unwrap();
        }
        let topic = second_topic(rig, &["a", "b"]).await;
        let _listener = if is_down_meanwhile { by_pattern(rig, "2?").await } else { listener };
        rig.cluster.wait_for_offsets(&rig.group, &topic, &[2]).await;
        assert_eq!(rig.committed_values(&rig.output).await, ["a", "b"]);
    }))
    .await;
}

#[tokio::test]
async fn a_new_topic_is_recognised_even_if_the_old_ones_do_not_fit_in_one_offsets_metadata() {
    let rig = Rig::new(1).await;
    let old = Vec::from_iter((100..210).map(|number| format!("{}-{number}", rig.input)));
    join_all(old.iter().map(|topic| rig.cluster.create_topic(topic, 1))).await;
    rig.cluster.write(&old[7], [Message::new("history")]).await;
    let listener = by_pattern(rig, "(2|-[0-9]+)").await;
    for topic in &old {
        has_offsets(rig, topic).await;
    }
    listener.stop().await.unwrap();

    let topic = second_topic(rig, &["a", "b"]).await;
    let listener = by_pattern(rig, "(2|-[0-9]+)").await;
    rig.cluster.wait_for_offsets(&rig.group, &topic, &[2]).await;
    assert_eq!(rig.committed_values(&rig.output).await, ["a", "b"]);
    listener.stop().await.unwrap();
    join_all(old.iter().map(|topic| rig.cluster.delete_topic(topic))).await;
}

#[tokio::test]
async fn a_topic_stalls_if_the_offsets_that_could_say_whether_it_is_new_are_gone() {
    let rig = Rig::new(1).await;
    let listener = by_pattern(rig, "2?").await;
    has_offsets(rig, &rig.input).await;
    listener.stop().await.unwrap();
    rig.wait_for_transactions().await;
    // Make the offset's metadata look like one part of a long list of topic ids, whose other parts are gone.
    let part = rig.cluster.committed_metadata(&rig.group, &rig.input).await[0].clone() + " part-of=1";
    rig.cluster.commit_offset(&rig.group, &rig.input, 0, 0, &part).await;

    let topic = second_topic(rig, &["a", "b"]).await;
    let listener = by_pattern(rig, "2?").await;
    let stall = wait_for_stall_saying(&listener, StallKind::Offsets, "kafka-tx seek").await;
    assert_eq!((stall.partition.unwrap().topic(), rig.calls()), (&*topic, vec![]));
    listener.stop().await.unwrap();

    rig.cluster.commit_offset(&rig.group, &topic, 0, 0, "").await;
    let _listener = by_pattern(rig, "2?").await;
    assert_eq!(rig.wait_for_outputs(2).await, ["a", "b"]);
}

#[tokio::test]
async fn members_that_first_start_together_replay_nothing() {
    let rig = Rig::with_six_records().await;
    let start =
        async |name| rig.forwarder(latest(rig.listener_on(&rig.other_instance(name).await))).start().await.unwrap();
    let _both = tokio::join!(start("a"), start("b"));
    assert_eq!(rig.drained_output().await, NOTHING);
}

#[tokio::test]
async fn a_partition_in_which_another_client_never_committed_is_not_replayed() {
    let rig = Rig::with_six_records().await;
    rig.cluster.commit_offset(&rig.group, &rig.input, 0, 1, "written by someone else").await;
    let _listener = rig.forwarder(latest(rig.listener().await)).start().await.unwrap();
    assert_eq!(rig.drained_output().await, ["b"]);
}

#[tokio::test]
async fn an_old_topic_that_is_newly_subscribed_is_not_replayed() {
    let rig = Rig::new(1).await;
    let topic = second_topic(rig, &["history"]).await;
    let listener = by_pattern(rig, "").await;
    has_offsets(rig, &rig.input).await;
    listener.stop().await.unwrap();
    let _listener = by_pattern(rig, "2?").await;
    rig.cluster.wait_for_offsets(&rig.group, &topic, &[1]).await;
    assert_eq!(rig.calls(), NOTHING);
}

#[tokio::test]
async fn with_no_reset_only_a_partition_without_an_offset_stalls_and_says_what_to_do() {
    let rig = Rig::new(2).await;
    rig.write_partition(0, ["a"]).await;
    rig.write_partition(1, ["b"]).await;
    rig.cluster.commit_offset(&rig.group, &rig.input, 0, 0, "").await;
    let listener = rig.forwarder(rig.listener().await.offset_reset(OffsetReset::None)).start().await.unwrap();
    assert_eq!(rig.wait_for_outputs(1).await, ["a"]);
    let stall = wait_for_stall_saying(&listener, StallKind::Offsets, "kafka-tx seek").await;
    assert_eq!(stall.partition.unwrap().partition(), 1);
    rig.wait_for_transactions().await;
    assert_eq!(rig.offsets().await, [Some(1), None]);
}

#[tokio::test]
async fn an_offset_that_was_mirrored_from_another_cluster_is_used() {
    let rig = Rig::new(1).await;
    rig.write_input(["a", "b"]).await;
    rig.cluster.commit_offset(&rig.group, &rig.input, 0, 1, "kafka-tx:1 cluster=1 topic=1 partitions=1").await;
    let _listener = rig.forwarder(rig.listener().await).start().await.unwrap();
    assert_eq!((rig.drained_output().await, rig.resets()), (vec!["b".to_owned()], vec![]));
}
