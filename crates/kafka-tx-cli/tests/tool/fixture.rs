//! Running the tool, and the topics that it works on.

use std::fs;
use std::process::Stdio;

use kafka_tx::{Kafka, ListenerHandle, Record};
use kafka_tx_test::{Cluster, Message, eventually};
use serde_json::Value;
use tempfile::TempDir;
use tokio::process::{Child, Command};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

/// A working directory, with no terminal and none of this process's variables.
pub(crate) struct WorkDir(TempDir);

/// The exit code and the output of one run of the program.
#[derive(Debug)]
pub(crate) struct Output {
    pub(crate) code: Option<i32>,
    pub(crate) out: String,
    pub(crate) err: String,
}

impl WorkDir {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    pub(crate) fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_kafka-tx"));
        // The default time-out is too short while other tests keep the processor busy.
        let default_timeout = if line.contains("--timeout") { "" } else { "--timeout 60s" };
        command
            .args(line.split_whitespace().chain(default_timeout.split_whitespace()))
            .env_clear()
            .current_dir(&self.0);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
        command
    }

    pub(crate) async fn run(&self, line: &str) -> Output {
        Output::wait_for(self.command(line).spawn().unwrap()).await
    }
}

impl Output {
    pub(crate) async fn wait_for(child: Child) -> Self {
        let output = child.wait_with_output().await.unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), out, err }
    }

    /// Asserts the exit code, and that the output contains each of `mentions`. Runs of whitespace count as one space.
    #[track_caller]
    pub(crate) fn assert_exit(self, code: i32, mentions: &[&str]) -> Self {
        let said = format!("{} {}", self.out, self.err).split_whitespace().collect::<Vec<_>>().join(" ");
        let missing: Vec<_> = mentions.iter().filter(|text| !said.contains(*text)).collect();
        assert!(self.code == Some(code) && missing.is_empty(), "{:?} {missing:?}\n{}{}", self.code, self.out, self.err);
        self
    }

    #[track_caller]
    pub(crate) fn json(self, code: i32) -> Value {
        serde_json::from_str(&self.assert_exit(code, &[]).out).unwrap()
    }

    #[track_caller]
    pub(crate) fn json_lines(self) -> Vec<Value> {
        self.assert_exit(0, &[]).out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// A topic and its dead-letter topic, with two partitions each, and names for a group and a prefix.
pub(crate) struct Fixture {
    pub(crate) cluster: Cluster,
    pub(crate) dir: WorkDir,
    pub(crate) topic: String,
    pub(crate) dlt: String,
    pub(crate) group: String,
    pub(crate) prefix: String,
}

impl Fixture {
    pub(crate) async fn new() -> Self {
        Self::on(Cluster::shared().await).await
    }

    pub(crate) async fn on(cluster: Cluster) -> Self {
        let topic = cluster.unique_name("tool");
        let [dlt, group, prefix] = ["-dlt", "-group", "-pod-"].map(|end| topic.clone() + end);
        tokio::join!(cluster.create_topic(&topic, 2), cluster.create_topic(&dlt, 2));
        Self { cluster, dir: WorkDir::new(), topic, dlt, group, prefix }
    }

    /// Replaces `TOPIC`, `DLT`, `GROUP`, `PREFIX` and `BROKERS` in `text` with this fixture's names.
    pub(crate) fn expand(&self, text: &str) -> String {
        let names = [("TOPIC", &*self.topic), ("DLT", &self.dlt), ("GROUP", &self.group), ("PREFIX", &self.prefix)];
        let text = text.replace("BROKERS", self.cluster.bootstrap());
        names.into_iter().fold(text, |text, (name, value)| text.replace(name, value))
    }

    pub(crate) fn spawn_on(&self, brokers: &str, line: &str) -> Child {
        self.dir.command(&self.expand(&format!("{line} -b {brokers}"))).spawn().unwrap()
    }

    pub(crate) async fn run(&self, line: &str) -> Output {
        Output::wait_for(self.spawn_on("BROKERS", line)).await
    }

    /// A dead letter from the topic, in the partition that it came from.
    pub(crate) fn letter(&self, number: usize, error: &str) -> Message {
        let partition = number as i32 % 2;
        Message::new(number.to_string())
            .with_partition(partition)
            .with_header("kafka_dlt-exception-message", format!("Listener failed; {error}"))
            .with_header("kafka_dlt-original-topic", &self.topic)
            .with_header("kafka_dlt-original-partition", partition.to_be_bytes())
            .with_header("kafka_dlt-original-consumer-group", &self.group)
    }

    /// Waits until the topic has `count` committed records, and returns their values as sorted numbers.
    pub(crate) async fn wait_for_numbers(&self, count: usize) -> Vec<usize> {
        let records = self.cluster.wait_for_committed(&self.topic, count).await;
        let mut numbers: Vec<usize> = records.iter().map(|record| record.value_text().parse().unwrap()).collect();
        numbers.sort_unstable();
        numbers
    }

    /// Starts a listener that sends the offset of each record that it is given, and returns once it has joined the group.
    pub(crate) async fn listen(&self) -> (ListenerHandle, UnboundedReceiver<i64>) {
        let kafka = Kafka::builder(self.cluster.bootstrap()).transaction_id_prefix(&self.prefix).max_cache(2);
        let (sender, offsets) = unbounded_channel();
        let handler = move |record: Record| std::future::ready(sender.send(record.offset()));
        let listener = kafka.connect().await.unwrap().listener(&self.group, [&self.topic]).run(handler);
        let listener = listener.start().await.unwrap();
        eventually("it to join", async || self.cluster.group_members(&self.group).await.pop()).await;
        (listener, offsets)
    }

    /// Commits offsets in the topic for `group`.
    pub(crate) async fn commit(&self, group: &str, offsets: &[(i32, i64)]) {
        self.commit_in(&self.topic, group, offsets).await;
    }

    pub(crate) async fn commit_in(&self, topic: &str, group: &str, offsets: &[(i32, i64)]) {
        let id = self.cluster.unique_name("committer");
        let open = self.cluster.open_transaction(&id, topic, []).await;
        open.with_offsets(group, topic, offsets).await.commit().await;
    }
}
