//! A member of a consumer group on a real cluster.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::task::JoinSet;

use super::blocking::blocking;
use super::maintenance;
use super::replaceable::ReplaceableConsumer;
use super::siblings::{Sibling, Siblings};
use super::start_offsets::{StartOffsets, find_positions};
use super::traits::{GroupMember, PlannedMove, ReadFn, Response, WakeFn};
use crate::client::{Consumer, ConsumerSignals, PartitionReader};
use crate::error::Error;
use crate::group::{ConsumerSnapshot, GroupEvent};
use crate::listener::config::ListenerConfig;
use crate::listener::crash_mark::CrashMark;
use crate::listener::engine::StartPosition;
use crate::listener::seek::SeekTo;
use crate::producer::{OffsetSource, Offsets, Producer, ProducerPool};
use crate::record::{ConsumerOffsets, GroupOffset, Position, TopicPartition};
use crate::wire::TlsSettings;

pub(super) struct KafkaMember {
    group: String,
    consumer: ReplaceableConsumer,
    sibling: Option<Arc<Sibling>>,
    start_offsets: Arc<StartOffsets>,
    /// Dropping it ends the tasks.
    _maintenance: JoinSet<()>,
}

impl KafkaMember {
    /// Blocks.
    pub(super) fn join(
        producers: ProducerPool,
        siblings: &Siblings,
        listener_config: &Arc<ListenerConfig>,
        partition_count: usize,
        wake: WakeFn,
    ) -> Result<Self, Error> {
        let config = &listener_config.consumer;
        let client_id = producers.context().client_id(&format!("consumer-{}", config.group));
        let signals =
            Arc::new(ConsumerSignals { poll: wake, verify_topic_ids: <_>::default(), prefetch: <_>::default() });
        // The files are looked at before the consumer reads them, so that no renewal can fall in between.
        let tls =
            TlsSettings::for_consumer(producers.settings(), &config.properties).map(|tls| (tls.file_versions(), tls));
        let consumer = ReplaceableConsumer::new(partition_count, {
            let producers = producers.clone();
            let config = config.clone();
            let signals = Arc::clone(&signals);
            move |partitions| Consumer::subscribe(producers.settings(), &client_id, &config, partitions, &signals)
        })?;
        let maintenance = maintenance::spawn(&consumer, &signals, config, tls);
        let start_offsets = Arc::new(StartOffsets::new(&*consumer.current()?, producers, listener_config)?);
        let sibling = siblings.add(config, consumer.downgrade());
        Ok(Self { group: config.group.clone(), consumer, sibling, start_offsets, _maintenance: maintenance })
    }
}

impl GroupMember for KafkaMember {
    fn poll(&mut self) -> Option<GroupEvent> {
        self.consumer.poll()
    }

    fn complete_rebalance(&self) -> Response<()> {
        let sibling = self.sibling.clone();
        self.consumer.complete_rebalance(move |consumer| {
            if let Some(sibling) = sibling {
                sibling.on_rebalance(consumer);
            }
        })
    }

    fn seek_to_committed(&self, partitions: Vec<TopicPartition>) -> Response<Vec<Result<StartPosition, Error>>> {
        let get_consumer = self.consumer.consumer_for_seek();
        let start_offsets = Arc::clone(&self.start_offsets);
        blocking(move || start_offsets.seek_to_committed(&*get_consumer()?, &partitions))
    }

    fn find_offsets(&self, partitions: Vec<TopicPartition>, to: SeekTo) -> Response<Vec<i64>> {
        let consumer = self.consumer.current();
        blocking(move || Ok(find_positions(&*consumer?, &partitions, to)?.iter().map(|it| it.offset).collect()))
    }

    fn plan_move(&self, partitions: Vec<TopicPartition>, to: SeekTo) -> Response<PlannedMove> {
        let (consumer, group) = (self.consumer.current(), self.group.clone());
        let start_offsets = Arc::clone(&self.start_offsets);
        blocking(move || {
            let planned = start_offsets.plan_move(&*consumer.clone()?, &partitions, to)?;
            let (moves, offsets): (_, Vec<_>) = planned.into_iter().unzip();
            let offsets = partitions.into_iter().zip(offsets).collect();
            Ok(PlannedMove { moves, offsets: Arc::new(MemberOffsets { consumer, group, offsets }) })
        })
    }

    fn open_reader(&self, partition: TopicPartition, wake: WakeFn) -> Result<ReadFn, Error> {
        let mut reader = PartitionReader::open(self.consumer.current()?, partition, wake)?;
        Ok(Box::new(move || reader.read()))
    }

    fn offsets_to_commit(
        &self,
        offsets: Vec<(TopicPartition, Position)>,
        crash_marks: &BTreeMap<TopicPartition, CrashMark>,
    ) -> Offsets {
        let offsets = self.start_offsets.with_metadata(offsets, crash_marks);
        Arc::new(MemberOffsets { consumer: self.consumer.current(), group: self.group.clone(), offsets })
    }

    fn snapshot(&self, partitions: Vec<TopicPartition>) -> BoxFuture<'static, ConsumerSnapshot> {
        let consumer = self.consumer.current();
        // While the consumer is being replaced, the listener is not a member, which is what the default snapshot says.
        Box::pin(blocking(move || Ok(consumer?.snapshot(partitions))).map(Result::unwrap_or_default))
    }

    fn close(self: Box<Self>) -> BoxFuture<'static, ()> {
        Box::pin(self.consumer.leave())
    }
}

/// Offsets on their way to a commit. Holding the consumer keeps it from leaving its group until the commit has ended.
struct MemberOffsets {
    /// An error while the consumer is being replaced, which fails the commit.
    consumer: Result<Arc<Consumer>, Error>,
    group: String,
    offsets: Vec<(TopicPartition, GroupOffset)>,
}

impl OffsetSource for MemberOffsets {
    fn offsets(&self) -> Response<ConsumerOffsets> {
        let (consumer, group, offsets) = (self.consumer.clone(), self.group.clone(), self.offsets.clone());
        blocking(move || {
            let consumer = consumer?;
            consumer.verify_topic_ids_before_commit()?;
            Ok(ConsumerOffsets { group, member: Some(consumer.member()?), offsets })
        })
    }

    fn confirm<'a>(&'a self, producer: &'a mut dyn Producer) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(async move {
            let consumer = self.consumer.clone()?;
            let topics = consumer.topics_to_verify_in_transaction(self.offsets.iter().map(|(name, _)| name.topic()));
            if topics.is_empty() {
                return Ok(());
            }
            let requested_at = Instant::now();
            let ids = producer.topic_ids(&self.group, &topics).await?;
            blocking(move || consumer.verify_topic_ids_in_transaction(ids, requested_at)).await
        })
    }

    fn commit_without_transaction(&self) -> Response<()> {
        let (consumer, offsets) = (self.consumer.clone(), self.offsets.clone());
        blocking(move || consumer?.commit_offsets(&offsets))
    }
}
