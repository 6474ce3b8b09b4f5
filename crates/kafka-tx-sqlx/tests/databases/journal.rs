//! Rows, sends and offsets, each exactly once.

use std::hash::{BuildHasher, RandomState};

use anyhow::{bail, ensure};
use kafka_tx::*;
use kafka_tx_sqlx::Db;
use kafka_tx_test::{Message, eventually};

use crate::fixture::*;
use crate::hooked_database::{HookedDatabase, disconnected};

on_each_database!(
    with_key_order_failed_attempts_leave_nothing_and_the_journal_prunes_itself,
    after_a_fence_the_handler_is_skipped_and_its_sends_are_replayed,
    a_batch_that_comes_again_with_other_boundaries_is_replayed,
    a_commit_whose_answer_was_lost_is_not_repeated,
    a_retry_topic_forwards_once_and_its_record_is_journalled_too,
    a_refused_send_stalls_once_the_database_has_committed,
    a_record_that_fitted_compressed_becomes_a_dead_letter,
    a_stored_copy_that_its_headers_push_past_the_limit_loses_them,
    a_moved_offset_or_a_recreated_topic_stalls_until_the_reset,
    a_topic_that_is_recreated_under_a_running_listener_stalls_until_the_reset,
    a_filter_that_rejects_a_journalled_record_loses_no_stored_send,
    a_seek_neither_repeats_a_row_nor_passes_one_whose_sends_have_not_committed,
    a_journal_that_hangs_dead_letters_nothing,
    a_group_name_cannot_inject_sql_and_is_limited_to_255_bytes,
);

/// A listener whose only producer has been fenced, so that the commit of its first records fails.
async fn fenced_listener<DB: TestBackend>(fixture: &Fixture<DB>) -> ListenerBuilder {
    let kafka = fixture.builder("a").max_cache(1).connect().await.unwrap();
    fixture.cluster.fence(&format!("{}-a.0", fixture.name)).await;
    // The crash guard's mark would otherwise be the commit that fails.
    fixture.listener(&kafka).crash_guard(None)
}

/// A listener that commits nothing in Kafka, since the returned transaction holds its only producer.
async fn listener_that_cannot_commit<DB: TestBackend>(fixture: &Fixture<DB>) -> (ListenerBuilder, Transaction) {
    let kafka = fixture.builder("jammed").max_cache(1).connect().await.unwrap();
    let hog = kafka.transaction_manager().unwrap().begin().await.unwrap();
    (fixture.listener(&kafka).journal(fixture.database.clone()).crash_guard(None).stop_timeout(millis(0)), hog)
}

async fn wait_for_rows<DB: TestBackend>(fixture: &Fixture<DB>, count: usize) {
    eventually("the rows", async || (fixture.rows().await.len() == count).then_some(())).await;
}

async fn with_key_order_failed_attempts_leave_nothing_and_the_journal_prunes_itself<DB: TestBackend>() {
    let fixture = Fixture::<DB>::new().await;
    fixture.write_input(numbers(0..200)).await;
    let handler = move |value: String, mut db: Db<DB>, tx: Tx| async move {
        let times = fixture.handle(&value, &mut db, &tx).await?;
        ensure!(value != "000100" && (times > 1 || !value.ends_with('7')));
        Ok(())
    };
    let concurrency = if DB::SERVER.is_some() { 8 } else { 2 };
    let _listener =
        fixture.journalled().await.order(Order::Key).concurrency(concurrency).run(handler).start().await.unwrap();
    fixture.assert_final_state(&[numbers(0..100), numbers(101..200)].concat()).await;
    assert_eq!(fixture.committed_values(&fixture.dlt).await, ["000100"]);
    fixture.wait_until_empty("kafka_tx_journal").await;
    assert_eq!(fixture.sql("SELECT floor_offset FROM kafka_tx_journal_floors").await, ["200"]);
}

async fn after_a_fence_the_handler_is_skipped_and_its_sends_are_replayed<DB: TestBackend>() {
    for mode in [CommitMode::Grouped, CommitMode::Alone] {
        let fixture = Fixture::<DB>::new().await;
        fixture.write_input(["a"]).await;
        let listener = fenced_listener(fixture).await.journal(fixture.database.clone()).commit_mode(mode);
        let listener = listener.on_event(move |event| {
            if matches!(event, ListenerEvent::Rewound(_)) {
                fixture.note("rewound");
            }
        });
        let _listener = fixture.start(listener).await;
        fixture.assert_final_state(&["a"]).await;
        assert_eq!(fixture.notes(), ["a", "rewound"]);
    }
}

