//! Retries through topics, in Spring's format.

use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{bail, ensure};
use kafka_tx::*;
use kafka_tx_test::Message;

use crate::rig::*;

const ERROR_HEADERS: [&str; 4] =
    ["kafka_exception-fqcn", "kafka_exception-cause-fqcn", "kafka_exception-message", "kafka_exception-stacktrace"];
const ORIGIN_HEADERS: [&str; 6] = [
    "kafka_original-topic",
    "kafka_original-partition",
    "kafka_original-offset",
    "kafka_original-timestamp",
    "kafka_original-timestamp-type",
    "kafka_dlt-original-consumer-group",
];
const RETRY_HEADERS: [&str; 3] =
    ["retry_topic-original-timestamp", "retry_topic-attempts", "retry_topic-backoff-timestamp"];

fn header_names(message: &Message) -> Vec<&str> {
    message.headers.iter().map(|header| str::from_utf8(&header.name).unwrap()).collect()
}

fn now() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64
}

fn number(bytes: Option<&[u8]>) -> i64 {
    bytes.unwrap().iter().fold(0, |number, &byte| number << 8 | i64::from(byte))
}

/// A listener whose failed records go through `-retry-100` once and `-retry-200` twice.
async fn with_retry_topics(rig: &'static Rig) -> ListenerBuilder {
    let chain = RetryTopics::new(4, Backoff::exponential(millis(100), millis(200)));
    rig.listener().await.retry_topics(chain).create_topics(true)
}

/// Records each attempt, and fails until attempt `n` for a value that ends in `n`.
fn succeeding_late(rig: &'static Rig, listener: ListenerBuilder) -> Listener {
    listener.run(move |value: String, record: Record, Attempt(attempt): Attempt, tx: Tx| async move {
        let early = record.header(RETRY_HEADERS[2]).is_some_and(|due| due.len() == 6 && now() < number(Some(due)));
        rig.record_call(&format!("{value}@{attempt}{}", if early { " early" } else { "" }));
        tx.send(&rig.output, Null, &value)?;
        ensure!(attempt >= value[value.len() - 1..].parse()?, "boom");
        Ok(())
    })
}

#[tokio::test]
async fn a_failed_attempts_sends_vanish_and_its_retry_holds_up_nothing() {
    for mode in MODES {
        let rig = Rig::new(1).await;
        rig.write_input(["a2", "b1"]).await;
        let _listener = succeeding_late(rig, with_retry_topics(rig).await.commit_mode(mode)).start().await.unwrap();
        rig.cluster.wait_for_committed(&rig.output, 2).await;
        assert_eq!(sorted(rig.drained_output().await), ["a2", "b1"]);
        assert_eq!(sorted(rig.calls()), ["a2@1", "a2@2", "b1@1"]);
        let (group, topic) = (format!("{}-retry-100", rig.group), format!("{}-retry-100", rig.input));
        rig.cluster.wait_for_offsets(&group, &topic, &[2]).await;
    }
}

#[tokio::test]
async fn retry_topics_have_springs_names_and_headers() {
    let rig = Rig::new(1).await;
    rig.cluster
        .write(&rig.input, [Message::new("a9").with_header("own", "kept").with_timestamp_millis(1_700_000_000_000)])
        .await;
    let _listener = succeeding_late(rig, with_retry_topics(rig).await).start().await.unwrap();
    let dead = rig.cluster.wait_for_committed(&rig.dlt, 1).await;
    let first = rig.committed_messages(&format!("{}-retry-100", rig.input)).await;
    let later = rig.committed_messages(&format!("{}-retry-200", rig.input)).await;
    let hops = [first, later, dead].concat();
    assert_eq!(rig.calls(), ["a9@1", "a9@2", "a9@3", "a9@4"]);

    assert_eq!(header_names(&hops[0]), [&["own"][..], &ERROR_HEADERS, &ORIGIN_HEADERS, &RETRY_HEADERS].concat());
    assert_eq!(
        header_names(&hops[3]),
        [&["own"][..], &ORIGIN_HEADERS, &RETRY_HEADERS, &RETRY_HEADERS, &RETRY_HEADERS, &ERROR_HEADERS, &RETRY_HEADERS]
            .concat()
    );
    for (hop, attempt) in hops.iter().zip(2_i32..) {
        assert_eq!(hop.header(RETRY_HEADERS[0]), Some(&[0x01, 0x8b, 0xcf, 0xe5, 0x68, 0x00][..]));
        assert_eq!(hop.header(RETRY_HEADERS[1]), Some(&attempt.to_be_bytes()[..]));
        assert_eq!(hop.header_text(ORIGIN_HEADERS[0]), Some(&*rig.input));
        assert_eq!(hop.header_text(ERROR_HEADERS[2]), Some("Listener failed; boom"));
    }
    assert_eq!(rig.committed_values(&rig.output).await, NOTHING);
}

