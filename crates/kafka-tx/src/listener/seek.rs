//! Where a seek goes, and which offset that is in one partition.

use std::time::{SystemTime, UNIX_EPOCH};

use crate::clock;
use crate::config::OffsetReset;
use crate::error::Error;
use crate::record::TopicPartition;

/// Where [`ListenerHandle::seek`](crate::ListenerHandle::seek) moves a partition.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SeekTo {
    /// The oldest record.
    Start,
    /// The end of what a `read_committed` consumer can read, so that all that is there now is passed over.
    End,
    /// This offset, which has to be in the log or at its end.
    Offset(i64),
    /// The first record whose timestamp is this or later, or the end if there is none. It must not be in the future.
    Time(SystemTime),
}

/// What a seek has done to one partition.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct MovedOffset {
    /// The partition.
    pub partition: TopicPartition,
    /// The group's offset just before, if it had one. Every record below it has been handled.
    pub from: Option<i64>,
    /// The group's offset now.
    pub to: i64,
}

/// The offsets of one partition's log that a seek can need.
pub(crate) struct LogOffsets {
    pub(crate) start: i64,
    /// The last stable offset.
    pub(crate) end: i64,
    /// The first record at or after the seek's time, if it has a time and there is such a record.
    pub(crate) at_time: Option<i64>,
}

impl LogOffsets {
    /// Where a seek to a time goes, and where a new group that starts at a time begins. A record behind an open transaction
    /// can have that time, and must not take the position past the end.
    pub(crate) fn offset_for_time(&self) -> i64 {
        self.at_time.map_or(self.end, |offset| offset.clamp(self.start, self.end.max(self.start)))
    }
}

impl SeekTo {
    /// The timestamp to look up in the log, if any.
    pub(crate) fn unix_millis(self) -> Result<Option<i64>, Error> {
        if let Self::Time(time) = self { past_unix_millis(time).map(Some) } else { Ok(None) }
    }

    pub(crate) fn offset_in(self, name: &TopicPartition, log: LogOffsets) -> Result<i64, Error> {
        let LogOffsets { start, end, .. } = log;
        match self {
            Self::Start => Ok(start),
            Self::End => Ok(end),
            Self::Time(_) => Ok(log.offset_for_time()),
            Self::Offset(offset) if (start..=end).contains(&offset) => Ok(offset),
            Self::Offset(offset) => {
                let message =
                    format!("{name} has no offset {offset}: give one from {start} to {end}, which is its end");
                Err(Error::config(message).in_partition(name.topic(), name.partition()).at_offset(offset))
            }
        }
    }
}

/// A time in the future would silently mean the end of the log, and is more likely a mistake about units or zones.
pub(crate) fn past_unix_millis(time: SystemTime) -> Result<i64, Error> {
    let millis = time.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis().try_into().unwrap_or(i64::MAX));
    match millis - clock::unix_millis() {
        ..=0 => Ok(millis),
        ahead => Err(Error::config(format!(
            "the time is {:.1} s in the future, so no record has it yet: give a time in the past",
            ahead as f64 / 1e3
        ))),
    }
}

/// The timestamp at which a new group starts, if `reset` has one.
pub(crate) fn start_millis(reset: OffsetReset) -> Option<i64> {
    let time = match reset {
        OffsetReset::Time(time) => time,
        OffsetReset::Ago(duration) => SystemTime::now().checked_sub(duration).unwrap_or(UNIX_EPOCH),
        OffsetReset::Earliest | OffsetReset::Latest | OffsetReset::None => return None,
    };
    Some(past_unix_millis(time).unwrap_or_else(|_| clock::unix_millis()))
}
