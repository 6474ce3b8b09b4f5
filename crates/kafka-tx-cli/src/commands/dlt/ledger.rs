//! Which letters have been replayed or dismissed: a bit for each, in the compacted topic `<dead-letter topic>-replays`.
//!
//! A group's offsets would not do. They expire, and they cannot say which letters below them a filter left out.
//!
//! This is a stored format. A key is `<topic id>/<partition>/<first offset>`, with the id as 32 hexadecimal digits, so
//! that a recreated topic starts afresh. Its value is the byte 1 and then a bit for each of 4,096 offsets, lowest
//! first. Every transaction ends with the key `batch` and its number in decimal.
//!
//! A dismissed letter has its bit both there and under the same key with `dismissed/` in front. A release that knows
//! nothing of dismissing passes over that second key, takes the letter for replayed, and so does not send it either.

use std::collections::BTreeSet;

use anyhow::{Result, anyhow};
use kafka_tx::operator::{Cluster, Topic};
use kafka_tx::{EncodedRecord, ErrorKind, OutgoingRecord, Record};

use super::positions::{Position, PositionSet};
use crate::exit::full_message;
use crate::{output, partitions};

pub(super) const MARK_KEY: &str = "batch";
const DISMISSED_PREFIX: &str = "dismissed/";
const FORMAT: u8 = 1;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum LetterState {
    Waiting,
    Replayed,
    Dismissed,
}

pub(super) struct ReplayLedger {
    /// The name of the ledger's topic. It is also the `transactional.id` of every run that writes there.
    pub(super) name: String,
    /// The number of the last transaction that has been read.
    pub(super) mark: Option<i64>,
    key_prefix: String,
    /// The letters that no longer wait.
    settled: PositionSet,
    /// Those of `settled` that have not been replayed.
    dismissed: PositionSet,
}

pub(super) fn position(record: &Record) -> Position {
    (record.partition(), record.offset())
}

impl ReplayLedger {
    pub(super) fn empty(letters: &Topic) -> Self {
        let name = format!("{}-replays", letters.name);
        let key_prefix = format!("{:032x}/", letters.id);
        Self { name, mark: None, key_prefix, settled: PositionSet::default(), dismissed: PositionSet::default() }
    }

    pub(super) fn read(cluster: &Cluster, letters: &Topic) -> Result<Self> {
        let mut ledger = Self::empty(letters);
        let topic = match cluster.topic(&ledger.name) {
            Err(error) if error.kind() == ErrorKind::MissingTopic => return Ok(ledger),
            topic => topic?,
        };
        let bounds_by_partition = partitions::all_offset_bounds(cluster, &topic)?;
        let first = bounds_by_partition.values().take(1).map(|bounds| (0, bounds.start..bounds.stable));
        for record in cluster.committed_reader()?.scan(&topic.name, first)? {
            let record = record?;
            ledger.apply_record(record.key().unwrap_or_default(), record.value()).ok_or_else(|| {
                let name = &topic.name;
                let offset = record.offset();
                anyhow!("{name:?} is damaged at offset {offset}, or a later release of kafka-tx has written it")
            })?;
        }
        Ok(ledger)
    }

    /// For read-only commands, which are still useful to someone who has no permission to read the ledger's topic.
    pub(super) fn read_or_warn(cluster: &Cluster, letters: &Topic) -> Self {
        Self::read(cluster, letters).unwrap_or_else(|error| {
            output::warning(&format!(
                "letters that have been replayed or dismissed are not marked as such: {}",
                full_message(&error)
            ));
            Self::empty(letters)
        })
    }

