//! Expands a listener into its consumers: one for its topics, one for each retry topic, and one for its dead letters.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::cluster::{Cluster, RequiredTopics};
use super::config::{HandlerKind, ListenerConfig};
use super::engine::Throttle;
use super::foreign_records::ForeignRecordFilter;
use super::journal::JournalClient;
use super::retry_groups::{self, FailureTopicConsumer, RetryPlan, TopicPurpose};
use super::telemetry::ListenerMeter;
use super::worker::ErasedHandler;
use crate::config::{OffsetReset, Subscription};
use crate::error::Error;
use crate::producer::ProducerPool;
use crate::recovery::{
    FailedAttempt, FailurePolicy, FinishedOffsets, GroupIdentity, ListenerIdentity, OutageGuard, RETRY_SUFFIX, Retries,
    RetryForwarder, RetryTopics, Skip,
};
use crate::transaction::Tx;

/// A listener whose settings have been checked, and which has not started.
pub(super) struct ListenerSpec {
    pub(super) config: ListenerConfig,
    pub(super) producers: ProducerPool,
    pub(super) cluster: Arc<dyn Cluster>,
    pub(super) handler: Arc<dyn ErasedHandler>,
    pub(super) dead_letter_handler: Option<Arc<dyn ErasedHandler>>,
}

/// Everything that one consumer's driver is made from.
pub(super) struct ConsumerSpec {
    /// The listener's configuration, with this consumer's group and topics.
    pub(super) config: ListenerConfig,
    pub(super) producers: ProducerPool,
    pub(super) cluster: Arc<dyn Cluster>,
    pub(super) handler: Arc<dyn ErasedHandler>,
    pub(super) policy: Arc<FailurePolicy>,
    pub(super) throttle: Arc<Throttle>,
    pub(super) meter: Arc<ListenerMeter>,
    pub(super) journal: Option<Arc<JournalClient>>,
    /// False for the consumer of a retry or dead-letter topic.
    pub(super) is_main: bool,
}

impl ListenerSpec {
    /// The main consumer comes first. Which retry topics are read, and in which groups, depends on the cluster.
    pub(super) async fn into_consumers(mut self) -> Result<Vec<ConsumerSpec>, Error> {
        let config = &mut self.config;
        let RetryPlan { route, consumers } = match config.retry_topics.is_some() || config.has_dead_letter_handler {
            true => self.cluster.plan_retry_topics(config).await?,
            false => retry_groups::plan_for_empty_cluster(config),
        };
        if let Some((chain, route)) = config.retry_topics.clone().zip(route) {
            config.recoverer =
                Arc::new(RetryForwarder { chain, route, final_recoverer: Arc::clone(&config.recoverer) });
        }
        // `OffsetReset::None` forbids choosing a new position, which going on after deleted records would do.
        config.stall_on_deleted_records |= config.consumer.reset == OffsetReset::None;

        let throttle = &Arc::new(Throttle::new(config.rate_limit));
        let main = self.consumer(self.config.clone(), "", FinishedOffsets::default(), &self.handler, throttle);
        Ok([main]
            .into_iter()
            .chain(consumers.into_iter().map(|planned| self.failure_topic_consumer(planned, throttle)))
            .collect())
    }

    fn failure_topic_consumer(&self, planned: FailureTopicConsumer, throttle: &Arc<Throttle>) -> ConsumerSpec {
        let FailureTopicConsumer { reads, group, finished } = planned;
        tracing::info!(group, topics = ?reads.topics, "this group reads the listener's failed records");
        let mut config = self.config.clone();
        // In the main group, each consumer needs a static member id of its own that is the same at every start.
        if let Some(id) = config.consumer.instance_id.as_mut().filter(|_| group == self.config.consumer.group) {
            id.push_str(&reads.suffix);
        }
        config.consumer.group = group;
        config.consumer.subscription = Subscription::Topics(reads.topics);
        // The main consumer may have written records before this one first starts.
        config.consumer.reset = OffsetReset::Earliest;
        config.idle_after = None;
        let dead_letter_handler =
            self.dead_letter_handler.as_ref().filter(|_| reads.purpose == TopicPurpose::DeadLetters);
        if dead_letter_handler.is_some() {
            config.reads_dead_letters = true;
            // A dead letter that its handler fails on is still in its topic, and there is nowhere else to send it.
            config.recoverer = if config.skip_failed_dead_letters { Arc::new(Skip) } else { Arc::new(keep_waiting) };
            config.retry_topics = None;
            config.interceptors.clear();
            config.handler_kind = HandlerKind::Record;
            config.batching = None;
        } else {
            // Most records in a retry topic fail, so a run of failures there is no sign of an outage.
            config.outage_limit = None;
        }
        match dead_letter_handler {
            // The limit and the pauses are for the services that the main handler calls.
            Some(handler) => self.consumer(config, &reads.suffix, finished, handler, &Arc::default()),
            None => self.consumer(config, &reads.suffix, finished, &self.handler, throttle),
        }
    }

