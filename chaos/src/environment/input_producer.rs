//! Writes the input records at a steady rate, with a plain client that bypasses the proxies.

use std::collections::BTreeMap;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail};
use parking_lot::Mutex;
use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseRecord, DeliveryResult, Producer, ProducerContext, ThreadedProducer};
use rdkafka::{ClientConfig, ClientContext, Message};
use tokio::task::spawn_blocking;

use super::OutputMonitor;
use crate::options::Scenario;
use crate::workload::{DEADLY_HEADER, INPUT_PARTITIONS, Mode, UnitId, source_of};

const WRITE_INTERVAL: Duration = Duration::from_millis(500);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(120);
/// A partition gets at most this many seconds of input ahead of its listener, so that catching up is quick on any
/// machine.
const MAX_BACKLOG_SECONDS: f64 = 40.0;

pub(crate) struct InputProducer {
    bootstrap: String,
    load: u32,
    topics: Arc<Mutex<BTreeMap<Mode, TopicProducer>>>,
    stop: Sender<()>,
    thread: JoinHandle<Result<()>>,
}

/// What an input topic holds.
pub(crate) struct InputTopicState {
    /// How often the topic has been recreated.
    pub(crate) generation: u32,
    /// How many records each partition holds.
    pub(crate) written: Vec<u32>,
}

/// Keeps the first failed or misplaced delivery. The checker counts on each input's number being its offset, so either
/// makes the run invalid.
struct DeliveryCheck(Arc<OnceLock<String>>);

impl ClientContext for DeliveryCheck {}

impl ProducerContext for DeliveryCheck {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult<'_>, seq: usize) {
        let _ = self.0.set(match result {
            Ok(record) if record.offset() == seq as i64 => return,
            Ok(record) => format!("input {seq} of `{}` was stored at offset {}", record.topic(), record.offset()),
            Err((error, _)) => error.to_string(),
        });
    }
}

impl InputProducer {
    pub(crate) fn start(scenario: &Scenario, bootstrap: &str, monitor: OutputMonitor) -> Result<Self> {
        let mut topics = BTreeMap::new();
        for mode in scenario.modes().into_iter().filter(|mode| mode.is_listener()) {
            let empty = InputTopicState { generation: 0, written: vec![0; INPUT_PARTITIONS as usize] };
            topics.insert(mode, TopicProducer::open(bootstrap, mode, scenario.load, empty)?);
        }
        let topics = Arc::new(Mutex::new(topics));
        let (stop, stopped) = mpsc::channel();
        let thread_topics = Arc::clone(&topics);
        let thread = thread::spawn(move || {
            let mut last = Instant::now();
            while stopped.recv_timeout(WRITE_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let elapsed = std::mem::replace(&mut last, Instant::now()).elapsed();
                thread_topics
                    .lock()
                    .values_mut()
                    .try_for_each(|topic_producer| topic_producer.write_due_records(elapsed, &monitor))?;
            }
            thread_topics.lock().values().try_for_each(TopicProducer::flush)
        });
        Ok(Self { bootstrap: bootstrap.into(), load: scenario.load, topics, stop, thread })
    }

    /// Stops writing a mode's inputs, and returns once those written have been acknowledged.
    pub(crate) async fn suspend(&self, mode: Mode) -> Result<InputTopicState> {
        let topic_producer = self.topics.lock().remove(&mode).context("the mode's input is suspended already")?;
        let written = topic_producer.due.iter().map(|&due| due as u32).collect();
        spawn_blocking(move || {
            topic_producer.flush().map(|()| InputTopicState { generation: topic_producer.generation, written })
        })
        .await?
    }

    /// Goes on writing to a mode's input topic, which now holds `topic_state`. First each partition gets the number of
    /// records that `burst` gives, within the limit on a backlog, and this returns once those have been acknowledged.
    pub(crate) async fn resume(&self, mode: Mode, topic_state: InputTopicState, burst: Vec<u32>) -> Result<()> {
        let mut topic_producer = TopicProducer::open(&self.bootstrap, mode, self.load, topic_state)?;
        let written = spawn_blocking(move || {
            let max_burst = (topic_producer.partition_rate() * MAX_BACKLOG_SECONDS).max(1.0);
            for (partition, records) in burst.into_iter().enumerate() {
                topic_producer.write_until(partition, topic_producer.due[partition] + max_burst.min(records.into()))?;
            }
            topic_producer.flush().map(|()| topic_producer)
        });
        let topic_producer = written.await??;
        self.topics.lock().insert(mode, topic_producer);
        Ok(())
    }

