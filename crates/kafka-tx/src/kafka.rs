//! The entry point, and its builder.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::client;
use crate::codec::Codecs;
use crate::config::{CommitMode, KafkaConfig, PoolSize, Subscription, unique_prefix};
use crate::error::Error;
use crate::listener::cluster::{Brokers, Cluster};
use crate::listener::{ListenerBuilder, ListenerConfig};
use crate::producer::{
    NumberedSuffixes, OnEvent, OutboxPublisher, ProducerContext, ProducerEvent, ProducerFactory, ProducerPool,
    ProtocolBackend, SuffixStrategy,
};
use crate::security::{Sasl, Tls};
use crate::template::Template;
use crate::transaction::TransactionManager;

/// A connection to one cluster, with the producers that its listeners and templates share. Cloning is cheap.
#[derive(Debug, Clone)]
pub struct Kafka {
    pub(crate) producers: ProducerPool,
    pub(crate) cluster: Arc<dyn Cluster>,
    pub(crate) defaults: Arc<LoadedDefaults>,
}

/// The defaults that loaded settings give to a [`Kafka`]'s listeners, templates and managers. The methods of those
/// types override them.
#[derive(Debug, Clone, Default)]
pub(crate) struct LoadedDefaults {
    pub(crate) listener: ListenerConfig,
    /// The commit mode of templates and transaction managers.
    pub(crate) scope_mode: Option<CommitMode>,
    pub(crate) default_topic: Option<String>,
    /// A transactional id prefix for templates, in place of the connection's.
    pub(crate) template_prefix: Option<String>,
    pub(crate) allow_non_transactional: bool,
}

impl Kafka {
    /// Starts to describe a connection to these brokers: `host:port`, or several with commas between.
    pub fn builder(bootstrap_servers: impl Into<String>) -> KafkaBuilder {
        KafkaBuilder {
            settings: KafkaConfig::new(bootstrap_servers.into()),
            defaults: LoadedDefaults::default(),
            warnings: Vec::new(),
            shared_prefix_warnings: Vec::new(),
            suffixes: Arc::new(NumberedSuffixes),
            observers: Vec::new(),
        }
    }

    /// Starts to describe a listener that reads `topics` as a member of the consumer group `group`.
    pub fn listener(&self, group: impl Into<String>, topics: impl IntoIterator<Item: Into<String>>) -> ListenerBuilder {
        let topics = Subscription::Topics(topics.into_iter().map(Into::into).collect());
        self.listener_builder(group.into(), topics)
    }

    /// Like [`listener`](Self::listener), in the group that the loaded settings name. If they name none, it does not
    /// start.
    pub fn default_listener(&self, topics: impl IntoIterator<Item: Into<String>>) -> ListenerBuilder {
        self.listener(self.defaults.listener.consumer.group.clone(), topics)
    }

    /// Like [`listener`](Self::listener), for every topic whose whole name matches a regular expression.
    ///
    /// Keep to POSIX syntax: `[0-9]`, not `\d`. It must not match its own dead-letter topics. New topics, like new
    /// partitions, are noticed within 30 s.
    pub fn pattern_listener(&self, group: impl Into<String>, pattern: impl Into<String>) -> ListenerBuilder {
        self.listener_builder(group.into(), Subscription::Pattern(pattern.into()))
    }

    fn listener_builder(&self, group: String, subscription: Subscription) -> ListenerBuilder {
        let config = self.defaults.listener.for_listener(group, subscription);
        ListenerBuilder::new(config, self.producers.clone(), Arc::clone(&self.cluster))
    }

    /// A template on this connection's producers.
    pub fn template(&self) -> Template {
        let LoadedDefaults { scope_mode, default_topic, template_prefix, allow_non_transactional, .. } =
            &*self.defaults;
        let mut template = Template::new(self.producers.clone()).allow_non_transactional(*allow_non_transactional);
        if let Some(mode) = *scope_mode {
            template = template.commit_mode(mode);
        }
        if let Some(topic) = default_topic {
            template = template.default_topic(topic);
        }
        if let Some(prefix) = template_prefix {
            template = template.transaction_id_prefix(prefix);
        }
        template
    }

    /// A transaction manager on this connection's producers.
    ///
    /// # Errors
    ///
    /// [`Config`](crate::ErrorKind::Config) if it was built [without transactions](KafkaBuilder::without_transactions).
    pub fn transaction_manager(&self) -> Result<TransactionManager, Error> {
        let manager = TransactionManager::new(self.producers.clone())?;
        Ok(manager.commit_mode(self.defaults.scope_mode.unwrap_or(CommitMode::Alone)))
    }

