//! A cluster in memory, for `kafka_tx_test::Harness`. Nothing here is public API.

#![allow(missing_docs, reason = "the harness that wraps it is documented")]

mod member;
mod producer;
mod state;

use std::fmt;
use std::sync::Arc;

use futures_util::future::ready;

use self::member::MemoryMember;
use self::producer::MemoryBackend;
use self::state::{ClusterState, Log, SharedState, fields};
use crate::client::ConsumerConfig;
use crate::client::groups::GroupState;
use crate::config::{KafkaConfig, Subscription};
use crate::error::Error;
use crate::kafka::{Kafka, KafkaBuilder};
use crate::listener::cluster::{Cluster, GroupMember, RequiredTopics, Response, WakeFn};
use crate::listener::retry_groups::{RetryPlan, plan_for_empty_cluster};
use crate::listener::{ListenerConfig, ListenerEvent};
use crate::producer::{ProducerContext, ProducerPool};
use crate::record::{Header, Partitioning, Record, TopicPartition};

/// A record that a test adds to a topic.
#[derive(Debug)]
pub struct InputRecord<'a> {
    pub partition: Option<i32>,
    pub timestamp: Option<i64>,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Vec<(&'a [u8], Option<&'a [u8]>)>,
}

/// A cluster whose topics and offsets are in memory. Its clones share them.
#[derive(Clone)]
pub struct MemoryCluster(SharedState);

impl Default for MemoryCluster {
    fn default() -> Self {
        Self(Arc::new(ClusterState { id: fastrand::u64(..), ..ClusterState::default() }.into()))
    }
}

impl MemoryCluster {
    /// Builds a `Kafka` whose producers and listeners use this cluster. The listeners record their events here.
    pub fn kafka(&self, builder: KafkaBuilder) -> Kafka {
        let settings = KafkaConfig { prefix: Some("harness-".into()), has_unique_prefix: false, ..builder.settings };
        let backend = Box::new(MemoryBackend(Arc::clone(&self.0)));
        let producers = ProducerPool::new(ProducerContext::new(settings, backend, builder.suffixes, builder.observers));
        let mut defaults = builder.defaults;
        let memory = self.clone();
        defaults.listener.observers.push(Arc::new(move |event| memory.0.lock().events.push(event.clone())));
        Kafka { producers, defaults: Arc::new(defaults), cluster: Arc::new(self.clone()) }
    }

    /// Gives the topic at least this many partitions.
    pub fn grow_topic(&self, topic: &str, partitions: usize) {
        let mut state = self.0.lock();
        let logs = state.topic(topic);
        logs.resize_with(partitions.max(logs.len()), Log::default);
    }

    pub fn append(&self, topic: &str, entry: InputRecord<'_>) -> Result<Record, Error> {
        let mut state = self.0.lock();
        let name = state.choose_partition(
            topic,
            entry.partition.map_or(Partitioning::ByKey, Partitioning::Exactly),
            entry.key,
        )?;
        let headers: Vec<_> = entry.headers.into_iter().map(|(name, value)| Header { name, value }).collect();
        let offset = state.append(&name, entry.timestamp, fields(entry.key, entry.value, &headers));
        state.decide(&name, offset, true);
        Ok(state.log(&name).committed(offset..offset + 1).next().cloned().expect("it has just committed"))
    }

    /// The records that have committed.
    pub fn records(&self, topic: &str) -> Vec<Record> {
        self.0.lock().topic(topic).iter().flat_map(|log| log.committed(0..log.end())).cloned().collect()
    }

    /// The group's committed offset in each of the topic's partitions.
    pub fn offsets(&self, group: &str, topic: &str) -> Vec<Option<i64>> {
        let mut state = self.0.lock();
        let names = (0..state.topic(topic).len() as i32).map(|partition| TopicPartition::new(topic, partition));
        names.map(|name| state.offsets.get(&(group.to_owned(), name)).copied()).collect()
    }

    pub fn events(&self) -> Vec<ListenerEvent> {
        self.0.lock().events.clone()
    }

    /// A partition in which a running listener has records left to commit.
    pub fn lagging_partition(&self) -> Option<TopicPartition> {
        let state = self.0.lock();
        let behind = state.assigned.iter().find(|(group, name)| {
            let end = state.topics[name.topic()][name.partition() as usize].stable_end() as i64;
            state.offsets.get(&(group.clone(), name.clone())) != Some(&end)
        });
        behind.map(|(_, name)| name.clone())
    }
}

impl fmt::Debug for MemoryCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryCluster").finish_non_exhaustive()
    }
}

impl Cluster for MemoryCluster {
    fn id(&self) -> Response<Option<String>> {
        Box::pin(ready(Ok(None)))
    }

    /// Every harness's offsets start at zero, so in one database another's entries would pass for this one's.
    fn journal_group(&self, group: &str) -> String {
        format!("{group}@harness-{:016x}", self.0.lock().id)
    }

    fn plan_retry_topics(&self, config: &ListenerConfig) -> Response<RetryPlan> {
        Box::pin(ready(Ok(plan_for_empty_cluster(config))))
    }

    fn describe_groups(&self, _: Vec<String>) -> Response<Vec<Result<GroupState, Error>>> {
        Box::pin(ready(Ok(Vec::new())))
    }

    fn verify_topics(&self, _: RequiredTopics) -> Response<usize> {
        Box::pin(ready(Ok(1)))
    }

    fn join_group(&self, config: Arc<ListenerConfig>, _: usize, _: WakeFn) -> Response<Box<dyn GroupMember>> {
        let ConsumerConfig { group, subscription, reset, .. } = config.consumer.clone();
        let mut state = self.0.lock();
        let topics = match subscription {
            Subscription::Topics(_) => subscription.for_client(),
            Subscription::Pattern(_) => subscription.matching(state.topics.keys().cloned().collect()),
        };
        let mut names = Vec::new();
        for topic in &topics {
            names.extend((0..state.topic(topic).len() as i32).map(|partition| TopicPartition::new(topic, partition)));
        }
        if names.iter().any(|name| state.assigned.contains(&(group.clone(), name.clone()))) {
            return Box::pin(ready(Err(Error::config(format!("the harness already runs a listener in {group:?}")))));
        }
        state.assigned.extend(names.iter().map(|name| (group.clone(), name.clone())));
        Box::pin(ready(Ok(Box::new(MemoryMember::new(Arc::clone(&self.0), group, names, reset)) as _)))
    }
}
