//! Failed attempts: what they leave behind, and whom they hold up.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{bail, ensure};
use kafka_tx::*;
use kafka_tx_test::Message;

use crate::rig::*;

#[tokio::test]
async fn a_failed_attempt_leaks_nothing_and_no_partition_misses_a_record() {
    for mode in MODES {
        let rig = Rig::with_six_records().await;
        let handler = move |value: String, record: Record, tx: Tx| async move {
            let attempt = u32::from_be_bytes(record.header("kafka_deliveryAttempt").unwrap().try_into()?);
            rig.record_call(&value);
            tx.send(&rig.output, Null, format!("{value}{attempt}"))?;
            ensure!(attempt > 1 || !["a", "d"].contains(&&*value), "the first time fails");
            Ok(())
        };
        let listener = rig.listener().await.commit_mode(mode).delivery_attempt_header(true);
        let _listener = listener.run(handler).start().await.unwrap();
        assert_eq!(sorted(rig.drained_output().await), ["a2", "b1", "c1", "d2", "e1", "f1"]);
        assert_eq!(sorted(rig.calls()), ["a", "a", "b", "c", "d", "d", "e", "f"]);
    }
}

#[tokio::test]
async fn a_panic_is_a_failed_attempt() {
    for mode in MODES {
        let rig = Rig::new(1).await;
        rig.write_input(["a", "panics", "b"]).await;
        let handler = move |value: String, tx: Tx| async move {
            rig.forward(&value, &tx)?;
            assert_ne!(value, "panics", "on purpose");
            anyhow::Ok(())
        };
        let _listener = rig.listener().await.commit_mode(mode).max_attempts(2).run(handler).start().await.unwrap();
        assert_eq!(rig.drained_output().await, ["a", "b"]);
        assert_eq!(rig.calls(), ["a", "panics", "panics", "b"]);
        let letters = rig.committed_messages(&rig.dlt).await;
        assert!(letters[0].header_text("kafka_dlt-exception-message").unwrap().contains("on purpose"));
    }
}

#[tokio::test]
async fn a_hung_handler_meets_its_deadline() {
    let rig = Rig::new(1).await;
    rig.write_input(["hangs", "b"]).await;
    let handler = move |value: String, tx: Tx| async move {
        rig.forward(&value, &tx)?;
        if value == "hangs" {
            rig.wait_for_signal("never").await;
        }
        anyhow::Ok(())
    };
    let _listener =
        rig.listener().await.handler_deadline(millis(50)).max_attempts(2).run(handler).start().await.unwrap();
    assert_eq!(rig.drained_output().await, ["b"]);
    assert_eq!((rig.calls().len(), rig.committed_values(&rig.dlt).await), (3, vec!["hangs".to_owned()]));
}

#[tokio::test]
async fn the_back_off_is_honoured() {
    let rig = Rig::new(1).await;
    rig.write_input(["a"]).await;
    let times = Arc::new(Mutex::new(Vec::new()));
    let handler = async |State(times): State<Arc<Mutex<Vec<Instant>>>>, Attempt(attempt): Attempt| {
        times.lock().unwrap().push(Instant::now());
        if attempt == 1 { Err("the first time fails") } else { Ok(()) }
    };
    let listener = rig.listener().await.backoff(Backoff::fixed(millis(200))).state(Arc::clone(&times));
    let _listener = listener.run(handler).start().await.unwrap();
    rig.wait_for_offsets(&[1]).await;
    let times = times.lock().unwrap();
    assert!(times[1] - times[0] >= millis(200));
}

#[tokio::test]
async fn a_stop_cuts_the_back_off_short_and_the_record_comes_back() {
    let rig = Rig::new(1).await;
    rig.write_input(["a", "fails"]).await;
    let handler = move |value: String, tx: Tx| async move {
        rig.forward(&value, &tx)?;
        ensure!(value != "fails");
        Ok(())
    };
    let listener = rig.listener().await.backoff(Backoff::fixed(FOR_EVER)).stop_timeout(FOR_EVER).max_attempts(u32::MAX);
    let listener = listener.run(handler).start().await.unwrap();
    rig.wait_for_calls("fails", 1).await;
    tokio::time::timeout(millis(60_000), listener.stop()).await.unwrap().unwrap();
    assert_eq!((rig.committed_values(&rig.dlt).await.len(), rig.offsets().await), (0, vec![Some(1)]));

    let _restarted = rig.forwarder(rig.listener().await).start().await.unwrap();
    assert_eq!(rig.drained_output().await, ["a", "fails"]);
}

#[tokio::test]
async fn a_back_off_longer_than_the_poll_interval_keeps_membership_and_holds_up_no_other_partition() {
    for batches in [false, true] {
        let rig = Rig::new(2).await;
        rig.write_input(["fails twice"]).await;
        let listener = rig.listener().await.session_timeout(millis(3_000)).property("max.poll.interval.ms", "3000");
        let listener = listener.backoff(Backoff::exponential(millis(1), millis(5_000)).multiplier(5_000.0));
        let handle = move |value: &str, tx: &Tx| match rig.forward(value, tx)? {
            1 | 2 if value == "fails twice" => bail!("not yet"),
            _ => Ok(()),
        };
        let listener = match batches {
            true => listener.run_batch(move |all: Batch<String>, tx: Tx| async move { handle(&all[0], &tx) }),
            false => listener.run(move |value: String, tx: Tx| async move { handle(&value, &tx) }),
        };
        let _listener = listener.start().await.unwrap();
        rig.wait_for_calls("fails twice", 2).await;
        rig.write_partition(1, ["healthy"]).await;
        assert_eq!(rig.drained_output().await, ["healthy", "fails twice"]);
        let moves =
            rig.events().into_iter().filter(|it| matches!(it, ListenerEvent::Lost(_) | ListenerEvent::Revoked(_)));
        assert_eq!(moves.count(), 0);
    }
}