    /// Takes over the publishing of the outbox whose id is `outbox`, and fences whoever had it.
    ///
    /// `name` is the transactional id that its relays share, and the compacted topic for its *mark*: a checkpoint of how
    /// far the outbox has been published. A missing topic is created, with up to three replicas or the broker's default
    /// if that is higher. If this is cancelled, the topic may still be created and the last publisher fenced.
    ///
    /// # Errors
    ///
    /// [`Config`](crate::ErrorKind::Config) if `name` is no topic name or its topic holds something other than marks,
    /// or any failure of Kafka.
    #[doc(alias("checkpoint", "watermark"))]
    pub async fn outbox_publisher(&self, name: &str, outbox: &str) -> Result<OutboxPublisher, Error> {
        OutboxPublisher::open(Arc::clone(self.producers.context()), name, outbox, None).await
    }

    /// The state that this connection's codecs share, for encoding and decoding outside its listeners and templates.
    pub fn codecs(&self) -> &Codecs {
        &self.producers.settings().codecs
    }

    /// This connection's producer factory.
    pub fn producers(&self) -> &ProducerPool {
        &self.producers
    }

    /// What this instance's transactional ids start with, or `None` without transactions. With a
    /// [`unique_prefix`](KafkaBuilder::unique_prefix), it includes the random part. `kafka-tx fence` takes it.
    pub fn transaction_id_prefix(&self) -> Option<String> {
        self.producers.settings().prefix.as_deref().map(|given| self.producers.context().id_prefix(given))
    }

    /// Stops the listeners, waits for what is in flight, and closes the producers. Call it before `main` returns, which would
    /// cut all that off and could leave a transaction open.
    ///
    /// 1. Running listeners [stop](crate::ListenerHandle::stop). Their handlers can still use templates meanwhile.
    /// 2. From then on, a new transaction, plain send or listener fails with [`Closed`](crate::ErrorKind::Closed). That holds
    ///    for every clone, template and manager. A transaction that is open goes on, and can begin nested ones.
    /// 3. It waits for open transactions, for commits and aborts with their hooks, and for plain sends, even if their callers
    ///    have been dropped. Then it waits until the last transactions' markers have been checked or repaired.
    ///
    /// Stop an outbox's relay first, since it can publish nothing afterwards.
    ///
    /// ```no_run
    /// # async fn example(kafka: kafka_tx::Kafka) -> anyhow::Result<()> {
    /// tokio::signal::ctrl_c().await?;
    /// kafka.close().await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// [`TimedOut`](crate::ErrorKind::TimedOut) after the [`operation_timeout`](KafkaBuilder::operation_timeout) plus the
    /// longest `stop_timeout` of the running listeners. It says what is unfinished, which goes on in the background. A call
    /// from inside a handler, a scope or a hook waits for itself, and so ends like that.
    ///
    /// `Ok` says that everything has ended, not that it has committed. Each caller, hook and listener gets its own result.
    ///
    /// # Cancellation
    ///
    /// Once polled, it goes on in the background if it is dropped. It can be called again, or by several tasks at once, and
    /// each call waits.
    #[doc(alias("shutdown", "flush", "destroy"))]
    pub async fn close(&self) -> Result<(), Error> {
        self.producers.close().await
    }
}

/// The settings of a [`Kafka`]. They are checked by [`connect`](Self::connect).
///
/// It can be deserialised as a part of your own configuration, with keys named after its methods. The manual's
/// configuration page lists them. An unknown key is an error, and the methods override whatever was loaded.
///
/// ```
/// let text = r#"{ "bootstrap_servers": "localhost:9092", "max_age": "1h", "listener": { "group": "billing" } }"#;
/// let builder = serde_json::from_str::<kafka_tx::KafkaBuilder>(text)?.unique_prefix("billing");
/// # Ok::<_, serde_json::Error>(())
/// ```
#[derive(Clone)]
#[must_use = "a builder does nothing until `connect` is awaited"]
pub struct KafkaBuilder {
    pub(crate) settings: KafkaConfig,
    pub(crate) defaults: LoadedDefaults,
    /// Warnings about loaded settings, which are logged on connecting.
    pub(crate) warnings: Vec<String>,
    /// Warnings about loaded prefixes that replicas would share. They are only for the tool, as a lone instance may have one.
    #[cfg_attr(not(feature = "operator"), allow(dead_code, reason = "only the tool reads it"))]
    pub(crate) shared_prefix_warnings: Vec<String>,
    pub(crate) suffixes: Arc<dyn SuffixStrategy>,
    pub(crate) observers: Vec<OnEvent>,
}

