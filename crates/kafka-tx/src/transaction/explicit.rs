//! A transaction that the application commits or aborts itself. Scopes are built on it too.

use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use futures_util::future::Either;
use tokio::time::timeout_at;
use tracing::Instrument;

use super::abort_timer::AbortTimer;
use super::dedicated::{DedicatedTransaction, TransactionEnd};
use super::hooks::{Completion, Hooks};
use super::options::{Deadline, TransactionOptions};
use super::send_buffer::SendBuffer;
use super::spans::{abort_span, commit_span, traced_commit};
use super::tx::Tx;
use crate::config::CommitMode;
use crate::error::Error;
use crate::producer::{GroupCommitter, InFlight};
use crate::record::SendRange;

/// An open transaction, from [`TransactionManager::begin`](crate::TransactionManager::begin). It derefs to [`Tx`].
///
/// Dropping it aborts, without blocking. So does its time-out.
#[must_use = "a transaction aborts unless it is committed"]
pub struct Transaction {
    tx: DiscardOnDrop,
    committer: KafkaCommitter,
    pub(super) deadline: Deadline,
    _abort_timer: Option<AbortTimer>,
    in_flight: InFlight,
}

/// Ends the unit when the transaction is dropped, so that clones of its `Tx` can send no more.
struct DiscardOnDrop(Tx);

/// What commits the transaction in Kafka, according to its [`CommitMode`].
enum KafkaCommitter {
    Dedicated(DedicatedTransaction),
    Grouped(Arc<GroupCommitter>),
}

impl Transaction {
    pub(crate) async fn begin(options: &TransactionOptions) -> Result<Self, Error> {
        let pool = options.factory.pool()?;
        let (outer, shutdown) = (Tx::current(), &pool.context().shutdown);
        // A close waits for the outer transaction, which could not finish if its nested ones were refused.
        let is_nested = outer.as_ref().is_some_and(|outer| outer.is_open_in(pool.id()));
        let in_flight = if is_nested { shutdown.track() } else { shutdown.admit()? };
        let timeout = options.effective_timeout(&pool)?;
        let prefix_pool = pool.prefix_pool(options.prefix.as_deref())?;
        let lease = match options.mode {
            CommitMode::Grouped if !options.resources.is_empty() => {
                let fix =
                    "a send could still be refused after the resource has committed. Commit alone, or use an outbox";
                return Err(Error::config(format!("`resource` and `CommitMode::Grouped` clash: {fix}")));
            }
            CommitMode::Alone => Some(prefix_pool.pool.lease(pool.settings().producer_wait()).await?),
            CommitMode::Grouped => None,
        };
        let deadline = Deadline::after(timeout);
        let (committer, buffer) = match lease.map(|lease| DedicatedTransaction::begin(&pool, lease, deadline)) {
            Some((dedicated, buffer, supervisor)) => {
                tokio::spawn(supervisor);
                (KafkaCommitter::Dedicated(dedicated), buffer)
            }
            None => (KafkaCommitter::Grouped(prefix_pool.group), SendBuffer::new(&pool, None)),
        };
        let transaction =
            Self { tx: DiscardOnDrop(buffer.first_tx()), committer, deadline, _abort_timer: None, in_flight };
        if !options.resources.is_empty() {
            timeout_at(deadline.at, transaction.enlist(&options.resources, None))
                .await
                .map_err(|_| deadline.error())??;
        }
        if let Some(outer) = outer {
            transaction.borrow_from(&outer);
            transaction.set_enclosing(&outer);
        }
        Ok(transaction)
    }

    /// Enforces the deadline of a transaction that does not run in a scope. Only a grouped one needs a timer for that.
    pub(super) fn with_abort_timer(mut self) -> Self {
        if let KafkaCommitter::Grouped(_) = self.committer {
            self._abort_timer = Some(AbortTimer::start(Arc::clone(&self.buffer), self.deadline));
        }
        self
    }

    /// Commits any resources and then Kafka, and then runs the hooks.
    ///
    /// # Errors
    ///
    /// After [`OutcomeUnknown`](crate::ErrorKind::OutcomeUnknown) the records may be visible, and after
    /// [`PartlyCommitted`](crate::ErrorKind::PartlyCommitted) see [`Error::sides`]. After any other error nothing has
    /// committed; [`Error::is_retryable`] says whether another try is worthwhile.
    ///
    /// # Cancellation
    ///
    /// The commit begins once the before-commit hooks have run and, if it is grouped, its group has room for it. If
    /// this future is dropped before that, the transaction aborts. After that it runs to its end, hooks included.
    pub async fn commit(self) -> Result<(), Error> {
        traced_commit(commit_span(None), self.commit_all()).await
    }