#[tokio::test]
async fn a_record_in_back_off_keeps_its_keys_turn_and_no_other() {
    let rig = Rig::new(1).await;
    let inputs = ["a1", "a2", "b1", "b2"];
    rig.cluster.write(&rig.input, inputs.map(|value| Message::new(value).with_key(&value[..1]))).await;
    let handler = move |value: String, tx: Tx| async move {
        rig.forward(&value, &tx)?;
        if value == "a1" && !rig.signalled("healed") { Err(Failure::transient("down").into()) } else { anyhow::Ok(()) }
    };
    let listener = rig.listener().await.order(Order::Key).run(handler).start().await.unwrap();
    rig.wait_for_calls("b2", 1).await;
    rig.wait_for_calls("a1", 6).await;
    assert_eq!(wait_for_stall(&listener, StallKind::Handler).await.reason, "down");
    assert!(!rig.calls().contains(&"a2".to_owned()));
    assert_eq!(rig.all_output_values().await, NOTHING);
    rig.signal("healed");
    assert_eq!(rig.drained_output().await, inputs);
}

#[tokio::test]
async fn attempts_are_counted_for_each_record_whatever_the_error_or_the_other_partitions_do() {
    let rig = Rig::new(3).await;
    rig.write_partition(0, ["poison 0"]).await;
    rig.write_partition(1, ["poison 1"]).await;
    rig.write_partition(2, numbers(0..200)).await;
    let handler = move |value: String, tx: Tx| async move {
        match (rig.forward(&value, &tx)? % 2, value.starts_with("poison")) {
            (0, true) => Err(std::fmt::Error.into()),
            (_, true) => Err(std::io::Error::other("another type").into()),
            (_, false) => anyhow::Ok(()),
        }
    };
    let _listener = rig.listener().await.max_attempts(3).run(handler).start().await.unwrap();
    assert_eq!(rig.drained_output().await, numbers(0..200));
    assert_eq!(sorted(rig.committed_values(&rig.dlt).await), ["poison 0", "poison 1"]);
    assert_eq!(sorted(rig.calls())[200..], ["poison 0", "poison 0", "poison 0", "poison 1", "poison 1", "poison 1"]);
}

#[tokio::test]
async fn an_exhausted_pool_uses_up_no_attempt_and_the_status_says_so() {
    for mode in MODES {
        let rig = Rig::new(1).await;
        rig.write_input(["a", "b"]).await;
        let kafka = rig.builder().max_cache(1).connect().await.unwrap();
        let hog = kafka.transaction_manager().unwrap().begin().await.unwrap();
        // Without the crash guard, it is the record that first needs a producer.
        let listener = rig
            .forwarder(rig.listener_on(&kafka).commit_mode(mode).max_attempts(1).crash_guard(None))
            .start()
            .await
            .unwrap();
        let kind = if mode == CommitMode::Alone { StallKind::Handler } else { StallKind::Commit };
        assert!(wait_for_stall(&listener, kind).await.reason.contains("no producer available"));
        hog.abort().await.unwrap();
        assert_eq!(rig.drained_output().await, ["a", "b"]);
        assert_eq!(rig.calls(), ["a", "b"]);
    }
}

#[tokio::test]
async fn an_outage_is_waited_out_after_a_few_dead_letters() {
    let rig = Rig::new(1).await;
    rig.write_input(numbers(0..50)).await;
    let handler = move |value: String, tx: Tx| async move {
        rig.forward(&value, &tx)?;
        ensure!(rig.signalled("healed"), "the bank is down");
        Ok(())
    };
    let listener = rig.listener().await.outage_guard(3).max_attempts(2).run(handler).start().await.unwrap();
    assert!(wait_for_stall(&listener, StallKind::Outage).await.reason.contains("the bank is down"));
    rig.signal("healed");
    assert_eq!(rig.drained_output().await, numbers(3..50));
    assert_eq!(rig.committed_values(&rig.dlt).await, numbers(0..3));
    assert!(matches!(listener.wait_for(|status| matches!(status, Status::Running)).await, Status::Running));
}

#[tokio::test]
async fn a_bad_record_at_the_head_of_every_partition_does_not_stop_a_listener_on_its_defaults() {
    let rig = Rig::new(12).await;
    let value = |number| if number < 12 { "bad".to_owned() } else { format!("{number:06}") };
    let message = |number: i32| kafka_tx_test::Message::new(value(number)).with_partition(number % 12);
    rig.cluster.write(&rig.input, (0..1_212).map(message)).await;
    let listener = rig.kafka().await.listener(&rig.group, [&rig.input]).on_event(move |event| match event {
        ListenerEvent::Status(Status::Stalled(stalls)) if stalls.iter().any(|it| it.kind == StallKind::Outage) => {
            rig.signal("outage");
        }
        _ => {}
    });
    let listener = listener.run(move |value: String, tx: Tx| async move {
        value.parse::<u32>()?;
        anyhow::Ok(tx.send(&rig.output, Null, value).map(drop)?)
    });
    let _listener = listener.start().await.unwrap();
    assert_eq!(sorted(rig.drained_output().await), numbers(12..1_212));
    assert!(rig.signalled("outage"));
    assert_eq!(rig.committed_values(&rig.dlt).await, ["bad"; 12]);
}
