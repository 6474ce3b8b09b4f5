//! Sending without passing a transaction around.

use std::sync::Arc;

use crate::codec::Encode;
use crate::config::CommitMode;
use crate::error::{Error, ErrorKind};
use crate::producer::ProducerFactory;
use crate::record::{ConsumerOffsets, Encoding, OutgoingRecord, Receipt};
use crate::transaction::scope::{self, Scope};
use crate::transaction::{Transaction, TransactionOptions, Tx};

/// Sends in the [current](Tx::current) transaction, and runs local ones.
///
/// It is cheap to clone, and each setting returns a changed copy.
#[derive(Debug, Clone)]
#[doc(alias = "KafkaTemplate")]
pub struct Template {
    options: TransactionOptions,
    default_topic: Option<Arc<str>>,
    allow_non_transactional: bool,
}

impl Template {
    /// A template on a factory of your own. [`Kafka::template`](crate::Kafka::template) gives the usual one.
    pub fn new(factory: impl ProducerFactory) -> Self {
        Self { options: TransactionOptions::new(factory), default_topic: None, allow_non_transactional: false }
    }

    /// The topic for [`send_default`](Self::send_default).
    #[must_use]
    pub fn default_topic(&self, topic: &str) -> Self {
        Self { default_topic: Some(topic.into()), ..self.clone() }
    }

    /// Lets a send outside any transaction go through a plain producer. Off by default.
    ///
    /// The current transaction does not follow `tokio::spawn`, so with this on, a send from a spawned task escapes it
    /// instead of being refused. Carry it along with [`Tx::scope`].
    #[must_use]
    pub fn allow_non_transactional(&self, allow: bool) -> Self {
        Self { allow_non_transactional: allow, ..self.clone() }
    }

    /// Whether concurrent local transactions share Kafka transactions. The default is [`CommitMode::Alone`].
    #[must_use]
    pub fn commit_mode(&self, mode: CommitMode) -> Self {
        Self { options: TransactionOptions { mode, ..self.options.clone() }, ..self.clone() }
    }

    /// A prefix of its own, with a pool of its own, for the transactions that this template begins. With a
    /// [`unique_prefix`](crate::KafkaBuilder::unique_prefix), this one is made unique too.
    #[must_use]
    pub fn transaction_id_prefix(&self, prefix: &str) -> Self {
        Self { options: TransactionOptions { prefix: Some(prefix.into()), ..self.options.clone() }, ..self.clone() }
    }

    /// Sends a record in the current transaction, waiting only if too much is unsent or its codec has to.
    ///
    /// Where a send without a transaction is allowed, it waits for the broker's acknowledgement.
    ///
    /// # Errors
    ///
    /// [`NoTransaction`](ErrorKind::NoTransaction) outside a transaction, [`Conflict`](ErrorKind::Conflict) in one of
    /// another factory, and those of [`Tx::send`]. A send without a transaction gives the broker's error, or
    /// [`OutcomeUnknown`](ErrorKind::OutcomeUnknown) if the record may have been stored, or
    /// [`Closed`](ErrorKind::Closed).
    ///
    /// # Cancellation
    ///
    /// In a transaction, a cancelled send has sent nothing, and the transaction can still commit without it. Without
    /// one, the record may be stored all the same.
    pub async fn send(&self, topic: &str, key: impl Encode, value: impl Encode) -> Result<Receipt, Error> {
        self.send_record(OutgoingRecord::to(topic).key(key).value(value)).await
    }

    /// Like [`send`](Self::send), to the [`default_topic`](Self::default_topic).
    ///
    /// Errors and cancellation are the same, and it fails with [`Config`](ErrorKind::Config) if none is set.
    pub async fn send_default(&self, key: impl Encode, value: impl Encode) -> Result<Receipt, Error> {
        let missing = || Error::config("`send_default` needs a topic: set the template's `default_topic`");
        let topic = self.default_topic.as_deref().ok_or_else(missing).map_err(fail_current_transaction)?;
        self.send(topic, key, value).await
    }

    /// Like [`send`](Self::send), for a record with a partition, a timestamp or headers.
    ///
    /// Errors and cancellation are the same.
    pub async fn send_record<K: Encode, V: Encode>(&self, record: OutgoingRecord<'_, K, V>) -> Result<Receipt, Error> {
        let pool = self.options.factory.pool().map_err(fail_current_transaction)?;
        if let Some(current) = Tx::current() {
            return current.join(pool.id()).map_err(fail_current_transaction)?.send_when_room(record).await;
        }
        if pool.is_transactional() && !self.allow_non_transactional {
            return Err(no_transaction(", or set `allow_non_transactional`"));
        }
        let record = match record.start_encoding(&pool.settings().codecs)? {
            Encoding::Done(record) => record,
            Encoding::Unfinished(record) => Box::pin(record.finish_within(pool.settings().operation_timeout)).await?,
        };
        record.with_new_record(|borrowed| borrowed.check_size(pool.settings().max_unsent_bytes))?;
        pool.send_plain(&record).await
    }

    /// [`Tx::send_offsets`] in the current transaction.
    ///
    /// Errors and cancellation are the same, and it fails with [`NoTransaction`](ErrorKind::NoTransaction) outside a
    /// transaction and [`Conflict`](ErrorKind::Conflict) in one of another factory.
    pub async fn send_offsets(&self, offsets: ConsumerOffsets) -> Result<(), Error> {
        let pool = self.options.factory.pool().map_err(fail_current_transaction)?;
        Tx::current()
            .ok_or_else(|| no_transaction(""))?
            .join(pool.id())
            .map_err(fail_current_transaction)?
            .send_offsets(offsets)
            .await
    }

    /// Runs `scope` in a local transaction, and returns its result.
    ///
    /// It commits if `scope` returns `Ok`, and aborts on an error or a panic. It is independent of any transaction that
    /// is under way, so it can commit even though that one later aborts.
    ///
    /// ```no_run
    /// # async fn example(template: kafka_tx::Template) -> anyhow::Result<()> {
    /// template
    ///     .execute_in_transaction(async |tx| {
    ///         tx.send("debits", "alice", "10")?;
    ///         tx.send("credits", "bob", "10")?;
    ///         anyhow::Ok(())
    ///     })
    ///     .await
    /// # }
    /// ```
    ///
    /// # Errors
    ///
    /// The scope's own error, unchanged even if the abort fails too: that failure is logged, and given to
    /// [`after_completion`](Tx::after_completion) hooks. Otherwise those of
    /// [`TransactionManager::begin`](crate::TransactionManager::begin) and [`Transaction::commit`].
    ///
    /// # Cancellation
    ///
    /// The transaction aborts, unless its [commit](Transaction::commit) has begun.
    pub fn execute_in_transaction<T, E, F>(&self, scope: impl FnOnce(Tx) -> F) -> impl Future<Output = Result<T, E>>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        let entering = async { Transaction::begin(&self.options).await.map(Scope::Owner) };
        scope::run(entering, |tx| scope(tx.cloned().expect("an owner has a transaction")))
    }
}

/// A send that fails must not leave the rest of its transaction to commit without it.
fn fail_current_transaction(error: Error) -> Error {
    match Tx::current() {
        Some(tx) => tx.set_abortable_error(error),
        None => error,
    }
}

fn no_transaction(other_fix: &str) -> Error {
    let message = format!(
        "this task is in no transaction: use `execute_in_transaction` or a transaction manager, carry the transaction \
         into a spawned task with `Tx::scope`{other_fix}"
    );
    Error::new(ErrorKind::NoTransaction, message)
}
