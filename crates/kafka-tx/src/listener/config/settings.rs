//! Every listener setting, with its default, its key in a configuration file and its valid range.
//!
//! To add a setting, add it here, give it a method in `builder.rs`, and read it from the `ListenerConfig` where it is
//! needed. The engine, the driver and the workers all hold this same struct. A setting that becomes a
//! librdkafka property has its field in the nested `ConsumerConfig`, in the file that sets the property.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use super::options::{Batching, HandlerKind, Order, RetryGroups};
use crate::backoff::Backoff;
use crate::client::ConsumerConfig;
use crate::config::{
    CommitMode, GroupProtocol, KafkaConfig, OffsetReset, PoolSize, Subscription, check_duration, check_name,
};
use crate::error::Error;
use crate::keys::reader::{COMMIT_MODES, KeyReader, apply_if_some, duration_or_zero, offset_reset, positive_duration};
use crate::keys::value::Value;
use crate::listener::event::{EventObserver, Interceptor};
use crate::listener::seek::past_unix_millis;
use crate::recovery::{AfterRollback, AnyRecoverer, DeadLetters, DeclaredError, Retries, RetryTopics};
use crate::transaction::{AnyJournal, AnyResource};

const DEFAULT_CONCURRENCY: usize = 64;
/// Each call costs the brokers a transaction.
const DEFAULT_CONCURRENCY_ALONE: usize = 4;
const RATE_LIMITS: RangeInclusive<f64> = 0.001..=1e9;
const DEFAULT_HANDLER_DEADLINE: Duration = Duration::from_secs(60);

/// `ListenerBuilder` documents each setting. Where the default depends on other settings, the field is an `Option` and
/// an `effective_` method gives the value.
#[derive(Clone)]
pub(crate) struct ListenerConfig {
    pub(crate) consumer: ConsumerConfig,
    /// `spring.kafka.consumer.group-id`, even if the listener is in another group.
    pub(crate) spring_group: Option<String>,
    pub(crate) former_groups: Vec<String>,
    pub(crate) stall_on_deleted_records: bool,

    pub(crate) handler_kind: HandlerKind,
    pub(crate) order: Order,
    pub(crate) keyless_in_any_order: bool,
    pub(crate) concurrency: Option<usize>,
    /// In records a second.
    pub(crate) rate_limit: Option<f64>,
    pub(crate) commit_mode: Option<CommitMode>,
    /// Once the listener has a handler, this is set if and only if that takes batches.
    pub(crate) batching: Option<Batching>,
    /// The batch size from a file. It applies only to a batch handler for which the program sets no `batching`.
    pub(crate) loaded_batch_records: Option<usize>,
    pub(crate) handler_deadline: Option<Duration>,
    pub(crate) interceptors: Vec<Arc<dyn Interceptor>>,
    pub(crate) delivery_attempt_header: bool,

    pub(crate) journal: Option<Arc<dyn AnyJournal>>,
    pub(crate) shares_database_commits: bool,
    pub(crate) max_journal_lead: u32,
    pub(crate) resources: Vec<Arc<dyn AnyResource>>,

    pub(crate) max_attempts: Option<u32>,
    /// The number from a file. Unlike `max_attempts`, it does not conflict with the program's `after_rollback`.
    pub(crate) loaded_max_attempts: Option<u32>,
    pub(crate) backoff: Backoff,
    pub(crate) after_rollback: Option<Arc<dyn AfterRollback>>,
    pub(crate) declared_errors: Vec<DeclaredError>,
    pub(crate) outage_limit: Option<u32>,
    pub(crate) stall_on_outage: bool,
    pub(crate) crash_limit: Option<u32>,
    pub(crate) recoverer: Arc<dyn AnyRecoverer>,
    pub(crate) retry_topics: Option<RetryTopics>,
    pub(crate) retry_groups: Option<RetryGroups>,
    pub(crate) has_dead_letter_handler: bool,
    /// Set only in the copy for the consumer that runs the dead-letter handler.
    pub(crate) reads_dead_letters: bool,
    pub(crate) skip_failed_dead_letters: bool,
    pub(crate) create_topics: bool,

    pub(crate) observers: Vec<EventObserver>,
    pub(crate) idle_after: Option<Duration>,
    pub(crate) slow_record_after: Option<Duration>,
    pub(crate) stop_when_fenced: bool,
    pub(crate) stop_timeout: Duration,
}

