//! A listener's use of its journal. It replays the sends of records that have entries, adds entries for new records,
//! and prunes the entries whose offsets Kafka has committed.
//!
//! Reading the journal only saves running a handler in vain. What makes a record's work take effect once is that
//! writing a second entry for it fails, which rolls back the handler's database transaction.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;

use super::commands;
use super::event::ListenerEvent;
use crate::error::{BoxError, Error, ErrorKind, Failure};
use crate::record::{EncodedRecord, Position, Record, TopicPartition};
use crate::telemetry::warn_bounded;
use crate::transaction::{AnyJournal, JournalEntry, JournalKey, JournalPage, Tx};

const PRUNE_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct JournalClient {
    journal: Arc<dyn AnyJournal>,
    group: String,
    cluster_id: OnceLock<String>,
    /// For each partition, the offset after which the journal is known to have no entries, so later records need no
    /// read.
    last_entry_offsets: Mutex<HashMap<TopicPartition, i64>>,
    /// For each partition, the range of offsets that may have entries and that Kafka has not committed.
    uncommitted: Mutex<BTreeMap<TopicPartition, RangeInclusive<i64>>>,
    /// The offsets that Kafka has committed and up to which the journal has yet to be pruned.
    unpruned: Mutex<BTreeMap<TopicPartition, i64>>,
}

/// Tells a record from another at the same offset of a recreated or truncated topic. This is a stored format.
fn fingerprint(record: &Record) -> i64 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&record.timestamp_millis().to_be_bytes());
    [record.key(), record.value()].into_iter().flatten().for_each(|bytes| hasher.update(bytes));
    hasher.finalize().into()
}

pub(super) fn entry(record: &Record, sends: &[EncodedRecord]) -> JournalEntry {
    JournalEntry { offset: record.offset(), fingerprint: fingerprint(record), sends: EncodedRecord::pack(sends) }
}

impl JournalClient {
    pub(super) fn new(journal: Arc<dyn AnyJournal>, group: String) -> Self {
        Self {
            journal,
            group,
            cluster_id: OnceLock::new(),
            last_entry_offsets: Mutex::default(),
            uncommitted: Mutex::default(),
            unpruned: Mutex::default(),
        }
    }

    fn key<'a>(&'a self, name: &'a TopicPartition) -> JournalKey<'a> {
        let cluster_id = self.cluster_id.get().map(String::as_str);
        JournalKey { group: &self.group, topic: name.topic(), partition: name.partition(), cluster_id }
    }

    pub(super) async fn check(&self) -> Result<(), Error> {
        self.journal.check_boxed(&self.group).await.map_err(|cause| match cause.downcast::<Error>() {
            Ok(error) => *error,
            Err(cause) => Error::caused_by(ErrorKind::Config, "the journal is not ready", cause),
        })
    }

    pub(super) fn set_cluster_id(&self, id: String) {
        self.cluster_id.get_or_init(|| id);
    }

    /// Makes the partition's next record read the journal again. After a rewind or a failure, this or another instance
    /// may have written entries that `last_entry_offsets` does not cover.
    pub(super) fn invalidate(&self, name: &TopicPartition) {
        self.last_entry_offsets.lock().remove(name);
    }

    /// Returns `None`, without a query, if the journal is known to have no entries for `records`. The records are of
    /// one partition, in order.
    async fn read(&self, records: &[Record]) -> Result<Option<JournalPage>, BoxError> {
        let name = records[0].source();
        let first = records[0].offset();
        let last = records[records.len() - 1].offset();
        if self.last_entry_offsets.lock().get(name).is_some_and(|&last_entry| first > last_entry) {
            return Ok(None);
        }
        let page = self.journal.read_boxed(self.key(name), first..=last).await.map_err(Failure::transient)?;
        self.last_entry_offsets.lock().insert(name.clone(), page.last.unwrap_or(-1).max(page.floor - 1));
        if let Some(highest) = page.last.filter(|&highest| highest >= first && first >= page.floor) {
            self.note_uncommitted(name, first..=highest);
        }
        Ok(Some(page))
    }

