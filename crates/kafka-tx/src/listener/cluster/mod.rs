//! How a listener reaches Kafka. The [`traits`] are implemented here for real brokers, and by the test harness in memory.

mod blocking;
mod brokers;
mod maintenance;
mod member;
mod producer;
mod replaceable;
mod required_topics;
mod siblings;
pub(crate) mod start_offsets;
mod traits;

pub(crate) use brokers::Brokers;
pub(super) use producer::{ListenerProducer, PRODUCER_WAIT};
pub(crate) use required_topics::RequiredTopics;
pub(super) use required_topics::recovery_topics;
pub(crate) use traits::{Cluster, GroupMember, PlannedMove, ReadFn};
#[cfg(feature = "harness")]
pub(crate) use traits::{Response, WakeFn};