    fn apply_record(&mut self, key: &[u8], value: Option<&[u8]>) -> Option<()> {
        let key = str::from_utf8(key).ok()?;
        if key == MARK_KEY {
            self.mark = Some(str::from_utf8(value?).ok()?.parse().ok()?);
            return Some(());
        }
        let (set, key) = match key.strip_prefix(DISMISSED_PREFIX) {
            Some(key) => (&mut self.dismissed, key),
            None => (&mut self.settled, key),
        };
        if let Some(block) = key.strip_prefix(&self.key_prefix) {
            let (partition, first) = block.split_once('/')?;
            let bits = value?.strip_prefix(&[FORMAT])?.try_into().ok()?;
            set.blocks.insert((partition.parse().ok()?, first.parse().ok()?), Box::new(bits));
        }
        Some(())
    }

    pub(super) fn state(&self, position: Position) -> LetterState {
        match (self.settled.contains(position), self.dismissed.contains(position)) {
            (false, _) => LetterState::Waiting,
            (true, false) => LetterState::Replayed,
            (true, true) => LetterState::Dismissed,
        }
    }

    /// Gives letters a new state, and returns the records that store that. If those do not commit, read the ledger again.
    pub(super) fn set(&mut self, positions: &[Position], state: LetterState) -> Result<Vec<EncodedRecord>> {
        let mut records = Vec::new();
        for (prefix, set, is_member) in [
            ("", &mut self.settled, state != LetterState::Waiting),
            (DISMISSED_PREFIX, &mut self.dismissed, state == LetterState::Dismissed),
        ] {
            let changed = BTreeSet::from_iter(positions.iter().filter_map(|&position| set.set(position, is_member)));
            for block @ (partition, first) in changed {
                let key = format!("{prefix}{}{partition}/{first}", self.key_prefix);
                let value = [&[FORMAT], &set.blocks[&block][..]].concat();
                records.push(OutgoingRecord::to(&self.name).partition(0).key(key).value(value).encoded()?);
            }
        }
        Ok(records)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ledger(id: u128) -> ReplayLedger {
        ReplayLedger::empty(&Topic { name: "t".into(), id, partitions: Vec::new() })
    }

    #[test]
    fn the_stored_format_stays_as_it_is() {
        let records = ledger(0xab).set(&[(2, 4_096), (2, 4_105)], LetterState::Replayed).unwrap();
        assert_eq!((records.len(), records[0].topic()), (1, "t-replays"));
        assert_eq!(records[0].key().unwrap(), b"000000000000000000000000000000ab/2/4096");
        assert_eq!(records[0].value().unwrap(), [&[1, 1, 2][..], &[0; 510]].concat());
    }

    #[test]
    fn a_dismissal_is_stored_as_a_replay_and_a_key_that_earlier_releases_pass_over() {
        let stored = |state| {
            let records = ledger(0xab).set(&[(2, 4_105)], state).unwrap();
            Vec::from_iter(records.iter().map(|it| (it.key().unwrap().to_vec(), it.value().unwrap().to_vec())))
        };
        let replay = stored(LetterState::Replayed).remove(0);
        let added = (b"dismissed/000000000000000000000000000000ab/2/4096".to_vec(), replay.1.clone());
        assert_eq!(stored(LetterState::Dismissed), [replay, added]);
    }

    #[test]
    fn exactly_what_was_added_reads_back_and_only_for_the_same_topic() {
        let is_added = |&(partition, offset): &Position| (offset * 7 + i64::from(partition)) % 5 == 0;
        let positions = || (0..3).flat_map(|partition| (0..10_000).map(move |offset| (partition, offset)));
        let mut same = ledger(1);
        let mut recreated = ledger(2);
        for record in ledger(1).set(&Vec::from_iter(positions().filter(is_added)), LetterState::Replayed).unwrap() {
            same.apply_record(record.key().unwrap(), record.value()).unwrap();
            recreated.apply_record(record.key().unwrap(), record.value()).unwrap();
            assert!(same.apply_record(record.key().unwrap(), Some(&[2; 513])).is_none());
        }
        let is_replayed = |ledger: &ReplayLedger, position| ledger.state(position) == LetterState::Replayed;
        assert!(positions().all(|it| is_replayed(&same, it) == is_added(&it) && !is_replayed(&recreated, it)));
    }
}
