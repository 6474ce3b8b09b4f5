//! The input is deleted and created again before its listener can notice.

use futures_util::future::join_all;
use kafka_tx::*;
use kafka_tx_test::{Api, Broker, Cluster, eventually};

use crate::proxied_rig::*;
use crate::rig::*;

/// Those that the shared broker offers.
async fn group_protocols() -> Vec<GroupProtocol> {
    let kip_848 = (!is_kafka_3(&Cluster::shared().await).await).then_some(GroupProtocol::Consumer);
    [GroupProtocol::Eager, GroupProtocol::Cooperative].into_iter().chain(kip_848).collect()
}

/// A listener that has handled 100 records.
async fn listener_after_100_records(
    proxied: &ProxiedRig,
    protocol: GroupProtocol,
    reset: OffsetReset,
) -> ListenerHandle {
    let listener =
        proxied.rig.listener_on(&proxied.connect(default_timeouts).await).group_protocol(protocol).offset_reset(reset);
    let listener = proxied.rig.forwarder(listener).start().await.unwrap();
    eventually("the start to be stored", async || proxied.offsets().await[0]).await;
    proxied.write_input(numbers(0..100)).await;
    proxied.drained_output().await;
    listener
}

async fn recreate_input(proxied: &ProxiedRig) {
    proxied.cluster.delete_topic(&proxied.input).await;
    proxied.cluster.create_topic(&proxied.input, 1).await;
}

fn recreations(proxied: &ProxiedRig) -> usize {
    proxied.resets().iter().filter(|&&reset| reset == (0, 0, ResetCause::TopicRecreated)).count()
}

#[tokio::test]
async fn a_topic_that_is_recreated_between_two_fetches_is_read_whole_and_once() {
    let resets = [OffsetReset::Earliest, OffsetReset::Latest, OffsetReset::Latest];
    let protocols = group_protocols().await;
    // The new log is longer than the old position, just as long, and shorter.
    let cases =
        [150, 100, 30].into_iter().flat_map(|count| protocols.iter().copied().zip(resets).map(move |it| (it, count)));
    join_all(cases.map(async |((protocol, reset), count)| {
        let proxied = ProxiedRig::new().await;
        let _listener = listener_after_100_records(&proxied, protocol, reset).await;
        let cut = proxied.cut_off().await;
        recreate_input(&proxied).await;
        proxied.write_input(numbers(100..100 + count)).await;
        cut.release().await;
        proxied.wait_for_outputs(100 + count).await;
        assert_eq!(proxied.drained_output().await, numbers(0..100 + count), "{protocol:?}");
        assert_eq!((proxied.calls().len(), recreations(&proxied)), (100 + count, 1), "{protocol:?}");
    }))
    .await;
}

#[tokio::test]
async fn a_topic_that_is_recreated_with_more_partitions_during_a_stall_is_read_whole() {
    join_all(group_protocols().await.into_iter().map(async |protocol| {
        let proxied = ProxiedRig::new().await;
        let listener = listener_after_100_records(&proxied, protocol, OffsetReset::Latest).await;
        proxied.cluster.delete_topic(&proxied.input).await;
        let is_missing = |stall: &Stall| stall.partition.is_none() && stall.reason.contains("create the topic");
        listener.wait_for(|status| matches!(status, Status::Stalled(stalls) if stalls.iter().any(is_missing))).await;
        proxied.cluster.create_topic(&proxied.input, 2).await;
        proxied.write_partition(0, numbers(100..110)).await;
        proxied.write_partition(1, numbers(110..120)).await;
        proxied.wait_for_outputs(120).await;
        assert_eq!(sorted(proxied.drained_output().await), numbers(0..120), "{protocol:?}");
        eventually("readiness", async || listener.health().is_ready().then_some(())).await;
    }))
    .await;
}

