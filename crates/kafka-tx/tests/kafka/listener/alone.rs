//! A transaction for each record.

use kafka_tx::*;

use crate::rig::*;

#[tokio::test]
async fn each_record_streams_into_a_transaction_of_its_own() {
    let rig = Rig::with_six_records().await;
    let handler = move |value: String, tx: Tx| async move {
        tx.send(&rig.output, Null, &value)?.await?;
        anyhow::ensure!(rig.record_call(&value) > 1 || value != "d", "the first time fails");
        Ok(())
    };
    let _listener = rig.listener().await.commit_mode(CommitMode::Alone).run(handler).start().await.unwrap();
    assert_eq!(sorted(rig.drained_output().await), ["a", "b", "c", "d", "e", "f"]);
    assert_eq!(sorted(rig.all_output_values().await), ["a", "b", "c", "d", "d", "e", "f"]);
    assert_eq!((rig.marker_count().await, rig.offsets().await), (7, vec![Some(2); 3]));
}

#[tokio::test]
async fn a_record_that_always_outlasts_the_transaction_is_dead_lettered_and_stops_no_instance() {
    let rig = Rig::new(2).await;
    rig.write_input(["too slow", "b"]).await;
    let handler = move |value: String, tx: Tx| async move {
        rig.forward(&value, &tx)?;
        if value == "too slow" {
            rig.wait_for_signal("never").await;
        }
        anyhow::Ok(())
    };
    let mut listeners = Vec::new();
    for name in ["a", "b"] {
        let kafka = rig.builder().transaction_id_prefix(format!("{}{name}.", rig.prefix));
        let kafka = kafka.transaction_timeout(millis(3_000)).connect().await.unwrap();
        let listener = rig.listener_on(&kafka).commit_mode(CommitMode::Alone).group_protocol(GroupProtocol::Consumer);
        listeners.push(listener.stop_when_fenced(true).max_attempts(2).run(handler).start().await.unwrap());
    }
    assert_eq!(rig.drained_output().await, ["b"]);
    let [letter] = &rig.committed_messages(&rig.dlt).await[..] else { panic!("not one letter") };
    assert!(letter.header_text("kafka_dlt-exception-message").unwrap().contains("timed out"));
    assert!(listeners.iter().all(|listener| !matches!(listener.status(), Status::Stopping | Status::Stopped(_))));
}

#[tokio::test]
async fn a_nested_transaction_on_a_pool_of_one_fails_instead_of_deadlocking() {
    let rig = Rig::new(1).await;
    rig.write_input(["a"]).await;
    let kafka = rig.builder().max_cache(1).connect().await.unwrap();
    let handler =
        async |State(kafka): State<Kafka>| kafka.template().execute_in_transaction(async |_| anyhow::Ok(())).await;
    let listener = rig.listener_on(&kafka).commit_mode(CommitMode::Alone).max_attempts(1).state(kafka);
    let listener = listener.run(handler).start().await.unwrap();
    assert!(wait_for_stall(&listener, StallKind::Handler).await.reason.contains("no producer available"));
    listener.stop().await.unwrap();
    assert_eq!((rig.committed_values(&rig.dlt).await.len(), rig.offsets().await), (0, vec![Some(0)]));
}

#[tokio::test]
async fn a_local_transaction_in_a_handler_is_independent() {
    for (mode, cache) in [(CommitMode::Grouped, 1), (CommitMode::Alone, 2)] {
        let rig = Rig::new(1).await;
        rig.write_input(["poison"]).await;
        let kafka = rig.builder().max_cache(cache).connect().await.unwrap();
        let handler = move |State(kafka): State<Kafka>| async move {
            kafka.template().execute_in_transaction(async |tx| tx.send(&rig.output, Null, "independent")).await?;
            Err::<(), anyhow::Error>(Failure::permanent("boom").into())
        };
        let _listener = rig.listener_on(&kafka).commit_mode(mode).state(kafka).run(handler).start().await.unwrap();
        assert_eq!(rig.drained_output().await, ["independent"]);
        assert_eq!(rig.committed_values(&rig.dlt).await, ["poison"]);
    }
}