impl Default for ListenerConfig {
    fn default() -> Self {
        Self {
            consumer: ConsumerConfig::default(),
            spring_group: None,
            former_groups: Vec::new(),
            stall_on_deleted_records: false,
            handler_kind: HandlerKind::Record,
            order: Order::default(),
            keyless_in_any_order: false,
            concurrency: None,
            rate_limit: None,
            commit_mode: None,
            batching: None,
            loaded_batch_records: None,
            handler_deadline: None,
            interceptors: Vec::new(),
            delivery_attempt_header: false,
            journal: None,
            shares_database_commits: false,
            max_journal_lead: 1_000,
            resources: Vec::new(),
            max_attempts: None,
            loaded_max_attempts: None,
            backoff: Backoff::default(),
            after_rollback: None,
            declared_errors: Vec::new(),
            outage_limit: Some(10),
            stall_on_outage: false,
            crash_limit: Some(3),
            recoverer: Arc::new(DeadLetters::default()),
            retry_topics: None,
            retry_groups: None,
            has_dead_letter_handler: false,
            reads_dead_letters: false,
            skip_failed_dead_letters: false,
            create_topics: false,
            observers: Vec::new(),
            idle_after: None,
            slow_record_after: None,
            stop_when_fenced: false,
            stop_timeout: Duration::from_secs(10),
        }
    }
}

/// Loading and checking.
impl ListenerConfig {
    /// Overrides the settings for which `keys` has a value.
    pub(crate) fn load(&mut self, keys: &mut KeyReader<'_, '_>) -> Result<(), Error> {
        let protocols = [
            ("eager", GroupProtocol::Eager),
            ("cooperative", GroupProtocol::Cooperative),
            ("consumer", GroupProtocol::Consumer),
        ];
        let consumer = &mut self.consumer;
        keys.set(&mut consumer.group, "listener.group", Value::name)?;
        keys.set(&mut consumer.protocol, "listener.group-protocol", |it| it.choice(&protocols))?;
        keys.set(&mut consumer.reset, "listener.offset-reset", offset_reset)?;
        keys.set(&mut self.stall_on_deleted_records, "listener.stall-on-deleted-records", Value::flag)?;
        keys.set(&mut consumer.session_timeout, "listener.session-timeout", positive_duration)?;
        keys.set(&mut consumer.instance_id, "listener.static-member", Value::name)?;
        if let Some(list) = keys.list("listener.former-groups")? {
            self.former_groups = list.items().map(|name| list.with_text(name).name()).collect::<Result<_, _>>()?;
        }

        let orders = [("partition", Order::Partition), ("key", Order::Key)];
        keys.set(&mut self.order, "listener.order", |it| it.choice(&orders))?;
        keys.set(&mut self.concurrency, "listener.concurrency", |it| it.number(1..=1_000_000_usize))?;
        keys.set(&mut self.keyless_in_any_order, "listener.keyless-in-any-order", Value::flag)?;
        keys.set(&mut self.rate_limit, "listener.rate-limit", |it| it.number(RATE_LIMITS))?;
        keys.set(&mut self.commit_mode, "listener.commit-mode", |it| it.choice(COMMIT_MODES))?;
        keys.set(&mut self.loaded_batch_records, "listener.batching.max-records", |it| it.number(1..=100_000_usize))?;
        keys.set(&mut self.handler_deadline, "listener.handler-deadline", positive_duration)?;
        keys.set(&mut self.delivery_attempt_header, "listener.delivery-attempt-header", Value::flag)?;

        keys.set(&mut self.loaded_max_attempts, "listener.max-attempts", |it| it.number(1..=u32::MAX))?;
        if let Some((backoff, _)) = keys.backoff("listener.backoff")? {
            self.backoff = backoff;
        }
        keys.set(&mut self.outage_limit, "listener.outage-guard", |it| number_or_off(it, 0, "a number of records"))?;
        keys.set(&mut self.crash_limit, "listener.crash-guard", |it| number_or_off(it, 1, "1 or more crashes"))?;
        keys.set(&mut self.stall_on_outage, "listener.stall-on-outage", Value::flag)?;
        self.load_retry_topics(keys)?;
        let retry_groups = [("main", RetryGroups::Main), ("suffixed", RetryGroups::Suffixed)];
        keys.set(&mut self.retry_groups, "listener.retry-groups", |it| it.choice(&retry_groups))?;
        keys.set(&mut self.skip_failed_dead_letters, "listener.skip-failed-dead-letters", Value::flag)?;
        keys.set(&mut self.create_topics, "listener.create-topics", Value::flag)?;

        keys.set(&mut self.idle_after, "listener.idle-after", positive_duration)?;
        keys.set(&mut self.slow_record_after, "listener.slow-record-after", positive_duration)?;
        keys.set(&mut self.stop_when_fenced, "listener.stop-when-fenced", Value::flag)?;
        keys.set(&mut self.stop_timeout, "listener.stop-timeout", duration_or_zero)
    }