#[tokio::test]
async fn a_chain_that_spring_began_is_continued_and_malformed_headers_mean_a_first_attempt() {
    let rig = Rig::new(1).await;
    let _listener = succeeding_late(rig, with_retry_topics(rig).await).start().await.unwrap();
    let springs = Message::new("a9")
        .with_header(ERROR_HEADERS[0], "org.springframework.kafka.listener.ListenerExecutionFailedException")
        .with_header(ORIGIN_HEADERS[2], 41_i64.to_be_bytes())
        .with_header(ORIGIN_HEADERS[5], &rig.group)
        .with_header(RETRY_HEADERS[1], 3_i32.to_be_bytes())
        .with_header(RETRY_HEADERS[2], &(now() + 300).to_be_bytes()[2..]);
    let malformed =
        Message::new("b2").with_header(RETRY_HEADERS[1], "three").with_header(RETRY_HEADERS[2], "not a timestamp");
    rig.cluster.write(&format!("{}-retry-200", rig.input), [springs, malformed]).await;

    let dead = rig.cluster.wait_for_committed(&rig.dlt, 1).await;
    assert_eq!((number(dead[0].header(ORIGIN_HEADERS[2])), number(dead[0].header(RETRY_HEADERS[1]))), (41, 5));
    assert_eq!(values(&rig.cluster.wait_for_committed(&rig.output, 1).await), ["b2"]);
    assert_eq!(sorted(rig.calls()), ["a9@3", "a9@4", "b2@1", "b2@2"]);
}

#[tokio::test]
async fn a_record_due_in_more_than_a_day_waits_and_blocks_no_other_partition() {
    let rig = Rig::new(2).await;
    let listener = succeeding_late(rig, with_retry_topics(rig).await).start().await.unwrap();
    let due_in = |value, partition, wait: i64| {
        Message::new(value).with_partition(partition).with_header(RETRY_HEADERS[2], &(now() + wait).to_be_bytes()[2..])
    };
    let topic = format!("{}-retry-100", rig.input);
    rig.cluster.write(&topic, [due_in("tomorrow1", 0, 25 * 3_600_000), due_in("soon1", 1, 1_000)]).await;
    rig.cluster.wait_for_offsets(&format!("{}-retry-100", rig.group), &topic, &[0, 1]).await;
    listener.stop().await.unwrap();
    assert_eq!(rig.calls(), ["soon1@1"]);
}

#[tokio::test]
async fn a_batchs_bad_record_alone_goes_through_the_chain() {
    let rig = Rig::new(1).await;
    rig.write_input(["a", "late", "c"]).await;
    let handler = move |batch: Batch<String>, Attempt(attempt): Attempt, tx: Tx| async move {
        batch.iter().try_for_each(|value| rig.forward(value, &tx).map(drop))?;
        ensure!(attempt == 3 || !batch.contains(&"late".into()));
        Ok(())
    };
    let _listener = with_retry_topics(rig).await.run_batch(handler).start().await.unwrap();
    rig.cluster.wait_for_committed(&rig.output, 3).await;
    assert_eq!(sorted(rig.drained_output().await), ["a", "c", "late"]);
    assert_eq!(rig.committed_values(&format!("{}-retry-100", rig.input)).await, ["late"]);
}

