//! The contender with a record that aborts it, under a supervisor that starts it again.

use std::os::unix::process::ExitStatusExt;

use kafka_tx_test::{Cluster, Message};
use tokio::process::Command;

const SIGABRT: i32 = 6;
const RECORDS: usize = 40;
/// Record 29 is the poison. It is at offset 14 of partition 1.
const POISON_EVERY: usize = 30;

#[tokio::test]
async fn a_record_that_aborts_the_process_is_named_and_dead_lettered_and_no_other_is() {
    let cluster = Cluster::shared().await;
    let name = cluster.unique_name("aborts");
    let [input, letters, output, group, prefix] =
        ["in", "in-dlt", "out", "group", "a."].map(|end| format!("{name}-{end}"));
    for topic in [&input, &letters, &output] {
        cluster.create_topic(topic, 2).await;
    }
    let value = |id: usize| format!("{id:010}");
    cluster.write(&input, (0..RECORDS).map(|id| Message::new(value(id)).with_partition(id as i32 % 2))).await;

    let mut contender = Command::new(env!("CARGO_BIN_EXE_contender"));
    contender
        .envs([("IN", &input), ("OUT", &output), ("GROUP", &group), ("PREFIX", &prefix)])
        .envs([("JOB", "relay"), ("BOOTSTRAP", cluster.bootstrap()), ("SESSION_MS", "1500"), ("RUST_LOG", "error")])
        .envs([("POISON_EVERY", &*POISON_EVERY.to_string()), ("POISON_ABORTS", "1"), ("NO_COLOR", "1")])
        .kill_on_drop(true);
    let mut logs = Vec::new();
    let supervisor = async {
        loop {
            let ended = contender.output().await.unwrap();
            assert_eq!(ended.status.signal(), Some(SIGABRT), "{ended:?}");
            logs.push(String::from_utf8(ended.stderr).unwrap());
        }
    };
    let ends = cluster.end_offsets(&input).await;
    tokio::select! {
        () = cluster.wait_for_offsets(&group, &input, &ends) => {}
        () = supervisor => {}
    }

    let mut outputs = cluster.wait_for_committed(&output, RECORDS - 1).await;
    outputs.sort_by(|a, b| a.value.cmp(&b.value));
    let healthy = (0..RECORDS).filter(|&id| id != POISON_EVERY - 1).map(value);
    assert_eq!(Vec::from_iter(outputs.iter().map(Message::value_text)), Vec::from_iter(healthy));
    let [letter] = &cluster.wait_for_committed(&letters, 1).await[..] else { panic!("there are several letters") };
    assert_eq!(letter.value_text(), value(POISON_EVERY - 1));
    assert_eq!(letter.header_text("kafka_dlt-exception-cause-fqcn"), Some("kafka_tx::ProcessCrashed"));

    assert!(logs.len() >= 5, "it was given up on after {} crashes", logs.len());
    let command = format!("`kafka-tx skip {input} --partition 1 --group {group} --offset 14`");
    assert!(logs[logs.len() - 1].contains(&command), "{logs:?}");
}