#[tokio::test]
async fn an_offset_of_the_old_topic_that_lands_in_the_new_one_skips_nothing_even_after_a_restart() {
    let proxied = ProxiedRig::new().await;
    let listener = listener_after_100_records(&proxied, GroupProtocol::Eager, OffsetReset::Earliest).await;
    let late = proxied.proxy.on(Api::TxnOffsetCommit).hold_request();
    proxied.write_input(numbers(100..101)).await;
    late.fired().await;
    let held_metadata = proxied.proxy.on(Api::Metadata).always().hold_request();
    recreate_input(&proxied).await;
    proxied.write_input(numbers(101..251)).await;
    late.release().await;
    proxied.wait_for_offsets(&[101]).await;
    let (stopped, _) = tokio::join!(listener.stop(), held_metadata.release());
    stopped.unwrap();
    assert_eq!(proxied.offsets().await, [Some(101)]);

    let successor = proxied.rig.listener_on(&proxied.other_instance("next").await).offset_reset(OffsetReset::Latest);
    let _successor = proxied.rig.forwarder(successor).start().await.unwrap();
    assert_eq!(proxied.drained_output().await, numbers(0..251));
}

#[tokio::test]
async fn a_topic_that_is_deleted_while_a_revocation_is_open_is_read_again_once_it_is_back() {
    let proxied = ProxiedRig::new().await;
    proxied.cluster.add_partitions(&proxied.input, 4).await;
    let start = async |kafka: Kafka| {
        let listener = proxied.rig.listener_on(&kafka).group_protocol(GroupProtocol::Cooperative);
        let listener = listener.session_timeout(millis(6_000)).property("topic.metadata.refresh.interval.ms", "100");
        // Without the crash guard, the commit that is held below is that of a record.
        proxied.rig.forwarder(listener.crash_guard(None)).start().await.unwrap()
    };
    let first = start(proxied.connect(default_timeouts).await).await;
    eventually("the starts to be stored", async || proxied.offsets().await.into_iter().collect::<Option<Vec<_>>>())
        .await;
    proxied.wait_for_transactions().await;

    // No revocation is acknowledged while this commit is on its way.
    let commit = proxied.proxy.on(Api::EndTxn).hold_reply();
    proxied.write_partition(0, ["old"]).await;
    commit.fired().await;
    let in_flight = proxied.proxy.requests(Api::SyncGroup);
    let second = start(proxied.other_instance("second").await).await;
    eventually("the revocation", async || (proxied.proxy.requests(Api::SyncGroup) > in_flight).then_some(())).await;
    proxied.cluster.delete_topic(&proxied.input).await;
    wait_for_stall(&first, StallKind::Consumer).await;
    let requests_before = proxied.proxy.requests(Api::Metadata);
    eventually("the client to notice", async || {
        (proxied.proxy.requests(Api::Metadata) > requests_before + 5).then_some(())
    })
    .await;
    commit.release().await;
    second.stop().await.unwrap();

    let given_up = |event| match event {
        ListenerEvent::Revoked(partitions) | ListenerEvent::Lost(partitions) => partitions,
        _ => Vec::new(),
    };
    let given_up = || proxied.events().into_iter().flat_map(given_up).collect::<std::collections::BTreeSet<_>>();
    eventually("every partition to be given up", async || (given_up().len() == 4).then_some(())).await;
    proxied.cluster.create_topic(&proxied.input, 4).await;
    for partition in 0..4 {
        proxied.write_partition(partition, ["new"]).await;
    }
    assert_eq!(proxied.drained_output().await, ["old", "new", "new", "new", "new"]);
}

#[tokio::test]
async fn a_recreated_topic_is_not_skipped_by_a_restart_before_its_first_record_has_committed() {
    let proxied = ProxiedRig::new().await;
    let rig = proxied.rig;
    let listener = rig.listener_on(&proxied.connect(default_timeouts).await).offset_reset(OffsetReset::Latest);
    let listener = listener.run(move |value: String| async move {
        rig.record_call(&value);
        Err::<(), _>(Failure::transient("down"))
    });
    let listener = listener.start().await.unwrap();
    eventually("the start to be stored", async || proxied.offsets().await[0]).await;
    proxied.wait_for_transactions().await;
    let cut = proxied.cut_off().await;
    recreate_input(&proxied).await;
    proxied.write_input(numbers(0..5)).await;
    cut.release().await;
    proxied.wait_for_calls("000000", 1).await;
    listener.stop().await.unwrap();

    let successor = rig.listener_on(&proxied.other_instance("next").await).offset_reset(OffsetReset::Latest);
    let _successor = rig.forwarder(successor).start().await.unwrap();
    assert_eq!(proxied.drained_output().await, numbers(0..5));
}

