//! Where templates, managers and listeners get their producers.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::backend::PlainProducer;
use super::context::{Announced, ProducerContext};
use super::group::GroupCommitter;
use super::pool::Pool;
use crate::config::KafkaConfig;
use crate::error::{Error, ErrorKind};
use crate::record::{EncodedRecord, Receipt, ReceiptSender, Sends};

/// Chooses the producers for a [`Template`](crate::Template) or a [`TransactionManager`](crate::TransactionManager).
///
/// [`ProducerPool`] is the usual factory. Write your own to route among several pools:
///
/// ```
/// use std::collections::HashMap;
/// use kafka_tx::{Error, ErrorKind, ProducerFactory, ProducerPool};
///
/// tokio::task_local!(static TENANT: String);
///
/// struct ByTenant(HashMap<String, ProducerPool>);
///
/// impl ProducerFactory for ByTenant {
///     fn is_transactional(&self) -> bool {
///         self.0.values().all(ProducerPool::is_transactional)
///     }
///
///     fn pool(&self) -> Result<ProducerPool, Error> {
///         let pool = TENANT.try_with(|tenant| self.0.get(tenant).cloned()).ok().flatten();
///         pool.ok_or_else(|| Error::new(ErrorKind::Config, "unknown tenant"))
///     }
/// }
/// ```
pub trait ProducerFactory: Send + Sync + 'static {
    /// Whether every pool that this factory returns can do transactions.
    fn is_transactional(&self) -> bool;

    /// The pool for the work at hand. It is called in the caller's task, for every scope and every send.
    ///
    /// An error fails that scope or send, and a failed send dooms its transaction.
    fn pool(&self) -> Result<ProducerPool, Error>;
}

impl<F: ProducerFactory + ?Sized> ProducerFactory for Arc<F> {
    fn is_transactional(&self) -> bool {
        F::is_transactional(self)
    }

    fn pool(&self) -> Result<ProducerPool, Error> {
        F::pool(self)
    }
}

/// The producers of one [`Kafka`](crate::Kafka). Clones share them, and they close when the last clone is dropped.
#[derive(Clone)]
pub struct ProducerPool(Arc<Inner>);

struct Inner {
    id: u64,
    context: Arc<ProducerContext>,
    lanes: Mutex<HashMap<String, PrefixPool>>,
    /// Made at the first send outside a transaction, and again after a reset.
    plain: Mutex<Option<Arc<Plain>>>,
}

struct Plain {
    producer: Box<dyn PlainProducer>,
    _announced: Announced,
}

/// The two ways to commit under one prefix.
#[derive(Clone)]
pub(crate) struct PrefixPool {
    pub(crate) pool: Arc<Pool>,
    pub(crate) group: Arc<GroupCommitter>,
}