    /// How many of `records`, from the first on, have not been handled before.
    pub(super) async fn count_unhandled(&self, records: &[Record]) -> Result<usize, BoxError> {
        let Some(page) = self.read(records).await? else { return Ok(records.len()) };
        let handled: HashSet<_> = page.entries.iter().map(|entry| entry.offset).collect();
        Ok(records.iter().take_while(|it| it.offset() >= page.floor && !handled.contains(&it.offset())).count())
    }

    /// If `records` have been handled before, repeats their stored sends in `tx` and returns true. The records are of
    /// one partition, in order.
    pub(super) async fn resend_from_journal(&self, records: &[Record], tx: &Tx) -> Result<bool, BoxError> {
        let Some(page) = self.read(records).await? else { return Ok(false) };
        let first = records[0].offset();
        let entries: HashMap<_, _> = page.entries.iter().map(|entry| (entry.offset, entry)).collect();
        let entry = |record: &Record| entries.get(&record.offset()).copied();
        if first < page.floor {
            let problem = format!(
                "says that every record before offset {} has been handled and committed, but the record at offset \
                 {first} has been read again",
                page.floor
            );
            return Err(self.mismatch(&records[0], &problem));
        }
        if let Some(other) =
            records.iter().find(|it| entry(it).is_some_and(|entry| entry.fingerprint != fingerprint(it)))
        {
            let problem = format!("has another record at offset {} than the one that has been read", other.offset());
            return Err(self.mismatch(other, &problem));
        }
        let is_replay = entry(&records[0]).is_some();
        // A batch that is read again can have other boundaries, so it is split where the journal's entries start or
        // end.
        if let Some(index) = records.iter().position(|record| entry(record).is_some() != is_replay) {
            return Err(Failure::at(index, Failure::again("part of the batch is in the journal")).into());
        }
        for entry in records.iter().filter_map(entry) {
            for send in EncodedRecord::unpack(&entry.sends).map_err(Failure::transient)? {
                tx.send_encoded(&send)?;
            }
        }
        Ok(is_replay)
    }

    /// The error for a record that contradicts the journal, which stalls its partition.
    fn mismatch(&self, record: &Record, problem: &str) -> BoxError {
        let name = record.source();
        let message = format!(
            "the journal of {name} in the group {:?} {problem}. An instance that has just lost the partition sees this \
             for a moment. If it lasts, the topic was recreated or truncated, or the group's offsets were moved back: \
             to reset the journal and have those records handled afresh, {} with the database's URL. But if another \
             Kafka cluster has a group and a topic with these names in this database, give this one a journal namespace \
             instead",
            self.group,
            commands::seek(&self.group, name, &format!("--to-offset {} --reset-journal", record.offset()))
        );
        Error::config(message).in_partition(name.topic(), name.partition()).at_offset(record.offset()).into()
    }

    /// Refuses a seek that would make the journal and the group's offset disagree.
    pub(super) async fn check_move(&self, partition: &TopicPartition, from: i64, to: i64) -> Result<(), Error> {
        let page = self.journal.read_boxed(self.key(partition), from.min(to)..=to).await;
        let page = page.map_err(|cause| Error::caused_by(ErrorKind::Unavailable, "cannot read the journal", cause))?;
        let passed_over = page.entries.iter().map(|entry| entry.offset).filter(|&offset| offset < to).min();
        let message = if to < from.max(page.floor) {
            format!(
                "the journal keeps the rows of {partition}'s records from being written twice, so a running listener \
                 cannot go back to offset {to}. To reset the journal too, {}",
                commands::seek(&self.group, partition, &format!("--to-offset {to} --reset-journal"))
            )
        } else if let Some(offset) = passed_over {
            format!(
                "the record at offset {offset} of {partition} has its rows in the database, and going on from {to} would \
                 lose its sends. Seek when the listener has committed it"
            )
        } else {
            return Ok(());
        };
        Err(Error::config(message).in_partition(partition.topic(), partition.partition()).at_offset(to))
    }

