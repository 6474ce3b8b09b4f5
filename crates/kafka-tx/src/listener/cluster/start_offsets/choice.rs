//! Chooses where one partition starts, from the group's offset and the log's range. It does no I/O.

use super::offset_metadata::OffsetMetadata;
use super::truncation::{self, OffsetPastEnd};
use crate::client::{LogRange, ProbeResult};
use crate::config::OffsetReset;
use crate::error::{Error, ErrorKind};
use crate::listener::commands;
use crate::listener::config::ListenerConfig;
use crate::listener::crash_mark::CrashMark;
use crate::listener::engine::{CrashHistory, StartCommit, StartPosition};
use crate::listener::event::{ListenerEvent, ResetCause};
use crate::listener::seek::LogOffsets;
use crate::record::{Position, TopicPartition};

/// All that is known of a partition that is about to be read.
pub(super) struct StartInputs<'a> {
    pub(super) name: &'a TopicPartition,
    /// The group's offset, if it has one in this topic, and whether that offset was committed with `metadata` already.
    pub(super) committed: Option<(Position, bool)>,
    /// The metadata to commit with this partition's offsets from now on.
    pub(super) metadata: OffsetMetadata,
    /// The group's offset was committed for an earlier topic of the same name, and has been left out of `committed`.
    pub(super) has_offset_of_deleted_topic: bool,
    /// The topic had another id when this listener started.
    pub(super) is_recreated: bool,
    /// The group has read this subscription before, but its offsets no longer show whether this topic existed then.
    pub(super) is_of_unknown_age: bool,
    /// `None` if the partition's leader has not answered.
    pub(super) log: Option<LogRange>,
    /// The mark that is stored with the group's offset.
    pub(super) crash_mark: CrashMark,
    /// If `offset_reset` has a time and the leader has answered: the first record at or after that time, if there is one.
    pub(super) offset_at_start_time: Option<Option<i64>>,
}

/// What earlier choices for this partition found. It is reset when the topic's id changes.
#[derive(Default)]
pub(super) struct StartHistory {
    /// Where the partition started when the group had no offset. That start may not be committed until a record has
    /// been handled, so this is the only way to notice that records are deleted meanwhile.
    uncommitted_start: Option<i64>,
    offset_past_end: Option<OffsetPastEnd>,
}

/// Whether the partition's leader has rejected a fetch from the group's offset.
#[derive(Clone, Copy)]
pub(super) enum FetchOutcome {
    NotRejected,
    /// With what a probe from that offset read first, if the leader answered the probe.
    Rejected(Option<ProbeResult>),
}

fn no_leader_error() -> Error {
    Error::new(ErrorKind::Unavailable, "the partition's leader has not said where its log starts and ends")
}