async fn a_batch_that_comes_again_with_other_boundaries_is_replayed<DB: TestBackend>() {
    for size in [2, 7] {
        let fixture = Fixture::<DB>::new().await;
        fixture.write_input(numbers(0..10)).await;
        let handler = move |batch: Batch<String>, mut db: Db<DB>, tx: Tx| async move {
            for value in batch {
                fixture.handle(&value, &mut db, &tx).await?;
            }
            anyhow::Ok(())
        };
        let of = |size| Batching::per_partition().max_records(size).max_wait(millis(500));
        let (first, _held_producer) = listener_that_cannot_commit(fixture).await;
        first.batching(of(5)).run_batch(handler).until(wait_for_rows(fixture, 5)).await.unwrap();

        let _second = fixture.journalled().await.batching(of(size)).run_batch(handler).start().await.unwrap();
        fixture.assert_final_state(&numbers(0..10)).await;
        assert_eq!(fixture.notes(), numbers(0..10));
    }
}

async fn a_commit_whose_answer_was_lost_is_not_repeated<DB: TestBackend>() {
    let fixture = Fixture::<DB>::new().await;
    fixture.write_input(["a", "b"]).await;
    let lossy = HookedDatabase::new(&fixture.database, move |step| async move {
        if step == "committed" && fixture.note("commit") == 1 { Err(disconnected()) } else { Ok(()) }
    });
    let handler = move |value: String, mut db: Enlisted<HookedDatabase<DB>>, tx: Tx| async move {
        fixture.note(&value);
        insert_booking::<DB>(&mut db, &value).await?;
        anyhow::Ok(tx.send(&fixture.output, Null, value).map(drop)?)
    };
    let _listener =
        fixture.listener(&fixture.kafka().await).journal(lossy).max_attempts(1).run(handler).start().await.unwrap();
    fixture.assert_final_state(&["a", "b"]).await;
    assert_eq!(fixture.notes(), ["a", "commit", "b", "commit"]);
}

async fn a_retry_topic_forwards_once_and_its_record_is_journalled_too<DB: TestBackend>() {
    let fixture = Fixture::<DB>::new().await;
    fixture.write_input(["late"]).await;
    let handler = move |value: String, Attempt(attempt): Attempt, mut db: Db<DB>, tx: Tx| async move {
        fixture.handle(&value, &mut db, &tx).await?;
        if attempt == 1 { bail!("not yet") } else { Ok(()) }
    };
    let chain = RetryTopics::new(2, Backoff::fixed(millis(10)));
    let start = async |listener: ListenerBuilder| {
        listener.retry_topics(chain.clone()).create_topics(true).run(handler).start().await
    };
    let (first, _held_producer) = listener_that_cannot_commit(fixture).await;
    let first = start(first).await.unwrap();
    eventually("the verdict", async || (fixture.count("kafka_tx_journal").await == 1).then_some(())).await;
    first.stop().await.unwrap();

    let _second = start(fixture.journalled().await).await.unwrap();
    fixture.cluster.wait_for_committed(&fixture.output, 1).await;
    fixture.assert_final_state(&["late"]).await;
    assert_eq!(
        (fixture.notes().len(), fixture.committed_values(&format!("{}-retry", fixture.input)).await.len()),
        (2, 1)
    );
    assert_eq!(fixture.count("kafka_tx_journal_floors").await, 2);
}

async fn a_refused_send_stalls_once_the_database_has_committed<DB: TestBackend>() {
    let fixture = Fixture::<DB>::new().await;
    fixture.write_input(["a", "b"]).await;
    let handler = move |value: String, mut db: Db<DB>, tx: Tx| async move {
        fixture.note(&value);
        insert_booking::<DB>(&mut db, &value).await?;
        anyhow::Ok(tx.send(&fixture.output, vec![0; if value == "a" { 1_100_000 } else { 1 }], value).map(drop)?)
    };
    let listener = fixture.journalled().await.run(handler).start().await.unwrap();
    assert!(wait_for_stall(&listener, "max.message.bytes").await.reason.contains("what the journal holds"));
    fixture.cluster.set_topic_config(&fixture.output, "max.message.bytes", "2000000").await;
    fixture.assert_final_state(&["a", "b"]).await;
    assert_eq!((fixture.notes().len(), fixture.committed_values(&fixture.dlt).await.len()), (2, 0));
}

