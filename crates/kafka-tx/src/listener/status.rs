//! A listener's status, and the reasons for which it can be stalled.

use std::fmt;

use crate::error::Error;
use crate::record::TopicPartition;

/// What a listener is doing.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Status {
    /// It is handling records as they arrive.
    Running,
    /// It has been [paused](crate::ListenerHandle::pause), and no handler is running any more.
    Paused,
    /// Something is held up, and is being tried again. Nothing is lost, and other partitions may be going on.
    Stalled(Vec<Stall>),
    /// It is finishing what it has started.
    Stopping,
    /// It has ended: as it was asked to, or with this error.
    Stopped(Option<Error>),
}

impl Status {
    /// The status of several listeners as one.
    pub(super) fn combined(all: &[Self]) -> Self {
        let stalls = all.iter().filter_map(|it| if let Self::Stalled(stalls) = it { Some(stalls) } else { None });
        let stalls: Vec<_> = stalls.flatten().cloned().collect();
        if all.iter().all(|it| matches!(it, Self::Stopped(_))) {
            Self::Stopped(all.iter().find_map(|it| if let Self::Stopped(error) = it { error.clone() } else { None }))
        } else if all.iter().any(|it| matches!(it, Self::Stopping | Self::Stopped(_))) {
            Self::Stopping
        } else if !stalls.is_empty() {
            Self::Stalled(stalls)
        } else if all.iter().all(|it| matches!(it, Self::Paused)) {
            Self::Paused
        } else {
            Self::Running
        }
    }

    /// Whether the change from one to the other is not worth reporting. The errors of `Stopped` are not compared.
    pub(super) fn is_equivalent_to(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Stalled(these), Self::Stalled(those)) => these == those,
            _ => std::mem::discriminant(self) == std::mem::discriminant(other),
        }
    }
}

/// One thing that a listener is waiting for.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stall {
    /// Which step is held up.
    pub kind: StallKind,
    /// The partition that waits, unless all of them do.
    pub partition: Option<TopicPartition>,
    /// The offset at which it waits, if one record or one position is the cause.
    pub offset: Option<i64>,
    /// The cause, for people to read.
    pub reason: String,
}

/// Which step a [`Stall`] holds up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum StallKind {
    /// The consumer cannot reach the group, or cannot read.
    Consumer,
    /// Where to read from is not known: another transaction is still open, or the group's offset is missing or is not
    /// in the log.
    Offsets,
    /// The handler fails with a transient error, or a dead-letter handler keeps failing.
    Handler,
    /// The [outage guard](crate::ListenerBuilder::outage_guard) has tripped.
    Outage,
    /// The recoverer fails, or what it sends is refused.
    Recovery,
    /// A topic that was sent to is missing, or may not be written.
    Output,
    /// Transactions fail, or no producer is available.
    Commit,
    /// The handler has asked for a [pause](crate::Failure::pause_listener). The listener stays ready.
    Pause,
    /// One record has been in its handler, or between attempts, for [a long time](crate::ListenerBuilder::slow_record_after).
    /// The listener stays ready.
    SlowRecord,
    /// The [crash guard](crate::ListenerBuilder::crash_guard) of one of the process's listeners is running records alone.
    /// The listener stays ready.
    CrashGuard,
}

impl Stall {
    pub(super) fn new(kind: StallKind, partition: Option<TopicPartition>, reason: String) -> Self {
        Self { kind, partition, offset: None, reason }
    }
}

impl fmt::Display for Stall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.partition, self.offset) {
            (Some(partition), Some(offset)) => write!(f, "{partition} waits at offset {offset}: {}", self.reason),
            (Some(partition), None) => write!(f, "{partition} waits: {}", self.reason),
            (None, _) => f.write_str(&self.reason),
        }
    }
}
