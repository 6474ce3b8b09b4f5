//! Handlers that take many records.

use anyhow::{bail, ensure};
use kafka_tx::*;

use crate::rig::*;

/// A batch waits for `count` records, or for long enough that all that were there from the start have been read.
fn batches_of(count: usize) -> Batching {
    Batching::per_poll().max_records(count).max_wait(millis(1_500))
}

/// Records the batch as a call and sends its values. Returns how many calls there have been with the same batch.
fn forward(rig: &Rig, batch: &[String], tx: &Tx) -> Result<usize, Error> {
    batch.iter().try_for_each(|value| tx.send(&rig.output, Null, value).map(drop))?;
    Ok(rig.record_call(&sorted(batch.to_vec()).join(" ")))
}

#[tokio::test]
async fn a_batch_across_partitions_is_retried_whole_and_the_next_starts_afresh() {
    for mode in MODES {
        let rig = Rig::with_six_records().await;
        let handler = move |batch: Batch<String>, Attempt(attempt): Attempt, tx: Tx| async move {
            if forward(rig, &batch, &tx)? <= 3 && batch.len() == 6 {
                bail!(Failure::at(0, "not yet"));
            }
            rig.record_call(&attempt.to_string());
            Ok(())
        };
        let listener = rig.listener().await.commit_mode(mode).batching(batches_of(6)).max_attempts(u32::MAX);
        let _listener = listener.run_batch(handler).start().await.unwrap();
        assert_eq!(sorted(rig.drained_output().await), ["a", "b", "c", "d", "e", "f"]);
        rig.write_input(["g", "h"]).await;
        assert_eq!(rig.drained_output().await.len(), 8);
        let whole = "a b c d e f";
        assert_eq!(rig.calls(), [whole, whole, whole, whole, "4", "g h", "1"]);
        assert_eq!(rig.committed_values(&rig.dlt).await, NOTHING);
    }
}

#[tokio::test]
async fn the_named_record_alone_is_recovered_even_if_the_recoverer_fails_once() {
    for mode in MODES {
        let rig = Rig::new(1).await;
        rig.write_input(["a", "b", "c", "d"]).await;
        let handler = move |batch: Batch<String>, tx: Tx| async move {
            forward(rig, &batch, &tx)?;
            batch.iter().position(|value| value == "b").map_or(Ok(()), |index| bail!(Failure::at(index, "boom")))
        };
        let recoverer = move |failed: FailedAttempt, tx: Tx| async move {
            DeadLetters::default().recover(failed, tx).await?;
            if rig.record_call("recoverer") == 1 { Err(BoxError::from("the first time fails")) } else { Ok(()) }
        };
        let listener =
            rig.listener().await.commit_mode(mode).batching(batches_of(4)).max_attempts(3).recoverer(recoverer);
        let _listener = listener.run_batch(handler).start().await.unwrap();
        assert_eq!(rig.drained_output().await, ["a", "c", "d"]);
        assert_eq!(rig.committed_values(&rig.dlt).await, ["b"]);
        assert_eq!(rig.calls(), ["a b c d", "a b c d", "a b c d", "a", "recoverer", "recoverer", "c d"]);
    }
}

#[tokio::test]
async fn one_bad_record_in_a_hundred_is_found_however_it_fails() {
    for (mode, fault) in MODES.into_iter().flat_map(|mode| ["named", "unnamed", "refused"].map(|it| (mode, it))) {
        let rig = Rig::new(1).await;
        rig.write_input(numbers(0..100)).await;
        let handler = move |batch: Batch<String>, tx: Tx| async move {
            forward(rig, &batch, &tx)?;
            match (batch.iter().position(|value| value == "000037"), fault) {
                (None, _) => Ok(()),
                (Some(index), "named") => bail!(Failure::at(index, "boom")),
                (Some(_), "unnamed") => bail!("boom"),
                (Some(_), _) => Ok(tx.send(&rig.output, Null, vec![0; 2 << 20]).map(drop)?),
            }
        };
        let listener = rig.listener().await.commit_mode(mode).batching(batches_of(100));
        let _listener = listener.run_batch(handler).start().await.unwrap();
        assert_eq!(rig.drained_output().await, [numbers(0..37), numbers(38..100)].concat(), "{mode:?} {fault}");
        assert_eq!(rig.committed_values(&rig.dlt).await, ["000037"]);
    }
}

#[tokio::test]
async fn a_stop_during_a_batchs_back_off_commits_none_of_it() {
    let rig = Rig::new(1).await;
    rig.write_input(["a", "b", "c"]).await;
    let handler = move |batch: Batch<String>, tx: Tx| async move {
        forward(rig, &batch, &tx)?;
        Err::<(), anyhow::Error>(Failure::at(2, "boom").into())
    };
    let listener = rig.listener().await.batching(batches_of(3)).backoff(Backoff::fixed(FOR_EVER)).run_batch(handler);
    listener.until(rig.wait_for_calls("a b c", 1)).await.unwrap();
    assert_eq!((rig.committed_values(&rig.output).await.len(), rig.offsets().await), (0, vec![Some(0)]));
}