async fn a_record_that_fitted_compressed_becomes_a_dead_letter<DB: TestBackend>() {
    let fixture = Fixture::<DB>::new().await;
    let value = "x".repeat(2 << 20);
    let writer = fixture.builder("writer").producer_property("compression.type", "zstd").connect().await.unwrap();
    writer.template().execute_in_transaction(async |tx| tx.send(&fixture.input, Null, &value)).await.unwrap();
    let reject = async || Err::<(), _>(Failure::permanent("declined"));
    let _listener = fixture.journalled().await.run(reject).start().await.unwrap();
    let letter = fixture.cluster.wait_for_committed(&fixture.dlt, 1).await.remove(0);
    assert_eq!(letter.header_text("kafka_dlt-exception-message"), Some("Listener failed; declined"));
    assert!(fixture.committed_values(&fixture.dlt).await == [value]);
}

async fn a_stored_copy_that_its_headers_push_past_the_limit_loses_them<DB: TestBackend>() {
    let incompressible_bytes = |bytes| {
        let random = RandomState::new();
        (0..).flat_map(|number: u64| random.hash_one(number).to_be_bytes()).take(bytes).collect::<Vec<_>>()
    };
    for chained in [false, true] {
        let fixture = Fixture::<DB>::new().await;
        let values = [19_300, 19_900].map(incompressible_bytes);
        let retries = format!("{}-retry", fixture.input);
        fixture.cluster.create_topic_with(&retries, 1, &[("max.message.bytes", "20000")]).await;
        fixture.cluster.set_topic_config(&fixture.dlt, "max.message.bytes", "20000").await;
        fixture.cluster.write(&fixture.input, values.iter().map(Message::new)).await;
        let mut listener = fixture.journalled().await.max_attempts(1);
        if chained {
            listener = listener.retry_topics(RetryTopics::new(2, Backoff::fixed(millis(3_600_000))));
        }
        let reject = move || async move {
            Err::<(), _>(format!("{} {:?}", fixture.note("called"), incompressible_bytes(2_000)))
        };
        let _listener = listener.run(reject).start().await.unwrap();
        fixture.assert_final_state(&NOTHING).await;

        // With its origin alone, the first still fits a retry topic. The second can only be a bare dead letter.
        let copies =
            [fixture.cluster.read_committed(&retries).await, fixture.cluster.read_committed(&fixture.dlt).await];
        assert_eq!(copies[0].len(), usize::from(chained));
        let [shortened, bare] = &copies.concat()[..] else { panic!("there are not two copies") };
        assert!([&shortened.value, &bare.value] == values.map(Some).each_ref());
        assert_eq!((shortened.headers.len(), bare.headers.len()), (if chained { 9 } else { 6 }, 0));
        assert_eq!(fixture.notes().len(), 2);
    }
}

async fn a_moved_offset_or_a_recreated_topic_stalls_until_the_reset<DB: TestBackend>() {
    let fixture = Fixture::<DB>::new().await;
    fixture.write_input(["a"]).await;
    let (unpruned, _held_producer) = listener_that_cannot_commit(fixture).await;
    let unpruned = fixture.start(unpruned).await;
    wait_for_rows(fixture, 1).await;
    unpruned.stop().await.unwrap();
    fixture.cluster.delete_topic(&fixture.input).await;
    fixture.cluster.create_topic(&fixture.input, 1).await;
    fixture.write_input(["b"]).await;
    let listener = fixture.start(fixture.journalled().await).await;
    wait_for_stall(&listener, "has another record at offset 0").await;
    fixture.database.reset_journal(&fixture.name, &fixture.input).await.unwrap();
    fixture.cluster.wait_for_offsets(&fixture.name, &fixture.input, &[1]).await;
    listener.stop().await.unwrap();

    let back = ConsumerOffsets::for_group(&fixture.name).offset(&fixture.input, 0, 0);
    fixture.kafka().await.template().execute_in_transaction(async |tx| tx.send_offsets(back).await).await.unwrap();
    let listener = fixture.start(fixture.journalled().await).await;
    wait_for_stall(&listener, "every record before offset 1 has been handled").await;
    assert_eq!(fixture.rows().await, ["a", "b"]);
    fixture.database.reset_journal(&fixture.name, &fixture.input).await.unwrap();
    fixture.cluster.wait_for_offsets(&fixture.name, &fixture.input, &[1]).await;
    assert_eq!(
        (fixture.rows().await.join(" "), fixture.committed_values(&fixture.output).await.join(" ")),
        ("a b b".into(), "b b".into())
    );
}

