//! The events that a listener publishes, and the interceptors that see its records.

use std::ops::Range;
use std::sync::Arc;

use super::status::Status;
use crate::error::Error;
use crate::record::{Record, TopicPartition};
use crate::recovery::FailedAttempt;

/// Something that happened in a listener. See [`ListenerBuilder::on_event`](crate::ListenerBuilder::on_event).
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum ListenerEvent {
    /// The group has given it these partitions. None of their records has been handled yet.
    Assigned(Vec<TopicPartition>),
    /// It has made its last commit for these partitions, and hands them over next.
    Revoked(Vec<TopicPartition>),
    /// These partitions were taken without a hand-over, and may have a new owner already. It was put out of the group,
    /// their topic was deleted or recreated, or its consumer failed.
    Lost(Vec<TopicPartition>),
    /// An attempt has failed, and its sends have been dropped.
    Failed(FailedAttempt),
    /// The recoverer's work has committed with the record's offset.
    Recovered(FailedAttempt),
    /// After a fence or an unknown outcome, it starts again from the group's offsets.
    Rewound(Error),
    /// These offsets were deleted, by retention or by hand, before the group had read them. It goes on after them,
    /// unless it is set to [stall](crate::ListenerBuilder::stall_on_deleted_records).
    #[non_exhaustive]
    RecordsDeleted {
        /// The partition that they were in.
        partition: TopicPartition,
        /// The deleted offsets, which count transaction markers and aborted records too.
        offsets: Range<i64>,
    },
    /// A partition starts somewhere other than at the group's committed offset.
    #[non_exhaustive]
    PositionReset {
        /// The partition that has been reset.
        partition: TopicPartition,
        /// The offset that it is read from.
        offset: i64,
        /// Why the group's offset is not used.
        cause: ResetCause,
    },
    /// It is stopping, and these records have their rows in the database but no committed sends or offset.
    ///
    /// The next listener with this [journal](crate::ListenerBuilder::journal) finishes them. Any other consumer in the
    /// group, such as Spring's, would write their rows again.
    #[non_exhaustive]
    JournalAhead {
        /// The partition that the records are in.
        partition: TopicPartition,
        /// The lowest of their offsets.
        first_offset: i64,
        /// How many such records there are.
        records: usize,
    },
    /// The partition's last owner died, or lost the partition, without replacing the mark of the
    /// [crash guard](crate::ListenerBuilder::crash_guard).
    #[non_exhaustive]
    Crashed {
        /// The partition that has been assigned.
        partition: TopicPartition,
        /// The offset that it is read from.
        offset: i64,
        /// How many times in a row that has happened while the record at `offset` ran alone. 0 if others were running too.
        times_alone: u32,
    },
    /// It has had no record for another [`idle_after`](crate::ListenerBuilder::idle_after).
    Idle,
    /// Its status has changed to this.
    Status(Status),
}

/// The reason for a [`ListenerEvent::PositionReset`].
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ResetCause {
    /// The group has never had an offset there, or it has expired. [`OffsetReset`](crate::OffsetReset) has decided.
    NoOffset,
    /// The partition, or its topic, has been created since the group first started. It is read from its start.
    NewPartition,
    /// The topic has been deleted and created again. The new one is read from its start.
    TopicRecreated,
    /// The log has lost records that had been read, as after an unclean leader election. It is read from the first
    /// record that was written in their place.
    #[non_exhaustive]
    LogTruncated {
        /// The offset that the group had reached.
        from: i64,
    },
    /// The program has asked for a [seek](crate::ListenerHandle::seek).
    Seek,
}

/// Sees each attempt at each record, in the handler's task. A panic in it fails the attempt.
pub trait Interceptor: Send + Sync + 'static {
    /// Whether to handle the record. If not, it is passed over and its offset commits as usual.
    fn before(&self, record: &Record) -> bool {
        let _ = record;
        true
    }

    /// The handler has returned. If it succeeded, its sends have yet to commit.
    fn after(&self, record: &Record, succeeded: bool) {
        let _ = (record, succeeded);
    }
}

/// Makes an interceptor of the predicate that is given to `ListenerBuilder::filter`.
pub(super) struct Filter<F>(pub(super) F);

impl<F: Fn(&Record) -> bool + Send + Sync + 'static> Interceptor for Filter<F> {
    fn before(&self, record: &Record) -> bool {
        self.0(record)
    }
}

pub(crate) type EventObserver = Arc<dyn Fn(&ListenerEvent) + Send + Sync>;
