//! Records that are given up on.

use std::io;

use anyhow::{bail, ensure};
use kafka_tx::*;
use kafka_tx_test::{Message, eventually};

use crate::rig::*;

const ERROR_HEADERS: [&str; 4] =
    ["exception-fqcn", "exception-cause-fqcn", "exception-message", "exception-stacktrace"];
const ORIGIN_HEADERS: [&str; 6] = [
    "original-topic",
    "original-partition",
    "original-offset",
    "original-timestamp",
    "original-timestamp-type",
    "original-consumer-group",
];

/// The names of a letter's headers, without Spring's prefix.
fn header_names(letter: &Message) -> Vec<&str> {
    letter.headers.iter().map(|it| str::from_utf8(&it.name).unwrap().trim_start_matches("kafka_dlt-")).collect()
}

async fn reject(_: Record) -> Result<(), Failure> {
    Err(Failure::permanent("x".repeat(100_000)))
}

/// Fails once, after it has sent, and then writes dead letters.
fn flaky_recoverer(rig: &'static Rig) -> impl Recoverer {
    move |failed: FailedAttempt, tx: Tx| async move {
        DeadLetters::default().recover(failed, tx).await?;
        if rig.record_call("recoverer") == 1 { Err(BoxError::from("the first time fails")) } else { Ok(()) }
    }
}

#[tokio::test]
async fn a_dead_letter_has_springs_headers_and_survives_a_recoverer_that_fails_once() {
    for mode in MODES {
        let rig = Rig::new(1).await;
        let a = Message::new("a").with_key("k").with_header("custom", "kept").with_timestamp_millis(1_798_000_000_123);
        rig.cluster.write(&rig.input, [a, Message::new("b")]).await;
        let handler = move |value: String, tx: Tx| async move {
            rig.forward(&value, &tx).unwrap();
            if value == "a" { Err(io::Error::other("boom")) } else { Ok(()) }
        };
        let listener = rig.listener().await.commit_mode(mode).max_attempts(3).recoverer(flaky_recoverer(rig));
        let _listener = listener.run(handler).start().await.unwrap();
        assert_eq!(rig.drained_output().await, ["b"]);
        assert_eq!(rig.calls(), ["a", "a", "a", "recoverer", "recoverer", "b"]);

        let [letter] = &rig.committed_messages(&rig.dlt).await[..] else { panic!("not one letter") };
        assert_eq!((letter.key_text(), letter.value_text()), ("k", "a"));
        assert_eq!(header_names(letter), [&["custom"][..], &ERROR_HEADERS, &ORIGIN_HEADERS].concat());
        let expected: [&[u8]; 11] = [
            b"kept",
            b"kafka_tx::HandlerFailed",
            b"std::io::error::Error",
            b"Listener failed; boom",
            b"std::io::error::Error: boom",
            rig.input.as_bytes(),
            &[0; 4],
            &[0; 8],
            &1_798_000_000_123_i64.to_be_bytes(),
            b"CreateTime",
            rig.group.as_bytes(),
        ];
        assert_eq!(Vec::from_iter(letter.headers.iter().map(|header| header.value.as_deref().unwrap())), expected);
    }
}

#[tokio::test]
async fn fatal_errors_skip_the_retries_and_no_other_partition_is_skipped() {
    let rig = Rig::new(2).await;
    rig.write_input([&b"ordinary"[..], &[0xff], b"fatal"]).await;
    rig.write_partition(1, ["other"]).await;
    let handler = move |value: String, tx: Tx| async move {
        match (rig.forward(&value, &tx)?, &*value) {
            (1, "ordinary") => bail!("the first time fails"),
            (_, "fatal") => Err(anyhow::Error::from(std::fmt::Error).context("wrapped")),
            _ => Ok(()),
        }
    };
    let listener = rig.listener().await.permanent::<std::fmt::Error>().recoverer(flaky_recoverer(rig));
    let _listener = listener.run(handler).start().await.unwrap();
    assert_eq!(sorted(rig.drained_output().await), ["ordinary", "other"]);
    assert_eq!(sorted(rig.calls()), ["fatal", "ordinary", "ordinary", "other", "recoverer", "recoverer", "recoverer"]);
    let letters = rig.committed_messages(&rig.dlt).await.into_iter().map(|letter| letter.value.unwrap());
    assert_eq!(Vec::from_iter(letters), [&[0xff][..], b"fatal"]);
}

