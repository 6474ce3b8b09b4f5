//! The records that have been fetched from one partition and that the listener has not read yet. Nothing here blocks.
//!
//! A record moves from librdkafka's queue to `taken`, and is then copied into a chunk in `copied`, where the listener
//! reads it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use rdkafka::bindings as rd;
use rdkafka::types::{RDKafkaErrorCode as Code, RDKafkaRespErr};

use super::Consumer;
use super::admission::ResumeOrder;
use super::responses::MetadataVersion;
use crate::client::message::{self, END_OF_PARTITION, Message, OK, PartitionQueue};
use crate::client::{errors, partitions};
use crate::error::{Error, ErrorKind};
use crate::record::{Fetched, Position, RecordChunk, TopicPartition};

/// One read ends with the record that takes it past this many bytes, counted decompressed and with headers.
const MAX_READ_BYTES: usize = 256 << 10;
/// This is divided among the partitions to give the size of a read. A listener can exceed its memory budget by one read
/// for each partition, so reads have to be smaller when there are many.
const READ_BYTES_FOR_ALL_PARTITIONS: usize = 8 << 20;
const MIN_READ_BYTES: usize = 16 << 10;
const MAX_READ_RECORDS: usize = 1024;
/// How many records the first read takes, when their size is not known yet.
const INITIAL_READ_RECORDS: usize = 16;
/// A queue counts as large once its records have more bytes than this. That leaves room for a batch of 64 KiB and for
/// what is left of the batch before it.
const LARGE_QUEUE_THRESHOLD_BYTES: usize = 128 << 10;
/// About what librdkafka allocates for each record, besides its batch.
const LIBRDKAFKA_BYTES_PER_RECORD: usize = 300;

pub(super) struct PartitionBuffer {
    pub(super) name: TopicPartition,
    /// Messages that have been taken from `queue` and have not been copied yet.
    taken: VecDeque<Message>,
    pub(super) queue: PartitionQueue,
    /// Chunks of copied records. Each may be read once the topic ids have been verified up to its metadata version.
    pub(super) copied: VecDeque<(MetadataVersion, Fetched)>,
    records_per_read: usize,
    /// The mean size of the latest records.
    pub(super) bytes_per_record: usize,
    /// The part of `bytes_per_record` that is keys and headers, which librdkafka leaves out of a queue's size.
    pub(super) uncounted_bytes_per_record: usize,
    /// The position after the last copied record, from which a paused partition is fetched again.
    pub(super) next_position: Option<Position>,
    /// Set while the partition is paused. No records are taken from `queue` meanwhile.
    pub(super) paused: Option<ResumeOrder>,
    /// When the partition was resumed. It is cleared once something has been fetched.
    pub(super) resumed_at: Option<Instant>,
    /// Whether the queue was large after the first fetch since the partition was last resumed.
    pub(super) was_first_fetch_large: Option<bool>,
    /// The most memory that the queue has taken since the partition was last read to its end. 0 if it has not been
    /// large.
    peak_queue_bytes: usize,
    /// An error has been added to `copied`, and no record may follow it.
    has_failed: bool,
}

impl PartitionBuffer {
    /// If `deferred` is given, the partition is paused, and is to be fetched from that position once it is resumed.
    pub(super) fn new(name: TopicPartition, queue: PartitionQueue, deferred: Option<(Position, ResumeOrder)>) -> Self {
        Self {
            name,
            taken: VecDeque::new(),
            queue,
            copied: VecDeque::new(),
            records_per_read: INITIAL_READ_RECORDS,
            bytes_per_record: 0,
            uncounted_bytes_per_record: 0,
            next_position: deferred.map(|(position, _)| position),
            paused: deferred.map(|(_, order)| order),
            resumed_at: None,
            was_first_fetch_large: None,
            peak_queue_bytes: 0,
            has_failed: false,
        }
    }

    pub(super) fn copied_bytes(&self) -> usize {
        self.copied.iter().map(|(_, fetched)| fetched.records.footprint()).sum()
    }

    /// Whether the partition is paused and the listener has read all of its copied records.
    pub(super) fn is_ready_to_resume(&self) -> bool {
        self.paused.is_some() && self.copied.is_empty()
    }

    /// Frees the messages that a pause has made obsolete, which librdkafka 2.16 does only when the queue is read.
    ///
    /// The caller holds `seek_lock`, because this buffer's reader may have closed, and records that were fetched for
    /// the partition's next reader must not be discarded.
    pub(super) fn drain_if_paused(&mut self) {
        while self.paused.is_some() && self.queue.len() > 0 {
            self.queue.take(MAX_READ_RECORDS, Duration::ZERO);
        }
    }

    /// Copies the first records of a partition that has just been resumed, and returns whether there were any. The size
    /// of the records is known only once some have been copied, and the listener may not be reading. The caller holds
    /// `seek_lock`.
    pub(super) fn prepare_to_measure(&mut self, consumer: &Consumer) -> bool {
        self.drain_if_paused();
        self.resumed_at.is_some() && self.copy_more(consumer)
    }

    /// The memory that the queue takes if it is large, or else 0.
    ///
    /// This is the peak and not the present size, because librdkafka frees a batch only with its last record, even if
    /// the batch was fetched again for that record alone.
    pub(super) fn large_queue_bytes(&mut self) -> usize {
        let queued = if self.paused.is_some() { 0 } else { self.queue.len() + self.taken.len() };
        self.record_queue_length(queued);
        if queued == 0 { 0 } else { self.peak_queue_bytes }
    }