    async fn commit_all(self) -> Result<(), Error> {
        let hooks_result = match timeout_at(self.deadline.at, self.run_before_commit_hooks()).await {
            // `timeout_at` returns a result that is ready at once, even if the deadline has passed.
            Ok(result) if !self.deadline.has_passed() => result,
            _ => Err(self.deadline.error()),
        };
        if let Err(error) = hooks_result {
            return self.abort_with(error).await;
        }
        if !self.has_resources() {
            return self.commit_kafka().await;
        }
        // This gets a task of its own. Otherwise a caller who dropped the future after a resource had committed would
        // abort the Kafka transaction.
        let commits = async move {
            match self.commit_resources().await {
                Ok(outcomes) => outcomes.combine_with(self.commit_kafka().await),
                Err(error) => self.abort_with(error).await,
            }
        };
        tokio::spawn(commits.in_current_span()).await.unwrap_or_else(|cause| Err(Error::outcome_unknown(cause)))
    }

    async fn commit_kafka(self) -> Result<(), Error> {
        let mut output = match self.prepare_commit().await {
            Ok(output) => output,
            Err(error) => return self.abort_with(error).await,
        };
        let Self { tx, committer, deadline, in_flight, .. } = self;
        let ending = match committer {
            KafkaCommitter::Dedicated(dedicated) => Either::Left(dedicated.end(TransactionEnd::Commit(None))),
            KafkaCommitter::Grouped(group) => {
                let sends = SendRange { sends: tx.0.buffer.take_finished(), range: output.range.clone() };
                let submitted = timeout_at(deadline.at, group.submit(sends, output.bytes)).await;
                let reply = submitted.unwrap_or_else(|_| Err(deadline.error()));
                Either::Right(async { reply?.await.unwrap_or_else(|cause| Err(Error::outcome_unknown(cause))) })
            }
        };
        run_hooks_after(ending, output.hooks.take(), Completion::of_commit, in_flight).await
    }

    /// Aborts, and then runs the hooks. Dropping this future changes nothing.
    ///
    /// # Errors
    ///
    /// Why the broker could not be told, such as [`Fenced`](crate::ErrorKind::Fenced). The transaction never commits
    /// all the same.
    pub async fn abort(self) -> Result<(), Error> {
        self.end_without_commit(None).await
    }

    /// Aborts because of `error`, and returns that error whether or not the broker could be told.
    pub(super) async fn abort_with(self, error: Error) -> Result<(), Error> {
        let _ = self.end_without_commit(Some(error.clone())).await;
        Err(error)
    }

    async fn end_without_commit(self, reason: Option<Error>) -> Result<(), Error> {
        let hooks = self.buffer.discard(self.unit_id, None);
        let span = abort_span(reason.as_ref());
        let ending = match self.committer {
            KafkaCommitter::Dedicated(dedicated) => Either::Left(dedicated.end(TransactionEnd::Abort)),
            // Nothing has gone to the broker, so there is nothing to abort there.
            KafkaCommitter::Grouped(_) => Either::Right(std::future::ready(Ok(()))),
        };
        let to_completion = move |result: &Result<(), Error>| Completion::of_abort(&reason.map_or(result.clone(), Err));
        run_hooks_after(ending, hooks, to_completion, self.in_flight).instrument(span).await
    }
}

/// Waits for a commit or abort, and then runs the hooks. If there are any, a task does both, so that they still run
/// if the caller drops this future.
async fn run_hooks_after(
    ending: impl Future<Output = Result<(), Error>> + Send + 'static,
    hooks: Option<Box<Hooks>>,
    to_completion: impl FnOnce(&Result<(), Error>) -> Completion + Send + 'static,
    in_flight: InFlight,
) -> Result<(), Error> {
    let Some(mut hooks) = hooks else { return ending.await };
    let task = tokio::spawn(async move {
        let _in_flight = in_flight;
        let result = ending.await;
        hooks.complete(to_completion(&result)).await;
        result
    });
    task.await.unwrap_or_else(|cause| Err(Error::outcome_unknown(cause)))
}

impl Drop for DiscardOnDrop {
    fn drop(&mut self) {
        self.0.discard();
    }
}

impl Deref for Transaction {
    type Target = Tx;

    fn deref(&self) -> &Tx {
        &self.tx.0
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Transaction").field(&self.tx.0).finish()
    }
}
