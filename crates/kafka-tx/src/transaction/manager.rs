//! Scopes that begin, join or suspend the current transaction.

use std::sync::Arc;
use std::time::Duration;

use super::explicit::Transaction;
use super::options::{Deadline, TransactionOptions};
use super::resource::Resource;
use super::scope::{self, Participation, Scope};
use super::tx::Tx;
use crate::config::CommitMode;
use crate::error::{Error, ErrorKind};
use crate::producer::{ProducerFactory, ProducerPool};

/// What a scope does about the transaction that its task may already be in.
///
/// | | In a transaction | Outside |
/// |---|---|---|
/// | `Required` | joins it | begins one |
/// | `RequiresNew` | suspends it and begins another | begins one |
/// | `Supports` | joins it | runs without |
/// | `Mandatory` | joins it | fails |
/// | `NotSupported` | suspends it and runs without | runs without |
/// | `Never` | fails | runs without |
/// | `Nested` | fails, as Kafka has no savepoints | begins one |
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Propagation {
    /// Join, or begin.
    #[default]
    Required,
    /// Always begin an independent transaction.
    RequiresNew,
    /// Join, or run without.
    Supports,
    /// Join, or fail with [`ErrorKind::NoTransaction`].
    Mandatory,
    /// Always run without.
    NotSupported,
    /// Run without, or fail with [`ErrorKind::Conflict`].
    Never,
    /// Begin, or fail with [`ErrorKind::Conflict`].
    Nested,
}

/// Begins transactions, and runs scopes in which [templates](crate::Template) on the same factory join them.
///
/// It is cheap to clone, and each setting returns a changed copy.
#[derive(Debug, Clone)]
pub struct TransactionManager {
    options: TransactionOptions,
    propagation: Propagation,
}

impl TransactionManager {
    /// A manager on a factory of your own. [`Kafka::transaction_manager`](crate::Kafka::transaction_manager) gives the
    /// usual one.
    ///
    /// # Errors
    ///
    /// [`Config`](ErrorKind::Config) if the factory cannot do transactions.
    pub fn new(factory: impl ProducerFactory) -> Result<Self, Error> {
        if !factory.is_transactional() {
            return Err(ProducerPool::not_transactional());
        }
        Ok(Self { options: TransactionOptions::new(factory), propagation: Propagation::default() })
    }

    /// What [`execute`](Self::execute) does about a transaction that is under way. The default is `Required`.
    #[must_use]
    pub fn propagation(&self, propagation: Propagation) -> Self {
        Self { propagation, ..self.clone() }
    }

    /// Aborts a transaction that has not begun to commit after this long, and cancels its scope. The default, and the
    /// maximum, is [`transaction_timeout`](crate::KafkaBuilder::transaction_timeout).
    #[must_use]
    pub fn timeout(&self, timeout: Duration) -> Self {
        self.with_options(|options| options.timeout = Some(timeout))
    }

    /// Whether concurrent callers share Kafka transactions. The default is [`CommitMode::Alone`].
    #[must_use]
    pub fn commit_mode(&self, mode: CommitMode) -> Self {
        self.with_options(|options| options.mode = mode)
    }

    /// A prefix of its own, with a pool of its own, for the transactions that this manager begins. With a
    /// [`unique_prefix`](crate::KafkaBuilder::unique_prefix), this one is made unique too.
    #[must_use]
    pub fn transaction_id_prefix(&self, prefix: &str) -> Self {
        self.with_options(|options| options.prefix = Some(prefix.into()))
    }

    /// Gives each transaction one in `resource` too, which commits first: Spring's synchronised transactions.
    ///
    /// Sends are acknowledged before it commits, so a refused record rolls it back. **A crash or a failure between the
    /// two commits still splits them**; a failure is [`PartlyCommitted`](ErrorKind::PartlyCommitted). Several resources
    /// begin in the order in which they were added, and commit in reverse.
    ///
    /// A scope that joins a transaction brings its resources into it. One that begins an independent transaction can
    /// still work in the outer one's resources, and commits before them.
    #[must_use]
    pub fn resource(&self, resource: impl Resource) -> Self {
        self.with_options(|options| options.resources.push(Arc::new(resource)))
    }

