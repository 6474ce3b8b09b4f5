//! Finds where the logs of a consumer's partitions start and end, with ListOffsets requests. Every call here blocks.

use std::collections::BTreeMap;
use std::time::Duration;

use rdkafka::bindings as rd;

use super::Consumer;
use crate::client::metadata;
use crate::client::native::c_string;
use crate::group::EndOffsets;
use crate::record::{Position, TopicPartition};

/// The offsets that a partition's leader has in its log.
#[derive(Debug, Clone, Copy)]
pub(crate) struct LogRange {
    pub(crate) start: i64,
    /// The last stable offset, with the leader's current epoch.
    pub(crate) end: Position,
}

impl LogRange {
    /// The leader epoch is known only for the end.
    pub(crate) fn position_at(&self, offset: i64) -> Position {
        if offset == self.end.offset { self.end } else { Position::without_epoch(offset) }
    }
}

impl Consumer {
    /// Each partition's first offset whose timestamp is `unix_millis` or later, or `None` if it has no such record.
    /// Partitions whose leaders have not answered are left out.
    pub(crate) fn offsets_at_time(
        &self,
        names: &[TopicPartition],
        unix_millis: i64,
        timeout: Duration,
    ) -> BTreeMap<TopicPartition, Option<i64>> {
        if names.is_empty() {
            return BTreeMap::new();
        }
        let answers = metadata::list_offsets(&self.inner().client, names, unix_millis, timeout).unwrap_or_default();
        answers
            .into_iter()
            .filter_map(|(name, answer)| Some((name, answer.ok()?.map(|it| it.position.offset))))
            .collect()
    }

    /// Resolves `RD_KAFKA_OFFSET_BEGINNING` or `RD_KAFKA_OFFSET_END` for each partition. The result is empty if the
    /// request to any one leader fails.
    pub(super) fn list_offsets<'a>(
        &self,
        names: impl IntoIterator<Item = &'a TopicPartition>,
        logical_offset: i32,
        timeout: Duration,
    ) -> BTreeMap<TopicPartition, Position> {
        let answers =
            metadata::list_offsets(&self.inner().client, names, logical_offset.into(), timeout).unwrap_or_default();
        answers.into_iter().filter_map(|(name, answer)| Some((name, answer.ok()??.position))).collect()
    }

    /// Partitions whose leaders have not answered are left out.
    pub(crate) fn log_ranges(
        &self,
        names: &[&TopicPartition],
        timeout: Duration,
    ) -> BTreeMap<TopicPartition, LogRange> {
        let starts = self.list_offsets(names.iter().copied(), rd::RD_KAFKA_OFFSET_BEGINNING, timeout);
        let ends = self.list_offsets(starts.keys(), rd::RD_KAFKA_OFFSET_END, timeout);
        let log = |(name, start): (TopicPartition, Position)| {
            let end = *ends.get(&name)?;
            Some((name, LogRange { start: start.offset, end }))
        };
        starts.into_iter().filter_map(log).collect()
    }

    pub(super) fn end_offsets(
        &self,
        names: Vec<TopicPartition>,
        timeout: Duration,
    ) -> Vec<(TopicPartition, EndOffsets)> {
        // The high watermarks are read first, so that one is above the last stable offset only if a transaction is
        // open.
        let high_watermarks: Vec<_> = names.iter().map(|name| self.fetched_high_watermark(name)).collect();
        let stable = self.list_offsets(&names, rd::RD_KAFKA_OFFSET_END, timeout);
        let ends = |(name, high)| {
            let stable = stable.get(&name).map(|end| end.offset);
            (name, EndOffsets { last_stable_offset: stable, high_watermark: high })
        };
        names.into_iter().zip(high_watermarks).map(ends).collect()
    }

    /// The high watermark in the latest Fetch response for the partition. This sends no request.
    fn fetched_high_watermark(&self, name: &TopicPartition) -> Option<i64> {
        let topic = c_string(name.topic()).ok()?;
        let (mut low, mut high) = (-1, -1);
        // SAFETY: the client is live, and the pointers are valid during the call.
        unsafe {
            rd::rd_kafka_get_watermark_offsets(self.ptr(), topic.as_ptr(), name.partition(), &mut low, &mut high)
        };
        (high >= 0).then_some(high)
    }
}
