//! Records that succeed.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};

use kafka_tx::*;
use kafka_tx_test::{Message, eventually};
use tokio::sync::Barrier;

use crate::rig::*;

#[tokio::test]
async fn an_output_and_its_offset_commit_together() {
    for mode in MODES {
        let rig = Rig::new(1).await;
        let listener = rig.forwarder(rig.listener().await.commit_mode(mode)).start().await.unwrap();
        eventually("the start to be stored", async || (rig.offsets().await == [Some(0)]).then_some(())).await;
        rig.write_input(["a"]).await;
        assert_eq!(rig.drained_output().await, ["a"]);
        listener.stop().await.unwrap();
        assert!(matches!(listener.status(), Status::Stopped(None)));
        assert_eq!((rig.calls(), rig.marker_count().await), (vec!["a".to_owned()], 1));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_backlog_shares_few_transactions_and_keeps_its_order() {
    let rig = Rig::new(1).await;
    let backlog = numbers(0..100_000);
    rig.write_input(&backlog).await;
    let relay = move |value: String, tx: Tx| async move { tx.send(&rig.output, Null, value).map(drop) };
    let _listener = rig.listener().await.run(relay).start().await.unwrap();
    assert_eq!(rig.drained_output().await, backlog);
    assert!((4..5_000).contains(&rig.marker_count().await), "transactions are bounded, and far fewer than records");
}

#[derive(Debug, PartialEq)]
struct Cents(i32);

impl Decode for Cents {
    fn decode(bytes: &[u8]) -> Result<Self, BoxError> {
        Ok(Self(i32::from_be_bytes(bytes.try_into()?)))
    }
}

impl Encode for Cents {
    fn encode(&self) -> Result<Option<Cow<'_, [u8]>>, BoxError> {
        Ok(Some(self.0.to_be_bytes().to_vec().into()))
    }
}

#[tokio::test]
async fn a_handler_takes_json_a_codec_and_state() {
    async fn scale(Key(key): Key<Cents>, list: Json<Vec<i32>>, State(out): State<String>, tx: Tx) -> Result<(), Error> {
        tx.send(&out, Cents(key.0 + 1), Json(list.iter().map(|item| item * key.0).collect::<Vec<_>>())).map(drop)
    }
    let rig = Rig::new(1).await;
    rig.cluster.write(&rig.input, [Message::new("[1, 2]").with_key(7_i32.to_be_bytes())]).await;
    let _listener = rig.listener().await.state(rig.output.clone()).run(scale).start().await.unwrap();
    assert_eq!(rig.drained_output().await, ["[7,14]"]);
    assert_eq!(rig.committed_messages(&rig.output).await[0].key, Some(8_i32.to_be_bytes().into()));
}

#[tokio::test]
async fn null_keys_tombstones_timestamps_and_repeated_headers_survive() {
    let rig = Rig::new(1).await;
    let decorated = Message::new([0xff, 0]).with_header("h", "1").with_null_header("null").with_header("h", "2");
    let inputs = [decorated, Message::tombstone("k"), Message::new("").with_key(""), Message::default()];
    rig.cluster.write(&rig.input, inputs.map(|message| message.with_timestamp_millis(1_798_000_000_123))).await;
    let copy = move |Key(key): Key<Option<Bytes>>, value: Option<Vec<u8>>, record: Record, tx: Tx| async move {
        let copy = OutgoingRecord::to(&rig.output).key(key).value(value).headers(record.headers());
        tx.send_record(copy.timestamp_millis(record.timestamp_millis())).map(drop)
    };
    let _listener = rig.listener().await.run(copy).start().await.unwrap();
    rig.wait_for_offsets(&[4]).await;
    let content = |all: Vec<Message>| {
        Vec::from_iter(all.into_iter().map(|it| (it.key, it.value, it.headers, it.timestamp_millis)))
    };
    assert_eq!(content(rig.committed_messages(&rig.output).await), content(rig.committed_messages(&rig.input).await));
}

#[tokio::test]
async fn aborted_inputs_are_not_read_and_the_lag_passes_their_markers() {
    let rig = Rig::new(1).await;
    rig.cluster.write_committed(&rig.input, ["a", "b", "c"].map(Message::new)).await;
    let _listener = rig.forwarder(rig.listener().await).start().await.unwrap();
    rig.wait_for_offsets(&[4]).await;
    rig.cluster.write_aborted(&rig.input, [Message::new("aborted")]).await;
    rig.wait_for_offsets(&[6]).await;
    assert_eq!(rig.calls(), ["a", "b", "c"]);
}

#[tokio::test]
async fn the_lag_does_not_pass_a_record_that_awaits_its_retry() {
    let rig = Rig::new(1).await;
    rig.cluster.write_committed(&rig.input, [Message::new("a")]).await;
    let handler = move |value: String, tx: Tx| async move {
        anyhow::ensure!(rig.forward(&value, &tx)? > 1, "the first time fails");
        rig.wait_for_signal("go on").await;
        Ok(())
    };
    let listener = rig.listener().await.run(handler).start().await.unwrap();
    rig.wait_for_calls("a", 2).await;
    assert_eq!(rig.offsets().await, [Some(0)]);
    rig.signal("go on");
    rig.wait_for_offsets(&[2]).await;
    listener.stop().await.unwrap();

    let _successor = rig.forwarder(rig.listener().await).start().await.unwrap();
    rig.write_input(["b"]).await;
    assert_eq!(rig.drained_output().await, ["a", "b"]);
    assert_eq!(rig.calls(), ["a", "a", "b"]);
}

#[tokio::test]
async fn offsets_advance_when_nothing_is_sent_or_everything_is_filtered() {
    for mode in MODES {
        let rig = Rig::new(1).await;
        rig.write_input(["silent", "filtered", "filtered"]).await;
        let listener = rig.listener().await.commit_mode(mode).filter(|record| record.value() != Some(b"filtered"));
        let silent = move |value: String| async move {
            rig.record_call(&value);
            anyhow::Ok(())
        };
        let listener = listener.run(silent).start().await.unwrap();
        rig.wait_for_offsets(&[3]).await;
        listener.stop().await.unwrap();

        let _restarted = rig.forwarder(rig.listener().await).start().await.unwrap();
        rig.write_input(["new"]).await;
        assert_eq!(rig.drained_output().await, ["new"]);
        assert_eq!(rig.calls(), ["silent", "new"]);
    }
}

#[tokio::test]
async fn keys_run_at_once_but_each_in_order_and_outputs_keep_the_input_order() {
    let rig = Rig::new(1).await;
    let inputs = ["a1", "b1", "a2", "c1", "b2", "c2"];
    rig.cluster.write(&rig.input, inputs.map(|value| Message::new(value).with_key(&value[..1]))).await;
    let handler = move |value: String, State(barrier): State<Arc<Barrier>>, tx: Tx| async move {
        rig.forward(&value, &tx)?;
        barrier.wait().await;
        anyhow::Ok(())
    };
    let listener = rig.listener().await.order(Order::Key).concurrency(3).state(Arc::new(Barrier::new(3)));
    let _listener = listener.run(handler).start().await.unwrap();
    assert_eq!(rig.drained_output().await, inputs);
    assert_eq!(sorted(rig.calls()[..3].to_vec()), ["a1", "b1", "c1"]);
}

#[tokio::test]
async fn a_slow_handler_holds_no_transaction_open() {
    let rig = Rig::new(1).await;
    rig.write_input(["slow", "next"]).await;
    let kafka = rig.builder().transaction_timeout(millis(2_000)).connect().await.unwrap();
    let handler = move |value: String, tx: Tx| async move {
        rig.forward(&value, &tx)?;
        rig.wait_for_signal("go on").await;
        anyhow::Ok(())
    };
    let _listener = rig.listener_on(&kafka).run(handler).start().await.unwrap();
    rig.wait_for_calls("slow", 1).await;
    // A transaction that began after the handler's send has now timed out.
    let clock = kafka.transaction_manager().unwrap().execute(std::future::pending::<Result<(), Error>>).await;
    assert_fails(clock, ErrorKind::TimedOut, &[]);
    assert_eq!(rig.all_output_values().await, NOTHING);
    rig.signal("go on");
    assert_eq!(rig.drained_output().await, ["slow", "next"]);
    assert_eq!(rig.calls(), ["slow", "next"]);
}

#[transactional(manager = kafka.transaction_manager()?)]
async fn audit(kafka: &Kafka, topic: &str, text: String) -> Result<Receipt, Error> {
    kafka.template().send(topic, Null, text).await
}

#[tokio::test]
async fn templates_and_transactional_functions_join_the_handlers_transaction() {
    for mode in MODES {
        let rig = Rig::new(1).await;
        rig.write_input(["a"]).await;
        let handler = move |Attempt(attempt): Attempt, State(kafka): State<Kafka>| async move {
            kafka.template().send(&rig.output, Null, format!("template {attempt}")).await?;
            audit(&kafka, &rig.output, format!("function {attempt}")).await?;
            anyhow::ensure!(attempt > 1, "the first time fails");
            Ok(())
        };
        let kafka = rig.kafka().await;
        let _listener = rig.listener_on(&kafka).commit_mode(mode).state(kafka).run(handler).start().await.unwrap();
        assert_eq!(rig.drained_output().await, ["template 2", "function 2"]);
    }
}

#[tokio::test]
async fn a_tx_that_outlives_its_attempt_refuses_to_send() {
    let rig = Rig::new(1).await;
    rig.write_input(["a", "b", "c"]).await;
    let handler = move |value: String, State(kept): State<Arc<Mutex<Option<Tx>>>>, tx: Tx| async move {
        if let Some(old) = kept.lock().unwrap().replace(tx.clone()) {
            rig.record_call(&format!("{:?}", old.send(&rig.output, Null, "late").unwrap_err().kind()));
        }
        tx.send(&rig.output, Null, value).map(drop)
    };
    let _listener = rig.listener().await.state(Arc::default()).run(handler).start().await.unwrap();
    assert_eq!(rig.drained_output().await, ["a", "b", "c"]);
    assert_eq!(rig.calls(), ["NoTransaction", "NoTransaction"]);
}

#[tokio::test]
async fn a_grouped_receipt_cannot_deadlock_and_gives_its_offset_after_the_commit() {
    let rig = Rig::new(1).await;
    rig.write_input(["a"]).await;
    let handler = move |tx: Tx| async move {
        rig.record_call(&format!("{:?}", tx.send(&rig.output, Null, "first")?.await.unwrap_err().kind()));
        let receipt = tx.send(&rig.output, Null, "second")?;
        tx.after_commit(async move { _ = rig.record_call(&format!("offset {}", receipt.await.unwrap().offset)) })
    };
    let _listener = rig.listener().await.run(handler).start().await.unwrap();
    rig.wait_for_calls("offset 1", 1).await;
    assert_eq!(rig.calls(), ["Conflict", "offset 1"]);
    assert_eq!(rig.drained_output().await, ["first", "second"]);
}

#[tokio::test]
async fn compressed_records_of_every_codec_are_read() {
    let rig = Rig::new(1).await;
    let codecs = ["gzip", "snappy", "lz4", "zstd"];
    for codec in codecs {
        let kafka = rig.builder().producer_property("compression.type", codec).connect().await.unwrap();
        let send = async |tx: Tx| tx.send(&rig.input, Null, codec.repeat(1000));
        kafka.template().execute_in_transaction(send).await.unwrap();
    }
    let _listener = rig.forwarder(rig.listener().await).start().await.unwrap();
    rig.wait_for_offsets(&[8]).await;
    assert_eq!(rig.committed_values(&rig.output).await, codecs.map(|codec| codec.repeat(1000)));
}