#[tokio::test]
async fn a_failed_batch_of_one_partition_does_not_affect_the_others() {
    let rig = Rig::with_six_records().await;
    let handler = move |batch: Batch<String>, tx: Tx| async move {
        let times = forward(rig, &batch, &tx)?;
        tx.flush().await?;
        ensure!(times > 1 || batch[0] != "c", "the first time fails");
        Ok(())
    };
    let batching = Batching::per_partition().max_records(2).max_wait(FOR_EVER);
    let listener = rig.listener().await.commit_mode(CommitMode::Alone).batching(batching);
    let _listener = listener.run_batch(handler).start().await.unwrap();
    assert_eq!(sorted(rig.drained_output().await), ["a", "b", "c", "d", "e", "f"]);
    assert_eq!((sorted(rig.calls()).join(","), rig.marker_count().await), ("a b,c d,c d,e f".into(), 4));
}

#[tokio::test]
async fn a_batch_can_ask_to_go_on_from_an_index_after_a_pause() {
    let rig = Rig::with_six_records().await;
    let handler = move |batch: Batch<String>, tx: Tx| async move {
        forward(rig, &batch, &tx)?;
        ensure!(batch.len() < 6, Failure::at(3, Failure::retry_after(millis(50))));
        if rig.record_call("half") == 2 {
            rig.wait_for_signal("go on").await;
        }
        Ok(())
    };
    let _listener =
        rig.listener().await.batching(batches_of(6)).max_attempts(1).run_batch(handler).start().await.unwrap();
    rig.wait_for_calls("half", 2).await;
    assert_eq!(rig.committed_values(&rig.output).await.len(), 3);
    let mut offsets = rig.offsets().await;
    offsets.sort();
    assert_eq!(offsets, [Some(0), Some(1), Some(2)]);
    rig.signal("go on");
    assert_eq!(sorted(rig.drained_output().await), ["a", "b", "c", "d", "e", "f"]);
}

#[tokio::test]
async fn an_undecodable_record_is_recovered_and_the_handler_gets_the_rest() {
    let rig = Rig::new(1).await;
    rig.write_input([&b"a"[..], b"filtered", &[0xff], b"b"]).await;
    let handler = move |batch: Batch<(Record, String)>, tx: Tx| async move {
        forward(rig, &Vec::from_iter(batch.into_iter().map(|(_, value)| value)), &tx).map(drop)
    };
    let listener = rig.listener().await.batching(batches_of(4)).filter(|record| record.value() != Some(b"filtered"));
    let _listener = listener.run_batch(handler).start().await.unwrap();
    assert_eq!((rig.drained_output().await.join(" "), rig.calls().join(" ")), ("a b".into(), "a b".into()));
    assert_eq!(
        Vec::from_iter(rig.committed_messages(&rig.dlt).await.into_iter().map(|letter| letter.value)),
        [Some(vec![0xff])]
    );
}

#[tokio::test]
async fn run_each_in_batch_recovers_one_record_and_drops_its_sends() {
    for mode in MODES {
        let rig = Rig::new(1).await;
        rig.write_input(["a", "b", "c"]).await;
        let handler = move |value: String, tx: Tx| async move {
            rig.forward(&value, &tx)?;
            ensure!(value != "b");
            Ok(())
        };
        let listener = rig.listener().await.commit_mode(mode).batching(batches_of(3));
        let _listener = listener.run_each_in_batch(handler).start().await.unwrap();
        assert_eq!(rig.drained_output().await, ["a", "c"]);
        assert_eq!(rig.committed_values(&rig.dlt).await, ["b"]);
        assert_eq!((rig.calls().join(" "), rig.marker_count().await), ("a b c".into(), 1));
    }
}

#[tokio::test]
async fn a_transient_error_in_run_each_in_batch_retries_the_whole_batch() {
    let rig = Rig::new(1).await;
    rig.write_input(["poison", "b", "c"]).await;
    let handler = move |value: String, tx: Tx| async move {
        match (rig.forward(&value, &tx)?, &*value) {
            (1, "b") => bail!(std::io::Error::other("the database is down")),
            (_, "poison") => bail!("boom"),
            _ => Ok(()),
        }
    };
    let listener = rig.listener().await.batching(batches_of(3)).transient::<std::io::Error>();
    let _listener = listener.run_each_in_batch(handler).start().await.unwrap();
    assert_eq!(rig.drained_output().await, ["b", "c"]);
    assert_eq!(rig.committed_values(&rig.dlt).await, ["poison"]);
    assert_eq!(rig.calls(), ["poison", "b", "poison", "b", "c"]);
}