    /// `topic_suffix` is what the consumer's topics add to the names of the main ones.
    fn consumer(
        &self,
        mut config: ListenerConfig,
        topic_suffix: &str,
        finished: FinishedOffsets,
        handler: &Arc<dyn ErasedHandler>,
        throttle: &Arc<Throttle>,
    ) -> ConsumerSpec {
        let identity = Arc::new(ListenerIdentity {
            group: GroupIdentity {
                group: self.config.consumer.group.clone(),
                former_groups: config.former_groups.clone(),
                retry_suffix: config.retry_topics.as_ref().map_or(RETRY_SUFFIX, RetryTopics::base_suffix).to_owned(),
                finished,
            },
            chain_suffix: config.retry_topics.is_some().then(|| topic_suffix.to_owned()),
            attempts_per_topic: config.effective_max_attempts(),
        });
        let meter = Arc::new(ListenerMeter::new(&config.consumer.group));
        let is_main = topic_suffix.is_empty();
        if !is_main {
            let filter = ForeignRecordFilter::new(Arc::clone(&identity), Arc::clone(&meter), Arc::clone(&self.cluster));
            config.interceptors.insert(0, Arc::new(filter));
        }
        let retries = Retries::new(config.effective_max_attempts(), config.backoff);
        let policy = FailurePolicy {
            identity,
            after_rollback: config.after_rollback.clone().unwrap_or_else(|| Arc::new(retries)),
            backoff: config.backoff,
            declared_errors: config.declared_errors.clone(),
            outage_guard: OutageGuard::new(config.outage_limit),
            may_give_up: !config.reads_dead_letters || config.skip_failed_dead_letters,
        };
        let journal = config
            .journal
            .clone()
            .map(|journal| JournalClient::new(journal, self.cluster.journal_group(&config.consumer.group)));
        ConsumerSpec {
            config,
            producers: self.producers.clone(),
            cluster: Arc::clone(&self.cluster),
            handler: Arc::clone(handler),
            policy: Arc::new(policy),
            throttle: Arc::clone(throttle),
            meter,
            journal: journal.map(Arc::new),
            is_main,
        }
    }
}

impl ConsumerSpec {
    /// Checks the journal and the topics, creating topics if that is configured. Returns how many partitions it can read.
    pub(super) async fn prepare(&self) -> Result<usize, Error> {
        if let Some(journal) = &self.journal {
            journal.check().await?;
        }
        let topics = RequiredTopics {
            subscription: self.config.consumer.subscription.clone(),
            // The main consumer's check covers the topics that the others write.
            recoverer: self.is_main.then(|| Arc::clone(&self.config.recoverer)),
            create_missing: self.config.create_topics,
        };
        let partition_count = self.cluster.verify_topics(topics).await?;
        if let Some(journal) = &self.journal
            && let Some(id) = self.cluster.id().await?
        {
            journal.set_cluster_id(id);
        }
        Ok(partition_count)
    }
}

/// The recoverer of a dead-letter handler. It is called only for a letter that has killed the process.
async fn keep_waiting(failed: FailedAttempt, _: Tx) -> Result<(), String> {
    Err(format!("{failed}, and a dead letter has nowhere else to go"))
}

/// Two members of a group with the same `group.instance.id` would fence each other, so each later one gets a number.
pub(super) fn make_static_member_ids_unique(specs: &mut [ConsumerSpec]) {
    let mut uses = BTreeMap::<(String, String), usize>::new();
    for consumer in specs.iter_mut().map(|spec| &mut spec.config.consumer) {
        let Some(id) = &mut consumer.instance_id else { continue };
        let count = uses.entry((consumer.group.clone(), id.clone())).or_default();
        *count += 1;
        if *count > 1 {
            *id = format!("{id}-listener-{count}");
        }
    }
}
