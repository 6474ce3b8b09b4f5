//! The settings of a `Kafka`, as its builder has collected them.

use std::time::Duration;

use super::access::{ConnectionConfig, Role};
use super::checks::{check_duration, check_name};
use super::properties::Properties;
use crate::codec::Codecs;
use crate::error::Error;

#[derive(Debug, Clone)]
pub(crate) struct KafkaConfig {
    pub(crate) producer: ConnectionConfig,
    pub(crate) consumer: ConnectionConfig,
    /// The `transaction_id_prefix`, or the stem of a unique one. Once checked, it is `None` only if `without_transactions`
    /// is set.
    pub(crate) prefix: Option<String>,
    /// Whether each instance adds an id of its own to every prefix.
    pub(crate) has_unique_prefix: bool,
    pub(crate) without_transactions: bool,
    /// Whether a `SuffixStrategy` of the user's names the ids.
    pub(crate) has_own_suffixes: bool,
    pub(crate) pool_size: PoolSize,
    pub(crate) producer_wait: Option<Duration>,
    pub(crate) max_age: Option<Duration>,
    pub(crate) transaction_timeout: Duration,
    pub(crate) connect_timeout: Duration,
    pub(crate) operation_timeout: Duration,
    pub(crate) max_unsent_bytes: usize,
    pub(crate) properties: Properties,
    pub(crate) producer_properties: Properties,
    pub(crate) codecs: Codecs,
}

/// How many producers a pool may have under one prefix.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum PoolSize {
    /// Not the same as any `Exactly`, because setting a size also changes the default `producer_wait`.
    Default,
    Exactly(usize),
    Unbounded,
}

impl PoolSize {
    const DEFAULT: usize = 256;
    /// The default where more ids could be another instance's, or more than a `SuffixStrategy` was written for.
    pub(crate) const SMALL: usize = 8;
    const MAX: usize = 10_000;
}

impl KafkaConfig {
    /// The most that `max_unsent_bytes` can be, because positions in a send buffer are 32-bit numbers.
    pub(crate) const MAX_UNSENT_BYTES_LIMIT: usize = 512 << 20;

    pub(crate) fn new(bootstrap: String) -> Self {
        let access = ConnectionConfig { bootstrap, ..ConnectionConfig::default() };
        Self {
            producer: access.clone(),
            consumer: access,
            prefix: None,
            has_unique_prefix: false,
            without_transactions: false,
            has_own_suffixes: false,
            pool_size: PoolSize::Default,
            producer_wait: None,
            max_age: None,
            transaction_timeout: Duration::from_secs(60),
            connect_timeout: Duration::from_secs(10),
            operation_timeout: Duration::from_secs(30),
            max_unsent_bytes: 16 << 20,
            properties: Properties::default(),
            producer_properties: Properties::default(),
            codecs: Codecs::default(),
        }
    }

    /// The most producers under `prefix`. Without a separator at its end, a suffix of two digits could be another instance's:
    /// `app` and `20` make the same id as `app2` and `0`.
    pub(crate) fn pool_limit(&self, prefix: &str) -> Option<usize> {
        match self.pool_size {
            PoolSize::Default if self.has_own_suffixes || prefix.ends_with(char::is_alphanumeric) => {
                Some(PoolSize::SMALL)
            }
            PoolSize::Default => Some(PoolSize::DEFAULT),
            PoolSize::Exactly(size) => Some(size),
            PoolSize::Unbounded => None,
        }
    }

    /// The limit of the pool that listeners use.
    pub(crate) fn own_pool_limit(&self) -> Option<usize> {
        self.pool_limit(self.prefix.as_deref().unwrap_or_default())
    }

    /// What producers' client ids start with.
    pub(crate) fn producer_client_id(&self) -> &str {
        self.producer.client_id.as_deref().unwrap_or("kafka-tx-producer")
    }

    /// How long a scope waits for a producer: as in Spring, not at all once `max_cache` has been chosen.
    pub(crate) fn producer_wait(&self) -> Duration {
        let default = if self.pool_size == PoolSize::Default { Duration::from_secs(10) } else { Duration::ZERO };
        self.producer_wait.unwrap_or(default)
    }

    pub(crate) fn access(&self, role: Role) -> &ConnectionConfig {
        match role {
            Role::Producer => &self.producer,
            Role::Consumer => &self.consumer,
        }
    }

    /// Applies `change` to both the producers' and the consumers' settings.
    pub(crate) fn change_access(&mut self, change: impl Fn(&mut ConnectionConfig)) {
        change(&mut self.producer);
        change(&mut self.consumer);
    }

    /// Checks the settings and starts any token providers. This has to come before the first client is created.
    pub(crate) async fn prepared(mut self) -> Result<Self, Error> {
        self.check()?;
        ConnectionConfig::start_logins(&mut self.producer, &mut self.consumer, self.connect_timeout).await?;
        Ok(self)
    }

    fn check(&self) -> Result<(), Error> {
        self.producer.check()?;
        self.consumer.check()?;
        let prefix_setting = if self.has_unique_prefix { "unique_prefix" } else { "transaction_id_prefix" };
        match (&self.prefix, self.without_transactions) {
            (Some(_), _) if self.consumer.translated.get("isolation.level") == Some("read_uncommitted") => {
                return Err(Error::config(format!(
                    "`{prefix_setting}` and the loaded `isolation-level` clash: listeners would act on aborted \
                     records, so change it to `read_committed`"
                )));
            }
            (Some(prefix), _) => check_name(prefix_setting, prefix)?,
            (None, true) => {}
            (None, false) => {
                return Err(Error::config(
                    "a prefix for transactional ids is not set: give the service's name to `unique_prefix`, or set a \
                     `transaction_id_prefix` that is this instance's alone and stays the same when it restarts",
                ));
            }
        }
        if self.own_pool_limit().is_some_and(|size| !(1..=PoolSize::MAX).contains(&size)) {
            let maximum = PoolSize::MAX;
            return Err(Error::config(format!(
                "`max_cache` must be 1 to {maximum}; for no limit use `unbounded_cache`"
            )));
        }
        if !(1..=Self::MAX_UNSENT_BYTES_LIMIT).contains(&self.max_unsent_bytes) {
            return Err(Error::config("`max_unsent_bytes` must be from 1 byte to 512 MiB"));
        }
        let one_millisecond = Duration::from_millis(1);
        self.max_age.map_or(Ok(()), |age| check_duration("max_age", age, one_millisecond))?;
        check_duration("producer_wait", self.producer_wait(), Duration::ZERO)?;
        check_duration("transaction_timeout", self.transaction_timeout, Duration::from_secs(1))?;
        check_duration("connect_timeout", self.connect_timeout, one_millisecond)?;
        check_duration("operation_timeout", self.operation_timeout, Duration::from_millis(100))?;
        self.properties.check()?;
        self.producer_properties.check()
    }
}
