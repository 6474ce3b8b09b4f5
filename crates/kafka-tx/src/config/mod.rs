//! A connection's settings, the enums that listeners and producers share, and the checks on both.

mod access;
mod checks;
mod properties;
mod settings;
mod subscription;
pub(crate) mod unique_prefix;

use std::time::{Duration, SystemTime};

pub(crate) use access::{ConnectionConfig, Role};
pub(crate) use checks::{MAX_DURATION, check_duration, check_name};
pub(crate) use properties::{Properties, canonical_name};
pub(crate) use settings::{KafkaConfig, PoolSize};
pub(crate) use subscription::Subscription;

/// How a unit of work, one handler call or one scope, reaches Kafka.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum CommitMode {
    /// In a Kafka transaction of its own. Sends go to the broker at once, and their receipts can be awaited.
    #[doc(alias("Dedicated", "PerRecord"))]
    Alone,
    /// In a Kafka transaction shared with other units. Sends wait in memory until the unit has succeeded, so each
    /// unit is still all or nothing.
    #[doc(alias("Shared", "Batched"))]
    Grouped,
}

/// How a consumer group shares out its partitions. Every member of a group needs a compatible protocol.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GroupProtocol {
    /// The classic protocol with the range assignor, as Java and Spring use by default. A rebalance stops every
    /// partition for a moment.
    #[default]
    Eager,
    /// The classic protocol with the cooperative sticky assignor (KIP-429). Only the partitions that move stop.
    Cooperative,
    /// The protocol of KIP-848, where the broker assigns. It needs Kafka 4.0 or later.
    Consumer,
}

/// Where a group starts in a partition when it first reads that topic, or after its offsets have expired.
///
/// A partition that appears later, in a topic that is grown, recreated or newly matches a pattern, is always read from
/// its first record. An offset that retention has overtaken goes on from the oldest record, unless
/// [`stall_on_deleted_records`](crate::ListenerBuilder::stall_on_deleted_records) is set.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OffsetReset {
    /// At the oldest record.
    #[default]
    Earliest,
    /// At the end. That position is stored before anything is handled, so a failure cannot move it.
    Latest,
    /// At the first record whose timestamp is this or later, or at the end if there is none. It must not be in the
    /// future. That position too is stored before anything is handled.
    Time(SystemTime),
    /// The same for the time this long ago, as with Kafka's `auto.offset.reset=by_duration`.
    Ago(Duration),
    /// Nowhere: the partition stalls until someone gives the group an offset. As with Kafka's `auto.offset.reset=none`,
    /// so does one whose next records have been deleted.
    None,
}