impl KafkaBuilder {
    /// Replaces the brokers.
    pub fn bootstrap_servers(mut self, bootstrap_servers: impl Into<String>) -> Self {
        let servers = bootstrap_servers.into();
        self.settings.change_access(|access| access.bootstrap.clone_from(&servers));
        self
    }

    /// Encrypts connections. Off by default, and `None` undoes a loaded setting.
    pub fn tls(mut self, tls: impl Into<Option<Tls>>) -> Self {
        let tls = tls.into();
        self.settings.change_access(|access| access.tls.clone_from(&tls));
        self
    }

    /// Logs in. Off by default, and `None` undoes a loaded setting.
    pub fn sasl(mut self, sasl: impl Into<Option<Sasl>>) -> Self {
        let sasl = sasl.into();
        self.settings.change_access(|access| access.sasl.clone_from(&sasl));
        self
    }

    /// Turns transactions on, under a prefix that no other instance has or will have: the service's `name` and a random part,
    /// as in `billing-5f0c9a1e7b3d2468-`. Every replica can have the same setting, and one ACL for `billing-` covers them all.
    ///
    /// No restart ends what a killed instance has left open, so the broker's time-outs have to:
    ///
    /// - [Grouped](CommitMode::Grouped) transactions get 10 s. One that is too slow for that is made again with the
    ///   [`transaction_timeout`](Self::transaction_timeout), which dedicated transactions keep.
    /// - A listener's session time-out defaults to 20 s, unless it is a static member, sets a heartbeat interval or uses
    ///   [`GroupProtocol::Consumer`](crate::GroupProtocol::Consumer).
    ///
    /// This replaces a [`transaction_id_prefix`](Self::transaction_id_prefix), and the other way round.
    #[doc(alias("service_name", "application_id", "transactional_id"))]
    pub fn unique_prefix(mut self, name: impl Into<String>) -> Self {
        self.settings.prefix = Some(unique_prefix::stem(&name.into()));
        self.settings.has_unique_prefix = true;
        self
    }

    /// Turns transactions on. Transactional ids are this prefix followed by 0, 1, 2 and so on.
    ///
    /// It must be **this instance's alone**, or instances fence each other, and **stay the same when it restarts**, or
    /// readers wait for a crashed run's transactions to time out. End it with a separator, not a digit. If your
    /// instances have no such names, use [`unique_prefix`](Self::unique_prefix).
    pub fn transaction_id_prefix(mut self, prefix: impl Into<String>) -> Self {
        self.settings.prefix = Some(prefix.into());
        self.settings.has_unique_prefix = false;
        self
    }

    /// Connects with no prefix, and drops one that was set before. Templates then send without transactions, managers
    /// are refused, and **listeners are at least once**: they send, and then commit the offsets.
    pub fn without_transactions(mut self) -> Self {
        self.settings.prefix = None;
        self.settings.has_unique_prefix = false;
        self.settings.without_transactions = true;
        self
    }

    /// Names the clients on the broker. Producers are `<client_id>-1`, `<client_id>-2` and so on.
    pub fn client_id(mut self, client_id: impl Into<String>) -> Self {
        let client_id = Some(client_id.into());
        self.settings.change_access(|access| access.client_id.clone_from(&client_id));
        self
    }

    /// The most producers, and so the most open transactions, under each prefix. The default is 256, or 8 with a prefix
    /// that does not end in a separator or with a [`suffix_strategy`](Self::suffix_strategy). Producers are made only when they are needed.
    ///
    /// Once this is set, a scope that finds them all in use fails at once, unless
    /// [`producer_wait`](Self::producer_wait) is set too.
    #[doc(alias("pool_size", "max_producers"))]
    pub fn max_cache(mut self, producers: usize) -> Self {
        self.settings.pool_size = PoolSize::Exactly(producers);
        self
    }

    /// Makes as many producers as are asked for.
    pub fn unbounded_cache(mut self) -> Self {
        self.settings.pool_size = PoolSize::Unbounded;
        self
    }

    /// How long a scope waits its turn for a producer. The default is 10 s, or none once `max_cache` is set.
    pub fn producer_wait(mut self, wait: Duration) -> Self {
        self.settings.producer_wait = Some(wait);
        self
    }

    /// Replaces a producer of this age before it is used again. Off by default.
    ///
    /// Set it below the broker's `transactional.id.expiration.ms` if that is under ten minutes. Otherwise there is no
    /// need, since a producer that idles for five is closed anyway.
    pub fn max_age(mut self, age: impl Into<Option<Duration>>) -> Self {
        self.settings.max_age = age.into();
        self
    }