impl StartInputs<'_> {
    fn reset(&self, position: Position, commit: StartCommit, cause: ResetCause) -> StartPosition {
        let event = ListenerEvent::PositionReset { partition: self.name.clone(), offset: position.offset, cause };
        StartPosition { event: Some(event), ..StartPosition::new(position, commit) }
    }

    fn how_to_seek(&self, config: &ListenerConfig, destination: &str) -> String {
        commands::seek(&config.consumer.group, self.name, destination)
    }

    fn past_the_end_error(&self, offset: i64, config: &ListenerConfig) -> Error {
        Error::config(format!(
            "the group's offset {offset} has been found past the end of the log, and no leader epoch tells where the log \
             was cut short. Starting earlier could repeat records, and starting there could skip some. Find the first \
             record that has not been handled, then {}",
            self.how_to_seek(config, "--to-offset OFFSET")
        ))
        .at_offset(offset)
    }

    /// The position to probe from, if [`choose`](Self::choose) will need that.
    pub(super) fn position_to_probe(&self, is_rejected: bool, history: &StartHistory) -> Option<Position> {
        let ((position, _), log) = self.committed.zip(self.log)?;
        let offset_past_end = history.offset_past_end.filter(|it| it.offset == position.offset);
        let needs_probe =
            offset_past_end.map_or(is_rejected, |offset_past_end| !offset_past_end.has_same_leader_epoch(log));
        (needs_probe && position.offset >= log.start && !self.metadata.is_past_the_end).then_some(position)
    }

    /// Chooses the start, or returns the error on which the partition stalls. It may set `metadata.is_past_the_end`.
    pub(super) fn choose(
        &mut self,
        config: &ListenerConfig,
        fetch_outcome: FetchOutcome,
        history: &mut StartHistory,
    ) -> Result<StartPosition, Error> {
        let start = self.choose_position(config, fetch_outcome, history)?;
        // A mark is about the records from its own offset on.
        let is_at_mark = self.committed.is_some_and(|(committed, _)| committed.offset == start.position.offset);
        let mark = if is_at_mark { self.crash_mark } else { CrashMark::default() };
        let crash_history = CrashHistory { mark, log_end: self.log.map(|log| log.end.offset) };
        Ok(StartPosition { crash_history: Some(crash_history), ..start })
    }

    fn choose_position(
        &mut self,
        config: &ListenerConfig,
        fetch_outcome: FetchOutcome,
        history: &mut StartHistory,
    ) -> Result<StartPosition, Error> {
        let Some((position, has_current_metadata)) = self.committed else {
            return self.without_offset(config, history);
        };
        history.uncommitted_start = None;
        history.offset_past_end.take_if(|it| it.offset != position.offset);
        if self.metadata.is_past_the_end {
            return Err(self.past_the_end_error(position.offset, config));
        }
        if let Some(log) = self.log.filter(|log| position.offset < log.start) {
            return self.after_deletion(position.offset, log, config);
        }
        if matches!(fetch_outcome, FetchOutcome::Rejected(_)) || history.offset_past_end.is_some() {
            return self.after_rejection(position, config, fetch_outcome, history);
        }
        // An offset that Spring has committed has no leader epoch. If it is the end of the log, the current epoch is
        // the right one.
        let end = self.log.map(|log| log.end).filter(|end| end.offset == position.offset);
        let position = end.filter(|_| position.leader_epoch.is_none()).unwrap_or(position);
        let commit = if has_current_metadata { StartCommit::NotNeeded } else { StartCommit::BeforeReading };
        Ok(StartPosition::new(position, commit))
    }

    fn without_offset(&self, config: &ListenerConfig, history: &mut StartHistory) -> Result<StartPosition, Error> {
        let log = self.log.ok_or_else(no_leader_error)?;
        if let Some(earlier) = history.uncommitted_start.filter(|&earlier| earlier < log.start) {
            return self.after_deletion(earlier, log, config);
        }
        let cause = if self.is_recreated || self.has_offset_of_deleted_topic {
            ResetCause::TopicRecreated
        } else if self.name.partition() >= self.metadata.initial_partition_count {
            ResetCause::NewPartition
        } else {
            ResetCause::NoOffset
        };
        match (cause, config.consumer.reset) {
            (ResetCause::NoOffset, OffsetReset::Latest | OffsetReset::Time(_) | OffsetReset::Ago(_))
                if self.is_of_unknown_age && log.start < log.end.offset =>
            {
                Err(Error::config(format!(
                    "the group has no offset for it, and the offsets that could say whether its topic is newer than \
                     the group have been deleted with their topics. Following `offset_reset` could skip records, and \
                     starting earlier could replay history. Choose where to start, then {}",
                    self.how_to_seek(config, "--to-time TIME")
                )))
            }
            // The end is committed before reading, since after a rewind it would have moved, and records would be
            // skipped.
            (ResetCause::NoOffset, OffsetReset::Latest) => Ok(self.reset(log.end, StartCommit::BeforeReading, cause)),
            (ResetCause::NoOffset, OffsetReset::Time(_) | OffsetReset::Ago(_)) => {
                let at_time = self.offset_at_start_time.ok_or_else(no_leader_error)?;
                let offset = LogOffsets { start: log.start, end: log.end.offset, at_time }.offset_for_time();
                Ok(self.reset(log.position_at(offset), StartCommit::BeforeReading, cause))
            }
            (ResetCause::NoOffset, OffsetReset::None) => Err(Error::config(format!(
                "the group has no offset for it, and `offset_reset` is `None`. Offsets expire once a group has been \
                 empty for 7 days, by default. Choose `Earliest` or `Latest`, or {}",
                self.how_to_seek(config, "--to-time TIME")
            ))),
            _ => {
                history.uncommitted_start = Some(log.start);
                // The start of a new partition is committed before reading, because another listener may have no
                // evidence that the partition is new, and would start at its end. An offset of a deleted topic is not
                // overwritten: it is such evidence, and may even be right if the topic's description was stale.
                let commits_first = cause != ResetCause::NoOffset && !self.has_offset_of_deleted_topic;
                let commit = if commits_first { StartCommit::BeforeReading } else { StartCommit::AfterReading };
                Ok(self.reset(Position::without_epoch(log.start), commit, cause))
            }
        }
    }

    /// The start when the records from `next` up to the start of the log have been deleted unread.
    fn after_deletion(&self, next: i64, log: LogRange, config: &ListenerConfig) -> Result<StartPosition, Error> {
        if config.stall_on_deleted_records {
            let setting = match config.consumer.reset {
                OffsetReset::None => "choose an `offset_reset` other than `None`",
                _ => "turn `stall_on_deleted_records` off",
            };
            return Err(Error::config(format!(
                "offsets {next} to {} were deleted before they were read. To go on from {} without them, {setting}, or \
                 {}",
                log.start - 1,
                log.start,
                self.how_to_seek(config, "--to-start"),
            ))
            .at_offset(next));
        }
        let event = ListenerEvent::RecordsDeleted { partition: self.name.clone(), offsets: next..log.start };
        let start = StartPosition::new(Position::without_epoch(log.start), StartCommit::BeforeReading);
        Ok(StartPosition { event: Some(event), ..start })
    }

    /// The start when the leader has rejected the group's offset as out of range or truncated.
    fn after_rejection(
        &mut self,
        rejected: Position,
        config: &ListenerConfig,
        fetch_outcome: FetchOutcome,
        history: &mut StartHistory,
    ) -> Result<StartPosition, Error> {
        let log = self.log.ok_or_else(no_leader_error)?;
        if let Some(offset_past_end) = history.offset_past_end.filter(|it| it.has_same_leader_epoch(log)) {
            // Once it is certain, the same offset is committed again with that finding in its metadata, to outlast a
            // restart.
            self.metadata.is_past_the_end = offset_past_end.is_certain(log);
            return match self.metadata.is_past_the_end {
                true => Ok(StartPosition::new(rejected, StartCommit::BeforeReading)),
                false => Err(self.past_the_end_error(rejected.offset, config)),
            };
        }
        let FetchOutcome::Rejected(Some(probed)) = fetch_outcome else { return Err(no_leader_error()) };
        let resolved = truncation::resolve(rejected, probed, log.end.leader_epoch);
        history.offset_past_end = resolved.is_none().then(|| OffsetPastEnd::new(rejected.offset, log));
        let position = resolved.ok_or_else(|| self.past_the_end_error(rejected.offset, config))?;
        let position = if position.offset == log.end.offset { log.end } else { position };
        Ok(match position.offset < rejected.offset {
            true => {
                self.reset(position, StartCommit::BeforeReading, ResetCause::LogTruncated { from: rejected.offset })
            }
            false => StartPosition::new(position, StartCommit::BeforeReading),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::TopicId;

    fn latest() -> ListenerConfig {
        let mut config = ListenerConfig::default();
        config.consumer.reset = OffsetReset::Latest;
        config
    }

    fn log(start: i64, end: i64, leader_epoch: i32) -> Option<LogRange> {
        Some(LogRange { start, end: Position { offset: end, leader_epoch: Some(leader_epoch) } })
    }

    fn inputs(name: &TopicPartition, committed: Option<i64>, log: Option<LogRange>) -> StartInputs<'_> {
        let metadata = OffsetMetadata {
            cluster: 0,
            topic: TopicId(1),
            initial_partition_count: 1,
            initial_topic_list: None,
            is_past_the_end: false,
        };
        let committed = committed.map(|offset| (Position::without_epoch(offset), true));
        StartInputs {
            name,
            committed,
            metadata,
            has_offset_of_deleted_topic: false,
            is_recreated: false,
            is_of_unknown_age: false,
            log,
            crash_mark: CrashMark::default(),
            offset_at_start_time: None,
        }
    }

    #[test]
    fn a_committed_offset_is_used_even_while_the_leader_does_not_answer() {
        let name = TopicPartition::new("in", 0);
        let choose = |committed| {
            inputs(&name, committed, None).choose(&latest(), FetchOutcome::NotRejected, &mut StartHistory::default())
        };
        assert_eq!(choose(Some(7)).unwrap().position.offset, 7);
        assert!(choose(None).is_err());
    }

    #[test]
    fn records_that_are_deleted_before_anything_has_been_committed_are_reported() {
        let name = TopicPartition::new("in", 1);
        let mut history = StartHistory::default();
        let mut choose =
            |start| inputs(&name, None, log(start, 9, 0)).choose(&latest(), FetchOutcome::NotRejected, &mut history);
        assert_eq!(choose(2).unwrap().position.offset, 2);
        assert!(
            matches!(choose(5).unwrap().event, Some(ListenerEvent::RecordsDeleted { offsets, .. }) if offsets == (2..5))
        );
    }

    #[test]
    fn an_offset_that_only_a_deposed_leader_lacked_is_used_under_the_next_leader() {
        let name = TopicPartition::new("in", 0);
        let mut history = StartHistory::default();
        let short = inputs(&name, Some(7), log(0, 5, 0)).choose(
            &latest(),
            FetchOutcome::Rejected(Some(ProbeResult::End(5))),
            &mut history,
        );
        assert!(short.is_err());
        assert_eq!(inputs(&name, Some(7), log(0, 5, 0)).position_to_probe(true, &history), None);

        let mut later = inputs(&name, Some(7), log(0, 7, 1));
        assert!(later.position_to_probe(true, &history).is_some());
        let start = later.choose(&latest(), FetchOutcome::Rejected(Some(ProbeResult::End(7))), &mut history).unwrap();
        assert!(start.position.offset == 7 && start.event.is_none());
    }
}