    /// Adds `records` to the journal in `tx`'s database transaction. The first record's entry carries the sends of all
    /// of them.
    pub(super) async fn write(&self, records: &[Record], tx: &Tx) -> Result<(), BoxError> {
        let mut sends = tx.finish_sending().await?;
        let entries = records.iter().map(|record| entry(record, &std::mem::take(&mut sends))).collect();
        self.write_entries(records[0].source(), entries, tx).await
    }

    /// Adds `entries`, which are in the order of their offsets, in `tx`'s database transaction. `tx` accepts no work
    /// afterwards.
    pub(super) async fn write_entries(
        &self,
        name: &TopicPartition,
        entries: Vec<JournalEntry>,
        tx: &Tx,
    ) -> Result<(), BoxError> {
        tx.seal()?;
        let Some((first, last)) = entries.first().zip(entries.last()) else { return Ok(()) };
        self.note_uncommitted(name, first.offset..=last.offset);
        match self.journal.write_boxed(tx, self.key(name), entries).await? {
            true => Ok(()),
            false => Err(Failure::again("the journal has changed meanwhile, so this attempt is rolled back").into()),
        }
    }

    fn note_uncommitted(&self, name: &TopicPartition, offsets: RangeInclusive<i64>) {
        let mut uncommitted = self.uncommitted.lock();
        let known = uncommitted.entry(name.clone()).or_insert_with(|| offsets.clone());
        *known = *known.start().min(offsets.start())..=*known.end().max(offsets.end());
    }

    pub(super) fn on_committed(&self, offsets: Vec<(TopicPartition, Position)>) {
        let mut uncommitted = self.uncommitted.lock();
        for (name, Position { offset, .. }) in offsets {
            if let Some(known) = uncommitted.remove(&name).filter(|known| *known.end() >= offset) {
                uncommitted.insert(name.clone(), offset..=*known.end());
            }
            self.unpruned.lock().insert(name, offset);
        }
    }

    /// Forgets the uncommitted entries of these partitions, since their next owner will replay them.
    pub(super) fn on_partitions_released(&self, partitions: &[TopicPartition]) {
        self.uncommitted.lock().retain(|name, _| !partitions.contains(name));
    }

    /// Publishes `JournalAhead` for each partition that has entries past the group's offset.
    pub(super) async fn report_uncommitted_entries(&self, publish: impl Fn(&ListenerEvent)) {
        let uncommitted = self.uncommitted.lock().clone();
        for (partition, offsets) in uncommitted {
            match self.journal.read_boxed(self.key(&partition), offsets).await {
                Ok(JournalPage { entries, .. }) => {
                    if let Some(first_offset) = entries.iter().map(|entry| entry.offset).min() {
                        publish(&ListenerEvent::JournalAhead { partition, first_offset, records: entries.len() });
                    }
                }
                Err(error) => tracing::warn!(
                    group = self.group, %partition, error = format!("{error:#}"),
                    "cannot tell whether the journal is ahead of the group's offset: see `kafka-tx journal status`"
                ),
            }
        }
    }

    pub(super) async fn keep_pruning(self: Arc<Self>) {
        loop {
            tokio::time::sleep(PRUNE_INTERVAL).await;
            self.prune().await;
        }
    }

    pub(super) async fn prune(&self) {
        let due = self.unpruned.lock().clone();
        for (name, floor) in due {
            if let Err(error) = self.journal.prune_boxed(self.key(&name), floor).await {
                let error = format!("{error:#}");
                warn_bounded!(partition = %name, error, "cannot prune the journal; will try again");
                continue;
            }
            let mut unpruned = self.unpruned.lock();
            if unpruned.get(&name) == Some(&floor) {
                unpruned.remove(&name);
            }
        }
    }
}
