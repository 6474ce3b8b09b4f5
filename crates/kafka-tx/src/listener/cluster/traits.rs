//! What a listener needs from Kafka: a cluster to inspect, and a consumer in a group.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use futures_util::future::BoxFuture;

use super::required_topics::RequiredTopics;
use crate::client::groups::GroupState;
use crate::error::Error;
use crate::group::{ConsumerSnapshot, GroupEvent};
use crate::listener::config::ListenerConfig;
use crate::listener::crash_mark::CrashMark;
use crate::listener::engine::StartPosition;
use crate::listener::retry_groups::RetryPlan;
use crate::listener::seek::{MovedOffset, SeekTo};
use crate::producer::Offsets;
use crate::record::{Fetched, Position, TopicPartition};

/// The future result of a request. It borrows nothing, so the driver can spawn it.
pub(crate) type Response<T, E = Error> = BoxFuture<'static, Result<T, E>>;
/// Wakes the driver. It can be called from any thread, and does not block.
pub(crate) type WakeFn = Box<dyn Fn() + Send + Sync>;
/// Returns a partition's next records without blocking. After it has returned `None`, its `WakeFn` is called when there
/// are more.
pub(crate) type ReadFn = Box<dyn FnMut() -> Option<Fetched> + Send>;

pub(crate) struct PlannedMove {
    pub(crate) moves: Vec<MovedOffset>,
    /// Committing these makes the moves.
    pub(crate) offsets: Offsets,
}

pub(crate) trait Cluster: Debug + Send + Sync {
    /// The cluster's id. The harness has none.
    fn id(&self) -> Response<Option<String>>;

    /// The name under which a journal keeps `group`'s entries.
    fn journal_group(&self, group: &str) -> String {
        group.to_owned()
    }

    /// Finds the retry and dead-letter topics that the listener has to read, and the group for each.
    fn plan_retry_topics(&self, config: &ListenerConfig) -> Response<RetryPlan>;

    /// Returns a result for each group, in order. The harness returns an empty list.
    fn describe_groups(&self, names: Vec<String>) -> Response<Vec<Result<GroupState, Error>>>;

    /// Makes sure that the topics exist, and returns how many partitions the subscribed ones have.
    fn verify_topics(&self, topics: RequiredTopics) -> Response<usize>;

    /// `wake` is called when [`GroupMember::poll`] has an event.
    fn join_group(
        &self,
        config: Arc<ListenerConfig>,
        partition_count: usize,
        wake: WakeFn,
    ) -> Response<Box<dyn GroupMember>>;
}

/// A consumer in a group.
pub(crate) trait GroupMember: Send {
    /// Returns the next event without blocking.
    fn poll(&mut self) -> Option<GroupEvent>;

    /// Lets the rebalances that `poll` has reported go on. Until then, the group waits for this member.
    fn complete_rebalance(&self) -> Response<()>;

    /// Moves the partitions to the group's committed offsets, with a result for each. Where an offset is missing or no
    /// longer in the log, it chooses another position or fails.
    fn seek_to_committed(&self, partitions: Vec<TopicPartition>) -> Response<Vec<Result<StartPosition, Error>>>;

    /// The offset that `to` stands for in each partition, in order. Fails if one of them has none.
    fn find_offsets(&self, partitions: Vec<TopicPartition>, to: SeekTo) -> Response<Vec<i64>>;

    /// Finds the offsets that a seek leads to. It moves nothing.
    fn plan_move(&self, partitions: Vec<TopicPartition>, to: SeekTo) -> Response<PlannedMove>;

    fn open_reader(&self, partition: TopicPartition, wake: WakeFn) -> Result<ReadFn, Error>;

    /// Binds the offsets to this member, so that the group rejects them if it has been removed by then (KIP-447).
    fn offsets_to_commit(
        &self,
        offsets: Vec<(TopicPartition, Position)>,
        crash_marks: &BTreeMap<TopicPartition, CrashMark>,
    ) -> Offsets;

    fn snapshot(&self, partitions: Vec<TopicPartition>) -> BoxFuture<'static, ConsumerSnapshot>;

    /// Leaves the group, once any commit of its offsets that is in flight has ended.
    fn close(self: Box<Self>) -> BoxFuture<'static, ()>;
}
