//! What the `kafka-tx` tool needs beyond the public API. None of it is public API, and it may change in any release.
//!
//! Its clients are made from a service's own settings. Calls that are not `async` block.

mod cluster;
mod offsets;
mod retries;
mod service;
mod skipping;
mod transactions;

pub use cluster::Cluster;
pub use offsets::{CommittedOffset, OffsetMove};
pub use retries::{FailureTopic, GroupProgress, RetryReader};
pub use service::Service;
pub use skipping::SkippedLetter;
pub use transactions::{BlockingState, BlockingTransaction, UsedIds, unique_prefix_of};

pub use crate::client::{Broker, ConfigOf, OffsetSpec, Partition, Reader, Scan, TopicInfo as Topic};
pub use crate::wire::offsets_partition;
