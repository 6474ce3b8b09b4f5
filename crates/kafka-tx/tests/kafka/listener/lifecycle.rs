//! Pausing, stopping and watching.

use kafka_tx::*;
use kafka_tx_test::eventually;

use crate::rig::*;

/// Stands for a database connection that must not be used after the stop.
struct ConnectionGuard(&'static Rig);

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        self.0.signal("released");
    }
}

fn waiting_for(rig: &'static Rig, listener: ListenerBuilder, signal: &'static str) -> Listener {
    listener.run(move |value: String, tx: Tx| async move {
        let _resource = ConnectionGuard(rig);
        rig.forward(&value, &tx)?;
        rig.wait_for_signal(signal).await;
        anyhow::Ok(())
    })
}

#[tokio::test]
async fn a_stop_lets_the_running_record_finish_and_commit_and_starts_no_other() {
    for mode in MODES {
        let rig = Rig::new(1).await;
        rig.write_input(["a", "b"]).await;
        let listener = waiting_for(rig, rig.listener().await.commit_mode(mode), "go on").start().await.unwrap();
        rig.wait_for_calls("a", 1).await;
        let stopped = listener.stop();
        listener.wait_for(|status| matches!(status, Status::Stopping)).await;
        rig.signal("go on");
        stopped.await.unwrap();
        assert_eq!(rig.committed_values(&rig.output).await, ["a"]);
        assert_eq!((rig.calls().len(), rig.offsets().await), (1, vec![Some(1)]));
        assert_eq!(rig.cluster.group_members(&rig.group).await, NOTHING);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn when_stop_returns_a_slow_handler_is_cancelled_and_its_transaction_ended() {
    for mode in MODES {
        let rig = Rig::new(1).await;
        rig.write_input(["a"]).await;
        let listener = rig.listener().await.commit_mode(mode).stop_timeout(millis(100));
        let listener = waiting_for(rig, listener, "never").start().await.unwrap();
        rig.wait_for_calls("a", 1).await;
        if mode == CommitMode::Alone {
            eventually("the send", async || (rig.all_output_values().await.len() == 1).then_some(())).await;
        }
        listener.stop().await.unwrap();
        assert!(rig.signalled("released"));
        assert_eq!(rig.open_ids().await, NOTHING);
        assert_eq!((rig.committed_values(&rig.output).await.len(), rig.offsets().await), (0, vec![Some(0)]));
    }
}

#[tokio::test]
async fn dropping_the_handle_stops_it_in_the_background() {
    let rig = Rig::new(1).await;
    rig.write_input(["a"]).await;
    let listener = waiting_for(rig, rig.listener().await, "go on").start().await.unwrap();
    rig.wait_for_calls("a", 1).await;
    drop(listener);
    rig.signal("go on");
    rig.wait_for_event(|event| matches!(event, ListenerEvent::Status(Status::Stopped(None))).then_some(())).await;
    assert_eq!(rig.drained_output().await, ["a"]);
}

#[tokio::test]
async fn a_listener_stops_while_its_topic_is_deleted_and_while_it_is_still_joining() {
    let rig = Rig::new(1).await;
    rig.write_input(["a"]).await;
    let first = rig.forwarder(rig.listener().await).start().await.unwrap();
    rig.drained_output().await;
    let joining = rig.forwarder(rig.listener_on(&rig.other_instance("joining").await)).start().await.unwrap();
    let (stopped, ()) = tokio::join!(joining.stop(), rig.cluster.delete_topic(&rig.input));
    stopped.unwrap();
    first.stop().await.unwrap();
    eventually("both to leave", async || rig.cluster.group_members(&rig.group).await.is_empty().then_some(())).await;
}

#[tokio::test]
async fn a_paused_listener_keeps_its_partitions_and_handles_nothing() {
    let rig = Rig::new(1).await;
    rig.write_input(["a", "b"]).await;
    let listener = waiting_for(rig, rig.listener().await, "go on").start().await.unwrap();
    rig.wait_for_calls("a", 1).await;
    listener.pause();
    rig.signal("go on");
    listener.wait_for(|status| matches!(status, Status::Paused)).await;
    assert_eq!(rig.committed_values(&rig.output).await, ["a"]);
    assert_eq!((rig.calls().len(), rig.cluster.group_members(&rig.group).await.len()), (1, 1));
    listener.resume();
    assert_eq!(rig.drained_output().await, ["a", "b"]);
}

#[tokio::test]
async fn listeners_that_are_joined_stop_together_when_one_fails() {
    let (healthy, failing) = (Rig::new(1).await, Rig::new(1).await);
    let kafka = healthy.kafka().await;
    let fails = failing.listener_on(&kafka).recoverer(Stop).run(async || Err(Failure::permanent("boom")));
    let both = healthy.forwarder(healthy.listener_on(&kafka)).and(fails).start().await.unwrap();
    healthy.write_input(["a"]).await;
    assert_eq!(healthy.drained_output().await, ["a"]);
    failing.write_input(["poison"]).await;
    assert_fails(both.stopped().await, ErrorKind::RecordFailed, &["boom"]);
    assert_eq!(healthy.cluster.group_members(&healthy.group).await, NOTHING);
}

struct RecordingInterceptor(&'static Rig);

impl Interceptor for RecordingInterceptor {
    fn before(&self, record: &Record) -> bool {
        self.0.record_call(&format!("before {}", record.offset()));
        record.offset() == 0
    }

    fn after(&self, record: &Record, succeeded: bool) {
        self.0.record_call(&format!("after {} {succeeded}", record.offset()));
    }
}

#[tokio::test]
async fn interceptors_and_events_come_in_order() {
    let rig = Rig::new(1).await;
    rig.write_input(["a", "dropped"]).await;
    let listener = rig
        .listener()
        .await
        .commit_mode(CommitMode::Alone)
        .interceptor(RecordingInterceptor(rig))
        .idle_after(millis(50));
    let listener = listener.on_event(|event| match event {
        ListenerEvent::Assigned(partitions) => _ = rig.record_call(&format!("assigned {}", partitions[0].partition())),
        ListenerEvent::Idle if !rig.calls().is_empty() => rig.signal("idle"),
        _ => {}
    });
    let _listener = rig.forwarder(listener).start().await.unwrap();
    assert_eq!(rig.drained_output().await, ["a"]);
    assert_eq!(rig.calls(), ["assigned 0", "before 0", "a", "after 0 true", "before 1"]);
    assert_eq!(rig.marker_count().await, 1);
    eventually("the idle event", async || rig.signalled("idle").then_some(())).await;
}

#[tokio::test]
async fn a_deleted_input_topic_is_a_stall_until_it_is_back() {
    let rig = Rig::new(1).await;
    let listener = rig.listener().await.property("topic.metadata.refresh.interval.ms", "500");
    let listener = rig.forwarder(listener.property("topic.metadata.propagation.max.ms", "0")).start().await.unwrap();
    eventually("the start to be stored", async || rig.offsets().await[0]).await;
    rig.cluster.delete_topic(&rig.input).await;
    let names_it = |stall: &Stall| stall.reason.contains(&format!("cannot read the topic {:?}", rig.input));
    let is_stalled = || matches!(listener.status(), Status::Stalled(stalls) if stalls.iter().any(names_it));
    eventually("the stall", async || is_stalled().then_some(())).await;

    rig.cluster.create_topic(&rig.input, 1).await;
    rig.write_input(["a"]).await;
    assert_eq!(rig.drained_output().await, ["a"]);
    eventually("the stall to end", async || (!is_stalled()).then_some(())).await;
}