impl ProducerPool {
    pub(crate) fn new(context: ProducerContext) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let (id, context) = (NEXT_ID.fetch_add(1, Ordering::Relaxed), Arc::new(context));
        Self(Arc::new(Inner { id, context, lanes: Mutex::default(), plain: Mutex::default() }))
    }

    /// Starts the first producer.
    pub(crate) async fn connect(&self) -> Result<(), Error> {
        let (limit, began) = (self.settings().connect_timeout, Instant::now());
        self.0.context.backend.connect(limit).await?;
        if !self.is_transactional() {
            self.plain();
            return Ok(());
        }
        self.prefix_pool(None)?.pool.warm_up(limit.saturating_sub(began.elapsed())).await
    }

    /// Frees, in the background, the offsets of `group` that an earlier run's transactions have left pending.
    pub(crate) fn recover_group(&self, group: &str) {
        if let Ok(PrefixPool { pool, .. }) = self.prefix_pool(None) {
            self.0.context.backend.expect_group(group);
            pool.sweep_now();
        }
    }

    /// Closes the idle producers and connections. Busy producers finish their transactions and close then.
    ///
    /// The pool stays usable, and makes new producers as needed.
    pub async fn reset(&self) {
        self.pools().iter().for_each(|pool| pool.reset());
        let plain = self.0.plain.lock().take();
        drop(plain);
        self.0.context.backend.disconnect();
    }

    /// See [`Kafka::close`](crate::Kafka::close).
    pub(crate) async fn close(&self) -> Result<(), Error> {
        let stop_timeout = self.0.context.shutdown.begin();
        // This gets a task of its own. Otherwise a caller who dropped the future would leave new work admitted for ever.
        let closing = tokio::spawn(self.clone().finish_closing(stop_timeout));
        closing.await.unwrap_or_else(|cause| Err(Error::caused_by(ErrorKind::Unavailable, "cannot close", cause)))
    }

    async fn finish_closing(self, stop_timeout: Duration) -> Result<(), Error> {
        let (shutdown, limit) = (&self.0.context.shutdown, stop_timeout + self.settings().operation_timeout);
        let coming_to_rest = async {
            shutdown.drain(stop_timeout).await;
            for pool in self.pools() {
                pool.close().await;
            }
        };
        if timeout(limit, coming_to_rest).await.is_ok() {
            self.reset().await;
            return Ok(());
        }
        let unfinished = shutdown.unfinished().map(str::to_owned).unwrap_or_else(|| {
            let ids: Vec<_> = self.pools().iter().flat_map(|pool| pool.unsettled_ids()).collect();
            format!(
                "the ids {ids:?} may have an open transaction or lack a marker: run `kafka-tx stuck` once Kafka is up"
            )
        });
        Err(Error::new(ErrorKind::TimedOut, format!("closing has waited for {limit:?}, and {unfinished}")))
    }

    fn pools(&self) -> Vec<Arc<Pool>> {
        self.0.lanes.lock().values().map(|lane| Arc::clone(&lane.pool)).collect()
    }

    pub(crate) fn id(&self) -> u64 {
        self.0.id
    }

    pub(crate) fn context(&self) -> &Arc<ProducerContext> {
        &self.0.context
    }

    pub(crate) fn settings(&self) -> &KafkaConfig {
        &self.0.context.settings
    }

    /// The lane for `prefix`, or else for the pool's own.
    pub(crate) fn prefix_pool(&self, prefix: Option<&str>) -> Result<PrefixPool, Error> {
        let own = self.settings().prefix.as_deref().ok_or_else(Self::not_transactional)?;
        let (prefix, mut lanes) = (prefix.unwrap_or(own), self.0.lanes.lock());
        if let Some(lane) = lanes.get(prefix) {
            return Ok(lane.clone());
        }
        let lane = PrefixPool::new(&self.0.context, prefix)?;
        lanes.insert(prefix.to_owned(), lane.clone());
        Ok(lane)
    }

    /// The producers for one listener's outputs.
    pub(crate) fn for_listener(&self) -> Result<Arc<Pool>, Error> {
        match self.is_transactional() {
            true => Ok(self.prefix_pool(None)?.pool),
            false => Ok(Pool::without_ids(Arc::clone(&self.0.context))),
        }
    }

    pub(crate) fn not_transactional() -> Error {
        Error::config(
            "this needs transactions, and the producer factory cannot do them: set `unique_prefix` or `transaction_id_prefix`",
        )
    }

    /// With no commit to report a failure, this waits for the acknowledgement.
    pub(crate) async fn send_plain(&self, record: &EncodedRecord) -> Result<Receipt, Error> {
        let in_flight = self.0.context.shutdown.admit()?;
        let mut sends = Sends::default();
        record.with_new_record(|record| sends.push(record))?;
        let delivery = self.plain().producer.send(sends.into_range(), in_flight).await?;
        let sender = ReceiptSender::default();
        sender.complete(Ok(delivery));
        Ok(sender.receipt(true))
    }

    fn plain(&self) -> Arc<Plain> {
        let make = || {
            let (context, client_id) = (&self.0.context, self.0.context.next_client_id());
            let producer = context.backend.plain_producer(&client_id);
            Arc::new(Plain { producer, _announced: context.announce(client_id, None) })
        };
        Arc::clone(self.0.plain.lock().get_or_insert_with(make))
    }
}

impl PrefixPool {
    fn new(context: &Arc<ProducerContext>, prefix: &str) -> Result<Self, Error> {
        let pool = Pool::new(Arc::clone(context), prefix)?;
        Ok(Self { group: GroupCommitter::new(Arc::clone(&pool)), pool })
    }
}

impl ProducerFactory for ProducerPool {
    fn is_transactional(&self) -> bool {
        self.settings().prefix.is_some()
    }

    fn pool(&self) -> Result<ProducerPool, Error> {
        Ok(self.clone())
    }
}

impl fmt::Debug for ProducerPool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ProducerPool").field("prefix", &self.settings().prefix).finish_non_exhaustive()
    }
}
