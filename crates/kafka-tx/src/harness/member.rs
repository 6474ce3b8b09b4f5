//! A consumer of the cluster in memory, which is the only member of its group.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::{BoxFuture, ready};

use super::state::{SharedState, fields};
use crate::config::OffsetReset;
use crate::error::Error;
use crate::group::{ConsumerSnapshot, EndOffsets, GroupEvent};
use crate::listener::cluster::{GroupMember, PlannedMove, ReadFn, Response, WakeFn};
use crate::listener::crash_mark::CrashMark;
use crate::listener::seek::{LogOffsets, MovedOffset, SeekTo, start_millis};
use crate::listener::{StartCommit, StartPosition};
use crate::producer::{OffsetSource, Offsets, Producer, Reply};
use crate::record::{
    ConsumerOffsets, Fetched, GroupOffset, Position, Record, RecordChunk, RecordFields, TopicPartition,
};

/// Offsets that need no check, since the harness's groups never rebalance.
struct MemoryOffsets(ConsumerOffsets);

impl OffsetSource for MemoryOffsets {
    fn offsets(&self) -> Reply<'_, ConsumerOffsets> {
        Box::pin(ready(Ok(self.0.clone())))
    }

    fn confirm<'a>(&'a self, _: &'a mut dyn Producer) -> Reply<'a, ()> {
        Box::pin(ready(Ok(())))
    }

    fn commit_without_transaction(&self) -> Reply<'_, ()> {
        Box::pin(ready(Err(Error::config("the harness commits offsets only in transactions"))))
    }
}

pub(super) struct MemoryMember {
    state: SharedState,
    group: String,
    partitions: Vec<TopicPartition>,
    reset: OffsetReset,
    /// The member's one assignment, until it has been polled.
    event: Option<GroupEvent>,
}

impl MemoryMember {
    pub(super) fn new(state: SharedState, group: String, partitions: Vec<TopicPartition>, reset: OffsetReset) -> Self {
        Self { state, group, event: Some(GroupEvent::Assigned(partitions.clone())), partitions, reset }
    }

    fn committed(&self, name: &TopicPartition) -> Option<i64> {
        self.state.lock().offsets.get(&(self.group.clone(), name.clone())).copied()
    }

    fn start_position(&self, name: &TopicPartition) -> Result<StartPosition, Error> {
        let (offset, commit) = match (self.committed(name), self.reset) {
            (Some(offset), _) => (offset, StartCommit::NotNeeded),
            (None, OffsetReset::Earliest) => (0, StartCommit::AfterReading),
            (None, OffsetReset::Latest | OffsetReset::Time(_) | OffsetReset::Ago(_)) => {
                (self.log_offsets(name, start_millis(self.reset)).offset_for_time(), StartCommit::BeforeReading)
            }
            (None, OffsetReset::None) => {
                let error = Error::config("the group has no offset for it, and `offset_reset` is `None`");
                return Err(error.in_partition(name.topic(), name.partition()));
            }
        };
        Ok(StartPosition::new(Position::without_epoch(offset), commit))
    }

    fn log_offsets(&self, name: &TopicPartition, unix_millis: Option<i64>) -> LogOffsets {
        let mut state = self.state.lock();
        let log = state.log(name);
        let end = log.stable_end();
        let at_time = unix_millis.and_then(|millis| log.committed(0..end).find(|it| it.timestamp_millis() >= millis));
        LogOffsets { start: 0, end: end as i64, at_time: at_time.map(Record::offset) }
    }

    fn moves(&self, partitions: Vec<TopicPartition>, to: SeekTo) -> Result<Vec<MovedOffset>, Error> {
        let moved = |partition| {
            let to = to.offset_in(&partition, self.log_offsets(&partition, to.unix_millis()?))?;
            Ok(MovedOffset { from: self.committed(&partition), partition, to })
        };
        partitions.into_iter().map(moved).collect()
    }
}

impl GroupMember for MemoryMember {
    fn poll(&mut self) -> Option<GroupEvent> {
        self.event.take()
    }

    fn complete_rebalance(&self) -> Response<()> {
        Box::pin(ready(Ok(())))
    }

    fn seek_to_committed(&self, partitions: Vec<TopicPartition>) -> Response<Vec<Result<StartPosition, Error>>> {
        Box::pin(ready(Ok(partitions.iter().map(|name| self.start_position(name)).collect())))
    }

    fn find_offsets(&self, partitions: Vec<TopicPartition>, to: SeekTo) -> Response<Vec<i64>> {
        Box::pin(ready(self.moves(partitions, to).map(|moves| moves.iter().map(|it| it.to).collect())))
    }

    fn plan_move(&self, partitions: Vec<TopicPartition>, to: SeekTo) -> Response<PlannedMove> {
        let with_offsets = |moves: Vec<MovedOffset>| {
            let positions = moves.iter().map(|it| (it.partition.clone(), Position::without_epoch(it.to))).collect();
            PlannedMove { offsets: self.offsets_to_commit(positions, &BTreeMap::new()), moves }
        };
        Box::pin(ready(self.moves(partitions, to).map(with_offsets)))
    }

    fn open_reader(&self, name: TopicPartition, wake: WakeFn) -> Result<ReadFn, Error> {
        self.state.lock().readers.push((name.clone(), wake));
        let shared = Arc::clone(&self.state);
        let key = (self.group.clone(), name.clone());
        let mut position = None;
        Ok(Box::new(move || {
            let mut state = shared.lock();
            let from = position.unwrap_or_else(|| state.offsets.get(&key).map_or(0, |&offset| offset as usize));
            let log = state.log(&name);
            let end = log.stable_end();
            if position.replace(end) == Some(end) {
                return None;
            }
            let mut records = RecordChunk::with_capacity(name.clone(), 0, 0);
            for record in log.committed(from..end) {
                let headers = Vec::from_iter(record.headers());
                records.push(RecordFields {
                    offset: record.offset(),
                    timestamp: record.timestamp_millis(),
                    ..fields(record.key(), record.value(), &headers)
                });
            }
            Some(Fetched { end: Some(Position::without_epoch(end as i64)), ..Fetched::new(records) })
        }))
    }

    fn offsets_to_commit(
        &self,
        offsets: Vec<(TopicPartition, Position)>,
        _: &BTreeMap<TopicPartition, CrashMark>,
    ) -> Offsets {
        let offsets =
            offsets.into_iter().map(|(name, position)| (name, GroupOffset { position, metadata: None })).collect();
        Arc::new(MemoryOffsets(ConsumerOffsets { group: self.group.clone(), member: None, offsets }))
    }

    fn snapshot(&self, partitions: Vec<TopicPartition>) -> BoxFuture<'static, ConsumerSnapshot> {
        let mut state = self.state.lock();
        let with_end = |name| {
            let log = state.log(&name);
            let (last_stable_offset, high_watermark) = (Some(log.stable_end() as i64), Some(log.end() as i64));
            (name, EndOffsets { last_stable_offset, high_watermark })
        };
        Box::pin(ready(ConsumerSnapshot {
            is_member: true,
            end_offsets: partitions.into_iter().map(with_end).collect(),
            ..ConsumerSnapshot::default()
        }))
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(ready(()))
    }
}

impl Drop for MemoryMember {
    fn drop(&mut self) {
        self.state.lock().assigned.retain(|(group, name)| *group != self.group || !self.partitions.contains(name));
    }
}