    fn with_options(&self, change: impl FnOnce(&mut TransactionOptions)) -> Self {
        let mut manager = self.clone();
        change(&mut manager.options);
        manager
    }

    /// Begins an independent transaction, whatever the propagation. Cancelling this loses nothing.
    ///
    /// It is not the current transaction unless you make it so with [`Tx::scope`].
    ///
    /// # Errors
    ///
    /// [`NoProducerAvailable`](ErrorKind::NoProducerAvailable), or why a producer could not be made.
    /// [`Config`](ErrorKind::Config) if the manager's settings are invalid or clash.
    /// [`Unavailable`](ErrorKind::Unavailable) or [`TimedOut`](ErrorKind::TimedOut) if a resource cannot begin.
    /// [`Closed`](ErrorKind::Closed) after [`Kafka::close`](crate::Kafka::close).
    pub async fn begin(&self) -> Result<Transaction, Error> {
        Transaction::begin(&self.options).await.map(Transaction::with_abort_timer)
    }

    /// Runs `scope` as the [propagation](Self::propagation) says, and returns its result.
    ///
    /// A transaction that it began commits if `scope` returns `Ok`, and aborts on an error, a panic or a time-out. One
    /// that it joined is marked rollback-only in those cases, and if this future is dropped. It cannot commit while
    /// `scope` is still running.
    ///
    /// # Errors
    ///
    /// The scope's own error, the refusal of its [`Propagation`], [`TimedOut`](ErrorKind::TimedOut), or
    /// [`Conflict`](ErrorKind::Conflict) if the transaction to join is another factory's. Otherwise those of
    /// [`begin`](Self::begin) and [`Transaction::commit`].
    ///
    /// # Cancellation
    ///
    /// A transaction that it began aborts, unless its [commit](Transaction::commit) has begun.
    pub fn execute<T, E, F>(&self, scope: impl FnOnce() -> F) -> impl Future<Output = Result<T, E>>
    where
        F: Future<Output = Result<T, E>>,
        E: From<Error>,
    {
        scope::run(self.enter_scope(), |_| scope())
    }

    async fn enter_scope(&self) -> Result<Scope, Error> {
        use Propagation::*;
        let refuse = |kind, reason| Err(Error::new(kind, format!("propagation `{:?}` {reason}", self.propagation)));
        match (self.propagation, Tx::current()) {
            (Required | Supports | Mandatory, Some(current)) => self.join(current).await,
            (RequiresNew, _) | (Required | Nested, None) => Transaction::begin(&self.options).await.map(Scope::Owner),
            (NotSupported, _) | (Supports | Never, None) => Ok(Scope::NoTransaction),
            (Mandatory, None) => refuse(
                ErrorKind::NoTransaction,
                "needs a transaction, and there is none: begin one first, or use `Required`",
            ),
            (Never, Some(_)) => refuse(
                ErrorKind::Conflict,
                "forbids a transaction, and there is one: call it outside, or use `NotSupported`",
            ),
            (Nested, Some(_)) => refuse(ErrorKind::Conflict, "needs savepoints, which Kafka lacks: use `RequiresNew`"),
        }
    }

    async fn join(&self, current: Tx) -> Result<Scope, Error> {
        let pool = self.options.factory.pool()?;
        let deadline = Deadline::after(self.options.effective_timeout(&pool)?);
        let tx = current.join(pool.id())?;
        let mut participation = Participation::of(tx.clone())?;
        for owner in tx.join_resources(&self.options.resources).await? {
            participation.add(owner)?;
        }
        Ok(Scope::Participant(participation, self.options.timeout.map(|_| deadline)))
    }
}