    fn load_retry_topics(&mut self, keys: &mut KeyReader<'_, '_>) -> Result<(), Error> {
        let attempts = keys.get("listener.retry-topics.attempts")?;
        let backoff = keys.backoff("listener.retry-topics.backoff")?;
        let suffix = keys.get("listener.retry-topics.suffix")?;
        let is_numbered = keys.read("listener.retry-topics.numbered", Value::flag)? == Some(true);
        let Some(attempts) = attempts else {
            return match backoff.map(|(_, first)| first).or(suffix) {
                Some(value) => Err(value.fault("has no effect without `retry-topics.attempts`: set that too")),
                None => Ok(()),
            };
        };
        let backoff = backoff.map_or(Backoff::fixed(Duration::from_secs(1)), |(backoff, _)| backoff);
        let topics = RetryTopics::new(attempts.number(1..=1_000)?, backoff);
        let topics = apply_if_some(topics, suffix.map(|value| value.text), RetryTopics::suffix);
        self.retry_topics = checked_retry_topics(if is_numbered { topics.numbered() } else { topics }, &attempts)?;
        Ok(())
    }

    /// Checks each setting by itself. `check_conflicts` checks them against each other.
    pub(in crate::listener) fn check_values(&self) -> Result<(), Error> {
        let consumer = &self.consumer;
        if consumer.group.is_empty() {
            let fix = "name one with `Kafka::listener`, or set `spring.kafka.consumer.group-id` or `listener.group`";
            return Err(Error::config(format!("the listener's `group` is empty: {fix}")));
        }
        check_name("group", &consumer.group)?;
        self.former_groups.iter().try_for_each(|group| check_name("former_group", group))?;
        consumer.instance_id.iter().try_for_each(|id| check_name("static_member", id))?;
        consumer.subscription.check()?;
        consumer.properties.check()?;
        self.backoff.check()?;
        self.batching.into_iter().try_for_each(Batching::check)?;
        self.retry_topics.iter().try_for_each(RetryTopics::check)?;
        for (name, duration) in [
            ("session_timeout", consumer.session_timeout),
            ("handler_deadline", self.handler_deadline),
            ("idle_after", self.idle_after),
            ("slow_record_after", self.slow_record_after),
        ] {
            duration.map_or(Ok(()), |duration| check_duration(name, duration, Duration::from_millis(1)))?;
        }
        check_duration("stop_timeout", self.stop_timeout, Duration::ZERO)?;
        if self.max_journal_lead == 0 {
            return Err(Error::config("`max_journal_lead` is 0: give 1 or more"));
        }
        if self.crash_limit == Some(0) {
            return Err(Error::config("`crash_guard` is 0: give 1 or more, or `None` to turn it off"));
        }
        if let OffsetReset::Time(time) = consumer.reset {
            past_unix_millis(time).map_err(|error| Error::config(format!("`offset_reset` cannot be used: {error}")))?;
        }
        if self.concurrency == Some(0) {
            return Err(Error::config("`concurrency` is 0: give 1 or more"));
        }
        if let Some(rate) = self.rate_limit.filter(|rate| !RATE_LIMITS.contains(rate)) {
            let fix = "give 0.001 to 1,000,000,000 records a second, or `pause` the listener to handle none";
            return Err(Error::config(format!("`rate_limit` is {rate}: {fix}")));
        }
        if self.effective_max_attempts() == 0 {
            return Err(Error::config("`max_attempts` is 0: it includes the first, so give 1 or more"));
        }
        Ok(())
    }

    /// The group that the loaded settings name, if any.
    pub(crate) fn loaded_group(&self) -> Option<&str> {
        Some(self.consumer.group.as_str()).filter(|group| !group.is_empty())
    }

    /// A copy of the loaded settings for one listener.
    pub(crate) fn for_listener(&self, group: String, subscription: Subscription) -> Self {
        let mut config = self.clone();
        // The former groups are those of the loaded group. A listener in another must not take over their records.
        if self.loaded_group().is_some_and(|loaded| loaded != group) {
            config.former_groups.clear();
        }
        config.consumer.group = group;
        config.consumer.subscription = subscription;
        config
    }
}

/// Values that follow from several settings.
impl ListenerConfig {
    pub(in crate::listener) fn effective_commit_mode(&self) -> CommitMode {
        self.commit_mode.unwrap_or(if self.resources.is_empty() { CommitMode::Grouped } else { CommitMode::Alone })
    }

