//! Reading dead letters, whoever wrote them.

use std::collections::HashMap;

use kafka_tx_test::{Header, Message};
use serde_json::{Value, json};

use crate::fixture::Fixture;

/// The records that Spring wrote, by the name of their case, with this fixture's topic as their origin.
fn spring_records(fixture: &Fixture) -> HashMap<String, Message> {
    let hex = |value: &Value| {
        let byte = |pair| u8::from_str_radix(str::from_utf8(pair).unwrap(), 16).unwrap();
        Some(value.as_str()?.as_bytes().chunks(2).map(byte).collect::<Vec<_>>())
    };
    let header = |json: &Value| {
        let name = json["name"].as_str().unwrap();
        let value =
            if name.ends_with("original-topic") { Some(fixture.topic.clone().into()) } else { hex(&json["hex"]) };
        Header { name: name.into(), value }
    };
    let case = |line: &str| {
        let json = line.parse::<Value>().unwrap();
        let mut message = Message::default().with_partition(0);
        message.key = hex(&json["key_hex"]);
        message.value = hex(&json["value_hex"]);
        message.headers = json["headers"].as_array().unwrap().iter().map(header).collect();
        (json["case"].as_str().unwrap().to_owned(), message)
    };
    include_str!("../../../kafka-tx/tests/spring/records.jsonl").lines().map(case).collect()
}

#[tokio::test]
async fn springs_letters_are_decoded_and_go_back_as_they_came() {
    let fixture = Fixture::new().await;
    let cases = spring_records(&fixture);
    let pairs = [
        ("plain-dlt", "plain-source"),
        ("tombstone-dlt-with-delivery-attempt", "tombstone-source"),
        ("undecodable-key-dlt", "undecodable-key-source"),
        ("undecodable-both-dlt", "undecodable-both-source"),
        ("retry-dlt", "retry-source"),
        ("retry-fatal-dlt", "retry-fatal-source"),
        ("retry-capped-dlt", "retry-capped-source"),
        ("plain-dlt-twice", "plain-dlt"),
    ];
    fixture.cluster.write(&fixture.dlt, pairs.map(|(letter, _)| cases[letter].clone())).await;

    let shown = fixture.run("dlt show DLT --all --json").await.json_lines();
    let facts =
        |it: &Value| json!([it["origin"]["group"], it["origin"]["offset"], it["attempts"], it["error"]["message"]]);
    let expected = json!([
        ["billing", 0, null, "boom"],
        ["refunder", 0, 3, "boom"],
        ["counter", 1, null, "failed to deserialize (key)"],
        ["counter", 2, null, "failed to deserialize (key)"],
        ["payer", 0, 4, "boom"],
        ["payer", 1, 1, "wrong type"],
        ["invoicer", 0, 5, "boom"],
        ["billing", 0, null, "still broken"],
    ]);
    assert_eq!(shown.iter().map(facts).collect::<Value>(), expected);
    assert_eq!(json!([shown[1]["value"], shown[2]["key"]]), json!([null, { "base64": "//4A" }]));
    fixture
        .run("dlt list DLT")
        .await
        .assert_exit(0, &[&fixture.expand("1 TOPIC payer 4"), "IllegalStateException: boom", "8 waiting"]);

    fixture.run("dlt replay DLT --yes").await.assert_exit(0, &["Replayed 8 letters"]);
    for (replayed, (_, source)) in fixture.cluster.wait_for_committed(&fixture.topic, 8).await.iter().zip(pairs) {
        let source = &cases[source];
        // The second failure replaced the error headers of the first.
        let kept = source.headers.iter().filter(|header| !header.name.starts_with(b"kafka_dlt-exception"));
        let (own, added) = replayed.headers.split_at(replayed.headers.len() - 3);
        assert_eq!((replayed.partition, &replayed.key, &replayed.value), (Some(1), &source.key, &source.value));
        assert_eq!(Vec::from_iter(own), Vec::from_iter(kept));
        assert!(added.iter().all(|header| header.name.starts_with(b"kafka_tx-replay")));
    }
}

