//! Producers that lose their id, and transactions that nobody ends.

use kafka_tx::*;
use kafka_tx_test::{Message, eventually};

use crate::rig::*;

/// Forwards every value. The first call for the value `at` then waits until the producer has been fenced.
fn fenced_at(rig: &'static Rig, listener: ListenerBuilder, at: &'static str) -> Listener {
    listener.run(move |value: String, tx: Tx| async move {
        if rig.forward(&value, &tx)? == 1 && value == at {
            rig.wait_for_signal("fenced").await;
        }
        anyhow::Ok(())
    })
}

async fn fence_the_pool(rig: &Rig, once_called: &str) {
    rig.wait_for_calls(once_called, 1).await;
    rig.cluster.fence(&format!("{}0", rig.prefix)).await;
    rig.signal("fenced");
}

async fn pool_of_one(rig: &'static Rig) -> ListenerBuilder {
    rig.listener_on(&rig.builder().max_cache(1).connect().await.unwrap())
}

async fn rewound(rig: &Rig) -> Error {
    rig.wait_for_event(|event| if let ListenerEvent::Rewound(error) = event { Some(error) } else { None }).await
}

#[tokio::test]
async fn a_fenced_listener_resumes_from_the_committed_offset() {
    for mode in MODES {
        let rig = Rig::new(1).await;
        rig.write_input(numbers(0..5)).await;
        let listener = fenced_at(rig, pool_of_one(rig).await.commit_mode(mode).max_attempts(1), "000005");
        let _listener = listener.start().await.unwrap();
        rig.drained_output().await;
        rig.write_input(numbers(5..15)).await;
        fence_the_pool(rig, "000005").await;

        assert_fails::<()>(
            Err(rewound(rig).await),
            ErrorKind::Fenced,
            &[&rig.prefix, "transaction_id_prefix", "unique_prefix"],
        );
        assert_eq!(rig.drained_output().await, numbers(0..15));
        assert!(rig.calls().ends_with(&numbers(5..15)) && rig.calls().starts_with(&numbers(0..6)));
        assert_eq!(rig.committed_values(&rig.dlt).await, NOTHING);
    }
}

#[tokio::test]
async fn a_fenced_batch_is_delivered_again() {
    let rig = Rig::with_six_records().await;
    let handler = move |batch: Batch<String>, tx: Tx| async move {
        batch.iter().try_for_each(|value| rig.forward(value, &tx).map(drop))?;
        rig.wait_for_signal("fenced").await;
        anyhow::Ok(())
    };
    let batching = Batching::per_poll().max_records(6).max_wait(FOR_EVER);
    let _listener = pool_of_one(rig).await.batching(batching).run_batch(handler).start().await.unwrap();
    fence_the_pool(rig, "a").await;
    assert_eq!(rewound(rig).await.kind(), ErrorKind::Fenced);
    assert_eq!(sorted(rig.drained_output().await), ["a", "b", "c", "d", "e", "f"]);
    assert_eq!(rig.calls().len(), 12);
}

#[tokio::test]
async fn stop_when_fenced_stops_the_listener_and_commits_nothing() {
    for mode in MODES {
        let rig = Rig::new(1).await;
        rig.write_input(["a", "b"]).await;
        let listener = fenced_at(rig, pool_of_one(rig).await.commit_mode(mode).stop_when_fenced(true), "a");
        let listener = listener.start().await.unwrap();
        fence_the_pool(rig, "a").await;
        assert_fails(listener.stopped().await, ErrorKind::Fenced, &[]);
        assert_eq!((rig.committed_values(&rig.output).await.len(), rig.offsets().await), (0, vec![Some(0)]));
    }
}