    /// How transactional ids are named. The default is numbers, as in Spring.
    pub fn suffix_strategy(mut self, strategy: impl SuffixStrategy) -> Self {
        self.suffixes = Arc::new(strategy);
        self.settings.has_own_suffixes = true;
        self
    }

    /// Calls `observer` whenever a producer is made or closed. It runs in a Tokio task, so it must not block.
    pub fn on_producer_event(mut self, observer: impl Fn(&ProducerEvent<'_>) + Send + Sync + 'static) -> Self {
        self.observers.push(Arc::new(observer));
        self
    }

    /// How long a transaction may stay open before it is aborted. The default is 60 s.
    pub fn transaction_timeout(mut self, timeout: Duration) -> Self {
        self.settings.transaction_timeout = timeout;
        self
    }

    /// How long [`connect`](Self::connect) and a listener's start-up checks wait for the cluster. The default is 10 s.
    pub fn connect_timeout(mut self, timeout: Duration) -> Self {
        self.settings.connect_timeout = timeout;
        self
    }

    /// How long any later step, such as a commit, waits for Kafka. The default is 30 s.
    pub fn operation_timeout(mut self, timeout: Duration) -> Self {
        self.settings.operation_timeout = timeout;
        self
    }

    /// The most that one handler call or scope may hold unsent. The default is 16 MiB.
    pub fn max_unsent_bytes(mut self, bytes: usize) -> Self {
        self.settings.max_unsent_bytes = bytes;
        self
    }

    /// Shares a value with every [`Encode`](crate::Encode) and [`Decode`](crate::Decode), such as a schema registry's client or
    /// a [`TypeMapping`](crate::TypeMapping). It replaces an earlier value of the same type.
    #[doc(alias = "schema_registry")]
    pub fn codec_state(mut self, state: impl Send + Sync + 'static) -> Self {
        self.settings.codecs = self.settings.codecs.with_state(state);
        self
    }

    /// Sets a property, such as `client.rack`, on every client that has a use for it. The names are librdkafka's.
    ///
    /// Properties that would break the guarantees are refused. No value appears in `Debug`, and no password, key
    /// or OAuth configuration in an error or a log.
    pub fn property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.properties.set(name, value);
        self
    }

    /// Like [`property`](Self::property), for producers only: `compression.type`, say. One that they have no use for is an error.
    pub fn producer_property(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.producer_properties.set(name, value);
        self
    }

    /// Checks the settings and starts the first producer. Cancelling this leaves nothing behind.
    ///
    /// Transactions that an earlier run left open under the same prefix are ended in the background.
    ///
    /// # Errors
    ///
    /// [`Config`](crate::ErrorKind::Config), [`Unauthorized`](crate::ErrorKind::Unauthorized), or
    /// [`Unavailable`](crate::ErrorKind::Unavailable) after the [`connect_timeout`](Self::connect_timeout).
    pub async fn connect(self) -> Result<Kafka, Error> {
        let kafka = self.connect_lazy().await?;
        kafka.producers.connect().await?;
        Ok(kafka)
    }

    /// Like [`connect`](Self::connect), but it does not contact the cluster, so a service can start while Kafka is
    /// down.
    ///
    /// A wrong address or password shows at the first use, and an earlier run's transactions are ended only then, or
    /// when a listener starts.
    ///
    /// # Errors
    ///
    /// [`Config`](crate::ErrorKind::Config), or the failure of a token provider, which is asked at once.
    pub async fn connect_lazy(self) -> Result<Kafka, Error> {
        for warning in &self.warnings {
            tracing::warn!("{warning}");
        }
        let defaults = Arc::new(self.defaults.clone());
        let producers = ProducerPool::new(self.into_context().await?);
        if !producers.is_transactional() {
            tracing::warn!(
                "there is no transaction id prefix, so sends are not transactional and listeners are at least once"
            );
        }
        let kafka = Kafka { cluster: Arc::new(Brokers::new(producers.clone())), producers, defaults };
        if kafka.producers.settings().has_unique_prefix {
            // Nothing else tells an operator which instance an id belongs to.
            tracing::info!(prefix = kafka.transaction_id_prefix(), "made this instance's transactional id prefix");
        }
        Ok(kafka)
    }

    pub(crate) async fn into_context(self) -> Result<ProducerContext, Error> {
        let settings = self.settings.prepared().await?;
        let backend = Box::new(ProtocolBackend::new(&settings, None)?);
        client::check_properties(&settings)?;
        Ok(ProducerContext::new(settings, backend, self.suffixes, self.observers))
    }
}

impl fmt::Debug for KafkaBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaBuilder").field("settings", &self.settings).finish_non_exhaustive()
    }
}