    pub(in crate::listener) fn effective_batching(&self) -> Batching {
        let default = if self.journal.is_some() { Batching::per_partition() } else { Batching::per_poll() };
        self.batching.unwrap_or(apply_if_some(default, self.loaded_batch_records, Batching::max_records))
    }

    pub(in crate::listener) fn effective_max_attempts(&self) -> u32 {
        let default = if self.retry_topics.is_some() { 1 } else { Retries::DEFAULT_ATTEMPTS };
        self.max_attempts.or(self.loaded_max_attempts).unwrap_or(default)
    }

    pub(in crate::listener) fn effective_concurrency(&self, kafka: &KafkaConfig) -> usize {
        let default = match (self.effective_commit_mode(), kafka.own_pool_limit()) {
            (CommitMode::Alone, _) if kafka.pool_size == PoolSize::Default => DEFAULT_CONCURRENCY_ALONE,
            // Each call holds a producer. Half of the pool is left for the transactions that handlers start themselves.
            (CommitMode::Alone, Some(producers)) => producers / 2,
            _ => DEFAULT_CONCURRENCY,
        };
        // Calls that queued for a database connection would get one in the order of their asking, not oldest record first.
        let connections = self.all_resources().into_iter().filter_map(|resource| resource.transaction_limit());
        connections.fold(self.concurrency.unwrap_or(default), usize::min).max(1)
    }

    pub(in crate::listener) fn effective_handler_deadline(&self, kafka: &KafkaConfig) -> Duration {
        self.handler_deadline.unwrap_or(match self.effective_commit_mode() {
            CommitMode::Grouped => DEFAULT_HANDLER_DEADLINE,
            // The transaction is open during the call, and a tenth of its time is left for the commit.
            CommitMode::Alone => kafka.transaction_timeout.mul_f64(0.9),
        })
    }

    pub(in crate::listener) fn effective_slow_record_after(&self) -> Duration {
        self.slow_record_after.unwrap_or(self.handler_deadline.unwrap_or_default().max(DEFAULT_HANDLER_DEADLINE))
    }

    /// `None` if there is no journal, or for batches, where the journal is ahead by one batch at most anyway.
    pub(in crate::listener) fn effective_journal_lead(&self) -> Option<u32> {
        // Shared commits imply a journal, and stand for one in the simulation, which has no database.
        let has_journal = self.journal.is_some() || self.shares_database_commits;
        (has_journal && self.batching.is_none()).then_some(self.max_journal_lead)
    }

    /// The retry groups for a listener if none of its possible ones has offsets or members yet. They are those that
    /// Spring would use, so that a service can be rolled back to it.
    pub(crate) fn default_retry_groups(&self) -> RetryGroups {
        let is_spring_group = self.spring_group.as_ref() == Some(&self.consumer.group);
        if is_spring_group { RetryGroups::Main } else { RetryGroups::Suffixed }
    }

    /// Whether a partition's next job starts only when the last one has committed.
    ///
    /// If the commit of a batch or of a dedicated transaction fails, its handler has to run again, before any later record.
    pub(in crate::listener) fn commits_before_next_job(&self) -> bool {
        self.batching.is_some() || self.effective_commit_mode() == CommitMode::Alone
    }

    /// The resources, and the journal's database as one more.
    pub(in crate::listener) fn all_resources(&self) -> Vec<Arc<dyn AnyResource>> {
        self.resources.iter().cloned().chain(self.journal.clone().map(AnyJournal::as_resource)).collect()
    }
}

impl fmt::Debug for ListenerConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ConsumerConfig { group, subscription, .. } = &self.consumer;
        f.debug_struct("ListenerConfig")
            .field("group", group)
            .field("subscription", subscription)
            .finish_non_exhaustive()
    }
}

fn number_or_off(value: &Value, minimum: u32, what: &str) -> Result<Option<u32>, Error> {
    match value.word(&["off", "false"]) {
        Ok(_) => Ok(None),
        Err(_) => {
            value.number(minimum..=u32::MAX).map(Some).map_err(|_| value.expected(format_args!("{what}, or `off`")))
        }
    }
}

/// Checks retry topics that have been loaded, and blames an error on `key`. A single attempt needs none.
pub(crate) fn checked_retry_topics(topics: RetryTopics, key: &Value) -> Result<Option<RetryTopics>, Error> {
    if !topics.has_retries() {
        return Ok(None);
    }
    topics.check().map_err(|error| key.fault(format_args!("cannot be used: {error}")))?;
    Ok(Some(topics))
}
