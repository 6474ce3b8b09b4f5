//! What a record that is still running leaves in the status and in its offset's metadata.

use kafka_tx::*;
use kafka_tx_test::eventually;

use crate::rig::*;

async fn has_mark(rig: &Rig) -> bool {
    rig.cluster.committed_metadata(&rig.group, &rig.input).await[0].contains("crash-guard=")
}

async fn held_until_signalled(rig: &'static Rig, listener: ListenerBuilder) -> ListenerHandle {
    let handler = move |value: String, tx: Tx| async move {
        rig.forward(&value, &tx)?;
        rig.wait_for_signal(&value).await;
        anyhow::Ok(())
    };
    listener.run(handler).start().await.unwrap()
}

#[tokio::test]
async fn a_mark_is_stored_only_until_the_first_commit_and_a_stop_takes_it_back() {
    let rig = Rig::new(1).await;
    rig.write_input(["first", "second"]).await;
    let listener = held_until_signalled(rig, rig.listener().await.stop_timeout(millis(2_000))).await;
    rig.wait_for_calls("first", 1).await;
    assert!(has_mark(rig).await);
    listener.stop().await.unwrap();
    eventually("the mark to go", async || (!has_mark(rig).await).then_some(())).await;

    rig.signal("first");
    let _listener = held_until_signalled(rig, rig.listener().await).await;
    rig.wait_for_offsets(&[1]).await;
    rig.wait_for_calls("second", 1).await;
    assert!(!has_mark(rig).await);
    assert!(!rig.events().iter().any(|event| matches!(event, ListenerEvent::Crashed { .. })));
}

#[tokio::test]
async fn a_record_that_holds_its_partition_for_long_shows_in_the_status_with_its_offset() {
    let rig = Rig::new(1).await;
    rig.write_input(["quick", "slow"]).await;
    rig.signal("quick");
    let listener = held_until_signalled(rig, rig.listener().await.slow_record_after(millis(300))).await;
    let command = format!("`kafka-tx skip {} --partition 0 --group {} --offset 1`", rig.input, rig.group);
    let stall = wait_for_stall_saying(&listener, StallKind::SlowRecord, &command).await;
    assert_eq!(stall.offset, Some(1));
    assert!(listener.health().is_ready());

    rig.signal("slow");
    assert_eq!(rig.drained_output().await, ["quick", "slow"]);
    listener.wait_for(|status| matches!(status, Status::Running)).await;
}