#[tokio::test]
async fn undecodable_keys_and_values_are_dead_lettered_at_once_byte_for_byte() {
    let rig = Rig::new(1).await;
    let (good, bad) = (&b"7"[..], &[0xff, 0xfe, 0][..]);
    let pairs = [(good, bad), (bad, good), (bad, bad)];
    rig.cluster.write(&rig.input, pairs.map(|(key, value)| Message::new(value).with_key(key))).await;
    let handler =
        move |_: Key<String>, _: Json<u32>| async move { Err::<(), _>(rig.record_call("called").to_string()) };
    let _listener = rig.listener().await.backoff(Backoff::fixed(FOR_EVER)).run(handler).start().await.unwrap();
    rig.wait_for_offsets(&[3]).await;

    let letters = rig.committed_messages(&rig.dlt).await;
    assert_eq!(
        Vec::from_iter(letters.iter().map(|it| (it.key.as_deref().unwrap(), it.value.as_deref().unwrap()))),
        pairs
    );
    let [class, message, trace] = ["key-exception-fqcn", "key-exception-message", "key-exception-stacktrace"];
    assert_eq!(header_names(&letters[0]), [&ERROR_HEADERS[..], &ORIGIN_HEADERS].concat());
    assert_eq!(
        header_names(&letters[1]),
        [&[class, "exception-cause-fqcn", message, trace][..], &ORIGIN_HEADERS].concat()
    );
    assert_eq!(header_names(&letters[2]), [&[class, message, trace][..], &ERROR_HEADERS, &ORIGIN_HEADERS].concat());
    assert_eq!(letters[0].header_text("kafka_dlt-exception-message"), Some("failed to deserialize"));
    assert_eq!(rig.calls(), NOTHING);
}

#[tokio::test]
async fn the_last_record_is_not_dead_lettered_again_after_a_restart() {
    let rig = Rig::new(1).await;
    rig.write_input(["poison"]).await;
    let listener = rig.listener().await.run(reject).start().await.unwrap();
    rig.cluster.wait_for_committed(&rig.dlt, 1).await;
    listener.stop().await.unwrap();

    rig.write_input(["marker"]).await;
    let _restarted = rig.listener().await.run(reject).start().await.unwrap();
    rig.wait_for_offsets(&[2]).await;
    assert_eq!(rig.committed_values(&rig.dlt).await, ["poison", "marker"]);
}

#[tokio::test]
async fn a_dead_letter_that_cannot_be_written_stalls_its_partition_alone() {
    for (mode, kind) in [(CommitMode::Grouped, StallKind::Output), (CommitMode::Alone, StallKind::Recovery)] {
        let rig = Rig::new(2).await;
        let handler = move |value: String, tx: Tx| async move {
            rig.forward(&value, &tx)?;
            ensure!(value != "poison");
            Ok(())
        };
        let listener = rig.listener().await.commit_mode(mode).max_attempts(1).run(handler).start().await.unwrap();
        rig.cluster.delete_topic(&rig.dlt).await;
        rig.write_input(["before", "poison", "after"]).await;
        let stall = wait_for_stall(&listener, kind).await;
        assert!(stall.reason.contains(&rig.dlt) && stall.partition.unwrap().partition() == 0);
        rig.write_partition(1, ["other"]).await;
        rig.wait_for_offsets(&[1, 1]).await;

        rig.cluster.create_topic(&rig.dlt, 1).await;
        assert_eq!(rig.drained_output().await, ["before", "other", "after"]);
        assert_eq!(rig.committed_values(&rig.dlt).await, ["poison"]);
        assert_eq!(rig.calls().len(), 4);
    }
}

#[tokio::test]
async fn error_headers_are_capped_and_replaced_and_a_missing_partition_falls_back() {
    let rig = Rig::new(3).await;
    rig.write_partition(2, ["poison"]).await;
    let _listener = rig.listener().await.run(reject).start().await.unwrap();
    let first = rig.cluster.wait_for_committed(&rig.dlt, 1).await.remove(0);
    rig.cluster.write(&rig.input, [first.with_partition(2)]).await;
    let second = rig.cluster.wait_for_committed(&rig.dlt, 2).await.remove(1);
    assert_eq!(header_names(&second), [&ORIGIN_HEADERS[..], &ERROR_HEADERS, &ORIGIN_HEADERS].concat());
    assert!(second.headers.iter().all(|header| header.value.as_ref().unwrap().len() <= 4096));
}

#[tokio::test]
async fn an_oversize_dead_letter_drops_headers_and_stalls_if_it_still_does_not_fit() {
    let rig = Rig::new(1).await;
    rig.cluster.set_topic_config(&rig.dlt, "max.message.bytes", "20000").await;
    rig.write_input([19_400, 19_850, 21_000].map(noise)).await;
    let reject =
        async |_: Record| Err::<(), _>(Failure::permanent(format!("{:02x?}", noise(40_000).split_off(30_000))));
    let listener = rig.listener().await.run(reject).start().await.unwrap();
    assert!(wait_for_stall(&listener, StallKind::Recovery).await.reason.contains("max.message.bytes"));
    rig.wait_for_offsets(&[2]).await;

    rig.cluster.set_topic_config(&rig.dlt, "max.message.bytes", "100000").await;
    rig.wait_for_offsets(&[3]).await;
    let letters = rig.committed_messages(&rig.dlt).await;
    assert_eq!(
        Vec::from_iter(letters.iter().map(|letter| letter.value.as_ref().unwrap().len())),
        [19_400, 19_850, 21_000]
    );
    assert_eq!((header_names(&letters[0]), header_names(&letters[1])), (ORIGIN_HEADERS.to_vec(), vec![]));
}