    fn record_queue_length(&mut self, records: usize) {
        if records * self.bytes_per_record > LARGE_QUEUE_THRESHOLD_BYTES {
            self.peak_queue_bytes =
                self.peak_queue_bytes.max(records * (self.bytes_per_record + LIBRDKAFKA_BYTES_PER_RECORD));
        }
    }

    /// Marks the partition as paused, and drops the messages that have not been copied. They are fetched again from
    /// `next_position`.
    pub(super) fn pause(&mut self) {
        self.paused = Some(ResumeOrder::last());
        self.resumed_at = None;
        self.taken.clear();
    }

    /// Gives `error` to the listener after the records that have been copied, and copies no more.
    pub(super) fn fail(&mut self, error: Error) {
        let empty = Fetched::new(RecordChunk::with_capacity(self.name.clone(), 0, 0));
        self.copied.push_back((MetadataVersion::default(), Fetched { error: Some(error), ..empty }));
        self.has_failed = true;
    }

    /// Copies one read's worth of records out of librdkafka into `copied`. Returns false if there was nothing to copy.
    pub(super) fn copy_more(&mut self, consumer: &Consumer) -> bool {
        if self.paused.is_some() || self.has_failed {
            return false;
        }
        if self.taken.is_empty() {
            self.taken = self.queue.take(self.records_per_read, Duration::ZERO).into();
        }
        if self.taken.is_empty() {
            return false;
        }
        let taken = self.taken.len();
        let fetched = self.copy_taken(consumer);
        if self.resumed_at.take().is_some() {
            self.record_queue_length(taken + self.queue.len());
            self.was_first_fetch_large = Some(self.peak_queue_bytes > 0);
        }
        if fetched.end.is_some() {
            self.peak_queue_bytes = 0;
        }
        self.has_failed = fetched.error.is_some();
        consumer.responses.count_as_read(fetched.records.footprint());
        self.copied.push_back((consumer.responses.metadata_version(), fetched));
        true
    }

    fn copy_taken(&mut self, consumer: &Consumer) -> Fetched {
        let read_bytes = (READ_BYTES_FOR_ALL_PARTITIONS / consumer.readers.lock().len().max(1))
            .clamp(MIN_READ_BYTES, MAX_READ_BYTES);
        let mut bytes = 0;
        for message in &self.taken {
            if bytes >= read_bytes {
                break;
            }
            bytes += message.raw().key_len + message.raw().len;
        }
        let mut fetched = Fetched::new(RecordChunk::with_capacity(self.name.clone(), self.taken.len(), bytes));
        let mut count = 0;
        let mut value_bytes = 0;
        // Each message is destroyed as soon as it has been copied, since librdkafka's parsed headers take several times
        // their own size.
        while let Some(message) = self.taken.pop_front_if(|_| fetched.records.footprint() < read_bytes) {
            let copied = match message.raw().err {
                OK => message::copy(message.raw(), &mut fetched.records),
                END_OF_PARTITION => {
                    // If more messages follow, this is no longer the end of the partition.
                    fetched.end = self.taken.is_empty().then(|| self.end_position(message.raw().offset, consumer));
                    continue;
                }
                error => Err(error),
            };
            if let Err(code) = copied {
                if Code::from(code) == Code::AutoOffsetReset {
                    consumer.mark_position_rejected(&self.name);
                }
                let error = read_error(&message, code).in_partition(self.name.topic(), self.name.partition());
                let offset = message.raw().offset;
                // librdkafka gives a negative offset for an error that is not about one record.
                fetched.error = Some(if offset >= 0 { error.at_offset(offset) } else { error });
                break;
            }
            let position = message.position();
            if fetched.epochs.last().is_none_or(|last| last.leader_epoch != position.leader_epoch) {
                fetched.epochs.push(position);
            }
            self.next_position = Some(Position { offset: position.offset + 1, ..position });
            count += 1;
            value_bytes += message.raw().len;
        }
        if let Some(mean) = fetched.records.footprint().checked_div(count) {
            self.records_per_read = (read_bytes / mean).clamp(1, MAX_READ_RECORDS);
            self.bytes_per_record = mean;
            self.uncounted_bytes_per_record = (fetched.records.content_bytes() - value_bytes) / count;
        }
        fetched.records.trim();
        fetched
    }

    /// The position at which librdkafka has reported the end of the partition. Transaction markers may lie between the
    /// last record and that end, and only librdkafka has seen their leader epoch.
    fn end_position(&self, offset: i64, consumer: &Consumer) -> Position {
        let list = partitions::all_at([&self.name], rd::RD_KAFKA_OFFSET_INVALID);
        // SAFETY: the client and the list are live.
        unsafe { rd::rd_kafka_position(consumer.ptr(), list.ptr()) };
        let consumed = partitions::answers(&list).into_values().find_map(|answer| Some(answer.ok()??.position));
        consumed.filter(|consumed| consumed.offset >= offset).unwrap_or(Position::without_epoch(offset))
    }
}

fn read_error(message: &Message, code: RDKafkaRespErr) -> Error {
    let offset = message.raw().offset;
    let code = Code::from(code);
    let reason = match code {
        Code::AutoOffsetReset => {
            format!("the partition's leader rejects the offset that the consumer has reached: {}", message.reason())
        }
        Code::BadMessage if message.raw().err == OK => format!(
            "the record at offset {offset} has more than the 100,000 headers that the client can read, or malformed \
                 ones"
        ),
        Code::BadCompression => format!(
            "the batch at offset {offset} cannot be unpacked: it is corrupt, or unpacks to more than the consumer \
                 property `receive.message.max.bytes`, which is 100 MB unless you raise it"
        ),
        _ => return errors::from_code(code, &format!("cannot read at offset {offset}"), message.reason()),
    };
    Error::new(ErrorKind::Unavailable, reason)
}
