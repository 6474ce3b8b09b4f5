//! A log is shorter than the position that its listener has reached.

use futures_util::future::join_all;
use kafka_tx::*;
use kafka_tx_test::{Broker, eventually};

use crate::proxied_rig::*;
use crate::rig::*;

async fn start(proxied: &ProxiedRig) -> ListenerHandle {
    proxied.rig.forwarder(proxied.rig.listener_on(&proxied.connect(default_timeouts).await)).start().await.unwrap()
}

#[tokio::test]
async fn after_a_broker_has_lost_records_those_written_in_their_place_are_read_once() {
    // This test starts its own broker. It locks the shared cluster, so that not too many JVMs start at once.
    let _lock = three_brokers().await;
    let mut broker = Broker::start().await.unwrap();
    // Whether the listener is restarted, and how many records replace the 40 that are lost.
    let cases = [(false, 10), (true, 0), (false, 80), (true, 80)];
    // Kafka 3 keeps the leader epoch across the crash, so only a log that is still too short shows the loss.
    let keeps_epoch = is_kafka_3(&broker.cluster()).await;
    let running = join_all(cases.into_iter().take(if keeps_epoch { 2 } else { 4 }).map(async |(restarts, count)| {
        let proxied = ProxiedRig::on(broker.cluster()).await;
        proxied.write_input(numbers(0..60)).await;
        proxied.write_input(numbers(60..100)).await;
        let listener = start(&proxied).await;
        proxied.drained_output().await;
        if restarts {
            listener.stop().await.unwrap();
        }
        (proxied, listener, restarts, count)
    }))
    .await;

    let mut cuts = Vec::new();
    for (proxied, listener, ..) in &running {
        broker.lose_records(&proxied.input, 0, 60).await;
        cuts.push(proxied.proxy.refuse_connections());
        eventually("unreadiness", async || (!listener.health().is_ready()).then_some(())).await;
    }
    broker.restart().await.unwrap();
    join_all(running.into_iter().zip(cuts).map(async |((proxied, listener, restarts, count), cut)| {
        assert_eq!(proxied.cluster.end_offsets(&proxied.input).await, [60]);
        proxied.write_input(numbers(100..100 + count)).await;
        cut.release().await;
        let listener = if restarts { start(&proxied).await } else { listener };
        if keeps_epoch {
            let says_why =
                |stall: &Stall| stall.reason.contains("offset 100") && stall.reason.contains("kafka-tx seek");
            listener.wait_for(|status| matches!(status, Status::Stalled(stalls) if stalls.iter().any(says_why))).await;
            return assert_eq!(proxied.offsets().await, [Some(100)]);
        }
        assert_eq!(proxied.drained_output().await, numbers(0..100 + count), "{restarts} {count}");
        let truncations: Vec<_> = proxied.resets().into_iter().skip(1).collect();
        assert!(matches!(truncations[..], [(0, 60, ResetCause::LogTruncated { from: 100, .. })]), "{truncations:?}");

        proxied.write_input(["next"]).await;
        assert_eq!(proxied.drained_output().await.len(), 101 + count);
    }))
    .await;
}

#[tokio::test]
async fn an_offset_past_the_end_with_no_epoch_stalls_until_it_is_moved_even_if_the_log_grows_past_it() {
    let proxied = ProxiedRig::new().await;
    proxied.write_input(["a"]).await;
    proxied.cluster.commit_offset(&proxied.group, &proxied.input, 0, 3, "").await;
    let is_stalled = async |listener: &ListenerHandle| {
        let says_why = |stall: &Stall| stall.reason.contains("offset 3") && stall.reason.contains("kafka-tx seek");
        listener.wait_for(|status| matches!(status, Status::Stalled(stalls) if stalls.iter().any(says_why))).await;
    };
    let listener = start(&proxied).await;
    is_stalled(&listener).await;
    proxied.write_input(["b", "c", "d"]).await;
    eventually("the finding to be stored", async || {
        proxied.cluster.committed_metadata(&proxied.group, &proxied.input).await[0]
            .ends_with("past-the-end")
            .then_some(())
    })
    .await;
    listener.stop().await.unwrap();

    let listener = start(&proxied).await;
    is_stalled(&listener).await;
    assert!(!listener.health().is_ready());
    listener.stop().await.unwrap();
    assert_eq!(proxied.calls(), NOTHING);

    proxied.cluster.commit_offset(&proxied.group, &proxied.input, 0, 1, "").await;
    let _listener = start(&proxied).await;
    assert_eq!(proxied.drained_output().await, ["b", "c", "d"]);
}