async fn a_topic_that_is_recreated_under_a_running_listener_stalls_until_the_reset<DB: TestBackend>() {
    let fixture = Fixture::<DB>::new().await;
    let proxy = kafka_tx_test::Proxy::start(&fixture.cluster);
    let kafka = Kafka::builder(proxy.bootstrap()).transaction_id_prefix(format!("{}-a.", fixture.name)).max_cache(1);
    fixture.write_input(numbers(0..10)).await;
    let listener =
        fixture.start(fixture.listener(&kafka.connect().await.unwrap()).journal(fixture.database.clone())).await;
    fixture.cluster.wait_for_offsets(&fixture.name, &fixture.input, &[10]).await;

    let cut = proxy.refuse_connections();
    proxy.cut_connections();
    cut.fired().await;
    fixture.cluster.delete_topic(&fixture.input).await;
    fixture.cluster.create_topic(&fixture.input, 1).await;
    fixture.write_input(numbers(10..25)).await;
    cut.release().await;
    wait_for_stall(&listener, "reset the journal").await;
    assert_eq!(fixture.rows().await.len(), 10);

    fixture.database.reset_journal(&fixture.name, &fixture.input).await.unwrap();
    fixture.cluster.wait_for_offsets(&fixture.name, &fixture.input, &[15]).await;
    assert_eq!((fixture.rows().await.len(), fixture.committed_values(&fixture.output).await), (25, numbers(0..25)));
}

async fn a_group_name_cannot_inject_sql_and_is_limited_to_255_bytes<DB: TestBackend>() {
    let fixture = Fixture::<DB>::new().await;
    fixture.write_input(["a"]).await;
    let group = format!("{}'); DROP TABLE bookings; -- ? $1 é", fixture.name);
    let kafka = fixture.kafka().await;
    let listener = |group: &str| kafka.listener(group, [&fixture.input]).journal(fixture.database.clone());
    let _listener = fixture.start(listener(&group)).await;
    fixture.cluster.wait_for_offsets(&group, &fixture.input, &[1]).await;
    fixture.wait_until_empty("kafka_tx_journal").await;
    assert_eq!(fixture.rows().await, ["a"]);
    assert_fails(listener(&"g".repeat(256)).run(async || anyhow::Ok(())).start().await, ErrorKind::Config, "255 bytes");
}

async fn a_filter_that_rejects_a_journalled_record_loses_no_stored_send<DB: TestBackend>() {
    for batches in [false, true] {
        let fixture = Fixture::<DB>::new().await;
        fixture.write_input(["a"]).await;
        let listener = fixture
            .listener(&fenced_kafka(fixture).await)
            .journal(fixture.database.clone())
            .filter(|_| fixture.note("asked") == 1);
        let in_batches = move |batch: Batch<String>, mut db: Db<DB>, tx: Tx| async move {
            fixture.handle(&batch[0], &mut db, &tx).await.map(drop)
        };
        let _listener =
            if batches { listener.run_batch(in_batches).start().await.unwrap() } else { fixture.start(listener).await };
        fixture.assert_final_state(&["a"]).await;
        assert_eq!(fixture.notes(), ["asked", "a", "asked"]);
    }
}

async fn a_journal_that_hangs_dead_letters_nothing<DB: TestBackend>() {
    let fixture = Fixture::<DB>::new().await;
    fixture.write_input(["a"]).await;
    let hanging = HookedDatabase::new(&fixture.database, move |step| async move {
        if ["begin", "write", "commit"].contains(&step) && fixture.note(step) == 1 {
            fixture.wait_for_note_forever("never").await;
        }
        Ok(())
    });
    let handler = move |value: String, mut db: Enlisted<HookedDatabase<DB>>, tx: Tx| async move {
        insert_booking::<DB>(&mut db, &value).await?;
        anyhow::Ok(tx.send(&fixture.output, Null, value).map(drop)?)
    };
    let listener =
        fixture.listener(&fixture.kafka().await).journal(hanging).max_attempts(1).handler_deadline(millis(1_500));
    let _listener = listener.run(handler).start().await.unwrap();
    fixture.assert_final_state(&["a"]).await;
    assert!(fixture.notes().iter().filter(|note| *note == "commit").count() > 1);
}

async fn a_seek_neither_repeats_a_row_nor_passes_one_whose_sends_have_not_committed<DB: TestBackend>() {
    let fixture = Fixture::<DB>::new().await;
    fixture.write_input(["a"]).await;
    let (jammed, held_producer) = listener_that_cannot_commit(fixture).await;
    let jammed = fixture.start(jammed).await;
    wait_for_rows(fixture, 1).await;
    assert_fails(jammed.seek(SeekTo::End).await, ErrorKind::Config, "would lose its sends");

    drop(held_producer);
    fixture.assert_final_state(&["a"]).await;
    assert_fails(jammed.seek(SeekTo::Start).await, ErrorKind::Config, "kafka-tx seek");
    jammed.pause();
    fixture.write_input(["passed over"]).await;
    jammed.seek(SeekTo::End).await.unwrap();
    fixture.write_input(["b"]).await;
    jammed.resume();
    fixture.assert_final_state(&["a", "b"]).await;
}