#[tokio::test]
async fn a_new_group_loses_nothing_when_its_first_transaction_aborts() {
    for reset in [OffsetReset::Earliest, OffsetReset::Latest] {
        let rig = Rig::new(3).await;
        let latest = reset == OffsetReset::Latest;
        let listener = fenced_at(rig, pool_of_one(rig).await.offset_reset(reset).concurrency(1), "a");
        if latest {
            rig.write_input(["too old"]).await;
        }
        let start = async || listener.start().await.unwrap();
        let feed = async || {
            rig.cluster
                .write(&rig.input, (0..).zip(["a", "b", "c"]).map(|(at, it)| Message::new(it).with_partition(at)))
                .await
        };
        let _listener = if latest {
            let listener = start().await;
            let stored = async || (rig.offsets().await == [Some(1), Some(0), Some(0)]).then_some(());
            eventually("the start to be stored", stored).await;
            feed().await;
            listener
        } else {
            feed().await;
            start().await
        };
        fence_the_pool(rig, "a").await;
        rewound(rig).await;
        assert_eq!(sorted(rig.drained_output().await), ["a", "b", "c"]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn two_instances_with_one_prefix_lose_nothing_and_stop_fencing_each_other() {
    let rig = Rig::new(2).await;
    let mut listeners = Vec::new();
    for _ in 0..2 {
        let listener = rig.listener().await.group_protocol(GroupProtocol::Consumer);
        listeners.push(rig.forwarder(listener).start().await.unwrap());
    }
    let fences = || rig.events().iter().filter(|event| matches!(event, ListenerEvent::Rewound(_))).count();
    let (mut fed, mut quiet_rounds) = (0, 0);
    while fences() == 0 || quiet_rounds < 10 {
        let before = fences();
        rig.write_partition(0, numbers(fed..fed + 1)).await;
        rig.write_partition(1, numbers(fed + 1..fed + 2)).await;
        fed += 2;
        assert_eq!(sorted(rig.drained_output().await), numbers(0..fed));
        quiet_rounds = if fences() == before { quiet_rounds + 1 } else { 0 };
        assert!(fed < 400, "they never fence, or never stop");
    }
    assert_fails::<()>(Err(rewound(rig).await), ErrorKind::Fenced, &[&rig.prefix, "another instance"]);
}

#[tokio::test]
async fn a_restart_aborts_the_transactions_left_open_under_every_id() {
    let rig = Rig::new(1).await;
    for suffix in [0, 5, 7] {
        let orphan = [Message::new("orphaned")];
        drop(rig.cluster.open_transaction(&format!("{}{suffix}", rig.prefix), &rig.output, orphan).await);
    }
    assert_eq!(rig.open_ids().await, ["0", "5", "7"]);
    rig.write_input(["a"]).await;
    let _listener = rig.forwarder(rig.listener().await).start().await.unwrap();
    assert_eq!(rig.drained_output().await, ["a"]);
}

#[tokio::test]
async fn ids_that_may_be_another_instances_are_left_alone() {
    let rig = Rig::new(1).await;
    let neighbour = rig.cluster.open_transaction(&format!("{}110", rig.prefix), &rig.output, [Message::new("a")]).await;
    let kafka = rig.builder().transaction_id_prefix(format!("{}1", rig.prefix)).max_cache(11).connect().await.unwrap();
    for _ in 0..5 {
        kafka.template().execute_in_transaction(async |tx| tx.send(&rig.dlt, Null, "own")).await.unwrap();
    }
    neighbour.commit().await;
    assert_eq!(rig.committed_values(&rig.output).await, ["a"]);
    assert!(rig.cluster.transactions(&rig.prefix).await.len() <= 4, "the range was not swept");
}

#[tokio::test]
async fn a_new_owner_waits_for_pending_offsets_and_says_why() {
    for commits in [true, false] {
        let rig = Rig::new(1).await;
        rig.write_input(["a", "b"]).await;
        let dead = rig.cluster.open_transaction(&format!("{}-dead", rig.group), &rig.output, [Message::new("a")]).await;
        let dead = dead.with_offsets(&rig.group, &rig.input, &[(0, 1)]).await;
        let listener = rig.forwarder(rig.listener().await).start().await.unwrap();
        assert!(wait_for_stall(&listener, StallKind::Offsets).await.reason.contains("open transaction"));
        assert_eq!(rig.calls(), NOTHING);
        drop(if commits { dead.commit().await } else { dead.abort().await });
        assert_eq!(rig.drained_output().await, ["a", "b"]);
    }
}