#[tokio::test]
async fn letters_are_grouped_by_error_and_filtered() {
    let fixture = Fixture::new().await;
    let letter = |number: usize| {
        let error = if number < 6 { format!("card {number}x was declined") } else { "no stock".into() };
        fixture
            .letter(number, &error)
            .with_key(format!("k{}", number % 4))
            .with_timestamp_millis(1_000 * (number as i64 + 1))
    };
    fixture.cluster.set_topic_config(&fixture.dlt, "retention.ms", "-1").await;
    fixture.cluster.write_committed(&fixture.dlt, (0..9).map(letter)).await;
    fixture.cluster.write_aborted(&fixture.dlt, (0..9).map(letter)).await;

    let report = fixture.run("dlt list DLT --json").await.json(0);
    let row = |it: &Value| json!([it["letters"], it["pattern"], it["oldest_millis"], it["newest_at"]]);
    let rows: Value = report["errors"].as_array().unwrap().iter().map(row).collect();
    assert_eq!(rows, json!([[6, "card # was declined", 1_000, "1:2"], [3, "no stock", 7_000, "0:4"]]));
    for (filter, letters) in [
        ("--error DECLINED --group GROUP --origin TOPIC", 6),
        ("--error # --key k1", 2),
        ("--since 1970-01-01T00:00:03Z --until 1970-01-01T00:00:05Z", 2),
        ("--at 0:0 --at 0:4 --at 1:99 --at 7:0", 2),
        ("--group other", 0),
    ] {
        assert_eq!(fixture.run(&format!("dlt list DLT --json {filter}")).await.json(0)["letters"], letters, "{filter}");
    }
    fixture.run("dlt show DLT -n 2").await.assert_exit(0, &["Error card", "There are more"]);
    fixture.run("dlt list DLT-typo").await.assert_exit(2, &["does not exist"]);
}

#[tokio::test]
async fn no_record_can_act_on_the_terminal_or_fill_memory_with_errors() {
    let fixture = Fixture::new().await;
    let escapes = "\x1b]0;owned\x07\x1b[2J\u{9b}31m\r\u{202e}";
    let mut hostile = Message::new(escapes).with_key(b"\xff\x1b\x00").with_header(escapes, escapes).with_partition(0);
    for name in ["topic", "partition", "offset", "timestamp", "consumer-group"] {
        hostile = hostile.with_header(format!("kafka_dlt-original-{name}"), escapes);
    }
    for name in ["fqcn", "message", "stacktrace"] {
        hostile = hostile.with_header(format!("kafka_dlt-exception-{name}"), [escapes.as_bytes(), b"\xc3"].concat());
    }
    hostile = hostile.with_header("kafka_tx-replays", "-1").with_null_header("kafka_deliveryAttempt");
    fixture.cluster.write(&fixture.dlt, [hostile, Message::default().with_partition(0)]).await;

    for line in ["list DLT", "list DLT --json", "show DLT --full", "show DLT --json"] {
        let output = fixture.run(&format!("dlt {line}")).await.assert_exit(0, &["owned"]);
        assert!(output.out.chars().all(|it| it == '\n' || !(it.is_control() || it == '\u{202e}')), "{:?}", output.out);
    }
    fixture
        .run("dlt show DLT")
        .await
        .assert_exit(0, &[r"Value \u{1b}]0;owned", "ff 1b 00 (binary, 3 bytes)", "Value (null)"]);
    assert_eq!(fixture.run(r"dlt list DLT --error owned\u{7} --json").await.json(0)["letters"], 1);
    assert_eq!(fixture.run("dlt show DLT --at 0:0 --json").await.json(0)["value"]["text"], escapes);
    fixture
        .run("dlt replay DLT --yes")
        .await
        .assert_exit(1, &["2 not sent: their headers name no origin", "nothing to replay"]);

    let in_letters = |number: usize| number.to_string().bytes().map(|digit| char::from(digit + 49)).collect::<String>();
    fixture.cluster.write(&fixture.dlt, (0..1_200).map(|number| fixture.letter(number, &in_letters(number)))).await;
    let report = fixture.run("dlt list DLT --top 5000 --json").await.json(0);
    assert_eq!(json!([report["errors"].as_array().unwrap().len(), report["unlisted"]]), json!([1_000, 202]));
}

#[tokio::test]
async fn letters_that_are_dismissed_by_their_headers_no_longer_wait_and_are_replayed_only_on_request() {
    let fixture = Fixture::new().await;
    let letter = |number, tenant: &str| fixture.letter(number, "declined").with_header("tenant", tenant);
    let twice = letter(2, "test=1").with_header("tenant", "acme");
    fixture.cluster.write(&fixture.dlt, [letter(0, "test=1"), letter(1, "acme"), twice, fixture.letter(3, "")]).await;

    fixture.run("dlt dismiss DLT --header tenant").await.assert_exit(4, &["3 letters", "--yes"]);
    fixture.run("dlt dismiss DLT --header tenant=test=1 --yes").await.assert_exit(0, &["Dismissed 2 letters"]);
    fixture.run("dlt replay DLT --header tenant --yes").await.assert_exit(0, &["2 not sent: dismissed", "Replayed 1"]);
    fixture.run("dlt list DLT").await.assert_exit(0, &["1 waiting, 1 replayed, 2 dismissed"]);
    fixture.run("dlt replay DLT --header tenant=acme --dismissed --yes").await.assert_exit(0, &["Replayed 1 letter"]);

    assert_eq!(fixture.wait_for_numbers(2).await, [1, 2]);
    let shown = fixture.run("dlt show DLT --header tenant=test=1 --json").await.json_lines();
    let states = Vec::from_iter(shown.iter().map(|it| json!([it["value"]["text"], it["replayed"], it["dismissed"]])));
    assert_eq!(states, [json!(["0", false, true]), json!(["2", true, false])]);
}