#[tokio::test]
async fn work_on_the_old_topic_that_ends_late_does_not_move_the_new_topics_offset() {
    let (cluster, _broker) = cluster_with_kip_848().await;
    let proxied = ProxiedRig::on(cluster).await;
    let rig = proxied.rig;
    let listener = rig.listener_on(&proxied.connect(default_timeouts).await).group_protocol(GroupProtocol::Consumer);
    let listener = listener.run(move |value: String, tx: Tx| async move {
        rig.forward(&value, &tx)?;
        if value == "old" {
            rig.wait_for_signal("recreated").await;
        }
        Ok::<_, Error>(())
    });
    let _listener = listener.start().await.unwrap();
    proxied.write_input(["old"]).await;
    proxied.wait_for_calls("old", 1).await;
    let held_metadata = proxied.proxy.on(Api::Metadata).always().hold_request();
    recreate_input(&proxied).await;
    proxied.write_input(["a", "b"]).await;
    held_metadata.fired().await;
    let requests_before = proxied.proxy.requests(Api::Metadata);
    held_metadata.release().await;
    eventually("the client to look", async || {
        (proxied.proxy.requests(Api::Metadata) > requests_before + 1).then_some(())
    })
    .await;
    proxied.signal("recreated");
    assert_eq!(proxied.drained_output().await, ["a", "b"]);
}

#[tokio::test]
async fn a_member_that_wakes_after_its_topic_was_recreated_does_not_overwrite_the_new_owners_offset() {
    // The member's session has to outlast the recreation, and the shared broker's is short.
    let _lock = three_brokers().await;
    let broker = Broker::builder().version("4.4.0").property("group.consumer.session.timeout.ms", 60_000);
    let broker = broker.start().await.unwrap();
    let proxied = ProxiedRig::on(broker.cluster()).await;
    let (rig, other) = (proxied.rig, format!("{}-other", proxied.input));
    // The first member reads these partitions too, so the broker assigns the new topic to the second.
    proxied.cluster.create_topic(&other, 2).await;
    let frozen = proxied.connect(|it| it.operation_timeout(millis(120_000))).await;
    // Without the crash guard, the commit that is held below is that of a record.
    let frozen = frozen.listener(&rig.group, [&rig.input, &other]).recoverer(Skip).crash_guard(None);
    let frozen = rig.forwarder(frozen.group_protocol(GroupProtocol::Consumer)).start().await.unwrap();
    for topic in [&rig.input, &other] {
        let starts = async || rig.cluster.committed_offsets(&rig.group, topic).await.into_iter().collect();
        let _: Vec<i64> = eventually("the starts to be stored", starts).await;
    }

    let late = proxied.proxy.on(Api::TxnOffsetCommit).hold_request();
    proxied.write_input(["old"]).await;
    late.fired().await;
    let silent = proxied.proxy.on(Api::ConsumerGroupHeartbeat).always().hold_request();
    silent.fired().await;
    recreate_input(&proxied).await;
    proxied.write_input(["a", "b", "c"]).await;
    let owner = rig.listener_on(&proxied.other_instance("owner").await).group_protocol(GroupProtocol::Consumer);
    let owner = rig.forwarder(owner).start().await.unwrap();
    proxied.wait_for_offsets(&[3]).await;

    assert_eq!(late.release().await, 1);
    proxied.wait_for_transactions().await;
    assert_eq!(proxied.offsets().await, [Some(3)]);
    silent.release().await;
    owner.stop().await.unwrap();
    proxied.write_input(["d"]).await;
    assert_eq!(proxied.drained_output().await, ["a", "b", "c", "d"]);
    frozen.stop().await.unwrap();
}
