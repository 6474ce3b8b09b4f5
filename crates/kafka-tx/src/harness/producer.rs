//! Producers that write to the cluster in memory.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{BoxFuture, ready};
use tokio::sync::Notify;

use super::state::{SharedState, fields};
use crate::producer::{Backend, CommitError, Deliveries, Health, InFlight, PlainProducer, Producer, Reply};
use crate::record::{ConsumerOffsets, Delivery, SendRange, TopicPartition};
use crate::wire::TopicId;

pub(super) struct MemoryBackend(pub(super) SharedState);

/// Dropping it aborts its transaction.
struct MemoryProducer {
    state: SharedState,
    /// The partition and offset of each record of the open transaction.
    records: Vec<(TopicPartition, usize)>,
    offsets: Vec<ConsumerOffsets>,
}

fn done<'a, T: Send + 'a>(value: T) -> Reply<'a, T> {
    Box::pin(ready(Ok(value)))
}

impl MemoryBackend {
    fn new_producer(&self) -> MemoryProducer {
        MemoryProducer { state: Arc::clone(&self.0), records: Vec::new(), offsets: Vec::new() }
    }
}

impl Backend for MemoryBackend {
    fn connect(&self, _: Duration) -> Reply<'_, ()> {
        done(())
    }

    fn disconnect(&self) {}

    fn producer(&self, _: Option<&str>, _: Duration, _: Arc<Notify>) -> Box<dyn Producer> {
        Box::new(self.new_producer())
    }

    fn plain_producer(&self, _: &str) -> Box<dyn PlainProducer> {
        Box::new(Self(Arc::clone(&self.0)))
    }

    fn used_ids<'a>(&'a self, _: &'a str) -> Reply<'a, Option<HashSet<String>>> {
        done(Some(HashSet::new()))
    }

    fn has_all_coordinators<'a>(&'a self, _: &'a str) -> BoxFuture<'a, bool> {
        Box::pin(ready(true))
    }

    fn expect_group(&self, _: &str) {}

    fn hurry(&self) {}
}

impl PlainProducer for MemoryBackend {
    fn send(&self, record: SendRange, _: InFlight) -> Reply<'_, Delivery> {
        let mut producer = self.new_producer();
        let stored = producer.append(&[record]).map(|mut deliveries| deliveries.remove(0).1);
        producer.end(true);
        Box::pin(ready(stored.map_err(|failure| failure.error)))
    }
}

impl MemoryProducer {
    /// Stores all of the records or none, so that one that is refused leaves no gap in the offsets.
    fn append(&mut self, ranges: &[SendRange]) -> Result<Deliveries, CommitError> {
        let mut state = self.state.lock();
        let mut placed = Vec::new();
        for (index, record) in ranges.iter().flat_map(SendRange::records).enumerate() {
            let name =
                state.choose_partition(&String::from_utf8_lossy(record.topic()), record.partitioning(), record.key());
            placed.push((name.map_err(|error| CommitError { error, failed_send_index: Some(index) })?, record));
        }
        let mut deliveries = Vec::new();
        for (index, (name, record)) in placed.into_iter().enumerate() {
            let headers = Vec::from_iter(record.headers());
            let offset = state.append(&name, record.timestamp(), fields(record.key(), record.value(), &headers));
            deliveries.push((index, Delivery { partition: name.partition(), offset: offset as i64 }));
            self.records.push((name, offset));
        }
        Ok(deliveries)
    }

    fn end(&mut self, commit: bool) {
        let mut state = self.state.lock();
        for ConsumerOffsets { group, offsets, .. } in self.offsets.drain(..).filter(|_| commit) {
            state.offsets.extend(offsets.into_iter().map(|(name, next)| ((group.clone(), name), next.position.offset)));
        }
        self.records.drain(..).for_each(|(name, offset)| state.decide(&name, offset, commit));
    }
}

impl Producer for MemoryProducer {
    fn health(&self) -> Health {
        if self.records.is_empty() && self.offsets.is_empty() { Health::Ready } else { Health::NeedsRecovery }
    }

    fn init<'a>(&'a mut self, _: &'a str, _: Duration) -> Reply<'a, ()> {
        self.abort()
    }

    fn recover(&mut self) -> Reply<'_, ()> {
        self.abort()
    }

    fn settle(&mut self) -> BoxFuture<'_, ()> {
        Box::pin(ready(()))
    }

    fn send<'a>(&'a mut self, ranges: &'a [SendRange]) -> Reply<'a, Deliveries, CommitError> {
        Box::pin(ready(self.append(ranges)))
    }

    fn send_offsets<'a>(&'a mut self, offsets: &'a ConsumerOffsets) -> Reply<'a, ()> {
        self.offsets.push(offsets.clone());
        done(())
    }

    fn topic_ids<'a>(&'a mut self, _: &'a str, _: &'a [Arc<str>]) -> Reply<'a, Vec<(Arc<str>, TopicId)>> {
        done(Vec::new())
    }

    fn commit(&mut self) -> Reply<'_, ()> {
        self.end(true);
        done(())
    }

    fn abort(&mut self) -> Reply<'_, ()> {
        self.end(false);
        done(())
    }
}

impl Drop for MemoryProducer {
    fn drop(&mut self) {
        self.end(false);
    }
}