    /// Adds an input that aborts its worker to partition 0. Returns `None` while the mode's input is suspended.
    pub(crate) fn write_deadly_record(&self, mode: Mode) -> Result<Option<UnitId>> {
        let mut topics = self.topics.lock();
        let Some(topic) = topics.get_mut(&mode) else { return Ok(None) };
        let unit = UnitId { source: source_of(topic.generation, 0), seq: topic.due[0] as u32 };
        topic.write(0, unit, OwnedHeaders::new().insert(Header { key: DEADLY_HEADER, value: Some("") }).into())?;
        topic.due[0] += 1.0;
        Ok(Some(unit))
    }

    /// Whether the topic has been recreated since this unit of partition 0 was written.
    pub(crate) fn is_deleted(&self, mode: Mode, unit: UnitId) -> bool {
        self.topics.lock().get(&mode).is_some_and(|topic| source_of(topic.generation, 0) != unit.source)
    }

    /// Returns once every input has been acknowledged.
    pub(crate) fn finish(self) -> Result<()> {
        drop(self.stop);
        tokio::task::block_in_place(|| self.thread.join())
            .map_err(|_| anyhow!("the thread that writes the inputs panicked"))?
    }
}

/// Writes to one input topic. It is replaced whenever the topic changes, so that its client has no stale metadata.
struct TopicProducer {
    mode: Mode,
    topic: String,
    generation: u32,
    per_second: f64,
    /// How many records each partition should have by now. The integer part has been written.
    due: Vec<f64>,
    producer: ThreadedProducer<DeliveryCheck>,
    failure: Arc<OnceLock<String>>,
}

impl TopicProducer {
    fn open(
        bootstrap: &str,
        mode: Mode,
        load: u32,
        InputTopicState { generation, written }: InputTopicState,
    ) -> Result<Self> {
        let failure = Arc::new(OnceLock::new());
        let producer = ClientConfig::new()
            .set("bootstrap.servers", bootstrap)
            .set("enable.idempotence", "true")
            // A broker that has restarted may know only a producer's last batch, and so not recognise a retry of an earlier one.
            .set("max.in.flight", "1")
            .set("message.timeout.ms", "0")
            .set("socket.timeout.ms", "5000")
            .set("queue.buffering.max.messages", "0")
            .set("linger.ms", "30")
            .set("reconnect.backoff.max.ms", "500")
            .create_with_context(DeliveryCheck(Arc::clone(&failure)))?;
        // A slow mode keeps its rate under a light load, or it would be idle whenever a fault came.
        let per_second = f64::from((mode.per_second() * load / 100).max(mode.per_second().min(10)));
        // The fractions keep a slow mode's partitions from all getting their next record at once.
        let due = |(partition, &records): (usize, &u32)| f64::from(records) + partition as f64 / written.len() as f64;
        Ok(Self {
            mode,
            topic: mode.input_topic(),
            generation,
            per_second,
            due: written.iter().enumerate().map(due).collect(),
            producer,
            failure,
        })
    }

    fn partition_rate(&self) -> f64 {
        self.per_second / self.due.len() as f64
    }

    fn write_due_records(&mut self, elapsed: Duration, monitor: &OutputMonitor) -> Result<()> {
        let seconds = if self.mode == Mode::Alone || self.mode.has_journal() { 10.0 } else { MAX_BACKLOG_SECONDS };
        let rate = self.partition_rate();
        for partition in 0..self.due.len() {
            let next_seq = monitor.next_seq(self.mode, source_of(self.generation, partition));
            // The limit is at least a few records ahead. A dead letter has no output, so two in a row could otherwise
            // stop a slow partition's input for good.
            let limit = f64::from(next_seq) + (rate * seconds).max(6.0);
            self.write_until(partition, limit.min(self.due[partition] + rate * elapsed.as_secs_f64()))?;
        }
        Ok(())
    }

    fn write_until(&mut self, partition: usize, due: f64) -> Result<()> {
        let written = self.due[partition] as u32;
        self.due[partition] = due.max(self.due[partition]);
        let source = source_of(self.generation, partition);
        (written..due as u32).try_for_each(|seq| self.write(partition, UnitId { source, seq }, None))
    }

    fn write(&self, partition: usize, unit: UnitId, headers: Option<OwnedHeaders>) -> Result<()> {
        let (key, value) = ([unit.key()], unit.encode());
        let record = BaseRecord::with_opaque_to(&self.topic, unit.seq as usize).partition(partition as i32);
        Ok(self
            .producer
            .send(BaseRecord { headers, ..record.key(&key).payload(&value) })
            .map_err(|(error, _)| error)?)
    }

    fn flush(&self) -> Result<()> {
        self.producer.flush(FLUSH_TIMEOUT)?;
        self.failure
            .get()
            .map_or(Ok(()), |failure| bail!("could not write the inputs, so the run proves nothing: {failure}"))
    }
}