#[tokio::test]
async fn undecodable_bytes_skip_the_chain_and_a_failing_dead_letter_handler_does_not_feed_itself() {
    let rig = Rig::new(1).await;
    rig.write_input([[0xff, 0xfe]]).await;
    let on_dead_letter =
        move |bytes: Vec<u8>| async move { Err::<(), _>(rig.record_call(&format!("{bytes:?}")).to_string()) };
    let listener = with_retry_topics(rig).await.dead_letter_handler(on_dead_letter).skip_failed_dead_letters(true);
    let _listener = rig.forwarder(listener).start().await.unwrap();
    rig.cluster.wait_for_offsets(&format!("{}-dlt", rig.group), &rig.dlt, &[2]).await;
    assert_eq!(rig.calls(), ["[255, 254]"; 4]);
    assert_eq!(
        Vec::from_iter(rig.committed_messages(&rig.dlt).await.into_iter().map(|it| it.value)),
        [Some(vec![0xff, 0xfe])]
    );
    assert_eq!(rig.cluster.end_offsets(&format!("{}-retry-100", rig.input)).await, [0]);
}

#[tokio::test]
async fn a_dead_letter_handler_that_keeps_failing_waits_and_names_the_way_out() {
    let rig = Rig::new(1).await;
    rig.write_input([[0xff]]).await;
    let on_dead_letter = move |_: Vec<u8>, tx: Tx| async move {
        let times = rig.forward("alert", &tx)?;
        ensure!(times > 1, Failure::permanent("the pager refuses it"));
        ensure!(rig.signalled("mended"), "the pager is down");
        Ok(())
    };
    let listener =
        rig.forwarder(with_retry_topics(rig).await.dead_letter_handler(on_dead_letter)).start().await.unwrap();
    let command = format!("`kafka-tx skip {} --partition 0 --group {}-dlt --offset 0`", rig.dlt, rig.group);
    wait_for_stall_saying(&listener, StallKind::Handler, &command).await;
    rig.wait_for_calls("alert", 8).await;
    kafka_tx_test::eventually("readiness", async || listener.health().is_ready().then_some(())).await;

    rig.signal("mended");
    assert_eq!(rig.wait_for_outputs(1).await, ["alert"]);
}

#[tokio::test]
async fn two_groups_on_one_topic_keep_separate_chains() {
    let rig = Rig::new(1).await;
    rig.write_input(["fails in x", "fails in x and y"]).await;
    let kafka = rig.kafka().await;
    let listener = |name: &'static str| {
        let handler = move |value: String, Attempt(attempt): Attempt| async move {
            rig.record_call(&format!("{name}: {value}"));
            if attempt == 1 && value[8..].contains(name) { bail!("boom") } else { Ok(()) }
        };
        let chain = RetryTopics::new(2, Backoff::fixed(millis(10)));
        kafka
            .listener(format!("{}-{name}", rig.group), [&rig.input])
            .retry_topics(chain)
            .create_topics(true)
            .run(handler)
    };
    let _both = listener("x").and(listener("y")).start().await.unwrap();
    let topic = format!("{}-retry", rig.input);
    rig.cluster.wait_for_committed(&topic, 3).await;
    rig.wait_for_transactions().await;
    for name in ["x", "y"] {
        let ends = rig.cluster.end_offsets(&topic).await;
        rig.cluster.wait_for_offsets(&format!("{}-{name}-retry", rig.group), &topic, &ends).await;
    }
    let [x, xy, y, yy] = ["x: fails in x", "x: fails in x and y", "y: fails in x", "y: fails in x and y"];
    assert_eq!(sorted(rig.calls()), [x, x, xy, xy, y, yy, yy]);
}