#[tokio::test]
async fn skipping_drops_the_failed_attempts_sends_and_commits_the_offset() {
    for mode in MODES {
        let rig = Rig::new(1).await;
        rig.write_input(["a"]).await;
        let handler =
            move |value: String, tx: Tx| async move { Err::<(), _>(rig.forward(&value, &tx).unwrap().to_string()) };
        let listener = rig.listener().await.commit_mode(mode).max_attempts(1).recoverer(Skip);
        let _listener = listener.run(handler).start().await.unwrap();
        assert_eq!(rig.drained_output().await, NOTHING);
        assert_eq!((rig.calls().len(), rig.committed_values(&rig.dlt).await.len()), (1, 0));
    }
}

#[tokio::test]
async fn stopping_commits_what_came_before_the_bad_record_and_nothing_after() {
    let rig = Rig::new(1).await;
    rig.write_input(["a", "poison", "b"]).await;
    let handler = move |value: String, tx: Tx| async move {
        rig.forward(&value, &tx)?;
        ensure!(value != "poison", "boom");
        Ok(())
    };
    let result = rig.listener().await.recoverer(Stop).run(handler).until(std::future::pending::<()>()).await;
    assert_fails(result, ErrorKind::RecordFailed, &["offset 1", &rig.input, "boom"]);
    assert_eq!((rig.committed_values(&rig.output).await, rig.offsets().await), (vec!["a".to_owned()], vec![Some(1)]));
}

#[tokio::test]
async fn a_destination_and_headers_can_be_chosen() {
    let rig = Rig::new(1).await;
    rig.write_input(["a"]).await;
    let letters = DeadLetters::default()
        .destination(|_| rig.output.clone())
        .headers(|failed| vec![("attempts".into(), failed.attempt().to_string().into())]);
    let _listener = rig.listener().await.recoverer(letters).run(reject).start().await.unwrap();
    assert_eq!(rig.drained_output().await, ["a"]);
    assert_eq!(
        header_names(&rig.committed_messages(&rig.output).await[0]),
        [&ERROR_HEADERS[..], &ORIGIN_HEADERS, &["attempts"]].concat()
    );
}

#[tokio::test]
async fn a_dead_letter_and_its_offset_abort_together() {
    let rig = Rig::new(1).await;
    rig.write_input(["poison"]).await;
    let recoverer = move |failed: FailedAttempt, tx: Tx| async move {
        DeadLetters::default().recover(failed, tx.clone()).await?;
        tx.flush().await?;
        rig.record_call("written");
        rig.wait_for_signal("fenced").await;
        Ok::<_, BoxError>(())
    };
    let listener = rig.listener().await.commit_mode(CommitMode::Alone).recoverer(recoverer);
    let _listener = listener.run(reject).start().await.unwrap();
    rig.wait_for_calls("written", 1).await;
    assert_eq!((rig.cluster.read_committed(&rig.dlt).await.len(), rig.offsets().await), (0, vec![Some(0)]));
    rig.fence().await;
    rig.signal("fenced");
    eventually("a second letter", async || (rig.cluster.read_uncommitted(&rig.dlt).await.len() == 2).then_some(()))
        .await;
    rig.wait_for_offsets(&[1]).await;
    assert_eq!(rig.committed_values(&rig.dlt).await, ["poison"]);
}

#[tokio::test]
async fn a_dead_letter_joins_a_managed_transaction() {
    let rig = Rig::new(1).await;
    rig.write_input(["poison"]).await;
    rig.listener().await.recoverer(Skip).run(reject).until(rig.wait_for_offsets(&[1])).await.unwrap();
    let failed =
        rig.wait_for_event(|event| if let ListenerEvent::Failed(failed) = event { Some(failed) } else { None }).await;

    let transaction = rig.other_instance("own").await.transaction_manager().unwrap().begin().await.unwrap();
    transaction.send(&rig.output, Null, "beside it").unwrap();
    DeadLetters::default().recover(failed, transaction.clone()).await.unwrap();
    transaction.flush().await.unwrap();
    assert_eq!((rig.open_ids().await.len(), rig.cluster.read_committed(&rig.dlt).await.len()), (1, 0));
    transaction.commit().await.unwrap();
    assert_eq!(rig.committed_values(&rig.dlt).await, ["poison"]);
}
