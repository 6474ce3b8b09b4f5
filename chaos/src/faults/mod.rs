//! The faults: what they are, when they come, and how each is known to have fired.

mod deadly_record;
mod inject;
mod network;
mod schedule;
mod topics;

use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub(crate) use self::inject::Injector;
use crate::workload::Mode;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
pub(crate) enum FaultKind {
    WorkerKill,
    WorkerFreeze,
    MemberJoin,
    MemberLeave,
    /// An input aborts every worker that handles it.
    DeadlyRecord,
    BrokerKill,
    BrokerFreeze,
    LeaderMove,
    /// All brokers are killed at once.
    ClusterOutage,
    /// `transaction.version` changes between 1 and 2.
    VersionChange,
    CutConnections,
    LostReply,
    LateRequest,
    DatabaseCrash,
    PartitionsAdded,
    TopicRecreated,
    HandlerError,
    Panic,
    DroppedFuture,
    /// A handler or the handle pauses a listener, a topic or a partition.
    Pause,
}

impl FaultKind {
    /// Whether the user's code causes this fault, as [planned](crate::workload::PlannedFault) for each unit. The
    /// schedule injects the other kinds.
    pub(crate) fn is_in_user_code(self) -> bool {
        matches!(self, Self::HandlerError | Self::Panic | Self::DroppedFuture | Self::Pause)
    }

    pub(crate) fn is_broker_fault(self) -> bool {
        matches!(self, Self::BrokerKill | Self::BrokerFreeze | Self::LeaderMove | Self::ClusterOutage)
    }

    pub(crate) fn is_topic_fault(self) -> bool {
        matches!(self, Self::PartitionsAdded | Self::TopicRecreated)
    }

    pub(crate) fn can_hit(self, mode: Mode) -> bool {
        match self {
            Self::DatabaseCrash => mode.has_rows(),
            Self::PartitionsAdded | Self::DeadlyRecord | Self::Pause => mode.is_listener(),
            // A listener with a journal would stall until someone resets the journal.
            Self::TopicRecreated => mode.is_listener() && !mode.has_rows(),
            _ => true,
        }
    }
}

/// A fault that is known to have fired.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct FiredFault {
    pub(crate) kind: FaultKind,
    /// When the fault started, counted from the start of the run.
    pub(crate) at: Duration,
    pub(crate) lasted: Duration,
    /// What the fault was aimed at, for the report.
    pub(crate) what: String,
    /// The modes whose own request the fault took, or else those that were active where it was injected.
    pub(crate) modes: Vec<Mode>,
}
